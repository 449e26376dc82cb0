/* The base of Struct: constructing one, and assigning its attributes. */
#include "members.h"
#include "struct.h"

View *pv_prototype(Type *type) {
    if (PV_LIKELY(type->prototype)) return type->prototype;
    View *prototype = (View *)PyObject_CallMethod((PyObject *)type, "make_prototype", NULL);
    if (!prototype) return NULL;
    if (type->prototype) return Py_DECREF(prototype), type->prototype;
    type->starts_zeroed = true;
    for (size_t i = 0; i < type->layout.size && type->starts_zeroed; i++) type->starts_zeroed = !prototype->address[i];
    PV_EACH_POINTER(pointer, location, &type->layout, prototype->address, 1, 0)
        type->starts_linked |= pointer->kind != PV_TO_TEXT && pv_read_pointer(location);
    return type->prototype = prototype;
}

static int add_attributes(Type *type, View *root) {
    Extra *extra = pv_extra(root);
    if (!extra || !(extra->attributes = PyDict_New())) return -1;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(type->fields); i++) {
        Field *field = pv_field_at(type->fields, i);
        if (!field->factory) continue;
        PyObject *value = PyObject_CallNoArgs(field->factory);
        int status = value ? PyDict_SetItem(extra->attributes, field->name, value) : -1;
        Py_XDECREF(value);
        if (status) return -1;
    }
    return 0;
}

/* `sized` is the type with room for a flexible array, or NULL. */
PV_INLINE View *instantiate(PyTypeObject *cls, Type *sized) {
    Type *type = pv_known_type((PyObject *)cls);
    if (!type || type->cls != cls) return PV_REFUSE_NULL("not_constructible", "(O)", cls);
    pv_collect_if_due();
    View *prototype = pv_prototype(type), *root = prototype ? pv_new_struct(sized ? sized : type) : NULL;
    if (!root) return NULL;
    if (!type->starts_zeroed) memcpy(root->address, prototype->address, type->layout.size);
    if (type->starts_linked) pv_link(root->owner, prototype->owner);
    if (type->has_attributes && add_attributes(type, root)) Py_CLEAR(root);
    return root;
}

/* `names` are those of the last arguments, as in a vectorcall. */
PV_INLINE int initialise(View *self, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    Type *type = self->type;
    Py_ssize_t named = names ? PyTuple_GET_SIZE(names) : 0;
    if (PV_UNLIKELY(type->has_overlaps) && pv_check_apart(type, count, names)) return -1;
    bool fits = count <= PyTuple_GET_SIZE(type->positional);
    for (Py_ssize_t i = 0; fits && i < count; i++)
        if (pv_set_field(pv_field_at(type->positional, i), self, arguments[i])) return -1;
    for (Py_ssize_t i = 0; fits && i < named; i++) {
        Field *field = (Field *)PyDict_GetItem(type->known, PyTuple_GET_ITEM(names, i));
        fits = field;
        for (Py_ssize_t j = 0; j < count; j++) fits &= field != pv_field_at(type->positional, j);
        if (fits && pv_set_field(field, self, arguments[count + i])) return -1;
    }
    if (!fits) return pv_refuse("bad_fields", "(OnO)", type, count, names ? names : Py_None);
    return type->has_post_init ? pv_tell(self, "__post_init__", "()") : 0;
}

static PyObject *new(PyTypeObject *cls, PyObject *arguments, PyObject *keywords) {
    Type *type = pv_known_type((PyObject *)cls);
    if (type && type->cls == cls && pv_ready(type)) return NULL;
    if (!type || !type->is_flexible) return (PyObject *)instantiate(cls, NULL);
    PyObject *sized = PyObject_CallMethod((PyObject *)type, "sized_for", "OO", arguments, keywords ? keywords : Py_None);
    View *self = sized ? instantiate(cls, (Type *)sized) : NULL;
    if (self && pv_tell(sized, "start_flexible", "(O)", self)) Py_CLEAR(self);
    Py_XDECREF(sized);
    return (PyObject *)self;
}

static int init(View *self, PyObject *arguments, PyObject *keywords) {
    Py_ssize_t count = PyTuple_GET_SIZE(arguments);
    if (!keywords) return initialise(self, PySequence_Fast_ITEMS(arguments), count, NULL);
    PyObject *names = PySequence_Tuple(keywords), *all = names ? PyDict_Values(keywords) : NULL;
    int status = all && !PyList_SetSlice(all, 0, 0, arguments) ? initialise(self, PySequence_Fast_ITEMS(all), count, names) : -1;
    Py_XDECREF(names);
    Py_XDECREF(all);
    return status;
}

PyObject *pv_construct_by_slots(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names) {
    PyObject *tuple = PyTuple_New(count), *keywords = tuple && names ? PyDict_New() : NULL, *made = NULL;
    int status = !tuple || (names && !keywords);
    for (Py_ssize_t i = 0; !status && i < count; i++) PyTuple_SET_ITEM(tuple, i, Py_NewRef(arguments[i]));
    for (Py_ssize_t i = 0; !status && names && i < PyTuple_GET_SIZE(names); i++)
        status = PyDict_SetItem(keywords, PyTuple_GET_ITEM(names, i), arguments[count + i]);
    if (!status) made = PV_UNLOCKED(Py_TYPE(cls)->tp_call(cls, tuple, keywords));
    Py_XDECREF(tuple);
    Py_XDECREF(keywords);
    return made;
}

