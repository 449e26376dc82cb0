#define _GNU_SOURCE
#include "watchdog.h"

#include <pthread.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

#include "gate.h"
#include "task.h"

enum {
    DEEPEST_STACK = 256 << 20, /* where the system sets no limit */
    STACK_MARGIN = 256 << 10,  /* for a frame's locals, and for Python to make the exception */
    DESCENTS_PER_POLL = 4096,
};

int64_t pv_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

__attribute__((noinline)) static uintptr_t find_stack_floor(void) {
    pthread_attr_t attributes;
    void *low;
    size_t size;
    if (pthread_getattr_np(pthread_self(), &attributes)) return 1;
    pthread_attr_getstack(&attributes, &low, &size);
    pthread_attr_destroy(&attributes);
    if (size > DEEPEST_STACK) return (uintptr_t)low + size - DEEPEST_STACK;
    /* A small stack keeps half of itself in reserve. */
    return (uintptr_t)low - (size < 2 * STACK_MARGIN ? STACK_MARGIN - size / 2 : 0);
}

pv_descent pv_descend(void) {
    static _Thread_local struct { uintptr_t floor; unsigned count; } stack;
    if (!stack.floor) stack.floor = find_stack_floor();
    if ((uintptr_t)__builtin_frame_address(0) - stack.floor < STACK_MARGIN) return PV_TOO_FAR_DOWN;
    return ++stack.count % DESCENTS_PER_POLL == 0 && pv_poll() ? PV_STOPPED : PV_GO_ON;
}

bool pv_poll(void) {
    static _Thread_local int64_t next_look;
    int64_t now = pv_now_ns();
    if (pv_task_is_cancelled_here()) return pv_gate_interrupt();
    if (now < next_look) return false;
    next_look = now + PV_PAUSE_NS;
    /* Python handles signals on the main thread alone, so no other waits for the GIL. */
    return syscall(SYS_gettid) == getpid() && pv_gate_check_signals();
}
