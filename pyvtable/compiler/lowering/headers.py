"""A container's header and counts: see native/container.h.

Their loads and stores say which kind of word they touch, so that LLVM keeps a length in a register
while elements and fields are written.
"""

from collections.abc import Hashable

from pyvtable.compiler import ir
from pyvtable.compiler.ir import (
    FALSE,
    FLAG,
    INT,
    LONGEST,
    NOTHING,
    NULL,
    POINTER,
    TRUE,
    Op,
    Operand,
)
from pyvtable.compiler.lowering import allocation
from pyvtable.compiler.lowering.contents import Contents
from pyvtable.compiler.lowering.frame import NO_MEMORY, Frame
from pyvtable.compiler.lowering.values import Container
from pyvtable.containers.kinds import ContainerType
from pyvtable.core import address_of, ffi, lib
from pyvtable.refusals import IN_USE
from pyvtable.system import IS_WEAKLY_ORDERED
from pyvtable.types.base import NativeType

_IN_CS_MEMORY = "is a field in C's memory, and has not been made yet. Assign it an empty one first."
_USER, _CAPACITY = ffi.offsetof("pv_container", "user"), ffi.offsetof("pv_items", "capacity")
_LENGTH, CHANGES = ffi.offsetof("pv_table", "length"), ffi.offsetof("pv_container", "changes")


def load(
    frame: Frame, space: str, code: str, base: Op, offset: int = 0, bounds: ir.Bounds | None = None
) -> Op:
    type = ir.type_of(code)
    bounds = bounds or (ir.bounds_of(code) if type is INT else None)
    place = frame.offset(base, offset)
    return frame.emit("load_in", type, place, detail=(code, space), bounds=bounds)


def store(
    frame: Frame,
    space: str,
    code: str,
    value: Operand,
    base: Op,
    offset: int = 0,
    is_ordered: bool = False,
) -> None:
    """If it `is_ordered`, other threads see it after the earlier ones that are."""
    frame.emit(
        "store_in", NOTHING, value, frame.offset(base, offset), detail=(code, space, is_ordered)
    )


def constant(frame: Frame, name: str) -> Op:
    return frame.pointer(address_of(ffi.addressof(lib, name)))


def _layout(frame: Frame, kind: NativeType) -> Op:
    frame.unit.made.add(kind)
    return frame.pointer(id(kind) + lib.pv_layout_offset, kind)


def layout_of(frame: Frame, box: Container) -> Op:
    return _layout(frame, box.contents.layout.items)


def items_of(frame: Frame, box: Container, stamp: Op | None = None) -> Op:
    """After a stamp of sharing.py, nothing that was read before it may stand in for this."""
    frame.effects.holds_pointers = True
    return load(frame, "header" if stamp is None else "again", "P", box.address)


def set_items(frame: Frame, box: Container, items: Op) -> None:
    store(frame, "header", "P", items, box.address, is_ordered=bool(box.contents.declared))


def _count_space(box: Container) -> str:
    """If another thread may be adding items, they are read after the count that covers them."""
    return "published" if IS_WEAKLY_ORDERED and box.contents.declared else "count"


def count_in(frame: Frame, box: Container, items: Op) -> Op:
    return load(frame, _count_space(box), "q", items, bounds=(0, LONGEST))


def set_count(frame: Frame, box: Container, items: Op, count: Operand) -> None:
    store(frame, "count", "q", count, items, is_ordered=bool(box.contents.declared))


def length_in(frame: Frame, box: Container, items: Op) -> Op:
    offset = 0 if box.contents.sort is list else _LENGTH
    return load(frame, _count_space(box), "q", items, offset, (0, LONGEST))


def length_of(frame: Frame, box: Container) -> Op:
    return length_in(frame, box, items_of(frame, box))


def item_in(frame: Frame, box: Container, items: Op, index: Op) -> Op:
    """Only what has been stored can be read, so with no type for it this is never reached."""
    if box.contents.is_unknown:
        frame.end()
    layout = box.contents.layout
    first = frame.offset(items, layout.prefix)
    return frame.emit("element", POINTER, first, index, detail=layout.items.size)


# Changing.


def _session(frame: Frame) -> Op:
    frame.note_store()
    return load(frame, "header", "P", frame.thread(), lib.pv_session_offset)


def start(frame: Frame, address: Op, contents: Contents, origins: frozenset[Hashable]) -> Container:
    """An empty one, in memory that is new."""
    store(frame, "header", "P", constant(frame, "pv_no_items"), address, 0, bool(contents.declared))
    store(frame, "header", "P", _session(frame), address, _USER)
    if contents.declared:
        store(frame, "changes", "Q", 0, address, CHANGES)
    return Container(address, contents, origins=origins, is_new=True)


def _is_anothers(frame: Frame, box: Container) -> Op:
    if box.const:
        frame.refuse(
            f"this {box.contents} is read-only here: it is reached through a Const, a @const "
            "method or a module's constant. Take it as a writable parameter. To keep state in a "
            "module, make it a struct's field, and reach that through T.at(addressof(name))."
        )
    if box.was_copied:
        frame.refuse(
            f"this {box.contents.sort.__name__} has been copied into a field or a container, "
            "which would lose this change. Make the change there, or store its .copy()."
        )
    session = _session(frame)
    if not box.contents.declared:  # no other thread can reach it
        return FALSE
    return frame.compare("ne", load(frame, "header", "P", box.address, _USER), session)


