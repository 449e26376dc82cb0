/* The live parts, in a table with one chain for each 16 bytes of addresses. */
#include "view.h"

enum {
    GRAIN_BITS = 4,
    SMALLEST_BITS = 6,
    SUMMARY_BITS = 12,
    MOST_SLICES = 8, /* from one address: the older ones go unlisted, or each would be slower to make */
};

static View *smallest_table[1 << SMALLEST_BITS], **table = smallest_table;
static unsigned bits = SMALLEST_BITS;
static size_t listed;

/* By id: a list of the memory that a part has left, which a consumer of its buffer may still be using. */
static PyObject *former_roots;

/* For compiled code, which cannot read the table: how many parts hash here, and their addresses' xor. */
static struct summary {
    uintptr_t count, addresses;
} summaries[1 << SUMMARY_BITS];

PV_INLINE uint64_t hash_of(const char *address) { return ((uintptr_t)address >> GRAIN_BITS) * 0x9E3779B97F4A7C15; }
PV_INLINE struct summary *summary_of(const char *address) { return &summaries[hash_of(address) >> (64 - SUMMARY_BITS)]; }

PV_INLINE void summarise(View *part, uintptr_t change) {
    if (part->flags & PV_IS_SLICE) return;
    struct summary *summary = summary_of(part->address);
    summary->count += change, summary->addresses ^= (uintptr_t)part->address, part->type->viewed += change;
}

PV_UNCHECKED_READS bool pv_may_be_viewed(char *address, size_t size) {
    for (uintptr_t grain = (uintptr_t)address >> GRAIN_BITS; grain << GRAIN_BITS < (uintptr_t)address + size; grain++) {
        volatile struct summary *summary = summary_of((char *)(grain << GRAIN_BITS));
        uintptr_t count = summary->count, only = summary->addresses;
        if (count > 1 || (count && (only - (uintptr_t)address < size || summary_of((char *)only) != summary))) return true;
    }
    return false;
}

PV_INLINE View **chain_of(const char *address) { return &table[hash_of(address) >> (64 - bits)]; }

PV_NOINLINE static void resize(unsigned new_bits) {
    View **old = table, **fresh = new_bits == SMALLEST_BITS ? smallest_table : PyMem_Calloc((size_t)1 << new_bits, sizeof *fresh);
    if (!fresh) return;
    size_t old_size = (size_t)1 << bits;
    table = fresh, bits = new_bits;
    for (size_t i = 0; i < old_size; i++) {
        for (View *part; (part = old[i]);) {
            View **end = chain_of(part->address);
            while (*end) end = &(*end)->next; /* the newest stay in front */
            old[i] = part->next;
            part->next = NULL, *end = part;
        }
    }
    if (old != smallest_table) PyMem_Free(old);
}

PV_INLINE void list(View *part) {
    View **chain = chain_of(part->address);
    part->next = *chain, *chain = part;
    part->flags |= PV_IS_LISTED;
    if (!part->owner->has_parts) part->owner->has_parts = true; /* a narrow store would stall the next load of its word */
    summarise(part, 1);
    if (PV_UNLIKELY(++listed >> bits)) resize(bits + 2);
}

PV_INLINE void unlist(View **link) {
    summarise(*link, (uintptr_t)-1);
    (*link)->flags &= ~PV_IS_LISTED;
    *link = (*link)->next;
    listed--;
}

PV_NOINLINE static void drop_former_roots(View *part) {
    part->flags &= ~PV_HAS_FORMER_ROOTS;
    PyObject *type, *value, *traceback, *id;
    PyErr_Fetch(&type, &value, &traceback);
    if ((id = PyLong_FromVoidPtr(part))) PyDict_DelItem(former_roots, id);
    Py_XDECREF(id);
    PyErr_Restore(type, value, traceback);
}

void pv_forget_part(View *part) {
    if (PV_LIKELY(part->flags & PV_IS_LISTED)) {
        View **link = chain_of(part->address);
        while (*link != part) link = &(*link)->next;
        unlist(link);
    }
    if (PV_UNLIKELY(part->flags & PV_HAS_FORMER_ROOTS)) drop_former_roots(part);
    else if (PV_UNLIKELY(bits > SMALLEST_BITS && !(listed >> (bits - 4)))) resize(bits - 2);
}

