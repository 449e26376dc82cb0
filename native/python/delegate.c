/* The base of Delegate and MulticastDelegate: the core's list, and the listeners that it points to.
 *
 * What has been unlinked is *retired*, and let go once no broadcast from C can be using it. Python
 * fires the listeners directly, and not through C.
 */
#include "listener.h"

typedef struct retired {
    struct retired *next;
    pv_delegate *native;
    uint64_t epoch;
    PyObject *kept;
    bool closes; /* the delegate itself is gone */
} retired;

typedef struct {
    PyObject_HEAD
    pv_delegate *native;
    retired *closing; /* made beforehand, as the end cannot fail */
    Signature *signature;
    PyObject *name;
    PyObject *listeners; /* a dict by identity, in order */
    PyObject *snapshot;  /* NULL, or them as a tuple */
    bool is_multicast;
} Delegate;

static retired *oldest, **end_of_retired = &oldest;
static size_t retired_count, sweep_at;

/* A delegate's entries are in order, so its closing comes after the rest. */
static void sweep(void) {
    pv_begin_atomic();
    for (end_of_retired = &oldest; *end_of_retired;) {
        retired *entry = *end_of_retired;
        if (pv_delegate_epoch(entry->native) < entry->epoch + 2) {
            end_of_retired = &entry->next;
            continue;
        }
        *end_of_retired = entry->next;
        if (entry->closes) pv_delegate_free(entry->native);
        pv_drop_later(entry->kept);
        PyMem_Free(entry);
        retired_count--;
    }
    sweep_at = retired_count + retired_count / 2; /* many may wait on one long broadcast */
    pv_end_atomic();
}

void pv_release_retired_listeners(void) {
    for (retired *entry = oldest; entry; entry = entry->next) pv_delegate_advance(entry->native);
    sweep();
}

static void advance_and_sweep(void) {
    if (oldest && retired_count >= sweep_at) pv_release_retired_listeners();
    else sweep_at -= sweep_at > 0;
}

static void retire(Delegate *self, retired *entry, PyObject *kept, bool closes) {
    *entry = (retired){NULL, self->native, pv_delegate_epoch(self->native), kept, closes};
    *end_of_retired = entry, end_of_retired = &entry->next;
    retired_count++;
}

static void forget_snapshot(Delegate *self) {
    pv_drop_later(self->snapshot);
    self->snapshot = NULL;
}

/* The other finalizers of its cycle may still reach it. It has no listeners then, so removing one is fine. */
static bool is_closed(Delegate *self) { return self->signature && !self->listeners; }

static int check_ready(Delegate *self) {
    if (is_closed(self)) return PyErr_SetString(PyExc_ReferenceError, "this delegate has been collected. Use it before __del__ runs."), -1;
    return self->listeners ? 0 : (PyErr_SetString(PyExc_TypeError, "this delegate was never initialised."), -1);
}

/* In an atomic step. It leaves the core's list to the caller if the delegate has only one listener. */
static int take_out(Delegate *self, PyObject *identity) {
    Listener *listener = (Listener *)PyDict_GetItem(self->listeners, identity);
    if (!listener) return 0;
    retired *entry = PyMem_Malloc(sizeof *entry);
    if (!entry) return PyErr_NoMemory(), -1;
    if (self->is_multicast) {
        pv_delegate_remove(self->native, &listener->native);
        pv_drop_later(listener->callable); /* so that a broadcast under way skips it */
        listener->callable = NULL;
    }
    retire(self, entry, Py_NewRef(listener), false);
    forget_snapshot(self);
    return PyDict_DelItem(self->listeners, identity);
}

/* _remove(identities), or all with None */
static PyObject *remove_listeners(Delegate *self, PyObject *identities) {
    if (is_closed(self)) Py_RETURN_NONE;
    if (check_ready(self)) return NULL;
    pv_begin_atomic();
    PyObject *list = PySequence_List(identities == Py_None ? self->listeners : identities);
    int status = list ? 0 : -1;
    for (Py_ssize_t i = 0; !status && i < PyList_GET_SIZE(list); i++) {
        if (!self->is_multicast && PyDict_GetItem(self->listeners, PyList_GET_ITEM(list, i))) pv_delegate_bind(self->native, NULL);
        status = take_out(self, PyList_GET_ITEM(list, i));
    }
    Py_XDECREF(list);
    advance_and_sweep();
    pv_end_atomic();
    return status ? NULL : Py_NewRef(Py_None);
}

