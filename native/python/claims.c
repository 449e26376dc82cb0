/* Which job has which memory.
 *
 * A filed extent has a claim on each of its spans, or one on them all if they are many. A write that
 * covers an earlier claim takes its place, since the later job follows the earlier. Claims can be
 * *sealed*: they still make Python wait, but a new job asks only whether it meets any (see ledger.py).
 *
 * While any job is in the background, each touch looks here. Only if it meets a claim whose job has
 * not finished well does it go on to the claimant, in Python. A call also follows its arguments'
 * pointers, but only those of a group that some job has claimed.
 */
#include "extent.h"

enum { MOST_CLAIMS = 16, MOST_RECOUNTED = 64 };

typedef struct claim {
    pv_range range;
    Extent *extent;
    pv_ranges *tree; /* NULL once it is out */
    bool writes, is_hull;
} claim;

size_t pv_claim_count; /* of the extents that make Python wait */

static pv_ranges trees[2][2]; /* by whether they are sealed, and whether they write */
static Extent *filed;
static size_t filed_count, watcher_count;
static uint32_t period = 1;    /* a group is claimed if its `claimed_in` is this */
static bool is_foreign_claimed, is_bound_claimed, has_dropped;

static bool meets(const pv_spans *spans, uintptr_t start, uintptr_t end) {
    size_t low = 0, high = spans->count;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (spans->items[middle].end <= start) low = middle + 1;
        else high = middle;
    }
    return low < spans->count && spans->items[low].start < end;
}

static bool overlap(const pv_spans *one, const pv_spans *other) {
    if (one->count > other->count) return overlap(other, one);
    for (size_t i = 0; i < one->count; i++)
        if (meets(other, one->items[i].start, one->items[i].end)) return true;
    return false;
}

/* A failed job's claims may outlast its memory, whose place is then another's. So its owners are
 * flagged. Unless it `flags` them, this says whether there is one here, or memory that is not ours. */
static bool visit_failed(char *start, char *end, bool flags) {
    while (start < end) {
        pv_page *page = pv_is_in_page(start) ? pv_page_of(start) : NULL;
        if (page && start < page->slots) start = page->slots;
        pv_owner *owner = pv_find(start, 1);
        if (!page && !(owner && pv_is_ours(owner))) return true;
        if (owner && flags) owner->was_in_failed_job = true;
        else if (owner && owner->was_in_failed_job) return true;
        start = page ? start + page->slot_size - (size_t)(start - page->slots) % page->slot_size : pv_start(owner) + owner->size + !owner->size;
    }
    return false;
}

static void flag_failed(pv_owner *owner, void *unused) { (void)unused, owner->was_in_failed_job = true; }

static bool meets_what_failed(const pv_spans *spans, const pv_spans *written) {
    for (size_t i = 0; i < spans->count; i++) {
        pv_span_of_bytes span = spans->items[i];
        if (meets(written, span.start, span.end) && visit_failed((char *)span.start, (char *)span.end, false)) return true;
    }
    return false;
}

typedef struct {
    pv_spans spans;
    bool is_pythons, even_finished; /* a touch, which is not held up by a plain run, nor by its own job */
    PyObject *found;                /* NULL to stop at the first; or a dict: claimant -> whether it writes */
} query;

static bool accept(pv_range *range, void *context) {
    claim *met = (claim *)range;
    query *query = context;
    Extent *extent = met->extent;
    if ((met->is_hull || query->spans.count > 1) &&
        !(met->is_hull ? overlap(&extent->spans[met->writes], &query->spans) : meets(&query->spans, range->start, range->end)))
        return false;
    if (extent->has_failed && !meets_what_failed(&query->spans, &extent->spans[true])) return false;
    if (query->is_pythons) {
        bool is_over = __atomic_load_n(&extent->task->is_finished, __ATOMIC_ACQUIRE) && !extent->task->has_failed;
        if (!extent->makes_python_wait || (is_over && !query->even_finished) || extent->task->id == pv_task_current_id()) return false;
    }
    if (!query->found) return true;
    return (met->writes ? PyDict_SetItem(query->found, extent->claimant, Py_True) : -!PyDict_SetDefault(query->found, extent->claimant, Py_False)) != 0;
}

