/* The arguments and the result of a call from C to Python. gate.c has taken the GIL. */
#include "function.h"

/* Steals `key`. */
static int keep_in(PyObject **dictionary, PyObject *key, pv_owner *owner) {
    PyObject *root = key ? (PyObject *)pv_root_of(owner) : NULL;
    if (root && !*dictionary) *dictionary = PyDict_New();
    int status = root && *dictionary ? PyDict_SetItem(*dictionary, key, root) : -1;
    Py_XDECREF(key);
    Py_XDECREF(root);
    return status;
}

/* What a result points into lives until the function's next call on this thread. A method's text also
 * lives until that is called on the same object, and goes with the object if that is ours. */
static int keep_until_next_call(pv_results *results, View *receiver, pv_owner *owner) {
    unsigned long thread = PyThread_get_thread_ident();
    if (keep_in(&results->kept, PyLong_FromUnsignedLong(thread), owner)) return -1;
    if (!receiver) return 0;
    if (receiver->owner->kind == PV_MOVED) receiver = (View *)pv_root(receiver)->extra->source;
    if (!pv_is_foreign(receiver->owner) && !pv_extra(pv_root(receiver))) return -1;
    PyObject *key = Py_BuildValue("(kKK)", thread, (unsigned long long)(uintptr_t)results, (unsigned long long)(uintptr_t)receiver->address);
    return keep_in(pv_is_foreign(receiver->owner) ? &results->kept : &pv_root(receiver)->extra->notes, key, owner);
}

/* Compiled code may hold it after Python has let go, and C may store it in a struct that it was lent. */
static void note_received(pv_owner *owner) {
    pv_thread *thread = pv_this_thread();
    pv_pause *pause = thread->pauses;
    bool may_link = pause && pause->call && pause->call->may_link;
    if (!owner->is_filed || owner->kind == PV_MOVABLE || !(may_link || (pause && pause->root_count))) return;
    pv_share_owner(owner);
    pv_add_to_group(may_link ? &pause->call->group : &thread->received, owner);
}

/* If only sharing holds it, the pointers to it may be gone, or be in garbage. */
static void hold_if_shared(Type *type, Raw *raw) {
    bool is_reference = type->form == PV_POINTER || type->form == PV_ADDRESS || type->form == PV_CODE;
    if (!is_reference || !raw->owner || !raw->owner->is_shared || !raw->object || Py_REFCNT(raw->object) > 2) return;
    if (pv_unshare_if_unlinked(raw->owner)) return;
    pv_thread *thread = pv_this_thread();
    if (thread->pauses && thread->pauses->root_count) return; /* compiled code shows what it holds */
    pv_note_result(thread, (char *)raw->words[0]);
}

static bool is_temporary(Type *type, Raw *raw) {
    if (type->form == PV_POINTER && raw->owner && raw->owner->kind == PV_REPLACED) { /* as when a heap gives its top */
        pv_share_owner(raw->owner);
        return pv_note_result(pv_this_thread(), (char *)raw->words[0]), false;
    }
    hold_if_shared(type, raw);
    if (!raw->object || Py_REFCNT(raw->object) > 1) return false;
    if (type->form == PV_CODE) return raw->owner;
    return (type->form == PV_POINTER || type->form == PV_ADDRESS) && raw->owner->is_filed && raw->owner->size;
}

/* Steals `value`, so that a temporary can be told from what lasts. */
PV_NOINLINE static int give_other(Type *type, PyObject *name, pv_results *results, View *receiver, PyObject *value, void *result) {
    Raw raw;
    if (pv_to_c(type, value, &raw, PV_MAY_BE_NULL | PV_NEEDS_OWNER)) return Py_DECREF(value), pv_locate("result_of", "(O)", name);
    int status = type->form == PV_CODE ? pv_hand_over(type, value, &raw) : 0;
    bool is_copy = type->form == PV_COPY;
    if (type->form != PV_UNANNOTATED) memcpy(result, raw.value, is_copy ? type->target->layout.size : type->layout.size);
    Py_DECREF(value);
    pv_finish_drops();
    pv_thread *thread = pv_this_thread();
    bool is_for_compiled_code = type->form == PV_POINTER && thread->callee && thread->callee == results->address;
    if (!status && !is_for_compiled_code && is_temporary(type, &raw)) status = pv_refuse("temporary", "(O)", name);
    if (!status && raw.owner && (!is_copy || type->target->layout.pointer_count)) {
        if (is_copy || type->form == PV_TEXT) status = keep_until_next_call(results, receiver, raw.owner);
        note_received(raw.owner);
    }
    pv_release(&raw);
    return status;
}

PV_INLINE int give_result(Type *type, PyObject *name, pv_results *results, View *receiver, PyObject *value, void *result) {
    if (type->form != PV_VOID && !pv_is_number(type)) return give_other(type, name, results, receiver, value, result);
    int status = type->form == PV_VOID ? 0 : pv_number_to_c(type, value, result);
    Py_DECREF(value);
    return status ? pv_locate("result_of", "(O)", name) : 0;
}

int pv_give_result(Type *type, PyObject *name, pv_results *results, PyObject *value, void *result) {
    return give_result(type, name, results, NULL, value, result);
}

PV_NOINLINE static PyObject *strided_argument(Type *type, void **places, pv_origin *origin) {
    uint64_t words[PV_MOST_WORDS];
    for (Py_ssize_t i = 0; i < pv_word_count(type); i++) words[i] = (uintptr_t)pv_read_pointer(places[i]);
    return pv_strided_from_c(type, words, NULL, origin);
}

int pv_call_python(pv_python_target target, void *context, Signature *signature, PyObject *name, pv_results *results,
                   void *result, void **arguments) {
    Py_ssize_t count = pv_parameter_count(signature), taken = 0;
    PyObject *stack[count + 1], **values = stack + 1, *value = NULL;
    pv_origin origin = {NULL, true};
    for (; taken < count; taken++) {
        Type *type = pv_parameter(signature, taken);
        void *first = *arguments++;
        char *address = type->form == PV_POINTER ? pv_read_pointer(first) : NULL;
        if (PV_VA_LIST_IS_ONE_WORD && type->form == PV_COPY && type->is_copied) address = first; /* viewed where it lies, so that it expires */
        values[taken] = address ? pv_view_at_inline(address, type->target, type->is_const, &origin)
                        : pv_is_number(type) ? pv_number_from_c(type, first)
                        : type->form == PV_STRIDED ? strided_argument(type, (arguments += 2 * type->length) - pv_word_count(type), &origin)
                                             : pv_from_c(type, first, type->form == PV_SLICE ? *arguments++ : NULL, false, &origin);
        if (!values[taken]) break;
    }
    if (taken == count) value = target(context, values, count);
    else pv_locate("called_from_c", "(O)", name);
    bool is_per_object = signature->result->form == PV_TEXT && results->is_method && value && pv_is_view(values[0]);
    View *receiver = is_per_object ? (View *)Py_NewRef(values[0]) : NULL;
    while (taken--) Py_DECREF(values[taken]);
    int status = value ? give_result(signature->result, name, results, receiver, value, result) : -1;
    Py_XDECREF(receiver);
    return origin.owner && pv_expire_arguments(&origin, name) ? -1 : status;
}
