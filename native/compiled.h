/* What compiled code asks of its host: names, classes, views and Python's exceptions.
 *
 * python/ implements it. Any thread may call these without the GIL. They take it only on the rare
 * paths that say so.
 */
#ifndef PV_COMPILED_H
#define PV_COMPILED_H

#include "frames.h"
#include "raised.h"

/* cdef: begin */
typedef enum { PV_CURRENT, PV_STALE, PV_FREED } pv_code_state;

/* A watch begins with some of these. While all are as expected, in order, its name is unchanged. */
#define PV_WORDS_WATCHED 3
typedef struct { uintptr_t *place, expected; } pv_word;
extern const size_t pv_watch_size;

/* One unit of code. It lasts as long as the machine code does, which may be longer than its host. */
typedef struct pv_code {
    uint64_t state;
    void *host;
    size_t watch_count;
    struct pv_watch *watches; /* of the Python names that it has read: see python/names.c */
    void **classes;           /* of each site's exception, or NULL where only Python can tell */
} pv_code;

/* Whether the code may not run as it is. It keeps its numbers up to date by itself. */
bool pv_is_out_of_date(pv_code *code);

typedef enum { PV_RUN_HERE, PV_FORWARD, PV_FAILED } pv_renewal;

/* For an entry that is out of date, with the GIL. `*current` is its function's newest code, or NULL.
 * A kernel passes no `current`, and is not compiled again. */
int64_t pv_renew(pv_code *code, void **current, void *entry, void *identity);

/* These two give NULL, or the error with which to stop. For loops, now and then: */
pv_error *pv_check_in(pv_code *code);

/* After a call that has changed pv_failures from `failures`, or has changed pv_visits: */
pv_error *pv_after_call(pv_code *code, uint64_t failures);

/* For a function that may recurse, when its own pv_may_descend says no. At the end of the stack it raises the site's error. */
pv_error *pv_check_depth(struct pv_thread *thread, uint64_t site);

/* Runs a site's Python with the GIL, and stores its number, if any, in `result`. */
pv_error *pv_run_site(pv_code *code, uint64_t site, const uint64_t *words, void *result);

bool pv_error_is(pv_code *code, pv_error *error, void *cls);

/* Hands an error to the innermost guard, as a failure of `identity`, with the GIL. */
void pv_report(pv_code *code, pv_error *error, void *identity);

/* A guard whose exceptions pv_after_call takes out again, for code that can catch them. C may jump over
 * that code, so the guard is not on its stack, unless there is no memory and it must be the `spare`. */
pv_guard *pv_begin_catching(struct pv_thread *thread, pv_guard *spare);
void pv_end_catching(struct pv_thread *thread, pv_guard *guard, pv_guard *spare);

/* The real type of the `declared` at an address, as far as it is known. */
void *pv_type_at(char *address, void *declared);
bool pv_is_subclass(void *type, void *base);

/* Before the `type` at `address` is replaced: the views of it in this thread's callers, and with
 * the GIL those in Python, get a copy of it. False if there was no memory. */
bool pv_replacing(char *address, void *type);

/* A copy that the mark pass frees, or NULL. */
char *pv_copy_to_heap(char *address, void *declared);

/* A PolyArray that has been lent. A walk notes the lengths of its runs, and then asks for the elements
 * that lie side by side from an index on. */
typedef struct {
    char *address; /* of the one at `first` */
    int64_t first, end, stride;
    void *type;
} pv_stretch;

extern const size_t pv_polyarray_length_offset;
char *pv_anchor_of(void *array); /* its root, for pv_enter */
int64_t pv_count_runs(void *array, int64_t *lengths, int64_t room); /* gives their sum */
void pv_find_stretch(void *array, const int64_t *lengths, int64_t index, pv_stretch *found);

/* Takes the GIL only where there is no room, or to raise. */
pv_error *pv_append_element(void *array, void *type, const char *bytes, char **place);

/* Before `target`, which may be NULL, is stored at `location`. That may be NULL for memory of ours. */
typedef enum { PV_PLAIN_LINK, PV_TO_MOVABLE, PV_TO_LOCAL, PV_FROM_C /* Python must store it */ } pv_link_verdict;
int64_t pv_check_link(struct pv_thread *thread, const char *location, const char *target);
bool pv_is_in_cs_memory(struct pv_thread *thread, const char *location);
bool pv_is_traced(struct pv_thread *thread, const char *location); /* the opposite, and it remembers nothing */

/* As pv_fill_field, but it also gives NULL for a field that the mark pass would not see. */
void *pv_container_in(struct pv_thread *thread, void *field, const struct pv_layout *header);

char *pv_copy_text(struct pv_thread *thread, const char *text); /* as pv_new_native does */
char *pv_copy_some_text(struct pv_thread *thread, const char *text, int64_t most); /* that may be PV_UNKNOWN */

/* Whether a function's new object is going to C, which could not keep it alive. The first is the
 * thread's `callee` as it was entered. */
bool pv_would_be_lost(const void *compiled_callee, const void *function, const char *result);

/* How many elements the flexible array of the struct at an address has room for. */
#define PV_UNKNOWN -1
int64_t pv_flexible_room(char *address, void *declared, int64_t offset, int64_t element_size);

/* Whether a vector loop over `count` elements may read this word before any of them asks for it. */
bool pv_may_read_ahead(const char *address, int64_t size, int64_t count);

/* The indices that a pointer may take: from the lowest, and below the end. */
int64_t pv_lowest_index(char *address, void *type);
int64_t pv_end_of_indices(char *address, void *type);
int64_t pv_count_until_null(char *address, int64_t end);

/* Places in the thread record and in a type, as offsets. */
extern const size_t pv_views_offset, pv_locals_offset, pv_callee_offset, pv_session_offset, pv_open_changes_offset, pv_layout_offset;
extern const size_t pv_top_offset, pv_root_count_offset, pv_exits_offset, pv_waits_since_offset, pv_return_address_offset;
extern const size_t pv_broadcasts_offset, pv_calm_level_offset, pv_runs_offset, pv_recent_offset, pv_stack_floor_offset, pv_descents_offset;

/* For a look in the page map, as in owner.h. */
extern const uintptr_t pv_page_map_address, pv_empty_leaf_address, pv_sorts_address;

/* A type lists its first bases, so that each has one place in all its subclasses. */
#define PV_LISTED_BASES 8
extern const size_t pv_bases_offset;
struct pv_thread *pv_thread_record(void);
/* cdef: end */

#endif
