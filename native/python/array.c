/* The base of Array: making one, indexing it and walking it. */
#include "struct.h"

int pv_check_element(Type *type) {
    if (PV_LIKELY(type->is_element)) return 0;
    if (pv_ready(type) || pv_tell(type, "check_element", "()")) return -1;
    return type->is_element = true, 0;
}

static Array *with_defaults(Type *element, Py_ssize_t length) {
    View *prototype = element->form == PV_STRUCT ? pv_prototype(element) : NULL;
    View *array = prototype || element->form != PV_STRUCT ? pv_new(element, length, PV_ALLOCATED) : NULL;
    if (!array || !prototype || element->starts_zeroed || !length) return (Array *)array;
    size_t done = element->layout.size, total = array->owner->size;
    memcpy(array->address, prototype->address, done);
    for (; done < total; done *= 2) memcpy(array->address + done, array->address, done < total - done ? done : total - done);
    if (element->starts_linked) pv_link(array->owner, prototype->owner);
    return (Array *)array;
}

/* NULL, with no exception, unless it is a buffer of just these numbers. */
static Array *copy_of_buffer(Type *element, PyObject *items) {
    Py_buffer buffer;
    if ((element->form != PV_INTEGER && element->form != PV_REAL) || pv_is_view(items) || !PyObject_CheckBuffer(items) || pv_may_be_masked(items))
        return NULL;
    if (PyObject_GetBuffer(items, &buffer, PyBUF_C_CONTIGUOUS | PyBUF_FORMAT)) return PyErr_Clear(), NULL;
    bool fits = buffer.ndim == 1 && pv_buffer_holds(&buffer, element) && !(element->is_signed && element->layout.size == 1);
    View *array = fits ? pv_new(element, buffer.shape[0], PV_ALLOCATED) : NULL;
    if (array && buffer.len) memcpy(array->address, buffer.buf, (size_t)buffer.len);
    PyBuffer_Release(&buffer);
    return (Array *)array;
}

static Array *filled(Type *element, PyObject *items, Py_ssize_t length) {
    View *array = pv_new(element, length, PV_ALLOCATED);
    PyObject *iterator = array ? PyObject_GetIter(items) : NULL, *item;
    Py_ssize_t index = 0;
    for (; iterator && (item = PyIter_Next(iterator)); index++) {
        int status = index < length ? pv_store_inline(element, array, index * pv_stride(array), item) : 0;
        if (status) pv_locate("item", "(n)", index);
        Py_DECREF(item);
        if (status || index > length) break;
    }
    if (!PyErr_Occurred() && index != length) PyErr_SetString(PyExc_ValueError, "the items changed in number while they were copied.");
    Py_XDECREF(iterator);
    if (PyErr_Occurred()) Py_CLEAR(array);
    return (Array *)array;
}

Array *pv_array_of(Type *element, PyObject *items) {
    if (pv_check_element(element)) return NULL;
    Array *array = copy_of_buffer(element, items);
    if (array || PyErr_Occurred()) return array;
    PyTypeObject *cls = Py_TYPE(items);
    bool is_sized = (cls->tp_as_sequence && cls->tp_as_sequence->sq_length) || (cls->tp_as_mapping && cls->tp_as_mapping->mp_length);
    PyObject *sized = is_sized ? Py_NewRef(items) : PySequence_List(items);
    Py_ssize_t length = sized ? PyObject_Size(sized) : -1;
    if (length >= 0) array = filled(element, sized, length);
    Py_XDECREF(sized);
    return array;
}