static PyObject *construct(PyObject *callable, PyObject *const *arguments, size_t flagged_count, PyObject *names) {
    PyTypeObject *cls = (PyTypeObject *)callable;
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    if (cls->tp_new != PV_LOCKING(new) || cls->tp_init != (initproc)PV_LOCKING(init) || Py_TYPE(cls)->tp_call != PyType_Type.tp_call)
        return pv_construct_by_slots(callable, arguments, count, names);
    View *self = instantiate(cls, NULL);
    if (self && initialise(self, arguments, count, names)) Py_CLEAR(self);
    return (PyObject *)self;
}

/* Attributes. */

static int set_attribute(View *self, PyObject *name, PyObject *value) {
    PyObject *found = NULL;
    Field *field = pv_field_found_before(Py_TYPE(self), name);
    if (PV_LIKELY(value && (field || (field = pv_look_up_field(Py_TYPE(self), name, &found))))) return pv_set_field(field, self, value);
    bool is_settable = found && Py_TYPE(found)->tp_descr_set && PyUnicode_CompareWithASCIIString(name, "__class__");
    if (is_settable || !value) return PyObject_GenericSetAttr((PyObject *)self, name, value);
    return pv_refuse("no_such_field", "(OO)", self->type, name);
}

static PyObject *set_attribute_method(View *self, PyObject *const *arguments, Py_ssize_t count) {
    if (count != 2 || !PyUnicode_Check(arguments[0])) return PyErr_Format(PyExc_TypeError, "expected a name and a value");
    PyObject *name = PyUnicode_FromObject(arguments[0]);
    int status = name ? set_attribute(self, name, arguments[1]) : -1;
    Py_XDECREF(name);
    return status ? NULL : Py_NewRef(Py_None);
}

/* `__setattr__` is a method, which a class that has no other gets as its slot too. Before Python
 * 3.13, `object.__setattr__` refuses to pass such a slot, so a user's takes it from its bases. */
static void choose_setattr(PyTypeObject *cls) {
    static setattrofunc by_method;
    PyObject *name = PyUnicode_InternFromString("__setattr__");
    if (!name) return PyErr_Clear();
    if (_PyType_Lookup(cls, name) != _PyType_Lookup(&pv_struct_class, name)) {
        for (PyTypeObject *base = cls->tp_base; PY_VERSION_HEX < 0x030D0000 && base; base = base->tp_base)
            if (base->tp_setattro == PV_SETTER(set_attribute)) base->tp_setattro = by_method;
    } else if (cls->tp_setattro != PV_SETTER(set_attribute)) {
        by_method = cls->tp_setattro;
        cls->tp_setattro = PV_SETTER(set_attribute);
    }
    Py_DECREF(name);
}

/* With the usual function here, the interpreter takes `Class.method` from the class without `__get__`. */
static PyObject *get_class_attribute(PyObject *cls, PyObject *name) { return PyType_Type.tp_getattro(cls, name); }

void pv_speed_up_struct_class(PyTypeObject *cls) {
    if (Py_TYPE(cls)->tp_getattro == PyType_Type.tp_getattro) Py_TYPE(cls)->tp_getattro = get_class_attribute;
    if (PV_HAS_GIL && cls->tp_getattro == PyObject_GenericGetAttr) cls->tp_getattro = (getattrofunc)pv_get_field_first;
    choose_setattr(cls);
    pv_index_as_pointer(cls);
    pv_construct_with(cls, PV_LOCKING(construct));
}

/* Python 3.11 passes neither of these on to a subclass, so they are set by hand. */
void pv_construct_with(PyTypeObject *cls, vectorcallfunc construct) {
    pv_use_own_dealloc(cls);
    cls->tp_vectorcall = construct;
    if (Py_TYPE(cls)->tp_vectorcall_offset > 0) Py_TYPE(cls)->tp_flags |= Py_TPFLAGS_HAVE_VECTORCALL;
}

static PyMethodDef methods[] = {
    {"__setattr__", PV_METHOD(set_attribute_method), METH_FASTCALL | METH_COEXIST, NULL},
    {"at", PV_METHOD(pv_struct_at), METH_FASTCALL | METH_KEYWORDS | METH_CLASS,
     "at($cls, address)\n--\n\nThe struct at a raw address, which you vouch for unless Python made what is there."},
    {"from_buffer", PV_METHOD(pv_struct_from_buffer), METH_FASTCALL | METH_KEYWORDS | METH_CLASS,
     "from_buffer($cls, buffer, offset=0)\n--\n\nA view of another object's bytes, which it keeps alive. Read-only stays read-only."},
    {NULL, NULL, 0, NULL},
};

PyTypeObject pv_struct_class = {
    PV_STATIC_TYPE("Struct", View), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .tp_base = &pv_view_class,
    .tp_new = new, .tp_init = (initproc)init, .tp_methods = methods,
};
