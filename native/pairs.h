/* An Array field is a *pair*: an address and a length. No thread may see one array's address with
 * another's length, and no instruction moves both at once wherever they may lie.
 *
 * So each pair has a *version*, which it shares with those at the same place in other pages. A writer
 * makes that odd while it writes, and a reader tries again unless it was even and has not changed.
 * Compiled code reads in line, with the same steps as pv_load_pair.
 */
#ifndef PV_PAIRS_H
#define PV_PAIRS_H

#include "system.h"

/* cdef: begin */
#define PV_VERSION_MASK 0xfc0 /* of a pair's address: where its version lies among these, in bytes */
extern uint64_t pv_pair_versions[512];

void pv_store_pair(char *location, uint64_t address, uint64_t length);

/* Copies an object that has pairs at these offsets, which ascend. */
void pv_copy_with_pairs(char *target, const char *source, size_t size, const uint32_t *offsets, size_t count);
/* cdef: end */

enum { PV_PAIR_SIZE = 16 };

static inline uint64_t *pv_version_of(const char *location) { return &pv_pair_versions[((uintptr_t)location & PV_VERSION_MASK) / 8]; }

typedef uint64_t pv_unaligned_word __attribute__((aligned(1), may_alias));

PV_UNCHECKED_INLINE void pv_load_pair(const char *location, uint64_t words[2]) {
    const volatile pv_unaligned_word *pair = (const void *)location;
    for (uint64_t *version = pv_version_of(location);;) {
        uint64_t before = __atomic_load_n(version, __ATOMIC_ACQUIRE) & ~(uint64_t)1;
        words[0] = pair[0], words[1] = pair[1];
        PV_FENCE_IF_WEAK(__ATOMIC_ACQUIRE);
        if (PV_LIKELY(*(volatile uint64_t *)version == before)) return;
    }
}

/* Copies from `done` bytes in, to the end of the pair at `offset`, and gives that end. */
size_t pv_copy_through_pair(char *target, const char *source, size_t done, size_t offset);

#endif
