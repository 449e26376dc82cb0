"""Reading, assigning, making and copying a struct's flexible array.

Such an object has a type for its length, as in structs/sized.py, and so is always on the heap.
"""

import inspect
import threading
from typing import Any

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, LONGEST, NULL, POINTER, Op
from pyvtable.compiler.lowering import marshal, pointers, scratch, sequences, structs, text, views
from pyvtable.compiler.lowering.arithmetic import in_64_bits, whole
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import Int, Ref, Span, Static, Text, Value, deferred
from pyvtable.core import array_of, lib
from pyvtable.errors import BAD_VALUE, LayoutError, located
from pyvtable.structs.flexible import Flexible
from pyvtable.structs.sized import with_room
from pyvtable.structs.struct import Struct
from pyvtable.structs.struct_type import StructType
from pyvtable.types.opaque import CSTR
from pyvtable.types.scalars import U64

LISTED_LENGTHS = 1024  # beyond these, each object's type is asked of Python


def _tail_of(struct: Ref) -> Any:
    return struct.target.layout.flexible  # type: ignore[attr-defined]


def _room_in(frame: Frame, struct: Ref, each: int) -> Op:
    frame.unit.asks_classes = frame.effects.measures_arrays = True
    asked = struct.address, frame.object(struct.target), _tail_of(struct).offset, each
    return frame.routine("pv_flexible_room", INT, *asked, memory="none", bounds=(-1, LONGEST))


def _room_of_type(frame: Frame, struct: Ref) -> Op:
    """What it was made with. For one that only lies in some memory, no element so large fits."""
    return frame.exactly("max", _room_in(frame, struct, LONGEST), 0)


