/* Reading and writing a field, an element or a `Ptr`'s value. */
#include "containers.h"
#include "members.h"
#include "struct.h"

static PyObject *load_pointer(Type *type, View *parent, char *location) {
    if (type->form == PV_POINTER && !pv_read_pointer(location))
        return type->has_containers ? pv_first_container(type->target, parent, location) : Py_NewRef(Py_None);
    /* What turns out to be C's expires with the view that was stored, or else with its parent. */
    bool may_be_held = parent->flags & PV_UNTRACED || pv_root(parent)->extra;
    pv_owner *held = may_be_held ? pv_held_at(parent, location) : NULL;
    pv_origin origin = pv_origin_of(held ? held : parent->owner);
    PyObject *root = Py_NewRef(origin.owner->object);
    uint64_t pair[2];
    if (type->form == PV_SLICE) pv_load_pair(location, pair), location = (char *)pair;
    PyObject *value = pv_from_c(type, location, location + 8, parent->flags & PV_CONST, &origin);
    Py_DECREF(root);
    return value;
}

PyObject *pv_load(Type *type, View *parent, ptrdiff_t offset) {
    if (type->form == PV_STRUCT || type->form == PV_ARRAY) {
        if (pv_admit(parent, offset, 0, false)) return NULL;
        return pv_part_as(parent->owner, parent->address + offset, type, parent->flags & PV_INHERITED);
    }
    if (type->form == PV_BITS) return pv_load_bits(type, parent, offset);
    if (type->form == PV_FLEXIBLE) return pv_load_flexible(type, parent, offset);
    if (type->target && pv_ready(type->target)) return NULL;
    if (pv_admit(parent, offset, type->layout.size, false)) return NULL;
    char *location = parent->address + offset;
    if (pv_is_number(type)) return pv_number_from_c(type, location);
    if (type->form == PV_CHARS && type->target->layout.size > 1) return pv_decode_wide(location, type->layout.size);
    if (type->form == PV_CHARS) return pv_decode(location, strnlen(location, type->layout.size));
    if (type->form == PV_POINTER || type->form == PV_SLICE) return load_pointer(type, parent, location);
    return pv_from_c(type, location, NULL, false, NULL);
}

int pv_check_exact(Type *type, PyObject *value) {
    View *view = (View *)value;
    bool is_plain = Py_TYPE(value) == type->cls && pv_real_type(view) == type && !(type->has_slots && pv_is_foreign(view->owner));
    if (!is_plain && pv_tell(type, "check_exact", "(O)", value)) return -1;
    return pv_admit(view, 0, type->layout.size, false);
}

static int store_struct(Type *type, View *parent, ptrdiff_t offset, PyObject *value) {
    View *source = (View *)value;
    if (pv_check_exact(type, value) || pv_admit(parent, offset, type->layout.size, true) || pv_admit(source, 0, 0, false))
        return -1;
    char *address = parent->address + offset;
    if (source->address == address) return 0; /* as after `a[0] += b` */
    pv_begin_atomic();
    int status = pv_detach_views(parent, address, type);
    if (!status) status = pv_copy(parent, address, 0, source, source->address, 0, type, 1);
    pv_end_atomic();
    return status;
}

int pv_store_chars(Type *type, View *parent, ptrdiff_t offset, PyObject *value, size_t room, bool needs_nul) {
    Py_ssize_t size;
    PyObject *temporary;
    const char *text = pv_encode(value, &size, &temporary);
    int status = PyErr_Occurred() ? -1 : 0;
    if (!status && (!text || strlen(text) != (size_t)size || (size_t)size + needs_nul > room))
        status = pv_refuse("does_not_fit_chars", "(OOnn)", type, value, text ? size : -1, (Py_ssize_t)(room - needs_nul));
    if (!status && !(status = pv_admit(parent, offset, room, true))) strncpy(parent->address + offset, text, room);
    Py_XDECREF(temporary);
    return status;
}

/* C copies an out-parameter at once, so that place cannot be what keeps its target alive. */
static bool is_out_parameter(View *parent, PyObject *value) {
    return pv_is_foreign(parent->owner) && !(parent->flags & PV_IS_ARRAY) && parent->type->form != PV_STRUCT &&
           pv_is_view(value) && !pv_is_foreign(((View *)value)->owner);
}

static int store_pointer(Type *type, View *parent, ptrdiff_t offset, PyObject *value) {
    Raw raw;
    pv_collect_if_due();
    if (pv_to_c(type, value, &raw, PV_IS_STORED | PV_NEEDS_OWNER)) return -1;
    pv_owner *target = raw.owner;
    int status = target && target->kind == PV_MOVABLE ? pv_refuse("movable", "(s)", type->form == PV_SLICE ? "a field" : "a pointer")
                                                      : pv_admit(parent, offset, type->layout.size, true);
    if (!status && PV_UNLIKELY(is_out_parameter(parent, value)) && type->form != PV_SLICE) {
        status = pv_tell(type, "give", "(O)", value) || pv_admit(parent, offset, 0, true) ? -1 : 0;
        target = NULL;
    }
    if (!status) {
        char *location = parent->address + offset;
        if (!raw.owner && type->form == PV_CODE) target = pv_find((char *)raw.words[0], 1);
        pv_old_targets old;
        old.count = 0;
        if (PV_UNLIKELY(pv_leads_to_resources(parent->owner))) pv_note_old_targets(&old, &type->layout, location, 1, 0);
        if (type->form == PV_SLICE) pv_store_pair(location, raw.words[0], raw.words[1]);
        else PV_BEFORE_PUBLISHING(), memcpy(location, raw.words, 8);
        pv_link_version += type->form != PV_TEXT;
        if (PV_LIKELY(!old.count && !(parent->flags & PV_UNTRACED) && !pv_root(parent)->extra && (!target || target->is_filed))) {
            if (target) pv_share_owner(target), pv_link(parent->owner, target);
        } else {
            pv_begin_atomic();
            status = pv_keep(parent, location, target);
            pv_let_go_of(&old);
            pv_end_atomic();
        }
    }
    pv_release(&raw);
    return status;
}

int pv_store(Type *type, View *parent, ptrdiff_t offset, PyObject *value) {
    if (PV_LIKELY(pv_is_number(type))) {
        uint64_t word;
        if (pv_number_to_c(type, value, &word) || pv_admit(parent, offset, type->layout.size, true)) return -1;
        pv_write_number(parent->address + offset, type->layout.size, word);
        return 0;
    }
    switch (type->form) {
    case PV_STRUCT: return store_struct(type, parent, offset, value);
    case PV_CHARS:
        if (type->target->layout.size > 1) return pv_store_wide_chars(type, parent, offset, value);
        return pv_store_chars(type, parent, offset, value, type->layout.size, false);
    case PV_BITS: return pv_store_bits(type, parent, offset, value);
    case PV_WIDE: return pv_store_wide(type, parent, offset, value);
    case PV_FLEXIBLE: return pv_store_flexible(type, parent, offset, value);
    case PV_ARRAY: return pv_assign(parent, offset, type->target, type->length, (Py_ssize_t)type->target->layout.size, type, value);
    default: return store_pointer(type, parent, offset, value);
    }
}
