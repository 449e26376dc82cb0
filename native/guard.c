#include "guard.h"

#include <stdlib.h>

#include "call.h"
#include "jump.h"

uint64_t pv_failures, pv_skipping_guards;

_Thread_local struct pv_local pv_local;

void pv_guard_open(pv_guard *guard) { pv_guard_open_on(&pv_local, guard); }

static void stop_waiting(pv_failed *failed) {
    __atomic_store_n(&failed->is_waiting, false, __ATOMIC_RELAXED);
    if (failed->skipped_count) __atomic_fetch_sub(&pv_skipping_guards, 1, __ATOMIC_RELAXED);
    free(failed->skipped);
    failed->skipped = NULL, failed->skipped_count = 0;
}

bool pv_guard_close(pv_guard *guard) {
    pv_check_markers(&pv_local);
    if (guard->failure) stop_waiting(guard->failure);
    /* Generators and tasks leave their `with guard()` blocks out of order, so search the chain. */
    for (pv_guard **link = &pv_local.chain; *link; link = &(*link)->outer) {
        if (*link != guard) continue;
        *link = guard->outer;
        pv_local.last_failure = guard->outer_failure;
        return true;
    }
    guard->is_abandoned = true;
    return false;
}

pv_guard *pv_guard_innermost(void) {
    pv_guard *guard = pv_local.chain;
    while (guard && (guard->is_abandoned || guard->is_suspended)) guard = guard->outer;
    return guard;
}

static bool was_passed(const pv_guard *guard, const void *function) {
    for (unsigned i = 0; guard->signature && i < guard->signature->cif.nargs; i++)
        if (guard->signature->cif.arg_types[i]->type == FFI_TYPE_UINT64 && !memcmp(guard->arguments[i], &function, sizeof function))
            return true;
    return false;
}

static bool is_skipped(const pv_failed *failed, const void *part) {
    for (size_t i = 0; i < failed->skipped_count; i++)
        if (failed->skipped[i] == part) return true;
    return false;
}

static void skip_from_now(pv_guard *guard, const void *function, const void *part) {
    pv_failed *failed = guard ? guard->failure : NULL;
    if (!failed || !function || !was_passed(guard, function) || is_skipped(failed, part)) return;
    const void **grown = realloc(failed->skipped, (failed->skipped_count + 1) * sizeof *grown);
    if (!grown) return; /* it runs again, which loses nothing */
    if (!failed->skipped_count) __atomic_fetch_add(&pv_skipping_guards, 1, __ATOMIC_RELAXED);
    grown[failed->skipped_count++] = part;
    failed->skipped = grown;
}

bool pv_guard_failed_since(uint64_t before) { return pv_local.last_failure > before; }

bool pv_guard_has_exception_since(uint64_t before) {
    pv_guard *guard = pv_guard_innermost();
    return guard && guard->failure && ((pv_failed *)guard->failure)->latest > before;
}

void pv_guard_fail_part(const void *function, const void *part) {
    pv_local.last_failure = __atomic_add_fetch(&pv_failures, 1, __ATOMIC_RELAXED);
    skip_from_now(pv_guard_innermost(), function, part);
}

bool pv_guard_admits_part(const void *function, const void *part) {
    pv_guard *guard = pv_guard_innermost();
    if (!guard || !guard->failure || !function) return true;
    if (is_skipped(guard->failure, part)) return pv_guard_fail(NULL), false;
    if (guard->interrupted) skip_from_now(guard, function, part);
    return true;
}

void pv_guard_fail(const void *function) { pv_guard_fail_part(function, function); }
bool pv_guard_admits(const void *function) { return pv_guard_admits_part(function, function); }

int64_t pv_get_errno(void) { return errno; }
void pv_set_errno(int64_t value) { errno = (int)value; }
