#include "collector.h"

PyTypeObject *pv_public_array = &pv_array_class, *pv_public_cell = &pv_cell_class;
pv_owner *pv_foreign;

pv_spares pv_spare_views[2];

PV_INLINE View *attach_root(pv_owner *owner, char *address, Type *type, Py_ssize_t length) {
    View *root = pv_blank_view(type, length);
    if (!root) return NULL;
    root->address = address, root->owner = owner, owner->object = root;
    root->flags |= PV_IS_ROOT | (owner->kind == PV_REPLACED ? PV_OLD_VALUE : 0) | (pv_is_foreign(owner) ? PV_UNTRACED : 0);
    if (pv_claim_count) root->made_in = pv_job_tag();
    return root;
}

View *pv_new_root(pv_owner *owner, char *address, Type *type, Py_ssize_t length) {
    if (!owner) return (View *)PyErr_NoMemory();
    View *root = attach_root(owner, address, type, length);
    if (!root) pv_free(owner);
    return root;
}

View *pv_new_empty_root(pv_owner_kind kind) {
    return pv_new_root(pv_describe(kind, &pv_byte_type->layout, NULL, 0), NULL, pv_byte_type, 0);
}

View *pv_new(Type *type, Py_ssize_t length, pv_owner_kind kind) {
    if (pv_ready(type)) return NULL;
    if (pv_is_pointer(type)) pv_note_targets(&type->layout);
    size_t size = type->layout.size;
    char *address;
    bool is_too_large = length != PV_SINGLE && __builtin_mul_overflow(size, (size_t)length, &size);
    pv_owner *owner = is_too_large ? NULL : pv_allocate(kind, &type->layout, size, type->align, &address);
    if (!owner) return PV_REFUSE_NULL("no_memory", "(On)", type, length == PV_SINGLE ? 1 : length);
    View *root = attach_root(owner, address, type, length);
    if (!root) pv_free(owner);
    return root;
}

View *pv_new_struct(Type *type) {
    char *address;
    pv_owner *owner = PV_LIKELY(type->slot_size) ? pv_allocate_in_slot(&type->layout, type->slot_size, &address) : NULL;
    View *root = owner ? attach_root(owner, address, type, PV_SINGLE) : pv_new(type, PV_SINGLE, PV_ALLOCATED);
    if (owner && !root) pv_free(owner);
    return root;
}

View *pv_root_of(pv_owner *owner) {
    if (owner->object) return (View *)Py_NewRef(owner->object);
    Type *type = pv_type_of_layout(owner->layout);
    bool is_single = type->form == PV_STRUCT && pv_count(owner) == 1 && !owner->layout->prefix;
    if (owner->is_native) pv_group_of(owner);
    View *root = attach_root(owner, pv_first_element(owner), type, is_single ? PV_SINGLE : (Py_ssize_t)pv_count(owner));
    if (root && owner->is_shared) Py_INCREF(root);
    return root;
}

static Extra *spare_extra;

Extra *pv_extra(View *root) {
    if (root->extra) return root->extra;
    if (!(root->extra = spare_extra ? spare_extra : PyMem_Calloc(1, sizeof(Extra)))) PyErr_NoMemory();
    spare_extra = NULL;
    return root->extra;
}

/* Touching. */

pv_expiry pv_expiry_of(const View *view) {
    bool is_behind = view->flags & PV_IS_SLICE && view->owner->kind == PV_MOVABLE &&
                     ((Array *)view)->version != ((Array *)pv_root(view))->version;
    return is_behind ? PV_RESIZED : view->owner->expiry;
}

static int check(View *view, bool writes) {
    if (pv_expiry_of(view)) return pv_refuse("expired", "(Oi)", view, pv_expiry_of(view));
    if (!writes || !(view->flags & (PV_CONST | PV_OLD_VALUE))) return 0;
    return pv_refuse(view->flags & PV_CONST ? "read_only" : "replaced", "(O)", view);
}

