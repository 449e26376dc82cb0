/* The exceptions that wait in a guard.
 *
 * A main loop may keep its guard for ever. So a record keeps only the first few and the latest, a
 * `guard(on_error=)` hears of each at once, and a thread of ours prints those that have waited a
 * second. That thread runs only while some are waiting.
 *
 * No Python runs until an exception is in its record, so Ctrl-C cannot lose it.
 */
#include "code.h"

#include <stdatomic.h>

enum {
    MOST_KEPT = 22,         /* of those that have been printed, and again of those that have not */
    MOST_IN_BROADCAST = 1 << 14, /* as they will become one group */
    PATIENCE_NS = 1000 * 1000 * 1000,
    NAP_US = 50 * 1000,
};

typedef struct record {
    pv_failed core;
    struct record *next, **link; /* among those that are watched, if `link` */
    int64_t since;
    PyObject *interrupt; /* the first, which is never left out */
    size_t count, capacity, printed, left_out, left_out_of_print;
    struct item { PyObject *exception; uint64_t at; } *items;
} record;

static record *watched;
static atomic_bool has_watcher;

static void stop_watching(record *self) {
    if (!self->link) return;
    __atomic_store_n(self->link, self->next, __ATOMIC_SEQ_CST);
    if (self->next) self->next->link = self->link;
    self->link = NULL;
}

static void forget_parents(void) {
    while (watched) stop_watching(watched);
    has_watcher = false;
}

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, forget_parents); }

static PyObject *list_of(const record *self, size_t first, size_t left_out) {
    PyObject *list = PyList_New(0), *more = list && left_out ? PyObject_CallMethod(pv_refusals, "LeftOut", "n", (Py_ssize_t)left_out) : NULL;
    for (size_t i = first; !PyErr_Occurred() && i < self->count; i++) PyList_Append(list, self->items[i].exception);
    if (more) PyList_Append(list, more);
    Py_XDECREF(more);
    if (PyErr_Occurred()) Py_CLEAR(list);
    return list;
}

static void print_overdue(void *unused) {
    (void)unused;
    for (record *self = watched; self;) {
        bool is_waiting = __atomic_load_n(&self->core.is_waiting, __ATOMIC_RELAXED);
        if (is_waiting && pv_now_ns() - self->since < PATIENCE_NS) {
            self = self->next;
            continue;
        }
        stop_watching(self);
        if (is_waiting) {
            pv_begin_atomic();
            PyObject *overdue = list_of(self, self->printed, self->left_out_of_print);
            self->printed = self->count, self->left_out_of_print = 0;
            pv_end_atomic();
            if (!overdue || pv_tell(pv_refusals, "print_overdue", "(N)", overdue)) PyErr_WriteUnraisable(NULL);
        }
        self = watched; /* Python has run */
    }
}

static void *watch(void *unused) {
    do {
        do pv_sleep_us(NAP_US);
        while (__atomic_load_n(&watched, __ATOMIC_SEQ_CST) && pv_visit(print_overdue, NULL));
        has_watcher = false;
    } while (__atomic_load_n(&watched, __ATOMIC_SEQ_CST) && !pv_gate_is_closed() && !atomic_exchange(&has_watcher, true));
    return unused;
}

static void start_watching(record *self) {
    if (self->link) return;
    self->since = pv_now_ns(), self->link = &watched;
    if ((self->next = watched)) self->next->link = &self->next;
    __atomic_store_n(&watched, self, __ATOMIC_SEQ_CST);
    if (!atomic_exchange(&has_watcher, true) && !pv_start_thread(watch)) has_watcher = false;
}

/* It needs no GIL, so that a guard can note a callback that was turned away at exit. */
void pv_mark_failed(pv_guard *guard) {
    if (!guard->failure && (guard->failure = calloc(1, sizeof(record)))) ((pv_failed *)guard->failure)->is_waiting = true;
}

static void leave_out(record *self, size_t first, size_t end) {
    if (first >= end) return;
    for (size_t i = first; i < end; i++) pv_drop_later(self->items[i].exception);
    memmove(self->items + first, self->items + end, (self->count - end) * sizeof *self->items);
    self->count -= end - first, self->left_out += end - first;
    if (first < self->printed) self->printed -= end - first;
    else self->left_out_of_print += end - first;
}

static bool add(record *self, PyObject *exception) {
    if (self->count == self->capacity) {
        struct item *grown = realloc(self->items, (2 * self->capacity + 1) * sizeof *grown);
        if (!grown) return false;
        self->items = grown, self->capacity = 2 * self->capacity + 1;
    }
    self->items[self->count++] = (struct item){Py_NewRef(exception), self->core.latest};
    size_t most = pv_this_thread()->broadcasts ? MOST_IN_BROADCAST : MOST_KEPT;
    leave_out(self, most, self->printed);
    leave_out(self, self->printed + most, self->count - 1);
    return true;
}

PyObject *pv_take_failures(void **failure) {
    record *self = *failure;
    *failure = NULL;
    if (!self) return PyList_New(0);
    pv_begin_atomic();
    stop_watching(self);
    bool has_interrupt = !self->interrupt;
    for (size_t i = 0; i < self->count; i++) has_interrupt |= self->items[i].exception == self->interrupt;
    PyObject *list = list_of(self, 0, self->left_out - !has_interrupt);
    /* With none, a callback was turned away because the interpreter is ending. */
    PyObject *last = !self->count ? PyObject_CallNoArgs(PyExc_SystemExit) : has_interrupt ? NULL : Py_NewRef(self->interrupt);
    if (list && last && PyList_Append(list, last)) Py_CLEAR(list);
    for (size_t i = 0; i < self->count; i++) pv_drop_later(self->items[i].exception);
    pv_drop_later(self->interrupt), pv_drop_later(last);
    free(self->items), free(self);
    pv_end_atomic();
    return list;
}