/* _add(listener): after the others, or in place of the one, with no moment at which C finds none or both */
static PyObject *add(Delegate *self, Listener *listener) {
    if (check_ready(self)) return NULL;
    pv_begin_atomic();
    PyObject *identity = PyLong_FromSize_t(listener->native.identity), *old = NULL;
    Py_ssize_t position = 0;
    if (!self->is_multicast && PyDict_Next(self->listeners, &position, &old, NULL)) Py_INCREF(old);
    int status = identity ? PyDict_SetItem(self->listeners, identity, (PyObject *)listener) : -1;
    if (!status && !(self->is_multicast ? pv_delegate_add : pv_delegate_bind)(self->native, &listener->native)) {
        PyDict_DelItem(self->listeners, identity);
        PyErr_NoMemory(), status = -1;
    }
    if (!status && old) status = take_out(self, old);
    forget_snapshot(self);
    Py_XDECREF(old);
    Py_XDECREF(identity);
    advance_and_sweep();
    pv_end_atomic();
    return status ? NULL : Py_NewRef(Py_None);
}

static PyObject *current(Delegate *self, PyObject *unused) {
    (void)unused;
    if (is_closed(self)) return PyTuple_New(0);
    if (!self->snapshot && !check_ready(self)) {
        pv_begin_atomic();
        PyObject *values = PyDict_Values(self->listeners);
        self->snapshot = values ? PyList_AsTuple(values) : NULL;
        Py_XDECREF(values);
        pv_end_atomic();
    }
    return Py_XNewRef(self->snapshot);
}

/* Firing. */

static PyObject *call_all(PyObject *listeners, PyObject **arguments, Py_ssize_t count) {
    PyObject *failures = NULL;
    pv_thread *thread = pv_this_thread();
    bool is_ended = false;
    thread->broadcasts++;
    for (Py_ssize_t i = 0; !is_ended && i < PyTuple_GET_SIZE(listeners); i++) {
        PyObject *result = pv_call_listener((Listener *)PyTuple_GET_ITEM(listeners, i), arguments, count);
        Py_XDECREF(result);
        if (PV_LIKELY(result)) continue;
        pv_failure_kind kind = !PyErr_ExceptionMatches(PyExc_Exception) ? PV_INTERRUPT
                               : PyErr_ExceptionMatches(PyExc_RecursionError) ? PV_RUNAWAY : PV_ORDINARY;
        PyObject *error = pv_take_exception();
        if (!(failures || (failures = PyList_New(0))) || PyList_Append(failures, error)) Py_CLEAR(failures);
        Py_DECREF(error);
        is_ended = !failures || pv_ends_broadcast(kind, thread->broadcasts);
    }
    thread->broadcasts--;
    if (!failures) return is_ended ? NULL : Py_NewRef(Py_None);
    return PV_REFUSE_NULL("listeners_failed", "(Ni)", failures, is_ended);
}

static PyObject *fire(Delegate *self, PyObject *const *arguments, Py_ssize_t count, bool must_be_bound) {
    if (check_ready(self)) return NULL;
    if (count != pv_parameter_count(self->signature)) return PV_REFUSE_NULL("wrong_count", "(OOnO)", self->name, self->signature, count, Py_None);
    PyObject *stack[count + 1], **seen = stack + 1, *result = NULL;
    if (pv_round_trip_all(self->signature, self->name, NULL, arguments, seen, false)) return NULL;
    PyObject *listeners = current(self, NULL);
    if (listeners && !Py_EnterRecursiveCall(" in a delegate")) {
        if (self->is_multicast) result = call_all(listeners, seen, count);
        else if (PyTuple_GET_SIZE(listeners)) result = pv_call_listener((Listener *)PyTuple_GET_ITEM(listeners, 0), seen, count);
        else result = must_be_bound ? PV_REFUSE_NULL("unbound", "(O)", self->name) : Py_NewRef(Py_None);
        Py_LeaveRecursiveCall();
    }
    Py_XDECREF(listeners);
    for (Py_ssize_t i = 0; i < count; i++) Py_DECREF(seen[i]);
    return result;
}

