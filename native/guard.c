#include "guard.h"

#include <stdlib.h>

static _Thread_local pv_guard *chain;

void pv_guard_open(pv_guard *guard) {
    *guard = (pv_guard){.outer = chain};
    chain = guard;
}

bool pv_guard_close(pv_guard *guard) {
    /* A generator can leave its `with guard()` block out of order, so search the chain. */
    for (pv_guard **link = &chain; *link; link = &(*link)->outer) {
        if (*link != guard) continue;
        *link = guard->outer;
        if (guard->barred) free(guard->barred);
        return true;
    }
    guard->abandoned = true;
    return false;
}

pv_guard *pv_guard_innermost(void) {
    pv_guard *guard = chain;
    while (guard && guard->abandoned) guard = guard->outer;
    return guard;
}

void pv_guard_bar(pv_guard *guard, const void *function) {
    const void **grown = realloc(guard->barred, (guard->barred_count + 1) * sizeof *grown);
    if (!grown) return; /* it runs again, which loses nothing */
    grown[guard->barred_count++] = function;
    guard->barred = grown;
}

bool pv_guard_admits(pv_guard *guard, const void *function) {
    if (!guard || !guard->failure) return true;
    for (size_t i = 0; i < guard->barred_count; i++)
        if (guard->barred[i] == function) return false;
    if (guard->interrupted) pv_guard_bar(guard, function);
    return true;
}
