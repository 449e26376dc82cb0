/* The way back from an address to its view. If Python made the memory, that has its real class. */
#include "view.h"

static View *spare_arguments; /* the root of the last callback's arguments, if nothing kept it */

static pv_owner *foreign_owner(pv_origin *origin) {
    if (origin->owner) return origin->owner;
    View *root = spare_arguments ? spare_arguments : pv_new_empty_root(PV_ARGUMENT);
    spare_arguments = NULL;
    return origin->owner = root ? root->owner : NULL;
}

int pv_expire_arguments(pv_origin *origin, PyObject *name) {
    pv_owner *owner = origin->owner;
    View *root = owner->object;
    if (Py_REFCNT(root) == 1 && !root->extra && !spare_arguments) return spare_arguments = root, 0;
    owner->expiry = PV_RETURNED;
    PyObject *copies = root->extra ? root->extra->copies : NULL;
    for (Py_ssize_t i = 0; copies && i < PyList_GET_SIZE(copies); i++)
        ((View *)PyList_GET_ITEM(copies, i))->owner->expiry = PV_RETURNED;
    bool has_failed = PyErr_Occurred();
    if (owner->exports && !has_failed) PyGC_Collect(); /* it may only be garbage */
    int status = owner->exports && !has_failed ? pv_refuse("kept_buffer", "(O)", name) : 0;
    Py_DECREF(root);
    return status;
}

/* The owner of data at an address, and the offset in it. */
PV_INLINE pv_owner *data_owner(char *address, size_t size, size_t *offset) {
    pv_owner *owner = pv_find(address, size);
    if (!owner || owner->kind == PV_FUNCTION) return NULL;
    *offset = (size_t)(address - pv_start(owner));
    return *offset < owner->size || !*offset ? owner : NULL;
}

Type *pv_real_type(const View *view) {
    if (view->flags & (PV_IS_ROOT | PV_IS_ARRAY) || (pv_is_foreign(view->owner) && view->owner->kind != PV_MOVED))
        return view->type;
    Type *real = pv_type_in(view->owner, (size_t)(view->address - pv_root(view)->address), view->type);
    return real ? real : view->type;
}

static int check_reinterpreted(View *root, size_t offset, Type *type, Py_ssize_t length) {
    pv_owner *owner = root->owner;
    size_t size = type->layout.size * (size_t)(length == PV_SINGLE ? 1 : length);
    if (!owner->layout->pointer_count && !root->type->has_slots && offset + size <= owner->size) return 0;
    return pv_refuse("not_there", "(OnOn)", root, (Py_ssize_t)offset, type, length);
}

/* A struct that C has moved: its native fields are here, and the rest is with the original. */
static View *moved(char *address, Type *type, bool is_const, pv_origin *origin) {
    char *home = pv_read_pointer(address + type->userdata);
    pv_owner *owner = pv_find(home, type->layout.size), *parent;
    View *original = owner && owner->kind != PV_FUNCTION ? owner->object : NULL;
    if (!original || original->address != home || original->flags & PV_IS_ARRAY || !pv_is_a(original->type, type)) return NULL;
    if (!(parent = foreign_owner(origin))) return NULL;
    pv_begin_atomic();
    View *copy = pv_new_root(pv_describe(PV_MOVED, owner->layout, address, owner->size), address, original->type, PV_SINGLE);
    Extra *extra = copy ? pv_extra(copy) : NULL, *parents = extra && parent != pv_foreign ? pv_extra(parent->object) : NULL;
    if (extra) {
        copy->flags |= is_const ? PV_CONST : 0;
        extra->source = Py_NewRef(original);
        extra->attributes = original->extra ? Py_XNewRef(original->extra->attributes) : NULL;
    }
    if (parents && (parents->copies || (parents->copies = PyList_New(0)))) PyList_Append(parents->copies, (PyObject *)copy);
    pv_end_atomic();
    if (PyErr_Occurred()) Py_CLEAR(copy);
    return copy;
}

