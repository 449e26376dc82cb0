/* Views of memory that is another's: a buffer's, or whatever lies at an address. */
#include "convert.h"

View *pv_borrow(PyObject *source, Type *type, char *first, Py_ssize_t length, Py_ssize_t stride, bool is_read_only) {
    ptrdiff_t last = length > 0 ? (length - 1) * stride : 0;
    size_t size = length ? (size_t)(last < 0 ? -last : last) + type->layout.size : 0;
    /* With gaps or backwards, it is so many bytes to whatever finds it by address. */
    bool is_dense = length < 2 || stride == (Py_ssize_t)type->layout.size;
    pv_owner *owner = pv_describe(PV_BORROWED, is_dense ? &type->layout : &pv_byte_type->layout, first + (last < 0 ? last : 0), size);
    View *root = pv_new_root(owner, first, type, length);
    if (!root || !pv_extra(root)) return Py_XDECREF(root), NULL;
    root->extra->source = Py_NewRef(source);
    root->flags |= is_read_only ? PV_CONST : 0, owner->is_read_only = is_read_only;
    if (length != PV_SINGLE) ((Array *)root)->stride = stride;
    return root;
}

View *pv_borrow_if_plain(PyObject *exporter, Type *type, bool is_array, bool casts) {
    size_t size = type->layout.size;
    if (!type->is_ready || !size || type->layout.pointer_count || type->has_slots || type->has_attributes || type->is_flexible ||
        !Py_TYPE(exporter)->tp_as_buffer || Py_TYPE(exporter)->tp_as_buffer->bf_getbuffer == pv_buffer_procs.bf_getbuffer ||
        pv_may_be_masked(exporter))
        return NULL;
    pv_collect_if_due();
    PyObject *source = PyMemoryView_FromObject(exporter);
    if (!source) return PyErr_Clear(), NULL;
    Py_buffer *buffer = PyMemoryView_GET_BUFFER(source);
    pv_owner *owner = pv_find(buffer->buf, 1);
    bool fits = buffer->ndim && (size_t)buffer->len >= size && ((PyMemoryViewObject *)source)->flags & _Py_MEMORYVIEW_C && !(owner && pv_is_ours(owner)) &&
                ((casts && pv_buffer_holds(buffer, pv_byte_type)) || pv_buffer_holds(buffer, type)) &&
                !((uintptr_t)buffer->buf & (type->align - 1)) && !(is_array && (size_t)buffer->len % size);
    Py_ssize_t length = is_array ? buffer->len / (Py_ssize_t)size : PV_SINGLE;
    View *view = fits ? pv_borrow(source, type, buffer->buf, length, (Py_ssize_t)size, buffer->readonly) : NULL;
    Py_DECREF(source);
    return view;
}

/* The rest are class methods. What is not the usual case goes to one of the same name in Python. */

static PyObject *in_python(PyObject *cls, const char *name, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    PyObject *method = PyErr_Occurred() ? NULL : PyObject_GetAttrString(cls, name);
    PyObject *result = method ? PyObject_Vectorcall(method, arguments, (size_t)count, names) : NULL;
    Py_XDECREF(method);
    return result;
}

/* NULL, perhaps with no exception, unless `pointer` is a plain address or a view. */
static PyObject *view_at(Type *type, PyObject *pointer, Py_ssize_t length) {
    View *view = pv_is_view(pointer) && pv_is_dense((View *)pointer) ? (View *)pointer : NULL;
    if (!type || pv_ready(type) || (view && pv_lend(view, false, 0))) return NULL;
    char *address = view ? view->address : PyLong_CheckExact(pointer) ? (char *)PyLong_AsSize_t(pointer) : NULL;
    if (PyErr_Occurred() || !address) return PyErr_Clear(), NULL;
    pv_origin origin = pv_origin_of(view ? view->owner : NULL);
    bool is_const = view && view->flags & PV_CONST;
    return length == PV_SINGLE ? pv_view_at(address, type, is_const, &origin) : pv_array_at(address, type, length, is_const, &origin);
}

PyObject *pv_struct_at(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    PyObject *view = count == 1 && !names ? view_at(pv_known_type(cls), arguments[0], PV_SINGLE) : NULL;
    return view ? view : in_python(cls, "_pv_at_any", arguments, count, names);
}

PyObject *pv_elements_at(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    bool is_usual = count == 3 && !names && PyLong_CheckExact(arguments[2]) && pv_is_small_int(arguments[2]) && pv_small_int(arguments[2]) >= 0;
    PyObject *view = is_usual ? view_at(pv_known_type(arguments[0]), arguments[1], pv_small_int(arguments[2])) : NULL;
    return view ? view : in_python(cls, "_pv_at_any", arguments, count, names);
}

PyObject *pv_struct_from_buffer(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    Type *type = count == 1 && !names ? pv_known_type(cls) : NULL;
    View *view = type ? pv_borrow_if_plain(arguments[0], type, false, true) : NULL;
    return view ? (PyObject *)view : in_python(cls, "_pv_from_any_buffer", arguments, count, names);
}

PyObject *pv_elements_from_buffer(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    Type *type = count == 2 && !names ? pv_known_type(arguments[0]) : NULL;
    View *view = type && type->is_element ? pv_borrow_if_plain(arguments[1], type, true, true) : NULL;
    return view ? (PyObject *)view : in_python(cls, "_pv_from_any_buffer", arguments, count, names);
}
