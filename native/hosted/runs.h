/* The part of compiled.h about walking a PolyArray: see classes.h. This needs a `PolyArray` with `runs`, a `Run`
 * with a `next`, a `type`, a `length` and a `first` piece, a `Piece` with a `next`, and start_of, length_of and pieces_ended. */

#define ACQUIRED(place) __atomic_load_n(&(place), __ATOMIC_ACQUIRE)

int64_t pv_count_runs(void *array, int64_t *lengths, int64_t room) {
    int64_t total = 0, *end = lengths + room;
    for (Run *run = ACQUIRED(((PolyArray *)array)->runs); run && lengths < end; run = ACQUIRED(run->next))
        total += *lengths++ = ACQUIRED(run->length);
    return total;
}

void pv_find_stretch(void *array, const int64_t *lengths, int64_t index, pv_stretch *found) {
    Run *run = ACQUIRED(((PolyArray *)array)->runs);
    int64_t first = 0;
    for (; index >= first + *lengths; run = ACQUIRED(run->next)) first += *lengths++;
    int64_t end = first + *lengths, after;
    Piece *piece = &run->first;
    for (; index >= (after = first + length_of(piece)); piece = ACQUIRED(piece->next)) first = after;
    *found = (pv_stretch){start_of(piece), first, after < end ? after : end, (int64_t)run->type->layout.size, run->type};
    pv_thread *thread = pv_this_thread();
    thread->walked.start = (uintptr_t)found->address, thread->walked.size = (uintptr_t)((found->end - first) * found->stride);
    thread->walked.type = run->type, thread->walked.as_of = pieces_ended();
}
