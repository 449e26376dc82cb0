/* The base of PolyArray. Each class's elements are a *run*: a root Array whose length is how many
 * there are, in an owner with room for more. The room is all zeros. */
#include "collector.h"

enum { SMALLEST_CAPACITY = 8 };

typedef struct {
    PyObject_HEAD
    Type *base;
    PyObject *runs; /* a list */
    uint64_t version;
} PolyArray;

static pv_owner *removed; /* where the handles of removed elements go */

static Array *run_at(PolyArray *self, Py_ssize_t index) { return (Array *)PyList_GET_ITEM(self->runs, index); }
static Py_ssize_t run_count(PolyArray *self) { return self->runs ? PyList_GET_SIZE(self->runs) : 0; }
static char *place_of(Array *run, Py_ssize_t index) { return run->view.address + index * run->stride; }

/* The position of a class's run, which is made if there is none. It never changes. */
static Py_ssize_t position_of(PolyArray *self, Type *type) {
    for (Py_ssize_t i = 0; i < run_count(self); i++)
        if (run_at(self, i)->view.type == type) return i;
    if (!self->base || !pv_is_a(type, self->base)) return pv_refuse("not_of_base", "(OO)", self->base ? (PyObject *)self->base : Py_None, type);
    if (!type->is_element) return pv_check_element(type) ? -1 : position_of(self, type);
    View *run = pv_new(type, 0, PV_MOVABLE);
    int status = run ? PyList_Append(self->runs, (PyObject *)run) : -1;
    Py_XDECREF(run);
    return status ? -1 : run_count(self) - 1;
}

/* Waiting lets other threads in, so after it comes `check_idle`, which runs no Python unless it fails. */
static int wait_for_run(PolyArray *self, Py_ssize_t position) {
    if (!pv_claim_count) return 0;
    View *run = (View *)Py_NewRef(run_at(self, position));
    int status = pv_wait_for_jobs(run, run->address, run->owner->size, true, true);
    Py_DECREF(run);
    return status;
}

static int check_idle(Array *run) {
    return run->view.owner->pins || run->view.owner->exports ? pv_refuse("in_use", "(O)", run->view.type) : 0;
}

/* Moving. All of it is inside an atomic step. */

static bool is_handle(View *part, void *unused) { return (void)unused, !(part->flags & PV_IS_SLICE); }

static void move(Array *from, Py_ssize_t first, Py_ssize_t count, Array *to, Py_ssize_t place) {
    char *source = place_of(from, first), *target = place_of(to, place);
    size_t size = (size_t)(count * from->stride);
    if (!size || source == target) return;
    if (from->view.extra && from->view.extra->held) {
        for (Py_ssize_t i = 0; i < count; i++)
            if (pv_copy(&to->view, target + i * to->stride, 0, &from->view, source + i * to->stride, 0, to->view.type, 1)) PyErr_Clear();
    } else {
        memmove(target, source, size);
    }
    for (View *part = pv_take_parts(from->view.owner, source, size, is_handle, NULL), *next; part; part = next) {
        next = part->next;
        pv_move_part(part, to->view.owner, target + (part->address - source));
    }
}

static void expire_handles(Array *run, Py_ssize_t index) {
    for (View *part = pv_take_parts(run->view.owner, place_of(run, index), (size_t)run->stride, is_handle, NULL), *next; part; part = next) {
        next = part->next;
        pv_move_part(part, removed, part->address);
    }
}

static int reallocate(PolyArray *self, Py_ssize_t position, Py_ssize_t capacity) {
    Array *old = run_at(self, position), *fresh = (Array *)pv_new(old->view.type, capacity, PV_MOVABLE);
    if (!fresh) return -1;
    fresh->length = old->length, fresh->view.made_in = old->view.made_in;
    if (old->view.owner->group) pv_link(fresh->view.owner, old->view.owner);
    pv_spare(&fresh->view.owner->group);
    move(old, 0, old->length, fresh, 0);
    old->view.owner->expiry = PV_RESIZED;
    pv_leave_group(old->view.owner);
    old->view.owner->layout = &pv_byte_type->layout; /* its pointers no longer count */
    PyList_SET_ITEM(self->runs, position, (PyObject *)fresh);
    pv_drop_later(old);
    return 0;
}

