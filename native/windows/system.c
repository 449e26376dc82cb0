/* ../system.h, on Windows. */
#ifdef _WIN32
#undef _WIN32_WINNT
#define _WIN32_WINNT 0x0A00
#include "../system.h"

#include <errno.h>
#include <process.h>
#include <windows.h>

#include <psapi.h>

_Static_assert(sizeof(pv_mutex) == sizeof(SRWLOCK) && sizeof(pv_condition) == sizeof(CONDITION_VARIABLE), "each is one pointer");

void pv_lock(pv_mutex *mutex) { AcquireSRWLockExclusive((SRWLOCK *)mutex); }
void pv_unlock(pv_mutex *mutex) { ReleaseSRWLockExclusive((SRWLOCK *)mutex); }

static bool wait_for(pv_condition *condition, pv_mutex *mutex, DWORD milliseconds) {
    return SleepConditionVariableSRW((CONDITION_VARIABLE *)condition, (SRWLOCK *)mutex, milliseconds, 0);
}

void pv_start_condition(pv_condition *condition) { InitializeConditionVariable((CONDITION_VARIABLE *)condition); }
void pv_wake_one(pv_condition *condition) { WakeConditionVariable((CONDITION_VARIABLE *)condition); }
void pv_wake_all(pv_condition *condition) { WakeAllConditionVariable((CONDITION_VARIABLE *)condition); }
void pv_wait(pv_condition *condition, pv_mutex *mutex) { wait_for(condition, mutex, INFINITE); }
bool pv_wait_at_most(pv_condition *condition, pv_mutex *mutex, int64_t nanoseconds) {
    return wait_for(condition, mutex, (DWORD)(nanoseconds / 1000000));
}

/* Part of a reservation cannot be given back, so what lies around the pages stays reserved. */
void *pv_map_pages(size_t size, size_t align) {
    char *start = VirtualAlloc(NULL, size + align, MEM_RESERVE, PAGE_NOACCESS);
    if (!start) return NULL;
    void *pages = VirtualAlloc(start + (-(uintptr_t)start & (align - 1)), size, MEM_COMMIT, PAGE_READWRITE);
    if (!pages) VirtualFree(start, 0, MEM_RELEASE);
    return pages;
}

void pv_unmap_pages(void *start, size_t size) {
    MEMORY_BASIC_INFORMATION region;
    if ((void)size, VirtualQuery(start, &region, sizeof region)) VirtualFree(region.AllocationBase, 0, MEM_RELEASE);
}

void pv_discard_pages(void *start, size_t size) { VirtualAlloc(start, size, MEM_RESET, PAGE_READWRITE); }
void pv_prefer_huge_pages(void *start, size_t size) { (void)start, (void)size; } /* they need a privilege */

void *pv_map_code(size_t size) {
    void *code = VirtualAlloc(NULL, size, MEM_RESERVE | MEM_COMMIT, PAGE_READWRITE);
    if (!code) errno = ENOMEM;
    return code;
}

void pv_unmap_code(void *code, size_t size) { pv_unmap_pages(code, size); }

bool pv_make_executable(void *code, size_t size) {
    DWORD before;
    if (!VirtualProtect(code, size, PAGE_EXECUTE_READ, &before)) return errno = EACCES, false;
    return FlushInstructionCache(GetCurrentProcess(), code, size), true;
}

int64_t pv_now_ns(void) {
    LARGE_INTEGER ticks, rate;
    QueryPerformanceCounter(&ticks), QueryPerformanceFrequency(&rate);
    return ticks.QuadPart / rate.QuadPart * 1000000000 + ticks.QuadPart % rate.QuadPart * 1000000000 / rate.QuadPart;
}

/* Sleep() lasts until the scheduler's next tick, which may be 16 ms away, so a short wait yields instead. */
void pv_sleep_us(unsigned microseconds) {
    if (microseconds >= 16000) return Sleep(microseconds / 1000);
    for (int64_t end = pv_now_ns() + microseconds * 1000ll; pv_now_ns() < end;) SwitchToThread();
}

void pv_flush_other_threads(void) { FlushProcessWriteBuffers(); }

