/* The slots that need no lock for a view in this thread's row: see host_batches.h.
 *
 * Each takes only what is plain and right, and leaves the rest to the locking slot that it stands before. */
#include "host_batches.h"

#ifdef Py_GIL_DISABLED

enum { KNOWN_FIELDS = 32 };

static struct {
    descrgetfunc get_field;
    setattrofunc set_attribute;
    getter get_value;
    setter set_value;
    lenfunc length;
    binaryfunc get_item;
    objobjargproc set_item;
    iternextfunc next;
} locking;

/* Other threads change only the other bits of these words. */
PV_UNCHECKED_INLINE bool is_usual(const View *view, bool writes) {
    if (view->flags & (PV_MAY_BE_STALE | PV_OLD_VALUE | (writes ? PV_CONST : 0)) || view->owner->expiry) return false;
    return !(view->flags & PV_IS_ARRAY) || !((Array *)view)->before;
}

/* Its place in the row, or NULL. */
PV_INLINE const struct pv_own *own(const void *object, bool writes) {
    const pv_row *row = pv_batching.row;
    for (size_t i = 0; row && i < row->count; i++)
        if (row->views[i].view == object) return is_usual(object, writes) ? &row->views[i] : NULL;
    return NULL;
}

PV_UNCHECKED_INLINE PyObject *known_member(const Type *type, uint64_t word) { return word < PV_FIRST_MEMBERS ? type->members[word] : NULL; }

PV_INLINE bool load(Type *type, const View *view, ptrdiff_t offset, PyObject **value) {
    if (!pv_is_number(type)) return false;
    if (type->form != PV_ENUM) return *value = pv_number_from_c(type, view->address + offset), true;
    uint64_t word = 0;
    memcpy(&word, view->address + offset, type->layout.size);
    return (*value = Py_XNewRef(known_member(type, word)));
}

PV_INLINE bool store(Type *type, const View *view, ptrdiff_t offset, PyObject *value) {
    uint64_t word;
    if (!value || !pv_is_number(type) || !pv_plain_number(type, value, &word)) return false;
    return pv_write_number(view->address + offset, type->layout.size, word), true;
}

/* Structs. */

PV_INLINE bool is_native_field_of(const Field *field, PyObject *instance) {
    return field->type && field->cls && (Py_TYPE(instance) == field->cls || PyType_IsSubtype(Py_TYPE(instance), field->cls));
}

static void want_part(const struct pv_own *parent, const Field *field) {
    PyObject *fields = parent->view->type->fields;
    pv_wanted_part wanted = {(size_t)(parent - pv_batching.row->views), 0};
    while (wanted.field < PyTuple_GET_SIZE(fields) && pv_field_at(fields, wanted.field) != field) wanted.field++;
    for (size_t i = 0; i < pv_batching.part_count; i++)
        if (pv_batching.parts[i].parent == wanted.parent && pv_batching.parts[i].field == wanted.field) return;
    if (pv_batching.part_count < PV_MOST_PARTS) pv_batching.parts[pv_batching.part_count++] = wanted;
}

static bool load_part(const struct pv_own *parent, const Field *field, PyObject **value) {
    if (field->type->form != PV_STRUCT && field->type->form != PV_ARRAY) return false;
    const View *whole = parent->view;
    for (const struct pv_own *each = parent, *end = pv_batching.row->views + pv_batching.row->count; each < end; each++) {
        View *part = each->view;
        if (each->field != field || !part || part->address != whole->address + field->offset) continue;
        if (part->owner == whole->owner && is_usual(part, true) == is_usual(whole, true) && is_usual(part, false)) return *value = Py_NewRef(part), true;
    }
    return want_part(parent, field), false;
}

static PyObject *get_field(PyObject *self, PyObject *instance, PyObject *cls) {
    Field *field = (Field *)self;
    const struct pv_own *place = instance ? own(instance, false) : NULL;
    PyObject *value;
    if (place && is_native_field_of(field, instance) && (load(field->type, place->view, field->offset, &value) || load_part(place, field, &value)))
        return value;
    return locking.get_field(self, instance, cls);
}

/* Python's own look-up would count a reference, on a line of the cache that all threads want. A field
 * that leaves its class lasts until a collection, which cannot come while this thread is in here. */
