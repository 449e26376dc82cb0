"""What a `for` can walk. Each is a count and a way to the element at an index."""

import functools
from dataclasses import replace

from pyvtable.compiler import structs
from pyvtable.compiler.arithmetic import intrinsic, whole
from pyvtable.compiler.emit import Reg, integer
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.values import (
    HIGHEST,
    Counted,
    Group,
    Int,
    Span,
    Static,
    Value,
    concrete,
    sites_of,
)
from pyvtable.core import array_of
from pyvtable.types.scalars import F64, I64, U64

LONGEST_CHAIN = 8  # a longer tuple of constants becomes a table


def counted(frame: Frame, value: Value) -> Counted:
    known = concrete(value)
    if isinstance(known, Counted):
        return known
    if isinstance(value, Static) and isinstance(value.value, range):
        return make_range(
            frame, *map(Static, (value.value.start, value.value.stop, value.value.step))
        )
    if isinstance(known, Group):
        known = _as_table(frame, known) or known
    if isinstance(known, Span):
        array = known

        def element(index: Reg) -> Value:
            address = frame.element(array.address, index, array.target.size)
            return structs.read_at(frame, array, array.target, address)

        return Counted(Int(array.length, 0), element, array.sites)
    if known == Group(()):
        return make_range(frame, Static(0))
    if not isinstance(known, Group):
        frame.refuse(f"cannot walk or index {value}. Use a range, an Array or a tuple.")
    items = known.items

    def item(index: Reg) -> Value:
        chosen = items[0]
        for position, other in enumerate(items[1:], 1):
            chosen = frame.choose(
                frame.compare("eq", index, position), other, chosen, "an item of this tuple"
            )
        return chosen

    return Counted(whole(frame, Static(len(items))), item, sites_of(known))


def _as_table(frame: Frame, group: Group) -> Span | None:
    numbers = [
        item.value
        for item in group.items
        if isinstance(item, Static) and type(item.value) in (int, float)
    ]
    if len(numbers) < max(len(group.items), LONGEST_CHAIN):
        return None
    kind = F64 if float in map(type, numbers) else U64 if max(numbers) > HIGHEST else I64
    try:
        table = array_of(kind, numbers)
    except OverflowError as error:
        frame.refuse(str(error))
    return Span(frame.unit.constant(bytes(table)), integer(len(table)), kind, const=True)


def make_range(
    frame: Frame, first: Value, second: Value | None = None, third: Value | None = None, /
) -> Counted:
    bounds = (Static(0), first) if second is None else (first, second)
    start, stop, step = (
        whole(frame, each, " in a range") for each in (*bounds, third or Static(1))
    )
    frame.fail_if(frame.compare("eq", step.reg, 0), ValueError, "range() arg 3 must not be zero")
    rising = frame.compare("sgt", step.reg, 0)
    low, high = frame.select(rising, start.reg, stop.reg), frame.select(rising, stop.reg, start.reg)
    stride = frame.select(rising, step.reg, frame.op("sub", integer(0), step.reg))
    steps = frame.op(
        "add", frame.op("udiv", frame.op("sub", frame.op("sub", high, low), 1), stride), 1
    )
    count = frame.select(frame.compare("slt", low, high), steps, 0)
    lowest = start.low if step.low > 0 else min(start.low, stop.low + 1)
    highest = min(max(start.high, stop.high), HIGHEST)

    def item(index: Reg) -> Value:
        number = frame.op("add nsw", start.reg, frame.op("mul", index, step.reg))
        if step.reg == integer(1):  # so that LLVM drops the check on `array[i]`
            frame.external("void", "llvm.assume", [frame.compare("slt", number, stop.reg)])
            frame.external("void", "llvm.assume", [frame.compare("sge", number, start.reg)])
        return Int(number, lowest, highest)

    def contains(value: Value) -> Reg:
        distance = frame.op("sub", whole(frame, value, " to look for in a range").reg, start.reg)
        distance = frame.select(rising, distance, frame.op("sub", integer(0), distance))
        is_on_step = frame.compare("eq", frame.op("urem", distance, stride), 0)
        return frame.op(
            "and", is_on_step, frame.compare("ult", frame.op("udiv", distance, stride), count)
        )

    return Counted(
        Int(count, 0, min(highest - min(lowest, stop.low), HIGHEST)), item, contains=contains
    )


def make_enumerate(frame: Frame, iterable: Value, start: Value | None = None) -> Counted:
    inner, first = counted(frame, iterable), whole(frame, start or Static(0))

    def item(index: Reg) -> Value:
        return Group((Int(frame.op("add", first.reg, index), first.low), inner.item(index)))

    return replace(inner, item=item, is_one_shot=True, contains=None)


def make_zip(frame: Frame, first: Value, /, *others: Value, strict: Value | None = None) -> Counted:
    parts = [counted(frame, each) for each in (first, *others)]
    count = functools.reduce(
        functools.partial(intrinsic, frame, "umin"), (p.count.reg for p in parts)
    )
    if strict not in (None, Static(False), Static(True)):
        frame.refuse("zip's `strict` must be the constant True or False.")

    def finish() -> None:
        for part in parts:
            part.finish()
            if strict == Static(True):
                uneven = frame.compare("ne", part.count.reg, count)
                frame.fail_if(uneven, ValueError, "zip() arguments differ in length")

    def item(index: Reg) -> Value:
        return Group(tuple(part.item(index) for part in parts))

    return Counted(Int(count, 0), item, sites_of(*parts), finish, is_one_shot=True)


def make_reversed(frame: Frame, sequence: Value, /) -> Counted:
    inner = counted(frame, sequence)
    last = frame.op("sub", inner.count.reg, 1)
    return replace(
        inner, item=lambda index: inner.item(frame.op("sub", last, index)), is_one_shot=True
    )
