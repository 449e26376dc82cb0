/* A set's order shows, so this probes and grows exactly as CPython's does. Sets are only locals. */
#include <math.h>

#include "container.h"

enum { SMALLEST = 8, NEIGHBOURS = 9, LARGE = 50000, HASH_BITS = 61, HASH_OF_INFINITY = 314159 };

int64_t pv_hash_real(double number) {
    if (!isfinite(number)) return number > 0 ? HASH_OF_INFINITY : -HASH_OF_INFINITY;
    int exponent;
    uint64_t digits = (uint64_t)ldexp(frexp(fabs(number), &exponent), 53);
    /* Modulo 2**61 - 1, a power of two rotates the bits. */
    int turn = ((exponent - 53) % HASH_BITS + HASH_BITS) % HASH_BITS;
    int64_t hash = (int64_t)((digits << turn & (((uint64_t)1 << HASH_BITS) - 1)) | digits >> (HASH_BITS - turn));
    return number >= 0 ? hash : hash == 1 ? -2 : -hash;
}

/* The entry with this key, or else the one that it would take. */
PV_INLINE uint64_t *probe(const pv_table *table, size_t size, uint64_t form, const uint64_t *wanted) {
    size_t last = size / 8 - 1, mask = table->mask;
    uint64_t hash = wanted[last], rest = hash, *vacant = NULL;
    for (size_t i = hash & mask;; rest >>= 5, i = (5 * i + 1 + rest) & mask) {
        for (size_t j = i, end = i + NEIGHBOURS <= mask ? i + NEIGHBOURS : i; j <= end; j++) {
            uint64_t *entry = pv_entry_at(table, size, j);
            if (*entry == PV_UNUSED) return vacant ? vacant : entry;
            if (*entry == PV_DELETED) vacant = entry;
            else if (entry[last] == hash && pv_same_key(form, entry + 1, wanted + 1)) return entry;
        }
    }
}

char *pv_set_find(const pv_table *table, size_t size, uint64_t form, const uint64_t *entry) {
    uint64_t *found = table->length ? probe(table, size, form, entry) : NULL;
    return found && *found == PV_LIVE ? (char *)found : NULL;
}

/* Whether it took an entry that had never been used. */
PV_INLINE bool insert(pv_table *table, size_t size, uint64_t form, const uint64_t *entry) {
    uint64_t *place = probe(table, size, form, entry), state = *place;
    if (state == PV_LIVE) return false;
    memcpy(place, entry, size);
    table->length++, table->room += state == PV_UNUSED;
    return state == PV_UNUSED;
}

static pv_change resize(pv_thread *thread, pv_container *set, const pv_layout *layout, uint64_t form, size_t least) {
    size_t count = SMALLEST, size = layout->size;
    while (count <= least) count *= 2;
    pv_table *table = count >> 32 ? NULL : (pv_table *)pv_new_items(thread, layout, count, 0), *old = (pv_table *)set->items;
    if (!table) return PV_NO_MEMORY;
    *table = (pv_table){.entries = {count, count}, .finger = old->finger, .mask = (uint32_t)(count - 1)};
    memset(table + 1, 0, count * size);
    for (size_t i = 0; i < old->entries.count; i++)
        if (*pv_entry_at(old, size, i) == PV_LIVE) insert(table, size, form, pv_entry_at(old, size, i));
    return set->items = &table->entries, PV_CHANGED;
}

static size_t roomy(const pv_table *table) { return table->length * (table->length > LARGE ? 2 : 4); }

int64_t pv_set_add(pv_thread *thread, pv_container *set, const pv_layout *layout, uint64_t form, const uint64_t *entry) {
    if (!set->items->count && resize(thread, set, layout, form, 0)) return PV_NO_MEMORY;
    pv_table *table = (pv_table *)set->items;
    bool is_crowded = insert(table, layout->size, form, entry) && table->room * 5 >= (size_t)table->mask * 3;
    return is_crowded ? resize(thread, set, layout, form, roomy(table)) : PV_CHANGED;
}

int64_t pv_set_expect(pv_thread *thread, pv_container *set, const pv_layout *layout, uint64_t form, size_t more) {
    pv_table *table = (pv_table *)set->items;
    if ((table->room + more) * 5 >= (size_t)(table->mask | (SMALLEST - 1)) * 3) return resize(thread, set, layout, form, (table->length + more) * 2);
    return table->mask ? PV_CHANGED : resize(thread, set, layout, form, 0);
}

int64_t pv_set_merge(pv_thread *thread, pv_container *set, const pv_layout *layout, uint64_t form, const pv_table *other) {
    if (!other->length || &other->entries == set->items) return PV_CHANGED;
    if (pv_set_expect(thread, set, layout, form, other->length)) return PV_NO_MEMORY;
    pv_table *table = (pv_table *)set->items;
    size_t size = layout->size;
    if (!table->room && table->mask == other->mask && other->room == other->length) {
        memcpy(table + 1, other + 1, other->entries.count * size);
        return table->room = table->length = other->length, PV_CHANGED;
    }
    for (size_t i = 0; i < other->entries.count; i++)
        if (*pv_entry_at(other, size, i) == PV_LIVE && pv_set_add(thread, set, layout, form, pv_entry_at(other, size, i))) return PV_NO_MEMORY;
    return PV_CHANGED;
}

int64_t pv_set_tidy(pv_thread *thread, pv_container *set, const pv_layout *layout, uint64_t form) {
    pv_table *table = (pv_table *)set->items;
    return table->room - table->length <= table->mask / 4 ? PV_CHANGED : resize(thread, set, layout, form, roomy(table));
}

int64_t pv_set_clear(pv_thread *thread, pv_container *set, const pv_layout *layout, uint64_t form) {
    size_t finger = ((pv_table *)set->items)->finger;
    set->items = &pv_no_items.entries;
    if (!finger) return PV_CHANGED;
    if (resize(thread, set, layout, form, 0)) return PV_NO_MEMORY;
    return ((pv_table *)set->items)->finger = finger, PV_CHANGED;
}

char *pv_set_next_to_pop(pv_table *table, size_t size) {
    if (!table->length) return NULL;
    size_t i = table->finger & table->mask;
    while (*pv_entry_at(table, size, i) != PV_LIVE) i = (i + 1) & table->mask;
    table->finger = i + 1;
    return (char *)pv_entry_at(table, size, i);
}
