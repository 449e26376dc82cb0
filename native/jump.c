#include "jump.h"

#include <setjmp.h>

#include "frames.h"
#include "gate.h"

uint64_t pv_jumps_are_declared;
const pv_last_call pv_to_landing;

typedef struct {
    pv_marker marker;
    const void *callee;
    size_t root_count; /* these two show other frames that lie between it and a jump */
    int python_depth;
    PV_JUMP_PLACE place;
} landing;

/* A library may run its callbacks on stacks of its own, which lie in any order. */
static bool is_one_stack(const void *one, const void *other) {
    uintptr_t low;
    size_t size;
    return pv_stack_bounds(&low, &size) && (uintptr_t)one - low < size && (uintptr_t)other - low < size;
}

void pv_check_marker_slowly(const pv_marker *marker) {
    if (is_one_stack(marker, PV_FRAME_ADDRESS()) || marker->self != marker) pv_gate_stop(PV_JUMPED_OVER, pv_local.callee);
}

void pv_check_top(const char *outer, const char *top) {
    if (is_one_stack(outer, top)) pv_gate_stop(PV_JUMPED_OVER, pv_local.thread->callee);
}

void pv_run_with_landing(const void *callee, void (*run)(void *), void *context) {
    landing here;
    here.callee = callee, here.root_count = pv_this_thread()->root_count, here.python_depth = pv_gate_depth();
    pv_push_marker(&pv_local, &here.marker, PV_AT_LANDING);
    if (!PV_SET_JUMP(here.place)) run(context);
    if (pv_local.marker != &here.marker || pv_local.thread->root_count != here.root_count) pv_gate_stop(PV_JUMPED_OVER, pv_local.callee);
    pv_local.marker = here.marker.outer;
}

typedef struct {
    pv_last_call call;
    void *result;
} request;

static void run_call(void *context) {
    request *request = context;
    pv_call(request->call.signature, request->call.function, request->result, request->call.arguments);
}

void pv_call_with_landing(const pv_signature *signature, void *function, void *result, void **arguments) {
    pv_run_with_landing(function, run_call, &(request){{signature, function, arguments}, result});
}

/* The innermost, if only C lies between. */
static landing *nearest_landing(void) {
    landing *nearest = (landing *)pv_local.marker;
    if (!nearest || nearest->marker.kind != PV_AT_LANDING) return NULL;
    return nearest->root_count == pv_local.thread->root_count && nearest->python_depth == pv_gate_depth() ? nearest : NULL;
}

void pv_pass_landing_on(const void *function, const void *callee) {
    landing *nearest = nearest_landing();
    if (nearest && nearest->callee == function) nearest->callee = callee;
}

bool pv_take_exit(const void *function, int64_t never_returns) {
    if (never_returns && !pv_local.exit) pv_local.exit = &pv_to_landing;
    const pv_last_call *exit = pv_local.exit;
    if (!exit) return false;
    landing *nearest = nearest_landing();
    if (nearest && nearest->callee == function) return true;
    if (exit == &pv_to_landing) {
        if (nearest) PV_JUMP(nearest->place);
        pv_gate_stop(PV_NO_LANDING, function);
    }
    uint64_t nothing;
    pv_local.exit = NULL;
    pv_call(exit->signature, exit->function, &nothing, exit->arguments);
    pv_gate_stop(PV_CAME_BACK, exit->function);
}

void pv_settle_exit(void) {
    const pv_last_call *exit = pv_local.exit;
    pv_local.exit = NULL;
    if (exit && exit != &pv_to_landing) pv_gate_unwind_further();
}

static void call_guarded(pv_closure *closure, void *result, void **arguments) {
    struct pv_local *local = &pv_local;
    void *function = local->next_callee;
    const void *outer_callee = local->callee;
    pv_guard guard;
    pv_guard_open_on(local, &guard);
    guard.signature = closure->signature, guard.arguments = arguments, local->callee = function;
    pv_call_with_landing(closure->signature, function, result, arguments);
    pv_settle_exit();
    local->callee = outer_callee;
    pv_guard_close_on(local, &guard);
    if (guard.failure) local->caught = guard.failure, pv_guard_fail(NULL);
}

void *pv_guarded(pv_signature *signature, void *function) {
    pv_closure *closure = __atomic_load_n(&signature->guarded, __ATOMIC_ACQUIRE);
    if (PV_UNLIKELY(!closure)) { /* if two threads make one, either will do */
        if (!(closure = pv_closure_new(signature))) return function;
        closure->handler = call_guarded;
        __atomic_store_n(&signature->guarded, closure, __ATOMIC_RELEASE);
    }
    pv_local.next_callee = function;
    return closure->address;
}
