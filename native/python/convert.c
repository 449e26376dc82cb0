#include "function.h"
#include "members.h"
#include "polyarray.h"

enum { FAILED = -1, UNUSUAL, DONE };

static PyObject *coerce(Type *type, PyObject *value, unsigned mode) {
    return PyObject_CallMethod((PyObject *)type, "coerce", "OO", value, mode & PV_IS_STORED ? Py_True : Py_False);
}

static int not_coerced(Type *type) {
    PyErr_Format(PyExc_SystemError, "%R coerced a value to one that it does not take", type);
    return -1;
}

int pv_coerce_number(Type *type, PyObject *value, uint64_t *word) {
    PyObject *plain = coerce(type, value, 0);
    int status = !plain ? -1 : pv_plain_number(type, plain, word) ? 0 : not_coerced(type);
    Py_XDECREF(plain);
    return status;
}

PyObject *pv_enum_member(Type *type, uint64_t word) {
    PyObject *number = type->is_signed ? PyLong_FromLongLong((int64_t)word) : PyLong_FromUnsignedLongLong(word);
    if (!number) return NULL;
    PyObject *member = Py_XNewRef(PyDict_GetItem(type->known, number));
    if (word < PV_FIRST_MEMBERS) type->members[word] = member;
    if (!member) member = PyObject_CallMethod((PyObject *)type, "member", "(O)", number);
    Py_DECREF(number);
    return member;
}

const char *pv_encode(PyObject *value, Py_ssize_t *size, PyObject **temporary) {
    *temporary = NULL;
    if (PyUnicode_Check(value)) {
        if (PyUnicode_IS_COMPACT_ASCII(value)) return *size = PyUnicode_GET_LENGTH(value), PyUnicode_DATA(value);
        if (!(value = *temporary = PyUnicode_AsEncodedString(value, "utf-8", "surrogateescape"))) return NULL;
    }
    if (!PyBytes_Check(value) && !pv_is_view(value) && PyObject_HasAttrString((PyObject *)Py_TYPE(value), "__fspath__")) {
        if (!PyUnicode_FSConverter(value, temporary)) return NULL;
        value = *temporary;
    }
    return PyBytes_Check(value) ? *size = PyBytes_GET_SIZE(value), PyBytes_AS_STRING(value) : NULL;
}

/* To C. */

int pv_lend(View *view, bool writes, unsigned mode) {
    if (pv_admit(view, 0, 0, writes)) return -1;
    if (PV_UNLIKELY(pv_claim_count) && !(mode & (PV_NO_WAIT | PV_IS_FOR_PYTHON)) &&
        (pv_admit_whole(view, writes) || pv_wait_for_reach(view, writes) || pv_admit(view, 0, 0, writes)))
        return -1;
    if (mode & (PV_IS_STORED | PV_IS_FOR_PYTHON)) return 0;
    pv_note_lent(view->owner);
    /* With a mixin's attributes, Python ends the object before we could look for pointers to it. */
    if (PV_UNLIKELY(pv_exposed_count) && Py_TYPE(view)->tp_dealloc != (destructor)pv_view_dealloc) pv_share_if_target(view->owner);
    return 0;
}

static void pin(Raw *raw, pv_owner *owner) {
    raw->owner = owner, owner->pins++;
    if (PV_UNLIKELY(owner->kind == PV_MOVABLE)) pv_local.movable_pins++;
    raw->object = Py_XNewRef(owner->object);
}

/* A callee that could write what must stay as it is gets it all the same, and is checked afterwards. */
PV_INLINE int take_view(View *view, bool writes, bool is_immutable, Raw *raw, unsigned mode) {
    is_immutable = writes && (is_immutable || (view->flags & (PV_CONST | PV_OLD_VALUE)) == PV_OLD_VALUE);
    if (pv_lend(view, writes && !is_immutable, mode)) return FAILED;
    if (is_immutable && !(mode & (PV_IS_STORED | PV_IS_FOR_PYTHON))) {
        size_t size = (size_t)pv_length(view) * pv_real_type(view)->layout.size;
        if (!(raw->original = PyBytes_FromStringAndSize(view->address, (Py_ssize_t)size))) return FAILED;
    }
    raw->words[0] = (uintptr_t)view->address, raw->words[1] = (uint64_t)pv_length(view);
    raw->writes = writes;
    pin(raw, view->owner);
    return DONE;
}

