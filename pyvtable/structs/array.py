"""`Array`, and the native type of its elements side by side."""

import functools
import itertools
import operator
from collections.abc import Callable, Iterable, Iterator, Sequence, Sized
from types import GenericAlias
from typing import Any, Self, SupportsIndex, TypeVar, overload

from pyvtable.errors import BAD_VALUE, CastError, LayoutError, describe, located, mismatch
from pyvtable.memory.block import FOREIGN, Block
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.holds import PointerKind, bytes_of, gather, scatter
from pyvtable.memory.overwrites import contents_of, is_watched, replace, watch, watch_span
from pyvtable.memory.raw import repeat
from pyvtable.memory.view import (
    Place,
    View,
    admit,
    admit_part,
    check,
    find_owner,
    lend,
    new_view,
    place_within,
    require_dense,
)
from pyvtable.structs.casts import view_of_buffer
from pyvtable.types.annotations import field_type, target_type
from pyvtable.types.base import Abi, NativeType
from pyvtable.types.cell import Ptr, S
from pyvtable.types.opaque import for_ctypes, locate
from pyvtable.types.pointers import buffer_holds, check_reinterpreted
from pyvtable.types.scalars import Scalar, scalar_of_buffer

T = TypeVar("T")

ADDRESS_SPACE = 1 << 48
MOST_SHOWN = 6