static int reserve(PolyArray *self, Py_ssize_t position, Py_ssize_t more) {
    Array *run = run_at(self, position);
    if ((size_t)((run->length + more) * run->stride) <= run->view.owner->size) return 0;
    self->version++;
    return reallocate(self, position, run->length + more + (run->length / 2 > SMALLEST_CAPACITY ? run->length / 2 : SMALLEST_CAPACITY));
}

static void set_length(PolyArray *self, Py_ssize_t position, Py_ssize_t length) {
    Array *run = run_at(self, position);
    if (length < run->length) {
        memset(place_of(run, length), 0, (size_t)((run->length - length) * run->stride));
        if (run->view.extra && run->view.extra->held) {
            PV_EACH_POINTER(pointer, location, &run->view.type->layout, place_of(run, length), (size_t)(run->length - length), run->stride)
                if (pv_keep(&run->view, location, NULL)) PyErr_Clear();
        }
    }
    run->length = length, run->version++, self->version++;
    Py_ssize_t capacity = (Py_ssize_t)run->view.owner->size / run->stride;
    if (length < capacity / 4 - SMALLEST_CAPACITY && reallocate(self, position, length + length / 2 + SMALLEST_CAPACITY)) PyErr_Clear();
}

static int add(PolyArray *self, Py_ssize_t position, View *source) {
    Array *run = run_at(self, position);
    Py_ssize_t count = pv_length(source);
    if (!count) return 0;
    int status = pv_copy(&run->view, place_of(run, run->length), run->stride, source, source->address, pv_stride(source), run->view.type, count);
    set_length(self, position, run->length + count);
    return status;
}

/* The methods. */

/* The position of the run for one object, which may then be copied whole. */
static Py_ssize_t admit_item(PolyArray *self, PyObject *item) {
    if (!pv_is_view(item) || ((View *)item)->flags & PV_IS_ARRAY)
        return pv_refuse("not_an_item", "(OO)", self->base ? (PyObject *)self->base : Py_None, item);
    View *view = (View *)item;
    Type *real = pv_real_type(view);
    Py_ssize_t position = position_of(self, real);
    if (position < 0 || (real == view->type && pv_check_exact(real, item))) return -1;
    return pv_admit(view, 0, real->layout.size, false) ? -1 : position;
}

static PyObject *append(PolyArray *self, PyObject *item) {
    pv_collect_if_due();
    Py_ssize_t position = admit_item(self, item);
    if (position < 0 || wait_for_run(self, position) || pv_admit((View *)item, 0, 0, false) || check_idle(run_at(self, position)))
        return NULL;
    PyObject *handle = NULL;
    pv_begin_atomic();
    if (!reserve(self, position, 1) && !add(self, position, (View *)item)) {
        Array *run = run_at(self, position);
        handle = pv_part(run->view.owner, place_of(run, run->length - 1), run->view.type, PV_SINGLE, 0);
    }
    pv_end_atomic();
    return handle;
}

/* _add_arrays(arrays): each is of another class, and none is a view of this PolyArray. */
static PyObject *add_arrays(PolyArray *self, PyObject *arrays) {
    Py_ssize_t count = PyList_GET_SIZE(arrays), *positions = PyMem_Calloc((size_t)count + 1, sizeof *positions);
    if (!positions) return PyErr_NoMemory();
    View **sources = (View **)PySequence_Fast_ITEMS(arrays);
    int status = 0;
    for (Py_ssize_t i = 0; !status && i < count; i++)
        status = (positions[i] = position_of(self, sources[i]->type)) < 0 || pv_admit_whole(sources[i], false) || wait_for_run(self, positions[i]);
    for (Py_ssize_t i = 0; !status && i < count; i++)
        status = pv_admit(sources[i], 0, 0, false) || (pv_length(sources[i]) && check_idle(run_at(self, positions[i])));
    pv_begin_atomic();
    for (Py_ssize_t i = 0; !status && i < count; i++) status = reserve(self, positions[i], pv_length(sources[i]));
    for (Py_ssize_t i = 0; !status && i < count; i++) status = add(self, positions[i], sources[i]);
    pv_end_atomic();
    PyMem_Free(positions);
    return status ? NULL : Py_NewRef(Py_None);
}

