/* The buffer protocol. A buffer holds its view, which keeps the memory even if it moves: see parts.c. */
#include "view.h"

#define REFUSAL "pyvtable.refused buffer"

enum { MOST_DIMENSIONS = 8 }; /* as in structs/slices.py */

typedef struct {
    Py_ssize_t shape[MOST_DIMENSIONS], strides[MOST_DIMENSIONS];
    pv_owner *owner;
    PyObject *format;
} export;

bool pv_buffer_holds(const Py_buffer *buffer, const Type *type) {
    const char *format = buffer->format ? buffer->format : "B";
    format += *format == '@' || *format == '=' || *format == '<';
    bool is_complex = type->form == PV_WIDE && type->length == 2;
    if (is_complex && *format++ != 'Z') return false;
    if (!*format || format[1] || (size_t)buffer->itemsize != type->layout.size) return false;
    if (type->form == PV_WIDE) return is_complex || *format == 'g';
    if (type->form == PV_REAL) return *format == 'f' || *format == 'd';
    if (type->form != PV_INTEGER) return type->form == PV_BOOLEAN && *format == '?';
    return *format == 'B' || strchr(type->is_signed ? "bhilqnc" : "HILQNc", *format); /* C's bytes are often signed */
}

static PyObject *format_of(Type *type) {
    if (!type->format) {
        PyObject *text = PyObject_GetAttrString((PyObject *)type, "format");
        PyObject *bytes = text ? PyUnicode_AsUTF8String(text) : NULL;
        Py_XDECREF(text);
        if (!bytes) return NULL;
        Py_XSETREF(type->format, bytes);
    }
    return type->format;
}

/* See hidden_fields.py. */
static int guard_numpy(PyObject *format) {
    static bool is_guarded;
    if (is_guarded || !strstr(PyBytes_AS_STRING(format), "0x0x}")) return 0;
    PyObject *answer = pv_ask("guard_numpy", "()");
    is_guarded |= answer == Py_True;
    Py_XDECREF(answer);
    return answer ? 0 : -1;
}

/* NumPy swallows the reason why a buffer was refused, and then calls __array__. That asks again, but
 * a job's failure is raised only once. */
static int remember_refusal(View *self) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    PyObject *note = Py_BuildValue("(NO)", PyLong_FromVoidPtr(self), error);
    if (note) PyDict_SetItemString(PyThreadState_GetDict(), REFUSAL, note);
    Py_XDECREF(note);
    PyErr_Restore(type, error, traceback);
    return -1;
}

PyObject *pv_as_numpy(View *self, PyObject *arguments, PyObject *keywords) {
    PyObject *note = PyObject_CallMethod(PyThreadState_GetDict(), "pop", "sO", REFUSAL, Py_None), *array = NULL;
    if (note && note != Py_None && PyLong_AsVoidPtr(PyTuple_GET_ITEM(note, 0)) == self)
        PyErr_SetObject((PyObject *)Py_TYPE(PyTuple_GET_ITEM(note, 1)), PyTuple_GET_ITEM(note, 1));
    else if (note) array = pv_ask("as_numpy", "(OOO)", self, arguments, keywords ? keywords : Py_None);
    Py_XDECREF(note);
    return array;
}

static int get_buffer(View *self, Py_buffer *buffer, int flags) {
    Type *type = self->type;
    int rank = 1;
    for (; type->form == PV_ARRAY; rank++) type = type->target;
    bool is_const = self->flags & (PV_CONST | PV_OLD_VALUE);
    bool wants_dense = (flags & PyBUF_STRIDES) != PyBUF_STRIDES || flags & (PyBUF_C_CONTIGUOUS | PyBUF_F_CONTIGUOUS | PyBUF_ANY_CONTIGUOUS) & ~PyBUF_STRIDES;
    buffer->obj = NULL;
    if (!format_of(type) || (flags & PyBUF_FORMAT && guard_numpy(type->format))) return -1;
    /* Only a struct's format can hide pointers and slots, so plain bytes may not be written. */
    bool can_hide = flags & PyBUF_FORMAT && *PyBytes_AS_STRING(type->format) == 'T';
    bool is_read_only = is_const || ((type->layout.pointer_count || type->has_slots) && !can_hide);
    if (is_read_only && flags & PyBUF_WRITABLE) return pv_refuse("unwritable_bytes", "(Oi)", self, is_const);
    if (wants_dense && !pv_is_dense(self)) return pv_refuse("not_dense", "()");
    if (rank > 1 && (flags & PyBUF_F_CONTIGUOUS) == PyBUF_F_CONTIGUOUS) return pv_refuse("not_by_columns", "()");
    if (pv_admit(self, 0, 0, false)) return -1;
    if (pv_admit_whole(self, !is_const)) return remember_refusal(self);
    export *own = PyMem_Malloc(sizeof *own);
    if (!own) return PyErr_NoMemory(), -1;
    own->shape[0] = pv_length(self), own->strides[0] = pv_stride(self), own->owner = self->owner, own->format = Py_NewRef(type->format);
    Type *row = self->type;
    for (int i = 1; i < rank; i++, row = row->target) own->shape[i] = row->length, own->strides[i] = (Py_ssize_t)row->target->layout.size;
    if (!self->owner->exports++) pv_link_version++;
    self->flags |= PV_WAS_EXPORTED;
    *buffer = (Py_buffer){
        .buf = self->address, .obj = Py_NewRef(self), .len = own->shape[0] * (Py_ssize_t)self->type->layout.size,
        .itemsize = (Py_ssize_t)type->layout.size, .readonly = is_read_only, .ndim = flags & PyBUF_ND ? rank : 1, .internal = own,
        .format = flags & PyBUF_FORMAT ? PyBytes_AS_STRING(own->format) : NULL,
        .shape = flags & PyBUF_ND ? own->shape : NULL,
        .strides = (flags & PyBUF_STRIDES) == PyBUF_STRIDES ? own->strides : NULL,
    };
    return 0;
}

static void release_buffer(View *self, Py_buffer *buffer) {
    (void)self;
    export *own = buffer->internal;
    if (!--own->owner->exports) pv_link_version++;
    Py_DECREF(own->format);
    PyMem_Free(own);
}

PyBufferProcs pv_buffer_procs = {(getbufferproc)get_buffer, (releasebufferproc)release_buffer};
