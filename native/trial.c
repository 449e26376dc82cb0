#include "trial.h"

enum {
    PAUSE_NS = 200 * 1000,
    FIRST_SPELL_NS = 1000 * 1000,
    LONGEST_SPELL_NS = 250 * 1000 * 1000,
    FEWEST_ELEMENTS = 8, /* in a pause, to judge by */
    NAP_US = 200,
    FEWEST_NAPS = 8,
    MOST_DOUBLINGS = 4,
};

static size_t done(const pv_task *task) { return __atomic_load_n(&task->done, __ATOMIC_RELAXED); }

static bool has_elements(const pv_task *task) {
    return !__atomic_load_n(&task->is_stopped, __ATOMIC_RELAXED) && __atomic_load_n(&task->next, __ATOMIC_RELAXED) < task->count;
}

/* It spins, as a thread that has slept may wake on a core that is busy. */
static bool is_faster_without(const pv_task *task, double pace) {
    size_t before = done(task);
    int64_t start = pv_now_ns(), now = start;
    while (now - start < PAUSE_NS && has_elements(task)) now = pv_now_ns();
    return (double)(done(task) - before) > 1.1 * pace * (double)(now - start);
}

void pv_sit_out_if_in_the_way(pv_trial *trial, const pv_task *task) {
    int64_t spell = pv_now_ns() - trial->since;
    if (spell < trial->length) return;
    double pace = (double)(done(task) - trial->done_before) / (double)spell;
    if (trial->length && pace * PAUSE_NS >= FEWEST_ELEMENTS && is_faster_without(task, pace)) {
        size_t seen = 0;
        /* The others may have stopped to wait for an element that nobody has taken. */
        for (unsigned naps = FEWEST_NAPS << trial->losses; naps-- && has_elements(task) && seen != done(task); pv_sleep_us(NAP_US)) seen = done(task);
        trial->losses += trial->losses < MOST_DOUBLINGS, trial->length = FIRST_SPELL_NS / 2;
    } else {
        trial->losses = 0;
        if (trial->length < LONGEST_SPELL_NS) trial->length = trial->length ? 4 * trial->length : FIRST_SPELL_NS;
    }
    trial->since = pv_now_ns(), trial->done_before = done(task);
}
