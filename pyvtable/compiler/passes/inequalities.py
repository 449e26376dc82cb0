"""Reduces a claim about the integers inside a loop to conditions on values from before it.

An integer is a polynomial in those that are no sum or product. The last of them that the loop
defines gives way to its bound on the worse side, and so on until none is left. So in
`for j in range(i, n)`, that `n - 1 - j` is never negative needs no condition at all. A bound may
also come from a *guard*: the comparison of an `if` that the claim stands under.
"""

import contextlib
import functools
import math
from collections.abc import Iterable, Iterator
from typing import NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, Block, Function, Op
from pyvtable.compiler.passes.polynomials import (
    Polynomial,
    as_line,
    constant,
    latest,
    minus,
    plus,
    times,
    unknown,
    unknowns_in,
)

MOST_FACTORS = 3
MOST_STEPS = 400  # for one claim
ZERO, ONE = constant(0), constant(1)
_OPPOSITES = {"lt": "ge", "le": "gt", "gt": "le", "ge": "lt", "eq": "ne", "ne": "eq"}


class Unproven(Exception):
    pass


class Guard(NamedTuple):
    predicate: str
    left: Op
    right: Op


Guards = tuple[Guard, ...]
Product = Iterable[Op | int]
Conditions = set[Polynomial]  # none may be negative


def holds_if_large(condition: Polynomial) -> bool:
    """Whether it asks only that its unknowns are not too small."""
    return all(coefficient > 0 for factors, coefficient in condition if factors)


def _guards_in(flag: Op, is_true: bool) -> Iterator[Guard]:
    if flag.name == "compare" and flag.operands[0].type is INT:
        yield Guard(flag.detail if is_true else _OPPOSITES[flag.detail], *flag.operands)
    elif flag.name == "not":
        yield from _guards_in(flag.operands[0], not is_true)
    elif flag.name == ("and" if is_true else "or"):
        for each in flag.operands:
            yield from _guards_in(each, is_true)


def _strictness(conditions: Conditions) -> tuple[int, int]:
    return len(conditions), -sum(dict(each).get((), 0) for each in conditions)


