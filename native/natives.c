#include "natives.h"

#include "host.h"
#include "pages.h"

enum {
    LEAST_FREE_PART = 8, /* of a page, for it to be worth a search */
    LONGEST_RUN = 128,
};

bool pv_has_new_natives;

/* Both by slot size, under the heap's lock. */
static pv_page *with_room[PV_SLOT_SIZES], *anyones[PV_SLOT_SIZES];

/* Takes free slots that lie in a row: at least one, or it gives NULL, and at most `*count`.
 * The host may be reading the page, and clearing `is_filed`. So that is written last. */
PV_UNCHECKED_INLINE char *take_slots(pv_page *page, const pv_layout *layout, size_t size, uint32_t *count) {
    if (PV_UNLIKELY(!page)) return NULL;
    uint32_t first = page->cursor, touched = page->touched;
    while (first < touched && page->owners[first].is_filed) first++;
    if (PV_UNLIKELY(first == page->capacity)) return page->cursor = first, NULL;
    uint32_t index = first, end = page->capacity - first < *count ? page->capacity : first + *count;
    const size_t flags = offsetof(pv_owner, group) + sizeof(pv_group *), rest = offsetof(pv_owner, mark);
    const pv_owner fresh = {.layout = layout, .size = size, .is_small = true, .is_filed = true, .is_shared = true, .is_native = true,
                            .shared_at = __atomic_load_n(&pv_clock, __ATOMIC_RELAXED)};
    for (; index < end && index < touched && !page->owners[index].is_filed; index++) {
        char *owner = (char *)&page->owners[index];
        memcpy(owner, &fresh, flags), memcpy(owner + rest, (char *)&fresh + rest, sizeof fresh - rest);
        PV_ORDER_WRITES();
        memcpy(owner + flags, (char *)&fresh + flags, rest - flags);
    }
    if (index >= touched) {
        for (; index < end; index++) page->owners[index] = fresh;
        PV_ORDER_WRITES();
        page->touched = index;
    }
    page->cursor = index, *count = index - first;
    char *start = page->slots + (size_t)first * page->slot_size;
    PV_UNPOISON(start, (*count - 1) * page->slot_size + size);
    return start;
}

PV_UNCHECKED_READS PV_INLINE char *take_slot(pv_page *page, const pv_layout *layout, size_t size) {
    return take_slots(page, layout, size, &(uint32_t){1});
}

PV_UNCHECKED_READS static char *take_page_and_slot(pv_page **own, size_t slot_size, const pv_layout *layout, size_t size) {
    pv_page *page = with_room[slot_size / 16];
    if (page) with_room[slot_size / 16] = page->next;
    else if (!(page = pv_add_page((uint32_t)slot_size, true))) return NULL;
    pv_grow((ptrdiff_t)((page->capacity - page->used) * (slot_size + sizeof(pv_owner))));
    return take_slot(*own = page, layout, size);
}

char *pv_allocate_shared(const pv_layout *layout, size_t size, size_t align) {
    size_t slot_size = pv_slot_size(layout, size, &align);
    __atomic_store_n(&pv_has_new_natives, true, __ATOMIC_RELAXED);
    if (!slot_size) return pv_allocate_large_native(layout, size, align, true);
    pv_heap_lock();
    char *start = take_slot(anyones[slot_size / 16], layout, size);
    if (!start) start = take_page_and_slot(&anyones[slot_size / 16], slot_size, layout, size);
    if (start) memset(start, 0, size);
    pv_heap_unlock();
    return start;
}

static char *new_from_heap(pv_thread *thread, const pv_layout *layout, size_t size, size_t align) {
    size_t slot_size = pv_slot_size(layout, size, &align);
    __atomic_store_n(&pv_has_new_natives, true, __ATOMIC_RELAXED);
    if (!slot_size) return pv_allocate_large_native(layout, size, align, false);
    pv_heap_lock();
    char *start = take_page_and_slot(&thread->pages[slot_size / 16], slot_size, layout, size);
    pv_heap_unlock();
    if (__atomic_load_n(&pv_growth_allowed, __ATOMIC_RELAXED) < 0) thread->pages[slot_size / 16] = NULL; /* at every chance */
    return start;
}

