/* What lies around a pointer's target: `pointer[i]`, and the bytes or text at an address. In memory
 * whose extent we know, none of these leaves it. */
#include "members.h"
#include "struct.h"

static Field *field_around(const Type *whole, size_t offset, const Type *wanted) {
    for (Py_ssize_t i = 0; whole->form == PV_STRUCT && whole->fields && i < PyTuple_GET_SIZE(whole->fields); i++) {
        Field *field = pv_field_at(whole->fields, i);
        if (field->type && offset >= (size_t)field->offset && pv_find_part(field->type, offset - (size_t)field->offset, wanted)) return field;
    }
    return NULL;
}

static Type *element_of(const Type *type) { return type->form == PV_ARRAY || type->form == PV_CHARS ? type->target : NULL; }

#include "../hosted/indices.h"

PV_INLINE range range_of(View *cell) { return is_bounded(cell->owner) ? range_in(cell->owner, cell->address, cell->type) : ANY; }

/* `pointer[i]`. */

PV_INLINE int offset_of(View *self, PyObject *index, ptrdiff_t *offset) {
    if (!PyLong_CheckExact(index) && !PyIndex_Check(index)) return pv_refuse("bad_index", "(O)", index);
    Py_ssize_t position = PyLong_CheckExact(index) && pv_is_small_int(index) ? pv_small_int(index) : PyNumber_AsSsize_t(index, NULL);
    if ((position == -1 && PyErr_Occurred()) || pv_admit(self, 0, 0, false)) return -1;
    range valid = range_of(self);
    *offset = position * (ptrdiff_t)self->type->layout.size;
    if (position >= valid.low && position < valid.end) return 0;
    return pv_refuse("beyond", "(OOLL)", self->type, index, (long long)valid.low, (long long)valid.end);
}

static PyObject *elements(View *self, Py_ssize_t start, Py_ssize_t stop, Py_ssize_t step) {
    if (pv_admit(self, 0, 0, false)) return NULL;
    range valid = range_of(self);
    if (start < valid.low || start > valid.end || stop > valid.end)
        return PV_REFUSE_NULL("beyond", "(OnLL)", self->type, stop > valid.end ? stop - 1 : start, (long long)valid.low, (long long)valid.end);
    Py_ssize_t size = (Py_ssize_t)self->type->layout.size, count = stop > start ? (stop - start - 1) / step + 1 : 0;
    return (PyObject *)pv_slice(self->owner, self->address + start * size, self->type, count, count > 1 ? step * size : size, self->flags & PV_INHERITED);
}

PV_NOINLINE static PyObject *sliced(View *self, PyObject *slice) {
    Py_ssize_t start, stop, step;
    if (PySlice_Unpack(slice, &start, &stop, &step)) return NULL;
    return ((PySliceObject *)slice)->stop == Py_None || step < 0 ? PV_REFUSE_NULL("endless_slice", "()") : elements(self, start, stop, step);
}

static PyObject *subscript(View *self, PyObject *index) {
    ptrdiff_t offset = 0;
    if (PySlice_Check(index)) return sliced(self, index);
    return offset_of(self, index, &offset) ? NULL : pv_load_inline(self->type, self, offset);
}

static int assign(View *self, PyObject *index, PyObject *value) {
    ptrdiff_t offset = 0;
    if (!value) return pv_refuse("not_deletable", "(s)", "what a Ptr points to");
    if (!PySlice_Check(index)) {
        if (offset_of(self, index, &offset)) return -1;
        return PV_UNLIKELY(pv_store_inline(self->type, self, offset, value)) ? pv_locate("cell_item", "(OO)", self->type, index) : 0;
    }
    View *array = (View *)sliced(self, index);
    int status = array ? pv_assign(array, 0, array->type, pv_length(array), pv_stride(array), NULL, value) : -1;
    Py_XDECREF(array);
    return status;
}

PyMappingMethods pv_cell_mapping = {NULL, (binaryfunc)subscript, (objobjargproc)assign};

/* A pointer to a struct reads as that struct, so it is the struct that takes the index. */
static PyObject *subscript_struct(View *self, PyObject *index) {
    if (pv_check_element(self->type)) return NULL;
    if (PV_UNLIKELY(self->flags & PV_OLD_VALUE)) return PV_REFUSE_NULL("no_longer_in_place", "(O)", self->type);
    if (PySlice_Check(index)) return sliced(self, index);
    ptrdiff_t offset = 0;
    if (offset_of(self, index, &offset)) return NULL;
    return pv_part(self->owner, self->address + offset, self->type, PV_SINGLE, self->flags & PV_INHERITED);
}

