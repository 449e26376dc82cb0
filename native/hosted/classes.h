/* The part of compiled.h about objects' real classes and their views that is the same in every host.
 *
 * The files of this folder are included once by each host, so that its own small functions are inlined.
 * It first defines `Type`, with a `layout` and an `align`, and pv_type_of_layout, pv_is_a, pv_find_part,
 * pv_type_of_walked, allocated_as, note_native and checked.
 */

pv_thread *pv_thread_record(void) { return pv_this_thread(); }

Type *pv_type_of_local(char *address, Type *declared) {
    for (pv_shown *local = pv_known_thread() ? pv_known_thread()->locals : NULL; checked(local); local = local->outer)
        if ((size_t)(address - local->address) < ((Type *)local->type)->layout.size)
            return pv_find_part(local->type, (size_t)(address - local->address), declared);
    return NULL;
}

PV_NOINLINE static Type *search_for_type(char *address, Type *declared) {
    Type *real = pv_is_in_page(address) ? NULL : pv_type_of_local(address, declared);
    Type *element = real || pv_is_in_page(address) ? NULL : pv_type_of_walked(pv_this_thread(), address);
    if (element) real = pv_find_part(element, ((uintptr_t)address - pv_known_thread()->walked.start) % element->layout.size, declared);
    pv_owner *owner = real ? NULL : pv_find_on_any_thread(address, ((Type *)declared)->layout.size);
    if (owner) real = pv_type_in(owner, (size_t)(address - pv_start(owner)), declared);
    return !real ? declared : real->layout.unsized ? pv_type_of_layout(real->layout.unsized) : real;
}

void *pv_type_at(char *address, void *declared) {
    const pv_layout *layout = pv_layout_starting_at(address);
    if (PV_LIKELY(layout && !layout->unsized && pv_is_a(pv_type_of_layout(layout), declared))) return pv_type_of_layout(layout);
    return search_for_type(address, declared);
}

bool pv_is_subclass(void *type, void *base) { return pv_is_a(type, base); }

static char *copy_of(char *address, Type *type) {
    Type *element = allocated_as(type);
    char *copy = pv_allocate_shared(&element->layout, type->layout.size, type->align);
    if (!copy) return NULL;
    note_native(element);
    return memcpy(copy, address, type->layout.size);
}

char *pv_copy_to_heap(char *address, void *declared) {
    char *copy = copy_of(address, pv_type_at(address, declared));
    pv_note_result(pv_this_thread(), copy);
    return copy;
}

bool pv_move_compiled_views(char *address, Type *type) {
    char *copy = NULL;
    for (pv_shown *view = pv_known_thread() ? pv_known_thread()->views : NULL; checked(view); view = view->outer) {
        size_t offset = (size_t)(view->address - address);
        if (offset >= type->layout.size || !pv_find_part(type, offset, view->type)) continue;
        if (!copy && !(copy = copy_of(address, type))) return false;
        view->address = copy + offset, view->seal = pv_seal_of(view);
    }
    return true;
}
