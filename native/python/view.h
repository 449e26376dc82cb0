/* A view is a Python object that stands for native bytes: a struct, an array or a `Ptr`'s target.
 *
 * An owner's `object` is its *root* view. Every other view of that memory is a *part*, and holds a
 * reference to the root. Live parts are listed by address, so that asking again gives the same one,
 * and so that they can be taken elsewhere: to a copy of the old value when their element is
 * replaced, or along with it when a PolyArray moves it.
 *
 * So a view's address and owner can change whenever Python runs. Read them after pv_admit.
 */
#ifndef PV_PYTHON_VIEW_H
#define PV_PYTHON_VIEW_H

#include "type.h"

enum {
    PV_CONST = 1,
    PV_OLD_VALUE = 2,   /* its element has been replaced */
    PV_UNTRACED = 4,    /* the mark pass does not see pointers here, so `held` keeps their targets */
    PV_WAS_CS = 1024,   /* an old value from C's memory, which C would know by its address */
    PV_INHERITED = PV_CONST | PV_OLD_VALUE | PV_UNTRACED | PV_WAS_CS,
    PV_IS_ROOT = 8,
    PV_IS_ARRAY = 16,
    PV_IS_SLICE = 32,   /* an array that is no field. It follows the elements, whatever they hold. */
    PV_IS_LISTED = 64,
    PV_WAS_EXPORTED = 128, /* from the owner that it now has */
    PV_MAY_BE_STALE = 256, /* a slice of a PolyArray, or one that has been assigned over */
    PV_HAS_FORMER_ROOTS = 512,
};

enum { PV_SINGLE = -1 }; /* as a length: not an array */

/* What few roots have. */
typedef struct {
    PyObject *attributes; /* the dict of its Py[...] fields */
    PyObject *held;       /* a pointer's location -> (its value, what keeps that valid) */
    PyObject *source;     /* the buffer that it borrows, or the object that C has moved */
    PyObject *notes;      /* a dict, for Python */
    PyObject *copies;     /* a list of moved objects that expire with this callback's arguments */
} Extra;

typedef struct View {
    PyObject_HEAD
    char *address;
    pv_owner *owner;
    Type *type; /* of its elements, for an array */
    PyObject *weak_references;
    uint16_t flags;
    uint16_t made_in; /* a root's: the job that made it, in short, or 0 */
    uint32_t edges;   /* a root's: see collector.c */
    union {
        struct View *next; /* a part's */
        Extra *extra;      /* a root's, or NULL */
    };
} View;

typedef struct Array {
    View view;
    Py_ssize_t length, stride;
    uint64_t version;     /* of a PolyArray's run: the root's is the current one */
    uint32_t jobs;        /* of that root: how many of its pins are jobs' */
    uint32_t walkers;     /* those of them that have a slice of it */
    struct Array *before; /* see slices.c */
} Array;

typedef struct {
    PyObject_HEAD
    Array *array;
    Py_ssize_t next;
} ArrayIterator;

extern PyTypeObject pv_view_class, pv_struct_class, pv_array_class, pv_cell_class, pv_cell_alias_class,
    pv_array_iterator_class, pv_polyarray_class, pv_polyarray_iterator_class;

/* The subclasses that users see, once they are defined. */
extern PyTypeObject *pv_public_array, *pv_public_cell;

void pv_view_dealloc(View *view);

static inline bool pv_is_view(PyObject *object) {
    return Py_TYPE(object)->tp_dealloc == (destructor)pv_view_dealloc || PyObject_TypeCheck(object, &pv_view_class);
}

static inline View *pv_root(const View *view) { return view->owner->object; }
static inline Py_ssize_t pv_length(const View *view) { return view->flags & PV_IS_ARRAY ? ((Array *)view)->length : 1; }
static inline Py_ssize_t pv_stride(const View *view) {
    return view->flags & PV_IS_ARRAY ? ((Array *)view)->stride : (Py_ssize_t)view->type->layout.size;
}
static inline bool pv_is_dense(const View *view) {
    return pv_stride(view) == (Py_ssize_t)view->type->layout.size || pv_length(view) < 2;
}

/* The bytes from a view's lowest to its highest: their number, and the offset of the first. */
static inline size_t pv_span(const View *view, ptrdiff_t *offset) {
    ptrdiff_t last = (pv_length(view) - 1) * pv_stride(view);
    *offset = last < 0 && pv_length(view) ? last : 0;
    return pv_length(view) ? (size_t)(last < 0 ? -last : last) + view->type->layout.size : 0;
}

