/* Exceptions are worded in Python. */
#include "internal.h"

PyObject *pv_refusals;

static PyObject *call(PyObject *object, const char *name, const char *format, va_list list) {
    PyObject *arguments = Py_VaBuildValue(format, list);
    PyObject *function = arguments ? PyObject_GetAttrString(object, name) : NULL;
    PyObject *result = function ? PyObject_CallObject(function, arguments) : NULL;
    Py_XDECREF(function);
    Py_XDECREF(arguments);
    return result;
}

#define CALL(result, object, name, format) \
    va_list list;                          \
    va_start(list, format);                \
    PyObject *result = call(object, name, format, list); \
    va_end(list)

PyObject *pv_ask(const char *name, const char *format, ...) {
    CALL(answer, pv_refusals, name, format);
    return answer;
}

int pv_tell(void *object, const char *method, const char *format, ...) {
    CALL(result, object, method, format);
    Py_XDECREF(result);
    return result ? 0 : -1;
}

int pv_refuse(const char *name, const char *format, ...) {
    CALL(error, pv_refusals, name, format);
    if (error) PyErr_SetObject((PyObject *)Py_TYPE(error), error);
    Py_XDECREF(error);
    return -1;
}

int pv_locate(const char *name, const char *format, ...) {
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    PyErr_NormalizeException(&type, &error, &traceback);
    CALL(where, pv_refusals, name, format);
    if (where && !pv_tell(pv_refusals, "locate", "(OO)", error, where)) {
        PyErr_Restore(type, error, traceback);
    } else { /* Ctrl-C */
        Py_XDECREF(type);
        Py_XDECREF(error);
        Py_XDECREF(traceback);
    }
    Py_XDECREF(where);
    return -1;
}
