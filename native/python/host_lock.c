/* The host's lock where there is no GIL, and the references that depend on it: see host_lock.h. */
#define PV_WANTS_PLAIN_API
#include "view.h"

#ifdef Py_GIL_DISABLED

PyAPI_FUNC(void) _PyEval_StopTheWorld(PyInterpreterState *);
PyAPI_FUNC(void) _PyEval_StartTheWorld(PyInterpreterState *);

enum { MOST_SPINS = 20000, SHORTEST_NAP_US = 20, LONGEST_NAP_US = 1000, FEW_DROPS = 16 };
enum { TIMED_HANDOVERS = 16, COST_OF_HANDOVER_NS = 600, TURN_US = 400, MOST_TURNS = 12 };
enum { ONE_SHARED = 1 << _Py_REF_SHARED_SHIFT, DEAD = _Py_REF_MERGED };

static struct {
    _Alignas(128) uintptr_t holder; /* a thread's id, or 0 */
    uintptr_t last_holder;
    unsigned handovers, sitting_out;
    int64_t timed_since;
    pv_list drops, revived;
} lock;

static bool is_held(void) { return __atomic_load_n(&lock.holder, __ATOMIC_RELAXED) == _Py_ThreadId(); }

static bool try_to_take(void) {
    uintptr_t nobody = 0;
    return __atomic_compare_exchange_n(&lock.holder, &nobody, _Py_ThreadId(), false, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED);
}

static void nap_for(unsigned microseconds) {
    Py_BEGIN_ALLOW_THREADS
    pv_sleep_us(microseconds);
    Py_END_ALLOW_THREADS
}

/* The lock is never handed to a sleeper. So a thread that Python has stopped, for a collection, a
 * fork or its exit, does not come to hold it. */
PV_NOINLINE static void wait_and_take(void) {
    for (unsigned nap = SHORTEST_NAP_US;; nap = Py_MIN(2 * nap, LONGEST_NAP_US)) {
        for (int spins = 0; spins < MOST_SPINS; spins++)
            if (!__atomic_load_n(&lock.holder, __ATOMIC_RELAXED) && try_to_take()) return;
        if (Py_IsFinalizing()) return __atomic_store_n(&lock.holder, _Py_ThreadId(), __ATOMIC_RELAXED); /* no other will run again */
        nap_for(nap);
    }
}

static void release(void) { __atomic_store_n(&lock.holder, 0, __ATOMIC_RELEASE); }

/* All that the lock guards follows it to another core's cache. Threads that do little between two
 * holds are slower together than one alone, so they take turns, as under a GIL. */
PV_NOINLINE static void note_handover(void) {
    if (++lock.handovers % TIMED_HANDOVERS == 0) {
        int64_t since = lock.timed_since;
        if ((lock.timed_since = pv_now_ns()) - since < TIMED_HANDOVERS * COST_OF_HANDOVER_NS && !Py_IsFinalizing()) {
            unsigned turns = ++lock.sitting_out;
            release();
            nap_for(TURN_US * Py_MIN(turns, MOST_TURNS));
            wait_and_take();
            lock.sitting_out--;
        }
    }
    lock.last_holder = _Py_ThreadId();
}

bool pv_take_host_lock(void) {
    if (is_held()) return false;
    if (PV_UNLIKELY(!try_to_take())) wait_and_take();
    if (PV_UNLIKELY(lock.last_holder != _Py_ThreadId())) note_handover();
    return true;
}

bool pv_give_up_host_lock(void) { return is_held() && (release(), true); }

static void forget_other_holder(void) {
    lock.sitting_out = 0;
    if (!is_held()) release();
}

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, forget_other_holder); }

PV_NOINLINE static void release_and_drop(void) {
    void *few[FEW_DROPS], **objects = lock.drops.items;
    size_t count = lock.drops.count;
    if (count <= FEW_DROPS) objects = memcpy(few, objects, count * sizeof *few), lock.drops.count = 0;
    else lock.drops = (pv_list){0};
    release();
    for (size_t i = 0; i < count; i++) Py_DECREF(objects[i]);
    if (objects != few) free(objects);
}

bool pv_let_python_run(void) {
    if (!is_held() || pv_is_atomic()) return false;
    if (lock.drops.count) release_and_drop();
    else release();
    return true;
}

void pv_finish_drops(void) {
    if (lock.drops.count) pv_retake_host_lock(pv_let_python_run());
}

