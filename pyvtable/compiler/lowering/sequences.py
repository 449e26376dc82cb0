"""What can be walked, indexed or sliced. Each is a count and a way to the item at an index."""

import functools
from collections.abc import Sequence
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, FALSE, INT, LONGEST, POINTER, TRUE, Op
from pyvtable.compiler.lowering import polyarrays, sharing, structs, walks
from pyvtable.compiler.lowering.arithmetic import in_64_bits, whole
from pyvtable.compiler.lowering.constants import fixed, lift
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.items import display
from pyvtable.compiler.lowering.values import (
    NONE,
    Container,
    Deferred,
    Either,
    Elements,
    Entries,
    Grid,
    Group,
    Int,
    Iterated,
    Poly,
    Range,
    Real,
    Span,
    Static,
    Value,
    Walk,
    changed,
    strided_array,
)
from pyvtable.core import array_of
from pyvtable.refusals import IN_USE
from pyvtable.types.scalars import F64, I32, I64, U8, U32, U64

LONGEST_CHAIN = 4  # a longer tuple of constant numbers is read from a table


def sequence(frame: Frame, value: Value) -> Value:
    """A constant as a Range or a Group."""
    constant = value.value if isinstance(value, Static) else None
    if isinstance(constant, range):
        return make_range(frame, *map(Static, (constant.start, constant.stop, constant.step)))
    if isinstance(constant, tuple | bytes | frozenset):
        return Group(tuple(lift(frame, each) for each in constant))
    return value


def count_of(frame: Frame, value: Value) -> Op:
    match own := sequence(frame, value):
        case Span():
            return own.length
        case Grid():
            return own.axes[0][0]
        case Range() | Iterated():
            return own.count
        case Poly():
            return polyarrays.length(frame, own)
        case Container() | Entries():
            return sharing.length_of(frame, getattr(own, "box", own))  # type: ignore[arg-type]
        case Walk():
            return own.length
        case Group():
            return ir.constant(len(own.items))
        case Either():
            return whole(frame, frame.split(own, lambda each: Int(count_of(frame, each))))
    remedy = "Use a range, an Array, a list or a tuple."
    if isinstance(own, Static) and isinstance(own.value, list | dict | set):
        remedy = "Python may change this one unseen. Make it a tuple, or pass a List or a Dict."
    frame.wrong_type(value, f"cannot walk or index {value}. {remedy}")


def known_within(
    frame: Frame, number: Op, low: ir.Operand, end: ir.Operand, is_news: bool = True
) -> Op:
    """LLVM is told too, unless it has just seen the check."""
    return frame.emit("within", INT, number, low, end, detail=is_news or None)


def item_at(frame: Frame, value: Value, index: Op) -> Value:
    """`index` is known to be within it."""
    match own := sequence(frame, value):
        case Span():
            return structs.read_at(
                frame, own, own.target, structs.element_address(frame, own, index)
            )
        case Grid():
            (length, stride), *axes = own.axes
            rows = Span(own.address, length, own.target, stride)
            address = structs.element_address(frame, rows, index)
            return strided_array(address, axes, own.target, own.const)
        case Walk():  # which is asked for them in turn
            return walks.advance(
                frame, own, index, lambda has_ended: frame.fail_if(has_ended, RuntimeError, IN_USE)
            )
        case Range():
            return Int(_range_item(frame, own, index))
        case Poly():
            frame.refuse("a PolyArray has no indices, and no reverse. Walk it with `for`.")
        case Elements():
            return polyarrays.element_at(frame, own, index)
        case Iterated("enumerate", (inner, Int(start))):
            return Group((Int(frame.arithmetic("add", start, index)), item_at(frame, inner, index)))
        case Iterated("reversed", (inner,)):
            mirrored = frame.exactly("sub", frame.exactly("sub", own.count, 1), index)
            return item_at(frame, inner, known_within(frame, mirrored, 0, own.count))
        case Iterated("walk", (inner,)):
            return item_at(frame, inner, index)
        case Iterated():
            return Group(tuple(item_at(frame, part, index) for part in own.parts))
        case Either():
            return frame.split(own, lambda each: item_at(frame, each, index))
    assert isinstance(own, Group)
    return _item_of_group(frame, own.items, index)


