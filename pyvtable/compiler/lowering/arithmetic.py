"""Operators on numbers, with Python's results and Python's exceptions."""

import math
import operator
from collections.abc import Callable
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, FALSE, FLAG, HIGHEST, INT, LOWEST, REAL, Op
from pyvtable.compiler.lowering import prelude
from pyvtable.compiler.lowering.constants import fixed
from pyvtable.compiler.lowering.frame import TOO_WIDE, Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import (
    Either,
    Flag,
    Group,
    Int,
    Mixed,
    Real,
    Static,
    Value,
    concrete,
    deferred,
    flag,
)
from pyvtable.compiler.sites import as_python_would
from pyvtable.system import IS_APPLE, IS_WINDOWS

Operator = Callable[..., Any]

EXACT_IN_A_FLOAT = 1 << 53
LARGEST_UNROLLED_POWER = 64

COMPARISONS: dict[Operator, str] = {
    getattr(operator, n): n for n in ("lt", "le", "gt", "ge", "eq", "ne")
}
BITWISE: dict[Operator, str] = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}
_PLAIN: dict[Operator, str] = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_DIVISIONS = (operator.truediv, operator.floordiv, operator.mod, divmod)
_BEYOND_64_BITS = OverflowError(TOO_WIDE.arguments.items[0].value)  # type: ignore[attr-defined]
_COMPLEX = ValueError("the result is complex, and compiled code has only real numbers.")


def whole(frame: Frame, value: Value, purpose: str = "") -> Op:
    number = concrete(value)
    if isinstance(number, Int):
        return number.reg
    if isinstance(number, Flag):
        known = ir.known(number.reg)
        return (
            frame.emit("from_flag", INT, number.reg) if known is None else ir.constant(int(known))
        )
    if isinstance(number, Mixed | Either):
        return whole(frame, frame.split(number, lambda own: Int(whole(frame, own, purpose))))
    if isinstance(number, Static) and isinstance(number.value, int):
        frame.refuse(f"{number} does not fit 64 bits. Use a float, or a smaller number.")
    remedy = " Convert it with int() or round()." * isinstance(number, Real)
    frame.wrong_type(value, f"expected an integer{purpose}, got {value}.{remedy}")


def as_real(frame: Frame, value: Value, purpose: str = "") -> Op:
    if isinstance(value, Static) and isinstance(value.value, int | float):
        if isinstance(value.value, int) and value.value.bit_length() > 1023:
            frame.fail(OverflowError, "int too large to convert to float")
        return ir.constant(float(value.value))
    if isinstance(value, Int | Flag):
        return frame.to_real(whole(frame, value))
    if isinstance(value, Either):
        return as_real(frame, frame.split(value, lambda own: Real(as_real(frame, own, purpose))))
    if not isinstance(value, Real | Mixed):
        frame.wrong_type(value, f"expected a number{purpose}, got {value}.")
    return value.reg if isinstance(value, Real) else value.real


def narrow(frame: Frame, number: Op, bounds: ir.Bounds, make: Callable[[int], Exception]) -> Op:
    """`number`, if it lies within `bounds`."""
    if (known := ir.known(number)) is not None and bounds[0] <= known <= bounds[1]:
        return number
    exit = frame.exit(deferred(make, Int(number)), cls=OverflowError)
    return frame.emit("narrow", INT, number, detail=bounds, exit=exit)


def in_64_bits(frame: Frame, number: Op, bounds: ir.Bounds = (LOWEST, HIGHEST)) -> Op:
    return narrow(frame, number, bounds, lambda _: OverflowError(*_BEYOND_64_BITS.args))


def raise_as_python(
    frame: Frame, failed: Op, cls: type | None, function: Operator, *values: Value
) -> None:
    """With the exception that `function` raises on these values."""
    otherwise = _COMPLEX if function is operator.pow else _BEYOND_64_BITS
    frame.fail_if(failed, as_python_would(function, otherwise), *values, cls=cls)


def c_math(frame: Frame, name: str, *operands: Op) -> Op:
    return frame.routine(f"c.{name}", REAL, *operands, memory="none")


def is_finite(frame: Frame, number: Op) -> Op:
    return frame.compare("lt", frame.intrinsic("fabs", number), math.inf)


