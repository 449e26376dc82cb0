"""What a list's methods and operators mean."""

import heapq
from collections.abc import Callable
from typing import Any

from pyvtable import heapq as our_heapq
from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, FLAG, INT, LONGEST, NOTHING, NULL, Op, Operand
from pyvtable.compiler.lowering import (
    algorithms,
    appends,
    headers,
    items,
    polyarrays,
    sequences,
    sharing,
)
from pyvtable.compiler.lowering.arithmetic import whole
from pyvtable.compiler.lowering.contents import VALUE
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    NONE,
    Container,
    Generator,
    Group,
    Int,
    Mixed,
    Poly,
    Range,
    Real,
    Span,
    Static,
    Value,
    concrete,
)
from pyvtable.compiler.sites import as_python_would
from pyvtable.containers import heaps
from pyvtable.refusals import IN_USE, NAN_KEY

Handler = Callable[..., Value]

FEW = 16  # items, which are appended with no loop


def of_sort(frame: Frame, value: Value, sort: type) -> Container:
    box = items.real(frame, value)
    if not isinstance(box, Container) or box.contents.sort is not sort:
        frame.wrong_type(value, f"expected a {sort.__name__}, got {value}.")
    return box


def is_list(value: Value) -> bool:
    return (
        value.contents.sort is list
        if isinstance(value, Container)
        else getattr(value, "is_list", False)
    )


def _place(
    frame: Frame, box: Container, index: Value, problem: str, stamp: Op | None = None
) -> tuple[Op, Op]:
    """The items, and an index that lies within them."""
    number, own = whole(frame, index, " as an index"), headers.items_of(frame, box, stamp)
    count = headers.count_in(frame, box, own)

    def from_either_end() -> Op:
        is_guarded = box.address in frame.guarded  # whose indices fit, unless the list has shrunk
        error = (RuntimeError, IN_USE) if is_guarded else (IndexError, problem)
        position = frame.exactly("position", number, count)
        frame.fail_if(frame.emit("outside", FLAG, position, count), *error)
        return frame.emit("within", INT, position, 0, count)

    if ir.known(number) is not None:
        return own, from_either_end()
    found = frame.new_block(INT)
    with frame.when(frame.emit("outside", FLAG, number, count), is_rare=True):
        frame.jump(found, from_either_end())
    frame.jump(found, frame.emit("within", INT, number, 0, count))
    frame.block = found
    return own, frame.emit("within", INT, found.parameters[0], 0, count)


def get(frame: Frame, box: Container, index: Value) -> Value:
    index = Int(whole(frame, index, " as an index"))
    stamp = sharing.stamp_for(frame, box)
    place = _place(frame, box, index, "list index out of range", stamp)
    return items.read(frame, box, VALUE, headers.item_in(frame, box, *place), stamp)


def put(frame: Frame, box: Container, index: Value, value: Value) -> None:
    words = items.words_for(frame, box, VALUE, value)
    index = Int(whole(frame, index, " as an index"))
    headers.take(frame, box)
    place = _place(frame, box, index, "list assignment index out of range")
    items.replace(frame, box, headers.item_in(frame, box, *place), words)


def _splice(
    frame: Frame, box: Container, start: Op, removed: Operand, source: Op, added: Operand
) -> None:
    size, own = box.contents.layout.items.size, headers.items_of(frame, box)
    with sharing.briefly_changing(frame, box):
        fitted = frame.routine("pv_splice", FLAG, own, size, start, removed, source, added)
    frame.fail_if(frame.negate(fitted), RuntimeError, IN_USE)


def delete(frame: Frame, box: Container, index: Value) -> None:
    headers.take(frame, box)
    _, position = _place(frame, box, index, "list assignment index out of range")
    _splice(frame, box, position, 1, NULL, 0)


def _append(frame: Frame, target: Value, value: Value, /) -> Value:
    items.append(frame, of_sort(frame, target, list), value)
    return NONE


def _insert(frame: Frame, target: Value, index: Value, value: Value, /) -> Value:
    box, number = of_sort(frame, target, list), whole(frame, index, " as an index")
    item = items.staged(frame, box, items.words_for(frame, box, VALUE, value))
    headers.make_room(frame, box, 1)
    count = headers.length_of(frame, box)
    position = frame.exactly("max", frame.exactly("position", number, count), 0)
    _splice(frame, box, frame.exactly("min", position, count), 0, item, 1)
    return NONE