def next_item(frame: Frame, value: Value, turn: Op, end_if: walks.EndIf) -> Value:
    """The same where there is a container, whose end is found only on the way."""
    match value:
        case Walk():
            return walks.advance(frame, value, turn, end_if)
        case Either():
            return frame.split(value, lambda own: next_item(frame, own, turn, end_if))
        case Iterated("enumerate", (inner, Int(start))):
            item = next_item(frame, inner, turn, end_if)
            return Group((Int(frame.arithmetic("add", start, turn)), item))
        case Iterated("walk", (inner,)):
            return next_item(frame, inner, turn, end_if)
        case Iterated("zip" | "strict"):
            return Group(tuple(next_item(frame, part, turn, end_if) for part in value.parts))
    end_if(frame.compare("ge", turn, count := count_of(frame, value)))
    return item_at(frame, value, known_within(frame, turn, 0, count))


def _item_of_group(frame: Frame, items: tuple[Value, ...], index: Op) -> Value:
    if not items:
        frame.end()
    if (known := ir.known(index)) is not None:
        return items[int(known)]
    numbers = [each.value for each in items if isinstance(each, Static)]
    if len(numbers) == len(items) > LONGEST_CHAIN and set(map(type, numbers)) in ({int}, {float}):
        bounds = (min(numbers), max(numbers)) if type(numbers[0]) is int else None
        holding = (
            k
            for k in (U8, I32, U32, I64, U64)
            if bounds and k.lowest <= bounds[0] and bounds[1] <= k.highest
        )
        kind: Any = next(holding, None) if bounds else F64
        if kind is not None:
            table = array_of(kind, numbers)
            place = frame.emit(
                "element", POINTER, frame.pointer(table._pv_address, table), index, detail=kind.size
            )
            return (Int if bounds else Real)(frame.load(kind.code, place, bounds=bounds))
    chosen = items[0]
    for position, other in enumerate(items[1:], 1):
        chosen = frame.choose(frame.compare("eq", index, position), other, chosen)
    return chosen


def finish(frame: Frame, value: Value) -> None:
    """When a walk has run out."""
    if isinstance(value, Elements):
        polyarrays.check_unchanged(frame, value)
    elif isinstance(value, Iterated):
        for part in value.parts:
            finish(frame, part)
            if value.how == "strict":
                is_uneven = frame.compare("ne", count_of(frame, part), value.count)
                frame.fail_if(is_uneven, ValueError, "zip() arguments differ in length")


def checked_index(frame: Frame, value: Value, index: Value) -> Op:
    number, length = whole(frame, index, " as an index"), count_of(frame, value)
    name = f"an Array[{value.target.name}]" if isinstance(value, Span) else "a sequence"

    def make(index: int, length: int) -> IndexError:
        return IndexError(f"index {index} is outside {name} of {length:,}.")

    position = frame.exactly("position", number, length)
    frame.fail_if(
        frame.emit("outside", ir.FLAG, position, length),
        make,
        Int(number),
        Int(length),
        cls=IndexError,
    )
    return known_within(frame, position, 0, length, is_news=False)


def _uneven(wanted: int, count: int) -> Exception:
    amount = "too many" if count > wanted else "not enough"
    return ValueError(f"{amount} values to unpack (expected {wanted}, got {count})")


def unpack(frame: Frame, value: Value, before: int, after: int | None) -> Value:
    """Into so many variables; or before and after a starred one."""
    own = sequence(frame, walks.begin(frame, value))
    if after is not None:
        if not isinstance(own, Group) or len(own.items) < before + after:
            frame.wrong_type(
                value, f"a starred variable compiles only for a long enough tuple, not {value}."
            )
        end = len(own.items) - after
        rest = display(frame, own.items[before:end])
        return Group((*own.items[:before], rest, *own.items[end:]))
    is_uneven = frame.compare("ne", count := count_of(frame, own), before)
    frame.fail_if(is_uneven, _uneven, Static(before), Int(count), cls=ValueError)
    if is_uneven is TRUE:
        frame.end()
    finish(frame, own)
    return Group(tuple(item_at(frame, own, ir.constant(index)) for index in range(before)))


# Ranges and slices.


def _count(frame: Frame, start: Op, stop: Op, step: Op | None) -> Op:
    span = stop if ir.known(start) == 0 else frame.exactly("sub", stop, start)
    if step is not None:
        span = frame.select(frame.compare("gt", step, 0), span, frame.exactly("sub", start, stop))
        size = frame.exactly("max", frame.exactly("abs", step), 1)
        if ir.known(size) != 1:
            span = frame.exactly(
                "add", frame.exactly("floordiv", frame.exactly("sub", span, 1), size), 1
            )
    return in_64_bits(frame, frame.exactly("max", span, 0), (0, ALL_ONES))


def _step(frame: Frame, value: Value, message: str) -> Op | None:
    step = whole(frame, fixed(value, only_if_steady=True), " as a step")
    frame.fail_if(frame.compare("eq", step, 0), ValueError, message)
    return None if ir.known(step) == 1 else step


