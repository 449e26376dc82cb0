#include "guard.h"

#include <stdlib.h>

uint64_t pv_failures, pv_skipping_guards;

_Thread_local struct pv_local pv_local;

void pv_guard_open(pv_guard *guard) { pv_guard_open_on(&pv_local, guard); }

bool pv_guard_close(pv_guard *guard) {
    /* A generator can leave its `with guard()` block out of order, so search the chain. */
    for (pv_guard **link = &pv_local.chain; *link; link = &(*link)->outer) {
        if (*link != guard) continue;
        *link = guard->outer;
        pv_local.last_failure = guard->outer_failure;
        if (guard->failed) {
            __atomic_fetch_sub(&pv_skipping_guards, 1, __ATOMIC_RELAXED);
            free(guard->failed);
        }
        return true;
    }
    guard->abandoned = true;
    return false;
}

pv_guard *pv_guard_innermost(void) {
    pv_guard *guard = pv_local.chain;
    while (guard && guard->abandoned) guard = guard->outer;
    return guard;
}

static void skip_from_now(pv_guard *guard, const void *function) {
    for (size_t i = 0; i < guard->failed_count; i++)
        if (guard->failed[i] == function) return; /* a recursive one fails once for each level */
    const void **grown = realloc(guard->failed, (guard->failed_count + 1) * sizeof *grown);
    if (!grown) return; /* it runs again, which loses nothing */
    if (!guard->failed_count) __atomic_fetch_add(&pv_skipping_guards, 1, __ATOMIC_RELAXED);
    grown[guard->failed_count++] = function;
    guard->failed = grown;
}

bool pv_guard_failed_since(uint64_t before) { return pv_local.last_failure > before; }

void pv_guard_fail(const void *function) {
    pv_local.last_failure = __atomic_add_fetch(&pv_failures, 1, __ATOMIC_RELAXED);
    pv_guard *guard = pv_guard_innermost();
    if (guard && function) skip_from_now(guard, function);
}

bool pv_guard_admits(const void *function) {
    pv_guard *guard = pv_guard_innermost();
    if (!guard || !guard->failure || !function) return true;
    for (size_t i = 0; i < guard->failed_count; i++) {
        if (guard->failed[i] != function) continue;
        pv_guard_fail(NULL);
        return false;
    }
    if (guard->interrupted) skip_from_now(guard, function);
    return true;
}
