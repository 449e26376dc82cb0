/* Calls from Python: to native code without the GIL, and to a Python function directly. */
#include "code.h"

static int locate_argument(PyObject *name, PyObject *names, Py_ssize_t index) {
    return pv_locate("argument", "(OOn)", name, names ? names : Py_None, index);
}

/* C takes a matrix as its elements in a row, but a body in Python would have seen its rows. */
static int check_rank(Function *function, Type *type, PyObject *value, bool *has_gaps) {
    *has_gaps = false;
    int rank = function && function->takes_rows && type->form == PV_SLICE ? pv_rank_of(value, has_gaps) : 1;
    return rank > 1 ? pv_refuse("not_one_row", "(Oi)", type, rank) : 0;
}

/* To Python. */

static PyObject *round_trip_as_const(Type *type, PyObject *value) {
    PyObject *stricter = PyObject_CallMethod((PyObject *)type, "as_const", NULL);
    PyObject *seen = stricter && !pv_ready((Type *)stricter) ? pv_round_trip((Type *)stricter, value, PV_IS_FOR_PYTHON) : NULL;
    Py_XDECREF(stricter);
    return seen;
}

static bool is_read_only(Type *type, PyObject *value) {
    if (pv_is_view(value)) return ((View *)value)->flags & PV_CONST;
    PyObject *answer = type->form == PV_STRIDED ? PyObject_GetAttrString(value, "_pv_const") : NULL;
    if (type->form == PV_STRIDED && !answer) PyErr_Clear();
    Py_XDECREF(answer);
    return answer == Py_True;
}

int pv_round_trip_all(Signature *signature, PyObject *name, PyObject *names, PyObject *const *arguments, PyObject **seen,
                      bool takes_read_only) {
    for (Py_ssize_t i = 0; i < pv_parameter_count(signature); i++) {
        Type *type = pv_parameter(signature, i);
        bool stays_const = takes_read_only && !type->is_const && is_read_only(type, arguments[i]);
        if ((seen[i] = stays_const ? round_trip_as_const(type, arguments[i]) : pv_round_trip(type, arguments[i], PV_IS_FOR_PYTHON))) continue;
        locate_argument(name, names, i);
        while (i--) Py_DECREF(seen[i]);
        return -1;
    }
    return 0;
}

PyObject *pv_checked_result(Type *type, PyObject *name, PyObject *result) {
    if (!result) return NULL;
    PyObject *seen = type->form == PV_VOID ? Py_NewRef(Py_None) : pv_round_trip(type, result, PV_MAY_BE_NULL | PV_IS_FOR_PYTHON);
    if (!seen) pv_locate("result_of", "(O)", name);
    Py_DECREF(result);
    return seen;
}

PV_NOINLINE static PyObject *invoke_python(Function *function, Signature *signature, PyObject *name, PyObject *names,
                               PyObject *const *arguments) {
    Py_ssize_t count = pv_parameter_count(signature);
    PyObject *stack[count + 1], **seen = stack + 1, *result = NULL;
    bool has_gaps;
    for (Py_ssize_t i = 0; function->takes_rows && i < count; i++)
        if (check_rank(function, pv_parameter(signature, i), arguments[i], &has_gaps)) return locate_argument(name, names, i), NULL;
    /* An interpreted body takes a read-only view anywhere, as it does from other compiled code. */
    if (pv_round_trip_all(signature, name, names, arguments, seen, function->takes_rows)) return NULL;
    int status = 0;
    for (Py_ssize_t i = 0; signature != function->signature && !status && i < count; i++) { /* it may be more const */
        Type *own = pv_parameter(function->signature, i);
        if (!own->is_const || own->form == PV_ADDRESS || pv_parameter(signature, i)->is_const) continue;
        PyObject *stricter = pv_round_trip(own, seen[i], PV_IS_FOR_PYTHON);
        if (stricter) Py_SETREF(seen[i], stricter);
        status = !stricter;
    }
    if (!status && !Py_EnterRecursiveCall(" in a native call")) {
        result = pv_vectorcall(function->callable, seen, count);
        Py_LeaveRecursiveCall();
    }
    for (Py_ssize_t i = 0; i < count; i++) Py_DECREF(seen[i]);
    return pv_checked_result(function->signature->result, function->name, result);
}

