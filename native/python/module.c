/* What pyvtable/core.py gets: the types, and the functions that a cffi binding cannot be. */
#include "code.h"
#include "collector.h"
#include "containers.h"
#include "context.h"
#include "extent.h"
#include "members.h"

static PyObject *take_failures(PyObject *module, PyObject *address) {
    pv_guard *guard = PyLong_AsVoidPtr(address);
    return (void)module, guard ? pv_take_failures(&guard->failure) : NULL;
}

static PyObject *current_task(PyObject *module, PyObject *unused) {
    return (void)module, (void)unused, PyLong_FromUnsignedLongLong(pv_task_current_id());
}

static PyObject *get_errno(PyObject *module, PyObject *unused) {
    return (void)module, (void)unused, PyLong_FromLong((int)pv_local.errno_for_python);
}

static PyObject *set_errno(PyObject *module, PyObject *arguments) {
    return (void)module, PyArg_ParseTuple(arguments, "i", (int *)&pv_local.errno_for_python) ? Py_NewRef(Py_None) : NULL;
}

#ifdef _WIN32
static PyObject *get_last_error(PyObject *module, PyObject *unused) {
    return (void)module, (void)unused, PyLong_FromUnsignedLongLong(pv_local.errno_for_python >> 32);
}

static PyObject *set_last_error(PyObject *module, PyObject *value) {
    pv_local.errno_for_python = PyLong_AsUnsignedLongLongMask(value) << 32 | (uint32_t)pv_local.errno_for_python;
    return (void)module, PyErr_Occurred() ? NULL : Py_NewRef(Py_None);
}
#endif

static PyObject *immortalise(PyObject *module, PyObject *thing) {
    (void)module;
    Py_INCREF(thing);
    Py_RETURN_NONE;
}

static PyObject *object_at(PyObject *module, PyObject *address) { return (void)module, Py_XNewRef(PyLong_AsVoidPtr(address)); }

static PyObject *latest_failure(PyObject *module, PyObject *unused) {
    (void)module, (void)unused;
    if (!pv_guard_innermost()) return PyObject_CallMethod(PyThreadState_GetDict(), "pop", "sO", PV_UNGUARDED_FAILURE, Py_None);
    return Py_NewRef(pv_latest_failure() ? pv_latest_failure() : Py_None);
}

/* connect(the module of refusals, the type of a byte) */
static PyObject *connect(PyObject *module, PyObject *arguments) {
    if ((void)module, !PyArg_ParseTuple(arguments, "OO!", &pv_refusals, &pv_type_class, &pv_byte_type)) return NULL;
    Py_INCREF(pv_refusals);
    Py_INCREF(pv_byte_type);
    View *root = pv_new_empty_root(PV_FOREIGN);
    if (!root) return NULL;
    pv_foreign = root->owner;
    Py_RETURN_NONE;
}

static PyMethodDef functions[] = {
    {"connect", connect, METH_VARARGS, NULL},
    {"take_failures", take_failures, METH_O, NULL},
    {"latest_failure", latest_failure, METH_NOARGS, NULL},
    {"current_task", current_task, METH_NOARGS, NULL},
    {"snapshot_context", pv_snapshot_context, METH_NOARGS, NULL},
    {"get_errno", get_errno, METH_NOARGS, NULL},
    {"set_errno", set_errno, METH_VARARGS, NULL},
#ifdef _WIN32
    {"get_last_error", get_last_error, METH_NOARGS, NULL},
    {"set_last_error", set_last_error, METH_O, NULL},
#endif
    {"know_annotation", pv_know_annotation, METH_VARARGS, NULL},
    {"known_type", pv_known_type_or_none, METH_O, NULL},
    {"built_in_sizeof", pv_built_in_sizeof, METH_O, NULL},
    {"uninterrupted", PV_METHOD(pv_uninterrupted), METH_FASTCALL, NULL},
    {"as_hook", pv_as_hook, METH_O, NULL},
    {"object_at", object_at, METH_O, NULL},
    {"immortalise", immortalise, METH_O, NULL},
    {"functions_at", pv_functions_at, METH_O, NULL},
    {"describe_items", pv_describe_items, METH_VARARGS, NULL},
    {"slots_of_set", pv_slots_of_set, METH_O, NULL},
    {"first_race", pv_first_race, METH_O, NULL},
    {"claimants", pv_claimants, METH_VARARGS, NULL},
    {"note_bound", pv_note_bound, METH_O, NULL},
    {NULL, NULL, 0, NULL},
};

static PyTypeObject *const classes[] = {
    &pv_type_class, &pv_field_class, &pv_view_class, &pv_struct_class, &pv_array_class, &pv_array_iterator_class,
    &pv_cell_class, &pv_cell_alias_class, &pv_polyarray_class, &pv_polyarray_iterator_class, &pv_signature_class,
    &pv_function_class, &pv_handle_class, &pv_entry_class, &pv_argument_class, &pv_in_use_class, &pv_listener_class,
    &pv_delegate_class, &pv_extent_class, &pv_code_class, &pv_container_class, &pv_list_class, &pv_dict_class,
};

static int publish_functions(PyObject *dictionary, PyMethodDef *each) {
    int status = 0;
    pv_lock_methods(each);
    for (; !status && each->ml_name; each++) {
        PyObject *function = PyCFunction_New(each, NULL);
        status = function ? PyDict_SetItemString(dictionary, each->ml_name, function) : -1;
        Py_XDECREF(function);
    }
    return status;
}

static int publish(PyObject *dictionary) {
    pv_cell_alias_class.tp_base = &Py_GenericAliasType;
    pv_cell_alias_class.tp_basicsize = Py_GenericAliasType.tp_basicsize + (Py_ssize_t)sizeof(Type *);
    if (pv_init_ints() || pv_init_types() || !(pv_given_buffers = PyDict_New())) return -1;
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++) pv_lock_class(classes[i]);
    pv_unlock_rows();
    pv_watch_forks();
    for (size_t i = 0; i < sizeof classes / sizeof *classes; i++)
        if (PyType_Ready(classes[i]) || pv_lock_members(classes[i]) ||
            PyDict_SetItemString(dictionary, strrchr(classes[i]->tp_name, '.') + 1, (PyObject *)classes[i]))
            return -1;
    return publish_functions(dictionary, functions) || publish_functions(dictionary, pv_memory_functions) ||
           publish_functions(dictionary, pv_indexing_functions) ||
           PyDict_SetItemString(dictionary, "given_buffers", pv_given_buffers);
}

void pv_gate_install(uintptr_t dictionary) {
    PyGILState_STATE gil = PyGILState_Ensure();
    if (publish((PyObject *)dictionary)) PyErr_WriteUnraisable(NULL);
    PyGILState_Release(gil);
}
