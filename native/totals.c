#include "totals.h"

#include <stdlib.h>

#include "mark.h"
#include "raised.h"
#include "task.h"
#include "watchdog.h"

#define LOAD(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define STORE(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

enum {
    CHUNK_WORDS = 4096,
    CHUNKS_PER_THREAD = 128, /* 4 MiB */
    SPIN_NS = 20 * 1000,
    NAP_US = 50,
    SHORTEST_TIMED_NS = 4 * 1000,
    LIGHT_NS = 40, /* for each word of notes: with more work than this, sharing it always pays */
    MOST_LOSSES = 3,
    ALONE_NS = 10 * 1000 * 1000,
};

typedef struct {
    uint64_t note;
    char *address;
    int64_t value;
    int8_t sign, size; /* no sign if it is not made */
} step;

/* Its steps come first, for each of `repeats` elements, and then its words. */
typedef struct pv_chunk {
    struct pv_chunk *next;
    struct piece { /* in a piece's first chunk */
        struct pv_chunk *later;
        const pv_job *job;
        size_t first, end;
        bool has_failed;
        int64_t took;
    } piece;
    size_t repeats, first_repeated, step_count, word_count;
    pv_roots roots;
    step steps[PV_MOST_STEPS];
    uint64_t words[CHUNK_WORDS + PV_LONGEST_NOTE];
} chunk;

typedef struct {
    pv_notes notes;
    pv_task *task;
    pv_share *share;
    struct piece piece;
    chunk *first, *last;
    bool is_void; /* nothing more of it will be folded */
    size_t step_count;
    step steps[PV_MOST_STEPS];
} writer;

static _Thread_local writer *current;

pv_notes *pv_current_notes(void) { return &current->notes; }

/* It is held for a few instructions, and dies with its task at a fork. */
static void lock(pv_totals *totals) {
    for (unsigned tries = 1; __atomic_exchange_n(&totals->is_locked, true, __ATOMIC_ACQUIRE); tries++)
        if (tries % 1024 == 0) pv_sleep_us(1);
}

static void unlock(pv_totals *totals) { STORE(totals->is_locked, false); }

/* Chunks. */

/* All of its words count as roots, even stale ones, so that a pass need not know how far a fold has come. */
static chunk *new_chunk(const pv_totals *totals) {
    chunk *made = totals->holds_pointers ? calloc(1, sizeof *made) : malloc(sizeof *made);
    if (made && totals->holds_pointers) pv_add_roots(&made->roots, made->words, sizeof made->words);
    return made;
}

static chunk *take_chunk(pv_task *task) {
    pv_totals *totals = task->totals;
    lock(totals);
    chunk *found = totals->spare;
    bool may_make = !found && totals->chunk_count < (size_t)CHUNKS_PER_THREAD * task->share_count;
    if (found) totals->spare = found->next;
    totals->chunk_count += may_make;
    unlock(totals);
    return may_make ? new_chunk(totals) : found;
}

static void spare_chunks(pv_totals *totals, chunk *first) {
    for (chunk *next; first; first = next) next = first->next, first->next = totals->spare, totals->spare = first;
}

void pv_totals_leave(pv_totals *totals) {
    lock(totals);
    chunk *spare = totals->spare;
    totals->spare = NULL;
    for (chunk *each = spare; each; each = each->next) totals->chunk_count--;
    unlock(totals);
    for (chunk *next; spare; spare = next) {
        if (totals->holds_pointers) pv_remove_roots(&spare->roots);
        next = spare->next, free(spare);
    }
}

static void open_chunk(writer *writer, chunk *fresh) {
    fresh->next = NULL, fresh->repeats = fresh->word_count = 0;
    *(writer->last ? &writer->last->next : &writer->first) = fresh;
    writer->last = fresh, writer->notes.at = fresh->words, writer->notes.limit = fresh->words + CHUNK_WORDS;
}

static void close_chunk(writer *writer) { writer->last->word_count = (size_t)(writer->notes.at - writer->last->words); }

/* Folding, which needs the turn. */

static void end(pv_totals *totals) {
    STORE(totals->has_ended, true);
    for (chunk *piece; (piece = totals->waiting);) totals->waiting = piece->piece.later, spare_chunks(totals, piece);
}

static bool fold_words(pv_task *task, const pv_job *job, const uint64_t *words, size_t count) {
    pv_folding folding = {words, words + count, NULL};
    if (!count || !job->fold(&folding)) return true;
    pv_totals *totals = task->totals;
    pv_detach_error(folding.error);
    totals->error = folding.error, totals->failed_at = *folding.at >> PV_NOTE_BITS, totals->failed_job = job;
    task->has_failed = true;
    STORE(task->is_stopped, true);
    return false;
}

static __int128 total_of(const step *step) {
    uint64_t bits = 0;
    unsigned unused = 64 - 8 * (unsigned)abs(step->size);
    memcpy(&bits, step->address, (size_t)abs(step->size));
    return step->size < 0 ? (__int128)((int64_t)(bits << unused) >> unused) : (__int128)bits;
}

