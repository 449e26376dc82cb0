/* The one conversion between Python values and C's: for fields, elements, arguments and results. */
#ifndef PV_PYTHON_CONVERT_H
#define PV_PYTHON_CONVERT_H

#include "ints.h" /* first, for Python.h */
#include "view.h"

#include <math.h>

/* Numbers. A word holds one as a register does: integers extended, and floats as their bits. */

/* False, with no exception, for a value that the type's `coerce` must look at. */
PV_INLINE bool pv_plain_number(const Type *type, PyObject *value, uint64_t *word) {
    if (PV_LIKELY(type->form == PV_INTEGER && PyLong_Check(value) && pv_is_small_int(value))) {
        int64_t number = (int64_t)(*word = (uint64_t)pv_small_int(value));
        return PV_UNLIKELY(number < 0) ? number >= type->lowest : *word <= type->highest;
    }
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
    int overflow = 0;
    int64_t number = pv_is_small_int(value) ? pv_small_int(value) : PyLong_AsLongLongAndOverflow(value, &overflow);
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

PyObject *pv_enum_member(Type *type, uint64_t word);

PV_INLINE PyObject *pv_number_from_c(Type *type, const void *address) {
#define READ(T) __extension__({ T value; memcpy(&value, address, sizeof value); value; })
    size_t size = type->layout.size;
    if (PV_LIKELY(type->form == PV_INTEGER)) {
        if (size == 4) return pv_int(type->is_signed ? (int64_t)READ(int32_t) : READ(uint32_t));
        int64_t wide = size == 8 ? READ(int64_t) : -1;
        if (wide >= 0) return pv_int(wide);
    }
    if (type->form == PV_REAL) return PyFloat_FromDouble(size == 8 ? READ(double) : READ(float));
    if (type->form == PV_BOOLEAN) return Py_NewRef(READ(uint8_t) ? Py_True : Py_False);
    uint64_t word = !type->is_signed ? size == 8 ? READ(uint64_t) : size == 4 ? READ(uint32_t) : size == 2 ? READ(uint16_t) : READ(uint8_t)
                                     : (uint64_t)(size == 8 ? READ(int64_t) : size == 4 ? READ(int32_t) : size == 2 ? READ(int16_t) : READ(int8_t));
    if (type->form == PV_ENUM)
        return word < PV_FIRST_MEMBERS && type->members[word] ? Py_NewRef(type->members[word]) : pv_enum_member(type, word);
    return type->is_signed || !(word >> 63) ? pv_int((int64_t)word) : PyLong_FromUnsignedLongLong(word);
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

enum { PV_SHORT_TEXT = 96, PV_MOST_WORDS = 7 };

/* Copies ASCII or bytes into `room`, if they fit after what is `used`. */
PV_INLINE bool pv_plain_text(PyObject *value, char room[PV_SHORT_TEXT], size_t *used, uint64_t *word) {
    bool is_bytes = PyBytes_CheckExact(value);
    if (!(is_bytes || (PyUnicode_CheckExact(value) && PyUnicode_IS_COMPACT_ASCII(value))) || PyDict_GET_SIZE(pv_given_buffers)) return false;
    size_t size = (size_t)(is_bytes ? PyBytes_GET_SIZE(value) : PyUnicode_GET_LENGTH(value)), done = 0;
    const char *text = is_bytes ? PyBytes_AS_STRING(value) : (const char *)((PyASCIIObject *)value + 1);
    if (size >= PV_SHORT_TEXT - *used) return false;
    char *copy = room + *used;
    /* Both kinds of object end with a NUL, and are allocated in multiples of 8 bytes. */
    for (uint64_t eight;; done += 8) {
        eight = (uint64_t)pv_read_pointer(text + done);
        memcpy(copy + done, &eight, 8);
        uint64_t zeros = (eight - 0x0101010101010101) & ~eight & 0x8080808080808080;
        if (zeros) return *word = (uintptr_t)copy, *used += done + 8, done + (size_t)__builtin_ctzll(zeros) / 8 == size;
    }
}

PV_INLINE bool pv_is_idle_single(PyObject *value, bool writes) {
    View *view = (View *)value;
    return Py_TYPE(value)->tp_dealloc == (destructor)pv_view_dealloc && !(view->flags & PV_IS_ARRAY) && !view->owner->expiry &&
           (PV_LIKELY(!pv_claim_count) || pv_is_clear_of_jobs(view, writes));
}

/* Whether it is a struct or a number's view that a pointer takes as it is, with no job in the way. */
PV_INLINE bool pv_is_plain_view(const Type *pointer, PyObject *value) {
    const View *view = (View *)value;
    return pv_is_idle_single(value, !pointer->is_const) && !(view->flags & (pointer->is_const ? PV_WAS_CS : PV_CONST | PV_OLD_VALUE)) &&
           (view->type == pointer->target || pv_is_a(view->type, pointer->target));
}

/* The same for a struct by value. */
PV_INLINE bool pv_is_plain_copy(const Type *copy, PyObject *value) {
    const View *view = (View *)value;
    return pv_is_idle_single(value, false) && view->type == copy->target && view->owner->layout == &view->type->layout;
}

static inline bool pv_holds_pointers(const View *view) { return view->type->layout.pointer_count || view->owner->layout->pointer_count; }

PV_INLINE bool pv_plain_address(PyObject *value, uint64_t *word) {
    if (!PyLong_CheckExact(value)) return false;
    *word = PyLong_AsSize_t(value);
    return *word == SIZE_MAX && PyErr_Occurred() ? PyErr_Clear(), false : true;
}

static inline void pv_pin_for_c(pv_owner *owner) {
    pv_note_lent(owner);
    owner->pins++;
    Py_INCREF(owner->object);
}

/* A value as C takes it, and what keeps that valid until pv_release. */
typedef struct {
    uint64_t words[PV_MOST_WORDS];
    void *value;        /* `words`, or a struct's bytes */
    pv_owner *owner;    /* pinned, or NULL */
    PyObject *object;   /* the owner's, or a Function */
    PyObject *original; /* the bytes that C must leave as they are, or what checks a copied container */
    bool writes, has_buffer, is_reusable;
    union {
        Py_buffer buffer;
        char text[PV_SHORT_TEXT];
    };
} Raw;

static inline void pv_unpin_raw(const Raw *raw) {
    if (!raw->owner) return;
    if (PV_UNLIKELY(raw->owner->kind == PV_MOVABLE)) pv_local.movable_pins--;
    pv_unpin(raw->owner);
}

int pv_to_c(Type *type, PyObject *value, Raw *raw, unsigned mode); /* on failure there is nothing to release */
void pv_release(Raw *raw);
int pv_check_unchanged(Raw *raw); /* and restores it if C has written it */

/* `value` points to it, and `length` to a slice's second half. */
PyObject *pv_from_c(Type *type, const void *value, const void *length, bool is_const, pv_origin *origin);

PyObject *pv_struct_from_c(Type *type, const char *bytes);

/* How many parameters it is to C. */
static inline Py_ssize_t pv_word_count(const Type *type) { return type->form == PV_STRIDED ? 1 + 2 * type->length : 1 + (type->form == PV_SLICE); }

/* strided.c */

bool pv_take_strided_buffer(Type *type, PyObject *value, Raw *raw); /* false for one that Python must look at */
PyObject *pv_strided_from_c(Type *type, const uint64_t *words, pv_owner *owner, pv_origin *origin); /* `owner` if known */
int pv_rank_of(PyObject *value, bool *has_gaps); /* of what is passed for an Array[T] */

/* The value that C would see. Calls from Python to Python never pass through C, but look as if they had. */
PyObject *pv_round_trip(Type *type, PyObject *value, unsigned mode);

/* Text as UTF-8, borrowed from `value` or else from `*temporary`. NULL for what is not text. */
const char *pv_encode(PyObject *value, Py_ssize_t *size, PyObject **temporary);
static inline PyObject *pv_decode(const char *text, size_t size) {
    return PyUnicode_DecodeUTF8(text, (Py_ssize_t)size, "surrogateescape");
}

/* For PyMem_Free. NULL with no exception if the value is not text, or holds a NUL. */
wchar_t *pv_encode_wide(PyObject *value, Py_ssize_t *count);
PyObject *pv_decode_wide(const char *text, size_t most); /* up to a NUL, or so many bytes */
int pv_store_wide_chars(Type *type, View *parent, ptrdiff_t offset, PyObject *value);

/* Checks a view as for a call, and waits for the jobs on all that it leads to. */
int pv_lend(View *view, bool writes, unsigned mode);

#endif
