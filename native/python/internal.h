/* What the files in python/ share. All of it needs the GIL, or what host_lock.h puts in its place.
 *
 * The C here takes the usual values and says nothing in words. For an unusual value it asks the
 * type's `coerce`, and for an exception it asks pyvtable/refusals.py.
 *
 * An operation first does all that can run Python: converting, and waiting for jobs. Then it changes
 * memory between pv_begin_atomic and pv_end_atomic, where no Python runs. So no other thread, signal
 * handler or finalizer sees it half done.
 */
#ifndef PV_PYTHON_INTERNAL_H
#define PV_PYTHON_INTERNAL_H

#define PY_SSIZE_T_CLEAN
#include <Python.h> /* before any system header, as it sets their feature macros */
#include <structmember.h>

#include "../frames.h"
#include "../gate.h"
#include "../jump.h"
#include "../mark.h"
#include "../pairs.h"
#include "host_lock.h"

#define PV_METHOD(function) ((PyCFunction)(void (*)(void))(function))
#define PV_STATIC_TYPE(name, Struct) \
    PyVarObject_HEAD_INIT(NULL, 0).tp_name = "pyvtable.core." name, .tp_basicsize = sizeof(Struct)
#define PV_BASE_FLAGS (Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE | Py_TPFLAGS_HAVE_GC)

/* Where a thread keeps its last exception that had no guard, for an error hook to find. */
#define PV_UNGUARDED_FAILURE "pyvtable.failure"

/* errors.c */

extern PyObject *pv_refusals; /* the module */

/* Calls a function of refusals.py, with arguments as for Py_BuildValue's tuple. */
PyObject *pv_ask(const char *name, const char *format, ...);

/* The same, and raises what it returns. Always -1. */
PV_COLD int pv_refuse(const char *name, const char *format, ...);
#define PV_REFUSE_NULL(...) (pv_refuse(__VA_ARGS__), NULL)

/* Adds to the current exception the place that a function of refusals.py names. Always -1. */
PV_COLD int pv_locate(const char *name, const char *format, ...);

/* Calls a method for its effect. */
int pv_tell(void *object, const char *method, const char *format, ...);

/* failures.c */

PyObject *pv_take_exception(void);
void pv_raise_again(PyObject *exception); /* steals it */

/* Moves the current exception to the innermost guard, as a failure of the function at an address. */
void pv_report_exception(const void *function);
void pv_mark_failed(pv_guard *guard);
void pv_group_failures(void *before);
PyObject *pv_latest_failure(void);          /* borrowed, from the innermost guard; or NULL */
PyObject *pv_take_failures(void **failure); /* as a list, from a guard that has closed */

/* forks.c */

void pv_watch_forks(void);

/* gate.c */

bool pv_visit(void (*run)(void *), void *context); /* calls `run` with the GIL; false if the interpreter is ending */
bool pv_gate_is_closed(void);
void pv_park_if_ending(void);

/* interrupts.c */

PyObject *pv_uninterrupted(PyObject *module, PyObject *const *arguments, Py_ssize_t count);
PyObject *pv_as_hook(PyObject *module, PyObject *function);

/* atomic.c */

void pv_begin_atomic(void);
void pv_end_atomic(void);
bool pv_is_atomic(void);
void pv_drop_later(void *object); /* Py_XDECREF, at the end of the atomic step */

/* An int of one digit is read without a call. */
#if PY_VERSION_HEX < 0x030C0000
static inline bool pv_is_small_int(PyObject *number) { return (size_t)(Py_SIZE(number) + 1) <= 2; }
static inline Py_ssize_t pv_small_int(PyObject *number) { return Py_SIZE(number) * (Py_ssize_t)((PyLongObject *)number)->ob_digit[0]; }
#else
static inline bool pv_is_small_int(PyObject *number) { return PyUnstable_Long_IsCompact((PyLongObject *)number); }
static inline Py_ssize_t pv_small_int(PyObject *number) { return PyUnstable_Long_CompactValue((PyLongObject *)number); }
#endif

/* No other dict, or state of this one, has the same. 0 if Python keeps none. */
static inline uint64_t pv_version_of_dict(PyObject *dict) {
#if PY_VERSION_HEX < 0x030E0000
    _Py_COMP_DIAG_PUSH _Py_COMP_DIAG_IGNORE_DEPR_DECLS return ((PyDictObject *)dict)->ma_version_tag;
    _Py_COMP_DIAG_POP
#else
    return (void)dict, 0;
#endif
}

/* PyErr_Occurred, where the thread's state is at hand. */
#if PY_VERSION_HEX < 0x030C0000
static inline bool pv_has_exception(const PyThreadState *state) { return state->curexc_type; }
#else
static inline bool pv_has_exception(const PyThreadState *state) { return state->current_exception; }
#endif

#if PY_VERSION_HEX < 0x030D0000
#define PyThreadState_GetUnchecked _PyThreadState_UncheckedGet
#endif

/* A zeroed object. Python 3.11 would otherwise collect garbage here, and so run any code. */
static inline void *pv_new_object(PyTypeObject *cls) {
#if PY_VERSION_HEX < 0x030C0000
    bool was_enabled = PyGC_Disable();
    PyObject *object = cls->tp_alloc(cls, 0);
    if (was_enabled) PyGC_Enable();
    return object;
#else
    return cls->tp_alloc(cls, 0);
#endif
}

/* From the module that cffi generates. */
void pv_adopt_thread(void); /* gives this thread a lasting Python thread state; takes the GIL */

#endif