int pv_admit_slowly(View *view, ptrdiff_t offset, size_t size, bool writes) {
    if (check(view, writes)) return -1;
    if (!pv_claim_count || !size) return 0;
    return pv_wait_for_jobs(view, view->address + offset, size, writes, false) ? -1 : check(view, writes);
}

/* Life. */

static int traverse(View *self, visitproc visit, void *arg) {
    Py_VISIT(self->type);
    if (!self->owner) return 0;
    if (!(self->flags & PV_IS_ROOT)) return visit(self->owner->object, arg);
    if (self->extra) {
        Py_VISIT(self->extra->attributes);
        Py_VISIT(self->extra->held);
        Py_VISIT(self->extra->source);
        Py_VISIT(self->extra->notes);
        Py_VISIT(self->extra->copies);
    }
    return pv_traverse_owner(self->owner, visit, arg);
}

/* A borrowed buffer stays to the end, as its bytes can be read until then. */
static void clear_extra(Extra *extra) {
    Py_CLEAR(extra->attributes);
    Py_CLEAR(extra->held);
    Py_CLEAR(extra->notes);
    Py_CLEAR(extra->copies);
}

static int clear(View *self) {
    if (!(self->flags & PV_IS_ROOT)) return 0;
    pv_clear_owner(self->owner);
    if (self->extra) clear_extra(self->extra);
    return 0;
}

PV_INLINE bool survives(View *self) {
    if (self->flags & PV_IS_ROOT && self->owner->was_lent && pv_exposed_count && pv_is_pointed_to_from_c(self->owner)) {
        pv_share_owner(self->owner);
        if (pv_has_resources(self->owner)) pv_hasten_collection(1);
        pv_keep_alive(self);
        return true;
    }
    return Py_TYPE(self)->tp_finalize && pv_finalizer_revives((PyObject *)self);
}

PV_NOINLINE static void discard_and_unlink(pv_owner *owner) {
    pv_old_targets old;
    old.count = 0;
    if (owner->is_filed) pv_note_old_targets(&old, owner->layout, pv_first_element(owner), pv_count(owner), (ptrdiff_t)owner->layout->size);
    for (size_t i = 0; i < old.count; i++)
        if (old.items[i].owner == owner) old.items[i].owner = NULL;
    pv_discard(owner);
    pv_let_go_of(&old);
}

PV_INLINE void dealloc(View *self) {
    if (survives(self)) return;
    PyObject_GC_UnTrack(self);
    PyTypeObject *cls = Py_TYPE(self);
    pv_owner *owner = self->owner;
    PyObject *root = NULL;
    Extra *extra = NULL;
    bool is_atomic = false;
    if (self->flags & PV_IS_ROOT) {
        extra = self->extra;
        owner->object = NULL, *pv_recent_root(self->address) = NULL;
        bool unlinks = !owner->pins && owner->is_counted && pv_leads_to_resources(owner);
        if ((is_atomic = unlinks || self->edges)) pv_begin_atomic();
        if (self->edges) pv_drop_edges(self);
        if (unlinks) discard_and_unlink(owner);
        else if (!owner->pins) pv_discard(owner);
    } else if (owner) {
        root = owner->object;
        if (self->flags & (PV_IS_LISTED | PV_HAS_FORMER_ROOTS)) pv_forget_part(self);
    }
    if (is_atomic) pv_end_atomic();
    if (self->weak_references) PyObject_ClearWeakRefs((PyObject *)self);
    if (extra) {
        clear_extra(extra);
        Py_CLEAR(extra->source);
        if (spare_extra || !PV_KEEPS_SPARES) PyMem_Free(extra);
        else spare_extra = extra;
    }
    if (self->flags & PV_IS_ARRAY) Py_XDECREF(((Array *)self)->before);
    Py_XDECREF(root);
    Py_XDECREF(self->type);
    pv_spares *spares = &pv_spare_views[!!(self->flags & PV_IS_ARRAY)];
    if (spares->count < PV_MOST_SPARES && pv_is_plain_class(cls)) spares->views[spares->count++] = self;
    else cls->tp_free(self);
    if (cls->tp_flags & Py_TPFLAGS_HEAPTYPE) Py_DECREF(cls);
}

