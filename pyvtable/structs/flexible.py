"""A flexible array member: elements that follow the struct, as many as each object has room for."""

from typing import Any

from pyvtable import core
from pyvtable.core import View
from pyvtable.errors import LayoutError
from pyvtable.refusals import UNKNOWN_LENGTH
from pyvtable.structs.inline import InlineArray, InlineText
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CHAR
from pyvtable.types.specs import kind_of, readers


class Flexible(NativeType):
    """`T name[]`. With no `item` it is text. Its `counter` lies `distance` bytes before it."""

    size = 0
    raw_codes = ""
    format = "0x"

    def __init__(
        self, item: NativeType | None, counter: NativeType | None = None, distance: int = 0
    ) -> None:
        self.item, self.counter, self.distance = item, counter, distance
        self.unit = item or CHAR
        self.unit.check_element()
        self.align, self.abi = self.unit.align, ()
        self.name = f"Array[{item.name}], flexible" if item else "char[]"
        self.key = ("flexible", item and item.key)
        counted = {"fields": (core.Field(counter, -distance),)} if counter else {}
        self._describe("flexible", 0, self.align, target=self.unit, text=not item, **counted)

    @property
    def spec(self) -> Any:
        return "flexible", self.item and self.item.spec

    def with_length(self, length: int) -> InlineArray:
        return InlineArray(self.item, length) if self.item else InlineText(length)

    def length_in(self, struct: View, offset: int) -> int | None:
        """The elements that a copy needs, if that is known."""
        value = self.load(struct, offset)
        if self.counter is not None:
            return int(self.counter.load(struct, offset - self.distance))
        if isinstance(value, str):
            return len(value.encode("utf-8", "surrogateescape")) + 1
        return len(value) if struct._pv_kind <= core.lib.PV_BORROWED else None

    def checked_length_in(self, struct: View, offset: int) -> int:
        if (length := self.length_in(struct, offset)) is None:
            raise LayoutError(f"{type(struct).__name__}: {UNKNOWN_LENGTH}")
        return length

    def show(self, parent: View, offset: int) -> str:
        try:
            return "..." if self.length_in(parent, offset) is None else super().show(parent, offset)
        except ValueError:
            return "<miscounted>"


readers["flexible"] = lambda item: Flexible(item and kind_of(item))
