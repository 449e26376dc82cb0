#include <malloc.h>
#include <pthread.h>
#include <signal.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "host.h"

static Handler kept;
static Player *fetched;

void keep(Handler handler) { kept = handler; }
int fire(int value) { return kept(value); }

static void *fire_in_place(void *value) {
    *(int *)value = kept(*(int *)value);
    return NULL;
}

int fire_on_thread(int value) {
    pthread_t thread;
    pthread_create(&thread, NULL, fire_in_place, &value);
    pthread_join(thread, NULL);
    return value;
}

static void *fire_forever(void *unused) {
    for (;; usleep(100)) kept(1);
    return unused;
}

static void fire_at_exit(void) { kept(1); }

void fire_through_exit(void) {
    pthread_t thread;
    pthread_create(&thread, NULL, fire_forever, NULL);
    atexit(fire_at_exit);
}

int sum_over(Handler handler, int count) {
    unsigned total = 0;
    for (int i = 0; i < count; i++) total += (unsigned)handler(i);
    return (int)total;
}

/* Gives up on a negative result, as a C library does when its callback reports failure. */
void call_for(Handler handler, int seconds) {
    for (time_t end = time(NULL) + seconds; time(NULL) < end && handler(1) >= 0;) {}
}

void lend_player(void (*visit)(Player *)) {
    Player *player = malloc(sizeof *player);
    *player = (Player){7, 8};
    visit(player);
    free(player);
}

void fetch_player(Player *(*get)(void)) { fetched = get(); }
int fetched_health(void) { return fetched ? fetched->health : -1; }

/* The rest serves the runner, not the attempts. */

void scribble(void) {
    for (size_t size = 8; size <= 512; size += 8)
        for (int i = 0; i < 200; i++) {
            void *volatile block = malloc(size); /* volatile, or the compiler drops the write */
            memset(block, 0xA5, malloc_usable_size(block)); /* its last owner may have used all */
        }
}

static void *interrupt(void *milliseconds) {
    usleep((useconds_t)(intptr_t)milliseconds * 1000);
    kill(getpid(), SIGINT);
    return NULL;
}

/* From a C thread, since a Python timer could not run while compiled code holds the GIL. */
void interrupt_after(int milliseconds) {
    pthread_t thread;
    pthread_create(&thread, NULL, interrupt, (void *)(intptr_t)milliseconds);
}
