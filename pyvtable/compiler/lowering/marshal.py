"""Between values and raw form: the C scalars of a field or an argument. An aggregate is, in raw
form, the address of its bytes. What Python would refuse to store or pass is refused here."""

import math
import os
from collections.abc import Callable
from typing import Any

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, FALSE, INT, NOTHING, NULL, POINTER, REAL, Bytes, Op
from pyvtable.compiler.lowering import classes, enums, function_addresses, headers, numbers, views
from pyvtable.compiler.lowering.arithmetic import as_real, narrow, whole
from pyvtable.compiler.lowering.constants import load_pair
from pyvtable.compiler.lowering.contents import Contents
from pyvtable.compiler.lowering.escapes import escape
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.joins import BLANK
from pyvtable.compiler.lowering.values import (
    NONE,
    Code,
    Complex,
    Container,
    Deferred,
    Either,
    Flag,
    Grid,
    Group,
    Int,
    Mixed,
    Poly,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    changed,
    concrete,
    is_number,
    registers,
    strided_array,
    struct_in,
)
from pyvtable.containers.kinds import ContainerPointer
from pyvtable.errors import BAD_VALUE, defined_twice, located
from pyvtable.functions.pointer import CodePointer
from pyvtable.functions.signature import Signature
from pyvtable.structs.by_value import Copied
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.polyarray import LentPolyArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.strided import Strided
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.va_list import PassedVaList
from pyvtable.types import scalars
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.pointers import Pointer
from pyvtable.types.tuples import NumberTuple, OptionalNumber
from pyvtable.types.wide import Wide
from pyvtable.types.wide_text import WSTR

NO_WIDE_TEXT = "compiled code has no WStr. Use Ptr[c_wchar] or Array[c_wchar]."


def raw_bounds(kind: NativeType, code: str, position: int = 0) -> ir.Bounds | None:
    if ir.type_of(code) is not INT:
        return None
    if isinstance(kind, Strided):
        return -ir.LONGEST * (position > kind.rank), ir.LONGEST
    return (0, ir.LONGEST) if isinstance(kind, Slice) else ir.bounds_of(code)


def raw_parameters(frame: Frame, kind: NativeType) -> list[Op]:
    return [
        frame.parameter(ir.type_of(code), raw_bounds(kind, code, at))
        for at, code in enumerate(kind.raw_codes)
    ]


def load_raw(frame: Frame, kind: NativeType, address: Op) -> list[Op]:
    if kind.is_raw_by_address:
        return [address]
    if isinstance(kind, Slice):
        return list(load_pair(frame, address))
    return [frame.load(code, address) for code in kind.raw_codes]


def store_raw(frame: Frame, kind: NativeType, raws: list[Op], address: Op) -> None:
    if kind.is_raw_by_address:
        views.copy(frame, address, raws[0], kind)
        return
    for index, (code, raw) in enumerate(zip(kind.raw_codes, raws, strict=True)):
        frame.store(code, raw, address, 8 * index)


def call_native(frame: Frame, address: Op, signature: Signature, raws: list[Op]) -> list[Op]:
    codes = signature.result.raw_codes
    type, bounds = (
        (ir.type_of(codes), raw_bounds(signature.result, codes)) if codes else (NOTHING, None)
    )
    return [frame.emit("native", type, address, *raws, detail=signature, bounds=bounds)][
        : len(codes)
    ]


def load(frame: Frame, kind: NativeType, address: Op, const: bool = False) -> Value:
    frame.effects.holds_pointers |= bool(kind.pointers)
    if isinstance(kind, ContainerPointer):
        header = headers.in_field(frame, kind.target, address, const or kind.const)
        return from_raw(frame, kind, [header], const)
    return from_raw(frame, kind, load_raw(frame, kind, address), const)


