/* Pointers that compiled code stores or returns. Most lead from one page of ours to another, and need
 * nothing. The rest are those that Python too would refuse, or would have to note. */
#include "code.h"
#include "collector.h"
#include "polyarray.h"

#include "../natives.h"
#include "../task.h"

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

PV_UNCHECKED_READS static bool holds_any_for_c(void) { return ((View *)pv_foreign->object)->extra; }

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

char *pv_copy_text(pv_thread *thread, const char *text) {
    size_t size = strlen(text) + 1;
    char *copy = pv_new_native(thread, &pv_byte_type->layout, size, 1);
    return copy ? memcpy(copy, text, size) : NULL;
}

bool pv_is_called_by_us(const void *compiled_callee, const void *function) {
    return compiled_callee == function || pv_local.callee == function;
}

PV_UNCHECKED_READS bool pv_would_be_lost(const void *compiled_callee, const void *function, const char *result) {
    pv_owner *owner = pv_is_called_by_us(compiled_callee, function) || pv_task_current_id() ? NULL : pv_find_on_any_thread(result, 1);
    return owner && owner->is_native && !owner->object;
}

void pv_note_stored(pv_owner **owners, size_t count) {
    static uint64_t visits;
    if (visits != pv_visits) visits = pv_visits, pv_scrub_stack(); /* after a long call */
    pv_link_version++;
    for (size_t i = 0; i < count; i++) {
        pv_owner *owner = owners[i];
        if (!owner->is_filed) continue;
        bool is_array = owner->size != owner->layout->size;
        bool may_be_target = owner->kind == PV_FUNCTION || (owner->kind != PV_MOVABLE && pv_may_be_typed_target(pv_type_of_layout(owner->layout), is_array));
        if (may_be_target && !owner->is_shared && pv_has_resources(owner)) pv_hasten_collection(1);
        if (may_be_target) pv_share_if_alive(owner);
        if (may_be_target || owner->layout->pointer_count || pv_is_anchor(owner)) pv_join_natives(owner);
    }
}

/* note_stored(view or function): compiled code may store its address, though it is not passed it */
PyObject *pv_note_storable(PyObject *module, PyObject *thing) {
    pv_owner *owner = pv_is_view(thing) ? ((View *)thing)->owner : ((Function *)thing)->owner;
    if ((void)module, owner) pv_note_stored(&owner, 1);
    Py_RETURN_NONE;
}
