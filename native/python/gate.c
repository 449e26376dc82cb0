/* Every call from C into Python is a visit: enter(), some Python, leave().
 *
 * A visit puts aside any exception that is unwinding, and leaves errno as it found it. Visits are
 * counted, so that the interpreter does not end under one: CPython would kill that thread in the
 * middle of its C caller, with whatever locks it holds.
 */
#include "internal.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>

enum { CLOSING_PATIENCE_MS = 2000 }; /* a callback may block for ever, and exit must not */

PyObject *pv_unbound_error;

static atomic_bool closed;
static pthread_t closer;
static atomic_long visits;
static _Thread_local long own_visits;

typedef struct {
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback;
    int saved_errno;
} visit;

static void forget_other_threads(void) { visits = own_visits; }

__attribute__((constructor)) static void survive_fork(void) {
    pthread_atfork(NULL, NULL, forget_other_threads);
}

void pv_gate_close(void) {
    closer = pthread_self();
    closed = true;
    for (int waited = 0; visits > own_visits && waited < CLOSING_PATIENCE_MS; waited++) usleep(1000);
}

/* After closing, Python still runs on the closing thread, and under a visit in progress. */
static bool python_is_reachable(void) {
    if (!closed) return true;
    if (pthread_equal(closer, pthread_self())) return Py_IsInitialized() || pv_guard_innermost();
    return own_visits > 0 && Py_IsInitialized();
}

static bool enter(visit *visit) {
    visits++;
    if (!python_is_reachable()) {
        visits--;
        /* A daemon thread must not take the error value for a result. */
        pv_guard *guard = pv_guard_innermost();
        if (guard && !guard->failure) guard->failure = Py_None;
        pv_guard_fail(NULL);
        return false;
    }
    own_visits++;
    visit->saved_errno = errno;
    if (!PyGILState_GetThisThreadState()) pv_adopt_thread();
    visit->gil = PyGILState_Ensure();
    PyErr_Fetch(&visit->type, &visit->value, &visit->traceback);
    return true;
}

static void leave(visit *visit) {
    PyErr_Restore(visit->type, visit->value, visit->traceback);
    PyGILState_Release(visit->gil);
    errno = visit->saved_errno;
    own_visits--;
    visits--;
}

/* Moves the current exception to the innermost guard. No Python runs, so Ctrl-C cannot lose it. */
static void report(const void *function) {
    pv_guard *guard = pv_guard_innermost();
    bool interrupted = PyErr_ExceptionMatches(PyExc_KeyboardInterrupt);
    PyObject *type, *value, *traceback;
    PyErr_Fetch(&type, &value, &traceback);
    PyErr_NormalizeException(&type, &value, &traceback);
    if (traceback) PyException_SetTraceback(value, traceback);
    pv_guard_fail(function);
    if (!guard) {
        PyDict_SetItemString(PyThreadState_GetDict(), PV_UNGUARDED_FAILURE, value);
        PyErr_Restore(type, value, traceback);
        if (!interrupted) PyErr_WriteUnraisable(NULL);
        PyErr_Clear();
        if (interrupted) PyErr_SetInterrupt();
        return;
    }
    if (!guard->failure) guard->failure = PyList_New(0);
    if (!guard->failure || PyList_Append(guard->failure, value)) PyErr_WriteUnraisable(value);
    else guard->reported++;
    Py_XDECREF(type);
    Py_XDECREF(value);
    Py_XDECREF(traceback);
    guard->interrupted |= interrupted;
}

void pv_gate_group(pv_guard *guard, size_t first) {
    visit visit;
    if (!enter(&visit)) return;
    PyObject *failures = PyList_GetSlice(guard->failure, (Py_ssize_t)first, PY_SSIZE_T_MAX);
    PyObject *group = PyObject_CallFunction(PyExc_BaseExceptionGroup, "sN", "listeners failed", failures);
    PyObject *tail = Py_BuildValue("[N]", group);
    if (tail && !PyList_SetSlice(guard->failure, (Py_ssize_t)first, PY_SSIZE_T_MAX, tail))
        guard->reported = first + 1;
    Py_XDECREF(tail);
    leave(&visit); /* which drops any error of ours: the exceptions then stay apart */
}

static void raise_refusal(const pv_closure *closure, pv_refusal refusal) {
    static const char *const messages[] = {
        [PV_RELEASED] = "C called %s after its release. Release it only once C has let go of it.",
        [PV_UNBOUND] = "C called %s, which has no function to run. Give it one first.",
        [PV_UNKNOWN_DELEGATE] = "C called %s for a delegate that is gone, or with the wrong userdata.",
        [PV_TOO_DEEP] = "%s fires itself without end. Unbind it from itself.",
    };
    PyObject *type = refusal == PV_UNBOUND    ? pv_unbound_error
                     : refusal == PV_TOO_DEEP ? PyExc_RecursionError
                                              : PyExc_ReferenceError;
    PyErr_Format(type, messages[refusal], closure->name);
}

void pv_gate_refuse(pv_closure *closure, pv_refusal refusal, void *result) {
    visit visit;
    pv_closure_return_error(closure, result);
    if (!pv_guard_admits(pv_closure_identity(closure)) || !enter(&visit)) return;
    raise_refusal(closure, refusal);
    report(pv_closure_identity(closure));
    leave(&visit);
}

bool pv_gate_check_signals(void) {
    visit visit;
    if (!enter(&visit)) return true;
    bool raised = PyErr_CheckSignals() != 0;
    if (raised) report(NULL);
    leave(&visit);
    return raised;
}

bool pv_gate_interrupt(void) {
    visit visit;
    if (!enter(&visit)) return true;
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    report(NULL);
    leave(&visit);
    return true;
}

static bool call_handler(pv_closure *closure, void *result, void **arguments) {
    const ffi_cif *cif = &closure->signature->cif;
    if (!closure->context) { /* released while this thread waited for the GIL */
        raise_refusal(closure, PV_RELEASED);
        return false;
    }
    PyObject *handler = Py_NewRef(closure->context); /* it may release itself */
    PyObject *raws = PyTuple_New(cif->nargs);
    bool ready = raws != NULL;
    for (unsigned i = 0; ready && i < cif->nargs; i++) {
        PyObject *raw = pv_box(cif->arg_types[i], arguments[i]);
        ready = raw && PyTuple_SetItem(raws, i, raw) == 0;
    }
    PyObject *returned = ready ? PyObject_CallObject(handler, raws) : NULL;
    bool succeeded = returned && pv_unbox(cif->rtype, returned, result);
    Py_XDECREF(returned);
    Py_XDECREF(raws);
    Py_DECREF(handler);
    return succeeded;
}

void pv_gate_call(pv_closure *closure, void *result, void **arguments) {
    visit visit;
    if (!pv_guard_admits(pv_closure_identity(closure)) || !enter(&visit)) {
        pv_closure_return_error(closure, result);
        return;
    }
    if (!call_handler(closure, result, arguments)) {
        pv_closure_return_error(closure, result);
        report(pv_closure_identity(closure));
        if (closure->on_error) pv_call(closure->signature, closure->on_error, result, arguments);
    }
    leave(&visit);
}
