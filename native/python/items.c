/* Between a container's items and Python's values. */
#include "containers.h"

int pv_begin_staging(pv_staged *staged, size_t size) {
    *staged = (pv_staged){.bytes = size <= sizeof staged->room ? (char *)staged->room : PyMem_Calloc(1, size)};
    return staged->bytes ? 0 : (PyErr_NoMemory(), -1);
}

void pv_end_staging(pv_staged *staged) {
    if (staged->bytes != (char *)staged->room) PyMem_Free(staged->bytes);
    Py_XDECREF(staged->kept);
}

static int stage_pointer(pv_staged *staged, Type *type, size_t offset, PyObject *value) {
    Raw raw;
    if (pv_ready(type->target) || pv_to_c(type, value, &raw, PV_IS_STORED | PV_NEEDS_OWNER)) return -1;
    memcpy(staged->bytes + offset, raw.words, 8);
    int status = 0;
    if (raw.owner && raw.owner->kind == PV_MOVABLE) status = pv_refuse("movable", "(s)", "a container");
    else if (raw.owner && raw.owner->kind > PV_FOREIGN) status = pv_refuse("only_lent", "(O)", value);
    else if (raw.object) status = staged->kept || (staged->kept = PyList_New(0)) ? PyList_Append(staged->kept, raw.object) : -1;
    pv_release(&raw);
    return status;
}

int pv_stage(pv_staged *staged, Type *type, size_t offset, PyObject *value, bool is_key) {
    uint64_t word;
    if (type->form == PV_POINTER) return stage_pointer(staged, type, offset, value);
    if (pv_is_number(type)) {
        if (pv_number_to_c(type, value, &word)) return -1;
        if (is_key && type->form == PV_REAL && word << 1 > (uint64_t)0x7FF << 53) return pv_refuse("nan_key", "()");
        return pv_write_number(staged->bytes + offset, is_key ? 8 : type->layout.size, word), 0;
    }
    if (!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != PyTuple_GET_SIZE(type->fields)) return pv_tell(type, "coerce", "(OO)", value, Py_True), -1;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(value); i++) {
        Field *field = pv_field_at(type->fields, i);
        if (pv_stage(staged, field->type, offset + (size_t)field->offset, PyTuple_GET_ITEM(value, i), is_key)) return -1;
    }
    return 0;
}

/* `views` are those of its pointers, in order. */
static PyObject *value_of(Type *type, const char *bytes, PyObject ***views) {
    if (pv_is_number(type)) return pv_number_from_c(type, bytes);
    if (type->form == PV_POINTER) return Py_NewRef(*(*views)++);
    Py_ssize_t count = PyTuple_GET_SIZE(type->fields);
    bool is_element = type->layout.prefix && count == 1;
    PyObject *tuple = is_element ? NULL : PyTuple_New(count);
    for (Py_ssize_t i = 0; (tuple || is_element) && i < count; i++) {
        Field *field = pv_field_at(type->fields, i);
        PyObject *part = value_of(field->type, bytes + field->offset, views);
        if (is_element) return part;
        if (part) PyTuple_SET_ITEM(tuple, i, part);
        else Py_CLEAR(tuple);
    }
    return tuple;
}

static int add_views(PyObject *views, Type *type, const char *bytes, bool is_const) {
    if (type->form == PV_POINTER) {
        pv_origin origin = pv_origin_of(NULL);
        PyObject *view = pv_from_c(type, bytes, NULL, is_const, &origin);
        int status = view ? PyList_Append(views, view) : -1;
        return pv_drop_later(view), status;
    }
    for (Py_ssize_t i = 0; type->layout.pointer_count && i < PyTuple_GET_SIZE(type->fields); i++) {
        Field *field = pv_field_at(type->fields, i);
        if (add_views(views, field->type, bytes + field->offset, is_const)) return -1;
    }
    return 0;
}

static bool is_live(const Type *items, const char *item) { return items->layout.prefix == sizeof(pv_items) || *(uint64_t *)item == PV_LIVE; }

PyObject *pv_load_items(Type *items, pv_staged *copy, size_t count, bool is_const) {
    size_t size = items->layout.size;
    pv_begin_atomic();
    PyObject *values = PyList_New(0);
    int status = values && (copy->kept = PyList_New(0)) ? 0 : -1;
    for (size_t i = 0; !status && items->layout.pointer_count && i < count; i++)
        if (is_live(items, copy->bytes + i * size)) status = add_views(copy->kept, items, copy->bytes + i * size, is_const);
    pv_end_atomic();
    PyObject **views = status ? NULL : PySequence_Fast_ITEMS(copy->kept);
    for (size_t i = 0; !status && i < count; i++) {
        if (!is_live(items, copy->bytes + i * size)) continue;
        PyObject *value = value_of(items, copy->bytes + i * size, &views);
        status = value ? PyList_Append(values, value) : -1;
        Py_XDECREF(value);
    }
    if (status) Py_CLEAR(values);
    pv_end_staging(copy);
    return values;
}

PyObject *pv_load_item(Type *items, pv_staged *copy, bool is_const) {
    Type *first = pv_field_at(items->fields, 0)->type;
    if (items->layout.prefix == sizeof(pv_items) && pv_is_number(first)) return pv_number_from_c(first, copy->bytes); /* nothing to end */
    PyObject *one = pv_load_items(items, copy, 1, is_const);
    PyObject *value = one ? Py_NewRef(PyList_GET_ITEM(one, 0)) : NULL;
    Py_XDECREF(one);
    return value;
}
