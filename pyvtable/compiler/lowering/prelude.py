"""Parts of Python that are clearest in Python. Each compiles in place, typed by its arguments."""

import math
from collections.abc import Iterable, Iterator
from typing import Any

from pyvtable.compiler.read.versions import (
    SUM_COMPENSATES_INTEGERS,
    SUM_ITEM_LIMIT,
    SUM_TOTAL_LIMIT,
)


def each_of(items: Iterable[Any]) -> Iterator[Any]:
    for item in items:  # noqa: UP028 - `yield from` does not compile
        yield item


def holds(items: Iterable[Any], wanted: Any) -> bool:
    return any(item == wanted for item in items)


def rows_hold(rows: Any, wanted: Any) -> bool:
    return any(wanted in row for row in rows)


def fill(items: Any, value: Any) -> None:
    for i in range(len(items)):
        items[i] = value


def same_items(one: Any, other: Any) -> bool:
    return len(one) == len(other) and all(one[i] == other[i] for i in range(len(one)))


# Integers.


def power(base: int, exponent: int) -> int:
    result = 1
    while True:
        if exponent & 1:
            result *= base
        exponent >>= 1
        if not exponent:
            return result
        base *= base


def modular_power(base: int, exponent: int, modulus: int, size: int) -> int:
    """`size` is `abs(modulus)`."""
    if not modulus:
        raise ValueError("pow() 3rd argument cannot be 0")
    if exponent < 0:
        rest, following, factor, next_factor = base % size, size, 1, 0
        while following:
            times = rest // following
            rest, following = following, rest % following
            factor, next_factor = next_factor, (factor - times * next_factor) % modulus
        if rest != 1:
            raise ValueError("base is not invertible for the given modulus")
        base, exponent = factor, ~exponent
        result = base % modulus
    else:
        result = 1 % modulus
    base %= modulus
    while exponent:
        if exponent & 1:
            result = result * base % modulus
        base, exponent = base * base % modulus, exponent >> 1
    return result


def gcd(a: int, b: int) -> int:
    while b:
        a, b = b, a % b
    return a


def lcm(a: int, b: int) -> int:
    return a // gcd(a, b) * b if a and b else 0


def isqrt(number: int) -> int:
    root = int(math.sqrt(number))
    return root - 1 if root and root > number // root else root


def permutations(n: int, k: int) -> int:
    result = int(k <= n)
    for taken in range(k if result else 0):
        result *= n - taken
    return result


def combinations(n: int, k: int) -> int:
    result = int(k <= n)
    for taken in range(min(k, n - k)):
        result = result * (n - taken) // (taken + 1)
    return result


def round_integer(number: int, digits: int) -> int:
    if digits >= 0:
        return number
    unit = int(10 ** min(-digits, 21))
    times, rest = divmod(number, unit)
    return (times + (rest > unit - rest or (rest == unit - rest and times & 1 == 1))) * unit


# Floats.


def floored(dividend: float, divisor: float, truncated: float) -> tuple[float, float]:
    """`divmod`, from C's remainder. The quotient starts within rounding of a whole number."""
    times, remainder = (dividend - truncated) / divisor, truncated
    if not remainder:
        remainder = math.copysign(0.0, divisor)
    elif (divisor < 0) != (remainder < 0):
        times, remainder = times - 1.0, remainder + divisor
    return times or math.copysign(0.0, dividend / divisor), remainder


def isclose(a: float, b: float, relative: float, absolute: float) -> bool:
    if relative < 0 or absolute < 0:
        raise ValueError("tolerances must be non-negative")
    if a == b or math.isinf(a) or math.isinf(b):
        return a == b
    return abs(a - b) <= max(relative * max(abs(a), abs(b)), absolute)


def modf(number: float) -> tuple[float, float]:
    fraction = math.copysign(0.0, number) if math.isinf(number) else math.fmod(number, 1.0)
    return fraction, math.copysign(number - fraction, number)


