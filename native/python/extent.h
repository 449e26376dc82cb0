/* An Extent is the memory that a job reads and writes. reach.c finds it, and claims.c files it, so
 * that later jobs and Python's own touches can wait their turn. */
#ifndef PV_PYTHON_EXTENT_H
#define PV_PYTHON_EXTENT_H

#include "function.h" /* first, for Python.h */

#include "../ranges.h"
#include "../task.h"

typedef struct {
    uintptr_t start, end;
} pv_span_of_bytes;

typedef struct {
    pv_span_of_bytes *items; /* in order and apart, unless `is_untidy` */
    size_t count, capacity;
    bool is_untidy;
} pv_spans;

/* Elements that a job walks and writes: the span of their array, a `Rows` of memory/rows.py, and the
 * index of the first in the job. */
typedef struct {
    uintptr_t low, high, start;
    Py_ssize_t size, length, stride, period, first;
} pv_walked;

typedef struct Extent {
    PyObject_HEAD
    pv_spans spans[2]; /* those that it reads, and those that it writes */
    PyObject *roots;   /* a list: of its arguments' memory, and the first few others that it writes */
    bool is_opaque;    /* a pointer that we cannot follow may lead anywhere */
    bool is_visible;   /* another tool can see some of it, and cannot be made to wait */
    bool is_everything; /* or may as well be, to a call that follows pointers */
    bool has_foreign;  /* some of it is not ours, so other owners may have the same bytes */

    /* Once it is filed: */
    struct claim *claims;
    size_t claim_count;
    struct Extent *next, *previous;
    PyObject *claimant;
    const pv_task *task;
    pv_walked *walked; /* NULL until a touch in a parallel job has needed them */
    size_t walked_count;
    bool makes_python_wait, watches_threads, has_failed;
} Extent;

extern PyTypeObject pv_extent_class;

int pv_add_span(pv_spans *spans, uintptr_t start, uintptr_t end);
void pv_tidy_spans(pv_spans *spans);

/* reach.c */
PyObject *pv_extent_add(Extent *extent, PyObject *arguments);
PyObject *pv_extent_follow(Extent *extent, PyObject *arguments);

/* races.c */
PyObject *pv_first_race(PyObject *module, PyObject *starts);

/* claims.c */
PyObject *pv_claimants(PyObject *module, PyObject *arguments);
PyObject *pv_note_bound(PyObject *module, PyObject *view);

#endif
