"""The `math` module and the numeric builtins."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from pyvtable.compiler import arithmetic, prelude
from pyvtable.compiler.arithmetic import (
    c_math,
    checked_math,
    intrinsic,
    is_finite,
    raise_as_python,
    whole,
)
from pyvtable.compiler.emit import integer, real
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.jit import c_symbol
from pyvtable.compiler.values import Flag, Group, Int, Real, Value, concrete

Handler = Callable[..., Value]  # takes the frame, then the call's arguments

# CPython takes these from the C library too, so the results are the same to the last bit.
_OF_ONE = (
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh exp exp2 expm1 log1p log2 log10 "
    "cbrt erf erfc"
)
_OF_TWO = "atan2 pow fmod remainder"


def _of_one(function: Any, frame: Frame, x: Value, /) -> Value:
    return checked_math(frame, function, c_math(frame, function.__name__, frame.as_real(x)), x)


def _of_two(function: Any, frame: Frame, x: Value, y: Value, /) -> Value:
    result = c_math(frame, function.__name__, frame.as_real(x), frame.as_real(y))
    return checked_math(frame, function, result, x, y)


def _sqrt(frame: Frame, x: Value, /) -> Value:
    number = frame.as_real(x)
    raise_as_python(frame, frame.compare("olt", number, 0), math.sqrt, x)
    return Real(intrinsic(frame, "sqrt", number))


def _log(frame: Frame, x: Value, base: Value | None = None, /) -> Any:
    natural = _of_one(math.log, frame, x)
    if base is None:
        return natural
    return arithmetic.binary(frame, operator.truediv, natural, _of_one(math.log, frame, base))


def _ldexp(frame: Frame, x: Value, exponent: Value, /) -> Value:
    power = intrinsic(frame, "smax", whole(frame, exponent).reg, integer(-9999))
    power = frame.cast("trunc", intrinsic(frame, "smin", power, integer(9999)), "i32")
    return checked_math(
        frame, math.ldexp, c_math(frame, "ldexp", frame.as_real(x), power), x, exponent
    )


def _frexp(frame: Frame, x: Value, /) -> Value:
    exponent = frame.reserve(4)
    arguments = [frame.as_real(x), exponent]
    mantissa = frame.external("double", c_symbol("frexp"), arguments, "memory(argmem: write)")
    return Group(
        (Real(mantissa), Int(frame.cast("sext", frame.load("i32", exponent), "i64"), -9999, 9999))
    )


def _rounding(function: Any, how: str, frame: Frame, x: Value, /) -> Value:
    return arithmetic.to_integer(frame, function, concrete(x), how)


def _abs(frame: Frame, x: Value, /) -> Value:
    if isinstance(concrete(x), Real):
        return Real(intrinsic(frame, "fabs", frame.as_real(x)))
    return arithmetic.magnitude(frame, whole(frame, x))


def _extreme(beats: str, frame: Frame, first: Value, /, *others: Value) -> Value:
    if not others:
        group = concrete(first)
        if not isinstance(group, Group) or not group.items:
            frame.refuse("min and max take numbers, or a tuple of them. Use a loop for an array.")
        first, others = group.items[0], group.items[1:]
    for other in others:
        first = frame.choose(arithmetic.compare(frame, beats, other, first), other, first)
    return first


def _operator(function: Any, frame: Frame, x: Value, y: Value, /) -> Any:
    return arithmetic.binary(frame, function, x, y)


def _distance(frame: Frame, start: Value, end: Value, /) -> Value:
    p, q = concrete(start), concrete(end)
    if not (isinstance(p, Group) and isinstance(q, Group) and len(p.items) == len(q.items)):
        frame.refuse("math.dist takes two tuples of one length.")
    pairs = zip(p.items, q.items, strict=True)
    steps = [Real(frame.op("fsub", frame.as_real(a), frame.as_real(b))) for a, b in pairs]
    return frame.unit.call(frame, prelude.hypot, steps)


HANDLERS: dict[object, Handler] = {
    **{getattr(math, n): functools.partial(_of_one, getattr(math, n)) for n in _OF_ONE.split()},
    **{getattr(math, n): functools.partial(_of_two, getattr(math, n)) for n in _OF_TWO.split()},
    math.sqrt: _sqrt,
    math.log: _log,
    math.ldexp: _ldexp,
    math.frexp: _frexp,
    math.dist: _distance,
    math.fabs: lambda frame, x, /: Real(intrinsic(frame, "fabs", frame.as_real(x))),
    math.copysign: lambda frame, x, y, /: Real(
        intrinsic(frame, "copysign", frame.as_real(x), frame.as_real(y))
    ),
    math.isnan: lambda frame, x, /: Flag(frame.compare("uno", frame.as_real(x), 0)),
    math.isinf: lambda frame, x, /: Flag(
        frame.compare("oeq", intrinsic(frame, "fabs", frame.as_real(x)), real(math.inf))
    ),
    math.isfinite: lambda frame, x, /: Flag(is_finite(frame, frame.as_real(x))),
    math.floor: functools.partial(_rounding, math.floor, "floor"),
    math.ceil: functools.partial(_rounding, math.ceil, "ceil"),
    math.trunc: functools.partial(_rounding, math.trunc, "trunc"),
    int: functools.partial(_rounding, int, "trunc"),
    round: functools.partial(_rounding, round, "rint"),
    float: lambda frame, x, /: Real(frame.as_real(x)),
    abs: _abs,
    min: functools.partial(_extreme, "lt"),
    max: functools.partial(_extreme, "gt"),
    pow: functools.partial(_operator, operator.pow),
    divmod: functools.partial(_operator, divmod),
}

IN_PRELUDE = {
    getattr(math, name): getattr(prelude, name)
    for name in ("hypot", "isclose", "gcd", "isqrt", "degrees", "radians", "modf")
}
