"""`Array[T]` as an annotation: a pointer and a length."""

from typing import Any

from pyvtable.core import View, word_in
from pyvtable.errors import LayoutError, mismatch
from pyvtable.lazy import lazy
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.views import require_dense
from pyvtable.structs.array import Array
from pyvtable.structs.casts import view_of_buffer
from pyvtable.structs.inline import InlineArray, InlineText, InlineWideText
from pyvtable.structs.matrix import holds, remedy_for
from pyvtable.structs.strided import Strided, items_as_array
from pyvtable.types.annotations import Scope, generic_types, target_type
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CHAR, CSTR
from pyvtable.types.pointers import Pointer, Word
from pyvtable.types.scalars import USIZE
from pyvtable.types.specs import kind_of, readers
from pyvtable.types.wide_text import WCHAR, WSTR

MOST_DIMENSIONS = 8  # as in native/python/buffer.c


class Slice(Word):
    size = 16
    c_parameters = 2
    rank = 1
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
            return items_as_array(self, value, is_stored)
        buffer = None if isinstance(value, View) else as_buffer(value)
        if buffer is None or not holds(buffer, self.target):
            remedy = "Array.from_buffer reinterprets a buffer's bytes."
            raise mismatch(
                self.name, value, remedy_for(value) if hasattr(value, "dtype") else remedy
            )
        return view_of_buffer(value, 0, self.filling)

    def show(self, parent: View, offset: int) -> str:
        if self.target.held:  # its elements may lead back here
            address, length = word_in(parent, offset), word_in(parent, offset + 8)
            return f"<{length:,} of {self.target.name} at {address:#x}>"
        return super().show(parent, offset)

    def inline(self, length: object) -> NativeType:
        first, *rest = lengths_in(length)
        return InlineArray.checked(inline(self.target, rest), first)

    def filling(self, size: int) -> NativeType:
        return InlineArray.covering(self.target, size)

    def accepts(self, passed: NativeType) -> bool:
        return (
            isinstance(passed, Slice)
            and self.target == passed.target
            and self.const >= passed.const
        )

    def with_stride(self) -> NativeType:
        return self._with_stride

    @lazy
    def _with_stride(self) -> NativeType:
        return Strided(self.target, 1, self.const)

    def as_const(self) -> NativeType:
        return Slice(self.target, const=True)


def lengths_in(length: object) -> list[Any]:
    lengths = list(length) if isinstance(length, tuple) else [length]
    if not 0 < len(lengths) <= MOST_DIMENSIONS:
        raise LayoutError(f"an array has 1 to {MOST_DIMENSIONS} dimensions, not {len(lengths)}.")
    return lengths


def inline(kind: NativeType, lengths: list[Any]) -> NativeType:
    """With a length for each dimension, outermost first. Text has one, for its characters."""
    if kind == CSTR and len(lengths) == 1:
        return InlineText(CHAR.checked_length(lengths[0]))
    if kind == WSTR and len(lengths) == 1:
        return InlineWideText(WCHAR.checked_length(lengths[0]))
    return kind.inline(tuple(lengths)) if lengths else kind


def _slice_of(arguments: tuple[Any, ...], scope: Scope) -> Slice:
    return Slice(*target_type(arguments[0], scope))


generic_types[Array] = _slice_of
readers["Array"] = lambda target, const: Slice(kind_of(target), const)
