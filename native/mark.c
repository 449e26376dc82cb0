#include "mark.h"

#include <stdlib.h>

#include "natives.h"
#include "pages.h"
#include "raised.h"

bool pv_list_grow(pv_list *list) {
    size_t capacity = 2 * list->capacity + 64;
    void **items = list->has_failed ? NULL : realloc(list->items, capacity * sizeof *items);
    if (items) list->items = items, list->capacity = capacity;
    return !(list->has_failed = !items);
}

static void clear_mark(pv_owner *owner, void *unused) { (void)unused, owner->mark = 0; }

uint32_t pv_new_mark(void) {
    static uint32_t last;
    if ((last += 2)) return last;
    pv_heap_lock();
    pv_each_owner(clear_mark, NULL);
    pv_heap_unlock();
    return last = 2;
}

static void clear_marked(pv_page *page, void *unused) {
    if ((void)unused, page->is_native) memset(page->marked, 0, sizeof page->marked);
}

void pv_begin_marking(pv_pass *pass, void (*share)(pv_owner *)) {
    *pass = (pv_pass){.mark = pv_new_mark(), .share = share};
    pv_stop_threads();
    pv_heap_lock();
    pv_take_back_runs();
    pv_each_page(clear_marked, NULL);
    pv_rewind_clock();
}

void pv_end_marking(pv_pass *pass) {
    pv_heap_unlock();
    pv_resume_threads();
    free(pass->pending.items), free(pass->addresses.items);
}

PV_INLINE void set_mark(pv_owner *owner, uint32_t mark) {
    owner->mark = mark;
    if (!owner->is_small || !owner->is_native) return;
    pv_page *page = pv_page_of(owner);
    size_t slot = (size_t)(owner - page->owners);
    page->marked[slot / 64] |= 1ull << slot % 64, page->marked_in = mark;
}

void pv_mark(pv_pass *pass, pv_owner *owner) {
    if (owner->mark == pass->mark) return;
    set_mark(owner, pass->mark);
    pv_mark_targets(pass, owner);
}

/* Shares, links and marks a target. True if its own pointers are still to be followed. */
PV_INLINE bool reach(pv_pass *pass, pv_owner *holder, pv_owner *target, bool *has_joined_natives) {
    if (PV_UNLIKELY(!target->is_native || !*has_joined_natives)) {
        if (!target->is_shared) pass->share(target);
        pv_link(holder, target);
        *has_joined_natives |= target->is_native;
    }
    if (target->mark == pass->mark) return false;
    set_mark(target, pass->mark);
    return target->layout->pointer_count;
}

enum { STEPS_AHEAD = 24, BYTES_AHEAD = 2048, FETCHES = 16, MOST_ADDRESSES = 1024 };

PV_INLINE bool is_small_struct(const pv_owner *owner) { return owner->is_small && owner->size == owner->layout->size; }

PV_INLINE bool has_one_pointer(const pv_owner *owner) { return owner->layout->pointer_count == 1 && is_small_struct(owner); }

/* What is known of the next struct mostly follows from the last, or from the pointer to it. To be told so
 * by a branch, the processor need not wait for its owner. */
PV_INLINE void *guessing(const void *guess, const void *truth) {
    const void *same = guess;
    PV_HIDE_VALUE(same);
    if (PV_LIKELY(same == truth)) return (void *)guess;
    PV_KEEP_WRITES(truth); /* or this becomes a conditional move, which waits */
    return (void *)truth;
}

PV_INLINE bool is_in_native_page(const char *address) { return pv_is_in_page(address) && pv_page_of(address)->is_native; }

/* The address is in a page. */
PV_INLINE bool is_usual(const char *address) {
    const pv_page *page = pv_page_of(address);
    return !page->is_known && address >= page->slots && pv_has_slot(page->usual, pv_slot_at(page, address));
}

/* Marks a chain of usual structs that have one pointer, as far as it stays in their page, and gives the last.
 * One that was built in one go takes the pages in a row, so meanwhile this fetches the one `beyond`. */
