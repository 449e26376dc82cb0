"""`Array[T]` as an annotation: a pointer and a length."""

from typing import Any

from pyvtable.errors import mismatch
from pyvtable.memory.block import Block
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.holds import deposit
from pyvtable.memory.loans import Loan
from pyvtable.memory.raw import WORDS
from pyvtable.memory.view import View, lend, owner_of, refuse_if_movable, require_dense
from pyvtable.structs.array import Array, InlineArray, array_at, array_of
from pyvtable.structs.casts import view_of_buffer
from pyvtable.types.annotations import Scope, generic_types, target_type
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer, Word, buffer_holds, lease_behind, pack_word
from pyvtable.types.scalars import USIZE


class Slice(Word):
    size = 16
    c_parameters = 2
    abi = ("Q", "Q")
    format = "16x"

    def __init__(self, target: NativeType, const: bool) -> None:
        self.target, self.const = target, const
        self.parts = [Pointer(target, const=const), USIZE]
        name = f"Array[{target.name}]"
        super().__init__(f"Const[{name}]" if const else name, ("[:]", target.key, const))

    def _array(self, value: Any, *, may_copy: bool) -> Any:
        if isinstance(value, Array) and value._pv_type.element == self.target:
            require_dense(value)
            return value
        if isinstance(value, list | tuple | range):
            if not may_copy:
                remedy = (
                    f"Writes to a copy would be lost, so pass Array({self.target.name}, items)."
                )
                raise mismatch(self.name, value, remedy)
            return array_of(self.target, value)
        buffer = None if isinstance(value, View) else as_buffer(value)
        if buffer is None or not buffer_holds(buffer, self.target):
            raise mismatch(self.name, value, "Array.from_buffer reinterprets a buffer's bytes.")
        return view_of_buffer(value, 0, self.filling)

    def _lend(self, value: Any, *, may_copy: bool) -> tuple[int, int, View | None]:
        if value is None:
            return 0, 0, None
        array = self._array(value, may_copy=may_copy)
        return lend(array, write=not self.const), len(array), owner_of(array)

    def store(self, parent: View, address: int, value: Any) -> None:
        raw, length, keeper = self._lend(value, may_copy=True)
        refuse_if_movable(keeper, "a field")
        deposit(parent, address, (pack_word(raw) + pack_word(length), [(0, keeper)]))

    def load(self, parent: View, address: int) -> Any:
        const, lease = self.const or parent._pv_place[2], lease_behind(parent, address, self)
        return array_at(self.target, WORDS[address], WORDS[address + 8], const, lease)

    def show(self, parent: View, address: int) -> str:
        if self.target.held:  # its elements may lead back here
            return f"<{WORDS[address + 8]:,} of {self.target.name} at {WORDS[address]:#x}>"
        return super().show(parent, address)

    def to_c(self, value: Any, loan: Loan) -> Any:
        raw, length, keeper = self._lend(value, may_copy=self.const)
        loan.kept.append(keeper)
        return raw, length

    def from_c(self, raw: tuple[int, int], lease: Block) -> Any:
        return array_at(self.target, *raw, self.const, lease)

    def filling(self, size: int) -> NativeType:
        return InlineArray.covering(self.target, size)

    def accepts(self, passed: NativeType) -> bool:
        return (
            isinstance(passed, Slice)
            and self.target == passed.target
            and self.const >= passed.const
        )

    def as_const(self) -> NativeType:
        return Slice(self.target, const=True)


def _slice_of(arguments: tuple[Any, ...], scope: Scope) -> Slice:
    return Slice(*target_type(arguments[0], scope))


generic_types[Array] = _slice_of
