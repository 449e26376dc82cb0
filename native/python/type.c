#include "containers.h"

Type *pv_byte_type;
static PyObject *type_attribute;

static const char *const FORMS[] = {"",     "integer", "enum",  "boolean", "real", "pointer", "slice", "text", "address",
                                    "code", "struct",  "array", "chars",   "item", "bits", "wide", "flexible",
                                    "copy", "tuple", "polyarray", "strided", "never", "void", "unannotated"};

bool pv_compare_types(const Type *one, const Type *other) {
    if (one->form != other->form) return false;
    switch (one->form) {
    case PV_INTEGER: case PV_ENUM: case PV_BOOLEAN: case PV_REAL:
        return one->layout.size == other->layout.size && one->is_signed == other->is_signed && one->cls == other->cls;
    case PV_POINTER: case PV_SLICE:
        return one->is_const == other->is_const && one->is_optional == other->is_optional &&
               pv_same_type(one->target, other->target);
    case PV_ARRAY: case PV_CHARS: return one->length == other->length && pv_same_type(one->target, other->target);
    case PV_WIDE: return one->length == other->length && one->layout.size == other->layout.size;
    case PV_ADDRESS: return one->is_const == other->is_const;
    case PV_CODE: return one->cls == other->cls;
    case PV_TEXT: return one->length == other->length; /* which is not 0 for wide text */
    default: return false;
    }
}

Type *pv_find_part(Type *whole, size_t offset, const Type *wanted) {
    if (!offset && pv_is_a(whole, wanted)) return whole;
    if (offset >= whole->layout.size) return NULL;
    if (whole->form == PV_ARRAY || whole->form == PV_CHARS)
        return pv_find_part(whole->target, offset % whole->target->layout.size, wanted);
    for (Py_ssize_t i = 0; whole->form == PV_STRUCT && whole->fields && i < PyTuple_GET_SIZE(whole->fields); i++) {
        Field *field = pv_field_at(whole->fields, i);
        if (!field->type || offset - (size_t)field->offset >= field->type->layout.size) continue;
        Type *found = pv_find_part(field->type, offset - (size_t)field->offset, wanted);
        if (found) return found;
    }
    return NULL;
}

/* Annotations whose meaning never changes. They are kept for ever. */
static struct known {
    PyObject *annotation;
    Type *type;
} known_annotations[256];

static struct known *place_for(PyObject *annotation) {
    uint8_t index = (uint8_t)((uintptr_t)annotation * 0x9E3779B97F4A7C15 >> 56);
    while (known_annotations[index].annotation && known_annotations[index].annotation != annotation) index++;
    return &known_annotations[index];
}

PyObject *pv_know_annotation(PyObject *module, PyObject *arguments) {
    PyObject *annotation, *type;
    if ((void)module, !PyArg_ParseTuple(arguments, "OO!", &annotation, &pv_type_class, &type)) return NULL;
    *place_for(annotation) = (struct known){Py_NewRef(annotation), (Type *)Py_NewRef(type)};
    Py_RETURN_NONE;
}

Type *pv_known_type(PyObject *annotation) {
    PyObject *found = PyType_Check(annotation) ? _PyType_Lookup((PyTypeObject *)annotation, type_attribute) : NULL;
    if (!found) return place_for(annotation)->type;
    PyTypeObject *base = Py_TYPE(found);
    while (base && base != &pv_type_class) base = base->tp_base;
    return base ? (Type *)found : NULL;
}

PyObject *pv_known_type_or_none(PyObject *module, PyObject *annotation) {
    PyObject *type = (PyObject *)pv_known_type(annotation);
    return (void)module, Py_NewRef(type ? type : Py_None);
}

static size_t target_count = 1;
/* By form and size, since a number has many equal Types; and by whether a pointer to many leads to it. */
static bool is_word_target[PV_CODE + 1][17][2];

