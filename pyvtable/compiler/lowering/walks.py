"""Walking a container that may change meanwhile, as Python's iterators do."""

from collections.abc import Callable
from typing import Any

from pyvtable.compiler.ir import FLAG, INT, LONGEST, Op
from pyvtable.compiler.lowering import headers, items, polyarrays, sharing
from pyvtable.compiler.lowering.contents import KEY, VALUE
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    Container,
    Either,
    Entries,
    Group,
    Value,
    Walk,
)
from pyvtable.containers.dicts import CHANGED_KEYS, CHANGED_SIZE
from pyvtable.core import lib

EndIf = Callable[[Op], None]


def is_live(value: Value) -> bool:
    parts = value.options if isinstance(value, Either) else getattr(value, "parts", ())
    return isinstance(value, Container | Entries | Walk) or any(map(is_live, parts))


def begin(frame: Frame, value: Value, step: int = 1) -> Value:
    """As `iter` or `reversed` does. Anything else stays as it is."""
    if isinstance(value, Either) and is_live(value):
        return frame.split(value, lambda own: begin(frame, own, step))
    if not isinstance(value, Container | Entries):
        return polyarrays.walked(frame, value)
    box, how = (value.box, value.how) if isinstance(value, Entries) else (value, "keys")
    own = headers.items_of(frame, box)
    if box.contents.sort is list:
        return Walk(box, how, step, headers.count_in(frame, box, own), None)
    if step < 0 and box.contents.sort is set:
        frame.refuse("a set cannot be reversed. Use sorted().")
    first = 0 if step > 0 else frame.exactly("sub", headers.count_in(frame, box, own), 1)
    headers.store(frame, "item", "q", first, place := frame.reserve(8))
    return Walk(box, how, step, headers.length_in(frame, box, own), place)


def advance(frame: Frame, walk: Walk, turn: Op, end_if: EndIf) -> Value:
    """The next item, after so many turns."""
    box, stamp = walk.box, sharing.stamp_for(frame, walk.box)
    own = headers.items_of(frame, box, stamp)
    count = headers.count_in(frame, box, own)
    if walk.place is None:
        if walk.step < 0:
            turn = frame.exactly("sub", frame.exactly("sub", walk.length, 1), turn)
        end_if(frame.emit("outside", FLAG, turn, count))
        index = frame.emit("within", INT, turn, 0, count)
        return items.read(frame, box, VALUE, headers.item_in(frame, box, own, index), stamp)
    is_dict = box.contents.sort is dict
    has_changed = frame.compare("ne", headers.length_in(frame, box, own), walk.length)
    frame.fail_if(
        has_changed, RuntimeError, CHANGED_SIZE if is_dict else "Set changed size during iteration"
    )
    frame.jump(search := frame.new_block())
    frame.block = search
    position = headers.load(frame, "item", "q", walk.place, bounds=(-1, LONGEST))
    with frame.when(has_ended := frame.emit("outside", FLAG, position, count)):
        sharing.check(frame, box, stamp)
    end_if(has_ended)
    headers.store(frame, "item", "q", frame.exactly("add", position, walk.step), walk.place)
    entry = headers.item_in(frame, box, own, frame.emit("within", INT, position, 0, count))
    with frame.when(frame.compare("ne", headers.load(frame, "item", "q", entry), lib.PV_LIVE)):
        frame.jump(search)
    if is_dict and walk.step > 0:
        frame.fail_if(frame.compare("ge", turn, walk.length), RuntimeError, CHANGED_KEYS)
    parts: Any = {"keys": [KEY], "values": [VALUE], "items": [KEY, VALUE]}[walk.how]
    found = tuple(items.read(frame, box, part, entry, stamp) for part in parts)
    return Group(found) if walk.how == "items" else found[0]
