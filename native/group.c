/* Groups are a union-find forest whose nodes count their members and children. */
#include <stdlib.h>

#include "owner.h"

/* With no memory for a new group, owners share this one, which only holds more alive. */
static pv_group reserve = {.references = 1};

void pv_release_group(pv_group **reference) {
    for (pv_group *group = *reference, *parent; group && !--group->references; group = parent) {
        parent = group->parent;
        free(group);
    }
    *reference = NULL;
}

static pv_group *refer(pv_group **reference, pv_group *group) {
    if (*reference == group) return group;
    group->references++;
    pv_release_group(reference);
    return *reference = group;
}

pv_group *pv_whole_group(pv_group **reference) {
    pv_group *group = *reference;
    if (!group && (group = malloc(sizeof *group))) memset(group, 0, offsetof(pv_group, holders));
    if (!group) group = &reserve;
    while (group->parent) group = group->parent;
    return refer(reference, group);
}

static void list(pv_group *group, pv_owner *holder) {
    if (group->listed_count < PV_MOST_HOLDERS) group->holders[group->listed_count++] = holder;
}

static pv_group *join(pv_group **one, pv_group **other) {
    if (!*one || !*other) return refer(*one ? other : one, pv_whole_group(*one ? one : other));
    pv_group *larger = pv_whole_group(one), *smaller = pv_whole_group(other);
    if (larger == smaller) return larger;
    if (larger->references < smaller->references) larger = smaller, smaller = *one;
    if (smaller->claimed_in > larger->claimed_in) larger->claimed_in = smaller->claimed_in;
    if (smaller->spared_in > larger->spared_in) larger->spared_in = smaller->spared_in;
    larger->is_bound |= smaller->is_bound;
    larger->has_resources |= smaller->has_resources;
    larger->holder_count += smaller->holder_count;
    for (size_t i = 0; i < smaller->listed_count; i++) list(larger, smaller->holders[i]);
    refer(&smaller->parent, larger);
    refer(one, larger);
    return refer(other, larger);
}

static pv_group *count(pv_group *group, pv_owner *member) {
    if (!member->is_counted && member->layout->pointer_count) member->is_counted = true, group->holder_count++, list(group, member);
    return group;
}

pv_group **pv_group_of_natives(void) {
    if (!pv_native_group) pv_whole_group(&pv_native_group)->holder_count = SIZE_MAX / 2; /* too many to search */
    return &pv_native_group;
}

static pv_group **own_group(pv_owner *owner) {
    if (owner->is_native && !owner->group) {
        refer(&owner->group, pv_whole_group(pv_group_of_natives()));
        if (owner->is_small) pv_page_of(owner)->is_known = true;
    }
    return &owner->group;
}

pv_group *pv_group_of(pv_owner *owner) { return count(pv_whole_group(own_group(owner)), owner); }

void pv_add_to_group(pv_group **reference, pv_owner *owner) {
    if (pv_is_foreign(owner)) join(reference, &pv_foreign_group);
    else count(join(reference, own_group(owner)), owner);
}

void pv_join_natives(pv_owner *owner) {
    if (!owner->is_native && (!owner->group || owner->group != pv_native_group)) pv_add_to_group(pv_group_of_natives(), owner);
}

void pv_join_groups(pv_owner *one, pv_owner *other) {
    if (one->is_native || other->is_native) pv_join_natives(one), pv_join_natives(other);
    else count(count(join(&one->group, &other->group), one), other);
}

void pv_leave_group(pv_owner *owner) {
    if (owner->is_counted) {
        pv_group *group = pv_whole_group(&owner->group);
        owner->is_counted = false, group->holder_count--;
        for (size_t i = 0; i < group->listed_count; i++)
            if (group->holders[i] == owner) group->holders[i] = group->holders[--group->listed_count];
    }
    pv_release_group(&owner->group);
}

pv_group *pv_foreign_group, *pv_native_group;
