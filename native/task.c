#include "task.h"

#include "frames.h"
#include "trial.h"
#include "watchdog.h"

enum {
    BATCH_NS = 20 * 1000,
    LINE = 64,
    LARGEST_GENERAL_BATCH = 2048, /* bounds the wait for Ctrl-C when elements turn slow */
    FIRST_STEADY_BATCH = 4096,    /* vector code has no loops, so this is brief */
    BATCHES_PER_THREAD = 64,      /* at least, in case the slow elements lie together */
    BRIEF_NS = 150 * 1000,        /* less work than this is not worth moving to another core's cache */
};

static _Thread_local pv_task *current;
static _Thread_local pv_share *current_share;
static _Thread_local size_t current_batch[2];

static void leave_in_child(void) { current = NULL, current_share = NULL; }

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, leave_in_child); }

uint64_t pv_task_current_id(void) { return current ? current->id : 0; }

pv_share *pv_task_current_share(void) { return current_share; }

const size_t *pv_task_current_batch(void) { return current_batch; }

bool pv_task_is_cancelled_here(void) {
    return current && __atomic_load_n(&current->is_cancelled, __ATOMIC_RELAXED);
}

void pv_task_rewind(pv_task *task) {
    memset(&task->done, 0, sizeof *task - offsetof(pv_task, done));
    *task->shares = (pv_share){0};
}

static size_t smaller(size_t a, size_t b) { return a < b ? a : b; }

static bool has_totals(const pv_task *task) { return task->totals && task->share_count > 1; }

/* Runs the elements from `first` to `end`, which may belong to several jobs. */
static void run_elements(pv_task *task, pv_share *share, size_t first, size_t end) {
    size_t start = 0, result_size = task->jobs->signature->cif.rtype->size;
    for (const pv_job *job = task->jobs; first < end && !share->outcome; start += job++->count) {
        if (first >= start + job->count) continue;
        char *results = task->results ? task->results + start * result_size : NULL;
        pv_walk walk = {first - start, smaller(end - start, job->count), results, &share->guard, NULL, task->share_count > 1};
        share->outcome = has_totals(task) ? pv_totals_walk(task, share, job, &walk, start) : pv_job_walk(job, &walk);
        __atomic_fetch_add(&task->done, start + walk.next - first, __ATOMIC_RELAXED);
        share->failed_at = first = start + walk.next;
    }
}

/* Whether the thread that came first had better do the rest alone. */
static bool is_nearly_done(pv_task *task) {
    int64_t began = 0, now = pv_now_ns();
    if (__atomic_compare_exchange_n(&task->began, &began, now, false, __ATOMIC_RELAXED, __ATOMIC_RELAXED)) return false;
    while (now - began < BATCH_NS) now = pv_now_ns();
    size_t taken = smaller(__atomic_load_n(&task->next, __ATOMIC_RELAXED), task->count);
    return (double)(now - began) * (double)(task->count - taken) < (double)BRIEF_NS * (double)taken;
}

void pv_task_work(pv_task *task, pv_share *share) {
    if (!task->count || (task->is_steady && task->share_count > 1 && is_nearly_done(task))) return;
    size_t batch = task->is_steady && task->share_count == 1 ? FIRST_STEADY_BATCH : 1, largest = task->jobs->kernel ? task->count : LARGEST_GENERAL_BATCH;
    if (task->share_count > 1 && !task->is_steady)
        largest = smaller(largest, task->count / task->share_count / BATCHES_PER_THREAD + 1);
    pv_task *outer = current;
    current = outer ? outer : task;
    pv_share *outer_share = current_share;
    bool outer_needs_context = pv_local.needs_job_context;
    current_share = share;
    share->snapshot = task->snapshot;
    pv_local.needs_job_context = task->snapshot != 0;
    pv_guard_open(&share->guard);
    bool is_plain_run = task->is_the_callers && task->share_count == 1;
    if (is_plain_run) pv_write_errors(&errno, pv_local.errno_for_python);
    bool is_on_trial = task->jobs->is_python_without_gil && share->is_a_workers && (task->is_the_callers || share != task->shares);
    pv_trial trial = {0};
    int64_t before = task->count > 1 ? pv_now_ns() : 0, last_poll = before, start = before;
    size_t own_count = 0;
    while (!share->outcome && !__atomic_load_n(&task->is_stopped, __ATOMIC_RELAXED)) {
        if (has_totals(task) && pv_totals_rest(task, share)) before = pv_now_ns();
        /* So that the next one starts where a cache line does. */
        if (batch > 2 * LINE) batch -= (__atomic_load_n(&task->next, __ATOMIC_RELAXED) + batch) % LINE;
        size_t first = __atomic_fetch_add(&task->next, batch, __ATOMIC_RELAXED);
        if (first >= task->count) break;
        if (!outer) current_batch[0] = first, current_batch[1] = first + batch;
        run_elements(task, share, first, smaller(first + batch, task->count));
        own_count += smaller(batch, task->count - first);
        if (share->outcome || first + batch >= task->count) break;
        int64_t after = pv_now_ns();
        if (after - before > 2 * BATCH_NS) batch = batch / 4 + 1;
        else if (after - before < BATCH_NS / 2) batch = smaller(4 * batch, largest);
        before = after;
        if (is_on_trial) pv_sit_out_if_in_the_way(&trial, task), before = pv_now_ns();
        if (after - last_poll > PV_PAUSE_NS) {
            last_poll = after;
            if (pv_poll()) share->outcome = PV_RAISED;
        }
    }
    if (task->is_steady && task->is_the_callers && !share->is_a_workers)
        task->is_brief = (double)(pv_now_ns() - start) * (double)task->count < (double)BRIEF_NS * (double)own_count;
    if (has_totals(task)) pv_totals_leave(task->totals);
    if (is_plain_run) pv_local.errno_for_python = pv_read_errors(&errno);
    pv_guard_close(&share->guard);
    pv_forget_results(pv_local.thread);
    if (share->outcome) __atomic_store_n(&task->is_stopped, true, __ATOMIC_RELAXED);
    if (share->guard.interrupted) __atomic_store_n(&task->is_cancelled, true, __ATOMIC_RELAXED);
    pv_local.needs_job_context = outer_needs_context;
    if (current) current = outer, current_share = outer_share; /* unless this is now a forked child */
}
