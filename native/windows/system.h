/* The parts of ../system.h that differ on Windows. <windows.h> stays out, as its names meet ours. */
#ifndef PV_WINDOWS_SYSTEM_H
#define PV_WINDOWS_SYSTEM_H

#include <malloc.h>

#ifndef _UCRT
#error "pyvtable must share Python's C library. Use a MinGW-w64 gcc for the UCRT, such as MSYS2's ucrt64."
#endif

#define PV_WINDOWS true
#define pv_allocate_for_ever(size, align) _aligned_malloc(size, align)

/* With no frame given, longjmp does not walk the stack, which may hold compiled code. */
#define PV_JUMP_PLACE jmp_buf
#define PV_SET_JUMP(place) _setjmp(place, NULL)
#define PV_JUMP(place) longjmp(place, 1)

/* The high half is GetLastError(), which lies in the thread's block at gs:0x68. */
typedef uint64_t pv_errors;

PV_INLINE pv_errors pv_read_errors(const int *error_number) {
    uint32_t last_error;
    __asm__ volatile("movl %%gs:0x68, %0" : "=r"(last_error) : : "memory");
    return (uint64_t)last_error << 32 | (uint32_t)*error_number;
}

PV_INLINE void pv_write_errors(int *error_number, pv_errors errors) {
    *error_number = (int)errors;
    __asm__ volatile("movl %0, %%gs:0x68" : : "r"((uint32_t)(errors >> 32)) : "memory");
}

typedef struct { void *state; } pv_mutex, pv_condition;
#define PV_MUTEX_INITIALIZER {NULL}
void pv_lock(pv_mutex *mutex);
void pv_unlock(pv_mutex *mutex);
void pv_wake_one(pv_condition *condition);
void pv_wake_all(pv_condition *condition);
void pv_wait(pv_condition *condition, pv_mutex *mutex);

/* cdef: begin */
extern uint64_t pv_main_thread; /* its id, which only Python knows */

void *pv_open_library(const wchar_t *name, bool is_path);
void *pv_find_symbol(void *library, const char *name); /* with NULL, in any that is loaded */

/* GetLastError() and SetLastError(), for compiled code. */
int64_t pv_get_last_error(void);
void pv_set_last_error(int64_t value);
/* cdef: end */

#endif
