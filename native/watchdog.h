/* What keeps long or endless native work from ignoring Ctrl-C or running off its stack. */
#ifndef PV_WATCHDOG_H
#define PV_WATCHDOG_H

#include "frames.h"

enum {
    PV_STACK_MARGIN = 256 << 10, /* for a frame's locals, and for Python to make the exception */
    PV_DESCENTS_PER_POLL = 4096,
};

typedef enum { PV_GO_ON, PV_STOPPED, PV_TOO_FAR_DOWN } pv_descent;

/* For a function that may recurse, to call as it starts. Now and then it polls. */
pv_descent pv_descend_slowly(pv_thread *thread);

PV_INLINE bool pv_may_descend(pv_thread *thread) {
    return PV_LIKELY(thread->descents-- && (uintptr_t)PV_FRAME_ADDRESS() >= thread->stack_floor);
}

PV_INLINE pv_descent pv_descend(pv_thread *thread) { return pv_may_descend(thread) ? PV_GO_ON : pv_descend_slowly(thread); }

/* For loops to call now and then. Returns true, with an exception reported, to stop them. */
bool pv_poll(void);

enum { PV_PAUSE_NS = 30 * 1000 * 1000 }; /* how long a signal may wait */

#endif
