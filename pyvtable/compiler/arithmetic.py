"""Operators on numbers, with Python's results and Python's exceptions."""

import math
import operator
from collections.abc import Callable
from dataclasses import replace
from typing import Any

from pyvtable.compiler import prelude
from pyvtable.compiler.emit import FALSE, Reg, integer, real
from pyvtable.compiler.failures import as_python_would
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.jit import c_symbol
from pyvtable.compiler.values import (
    ALL_ONES,
    HIGHEST,
    LOWEST,
    Flag,
    Group,
    Int,
    Real,
    Static,
    Value,
    concrete,
)

Operator = Callable[..., Any]
EXACT_IN_A_FLOAT = 1 << 53
TOO_WIDE = OverflowError("the result does not fit 64 bits, as compiled code's integers must.")

COMPARISONS: dict[Operator, str] = {
    getattr(operator, name): name for name in ("lt", "le", "gt", "ge", "eq", "ne")
}
_PLAIN: dict[Operator, str] = {operator.add: "add", operator.sub: "sub", operator.mul: "mul"}
_BITWISE: dict[Operator, str] = {operator.and_: "and", operator.or_: "or", operator.xor: "xor"}


def is_number(value: Value) -> bool:
    constant = value.value if isinstance(value, Static) else None
    return isinstance(value, Flag | Int | Real) or isinstance(constant, int | float)


def whole(frame: Frame, value: Value, purpose: str = "") -> Int:
    number = concrete(value)
    if isinstance(number, Int | Flag):
        return frame.as_int(number)
    if isinstance(number, Static) and isinstance(number.value, int):
        frame.refuse(f"{number} does not fit 64 bits. Use a float, or a smaller number.")
    remedy = " Convert it with int() or round()." if isinstance(number, Real) else ""
    frame.refuse(f"expected an integer{purpose}, got {value}.{remedy}")


def raise_as_python(
    frame: Frame, flag: Reg, function: Operator, *values: Value, otherwise: BaseException = TOO_WIDE
) -> None:
    frame.fail_if(flag, as_python_would(function, otherwise), *values)


def intrinsic(frame: Frame, name: str, *arguments: Reg) -> Reg:
    type = arguments[0].type
    return frame.external(type, f"llvm.{name}.{type.replace('double', 'f64')}", arguments)


def c_math(frame: Frame, name: str, *arguments: Reg, result: str = "double") -> Reg:
    return frame.external(result, c_symbol(name), arguments, "memory(none) willreturn")


def is_finite(frame: Frame, number: Reg) -> Reg:
    return frame.compare("olt", intrinsic(frame, "fabs", number), real(math.inf))


def binary(frame: Frame, function: Operator, left: Value, right: Value) -> Value | None:
    """None if numbers have no such operator."""
    if function in COMPARISONS:
        return Flag(compare(frame, COMPARISONS[function], left, right))
    a, b = concrete(left), concrete(right)
    if function in _BITWISE and isinstance(a, Flag) and isinstance(b, Flag):
        return Flag(frame.op(_BITWISE[function], a.reg, b.reg))
    if function is operator.mod and right == Static(1 << 64) and not isinstance(a, Real):
        return _on_integers(
            frame, operator.and_, whole(frame, left), whole(frame, Static(ALL_ONES))
        )
    has_negative_power = function is operator.pow and isinstance(b, Int) and b.high < 0
    if isinstance(a, Real) or isinstance(b, Real) or has_negative_power:
        return _on_floats(frame, function, Real(frame.as_real(left)), Real(frame.as_real(right)))
    return _on_integers(frame, function, whole(frame, left), whole(frame, right))


def unary(frame: Frame, function: Operator, value: Value) -> Value | None:
    if isinstance(value, Real):
        negated = Real(frame.assign("double", f"fneg {value.reg}"))
        return negated if function is operator.neg else value if function is operator.pos else None
    number = whole(frame, value)
    if function is operator.pos:
        return number
    if function is operator.invert:
        return _bounded(
            frame.op("xor", number.reg, -1), [~number.low, ~number.high], number.unsigned
        )
    if number.unsigned:
        frame.refuse("a u64 has no negative. Convert it with int() first.")
    return _bounded(frame.op("sub", integer(0), number.reg), [-number.low, -number.high], False)