def _raise_by_case(
    frame: Frame, function: Operator, made_nan: Op, made_infinity: Op, first: Op
) -> None:
    """Where Python cannot be asked which exception it is."""
    is_pole = frame.compare("eq", first, 0) if function in (operator.pow, math.pow) else FALSE
    if function in (math.gamma, math.lgamma):
        is_whole = frame.compare("eq", first, frame.intrinsic("floor", first))
        is_pole = frame.both(frame.compare("le", first, 0), is_whole)
    elif function in (math.log, math.log2, math.log10, math.log1p, math.atanh):
        is_pole = made_infinity
    is_pole = frame.both(made_infinity, is_pole)
    if function is operator.pow:
        raise_as_python(frame, made_nan, None, function, Static(-1.0), Static(0.5))
        raise_as_python(frame, is_pole, None, function, Static(0.0), Static(-1.0))
    else:
        frame.fail_if(frame.either(made_nan, is_pole), ValueError, "math domain error")
    frame.fail_if(made_infinity, OverflowError, "math range error")


def checked_math(frame: Frame, function: Operator, result: Op, *arguments: Value) -> Real:
    """Python raises where C makes a NaN from numbers, or an infinity from finite ones."""
    with frame.when(frame.negate(is_finite(frame, result)), is_rare=True):
        made_nan, made_infinity = (frame.compare(each, result, result) for each in ("ne", "eq"))
        for argument in (as_real(frame, each) for each in arguments):
            made_nan = frame.both(made_nan, frame.compare("eq", argument, argument))
            made_infinity = frame.both(made_infinity, is_finite(frame, argument))
        if frame.unit.is_exported:
            _raise_by_case(frame, function, made_nan, made_infinity, as_real(frame, arguments[0]))
        else:
            failed = frame.either(made_nan, made_infinity)
            raise_as_python(frame, failed, None, function, *arguments)
    return Real(result)


def unary(frame: Frame, function: Operator, value: Value) -> Value | None:
    """None if such a number has no such operator."""
    if isinstance(value, Real):
        if function is abs:
            return Real(frame.intrinsic("fabs", value.reg))
        negated = Real(frame.emit("fneg", REAL, value.reg))
        return negated if function is operator.neg else value if function is operator.pos else None
    number = whole(frame, value)
    if function is abs:
        return Int(frame.arithmetic("abs", number))
    if function is operator.pos:
        return Int(number)
    return Int(frame.arithmetic("sub", 0 if function is operator.neg else -1, number))


def binary(frame: Frame, function: Operator, left: Value, right: Value) -> Value | None:
    """The same. One of them may be Mixed only if the other is a float."""
    if function in COMPARISONS:
        return flag(compare(frame, COMPARISONS[function], left, right))
    a, b = concrete(left), concrete(right)
    if isinstance(a, Real) or isinstance(b, Real):
        return _on_floats(frame, function, as_real(frame, left), as_real(frame, right))
    if function in BITWISE and isinstance(a, Flag) and isinstance(b, Flag):
        return Flag(frame.emit(BITWISE[function], FLAG, a.reg, b.reg))
    if function not in _PLAIN and function is not operator.truediv:
        right = fixed(right, only_if_steady=True)
        left = fixed(left, only_if_steady=True) if function is operator.and_ else left
    return _on_integers(frame, function, whole(frame, left), whole(frame, right))


def _on_integers(frame: Frame, function: Operator, a: Op, b: Op) -> Value | None:
    if function in _PLAIN:
        return Int(frame.arithmetic(_PLAIN[function], a, b))
    if function in BITWISE:
        return Int(frame.exactly(BITWISE[function], a, b))
    if function in (operator.lshift, operator.rshift):
        frame.fail_if(frame.compare("lt", b, 0), ValueError, "negative shift count")
        count = frame.exactly("max", b, 0)
        is_left = function is operator.lshift
        return Int(frame.arithmetic("shl", a, count) if is_left else frame.exactly("shr", a, count))
    if function is operator.pow:
        return _power(frame, a, b)
    if function not in _DIVISIONS:
        return None
    raise_as_python(
        frame, frame.compare("eq", b, 0), ZeroDivisionError, function, Static(1), Static(0)
    )
    if function is operator.truediv:
        return _true_quotient(frame, a, b)
    divisor = ir.known(b) or 0
    if divisor > 0 and divisor.bit_count() == 1:
        shifted = frame.exactly("shr", a, divisor.bit_length() - 1)
        return _pick(function, Int(shifted), Int(frame.exactly("and", a, divisor - 1)))
    return _pick(function, Int(frame.arithmetic("floordiv", a, b)), Int(frame.exactly("mod", a, b)))


