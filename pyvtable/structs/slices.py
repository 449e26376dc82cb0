"""`Array[T]` as an annotation: a pointer and a length."""

from typing import Any

from pyvtable.core import View, array_of, word_in
from pyvtable.errors import mismatch
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.views import require_dense
from pyvtable.structs.array import Array
from pyvtable.structs.casts import view_of_buffer
from pyvtable.structs.inline import InlineArray
from pyvtable.types.annotations import Scope, generic_types, target_type
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer, Word
from pyvtable.types.scalars import USIZE, buffer_holds
from pyvtable.types.specs import kind_of, readers


class Slice(Word):
    size = 16
    c_parameters = 2
    abi = ("Q", "Q")
    raw_codes = "Pq"
    format = "16x"

    def __init__(self, target: NativeType, const: bool) -> None:
        self.target, self.const = target, const
        self.parts = [Pointer(target, const=const), USIZE]
        name = f"Const[Array[{target.name}]]" if const else f"Array[{target.name}]"
        super().__init__("slice", name, ("[:]", target.key, const), target=target, const=const)

    @property
    def spec(self) -> Any:
        return "Array", self.target.spec, self.const

    def coerce(self, value: Any, is_stored: bool) -> object:
        if isinstance(value, Array) and value._pv_elements[0] == self.target:
            require_dense(value)
        if isinstance(value, list | tuple | range):
            if not (is_stored or self.const):
                remedy = (
                    f"Writes to a copy would be lost, so pass Array({self.target.name}, items)."
                )
                raise mismatch(self.name, value, remedy)
            return array_of(self.target, value)
        buffer = None if isinstance(value, View) else as_buffer(value)
        if buffer is None or not buffer_holds(buffer, self.target):
            remedy = "Array.from_buffer reinterprets a buffer's bytes."
            if hasattr(value, "astype"):
                remedy = f"Its elements are {value.dtype}. Convert them with astype."
            raise mismatch(self.name, value, remedy)
        return view_of_buffer(value, 0, self.filling)

    def show(self, parent: View, offset: int) -> str:
        if self.target.held:  # its elements may lead back here
            address, length = word_in(parent, offset), word_in(parent, offset + 8)
            return f"<{length:,} of {self.target.name} at {address:#x}>"
        return super().show(parent, offset)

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
readers["Array"] = lambda target, const: Slice(kind_of(target), const)
