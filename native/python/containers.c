/* The steps that pyvtable/containers/ builds its methods from. Each happens whole or not at all. */
#include "containers.h"

#include "collector.h"

static pv_container *header_of(View *self) { return (pv_container *)self->address; }
static Type *items_type(View *self) { return pv_items_type(self->type); }
static bool is_const(View *self) { return self->flags & PV_CONST; }

/* Nothing that runs Python comes between this and the items. */
static int admit(View *self, bool writes) {
    const pv_layout *layout = &items_type(self)->layout;
    for (size_t i = 0; i < layout->pointer_count; i++)
        if (pv_ready(pv_type_of_layout(layout->pointers[i].target))) return -1;
    return pv_admit(self, 0, sizeof(pv_container), writes);
}

static uint64_t new_version(void) {
    static uint64_t last = PV_HOST_USER;
    return ++last;
}

/* A word that stays the container's `user` for as long as nothing changes it. */
static uint64_t version_of(View *self) {
    pv_container *container = header_of(self);
    uint64_t user = __atomic_load_n(&container->user, __ATOMIC_ACQUIRE), version;
    if (!user || user >= PV_HOST_USER || pv_session_state(user) == PV_ENDED) return user;
    return pv_take_container_for(version = new_version(), container) ? version : PV_HOST_IS_USING;
}

enum { FAILED = -1, BEGUN, OUT_OF_DATE };

typedef struct {
    View *view;
    pv_items *items; /* as it began */
} change;

/* `version` is NULL or None for any. Unless it has BEGUN, there is nothing to end. */
static int begin_change(change *change, View *self, PyObject *version) {
    pv_collect_if_due();
    if (admit(self, true)) return FAILED;
    pv_container *container = header_of(self);
    uint64_t expected = version && version != Py_None ? PyLong_AsUnsignedLongLong(version) : PV_HOST_IS_USING;
    if (PyErr_Occurred()) return FAILED;
    if (version && version != Py_None && expected != PV_HOST_IS_USING) {
        if (!__atomic_compare_exchange_n(&container->user, &expected, PV_HOST_IS_USING, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST))
            return OUT_OF_DATE;
    } else if ((version && version != Py_None) || !pv_take_container_for(PV_HOST_IS_USING, container)) {
        return pv_refuse("container_in_use", "()");
    }
    change->view = self, change->items = pv_items_of(container);
    return pv_begin_atomic(), BEGUN;
}

/* `staged` are the items that have been stored, if any. */
static int end_change(change *change, pv_change outcome, pv_staged *staged) {
    View *self = change->view;
    if (header_of(self)->changes & 1) pv_end_change(header_of(self));
    pv_items *items = pv_items_of(header_of(self));
    pv_owner *owner = pv_find((char *)items, 1);
    if (owner && (items != change->items || (staged && staged->kept))) pv_link(self->owner, owner);
    for (Py_ssize_t i = 0; owner && staged && staged->kept && i < PyList_GET_SIZE(staged->kept); i++) {
        pv_owner *target = ((View *)PyList_GET_ITEM(staged->kept, i))->owner;
        if (target->is_filed) pv_share_owner(target), pv_link(owner, target);
    }
    bool has_pointers = items_type(self)->layout.pointer_count;
    if (has_pointers && !staged && pv_leads_to_resources(self->owner)) pv_hasten_collection(1);
    pv_link_version += has_pointers || items != change->items;
    __atomic_store_n(&header_of(self)->user, new_version(), __ATOMIC_RELEASE);
    pv_end_atomic();
    return outcome == PV_CHANGED ? 0 : (PyErr_NoMemory(), -1);
}

/* Reading. Items are copied, and again if compiled code has changed them meanwhile. No Python runs until they are whole. */

enum { MOST_SPINS = 100, NAP_US = 20, PATIENCE_NS = 50 * 1000 * 1000 };

