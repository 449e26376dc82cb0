"""`Array`."""

import abc
import functools
from collections.abc import Callable, Iterable, Iterator, Sequence
from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Self, SupportsIndex, TypeVar, overload

from pyvtable import core
from pyvtable.core import View, admit, check_element, copy_of
from pyvtable.errors import CastError
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.views import require_dense
from pyvtable.structs.casts import view_of_buffer
from pyvtable.structs.cell import Ptr, S
from pyvtable.structs.equality import equal
from pyvtable.structs.graphs import deep_copy, reduce_view
from pyvtable.structs.inline import InlineArray
from pyvtable.types.annotations import field_type, target_type
from pyvtable.types.opaque import for_ctypes, locate
from pyvtable.types.scalars import Scalar, buffer_holds, scalar_of_buffer

T = TypeVar("T")

MOST_SHOWN = 6


class _ArrayMeta(abc.ABCMeta):
    """Its own, so that the C can give it a faster way to construct."""


if TYPE_CHECKING:
    from pyvtable.types.checkers import HasDtype

    class _Items(Generic[T]):
        """As a `Sequence`, it would give `zip` and its kin a `Ptr` for each pointer's target."""

        def __contains__(self, item: object, /) -> bool: ...
        def index(self, value: Any, start: int = 0, stop: int = ...) -> int: ...
        def count(self, value: Any) -> int: ...
else:
    _Items = Sequence


class Array(core.Array, _Items[T], metaclass=_ArrayMeta):
    """Contiguous native elements: `Array(T, length)`, with defaults and slots filled in, or
    `Array(T, items)`. Indexing and slicing give views, as do `numpy.asarray` and `memoryview`."""

    __slots__ = ()

    _pv_element_type = staticmethod(field_type)

    def __class_getitem__(cls, element: object) -> GenericAlias:
        return GenericAlias(cls, (element,))

    @staticmethod
    def _pv_from_any_buffer(element: object, buffer: Any, offset: int = 0) -> Any:
        kind = field_type(element)
        check_element(kind)
        typed = None if isinstance(buffer, View) else as_buffer(buffer)
        if (
            typed is not None
            and typed.itemsize > 1
            and not typed.format.startswith("T")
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

    @staticmethod
    def _pv_at_any(element: object, pointer: Any, length: int) -> Any:
        kind, const = target_type(element, None)
        address, source = locate(pointer)
        const = const or (source is not None and source._pv_const)
        return kind.at(address, kind.checked_length(length), const, source)

    @property
    def shape(self) -> tuple[int]:
        """As NumPy has it, so that a matrix's row is like the matrix."""
        return (len(self),)

    @property
    def size(self) -> int:
        """Its length."""
        return len(self)

    @property
    def ndim(self) -> int:
        """Always 1."""
        return 1

    @property
    def _pv_type(self) -> InlineArray:
        return InlineArray(*self._pv_elements[:2])

    @property
    def _pv_description(self) -> str:
        return f"{'a read-only' if self._pv_const else 'an'} {self._pv_type.name}"

    @property
    def _as_parameter_(self) -> object:
        require_dense(self)
        return for_ctypes(core.addressof(self))

    def __copy__(self) -> "Array[T]":
        twin: Array[T] = copy_of(self)
        return twin

    __eq__, __deepcopy__, __reduce_ex__ = equal, deep_copy, reduce_view

    def __repr__(self) -> str:
        if self._pv_expiry:
            return f"<expired {self._pv_type.name}>"
        admit(self)
        element, length, stride = self._pv_elements
        shown = [element.show(self, i * stride) for i in range(length)[:MOST_SHOWN]]
        if length > MOST_SHOWN:
            shown.append(f"... {length:,} in all")
        return f"Array({element.name}, [{', '.join(shown)}])"

    if TYPE_CHECKING:

        @overload
        def __new__(
            cls, element: type[Ptr[S]], items: int | Iterable[S | None], /
        ) -> "Array[Ptr[S]]": ...
        @overload
        def __new__(
            cls, element: Callable[..., T], items: "int | Iterable[T] | HasDtype", /
        ) -> Self: ...
        @overload
        def __new__(cls, element: object, items: int | Iterable[Any], /) -> "Array[Any]": ...
        @overload
        def __new__(cls, element: Callable[..., T], /, *, length: int) -> Self: ...
        def __new__(cls, element: object, items: Any = None, /, *, length: Any = None) -> Any: ...

        def __len__(self) -> int: ...

        @overload
        def __getitem__(self: "Array[Ptr[S]]", index: SupportsIndex) -> S | Any: ...  # or None
        @overload
        def __getitem__(self, index: SupportsIndex) -> T: ...
        @overload
        def __getitem__(self, index: slice) -> "Array[T]": ...
        def __getitem__(self, index: Any) -> Any: ...

        @overload
        def __setitem__(self: "Array[Ptr[S]]", index: SupportsIndex, value: S | None) -> None: ...
        @overload
        def __setitem__(self: "Array[Ptr[S]]", index: slice, value: Iterable[S | None]) -> None: ...
        @overload
        def __setitem__(self, index: SupportsIndex, value: T) -> None: ...
        @overload
        def __setitem__(self, index: slice, value: "Iterable[T] | HasDtype") -> None: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...

        @overload
        def __iter__(self: "Array[Ptr[S]]") -> Iterator[S]: ...
        @overload
        def __iter__(self) -> Iterator[T]: ...
        def __iter__(self) -> Iterator[Any]: ...

        @overload
        def __reversed__(self: "Array[Ptr[S]]") -> Iterator[S]: ...
        @overload
        def __reversed__(self) -> Iterator[T]: ...
        def __reversed__(self) -> Iterator[Any]: ...

        # As a field, it may be given any array or list.
        def __get__(self, instance: object, owner: object) -> Self: ...
        def __set__(self, instance: object, value: Iterable[Any] | None) -> None: ...

        @overload
        @staticmethod
        def from_buffer(element: Callable[..., T], buffer: Any, offset: int = 0) -> "Array[T]": ...
        @overload
        @staticmethod
        def from_buffer(element: object, buffer: Any, offset: int = 0) -> "Array[Any]": ...
        @staticmethod
        def from_buffer(element: object, buffer: Any, offset: int = 0) -> Any: ...

        @overload
        @staticmethod
        def at(element: Callable[..., T], pointer: Any, length: int) -> "Array[T]": ...
        @overload
        @staticmethod
        def at(element: object, pointer: Any, length: int) -> "Array[Any]": ...
        @staticmethod
        def at(element: object, pointer: Any, length: int) -> Any: ...
