/* An owner is the one description of some memory: what kind it is, what lies in it, and who holds it.
 *
 * 1. Every address in an owner that is "filed" leads to that owner, and so to its class. Nothing is
 *    added to the bytes themselves, and they never move.
 * 2. The pointers in the bytes are the truth. No count or table repeats them, so Python, compiled
 *    code and C may all write them.
 * 3. An owner is *shared* while a pointer may point to it. Otherwise it dies with its `object`, the
 *    Python object that stands for it. Sharing holds a reference to the object, which so keeps its
 *    identity. It ends only when a search of the bytes has found no such pointer: a mark pass
 *    (mark.h), or a look through a small group.
 * 4. An owner needs no object. Text has none, nor has what native code makes, until Python looks.
 * 5. Owners that pointers may have linked, now or earlier, are in one *group*. Native code that was
 *    given one owner can come to hold only those of its group.
 *
 * Small owners lie in pages of one size each, which a map leads to, and the rest are filed by range.
 * The *host* is the interpreter, which runs the mark pass. All here needs the host's lock, which today
 * is the GIL, except pv_find_on_any_thread, and pv_free of a large native that the host has never met.
 * natives.h makes owners without it.
 */
#ifndef PV_OWNER_H
#define PV_OWNER_H

#include <string.h>

#include "system.h"

/* cdef: begin */
typedef enum {
    /* Ours: we know the type of every byte. */
    PV_ALLOCATED,
    PV_MOVABLE,  /* one class's elements in a PolyArray, to which nothing may point */
    PV_REPLACED, /* the old value of an element, kept for its views */
    /* Filed, but another's. */
    PV_BORROWED, /* a Python buffer, or what a cffi or ctypes pointer points to */
    PV_PLACED,   /* an object that we built in C's memory */
    PV_FUNCTION,
    /* C's memory, of unknown extent. These are not filed. */
    PV_FOREIGN,  /* valid for as long as C says */
    PV_ARGUMENT, /* valid until the callback that received it returns */
    PV_MOVED     /* a copy that C has made of one of our objects */
} pv_owner_kind;

typedef enum { PV_VALID, PV_RETURNED, PV_DESTROYED, PV_REMOVED, PV_RESIZED } pv_expiry;

typedef enum { PV_TO_ONE, PV_TO_MANY, PV_TO_TEXT, PV_TO_ANYTHING, PV_TO_CODE } pv_pointer_kind;
/* cdef: end */

/* What the mark pass knows of a type. */
typedef struct pv_layout {
    size_t size, pointer_count;
    bool has_subclass; /* it or a part has a base, and so may be seen as less than it is */
    struct pv_pointer {
        size_t offset;
        const struct pv_layout *target; /* for one or many; their count is the next word */
        pv_pointer_kind kind;
        bool is_const;
    } *pointers;
    size_t prefix; /* if not 0: an owner starts with so many bytes, whose first word counts its elements */
    const struct pv_layout *unsized; /* of an object with room for a flexible array: its class's own */
} pv_layout;

enum { PV_MOST_HOLDERS = 8 };

typedef struct pv_group {
    struct pv_group *parent;
    size_t references;
    size_t holder_count;          /* of the members that have pointers */
    uint32_t held_in, held_until; /* these and `is_long_held`: see mark.c */
    uint32_t spared_in;           /* see python/collector.c */
    uint32_t claimed_in;          /* this and `is_bound`: see python/claims.c */
    bool is_long_held, is_bound;
    bool has_resources;           /* see python/unlink.c */
    uint8_t listed_count;
    struct pv_owner *holders[PV_MOST_HOLDERS]; /* all of them, while they are few */
} pv_group;