def _length_of(frame: Frame, struct: Ref, kind: Flexible, address: Op) -> Op:
    """Or PV_UNKNOWN."""
    room = _room_in(frame, struct, kind.unit.size)
    if kind.counter is None:
        return room
    counter = frame.offset(address, -kind.distance)
    count = whole(frame, structs.read_at(frame, struct, kind.counter, counter))
    most = frame.select(frame.compare("eq", room, lib.PV_UNKNOWN), LONGEST // kind.unit.size, room)
    is_wrong = frame.either(frame.compare("lt", count, 0), frame.compare("gt", count, most))
    frame.fail_if(is_wrong, refusals.miscounted, Int(count), Int(room), cls=ValueError)
    return in_64_bits(frame, count, (0, LONGEST))


def _known(frame: Frame, length: Op, what: str) -> Op:
    problem = f"{what}: {refusals.UNKNOWN_LENGTH}"
    frame.fail_if(frame.compare("lt", length, 0), LayoutError, problem)
    return frame.exactly("max", length, 0)


def read(frame: Frame, struct: Ref, kind: Flexible, address: Op) -> Value:
    length, item = _length_of(frame, struct, kind, address), kind.item
    frame.effects.uses_addresses = True
    if item is None:
        return pointers.copy_of_text(frame, address, length)

    def as_pointer() -> Value:
        if item.is_aggregate:
            return structs.read_at(frame, struct, item, address)
        return Ref(address, item, **structs.part_of(struct))

    def as_array() -> Value:
        return Span(address, frame.exactly("max", length, 0), item, **structs.part_of(struct))

    if kind.counter is not None:
        return as_array()
    return frame.cases(Case(frame.compare("lt", length, 0), as_pointer), Case(None, as_array))


def _bytes_in(frame: Frame, text: Op, most: ir.Operand = LONGEST) -> Op:
    return frame.routine("c.strnlen", INT, text, most, memory="read", bounds=(0, LONGEST))


def _text_for(frame: Frame, value: Value, what: str) -> Op:
    (address,) = marshal.to_raw(frame, CSTR, value, what)
    frame.fail_if(
        frame.compare("eq", address, NULL), TypeError, f"{what}: expected text, got None."
    )
    return address


def write(frame: Frame, struct: Ref, kind: Flexible, address: Op, value: Value, what: str) -> None:
    length = _known(frame, _length_of(frame, struct, kind, address), what)
    frame.effects.uses_addresses = True
    if kind.item is not None:
        scratch.assign(frame, Span(address, length, kind.item, **structs.part_of(struct)), value)
        return

    def too_long(size: int, room: int) -> Exception:
        return located(refusals.does_not_fit_chars(kind, None, size, room), what)

    source = _text_for(frame, value, what)
    # With no count, only a NUL says where it ends.
    room = length if kind.counter else frame.exactly("max", frame.exactly("sub", length, 1), 0)
    size = _bytes_in(frame, source)
    frame.fail_if(frame.compare("gt", size, room), too_long, Int(size), Int(room), cls=ValueError)
    views.check_in_place(frame, struct)
    frame.routine("c.strncpy", POINTER, address, source, length)


# Making.


def _sized(kind: Any, length: int) -> Any:
    try:
        return with_room(kind, length)
    except BAD_VALUE as error:
        raise located(error, f"{kind.name}.{kind.layout.flexible.name}") from None


class _Layouts:
    """By length, for code that has no GIL. The last stays NULL, and stands for all the others."""

    def __init__(self, kind: StructType) -> None:
        self.kind, self.table = kind, array_of(U64, [0] * (LISTED_LENGTHS + 1))
        self._kept: dict[object, object] = {}

    def find(self, length: int) -> int:
        """Once there is an object, its type keeps itself."""
        sized = _sized(self.kind, length)
        sized.expect_natives()
        layout: int = id(sized) + lib.pv_layout_offset
        self._kept[length if length < LISTED_LENGTHS else ("thread", threading.get_ident())] = sized
        if length < LISTED_LENGTHS:
            self.table[length] = layout
        return layout


def _layout_for(frame: Frame, kind: StructType, length: Op) -> Op:
    if frame.unit.is_exported:
        frame.refuse(f"in a library, the length of a new {kind.name} must be a constant.")
    layouts = _Layouts(kind)
    index = frame.exactly("min", frame.exactly("max", length, 0), LISTED_LENGTHS)
    index = frame.select(frame.compare("lt", length, 0), LISTED_LENGTHS, index)
    table = frame.pointer(layouts.table._pv_address, layouts)
    listed = frame.emit(
        "load_word", POINTER, frame.emit("element", POINTER, table, index, detail=8)
    )

    def ask() -> Value:
        found = text.run(frame, deferred(layouts.find, Int(length)), U64)
        return Text(frame.emit("to_pointer", POINTER, whole(frame, found)))

    is_new = Case(frame.compare("eq", listed, NULL), ask, is_rare=True)
    return frame.cases(is_new, Case(None, lambda: Text(listed))).address  # type: ignore[attr-defined,no-any-return]


def _size_for(frame: Frame, kind: Any, length: Op) -> Op:
    tail = kind.layout.flexible
    end = frame.exactly("add", tail.offset, frame.exactly("mul", length, tail.kind.unit.size))
    return frame.exactly("max", end, kind.size)


def _allocate(frame: Frame, kind: Any, length: Op) -> tuple[Ref, Op]:
    """A zeroed object, and its size."""
    most = LONGEST // kind.layout.flexible.kind.unit.size
    if (known := ir.known(length)) is not None:
        try:
            sized = _sized(kind, known)
        except (*BAD_VALUE, MemoryError) as error:
            frame.fail(type(error), str(error))
        address, size = frame.allocate(sized), ir.constant(sized.size)
    else:
        layout = _layout_for(frame, kind, length)
        size = _size_for(frame, kind, in_64_bits(frame, length, (0, most)))
        address = frame.allocate(kind, size, layout)
    frame.routine("c.memset", POINTER, address, 0, size)
    return frame.on_heap(address, kind), size


def _length_asked(frame: Frame, kind: Any, arguments: Any, named: dict[str, Value]) -> Op:
    """As `length_for` in structs/sized.py."""
    tail, counter, names = kind.layout.flexible, kind.layout.counter, kind.positional
    if kind.cls.__init__ is not Struct.__init__:
        names = list(inspect.signature(kind.cls.__init__).parameters)[1:]
    given = dict(zip(names, arguments, strict=False)) | named
    if counter and counter.name in given:
        return whole(frame, given[counter.name], " as a length")
    if tail.name not in given:
        return ir.constant(counter.default if counter and isinstance(counter.default, int) else 0)
    items = given[tail.name]
    if tail.kind.item is not None:
        return sequences.count_of(frame, items)
    if isinstance(items, Static) and isinstance(items.value, str | bytes):
        return ir.constant(kind.sized_for((), {tail.name: items.value}).room)
    source = _text_for(frame, items, f"{kind.name}.{tail.name}")
    return frame.exactly("add", _bytes_in(frame, source), 1)


def new(frame: Frame, kind: Any, arguments: Any, named: dict[str, Value]) -> Ref:
    """With its defaults, its slots and its count, for `__init__`."""
    tail, length = kind.layout.flexible, _length_asked(frame, kind, arguments, named)
    struct, _ = _allocate(frame, kind, length)
    structs.fill_new(frame, kind, struct.address)
    if counter := kind.layout.counter:
        place, what = frame.offset(struct.address, counter.offset), f"{kind.name}.{counter.name}"
        structs.store(frame, counter.kind, place, Int(length), what)
    if isinstance(unit := tail.kind.unit.allocated_as, StructType):
        count = frame.exactly("mul", length, tail.kind.unit.size // unit.size)
        first = frame.offset(struct.address, tail.offset)
        scratch.fill_each(frame, Span(first, in_64_bits(frame, count, (0, LONGEST)), unit))
    return struct


def copy(frame: Frame, struct: Ref) -> Ref:
    tail, own_room = _tail_of(struct), _room_of_type(frame, struct)
    address = frame.offset(struct.address, tail.offset)

    def needed() -> Value:
        length = _length_of(frame, struct, tail.kind, address)
        if tail.kind.item is not None or tail.kind.counter is not None:
            return Int(_known(frame, length, struct.target.name))
        most = frame.select(
            frame.compare("lt", length, 0), LONGEST, frame.exactly("max", length, 0)
        )
        return Int(
            frame.exactly("min", frame.exactly("add", _bytes_in(frame, address, most), 1), most)
        )

    has_room = Case(frame.compare("gt", own_room, 0), lambda: Int(own_room))
    length = whole(frame, frame.cases(has_room, Case(None, needed)))
    twin, size = _allocate(frame, struct.target, length)
    frame.effects.uses_addresses = True
    frame.routine("c.memmove", POINTER, twin.address, struct.address, size)
    return twin


def size_of(frame: Frame, struct: Ref) -> Value:
    return Int(_size_for(frame, struct.target, _room_of_type(frame, struct)))
