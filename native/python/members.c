/* The members that are no plain number or pointer: bit-fields, long doubles, complex numbers and
 * flexible arrays. And what a union's members need. */
#include "members.h"
#include "struct.h"

#include "../numbers.h"

/* Bit-fields. Only the bytes that hold the bits are touched, as a neighbour may be another thread's. */

static uint64_t mask_of(const Type *type) { return UINT64_MAX >> (64 - type->length); }

static unsigned __int128 bytes_at(const Type *type, const char *location) {
    unsigned __int128 bytes = 0;
    for (size_t i = type->layout.size; i--;) bytes = bytes << 8 | (uint8_t)location[i];
    return bytes;
}

static uint64_t extended(const Type *type, uint64_t word) {
    int spare = 64 - (int)type->length;
    return type->target->is_signed ? (uint64_t)((int64_t)(word << spare) >> spare) : word & mask_of(type);
}

PyObject *pv_load_bits(Type *type, View *parent, ptrdiff_t offset) {
    if (pv_admit(parent, offset, type->layout.size, false)) return NULL;
    const uint8_t *bytes = (uint8_t *)parent->address + offset;
    uint64_t word = bytes[0] >> type->shift;
    for (size_t i = 1; i < type->layout.size; i++) word |= (uint64_t)bytes[i] << (8 * i - (size_t)type->shift);
    word = extended(type, word);
    return type->target->form == PV_INTEGER && type->length < 64 ? PyLong_FromLongLong((int64_t)word) : pv_number_from_c(type->target, &word);
}

int pv_store_bits(Type *type, View *parent, ptrdiff_t offset, PyObject *value) {
    uint64_t word;
    bool is_plain = pv_plain_number(type->target, value, &word) && extended(type, word) == word;
    if (!is_plain && (pv_tell(type, "check", "(O)", value) || pv_number_to_c(type->target, value, &word))) return -1;
    if (pv_admit(parent, offset, type->layout.size, true)) return -1;
    char *location = parent->address + offset;
    unsigned __int128 mask = (unsigned __int128)mask_of(type) << type->shift;
    unsigned __int128 bytes = (bytes_at(type, location) & ~mask) | ((unsigned __int128)word << type->shift & mask);
    for (size_t i = 0; i < type->layout.size; i++, bytes >>= 8) location[i] = (char)bytes;
    return 0;
}

/* Long doubles and complex numbers. A type's `length` is its number of parts. */

static double read_part(const char *location, size_t size) {
    union { float single; double real; } part;
    if (size > 8) return pv_read_long_double(location);
    return memcpy(&part, location, size), size == 4 ? part.single : part.real;
}

static void write_part(char *location, size_t size, double value) {
    if (size > 8) pv_write_long_double(location, value);
    else if (size == 8) memcpy(location, &value, 8);
    else memcpy(location, &(float){(float)value}, 4);
}

PyObject *pv_wide_from_c(Type *type, const char *location) {
    size_t size = type->layout.size / (size_t)type->length;
    double real = read_part(location, size);
    return type->length == 1 ? PyFloat_FromDouble(real) : PyComplex_FromDoubles(real, read_part(location + size, size));
}

int pv_wide_to_c(Type *type, PyObject *value, char *bytes) {
    size_t size = type->layout.size / (size_t)type->length;
    bool is_plain = size > 4 && (type->length == 1 ? PyFloat_CheckExact(value) : PyComplex_CheckExact(value));
    PyObject *number = is_plain ? Py_NewRef(value) : PyObject_CallMethod((PyObject *)type, "check", "(O)", value);
    if (!number) return -1;
    write_part(bytes, size, PyComplex_RealAsDouble(number));
    if (type->length > 1) write_part(bytes + size, size, PyComplex_ImagAsDouble(number));
    Py_DECREF(number);
    return 0;
}

int pv_store_wide(Type *type, View *parent, ptrdiff_t offset, PyObject *value) {
    char bytes[2 * sizeof(long double)];
    if (pv_wide_to_c(type, value, bytes) || pv_admit(parent, offset, type->layout.size, true)) return -1;
    memcpy(parent->address + offset, bytes, type->layout.size);
    return 0;
}

/* Flexible arrays. An object that was made with room has a type of its own, whose `length` says how much. */

#include "../hosted/flexible.h"

