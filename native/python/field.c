/* The descriptor through which Python reads and writes a field. */
#include "members.h"
#include "struct.h"

static int check_instance(Field *self, PyObject *instance) {
    if (PV_LIKELY(Py_TYPE(instance) == self->cls) || (self->cls && PyObject_TypeCheck(instance, self->cls))) return 0;
    PyErr_Format(PyExc_TypeError, "%U is no field of a %s", self->where, Py_TYPE(instance)->tp_name);
    return -1;
}

/* Most objects of a class get their attributes in one order, and a dict's entry is quicker to reach than to find. */
PV_INLINE PyObject *find_attribute(Field *self, PyObject *attributes) {
    PyObject *key, *value;
    Py_ssize_t position = self->position;
    if (PV_HAS_GIL && PyDict_Next(attributes, &position, &key, &value) && key == self->name) return value;
    self->position = position < PyDict_GET_SIZE(attributes) ? position : 0;
    return PyDict_GetItemWithError(attributes, self->name);
}

PV_NOINLINE static PyObject *look_up_attribute(Field *self, View *view) {
    if (pv_admit(view, 0, view->type->layout.size, false)) return NULL;
    Extra *extra = pv_root(view)->extra;
    PyObject *value = extra && extra->attributes ? find_attribute(self, extra->attributes) : NULL;
    if (value) self->last_version = pv_version_of_dict(extra->attributes), self->last_value = value;
    else value = self->initial;
    return value ? Py_NewRef(value) : PV_REFUSE_NULL("not_set", "(O)", self->where);
}

/* A method reads its own object's attributes again and again. */
PV_INLINE PyObject *get_attribute(Field *self, View *view) {
    Extra *extra = self->last_version && pv_is_admitted(view, false) ? pv_root(view)->extra : NULL;
    bool is_unchanged = extra && extra->attributes && pv_version_of_dict(extra->attributes) == self->last_version;
    return is_unchanged ? Py_NewRef(self->last_value) : look_up_attribute(self, view);
}

PV_NOINLINE static PyObject *load_with_care(Field *self, View *view) {
    if (PV_UNLIKELY(self->is_overlaid) && pv_check_followable(self, view)) return NULL;
    PyObject *value = pv_load_inline(self->type, view, self->offset);
    if (PV_UNLIKELY(!value)) pv_locate("named", "(O)", self->where);
    return value;
}

/* It ends in its only call, and so needs no frame. A number can fail only for want of memory. */
PV_INLINE PyObject *load(Field *self, View *view) {
    Type *type = self->type;
    if (!type) return get_attribute(self, view);
    bool is_usual = pv_is_number(type) && type->form != PV_ENUM && pv_is_admitted(view, false);
    return PV_LIKELY(is_usual) ? pv_number_from_c(type, view->address + self->offset) : load_with_care(self, view);
}

static PyObject *get(Field *self, PyObject *instance, PyObject *cls) {
    (void)cls;
    if (!instance) return Py_NewRef(self);
    return check_instance(self, instance) ? NULL : load(self, (View *)instance);
}

pv_found_field pv_found_fields[PV_FOUND_FIELDS];

Field *pv_look_up_field(PyTypeObject *cls, PyObject *name, PyObject **found) {
    Field *field = (Field *)(*found = PyUnicode_CheckExact(name) ? _PyType_Lookup(cls, name) : NULL);
    if (!field || Py_TYPE(field) != &pv_field_class || field->cls != cls) return NULL;
    if (PV_HAS_GIL && cls->tp_version_tag && field->name == name) *pv_place_of_field(cls, name) = (pv_found_field){name, field, cls->tp_version_tag};
    return field;
}

/* The interpreter has quick ways to a method or a property only in a class with the usual function
 * here. So the first use of one puts that back. */
