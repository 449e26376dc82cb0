/* A PolyArray as an argument, and what compiled code does with it. polyarray.h has the rules. */
#include "polyarray.h"

#include "code.h"

enum { MOST_SPINS = 1000 };

void pv_lock_polyarray(PolyArray *self) {
    for (int spins = 0; __atomic_exchange_n(&self->lock, 1, __ATOMIC_ACQUIRE); spins++)
        if (spins > MOST_SPINS) pv_sleep_us(1);
}

PV_UNCHECKED_READS bool pv_is_watched_run(Run *run) {
    PV_EACH_PIECE(piece, run)
        if (piece->array->view.owner->exports || piece->array->walkers) return true;
    return false;
}

/* In a forked child, the calls of other threads never return. */

static PolyArray *all;

void pv_list_polyarray(PolyArray *self) {
    if ((self->next = all)) all->link = &self->next;
    *(self->link = &all) = self;
}

void pv_unlist_polyarray(PolyArray *self) {
    if (self->link && (*self->link = self->next)) self->next->link = self->link;
}

/* One of them was in the middle of an append, which counts if its piece does. */
static void recount(PolyArray *self) {
    self->length = 0;
    PV_EACH_RUN(run, self) {
        Array *last = run->last->array;
        if (pv_room_in(run)) memset(pv_place_in(last, last->length), 0, (size_t)last->stride);
        run->length = 0;
        PV_EACH_PIECE(piece, run) run->length += piece->array->length;
        self->length += run->length;
    }
    pv_unlock_polyarray(self);
}

static void keep_only_jobs_pins(Array *root) { root->view.owner->pins = root->jobs; }

/* A pin does not say whose it is, so those that may be this thread's stay. A plain call pins a piece with no record. */
static void take_back_loans(void) {
    for (PolyArray *self = all; self; self = self->next) {
        if (self->lock) recount(self);
        if (pv_local.movable_pins) continue;
        if (self->anchor) keep_only_jobs_pins((Array *)self->anchor);
        if (pv_local.callee) continue;
        PV_EACH_RUN(run, self)
            PV_EACH_PIECE(piece, run) keep_only_jobs_pins(piece->array);
    }
}

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, take_back_loans); }

/* To C and back. */

static int lend_runs(PolyArray *self, bool writes, unsigned mode) {
    PV_EACH_RUN(run, self) {
        if (writes && !(mode & PV_NO_WAIT) && pv_wait_for_run(run)) return -1;
        PV_PUBLISH(run->unviewed_at, 0);
        PV_EACH_PIECE(piece, run) {
            if (pv_lend(&piece->array->view, writes, mode)) return -1;
            if (run->type->layout.pointer_count) pv_link(self->anchor->owner, piece->array->view.owner);
        }
    }
    return 0;
}

int pv_lend_polyarray(PolyArray *self, bool writes, Raw *raw, unsigned mode) {
    if (self->whole && writes) return pv_refuse("read_only_polyarray", "()");
    if (self->whole) self = self->whole;
    raw->words[0] = (uintptr_t)self, raw->writes = writes;
    if (mode & PV_IS_FOR_PYTHON) return 0;
    pv_begin_atomic();
    if (!self->anchor) self->anchor = pv_new(pv_byte_type, 1, PV_MOVABLE);
    pv_end_atomic();
    if (!self->anchor || (!(mode & PV_NO_WAIT) && pv_settle_polyarray(self, writes))) return -1;
    pv_pin_for_c(raw->owner = self->anchor->owner), pv_local.movable_pins++;
    raw->object = (PyObject *)self->anchor;
    return lend_runs(self, writes, mode) ? pv_release(raw), -1 : 0;
}

PyObject *pv_polyarray_at(PolyArray *self, Type *type) {
    if (!self) return PV_REFUSE_NULL("null", "(O)", type);
    if (!type->is_const) return Py_NewRef(self);
    PolyArray *twin = (PolyArray *)Py_TYPE(self)->tp_alloc(Py_TYPE(self), 0);
    if (twin) twin->whole = (PolyArray *)Py_NewRef(self), twin->base = (Type *)Py_NewRef(self->base);
    return (PyObject *)twin;
}

/* For compiled code. */

const size_t pv_polyarray_length_offset = offsetof(PolyArray, length);

char *pv_anchor_of(void *array) { return array ? ((PolyArray *)array)->anchor->address : NULL; }

PV_INLINE char *start_of(const Piece *piece) { return piece->array->view.address; }
PV_INLINE int64_t length_of(const Piece *piece) { return PV_READ(piece->array->length); }
PV_INLINE uint64_t pieces_ended(void) { return PV_READ(pv_pieces_ended); }

#include "../hosted/runs.h"

typedef struct {
    PolyArray *array;
    Type *type;
    const char *bytes;
    char **place;
    pv_error *error;
} addition;

static void add_in_python(void *context) {
    addition *added = context;
    if (!(*added->place = pv_add_bytes(added->array, added->type, added->bytes))) added->error = pv_new_error(pv_take_exception(), false);
}

/* False if one forbids that. A caller makes no new one until it lends the array again, or Python is visited. */
PV_INLINE bool end_views(Run *run) {
    uint64_t now = __atomic_load_n(&pv_visits, __ATOMIC_RELAXED) + 1;
    if (PV_LIKELY(PV_READ(run->unviewed_at) == now)) return true;
    if (pv_is_watched_run(run)) return false;
    pv_expire_slices(run);
    return PV_PUBLISH(run->unviewed_at, now), true;
}

pv_error *pv_append_element(void *array, void *type, const char *bytes, char **place) {
    PolyArray *self = array;
    Run *run = PV_READ(self->runs);
    while (run && run->type != type) run = PV_READ(run->next);
    if (run) {
        pv_lock_polyarray(self);
        bool fits = pv_room_in(run) && end_views(run);
        if (fits) {
            Array *last = run->last->array;
            memcpy(*place = pv_place_in(last, last->length), bytes, (size_t)last->stride);
            pv_change_length(self, run, 1);
        }
        pv_unlock_polyarray(self);
        if (fits) return NULL;
    }
    addition added = {self, type, bytes, place, NULL};
    return pv_visit(add_in_python, &added) ? added.error : pv_new_error(NULL, true);
}
