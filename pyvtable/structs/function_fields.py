"""Fields that hold a function pointer, and how a subclass's method takes one over as a slot."""

import contextlib
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any

from pyvtable import core
from pyvtable.errors import LayoutError
from pyvtable.functions.function import SlotPlace, is_def
from pyvtable.functions.pointer import CodePointer
from pyvtable.functions.signature import Signature
from pyvtable.structs.options import FieldOptions, FunctionField
from pyvtable.structs.slots import Slot, VirtualOptions, function_of, receiver_of
from pyvtable.types.pointers import Pointer


def _ancestry(kind: Any) -> list[Any]:
    return [*_ancestry(kind.base), kind] if kind else []


def _may_be_field(kind: Any, name: str) -> bool:
    """Without completing a class, which may still have to wait for a name."""
    for each in _ancestry(kind):
        if isinstance(vars(each.cls).get(name), core.Field | FieldOptions):
            return True
        with contextlib.suppress(NameError):  # Python 3.14 evaluates annotations here
            if each.scope is not None and name in inspect.get_annotations(each.cls):
                return True
    return False


def function_fields(kind: Any) -> dict[str, Signature]:
    return {
        field.name: its.signature
        for field, its in kind.layout.native_fields()
        if isinstance(its, CodePointer) and its.signature is not None
    }


def may_fill_table(kind: Any, name: str) -> bool:
    """Whether a method has the name of a function pointer in the header that its class's base is
    from. `table_of` may then give it its signature."""
    names = [it for each in _ancestry(kind) for it in (each.lazy_module or {}).values()]
    tables = (vars(each)["_pv_type"] for each in names if isinstance(each, type(kind.cls)))
    members = (each.field_options.get(name, vars(each.cls).get(name)) for each in tables)
    return any(isinstance(each, FunctionField) for each in members)


def is_about(signature: Signature, kind: Any) -> bool:
    first = signature.parameters[:1]
    return bool(first) and isinstance(first[0], Pointer) and first[0].target.accepts(kind)


def _declaration(kind: Any, name: str, options: VirtualOptions) -> Any:
    """What stands for a field as a slot's first `def`. It has no annotations, and never runs."""

    def stub() -> None: ...

    count = len(function_fields(kind)[name].parameters)
    names = tuple(f"argument_{number}" for number in range(1, count + 1))
    for each in _ancestry(kind):
        if isinstance(given := each.field_options.get(name), FunctionField):
            names = given.stub.__code__.co_varnames[:count]
    code = stub.__code__.replace(
        co_argcount=count, co_nlocals=count, co_varnames=names, co_name=name, co_qualname=name
    )
    function = FunctionType(code, {"__name__": kind.cls.__module__})
    vars(function).update(_pv_virtual=options, _pv_stands_for_field=True)
    return function


def _options(kind: Any, name: str, own: VirtualOptions | None) -> VirtualOptions:
    said = {"error": kind.layout.fields[name].kind.error}
    for each in _ancestry(kind):
        said |= vars(each.cls).get("_pv_slot_options", {}).get(name, {})  # from `amend`
    if own is not None and own.before is not None:
        raise LayoutError(f"{kind.name} has placed {name} already. Remove before=.")
    usual = VirtualOptions()._asdict()
    said |= {key: it for key, it in (own._asdict() if own else {}).items() if it is not usual[key]}
    return VirtualOptions(**said)._replace(optional=True)


def slot_over_field(kind: Any, name: str, member: object) -> Slot | None:
    """The slot that a class's member makes of its base's field, if it is a method of that name."""
    function, base = function_of(member), kind.base
    if not is_def(function) or not _may_be_field(base, name):
        return None
    if (signature := function_fields(base).get(name)) is None:
        return None
    has_self = function is member
    if has_self and not is_about(signature, kind):
        raise LayoutError(
            f"{kind.name}.{name} is {signature}, whose first parameter is not this struct. Make "
            "it a @staticmethod."
        )
    source = function
    if not hasattr(function, "_pv_stands_for_field"):
        own = getattr(function, "_pv_virtual", None)
        source = _declaration(base, name, _options(base, name, own))
    slot = Slot(name, source, has_self)
    if has_self:
        first, *rest = signature.parameters
        signature = Signature([receiver_of(kind, None, first.const), *rest], signature.result)  # type: ignore[attr-defined]
    slot.signature, slot.was_field = signature, True
    slot.place = SlotPlace(base.layout.fields[name].offset)
    return slot


def with_slots(
    kind: Any, wanted: Callable[[str, Signature], bool], classes: tuple[type, ...]
) -> Any:
    """A table's class, or a subclass whose wanted fields are slots, for `classes` to fill."""
    members: dict[str, object] = {}
    for name, signature in function_fields(kind).items():
        if wanted(name, signature):
            methods = (function_of(inspect.getattr_static(cls, name, None)) for cls in classes)
            own = next(filter(None, (getattr(each, "_pv_virtual", None) for each in methods)), None)
            members[name] = staticmethod(_declaration(kind, name, _options(kind, name, own)))
    if not members:
        return kind.cls
    members["__module__"] = kind.cls.__module__
    return type(kind.cls)(kind.name, (kind.cls,), members)