def _bounded(reg: Reg, bounds: list[int], unsigned: bool) -> Int:
    low, high = min(bounds), max(bounds)
    if unsigned:
        return Int(reg, *((low, high) if low >= 0 and high <= ALL_ONES else (0, ALL_ONES)), True)
    if low >= LOWEST and high <= HIGHEST:
        return Int(reg, low, high)
    return Int(reg, 0 if low >= 0 else LOWEST)


def _unsigned(frame: Frame, a: Int, b: Int) -> bool:
    unsigned = a.unsigned or b.unsigned
    if unsigned and min(a.low, b.low) < 0:
        frame.refuse(
            "this mixes a u64 with a signed integer, and no 64-bit type holds both. "
            "Convert the u64 "
            "with int(), or the other with `& 0xFFFF_FFFF_FFFF_FFFF`."
        )
    return unsigned


def _on_integers(frame: Frame, function: Operator, a: Int, b: Int) -> Value | None:
    if function in (operator.lshift, operator.rshift):
        return _shift(frame, function, a, b)
    if function is operator.and_:  # a mask makes anything non-negative
        masks = [each.high for each in (a, b) if each.low >= 0]
        bounds = [0, min(masks)] if masks else [LOWEST, HIGHEST]
        return _bounded(frame.op("and", a.reg, b.reg), bounds, a.unsigned or b.unsigned)
    if function is operator.pow:
        negative = ValueError(
            "a negative power of an integer is a float. Convert the base with float()."
        )
        raise_as_python(frame, _is_negative(frame, b), function, a, b, otherwise=negative)
        power = whole(frame, frame.unit.call(frame, prelude.power, [a, b]))
        return _bounded(power.reg, [min(a.low, 0), ALL_ONES], a.unsigned)
    unsigned = _unsigned(frame, a, b)
    if function in _PLAIN:
        corners = [function(x, y) for x in (a.low, a.high) for y in (b.low, b.high)]
        result = _bounded(frame.op(_PLAIN[function], a.reg, b.reg), corners, unsigned)
        return replace(result, borrow=_is_below_zero(frame, function, a, b)) if unsigned else result
    if function in _BITWISE:
        ones = (1 << max(a.high, b.high).bit_length()) - 1
        bounds = [0, ones] if min(a.low, b.low) >= 0 else [LOWEST, HIGHEST]
        return _bounded(frame.op(_BITWISE[function], a.reg, b.reg), bounds, unsigned)
    if function not in (operator.truediv, operator.floordiv, operator.mod, divmod):
        return None
    raise_as_python(frame, frame.compare("eq", b.reg, 0), function, a, b)
    _require_no_borrow(frame, a, b)
    if function is operator.truediv:
        return _true_quotient(frame, a, b)
    return _pick(function, *_divide(frame, a, b, unsigned))


def _is_below_zero(frame: Frame, function: Operator, a: Int, b: Int) -> Reg:
    if function is operator.mul:
        has_zero = frame.op("or", frame.compare("eq", a.reg, 0), frame.compare("eq", b.reg, 0))
        return frame.select(has_zero, FALSE, frame.op("xor", a.borrow, b.borrow))
    if function is operator.add and a.borrow == b.borrow == FALSE:
        return FALSE
    exact = frame.op(_PLAIN[function], _as_wide_integer(frame, a), _as_wide_integer(frame, b))
    return frame.compare("slt", exact, 0)


def _require_no_borrow(frame: Frame, *numbers: Int) -> None:
    for number in numbers:
        if number.borrow != FALSE:
            frame.fail_if(
                number.borrow,
                OverflowError,
                "this u64 has gone below zero. Convert it with int() before subtracting.",
            )


def _pick(function: Operator, quotient: Value, remainder: Value) -> Value:
    both = Group((quotient, remainder))
    return both if function is divmod else remainder if function is operator.mod else quotient


def _is_negative(frame: Frame, number: Int) -> Reg:
    return number.borrow if number.unsigned else frame.compare("slt", number.reg, 0)


