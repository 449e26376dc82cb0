"""Pointers that share their bytes with other members. C does not say which member is the live one,
so such a pointer is followed only if it leads to something of ours, of its own type."""

from collections.abc import Iterator
from typing import Any

from pyvtable.core import View, functions_at, is_readable, root_at, word_in
from pyvtable.memory.views import is_ours, type_of
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import Text
from pyvtable.types.scalars import U8
from pyvtable.types.wide_text import WCHAR, WSTR


def is_live(kind: Any, parent: View, offset: int) -> bool:
    address = word_in(parent, offset)
    if hasattr(kind, "function_at"):
        fits = (
            not kind.signature or f.signature.fits(kind.signature) for f in functions_at(address)
        )
        return any(fits)
    root = root_at(address)
    if root is None:
        return False
    whole, start = type_of(root), address - root._pv_address
    if isinstance(kind, Text):
        end = bytes(WCHAR.size if kind == WSTR else 1)
        return (
            is_ours(root) and not start and whole.allocated_as == U8 and bytes(root).endswith(end)
        )
    if not hasattr(kind, "target"):
        return False
    count = word_in(parent, offset + 8) if kind.size > 8 else 1
    return whole.find(start, kind.target) is not None and (
        start + count * kind.target.size <= whole.size
    )


def live_pointers(kind: NativeType, parent: View, offset: int = 0) -> dict[int, NativeType]:
    """By their offsets in `parent`."""
    return {offset + at: its for at, its in kind.held if is_live(its, parent, offset + at)}


def may_be_an_address(parent: View, offset: int) -> bool:
    return is_readable(word_in(parent, offset))


def show_member(kind: NativeType, parent: View, offset: int) -> str:
    words = [(its, offset + at) for at, its in kind.held if word_in(parent, offset + at)]
    if all(is_live(its, parent, at) for its, at in words):
        return kind.show(parent, offset)
    return f"<{kind.name}>" if kind.is_aggregate else hex(word_in(parent, offset))


def pairs_in(one: View, other: View) -> Iterator[tuple[Any, Any]]:
    """What must be equal in two unions: their bytes, but for the targets of live pointers."""
    kind, ours, theirs = one._pv_type, bytearray(bytes(one)), bytearray(bytes(other))
    for at, its in live_pointers(kind, one).items() if ours != theirs else ():
        if is_live(its, other, at):
            ours[at : at + 8] = theirs[at : at + 8]
            yield its.load(one, at), its.load(other, at)
    yield ours, theirs
