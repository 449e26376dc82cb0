/* Python's API under the host's lock, where there is no GIL: see host_lock.h.
 *
 * What a caller has only borrowed gets a reference before the lock is given up, as Python would give
 * it one before it gave up a GIL. */
#define PV_WANTS_PLAIN_API
#include "view.h"

#ifdef Py_GIL_DISABLED

#define HOLDING(object, other, expression)                  \
    pv_add_reference(object), pv_add_reference(other);      \
    PyObject *result = PV_UNLOCKED(expression);             \
    return pv_drop_reference(object), pv_drop_reference(other), result

PyObject *pv_unlocked_vectorcall(PyObject *callable, PyObject *const *arguments, size_t count, PyObject *names) {
    HOLDING(callable, NULL, PyObject_Vectorcall(callable, arguments, count, names));
}

PyObject *pv_unlocked_call(PyObject *callable, PyObject *arguments) { HOLDING(callable, NULL, PyObject_CallObject(callable, arguments)); }

PyObject *pv_unlocked_call_one(PyObject *callable, PyObject *argument) {
    if (PyWeakref_CheckRef(callable) && !argument) return PyObject_CallNoArgs(callable); /* callers know that no Python runs */
    HOLDING(callable, argument, PyObject_Vectorcall(callable, &argument, argument != NULL, NULL));
}

static PyObject *call_with(PyObject *object, const char *method, PyObject *built) {
    PyObject *callable = method ? PyObject_GetAttrString(object, method) : Py_NewRef(object);
    PyObject *result = !callable ? NULL : !built || PyTuple_Check(built) ? PyObject_CallObject(callable, built) : PyObject_CallOneArg(callable, built);
    Py_XDECREF(callable);
    Py_XDECREF(built);
    return result;
}

PyObject *pv_unlocked_call_format(PyObject *object, const char *method, const char *format, ...) {
    va_list list;
    va_start(list, format);
    PyObject *built = format ? Py_VaBuildValue(format, list) : NULL;
    va_end(list);
    if (format && !built) return NULL;
    if (!object) return Py_XDECREF(built), PyErr_Occurred() ? NULL : (PyErr_BadInternalCall(), NULL);
    HOLDING(object, NULL, call_with(object, method, built));
}

PyObject *pv_unlocked_unary(PyObject *(*function)(PyObject *), PyObject *object) { HOLDING(object, NULL, function(object)); }

PyObject *pv_unlocked_binary(PyObject *(*function)(PyObject *, PyObject *), PyObject *object, PyObject *other) {
    HOLDING(object, other, function(object, other));
}

PyObject *pv_unlocked_attribute(PyObject *object, const char *name) { HOLDING(object, NULL, PyObject_GetAttrString(object, name)); }

void pv_unlocked_effect(void (*function)(PyObject *), PyObject *object) {
    bool was_held = pv_let_python_run();
    function(object);
    pv_retake_host_lock(was_held);
}

bool pv_has_python_slots(PyObject *object) { return Py_TYPE(object)->tp_flags & Py_TPFLAGS_HEAPTYPE && !PyLong_Check(object) && !pv_is_view(object); }

void pv_release_buffer(Py_buffer *buffer) {
    PyObject *exporter = Py_XNewRef(buffer->obj);
    /* For an exporter in Python, it is a wrapper of a static type that stands here. */
    bool runs_python = exporter && !pv_is_view(exporter) && PyObject_IS_GC(exporter) && !PyMemoryView_Check(exporter);
    bool was_held = runs_python && pv_let_python_run();
    PyBuffer_Release(buffer);
    pv_retake_host_lock(was_held);
    pv_drop_reference(exporter);
}

/* Python code changes classes and dicts without our lock. */

PyObject *pv_held_class_attribute(PyTypeObject *cls, PyObject *name) {
    PyObject *found = _PyType_LookupRef(cls, name);
    return pv_drop_on_release(found), found;
}

PyObject *pv_held_item(PyObject *dict, PyObject *key, bool raises) {
    PyObject *found, *error = raises ? NULL : PyErr_GetRaisedException();
    if (PyDict_GetItemRef(dict, key, &found) < 0 && !raises) pv_drop_reference(PyErr_GetRaisedException());
    if (error) PyErr_SetRaisedException(error);
    return pv_drop_on_release(found), found;
}

int pv_replace_item(PyObject *dict, PyObject *key, PyObject *value) {
    PyObject *old;
    if (PyDict_GetItemRef(dict, key, &old) < 0) return -1;
    int status = value ? PyDict_SetItem(dict, key, value) : PyDict_DelItem(dict, key);
    return pv_drop_reference(old), status;
}

int pv_replace_named_item(PyObject *dict, const char *name, PyObject *value) {
    PyObject *key = PyUnicode_InternFromString(name);
    int status = key ? pv_replace_item(dict, key, value) : -1;
    return pv_drop_reference(key), status;
}

void pv_clear_dict(PyObject *dict) {
    PyObject *old = PyDict_Copy(dict);
    if (old) PyDict_Clear(dict);
    else PyErr_Clear();
    pv_drop_reference(old);
}

#endif
