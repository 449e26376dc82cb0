/* C functions that use Python's API, as ctypes marks them. Whoever calls one, it runs in a visit. */
#include "code.h"

typedef struct {
    pv_closure *closure;
    void *function, *result, **arguments;
    pv_errors error_number; /* a visit puts errno back, but this function's is its caller's to read */
} request;

static void call(void *context) {
    request *asked = context;
    bool was_locked = pv_give_up_host_lock();
    pv_write_errors(&errno, asked->error_number);
    pv_call(asked->closure->signature, asked->function, asked->result, asked->arguments);
    asked->error_number = pv_read_errors(&errno);
    pv_retake_host_lock(was_locked);
    if (!PyErr_Occurred()) return;
    pv_closure_return_error(asked->closure, asked->result);
    pv_report_exception(pv_closure_identity(asked->closure));
}

void pv_gate_call_with_gil(pv_closure *closure, void *result, void **arguments) {
    request asked = {closure, __atomic_load_n(&closure->context, __ATOMIC_RELAXED), result, arguments, pv_read_errors(&errno)};
    if (!asked.function) return pv_gate_refuse(closure, PV_RELEASED, result);
    if (!pv_guard_admits(pv_closure_identity(closure)) || !pv_visit(call, &asked)) pv_closure_return_error(closure, result);
    pv_write_errors(&errno, asked.error_number);
}
