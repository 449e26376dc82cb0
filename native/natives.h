/* *Natives* are the owners that are made without the host's lock, mostly by compiled code.
 *
 * They are shared from birth, and all in one group. Small ones have pages of their own. A thread takes
 * a whole page, fills its free slots in order, and gives it up at the next mark pass, which frees what
 * it has not marked. Most never meet the host, and a page of those with no mark is freed at once.
 *
 * A subclass's objects have pages to themselves where they can, as `isinstance` is then much quicker.
 * Others may use the room in those once the class has made none between two passes.
 *
 * The structs of the first class to come to a page are its *usual* ones, and have a bit there. While the host
 * has met none in that page, they are marked as bits too, so no pass need fetch the owners of those that live.
 * Nor are those of the dead cleared: a slot is free by its bit in `kept`.
 */
#ifndef PV_NATIVES_H
#define PV_NATIVES_H

#include "frames.h"

/* cdef: begin */
/* For code under pv_enter_to_store. It may pause for a mark pass first. The memory is not zeroed, so
 * fill it before anything else that may pause. NULL if there is none. */
char *pv_new_native(struct pv_thread *thread, const struct pv_layout *layout, size_t size, size_t align);

/* Compiled code takes a single object, or a list's first items, from one of its thread's runs by itself.
 * It calls this when that is empty or for another layout. `size` is always the same for a layout. */
char *pv_new_with_run(struct pv_thread *thread, const struct pv_layout *layout, size_t size, size_t align, pv_run *run);
size_t pv_step_in_run(size_t size, size_t align); /* or 0, for an object that is too large for one */
/* cdef: end */

/* From a run, for the first items of a list. Their `size` is small, and always the same for a layout. */
char *pv_new_usual_items(pv_thread *thread, const pv_layout *layout, size_t size);

/* As pv_new_native for any code, and zeroed. It takes a lock, and never pauses. */
char *pv_allocate_shared(const pv_layout *layout, size_t size, size_t align);

extern bool pv_has_new_natives; /* the host resets it */

/* Whether pv_sweep_natives deals with it, and not the host. */
static inline bool pv_is_plain_native(const pv_owner *owner) { return owner->is_native && owner->is_small && !owner->group; }

typedef struct {
    size_t count, bytes;
} pv_census;

/* As a mark pass begins: frees what is left of the runs. */
void pv_take_back_runs(void);

/* In a mark pass: frees the plain ones that lack its mark, and counts the rest. */
pv_census pv_sweep_natives(uint32_t mark);

#endif
