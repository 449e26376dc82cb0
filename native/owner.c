#include "owner.h"

#include <stdlib.h>

#include "blocks.h"
#include "frames.h"
#include "pages.h"
#include "ranges.h"

enum {
    PAGES_IN_CHUNK = 64,
    LEAST_WARM_PAGES = 32,
    MOST_WARM_PAGES = 2 * PAGES_IN_CHUNK, /* that the host leaves so */
    OWNERS_AHEAD = 64,
    HUGE = 4 << 20,
    MOST_COMPARED = 8, /* owners of the same bytes */
};

typedef struct large {
    pv_owner owner;
    pv_range range;
    struct large *next, *previous;
    size_t charge; /* what it added to pv_growth */
    struct heap *heap;
    size_t total; /* of ours: with this record */
} large;

typedef struct chunk {
    struct chunk *next;
    char *pages;
    uint64_t in_use; /* a bit for each page */
    uint64_t warm;   /* unused, but not given back to the system */
} chunk;

/* `natives` is for any thread, under `heap_lock`. The others are under the host's lock. */
typedef struct heap {
    pv_ranges ranges; /* those of `hosts` and `natives` are written under `range_lock` too */
    large *all_large;
    uintptr_t low, high; /* of all that it has ever had */
} heap;

uintptr_t pv_page_map[1 << (PV_ADDRESS_BITS - PV_PAGE_BITS - PV_LEAF_BITS)];
uint8_t pv_empty_leaf[1 << PV_LEAF_BITS];
struct pv_sort pv_sorts[PV_SORTS];
ptrdiff_t pv_growth, pv_growth_allowed = PV_LEAST_GROWTH;

static pv_mutex heap_lock = PV_MUTEX_INITIALIZER, range_lock = PV_MUTEX_INITIALIZER; /* in this order */
static heap hosts, natives, others, functions;
static large *spare_record; /* for others' memory, which is mostly borrowed for a moment */
static size_t native_ranges;
static pv_page *with_room[PV_SLOT_SIZES];
static chunk *chunks, *roomy; /* the second is where to look first */
static size_t warm_pages;

void pv_heap_lock(void) { pv_lock(&heap_lock); }
void pv_heap_unlock(void) { pv_unlock(&heap_lock); }

static void lock_both(void) { pv_lock(&heap_lock), pv_lock(&range_lock); }
static void unlock_both(void) { pv_unlock(&range_lock), pv_unlock(&heap_lock); }
PV_AT_LOAD static void survive_fork(void) { pv_at_fork(lock_both, unlock_both, unlock_both); }

/* Pages. */

typedef struct leaf {
    uint8_t sorts[1 << PV_LEAF_BITS];
    struct leaf *next;
} leaf;

static leaf *leaves; /* to a leak checker, the map's distances are no pointers */

static uint8_t *new_leaf(void) {
    leaf *made = calloc(1, sizeof *made);
    if (made) made->next = leaves, leaves = made;
    return (uint8_t *)made;
}

bool pv_set_sort(pv_page *page, uint8_t sort) {
    uintptr_t number = (uintptr_t)page >> PV_PAGE_BITS;
    uintptr_t *distance = &pv_page_map[number >> PV_LEAF_BITS];
    uint8_t *leaf = *distance ? (uint8_t *)((uintptr_t)pv_empty_leaf + *distance) : new_leaf();
    if (!leaf) return false;
    __atomic_store_n(distance, (uintptr_t)leaf - (uintptr_t)pv_empty_leaf, __ATOMIC_RELEASE);
    __atomic_store_n(&leaf[number & ((1 << PV_LEAF_BITS) - 1)], page->sort = sort, __ATOMIC_RELEASE);
    return true;
}

static chunk *chunk_with_room(void) {
    if (roomy && (roomy->warm || (!warm_pages && ~roomy->in_use))) return roomy;
    chunk *found = chunks;
    while (found && !(warm_pages ? found->warm : ~found->in_use)) found = found->next;
    if (found || !(found = calloc(1, sizeof *found))) return roomy = found;
    if (!(found->pages = pv_map_pages((size_t)PAGES_IN_CHUNK * PV_PAGE_SIZE, HUGE / 2))) {
        free(found);
        return NULL;
    }
    if (chunks) pv_prefer_huge_pages(found->pages, (size_t)PAGES_IN_CHUNK * PV_PAGE_SIZE);
    found->next = chunks;
    return roomy = chunks = found;
}

