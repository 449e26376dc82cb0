"""Finds the lowest and highest value of each integer, and so which operations need a check.

An operation whose result might not fit is given limits, and raises beyond them. They are those of
an i64, unless its operands or its users show that more is meant.
"""

import math
from collections.abc import Callable
from typing import Any

from pyvtable.compiler.ir import ALL_ONES, HIGHEST, INT, LOWEST, Function, Op
from pyvtable.compiler.passes.demand import EXACT, RING
from pyvtable.compiler.passes.prune import sources_of

Range = tuple[Any, Any]  # integers, or infinities

EMPTY = (1, 0)
I64, U64 = (LOWEST, HIGHEST), (0, ALL_ONES)
I128, U128 = (-(1 << 127), (1 << 127) - 1), (0, (1 << 128) - 1)
_FLOORS = (0, LOWEST, I128[0], -(1 << 129), -math.inf)
_CEILINGS = (HIGHEST, ALL_ONES, I128[1], (1 << 129) - 1, math.inf)
_BEYOND = 1 << 300


def find_ranges(function: Function, checks: bool) -> None:
    sources = sources_of(function)
    ops = [op for op in function.ops() if op.type is INT and op.name != "constant"]
    # Checks may have gone on the strength of the limits from an earlier run, so those stay.
    limits = {op: op.detail if op.is_checked else None for op in ops if checks and op.exit}
    for op in ops:
        op.low, op.high = EMPTY
    if _sweep(ops, sources, limits, widens=False):
        for widens in (True, False, True):  # widen until loops settle, take back the excess, settle
            while _sweep(ops, sources, limits, widens) and widens:
                pass
    for op in ops if checks else ():
        if op.name != "narrow" and not op.is_checked:
            op.exit = None


def _sweep(
    ops: list[Op], sources: dict[Op, list[Op]], limits: dict[Op, Range | None], widens: bool
) -> bool:
    """Whether some parameter still falls short of what it is passed."""
    for op in ops:
        if op not in sources:
            found = _range_of(op)
            op.low, op.high = _limited(op, *found, limits[op]) if op in limits else found
        elif not widens or op.low > op.high:
            op.low, op.high = _hull(sources[op])
        elif (found := _hull(sources[op]))[0] <= found[1]:
            op.low, op.high = _widened(op, *found)
    return not all(_covers(op, _hull(each)) for op, each in sources.items())


def _covers(op: Op, found: Range) -> bool:
    return op.type is not INT or found[0] > found[1] or op.low <= found[0] <= found[1] <= op.high


def _hull(ops: list[Op] | tuple[Op, ...]) -> Range:
    filled = [op for op in ops if op.type is INT and op.low <= op.high]
    return (min(op.low for op in filled), max(op.high for op in filled)) if filled else EMPTY


def _widened(op: Op, low: Any, high: Any) -> Range:
    """In a few big steps, so that loops settle."""
    return (
        op.low if low >= op.low else next(each for each in _FLOORS if each <= low),
        op.high if high <= op.high else next(each for each in _CEILINGS if each >= high),
    )


def fits(low: Any, high: Any, limits: Range) -> bool:
    return bool(limits[0] <= low and high <= limits[1])


def _limited(op: Op, low: Any, high: Any, limits: Range | None) -> Range:
    op.is_checked, op.detail = False, op.detail if op.name == "narrow" else None
    if op.name == "narrow" or low > high or (op.demand < EXACT and op.name in (*RING, "shl")):
        return low, high
    limits = limits or _limits_for(op, low, high)
    op.is_checked = not fits(low, high, limits)
    if not op.is_checked:
        return low, high
    op.detail = limits
    return min(max(low, limits[0]), limits[1]), max(min(high, limits[1]), limits[0])