/* Copies some of `items`, which it has begun unless it fails. Gives how many, or -1. */
typedef Py_ssize_t copier(Type *type, pv_items *items, pv_staged *copy, void *context);

PV_NOINLINE static bool is_worth_waiting(pv_container *container, unsigned attempt, int64_t *end) {
    if (attempt < MOST_SPINS && *end == 0) return true;
    if (!*end) *end = pv_now_ns() + PATIENCE_NS;
    pv_sleep_us(NAP_US);
    bool waits_for_us = pv_session_state(__atomic_load_n(&container->user, __ATOMIC_ACQUIRE)) == PV_PAUSED && pv_changes_of(container) & 1;
    return !waits_for_us && pv_now_ns() < *end;
}

PV_INLINE Py_ssize_t copy_whole(View *self, copier *copy_some, pv_staged *copy, void *context) {
    if (admit(self, false)) return -1;
    pv_container *container = header_of(self);
    int64_t end = 0;
    for (unsigned attempt = 0;; attempt++) {
        uint64_t stamp = pv_changes_of(container);
        if (PV_LIKELY(!(stamp & 1)) || pv_was_read_whole(container, stamp)) {
            Py_ssize_t count = copy_some(items_type(self), pv_items_of(container), copy, context);
            if (count < 0 || PV_LIKELY(pv_was_read_whole(container, stamp))) return count;
            pv_end_staging(copy);
            if (count > MOST_SPINS) attempt = MOST_SPINS;
        }
        if (!is_worth_waiting(container, attempt, &end)) return pv_refuse("container_in_use", "()");
    }
}

typedef struct { Py_ssize_t start, stop, step; } slice;

static Py_ssize_t copy_slice(Type *type, pv_items *items, pv_staged *copy, void *context) {
    slice own = *(slice *)context;
    Py_ssize_t count = PySlice_AdjustIndices((Py_ssize_t)pv_item_count(items), &own.start, &own.stop, own.step), size = (Py_ssize_t)type->layout.size;
    if (pv_begin_staging(copy, (size_t)(count * size))) return -1;
    const char *first = (char *)items + type->layout.prefix + own.start * size;
    if (own.step == 1) pv_move_items(copy->bytes, first, (size_t)(count * size));
    else for (Py_ssize_t i = 0; i < count; i++) pv_move_items(copy->bytes + i * size, first + i * own.step * size, (size_t)size);
    return count;
}

static PyObject *load_slice(View *self, slice part) {
    pv_staged copy;
    Py_ssize_t count = copy_whole(self, copy_slice, &copy, &part);
    return count < 0 ? NULL : pv_load_items(items_type(self), &copy, (size_t)count, is_const(self));
}

/* `item` may be NULL. */
PV_INLINE Py_ssize_t copy_one(Type *type, const void *item, pv_staged *copy) {
    if (pv_begin_staging(copy, item ? type->layout.size : 0)) return -1;
    if (item) pv_move_items(copy->bytes, item, type->layout.size);
    return item != NULL;
}

static PyObject *answer(int status) { return status == FAILED ? NULL : PyBool_FromLong(status != OUT_OF_DATE); }

static View *new_container(Type *header) {
    View *made = pv_new(header, PV_SINGLE, PV_ALLOCATED);
    if (made) header_of(made)->items = &pv_no_items.entries;
    return made;
}

/* Both kinds. */

static PyObject *empty(PyObject *cls, PyObject *unused) { return (void)unused, (PyObject *)new_container(pv_known_type(cls)); }

static PyObject *get_version(View *self, PyObject *unused) {
    return (void)unused, admit(self, false) ? NULL : PyLong_FromUnsignedLongLong(version_of(self));
}

static PyObject *snapshot(View *self, PyObject *unused) { return (void)unused, load_slice(self, (slice){0, PY_SSIZE_T_MAX, 1}); }

static PyObject *clear(View *self, PyObject *unused) {
    change change;
    if ((void)unused, begin_change(&change, self, NULL)) return NULL;
    pv_begin_change(header_of(self));
    pv_set_items(header_of(self), &pv_no_items);
    return end_change(&change, PV_CHANGED, NULL), Py_NewRef(Py_None);
}

