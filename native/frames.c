#include "frames.h"

#include <stdlib.h>

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

enum { PATIENCE_NS = 20 * 1000 * 1000, NAP_US = 20 };

pv_thread *pv_threads;
pv_native_call *pv_native_calls;
bool pv_pause_wanted;
uint32_t pv_clock = 1;

#define current pv_local.thread

static void vacate(void *record) {
    pv_thread *thread = record;
    thread->top = NULL, thread->call = NULL, thread->views = thread->locals = NULL, thread->stack_floor = 0, thread->broadcasts = 0;
    STORE(thread->pauses, NULL);
    STORE(thread->visits, 0);
    STORE(thread->root_count, 0);
    STORE(thread->result_count, 0);
    STORE(thread->is_taken, false);
    if (thread == current) current = NULL;
}

static void forget_other_threads(void) {
    for (pv_native_call **link = &pv_native_calls, *previous = NULL; *link;) {
        pv_native_call *call = *link;
        if (call->thread && call->thread != current) {
            *link = call->next;
            continue;
        }
        call->previous = previous;
        link = &(previous = call)->next;
    }
    for (pv_thread *thread = pv_threads; thread; thread = thread->next)
        if (thread != current) vacate(thread);
}

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, forget_other_threads); }

pv_thread *pv_take_thread_record(void) {
    pv_thread *thread = LOAD(pv_threads);
    while (thread && __atomic_exchange_n(&thread->is_taken, true, __ATOMIC_ACQ_REL)) thread = thread->next;
    if (!thread) {
        if (!(thread = calloc(1, sizeof *thread))) abort(); /* as the system's own thread-locals do */
        thread->is_taken = true;
        thread->next = LOAD(pv_threads);
        while (!__atomic_compare_exchange_n(&pv_threads, &thread->next, thread, true, __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE)) {}
    }
    pv_at_thread_exit(vacate, thread);
    return current = thread;
}

static size_t paused_roots(pv_thread *thread) {
    pv_pause *pause = LOAD(thread->pauses);
    return pause ? pause->root_count : 0;
}

size_t pv_enter(pv_thread *thread, char *top, size_t count, char *const *roots) {
    size_t outer = thread->root_count, room = outer < PV_MOST_ROOTS ? PV_MOST_ROOTS - outer : 0;
    bool owns_top = !thread->top;
    if (owns_top) thread->top = top;
    for (size_t i = 0, listed = count < room ? count : room; i < listed; i++)
        __atomic_store_n(&thread->roots[outer + i], roots[i], __ATOMIC_RELAXED);
    STORE(thread->root_count, outer + count);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return outer << 1 | owns_top;
}

void pv_leave(pv_thread *thread, size_t outer) {
    if (outer & 1) thread->top = NULL;
    STORE(thread->root_count, outer >> 1);
    if (outer >> 1 == paused_roots(thread)) STORE(thread->exits, thread->exits + 1);
}

static void make_old(pv_owner *owner, void *unused) { (void)unused, owner->shared_at = !!owner->shared_at; }

uint32_t pv_tick(void) { return pv_clock < UINT32_MAX ? pv_clock++ : pv_clock; }

void pv_rewind_clock(void) {
    if (pv_clock < UINT32_MAX / 2) return;
    pv_each_owner(make_old, NULL);
    for (pv_native_call *call = pv_native_calls; call; call = call->next) call->began_at = call->first_seen_at = 1;
    pv_clock = 2;
}

void pv_begin_native_call(pv_native_call *call, char *top) {
    call->thread = top ? pv_this_thread() : NULL;
    call->began_at = pv_tick();
    call->first_seen_at = 0;
    call->is_paused = false;
    call->previous = NULL;
    if ((call->next = pv_native_calls)) call->next->previous = call;
    pv_native_calls = call;
    if (!top) return;
    call->outer = call->thread->call, call->outer_top = call->thread->top;
    call->thread->call = call, call->thread->top = top;
}

void pv_end_native_call(pv_native_call *call) {
    *(call->previous ? &call->previous->next : &pv_native_calls) = call->next;
    if (call->next) call->next->previous = call->previous;
    if (call->thread) call->thread->call = call->outer, call->thread->top = call->outer_top;
    pv_release_group(&call->group);
}

PV_NOINLINE void pv_begin_pause(pv_thread *thread, pv_pause *pause) {
    *pause = (pv_pause){thread->pauses, PV_FRAME_ADDRESS(), thread->top, thread->root_count, thread->call};
    thread->top = NULL, thread->call = NULL;
    STORE(thread->pauses, pause);
}

void pv_end_pause(pv_thread *thread, pv_pause *pause) {
    thread->top = pause->high, thread->call = pause->call;
    thread->is_late = false;
    STORE(thread->pauses, pause->outer);
}

bool pv_should_pause(void) {
    pv_thread *thread = current;
    if (!thread || thread->root_count == paused_roots(thread)) return false;
    return __atomic_load_n(&pv_pause_wanted, __ATOMIC_RELAXED);
}

static bool is_running(pv_thread *thread) {
    return LOAD(thread->exits) == thread->exits_seen && LOAD(thread->root_count) > paused_roots(thread);
}

/* After this, a thread that is not seen to have entered will read only today's pointers. */
static pv_thread *synchronised_threads(void) {
    pv_thread *first = (pv_thread *)__atomic_fetch_add((uintptr_t *)&pv_threads, 0, __ATOMIC_SEQ_CST);
    if (first && (first != current || first->next)) pv_flush_other_threads();
    return first;
}

bool pv_compiled_code_is_running(void) {
    for (pv_thread *thread = synchronised_threads(); thread; thread = thread->next)
        if (LOAD(thread->root_count)) return true;
    return false;
}

void pv_stop_threads(void) {
    STORE(pv_pause_wanted, true);
    pv_thread *first = synchronised_threads();
    for (pv_thread *thread = first; thread; thread = thread->next) {
        size_t exits = LOAD(thread->exits);
        if (exits != thread->exits_seen) thread->is_late = false;
        thread->exits_seen = exits;
    }
    int64_t deadline = 0;
    for (pv_thread *thread = first; thread; thread = thread->next) {
        /* One that was late last time and has not moved on is not waited for again. */
        while (!thread->is_late && is_running(thread)) {
            int64_t now = pv_now_ns();
            if (!deadline) deadline = now + PATIENCE_NS;
            if (now > deadline) break;
            pv_sleep_us(NAP_US);
        }
        thread->is_late = is_running(thread);
    }
}

void pv_resume_threads(void) { STORE(pv_pause_wanted, false); }