static __int128 change_by(const step *step, size_t repeats) { return (__int128)step->value * step->sign * (int64_t)repeats; }

static bool cannot_overflow(const chunk *chunk) {
    for (const step *own = chunk->steps; own < chunk->steps + chunk->step_count; own++) {
        __int128 low = total_of(own), high = low, span = (__int128)1 << 8 * abs(own->size), least = own->size < 0 ? -span / 2 : 0;
        for (const step *each = chunk->steps; each < chunk->steps + chunk->step_count; each++) {
            __int128 change = each->address == own->address ? change_by(each, chunk->repeats) : 0;
            *(change < 0 ? &low : &high) += change;
        }
        if (low < least || high >= least + span) return false;
    }
    return true;
}

static bool fold_steps(pv_task *task, const pv_job *job, const chunk *chunk) {
    const step *end = chunk->steps + chunk->step_count;
    if (cannot_overflow(chunk)) {
        for (const step *each = chunk->steps; each < end; each++)
            memcpy(each->address, &(uint64_t){(uint64_t)(total_of(each) + change_by(each, chunk->repeats))}, (size_t)abs(each->size));
        return true;
    }
    for (size_t element = chunk->first_repeated; element < chunk->first_repeated + chunk->repeats; element++) {
        for (const step *each = chunk->steps; each < end; each++) {
            uint64_t words[] = {element << PV_NOTE_BITS | each->note, (uintptr_t)each->address, (uint64_t)each->value};
            if (!fold_words(task, job, words, 3)) return false;
        }
    }
    return true;
}

static bool fold_chunks(pv_task *task, const pv_job *job, const chunk *first) {
    for (const chunk *each = first; each; each = each->next)
        if ((each->repeats && !fold_steps(task, job, each)) || !fold_words(task, job, each->words, each->word_count)) return false;
    return true;
}

/* Whether the threads should go on sharing. These two are called under the lock. */

static void weigh_plain(pv_totals *totals, const struct piece *piece) {
    if (piece->took < SHORTEST_TIMED_NS || piece->end == piece->first) return;
    totals->plain_cost = (double)piece->took / (double)(piece->end - piece->first);
    if (totals->plain_cost > totals->noted_cost) STORE(totals->alone_until, 0);
}

static void weigh_noted(pv_task *task, pv_share *share, const chunk *first, int64_t folding, int64_t now) {
    pv_totals *totals = task->totals;
    const struct piece *piece = &first->piece;
    if (piece->took < SHORTEST_TIMED_NS || piece->end == piece->first) return;
    int64_t work = 0, shared = (piece->took + folding) / task->share_count;
    for (const chunk *each = first; each; each = each->next) work += LIGHT_NS * (int64_t)each->word_count;
    double cost = (double)(shared > folding ? shared : folding) / (double)(piece->end - piece->first);
    bool has_lost = piece->took < work && cost > totals->plain_cost;
    if (!totals->losses || cost < totals->noted_cost) totals->noted_cost = cost;
    totals->losses = has_lost ? totals->losses + 1 : 0;
    if (totals->losses < MOST_LOSSES) return;
    totals->losses = 0;
    STORE(totals->soloist, share);
    STORE(totals->alone_until, now + ALONE_NS);
}

bool pv_totals_rest(pv_task *task, pv_share *share) {
    pv_totals *totals = task->totals;
    bool has_rested = false;
    for (int64_t until; (until = LOAD(totals->alone_until)) && LOAD(totals->soloist) != share && pv_now_ns() < until;) {
        if (LOAD(task->is_stopped) || LOAD(task->next) >= task->count) break;
        pv_sleep_us(NAP_US), has_rested = true;
    }
    return has_rested;
}

/* With the lock, which it gives up. `done` had the turn, and each piece that is waiting for it is folded. */
static void pass_turn(pv_task *task, pv_share *share, struct piece done) {
    pv_totals *totals = task->totals;
    for (chunk *next; !done.has_failed;) {
        STORE(totals->folded, done.end);
        if (!(next = totals->waiting) || next->piece.first != done.end) return unlock(totals);
        done = next->piece, totals->waiting = done.later;
        unlock(totals);
        int64_t before = pv_now_ns();
        done.has_failed |= !fold_chunks(task, done.job, next);
        int64_t after = pv_now_ns();
        lock(totals);
        weigh_noted(task, share, next, after - before, after);
        spare_chunks(totals, next);
    }
    end(totals);
    unlock(totals);
}

static void hand_in(writer *writer) {
    pv_totals *totals = writer->task->totals;
    close_chunk(writer);
    writer->first->piece = writer->piece;
    lock(totals);
    if (writer->is_void || totals->has_ended) {
        spare_chunks(totals, writer->first);
        return unlock(totals);
    }
    chunk **place = &totals->waiting;
    while (*place && (*place)->piece.first < writer->piece.first) place = &(*place)->piece.later;
    writer->first->piece.later = *place, *place = writer->first;
    if (totals->folded != writer->piece.first) return unlock(totals);
    pass_turn(writer->task, writer->share, (struct piece){.end = writer->piece.first});
}

