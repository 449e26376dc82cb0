"""Integers, floats and bool."""

import enum
import math
import operator
import struct
from typing import Any

from pyvtable.codegen import Namespace
from pyvtable.errors import describe, mismatch
from pyvtable.memory.block import Block
from pyvtable.memory.loans import Loan
from pyvtable.memory.raw import cells
from pyvtable.memory.view import View
from pyvtable.types.base import NativeType, Shortcut

ALL_BITS = (1 << 64) - 1


class Scalar(NativeType):
    is_plain_number = True
    python_type: type

    def __init__(self, name: str, code: str) -> None:
        self.name, self.code, self.key, self.format = name, code, code, code
        self.size = self.align = struct.calcsize(code)
        self.abi = (code,)
        self.cells = cells(code)

    def check(self, value: Any) -> Any:
        """`value` as a plain Python number, if this type can hold it."""
        raise NotImplementedError

    def load(self, parent: View, address: int) -> Any:
        return self.cells[address]

    def store(self, parent: View, address: int, value: Any) -> None:
        self.cells[address] = self.check(value)

    def to_c(self, value: Any, loan: Loan) -> Any:
        return self.check(value)

    def from_c(self, raw: Any, lease: Block) -> Any:
        return raw

    def agrees_with(self, python_type: object) -> bool:
        return python_type is self.python_type


class Integer(Scalar):
    python_type: type = int

    def __init__(self, name: str, code: str) -> None:
        super().__init__(name, code)
        self.is_signed = code.islower()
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

    def shortcut(self, variable: str, namespace: Namespace) -> Shortcut:
        in_range = f"{self.lowest} <= {variable} <= {self.highest}"
        return Shortcut(f"type({variable}) is int and {in_range}", variable)

    def error_value(self, error: object) -> int:
        return (-self.is_signed if error is None else self.check(error)) & ALL_BITS


class Enumeration(Integer):
    """An `IntEnum` or `IntFlag`. A value from C that it does not list reads as a plain `int`."""

    is_plain_number = False

    def __init__(self, cls: type[enum.Enum], base: Integer | None = None) -> None:
        values = [member.value for member in cls.__members__.values()]
        holding = (
            each
            for each in (I32, U32, I64, U64)
            if all(each.lowest <= v <= each.highest for v in values)
        )
        base = base or next(holding, I64)  # `int` if it can be, as in C
        super().__init__(cls.__name__, base.code)
        self.python_type, self.base, self.key = cls, base, (cls, base.code)
        for value in values:
            base.check(value)

    def check(self, value: Any) -> int:
        if isinstance(value, enum.Enum) and not isinstance(value, self.python_type):
            raise mismatch(f"a {self.name}", type(value))
        return int(self.python_type(self.base.check(value)))

    def load(self, parent: View, address: int) -> Any:
        return self.from_c(self.cells[address], parent._pv_place[1])

    def from_c(self, raw: Any, lease: Block) -> Any:
        try:
            return self.python_type(raw)
        except ValueError:
            return raw

    def shortcut(self, variable: str, namespace: Namespace) -> Shortcut:
        in_range = f"{self.lowest} <= {variable} <= {self.highest}"
        return Shortcut(
            f"type({variable}) is {namespace.bind(self.python_type)} and {in_range}", variable
        )

    def agrees_with(self, python_type: object) -> bool:
        return python_type in (int, self.python_type)


class Real(Scalar):
    python_type = float
    _ROUNDS_TO_INFINITY = 2.0**128 - 2.0**103  # as an f32

    def __init__(self, name: str, code: str) -> None:
        super().__init__(name, code)
        self.is_plain_number = self.size == 8

    def from_c(self, raw: Any, lease: Block) -> Any:
        # A call from Python to Python never passes through C, but must round as if it had.
        return struct.unpack(self.code, struct.pack(self.code, raw))[0]

    def check(self, value: Any) -> float:
        if isinstance(value, complex) or not hasattr(value, "__float__"):
            raise mismatch(f"a number ({self.name})", value)
        number = float(value)
        if self.size == 4 and self._ROUNDS_TO_INFINITY <= abs(number) < math.inf:
            raise OverflowError(f"{number} does not fit f32. Use f64.")
        return number

    def shortcut(self, variable: str, namespace: Namespace) -> Shortcut:
        test = f"type({variable}) is float"
        if self.size == 4:
            test += f" and abs({variable}) < {self._ROUNDS_TO_INFINITY!r}"
        return Shortcut(test, variable)

    def error_value(self, error: object) -> int:
        number = math.nan if error is None else self.check(error)
        return int.from_bytes(struct.pack(self.code, number), "little")


class Boolean(Scalar):
    python_type = bool
    is_plain_number = False

    def __init__(self) -> None:
        super().__init__("bool", "?")
        self.abi = ("B",)

    def check(self, value: Any) -> bool:
        is_numpy_bool = getattr(getattr(value, "dtype", None), "kind", None) == "b"
        if not (isinstance(value, int) or is_numpy_bool):
            raise mismatch("True or False (bool)", value, "Use bool().")
        if value not in (0, 1):
            raise OverflowError(f"{describe(value)} does not fit bool. Use bool().")
        return bool(value)

    def from_c(self, raw: Any, lease: Block) -> bool:
        return bool(raw)

    def shortcut(self, variable: str, namespace: Namespace) -> Shortcut:
        return Shortcut(f"type({variable}) is bool", variable)

    def error_value(self, error: object) -> int:
        return int(error is not None and self.check(error))


I8, I16, I32, I64 = (Integer(f"i{8 << power}", code) for power, code in enumerate("bhiq"))
U8, U16, U32, U64 = (Integer(f"u{8 << power}", code) for power, code in enumerate("BHIQ"))
ISIZE, USIZE = Integer("isize", "q"), Integer("usize", "Q")
F32, F64 = Real("f32", "f"), Real("f64", "d")
BOOL = Boolean()

_BY_CODE = {each.code: each for each in (I8, I16, I32, I64, U8, U16, U32, U64, F32, F64, BOOL)}
_BY_CODE |= {"c": U8, "l": I64, "n": I64, "L": U64, "N": U64}


def scalar_of_code(code: str) -> Scalar | None:
    """The scalar for a format of the `struct` module, as buffers and ctypes use them."""
    return _BY_CODE.get(code.lstrip("@=<"))


def scalar_of_buffer(buffer: memoryview) -> Scalar | None:
    scalar = scalar_of_code(buffer.format)
    return scalar if scalar is not None and scalar.size == buffer.itemsize else None
