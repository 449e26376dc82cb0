#include "owner.h"

#include <stdlib.h>

#include "ranges.h"

enum {
    CACHE_LINE = 64,
    FINEST_UP_TO = 256, /* from here on, memory is aligned so that no vector load straddles two lines */
    LARGEST_SMALL = 1024,
    PAGES_IN_CHUNK = 64,
    MOST_WARM_PAGES = 32,
    HUGE = 4 << 20,
    MOST_COMPARED = 8, /* owners of the same bytes */
};

typedef struct large {
    pv_owner owner;
    pv_range range;
    struct large *next, *previous;
    size_t charge; /* what it added to pv_growth */
    struct heap *heap;
} large;

typedef struct chunk {
    struct chunk *next;
    char *pages;
    uint64_t in_use; /* a bit for each page */
    uint64_t warm;   /* unused, but not given back to the system */
} chunk;

/* `natives` is for any thread, under `heap_lock`. The others are under the host's lock. */
typedef struct heap {
    pv_page *with_room[LARGEST_SMALL / 16 + 1];
    pv_ranges ranges; /* those of `hosts` and `natives` are written under `range_lock` too */
    large *all_large;
} heap;

bool *pv_page_map[1 << (PV_ADDRESS_BITS - PV_PAGE_BITS - PV_LEAF_BITS)];
ptrdiff_t pv_growth;
bool pv_has_allocated_shared;

static pv_mutex heap_lock = PV_MUTEX_INITIALIZER, range_lock = PV_MUTEX_INITIALIZER; /* in this order */
static heap hosts, natives, others, functions;
static size_t native_ranges;
static chunk *chunks;
static size_t warm_pages;

void pv_heap_lock(void) { pv_lock(&heap_lock); }
void pv_heap_unlock(void) { pv_unlock(&heap_lock); }

static void lock_both(void) { pv_lock(&heap_lock), pv_lock(&range_lock); }
static void unlock_both(void) { pv_unlock(&range_lock), pv_unlock(&heap_lock); }
PV_AT_LOAD static void survive_fork(void) { pv_at_fork(lock_both, unlock_both, unlock_both); }

static void grow(ptrdiff_t bytes) {
    ptrdiff_t growth = __atomic_load_n(&pv_growth, __ATOMIC_RELAXED) + bytes;
    __atomic_store_n(&pv_growth, growth < 0 ? 0 : growth, __ATOMIC_RELAXED);
}

/* Pages. */

static bool set_mapped(const pv_page *page, bool is_mapped) {
    uintptr_t number = (uintptr_t)page >> PV_PAGE_BITS;
    bool **leaf = &pv_page_map[number >> PV_LEAF_BITS];
    if (!*leaf) __atomic_store_n(leaf, calloc(1 << PV_LEAF_BITS, sizeof **leaf), __ATOMIC_RELEASE);
    if (*leaf) __atomic_store_n(&(*leaf)[number & ((1 << PV_LEAF_BITS) - 1)], is_mapped, __ATOMIC_RELEASE);
    return *leaf;
}

static chunk *chunk_with_room(void) {
    chunk *found = NULL;
    for (chunk *each = chunks; each && !(found && found->warm); each = each->next)
        if (each->warm || (!found && ~each->in_use)) found = each;
    if (found || !(found = calloc(1, sizeof *found))) return found;
    if (!(found->pages = pv_map_pages((size_t)PAGES_IN_CHUNK * PV_PAGE_SIZE, PV_PAGE_SIZE))) {
        free(found);
        return NULL;
    }
    found->next = chunks;
    return chunks = found;
}

static void offer(pv_page *page) {
    pv_page **first = &page->heap->with_room[page->slot_size / 16];
    page->previous = NULL;
    if ((page->next = *first)) page->next->previous = page;
    *first = page;
}

static void withdraw(pv_page *page) {
    *(page->previous ? &page->previous->next : &page->heap->with_room[page->slot_size / 16]) = page->next;
    if (page->next) page->next->previous = page->previous;
}

