#include "listener.h"
#include "callbacks.h"

static PyObject *call_target(void *context, PyObject **arguments, Py_ssize_t count) {
    Listener *self = context;
    if (!self->callable) Py_RETURN_NONE;
    PyObject *first = self->weak ? PyObject_CallNoArgs(self->weak) : NULL;
    if (self->weak && (!first || first == Py_None)) return first; /* it died just now */
    Py_ssize_t extra = PyTuple_GET_SIZE(self->payload);
    PyObject *callable = Py_NewRef(self->callable), *result;
    if (!first && !extra) {
        result = pv_vectorcall(callable, arguments, count);
    } else {
        PyObject *all[1 + count + extra];
        all[0] = first;
        memcpy(all + 1, arguments, (size_t)count * sizeof *all);
        memcpy(all + 1 + count, PySequence_Fast_ITEMS(self->payload), (size_t)extra * sizeof *all);
        result = PyObject_Vectorcall(callable, all + !first, (size_t)(count + extra + !!first), NULL);
    }
    Py_DECREF(callable);
    Py_XDECREF(first);
    return result;
}

PyObject *pv_call_listener(Listener *self, PyObject **arguments, Py_ssize_t count) {
    PyObject *stack[count + 1], **stricter = stack + 1, *result;
    if (self->is_stricter && pv_round_trip_all(self->signature, self->name, NULL, arguments, stricter, false)) return NULL;
    result = call_target(self, self->is_stricter ? stricter : arguments, count);
    for (Py_ssize_t i = 0; self->is_stricter && i < count; i++) Py_DECREF(stricter[i]);
    if (self->is_native || (result == Py_None && self->signature->result->form > PV_NO_RETURN)) return result;
    return pv_checked_result(self->signature->result, self->name, result);
}

/* Its delegate keeps it for as long as C can reach it. */
static Listener *listener_of(const pv_listener *native) { return (Listener *)((char *)native - offsetof(Listener, native)); }

bool pv_listener_never_returns(const pv_listener *native) { return listener_of(native)->signature->result->form == PV_NO_RETURN; }

int pv_call_listener_from_c(const pv_listener *native, void *result, void **arguments) {
    Listener *self = listener_of(native);
    return pv_call_python(call_target, self, self->signature, self->name, &self->results, result, arguments);
}

/* Listener(name, signature, is_stricter, callable, weak reference or None, payload) */
static int init(Listener *self, PyObject *arguments, PyObject *keywords) {
    static uintptr_t last_identity = 1;
    (void)keywords;
    PyObject *name, *callable, *weak, *payload;
    Signature *signature;
    int is_stricter;
    if (!PyArg_ParseTuple(arguments, "UO!pOOO!", &name, &pv_signature_class, &signature, &is_stricter, &callable, &weak,
                          &PyTuple_Type, &payload) || pv_ready_signature(signature))
        return -1;
    self->name = Py_NewRef(name), self->signature = (Signature *)Py_NewRef(signature), self->is_stricter = is_stricter;
    self->callable = Py_NewRef(callable), self->weak = weak == Py_None ? NULL : Py_NewRef(weak), self->payload = Py_NewRef(payload);
    self->native = (pv_listener){.signature = signature->native, .slot = {-1, -1}, .identity = last_identity += 2};
    return 0;
}

/* _call_natively(function, slot, receiver's address, payload's address, weak receiver or None) */
static PyObject *call_natively(Listener *self, PyObject *arguments) {
    Function *function;
    unsigned long long receiver, payload;
    PyObject *weak;
    if (!PyArg_ParseTuple(arguments, "O!(nn)KKO", &pv_function_class, &function, &self->native.slot.offset,
                          &self->native.slot.entry, &receiver, &payload, &weak) || pv_ready_signature(function->signature))
        return NULL;
    self->native.signature = function->signature->native, self->native.function = function->address;
    self->native.receiver = (uintptr_t)receiver, self->native.payload = (pyvtable_column *)(uintptr_t)payload;
    self->is_native = true;
    /* When a weakly bound struct dies, C may be in the middle of its method. */
    if (weak != Py_None) {
        self->owner = ((View *)weak)->owner, self->owner->pins++;
        self->owners_type = Py_NewRef(pv_root((View *)weak)->type);
        Extra *extra = pv_root((View *)weak)->extra;
        self->source = extra ? Py_XNewRef(extra->source) : NULL;
    }
    Py_RETURN_NONE;
}

static PyObject *set_error_value(Listener *self, PyObject *word) {
    self->error = PyLong_AsUnsignedLongLong(word), self->native.error = &self->error;
    return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}

static int traverse(Listener *self, visitproc visit, void *arg) {
    PyObject *members[] = {self->callable, self->weak, self->payload, (PyObject *)self->signature, self->results.kept,
                           self->owners_type, self->source};
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) Py_VISIT(members[i]);
    return 0;
}

static int clear(Listener *self) {
    Py_CLEAR(self->callable);
    return 0;
}

static void dealloc(Listener *self) {
    PyObject_GC_UnTrack(self);
    if (self->owner) pv_unpin(self->owner);
    PyObject *members[] = {self->callable, self->weak, self->payload, (PyObject *)self->signature, self->results.kept,
                           self->owners_type, self->source, self->name};
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) Py_XDECREF(members[i]);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_call_natively", PV_METHOD(call_natively), METH_VARARGS, NULL},
    {"set_error_value", PV_METHOD(set_error_value), METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef members[] = {
    {"name", T_OBJECT, offsetof(Listener, name), READONLY, NULL},
    {"identity", T_ULONGLONG, offsetof(Listener, native.identity), READONLY, NULL},
    {0},
};

PyTypeObject pv_listener_class = {
    PV_STATIC_TYPE("Listener", Listener), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew, .tp_init = (initproc)init,
    .tp_methods = methods, .tp_members = members,
    .tp_traverse = (traverseproc)traverse, .tp_clear = (inquiry)clear, .tp_dealloc = (destructor)dealloc,
};
