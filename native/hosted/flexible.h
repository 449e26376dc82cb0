/* The part of compiled.h about flexible arrays: see classes.h. This also needs a type's `length`. */

static int64_t room_in(const pv_owner *owner, const char *address, const Type *declared, int64_t offset, int64_t each) {
    size_t start = (size_t)(address - pv_start(owner)), first = start + (size_t)offset;
    Type *real = pv_type_in(owner, start, declared);
    return real ? real->length : first < owner->size ? (int64_t)(owner->size - first) / each : 0;
}

int64_t pv_flexible_room(char *address, void *declared, int64_t offset, int64_t each) {
    pv_owner *owner = pv_find_on_any_thread(address, 1);
    return owner && owner->kind != PV_PLACED ? room_in(owner, address, declared, offset, each) : PV_UNKNOWN;
}
