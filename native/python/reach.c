/* What a job can touch: its arguments by byte range, and what their pointers lead to by allocation. */
#include "extent.h"

#include "../container.h"

enum { MOST_ROOTS = 64 };

int pv_add_span(pv_spans *spans, uintptr_t start, uintptr_t end) {
    pv_span_of_bytes *last = spans->count ? &spans->items[spans->count - 1] : NULL;
    if (start == end) return 0;
    if (last && start <= last->end && end >= last->start) {
        spans->is_untidy |= start < last->start;
        *last = (pv_span_of_bytes){start < last->start ? start : last->start, end > last->end ? end : last->end};
        return 0;
    }
    spans->is_untidy |= last && start < last->start;
    if (spans->count == spans->capacity) {
        pv_span_of_bytes *items = PyMem_Realloc(spans->items, (2 * spans->capacity + 2) * sizeof *items);
        if (!items) return PyErr_NoMemory(), -1;
        spans->items = items, spans->capacity = 2 * spans->capacity + 2;
    }
    spans->items[spans->count++] = (pv_span_of_bytes){start, end};
    return 0;
}

static int by_start(const void *one, const void *other) {
    uintptr_t a = ((const pv_span_of_bytes *)one)->start, b = ((const pv_span_of_bytes *)other)->start;
    return (a > b) - (a < b);
}

void pv_tidy_spans(pv_spans *spans) {
    if (!spans->is_untidy) return;
    size_t count = spans->count;
    qsort(spans->items, count, sizeof *spans->items, by_start);
    spans->count = 0;
    for (size_t i = 0; i < count; i++) pv_add_span(spans, spans->items[i].start, spans->items[i].end);
    spans->is_untidy = false;
}

/* Only `bytes` is sure not to change under a job that reads it. */
static bool is_visible(const pv_owner *owner, bool writes) {
    if (owner->kind != PV_BORROWED || !owner->object) return owner->exports;
    PyObject *source = ((View *)owner->object)->extra->source;
    PyObject *exporter = PyMemoryView_Check(source) ? PyMemoryView_GET_BASE(source) : NULL;
    return writes || !exporter || !PyBytes_Check(exporter);
}

static void note_owner(Extent *self, const pv_owner *owner, bool writes) {
    self->is_visible |= !pv_is_foreign(owner) && is_visible(owner, writes);
    self->has_foreign |= !pv_is_ours(owner);
}

/* add(view, writes) */
PyObject *pv_extent_add(Extent *self, PyObject *arguments) {
    View *view;
    int writes;
    if (!PyArg_ParseTuple(arguments, "O!p", &pv_view_class, &view, &writes)) return NULL;
    ptrdiff_t offset;
    size_t size = view->flags & PV_IS_ARRAY ? pv_span(view, &offset) : (offset = 0, pv_real_type(view)->layout.size);
    uintptr_t start = (uintptr_t)view->address + (uintptr_t)offset;
    if (size) note_owner(self, view->owner, writes);
    if (pv_add_span(&self->spans[writes], start, start + size) || PyList_Append(self->roots, (PyObject *)pv_root(view))) return NULL;
    Py_RETURN_NONE;
}

typedef struct {
    Extent *extent;
    uint32_t mark;              /* for what is read; the next one, for what is written */
    pv_list pending;
    const pv_layout *last_seen;
    PyObject *types;             /* those with slots, by address: hashing one would run Python in the middle of the walk */
    PyObject *functions;         /* a set of addresses */
    pv_span_of_bytes run[2];     /* of neighbours, not yet added */
    int status;
} walk;

static void note_type(walk *walk, const pv_layout *layout) {
    Type *type = pv_type_of_layout(walk->last_seen = layout);
    if (!type->has_slots) return;
    PyObject *address = PyLong_FromVoidPtr(type);
    walk->status |= address && PyDict_SetDefault(walk->types, address, (PyObject *)type) ? 0 : -1;
    Py_XDECREF(address);
}

PV_NOINLINE static void note_function(walk *walk, char *address) {
    PyObject *number = PyLong_FromVoidPtr(address);
    walk->status |= number ? PySet_Add(walk->functions, number) : -1;
    Py_XDECREF(number);
}

PV_NOINLINE static void start_run(walk *walk, pv_owner *owner, bool writes, uintptr_t start, uintptr_t end) {
    walk->status |= pv_add_span(&walk->extent->spans[writes], walk->run[writes].start, walk->run[writes].end);
    walk->run[writes] = (pv_span_of_bytes){start, end};
    if (writes && owner->object && PyList_GET_SIZE(walk->extent->roots) < MOST_ROOTS)
        walk->status |= PyList_Append(walk->extent->roots, pv_borrow_found(owner->object));
}

/* A small owner takes its whole slot, and a page's first takes its head, so that neighbours merge. */
PV_INLINE void claim(walk *walk, pv_owner *owner, char *first, bool writes) {
    uintptr_t start = (uintptr_t)first, end = start + owner->size;
    if (PV_LIKELY(owner->is_small)) {
        pv_page *page = pv_page_of(owner);
        end = start + page->slot_size;
        if (owner == page->owners) start = (uintptr_t)page;
    }
    if (PV_UNLIKELY(owner->exports || !pv_is_ours(owner))) note_owner(walk->extent, owner, writes);
    pv_span_of_bytes *run = &walk->run[writes];
    if (end == run->start) run->start = start;
    else if (start == run->end) run->end = end;
    else start_run(walk, owner, writes, start, end);
}