PV_NOINLINE static pv_page *add_page(heap *heap, uint32_t slot_size) {
    chunk *chunk = chunk_with_room();
    if (!chunk) return NULL;
    int index = __builtin_ctzll(chunk->warm ? chunk->warm : ~chunk->in_use);
    pv_page *page = (pv_page *)(chunk->pages + (size_t)index * PV_PAGE_SIZE);
    uint32_t capacity = (PV_PAGE_SIZE - sizeof *page) / (slot_size + sizeof(pv_owner));
    PV_UNPOISON(page, PV_PAGE_SIZE);
    if (chunk->warm) memset(page->owners, 0, capacity * sizeof(pv_owner));
    *page = (pv_page){.slots = (char *)page + PV_PAGE_SIZE - capacity * slot_size, .slot_size = slot_size,
                      .reciprocal = UINT32_MAX / slot_size + 1, .capacity = capacity, .heap = heap};
    PV_POISON(page->slots, capacity * slot_size);
    if (!set_mapped(page, true)) return NULL;
    warm_pages -= chunk->warm != 0;
    chunk->in_use |= 1ull << index;
    chunk->warm &= ~(1ull << index);
    offer(page);
    return page;
}

PV_NOINLINE static void remove_page(pv_page *page) {
    chunk *chunk = chunks;
    while ((uintptr_t)page - (uintptr_t)chunk->pages >= (size_t)PAGES_IN_CHUNK * PV_PAGE_SIZE) chunk = chunk->next;
    uint64_t bit = 1ull << (size_t)((char *)page - chunk->pages) / PV_PAGE_SIZE;
    withdraw(page);
    set_mapped(page, false);
    chunk->in_use &= ~bit;
    if (warm_pages < MOST_WARM_PAGES) warm_pages++, chunk->warm |= bit;
    else pv_discard_pages(page, PV_PAGE_SIZE);
}

PV_INLINE pv_owner *take_slot(heap *heap, pv_owner_kind kind, const pv_layout *layout, size_t size, uint32_t slot_size, char **start) {
    pv_page *page = heap->with_room[slot_size / 16];
    if (PV_UNLIKELY(!page)) {
        if (heap == &hosts) pv_lock(&heap_lock);
        page = add_page(heap, slot_size);
        if (heap == &hosts) pv_unlock(&heap_lock);
        if (!page) return NULL;
    }
    pv_owner *owner = page->free;
    if (owner) page->free = owner->object;
    else owner = &page->owners[page->touched++];
    if (++page->used == page->capacity) withdraw(page);
    *owner = (pv_owner){.layout = layout, .size = size, .kind = kind, .is_small = true, .is_filed = true, .is_shared = heap == &natives};
    *start = page->slots + (size_t)(owner - page->owners) * slot_size;
    PV_UNPOISON(*start, slot_size);
    memset(*start, 0, 16);
    if (slot_size == 32) memset(*start + 16, 0, 16);
    else if (slot_size > 32) pv_zero(*start, slot_size);
    PV_POISON(*start + size, slot_size - size);
    grow(slot_size + sizeof *owner);
    return owner;
}

PV_INLINE void return_slot(pv_page *page, pv_owner *owner) {
    PV_POISON(pv_start(owner), page->slot_size);
    grow(-(ptrdiff_t)(page->slot_size + sizeof *owner));
    owner->is_filed = false;
    owner->object = page->free;
    page->free = owner;
    if (page->used-- == page->capacity) offer(page);
    if (PV_LIKELY(page->used || !(page->next || page->previous))) return;
    bool is_hosts = page->heap == &hosts;
    if (is_hosts) pv_lock(&heap_lock);
    remove_page(page);
    if (is_hosts) pv_unlock(&heap_lock);
}

/* Ranges. */

static bool is_for_any_thread(const heap *heap) { return heap == &hosts || heap == &natives; }

static void lock_ranges(const heap *heap) {
    if (heap == &natives) pv_lock(&heap_lock);
    if (is_for_any_thread(heap)) pv_lock(&range_lock);
}

