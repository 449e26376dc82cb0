/* Every call from C into Python is a visit: enter(), some Python, leave().
 *
 * A visit puts aside any exception that is unwinding, and leaves errno as it found it. It is a pause
 * (frames.h), in which the mark pass can see what the native frames below it hold. Visits are
 * counted, so that the interpreter does not end under one: CPython would kill that thread in the
 * middle of its C caller, with whatever locks it holds.
 */
#include "function.h"

#include <errno.h>
#include <pthread.h>
#include <stdatomic.h>

enum { CLOSING_PATIENCE_MS = 2000 }; /* a callback may block for ever, and exit must not */

static atomic_bool closed;
static pthread_t closer;
static atomic_long visits;
static _Thread_local long own_visits;

typedef struct {
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback;
    int saved_errno;
    pv_pause pause;
    pv_thread *paused;
} visit;

static void forget_other_threads(void) { visits = own_visits; }

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, forget_other_threads); }

void pv_gate_close(void) {
    closer = pthread_self();
    closed = true;
    for (int waited = 0; visits > own_visits && waited < CLOSING_PATIENCE_MS; waited++) pv_sleep_us(1000);
}

/* After closing, Python still runs on the closing thread, and under a visit in progress. */
static bool python_is_reachable(void) {
    if (!closed) return true;
    if (pthread_equal(closer, pthread_self())) return Py_IsInitialized() || pv_guard_innermost();
    return own_visits > 0 && Py_IsInitialized();
}

PV_INLINE bool enter(visit *visit) {
    PV_SAVE_REGISTERS();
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
    visit->paused = pv_begin_pause(&visit->pause);
    if (!PyGILState_GetThisThreadState()) pv_adopt_thread();
    visit->gil = PyGILState_Ensure();
    visit->type = NULL;
    if (PyErr_Occurred()) PyErr_Fetch(&visit->type, &visit->value, &visit->traceback);
    return true;
}

PV_INLINE void leave(visit *visit) {
    if (visit->type) PyErr_Restore(visit->type, visit->value, visit->traceback);
    if (visit->paused) pv_end_pause(visit->paused, &visit->pause);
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
    PyErr_Clear(); /* the exceptions then stay apart */
    leave(&visit);
}

static void raise_refusal(const pv_closure *closure, pv_refusal refusal) {
    pv_refuse("turned_away", "(si)", closure->name, refusal);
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

void pv_gate_pause(void) {
    visit visit;
    if (enter(&visit)) leave(&visit);
}

static PyObject *call_function(void *context, PyObject **arguments, Py_ssize_t count) {
    return PyObject_Vectorcall(((Function *)context)->callable, arguments, (size_t)count | PY_VECTORCALL_ARGUMENTS_OFFSET, NULL);
}

void pv_gate_call(pv_closure *closure, void *result, void **arguments) {
    visit visit;
    bool is_barred = __atomic_load_n(&pv_barring_guards, __ATOMIC_RELAXED) && !pv_guard_admits(pv_closure_identity(closure));
    if (is_barred || !enter(&visit)) return pv_closure_return_error(closure, result);
    Function *function = closure->context; /* NULL if it was released while this thread waited for the GIL */
    if (function && Py_REFCNT(function)) Py_INCREF(function); /* it may release itself */
    else function = NULL, raise_refusal(closure, PV_RELEASED);
    if (!function || pv_call_python(call_function, function, function->signature, function->name, &function->results, result, arguments)) {
        pv_closure_return_error(closure, result);
        report(pv_closure_identity(closure));
        if (function && closure->on_error) pv_call(closure->signature, closure->on_error, result, arguments);
    }
    Py_XDECREF(function);
    leave(&visit);
}

/* The delegate bars a listener that has failed, and gives C the error value. */
void pv_gate_listen(const struct pv_listener *listener, void *result, void **arguments) {
    visit visit;
    if (!enter(&visit)) return;
    if (pv_call_listener_from_c(listener, result, arguments)) report(NULL);
    leave(&visit);
}
