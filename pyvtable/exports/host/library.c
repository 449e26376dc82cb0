/* The host's lock, the mark pass, and loading and unloading. */
#define _GNU_SOURCE
#include "library.h"

#include <dlfcn.h>
#include <stdlib.h>

#include "sweep.h"
#include "watchdog.h"

enum {
    TRUSTED_STACK = 16 << 10,           /* below a thread's first call */
    READERS_GRACE_NS = 10 * 1000 * 1000, /* less than a mark pass will wait */
};

static pv_mutex host_lock = PV_MUTEX_INITIALIZER;
static int64_t pass_began;

void pv_visit(void (*run)(void *), void *context) {
    PV_SAVE_REGISTERS();
    pv_thread *thread = pv_this_thread();
    int error_number = errno;
    bool is_pause = thread->top;
    pv_pause pause;
    if (is_pause) pv_begin_pause(thread, &pause);
    pv_lock(&host_lock);
    if (run) run(context);
    if (is_pause) pv_end_pause(thread, &pause);
    pv_unlock(&host_lock);
    errno = error_number;
}

/* The mark pass. Only natives are shared: the rest are static, or lie in C's memory. */

typedef struct {
    pv_pass pass;
    pv_list garbage;
    pv_census kept;
} collection;

static void never_share(pv_owner *owner) { (void)owner; }

static void mark_if_lasting(pv_owner *owner, void *pass) {
    if (!owner->is_native) pv_mark(pass, owner);
}

static void mark_held(char *address, void *pass) {
    pv_owner *owner = pv_target_at(address, 1);
    if (owner) pv_mark(pass, owner);
}

/* The frames on another stack cannot be found, nor the registers that they had. */
static void mark_for_paused(pv_thread *thread, pv_pass *pass) {
    if (!__atomic_load_n(&thread->pauses, __ATOMIC_ACQUIRE)) return;
    if (__atomic_load_n(&thread->switches, __ATOMIC_RELAXED)) thread->is_late = true, thread->is_waiting = false;
    for (pv_shown *view = thread->views; view; view = view->outer) mark_held(view->address, pass);
}

static void list_if_garbage(pv_owner *owner, void *context) {
    collection *collection = context;
    if (pv_is_plain_native(owner)) return;
    if (!pv_is_marked(&collection->pass, owner)) return pv_list_add(&collection->garbage, owner);
    collection->kept.count++, collection->kept.bytes += owner->is_native ? owner->size + PV_OVERHEAD : 0;
}

static void collect(void *is_short) {
    if (!*(bool *)is_short && !pv_is_collection_due()) return;
    collection collection = {0};
    pv_forget_ended_threads();
    __atomic_store_n(&pass_began, pv_now_ns(), __ATOMIC_RELAXED);
    pv_begin_marking(&collection.pass, never_share);
    pv_each_known_owner(mark_if_lasting, &collection.pass);
    pv_each_held(mark_held, &collection.pass);
    for (pv_thread *thread = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE); thread; thread = thread->next) mark_for_paused(thread, &collection.pass);
    collection.pass.has_host_roots = true;
    pv_mark_native_roots(&collection.pass);
    pv_each_known_owner(list_if_garbage, &collection);
    pv_sweep_and_end(&collection.pass, &collection.kept);
    for (size_t i = 0; i < collection.garbage.count; i++) pv_free(collection.garbage.items[i]);
    free(collection.garbage.items);
    pv_set_pace(&collection.pass, collection.kept);
    __atomic_store_n(&pv_growth, 0, __ATOMIC_RELAXED);
}

void pv_gate_collect(bool is_short) { pv_visit(collect, &is_short); }
void pv_gate_pause(void) { pv_visit(NULL, NULL); }

void pv_collect_after_copies(pv_thread *thread) {
    if (thread->has_copied && pv_is_collection_due()) pv_gate_collect(false);
    thread->has_copied = false;
}

/* Code that stores no pointer may be on a real-time thread. A pass waits for that to end, unless it runs long. */
bool pv_poll(void) {
    pv_thread *thread = pv_this_thread();
    pv_collect_after_copies(thread);
    if (pv_should_pause() && (thread->session || pv_now_ns() - __atomic_load_n(&pass_began, __ATOMIC_RELAXED) > READERS_GRACE_NS))
        pv_gate_pause();
    return false;
}

pv_error *pv_check_in(pv_code *code) { return (void)code, pv_poll(), NULL; }

/* Asking for the stack's bounds allocates, so that waits until the code has gone some way down. */
pv_error *pv_check_depth(pv_thread *thread, uint64_t site) {
    uintptr_t here = (uintptr_t)PV_FRAME_ADDRESS();
    if (!thread->stack_floor) {
        thread->stack_floor = here - TRUSTED_STACK, thread->descents = PV_DESCENTS_PER_POLL, thread->knows_stack = false;
        return NULL;
    }
    if (!thread->knows_stack && here < thread->stack_floor + TRUSTED_STACK / 2) thread->stack_floor = 0, thread->knows_stack = true;
    return pv_descend_slowly(thread) == PV_GO_ON ? NULL : pv_new_error_at(site);
}

int64_t pv_get_errno(void) { return errno; }
void pv_set_errno(int64_t value) { errno = (int)value; }

/* Loading and unloading. At exit other threads may still call, so then nothing is freed. */

static bool is_exiting;

/* Not atexit, which a sanitizer replaces by one that outlasts the library. */
int __cxa_atexit(void (*run)(void *), void *argument, void *library);
extern __attribute__((visibility("hidden"))) void *__dso_handle;

static void note_exit(void *unused) { (void)unused, is_exiting = true; } /* dlclose runs this too, but after `unload` */
static void lock_host(void) { pv_lock(&host_lock); }
static void unlock_host(void) { pv_unlock(&host_lock); }

/* Such a library ends only at exit, and before `note_exit` has run. dlopen shows no symbol this early. */
static bool is_linked_to_program(void) {
    void *program = dlopen(NULL, RTLD_LAZY), *found = program ? dlsym(program, pv_fetcher_name) : NULL;
    Dl_info ours, theirs;
    if (program) dlclose(program);
    dlerror();
    return found && dladdr(found, &theirs) && dladdr(&is_exiting, &ours) && ours.dli_fbase == theirs.dli_fbase;
}

/* After the core's own, so that a fork takes the host's lock first. */
PV_AT_LOAD static void load(void) {
    pv_prepare_threads();
    pv_at_fork(lock_host, unlock_host, unlock_host);
    for (const pv_static *each = pv_statics; each->start; each++)
        if (!pv_describe(each->kind, &each->type->layout, each->start, each->size)) pv_growth_allowed = PTRDIFF_MAX; /* a root is unknown */
    pv_growth = 0;
    is_exiting = is_linked_to_program();
    __cxa_atexit(note_exit, NULL, &__dso_handle);
}

/* One that seems to be in a call has been jumped over, or it could not survive dlclose. */
static bool is_in_use(void) {
    for (pv_thread *thread = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE); thread; thread = thread->next)
        if (__atomic_load_n(&thread->root_count, __ATOMIC_ACQUIRE) && !__atomic_load_n(&thread->callee, __ATOMIC_ACQUIRE)) return true;
    return false;
}

__attribute__((destructor)) static void unload(void) {
    if (is_exiting || is_in_use()) return;
    pv_free_held();
    pv_free_threads();
    pv_free_heap();
}
