"""`Array2D` and `Array3D`: another object's elements, seen with its shape and strides."""

import importlib
import math
import operator
from collections.abc import Iterator, Sequence
from types import GenericAlias
from typing import Any, ClassVar, SupportsIndex

from pyvtable import refusals
from pyvtable.core import View, array_of, check_element, slice_of, start_of
from pyvtable.errors import CastError, LayoutError, mismatch
from pyvtable.memory.buffers import as_buffer, borrow, borrow_extent
from pyvtable.structs.array import Array
from pyvtable.types.annotations import field_type
from pyvtable.types.base import ADDRESS_SPACE, NativeType
from pyvtable.types.records import check_records
from pyvtable.types.scalars import U8, buffer_holds
from pyvtable.types.specs import damaged, kind_of, named_in_pickles

MOST_AXES = 3


class Matrix:
    __slots__ = ("_pv_bytes", "_pv_element", "_pv_offset", "_pv_strides", "shape")
    __hash__ = None  # type: ignore[assignment]

    ndim: ClassVar[int]
    shape: tuple[int, ...]
    _pv_bytes: View  # all that its elements lie in
    _pv_element: NativeType
    _pv_offset: int  # of the first, in those
    _pv_strides: tuple[int, ...]

    def __init__(self, *_: object) -> None:
        name = type(self).__name__
        raise TypeError(f"an {name} is a view. Pass a NumPy array, or use {name}.from_buffer.")

    def __class_getitem__(cls, element: object) -> GenericAlias:
        return GenericAlias(cls, (element,))

    @classmethod
    def from_buffer(cls, element: object, buffer: object) -> Any:
        """A view of a buffer of these numbers or records, which it keeps alive."""
        return view_with_strides(buffer, field_type(element), cls.ndim)

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    @property
    def T(self) -> Any:
        return self._part(self._pv_offset, self.shape[::-1], self._pv_strides[::-1])

    @property
    def _pv_const(self) -> bool:
        return self._pv_bytes._pv_const

    @property
    def _pv_description(self) -> str:
        name = name_for(self._pv_element, self.ndim)
        return f"{'a read-only' if self._pv_const else 'an'} {name}"

    def _part(self, offset: int, shape: Sequence[int], strides: Sequence[int]) -> Any:
        return lying_in(self._pv_bytes, self._pv_element, offset, shape, strides)

    def _select(self, index: object) -> tuple[int, list[int], list[int]]:
        """The offset, shape and strides of what an index means."""
        offset, shape, strides = self._pv_offset, [], []
        parts = index if isinstance(index, tuple) else (index,)
        for axis, part in enumerate(one_for_each_axis(parts, self.ndim, ..., slice(None))):
            length, stride = self.shape[axis], self._pv_strides[axis]
            if isinstance(part, slice):
                chosen = range(length)[part]
                offset += chosen.start * stride if chosen else 0
                shape.append(len(chosen))
                strides.append(stride * chosen.step if len(chosen) > 1 else stride)
                continue
            if type(part) is not int:
                if isinstance(part, bool) or not isinstance(part, SupportsIndex):
                    raise refusals.bad_index(part)
                part = operator.index(part)
            if not -length <= part < length:
                raise outside_axis(part, axis, length)
            offset += part % length * stride
        return offset, shape, strides

    def __len__(self) -> int:
        return self.shape[0]

    def __getitem__(self, index: Any) -> Any:
        offset, shape, strides = self._select(index)
        if shape:
            return self._part(offset, shape, strides)
        return self._pv_element.load(self._pv_bytes, offset)

    def __setitem__(self, index: Any, value: Any) -> None:
        offset, shape, strides = self._select(index)
        if self._pv_const:
            raise TypeError(f"cannot write to {self._pv_description}. Leave out Const.")
        if not shape:
            self._pv_element.store(self._pv_bytes, offset, value)
            return
        # All is read and checked first, so the two may overlap.
        part = self._part(offset, shape, strides)
        staged = iter(array_of(self._pv_element, _broadcast(value, shape)))
        for row in _rows(part):
            for at in range(len(row)):
                row[at] = next(staged)

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self)))

    def __reversed__(self) -> Iterator[Any]:
        return map(self.__getitem__, reversed(range(len(self))))

    def __contains__(self, item: object) -> bool:
        return any(item in row for row in self)

    def __eq__(self, other: object) -> bool:
        if isinstance(other, Matrix) or hasattr(other, "__round__"):
            raise TypeError(f"cannot compare {self._pv_description} whole. Compare its elements.")
        return NotImplemented

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        numpy, element = importlib.import_module("numpy"), self._pv_element
        own = numpy.asarray(slice_of(self._pv_bytes, element, 0, 0, element.size, True)).dtype
        offset = self._pv_offset if self.size else 0
        array = numpy.ndarray(
            self.shape, own, numpy.asarray(self._pv_bytes), offset, self._pv_strides
        )
        if copy is None:  # which `array` refuses before NumPy 2
            return numpy.asarray(array, dtype)
        return numpy.array(array, dtype, copy=copy)

    def __reduce__(self) -> tuple[Any, ...]:
        elements = array_of(self._pv_element, [each for row in _rows(self) for each in row])
        return restore_matrix, (self._pv_element.spec, elements, self.shape)

    def __copy__(self) -> Any:
        return restore_matrix(*self.__reduce__()[1])

    def __repr__(self) -> str:
        return f"<{name_for(self._pv_element, self.ndim)} of shape {self.shape}>"