static PyObject *remove_handle(PolyArray *self, View *handle) {
    if (pv_admit(handle, 0, 0, true)) return NULL;
    Py_ssize_t position = run_count(self) - 1;
    while (position >= 0 && run_at(self, position)->view.owner != handle->owner) position--;
    if (position < 0 || pv_real_type(handle) != run_at(self, position)->view.type)
        return PV_REFUSE_NULL("not_an_element", "(O)", pv_real_type(handle));
    if (wait_for_run(self, position) || pv_admit(handle, 0, 0, true) || check_idle(run_at(self, position))) return NULL;
    Array *run = run_at(self, position);
    Py_ssize_t index = (handle->address - run->view.address) / run->stride;
    pv_old_targets old;
    old.count = 0;
    pv_begin_atomic();
    if (pv_leads_to_resources(run->view.owner)) pv_note_old_targets(&old, &run->view.type->layout, place_of(run, index), 1, 0);
    expire_handles(run, index);
    move(run, run->length - 1, 1, run, index);
    set_length(self, position, run->length - 1);
    pv_let_go_of(&old);
    pv_end_atomic();
    Py_RETURN_NONE;
}

static void remove_from_run(PolyArray *self, Py_ssize_t position, const char *marks) {
    Array *run = run_at(self, position);
    Py_ssize_t kept = 0;
    for (Py_ssize_t first = 0; first < run->length;) {
        const char *mark = memchr(marks + first, 1, (size_t)(run->length - first));
        Py_ssize_t end = mark ? mark - marks : run->length;
        move(run, first, end - first, run, kept);
        if (mark) expire_handles(run, end);
        kept += end - first, first = end + 1;
    }
    if (pv_leads_to_resources(run->view.owner)) pv_hasten_collection((size_t)(run->length - kept));
    if (kept < run->length) set_length(self, position, kept);
}

/* _remove_marked(a 0 or 1 for each element, the version that they are for) -> whether that still stands */
static PyObject *remove_marked(PolyArray *self, PyObject *arguments) {
    const char *marks;
    Py_ssize_t count;
    unsigned long long version;
    if (!PyArg_ParseTuple(arguments, "y#K", &marks, &count, &version)) return NULL;
    for (int waits = 1; waits >= 0; waits--) {
        for (Py_ssize_t i = 0, start = 0; i < run_count(self) && self->version == version; i++) {
            Py_ssize_t length = run_at(self, i)->length;
            if (start + length > count) Py_RETURN_FALSE;
            if (memchr(marks + start, 1, (size_t)length) && (waits ? wait_for_run(self, i) : check_idle(run_at(self, i)))) return NULL;
            start += length;
        }
    }
    if (self->version != version) Py_RETURN_FALSE;
    pv_begin_atomic();
    for (Py_ssize_t i = 0; i < run_count(self); i++) {
        Py_ssize_t length = run_at(self, i)->length;
        remove_from_run(self, i, marks);
        marks += length;
    }
    pv_end_atomic();
    Py_RETURN_TRUE;
}

static PyObject *view_of(Array *run) {
    return (PyObject *)pv_slice(run->view.owner, run->view.address, run->view.type, run->length, run->stride, 0);
}

static PyObject *run_of(PolyArray *self, Type *type) {
    Py_ssize_t position = position_of(self, type);
    return position < 0 ? NULL : view_of(run_at(self, position));
}

