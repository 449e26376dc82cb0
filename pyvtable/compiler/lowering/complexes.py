"""Operators on complex numbers, with Python's results and Python's exceptions."""

import math
import operator
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import REAL, Op
from pyvtable.compiler.lowering import arithmetic, complex_prelude
from pyvtable.compiler.lowering.arithmetic import Operator, as_real, c_math, raise_as_python
from pyvtable.compiler.lowering.constants import fixed
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import (
    Bound,
    Complex,
    Group,
    Int,
    Real,
    Static,
    Value,
    concrete,
    flag,
    is_number,
)
from pyvtable.compiler.read.versions import COMPLEX_IS_AS_IN_C, COMPLEX_POWER_MULTIPLIES

ATTRIBUTES = ("real", "imag", "conjugate")
LARGEST_WHOLE_POWER = 100  # that Python works out by multiplying

_ZERO, _ONE = ir.constant(0.0), ir.constant(1.0)


def is_complex(value: Value) -> bool:
    return isinstance(concrete(value), Complex)


def takes(value: Value) -> bool:
    return is_number(value) or is_complex(value)


def _as_complex(frame: Frame, value: Value) -> Complex:
    own = concrete(value)
    return own if isinstance(own, Complex) else Complex(as_real(frame, value), _ZERO)


def _inline(frame: Frame, function: Any, *parts: Op | Value) -> Complex:
    given = (Real(each) if isinstance(each, Op) else each for each in parts)
    result = concrete(frame.inline(function, *given))
    assert isinstance(result, Group)
    return Complex(*(as_real(frame, each) for each in result.items))


def make(frame: Frame, real: Value = Static(0), imag: Value | None = None) -> Value:  # noqa: B008
    if imag is None:
        return _as_complex(frame, real)
    return Complex(as_real(frame, real), as_real(frame, imag))


def attribute(frame: Frame, value: Value, name: str) -> Value:
    """Every number has these."""
    if name == "conjugate":
        return Bound(name, value, Static(complex.conjugate))
    if isinstance(own := concrete(value), Complex):
        return Real(getattr(own, name))
    if isinstance(own, Real):
        return own if name == "real" else Static(0.0)
    return Int(arithmetic.whole(frame, value)) if name == "real" else Static(0)


def _conjugate(frame: Frame, value: Value, /) -> Value:
    if isinstance(own := concrete(value), Complex):
        return Complex(own.real, frame.emit("fneg", REAL, own.imag))
    return attribute(frame, value, "real")


def _is_zero(frame: Frame, z: Complex) -> Op:
    return frame.both(frame.compare("eq", z.real, 0), frame.compare("eq", z.imag, 0))


def _is_infinite(frame: Frame, x: Op) -> Op:
    return frame.compare("eq", frame.intrinsic("fabs", x), math.inf)


def unary(frame: Frame, function: Operator, value: Value) -> Value | None:
    """None if it has no such operator."""
    z = _as_complex(frame, value)
    if function is operator.neg:
        return Complex(frame.emit("fneg", REAL, z.real), frame.emit("fneg", REAL, z.imag))
    if function is not abs:
        return z if function is operator.pos else None
    size = c_math(frame, "hypot", z.real, z.imag)
    with frame.when(_is_infinite(frame, size), is_rare=True):
        was_finite = frame.both(*(arithmetic.is_finite(frame, x) for x in (z.real, z.imag)))
        raise_as_python(frame, was_finite, OverflowError, abs, Static(1.5e308 + 1.5e308j))
    return Real(size)


def binary(frame: Frame, function: Operator, left: Value, right: Value) -> Value | None:
    """The same. One of them may be a real number."""
    if function in (operator.eq, operator.ne):
        pairs = ([attribute(frame, x, name) for x in (left, right)] for name in ("real", "imag"))
        are_equal = frame.both(*(arithmetic.compare(frame, "eq", *each) for each in pairs))
        return flag(are_equal if function is operator.eq else frame.negate(are_equal))
    if function is operator.pow:
        exponent = _as_complex(frame, fixed(right, only_if_steady=True))
        return _power(frame, _as_complex(frame, left), exponent)
    if function not in (operator.add, operator.sub, operator.mul, operator.truediv):
        return None
    a, b, name = _as_complex(frame, left), _as_complex(frame, right), function.__name__
    if function is operator.truediv:
        examples = (Static(each) for each in (1j, 0j))
        raise_as_python(frame, _is_zero(frame, b), ZeroDivisionError, function, *examples)
    if COMPLEX_IS_AS_IN_C and not (is_complex(left) and is_complex(right)):
        return _with_a_real(frame, name, a, b, is_on_left=is_complex(right))
    if function in (operator.add, operator.sub):
        pairs_of_parts = (a.real, b.real), (a.imag, b.imag)
        return Complex(*(frame.emit(f"f{name}", REAL, *each) for each in pairs_of_parts))
    how = complex_prelude.product if function is operator.mul else complex_prelude.quotient
    return _inline(frame, how, a.real, a.imag, b.real, b.imag)