static void unlock_ranges(const heap *heap) {
    if (is_for_any_thread(heap)) pv_unlock(&range_lock);
    if (heap == &natives) pv_unlock(&heap_lock);
}

static pv_owner *file(heap *heap, large *record, pv_owner_kind kind, const pv_layout *layout, char *start, size_t size) {
    record->owner = (pv_owner){.layout = layout, .size = size, .kind = kind, .is_filed = kind < PV_FOREIGN, .is_shared = heap == &natives};
    record->range.start = (uintptr_t)start, record->range.end = (uintptr_t)start + size + !size;
    record->heap = heap, record->previous = NULL;
    if (kind >= PV_FOREIGN) return &record->owner;
    lock_ranges(heap);
    grow((ptrdiff_t)(record->charge = (kind <= PV_REPLACED ? size : 0) + 4 * sizeof *record));
    pv_ranges_add(&heap->ranges, &record->range);
    if (heap == &natives) __atomic_store_n(&native_ranges, native_ranges + 1, __ATOMIC_RELAXED);
    if ((record->next = heap->all_large)) record->next->previous = record;
    heap->all_large = record;
    unlock_ranges(heap);
    return &record->owner;
}

void pv_count_as_growth(pv_owner *borrowed) {
    large *record = (large *)borrowed;
    if (record->charge > 4 * sizeof *record) return;
    record->charge += borrowed->size;
    grow((ptrdiff_t)borrowed->size);
}

void pv_unfile(pv_owner *owner) {
    if (!owner->is_filed) return;
    large *record = (large *)owner;
    heap *heap = record->heap;
    lock_ranges(heap);
    grow(-(ptrdiff_t)record->charge);
    pv_ranges_remove(&heap->ranges, &record->range);
    if (heap == &natives) __atomic_store_n(&native_ranges, native_ranges - 1, __ATOMIC_RELAXED);
    *(record->previous ? &record->previous->next : &heap->all_large) = record->next;
    if (record->next) record->next->previous = record->previous;
    owner->is_filed = false;
    unlock_ranges(heap);
}

typedef struct {
    uintptr_t end;
    pv_owner *found;
    int met;
} search;

struct visitor {
    void (*visit)(pv_owner *, void *);
    void *context;
};

static int merit(const pv_owner *owner) { return 2 * !owner->is_read_only + owner->is_shared; }

static bool holds_all(pv_range *range, void *context) {
    search *search = context;
    pv_owner *owner = &((large *)((char *)range - offsetof(large, range)))->owner;
    if (pv_is_ours(owner)) return (search->found = owner);
    if (search->end > range->end) return false;
    if (!search->found || merit(owner) > merit(search->found)) search->found = owner;
    return (!owner->is_read_only && owner->is_shared) || ++search->met == MOST_COMPARED;
}

PV_INLINE pv_owner *find_in(const heap *heap, const char *address, size_t size) {
    if (!heap->ranges.root || (uintptr_t)address >= heap->ranges.root->furthest) return NULL;
    search search = {(uintptr_t)address + size, NULL, 0};
    pv_ranges_find(heap->ranges.root, (uintptr_t)address, (uintptr_t)address + 1, holds_all, &search);
    return search.found;
}

pv_owner *pv_find_by_range(const char *address, size_t size) {
    pv_owner *owner = find_in(&hosts, address, size);
    if (!owner) owner = find_in(&others, address, size);
    if (!owner) owner = find_in(&functions, address, size);
    return owner || !__atomic_load_n(&native_ranges, __ATOMIC_RELAXED) ? owner : pv_find_on_any_thread(address, size);
}

pv_owner *pv_find_on_any_thread(const char *address, size_t size) {
    if (pv_is_in_page(address)) return pv_find_in_page(address);
    pv_lock(&range_lock);
    pv_owner *owner = find_in(&natives, address, size);
    if (!owner) owner = find_in(&hosts, address, size);
    pv_unlock(&range_lock);
    return owner;
}

