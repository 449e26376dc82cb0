"""Parts of Python's arithmetic that are clearest in Python. They compile like a user's code."""

import math

from pyvtable.compiler.decorator import portable
from pyvtable.types.annotations import f64, i64, u64


@portable
def power(base: i64, exponent: u64) -> i64:
    result = 1
    while exponent:
        if exponent & 1:
            result *= base
        base *= base
        exponent >>= 1
    return result


@portable
def quotient(dividend: u64, divisor: u64) -> f64:
    """Rounded once, where converting both to floats first would round three times."""
    digits, rest, scale = dividend // divisor, dividend % divisor, 1.0
    while dividend and digits < 1 << 55:
        carries = rest >= divisor - rest
        rest = rest - (divisor - rest) if carries else 2 * rest
        digits, scale = 2 * digits + carries, scale / 2
    return (digits | (rest != 0)) * scale


@portable
def floored(dividend: f64, divisor: f64, truncated: f64) -> tuple[f64, f64]:
    """`divmod`, from C's remainder. The quotient is within rounding of a whole number."""
    times, remainder = (dividend - truncated) / divisor, truncated
    if not remainder:
        remainder = math.copysign(0.0, divisor)
    elif (divisor < 0) != (remainder < 0):
        times, remainder = times - 1.0, remainder + divisor
    return times or math.copysign(0.0, dividend / divisor), remainder


@portable
def _square(number: f64) -> tuple[f64, f64]:
    """The rounded square, and what the rounding lost."""
    spread = number * (2.0**27 + 1)
    high = spread - (spread - number)
    low, square = number - high, number * number
    return square, high * high - square + 2 * high * low + low * low


@portable
def hypot(x: f64 = 0.0, y: f64 = 0.0, z: f64 = 0.0) -> f64:
    """In twice a float's precision, as `math.hypot` is and C's is not."""
    if math.isinf(x) or math.isinf(y) or math.isinf(z):
        return math.inf
    largest = max(abs(x), abs(y), abs(z))
    if math.isnan(x + y + z) or not largest:
        return abs(x + y + z)
    scale = 2.0**-600 if largest > 2.0**400 else 2.0**700 if largest < 2.0**-400 else 1.0
    total = lost = 0.0
    for coordinate in (x, y, z):
        square, error = _square(coordinate * scale)
        grown = total + square
        added = grown - total
        lost += (total - (grown - added)) + (square - added) + error
        total = grown
    root = math.sqrt(total)
    square, error = _square(root)
    return (root + (total - square - error + lost) / (2 * root)) / scale


@portable
def isclose(a: f64, b: f64, rel_tol: f64 = 1e-09, abs_tol: f64 = 0.0) -> bool:
    if rel_tol < 0 or abs_tol < 0:
        raise ValueError("tolerances must be non-negative")
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    return abs(a - b) <= max(rel_tol * max(abs(a), abs(b)), abs_tol)


@portable
def gcd(a: i64, b: i64) -> i64:
    while b:
        a, b = b, a % b
    return abs(a)


@portable
def isqrt(number: i64) -> i64:
    if number < 0:
        raise ValueError("isqrt() argument must be nonnegative")
    root = int(math.sqrt(number))
    return root - 1 if root * root > number else root


@portable
def degrees(angle: f64) -> f64:
    return angle * (180.0 / math.pi)


@portable
def radians(angle: f64) -> f64:
    return angle * (math.pi / 180.0)


@portable
def modf(number: f64) -> tuple[f64, f64]:
    fraction = math.copysign(0.0, number) if math.isinf(number) else math.fmod(number, 1.0)
    return fraction, math.copysign(number - fraction, number)