PV_NOINLINE static PyObject *any_view_at(char *address, Type *type, bool is_const, pv_origin *origin) {
    if (pv_ready(type)) return NULL;
    size_t offset;
    unsigned flags = is_const ? PV_CONST : 0;
    pv_owner *owner = data_owner(address, type->layout.size, &offset);
    Type *real = owner ? pv_type_in(owner, offset, type) : NULL;
    if (PV_LIKELY(real && owner->object)) return pv_part(owner, address, real, PV_SINGLE, flags);
    if (!real && type->form == PV_STRUCT && type->userdata >= 0) {
        View *copy = moved(address, type, is_const, origin);
        if (copy || PyErr_Occurred()) return (PyObject *)copy;
    }
    if (!owner && pv_paused_visits) real = pv_type_of_local(address, type);
    if (!owner) return foreign_owner(origin) ? pv_part(origin->owner, address, real ? real : type, PV_SINGLE, flags) : NULL;
    View *root = pv_root_of(owner);
    PyObject *view = NULL;
    if (root && (real || !check_reinterpreted(root, offset, type, PV_SINGLE)))
        view = pv_part(owner, address, real ? real : type, PV_SINGLE, flags | (real ? 0 : PV_UNTRACED));
    Py_XDECREF(root);
    return view;
}

/* The commonest cases need no frame: a small struct that Python has seen, and one of its own fields. */
PyObject *pv_view_at(char *address, Type *type, bool is_const, pv_origin *origin) {
    pv_owner *owner = pv_is_in_page(address) ? pv_find_in_page(address) : NULL;
    View *root = owner ? owner->object : NULL;
    if (!root || root->flags & PV_IS_ARRAY) return any_view_at(address, type, is_const, origin);
    if (root->address == address && root->type == type && !is_const) return Py_NewRef(root);
    bool may_be_base = type->base_count - 1 >= PV_LISTED_BASES || root->type->bases[type->base_count - 1] == type->cls;
    PyObject *fields = may_be_base || root->type->has_overlaps ? NULL : root->type->fields;
    for (Py_ssize_t i = 0; fields && i < PyTuple_GET_SIZE(fields) && pv_field_at(fields, i)->offset <= address - root->address; i++)
        if (pv_field_at(fields, i)->type == type && root->address + pv_field_at(fields, i)->offset == address)
            return pv_part(owner, address, type, PV_SINGLE, is_const ? PV_CONST : 0);
    return any_view_at(address, type, is_const, origin);
}

static bool is_exactly(pv_owner *owner, size_t offset, Type *element) {
    Type *real = pv_type_in(owner, offset, element);
    return real && pv_same_type(real, element);
}

PyObject *pv_array_at(char *address, Type *element, Py_ssize_t length, bool is_const, pv_origin *origin) {
    if (pv_check_element(element)) return NULL;
    size_t size, offset, each = element->layout.size;
    if (length < 0 || __builtin_mul_overflow(each, (size_t)length, &size) || size >> PV_ADDRESS_BITS || (length && !address))
        return PV_REFUSE_NULL("no_elements", "(On)", element, length);
    unsigned flags = is_const ? PV_CONST : 0;
    pv_owner *owner = length ? data_owner(address, size, &offset) : NULL;
    if (!owner)
        return foreign_owner(origin) ? (PyObject *)pv_slice(origin->owner, address, element, length, (Py_ssize_t)each, flags) : NULL;
    View *root = pv_root_of(owner);
    if (!root) return NULL;
    bool is_whole = !offset && size == owner->size && root->flags & PV_IS_ARRAY && owner->kind != PV_MOVABLE &&
                    pv_same_type(root->type, element) && pv_is_dense(root);
    if (is_whole && (root->flags & PV_CONST || !is_const)) return (PyObject *)root;
    bool is_real = is_whole || (is_exactly(owner, offset, element) && is_exactly(owner, offset + size - each, element));
    Array *array = NULL;
    if (is_real || !check_reinterpreted(root, offset, element, length))
        array = pv_slice(owner, address, element, length, (Py_ssize_t)each, flags | (is_real ? 0 : PV_UNTRACED));
    Py_DECREF(root);
    return (PyObject *)array;
}

Array *pv_bytes_at(char *address, size_t size, bool is_const, pv_owner *owner, pv_origin *origin) {
    size_t offset;
    if (!owner && size && (owner = data_owner(address, size, &offset))) {
        /* Borrowed buffers may overlap, so this may be another's. */
        if (offset + size > owner->size || (owner->is_read_only && !is_const)) owner = NULL;
    }
    View *root = owner || (owner = foreign_owner(origin)) ? pv_root_of(owner) : NULL;
    Array *bytes = root ? pv_slice(owner, address, pv_byte_type, (Py_ssize_t)size, 1, is_const ? PV_CONST : 0) : NULL;
    Py_XDECREF(root);
    return bytes;
}
