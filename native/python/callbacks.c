/* The arguments and the result of a call from C to Python. gate.c has taken the GIL. */
#include "callbacks.h"

View *pv_recent_roots[PV_RECENT_ROOTS];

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

int pv_give_other_result(Type *type, PyObject *name, pv_results *results, View *receiver, PyObject *value, void *result) {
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

static PyObject *strided_argument(Type *type, void **places, pv_origin *origin) {
    uint64_t words[PV_MOST_WORDS];
    for (Py_ssize_t i = 0; i < pv_word_count(type); i++) words[i] = (uintptr_t)pv_read_pointer(places[i]);
    return pv_strided_from_c(type, words, NULL, origin);
}

PyObject *pv_other_argument(Type *type, void **places, pv_origin *origin) {
    if (type->form == PV_STRIDED) return strided_argument(type, places, origin);
    bool is_viewed_in_place = PV_VA_LIST_IS_ONE_WORD && type->form == PV_COPY && type->is_copied; /* so that it expires */
    if (is_viewed_in_place) return pv_view_at(*places, type->target, type->is_const, origin);
    return pv_from_c(type, *places, type->form == PV_SLICE ? places[1] : NULL, false, origin);
}