PyTypeObject pv_container_class = {
    PV_STATIC_TYPE("Container", View), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .tp_base = &pv_view_class,
    .tp_methods = (PyMethodDef[]){
        {"_pv_empty", empty, METH_NOARGS | METH_CLASS, NULL},
        {"_pv_version", PV_METHOD(get_version), METH_NOARGS, NULL},
        {"_pv_snapshot", PV_METHOD(snapshot), METH_NOARGS, NULL},
        {"clear", PV_METHOD(clear), METH_NOARGS, NULL},
        {NULL, NULL, 0, NULL},
    },
};

/* Lists. */

static char *item_at(View *self, pv_items *items, size_t index) { return (char *)(items + 1) + index * items_type(self)->layout.size; }

static Py_ssize_t list_length(View *self) { return admit(self, false) ? -1 : (Py_ssize_t)pv_item_count(pv_items_of(header_of(self))); }

PV_INLINE Py_ssize_t copy_element(Type *type, pv_items *items, pv_staged *copy, void *context) {
    Py_ssize_t index = *(Py_ssize_t *)context;
    size_t count = pv_item_count(items), position = (size_t)index + (index < 0 ? count : 0);
    return copy_one(type, position < count ? (char *)(items + 1) + position * type->layout.size : NULL, copy);
}

static PyObject *list_item(View *self, Py_ssize_t index) {
    pv_staged copy;
    Py_ssize_t count = copy_whole(self, copy_element, &copy, &index);
    if (count <= 0) return count ? NULL : PyErr_Format(PyExc_IndexError, "list index out of range");
    return pv_load_item(items_type(self), &copy, is_const(self));
}

static PyObject *list_subscript(View *self, PyObject *index) {
    slice part;
    if (PySlice_Check(index)) return PySlice_Unpack(index, &part.start, &part.stop, &part.step) ? NULL : load_slice(self, part);
    if (!PyIndex_Check(index))
        return PyErr_Format(PyExc_TypeError, "list indices must be integers or slices, not %.200s", Py_TYPE(index)->tp_name);
    Py_ssize_t position = PyNumber_AsSsize_t(index, PyExc_IndexError);
    return position == -1 && PyErr_Occurred() ? NULL : list_item(self, position);
}

static int stage_elements(View *self, pv_staged *staged, PyObject *const *values, size_t count) {
    Type *items = items_type(self);
    if (pv_begin_staging(staged, count * items->layout.size)) return -1;
    for (size_t i = 0; i < count; i++)
        if (pv_stage(staged, pv_field_at(items->fields, 0)->type, i * items->layout.size, values[i], false))
            return pv_end_staging(staged), pv_locate("item_of", "(O)", self->type);
    return 0;
}

static int splice(View *self, Py_ssize_t start, Py_ssize_t stop, PyObject *const *values, size_t added, PyObject *version) {
    const pv_layout *layout = &items_type(self)->layout;
    pv_staged staged;
    change change;
    if (stage_elements(self, &staged, values, added)) return FAILED;
    int status = begin_change(&change, self, version);
    if (status == BEGUN) {
        size_t removed = (size_t)PySlice_AdjustIndices((Py_ssize_t)change.items->count, &start, &stop, 1);
        pv_change outcome = added > removed ? pv_make_room(NULL, header_of(self), layout, added - removed) : PV_CHANGED;
        if ((size_t)start < change.items->count) pv_begin_change(header_of(self));
        if (!outcome) pv_splice(pv_items_of(header_of(self)), layout->size, (size_t)start, removed, staged.bytes, added);
        status = end_change(&change, outcome, added ? &staged : NULL);
    }
    pv_end_staging(&staged);
    return status;
}

static PyObject *append(View *self, PyObject *value) {
    return splice(self, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, &value, 1, NULL) ? NULL : Py_NewRef(Py_None);
}

