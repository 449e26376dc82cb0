/* Whether the Python names that compiled code has read still mean the same.
 *
 * Nothing tells us when a closure's cell changes, nor on Python 3.11 a module, and C may call at any
 * time without the GIL. So each entry looks at the very words where Python keeps those names, and
 * copies a number from there into the slot that the code reads.
 *
 * Another thread may be changing them. The dict or cell is alive, and what it points to is trusted
 * only if it still points there afterwards. These reads can only confirm: any doubt goes to Python.
 */
#define Py_BUILD_CORE_MODULE
#include "code.h"

#pragma GCC diagnostic push
#pragma GCC diagnostic ignored "-Wunused-parameter"
#include <internal/pycore_dict.h>
#pragma GCC diagnostic pop

typedef enum { IN_DICT, NOT_IN_DICT, IN_WORD } location;
typedef enum { OBJECT, REAL, INTEGER, TRUTH } form;

/* Its code's Python object keeps all of these alive. */
struct pv_watch {
    pv_word keys, key, value; /* for a name that is absent, `key` is the count of the dict's entries */
    PyDictObject *dict;
    PyObject *name;
    PyTypeObject *number_type; /* a number that the code has followed by itself has no `value.expected` */
    uint64_t *slot;
    int64_t low, high;
    location location;
    form form;
};

_Static_assert(offsetof(struct pv_watch, dict) == PV_WORDS_WATCHED * sizeof(pv_word), "compiled code reads them");

static uintptr_t never_changes;

static pv_mutex lock = PV_MUTEX_INITIALIZER; /* for writing watches and their slots */

static void take_lock(void) { pv_lock(&lock); }
static void drop_lock(void) { pv_unlock(&lock); }
PV_AT_LOAD static void survive_fork(void) { pv_at_fork(take_lock, drop_lock, drop_lock); }

const size_t pv_watch_size = sizeof(struct pv_watch);

#define PEEK(place) (*(volatile __typeof__(place) *)&(place))

/* False for an int of over three digits, which is beyond any slot's range or needs Python. */
PV_UNCHECKED_READS static inline bool read_integer(PyLongObject *number, int64_t *value) {
#if PY_VERSION_HEX < 0x030C0000
    Py_ssize_t size = PEEK(number->ob_base.ob_size), count = size < 0 ? -size : size;
    volatile digit *digits = number->ob_digit;
    bool is_negative = size < 0;
#else
    uintptr_t tag = PEEK(number->long_value.lv_tag);
    Py_ssize_t count = (Py_ssize_t)(tag >> 3);
    volatile digit *digits = number->long_value.ob_digit;
    bool is_negative = (tag & 3) == 2;
#endif
    __int128 magnitude = 0;
    if (count > 3) return false;
    while (count--) magnitude = magnitude << PyLong_SHIFT | digits[count];
    *value = (int64_t)(is_negative ? -magnitude : magnitude);
    return magnitude <= INT64_MAX;
}

PV_UNCHECKED_READS static inline bool read_number(struct pv_watch *watch, PyObject *object, uint64_t *word) {
    if (watch->form == TRUTH) return *word = object == Py_True, object == Py_True || object == Py_False;
    if (!object || PEEK(object->ob_type) != watch->number_type) return false;
    if (watch->form == REAL) return *word = (uint64_t)pv_read_pointer((char *)&((PyFloatObject *)object)->ob_fval), true;
    int64_t value;
    if (!read_integer((PyLongObject *)object, &value)) return false;
    return *word = (uint64_t)value, value >= watch->low && value <= watch->high;
}

PV_UNCHECKED_READS static inline bool is_as_expected(pv_word *word) {
    bool is_same = PEEK(*PEEK(word->place)) == PEEK(word->expected);
    PV_ORDER_READS();
    return is_same;
}

PV_UNCHECKED_READS static inline PyObject *value_of(struct pv_watch *watch) { return (PyObject *)PEEK(*PEEK(watch->value.place)); }

PV_UNCHECKED_READS static inline bool holds(struct pv_watch *watch) {
    if (!is_as_expected(&watch->keys) || !is_as_expected(&watch->key)) return false;
    uint64_t word;
    return is_as_expected(&watch->value) || (watch->form != OBJECT && read_number(watch, value_of(watch), &word) && word == PEEK(*watch->slot));
}

/* Finds the name's entry again, after the dict has grown. With the GIL, equal names count too. */
PV_UNCHECKED_READS static bool locate(struct pv_watch *watch, bool has_gil) {
    PyDictKeysObject *keys = PEEK(watch->dict->ma_keys);
    Py_ssize_t count = PEEK(keys->dk_nentries), words = PEEK(keys->dk_kind) == DICT_KEYS_GENERAL ? 3 : 2;
    PyObject **entries = (PyObject **)(keys->dk_indices + ((size_t)1 << PEEK(keys->dk_log2_index_bytes))), **place = NULL;
    Py_ssize_t used = 0;
    for (Py_ssize_t i = 0; i < count && PEEK(watch->dict->ma_keys) == keys; i++) {
        PyObject **value = entries + (i + 1) * words - 1, *key = PEEK(value[-1]);
        if (has_gil && key && PyUnicode_Check(key) && !PyUnicode_Compare(key, watch->name)) watch->name = key;
        if (key == watch->name) place = value;
        used += key != NULL;
    }
    bool is_whole = used == PEEK(watch->dict->ma_used) && PEEK(watch->dict->ma_keys) == keys;
    if (!is_whole || !place != (watch->location == NOT_IN_DICT)) return false;
    PEEK(watch->keys.expected) = 0;
    PV_ORDER_WRITES();
    if (place) watch->key = (pv_word){(uintptr_t *)place - 1, (uintptr_t)watch->name}, watch->value.place = (uintptr_t *)place;
    else watch->key = (pv_word){(uintptr_t *)&keys->dk_nentries, (uintptr_t)count};
    PV_ORDER_WRITES();
    PEEK(watch->keys.expected) = (uintptr_t)keys;
    return true;
}

