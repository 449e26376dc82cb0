/* A host may longjmp over the library's frames. The thread's record then still shows them, until the thread
 * next enters the library, or returns to frames that are further out. Other threads see it as waiting in a call.
 *
 * Each entry adds one root, so the count of roots is the *level* of the next.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

#include "library.h"

/* A reference to an error from a cell on the stack, which cannot be read after a jump. */
struct pv_held_error {
    struct pv_held_error *next;
    pv_error **cell, *error;
};

void pv_note_held_error(pv_error **cell, pv_error *error) {
    struct pv_held_error *held = error ? malloc(sizeof *held) : NULL;
    if (!held) return;
    pv_thread *thread = pv_this_thread();
    *held = (struct pv_held_error){thread->held_errors, cell, error}, thread->held_errors = held;
}

void pv_forget_held_error(pv_error **cell, pv_error *error) {
    if (!error) return;
    for (struct pv_held_error **link = &pv_this_thread()->held_errors, *held; (held = *link); link = &held->next)
        if (held->cell == cell && held->error == error) return *link = held->next, free(held);
}

void pv_release_errors_below(pv_thread *thread, uintptr_t top) {
    for (struct pv_held_error *held; (held = thread->held_errors) && (uintptr_t)held->cell < top; free(held))
        thread->held_errors = held->next, pv_release_error(held->error);
}

/* Forgets the entries from this level in. */
void pv_unwind_to(pv_thread *thread, size_t level) {
    if (level >= thread->root_count) return;
    if (level >= PV_MOST_ROOTS) return __atomic_store_n(&thread->root_count, level, __ATOMIC_RELEASE);
    const pv_level *was = level ? &thread->levels[level] : &(pv_level){0};
    pv_release_errors_below(thread, level ? (uintptr_t)was->top : UINTPTR_MAX);
    thread->views = was->views, thread->locals = was->locals;
    __atomic_store_n(&thread->session, was->session, __ATOMIC_RELEASE);
    if (!level) thread->top = NULL, pv_forget_waiting(thread), __atomic_store_n(&thread->callee, NULL, __ATOMIC_RELAXED);
    pv_leave(thread, level << PV_OUTER_BITS);
}

/* A coroutine or a signal handler may have a stack of its own, whose addresses tell nothing. */
static bool is_on_own_stack(pv_thread *thread, const char *place) {
    pthread_attr_t attributes;
    if (!thread->stack_size && !pthread_getattr_np(pthread_self(), &attributes))
        pthread_attr_getstack(&attributes, &thread->stack, &thread->stack_size), pthread_attr_destroy(&attributes);
    return (uintptr_t)place - (uintptr_t)thread->stack < thread->stack_size;
}

/* A live entry lies further up the stack, and its return address is as it was. */
PV_UNCHECKED_READS static bool is_gone(pv_thread *thread, char *its_top, char *return_address, char *top) {
    if (its_top > top) return *(char **)its_top != return_address;
    return its_top == top || (is_on_own_stack(thread, its_top) && is_on_own_stack(thread, top));
}

/* Before an entry that finds others on its thread's record. With no callee, it is a signal handler's. */
PV_UNCHECKED_READS void pv_nest(pv_thread *thread, char *top) {
    int error_number = errno;
    for (size_t level = thread->callee ? thread->root_count : 0; level && level <= PV_MOST_ROOTS; level--) {
        const pv_level *its = &thread->levels[level - 1];
        if (!(level > 1 ? is_gone(thread, its->top, its->return_address, top) : is_gone(thread, thread->top, thread->return_address, top))) break;
        pv_unwind_to(thread, level - 1);
    }
    if (!thread->root_count) thread->return_address = *(char **)top;
    if (thread->root_count < PV_MOST_ROOTS)
        thread->levels[thread->root_count] = (pv_level){top, *(char **)top, thread->views, thread->locals, thread->session};
    errno = error_number;
}
