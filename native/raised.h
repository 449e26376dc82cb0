/* An exception inside compiled code is a record: where it was raised, the numbers that its message
 * needs, and the lines that it has passed. It becomes a Python exception only if Python must see it.
 *
 * A compiled function returns NULL, or a record that its caller then owns. A *site* is a place in
 * one unit of code, by number, and a record never leaves its unit or, unless detached, its thread.
 */
#ifndef PV_RAISED_H
#define PV_RAISED_H

#include <stdbool.h>
#include <stdint.h>

/* cdef: begin */
#define PV_NO_SITE 0xFFFFFFFF /* it came from Python, or there was no memory for it */
#define PV_MOST_FRAMES 1000

typedef struct pv_error {
    uint32_t references, site;
    void *object; /* the host's exception, or NULL */
    struct pv_error *cause, *context;
    bool hides_context;
    bool is_reported; /* it waits in a guard already, or has been printed */
    struct pv_error *next, **link; /* among its thread's, if a mark pass must see its words */
    uint32_t word_count;
    uint32_t depth;
    uint32_t *frames; /* sites, innermost first, that `object` does not show yet */
    uint64_t words[];
} pv_error;

/* These never return NULL. */
pv_error *pv_raise(uint64_t site, const uint64_t *words, uint64_t count);
pv_error *pv_trace(pv_error *error, uint64_t site);

pv_error *pv_retain_error(pv_error *error);
void pv_release_error(pv_error *error); /* or NULL */

/* Takes over the caller's reference. A cell keeps its last two, so that variables can swap theirs. */
void pv_hold_error(pv_error **cell, pv_error *error);
void pv_release_errors(pv_error **cell);

/* Only a record that nothing else holds takes a link, so there are no cycles. The host links the rest. */
void pv_set_cause(pv_error *error, pv_error *cause);
void pv_set_context(pv_error *error, pv_error *handled);
/* cdef: end */

/* A library notes what cells hold, as its host may jump over them. */
#ifdef PV_IN_LIBRARY
void pv_note_held_error(pv_error **cell, pv_error *error);
void pv_forget_held_error(pv_error **cell, pv_error *error);
#else
#define pv_note_held_error(cell, error) ((void)0)
#define pv_forget_held_error(cell, error) ((void)0)
#endif

void pv_detach_error(pv_error *error); /* from its thread, if its words are only numbers */
pv_error *pv_no_memory_error(void);
pv_error *pv_new_error_at(uint64_t site); /* with no frame yet */
pv_error *pv_new_error(void *object, bool is_reported); /* takes over the reference to `object` */

#endif
