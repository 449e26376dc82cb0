"""Holding a buffer of records, such as NumPy's, to a struct's names, types and byte order."""

import itertools
import math
import re
from collections.abc import Iterator
from typing import Any

from pyvtable.errors import CastError
from pyvtable.hidden_fields import MARK
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import scalar_of_code
from pyvtable.types.wide import WIDE

Leaf = tuple[str, int, str]  # a number's path, its offset, and its type in words

_TOKEN = re.compile(r"\s*(?:([@=<>!^])|\(([0-9, ]*)\)|(T\{)|(\})|:([^:]*):|([0-9]*)(Z?[^\s0-9]))")


def check_records(buffer: memoryview, offset: int, kind: NativeType, is_single: bool) -> None:
    """One struct may also be a run of a record's fields, which starts `offset` bytes in."""
    if not kind.format.startswith("T{"):
        return
    if MARK in kind.format and hasattr(buffer.obj, "dtype"):
        raise CastError(
            f"{kind.name} has bit-fields, which NumPy loses when it copies records. Pass the Array "
            "itself, or buffer.view('u1') if you know its bytes to be whole."
        )
    ours, theirs = _Reader(kind.format, aligns=False).members()[0], _leaves_of(buffer)
    start = offset % buffer.itemsize
    is_inside = is_single and start
    if is_inside:
        inside = [leaf for leaf in theirs if start <= leaf[1] < start + kind.size]
        theirs = [(path, at - start, words) for path, at, words in inside]
    for wanted, got in itertools.zip_longest(ours, theirs):
        if not (wanted and got and _agree(wanted, got)):
            raise _refusal(kind, f"expected {_spelled(wanted)}, got {_spelled(got)}")
    if not is_inside and (start or kind.size != buffer.itemsize):
        at = f", seen from byte {start}" * bool(start)
        raise _refusal(kind, f"expected {kind.size} bytes in each, got {buffer.itemsize}{at}")


def _agree(one: Leaf, other: Leaf) -> bool:
    """Characters are bytes of either sign."""
    types = [{leaf[2].replace("char", byte) for byte in ("i8", "u8")} for leaf in (one, other)]
    return one[:2] == other[:2] and bool(types[0] & types[1])


def _refusal(kind: NativeType, problem: str) -> CastError:
    return CastError(
        f"these records are not {kind.name}: {problem}. Convert them, or pass "
        "buffer.view('u1') to reinterpret their bytes."
    )


def _spelled(leaf: Leaf | None) -> str:
    return (
        "no more fields" if leaf is None else f"{leaf[0].lstrip('.')}: {leaf[2]} at byte {leaf[1]}"
    )


def _leaves_of(buffer: memoryview) -> list[Leaf]:
    """Formats disagree on padding: NumPy's misplaces it, and older ctypes leaves it out."""
    dtype = getattr(buffer.obj, "dtype", None)
    if dtype is not None:
        return _leaves_of_dtype(dtype)
    leaves, size, _ = _Reader(buffer.format, aligns=False).members()
    return leaves if size == buffer.itemsize else _Reader(buffer.format, aligns=True).members()[0]


def _leaves_of_dtype(dtype: Any) -> list[Leaf]:
    if dtype.subdtype:
        element, count = dtype.base, math.prod(dtype.shape)
        return _repeated(_leaves_of_dtype(element), 0, element.itemsize, count, bool(element.names))
    if dtype.names is not None:
        return [
            (f".{name}{path}", dtype.fields[name][1] + at, words)
            for name in dtype.names
            for path, at, words in _leaves_of_dtype(dtype[name])
        ]
    if dtype.kind == "V":  # padding
        return []
    if dtype.kind == "S":
        return _repeated([("", 0, "char")], 0, 1, dtype.itemsize, is_record=False)
    return [("", 0, _number(dtype.char, not dtype.isnative)[0])]


def _number(code: str, is_big_endian: bool) -> tuple[str, int]:
    """Its type in words, and its size."""
    scalar = scalar_of_code(code) or WIDE.get(code)
    if scalar is None:
        return f"format {code!r}", 1
    size = scalar.size
    return "big-endian " * (is_big_endian and size > 1) + scalar.name, size


class _Reader:
    """Reads a format of PEP 3118. Unless it `aligns` as C does, all padding is spelled out."""

    def __init__(self, format: str, aligns: bool) -> None:
        self.tokens: Iterator[re.Match[str]] = _TOKEN.finditer(format)
        self.order, self.aligns = "@", aligns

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
                own, size, own_align = self.members() if opens else self._scalar(code)
                count *= int(repeats or 1)
                offset += -offset % own_align
                last, align = len(leaves), max(align, own_align)
                leaves += _repeated(own, offset, size, count, is_record=bool(opens))
                offset, count = offset + size * count, 1
        return leaves, offset + -offset % align, align

    def _scalar(self, code: str) -> tuple[list[Leaf], int, int]:
        if code in "xsc":
            return [("", 0, "char")] * (code != "x"), 1, 1
        code = code if self.order in "@^" else {"l": "i", "L": "I"}.get(code, code)
        words, size = _number(code, self.order in ">!")
        return [("", 0, words)], size, size if self.aligns else 1


def _repeated(own: list[Leaf], offset: int, size: int, count: int, is_record: bool) -> list[Leaf]:
    """The first of an array's elements stands for all, with their number and their step."""
    mark = "" if count == 1 else f"[{count}, every {size} bytes]" if is_record else f"[{count}]"
    return [(path, offset + at, words + mark) for path, at, words in own]