def _limits_for(op: Op, low: Any, high: Any) -> Range:
    operands = op.operands[:1] if op.name == "shl" else op.operands
    if op.bounds and all(fits(each.low, each.high, op.bounds) for each in operands):
        return op.bounds
    if fits(low, high, I64):
        return I64
    is_large = not all(fits(each.low, each.high, I64) for each in operands)
    if op.exit and op.exit.handler is None:  # lanes are no wider, and the scalar loop takes over
        return U64 if low >= 0 and is_large else I64
    is_double = is_large and not all(
        fits(each.low, each.high, I64) or fits(each.low, each.high, U64) for each in operands
    )
    if op.is_wide or is_double or (is_large and low < 0):
        return U128 if low >= 0 else I128
    if low >= 0 and (is_large or op.name == "shl" or (op.name == "mul" and high <= ALL_ONES)):
        return U64
    return I64


def _range_of(op: Op) -> Range:
    if op.name == "select":
        return _hull(tuple(op.operands[1:]))
    rule = _RULES.get(op.name)
    if rule is None:
        return op.bounds or ((0, 1) if op.name == "from_flag" else EMPTY)
    if any(each.low > each.high for each in op.operands):
        return EMPTY
    low, high = rule(op, *op.operands)
    return (-math.inf if low < -_BEYOND else min(low, _BEYOND)), (
        math.inf if high > _BEYOND else max(high, -_BEYOND)
    )


def _product(a: Range, b: Range) -> Range:
    corners = [x * y if x and y else 0 for x in a for y in b]
    return min(corners), max(corners)


def _quotient(op: Op, a: Op, b: Op) -> Range:
    if b.low > 0:
        return _scaled_down(a, b.low, b.high)
    reach = [0, a.low, a.high] + ([-a.low, -a.high] if b.low < 0 else [])
    return min(reach), max(reach)


def _scaled_down(a: Op, least: Any, most: Any) -> Range:
    def divide(number: Any, by: Any) -> Any:
        return (
            number if abs(number) == math.inf else -(number < 0) if by == math.inf else number // by
        )

    return divide(a.low, least if a.low < 0 else most), divide(
        a.high, most if a.high < 0 else least
    )


def _powers(count: Op) -> Range:
    least, most = max(count.low, 0), max(count.high, 0)
    return 1 << min(least, 300), 1 << most if most < 300 else math.inf


def _bits(a: Op, b: Op) -> Range:
    """What any bitwise operation on these can give."""
    largest = max(a.high, b.high, -a.low - 1, -b.low - 1, 0)
    ones = math.inf if largest == math.inf else (1 << largest.bit_length()) - 1
    return (0 if min(a.low, b.low) >= 0 else -ones - 1), ones


def _masked(op: Op, a: Op, b: Op) -> Range:
    masks = [each.high for each in (a, b) if each.low >= 0]
    return (0, min(masks)) if masks else _bits(a, b)


def _meet(a: Op, low: Any, high: Any) -> Range:
    return min(max(a.low, low), high), max(min(a.high, high), low)


_RULES: dict[str, Callable[..., Range]] = {
    "add": lambda op, a, b: (a.low + b.low, a.high + b.high),
    "sub": lambda op, a, b: (a.low - b.high, a.high - b.low),
    "mul": lambda op, a, b: _product((a.low, a.high), (b.low, b.high)),
    "floordiv": _quotient,
    "mod": lambda op, a, b: (min(b.low + 1, 0), max(b.high - 1, 0)),
    "abs": lambda op, a: (max(a.low, -a.high, 0), max(-a.low, a.high)),
    "shl": lambda op, a, b: _product((a.low, a.high), _powers(b)),
    "shr": lambda op, a, b: _scaled_down(a, *_powers(b)),
    "and": _masked,
    "or": lambda op, a, b: _bits(a, b),
    "xor": lambda op, a, b: _bits(a, b),
    "min": lambda op, a, b: (min(a.low, b.low), min(a.high, b.high)),
    "max": lambda op, a, b: (max(a.low, b.low), max(a.high, b.high)),
    "same": lambda op, a: (a.low, a.high),
    "narrow": lambda op, a: _meet(a, *op.detail),
    "wrap": lambda op, a: (a.low, a.high) if fits(a.low, a.high, op.detail) else op.detail,
    "within": lambda op, a, low, end: _meet(a, low.low, max(low.low, end.high - 1)),
    "position": lambda op, a, n: (a.low, a.high if a.low >= 0 else max(a.high, n.high)),
}
