/* Freeing shared owners.
 *
 * As memory grows, a mark pass frees those that neither a pointer nor Python refers to. That leaves
 * cycles that run through Python objects, and structs whose finalizer or weak references must see
 * their pointers intact. Those are for Python's own collector, which is shown the pointers for the
 * length of each full collection:
 *
 * - Each root gets real references, its *edges*, to the roots that its pointers lead to.
 * - Each shared owner that native code cannot be holding goes *on trial*: its root reports the
 *   reference that sharing holds as one from itself, so it no longer looks held from outside.
 *
 * A finalizer may store pointers meanwhile, or lend structs to C. Either takes them off trial.
 */
#include "collector.h"

enum {
    LEAST_GROWTH = 1 << 20,          /* between two mark passes */
    LEAST_FOR_CYCLES = 16 << 20,     /* of shared memory, before we ask for a full collection */
    OVERHEAD = 128,                  /* an owner's record and object */
    LAST_EDGE = 1,
};

ptrdiff_t pv_growth_allowed = LEAST_GROWTH;

static bool is_eager, is_collecting, is_in_trial, is_ending, has_shared;
static size_t shared_after_cycles;
static pv_list edges;

void pv_share_slowly(pv_owner *owner) {
    owner->is_on_trial = false;
    if (owner->is_shared) return;
    owner->is_shared = has_shared = true;
    owner->shared_at = pv_clock;
    if (owner->kind == PV_BORROWED) pv_group_of(&owner->group)->has_borrowed = true;
    Py_XINCREF(owner->object);
}

static void share_if_alive(pv_owner *owner) {
    if (!owner->object || Py_REFCNT(owner->object)) pv_share_owner(owner);
}

static void erase_pointers(pv_owner *owner) {
    if (!pv_is_ours(owner) || owner->pins) return;
    PV_EACH_POINTER_OF(pointer, location, owner) memset(location, 0, pointer->kind == PV_TO_MANY ? 16 : 8);
}

/* The mark pass. */

typedef struct {
    pv_pass pass;
    pv_list garbage;
    size_t owners, shared_bytes;
} collection;

static void mark_if_held(pv_owner *owner, void *context) {
    View *root = owner->object;
    bool is_watched = root && owner->layout->pointer_count && (root->weak_references || Py_TYPE(root)->tp_finalize);
    if (!owner->is_shared || (root ? Py_REFCNT(root) > 1 || is_watched : owner->pins))
        pv_mark(&((collection *)context)->pass, owner);
}

static void list_if_garbage(pv_owner *owner, void *context) {
    collection *collection = context;
    if (!pv_is_marked(&collection->pass, owner)) return pv_list_add(&collection->garbage, owner);
    collection->owners++;
    if (owner->is_shared) collection->shared_bytes += owner->size + OVERHEAD;
}

/* No Python runs until nothing that is garbage can be reached, or leads anywhere. */
static void free_garbage(pv_list *garbage) {
    for (size_t i = 0; i < garbage->count; i++) {
        pv_owner *owner = garbage->items[i];
        garbage->items[i] = owner->object;
        owner->is_shared = false;
        if (owner->object) erase_pointers(owner);
        else pv_free(owner);
    }
    for (size_t i = 0; i < garbage->count; i++) Py_XDECREF(garbage->items[i]);
    free(garbage->items);
}

/* Returns the bytes that are still shared. */
static size_t mark_and_sweep(void) {
    collection collection = {0};
    is_collecting = true;
    pv_begin_marking(&collection.pass, share_if_alive);
    pv_mark_native_roots(&collection.pass);
    pv_each_owner(mark_if_held, &collection);
    pv_each_owner(list_if_garbage, &collection);
    pv_end_marking(&collection.pass);
    has_shared = collection.shared_bytes || collection.garbage.has_failed;
    free_garbage(&collection.garbage);
    /* So each pass is paid for by the allocations before it. */
    size_t work = collection.pass.work + collection.owners * OVERHEAD / 2 + collection.shared_bytes / 4;
    pv_growth_allowed = is_eager ? -1 : (ptrdiff_t)(LEAST_GROWTH + work);
    is_collecting = false;
    return collection.shared_bytes;
}

void pv_collect(void) {
    if (is_collecting || is_in_trial) return;
    size_t shared = has_shared ? mark_and_sweep() : 0;
    __atomic_store_n(&pv_growth, 0, __ATOMIC_RELAXED);
    if (shared < shared_after_cycles) shared_after_cycles = shared;
    if (shared < 2 * shared_after_cycles + LEAST_FOR_CYCLES) return;
    shared_after_cycles = shared;
    PyGC_Collect();
}

/* Python's collector. */

static void mark_if_pinned(pv_owner *owner, void *pass) {
    if (owner->pins && !owner->object) pv_mark(pass, owner);
}

