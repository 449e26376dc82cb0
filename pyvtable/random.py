"""`Random`: a generator that gives the same numbers in Python and in compiled code."""

import math
from collections.abc import Iterable
from typing import Any, Protocol, TypeVar

from pyvtable.compiler.decorator import compiles_as, portable
from pyvtable.structs.struct import Struct
from pyvtable.types.annotations import f64, i64, u64

WORD = (1 << 64) - 1

T_co = TypeVar("T_co", covariant=True)
T = TypeVar("T")


class _Indexed(Iterable[T_co], Protocol):
    def __len__(self) -> int: ...
    def __getitem__(self, index: int, /) -> object: ...


class _Assignable(_Indexed[Any], Protocol):
    def __setitem__(self, index: int, item: Any, /) -> None: ...


def _choice(luck: "Random", items: Any) -> Any:
    count = len(items)
    if not count:
        raise IndexError("cannot choose from an empty sequence. Check its length first.")
    return items[luck.randrange(count)]


def _shuffle(luck: "Random", items: Any) -> None:
    for last in range(len(items) - 1, 0, -1):
        other = luck.randrange(last + 1)
        items[last], items[other] = items[other], items[last]


class Random(Struct):
    """A seeded generator (SplitMix64) in eight bytes. Give each element its own, and results
    repeat on any number of threads. It is not for secrets."""

    seed: u64 = 0  # it advances with every draw

    @portable
    def bits(self) -> u64:
        """64 random bits."""
        self.seed = (self.seed + 0x9E3779B97F4A7C15) & WORD
        mixed = ((self.seed ^ (self.seed >> 30)) * 0xBF58476D1CE4E5B9) & WORD
        mixed = ((mixed ^ (mixed >> 27)) * 0x94D049BB133111EB) & WORD
        return mixed ^ (mixed >> 31)

    @portable
    def random(self) -> f64:
        """A float from 0 up to, but not including, 1."""
        return (self.bits() >> 11) * 2.0**-53

    @portable
    def uniform(self, low: f64, high: f64) -> f64:
        """A float between `low` and `high`."""
        return low + (high - low) * self.random()

    @portable
    def randrange(self, stop: i64) -> i64:
        """An integer from 0 up to, but not including, `stop`."""
        if stop <= 0:
            raise ValueError("there is no integer in that range. Widen it.")
        count = stop & WORD
        fair = WORD - WORD % count  # the draws beyond this would favour the low results
        draw = self.bits()
        while draw >= fair:
            draw = self.bits()
        return draw % count

    @portable
    def randint(self, low: i64, high: i64) -> i64:
        """An integer from `low` to `high`, both included."""
        return low + self.randrange(high - low + 1)

    @portable
    def gauss(self, mean: f64 = 0.0, deviation: f64 = 1.0) -> f64:
        """A float from a normal distribution."""
        radius = math.sqrt(-2.0 * math.log(1.0 - self.random()))
        return mean + deviation * radius * math.cos(math.tau * self.random())

    @portable
    def expovariate(self, lambd: f64 = 1.0) -> f64:
        """A float from an exponential distribution: the wait for an event of rate `lambd`."""
        return -math.log(1.0 - self.random()) / lambd

    @compiles_as(_choice)
    def choice(self, items: _Indexed[T], /) -> T:
        """One of the items of a sequence."""
        chosen: T = _choice(self, items)
        return chosen

    @compiles_as(_shuffle)
    def shuffle(self, items: _Assignable, /) -> None:
        """Puts the items of a list or an array in a random order."""
        has_records = getattr(getattr(items, "dtype", None), "names", None)
        if has_records or getattr(items, "ndim", 1) != 1:  # their items are views that do not move
            raise TypeError("swapping this array's rows would lose some. Shuffle their indices.")
        _shuffle(self, items)
