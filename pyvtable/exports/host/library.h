/* An exported library is the core with this folder as its host, in place of native/python/.
 *
 * `pyvtable export` writes one more file, which defines the tables below and the library's data.
 * The host's lock does what the GIL does in Python. Compiled code takes it only in a *visit*: to hand an
 * object over or take it back, and for a mark pass, which only an allocation starts.
 */
#ifndef PV_LIBRARY_H
#define PV_LIBRARY_H

#include "compiled.h"
#include "container.h"
#include "host.h"

typedef struct Type {
    pv_layout layout;
    size_t align;
    const struct Type *base;
    struct Type *element; /* of an inline array */
    size_t field_count;
    const struct Field { size_t offset; struct Type *type; } *fields;
    ptrdiff_t userdata;   /* or -1 */
    int64_t length;       /* of its flexible array */
    bool has_slots;
} Type;

typedef const struct Field Field;

/* A struct, an array or a text that Python had made. */
typedef struct {
    char *start;
    size_t size;
    Type *type;
    pv_owner_kind kind;
} pv_static;

/* See polyarrays.c. Compiled code reads an array's first two words. */
typedef struct Piece {
    struct Piece *next;
    char *start;
    int64_t length, capacity;
} Piece;

typedef struct Run {
    struct Run *next;
    Type *type;
    int64_t length;
    Piece first, *last;
} Run;

typedef struct {
    int64_t length;
    Type *base;
    Run *runs;
} PolyArray;

typedef enum { PV_END, PV_LITERAL, PV_WHOLE, PV_GROUPED, PV_REAL, PV_EITHER_NUMBER, PV_TRUTH, PV_STRING, PV_QUOTED, PV_MESSAGE, PV_TYPE_NAME } pv_piece_kind;

/* A message is some of these. `text` is a literal, or else NULL or a format for printf,
 * or a string's width, which is negative to pad on the right. */
typedef struct {
    pv_piece_kind kind;
    const char *text;
    unsigned word;
} pv_piece;

typedef struct {
    const char *file, *function; /* NULL where a traceback leaves it out */
    int line;
    const char *type;            /* these three are NULL if errors only pass here */
    const void *const *classes;  /* that `except` may name, ending with NULL */
    const pv_piece *message;
} pv_site;

extern const pv_static pv_statics[]; /* ending with NULL */
extern const pv_site pv_sites[];
extern const void *const pv_no_memory_classes[];
extern const char pv_fetcher_name[];
extern Type pv_byte;

/* As pyvtable.ErrorInfo. */
typedef struct {
    const char *type, *message, *file, *function;
    int line;
} pv_error_info;

/* library.c */

void pv_visit(void (*run)(void *), void *context);
void pv_collect_after_copies(pv_thread *thread);

/* held.c. These two functions need the host's lock. */

void pv_each_held(void (*visit)(char *, void *), void *context);
void pv_free_held(void);
extern size_t pv_stored_count; /* of pointers to ours in C's memory */

/* messages.c. The text begins `before` bytes into memory from malloc, or that is NULL. */

void *pv_render(const pv_piece *pieces, const uint64_t *words, size_t before);

/* failures.c */

const pv_error_info *pv_take_error(void);
const pv_error_info *pv_describe_error(pv_error *error); /* valid for as long as the record */
bool pv_is_last_call(const pv_error *error);
void pv_forget_waiting(pv_thread *thread, size_t kept_levels);
void pv_forget_failures(pv_thread *thread);

/* jumps.c */

void pv_release_errors_after(pv_thread *thread, const struct pv_held_error *kept);
void pv_free_view_places(pv_thread *thread);

/* threads.c */

void pv_prepare_threads(void);
void pv_forget_ended_threads(void);
void pv_free_threads(void);

#endif