/* _pv_splice(start, stop, a tuple of values, version) */
static PyObject *splice_method(View *self, PyObject *arguments) {
    Py_ssize_t start, stop;
    PyObject *values, *version = NULL;
    if (!PyArg_ParseTuple(arguments, "nnO!|O", &start, &stop, &PyTuple_Type, &values, &version)) return NULL;
    return answer(splice(self, start, stop, PySequence_Fast_ITEMS(values), (size_t)PyTuple_GET_SIZE(values), version));
}

/* _pv_rewrite(version, the new length, a tuple of positions, a tuple of their values). Those cover all that is new. */
static PyObject *rewrite(View *self, PyObject *arguments) {
    const pv_layout *layout = &items_type(self)->layout;
    Py_ssize_t length;
    PyObject *version, *positions, *values;
    pv_staged staged;
    change change;
    if (!PyArg_ParseTuple(arguments, "OnO!O!", &version, &length, &PyTuple_Type, &positions, &PyTuple_Type, &values) ||
        stage_elements(self, &staged, PySequence_Fast_ITEMS(values), (size_t)PyTuple_GET_SIZE(values)))
        return NULL;
    int status = begin_change(&change, self, version);
    if (status == BEGUN) {
        size_t count = change.items->count;
        pv_change outcome = (size_t)length > count ? pv_make_room(NULL, header_of(self), layout, (size_t)length - count) : PV_CHANGED;
        pv_items *items = pv_items_of(header_of(self));
        pv_begin_change(header_of(self));
        for (Py_ssize_t i = 0; !outcome && i < PyTuple_GET_SIZE(positions); i++)
            pv_move_items(item_at(self, items, PyLong_AsSize_t(PyTuple_GET_ITEM(positions, i))), staged.bytes + (size_t)i * layout->size, layout->size);
        if (!outcome && (size_t)length != count) __atomic_store_n(&items->count, (size_t)length, __ATOMIC_RELEASE);
        status = end_change(&change, outcome, &staged);
    }
    pv_end_staging(&staged);
    return answer(status);
}

PyTypeObject pv_list_class = {
    PV_STATIC_TYPE("List", View), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .tp_base = &pv_container_class,
    .tp_iter = PySeqIter_New,
    .tp_as_mapping = &(PyMappingMethods){(lenfunc)list_length, (binaryfunc)list_subscript, NULL},
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)list_length, .sq_item = (ssizeargfunc)list_item},
    .tp_methods = (PyMethodDef[]){
        {"append", PV_METHOD(append), METH_O, NULL},
        {"_pv_splice", PV_METHOD(splice_method), METH_VARARGS, NULL},
        {"_pv_rewrite", PV_METHOD(rewrite), METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    },
};

/* Dicts. */

static pv_table *table_of(View *self) { return (pv_table *)pv_items_of(header_of(self)); }

static Py_ssize_t count_entries(Type *type, pv_items *items, pv_staged *copy, void *length) {
    *(Py_ssize_t *)length = (Py_ssize_t)__atomic_load_n(&((pv_table *)items)->length, __ATOMIC_RELAXED);
    return copy_one(type, NULL, copy);
}

static Py_ssize_t dict_length(View *self) {
    pv_staged nothing;
    Py_ssize_t length = 0;
    return copy_whole(self, count_entries, &nothing, &length) ? -1 : length;
}

/* The entry at `offset`. With no value, only its key. */
static int stage_entry(View *self, pv_staged *staged, size_t offset, PyObject *key, PyObject *value) {
    Field *keys = pv_field_at(items_type(self)->fields, 0), *values = pv_field_at(items_type(self)->fields, 1);
    *(uint64_t *)(staged->bytes + offset) = PV_LIVE;
    if (pv_stage(staged, keys->type, offset + (size_t)keys->offset, key, true)) return pv_locate("key_of", "(O)", self->type);
    return value && pv_stage(staged, values->type, offset + (size_t)values->offset, value, false) ? pv_locate("item_of", "(O)", self->type) : 0;
}

