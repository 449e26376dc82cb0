/* Errors with no Python. A record's `object` is its message, made when it is first needed.
 *
 * A thread keeps its latest failure for the host to fetch. If compiled code further out is in a call,
 * the first failure under that call also *waits* for it, to be raised again when the call returns.
 */
#include <stdlib.h>

#include "library.h"

typedef struct {
    pv_error_info info;
    pv_error *earlier; /* these three are for one that waits */
    uint64_t failed_at;
    size_t level;
    char message[];
} details;

uint64_t pv_failures;

static const pv_error_info no_memory = {"MemoryError", "compiled code ran out of memory.", "", "", 0};

void pv_gate_drop(void *object) { free(object); }

static details *details_from(pv_error *error, const uint64_t *words) {
    if (error->object || error->site == PV_NO_SITE) return error->object;
    const pv_site *site = &pv_sites[error->site];
    details *made = error->object = pv_render(site->message, words, offsetof(details, message));
    if (made) made->info = (pv_error_info){site->type, made->message, "", "", 0};
    pv_detach_error(error);
    return made;
}

static details *details_of(pv_error *error) { return details_from(error, error->words); }

const pv_error_info *pv_describe_error(pv_error *error) {
    details *own = details_of(error);
    for (uint32_t i = 0; own && !own->info.line && i < error->depth; i++) {
        const pv_site *site = &pv_sites[error->frames[i]];
        if (site->file) own->info.file = site->file, own->info.function = site->function, own->info.line = site->line;
    }
    return own ? &own->info : &no_memory;
}

/* The sites that are left make text or an exception from memory that may change, or else do nothing. */
pv_error *pv_run_site(pv_code *code, uint64_t site, const uint64_t *words, void *result) {
    if ((void)code, (void)result, !pv_sites[site].type) return NULL;
    pv_error *error = pv_new_error_at(site);
    if (details_from(error, words)) return error;
    pv_release_error(error);
    return pv_no_memory_error();
}

bool pv_error_is(pv_code *code, pv_error *error, void *cls) {
    const void *const *each = error->site == PV_NO_SITE ? pv_no_memory_classes : pv_sites[error->site].classes;
    while (*each && *each != cls) each++;
    return (void)code, *each;
}

/* As an entry ends, after pv_leave. It takes over the reference. */
void pv_fail(pv_error *error) {
    pv_thread *thread = pv_this_thread();
    details *own = details_of(error), *last = thread->waiting ? thread->waiting->object : NULL;
    pv_release_error(thread->latest);
    thread->latest = error, thread->has_failed = true;
    if (!__atomic_load_n(&thread->callee, __ATOMIC_RELAXED)) return;
    uint64_t now = __atomic_add_fetch(&pv_failures, 1, __ATOMIC_RELAXED);
    if (!own) thread->lost_at = now;
    if (!own || (last && last->level == thread->root_count)) return;
    own->earlier = thread->waiting, own->failed_at = now, own->level = thread->root_count;
    thread->waiting = pv_retain_error(error);
}

static pv_error *first_failure_since(pv_thread *thread, uint64_t before) {
    pv_error *first = NULL;
    while (thread->waiting && details_of(thread->waiting)->failed_at > before) {
        pv_release_error(first);
        first = thread->waiting, thread->waiting = details_of(first)->earlier;
    }
    if (thread->lost_at > before) thread->lost_at = 0, first = first ? first : pv_no_memory_error();
    return first;
}

pv_error *pv_after_call(pv_code *code, uint64_t failures) {
    pv_thread *thread = pv_this_thread();
    pv_come_back(thread);
    pv_error *error = first_failure_since(thread, failures);
    if (error) thread->has_failed = false; /* it may be caught */
    return (void)code, error;
}

const pv_error_info *pv_take_error(void) {
    pv_thread *thread = pv_known_thread();
    if (!thread || !thread->has_failed) return NULL;
    thread->has_failed = false;
    return pv_describe_error(thread->latest);
}

void pv_forget_waiting(pv_thread *thread) { pv_release_error(first_failure_since(thread, 0)); }

void pv_forget_failures(pv_thread *thread) {
    pv_forget_waiting(thread);
    pv_release_error(thread->latest);
}