static View *given_copy(PyObject *value) {
    PyObject *id = PyDict_GET_SIZE(pv_given_buffers) ? PyLong_FromVoidPtr(value) : NULL;
    PyObject *copy = id ? PyDict_GetItem(pv_given_buffers, id) : NULL;
    Py_XDECREF(id);
    return (View *)copy;
}

PV_INLINE int take_any_text(PyObject *value, bool may_hold_nul, Raw *raw, unsigned mode) {
    Py_ssize_t size;
    PyObject *temporary;
    const char *text = pv_encode(value, &size, &temporary);
    int outcome = text && (may_hold_nul || strlen(text) == (size_t)size) ? DONE : PyErr_Occurred() ? FAILED : UNUSUAL;
    View *given = outcome == DONE ? given_copy(value) : NULL;
    if (given) {
        outcome = take_view(given, false, false, raw, mode);
    } else if (outcome == DONE) { /* a copy, since C's `char *` may be written */
        char *copy = raw->text;
        if (mode & PV_NEEDS_OWNER || size >= PV_SHORT_TEXT) {
            pv_owner *owner = pv_allocate(PV_ALLOCATED, &pv_byte_type->layout, (size_t)size + 1, 1, &copy);
            if (owner) pin(raw, owner);
            else PyErr_NoMemory(), outcome = FAILED;
        }
        if (outcome == DONE) raw->words[0] = (uintptr_t)memcpy(copy, text, (size_t)size + 1);
    }
    Py_XDECREF(temporary);
    return outcome;
}

static int take_text(PyObject *value, Raw *raw, unsigned mode) { return take_any_text(value, false, raw, mode); }

PV_NOINLINE static int take_wide_text(PyObject *value, Raw *raw, unsigned mode) {
    Py_ssize_t count;
    wchar_t *units = pv_encode_wide(value, &count);
    if (!units) return PyErr_Occurred() ? FAILED : UNUSUAL;
    size_t size = ((size_t)count + 1) * sizeof *units;
    char *copy = raw->text;
    bool needs_owner = mode & PV_NEEDS_OWNER || size > PV_SHORT_TEXT;
    pv_owner *owner = needs_owner ? pv_allocate(PV_ALLOCATED, &pv_byte_type->layout, size, sizeof *units, &copy) : NULL;
    if (owner) pin(raw, owner);
    if (owner || !needs_owner) raw->words[0] = (uintptr_t)memcpy(copy, units, size);
    PyMem_Free(units);
    return raw->words[0] ? DONE : (PyErr_NoMemory(), FAILED);
}

static bool is_plain_data(const Py_buffer *buffer) { return buffer->ndim && !(buffer->format && strchr(buffer->format, 'O')); }

/* For the length of a call, a plain buffer needs no view. `element` is NULL for any bytes. */
static int take_buffer(PyObject *value, Type *element, bool writes, Raw *raw, unsigned mode) {
    Py_buffer *buffer = &raw->buffer;
    if (!PyObject_CheckBuffer(value) || (element && !pv_is_number(element) && element->form != PV_WIDE) || given_copy(value) || pv_may_be_masked(value))
        return UNUSUAL;
    if (mode & PV_NEEDS_OWNER) {
        View *view = pv_borrow_if_plain(value, element ? element : pv_byte_type, true, false);
        int outcome = !view ? (PyErr_Occurred() ? FAILED : UNUSUAL) : writes && view->flags & PV_CONST ? UNUSUAL : take_view(view, writes, false, raw, mode);
        Py_XDECREF(view);
        return outcome;
    }
    if (pv_glance_at_buffer(value, buffer, true)) return PyErr_Clear(), UNUSUAL;
    pv_owner *owner = PyBytes_CheckExact(value) || PyByteArray_CheckExact(value) ? NULL : pv_find(buffer->buf, 1);
    bool fits = element ? pv_buffer_holds(buffer, element) && !((uintptr_t)buffer->buf & (element->align - 1)) && buffer->len &&
                              !(writes && buffer->readonly)
                        : is_plain_data(buffer);
    if (!fits || (owner && pv_is_ours(owner) && (owner->layout->pointer_count || pv_type_of_layout(owner->layout)->has_slots)) ||
        (pv_claim_count && pv_is_claimed(buffer->buf, (size_t)buffer->len, writes)))
        return PyBuffer_Release(buffer), UNUSUAL;
    if (writes && buffer->readonly && !(raw->original = PyBytes_FromStringAndSize(buffer->buf, buffer->len)))
        return PyBuffer_Release(buffer), FAILED;
    raw->has_buffer = true;
    raw->words[0] = (uintptr_t)buffer->buf, raw->words[1] = element ? (size_t)buffer->len / element->layout.size : 0;
    return DONE;
}

