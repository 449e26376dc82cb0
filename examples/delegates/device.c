/* Stands in for a driver: its own thread calls back at a steady rate. */
#include <pthread.h>
#include <stdatomic.h>
#include <stdint.h>
#include <unistd.h>

enum { BLOCK = 48 }; /* a millisecond at 48 kHz */

static pthread_t thread;
static atomic_bool running;
static atomic_long blocks;
static float peak;

static void *pull_audio(void *callback) {
    for (float samples[BLOCK]; running; blocks++, usleep(1000)) {
        ((void (*)(float *, size_t))callback)(samples, BLOCK);
        for (int i = 0; i < BLOCK; i++) peak = samples[i] > peak ? samples[i] : peak;
    }
    return NULL;
}

static void *send_readings(void *callback) {
    for (int32_t reading = 0; running; reading++, usleep(1000)) ((void (*)(int32_t))callback)(reading);
    return NULL;
}

static void start(void *(*loop)(void *), void *callback) {
    running = 1;
    pthread_create(&thread, NULL, loop, callback);
}

void start_audio(void (*fill)(float *samples, size_t count)) { start(pull_audio, (void *)fill); }
void start_sensor(void (*on_reading)(int32_t)) { start(send_readings, (void *)on_reading); }
int64_t blocks_played(void) { return blocks; }
float peak_level(void) { return peak; }

void stop(void) {
    running = 0;
    pthread_join(thread, NULL);
}
