#include "pool.h"

#include "watchdog.h"

typedef struct {
    pv_task *first, *last;
} queue;

static struct {
    pv_mutex lock;
    pv_condition work, progress, attention;
    queue ready, finished;
    unsigned workers;
    bool has_notifier, needs_attention;
    void (*notify)(void);
} pool;

static void lock(void) { pv_lock(&pool.lock); }
static void unlock(void) { pv_unlock(&pool.lock); }

static void reset(void) {
    memset(&pool, 0, sizeof pool);
    pool.lock = (pv_mutex)PV_MUTEX_INITIALIZER;
    pv_start_condition(&pool.work);
    pv_start_condition(&pool.progress);
    pv_start_condition(&pool.attention);
}

__attribute__((constructor)) static void survive_fork(void) {
    reset();
    pv_at_fork(lock, unlock, reset);
}

static void push(queue *queue, pv_task *task) {
    task->pool.earlier = queue->last;
    task->pool.later = NULL;
    *(queue->last ? &queue->last->pool.later : &queue->first) = task;
    queue->last = task;
}

static void take_out(queue *queue, pv_task *task) {
    *(task->pool.earlier ? &task->pool.earlier->pool.later : &queue->first) = task->pool.later;
    *(task->pool.later ? &task->pool.later->pool.earlier : &queue->last) = task->pool.earlier;
}

static void dequeue(pv_task *task) {
    if (task->pool.is_queued) take_out(&pool.ready, task);
    task->pool.is_queued = false;
}

static bool is_cancelled(pv_task *task) { return __atomic_load_n(&task->is_cancelled, __ATOMIC_RELAXED); }

static void stop(pv_task *task) {
    __atomic_store_n(&task->is_cancelled, true, __ATOMIC_RELAXED);
    __atomic_store_n(&task->is_stopped, true, __ATOMIC_RELAXED);
}

/* Shares go to workers in order. The caller's, if it has one, is the last. */
static unsigned shares_for_workers(const pv_task *task) { return task->share_count - task->is_the_callers; }

static void enqueue(pv_task *task) {
    if (shares_for_workers(task)) {
        push(&pool.ready, task);
        task->pool.is_queued = true;
    }
    for (unsigned i = 0; i < shares_for_workers(task); i++) pv_wake_one(&pool.work);
}

static void call_notifier(void) {
    pool.needs_attention = true;
    pv_wake_one(&pool.attention);
}

/* A cancelled follower finishes at once. The list of finished tasks is the list of work to do, so
 * that a long chain needs no deep stack. */
static void finish(pv_task *task) {
    dequeue(task);
    if (task->pool.is_submitted) push(&pool.finished, task);
    for (; task; task = task->pool.later) {
        task->has_failed |= task->done < task->count || is_cancelled(task);
        for (pv_edge *edge = task->pool.followers; edge; edge = edge->next) {
            pv_task *follower = edge->follower;
            if (task->has_failed && edge->is_vital) stop(follower);
            if (--follower->pool.blockers) continue;
            if (is_cancelled(follower)) push(&pool.finished, follower);
            else enqueue(follower);
        }
        if (task->pool.is_watched) call_notifier();
        __atomic_store_n(&task->is_finished, true, __ATOMIC_RELEASE);
    }
    pv_wake_all(&pool.progress);
}

static void work_on(pv_task *task, unsigned share, bool is_worker) {
    task->pool.active++;
    if (task->pool.joined == shares_for_workers(task)) dequeue(task);
    unlock();
    task->shares[share].is_a_workers = is_worker;
    if (is_worker) pv_set_blocked_signals(task->pool.blocked_signals);
    pv_task_work(task, &task->shares[share]);
    lock();
    if (task->is_finished) return; /* orphaned, by a fork inside it */
    dequeue(task);
    if (!--task->pool.active) finish(task);
}

static void *work_for_ever(void *unused) {
    const uint64_t when_idle = pv_blocked_signals();
    bool is_idle = true;
    for (lock();;) {
        pv_task *task = pool.ready.first;
        if (task) {
            is_idle = false;
            work_on(task, task->pool.joined++, true);
        } else if (!is_idle) {
            is_idle = true;
            unlock();
            pv_set_blocked_signals(when_idle);
            lock();
        } else {
            pv_wait(&pool.work, &pool.lock);
        }
    }
    return unused;
}

static void *notify_for_ever(void *unused) {
    for (;;) {
        lock();
        while (!pool.needs_attention) pv_wait(&pool.attention, &pool.lock);
        pool.needs_attention = false;
        void (*notify)(void) = pool.notify;
        unlock();
        notify();
    }
    return unused;
}

bool pv_pool_start(unsigned worker_count) {
    lock();
    while (pool.workers < worker_count && pv_start_thread(work_for_ever)) pool.workers++;
    bool can_work = pool.workers > 0;
    unlock();
    return can_work;
}

void pv_pool_submit(pv_task *task, pv_edge *edges, size_t edge_count) {
    if (shares_for_workers(task)) task->pool.blocked_signals = pv_blocked_signals();
    lock();
    for (size_t i = 0; i < edge_count; i++) {
        pv_edge *edge = &edges[i];
        if (edge->before->is_finished) {
            if (edge->before->has_failed && edge->is_vital) stop(task);
            continue;
        }
        edge->follower = task;
        edge->next = edge->before->pool.followers;
        edge->before->pool.followers = edge;
        task->pool.blockers++;
    }
    task->pool.is_submitted = true;
    if (task->is_finished) push(&pool.finished, task);
    else if (!task->pool.blockers && !task->pool.active) (is_cancelled(task) ? finish : enqueue)(task);
    unlock();
}

bool pv_pool_wait(pv_task *task, bool may_work) {
    lock();
    for (int timed_out = 0; !task->is_finished && !timed_out;) {
        if (may_work && task->is_the_callers && !task->pool.blockers && !task->pool.has_caller) {
            task->pool.has_caller = true;
            work_on(task, task->share_count - 1, false);
            break;
        }
        if (may_work && !task->is_the_callers && task->pool.is_queued) {
            work_on(task, task->pool.joined++, false);
            break;
        }
        timed_out = !pv_wait_at_most(&pool.progress, &pool.lock, PV_PAUSE_NS);
    }
    bool is_finished = task->is_finished;
    unlock();
    return is_finished;
}

void pv_pool_cancel(pv_task *task) {
    lock();
    if (!task->is_finished) {
        stop(task);
        if (!task->pool.blockers && !task->pool.active) finish(task);
    }
    unlock();
}

uint64_t pv_pool_take_finished(void) {
    lock();
    pv_task *task = pool.finished.first;
    if (task) take_out(&pool.finished, task);
    uint64_t id = task ? task->id : 0;
    unlock();
    return id;
}

void pv_pool_watch(pv_task *task, void (*notify)(void)) {
    lock();
    pool.notify = notify;
    pool.has_notifier = pool.has_notifier || pv_start_thread(notify_for_ever);
    if (task && !task->is_finished) task->pool.is_watched = true;
    else call_notifier();
    unlock();
}

void pv_pool_orphan(pv_task *task) {
    stop(task);
    task->has_failed = task->is_finished = true;
}
