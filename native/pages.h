/* What owner.c and natives.c share. */
#ifndef PV_PAGES_H
#define PV_PAGES_H

#include "owner.h"

enum {
    PV_CACHE_LINE = 64,
    PV_FINEST_UP_TO = 256, /* from here on, memory is aligned so that no vector load straddles two lines */
};

/* The slot for a small owner, or 0 if it is large. An array's end must not be its neighbour's start. */
PV_INLINE size_t pv_slot_size(const pv_layout *layout, size_t size, size_t *align) {
    size_t least = size >= PV_FINEST_UP_TO ? PV_CACHE_LINE : 16;
    if (*align < least) *align = least;
    if (size >= PV_LARGEST_SMALL || *align > PV_CACHE_LINE) return 0;
    return (size + (!size || size != layout->size) + *align - 1) & -*align;
}

static inline void pv_grow(ptrdiff_t bytes) {
    ptrdiff_t growth = __atomic_load_n(&pv_growth, __ATOMIC_RELAXED) + bytes;
    __atomic_store_n(&pv_growth, growth < 0 ? 0 : growth, __ATOMIC_RELAXED);
}

/* These four are under the heap's lock. A new page is on no list. */
pv_page *pv_add_page(uint32_t slot_size, bool is_native);
void pv_remove_page(pv_page *page);
bool pv_set_sort(pv_page *page, uint8_t sort); /* it can fail only for a new page */
void pv_each_page(void (*visit)(pv_page *, void *), void *context);

char *pv_allocate_large_native(const pv_layout *layout, size_t size, size_t align, bool is_zeroed);

#endif