/* A callee could store any Base * through a Base **, so that takes no Derived **. */
static bool starts(const Type *pointer, const View *view) {
    if (!(view->flags & PV_IS_ARRAY)) return pv_is_a(view->type, pointer->target);
    return pointer->is_optional && pv_length(view) && pv_is_dense(view) && pv_same_type(view->type, pointer->target);
}

static int take_address(Type *type, PyObject *value, bool was_coerced, Raw *raw, unsigned mode) {
    if (pv_is_view(value)) {
        View *view = (View *)value;
        if (view->type->is_container) return pv_refuse("no_address", "(O)", view), FAILED;
        bool is_immutable = was_coerced && view->flags & PV_CONST;
        return pv_is_dense(view) ? take_view(view, !type->is_const, is_immutable, raw, mode) : UNUSUAL;
    }
    if (!PyLong_CheckExact(value)) return take_buffer(value, NULL, !type->is_const, raw, mode);
    if (!pv_plain_address(value, raw->words)) return UNUSUAL;
    pv_owner *owner = mode & PV_IS_STORED ? pv_find((char *)raw->words[0], 1) : NULL;
    if (owner) pin(raw, owner);
    return DONE;
}

/* Text that is marked const is `Chars`, whose length C is told. */
static int take_counted_text(Type *type, PyObject *value, bool was_coerced, Raw *raw, unsigned mode) {
    if (!PyUnicode_Check(value) && !PyBytes_Check(value)) return take_address(type, value, was_coerced, raw, mode);
    return take_any_text(value, true, raw, mode);
}

static int take_function(Type *type, PyObject *value, bool was_coerced, Raw *raw, unsigned mode) {
    Function *function = was_coerced ? (Function *)value : pv_function_known_to_fit(value, type);
    if (function) Py_INCREF(function);
    else if (!(function = pv_remembered_function(type, value, mode, &raw->is_reusable))) return PyErr_Occurred() ? FAILED : UNUSUAL;
    raw->object = (PyObject *)function;
    raw->words[0] = (uintptr_t)function->address;
    if (function->owner) raw->owner = function->owner, raw->owner->pins++, raw->owner->is_on_trial = false;
    bool waits = pv_claim_count && !(mode & (PV_IS_STORED | PV_NO_WAIT | PV_IS_FOR_PYTHON));
    return waits && pv_wait_for_function((PyObject *)function) ? pv_release(raw), FAILED : DONE;
}

static int take_tuple(Type *type, PyObject *value, Raw *raw) {
    Py_ssize_t count = PyTuple_GET_SIZE(type->fields);
    if (!type->is_optional && (!PyTuple_Check(value) || PyTuple_GET_SIZE(value) != count)) return UNUSUAL;
    if (!(raw->object = PyBytes_FromStringAndSize(NULL, (Py_ssize_t)type->layout.size + 16))) return FAILED;
    raw->value = memset(PyBytes_AS_STRING(raw->object), 0, type->layout.size + 16);
    for (Py_ssize_t i = 0; i < count && value != Py_None; i++) { /* an optional number is itself, and then True */
        Field *item = pv_field_at(type->fields, i);
        uint64_t word;
        if (pv_number_to_c(item->type, !type->is_optional ? PyTuple_GET_ITEM(value, i) : i ? Py_True : value, &word)) return pv_release(raw), FAILED;
        pv_write_number((char *)raw->value + item->offset, item->type->layout.size, word);
    }
    return DONE;
}

