"""The type of an array with any strides: `Array2D[T]`, `Array3D[T]`, and an `Array[T]` with gaps.

`Array[T]` is a pointer and a length to C. So for a column, a function of ours has a twin, in
which each such parameter has a stride too: see `Function.with_strides`.
"""

import functools
from typing import Any

from pyvtable.core import View, array_of
from pyvtable.errors import LayoutError, mismatch
from pyvtable.structs import matrix
from pyvtable.types.annotations import Scope, generic_types, target_type
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer
from pyvtable.types.scalars import ISIZE, USIZE
from pyvtable.types.specs import kind_of, readers


class Strided(NativeType):
    align = 8

    def __init__(self, target: NativeType, rank: int, const: bool) -> None:
        self.target, self.rank, self.const = target, rank, const
        self.parts = [Pointer(target, const=const), *[USIZE] * rank, *[ISIZE] * rank]
        self.c_parameters, self.size = len(self.parts), 8 * len(self.parts)
        self.abi, self.raw_codes = ("Q",) * self.c_parameters, "P" + "qq" * rank
        name = matrix.name_for(target, rank)
        self.name, self.key = f"Const[{name}]" if const else name, ("::", target.key, rank, const)
        self._describe("strided", self.size, self.align, target=target, length=rank, const=const)

    @property
    def spec(self) -> Any:
        return "strided", self.target.spec, self.rank, self.const

    def coerce(self, value: Any, is_stored: bool) -> object:
        """An `Array`; or a matrix's bytes, and its words with an offset for the address."""
        if self.rank == 1 and isinstance(value, list | tuple | range):
            return items_as_array(self, value, is_stored)
        array = matrix.view_with_strides(value, self.target, self.rank)
        if array._pv_const and not self.const:
            raise TypeError(
                f"expected {self.name}, got a read-only array. Annotate it Const[{self.name}] if "
                "it is only read, or pass a copy."
            )
        if self.rank == 1:
            return array
        memory, (address, *rest) = matrix.bytes_of(array), matrix.words_of(array)
        return memory, address - memory._pv_address, *rest

    def lying_in(self, memory: View, offset: int, numbers: tuple[int, ...]) -> Any:
        shape, strides = numbers[: self.rank], numbers[self.rank :]
        matrix.check_matrix_of(self.target, self.rank)
        return matrix.lying_in(memory, self.target, offset, shape, strides)

    def check_storable(self) -> None:
        raise LayoutError(
            f"{self.name} is only for a parameter. Pass it to each function that needs it, or "
            f"keep an Array[{self.target.name}] and its width."
        )

    def accepts(self, passed: NativeType) -> bool:
        return (
            isinstance(passed, Strided)
            and (self.target, self.rank) == (passed.target, passed.rank)
            and self.const >= passed.const
        )

    def as_const(self) -> NativeType:
        return Strided(self.target, self.rank, const=True)

    def as_optional(self) -> NativeType:
        raise LayoutError(f"{self.name} cannot be None. Pass an empty array instead.")


def items_as_array(kind: Any, items: Any, is_stored: bool) -> Any:
    if not (is_stored or kind.const):
        remedy = f"Writes to a copy would be lost, so pass Array({kind.target.name}, items)."
        raise mismatch(kind.name, items, remedy)
    return array_of(kind.target, items)


def _strided_of(rank: int, arguments: tuple[Any, ...], scope: Scope) -> Strided:
    target, const = target_type(arguments[0], scope)
    return Strided(target, rank, const)


generic_types[matrix.Array2D] = functools.partial(_strided_of, 2)
generic_types[matrix.Array3D] = functools.partial(_strided_of, 3)
readers["strided"] = lambda target, rank, const: Strided(kind_of(target), rank, const)