class Array2D(Matrix):
    """Takes any buffer of two dimensions with no copy, and indexes as NumPy does."""

    __slots__ = ()
    ndim = 2


class Array3D(Matrix):
    """As `Array2D`, with three dimensions."""

    __slots__ = ()
    ndim = 3


CLASSES: dict[int, Any] = {1: Array, 2: Array2D, 3: Array3D}


def name_for(element: NativeType, rank: int) -> str:
    return f"{CLASSES[rank].__name__}[{element.name}]"


def one_for_each_axis(parts: Sequence[Any], rank: int, ellipsis: object, whole: object) -> Any:
    """The parts of an index, with `whole` for each axis that they leave out."""
    at = next((at for at, part in enumerate(parts) if part is ellipsis), len(parts))
    before, after = parts[:at], parts[at + 1 :]
    count = len(before) + len(after)
    if count > rank:
        raise IndexError(f"{count} indices are too many for an array of {rank} dimensions.")
    return (*before, *[whole] * (rank - count), *after)


def outside_axis(index: int, axis: int, length: int) -> IndexError:
    return IndexError(f"index {index} is outside axis {axis}, whose length is {length:,}.")


def other_shape(given: Sequence[int], wanted: Sequence[int]) -> ValueError:
    return ValueError(f"cannot assign an array of shape {tuple(given)} to one of {tuple(wanted)}.")


def _rows(array: Any) -> Iterator[Any]:
    return iter([array]) if array.ndim == 1 else (row for part in array for row in _rows(part))


def _is_sequence(value: object) -> bool:
    if isinstance(value, View):
        return value._pv_is_array
    return isinstance(value, list | tuple | range) or bool(getattr(value, "ndim", 0))


def _broadcast(value: Any, shape: Sequence[int]) -> list[Any]:
    """An element for each place: `value` is one, or has the shape of the last axes."""
    given, items = [], [value]
    while items and _is_sequence(items[0]):
        if len(set(map(len, items))) > 1:
            raise ValueError("cannot assign rows of different lengths.")
        given.append(len(items[0]))
        items = [each for part in items for each in part]
    if not items and not math.prod(shape):
        return items
    if given != list(shape[len(shape) - len(given) :]):
        raise other_shape(given, shape)
    return items * math.prod(shape[: len(shape) - len(given)])


def lying_in(
    memory: View, element: NativeType, offset: int, shape: Sequence[int], strides: Sequence[int]
) -> Any:
    """An `Array`, or a matrix, of some of `memory`'s bytes."""
    if not all(shape):
        offset, strides = 0, [0] * len(shape)
    if len(shape) == 1:
        stride = strides[0] if shape[0] > 1 else element.size
        return slice_of(memory, element, offset, shape[0], stride, False)
    matrix = object.__new__(CLASSES[len(shape)])
    matrix._pv_bytes, matrix._pv_element, matrix._pv_offset = memory, element, offset
    matrix.shape = tuple(shape)
    matrix._pv_strides = tuple(
        stride if length > 1 else element.size
        for length, stride in zip(shape, strides, strict=True)
    )
    return matrix


def extent_of(size: int, shape: Sequence[int], strides: Sequence[int]) -> range:
    """The offsets, from the first element, of an array's lowest byte to its highest."""
    reaches = [(length - 1) * stride for length, stride in zip(shape, strides, strict=True)]
    low, high = sum(min(each, 0) for each in reaches), sum(max(each, 0) for each in reaches)
    return range(low, high + size) if all(shape) else range(0)


def bytes_of(array: Any) -> Any:
    """The view that stands for an `Array`'s or a matrix's memory, and no more of it."""
    if not isinstance(array, Matrix):
        return array
    extent = extent_of(array._pv_element.size, array.shape, array._pv_strides)
    return slice_of(array._pv_bytes, U8, array._pv_offset + extent.start, len(extent), 1, False)