def _pop(frame: Frame, target: Value, index: Value | None = None, /) -> Value:
    headers.take(frame, box := of_sort(frame, target, list))
    is_empty = frame.compare("eq", headers.length_of(frame, box), 0)
    frame.fail_if(is_empty, IndexError, "pop from empty list")
    own, position = _place(frame, box, index or Static(-1), "pop index out of range")
    value = items.read(frame, box, VALUE, headers.item_in(frame, box, own, position))
    if index in (None, Static(-1)):
        headers.set_count(frame, box, own, position)
        sharing.count_change(frame, box)
    else:
        _splice(frame, box, position, 1, NULL, 0)
    return value


def empty_like(frame: Frame, box: Container) -> Container:
    made = items.new_with(frame, box.contents, box.origins and frozenset([items.site_of(frame)]))
    frame.guarded |= {made.address}  # no other thread will ever see it
    return made


def extend(frame: Frame, target: Value, source: Value, /) -> Value:
    box, own = of_sort(frame, target, list), sequences.sequence(frame, source)
    if sharing.is_exposed(frame, box) and not isinstance(own, Generator):
        _extend_at_once(frame, box, own)
    elif isinstance(own, Container) and is_list(own) and sharing.is_exposed(frame, own):
        count = headers.length_of(frame, box)
        with sharing.on_failure(frame, lambda: _shorten(frame, box, count)):
            fill(frame, box, source)
    else:
        fill(frame, box, source)
    return NONE


def _is_indexed(value: Value) -> bool:
    return isinstance(value, Span | Range) or (isinstance(value, Container) and is_list(value))


def _extend_at_once(frame: Frame, box: Container, source: Value) -> None:
    """One store of the count shows other threads all the new items."""
    if isinstance(source, Group) and len(source.items) <= FEW:
        items.append_all(frame, box, source.items)
    elif _is_indexed(source) and not box.contents.layout.items.pointers:  # so nothing pauses
        with sharing.without_polls(frame), sharing.reading(frame, source):
            added = whole(frame, frame.inline(algorithms.fill_room, box, source))
        frame.emit("fence", NOTHING)
        own = headers.items_of(frame, box)
        with frame.when(frame.compare("gt", added, 0)):
            count = frame.exactly("add", headers.count_in(frame, box, own), added)
            headers.set_count(frame, box, own, count)
    else:
        fill(frame, staged := empty_like(frame, box), source)
        headers.make_room(frame, box, headers.length_of(frame, staged))
        with sharing.guarded(frame, box):  # an append is not counted
            _splice_list(frame, box, Int(headers.length_of(frame, box)), Static(0), staged)


def _shorten(frame: Frame, box: Container, count: Op) -> None:
    own = headers.items_of(frame, box)
    with frame.when(frame.compare("gt", headers.count_in(frame, box, own), count)):
        headers.set_count(frame, box, own, count)


def fill(frame: Frame, box: Container, source: Value) -> None:
    """As `extend`, item by item."""
    own = sequences.sequence(frame, source)
    if _is_indexed(own):
        with sharing.reading(frame, own):
            frame.inline(algorithms.extend, box, own)
    else:
        frame.reduce(source, NONE, lambda _, item: (_append(frame, box, item), FALSE))


def make(frame: Frame, source: Value | None = None, /) -> Value:
    box = items.new(frame, list)
    if source is not None:
        fill(frame, box, source)
    return box


def _make_or_walk(frame: Frame, source: Value | None = None, /) -> Value:
    return polyarrays.snapshot(frame, source) if isinstance(source, Poly) else make(frame, source)


def _index(
    frame: Frame, target: Value, wanted: Value, start: Value = NONE, stop: Value = NONE, /
) -> Value:
    with sharing.reading(frame, box := of_sort(frame, target, list)):
        place = frame.inline(algorithms.position_of, box, wanted, start, stop)
    is_absent = frame.compare("lt", whole(frame, place), 0)
    shown = wanted if isinstance(concrete(wanted), Int | Real | Mixed) else Static(_Object())
    frame.fail_if(is_absent, as_python_would([].index, ValueError()), shown, cls=ValueError)
    return place


class _Object:
    def __repr__(self) -> str:
        return "the item"


