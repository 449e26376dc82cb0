/* A guard is where exceptions wait while C is on the stack.
 *
 * Each thread has a chain of guards, innermost first. Only that thread touches the chain. A
 * function that fails leaves its exception in the innermost guard, and is not entered again until
 * that guard ends. Whoever opened the guard raises what it finds there.
 *
 * Compiled code must notice a failure after every call, with or without a guard, and a thread-local
 * is too slow for that. So two global counters say when it is worth looking.
 */
#ifndef PV_GUARD_H
#define PV_GUARD_H

#include <errno.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* cdef: begin */
typedef struct pv_guard {
    struct pv_guard *outer;
    void *failure;       /* NULL, or the gate's list of exceptions */
    size_t reported;     /* its length */
    uint64_t reported_at; /* pv_failures, when the last was added */
    const void **failed; /* the functions that have failed */
    size_t failed_count;
    uint64_t outer_failure; /* the thread's last failure before this guard, which hides its own */
    bool interrupted;    /* by Ctrl-C: every other function gets one more call, to clean up */
    bool is_catching;    /* compiled code takes its exceptions out again: see compiled.h */
    bool abandoned;      /* ended from another thread, so it stays in the chain and is skipped */
} pv_guard;

void pv_guard_open(pv_guard *guard);

/* Returns false, and abandons the guard, if another thread opened it. */
bool pv_guard_close(pv_guard *guard);

extern uint64_t pv_failures;       /* on all threads, ever */
extern uint64_t pv_skipping_guards; /* while this is zero, pv_guard_admits is true */

/* Whether a call on this thread has failed since pv_failures was `before`. */
bool pv_guard_failed_since(uint64_t before);

/* Notes that a call has failed, and has the innermost guard skip `function`, if not NULL. */
void pv_guard_fail(const void *function);

/* Whether `function` may run. A refusal counts as a failed call. */
bool pv_guard_admits(const void *function);
/* cdef: end */

pv_guard *pv_guard_innermost(void);

/* All that every call needs of its thread, together, since finding a thread-local is not free. */
extern _Thread_local struct pv_local {
    pv_guard *chain;
    uint64_t last_failure;
    struct pv_thread *thread; /* see frames.h */
    void *python_state;       /* while a call from Python has released the GIL */
    int *error_number;        /* &errno, once it is known */
    int errno_for_python;
} pv_local;

static inline int *pv_error_number(struct pv_local *local) {
    return local->error_number ? local->error_number : (local->error_number = &errno);
}

static inline void pv_guard_open_on(struct pv_local *local, pv_guard *guard) {
    *guard = (pv_guard){.outer = local->chain, .outer_failure = local->last_failure};
    local->chain = guard;
}

static inline void pv_guard_close_on(struct pv_local *local, pv_guard *guard) {
    if (local->chain != guard || guard->failed) pv_guard_close(guard);
    else local->chain = guard->outer, local->last_failure = guard->outer_failure;
}

#endif
