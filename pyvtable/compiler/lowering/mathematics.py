"""The `math` module and the numeric builtins."""

import functools
import math
import operator
from collections.abc import Callable
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, INT, REAL, Op
from pyvtable.compiler.lowering import prelude, text
from pyvtable.compiler.lowering.arithmetic import (
    as_real,
    c_math,
    checked_math,
    in_64_bits,
    is_finite,
    raise_as_python,
    to_integer,
    whole,
)
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.members import special
from pyvtable.compiler.lowering.operators import unary
from pyvtable.compiler.lowering.values import (
    NONE,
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
)
from pyvtable.errors import BAD_VALUE
from pyvtable.types.scalars import F64, I64
from pyvtable.types.wrapping import integer_type, wrap

Handler = Callable[..., Value]  # takes the frame, then the call's arguments

# CPython takes these from the C library too, so the results are the same to the last bit.
_OF_ONE = (
    "sin cos tan asin acos atan sinh cosh tanh asinh acosh atanh "
    "exp exp2 expm1 log1p log2 log10 cbrt erf erfc"
)
_OF_TWO = "atan2 pow fmod remainder"
_SMALLEST_NORMAL = 2.0**-1022


def _reals(frame: Frame, *values: Value) -> list[Real]:
    return [Real(as_real(frame, each)) for each in values]


def _of_one(function: Any, frame: Frame, x: Value, /) -> Value:
    return checked_math(frame, function, c_math(frame, function.__name__, as_real(frame, x)), x)


def _of_two(function: Any, frame: Frame, x: Value, y: Value, /) -> Value:
    return checked_math(
        frame,
        function,
        c_math(frame, function.__name__, as_real(frame, x), as_real(frame, y)),
        x,
        y,
    )


def _in_prelude(function: Any, frame: Frame, x: Value, /) -> Value:
    return frame.inline(getattr(prelude, function.__name__), *_reals(frame, x))


def _gamma(function: Any, frame: Frame, x: Value, /) -> Value:
    return checked_math(frame, function, as_real(frame, _in_prelude(function, frame, x)), x)


def _sqrt(frame: Frame, x: Value, /) -> Value:
    number = as_real(frame, x)
    raise_as_python(frame, frame.compare("lt", number, 0), ValueError, math.sqrt, Real(number))
    return Real(frame.intrinsic("sqrt", number))


def _log(frame: Frame, x: Value, base: Value | None = None, /) -> Value:
    natural = _of_one(math.log, frame, x)
    return (
        natural
        if base is None
        else frame.binary(operator.truediv, natural, _of_one(math.log, frame, base))
    )


def _clamped(frame: Frame, value: Value, reach: int) -> Op:
    return frame.exactly("min", frame.exactly("max", whole(frame, value), -reach), reach)


def _ldexp(frame: Frame, x: Value, exponent: Value, /) -> Value:
    result = c_math(frame, "ldexp", as_real(frame, x), _clamped(frame, exponent, 9999))
    return checked_math(frame, math.ldexp, result, x, exponent)


def _frexp(frame: Frame, x: Value, /) -> Value:
    exponent = frame.reserve(4)
    mantissa = frame.routine("c.frexp", REAL, as_real(frame, x), exponent)
    # C leaves the exponent of an infinity or a NaN unspecified.
    power = frame.select(is_finite(frame, mantissa), frame.load("i", exponent), 0)
    return Group((Real(mantissa), Int(power)))


def _hypot(frame: Frame, *coordinates: Value) -> Value:
    return frame.inline(prelude.hypot, Group(tuple(_reals(frame, *coordinates))))


def _distance(frame: Frame, start: Value, end: Value, /) -> Value:
    p, q = concrete(start), concrete(end)
    if not (isinstance(p, Group) and isinstance(q, Group) and len(p.items) == len(q.items)):
        frame.refuse("math.dist takes two tuples of one length.")
    pairs = zip(_reals(frame, *p.items), _reals(frame, *q.items), strict=True)
    return _hypot(frame, *(frame.binary(operator.sub, *pair) for pair in pairs))


