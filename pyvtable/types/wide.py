"""`long double` and the complex numbers, which no one register holds."""

import numbers
from typing import Any

from pyvtable.errors import mismatch
from pyvtable.system import IS_X86_64, LONG_DOUBLE_SIZE
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import F32, F64, buffer_holds, scalar_of_buffer
from pyvtable.types.specs import readers


class Wide(NativeType):
    """Python sees a `float` or a `complex`, so a long double is rounded as it is read."""

    is_raw_by_address = True

    def __init__(self, name: str, format: str, c_name: str) -> None:
        self.name, self.format, self.key, self.c_name = name, format, format, c_name
        self.part, self.is_complex = format[-1], len(format) > 1
        self.align = {"f": 4, "d": 8, "g": LONG_DOUBLE_SIZE}[self.part]
        self.size = self.align * len(format)
        code = self.code = "d" if self.align == 8 else self.part
        self.abi = ((self.size, self.align, (code, code)),) if self.is_complex else (code,)
        if self.size > 16 and IS_X86_64:
            self.abi = ("G",)
        self._describe("wide", self.size, self.align, length=len(format))

    def __reduce__(self) -> tuple[Any, ...]:
        return _of_format, (self.format,)

    @property
    def spec(self) -> Any:
        return "wide", self.format

    def check(self, value: Any) -> float | complex:
        is_complex = isinstance(value, numbers.Complex) and not isinstance(value, numbers.Real)
        if is_complex > self.is_complex or not (is_complex or hasattr(value, "__float__")):
            raise mismatch(f"a number ({self.name})", value)
        number = complex(value) if self.is_complex else float(value)
        try:
            for part in (number.real, number.imag) if self.part == "f" else ():
                F32.check(part)
        except OverflowError:
            raise OverflowError(
                f"{number} does not fit {self.name}. Use c_double_complex."
            ) from None
        return number

    def agrees_with(self, python_type: object) -> bool:
        return python_type is (complex if self.is_complex else float)

    def error_value(self, error: object) -> int:
        return super().error_value(error) if self.is_complex else F64.error_value(error)


LONG_DOUBLE = Wide("c_longdouble", "g", "long double")
FLOAT_COMPLEX = Wide("c_float_complex", "Zf", "float _Complex")
DOUBLE_COMPLEX = Wide("c_double_complex", "Zd", "double _Complex")
LONG_DOUBLE_COMPLEX = Wide("c_longdouble_complex", "Zg", "long double _Complex")

# By the formats of the buffer protocol, and by NumPy's letters.
WIDE = {each.format: each for each in (LONG_DOUBLE, FLOAT_COMPLEX, DOUBLE_COMPLEX)}
WIDE |= {"Zg": LONG_DOUBLE_COMPLEX, "G": LONG_DOUBLE_COMPLEX}
WIDE |= {"F": FLOAT_COMPLEX, "D": DOUBLE_COMPLEX}


def number_of_buffer(buffer: memoryview) -> NativeType | None:
    wide = (each for each in WIDE.values() if buffer_holds(buffer, each))
    return scalar_of_buffer(buffer) or next(wide, None)


def _of_format(format: str) -> Wide:
    return WIDE[format]


readers["wide"] = _of_format
