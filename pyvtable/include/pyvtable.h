/* Batch kernels for pyvtable jobs. Compiles alone, as C99 or C++11; there is nothing to link.
 *
 * A job calls a C function once for each element. A function may also ship a kernel, which
 * does the same work for a whole run of elements, so that the compiler can inline and vectorise:
 *
 *     void heal(Player *player, int32_t amount) { player->health += amount; }
 *
 *     PYVTABLE_KERNEL(heal, batch) {
 *         Player *players = (Player *)pyvtable_each(batch, 0, sizeof(Player));
 *         const int32_t *amount = (const int32_t *)pyvtable_shared_value(batch, 1);
 *         if (!players || !amount) return 0;
 *         for (size_t i = 0; i < batch->count; i++) heal(&players[i], *amount);
 *         return batch->count;
 *     }
 *
 * Binding `heal` through `pyvtable.Library` finds the kernel in the same shared library.
 *
 * The job promises: no argument that may be written overlaps another argument; no argument holds
 * a pointer, other than its slots; and for a virtual function, every `self` in the batch has that
 * function in its slot. Where it cannot promise this, it calls the function element by element.
 *
 * The kernel promises: memory ends up as if the function had been called on the first N elements
 * in order, where N is what it returns. Returning fewer than `count`, even 0, is always allowed,
 * and the job does the rest. It must return after an element that rewrites a slot.
 */
#ifndef PYVTABLE_H
#define PYVTABLE_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

/* One C parameter across the elements of a job. Element i is at `origin + i * stride`. */
typedef struct pyvtable_column {
    uintptr_t origin;
    ptrdiff_t stride; /* 0 for an argument that all elements share */
    bool stored;      /* true: the argument is stored there. false: that number is the argument. */
    bool required;    /* a stored pointer that must not be NULL */
} pyvtable_column;

/* A run of elements. The job owns it and all it points to, until the kernel returns. */
typedef struct pyvtable_batch {
    size_t first;                   /* the index, in the job, of the run's first element */
    size_t count;                   /* at least 1 */
    const pyvtable_column *columns; /* one for each C parameter, in order */
    void *results;                  /* room for `count` return values; NULL for `void` */
    void *const *failure;           /* see pyvtable_failed */
} pyvtable_batch;

/* Called without the GIL, on any thread; in a parallel job, on several at once. */
typedef size_t (*pyvtable_kernel)(const pyvtable_batch *batch);

static inline void *pyvtable_column_start(const pyvtable_batch *batch, size_t parameter,
                                          size_t stride, bool stored) {
    const pyvtable_column *column = &batch->columns[parameter];
    if (column->stride != (ptrdiff_t)stride || column->stored != stored) return NULL;
    return (void *)(column->origin + batch->first * stride);
}

/* These four give an argument in the shape that they name, or NULL if this job has another. */

/* A pointer parameter that walks a dense array of `size`-byte elements. */
static inline void *pyvtable_each(const pyvtable_batch *batch, size_t parameter, size_t size) {
    return pyvtable_column_start(batch, parameter, size, false);
}

/* A pointer parameter that is the same for every element. */
static inline void *pyvtable_shared(const pyvtable_batch *batch, size_t parameter) {
    return pyvtable_column_start(batch, parameter, 0, false);
}

/* A number or a by-value struct that walks a dense array: the address of the first value. */
static inline const void *pyvtable_each_value(const pyvtable_batch *batch, size_t parameter,
                                              size_t size) {
    return pyvtable_column_start(batch, parameter, size, true);
}

/* A number or a by-value struct that is the same for every element: its address. */
static inline const void *pyvtable_shared_value(const pyvtable_batch *batch, size_t parameter) {
    return pyvtable_column_start(batch, parameter, 0, true);
}

/* Whether Python or compiled code has raised under this kernel. A kernel that calls through a
 * pointer checks this after each element, and if so returns that element's place in the batch. */
static inline bool pyvtable_failed(const pyvtable_batch *batch) {
    return *batch->failure != NULL;
}

#ifdef _WIN32
#define PYVTABLE_VISIBLE __declspec(dllexport)
#else
#define PYVTABLE_VISIBLE __attribute__((visibility("default")))
#endif

#ifdef __cplusplus
#define PYVTABLE_EXPORT extern "C" PYVTABLE_VISIBLE
#else
#define PYVTABLE_EXPORT PYVTABLE_VISIBLE
#endif

/* Opens the definition of `function`'s kernel, whose parameter is named `batch`. */
#define PYVTABLE_KERNEL(function, batch)                                           \
    PYVTABLE_EXPORT size_t function##_pyvtable_kernel(const pyvtable_batch *batch); \
    PYVTABLE_EXPORT size_t function##_pyvtable_kernel(const pyvtable_batch *batch)

/* Before a function: build it for several instruction sets, and pick one when the library loads. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define PYVTABLE_VECTORISED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define PYVTABLE_VECTORISED
#endif

#endif