/* To native code. */

typedef struct {
    const pv_signature *signature;
    void *address, *result;
    const pv_register *registers; /* or else pointers to its `arguments` */
    void **arguments;
    int words; /* if it is a constant that these are all its registers, and that its result is one too */
} request;

PV_INLINE void make_call(request call) {
    if (call.words) *(uint64_t *)call.result = pv_call_with_words(call.address, call.registers, call.words);
    else if (call.registers) pv_call_with(call.signature, call.address, call.result, call.registers);
    else pv_call(call.signature, call.address, call.result, call.arguments);
}

static void run_call(void *call) { make_call(*(request *)call); }

static int raise_failures(pv_guard *guard);

PV_INLINE int call_guarded(struct pv_local *local, request call, const Function *function, bool may_jump) {
    pv_guard guard;
    pv_check_markers(local);
    pv_guard_open_on(local, &guard);
    if (!call.registers) guard.signature = call.signature, guard.arguments = call.arguments;
    const void *outer_state = local->python_state, *outer_callee = local->callee, *marker = local->marker;
    size_t root_count = local->thread->root_count;
    bool was_locked = pv_give_up_host_lock();
    PyThreadState *state = local->python_state = function && PV_UNLIKELY(function->keeps_gil) ? NULL : PyEval_SaveThread();
    pv_write_errors(local->error_number, local->errno_for_python), local->callee = call.address;
    if (!may_jump) make_call(call);
    else pv_run_with_landing(call.address, run_call, &(request){call.signature, call.address, call.result, call.registers, call.arguments, 0}), pv_settle_exit();
    if (PV_UNLIKELY(local->marker != marker || local->callee != call.address || local->thread->root_count != root_count))
        pv_gate_stop(PV_JUMPED_OVER, local->callee == call.address ? NULL : local->callee);
    local->errno_for_python = pv_read_errors(local->error_number), local->python_state = (void *)outer_state, local->callee = outer_callee;
    if (PV_LIKELY(state)) PyEval_RestoreThread(state);
    pv_retake_host_lock(was_locked);
    pv_guard_close_on(local, &guard);
    pv_forget_results(local->thread);
    return PV_UNLIKELY(guard.failure) ? raise_failures(&guard) : 0;
}

/* Compiled code unwinds for a last call as a callback does, so with no callback that is made here. */
PV_NOINLINE static int raise_failures(pv_guard *guard) {
    pv_refuse("foremost", "(N)", pv_take_failures(&guard->failure));
    const pv_last_call *last = pv_is_in_callback() ? NULL : pv_take_last_call();
    uint64_t nothing;
    if (!last || call_guarded(pv_ready_local(), (request){last->signature, last->function, &nothing, NULL, last->arguments, 0}, NULL, pv_may_jump())) return -1;
    return pv_refuse("did_return", "(O)", Py_None);
}

/* `lender` is the argument into which it may well point, or NULL. */
PV_INLINE PyObject *take_result(Type *type, void *result, PyObject *name, pv_owner *lender) {
    if (pv_is_number(type)) return pv_number_from_c(type, result);
    if (type->form >= PV_NO_RETURN) return type->form == PV_NO_RETURN ? PV_REFUSE_NULL("did_return", "(O)", name) : Py_NewRef(Py_None);
    char *address = type->form == PV_POINTER ? pv_read_pointer(result) : NULL;
    pv_origin origin = pv_origin_of(lender);
    PyObject *value = address ? pv_view_at(address, type->target, type->is_const, &origin)
                      : type->form == PV_COPY ? pv_struct_from_c(type->target, result) : pv_from_c(type, result, NULL, false, &origin);
    if (!value) pv_locate("result", "(O)", name);
    return value;
}

#define RESULT_ROOM(name, signature) _Alignas(64) uint64_t name[(signature)->native->cif.rtype->size / sizeof(uint64_t) + 2]

static bool holds_pointers(PyObject *value) {
    return pv_is_view(value) ? pv_holds_pointers((View *)value) : PyObject_TypeCheck(value, &pv_polyarray_class);
}

