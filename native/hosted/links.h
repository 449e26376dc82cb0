/* The part of compiled.h about stored pointers that is the same in every host: see classes.h.
 * This also needs pv_byte_type and holds_any_for_c. */

#include "../container.h"

typedef enum { TRACED, MOVABLE, LOCAL, ELSEWHERE } whereabouts;

static bool is_on_stack(pv_thread *thread, const char *address) {
    bool is_local = address >= PV_FRAME_ADDRESS() && address < thread->top;
    for (pv_pause *pause = thread->pauses; pause; pause = pause->outer) is_local |= address >= pause->low && address < pause->high;
    return is_local;
}

/* Programs work through a few large arrays, so the last ones are remembered. */
PV_NOINLINE static whereabouts search_for(pv_thread *thread, const char *address) {
    for (struct pv_recent *each = thread->recent; each < thread->recent + PV_RECENT_ARRAYS; each++) {
        struct pv_recent found = *each;
        if ((uintptr_t)address - found.start < found.size) return *each = thread->recent[0], thread->recent[0] = found, TRACED;
    }
    if (pv_type_of_walked(thread, address)) return MOVABLE;
    if (is_on_stack(thread, address)) return LOCAL;
    pv_owner *owner = pv_find_on_any_thread(address, 1);
    if (!owner || owner->kind == PV_MOVABLE) return owner ? MOVABLE : ELSEWHERE;
    memmove(thread->recent + 1, thread->recent, sizeof thread->recent - sizeof *thread->recent);
    thread->recent[0] = (struct pv_recent){(uintptr_t)pv_start(owner), owner->size};
    return TRACED;
}

PV_INLINE whereabouts find(pv_thread *thread, const char *address) { return pv_is_in_page(address) ? TRACED : search_for(thread, address); }

int64_t pv_check_link(pv_thread *thread, const char *location, const char *target) {
    whereabouts to = target ? find(thread, target) : ELSEWHERE;
    if (PV_UNLIKELY(to == MOVABLE || to == LOCAL)) return to == MOVABLE ? PV_TO_MOVABLE : PV_TO_LOCAL;
    if (!location || PV_LIKELY(find(thread, location) != ELSEWHERE)) return PV_PLAIN_LINK;
    return to == TRACED || (!target && holds_any_for_c()) ? PV_FROM_C : PV_PLAIN_LINK;
}

bool pv_is_in_cs_memory(pv_thread *thread, const char *location) { return find(thread, location) == ELSEWHERE; }

bool pv_is_traced(pv_thread *thread, const char *location) {
    return pv_is_in_page(location) || is_on_stack(thread, location) || pv_find_on_any_thread(location, 1);
}

void *pv_container_in(pv_thread *thread, void *field, const pv_layout *header) {
    char *present = pv_read_pointer(field);
    return present || !pv_is_traced(thread, field) ? (void *)present : pv_fill_field(field, header);
}

char *pv_copy_text(pv_thread *thread, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = pv_new_native(thread, &pv_byte_type->layout, size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

char *pv_copy_some_text(pv_thread *thread, const char *text, int64_t most) {
    pv_owner *owner = most == PV_UNKNOWN ? pv_find_on_any_thread(text, 1) : NULL;
    if (owner && pv_is_ours(owner)) most = text < pv_start(owner) + owner->size ? pv_start(owner) + owner->size - text : 0;
    size_t size = most == PV_UNKNOWN ? strlen(text) : strnlen(text, (size_t)most);
    char *copy = pv_new_native(thread, &pv_byte_type->layout, size + 1, 1);
    return copy ? copy[size] = 0, memcpy(copy, text, size) : NULL;
}
