/* The base of FunctionPointer and NonGenericFunctionPointer. */
#include "function.h"

enum { MOST_REMEMBERED = 256 }; /* functions, for each type of pointer */

static bool is_handle(PyObject *value) { return PyObject_TypeCheck(value, &pv_handle_class); }

static bool is_known_to_fit(const Function *function, const Type *type) {
    return function->fits && function->fits->cls == type->cls;
}

Function *pv_function_known_to_fit(PyObject *value, Type *type) {
    Function *function = is_handle(value) ? ((Handle *)value)->function : NULL;
    return function && function->address && (Py_TYPE(value) == type->cls || is_known_to_fit(function, type)) ? function : NULL;
}

void pv_note_fit(PyObject *value, Function *function, Type *type) {
    if (function->address && (!value || (is_handle(value) && ((Handle *)value)->function == function)))
        Py_XSETREF(function->fits, (Type *)Py_NewRef(type));
}

/* What must be the same for a Python function to fit as another did; or NULL. One that is weakly
 * referred to may have an address already, which it must be given again. */
static PyObject *likeness_of(PyObject *value) {
    PyFunctionObject *function = (PyFunctionObject *)(PyMethod_Check(value) ? PyMethod_GET_FUNCTION(value) : value);
    if (!PyFunction_Check(function) || function->func_weakreflist || function->func_kwdefaults ||
        (function->func_dict && PyDict_GET_SIZE(function->func_dict)))
        return NULL;
    PyObject *annotations = PyFunction_GetAnnotations((PyObject *)function);
    Py_ssize_t defaults = function->func_defaults ? PyTuple_GET_SIZE(function->func_defaults) : 0;
    return PyErr_Occurred() ? NULL : Py_BuildValue("(OOn)", function->func_code, annotations ? annotations : Py_None, 2 * defaults + PyMethod_Check(value));
}

static int remember(Type *type, PyObject *key, PyObject *found) {
    if (PyDict_GET_SIZE(type->known) >= MOST_REMEMBERED) PyDict_Clear(type->known);
    return PyDict_SetItem(type->known, key, found);
}

/* A borrowed Python function needs an address only for the call, so one closure serves each `def`. */
static Function *reusable_for(Type *type, PyObject *value, PyObject *likeness) {
    PyObject *key = PyLong_FromSsize_t(-(Py_ssize_t)PyTuple_GET_ITEM(likeness, 0)); /* apart from C's addresses */
    PyObject *entry = key ? Py_XNewRef(PyDict_GetItem(type->known, key)) : NULL;
    Function *function = NULL;
    if (entry && PyObject_RichCompareBool(PyTuple_GET_ITEM(entry, 0), likeness, Py_EQ) == 1 &&
        !((Function *)PyTuple_GET_ITEM(entry, 1))->callable) {
        function = (Function *)Py_NewRef(PyTuple_GET_ITEM(entry, 1));
        function->callable = Py_NewRef(value);
    } else if (!PyErr_Occurred() && (function = (Function *)PyObject_CallMethod((PyObject *)type, "reusable_callback", "(O)", value))) {
        Py_XSETREF(entry, PyTuple_Pack(2, likeness, function));
        if (!entry || remember(type, key, entry)) Py_CLEAR(function);
    }
    Py_XDECREF(entry);
    Py_XDECREF(key);
    return function;
}

Function *pv_remembered_function(Type *type, PyObject *value, unsigned mode, bool *is_reusable) {
    if (Py_TYPE(value) == &pv_entry_class && pv_is_declared(value) && type->signature) {
        PyObject *found = Py_XNewRef(PyDict_GetItem(type->known, value));
        if (!found && (found = PyObject_CallMethod((PyObject *)type, "coerce", "OO", value, Py_False)) && remember(type, value, found))
            Py_CLEAR(found);
        return (Function *)found;
    }
    bool is_for_one_call = type->is_borrowed && type->signature && !(mode & ~(unsigned)PV_NEEDS_OWNER);
    PyObject *likeness = is_for_one_call ? likeness_of(value) : NULL;
    Function *function = likeness ? reusable_for(type, value, likeness) : NULL;
    Py_XDECREF(likeness);
    *is_reusable = function;
    return function;
}

/* If anything but its type and the call has come to hold it, it stays this function's for good. */
void pv_put_back_function(Function *function) {
    if (Py_REFCNT(function) <= 2) Py_CLEAR(function->callable);
}

