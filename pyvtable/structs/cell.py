"""`Ptr`: the annotation for a pointer, and the view of one scalar or pointer behind it."""

import numbers
from collections.abc import Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, Protocol, SupportsIndex, TypeVar, overload

from pyvtable import core, refusals
from pyvtable.errors import LayoutError
from pyvtable.structs.equality import equal
from pyvtable.structs.graphs import deep_copy, reduce_view
from pyvtable.types.annotations import Scope, field_type, generic_types, target_type
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer

if TYPE_CHECKING:
    from pyvtable.structs.array import Array

T = TypeVar("T")


class _HasFields(Protocol):
    def _pv_is_struct(self) -> None: ...


S = TypeVar("S", bound=_HasFields)


if TYPE_CHECKING:
    MYPY = False  # which mypy takes to be true
    _R = TypeVar("_R", covariant=True)

    class _Reads(Protocol[_R]):
        def _pv_read(self) -> _R: ...

    class _Value:
        """To a type checker, the value of a `Ptr[Ptr[S]]` is an `S` or None."""

        @overload
        def __get__(self, cell: "Ptr[Ptr[S]]", owner: object) -> S | None: ...
        @overload
        def __get__(self, cell: "Ptr[T]", owner: object) -> T: ...
        def __get__(self, cell: object, owner: object) -> Any: ...
        @overload
        def __set__(self, cell: "Ptr[Ptr[S]]", value: S | None) -> None: ...
        @overload
        def __set__(self, cell: "Ptr[T]", value: T) -> None: ...
        def __set__(self, cell: object, value: object) -> None: ...


class Ptr(core.Cell, Generic[T]):
    """A pointer. As a field it reads as its target, or None, and keeps that target alive.

    A pointer to a scalar or to another pointer is read and written through `.value`, or by
    index as in C. One to pointers iterates up to its NULL.
    `Ptr[i32](0)` makes one to pass as an out-parameter.
    """

    __slots__ = ()

    def __new__(cls, value: T | None = None) -> "Ptr[T]":
        raise TypeError("name the type that it points to, as in Ptr[i32](0).")

    @staticmethod
    def _pv_target_type(alias: Any) -> NativeType:
        target = field_type(alias.__args__[0])
        if target.is_aggregate:
            raise LayoutError(
                f"a {target.name} is passed by pointer as it is. For an out-parameter that "
                f"receives one, use Ptr[Ptr[{target.name}]]()."
            )
        return target

    @property
    def _pv_type(self) -> Any:
        return self._pv_elements[0]

    @property
    def _pv_description(self) -> str:
        return f"a {'read-only ' * self._pv_const}Ptr[{self._pv_type.name}]"

    def __copy__(self) -> "Ptr[T]":
        twin: Ptr[T] = core.copy_of(self)
        return twin

    __eq__, __deepcopy__, __reduce_ex__ = equal, deep_copy, reduce_view

    def __repr__(self) -> str:
        shown = "<expired>" if self._pv_expiry else self._pv_type.show(self, 0)
        return f"Ptr[{self._pv_type.name}]({shown})"

    @overload
    def __iter__(self: "Ptr[Ptr[S]]") -> Iterator[S]: ...
    @overload
    def __iter__(self) -> Iterator[T]: ...
    def __iter__(self) -> Iterator[Any]:
        if not Pointer(self._pv_type).points_to_pointers:
            raise TypeError(f"{self._pv_description} has no end. Slice it, as [:count].")
        pointers: Iterable[Any] = core.until_null(self)
        return iter(pointers)

    if TYPE_CHECKING:
        value = _Value()

        if MYPY:

            @overload
            def __get__(self: "Ptr[S]", instance: object, owner: object) -> S | None: ...
            @overload
            def __get__(self, instance: object, owner: object) -> "Ptr[T] | None": ...
            def __get__(self, instance: object, owner: object) -> Any: ...
        else:
            # With overloads or a declared result, pyright would not narrow an assigned field.
            def __get__(self: "_Reads[_R]", instance: object, owner: object):
                return self._pv_read()

        @overload
        def _pv_read(self: "Ptr[S]") -> S | None: ...  # type: ignore[overload-overlap]
        @overload
        def _pv_read(self) -> "Ptr[T] | None": ...
        def _pv_read(self) -> Any: ...
        def __set__(
            self, instance: object, value: "T | Ptr[T] | Array[T] | list[T] | None"
        ) -> None: ...

        @overload
        def __getitem__(self: "Ptr[Ptr[S]]", index: SupportsIndex) -> S | None: ...
        @overload
        def __getitem__(self, index: SupportsIndex) -> T: ...
        @overload
        def __getitem__(self, index: slice) -> "Array[T]": ...
        def __getitem__(self, index: Any) -> Any: ...

        @overload
        def __setitem__(self: "Ptr[Ptr[S]]", index: SupportsIndex, value: S | None) -> None: ...
        @overload
        def __setitem__(self, index: SupportsIndex, value: T) -> None: ...
        @overload
        def __setitem__(self, index: slice, value: Iterable[T]) -> None: ...
        def __setitem__(self, index: Any, value: Any) -> None: ...


def _refuse_number(cell: Ptr[Any], other: object) -> Any:
    if isinstance(other, numbers.Number):
        raise TypeError(refusals.not_its_value(cell._pv_description))
    return NotImplemented


for _name in "add sub mul truediv floordiv mod pow lshift rshift and or xor".split():  # noqa: SIM905
    setattr(Ptr, f"__{_name}__", _refuse_number)
    setattr(Ptr, f"__r{_name}__", _refuse_number)
for _name in ("lt", "le", "gt", "ge"):
    setattr(Ptr, f"__{_name}__", _refuse_number)


class Global(Ptr[T]):
    """A header's variable. `c.n = 0` sets its value, so `if c.n` must not test its address."""

    __slots__ = ()

    def __bool__(self) -> bool:
        raise TypeError(refusals.GLOBAL_IS_TESTED)

    def __eq__(self, other: object) -> bool:
        if other is None or isinstance(other, str | bytes):
            raise TypeError(refusals.GLOBAL_IS_TESTED)
        return equal(self, other)


def _pointer_to(arguments: tuple[Any, ...], scope: Scope) -> Pointer:
    target, const = target_type(arguments[0], scope)
    return Pointer(target, const=const)


generic_types[Ptr] = _pointer_to
