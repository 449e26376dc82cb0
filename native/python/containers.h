/* `List[T]` and `Dict[K, V]` as Python sees them.
 *
 * A container's header is a struct of one pointer, whose target is the type of its items. That has
 * the field of an element, or those of a key and a value. Each is a number, a pointer or a tuple.
 */
#ifndef PV_PYTHON_CONTAINERS_H
#define PV_PYTHON_CONTAINERS_H

#include "convert.h" /* first, for Python.h */

#include "../container.h"

extern PyTypeObject pv_container_class, pv_list_class, pv_dict_class;

static inline Type *pv_items_type(const Type *header) { return pv_field_at(header->fields, 0)->type->target; }
static inline bool pv_is_container_pointer(const Type *type) { return type->form == PV_POINTER && type->target->is_container; }

/* items.c */

/* Items on their way in, and the roots that their pointers lead to. */
typedef struct {
    char *bytes;
    PyObject *kept;
    uint64_t room[8];
} pv_staged;

int pv_begin_staging(pv_staged *staged, size_t size);
int pv_stage(pv_staged *staged, Type *type, size_t offset, PyObject *value, bool is_key);
void pv_end_staging(pv_staged *staged);

/* From a copy of the items, which they end. The first gives a list. */
PyObject *pv_load_items(Type *items, pv_staged *copy, size_t count, bool is_const);
PyObject *pv_load_item(Type *items, pv_staged *copy, bool is_const);

/* containers.c */

void pv_prepare_container_class(Type *header);
PyObject *pv_describe_items(PyObject *module, PyObject *arguments);
PyObject *pv_slots_of_set(PyObject *module, PyObject *set);

/* The container in a field that is NULL. A read-only field stays so. */
PyObject *pv_first_container(Type *header, View *parent, char *location);

/* Before structs are copied, so that the copies share their containers whether or not those have been used. */
int pv_fill_container_fields(View *source, const char *first, ptrdiff_t stride, Type *element, Py_ssize_t count);

#endif
