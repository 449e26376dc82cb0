/* What a stored pointer keeps alive.
 *
 * Its target is shared, and the mark pass does the rest. But that pass cannot read C's memory, which
 * may be gone, so a pointer stored there is also noted in a `held` table until Python overwrites it.
 * So is one to a callback's argument, since no address leads to that owner.
 */
#include "containers.h"

uint64_t pv_link_version;
PyObject *pv_given_buffers;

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
    PyObject *kept = PyTuple_GET_ITEM(entry, 1);
    return pv_is_view(kept) ? ((View *)kept)->owner : NULL;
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
        PyObject *kept = target->object ? Py_NewRef(target->object) : (PyObject *)pv_root_of(target);
        entry = Py_BuildValue("(NN)", PyLong_FromVoidPtr(pv_read_pointer(location)), kept);
        status = entry ? PyDict_SetItem(extra->held, key, entry) : -1;
    }
    Py_XDECREF(entry);
    Py_DECREF(key);
    return status;
}

int pv_keep(View *holder, char *location, pv_owner *target) {
    if (target == pv_foreign || (target && pv_is_dying_function(target))) target = NULL;
    if (target && target->is_filed) {
        pv_share_owner(target);
        if (pv_is_foreign(holder->owner)) pv_add_to_group(&pv_foreign_group, target);
        else pv_link(holder->owner, target);
    }
    View *root = root_with_table(holder);
    bool is_held = target && (holder->flags & PV_UNTRACED || !target->is_filed);
    return is_held || (root->extra && root->extra->held) ? hold(root, location, is_held ? target : NULL) : 0;
}

static bool has_pairs(const pv_layout *layout) {
    for (size_t i = 0; i < layout->pointer_count; i++)
        if (layout->pointers[i].kind == PV_TO_MANY) return true;
    return false;
}

static void copy_with_pairs(char *to, const char *from, const pv_layout *layout) {
    size_t done = 0;
    for (size_t i = 0; i < layout->pointer_count; i++)
        if (layout->pointers[i].kind == PV_TO_MANY) done = pv_copy_through_pair(to, from, done, layout->pointers[i].offset);
    memmove(to + done, from + done, layout->size - done);
}

int pv_copy(View *target, char *to, Py_ssize_t to_stride, View *source, const char *from, Py_ssize_t from_stride,
            Type *element, Py_ssize_t count) {
    const pv_layout *layout = &element->layout;
    if (element->has_containers && source && pv_is_ours(source->owner) && pv_fill_container_fields(source, from, from_stride, element, count))
        return -1;
    pv_old_targets old;
    old.count = 0;
    if (pv_leads_to_resources(target->owner)) pv_note_old_targets(&old, layout, to, (size_t)count, to_stride);
    if (layout->pointer_count) PV_BEFORE_PUBLISHING();
    if (has_pairs(layout)) {
        for (Py_ssize_t i = 0; i < count; i++) copy_with_pairs(to + i * to_stride, from + i * from_stride, layout);
    } else if (count == 1 || (to_stride == from_stride && to_stride == (Py_ssize_t)layout->size)) {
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
    if (old.count) pv_let_go_of(&old);
    return status;
}

View *pv_copy_of(View *view) {
    Type *type = pv_real_type(view);
    View *twin = pv_new(type, view->flags & PV_IS_ARRAY ? pv_length(view) : PV_SINGLE, PV_ALLOCATED);
    if (!twin) return NULL;
    if (!type->layout.pointer_count && !(view->flags & PV_IS_ARRAY)) return memcpy(twin->address, view->address, type->layout.size), twin;
    pv_begin_atomic();
    int status = pv_copy(twin, twin->address, pv_stride(twin), view, view->address, pv_stride(view), type, pv_length(view));
    pv_end_atomic();
    if (status) Py_CLEAR(twin);
    return twin;
}
