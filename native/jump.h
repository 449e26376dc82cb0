/* Ways out of a function other than its return. A jump may pass over C's frames, and never over
 * Python's, compiled code's or ours.
 *
 * - A callback that must not return jumps to a *landing*: the call of ours that entered C.
 * - A C function that will jump is not called where a callback asks for it. The callback unwinds
 *   as for an exception, and makes that *last call* as it leaves.
 *
 * Either is first noted as the thread's `exit`, and taken once our own frames have ended. Landings
 * cost time, so there are none until the program has declared something NoReturn.
 *
 * C may also jump by itself. So our frames keep a chain of *markers*, and one that is found dead stops
 * the process, as nothing that was under it can be trusted. Compiled code has none: it seals the records
 * that it keeps on the stack, and a broken seal stops the process too.
 */
#ifndef PV_JUMP_H
#define PV_JUMP_H

#include "call.h"
#include "guard.h"
#include "system.h"

/* cdef: begin */
extern uint64_t pv_jumps_are_declared;

typedef struct pv_last_call {
    const pv_signature *signature;
    void *function;
    void **arguments;
} pv_last_call;

/* For a function that C can call, as it ends after a failure. It returns if there is no exit, or
 * with true if its caller is a landing, which will see to it. */
bool pv_take_exit(const void *function, int64_t never_returns);

/* For compiled code: what to call at once in place of `function`, to give it a guard and a landing
 * as Python would. pv_after_call finds its exceptions. */
void *pv_guarded(pv_signature *signature, void *function);
/* cdef: end */

static inline bool pv_may_jump(void) { return PV_UNLIKELY(__atomic_load_n(&pv_jumps_are_declared, __ATOMIC_RELAXED)); }

extern const pv_last_call pv_to_landing; /* as an exit */

/* For after all Python has run, or a finalizer's callback could take it. */
static inline void pv_fail_by_exit(const pv_last_call *exit) { pv_local.exit = exit, pv_guard_fail(NULL); }

/* These two return by either way, and leave the exit to their caller. `callee` is what `run` calls. */
void pv_run_with_landing(const void *callee, void (*run)(void *), void *context);
void pv_call_with_landing(const pv_signature *signature, void *function, void *result, void **arguments);

/* After a landing, in its guard: ends a jump, or lets the unwinding for a last call go on. */
void pv_settle_exit(void);

/* For a function that only passes its call on, and so holds nothing that a jump could lose. */
void pv_pass_landing_on(const void *function, const void *callee);

typedef enum { PV_IN_VISIT, PV_IN_CALLBACK, PV_AT_LANDING } pv_marker_kind;

typedef struct pv_marker {
    struct pv_marker *outer, *self;
    pv_marker_kind kind;
} pv_marker;

void pv_check_marker_slowly(const pv_marker *marker);

PV_INLINE void pv_check_markers(struct pv_local *local) {
    const pv_marker *marker = local->marker;
    if (marker && PV_UNLIKELY((char *)marker < PV_FRAME_ADDRESS() || marker->self != marker)) pv_check_marker_slowly(marker);
}

PV_INLINE void pv_push_marker(struct pv_local *local, pv_marker *marker, pv_marker_kind kind) {
    pv_check_markers(local);
    *marker = (pv_marker){local->marker, marker, kind};
    local->marker = marker;
}

#endif
