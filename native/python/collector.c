/* Freeing shared owners.
 *
 * As memory grows, a mark pass frees those that neither a pointer nor Python refers to. That leaves
 * cycles that run through Python objects, or through a struct whose finalizer or weak references
 * must see its pointers intact. Those are for Python's own collector, which is shown the pointers
 * for the length of each full collection:
 *
 * - Each root gets real references, its *edges*, to the roots that its pointers lead to.
 * - Each shared owner that native code cannot be holding goes *on trial*: its root reports the
 *   reference that sharing holds as one from itself, so it no longer looks held from outside.
 *
 * A finalizer or a thread may store a pointer meanwhile, which takes its target off trial. Where
 * pointers may move unseen, as in a C call, their whole group is *spared* until the next collection.
 */
#include "collector.h"

#include "../sweep.h"
#include "listener.h"

enum {
    MOST_GROWTH_FOR_WAITING = 32 << 20,
    GROWTH_PER_NS = 8,               /* that compiled code has waited for the GIL */
    LEAST_FOR_CYCLES = 16 << 20,     /* of shared memory, before we ask for a full collection */
    LEAST_UNLINKED = 32,             /* resources, between two mark passes */
    MOST_SWEEPS = 4,                 /* before a trial */
    AHEAD = 24,                      /* of the garbage in hand, that is being fetched */
    LAST_EDGE = 1,
};

static bool is_eager, is_collecting, is_in_trial, is_ending, has_shared, has_resources, has_watched, has_held_garbage;
static size_t shared_after_cycles, unlinked, unlinked_allowed = LEAST_UNLINKED;
static uint32_t trial_number;
static pv_list edges;

void pv_share_slowly(pv_owner *owner) {
    owner->is_on_trial = false;
    if (owner->is_shared || pv_is_dying_function(owner)) return;
    pv_owner *same_bytes = owner->kind == PV_BORROWED ? pv_find(pv_start(owner), owner->size) : NULL;
    if (same_bytes && !same_bytes->is_shared) pv_count_as_growth(owner);
    owner->is_shared = has_shared = true;
    owner->shared_at = pv_clock;
    if (pv_has_resources(owner)) has_resources = pv_group_of(owner)->has_resources = true;
    Py_XINCREF(owner->object);
}

void pv_share_if_alive(pv_owner *owner) {
    if (!owner->object || (!PV_HAS_GIL && owner->is_shared) || pv_is_alive(owner->object)) pv_share_owner(owner);
}

static void allow(ptrdiff_t growth) { __atomic_store_n(&pv_growth_allowed, growth, __ATOMIC_RELAXED); }

void pv_hasten_collection(size_t count) {
    if ((unlinked += count) > unlinked_allowed) allow(-1);
}

static void erase_pointers(pv_owner *owner) {
    if (!pv_is_ours(owner) || owner->pins) return;
    PV_EACH_POINTER_OF(pointer, location, owner) memset(location, 0, pointer->kind == PV_TO_MANY ? 16 : 8);
}

static bool any_is_shared(void) {
    return has_shared |= __atomic_exchange_n(&pv_has_new_natives, false, __ATOMIC_RELAXED);
}

/* The mark pass. */

typedef struct {
    pv_pass pass;
    pv_list watched, garbage;
    pv_census kept;
} collection;

typedef struct {
    size_t shared_bytes, objects_freed;
} outcome;

/* Python will see it end, and may then follow its pointers. */
static bool is_watched(const pv_owner *owner) {
    View *root = owner->object;
    return root && owner->layout->pointer_count && (root->weak_references || Py_TYPE(root)->tp_finalize);
}

static void mark_if_held(pv_owner *owner, void *context) {
    collection *collection = context;
    if (!owner->is_shared || (owner->object ? Py_REFCNT(owner->object) > 1 : owner->pins)) pv_mark(&collection->pass, owner);
    else if (is_watched(owner)) pv_list_add(&collection->watched, owner);
}

static void list_if_garbage(pv_owner *owner, void *context) {
    collection *collection = context;
    if (pv_is_plain_native(owner)) return;
    if (!pv_is_marked(&collection->pass, owner)) return pv_list_add(&collection->garbage, owner);
    collection->kept.count++;
    if (!collection->pass.held_count && owner->was_unreachable) owner->was_unreachable = false;
    if (owner->is_shared) collection->kept.bytes += owner->size + PV_OVERHEAD;
}

