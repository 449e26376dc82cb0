/* For Python code that passes values to native code later: a job's arguments and a listener's payload. */
#include "function.h"

/* Argument(type, value): the value as C takes it. It keeps that valid, but lets a PolyArray move it. */
typedef struct {
    PyObject_HEAD
    Raw raw;
    Type *type;
    PyObject *value;
} Argument;

static PyObject *new(PyTypeObject *cls, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    Type *type;
    PyObject *value;
    if (!PyArg_ParseTuple(arguments, "O!O", &pv_type_class, &type, &value)) return NULL;
    if (type->target && pv_ready(type->target)) return NULL;
    Argument *self = (Argument *)cls->tp_alloc(cls, 0);
    if (!self) return NULL;
    Raw *raw = &self->raw;
    if (pv_to_c(type, value, raw, PV_NEEDS_OWNER | PV_NO_WAIT)) {
        raw->object = raw->original = NULL;
        return Py_DECREF(self), NULL;
    }
    if (raw->owner && !raw->object) raw->object = (PyObject *)pv_root_of(raw->owner);
    pv_unpin_raw(raw);
    self->type = (Type *)Py_NewRef(type), self->value = Py_NewRef(value);
    if (PyErr_Occurred()) Py_CLEAR(self);
    return (PyObject *)self;
}

static PyObject *get_words(Argument *self, void *unused) {
    (void)unused;
    PyObject *words = PyTuple_New(pv_word_count(self->type));
    for (Py_ssize_t i = 0; words && i < PyTuple_GET_SIZE(words); i++) {
        PyObject *word = PyLong_FromUnsignedLongLong(self->raw.words[i]);
        if (word) PyTuple_SET_ITEM(words, i, word);
        else Py_CLEAR(words);
    }
    return words;
}

static PyObject *get_place(Argument *self, void *unused) { return (void)unused, PyLong_FromVoidPtr(self->raw.value); }

static PyObject *hand_over(Argument *self, PyObject *unused) {
    (void)unused;
    return self->type->form == PV_CODE && pv_hand_over(self->type, self->value, &self->raw) ? NULL : Py_NewRef(Py_None);
}

static PyObject *check_unchanged(Argument *self, PyObject *unused) {
    return (void)unused, pv_check_unchanged(&self->raw) ? NULL : Py_NewRef(Py_None);
}

static int traverse(Argument *self, visitproc visit, void *arg) {
    Py_VISIT(self->type);
    Py_VISIT(self->value);
    Py_VISIT(self->raw.object);
    return 0;
}

static void dealloc(Argument *self) {
    PyObject_GC_UnTrack(self);
    self->raw.owner = NULL;
    pv_release(&self->raw);
    Py_XDECREF(self->type);
    Py_XDECREF(self->value);
    Py_TYPE(self)->tp_free(self);
}

static PyGetSetDef properties[] = {
    {"words", (getter)get_words, NULL, NULL, NULL}, {"place", (getter)get_place, NULL, NULL, NULL}, {0}};

static PyMemberDef members[] = {
    {"holding", T_OBJECT, offsetof(Argument, raw.object), READONLY, NULL},
    {"original", T_OBJECT, offsetof(Argument, raw.original), READONLY, NULL},
    {0},
};

static PyMethodDef methods[] = {
    {"hand_over", PV_METHOD(hand_over), METH_NOARGS, NULL},
    {"check_unchanged", PV_METHOD(check_unchanged), METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject pv_argument_class = {
    PV_STATIC_TYPE("Argument", Argument), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, .tp_new = new,
    .tp_getset = properties, .tp_members = members, .tp_methods = methods,
    .tp_traverse = (traverseproc)traverse, .tp_dealloc = (destructor)dealloc,
};

/* InUse(views, may_link, may_store): a job has their addresses, until `end`. */
typedef struct {
    PyObject_HEAD
    pv_native_call call;
    bool is_begun, may_store;
    size_t count;
    pv_owner **owners;
    pv_list walked; /* the roots of a PolyArray's pieces */
} InUse;

static PyObject *begin_use(PyTypeObject *cls, PyObject *arguments, PyObject *keywords) {
    (void)keywords;
    PyObject *views;
    int may_link, may_store;
    if (!PyArg_ParseTuple(arguments, "O!pp", &PyTuple_Type, &views, &may_link, &may_store)) return NULL;
    InUse *self = (InUse *)cls->tp_alloc(cls, 0);
    if (!self) return NULL;
    if (!(self->owners = PyMem_Calloc((size_t)PyTuple_GET_SIZE(views) + 1, sizeof *self->owners))) return Py_DECREF(self), PyErr_NoMemory();
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(views); i++)
        if (pv_lend((View *)PyTuple_GET_ITEM(views, i), false, PV_NO_WAIT)) return Py_DECREF(self), NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(views); i++) {
        View *view = (View *)PyTuple_GET_ITEM(views, i);
        self->is_begun |= view->type->layout.pointer_count || view->owner->layout->pointer_count;
        self->owners[self->count++] = view->owner, view->owner->pins++;
        Py_INCREF(view->owner->object);
        if (view->owner->kind == PV_MOVABLE) ((Array *)view->owner->object)->jobs++;
        if (view->owner->kind == PV_MOVABLE && view->flags & PV_IS_SLICE) pv_list_add(&self->walked, view->owner->object);
    }
    for (size_t i = 0; i < self->walked.count; i++) ((Array *)self->walked.items[i])->walkers++;
    self->may_store = may_store;
    if (!self->is_begun) return (PyObject *)self;
    self->call.may_link = may_link;
    for (size_t i = 0; i < self->count; i++) {
        pv_owner *owner = self->owners[i];
        if (pv_is_foreign(owner) || may_link || owner->layout->pointer_count) pv_add_to_group(&self->call.group, owner);
    }
    if (may_link) pv_spare(&self->call.group);
    pv_begin_native_call(&self->call, NULL, NULL);
    return (PyObject *)self;
}

/* end(results): the array that the job has filled, whose pointers now count too; or None */
static PyObject *end_use(InUse *self, PyObject *results) {
    View *array = results && pv_is_view(results) ? (View *)results : NULL;
    bool was_begun = self->is_begun;
    pv_begin_atomic();
    if (array) pv_share_targets(array->owner);
    if (self->may_store && pv_has_storing_code) pv_note_stored(self->owners, self->count);
    if (self->is_begun && self->call.may_link) pv_note_links(self->owners, self->count);
    if (self->is_begun) pv_end_native_call(&self->call);
    self->is_begun = false;
    while (self->walked.count) ((Array *)self->walked.items[--self->walked.count])->walkers--;
    while (self->count) {
        pv_owner *owner = self->owners[--self->count];
        owner->pins--;
        if (owner->kind == PV_MOVABLE) ((Array *)owner->object)->jobs--;
        pv_drop_later(owner->object);
    }
    pv_end_atomic();
    if (was_begun) pv_collect_after(&self->call);
    Py_RETURN_NONE;
}

static void dealloc_use(InUse *self) {
    Py_DECREF(end_use(self, NULL));
    PyMem_Free(self->owners), free(self->walked.items);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef use_methods[] = {{"end", PV_METHOD(end_use), METH_O, NULL}, {NULL, NULL, 0, NULL}};

PyTypeObject pv_in_use_class = {
    PV_STATIC_TYPE("InUse", InUse), .tp_flags = Py_TPFLAGS_DEFAULT, .tp_new = begin_use, .tp_methods = use_methods,
    .tp_dealloc = (destructor)dealloc_use,
};
