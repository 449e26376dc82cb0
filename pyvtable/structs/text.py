"""`char name[n]`: text inside a struct."""

from typing import Any

from pyvtable.errors import mismatch
from pyvtable.memory.raw import read, write
from pyvtable.memory.view import View
from pyvtable.structs.array import InlineArray
from pyvtable.types.opaque import CHAR, encode


class InlineText(InlineArray):
    def __init__(self, length: int) -> None:
        super().__init__(CHAR, length)

    @property
    def name(self) -> str:  # type: ignore[override]
        return f"char[{self.length}]"

    @property
    def format(self) -> str:  # type: ignore[override]
        return f"{self.length}s"

    def load(self, parent: View, address: int) -> str:
        return read(address, self.length).partition(b"\0")[0].decode("utf-8", "surrogateescape")

    def store(self, parent: View, address: int, value: Any) -> None:
        if not isinstance(value, str | bytes):
            raise mismatch(f"text ({self.name})", value, "Use str().")
        data = encode(value)
        if b"\0" in data or len(data) >= self.length:
            raise ValueError(
                f"{self.name} holds {self.length - 1} bytes and no NUL among them, and this "
                f"is {len(data)}. Shorten it."
            )
        write(address, data.ljust(self.length, b"\0"))