void pv_stop_python(void) { _PyEval_StopTheWorld(PyInterpreterState_Get()); }
void pv_resume_python(void) { _PyEval_StartTheWorld(PyInterpreterState_Get()); }

#ifdef __SANITIZE_THREAD__
void pv_show_world_is_stopped(void) { __atomic_fetch_add(&lock.holder, 0, __ATOMIC_ACQ_REL); }
#endif

/* References. An object counts those of the thread that made it apart from the rest, until that thread
 * has none. The two are then merged, and a findable object is dead only when that sum is zero. */

void *pv_add_reference(void *reference) {
    PyObject *object = reference;
    if (!object) return NULL;
    if (_Py_IsImmortal(object) || _Py_IsOwnedByCurrentThread(object)) return Py_NewRef(object);
    if (PV_UNLIKELY(__atomic_fetch_add(&object->ob_ref_shared, ONE_SHARED, __ATOMIC_RELAXED) == DEAD)) {
        __atomic_fetch_add(&object->ob_ref_shared, ONE_SHARED, __ATOMIC_RELAXED); /* for its tp_dealloc to drop */
        pv_list_add(&lock.revived, object);
        if (lock.revived.has_failed) Py_FatalError("out of memory");
    }
    return object;
}

static bool drop_unless_last(PyObject *object) {
    if (_Py_IsImmortal(object)) return true;
    if (_Py_IsOwnedByCurrentThread(object)) return __atomic_load_n(&object->ob_ref_local, __ATOMIC_RELAXED) > 1 && (Py_DECREF(object), true);
    Py_ssize_t shared = __atomic_load_n(&object->ob_ref_shared, __ATOMIC_RELAXED);
    while (shared >= 2 * ONE_SHARED || (shared >= ONE_SHARED && (shared & _Py_REF_SHARED_FLAG_MASK) < _Py_REF_QUEUED))
        if (__atomic_compare_exchange_n(&object->ob_ref_shared, &shared, shared - ONE_SHARED, true, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED))
            return true;
    return false;
}

void pv_drop_on_release(PyObject *object) {
    if (!object || _Py_IsImmortal(object)) return;
    if (is_held()) pv_list_add(&lock.drops, object);
    else Py_DECREF(object);
}

void pv_drop_reference(void *reference) {
    PyObject *object = reference;
    if (!object || drop_unless_last(object)) return;
    bool is_leaf = PyLong_CheckExact(object) || PyFloat_CheckExact(object) || PyUnicode_CheckExact(object) || PyBytes_CheckExact(object);
    if (is_leaf || !is_held() || (Py_TYPE(object)->tp_dealloc == (destructor)pv_view_dealloc && !pv_is_atomic())) Py_DECREF(object);
    else pv_list_add(&lock.drops, object);
}

bool pv_is_alive(void *object) { return Py_REFCNT(object) && PyUnstable_TryIncRef(object) && (pv_drop_on_release(object), true); }

void *pv_borrow_found(void *object) { return pv_drop_on_release(pv_add_reference(object)), object; }

bool pv_was_revived(void *view) {
    for (size_t i = 0; i < lock.revived.count; i++) {
        if (lock.revived.items[i] != view) continue;
        lock.revived.items[i] = lock.revived.items[--lock.revived.count];
        PyObject_GC_Track(view);
        return pv_drop_on_release(view), true;
    }
    return false;
}

void pv_keep_alive(void *view) {
    if (!pv_was_revived(view) && !PyObject_GC_IsTracked(view)) PyObject_GC_Track(view);
}

/* Python's own function for this overwrites the count, which other threads may be changing. */
bool pv_finalizer_revives(PyObject *view) {
    if (PyObject_GC_IsFinalized(view)) return false;
    __atomic_store_n(&view->ob_tid, 0, __ATOMIC_RELAXED);
    __atomic_store_n(&view->ob_ref_shared, DEAD + ONE_SHARED, __ATOMIC_RELAXED);
    bool was_held = pv_let_python_run();
    PyObject_CallFinalizer(view);
    pv_retake_host_lock(was_held);
    PyObject_GC_Track(view); /* while no other thread can be freeing it */
    if (__atomic_sub_fetch(&view->ob_ref_shared, ONE_SHARED, __ATOMIC_ACQ_REL) != DEAD) return true;
    return PyObject_GC_UnTrack(view), false;
}

#endif
