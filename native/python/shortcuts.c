/* The usual cases of functions that are written in Python: casts, sizes, copies and `==`.
 * Each gives NULL, with no exception, to leave a call to the Python function of its name. */
#include "function.h"
#include "members.h"

static bool is_bytes(const Type *type) { return !type->layout.pointer_count && !type->has_slots && !type->has_attributes; }

static Type *sized_type(PyObject *annotation) {
    Type *type = pv_known_type(annotation);
    return type && type->is_ready && type->layout.size ? type : NULL;
}

static View *live_view(PyObject *thing) {
    View *view = (View *)thing;
    return pv_is_view(thing) && !pv_expiry_of(view) && view->type->layout.size ? view : NULL;
}

static View *live_struct(PyObject *thing) {
    View *view = live_view(thing);
    return view && !(view->flags & PV_IS_ARRAY) && view->type->form == PV_STRUCT ? view : NULL;
}

/* The T of `Array[T]`. */
static Type *element_of(PyObject *alias) {
    static PyObject *origin_name, *arguments_name;
    if (!origin_name) origin_name = PyUnicode_InternFromString("__origin__"), arguments_name = PyUnicode_InternFromString("__args__");
    PyObject *origin = origin_name && arguments_name ? PyObject_GetAttr(alias, origin_name) : NULL;
    PyObject *arguments = origin == (PyObject *)pv_public_array ? PyObject_GetAttr(alias, arguments_name) : NULL;
    PyErr_Clear();
    Type *element = arguments && PyTuple_Check(arguments) && PyTuple_GET_SIZE(arguments) == 1 ? sized_type(PyTuple_GET_ITEM(arguments, 0)) : NULL;
    Py_XDECREF(origin);
    Py_XDECREF(arguments);
    return element && element->is_element ? element : NULL;
}

static PyObject *ref_to_ref(PyObject *const *arguments) {
    Type *single = sized_type(arguments[1]), *target = single ? single : element_of(arguments[1]);
    View *view = live_view(arguments[0]);
    if (!view || !target || !pv_is_dense(view) || (single && (single->form != PV_STRUCT || single->is_flexible))) return NULL;
    Type *real = pv_real_type(view);
    size_t size = real->layout.size * (size_t)pv_length(view), each = target->layout.size;
    bool fits = is_bytes(real) && is_bytes(target) && !((uintptr_t)view->address & (target->align - 1));
    unsigned flags = view->flags & PV_INHERITED;
    if (size < each || !(fits || (single && pv_is_a(real, single)))) return NULL;
    if (single) return pv_part(view->owner, view->address, single, PV_SINGLE, flags);
    return size % each ? NULL : (PyObject *)pv_slice(view->owner, view->address, target, (Py_ssize_t)(size / each), (Py_ssize_t)each, flags);
}

static PyObject *downcast(PyObject *const *arguments) {
    Type *target = sized_type(arguments[1]);
    View *view = live_struct(arguments[0]);
    Type *real = view && target ? pv_real_type(view) : NULL;
    return real && pv_is_a(real, target) ? pv_part(view->owner, view->address, real, PV_SINGLE, view->flags & PV_INHERITED) : NULL;
}

static PyObject *size_in_python;

static PyObject *size_of(PyObject *module, PyObject *thing) {
    View *view = ((void)module, live_view(thing));
    Type *type = view ? view->type : sized_type(thing);
    return type ? pv_int((int64_t)type->layout.size * (view ? pv_length(view) : 1)) : PyObject_CallOneArg(size_in_python, thing);
}

/* So short that an Entry's call would be a third of it. The interpreter calls a built-in directly. */
PyObject *pv_built_in_sizeof(PyObject *module, PyObject *function) {
    static PyMethodDef definitions[] = {
        {"sizeof", size_of, METH_O, "sizeof(thing, /)\n--\n\nThe bytes in a native type, a struct or an array."}, {0}};
    if ((void)module, !size_in_python) pv_lock_methods(definitions);
    Py_XSETREF(size_in_python, Py_NewRef(function));
    PyObject *home = PyObject_GetAttrString(function, "__module__"), *made = home ? PyCFunction_NewEx(definitions, NULL, home) : NULL;
    Py_XDECREF(home);
    return made;
}

static PyObject *align_of(PyObject *const *arguments) {
    View *view = live_view(arguments[0]);
    Type *type = view ? view->type : sized_type(arguments[0]);
    return type ? PyLong_FromSize_t(type->align) : NULL;
}

static PyObject *offset_of(PyObject *const *arguments) {
    Type *type = sized_type(arguments[0]);
    Field *field = type && type->form == PV_STRUCT && PyUnicode_CheckExact(arguments[1]) ? (Field *)PyDict_GetItem(type->known, arguments[1]) : NULL;
    return field && field->type && field->type->form != PV_BITS ? PyLong_FromSsize_t(field->offset) : NULL;
}

static PyObject *copy(PyObject *const *arguments) {
    View *view = pv_claim_count ? NULL : live_struct(arguments[0]);
    Type *real = view ? pv_real_type(view) : NULL;
    if (!real || real->has_attributes || real->is_flexible || real->userdata >= 0 || (real->has_slots && !pv_is_ours(view->owner))) return NULL;
    return (PyObject *)pv_copy_of(view);
}

static PyObject *equal(PyObject *const *arguments) {
    View *one = pv_claim_count ? NULL : live_struct(arguments[0]), *other = live_struct(arguments[1]);
    if (!one || !other || Py_TYPE(one) != Py_TYPE(other) || one->type->is_union) return NULL;
    for (Py_ssize_t i = 0; i < PyTuple_GET_SIZE(one->type->fields); i++) {
        Field *field = pv_field_at(one->type->fields, i);
        if (!field->type || !pv_is_number(field->type)) return NULL;
        size_t size = field->type->layout.size;
        union { uint64_t word; double real; float single; } a = {0}, b = {0};
        a.word = pv_load_bytes(one->address + field->offset, (unsigned)size, false);
        b.word = pv_load_bytes(other->address + field->offset, (unsigned)size, false);
        bool is_same = field->type->form == PV_REAL ? size == 8 ? a.real == b.real : a.single == b.single
                       : field->type->form == PV_BOOLEAN ? !a.word == !b.word : a.word == b.word;
        if (!is_same) Py_RETURN_FALSE;
    }
    Py_RETURN_TRUE;
}

const pv_shortcut pv_shortcuts[] = {
    {"ref_to_ref", 2, ref_to_ref, false}, {"downcast", 2, downcast, false}, {"alignof", 1, align_of, false},
    {"offsetof", 2, offset_of, false}, {"__copy__", 1, copy, false}, {"equal", 2, equal, false},
    {"bytes_at", 2, pv_usual_bytes_at, true}, {"text_at", 2, pv_usual_text_at, true}, {NULL, 0, NULL, false},
};