def _divide(frame: Frame, a: Int, b: Int, unsigned: bool) -> tuple[Int, Int]:
    if b.low == b.high and b.reg == integer(b.low) and b.low > 0 and b.low.bit_count() == 1:
        quotient = frame.op("lshr" if unsigned else "ashr", a.reg, b.low.bit_length() - 1)
        remainder = frame.op("and", a.reg, b.low - 1)
    elif unsigned:
        quotient, remainder = frame.op("udiv", a.reg, b.reg), frame.op("urem", a.reg, b.reg)
    else:
        flips = frame.compare("eq", b.reg, -1)  # the processor traps on LOWEST / -1
        divisor = frame.select(flips, integer(1), b.reg)
        dividend = frame.select(flips, frame.op("sub", integer(0), a.reg), a.reg)
        quotient, remainder = (
            frame.op("sdiv", dividend, divisor),
            frame.op("srem", dividend, divisor),
        )
        signs_differ = frame.compare("slt", frame.op("xor", remainder, divisor), 0)
        rounded_up = frame.op("and", frame.compare("ne", remainder, 0), signs_differ)
        quotient = frame.op("sub", quotient, frame.cast("zext", rounded_up, "i64"))
        remainder = frame.op("add", remainder, frame.select(rounded_up, divisor, 0))
    reach = [0, a.low, a.high] + ([-a.low, -a.high] if b.low < 0 else [])
    return _bounded(quotient, reach, unsigned), _bounded(remainder, [0, b.low, b.high], unsigned)


def _fits_a_float(number: Int) -> bool:
    return number.low >= -EXACT_IN_A_FLOAT and number.high <= EXACT_IN_A_FLOAT


def magnitude(frame: Frame, number: Int) -> Int:
    flipped = frame.op("sub", integer(0), number.reg)
    reg = frame.select(_is_negative(frame, number), flipped, number.reg)
    return _bounded(reg, [0, abs(number.low), abs(number.high)], number.unsigned)


def _true_quotient(frame: Frame, a: Int, b: Int) -> Real:
    quotient = frame.op("fdiv", frame.as_real(a), frame.as_real(b))
    if _fits_a_float(a) and _fits_a_float(b):
        return Real(quotient)
    result, sizes = frame.reserve(8), [magnitude(frame, each) for each in (a, b)]
    frame.store(quotient, result)
    both = frame.op("or", sizes[0].reg, sizes[1].reg)
    with frame.when(frame.compare("uge", both, EXACT_IN_A_FLOAT), rarely=True):
        exact = frame.as_real(frame.unit.call(frame, prelude.quotient, sizes))
        frame.store(intrinsic(frame, "copysign", exact, quotient), result)
    return Real(frame.load("double", result))


def _shift(frame: Frame, function: Operator, a: Int, count: Int) -> Int:
    raise_as_python(frame, _is_negative(frame, count), function, a, count)
    beyond = frame.compare("ugt", count.reg, 63)
    steps = frame.select(beyond, integer(63), count.reg)
    fewest, most = (min(max(each, 0), 64) for each in (count.low, count.high))
    corners = [function(x, y) for x in (a.low, a.high) for y in (fewest, most)]
    if function is operator.lshift:
        lost = frame.op("and", beyond, frame.compare("ne", a.reg, 0))
        frame.fail_if(lost, OverflowError, str(TOO_WIDE))
        return _bounded(frame.op("shl", a.reg, steps), corners, a.unsigned)
    if a.unsigned:
        _require_no_borrow(frame, a)
        return _bounded(
            frame.select(beyond, integer(0), frame.op("lshr", a.reg, steps)), corners, True
        )
    return _bounded(frame.op("ashr", a.reg, steps), corners, False)


def _on_floats(frame: Frame, function: Operator, a: Real, b: Real) -> Value | None:
    if function in _PLAIN:
        return Real(frame.op(f"f{_PLAIN[function]}", a.reg, b.reg))
    if function is operator.pow:
        return checked_math(frame, function, c_math(frame, "pow", a.reg, b.reg), a, b)
    if function not in (operator.truediv, operator.floordiv, operator.mod, divmod):
        return None
    raise_as_python(frame, frame.compare("oeq", b.reg, 0), function, a, b)
    if function is operator.truediv:
        return Real(frame.op("fdiv", a.reg, b.reg))
    truncated = Real(c_math(frame, "fmod", a.reg, b.reg))
    floored = frame.unit.call(frame, prelude.floored, [a, b, truncated])
    assert isinstance(floored, Group)
    quotient, remainder = map(frame.as_real, floored.items)
    nearest = intrinsic(frame, "floor", quotient)
    rounds_up = frame.compare("ogt", frame.op("fsub", quotient, nearest), real(0.5))
    return _pick(
        function,
        Real(frame.select(rounds_up, frame.op("fadd", nearest, 1), nearest)),
        Real(remainder),
    )