/* view.c: making views. */

extern pv_owner *pv_foreign;

View *pv_new(Type *type, Py_ssize_t length, pv_owner_kind kind); /* a root of zeroed memory */
View *pv_new_struct(Type *type);                                  /* the same, and quicker */
View *pv_new_root(pv_owner *owner, char *address, Type *type, Py_ssize_t length); /* or frees the owner */
View *pv_new_empty_root(pv_owner_kind kind);
View *pv_root_of(pv_owner *owner); /* a new reference; it is made if there is none */
Extra *pv_extra(View *root);
void pv_use_own_dealloc(PyTypeObject *cls);

/* Most views live for one expression, so a few dead ones are kept for reuse: structs, then arrays. */
enum { PV_MOST_SPARES = PV_KEEPS_SPARES ? 32 : 1 };

typedef struct {
    size_t count;
    View *views[PV_MOST_SPARES];
} pv_spares;

extern pv_spares pv_spare_views[2];

static inline bool pv_is_plain_class(const PyTypeObject *cls) {
    return cls->tp_dealloc == (destructor)pv_view_dealloc && !cls->tp_finalize && cls->tp_flags & Py_TPFLAGS_HEAPTYPE;
}

PV_INLINE View *pv_blank_view(Type *type, Py_ssize_t length) {
    bool is_array = length != PV_SINGLE;
    PyTypeObject *cls = is_array ? pv_public_array : type->form == PV_STRUCT ? type->cls : pv_public_cell;
    pv_spares *spares = &pv_spare_views[is_array];
    View *view;
    if (PV_LIKELY(spares->count && pv_is_plain_class(cls))) {
        view = spares->views[--spares->count];
        memset(&view->address, 0, sizeof *view - offsetof(View, address));
        PyObject_Init((PyObject *)view, cls);
        PyObject_GC_Track(view);
    } else if (!(view = pv_new_object(cls))) {
        return NULL;
    }
    pv_make_findable(view);
    view->type = (Type *)Py_NewRef(type);
    if (is_array) {
        Array *array = (Array *)view;
        view->flags = PV_IS_ARRAY;
        array->length = length, array->stride = (Py_ssize_t)type->layout.size, array->version = array->jobs = array->walkers = 0, array->before = NULL;
    }
    return view;
}

/* view.c: whether bytes may be touched. Any job that uses them has then finished. */

extern size_t pv_claim_count; /* see claims.c */

int pv_admit_slowly(View *view, ptrdiff_t offset, size_t size, bool writes);
pv_expiry pv_expiry_of(const View *view);

PV_INLINE bool pv_is_admitted(const View *view, bool writes) {
    unsigned unusual = PV_MAY_BE_STALE | (writes ? PV_CONST | PV_OLD_VALUE : 0);
    return PV_LIKELY(!(view->flags & unusual) && !view->owner->expiry && !pv_claim_count);
}

/* A `size` of 0 is for bytes that are only being viewed. */
PV_INLINE int pv_admit(View *view, ptrdiff_t offset, size_t size, bool writes) {
    return pv_is_admitted(view, writes) ? 0 : pv_admit_slowly(view, offset, size, writes);
}

static inline int pv_admit_whole(View *view, bool writes) {
    ptrdiff_t offset;
    size_t size = pv_span(view, &offset);
    return pv_admit(view, offset, size, writes);
}

/* parts.c. Types are ready, and none of these runs Python. */

PyObject *pv_part(pv_owner *owner, char *address, Type *type, Py_ssize_t length, unsigned flags);
PyObject *pv_part_as(pv_owner *owner, char *address, Type *type, unsigned flags); /* an inline array as an Array */
Array *pv_slice(pv_owner *owner, char *address, Type *type, Py_ssize_t length, Py_ssize_t stride, unsigned flags);
View *pv_unlisted_twin(View *view); /* it stays at this address, whatever is assigned there */
void pv_forget_part(View *part);

/* Takes the parts that start in a range, and that `wanted` accepts, off the list. They come chained
 * by `next`, and each must then be moved, if only to where it is. */
View *pv_take_parts(pv_owner *owner, char *start, size_t size, bool (*wanted)(View *, void *), void *context);
void pv_move_part(View *part, pv_owner *owner, char *address);

