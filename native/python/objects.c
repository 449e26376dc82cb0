/* What compiled code asks about objects: their real classes, and who views what it replaces.
 * A Type never changes once it is ready, so all of this reads it without the GIL. */
#include "code.h"
#include "polyarray.h"

#include "../natives.h"

const size_t pv_views_offset = offsetof(pv_thread, views), pv_locals_offset = offsetof(pv_thread, locals);
const size_t pv_callee_offset = offsetof(pv_thread, callee), pv_session_offset = offsetof(pv_thread, session);
const size_t pv_open_changes_offset = offsetof(pv_thread, open_changes);
const size_t pv_top_offset = offsetof(pv_thread, top), pv_root_count_offset = offsetof(pv_thread, root_count);
const size_t pv_exits_offset = offsetof(pv_thread, exits), pv_return_address_offset = offsetof(pv_thread, return_address), pv_waits_since_offset = offsetof(pv_thread, waits_since);
const size_t pv_broadcasts_offset = offsetof(pv_thread, broadcasts);
const size_t pv_calm_level_offset = offsetof(pv_thread, calm_level), pv_runs_offset = offsetof(pv_thread, runs), pv_recent_offset = offsetof(pv_thread, recent);
const size_t pv_stack_floor_offset = offsetof(pv_thread, stack_floor), pv_descents_offset = offsetof(pv_thread, descents);
const size_t pv_bases_offset = offsetof(Type, bases);
const uintptr_t pv_sorts_address = (uintptr_t)pv_sorts;
const uintptr_t pv_page_map_address = (uintptr_t)pv_page_map, pv_empty_leaf_address = (uintptr_t)pv_empty_leaf;
const size_t pv_layout_offset = offsetof(Type, layout);

PV_INLINE Type *allocated_as(Type *type) { return type->form == PV_STRUCT ? type : type->target; }
PV_INLINE void note_native(Type *element) { __atomic_store_n(&element->has_native_objects, true, __ATOMIC_RELAXED); }

PV_INLINE bool checked(const pv_shown *shown) {
    if (shown && PV_UNLIKELY(shown->seal != pv_seal_of(shown))) pv_gate_stop(PV_JUMPED_OVER, NULL);
    return shown;
}

#include "../hosted/classes.h"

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
