/* How every host ends a mark pass, and decides when the next is due. */
#ifndef PV_SWEEP_H
#define PV_SWEEP_H

#include "mark.h"
#include "natives.h"

enum { PV_OVERHEAD = 128 }; /* of an owner's record and object */

/* Frees the plain natives that are garbage, if that is known, and adds the rest to `kept`. */
bool pv_sweep_and_end(pv_pass *pass, pv_census *kept);

/* Once the host has freed its own garbage. Gives the work that the pass is reckoned to have been. */
size_t pv_set_pace(const pv_pass *pass, pv_census kept);

extern size_t pv_spare_bytes; /* of free pages, that are not given back to the system */

#endif
