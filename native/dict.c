/* A dict's entries are in the order of insertion, with gaps until it is rebuilt. Its index is at most a third full. */
#include "container.h"

#define GOLDEN 0x9E3779B97F4A7C15u
#define DELETED UINT32_MAX

enum { FEWEST_BITS = 3, MOST_BITS = 30, ONE_WORD = PV_WHOLE_WORD, TWO_WORDS = PV_WHOLE_WORD * 5 };

PV_INLINE uint64_t hash_of(uint64_t form, const uint64_t *key) {
    uint64_t hash = 0;
    for (; form; form >>= 2, key++) {
        if ((form & 3) == PV_IGNORED_WORD) continue;
        hash *= GOLDEN;
        hash = (hash ^ hash >> 32) + ((form & 3) == PV_WHOLE_WORD ? *key : *key << 1 ? __builtin_bswap64(*key) ^ *key : 0);
    }
    return hash;
}

/* The place in the index of a key's entry, or else where that would go. Neighbouring keys start at
 * neighbouring places, which keeps them in the cache, and those that collide part at once.
 * Compiled code tries the first place by itself: see lowering/tables.py. */
PV_INLINE uint32_t *probe(const pv_table *table, size_t size, uint64_t form, const uint64_t *key, uint64_t **found) {
    uint64_t hash = hash_of(form, key), high = (hash >> table->bits) * GOLDEN;
    uint32_t *vacant = NULL;
    for (size_t i = hash + (high >> 33);; i += (hash * GOLDEN >> 33) | 1) {
        uint32_t *place = &table->index[i & table->mask], number = __atomic_load_n(place, __ATOMIC_ACQUIRE);
        if (!number) return *found = NULL, vacant ? vacant : place;
        if (PV_UNLIKELY(number == DELETED)) vacant = place;
        else if (PV_LIKELY(pv_same_key(form, (*found = pv_entry_at(table, size, number - 1)) + 1, key))) return place;
    }
}

char *pv_dict_find(const pv_table *table, size_t size, uint64_t form, const uint64_t *key) {
    uint64_t *found;
    return probe(table, size, form, key, &found), (char *)found;
}

char *pv_dict_find_one(const pv_table *table, size_t size, uint64_t key) {
    uint64_t *found;
    return probe(table, size, ONE_WORD, &key, &found), (char *)found;
}

char *pv_dict_find_two(const pv_table *table, size_t size, uint64_t first, uint64_t second) {
    uint64_t *found;
    return probe(table, size, TWO_WORDS, (uint64_t[]){first, second}, &found), (char *)found;
}

PV_UNCHECKED_READS static inline void copy_words(volatile uint64_t *to, const uint64_t *from, size_t size) {
    for (size_t i = 0; i < size / 8; i++) to[i] = from[i];
}

PV_INLINE void append(pv_table *table, size_t size, uint32_t *place, const uint64_t *entry) {
    size_t count = table->entries.count;
    copy_words(pv_entry_at(table, size, count), entry, size);
    __atomic_store_n(&table->entries.count, count + 1, __ATOMIC_RELEASE);
    __atomic_store_n(place, (uint32_t)count + 1, __ATOMIC_RELEASE);
    __atomic_store_n(&table->length, table->length + 1, __ATOMIC_RELAXED);
    table->room--;
}

PV_INLINE void move_entries(pv_table *to, const pv_table *from, size_t size, uint64_t form) {
    for (size_t i = 0; i < from->entries.count; i++) {
        uint64_t *entry = pv_entry_at(from, size, i), *found;
        if (*entry == PV_LIVE) append(to, size, probe(to, size, form, entry + 1, &found), entry);
    }
}

/* The new entry is there from the start. Entries may move, and a walk notices only by the length. */
PV_NOINLINE static pv_change rebuild(pv_thread *thread, pv_container *dict, const pv_layout *layout, uint64_t form, const uint64_t *entry) {
    unsigned bits = FEWEST_BITS;
    size_t length = ((pv_table *)pv_items_of(dict))->length;
    while (((size_t)1 << bits) < 3 * length) bits++;
    size_t capacity = ((size_t)2 << bits) / 3, index_size = sizeof(uint32_t) << ++bits;
    pv_table *table = bits > MOST_BITS + 1 ? NULL : (pv_table *)pv_new_items(thread, layout, capacity, index_size);
    if (!table) return PV_NO_MEMORY;
    if (!pv_is_still_user(thread, dict)) return PV_IN_USE;
    const pv_table *old = (pv_table *)pv_items_of(dict);
    if (old->length >= capacity) return PV_CHANGED;
    table->length = table->finger = 0, table->room = capacity, table->bits = bits, table->mask = (1u << bits) - 1;
    table->index = memset(pv_entry_at(table, layout->size, capacity), 0, index_size);
    if (form == ONE_WORD) move_entries(table, old, layout->size, ONE_WORD);
    else move_entries(table, old, layout->size, form);
    uint64_t *found;
    uint32_t *place = probe(table, layout->size, form, entry + 1, &found);
    if (!found) append(table, layout->size, place, entry);
    return pv_set_items(dict, table), PV_CHANGED;
}

PV_INLINE pv_change put(pv_thread *thread, pv_container *dict, const pv_layout *layout, uint64_t form, const uint64_t *entry, bool is_counted) {
    for (;;) {
        pv_table *table = (pv_table *)pv_items_of(dict);
        uint64_t *found;
        uint32_t *place = probe(table, layout->size, form, entry + 1, &found);
        size_t start = 1 + (size_t)(65 - __builtin_clzll(form)) / 2; /* of the value, as the first key stays */
        if (PV_LIKELY(found || table->room)) {
            if (is_counted) pv_begin_change(dict);
            if (found) PV_BEFORE_PUBLISHING(), copy_words(found + start, entry + start, layout->size - 8 * start);
            else append(table, layout->size, place, entry);
            if (is_counted) pv_end_change(dict);
            return PV_CHANGED;
        }
        pv_change outcome = rebuild(thread, dict, layout, form, entry);
        if (outcome) return outcome;
    }
}

int64_t pv_dict_put(pv_thread *thread, pv_container *dict, const pv_layout *layout, uint64_t form, const uint64_t *entry, uint64_t is_counted) {
    if (form == ONE_WORD) return put(thread, dict, layout, ONE_WORD, entry, is_counted);
    return form == TWO_WORDS ? put(thread, dict, layout, TWO_WORDS, entry, is_counted) : put(thread, dict, layout, form, entry, is_counted);
}

void pv_dict_remove(pv_table *table, const pv_layout *layout, uint64_t form, uint64_t *entry) {
    uint64_t *found;
    uint32_t *place = form == ONE_WORD ? probe(table, layout->size, ONE_WORD, entry + 1, &found) : probe(table, layout->size, form, entry + 1, &found);
    if (found != entry) return;
    __atomic_store_n(place, DELETED, __ATOMIC_RELEASE);
    __atomic_store_n(entry, PV_DELETED, __ATOMIC_RELEASE);
    __atomic_store_n(&table->length, table->length - 1, __ATOMIC_RELAXED);
    PV_EACH_POINTER(pointer, location, layout, entry, 1, 0) __atomic_store_n((char **)location, NULL, __ATOMIC_RELEASE);
}

char *pv_dict_last(pv_table *table, size_t size) {
    if (!table->length) return NULL;
    size_t last = table->entries.count - 1;
    while (*pv_entry_at(table, size, last) != PV_LIVE) last--;
    __atomic_store_n(&table->entries.count, last, __ATOMIC_RELEASE);
    return (char *)pv_entry_at(table, size, last);
}