PV_INLINE View *new_part(pv_owner *owner, char *address, Type *type, Py_ssize_t length, unsigned flags) {
    View *part = pv_blank_view(type, length);
    if (!part) return NULL;
    Py_INCREF(owner->object);
    part->address = address, part->owner = owner, part->flags |= flags;
    return part;
}

PV_INLINE bool is_same(const View *view, const char *address, const Type *type, Py_ssize_t length, unsigned flags) {
    if (view->address != address || (view->flags & (PV_CONST | PV_IS_SLICE)) != (flags & PV_CONST)) return false;
    if (length == PV_SINGLE) return view->type == type && !(view->flags & PV_IS_ARRAY);
    return view->flags & PV_IS_ARRAY && ((Array *)view)->length == length && pv_same_type(view->type, type) && pv_is_dense(view);
}

PV_INLINE PyObject *find_or_make(pv_owner *owner, char *address, Type *type, Py_ssize_t length, unsigned flags) {
    View *root = owner->object;
    flags |= root->flags & PV_INHERITED;
    if (is_same(root, address, type, length, flags) && owner->kind != PV_MOVABLE) return Py_NewRef(root);
    /* A number is no element, so its view is listed only where it must follow one. */
    bool is_listed = length != PV_SINGLE || type->form == PV_STRUCT || owner->kind == PV_MOVABLE;
    for (View **link = chain_of(address), *part; is_listed && (part = *link);) {
        if (part->owner == owner && is_same(part, address, type, length, flags) && pv_is_alive(part)) return Py_NewRef(part);
        if (part->owner->expiry == PV_RETURNED) unlist(link); /* C passes one address to call after call */
        else link = &part->next;
    }
    View *part = new_part(owner, address, type, length, flags);
    if (part && is_listed) list(part);
    return (PyObject *)part;
}

PV_NOINLINE static PyObject *any_part(pv_owner *owner, char *address, Type *type, Py_ssize_t length, unsigned flags) {
    return find_or_make(owner, address, type, length, flags);
}

PyObject *pv_part(pv_owner *owner, char *address, Type *type, Py_ssize_t length, unsigned flags) {
    bool is_struct = length == PV_SINGLE && type->form == PV_STRUCT;
    return PV_LIKELY(is_struct) ? find_or_make(owner, address, type, PV_SINGLE, flags) : any_part(owner, address, type, length, flags);
}

PyObject *pv_part_as(pv_owner *owner, char *address, Type *type, unsigned flags) {
    bool is_array = type->form == PV_ARRAY || type->form == PV_CHARS;
    return pv_part(owner, address, is_array ? type->target : type, is_array ? type->length : PV_SINGLE, flags);
}

Array *pv_slice(pv_owner *owner, char *address, Type *type, Py_ssize_t length, Py_ssize_t stride, unsigned flags) {
    View *root = owner->object;
    Array *slice = (Array *)new_part(owner, address, type, length, flags | PV_IS_SLICE | (root->flags & PV_INHERITED));
    if (!slice) return NULL;
    slice->stride = stride;
    if (owner->kind == PV_MOVABLE) slice->version = ((Array *)root)->version, slice->view.flags |= PV_MAY_BE_STALE;
    size_t slices = 0;
    for (View **link = chain_of(address); *link;) {
        if ((*link)->flags & PV_IS_SLICE && (*link)->address == address && ++slices >= MOST_SLICES) unlist(link);
        else link = &(*link)->next;
    }
    list(&slice->view);
    return slice;
}

View *pv_unlisted_twin(View *view) {
    if (view->flags & (PV_IS_ROOT | PV_IS_SLICE) || view->owner->kind == PV_MOVABLE) return (View *)Py_NewRef(view);
    Py_ssize_t length = view->flags & PV_IS_ARRAY ? pv_length(view) : PV_SINGLE;
    return new_part(view->owner, view->address, view->type, length, view->flags & PV_INHERITED);
}