static PyObject *make(PyTypeObject *cls, PyObject *annotation, PyObject *items) {
    Type *element = (Type *)Py_XNewRef(pv_known_type(annotation));
    if (!element) element = (Type *)PyObject_CallMethod((PyObject *)cls, "_pv_element_type", "(O)", annotation);
    Array *array = NULL;
    pv_collect_if_due();
    if (element && Py_TYPE(items)->tp_iter) {
        array = pv_array_of(element, items);
    } else if (element && !pv_check_element(element)) {
        Py_ssize_t length = PyLong_CheckExact(items) && pv_is_small_int(items) ? pv_small_int(items) : -1;
        if (length < 0) {
            PyObject *checked = PyObject_CallMethod((PyObject *)element, "checked_length", "(O)", items);
            length = checked ? PyLong_AsSsize_t(checked) : -1;
            Py_XDECREF(checked);
        }
        if (length >= 0) array = with_defaults(element, length);
    }
    Py_XDECREF(element);
    return (PyObject *)array;
}

static PyObject *new(PyTypeObject *cls, PyObject *arguments, PyObject *keywords) {
    static char *names[] = {"", "", "length", NULL};
    PyObject *annotation, *items = Py_None, *length = Py_None;
    if (!PyArg_ParseTupleAndKeywords(arguments, keywords, "O|O$O:Array", names, &annotation, &items, &length)) return NULL;
    return make(cls, annotation, items == Py_None ? length : items);
}

static PyObject *construct(PyObject *cls, PyObject *const *arguments, size_t flagged_count, PyObject *names) {
    Py_ssize_t count = PyVectorcall_NARGS(flagged_count);
    return count == 2 && !names ? make((PyTypeObject *)cls, arguments[0], arguments[1]) : pv_construct_by_slots(cls, arguments, count, names);
}

/* Indexing. */

static Py_ssize_t length(Array *self) { return self->length; }

/* -1 on an exception. */
PV_INLINE Py_ssize_t position_of(Array *self, PyObject *index) {
    int overflow = 0;
    if (!PyLong_CheckExact(index) && !PyIndex_Check(index)) return pv_refuse("bad_index", "(O)", index);
    Py_ssize_t position = PyLong_CheckExact(index) && pv_is_small_int(index) ? pv_small_int(index) : PyLong_AsLongLongAndOverflow(index, &overflow);
    if (position == -1 && PyErr_Occurred()) /* NumPy's arrays have an __index__ that raises */
        return PySequence_Check(index) && PyErr_ExceptionMatches(PyExc_TypeError) ? (PyErr_Clear(), pv_refuse("bad_index", "(O)", index)) : -1;
    if (position < 0) position += self->length;
    return overflow || (size_t)position >= (size_t)self->length ? pv_refuse("outside", "(OO)", self, index) : position;
}

static int unpack(Array *self, PyObject *slice, ptrdiff_t *offset, Py_ssize_t *count, Py_ssize_t *stride) {
    Py_ssize_t start, stop, step;
    if (PySlice_Unpack(slice, &start, &stop, &step)) return -1;
    *count = PySlice_AdjustIndices(self->length, &start, &stop, step);
    *offset = *count ? start * self->stride : 0;
    *stride = *count > 1 ? self->stride * step : (Py_ssize_t)self->view.type->layout.size;
    return 0;
}

/* Once it has been read or written, a slice that was assigned over no longer stands for its old value. */
PV_INLINE void forget_old_value(Array *self) {
    if (PV_UNLIKELY(self->before)) Py_SETREF(self->before, (Array *)Py_NewRef(Py_None));
}

static PyObject *subscript(Array *self, PyObject *index) {
    View *view = &self->view;
    forget_old_value(self);
    if (PySlice_Check(index)) {
        ptrdiff_t offset;
        Py_ssize_t count, stride;
        if (unpack(self, index, &offset, &count, &stride) || pv_admit(view, 0, 0, false)) return NULL;
        return (PyObject *)pv_slice(view->owner, view->address + offset, view->type, count, stride, view->flags & PV_INHERITED);
    }
    Py_ssize_t position = position_of(self, index);
    return position < 0 ? NULL : pv_load_inline(view->type, view, position * self->stride);
}