def from_raw(frame: Frame, kind: NativeType, raws: list[Op], const: bool = False) -> Value:
    """`const` carries read-only down through a pointer."""
    if kind == VOID:
        return NONE
    raw = raws[0]
    match kind:
        case scalars.Real():
            return Real(raw)
        case scalars.Integer():
            return Int(raw, kind.python_type if isinstance(kind, scalars.Enumeration) else None)
        case scalars.Boolean():
            return Flag(frame.compare("ne", raw, 0))
        case Wide():
            return numbers.read_wide(frame, kind, raw)
        case ContainerPointer():
            box = Container(raw, Contents.of(kind.target), const or kind.const)
            is_there = Flag(frame.compare("ne", raw, NULL))
            return Either(whole(frame, is_there), (NONE, box)) if kind.nullable else box
        case Pointer():
            return Ref(raw, kind.target, const=const or kind.const, nullable=kind.nullable)
        case Slice():
            return Span(raw, raws[1], kind.target, const=const or kind.const)
        case LentPolyArray():
            is_null = frame.compare("eq", raw, NULL)
            frame.fail_if(is_null, TypeError, f"expected {kind.name}, got NULL.")
            return Poly(raw, kind.target, kind.const)
        case Strided():
            axes = list(zip(raws[1 : 1 + kind.rank], raws[1 + kind.rank :], strict=True))
            return strided_array(raw, axes, kind.target, const or kind.const)
        case AnyPointer():
            return Int(views.to_address(frame, raw))
        case CodePointer():
            return Code(raw, kind.signature, kind.optional)
        case Copied():
            twin = frame.local(kind.target)
            views.copy(frame, twin.address, raw, kind.target)
            return twin
        case NumberTuple():
            places = zip(kind.items, kind.offsets, strict=True)
            items = tuple(load(frame, item, frame.offset(raw, at)) for item, at in places)
            is_optional = isinstance(kind, OptionalNumber)
            return Either(whole(frame, items[1]), (NONE, items[0])) if is_optional else Group(items)
    if kind == WSTR:
        frame.refuse(NO_WIDE_TEXT)
    assert kind == CSTR
    return Text(raw)


def to_raw(frame: Frame, kind: NativeType, value: Value, what: str) -> list[Op]:
    """`what` names the field or parameter. An old view passes: the caller knows if it may."""
    if isinstance(value, Either) or (
        isinstance(value, Mixed) and not isinstance(kind, scalars.Real)
    ):

        def carried(own: Value) -> Value:
            raws = to_raw(frame, kind, own, what)
            return Group(
                tuple({INT: Int, REAL: Real, POINTER: Text}[raw.type](raw) for raw in raws)
            )

        return registers(frame.split(value, carried))
    if kind == WSTR and value is not NONE:
        frame.refuse(NO_WIDE_TEXT)
    raws = _to_raw(frame, kind, value, what)
    if raws is None:
        if getattr(value, "const", False):
            remedy = _remedy_for_read_only(kind)
        elif isinstance(kind, Copied | StructType) and isinstance(concrete(value), Complex):
            remedy = f" {refusals.NOT_A_COMPLEX}"
        else:
            names = {getattr(getattr(each, "target", each), "name", None) for each in (kind, value)}
            own = struct_in(value)
            remedy = f" {defined_twice(own.name)}" if own and len(names) == 1 else ""
        if kind == CSTR and isinstance(value, Deferred):
            remedy = (
                " Only an exported library can give C text that it makes, as an argument. "
                "Use a constant, or C's snprintf."
            )
        frame.wrong_type(
            value,
            f"{what}: expected {kind.name}, got {value}.{remedy}",
        )
    return raws


def _remedy_for_read_only(kind: NativeType) -> str:
    if getattr(kind, "const", True):
        return ""
    if isinstance(kind, AnyPointer):
        return (
            " If C only reads through it, pass addressof() of it, or declare that pointer "
            "Const[VoidPtr]: for a header's, with amend(type=)."
        )
    return (
        f" If it is only read there, declare that {kind.name} Const[...]: for a header's, with "
        "amend(type=). If it is written, take yours as a writable parameter."
    )


def refusal(kind: Any, what: str) -> Callable[[Any], Exception]:
    """Makes the exception that Python has for a number that does not fit."""

    def make(number: Any) -> Exception:
        try:
            kind.check(number)
        except BAD_VALUE as error:
            return located(error, what).with_traceback(None)
        raise AssertionError(number)

    return make


def _to_number(frame: Frame, kind: scalars.Scalar, value: Value, what: str) -> Op:
    if isinstance(kind, scalars.Real):
        number = as_real(frame, value)
        if kind.size == 8:
            return number
        single = frame.emit("to_single", REAL, number)
        with frame.when(frame.emit("is_single_infinite", ir.FLAG, number), is_rare=True):
            frame.fail_if(
                frame.compare("ne", frame.intrinsic("fabs", number), math.inf),
                refusal(kind, what),
                Real(number),
                cls=OverflowError,
            )
        return single
    number = whole(frame, value, f" for {what} ({kind.name})")
    number = narrow(
        frame,
        number,
        (0, 1) if kind == scalars.BOOL else ir.bounds_of(kind.code),
        refusal(kind, what),
    )
    if (
        isinstance(kind, scalars.Enumeration)
        and (own := enums.class_of(value)) is not kind.python_type
    ):
        if own is not None:
            frame.wrong_type(value, f"{what}: expected a {kind.name}, got a {own.__name__}.")
        number = whole(frame, enums.member(frame, kind.python_type, Int(number)))
        return narrow(frame, number, ir.bounds_of(kind.code), refusal(kind, what))
    return number