PV_UNCHECKED_READS static bool catch_up(struct pv_watch *watch) {
    if (watch->location != IN_WORD && !locate(watch, false)) return false;
    if (watch->form != OBJECT) {
        PyObject *object = value_of(watch);
        uint64_t word, again;
        if (!read_number(watch, object, &word)) return false;
        /* Python stores a new number's address with no fence, so its digits may not have arrived. */
        if (PV_IS_WEAKLY_ORDERED && word != *watch->slot) pv_flush_other_threads();
        PV_ORDER_READS();
        if (value_of(watch) != object || !read_number(watch, object, &again) || again != word) return false;
        if (word != *watch->slot) PEEK(watch->value.expected) = (uintptr_t)&never_changes;
        PV_ORDER_WRITES();
        PEEK(*watch->slot) = word;
    }
    return holds(watch);
}

PV_NOINLINE static bool catches_up(struct pv_watch *watch) {
    pv_lock(&lock);
    bool has_caught_up = catch_up(watch);
    pv_unlock(&lock);
    return has_caught_up;
}

bool pv_is_out_of_date(pv_code *code) {
    size_t count = __atomic_load_n(&code->watch_count, __ATOMIC_ACQUIRE);
    if (__atomic_load_n(&code->state, __ATOMIC_RELAXED)) return true;
    for (struct pv_watch *watch = code->watches, *end = watch + count; watch < end; watch++)
        if (PV_UNLIKELY(!holds(watch)) && !catches_up(watch)) return true;
    return false;
}

/* _watch(index, holder, name, is_present, expected, form, slot, low, high) -> the key to keep alive */
PyObject *pv_watch_name(Code *code, PyObject *arguments) {
    Py_ssize_t index;
    PyObject *holder, *name, *expected;
    int is_present, form;
    unsigned long long slot;
    long long low, high;
    if (!PyArg_ParseTuple(arguments, "nOUpOiKLL", &index, &holder, &name, &is_present, &expected, &form, &slot, &low, &high)) return NULL;
    pv_word steady = {&never_changes, 0};
    struct pv_watch own = {steady, steady, {&never_changes, is_present ? (uintptr_t)expected : 0}, .name = name, .form = form,
                           .slot = (uint64_t *)(uintptr_t)slot, .low = low, .high = high, .location = IN_WORD};
    if (PyCell_Check(holder)) {
        own.value.place = (uintptr_t *)&((PyCellObject *)holder)->ob_ref;
    } else if (PyTuple_Check(holder)) { /* three words of a NumPy array, each a place and what it holds */
        unsigned long long w[6];
        if (!PyArg_ParseTuple(holder, "(KK)(KK)(KK)", w, w + 1, w + 2, w + 3, w + 4, w + 5)) return NULL;
        own.keys = (pv_word){(uintptr_t *)w[0], w[1]}, own.key = (pv_word){(uintptr_t *)w[2], w[3]}, own.value = (pv_word){(uintptr_t *)w[4], w[5]};
    } else if (pv_is_view(holder)) { /* which moves when its element is replaced */
        own.value = (pv_word){(uintptr_t *)&((View *)holder)->address, (uintptr_t)PyLong_AsVoidPtr(expected)};
    } else {
        own.dict = (PyDictObject *)(PyType_Check(holder) ? ((PyTypeObject *)holder)->tp_dict : holder);
        own.keys.place = (uintptr_t *)&own.dict->ma_keys, own.location = is_present ? IN_DICT : NOT_IN_DICT;
    }
    struct pv_watch *watch = &code->native->watches[index];
    PV_BEGIN_STEADY(own.dict ? (PyObject *)own.dict : holder);
    pv_lock(&lock);
    PV_BEFORE_PUBLISHING(); /* its slot */
    if (!watch->name) *watch = own;
    if (PyTuple_Check(holder)) PEEK(watch->keys) = own.keys, PEEK(watch->key) = own.key;
    if (!own.dict) PEEK(watch->value.place) = own.value.place;
    PEEK(watch->value.expected) = own.value.expected, watch->number_type = Py_TYPE(expected), watch->name = name;
    uint64_t word; /* another thread may have followed the name since its slot was filled */
    if (watch->form != OBJECT && !(read_number(watch, expected, &word) && word == *watch->slot)) watch->value.expected = (uintptr_t)&never_changes;
    if (own.dict && !locate(watch, true)) watch->keys.expected = 0;
    name = Py_NewRef(watch->name);
    pv_unlock(&lock);
    PV_END_STEADY();
    return name;
}