static void offer(pv_page *page) {
    pv_page **first = &with_room[page->slot_size / 16];
    page->previous = NULL;
    if ((page->next = *first)) page->next->previous = page;
    *first = page;
}

static void withdraw(pv_page *page) {
    *(page->previous ? &page->previous->next : &with_room[page->slot_size / 16]) = page->next;
    if (page->next) page->next->previous = page->previous;
}

pv_page *pv_add_page(uint32_t slot_size, bool is_native) {
    chunk *chunk = chunk_with_room();
    if (!chunk) return NULL;
    int index = __builtin_ctzll(chunk->warm ? chunk->warm : ~chunk->in_use);
    pv_page *page = (pv_page *)(chunk->pages + (size_t)index * PV_PAGE_SIZE);
    uint32_t capacity = (PV_PAGE_SIZE - sizeof *page) / (slot_size + sizeof(pv_owner));
    PV_UNPOISON(page, PV_PAGE_SIZE);
    *page = (pv_page){.slots = (char *)page + PV_PAGE_SIZE - capacity * slot_size, .slot_size = slot_size, .chunk = chunk,
                      .reciprocal = UINT32_MAX / slot_size + 1, .capacity = capacity, .is_native = is_native};
    PV_POISON(page->slots, capacity * slot_size);
    if (!pv_set_sort(page, PV_MIXED)) return NULL;
    warm_pages -= chunk->warm != 0;
    chunk->in_use |= 1ull << index;
    chunk->warm &= ~(1ull << index);
    return page;
}

/* Gives runs of its warm pages back to the system, while more are warm than are to be `kept`. */
static void trim(chunk *chunk, size_t kept) {
    while (chunk->warm && warm_pages > kept) {
        int first = __builtin_ctzll(chunk->warm), count = 0;
        for (; first + count < PAGES_IN_CHUNK && chunk->warm >> (first + count) & 1; count++) chunk->warm &= ~(1ull << (first + count));
        pv_discard_pages(chunk->pages + (size_t)first * PV_PAGE_SIZE, (size_t)count * PV_PAGE_SIZE);
        warm_pages -= (size_t)count;
    }
}

void pv_remove_page(pv_page *page) {
    chunk *chunk = page->chunk;
    uint64_t bit = 1ull << (size_t)((char *)page - chunk->pages) / PV_PAGE_SIZE;
    PV_POISON(page->slots, page->capacity * page->slot_size);
    pv_set_sort(page, 0);
    chunk->in_use &= ~bit;
    warm_pages++, chunk->warm |= bit;
    if (page->is_native) return; /* its pass trims them */
    /* A chunk that is given back whole returns as huge pages, with a few faults for a thousand. */
    if (!chunk->in_use || warm_pages > MOST_WARM_PAGES) trim(chunk, LEAST_WARM_PAGES);
}

void pv_trim_pages(size_t bytes_kept) {
    pv_lock(&heap_lock);
    for (chunk *chunk = chunks; chunk; chunk = chunk->next) trim(chunk, LEAST_WARM_PAGES + bytes_kept / PV_PAGE_SIZE);
    pv_unlock(&heap_lock);
}

PV_NOINLINE static pv_page *add_hosts_page(uint32_t slot_size) {
    pv_lock(&heap_lock);
    pv_page *page = pv_add_page(slot_size, false);
    pv_unlock(&heap_lock);
    if (page) offer(page);
    return page;
}

PV_NOINLINE static void remove_hosts_page(pv_page *page) {
    withdraw(page);
    pv_lock(&heap_lock);
    pv_remove_page(page);
    pv_unlock(&heap_lock);
}

PV_INLINE pv_owner *take_slot(pv_owner_kind kind, const pv_layout *layout, size_t size, uint32_t slot_size, char **start) {
    pv_page *page = with_room[slot_size / 16];
    if (PV_UNLIKELY(!page) && !(page = add_hosts_page(slot_size))) return NULL;
    pv_owner *owner = page->free;
    if (owner) page->free = owner->object;
    else owner = &page->owners[page->touched], __atomic_store_n(&page->touched, page->touched + 1, __ATOMIC_RELAXED);
    if (++page->used == page->capacity) withdraw(page);
    *owner = (pv_owner){.layout = layout, .size = size, .kind = kind, .is_small = true, .is_filed = true};
    *start = page->slots + (size_t)(owner - page->owners) * slot_size;
    PV_UNPOISON(*start, slot_size);
    memset(*start, 0, 16);
    if (slot_size == 32) memset(*start + 16, 0, 16);
    else if (slot_size > 32) pv_zero(*start, slot_size);
    PV_POISON(*start + size, slot_size - size);
    pv_grow(slot_size + sizeof *owner);
    return owner;
}

