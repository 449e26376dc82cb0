/* Whether two elements of a parallel job could reach the same writable bytes through pointers.
 * Unlike reach.c this works by byte range, as elements often point into one array. One element's own
 * pointers may meet, as in a ring or a tree with parents. */
#include "extent.h"

#include "../container.h"

typedef struct {
    char *start;
    size_t size;
    Type *type;        /* of its elements, or NULL if it is not to be followed */
    ptrdiff_t stride;
    size_t count;
    uint32_t argument; /* the position, in the list of starts, of the one that leads to it */
    bool writes;       /* its own bytes */
    bool writes_through, is_shared, is_walked, follows_items;
    bool has_elements; /* of the job: it is an argument, and each of its own is one of them */
    char *element;     /* of that argument, that leads to it; or NULL if several may */
} touch;

static bool are_one_elements(const touch *one, const touch *other) {
    return one->element && one->element == other->element && one->argument == other->argument;
}

typedef struct {
    touch *touches;
    size_t count, capacity;
    uint32_t *table; /* positions in `touches`, plus one, by address. It is twice their capacity. */
    Py_ssize_t culprit; /* or -1: an argument through which several elements write one target */
} search;

static uint32_t *place_for(search *search, const touch *wanted) {
    size_t mask = 2 * search->capacity - 1;
    for (size_t i = (uintptr_t)wanted->start * 0x9E3779B97F4A7C15 >> 32;; i++) {
        uint32_t *place = &search->table[i & mask];
        const touch *known = *place ? &search->touches[*place - 1] : NULL;
        if (!known || (known->start == wanted->start && known->size == wanted->size && known->writes == wanted->writes &&
                       !known->element == !wanted->element))
            return place;
    }
}

static int make_room(search *search, size_t first_reached) {
    if (search->count < search->capacity) return 0;
    size_t capacity = search->capacity ? 2 * search->capacity : 64;
    touch *touches = capacity >> 31 ? NULL : PyMem_Realloc(search->touches, capacity * sizeof *touches);
    if (touches) search->touches = touches;
    PyMem_Free(search->table);
    if (!(search->table = touches ? PyMem_Calloc(2 * capacity, sizeof *search->table) : NULL)) return PyErr_NoMemory(), -1;
    search->capacity = capacity;
    for (size_t i = first_reached; i < search->count; i++) *place_for(search, &touches[i]) = (uint32_t)i + 1;
    return 0;
}

/* Then the element's own touch stands for it. */
static bool is_in_its_element(const search *search, const touch *found) {
    const touch *walked = &search->touches[found->argument];
    size_t offset = (uintptr_t)found->start - (uintptr_t)found->element, size = walked->type->layout.size;
    return found->element && offset < size && found->size <= size - offset && (walked->writes || !found->writes);
}

static int visit(search *search, size_t first_reached, const touch *from, const struct pv_pointer *pointer, char *location) {
    char *address = pv_read_pointer(location);
    size_t count = pointer->kind == PV_TO_MANY ? (size_t)pv_read_pointer(location + 8) : 1;
    if (!address || !count || pointer->kind == PV_TO_TEXT || pointer->kind == PV_TO_CODE || address == (char *)&pv_no_items) return 0;
    pv_owner *owner = pv_target_of(pointer, location);
    bool writes = from->writes_through && !pointer->is_const;
    if (writes && (!owner || pointer->kind == PV_TO_ANYTHING || from->is_shared)) search->culprit = from->argument;
    if (!owner || owner->kind == PV_FUNCTION) return 0;
    size_t offset = (size_t)(address - pv_start(owner));
    touch found = {address, offset < owner->size ? owner->size - offset : 0, NULL, 0, 0, from->argument, writes, writes, from->is_shared, false, from->follows_items,
                   false, from->element};
    if (owner->layout->prefix) { /* a container's items */
        found.start = pv_first_element(owner), found.type = pv_type_of_layout(owner->layout), found.count = pv_count(owner);
        found.stride = (ptrdiff_t)owner->layout->size, found.size = found.count * owner->layout->size;
        if (!from->follows_items) found.type = NULL;
    } else if (pointer->kind != PV_TO_ANYTHING) {
        Type *element = pv_type_of_layout(owner->layout), *target = pv_type_of_layout(pointer->target);
        Type *real = element->layout.size ? pv_find_part(element, offset % element->layout.size, target) : NULL;
        found.type = real && pointer->kind == PV_TO_ONE ? real : target;
        found.stride = (ptrdiff_t)found.type->layout.size, found.count = count, found.size = count * found.type->layout.size;
    }
    if (is_in_its_element(search, &found)) return 0;
    if (make_room(search, first_reached)) return -1;
    uint32_t *place = place_for(search, &found);
    if (*place && !are_one_elements(&found, &search->touches[*place - 1])) {
        if (writes) search->culprit = from->argument;
        else found.element = NULL, place = place_for(search, &found); /* followed again, as that of several */
    }
    if (!*place) search->touches[search->count++] = found, *place = (uint32_t)search->count;
    return 0;
}

