#ifndef _WIN32
#define _GNU_SOURCE
#include "system.h"

#include <dlfcn.h>
#include <errno.h>
#include <signal.h>
#include <stdio.h>
#include <string.h>
#include <sys/mman.h>
#include <time.h>
#include <unistd.h>

static void *map(size_t size) {
    void *start = mmap(NULL, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    return start == MAP_FAILED ? NULL : start;
}

void *pv_map_pages(size_t size, size_t align) {
    char *start = map(size + align);
    if (!start) return NULL;
    char *aligned = start + (-(uintptr_t)start & (align - 1));
    if (aligned > start) munmap(start, (size_t)(aligned - start));
    munmap(aligned + size, (size_t)(start + align - aligned));
#ifdef MADV_NOHUGEPAGE
    madvise(aligned, size, MADV_NOHUGEPAGE); /* a few small objects must not cost 2 MiB */
#endif
    return aligned;
}

void pv_unmap_pages(void *start, size_t size) { munmap(start, size); }

int64_t pv_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return now.tv_sec * 1000000000 + now.tv_nsec;
}

void pv_sleep_us(unsigned microseconds) { usleep(microseconds); }

/* Linux has 64 signals, in the first word of the set, and macOS has 32. */
enum { SIGNAL_BYTES = sizeof(sigset_t) < sizeof(uint64_t) ? sizeof(sigset_t) : sizeof(uint64_t) };

uint64_t pv_blocked_signals(void) {
    sigset_t set;
    uint64_t signals = 0;
    pthread_sigmask(SIG_BLOCK, NULL, &set);
    memcpy(&signals, &set, SIGNAL_BYTES);
    return signals;
}

void pv_set_blocked_signals(uint64_t signals) {
    sigset_t set;
    sigemptyset(&set);
    memcpy(&set, &signals, SIGNAL_BYTES);
    pthread_sigmask(SIG_SETMASK, &set, NULL);
}

bool pv_start_thread(void *(*routine)(void *)) {
    static const int own[] = {SIGSEGV, SIGBUS, SIGFPE, SIGILL, SIGPROF};
    pthread_t thread;
    sigset_t blocked, before;
    sigfillset(&blocked);
    for (size_t i = 0; i < sizeof own / sizeof *own; i++) sigdelset(&blocked, own[i]);
    pthread_sigmask(SIG_SETMASK, &blocked, &before);
    bool started = pthread_create(&thread, NULL, routine, NULL) == 0;
    pthread_sigmask(SIG_SETMASK, &before, NULL);
    if (started) pthread_detach(thread);
    return started;
}

static pthread_key_t key;
static bool has_key;

void pv_at_thread_exit(void (*end)(void *), void *value) {
    static pv_mutex lock = PV_MUTEX_INITIALIZER;
    if (!__atomic_load_n(&has_key, __ATOMIC_ACQUIRE)) {
        pv_lock(&lock);
        if (!has_key) __atomic_store_n(&has_key, !pthread_key_create(&key, end), __ATOMIC_RELEASE);
        pv_unlock(&lock);
    }
    pthread_setspecific(key, value);
}

void pv_at_fork(void (*before)(void), void (*in_parent)(void), void (*in_child)(void)) {
    pthread_atfork(before, in_parent, in_child);
}

#ifdef __APPLE__

#include <mach/mach.h>
#include <mach/thread_state.h>

/* MADV_FREE would leave them in the process's footprint until memory is short. */
void pv_discard_pages(void *start, size_t size) { mmap(start, size, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_FIXED, -1, 0); }
void pv_prefer_huge_pages(void *start, size_t size) { (void)start, (void)size; }

/* To read a thread's registers the kernel interrupts it, which completes its writes. */
void pv_flush_other_threads(void) {
    thread_act_array_t threads;
    mach_msg_type_number_t count;
    __atomic_thread_fence(__ATOMIC_SEQ_CST);
    if (task_threads(mach_task_self(), &threads, &count)) return pv_sleep_us(1000); /* no write takes so long */
    for (mach_msg_type_number_t i = 0; i < count; i++) {
        uintptr_t stack, registers[128];
        thread_get_register_pointer_values(threads[i], &stack, &(size_t){sizeof registers / sizeof *registers}, registers);
        mach_port_deallocate(mach_task_self(), threads[i]);
    }
    vm_deallocate(mach_task_self(), (vm_address_t)threads, count * sizeof *threads);
}