PyObject *pv_new_handle(Type *type, Function *function) {
    Handle *handle = pv_new_object(type->cls);
    if (!handle) return NULL;
    handle->function = (Function *)Py_NewRef(function), handle->first_address = function->address, handle->is_temporary = true;
    handle->signature = (Signature *)Py_XNewRef(type->signature);
    return (PyObject *)handle;
}

PyObject *pv_handle_at(Type *type, void *address) {
    if (!address && type->is_optional) Py_RETURN_NONE;
    pv_owner *owner = address ? pv_find(address, 1) : NULL;
    Function *function = owner && owner->kind == PV_FUNCTION ? owner->object : NULL;
    bool is_alive = function && pv_is_alive(function);
    if (is_alive && is_known_to_fit(function, type)) return pv_new_handle(type, function);
    PyObject *key = PyLong_FromVoidPtr(address), *handle = NULL;
    if (!key) return NULL;
    Function *kept = is_alive ? (Function *)Py_NewRef(function) : NULL; /* another thread may overwrite the last pointer to it */
    PyObject *found = function ? NULL : Py_XNewRef(PyDict_GetItem(type->known, key));
    if (!found && (found = PyObject_CallMethod((PyObject *)type, "function_at", "(O)", key))) {
        if (function) pv_note_fit(NULL, (Function *)found, type);
        else if (remember(type, key, found)) Py_CLEAR(found);
    }
    if (found) handle = pv_new_handle(type, (Function *)found);
    Py_XDECREF(found);
    Py_XDECREF(kept);
    Py_DECREF(key);
    return handle;
}

int pv_hand_over(Type *type, PyObject *value, Raw *raw) {
    if (type->is_borrowed || !raw->words[0] || (is_handle(value) && ((Handle *)value)->is_with_c)) return 0;
    return pv_tell(type, "hand_over", "(OO)", value, raw->object);
}

static PyObject *call(Handle *self, PyObject *arguments, PyObject *keywords) {
    if (!self->signature) {
        PyObject *signature = PyObject_CallMethod((PyObject *)self, "_signature_for_calls", NULL);
        if (!signature) return NULL;
        Py_XSETREF(self->signature, (Signature *)signature);
    }
    if (!self->function) return PyErr_Format(PyExc_TypeError, "this function pointer was never initialised.");
    Function *function = (Function *)Py_NewRef(self->function); /* it may be released meanwhile */
    PyObject *result =
        (keywords && PyDict_GET_SIZE(keywords)) || PyTuple_GET_SIZE(arguments) != pv_parameter_count(self->signature)
            ? PV_REFUSE_NULL("wrong_count", "(sOnO)", Py_TYPE(self)->tp_name, self->signature, PyTuple_GET_SIZE(arguments), keywords ? keywords : Py_None)
            : pv_invoke(function, function->address, self->signature, function->name, NULL, PySequence_Fast_ITEMS(arguments));
    if (!result && function->signature->result->form == PV_NO_RETURN) pv_leave_c_with_exception();
    Py_DECREF(function);
    return result;
}

static int is_true(Handle *self) { return self->function && self->function->address; }

static int traverse(Handle *self, visitproc visit, void *arg) {
    Py_VISIT(self->function);
    Py_VISIT(self->signature);
    return 0;
}

static void dealloc(Handle *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->function);
    Py_XDECREF(self->signature);
    Py_TYPE(self)->tp_free(self);
}

static PyMemberDef members[] = {
    {"_function", T_OBJECT_EX, offsetof(Handle, function), 0, NULL},
    {"_first_address", T_ULONGLONG, offsetof(Handle, first_address), 0, NULL},
    {"_is_temporary", T_BOOL, offsetof(Handle, is_temporary), 0, NULL},
    {"_is_with_c", T_BOOL, offsetof(Handle, is_with_c), 0, NULL},
    {0},
};

PyTypeObject pv_handle_class = {
    PV_STATIC_TYPE("Handle", Handle), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew, .tp_members = members,
    .tp_call = (ternaryfunc)call, .tp_as_number = &(PyNumberMethods){.nb_bool = (inquiry)is_true},
    .tp_traverse = (traverseproc)traverse, .tp_dealloc = (destructor)dealloc,
};
