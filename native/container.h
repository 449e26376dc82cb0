/* Lists, dicts and sets, for compiled code and for the host.
 *
 * A container is a small header that never moves, and points to its *items*: an owner that starts
 * with their count and capacity. So whoever loads that pointer once stays inside what it points to,
 * whatever other threads do. Items are written before the count that covers them.
 *
 * Reading takes no lock. One *user* at a time may change a container: a thread's session
 * (frames.h), or the host. Another takes it over once that one has ended or paused, and is refused
 * while it runs. So a change makes room first, and then looks again, unless it keeps `changes` odd.
 *
 * A reader compares `changes` before and after all but a list's length. That is odd during a
 * change of several stores, and has grown after any change but a list's append. While it is odd nobody
 * takes the container over, unless its user has ended. A local container's header has no such word.
 *
 * `thread` is NULL for the host. `layout` is that of one item, with the `prefix` of its kind.
 */
#ifndef PV_CONTAINER_H
#define PV_CONTAINER_H

#include "natives.h"

/* cdef: begin */
typedef struct { size_t count, capacity; } pv_items;

/* A dict's or a set's items. An *entry* is its state, the words of its key, and a value. */
typedef struct {
    pv_items entries; /* those that have been removed count too */
    size_t length;    /* of those that have not */
    size_t room;      /* a dict's: insertions before it is rebuilt. A set's: entries ever used. */
    size_t finger;    /* a set's: where `pop` looks next */
    uint32_t *index;  /* a dict's: each entry's number plus one, by hash. It follows the entries. */
    uint32_t mask, bits;
} pv_table;

enum { PV_UNUSED, PV_LIVE, PV_DELETED };

/* A key's `form` has two bits for each of its words, the first lowest. */
enum { PV_WHOLE_WORD = 1, PV_REAL_WORD, PV_IGNORED_WORD };

typedef struct {
    pv_items *items;
    uint64_t user, changes;
} pv_container;

typedef enum { PV_CHANGED, PV_NO_MEMORY, PV_IN_USE } pv_change;

extern pv_table pv_no_items; /* every kind starts with these, which are never written */
extern pv_container pv_empty_container;

bool pv_take_container(struct pv_thread *thread, pv_container *container);

/* Whether what this thread has read since `changes` was `stamp` holds no other's change half made. */
bool pv_was_read_whole(const pv_container *container, uint64_t stamp);
bool pv_may_read_in_change(const pv_container *container, uint64_t before); /* the same, for the change that followed `before` */

/* A field is NULL until its container is needed. This gives that, or NULL if there is no memory. */
pv_container *pv_fill_field(pv_container **field, const struct pv_layout *header);

/* Lists. */

#define PV_FIRST_BYTES 40 /* of the items that one is first given: with their counts, one cache line */

/* It also takes the list. */
int64_t pv_make_room(struct pv_thread *thread, pv_container *list, const struct pv_layout *layout, size_t more);

/* For a list that nothing else has ever referred to. Large items that it outgrows are freed at once. */
int64_t pv_make_room_alone(struct pv_thread *thread, pv_container *list, const struct pv_layout *layout, size_t more);

/* Replaces `removed` items by `added` others, which are not its own. False if they do not fit. */
bool pv_splice(pv_items *items, size_t size, size_t start, size_t removed, const char *source, size_t added);

/* Dicts, in the order of insertion. `size` is an entry's. Finding gives the entry, or NULL. */

char *pv_dict_find(const pv_table *table, size_t size, uint64_t form, const uint64_t *key);
char *pv_dict_find_one(const pv_table *table, size_t size, uint64_t key);
char *pv_dict_find_two(const pv_table *table, size_t size, uint64_t first, uint64_t second);
int64_t pv_dict_put(struct pv_thread *thread, pv_container *dict, const struct pv_layout *layout, uint64_t form, const uint64_t *entry,
                    uint64_t is_counted); /* in `changes` */