typedef struct pv_owner {
    void *object;            /* or NULL */
    const pv_layout *layout; /* of each element. It outlives the owner. */
    pv_group *group;         /* NULL while it is alone */
    size_t size : PV_ADDRESS_BITS;
    size_t kind : 4, expiry : 3;
    size_t is_small : 1, is_filed : 1, is_read_only : 1;
    size_t is_shared : 1;
    size_t was_lent : 1;     /* C has had its address */
    size_t has_parts : 1;    /* a view of a part of it has been made */
    size_t is_on_trial : 1;  /* see python/collector.c */
    size_t is_exposed : 1;   /* see python/links.c */
    size_t is_counted : 1;   /* among its group's holders */
    uint32_t mark;           /* the last pass that reached it */
    uint32_t shared_at;      /* by pv_clock */
    uint32_t pins;           /* how many calls, jobs and listeners are using its address */
    uint32_t exports : 29;   /* how many buffers of it are alive */
    uint32_t is_native : 1;  /* see natives.h. It has no `group` until the host needs one. */
    uint32_t was_unreachable : 1; /* at the last pass, but for a call that was running */
    uint32_t was_in_failed_job : 1;
} pv_owner;

_Static_assert(sizeof(pv_owner) == 48, "every object pays for this");

/* Zeroed memory. These two return NULL when there is none. */
pv_owner *pv_allocate(pv_owner_kind kind, const pv_layout *layout, size_t size, size_t align, char **start);

/* The same for one small element, where the answer to the first has been kept. That is 0 for a large one. */
uint32_t pv_slot_size_of(const pv_layout *layout, size_t align);
pv_owner *pv_allocate_in_slot(const pv_layout *layout, uint32_t slot_size, char **start);

/* An owner for memory that is not ours. Any thread can find it if its layout `has_subclass`. */
pv_owner *pv_describe(pv_owner_kind kind, const pv_layout *layout, char *start, size_t size);

void pv_unfile(pv_owner *owner); /* its addresses no longer lead to it */
void pv_free(pv_owner *owner);

static inline bool pv_is_ours(const pv_owner *owner) { return owner->kind <= PV_REPLACED; }
static inline bool pv_is_foreign(const pv_owner *owner) { return owner->kind >= PV_FOREIGN; }

/* Bytes allocated less bytes freed, records included. The host reads and resets it. */
extern ptrdiff_t pv_growth, pv_growth_allowed;
static inline bool pv_is_collection_due(void) {
    return __atomic_load_n(&pv_growth, __ATOMIC_RELAXED) > __atomic_load_n(&pv_growth_allowed, __ATOMIC_RELAXED);
}
void pv_trim_pages(size_t bytes_kept);        /* gives the other free ones back to the system */
void pv_count_as_growth(pv_owner *borrowed); /* once it is we who keep its bytes alive */

/* Visits every filed owner, between pv_heap_lock and pv_heap_unlock. `visit` may find owners, but
 * not make or free them. */
void pv_heap_lock(void);
void pv_heap_unlock(void);
void pv_each_owner(void (*visit)(pv_owner *, void *), void *context);
void pv_each_known_owner(void (*visit)(pv_owner *, void *), void *context); /* it may skip plain natives */

void pv_free_heap(void); /* every owner and page, as a library is unloaded */

/* Finding. */

enum { PV_PAGE_BITS = 16, PV_PAGE_SIZE = 1 << PV_PAGE_BITS, PV_LEAF_BITS = 16 };
enum { PV_LARGEST_SMALL = 1024, PV_SLOT_SIZES = PV_LARGEST_SMALL / 16 + 1, PV_LEAST_GROWTH = 1 << 20 };

enum { PV_WORDS_FOR_SLOTS = PV_PAGE_SIZE / (16 + sizeof(pv_owner)) / 64 }; /* with a bit for each */

