/* The base of Ptr: the view of one number or pointer. And `Ptr[T]`, which makes one when called. */
#include "members.h"
#include "struct.h"

static PyObject *get_value(View *self, void *unused) {
    (void)unused;
    return pv_load_inline(self->type, self, 0);
}

static int set_value(View *self, PyObject *value, void *unused) {
    (void)unused;
    if (!value) return pv_refuse("not_deletable", "(s)", "a Ptr's value");
    return PV_UNLIKELY(pv_store_inline(self->type, self, 0, value)) ? pv_locate("cell_value", "(O)", self->type) : 0;
}

/* `Ptr[T]` is a generic alias, with a place after it for its `T` once that is resolved. */
static Type **target_of(PyObject *alias) { return (Type **)((char *)alias + Py_GenericAliasType.tp_basicsize); }

static PyObject *make_cell(PyObject *alias, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"value", NULL};
    PyObject *value = PyTuple_GET_SIZE(arguments) ? PyTuple_GET_ITEM(arguments, 0) : Py_None;
    if ((keywords || PyTuple_GET_SIZE(arguments) > 1) && !PyArg_ParseTupleAndKeywords(arguments, keywords, "|O:Ptr", names, &value))
        return NULL;
    if (!*target_of(alias)) {
        PyObject *target = PyObject_CallMethod((PyObject *)pv_public_cell, "_pv_target_type", "(O)", alias);
        if (!target) return NULL;
        Py_XSETREF(*target_of(alias), (Type *)target);
    }
    pv_collect_if_due();
    View *cell = pv_new(*target_of(alias), PV_SINGLE, PV_ALLOCATED);
    if (cell && value != Py_None && set_value(cell, value, NULL)) Py_CLEAR(cell);
    return (PyObject *)cell;
}

static int traverse_alias(PyObject *alias, visitproc visit, void *arg) {
    Py_VISIT(*target_of(alias));
    return Py_GenericAliasType.tp_traverse(alias, visit, arg);
}

static void dealloc_alias(PyObject *alias) {
    Type *target = *target_of(alias);
    Py_GenericAliasType.tp_dealloc(alias);
    Py_XDECREF(target);
}

/* Its size and base are set when the module loads. */
PyTypeObject pv_cell_alias_class = {
    PV_STATIC_TYPE("PtrOf", PyObject), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, .tp_call = make_cell,
    .tp_traverse = traverse_alias, .tp_dealloc = dealloc_alias,
};

static PyObject *alias_for(PyObject *cls, PyObject *annotation) {
    return PyObject_CallFunction((PyObject *)&pv_cell_alias_class, "O(O)", cls, annotation);
}

/* A type keeps its alias, and an alias that of a pointer to it, so `Ptr[Ptr[T]]()` parses nothing. */
static PyObject *class_getitem(PyObject *cls, PyObject *annotation) {
    Type *known = pv_known_type(annotation);
    if (!known && Py_TYPE(annotation) == &pv_cell_alias_class) {
        PyObject *inner = PyObject_GetAttrString(annotation, "__args__");
        Type *target = inner ? pv_known_type(PyTuple_GET_ITEM(inner, 0)) : NULL;
        Py_XDECREF(inner);
        if (!inner) return NULL;
        if (target && !target->cell_classes[1]) target->cell_classes[1] = alias_for(cls, annotation);
        if (target) return Py_XNewRef(target->cell_classes[1]);
    }
    if (!known) return alias_for(cls, annotation);
    if (!known->cell_classes[0]) known->cell_classes[0] = alias_for(cls, annotation);
    return Py_XNewRef(known->cell_classes[0]);
}

/* The first subclass is the one that users see. */
static PyObject *init_subclass(PyTypeObject *cls, PyObject *unused) {
    (void)unused;
    if (pv_public_cell == &pv_cell_class) pv_use_own_dealloc(pv_public_cell = (PyTypeObject *)Py_NewRef(cls));
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"__class_getitem__", class_getitem, METH_O | METH_CLASS, NULL},
    {"__init_subclass__", PV_METHOD(init_subclass), METH_NOARGS | METH_CLASS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyGetSetDef properties[] = {{"value", (getter)get_value, (setter)set_value, "What it points to.", NULL}, {0}};

PyTypeObject pv_cell_class = {
    PV_STATIC_TYPE("Cell", View), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .tp_base = &pv_view_class,
    .tp_methods = methods, .tp_getset = properties, .tp_as_mapping = &pv_cell_mapping,
};
