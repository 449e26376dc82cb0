"""A variadic call. As in functions/variadic.py, its extra arguments decide its signature."""

from collections.abc import Sequence
from typing import Any

from pyvtable.compiler.ir import ALL_ONES, HIGHEST, INT, LOWEST
from pyvtable.compiler.lowering import calls, marshal, text
from pyvtable.compiler.lowering.arithmetic import in_64_bits, whole
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    Code,
    Either,
    Flag,
    Group,
    Int,
    Mixed,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    concrete,
)
from pyvtable.compiler.lowering.views import to_address
from pyvtable.errors import BAD_VALUE
from pyvtable.functions.variadic import REMEDY, promoted, said_type, typed
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR, VOID_POINTER
from pyvtable.types.scalars import F64, I64


def call(frame: Frame, declared: Any, arguments: Sequence[Value]) -> Value:
    count = len(declared.entry._pv_names)

    def run(*given: Value) -> Value:
        try:
            declared.signature()
            extras = [
                _typed(frame, each, declared.extra_type, f"{declared.symbol}, argument {position}")
                for position, each in enumerate(given, count + 1)
            ]
            function = declared.variant([kind for kind, _ in extras])
        except (*BAD_VALUE, AttributeError) as error:  # the last, if its symbol is missing
            frame.refuse(str(error))
        named = {**calls.bind(frame, declared.entry, arguments[:count], {})}
        named |= {str(position): value for position, (_, value) in enumerate(extras, count + 1)}
        address = frame.pointer(function.address, function)
        return calls.run_native(frame, function.name, address, function.signature, named)

    return frame.split_all(arguments[count:], run, Either | Mixed)


def _typed(
    frame: Frame, value: Value, declared: NativeType | None, what: str
) -> tuple[NativeType, Value]:
    match concrete(value):
        case Group((Static(annotation), given), False):
            declared, value = said_type(annotation), given
    if declared is not None:
        if promoted(declared) is not declared:
            (raw,) = marshal.to_raw(frame, declared, value, what)
            value = Int(raw) if raw.type is INT else Real(raw)
        return promoted(declared), value
    match own := concrete(value):
        case Int() | Flag():
            number = in_64_bits(frame, whole(frame, own), (LOWEST, ALL_ONES))
            return I64, Int(frame.emit("wrap", INT, number, detail=(LOWEST, HIGHEST)))
        case Real():
            return F64, own
        case Text():
            return CSTR.as_optional(), own
        case _ if text.is_message(own):
            return CSTR, own
        case Ref() | Span():
            return VOID_POINTER.as_const() if own.const else VOID_POINTER, own
        case Code():
            return VOID_POINTER, Int(to_address(frame, own.address))
        case Static(bytes()):
            return CSTR, own
        case Static(constant):
            return typed(constant, None)[0], own
    frame.refuse(f"{what}: cannot tell how to pass {value}. {REMEDY}")
