"""Tables of functions that objects share. A table is a Struct whose slots are static."""

import inspect
from collections.abc import Callable
from typing import Any, TypeVar

from pyvtable import core
from pyvtable.core import View, lend, word_in
from pyvtable.errors import LayoutError
from pyvtable.functions.function import SlotPlace, declared_by, is_def
from pyvtable.functions.signature import Signature
from pyvtable.memory.views import SINGLE, set_word
from pyvtable.structs.function_fields import is_about, with_slots
from pyvtable.structs.options import FieldOptions
from pyvtable.structs.slots import Slot, TablePointer, function_of
from pyvtable.structs.virtuals import Method
from pyvtable.types.opaque import AnyPointer
from pyvtable.types.pointers import Pointer

T = TypeVar("T")


def table_of(table: Callable[..., T], /, *classes: type, **fields: object) -> T:
    """A new `table`, whose slots are the methods of the same names in `classes`.

    A slot whose first parameter points to one of the classes, or to a base of it, gets that class's
    method. Any other gets a static or class method. A required slot that none has is refused.
    """

    def is_defined(name: str, signature: Signature) -> bool:
        members = (inspect.getattr_static(cls, name, None) for cls in classes)
        return name not in fields and any(is_def(function_of(each)) for each in members)

    kind = _struct_type(with_slots(_struct_type(table), is_defined, ()))
    members: dict[str, Any] = {"__module__": kind.cls.__module__, "_pv_receivers": {}}
    for name, method in kind.methods.items():
        if method.slot.has_self:
            raise LayoutError(f"{method.name} takes the table as `self`. Make it a @staticmethod.")
        signature = method.slot.signature
        receiver = next((cls for cls in classes if is_about(signature, _struct_type(cls))), None)
        found = [
            getattr(cls, name)
            for cls in ([receiver] if receiver else classes)
            if hasattr(cls, name)
        ]
        own = declared_by(found[0]) if found else None
        source = own.source if isinstance(own, Method) else found[0] if found else method.source
        if source is not method.source:
            members[name] = staticmethod(source)
            if receiver and not isinstance(
                inspect.getattr_static(receiver, name), staticmethod | classmethod
            ):
                members["_pv_receivers"][name] = _struct_type(receiver)
    names = " and ".join(cls.__name__ for cls in classes)
    missing = [name for name in kind.missing() if name not in members]
    if missing:
        raise LayoutError(f"{kind.name} requires {', '.join(missing)}, which {names} must define.")
    constants = {
        name: getattr(cls, name)
        for cls in classes
        for name in kind.fields
        if _is_constant(cls, name)
    }
    filled: T = type(kind.cls)(f"{kind.name}", (kind.cls,), members)(**(constants | fields))
    return filled


def _struct_type(cls: Any) -> Any:
    if not (isinstance(cls, type) and issubclass(cls, core.Struct)):
        raise LayoutError(f"expected a Struct class, got {cls!r}.")
    kind = vars(cls)["_pv_type"]
    kind.complete()
    return kind


def _is_constant(cls: type, name: str) -> bool:
    return hasattr(cls, name) and not hasattr(type(inspect.getattr_static(cls, name)), "__get__")


class DeclaredTable(TablePointer):
    """`field(table=Table)`: the table's slots about this class are its virtual methods."""

    def __init__(self, name: str, table: Any) -> None:
        self.name, self.table = name, table

    def slots_for(self, kind: Any) -> list[Slot]:
        scope = getattr(getattr(self.table, "_pv_type", None), "scope", None)
        if scope is not None:  # it refers to the class whose definition is ending
            scope.names[kind.name] = kind.cls
        table, slots = _struct_type(self.table), []
        if self.name in kind.base.layout.fields:
            self._check_fits(kind, table)
        self.filled = with_slots(table, lambda _, each: is_about(each, kind), (kind.cls,))
        for name, method in _struct_type(self.filled).methods.items():
            if is_about(method.slot.signature, kind):
                slots.append(slot := Slot(name, method.slot.source, has_self=True))
                slot.origin, slot.signature = method.slot, method.slot.signature
        return slots

    def _check_fits(self, kind: Any, table: Any) -> None:
        held = kind.base.layout.fields[self.name].kind
        if not isinstance(held, AnyPointer) and not (
            isinstance(held, Pointer) and held.target.accepts(table)
        ):
            raise LayoutError(
                f"{kind.base.name}.{self.name} is {held}, which cannot point to a {table.name}. "
                "Name the table that the base declares."
            )

    def inline(self, added: list[Slot]) -> list[Slot]:
        return [slot for slot in added if slot.origin is None]

    def settle(self, kind: Any, added: list[Slot]) -> None:
        for slot in added:
            if slot.origin is not None:
                slot.place = SlotPlace(self.offset, slot.origin.place.offset)

    def build(self, kind: Any) -> tuple[object, int]:
        table: View = table_of(self.filled, kind.cls)
        address = lend(table, True)
        for method in kind.methods.values():  # the class's own, so an address tells which it is
            if method.slot.origin is not None:
                word = method.function.address if method.is_implemented else 0
                set_word(address + method.slot.place.entry, word)
        return table, address

    def read(self, struct: View) -> Any:
        address = word_in(struct, self.offset)
        return self.table._pv_type.at(address, SINGLE, True, None) if address else None


def table_pointer_of(kind: Any) -> TablePointer | None:
    own = [
        value if isinstance(value, TablePointer) else DeclaredTable(name, value.table)
        for name, value in vars(kind.cls).items()
        if isinstance(value, TablePointer)
        or (isinstance(value, FieldOptions) and value.table is not None)
    ]
    if kind.base is not None:
        kind.base.declare()
        own += filter(None, [kind.base.table])
    if len(own) > 1:
        raise LayoutError(
            f"{kind.name} has two tables. Make one an ordinary Ptr field, set with table_of()."
        )
    return own[0] if own else None