PV_INLINE void return_slot(pv_page *page, pv_owner *owner) {
    PV_POISON(pv_start(owner), page->slot_size);
    PV_ORDER_WRITES();
    owner->is_filed = false;
    if (page->is_native) return; /* the next sweep finds it free */
    pv_grow(-(ptrdiff_t)(page->slot_size + sizeof *owner));
    owner->object = page->free;
    page->free = owner;
    if (page->used-- == page->capacity) offer(page);
    if (PV_UNLIKELY(!page->used && (page->next || page->previous))) remove_hosts_page(page);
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
    record->owner = (pv_owner){.layout = layout, .size = size, .kind = kind, .is_filed = kind < PV_FOREIGN};
    if (heap == &natives) record->owner.is_shared = record->owner.is_native = true, record->owner.shared_at = __atomic_load_n(&pv_clock, __ATOMIC_RELAXED);
    record->range.start = (uintptr_t)start, record->range.end = (uintptr_t)start + size + !size;
    record->heap = heap, record->previous = NULL;
    if (kind >= PV_FOREIGN) return &record->owner;
    lock_ranges(heap);
    pv_grow((ptrdiff_t)(record->charge = (kind <= PV_REPLACED ? size : 0) + 4 * sizeof *record));
    pv_ranges_add(&heap->ranges, &record->range);
    if (!heap->high || record->range.start < heap->low) __atomic_store_n(&heap->low, record->range.start, __ATOMIC_RELAXED);
    if (record->range.end > heap->high) __atomic_store_n(&heap->high, record->range.end, __ATOMIC_RELAXED);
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
    pv_grow((ptrdiff_t)borrowed->size);
}

