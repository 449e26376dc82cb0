/* A base class that gives a Python class the buffer protocol, which Python 3.11 has no other way
 * to do. The subclass's `_pv_export(flags)` checks the request and describes one dimension:
 * (address, itemsize, read-only, format, the bytes of {length, stride}, what to keep alive). */
#include "internal.h"

static int get_buffer(PyObject *self, Py_buffer *view, int flags) {
    unsigned long address;
    const char *format;
    PyObject *dimension, *keep;
    *view = (Py_buffer){.ndim = 1};
    PyObject *description = PyObject_CallMethod(self, "_pv_export", "i", flags);
    if (!description || !PyArg_ParseTuple(description, "knpySO", &address, &view->itemsize,
                                          &view->readonly, &format, &dimension, &keep)) {
        Py_XDECREF(description);
        return -1;
    }
    Py_ssize_t *length_and_stride = (Py_ssize_t *)PyBytes_AsString(dimension);
    view->obj = description; /* it owns the format and the dimension */
    view->buf = (void *)address;
    view->len = length_and_stride[0] * view->itemsize;
    if (flags & PyBUF_FORMAT) view->format = (char *)format;
    if ((flags & PyBUF_ND) == PyBUF_ND) view->shape = &length_and_stride[0];
    if ((flags & PyBUF_STRIDES) == PyBUF_STRIDES) view->strides = &length_and_stride[1];
    return 0;
}

PyObject *pv_exporter_type(void) {
    /* GenericNew skips the check for abstract methods: C can hand us a view of an abstract class. */
    static PyType_Slot slots[] = {
        {Py_bf_getbuffer, (void *)get_buffer}, {Py_tp_new, (void *)PyType_GenericNew}, {0, NULL}};
    static PyType_Spec spec = {"pyvtable.core.Exporter", 0, 0,
                               Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, slots};
    return PyType_FromSpec(&spec);
}
