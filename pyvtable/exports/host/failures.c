/* Errors with no Python. A record's `object` is its message, made when it is first needed.
 *
 * A thread keeps its latest failure for the host to fetch. If compiled code further out is in a call,
 * the first failure under that call also *waits* for it, to be raised again when the call returns.
 *
 * A call of a NoReturn function is an error too, which unwinds its entry. That then makes the *last call*.
 */
#include <stdlib.h>

#include "library.h"
#include "mark.h"

typedef struct {
    void (*make)(const uint64_t *words);
    uint64_t site_if_back, texts; /* a bit for each argument that is a copy of its own */
    uintptr_t made_at;            /* on the stack */
    pv_roots roots;
    uint64_t words[];             /* the function, and its arguments */
} last_call;

typedef struct {
    pv_error_info info;
    last_call *call;   /* or NULL */
    pv_error *earlier; /* among those that wait, or the last calls that have been made */
    size_t level;      /* of the entry that it waits for */
    char message[];
} details;

static const pv_error_info no_memory = {"MemoryError", "compiled code ran out of memory.", "", "", 0};

void pv_gate_drop(void *object) {
    last_call *call = ((details *)object)->call;
    for (uint64_t texts = call ? call->texts : 0; texts; texts &= texts - 1) free((char *)call->words[1 + __builtin_ctzll(texts)]);
    if (call) pv_remove_roots(&call->roots);
    free(call), free(object);
}

static details *details_from(pv_error *error, const uint64_t *words) {
    if (error->object || error->site == PV_NO_SITE) return error->object;
    const pv_site *site = &pv_sites[error->site];
    details *made = error->object = pv_render(site->message, words, offsetof(details, message));
    if (made) made->info = (pv_error_info){site->type, made->message, "", "", 0};
    pv_detach_error(error);
    return made;
}

static details *details_of(pv_error *error) { return details_from(error, error->words); }

