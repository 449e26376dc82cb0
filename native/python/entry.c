/* What stands in Python for a `def` whose calls are native: a C or compiled function, or a virtual
 * method. It binds as a function does. A `@const` method's wrapper is one too, as is a function
 * with a shortcut. */
#include "function.h"

typedef struct {
    PyObject_HEAD
    vectorcallfunc vectorcall;
    PyObject *dictionary, *weak_references;
    PyObject *names, *defaults; /* tuples. A keyword-only parameter with no default has NotImplemented. */
    Py_ssize_t positional;
    size_t usual_count;         /* one more than its parameters, if a call with them all goes straight to `function`; or 0 */
    PyObject *direct;           /* for a virtual method: what its class gives instead */
    PyObject *for_class;        /* for a mixin's method: gives a Struct class's own entry, or this one */
    PyObject *target;           /* gives the rest on the first call; for `@const`, the method */
    const pv_shortcut *shortcut;
    Function *function;
    PyObject *variants;         /* of a variadic function: a dict, by the sorts of the extra arguments */
    /* For a virtual call on exactly a `cls`: */
    PyTypeObject *cls;
    pv_slot slot;
    void *own_address;          /* what the slot holds if `function` is the one to run */
    Signature *slot_signature;
    PyObject *call_slot;        /* Python's way, for an empty slot or a destructor */
    int is_destructor;
} Entry;

static int prepare(Entry *self) {
    PyObject *found = PyObject_CallNoArgs(self->target), *function, *cls = NULL, *signature = NULL, *call_slot = NULL;
    unsigned long long own = 0;
    bool is_parsed = found && PyArg_ParseTuple(found, "O!|O!(nn)KO!Op", &pv_function_class, &function, &PyType_Type, &cls,
                                               &self->slot.offset, &self->slot.entry, &own, &pv_signature_class, &signature,
                                               &call_slot, &self->is_destructor);
    if (is_parsed && !self->function) {
        self->cls = (PyTypeObject *)Py_XNewRef(cls), self->own_address = (void *)(uintptr_t)own;
        self->slot_signature = (Signature *)Py_XNewRef(signature), self->call_slot = Py_XNewRef(call_slot);
        self->function = (Function *)Py_NewRef(function);
        self->usual_count = cls || self->positional != PyTuple_GET_SIZE(self->names) ? 0 : (size_t)self->positional + 1;
    }
    Py_XDECREF(found);
    return is_parsed ? 0 : -1;
}

PV_INLINE PyObject *dispatch(Entry *self, PyObject *const *arguments) {
    Function *function = self->function;
    if (Py_TYPE(arguments[0]) == self->cls) {
        View *receiver = (View *)arguments[0];
        if (pv_admit(receiver, self->slot.offset, sizeof(void *), false)) return NULL;
        void *held = pv_slot_read(self->slot, receiver->address);
        if (!held || self->is_destructor) return PyObject_Vectorcall(self->call_slot, arguments, (size_t)PyTuple_GET_SIZE(self->names), NULL);
        if (held != self->own_address) return pv_invoke(NULL, held, self->slot_signature, function->name, self->names, arguments);
    }
    return pv_invoke(function, function->address, function->signature, function->name, self->names, arguments);
}

PV_NOINLINE static PyObject *run_virtual(Entry *self, PyObject *const *arguments) {
    PyObject *result = dispatch(self, arguments);
    return result || self->slot_signature->result->form != PV_NO_RETURN ? result : pv_leave_c_with_exception();
}

PV_INLINE PyObject *run(Entry *self, PyObject *const *arguments) {
    Function *function = self->function;
    return self->cls ? run_virtual(self, arguments) : pv_invoke(function, function->address, function->signature, function->name, self->names, arguments);
}

static Py_ssize_t position_of(Entry *self, PyObject *name) {
    Py_ssize_t position = PyTuple_GET_SIZE(self->names);
    while (position-- && PyUnicode_Compare(PyTuple_GET_ITEM(self->names, position), name)) {}
    return position;
}

