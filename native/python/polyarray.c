/* The base of PolyArray. polyarray.h describes it. */
#include "polyarray.h"

#include "collector.h"

enum { SMALLEST_CAPACITY = 8 };

uint64_t pv_pieces_ended;

static pv_owner *removed; /* where the handles of removed elements go */

static bool is_lent(PolyArray *self) { return self->anchor && self->anchor->owner->pins; }

/* A class's run, which is made if there is none. It lasts as long as the array. */
static Run *run_for(PolyArray *self, Type *type) {
    Run **end = &self->runs;
    for (; *end; end = &(*end)->next)
        if ((*end)->type == type) return *end;
    if (!self->base || !pv_is_a(type, self->base)) return PV_REFUSE_NULL("not_of_base", "(OO)", self->base ? (PyObject *)self->base : Py_None, type);
    if (!type->is_element) return pv_check_element(type) ? NULL : run_for(self, type);
    pv_begin_atomic();
    Array *array = (Array *)pv_new(type, 0, PV_MOVABLE);
    Run *run = array ? PyMem_Malloc(sizeof *run) : NULL;
    if (run) *run = (Run){.type = type, .first.array = array, .last = &run->first}, PV_PUBLISH(*end, run);
    else if (array) pv_drop_later(array), PyErr_NoMemory();
    pv_end_atomic();
    return run;
}

/* Waiting lets other threads in, so after it comes a `check_`, which runs no Python unless it fails. */
int pv_wait_for_run(Run *run) {
    for (size_t done = 0; pv_claim_count; done++) {
        Piece *piece = &run->first;
        for (size_t i = 0; piece && i < done; i++) piece = piece->next;
        if (!piece) break;
        View *root = (View *)Py_NewRef(piece->array);
        int status = pv_wait_for_jobs(root, root->address, root->owner->size, true, true);
        Py_DECREF(root);
        if (status) return -1;
    }
    return 0;
}

static bool is_idle(PolyArray *self, Run *run) {
    PV_EACH_PIECE(piece, run)
        if (piece->array->view.owner->pins || piece->array->view.owner->exports) return false;
    return !is_lent(self);
}

static int check_may_grow(PolyArray *self, Run *run) {
    return (is_lent(self) ? !pv_is_watched_run(run) : is_idle(self, run)) ? 0 : pv_refuse("in_use", "(O)", run->type);
}

/* Moving. All of it is inside an atomic step. */

static bool is_handle(View *part, void *unused) { return (void)unused, !(part->flags & PV_IS_SLICE); }

