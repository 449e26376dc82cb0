/* What native code on each thread may be holding, so that the mark pass leaves it alone.
 *
 * - Compiled code that reads pointers stands between pv_enter and pv_leave. A mark pass waits for it
 *   to leave, or to *pause*: at a poll, or in a call to Python. Its stack and registers are then
 *   searched for addresses. If it does neither in time it is *late*, and keeps the groups of its
 *   arguments and of the natives. One that waits inside a call keeps only what they held by then.
 * - Code that stores pointers could hide an object from the pass, so it does not start, nor come back
 *   from a call, during one.
 * - A C function cannot be asked. It keeps what its arguments' groups held when it was called.
 *
 * A thread writes only its own record. Pauses end, and calls start and end, under the host's lock.
 */
#ifndef PV_FRAMES_H
#define PV_FRAMES_H

#ifdef PV_IN_LIBRARY
#include <pthread.h>
#endif

#include "guard.h"
#include "owner.h"

/* cdef: begin */
struct pv_thread;
struct pv_layout;
struct pv_page;

/* `top` is above the caller's frame, and `roots` are the addresses from which it finds all others:
 * at least one, if only NULL, to show that it is there. Give the result to pv_leave.
 * It takes no lock, and allocates only on a thread's first call. */
size_t pv_enter(struct pv_thread *thread, char *top, size_t count, char *const *roots);
size_t pv_enter_to_store(struct pv_thread *thread, char *top, size_t count, char *const *roots);
void pv_leave(struct pv_thread *thread, size_t outer);

/* Before the outermost pv_leave, for a pointer that it is about to return. */
void pv_hold_result(struct pv_thread *thread, size_t outer, char *address);

/* Changes when Python has run under native code. It is odd during a mark pass, which so is noticed
 * even by a call that starts and ends within it. */
extern uint64_t pv_visits;
extern bool pv_has_storing_code;

/* Slots that a thread has ready for objects of one layout. */
#define PV_RUNS 64
typedef struct {
    char *next, *end;
    const struct pv_layout *layout;
    struct pv_page *page; /* of that layout's own, for a subclass: see natives.h */
} pv_run;

/* On any thread, paused or not. Code that starts after this reads today's pointers. */
bool pv_compiled_code_is_running(void);
/* cdef: end */

enum { PV_MOST_ROOTS = 64 }; /* beyond this, a thread that is late keeps everything */
enum { PV_MOST_RESULTS = 16 };

/* A C function, or a job, that has been given memory with pointers in it. */
typedef struct pv_native_call {
    struct pv_native_call *next, *previous;
    struct pv_thread *thread; /* NULL for a job */
    struct pv_native_call *outer;
    char *outer_top;
    pv_group *group;
    uint32_t began_at, first_seen_at; /* by pv_clock */
    bool is_paused, may_link;
    bool shows_all; /* it is compiled code that calls no C, so its frames hold all that it does */
} pv_native_call;

typedef struct pv_pause {
    struct pv_pause *outer;
    char *low, *high; /* the native frames */
    size_t root_count;
    pv_native_call *call;
} pv_pause;

/* An object that compiled code has put on one of its thread's two lists. */
typedef struct pv_shown {
    struct pv_shown *outer;
    char *address;
    void *type;
    uintptr_t seal; /* the sum of its own address and those three words, which shows that no jump has left it to be overwritten */
} pv_shown;

static inline uintptr_t pv_seal_of(const pv_shown *shown) {
    return (uintptr_t)shown + (uintptr_t)shown->outer + (uintptr_t)shown->address + (uintptr_t)shown->type;
}

enum { PV_RECENT_ARRAYS = 4 };
enum { PV_OUTER_BITS = 2 }; /* in what pv_enter gives, below the count of roots */

#ifdef PV_IN_LIBRARY
/* These two are for exports/host/jumps.c. An entry that is inside another, and how it found its thread: */
typedef struct {
    void *callee; /* first, for compiled code */
    char *top, *return_address, *outer_top;
    pv_shown *views;
    uint64_t session;
    size_t root_count, switches;
    unsigned broadcasts;
} pv_level;

typedef struct pv_view_place {
    pv_shown shown;
    struct pv_view_place *inner;
} pv_view_place;

enum { PV_READY_VIEWS = 16 };
#endif

typedef struct pv_thread {
    struct pv_thread *next;
    bool is_taken, is_late;
    bool is_waiting;      /* it is late, and inside a call */
    uint32_t waits_since; /* by pv_clock, or 0 if it has run since the last pass */
    uint32_t held_until;  /* that, as the present pass saw it */
    void *callee;         /* while its compiled code calls what it cannot see into */
    uint64_t session;     /* while it is in code that stores pointers: a number that no other such stay has */
    uint64_t last_session;
    uint64_t open_changes; /* to containers, by that code: a fork does not stop it in one */
    size_t stores;        /* how often it has entered such code */
    size_t root_count, paused_roots, exits;
    size_t visits; /* to Python, in progress: see python/gate.c */
    char *top; /* of the native frames since the last pause, or NULL */
    pv_pause *pauses;
    pv_native_call *call;
    pv_group *received; /* what Python has returned to its compiled code */
    size_t exits_seen;  /* the mark pass's */
    pv_shown *views;    /* that a callee must move to a copy, if it replaces what they view */
    pv_shown *locals;   /* on the stack, whose classes no owner knows */
    struct pv_error *errors; /* its records that may hold addresses: see raised.h */
    struct pv_recent { uintptr_t start, size; } recent[PV_RECENT_ARRAYS]; /* see python/stores.c */
    struct { uintptr_t start, size; void *type; uint64_t as_of; } walked; /* see python/polyarray.h */
    uintptr_t stack_floor; /* these two are for watchdog.h. It is 0 until the first descent. */
    unsigned descents;     /* that are left until the next poll */
    unsigned broadcasts; /* in progress */
    size_t result_count;
    char *results[PV_MOST_RESULTS]; /* the last that were returned to it, which nothing else may keep */
    char *roots[PV_MOST_ROOTS];
    pv_page *pages[PV_SLOT_SIZES]; /* these two are for natives.h */
    pv_run runs[PV_RUNS];
    pv_guard *spare_guards; /* see python/code.c */
    char *return_address;   /* of its outermost entry that calls C. The rest is for an exported library. */
    size_t calm_level;      /* of the entry whose calls to C have nothing to attend to as they return, or 0 */
#ifdef PV_IN_LIBRARY
    int id; /* the system's, or 0 */
    struct pv_error *latest, *waiting, *hooks_exit, *last_calls;
    size_t lost_level;
    bool has_failed, knows_stack, has_copied;
    void *stack;
    size_t stack_size;
    size_t switches; /* from one stack to another, between its entries */
    struct pv_held_error *held_errors;
    pv_view_place view_places[PV_READY_VIEWS];
    pv_level levels[PV_MOST_ROOTS];
#endif
} pv_thread;

