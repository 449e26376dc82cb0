/* Arrays with any strides. To C, one is its first element's address, then its length along each
 * axis, then the bytes from one element to the next along each. structs/strided.py is the type. */
#include "convert.h"

/* The bytes from its lowest to its highest: their number, and the offset of the first. */
static size_t span_of(const Type *type, const uint64_t *words, ptrdiff_t *offset) {
    size_t size = type->target->layout.size;
    *offset = 0;
    for (Py_ssize_t axis = 1; axis <= type->length; axis++) {
        ptrdiff_t last = (ptrdiff_t)(words[axis] - 1) * (ptrdiff_t)words[axis + type->length];
        if (!words[axis]) return *offset = 0, 0;
        *offset += last < 0 ? last : 0, size += (size_t)(last < 0 ? -last : last);
    }
    return size;
}

bool pv_take_strided_buffer(Type *type, PyObject *value, Raw *raw) {
    Py_buffer *buffer = &raw->buffer;
    if (!pv_is_number(type->target) || !PyObject_CheckBuffer(value) || pv_may_be_masked(value)) return false;
    if (pv_glance_at_buffer(value, buffer, false)) return PyErr_Clear(), false;
    bool fits = buffer->ndim == type->length && buffer->strides && buffer->len && pv_buffer_holds(buffer, type->target) &&
                (type->is_const || !buffer->readonly);
    raw->words[0] = (uintptr_t)buffer->buf;
    for (int axis = 0; fits && axis < buffer->ndim; axis++) {
        raw->words[1 + axis] = (uint64_t)buffer->shape[axis];
        raw->words[1 + axis + buffer->ndim] = (uint64_t)(buffer->shape[axis] > 1 ? buffer->strides[axis] : buffer->itemsize);
        fits = !(buffer->shape[axis] >> PV_ADDRESS_BITS);
    }
    ptrdiff_t offset;
    size_t size = fits ? span_of(type, raw->words, &offset) : 0;
    pv_owner *owner = fits ? pv_find(buffer->buf, 1) : NULL;
    if (!fits || (owner && pv_is_ours(owner)) || (pv_claim_count && pv_is_claimed((char *)buffer->buf + offset, size, !type->is_const)))
        return PyBuffer_Release(buffer), false;
    return raw->has_buffer = true;
}

PyObject *pv_strided_from_c(Type *type, const uint64_t *words, pv_owner *owner, pv_origin *origin) {
    char *first = (char *)words[0];
    for (Py_ssize_t axis = 1; axis <= type->length; axis++)
        if (words[axis] >> PV_ADDRESS_BITS) return PV_REFUSE_NULL("no_elements", "(On)", type->target, (Py_ssize_t)words[axis]);
    ptrdiff_t offset;
    size_t size = span_of(type, words, &offset);
    if (size >> PV_ADDRESS_BITS || (size && !first)) return PV_REFUSE_NULL("no_elements", "(On)", type->target, (Py_ssize_t)words[1]);
    if (pv_check_element(type->target)) return NULL;
    Array *bytes = pv_bytes_at(first + offset, size, type->is_const, owner, origin);
    PyObject *numbers = bytes ? PyTuple_New(2 * type->length) : NULL;
    for (Py_ssize_t i = 0; numbers && i < 2 * type->length; i++) {
        PyObject *number = PyLong_FromLongLong((int64_t)words[1 + i]);
        if (number) PyTuple_SET_ITEM(numbers, i, number);
        else Py_CLEAR(numbers);
    }
    PyObject *array = numbers ? PyObject_CallMethod((PyObject *)type, "lying_in", "(OnO)", bytes, (Py_ssize_t)-offset, numbers) : NULL;
    Py_XDECREF(numbers);
    Py_XDECREF(bytes);
    return array;
}

int pv_rank_of(PyObject *value, bool *has_gaps) {
    Py_buffer buffer;
    *has_gaps = false;
    if (pv_is_view(value)) return *has_gaps = !pv_is_dense((View *)value), 1;
    if (value == Py_None || PyList_Check(value) || PyTuple_Check(value)) return 1;
    /* Only Python can see how a pandas column lies. */
    if (!PyObject_CheckBuffer(value)) return *has_gaps = PyObject_HasAttrString(value, "__array__"), 1;
    if (pv_glance_at_buffer(value, &buffer, false)) return PyErr_Clear(), 1;
    int rank = buffer.ndim;
    *has_gaps = rank == 1 && !PyBuffer_IsContiguous(&buffer, 'C');
    PyBuffer_Release(&buffer);
    return rank;
}
