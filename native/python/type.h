/* The base of NativeType: what the C here needs to know of a type. Python lays the type out, and
 * then describes it once. */
#ifndef PV_PYTHON_TYPE_H
#define PV_PYTHON_TYPE_H

#include "internal.h" /* first, for Python.h */

#include "../compiled.h"

typedef enum {
    PV_UNDESCRIBED,
    PV_INTEGER, PV_ENUM, PV_BOOLEAN, PV_REAL,              /* numbers */
    PV_POINTER, PV_SLICE, PV_TEXT, PV_ADDRESS, PV_CODE,    /* pointers */
    PV_STRUCT, PV_ARRAY, PV_CHARS, PV_ITEM,                /* held in place */
    PV_BITS, PV_WIDE, PV_FLEXIBLE,                         /* see members.c */
    PV_COPY, PV_TUPLE, PV_POLYARRAY, PV_STRIDED, PV_NO_RETURN, PV_VOID, PV_UNANNOTATED /* only in signatures */
} pv_form;

enum { PV_FIRST_MEMBERS = 64 };

typedef struct Type {
    PyObject_HEAD
    /* All that a conversion needs comes first, up to the layout's size, so as to fill one cache line. */
    pv_form form;
    bool is_ready; /* a struct's layout may wait for a forward reference */
    bool is_signed, is_const, is_optional;
    int64_t lowest;
    uint64_t highest;
    struct Type *target; /* or an element */
    pv_layout layout;
    PyTypeObject *cls;                    /* of a struct, an enum or a function pointer */
    unsigned base_count;                  /* of a struct, with itself */
    PyTypeObject *bases[PV_LISTED_BASES]; /* see compiled.h */
    bool is_borrowed, has_slots, has_attributes, has_post_init, is_union;
    bool is_container;   /* the header of one: see containers.h */
    bool has_containers; /* among its fields */
    uint64_t key_form;   /* of a dict's items */
    bool has_overlaps;   /* it is a union, or has an anonymous member */
    bool is_flexible;    /* a struct that ends in a flexible array */
    bool is_text;        /* that array */
    bool is_copied;      /* a pointer whose callee gets a copy of the target, as with a va_list */
    bool is_element;     /* checked to be one that an array can hold */
    bool starts_zeroed;  /* its prototype is all zeros */
    bool starts_linked;  /* its prototype points to more than text */
    bool is_target;      /* of a pointer that memory can hold */
    bool is_second_target; /* of a pointer that is itself one */
    bool may_be_target;  /* it, a base or a part, as of `targets_seen` */
    size_t targets_seen;
    bool has_native_objects; /* which hold no reference to it */
    bool holds_itself;   /* for them, until a full collection finds none */
    uint32_t in_use_at;  /* see collector.c */
    size_t viewed;       /* how many listed parts are of this type */
    int depth;           /* how deeply structs and arrays nest in it */
    size_t align;
    uint32_t slot_size;  /* of a small struct that is ready, or 0 */
    Py_ssize_t length;   /* of an inline array; how many axes a strided one has; a bit-field's width */
    int shift;           /* of a bit-field, in its first byte */
    Py_ssize_t userdata; /* or -1: the offset of the field by which a moved struct is found */
    PyObject *fields;    /* of a struct or a tuple: a tuple of Field */
    PyObject *positional;
    PyObject *known;     /* a dict: a struct's fields, an enum's members, or C functions by address */
    PyObject *format;    /* bytes, once a buffer has needed it */
    PyObject *cell_classes[2]; /* `Ptr[this]` and `Ptr[Ptr[this]]` */
    PyObject *signature; /* of a function pointer */
    PyObject **members;  /* of an enum: those below PV_FIRST_MEMBERS, borrowed from `known` */
    struct View *prototype;
    struct pv_pointer own_pointer;
} Type;

/* A field, and the descriptor for it. */
typedef struct {
    PyObject_HEAD
    Type *type; /* NULL for Py[...] */
    Py_ssize_t offset;
    Py_ssize_t position; /* for Py[...]: where it may be among an object's attributes */
    uint64_t last_version; /* of the attributes in which it was last found, */
    PyObject *last_value;  /* which hold this for as long as they have that version */
    PyTypeObject *cls;
    PyObject *name, *where, *initial, *factory; /* the last two may be NULL */
    bool is_overlaid;                           /* a pointer that another member of a union may have overwritten */
} Field;

extern PyTypeObject pv_type_class, pv_field_class;
extern Type *pv_byte_type;

static inline Type *pv_type_of_layout(const pv_layout *layout) {
    return (Type *)((char *)layout - offsetof(Type, layout));
}

static inline bool pv_is_number(const Type *type) { return type->form <= PV_REAL; }
static inline bool pv_is_pointer(const Type *type) { return type->form >= PV_POINTER && type->form <= PV_CODE; }
static inline Field *pv_field_at(PyObject *fields, Py_ssize_t index) { return (Field *)PyTuple_GET_ITEM(fields, index); }

int pv_make_ready(Type *type);
static inline int pv_ready(Type *type) { return PV_LIKELY(type->is_ready) ? 0 : pv_make_ready(type); }

/* These three run no Python. */
bool pv_compare_types(const Type *one, const Type *other);
static inline bool pv_same_type(const Type *one, const Type *other) {
    return one == other || pv_compare_types(one, other);
}

/* Whether a `real` may stand where a `wanted` is pointed to. */
static inline bool pv_is_a(const Type *real, const Type *wanted) {
    if (PV_LIKELY(wanted->base_count - 1 < PV_LISTED_BASES)) return real->bases[wanted->base_count - 1] == wanted->cls;
    if (real == wanted) return true;
    if (real->form != PV_STRUCT || wanted->form != PV_STRUCT) return pv_compare_types(real, wanted);
    PyObject *order = real->cls->tp_mro; /* as PyType_IsSubtype does, less the call */
    for (Py_ssize_t i = order ? PyTuple_GET_SIZE(order) - 1 : 0; i--;)
        if (PyTuple_GET_ITEM(order, i) == (PyObject *)wanted->cls) return true;
    return false;
}

/* The real type of the `wanted` that lies `offset` bytes into a `whole`, or NULL. */
Type *pv_find_part(Type *whole, size_t offset, const Type *wanted);

/* Whether a typed pointer in memory could point into one of these. */
void pv_note_targets(const pv_layout *holder);
bool pv_may_be_target(Type *type);
bool pv_may_be_typed_target(Type *type, bool is_element); /* leaving out `void *` and text */

/* The type of a struct class or a scalar's annotation, borrowed; or NULL, with no exception. */
Type *pv_known_type(PyObject *annotation);

PyObject *pv_known_type_or_none(PyObject *module, PyObject *annotation);
PyObject *pv_know_annotation(PyObject *module, PyObject *arguments);

int pv_init_types(void);

#endif
