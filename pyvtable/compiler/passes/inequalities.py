"""Reduces a claim about the integers inside a loop to conditions on values from before it.

An integer is a polynomial in those that are no sum or product. The last of them that the loop
defines gives way to its bound on the worse side, and so on until none is left. So in
`for j in range(i, n)`, that `n - 1 - j` is never negative needs no condition at all.
"""

import collections
import functools
import math
from collections.abc import Iterable

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, Op

Factors = tuple[int, ...]  # the numbers of operations, in rising order
Polynomial = frozenset[tuple[Factors, int]]  # its terms, each with its coefficient
Product = Iterable[Op | int]

MOST_FACTORS = 3
MOST_STEPS = 100  # for one claim


class Unproven(Exception):
    pass


def _gathered(terms: Iterable[tuple[Factors, int]]) -> Polynomial:
    sums: collections.Counter[Factors] = collections.Counter()
    for factors, coefficient in terms:
        sums[factors] += coefficient
    return frozenset(term for term in sums.items() if term[1])


def _constant(value: int) -> Polynomial:
    return _gathered([((), value)])


def _sum(*parts: Polynomial) -> Polynomial:
    return _gathered(term for part in parts for term in part)


def _product(one: Polynomial, other: Polynomial) -> Polynomial:
    return _gathered((tuple(sorted(a + b)), x * y) for a, x in one for b, y in other)


def _difference(one: Polynomial, other: Polynomial) -> Polynomial:
    return _sum(one, _product(other, _constant(-1)))


def _short(polynomial: Polynomial) -> Polynomial:
    if any(len(factors) > MOST_FACTORS for factors, _ in polynomial):
        raise Unproven
    return polynomial


def _latest(polynomial: Polynomial) -> int:
    return max((n for factors, _ in polynomial for n in factors), default=-1)


def holds_if_large(condition: Polynomial) -> bool:
    return all(coefficient > 0 for factors, coefficient in condition if factors)


class Prover:
    def __init__(self, ops: list[Op], inside: set[Op]) -> None:
        """Each of the `ops` comes after its operands. Those `inside` belong to the loop."""
        self._ops, self._inside = ops, inside
        self._numbers = {op: number for number, op in enumerate(ops)}
        self._steps = 0

    def within(self, number: Product, low: Product, end: Product) -> set[Polynomial]:
        """What must be no less than zero, for it to lie in `range(low, end)`."""
        self._steps = 0
        own, least, limit = (
            functools.reduce(_product, map(self._polynomial, each)) for each in (number, low, end)
        )
        above, below = _difference(own, least), _difference(limit, _sum(own, _constant(1)))
        return self._reduced(above) | self._reduced(below)

    def _polynomial(self, op: Op | int) -> Polynomial:
        self._take_step()
        if isinstance(op, int):
            return _constant(op)
        if op.name == "constant":
            return _constant(op.detail)
        if op.name == "same":
            return self._polynomial(op.operands[0])
        if op.name in ("add", "sub", "mul"):
            one, other = map(self._polynomial, op.operands)
            if op.name == "mul":
                return _short(_product(one, other))
            return _sum(one, other) if op.name == "add" else _difference(one, other)
        if op not in self._numbers:
            raise Unproven
        return frozenset({((self._numbers[op],), 1)})

    def _take_step(self) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Unproven

    def _reduced(self, claim: Polynomial) -> set[Polynomial]:
        self._take_step()
        numbers = [n for factors, _ in claim for n in factors if self._ops[n] in self._inside]
        if not numbers:
            low, high = self._range_of(_short(claim))
            if high < 0:
                raise Unproven
            return set() if low >= 0 else {claim}
        last = max(numbers)
        rest = frozenset(term for term in claim if last not in term[0])
        if any(factors.count(last) > 1 for factors, _ in claim):
            raise Unproven
        slope = frozenset((tuple(n for n in a if n != last), x) for a, x in claim - rest)
        is_rising = max(slope)[1] > 0
        found = self._reduced(slope if is_rising else _difference(_constant(0), slope))
        op, scale = self._ops[last], 1
        if op.name == "floordiv":  # its bounds are those of this multiple of it
            scale = ir.known(op.operands[1]) or 0
            rest = _sum(_product(rest, _constant(scale)), _constant(scale - 1))
        elif op.name == "mod":
            found |= self._reduced(_sum(self._polynomial(op.operands[1]), _constant(-1)))
        if scale < 1:
            raise Unproven
        for bound in self._bounds_of(op, is_lower=is_rising):
            found |= self._reduced(_sum(_product(slope, bound), rest))
        return found

    def _bounds_of(self, op: Op, is_lower: bool) -> list[Polynomial]:
        """The worst of them holds."""
        match op.name:
            case "within" if is_lower:
                return [self._polynomial(op.operands[1])]
            case "mod" if is_lower:
                return [_constant(0)]
            case "within" | "mod":
                return [_sum(self._polynomial(op.operands[-1]), _constant(-1))]
            case "floordiv":
                lost = 1 - op.operands[1].detail if is_lower else 0
                return [_sum(self._polynomial(op.operands[0]), _constant(lost))]
            case "min" | "max":
                sides = [self._polynomial(each) for each in op.operands]
                return sides if is_lower == (op.name == "min") else [min(sides, key=_latest)]
        raise Unproven

    def _range_of(self, polynomial: Polynomial) -> tuple[float, float]:
        low = high = 0
        for factors, coefficient in polynomial:
            ends = [coefficient]
            for op in (self._ops[n] for n in factors):
                if not -math.inf < op.low <= op.high < math.inf:
                    raise Unproven
                ends = [end * each for end in ends for each in (op.low, op.high)]
            low, high = low + min(ends), high + max(ends)
        if max(-low, high) >> 250:  # which no register would hold
            raise Unproven
        return low, high

    def emit(self, builder: ir.Builder, condition: Polynomial) -> Op:
        """Whether it is no less than zero."""
        total = ir.constant(0)
        for factors, coefficient in sorted(condition):
            term = ir.constant(coefficient)
            for number in factors:
                term = builder.emit("mul", INT, self._ops[number], term)
            total = builder.emit("add", INT, total, term)
        return builder.compare("ge", total, 0)
