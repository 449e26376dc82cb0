/* A set of address ranges that may overlap, searched in logarithmic time.
 *
 * It is a treap ordered by start, and then by age. Each node knows the furthest end below it. The
 * caller owns the nodes and provides any lock.
 */
#ifndef PV_RANGES_H
#define PV_RANGES_H

#include <stdbool.h>
#include <stdint.h>

typedef struct pv_range {
    uintptr_t start, end;
    uintptr_t furthest;
    uint64_t serial;
    struct pv_range *child[2];
} pv_range;

typedef struct {
    pv_range *root;
    uint64_t added;
} pv_ranges;

void pv_ranges_add(pv_ranges *ranges, pv_range *range);
void pv_ranges_remove(pv_ranges *ranges, pv_range *range);

/* Offers `accept` each range that overlaps [start, end), the highest and newest first, and returns
 * the one that it accepts. With no `accept`, the first. */
pv_range *pv_ranges_find(pv_range *root, uintptr_t start, uintptr_t end,
                         bool (*accept)(pv_range *, void *), void *context);

#endif