def make_range(
    frame: Frame, first: Value, second: Value | None = None, third: Value | None = None, /
) -> Range:
    ends = (Static(0), first) if second is None else (first, second)
    start, stop = (whole(frame, each, " in a range") for each in ends)
    step = _step(frame, third or Static(1), "range() arg 3 must not be zero")
    return Range(start, stop, step, _count(frame, start, stop, step))


def _range_item(frame: Frame, numbers: Range, index: Op) -> Op:
    start, stop, step = numbers.start, numbers.stop, numbers.step
    if step is None and ir.known(start) == 0:
        return known_within(frame, index, 0, stop)
    number = frame.exactly(
        "add", start, index if step is None else frame.exactly("mul", index, step)
    )
    is_rising = TRUE if step is None else frame.compare("gt", step, 0)
    low = frame.select(is_rising, start, frame.exactly("add", stop, 1))
    return known_within(
        frame, number, low, frame.select(is_rising, stop, frame.exactly("add", start, 1))
    )


def range_holds(frame: Frame, numbers: Range, number: Op) -> Op:
    distance, step = frame.exactly("sub", number, numbers.start), numbers.step or ir.constant(1)
    is_on_step = frame.compare("eq", frame.exactly("mod", distance, step), 0)
    index = frame.exactly("floordiv", distance, step)
    return frame.both(
        is_on_step,
        frame.both(frame.compare("ge", index, 0), frame.compare("lt", index, numbers.count)),
    )


def slice_parts(index: Value) -> Sequence[Value]:
    if isinstance(index, Static) and isinstance(index.value, slice):
        return [Static(getattr(index.value, name)) for name in ("start", "stop", "step")]
    return (
        index.arguments.items
        if isinstance(index, Deferred) and index.function == Static(slice)
        else ()
    )


def _addressable(frame: Frame, distance: Op) -> Op:
    return frame.exactly("min", frame.exactly("max", distance, -LONGEST), LONGEST)


def slice_of(
    frame: Frame, array: Span, start: Value, stop: Value, given_step: Value = NONE
) -> Span:
    step = None if given_step == NONE else _step(frame, given_step, "slice step cannot be zero")
    is_backward = FALSE if step is None else frame.compare("lt", step, 0)
    low = frame.select(is_backward, -1, 0)
    high = array.length if step is None else frame.exactly("add", array.length, low)

    def clamped(bound: Value, default: Op) -> Op:
        def clamp(own: Value) -> Value:
            if own == NONE:
                return Int(default)
            position = frame.exactly("position", whole(frame, own, " in a slice"), array.length)
            return Int(frame.exactly("min", frame.exactly("max", position, low), high))

        return whole(frame, frame.split(bound, clamp))

    first = clamped(start, frame.select(is_backward, high, low))
    last = clamped(stop, frame.select(is_backward, low, high))
    length = frame.exactly("min", _count(frame, first, last, step), array.length)
    stride = array.stride
    if step or stride:
        first = frame.select(frame.compare("gt", length, 0), first, 0)
    if step:  # one that reaches past all memory leaves a single element
        stride = frame.exactly("mul", _addressable(frame, step), stride or array.target.size)
        stride = _addressable(frame, stride)
    return changed(
        array,
        address=structs.element_address(frame, array, first),
        length=length,
        stride=stride,
        whole=None,
    )


# Iterators.


def make_enumerate(frame: Frame, iterable: Value, start: Value | None = None) -> Value:
    first, iterable = Int(whole(frame, start or Static(0))), walks.begin(frame, iterable)
    return Iterated("enumerate", (iterable, first), count_of(frame, iterable))


def make_zip(frame: Frame, first: Value, /, *others: Value, strict: Value | None = None) -> Value:
    strict = fixed(strict or Static(False))
    if not isinstance(strict, Static):
        frame.refuse("zip's `strict` must be the constant True or False.")
    parts = tuple(walks.begin(frame, each) for each in (first, *others))
    counts = [count_of(frame, each) for each in parts]
    count = functools.reduce(functools.partial(frame.exactly, "min"), counts)
    return Iterated("strict" if strict.value else "zip", parts, count)


def make_reversed(frame: Frame, items: Value, /) -> Value:
    if isinstance(items, Iterated):
        frame.refuse("an iterator cannot be reversed. Reverse what it walks.")
    if walks.is_live(items):
        return Iterated("walk", (walk := walks.begin(frame, items, -1),), count_of(frame, walk))
    return Iterated("reversed", (items,), count_of(frame, items))
