/* A PolyArray, which here is always as one that has been lent: it grows by pieces, and nothing moves or ends.
 * Any thread reads it with no lock. It grows under the host's. */
#include "library.h"

enum { FIRST_ROOM = 16 };

PV_INLINE char *start_of(const Piece *piece) { return piece->start; }
PV_INLINE int64_t length_of(const Piece *piece) { return __atomic_load_n(&piece->length, __ATOMIC_ACQUIRE); }
PV_INLINE uint64_t pieces_ended(void) { return 0; }

#include "hosted/runs.h"

#define PUBLISH(place, value) __atomic_store_n(&(place), value, __ATOMIC_RELEASE)

/* What is not a native is a root, and lasts until the library is unloaded. */
static void *lasting(pv_owner_kind kind, const Type *type, size_t size, size_t align) {
    char *start;
    return pv_allocate(kind, &type->layout, size, align, &start) ? start : NULL;
}

static Run *run_for(PolyArray *array, Type *type) {
    Run **link = &array->runs, *run;
    while (*link && (*link)->type != type) link = &(*link)->next;
    if (*link || !(run = lasting(PV_ALLOCATED, &pv_byte, sizeof *run, _Alignof(Run)))) return *link;
    run->type = type, run->last = &run->first;
    return PUBLISH(*link, run), run;
}

static bool add_piece(Run *run) {
    int64_t room = run->length + FIRST_ROOM;
    Piece *piece = lasting(PV_ALLOCATED, &pv_byte, sizeof *piece, _Alignof(Piece));
    if (!piece || !(piece->start = lasting(PV_MOVABLE, run->type, room * run->type->layout.size, run->type->align))) return false;
    piece->capacity = room;
    PUBLISH(run->last->next, piece);
    return (run->last = piece);
}

typedef struct {
    PolyArray *array;
    Type *type;
    const char *bytes;
    char *place;
} addition;

static void add(void *context) {
    addition *added = context;
    Run *run = run_for(added->array, added->type);
    if (!run || (run->last->length == run->last->capacity && !add_piece(run))) return;
    size_t size = run->type->layout.size;
    added->place = memcpy(run->last->start + run->last->length * size, added->bytes, size);
    PUBLISH(run->last->length, run->last->length + 1);
    PUBLISH(run->length, run->length + 1);
    PUBLISH(added->array->length, added->array->length + 1);
}

pv_error *pv_append_element(void *array, void *type, const char *bytes, char **place) {
    addition added = {array, type, bytes};
    pv_visit(add, &added);
    return (*place = added.place) ? NULL : pv_no_memory_error();
}