/* Before the `type` at `address` is overwritten whole: its live views get a copy of it. */
int pv_detach_views(View *through, char *address, Type *type);
int pv_detach_python_views(View *through, char *address, Type *type);
bool pv_may_be_viewed(char *address, size_t size); /* on any thread */

/* objects.c: what compiled code on this thread has shown. There is none without a paused visit. */

extern size_t pv_paused_visits;

bool pv_move_compiled_views(char *address, Type *type);
Type *pv_type_of_local(char *address, Type *declared);

/* addresses.c: from an address to its view. */

/* Where memory that turns out to be C's belongs. A callback's owner is made on first need. */
typedef struct {
    pv_owner *owner;
    bool is_callbacks;
} pv_origin;

static inline pv_origin pv_origin_of(pv_owner *owner) {
    return (pv_origin){owner && (owner->kind == PV_ARGUMENT || owner->kind == PV_MOVED) ? owner : pv_foreign, false};
}

#include "../hosted/type_in.h"

PyObject *pv_view_at(char *address, Type *type, bool is_const, pv_origin *origin);
PyObject *pv_array_at(char *address, Type *element, Py_ssize_t length, bool is_const, pv_origin *origin);
Array *pv_bytes_at(char *address, size_t size, bool is_const, pv_owner *owner, pv_origin *origin); /* `owner` if known */
Type *pv_real_type(const View *view); /* the most derived that the object is known to have */

/* C passes the same objects to callback after callback, so the last ones are at hand. Each leaves as it dies. */
enum { PV_RECENT_ROOTS = 64 };
extern View *pv_recent_roots[PV_RECENT_ROOTS];
static inline View **pv_recent_root(const char *address) { return &pv_recent_roots[(uintptr_t)address / 16 % PV_RECENT_ROOTS]; }

/* Ends a callback's views of C's memory. Raises, as `name`'s fault, if NumPy still has one. */
int pv_expire_arguments(pv_origin *origin, PyObject *name);

/* pointers.c: what stored pointers keep alive. Call these in an atomic step. */

extern uint64_t pv_link_version; /* changes when what any pointer leads to may have */

int pv_keep(View *holder, char *location, pv_owner *target);
pv_owner *pv_held_at(View *holder, char *location); /* the target, if `held` has it */

/* Copies elements that do not overlap. `source` is NULL for bytes that no view holds. */
int pv_copy(View *target, char *to, Py_ssize_t to_stride, View *source, const char *from, Py_ssize_t from_stride,
            Type *element, Py_ssize_t count);
View *pv_copy_of(View *view); /* a new root, dense and writable */

extern PyObject *pv_given_buffers; /* a dict by id, which memory/given.py fills */

/* links.c: pointers that C has written. */

extern size_t pv_exposed_count;
extern bool pv_shares_what_is_lent; /* the exposed owners lead too far to search */

void pv_note_links(pv_owner **owners, size_t count); /* after C was given these */
void pv_share_targets(pv_owner *holder);
void pv_share_if_target(pv_owner *owner);
void pv_expose(pv_owner *owner);
void pv_forget_exposed(pv_owner *owner);
bool pv_is_pointed_to_from_c(pv_owner *owner);

static inline void pv_note_lent(pv_owner *owner) {
    if (!owner->was_lent || owner->is_on_trial) owner->was_lent = true, owner->is_on_trial = false;
    /* Python takes a mixin's attributes apart before we hear of its end, when it is too late to revive it. */
    bool has_mixin = !PV_HAS_GIL && pv_exposed_count && owner->object && Py_TYPE(owner->object)->tp_dealloc != (destructor)pv_view_dealloc;
    if (PV_UNLIKELY(pv_shares_what_is_lent) || (has_mixin && owner->kind != PV_FUNCTION)) pv_share_if_target(owner);
}

/* stores.c */

void pv_note_stored(pv_owner **owners, size_t count); /* after code that stores pointers was given these */
bool pv_is_called_by_us(const void *compiled_callee, const void *function);

/* unlink.c. In one atomic step: note the old targets, overwrite the pointers, and let go. */

enum { PV_MOST_OLD_TARGETS = 16 };

typedef struct {
    size_t count;
    struct pv_old_target {
        char *address;
        size_t extent;
        pv_owner *owner;
    } items[PV_MOST_OLD_TARGETS];
} pv_old_targets;

static inline bool pv_leads_to_resources(pv_owner *holder) {
    return holder->group && (holder->group->parent ? pv_group_of(holder) : holder->group)->has_resources;
}

