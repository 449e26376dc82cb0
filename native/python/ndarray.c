/* The buffer of a NumPy array of plain numbers, read from the array itself.
 *
 * NumPy writes a buffer's format anew for each request, which costs as much as the rest of a call.
 * These fields are part of its ABI, alike in versions 1 and 2. They are trusted for a dtype once they have
 * agreed with a buffer that NumPy made of it. Its buffers need no release but that of the reference. */
#include "view.h"

typedef struct {
    PyObject_HEAD
    PyTypeObject *scalar_class;
    char kind, letter, byte_order, flags;
    int number;
} dtype;

typedef struct {
    PyObject_HEAD
    char *data;
    int rank;
    Py_ssize_t *shape, *strides;
    PyObject *base;
    dtype *element;
    unsigned flags;
} ndarray;

#define IS_IN_C_ORDER 0x1u
#define IS_WRITABLE 0x400u
#define WARNS_ON_WRITE 0x80000000u /* a broadcast, whose buffer is read-only */

static const struct {
    char format[2];
    uint8_t size;
} numbers[] = {{"?", 1}, {"b", 1}, {"B", 1}, {"h", 2}, {"H", 2}, {"i", 4}, {"I", 4}, {"l", sizeof(long)}, {"L", sizeof(long)},
               {"q", 8}, {"Q", 8}, {"f", 4}, {"d", 8}}; /* by a dtype's number */

#define NUMBERS (sizeof numbers / sizeof *numbers)

static PyTypeObject *array_class;
static PyObject *trusted[NUMBERS];

/* All but its `obj`. */
static bool describe(const ndarray *array, Py_buffer *buffer) {
    unsigned number = (unsigned)array->element->number;
    if (number >= NUMBERS || !array->rank) return false;
    *buffer = (Py_buffer){.buf = array->data, .len = numbers[number].size, .itemsize = numbers[number].size,
                          .readonly = (array->flags & (IS_WRITABLE | WARNS_ON_WRITE)) != IS_WRITABLE, .ndim = array->rank,
                          .format = (char *)numbers[number].format, .shape = array->shape, .strides = array->strides};
    for (int axis = 0; axis < array->rank; axis++) buffer->len *= array->shape[axis];
    return true;
}

static void learn_from(PyObject *value, const Py_buffer *given) {
    PyTypeObject *own = Py_TYPE(value);
    const ndarray *array = (const ndarray *)value;
    Py_buffer read;
    if (own->tp_flags & Py_TPFLAGS_HEAPTYPE || strcmp(own->tp_name, "numpy.ndarray") || own->tp_as_buffer->bf_releasebuffer) return;
    if (array->data != given->buf || array->rank != given->ndim || !describe(array, &read)) return;
    if (read.len != given->len || read.readonly != given->readonly || strcmp(read.format, given->format)) return;
    array_class = own;
    Py_XSETREF(trusted[array->element->number], Py_NewRef((PyObject *)array->element));
}

int pv_glance_at_buffer(PyObject *value, Py_buffer *buffer, bool in_c_order) {
    const ndarray *array = (const ndarray *)value;
    if (Py_IS_TYPE(value, array_class) && (!in_c_order || array->flags & IS_IN_C_ORDER) && describe(array, buffer) &&
        trusted[array->element->number] == (PyObject *)array->element)
        return buffer->obj = Py_NewRef(value), 0;
    if (PyObject_GetBuffer(value, buffer, (in_c_order ? PyBUF_C_CONTIGUOUS : PyBUF_STRIDES) | PyBUF_FORMAT)) return -1;
    return learn_from(value, buffer), 0;
}

bool pv_may_be_masked(PyObject *value) {
    PyTypeObject *own = Py_TYPE(value);
    while (own->tp_flags & Py_TPFLAGS_HEAPTYPE && strcmp(own->tp_name, "MaskedArray")) own = own->tp_base;
    return own->tp_flags & Py_TPFLAGS_HEAPTYPE;
}