static Py_ssize_t copy_entry(Type *type, pv_items *items, pv_staged *copy, void *key) {
    return copy_one(type, pv_dict_find((pv_table *)items, type->layout.size, type->key_form, key), copy);
}

/* _pv_find(key): its key and value, or None. It raises for a key that could not be stored. */
static PyObject *find(View *self, PyObject *key) {
    pv_staged staged, copy;
    if (pv_begin_staging(&staged, items_type(self)->layout.size)) return NULL;
    Py_ssize_t count = stage_entry(self, &staged, 0, key, NULL) ? -1 : copy_whole(self, copy_entry, &copy, (uint64_t *)staged.bytes + 1);
    PyObject *pair = count > 0 ? pv_load_item(items_type(self), &copy, is_const(self)) : count ? NULL : Py_NewRef(Py_None);
    pv_end_staging(&staged);
    return pair;
}

/* _pv_put(a tuple of keys, a tuple of values, version) */
static PyObject *put(View *self, PyObject *arguments) {
    Type *items = items_type(self);
    PyObject *keys, *values, *version = NULL;
    pv_staged staged;
    change change;
    if (!PyArg_ParseTuple(arguments, "O!O!|O", &PyTuple_Type, &keys, &PyTuple_Type, &values, &version)) return NULL;
    size_t count = (size_t)PyTuple_GET_SIZE(keys), size = items->layout.size;
    if (pv_begin_staging(&staged, count * size)) return NULL;
    int status = 0;
    for (size_t i = 0; !status && i < count; i++) status = stage_entry(self, &staged, i * size, PyTuple_GET_ITEM(keys, i), PyTuple_GET_ITEM(values, i));
    if (!status && (status = begin_change(&change, self, version)) == BEGUN) {
        pv_change outcome = PV_CHANGED;
        pv_begin_change(header_of(self));
        for (size_t i = 0; !outcome && i < count; i++)
            outcome = pv_dict_put(NULL, header_of(self), &items->layout, items->key_form, (uint64_t *)(staged.bytes + i * size), false);
        status = end_change(&change, outcome, &staged);
    }
    pv_end_staging(&staged);
    return answer(status);
}

/* _pv_remove(a key that it has, or None for its last; version) */
static PyObject *remove_entry(View *self, PyObject *arguments) {
    Type *items = items_type(self);
    PyObject *key, *version;
    pv_staged staged;
    change change;
    if (!PyArg_ParseTuple(arguments, "OO", &key, &version) || pv_begin_staging(&staged, items->layout.size)) return NULL;
    int status = key == Py_None ? 0 : stage_entry(self, &staged, 0, key, NULL);
    if (!status && (status = begin_change(&change, self, version)) == BEGUN) {
        pv_table *table = table_of(self);
        pv_begin_change(header_of(self));
        char *entry = key == Py_None ? pv_dict_last(table, items->layout.size)
                                     : pv_dict_find(table, items->layout.size, items->key_form, (uint64_t *)staged.bytes + 1);
        if (entry) pv_dict_remove(table, &items->layout, items->key_form, (uint64_t *)entry);
        status = end_change(&change, PV_CHANGED, NULL);
    }
    pv_end_staging(&staged);
    return answer(status);
}

typedef struct { Py_ssize_t start, step, found; } search;

static Py_ssize_t copy_nearest(Type *type, pv_items *items, pv_staged *copy, void *context) {
    search *own = context;
    size_t count = pv_item_count(items);
    for (size_t i = own->start < 0 ? count - 1 : (size_t)own->start; i < count; i += (size_t)own->step) {
        uint64_t *entry = pv_entry_at((pv_table *)items, type->layout.size, i);
        if (__atomic_load_n(entry, __ATOMIC_ACQUIRE) == PV_LIVE) return own->found = (Py_ssize_t)i, copy_one(type, entry, copy);
    }
    return copy_one(type, NULL, copy);
}