def _pick(function: Operator, quotient: Value, remainder: Value) -> Value:
    if function is divmod:
        return Group((quotient, remainder))
    return remainder if function is operator.mod else quotient


def _power(frame: Frame, base: Op, exponent: Op) -> Value:
    known = ir.known(exponent)
    if known is not None and 0 <= known <= LARGEST_UNROLLED_POWER:
        result = base if known else ir.constant(1)
        for bit in f"{known:b}"[1:]:
            result = frame.arithmetic("mul", result, result)
            result = frame.arithmetic("mul", result, base) if bit == "1" else result
        return Int(result)

    def as_integer() -> Value:
        count = frame.exactly("max", exponent, 0)
        if ir.known(base) == 2:
            return Int(frame.arithmetic("shl", 1, count))
        return frame.inline(prelude.power, Int(base), Int(count))

    def as_float() -> Value:
        power = c_math(frame, "pow", frame.to_real(base), frame.to_real(exponent))
        return checked_math(frame, operator.pow, power, Int(base), Int(exponent))

    return frame.cases(Case(frame.compare("lt", exponent, 0), as_float), Case(None, as_integer))


def _is_large(frame: Frame, number: Op) -> Op:
    """Whether it may have no float of its own."""
    below = frame.compare("lt", number, -EXACT_IN_A_FLOAT)
    return frame.either(below, frame.compare("gt", number, EXACT_IN_A_FLOAT))


def _true_quotient(frame: Frame, a: Op, b: Op) -> Value:
    quotient = frame.emit("fdiv", REAL, frame.to_real(a), frame.to_real(b))

    def rounded_once() -> Value:
        sizes = [
            in_64_bits(frame, frame.exactly("abs", each), (0, (1 << 128) - 1)) for each in (a, b)
        ]
        halves = [half for size in sizes for half in (size, frame.exactly("shr", size, 64))]
        words = [frame.emit("wrap", INT, each, detail=(0, ALL_ONES)) for each in halves]
        exact = frame.routine("pv_quotient", REAL, *words, memory="none")
        return Real(frame.intrinsic("copysign", exact, quotient))

    is_large = frame.either(_is_large(frame, a), _is_large(frame, b))
    return frame.cases(
        Case(is_large, rounded_once, is_rare=True), Case(None, lambda: Real(quotient))
    )


def _float_power(frame: Frame, base: Op, exponent: Op) -> Value:
    """Python's is the C library's, which is not always rounded correctly. But in the range below,
    glibc's and musl's err by under 0.525 units in the last place. So a small power that is worked
    out to twice the precision is theirs too, unless it lies that near the middle of two floats."""

    def by_library() -> Value:
        power = c_math(frame, "pow", base, exponent)
        return checked_math(frame, operator.pow, power, Real(base), Real(exponent))

    def real(name: str, *operands: ir.Operand) -> Op:
        return frame.emit(name, REAL, *operands)

    if ir.known(exponent) not in (2, 3, 4) or IS_WINDOWS or IS_APPLE or frame.unit.is_exported:
        return by_library()
    high, low = base, None
    for _ in range(int(exponent.detail) - 1):
        product = real("fmul", high, base)
        lost = frame.intrinsic("fma", high, base, real("fneg", product))
        high, low = product, frame.intrinsic("fma", low, base, lost) if low else lost
    assert low is not None
    power = high
    if exponent.detail > 2:
        power = frame.intrinsic("copysign", real("fadd", high, low), high)
        low = real("fadd", real("fsub", high, power), low)
    size = frame.intrinsic("fabs", power)
    is_not_tiny = frame.either(frame.compare("gt", size, 2.0**-256), frame.compare("eq", base, 0))
    is_in_range = frame.both(is_not_tiny, frame.compare("lt", size, 2.0**256))
    is_clear = frame.compare("eq", frame.intrinsic("fma", low, 0.5 / 0.475, power), power)
    is_theirs = frame.both(is_in_range, is_clear)
    return frame.cases(Case(is_theirs, lambda: Real(power)), Case(None, by_library))


