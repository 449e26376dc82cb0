"""`type`, `isinstance`, and class patterns in `match`."""

from typing import Any

from pyvtable.compiler.ir import NULL, Op
from pyvtable.compiler.lowering import classes, errors, members, text
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import (
    NONE,
    Caught,
    Complex,
    Container,
    Deferred,
    Either,
    Flag,
    Grid,
    Group,
    Int,
    Mixed,
    Range,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    changed,
    deferred,
    flag,
    struct_in,
)
from pyvtable.structs.array import Array
from pyvtable.structs.cell import Ptr
from pyvtable.structs.matrix import CLASSES
from pyvtable.structs.struct import StructMeta
from pyvtable.types.scalars import BOOL

_CLASSES: dict[type, type] = {
    Flag: bool,
    Int: int,
    Real: float,
    Complex: complex,
    Ref: Ptr,
    Span: Array,
    Range: range,
    Text: str,
}
_MATCH_THEMSELVES = (bool, int, float, str, tuple, list, dict, set)


def type_of(frame: Frame, value: Value, /) -> Value:
    match value:
        case Either() | Mixed():
            return frame.split(value, lambda own: type_of(frame, own))
        case Ref(nullable=True):
            return frame.or_none(value, lambda own: type_of(frame, own))
        case Ref() if struct_in(value):
            return members.class_of(frame, value)
        case Grid():
            return Static(CLASSES[len(value.axes)])
        case Text():
            return frame.choose(
                frame.compare("eq", value.address, NULL), Static(type(None)), Static(str)
            )
        case Deferred() | Caught():
            return deferred(type, value)
        case Static(constant):
            return Static(type(constant))
        case Container(contents=contents):
            return Static(contents.sort if value.origins else contents.declared.cls)
        case Group():
            return Static(list if value.is_list else tuple)
    if type(value) not in _CLASSES:
        frame.refuse(f"the class of {value} is not known in compiled code. Ask in Python.")
    return Static(getattr(value, "enum", None) or _CLASSES[type(value)])


def is_instance(frame: Frame, value: Value, wanted: Value) -> Op:
    if not isinstance(wanted, Static):
        frame.refuse(f"isinstance takes a class or a tuple of them, not {wanted}.")

    def test(own: Value) -> Value:
        if isinstance(own, Ref) and own.nullable:
            return frame.or_none(own, test)
        if isinstance(own, Ref) and struct_in(own):
            return flag(classes.instance_test(frame, own, wanted.value))
        if isinstance(own, Caught) and isinstance(wanted.value, type | tuple):
            return flag(errors.matches(frame, own, wanted))
        if isinstance(own, Caught | Deferred):
            return text.run(frame, deferred(isinstance, own, wanted), BOOL)
        return frame.split(
            type_of(frame, own), lambda cls: Static(issubclass(cls.value, wanted.value))
        )

    if isinstance(value, Mixed) and issubclass(int, wanted.value) != issubclass(
        float, wanted.value
    ):
        return value.is_int if issubclass(int, wanted.value) else frame.negate(value.is_int)
    try:
        return frame.truth(frame.split(value, test))
    except TypeError as error:
        frame.refuse(f"{error}.")


def match_class(
    frame: Frame, subject: Value, pattern: Value, count: int, named: tuple[str, ...]
) -> Value:
    """The attributes that the pattern names, or None if it does not match."""
    cls: Any = getattr(pattern, "value", None)
    positional = getattr(
        cls, "__match_args__", (None,) * any(cls is each for each in _MATCH_THEMSELVES)
    )
    if count > len(positional):
        frame.refuse(f"{pattern}() takes {len(positional)} patterns by position. Name the others.")

    def attributes(own: Value) -> Value:
        if isinstance(own, Ref) and isinstance(cls, StructMeta):
            kind = vars(cls)["_pv_type"]
            own = changed(
                own, nullable=False, **({} if kind.accepts(own.target) else {"target": kind})
            )
        names = (*positional[:count], *named)
        return Group(
            tuple(
                own if name is None else members.get_attribute(frame, own, name) for name in names
            )
        )

    def match(own: Value) -> Value:
        is_it = is_instance(frame, own, pattern)
        return frame.cases(Case(is_it, lambda: attributes(own)), Case(None, lambda: NONE))

    return frame.split(subject, match)
