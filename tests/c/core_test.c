/* The C core without Python, so that it can run under ThreadSanitizer and on other processors.
 * The gate is replaced by one that counts what it is asked to report. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "check.h"
#include "delegate.h"
#include "gate.h"
#include "pool.h"
#include "spells.h"

void test_the_heap(void); /* heap_test.c */
size_t life_steal_cast_pyvtable_kernel(const pyvtable_batch *batch);

static atomic_int refusals[PV_TOO_DEEP + 1];

void pv_gate_refuse(pv_closure *closure, pv_refusal refusal, void *result) {
    pv_closure_return_error(closure, result);
    refusals[refusal]++;
}
void pv_gate_group(uint64_t before) { abort(); }
void pv_gate_stop(pv_stop_reason reason, const void *function) { abort(); }
void pv_gate_unwind_further(void) { abort(); }
int pv_gate_depth(void) { return 0; }
void pv_gate_listen(const pv_listener *listener, void *result, void **arguments) { abort(); }
void pv_gate_walk(const pv_job *job, pv_walk *walk) { abort(); }
void pv_gate_drop(void *object) { abort(); }
bool pv_gate_check_signals(void) { return false; }
bool pv_gate_interrupt(void) { return true; }

static const pv_slot NO_SLOT = {-1, -1};

static pv_signature *signature_of(ffi_type *result, ffi_type **parameters, unsigned count) {
    pv_signature *signature = pv_signature_new(result, parameters, count, count);
    CHECK(signature);
    return signature;
}
#define SIGNATURE(result, ...) \
    signature_of(result, (ffi_type *[]){__VA_ARGS__}, LENGTH(((ffi_type *[]){__VA_ARGS__})))
#define WORD &ffi_type_uint64

static pv_closure *closure_of(pv_signature *signature, void *context,
                              void (*handler)(pv_closure *, void *, void **)) {
    pv_closure *closure = pv_closure_new(signature);
    CHECK(closure);
    closure->handler = handler, closure->context = context;
    closure->error = 0;
    return closure;
}

/* Calls and closures. */

typedef struct { int32_t whole, other; double real; } Mixed;

static double weigh(int8_t a, float b, uint16_t c, double d) { return a + 10.0 * b + 100.0 * c + d; }
static int8_t shrink(int64_t a) { return (int8_t)a; }
static double spill(double x, long a, long b, long c, long d, long e, Mixed m) {
    return x + (double)(a + b + c + d + e) + m.whole + m.other + m.real;
}

static void forward(pv_closure *closure, void *result, void **arguments) {
    pv_call(closure->signature, closure->context, result, arguments);
}

static void test_calls_and_closures(void) {
    static ffi_type *members[] = {&ffi_type_sint32, &ffi_type_sint32, &ffi_type_double, NULL};
    static ffi_type mixed = {0, 0, FFI_TYPE_STRUCT, members};
    pv_signature *weighing = SIGNATURE(&ffi_type_double, &ffi_type_sint8, &ffi_type_float,
                                       &ffi_type_uint16, &ffi_type_double);
    pv_signature *shrinking = SIGNATURE(&ffi_type_sint8, &ffi_type_sint64);
    pv_signature *spilling = SIGNATURE(&ffi_type_double, &ffi_type_double, WORD, WORD, WORD, WORD, WORD, &mixed);
    pv_closure *closure = closure_of(weighing, (void *)weigh, forward);
    CHECK(((__typeof__(weigh) *)closure->address)(-1, 0.5f, 60000, 0.25) == 6000004.25);
    closure = closure_of(spilling, (void *)spill, forward);
    CHECK(((__typeof__(spill) *)closure->address)(0.5, 1, 1, 1, 1, 1, (Mixed){10, 20, 100}) == 135.5);
    closure = closure_of(shrinking, (void *)shrink, forward);
    CHECK(((__typeof__(shrink) *)closure->address)(255) == -1);
    pv_closure_release(closure);
    CHECK(((__typeof__(shrink) *)closure->address)(7) == 0 && refusals[PV_RELEASED] == 1);
}

/* Jobs and the pool. */

enum { THREADS = 4, COUNT = 50000, CHAIN = 200 };

typedef struct {
    pv_task task;
    pv_job job;
    pyvtable_column columns[3];
    pv_share shares[THREADS];
    pv_edge edge;
} Work;

static void submit(Work *work, size_t count, unsigned threads, Work *after) {
    work->job.columns = work->columns, work->job.count = count;
    work->task = (pv_task){.id = (uintptr_t)work, .jobs = &work->job, .count = count,
                           .shares = work->shares, .share_count = threads};
    work->edge = (pv_edge){.before = after ? &after->task : NULL, .is_vital = true};
    pv_pool_submit(&work->task, &work->edge, after != NULL);
}

static void wait_for(Work *work) {
    while (!pv_pool_wait(&work->task, true)) {}
}