static void move(Array *from, Py_ssize_t first, Py_ssize_t count, Array *to, Py_ssize_t place) {
    char *source = pv_place_in(from, first), *target = pv_place_in(to, place);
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

static void expire_handles(Array *array, Py_ssize_t index) {
    for (View *part = pv_take_parts(array->view.owner, pv_place_in(array, index), (size_t)array->stride, is_handle, NULL), *next; part; part = next) {
        next = part->next;
        pv_move_part(part, removed, part->address);
    }
}

static void end_pieces(Run *run) {
    PV_PUBLISH(pv_pieces_ended, pv_pieces_ended + 1);
    PV_EACH_PIECE(piece, run) pv_drop_later(piece->array);
    for (Piece *piece = run->first.next, *next; piece; piece = next) next = piece->next, PyMem_Free(piece);
}

/* An idle run becomes one piece. */
static int reallocate(Run *run, Py_ssize_t capacity) {
    Array *fresh = (Array *)pv_new(run->type, capacity, PV_MOVABLE);
    if (!fresh) return -1;
    fresh->length = 0, fresh->view.made_in = run->first.array->view.made_in;
    PV_EACH_PIECE(piece, run) {
        Array *old = piece->array;
        if (old->view.owner->group) pv_link(fresh->view.owner, old->view.owner);
        pv_spare(&fresh->view.owner->group);
        move(old, 0, old->length, fresh, fresh->length);
        fresh->length += old->length;
        old->view.owner->expiry = PV_RESIZED;
        pv_leave_group(old->view.owner);
        old->view.owner->layout = &pv_byte_type->layout; /* its pointers no longer count */
    }
    end_pieces(run);
    run->first = (Piece){NULL, fresh, capacity}, run->last = &run->first;
    return 0;
}

static Py_ssize_t spare_for(Run *run) {
    Py_ssize_t half = PV_READ(run->length) / 2;
    return half > SMALLEST_CAPACITY ? half : SMALLEST_CAPACITY;
}

static int add_piece(PolyArray *self, Run *run, Py_ssize_t capacity) {
    Array *array = (Array *)pv_new(run->type, capacity, PV_MOVABLE);
    Piece *piece = array ? PyMem_Malloc(sizeof *piece) : NULL;
    if (!piece) return array ? pv_drop_later(array), PyErr_NoMemory(), -1 : -1;
    *piece = (Piece){NULL, array, capacity}, array->length = 0, array->view.made_in = run->first.array->view.made_in;
    if (run->type->layout.pointer_count) pv_link(array->view.owner, self->anchor->owner);
    pv_lock_polyarray(self);
    PV_PUBLISH(run->last->next, piece), run->last = piece;
    pv_unlock_polyarray(self);
    return 0;
}

static void shorten(PolyArray *self, Run *run, Py_ssize_t length) {
    Array *array = run->first.array;
    memset(pv_place_in(array, length), 0, (size_t)((run->length - length) * array->stride));
    if (array->view.extra && array->view.extra->held) {
        PV_EACH_POINTER(pointer, location, &run->type->layout, pv_place_in(array, length), (size_t)(run->length - length), array->stride)
            if (pv_keep(&array->view, location, NULL)) PyErr_Clear();
    }
    pv_expire_slices(run);
    pv_change_length(self, run, length - run->length);
    if (length < run->first.capacity / 4 - SMALLEST_CAPACITY && reallocate(run, length + length / 2 + SMALLEST_CAPACITY)) PyErr_Clear();
}

/* Adding. */

typedef struct {
    Run *run;
    View *source; /* which may be an element, and so move; or NULL for `bytes` */
    const char *bytes;
    Py_ssize_t count, stride;
    char *place;  /* that the first has got */
    pv_owner *owner;
} addition;

/* How many more one of them needs room for, with those before it; 0 if it has that. */
static Py_ssize_t shortage(addition *all, Py_ssize_t index) {
    Py_ssize_t wanted = 0;
    for (Py_ssize_t i = 0; i <= index; i++) wanted += all[i].run == all[index].run ? all[i].count : 0;
    return wanted > pv_room_in(all[index].run) ? wanted : 0;
}

/* All or none, in an atomic step. Compiled code may take the room whenever the lock is open. */
static int add(PolyArray *self, addition *all, Py_ssize_t count) {
    bool lent = is_lent(self);
    if (lent) pv_lock_polyarray(self);
    for (Py_ssize_t i = 0; i < count; i++) {
        Py_ssize_t more = shortage(all, i);
        if (!more) continue;
        Run *run = all[i].run;
        if (lent) pv_unlock_polyarray(self);
        if (lent ? add_piece(self, run, more + 2 * spare_for(run)) : reallocate(run, run->length + more + spare_for(run))) return -1;
        if (lent) pv_lock_polyarray(self);
        i = -1;
    }
    int status = 0;
    for (addition *own = all; !status && own < all + count; own++) {
        Array *last = own->run->last->array;
        if (!own->count) continue;
        own->place = pv_place_in(last, last->length), own->owner = last->view.owner;
        const char *bytes = own->source ? own->source->address : own->bytes;
        status = pv_copy(&last->view, own->place, last->stride, own->source, bytes, own->stride, own->run->type, own->count);
        pv_expire_slices(own->run);
        pv_change_length(self, own->run, own->count);
    }
    if (lent) pv_unlock_polyarray(self);
    return status;
}

char *pv_add_bytes(PolyArray *self, Type *type, const char *bytes) {
    addition added = {.run = run_for(self, type), .bytes = bytes, .count = 1};
    if (!added.run || check_may_grow(self, added.run)) return NULL;
    pv_begin_atomic();
    int status = add(self, &added, 1);
    pv_end_atomic();
    return status ? NULL : added.place;
}

static int join_pieces(PolyArray *self, Run *run) {
    if (!run->first.next || !is_idle(self, run)) return 0;
    pv_begin_atomic();
    int status = reallocate(run, run->length + spare_for(run));
    pv_end_atomic();
    return status;
}

int pv_settle_polyarray(PolyArray *self, bool writes) {
    if (!self->anchor) return 0;
    if (pv_claim_count && pv_wait_for_jobs(self->anchor, self->anchor->address, 1, writes, true)) return -1;
    PV_EACH_RUN(run, self)
        if (join_pieces(self, run)) return -1;
    return 0;
}

/* The methods. Each begins with one of these two. */

static PolyArray *for_reading(PolyArray *self) {
    if (self->whole) self = self->whole;
    return pv_settle_polyarray(self, false) ? NULL : self;
}

static int admit_change(PolyArray *self) { return self->whole ? pv_refuse("read_only_polyarray", "()") : pv_settle_polyarray(self, true); }

/* That it is one piece, which nothing is using. */
static int check_may_shrink(PolyArray *self, Run *run) {
    if (join_pieces(self, run)) return -1;
    return is_idle(self, run) ? 0 : pv_refuse("in_use", "(O)", run->type);
}

/* The run for one object, which may then be copied whole. */
static Run *admit_item(PolyArray *self, PyObject *item) {
    if (!pv_is_view(item) || ((View *)item)->flags & PV_IS_ARRAY)
        return PV_REFUSE_NULL("not_an_item", "(OO)", self->base ? (PyObject *)self->base : Py_None, item);
    View *view = (View *)item;
    Type *real = pv_real_type(view);
    Run *run = run_for(self, real);
    if (!run || (real == view->type && pv_check_exact(real, item))) return NULL;
    return pv_admit(view, 0, real->layout.size, false) ? NULL : run;
}

static PyObject *append(PolyArray *self, View *item) {
    pv_collect_if_due();
    Run *run = admit_change(self) ? NULL : admit_item(self, (PyObject *)item);
    if (!run || pv_wait_for_run(run) || pv_admit(item, 0, 0, false) || check_may_grow(self, run)) return NULL;
    pv_begin_atomic();
    addition added = {.run = run, .source = item, .count = 1};
    PyObject *handle = add(self, &added, 1) ? NULL : pv_part(added.owner, added.place, run->type, PV_SINGLE, 0);
    pv_end_atomic();
    return handle;
}

/* _add_arrays(arrays): none is a view of this PolyArray. */
static PyObject *add_arrays(PolyArray *self, PyObject *arrays) {
    Py_ssize_t count = PyList_GET_SIZE(arrays);
    addition *all = PyMem_Calloc((size_t)count + 1, sizeof *all);
    if (!all) return PyErr_NoMemory();
    View **sources = (View **)PySequence_Fast_ITEMS(arrays);
    int status = admit_change(self);
    for (Py_ssize_t i = 0; !status && i < count; i++)
        status = !(all[i].run = run_for(self, sources[i]->type)) || pv_admit_whole(sources[i], false) || pv_wait_for_run(all[i].run);
    for (Py_ssize_t i = 0; !status && i < count; i++) {
        View *source = sources[i];
        status = pv_admit(source, 0, 0, false) || (pv_length(source) && check_may_grow(self, all[i].run));
        all[i] = (addition){.run = all[i].run, .source = source, .count = pv_length(source), .stride = pv_stride(source)};
    }
    pv_begin_atomic();
    status = status || add(self, all, count);
    pv_end_atomic();
    PyMem_Free(all);
    return status ? NULL : Py_NewRef(Py_None);
}

static Run *run_holding(PolyArray *self, View *handle) {
    PV_EACH_RUN(run, self)
        PV_EACH_PIECE(piece, run)
            if (piece->array->view.owner == handle->owner && pv_real_type(handle) == run->type) return run;
    return PV_REFUSE_NULL("not_an_element", "(O)", pv_real_type(handle));
}

static PyObject *remove_handle(PolyArray *self, View *handle) {
    Run *run = admit_change(self) || pv_admit(handle, 0, 0, true) ? NULL : run_holding(self, handle);
    if (!run || pv_wait_for_run(run) || check_may_shrink(self, run) || pv_admit(handle, 0, 0, true)) return NULL;
    Array *array = run->first.array;
    Py_ssize_t index = (handle->address - array->view.address) / array->stride;
    pv_old_targets old;
    old.count = 0;
    pv_begin_atomic();
    if (pv_leads_to_resources(array->view.owner)) pv_note_old_targets(&old, &run->type->layout, pv_place_in(array, index), 1, 0);
    expire_handles(array, index);
    move(array, run->length - 1, 1, array, index);
    shorten(self, run, run->length - 1);
    pv_let_go_of(&old);
    pv_end_atomic();
    Py_RETURN_NONE;
}

static void remove_from_run(PolyArray *self, Run *run, const char *marks) {
    Array *array = run->first.array;
    Py_ssize_t kept = 0;
    for (Py_ssize_t first = 0; first < run->length;) {
        const char *mark = memchr(marks + first, 1, (size_t)(run->length - first));
        Py_ssize_t end = mark ? mark - marks : run->length;
        move(array, first, end - first, array, kept);
        if (mark) expire_handles(array, end);
        kept += end - first, first = end + 1;
    }
    if (pv_leads_to_resources(array->view.owner)) pv_hasten_collection((size_t)(run->length - kept));
    shorten(self, run, kept);
}

/* _remove_marked(a 0 or 1 for each element, the version that they are for) -> whether that still stands */
static PyObject *remove_marked(PolyArray *self, PyObject *arguments) {
    const char *marks;
    Py_ssize_t count;
    unsigned long long version;
    if (!PyArg_ParseTuple(arguments, "y#K", &marks, &count, &version) || admit_change(self)) return NULL;
    bool removes = false;
    for (int waits = 1; waits >= 0; waits--) {
        Py_ssize_t start = 0;
        PV_EACH_RUN(run, self) {
            Py_ssize_t length = PV_READ(run->length);
            if (PV_READ(self->version) != version || start + length > count) Py_RETURN_FALSE;
            bool is_marked = memchr(marks + start, 1, (size_t)length);
            if (is_marked && (waits ? pv_wait_for_run(run) : check_may_shrink(self, run))) return NULL;
            start += length, removes |= is_marked;
        }
    }
    if (PV_READ(self->version) != version) Py_RETURN_FALSE;
    pv_begin_atomic();
    for (Run *run = self->runs; removes && run; run = run->next) {
        Py_ssize_t length = run->length;
        if (memchr(marks, 1, (size_t)length)) remove_from_run(self, run, marks);
        marks += length;
    }
    pv_end_atomic();
    Py_RETURN_TRUE;
}

static unsigned flags_of(PolyArray *self) { return self->whole ? PV_CONST : 0; }

static PyObject *view_of(Array *array, unsigned flags) {
    return (PyObject *)pv_slice(array->view.owner, array->view.address, array->view.type, PV_READ(array->length), array->stride, flags);
}

static PyObject *run_of(PolyArray *self, Type *type) {
    PolyArray *whole = for_reading(self);
    Run *run = whole ? run_for(whole, type) : NULL;
    if (!run) return NULL;
    return run->first.next ? PV_REFUSE_NULL("in_pieces", "(O)", type) : view_of(run->first.array, flags_of(self));
}

static PyObject *list_pieces(PolyArray *self, bool as_roots, unsigned flags) {
    pv_begin_atomic();
    PyObject *views = PyList_New(0);
    PV_EACH_RUN(run, self) {
        PV_EACH_PIECE(piece, run) {
            PyObject *view = !views ? NULL : as_roots ? Py_NewRef(piece->array) : view_of(piece->array, flags);
            if (!view || PyList_Append(views, view)) Py_CLEAR(views);
            Py_XDECREF(view);
        }
    }
    pv_end_atomic();
    return views;
}

static PyObject *all_runs(PolyArray *self, PyObject *unused) {
    PolyArray *whole = ((void)unused, for_reading(self));
    return whole ? list_pieces(whole, false, flags_of(self)) : NULL;
}

/* _roots(writes) -> for a job that is to share it: its pieces' roots, which do not count as walked */
static PyObject *all_roots(PolyArray *self, PyObject *writes) {
    if (self->whole) self = self->whole;
    if (pv_settle_polyarray(self, writes == Py_True)) return NULL;
    PV_EACH_RUN(run, self)
        if (writes == Py_True && (pv_wait_for_run(run) || join_pieces(self, run))) return NULL;
    return list_pieces(self, true, 0);
}

static PyObject *set_base(PolyArray *self, PyObject *base) {
    if (!removed) {
        View *root = pv_new_empty_root(PV_FOREIGN);
        if (!root) return NULL;
        removed = root->owner, removed->expiry = PV_REMOVED;
    }
    if (!self->base) self->base = (Type *)Py_NewRef(base), pv_list_polyarray(self);
    Py_RETURN_NONE;
}

static Py_ssize_t length(PolyArray *self) { return (self = for_reading(self)) ? PV_READ(self->length) : -1; }

static PyObject *get_version(PolyArray *self, void *unused) {
    return (void)unused, (self = for_reading(self)) ? PyLong_FromUnsignedLongLong(PV_READ(self->version)) : NULL;
}

/* Walking. */

typedef struct {
    PyObject_HEAD
    PolyArray *array;
    Run *run; /* NULL at the end */
    Py_ssize_t index;
    uint64_t version;
    unsigned flags;
} Iterator;

static PyObject *iterate(PolyArray *self) {
    Iterator *iterator = (Iterator *)PyType_GenericAlloc(&pv_polyarray_iterator_class, 0);
    PolyArray *whole = iterator ? for_reading(self) : NULL;
    if (!whole) return Py_XDECREF(iterator), NULL;
    iterator->array = (PolyArray *)Py_NewRef(whole), iterator->run = whole->runs;
    iterator->version = PV_READ(whole->version), iterator->flags = flags_of(self);
    return (PyObject *)iterator;
}

static PyObject *next(Iterator *self) {
    if (self->index < 0 || (PV_UNLIKELY(pv_claim_count) && !for_reading(self->array))) return NULL;
    if (self->version != PV_READ(self->array->version)) return PV_REFUSE_NULL("changed_size", "()");
    for (; self->run; self->run = self->run->next, self->index = 0) {
        Py_ssize_t index = self->index;
        PV_EACH_PIECE(piece, self->run) {
            Array *array = piece->array;
            Py_ssize_t length = PV_READ(array->length);
            if (index < length) return self->index++, pv_part(array->view.owner, pv_place_in(array, index), array->view.type, PV_SINGLE, self->flags);
            index -= length;
        }
    }
    self->index = -1;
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
    Py_VISIT(self->anchor);
    Py_VISIT(self->whole);
    PV_EACH_RUN(run, self)
        PV_EACH_PIECE(piece, run) Py_VISIT(piece->array);
    return 0;
}

static void dealloc(PolyArray *self) {
    PyObject_GC_UnTrack(self);
    pv_unlist_polyarray(self);
    pv_begin_atomic();
    for (Run *run = self->runs, *next; run; run = next) {
        end_pieces(run);
        next = run->next, PyMem_Free(run);
    }
    pv_end_atomic();
    Py_XDECREF(self->base);
    Py_XDECREF(self->anchor);
    Py_XDECREF(self->whole);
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
    {"_roots", PV_METHOD(all_roots), METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef members[] = {
    {"_base", T_OBJECT_EX, offsetof(PolyArray, base), READONLY, NULL},
    {0},
};

static PyGetSetDef properties[] = {{"_version", (getter)get_version, NULL, NULL, NULL}, {0}};

PyTypeObject pv_polyarray_class = {
    PV_STATIC_TYPE("PolyArray", PolyArray), .tp_flags = PV_BASE_FLAGS, .tp_new = PyType_GenericNew, .tp_methods = methods,
    .tp_members = members, .tp_getset = properties,
    .tp_iter = (getiterfunc)iterate, .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)length},
    .tp_traverse = (traverseproc)traverse, .tp_dealloc = (destructor)dealloc,
};
