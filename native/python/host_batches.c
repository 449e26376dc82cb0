/* Makes a batch's rows, and calls its functions: see host_batches.h. */
#include "host_batches.h"
#include "callbacks.h"

#include "../task.h"

#ifdef Py_GIL_DISABLED

enum { MOST_CALLS = 32, MOST_VALUES = 256 };

_Thread_local struct pv_batching pv_batching;

typedef struct call {
    Function *function;
    PyObject **arguments; /* NULL for a number that is still to be made */
    Py_ssize_t count;
    pv_row row;
    pv_origin origin;
    PyObject *error; /* from making its arguments, to be raised in its turn */
} call;

typedef struct {
    const pv_job *job;
    Function *function; /* the last that was found */
    size_t count, used;
    call calls[MOST_CALLS];
    PyObject *arguments[MOST_VALUES];
    struct pv_own views[MOST_VALUES];
} batch;

/* Where a column's value lies. `room` is for one that is not stored. */
static void *value_at(const pyvtable_column *column, size_t index, uintptr_t *room) {
    *room = column->origin + index * (size_t)column->stride;
    return column->stored ? (void *)*room : room;
}

static char *pointer_at(const pyvtable_column *column, size_t index) {
    uintptr_t room;
    return pv_read_pointer(value_at(column, index, &room));
}

static void take_if_plain_callback(pv_owner *owner, void *found) {
    Function *function = owner->object;
    const pv_closure *closure = function->closure;
    bool is_plain = closure && !closure->on_error && !closure->never_returns && closure->slot_to_clear < 0;
    if (is_plain && closure->context == function && function->callable && pv_is_alive(function)) *(Function **)found = function;
}

/* Borrowed. NULL for an element that is left to the general loop. */
static Function *function_for(batch *batch, size_t index) {
    const pv_job *job = batch->job;
    for (unsigned i = 0; i < job->signature->cif.nargs; i++)
        if (job->columns[i].required && !pointer_at(&job->columns[i], index)) return NULL;
    void *address = job->slot.offset < 0 ? job->function : pv_slot_read(job->slot, pointer_at(job->columns, index));
    if (batch->function && batch->function->address == address) return batch->function;
    Function *found = NULL;
    if (address) pv_each_function_at(address, take_if_plain_callback, &found);
    return found;
}

static bool is_made_without_lock(const Type *type) { return pv_is_number(type) && type->form != PV_ENUM; }

static PyObject *make_argument(Type *type, const pyvtable_column *columns, size_t index, pv_origin *origin) {
    uint64_t words[PV_MOST_WORDS];
    uintptr_t room;
    for (Py_ssize_t i = type->form != PV_STRIDED; i < pv_word_count(type); i++) words[i] = (uintptr_t)pointer_at(&columns[i], index);
    if (type->form == PV_STRIDED) return pv_strided_from_c(type, words, NULL, origin);
    return pv_from_c(type, value_at(columns, index, &room), words + 1, false, origin);
}

static struct pv_own make_part(const pv_row *row, pv_wanted_part wanted) {
    View *parent = wanted.parent < row->count ? row->views[wanted.parent].view : NULL;
    PyObject *fields = parent && !(parent->flags & PV_IS_ARRAY) && parent->type->form == PV_STRUCT ? parent->type->fields : NULL;
    Field *field = fields && wanted.field < PyTuple_GET_SIZE(fields) ? pv_field_at(fields, wanted.field) : NULL;
    if (!field || !field->type || (field->type->form != PV_STRUCT && field->type->form != PV_ARRAY)) return (struct pv_own){0};
    PyObject *part = pv_part_as(parent->owner, parent->address + field->offset, field->type, parent->flags & PV_INHERITED);
    if (!part) PyErr_Clear();
    return (struct pv_own){(View *)part, field};
}

/* Drops what it holds, but for its function. */
static void drop_arguments(call *call) {
    for (size_t i = call->row.count; i-- > (size_t)call->count;) Py_XDECREF(call->row.views[i].view);
    while (call->count) Py_XDECREF(call->arguments[--call->count]);
    call->row.count = 0;
    Py_CLEAR(call->error);
}

static int end_call(call *call) {
    drop_arguments(call);
    int status = call->origin.owner ? pv_expire_arguments(&call->origin, call->function->name) : 0;
    return call->origin.owner = NULL, status;
}

