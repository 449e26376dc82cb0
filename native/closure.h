/* A closure is a C function pointer made at run time: calling `address` runs `handler`.
 *
 * Code pages are filled once, made executable, and never written or unmapped again. All that
 * changes lives in the pv_closure, in ordinary private memory. So no page is ever both writable
 * and executable, and a forked child cannot disturb its parent. libffi's own allocator promises
 * neither.
 *
 * libffi's entry code costs more than most targets do. So where a signature leaves an integer
 * register free, a closure is a three-instruction stub instead: it puts the
 * closure in that register, and jumps to a C function that takes every register as an argument.
 *
 * A released closure still answers calls, by reporting them. It rests in a queue behind the last
 * PV_RESTING_CLOSURES releases before it is reused, and then only for the same signature.
 */
#ifndef PV_CLOSURE_H
#define PV_CLOSURE_H

#include "call.h"

/* cdef: begin */
#define PV_RESTING_CLOSURES 65536

typedef struct pv_closure {
    void (*handler)(struct pv_closure *closure, void *result, void **arguments);
    void *context;  /* the handler's own; NULL once released */
    uint64_t error; /* what C gets on failure, as pv_widen gives it; a struct result is zeroed */
    void *address;
    pv_signature *signature;
    struct pv_closure *next;
    void *on_error;            /* or NULL: gives the result after a failure, from the same arguments */
    ptrdiff_t slot_to_clear;   /* or -1: a destructor's own, cleared even after Python has ended */
    pv_slot slot;              /* for pv_closure_dispatch */
    uint8_t userdata_position; /* for pv_delegate_fire_by_userdata */
    bool insistent; /* it runs even after it has failed, as a destructor must */
    bool never_returns;
    char name[61];  /* for reports, also after release */
} pv_closure;

/* The caller sets `handler`, and the rest is as for a plain function. Returns NULL, with errno set, if the system refuses the memory. */
pv_closure *pv_closure_new(pv_signature *signature);
void pv_closure_release(pv_closure *closure);

/* A handler that calls the function in a slot of its first argument. */
void pv_closure_dispatch(pv_closure *closure, void *result, void **arguments);

/* The same for the object that it points to, `context` bytes in: see forward.c. */
void pv_closure_forward(pv_closure *closure, void *result, void **arguments);
/* cdef: end */

/* What stands for the closure in a guard's list of failed functions. */
static inline const void *pv_closure_identity(const pv_closure *closure) {
    return closure->insistent ? NULL : closure->address;
}

void pv_closure_return_error(const pv_closure *closure, void *result);

#endif