static void put_on_trial(pv_owner *owner, void *pass) {
    if (!owner->is_shared || pv_is_marked(pass, owner)) return;
    if (!owner->object && owner->layout->pointer_count) { /* so that it can have edges */
        View *root = pv_root_of(owner);
        if (!root) PyErr_Clear(), edges.has_failed = true;
        Py_XDECREF(root);
    }
    owner->is_on_trial = owner->object != NULL;
}

static void add_edges(pv_owner *owner, void *unused) {
    (void)unused;
    size_t first = edges.count;
    if (!owner->object) return;
    PV_EACH_POINTER_OF(pointer, location, owner) {
        pv_owner *target = pv_target_of(pointer, location);
        if (!target || !target->is_on_trial || (edges.count > first && edges.items[edges.count - 1] == target->object)) continue;
        pv_list_add(&edges, target->object);
        if ((edges.has_failed |= edges.count >= UINT32_MAX)) return;
        Py_INCREF(target->object);
    }
    if (edges.count == first) return;
    edges.items[edges.count - 1] = (char *)edges.items[edges.count - 1] + LAST_EDGE;
    ((View *)owner->object)->edges = (uint32_t)first + 1;
}

static PyObject *edge_at(size_t index) { return (PyObject *)((uintptr_t)edges.items[index] & ~(uintptr_t)LAST_EDGE); }
static bool is_last_edge(size_t index) { return (uintptr_t)edges.items[index] & LAST_EDGE; }

int pv_traverse_owner(pv_owner *owner, visitproc visit, void *arg) {
    if (owner->is_on_trial) Py_VISIT(owner->object);
    size_t next = owner->kind == PV_FUNCTION ? 0 : ((View *)owner->object)->edges;
    for (; next; next = is_last_edge(next - 1) ? 0 : next + 1) Py_VISIT(edge_at(next - 1));
    return 0;
}

void pv_drop_edges(View *root) {
    size_t next = root->edges;
    root->edges = 0;
    pv_begin_atomic();
    for (; next; next = next ? next + 1 : 0) {
        size_t index = next - 1;
        pv_drop_later(edge_at(index));
        if (is_last_edge(index)) next = 0;
        edges.items[index] = NULL;
    }
    pv_end_atomic();
}

void pv_clear_owner(pv_owner *owner) {
    if (owner->is_shared && !owner->is_on_trial) return;
    erase_pointers(owner);
    if (owner->is_on_trial) {
        owner->is_on_trial = owner->is_shared = false;
        Py_DECREF(owner->object); /* the collector holds another */
    }
    if (owner->kind != PV_FUNCTION) pv_drop_edges(owner->object);
}

static void acquit(pv_owner *owner, void *unused) {
    (void)unused;
    owner->is_on_trial = false;
    if (owner->object && owner->kind != PV_FUNCTION) ((View *)owner->object)->edges = 0;
}

static void end_trial(void) {
    pv_heap_lock();
    pv_each_owner(acquit, NULL);
    pv_heap_unlock();
    for (size_t i = 0; i < edges.count; i++) Py_XDECREF(edge_at(i));
    free(edges.items);
    edges = (pv_list){0};
    is_in_trial = false;
}

static void begin_trial(void) {
    pv_pass pass;
    is_in_trial = true;
    pv_begin_marking(&pass, share_if_alive);
    pv_mark_native_roots(&pass);
    pv_each_owner(mark_if_pinned, &pass);
    pv_each_owner(put_on_trial, &pass);
    pv_each_owner(add_edges, NULL);
    pv_end_marking(&pass);
    if (edges.has_failed) end_trial();
}

PyObject *pv_on_collection(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *phase;
    PyObject *details;
    if (!PyArg_ParseTuple(arguments, "sO!", &phase, &PyDict_Type, &details)) return NULL;
    PyObject *generation = PyDict_GetItemString(details, "generation");
    if (!generation || PyLong_AsLong(generation) != 2 || is_ending) Py_RETURN_NONE;
    if (!strcmp(phase, "start")) {
        if (has_shared && !is_in_trial) begin_trial();
    } else if (is_in_trial) {
        end_trial();
        shared_after_cycles = mark_and_sweep(); /* for text, and what else has no object */
    }
    Py_RETURN_NONE;
}

/* Python's last collections tell nobody, so the trial stays open for them. */
PyObject *pv_on_exit(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    if (has_shared && !is_in_trial) begin_trial();
    is_ending = true;
    Py_RETURN_NONE;
}

PyObject *pv_collect_eagerly(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    is_eager = true, pv_growth_allowed = -1;
    Py_RETURN_NONE;
}

/* C may free the memory, so the mark pass must not look there again. */
void pv_abandon_placed(View *root) {
    pv_owner *owner = root->owner;
    bool was_shared = owner->is_shared;
    pv_unfile(owner);
    owner->expiry = PV_DESTROYED;
    owner->is_shared = owner->is_on_trial = false;
    pv_drop_edges(root);
    if (was_shared) Py_DECREF(root);
}