PV_NOINLINE static char *mark_chain_in_page(pv_page *page, char *start, uintptr_t beyond, size_t *work) {
    const size_t offset = page->usual_layout->pointers->offset, slot_size = page->slot_size, reciprocal = page->reciprocal;
    const uintptr_t slots = (uintptr_t)page->slots, room = page->capacity * slot_size;
    uintptr_t fetched = beyond + slots % PV_PAGE_SIZE, end = beyond + PV_PAGE_SIZE;
    size_t steps = 0;
    for (;; steps++, fetched += 2 * PV_CACHE_LINE) {
        char *next = pv_read_pointer(start + offset);
        size_t distance = (uintptr_t)next - slots, slot = distance * reciprocal >> 32;
        if (distance >= room || slot * slot_size != distance || !pv_has_slot(page->usual, slot) || pv_has_slot(page->marked, slot)) break;
        page->marked[slot / 64] |= 1ull << slot % 64, start = next;
        if (fetched < end) __builtin_prefetch((void *)fetched), __builtin_prefetch((void *)(fetched + PV_CACHE_LINE));
    }
    for (; steps >= STEPS_AHEAD && fetched < end; fetched += PV_CACHE_LINE) __builtin_prefetch((void *)fetched);
    for (size_t at = 0; steps >= STEPS_AHEAD && at < offsetof(pv_page, kept); at += PV_CACHE_LINE) __builtin_prefetch((void *)(beyond + at));
    return *work += steps * page->usual_layout->size, start;
}

/* With nothing else to fetch meanwhile, it `goes_on` down a chain. */
PV_INLINE void mark_from_usual(pv_pass *pass, char *address, bool goes_on) {
    size_t work = 0;
    for (pv_page *page, *last = NULL;; last = page) {
        page = pv_page_of(address);
        uint32_t slot = pv_slot_at(page, address);
        if (pv_has_slot(page->marked, slot)) break;
        page->marked[slot / 64] |= 1ull << slot % 64, page->marked_in = pass->mark;
        PV_FENCE_IF_WEAK(__ATOMIC_ACQUIRE); /* a late thread may have just begun the page */
        const pv_layout *layout = page->usual_layout;
        char *start = guessing(address, page->slots + (size_t)slot * page->slot_size), *next = NULL;
        if (goes_on && layout->pointer_count == 1 && page != last)
            start = mark_chain_in_page(page, start, (uintptr_t)page + (uintptr_t)(page < last ? -PV_PAGE_SIZE : PV_PAGE_SIZE), &pass->work);
        bool needs_links = false;
        for (const struct pv_pointer *pointer = layout->pointers, *end = pointer + layout->pointer_count; pointer < end; pointer++) {
            if (!(address = pv_read_pointer(start + pointer->offset))) continue;
            if (!is_in_native_page(address)) {
                needs_links = true;
                continue;
            }
            if (next) pv_list_add(&pass->addresses, next), goes_on = false;
            next = address;
        }
        if (needs_links) pv_list_add(&pass->pending, &page->owners[pv_slot_at(page, start)]);
        else if (layout->pointer_count) work += layout->size;
        if (!(address = next)) break;
        /* A chain that was built in one go runs one way through each page, in steps of a few slots. */
        uintptr_t ahead = (uintptr_t)next + (uintptr_t)(next < start ? -BYTES_AHEAD : BYTES_AHEAD);
        if (goes_on) __builtin_prefetch((void *)ahead), __builtin_prefetch((void *)(ahead ^ PV_CACHE_LINE));
        if (goes_on && is_usual(next)) continue;
        pv_list_add(&pass->addresses, next);
        break;
    }
    pass->work += work;
}

/* Most owners are one small struct. The last that each leads to is next. */
PV_INLINE void mark_from_struct(pv_pass *pass, pv_owner *owner, char *start) {
    const pv_layout *layout = owner->layout;
    for (size_t work = 0;;) {
        bool has_joined_natives = owner->is_native;
        pv_owner *next = NULL;
        char *next_address = NULL;
        work += layout->pointer_count ? layout->size : 0;
        for (const struct pv_pointer *pointer = layout->pointers, *end = pointer + layout->pointer_count; pointer < end; pointer++) {
            char *address = pv_read_pointer(start + pointer->offset);
            if (has_joined_natives && pv_is_in_page(address) && is_usual(address)) {
                pv_list_add(&pass->addresses, address);
                continue;
            }
            pv_owner *target = address ? pv_target_at(address, pv_extent(pointer, start + pointer->offset)) : NULL;
            if (!target || !reach(pass, owner, target, &has_joined_natives)) continue;
            if (next) pv_list_add(&pass->pending, next);
            next = NULL;
            if (is_small_struct(target)) next = target, next_address = address;
            else pv_list_add(&pass->pending, target);
        }
        if (!next) return (void)(pass->work += work);
        /* A chain that was built in one go lies in even steps. */
        __builtin_prefetch((void *)((uintptr_t)next + STEPS_AHEAD * ((uintptr_t)next - (uintptr_t)owner)), 1);
        owner = next, layout = guessing(layout, next->layout), start = guessing(next_address, pv_start(next));
    }
}

