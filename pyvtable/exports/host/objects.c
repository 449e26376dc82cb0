/* Classes, views and links, by the library's own table of types. */
#include "library.h"

static Type *const pv_byte_type = &pv_byte;

PV_INLINE Type *pv_type_of_layout(const pv_layout *layout) { return (Type *)layout; }
PV_INLINE Type *pv_type_of_walked(const pv_thread *thread, const char *address) { return (uintptr_t)address - thread->walked.start < thread->walked.size ? thread->walked.type : NULL; }
PV_INLINE Type *allocated_as(Type *type) { return type->element ? type->element : type; }
PV_INLINE Type *element_of(const Type *type) { return type->element; }
PV_INLINE bool pv_same_type(const Type *one, const Type *other) { return one == other; }
PV_INLINE void note_native(Type *element) { (void)element, pv_this_thread()->has_copied = true; } /* which cannot start a mark pass */
PV_INLINE bool checked(const pv_shown *shown) { return shown; } /* see jumps.c */
PV_INLINE bool holds_any_for_c(void) { return __atomic_load_n(&pv_stored_count, __ATOMIC_RELAXED); }

static bool pv_is_a(const Type *real, const Type *wanted) {
    while (real && real != wanted) real = real->base;
    return real;
}

static Type *pv_find_part(Type *whole, size_t offset, const Type *wanted) {
    if (!offset && pv_is_a(whole, wanted)) return whole;
    if (offset >= whole->layout.size) return NULL;
    if (whole->element) return pv_find_part(whole->element, offset % whole->element->layout.size, wanted);
    Type *found = NULL;
    for (Field *part = whole->fields; !found && part < whole->fields + whole->field_count; part++)
        if (offset - part->offset < part->type->layout.size) found = pv_find_part(part->type, offset - part->offset, wanted);
    return found;
}

static Field *field_around(const Type *whole, size_t offset, const Type *wanted) {
    for (Field *field = whole->fields; field < whole->fields + whole->field_count; field++)
        if (offset >= field->offset && pv_find_part(field->type, offset - field->offset, wanted)) return field;
    return NULL;
}

#include "hosted/type_in.h"

#include "hosted/classes.h"
#include "hosted/flexible.h"
#include "hosted/indices.h"
#include "hosted/links.h"

bool pv_replacing(char *address, void *type) {
    pv_collect_after_copies(pv_this_thread());
    return pv_move_compiled_views(address, type);
}