/* 1 to 7 for an extra argument whose type follows from its class, and else 0. */
static unsigned sort_of(PyObject *value) {
    int overflow = 0;
    if (PyLong_CheckExact(value)) return PyLong_AsLongLongAndOverflow(value, &overflow), !overflow;
    if (PyFloat_CheckExact(value) || PyUnicode_CheckExact(value)) return 2 + PyUnicode_CheckExact(value);
    if (pv_is_view(value)) return 4 + (((View *)value)->flags & PV_CONST);
    return value == Py_None ? 6 : PyBytes_CheckExact(value) || PyByteArray_CheckExact(value) ? 7 : 0;
}

/* Each list of extra types has a Function of its own: see functions/variadic.py. */
static PyObject *run_variadic(Entry *self, PyObject *const *arguments, Py_ssize_t count) {
    uint64_t sorts = 1;
    for (Py_ssize_t i = self->positional; sorts && i < count; i++) {
        unsigned sort = sort_of(arguments[i]);
        sorts = sort && !(sorts >> 60) ? sorts << 3 | sort : 0;
    }
    PyObject *key = PyLong_FromUnsignedLongLong(sorts), *found = NULL, *result = NULL;
    Function *function = key ? (Function *)PyDict_GetItem(self->variants, key) : NULL;
    if (key && !function) {
        PyObject *given = PyTuple_New(count);
        for (Py_ssize_t i = 0; given && i < count; i++) PyTuple_SET_ITEM(given, i, Py_NewRef(arguments[i]));
        if (given && (found = PyObject_CallMethod(PyMethod_GET_SELF(self->target), "variant_for", "(O)", given))) {
            function = (Function *)PyTuple_GET_ITEM(found, 0), arguments = PySequence_Fast_ITEMS(PyTuple_GET_ITEM(found, 1));
            if (sorts && PyTuple_GET_ITEM(found, 2) == Py_True && !PyDict_SetDefault(self->variants, key, (PyObject *)function)) function = NULL;
        }
        Py_XDECREF(given);
    }
    if (function) result = pv_invoke(function, function->address, function->signature, function->name, self->names, arguments);
    Py_XDECREF(found);
    Py_XDECREF(key);
    return result;
}

PV_NOINLINE static PyObject *bind_and_run(Entry *self, PyObject *const *arguments, Py_ssize_t count, PyObject *keywords) {
    Py_ssize_t wanted = PyTuple_GET_SIZE(self->names), first_default = wanted - PyTuple_GET_SIZE(self->defaults);
    if (self->variants && count > wanted && !keywords) return run_variadic(self, arguments, count);
    PyObject *all[wanted + 1];
    bool fits = count <= self->positional;
    for (Py_ssize_t i = 0; i < wanted; i++) all[i] = i < count ? arguments[i] : NULL;
    for (Py_ssize_t i = 0; fits && keywords && i < PyTuple_GET_SIZE(keywords); i++) {
        Py_ssize_t position = position_of(self, PyTuple_GET_ITEM(keywords, i));
        if ((fits = position >= count)) all[position] = arguments[count + i];
    }
    for (Py_ssize_t i = count; fits && i < wanted; i++)
        if (!all[i]) fits = i >= first_default && (all[i] = PyTuple_GET_ITEM(self->defaults, i - first_default)) != Py_NotImplemented;
    if (!fits) return PV_REFUSE_NULL("bad_arguments", "(OnO)", self, count, keywords ? keywords : Py_None);
    PyObject *defaults = Py_NewRef(self->defaults), *result = run(self, all); /* a pickle may bring others meanwhile */
    Py_DECREF(defaults);
    return result;
}

PV_NOINLINE static PyObject *call_unprepared(Entry *self, PyObject *const *arguments, size_t flagged_count, PyObject *keywords) {
    bool chooses = self->for_class && PyVectorcall_NARGS(flagged_count);
    PyObject *own = chooses ? PyObject_CallOneArg(self->for_class, (PyObject *)Py_TYPE(arguments[0])) : Py_NewRef(self);
    bool is_ready = own && (own != (PyObject *)self || !prepare(self));
    PyObject *result = is_ready ? PyObject_Vectorcall(own, arguments, flagged_count, keywords) : NULL;
    Py_XDECREF(own);
    return result;
}

