/* The mark pass finds the shared owners that nothing can reach.
 *
 * It starts from the owners that the host holds and those that native code may hold (frames.h), and
 * follows typed pointer fields. It runs under the host's lock, with the heap locked and compiled
 * code stopped:
 *
 *     pv_begin_marking(&pass); pv_mark(&pass, each of the host's); pv_mark_native_roots(&pass);
 *     ... whatever is shared and not pv_is_marked is garbage ...  pv_end_marking(&pass);
 */
#ifndef PV_MARK_H
#define PV_MARK_H

#include "owner.h"

/* A list that grows. Once it has failed to, it stays as it was and says so. */
typedef struct {
    void **items;
    size_t count, capacity;
    bool has_failed;
} pv_list;

bool pv_list_grow(pv_list *list);

static inline void pv_list_add(pv_list *list, void *item) {
    if (list->count < list->capacity || pv_list_grow(list)) list->items[list->count++] = item;
}

typedef struct {
    uint32_t mark;
    pv_list pending;              /* if this has failed, nothing may be taken for garbage */
    pv_list addresses;            /* in pages of natives, that are still to be looked up */
    void (*share)(pv_owner *);    /* for a target that only the bytes knew of */
    size_t work;                  /* in bytes looked at */
    bool has_host_roots;          /* all of them are marked */
    bool spares_natives;          /* a late thread may have made some since, so none is garbage */
    size_t held_count;            /* of the owners that only a running call keeps */
} pv_pass;

/* A value for `pv_owner.mark` that no owner has, nor the one after it. */
uint32_t pv_new_mark(void);

void pv_begin_marking(pv_pass *pass, void (*share)(pv_owner *));
void pv_end_marking(pv_pass *pass);

/* Marks an owner and all that it reaches. */
void pv_mark(pv_pass *pass, pv_owner *owner);
void pv_mark_targets(pv_pass *pass, pv_owner *owner); /* itself only if it is in a cycle */
void pv_mark_native_roots(pv_pass *pass);

PV_INLINE bool pv_has_mark(const pv_owner *owner, uint32_t mark) {
    const pv_page *page = pv_page_of(owner);
    return owner->mark == mark || (owner->is_native && owner->is_small && pv_has_slot(page->marked, (size_t)(owner - page->owners)));
}

static inline bool pv_is_marked(const pv_pass *pass, const pv_owner *owner) {
    return pv_has_mark(owner, pass->mark) || pass->pending.has_failed || (owner->is_native && pass->spares_natives);
}

/* A cursor that C has moved to the end of a buffer still belongs to it. */
PV_INLINE pv_owner *pv_target_at(const char *address, size_t extent) {
    if (pv_is_in_page(address)) return pv_find_in_page(address);
    pv_owner *owner = pv_find_by_range(address, extent);
    return owner ? owner : pv_find_by_range(address - 1, 1);
}

/* What the pointer at `location` keeps alive, or NULL. */
PV_INLINE pv_owner *pv_target_of(const struct pv_pointer *pointer, const char *location) {
    char *address = pv_read_pointer(location);
    return address ? pv_target_at(address, pv_extent(pointer, location)) : NULL;
}

#define PV_EACH_POINTER_OF(pointer, location, owner) \
    PV_EACH_POINTER(pointer, location, (owner)->layout, pv_first_element(owner), pv_count(owner), (owner)->layout->size)

/* Memory of any thread's in which each word may be an address. These wait for a pass to end. */
typedef struct pv_roots {
    struct pv_roots *next, **link;
    const char *start;
    size_t size;
} pv_roots;

void pv_add_roots(pv_roots *roots, const void *start, size_t size);
void pv_remove_roots(pv_roots *roots);

#endif
