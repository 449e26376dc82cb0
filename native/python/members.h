#ifndef PV_PYTHON_MEMBERS_H
#define PV_PYTHON_MEMBERS_H

#include "convert.h"

#include "../compiled.h"

/* members.c. Those that take a view admit it. */

int pv_store_bits(Type *type, View *parent, ptrdiff_t offset, PyObject *value);

PyObject *pv_wide_from_c(Type *type, const char *location);
int pv_wide_to_c(Type *type, PyObject *value, char *bytes);
int pv_store_wide(Type *type, View *parent, ptrdiff_t offset, PyObject *value);

PyObject *pv_load_flexible(Type *type, View *parent, ptrdiff_t offset);
int pv_store_flexible(Type *type, View *parent, ptrdiff_t offset, PyObject *value);

int pv_check_apart(Type *type, Py_ssize_t count, PyObject *names); /* the fields that a constructor is given */
int pv_check_followable(Field *field, View *parent);               /* a pointer in a union */

/* access.c */

int pv_store_chars(Type *type, View *parent, ptrdiff_t offset, PyObject *value, size_t room, bool needs_nul);

/* indexing.c */

extern PyMappingMethods pv_cell_mapping;
void pv_index_as_pointer(PyTypeObject *struct_class);
extern PyMethodDef pv_indexing_functions[];
PyObject *pv_usual_bytes_at(PyObject *const *arguments);
PyObject *pv_usual_text_at(PyObject *const *arguments);

#endif