static void test_the_kernel_and_the_general_loop_agree(void) {
    for (int with_kernel = 0; with_kernel < 2; with_kernel++) {
        LifeSteal spell = {{1, (void (*)(void))life_steal_cast}, 5, 4};
        Player caster = {0, 0}, *targets = calloc(COUNT, sizeof *targets);
        Work work = {
            .job = {SIGNATURE(&ffi_type_void, WORD, WORD, WORD), (void *)life_steal_cast,
                    {offsetof(Spell, cast), -1}, with_kernel ? life_steal_cast_pyvtable_kernel : NULL},
            .columns = {{(uintptr_t)&spell}, {(uintptr_t)&caster}, {(uintptr_t)targets, sizeof *targets}},
        };
        submit(&work, COUNT, 1, NULL);
        wait_for(&work);
        CHECK(pv_pool_take_finished() == (uintptr_t)&work);
        CHECK(caster.health == 4 * COUNT && caster.mana == -COUNT);
        for (size_t i = 0; i < COUNT; i++) CHECK(targets[i].health == -5 && targets[i].mana == 0);
        free(targets);
    }
}

static void stir(uint32_t *number, uintptr_t salt) {
    static _Thread_local pv_failed failed;
    if (*number == UINT32_MAX) pv_guard_innermost()->failure = &failed;
    else *number = (*number * 3 + (uint32_t)salt) % 1000003;
}

static void *run_chain(void *fails) {
    uint32_t *numbers = calloc(COUNT / 10, sizeof *numbers), expected = 0;
    pv_signature *signature = SIGNATURE(&ffi_type_void, WORD, WORD);
    Work *chain = calloc(CHAIN, sizeof *chain);
    if (fails) numbers[3000] = numbers[4000] = UINT32_MAX;
    for (uintptr_t i = 0; i < CHAIN; i++) {
        chain[i].job = (pv_job){signature, (void *)stir, NO_SLOT};
        chain[i].columns[0] = (pyvtable_column){(uintptr_t)numbers, sizeof *numbers};
        chain[i].columns[1] = (pyvtable_column){i + 1};
        submit(&chain[i], COUNT / 10, i % 3 ? 1 : THREADS, i ? &chain[i - 1] : NULL);
        if (!fails || !i) stir(&expected, i + 1);
    }
    wait_for(&chain[CHAIN - 1]);
    for (size_t i = 0; i < (fails ? 3000 : COUNT / 10); i++) CHECK(numbers[i] == expected);
    CHECK(chain[CHAIN - 1].task.has_failed == !!fails && chain[1].task.is_cancelled == !!fails);
    free(numbers);
    return chain;
}

static void test_chains_from_several_threads(void) {
    pthread_t threads[3];
    void *chains[LENGTH(threads)];
    for (uintptr_t i = 0; i < LENGTH(threads); i++) pthread_create(&threads[i], NULL, run_chain, (void *)(i & 1));
    for (size_t i = 0; i < LENGTH(threads); i++) pthread_join(threads[i], &chains[i]);
    size_t finished = 0;
    while (pv_pool_take_finished()) finished++;
    CHECK(finished == CHAIN * LENGTH(threads));
    for (size_t i = 0; i < LENGTH(threads); i++) free(chains[i]);
}

/* Delegates. */

static atomic_bool calm;
static atomic_long broadcasts;

static void count(atomic_long *total, int32_t amount) { *total += amount; }

static void *storm(void *event) {
    for (; !calm; broadcasts++) ((void (*)(int32_t))event)(1);
    return NULL;
}

typedef struct {
    pv_listener listener;
    atomic_long total;
} Counter;

static Counter *add_counter(pv_delegate *delegate, pv_signature *signature) {
    Counter *counter = calloc(1, sizeof *counter);
    counter->listener = (pv_listener){signature, (void *)count, NO_SLOT, (uintptr_t)&counter->total};
    CHECK(pv_delegate_add(delegate, &counter->listener));
    return counter;
}

static void wait_for_readers(pv_delegate *delegate) {
    for (uint64_t removed_in = pv_delegate_epoch(delegate); pv_delegate_advance(delegate) < removed_in + 2;) usleep(10);
}

static void test_a_list_changes_under_its_readers(void) {
    pv_signature *event = SIGNATURE(&ffi_type_void, &ffi_type_sint32);
    pv_signature *counting = SIGNATURE(&ffi_type_void, WORD, &ffi_type_sint32);
    pv_delegate *delegate = pv_delegate_new(event, true);
    void *fire = closure_of(event, (void *)(uintptr_t)pv_delegate_handle(delegate), pv_delegate_fire)->address;
    Counter *steady = add_counter(delegate, counting), *passing[20];
    pthread_t threads[2];
    for (size_t i = 0; i < LENGTH(threads); i++) pthread_create(&threads[i], NULL, storm, fire);
    for (int round = 0; round < 200; round++) {
        for (size_t i = 0; i < LENGTH(passing); i++) passing[i] = add_counter(delegate, counting);
        for (size_t i = 0; i < LENGTH(passing); i++) pv_delegate_remove(delegate, &passing[i]->listener);
        wait_for_readers(delegate);
        for (size_t i = 0; i < LENGTH(passing); i++) free(passing[i]);
    }
    while (!broadcasts) usleep(10);
    calm = true;
    for (size_t i = 0; i < LENGTH(threads); i++) pthread_join(threads[i], NULL);
    CHECK(steady->total == broadcasts);
    pv_delegate_close(delegate);
    wait_for_readers(delegate);
    free(steady);
    ((void (*)(int32_t))fire)(1);
    CHECK(refusals[PV_UNKNOWN_DELEGATE] == 1);
}

int main(void) {
    CHECK(pv_pool_start(THREADS));
    test_calls_and_closures();
    test_the_kernel_and_the_general_loop_agree();
    test_chains_from_several_threads();
    test_a_list_changes_under_its_readers();
    test_the_heap();
    puts("The C core's tests passed.");
}