/* False if the batch ends here. */
static bool add_call(batch *batch, size_t index) {
    Function *function = function_for(batch, index);
    size_t count = function ? (size_t)pv_parameter_count(function->signature) : 0, width = count + pv_batching.part_count;
    if (!function || batch->count == MOST_CALLS || batch->used + width > MOST_VALUES) return false;
    call *call = &batch->calls[batch->count];
    *call = (struct call){function, &batch->arguments[batch->used], 0, {0, &batch->views[batch->used]}, {NULL, true}, NULL};
    if (function != batch->function) Py_INCREF(function);
    batch->function = function, batch->count++, batch->used += width;
    const pyvtable_column *columns = batch->job->columns;
    for (size_t i = 0; i < count; i++) {
        Type *type = pv_parameter(function->signature, (Py_ssize_t)i);
        PyObject *value = is_made_without_lock(type) ? NULL : make_argument(type, columns, index, &call->origin);
        if (!value && !is_made_without_lock(type)) {
            pv_locate("called_from_c", "(O)", function->name);
            return call->error = PyErr_GetRaisedException(), false;
        }
        bool is_in_place = type->form == PV_POINTER || type->form == PV_SLICE || type->form == PV_STRIDED;
        call->arguments[call->count++] = value;
        call->row.views[call->row.count++] = (struct pv_own){is_in_place && pv_is_view(value) ? (View *)value : NULL, NULL};
        columns += pv_word_count(type);
    }
    for (; call->row.count < width; call->row.count++)
        call->row.views[call->row.count] = make_part(&call->row, pv_batching.parts[call->row.count - count]);
    return true;
}

static void end_batch(batch *batch) {
    PyObject *error = PyErr_GetRaisedException();
    for (call *call = batch->calls, *end = call + batch->count; call < end; call++) {
        if (end_call(call)) PyErr_Clear();
        if (call + 1 == end || call[1].function != call->function) Py_DECREF(call->function);
    }
    PyErr_SetRaisedException(error);
    batch->function = NULL, batch->count = batch->used = 0;
}

/* From here on the lock is not held. */

static PyObject *run(call *call, const pyvtable_column *columns, size_t index) {
    if (call->error) return PyErr_SetRaisedException(Py_NewRef(call->error)), NULL;
    Signature *signature = call->function->signature;
    PyObject *stack[call->count + 1], **values = stack + 1, *value = NULL;
    Py_ssize_t made = 0;
    for (uintptr_t room; made < call->count; columns += pv_word_count(pv_parameter(signature, made++))) {
        values[made] = call->arguments[made];
        if (!values[made] && !(values[made] = pv_number_from_c(pv_parameter(signature, made), value_at(columns, index, &room)))) break;
    }
    if (made == call->count) {
        pv_batching.row = &call->row;
        value = (PyObject_Vectorcall)(call->function->callable, values, (size_t)made | PY_VECTORCALL_ARGUMENTS_OFFSET, NULL);
        pv_batching.row = NULL;
    }
    while (made--)
        if (!call->arguments[made]) Py_DECREF(values[made]);
    return value;
}

/* Steals `value`, which may be NULL. */
static int take_result(call *call, PyObject *value, uint64_t *result) {
    Function *function = call->function;
    Type *type = function->signature->result;
    bool is_plain = value && (type->form == PV_VOID || (type->form == PV_UNANNOTATED && value == Py_None) ||
                              (pv_is_number(type) && pv_plain_number(type, value, result)));
    if (is_plain && !call->origin.owner) return Py_DECREF(value), 0;
    pv_take_host_lock();
    drop_arguments(call); /* so that a temporary can be told */
    int status = value ? pv_give_result(type, function->name, &function->results, NULL, value, result) : -1;
    status = end_call(call) ? -1 : status;
    pv_let_python_run();
    return status;
}

/* Gives the call that has failed, or NULL. */
static call *run_batch(batch *batch, pv_walk *walk) {
    const ffi_type *type = batch->job->signature->cif.rtype;
    _Alignas(64) uint64_t result[type->size / sizeof(uint64_t) + 2];
    for (call *call = batch->calls; call < batch->calls + batch->count && !pv_gate_is_closed(); call++, walk->next++) {
        if (take_result(call, run(call, batch->job->columns, walk->next), result)) return call;
        if (walk->guard->failure) break;
        if (walk->results) memcpy(walk->results + walk->next * type->size, result, type->size);
    }
    return NULL;
}

const pv_last_call *pv_walk_in_batches(const pv_job *job, pv_walk *walk) {
    static _Thread_local struct { const pv_job *job; uint64_t task; } last;
    if (last.job != job || last.task != pv_task_current_id()) last.job = job, last.task = pv_task_current_id(), pv_batching.part_count = 0;
    batch batch;
    batch.job = job, batch.function = NULL, batch.count = batch.used = 0;
    const pv_last_call *exit = NULL;
    for (call *failed = NULL; walk->next < walk->end && !failed && !walk->guard->failure && !pv_gate_is_closed(); end_batch(&batch)) {
        for (size_t index = walk->next; index < walk->end && add_call(&batch, index);) index++;
        if (!batch.count) break;
        failed = PV_UNLOCKED(run_batch(&batch, walk));
        if (failed) exit = pv_report_failure(pv_closure_identity(failed->function->closure));
    }
    return exit;
}

#else

const pv_last_call *pv_walk_in_batches(const pv_job *job, pv_walk *walk) { return (void)job, (void)walk, NULL; }

#endif
