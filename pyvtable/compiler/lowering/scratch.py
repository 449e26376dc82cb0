"""`Array(T, n)` in compiled code, and assigning to a slice of an array."""

from collections.abc import Callable
from typing import Any

from pyvtable import refusals
from pyvtable.compiler.ir import FALSE, LONGEST, POINTER, Op
from pyvtable.compiler.lowering import algorithms, lists, sequences, structs, views
from pyvtable.compiler.lowering.arithmetic import in_64_bits, whole
from pyvtable.compiler.lowering.frame import NO_MEMORY, Frame
from pyvtable.compiler.lowering.values import (
    NONE,
    Container,
    Group,
    Int,
    Range,
    Span,
    Value,
    changed,
    is_number,
)
from pyvtable.compiler.sites import as_python_would
from pyvtable.errors import BAD_VALUE
from pyvtable.structs.struct_type import StructType
from pyvtable.types.base import NativeType


def zeroed(frame: Frame, kind: NativeType, count: Op) -> Span:
    frame.fail_if(frame.compare("ge", count, LONGEST // kind.size), MemoryError, NO_MEMORY)
    count = sequences.known_within(frame, count, 0, LONGEST // kind.size)
    size = frame.exactly("mul", count, kind.size)
    address = frame.allocate(kind, size)
    frame.routine("c.memset", POINTER, address, 0, size)
    return Span(address, count, kind)


def _each_place(frame: Frame, array: Span, store: Callable[[Op, Op], None]) -> None:
    def step(_: Value, index: Value) -> tuple[Value, Op]:
        place = sequences.known_within(frame, whole(frame, index), 0, array.length)
        store(place, structs.element_address(frame, array, place))
        return NONE, FALSE

    frame.reduce(sequences.make_range(frame, Int(array.length)), NONE, step)


def of_items(frame: Frame, kind: NativeType, source: Value) -> Span:
    own = sequences.sequence(frame, source)
    own = own if isinstance(own, Span | Range | Group) else lists.make(frame, source)
    array = zeroed(frame, kind, sequences.count_of(frame, own))

    def store(index: Op, address: Op) -> None:
        item = (
            lists.get(frame, own, Int(index))
            if isinstance(own, Container)
            else sequences.item_at(frame, own, index)
        )
        structs.store(frame, kind, address, item, f"an element of Array[{kind.name}]")

    _each_place(frame, array, store)
    return array


def make(
    frame: Frame, element: Value, items: Value | None = None, /, *, length: Value | None = None
) -> Value:
    kind, _ = structs.type_argument(frame, element)
    try:
        kind.check_element()
    except BAD_VALUE as error:
        frame.refuse(str(error))
    given = items or length or frame.refuse("give Array a length or some items.")
    if not is_number(given):
        return of_items(frame, kind, given)
    count = whole(frame, given, " as a length")
    frame.fail_if(
        frame.compare("lt", count, 0),
        as_python_would(kind.checked_length, ValueError()),
        Int(count),
        cls=ValueError,
    )
    array = zeroed(frame, kind, count)
    if isinstance(kind, StructType):
        fill_each(frame, array)
    return array


def fill_each(frame: Frame, array: Any) -> None:
    """Gives zeroed structs their defaults and slots."""
    _each_place(frame, array, lambda _, address: structs.fill_new(frame, array.target, address))


def _wrong_length(length: int, given: int) -> Exception:
    try:
        refusals.items_for(range(given), length)
    except ValueError as error:
        return error.with_traceback(None)
    raise AssertionError(given)


def _base_of(address: Op) -> Op:
    return (
        _base_of(address.operands[0])
        if address.name in ("element", "strided", "offset")
        else address
    )


def _keep_old_values(frame: Frame, target: Span, source: Value) -> None:
    """In Python, a slice that has been assigned over is stored as it was, so that a swap works."""

    def is_slice(value: Value) -> bool:
        return (
            isinstance(value, Span)
            and value.address.name in ("element", "strided")
            and value.target == target.target
        )

    if isinstance(source, Span) and source.address in frame.assigned_over:
        frame.refuse(str(refusals.ambiguous_slice()))
    for each in frame.variables.values():
        if is_slice(each) and _base_of(each.address) is _base_of(target.address):  # type: ignore[attr-defined]
            frame.assigned_over.add(each.address)  # type: ignore[attr-defined]
    for index, waiting in enumerate(frame.stack):
        if is_slice(waiting) and all(map(is_slice, frame.stack[index:])):
            twin = of_items(frame, target.target, waiting)
            frame.stack[index] = changed(twin, const=True)


def assign(frame: Frame, target: Span, source: Value) -> Value:
    """The source is read whole first, as it may overlap, or hold what does not fit."""
    _keep_old_values(frame, target, source)
    kind = target.target
    is_plain = isinstance(source, Span) and source.target == kind and not kind.is_aggregate
    is_moved = is_plain and not (kind.pointers or target.stride or source.stride or target.const)  # type: ignore[attr-defined]
    staged: Any = source if is_moved else of_items(frame, kind, source)
    is_uneven = frame.compare("ne", staged.length, target.length)
    frame.fail_if(is_uneven, _wrong_length, Int(target.length), Int(staged.length), cls=ValueError)
    if not is_moved:
        return frame.inline(algorithms.assign, target, staged)
    views.check_in_place(frame, target)
    size = frame.exactly("mul", target.length, kind.size)
    frame.routine("c.memmove", POINTER, target.address, staged.address, in_64_bits(frame, size))
    return NONE
