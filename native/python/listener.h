/* One target of a delegate, with its payload, in the two forms that Python and C call. */
#ifndef PV_PYTHON_LISTENER_H
#define PV_PYTHON_LISTENER_H

#include "function.h" /* first, for Python.h */

#include "../delegate.h"

typedef struct Listener {
    PyObject_HEAD
    pv_listener native;
    PyObject *callable;   /* NULL once it is removed */
    PyObject *weak;       /* NULL, or a weak reference to the callable's first argument */
    PyObject *payload;    /* a tuple */
    Signature *signature; /* the delegate's, made as const as the target says */
    PyObject *name;
    pv_results results;
    uint64_t error;
    pv_owner *owner;      /* of a weakly bound struct, whose memory so outlasts its object */
    PyObject *owners_type, *source; /* what that owner needs */
    bool is_stricter, is_native;
} Listener;

/* `arguments` are as the delegate's signature has them, and `arguments[-1]` is free. */
PyObject *pv_call_listener(Listener *listener, PyObject **arguments, Py_ssize_t count);

/* Lets go of the removed listeners that a broadcast from C was using, if it has ended. */
void pv_release_retired_listeners(void);

#endif
