/* See classes.h. */

/* The real type of the `wanted` that lies `offset` bytes into an owner, or NULL. */
PV_INLINE Type *pv_type_in(const pv_owner *owner, size_t offset, const Type *wanted) {
    Type *element = pv_type_of_layout(owner->layout);
    size_t size = element->layout.size;
    if (offset >= size && offset) {
        if (offset >= owner->size) return NULL;
        offset = offset >> 32 ? offset % size : (uint32_t)offset % (uint32_t)size;
    }
    return element == wanted && !offset ? element : pv_find_part(element, offset, wanted);
}
