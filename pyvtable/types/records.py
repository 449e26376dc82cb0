"""Holding a buffer of records, such as NumPy's, to a struct's names, types and byte order."""

import math
import re
import struct
from collections.abc import Iterator

from pyvtable.errors import CastError
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import scalar_of_code

Leaf = tuple[str, int, str]  # a number's path, its offset, and its type in words

_TOKEN = re.compile(r"\s*(?:([@=<>!^])|\(([0-9, ]*)\)|(T\{)|(\})|:([^:]*):|([0-9]*)(Z?[^\s0-9]))")


def check_records(buffer: memoryview, kind: NativeType) -> None:
    theirs = _leaves(buffer.format)
    ours = _leaves(kind.format)
    if not kind.format.startswith("T{") or (theirs == ours and buffer.itemsize == kind.size):
        return
    pairs = zip([*ours, None], [*theirs, None], strict=False)
    wanted, got = next((pair for pair in pairs if pair[0] != pair[1]), (None, None))
    problem = f"expected {_spelled(wanted)}, got {_spelled(got)}"
    if wanted == got:
        problem = f"expected {kind.size} bytes in each, got {buffer.itemsize}"
    raise CastError(
        f"these records are not {kind.name}: {problem}. Convert them, or pass "
        "buffer.view('u1') to reinterpret their bytes."
    )


def _spelled(leaf: Leaf | None) -> str:
    return (
        "no more fields" if leaf is None else f"{leaf[0].lstrip('.')}: {leaf[2]} at byte {leaf[1]}"
    )


def _leaves(format: str) -> list[Leaf]:
    return _Reader(format).members()[0]


class _Reader:
    """Reads a format of PEP 3118."""

    def __init__(self, format: str) -> None:
        self.tokens: Iterator[re.Match[str]] = _TOKEN.finditer(format)
        self.order = "@"

    def members(self) -> tuple[list[Leaf], int, int]:
        """The leaves, size and alignment of all up to the next closing brace."""
        leaves: list[Leaf] = []
        offset, align, count, last = 0, 1, 1, 0
        for token in self.tokens:
            order, shape, opens, closes, name, repeats, code = token.groups()
            if closes:
                break
            if order:
                self.order = order
            elif shape is not None:
                count *= math.prod(map(int, re.findall("[0-9]+", shape)))
            elif name is not None:
                leaves[last:] = [(f".{name}{path}", *rest) for path, *rest in leaves[last:]]  # type: ignore[misc]
            else:
                own, size, own_align = self.members() if opens else self._scalar(repeats, code)
                offset += -offset % own_align
                last, align = len(leaves), max(align, own_align)
                leaves += _repeated(own, offset, size, count, is_record=bool(opens))
                offset, count = offset + size * count, 1
        return leaves, offset + -offset % align, align

    def _scalar(self, repeats: str, code: str) -> tuple[list[Leaf], int, int]:
        count = int(repeats or 1)
        if code in "xs":
            return [("", 0, f"char[{count}]")] * (code == "s"), count, 1
        is_native = self.order in "@^"
        code = code if is_native else {"l": "i", "L": "I"}.get(code, code)
        scalar = scalar_of_code(code)
        if scalar is None:
            return [("", 0, f"format {code!r}")], 1, 1
        size = struct.calcsize(scalar.code)
        words = "big-endian " * (self.order in ">!" and size > 1) + scalar.name
        words += f"[{count}]" * (count != 1)
        return [("", 0, words)], size * count, size if self.order == "@" else 1


def _repeated(own: list[Leaf], offset: int, size: int, count: int, is_record: bool) -> list[Leaf]:
    """The first of an array's elements stands for all, with their number and their step."""
    mark = "" if count == 1 else f"[{count}, every {size} bytes]" if is_record else f"[{count}]"
    return [(path, offset + at, words + mark) for path, at, words in own]
