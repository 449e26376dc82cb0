"""Complex arithmetic, step for step as Python has it, so that even the zeros' signs agree. Like
prelude.py it compiles in place. A number is its two parts, and complexes.py raises the errors."""

import math

from pyvtable.compiler.read.versions import COMPLEX_IS_AS_IN_C

Parts = tuple[float, float]


def unit_if_infinite(x: float) -> float:
    return math.copysign(1.0 if math.isinf(x) else 0.0, x)


def zero_if_nan(x: float) -> float:
    return math.copysign(0.0, x) if math.isnan(x) else x


def product(a: float, b: float, c: float, d: float) -> Parts:
    real, imag = a * c - b * d, a * d + b * c
    if COMPLEX_IS_AS_IN_C and math.isnan(real) and math.isnan(imag):
        overflows = math.isinf(a * c) or math.isinf(b * d) or math.isinf(a * d) or math.isinf(b * c)
        is_infinite = False
        if math.isinf(a) or math.isinf(b):
            a, b, is_infinite = unit_if_infinite(a), unit_if_infinite(b), True
        if math.isinf(c) or math.isinf(d):
            c, d, is_infinite = unit_if_infinite(c), unit_if_infinite(d), True
        if is_infinite or overflows:
            a, b, c, d = zero_if_nan(a), zero_if_nan(b), zero_if_nan(c), zero_if_nan(d)
            return math.inf * (a * c - b * d), math.inf * (a * d + b * c)
    return real, imag


def quotient(a: float, b: float, c: float, d: float) -> Parts:
    real = imag = math.nan
    if abs(c) >= abs(d):
        ratio = d / c
        divisor = c + d * ratio
        real, imag = (a + b * ratio) / divisor, (b - a * ratio) / divisor
    elif abs(d) >= abs(c):
        ratio = c / d
        divisor = c * ratio + d
        real, imag = (a * ratio + b) / divisor, (b * ratio - a) / divisor
    if COMPLEX_IS_AS_IN_C and math.isnan(real) and math.isnan(imag):
        if (math.isinf(a) or math.isinf(b)) and math.isfinite(c) and math.isfinite(d):
            x, y = unit_if_infinite(a), unit_if_infinite(b)
            return math.inf * (x * c + y * d), math.inf * (y * c - x * d)
        if (math.isinf(c) or math.isinf(d)) and math.isfinite(a) and math.isfinite(b):
            x, y = unit_if_infinite(c), unit_if_infinite(d)
            return 0.0 * (a * x + b * y), 0.0 * (b * x - a * y)
    return real, imag


def quotient_of_real(a: float, c: float, d: float) -> Parts:
    real = imag = math.nan
    if abs(c) >= abs(d):
        ratio = d / c
        divisor = c + d * ratio
        real, imag = a / divisor, -a * ratio / divisor
    elif abs(d) >= abs(c):
        ratio = c / d
        divisor = c * ratio + d
        real, imag = a * ratio / divisor, -a / divisor
    is_lost = math.isnan(real) and math.isnan(imag)
    if is_lost and math.isfinite(a) and (math.isinf(c) or math.isinf(d)):
        return 0.0 * (a * unit_if_infinite(c)), 0.0 * (-a * unit_if_infinite(d))
    return real, imag


def whole_power(a: float, b: float, exponent: int) -> Parts:
    real, imag = 1.0, 0.0
    while exponent:
        if exponent & 1:
            real, imag = product(real, imag, a, b)
        (a, b), exponent = product(a, b, a, b), exponent >> 1
    return real, imag
