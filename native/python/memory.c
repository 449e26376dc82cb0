/* The functions on views that Python's slower paths are built from. pyvtable/core.pyi describes them. */
#include "collector.h"
#include "convert.h"

#define VIEW(view) &pv_view_class, &(view)
#define TYPE(type) &pv_type_class, &(type)

static PyObject *admit(PyObject *module, PyObject *arguments) {
    View *view;
    int writes = false;
    if ((void)module, !PyArg_ParseTuple(arguments, "O!|p", VIEW(view), &writes) || pv_admit_whole(view, writes)) return NULL;
    return PyLong_FromVoidPtr(view->address);
}

static PyObject *check(PyObject *module, PyObject *arguments) {
    View *view;
    int writes = false;
    if ((void)module, !PyArg_ParseTuple(arguments, "O!|p", VIEW(view), &writes) || pv_admit(view, 0, 0, writes)) return NULL;
    return PyLong_FromVoidPtr(view->address);
}

static PyObject *lend(PyObject *module, PyObject *arguments) {
    View *view;
    int writes = false;
    if ((void)module, !PyArg_ParseTuple(arguments, "O!|p", VIEW(view), &writes) || pv_lend(view, writes, 0)) return NULL;
    return PyLong_FromVoidPtr(view->address);
}

static PyObject *address_of_view(PyObject *module, PyObject *thing) {
    if ((void)module, !pv_is_view(thing)) return PV_REFUSE_NULL("not_a_view", "(O)", thing);
    if (((View *)thing)->type->is_container) return PV_REFUSE_NULL("no_address", "(O)", thing);
    if (pv_lend((View *)thing, false, 0)) return NULL;
    pv_expose(((View *)thing)->owner);
    return PyLong_FromVoidPtr(((View *)thing)->address);
}

static PyObject *real_type(PyObject *module, PyObject *view) { return (void)module, Py_NewRef(pv_real_type((View *)view)); }

static PyObject *copy_of(PyObject *module, PyObject *given) {
    View *view = (View *)given;
    size_t size = pv_real_type(view)->layout.size;
    if ((void)module, view->flags & PV_IS_ARRAY ? pv_admit_whole(view, false) : pv_admit(view, 0, size, false)) return NULL;
    return (PyObject *)pv_copy_of(view);
}

static PyObject *check_element(PyObject *module, PyObject *type) {
    return (void)module, pv_check_element((Type *)type) ? NULL : Py_NewRef(Py_None);
}

static PyObject *array_of(PyObject *module, PyObject *arguments) {
    Type *element;
    PyObject *items;
    return (void)module, PyArg_ParseTuple(arguments, "O!O", TYPE(element), &items) ? (PyObject *)pv_array_of(element, items) : NULL;
}

static PyObject *slice_of(PyObject *module, PyObject *arguments) {
    View *parent;
    Type *element;
    Py_ssize_t offset, length, stride;
    int is_const;
    if ((void)module, !PyArg_ParseTuple(arguments, "O!O!nnnp", VIEW(parent), TYPE(element), &offset, &length, &stride, &is_const) || pv_ready(element))
        return NULL;
    unsigned flags = (parent->flags & PV_INHERITED) | (is_const ? PV_CONST : 0);
    return (PyObject *)pv_slice(parent->owner, parent->address + offset, element, length, stride, flags);
}

static PyObject *pinned_to_place(PyObject *module, PyObject *view) { return (void)module, (PyObject *)pv_unlisted_twin((View *)view); }

static PyObject *root_at(PyObject *module, PyObject *arguments) {
    unsigned long long address;
    if ((void)module, !PyArg_ParseTuple(arguments, "K", &address)) return NULL;
    pv_owner *owner = pv_find((char *)(uintptr_t)address, 1);
    return owner && owner->kind != PV_FUNCTION ? (PyObject *)pv_root_of(owner) : Py_NewRef(Py_None);
}

static PyObject *borrow(PyObject *module, PyObject *arguments) {
    PyObject *source;
    Type *type;
    unsigned long long address;
    Py_ssize_t length, stride;
    int is_read_only;
    if ((void)module, !PyArg_ParseTuple(arguments, "OO!Knnp", &source, TYPE(type), &address, &length, &stride, &is_read_only) || pv_ready(type))
        return NULL;
    pv_collect_if_due();
    return (PyObject *)pv_borrow(source, type, (char *)(uintptr_t)address, length, stride, is_read_only);
}

static PyObject *start_of(PyObject *module, PyObject *buffer) { return (void)module, PyLong_FromVoidPtr(PyMemoryView_GET_BUFFER(buffer)->buf); }

static PyObject *strided_at(PyObject *module, PyObject *arguments) {
    Type *type;
    unsigned long long w[PV_MOST_WORDS] = {0};
    if ((void)module, !PyArg_ParseTuple(arguments, "O!KKK|KKKK", TYPE(type), w, w + 1, w + 2, w + 3, w + 4, w + 5, w + 6)) return NULL;
    pv_origin origin = pv_origin_of(NULL);
    return pv_strided_from_c(type, (uint64_t[]){w[0], w[1], w[2], w[3], w[4], w[5], w[6]}, NULL, &origin);
}

