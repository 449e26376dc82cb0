/* A plug-in's override of Effect.apply, and its batch kernel. effects.py writes effects.h. */
#include <pyvtable.h>

#include "effects.h"

PYVTABLE_EXPORT void clip_apply(const Effect *self, Signal *signal) {
    float limit = ((const Clip *)self)->limit;
    if (signal->level > limit) signal->level = limit;
    signal->steps++;
}

PYVTABLE_KERNEL(clip_apply, batch) {
    const Clip *clips = pyvtable_each(batch, 0, sizeof(Clip));
    Signal *signal = pyvtable_shared(batch, 1);
    if (!clips || !signal) return 0;
    Signal local = *signal;
    for (size_t i = 0; i < batch->count; i++) clip_apply(&clips[i].base, &local);
    *signal = local;
    return batch->count;
}