void pv_note_targets(const pv_layout *holder) {
    for (size_t i = 0; i < holder->pointer_count; i++) {
        Type *target = holder->pointers[i].target ? pv_type_of_layout(holder->pointers[i].target) : NULL;
        if (!target) continue;
        bool *is_known = target->form > PV_CODE ? &target->is_target
                         : target->target && target->target->form == PV_STRUCT ? &target->target->is_second_target
                         : &is_word_target[target->form][target->layout.size][holder->pointers[i].kind == PV_TO_MANY];
        target_count += !*is_known, *is_known = true;
    }
}

bool pv_may_be_typed_target(Type *type, bool is_element) {
    if (type->form == PV_ARRAY || type->form == PV_CHARS) return pv_may_be_typed_target(type->target, true);
    if (type->form == PV_STRUCT) return pv_may_be_target(type);
    if (type->form > PV_CODE) return type->form != PV_BITS;
    if (type->target && type->target->form == PV_STRUCT) return type->target->is_second_target;
    const bool *is_target = is_word_target[type->form][type->layout.size];
    return is_target[false] || (is_element && is_target[true]);
}

bool pv_may_be_target(Type *type) {
    if (type->form != PV_STRUCT) return true;
    if (type->targets_seen == target_count) return type->may_be_target;
    bool may = false;
    PyObject *error, *value, *traceback;
    PyErr_Fetch(&error, &value, &traceback); /* a lookup in a class would clear it */
    for (PyTypeObject *cls = type->cls; cls && !may; cls = cls->tp_base) {
        Type *base = pv_known_type((PyObject *)cls);
        may = base && base->is_target;
    }
    PyErr_Restore(error, value, traceback);
    for (Py_ssize_t i = 0; !may && type->fields && i < PyTuple_GET_SIZE(type->fields); i++) {
        Type *part = pv_field_at(type->fields, i)->type;
        may = part && pv_may_be_typed_target(part, false);
    }
    type->targets_seen = target_count;
    return type->may_be_target = may;
}

/* Layouts. */

/* Counts a type's pointers, and lists them if `list` is not NULL. */
static size_t list_pointers(const Type *type, size_t offset, struct pv_pointer *list) {
    size_t count = 0;
    if (type->is_ready) {
        for (; list && count < type->layout.pointer_count; count++)
            list[count] = type->layout.pointers[count], list[count].offset += offset;
        return type->layout.pointer_count;
    }
    if (type->form == PV_ARRAY) {
        size_t each = list_pointers(type->target, 0, NULL);
        for (Py_ssize_t i = 0; list && each && i < type->length; i++)
            list_pointers(type->target, offset + (size_t)i * type->target->layout.size, list + (size_t)i * each);
        return each * (size_t)type->length;
    }
    for (Py_ssize_t i = 0; type->fields && i < PyTuple_GET_SIZE(type->fields); i++) {
        Field *field = pv_field_at(type->fields, i);
        if (field->type) count += list_pointers(field->type, offset + (size_t)field->offset, list ? list + count : NULL);
    }
    return count;
}

static int flatten(Type *type) {
    size_t count = list_pointers(type, 0, NULL);
    struct pv_pointer *list = count ? PyMem_Calloc(count, sizeof *list) : NULL;
    if (count && !list) return PyErr_NoMemory(), -1;
    list_pointers(type, 0, list);
    type->layout.pointers = list, type->layout.pointer_count = count;
    for (size_t i = 0; i < count; i++) type->has_containers |= list[i].kind == PV_TO_ONE && pv_type_of_layout(list[i].target)->is_container;
    type->is_ready = true;
    pv_note_targets(&type->layout);
    for (size_t i = 0; type->is_union && i < count; i++) /* its word may be another member's, and so says nothing of its target */
        if (list[i].target) list[i].kind = PV_TO_ANYTHING, list[i].target = NULL;
    return 0;
}

int pv_make_ready(Type *type) {
    if (type->form == PV_ARRAY && pv_ready(type->target)) return -1;
    if (type->form == PV_ARRAY || type->form == PV_ITEM) return flatten(type);
    if (pv_tell(type, "complete", "()")) return -1;
    if (!type->is_ready) PyErr_SetString(PyExc_SystemError, "a type was never described");
    return type->is_ready ? 0 : -1;
}

