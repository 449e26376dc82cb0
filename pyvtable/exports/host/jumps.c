/* Entries that are inside others, or seem to be.
 *
 * A host may longjmp over the library's frames. The thread's record then still shows them, until the thread
 * returns to frames that are further out, or enters and finds them gone. Other threads see it as waiting in a call.
 *
 * An entry further down cannot always tell, so nothing that it follows lies in another entry's frames:
 * views have places off the stack, and locals are hidden during a call to C. Frames that are gone only keep memory.
 *
 * Each entry adds one root, so the count of roots is its *level*.
 */
#define _GNU_SOURCE
#include <pthread.h>
#include <stdlib.h>

#include "library.h"

enum { SMALLEST_STACK = 16 << 10 };

_Static_assert(sizeof(pv_level) <= 72, "see lowering/exported.py");

/* A reference to an error from a cell on the stack, which cannot be read after a jump. */
struct pv_held_error {
    struct pv_held_error *next;
    pv_error **cell, *error;
    size_t level;
};

void pv_note_held_error(pv_error **cell, pv_error *error) {
    struct pv_held_error *held = error ? malloc(sizeof *held) : NULL;
    if (!held) return;
    pv_thread *thread = pv_this_thread();
    *held = (struct pv_held_error){thread->held_errors, cell, error, thread->root_count}, thread->held_errors = held;
}

void pv_forget_held_error(pv_error **cell, pv_error *error) {
    if (!error) return;
    for (struct pv_held_error **link = &pv_this_thread()->held_errors, *held; (held = *link); link = &held->next)
        if (held->cell == cell && held->error == error) return *link = held->next, free(held);
}

void pv_release_errors_after(pv_thread *thread, const struct pv_held_error *kept) {
    for (struct pv_held_error *held; (held = thread->held_errors) != kept; free(held))
        thread->held_errors = held->next, pv_release_error(held->error);
}

/* NULL if there is no memory. */
pv_shown *pv_show_view(pv_thread *thread, char *address, Type *type) {
    pv_view_place *outer = (pv_view_place *)thread->views, *ready = thread->view_places;
    if (outer && !outer->inner) outer->inner = (size_t)(outer - ready) < PV_READY_VIEWS - 1 ? outer + 1 : calloc(1, sizeof *outer);
    pv_view_place *place = outer ? outer->inner : ready;
    if (!place) return NULL;
    place->shown = (pv_shown){thread->views, address, type};
    return thread->views = &place->shown;
}

void pv_free_view_places(pv_thread *thread) {
    for (pv_view_place *place = thread->view_places[PV_READY_VIEWS - 1].inner, *inner; place; place = inner) inner = place->inner, free(place);
}

void pv_leave_nested(pv_thread *thread, const pv_level *level) {
    thread->top = level->outer_top, thread->views = level->views, thread->broadcasts = level->broadcasts;
    __atomic_store_n(&thread->switches, level->switches, __ATOMIC_RELAXED);
    __atomic_store_n(&thread->session, level->session, __ATOMIC_RELEASE);
    pv_leave(thread, level->root_count << PV_OUTER_BITS);
    __atomic_store_n(&thread->callee, level->callee, __ATOMIC_RELEASE);
}

/* Forgets the entries that are inside so many. */
static void unwind_to(pv_thread *thread, size_t count) {
    if (count >= thread->root_count) return;
    pv_forget_waiting(thread, count);
    if (count >= PV_MOST_ROOTS) return __atomic_store_n(&thread->root_count, count, __ATOMIC_RELEASE);
    struct pv_held_error *kept = count ? thread->held_errors : NULL;
    while (kept && kept->level > count) kept = kept->next;
    pv_release_errors_after(thread, kept);
    pv_level was = count ? thread->levels[count] : (pv_level){0};
    was.callee = count ? thread->callee : NULL;
    pv_leave_nested(thread, &was);
}

/* After a call to C, unless the thread is calm. */
void pv_resume(pv_thread *thread, size_t level) {
    unwind_to(thread, level);
    __atomic_exchange_n(&thread->calm_level, level, __ATOMIC_SEQ_CST); /* a mark pass clears it after asking for a pause */
    pv_come_back(thread);
}

/* A coroutine or a signal handler may have a stack of its own. Asking for the thread's allocates. */
static bool is_one_stack(pv_thread *thread, const char *outer, const char *top) {
    if ((uintptr_t)outer - (uintptr_t)top < SMALLEST_STACK) return true;
    pthread_attr_t attributes;
    if (!thread->stack_size && !pthread_getattr_np(pthread_self(), &attributes))
        pthread_attr_getstack(&attributes, &thread->stack, &thread->stack_size), pthread_attr_destroy(&attributes);
    return (uintptr_t)outer - (uintptr_t)thread->stack < thread->stack_size && (uintptr_t)top - (uintptr_t)thread->stack < thread->stack_size;
}

/* A live entry lies further up the stack, and its return address is as it was. */
PV_UNCHECKED_READS static bool is_gone(pv_thread *thread, size_t level, const char *top) {
    const pv_level *its = &thread->levels[level - 1];
    char *its_top = level > 1 ? its->top : thread->root_count > 1 ? thread->levels[1].outer_top : thread->top;
    return is_one_stack(thread, its_top, top) && (its_top <= top || *(char **)its_top != (level > 1 ? its->return_address : thread->return_address));
}

/* For an entry that finds others on its thread's record. With no callee, it is a hook's or a signal handler's. */
PV_UNCHECKED_READS size_t pv_enter_nested(pv_thread *thread, pv_level *level, char *top, int64_t stores) {
    int error_number = errno;
    size_t count = !thread->callee ? 0 : thread->root_count < PV_MOST_ROOTS ? thread->root_count : PV_MOST_ROOTS;
    while (count && is_gone(thread, count, top)) unwind_to(thread, --count);
    *level = (pv_level){thread->callee, top, *(char **)top, thread->top, thread->views, thread->session, thread->root_count, thread->switches, thread->broadcasts};
    if (level->root_count < PV_MOST_ROOTS) thread->levels[level->root_count] = *level;
    if (!level->root_count) thread->return_address = level->return_address;
    const char *outer = level->root_count - 2 < PV_MOST_ROOTS - 1 ? thread->levels[level->root_count - 1].top : thread->top;
    if (thread->top && (outer < top || !is_one_stack(thread, outer, top)))
        thread->top = NULL, __atomic_store_n(&thread->switches, thread->switches + 1, __ATOMIC_RELAXED);
    __atomic_store_n(&thread->calm_level, 0, __ATOMIC_RELAXED);
    (stores ? pv_enter_to_store : pv_enter)(thread, top, 1, &(char *){NULL});
    errno = error_number;
    return thread->root_count;
}
