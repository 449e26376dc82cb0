"""`field(forward=True)`: the virtual methods that a class leaves out are another object's."""

import functools
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any

from pyvtable.errors import LayoutError
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import Closure, Function, SlotPlace
from pyvtable.functions.signature import Signature
from pyvtable.structs.function_fields import function_fields, is_about
from pyvtable.structs.options import MISSING, FieldOptions
from pyvtable.types.annotations import Scope
from pyvtable.types.pointers import Pointer
from pyvtable.types.scalars import Scalar


class Forward(Closure):
    """It is native, so that the other object gets each pointer as C passed it."""

    language = "virtual"
    offset: int  # of the field that points to the other object
    place: SlotPlace


class Forwarded(Definition):
    """A method that calls its own slot of the object in a field."""

    def __init__(self, field: str, source: Callable[..., Any], scope: Scope | None = None) -> None:
        self.field = field
        super().__init__(source, scope or Scope({}))

    def decorator(self) -> Callable[..., Definition]:
        return functools.partial(Forwarded, self.field)

    def build(self, signature: Signature, error: int) -> Function:
        kind = signature.parameters[0].target  # type: ignore[attr-defined]
        method, offset = kind.methods[self.source.__name__], kind.layout.fields[self.field].offset
        name = f"{kind.name}.{self.field}.{method.slot.name}"
        function = Forward(name, signature, "pv_closure_forward", error, offset)
        function.native.slot = function.place = method.slot.place
        function.offset = offset
        return function


def _field_of(cls: type) -> str | None:
    members = vars(cls).items()
    names = [name for name, each in members if isinstance(each, FieldOptions) and each.forward]
    if len(names) > 1:
        raise LayoutError(f"{cls.__name__} forwards to {' and '.join(names)}. Choose one.")
    return next(iter(names), None)


def _inherited(kind: Any) -> Iterator[str]:
    """The functions of its base that take the object first."""
    base, fields = kind.base, function_fields(kind.base)
    yield from (name for name, method in base.methods.items() if method.slot.has_self)
    if kind.table is not None and kind.table.name in base.layout.fields:
        table = kind.table.table._pv_type
        fields |= function_fields(table)
        fields |= {name: method.signature() for name, method in table.methods.items()}
    yield from (name for name, signature in fields.items() if is_about(signature, base))


def _stub(cls: type, name: str) -> Any:
    def stub(self, *arguments): ...  # type: ignore[no-untyped-def]

    code = stub.__code__.replace(co_name=name, co_qualname=f"{cls.__qualname__}.{name}")
    return FunctionType(code, {"__name__": cls.__module__})


def add_forwarders(kind: Any) -> None:
    if (field := _field_of(cls := kind.cls)) is None:
        return
    own = [each for each in cls.__mro__ if each not in kind.base.cls.__mro__]
    for name in _inherited(kind):
        if not any(name in vars(each) for each in own):
            type.__setattr__(cls, name, Forwarded(field, _stub(cls, name)).entry)
            type.__setattr__(cls, "__abstractmethods__", cls.__abstractmethods__ - {name})


def check_forwarding(kind: Any, layout: Any) -> None:
    if (field := _field_of(kind.cls)) is None:
        return
    held, base = layout.fields[field].kind, kind.base
    if not (base.base and isinstance(held, Pointer) and base.accepts(held.target)) or held.const:
        raise LayoutError(
            f"{kind.name}.{field}: forward=True is for a writable Ptr to the class's own base, "
            f"{base.name}, and this is {held or 'Py[...]'}."
        )
    if unset := _unset_in_table(kind):
        raise LayoutError(
            f"{kind.name} forwards calls, but not its table's data. Set {', '.join(unset)} in the "
            f"class, as `{unset[0]} = ...`, to what is right for it."
        )


def _unset_in_table(kind: Any) -> list[str]:
    """Numbers that would be left at zero. C reads them, as a version, to know what it may call."""
    table = getattr(kind.table, "table", None)
    return [
        field.name
        for field, its in (table._pv_type.layout.native_fields() if table else ())
        if isinstance(its, Scalar)
        and not hasattr(kind.cls, field.name)
        and (field.default is MISSING or not field.default)
        and field.default_factory is None
    ]
