/* Every call from C into Python is a visit: enter(), some Python, leave().
 *
 * A visit puts aside any exception that is unwinding. It leaves errno as it found it, unless it is a
 * callback. It is a pause (frames.h), in which the mark pass can see what the native frames below it hold.
 *
 * Visits are counted, so that the interpreter does not end under one: CPython would kill that thread in
 * the middle of its C caller, with whatever locks it holds. One that outstays the wait is parked, since
 * that killing unwinds the stack, and Rust's and C++'s frames may abort the process when it does.
 */
#include "callbacks.h"
#include "code.h"
#include "context.h"
#include "host_batches.h"

#include <stdatomic.h>

enum { CLOSING_PATIENCE_MS = 2000 }; /* a callback may block for ever, and exit must not */

size_t pv_paused_visits;

static atomic_bool closed;
static pv_thread *closer;

typedef struct {
    struct pv_local *local;
    pv_thread *thread;
    PyThreadState *resumed; /* or NULL, if it has used `gil` */
    PyGILState_STATE gil;
    PyObject *type, *value, *traceback, *job_context;
    pv_errors saved_errno; /* C's; or under a callback, that of the Python code further out */
    bool is_pause, is_inside, has_locked;
    pv_marker marker;
    pv_pause pause;
} visit;

bool pv_gate_is_closed(void) { return closed; }

void pv_park_if_ending(void) {
    while (closed && pv_this_thread() != closer) pv_sleep_us(UINT_MAX);
}

PV_INLINE void end_scope(visit *visit) {
    if (visit->is_inside) pv_park_if_ending();
}

#define VISIT(name) visit name __attribute__((cleanup(end_scope))); name.is_inside = false

static bool others_are_visiting(void) {
    for (pv_thread *thread = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE); thread; thread = thread->next)
        if (thread != closer && __atomic_load_n(&thread->visits, __ATOMIC_ACQUIRE)) return true;
    return false;
}

void pv_gate_close(void) {
    closer = pv_this_thread();
    closed = true;
    if (__atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE) != closer || closer->next) pv_sleep_us(1000); /* for their counts, written with no fence */
    for (int waited = 0; others_are_visiting() && waited < CLOSING_PATIENCE_MS; waited++) pv_sleep_us(1000);
}

/* After closing, Python still runs on the closing thread, and under a visit in progress. */
PV_NOINLINE static bool is_turned_away(pv_thread *thread) {
    if (thread == closer ? Py_IsInitialized() || pv_guard_innermost() : thread->visits > 1 && Py_IsInitialized()) return false;
    __atomic_store_n(&thread->visits, thread->visits - 1, __ATOMIC_RELEASE);
    /* A daemon thread must not take the error value for a result. */
    pv_guard *guard = pv_guard_innermost();
    if (guard) pv_mark_failed(guard);
    pv_guard_fail(NULL);
    return true;
}