/* Nothing shows the errors that it is linked to. A mark pass may be reading those once the entry has left. */
const pv_error_info *pv_describe_error(pv_error *error) {
    details *own = details_of(error);
    if (error->cause || error->context) pv_release_error(error->cause), pv_release_error(error->context), error->cause = error->context = NULL;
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

/* Takes over a listener's error. The cell then holds a group that shows it too, and has the first one's place. */
void pv_add_failure(pv_error **cell, pv_error *error, uint64_t site) {
    const pv_piece opening = {PV_LITERAL, "listeners failed"}, earlier = {PV_MESSAGE, NULL, 0};
    const pv_piece pieces[] = {*cell ? earlier : opening, {PV_LITERAL, *cell ? "; " : ": "}, {PV_TYPE_NAME, NULL, 1}, {PV_LITERAL, ": "}, {PV_MESSAGE, NULL, 1}, {PV_END}};
    pv_error *group = pv_new_error_at(site);
    details *made = group->site == PV_NO_SITE ? NULL : pv_render(pieces, (uint64_t[]){(uintptr_t)*cell, (uintptr_t)error}, offsetof(details, message));
    if (made) {
        made->info = *pv_describe_error(*cell ? *cell : error);
        made->info.type = pv_sites[site].type, made->info.message = made->message, group->object = made;
    }
    pv_hold_error(cell, group);
    pv_release_error(error);
}

/* Last calls. */

pv_error *pv_unwind_for(uint64_t site, uint64_t site_if_back, void (*make)(const uint64_t *), const uint64_t *words, size_t count, uint64_t texts) {
    pv_error *error = pv_new_error_at(site);
    details *own = details_of(error);
    last_call *call = own ? own->call = malloc(sizeof *call + count * sizeof *words) : NULL;
    if (call) *call = (last_call){make, site_if_back}, pv_add_roots(&call->roots, memcpy(call->words, words, count * sizeof *words), count * sizeof *words);
    for (; call && texts; texts &= texts - 1) {
        uint64_t *word = &call->words[1 + __builtin_ctzll(texts)];
        if (*word && !(*word = (uintptr_t)strdup((char *)*word))) break;
        call->texts |= texts & -texts;
    }
    if (call && !texts) return pv_trace(error, site);
    pv_release_error(error);
    return pv_no_memory_error();
}

bool pv_is_last_call(const pv_error *error) { return error->object && ((details *)error->object)->call; }

/* One that is further up may still be reading its arguments. */
static void forget_last_calls(pv_thread *thread, uintptr_t up_to) {
    for (pv_error *error; (error = thread->last_calls) && details_of(error)->call->made_at <= up_to; pv_release_error(error))
        thread->last_calls = details_of(error)->earlier;
}

/* Gives the error for its having returned. */
static pv_error *make_last_call(pv_thread *thread, pv_error *error) {
    details *own = details_of(error);
    uint64_t site = own->call->site_if_back;
    forget_last_calls(thread, own->call->made_at = (uintptr_t)PV_FRAME_ADDRESS());
    own->earlier = thread->last_calls, thread->last_calls = error;
    own->call->make(own->call->words);
    return pv_trace(pv_new_error_at(site), site);
}

/* The ends of entries. These two take over the reference. */

static void wait_for_caller(pv_thread *thread, pv_error *error) {
    details *own = details_of(error), *last = thread->waiting ? thread->waiting->object : NULL;
    __atomic_store_n(&thread->calm_level, 0, __ATOMIC_RELAXED);
    if (!own) thread->lost_level = thread->root_count;
    if (!own || (last && last->level == thread->root_count && !own->call)) return;
    pv_forget_waiting(thread, thread->root_count - 1);
    own->earlier = thread->waiting, own->level = thread->root_count;
    thread->waiting = pv_retain_error(error);
}

/* After leaving. A caller that is compiled code goes on unwinding for a last call. */
void pv_fail(pv_error *error, const void *entry) {
    pv_thread *thread = pv_this_thread();
    const void *callee = __atomic_load_n(&thread->callee, __ATOMIC_RELAXED);
    if (pv_is_last_call(error) && callee == entry) return wait_for_caller(thread, error), pv_release_error(error);
    if (pv_is_last_call(error)) error = make_last_call(thread, error);
    pv_release_error(thread->latest);
    thread->latest = error, thread->has_failed = true;
    if (callee) wait_for_caller(thread, error);
    if ((error = thread->hooks_exit)) thread->hooks_exit = NULL, pv_fail(error, entry);
}

/* The first error is the one that the host hears of. */
void pv_fail_in_hook(pv_error *error) {
    if (pv_is_last_call(error)) pv_describe_error(error), pv_this_thread()->hooks_exit = error;
    else pv_release_error(error);
}

/* After pv_resume: what has failed under the call, or NULL. */
pv_error *pv_failure_under(pv_thread *thread) {
    pv_error *error = thread->waiting && details_of(thread->waiting)->level == thread->root_count ? thread->waiting : NULL;
    if (error) thread->waiting = details_of(error)->earlier;
    if (thread->lost_level == thread->root_count) thread->lost_level = 0, error = error ? error : pv_no_memory_error();
    if (error && !pv_is_last_call(error)) thread->has_failed = false; /* it may be caught */
    return error;
}

const pv_error_info *pv_take_error(void) {
    pv_thread *thread = pv_known_thread();
    if (!thread || !thread->has_failed) return NULL;
    thread->has_failed = false;
    return pv_describe_error(thread->latest);
}

void pv_forget_waiting(pv_thread *thread, size_t kept_levels) {
    for (pv_error *error; (error = thread->waiting) && details_of(error)->level > kept_levels; pv_release_error(error))
        thread->waiting = details_of(error)->earlier;
    if (thread->lost_level > kept_levels) thread->lost_level = 0;
}

void pv_forget_failures(pv_thread *thread) {
    pv_forget_waiting(thread, 0);
    forget_last_calls(thread, UINTPTR_MAX);
    pv_release_error(thread->latest);
    thread->latest = NULL, thread->has_failed = false;
}
