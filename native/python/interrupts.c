/* Python code of ours that Ctrl-C must not cut short, or that would swallow it. */
#include "internal.h"

/* uninterrupted(function, *arguments) */
PyObject *pv_uninterrupted(PyObject *module, PyObject *const *arguments, Py_ssize_t count) {
    if ((void)module, !count) return PyErr_BadArgument(), NULL;
    pv_hold_interrupts();
    PyObject *result = PyErr_CheckSignals() ? NULL : PyObject_Vectorcall(arguments[0], arguments + 1, (size_t)count - 1, NULL);
    pv_release_interrupts();
    return result;
}

/* It does not have the host's lock. */
static PyObject *call_to_the_end(PyObject *function, PyObject *const *arguments, Py_ssize_t count) {
    PyObject *result;
    bool was_interrupted = false;
    while (!(result = PyObject_Vectorcall(function, arguments, (size_t)count, NULL)) && PyErr_ExceptionMatches(PyExc_KeyboardInterrupt))
        (PyErr_Clear)(), was_interrupted = true;
    if (was_interrupted) PyErr_SetInterrupt();
    return result;
}

/* as_hook(function) */
PyObject *pv_as_hook(PyObject *module, PyObject *function) {
    static PyMethodDef definition = {"finalizer", PV_METHOD(call_to_the_end), METH_FASTCALL, NULL};
    PyObject *hook = ((void)module, PyCFunction_New(&definition, function)), *method = hook ? PyInstanceMethod_New(hook) : NULL;
    Py_XDECREF(hook);
    return method;
}