/* To replace the first would leave the pointer behind, with the old value. */
static int assign_struct(View *self, PyObject *index, PyObject *value) {
    return (void)index, (void)value, pv_refuse("not_replaceable", "(O)", self->type);
}

/* As slots alone. A base's `__getitem__` would hide a mixin's, and make each struct look like a sequence. */
void pv_index_as_pointer(PyTypeObject *cls) {
    if (cls->tp_as_mapping->mp_subscript) return;
    cls->tp_as_mapping->mp_subscript = (binaryfunc)PV_LOCKING(subscript_struct);
    if (!cls->tp_as_mapping->mp_ass_subscript) cls->tp_as_mapping->mp_ass_subscript = (objobjargproc)PV_LOCKING(assign_struct);
}

/* until_null(a Ptr to pointers) -> an Array */
static PyObject *until_null(PyObject *module, PyObject *given) {
    View *cell = (View *)given;
    if ((void)module, pv_lend(cell, false, PV_IS_STORED)) return NULL;
    return elements(cell, 0, pv_count_until_null(cell->address, range_of(cell).end), 1);
}

/* Bytes and text. */

/* `*room` is how many bytes are known to be there, or PV_UNKNOWN. */
static char *start_of(PyObject *pointer, Py_ssize_t *room) {
    View *view = pv_is_view(pointer) ? (View *)pointer : NULL;
    char *address = view ? NULL : (char *)PyLong_AsSize_t(pointer);
    if (view ? pv_admit(view, 0, 0, false) : address == (char *)-1 && PyErr_Occurred()) return NULL;
    if (view) address = view->address;
    if (!address) return PV_REFUSE_NULL("nothing_at_null", "()");
    pv_owner *owner = view ? view->owner : pv_find(address, 1);
    bool is_known = view ? is_bounded(owner) : owner && pv_is_ours(owner);
    *room = is_known ? Py_MAX(pv_start(owner) + owner->size - address, 0) : PV_UNKNOWN;
    if (PV_LIKELY(!pv_claim_count) || !(view || is_known)) return address;
    View *holder = view ? (View *)Py_NewRef(view) : pv_root_of(owner);
    int status = holder ? pv_admit(holder, address - holder->address, is_known ? (size_t)*room : 1, false) : -1;
    Py_XDECREF(holder);
    return status ? NULL : view ? view->address : address;
}

static PyObject *read_at(PyObject *pointer, Py_ssize_t length, bool is_text) {
    Py_ssize_t room;
    char *address = start_of(pointer, &room);
    if (!address) return NULL;
    if (length == PV_UNKNOWN) length = (Py_ssize_t)(room == PV_UNKNOWN ? strlen(address) : strnlen(address, (size_t)room));
    if (room != PV_UNKNOWN && length > room) return PV_REFUSE_NULL("too_few_bytes", "(nn)", length, room);
    return is_text ? pv_decode(address, (size_t)length) : PyBytes_FromStringAndSize(address, length);
}

/* The usual calls: see shortcuts.c. */
PV_INLINE PyObject *read_if_usual(PyObject *pointer, PyObject *length, bool is_text) {
    bool is_usual = (PyLong_CheckExact(pointer) || (pv_is_view(pointer) && pv_is_dense((View *)pointer))) &&
                    (!length || (PyLong_CheckExact(length) && pv_is_small_int(length) && pv_small_int(length) > 0));
    return is_usual ? read_at(pointer, length ? pv_small_int(length) : PV_UNKNOWN, is_text) : NULL;
}

PyObject *pv_usual_bytes_at(PyObject *const *arguments) { return read_if_usual(arguments[0], arguments[1], false); }
PyObject *pv_usual_text_at(PyObject *const *arguments) { return read_if_usual(arguments[0], arguments[1], true); }

/* read_at(an address or a dense view, a length or -1, is_text) */
static PyObject *read_for_python(PyObject *module, PyObject *arguments) {
    PyObject *pointer;
    Py_ssize_t length;
    int is_text;
    return (void)module, PyArg_ParseTuple(arguments, "Onp", &pointer, &length, &is_text) ? read_at(pointer, length, is_text) : NULL;
}

static PyObject *is_readable(PyObject *module, PyObject *address) {
    return (void)module, PyBool_FromLong(pv_is_readable((char *)PyLong_AsSize_t(address)));
}

PyMethodDef pv_indexing_functions[] = {
    {"until_null", until_null, METH_O, NULL},
    {"read_at", read_for_python, METH_VARARGS, NULL},
    {"is_readable", is_readable, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};
