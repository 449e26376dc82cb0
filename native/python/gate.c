/* Every call from C into Python is a visit: enter(), some Python, leave().
 *
 * A visit puts aside any exception that is unwinding, and leaves errno as it found it. It is a pause
 * (frames.h), in which the mark pass can see what the native frames below it hold. Visits are
 * counted, so that the interpreter does not end under one: CPython would kill that thread in the
 * middle of its C caller, with whatever locks it holds.
 */
#include "code.h"

#include <stdatomic.h>

enum { CLOSING_PATIENCE_MS = 2000 }; /* a callback may block for ever, and exit must not */

uint64_t pv_visits;
size_t pv_paused_visits;

static atomic_bool closed;
static pv_thread *closer;

typedef struct {
    pv_thread *thread;
    PyThreadState *resumed; /* or NULL, if it has used `gil` */
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback;
    int saved_errno, *error_number;
    bool is_pause;
    pv_pause pause;
} visit;

static bool others_are_visiting(void) {
    for (pv_thread *thread = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE); thread; thread = thread->next)
        if (thread != closer && __atomic_load_n(&thread->visits, __ATOMIC_ACQUIRE)) return true;
    return false;
}

void pv_gate_close(void) {
    closer = pv_this_thread();
    closed = true;
    if (pv_threads != closer || closer->next) pv_sleep_us(1000); /* for their counts, written with no fence */
    for (int waited = 0; others_are_visiting() && waited < CLOSING_PATIENCE_MS; waited++) pv_sleep_us(1000);
}

/* After closing, Python still runs on the closing thread, and under a visit in progress. */
PV_NOINLINE static bool is_turned_away(pv_thread *thread) {
    if (thread == closer ? Py_IsInitialized() || pv_guard_innermost() : thread->visits > 1 && Py_IsInitialized()) return false;
    __atomic_store_n(&thread->visits, thread->visits - 1, __ATOMIC_RELEASE);
    /* A daemon thread must not take the error value for a result. */
    pv_guard *guard = pv_guard_innermost();
    if (guard && !guard->failure) guard->failure = Py_None;
    pv_guard_fail(NULL);
    return true;
}

PV_INLINE bool enter(visit *visit) {
    PV_SAVE_REGISTERS();
    struct pv_local *local = &pv_local;
    PV_HIDE_VALUE(local);
    visit->saved_errno = *(visit->error_number = pv_error_number(local));
    pv_thread *thread = visit->thread = PV_LIKELY(local->thread) ? local->thread : pv_take_thread_record();
    __atomic_store_n(&thread->visits, thread->visits + 1, __ATOMIC_RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (PV_UNLIKELY(closed) && is_turned_away(thread)) return false;
    if ((visit->is_pause = thread->top)) pv_begin_pause(thread, &visit->pause);
    /* Under a call of ours, the thread's state is at hand, unless another tool has taken the GIL again. */
    visit->resumed = local->python_state && PyThreadState_GetUnchecked() != local->python_state ? local->python_state : NULL;
    if (visit->resumed) {
        PyEval_RestoreThread(visit->resumed);
    } else {
        if (!PyGILState_GetThisThreadState()) pv_adopt_thread();
        visit->gil = PyGILState_Ensure();
    }
    visit->type = NULL, pv_paused_visits += visit->is_pause;
    if (PV_UNLIKELY(PyErr_Occurred())) PyErr_Fetch(&visit->type, &visit->value, &visit->traceback);
    return true;
}

PV_INLINE void leave(visit *visit) {
    pv_thread *thread = visit->thread;
    if (PV_UNLIKELY(visit->type)) PyErr_Restore(visit->type, visit->value, visit->traceback);
    if (visit->is_pause) pv_end_pause(thread, &visit->pause), pv_paused_visits--;
    __atomic_store_n(&pv_visits, pv_visits + 1, __ATOMIC_RELAXED);
    if (visit->resumed) PyEval_SaveThread();
    else PyGILState_Release(visit->gil);
    *visit->error_number = visit->saved_errno;
    __atomic_store_n(&thread->visits, thread->visits - 1, __ATOMIC_RELEASE);
}

/* Moves the current exception to the innermost guard. No Python runs, so Ctrl-C cannot lose it. */
void pv_report_exception(const void *function) {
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
    else guard->reported++, guard->reported_at = pv_local.last_failure;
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
    pv_report_exception(pv_closure_identity(closure));
    leave(&visit);
}

bool pv_gate_check_signals(void) {
    visit visit;
    if (!enter(&visit)) return true;
    bool raised = PyErr_CheckSignals() != 0;
    if (raised) pv_report_exception(NULL);
    leave(&visit);
    return raised;
}

bool pv_gate_interrupt(void) {
    visit visit;
    if (!enter(&visit)) return true;
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    pv_report_exception(NULL);
    leave(&visit);
    return true;
}

bool pv_visit(void (*run)(void *), void *context) {
    visit visit;
    if (!enter(&visit)) return false;
    run(context);
    leave(&visit);
    return true;
}

static void drop(void *object) { Py_DECREF(object); }

void pv_gate_drop(void *object) { pv_visit(drop, object); }

void pv_gate_pause(void) {
    visit visit;
    if (enter(&visit)) leave(&visit);
}

static PyObject *call_function(void *context, PyObject **arguments, Py_ssize_t count) {
    return pv_vectorcall(((Function *)context)->callable, arguments, count);
}

void pv_gate_call(pv_closure *closure, void *result, void **arguments) {
    visit visit;
    bool is_skipped = __atomic_load_n(&pv_skipping_guards, __ATOMIC_RELAXED) && !pv_guard_admits(pv_closure_identity(closure));
    if (is_skipped || !enter(&visit)) return pv_closure_return_error(closure, result);
    Function *function = closure->context; /* NULL if it was released while this thread waited for the GIL */
    if (function && Py_REFCNT(function) && function->callable) Py_INCREF(function); /* it may release itself */
    else function = NULL, raise_refusal(closure, PV_RELEASED);
    if (!function || pv_call_python(call_function, function, function->signature, function->name, &function->results, result, arguments)) {
        pv_closure_return_error(closure, result);
        pv_report_exception(pv_closure_identity(closure));
        if (function && closure->on_error) pv_call(closure->signature, closure->on_error, result, arguments);
    }
    Py_XDECREF(function);
    leave(&visit);
}

/* The delegate skips a listener that has failed, and gives C the error value. */
void pv_gate_listen(const struct pv_listener *listener, void *result, void **arguments) {
    visit visit;
    if (!enter(&visit)) return;
    if (pv_call_listener_from_c(listener, result, arguments)) pv_report_exception(NULL);
    leave(&visit);
}
