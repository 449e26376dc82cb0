/* The records of the host's threads.
 *
 * None of the library's code runs as a thread ends, since another may be unloading it just then.
 * So whoever needs a record, or its memory, asks the system which threads have ended.
 */
#define _GNU_SOURCE
#include <stdlib.h>
#include <sys/syscall.h>
#include <unistd.h>

#include "library.h"

enum { READY_THREADS = 16, MOST_ASKED = 32 };

pthread_key_t pv_thread_key;
static pv_thread *last_asked;
static bool lacks_keys;

static int own_id(void) { return (int)syscall(SYS_gettid); }

/* Where the system had no key left, or no memory for this thread's value. */
pv_thread *pv_thread_without_key(void) {
    pv_thread *thread = __atomic_load_n(&lacks_keys, __ATOMIC_RELAXED) ? __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE) : NULL;
    for (int id = thread ? own_id() : 0; thread && __atomic_load_n(&thread->id, __ATOMIC_ACQUIRE) != id;) thread = thread->next;
    return thread;
}

static void forget(pv_thread *thread) {
    pv_release_errors_after(thread, NULL);
    pv_forget_failures(thread);
    thread->stack_size = thread->switches = 0;
    __atomic_store_n(&thread->calm_level, 0, __ATOMIC_RELAXED);
}

static bool forget_if_ended(pv_thread *thread) {
    int error_number = errno, id = __atomic_load_n(&thread->id, __ATOMIC_ACQUIRE);
    bool has_ended = id && thread != pv_known_thread() && syscall(SYS_tgkill, getpid(), id, 0) && errno == ESRCH &&
                     __atomic_compare_exchange_n(&thread->id, &id, 0, false, __ATOMIC_ACQ_REL, __ATOMIC_RELAXED);
    if (has_ended) forget(thread), pv_vacate(thread);
    return errno = error_number, has_ended;
}

void pv_forget_ended_threads(void) {
    for (pv_thread *thread = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE); thread; thread = thread->next) forget_if_ended(thread);
}

/* Compiled code takes the key's value for a constant, and so may ask twice. */
pv_thread *pv_take_thread_record(void) {
    if (pv_known_thread()) return pv_known_thread();
    pv_thread *thread = pv_take_vacant_record(), *asked = __atomic_load_n(&last_asked, __ATOMIC_ACQUIRE);
    for (int count = 0; !thread && count < MOST_ASKED; count++) {
        if (!(asked = asked && asked->next ? asked->next : __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE))) break;
        __atomic_store_n(&last_asked, asked, __ATOMIC_RELEASE);
        if (forget_if_ended(asked)) thread = pv_take_vacant_record();
    }
    if (!thread) thread = pv_add_thread_record(true);
    while (!thread) { /* with no record it cannot even raise, so it waits for memory or for a thread to end */
        pv_sleep_us(1000), pv_forget_ended_threads();
        thread = pv_take_vacant_record() ?: pv_add_thread_record(true);
    }
    __atomic_store_n(&thread->id, own_id(), __ATOMIC_RELEASE);
    if (pthread_setspecific(pv_thread_key, thread)) __atomic_store_n(&lacks_keys, true, __ATOMIC_RELAXED);
    return thread;
}

/* The core has vacated the others. The fork may have cut their work short, so their errors are left alone. */
static void after_fork(void) {
    for (pv_thread *thread = pv_threads; thread; thread = thread->next) {
        thread->id = thread == pv_known_thread() ? own_id() : 0;
        if (thread->id) continue;
        thread->held_errors = NULL, thread->latest = thread->waiting = thread->hooks_exit = thread->last_calls = NULL;
        forget(thread);
    }
}

void pv_prepare_threads(void) {
    if (pthread_key_create(&pv_thread_key, NULL)) pv_thread_key = (pthread_key_t)-1; /* which has no values */
    pv_at_fork(NULL, NULL, after_fork);
    for (int count = 0; count < READY_THREADS; count++) pv_add_thread_record(false);
}

void pv_free_threads(void) {
    pthread_key_delete(pv_thread_key);
    for (pv_thread *thread; (thread = pv_threads); free(thread))
        pv_threads = thread->next, forget(thread), pv_free_view_places(thread), pv_release_group(&thread->received);
}
