/* The collector's functions for Python. The rest is in view.h. */
#ifndef PV_PYTHON_COLLECTOR_H
#define PV_PYTHON_COLLECTOR_H

#include "view.h"

PyObject *pv_on_collection(PyObject *module, PyObject *arguments); /* for gc.callbacks */
PyObject *pv_on_exit(PyObject *module, PyObject *unused);
PyObject *pv_collect_eagerly(PyObject *module, PyObject *unused);
void pv_abandon_placed(View *root);

extern PyMethodDef pv_memory_functions[]; /* memory.c */

#endif
