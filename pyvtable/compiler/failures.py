"""Raising from machine code: it passes its registers to Python, which makes the real exception."""

import copy
import struct
from collections.abc import Callable, Iterator
from types import FunctionType
from typing import Any, NoReturn

from pyvtable.compiler.frontend import Location
from pyvtable.compiler.values import (
    Deferred,
    Flag,
    Group,
    Int,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
)
from pyvtable.core import ffi, raw_bytes
from pyvtable.functions.callbacks import Callback
from pyvtable.functions.signature import Signature
from pyvtable.memory.views import SINGLE, is_foreign
from pyvtable.types.base import VOID
from pyvtable.types.scalars import U64

_sites: list[tuple[Location, Value]] = []


def add_site(location: Location, exception: Value) -> int:
    _sites.append((location, exception))
    return len(_sites) - 1


def _raise_site(index: int, address: int) -> None:
    location, exception = _sites[index]
    words = (bytes(raw_bytes(address + offset, 8)) for offset in range(0, 1 << 20, 8))
    _frame_at(location)(lambda: _box(exception, words))


def _box(value: Value, words: Iterator[bytes]) -> Any:
    def take(code: str = "Q") -> Any:
        return struct.unpack_from(code, next(words))[0]

    match value:
        case Static():
            return value.value
        case Flag():
            return bool(take("B") & 1)
        case Int():
            return take("Q" if value.unsigned else "q") - ((take("B") & 1) << 64)
        case Real():
            return take("d")
        case Text():
            text = ffi.cast("char *", take())
            return ffi.string(text).decode("utf-8", "surrogateescape") if text else None
        case Group():
            return tuple(_box(item, words) for item in value.items)
        case Deferred():
            return value.function.value(*_box(value.arguments, words))
        case Ref():
            address, _ = take(), take()
            return _lasting(value.target.at(address, SINGLE, False, None)) if address else None
        case Span():
            return _lasting(value.target.at(take(), take(), False, None))
    raise AssertionError(value)


BOXABLE = (Static, Flag, Int, Real, Text, Group, Deferred, Ref, Span)


def _lasting(view: Any) -> Any:
    """An exception outlives the stack that its struct may be on."""
    if not is_foreign(view):
        return view
    return copy.copy(view) if view._pv_type.is_aggregate else view.value


def _throw(make: Callable[[], BaseException]) -> NoReturn:
    raise make()


def _frame_at(location: Location) -> Callable[[Callable[[], BaseException]], NoReturn]:
    """`_throw`, dressed so that a traceback shows the user's line."""
    theirs, units = location.function.__code__, len(_throw.__code__.co_code) // 2
    same_line_no_columns = bytes([0x80 | 13 << 3, 0])
    code = _throw.__code__.replace(
        co_filename=theirs.co_filename,
        co_name=theirs.co_name,
        co_firstlineno=location.line,
        co_linetable=same_line_no_columns * units,
    )
    return FunctionType(code, location.function.__globals__)


def as_python_would(function: Callable[..., object], fallback: BaseException) -> Callable[..., Any]:
    """Makes the exception that `function` raises on the same values, or else `fallback`."""

    def make(*arguments: object) -> BaseException:
        try:
            function(*arguments)
        except Exception as error:
            return error.with_traceback(None)
        return copy.copy(fallback)

    return make


RAISER = Callback(_raise_site, Signature([U64, U64], VOID), 0)
RAISER.native.insistent = True
