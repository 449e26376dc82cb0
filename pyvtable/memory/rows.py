"""Where the elements that a job walks lie, each of which may be a row of a matrix."""

import math
from collections.abc import Sequence
from typing import NamedTuple


class Rows(NamedTuple):
    """Each is `size` bytes, and in Fortran order also bytes at multiples of `period` from those."""

    start: int  # of the first
    size: int
    length: int
    stride: int
    period: int = 0

    def may_cross(self, other: "Rows") -> bool:
        """Whether one of these may overlap one of the other's that has another index."""
        if self.length < 2 or not (self.size and other.size):
            return False
        stride, period = self.stride, math.gcd(self.period, other.period)
        if stride != other.stride or not stride:
            return True
        distance = other.start - self.start
        if not period:
            return self._meets(other, distance)
        if period <= (self.length - 1) * abs(stride) or period < max(self.size, other.size):
            return True
        return any(self._meets(other, distance % period + turn * period) for turn in range(-2, 2))

    def _meets(self, other: "Rows", distance: int) -> bool:
        nearest, most = -distance // self.stride, self.length - 1
        shifts = {max(-most, min(shift, most)) for shift in range(nearest - 1, nearest + 3)} - {0}
        return any(-other.size < distance + shift * self.stride < self.size for shift in shifts)


def rows_of(address: int, size: int, shape: Sequence[int], strides: Sequence[int]) -> Rows:
    """Of an array whose first element is `size` bytes at `address`."""
    period = 0
    for length, stride in zip(shape[1:], strides[1:], strict=True):
        if length > 1 and abs(stride) >= abs(strides[0]):
            period = math.gcd(period, stride)
        elif length > 1:
            address += min((length - 1) * stride, 0)
            size += (length - 1) * abs(stride)
    return Rows(address, size * all(shape), shape[0], strides[0], period)
