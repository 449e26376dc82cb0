"""Park and Miller's generator, which gives the same numbers in any language."""

import math
from dataclasses import dataclass

MODULUS = 2147483647


@dataclass
class Dice:
    state: int

    def roll(self, sides: int) -> int:
        self.state = self.state * 48271 % MODULUS
        return self.state % sides

    def fraction(self) -> float:
        return self.roll(MODULUS) / MODULUS

    def delay(self, mean: float) -> float:
        return -mean * math.log(self.fraction())