/* The owner that is to be followed next, if any, with its mark saying how. */
PV_INLINE pv_owner *visit(walk *walk, const struct pv_pointer *pointer, char *location, bool writes) {
    char *address = pv_read_pointer(location);
    if (!address || pointer->kind == PV_TO_TEXT || (pointer->kind == PV_TO_MANY && !pv_read_pointer(location + 8))) return NULL;
    if (PV_UNLIKELY(pointer->kind == PV_TO_CODE)) return note_function(walk, address), NULL;
    if (address == (char *)&pv_no_items) return NULL;
    pv_owner *owner = pv_target_of(pointer, location);
    if (PV_UNLIKELY(!owner || pointer->kind == PV_TO_ANYTHING)) walk->extent->is_opaque = true;
    writes &= !pointer->is_const;
    if (!owner || owner->mark == walk->mark + 1 || owner->mark == walk->mark + writes || owner->kind == PV_FUNCTION) return NULL;
    owner->mark = walk->mark + writes;
    claim(walk, owner, pv_start(owner), writes);
    if (PV_UNLIKELY(owner->layout != walk->last_seen)) note_type(walk, owner->layout);
    return owner->layout->pointer_count ? owner : NULL;
}

/* Linked structs mostly point to others of their own class, in their own page. While they do, all that
 * a search would find is in registers already. Returns one that needs the general way, or NULL. */
PV_NOINLINE static pv_owner *follow_alike(walk *walk, pv_owner *owner, bool writes) {
    const pv_layout *layout = owner->layout;
    pv_page *page = pv_page_of(owner);
    const struct pv_pointer *first = layout->pointers, *end = first + layout->pointer_count;
    char *const slots = page->slots, *start = pv_start(owner);
    const size_t size = layout->size, slot_size = page->slot_size, reciprocal = page->reciprocal, room = page->capacity * slot_size;
    const uint32_t read = walk->mark;
    pv_span_of_bytes *run = &walk->run[writes];
    for (;;) {
        pv_owner *next = NULL;
        char *next_start = NULL;
        for (const struct pv_pointer *pointer = first; pointer < end; pointer++) {
            char *address = pv_read_pointer(start + pointer->offset);
            if (!address) continue;
            size_t offset = (size_t)(address - slots), index = offset * reciprocal >> 32;
            pv_owner *found = &page->owners[index];
            if (PV_UNLIKELY(offset >= room || !index || !pv_is_recorded(page, index) || index * slot_size != offset || pointer->kind != PV_TO_ONE ||
                            (writes && pointer->is_const) || found->layout != layout || found->size != size || !found->is_filed ||
                            found->exports || (writes && found->mark == read))) {
                if (next) pv_list_add(&walk->pending, next);
                return owner;
            }
            if (found->mark - read < 2) continue;
            found->mark = read + writes;
            if ((uintptr_t)address + slot_size == run->start) run->start = (uintptr_t)address;
            else if ((uintptr_t)address == run->end) run->end += slot_size;
            else start_run(walk, found, writes, (uintptr_t)address, (uintptr_t)address + slot_size);
            if (next) pv_list_add(&walk->pending, next);
            next = found, next_start = address;
        }
        if (!next) return NULL;
        owner = next, start = next_start;
    }
}

static void follow(walk *walk, const pv_layout *layout, char *start, size_t count, ptrdiff_t stride, bool writes) {
    for (;;) {
        PV_EACH_POINTER(pointer, location, layout, start, count, stride) {
            pv_owner *found = visit(walk, pointer, location, writes);
            if (found) pv_list_add(&walk->pending, found);
        }
        pv_owner *next = NULL;
        while (!next) {
            if (!walk->pending.count) return;
            next = walk->pending.items[--walk->pending.count];
            writes = next->mark != walk->mark;
            if (next->is_small && next->size == next->layout->size && !next->layout->prefix) next = follow_alike(walk, next, writes);
        }
        layout = next->layout, start = pv_first_element(next), count = pv_count(next), stride = (ptrdiff_t)layout->size;
    }
}

/* follow(view, writes) -> (the types with slots that it has met, by their addresses; the addresses of the functions) */
PyObject *pv_extent_follow(Extent *self, PyObject *arguments) {
    View *view;
    int writes;
    if (!PyArg_ParseTuple(arguments, "O!p", &pv_view_class, &view, &writes) || pv_admit(view, 0, 0, false)) return NULL;
    pv_begin_atomic();
    walk walk = {.extent = self, .mark = pv_new_mark(), .types = PyDict_New(), .functions = PySet_New(NULL)};
    if (walk.types && walk.functions) {
        const pv_layout *layout = &pv_real_type(view)->layout;
        note_type(&walk, layout);
        follow(&walk, layout, view->address, (size_t)pv_length(view), pv_stride(view), writes);
        for (int i = 0; i < 2; i++) walk.status |= pv_add_span(&self->spans[i], walk.run[i].start, walk.run[i].end);
        if (walk.pending.has_failed) PyErr_NoMemory();
    }
    free(walk.pending.items);
    pv_end_atomic();
    if (!PyErr_Occurred()) return Py_BuildValue("(NN)", walk.types, walk.functions);
    Py_XDECREF(walk.types);
    Py_XDECREF(walk.functions);
    return NULL;
}
