/* Where compiled code turns to Python: to be renewed, to run a site, and with an exception.
 * pyvtable/compiler/code.py has the methods that are called here. */
#include "code.h"

#include "../natives.h"
#include "../watchdog.h"
#include "collector.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

typedef struct {
    pv_code *code;
    pv_error *error;
    void **current, *identity, *result, *failure;
    const pv_last_call *exit;
    uint64_t site;
    const uint64_t *words;
    int64_t outcome;
} request;

static PyObject *ask(pv_code *code, const char *method, const char *format, unsigned long long first, unsigned long long second) {
    PyObject *host = code->host && pv_is_alive(code->host) ? Py_NewRef(code->host) : NULL;
    if (!host) return PV_REFUSE_NULL("code_was_freed", "()");
    PyObject *answer = PyObject_CallMethod(host, method, format, first, second);
    Py_DECREF(host);
    return answer;
}

static pv_error *error_for_exception(void) { return pv_new_error(pv_take_exception(), false); }

/* The gate has told the guard if it turned us away. */
static pv_error *visit_for_error(void (*run)(void *), request *request) {
    return pv_visit(run, request) ? request->error : pv_new_error(NULL, true);
}

/* Names. */

static void renew(void *context) {
    request *request = context;
    PyObject *answer = ask(request->code, "_renew", "K", (uintptr_t)request->current, 0);
    request->outcome = answer ? (answer == Py_True ? PV_RUN_HERE : PV_FORWARD) : PV_FAILED;
    if (!answer) pv_report_exception(request->identity);
    Py_XDECREF(answer);
}

int64_t pv_renew(pv_code *code, void **current, void *entry, void *identity) {
    void *newest = current ? LOAD(*current) : NULL;
    if (LOAD(code->state) == PV_STALE && (!current || (newest && newest != entry))) return PV_FORWARD;
    request request = {.code = code, .current = current, .identity = identity, .outcome = PV_FAILED};
    pv_visit(renew, &request);
    return request.outcome;
}

static void check_names(void *context) {
    request *request = context;
    PyObject *answer = ask(request->code, "_check_while_running", NULL, 0, 0);
    request->error = answer ? NULL : error_for_exception();
    Py_XDECREF(answer);
}

static pv_error *recheck(pv_code *code) {
    return pv_is_out_of_date(code) ? visit_for_error(check_names, &(request){.code = code}) : NULL;
}

/* Failures under a call. */

static void catch_failure(void *context) {
    request *request = context;
    PyObject *foremost = pv_ask("foremost", "(N)", pv_take_failures(&request->failure));
    request->error = foremost ? pv_new_error(foremost, false) : error_for_exception();
}

static void follow_failure(void *context) { ((request *)context)->error = pv_new_error(Py_NewRef(pv_latest_failure()), true); }

static pv_guard *open_to_catch(pv_guard *guard) { return pv_guard_open(guard), guard->kind = PV_CATCHING, guard; }

/* Under a guard that is not ours, an exception stays where it is, and only gains our frames. */
static pv_error *failure_since(uint64_t before) {
    request request = {.failure = pv_local.caught};
    pv_local.caught = NULL;
    if (!request.failure) {
        if (!pv_guard_has_exception_since(before)) return pv_new_error(NULL, true);
        pv_guard *guard = pv_guard_innermost();
        if (guard->kind != PV_CATCHING) return visit_for_error(follow_failure, &request);
        pv_guard_close(guard);
        request.failure = guard->failure;
        open_to_catch(guard);
    }
    return visit_for_error(catch_failure, &request);
}

pv_error *pv_after_call(pv_code *code, uint64_t failures) {
    pv_come_back(pv_this_thread());
    return pv_guard_failed_since(failures) ? failure_since(failures) : recheck(code);
}

pv_error *pv_check_in(pv_code *code) {
    uint64_t before = __atomic_load_n(&pv_failures, __ATOMIC_RELAXED);
    if (pv_poll()) return failure_since(before);
    if (__atomic_load_n(&pv_has_new_natives, __ATOMIC_RELAXED) && pv_is_collection_due()) pv_gate_collect(false);
    return recheck(code);
}

pv_error *pv_check_depth(pv_thread *thread, uint64_t site) {
    uint64_t before = __atomic_load_n(&pv_failures, __ATOMIC_RELAXED);
    pv_descent verdict = pv_descend_slowly(thread);
    if (PV_LIKELY(verdict == PV_GO_ON)) return NULL;
    return verdict == PV_STOPPED ? failure_since(before) : pv_new_error_at(site);
}

pv_guard *pv_begin_catching(pv_thread *thread, pv_guard *spare) {
    pv_guard *guard = thread->spare_guards;
    if (guard) thread->spare_guards = guard->outer;
    return open_to_catch(guard || (guard = malloc(sizeof *guard)) ? guard : spare);
}

