/* Making Python's ints. Most that are read die at once, and before 3.14 Python has no free list for
 * them. So the last one is kept, and given its next value if nothing else holds it by then. */
#ifndef PV_PYTHON_INTS_H
#define PV_PYTHON_INTS_H

#include "internal.h"

enum { PV_FIRST_INTS = 257 };

extern PyObject *pv_first_ints[PV_FIRST_INTS]; /* Python has one of each */
extern PyLongObject *pv_last_int;              /* positive, and of one digit */

int pv_init_ints(void);
PyObject *pv_new_last_int(int64_t value);

PV_INLINE PyObject *pv_int(int64_t value) {
    if ((uint64_t)value < PV_FIRST_INTS) return Py_NewRef(pv_first_ints[value]);
#if PY_VERSION_HEX < 0x030E0000
    if ((uint64_t)value < PyLong_BASE) {
        if (Py_REFCNT(pv_last_int) != 1) return pv_new_last_int(value);
#if PY_VERSION_HEX < 0x030C0000
        pv_last_int->ob_digit[0] = (digit)value;
#else
        pv_last_int->long_value.ob_digit[0] = (digit)value;
#endif
        return Py_NewRef(pv_last_int);
    }
#endif
    return PyLong_FromLongLong(value);
}

#endif
