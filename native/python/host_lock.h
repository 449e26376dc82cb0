/* The host's lock. With a GIL it is the GIL, and all here compiles to nothing.
 *
 * Without one it is a lock of ours, under which the other files see what they see under a GIL:
 *
 * 1. Every way in from Python takes it: pv_lock_class wraps a class's slots, methods and members. So
 *    does a visit. `tp_traverse` does not, as the world is stopped for that, and host_batches.h says
 *    where a parallel job need not.
 * 2. It is given up wherever Python may run, so Python code never holds it and runs in parallel. The
 *    macros at the end do that for the calls of Python's API that we make. A new one goes there too.
 * 3. Dropping a reference that may be the last waits until the lock is given up, unless it is to a
 *    view. A borrowed reference is a real one until then.
 * 4. Another thread may drop the last reference to an object that we can still find by address. Its
 *    `tp_dealloc` then waits for the lock. A view that gains a reference meanwhile is *revived*, and
 *    that `tp_dealloc` leaves it. Anything else must be asked pv_is_alive first.
 *
 * A critical section would not do: Python suspends one whenever any lock of its own is contended.
 */
#ifndef PV_PYTHON_HOST_LOCK_H
#define PV_PYTHON_HOST_LOCK_H

#ifndef Py_GIL_DISABLED

#define PV_HAS_GIL true

#define pv_take_host_lock() false
#define pv_give_up_host_lock() false
#define pv_retake_host_lock(was_held) ((void)(was_held))
#define pv_finish_drops() ((void)0)
#define PV_UNLOCKED(expression) (expression)
#define PV_LOCKING(function) (function)
#define pv_lock_class(cls) ((void)0)
#define pv_lock_members(cls) 0
#define pv_lock_methods(methods) ((void)0)
#define pv_unlock_rows() ((void)0)
#define PV_SETTER(function) ((setattrofunc)(function))
#define pv_skip_counting(object) ((void)0)
#define pv_stop_python() ((void)0)
#define pv_resume_python() ((void)0)
#define PV_BEGIN_STEADY(object) ((void)0)
#define PV_END_STEADY() ((void)0)
#define pv_make_findable(object) ((void)0)
#define pv_is_alive(object) Py_REFCNT(object)
#define pv_borrow_found(object) (object)
#define PV_FREE_VIEW(dealloc, view) dealloc(view)
#define pv_keep_alive(view) ((void)0)
#define pv_finalizer_revives(object) PyObject_CallFinalizerFromDealloc(object)

#else

#if PY_VERSION_HEX < 0x030E0000
#error "pyvtable needs Python 3.14 or later to run without a GIL."
#endif

#define PV_HAS_GIL false

/* The lock. These need a thread state, and run no Python. */

bool pv_take_host_lock(void);    /* false if this thread had it already */
bool pv_give_up_host_lock(void); /* false if it had not */
static inline void pv_retake_host_lock(bool was_held) {
    if (was_held) pv_take_host_lock();
}

/* Gives it up so that Python may run, and makes the drops that waited. Not in an atomic step. */
bool pv_let_python_run(void);
void pv_finish_drops(void); /* where a reference count is about to be judged */

#define PV_UNLOCKED(expression)                \
    __extension__({                            \
        bool was_held_ = pv_let_python_run();  \
        __auto_type value_ = (expression);     \
        pv_retake_host_lock(was_held_);        \
        value_;                                \
    })

/* Reference counts hold still between these. */
void pv_stop_python(void);
void pv_resume_python(void);
void pv_show_world_is_stopped(void); /* to ThreadSanitizer, which cannot see that in the interpreter */

/* No thread changes this dict or list between these. */
#define PV_BEGIN_STEADY Py_BEGIN_CRITICAL_SECTION
#define PV_END_STEADY Py_END_CRITICAL_SECTION

/* The ways in: host_slots.c. */