def _is_close(
    frame: Frame, a: Value, b: Value, *, rel_tol: Value | None = None, abs_tol: Value | None = None
) -> Value:
    return frame.inline(
        prelude.isclose, *_reals(frame, a, b, rel_tol or Static(1e-9), abs_tol or Static(0.0))
    )


def _size(frame: Frame, x: Value) -> Op:
    return frame.intrinsic("fabs", as_real(frame, x))


def _is_normal(frame: Frame, x: Value, /) -> Value:
    return Flag(
        frame.both(
            frame.compare("ge", _size(frame, x), _SMALLEST_NORMAL),
            is_finite(frame, as_real(frame, x)),
        )
    )


def _is_subnormal(frame: Frame, x: Value, /) -> Value:
    size = _size(frame, x)
    return Flag(
        frame.both(frame.compare("lt", size, _SMALLEST_NORMAL), frame.compare("gt", size, 0))
    )


def _fma(frame: Frame, x: Value, y: Value, z: Value, /) -> Value:
    result = frame.intrinsic("fma", *(each.reg for each in _reals(frame, x, y, z)))
    return checked_math(frame, vars(math)["fma"], result, x, y, z)


# Integers.


def _natural(frame: Frame, function: Any, *values: Value) -> list[Int]:
    numbers = [Int(whole(frame, each)) for each in values]
    for number in numbers:
        raise_as_python(frame, frame.compare("lt", number.reg, 0), ValueError, function, *numbers)
    return [Int(in_64_bits(frame, each.reg, (0, ALL_ONES))) for each in numbers]


def _permutations(function: Any, frame: Frame, n: Value, k: Value = NONE, /) -> Value:
    numbers = _natural(frame, function, *([n] if k == NONE else [n, k]))
    return frame.inline(prelude.permutations, numbers[0], numbers[-1])


def _over_all(pairwise: Any, first: int, frame: Frame, /, *numbers: Value) -> Value:
    given = [Static(first), *numbers] if len(numbers) < 2 else numbers
    sizes: list[Value] = [Int(frame.exactly("abs", whole(frame, each))) for each in given]
    return functools.reduce(functools.partial(frame.inline, pairwise), sizes)


def _bit_count(frame: Frame, number: Value, /) -> Value:
    bits = in_64_bits(frame, frame.exactly("abs", whole(frame, number)), (0, ALL_ONES))
    return Int(frame.emit("ones", INT, bits, bounds=(0, 64)))


def _bit_length(frame: Frame, number: Value, /) -> Value:
    bits = in_64_bits(frame, frame.exactly("abs", whole(frame, number)), (0, ALL_ONES))
    return Int(frame.emit("digits", INT, bits, bounds=(0, 64)))


def _power(frame: Frame, base: Value, exp: Value, mod: Value = NONE) -> Value:
    if mod == NONE:
        return frame.binary(operator.pow, base, exp)
    numbers = [whole(frame, each) for each in (base, exp, mod)]
    return frame.inline(
        prelude.modular_power, *map(Int, numbers), Int(frame.exactly("abs", numbers[2]))
    )


def _wrap(frame: Frame, kind: Value, value: Value, /) -> Value:
    try:
        bounds = ir.bounds_of(integer_type(getattr(kind, "value", kind)).code)
    except BAD_VALUE as error:
        frame.refuse(str(error))
    return Int(frame.emit("wrap", INT, whole(frame, value), detail=bounds))


# Conversions.


def _converted(function: Any, how: str, frame: Frame, x: Value, /) -> Value:
    def convert(method: Value | None, own: Value) -> Value:
        if method is not None:
            return frame.call(method, [])
        if text.is_text(own):
            return text.run(frame, deferred(function, own), F64 if function is float else I64)
        return (
            Real(as_real(frame, own))
            if function is float
            else to_integer(frame, function, own, how)
        )

    return special(frame, x, f"__{function.__name__}__", convert)


