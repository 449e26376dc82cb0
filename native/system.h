/* What the core asks of the operating system and the compiler. A port changes this file and
 * system.c, or has a folder as windows/ does, besides the calling convention in call.h and closure.c. */
#ifndef PV_SYSTEM_H
#define PV_SYSTEM_H

#include <errno.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define PV_LIKELY(condition) __builtin_expect(!!(condition), 1)
#define PV_UNLIKELY(condition) __builtin_expect(!!(condition), 0)
#define PV_NOINLINE __attribute__((noinline))
#define PV_COLD __attribute__((cold)) /* so that its callers keep it out of their usual path */
#define PV_INLINE static inline __attribute__((always_inline))
#define PV_AT_LOAD __attribute__((constructor))

/* Keeps the optimiser from knowing where a value came from. */
#define PV_HIDE_VALUE(variable) __asm__("" : "+r"(variable))

#define PV_KEEP_WRITES(address) __asm__ volatile("" : : "r"(address) : "memory")

#define PV_ORDER_READS() __atomic_thread_fence(__ATOMIC_ACQUIRE)
#define PV_ORDER_WRITES() __atomic_thread_fence(__ATOMIC_RELEASE)

/* x86 shows one thread's stores to others in order, and makes its loads in order. AArch64 does so only
 * for a load whose address came from the one before. So a pointer is stored after PV_BEFORE_PUBLISHING,
 * and whoever follows it needs nothing. */
#ifdef __x86_64__
#define PV_IS_WEAKLY_ORDERED false
#else
#define PV_IS_WEAKLY_ORDERED true
#endif
#define PV_FENCE_IF_WEAK(order) (PV_IS_WEAKLY_ORDERED ? __atomic_thread_fence(order) : (void)0)
#define PV_BEFORE_PUBLISHING() PV_FENCE_IF_WEAK(__ATOMIC_RELEASE)

/* Puts the caller's registers in this function's frame, where a scan of the stack finds them. */
#define PV_SAVE_REGISTERS() __builtin_unwind_init()
#define PV_FRAME_ADDRESS() ((char *)__builtin_frame_address(0))

/* For a function that reads memory which is not its own, and trusts nothing that it finds. */
#define PV_UNCHECKED_READS __attribute__((no_sanitize("address", "thread")))

#ifdef __SANITIZE_THREAD__ /* once it is inlined, it is checked as its caller is */
#define PV_UNCHECKED_INLINE PV_UNCHECKED_READS PV_NOINLINE static
#else
#define PV_UNCHECKED_INLINE PV_UNCHECKED_READS PV_INLINE
#endif

#ifdef __SANITIZE_ADDRESS__
#include <sanitizer/asan_interface.h>
#define PV_KEEPS_SPARES false /* so that a use after free is seen */
#define PV_POISON(start, size) ASAN_POISON_MEMORY_REGION(start, size)
#define PV_UNPOISON(start, size) ASAN_UNPOISON_MEMORY_REGION(start, size)
#else
#define PV_KEEPS_SPARES true
#define PV_POISON(start, size) ((void)0)
#define PV_UNPOISON(start, size) ((void)0)
#endif

/* Where it knows a bound for the size, gcc makes memset an instruction that is slow to start. */
PV_INLINE void pv_zero(void *start, size_t size) {
    PV_HIDE_VALUE(size);
    __builtin_memset(start, 0, size);
}

enum { PV_ADDRESS_BITS = 48, PV_VA_LIST_IS_ONE_WORD = sizeof(va_list) == sizeof(char *) };

#ifdef _WIN32
#include "windows/system.h"
#else
#include <pthread.h>

#define PV_WINDOWS false
#define pv_allocate_for_ever(size, align) aligned_alloc(align, size)
#define PV_JUMP_PLACE sigjmp_buf
#define PV_SET_JUMP(place) sigsetjmp(place, false)
#define PV_JUMP(place) siglongjmp(place, 1)

/* All that the system leaves on a thread to say why a call has failed. Its low half is errno. */
typedef int pv_errors;
PV_INLINE pv_errors pv_read_errors(const int *error_number) { return *error_number; }
PV_INLINE void pv_write_errors(int *error_number, pv_errors errors) { *error_number = errors; }

typedef pthread_mutex_t pv_mutex;
#define PV_MUTEX_INITIALIZER PTHREAD_MUTEX_INITIALIZER
static inline void pv_lock(pv_mutex *mutex) { pthread_mutex_lock(mutex); }
static inline void pv_unlock(pv_mutex *mutex) { pthread_mutex_unlock(mutex); }

typedef pthread_cond_t pv_condition;
static inline void pv_wake_one(pv_condition *condition) { pthread_cond_signal(condition); }
static inline void pv_wake_all(pv_condition *condition) { pthread_cond_broadcast(condition); }
static inline void pv_wait(pv_condition *condition, pv_mutex *mutex) { pthread_cond_wait(condition, mutex); }
#endif

void pv_start_condition(pv_condition *condition);
bool pv_wait_at_most(pv_condition *condition, pv_mutex *mutex, int64_t nanoseconds); /* false if the time ran out */

/* Zeroed, writable memory, or NULL. Only a library that is unloaded unmaps it. */
void *pv_map_pages(size_t size, size_t align);
void pv_unmap_pages(void *start, size_t size);
void pv_discard_pages(void *start, size_t size);
void pv_prefer_huge_pages(void *start, size_t size);

/* Pages for code: written once, then made executable and never written again. Apple allows a hardened
 * process those only with an entitlement, so there every address is one of libffi's, which need none. */
#ifdef __APPLE__
#define PV_MAKES_CODE_PAGES 0
#else
#define PV_MAKES_CODE_PAGES 1
#endif
void *pv_map_code(size_t size);
bool pv_make_executable(void *code, size_t size);
void pv_unmap_code(void *code, size_t size);

int64_t pv_now_ns(void);
void pv_sleep_us(unsigned microseconds);

/* Makes what other threads have written visible to this one, so that they need no fence of their own. */
void pv_flush_other_threads(void);

/* This thread's stack. False if the system will not say. */
bool pv_stack_bounds(uintptr_t *low, size_t *size);
bool pv_is_main_thread(void);

/* The signals that this thread blocks, a bit for each. */
uint64_t pv_blocked_signals(void);
void pv_set_blocked_signals(uint64_t signals);

/* On the main thread, Ctrl-C and the like wait between these, unless they come a second time. They nest. */
void pv_hold_interrupts(void);
void pv_release_interrupts(void);

/* Detached, and with signals from outside blocked, so that they reach a thread that Python is waiting on. */
bool pv_start_thread(void *(*routine)(void *));

/* Calls `end(value)` when this thread ends. The process has one such function. */
void pv_at_thread_exit(void (*end)(void *), void *value);
void pv_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void));

bool pv_is_readable(const void *address); /* which may be any number */
void *pv_find_variable(void *library, const char *name);

#endif
