#include "raised.h"

#include <stdlib.h>
#include <string.h>

#include "frames.h"
#include "host.h"

enum { FIRST_FRAMES = 8 };

/* Shared by all threads, so it is never written. */
static pv_error no_memory = {.site = PV_NO_SITE};

static pv_error *allocate(uint32_t site, uint64_t count) {
    pv_error *error = malloc(sizeof *error + count * sizeof(uint64_t));
    if (!error) return &no_memory;
    *error = (pv_error){.references = 1, .site = site};
    return error;
}

pv_error *pv_raise(uint64_t site, const uint64_t *words, uint64_t count) {
    pv_error *error = allocate((uint32_t)site, count);
    if (error == &no_memory) return error;
    memcpy(error->words, words, count * sizeof *words);
    pv_thread *thread = pv_known_thread();
    if (count && thread && thread->session) {
        error->word_count = (uint32_t)count, error->link = &thread->errors;
        if ((error->next = thread->errors)) error->next->link = &error->next;
        thread->errors = error;
    }
    return pv_trace(error, site);
}

pv_error *pv_no_memory_error(void) { return &no_memory; }

pv_error *pv_new_error_at(uint64_t site) { return allocate((uint32_t)site, 0); }

pv_error *pv_new_error(void *object, bool is_reported) {
    pv_error *error = allocate(PV_NO_SITE, 0);
    if (error != &no_memory) error->object = object, error->is_reported = is_reported;
    return error;
}

pv_error *pv_trace(pv_error *error, uint64_t site) {
    uint32_t depth = error->depth;
    if (error == &no_memory || depth == PV_MOST_FRAMES) return error;
    if (!depth || (depth >= FIRST_FRAMES && !(depth & (depth - 1)))) {
        uint32_t *frames = realloc(error->frames, (depth ? 2 * depth : FIRST_FRAMES) * sizeof *frames);
        if (!frames) return error;
        error->frames = frames;
    }
    error->frames[error->depth++] = (uint32_t)site;
    return error;
}

pv_error *pv_retain_error(pv_error *error) {
    if (error && error != &no_memory) error->references++;
    return error;
}

void pv_detach_error(pv_error *error) {
    if (!error->link) return;
    if ((*error->link = error->next)) error->next->link = error->link;
    error->link = NULL;
}

static void let_go(pv_error *error, pv_error **dead) {
    if (!error || error == &no_memory || --error->references) return;
    pv_detach_error(error);
    free(error->frames);
    error->frames = (uint32_t *)*dead, *dead = error; /* a list, as a chain may be too long for the stack */
}

void pv_release_error(pv_error *error) {
    pv_error *dead = NULL;
    for (let_go(error, &dead); (error = dead); free(error)) {
        dead = (pv_error *)error->frames;
        let_go(error->cause, &dead), let_go(error->context, &dead);
        if (error->object) pv_gate_drop(error->object);
    }
}

void pv_hold_error(pv_error **cell, pv_error *error) {
    pv_error *oldest = cell[1];
    cell[1] = cell[0], cell[0] = error;
    pv_forget_held_error(cell, oldest), pv_note_held_error(cell, error);
    pv_release_error(oldest);
}

void pv_release_errors(pv_error **cell) {
    for (int i = 0; i < 2; i++) pv_forget_held_error(cell, cell[i]), pv_release_error(cell[i]);
}

static bool is_fresh(const pv_error *error) { return error != &no_memory && error->references == 1; }

void pv_set_cause(pv_error *error, pv_error *cause) {
    if (is_fresh(error)) error->cause = pv_retain_error(cause), error->hides_context = true;
}

void pv_set_context(pv_error *error, pv_error *handled) {
    if (is_fresh(error) && !error->context) error->context = pv_retain_error(handled);
}
