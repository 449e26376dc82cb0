"""Finds how much of each integer its users need. It comes before checks are placed, since an
integer of which only the low bits matter needs none: `(a * b + c) & MASK` is exact as it wraps.

An integer that a division or a shift is about to make small again is *wide*, and may take 128 bits.
"""

import math

from pyvtable.compiler.ir import ALL_ONES, HIGHEST, INT, LOWEST, SIZES, Function, Op, known
from pyvtable.compiler.passes.prune import sources_of

EXACT = math.inf
WIDEST = 128
RING = ("add", "sub", "mul", "and", "or", "xor", "select", "parameter", "same")


def find_demand(function: Function) -> None:
    sources = sources_of(function)
    pending = [op for op in function.ops() if op.name != "jump"]
    while pending:
        user = pending.pop()
        for index, operand in enumerate(sources.get(user, user.operands)):
            if operand.type is not INT:
                continue
            bits = _needed(user, index)
            bits = bits if bits <= WIDEST else EXACT
            is_wide = _widens(user, index) and not operand.is_wide
            if bits > operand.demand or is_wide:
                operand.demand = max(operand.demand, bits)
                operand.is_wide |= is_wide
                pending.append(operand)


def _needed(user: Op, index: int) -> float:
    name, operands = user.name, user.operands
    if name == "and" and (mask := _mask_for(user, index)):
        return min(user.demand, int(mask.high).bit_length() or 1)
    if name in RING or (name == "shl" and not index):
        return user.demand
    if name == "shr" and not index:
        return user.demand + min(max(operands[1].high, 0), WIDEST + 1)
    if name == "wrap":
        return int(user.detail[1] - user.detail[0]).bit_length()
    if name == "within" and not index:
        low, high = operands[1].low, operands[2].high - 1
        return 64 if low >= LOWEST and high <= (ALL_ONES if low >= 0 else HIGHEST) else EXACT
    return 8 * SIZES[user.detail[2]] if name == "total" else EXACT


def _mask_for(user: Op, index: int) -> Op | None:
    """The other operand, if it clears this one's high bits. Of two that could, the smaller does."""
    masks = [
        (each.high, position)
        for position, each in enumerate(user.operands)
        if 0 <= each.low <= each.high < 1 << WIDEST
    ]
    return user.operands[1 - index] if masks and min(masks)[1] != index else None


def _widens(user: Op, index: int) -> bool:
    if user.name in ("add", "sub", "mul", "abs", "same"):
        return user.is_wide
    if user.name == "compare":  # as in `a * b > 2**63 - 1`, which asks whether it would overflow
        limit = known(user.operands[1 - index])
        return limit is not None and abs(limit) >= HIGHEST
    if index or user.name not in ("mod", "floordiv", "shr"):
        return False
    dividend = user.operands[0]
    terms = dividend.operands if dividend.name in ("add", "sub") else [dividend]
    return user.name == "mod" or any(each.name in ("mul", "shl") for each in terms)