class Array(View, Sequence[T]):
    """Contiguous native elements: `Array(T, length)`, with defaults and slots filled in, or
    `Array(T, items)`. Indexing and slicing give views, as do `numpy.asarray` and `memoryview`."""

    __slots__ = ("_pv_type", "_stride")
    _pv_type: "InlineArray"
    _stride: int

    @overload
    def __new__(
        cls, element: type[Ptr[S]], items: int | Iterable[S | None], /
    ) -> "Array[Ptr[S]]": ...
    @overload
    def __new__(cls, element: Callable[..., T], items: int | Iterable[T], /) -> Self: ...
    @overload
    def __new__(cls, element: object, items: int | Iterable[Any], /) -> "Array[Any]": ...
    @overload
    def __new__(cls, element: Callable[..., T], /, *, length: int) -> Self: ...
    def __new__(cls, element: object, items: Any = None, /, *, length: int | None = None) -> Any:
        kind, items = field_type(element), length if items is None else items
        if isinstance(items, Iterable):
            return array_of(kind, items)
        inline = InlineArray.checked(kind, items)
        blank = kind.blank()
        array = inline.new()
        if blank is not None:
            repeat(array._pv_place[0], blank, inline.length)
        return array

    def __class_getitem__(cls, element: object) -> GenericAlias:
        return GenericAlias(cls, (element,))

    @overload
    @staticmethod
    def from_buffer(element: Callable[..., T], buffer: Any, offset: int = 0) -> "Array[T]": ...
    @overload
    @staticmethod
    def from_buffer(element: object, buffer: Any, offset: int = 0) -> "Array[Any]": ...
    @staticmethod
    def from_buffer(element: object, buffer: Any, offset: int = 0) -> Any:
        """A view of another object's bytes, which it keeps alive. Read-only stays read-only."""
        kind = field_type(element)
        typed = None if isinstance(buffer, View) else as_buffer(buffer)
        is_typed = typed is not None and typed.itemsize > 1 and not typed.format.startswith("T")
        if (
            typed
            and is_typed
            and isinstance(kind, Scalar)
            and kind.size > 1
            and not buffer_holds(typed, kind)
        ):
            theirs = scalar_of_buffer(typed) or f"format {typed.format!r}"
            raise CastError(
                f"expected a buffer of {kind.name}, got one of {theirs}. Convert it, or pass "
                "memoryview(buffer).cast('B') to reinterpret its bytes."
            )
        return view_of_buffer(buffer, offset, functools.partial(InlineArray.covering, kind))

    @overload
    @staticmethod
    def at(element: Callable[..., T], pointer: Any, length: int) -> "Array[T]": ...
    @overload
    @staticmethod
    def at(element: object, pointer: Any, length: int) -> "Array[Any]": ...
    @staticmethod
    def at(element: object, pointer: Any, length: int) -> Any:
        """`length` elements of C's memory, which you vouch for. It expires when `pointer` does."""
        kind, const = target_type(element, None)
        raw, readonly, lease, _keeper = locate(pointer)
        return array_at(kind, raw, length, const or readonly, lease)

    def _pv_elements(self) -> tuple[NativeType, int, int]:
        return self._pv_type.element, self._pv_type.length, self._stride

    @property
    def _pv_description(self) -> str:
        return f"{'a read-only' if self._pv_place[2] else 'an'} {self._pv_type.name}"

    @property
    def _as_parameter_(self) -> object:
        require_dense(self)
        return for_ctypes(lend(self, write=False))

    def __len__(self) -> int:
        return self._pv_type.length

    def _offset(self, index: SupportsIndex) -> int:
        length = self._pv_type.length
        try:
            position = operator.index(index)
        except TypeError:
            raise mismatch("an integer or a slice as an index", index) from None
        if not -length <= position < length:
            raise IndexError(f"index {describe(position)} is outside an {self._pv_type.name}.")
        return position % length * self._stride

    def _slice(self, chosen: slice) -> "Array[T]":
        indices = range(len(self))[chosen]
        start = check(self, write=False) + (indices.start * self._stride if indices else 0)
        part: Array[T] = self._pv_type.resized(len(indices)).view(place_within(self, start))
        if len(indices) > 1:
            part._stride = self._stride * indices.step
        return part

    @overload
    def __getitem__(self: "Array[Ptr[S]]", index: SupportsIndex) -> S: ...
    @overload
    def __getitem__(self, index: SupportsIndex) -> T: ...
    @overload
    def __getitem__(self, index: slice) -> "Array[T]": ...
    def __getitem__(self, index: Any) -> Any:
        if type(index) is slice:
            return watch_span(self._slice(index))
        return self._load(self._offset(index))

    def _load(self, offset: int) -> Any:
        element = self._pv_type.element
        size = 0 if element.is_aggregate else element.size
        return element.load(self, admit_part(self, offset, size, write=False))

    @overload
    def __setitem__(self: "Array[Ptr[S]]", index: SupportsIndex, value: S | None) -> None: ...
    @overload
    def __setitem__(self, index: SupportsIndex, value: T) -> None: ...
    @overload
    def __setitem__(self, index: slice, value: Iterable[T]) -> None: ...
    def __setitem__(self, index: Any, value: Any) -> None:
        try:
            element = self._pv_type.element
            if type(index) is slice:
                admit(part := self._slice(index), write=True)
                assign(part, value, self)
            else:
                element.store(
                    self, admit_part(self, self._offset(index), element.size, write=True), value
                )
        except BAD_VALUE as error:
            located(error, f"{self._pv_type.name}, element {index}")
            raise

    @overload
    def __iter__(self: "Array[Ptr[S]]") -> Iterator[S]: ...
    @overload
    def __iter__(self) -> Iterator[T]: ...
    def __iter__(self) -> Iterator[Any]:
        return (self._load(index * self._stride) for index in range(len(self)))

    def __bytes__(self) -> bytes:
        admit(self, write=False)
        return bytes_of(self)

    def __copy__(self) -> "Array[T]":
        admit(self, write=False)
        twin: Array[T] = self._pv_type.new()
        scatter(twin, gather(self))
        return twin

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Array):
            return NotImplemented
        return self._pv_type == other._pv_type and all(map(operator.eq, self, other))

    def __repr__(self) -> str:
        element = self._pv_type.element
        if self._pv_place[1].expired:
            return f"<expired {self._pv_type.name}>"
        start = admit(self, write=False)
        shown = [
            element.show(self, start + i * self._stride) for i in range(len(self))[:MOST_SHOWN]
        ]
        if len(self) > MOST_SHOWN:
            shown.append(f"... {len(self):,} in all")
        return f"Array({element.name}, [{', '.join(shown)}])"


