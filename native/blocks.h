/* The memory of large natives. Freed blocks are kept for the next of their size, as far as the last mark
 * pass allowed: a pass frees many at once, which malloc would give back to the system and fault in again.
 * Any thread may call these, but not under the heap's lock. */
#ifndef PV_BLOCKS_H
#define PV_BLOCKS_H

#include <stddef.h>

void *pv_take_block(size_t size); /* as malloc */
void pv_return_block(void *block, size_t size);
void pv_trim_blocks(size_t bytes_kept);

#endif
