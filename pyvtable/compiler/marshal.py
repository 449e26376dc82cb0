"""Between values and raw form: the C scalars of a field or an argument. A struct passed by value
is, in raw form, the address of its bytes."""

import numbers
from dataclasses import replace
from typing import Any

from pyvtable.compiler.arithmetic import whole
from pyvtable.compiler.emit import FALSE, NULL, Reg, integer, pointer
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.values import (
    ALL_ONES,
    NONE,
    Code,
    Flag,
    Group,
    Int,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    concrete,
    ref,
)
from pyvtable.core import View, lend, pinned_to_place, real_type
from pyvtable.errors import BAD_VALUE
from pyvtable.functions.pointer import CodePointer, FunctionPointer, Handle, Typed
from pyvtable.memory.views import is_ours, refuse_if_movable, require_dense
from pyvtable.refusals import REPLACED
from pyvtable.structs.array import Array
from pyvtable.structs.by_value import Copied
from pyvtable.structs.slices import Slice
from pyvtable.structs.struct_type import StructType
from pyvtable.types import scalars
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.pointers import Pointer
from pyvtable.types.tuples import NumberTuple


def raw_types(kind: NativeType) -> list[str]:
    if isinstance(kind, scalars.Real):
        return ["float" if kind.size == 4 else "double"]
    if isinstance(kind, scalars.Scalar):
        return [f"i{8 * kind.size}"]
    return [] if kind == VOID else ["ptr", "i64"] if isinstance(kind, Slice) else ["ptr"]


def load_raw(frame: Frame, kind: NativeType, address: Reg) -> list[Reg]:
    if kind.is_aggregate:
        return [address]
    return [frame.load(type, address, 8 * index) for index, type in enumerate(raw_types(kind))]


def store_raw(frame: Frame, kind: NativeType, raws: list[Reg], address: Reg) -> None:
    if kind.is_aggregate:
        frame.copy(address, raws[0], kind.size)
        return
    for index, raw in enumerate(raws):
        frame.store(raw, address, 8 * index)


def lift(frame: Frame, thing: Any) -> Value:
    """A Python object that compiled code names: a global, a default or a class's constant."""
    if isinstance(thing, Typed):
        thing = thing._as_pointer()
    if isinstance(thing, Handle):
        function = thing._live()
        frame.unit.kept.append(function)
        signature = thing._signature() if isinstance(thing, FunctionPointer) else None
        return Code(pointer(function.address), signature)
    if isinstance(thing, View):
        try:
            require_dense(thing)
            refuse_if_movable(thing, "compiled code")
            address = pointer(lend(thing))
        except BAD_VALUE as error:
            frame.refuse(str(error))
        frame.unit.global_views.append(pinned_to_place(thing))
        if isinstance(thing, Array):
            return Span(address, integer(len(thing)), thing._pv_type.element, const=True)
        return ref(address, real_type(thing), const=True, exact=is_ours(thing))
    if isinstance(thing, tuple) and any(isinstance(item, View | Handle) for item in thing):
        return Group(tuple(lift(frame, item) for item in thing))
    if isinstance(thing, numbers.Real) and hasattr(thing, "dtype"):  # NumPy's scalars
        return Static(int(thing) if isinstance(thing, numbers.Integral) else float(thing))
    return Static(thing)


def from_raw(frame: Frame, kind: NativeType, raws: list[Reg], const: bool = False) -> Value:
    """`const` carries read-only down through a pointer."""
    if kind == VOID:
        return NONE
    raw = raws[0]
    match kind:
        case scalars.Real():
            return Real(frame.cast("fpext", raw, "double"))
        case scalars.Integer():
            wide = frame.cast("sext" if kind.is_signed else "zext", raw, "i64")
            return Int(wide, kind.lowest, kind.highest, kind.highest == ALL_ONES)
        case scalars.Boolean():
            return Flag(frame.compare("ne", raw, 0))
        case Pointer():
            return ref(raw, kind.target, const=const or kind.const, nullable=kind.nullable)
        case Slice():
            return Span(raw, raws[1], kind.target, const or kind.const)
        case AnyPointer():
            return Int(frame.cast("ptrtoint", raw, "i64"), 0, ALL_ONES, unsigned=True)
        case CodePointer():
            return Code(raw, kind.signature, kind.optional)
        case Copied():
            twin = frame.local(kind.target)
            frame.copy(twin.address, raw, kind.size)
            return twin
        case NumberTuple():
            places = zip(kind.items, kind.offsets, strict=True)
            return Group(tuple(load(frame, item, frame.offset(raw, at)) for item, at in places))
    assert kind == CSTR
    return Text(raw)


def load(frame: Frame, kind: NativeType, address: Reg, const: bool = False) -> Value:
    frame.reads_pointers |= bool(kind.pointers)
    raws = frame.load_pair(address) if isinstance(kind, Slice) else load_raw(frame, kind, address)
    return from_raw(frame, kind, raws, const)


