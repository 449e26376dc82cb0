/* A call from C to Python, once gate.c has taken the GIL. The usual arguments and results are inline. */
#ifndef PV_PYTHON_CALLBACKS_H
#define PV_PYTHON_CALLBACKS_H

#include "function.h"

/* `arguments[-1]` is the target's to use. */
typedef PyObject *(*pv_python_target)(void *context, PyObject **arguments, Py_ssize_t count);

PyObject *pv_other_argument(Type *type, void **places, pv_origin *origin);

/* Steals `value`, so that a temporary can be told from what lasts. `receiver` is for a method's text, or NULL. */
int pv_give_other_result(Type *type, PyObject *name, pv_results *results, View *receiver, PyObject *value, void *result);

/* The same, for any type. */
PV_INLINE int pv_give_result(Type *type, PyObject *name, pv_results *results, View *receiver, PyObject *value, void *result) {
    if (PV_UNLIKELY(!pv_is_number(type) && type->form != PV_VOID)) return pv_give_other_result(type, name, results, receiver, value, result);
    int status = pv_is_number(type) ? pv_number_to_c(type, value, result) : 0;
    Py_DECREF(value);
    return status ? pv_locate("result_of", "(O)", name) : 0;
}

PV_INLINE PyObject *pv_pointer_argument(Type *type, char *address, pv_origin *origin) {
    View **recent = pv_recent_root(address), *root = *recent;
    if (root && root->address == address && pv_is_a(root->type, type->target) && !type->is_const) return Py_NewRef(root);
    root = (View *)pv_view_at(address, type->target, type->is_const, origin);
    if (root && (root->flags & (PV_IS_ROOT | PV_IS_ARRAY)) == PV_IS_ROOT && root->owner->is_small) *recent = root;
    return (PyObject *)root;
}

/* The first argument, if it is an object of the same class as before. That is known with no look at any type. */
PV_INLINE PyObject *pv_usual_receiver(const Signature *signature, void **places) {
    if (!signature->receiver_version) return NULL;
    char *address = pv_read_pointer(*places);
    View *root = *pv_recent_root(address);
    return root && root->address == address && Py_TYPE(root)->tp_version_tag == signature->receiver_version ? Py_NewRef(root) : NULL;
}

PV_INLINE void pv_note_receiver(Signature *signature, const Type *type, PyObject *value) {
    if (PV_HAS_GIL && value && !type->is_const && type->target->form == PV_STRUCT) signature->receiver_version = Py_TYPE(value)->tp_version_tag;
}

PV_INLINE int pv_call_python(pv_python_target target, void *context, Signature *signature, PyObject *name, pv_results *results,
                             void *result, void **places) {
    Py_ssize_t count = pv_parameter_count(signature), taken = 0;
    PyObject *stack[1 + PV_MAX_PARAMETERS], **values = stack + 1, *value = NULL;
    pv_origin origin = {NULL, true};
    Type *result_type = signature->result;
    __builtin_prefetch(&result_type->form); /* it arrives while Python runs */
    if ((values[0] = pv_usual_receiver(signature, places))) taken++, places++;
    for (char *address; taken < count; taken++) {
        Type *type = pv_parameter(signature, taken);
        if (type->form == PV_POINTER && (address = pv_read_pointer(*places))) {
            values[taken] = pv_pointer_argument(type, address, &origin), places++;
            if (!taken) pv_note_receiver(signature, type, values[0]);
        } else if (PV_LIKELY(pv_is_number(type))) values[taken] = pv_number_from_c(type, *places++);
        else values[taken] = pv_other_argument(type, places, &origin), places += pv_word_count(type);
        if (PV_UNLIKELY(!values[taken])) break;
    }
    if (taken == count) value = target(context, values, count);
    else pv_locate("called_from_c", "(O)", name);
    bool is_per_object = PV_UNLIKELY(result_type->form == PV_TEXT) && results->is_method && value && taken && pv_is_view(values[0]);
    View *receiver = is_per_object ? (View *)Py_NewRef(values[0]) : NULL;
    while (taken--) Py_DECREF(values[taken]);
    int status = PV_LIKELY(value) ? pv_give_result(result_type, name, results, receiver, value, result) : -1;
    Py_XDECREF(receiver);
    return origin.owner && pv_expire_arguments(&origin, name) ? -1 : status;
}

#endif
