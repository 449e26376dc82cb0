/* What Python code finds on the thread that runs a job.
 *
 * A task that may leave its caller's thread carries a snapshot of the caller's context variables. A
 * share copies that on its first visit to Python, and every outermost visit runs in the copy. So
 * nothing stays on the thread between visits, and a job that runs no Python never comes here.
 */
#include "context.h"

#include "../task.h"
#include "code.h"

/* A snapshot is a list, with None for what is not set. The shares' copies follow these, so that they die with it. */
enum { VARIABLES, DECIMAL };

/* Borrowed. NULL, with no exception, while `decimal` has not been imported. */
static PyObject *decimal_function(PyObject *name) {
    static PyObject *decimal;
    if (!decimal && !(decimal = PyUnicode_InternFromString("decimal"))) return NULL;
    PyObject *module = name ? PyDict_GetItemWithError(PyImport_GetModuleDict(), decimal) : NULL;
    return module && PyModule_Check(module) ? PyDict_GetItemWithError(PyModule_GetDict(module), name) : NULL;
}

/* Calls it with one argument, or with none if that is NULL. */
static PyObject *call_in(PyObject *context, PyObject *function, PyObject *argument) {
    if (PyContext_Enter(context)) return NULL;
    PyObject *result = PyObject_Vectorcall(function, &argument, argument != NULL, NULL);
    if (PyContext_Exit(context)) Py_CLEAR(result);
    return result;
}

static PyObject *copy_of(PyObject *object) {
    static PyObject *name;
    if (!name && !(name = PyUnicode_InternFromString("copy"))) return NULL;
    return PyObject_CallMethodNoArgs(object, name);
}

/* decimal changes its variable's value in place, so a copy of the variables would still share it. */
static PyObject *decimal_settings(PyObject *context) {
    static PyObject *name;
    if (!name) name = PyUnicode_InternFromString("getcontext");
    PyObject *get = decimal_function(name);
    if (!get) return PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
    PyObject *shared = call_in(context, get, NULL), *settings = shared ? copy_of(shared) : NULL;
    Py_XDECREF(shared);
    return settings;
}

static int set_decimal_settings(PyObject *context, PyObject *settings) {
    static PyObject *name;
    if (!name) name = PyUnicode_InternFromString("setcontext");
    PyObject *own = copy_of(settings), *set = own ? decimal_function(name) : NULL;
    Py_XDECREF(set ? call_in(context, set, own) : NULL);
    Py_XDECREF(own);
    return PyErr_Occurred() ? -1 : 0;
}

PyObject *pv_snapshot_context(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    PyObject *context = PyContext_CopyCurrent();
    if (!context) return NULL;
    if (PyObject_Size(context)) return Py_BuildValue("[NN]", context, decimal_settings(context));
    Py_DECREF(context); /* one object fewer for Python's collector, in each pending job */
    return Py_BuildValue("[OO]", Py_None, Py_None);
}

/* Borrowed from the snapshot. */
static PyObject *new_context(PyObject *snapshot) {
    PyObject *variables = PyList_GET_ITEM(snapshot, VARIABLES), *settings = PyList_GET_ITEM(snapshot, DECIMAL);
    PyObject *context = variables == Py_None ? PyContext_New() : PyContext_Copy(variables);
    bool failed = !context || (settings != Py_None && set_decimal_settings(context, settings)) || PyList_Append(snapshot, context);
    Py_XDECREF(context);
    return failed ? NULL : context;
}

/* Gives a worker the hook that `threading` would give a new thread. Not afresh for each job: coverage's
 * hook replaces itself with a tracer, and keeps every tracer that it has made. */
static int follow_hook(PyObject *threading, const char *get, const char *set) {
    PyObject *sys = PyImport_AddModule("sys"), *given = PyThreadState_GetDict();
    PyObject *hook = sys && given ? PyObject_CallMethod(threading, get, NULL) : NULL;
    PyObject *own = hook ? PyObject_CallMethod(sys, get, NULL) : NULL;
    int status = own ? 0 : -1;
    if (own) {
        PyObject *last = PyDict_GetItemString(given, set);
        if (hook != (last && own != Py_None ? last : Py_None))
            status = pv_tell(sys, set, "(O)", hook) || PyDict_SetItemString(given, set, hook);
    }
    Py_XDECREF(own);
    Py_XDECREF(hook);
    return status;
}

static void follow_hooks(void) {
    PyThreadState *state = PyThreadState_Get();
    PyThreadState_EnterTracing(state); /* the hooks need not see this */
    PyObject *threading = PyImport_AddModule("threading");
    if (!threading || follow_hook(threading, "gettrace", "settrace") || follow_hook(threading, "getprofile", "setprofile"))
        PyErr_WriteUnraisable(NULL);
    PyThreadState_LeaveTracing(state);
}

PyObject *pv_enter_job_context(void) {
    pv_local.needs_job_context = false; /* a visit under this one keeps whatever context it finds */
    pv_share *share = pv_task_current_share();
    if (!share) return NULL; /* in a forked child */
    if (!share->context) {
        if (share->is_a_workers) follow_hooks();
        share->context = new_context((PyObject *)share->snapshot);
    }
    if (share->context && !PyContext_Enter(share->context)) return Py_NewRef(share->context);
    pv_report_exception(NULL);
    return NULL;
}

void pv_leave_job_context(PyObject *context) {
    if (PyContext_Exit(context)) PyErr_WriteUnraisable(context);
    Py_DECREF(context);
    pv_local.needs_job_context = true;
}
