/* Raw values, between C memory and Python objects. */
#include "internal.h"

PyObject *pv_box(const ffi_type *type, const void *value) {
    switch (type->type) {
    case FFI_TYPE_VOID: return Py_NewRef(Py_None);
    case FFI_TYPE_FLOAT: return PyFloat_FromDouble(*(const float *)value);
    case FFI_TYPE_DOUBLE: return PyFloat_FromDouble(*(const double *)value);
    case FFI_TYPE_STRUCT: return PyBytes_FromStringAndSize(value, (Py_ssize_t)type->size);
    }
    uint64_t word = pv_widen(type, value);
    return pv_is_signed(type) ? PyLong_FromLong((long)word) : PyLong_FromUnsignedLong(word);
}

bool pv_unbox(const ffi_type *type, PyObject *raw, void *value) {
    uint64_t word = 0;
    if (type->type == FFI_TYPE_VOID) return true;
    if (type->type == FFI_TYPE_STRUCT) {
        const char *bytes = PyBytes_AsString(raw);
        if (bytes) memcpy(value, bytes, type->size);
        return bytes != NULL;
    }
    if (pv_is_real(type)) {
        double real = PyFloat_AsDouble(raw);
        if (real == -1.0 && PyErr_Occurred()) return false;
        float single = (float)real;
        if (type->type == FFI_TYPE_FLOAT) memcpy(&word, &single, sizeof single);
        else memcpy(&word, &real, sizeof real);
    } else {
        word = PyLong_AsUnsignedLongMask(raw);
        if (word == UINT64_MAX && PyErr_Occurred()) return false;
    }
    memcpy(value, &word, sizeof word);
    return true;
}
