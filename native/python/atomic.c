/* A step in which no Python runs: the cycle collector is off, and no object is let go. */
#include "internal.h"

static unsigned depth;
static bool was_collecting;
static pv_list dropped;

void pv_begin_atomic(void) {
    if (!depth++) was_collecting = PV_HAS_GIL && PyGC_Disable(); /* or it would be off for threads that run Python */
}

bool pv_is_atomic(void) { return depth; }

void pv_drop_later(void *object) {
    if (!object) return;
    if (!depth || Py_REFCNT(object) > 1) Py_DECREF(object);
    else pv_list_add(&dropped, object);
}

void pv_end_atomic(void) {
    if (--depth) return;
    if (was_collecting) PyGC_Enable();
    if (!dropped.count) return;
    pv_list own = dropped;
    dropped = (pv_list){0};
    for (size_t i = 0; i < own.count; i++) Py_DECREF(own.items[i]);
    free(own.items);
}