void *pv_locking(void *function); /* one that calls it under the lock; always the same */
#define PV_LOCKING(function)                                                                                  \
    __extension__({                                                                                           \
        static void *known_;                                                                                  \
        (__typeof__(&*(function)))(known_ ? known_ : (known_ = pv_locking((void *)(function))));              \
    })

void pv_lock_class(PyTypeObject *cls);  /* before it is ready */
int pv_lock_members(PyTypeObject *cls); /* after */
void pv_lock_methods(PyMethodDef *methods);

/* The ways round it, for a parallel job: host_rows.c. */

void pv_unlock_rows(void); /* after pv_lock_class */
setattrofunc pv_setter_for(setattrofunc locks);
#define PV_SETTER(function) pv_setter_for((setattrofunc)PV_LOCKING(function))

/* References. */

#define pv_make_findable(object) PyUnstable_EnableTryIncRef((PyObject *)(object)) /* by address, while it lives */
#define pv_skip_counting(object) PyUnstable_Object_EnableDeferredRefcount((PyObject *)(object)) /* only a collection frees it */
bool pv_is_alive(void *object);      /* if so, it stays so while the lock is held */
void *pv_borrow_found(void *object); /* a view that may be dying, for a function of Python's to take */
void *pv_add_reference(void *object);
void pv_drop_reference(void *object);

/* A view's `tp_dealloc`. It is not tracked while it waits, or a collection would free it again. */
#define PV_FREE_VIEW(dealloc, view)                \
    do {                                           \
        PyObject_GC_UnTrack(view);                 \
        bool has_taken_ = pv_take_host_lock();     \
        if (!pv_was_revived(view)) dealloc(view);  \
        if (has_taken_) pv_let_python_run();       \
    } while (0)
bool pv_was_revived(void *view);
void pv_keep_alive(void *view); /* that `dealloc` has given it a reference */
bool pv_finalizer_revives(PyObject *view);

/* Python's API: host_calls.c. */

PyObject *pv_unlocked_vectorcall(PyObject *callable, PyObject *const *arguments, size_t count, PyObject *names);
PyObject *pv_unlocked_call(PyObject *callable, PyObject *arguments);
PyObject *pv_unlocked_call_one(PyObject *callable, PyObject *argument); /* or none, if NULL */
PyObject *pv_unlocked_call_format(PyObject *object, const char *method, const char *format, ...);
PyObject *pv_unlocked_unary(PyObject *(*function)(PyObject *), PyObject *object);
PyObject *pv_unlocked_binary(PyObject *(*function)(PyObject *, PyObject *), PyObject *object, PyObject *other);
PyObject *pv_unlocked_attribute(PyObject *object, const char *name);
void pv_unlocked_effect(void (*function)(PyObject *), PyObject *object);
void pv_release_buffer(Py_buffer *buffer);
PyObject *pv_held_class_attribute(PyTypeObject *cls, PyObject *name);
PyObject *pv_held_item(PyObject *dict, PyObject *key, bool raises);
int pv_replace_item(PyObject *dict, PyObject *key, PyObject *value); /* NULL deletes it */
int pv_replace_named_item(PyObject *dict, const char *key, PyObject *value);
void pv_clear_dict(PyObject *dict);
void pv_drop_on_release(PyObject *object);
bool pv_has_python_slots(PyObject *object);

#ifndef PV_WANTS_PLAIN_API

#undef Py_INCREF
#undef Py_XINCREF
#undef Py_NewRef
#undef Py_XNewRef
#undef Py_DECREF
#undef Py_XDECREF
#define Py_INCREF(object) ((void)pv_add_reference(object))
#define Py_XINCREF(object) ((void)pv_add_reference(object))
#define Py_NewRef(object) ((PyObject *)pv_add_reference(object))
#define Py_XNewRef(object) ((PyObject *)pv_add_reference(object))
#define Py_DECREF(object) pv_drop_reference(object)
#define Py_XDECREF(object) pv_drop_reference(object)

