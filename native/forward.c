/* A slot whose function is that of the same slot in another object. */
#include "closure.h"
#include "gate.h"
#include "watchdog.h"

void pv_closure_forward(pv_closure *closure, void *result, void **arguments) {
    pv_descent descent = pv_descend(pv_this_thread()); /* objects may forward in a circle */
    if (descent == PV_STOPPED) return pv_closure_return_error(closure, result);
    if (descent != PV_GO_ON) return pv_gate_refuse(closure, PV_TOO_DEEP, result);
    char *self = *(char **)arguments[0], *other = self ? pv_read_pointer(self + (uintptr_t)closure->context) : NULL;
    void *passed[PV_MAX_PARAMETERS];
    memcpy(passed, arguments, closure->signature->cif.nargs * sizeof *passed);
    passed[0] = &other;
    pv_closure_dispatch(closure, result, passed);
}
