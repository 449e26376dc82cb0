#include "job.h"

#include "gate.h"
#include "jump.h"

static inline uintptr_t place(const pyvtable_column *column, size_t index) {
    return column->origin + index * (size_t)column->stride;
}

static inline char *pointer_at(const pyvtable_column *column, size_t index) {
    uintptr_t at = place(column, index);
    return column->stored ? *(char **)at : (char *)at;
}

static inline char *next_result(const pv_job *job, const pv_walk *walk) {
    return walk->results ? walk->results + walk->next * job->signature->cif.rtype->size : NULL;
}

static pv_outcome call_any_signature(const pv_job *job, pv_walk *walk) {
    const ffi_cif *cif = &job->signature->cif;
    uintptr_t places[PV_MAX_PARAMETERS];
    void *arguments[PV_MAX_PARAMETERS];
    _Alignas(64) uint64_t result[cif->rtype->size / sizeof(uint64_t) + 2];
    walk->guard->signature = job->signature, walk->guard->arguments = arguments;
    for (; walk->next < walk->end; walk->next++) {
        for (unsigned i = 0; i < cif->nargs; i++) {
            const pyvtable_column *column = &job->columns[i];
            if (column->required && !pointer_at(column, walk->next)) return PV_NULL_ELEMENT;
            places[i] = place(column, walk->next);
            arguments[i] = column->stored ? (void *)places[i] : &places[i];
        }
        void *function = job->function;
        if (job->slot.offset >= 0) function = pv_slot_read(job->slot, pointer_at(job->columns, walk->next));
        if (!function) return PV_EMPTY_SLOT;
        pv_call(job->signature, function, result, arguments);
        if (walk->guard->failure) return PV_RAISED;
        if (walk->results) memcpy(next_result(job, walk), result, cif->rtype->size);
    }
    return PV_FINE;
}

/* The common case, as fast as a loop written by hand: up to three pointers or counters, of which
 * one walks, and no result. Inlining with constants leaves few enough values to keep in registers. */
PV_ERASED_CALL static inline __attribute__((always_inline)) pv_outcome
call_three_words(const pv_job *job, pv_walk *walk, unsigned walker, bool dispatch) {
    uintptr_t words[3] = {0};
    for (unsigned i = 0; i < job->signature->cif.nargs; i++) words[i] = place(&job->columns[i], walk->next);
    uintptr_t a = words[0], b = words[1], c = words[2];
    const size_t stride = (size_t)job->columns[walker].stride;
    const uintptr_t source = dispatch ? (uintptr_t)job->slot.offset : (uintptr_t)job->function;
    const pv_guard *guard = walk->guard;
    pv_outcome outcome = PV_FINE;
    size_t left = walk->end - walk->next;
    for (; left; left--) {
        uintptr_t function = dispatch ? *(uintptr_t *)(a + source) : source;
        if (dispatch && __builtin_expect(!function, 0)) {
            outcome = PV_EMPTY_SLOT;
            break;
        }
        ((void (*)(uintptr_t, uintptr_t, uintptr_t))function)(a, b, c);
        if (__builtin_expect(guard->failure != NULL, 0)) {
            outcome = PV_RAISED;
            break;
        }
        *(walker == 0 ? &a : walker == 1 ? &b : &c) += stride;
    }
    walk->next = walk->end - left;
    return outcome;
}

/* Which argument walks, if the job suits call_three_words; else -1. */
static int sole_walker(const pv_job *job) {
    const ffi_cif *cif = &job->signature->cif;
    int walker = -1;
    if (pv_may_jump()) return -1; /* a jump would lose its count */
    if (cif->nargs > 3 || cif->rtype->type != FFI_TYPE_VOID || job->slot.entry >= 0) return -1;
    for (unsigned i = 0; i < cif->nargs; i++) {
        if (job->columns[i].stored || (job->columns[i].stride && walker >= 0)) return -1;
        if (job->columns[i].stride) walker = (int)i;
    }
    return walker;
}

static pv_outcome call_one_by_one(const pv_job *job, pv_walk *walk) {
#define WALKING(walker)                                                \
    job->slot.offset >= 0 ? call_three_words(job, walk, walker, true) \
                   : call_three_words(job, walk, walker, false)
    switch (sole_walker(job)) {
    case 0: return WALKING(0);
    case 1: return WALKING(1);
    case 2: return WALKING(2);
    default: return call_any_signature(job, walk);
    }
#undef WALKING
}

/* How many elements from `first` on, up to `count`, hold the kernel's function in their slot. */
static size_t run_for_kernel(const pv_job *job, size_t first, size_t count) {
    if (job->slot.offset < 0 || job->kernel_reads_slot) return count;
    for (size_t i = 0; i < count; i++) {
        if (pv_slot_read(job->slot, pointer_at(job->columns, first + i)) != job->function) return i;
        if (!job->columns->stride) break;
    }
    return count;
}

static pv_outcome walk_all(const pv_job *job, pv_walk *walk) {
    pyvtable_kernel kernel = walk->only_kernel ? walk->only_kernel : job->kernel;
    while (kernel && walk->next < walk->end) {
        size_t run = walk->only_kernel ? walk->end - walk->next : run_for_kernel(job, walk->next, walk->end - walk->next);
        pyvtable_batch batch = {walk->next, run, job->columns, next_result(job, walk),
                                &walk->guard->failure};
        size_t done = run ? kernel(&batch) : 0;
        walk->next += done;
        if (pv_may_jump()) pv_take_exit(job, false);
        if (walk->guard->failure) return PV_RAISED;
        if (walk->only_kernel) return PV_FINE;
        if (!done) break;
    }
    if (job->is_python_without_gil && walk->is_parallel) {
        pv_gate_walk(job, walk);
        if (pv_may_jump()) pv_take_exit(job, false);
        if (walk->guard->failure) return PV_RAISED;
    }
    return call_one_by_one(job, walk);
}

typedef struct {
    const pv_job *job;
    pv_walk *walk;
    pv_outcome outcome;
} request;

static void run_walk(void *context) {
    request *request = context;
    request->outcome = walk_all(request->job, request->walk);
}

pv_outcome pv_job_walk(const pv_job *job, pv_walk *walk) {
    request request = {job, walk, PV_RAISED};
    if (pv_may_jump()) pv_run_with_landing(NULL, run_walk, &request), pv_settle_exit();
    else run_walk(&request);
    walk->guard->signature = NULL;
    return request.outcome;
}
