#include "blocks.h"

#include <stdlib.h>

#include "owner.h"

enum { LEAST_KEPT = 64 << 10, SIZE_CLASSES = 64, MOST_COMPARED = 4 };

typedef struct block {
    struct block *next;
    size_t size;
} block;

/* Under the heap's lock. */
static block *spares[SIZE_CLASSES];
static size_t kept, allowed;

static block **class_of(size_t size) { return &spares[__builtin_clzll(size)]; }

static block *take(block **link) {
    block *found = *link;
    *link = found->next, kept -= found->size;
    return found;
}

void *pv_take_block(size_t size) {
    if (size < LEAST_KEPT) return malloc(size);
    block *found = NULL;
    pv_heap_lock();
    block **link = class_of(size);
    for (int i = 0; *link && !found && i < MOST_COMPARED; i++) {
        if ((*link)->size == size) found = take(link);
        else link = &(*link)->next;
    }
    /* One of another size makes way, so that those which nobody wants do not add to the peak. */
    block *unwanted = !found && *class_of(size) ? take(class_of(size)) : NULL;
    pv_heap_unlock();
    free(unwanted);
    return found ? found : malloc(size);
}

void pv_return_block(void *memory, size_t size) {
    if (PV_KEEPS_SPARES && size >= LEAST_KEPT) {
        pv_heap_lock();
        if (kept + size <= allowed) {
            *(block *)memory = (block){*class_of(size), size};
            *class_of(size) = memory, kept += size, memory = NULL;
        }
        pv_heap_unlock();
    }
    free(memory);
}

void pv_trim_blocks(size_t bytes_kept) {
    pv_heap_lock();
    allowed = bytes_kept;
    for (block **largest = spares; kept > allowed; largest++)
        while (*largest && kept > allowed) free(take(largest));
    pv_heap_unlock();
}
