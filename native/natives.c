#include "natives.h"

#include "host.h"
#include "pages.h"

enum {
    LEAST_FREE_PART = 4, /* of a page, for it to be worth a search */
    LONGEST_RUN = 128,
    OWNER_BYTES_AHEAD = 2048,
    RUN_FRAME_BYTES = 256, /* at least those of `fill_run` */
};

bool pv_has_new_natives;

/* Both by slot size, under the heap's lock. */
static pv_page *with_room[PV_SLOT_SIZES], *anyones[PV_SLOT_SIZES];

/* Likewise, for each of `pv_sorts`. */
static struct {
    pv_page *with_room;
    bool is_taken, has_pages, is_busy;
} sorts[PV_SORTS];

/* PV_MIXED if all are taken. A class that has ended may have left its address to another. */
static uint8_t sort_for(const pv_layout *layout, size_t slot_size) {
    int vacant = PV_MIXED;
    for (int sort = PV_SORTS - 1; sort > PV_MIXED; sort--) {
        if (!sorts[sort].is_taken) vacant = sort;
        else if (pv_sorts[sort].layout == layout && pv_sorts[sort].reciprocal == UINT32_MAX / slot_size + 1) return (uint8_t)sort;
    }
    return (uint8_t)vacant;
}

static pv_page *first_of(pv_page **list) {
    pv_page *page = *list;
    if (page) *list = page->next;
    return page;
}

static pv_page *take_page(size_t slot_size, const pv_layout *sole_layout) {
    uint8_t sort = sole_layout ? sort_for(sole_layout, slot_size) : PV_MIXED;
    pv_page *page = first_of(&sorts[sort].with_room);
    sorts[sort].is_busy = true;
    if (page || (page = first_of(&with_room[slot_size / 16]))) return pv_set_sort(page, page->sort == sort ? sort : PV_MIXED), page;
    if (!(page = pv_add_page((uint32_t)slot_size, true)) || sort == PV_MIXED) return page;
    if (!sorts[sort].is_taken) pv_sorts[sort] = (struct pv_sort){sole_layout, (uint32_t)(page->slots - (char *)page), page->reciprocal};
    sorts[sort].is_taken = true;
    return pv_set_sort(page, sort), page;
}

PV_INLINE bool can_be_usual(const pv_page *page, const pv_layout *layout, size_t size) {
    return (page->usual_layout == layout || !page->usual_layout) && size == layout->size && !layout->prefix;
}

/* Of the 64 slots from `first`, those before `end`. */
PV_INLINE uint64_t slots_before(uint32_t first, uint32_t end) { return end - first < 64 ? ~(~0ull << (end - first)) : ~0ull; }

PV_UNCHECKED_INLINE void make_usual(pv_page *page, const pv_layout *layout, uint32_t first, uint32_t end) {
    page->usual_layout = layout;
    PV_ORDER_WRITES();
    for (; first < end; first = (first | 63) + 1) page->usual[first / 64] |= slots_before(first, end) << first % 64;
}

/* The first slot from `slot` that `is_kept`, or is not. `end` if there is none before that. */
PV_UNCHECKED_INLINE uint32_t next_slot(const pv_page *page, bool is_kept, uint32_t slot, uint32_t end) {
    for (; slot < end; slot = (slot | 63) + 1) {
        uint64_t found = (is_kept ? page->kept[slot / 64] : ~page->kept[slot / 64]) >> slot % 64;
        if (found) return (slot += (uint32_t)__builtin_ctzll(found)) < end ? slot : end;
    }
    return end;
}

/* By words, as the compiler would read each owner back to set its bit-fields, and wait for that. */
PV_UNCHECKED_INLINE void record_owners(pv_owner *owner, pv_owner *end, const pv_layout *layout, size_t size) {
    union { pv_owner owner; uint64_t words[6]; } fixed = {{.is_small = true, .is_filed = true, .is_shared = true, .is_native = true}};
    uint64_t now = __atomic_load_n(&pv_clock, __ATOMIC_RELAXED);
    _Static_assert(offsetof(pv_owner, layout) == 8 && offsetof(pv_owner, mark) == 32 && offsetof(pv_owner, shared_at) == 36,
                   "the order of the words below");
    typedef uint64_t __attribute__((may_alias)) word;
    for (; owner < end; owner++) {
        word *words = (word *)owner;
        words[0] = words[2] = 0, words[1] = (uintptr_t)layout, words[3] = fixed.words[3] | size; /* its first bit-field */
        words[4] = now << 32, words[5] = fixed.words[5];
        __builtin_prefetch((char *)owner + OWNER_BYTES_AHEAD, 1);
    }
}

/* Takes free slots that lie in a row: at least one, or it gives NULL, and at most `*count`.
 * The host may be reading the page, so `touched` is written last. */
