#include "frames.h"

#include <stdlib.h>

#include "host.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

enum { PATIENCE_NS = 20 * 1000 * 1000, PATIENCE_FOR_CALL_NS = 300 * 1000, SPIN_NS = 50 * 1000, NAP_US = 20 };
enum { PATIENCE_FOR_CHANGE_NS = 2000 * 1000 * 1000 };
enum { THREAD_BITS = 20, SCRUBBED_BYTES = 8192 };
enum { OWNS_TOP = 1, OWNS_SESSION = 2, OUTER_BITS = PV_OUTER_BITS }; /* in what pv_enter gives */

pv_thread *pv_threads;
pv_native_call *pv_native_calls;
bool pv_pause_wanted, pv_has_storing_code;
uint64_t pv_visits;
uint32_t pv_clock = 1;

#define current pv_known_thread()

void pv_vacate(void *record) {
    pv_thread *thread = record;
    thread->top = NULL, thread->call = NULL, thread->views = thread->locals = NULL, thread->stack_floor = 0, thread->descents = 0, thread->broadcasts = 0;
    STORE(thread->errors, NULL); /* a mark pass may be looking */
    STORE(thread->callee, NULL);
    STORE(thread->session, 0);
    STORE(thread->pauses, NULL);
    STORE(thread->paused_roots, 0);
    STORE(thread->visits, 0);
    STORE(thread->root_count, 0);
    STORE(thread->result_count, 0);
    STORE(thread->is_taken, false);
    if (thread == current) pv_set_known_thread(NULL);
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
        if (thread != current) pv_vacate(thread);
}

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, forget_other_threads); }

pv_thread *pv_add_thread_record(bool is_taken) {
    static uint64_t count;
    pv_thread *thread = calloc(1, sizeof *thread);
    if (!thread) return NULL;
    thread->is_taken = is_taken, thread->last_session = __atomic_add_fetch(&count, 1, __ATOMIC_RELAXED);
    thread->next = LOAD(pv_threads);
    while (!__atomic_compare_exchange_n(&pv_threads, &thread->next, thread, true, __ATOMIC_SEQ_CST, __ATOMIC_ACQUIRE)) {}
    return thread;
}

pv_thread *pv_take_vacant_record(void) {
    pv_thread *thread = LOAD(pv_threads);
    while (thread && __atomic_exchange_n(&thread->is_taken, true, __ATOMIC_ACQ_REL)) thread = thread->next;
    return thread;
}

#ifndef PV_IN_LIBRARY
pv_thread *pv_take_thread_record(void) {
    pv_errors errors = pv_read_errors(&errno); /* a callback may be about to read them */
    pv_thread *thread = pv_take_vacant_record();
    if (!thread && !(thread = pv_add_thread_record(true))) abort(); /* as the system's own thread-locals do */
    pv_at_thread_exit(pv_vacate, thread);
    pv_set_known_thread(thread);
    pv_write_errors(&errno, errors);
    return thread;
}
#endif

static size_t paused_roots(pv_thread *thread) { return LOAD(thread->paused_roots); }

size_t pv_enter(pv_thread *thread, char *top, size_t count, char *const *roots) {
    size_t outer = thread->root_count, room = outer < PV_MOST_ROOTS ? PV_MOST_ROOTS - outer : 0;
    bool owns_top = !thread->top;
    if (owns_top) thread->top = top;
#ifndef PV_IN_LIBRARY
    else if (PV_UNLIKELY(top >= thread->top) && thread->callee) pv_check_top(thread->top, top);
#endif
    for (size_t i = 0, listed = count < room ? count : room; i < listed; i++)
        __atomic_store_n(&thread->roots[outer + i], roots[i], __ATOMIC_RELAXED);
    __atomic_store_n(&thread->callee, NULL, __ATOMIC_RELAXED), __atomic_store_n(&thread->waits_since, 0, __ATOMIC_RELAXED);
    STORE(thread->root_count, outer + count);
    __atomic_signal_fence(__ATOMIC_SEQ_CST);
    return outer << OUTER_BITS | owns_top;
}

static bool is_forking;

static bool must_go_on(const pv_thread *thread) { return thread->session && thread->open_changes && LOAD(is_forking); }

size_t pv_enter_to_store(pv_thread *thread, char *top, size_t count, char *const *roots) {
    size_t outer = pv_enter(thread, top, count, roots);
    thread->stores++;
    if (!thread->session) {
        STORE(thread->session, thread->last_session += 1 << THREAD_BITS);
        memset(thread->recent, 0, sizeof thread->recent);
        outer |= OWNS_SESSION, thread->open_changes = 0;
    }
    if (PV_UNLIKELY(LOAD(pv_pause_wanted)) && !must_go_on(thread)) pv_gate_pause();
    return outer;
}

PV_NOINLINE void pv_scrub_stack(void) {
    char room[SCRUBBED_BYTES];
    pv_zero(room, sizeof room);
    PV_KEEP_WRITES(room);
}

void pv_come_back(pv_thread *thread) {
    __atomic_store_n(&thread->waits_since, 0, __ATOMIC_RELAXED);
    if (pv_should_pause()) pv_gate_pause();
}

void pv_hold_result(pv_thread *thread, size_t outer, char *address) {
    if (outer >> OUTER_BITS == paused_roots(thread)) pv_note_result(thread, address);
}