static claim *ask(query *query, bool writes, bool is_sealed) {
    const pv_spans *spans = &query->spans;
    bool by_hull = spans->count > MOST_CLAIMS;
    for (int theirs = 1; theirs >= !writes; theirs--) {
        for (size_t i = 0; i < (by_hull ? 1 : spans->count); i++) {
            uintptr_t end = spans->items[by_hull ? spans->count - 1 : i].end;
            pv_range *found = pv_ranges_find(trees[is_sealed][theirs].root, spans->items[i].start, end, accept, query);
            if (found) return (claim *)found;
        }
    }
    return NULL;
}

PV_INLINE bool may_meet(const pv_ranges *tree, const char *start) { return tree->root && tree->root->furthest > (uintptr_t)start; }

static claim *ask_for_python(char *start, size_t size, bool writes, bool even_finished) {
    query query = {{&(pv_span_of_bytes){(uintptr_t)start, (uintptr_t)start + size}, size > 0, 1, false}, true, even_finished, NULL};
    claim *found = NULL;
    for (int is_sealed = 0; !found && is_sealed < 2; is_sealed++)
        if (may_meet(&trees[is_sealed][true], start) || (writes && may_meet(&trees[is_sealed][false], start))) found = ask(&query, writes, is_sealed);
    return found;
}

/* Python's touches. */

static bool is_watched(void) { return watcher_count && pv_task_current_id(); }

uint16_t pv_job_tag(void) { return is_watched() ? (uint16_t)(pv_task_current_id() % UINT16_MAX + 1) : 0; }

bool pv_is_claimed(char *start, size_t size, bool writes) { return is_watched() || ask_for_python(start, size, writes, false); }

static PyObject *any_claimant(void) { return Py_NewRef(filed->claimant); }

static bool is_in_batch(const pv_walked *rows, uintptr_t address) {
    Py_ssize_t index = 0, step = Py_ABS(rows->stride);
    if (rows->length > 1 && step) {
        Py_ssize_t distance = (Py_ssize_t)(address - rows->start) - Py_MIN((rows->length - 1) * rows->stride, 0);
        if (rows->period) distance = (distance % rows->period + rows->period) % rows->period;
        if (distance < 0 || distance % step >= rows->size) return false;
        index = rows->stride > 0 ? distance / step : rows->length - 1 - distance / step;
    }
    const size_t *batch = pv_task_current_batch();
    return (size_t)(rows->first + index) - batch[0] < batch[1] - batch[0];
}

/* Whether a parallel job's elements on other threads leave these bytes alone. */
static bool is_this_threads(Extent *self, uintptr_t start, uintptr_t end, bool writes) {
    pv_tidy_spans(&self->spans[true]);
    if (!meets(&self->spans[true], start, end)) return !writes;
    bool is_walked = false;
    for (const pv_walked *rows = self->walked; rows < self->walked + self->walked_count; rows++) {
        if (end <= rows->low || rows->high <= start) continue;
        if (is_in_batch(rows, start) && is_in_batch(rows, end - 1)) return true;
        is_walked = true;
    }
    return !is_walked; /* it is reached through pointers, which were checked to be apart */
}

static bool is_known_to_be_this_threads(char *start, size_t size, bool writes) {
    uint64_t id = pv_task_current_id();
    Extent *own = filed;
    for (int i = 0; own && own->task->id != id; i++) own = i < MOST_RECOUNTED ? own->next : NULL;
    return own && own->walked && is_this_threads(own, (uintptr_t)start, (uintptr_t)start + size, writes);
}

int pv_wait_for_jobs(View *view, char *start, size_t size, bool writes, bool even_finished) {
    bool is_shared = is_watched() && pv_root(view)->made_in != pv_job_tag() && !is_known_to_be_this_threads(start, size, writes);
    if (!is_shared && !ask_for_python(start, size, writes, even_finished)) return 0;
    PyObject *claimant = any_claimant();
    int status = pv_tell(claimant, "admit", "(ONNii)", view, PyLong_FromVoidPtr(start), PyLong_FromVoidPtr(start + size), writes, is_shared);
    Py_DECREF(claimant);
    return status;
}

