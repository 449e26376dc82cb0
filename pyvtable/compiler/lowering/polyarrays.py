"""A PolyArray that has been lent. Its elements stay where they are, and it can only grow.

A walk notes how long each class's run is, and keeps the stretch of neighbours that it has come to.
"""

from typing import Any

from pyvtable import refusals
from pyvtable.compiler.ir import FLAG, HIGHEST, INT, LONGEST, LOWEST, NOTHING, POINTER, Op
from pyvtable.compiler.lowering import appends, classes, headers, marshal, pointers, views
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    Bound,
    Either,
    Elements,
    Poly,
    Ref,
    Static,
    Value,
    struct_in,
)
from pyvtable.core import ffi, lib
from pyvtable.structs.polyarray import PolyArray

APPEND = PolyArray.append

_COUNT = (0, LONGEST)
_STRETCH = {"address": "P", "first": "q", "end": "q", "stride": "q", "type": "P"}
_AT = {name: ffi.offsetof("pv_stretch", name) for name in _STRETCH}


def length(frame: Frame, array: Poly) -> Op:
    offset = 0 if frame.unit.is_exported else lib.pv_polyarray_length_offset
    return frame.load("q", array.address, offset, _COUNT)


def walked(frame: Frame, value: Value, how: str = "elements") -> Value:
    """A PolyArray as a walk that starts now, and anything else as it is."""
    if isinstance(value, Either) and any(isinstance(each, Poly) for each in value.options):
        return frame.split(value, lambda own: walked(frame, own, how))
    if not isinstance(value, Poly):
        return pointers.walked(frame, value) if how == "elements" else value
    frame.effects.holds_pointers = True
    room = 1 + len(classes.answers_of(frame, Ref(value.address, value.target), "class", id).others)
    lengths, stretch = frame.reserve(8 * room), frame.reserve(ffi.sizeof("pv_stretch"))
    count = frame.routine("pv_count_runs", INT, value.address, lengths, room, bounds=_COUNT)
    frame.store("q", 0, stretch, _AT["end"])
    return Elements(how, (value,), count, lengths, stretch)


def snapshot(frame: Frame, value: Value, /) -> Value:
    """`list(array)`, to be walked: it leaves out what is appended meanwhile."""
    return walked(frame, value, "snapshot")


def check_unchanged(frame: Frame, walk: Any) -> None:
    if walk.how != "snapshot":
        has_grown = frame.compare("ne", length(frame, walk.parts[0]), walk.count)
        frame.fail_if(has_grown, refusals.changed_size, cls=RuntimeError)


def element_at(frame: Frame, walk: Any, index: Op) -> Ref:
    """The indices come in order."""
    array: Poly = walk.parts[0]

    def read(name: str, stretch: Op = walk.stretch) -> Op:
        code = _STRETCH[name]
        return frame.load(code, stretch, _AT[name], bounds=_COUNT if code == "q" else None)

    check_unchanged(frame, walk)
    with frame.when(frame.compare("ge", index, read("end")), is_rare=True):
        found = frame.reserve(ffi.sizeof("pv_stretch"))  # apart, so that ours stays in registers
        frame.routine("pv_find_stretch", NOTHING, array.address, walk.lengths, index, found)
        for name, code in _STRETCH.items():
            frame.store(code, read(name, found), walk.stretch, _AT[name])
    distance = frame.exactly("mul", frame.exactly("sub", index, read("first")), read("stride"))
    distance = frame.emit("wrap", INT, distance, detail=(LOWEST, HIGHEST))
    address = frame.emit("element", POINTER, read("address"), distance, detail=1)
    frame.known_classes[address] = read("type")
    return Ref(address, array.target, const=array.const)


def method(frame: Frame, array: Poly, name: str) -> Value:
    if name != "append":
        frame.refuse(
            f"a PolyArray's .{name} does not compile. Walk it, append to it, or do that in Python."
        )
    return Bound(name, array, Static(APPEND))


def append(frame: Frame, array: Any, item: Value, /) -> Value:
    if array.const:
        frame.refuse(f"cannot append to {array}. Annotate it without Const.")
    if not (isinstance(item, Ref) and struct_in(item)):
        frame.wrong_type(item, f"{array} takes a {array.target.name}, not {item}.")

    def add(own: Ref) -> Value:
        if not item.exact:
            name = own.target.name
            message = f"this {name} is C's, and really some subclass, which a copy would slice."
            marshal.check_own_slots(frame, own, message)
        if frame.unit.is_exported:  # its base may be a subclass of the one declared
            types = frame.object(own.target), frame.load("P", array.address, 8)
            fits = frame.routine("pv_is_subclass", FLAG, *types, memory="none")
            message = f"this PolyArray is of a class that {own.target.name} does not derive from."
            frame.fail_if(frame.negate(fits), TypeError, message)
        if own.target.held:
            frame.note_store()
            headers.before_copying(frame, own.target, own.address)
        place = frame.reserve(8)
        way = _add_by_words if appends.may_be_put_off(frame) else _add
        way(frame, array.address, place, own.target, own.address)
        return Ref(frame.load("P", place), own.target, exact=True)

    frame.effects.is_long = frame.effects.holds_pointers = True
    return classes.by_exact_class(frame, marshal.present(frame, item, "append"), add)


def _add(frame: Frame, array: Op, place: Op, kind: Any, source: Op) -> None:
    frame.propagate(
        frame.routine("pv_append_element", POINTER, array, frame.object(kind), source, place)
    )


def _add_by_words(frame: Frame, array: Op, place: Op, kind: Any, source: Op) -> None:
    """The element may have changed or ended by the time that it is added."""
    offsets = range(0, kind.size, 8)
    views.copy(frame, padded := frame.reserve(kind.size + 8), source, kind)

    def lower(inner: Frame, given: list[Op]) -> None:
        staged = inner.reserve(kind.size + 8, kind.align)
        for offset, word in zip(offsets, given[2:], strict=True):
            inner.store("q", word, staged, offset)
        _add(inner, given[0], given[1], kind, staged)

    frame.store("q", 0, padded, kind.size)  # so that no bit of the last word is undefined
    words = [("q", frame.load("q", padded, offset)) for offset in offsets]
    appends.apart(frame, [("P", array), ("P", place), *words], lower)
