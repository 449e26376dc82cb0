/* A delegate is a list of listeners behind one C function pointer.
 *
 * Any thread may fire it, taking no lock and allocating nothing. One writer at a time changes it,
 * which the caller ensures. A list only grows, and a broadcast reads its length once, so a new
 * listener waits for the next. Removing one leaves a hole; when half are holes, a compact list is
 * published in place of the old. It is also marked, for readers of an older list.
 *
 * What is unlinked may still be in a reader's hands. Readers count themselves under the parity of
 * the current epoch, and the epoch advances only when the other parity has no readers. So what was
 * unlinked in one epoch is free two epochs later.
 *
 * Closures and userdata name a delegate by a handle that is checked on every call, in a table that
 * is never freed: a stale or wrong one is an error, not a crash. A handle fits in 31 bits, so
 * ctypes passes it whole even with no argtypes.
 */
#ifndef PV_DELEGATE_H
#define PV_DELEGATE_H

#include <pyvtable.h>

#include "closure.h"
#include "guard.h"

/* The caller owns it, and keeps it until the epoch is two past its removal. */
typedef struct pv_listener {
    const pv_signature *signature; /* the receiver, the call's arguments, then the payload */
    void *function;                /* NULL, with no slot, for one that the gate calls */
    pv_slot slot;                  /* in the receiver, instead of `function` */
    uintptr_t receiver;            /* or 0 for none */
    pyvtable_column *payload;
    uintptr_t identity;            /* odd, and never reused: what a guard skips */
    const uint64_t *error;         /* or NULL: what C gets if it fails, in place of the delegate's */
    size_t position;               /* the rest is the delegate's */
    bool is_removed, only_adds_receiver;
} pv_listener;

typedef struct pv_delegate pv_delegate;

/* These three return NULL or false when out of memory. */
pv_delegate *pv_delegate_new(pv_signature *signature, bool is_multicast);
bool pv_delegate_add(pv_delegate *delegate, pv_listener *listener);
bool pv_delegate_bind(pv_delegate *delegate, pv_listener *listener); /* it alone, or none if NULL */

void pv_delegate_remove(pv_delegate *delegate, pv_listener *listener);
uint32_t pv_delegate_handle(const pv_delegate *delegate);
uint64_t pv_delegate_epoch(const pv_delegate *delegate);

/* Advances the epoch as far as readers allow, up to two, and returns it. */
uint64_t pv_delegate_advance(pv_delegate *delegate);

/* Turns calls away from now on. Free it two epochs later. */
void pv_delegate_close(pv_delegate *delegate);
void pv_delegate_free(pv_delegate *delegate);

/* Ctrl-C ends a broadcast. So does runaway recursion in one that is inside another, or each listener
 * that fires it again would double the time that it takes to fail. */
static inline bool pv_ends_broadcast(pv_failure_kind kind, unsigned depth) { return kind == PV_INTERRUPT || (kind == PV_RUNAWAY && depth > 1); }

/* cdef: begin */
/* Handlers. The context is the handle; or with userdata, the delegate's own signature. */
void pv_delegate_fire(pv_closure *closure, void *result, void **arguments);
void pv_delegate_fire_by_userdata(pv_closure *closure, void *result, void **arguments);
/* cdef: end */

#endif
