/* What keeps long or endless native work from ignoring Ctrl-C or running off its stack. */
#ifndef PV_WATCHDOG_H
#define PV_WATCHDOG_H

#include "system.h"

typedef enum { PV_GO_ON, PV_STOPPED, PV_TOO_FAR_DOWN } pv_descent;

/* For a function that may recurse, to call as it starts. Now and then it polls. */
pv_descent pv_descend(void);

/* For loops to call now and then. Returns true, with an exception reported, to stop them. */
bool pv_poll(void);

enum { PV_PAUSE_NS = 30 * 1000 * 1000 }; /* how long a signal may wait */

#endif
