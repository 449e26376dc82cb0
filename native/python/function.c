/* The bases of Signature and Function. */
#include "function.h"

int pv_prepare_signature(Signature *self) {
    PyObject *address = PyObject_GetAttrString((PyObject *)self, "native_address");
    if (!address) return -1;
    const pv_signature *native = PyLong_AsVoidPtr(address);
    Py_DECREF(address);
    Type *result = self->result;
    self->needs_owners = result->form == PV_POINTER || (result->form == PV_COPY && result->target->layout.pointer_count);
    self->invoke = pv_choose_invoker(self, native);
    self->invoke_c = result->form == PV_NO_RETURN ? NULL : self->invoke;
    self->native = native;
    return 0;
}

static int init_signature(Signature *self, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *parameters, *result;
    if (!PyArg_ParseTuple(arguments, "O!O!", &PyTuple_Type, &parameters, &pv_type_class, &result)) return -1;
    Py_XSETREF(self->parameters, Py_NewRef(parameters));
    self->count = PyTuple_GET_SIZE(parameters), self->receiver_version = 0;
    Py_XSETREF(self->result, (Type *)Py_NewRef(result));
    return 0;
}

static int traverse_signature(Signature *self, visitproc visit, void *arg) {
    Py_VISIT(self->parameters);
    Py_VISIT(self->result);
    return 0;
}

static void dealloc_signature(Signature *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->parameters);
    Py_XDECREF(self->result);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef signature_members[] = {
    {"parameters", T_OBJECT_EX, offsetof(Signature, parameters), READONLY, NULL},
    {"result", T_OBJECT_EX, offsetof(Signature, result), READONLY, NULL},
    {0},
};

PyTypeObject pv_signature_class = {
    PV_STATIC_TYPE("Signature", Signature), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew,
    .tp_init = (initproc)init_signature, .tp_members = signature_members,
    .tp_traverse = (traverseproc)traverse_signature, .tp_dealloc = (destructor)dealloc_signature,
};

/* Function. */

static int init(Function *self, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *name, *signature;
    unsigned long long address;
    if (!PyArg_ParseTuple(arguments, "UO!K", &name, &pv_signature_class, &signature, &address)) return -1;
    Py_XSETREF(self->name, Py_NewRef(name));
    Py_XSETREF(self->signature, (Signature *)Py_NewRef(signature));
    self->address = (void *)(uintptr_t)address;
    return 0;
}

/* _file(is_known): lets its address lead back to it */
static PyObject *file(Function *self, PyObject *is_known) {
    if (!self->owner && self->address) {
        if (!(self->owner = pv_describe(PV_FUNCTION, &pv_byte_type->layout, self->address, 1))) return PyErr_NoMemory();
        self->owner->object = self;
        pv_make_findable(self);
    }
    self->is_known |= is_known == Py_True;
    Py_RETURN_NONE;
}

/* _make_closure(handler's address, context, error value, Python callable or None) -> the closure's address */
static PyObject *make_closure(Function *self, PyObject *arguments) {
    unsigned long long handler, context, error;
    PyObject *callable;
    if (!PyArg_ParseTuple(arguments, "KKKO", &handler, &context, &error, &callable) || pv_ready_signature(self->signature)) return NULL;
    PyObject *name = PyUnicode_AsEncodedString(self->name, "ascii", "replace");
    if (!name) return NULL;
    pv_closure *closure = self->closure = pv_closure_new((pv_signature *)self->signature->native);
    if (!closure) return Py_DECREF(name), PV_REFUSE_NULL("no_closure", "(i)", errno);
    snprintf(closure->name, sizeof closure->name, "%s", PyBytes_AS_STRING(name));
    Py_DECREF(name);
    pv_make_findable(self);
    if (callable != Py_None) self->callable = Py_NewRef(callable), context = (uintptr_t)self;
    __atomic_store_n(&closure->context, (void *)(uintptr_t)context, __ATOMIC_RELAXED);
    closure->error = error, closure->never_returns = self->signature->result->form == PV_NO_RETURN;
    __atomic_store_n(&closure->handler, (void (*)(pv_closure *, void *, void **))(uintptr_t)handler, __ATOMIC_RELEASE);
    self->results.address = self->address = closure->address;
    return PyLong_FromVoidPtr(closure);
}