/* For a call that is shown pointers, which it may keep for its length, and may store if it `may_link`. */
PV_INLINE void begin_linking(pv_native_call *call, pv_thread *thread, Function *function, pv_owner **owners, size_t count, bool may_link, char *top) {
    call->group = NULL, call->may_link = may_link, call->shows_all = function && function->calls_no_c;
    for (size_t i = 0; i < count; i++) {
        pv_owner *owner = owners[i];
        if (!call->group && owner->group && !owner->group->parent) (call->group = owner->group)->references++;
        else if (may_link || owner->layout->pointer_count || pv_is_foreign(owner)) pv_add_to_group(&call->group, owner);
    }
    if (may_link) pv_spare(&call->group);
    pv_begin_native_call(call, thread, top);
}

PV_INLINE void end_linking(pv_native_call *call) {
    pv_end_native_call(call);
    if (PV_UNLIKELY(call->first_seen_at)) pv_collect_after(call);
}

/* A pointer that comes back from a call on a callback's argument may well point into it. */
static pv_owner *lender_among(Raw *raws, Py_ssize_t count) {
    for (Py_ssize_t i = 0; i < count; i++)
        if (raws[i].owner && raws[i].owner->kind > PV_FOREIGN) return raws[i].owner;
    return NULL;
}

/* C might free the copy, or read on past it. */
static int check_still_cs(Function *function, Type *type, PyObject *value) {
    bool has_moved = pv_is_view(value) && ((View *)value)->flags & PV_WAS_CS && type->form != PV_COPY && !(function && function->code);
    return has_moved ? pv_refuse("no_longer_in_place", "(O)", ((View *)value)->type) : 0;
}

PV_NOINLINE static PyObject *invoke_in_general(Function *function, void *address, Signature *signature, PyObject *name,
                                      PyObject *names, PyObject *const *arguments) {
    Py_ssize_t count = pv_parameter_count(signature), taken = 0;
    Raw raws[count + 1];
    pv_owner *owners[count + 1];
    void *values[PV_MAX_PARAMETERS + 1], **next = values;
    bool sees_pointers = false, passes_functions = false, has_gaps;
    for (Py_ssize_t i = 0; function && function->takes_rows && i < count; i++) {
        if (check_rank(function, pv_parameter(signature, i), arguments[i], &has_gaps)) return locate_argument(name, names, i), NULL;
        if (!has_gaps) continue;
        Function *twin = (Function *)PyObject_GetAttrString((PyObject *)function, "with_strides");
        PyObject *value = twin && twin != function ? pv_invoke(twin, twin->address, twin->signature, name, names, arguments) : NULL;
        Py_XDECREF(twin);
        if (twin != function) return value;
    }
    for (Py_ssize_t i = 0; i < count; i++)
        sees_pointers |= !pv_is_number(pv_parameter(signature, i)) && (holds_pointers(arguments[i]) || pv_parameter(signature, i)->has_containers);
    bool may_store = pv_has_storing_code && function && function->code && !function->stores_no_pointers;
    unsigned mode = sees_pointers || may_store || signature->needs_owners ? PV_NEEDS_OWNER : 0;
    int status = 0;
    for (; taken < count; taken++) {
        Type *type = pv_parameter(signature, taken);
        if ((status = check_still_cs(function, type, arguments[taken]) || pv_to_c(type, arguments[taken], &raws[taken], mode))) {
            locate_argument(name, names, taken);
            break;
        }
        *next++ = raws[taken].value;
        for (Py_ssize_t word = 1; word < pv_word_count(type); word++) *next++ = &raws[taken].words[word];
        passes_functions |= type->form == PV_CODE;
    }
    for (Py_ssize_t i = 0; passes_functions && !status && i < count; i++)
        if (pv_parameter(signature, i)->form == PV_CODE) status = pv_hand_over(pv_parameter(signature, i), arguments[i], &raws[i]);
    PyObject *value = NULL;
    if (!status) {
        pv_native_call call;
        size_t owner_count = 0;
        bool may_link = false;
        RESULT_ROOM(result, signature);
        for (Py_ssize_t i = 0; mode && i < count; i++) {
            if (raws[i].owner) owners[owner_count++] = raws[i].owner;
            may_link |= raws[i].writes && (holds_pointers(arguments[i]) || pv_parameter(signature, i)->has_containers) && !(function && function->stores_no_pointers);
        }
        /* The arguments themselves are held, so the search of the stack starts below them. */
        struct pv_local *local = pv_ready_local();
        if (sees_pointers) begin_linking(&call, local->thread, function, owners, owner_count, may_link, (char *)result);
        size_t stores = local->thread->stores;
        status = call_guarded(local, (request){signature->native, address, result, NULL, values, 0}, function, pv_may_jump());
        if (local->thread->stores != stores) pv_note_stored(owners, owner_count);
        if (may_link) pv_note_links(owners, owner_count);
        if (!status) value = take_result(signature->result, result, name, signature->needs_owners ? lender_among(raws, count) : NULL);
        if (sees_pointers) end_linking(&call);
    }
    for (Py_ssize_t i = 0; i < taken; i++) {
        if (PV_UNLIKELY(raws[i].original) && pv_check_unchanged(&raws[i])) Py_CLEAR(value);
        pv_release(&raws[i]);
    }
    return value;
}

