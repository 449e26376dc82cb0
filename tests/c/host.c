/* A C library that uses callbacks in the ways that real ones do. host.py binds it. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "spells.h"

typedef int32_t (*Handler)(int32_t);

static Handler kept;
int32_t last_result;

void keep(Handler handler) { kept = handler; }
int32_t fire(int32_t value) { return last_result = kept(value); }
int32_t last(void) { return last_result; }
static int32_t tallied;
void tally(void) { tallied++; }
int32_t take_tally(void) { return __atomic_exchange_n(&tallied, 0, __ATOMIC_RELAXED); }
int32_t negate(int32_t value) { return -value; }

static void *fire_here(void *value) { return (void *)(intptr_t)fire((int32_t)(intptr_t)value); }

int32_t fire_on_thread(int32_t value) {
    pthread_t thread;
    void *result;
    pthread_create(&thread, NULL, fire_here, (void *)(intptr_t)value);
    pthread_join(thread, &result);
    return (int32_t)(intptr_t)result;
}

static pthread_t pest;
static atomic_bool stopping;
static pthread_mutex_t library_lock = PTHREAD_MUTEX_INITIALIZER;

static void *fire_until_stopped(void *unused) {
    while (!stopping) {
        pthread_mutex_lock(&library_lock);
        kept(1);
        pthread_mutex_unlock(&library_lock);
    }
    return unused;
}

static void shut_down(void) {
    stopping = true;
    pthread_mutex_lock(&library_lock);
    printf("at exit %d\n", kept(2));
    pthread_mutex_unlock(&library_lock);
    pthread_join(pest, NULL);
}

void fire_through_exit(void) {
    pthread_create(&pest, NULL, fire_until_stopped, NULL);
    atexit(shut_down);
}

int32_t sum_over(Handler handler, int32_t count) {
    int32_t total = 0;
    for (int32_t i = 0; i < count; i++) total += last_result = handler(i);
    return total;
}

typedef void (*Event)(int32_t);

void emit(Event event, int32_t count) {
    for (int32_t i = 0; i < count; i++) event(i);
}

static pthread_t stormers[4];
static Event storm_event;
static atomic_bool calm;
static atomic_long storm_count;

static void *storm(void *unused) {
    for (; !calm; storm_count++) storm_event(1);
    return unused;
}

void start_storm(Event event) {
    storm_event = event;
    calm = false;
    storm_count = 0;
    for (int i = 0; i < 4; i++) pthread_create(&stormers[i], NULL, storm, NULL);
}

int64_t stop_storm(void) {
    calm = true;
    for (int i = 0; i < 4; i++) pthread_join(stormers[i], NULL);
    return storm_count;
}

void count_atomically(int32_t amount, int64_t *total) { __atomic_add_fetch(total, amount, __ATOMIC_RELAXED); }

void alternate(Handler first, Handler second, int32_t count) {
    for (int32_t i = 0; i < count; i++) first(i), second(i);
}

void lend_player(void (*visit)(Player *)) {
    Player player = {7, 8};
    visit(&player);
    last_result = player.health;
}

void lend_numbers(void (*visit)(int32_t *, size_t)) {
    int32_t numbers[] = {1, 2, 3};
    visit(numbers, 3);
    last_result = numbers[0] + numbers[1] + numbers[2];
}

int32_t health_of_returned(Player *(*get)(void)) {
    Player *player = get();
    return player ? player->health : -1;
}

void *identity(void *pointer) { return pointer; }
void cast_from_c(Spell *spell, Player *a, Player *b) { ((CastFunction)spell->cast)(spell, a, b); }
void set_slot(Spell *spell, void (*cast)(void)) { spell->cast = cast; }
/* Waits until `count` threads are here at once, and says whether they came within two seconds. */
bool meet(int32_t count) {
    static atomic_int arrived;
    int goal = (arrived++ / count + 1) * count;
    for (int waited = 0; arrived < goal && waited < 2000; waited++) usleep(1000);
    return arrived >= goal;
}

void nap(int32_t microseconds) { usleep((useconds_t)microseconds); }

static void c_only_cast(Spell *spell, Player *caster, Player *target) {
    target->health = 1000 + spell->mana_cost + caster->mana;
}

Spell *spell_made_in_c(void) {
    static Fireball spell = {{3, (void (*)(void))c_only_cast}, 4};
    return &spell.base;
}

/* Pointers that C writes. */

void store_word(char *holder, size_t offset, void *value) { memcpy(holder + offset, &value, sizeof value); }

void swap_bytes(char *one, char *other, size_t offset, size_t size) {
    char kept[16];
    memcpy(kept, one + offset, size);
    memmove(one + offset, other + offset, size);
    memcpy(other + offset, kept, size);
}
