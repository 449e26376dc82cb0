/* A host that jumps over a library's frames, and provides functions that the library calls. */
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>
#include <string.h>

#include "made.h"

static jmp_buf *target;
static char said[64];
static Box *box;

void host_check(long number) {
    if (number < 0) longjmp(*target, 1);
}

void host_fail(const char *message) { snprintf(said, sizeof said, "%s", message), longjmp(*target, 1); }

/* Gives -9 after a jump. */
long host_try(long number) {
    jmp_buf here, *outer = target;
    volatile long result = -9;
    target = &here;
    if (!setjmp(here)) result = push(box, number);
    return target = outer, result;
}

static __attribute__((noinline)) long try_deeper(long number) {
    volatile char room[4096];
    for (size_t i = 0; i < sizeof room; i++) room[i] = 0;
    return host_try(number) + room[0];
}

static void *clear(void *result) { return *(long *)result = empty(box), NULL; }

static long clear_elsewhere(void) {
    long result;
    pthread_t thread;
    pthread_create(&thread, NULL, clear, &result), pthread_join(thread, NULL);
    return result;
}

int main(void) {
    box = new_box();
    printf("%ld", host_try(-1)), printf(" %ld", clear_elsewhere());
    printf(" %ld", try_deeper(5)), printf(" %ld", clear_elsewhere());
    printf(" %ld", around(-1)), printf(" %ld", clear_elsewhere());
    printf(" %ld", host_try(0)), printf(" %s\n", said);
    size_t before = mallinfo2().uordblks;
    for (int i = 0; i < 30000; i++) host_try(0), try_deeper(-1), around(0), empty(box);
    printf("%d %d\n", mallinfo2().uordblks < before + (2 << 20), !made_take_error());
}