static pv_invoker invoke_with_any_registers;

/* Most calls pass numbers, short text and structs, in registers, and need next to no keeping. The last two
 * arguments are constants. `words` is how many parameters there are, if each is the next integer register
 * and the result is one too; or 0. Unless it `lends`, no parameter is a pointer to a struct or a number. */
PV_INLINE PyObject *invoke_in_registers(Function *function, void *address, Signature *signature, PyObject *name,
                                        PyObject *names, PyObject *const *arguments, int words, bool lends) {
    if (words && pv_may_jump()) return invoke_with_any_registers(function, address, signature, name, names, arguments);
    const pv_signature *native = signature->native;
    const int count = words ? words : native->move_count;
    pv_register_file registers;
    pv_owner *owners[sizeof registers / sizeof *registers];
    char text[PV_SHORT_TEXT];
    size_t text_used = 0, lent = 0;
    bool sees_pointers = false, may_link = false;
    pv_clear_registers(registers);
#pragma GCC unroll 3
    for (int i = 0; i < count; i++) {
        const struct pv_move *move = &native->moves[i];
        Type *type = pv_parameter(signature, words ? i : move->argument);
        PyObject *value = arguments[words ? i : move->argument];
        uint64_t word = 0;
        View *view = (View *)value;
        bool is_plain;
        if (lends && type->form == PV_POINTER && value != Py_None) {
            is_plain = pv_is_plain_view(type, value) && (view->owner->kind <= PV_FOREIGN || (view->owner->kind == PV_ARGUMENT && !signature->needs_owners));
            if (PV_LIKELY(is_plain)) word = (uintptr_t)view->address, owners[lent++] = view->owner;
            if (is_plain && pv_holds_pointers(view)) sees_pointers = true, may_link |= !type->is_const, is_plain = !text_used;
        } else if (pv_is_number(type)) {
            is_plain = pv_plain_number(type, value, &word);
        } else if (value == Py_None) {
            is_plain = type->form == PV_ADDRESS || (type->form != PV_COPY && type->is_optional);
        } else if (type->form == PV_TEXT) {
            is_plain = !sees_pointers && !signature->needs_owners && pv_plain_text(value, text, &text_used, &word);
        } else if (type->form == PV_ADDRESS) {
            is_plain = pv_plain_address(value, &word);
        } else if ((is_plain = pv_is_plain_copy(type, value))) {
            word = pv_load_bytes(view->address + (words ? 0 : move->offset), move->size, false);
        }
        if (PV_UNLIKELY(!is_plain)) return invoke_in_general(function, address, signature, name, names, arguments);
        registers[words ? i : move->place].word = word;
    }
    for (size_t i = 0; i < lent; i++) pv_pin_for_c(owners[i]);
    struct { uint64_t result[2]; pv_native_call call; } frame; /* the search of the stack starts below this */
    struct pv_local *local = pv_ready_local();
    may_link = may_link && !(function && function->stores_no_pointers);
    if (sees_pointers) begin_linking(&frame.call, local->thread, function, owners, lent, may_link, (char *)&frame);
    size_t stores = local->thread->stores;
    int status = call_guarded(local, (request){native, address, frame.result, registers, NULL, words}, function, !words && pv_may_jump());
    if (PV_UNLIKELY(local->thread->stores != stores)) pv_note_stored(owners, lent);
    if (may_link) pv_note_links(owners, lent);
    PyObject *value = PV_UNLIKELY(status) ? NULL : take_result(signature->result, frame.result, name, NULL);
    if (sees_pointers) end_linking(&frame.call);
    for (size_t i = 0; i < lent; i++) {
        owners[i]->pins--;
        Py_DECREF(owners[i]->object);
    }
    return value;
}