/* libffi reads a small struct a whole word at a time, so it gets a copy with room. */
static int take_copy(Type *type, PyObject *value, Raw *raw, unsigned mode) {
    View *view = (View *)value;
    if (pv_check_exact(type->target, value) || take_view(view, false, false, raw, mode) == FAILED) return FAILED;
    size_t size = type->target->layout.size;
    raw->writes = true; /* through its pointers */
    raw->value = size > PV_SHORT_TEXT - 16 || mode & PV_NO_WAIT ? view->address : memcpy(raw->text, view->address, size);
    return DONE;
}

/* A matrix comes from `coerce` as a view of its bytes, and then its words with an offset for the address. */
PV_NOINLINE static int take_strided(Type *type, PyObject *value, bool was_coerced, Raw *raw, unsigned mode) {
    bool is_matrix = was_coerced && PyTuple_Check(value);
    View *view = (View *)(is_matrix ? PyTuple_GET_ITEM(value, 0) : value);
    if (value == Py_None && type->length == 1) return raw->words[2] = 0, DONE;
    if (!is_matrix && !pv_is_view(value)) return !(mode & PV_NEEDS_OWNER) && pv_take_strided_buffer(type, value, raw) ? DONE : UNUSUAL;
    if (!is_matrix && (type->length > 1 || !(view->flags & PV_IS_ARRAY) || !pv_same_type(view->type, type->target))) return UNUSUAL;
    if (pv_admit(view, 0, 0, !type->is_const) || take_view(view, !type->is_const, false, raw, mode) == FAILED) return FAILED;
    raw->words[2] = (uint64_t)pv_stride(view);
    for (Py_ssize_t i = 0; is_matrix && i < pv_word_count(type); i++)
        raw->words[i] = (i ? 0 : raw->words[0]) + PyLong_AsUnsignedLongLongMask(PyTuple_GET_ITEM(value, 1 + i));
    return DONE;
}

/* As va_copy, so that a va_list can be passed on twice. */
static int take_for_one_call(Type *type, PyObject *value, Raw *raw) {
    View *view = (View *)value;
    if (!pv_is_view(value) || !starts(type, view)) return UNUSUAL;
    if (pv_admit(view, 0, type->target->layout.size, false)) return FAILED;
    raw->words[0] = (uintptr_t)memcpy(raw->text, view->address, type->target->layout.size);
    return DONE;
}

PV_INLINE int take(Type *type, PyObject *value, bool was_coerced, Raw *raw, unsigned mode) {
    View *view = (View *)value;
    if (value == Py_None && pv_is_pointer(type)) {
        bool may_be_null = type->form == PV_POINTER ? type->is_optional
                           : type->form == PV_TEXT  ? type->is_optional || mode & (PV_IS_STORED | PV_MAY_BE_NULL)
                                                    : true;
        return may_be_null ? DONE : UNUSUAL;
    }
    switch (type->form) {
    case PV_POINTER:
        if (PV_UNLIKELY(type->is_copied) && !(mode & PV_IS_FOR_PYTHON)) return take_for_one_call(type, value, raw);
        if (!pv_is_view(value)) return take_buffer(value, type->target, !type->is_const, raw, mode);
        return starts(type, view) ? take_view(view, !type->is_const, false, raw, mode) : UNUSUAL;
    case PV_SLICE:
        if (!pv_is_view(value)) return take_buffer(value, type->target, !type->is_const, raw, mode);
        if (!(view->flags & PV_IS_ARRAY) || !pv_is_dense(view) || !pv_same_type(view->type, type->target)) return UNUSUAL;
        return take_view(view, !type->is_const, false, raw, mode);
    case PV_STRIDED: return take_strided(type, value, was_coerced, raw, mode);
    case PV_TEXT:
        if (PV_UNLIKELY(type->length)) return take_wide_text(value, raw, mode);
        return type->is_const ? take_counted_text(type, value, was_coerced, raw, mode) : take_text(value, raw, mode);
    case PV_ADDRESS: return take_address(type, value, was_coerced, raw, mode);
    case PV_CODE: return take_function(type, value, was_coerced, raw, mode);
    case PV_COPY: return take_copy(type, value, raw, mode);
    case PV_WIDE: return pv_wide_to_c(type, value, (char *)raw->words) ? FAILED : DONE;
    case PV_TUPLE: return take_tuple(type, value, raw);
    case PV_POLYARRAY:
        if (!PyObject_TypeCheck(value, &pv_polyarray_class) || !((PolyArray *)value)->base || !pv_is_a(((PolyArray *)value)->base, type->target))
            return UNUSUAL;
        return pv_lend_polyarray((PolyArray *)value, !type->is_const, raw, mode) ? FAILED : DONE;
    case PV_NO_RETURN: return UNUSUAL;
    case PV_VOID: return DONE;
    case PV_UNANNOTATED: return value == Py_None ? DONE : UNUSUAL;
    default: return pv_number_to_c(type, value, raw->words) ? FAILED : DONE;
    }
}

