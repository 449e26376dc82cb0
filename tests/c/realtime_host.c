/* Runs a LADSPA effect on a new thread, and counts the allocations and locks of its first calls. */
#define _GNU_SOURCE
#include <dlfcn.h>
#include <ladspa.h>
#include <pthread.h>
#include <stdio.h>

static _Thread_local int count;
static int (*lock)(pthread_mutex_t *);

void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *malloc(size_t size) { return count++, __libc_malloc(size); }
void *calloc(size_t number, size_t size) { return count++, __libc_calloc(number, size); }
void *realloc(void *old, size_t size) { return count++, __libc_realloc(old, size); }
int pthread_mutex_lock(pthread_mutex_t *mutex) { return count++, lock(mutex); }

static const LADSPA_Descriptor *effect;
static float samples[200000], control = 5;

static void *process(void *instance) {
    for (int i = 0; i < 4; i++) effect->connect_port(instance, i, i < 2 ? &control : samples);
    effect->activate(instance);
    for (int i = 0; i < 10000; i++) effect->run(instance, i ? 64 : 200000);
    return (void *)(long)count;
}

int main(int argc, char **paths) {
    lock = dlsym(RTLD_NEXT, "pthread_mutex_lock");
    effect = ((LADSPA_Descriptor_Function)dlsym(dlopen(paths[argc - 1], RTLD_NOW), "ladspa_descriptor"))(0);
    count = 0;
    void *instance = effect->instantiate(effect, 48000), *in_processing;
    int in_making = count;
    pthread_t thread;
    pthread_create(&thread, NULL, process, instance);
    pthread_join(thread, &in_processing);
    printf("%d %ld\n", in_making, (long)in_processing);
}