static void describe_pointer(Type *type) {
    static const pv_pointer_kind kinds[] = {[PV_POINTER] = PV_TO_ONE, [PV_SLICE] = PV_TO_MANY, [PV_TEXT] = PV_TO_TEXT,
                                            [PV_ADDRESS] = PV_TO_ANYTHING, [PV_CODE] = PV_TO_CODE};
    type->own_pointer = (struct pv_pointer){0, type->target ? &type->target->layout : NULL, kinds[type->form], type->is_const};
    type->has_containers = pv_is_container_pointer(type);
    type->layout.pointers = &type->own_pointer, type->layout.pointer_count = 1;
}

static void list_bases(Type *type) {
    unsigned count = 0;
    for (Py_ssize_t i = PyTuple_GET_SIZE(type->cls->tp_mro); i--;) {
        PyTypeObject *base = (PyTypeObject *)PyTuple_GET_ITEM(type->cls->tp_mro, i);
        if (base != &pv_struct_class && PyType_IsSubtype(base, &pv_struct_class) && count++ < PV_LISTED_BASES) type->bases[count - 1] = base;
    }
    type->base_count = count;
}

static PyObject *describe(Type *self, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"form", "size", "align", "target", "cls", "length", "signed", "const", "optional", "borrowed",
                            "fields", "positional", "known", "userdata", "slots", "post_init", "union", "signature",
                            "shift", "overlaps", "flexible", "text", "copied", NULL};
    const char *form;
    Py_ssize_t size = 0, align = 1, length = 0, userdata = -1;
    PyObject *target = NULL, *cls = NULL, *fields = NULL, *positional = NULL, *known = NULL, *signature = Py_None;
    int flags[11] = {0}, shift = 0;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "s|nn$O!O!nppppO!O!O!npppOipppp", names, &form, &size, &align,
                                     &pv_type_class, &target, &PyType_Type, &cls, &length, &flags[0], &flags[1], &flags[2],
                                     &flags[3], &PyTuple_Type, &fields, &PyTuple_Type, &positional, &PyDict_Type, &known,
                                     &userdata, &flags[4], &flags[5], &flags[6], &signature, &shift, &flags[7], &flags[8],
                                     &flags[9], &flags[10]))
        return NULL;
    if (self->is_ready) Py_RETURN_NONE;
    for (self->form = PV_UNANNOTATED; self->form && strcmp(form, FORMS[self->form]);) self->form--;
    self->layout.size = (size_t)size, self->align = (size_t)align, self->length = length, self->userdata = userdata;
    self->is_signed = flags[0], self->is_const = flags[1], self->is_optional = flags[2], self->is_borrowed = flags[3];
    self->has_slots = flags[4], self->has_post_init = flags[5], self->is_union = flags[6], self->has_overlaps = flags[7];
    self->is_flexible = flags[8], self->is_text = flags[9], self->is_copied = flags[10], self->shift = shift;
    Py_XSETREF(self->target, (Type *)Py_XNewRef(target));
    Py_XSETREF(self->cls, (PyTypeObject *)Py_XNewRef(cls));
    Py_XSETREF(self->fields, Py_XNewRef(fields));
    Py_XSETREF(self->positional, Py_XNewRef(positional));
    Py_XSETREF(self->known, Py_XNewRef(known));
    if (self->form == PV_ARRAY || self->form == PV_CHARS)
        self->depth = self->target->depth + 1, self->has_slots = self->target->has_slots,
        self->layout.has_subclass = self->target->layout.has_subclass;
    if (self->form == PV_INTEGER || self->form == PV_ENUM) {
        self->highest = UINT64_MAX >> (64 - 8 * size + self->is_signed);
        self->lowest = self->is_signed ? -(int64_t)self->highest - 1 : 0;
    }
    if (signature != Py_None) self->signature = Py_NewRef(signature);
    if (self->form == PV_ENUM && !(self->members = PyMem_Calloc(PV_FIRST_MEMBERS, sizeof *self->members))) return PyErr_NoMemory();
    if (pv_is_pointer(self)) describe_pointer(self);
    if (self->form == PV_STRUCT && self->cls) list_bases(self);
    if (self->form != PV_STRUCT) {
        self->is_ready = self->form != PV_ARRAY && self->form != PV_ITEM; /* it may have a million pointers, and never need them listed */
    } else if (fields) {
        self->depth = 1, self->layout.has_subclass = self->cls->tp_base->tp_base != &pv_struct_class || self->is_flexible;
        for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(fields); i++) {
            Type *inner = pv_field_at(fields, i)->type;
            self->has_attributes |= !inner, self->layout.has_subclass |= inner && inner->layout.has_subclass;
            if (inner && inner->depth >= self->depth) self->depth = inner->depth + 1;
        }
        if (flatten(self)) return NULL;
        self->slot_size = pv_slot_size_of(&self->layout, self->align);
        if ((self->is_container = PyType_IsSubtype(self->cls, &pv_container_class))) pv_prepare_container_class(self);
        else pv_speed_up_struct_class(self->cls);
        if (length) self->layout.unsized = &pv_known_type((PyObject *)self->cls)->layout; /* which `cls` keeps */
        if (self->is_flexible) self->cls->tp_vectorcall = NULL; /* its arguments decide its size */
    }
    Py_RETURN_NONE;
}

