"""What type checkers need in order to let a NumPy array be passed.

`Array2D` and `Array3D` are protocols to them, with their other members in a base that is none.
`Array` cannot be one, as no checker lets a protocol be called. So a native function with an `Array`
among its first parameters takes any arguments, and keeps only its result's type.
"""

from collections.abc import Callable, Iterable, Iterator
from types import EllipsisType
from typing import (
    Any,
    Concatenate,
    Generic,
    Protocol,
    SupportsIndex,
    TypeAlias,
    TypeVar,
    overload,
    runtime_checkable,
)

from pyvtable.structs.array import Array

_C = TypeVar("_C", bound=Callable[..., Any])
_E = TypeVar("_E")
_R = TypeVar("_R")
_T = TypeVar("_T")

TakesArray: TypeAlias = (
    Callable[Concatenate[Array[Any], ...], _R]
    | Callable[Concatenate[Any, Array[Any], ...], _R]
    | Callable[Concatenate[Any, Any, Array[Any], ...], _R]
    | Callable[Concatenate[Any, Any, Any, Array[Any], ...], _R]
    | Callable[Concatenate[Any, Any, Any, Any, Array[Any], ...], _R]
    | Callable[Concatenate[Any, Any, Any, Any, Any, Array[Any], ...], _R]
    | Callable[Concatenate[Any, Any, Any, Any, Any, Any, Array[Any], ...], _R]
    | Callable[Concatenate[Any, Any, Any, Any, Any, Any, Any, Array[Any], ...], _R]
)

class Decorator(Protocol):
    @overload
    def __call__(self, function: TakesArray[_R], /) -> Callable[..., _R]: ...
    @overload
    def __call__(self, function: _C, /) -> _C: ...

class HasDtype(Protocol):
    """NumPy's or pandas's array, whose elements are no Python numbers to a type checker."""

    @property
    def dtype(self) -> Any: ...
    def __len__(self) -> int: ...

MYPY = False
if MYPY:
    class Address(Any, Protocol):  # type: ignore[misc]
        """As `Any`, with which mypy would not choose between a decorator's overloads."""

else:
    Address: TypeAlias = Any

class AnySlice(Any, Protocol):  # type: ignore[misc]
    """Only a slice is one, but it passes for anything."""

    def indices(self, length: SupportsIndex, /) -> tuple[int, int, int]: ...

_Index = SupportsIndex
_Range = slice | EllipsisType

class _Matrix(Generic[_T]):
    @property
    def size(self) -> int: ...
    def __len__(self) -> int: ...
    def __contains__(self, item: object, /) -> bool: ...
    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any: ...
    def __setitem__(
        self, index: _Index | _Range | tuple[_Index | _Range, ...], value: _T | Iterable[Any], /
    ) -> None: ...

class _HasAxes(Protocol):
    @property
    def ndim(self) -> int: ...
    @property
    def T(self) -> Any: ...

class _Array2D(_Matrix[_T]):
    @overload
    @staticmethod
    def from_buffer(element: Callable[..., _E], buffer: object) -> Array2D[_E]: ...
    @overload
    @staticmethod
    def from_buffer(element: object, buffer: object) -> Array2D[Any]: ...
    @property
    def shape(self) -> tuple[int, int]: ...
    @property
    def T(self) -> Array2D[_T]: ...
    @overload
    def __getitem__(self, index: tuple[_Index, _Index], /) -> _T: ...
    @overload
    def __getitem__(
        self, index: _Index | tuple[_Index, _Range] | tuple[_Range, _Index], /
    ) -> Array[_T]: ...
    @overload
    def __getitem__(self, index: _Range | tuple[_Range, _Range], /) -> Array2D[_T]: ...
    def __iter__(self) -> Iterator[Array[_T]]: ...
    def __reversed__(self) -> Iterator[Array[_T]]: ...

class _Array3D(_Matrix[_T]):
    @overload
    @staticmethod
    def from_buffer(element: Callable[..., _E], buffer: object) -> Array3D[_E]: ...
    @overload
    @staticmethod
    def from_buffer(element: object, buffer: object) -> Array3D[Any]: ...
    @property
    def shape(self) -> tuple[int, int, int]: ...
    @property
    def T(self) -> Array3D[_T]: ...
    @overload
    def __getitem__(self, index: tuple[_Index, _Index, _Index], /) -> _T: ...
    @overload
    def __getitem__(
        self,
        index: tuple[_Index, _Index]
        | tuple[_Range, _Index, _Index]
        | tuple[_Index, _Range, _Index]
        | tuple[_Index, _Index, _Range],
        /,
    ) -> Array[_T]: ...
    @overload
    def __getitem__(
        self, index: _Range | tuple[_Range, _Range] | tuple[_Range, _Range, _Range], /
    ) -> Array3D[_T]: ...
    @overload
    def __getitem__(
        self,
        index: _Index
        | tuple[_Index, _Range]
        | tuple[_Range, _Index]
        | tuple[_Index, _Range, _Range]
        | tuple[_Range, _Index, _Range]
        | tuple[_Range, _Range, _Index],
        /,
    ) -> Array2D[_T]: ...
    def __iter__(self) -> Iterator[Array2D[_T]]: ...
    def __reversed__(self) -> Iterator[Array2D[_T]]: ...

@runtime_checkable
class Array2D(_Array2D[_T], _HasAxes, Protocol[_T]): ...  # type: ignore[misc]

@runtime_checkable
class Array3D(_Array3D[_T], _HasAxes, Protocol[_T]): ...  # type: ignore[misc]