def ulp(number: float) -> float:
    size = abs(number)
    if not math.isfinite(size):
        return size
    above = math.nextafter(size, math.inf)
    return size - math.nextafter(size, 0.0) if math.isinf(above) else above - size


def _square(number: float) -> tuple[float, float]:
    """The rounded square, and what the rounding lost."""
    spread = number * (2.0**27 + 1)
    high = spread - (spread - number)
    low, square = number - high, number * number
    return square, high * high - square + 2 * high * low + low * low


def hypot(coordinates: tuple[float, ...]) -> float:
    """In twice a float's precision, as `math.hypot` is and C's is not."""
    largest = total = lost = 0.0
    for coordinate in coordinates:
        largest, total = max(largest, abs(coordinate)), total + 0.0 * coordinate
    if math.isinf(largest) or math.isnan(total) or not largest:
        return largest if math.isinf(largest) else abs(total)
    scale = 2.0**-600 if largest > 2.0**400 else 2.0**700 if largest < 2.0**-400 else 1.0
    for coordinate in coordinates:
        square, error = _square(coordinate * scale)
        grown = total + square
        added = grown - total
        lost += (total - (grown - added)) + (square - added) + error
        total = grown
    root = math.sqrt(total)
    square, error = _square(root)
    return (root + (total - square - error + lost) / (2 * root)) / scale


# Sums.


def lost_in(a: float, b: float, both: float) -> float:
    return (a - both) + b if abs(a) >= abs(b) else (b - both) + a


def _is_within(number: int, limit: int) -> bool:
    return (-limit <= number) & (number < limit)


def start_compensated(start: Any) -> tuple[Any, ...]:
    """The total, what its two parts have lost, and whether Python still compensates."""
    if isinstance(start, bool):
        return start, 0.0, 0.0, False
    return start, 0.0, 0.0, _is_within(start, SUM_ITEM_LIMIT) if isinstance(start, int) else True


def add_compensated(
    total: Any, lost: float, lost_imag: float, goes_on: bool, item: Any
) -> tuple[Any, ...]:
    if isinstance(item, complex) and not isinstance(total, complex):
        return compensated(total, lost, 0.0) + item, 0.0, 0.0, goes_on
    grown = total + item
    if isinstance(total, int) and isinstance(item, int):
        goes_on &= _is_within(item, SUM_ITEM_LIMIT) & _is_within(grown, SUM_TOTAL_LIMIT)
    elif isinstance(total, float) and (SUM_COMPENSATES_INTEGERS or isinstance(item, float)):
        lost += lost_in(float(total), float(item), float(grown)) if goes_on else 0.0
    elif isinstance(total, float) and not _is_within(item, SUM_ITEM_LIMIT):
        return restored(total, lost) + item, 0.0, 0.0, False
    elif isinstance(total, complex) and SUM_COMPENSATES_INTEGERS and goes_on:
        lost += lost_in(total.real, float(item.real), grown.real)
        lost_imag += lost_in(total.imag, float(item.imag), grown.imag)
    return grown, lost, lost_imag, goes_on


def compensated(total: Any, lost: float, lost_imag: float) -> Any:
    if isinstance(total, complex):
        return complex(restored(total.real, lost), restored(total.imag, lost_imag))
    return restored(total, lost)


def restored(total: Any, lost: float) -> Any:
    return total + lost if isinstance(total, float) and lost and math.isfinite(lost) else total


def add_exactly(
    parts: Any, count: int, infinite: float, nan: float, item: float
) -> tuple[int, float, float]:
    """Shewchuk's method: the sum so far is `count` floats, smallest first, that share no bits."""
    if not math.isfinite(item):
        return (
            0,
            infinite + item if math.isinf(item) else infinite,
            nan + (item if math.isnan(item) else 0.0),
        )
    kept = 0
    for index in range(count):
        large, small = (
            (item, parts[index]) if abs(item) >= abs(parts[index]) else (parts[index], item)
        )
        item = large + small
        parts[kept] = small - (item - large)
        kept += parts[kept] != 0
    if not math.isfinite(item):
        raise OverflowError("intermediate overflow in fsum")
    parts[kept] = item
    return kept + (item != 0), infinite, nan