def check_in_place(frame: Frame, value: Value) -> None:
    """Before a view is written or its address is kept: raises if its element was replaced."""
    if isinstance(value, Ref) and value.copies and value.home != value.address:
        message = f"this {value.target.name} is out of date: {REPLACED}"
        frame.fail_if(frame.compare("ne", value.home, value.address), ReferenceError, message)


def to_raw(frame: Frame, kind: NativeType, value: Value, what: str) -> list[Reg]:
    """Numbers narrow here, as they do in C. `what` names the field or parameter."""
    raws = _to_raw(frame, kind, value, what)
    if raws is None:
        remedy = ""
        if getattr(value, "const", False):
            remedy = " Annotate it Const[...] if it is only read, or pass copy.copy of it."
        frame.refuse(f"{what}: expected {kind.name}, got {value}.{remedy}")
    return raws


def _to_raw(frame: Frame, kind: NativeType, value: Value, what: str) -> list[Reg] | None:
    known = concrete(value)
    if isinstance(kind, Pointer | AnyPointer):
        check_in_place(frame, known)
    if kind == VOID:
        return [] if value == NONE else None
    if value == NONE and kind.pointers and getattr(kind, "nullable", not kind.is_aggregate):
        return [NULL, integer(0)][: kind.c_parameters]
    match kind, known:
        case scalars.Real(), Real() | Int() | Flag() | Static(int()):
            return [frame.cast("fptrunc", frame.as_real(value), raw_types(kind)[0])]
        case scalars.Integer(), _:
            number = whole(frame, value, f" for {what} ({kind.name})")
            return [frame.cast("trunc", number.reg, raw_types(kind)[0])]
        case scalars.Boolean(), Flag() | Int():
            number = whole(frame, value)
            frame.fail_if(
                frame.compare("ugt", number.reg, 1),
                OverflowError,
                f"{what}: this does not fit bool. Use bool().",
            )
            return [frame.cast("trunc", number.reg, "i8")]
        case Pointer(), Ref() if kind.may_point_to(known.target) and kind.const >= known.const:
            return [known.address if kind.nullable else present(frame, known, what).address]
        case Pointer(), Span() if (
            kind.target == known.target and kind.const >= known.const and kind.nullable
        ):
            frame.fail_if(
                frame.compare("eq", known.length, 0),
                TypeError,
                f"{what}: expected {kind.name}, got an empty array.",
            )
            return [known.address]
        case Slice(), Span() if kind.target == known.target and kind.const >= known.const:
            return [known.address, known.length]
        case AnyPointer(), Ref() | Span() if kind.const >= known.const:
            frame.unit.uses_raw_addresses = True
            return [known.address]
        case AnyPointer(), Int():
            return [frame.cast("inttoptr", known.reg, "ptr")]
        case CodePointer(), Code() if kind.signature is None or (
            known.signature and known.signature.fits(kind.signature)
        ):
            return [known.address]
        case CodePointer(), Static(function) if kind.signature is not None:
            return [frame.unit.address_of_callable(frame, function, kind.signature)]
        case Copied(), Ref() if known.target is kind.target:
            return [unsliced(frame, known, what).address]
        case NumberTuple(), Group(items) if len(items) == len(kind.items):
            packed = frame.reserve(kind.size)
            for item, at, part in zip(kind.items, kind.offsets, items, strict=True):
                store_raw(frame, item, to_raw(frame, item, part, what), frame.offset(packed, at))
            return [packed]
        case _, Text(address) if kind == CSTR:
            return [address]
        case _, Static(str() | bytes() as text) if kind == CSTR:
            return [frame.text_constant(text)]
    return None


def present(frame: Frame, value: Ref, what: str, error: type[Exception] = TypeError) -> Ref:
    """`value`, once it is known not to be None."""
    if value.nullable:
        is_null = frame.compare("eq", value.address, NULL)
        frame.fail_if(
            is_null, error, f"{what}: expected {value}, got None. Check it with `is None`."
        )
    return replace(value, nullable=False)


def unsliced(frame: Frame, value: Ref, what: str) -> Ref:
    """`value`, once its slots show that a copy would be all of it."""
    value, kind = present(frame, value, what), value.target
    if isinstance(kind, StructType) and kind.methods and not value.exact:
        differs = FALSE
        for method in kind.methods.values():
            held = frame.read_slot(value.address, method.slot.place)
            differs = frame.op(
                "or", differs, frame.compare("ne", held, frame.unit.address_of(method))
            )
        message = (
            f"{what}: expected exactly a {kind.name}, got a subclass, which a copy would slice. "
            f"Hold subclasses in a PolyArray, or behind a Ptr[{kind.name}]."
        )
        frame.fail_if(differs, TypeError, message)
    return value