/* Waiting. */

static bool has_turn(const writer *writer) { return LOAD(writer->task->totals->folded) == writer->piece.first; }

/* Ctrl-C goes to the job, past any guard of compiled code that catches. */
static bool is_interrupted(pv_share *share) {
    pv_guard *innermost = pv_local.chain;
    pv_local.chain = &share->guard;
    bool is_stopped = pv_poll();
    pv_local.chain = innermost;
    return is_stopped;
}

/* For the turn, or for the chunk that it gives if it `wants_chunk`. The writer may be void afterwards. */
static chunk *wait_for_turn(writer *writer, bool wants_chunk) {
    for (int64_t began = 0; !writer->is_void;) {
        if (LOAD(writer->task->totals->has_ended)) break;
        if (has_turn(writer)) return NULL;
        chunk *found = wants_chunk ? take_chunk(writer->task) : NULL;
        if (found) return found;
        int64_t now = pv_now_ns();
        if (now - (began ? began : (began = now)) < SPIN_NS) continue;
        if (is_interrupted(writer->share)) {
            STORE(writer->task->is_cancelled, true);
            STORE(writer->task->is_stopped, true);
            lock(writer->task->totals), end(writer->task->totals), unlock(writer->task->totals);
        }
        pv_sleep_us(NAP_US);
    }
    writer->is_void = true;
    return NULL;
}

/* With the turn, or void. */
static void empty(writer *writer) {
    pv_totals *totals = writer->task->totals;
    chunk *first = writer->first;
    close_chunk(writer);
    bool has_failed = !writer->is_void && !fold_chunks(writer->task, writer->piece.job, first);
    lock(totals);
    if (has_failed) end(totals), writer->is_void = true;
    spare_chunks(totals, first->next);
    unlock(totals);
    writer->last = NULL;
    open_chunk(writer, first);
}

void pv_make_room_for_note(void) {
    writer *writer = current;
    chunk *fresh = wait_for_turn(writer, true);
    if (fresh) close_chunk(writer), open_chunk(writer, fresh);
    else empty(writer);
}

bool pv_take_turn(void) {
    writer *writer = current;
    wait_for_turn(writer, false);
    empty(writer);
    return !writer->is_void;
}

void pv_declare_step(uint64_t place, uint64_t note, char *address, int64_t value, int64_t sign, int64_t size, uint64_t is_made) {
    current->steps[place] = (step){note, address, value, (int8_t)(is_made ? sign : 0), (int8_t)size};
    if (place >= current->step_count) current->step_count = place + 1;
}

void pv_repeat_steps(uint64_t count) {
    writer *writer = current;
    size_t declared = writer->step_count, first = (writer->notes.element + (1 << PV_NOTE_BITS)) >> PV_NOTE_BITS;
    writer->step_count = 0, writer->notes.element += count << PV_NOTE_BITS;
    if (!count) return;
    if (writer->last->repeats || writer->notes.at != writer->last->words) pv_make_room_for_note();
    chunk *last = writer->last;
    last->repeats = count, last->first_repeated = first, last->step_count = 0;
    for (size_t i = 0; i < declared; i++)
        if (writer->steps[i].sign) last->steps[last->step_count++] = writer->steps[i];
}

/* Pieces. */

static pv_outcome walk_noting(writer *own, pv_walk *walk) {
    writer *outer = current;
    current = own;
    own->notes.element = (own->piece.first - 1) << PV_NOTE_BITS; /* each element adds one as it starts */
    walk->only_kernel = own->piece.job->noting_kernel;
    pv_outcome outcome = pv_job_walk(own->piece.job, walk);
    walk->only_kernel = NULL;
    if (!outcome && walk->next < walk->end) outcome = pv_take_turn() ? pv_job_walk(own->piece.job, walk) : PV_OVERTAKEN;
    current = outer;
    return outcome;
}

pv_outcome pv_totals_walk(pv_task *task, pv_share *share, const pv_job *job, pv_walk *walk, size_t start) {
    writer writer = {.task = task, .share = share, .piece = {.job = job, .first = start + walk->next}};
    chunk *fresh = wait_for_turn(&writer, true);
    pv_outcome outcome = PV_OVERTAKEN;
    if (!writer.is_void) {
        int64_t began = pv_now_ns();
        if (fresh) open_chunk(&writer, fresh);
        outcome = fresh ? walk_noting(&writer, walk) : pv_job_walk(job, walk);
        writer.piece.end = start + walk->next, writer.piece.has_failed = outcome, writer.piece.took = pv_now_ns() - began;
        if (fresh) hand_in(&writer);
        else lock(task->totals), weigh_plain(task->totals, &writer.piece), pass_turn(task, share, writer.piece);
    }
    return share->guard.failure ? PV_RAISED : outcome;
}