/* An owner or a view, which may straddle two lines. */
PV_INLINE void fetch(const void *start) { __builtin_prefetch(start, 1), __builtin_prefetch((void *)((uintptr_t)start + sizeof(pv_owner) - 1), 1); }

/* No Python runs until nothing that is garbage can be reached, or leads to other garbage. */
static size_t free_garbage(pv_list *garbage) {
    size_t objects = 0;
    for (size_t i = 0; i < garbage->count; i++) {
        pv_owner *owner = garbage->items[i];
        if (i + 2 * AHEAD < garbage->count) fetch(garbage->items[i + 2 * AHEAD]), fetch(((pv_owner *)garbage->items[i + AHEAD])->object);
        owner->is_shared = owner->was_lent = false;
        if (!owner->object) {
            pv_discard(owner);
            continue;
        }
        garbage->items[objects++] = owner->object;
        if (!is_watched(owner)) erase_pointers(owner);
    }
    for (size_t i = 0; i < objects; i++) {
        if (i + AHEAD < objects) fetch(garbage->items[i + AHEAD]);
        Py_DECREF(garbage->items[i]);
    }
    free(garbage->items);
    pv_finish_drops();
    return objects;
}

static outcome mark_and_sweep(void) {
    collection collection = {0};
    pv_stop_python();
    is_collecting = true;
    pv_begin_marking(&collection.pass, pv_share_if_alive);
    pv_each_known_owner(mark_if_held, &collection);
    pv_resume_python();
    collection.pass.has_host_roots = true;
    pv_mark_native_roots(&collection.pass);
    has_held_garbage = collection.pass.held_count;
    collection.pass.pending.has_failed |= collection.watched.has_failed;
    for (size_t i = 0; i < collection.watched.count; i++)
        if (!pv_is_marked(&collection.pass, collection.watched.items[i])) pv_mark_targets(&collection.pass, collection.watched.items[i]);
    has_watched = collection.watched.count;
    free(collection.watched.items);
    pv_each_known_owner(list_if_garbage, &collection);
    bool has_swept = pv_sweep_and_end(&collection.pass, &collection.kept);
    has_shared = collection.kept.bytes || collection.garbage.has_failed || !has_swept;
    has_resources &= has_shared;
    size_t freed = free_garbage(&collection.garbage), work = pv_set_pace(&collection.pass, collection.kept);
    if (is_eager) allow(-1);
    bool was_in_vain = unlinked > unlinked_allowed && freed < unlinked / 4;
    if (!was_in_vain) unlinked_allowed = LEAST_UNLINKED + work / PV_OVERHEAD / 16;
    else if (unlinked_allowed < LEAST_UNLINKED * 8 + work / 16) unlinked_allowed *= 2;
    unlinked = 0, is_collecting = false;
    return (outcome){collection.kept.bytes, freed};
}

void pv_collect(void) {
    if (is_collecting || is_in_trial) return;
    size_t shared = any_is_shared() ? mark_and_sweep().shared_bytes : 0;
    if (!is_eager && pv_growth_allowed < 0) allow(PV_LEAST_GROWTH);
    __atomic_store_n(&pv_growth, 0, __ATOMIC_RELAXED);
    if (shared < shared_after_cycles) shared_after_cycles = shared;
    if (shared < 2 * shared_after_cycles + LEAST_FOR_CYCLES || !(has_resources || has_watched)) return;
    shared_after_cycles = shared;
    PyGC_Collect();
}

typedef struct {
    int64_t asked_at;
    bool is_short;
} request;

/* Where other threads keep the GIL busy, compiled code asks for it less often. */
static void collect_for_compiled_code(void *context) {
    request *asked = context;
    int64_t extra = (pv_now_ns() - asked->asked_at) * GROWTH_PER_NS;
    if (!asked->is_short && !pv_is_collection_due()) return;
    pv_collect();
    if (!is_eager && pv_growth_allowed > 0) allow(pv_growth_allowed + (extra < MOST_GROWTH_FOR_WAITING ? extra : MOST_GROWTH_FOR_WAITING));
}

void pv_gate_collect(bool is_short) { pv_visit(collect_for_compiled_code, &(request){pv_now_ns(), is_short}); }

/* What the call kept is garbage now, or else it has been linked again. */
void pv_collect_after(pv_native_call *call) {
    if (!call->first_seen_at || !has_held_garbage || pv_is_atomic()) return;
    PyObject *type, *error, *traceback;
    PyErr_Fetch(&type, &error, &traceback);
    pv_collect();
    has_held_garbage = false;
    PyErr_Restore(type, error, traceback);
}

