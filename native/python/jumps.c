/* Python's side of ../jump.h. pyvtable/functions/jumps.py prepares a last call. */
#include "code.h"

#define LAST_CALL "pyvtable.last_call" /* in the thread's dict, until its next: the call never comes back to free it */

#define LEAVES_C "_pv_leaves_c"       /* an attribute of an exception */

bool pv_is_in_callback(void) { return pv_local.marker && pv_local.marker->kind == PV_IN_CALLBACK; }

PyObject *pv_unwind_for(Signature *signature, void *address, PyObject *name, PyObject *const *arguments) {
    PyObject *all = PyTuple_New(pv_parameter_count(signature));
    for (Py_ssize_t i = 0; all && i < PyTuple_GET_SIZE(all); i++) PyTuple_SET_ITEM(all, i, Py_NewRef(arguments[i]));
    pv_tell(signature, "unwind_for", "(OKN)", name, (unsigned long long)(uintptr_t)address, all);
    return NULL;
}

static bool is_unwinding(void) {
    PyObject *exception = pv_take_exception(), *cls = PyObject_GetAttrString(pv_refusals, "Unwinding");
    bool is_it = (PyObject *)Py_TYPE(exception) == cls;
    Py_XDECREF(cls);
    return pv_raise_again(exception), is_it;
}

PyObject *pv_leave_c_with_exception(void) {
    if (!pv_is_in_callback() || is_unwinding()) return NULL;
    PyObject *exception = pv_take_exception();
    if (PyObject_SetAttrString(exception, LEAVES_C, Py_True)) PyErr_Clear();
    return pv_raise_again(exception), NULL;
}

const pv_last_call *pv_report_failure(const void *function) {
    const pv_last_call *exit = pv_take_last_call();
    if (exit) return exit;
    if (pv_may_jump() && (!function || function != pv_local.callee)) { /* or else it has more of our frames to pass */
        PyObject *exception = pv_take_exception();
        if (PyObject_DelAttrString(exception, LEAVES_C)) PyErr_Clear();
        else exit = &pv_to_landing;
        pv_raise_again(exception);
    }
    pv_report_exception(function);
    return exit;
}

const pv_last_call *pv_take_last_call(void) {
    if (!pv_may_jump() || !is_unwinding()) return NULL;
    PyObject *exception = pv_take_exception(), *call = PyObject_GetAttrString(exception, "call");
    Py_DECREF(exception); /* and with it the frames that it has passed */
    PyObject *address = call ? PyObject_GetAttrString(call, "address") : NULL;
    bool is_kept = address && !PyDict_SetItemString(PyThreadState_GetDict(), LAST_CALL, call);
    const pv_last_call *native = is_kept ? PyLong_AsVoidPtr(address) : NULL;
    Py_XDECREF(address);
    Py_XDECREF(call);
    return native;
}

static void unwind_further(void *unused) {
    (void)unused;
    pv_tell(PyDict_GetItemString(PyThreadState_GetDict(), LAST_CALL), "unwind", "()");
    pv_report_exception(pv_local.callee);
}

void pv_gate_unwind_further(void) { pv_visit(unwind_further, NULL); }

int pv_gate_depth(void) {
    PyThreadState *state = pv_gate_is_closed() ? NULL : PyGILState_GetThisThreadState();
#if PY_VERSION_HEX < 0x030C0000
    return state ? state->recursion_limit - state->recursion_remaining : 0;
#else
    return state ? state->py_recursion_limit - state->py_recursion_remaining : 0;
#endif
}

void pv_gate_stop(pv_stop_reason reason, const void *function) {
    pv_park_if_ending();
    if (!Py_IsInitialized()) abort();
    /* The thread's own state and chains may lead into frames that are gone. */
    if (reason == PV_JUMPED_OVER) pv_local.chain = NULL;
    pv_local.marker = NULL, pv_local.python_state = NULL;
    PyThreadState *own = PyGILState_GetThisThreadState(), *fresh = PyThreadState_New(PyInterpreterState_Main());
    if (own && own == PyThreadState_GetUnchecked()) PyThreadState_Swap(fresh);
    else PyEval_RestoreThread(fresh);
    PyGC_Disable();
    (void)pv_take_host_lock();
    pv_owner *owner = pv_find((char *)function, 1);
    PyObject *name = owner && owner->kind == PV_FUNCTION ? ((Function *)owner->object)->name : Py_None;
    PyObject *waiting = reason == PV_NO_LANDING ? pv_latest_failure() : NULL;
    pv_tell(pv_refusals, "stop", "(iOO)", reason, name, waiting ? waiting : Py_None);
    abort();
}