class InlineArray(NativeType):
    """`T[length]`: an inline field, and the memory of any Array."""

    is_aggregate = True

    def __init__(self, element: NativeType, length: int) -> None:
        self.element, self.length = element, length
        self.size, self.align, self.depth = element.size * length, element.align, element.depth + 1

    @classmethod
    def checked(cls, element: NativeType, length: Any) -> "InlineArray":
        element.check_storable()
        if not element.size:
            raise LayoutError(f"{element.name} is empty, so it cannot be an element. Add a field.")
        if isinstance(length, bool) or not isinstance(length, SupportsIndex):
            raise mismatch("a length or some items", length)
        count = operator.index(length)
        if count < 0:
            raise ValueError(f"an array's length cannot be negative, as {describe(count)} is.")
        if count * element.size > ADDRESS_SPACE:
            raise MemoryError(f"{describe(count)} elements of {element.name} exceed any memory.")
        return cls(element, count)

    def resized(self, length: int) -> "InlineArray":
        """Slices of one length share a type, which leaves the garbage collector less to walk."""
        kind: InlineArray | None = self.element.last_slice_type
        if kind is None or kind.length != length:
            kind = self.element.last_slice_type = InlineArray(self.element, length)
        return kind

    @classmethod
    def covering(cls, element: NativeType, size: int) -> "InlineArray":
        length, spare = divmod(size, cls.checked(element, 1).size)
        if spare:
            raise CastError(
                f"{size} bytes are not a whole number of {element.name}, at {element.size} each. "
                "Slice the source first."
            )
        return cls(element, length)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"Array[{self.element.name}] of {self.length:,}"

    @property
    def key(self) -> object:  # type: ignore[override]
        return ("[]", self.element.key, self.length)

    @property
    def format(self) -> str:  # type: ignore[override]
        return f"({self.length}){self.element.format}"

    @property
    def pointers(self) -> tuple[tuple[int, PointerKind], ...]:  # type: ignore[override]
        starts = range(0, self.size, self.element.size) if self.element.pointers else ()
        return tuple((start + at, kind) for start in starts for at, kind in self.element.pointers)

    def members(self) -> Iterator[Abi]:
        for _ in range(self.length):
            yield from self.element.members()

    def view(self, place: Place) -> Any:
        array: Array[Any] = new_view(Array, place)
        array._pv_type, array._stride = self, self.element.size
        return array

    def blank(self) -> bytes | None:
        unit = self.element.blank()
        return unit and unit * self.length

    def load(self, parent: View, address: int) -> Any:
        return watch(self.view(place_within(parent, address)))

    def store(self, parent: View, address: int, value: Any) -> None:
        assign(self.view(place_within(parent, address)), value, parent)

    def find(self, offset: int, wanted: NativeType) -> NativeType | None:
        if offset == 0 and wanted.is_aggregate and self == wanted:
            return self
        return self.element.find(offset % self.element.size, wanted) if offset < self.size else None


def array_of(element: NativeType, items: Iterable[Any]) -> Any:
    items = items if isinstance(items, Sized) else list(items)
    array = InlineArray.checked(element, len(items)).new()
    address = array._pv_place[0]
    for index, item in zip(range(len(items)), items, strict=True):
        try:
            element.store(array, address + index * element.size, item)
        except BAD_VALUE as error:
            located(error, f"item {index}")
            raise
    return array


def assign(target: Array[Any], value: Any, through: View) -> None:
    """Replaces every element, or raises with none replaced."""
    if not isinstance(value, Iterable):
        raise mismatch(f"an iterable of {len(target)} elements", value)
    items = value if isinstance(value, Sized) else list(itertools.islice(value, len(target) + 1))
    if len(items) != len(target):
        raise ValueError(
            f"expected {len(target)} elements, got {len(items)}. An array cannot resize."
        )
    if isinstance(items, Array) and items._pv_type == target._pv_type:
        contents, moving = contents_of(items), is_watched(items)
    else:
        contents, moving = (
            gather(array_of(target._pv_type.element, items)),
            any(map(is_watched, items)),
        )
    replace(target, contents, through, moving=moving)


def array_at(element: NativeType, raw: int, length: int, const: bool, lease: Block | None) -> Any:
    """The array at an address from C. If Python made that memory, its bounds are checked."""
    inline = InlineArray.checked(element, length)
    if not raw and length:
        raise ValueError(f"there are no {length} elements at NULL. Check the pointer first.")
    owner = find_owner(raw, inline.size) if length else None
    if owner is None:
        return inline.view((raw, lease or FOREIGN, const, None))
    start, block, readonly, _ = owner._pv_place
    ends = (raw - start, raw - start + inline.size - element.size)
    if any(owner._pv_type.find(offset, element) != element for offset in ends):
        check_reinterpreted(owner, raw, inline.size, inline.name)
    elif raw == start and owner._pv_type == inline and (readonly or not const):
        return owner
    array = inline.view((raw, block, const or readonly, owner))
    return array if block.spans is None else watch_span(array)