static pv_group *group_for(pv_owner *owner) { return pv_is_foreign(owner) ? pv_whole_group(&pv_foreign_group) : pv_group_of(owner); }

static void note_claimed(Extent *extent) {
    is_foreign_claimed |= extent->has_foreign || extent->is_everything;
    is_bound_claimed |= is_foreign_claimed;
    for (Py_ssize_t i = 0; i < PyList_GET_SIZE(extent->roots); i++) {
        pv_owner *owner = ((View *)PyList_GET_ITEM(extent->roots, i))->owner;
        pv_group *group = group_for(owner);
        group->claimed_in = period;
        is_bound_claimed |= group->is_bound;
    }
}

static void recount(void) {
    period++, is_foreign_claimed = is_bound_claimed = has_dropped = false;
    for (Extent *extent = filed; extent; extent = extent->next) note_claimed(extent);
}

static bool may_lead_to_claims(View *view) {
    Type *type = pv_real_type(view);
    if (!type->layout.pointer_count) return type->has_slots && is_bound_claimed;
    if (is_foreign_claimed || is_bound_claimed || view->flags & PV_UNTRACED) return true;
    return view->owner->group && pv_group_of(view->owner)->claimed_in == period;
}

static int ask_claimant(PyObject *start, bool writes) {
    PyObject *claimant = any_claimant();
    bool is_shared = is_watched() && pv_is_view(start) && pv_root((View *)start)->made_in != pv_job_tag();
    int status = pv_tell(claimant, "admit_reach", "(Oii)", start, writes, is_shared);
    Py_DECREF(claimant);
    return status;
}

int pv_wait_for_reach(View *view, bool writes) {
    if (!pv_claim_count) return 0;
    if (is_watched()) return view->type->layout.pointer_count || view->type->has_slots ? ask_claimant((PyObject *)view, writes) : 0;
    if (has_dropped && filed_count <= MOST_RECOUNTED && may_lead_to_claims(view)) recount();
    return may_lead_to_claims(view) ? ask_claimant((PyObject *)view, writes) : 0;
}

bool pv_is_clear_of_jobs(View *single, bool writes) {
    return !pv_is_claimed(single->address, single->type->layout.size, writes) && !may_lead_to_claims(single);
}

int pv_wait_for_function(PyObject *function) {
    if (has_dropped && filed_count <= MOST_RECOUNTED && is_bound_claimed) recount();
    return is_bound_claimed && !pv_task_current_id() ? ask_claimant(function, false) : 0;
}

/* note_bound(view): native code may use it without being passed it */
PyObject *pv_note_bound(PyObject *module, PyObject *view) {
    (void)module;
    pv_owner *owner = ((View *)view)->owner;
    pv_group *group = group_for(owner);
    group->is_bound = true;
    group->has_resources |= pv_root((View *)view)->weak_references != NULL; /* a weak listener must end with it */
    is_bound_claimed |= group->claimed_in == period;
    Py_RETURN_NONE;
}

/* Filing. */

static void put(claim *claim, pv_ranges *tree) {
    if (claim->tree) pv_ranges_remove(claim->tree, &claim->range);
    if ((claim->tree = tree)) pv_ranges_add(tree, &claim->range);
}

static bool is_all_memory(const pv_range *range) { return !range->start && range->end == UINTPTR_MAX; }

/* A job that claims everything may outlive an earlier one's failure, whose claims must then stand. */
static bool is_covered(pv_range *range, void *context) {
    const pv_range *cover = context;
    if (is_all_memory(cover) && ((claim *)range)->writes && !is_all_memory(range)) return false;
    return range->start >= cover->start && range->end <= cover->end && ((claim *)range)->extent != ((const claim *)cover)->extent;
}

static void take_place_of_covered(claim *cover) {
    for (int theirs = 0; theirs < 2; theirs++)
        for (pv_range *old; (old = pv_ranges_find(trees[false][theirs].root, cover->range.start, cover->range.end, is_covered, cover));)
            put((claim *)old, NULL);
}

static void withdraw_claims(Extent *self) {
    while (self->claim_count) put(&self->claims[--self->claim_count], NULL);
}

