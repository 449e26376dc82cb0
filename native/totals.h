/* A parallel task's additions to the memory that its elements share.
 *
 * A *piece* is the elements of one job that a thread has in hand. It has *the turn* once all earlier
 * pieces are *folded*, and only then may it touch the totals. A piece that starts with the turn runs the
 * job as it is. Any other runs a kernel that writes a *note* in place of each addition, and whoever
 * brings the turn to it makes those additions, in order. Nothing is folded after a failure.
 *
 * Notes lie in a bounded number of chunks. A thread that finds none free waits for one, or for its turn.
 */
#ifndef PV_TOTALS_H
#define PV_TOTALS_H

#include "job.h"

/* cdef: begin */
/* A note is a word with its element above its number, and then its values, a word each. */
#define PV_NOTE_BITS 16
#define PV_LONGEST_NOTE 256
#define PV_MOST_STEPS 16

typedef struct pv_notes { uint64_t *at, *limit, element; } pv_notes;

/* What a job's `fold` is given. It returns 1 with `at` on the note that has raised. */
typedef struct pv_folding { const uint64_t *at, *end; void *error; } pv_folding;

struct pv_share;

typedef struct pv_totals {
    bool holds_pointers; /* so that the mark pass must search its chunks */

    /* Read these once the task has finished. */
    void *error; /* of a fold: a pv_error of the job's code, which the reader then owns */
    size_t failed_at;
    const pv_job *failed_job;

    size_t folded; /* the first element of the piece that has the turn */
    bool has_ended, is_locked;
    struct pv_chunk *waiting, *spare; /* whole pieces, by their first chunks and in order */
    size_t chunk_count;

    /* Where noting costs more than the other threads save, they rest. Costs are in ns an element. */
    int64_t alone_until;
    struct pv_share *soloist;
    double plain_cost, noted_cost;
    unsigned losses;
} pv_totals;

/* For the kernel that notes. */
pv_notes *pv_current_notes(void);
void pv_make_room_for_note(void); /* once `at` has reached `limit` */

/* Before code that may touch the totals by itself. False if an earlier element has failed. */
bool pv_take_turn(void);

/* Vector code adds the same integers for each element. It declares each such step, which counts if it
 * `is_made`, and afterwards how many elements it has done. A `size` is negative for a signed total. */
void pv_declare_step(uint64_t place, uint64_t note, char *address, int64_t value, int64_t sign, int64_t size, uint64_t is_made);
void pv_repeat_steps(uint64_t count);
/* cdef: end */

struct pv_task;

/* As pv_job_walk, for a job whose first element is the task's `start`. */
pv_outcome pv_totals_walk(struct pv_task *task, struct pv_share *share, const pv_job *job, pv_walk *walk, size_t start);

/* Before a thread takes more elements. Whether it has rested. */
bool pv_totals_rest(struct pv_task *task, struct pv_share *share);

/* When it has no more to take. */
void pv_totals_leave(pv_totals *totals);

#endif