static Field *field_named(PyTypeObject *cls, PyObject *name) {
    static _Thread_local struct {
        unsigned version;
        Field *field;
    } known[KNOWN_FIELDS];
    unsigned version = __atomic_load_n(&cls->tp_version_tag, __ATOMIC_ACQUIRE);
    __auto_type entry = &known[(((uintptr_t)name ^ version) * 0x9E3779B97F4A7C15 >> 32) % KNOWN_FIELDS];
    if (version && entry->version == version && entry->field->name == name) return entry->field;
    PyObject *found = PyUnicode_CheckExact(name) ? _PyType_LookupRef(cls, name) : NULL;
    Field *field = found && Py_TYPE(found) == &pv_field_class && ((Field *)found)->cls ? (Field *)found : NULL;
    if (field) entry->version = version, entry->field = field;
    Py_XDECREF(found);
    return field;
}

static int set_attribute(PyObject *self, PyObject *name, PyObject *value) {
    Field *field = own(self, true) ? field_named(Py_TYPE(self), name) : NULL;
    if (field && is_native_field_of(field, self) && store(field->type, (View *)self, field->offset, value)) return 0;
    return locking.set_attribute(self, name, value);
}

setattrofunc pv_setter_for(setattrofunc locks) {
    if (!locking.set_attribute) locking.set_attribute = locks;
    return set_attribute;
}

/* A `Ptr` to a number. */

static PyObject *get_value(PyObject *self, void *unused) {
    PyObject *value;
    return own(self, false) && load(((View *)self)->type, (View *)self, 0, &value) ? value : locking.get_value(self, unused);
}

static int set_value(PyObject *self, PyObject *value, void *unused) {
    return own(self, true) && store(((View *)self)->type, (View *)self, 0, value) ? 0 : locking.set_value(self, value, unused);
}

/* Arrays of numbers. */

PV_INLINE bool find_item(const Array *array, PyObject *index, ptrdiff_t *offset) {
    if (!PyLong_CheckExact(index) || !pv_is_small_int(index)) return false;
    Py_ssize_t position = pv_small_int(index) + (pv_small_int(index) < 0 ? array->length : 0);
    return *offset = position * array->stride, (size_t)position < (size_t)array->length;
}

static Py_ssize_t length(PyObject *self) { return own(self, false) ? ((Array *)self)->length : locking.length(self); }

static PyObject *get_item(PyObject *self, PyObject *index) {
    View *view = (View *)self;
    PyObject *value;
    ptrdiff_t offset;
    return own(self, false) && find_item((Array *)self, index, &offset) && load(view->type, view, offset, &value) ? value : locking.get_item(self, index);
}

static int set_item(PyObject *self, PyObject *index, PyObject *value) {
    View *view = (View *)self;
    ptrdiff_t offset;
    return own(self, true) && find_item((Array *)self, index, &offset) && store(view->type, view, offset, value) ? 0 : locking.set_item(self, index, value);
}

static PyObject *next(PyObject *self) {
    ArrayIterator *iterator = (ArrayIterator *)self;
    Array *array = iterator->array;
    PyObject *value;
    /* One that others have could be moved on by two threads at once. */
    if (!own(array, false) || !PyUnstable_Object_IsUniquelyReferenced(self)) return locking.next(self);
    Py_ssize_t position = iterator->next;
    if (position >= array->length) return NULL;
    return load(array->view.type, &array->view, position * array->stride, &value) ? iterator->next++, value : locking.next(self);
}

#define STAND_BEFORE(slot, name) (locking.name = (slot), (slot) = name)

void pv_unlock_rows(void) {
    STAND_BEFORE(pv_field_class.tp_descr_get, get_field);
    STAND_BEFORE(pv_cell_class.tp_getset->get, get_value);
    STAND_BEFORE(pv_cell_class.tp_getset->set, set_value);
    STAND_BEFORE(pv_array_class.tp_as_mapping->mp_length, length);
    pv_array_class.tp_as_sequence->sq_length = length;
    STAND_BEFORE(pv_array_class.tp_as_mapping->mp_subscript, get_item);
    STAND_BEFORE(pv_array_class.tp_as_mapping->mp_ass_subscript, set_item);
    STAND_BEFORE(pv_array_iterator_class.tp_iternext, next);
}

#endif