/* Python's collector. */

static void mark_if_pinned(pv_owner *owner, void *pass) {
    if (owner->pins && !owner->object) pv_mark(pass, owner);
}

static void mark_if_native(pv_owner *owner, void *pass) {
    if (owner->is_native && !owner->object) pv_mark(pass, owner);
}

static bool leads_back_to_python;

static void note_if_leads_back(pv_owner *owner, void *pass) {
    if (owner->object && pv_is_marked(pass, owner))
        leads_back_to_python |= (pv_has_resources(owner) && owner->kind != PV_BORROWED) || is_watched(owner);
}

bool pv_is_type_on_trial(const Type *type) { return is_in_trial && type->in_use_at != trial_number; }

static void put_on_trial(pv_owner *owner, void *pass) {
    if (owner->is_native && !owner->object) pv_type_of_layout(owner->layout)->in_use_at = trial_number;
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

void pv_spare(pv_group **group) {
    if (is_in_trial && *group) pv_whole_group(group)->spared_in = trial_number;
}

int pv_traverse_owner(pv_owner *owner, visitproc visit, void *arg) {
    if (owner->is_on_trial && !(owner->group && pv_group_of(owner)->spared_in == trial_number)) Py_VISIT(owner->object);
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
        owner->is_on_trial = owner->is_shared = owner->was_lent = false;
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
    pv_each_known_owner(acquit, NULL);
    pv_heap_unlock();
    for (size_t i = 0; i < edges.count; i++) Py_XDECREF(edge_at(i));
    free(edges.items);
    edges = (pv_list){0};
    is_in_trial = false;
}

static void begin_trial(void) {
    pv_pass pass;
    /* Python's collector is slower, and ends things in any order, such as a file before its buffer is flushed. */
    for (int i = 0; i < MOST_SWEEPS && mark_and_sweep().objects_freed;) i++;
    is_in_trial = true, trial_number++;
    /* Natives need Python objects to stand trial, and are spared that unless they can be in such a cycle. */
    pv_begin_marking(&pass, pv_share_if_alive);
    leads_back_to_python = false;
    if (pv_has_storing_code) pv_each_owner(mark_if_native, &pass), pv_each_known_owner(note_if_leads_back, &pass);
    if (leads_back_to_python) pv_end_marking(&pass), pv_begin_marking(&pass, pv_share_if_alive);
    pv_mark_native_roots(&pass);
    pv_each_known_owner(mark_if_pinned, &pass);
    pv_each_owner(put_on_trial, &pass);
    pv_each_known_owner(add_edges, NULL);
    pv_end_marking(&pass);
    if (edges.has_failed) end_trial();
}

PyObject *pv_on_collection(PyObject *module, PyObject *arguments) {
    (void)module;
    const char *phase;
    PyObject *details;
    if (!PyArg_ParseTuple(arguments, "sO!", &phase, &PyDict_Type, &details)) return NULL;
    PyObject *generation = PyDict_GetItemString(details, "generation");
    bool starts = !strcmp(phase, "start");
    if (starts) pv_share_what_c_has_linked();
    if (!generation || PyLong_AsLong(generation) != 2 || is_ending) Py_RETURN_NONE;
    if (starts) {
        pv_release_retired_listeners();
        if ((any_is_shared() || pv_has_storing_code) && !is_in_trial) begin_trial();
    } else if (is_in_trial) {
        end_trial();
        pv_spare_bytes = 0;
        shared_after_cycles = mark_and_sweep().shared_bytes; /* for text, and what else has no object */
    }
    Py_RETURN_NONE;
}

/* Python's last collections tell nobody, so the trial stays open for them. */
PyObject *pv_on_exit(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    if (any_is_shared() && !is_in_trial) begin_trial();
    is_ending = true;
    Py_RETURN_NONE;
}

PyObject *pv_collect_eagerly(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    is_eager = true, allow(-1);
    Py_RETURN_NONE;
}

/* C may free the memory, so the mark pass must not look there again. */
void pv_abandon_placed(View *root) {
    pv_owner *owner = root->owner;
    bool was_shared = owner->is_shared;
    if (owner->is_exposed) pv_forget_exposed(owner);
    pv_unfile(owner);
    owner->expiry = PV_DESTROYED;
    owner->is_shared = owner->is_on_trial = false;
    pv_drop_edges(root);
    if (was_shared) Py_DECREF(root);
}