extern pv_thread *pv_threads; /* records are reused, and never freed */
extern pv_native_call *pv_native_calls;
extern bool pv_pause_wanted;

/* Advances as calls begin, so that `shared_at` tells what is older than each. */
extern uint32_t pv_clock;
static inline uint32_t pv_tick(void) {
    uint32_t now = pv_clock;
    return __atomic_store_n(&pv_clock, now + (now < UINT32_MAX), __ATOMIC_RELAXED), now;
}
void pv_rewind_clock(void); /* in a mark pass, before it runs out: all that exists becomes old */

pv_thread *pv_take_thread_record(void);
pv_thread *pv_take_vacant_record(void);         /* or NULL */
pv_thread *pv_add_thread_record(bool is_taken); /* or NULL */
void pv_vacate(void *thread); /* its record, once a thread has ended */

/* This thread's record, or NULL. A loaded library's thread-locals would be allocated on first use, so
 * it asks the system. The rest of its part is in exports/host/threads.c. */
#ifdef PV_IN_LIBRARY
extern pthread_key_t pv_thread_key;
pv_thread *pv_thread_without_key(void);
#define pv_known_thread() ((pv_thread *)pthread_getspecific(pv_thread_key) ?: pv_thread_without_key())
#define pv_set_known_thread(record) ((void)0)
#else
#define pv_known_thread() pv_local.thread
#define pv_set_known_thread(record) (pv_local.error_number = &errno, pv_local.thread = (record))

/* This thread's locals, with a record. */
PV_INLINE struct pv_local *pv_ready_local(void) {
    struct pv_local *local = &pv_local;
    PV_HIDE_VALUE(local); /* or it is looked up again after each call */
    if (PV_UNLIKELY(!local->thread)) pv_take_thread_record();
    return local;
}
#endif

static inline pv_thread *pv_this_thread(void) {
    pv_thread *thread = pv_known_thread();
    return PV_LIKELY(thread) ? thread : pv_take_thread_record();
}

/* The call's group is set by the caller. `thread` and `top` are NULL for a job. */
static inline void pv_begin_native_call(pv_native_call *call, pv_thread *thread, char *top) {
    call->thread = thread, call->began_at = pv_tick(), call->first_seen_at = 0, call->is_paused = false, call->previous = NULL;
    if ((call->next = pv_native_calls)) call->next->previous = call;
    pv_native_calls = call;
    if (thread) call->outer = thread->call, call->outer_top = thread->top, thread->call = call, thread->top = top;
}

static inline void pv_end_native_call(pv_native_call *call) {
    *(call->previous ? &call->previous->next : &pv_native_calls) = call->next;
    if (call->next) call->next->previous = call->previous;
    if (call->thread) call->thread->call = call->outer, call->thread->top = call->outer_top;
    if (call->group && call->group->references > 1) call->group->references--, call->group = NULL;
    else pv_release_group(&call->group);
}

/* Before taking the host's lock, after PV_SAVE_REGISTERS, if the thread has a `top`. */
void pv_begin_pause(pv_thread *thread, pv_pause *pause);
void pv_end_pause(pv_thread *thread, pv_pause *pause);

static inline void pv_note_result(pv_thread *thread, char *address) {
    thread->results[thread->result_count % PV_MOST_RESULTS] = address;
    __atomic_store_n(&thread->result_count, thread->result_count + 1, __ATOMIC_RELAXED);
}

/* Once this thread has left native code, nothing there holds what callbacks returned. */
static inline void pv_forget_results(pv_thread *thread) {
    if (thread && !thread->visits) __atomic_store_n(&thread->result_count, 0, __ATOMIC_RELAXED);
}

typedef enum { PV_ENDED, PV_PAUSED, PV_RUNNING } pv_activity;

/* On any thread. Only under the host's lock does one that is paused stay so. */
pv_activity pv_session_state(uint64_t session);

/* Zeroes some of the stack below the caller, where a later search would take old words for pointers. */
void pv_scrub_stack(void);

/* For an entry that is no further down than one which has not left. On one stack, C has jumped: see jump.h. */
void pv_check_top(const char *outer, const char *top);

/* After a call that has changed pv_visits. */
void pv_come_back(pv_thread *thread);

/* Whether this thread is in compiled code that a mark pass is waiting for. */
bool pv_should_pause(void);

/* Waits a little for compiled code to pause or leave, and sets `is_late` where it has not. */
void pv_stop_threads(void);
void pv_resume_threads(void);

/* The same with no mark pass, for other threads' code that stores pointers. False if they are stopped already. */
bool pv_stop_storing_threads(void);

#endif
