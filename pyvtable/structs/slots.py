"""`@virtual` and `@const`, and the slots that they declare."""

import functools
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, NamedTuple, TypeVar, overload

from pyvtable.core import Entry, View
from pyvtable.errors import LayoutError
from pyvtable.functions.function import SlotPlace, declared_by, is_def
from pyvtable.functions.signature import Signature
from pyvtable.types.pointers import Pointer

if TYPE_CHECKING:
    from pyvtable.types.checkers import Decorator, TakesArray

R = TypeVar("R")
C = TypeVar("C", bound=Callable[..., Any])


class VirtualOptions(NamedTuple):
    before: str | None = None
    error: object = None
    on_error: Callable[..., object] | None = None
    optional: bool = False
    destructor: bool = False


@overload
def virtual(method: "TakesArray[R]", /) -> Callable[..., R]: ...
@overload
def virtual(method: C, /) -> C: ...
@overload
def virtual(
    *,
    before: str | None = None,
    error: object = None,
    on_error: Callable[..., object] | None = None,
    optional: bool = False,
    destructor: bool = False,
) -> "Decorator": ...
def virtual(method: Any = None, /, **options: Any) -> Any:
    """Makes a method a function pointer, which C can call and subclasses override.

    The slot follows the class's fields, or stands `before` the one named. On a static method it has
    no `self`. If the method raises, C gets `error`, or what `on_error(exception, *arguments)`
    returns. An `optional` slot is NULL until overridden. Once a `destructor` has run, C's hold on
    its first argument ends.
    """
    chosen = VirtualOptions(**options)

    def mark(decorated: Any) -> Any:
        function = function_of(decorated)
        if not is_def(function):
            raise LayoutError(f"@virtual goes on a method, not on {decorated!r}.")
        vars(function)["_pv_virtual"] = chosen
        return decorated

    return mark if method is None else mark(method)


def function_of(member: object) -> Any:
    return member.__func__ if isinstance(member, staticmethod | classmethod) else member


def const(method: C) -> C:
    """Says that a method only reads `self`, and holds it to that."""
    if not is_def(method):
        raise LayoutError(f"@const goes on a method, below any @property, not on {method!r}.")
    if declared_by(method) is not None:
        vars(method)["_pv_const_method"] = True
        return method
    on_const_self: Any = functools.update_wrapper(Entry(method), method)
    vars(on_const_self).update(_pv_const_method=True, _pv_const_of=method)
    return on_const_self  # type: ignore[no-any-return]


def receiver_of(kind: Any, function: object, inherits_const: bool = False) -> Pointer:
    return Pointer(
        kind, const=inherits_const or hasattr(function, "_pv_const_method"), nullable=False
    )


class Slot:
    """A function pointer in a struct or in its table, as it was first declared."""

    place: SlotPlace
    signature: Signature
    origin: "Slot | None" = None  # for an object's slot in a table, the table's own
    was_field = False  # it has the place and the signature of a base's field

    def __init__(self, name: str, source: Any, has_self: bool) -> None:
        self.name, self.source, self.has_self = name, source, has_self
        self.options: VirtualOptions = source._pv_virtual


class TablePointer:
    """The word by which a class's objects point to its one table of functions."""

    name: str
    offset: int

    def slots_for(self, kind: Any) -> list[Slot]:
        """The slots that the table brings to the class that introduces it."""
        return []

    def inline(self, added: list[Slot]) -> list[Slot]:
        """Those of a class's new slots that stay inline."""
        raise NotImplementedError

    def settle(self, kind: Any, added: list[Slot]) -> None:
        """Tells a class's new slots in the table where they are."""
        raise NotImplementedError

    def build(self, kind: Any) -> tuple[object, int]:
        """A class's table: what keeps it alive, and the address that objects hold."""
        raise NotImplementedError

    def read(self, struct: View) -> Any:
        raise NotImplementedError
