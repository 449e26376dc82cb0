"""How long C may use what we pass: for one call, or until `release`."""

from collections.abc import Callable, Hashable
from typing import Any

from pyvtable.core import immortalise
from pyvtable.lazy import fork_safe_lock
from pyvtable.memory.block import FOREIGN
from pyvtable.memory.holds import adopt
from pyvtable.memory.raw import WORDS, read, write
from pyvtable.memory.view import Pin, View, lend, owner_of, refuse_if_movable, withdraw


class Gift:
    """What C holds beyond a call, on account of one thing that the user can release."""

    def __init__(self, thing: object) -> None:
        self.thing = thing  # so that its id stays its own
        self.count = 0
        self.kept: dict[int, Any] = {}  # all of it until the count is zero: any may be in use
        self.pointers: dict[int, Any] = {}  # the FunctionPointers made from it that C holds


gifts: dict[Hashable, Gift] = {}
giving = fork_safe_lock()
immortalise((gifts, FOREIGN))  # C may use them while the interpreter ends, and after


def gift_for(key: Hashable, thing: object) -> Gift:
    return gifts.get(key) or gifts.setdefault(key, Gift(thing))


def add_gift(key: Hashable, thing: object, kept: object) -> None:
    with giving:
        gift = gift_for(key, thing)
        gift.count += 1
        gift.kept[id(kept)] = kept


def original_of(view: View) -> View:
    """The object itself, where `view` sees a copy that C has moved."""
    origin: View | None = view._pv_place[1].origin
    return view if origin is None else origin


def gift_key(view: View) -> Hashable:
    """The same for any view of one object, such as one that has come back from C."""
    view = original_of(view)
    address, block, _, _ = view._pv_place
    return (
        id(view)
        if block.storage is None or block.spans is not None
        else (id(owner_of(view)), address)
    )


def give_view(view: View) -> None:
    refuse_if_movable(view, "C")
    view = original_of(view)
    address = lend(view, write=False)
    if view._pv_type.userdata is not None:
        WORDS[address + view._pv_type.userdata] = address
    add_gift(gift_key(view), view, owner_of(view))


IN_C = object()  # the storage of an object that was placed in C's memory


def end_tenancy(view: View) -> None:
    """Once C has let go of an object in its own memory, it may free that memory."""
    block = view._pv_place[1]
    if block.storage is IN_C:
        withdraw(owner_of(view))
        block.expire("it was in C's memory, and has been destroyed or released.")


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
