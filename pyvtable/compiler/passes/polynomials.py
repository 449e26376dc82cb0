"""Polynomials in numbered unknowns, with integer coefficients."""

import collections
from collections.abc import Iterable

Factors = tuple[int, ...]  # in rising order
Polynomial = frozenset[tuple[Factors, int]]  # its terms, each with its coefficient


def _gathered(terms: Iterable[tuple[Factors, int]]) -> Polynomial:
    sums: collections.Counter[Factors] = collections.Counter()
    for factors, coefficient in terms:
        sums[factors] += coefficient
    return frozenset(term for term in sums.items() if term[1])


def constant(value: int) -> Polynomial:
    return _gathered([((), value)])


def unknown(number: int) -> Polynomial:
    return _gathered([((number,), 1)])


def plus(one: Polynomial, other: Polynomial) -> Polynomial:
    return _gathered([*one, *other])


def times(one: Polynomial, other: Polynomial) -> Polynomial:
    return _gathered((tuple(sorted(a + b)), x * y) for a, x in one for b, y in other)


def minus(one: Polynomial, other: Polynomial) -> Polynomial:
    return plus(one, times(other, constant(-1)))


def unknowns_in(polynomial: Polynomial) -> set[int]:
    return {number for factors, _ in polynomial for number in factors}


def latest(polynomial: Polynomial) -> int:
    return max(unknowns_in(polynomial), default=-1)


def as_line(polynomial: Polynomial, number: int) -> tuple[Polynomial, Polynomial] | None:
    """Its slope in one unknown and the rest, unless it has a power of that."""
    if any(factors.count(number) > 1 for factors, _ in polynomial):
        return None
    rest = frozenset(term for term in polynomial if number not in term[0])
    return frozenset((tuple(n for n in a if n != number), x) for a, x in polynomial - rest), rest