PV_NOINLINE static int take_coerced(Type *type, PyObject *value, Raw *raw, unsigned mode) {
    PyObject *plain = coerce(type, value, mode);
    int outcome = plain ? take(type, plain, true, raw, mode) : FAILED;
    bool is_list = type->form == PV_POINTER && (PyList_Check(value) || PyTuple_Check(value));
    bool may_lose_changes = (type->has_containers ? !type->is_const : is_list) && !(mode & (PV_IS_STORED | PV_MAY_BE_NULL));
    if (outcome == DONE && may_lose_changes && !(raw->original = PyObject_CallMethod((PyObject *)type, "watch", "OO", plain, value)))
        pv_release(raw), outcome = FAILED;
    if (outcome == DONE && type->form == PV_CODE) pv_note_fit(value, (Function *)plain, type);
    Py_XDECREF(plain);
    return outcome == UNUSUAL ? not_coerced(type) : outcome;
}

int pv_to_c(Type *type, PyObject *value, Raw *raw, unsigned mode) {
    raw->words[0] = raw->words[1] = 0, raw->value = raw->words;
    raw->owner = NULL, raw->object = raw->original = NULL;
    raw->writes = raw->has_buffer = raw->is_reusable = false;
    int outcome = take(type, value, false, raw, mode);
    if (PV_UNLIKELY(outcome == UNUSUAL)) outcome = take_coerced(type, value, raw, mode);
    return outcome == DONE ? 0 : -1;
}

void pv_release(Raw *raw) {
    pv_unpin_raw(raw);
    if (raw->is_reusable) pv_put_back_function((Function *)raw->object);
    if (raw->has_buffer) PyBuffer_Release(&raw->buffer);
    Py_XDECREF(raw->object);
    Py_XDECREF(raw->original);
}

int pv_check_unchanged(Raw *raw) {
    if (raw->original && !PyBytes_Check(raw->original)) return PyErr_Occurred() ? -1 : pv_tell(raw->original, "__call__", "()");
    size_t size = raw->original ? (size_t)PyBytes_GET_SIZE(raw->original) : 0;
    if (!size || !memcmp((char *)raw->words[0], PyBytes_AS_STRING(raw->original), size)) return 0;
    memcpy((char *)raw->words[0], PyBytes_AS_STRING(raw->original), size);
    if (PyErr_Occurred()) return -1;
    return pv_refuse("was_written", "(i)", raw->object && ((View *)raw->object)->owner->kind == PV_REPLACED);
}

/* From C. */

PyObject *pv_struct_from_c(Type *type, const char *bytes) {
    View *copy = pv_new_struct(type);
    if (!copy) return NULL;
    size_t size = type->layout.size;
    if (!type->layout.pointer_count) {
        if (size == 8 || size == 16) memcpy(copy->address, bytes, 8), memcpy(copy->address + size - 8, bytes + size - 8, 8);
        else memcpy(copy->address, bytes, size);
        return (PyObject *)copy;
    }
    pv_begin_atomic();
    int status = pv_copy(copy, copy->address, 0, NULL, bytes, 0, type, 1);
    pv_end_atomic();
    if (status) Py_CLEAR(copy);
    return (PyObject *)copy;
}