PV_NOINLINE static PyObject *get_other(View *self, PyObject *name) {
    PyObject *found;
    Field *field = pv_look_up_field(Py_TYPE(self), name, &found);
    if (field) return load(field, self);
    if (found && (PyType_HasFeature(Py_TYPE(found), Py_TPFLAGS_METHOD_DESCRIPTOR) || Py_TYPE(found) == &PyProperty_Type) &&
        Py_TYPE(self)->tp_getattro == (getattrofunc)pv_get_field_first)
        Py_TYPE(self)->tp_getattro = PyObject_GenericGetAttr;
    return PyObject_GenericGetAttr((PyObject *)self, name);
}

PyObject *pv_get_field_first(View *self, PyObject *name) {
    Field *field = pv_field_found_before(Py_TYPE(self), name);
    return PV_LIKELY(field) ? load(field, self) : get_other(self, name);
}

int pv_set_attribute(Field *field, View *view, PyObject *value) {
    if (pv_admit_whole(view, true)) return -1;
    View *root = pv_root(view);
    if (!root->type->has_attributes || !root->extra || !root->extra->attributes)
        return pv_refuse("no_attributes", "(O)", field->where);
    return PyDict_SetItem(root->extra->attributes, field->name, value);
}

static int set(Field *self, PyObject *instance, PyObject *value) {
    if (check_instance(self, instance)) return -1;
    return value ? pv_set_field(self, (View *)instance, value) : pv_refuse("not_deletable", "(O)", self->where);
}

static PyObject *new(PyTypeObject *cls, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"kind", "offset", "cls", "name", "where", "default", "factory", "overlaid", NULL};
    PyObject *type, *owner = NULL, *name = NULL, *where = NULL, *initial = NULL, *factory = NULL;
    Py_ssize_t offset;
    int is_overlaid = false;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "On|O!UUOOp", names, &type, &offset, &PyType_Type, &owner, &name,
                                     &where, &initial, &factory, &is_overlaid))
        return NULL;
    if (type != Py_None && pv_ready((Type *)type)) return NULL;
    Field *self = (Field *)cls->tp_alloc(cls, 0);
    if (!self) return NULL;
    self->type = type == Py_None ? NULL : (Type *)Py_NewRef(type);
    self->offset = offset, self->is_overlaid = is_overlaid, self->cls = (PyTypeObject *)Py_XNewRef(owner);
    self->name = Py_XNewRef(name), self->where = Py_XNewRef(where), self->initial = Py_XNewRef(initial);
    self->factory = factory == Py_None ? NULL : Py_XNewRef(factory);
    if (owner) pv_skip_counting(self);
    return (PyObject *)self;
}

static int traverse(Field *self, visitproc visit, void *arg) {
    Py_VISIT(self->type);
    Py_VISIT(self->cls);
    Py_VISIT(self->initial);
    Py_VISIT(self->factory);
    return 0;
}

static void dealloc(Field *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->type);
    Py_XDECREF(self->cls);
    Py_XDECREF(self->name);
    Py_XDECREF(self->where);
    Py_XDECREF(self->initial);
    Py_XDECREF(self->factory);
    Py_TYPE(self)->tp_free(self);
}

static PyObject *repr(Field *self) { return PyUnicode_FromFormat("<field %V>", self->where, "of a tuple"); }

/* For a class that goes to another process: see structs/sending.py. */
static PyMemberDef members[] = {
    {"_pv_cls", T_OBJECT, offsetof(Field, cls), READONLY, NULL},
    {"_pv_name", T_OBJECT, offsetof(Field, name), READONLY, NULL},
    {"_pv_default", T_OBJECT, offsetof(Field, initial), 0, NULL},
    {"_pv_factory", T_OBJECT, offsetof(Field, factory), 0, NULL},
    {0},
};

PyTypeObject pv_field_class = {
    PV_STATIC_TYPE("Field", Field), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, .tp_new = new,
    .tp_descr_get = (descrgetfunc)get, .tp_descr_set = (descrsetfunc)set, .tp_repr = (reprfunc)repr,
    .tp_members = members, .tp_traverse = (traverseproc)traverse, .tp_dealloc = (destructor)dealloc,
};
