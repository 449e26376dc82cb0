#include "ints.h"

PyObject *pv_first_ints[PV_FIRST_INTS];
PyLongObject *pv_last_int;

int pv_init_ints(void) {
    for (long i = 0; i < PV_FIRST_INTS; i++)
        if (!(pv_first_ints[i] = PyLong_FromLong(i))) return -1;
    return (pv_last_int = (PyLongObject *)PyLong_FromLong(1 << 14)) ? 0 : -1;
}

PyObject *pv_new_last_int(int64_t value) {
    PyObject *number = PyLong_FromLongLong(value);
    if (number) Py_SETREF(pv_last_int, (PyLongObject *)Py_NewRef(number));
    return number;
}
