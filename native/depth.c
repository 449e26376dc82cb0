/* The half of watchdog.h that needs no Python. */
#include "watchdog.h"

enum { DEEPEST_STACK = 256 << 20 }; /* where the system sets no limit */

PV_NOINLINE static uintptr_t find_stack_floor(void) {
    uintptr_t low;
    size_t size;
    if (!pv_stack_bounds(&low, &size)) return 1;
    if (size > DEEPEST_STACK) return low + size - DEEPEST_STACK;
    /* A small stack keeps half of itself in reserve. */
    return low - (size < 2 * PV_STACK_MARGIN ? PV_STACK_MARGIN - size / 2 : 0);
}

pv_descent pv_descend_slowly(pv_thread *thread) {
    bool is_due = thread->descents > PV_DESCENTS_PER_POLL && thread->stack_floor;
    if (thread->descents > PV_DESCENTS_PER_POLL) thread->descents = PV_DESCENTS_PER_POLL;
    if (!thread->stack_floor) thread->stack_floor = find_stack_floor() + PV_STACK_MARGIN;
    /* Further down than the margin is some other stack, such as a coroutine's. */
    if (thread->stack_floor - (uintptr_t)PV_FRAME_ADDRESS() - 1 < PV_STACK_MARGIN) return PV_TOO_FAR_DOWN;
    return is_due && pv_poll() ? PV_STOPPED : PV_GO_ON;
}