def _round(frame: Frame, number: Value, ndigits: Value = NONE) -> Value:
    if isinstance(number, Mixed | Either):
        return frame.split(number, lambda own: _round(frame, own, ndigits))
    if ndigits == NONE:
        return _converted(round, "rint", frame, number)
    if not isinstance(concrete(number), Real):
        return frame.inline(
            prelude.round_integer, Int(whole(frame, number)), Int(_clamped(frame, ndigits, 999))
        )
    rounded = frame.routine(
        "pv_round_to", REAL, as_real(frame, number), _clamped(frame, ndigits, 999), memory="none"
    )
    return checked_math(frame, round, rounded, number, ndigits)


def _scaled(factor: float, frame: Frame, x: Value, /) -> Value:
    return Real(frame.emit("fmul", REAL, as_real(frame, x), factor))


def _unchecked(name: str, frame: Frame, x: Value, y: Value, /) -> Value:
    return Real(c_math(frame, name, as_real(frame, x), as_real(frame, y)))


_IN_MATH: dict[str, Handler] = {
    **{name: functools.partial(_of_one, getattr(math, name)) for name in _OF_ONE.split()},
    **{name: functools.partial(_of_two, getattr(math, name)) for name in _OF_TWO.split()},
    **{name: functools.partial(_unchecked, name) for name in ("nextafter", "fmax", "fmin")},
    **{name: functools.partial(_in_prelude, getattr(math, name)) for name in ("modf", "ulp")},
    **{name: functools.partial(_gamma, getattr(math, name)) for name in ("gamma", "lgamma")},
    **{
        name: functools.partial(_converted, getattr(math, name), name)
        for name in ("floor", "ceil", "trunc")
    },
    "sqrt": _sqrt,
    "log": _log,
    "ldexp": _ldexp,
    "frexp": _frexp,
    "hypot": _hypot,
    "dist": _distance,
    "isclose": _is_close,
    "isnormal": _is_normal,
    "issubnormal": _is_subnormal,
    "fma": _fma,
    "degrees": functools.partial(_scaled, 180.0 / math.pi),
    "radians": functools.partial(_scaled, math.pi / 180.0),
    "fabs": lambda frame, x, /: Real(_size(frame, x)),
    "copysign": lambda frame, x, y, /: Real(
        frame.intrinsic("copysign", as_real(frame, x), as_real(frame, y))
    ),
    "signbit": lambda frame, x, /: Flag(
        frame.compare("lt", frame.intrinsic("copysign", 1.0, as_real(frame, x)), 0)
    ),
    "isnan": lambda frame, x, /: Flag(frame.compare("ne", as_real(frame, x), as_real(frame, x))),
    "isinf": lambda frame, x, /: Flag(frame.compare("eq", _size(frame, x), math.inf)),
    "isfinite": lambda frame, x, /: Flag(is_finite(frame, as_real(frame, x))),
    "isqrt": lambda frame, n, /: frame.inline(prelude.isqrt, *_natural(frame, math.isqrt, n)),
    "comb": lambda frame, n, k, /: frame.inline(
        prelude.combinations, *_natural(frame, math.comb, n, k)
    ),
    "perm": functools.partial(_permutations, math.perm),
    "factorial": lambda frame, n, /: _permutations(math.factorial, frame, n),
    "gcd": functools.partial(_over_all, prelude.gcd, 0),
    "lcm": functools.partial(_over_all, prelude.lcm, 1),
}

HANDLERS: dict[object, Handler] = {
    **{getattr(math, name): handler for name, handler in _IN_MATH.items() if hasattr(math, name)},
    int: functools.partial(_converted, int, "trunc"),
    float: functools.partial(_converted, float, ""),
    round: _round,
    pow: _power,
    wrap: _wrap,
    abs: lambda frame, x, /: unary(frame, abs, x),
    divmod: lambda frame, x, y, /: frame.binary(divmod, x, y),
    int.bit_count: _bit_count,
    int.bit_length: _bit_length,
    float.is_integer: lambda frame, x, /: Flag(
        frame.compare("eq", c_math(frame, "fmod", as_real(frame, x), ir.constant(1.0)), 0)
    ),
}
