"""The types of a variadic call's extra arguments. Each list of them makes a signature."""

import inspect
import numbers
import os
import struct
from collections.abc import Callable, Sequence
from typing import Any

from pyvtable.core import View
from pyvtable.errors import mismatch
from pyvtable.functions.declarations import python_signature, unwrapped
from pyvtable.functions.signature import Signature, VariadicCall
from pyvtable.memory.buffers import as_buffer
from pyvtable.system import EXTRA_ARGUMENTS_DIFFER
from pyvtable.types.annotations import Scope, passed_type, peel
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR, VOID_POINTER, foreign_pointer
from pyvtable.types.scalars import F32, F64, I32, I64, U64, Scalar

REMEDY = "Say its type, as in (c_long, value) or (Callable[[c_int], None], function)."
_CONST_POINTER = VOID_POINTER.as_const()


def is_variadic(function: Callable[..., Any]) -> bool:
    code = getattr(unwrapped(function), "__code__", None)
    return bool(code and code.co_flags & inspect.CO_VARARGS)


def declared_type(function: Callable[..., Any], scope: Scope) -> NativeType | None:
    """That of `*args: c_int`. None where each value decides, as for `*args: object`."""
    spelled = python_signature(function)
    assert spelled is not None
    annotation = [*spelled.parameters.values()][-1].annotation
    is_any = annotation is inspect.Parameter.empty or peel(annotation, scope)[0] in (Any, object)
    return None if is_any else passed_type(annotation, scope)


def signature_with(declared: Signature, extras: Sequence[NativeType]) -> Signature:
    if extras and EXTRA_ARGUMENTS_DIFFER:
        return VariadicCall(declared, extras)
    return Signature([*declared.parameters, *extras], declared.result)


def said_type(annotation: object) -> NativeType:
    kind = passed_type(annotation, None)
    if kind == VOID:
        raise mismatch("a type", annotation)
    return kind


def promoted(kind: NativeType) -> NativeType:
    """As C widens a `float`, and an integer that is narrower than `int`."""
    return F64 if kind == F32 else I32 if isinstance(kind, Scalar) and kind.size < 4 else kind


def typed(value: Any, declared: NativeType | None) -> tuple[NativeType, object]:
    """An extra argument as it is passed."""
    if isinstance(value, tuple) and len(value) == 2 and not isinstance(value[0], numbers.Number):
        declared, value = said_type(value[0]), value[1]
    if declared is None:
        return _type_of(value), value
    if promoted(declared) is not declared:
        value = declared.check(value)  # type: ignore[attr-defined]
        value = struct.unpack("f", struct.pack("f", value))[0] if declared == F32 else int(value)
    return promoted(declared), value


def _type_of(value: Any) -> NativeType:
    """An integer fills its register or its place on the stack, so `%d` and `%ld` both read it."""
    if isinstance(value, numbers.Integral):
        return U64 if int(value) > I64.highest else I64
    if isinstance(value, numbers.Real):
        return F64
    if isinstance(value, str | os.PathLike):
        return CSTR
    if isinstance(value, View):
        return _CONST_POINTER if value._pv_const else VOID_POINTER
    if hasattr(type(value), "_pv_native_type"):  # a function pointer
        return passed_type(type(value), None)
    is_number = isinstance(value, numbers.Number) or getattr(value, "ndim", None) == 0
    if value is None or foreign_pointer(value) is not None:
        return VOID_POINTER
    if not is_number and as_buffer(value) is not None:
        return VOID_POINTER
    raise mismatch("a number, text, a struct, a buffer or a pointer", value, REMEDY)
