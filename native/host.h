/* What the heap and error records ask of their *host*: Python (python/), or an exported library
 * (pyvtable/exports/host/). Any thread may call these, but not under the host's lock unless that is the GIL. */
#ifndef PV_HOST_H
#define PV_HOST_H

#include <stdbool.h>

/* Waits, with this thread's stack on show, until the mark pass that asked for it has ended. */
void pv_gate_pause(void);

/* The same, for a mark pass of its own: if one is still due, or if memory `is_short`. */
void pv_gate_collect(bool is_short);

/* Lets go of an error record's object. */
void pv_gate_drop(void *object);

#endif