void pv_note_old_targets(pv_old_targets *old, const pv_layout *layout, char *start, size_t count, ptrdiff_t stride);
void pv_let_go_of(pv_old_targets *old);
bool pv_unshare_if_unlinked(pv_owner *target);

/* collector.c */

/* Another thread is freeing it, and only a view can be revived: see host_lock.h. */
static inline bool pv_is_dying_function(pv_owner *owner) { return !PV_HAS_GIL && owner->kind == PV_FUNCTION && !pv_is_alive(owner->object); }

void pv_share_slowly(pv_owner *owner);
static inline void pv_share_owner(pv_owner *owner) {
    if (!owner->is_shared || owner->is_on_trial) pv_share_slowly(owner);
}

void pv_collect(void);
void pv_collect_after(pv_native_call *ended);
static inline void pv_collect_if_due(void) {
    if (PV_UNLIKELY(pv_is_collection_due())) pv_collect();
}

static inline void pv_discard(pv_owner *owner) {
    if (PV_UNLIKELY(owner->is_exposed)) pv_forget_exposed(owner);
    pv_free(owner);
}

static inline void pv_unpin(pv_owner *owner) {
    if (!--owner->pins && !owner->object && !owner->is_shared) pv_discard(owner);
}

bool pv_is_type_on_trial(const Type *type); /* in this full collection, as no native has it */
void pv_spare(pv_group **group); /* its pointers may be moved where no edge follows */

int pv_traverse_owner(pv_owner *owner, visitproc visit, void *arg);
void pv_clear_owner(pv_owner *owner);
void pv_drop_edges(View *root);

/* access.c: reading and writing a value `offset` bytes into a view, which these admit. */

PyObject *pv_load(Type *type, View *parent, ptrdiff_t offset);
int pv_store(Type *type, View *parent, ptrdiff_t offset, PyObject *value);
int pv_check_exact(Type *type, PyObject *value); /* that it is a `type`, and no subclass */

/* struct.c, array.c and slices.c */

View *pv_prototype(Type *type); /* borrowed: a struct with its defaults and slots */
void pv_speed_up_struct_class(PyTypeObject *cls);
void pv_construct_with(PyTypeObject *cls, vectorcallfunc construct);
PyObject *pv_construct_by_slots(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names);
int pv_check_element(Type *type);
Array *pv_array_of(Type *element, PyObject *items);

/* Replaces all of `target`'s elements. With a `field`, that inline array itself is replaced. */
int pv_assign(View *through, ptrdiff_t offset, Type *element, Py_ssize_t length, Py_ssize_t stride, Type *field,
              PyObject *value);

/* buffer.c */

extern PyBufferProcs pv_buffer_procs;
PyObject *pv_as_numpy(View *view, PyObject *arguments, PyObject *keywords);
bool pv_buffer_holds(const Py_buffer *buffer, const Type *type);

/* ndarray.c */

/* As PyObject_GetBuffer, with strides and a format. The shape and strides last until Python next runs. */
int pv_glance_at_buffer(PyObject *value, Py_buffer *buffer, bool in_c_order);
bool pv_may_be_masked(PyObject *value); /* so that Python must look at it: see memory/buffers.py */

/* borrow.c */

View *pv_borrow(PyObject *source, Type *type, char *first, Py_ssize_t length, Py_ssize_t stride, bool is_read_only);

/* A view of an ordinary buffer: of one `type`, or of as many as it has. If `casts`, plain bytes may
 * be any type. NULL, with no exception, for any other buffer, which Python must look at. */
View *pv_borrow_if_plain(PyObject *exporter, Type *type, bool is_array, bool casts);

/* `Struct.at`, `Array.at` and their `from_buffer`. */
PyObject *pv_struct_at(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names);
PyObject *pv_struct_from_buffer(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names);
PyObject *pv_elements_at(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names);
PyObject *pv_elements_from_buffer(PyObject *cls, PyObject *const *arguments, Py_ssize_t count, PyObject *names);

/* claims.c */

int pv_wait_for_jobs(View *view, char *start, size_t size, bool writes, bool even_finished);
int pv_wait_for_reach(View *view, bool writes);
int pv_wait_for_function(PyObject *function);
bool pv_is_claimed(char *start, size_t size, bool writes);
bool pv_is_clear_of_jobs(View *single, bool writes); /* with all that it leads to. It runs no Python. */
uint16_t pv_job_tag(void);

#endif