/* file(claimant, task's address, makes_python_wait, watches_threads) */
static PyObject *file(Extent *self, PyObject *arguments) {
    PyObject *claimant;
    unsigned long long task;
    int makes_python_wait, watches_threads;
    if (!PyArg_ParseTuple(arguments, "OKpp", &claimant, &task, &makes_python_wait, &watches_threads)) return NULL;
    size_t counts[2];
    for (int writes = 0; writes < 2; writes++) {
        pv_tidy_spans(&self->spans[writes]);
        counts[writes] = self->spans[writes].count > MOST_CLAIMS ? 1 : self->spans[writes].count;
    }
    if (!(self->claims = PyMem_Calloc(counts[0] + counts[1] + 1, sizeof *self->claims))) return PyErr_NoMemory();
    for (int writes = 0; writes < 2; writes++) {
        const pv_spans *spans = &self->spans[writes];
        for (size_t i = 0; i < counts[writes]; i++) {
            bool is_hull = counts[writes] < spans->count;
            claim *own = &self->claims[self->claim_count++];
            *own = (claim){{.start = spans->items[i].start, .end = spans->items[is_hull ? spans->count - 1 : i].end}, self, NULL, writes, is_hull};
            if (writes && !is_hull && makes_python_wait) take_place_of_covered(own);
            put(own, &trees[false][writes]);
        }
    }
    self->claimant = Py_NewRef(claimant), self->task = (const pv_task *)(uintptr_t)task;
    self->makes_python_wait = makes_python_wait, self->watches_threads = watches_threads;
    Py_INCREF(self); /* until it is dropped */
    if (!makes_python_wait) Py_RETURN_NONE;
    if ((self->next = filed)) filed->previous = self;
    filed = self, filed_count++, pv_claim_count++, watcher_count += self->watches_threads;
    note_claimed(self);
    Py_RETURN_NONE;
}

static PyObject *drop(Extent *self, PyObject *unused) {
    (void)unused;
    if (!self->claimant) Py_RETURN_NONE;
    withdraw_claims(self);
    if (self->makes_python_wait) {
        *(self->previous ? &self->previous->next : &filed) = self->next;
        if (self->next) self->next->previous = self->previous;
        filed_count--, pv_claim_count--, watcher_count -= self->watches_threads, has_dropped = true;
        if (!filed) recount();
    }
    Py_CLEAR(self->claimant);
    Py_DECREF(self);
    Py_RETURN_NONE;
}

/* keep_only_writes() -> its roots, which it no longer keeps alive. The claims that stay are unsealed. */
static PyObject *keep_only_writes(Extent *self, PyObject *unused) {
    (void)unused;
    PyObject *roots = self->roots, *none = PyList_New(0);
    if (!none) return NULL;
    pv_spans *written = &self->spans[true];
    self->has_failed = self->claimant && self->task->has_failed;
    for (size_t i = 0; self->has_failed && i < written->count; i++) {
        if (written->items[i].start) visit_failed((char *)written->items[i].start, (char *)written->items[i].end, true);
        else pv_heap_lock(), pv_each_owner(flag_failed, NULL), pv_heap_unlock();
    }
    self->roots = none, self->is_everything = true; /* its groups are no longer known */
    watcher_count -= self->watches_threads, self->watches_threads = false;
    for (claim *own = self->claims; own < self->claims + self->claim_count; own++)
        if (own->tree) put(own, own->writes ? &trees[false][true] : NULL);
    return roots;
}

/* forget(start, end): that memory has been freed */
static PyObject *forget(Extent *self, PyObject *arguments) {
    unsigned long long start, end;
    if (!PyArg_ParseTuple(arguments, "KK", &start, &end)) return NULL;
    for (claim *own = self->claims; own < self->claims + self->claim_count; own++) {
        if (own->range.start >= end || start >= own->range.end || own->is_hull || own->range.end - own->range.start > end - start + PV_PAGE_SIZE) continue;
        char *first = (char *)own->range.start;
        bool has_survivor = pv_is_in_page(first) && visit_failed(first, (char *)own->range.end, false); /* neighbours share a claim */
        if (!has_survivor) put(own, NULL);
    }
    Py_RETURN_NONE;
}

