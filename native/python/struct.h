/* pv_load and pv_store, with the commonest cases inline. */
#ifndef PV_PYTHON_STRUCT_H
#define PV_PYTHON_STRUCT_H

#include "convert.h"

PyObject *pv_load_bits(Type *type, View *parent, ptrdiff_t offset); /* members.c */

PV_INLINE PyObject *pv_load_inline(Type *type, View *parent, ptrdiff_t offset) {
    if (!pv_is_number(type)) return (type->form == PV_BITS ? pv_load_bits : pv_load)(type, parent, offset);
    return pv_admit(parent, offset, type->layout.size, false) ? NULL : pv_number_from_c(type, parent->address + offset);
}

PV_INLINE int pv_store_inline(Type *type, View *parent, ptrdiff_t offset, PyObject *value) {
    if (!pv_is_number(type)) return pv_store(type, parent, offset, value);
    uint64_t word;
    if (pv_number_to_c(type, value, &word) || pv_admit(parent, offset, type->layout.size, true)) return -1;
    pv_write_number(parent->address + offset, type->layout.size, word);
    return 0;
}

/* A class's version tag changes with any of its attributes, so an entry that has it is still true. */
typedef struct {
    PyObject *name;
    Field *field;
    unsigned version;
} __attribute__((aligned(32))) pv_found_field;

enum { PV_FOUND_FIELDS = 512 };
extern pv_found_field pv_found_fields[PV_FOUND_FIELDS];

PV_INLINE pv_found_field *pv_place_of_field(PyTypeObject *cls, PyObject *name) {
    return &pv_found_fields[((uintptr_t)name >> 4 ^ cls->tp_version_tag) % PV_FOUND_FIELDS];
}

PV_INLINE Field *pv_field_found_before(PyTypeObject *cls, PyObject *name) {
    pv_found_field *place = pv_place_of_field(cls, name);
    return PV_HAS_GIL && place->name == name && place->version == cls->tp_version_tag ? place->field : NULL;
}

Field *pv_look_up_field(PyTypeObject *cls, PyObject *name, PyObject **found); /* `found` is the attribute of any kind */
PyObject *pv_get_field_first(View *self, PyObject *name);                     /* a `tp_getattro` */

int pv_set_attribute(Field *field, View *view, PyObject *value);

PV_INLINE int pv_set_field(Field *field, View *view, PyObject *value) {
    if (!field->type) return pv_set_attribute(field, view, value);
    return PV_UNLIKELY(pv_store_inline(field->type, view, field->offset, value)) ? pv_locate("named", "(O)", field->where) : 0;
}

#endif