typedef struct pv_page {
    char *slots;
    uint32_t slot_size, reciprocal; /* 2^32 / slot_size, rounded up */
    uint32_t capacity, used;
    uint32_t touched;               /* the owners past this mean nothing, unless they are `kept` */
    uint32_t marked_in;             /* these three are for natives, as are the bits: see natives.h */
    bool is_native, is_known;       /* the host has met one of them */
    uint8_t sort;                   /* its byte in the map */
    pv_owner *free;
    struct chunk *chunk;
    struct pv_page *next, *previous; /* among those of its size that have room */
    const pv_layout *usual_layout;
    uint64_t usual[PV_WORDS_FOR_SLOTS], marked[PV_WORDS_FOR_SLOTS];
    uint64_t kept[PV_WORDS_FOR_SLOTS]; /* by the last sweep. From `touched` on, all others are free. */
    pv_owner owners[];
} pv_page;

/* A leaf has a byte for each page of 4 GiB. The map gives its distance from one that is all zeros. */
extern uintptr_t pv_page_map[1 << (PV_ADDRESS_BITS - PV_PAGE_BITS - PV_LEAF_BITS)];
extern uint8_t pv_empty_leaf[1 << PV_LEAF_BITS];

/* That byte is 0 where there is no page. Above PV_MIXED, all its objects have one class, which is then
 * known with no look at the page or their owners. */
enum { PV_MIXED = 1, PV_SORTS = 256 };

/* cdef: begin */
struct pv_sort {
    const struct pv_layout *layout;
    uint32_t first_slot, reciprocal; /* in each page */
};
/* cdef: end */

extern struct pv_sort pv_sorts[PV_SORTS];

static inline pv_page *pv_page_of(const void *address) {
    return (pv_page *)((uintptr_t)address & -(uintptr_t)PV_PAGE_SIZE);
}

PV_INLINE uint8_t pv_sort_at(const void *address) {
    uintptr_t number = (uintptr_t)address >> PV_PAGE_BITS;
    if (number >> (PV_ADDRESS_BITS - PV_PAGE_BITS)) return 0;
    uint8_t *leaf = (uint8_t *)((uintptr_t)pv_empty_leaf + __atomic_load_n(&pv_page_map[number >> PV_LEAF_BITS], __ATOMIC_ACQUIRE));
    return __atomic_load_n(&leaf[number & ((1 << PV_LEAF_BITS) - 1)], __ATOMIC_ACQUIRE);
}

PV_INLINE bool pv_is_in_page(const void *address) { return pv_sort_at(address); }

PV_INLINE uint32_t pv_slot_at(const pv_page *page, const char *address) {
    return (uint32_t)((uint64_t)(address - page->slots) * page->reciprocal >> 32);
}

PV_INLINE bool pv_has_slot(const uint64_t *bits, size_t slot) { return bits[slot / 64] >> slot % 64 & 1; }

/* Whether a slot's owner means anything. */
PV_INLINE bool pv_is_recorded(const pv_page *page, uint32_t slot) {
    if (PV_LIKELY(slot < __atomic_load_n(&page->touched, PV_IS_WEAKLY_ORDERED ? __ATOMIC_ACQUIRE : __ATOMIC_RELAXED))) return true;
    return PV_ORDER_READS(), pv_has_slot(page->kept, slot);
}

PV_INLINE pv_owner *pv_find_in_page(const char *address) {
    pv_page *page = pv_page_of(address);
    if (address < page->slots) return NULL;
    uint32_t index = pv_slot_at(page, address);
    pv_owner *owner = pv_is_recorded(page, index) && page->owners[index].is_filed ? &page->owners[index] : NULL;
    PV_FENCE_IF_WEAK(__ATOMIC_ACQUIRE); /* another thread may have just filed it: see natives.c */
    return owner;
}

/* The layout of the small owner that starts at an address, or NULL. */
PV_INLINE const pv_layout *pv_layout_starting_at(const char *address) {
    const struct pv_sort *sort = &pv_sorts[pv_sort_at(address)];
    if (PV_LIKELY(((uint16_t)(uintptr_t)address - sort->first_slot) * sort->reciprocal < sort->reciprocal)) return sort->layout;
    pv_page *page = pv_page_of(address);
    bool is_start = sort != pv_sorts && (uint32_t)(address - page->slots) * page->reciprocal < page->reciprocal;
    pv_owner *owner = is_start ? pv_find_in_page(address) : NULL;
    return owner ? owner->layout : NULL;
}