def _to_raw(frame: Frame, kind: NativeType, value: Value, what: str) -> list[Op] | None:
    known = concrete(value)
    if kind == VOID:
        return [] if value == NONE else None
    if isinstance(kind, OptionalNumber):
        known = Group((NONE, Static(False)) if value == NONE else (value, Static(True)))
    elif value == NONE and kind.pointers and getattr(kind, "nullable", not kind.is_aggregate):
        return [NULL, ir.constant(0)][: kind.c_parameters]
    if isinstance(kind, Slice) and kind.const:
        value = frame.as_array(kind.target, value)
    if isinstance(kind, ContainerPointer):
        box = frame.to_declared(kind, value, is_stored=False)
        return [box.address] if box else None
    if isinstance(kind, PassedVaList) and isinstance(value, Ref) and value.target is kind.target:
        own = frame.reserve(kind.target.size)  # as va_copy
        views.copy(frame, own, present(frame, value, what).address, kind.target)
        return [own]
    if (view := view_as(frame, kind, value, what)) is not None:
        if isinstance(view, Grid):
            return registers(view)
        if isinstance(view, Span) and isinstance(kind, Strided):
            return [view.address, view.length, view.stride or ir.constant(kind.target.size)]
        return (
            [view.address, dense(frame, view).length] if isinstance(view, Span) else [view.address]
        )
    match kind, known:
        case scalars.Scalar(), _ if is_number(value):
            return [_to_number(frame, kind, value, what)]
        case Wide(), _ if is_number(value) or (kind.is_complex and isinstance(known, Complex)):
            staged = frame.reserve(kind.size, kind.align)
            numbers.write_wide(frame, kind, staged, value, what)
            return [staged]
        case Pointer(), Span() if (
            kind.target == known.target.allocated_as and kind.const >= known.const and kind.nullable
        ):
            is_empty = frame.compare("eq", known.length, 0)
            frame.fail_if(is_empty, TypeError, f"{what}: expected {kind.name}, got an empty array.")
            return [dense(frame, known).address]
        case AnyPointer(), Ref() | Span() if kind.const >= known.const:
            frame.effects.uses_addresses = True
            return [dense(frame, known).address]
        case LentPolyArray(), Poly() if kind.accepts(LentPolyArray(known.target, known.const)):
            return [known.address]
        case AnyPointer(), Static(bytes() as text) if kind.const:
            return [frame.text_constant(text)]
        case AnyPointer(), Int():
            address = narrow(frame, known.reg, (0, ALL_ONES), refusal(scalars.USIZE, what))
            return [frame.emit("to_pointer", POINTER, address)]
        case CodePointer(), Code() if kind.signature is None or (
            known.signature and known.signature.fits(kind.signature)
        ):
            return [known.address]
        case CodePointer(), Static(function) if kind.signature is not None:
            return [function_addresses.address_of_callable(frame, function, kind)]
        case Copied(), Ref() if known.target.accepts(kind.target):
            source = unsliced(frame, known, kind.target, what).address
            headers.before_copying(frame, kind.target, source)
            return [source]
        case NumberTuple(), Group(items, False) if len(items) == len(kind.items):
            packed = frame.reserve(kind.size)
            for item, at, part in zip(kind.items, kind.offsets, items, strict=True):
                is_absent = value == NONE and part == NONE
                raws = (
                    [BLANK[ir.type_of(item.raw_codes)]]
                    if is_absent
                    else to_raw(frame, item, part, what)
                )
                store_raw(frame, item, raws, frame.offset(packed, at))
            return [packed]
        case _, Text(address) if kind == CSTR:
            return [address]
        case _, Static(str() | bytes() | os.PathLike() as text) if kind == CSTR:
            return [frame.text_constant(os.fspath(text))]
    return None


