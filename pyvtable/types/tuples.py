"""`tuple[f64, i32]` in a signature: to C, a struct of those numbers, by value."""

import struct
from typing import Any

from pyvtable.errors import LayoutError, mismatch
from pyvtable.memory.block import Block
from pyvtable.memory.loans import Loan
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import Scalar


class NumberTuple(NativeType):
    is_aggregate = True

    def __init__(self, items: list[NativeType]) -> None:
        self.items = [item for item in items if isinstance(item, Scalar)]
        if not items or len(self.items) < len(items):
            raise LayoutError("a native tuple lists numbers, as tuple[f64, i32]. Use a Struct.")
        codes = "".join(item.code for item in self.items)
        widest = max(self.items, key=lambda item: item.align)
        self.packing = struct.Struct(f"{codes}0{widest.code}")
        self.offsets = [struct.calcsize(f"{codes[:i]}0{code}") for i, code in enumerate(codes)]
        self.name, self.key = f"tuple[{', '.join(item.name for item in items)}]", ("tuple", codes)
        self.size, self.align = self.packing.size, widest.align
        self.abi = ((self.size, self.align, tuple(item.abi[0] for item in items)),)

    def check_storable(self) -> None:
        raise LayoutError(f"{self.name} is only for signatures. Use a Struct.")

    def to_c(self, value: Any, loan: Loan) -> bytes:
        if not isinstance(value, tuple) or len(value) != len(self.items):
            raise mismatch(self.name, value)
        return self.packing.pack(*(k.check(v) for k, v in zip(self.items, value, strict=True)))

    def from_c(self, raw: bytes, lease: Block) -> Any:
        return self.packing.unpack(raw)