bool pv_stack_bounds(uintptr_t *low, size_t *size) {
    *size = pthread_get_stacksize_np(pthread_self());
    *low = (uintptr_t)pthread_get_stackaddr_np(pthread_self()) - *size;
    return true;
}

bool pv_is_main_thread(void) { return pthread_main_np() > 0; }

bool pv_is_readable(const void *address) {
    char byte;
    return !vm_read_overwrite(mach_task_self(), (vm_address_t)address, 1, (vm_address_t)&byte, &(vm_size_t){1});
}

void *pv_find_variable(void *library, const char *name) { return dlsym(library, name); }

void pv_start_condition(pv_condition *condition) { pthread_cond_init(condition, NULL); }

bool pv_wait_at_most(pv_condition *condition, pv_mutex *mutex, int64_t nanoseconds) {
    return !pthread_cond_timedwait_relative_np(condition, mutex, &(struct timespec){nanoseconds / 1000000000, nanoseconds % 1000000000});
}

#else

#include <linux/membarrier.h>
#include <sys/auxv.h>
#include <sys/syscall.h>

void pv_discard_pages(void *start, size_t size) { madvise(start, size, MADV_DONTNEED); }

void pv_prefer_huge_pages(void *start, size_t size) {
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    size_t before = -(uintptr_t)start & (page - 1);
    madvise((char *)start + before, (size - before) & -page, MADV_HUGEPAGE);
}

void *pv_map_code(size_t size) { return map(size); }
void pv_unmap_code(void *code, size_t size) { munmap(code, size); }

static bool remap_from(FILE *file, void *code, size_t size) {
    if (!file) return false;
    bool mapped = fwrite(code, size, 1, file) == 1 && fflush(file) == 0 &&
                  mmap(code, size, PROT_READ | PROT_EXEC, MAP_PRIVATE | MAP_FIXED, fileno(file),
                       0) != MAP_FAILED;
    fclose(file);
    return mapped;
}

/* Hardened systems refuse to execute a page that was once writable, but will map a file. */
bool pv_make_executable(void *code, size_t size) {
    return mprotect(code, size, PROT_READ | PROT_EXEC) == 0 ||
           remap_from(fdopen(memfd_create("pyvtable", MFD_CLOEXEC), "w+"), code, size) ||
           remap_from(tmpfile(), code, size);
}

void pv_flush_other_threads(void) {
    if (!syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0)) return;
    syscall(SYS_membarrier, MEMBARRIER_CMD_REGISTER_PRIVATE_EXPEDITED, 0);
    if (syscall(SYS_membarrier, MEMBARRIER_CMD_PRIVATE_EXPEDITED, 0)) usleep(1000); /* no write takes so long */
}

bool pv_stack_bounds(uintptr_t *low, size_t *size) {
    pthread_attr_t attributes;
    void *start;
    if (pthread_getattr_np(pthread_self(), &attributes)) return false;
    pthread_attr_getstack(&attributes, &start, size);
    pthread_attr_destroy(&attributes);
    *low = (uintptr_t)start;
    return true;
}

bool pv_is_main_thread(void) { return syscall(SYS_gettid) == getpid(); }

/* The kernel reads the new mask before it looks at the request, which is invalid. */
bool pv_is_readable(const void *address) {
    uintptr_t word = (uintptr_t)address & -(uintptr_t)8;
    int before = errno;
    bool is_readable = word && syscall(SYS_rt_sigprocmask, -1, word, NULL, 8) && errno != EFAULT;
    return errno = before, is_readable;
}

/* An executable that names a library's variable has its own copy, which the library then uses. */
void *pv_find_variable(void *library, const char *name) {
    void *own = dlsym(library, name), *first = own ? dlsym(RTLD_DEFAULT, name) : NULL;
    Dl_info holder, executable;
    bool is_copied = first && dladdr(first, &holder) && dladdr((void *)getauxval(AT_PHDR), &executable) && holder.dli_fbase == executable.dli_fbase;
    return is_copied ? first : own;
}

void pv_start_condition(pv_condition *condition) {
    pthread_condattr_t steady;
    pthread_condattr_init(&steady);
    pthread_condattr_setclock(&steady, CLOCK_MONOTONIC);
    pthread_cond_init(condition, &steady);
}

bool pv_wait_at_most(pv_condition *condition, pv_mutex *mutex, int64_t nanoseconds) {
    int64_t end = pv_now_ns() + nanoseconds;
    return !pthread_cond_timedwait(condition, mutex, &(struct timespec){end / 1000000000, end % 1000000000});
}

#endif
#endif
