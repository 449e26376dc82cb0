/* Assigning many elements at once: all of them, or none.
 *
 * A slice stays a view of its elements, whatever is assigned to them. But `a[:2], a[2:] = a[2:], a[:2]`
 * must be a swap, so a slice that another array is assigned over remembers its old value in `before`,
 * and stores that if it is assigned in its turn. Where the user could as well mean the new value,
 * `before` is None and that assignment raises.
 */
#include "convert.h"

typedef struct {
    View *through;
    char *start, *end;
    bool is_moving; /* the new value is a slice too */
} assignment;

static bool is_covered(View *part, void *context) {
    assignment *assigned = context;
    ptrdiff_t offset;
    size_t size = pv_span(part, &offset);
    return part->flags & PV_IS_SLICE && part != assigned->through && part->type->depth <= assigned->through->type->depth &&
           size && part->address + offset >= assigned->start && part->address + offset + size <= assigned->end;
}

static bool has_same_bytes(View *view, View *dense) {
    size_t size = view->type->layout.size;
    if (pv_is_dense(view)) return !memcmp(view->address, dense->address, size * (size_t)pv_length(view));
    for (Py_ssize_t i = 0; i < pv_length(view); i++)
        if (memcmp(view->address + i * pv_stride(view), dense->address + (size_t)i * size, size)) return false;
    return true;
}

/* Lists each covered slice, and then a copy of it. */
static void note_old_values(assignment *assigned, pv_list *noted) {
    View *through = assigned->through;
    View *slice = pv_take_parts(through->owner, assigned->start, (size_t)(assigned->end - assigned->start), is_covered, assigned);
    for (View *next; slice; slice = next) {
        next = slice->next;
        pv_move_part(slice, slice->owner, slice->address);
        if (!Py_REFCNT(slice) || pv_expiry_of(slice) || (PyObject *)((Array *)slice)->before == Py_None) continue;
        View *copy = pv_copy_of(slice);
        if (!copy) PyErr_Clear();
        else pv_list_add(noted, slice), pv_list_add(noted, copy);
    }
}

static void keep_old_values(assignment *assigned, pv_list *noted) {
    for (size_t i = 0; i + 1 < noted->count; i += 2) {
        Array *slice = noted->items[i], *copy = noted->items[i + 1];
        if (!has_same_bytes(&slice->view, &copy->view) && (!slice->before || !assigned->is_moving)) {
            pv_drop_later(slice->before);
            slice->before = (Array *)Py_NewRef(assigned->is_moving ? (PyObject *)copy : Py_None);
        }
        pv_drop_later(copy);
    }
    free(noted->items);
}

/* The new elements, where writing the target cannot change them. */
static View *stage(View *through, Type *element, Py_ssize_t length, PyObject *value) {
    Array *array = (Array *)value;
    if (pv_is_view(value) && array->view.flags & PV_IS_ARRAY && array->length == length && pv_same_type(array->view.type, element)) {
        if (pv_admit_whole(&array->view, false)) return NULL;
        if ((PyObject *)array->before == Py_None) return PV_REFUSE_NULL("ambiguous_slice", "()");
        if (array->before) return (View *)Py_NewRef(array->before);
        pv_owner *owner = array->view.owner;
        bool is_apart = owner != through->owner && (pv_is_ours(owner) || pv_is_ours(through->owner));
        return is_apart ? (View *)Py_NewRef(array) : pv_copy_of(&array->view);
    }
    bool is_plain = (PyList_Check(value) || PyTuple_Check(value)) && Py_SIZE(value) == length;
    PyObject *items = is_plain ? Py_NewRef(value) : pv_ask("items_for", "(On)", value, length);
    array = items ? pv_array_of(element, items) : NULL;
    Py_XDECREF(items);
    if (array && array->length != length) return Py_DECREF(array), PV_REFUSE_NULL("cannot_resize", "()");
    return (View *)array;
}

int pv_assign(View *through, ptrdiff_t offset, Type *element, Py_ssize_t length, Py_ssize_t stride, Type *field,
              PyObject *value) {
    ptrdiff_t last = length ? (length - 1) * stride : 0, lowest = offset + (last < 0 ? last : 0);
    size_t size = length ? (size_t)(last < 0 ? -last : last) + element->layout.size : 0;
    View *given = pv_is_view(value) ? (View *)value : NULL;
    if (pv_admit(through, 0, 0, true)) return -1;
    if (given && given->flags & PV_IS_ARRAY && !((Array *)given)->before && given->address == through->address + offset &&
        pv_length(given) == length && pv_stride(given) == stride && pv_same_type(given->type, element))
        return pv_admit(given, 0, 0, false); /* itself */
    View *source = stage(through, element, length, value);
    if (!source) return -1;
    int status = pv_admit(through, lowest, size, true) || pv_admit(source, 0, 0, false) ? -1 : 0;
    if (!status) {
        char *address = through->address + offset;
        assignment assigned = {through, through->address + lowest, through->address + lowest + size,
                               given && !(given->flags & PV_IS_ROOT)};
        pv_list noted = {0};
        pv_begin_atomic();
        if (!field) note_old_values(&assigned, &noted);
        if (field) status = pv_detach_views(through, address, field);
        for (Py_ssize_t i = 0; !field && !status && (element->form == PV_STRUCT || element->form == PV_ARRAY) && (through->owner->has_parts || pv_paused_visits) && i < length; i++)
            status = pv_detach_views(through, address + i * stride, element);
        if (!status) status = pv_copy(through, address, stride, source, source->address, pv_stride(source), element, length);
        keep_old_values(&assigned, &noted);
        pv_end_atomic();
    }
    Py_DECREF(source);
    return status;
}