def take(frame: Frame, box: Container) -> None:
    """Before a change, and after all that may pause."""
    if (is_anothers := _is_anothers(frame, box)) is not FALSE:
        with frame.when(is_anothers, is_rare=True):
            is_taken = frame.routine(
                "pv_take_container", FLAG, frame.thread(), box.address, memory="items"
            )
            frame.fail_if(frame.negate(is_taken), RuntimeError, IN_USE)


def change(frame: Frame, routine: str, box: Container, *details: Operand) -> None:
    """Calls one that may allocate."""
    frame.effects.is_long = True
    arguments = frame.thread(), box.address, layout_of(frame, box), *details
    outcome = frame.routine(routine, INT, *arguments, memory="items", bounds=(0, 2))
    if box.contents.declared:
        frame.fail_if(frame.compare("eq", outcome, lib.PV_IN_USE), RuntimeError, IN_USE)
    frame.fail_if(frame.compare("ne", outcome, lib.PV_CHANGED), MemoryError, NO_MEMORY)


def make_room(frame: Frame, box: Container, more: Operand) -> None:
    """In a list, which is then taken."""
    is_anothers = _is_anothers(frame, box)
    if box.contents.is_unknown:
        return
    items = items_of(frame, box)
    wanted = frame.exactly("add", count_in(frame, box, items), more)
    capacity = load(frame, "header", "q", items, _CAPACITY, (0, LONGEST))
    with frame.when(frame.either(is_anothers, frame.compare("gt", wanted, capacity)), is_rare=True):
        done = frame.new_block()
        if box.address in frame.made:
            _try_first_items(frame, box, items, wanted, done)
        change(frame, "pv_make_room_alone" if box.is_unnamed else "pv_make_room", box, more)
        frame.jump(done)
        frame.block = done


def _try_first_items(frame: Frame, box: Container, items: Op, wanted: Op, done: ir.Block) -> None:
    """As `pv_make_room` would, with no call. Many lists never need any others."""
    kind, none = box.contents.layout.items, constant(frame, "pv_no_items")
    if not 0 < kind.size <= lib.PV_FIRST_BYTES:
        return
    capacity = lib.PV_FIRST_BYTES // kind.size
    size = box.contents.layout.prefix + capacity * kind.size
    fits = frame.both(frame.compare("eq", items, none), frame.compare("le", wanted, capacity))
    with frame.when(fits):
        frame.unit.made.add(kind)
        first = allocation.from_run(frame, kind, size, 8, lib.pv_step_in_run(size + 1, 8), "items")
        store(frame, "count", "q", 0, first, 0, bool(box.contents.declared))
        store(frame, "header", "q", capacity, first, _CAPACITY, bool(box.contents.declared))
        is_as_it_was = frame.compare("eq", items_of(frame, box), none)  # as that may have paused
        with frame.when(frame.both(is_as_it_was, frame.negate(_is_anothers(frame, box)))):
            set_items(frame, box, first)
            frame.jump(done)


def clear(frame: Frame, box: Container) -> None:
    take(frame, box)
    if box.contents.sort is list:
        items = items_of(frame, box)
        with frame.when(frame.compare("ne", items, constant(frame, "pv_no_items"))):
            set_count(frame, box, items, 0)
    elif box.contents.sort is dict:
        set_items(frame, box, constant(frame, "pv_no_items"))
    elif not box.contents.is_unknown:
        change(frame, "pv_set_clear", box, box.contents.layout.key_form)


# Fields.


def in_field(frame: Frame, kind: ContainerType, field: Op, const: bool) -> Op:
    """LLVM is not told that filling it is a write, so that loops keep it in a register. It may
    then go on taking it for NULL, which is why that always leads to another look."""
    frame.effects.holds_pointers = True
    address = load(frame, "field", "P", field)
    found = frame.new_block(POINTER)
    with frame.when(frame.compare("eq", address, NULL), is_rare=True):
        if const:
            again, empty = load(frame, "again", "P", field), constant(frame, "pv_empty_container")
            frame.jump(found, frame.select(frame.compare("eq", again, NULL), empty, again))
        else:
            frame.jump(found, _fill(frame, kind, field))
    frame.jump(found, address)
    frame.block = found
    return found.parameters[0]


def _fill(frame: Frame, kind: ContainerType, field: Op) -> Op:
    frame.note_store()
    given = frame.thread(), field, _layout(frame, kind)
    made = frame.routine("pv_container_in", POINTER, *given, memory="given")
    with frame.when(frame.compare("eq", made, NULL), is_rare=True):
        is_traced = frame.routine("pv_is_traced", FLAG, frame.thread(), field, memory="own")
        frame.fail_if(is_traced, MemoryError, NO_MEMORY)
        frame.fail_if(TRUE, TypeError, f"this {kind.name} {_IN_CS_MEMORY}")
        frame.emit("unreachable", NOTHING)
    return made


def before_copying(frame: Frame, kind: NativeType, address: Op) -> None:
    """So that a struct and its copy share their containers, whether or not those have been used."""
    for offset, pointer in kind.held:
        if isinstance(target := getattr(pointer, "target", None), ContainerType):
            in_field(frame, target, frame.offset(address, offset), const=False)
            frame.emit("fence", NOTHING)  # so that the copy reads the field again
