/* What the files in python/ share. All of it needs the GIL. */
#ifndef PV_PYTHON_INTERNAL_H
#define PV_PYTHON_INTERNAL_H

#include <Python.h>

#include "../gate.h"
#include "../guard.h"

/* Where a thread keeps its last exception that had no guard, for an error hook to find. */
#define PV_UNGUARDED_FAILURE "pyvtable.failure"

extern PyObject *pv_unbound_error;

/* A raw value is an int, a float, the bytes of a struct, or None for void. The Python side has
 * checked its range. pv_unbox writes a scalar as pv_widen gives it, and is false on an exception. */
PyObject *pv_box(const ffi_type *type, const void *value);
bool pv_unbox(const ffi_type *type, PyObject *raw, void *value);

PyObject *pv_exporter_type(void);

/* From the module that cffi generates. */
void pv_adopt_thread(void); /* gives this thread a lasting Python thread state; takes the GIL */
void pv_errno_to_python(void);
void pv_errno_from_python(void);

#endif
