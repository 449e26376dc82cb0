/* The gate: the one way from C into Python. python/ implements it, and is the only C that knows
 * about Python objects. Any thread may call these, with or without the GIL, at any time: while an
 * exception unwinds, and after the interpreter has ended. */
#ifndef PV_GATE_H
#define PV_GATE_H

#include "closure.h"
#include "guard.h"
#include "host.h"

/* cdef: begin */
/* A handler that calls the Python function in `context`, which is read and written under the GIL. */
void pv_gate_call(pv_closure *closure, void *result, void **arguments);

/* A handler that calls the C function in `context` with the GIL, and reports what it raises. */
void pv_gate_call_with_gil(pv_closure *closure, void *result, void **arguments);

/* At exit: keeps other threads out from now on, and gives those inside a moment to leave. */
void pv_gate_close(void);

/* A `with guard():`. Its Python objects are borrowed, and may be NULL. */
typedef struct {
    pv_guard guard;
    void *on_error;
    void *task; /* a weak reference to the coroutine of the task that it belongs to */
    size_t visits;
} pv_block;

void pv_open_block(pv_block *block);

/* Puts the types and functions of python/ into a Python dict, given by its id. */
void pv_gate_install(uintptr_t dictionary);
/* cdef: end */

typedef enum { PV_RELEASED, PV_UNBOUND, PV_UNKNOWN_DELEGATE, PV_DID_RETURN, PV_TOO_DEEP } pv_refusal;

/* Gives C the closure's error value, and reports why as an exception. */
void pv_gate_refuse(pv_closure *closure, pv_refusal refusal, void *result);

/* Calls a delegate's listener that is written in Python. */
struct pv_listener;
void pv_gate_listen(const struct pv_listener *listener, void *result, void **arguments);

/* Calls a parallel job's Python functions in one visit, up to the first element that has none. */
struct pv_job;
struct pv_walk;
void pv_gate_walk(const struct pv_job *job, struct pv_walk *walk);

/* Turns the innermost guard's exceptions since pv_failures was `before` into one ExceptionGroup. */
void pv_gate_group(uint64_t before);

/* Runs Python's signal handlers. Returns true, with the exception reported, if one raises. */
bool pv_gate_check_signals(void);

/* Reports a KeyboardInterrupt on this thread, and returns true. */
bool pv_gate_interrupt(void);

/* For jump.h. */

/* How many of Python's frames this thread has. */
int pv_gate_depth(void);

/* Reports the exception that unwinds Python for this thread's last call. */
void pv_gate_unwind_further(void);

/* Ends the process, with a message about the function at an address. */
typedef enum { PV_JUMPED_OVER, PV_NO_LANDING, PV_CAME_BACK } pv_stop_reason;
_Noreturn void pv_gate_stop(pv_stop_reason reason, const void *function);

#endif