void pv_unfile(pv_owner *owner) {
    if (!owner->is_filed) return;
    large *record = (large *)owner;
    heap *heap = record->heap;
    lock_ranges(heap);
    pv_grow(-(ptrdiff_t)record->charge);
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
    bool skips_plain;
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

PV_INLINE bool may_have(const heap *heap, const char *address) {
    return (uintptr_t)address >= __atomic_load_n(&heap->low, __ATOMIC_RELAXED) && (uintptr_t)address < __atomic_load_n(&heap->high, __ATOMIC_RELAXED);
}

pv_owner *pv_find_on_any_thread(const char *address, size_t size) {
    if (pv_is_in_page(address)) return pv_find_in_page(address);
    if (!may_have(&natives, address) && !may_have(&hosts, address)) return NULL;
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
    pv_ranges_find(functions.ranges.root, (uintptr_t)address, (uintptr_t)address + 1, pass_on, &(struct visitor){visit, context, false});
}

char *pv_start_by_range(const pv_owner *owner) { return (char *)((const large *)owner)->range.start; }

/* Owners. */

PV_NOINLINE static pv_owner *allocate_large(heap *heap, pv_owner_kind kind, const pv_layout *layout, size_t size,
                                            size_t align, bool is_zeroed, char **start) {
    size_t total = sizeof(large) + align + size;
    large *record = size >> PV_ADDRESS_BITS ? NULL : is_zeroed ? calloc(1, total) : pv_take_block(total);
    if (!record) return NULL;
    record->total = total;
    *start = (char *)(record + 1) + (-(uintptr_t)(record + 1) & (align - 1));
    if (size >= HUGE) pv_prefer_huge_pages(*start, size); /* far fewer faults */
    return file(heap, record, kind, layout, *start, size);
}

/* Nothing in a page ever moves, so compiled code may point there with no more questions. */
pv_owner *pv_allocate(pv_owner_kind kind, const pv_layout *layout, size_t size, size_t align, char **start) {
    size_t slot_size = pv_slot_size(layout, size, &align);
    if (!slot_size || kind == PV_MOVABLE) return allocate_large(&hosts, kind, layout, size, align, true, start);
    return take_slot(kind, layout, size, (uint32_t)slot_size, start);
}

uint32_t pv_slot_size_of(const pv_layout *layout, size_t align) { return (uint32_t)pv_slot_size(layout, layout->size, &align); }

pv_owner *pv_allocate_in_slot(const pv_layout *layout, uint32_t slot_size, char **start) {
    return take_slot(PV_ALLOCATED, layout, layout->size, slot_size, start);
}

char *pv_allocate_large_native(const pv_layout *layout, size_t size, size_t align, bool is_zeroed) {
    char *start;
    return allocate_large(&natives, PV_ALLOCATED, layout, size, align, is_zeroed, &start) ? start : NULL;
}

pv_owner *pv_describe(pv_owner_kind kind, const pv_layout *layout, char *start, size_t size) {
    large *record = spare_record ? spare_record : malloc(sizeof *record);
    spare_record = NULL;
    return record ? file(kind == PV_FUNCTION ? &functions : layout->has_subclass ? &hosts : &others, record, kind, layout, start, size) : NULL;
}

void pv_free(pv_owner *owner) {
    if (owner->group) pv_leave_group(owner);
    if (owner->is_small) {
        return_slot(pv_page_of(owner), owner);
    } else {
        pv_unfile(owner);
        if (PV_KEEPS_SPARES && !pv_is_ours(owner) && !spare_record) spare_record = (large *)owner;
        else if (owner->is_native) pv_return_block(owner, ((large *)owner)->total);
        else free(owner);
    }
}

void pv_each_page(void (*visit)(pv_page *, void *), void *context) {
    for (chunk *chunk = chunks; chunk; chunk = chunk->next)
        for (uint64_t left = chunk->in_use; left; left &= left - 1)
            visit((pv_page *)(chunk->pages + (size_t)__builtin_ctzll(left) * PV_PAGE_SIZE), context);
}

static void visit_page(pv_page *page, void *context) {
    const struct visitor *visitor = context;
    if (visitor->skips_plain && page->is_native && !page->is_known) return;
    for (uint32_t i = 0; i < (page->is_native ? page->capacity : page->touched); i++) {
        /* Past the last owner, it is the next page's turn. */
        size_t ahead = i + OWNERS_AHEAD < page->capacity ? 0 : PV_PAGE_SIZE - page->capacity * sizeof(pv_owner);
        __builtin_prefetch((char *)&page->owners[i] + OWNERS_AHEAD * sizeof(pv_owner) + ahead);
        if (pv_is_recorded(page, i) && page->owners[i].is_filed) visitor->visit(&page->owners[i], visitor->context);
    }
}

static void visit_owners(struct visitor visitor) {
    pv_each_page(visit_page, &visitor);
    heap *heaps[] = {&hosts, &natives, &others, &functions};
    for (size_t i = 0; i < sizeof heaps / sizeof *heaps; i++)
        for (large *record = heaps[i]->all_large; record; record = record->next) visitor.visit(&record->owner, visitor.context);
}

void pv_each_owner(void (*visit)(pv_owner *, void *), void *context) { visit_owners((struct visitor){visit, context, false}); }
void pv_each_known_owner(void (*visit)(pv_owner *, void *), void *context) { visit_owners((struct visitor){visit, context, true}); }

static void leave_group(pv_owner *owner, void *unused) {
    if ((void)unused, owner->group) pv_leave_group(owner);
}

void pv_free_heap(void) {
    pv_each_known_owner(leave_group, NULL);
    pv_release_group(&pv_native_group), pv_release_group(&pv_foreign_group);
    heap *heaps[] = {&hosts, &natives, &others, &functions};
    for (size_t i = 0; i < sizeof heaps / sizeof *heaps; i++)
        for (large *record; (record = heaps[i]->all_large); free(record)) heaps[i]->all_large = record->next;
    for (chunk *chunk; (chunk = chunks); chunks = chunk->next, free(chunk)) {
        PV_UNPOISON(chunk->pages, (size_t)PAGES_IN_CHUNK * PV_PAGE_SIZE);
        pv_unmap_pages(chunk->pages, (size_t)PAGES_IN_CHUNK * PV_PAGE_SIZE);
    }
    free(spare_record), pv_trim_blocks(0);
    for (leaf *leaf; (leaf = leaves); free(leaf)) leaves = leaf->next;
}
