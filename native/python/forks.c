/* A fork waits for other threads' compiled code to pause, so that the child has no container half changed. */
#include "internal.h" /* first, for Python.h */

#include "../frames.h"

static _Thread_local bool has_stopped_others;

/* A pause lasts only while this thread has the GIL, which it has not if C forks by itself. */
static void stop_others(void) {
    PyThreadState *own = Py_IsInitialized() ? PyGILState_GetThisThreadState() : NULL;
    has_stopped_others = own && own == PyThreadState_GetUnchecked() && pv_stop_storing_threads();
}

static void resume_others(void) {
    if (has_stopped_others) pv_resume_threads();
}

/* After the core's other hooks, so that this runs before they take its locks. */
void pv_watch_forks(void) { pv_at_fork(stop_others, resume_others, resume_others); }
