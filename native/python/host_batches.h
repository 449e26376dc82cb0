/* A parallel job of Python functions, where there is no GIL.
 *
 * A thread makes the arguments for some elements in one hold of the host's lock, and makes those calls
 * without it. The views of one call are its *row*.
 *
 * Their bytes are the job's: all other Python waits for it, and no two of its elements meet. So, as in
 * compiled code, this thread reads and writes numbers there with no lock. All else takes it as ever.
 */
#ifndef PV_PYTHON_HOST_BATCHES_H
#define PV_PYTHON_HOST_BATCHES_H

#include "function.h" /* first, for Python.h */

#include "../job.h"

/* In a callback's visit. It gives the exit of a function that has failed, or NULL. */
const pv_last_call *pv_walk_in_batches(const pv_job *job, pv_walk *walk);

#ifdef Py_GIL_DISABLED

enum { PV_MOST_PARTS = 12 };

typedef struct {
    size_t count;
    struct pv_own {
        View *view;   /* or NULL */
        Field *field; /* of which it is the value, unless it is an argument */
    } *views;
} pv_row;

/* An embedded struct or array that a job has asked for. Its later rows have a view of that ready. */
typedef struct {
    size_t parent;    /* in the row */
    Py_ssize_t field; /* among the parent's */
} pv_wanted_part;

extern _Thread_local struct pv_batching {
    const pv_row *row; /* NULL outside such a call */
    size_t part_count;
    pv_wanted_part parts[PV_MOST_PARTS];
} pv_batching;

#endif
#endif