static char *lowest(const touch *touch) { return touch->stride < 0 ? touch->start + (ptrdiff_t)(touch->count - 1) * touch->stride : touch->start; }

static int by_start(const void *one, const void *other) {
    uintptr_t a = (uintptr_t)lowest(one), b = (uintptr_t)lowest(other);
    return (a > b) - (a < b);
}

static char *end_of(const touch *touch) { return touch ? lowest(touch) + touch->size : NULL; }

/* Keeps the touch that ends last, and then the last that is not the same element's. */
static void note_end(const touch *furthest[2], const touch *later) {
    bool is_anothers = furthest[0] && !are_one_elements(furthest[0], later);
    if (end_of(later) > end_of(furthest[0])) furthest[1] = furthest[!is_anothers], furthest[0] = later;
    else if (is_anothers && end_of(later) > end_of(furthest[1])) furthest[1] = later;
}

/* A write and another touch that overlap. Two walked arguments are Python's to judge. */
static PyObject *first_clash(search *search) {
    const touch *furthest[2][2][2] = {{{NULL}}}; /* by whether it writes, and is walked */
    if (search->count) qsort(search->touches, search->count, sizeof *search->touches, by_start);
    for (const touch *later = search->touches; later < search->touches + search->count; later++) {
        for (int kind = 0; later->size && kind < 4; kind++) {
            const touch **last = furthest[kind / 2][kind % 2], *earlier = last[last[0] && are_one_elements(last[0], later)];
            if (!earlier || end_of(earlier) <= lowest(later) || (earlier->is_walked && later->is_walked)) continue;
            if (earlier->writes) return Py_BuildValue("(II)", earlier->argument, later->argument);
            if (later->writes) return Py_BuildValue("(II)", later->argument, earlier->argument);
        }
        if (later->size) note_end(furthest[later->writes][later->is_walked], later);
    }
    Py_RETURN_NONE;
}

/* first_race([(view, writes, writes_through, is_walked, is_total, follows_items), ...]) -> None, or positions in that list:
 * one through which several elements write a target, or one that writes and one that reaches it. */
PyObject *pv_first_race(PyObject *module, PyObject *starts) {
    (void)module;
    search search = {.culprit = -1};
    size_t given = (size_t)PyList_GET_SIZE(starts);
    int status = 0;
    for (size_t i = 0; !status && i < given; i++) {
        View *view;
        int writes, writes_through, is_walked, is_total, follows_items;
        status = !PyArg_ParseTuple(PyList_GET_ITEM(starts, i), "O!ppppp", &pv_view_class, &view, &writes, &writes_through, &is_walked, &is_total, &follows_items) ||
                 pv_admit(view, 0, 0, false) || make_room(&search, given);
        ptrdiff_t offset;
        if (!status)
            search.touches[search.count++] = (touch){view->address, pv_span(view, &offset), view->type, pv_stride(view), (size_t)pv_length(view),
                                                     (uint32_t)i, writes, writes_through, !is_walked && !is_total, is_walked || is_total, follows_items,
                                                     is_walked && !is_total && pv_stride(view), NULL};
    }
    for (size_t i = 0; !status && search.culprit < 0 && i < search.count; i++) {
        touch from = search.touches[i];
        if (!from.type) continue;
        PV_EACH_POINTER(pointer, location, &from.type->layout, from.start, from.count, from.stride) {
            if (from.has_elements) from.element = location - pointer->offset;
            if (!status && search.culprit < 0) status = visit(&search, given, &from, pointer, location);
        }
    }
    PyObject *race = status ? NULL : search.culprit >= 0 ? Py_BuildValue("(n)", search.culprit) : first_clash(&search);
    PyMem_Free(search.touches);
    PyMem_Free(search.table);
    return race;
}
