"""`tuple[f64, i32]` in a signature: to C, a struct of those numbers, by value."""

import struct
from typing import Any

from pyvtable import core
from pyvtable.errors import LayoutError
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import BOOL, Scalar
from pyvtable.types.specs import kind_of, readers


class NumberTuple(NativeType):
    is_aggregate = True

    def __init__(self, items: list[NativeType], **details: bool) -> None:
        self.items = [item for item in items if isinstance(item, Scalar)]
        if not items or len(self.items) < len(items):
            raise LayoutError("a native tuple lists numbers, as tuple[f64, i32]. Use a Struct.")
        codes = "".join(item.code for item in self.items)
        widest = max(self.items, key=lambda item: item.align)
        self.offsets = [struct.calcsize(f"{codes[:i]}0{code}") for i, code in enumerate(codes)]
        self.name, self.key = f"tuple[{', '.join(item.name for item in items)}]", ("tuple", codes)
        self.size, self.align = struct.calcsize(f"{codes}0{widest.code}"), widest.align
        self.abi = ((self.size, self.align, tuple(item.abi[0] for item in items)),)
        fields = tuple(map(core.Field, self.items, self.offsets))
        self._describe("tuple", self.size, self.align, fields=fields, **details)

    @property
    def spec(self) -> Any:
        return "tuple", *(item.spec for item in self.items)

    def as_optional(self) -> NativeType:
        raise LayoutError(f"{self.name} cannot be None. Use a Struct, or add a bool to the tuple.")

    def check_storable(self) -> None:
        raise LayoutError(
            f"{self.name} is only for a parameter or a result, and cannot be stored in a field, "
            "an array or the results of a job. Use a Struct."
        )


class OptionalNumber(NumberTuple):
    """`f64 | None` in a signature: to C, the number and then whether there is one."""

    def __init__(self, number: NativeType) -> None:
        super().__init__([number, BOOL], optional=True)
        self.number = number
        self.name, self.key = f"{number.name} | None", ("optional", number.key)

    @property
    def spec(self) -> Any:
        return "optional", self.items[0].spec


readers["optional"] = lambda number: OptionalNumber(kind_of(number))
readers["tuple"] = lambda *items: NumberTuple(list(map(kind_of, items)))
