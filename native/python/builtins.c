/* The gate's other direction: the few functions that must hand Python an object or an exception,
 * which a cffi binding cannot do. */
#include "internal.h"

#include "../task.h"

static PyObject *raise_failures;

/* Py_None marks a guard whose callback was turned away because the interpreter is ending. */
static PyObject *failures_of(pv_guard *guard) {
    PyObject *failure = guard->failure;
    guard->failure = NULL;
    if (failure == Py_None) return Py_BuildValue("[N]", PyObject_CallNoArgs(PyExc_SystemExit));
    return failure ? failure : PyList_New(0);
}

/* take_failures(guard's address) -> the list of exceptions that wait in it */
static PyObject *take_failures(PyObject *module, PyObject *address) {
    (void)module;
    pv_guard *guard = PyLong_AsVoidPtr(address);
    return guard ? failures_of(guard) : NULL;
}

typedef struct {
    const pv_signature *signature;
    void *function;
} callee;

/* call(*raw arguments) -> raw result */
static PyObject *call(PyObject *self, PyObject *const *given, Py_ssize_t count) {
    const callee *callee = (const void *)PyBytes_AsString(self);
    const ffi_cif *cif = &callee->signature->cif;
    if (count != cif->nargs) return PyErr_Format(PyExc_TypeError, "expected %u values", cif->nargs);
    uint64_t words[PV_MAX_PARAMETERS];
    void *arguments[PV_MAX_PARAMETERS];
    for (unsigned i = 0; i < cif->nargs; i++) {
        bool is_struct = cif->arg_types[i]->type == FFI_TYPE_STRUCT;
        arguments[i] = is_struct ? (void *)PyBytes_AsString(given[i]) : &words[i];
        if (is_struct ? !arguments[i] : !pv_unbox(cif->arg_types[i], given[i], &words[i])) return NULL;
    }
    _Alignas(64) uint64_t result[cif->rtype->size / sizeof(uint64_t) + 2];
    pv_guard guard;
    pv_guard_open(&guard);
    Py_BEGIN_ALLOW_THREADS
    pv_errno_from_python();
    pv_call(callee->signature, callee->function, result, arguments);
    pv_errno_to_python();
    Py_END_ALLOW_THREADS
    pv_guard_close(&guard);
    if (guard.failure) return PyObject_CallFunction(raise_failures, "(N)", failures_of(&guard));
    return pv_box(cif->rtype, result);
}

/* caller(signature's address, function's address) -> a `call` for that function */
static PyObject *caller(PyObject *module, PyObject *given) {
    (void)module;
    static PyMethodDef method = {"call", (PyCFunction)(void (*)(void))call, METH_FASTCALL, NULL};
    unsigned long signature, function;
    if (!PyArg_ParseTuple(given, "kk", &signature, &function)) return NULL;
    callee callee = {(const pv_signature *)signature, (void *)function};
    PyObject *self = PyBytes_FromStringAndSize((const char *)&callee, sizeof callee);
    PyObject *bound = self ? PyCFunction_New(&method, self) : NULL;
    Py_XDECREF(self);
    return bound;
}

/* current_task() -> the id of the job that this thread is inside, or 0. It keeps the GIL. */
static PyObject *current_task(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return PyLong_FromUnsignedLong(pv_task_current_id());
}

static PyObject *immortalise(PyObject *module, PyObject *thing) {
    (void)module;
    Py_INCREF(thing);
    Py_RETURN_NONE;
}

/* latest_failure() -> the exception that was last reported on this thread, or None */
static PyObject *latest_failure(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    pv_guard *guard = pv_guard_innermost();
    if (!guard) return PyObject_CallMethod(PyThreadState_GetDict(), "pop", "sO", PV_UNGUARDED_FAILURE, Py_None);
    return Py_NewRef(guard->reported ? PyList_GetItem(guard->failure, (Py_ssize_t)guard->reported - 1) : Py_None);
}

static PyObject *current_batch(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    return Py_BuildValue("kk", pv_task_current_batch()[0], pv_task_current_batch()[1]);
}

/* connect(UnboundError, the function that raises a list of exceptions) */
static PyObject *connect(PyObject *module, PyObject *given) {
    (void)module;
    if (!PyArg_ParseTuple(given, "OO", &pv_unbound_error, &raise_failures)) return NULL;
    Py_INCREF(pv_unbound_error);
    Py_INCREF(raise_failures);
    Py_RETURN_NONE;
}

static PyMethodDef builtins[] = {
    {"caller", caller, METH_VARARGS, NULL},
    {"take_failures", take_failures, METH_O, NULL},
    {"current_task", current_task, METH_NOARGS, NULL},
    {"immortalise", immortalise, METH_O, NULL},
    {"latest_failure", latest_failure, METH_NOARGS, NULL},
    {"current_batch", current_batch, METH_NOARGS, NULL},
    {"connect", connect, METH_VARARGS, NULL},
};

static void publish(PyObject *dictionary, const char *name, PyObject *value) {
    if (!value || PyDict_SetItemString(dictionary, name, value)) PyErr_WriteUnraisable(NULL);
    Py_XDECREF(value);
}

void pv_gate_install(uintptr_t dictionary) {
    PyGILState_STATE gil = PyGILState_Ensure();
    for (size_t i = 0; i < sizeof builtins / sizeof *builtins; i++)
        publish((PyObject *)dictionary, builtins[i].ml_name, PyCFunction_New(&builtins[i], NULL));
    publish((PyObject *)dictionary, "Exporter", pv_exporter_type());
    PyGILState_Release(gil);
}