PV_UNCHECKED_INLINE char *take_slots(pv_page *page, const pv_layout *layout, size_t size, uint32_t *count) {
    if (PV_UNLIKELY(!page)) return NULL;
    uint32_t first = next_slot(page, false, page->touched, page->capacity);
    if (PV_UNLIKELY(first == page->capacity)) return page->touched = first, NULL;
    uint32_t end = next_slot(page, true, first + 1, page->capacity - first < *count ? page->capacity : first + *count);
    record_owners(&page->owners[first], &page->owners[end], layout, size);
    PV_ORDER_WRITES();
    page->touched = end, *count = end - first;
    if (can_be_usual(page, layout, size)) make_usual(page, layout, first, end);
    char *start = page->slots + (size_t)first * page->slot_size;
    PV_UNPOISON(start, (*count - 1) * page->slot_size + size);
    return start;
}

PV_UNCHECKED_READS PV_INLINE char *take_slot(pv_page *page, const pv_layout *layout, size_t size) {
    return take_slots(page, layout, size, &(uint32_t){1});
}

PV_UNCHECKED_READS static char *take_page_and_slot(pv_page **own, size_t slot_size, const pv_layout *layout, size_t size, bool is_alone) {
    pv_page *page = take_page(slot_size, is_alone ? layout : NULL);
    if (!page) return NULL;
    /* Many classes may each fill little of a page, so theirs count as they are filled. */
    if (!is_alone) pv_grow((ptrdiff_t)((page->capacity - page->used) * (slot_size + sizeof(pv_owner))));
    return take_slot(*own = page, layout, size);
}

char *pv_allocate_shared(const pv_layout *layout, size_t size, size_t align) {
    size_t slot_size = pv_slot_size(layout, size, &align);
    __atomic_store_n(&pv_has_new_natives, true, __ATOMIC_RELAXED);
    if (!slot_size) return pv_allocate_large_native(layout, size, align, true);
    pv_heap_lock();
    char *start = take_slot(anyones[slot_size / 16], layout, size);
    if (!start) start = take_page_and_slot(&anyones[slot_size / 16], slot_size, layout, size, false);
    if (start) memset(start, 0, size);
    pv_heap_unlock();
    return start;
}

static void give_up(pv_run *run) {
    for (pv_page *page = pv_page_of(run->next); run->next < run->end; run->next += page->slot_size) {
        uint32_t slot = pv_slot_at(page, run->next);
        page->usual[slot / 64] &= ~(1ull << slot % 64), page->owners[slot].is_filed = false;
    }
    if (run->page) pv_grow((ptrdiff_t)((run->page->capacity - run->page->touched) * (run->page->slot_size + sizeof(pv_owner))));
    *run = (pv_run){0};
}

/* A `run` is to get a page of its own. */
static char *new_from_heap(pv_thread *thread, const pv_layout *layout, size_t size, size_t align, pv_run *run) {
    size_t slot_size = pv_slot_size(layout, size, &align);
    __atomic_store_n(&pv_has_new_natives, true, __ATOMIC_RELAXED);
    if (!slot_size) return pv_allocate_large_native(layout, size, align, false);
    pv_page **own = run ? &run->page : &thread->pages[slot_size / 16];
    if (run && run->layout != layout) give_up(run), run->layout = layout; /* Python may have used it in a pause */
    if (run) pv_grow((ptrdiff_t)(slot_size + sizeof(pv_owner)));
    pv_heap_lock();
    char *start = take_page_and_slot(own, slot_size, layout, size, run);
    pv_heap_unlock();
    if (__atomic_load_n(&pv_growth_allowed, __ATOMIC_RELAXED) < 0) *own = NULL; /* at every chance */
    return start;
}

PV_NOINLINE static char *new_slowly(pv_thread *thread, const pv_layout *layout, size_t size, size_t align, pv_run *run) {
    if (pv_is_collection_due()) pv_scrub_stack(), pv_gate_collect(false), pv_scrub_stack();
    else if (pv_should_pause()) pv_scrub_stack(), pv_gate_pause();
    char *start = new_from_heap(thread, layout, size, align, run);
    if (start || size >> PV_ADDRESS_BITS) return start;
    pv_scrub_stack(), pv_gate_collect(true), pv_scrub_stack();
    return new_from_heap(thread, layout, size, align, run);
}

PV_UNCHECKED_READS char *pv_new_native(pv_thread *thread, const pv_layout *layout, size_t size, size_t align) {
    char *start = take_slot(thread->pages[pv_slot_size(layout, size, &align) / 16], layout, size);
    return PV_LIKELY(start) ? start : new_slowly(thread, layout, size, align, NULL);
}

size_t pv_step_in_run(size_t size, size_t align) { return pv_slot_size(&(pv_layout){.size = size}, size, &align); }

PV_UNCHECKED_READS PV_NOINLINE static char *fill_run(pv_thread *thread, const pv_layout *layout, size_t size, size_t align, pv_run *run) {
    size_t step = pv_slot_size(layout, size, &align);
    uint32_t count = run->next < run->end ? 1 : LONGEST_RUN; /* another layout's stays, or the two would take turns */
    bool is_alone = count > 1 && layout->has_subclass && !layout->prefix;
    if (count > 1 && run->layout != layout) give_up(run), run->layout = layout;
    char *start = take_slots(is_alone ? run->page : thread->pages[step / 16], layout, size, &count);
    if (!start) return new_slowly(thread, layout, size, align, is_alone ? run : NULL);
    if (is_alone) pv_grow((ptrdiff_t)(count * (step + sizeof(pv_owner))));
    if (count > 1) run->next = start + step, run->end = start + count * step;
    return start;
}