/* A pointer from one native to another needs no link, so it can wait for its target's owner to be fetched. */
PV_INLINE void scan(pv_pass *pass, pv_owner *owner, void (*catch_up)(pv_pass *)) {
    bool has_joined_natives = owner->is_native;
    if (owner->layout->pointer_count) pass->work += owner->size;
    PV_EACH_POINTER_OF(pointer, location, owner) {
        char *address = pv_read_pointer(location);
        if (address && has_joined_natives && is_in_native_page(address)) {
            pv_list_add(&pass->addresses, address);
            if (catch_up && pass->addresses.count > MOST_ADDRESSES) catch_up(pass);
            continue;
        }
        pv_owner *target = address ? pv_target_at(address, pv_extent(pointer, location)) : NULL;
        if (!target || !reach(pass, owner, target, &has_joined_natives)) continue;
        if (catch_up && is_small_struct(target)) mark_from_struct(pass, target, pv_start(target));
        else pv_list_add(&pass->pending, target);
    }
}

static void follow_addresses(pv_pass *pass) {
    char *fetching[FETCHES];
    for (size_t first = 0, end = 0; first < end || pass->addresses.count;) {
        while (end - first < FETCHES && pass->addresses.count) {
            char *address = fetching[end++ % FETCHES] = pass->addresses.items[--pass->addresses.count];
            const pv_page *page = pv_page_of(address);
            const pv_owner *owner = &page->owners[(uint64_t)(uint16_t)(address - page->slots) * page->reciprocal >> 32];
            __builtin_prefetch(address);
            if (!is_usual(address)) __builtin_prefetch(&owner->layout), __builtin_prefetch(&owner->mark, 1);
        }
        char *address = fetching[first++ % FETCHES];
        bool is_last = first == end && !pass->addresses.count;
        if (is_usual(address)) {
            mark_from_usual(pass, address, is_last);
            continue;
        }
        pv_owner *target = pv_find_in_page(address);
        if (!target || target->mark == pass->mark) continue;
        set_mark(target, pass->mark);
        if (is_last && has_one_pointer(target)) mark_from_struct(pass, target, pv_start(target));
        else scan(pass, target, NULL);
    }
    pass->pending.has_failed |= pass->addresses.has_failed;
}

void pv_mark_targets(pv_pass *pass, pv_owner *owner) {
    for (;; owner = pass->pending.items[--pass->pending.count]) {
        if (owner->is_native ? has_one_pointer(owner) : is_small_struct(owner)) mark_from_struct(pass, owner, pv_start(owner));
        else scan(pass, owner, follow_addresses);
        if (pass->pending.count) continue;
        if (pass->addresses.count || pass->addresses.has_failed) follow_addresses(pass);
        if (!pass->pending.count) return;
    }
}

/* Any word may be an address. A loop's last pointer is just past its array. */
static void mark_words(pv_pass *pass, const char *low, const char *high) {
    for (const char *place = low; place + sizeof(char *) <= high; place += sizeof(char *)) {
        uintptr_t word = (uintptr_t)pv_read_pointer(place);
        if (!word) continue;
        pv_owner *owner = pv_find((char *)word, 1);
        if (owner || (owner = pv_find((char *)(word - 1), 1))) pv_mark(pass, owner);
    }
}

static pv_roots *root_ranges;

void pv_add_roots(pv_roots *roots, const void *start, size_t size) {
    pv_heap_lock();
    *roots = (pv_roots){root_ranges, &root_ranges, start, size};
    if (root_ranges) root_ranges->link = &roots->next;
    root_ranges = roots;
    pv_heap_unlock();
}

void pv_remove_roots(pv_roots *roots) {
    pv_heap_lock();
    if ((*roots->link = roots->next)) roots->next->link = roots->link;
    pv_heap_unlock();
}

typedef struct {
    pv_pass *pass;
    pv_list held; /* listed before any is marked, as marking joins groups */
    bool holds_groups, holds_everything;
} holding;

/* Keeps the members of a group that were shared by the time `until`. Code that `is_new` since the last
 * pass cannot have what was unreachable then. Or threads that take turns would keep garbage for ever. */
