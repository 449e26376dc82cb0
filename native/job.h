/* The job loop: one function, called over a range of elements.
 *
 * Elements go to the function's kernel if it has one, else to the general loop. The result is that
 * of the plain loop either way, since a slot is read again for every element, and a kernel gets
 * only elements whose slot holds its function.
 */
#ifndef PV_JOB_H
#define PV_JOB_H

#include <pyvtable.h>

#include "call.h"
#include "guard.h"

/* cdef: begin */
struct pv_folding;

typedef struct pv_job {
    const pv_signature *signature;
    void *function;         /* with a slot: the function that `kernel` stands for */
    pv_slot slot;           /* in the first argument */
    pyvtable_kernel kernel; /* or NULL */
    bool kernel_reads_slot; /* so it may be given any elements, and stops at one that differs */
    bool is_python_without_gil;
    pyvtable_column *columns;
    size_t count;
    pyvtable_kernel noting_kernel; /* these two are for totals.h; the kernel reads the slot */
    size_t (*fold)(struct pv_folding *);
} pv_job;

typedef enum {
    PV_FINE,
    PV_RAISED,
    PV_EMPTY_SLOT,
    PV_NULL_ELEMENT,
    PV_OVERTAKEN, /* by another thread's failure */
} pv_outcome;
/* cdef: end */

/* One thread's way through some of a job's elements. */
typedef struct pv_walk {
    size_t next;     /* after a failure, the element that failed */
    size_t end;
    char *results;   /* the job's first; NULL for `void` */
    pv_guard *guard; /* the thread's innermost */
    pyvtable_kernel only_kernel; /* or NULL: it takes the job's place, and the walk ends where it stops */
    bool is_parallel;            /* so no two elements meet, and no other thread has their memory */
} pv_walk;

pv_outcome pv_job_walk(const pv_job *job, pv_walk *walk);

#endif
