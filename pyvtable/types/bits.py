"""Bit-fields."""

from typing import Any

from pyvtable.errors import LayoutError, describe
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import Boolean, Integer
from pyvtable.types.specs import kind_of, readers


class BitField(NativeType):
    """`width` bits, from bit `shift` of its first byte. Its size counts each byte that has some."""

    align = 1
    raw_codes = ""

    def __init__(self, base: Integer | Boolean, width: int, shift: int = 0) -> None:
        self.base, self.width, self.shift = base, width, shift
        self.name, self.key = f"{base.name} : {width}", ("bits", base.key, width)
        self.size = (shift + width + 7) // 8
        self.format = f"{self.size}x"  # which has no way to say bits
        self.lowest = -(1 << width) // 2 if base.code.islower() else 0
        self.highest = self.lowest + (1 << width) - 1
        self._describe("bits", self.size, target=base, length=width, shift=shift)

    @classmethod
    def checked(cls, base: NativeType | None, width: object, is_named: bool) -> "BitField":
        if not isinstance(base, Integer | Boolean):
            raise LayoutError(
                f"a bit-field is an integer, a bool or an enum, not {base or 'Py[...]'}."
            )
        most = 1 if isinstance(base, Boolean) else 8 * base.size
        if type(width) is not int or not is_named <= width <= most:
            remedy = " For C's `: 0`, add anonymous=True." * (width == 0)
            raise LayoutError(f"{base.name} has 1 to {most} bits, not {describe(width)}.{remedy}")
        return cls(base, width)

    @property
    def spec(self) -> Any:
        return "bits", self.base.spec, self.width, self.shift

    def check(self, value: Any) -> None:
        number = self.base.check(value)
        if not self.lowest <= number <= self.highest:
            raise OverflowError(
                f"{number} does not fit {self.name}, which holds {self.lowest} to "
                f"{self.highest}. Give it more bits."
            )


readers["bits"] = lambda base, width, shift: BitField(kind_of(base), width, shift)
