/* What a stored pointer keeps alive.
 *
 * Its target is shared, and the mark pass does the rest. But that pass cannot read C's memory, which
 * may be gone, so a pointer stored there is also noted in a `held` table until Python overwrites it.
 * So is one to a callback's argument, since no address leads to that owner.
 */
#include "view.h"

enum { MOST_FOLLOWED = 64 }; /* pointers, in a search for what C has linked; beyond that, we assume it has */

uint64_t pv_link_version;
PyObject *pv_given_holders, *pv_given_buffers;

static View *root_with_table(View *holder) {
    if (holder->owner->kind == PV_MOVED) return (View *)pv_root(holder)->extra->source;
    return pv_is_foreign(holder->owner) ? pv_foreign->object : pv_root(holder); /* C's memory outlives a callback */
}

pv_owner *pv_held_at(View *holder, char *location) {
    Extra *extra = root_with_table(holder)->extra;
    if (!extra || !extra->held) return NULL;
    PyObject *key = PyLong_FromVoidPtr(location), *entry = key ? PyDict_GetItem(extra->held, key) : NULL;
    Py_XDECREF(key);
    if (!entry || PyLong_AsVoidPtr(PyTuple_GET_ITEM(entry, 0)) != pv_read_pointer(location)) return NULL;
    PyObject *keeper = PyTuple_GET_ITEM(entry, 1);
    return pv_is_view(keeper) ? ((View *)keeper)->owner : NULL;
}

static int hold(View *root, char *location, pv_owner *target) {
    Extra *extra = pv_extra(root);
    if (!extra || !(extra->held || (extra->held = PyDict_New()))) return -1;
    PyObject *key = PyLong_FromVoidPtr(location), *entry = NULL;
    if (!key) return -1;
    PyObject *old = Py_XNewRef(PyDict_GetItem(extra->held, key));
    int status = old ? PyDict_DelItem(extra->held, key) : 0;
    pv_drop_later(old);
    if (target) {
        PyObject *keeper = target->object ? Py_NewRef(target->object) : (PyObject *)pv_root_of(target);
        entry = Py_BuildValue("(NN)", PyLong_FromVoidPtr(pv_read_pointer(location)), keeper);
        status = entry ? PyDict_SetItem(extra->held, key, entry) : -1;
    }
    Py_XDECREF(entry);
    Py_DECREF(key);
    return status;
}

int pv_keep(View *holder, char *location, pv_owner *target) {
    if (target == pv_foreign) target = NULL;
    if (target && target->is_filed) {
        pv_share_owner(target);
        if (pv_is_foreign(holder->owner)) pv_join_groups(&pv_foreign_group, &target->group);
        else pv_link(holder->owner, target);
    }
    View *root = root_with_table(holder);
    bool is_held = target && (holder->flags & PV_UNTRACED || !target->is_filed);
    return is_held || (root->extra && root->extra->held) ? hold(root, location, is_held ? target : NULL) : 0;
}

int pv_copy(View *target, char *to, Py_ssize_t to_stride, View *source, const char *from, Py_ssize_t from_stride,
            Type *element, Py_ssize_t count) {
    const pv_layout *layout = &element->layout;
    if (count == 1 || (to_stride == from_stride && to_stride == (Py_ssize_t)layout->size)) {
        if (count) memmove(to, from, layout->size * (size_t)count);
    } else {
        for (Py_ssize_t i = 0; i < count; i++) memcpy(to + i * to_stride, from + i * from_stride, layout->size);
    }
    int status = 0;
    PV_EACH_POINTER(pointer, location, layout, to, (size_t)count, to_stride) {
        char *was_at = (char *)from + (ptrdiff_t)index_ * from_stride + pointer->offset;
        pv_owner *held = source ? pv_held_at(source, was_at) : NULL;
        status |= pv_keep(target, location, held ? held : pv_target_of(pointer, location));
        pv_link_version += pointer->kind != PV_TO_TEXT;
    }
    return status;
}

View *pv_copy_of(View *view) {
    Type *type = pv_real_type(view);
    View *twin = pv_new(type, view->flags & PV_IS_ARRAY ? pv_length(view) : PV_SINGLE, PV_ALLOCATED);
    if (!twin) return NULL;
    pv_begin_atomic();
    int status = pv_copy(twin, twin->address, pv_stride(twin), view, view->address, pv_stride(view), type, pv_length(view));
    pv_end_atomic();
    if (status) Py_CLEAR(twin);
    return twin;
}

/* Pointers that C has written. */

typedef struct {
    pv_owner *sought; /* or NULL, to share all that is found */
    int budget;
    bool skips_leaves; /* text and functions, as C was given none */
} search;

/* False if it has found what it seeks, or given up. */
static bool follow(search *search, pv_owner *holder) {
    if (!holder->is_filed) return true;
    PV_EACH_POINTER_OF(pointer, location, holder) {
        if (--search->budget < 0) return false;
        if (search->skips_leaves && (pointer->kind == PV_TO_TEXT || pointer->kind == PV_TO_CODE)) continue;
        pv_owner *target = pv_target_of(pointer, location);
        if (!target || target == holder) continue;
        if (target == search->sought) return pv_link(holder, target), false;
        if (!search->sought) pv_share_owner(target), pv_link(holder, target);
        if (target->layout->pointer_count && !follow(search, target)) return false;
    }
    return true;
}

static bool may_be_target(const pv_owner *owner) { return pv_may_be_target(pv_type_of_layout(owner->layout)); }

void pv_note_links(pv_owner **owners, size_t count) {
    bool are_all_shared = true, is_complete = true;
    search search = {NULL, MOST_FOLLOWED, true};
    pv_link_version++;
    if (count == 1 && !may_be_target(owners[0])) return;
    for (size_t i = 0; i < count; i++) {
        are_all_shared &= owners[i]->is_shared || !owners[i]->is_filed;
        search.skips_leaves &= owners[i]->layout->pointer_count > 0;
    }
    for (size_t i = 0; i < count && is_complete && !are_all_shared; i++) is_complete = follow(&search, owners[i]);
    for (size_t i = 0; i < count && !is_complete; i++)
        if (owners[i]->is_filed && owners[i]->kind != PV_MOVABLE && may_be_target(owners[i])) pv_share_owner(owners[i]);
}

void pv_share_targets(pv_owner *holder) {
    if (!holder->is_filed) return;
    PV_EACH_POINTER_OF(pointer, location, holder) {
        pv_owner *target = pv_target_of(pointer, location);
        if (target) pv_share_owner(target), pv_link(holder, target);
    }
}

/* C may link anything that it is lent to a struct that it has been given to keep. */
bool pv_is_pointed_to_from_c(pv_owner *owner) {
    search search = {owner, MOST_FOLLOWED, false};
    PyObject *holder;
    owner->was_lent = false;
    if (owner->kind != PV_ALLOCATED || !may_be_target(owner)) return false;
    for (Py_ssize_t position = 0; PyDict_Next(pv_given_holders, &position, NULL, &holder);)
        if (!follow(&search, ((View *)holder)->owner)) return true;
    return false;
}
