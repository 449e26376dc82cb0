/* Pointers that C has written.
 *
 * The mark pass would find them, but an owner that is not shared dies with its object, before any
 * pass. So we look for them where C could have put them:
 *
 * - after a call, in what its arguments lead to;
 * - before an owner that C has seen dies, in what the *exposed* owners lead to. Those are the ones
 *   whose address C may have kept, from `give`, `addressof` or ctypes.
 *
 * Each search has a budget. Beyond it we assume a pointer, and leave the question to the mark pass.
 */
#include "collector.h"

enum { SHORT_SEARCH = 64, LONG_SEARCH = 4096, MOST_PENDING = 64, MOST_EXPOSED = 256, LARGE = 1 << 16 };

size_t pv_exposed_count;
bool pv_shares_what_is_lent;

static pv_owner *exposed[MOST_EXPOSED];
static size_t listed_count;

typedef struct {
    pv_owner *sought; /* or NULL, to share all that is found */
    int budget;       /* in pointers */
    bool skips_leaves; /* text and functions, as C was given none */
    uint32_t mark;
} search;

/* False if it has found what it seeks, or given up. */
static bool follow(search *search, pv_owner *holder) {
    pv_owner *pending[MOST_PENDING];
    size_t count = 0;
    if (!holder->is_filed || holder->mark == search->mark) return true;
    for (holder->mark = search->mark;; holder = pending[--count]) {
        PV_EACH_POINTER_OF(pointer, location, holder) {
            if (--search->budget < 0) return false;
            if (search->skips_leaves && (pointer->kind == PV_TO_TEXT || pointer->kind == PV_TO_CODE)) continue;
            pv_owner *target = pv_target_of(pointer, location);
            if (!target || target == holder) continue;
            if (target == search->sought) return pv_link(holder, target), false;
            if (!search->sought) pv_share_if_alive(target), pv_link(holder, target);
            if (!target->layout->pointer_count || target->mark == search->mark) continue;
            if (count == MOST_PENDING) return false;
            target->mark = search->mark, pending[count++] = target;
        }
        if (!count) return true;
    }
}

static bool may_be_target(const pv_owner *owner) {
    return owner->is_filed && owner->kind != PV_MOVABLE && pv_may_be_target(pv_type_of_layout(owner->layout));
}

void pv_share_if_target(pv_owner *owner) {
    if (!may_be_target(owner)) return;
    if (!owner->is_shared && pv_has_resources(owner)) pv_hasten_collection(1);
    pv_share_if_alive(owner);
}

PV_NOINLINE static void search_for_links(pv_owner **owners, size_t count) {
    bool are_all_shared = true, is_complete = true;
    if (count && pv_leads_to_resources(owners[0])) pv_hasten_collection(1); /* it may have unlinked one */
    /* A pointer to itself keeps nothing alive. */
    if (count == 1 && ((owners[0]->is_counted && pv_group_of(owners[0])->holder_count == 1) || !may_be_target(owners[0]))) return;
    search search = {NULL, SHORT_SEARCH, true, pv_new_mark()};
    for (size_t i = 0; i < count; i++) {
        are_all_shared &= owners[i]->is_shared || !owners[i]->is_filed;
        search.skips_leaves &= owners[i]->layout->pointer_count > 0;
    }
    for (size_t i = 0; i < count && is_complete && !are_all_shared; i++) is_complete = follow(&search, owners[i]);
    for (size_t i = 0; i < count && !is_complete; i++) pv_share_if_target(owners[i]);
}

void pv_note_links(pv_owner **owners, size_t count) {
    pv_link_version++;
    pv_group *group = count == 1 && owners[0]->is_counted ? owners[0]->group : NULL;
    bool is_alone = group && !group->parent && group->holder_count == 1 && !group->has_resources;
    if (!is_alone) search_for_links(owners, count);
}

void pv_share_targets(pv_owner *holder) {
    if (!holder->is_filed) return;
    PV_EACH_POINTER_OF(pointer, location, holder) {
        pv_owner *target = pv_target_of(pointer, location);
        if (target) pv_share_owner(target), pv_link(holder, target);
    }
}

/* Exposed owners. */

void pv_expose(pv_owner *owner) {
    if (owner->is_exposed || !owner->is_filed || !owner->layout->pointer_count) return;
    owner->is_exposed = true, pv_exposed_count++;
    if (listed_count < MOST_EXPOSED) exposed[listed_count++] = owner;
}

void pv_forget_exposed(pv_owner *owner) {
    owner->is_exposed = false, pv_exposed_count--;
    for (size_t i = listed_count; i--;)
        if (exposed[i] == owner) return (void)(exposed[i] = exposed[--listed_count]);
}

static bool follow_exposed(pv_owner *sought, int budget) {
    search search = {sought, budget, false, pv_new_mark()};
    bool is_complete = listed_count == pv_exposed_count;
    if (sought) sought->mark = search.mark; /* its own pointers die with it */
    for (size_t i = 0; is_complete && i < listed_count; i++) is_complete = follow(&search, exposed[i]);
    return is_complete;
}

bool pv_is_pointed_to_from_c(pv_owner *owner) {
    if (!pv_exposed_count || !may_be_target(owner)) return false;
    bool would_be_noticed = !pv_is_ours(owner) || pv_has_resources(owner) || owner->size > LARGE || ((View *)owner->object)->weak_references;
    return !follow_exposed(owner, would_be_noticed ? LONG_SEARCH : SHORT_SEARCH);
}

static void list_if_exposed(pv_owner *owner, void *unused) {
    if ((void)unused, owner->is_exposed) exposed[listed_count++] = owner;
}

static void for_each_owner(void (*visit)(pv_owner *, void *)) {
    pv_heap_lock();
    pv_each_owner(visit, NULL);
    pv_heap_unlock();
}

static void share_if_lent(pv_owner *owner, void *unused) {
    if ((void)unused, owner->was_lent) pv_share_if_target(owner);
}

/* Python's collector finalizes and clears an object before we could look, so this comes first. */
void pv_share_what_c_has_linked(void) {
    bool did = pv_shares_what_is_lent;
    if (listed_count < pv_exposed_count && pv_exposed_count <= MOST_EXPOSED / 2) listed_count = 0, for_each_owner(list_if_exposed);
    pv_shares_what_is_lent = pv_exposed_count && !follow_exposed(NULL, LONG_SEARCH);
    if (pv_shares_what_is_lent && !did) for_each_owner(share_if_lent);
}
