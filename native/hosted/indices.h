/* The part of compiled.h about `pointer[i]`: see classes.h. This also needs a type's `has_slots`, a `Field`
 * with a `type` and an `offset`, and field_around, element_of and pv_same_type. */

/* The elements that may be reached from one: indices from `low`, and below `end`. */
typedef struct {
    int64_t low, end;
} range;

static const range ANY = {-((int64_t)1 << PV_ADDRESS_BITS), (int64_t)1 << PV_ADDRESS_BITS};

/* Among pointers and slots, that is only the array which holds it. */
static range range_in(const pv_owner *owner, const char *address, const Type *wanted) {
    Type *element = pv_type_of_layout(owner->layout);
    size_t offset = (size_t)(address - pv_first_element(owner)), size = owner->size - owner->layout->prefix, each = wanted->layout.size;
    if (offset >= size) return (range){0, 0};
    if (owner->kind == PV_MOVABLE && pv_same_type(element, wanted)) return (range){0, 1}; /* it may have spare room */
    for (bool is_typed = owner->layout->pointer_count || element->has_slots; is_typed;) {
        while (element_of(element)) element = element_of(element);
        if (pv_same_type(element, wanted)) break;
        Field *field = field_around(element, offset %= element->layout.size, wanted);
        if (!field) return (range){0, 1};
        element = field->type, offset -= (size_t)field->offset, size = element->layout.size;
    }
    if (each & (each - 1)) return (range){-(int64_t)(offset / each), (int64_t)((size - offset) / each)};
    int bits = __builtin_ctzll(each);
    return (range){-(int64_t)(offset >> bits), (int64_t)((size - offset) >> bits)};
}

static bool is_bounded(const pv_owner *owner) {
    return owner && (pv_is_ours(owner) || (owner->kind == PV_BORROWED && owner->size));
}

static range range_at(char *address, const Type *wanted) {
    pv_owner *owner = pv_find_on_any_thread(address, 1);
    return is_bounded(owner) ? range_in(owner, address, wanted) : ANY;
}

int64_t pv_lowest_index(char *address, void *type) { return range_at(address, type).low; }
int64_t pv_end_of_indices(char *address, void *type) { return range_at(address, type).end; }

int64_t pv_count_until_null(char *address, int64_t end) {
    int64_t count = 0;
    while (count < end && pv_read_pointer(address + 8 * count)) count++;
    return count;
}

bool pv_may_read_ahead(const char *address, int64_t size, int64_t count) {
    enum { FEWEST_TO_ASK_SYSTEM = 128 };
    const char *last = (const char *)((uintptr_t)address + (uintptr_t)size - 1);
    if (pv_is_in_page(address) && pv_is_in_page(last)) return true;
    return count >= FEWEST_TO_ASK_SYSTEM && pv_is_readable(address) && ((uintptr_t)address >> 12 == (uintptr_t)last >> 12 || pv_is_readable(last));
}