View *pv_take_parts(pv_owner *owner, char *start, size_t size, bool (*wanted)(View *, void *), void *context) {
    View *taken = NULL;
    if (!owner->has_parts || !listed || !size) return NULL;
    size_t grains = (((uintptr_t)start + size - 1) >> GRAIN_BITS) - ((uintptr_t)start >> GRAIN_BITS) + 1;
    bool scans_all = grains >> bits;
    for (size_t i = 0; i < (scans_all ? (size_t)1 << bits : grains); i++) {
        for (View **link = scans_all ? &table[i] : chain_of(start + (i << GRAIN_BITS)), *part; (part = *link);) {
            if (part->owner != owner || (uintptr_t)part->address - (uintptr_t)start >= size || !wanted(part, context)) {
                link = &part->next;
                continue;
            }
            unlist(link);
            part->next = taken, taken = part;
        }
    }
    return taken;
}

/* NumPy's `ndarray(buffer=...)` releases the buffer at once, and keeps only the view. */
static void keep_former_root(View *part) {
    PyObject *id = PyLong_FromVoidPtr(part), *empty = PyList_New(0);
    if (!former_roots) former_roots = PyDict_New();
    PyObject *roots = id && empty && former_roots ? PyDict_SetDefault(former_roots, id, empty) : NULL;
    if (!roots || PyList_Append(roots, (PyObject *)pv_root(part))) PyErr_Clear(), Py_INCREF(pv_root(part));
    part->flags = (part->flags & ~PV_WAS_EXPORTED) | (roots ? PV_HAS_FORMER_ROOTS : 0);
    Py_XDECREF(empty);
    Py_XDECREF(id);
}

void pv_move_part(View *part, pv_owner *owner, char *address) {
    if (owner != part->owner) {
        if (part->flags & PV_WAS_EXPORTED) keep_former_root(part);
        Py_INCREF(owner->object);
        pv_drop_later(pv_root(part));
        part->owner = owner;
    }
    part->address = address;
    if (!owner->expiry) list(part);
}

typedef struct {
    View *through;
    char *start;
    Type *type;
} replacement;

/* A struct whose only field is assigned has the same bytes, but is not itself replaced. */
static bool is_replaced(View *part, void *context) {
    replacement *replaced = context;
    ptrdiff_t offset;
    size_t size = pv_span(part, &offset);
    int depth = part->type->depth + !!(part->flags & PV_IS_ARRAY);
    return part != replaced->through && depth && depth <= replaced->type->depth && !pv_expiry_of(part) &&
           part->address + offset >= replaced->start &&
           part->address + offset + size <= replaced->start + replaced->type->layout.size;
}

int pv_detach_views(View *through, char *address, Type *type) {
    if (pv_paused_visits && !pv_move_compiled_views(address, type)) return PyErr_NoMemory(), -1;
    return pv_detach_python_views(through, address, type);
}

int pv_detach_python_views(View *through, char *address, Type *type) {
    pv_owner *owner = through->owner;
    View *parts = pv_take_parts(owner, address, type->layout.size, is_replaced, &(replacement){through, address, type});
    if (!parts) return 0;
    Type *element = type->form == PV_STRUCT ? type : type->target;
    Py_ssize_t count = type->form == PV_STRUCT ? 1 : type->length, size = (Py_ssize_t)element->layout.size;
    char *start;
    pv_owner *copy = pv_allocate(PV_REPLACED, &element->layout, type->layout.size, type->align, &start);
    View *old = pv_new_root(copy, start, element, count);
    bool is_copied = old && !pv_copy(old, start, size, through, address, size, element, count);
    for (View *part = parts; part; part = parts) {
        parts = part->next;
        if (is_copied) part->flags = (part->flags & ~PV_UNTRACED) | PV_OLD_VALUE | (pv_is_foreign(owner) ? PV_WAS_CS : 0);
        pv_move_part(part, is_copied ? copy : owner, is_copied ? start + (part->address - address) : part->address);
    }
    pv_drop_later(old);
    return is_copied ? 0 : -1;
}