void pv_dict_remove(pv_table *table, const struct pv_layout *layout, uint64_t form, uint64_t *entry);
char *pv_dict_last(pv_table *table, size_t size); /* for its user, who is about to remove it */

/* Sets, in CPython's order. An entry's value is its last word, and is Python's hash of its key. */

int64_t pv_hash_real(double number);
char *pv_set_find(const pv_table *table, size_t size, uint64_t form, const uint64_t *entry);
int64_t pv_set_add(struct pv_thread *thread, pv_container *set, const struct pv_layout *layout, uint64_t form, const uint64_t *entry);
int64_t pv_set_expect(struct pv_thread *thread, pv_container *set, const struct pv_layout *layout, uint64_t form, size_t more);
int64_t pv_set_merge(struct pv_thread *thread, pv_container *set, const struct pv_layout *layout, uint64_t form, const pv_table *other);
int64_t pv_set_tidy(struct pv_thread *thread, pv_container *set, const struct pv_layout *layout, uint64_t form); /* after removals */
int64_t pv_set_clear(struct pv_thread *thread, pv_container *set, const struct pv_layout *layout, uint64_t form);
char *pv_set_next_to_pop(pv_table *table, size_t size);
/* cdef: end */

/* The host's changes are each a user that has ended, and so they also serve as versions. */
#define PV_HOST_USER ((uint64_t)1 << 63)
#define PV_HOST_IS_USING UINT64_MAX

bool pv_take_container_for(uint64_t user, pv_container *container);

static inline uint64_t pv_changes_of(const pv_container *container) { return __atomic_load_n(&container->changes, __ATOMIC_ACQUIRE); }

/* For its user. lowering/sharing.py does the same. */
static inline void pv_set_changes(pv_container *container, uint64_t changes) {
    __atomic_store_n(&container->changes, changes, __ATOMIC_RELEASE);
    __atomic_signal_fence(__ATOMIC_SEQ_CST), PV_BEFORE_PUBLISHING();
}
static inline void pv_begin_change(pv_container *container) { pv_set_changes(container, (container->changes + 1) | 1); }
static inline void pv_end_change(pv_container *container) { pv_set_changes(container, (container->changes | 1) + 1); }

bool pv_set_if_null(char *field, void *pointer); /* false if another thread has come first */

/* With its count 0. It may pause a `thread`. */
pv_items *pv_new_items(pv_thread *thread, const pv_layout *layout, size_t capacity, size_t more_bytes);

static inline bool pv_is_still_user(pv_thread *thread, pv_container *container) {
    return !thread || __atomic_load_n(&container->user, __ATOMIC_RELAXED) == thread->session || pv_take_container(thread, container);
}

static inline pv_items *pv_items_of(const pv_container *container) {
    pv_items *items = __atomic_load_n(&container->items, __ATOMIC_ACQUIRE);
    return items ? items : &pv_no_items.entries; /* the collector erases the pointers of garbage */
}

static inline size_t pv_item_count(const pv_items *items) { return __atomic_load_n(&items->count, __ATOMIC_ACQUIRE); }
static inline void pv_set_items(pv_container *container, void *items) { __atomic_store_n(&container->items, items, __ATOMIC_RELEASE); }
static inline uint64_t *pv_entry_at(const pv_table *table, size_t size, size_t index) { return (uint64_t *)((char *)(table + 1) + index * size); }

/* As memmove, but no reader sees half of a word. */
void pv_move_items(char *to, const char *from, size_t size);

PV_INLINE bool pv_same_key(uint64_t form, const uint64_t *one, const uint64_t *other) {
    for (; form; form >>= 2, one++, other++) {
        uint64_t word = (uint64_t)pv_read_pointer((const char *)one);
        bool are_zeros = (form & 3) == PV_REAL_WORD && !((word | *other) << 1);
        if (word != *other && !are_zeros && (form & 3) != PV_IGNORED_WORD) return false;
    }
    return true;
}

#endif
