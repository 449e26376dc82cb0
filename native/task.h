/* A task is one run of some jobs, laid end to end, shared out among the threads that join it.
 *
 * A thread takes the next few elements at a time, as many as last about 20 microseconds, so uneven
 * work balances itself. They are taken in order, and a failure only stops those after it. So when
 * all threads have left, everything before the lowest failure is done.
 */
#ifndef PV_TASK_H
#define PV_TASK_H

#include "totals.h"

/* cdef: begin */
/* What one thread brings back from a task. */
typedef struct pv_share {
    pv_outcome outcome;
    size_t failed_at;
    pv_guard guard;
    bool is_a_workers;  /* and not that of a thread that waits */
    uintptr_t snapshot; /* the task's */
    void *context;      /* its own copy of that, once it has run Python */
} pv_share;

typedef struct pv_task {
    uint64_t id;
    const pv_job *jobs;
    size_t count;    /* of all their elements */
    char *results;   /* or NULL */
    pv_share *shares;
    unsigned share_count; /* 1 for a serial task */
    bool is_the_callers;  /* one share is kept for the thread that waits for it */
    bool is_steady;       /* its elements all take about as long, as in vector code */
    uintptr_t snapshot;   /* of the caller's context, or 0 to use the thread's: see python/context.c */
    pv_totals *totals;    /* zeroed, if its elements add to shared memory; or NULL */

    /* The rest starts zeroed. Any thread may read these two. */
    size_t done;
    bool is_finished;

    /* Read these once it has finished. */
    bool has_failed, is_cancelled;
    bool is_brief; /* it is steady, and its caller would have done it all before a worker was any help */

    size_t next;
    int64_t began;
    bool is_stopped;
    struct pv_queueing { /* the pool's, under its lock */
        struct pv_edge *followers;
        struct pv_task *earlier, *later;
        uint64_t blocked_signals; /* of the thread that submitted it */
        unsigned blockers, joined, active;
        bool is_submitted, is_queued, is_watched, has_caller;
    } pool;
} pv_task;

/* Readies a serial task for another run, if it was never submitted. */
void pv_task_rewind(pv_task *task);
/* cdef: end */

/* Takes elements until none are left. */
void pv_task_work(pv_task *task, pv_share *share);

/* The outermost task that this thread is working on: its id or 0, and whether it is cancelled. */
uint64_t pv_task_current_id(void);
bool pv_task_is_cancelled_here(void);

/* This thread's share of its innermost task, or NULL. */
pv_share *pv_task_current_share(void);

/* The first of the outermost task's elements that this thread has in hand, and the one after its last. */
const size_t *pv_task_current_batch(void);

#endif