static PyObject *all_runs(PolyArray *self, PyObject *unused) {
    (void)unused;
    pv_begin_atomic();
    PyObject *views = PyList_New(run_count(self));
    for (Py_ssize_t i = 0; views && i < run_count(self); i++) {
        PyObject *view = view_of(run_at(self, i));
        if (view) PyList_SET_ITEM(views, i, view);
        else Py_CLEAR(views);
    }
    pv_end_atomic();
    return views;
}

static PyObject *set_base(PolyArray *self, PyObject *base) {
    if (!removed) {
        View *root = pv_new_empty_root(PV_FOREIGN);
        if (!root) return NULL;
        removed = root->owner, removed->expiry = PV_REMOVED;
    }
    if (!self->runs && !(self->runs = PyList_New(0))) return NULL;
    if (!self->base) self->base = (Type *)Py_NewRef(base);
    Py_RETURN_NONE;
}

static Py_ssize_t length(PolyArray *self) {
    Py_ssize_t total = 0;
    for (Py_ssize_t i = 0; i < run_count(self); i++) total += run_at(self, i)->length;
    return total;
}

/* Walking. */

typedef struct {
    PyObject_HEAD
    PolyArray *array;
    Py_ssize_t position, index;
    uint64_t version;
} Iterator;

static PyObject *iterate(PolyArray *self) {
    Iterator *iterator = (Iterator *)PyType_GenericAlloc(&pv_polyarray_iterator_class, 0);
    if (iterator) iterator->array = (PolyArray *)Py_NewRef(self), iterator->version = self->version;
    return (PyObject *)iterator;
}

static PyObject *next(Iterator *self) {
    PolyArray *array = self->array;
    if (self->position == PY_SSIZE_T_MAX) return NULL;
    if (self->version != array->version) return PV_REFUSE_NULL("changed_size", "()");
    for (; self->position < run_count(array); self->position++, self->index = 0) {
        Array *run = run_at(array, self->position);
        if (self->index < run->length) return pv_part(run->view.owner, place_of(run, self->index++), run->view.type, PV_SINGLE, 0);
    }
    self->position = PY_SSIZE_T_MAX;
    return NULL;
}

static int traverse_iterator(Iterator *self, visitproc visit, void *arg) {
    Py_VISIT(self->array);
    return 0;
}

static void dealloc_iterator(Iterator *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->array);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject pv_polyarray_iterator_class = {
    PV_STATIC_TYPE("PolyArrayIterator", Iterator), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_iter = PyObject_SelfIter, .tp_iternext = (iternextfunc)next,
    .tp_traverse = (traverseproc)traverse_iterator, .tp_dealloc = (destructor)dealloc_iterator,
};

static int traverse(PolyArray *self, visitproc visit, void *arg) {
    Py_VISIT(self->base);
    Py_VISIT(self->runs);
    return 0;
}

static void dealloc(PolyArray *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->base);
    Py_XDECREF(self->runs);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"append", PV_METHOD(append), METH_O, "append($self, item, /)\n--\n\nCopies an object in, and gives a handle to the copy."},
    {"_set_base", PV_METHOD(set_base), METH_O, NULL},
    {"_add_arrays", PV_METHOD(add_arrays), METH_O, NULL},
    {"_remove_handle", PV_METHOD(remove_handle), METH_O, NULL},
    {"_remove_marked", PV_METHOD(remove_marked), METH_VARARGS, NULL},
    {"_run_of", PV_METHOD(run_of), METH_O, NULL},
    {"_runs", PV_METHOD(all_runs), METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef members[] = {
    {"_base", T_OBJECT_EX, offsetof(PolyArray, base), READONLY, NULL},
    {"_version", T_ULONGLONG, offsetof(PolyArray, version), READONLY, NULL},
    {0},
};

PyTypeObject pv_polyarray_class = {
    PV_STATIC_TYPE("PolyArray", PolyArray), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew, .tp_methods = methods,
    .tp_members = members, .tp_iter = (getiterfunc)iterate, .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)length},
    .tp_traverse = (traverseproc)traverse, .tp_dealloc = (destructor)dealloc,
};
