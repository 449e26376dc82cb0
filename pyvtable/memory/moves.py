"""When a PolyArray moves its elements, their views and what their pointers hold go with them."""

from collections.abc import Callable, Collection

from pyvtable.memory.block import Block
from pyvtable.memory.holds import holds_of
from pyvtable.memory.overwrites import watch
from pyvtable.memory.view import View, set_place


def _expired_block(reason: str) -> Block:
    block = Block(None, 0)
    block.expire(reason)
    return block


_REMOVED = _expired_block("its element was removed from the PolyArray.")
_RESIZED = _expired_block("its PolyArray has changed size since. Call .of(Class) again.")


def _expire(view: View, block: Block) -> None:
    address, old, const, _ = view._pv_place
    if old.views is not None:
        old.views.discard(address, view)
    set_place(view, (address, block, const, None))


def expire_spans(block: Block) -> None:
    if block.spans:
        for array in list(block.spans.values()):
            _expire(array, _RESIZED)
        block.spans.clear()


def relocate(
    old: View,
    new: View,
    destination: Callable[[int], int | None],
    among: Collection[int] | None = None,
) -> list[object]:
    """Follows bytes that have moved from one owner to another, or within one. `destination` gives
    each address's new one, or None. Returns what the removed pointers kept alive."""
    source, target = old._pv_place[1], new._pv_place[1]

    def affected(table: Collection[int]) -> list[int]:
        return list(table) if among is None else [address for address in among if address in table]

    views = source.views
    entries = (
        [entry for address in affected(views) for entry in views.entries(address)] if views else []
    )
    moving = [(view, entry.note) for entry in entries if (view := entry()) is not None]
    for view, _ in moving:
        _expire(view, _REMOVED)
    for view, note in moving:
        address, _, const, _ = view._pv_place
        if (moved := destination(address)) is not None:
            set_place(view, (moved, target, const, new))
            watch(view, note)
    held = (
        {address: source.holds.pop(address) for address in affected(source.holds)}
        if source.holds
        else {}
    )
    for address, hold in held.items():
        holds_of(target).version += 1
        if (moved := destination(address)) is not None:
            holds_of(target)[moved] = hold
    if source is not target:
        source.expire(_RESIZED.expired)
    return [held]