PV_NOINLINE static char *new_slowly(pv_thread *thread, const pv_layout *layout, size_t size, size_t align) {
    if (pv_is_collection_due()) pv_scrub_stack(), pv_gate_collect(false), pv_scrub_stack();
    else if (pv_should_pause()) pv_scrub_stack(), pv_gate_pause();
    char *start = new_from_heap(thread, layout, size, align);
    if (start || size >> PV_ADDRESS_BITS) return start;
    pv_scrub_stack(), pv_gate_collect(true), pv_scrub_stack();
    return new_from_heap(thread, layout, size, align);
}

PV_UNCHECKED_READS char *pv_new_native(pv_thread *thread, const pv_layout *layout, size_t size, size_t align) {
    char *start = take_slot(thread->pages[pv_slot_size(layout, size, &align) / 16], layout, size);
    return PV_LIKELY(start) ? start : new_slowly(thread, layout, size, align);
}

size_t pv_step_in_run(size_t size, size_t align) { return pv_slot_size(&(pv_layout){.size = size}, size, &align); }

static void give_up(pv_run *run) {
    for (; run->next < run->end; run->next += pv_page_of(run->next)->slot_size) pv_find_in_page(run->next)->is_filed = false;
    *run = (pv_run){0};
}

PV_UNCHECKED_READS PV_INLINE char *fill_run(pv_thread *thread, const pv_layout *layout, size_t size, size_t align, pv_run *run) {
    size_t step = pv_slot_size(layout, size, &align);
    uint32_t count = run->next < run->end ? 1 : LONGEST_RUN; /* another layout's stays, or the two would take turns */
    char *start = take_slots(thread->pages[step / 16], layout, size, &count);
    if (!start) return new_slowly(thread, layout, size, align);
    if (count > 1) *run = (pv_run){start + step, start + count * step, layout};
    return start;
}

PV_UNCHECKED_READS char *pv_new_with_run(pv_thread *thread, const pv_layout *layout, size_t size, size_t align, pv_run *run) {
    return fill_run(thread, layout, size, align, run);
}

PV_UNCHECKED_READS char *pv_new_usual_items(pv_thread *thread, const pv_layout *layout, size_t size) {
    pv_run *run = &thread->runs[(uintptr_t)layout * 0x9E3779B97F4A7C15u >> 32 & (PV_RUNS - 1)];
    char *start = run->next;
    if (start == run->end || run->layout != layout) return fill_run(thread, layout, size, 8, run);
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

static void sweep_page(pv_page *page, void *context) {
    sweep *sweep = context;
    if (!page->is_native) return;
    uint32_t used = 0, known = 0, end = page->is_known || page->marked_in == sweep->mark ? page->touched : 0;
    for (pv_owner *owner = page->owners; owner < page->owners + end; owner++) {
        if (!owner->is_filed) continue;
        if (owner->group || owner->mark == sweep->mark) used++, known += !!owner->group;
        else owner->is_filed = false, PV_POISON(pv_start(owner), page->slot_size);
    }
    if (!used) return pv_remove_page(page);
    sweep->kept.count += used - known, sweep->kept.bytes += (size_t)(used - known) * page->slot_size;
    page->used = used, page->is_known = known, page->cursor = 0;
    if ((page->capacity - used) * LEAST_FREE_PART < page->capacity) return;
    page->next = with_room[page->slot_size / 16], with_room[page->slot_size / 16] = page;
}

pv_census pv_sweep_natives(uint32_t mark) {
    sweep sweep = {.mark = mark};
    memset(with_room, 0, sizeof with_room), memset(anyones, 0, sizeof anyones);
    for (pv_thread *thread = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE); thread; thread = thread->next)
        memset(thread->pages, 0, sizeof thread->pages);
    pv_each_page(sweep_page, &sweep);
    return sweep.kept;
}
