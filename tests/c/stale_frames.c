/* Jumps over a function, and then calls another from further down, over a buffer in which only return addresses are left. */
#include <setjmp.h>
#include <stdint.h>

static jmp_buf landing;

long jump_if(long is_wanted) {
    if (is_wanted) longjmp(landing, 1);
    return 0;
}

static __attribute__((noinline)) long call_below(long (*function)(long), long argument) {
    volatile long room[64];
    room[0] = 0;
    return function(argument) + room[0];
}

static __attribute__((noinline)) long call_over_litter(long (*function)(long)) {
    volatile uintptr_t room[2048];
    for (int i = 0; i < 2048; i++)
        if (room[i] - (uintptr_t)call_below > 256) room[i] = 0x4141414141414140;
    return function(0) + !room[0];
}

long jump_and_go_deeper(long (*first)(long), long (*second)(long)) {
    if (!setjmp(landing)) call_below(first, 1);
    return call_over_litter(second);
}

long jump_and_go_on(long (*first)(long), long (*second)(long)) {
    volatile long result = 0;
    if (!setjmp(landing)) call_below(first, 1);
    result = second(0);
    return result;
}

long call_back(long (*function)(void *), void *argument) { return function(argument); }
