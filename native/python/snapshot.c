/* What an export copies: owners and layouts, as the mark pass sees them. */
#include "collector.h"

/* owner_at(address, extent) -> (start, size, the type of its elements, their count, kind), or None */
PyObject *pv_owner_at(PyObject *module, PyObject *arguments) {
    unsigned long long address, extent;
    if ((void)module, !PyArg_ParseTuple(arguments, "KK", &address, &extent)) return NULL;
    pv_owner *owner = pv_target_at((char *)(uintptr_t)address, extent);
    if (!owner || owner->kind == PV_FUNCTION) Py_RETURN_NONE;
    return Py_BuildValue("KnOni", (unsigned long long)(uintptr_t)pv_start(owner), (Py_ssize_t)owner->size, pv_type_of_layout(owner->layout),
                         (Py_ssize_t)(owner->layout->size ? pv_count(owner) : 0), (int)owner->kind);
}

/* layout_of(type) -> (size, prefix, [(offset, pv_pointer_kind, target or None) for each pointer]) */
PyObject *pv_layout_of(PyObject *module, PyObject *arguments) {
    Type *type;
    if ((void)module, !PyArg_ParseTuple(arguments, "O!", &pv_type_class, &type) || pv_ready(type)) return NULL;
    PyObject *pointers = PyList_New((Py_ssize_t)type->layout.pointer_count);
    for (size_t i = 0; pointers && i < type->layout.pointer_count; i++) {
        const struct pv_pointer *each = &type->layout.pointers[i];
        PyObject *target = each->target ? (PyObject *)pv_type_of_layout(each->target) : Py_None;
        PyObject *item = Py_BuildValue("niO", (Py_ssize_t)each->offset, (int)each->kind, target);
        if (item) PyList_SET_ITEM(pointers, (Py_ssize_t)i, item);
        else Py_CLEAR(pointers);
    }
    return pointers ? Py_BuildValue("nnN", (Py_ssize_t)type->layout.size, (Py_ssize_t)type->layout.prefix, pointers) : NULL;
}