static bool pass_on(pv_range *range, void *context) {
    const struct visitor *visitor = context;
    visitor->visit(&((large *)((char *)range - offsetof(large, range)))->owner, visitor->context);
    return false;
}

void pv_each_function_at(const char *address, void (*visit)(pv_owner *, void *), void *context) {
    pv_ranges_find(functions.ranges.root, (uintptr_t)address, (uintptr_t)address + 1, pass_on, &(struct visitor){visit, context});
}

char *pv_start_by_range(const pv_owner *owner) { return (char *)((const large *)owner)->range.start; }

/* Owners. */

PV_NOINLINE static pv_owner *allocate_large(heap *heap, pv_owner_kind kind, const pv_layout *layout, size_t size,
                                            size_t align, char **start) {
    large *record = calloc(1, sizeof *record + align + size);
    if (!record) return NULL;
    *start = (char *)(record + 1) + (-(uintptr_t)(record + 1) & (align - 1));
    if (size >= HUGE) pv_prefer_huge_pages(*start, size); /* far fewer faults */
    return file(heap, record, kind, layout, *start, size);
}

PV_INLINE pv_owner *allocate(pv_owner_kind kind, const pv_layout *layout, size_t size, size_t align, heap *heap, char **start) {
    if (size >> PV_ADDRESS_BITS) return NULL;
    size_t least = size >= FINEST_UP_TO ? CACHE_LINE : 16;
    if (align < least) align = least;
    if (size >= LARGEST_SMALL || align > CACHE_LINE) return allocate_large(heap, kind, layout, size, align, start);
    size_t room = size + (!size || size != layout->size); /* an array's end is not its neighbour's start */
    if (heap == &natives) pv_lock(&heap_lock);
    pv_owner *owner = take_slot(heap, kind, layout, size, (uint32_t)((room + align - 1) & -align), start);
    if (heap == &natives) pv_unlock(&heap_lock);
    return owner;
}

pv_owner *pv_allocate(pv_owner_kind kind, const pv_layout *layout, size_t size, size_t align, char **start) {
    return allocate(kind, layout, size, align, &hosts, start);
}

char *pv_allocate_shared(const pv_layout *layout, size_t size, size_t align) {
    char *start;
    __atomic_store_n(&pv_has_allocated_shared, true, __ATOMIC_RELAXED);
    return allocate(PV_ALLOCATED, layout, size, align, &natives, &start) ? start : NULL;
}

pv_owner *pv_describe(pv_owner_kind kind, const pv_layout *layout, char *start, size_t size) {
    large *record = malloc(sizeof *record);
    return record ? file(kind == PV_FUNCTION ? &functions : layout->has_subclass ? &hosts : &others, record, kind, layout, start, size) : NULL;
}

void pv_free(pv_owner *owner) {
    if (owner->group) pv_leave_group(owner);
    if (owner->is_small) {
        pv_page *page = pv_page_of(owner);
        bool is_natives = page->heap == &natives;
        if (is_natives) pv_lock(&heap_lock);
        return_slot(page, owner);
        if (is_natives) pv_unlock(&heap_lock);
    } else {
        pv_unfile(owner);
        free(owner);
    }
}

void pv_each_owner(void (*visit)(pv_owner *, void *), void *context) {
    for (chunk *chunk = chunks; chunk; chunk = chunk->next) {
        for (uint64_t left = chunk->in_use; left; left &= left - 1) {
            pv_page *page = (pv_page *)(chunk->pages + (size_t)__builtin_ctzll(left) * PV_PAGE_SIZE);
            for (pv_owner *owner = page->owners; owner < page->owners + page->touched; owner++)
                if (owner->is_filed) visit(owner, context);
        }
    }
    heap *heaps[] = {&hosts, &natives, &others, &functions};
    for (size_t i = 0; i < sizeof heaps / sizeof *heaps; i++)
        for (large *record = heaps[i]->all_large; record; record = record->next) visit(&record->owner, context);
}