static PyObject *call(Entry *self, PyObject *const *arguments, size_t flagged_count, PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    Function *function = self->function;
    if (PV_LIKELY((size_t)count + 1 == self->usual_count && !keywords))
        return pv_invoke(function, function->address, function->signature, function->name, self->names, arguments);
    if (PV_UNLIKELY(!function)) return call_unprepared(self, arguments, flagged_count, keywords);
    if (keywords || count != PyTuple_GET_SIZE(self->names) || count != self->positional) return bind_and_run(self, arguments, count, keywords);
    return run(self, arguments);
}

static PyObject *call_on_const(Entry *self, PyObject *const *arguments, size_t flagged_count, PyObject *keywords) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count), total = count + (keywords ? PyTuple_GET_SIZE(keywords) : 0);
    View *receiver = count && pv_is_view(arguments[0]) ? (View *)arguments[0] : NULL;
    if (!receiver || receiver->flags & (PV_CONST | PV_IS_ARRAY)) return PyObject_Vectorcall(self->target, arguments, flagged_count, keywords);
    PyObject *all[total];
    if (!(all[0] = pv_part(receiver->owner, receiver->address, receiver->type, PV_SINGLE, (receiver->flags & PV_INHERITED) | PV_CONST)))
        return NULL;
    for (Py_ssize_t i = 1; i < total; i++) all[i] = arguments[i];
    PyObject *result = PyObject_Vectorcall(self->target, all, (size_t)count, keywords);
    Py_DECREF(all[0]);
    return result;
}

static PyObject *try_shortcut(Entry *self, PyObject *const *arguments, size_t flagged_count, PyObject *keywords) {
    const pv_shortcut *shortcut = self->shortcut;
    Py_ssize_t count = keywords ? 0 : PyVectorcall_NARGS(flagged_count);
    PyObject *result = count == shortcut->count                ? shortcut->run(arguments)
                       : count == 1 && shortcut->may_lack_second ? shortcut->run((PyObject *[]){arguments[0], NULL}) : NULL;
    return result || PyErr_Occurred() ? result : PyObject_Vectorcall(self->target, arguments, flagged_count, keywords);
}

/* Entry._with_shortcut(function, name) */
static PyObject *with_shortcut(PyTypeObject *cls, PyObject *arguments) {
    PyObject *target;
    const char *name;
    if (!PyArg_ParseTuple(arguments, "Os", &target, &name)) return NULL;
    const pv_shortcut *shortcut = pv_shortcuts;
    while (shortcut->name && strcmp(shortcut->name, name)) shortcut++;
    if (!shortcut->name) return PyErr_Format(PyExc_SystemError, "%s has no shortcut", name);
    Entry *self = (Entry *)cls->tp_alloc(cls, 0);
    if (self) self->vectorcall = (vectorcallfunc)PV_LOCKING(try_shortcut), self->target = Py_NewRef(target), self->shortcut = shortcut;
    return (PyObject *)self;
}

/* Entry(prepare, names, defaults, how many are positional), or Entry(method) for `@const` */
static PyObject *new(PyTypeObject *cls, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *target, *names = NULL, *defaults = NULL;
    Py_ssize_t positional = 0;
    if (!PyArg_ParseTuple(arguments, "O|O!O!n", &target, &PyTuple_Type, &names, &PyTuple_Type, &defaults, &positional)) return NULL;
    Entry *self = (Entry *)cls->tp_alloc(cls, 0);
    if (!self) return NULL;
    self->vectorcall = (vectorcallfunc)(defaults ? PV_LOCKING(call) : PV_LOCKING(call_on_const));
    self->target = Py_NewRef(target), self->names = Py_XNewRef(names), self->defaults = Py_XNewRef(defaults);
    self->positional = positional;
    return (PyObject *)self;
}