pv_owner *pv_find_on_any_thread(const char *address, size_t size); /* not all of others' memory */
pv_owner *pv_find_by_range(const char *address, size_t size);
void pv_each_function_at(const char *address, void (*visit)(pv_owner *, void *), void *context);
char *pv_start_by_range(const pv_owner *owner);

/* The owner of the byte at `address`, which may be any number. Others' memory can be filed twice
 * over, so there it is one that has all `size` bytes: writable, shared and new, if possible. */
PV_INLINE pv_owner *pv_find(const char *address, size_t size) {
    return pv_is_in_page(address) ? pv_find_in_page(address) : pv_find_by_range(address, size);
}

PV_INLINE char *pv_start(const pv_owner *owner) {
    if (!owner->is_small) return pv_start_by_range(owner);
    const pv_page *page = pv_page_of(owner);
    return page->slots + (size_t)(owner - page->owners) * page->slot_size;
}

/* Pointers may be unaligned, and other threads may be writing them. */
PV_UNCHECKED_READS static inline char *pv_read_pointer(const char *location) {
    typedef char *unaligned __attribute__((aligned(1), may_alias));
    return *(const volatile unaligned *)location;
}

/* How many bytes the pointer at `location` is known to reach. */
PV_INLINE size_t pv_extent(const struct pv_pointer *pointer, const char *location) {
    if (pointer->kind == PV_TO_ONE) return pointer->target->size;
    return pointer->kind == PV_TO_MANY ? pointer->target->size * (size_t)pv_read_pointer(location + 8) : 1;
}

/* Runs the statement that follows for each pointer of `count` elements. */
#define PV_EACH_POINTER(pointer, location, layout, start, count, stride)                              \
    for (size_t index_ = 0, count_ = (layout)->pointer_count ? (count) : 0,                           \
                start_ = count_ ? (size_t)(start) : 0; index_ < count_; index_++)                     \
        for (const struct pv_pointer *pointer = (layout)->pointers,                                   \
                                     *end_ = pointer + (layout)->pointer_count; pointer < end_; pointer++) \
            for (char *location = (char *)start_ + (ptrdiff_t)index_ * (ptrdiff_t)(stride) + pointer->offset, \
                      *once_ = location; once_; once_ = NULL)

PV_INLINE char *pv_first_element(const pv_owner *owner) { return pv_start(owner) + owner->layout->prefix; }

PV_INLINE size_t pv_count(const pv_owner *owner) {
    if (owner->layout->prefix) { /* its thread may not have written that yet */
        size_t count = (size_t)pv_read_pointer(pv_start(owner));
        return count <= owner->size && count * owner->layout->size <= owner->size - owner->layout->prefix ? count : 0;
    }
    return owner->size == owner->layout->size ? 1 : owner->size / owner->layout->size;
}

/* Groups, under the host's lock. */

extern pv_group *pv_foreign_group; /* stands for C's memory, with what Python has stored there */
extern pv_group *pv_native_group;  /* of the natives, and of all that compiled code may have linked */
pv_group **pv_group_of_natives(void); /* that, made if need be */
void pv_join_natives(pv_owner *owner);

pv_group *pv_group_of(pv_owner *owner); /* made if need be */
void pv_join_groups(pv_owner *one, pv_owner *other);
void pv_leave_group(pv_owner *owner);

static inline void pv_link(pv_owner *holder, pv_owner *target) {
    if (holder->group != target->group || !holder->group) pv_join_groups(holder, target);
}

/* A call or a thread refers to a group too. The reference starts as NULL. */
pv_group *pv_whole_group(pv_group **reference);
void pv_add_to_group(pv_group **reference, pv_owner *owner);
void pv_release_group(pv_group **reference);

#endif
