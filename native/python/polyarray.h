/* A PolyArray has a *run* for each class, in the order in which they came. A run is usually one
 * *piece*: a root Array whose length is how many there are, in an owner with room for more. The room
 * is all zeros.
 *
 * While it is *lent* to a call or a job, nothing moves and nothing is removed. A run that is full gains
 * another piece, and Python's first use afterwards joins them. So native code can hold any element,
 * and reads the runs with no lock. Whoever adds to them then takes the array's own.
 */
#ifndef PV_PYTHON_POLYARRAY_H
#define PV_PYTHON_POLYARRAY_H

#include "convert.h"

#include "../frames.h"

typedef struct Piece {
    struct Piece *next;
    Array *array;
    Py_ssize_t capacity;
} Piece;

typedef struct Run {
    struct Run *next;
    Type *type;
    Py_ssize_t length;
    Piece first, *last;
    uint64_t unviewed_at; /* see lending.c */
} Run;

typedef struct PolyArray {
    PyObject_HEAD
    Type *base;
    Run *runs;
    Py_ssize_t length;
    uint64_t version;
    View *anchor;            /* once it has been lent: a byte that calls pin, and jobs claim, for all of it */
    struct PolyArray *whole; /* if it only stands for another, read-only */
    struct PolyArray *next, **link; /* in the list of all, for a forked child */
    unsigned lock;
} PolyArray;

#define PV_READ(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)
#define PV_PUBLISH(place, value) __atomic_store_n(&(place), (value), __ATOMIC_RELEASE)

#define PV_EACH_RUN(run, self) for (Run *run = PV_READ((self)->runs); run; run = PV_READ(run->next))
#define PV_EACH_PIECE(piece, run) for (Piece *piece = &(run)->first; piece; piece = PV_READ(piece->next))

static inline char *pv_place_in(const Array *array, Py_ssize_t index) { return array->view.address + index * array->stride; }
static inline Py_ssize_t pv_room_in(const Run *run) { return run->last->capacity - run->last->array->length; }

static inline void pv_expire_slices(Run *run) {
    PV_EACH_PIECE(piece, run) PV_PUBLISH(piece->array->version, piece->array->version + 1);
}

/* A run has gained or lost elements at its end. */
static inline void pv_change_length(PolyArray *self, Run *run, Py_ssize_t change) {
    PV_PUBLISH(self->version, self->version + 1);
    PV_PUBLISH(run->last->array->length, run->last->array->length + change);
    PV_PUBLISH(run->length, run->length + change);
    PV_PUBLISH(self->length, self->length + change);
}

/* Its group has all the pieces that hold pointers. */
static inline bool pv_is_anchor(const pv_owner *owner) { return owner->kind == PV_MOVABLE && owner->layout == &pv_byte_type->layout; }

/* A thread remembers the piece that it is walking, until any piece ends. That saves a search under a lock. */
extern uint64_t pv_pieces_ended;

static inline Type *pv_type_of_walked(const pv_thread *thread, const char *address) {
    bool is_there = (uintptr_t)address - thread->walked.start < thread->walked.size;
    return is_there && thread->walked.as_of == PV_READ(pv_pieces_ended) ? thread->walked.type : NULL;
}

/* polyarray.c */

int pv_settle_polyarray(PolyArray *self, bool writes); /* waits for the jobs that share it, and joins pieces */
int pv_wait_for_run(Run *run);
char *pv_add_bytes(PolyArray *self, Type *type, const char *bytes); /* a new element's place, or NULL */

/* lending.c */

void pv_list_polyarray(PolyArray *self);
void pv_unlist_polyarray(PolyArray *self);

void pv_lock_polyarray(PolyArray *self);
static inline void pv_unlock_polyarray(PolyArray *self) { PV_PUBLISH(self->lock, 0); }
bool pv_is_watched_run(Run *run); /* by NumPy, or by a job that walks it */

int pv_lend_polyarray(PolyArray *self, bool writes, Raw *raw, unsigned mode);
PyObject *pv_polyarray_at(PolyArray *self, Type *type);

#endif