void pv_end_catching(pv_thread *thread, pv_guard *guard, pv_guard *spare) {
    pv_guard_close(guard);
    if (guard->failure) pv_gate_pause(); /* it was turned away at exit, and so now is the outer guard */
    if (guard != spare) guard->outer = thread->spare_guards, thread->spare_guards = guard;
}

/* Sites and errors. */

static void run_site(void *context) {
    request *request = context;
    PyObject *answer = ask(request->code, "_run", "KK", request->site, (uintptr_t)request->words);
    request->error = answer ? NULL : error_for_exception();
    if (answer && PyBytes_Check(answer)) memcpy(request->result, PyBytes_AS_STRING(answer), (size_t)PyBytes_GET_SIZE(answer));
    Py_XDECREF(answer);
}

pv_error *pv_run_site(pv_code *code, uint64_t site, const uint64_t *words, void *result) {
    pv_error *error = visit_for_error(run_site, &(request){.code = code, .site = site, .words = words, .result = result});
    return error ? error : recheck(code);
}

static void make_object(void *context) {
    request *request = context;
    PyObject *made = ask(request->code, "_exception", "K", (uintptr_t)request->error, 0);
    if (!made) PyErr_WriteUnraisable(NULL);
    Py_XDECREF(made);
}

bool pv_error_is(pv_code *code, pv_error *error, void *cls) {
    void *own = error->site == PV_NO_SITE ? (error->is_reported ? NULL : PyExc_MemoryError) : code->classes[error->site];
    if (!own && !error->object && !error->is_reported) pv_visit(make_object, &(request){.code = code, .error = error});
    if (error->object) own = Py_TYPE(error->object);
    return own && PyType_IsSubtype(own, cls);
}

static void report(void *context) {
    request *request = context;
    PyObject *exception = ask(request->code, "_exception", "K", (uintptr_t)request->error, 0);
    if (exception && request->error->is_reported) {
        Py_DECREF(exception);
        return pv_guard_fail(request->identity);
    }
    if (exception) pv_raise_again(exception);
    request->exit = pv_report_failure(request->identity);
}

void pv_report(pv_code *code, pv_error *error, void *identity) {
    void *callee = pv_this_thread()->callee;
    size_t outer = pv_enter(pv_this_thread(), PV_FRAME_ADDRESS(), 1, &(char *){NULL}); /* a short function has not, and may wait here */
    request request = {.code = code, .error = error, .identity = identity};
    if (error->is_reported && !error->object) pv_guard_fail(identity);
    else pv_visit(report, &request);
    pv_leave(pv_this_thread(), outer);
    __atomic_store_n(&pv_this_thread()->callee, callee, __ATOMIC_RELAXED);
    pv_release_error(error);
    if (request.exit) pv_fail_by_exit(request.exit);
}

/* The type. */

/* _open(native, ended, token, watch_count) -> the bytes that hold the watches */
static PyObject *open_code(Code *self, PyObject *arguments) {
    unsigned long long native;
    PyObject *ended, *token;
    Py_ssize_t count;
    if (!PyArg_ParseTuple(arguments, "KO!On", &native, &PyList_Type, &ended, &token, &count)) return NULL;
    size_t size = (size_t)count * pv_watch_size;
    PyObject *memory = PyByteArray_FromStringAndSize(NULL, (Py_ssize_t)size);
    if (!memory) return NULL;
    self->native = (pv_code *)(uintptr_t)native, self->ended = Py_NewRef(ended), self->token = Py_NewRef(token);
    pv_make_findable(self);
    self->native->host = self, self->native->watches = memset(PyByteArray_AS_STRING(memory), 0, size);
    __atomic_store_n(&self->native->watch_count, (size_t)count, __ATOMIC_RELEASE); /* any thread reads them, with no lock */
    return memory;
}

static int traverse(Code *self, visitproc visit, void *arg) { return (void)self, (void)visit, (void)arg, 0; }

static int clear(Code *self) {
    if (self->native) __atomic_store_n(&self->native->state, PV_FREED, __ATOMIC_RELEASE), self->native->host = NULL;
    return 0;
}

static void dealloc(Code *self) {
    PyObject_GC_UnTrack(self);
    clear(self);
    if (self->ended && PyList_Append(self->ended, self->token)) PyErr_Clear();
    Py_XDECREF(self->ended);
    Py_XDECREF(self->token);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_open", PV_METHOD(open_code), METH_VARARGS, NULL},
    {"_watch", PV_METHOD(pv_watch_name), METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject pv_code_class = {
    PV_STATIC_TYPE("Code", Code), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew, .tp_methods = methods,
    .tp_traverse = (traverseproc)traverse, .tp_clear = (inquiry)clear, .tp_dealloc = (destructor)dealloc,
};