def view_as(
    frame: Frame, kind: NativeType, value: Value, what: str, may_be_const: bool = False
) -> Ref | Span | Grid | None:
    """A struct or an array, if it is the sort that `kind` points to."""
    if not (isinstance(kind, Pointer | Slice | Strided) and isinstance(value, Ref | Span | Grid)):
        return None
    if value.const and not (kind.const or may_be_const):
        return None
    if isinstance(kind, Strided) and isinstance(value, Span):
        value = _as_grid(frame, value, kind.rank)
    if isinstance(kind, Slice | Strided):
        rank = len(value.axes) if isinstance(value, Grid) else int(isinstance(value, Span))
        return value if (kind.target, kind.rank) == (value.target, rank) else None
    if not isinstance(value, Ref):
        return None
    value = value if kind.nullable else present(frame, value, what)
    wanted: list[Any] = [kind, *[kind.as_const()] * value.const]
    if any(each.may_point_to(value.target) for each in wanted):
        return value
    if not (struct_in(value) and not value.exact and value.target.accepts(kind.target)):
        return None
    with frame.when(frame.compare("ne", value.address, NULL)):
        is_other = frame.negate(classes.instance_test(frame, value, kind.target.cls))  # type: ignore[attr-defined]
        frame.fail_if(
            is_other, TypeError, f"{what}: expected {kind.name}, got another {value.target.name}."
        )
    return changed(value, target=kind.target)


def _as_grid(frame: Frame, rows: Span, rank: int) -> Span | Grid:
    """An inline array of several dimensions, if it has so many."""
    row, axes = rows.target, [(rows.length, rows.stride or ir.constant(rows.target.size))]
    while type(row) is InlineArray:
        axes.append((ir.constant(row.length), ir.constant(row.element.size)))
        row = row.element
    if not 1 < len(axes) == rank:
        return rows
    views.check_in_place(frame, rows)
    escape(frame, rows)  # a matrix does not say whose memory it is
    return strided_array(rows.address, axes, row, rows.const)


def dense(frame: Frame, view: Any) -> Any:
    if getattr(view, "stride", None):
        has_gaps = frame.both(
            frame.compare("ne", view.stride, view.target.size), frame.compare("gt", view.length, 1)
        )
        frame.fail_if(
            has_gaps, BufferError, "a slice with a step is not contiguous. Copy its elements."
        )
    return view


def present(frame: Frame, value: Ref, what: str, error: type[Exception] = TypeError) -> Ref:
    """`value`, once it is known not to be None."""
    if not value.nullable:
        return value
    is_null = frame.compare("eq", value.address, NULL)
    frame.fail_if(is_null, error, f"{what}: expected {value}, got None. Check it with `is None`.")
    return changed(value, nullable=False)


def unsliced(frame: Frame, value: Ref, kind: StructType, what: str) -> Ref:
    """`value`, once it is known that copying a `kind` copies all of it."""
    if kind.layout.flexible:
        frame.refuse(f"{what}: a copy could lose a {kind.name}'s flexible array. Use a Ptr.")
    value = present(frame, value, what)
    if value.exact and value.target is kind:
        return value
    message = (
        f"{what}: expected exactly a {kind.name}, got another class, which a copy would slice. "
        f"Hold subclasses in a PolyArray, or behind a Ref[{kind.name}] or a Ptr[{kind.name}]."
    )
    frame.fail_if(frame.negate(classes.is_exactly(frame, value, kind)), TypeError, message)
    value = changed(value, target=kind, exact=True)
    check_own_slots(frame, value, message)
    return value


def check_own_slots(frame: Frame, value: Ref, message: str) -> None:
    """They are all that shows the class of an object that C has made."""
    differs = FALSE
    for method in value.target.methods.values():  # type: ignore[attr-defined]
        held = function_addresses.read_slot(frame, value.address, method.slot.place)
        differs = frame.either(
            differs, frame.compare("ne", held, function_addresses.address_of(frame, method))
        )
    frame.fail_if(differs, TypeError, message)


def clear(frame: Frame, address: Op, kind: NativeType) -> None:
    frame.emit("clear", NOTHING, address, detail=Bytes(kind.size, kind))


def store_error_value(frame: Frame, kind: NativeType, word: int, address: Op) -> None:
    """`word` is as `NativeType.error_value` gives it."""
    clear(frame, address, kind)
    frame.store("Q", word, address)
    if isinstance(kind, Wide) and not kind.is_complex:
        numbers.write_wide(frame, kind, address, Real(frame.load("d", address)), "the error value")
