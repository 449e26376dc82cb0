/* A host whose callbacks call the library again: many times over, on coroutines' stacks, and without end. */
#include <pthread.h>
#include <stdio.h>
#include <sys/mman.h>
#include <ucontext.h>

#include "made.h"

enum { STACK = 256 << 10 };

static Point points[1] = {{7}};
static char *stacks;
static int is_rising;

static int64_t again(int64_t number) { return number ? around(again, number) : 0; }
static int64_t for_ever(int64_t number) { return around(for_ever, 0); }
static int64_t view_again(int64_t number) { return number ? viewing(view_again, points, 1, number) : replacing(points, 1) + again(1) - 1; }

static int64_t elsewhere(int64_t number);
static int64_t passed;
static void run(void) { passed = around(elsewhere, passed); }

/* The stacks have unreadable memory between them. */
static int64_t elsewhere(int64_t number) {
    if (!number) return 0;
    ucontext_t here, there;
    getcontext(&there);
    there.uc_stack = (stack_t){stacks + 2 * STACK * (is_rising ? 4 - number : number), 0, STACK}, there.uc_link = &here;
    mprotect(there.uc_stack.ss_sp, STACK, PROT_READ | PROT_WRITE);
    makecontext(&there, run, 0);
    passed = number;
    swapcontext(&here, &there);
    return passed;
}

static void *run_out_of_stack(void *unused) { return for_ever(0), printf(" %s", made_take_error()->type), unused; }

int main(void) {
    stacks = mmap(NULL, 10 * STACK, PROT_NONE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    printf("%ld", again(100));
    for (is_rising = 0; is_rising < 2; is_rising++) printf(" %ld", around(elsewhere, 4));
    printf(" %ld", view_again(100));
    pthread_t thread;
    pthread_create(&thread, NULL, run_out_of_stack, NULL), pthread_join(thread, NULL);
    printf(" %ld\n", again(2));
}
