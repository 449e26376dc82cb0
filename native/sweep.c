#include "sweep.h"

#include "blocks.h"

enum { MOST_EXTRA_GROWTH = 12 << 20 };

size_t pv_spare_bytes;
static pv_census natives;

bool pv_sweep_and_end(pv_pass *pass, pv_census *kept) {
    bool can_sweep = !pass->spares_natives && !pass->pending.has_failed;
    if (can_sweep) natives = pv_sweep_natives(pass->mark);
    kept->count += natives.count, kept->bytes += natives.bytes + natives.count * PV_OVERHEAD;
    pv_end_marking(pass);
    return can_sweep;
}

size_t pv_set_pace(const pv_pass *pass, pv_census kept) {
    /* So each pass is paid for by the allocations before it, or else by what it frees. */
    size_t work = pass->work + kept.count * PV_OVERHEAD / 2 + kept.bytes / 4;
    size_t for_natives = natives.bytes + natives.count * sizeof(pv_owner); /* they are made so fast that passes must be rarer */
    work += for_natives / 4 + (4 * for_natives < MOST_EXTRA_GROWTH ? 4 * for_natives : MOST_EXTRA_GROWTH);
    __atomic_store_n(&pv_growth_allowed, (ptrdiff_t)(PV_LEAST_GROWTH + work), __ATOMIC_RELAXED);
    /* A program that builds and drops by turns would otherwise pay for fresh pages each time. */
    pv_spare_bytes = work + pv_spare_bytes / 2;
    pv_trim_pages(2 * pv_spare_bytes), pv_trim_blocks(2 * pv_spare_bytes);
    return work;
}
