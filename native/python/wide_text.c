/* Text as `wchar_t`: UTF-16 on Windows, and UTF-32 elsewhere. */
#include "convert.h"

#include <wchar.h>

wchar_t *pv_encode_wide(PyObject *value, Py_ssize_t *count) {
    bool is_path = !PyUnicode_Check(value) && PyObject_HasAttrString(value, "__fspath__");
    PyObject *text = is_path ? PyOS_FSPath(value) : Py_NewRef(value);
    wchar_t *units = text && PyUnicode_Check(text) ? PyUnicode_AsWideCharString(text, count) : NULL;
    Py_XDECREF(text);
    if (units && wcslen(units) != (size_t)*count) return PyMem_Free(units), NULL;
    return units;
}

/* A packed struct may hold it at any address. */
PyObject *pv_decode_wide(const char *text, size_t most) {
    size_t size = 0;
    for (wchar_t unit; size < most && (memcpy(&unit, text + size, sizeof unit), unit);) size += sizeof unit;
    int little_endian = -1;
    return (sizeof(wchar_t) == 2 ? PyUnicode_DecodeUTF16 : PyUnicode_DecodeUTF32)(text, (Py_ssize_t)size, "surrogatepass", &little_endian);
}

int pv_store_wide_chars(Type *type, View *parent, ptrdiff_t offset, PyObject *value) {
    Py_ssize_t count = -1;
    wchar_t *units = pv_encode_wide(value, &count);
    int status = PyErr_Occurred() ? -1 : 0;
    if (!status && (!units || count > type->length)) pv_tell(type, "refuse", "(On)", value, count), status = -1;
    if (!status && !(status = pv_admit(parent, offset, type->layout.size, true)))
        memcpy(memset(parent->address + offset, 0, type->layout.size), units, (size_t)count * sizeof *units);
    PyMem_Free(units);
    return status;
}
