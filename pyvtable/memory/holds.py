"""Pointers stored in native memory keep their targets alive, through their block's holds."""

from typing import Protocol

from pyvtable.memory.block import FOREIGN, Block, Holds
from pyvtable.memory.raw import WORDS, read, write
from pyvtable.memory.view import View, owner_of


class PointerKind(Protocol):
    def find_keeper(self, raw: int) -> object:
        """What keeps the target at `raw` alive, if that is ours."""


Contents = tuple[bytes, list[tuple[int, object]]]  # bytes, and the keeper for each pointer's offset


def holds_of(block: Block) -> Holds:
    if block.origin is not None:
        block = block.origin._pv_place[1]
    elif block.storage is None:
        block = FOREIGN  # C's memory outlives the callback that saw it
    if block.holds is None:
        block.holds = Holds()
        block.holds.strays, block.holds.version = [], 0
    return block.holds


def keeper_at(parent: View, location: int, kind: PointerKind) -> object:
    raw = WORDS[location]
    held = holds_of(parent._pv_place[1]).get(location)
    if held is not None and held[0] == raw:
        return held[1]
    return kind.find_keeper(raw) if raw else None


def gather(view: View) -> Contents:
    """A copy of what a view holds, with its elements side by side."""
    address = view._pv_place[0]
    element, length, stride = view._pv_elements()
    size = element.size
    keepers = [
        (index * size + offset, keeper_at(view, address + index * stride + offset, kind))
        for index in (range(length) if element.held else ())
        for offset, kind in element.held
    ]
    return bytes_of(view), keepers


def bytes_of(view: View) -> bytes:
    address = view._pv_place[0]
    element, length, stride = view._pv_elements()
    if stride == element.size:
        return read(address, length * stride)
    return b"".join(read(address + index * stride, element.size) for index in range(length))


def scatter(view: View, contents: Contents) -> None:
    """The reverse of `gather`."""
    address = view._pv_place[0]
    element, length, stride = view._pv_elements()
    if stride == element.size:
        deposit(view, address, contents)
        return
    (data, keepers), size, count = contents, element.size, len(element.held)
    for index in range(length):
        own = [
            (offset % size, keeper)
            for offset, keeper in keepers[index * count : (index + 1) * count]
        ]
        deposit(view, address + index * stride, (data[index * size : (index + 1) * size], own))


def deposit(parent: View, address: int, contents: Contents) -> None:
    data, keepers = contents
    if not keepers:
        write(address, data)
        return
    block = parent._pv_place[1]
    holds = holds_of(block)
    holds.version += 1
    dropped = []  # until the end, as a finalizer may look at this memory
    for offset, _ in keepers:
        held = holds.pop(address + offset, None)
        dropped.append(held)
        if held is not None and block.is_ours and held[0] != WORDS[address + offset]:
            holds.strays.append(held[1])
    write(address, data)
    for offset, keeper in keepers:
        if keeper is not None:
            holds[address + offset] = (WORDS[address + offset], keeper)
    if holds.strays and 2 * len(holds.strays) >= len(holds):  # so a scan is paid for by its strays
        adopt(owner_of(parent))
        holds.strays.clear()


def adopt(view: View) -> None:
    """Makes the pointers in `view` keep alive what they point to now, whoever wrote them."""
    address, block, _, _ = view._pv_place
    element, length, stride = view._pv_elements()
    if not element.held:
        return
    holds, dropped = holds_of(block), []
    holds.version += 1
    for index in range(length):
        for offset, kind in element.held:
            location = address + index * stride + offset
            keeper = keeper_at(view, location, kind)
            dropped.append(holds.pop(location, None))
            if keeper is not None:
                holds[location] = (WORDS[location], keeper)
