/* A guard is where exceptions wait while C is on the stack.
 *
 * Each thread has a chain of guards, innermost first. Only that thread touches the chain. A
 * function that fails leaves its exception in the innermost guard, and whoever opened the guard
 * raises what it finds there. If the function was an argument of the guarded call, it is not entered
 * again until that ends. Any other is an event handler, and its next call is a new event.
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

#include "system.h"

typedef struct pv_signature pv_signature; /* call.h needs libffi, which an exported library does without */

/* cdef: begin */
typedef enum {
    PV_OF_CALL,  /* or of a job */
    PV_CATCHING, /* compiled code takes its exceptions out again: see compiled.h */
    PV_OF_BLOCK, /* the start of a pv_block */
} pv_guard_kind;

typedef struct pv_guard {
    struct pv_guard *outer;
    void *failure;                 /* NULL, or a pv_failed */
    uint64_t outer_failure;        /* the thread's last failure before this guard, which hides its own */
    const pv_signature *signature; /* NULL, or that of the call, which has these `arguments` */
    void **arguments;
    uint8_t kind;
    bool interrupted;  /* by Ctrl-C: each other argument gets one more call, to clean up */
    bool is_suspended; /* its task was not running at the last failure */
    bool is_abandoned; /* ended from another thread, so it stays in the chain */
} pv_guard;

void pv_guard_open(pv_guard *guard);

/* Returns false, and abandons the guard, if another thread opened it. */
bool pv_guard_close(pv_guard *guard);

extern uint64_t pv_failures;       /* on all threads, ever */
extern uint64_t pv_skipping_guards; /* while this is zero, pv_guard_admits is true */

/* Whether the function at an address may run. A refusal counts as a failed call. */
bool pv_guard_admits(const void *function);

/* C's own `errno`, for compiled code. */
int64_t pv_get_errno(void);
void pv_set_errno(int64_t value);
/* cdef: end */

/* The start of the gate's record of a guard's exceptions. */
typedef struct {
    uint64_t latest; /* pv_failures, when the last was added */
    bool is_waiting; /* the guard is still open. Another thread reads this. */
    const void **skipped;
    size_t skipped_count;
} pv_failed;

pv_guard *pv_guard_innermost(void);

/* Whether a call on this thread has failed since pv_failures was `before`. */
bool pv_guard_failed_since(uint64_t before);

/* Whether the innermost guard has been given an exception since then. */
bool pv_guard_has_exception_since(uint64_t before);

/* Notes that a call has failed: of the function at an address, unless that is NULL. */
void pv_guard_fail(const void *function);

/* For one of the listeners behind a delegate's address, which are skipped one by one. */
void pv_guard_fail_part(const void *function, const void *listener);
bool pv_guard_admits_part(const void *function, const void *listener);

typedef enum { PV_ORDINARY, PV_INTERRUPT, PV_RUNAWAY } pv_failure_kind;

/* All that every call needs of its thread, together, since finding a thread-local is not free. */
extern _Thread_local struct pv_local {
    pv_guard *chain;
    uint64_t last_failure;
    struct pv_thread *thread; /* see frames.h */
    void *python_state;       /* while a call from Python has released the GIL */
    int *error_number;        /* &errno, while there is a `thread` */
    pv_errors errno_for_python;
    bool needs_job_context;   /* see python/context.c */
    pv_failure_kind last_kind;
    size_t movable_pins;      /* that its conversions hold: see python/lending.c */
    const void *callee;       /* of the innermost guarded call */
    struct pv_marker *marker; /* the rest is for jump.h */
    const struct pv_last_call *exit;
    void *next_callee, *caught;
} pv_local;

static inline void pv_guard_open_on(struct pv_local *local, pv_guard *guard) {
    *guard = (pv_guard){.outer = local->chain, .outer_failure = local->last_failure};
    local->chain = guard;
}

static inline void pv_guard_close_on(struct pv_local *local, pv_guard *guard) {
    if (PV_UNLIKELY(local->chain != guard || guard->failure)) pv_guard_close(guard);
    else local->chain = guard->outer, local->last_failure = guard->outer_failure;
}

#endif