/* Registers that `fill_run` saved would show through the gaps in later frames. Each would keep some garbage, so
 * that its page had to be swept and not just freed. */
PV_UNCHECKED_READS PV_NOINLINE static char *after_scrubbing(char *start) {
    char room[RUN_FRAME_BYTES];
    pv_zero(room, sizeof room);
    PV_KEEP_WRITES(room);
    return start;
}

char *pv_new_with_run(pv_thread *thread, const pv_layout *layout, size_t size, size_t align, pv_run *run) {
    return after_scrubbing(fill_run(thread, layout, size, align, run));
}

PV_UNCHECKED_READS char *pv_new_usual_items(pv_thread *thread, const pv_layout *layout, size_t size) {
    pv_run *run = &thread->runs[(uintptr_t)layout * 0x9E3779B97F4A7C15u >> 32 & (PV_RUNS - 1)];
    char *start = run->next;
    if (start == run->end || run->layout != layout) return pv_new_with_run(thread, layout, size, 8, run);
    run->next += pv_page_of(start)->slot_size;
    return start;
}

void pv_take_back_runs(void) {
    for (pv_thread *thread = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE); thread; thread = thread->next)
        for (size_t i = 0; i < PV_RUNS && (!thread->is_late || thread->is_waiting); i++) give_up(&thread->runs[i]);
}

typedef struct {
    uint32_t mark;
    pv_census kept;
} sweep;

/* Those of the 64 slots from `first` that live on. The host keeps what it has met. */
static uint64_t survivors(pv_page *page, uint32_t first) {
    uint64_t alive = page->marked[first / 64];
    uint64_t taken = page->kept[first / 64] | (first < page->touched ? slots_before(first, page->touched) : 0);
    for (uint64_t left = page->is_known ? taken & ~alive : 0; left; left &= left - 1)
        if (page->owners[first + (uint32_t)__builtin_ctzll(left)].group) alive |= left & -left;
    for (uint64_t left = taken & ~alive; left; left &= left - 1)
        PV_POISON(pv_start(&page->owners[first + (uint32_t)__builtin_ctzll(left)]), page->slot_size);
    return alive;
}

static void sweep_page(pv_page *page, void *context) {
    sweep *sweep = context;
    if (!page->is_native) return;
    if (!page->is_known && page->marked_in != sweep->mark) return pv_remove_page(page);
    uint32_t used = 0, known = 0;
    uint64_t any_usual = 0;
    for (size_t i = 0; i < PV_WORDS_FOR_SLOTS; i++) any_usual |= page->usual[i] &= page->is_known ? 0 : page->marked[i];
    if (!any_usual) page->usual_layout = NULL;
    for (uint32_t first = 0; first < page->capacity; first += 64) {
        uint64_t alive = survivors(page, first), *usual = &page->usual[first / 64];
        for (uint64_t left = alive & ~*usual; left; left &= left - 1) {
            const pv_owner *owner = &page->owners[first + (uint32_t)__builtin_ctzll(left)];
            if (!owner->is_filed) {
                alive &= ~(left & -left);
                continue;
            }
            known += !!owner->group;
            if (can_be_usual(page, owner->layout, owner->size)) page->usual_layout = owner->layout, *usual |= left & -left;
        }
        used += (uint32_t)__builtin_popcountll(page->kept[first / 64] = alive);
    }
    if (!used) return pv_remove_page(page);
    sweep->kept.count += used - known, sweep->kept.bytes += (size_t)(used - known) * page->slot_size;
    PV_ORDER_WRITES();
    page->used = used, page->is_known = known, page->touched = 0;
    sorts[page->sort].has_pages = true;
    if ((page->capacity - used) * LEAST_FREE_PART < page->capacity) return;
    pv_page **list = page->sort > PV_MIXED && sorts[page->sort].is_busy ? &sorts[page->sort].with_room : &with_room[page->slot_size / 16];
    page->next = *list, *list = page;
}

pv_census pv_sweep_natives(uint32_t mark) {
    sweep sweep = {.mark = mark};
    memset(with_room, 0, sizeof with_room), memset(anyones, 0, sizeof anyones);
    for (pv_thread *thread = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE); thread; thread = thread->next)
        memset(thread->pages, 0, sizeof thread->pages);
    for (size_t i = 0; i < PV_SORTS; i++) sorts[i].with_room = NULL, sorts[i].has_pages = false;
    pv_each_page(sweep_page, &sweep);
    for (size_t i = 0; i < PV_SORTS; i++) sorts[i].is_taken = sorts[i].has_pages, sorts[i].is_busy = false;
    return sweep.kept;
}