def _sort(
    frame: Frame, target: Value, /, *, key: Value = NONE, reverse: Value | None = None
) -> Value:
    box = of_sort(frame, target, list)
    return frame.inline(algorithms.sort, box, key, reverse or Static(False))


def _sorted(
    frame: Frame, source: Value, /, *, key: Value = NONE, reverse: Value | None = None
) -> Value:
    _sort(frame, box := make(frame, source), key=key, reverse=reverse)
    return box


def _first_of(is_reversed: bool) -> Handler:
    def handle(frame: Frame, n: Value, iterable: Value, key: Value = NONE) -> Value:
        return frame.inline(algorithms.first_of, n, make(frame, iterable), key, Static(is_reversed))

    return handle


def in_place(function: Any, sort: type, step: Any = sharing.changing) -> Handler:
    """For a method that is written in Python, and takes one argument or none."""

    def with_any(frame: Frame, target: Value, *others: Value) -> Value:
        with step(frame, box := of_sort(frame, target, sort)):
            return frame.inline(function, box, *others)

    def with_none(frame: Frame, target: Value, /) -> Value:
        return with_any(frame, target)

    def with_one(frame: Frame, target: Value, other: Value, /) -> Value:
        return with_any(frame, target, other)

    return with_none if function.__code__.co_argcount == 1 else with_one


# What algorithms.py leaves to us.


def _reserve(frame: Frame, box: Container, more: Value) -> Value:
    count = frame.exactly("min", frame.exactly("max", whole(frame, more), 0), LONGEST)
    if not (box.contents.declared and appends.may_be_put_off(frame)):
        headers.make_room(frame, box, count)
    return NONE


def _splice_list(
    frame: Frame, box: Container, start: Value, removed: Value, source: Container
) -> Value:
    first, count = (frame.exactly("max", whole(frame, each), 0) for each in (start, removed))
    own = headers.items_of(frame, source)
    added = headers.count_in(frame, source, own)
    headers.make_room(frame, box, frame.exactly("max", frame.exactly("sub", added, count), 0))
    if not box.contents.is_unknown:
        _splice(
            frame, box, first, count, headers.item_in(frame, source, own, ir.constant(0)), added
        )
    return NONE


def _put_in_room(frame: Frame, box: Container, index: Value, value: Value) -> Value:
    words, own = items.words_for(frame, box, VALUE, value), headers.items_of(frame, box)
    place = frame.exactly("add", headers.count_in(frame, box, own), whole(frame, index))
    items.write(frame, headers.item_in(frame, box, own, place), words)
    return NONE


def _version_of(frame: Frame, box: Container) -> Value:
    if not sharing.is_exposed(frame, box):
        return Static(0)
    headers.take(frame, box)
    return Int(sharing.changes_of(frame, box))


def _put_back(frame: Frame, box: Container, rows: Value, is_reversed: Value) -> Value:
    with sharing.changing(frame, box):
        return frame.inline(algorithms.store_rows, box, rows, is_reversed)


def check_order(frame: Frame, key: Value) -> Value:
    if isinstance(key, Real | Mixed):
        number = key.reg if isinstance(key, Real) else key.real
        frame.fail_if(frame.compare("ne", number, number), ValueError, NAN_KEY)
    for each in key.items if isinstance(key, Group) else ():
        check_order(frame, each)
    return NONE


HANDLERS: dict[object, Handler] = {
    list: _make_or_walk,
    sorted: _sorted,
    list.append: _append,
    list.insert: _insert,
    list.pop: _pop,
    list.extend: extend,
    list.index: _index,
    list.sort: _sort,
    list.copy: lambda frame, target, /: make(frame, of_sort(frame, target, list)),
    list.count: in_place(algorithms.count, list, sharing.reading),
    list.remove: in_place(algorithms.remove, list),
    list.reverse: in_place(algorithms.reverse, list),
    heapq.nsmallest: _first_of(is_reversed=False),
    heapq.nlargest: _first_of(is_reversed=True),
    **{
        getattr(module, name): in_place(getattr(heaps, name), list)
        for name in heaps.NAMES
        for module in (heapq, our_heapq)
    },
    algorithms.reserve: _reserve,
    algorithms.splice: _splice_list,
    algorithms.check_order: check_order,
    algorithms.empty_like: empty_like,
    algorithms.put_in_room: _put_in_room,
    algorithms.version_of: _version_of,
    algorithms.put_back: _put_back,
}
