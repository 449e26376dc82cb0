/* The gate: the one way from C into Python. python/ implements it, and is the only C that knows
 * about Python objects. Any thread may call these, with or without the GIL, at any time: while an
 * exception unwinds, and after the interpreter has ended. */
#ifndef PV_GATE_H
#define PV_GATE_H

#include "closure.h"
#include "guard.h"

/* cdef: begin */
/* A handler that calls the Python function in `context`, which is read and written under the GIL. */
void pv_gate_call(pv_closure *closure, void *result, void **arguments);

/* A handler that calls the C function in `context` with the GIL, and reports what it raises. */
void pv_gate_call_with_gil(pv_closure *closure, void *result, void **arguments);

/* At exit: keeps other threads out from now on, and gives those inside a moment to leave. */
void pv_gate_close(void);

/* Puts the types and functions of python/ into a Python dict, given by its id. */
void pv_gate_install(uintptr_t dictionary);
/* cdef: end */

typedef enum { PV_RELEASED, PV_UNBOUND, PV_UNKNOWN_DELEGATE, PV_TOO_DEEP } pv_refusal;

/* Gives C the closure's error value, and reports why as an exception. */
void pv_gate_refuse(pv_closure *closure, pv_refusal refusal, void *result);

/* Calls a delegate's listener that is written in Python. */
struct pv_listener;
void pv_gate_listen(const struct pv_listener *listener, void *result, void **arguments);

/* Waits, with this thread's stack on show, until the mark pass that asked for it has ended. */
void pv_gate_pause(void);

/* Turns the guard's exceptions, from the `first` on, into one ExceptionGroup. */
void pv_gate_group(pv_guard *guard, size_t first);

/* Runs Python's signal handlers. Returns true, with the exception reported, if one raises. */
bool pv_gate_check_signals(void);

/* Lets go of a Python object. */
void pv_gate_drop(void *object);

/* Reports a KeyboardInterrupt on this thread, and returns true. */
bool pv_gate_interrupt(void);

#endif
