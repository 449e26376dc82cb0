"""A block is one allocation, with the state that all of its views share."""

import weakref
from typing import Any

from pyvtable.core import address_of, ffi
from pyvtable.memory.weaktable import WeakTable

MALLOC_ALIGNMENT = 8
CACHE_LINE = 64
_CHARS = ffi.typeof("char[]")


class Holds(dict[int, tuple[int, object]]):
    """What a block's pointers keep alive: a pointer's location -> (its value, its keeper)."""

    __slots__ = ("strays",)
    strays: list[object]  # keepers whose pointer C has moved elsewhere, as a sort does


class Block:
    __slots__ = (
        "attributes",
        "expired",
        "exports",
        "guardian",
        "holds",
        "is_ours",
        "ready",
        "size",
        "storage",
        "views",
    )

    def __init__(self, storage: object, size: int, *, is_ours: bool = False) -> None:
        self.storage = storage  # what keeps the bytes alive; None if they are C's
        self.size = size
        self.is_ours = is_ours  # we allocated it, so we know the type of every byte
        self.expired = ""  # once it has, the reason
        self.ready = storage is None  # its address can go to C with no more ado
        self.holds: Holds | None = None
        self.views: WeakTable | None = None  # see overwrites.py
        self.attributes: dict[str, Any] | None = None  # the owner's Py[...] fields
        self.guardian: Any = None  # see delegates/listeners.py
        self.exports: weakref.WeakSet[Any] | None = None  # live NumPy and buffer views

    def expire(self, reason: str) -> None:
        self.ready = False
        self.expired = reason


# C's memory, for as long as C says. A callback's arguments get a block of their own, to expire.
FOREIGN = Block(None, 0)


def allocate(size: int, align: int) -> tuple[int, Block]:
    """Zeroed memory: its address and its block."""
    if size >= 4 * CACHE_LINE:
        align = max(align, CACHE_LINE)  # so that no vector load straddles two lines
    slack = align if align > MALLOC_ALIGNMENT or not size else 0
    try:
        storage = ffi.new(_CHARS, size + slack)
    except (MemoryError, OverflowError):
        raise MemoryError(f"cannot allocate {size:,} bytes. Ask for fewer elements.") from None
    address = address_of(storage)
    return address + -address % align, Block(storage, size, is_ours=True)
