/* Unloads a library that a living thread has jumped over, and runs many short threads. Memory must not grow. */
#include <dlfcn.h>
#include <malloc.h>
#include <pthread.h>
#include <setjmp.h>
#include <stdio.h>

static long (*around)(long (*)(long), long);
static pthread_barrier_t barrier;
static _Thread_local jmp_buf landing;

static long jump(long number) { longjmp(landing, (int)number); }

static void *jump_over(void *waits) {
    if (!setjmp(landing)) around(jump, 2);
    if (waits) pthread_barrier_wait(&barrier), pthread_barrier_wait(&barrier);
    return NULL;
}

int main(int argc, char **paths) {
    size_t before = 0;
    pthread_t thread;
    pthread_barrier_init(&barrier, NULL, 2);
    for (int round = 0; round < 100; round++) {
        void *library = dlopen(paths[argc - 1], RTLD_NOW);
        around = (long (*)(long (*)(long), long))dlsym(library, "around");
        for (int i = 0; i < (round == 1) * 500; i++) pthread_create(&thread, NULL, jump_over, NULL), pthread_join(thread, NULL);
        if (round == 1) printf("%d ", mallinfo2().uordblks < before + (1 << 20));
        pthread_create(&thread, NULL, jump_over, &thread);
        pthread_barrier_wait(&barrier);
        dlclose(library);
        pthread_barrier_wait(&barrier);
        pthread_join(thread, NULL);
        if (!round) before = mallinfo2().uordblks;
    }
    printf("%d\n", mallinfo2().uordblks < before + (1 << 20));
}
