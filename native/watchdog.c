#include "watchdog.h"

#include "gate.h"
#include "task.h"

bool pv_poll(void) {
    static _Thread_local int64_t next_look;
    int64_t now = pv_now_ns();
    if (pv_task_is_cancelled_here()) return pv_gate_interrupt();
    if (pv_should_pause()) pv_gate_pause();
    if (now < next_look) return false;
    next_look = now + PV_PAUSE_NS;
    /* Python handles signals on the main thread alone, so no other waits for the GIL. */
    return pv_is_main_thread() && pv_gate_check_signals();
}
