/* What keeps long or endless native work from ignoring Ctrl-C or running off its stack. */
#ifndef PV_WATCHDOG_H
#define PV_WATCHDOG_H

#include <stdbool.h>
#include <stdint.h>

/* cdef: begin */
#define PV_STACK_MARGIN 262144

/* A stack pointer less than PV_STACK_MARGIN above this is too deep for another call. */
uintptr_t pv_stack_floor(void);

/* For loops to call now and then. Returns true, with an exception reported, to stop them. */
bool pv_poll(void);
/* cdef: end */

enum { PV_PAUSE_NS = 30 * 1000 * 1000 }; /* how long a signal may wait */

int64_t pv_now_ns(void);

#endif