/* For Python. */

static PyObject *find(Type *self, PyObject *arguments) {
    Py_ssize_t offset;
    Type *wanted;
    if (!PyArg_ParseTuple(arguments, "nO!", &offset, &pv_type_class, &wanted)) return NULL;
    if (self->form == PV_STRUCT && pv_ready(self)) return NULL;
    Type *found = offset < 0 ? NULL : pv_find_part(self, (size_t)offset, wanted);
    return Py_NewRef(found ? (PyObject *)found : Py_None);
}

static PyObject *new(Type *self, PyObject *unused) {
    (void)unused;
    if (self->form == PV_ARRAY || self->form == PV_CHARS) return (PyObject *)pv_new(self->target, self->length, PV_ALLOCATED);
    return (PyObject *)pv_new(self, PV_SINGLE, PV_ALLOCATED);
}

static PyObject *view(Type *self, PyObject *arguments) {
    View *parent;
    Py_ssize_t offset = 0;
    int is_const = false;
    if (!PyArg_ParseTuple(arguments, "O!|np", &pv_view_class, &parent, &offset, &is_const) || pv_ready(self)) return NULL;
    unsigned flags = (parent->flags & PV_INHERITED) | (is_const ? PV_CONST : 0);
    return pv_part_as(parent->owner, parent->address + offset, self, flags);
}

static PyObject *load(Type *self, PyObject *arguments) {
    View *parent;
    Py_ssize_t offset;
    if (!PyArg_ParseTuple(arguments, "O!n", &pv_view_class, &parent, &offset)) return NULL;
    return pv_load(self, parent, offset);
}

static PyObject *store(Type *self, PyObject *arguments) {
    View *parent;
    Py_ssize_t offset;
    PyObject *value;
    if (!PyArg_ParseTuple(arguments, "O!nO", &pv_view_class, &parent, &offset, &value)) return NULL;
    return pv_store(self, parent, offset, value) ? NULL : Py_NewRef(Py_None);
}

static PyObject *from_address(Type *self, PyObject *arguments) {
    unsigned long long address;
    Py_ssize_t length;
    int is_const;
    PyObject *source;
    if (!PyArg_ParseTuple(arguments, "KnpO", &address, &length, &is_const, &source)) return NULL;
    pv_origin origin = pv_origin_of(pv_is_view(source) ? ((View *)source)->owner : NULL);
    char *at = (char *)(uintptr_t)address;
    return length == PV_SINGLE ? pv_view_at(at, self, is_const, &origin) : pv_array_at(at, self, length, is_const, &origin);
}

