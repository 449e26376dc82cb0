/* A guard is where exceptions wait while C is on the stack.
 *
 * Each thread has a chain of guards, innermost first. Only that thread touches the chain. A
 * function that fails leaves its exception in the innermost guard, and is not entered again until
 * that guard ends. Whoever opened the guard raises what it finds there.
 */
#ifndef PV_GUARD_H
#define PV_GUARD_H

#include <stdbool.h>
#include <stddef.h>

/* cdef: begin */
typedef struct pv_guard {
    struct pv_guard *outer;
    void *failure;       /* NULL, or the gate's list of exceptions */
    const void **barred; /* the functions that have failed */
    size_t barred_count;
    bool interrupted;    /* by Ctrl-C: every other function gets one more call, to clean up */
    bool abandoned;      /* ended from another thread, so it stays in the chain and is skipped */
} pv_guard;

void pv_guard_open(pv_guard *guard);

/* Returns false, and abandons the guard, if another thread opened it. */
bool pv_guard_close(pv_guard *guard);
/* cdef: end */

pv_guard *pv_guard_innermost(void);
void pv_guard_bar(pv_guard *guard, const void *function);
bool pv_guard_admits(pv_guard *guard, const void *function);

#endif