/* How many elements it has now, and how many it could have. Either may be PV_UNKNOWN. */
static int measure(Type *type, View *parent, ptrdiff_t offset, Py_ssize_t *length, Py_ssize_t *room) {
    PyObject *count = NULL;
    if (type->fields) {
        Field *counter = pv_field_at(type->fields, 0);
        if (!(count = pv_load(counter->type, parent, offset + counter->offset))) return -1;
    }
    int status = pv_admit(parent, 0, 0, false);
    if (!status) {
        bool is_cs = pv_is_foreign(parent->owner) || parent->owner->kind == PV_PLACED;
        *room = parent->type->length ? parent->type->length
                : is_cs              ? PV_UNKNOWN
                                     : room_in(parent->owner, parent->address, parent->type, offset, (int64_t)type->target->layout.size);
        *length = count ? PyNumber_AsSsize_t(count, NULL) : *room;
        size_t most = *room == PV_UNKNOWN ? ((size_t)1 << PV_ADDRESS_BITS) / type->target->layout.size : (size_t)*room;
        if (count && (size_t)*length > most) status = pv_refuse("miscounted", "(On)", count, *room);
    }
    Py_XDECREF(count);
    return status;
}

PyObject *pv_load_flexible(Type *type, View *parent, ptrdiff_t offset) {
    Py_ssize_t length, room;
    Type *element = type->target;
    if (pv_ready(element) || measure(type, parent, offset, &length, &room)) return NULL;
    if (type->is_text && pv_admit(parent, offset, length == PV_UNKNOWN ? 1 : (size_t)length, false)) return NULL;
    char *first = parent->address + offset;
    unsigned flags = parent->flags & PV_INHERITED;
    if (type->is_text) return pv_decode(first, length == PV_UNKNOWN ? strlen(first) : strnlen(first, (size_t)length));
    if (length == PV_UNKNOWN) return pv_part_as(parent->owner, first, element, flags);
    return (PyObject *)pv_slice(parent->owner, first, element, length, (Py_ssize_t)element->layout.size, flags);
}

int pv_store_flexible(Type *type, View *parent, ptrdiff_t offset, PyObject *value) {
    Py_ssize_t length, room;
    if (pv_ready(type->target) || measure(type, parent, offset, &length, &room)) return -1;
    if (length == PV_UNKNOWN) return pv_refuse("unknown_length", "()");
    if (!type->is_text) return pv_assign(parent, offset, type->target, length, (Py_ssize_t)type->target->layout.size, NULL, value);
    /* With no count, only a NUL says where it ends. */
    return pv_store_chars(type, parent, offset, value, (size_t)length, !type->fields && length);
}

/* Unions. */

static size_t first_bit(const Field *field) { return 8 * (size_t)field->offset + (size_t)field->type->shift; }

static size_t end_bit(const Field *field) {
    return first_bit(field) + (field->type->form == PV_BITS ? (size_t)field->type->length : 8 * field->type->layout.size);
}

int pv_check_apart(Type *type, Py_ssize_t count, PyObject *names) {
    Py_ssize_t total = count + (names ? PyTuple_GET_SIZE(names) : 0), found = 0;
    if (total < 2 || count > PyTuple_GET_SIZE(type->positional) || total > PyDict_GET_SIZE(type->known)) return 0;
    Field *given[total];
    for (Py_ssize_t i = 0; i < total; i++) {
        Field *field = i < count ? pv_field_at(type->positional, i) : (Field *)PyDict_GetItem(type->known, PyTuple_GET_ITEM(names, i - count));
        if (!field || !field->type) continue;
        for (Py_ssize_t j = 0; j < found; j++)
            if (given[j] != field && first_bit(field) < end_bit(given[j]) && first_bit(given[j]) < end_bit(field))
                return pv_refuse("overlapping", "(OOO)", type, given[j]->name, field->name);
        given[found++] = field;
    }
    return 0;
}

int pv_check_followable(Field *field, View *parent) {
    if (pv_admit(parent, field->offset, field->type->layout.size, false)) return -1;
    char *address = pv_read_pointer(parent->address + field->offset);
    return !address || pv_is_in_page(address) || pv_is_readable(address) ? 0 : pv_refuse("another_member", "(OK)", field->where, (unsigned long long)(uintptr_t)address);
}
