"""A block is one allocation, with the state that all of its views share."""

import mmap
import weakref
from collections.abc import Callable
from typing import Any

from pyvtable.core import address_of, ffi, lib
from pyvtable.memory.weaktable import WeakTable

MALLOC_ALIGNMENT = 8
CACHE_LINE = 64
LARGE = 4 << 20
_CHARS = ffi.typeof("char[]")


class Holds(dict[int, tuple[int, object]]):
    """What a block's pointers keep alive: a pointer's location -> (its value, its keeper)."""

    __slots__ = ("strays", "version")
    version: int
    strays: list[object]  # keepers whose pointer C has moved elsewhere, as a sort does


class Era:
    """The time between two schedulings of a job. Blocks share its two lists as flags, so that
    scheduling can flip them in every block at once, and each is checked when next touched."""

    def __init__(self, number: int) -> None:
        self.number = number
        self.barred: list[bool] = []
        self.ready = [True]


class Scheduling:
    """What memory needs to know of jobs. The scheduler fills it in."""

    era = Era(0)
    is_busy = False  # a job holds some memory
    wait: Callable[[Any, int, int, bool, bool], None]  # view, start, end, write, through pointers
    wait_for_function: Callable[[Any], None]  # for all that a Function is bound to

    @classmethod
    def begin_era(cls) -> None:
        ended, cls.era, cls.is_busy = cls.era, Era(cls.era.number + 1), True
        ended.barred.append(True)
        ended.ready.clear()


class Block:
    __slots__ = (
        "attributes",
        "barred",
        "born",
        "destroyed",
        "displaced",
        "expired",
        "exports",
        "guardian",
        "holds",
        "is_ours",
        "is_published",
        "moved",
        "origin",
        "ready",
        "size",
        "spans",
        "storage",
        "views",
    )

    def __init__(self, storage: object, size: int, *, is_ours: bool = False) -> None:
        era = Scheduling.era
        self.storage = storage  # what keeps the bytes alive; None if they are C's
        self.size, self.born = size, era.number
        self.is_ours = is_ours  # we allocated it, so we know the type of every byte
        self.is_published = storage is None  # see view.py
        self.expired = ""  # once it has, the reason
        # For fast paths: a field needs `admit` if it is barred, and a call unless it is ready.
        self.barred: object = era.barred if is_ours or not Scheduling.is_busy else True
        self.ready: object = storage is None and not Scheduling.is_busy and era.ready
        self.holds: Holds | None = None
        self.views: WeakTable | None = None  # see overwrites.py
        self.spans: weakref.WeakValueDictionary[int, Any] | None = (
            None  # only a PolyArray's has them
        )
        self.attributes: dict[str, Any] | None = None  # the owner's Py[...] fields
        self.displaced: weakref.WeakValueDictionary[int, Any] | None = None  # see overwrites.py
        self.destroyed: set[int] | None = None  # the objects whose destructors have run
        self.origin: Any = None  # the object of which this is a copy that C has moved
        self.moved: list[Block] | None = None  # such copies, which expire with this lease
        self.guardian: Any = None  # see delegates/listeners.py
        self.exports: weakref.WeakSet[Any] | None = (
            None  # who needs the bytes to stay where they are
        )

    def expire(self, reason: str) -> None:
        self.expired, self.barred, self.ready = reason, True, False
        for block in self.moved or ():
            block.expire(reason)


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
    if size >= LARGE:  # far fewer page faults and TLB misses, where the system allows it
        lib.madvise(storage + -address % mmap.PAGESIZE, size - mmap.PAGESIZE, mmap.MADV_HUGEPAGE)
    return address + -address % align, Block(storage, size, is_ours=True)
