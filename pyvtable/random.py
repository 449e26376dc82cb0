"""`Random`: a generator that gives the same numbers in Python and in compiled code."""

import math

from pyvtable.compiler.decorator import portable
from pyvtable.structs.struct import Struct
from pyvtable.types.annotations import f64, i64, u64

WORD = (1 << 64) - 1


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
