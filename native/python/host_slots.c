/* Puts the host's lock round every way in from Python, where there is no GIL: see host_lock.h.
 *
 * A slot or a method takes at most four words and gives at most one, so one kind of wrapper serves all. */
#include "view.h"

#ifdef Py_GIL_DISABLED

typedef void *(*slot)(void *, void *, void *, void *);

enum { MOST_WRAPPERS = 512 };

typedef enum { ORDINARY, FREES, TRAVERSES } role;

static struct wrapped {
    slot function;
    role role;
} wrapped[MOST_WRAPPERS];

PV_NOINLINE static void *call_locked(void *a, void *b, void *c, void *d, const struct wrapped *target) {
#ifdef __SANITIZE_THREAD__
    if (target->role == TRAVERSES) {
        pv_show_world_is_stopped();
        void *status = target->function(a, b, c, d);
        return pv_show_world_is_stopped(), status;
    }
#endif
    /* A collection that ran while this thread waited would take it for garbage, and free it again. */
    if (target->role == FREES && PyObject_IS_GC(a)) PyObject_GC_UnTrack(a);
    bool has_taken = pv_take_host_lock();
    void *result = target->function(a, b, c, d);
    if (has_taken) pv_let_python_run();
    return result;
}

#define EIGHT(X, n) X(n##0) X(n##1) X(n##2) X(n##3) X(n##4) X(n##5) X(n##6) X(n##7)
#define SIXTY_FOUR(X, n) EIGHT(X, n##0) EIGHT(X, n##1) EIGHT(X, n##2) EIGHT(X, n##3) EIGHT(X, n##4) EIGHT(X, n##5) EIGHT(X, n##6) EIGHT(X, n##7)
#define EACH_OCTAL(X) SIXTY_FOUR(X, 00) SIXTY_FOUR(X, 01) SIXTY_FOUR(X, 02) SIXTY_FOUR(X, 03) SIXTY_FOUR(X, 04) SIXTY_FOUR(X, 05) SIXTY_FOUR(X, 06) SIXTY_FOUR(X, 07)
#define DEFINE(n) static void *wrapper_##n(void *a, void *b, void *c, void *d) { return call_locked(a, b, c, d, &wrapped[n]); }
#define NAME(n) wrapper_##n,

EACH_OCTAL(DEFINE)
static const slot wrappers[MOST_WRAPPERS] = {EACH_OCTAL(NAME)};

static void *wrap(void *function, role role) {
    for (size_t i = 0; function && i < MOST_WRAPPERS; i++) {
        if (!wrapped[i].function) wrapped[i] = (struct wrapped){(slot)function, role};
        if (wrapped[i].function == (slot)function || wrappers[i] == (slot)function) return (void *)wrappers[i];
    }
    if (function) Py_FatalError("MOST_WRAPPERS is too small");
    return NULL;
}

void *pv_locking(void *function) { return wrap(function, ORDINARY); }

#define WRAP(place) ((place) = pv_locking((void *)(place)))

/* A table of nothing but slots. */
#define WRAP_ALL(table) \
    for (size_t i = 0; (table) && i < sizeof *(table) / sizeof(void *); i++) WRAP(((void **)(table))[i])

void pv_lock_methods(PyMethodDef *each) {
    for (; each && each->ml_name; each++) WRAP(each->ml_meth);
}

void pv_lock_class(PyTypeObject *cls) {
    /* A view's takes the lock itself, as its address is what tells a view. */
    if (cls->tp_dealloc != (destructor)pv_view_dealloc) cls->tp_dealloc = wrap((void *)cls->tp_dealloc, FREES);
#ifdef __SANITIZE_THREAD__
    cls->tp_traverse = wrap((void *)cls->tp_traverse, TRAVERSES);
#endif
    WRAP(cls->tp_new), WRAP(cls->tp_init), WRAP(cls->tp_finalize), WRAP(cls->tp_clear), WRAP(cls->tp_call);
    WRAP(cls->tp_repr), WRAP(cls->tp_str), WRAP(cls->tp_hash), WRAP(cls->tp_richcompare), WRAP(cls->tp_iter), WRAP(cls->tp_iternext);
    WRAP(cls->tp_getattro), WRAP(cls->tp_setattro), WRAP(cls->tp_descr_get), WRAP(cls->tp_descr_set), WRAP(cls->tp_vectorcall);
    WRAP_ALL(cls->tp_as_number);
    WRAP_ALL(cls->tp_as_sequence);
    WRAP_ALL(cls->tp_as_mapping);
    WRAP_ALL(cls->tp_as_buffer);
    pv_lock_methods(cls->tp_methods);
    for (PyGetSetDef *each = cls->tp_getset; each && each->name; each++) WRAP(each->get), WRAP(each->set);
}

static PyObject *get_member(PyObject *self, void *member) { return PyMember_GetOne((const char *)self, member); }

static int set_member(PyObject *self, PyObject *value, void *closure) {
    PyMemberDef *member = closure;
    bool is_object = member->type == T_OBJECT || member->type == T_OBJECT_EX;
    PyObject *old = is_object ? Py_XNewRef(*(PyObject **)((char *)self + member->offset)) : NULL;
    int status = PyMember_SetOne((char *)self, member, value);
    Py_XDECREF(old);
    return status;
}

int pv_lock_members(PyTypeObject *cls) {
    for (PyMemberDef *member = cls->tp_members; member && member->name; member++) {
        PyGetSetDef *property = PyMem_RawMalloc(sizeof *property); /* it lasts as long as the class */
        if (!property) return PyErr_NoMemory(), -1;
        *property = (PyGetSetDef){member->name, PV_LOCKING(get_member), PV_LOCKING(set_member), member->doc, member};
        PyObject *descriptor = PyDescr_NewGetSet(cls, property);
        int status = descriptor ? PyDict_SetItemString(cls->tp_dict, member->name, descriptor) : -1;
        Py_XDECREF(descriptor);
        if (status) return -1;
    }
    return PyType_Modified(cls), 0;
}

#endif