def rounded_sum(parts: Any, count: int, infinite: float, nan: float) -> float:
    if math.isnan(infinite):
        raise ValueError("-inf + inf in fsum")
    if infinite or nan:
        return infinite + nan
    total = lost = 0.0
    while count and not lost:
        count -= 1
        grown = total + parts[count]
        total, lost = grown, parts[count] - (grown - total)
    if count and (lost < 0) == (parts[count - 1] < 0) and (total + 2 * lost) - total == 2 * lost:
        return total + 2 * lost  # it was a tie, which the rest breaks
    return total


# The gamma function, by Lanczos's formula with Boost's 13 coefficients, as CPython has it.
# These give NaN or an infinity where Python raises.

_G = 6.024680040776729583740234375
_NUMERATOR = (
    *(23531376880.41076, 42919803642.6491, 35711959237.35567, 17921034426.03721),
    *(6039542586.352028, 1439720407.3117216, 248874557.86205417, 31426415.585400194),
    *(2876370.6289353725, 186056.26539522348, 8071.672002365816, 210.82427775157936),
    2.5066282746310002,
)
_DENOMINATOR = (
    *(0.0, 39916800.0, 120543840.0, 150917976.0, 105258076.0, 45995730.0, 13339535.0),
    *(2637558.0, 357423.0, 32670.0, 1925.0, 66.0, 1.0),
)
_FACTORIALS = tuple(float(math.factorial(n)) for n in range(23))


def _lanczos(x: float) -> float:
    above = below = 0.0
    for i in range(13):
        if x < 5:
            above, below = above * x + _NUMERATOR[12 - i], below * x + _DENOMINATOR[12 - i]
        else:
            above, below = above / x + _NUMERATOR[i], below / x + _DENOMINATOR[i]
    return above / below


def _sine_of_half_turns(x: float) -> float:
    turns = math.fmod(abs(x), 2.0)
    quarter = math.floor(2 * turns) + (math.fmod(2 * turns, 1.0) >= 0.5)
    angle = math.pi * (1.0 - turns if quarter == 2 else turns - quarter / 2)
    sine = math.cos(angle) if quarter & 1 else math.sin(angle)
    return math.copysign(1.0, x) * (-sine if quarter == 3 else sine)


def gamma(x: float) -> float:
    size = abs(x)
    if not math.isfinite(x):
        return x if x > 0 else math.nan
    if not math.fmod(x, 1.0) and x <= 23:
        return _FACTORIALS[int(x) - 1] if x > 0 else math.nan
    if size < 1e-20:
        return 1.0 / x
    if size > 200:
        return math.inf if x > 0 else 0.0 / _sine_of_half_turns(x)
    base = size + (_G - 0.5)
    error = (
        ((base - size) - (_G - 0.5) if size > _G - 0.5 else (base - (_G - 0.5)) - size) * _G / base
    )
    factor = math.pow(base, size - 0.5 if size < 140 else size / 2 - 0.25)
    if x > 0:
        result = _lanczos(size) / math.exp(base)
        return (result + error * result) * factor * (1.0 if size < 140 else factor)
    result = -math.pi / _sine_of_half_turns(size) / size * math.exp(base) / _lanczos(size)
    return (result - error * result) / factor / (1.0 if size < 140 else factor)


def lgamma(x: float) -> float:
    size = abs(x)
    if not math.isfinite(x):
        return size
    if not math.fmod(x, 1.0) and x <= 2:
        return 0.0 if x > 0 else math.nan
    if size < 1e-20:
        return -math.log(size)
    result = math.log(_lanczos(size)) - _G + (size - 0.5) * (math.log(size + _G - 0.5) - 1)
    if x > 0:
        return result
    return math.log(math.pi) - math.log(abs(_sine_of_half_turns(size))) - math.log(size) - result