static PyObject *item(Array *self, Py_ssize_t position) {
    PyObject *index = PyLong_FromSsize_t(position), *value = index ? subscript(self, index) : NULL;
    Py_XDECREF(index);
    return value;
}

static int assign(Array *self, PyObject *index, PyObject *value) {
    View *view = &self->view;
    int status;
    if (!value) return pv_refuse("cannot_resize", "()");
    forget_old_value(self);
    if (PySlice_Check(index)) {
        ptrdiff_t offset;
        Py_ssize_t count, stride;
        status = unpack(self, index, &offset, &count, &stride) ? -1 : pv_assign(view, offset, view->type, count, stride, NULL, value);
    } else {
        Py_ssize_t position = position_of(self, index);
        status = position < 0 ? -1 : pv_store_inline(view->type, view, position * self->stride, value);
    }
    return PV_UNLIKELY(status) ? pv_locate("element", "(OO)", self, index) : 0;
}

/* Walking. */

static PyObject *iterate(Array *self) {
    forget_old_value(self);
    ArrayIterator *iterator = (ArrayIterator *)PyType_GenericAlloc(&pv_array_iterator_class, 0);
    if (iterator) iterator->array = (Array *)Py_NewRef(self);
    return (PyObject *)iterator;
}

static PyObject *next(ArrayIterator *self) {
    Array *array = self->array;
    return self->next < array->length ? pv_load_inline(array->view.type, &array->view, self->next++ * array->stride) : NULL;
}

static int traverse_iterator(ArrayIterator *self, visitproc visit, void *arg) {
    Py_VISIT(self->array);
    return 0;
}

static void dealloc_iterator(ArrayIterator *self) {
    PyObject_GC_UnTrack(self);
    Py_XDECREF(self->array);
    Py_TYPE(self)->tp_free(self);
}

PyTypeObject pv_array_iterator_class = {
    PV_STATIC_TYPE("ArrayIterator", ArrayIterator), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_HAVE_GC,
    .tp_iter = PyObject_SelfIter, .tp_iternext = (iternextfunc)next,
    .tp_traverse = (traverseproc)traverse_iterator, .tp_dealloc = (destructor)dealloc_iterator,
};

/* The first subclass is the one that users see. */
static PyObject *init_subclass(PyTypeObject *cls, PyObject *unused) {
    (void)unused;
    if (pv_public_array == &pv_array_class) pv_construct_with(pv_public_array = (PyTypeObject *)Py_NewRef(cls), PV_LOCKING(construct));
    Py_RETURN_NONE;
}

static PyMethodDef methods[] = {
    {"__init_subclass__", PV_METHOD(init_subclass), METH_NOARGS | METH_CLASS, NULL},
    {"at", PV_METHOD(pv_elements_at), METH_FASTCALL | METH_KEYWORDS | METH_CLASS,
     "at($cls, element, pointer, length)\n--\n\n`length` elements of C's memory, which you vouch for. It expires when `pointer` does."},
    {"from_buffer", PV_METHOD(pv_elements_from_buffer), METH_FASTCALL | METH_KEYWORDS | METH_CLASS,
     "from_buffer($cls, element, buffer, offset=0)\n--\n\nA view of another object's bytes, which it keeps alive. Read-only stays read-only."},
    {NULL, NULL, 0, NULL},
};

PyTypeObject pv_array_class = {
    PV_STATIC_TYPE("Array", Array), .tp_flags = Py_TPFLAGS_DEFAULT | Py_TPFLAGS_BASETYPE, .tp_base = &pv_view_class,
    .tp_new = new, .tp_iter = (getiterfunc)iterate, .tp_methods = methods,
    .tp_as_mapping = &(PyMappingMethods){(lenfunc)length, (binaryfunc)subscript, (objobjargproc)assign},
    .tp_as_sequence = &(PySequenceMethods){.sq_length = (lenfunc)length, .sq_item = (ssizeargfunc)item},
};
