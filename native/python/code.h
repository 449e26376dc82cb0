/* What names.c, code.c and objects.c share. */
#ifndef PV_PYTHON_CODE_H
#define PV_PYTHON_CODE_H

#include "function.h" /* Python.h comes first */
#include "../compiled.h"

/* The base of the Python object that keeps one unit's code valid. */
typedef struct {
    PyObject_HEAD
    pv_code *native;
    PyObject *ended, *token; /* a list, and what to add to it when this dies */
} Code;

extern PyTypeObject pv_code_class;

/* names.c */
PyObject *pv_watch_name(Code *code, PyObject *arguments);

#endif
