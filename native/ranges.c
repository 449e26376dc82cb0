#include "ranges.h"

#include <stddef.h>

static uint64_t priority(const pv_range *range) {
    uint64_t mixed = range->serial * 0x9E3779B97F4A7C15;
    return (mixed ^ mixed >> 32) * 0xBF58476D1CE4E5B9;
}

static bool follows(const pv_range *one, const pv_range *other) {
    return one->start != other->start ? one->start > other->start : one->serial > other->serial;
}

static pv_range *refreshed(pv_range *range) {
    range->furthest = range->end;
    for (int side = 0; side < 2; side++)
        if (range->child[side] && range->child[side]->furthest > range->furthest)
            range->furthest = range->child[side]->furthest;
    return range;
}

static pv_range *with(pv_range *root, pv_range *range) {
    if (!root) return range;
    bool side = follows(range, root);
    pv_range *child = root->child[side] = with(root->child[side], range);
    if (priority(child) <= priority(root)) return refreshed(root);
    root->child[side] = child->child[!side];
    child->child[!side] = refreshed(root);
    return refreshed(child);
}

static pv_range *joined(pv_range *low, pv_range *high) {
    if (!low || !high) return low ? low : high;
    if (priority(low) > priority(high)) {
        low->child[1] = joined(low->child[1], high);
        return refreshed(low);
    }
    high->child[0] = joined(low, high->child[0]);
    return refreshed(high);
}

static pv_range *without(pv_range *root, pv_range *range) {
    if (root == range) return joined(root->child[0], root->child[1]);
    bool side = follows(range, root);
    root->child[side] = without(root->child[side], range);
    return refreshed(root);
}

void pv_ranges_add(pv_ranges *ranges, pv_range *range) {
    *range = (pv_range){range->start, range->end, range->end, ++ranges->added, {NULL, NULL}};
    ranges->root = with(ranges->root, range);
}

void pv_ranges_remove(pv_ranges *ranges, pv_range *range) { ranges->root = without(ranges->root, range); }

pv_range *pv_ranges_find(pv_range *root, uintptr_t start, uintptr_t end,
                         bool (*accept)(pv_range *, void *), void *context) {
    for (; root && root->furthest > start; root = root->child[0]) {
        if (root->start >= end) continue;
        pv_range *higher = pv_ranges_find(root->child[1], start, end, accept, context);
        if (higher) return higher;
        if (root->end > start && (!accept || accept(root, context))) return root;
    }
    return NULL;
}