PV_INLINE bool enter_as(visit *visit, pv_marker_kind kind) {
    PV_SAVE_REGISTERS();
    struct pv_local *local = visit->local = pv_ready_local();
    pv_errors error_number = pv_read_errors(local->error_number);
    pv_thread *thread = visit->thread = local->thread;
    __atomic_store_n(&thread->visits, thread->visits + 1, __ATOMIC_RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    if (PV_UNLIKELY(closed) && is_turned_away(thread)) return false;
    pv_push_marker(local, &visit->marker, kind);
    visit->is_inside = true, visit->saved_errno = kind == PV_IN_CALLBACK ? local->errno_for_python : error_number;
    if (kind == PV_IN_CALLBACK) local->errno_for_python = error_number;
    if (PV_UNLIKELY(visit->is_pause = thread->top)) pv_begin_pause(thread, &visit->pause);
    /* Under a call of ours, the thread's state is at hand, unless another tool has taken the GIL again. */
    visit->resumed = local->python_state && PyThreadState_GetUnchecked() != local->python_state ? local->python_state : NULL;
    if (PV_LIKELY(visit->resumed)) {
        PyEval_RestoreThread(visit->resumed);
    } else {
        if (!PyGILState_GetThisThreadState()) pv_adopt_thread();
        visit->gil = PyGILState_Ensure();
    }
    if (!PV_HAS_GIL) visit->has_locked = pv_take_host_lock();
    visit->type = NULL, pv_paused_visits += visit->is_pause;
    if (PV_UNLIKELY(!visit->resumed || pv_has_exception(visit->resumed))) PyErr_Fetch(&visit->type, &visit->value, &visit->traceback);
    visit->job_context = PV_UNLIKELY(local->needs_job_context) ? pv_enter_job_context() : NULL;
    return true;
}

PV_INLINE bool enter(visit *visit) { return enter_as(visit, PV_IN_VISIT); }

PV_INLINE void leave(visit *visit) {
    struct pv_local *local = visit->local;
    pv_thread *thread = visit->thread;
    if (PV_UNLIKELY(local->marker != &visit->marker)) pv_gate_stop(PV_JUMPED_OVER, local->callee);
    if (PV_UNLIKELY(visit->job_context)) pv_leave_job_context(visit->job_context);
    pv_finish_drops();
    if (PV_UNLIKELY(visit->type)) PyErr_Restore(visit->type, visit->value, visit->traceback);
    if (visit->is_pause) pv_end_pause(thread, &visit->pause), pv_paused_visits--;
    __atomic_store_n(&pv_visits, pv_visits + 2, __ATOMIC_RELAXED);
    if (!PV_HAS_GIL && visit->has_locked) (void)pv_give_up_host_lock();
    if (PV_LIKELY(visit->resumed)) PyEval_SaveThread();
    else PyGILState_Release(visit->gil);
    bool is_callback = visit->marker.kind == PV_IN_CALLBACK;
    pv_write_errors(local->error_number, is_callback ? local->errno_for_python : visit->saved_errno);
    if (is_callback) local->errno_for_python = visit->saved_errno;
    local->marker = visit->marker.outer, visit->is_inside = false;
    __atomic_store_n(&thread->visits, thread->visits - 1, __ATOMIC_RELEASE);
}

void pv_gate_group(uint64_t before) { pv_visit(pv_group_failures, &before); }

static void raise_refusal(const pv_closure *closure, pv_refusal refusal) {
    pv_refuse("turned_away", "(si)", closure->name, refusal);
}

void pv_gate_refuse(pv_closure *closure, pv_refusal refusal, void *result) {
    VISIT(visit);
    pv_closure_return_error(closure, result);
    if (!pv_guard_admits(pv_closure_identity(closure)) || !enter(&visit)) return;
    raise_refusal(closure, refusal);
    /* Whichever frame meets the stack's end, only the listeners that led there are skipped. */
    pv_report_exception(refusal == PV_TOO_DEEP ? NULL : pv_closure_identity(closure));
    leave(&visit);
}

bool pv_gate_check_signals(void) {
    VISIT(visit);
    if (!enter(&visit)) return true;
    bool raised = PyErr_CheckSignals() != 0;
    if (raised) pv_report_exception(NULL);
    leave(&visit);
    return raised;
}

bool pv_gate_interrupt(void) {
    VISIT(visit);
    if (!enter(&visit)) return true;
    PyErr_SetNone(PyExc_KeyboardInterrupt);
    pv_report_exception(NULL);
    leave(&visit);
    return true;
}

bool pv_visit(void (*run)(void *), void *context) {
    VISIT(visit);
    if (!enter(&visit)) return false;
    run(context);
    leave(&visit);
    return true;
}

static void drop(void *object) { Py_DECREF(object); }

void pv_gate_drop(void *object) { pv_visit(drop, object); }

void pv_gate_pause(void) {
    VISIT(visit);
    if (enter(&visit)) leave(&visit);
}

PV_INLINE PyObject *call_function(void *context, PyObject **arguments, Py_ssize_t count) {
    return pv_vectorcall(((Function *)context)->callable, arguments, count);
}

PV_NOINLINE static void call_error_hook(pv_closure *closure, void *result, void **arguments) {
    bool was_locked = pv_give_up_host_lock();
    pv_write_errors(&errno, pv_local.errno_for_python);
    pv_call(closure->signature, closure->on_error, result, arguments);
    pv_local.errno_for_python = pv_read_errors(&errno);
    pv_retake_host_lock(was_locked);
}

void pv_gate_call(pv_closure *closure, void *result, void **arguments) {
    VISIT(visit);
    bool is_skipped = PV_UNLIKELY(__atomic_load_n(&pv_skipping_guards, __ATOMIC_RELAXED)) && !pv_guard_admits(pv_closure_identity(closure));
    if (is_skipped || !enter_as(&visit, PV_IN_CALLBACK)) return pv_closure_return_error(closure, result);
    const pv_last_call *exit = NULL;
    Function *function = closure->context; /* NULL if it was released while this thread waited for the GIL */
    if (PV_LIKELY(function && pv_is_alive(function) && function->callable)) Py_INCREF(function); /* it may release itself */
    else function = NULL, raise_refusal(closure, PV_RELEASED);
    if (PV_UNLIKELY(!function || pv_call_python(call_function, function, function->signature, function->name, &function->results, result, arguments))) {
        pv_closure_return_error(closure, result);
        exit = pv_report_failure(pv_closure_identity(closure));
        if (!exit && function && closure->on_error) call_error_hook(closure, result, arguments);
    }
    Py_XDECREF(function);
    leave(&visit);
    if (exit) pv_fail_by_exit(exit);
}

void pv_gate_walk(const pv_job *job, pv_walk *walk) {
    VISIT(visit);
    if (!enter_as(&visit, PV_IN_CALLBACK)) return;
    const pv_last_call *exit = pv_walk_in_batches(job, walk);
    leave(&visit);
    if (exit) pv_fail_by_exit(exit);
}

/* The delegate skips a listener that has failed, and gives C the error value. */
void pv_gate_listen(const struct pv_listener *listener, void *result, void **arguments) {
    VISIT(visit);
    const pv_last_call *exit = NULL;
    if (!enter_as(&visit, PV_IN_CALLBACK)) return;
    if (pv_call_listener_from_c(listener, result, arguments) && !(exit = pv_report_failure(NULL)) && pv_listener_never_returns(listener))
        exit = &pv_to_landing;
    leave(&visit);
    if (exit) pv_fail_by_exit(exit);
}