static PyObject *call(Function *self, PyObject *arguments, PyObject *keywords) {
    if (keywords || PyTuple_GET_SIZE(arguments) != pv_parameter_count(self->signature))
        return PV_REFUSE_NULL("wrong_count", "(OOnO)", self->name, self->signature, PyTuple_GET_SIZE(arguments), keywords ? keywords : Py_None);
    return pv_invoke(self, self->address, self->signature, self->name, NULL, PySequence_Fast_ITEMS(arguments));
}

static void list_if_known(pv_owner *owner, void *list) {
    Function *function = owner->object;
    if (function->is_known && pv_is_alive(function)) PyList_Insert(list, 0, (PyObject *)function);
}

PyObject *pv_functions_at(PyObject *module, PyObject *address) {
    (void)module;
    char *at = PyLong_AsVoidPtr(address);
    PyObject *list = PyErr_Occurred() ? NULL : PyList_New(0);
    if (list) pv_each_function_at(at, list_if_known, list);
    if (PyErr_Occurred()) Py_CLEAR(list);
    return list;
}

static int traverse(Function *self, visitproc visit, void *arg) {
    Py_VISIT(self->signature);
    Py_VISIT(self->callable);
    Py_VISIT(self->globals);
    Py_VISIT(self->results.kept);
    Py_VISIT(self->fits);
    return self->owner ? pv_traverse_owner(self->owner, visit, arg) : 0;
}

static int clear(Function *self) {
    self->code = NULL;
    if (self->closure) {
        __atomic_store_n(&self->closure->context, NULL, __ATOMIC_RELAXED);
        pv_closure_release(self->closure);
        self->closure = NULL;
    }
    if (self->owner) pv_clear_owner(self->owner);
    Py_CLEAR(self->callable);
    Py_CLEAR(self->globals);
    Py_CLEAR(self->results.kept);
    Py_CLEAR(self->fits);
    return 0;
}

static void dealloc(Function *self) {
    PyObject_GC_UnTrack(self);
    if (self->owner) pv_free(self->owner);
    self->owner = NULL;
    clear(self);
    Py_XDECREF(self->signature);
    Py_XDECREF(self->name);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"_file", PV_METHOD(file), METH_O, NULL},
    {"_make_closure", PV_METHOD(make_closure), METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef members[] = {
    {"address", T_ULONGLONG, offsetof(Function, address), READONLY, NULL},
    {"signature", T_OBJECT_EX, offsetof(Function, signature), READONLY, NULL},
    {"name", T_OBJECT_EX, offsetof(Function, name), READONLY, NULL},
    {"callable", T_OBJECT, offsetof(Function, callable), READONLY, NULL},
    {"globals", T_OBJECT_EX, offsetof(Function, globals), 0, NULL},
    {"_code", T_ULONGLONG, offsetof(Function, code), 0, NULL},
    {"takes_rows", T_BOOL, offsetof(Function, takes_rows), 0, NULL},
    {"is_method", T_BOOL, offsetof(Function, results.is_method), 0, NULL},
    {"calls_no_c", T_BOOL, offsetof(Function, calls_no_c), 0, NULL},
    {"keeps_gil", T_BOOL, offsetof(Function, keeps_gil), 0, NULL},
    {"is_bound", T_BOOL, offsetof(Function, is_bound), 0, NULL},
    {"stores_no_pointers", T_BOOL, offsetof(Function, stores_no_pointers), 0, NULL},
    {0},
};

PyTypeObject pv_function_class = {
    PV_STATIC_TYPE("Function", Function), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew, .tp_init = (initproc)init,
    .tp_call = (ternaryfunc)call, .tp_methods = methods, .tp_members = members,
    .tp_traverse = (traverseproc)traverse, .tp_clear = (inquiry)clear, .tp_dealloc = (destructor)dealloc,
};