static PyObject *tuple_from_c(Type *type, const char *bytes) {
    if (type->is_optional)
        return bytes[pv_field_at(type->fields, 1)->offset] ? pv_number_from_c(pv_field_at(type->fields, 0)->type, bytes) : Py_NewRef(Py_None);
    PyObject *tuple = PyTuple_New(PyTuple_GET_SIZE(type->fields));
    for (Py_ssize_t i = 0; tuple && i < PyTuple_GET_SIZE(tuple); i++) {
        Field *item = pv_field_at(type->fields, i);
        PyObject *number = pv_number_from_c(item->type, bytes + item->offset);
        if (number) PyTuple_SET_ITEM(tuple, i, number);
        else Py_CLEAR(tuple);
    }
    return tuple;
}

PyObject *pv_from_c(Type *type, const void *value, const void *length, bool is_const, pv_origin *origin) {
    char *address = pv_is_pointer(type) ? pv_read_pointer(value) : NULL;
    switch (type->form) {
    case PV_POINTER:
        if (address) return pv_view_at(address, type->target, is_const || type->is_const, origin);
        return type->is_optional ? Py_NewRef(Py_None) : PV_REFUSE_NULL("null", "(O)", type);
    case PV_SLICE:
        return pv_array_at(address, type->target, (Py_ssize_t)pv_read_pointer(length), is_const || type->is_const, origin);
    case PV_TEXT: return !address ? Py_NewRef(Py_None) : type->length ? pv_decode_wide(address, SIZE_MAX) : pv_decode(address, strlen(address));
    case PV_ADDRESS: return PyLong_FromVoidPtr(address);
    case PV_CODE: return pv_handle_at(type, address);
    case PV_COPY: return pv_struct_from_c(type->target, value);
    case PV_WIDE: return pv_wide_from_c(type, value);
    case PV_TUPLE: return tuple_from_c(type, value);
    case PV_POLYARRAY: return pv_polyarray_at((PolyArray *)pv_read_pointer(value), type);
    case PV_VOID: case PV_UNANNOTATED: Py_RETURN_NONE;
    default: return pv_number_from_c(type, value);
    }
}

/* Python has no need of C's contiguous elements. */
static PyObject *round_trip_with_stride(Type *type, PyObject *value, unsigned mode) {
    PyObject *twin = PyObject_CallMethod((PyObject *)type, "with_stride", NULL);
    PyObject *seen = twin ? pv_round_trip((Type *)twin, value, mode) : NULL;
    Py_XDECREF(twin);
    return seen;
}

PyObject *pv_round_trip(Type *type, PyObject *value, unsigned mode) {
    Raw raw;
    bool has_gaps;
    if (pv_is_number(type)) {
        if (pv_number_to_c(type, value, raw.words)) return NULL;
        bool is_same = type->form == PV_INTEGER ? PyLong_CheckExact(value) : PyFloat_CheckExact(value) && type->layout.size == 8;
        return is_same ? Py_NewRef(value) : pv_number_from_c(type, raw.words);
    }
    if (type->form == PV_SLICE && mode & PV_IS_FOR_PYTHON && pv_rank_of(value, &has_gaps) && has_gaps) return round_trip_with_stride(type, value, mode);
    bool is_plain_container = type->has_containers && (type->target->cls->tp_flags & Py_TPFLAGS_MAPPING ? PyDict_Check(value) : PyList_Check(value));
    if (is_plain_container && !(mode & PV_MAY_BE_NULL)) return Py_NewRef(value); /* an argument, whose changes are then not lost */
    if (pv_to_c(type, value, &raw, mode | (type->form == PV_TEXT ? 0 : PV_NEEDS_OWNER))) return NULL;
    View *view = (View *)value;
    PyObject *seen;
    if (type->form == PV_POINTER && pv_is_view(value) && !(view->flags & PV_IS_ARRAY)) {
        seen = pv_part(view->owner, view->address, pv_real_type(view), PV_SINGLE,
                       (view->flags & PV_INHERITED) | (type->is_const ? PV_CONST : 0));
    } else if (type->form == PV_CODE && raw.words[0]) {
        seen = pv_new_handle(type, (Function *)raw.object);
    } else {
        pv_origin origin = pv_origin_of(raw.owner);
        seen = type->form == PV_STRIDED ? pv_strided_from_c(type, raw.words, raw.owner, &origin)
                                        : pv_from_c(type, raw.value, raw.words + 1, false, &origin);
    }
    pv_release(&raw);
    return seen;
}
