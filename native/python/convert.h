/* The one conversion between Python values and C's: for fields, elements, arguments and results. */
#ifndef PV_PYTHON_CONVERT_H
#define PV_PYTHON_CONVERT_H

#include <math.h>

#include "view.h"

/* Numbers. A word holds one as a register does: integers extended, and floats as their bits. */

/* False, with no exception, for a value that the type's `coerce` must look at. */
PV_INLINE bool pv_plain_number(const Type *type, PyObject *value, uint64_t *word) {
    if (type->form == PV_REAL) {
        double real;
        int overflow = 0;
        if (PV_LIKELY(PyFloat_CheckExact(value))) real = PyFloat_AS_DOUBLE(value);
        else if (PyLong_CheckExact(value)) real = (double)PyLong_AsLongLongAndOverflow(value, &overflow);
        else return false;
        if (type->layout.size == 8) return memcpy(word, &real, 8), !overflow;
        float single = (float)real;
        *word = 0;
        memcpy(word, &single, 4);
        return !overflow && (!isinf(single) || isinf(real));
    }
    if (type->form == PV_BOOLEAN) return *word = value == Py_True, PyBool_Check(value);
    if (type->form == PV_INTEGER ? !PyLong_Check(value)
                                 : Py_TYPE(value) != type->cls && !(PyLong_CheckExact(value) && PyDict_GetItem(type->known, value)))
        return false;
    int overflow;
    int64_t number = PyLong_AsLongLongAndOverflow(value, &overflow);
    *word = (uint64_t)number;
    if (PV_LIKELY(!overflow)) return number < 0 ? number >= type->lowest : *word <= type->highest;
    if (overflow < 0 || type->highest != UINT64_MAX) return false;
    *word = PyLong_AsUnsignedLongLong(value);
    return PyErr_Occurred() ? PyErr_Clear(), false : true;
}

int pv_coerce_number(Type *type, PyObject *value, uint64_t *word);

PV_INLINE int pv_number_to_c(Type *type, PyObject *value, uint64_t *word) {
    return PV_LIKELY(pv_plain_number(type, value, word)) ? 0 : pv_coerce_number(type, value, word);
}

PV_INLINE void pv_write_number(char *address, size_t size, uint64_t word) {
    if (size == 4) memcpy(address, &word, 4);
    else if (size == 8) memcpy(address, &word, 8);
    else if (size == 2) memcpy(address, &word, 2);
    else memcpy(address, &word, 1);
}

PyObject *pv_enum_member(Type *type, PyObject *number);

PV_INLINE PyObject *pv_number_from_c(Type *type, const void *address) {
#define READ(T) __extension__({ T value; memcpy(&value, address, sizeof value); value; })
    size_t size = type->layout.size;
    if (type->form == PV_REAL) return PyFloat_FromDouble(size == 8 ? READ(double) : READ(float));
    if (type->form == PV_BOOLEAN) return Py_NewRef(READ(uint8_t) ? Py_True : Py_False);
    PyObject *number =
        type->is_signed ? PyLong_FromLongLong(size == 4 ? READ(int32_t) : size == 8 ? READ(int64_t) : size == 2 ? READ(int16_t) : READ(int8_t))
                        : PyLong_FromUnsignedLongLong(size == 4 ? READ(uint32_t) : size == 8 ? READ(uint64_t) : size == 2 ? READ(uint16_t) : READ(uint8_t));
    return type->form == PV_ENUM && number ? pv_enum_member(type, number) : number;
#undef READ
}

/* Any value. */

enum {
    PV_NEEDS_OWNER = 1, /* something may point to it after the call, so text and buffers get an owner */
    PV_IS_STORED = 2,   /* in a field: a list may be copied for it, and None is NULL */
    PV_NO_WAIT = 4,     /* for jobs: its bytes are not touched yet */
    PV_MAY_BE_NULL = 8, /* text, even where C could not be passed NULL */
    PV_IS_FOR_PYTHON = 16, /* whose own writes are checked, and which follows no pointer by itself */
};

enum { PV_SHORT_TEXT = 96 };

/* A value as C takes it, and what keeps that valid until pv_release. */
typedef struct {
    uint64_t words[2];
    void *value;        /* `words`, or a struct's bytes */
    pv_owner *owner;    /* pinned, or NULL */
    PyObject *object;   /* the owner's, or a Function */
    PyObject *original; /* the bytes that C must leave as they are */
    bool writes, has_buffer;
    union {
        Py_buffer buffer;
        char text[PV_SHORT_TEXT];
    };
} Raw;

int pv_to_c(Type *type, PyObject *value, Raw *raw, unsigned mode); /* on failure there is nothing to release */
void pv_release(Raw *raw);
int pv_check_unchanged(Raw *raw); /* and restores it if C has written it */

/* `value` points to it, and `length` to a slice's second half. */
PyObject *pv_from_c(Type *type, const void *value, const void *length, bool is_const, pv_origin *origin);

/* The value that C would see. Calls from Python to Python never pass through C, but look as if they had. */
PyObject *pv_round_trip(Type *type, PyObject *value, unsigned mode);

/* Text as UTF-8, borrowed from `value` or else from `*temporary`. NULL for what is not text. */
const char *pv_encode(PyObject *value, Py_ssize_t *size, PyObject **temporary);
static inline PyObject *pv_decode(const char *text, size_t size) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, "surrogateescape");
}

/* Checks a view as for a call, and waits for the jobs on all that it leads to. */
int pv_lend(View *view, bool writes, unsigned mode);

#endif