static PyObject *expect_natives(Type *self, PyObject *unused) {
    if ((void)unused, pv_ready(self)) return NULL;
    if (pv_is_pointer(self)) pv_note_targets(&self->layout);
    if (!self->holds_itself) Py_INCREF(self);
    self->holds_itself = self->has_native_objects = true;
    Py_RETURN_NONE;
}

static PyObject *may_be_pointed_to(Type *self, PyObject *is_element) {
    return pv_ready(self) ? NULL : PyBool_FromLong(pv_may_be_typed_target(self, is_element == Py_True));
}

static PyMethodDef methods[] = {
    {"expect_natives", PV_METHOD(expect_natives), METH_NOARGS, NULL},
    {"may_be_pointed_to", PV_METHOD(may_be_pointed_to), METH_O, NULL},
    {"_describe", PV_METHOD(describe), METH_VARARGS | METH_KEYWORDS, NULL},
    {"find", PV_METHOD(find), METH_VARARGS, NULL},
    {"new", PV_METHOD(new), METH_NOARGS, NULL},
    {"view", PV_METHOD(view), METH_VARARGS, NULL},
    {"load", PV_METHOD(load), METH_VARARGS, NULL},
    {"store", PV_METHOD(store), METH_VARARGS, NULL},
    {"at", PV_METHOD(from_address), METH_VARARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyObject *address_of_viewed(Type *self, void *unused) { return (void)unused, PyLong_FromVoidPtr(&self->viewed); }

static PyGetSetDef properties[] = {{"_viewed_at", (getter)address_of_viewed, NULL, NULL, NULL}, {0}};

static int traverse(Type *self, visitproc visit, void *arg) {
    Py_VISIT(self->target);
    Py_VISIT(self->cls);
    Py_VISIT(self->fields);
    Py_VISIT(self->positional);
    Py_VISIT(self->known);
    Py_VISIT(self->cell_classes[0]);
    Py_VISIT(self->cell_classes[1]);
    Py_VISIT(self->signature);
    Py_VISIT(self->prototype);
    if (self->holds_itself && pv_is_type_on_trial(self)) Py_VISIT(self);
    return 0;
}

/* A pointer's target stays, for any struct that still lists that pointer. */
static int clear(Type *self) {
    if (self->form == PV_STRUCT) self->layout.pointer_count = 0;
    Py_CLEAR(self->fields);
    Py_CLEAR(self->positional);
    Py_CLEAR(self->known);
    Py_CLEAR(self->cell_classes[0]);
    Py_CLEAR(self->cell_classes[1]);
    Py_CLEAR(self->prototype);
    if (self->holds_itself) {
        self->holds_itself = false;
        Py_DECREF(self); /* the collector holds another */
    }
    return 0;
}

static void make_plain_bytes(pv_owner *owner, void *layout) {
    if (owner->layout != layout) return;
    owner->layout = &pv_byte_type->layout;
    if (owner->is_native && owner->is_small) pv_page_of(owner)->is_known = true; /* it is no longer a usual one */
}

static void dealloc(Type *self) {
    PyObject_GC_UnTrack(self);
    if (self->has_native_objects) pv_heap_lock(), pv_each_owner(make_plain_bytes, &self->layout), pv_heap_unlock();
    clear(self);
    if (self->layout.pointers != &self->own_pointer) PyMem_Free(self->layout.pointers);
    Py_XDECREF(self->target);
    Py_XDECREF(self->cls);
    Py_XDECREF(self->format);
    Py_XDECREF(self->signature);
    PyMem_Free(self->members);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject pv_type_class = {
    PV_STATIC_TYPE("Type", Type), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew, .tp_methods = methods,
    .tp_getset = properties,
    .tp_traverse = (traverseproc)traverse, .tp_clear = (inquiry)clear, .tp_dealloc = (destructor)dealloc,
};

int pv_init_types(void) {
    type_attribute = PyUnicode_InternFromString("_pv_type");
    return type_attribute ? 0 : -1;
}
