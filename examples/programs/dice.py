"""Park and Miller's generator, which gives the same numbers in any language."""

import math

from pyvtable import Struct, compiled, f64, i64

MODULUS = 2147483647


class Dice(Struct):
    state: i64

    @compiled
    def roll(self, sides: i64) -> i64:
        self.state = self.state * 48271 % MODULUS
        return self.state % sides

    @compiled
    def fraction(self) -> f64:
        return self.roll(MODULUS) / MODULUS

    @compiled
    def delay(self, mean: f64) -> f64:
        return -mean * math.log(self.fraction())
