#include "container.h"

static const uint32_t no_index;
pv_table pv_no_items = {.index = (uint32_t *)&no_index};
pv_container pv_empty_container = {&pv_no_items.entries, PV_HOST_IS_USING, 0};

static pv_activity state_of(uint64_t user) {
    return user == PV_HOST_IS_USING ? PV_RUNNING : user && user < PV_HOST_USER ? pv_session_state(user) : PV_ENDED;
}

static bool is_this_thread(uint64_t user) {
    pv_thread *thread = pv_known_thread();
    return user && thread && thread->session == user;
}

static bool is_busy(const pv_container *container, uint64_t user) {
    pv_activity state = state_of(user);
    return state == PV_RUNNING || (state == PV_PAUSED && !is_this_thread(user) && pv_changes_of(container) & 1);
}

bool pv_take_container_for(uint64_t user, pv_container *container) {
    uint64_t last = __atomic_load_n(&container->user, __ATOMIC_ACQUIRE);
    if (is_busy(container, last) || !__atomic_compare_exchange_n(&container->user, &last, user, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
        return false;
    if (!is_busy(container, last)) return true;
    /* It has woken meanwhile, and may have found the container still its own. */
    __atomic_store_n(&container->user, last, __ATOMIC_RELEASE);
    return false;
}

/* A change never ends if C jumps over it, or in a child that was forked while it had paused. */
bool pv_was_read_whole(const pv_container *container, uint64_t stamp) {
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    PV_FENCE_IF_WEAK(__ATOMIC_ACQUIRE);
    if (pv_changes_of(container) != stamp) return false;
    if (PV_LIKELY(!(stamp & 1))) return true;
    uint64_t user = __atomic_load_n(&container->user, __ATOMIC_ACQUIRE);
    return (is_this_thread(user) || state_of(user) == PV_ENDED) && pv_changes_of(container) == stamp;
}

bool pv_may_read_in_change(const pv_container *container, uint64_t before) { return pv_was_read_whole(container, before + 1); }

bool pv_take_container(pv_thread *thread, pv_container *container) { return pv_take_container_for(thread->session, container); }

bool pv_set_if_null(char *field, void *pointer) {
    void *none = NULL;
    if (!PV_IS_WEAKLY_ORDERED || !((uintptr_t)field & 7))
        return __atomic_compare_exchange_n((void **)field, &none, pointer, false, __ATOMIC_ACQ_REL, __ATOMIC_ACQUIRE);
    pv_heap_lock(); /* AArch64's atomic instructions fault in a packed struct */
    bool is_first = !pv_read_pointer(field);
    if (is_first) PV_BEFORE_PUBLISHING(), memcpy(field, &pointer, sizeof pointer);
    pv_heap_unlock();
    return is_first;
}

pv_container *pv_fill_field(pv_container **field, const pv_layout *header) {
    pv_container *present = (pv_container *)pv_read_pointer((char *)field);
    pv_container *made = present ? NULL : (pv_container *)pv_allocate_shared(header, sizeof *made, _Alignof(pv_container));
    if (!made) return present;
    *made = (pv_container){&pv_no_items.entries, 0, 0};
    return pv_set_if_null((char *)field, made) ? made : (pv_container *)pv_read_pointer((char *)field);
}

pv_items *pv_new_items(pv_thread *thread, const pv_layout *layout, size_t capacity, size_t more_bytes) {
    size_t size;
    if (__builtin_mul_overflow(capacity, layout->size, &size) || (size | capacity) >> (PV_ADDRESS_BITS - 1)) return NULL;
    size += layout->prefix + more_bytes;
    pv_items *items = (pv_items *)(thread ? pv_new_native(thread, layout, size, 8) : pv_allocate_shared(layout, size, 8));
    if (items) *items = (pv_items){0, capacity};
    return items;
}

/* Processors keep each aligned word of a vector whole. */
PV_UNCHECKED_READS PV_INLINE void move_eight(volatile uint64_t *to, const volatile uint64_t *from) {
    typedef volatile uint64_t pair __attribute__((vector_size(16), aligned(8), may_alias));
    const pair *source = (const pair *)from;
    pair *target = (pair *)to;
    uint64_t __attribute__((vector_size(16))) a = source[0], b = source[1], c = source[2], d = source[3];
    target[0] = a, target[1] = b, target[2] = c, target[3] = d;
}

PV_UNCHECKED_READS void pv_move_items(char *to, const char *from, size_t size) {
    volatile uint64_t *target = (uint64_t *)to;
    const volatile uint64_t *source = (const uint64_t *)from;
    if (((uintptr_t)to | (uintptr_t)from | size) & 7) memmove(to, from, size);
    else if (to < from) {
        size_t i = 0;
        for (; i + 8 <= size / 8; i += 8) move_eight(target + i, source + i);
        for (; i < size / 8; i++) target[i] = source[i];
    } else {
        size_t i = size / 8;
        for (; i >= 8; i -= 8) move_eight(target + i - 8, source + i - 8);
        while (i--) target[i] = source[i];
    }
}

PV_NOINLINE static pv_change grow(pv_thread *thread, pv_container *list, const pv_layout *layout, size_t more) {
    if (!pv_is_still_user(thread, list)) return PV_IN_USE;
    for (pv_items *items = pv_items_of(list), *larger = NULL;; items = pv_items_of(list)) {
        size_t wanted = items->count + more, usual = items->capacity ? 2 * items->capacity : PV_FIRST_BYTES / layout->size;
        if (wanted <= items->capacity) return PV_CHANGED;
        if (larger && wanted <= larger->capacity) {
            if (items->count) memcpy(larger + 1, items + 1, items->count * layout->size);
            __atomic_store_n(&larger->count, items->count, __ATOMIC_RELEASE);
            return pv_set_items(list, larger), PV_CHANGED;
        }
        if (!(larger = pv_new_items(thread, layout, wanted > usual ? wanted : usual, 0))) return PV_NO_MEMORY;
        if (!pv_is_still_user(thread, list)) return PV_IN_USE;
    }
}

int64_t pv_make_room(pv_thread *thread, pv_container *list, const pv_layout *layout, size_t more) {
    if (!thread || pv_items_of(list)->capacity || !more || more > PV_FIRST_BYTES || more * layout->size > PV_FIRST_BYTES) return grow(thread, list, layout, more);
    size_t capacity = layout->size == 8 ? PV_FIRST_BYTES / 8 : PV_FIRST_BYTES / layout->size;
    pv_items *first = (pv_items *)pv_new_usual_items(thread, layout, layout->prefix + capacity * layout->size);
    if (!first) return PV_NO_MEMORY;
    *first = (pv_items){0, capacity};
    if (!pv_is_still_user(thread, list)) return PV_IN_USE;
    if (pv_items_of(list)->capacity) return grow(thread, list, layout, more); /* another has filled it during a pause */
    return pv_set_items(list, first), PV_CHANGED;
}

int64_t pv_make_room_alone(pv_thread *thread, pv_container *list, const pv_layout *layout, size_t more) {
    pv_items *old = pv_items_of(list);
    int64_t outcome = pv_make_room(thread, list, layout, more);
    bool has_left_large = old != pv_items_of(list) && old->capacity && !pv_is_in_page(old);
    pv_owner *owner = has_left_large ? pv_find_on_any_thread((char *)old, 1) : NULL;
    if (owner && owner->is_native && !owner->group) pv_free(owner);
    return outcome;
}

bool pv_splice(pv_items *items, size_t size, size_t start, size_t removed, const char *source, size_t added) {
    size_t count = items->count;
    if (start > count || removed > count - start || count - removed + added > items->capacity) return false;
    if (!removed && !added) return true;
    char *place = (char *)(items + 1) + start * size;
    if (added != removed) pv_move_items(place + added * size, place + removed * size, (count - start - removed) * size);
    if (added) PV_BEFORE_PUBLISHING(), pv_move_items(place, source, added * size);
    __atomic_store_n(&items->count, count - removed + added, __ATOMIC_RELEASE);
    return true;
}