#define _PyType_Lookup pv_held_class_attribute
#define PyDict_GetItem(dict, key) pv_held_item(dict, key, false)
#define PyDict_GetItemWithError(dict, key) pv_held_item(dict, key, true)
#define PyDict_SetItem pv_replace_item
#define PyDict_SetItemString pv_replace_named_item
#define PyDict_DelItem(dict, key) pv_replace_item(dict, key, NULL)
#define PyDict_Clear pv_clear_dict
#define PyErr_Clear() pv_drop_reference(PyErr_GetRaisedException())
#define PyBuffer_Release pv_release_buffer

#define PyObject_Vectorcall pv_unlocked_vectorcall
#define PyObject_CallObject pv_unlocked_call
#define PyObject_CallOneArg pv_unlocked_call_one
#define PyObject_CallNoArgs(callable) pv_unlocked_call_one(callable, NULL)
#define PyObject_CallMethod pv_unlocked_call_format
#define PyObject_CallFunction(callable, ...) pv_unlocked_call_format(callable, NULL, __VA_ARGS__)
#define PyObject_CallMethodNoArgs(object, name) pv_unlocked_binary(PyObject_CallMethodNoArgs, object, name)
#define PyObject_GetAttr(object, name) pv_unlocked_binary(PyObject_GetAttr, object, name)
#define PyObject_GetAttrString pv_unlocked_attribute
#define PyObject_GetIter(object) pv_unlocked_unary(PyObject_GetIter, object)
#define PyIter_Next(object) pv_unlocked_unary(PyIter_Next, object)
#define PySequence_List(object) pv_unlocked_unary(PySequence_List, object)
#define PyFunction_GetAnnotations(object) pv_unlocked_unary(PyFunction_GetAnnotations, object)
#define PyObject_ClearWeakRefs(object) pv_unlocked_effect(PyObject_ClearWeakRefs, object)
#define PyErr_WriteUnraisable(object) pv_unlocked_effect(PyErr_WriteUnraisable, object)

/* The arguments of these are evaluated without the lock, so they must be the caller's own. */
#define PyErr_CheckSignals() PV_UNLOCKED(PyErr_CheckSignals())
#define PyGC_Collect() PV_UNLOCKED(PyGC_Collect())
#define PyObject_GenericSetAttr(...) PV_UNLOCKED(PyObject_GenericSetAttr(__VA_ARGS__))
#define PyObject_HasAttrString(...) PV_UNLOCKED(PyObject_HasAttrString(__VA_ARGS__))
#define PyObject_SetAttrString(...) PV_UNLOCKED(PyObject_SetAttrString(__VA_ARGS__))
#define PyObject_RichCompareBool(...) PV_UNLOCKED(PyObject_RichCompareBool(__VA_ARGS__))
#define PySlice_Unpack(...) PV_UNLOCKED(PySlice_Unpack(__VA_ARGS__))
#define PyUnicode_FSConverter(...) PV_UNLOCKED(PyUnicode_FSConverter(__VA_ARGS__))

#define PV_BY_SLOT(function, object, ...) \
    (pv_has_python_slots(object) ? PV_UNLOCKED((function)(object, ##__VA_ARGS__)) : (function)(object, ##__VA_ARGS__))
#define PyLong_AsLongLongAndOverflow(...) PV_BY_SLOT(PyLong_AsLongLongAndOverflow, __VA_ARGS__)
#define PyMemoryView_FromObject(...) PV_BY_SLOT(PyMemoryView_FromObject, __VA_ARGS__)
#define PyNumber_AsSsize_t(...) PV_BY_SLOT(PyNumber_AsSsize_t, __VA_ARGS__)
#define PyObject_GetBuffer(...) PV_BY_SLOT(PyObject_GetBuffer, __VA_ARGS__)
#define PyObject_Size(object) PV_BY_SLOT(PyObject_Size, object)

#endif
#endif
#endif
