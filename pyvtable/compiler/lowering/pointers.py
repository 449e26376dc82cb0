"""What lies around a pointer's target: `pointer[i]`, and text at an address.
The C core says how far memory of ours reaches, once for each pointer."""

from collections.abc import Sequence
from typing import Any

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, INT, LONGEST, NULL, POINTER, Op
from pyvtable.compiler.lowering import classes, marshal, structs, text
from pyvtable.compiler.lowering.arithmetic import in_64_bits, whole
from pyvtable.compiler.lowering.escapes import escape
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    NONE,
    Int,
    Ref,
    Span,
    Text,
    Value,
    changed,
    deferred,
)
from pyvtable.core import lib
from pyvtable.errors import BAD_VALUE
from pyvtable.types.pointers import Pointer


def is_cell(value: Value) -> bool:
    return isinstance(value, Ref) and not value.target.is_aggregate


def is_global(frame: Frame, value: Value) -> bool:
    return isinstance(value, Ref) and not value.nullable and value.address in frame.unit.globals


def _indices(frame: Frame, cell: Ref, index: Op | None = None) -> tuple[Op, Op]:
    if cell.is_whole and cell.is_private:
        return ir.constant(0), ir.constant(1)
    if ir.known(index) != 0:
        escape(frame, cell)  # nothing says how far a local reaches
    frame.unit.asks_classes = frame.effects.indexes_pointers = True
    asked = cell.address, frame.object(cell.target)
    return (
        frame.routine("pv_lowest_index", INT, *asked, memory="none", bounds=(-LONGEST, 0)),
        frame.routine("pv_end_of_indices", INT, *asked, memory="none", bounds=(0, LONGEST)),
    )


def _check(frame: Frame, cell: Ref, is_outside: Op, index: Op, ends: tuple[Op, Op]) -> None:
    def make(index: int, low: int, end: int, kind: Any = cell.target) -> Exception:
        return refusals.beyond(kind, index, low, end)

    frame.fail_if(is_outside, make, Int(index), *map(Int, ends), cls=IndexError)


def _address_at(frame: Frame, cell: Ref, index: Op) -> Op:
    index = in_64_bits(frame, index, (-LONGEST, LONGEST))
    return frame.emit("element", POINTER, cell.address, index, detail=cell.target.size)


def element_address(frame: Frame, cell: Ref, given: Value) -> Op:
    index = whole(frame, given, " as an index")
    low, end = _indices(frame, cell, index)
    is_outside = frame.either(frame.compare("lt", index, low), frame.compare("ge", index, end))
    _check(frame, cell, is_outside, index, (low, end))
    frame.effects.uses_addresses = True
    return _address_at(frame, cell, index)


def sliced(frame: Frame, cell: Ref, parts: Sequence[Value]) -> Span:
    first, last, *step = parts
    if last == NONE or step not in ([], [NONE]):
        frame.refuse("slice a pointer to a stop, as [:count]. Then slice that for a step.")
    start = ir.constant(0) if first == NONE else whole(frame, first, " in a slice")
    stop, (low, end) = whole(frame, last, " in a slice"), _indices(frame, cell)
    _check(frame, cell, frame.compare("gt", stop, end), frame.exactly("sub", stop, 1), (low, end))
    is_outside = frame.either(frame.compare("lt", start, low), frame.compare("gt", start, end))
    _check(frame, cell, is_outside, start, (low, end))
    count = frame.exactly("max", frame.exactly("sub", stop, start), 0)
    frame.effects.uses_addresses = True
    length = in_64_bits(frame, count, (0, LONGEST))
    return Span(_address_at(frame, cell, start), length, cell.target, **structs.part_of(cell))


def get_item(frame: Frame, pointer: Ref, index: Value, parts: Sequence[Value]) -> Value:
    """For a struct, the real class says how far apart they lie."""

    def read(own: Ref) -> Value:
        if own.target.is_aggregate:
            try:
                own.target.check_element()
            except BAD_VALUE as error:
                frame.refuse(str(error))
            check_points_into_array(frame, own)
        if parts:
            return sliced(frame, own, parts)
        return structs.read_at(frame, own, own.target, element_address(frame, own, index))

    if is_cell(pointer):
        return read(pointer)
    return classes.by_exact_class(frame, changed(pointer, trusted=False), read)


def check_points_into_array(frame: Frame, value: Value) -> None:
    if isinstance(value, Ref) and value.is_old:
        problem = refusals.no_longer_in_place(value.target)
        frame.fail_if(value.is_old, ReferenceError, str(problem))


def walked(frame: Frame, value: Value) -> Value:
    """A pointer to pointers as those before its NULL, and anything else as it is."""
    if not (isinstance(value, Ref) and Pointer(value.target).points_to_pointers):
        return value
    cell = marshal.present(frame, value, "a loop")
    end = _indices(frame, cell)[1]
    count = frame.routine(
        "pv_count_until_null", INT, cell.address, end, memory="read", bounds=(0, LONGEST)
    )
    frame.effects.uses_addresses = True
    return Span(cell.address, count, cell.target, **structs.part_of(cell))


# Text.


def copy_of_text(frame: Frame, address: Op, most: ir.Operand) -> Value:
    frame.note_store()
    copy = frame.routine("pv_copy_some_text", POINTER, frame.thread(), address, most)
    frame.check_memory(copy)
    return Text(copy)


def read_at(function: Any, frame: Frame, pointer: Value, length: Value = NONE) -> Value:
    """`bytes_at` and `text_at`. Bytes, and text that may hold a NUL, are Python's."""
    frame.effects.uses_addresses = True
    if isinstance(pointer, Ref | Span):
        pointer = structs.address_of(frame, marshal.dense(frame, pointer))
    if function.__name__ == "bytes_at" or length != NONE:
        return text.make_now(frame, deferred(function, pointer, length))
    number = in_64_bits(frame, whole(frame, pointer, " as an address"), (0, ALL_ONES))
    address = frame.emit("to_pointer", POINTER, number)
    frame.fail_if(frame.compare("eq", address, NULL), refusals.nothing_at_null, cls=ValueError)
    return copy_of_text(frame, address, lib.PV_UNKNOWN)
