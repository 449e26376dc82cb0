"""`Ptr`: the annotation for a pointer, and the view of one scalar or pointer behind it."""

from types import GenericAlias
from typing import TYPE_CHECKING, Any, Generic, Protocol, TypeVar, overload

from pyvtable.errors import BAD_VALUE, LayoutError, located
from pyvtable.memory.view import Place, View, admit, new_view

T = TypeVar("T")


class _HasFields(Protocol):
    def _pv_is_struct(self) -> None: ...


S = TypeVar("S", bound=_HasFields)


if TYPE_CHECKING:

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


class Ptr(View, Generic[T]):
    """A pointer. As a field it reads as its target, or None, and keeps that target alive.

    A pointer to a scalar or to another pointer is read and written through `.value`.
    `Ptr[i32](0)` makes one to pass as an out-parameter.
    """

    __slots__ = ("_pv_type",)

    def __init__(self, value: T | None = None) -> None:
        raise TypeError("name the type that it points to, as in Ptr[i32](0).")

    def __class_getitem__(cls, target: object) -> GenericAlias:
        return _PtrOf(cls, (target,))

    def _get_value(self) -> Any:
        return self._pv_type.load(self, admit(self, write=False))

    def _set_value(self, value: object) -> None:
        try:
            self._pv_type.store(self, admit(self, write=True), value)
        except BAD_VALUE as error:
            located(error, f"Ptr[{self._pv_type.name}].value")
            raise

    if TYPE_CHECKING:
        value = _Value()
    else:
        value = property(_get_value, _set_value, doc="What it points to.")

    @property
    def _pv_description(self) -> str:
        return f"a {'read-only ' * self._pv_place[2]}Ptr[{self._pv_type.name}]"

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Ptr):
            return NotImplemented
        return bool(self._pv_type == other._pv_type and self.value == other.value)

    def __repr__(self) -> str:
        address, block, _, _ = self._pv_place
        shown = "<expired>" if block.expired else self._pv_type.show(self, address)
        return f"Ptr[{self._pv_type.name}]({shown})"

    if TYPE_CHECKING:

        @overload
        def __get__(self: "Ptr[S]", instance: object, owner: object) -> S | None: ...
        @overload
        def __get__(self, instance: object, owner: object) -> "Ptr[T] | None": ...
        def __get__(self, instance: object, owner: object) -> Any: ...
        def __set__(self, instance: object, value: "T | Ptr[T] | None") -> None: ...


class _PtrOf(GenericAlias):
    def __call__(self, value: object = None) -> "Ptr[Any]":
        from pyvtable.types.annotations import field_type

        target = field_type(self.__args__[0])
        if target.is_aggregate:
            raise LayoutError(
                f"a {target.name} is passed by pointer as it is. For an out-parameter that "
                f"receives one, use Ptr[Ptr[{target.name}]]()."
            )
        cell: Ptr[Any] = target.new()
        if value is not None:
            cell._set_value(value)
        return cell


def cell_at(kind: Any, place: Place) -> Ptr[Any]:
    cell: Ptr[Any] = new_view(Ptr, place)
    cell._pv_type = kind
    return cell
