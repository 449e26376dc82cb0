"""What a user may ask of a class or a field, beyond its annotations."""

import inspect
import typing
from collections.abc import Callable
from types import EllipsisType
from typing import Any

MISSING: Any = inspect.Parameter.empty

Length = int | str | EllipsisType


class ClassOptions(typing.NamedTuple):
    """The keywords of a class statement."""

    kw_only: bool = False
    packed: int = 0  # True, or the greatest alignment of a field, as `#pragma pack`
    align: int = 1
    union: bool = False
    opaque: bool = False
    c_name: str | None = None


class FieldOptions(typing.NamedTuple):
    default: Any = MISSING
    default_factory: Callable[[], Any] | None = None
    length: Length | tuple[Length, ...] | None = None
    align: int = 1
    table: Any = None
    userdata: bool = False
    bits: int | None = None
    anonymous: bool = False
    forward: bool = False


class FunctionField(FieldOptions):
    """A field that is spelled as a `def`, whose annotations are its signature."""

    stub: Any

    def _replace(self, **changes: Any) -> Any:
        return FieldOptions(*self)._replace(**changes)  # its class has its annotation by now

    def annotation(self) -> object:
        parameters = dict(self.stub.__annotations__)
        result = parameters.pop("return")
        return Callable[[*parameters.values()], result]


def field(
    *,
    default: Any = MISSING,
    default_factory: Callable[[], Any] | None = None,
    length: Length | tuple[Length, ...] | None = None,
    align: int = 1,
    table: object = None,
    userdata: bool = False,
    bits: int | None = None,
    anonymous: bool = False,
    forward: bool = False,
) -> Any:
    """A field's options.

    `length` makes an `Array[T]` or a `CStr` inline. It is a tuple for several dimensions, and for a
    flexible array it is `...` or the name of the field that counts. `bits` makes a bit-field.
    `anonymous` is for one with no name in C, or for a struct whose members are reached directly.

    `default_factory` is for `Py[T]`. `table` makes the field point to its class's table of
    functions. `userdata` marks the `VoidPtr` by which the object is found after C has moved it.
    `forward` marks a pointer to the object that has the virtual methods that its class leaves out.
    """
    options = table, userdata, bits, anonymous, forward
    return FieldOptions(default, default_factory, length, align, *options)
