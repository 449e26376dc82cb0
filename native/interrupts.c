/* See system.h. The handlers are changed beneath Python, which so keeps its own and never knows. */
#include "system.h"

#include <signal.h>

#ifdef _WIN32
static const int numbers[] = {SIGINT};
typedef struct {
    void (*sa_handler)(int);
} action;
#else
static const int numbers[] = {SIGINT, SIGALRM, SIGTERM}; /* those whose handlers are apt to raise */
typedef struct sigaction action;
#endif

enum { COUNT = sizeof numbers / sizeof *numbers };
enum { PASSING, HOLDING, HELD };

static action usual[COUNT];
static int states[COUNT];
static _Thread_local unsigned depth;

static void hold(int number);

#ifdef _WIN32
static void restore(int i) { signal(numbers[i], usual[i].sa_handler); }

static void replace(int i) {
    usual[i].sa_handler = signal(numbers[i], hold);
    if (usual[i].sa_handler == SIG_DFL || usual[i].sa_handler == SIG_IGN) restore(i), states[i] = PASSING;
}
#else
static void restore(int i) {
    action now;
    if (!sigaction(numbers[i], NULL, &now) && now.sa_handler == hold) sigaction(numbers[i], &usual[i], NULL);
}

static void replace(int i) {
    action now;
    sigaction(numbers[i], NULL, &now);
    if (now.sa_handler == hold) return;
    if (now.sa_flags & SA_SIGINFO || now.sa_handler == SIG_DFL || now.sa_handler == SIG_IGN) return __atomic_store_n(&states[i], PASSING, __ATOMIC_SEQ_CST);
    usual[i] = now, now.sa_handler = hold;
    sigaction(numbers[i], &now, NULL);
}
#endif

static void hold(int number) {
    int i = 0, state = HOLDING;
    while (numbers[i] != number) i++;
#ifdef _WIN32
    signal(number, hold); /* each delivery resets it */
#endif
    if (__atomic_compare_exchange_n(&states[i], &state, HELD, false, __ATOMIC_SEQ_CST, __ATOMIC_SEQ_CST)) return;
    if (__atomic_exchange_n(&states[i], PASSING, __ATOMIC_SEQ_CST) == HELD) restore(i);
    usual[i].sa_handler(number);
}

void pv_hold_interrupts(void) {
    if (depth++ || !pv_is_main_thread()) return;
    for (int i = 0; i < COUNT; i++) __atomic_store_n(&states[i], HOLDING, __ATOMIC_SEQ_CST), replace(i);
}

static void stop_holding(bool delivers) {
    for (int i = 0; i < COUNT; i++) {
        if (__atomic_load_n(&states[i], __ATOMIC_SEQ_CST) != PASSING) restore(i);
        if (__atomic_exchange_n(&states[i], PASSING, __ATOMIC_SEQ_CST) == HELD && delivers) usual[i].sa_handler(numbers[i]);
    }
}

void pv_release_interrupts(void) {
    if (!--depth && pv_is_main_thread()) stop_holding(true);
}

static void leave_to_parent(void) { stop_holding(false); }

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, leave_to_parent); }
