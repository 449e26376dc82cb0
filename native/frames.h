/* What native code on each thread may be holding, so that the mark pass leaves it alone.
 *
 * - Compiled code that reads pointers stands between pv_enter and pv_leave. A mark pass waits for it
 *   to leave, or to *pause*: at a poll, or in a call to Python. Its stack and registers are then
 *   searched for addresses. If it does neither in time, as when it waits inside C, it keeps the
 *   groups of its arguments alive, and nothing else.
 * - A C function cannot be asked. It keeps what its arguments' groups held when it was called.
 *
 * A thread writes only its own record. Pauses end, and calls start and end, under the host's lock.
 */
#ifndef PV_FRAMES_H
#define PV_FRAMES_H

#include "guard.h"
#include "owner.h"

/* cdef: begin */
struct pv_thread;

/* `top` is above the caller's frame, and `roots` are the addresses from which it finds all others:
 * at least one, if only NULL, to show that it is there. Give the result to pv_leave.
 * It takes no lock, and allocates only on a thread's first call. */
size_t pv_enter(struct pv_thread *thread, char *top, size_t count, char *const *roots);
void pv_leave(struct pv_thread *thread, size_t outer);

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
} pv_shown;

enum { PV_ALLOCATIONS_PER_LOOK = 4096 }; /* between two chances for the host to collect */

typedef struct pv_thread {
    struct pv_thread *next;
    bool is_taken, is_late;
    size_t root_count, exits;
    size_t visits; /* to Python, in progress: see python/gate.c */
    char *top; /* of the native frames since the last pause, or NULL */
    pv_pause *pauses;
    pv_native_call *call;
    pv_group *received; /* what Python has returned to its compiled code */
    size_t exits_seen;  /* the mark pass's */
    pv_shown *views;    /* that a callee must move to a copy, if it replaces what they view */
    pv_shown *locals;   /* on the stack, whose classes no owner knows */
    size_t allocations;
    uintptr_t stack_floor; /* or 0 until it is known: see watchdog.h */
    unsigned descents;
    unsigned broadcasts; /* in progress */
    size_t result_count;
    char *results[PV_MOST_RESULTS]; /* the last that callbacks returned, which only pointers kept */
    char *roots[PV_MOST_ROOTS];
} pv_thread;

extern pv_thread *pv_threads; /* records are reused, and never freed */
extern pv_native_call *pv_native_calls;
extern bool pv_pause_wanted;

/* Advances as calls begin, so that `shared_at` tells what is older than each. */
extern uint32_t pv_clock;
uint32_t pv_tick(void);
void pv_rewind_clock(void); /* in a mark pass, before it runs out: all that exists becomes old */

pv_thread *pv_take_thread_record(void);
static inline pv_thread *pv_this_thread(void) { return PV_LIKELY(pv_local.thread) ? pv_local.thread : pv_take_thread_record(); }

/* The call's group is set by the caller. `top` is NULL for a job. */
void pv_begin_native_call(pv_native_call *call, char *top);
void pv_end_native_call(pv_native_call *call);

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

/* Whether this thread is in compiled code that a mark pass is waiting for. */
bool pv_should_pause(void);

/* Waits a little for compiled code to pause or leave, and sets `is_late` where it has not. */
void pv_stop_threads(void);
void pv_resume_threads(void);

#endif
