"""Members of an `IntEnum` or `IntFlag`. For a value that it does not list, the class is asked."""

import enum
import functools
import operator
from typing import Any

from pyvtable.compiler.ir import FALSE, Op
from pyvtable.compiler.lowering.arithmetic import BITWISE, Operator, whole
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import Flag, Int, Static, Value, concrete, deferred
from pyvtable.types.scalars import Enumeration


def class_of(value: Value) -> Any:
    return getattr(concrete(value), "enum", None)


def is_flag(value: Value) -> bool:
    return issubclass(class_of(value) or int, enum.Flag)


def refuse_own(frame: Frame, name: str, *values: Value) -> None:
    """An operator that an enum defines for itself is Python, and would be skipped."""
    for cls in filter(None, map(class_of, values)):
        for method in (f"__{name}__", f"__r{name}__"):
            if getattr(getattr(cls, method, None), "__module__", "enum") != "enum":
                frame.refuse(
                    f"{cls.__name__} has its own {method}, which does not compile. Use `.value`."
                )


def _bits_of(cls: Any) -> int:
    return functools.reduce(operator.or_, (each.value for each in cls if each.value > 0), 0)


def _in_python(frame: Frame, cls: Any, call: Value) -> Value:
    if frame.unit.is_exported and (known := _without_python(frame, cls, call)):
        return known
    kind = Enumeration(cls).base
    error, out = frame.run_in_python(call, kind)
    frame.propagate(error)
    return Int(frame.load(kind.code, out), cls)


def _without_python(frame: Frame, cls: Any, call: Any) -> Value | None:
    """For a number that is not listed, if the class plainly keeps or refuses those."""
    (number,) = call.arguments.items
    if call.function.value is not cls:
        frame.fail(ValueError, f"only Python can invert this {cls.__name__}. Use ^ with a mask.")
    sample = 2 << max(abs(each.value) for each in cls).bit_length()
    try:
        is_kept = cls(sample) == sample
    except ValueError:
        frame.fail(lambda own: ValueError(f"{own} is not a valid {cls.__qualname__}"), number)
    if issubclass(cls, enum.Flag):
        message = f"only Python can make a {cls.__name__} from a negative number. Mask it first."
        frame.fail_if(frame.compare("lt", number.reg, 0), ValueError, message)
    return Int(number.reg, cls) if is_kept else None


def member(frame: Frame, cls: Any, value: Value) -> Value:
    """`cls(value)`."""
    if class_of(value) is cls:
        return value
    number, is_unlisted = whole(frame, value, f" for a {cls.__name__}"), FALSE
    if issubclass(cls, enum.Flag):
        is_unlisted = frame.compare("ne", frame.exactly("and", number, ~_bits_of(cls)), 0)
    else:
        for low, high in _runs(sorted(each.value for each in cls)):
            is_inside = frame.both(
                frame.compare("ge", number, low), frame.compare("le", number, high)
            )
            is_unlisted = frame.either(is_unlisted, is_inside)
        is_unlisted = frame.negate(is_unlisted)
    unlisted = functools.partial(_in_python, frame, cls, deferred(cls, Int(number)))
    return frame.cases(
        Case(is_unlisted, unlisted, is_rare=True), Case(None, lambda: Int(number, cls))
    )


def _runs(numbers: list[int]) -> list[tuple[int, int]]:
    runs: list[tuple[int, int]] = []
    for number in numbers:
        runs.append((runs.pop()[0] if runs and runs[-1][1] == number - 1 else number, number))
    return runs


def combine(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    """`&`, `|` or `^`, where one side is a flag."""
    cls = class_of(left if is_flag(left) else right)
    number = frame.exactly(BITWISE[function], whole(frame, left), whole(frame, right))
    is_own = is_flag(left) or (class_of(left) is None and not isinstance(concrete(left), Flag))
    return member(frame, cls, Int(number)) if is_own else Int(number)


def invert(frame: Frame, value: Int) -> Value:
    cls, bits = value.enum, _bits_of(value.enum)
    ones = int(~cls(0))
    is_unusual: Op = frame.compare("ne", frame.exactly("and", value.reg, ~bits), 0)
    if any(int(~each) != ones ^ each for each in (*cls, cls(bits))):
        is_unusual = frame.negate(FALSE)
    unusual = functools.partial(_in_python, frame, cls, deferred(operator.invert, value))
    usual = Int(frame.exactly("xor", value.reg, ones), cls)
    return frame.cases(Case(is_unusual, unusual, is_rare=True), Case(None, lambda: usual))


def contains(frame: Frame, flags: Value, wanted: Value) -> Op:
    if class_of(wanted) is not class_of(flags):
        frame.wrong_type(wanted, f"expected a {Static(class_of(flags))} before `in`, got {wanted}.")
    bits = whole(frame, wanted)
    return frame.compare("eq", frame.exactly("and", whole(frame, flags), bits), bits)
