/* Letting go of a target at once, when Python takes away the last pointer to it.
 *
 * For plain memory it does not matter when that happens. But a *resource* is missed while it waits
 * for a mark pass: a buffer stays locked, or a file in a Py field open. So in a group that has any,
 * the few owners with pointers are searched, as the bytes are the only record. Where there are too
 * many, or native code may be holding the target, the mark pass is brought forward instead.
 */
#include "collector.h"

enum { MOST_SEARCHED = 64, MOST_CALLS = 16 };

bool pv_has_resources(const pv_owner *owner) {
    if (!pv_is_ours(owner)) return owner->kind != PV_FUNCTION || ((Function *)owner->object)->closure;
    return pv_type_of_layout(owner->layout)->has_attributes || (owner->object && !pv_is_plain_class(Py_TYPE(owner->object)));
}

typedef enum { NO, YES, MAYBE } answer;

static answer is_pointed_to(pv_owner *target, pv_group *group) {
    if (group->listed_count < group->holder_count) return MAYBE;
    pv_owner *holders[PV_MOST_HOLDERS];
    size_t count = group->listed_count, budget = MOST_SEARCHED;
    uintptr_t start = (uintptr_t)pv_start(target);
    memcpy(holders, group->holders, sizeof holders);
    for (size_t i = 0; i < count; i++) {
        if (!holders[i]->is_filed) continue;
        PV_EACH_POINTER_OF(pointer, location, holders[i]) {
            if (!budget--) return MAYBE;
            if ((uintptr_t)pv_read_pointer(location) - start > target->size) continue;
            pv_owner *found = pv_target_of(pointer, location);
            if (found == target) return YES;
            if (found) pv_share_if_alive(found), pv_link(holders[i], found); /* another over the same buffer */
        }
    }
    return NO;
}

static bool may_be_held_natively(pv_owner *target, pv_group *group) {
    bool was_lent = target->was_lent;
    size_t calls = 0;
    for (pv_native_call *call = pv_native_calls; call; call = call->next)
        if (++calls > MOST_CALLS || (call->group && pv_whole_group(&call->group) == group)) return true;
    for (size_t i = 0; i < group->listed_count; i++) was_lent |= group->holders[i]->was_lent;
    return was_lent && (pv_compiled_code_is_running() || pv_is_pointed_to_from_c(target));
}

static answer try_to_unshare(pv_owner *target) {
    answer is_needed = is_pointed_to(target, pv_group_of(target));
    if (is_needed == NO && may_be_held_natively(target, pv_group_of(target))) is_needed = MAYBE;
    if (is_needed == NO) {
        target->is_shared = target->is_on_trial = false;
        pv_drop_later(target->object);
    }
    return is_needed;
}

bool pv_unshare_if_unlinked(pv_owner *target) { return try_to_unshare(target) == NO; }

void pv_note_old_targets(pv_old_targets *old, const pv_layout *layout, char *start, size_t count, ptrdiff_t stride) {
    PV_EACH_POINTER(pointer, location, layout, start, count, stride) {
        char *address = pv_read_pointer(location);
        if (!address || pointer->kind == PV_TO_TEXT) continue;
        if (old->count == PV_MOST_OLD_TARGETS) return pv_hasten_collection(count * layout->pointer_count);
        old->items[old->count++] = (struct pv_old_target){address, pv_extent(pointer, location), pv_target_of(pointer, location)};
    }
}

void pv_let_go_of(pv_old_targets *old) {
    for (struct pv_old_target *each = old->items; each < old->items + old->count; each++) {
        /* A buffer may have been borrowed more than once. */
        for (pv_owner *owner = each->owner; owner && owner->is_shared && owner->object; owner = pv_target_at(each->address, each->extent)) {
            answer is_needed = try_to_unshare(owner);
            if (is_needed == MAYBE) pv_hasten_collection(1);
            if (is_needed != NO || owner->kind != PV_BORROWED) break;
        }
    }
}