/* The lowest pages are the system's own, for its guard and for reporting an overflow. */
bool pv_stack_bounds(uintptr_t *low, size_t *size) {
    enum { SYSTEM_PAGES = 16 << 10 };
    ULONG_PTR first, end;
    GetCurrentThreadStackLimits(&first, &end);
    *low = first + SYSTEM_PAGES, *size = end - *low;
    return true;
}

uint64_t pv_main_thread;
bool pv_is_main_thread(void) { return GetCurrentThreadId() == pv_main_thread; }

/* Ctrl-C comes on a thread of its own, so there is nothing to block. */
uint64_t pv_blocked_signals(void) { return 0; }
void pv_set_blocked_signals(uint64_t signals) { (void)signals; }

static unsigned run_thread(void *routine) { return ((void *(*)(void *))routine)(NULL), 0; }

bool pv_start_thread(void *(*routine)(void *)) {
    enum { STACK = 8 << 20 }; /* as on Linux */
    uintptr_t thread = _beginthreadex(NULL, STACK, run_thread, routine, STACK_SIZE_PARAM_IS_A_RESERVATION, NULL);
    return thread && CloseHandle((HANDLE)thread);
}

static DWORD key = TLS_OUT_OF_INDEXES;
static void (*at_thread_exit)(void *);

PV_AT_LOAD static void take_key(void) { key = TlsAlloc(); }

void pv_at_thread_exit(void (*end)(void *), void *value) {
    __atomic_store_n(&at_thread_exit, end, __ATOMIC_RELAXED);
    TlsSetValue(key, value);
}

static void *thread_value(void) {
    DWORD error = GetLastError(); /* which TlsGetValue clears */
    void *value = TlsGetValue(key);
    return SetLastError(error), value;
}

static void on_thread_event(void *module, DWORD event, void *unused) {
    void *value = event == DLL_THREAD_DETACH ? thread_value() : NULL;
    if ((void)module, (void)unused, value) at_thread_exit(value);
}

/* The loader calls these in the order of their sections, so this runs before gcc frees the thread-locals. */
__attribute__((section(".CRT$XLB"), used)) static const PIMAGE_TLS_CALLBACK thread_hook = on_thread_event;

void pv_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) { (void)before, (void)in_parent, (void)in_child; }

bool pv_is_readable(const void *address) {
    DWORD error = GetLastError();
    MEMORY_BASIC_INFORMATION region;
    bool is_readable = VirtualQuery(address, &region, sizeof region) && region.State == MEM_COMMIT &&
                       !(region.Protect & (PAGE_NOACCESS | PAGE_GUARD | PAGE_EXECUTE));
    return SetLastError(error), is_readable;
}

int64_t pv_get_last_error(void) { return GetLastError(); }
void pv_set_last_error(int64_t value) { SetLastError((DWORD)value); }

/* A name is looked for as Python looks for an extension's libraries, which leaves out the current folder. */
void *pv_open_library(const wchar_t *name, bool is_path) {
    DWORD mode, folders = LOAD_LIBRARY_SEARCH_DEFAULT_DIRS | (is_path ? LOAD_LIBRARY_SEARCH_DLL_LOAD_DIR : 0);
    SetThreadErrorMode(SEM_FAILCRITICALERRORS, &mode); /* or a damaged file opens a dialog */
    HMODULE library = LoadLibraryExW(name, NULL, folders);
    DWORD error = GetLastError();
    SetThreadErrorMode(mode, NULL);
    return SetLastError(error), library;
}

void *pv_find_symbol(void *library, const char *name) {
    if (library) return GetProcAddress(library, name);
    HMODULE modules[1024];
    DWORD size = 0;
    void *found = GetProcAddress(GetModuleHandleW(L"ucrtbase"), name); /* ntdll has its own, partial C library */
    if (!found) EnumProcessModules(GetCurrentProcess(), modules, sizeof modules, &size);
    for (size_t i = 0; !found && i < min(size, sizeof modules) / sizeof *modules; i++) found = GetProcAddress(modules[i], name);
    return found;
}

void *pv_find_variable(void *library, const char *name) { return pv_find_symbol(library, name); }
#endif
