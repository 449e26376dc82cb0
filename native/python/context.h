/* The context variables, and the trace and profile functions, of Python code in a job. */
#ifndef PV_PYTHON_CONTEXT_H
#define PV_PYTHON_CONTEXT_H

#include "internal.h"

/* This thread's context as it is now, for a task's `snapshot`. */
PyObject *pv_snapshot_context(PyObject *module, PyObject *unused);

/* For a visit that finds pv_local.needs_job_context. Unless it gets NULL, it leaves that context
 * before it ends. No exception may be set at either call. */
PyObject *pv_enter_job_context(void);
void pv_leave_job_context(PyObject *context);

#endif