def checked_math(frame: Frame, function: Operator, result: Reg, *arguments: Value) -> Real:
    """Python raises where C makes a NaN from numbers, or an infinity from finite ones."""
    with frame.when(frame.negate(is_finite(frame, result)), rarely=True):
        made_nan, made_infinity = (
            frame.compare("uno", result, result),
            frame.compare("ord", result, result),
        )
        for argument in map(frame.as_real, arguments):
            made_nan = frame.op("and", made_nan, frame.compare("ord", argument, argument))
            made_infinity = frame.op("and", made_infinity, is_finite(frame, argument))
        complex_result = ValueError(
            "the result is complex, and compiled code has only real numbers."
        )
        is_error = frame.op("or", made_nan, made_infinity)
        raise_as_python(frame, is_error, function, *arguments, otherwise=complex_result)
    return Real(result)


def compare(frame: Frame, name: str, left: Value, right: Value) -> Reg:
    a, b = concrete(left), concrete(right)
    if not (isinstance(a, Real) or isinstance(b, Real)):
        a, b = whole(frame, left), whole(frame, right)
        sign = "u" if _unsigned(frame, a, b) else "s"
        regs = [a.reg, b.reg]
        if not a.borrow == b.borrow == FALSE:
            sign, regs = "s", [_as_wide_integer(frame, a), _as_wide_integer(frame, b)]
        return frame.compare(name if name in ("eq", "ne") else sign + name, *regs)
    x, y = frame.as_real(left), frame.as_real(right)
    rounded = frame.compare("une" if name == "ne" else f"o{name}", x, y)
    if all(_fits_a_float(each) for each in (a, b) if isinstance(each, Int)):
        return rounded
    # Python compares exactly. Rounding the integer can only mislead by making the two equal.
    wide = [_as_wide_integer(frame, each) for each in (a, b)]
    exact = frame.compare(name if name in ("eq", "ne") else f"s{name}", *wide)
    return frame.select(frame.compare("oeq", x, y), exact, rounded)


def _as_wide_integer(frame: Frame, number: Value) -> Reg:
    if isinstance(number, Int):
        signed = frame.cast("sext", number.reg, "i128")
        if not number.unsigned:
            return signed
        wide = frame.cast("zext", number.reg, "i128")
        return frame.select(number.borrow, frame.op("sub", wide, 1 << 64), wide)
    quarter = frame.op("fmul", frame.as_real(number), real(0.25))
    is_large = frame.compare("oge", intrinsic(frame, "fabs", quarter), real(2.0**60))
    small, large = (
        frame.cast("sext", frame.external("i64", "llvm.fptosi.sat.i64.f64", [each]), "i128")
        for each in (frame.as_real(number), quarter)
    )
    return frame.select(is_large, frame.op("shl", large, 2), small)


def to_integer(frame: Frame, function: Operator, value: Value, rounding: str) -> Int:
    """`int`, `round`, `math.floor` and their kin."""
    if not isinstance(value, Real):
        number = whole(frame, value)
        if number.unsigned and function is int:
            frame.fail_if(
                frame.op("xor", frame.compare("slt", number.reg, 0), number.borrow),
                OverflowError,
                "int() of this u64 does not fit a signed 64-bit integer.",
            )
            return Int(
                number.reg, 0 if number.borrow == FALSE else LOWEST, min(number.high, HIGHEST)
            )
        return number
    rounded = intrinsic(frame, rounding, value.reg)
    outside = frame.op(
        "or", frame.compare("ult", rounded, LOWEST), frame.compare("uge", rounded, -LOWEST)
    )
    raise_as_python(frame, outside, function, value)
    return Int(frame.cast("fptosi", rounded, "i64"))
