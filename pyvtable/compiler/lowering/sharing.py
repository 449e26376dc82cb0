"""Keeping a change that is half made from other threads' readers: see native/container.h.

None of this emits anything for a local container.
"""

import contextlib
from collections.abc import Callable, Iterator
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, FLAG, INT, NOTHING, Op
from pyvtable.compiler.lowering import appends, headers, heap
from pyvtable.compiler.lowering.contents import VALUE
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import Container, Entries, Value
from pyvtable.containers.kinds import leaves
from pyvtable.core import lib
from pyvtable.refusals import IN_USE
from pyvtable.system import IS_WEAKLY_ORDERED


def is_exposed(frame: Frame, box: Container) -> bool:
    """Whether another thread may be using it, and no code around this has seen to that.
    A job with totals has its containers to itself."""
    is_local = not box.contents.declared or (bool(box.origins) and box.address in frame.made)
    return not (is_local or box.address in frame.guarded or appends.may_be_put_off(frame))


@contextlib.contextmanager
def guarded(frame: Frame, *boxes: Container) -> Iterator[None]:
    before = frame.guarded
    frame.guarded = before | {box.address for box in boxes}
    try:
        yield
    finally:
        frame.guarded = before


@contextlib.contextmanager
def on_failure(frame: Frame, action: Callable[[], None]) -> Iterator[None]:
    outer = frame.on_error

    def on_error(edge: ir.Block) -> None:
        current, frame.block = frame.block, edge
        action()
        frame.jump(
            onward := frame.new_block(ir.POINTER) if outer else frame.finish, *edge.parameters
        )
        frame.block = current
        if outer:
            outer(onward)

    frame.catch_with(on_error)
    try:
        yield
    finally:
        frame.catch_with(outer)


def _is_wide(box: Container) -> bool:
    """Whether a value takes more than one load or store."""
    kind: Any = box.contents.declared
    return len(list(leaves(kind.parts[VALUE]))) > 1


# Changing. The container has been taken.


def changes_of(frame: Frame, box: Container, space: str = "changes") -> Op:
    return headers.load(frame, space, "Q", box.address, headers.CHANGES)


def _set_changes(frame: Frame, box: Container, number: Op) -> None:
    value = frame.emit("wrap", INT, number, detail=(0, ALL_ONES))
    headers.store(frame, "changes", "Q", value, box.address, headers.CHANGES, is_ordered=True)
    heap.before_publishing(frame)


def _begin(frame: Frame, box: Container) -> None:
    following = frame.exactly("add", changes_of(frame, box), 1)
    _set_changes(frame, box, frame.exactly("or", following, 1))


def _end(frame: Frame, box: Container) -> None:
    odd = frame.exactly("or", changes_of(frame, box), 1)
    _set_changes(frame, box, frame.exactly("add", odd, 1))


def count_change(frame: Frame, box: Container) -> None:
    """After one that was a single ordered store."""
    if is_exposed(frame, box):
        _end(frame, box)


@contextlib.contextmanager
def briefly_changing(frame: Frame, box: Container, is_one_store: bool = False) -> Iterator[bool]:
    """For routines and stores that cannot fail. It gives whether the stores must be ordered."""
    if is_exposed(frame, box) and not is_one_store:
        _begin(frame, box)
    yield is_exposed(frame, box)
    count_change(frame, box)


def replacing(frame: Frame, box: Container) -> contextlib.AbstractContextManager[bool]:
    """The same, for a value that is stored over another."""
    return briefly_changing(frame, box, is_exposed(frame, box) and not _is_wide(box))


@contextlib.contextmanager
def without_polls(frame: Frame) -> Iterator[None]:
    before, frame.may_poll = frame.may_poll, False
    try:
        yield
    finally:
        frame.may_poll = before


def _count_open(frame: Frame, step: int) -> None:
    place = frame.thread(), lib.pv_open_changes_offset
    count = frame.exactly("add", headers.load(frame, "changes", "Q", *place), step)
    word = frame.emit("wrap", INT, count, detail=(0, ALL_ONES))
    headers.store(frame, "changes", "Q", word, *place)


@contextlib.contextmanager
def changing(frame: Frame, box: Container) -> Iterator[None]:
    """For any code. It takes the container."""
    if not is_exposed(frame, box):
        yield
        return

    def end() -> None:
        frame.emit("fence", NOTHING)
        _end(frame, box)
        _count_open(frame, -1)

    headers.take(frame, box)
    _count_open(frame, 1)
    _begin(frame, box)
    frame.emit("fence", NOTHING)
    with guarded(frame, box), without_polls(frame), on_failure(frame, end):
        yield
    end()


# Reading.


def _stamp(frame: Frame, box: Container) -> Op:
    """Even, so that it matches no change that is under way."""
    changes = changes_of(frame, box, "published" if IS_WEAKLY_ORDERED else "again")
    return frame.exactly("and", changes, ALL_ONES - 1)


def stamp_for(frame: Frame, box: Container) -> Op | None:
    """Before reading one item. With a stamp, the pointer to the items and the item itself must be
    read again."""
    return _stamp(frame, box) if is_exposed(frame, box) else None


def length_of(frame: Frame, box: Container) -> Op:
    """A list's changes in one store, and so need only be read afresh."""
    stamp = stamp_for(frame, box)
    length = headers.length_in(frame, box, headers.items_of(frame, box, stamp))
    if box.contents.sort is not list:
        check(frame, box, stamp)
    return length


def check(frame: Frame, box: Container, stamp: Op | None) -> None:
    """That nothing has changed it since the stamp."""
    if stamp is None:
        return
    if IS_WEAKLY_ORDERED:
        frame.emit("fence", NOTHING, detail="acquire")
    with frame.when(frame.compare("ne", changes_of(frame, box, "again"), stamp), is_rare=True):
        is_whole = frame.routine("pv_may_read_in_change", FLAG, box.address, stamp, memory="given")
        frame.fail_if(frame.negate(is_whole), RuntimeError, IN_USE)


@contextlib.contextmanager
def reading(frame: Frame, *values: Value, may_grow: bool = True) -> Iterator[None]:
    """For code that reads many items of these, as one step."""
    given = (each.box if isinstance(each, Entries) else each for each in values)
    boxes = [each for each in given if isinstance(each, Container) and is_exposed(frame, each)]
    if not boxes:
        yield
        return
    stamps = [_stamp(frame, box) for box in boxes]
    frame.emit("fence", NOTHING)
    lengths = [] if may_grow else [(box, headers.length_of(frame, box)) for box in boxes]
    with guarded(frame, *boxes):
        yield
    frame.emit("fence", NOTHING)
    for box, length in lengths:
        has_grown = frame.compare("ne", headers.length_of(frame, box), length)
        frame.fail_if(has_grown, RuntimeError, IN_USE)
    for box, stamp in zip(boxes, stamps, strict=True):
        check(frame, box, stamp)
