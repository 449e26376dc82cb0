"""Integers, floats and bool."""

import enum
import math
import operator
import struct
from typing import Any

from pyvtable import core, refusals
from pyvtable.errors import describe, mismatch
from pyvtable.system import LONG_CODE
from pyvtable.types.base import NativeType
from pyvtable.types.specs import kind_of, no_longer_fits, readers

MOST_REMEMBERED = 4096  # of an enum's members, as flags combine without end
ALL_BITS = (1 << 64) - 1


class Scalar(NativeType):
    python_type: type

    def __init__(self, form: str, name: str, code: str, **details: Any) -> None:
        self.name, self.code, self.key, self.format = name, code, code, code
        self.size = self.align = struct.calcsize(code)
        self.abi, self.raw_codes = (code,), code
        self._describe(form, self.size, self.align, **details)

    def __reduce__(self) -> tuple[Any, ...]:
        return _named, (self.name, self.code)

    @property
    def spec(self) -> Any:
        return self.code

    def check(self, value: Any) -> Any:
        """`value` as a plain Python number, if this type can hold it."""
        raise NotImplementedError

    def coerce(self, value: Any, is_stored: bool) -> object:
        return self.check(value)

    def agrees_with(self, python_type: object) -> bool:
        return python_type is self.python_type


class Integer(Scalar):
    python_type: type = int

    def __init__(self, name: str, code: str, form: str = "integer", **details: Any) -> None:
        self.is_signed = code.islower()
        super().__init__(form, name, code, signed=self.is_signed, **details)
        span = 1 << 8 * self.size
        self.lowest = -span // 2 if self.is_signed else 0
        self.highest = self.lowest + span - 1

    def check(self, value: Any) -> int:
        try:
            number = operator.index(value)
        except TypeError:
            remedy = "Use int() or round()." if isinstance(value, float) else ""
            raise mismatch(f"an integer ({self.name})", value, remedy) from None
        if not self.lowest <= number <= self.highest:
            raise OverflowError(
                f"{describe(number)} does not fit {self.name}, which holds {self.lowest} to "
                f"{self.highest}. Use a wider type."
            )
        return number

    def error_value(self, error: object) -> int:
        return (-self.is_signed if error is None else self.check(error)) & ALL_BITS


class Enumeration(Integer):
    """An `IntEnum` or `IntFlag`. A value from C that it does not list reads as a plain `int`."""

    def __init__(self, cls: type[enum.Enum], base: Integer | None = None) -> None:
        values = [member.value for member in cls.__members__.values()]
        holding = (
            each
            for each in (I32, U32, I64, U64)
            if all(each.lowest <= v <= each.highest for v in values)
        )
        base = base or next(holding, I64)  # `int` if it can be, as in C
        self._members: dict[int, object] = {each.value: each for each in cls.__members__.values()}
        super().__init__(cls.__name__, base.code, "enum", cls=cls, known=self._members)
        self.python_type, self.base, self.key = cls, base, (cls, base.code)
        for value in values:
            base.check(value)

    def check(self, value: Any) -> int:
        if isinstance(value, enum.Enum) and not isinstance(value, self.python_type):
            raise mismatch(f"a {self.name}", type(value))
        return int(self.python_type(self.base.check(value)))

    def coerce(self, value: Any, is_stored: bool) -> object:
        return self.python_type(self.check(value))

    def member(self, number: int) -> object:
        try:
            member = self.python_type(number)
        except ValueError:
            return number
        if len(self._members) < MOST_REMEMBERED:
            self._members[number] = member
        return member

    def __reduce__(self) -> tuple[Any, ...]:
        return Enumeration, (self.python_type, self.base)

    @property
    def spec(self) -> Any:
        return "enum", self.python_type, self.code

    def agrees_with(self, python_type: object) -> bool:
        return python_type in (int, self.python_type)


class Real(Scalar):
    python_type = float
    _ROUNDS_TO_INFINITY = 2.0**128 - 2.0**103  # as an f32

    def __init__(self, name: str, code: str) -> None:
        super().__init__("real", name, code)

    def check(self, value: Any) -> float:
        if isinstance(value, complex) or not hasattr(value, "__float__"):
            raise mismatch(f"a number ({self.name})", value)
        number = float(value)
        if self.size == 4 and self._ROUNDS_TO_INFINITY <= abs(number) < math.inf:
            raise OverflowError(f"{number} does not fit f32. Use f64.")
        return number

    def error_value(self, error: object) -> int:
        number = math.nan if error is None else self.check(error)
        return int.from_bytes(struct.pack(self.code, number), "little")


class Boolean(Scalar):
    python_type = bool

    def __init__(self) -> None:
        super().__init__("boolean", "bool", "?")
        self.abi, self.raw_codes = ("B",), "B"

    def check(self, value: Any) -> bool:
        is_numpy_bool = getattr(getattr(value, "dtype", None), "kind", None) == "b"
        if not (isinstance(value, int) or is_numpy_bool):
            raise mismatch("True or False (bool)", value, "Use bool().")
        if value not in (0, 1):
            raise OverflowError(f"{describe(value)} does not fit bool. Use bool().")
        return bool(value)

    def error_value(self, error: object) -> int:
        return int(error is not None and self.check(error))


I8, I16, I32, I64 = (Integer(f"i{8 << power}", code) for power, code in enumerate("bhiq"))
U8, U16, U32, U64 = (Integer(f"u{8 << power}", code) for power, code in enumerate("BHIQ"))
ISIZE, USIZE = Integer("isize", "q"), Integer("usize", "Q")
F32, F64 = Real("f32", "f"), Real("f64", "d")
BOOL = Boolean()

_BY_CODE = {each.code: each for each in (I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, BOOL)}
_BY_CODE |= {
    "c": U8,
    "l": _BY_CODE[LONG_CODE],
    "n": I64,
    "L": _BY_CODE[LONG_CODE.upper()],
    "N": U64,
}


def _named(name: str, code: str) -> Scalar:
    return _BY_CODE[code] if _BY_CODE[code].name == name else Integer(name, code)


def scalar_of_code(code: str) -> Scalar | None:
    """The scalar for a format of the `struct` module, as buffers and ctypes use them."""
    return _BY_CODE.get(code.lstrip("@=<"))


def scalar_of_buffer(buffer: memoryview) -> Scalar | None:
    scalar = scalar_of_code(buffer.format)
    return scalar if scalar is not None and scalar.size == buffer.itemsize else None


def buffer_holds(buffer: memoryview, kind: NativeType) -> bool:
    scalar = scalar_of_buffer(buffer)
    is_same = scalar == kind or kind.key == buffer.format.lstrip("@=<^") in ("g", "Zf", "Zd", "Zg")
    return is_same or (scalar, kind) == (U8, I8)  # C's bytes are often signed


def _read_enum(cls: Any, code: str) -> Enumeration:
    if not (isinstance(cls, type) and issubclass(cls, enum.IntEnum | enum.IntFlag)):
        raise no_longer_fits(f"{describe(cls)} is not an enum")
    try:
        return Enumeration(cls, kind_of(code))
    except OverflowError as error:
        raise no_longer_fits(f"{cls.__name__} has outgrown {kind_of(code).name}") from error


readers["scalar"] = scalar_of_code
readers["enum"] = _read_enum
core.connect(refusals, U8)
