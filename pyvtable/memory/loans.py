"""How long C may use what we pass: for one call, or until `release`."""

from collections.abc import Callable, Hashable
from typing import Any

from pyvtable.memory.holds import adopt
from pyvtable.memory.raw import read, write
from pyvtable.memory.view import Pin, View


class Gift:
    """What C holds beyond a call, on account of one thing that the user can release."""

    def __init__(self, thing: object) -> None:
        self.thing = thing  # so that its id stays its own
        self.count = 0
        self.kept: dict[int, Any] = {}  # all of it until the count is zero: any may be in use
        self.pointers: dict[int, Any] = {}  # the FunctionPointers made from it that C holds


gifts: dict[Hashable, Gift] = {}


def gift_for(key: Hashable, thing: object) -> Gift:
    return gifts.get(key) or gifts.setdefault(key, Gift(thing))


def add_gift(key: Hashable, thing: object, kept: object) -> None:
    gift = gift_for(key, thing)
    gift.count += 1
    gift.kept[id(kept)] = kept


def given_view(thing: object) -> View | None:
    """The view that `give` made of this text or buffer."""
    gift = gifts.get(id(thing))
    return next(iter(gift.kept.values()), None) if gift else None


class Loan:
    """What one call lends to its callee."""

    __slots__ = ("handovers", "immutable", "kept", "outputs", "pins")

    def __init__(self) -> None:
        self.kept: list[object] = []
        self.handovers: list[Callable[[], None]] = []  # each lets C keep one function
        self.outputs: list[View] = []  # where the callee may store pointers into what was lent
        self.immutable: list[tuple[int, bytes]] = []  # what it must not write, though it could

    def hand_over(self) -> None:
        for handover in self.handovers:
            handover()

    def pin(self) -> None:
        """Keeps a PolyArray from moving what native code has the address of."""
        views = (each for each in self.kept if isinstance(each, View))
        self.pins = [Pin(view) for view in views if view._pv_place[1].spans is not None]

    def end(self) -> None:
        self.pins = []
        for output in self.outputs:
            if not output._pv_place[1].expired:
                adopt(output)
        for address, data in self.immutable:
            if read(address, len(data)) != data:
                write(address, data)
                raise TypeError(
                    "C wrote to a read-only buffer, which has been restored. Pass a bytearray."
                )