static void hold(holding *holding, pv_group **member, uint32_t until, bool is_new) {
    if (!*member) return;
    pv_group *group = pv_whole_group(member);
    if (group->held_in != holding->pass->mark) group->held_until = 0, group->is_long_held = false;
    if (until > group->held_until) group->held_until = until;
    group->is_long_held |= !is_new || !holding->pass->has_host_roots;
    group->held_in = holding->pass->mark;
    holding->holds_groups = true;
}

static void hold_for_late_thread(holding *holding, pv_thread *thread) {
    size_t count = __atomic_load_n(&thread->root_count, __ATOMIC_ACQUIRE);
    uint32_t until = thread->is_waiting ? thread->held_until : UINT32_MAX;
    holding->pass->spares_natives |= !thread->is_waiting; /* it may be making more */
    holding->holds_everything |= count > PV_MOST_ROOTS;
    hold(holding, &thread->received, until, false);
    hold(holding, &pv_foreign_group, until, false);
    hold(holding, pv_group_of_natives(), until, false);
    for (size_t i = 0; i < count && i < PV_MOST_ROOTS; i++) {
        pv_owner *owner = pv_find(__atomic_load_n(&thread->roots[i], __ATOMIC_RELAXED), 1);
        if (!owner) continue;
        pv_group_of(owner);
        hold(holding, &owner->group, until, false);
    }
}

static void note_if_held(pv_owner *owner, void *context) {
    holding *holding = context;
    bool is_unreachable = owner->is_shared && !pv_has_mark(owner, holding->pass->mark);
    pv_group *group = !is_unreachable ? NULL : owner->group ? pv_group_of(owner) : owner->is_native ? pv_native_group : NULL;
    bool is_held = group && group->held_in == holding->pass->mark && owner->shared_at <= group->held_until &&
                   (group->is_long_held || !owner->was_unreachable);
    if (is_unreachable && (is_held || (holding->holds_everything && !(owner->is_native && group->held_until < owner->shared_at)))) pv_list_add(&holding->held, owner);
    if (holding->pass->has_host_roots && owner->was_unreachable != is_held) owner->was_unreachable = is_held;
}

void pv_mark_native_roots(pv_pass *pass) {
    holding holding = {.pass = pass};
    pv_thread *threads = __atomic_load_n(&pv_threads, __ATOMIC_ACQUIRE);
    for (pv_thread *thread = threads; thread; thread = thread->next) {
        if (thread->is_late) hold_for_late_thread(&holding, thread);
        for (pv_pause *pause = __atomic_load_n(&thread->pauses, __ATOMIC_ACQUIRE); pause; pause = pause->outer)
            if (pause->call) pause->call->is_paused = true;
    }
    /* C that is running may have read a pointer that was stored just after it began. */
    for (pv_native_call *call = pv_native_calls; call; call = call->next) {
        if (call->shows_all) continue;
        bool is_new = !call->first_seen_at;
        if (is_new) call->first_seen_at = pv_tick();
        hold(&holding, &call->group, call->is_paused ? call->began_at : call->first_seen_at, is_new);
        call->is_paused = false;
    }
    if (holding.holds_groups) {
        bool holds_natives = pv_whole_group(pv_group_of_natives())->held_in == pass->mark;
        (holds_natives ? pv_each_owner : pv_each_known_owner)(note_if_held, &holding);
        pass->pending.has_failed |= holding.held.has_failed;
        pass->held_count = holding.held.count;
        for (size_t i = 0; i < holding.held.count; i++) pv_mark(pass, holding.held.items[i]);
        free(holding.held.items);
    }
    for (pv_roots *roots = root_ranges; roots; roots = roots->next) mark_words(pass, roots->start, roots->start + roots->size);
    for (pv_thread *thread = threads; thread; thread = thread->next) {
        size_t results = __atomic_load_n(&thread->result_count, __ATOMIC_RELAXED);
        mark_words(pass, (char *)thread->results, (char *)&thread->results[results < PV_MOST_RESULTS ? results : PV_MOST_RESULTS]);
        for (pv_pause *pause = __atomic_load_n(&thread->pauses, __ATOMIC_ACQUIRE); pause; pause = pause->outer)
            mark_words(pass, pause->low, pause->high);
        for (pv_error *error = thread->is_late ? NULL : __atomic_load_n(&thread->errors, __ATOMIC_ACQUIRE); error; error = error->next)
            mark_words(pass, (char *)error->words, (char *)&error->words[error->word_count]);
    }
}