void pv_view_dealloc(View *self) { PV_FREE_VIEW(dealloc, self); }

/* Python's general one is slow, and needed only where a mixin has added to the object. */
void pv_use_own_dealloc(PyTypeObject *cls) {
    PyTypeObject *base = cls;
    while (base->tp_flags & Py_TPFLAGS_HEAPTYPE) base = base->tp_base;
    if (cls->tp_basicsize == base->tp_basicsize && !cls->tp_dictoffset && !(cls->tp_flags & Py_TPFLAGS_MANAGED_DICT))
        cls->tp_dealloc = (destructor)pv_view_dealloc;
}

/* For Python. */

static PyObject *dictionary(PyObject **place) {
    if (!*place) {
        pv_begin_atomic();
        *place = PyDict_New();
        pv_end_atomic();
    }
    return Py_XNewRef(*place);
}

#define GETTER(name, value) \
    static PyObject *get_##name(View *self, void *unused) { return (void)unused, value; }

GETTER(address, PyLong_FromVoidPtr(self->address))
GETTER(const, PyBool_FromLong(self->flags & PV_CONST))
GETTER(is_array, PyBool_FromLong(self->flags & PV_IS_ARRAY))
GETTER(root, Py_NewRef(pv_root(self)))
GETTER(kind, PyLong_FromLong(self->owner->kind))
GETTER(expiry, PyLong_FromLong(pv_expiry_of(self)))
GETTER(allocation, Py_BuildValue("(Nn)", PyLong_FromVoidPtr(pv_start(self->owner)), (Py_ssize_t)self->owner->size))
GETTER(elements, Py_BuildValue("(Onn)", self->type, pv_length(self), pv_stride(self)))
GETTER(source, Py_NewRef(pv_root(self)->extra && pv_root(self)->extra->source ? pv_root(self)->extra->source : Py_None))
GETTER(attributes, pv_extra(pv_root(self)) ? dictionary(&pv_root(self)->extra->attributes) : NULL)
GETTER(notes, pv_extra(pv_root(self)) ? dictionary(&pv_root(self)->extra->notes) : NULL)

#define PROPERTY(name) {"_pv_" #name, (getter)get_##name, NULL, NULL, NULL}

static PyGetSetDef properties[] = {
    PROPERTY(address), PROPERTY(const), PROPERTY(is_array), PROPERTY(root), PROPERTY(kind), PROPERTY(expiry),
    PROPERTY(allocation), PROPERTY(elements), PROPERTY(source), PROPERTY(attributes), PROPERTY(notes), {0},
};

static PyObject *as_bytes(View *self, PyObject *unused) {
    (void)unused;
    if (pv_admit_whole(self, false)) return NULL;
    size_t size = self->type->layout.size, length = (size_t)pv_length(self);
    if (pv_is_dense(self)) return PyBytes_FromStringAndSize(self->address, (Py_ssize_t)(size * length));
    PyObject *bytes = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)(size * length));
    for (size_t i = 0; bytes && i < length; i++)
        memcpy(PyBytes_AS_STRING(bytes) + i * size, self->address + (ptrdiff_t)i * pv_stride(self), size);
    return bytes;
}

static PyMethodDef methods[] = {
    {"__bytes__", PV_METHOD(as_bytes), METH_NOARGS, NULL},
    {"__array__", PV_METHOD(pv_as_numpy), METH_VARARGS | METH_KEYWORDS, NULL},
    {NULL, NULL, 0, NULL},
};

PyTypeObject pv_view_class = {
    PV_STATIC_TYPE("View", View), .tp_flags = PV_BASE_FLAGS, .tp_getset = properties, .tp_methods = methods,
    .tp_weaklistoffset = offsetof(View, weak_references), .tp_as_buffer = &pv_buffer_procs,
    .tp_traverse = (traverseproc)traverse, .tp_clear = (inquiry)clear, .tp_dealloc = (destructor)pv_view_dealloc,
};