/* _pv_next(position, step): the position and the pair of the nearest entry from there, or None. -1 is the last. */
static PyObject *next_entry(View *self, PyObject *arguments) {
    search own;
    pv_staged copy;
    Py_ssize_t count = PyArg_ParseTuple(arguments, "nn", &own.start, &own.step) ? copy_whole(self, copy_nearest, &copy, &own) : -1;
    if (count <= 0) return count ? NULL : Py_NewRef(Py_None);
    return Py_BuildValue("(nN)", own.found, pv_load_item(items_type(self), &copy, is_const(self)));
}

PyTypeObject pv_dict_class = {
    PV_STATIC_TYPE("Dict", View), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .tp_base = &pv_container_class,
    .tp_as_mapping = &(PyMappingMethods){(lenfunc)dict_length, NULL, NULL},
    .tp_methods = (PyMethodDef[]){
        {"_pv_find", PV_METHOD(find), METH_O, NULL},
        {"_pv_put", PV_METHOD(put), METH_VARARGS, NULL},
        {"_pv_remove", PV_METHOD(remove_entry), METH_VARARGS, NULL},
        {"_pv_next", PV_METHOD(next_entry), METH_VARARGS, NULL},
        {NULL, NULL, 0, NULL},
    },
};

/* Types and fields. */

void pv_prepare_container_class(Type *header) {
    header->layout.has_subclass = false, header->has_native_objects = true;
    header->cls->tp_as_buffer->bf_getbuffer = NULL; /* its own bytes are not its items */
    pv_use_own_dealloc(header->cls);
}

/* describe_items(their type, its prefix, the form of its keys) */
PyObject *pv_describe_items(PyObject *module, PyObject *arguments) {
    Type *items;
    Py_ssize_t prefix;
    unsigned long long form;
    if ((void)module, !PyArg_ParseTuple(arguments, "O!nK", &pv_type_class, &items, &prefix, &form) || pv_ready(items)) return NULL;
    items->layout.prefix = (size_t)prefix, items->key_form = form, items->has_native_objects = true;
    Py_RETURN_NONE;
}

static int fill(Type *header, View *parent, char *location) {
    View *made = new_container(header);
    if (!made) return -1;
    pv_begin_atomic();
    bool is_first = pv_set_if_null(location, made->address);
    int status = is_first ? pv_keep(parent, location, made->owner) : 0;
    pv_link_version++;
    pv_drop_later(made);
    pv_end_atomic();
    return status;
}

PyObject *pv_first_container(Type *header, View *parent, char *location) {
    if (!(parent->flags & PV_CONST)) {
        pv_origin origin = pv_origin_of(NULL);
        return fill(header, parent, location) ? NULL : pv_view_at(pv_read_pointer(location), header, false, &origin);
    }
    View *made = new_container(header);
    if (made) made->flags |= PV_CONST;
    return (PyObject *)made;
}

int pv_fill_container_fields(View *source, const char *first, ptrdiff_t stride, Type *element, Py_ssize_t count) {
    PV_EACH_POINTER(pointer, location, &element->layout, first, (size_t)count, stride) {
        Type *target = pointer->kind == PV_TO_ONE ? pv_type_of_layout(pointer->target) : NULL;
        if (target && target->is_container && !pv_read_pointer(location) && fill(target, source, location)) return -1;
    }
    return 0;
}

/* slots_of_set(set): each slot's key, or None. */
PyObject *pv_slots_of_set(PyObject *module, PyObject *given) {
    PySetObject *set = (PySetObject *)given;
    PyObject *slots = ((void)module, PyList_New(set->mask + 1));
    for (Py_ssize_t i = 0; slots && i <= set->mask; i++)
        PyList_SET_ITEM(slots, i, Py_NewRef(set->table[i].key && set->table[i].hash != -1 ? set->table[i].key : Py_None));
    return slots;
}