def words_of(array: Any) -> tuple[int, ...]:
    """As C takes an `Array` or a matrix: see native/python/strided.c."""
    if isinstance(array, Matrix):
        return array._pv_bytes._pv_address + array._pv_offset, *array.shape, *array._pv_strides
    return array._pv_address, *array._pv_elements[1:]


def element_of(array: Any) -> NativeType:
    element: NativeType = array._pv_element if isinstance(array, Matrix) else array._pv_elements[0]
    return element


def check_matrix_of(element: NativeType, rank: int) -> None:
    if rank > 1 and element.pointers:
        raise LayoutError(f"{name_for(element, rank)} cannot hold pointers or slots. Use an Array.")


def view_with_strides(value: Any, element: NativeType, rank: int) -> Any:
    """An `Array` or a matrix of `value`'s own memory."""
    name = name_for(element, rank)
    check_matrix_of(element, rank)
    if isinstance(value, Array) and getattr(value._pv_elements[0], "form", None) == "array":
        return _of_rows(value, element, rank)
    is_ours = isinstance(value, Matrix | Array)
    buffer = None if is_ours or isinstance(value, View) else as_buffer(value)
    own_rank = value.ndim if is_ours else buffer.ndim if buffer is not None else 0
    if own_rank and own_rank != rank:
        raise refusals.other_rank(name, rank, own_rank)
    if is_ours and element_of(value) == element:
        return value
    if buffer is None or not own_rank or not holds(buffer, element):
        raise mismatch(name, value, remedy_for(value if own_rank or buffer is None else None))
    shape, strides = buffer.shape or (), buffer.strides or ()
    if max(shape) >= ADDRESS_SPACE:
        raise ValueError(f"an axis of {max(shape):,} elements is too long. Pass a part of it.")
    check_element(element)
    if element.is_aggregate:
        _check_structs(buffer, element)
    if rank == 1:
        return borrow(buffer, element, shape[0])
    extent = extent_of(element.size, shape, strides)
    return lying_in(borrow_extent(buffer, U8, extent), element, -extent.start, shape, strides)


def _of_rows(rows: Any, element: NativeType, rank: int) -> Any:
    """For an inline array of several dimensions."""
    row, length, stride = rows._pv_elements
    shape, strides = [length], [stride]
    while getattr(row, "form", None) == "array":
        shape, strides, row = [*shape, row.length], [*strides, row.element.size], row.element
    if len(shape) != rank:
        raise refusals.other_rank(name_for(element, rank), rank, len(shape))
    if row != element:
        raise mismatch(name_for(element, rank), rows)
    extent = extent_of(element.size, shape, strides)
    memory = slice_of(rows, U8, extent.start, len(extent), 1, False)
    return lying_in(memory, element, -extent.start, shape, strides)


def holds(buffer: memoryview, element: NativeType) -> bool:
    are_records = buffer.format.startswith("T{") and element.format.startswith("T{")
    return are_records or buffer_holds(buffer, element)


def remedy_for(value: Any) -> str:
    if hasattr(value, "astype") and hasattr(value, "dtype"):
        return (
            f"Its elements are {value.dtype}. Convert them with astype, and keep that copy if "
            "the call writes it."
        )
    return "Pass a NumPy array of those elements."


def _check_structs(buffer: memoryview, element: Any) -> None:
    if element.pointers or element.python_fields:
        raise CastError(f"{element.name} holds more than numbers, so no buffer can hold one.")
    check_records(buffer, 0, element, is_single=False)
    axes = zip(buffer.shape or (), buffer.strides or (), strict=True)
    steps = [stride for length, stride in axes if length > 1]
    if buffer.nbytes and math.gcd(start_of(buffer), *steps) % element.align:
        raise CastError(
            f"{element.name} must be aligned to {element.align} bytes, and these records are not. "
            "Pass a copy of them."
        )


@named_in_pickles
def restore_matrix(spec: Any, elements: View, shape: tuple[int, ...]) -> Any:
    element, (held, count, _) = kind_of(spec), elements._pv_elements
    if min(shape) < 0 or math.prod(shape) != count or held != element:
        raise damaged(f"a matrix of shape {shape} has {count:,} of {held.name}")
    strides = [element.size * math.prod(shape[axis + 1 :]) for axis in range(len(shape))]
    memory = slice_of(elements, U8, 0, element.size * count, 1, False)
    return lying_in(memory, element, 0, shape, strides)