static PyObject *execute(Delegate *self, PyObject *const *arguments, Py_ssize_t count) { return fire(self, arguments, count, true); }
static PyObject *execute_if_bound(Delegate *self, PyObject *const *arguments, Py_ssize_t count) { return fire(self, arguments, count, false); }

static PyObject *call(Delegate *self, PyObject *arguments, PyObject *keywords) {
    if (keywords && PyDict_GET_SIZE(keywords)) return PyErr_Format(PyExc_TypeError, "a delegate takes its arguments by position.");
    return fire(self, PySequence_Fast_ITEMS(arguments), PyTuple_GET_SIZE(arguments), true);
}

/* Life. */

/* _open(signature, is_multicast) -> its handle */
static PyObject *open_delegate(Delegate *self, PyObject *arguments) {
    Signature *signature;
    int is_multicast;
    if (!PyArg_ParseTuple(arguments, "O!p", &pv_signature_class, &signature, &is_multicast) || pv_ready_signature(signature)) return NULL;
    if (self->native) return PyLong_FromUnsignedLong(pv_delegate_handle(self->native));
    Py_XSETREF(self->name, PyType_GetName(Py_TYPE(self)));
    PyObject *listeners = self->name ? PyDict_New() : NULL;
    if (listeners && !self->closing) self->closing = PyMem_Malloc(sizeof *self->closing);
    if (listeners && self->closing) self->native = pv_delegate_new((pv_signature *)signature->native, is_multicast);
    if (!self->native) return Py_XDECREF(listeners), PyErr_Occurred() ? NULL : PV_REFUSE_NULL("too_many_delegates", "()");
    self->listeners = listeners, self->signature = (Signature *)Py_NewRef(signature), self->is_multicast = is_multicast;
    return PyLong_FromUnsignedLong(pv_delegate_handle(self->native));
}

static int traverse(Delegate *self, visitproc visit, void *arg) {
    Py_VISIT(self->signature);
    Py_VISIT(self->listeners);
    Py_VISIT(self->snapshot);
    return 0;
}

/* As a finalizer, it can take the listeners out of a cycle that is about to be cleared. */
static void close_delegate(Delegate *self) {
    if (!self->native) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    pv_begin_atomic();
    pv_delegate_close(self->native);
    retire(self, self->closing, self->listeners, true);
    self->native = NULL, self->closing = NULL, self->listeners = NULL;
    forget_snapshot(self);
    advance_and_sweep();
    pv_end_atomic();
    PyErr_Restore(type, error, traceback);
}

static void dealloc(Delegate *self) {
    PyObject_GC_UnTrack(self);
    close_delegate(self);
    PyMem_Free(self->closing);
    Py_XDECREF(self->signature);
    Py_XDECREF(self->name);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_open", PV_METHOD(open_delegate), METH_VARARGS, NULL},
    {"_add", PV_METHOD(add), METH_O, NULL},
    {"_remove", PV_METHOD(remove_listeners), METH_O, NULL},
    {"_current", PV_METHOD(current), METH_NOARGS, NULL},
    {"_execute", PV_METHOD(execute), METH_FASTCALL, "Calls the target, as calling the delegate does, or raises `UnboundError`."},
    {"_execute_if_bound", PV_METHOD(execute_if_bound), METH_FASTCALL, "Calls the target, or returns None if there is none."},
    {"_broadcast", PV_METHOD(execute), METH_FASTCALL,
     "Calls each listener in order, as calling the delegate does. All run even if some raise,\n"
     "and the failures arrive as one `ExceptionGroup`."},
    {NULL, NULL, 0, NULL},
};

static PyObject *get_listeners(Delegate *self, void *unused) {
    (void)unused;
    return self->listeners ? Py_NewRef(self->listeners) : PyDict_New();
}

static PyGetSetDef properties[] = {{"_listeners", (getter)get_listeners, NULL, NULL, NULL}, {0}};

PyTypeObject pv_delegate_class = {
    PV_STATIC_TYPE("Delegate", Delegate), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew, .tp_call = (ternaryfunc)call,
    .tp_methods = methods, .tp_getset = properties, .tp_finalize = (destructor)close_delegate,
    .tp_traverse = (traverseproc)traverse, .tp_dealloc = (destructor)dealloc,
};
