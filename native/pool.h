/* The thread pool. It runs each task once those before it have finished, with no help from Python.
 *
 * One lock covers the queue and every task's `pool` fields, and is never held while a task runs.
 * A ready task stays in the queue until it has all the threads that it can use, or one of them
 * runs out of elements. The last thread to leave finishes it, which readies its followers and puts
 * it on a list for its owner to take. Until then the owner must keep it, and its edges, alive.
 *
 * Workers sleep when idle, and never wait for the GIL on their own account. A separate thread
 * tells Python when a watched task finishes.
 *
 * An idle worker takes no signal from outside. A busy one blocks only those that its task's submitter
 * did, since threads and child processes inherit the mask. Linux offers Ctrl-C to the main thread first.
 */
#ifndef PV_POOL_H
#define PV_POOL_H

#include "task.h"

/* cdef: begin */
typedef struct pv_edge {
    pv_task *before;
    bool is_vital; /* if `before` fails, the follower is cancelled */
    pv_task *follower;
    struct pv_edge *next;
} pv_edge;

/* Returns false if no worker can be started. */
bool pv_pool_start(unsigned worker_count);

/* A serial task of the caller's may be waited for first. It is then submitted later, with no edges, or never. */
void pv_pool_submit(pv_task *task, pv_edge *edges, size_t edge_count);

/* Whether it has finished, after working on it or waiting some milliseconds: Ctrl-C must get in. */
bool pv_pool_wait(pv_task *task, bool may_work);

/* No more of its elements will start. It finishes when those before it and its threads have. */
void pv_pool_cancel(pv_task *task);

/* The id of the next finished task, or 0. Each comes once, after those that it followed. */
uint64_t pv_pool_take_finished(void);

/* Has `notify` called, on a thread of its own, once `task` finishes, or soon if that is NULL. */
void pv_pool_watch(pv_task *task, void (*notify)(void));

/* In a forked child, where the pool starts empty: fails a task that the parent had pending. */
void pv_pool_orphan(pv_task *task);
/* cdef: end */

#endif
