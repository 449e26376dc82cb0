/* Whether a worker helps a parallel job of Python, where there is no GIL.
 *
 * Threads that count references to one object, such as a global, can be much slower than one alone, and
 * only trying shows it. So a worker pauses, ever more seldom, and sits out while the job is faster so.
 */
#ifndef PV_TRIAL_H
#define PV_TRIAL_H

#include "task.h"

/* It starts zeroed. */
typedef struct {
    int64_t since, length; /* of this spell of work */
    size_t done_before;
    unsigned losses; /* in a row */
} pv_trial;

void pv_sit_out_if_in_the_way(pv_trial *trial, const pv_task *task); /* between batches */

#endif