#define INVOKER(name_, words, lends)                                                                                 \
    PV_NOINLINE static PyObject *name_(Function *function, void *address, Signature *signature, PyObject *name, PyObject *names, \
                           PyObject *const *arguments) {                                                             \
        return invoke_in_registers(function, address, signature, name, names, arguments, words, lends);              \
    }

INVOKER(invoke_with_any_registers, 0, true)
INVOKER(invoke_with_one_value, 1, false)
INVOKER(invoke_with_two_values, 2, false)
INVOKER(invoke_with_three_values, 3, false)
INVOKER(invoke_with_one_word, 1, true)
INVOKER(invoke_with_two_words, 2, true)
INVOKER(invoke_with_three_words, 3, true)

pv_invoker *pv_choose_invoker(const Signature *signature, const pv_signature *native) {
    static pv_invoker *const by_words[][3] = {{invoke_with_one_value, invoke_with_two_values, invoke_with_three_values},
                                              {invoke_with_one_word, invoke_with_two_words, invoke_with_three_words}};
    if (native->move_count < 0) return invoke_in_general;
    bool lends = false;
    for (Py_ssize_t i = 0; i < pv_parameter_count(signature); i++) {
        const Type *type = pv_parameter(signature, i);
        bool is_plain = type->form <= PV_POINTER || (type->form == PV_TEXT && !type->length) || type->form == PV_ADDRESS ||
                        (type->form == PV_COPY && !type->target->layout.pointer_count);
        if (!is_plain || type->is_copied) return invoke_in_general;
        lends |= type->form == PV_POINTER;
    }
    bool gives_word = native->result_words & 1 && native->cif.rtype->size <= 8;
    bool has_reals = native->words < native->cif.nargs; /* on Windows their places do not show that */
    bool are_words = gives_word && !has_reals && native->move_count && native->move_count <= 3;
    for (int i = 0; i < native->move_count; i++) are_words &= native->moves[i].argument == i && native->moves[i].place == i;
    return are_words ? by_words[lends][native->move_count - 1] : invoke_with_any_registers;
}

static int admit_footprint(Function *function) {
    for (Py_ssize_t i = 0; function->globals && i < PyTuple_GET_SIZE(function->globals); i++)
        if (pv_lend((View *)PyTuple_GET_ITEM(function->globals, i), false, 0)) return -1;
    return pv_claim_count ? pv_wait_for_function((PyObject *)function) : 0;
}

static void note_if_ours(pv_owner *owner, void *answer) {
    *(bool *)answer |= ((Function *)owner->object)->closure || ((Function *)owner->object)->code;
}

/* Ours raise where C's would jump. */
static bool is_ours(void *address) {
    bool answer = false;
    return pv_each_function_at(address, note_if_ours, &answer), answer;
}

PyObject *pv_prepare_and_invoke(Function *function, void *address, Signature *signature, PyObject *name, PyObject *names,
                                PyObject *const *arguments) {
    if (PV_UNLIKELY(!address)) return PyObject_CallMethod((PyObject *)function, "refuse", NULL);
    if (pv_ready_signature(signature)) return NULL;
    if (function && function->callable) return invoke_python(function, signature, name, names, arguments);
    if (function && function->code && PV_UNLIKELY(pv_is_out_of_date(function->code)) && pv_tell(function, "refresh", "()")) return NULL;
    if (function && function->is_bound && admit_footprint(function)) return NULL;
    if (PV_UNLIKELY(signature->result->form == PV_NO_RETURN) && pv_is_in_callback() && !is_ours(address))
        return pv_unwind_for(signature, address, name, arguments);
    return signature->invoke(function, address, signature, name, names, arguments);
}
