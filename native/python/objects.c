/* What compiled code asks about objects: their real classes, and who views what it replaces.
 * A Type never changes once it is ready, so all of this reads it without the GIL. */
#include "code.h"
#include "polyarray.h"

#include "../natives.h"

const size_t pv_views_offset = offsetof(pv_thread, views), pv_locals_offset = offsetof(pv_thread, locals);
const size_t pv_callee_offset = offsetof(pv_thread, callee), pv_session_offset = offsetof(pv_thread, session);
const size_t pv_runs_offset = offsetof(pv_thread, runs), pv_recent_offset = offsetof(pv_thread, recent);
const size_t pv_stack_floor_offset = offsetof(pv_thread, stack_floor), pv_descents_offset = offsetof(pv_thread, descents);
const uintptr_t pv_page_map_address = (uintptr_t)pv_page_map, pv_empty_leaf_address = (uintptr_t)pv_empty_leaf;
const size_t pv_layout_offset = offsetof(Type, layout);

pv_thread *pv_thread_record(void) { return pv_this_thread(); }

Type *pv_type_of_local(char *address, Type *declared) {
    for (pv_shown *local = pv_local.thread ? pv_local.thread->locals : NULL; local; local = local->outer)
        if ((size_t)(address - local->address) < ((Type *)local->type)->layout.size)
            return pv_find_part(local->type, (size_t)(address - local->address), declared);
    return NULL;
}

void *pv_type_at(char *address, void *declared) {
    Type *real = pv_is_in_page(address) ? NULL : pv_type_of_local(address, declared);
    Type *element = real || pv_is_in_page(address) ? NULL : pv_type_of_walked(pv_this_thread(), address);
    if (element) real = pv_find_part(element, ((uintptr_t)address - pv_local.thread->walked.start) % element->layout.size, declared);
    pv_owner *owner = real ? NULL : pv_find_on_any_thread(address, ((Type *)declared)->layout.size);
    if (owner) real = pv_type_in(owner, (size_t)(address - pv_start(owner)), declared);
    return real ? real : declared;
}

bool pv_is_subclass(void *type, void *base) { return pv_is_a(type, base); }

static char *copy_of(char *address, Type *type) {
    Type *element = type->form == PV_STRUCT ? type : type->target;
    char *copy = pv_allocate_shared(&element->layout, type->layout.size, type->align);
    if (!copy) return NULL;
    __atomic_store_n(&element->has_native_objects, true, __ATOMIC_RELAXED);
    return memcpy(copy, address, type->layout.size);
}

char *pv_copy_to_heap(char *address, void *declared) {
    char *copy = copy_of(address, pv_type_at(address, declared));
    pv_note_result(pv_this_thread(), copy);
    return copy;
}

bool pv_move_compiled_views(char *address, Type *type) {
    char *copy = NULL;
    for (pv_shown *view = pv_local.thread ? pv_local.thread->views : NULL; view; view = view->outer) {
        size_t offset = (size_t)(view->address - address);
        if (offset >= type->layout.size || !pv_find_part(type, offset, view->type)) continue;
        if (!copy && !(copy = copy_of(address, type))) return false;
        view->address = copy + offset;
    }
    return true;
}

typedef struct {
    char *address;
    Type *type;
    bool is_done;
} replacement;

static void detach(void *context) {
    replacement *replaced = context;
    pv_owner *owner = pv_find(replaced->address, replaced->type->layout.size);
    if (!owner) owner = pv_foreign;
    if (!owner->object || owner->kind == PV_FUNCTION) return;
    pv_begin_atomic();
    replaced->is_done = !pv_detach_python_views(owner->object, replaced->address, replaced->type);
    PyErr_Clear();
    pv_end_atomic();
}

PV_UNCHECKED_READS static bool may_have_parts(const pv_owner *owner) { return !owner || owner->has_parts; }

bool pv_replacing(char *address, void *type) {
    replacement replaced = {address, type, pv_move_compiled_views(address, type)};
    if (replaced.is_done && pv_may_be_viewed(address, replaced.type->layout.size) && may_have_parts(pv_find_on_any_thread(address, 1)))
        pv_visit(detach, &replaced);
    return replaced.is_done;
}