bool pv_is_declared(PyObject *entry) { return ((Entry *)entry)->names; }

/* `Class.method` runs that class's function, where `obj.method` calls the slot. */
static PyObject *bind(PyObject *self, PyObject *instance, PyObject *cls) {
    Entry *entry = (Entry *)self;
    bool is_bound = instance && instance != Py_None;
    if (!entry->for_class) return is_bound ? PyMethod_New(self, instance) : Py_NewRef(entry->direct ? entry->direct : self);
    PyObject *own = PyObject_CallOneArg(entry->for_class, is_bound ? (PyObject *)Py_TYPE(instance) : cls);
    if (own && is_bound) Py_SETREF(own, PyMethod_New(own, instance));
    return own;
}

/* Pickled and copied by name, as a function is. structs/sending.py has cloudpickle's way. */
static PyObject *reduce(PyObject *self, PyObject *unused) { return (void)unused, PyObject_GetAttrString(self, "__qualname__"); }

static PyObject *repr(PyObject *self) {
    PyObject *name = reduce(self, NULL), *text = name ? PyUnicode_FromFormat("<function %S at %p>", name, self) : NULL;
    Py_XDECREF(name);
    return text;
}

static int traverse(Entry *self, visitproc visit, void *arg) {
    PyObject *members[] = {self->dictionary, self->defaults, self->target, self->direct, (PyObject *)self->function,
                           (PyObject *)self->cls, (PyObject *)self->slot_signature, self->call_slot, self->for_class, self->variants};
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) Py_VISIT(members[i]);
    return 0;
}

static void dealloc(Entry *self) {
    PyObject_GC_UnTrack(self);
    if (self->weak_references) PyObject_ClearWeakRefs((PyObject *)self);
    PyObject *members[] = {self->dictionary, self->names, self->defaults, self->target, self->direct, (PyObject *)self->function,
                           (PyObject *)self->cls, (PyObject *)self->slot_signature, self->call_slot, self->for_class, self->variants};
    for (size_t i = 0; i < sizeof members / sizeof *members; i++) Py_XDECREF(members[i]);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"__reduce__", reduce, METH_NOARGS, NULL},
    {"_with_shortcut", PV_METHOD(with_shortcut), METH_VARARGS | METH_CLASS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef properties[] = {{"__dict__", PyObject_GenericGetDict, PyObject_GenericSetDict, NULL, NULL}, {0}};

static PyMemberDef members[] = {
    {"_pv_target", T_OBJECT, offsetof(Entry, target), READONLY, NULL},
    {"_pv_direct", T_OBJECT, offsetof(Entry, direct), 0, NULL},
    {"_pv_for_class", T_OBJECT, offsetof(Entry, for_class), 0, NULL},
    {"_pv_variants", T_OBJECT, offsetof(Entry, variants), 0, NULL},
    {"_pv_names", T_OBJECT, offsetof(Entry, names), READONLY, NULL},
    {"_pv_positional", T_PYSSIZET, offsetof(Entry, positional), READONLY, NULL},
    {"_pv_defaults", T_OBJECT, offsetof(Entry, defaults), 0, NULL},
    {0},
};

PyTypeObject pv_entry_class = {
    PV_STATIC_TYPE("Entry", Entry),
    .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC | Py_TPFLAGS_HAVE_VECTORCALL | Py_TPFLAGS_METHOD_DESCRIPTOR,
    .tp_new = new, .tp_call = PyVectorcall_Call, .tp_vectorcall_offset = offsetof(Entry, vectorcall), .tp_descr_get = bind,
    .tp_dictoffset = offsetof(Entry, dictionary), .tp_weaklistoffset = offsetof(Entry, weak_references), .tp_repr = repr,
    .tp_methods = methods, .tp_getset = properties, .tp_members = members,
    .tp_traverse = (traverseproc)traverse, .tp_dealloc = (destructor)dealloc,
};