class Prover:
    def __init__(self, function: Function, inside: list[Block]) -> None:
        """The blocks `inside` are the loop's, in their order."""
        self._ops, self._inside = list(function.ops()), set(ir.ops_in(inside))
        self._numbers = {op: number for number, op in enumerate(self._ops)}
        self._guards: dict[Op, Guards] = {}
        self._choices: dict[Op, list[tuple[Op, Guards]]] = {}  # for a parameter where paths meet
        self._steps = 0
        predecessors, guards = ir.predecessors_in(function.blocks), dict[Block, Guards]()
        for block in inside:
            earlier = [each for each in predecessors[block] if each in guards]
            first, *others = [guards[each] for each in earlier] or [()]
            own = [each for each in first if all(each in other for other in others)]
            last = predecessors[block][0].ops[-1]
            is_joined = earlier == predecessors[block] and bool(block.parameters)
            if len(predecessors[block]) == 1 and last.name == "branch" and block in last.detail[:2]:
                own += _guards_in(last.operands[0], block is last.detail.then)
            elif is_joined and all(each.ops[-1].detail is block for each in earlier):
                for at, op in enumerate(block.parameters):
                    self._choices[op] = [(x.ops[-1].operands[at], guards[x]) for x in earlier]
            guards[block] = tuple(own)
            self._guards.update(dict.fromkeys(block.ops, guards[block]))

    def within(
        self, number: Product, low: Product, end: Product, at: Op | None = None
    ) -> Conditions:
        """For it to lie in `range(low, end)`: always, or whenever one operation is reached."""
        self._steps, guards = 0, self._guards[at] if at else ()
        own, least, limit = (
            functools.reduce(times, map(self._polynomial, each)) for each in (number, low, end)
        )
        above, below = minus(own, least), minus(limit, plus(own, ONE))
        return self._reduced(above, guards) | self._reduced(below, guards)

    def _polynomial(self, op: Op | int) -> Polynomial:
        self._take_step()
        if isinstance(op, int) or op.name == "constant":
            return constant(op if isinstance(op, int) else op.detail)
        if op.name == "same":
            return self._polynomial(op.operands[0])
        if op.name in ("add", "sub", "mul"):
            one, other = map(self._polynomial, op.operands)
            found = {"add": plus, "sub": minus, "mul": times}[op.name](one, other)
            if all(len(factors) <= MOST_FACTORS for factors, _ in found):
                return found
        elif op in self._numbers:
            return unknown(self._numbers[op])
        raise Unproven

    def _take_step(self) -> None:
        self._steps += 1
        if self._steps > MOST_STEPS:
            raise Unproven

    def _last_inside(self, polynomial: Polynomial) -> int:
        inside = (n for n in unknowns_in(polynomial) if self._ops[n] in self._inside)
        return max(inside, default=-1)

    def _reduced(self, claim: Polynomial, guards: Guards) -> Conditions:
        """For it to be no less than zero."""
        self._take_step()
        if (last := self._last_inside(claim)) < 0:
            low, high = self._range_of(claim)
            if high < 0:
                raise Unproven
            return set() if low >= 0 else {claim}
        ways: list[Conditions] = []
        with contextlib.suppress(Unproven):
            ways.append(self._by_definition(claim, last, guards))
        for guard in guards if ways != [set()] else ():
            with contextlib.suppress(Unproven):
                ways += self._by_guard(claim, last, guard, guards)
        if not ways:
            raise Unproven
        return min(ways, key=_strictness)

    def _by_guard(
        self, claim: Polynomial, last: int, guard: Guard, guards: Guards
    ) -> Iterator[Conditions]:
        """A claim holds if it exceeds what a guard has shown to be no less than zero."""
        excess = minus(self._polynomial(guard.left), self._polynomial(guard.right))
        others = tuple(each for each in guards if each != guard)
        for own, predicates in (excess, ("gt", "ge")), (minus(ZERO, excess), ("lt", "le")):
            if guard.predicate not in (*predicates, "eq", "ne"):
                continue
            shown = own if guard.predicate in (predicates[1], "eq") else minus(own, ONE)
            if self._last_inside(rest := minus(claim, shown)) < last:
                needs = self._reduced(own, others) if guard.predicate == "ne" else set()
                yield needs | self._reduced(rest, others)

    def _by_definition(self, claim: Polynomial, last: int, guards: Guards) -> Conditions:
        if (line := as_line(claim, last)) is None:
            raise Unproven
        (slope, rest), op, found = line, self._ops[last], Conditions()
        if op in self._choices:
            for source, own in self._choices[op]:
                chosen = plus(times(slope, self._polynomial(source)), rest)
                found |= self._reduced(chosen, tuple(dict.fromkeys(guards + own)))
            return found
        is_rising = max(slope)[1] > 0
        found |= self._reduced(slope if is_rising else minus(ZERO, slope), guards)
        if op.name == "floordiv":  # its bounds are those of this multiple of it
            if (scale := ir.known(op.operands[1]) or 0) < 1:
                raise Unproven
            rest = plus(times(rest, constant(scale)), constant(scale - 1))
        elif op.name == "mod":
            found |= self._reduced(minus(self._polynomial(op.operands[1]), ONE), guards)
        for bound in self._bounds_of(op, is_lower=is_rising):
            found |= self._reduced(plus(times(slope, bound), rest), guards)
        return found

    def _bounds_of(self, op: Op, is_lower: bool) -> list[Polynomial]:
        """The worst of them holds."""
        match op.name:
            case "within" if is_lower:
                return [self._polynomial(op.operands[1])]
            case "mod" if is_lower:
                return [ZERO]
            case "within" | "mod":
                return [minus(self._polynomial(op.operands[-1]), ONE)]
            case "floordiv":
                lost = op.operands[1].detail - 1 if is_lower else 0
                return [minus(self._polynomial(op.operands[0]), constant(lost))]
            case "min" | "max":
                sides = [self._polynomial(each) for each in op.operands]
                return sides if is_lower == (op.name == "min") else [min(sides, key=latest)]
        raise Unproven

    def _range_of(self, polynomial: Polynomial) -> tuple[int, int]:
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