/* In a library a call to C counts as a pause, as it may never return. */
static bool is_paused(pv_thread *thread) {
#ifdef PV_IN_LIBRARY
    if (LOAD(thread->callee) && (pv_flush_other_threads(), LOAD(thread->callee))) return true;
#endif
    return LOAD(thread->paused_roots) == LOAD(thread->root_count);
}

pv_activity pv_session_state(uint64_t session) {
    for (pv_thread *thread = LOAD(pv_threads); session && thread; thread = thread->next)
        if (LOAD(thread->session) == session) return is_paused(thread) ? PV_PAUSED : PV_RUNNING;
    return PV_ENDED;
}

void pv_leave(pv_thread *thread, size_t outer) {
    if (outer & OWNS_TOP) thread->top = NULL;
    if (outer & OWNS_SESSION) STORE(thread->session, 0);
    STORE(thread->root_count, outer >> OUTER_BITS);
    if (outer >> OUTER_BITS == paused_roots(thread)) STORE(thread->exits, thread->exits + 1);
}

static void make_old(pv_owner *owner, void *unused) { (void)unused, owner->shared_at = 1; }

void pv_rewind_clock(void) {
    if (pv_clock < UINT32_MAX / 2) return;
    pv_each_owner(make_old, NULL);
    for (pv_native_call *call = pv_native_calls; call; call = call->next) call->began_at = call->first_seen_at = 1;
    for (pv_thread *thread = pv_threads; thread; thread = thread->next) thread->waits_since = !!thread->waits_since;
    pv_clock = 2;
}

PV_NOINLINE void pv_begin_pause(pv_thread *thread, pv_pause *pause) {
    *pause = (pv_pause){thread->pauses, PV_FRAME_ADDRESS(), thread->top, thread->root_count, thread->call};
    thread->top = NULL, thread->call = NULL;
    STORE(thread->pauses, pause);
    STORE(thread->paused_roots, pause->root_count);
}

void pv_end_pause(pv_thread *thread, pv_pause *pause) {
    thread->top = pause->high, thread->call = pause->call;
    thread->is_late = false, thread->waits_since = 0;
    memset(thread->recent, 0, sizeof thread->recent); /* any of them may have been freed */
    STORE(thread->paused_roots, pause->outer ? pause->outer->root_count : 0);
    STORE(thread->pauses, pause->outer);
    PV_FENCE_IF_WEAK(__ATOMIC_SEQ_CST); /* it is seen to run before it asks whether a container is still its own */
}

bool pv_should_pause(void) {
    pv_thread *thread = current;
    if (!thread || thread->root_count == paused_roots(thread)) return false;
    return LOAD(pv_pause_wanted) && !must_go_on(thread); /* if a pass has just ended, its changes are seen */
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

static void wait_for(pv_thread *thread, int64_t *began) {
    while (is_running(thread)) {
        int64_t now = pv_now_ns(), waited = now - (*began ? *began : (*began = now));
        bool is_in_call = LOAD(thread->callee);
        if (waited > (is_in_call ? PATIENCE_FOR_CALL_NS : PATIENCE_NS) || (is_in_call && LOAD(thread->waits_since))) return;
        if (waited > SPIN_NS) pv_sleep_us(NAP_US);
    }
}

void pv_stop_threads(void) {
    STORE(pv_pause_wanted, true);
    __atomic_store_n(&pv_visits, pv_visits | 1, __ATOMIC_RELAXED);
#ifdef PV_IN_LIBRARY
    for (pv_thread *thread = LOAD(pv_threads); thread; thread = thread->next) __atomic_store_n(&thread->calm_level, 0, __ATOMIC_SEQ_CST);
#endif
    pv_thread *first = synchronised_threads();
    int64_t began = 0;
    /* A thread that leaves and enters again reads only today's pointers, or else pauses. */
    for (pv_thread *thread = first; thread; thread = thread->next) thread->exits_seen = LOAD(thread->exits);
    for (pv_thread *thread = first; thread; thread = thread->next) {
        wait_for(thread, &began);
        thread->is_late = is_running(thread);
        thread->is_waiting = thread->is_late && LOAD(thread->callee);
        uint32_t since = LOAD(thread->waits_since);
        if (thread->is_waiting) thread->held_until = since ? since : pv_tick();
        if (thread->is_waiting && !since) STORE(thread->waits_since, thread->held_until);
    }
}

bool pv_stop_storing_threads(void) {
    if (LOAD(pv_pause_wanted)) return false;
    STORE(is_forking, true);
    STORE(pv_pause_wanted, true);
    __atomic_store_n(&pv_visits, pv_visits | 1, __ATOMIC_RELAXED);
    int64_t end = pv_now_ns() + PATIENCE_FOR_CHANGE_NS;
    for (pv_thread *thread = synchronised_threads(); thread; thread = thread->next)
        while (thread != current && LOAD(thread->session) && !is_paused(thread) && !LOAD(thread->callee) && pv_now_ns() < end)
            pv_sleep_us(NAP_US);
    return true;
}

void pv_resume_threads(void) {
    __atomic_store_n(&pv_visits, (pv_visits | 1) + 1, __ATOMIC_RELAXED);
    STORE(pv_pause_wanted, false);
    STORE(is_forking, false);
}
