"""A NumPy array that compiled code reads by name, as the code finds it."""

from typing import Any

from pyvtable.core import View, address_of, ffi, slice_of
from pyvtable.lazy import imported
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.views import span_of, word_at
from pyvtable.structs.matrix import (
    MOST_AXES,
    Matrix,
    bytes_of,
    element_of,
    view_with_strides,
    words_of,
)
from pyvtable.types.scalars import ALL_BITS, U8
from pyvtable.types.wide import number_of_buffer

WATCHES = 2  # of three words each
FIRST_WORD = 16  # in a description, after its view's lowest address and length
_HEAD = object.__basicsize__  # of any object. It ends with the class, and is longer with no GIL.
_DATA, _RANK, _SHAPE, _DTYPE = (_HEAD + each for each in (0, 8, 16, 40))  # by NumPy's ABI


def is_described(thing: object) -> bool:
    """Whether it is an array whose shape and strides the code must read."""
    numpy = imported("numpy")
    if numpy is not None and isinstance(thing, numpy.ndarray):
        return bool(thing.ndim)
    if isinstance(thing, View) and thing._pv_is_array:
        element, length, stride = thing._pv_elements
        return length > 1 and bool(stride != element.size)
    return isinstance(thing, Matrix)


def _view_of(array: Any) -> Any:
    if isinstance(array, View | Matrix):
        return array
    is_plain = array.dtype.kind in "biufc" and not hasattr(array, "mask")
    buffer = as_buffer(array) if is_plain else None
    element = None if buffer is None else number_of_buffer(buffer)
    if element is None or array.ndim > MOST_AXES:
        remedy = "Name Array.from_buffer of it." if array.dtype.names else "Convert it."
        raise TypeError(
            "compiled code reads plain NumPy arrays of numbers with up to three dimensions, not "
            f"a {type(array).__name__} of {array.dtype} with {array.ndim}. {remedy}"
        )
    return view_with_strides(buffer, element, array.ndim)


class Description:
    """It never changes, so one store of its address replaces a whole array under running code."""

    def __init__(self, array: Any) -> None:
        view = _view_of(array)
        self.element, self.rank, self.words = element_of(view), view.ndim, words_of(view)
        self.is_dense = self.rank == 1 and (self.words[1] < 2 or self.words[2] == self.element.size)
        self.view: View = bytes_of(view)
        span = span_of(self.view)
        self.bytes: View = slice_of(
            self.view, U8, span.start - self.view._pv_address if span else 0, len(span), 1, True
        )
        words = span.start, -(-len(span) // self.view._pv_elements[0].size), *self.words
        self._native = ffi.new("uint64_t[]", [word & ALL_BITS for word in words])
        self.address = address_of(self._native)
        self.watched = _words_of(array)

    @property
    def form(self) -> object:
        """What another must share with it to take its place."""
        return self.element, self.rank, self.is_dense


def _words_of(array: Any) -> list[tuple[int, int]]:
    """The places that change, with what they hold, if an ndarray gets a new shape or type."""
    places = [id(array) + _HEAD - 8] * 3 * WATCHES  # its class, for one that cannot change
    if not isinstance(array, View | Matrix):
        places = [id(array) + offset for offset in (_DATA, _RANK, _SHAPE, _DTYPE)]
        shape = word_at(id(array) + _SHAPE)
        places += shape, shape + 8 * (array.ndim > 1)
    return [(place, word_at(place)) for place in places]
