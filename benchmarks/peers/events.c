#include <stdint.h>

typedef void (*Listener)(int32_t);

int64_t counters[10];

#define LISTENER(n) static void listener##n(int32_t amount) { counters[n] += amount; }
LISTENER(0) LISTENER(1) LISTENER(2) LISTENER(3) LISTENER(4)
LISTENER(5) LISTENER(6) LISTENER(7) LISTENER(8) LISTENER(9)

Listener listeners[10] = {listener0, listener1, listener2, listener3, listener4,
                          listener5, listener6, listener7, listener8, listener9};

Listener listener_at(int32_t index) { return listeners[index]; }

void call_listeners(int32_t listener_count, int32_t times) {
    for (int32_t i = 0; i < times; i++)
        for (int32_t n = 0; n < listener_count; n++) listeners[n](i);
}

void fire(Listener event, int32_t times) {
    for (int32_t i = 0; i < times; i++) event(i);
}

double call_scalars(double (*function)(int32_t, double), int32_t times) {
    double total = 0;
    for (int32_t i = 0; i < times; i++) total += function(i, 0.5);
    return total;
}