/* Questions. */

/* conflicts(sealed_too) -> ({claimant: whether it writes what this uses}, whether it meets a sealed claim) */
static PyObject *conflicts(Extent *self, PyObject *sealed_too) {
    PyObject *found = PyDict_New();
    bool meets_sealed = false;
    pv_begin_atomic();
    for (int writes = 0; found && writes < 2; writes++) {
        pv_tidy_spans(&self->spans[writes]);
        query query = {self->spans[writes], false, false, found};
        ask(&query, writes, false);
        query.found = sealed_too == Py_True ? found : NULL;
        meets_sealed |= ask(&query, writes, true) != NULL;
    }
    pv_end_atomic();
    return PyErr_Occurred() ? Py_XDECREF(found), NULL : Py_BuildValue("(NN)", found, PyBool_FromLong(meets_sealed));
}

/* claimants(start, end, writes) -> those that must finish before that touch */
PyObject *pv_claimants(PyObject *module, PyObject *arguments) {
    (void)module;
    unsigned long long start, end;
    int writes;
    if (!PyArg_ParseTuple(arguments, "KKp", &start, &end, &writes)) return NULL;
    query query = {{&(pv_span_of_bytes){start, end}, start < end, 1, false}, false, false, PyDict_New()};
    for (int is_sealed = 0; query.found && is_sealed < 2; is_sealed++)
        if (ask(&query, writes, is_sealed)) Py_CLEAR(query.found);
    return query.found;
}

static PyObject *seal(Extent *self, PyObject *unused) {
    (void)unused;
    for (claim *own = self->claims; own < self->claims + self->claim_count; own++)
        if (own->tree) put(own, &trees[true][own->writes]);
    Py_RETURN_NONE;
}

/* uses_what_is_written_by(other) */
static PyObject *uses_written(Extent *self, Extent *other) {
    pv_tidy_spans(&self->spans[0]), pv_tidy_spans(&self->spans[1]), pv_tidy_spans(&other->spans[1]);
    return PyBool_FromLong(overlap(&self->spans[0], &other->spans[1]) || overlap(&self->spans[1], &other->spans[1]));
}

/* spans() -> [(start, end, writes), ...] */
static PyObject *list_spans(Extent *self, PyObject *unused) {
    (void)unused;
    PyObject *list = PyList_New(0);
    for (int writes = 0; writes < 2; writes++) {
        pv_tidy_spans(&self->spans[writes]);
        for (size_t i = 0; list && i < self->spans[writes].count; i++) {
            pv_span_of_bytes span = self->spans[writes].items[i];
            PyObject *item = Py_BuildValue("(KKN)", (unsigned long long)span.start, (unsigned long long)span.end, PyBool_FromLong(writes));
            if (!item || PyList_Append(list, item)) Py_CLEAR(list);
            Py_XDECREF(item);
        }
    }
    return list;
}

/* meets(start, end, written_only) */
static PyObject *meets_span(Extent *self, PyObject *arguments) {
    unsigned long long start, end;
    int written_only;
    if (!PyArg_ParseTuple(arguments, "KKp", &start, &end, &written_only)) return NULL;
    pv_tidy_spans(&self->spans[0]), pv_tidy_spans(&self->spans[1]);
    return PyBool_FromLong(meets(&self->spans[1], start, end) || (!written_only && meets(&self->spans[0], start, end)));
}

/* is_this_threads(start, end, writes, a tuple of the fields of each pv_walked) */
static PyObject *ask_if_this_threads(Extent *self, PyObject *arguments) {
    unsigned long long start, end;
    int writes;
    PyObject *given;
    if (!PyArg_ParseTuple(arguments, "KKpO!", &start, &end, &writes, &PyTuple_Type, &given)) return NULL;
    if (!self->walked) {
        size_t count = (size_t)PyTuple_GET_SIZE(given);
        pv_walked *all = PyMem_Calloc(count + 1, sizeof *all);
        if (!all) return PyErr_NoMemory();
        for (pv_walked *each = all; each < all + count; each++)
            if (!PyArg_ParseTuple(PyTuple_GET_ITEM(given, each - all), "nnnnnnnn", &each->low, &each->high, &each->start,
                                  &each->size, &each->length, &each->stride, &each->period, &each->first))
                return PyMem_Free(all), NULL;
        self->walked = all, self->walked_count = count;
    }
    return PyBool_FromLong(is_this_threads(self, start, end, writes));
}

