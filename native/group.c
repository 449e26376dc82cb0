/* Groups are a union-find forest whose nodes count their members and children. */
#include <stdlib.h>

#include "owner.h"

/* With no memory for a new group, owners share this one, which only holds more alive. */
static pv_group reserve = {.references = 1};

void pv_leave_group(pv_group **member) {
    for (pv_group *group = *member, *parent; group && !--group->references; group = parent) {
        parent = group->parent;
        free(group);
    }
    *member = NULL;
}

static pv_group *enter(pv_group **member, pv_group *group) {
    if (*member == group) return group;
    group->references++;
    pv_leave_group(member);
    return *member = group;
}

pv_group *pv_group_of(pv_group **member) {
    pv_group *group = *member ? *member : calloc(1, sizeof *group);
    if (!group) group = &reserve;
    while (group->parent) group = group->parent;
    return enter(member, group);
}

void pv_join_groups(pv_group **one, pv_group **other) {
    if (!*one || !*other) {
        enter(*one ? other : one, pv_group_of(*one ? one : other));
        return;
    }
    pv_group *larger = pv_group_of(one), *smaller = pv_group_of(other);
    if (larger == smaller) return;
    if (larger->references < smaller->references) larger = smaller, smaller = *one;
    if (smaller->claimed_in > larger->claimed_in) larger->claimed_in = smaller->claimed_in;
    larger->is_bound |= smaller->is_bound;
    larger->has_borrowed |= smaller->has_borrowed;
    enter(&smaller->parent, larger);
    enter(one, larger);
    enter(other, larger);
}