def _with_a_real(frame: Frame, name: str, a: Complex, b: Complex, is_on_left: bool) -> Complex:
    """Its imaginary part takes no part, where it would turn an infinity into a NaN."""
    if name == "truediv" and is_on_left:
        return _inline(frame, complex_prelude.quotient_of_real, a.real, b.real, b.imag)
    how, (x, z) = f"f{name.removeprefix('true')}", (a, b) if is_on_left else (b, a)
    real = frame.emit(how, REAL, a.real, b.real)
    if name in ("mul", "truediv"):
        return Complex(real, frame.emit(how, REAL, z.imag, x.real))
    return Complex(
        real, frame.emit("fneg", REAL, z.imag) if is_on_left and name == "sub" else z.imag
    )


def _power(frame: Frame, base: Complex, exponent: Complex) -> Value:
    def fail_as_zero(has_failed: Op) -> None:
        raise_as_python(frame, has_failed, ZeroDivisionError, pow, Static(0j), Static(-1))

    def by_multiplying() -> Value:
        count = frame.emit("to_int", ir.INT, size, bounds=(0, LARGEST_WHOLE_POWER))
        own = _inline(frame, complex_prelude.whole_power, base.real, base.imag, Int(count))

        def inverted() -> Value:
            fail_as_zero(_is_zero(frame, own))
            return _inline(frame, complex_prelude.quotient, _ONE, _ZERO, own.real, own.imag)

        is_inverted = frame.compare("le", exponent.real, 0)
        return frame.cases(Case(is_inverted, inverted), Case(None, lambda: own))

    def of_zero() -> Value:
        fail_as_zero(frame.either(frame.negate(is_real), frame.compare("lt", exponent.real, 0)))
        return Static(0j)

    def by_angle() -> Value:
        length, phase = _polar_power(frame, base, exponent, is_real)
        fail_as_zero(_is_infinite(frame, phase))  # Python takes the cosine's errno for that
        parts = (c_math(frame, name, phase) for name in ("cos", "sin"))
        return Complex(*(frame.emit("fmul", REAL, length, each) for each in parts))

    is_real, size = frame.compare("eq", exponent.imag, 0), frame.intrinsic("fabs", exponent.real)
    is_whole = frame.both(is_real, frame.compare("eq", size, frame.intrinsic("floor", size)))
    is_small = frame.both(is_whole, frame.compare("le", size, LARGEST_WHOLE_POWER))
    result = _as_complex(
        frame,
        frame.cases(
            Case(is_small, by_multiplying),
            Case(_is_zero(frame, base), of_zero),
            Case(None, by_angle),
        ),
    )
    overflows = frame.either(_is_infinite(frame, result.real), _is_infinite(frame, result.imag))
    raise_as_python(frame, overflows, OverflowError, pow, Static(1e300 + 0j), Static(2))
    return result


def _polar_power(frame: Frame, base: Complex, exponent: Complex, is_real: Op) -> tuple[Op, Op]:
    def times(a: Op, b: Op) -> Op:
        return frame.emit("fmul", REAL, a, b)

    radius = c_math(frame, "hypot", base.real, base.imag)
    angle = c_math(frame, "atan2", base.imag, base.real)
    length, phase = c_math(frame, "pow", radius, exponent.real), times(angle, exponent.real)

    def twisted() -> Value:
        decay = times(angle, exponent.imag)
        if COMPLEX_POWER_MULTIPLIES:
            shorter = times(length, c_math(frame, "exp", frame.emit("fneg", REAL, decay)))
        else:
            shorter = frame.emit("fdiv", REAL, length, c_math(frame, "exp", decay))
        turn = times(exponent.imag, c_math(frame, "log", radius))
        return Complex(shorter, frame.emit("fadd", REAL, phase, turn))

    both = frame.cases(Case(is_real, lambda: Complex(length, phase)), Case(None, twisted))
    assert isinstance(both, Complex)
    return both.real, both.imag


HANDLERS: dict[object, Any] = {complex: make, complex.conjugate: _conjugate}