/* The type. */

static PyObject *take_everything(Extent *self, PyObject *unused) {
    (void)unused;
    self->is_everything = true;
    return pv_add_span(&self->spans[true], 0, UINTPTR_MAX) ? NULL : Py_NewRef(Py_None);
}

/* include_spans(other) */
static PyObject *include_spans(Extent *self, Extent *other) {
    for (int writes = 0; writes < 2; writes++) {
        pv_tidy_spans(&other->spans[writes]);
        for (size_t i = 0; i < other->spans[writes].count; i++)
            if (pv_add_span(&self->spans[writes], other->spans[writes].items[i].start, other->spans[writes].items[i].end)) return NULL;
    }
    self->is_opaque |= other->is_opaque, self->is_visible |= other->is_visible, self->has_foreign |= other->has_foreign;
    Py_RETURN_NONE;
}

/* include(other) */
static PyObject *include(Extent *self, Extent *other) {
    PyObject *none = include_spans(self, other);
    Py_XDECREF(none);
    return !none || PyList_SetSlice(self->roots, PY_SSIZE_T_MAX, PY_SSIZE_T_MAX, other->roots) ? NULL : Py_NewRef(Py_None);
}

static PyObject *new(PyTypeObject *cls, PyObject *arguments, PyObject *keywords) {
    Extent *self = (Extent *)PyType_GenericNew(cls, arguments, keywords);
    if (self && !(self->roots = PyList_New(0))) Py_CLEAR(self);
    return (PyObject *)self;
}

static int traverse(Extent *self, visitproc visit, void *arg) {
    Py_VISIT(self->roots);
    return 0;
}

static void dealloc(Extent *self) {
    PyObject_GC_UnTrack(self);
    PyMem_Free(self->spans[0].items), PyMem_Free(self->spans[1].items), PyMem_Free(self->claims), PyMem_Free(self->walked);
    Py_XDECREF(self->roots);
    Py_TYPE(self)->tp_free(self);
}

static PyMethodDef methods[] = {
    {"add", PV_METHOD(pv_extent_add), METH_VARARGS, NULL},
    {"follow", PV_METHOD(pv_extent_follow), METH_VARARGS, NULL},
    {"include_spans", PV_METHOD(include_spans), METH_O, NULL},
    {"include", PV_METHOD(include), METH_O, NULL},
    {"take_everything", PV_METHOD(take_everything), METH_NOARGS, NULL},
    {"spans", PV_METHOD(list_spans), METH_NOARGS, NULL},
    {"meets", PV_METHOD(meets_span), METH_VARARGS, NULL},
    {"is_this_threads", PV_METHOD(ask_if_this_threads), METH_VARARGS, NULL},
    {"uses_what_is_written_by", PV_METHOD(uses_written), METH_O, NULL},
    {"conflicts", PV_METHOD(conflicts), METH_O, NULL},
    {"file", PV_METHOD(file), METH_VARARGS, NULL},
    {"seal", PV_METHOD(seal), METH_NOARGS, NULL},
    {"keep_only_writes", PV_METHOD(keep_only_writes), METH_NOARGS, NULL},
    {"forget", PV_METHOD(forget), METH_VARARGS, NULL},
    {"drop", PV_METHOD(drop), METH_NOARGS, NULL},
    {NULL, NULL, 0, NULL},
};

static PyMemberDef members[] = {
    {"is_opaque", T_BOOL, offsetof(Extent, is_opaque), 0, NULL},
    {"is_visible", T_BOOL, offsetof(Extent, is_visible), READONLY, NULL},
    {0},
};

PyTypeObject pv_extent_class = {
    PV_STATIC_TYPE("Extent", Extent), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC, .tp_new = new,
    .tp_methods = methods, .tp_members = members, .tp_traverse = (traverseproc)traverse, .tp_dealloc = (destructor)dealloc,
};