static PyObject *place(PyObject *module, PyObject *arguments) {
    View *source;
    unsigned long long at;
    const char *bytes = NULL;
    Py_ssize_t size;
    if ((void)module, !PyArg_ParseTuple(arguments, "O!K|y#", VIEW(source), &at, &bytes, &size) || pv_admit_whole(source, false)) return NULL;
    Type *type = source->type;
    char *address = (char *)(uintptr_t)at;
    pv_begin_atomic();
    View *root = pv_new_root(pv_describe(PV_PLACED, &type->layout, address, type->layout.size), address, type, PV_SINGLE);
    Extra *theirs = pv_root(source)->extra;
    if (root && (!pv_extra(root) || pv_copy(root, address, 0, bytes ? NULL : source, bytes ? bytes : source->address, 0, type, 1)))
        pv_drop_later(root), root = NULL;
    if (root && theirs) root->extra->attributes = Py_XNewRef(theirs->attributes);
    pv_end_atomic();
    return (PyObject *)root;
}

static PyObject *abandon(PyObject *module, PyObject *given) {
    View *view = (View *)given;
    if ((void)module, view->owner->kind == PV_PLACED) {
        pv_abandon_placed(pv_root(view));
    } else if (pv_is_foreign(view->owner) && !(view->flags & PV_IS_ROOT)) { /* this view alone: C may reuse the address */
        View *root = pv_new_empty_root(PV_FOREIGN);
        if (!root) return NULL;
        root->owner->expiry = PV_DESTROYED;
        pv_begin_atomic();
        pv_forget_part(view);
        pv_move_part(view, root->owner, view->address);
        pv_end_atomic();
        Py_DECREF(root);
    }
    Py_RETURN_NONE;
}

static PyObject *word_in(PyObject *module, PyObject *arguments) {
    View *view;
    Py_ssize_t offset;
    if ((void)module, !PyArg_ParseTuple(arguments, "O!n", VIEW(view), &offset) || pv_admit(view, offset, sizeof(void *), false)) return NULL;
    return PyLong_FromVoidPtr(pv_read_pointer(view->address + offset));
}

static PyObject *set_pair(PyObject *module, PyObject *arguments) {
    unsigned long long address, first, second;
    if ((void)module, !PyArg_ParseTuple(arguments, "KKK", &address, &first, &second)) return NULL;
    pv_store_pair((char *)(uintptr_t)address, first, second);
    Py_RETURN_NONE;
}

static PyObject *change_link_version(PyObject *module, PyObject *unused) {
    (void)module, (void)unused, pv_link_version++;
    Py_RETURN_NONE;
}

static PyObject *link_version(PyObject *module, PyObject *unused) {
    return (void)module, (void)unused, PyLong_FromUnsignedLongLong(pv_link_version);
}

static PyObject *raw_bytes(PyObject *module, PyObject *arguments) {
    unsigned long long address;
    Py_ssize_t size;
    if ((void)module, !PyArg_ParseTuple(arguments, "Kn", &address, &size)) return NULL;
    return PyMemoryView_FromMemory(size ? (char *)(uintptr_t)address : (char *)"", size, PyBUF_WRITE);
}

PyMethodDef pv_memory_functions[] = {
    {"admit", admit, METH_VARARGS, NULL},
    {"check", check, METH_VARARGS, NULL},
    {"lend", lend, METH_VARARGS, NULL},
    {"addressof", address_of_view, METH_O,
     "addressof(thing, /)\n--\n\nThe address of a struct, an array or a `Ptr`'s target, valid while that object lives."},
    {"real_type", real_type, METH_O, NULL},
    {"copy_of", copy_of, METH_O, NULL},
    {"check_element", check_element, METH_O, NULL},
    {"array_of", array_of, METH_VARARGS, NULL},
    {"slice_of", slice_of, METH_VARARGS, NULL},
    {"pinned_to_place", pinned_to_place, METH_O, NULL},
    {"root_at", root_at, METH_VARARGS, NULL},
    {"owner_at", pv_owner_at, METH_VARARGS, NULL},
    {"layout_of", pv_layout_of, METH_VARARGS, NULL},
    {"borrow", borrow, METH_VARARGS, NULL},
    {"start_of", start_of, METH_O, NULL},
    {"strided_at", strided_at, METH_VARARGS, NULL},
    {"place", place, METH_VARARGS, NULL},
    {"abandon", abandon, METH_O, NULL},
    {"word_in", word_in, METH_VARARGS, NULL},
    {"set_pair", set_pair, METH_VARARGS, NULL},
    {"change_link_version", change_link_version, METH_NOARGS, NULL},
    {"link_version", link_version, METH_NOARGS, NULL},
    {"raw_bytes", raw_bytes, METH_VARARGS, NULL},
    {"note_storable", pv_note_storable, METH_O, NULL},
    {"on_collection", pv_on_collection, METH_VARARGS, NULL},
    {"on_exit", pv_on_exit, METH_NOARGS, NULL},
    {"collect_eagerly", pv_collect_eagerly, METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};
