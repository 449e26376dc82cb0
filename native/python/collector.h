/* What collector.c, links.c and unlink.c share, and their functions for Python. The rest is in view.h. */
#ifndef PV_PYTHON_COLLECTOR_H
#define PV_PYTHON_COLLECTOR_H

#include "function.h"

bool pv_has_resources(const pv_owner *owner);
void pv_share_if_alive(pv_owner *owner);
void pv_share_what_c_has_linked(void);

/* Says that so many pointers to resources are gone, and that their targets may now be garbage. */
void pv_hasten_collection(size_t count);

PyObject *pv_owner_at(PyObject *module, PyObject *arguments); /* these two are in snapshot.c */
PyObject *pv_layout_of(PyObject *module, PyObject *arguments);
PyObject *pv_note_storable(PyObject *module, PyObject *thing); /* stores.c */
PyObject *pv_on_collection(PyObject *module, PyObject *arguments); /* for gc.callbacks */
PyObject *pv_on_exit(PyObject *module, PyObject *unused);
PyObject *pv_collect_eagerly(PyObject *module, PyObject *unused);
void pv_abandon_placed(View *root);

extern PyMethodDef pv_memory_functions[]; /* memory.c */

#endif
