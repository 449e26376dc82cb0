/* Pointers that compiled code stores or returns. Most lead from one page of ours to another, and need
 * nothing. The rest are those that Python too would refuse, or would have to note. */
#include "code.h"
#include "collector.h"
#include "polyarray.h"

#include "../natives.h"
#include "../task.h"

PV_UNCHECKED_READS static bool holds_any_for_c(void) { return ((View *)pv_foreign->object)->extra; }

#include "../hosted/links.h"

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
