#include "pairs.h"

#include <string.h>

_Alignas(64) uint64_t pv_pair_versions[512];

void pv_store_pair(char *location, uint64_t address, uint64_t length) {
    uint64_t *version = pv_version_of(location), before;
    do before = __atomic_load_n(version, __ATOMIC_RELAXED) & ~(uint64_t)1;
    while (!__atomic_compare_exchange_n(version, &before, before + 1, true, __ATOMIC_ACQUIRE, __ATOMIC_RELAXED));
    PV_BEFORE_PUBLISHING();
    volatile pv_unaligned_word *pair = (void *)location;
    pair[0] = address, pair[1] = length;
    __atomic_store_n(version, before + 2, __ATOMIC_RELEASE);
}

size_t pv_copy_through_pair(char *target, const char *source, size_t done, size_t offset) {
    uint64_t words[2];
    if (offset > done) memmove(target + done, source + done, offset - done);
    pv_load_pair(source + offset, words);
    pv_store_pair(target + offset, words[0], words[1]);
    return offset + PV_PAIR_SIZE;
}

void pv_copy_with_pairs(char *target, const char *source, size_t size, const uint32_t *offsets, size_t count) {
    size_t done = 0;
    for (size_t i = 0; i < count; i++) done = pv_copy_through_pair(target, source, done, offsets[i]);
    memmove(target + done, source + done, size - done);
}

/* The thread that was writing is not in the child. */
static void forget_writers(void) { memset(pv_pair_versions, 0, sizeof pv_pair_versions); }

PV_AT_LOAD static void survive_fork(void) { pv_at_fork(NULL, NULL, forget_writers); }
