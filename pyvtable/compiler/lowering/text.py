"""Text and exceptions. Python makes them, and only when they are printed or leave compiled code."""

from typing import Any, NoReturn

from pyvtable.compiler.ir import FLAG
from pyvtable.compiler.lowering import marshal
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.unit import CODE
from pyvtable.compiler.lowering.values import (
    NONE,
    Caught,
    Container,
    Deferred,
    Grid,
    Ref,
    Span,
    Static,
    Text,
    Value,
    deferred,
    within,
)
from pyvtable.types.base import NativeType


class _Carrier(BaseException):
    """An error's record is how compiled code holds a Python object."""


def _carry(value: object) -> NoReturn:
    raise _Carrier(value)


def _carried(carrier: _Carrier) -> object:
    return carrier.args[0]


def joined(*parts: str) -> str:
    return "".join(parts)


def is_text(value: Value) -> bool:
    return isinstance(value, Deferred | Text) or isinstance(getattr(value, "value", 0), str)


def is_message(value: Value) -> bool:
    """Text that has yet to be made, and not an exception."""
    function = value.function.value if isinstance(value, Deferred) else BaseException
    return not (isinstance(function, type) and issubclass(function, BaseException | slice))


def may_change(value: Value) -> bool:
    return any(isinstance(part, Ref | Span | Grid | Text | Container) for part in within(value))


def make(frame: Frame, function: Any, *arguments: Value, **named: Value) -> Value:
    """A call with no effect but its result, which can wait unless it shows memory."""
    call, given = deferred(function, *arguments, **named), (*arguments, *named.values())
    if all(
        isinstance(each, Static) and isinstance(each.value, str | int | float) for each in given
    ):
        constants = [each.value for each in given if isinstance(each, Static)]
        by_name = dict(zip(named, constants[len(arguments) :], strict=True))
        try:
            made = function(*constants[: len(arguments)], **by_name)
        except Exception:
            return make_now(frame, call)
        return Static(made)
    return make_now(frame, call) if may_change(call) else call


def make_now(frame: Frame, call: Value) -> Value:
    error, _ = frame.run_in_python(deferred(_carry, call))
    is_carrier = frame.routine("pv_error_is", FLAG, frame.link(CODE), error, frame.object(_Carrier))
    with frame.when(frame.negate(is_carrier), is_rare=True):
        frame.propagate(error)
    frame.hold((frame.position, len(frame.error_cells)), error)
    return deferred(_carried, Caught(error))


def run(frame: Frame, call: Value, result: NativeType | None = None) -> Value:
    """For its effect, or for a number."""
    error, out = frame.run_in_python(call, result)
    frame.propagate(error)
    return NONE if result is None else marshal.load(frame, result, out)