PyObject *pv_latest_failure(void) {
    pv_guard *guard = pv_guard_innermost();
    record *self = guard ? guard->failure : NULL;
    return self && self->count ? self->items[self->count - 1].exception : NULL;
}

PyObject *pv_take_exception(void) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    if (traceback) PyException_SetTraceback(error, traceback);
    Py_XDECREF(type);
    Py_XDECREF(traceback);
    return error;
}

void pv_raise_again(PyObject *exception) {
    PyErr_Restore(Py_NewRef(Py_TYPE(exception)), exception, PyException_GetTraceback(exception));
}

/* Blocks. */

void pv_open_block(pv_block *block) {
    pv_guard_open(&block->guard);
    block->guard.kind = PV_OF_BLOCK, block->visits = pv_this_thread()->visits;
}

static bool is_running(PyObject *weak_coroutine) {
    PyObject *coroutine = PyObject_CallNoArgs(weak_coroutine);
    PyObject *answer = coroutine ? PyObject_GetAttrString(coroutine, "cr_running") : NULL;
    PyErr_Clear();
    pv_drop_later(coroutine), pv_drop_later(answer);
    return answer == Py_True;
}

static void note_running_tasks(void) {
    for (pv_guard *guard = pv_local.chain; guard; guard = guard->outer)
        if (guard->kind == PV_OF_BLOCK && ((pv_block *)guard)->task) guard->is_suspended = !is_running(((pv_block *)guard)->task);
}

/* Of a block whose own C call this failure is under. One that is deeper may yet be handled. */
static PyObject *hook_for(pv_guard *innermost) {
    for (pv_guard *guard = innermost; guard && guard->kind != PV_CATCHING; guard = guard->outer) {
        pv_block *block = (pv_block *)guard;
        if (guard->is_abandoned || guard->is_suspended || (guard == innermost && guard->kind == PV_OF_CALL)) continue;
        if (guard->kind == PV_OF_CALL || block->visits + 1 != pv_local.thread->visits) break;
        if (block->on_error) return Py_NewRef(block->on_error);
    }
    return NULL;
}

static void call_hook(PyObject *hook, PyObject *exception) {
    pv_marker marker; /* it is no callback, so it cannot unwind for a last call */
    pv_errors error_number = pv_local.errno_for_python;
    pv_push_marker(&pv_local, &marker, PV_IN_VISIT);
    PyObject *answer = PyObject_CallOneArg(hook, exception);
    if (!answer) PyErr_WriteUnraisable(hook);
    Py_XDECREF(answer);
    pv_local.marker = marker.outer, pv_local.errno_for_python = error_number;
}

/* Reporting. */

/* Ctrl-C is pressed again for whatever Python runs next. That is each callback, for as long as C goes
 * on, so after a second it is printed as any other exception is. */
static bool can_put_off_interrupt(void) {
    static const void *caller;
    static int64_t since;
    int64_t now = pv_now_ns();
    if (caller != PyEval_GetFrame() || !since) caller = PyEval_GetFrame(), since = now;
    if (now - since < PATIENCE_NS) return true;
    return since = 0, false;
}

static void report_unguarded(PyObject *exception) {
    PyDict_SetItemString(PyThreadState_GetDict(), PV_UNGUARDED_FAILURE, exception);
    if (pv_local.last_kind == PV_INTERRUPT && can_put_off_interrupt()) return PyErr_Clear(), PyErr_SetInterrupt();
    pv_raise_again(Py_NewRef(exception));
    PyErr_WriteUnraisable(NULL);
}

static pv_failure_kind kind_of(PyObject *exception) {
    if (PyErr_GivenExceptionMatches(exception, PyExc_KeyboardInterrupt)) return PV_INTERRUPT;
    return PyErr_GivenExceptionMatches(exception, PyExc_RecursionError) ? PV_RUNAWAY : PV_ORDINARY;
}

void pv_report_exception(const void *function) {
    PyObject *exception = pv_take_exception(), *hook = NULL;
    pv_failure_kind kind = pv_local.last_kind = kind_of(exception);
    pv_begin_atomic();
    note_running_tasks();
    pv_guard *guard = pv_guard_innermost();
    if (guard) pv_mark_failed(guard);
    pv_guard_fail(function);
    record *self = guard ? guard->failure : NULL;
    if (self) self->core.latest = pv_local.last_failure;
    bool is_kept = self && add(self, exception);
    if (is_kept) {
        if (kind == PV_INTERRUPT && !self->interrupt) self->interrupt = Py_NewRef(exception), guard->interrupted = true;
        bool ends_its_guard = guard->kind == PV_OF_CALL && function && function == pv_local.callee;
        if (!ends_its_guard) start_watching(self), hook = hook_for(guard);
    }
    pv_end_atomic();
    if (!is_kept) report_unguarded(exception);
    if (hook) call_hook(hook, exception);
    pv_local.last_kind = kind;
    Py_XDECREF(hook);
    Py_DECREF(exception);
}

void pv_group_failures(void *since) {
    record *self = pv_guard_innermost()->failure;
    size_t first = self->count;
    while (first && self->items[first - 1].at > *(uint64_t *)since) first--;
    pv_begin_atomic();
    PyObject *group = PyObject_CallFunction(PyExc_BaseExceptionGroup, "sN", "listeners failed", list_of(self, first, 0));
    if (group) {
        while (self->count > first) pv_drop_later(self->items[--self->count].exception);
        if (self->printed > first) self->printed = first;
        add(self, group), start_watching(self);
    }
    PyErr_Clear(); /* the exceptions then stay apart */
    pv_drop_later(group);
    pv_end_atomic();
}