def _on_floats(frame: Frame, function: Operator, a: Op, b: Op) -> Value | None:
    if function in _PLAIN:
        return Real(frame.emit(f"f{_PLAIN[function]}", REAL, a, b))
    if function is operator.pow:
        return _float_power(frame, a, b)
    if function not in _DIVISIONS:
        return None
    is_zero = FALSE if ir.known(b) else frame.compare("eq", b, 0)
    raise_as_python(frame, is_zero, ZeroDivisionError, function, Static(1.0), Static(0.0))
    if function is operator.truediv:
        return Real(frame.emit("fdiv", REAL, a, b))
    floored = frame.inline(prelude.floored, Real(a), Real(b), Real(c_math(frame, "fmod", a, b)))
    assert isinstance(floored, Group)
    quotient, remainder = (as_real(frame, each) for each in floored.items)
    nearest = frame.intrinsic("floor", quotient)
    rounds_up = frame.compare("gt", frame.emit("fsub", REAL, quotient, nearest), 0.5)
    nearest = frame.select(rounds_up, frame.emit("fadd", REAL, nearest, 1.0), nearest)
    return _pick(function, Real(nearest), Real(remainder))


def compare(frame: Frame, predicate: str, left: Value, right: Value) -> Op:
    """Exactly, as Python does. Rounding an integer can only mislead by making the two equal."""
    a, b = concrete(left), concrete(right)
    if not (isinstance(a, Real | Mixed) or isinstance(b, Real | Mixed)):
        return frame.compare(predicate, whole(frame, left), whole(frame, right))
    x, y = as_real(frame, left), as_real(frame, right)
    rounded = frame.compare(predicate, x, y)
    is_settled = any(
        abs(each.detail) < EXACT_IN_A_FLOAT for each in (x, y) if each.name == "constant"
    )
    if is_settled or type(a) is type(b) is Real:
        return rounded

    def exactly() -> Value:
        sides = [
            frame.split(each, lambda own: to_integer(frame, int, own, "trunc", 1 << 65))
            for each in (a, b)
        ]
        return flag(frame.compare(predicate, *(whole(frame, each) for each in sides)))

    is_large = frame.compare("ge", frame.intrinsic("fabs", x), EXACT_IN_A_FLOAT)
    is_unsure = frame.both(frame.compare("eq", x, y), frame.both(is_large, is_finite(frame, x)))
    return frame.truth(
        frame.cases(Case(is_unsure, exactly, is_rare=True), Case(None, lambda: Flag(rounded)))
    )


def to_integer(
    frame: Frame, function: Operator, value: Value, how: str, reach: int = -LOWEST
) -> Value:
    """`int`, `round`, `math.floor` and their kin."""
    if isinstance(value, Mixed | Either):
        return frame.split(value, lambda own: to_integer(frame, function, own, how))
    number = concrete(value)
    if not isinstance(number, Real):
        return Int(whole(frame, value))
    rounded = number.reg if how == "trunc" else frame.intrinsic(how, number.reg)
    fits = frame.both(frame.compare("ge", rounded, -reach), frame.compare("lt", rounded, reach))
    if frame.unit.is_exported:  # which knows only one class for each site
        with frame.when(frame.negate(fits), is_rare=True):
            is_nan = frame.compare("ne", rounded, rounded)
            raise_as_python(frame, is_nan, None, function, Static(math.nan))
            is_infinite = frame.negate(is_finite(frame, rounded))
            raise_as_python(frame, is_infinite, None, function, Static(math.inf))
    raise_as_python(frame, frame.negate(fits), None, function, number)
    if reach == -LOWEST:
        return Int(frame.emit("to_int", INT, rounded, bounds=(LOWEST, HIGHEST)))
    eighth = frame.emit("fmul", REAL, rounded, 0.125)  # of a large float, which is a multiple of 8
    is_small = frame.compare("lt", frame.intrinsic("fabs", rounded), 2.0**62)
    part = frame.emit(
        "to_int", INT, frame.select(is_small, rounded, eighth), bounds=(LOWEST, HIGHEST)
    )
    return Int(frame.select(is_small, part, frame.exactly("mul", part, 8)))
