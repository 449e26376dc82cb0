"""As in Python, a view of an element or a field moves to a copy when that is replaced whole, and
can then only be read.

The function that replaces moves its own variables, to a copy on its stack. Its callers have put
theirs on the thread's list, and native/python/objects.c moves those, and Python's.
"""

import contextlib
import functools
from collections.abc import Callable, Iterator, Sequence
from typing import Any

from pyvtable.compiler.ir import ALL_ONES, FALSE, FLAG, INT, NOTHING, NULL, POINTER, Bytes, Op
from pyvtable.compiler.lowering.frame import LARGEST_LOCAL, NO_MEMORY, Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.unit import Assumption, Effects
from pyvtable.compiler.lowering.values import NONE, Ref, Span, Value, changed, rebuild, sites_of
from pyvtable.core import lib
from pyvtable.refusals import REPLACED
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.struct_type import StructType
from pyvtable.types.base import NativeType

View = Ref | Span


def copy(frame: Frame, target: Op, source: Op, kind: NativeType) -> None:
    frame.emit("copy", NOTHING, target, source, detail=Bytes(kind.size, kind))


def to_address(frame: Frame, pointer: Op) -> Op:
    return frame.emit("to_address", INT, pointer, bounds=(0, ALL_ONES))


def copy_to_heap(frame: Frame, address: Op, kind: NativeType) -> Op:
    frame.effects.holds_pointers = frame.unit.asks_classes = True
    twin = frame.routine("pv_copy_to_heap", POINTER, address, frame.object(kind))
    _check_memory(frame, frame.compare("eq", twin, NULL))
    return twin


def _check_memory(frame: Frame, has_failed: Op) -> None:
    frame.fail_if(has_failed, MemoryError, "there is no memory for a replaced element's old value.")


def check_in_place(frame: Frame, value: Value) -> None:
    """Before a view is written, or its address is kept."""
    if isinstance(value, View) and value.is_old:
        frame.fail_if(
            value.is_old, ReferenceError, f"this {value.target.name} is out of date: {REPLACED}"
        )


def aggregates_in(kind: NativeType) -> list[NativeType]:
    found = [kind]
    for each in found:
        inner = [each.element] if isinstance(each, InlineArray) else []
        inner += [own for _, own, _ in each.children()] if isinstance(each, StructType) else []
        found += [own for own in dict.fromkeys(inner) if own.is_aggregate and own not in found]
    return found


def may_be_part(frame: Frame, view: Ref) -> bool:
    """Whether it may be an element or a field. Objects of most classes only ever stand alone."""
    kind = view.target
    if view.is_whole or not isinstance(kind, StructType):
        return kind.is_aggregate and not view.is_whole
    key = kind, view.exact, "by value"
    if any(map(_is_held_by_value, [kind] if view.exact else kind.family())):
        return True
    frame.unit.assumptions[key] = Assumption(kind, view.exact, _is_held_by_value, False, {}, False)
    return False


def _is_held_by_value(kind: StructType) -> bool:
    return kind.is_held_by_value


def may_lie_in(view: View, kind: NativeType) -> bool:
    if isinstance(view, Span):
        return any(getattr(each, "element", None) == view.target for each in aggregates_in(kind))
    return not view.is_whole and any(map(view.target.accepts, aggregates_in(kind)))


def _held(frame: Frame) -> list[View]:
    return list(dict.fromkeys(each for each in frame.held_values() if isinstance(each, View)))


def _move(frame: Frame, moves: dict[View, View]) -> None:
    def moved(value: Any) -> Any:
        return (
            moves.get(value, value) if isinstance(value, View) else rebuild(value, _itself, moved)
        )

    frame.variables = {key: moved(value) for key, value in frame.variables.items()}
    frame.stack = list(map(moved, frame.stack))


def _itself(reg: Op) -> Op:
    return reg


def before_replacing(frame: Frame, parent: View, kind: NativeType, address: Op, source: Op) -> None:
    changes = frame.compare("ne", source, address)
    if not parent.is_private:
        _move_others(frame, kind, address, changes)
    hits, any_hit = {}, FALSE
    for view in _held(frame):
        is_apart = (parent.is_private or view.is_private) and not parent.sites & view.sites
        if not is_apart and may_lie_in(view, kind):
            hits[view] = frame.both(changes, frame.lies_in(view.address, address, kind.size))
            any_hit = frame.either(any_hit, hits[view])

    def move_own() -> Value:
        if kind.size > LARGEST_LOCAL:
            old = Ref(copy_to_heap(frame, address, kind), kind)
        else:
            copy(frame, (old := frame.local(kind)).address, address, kind)
        moves: dict[View, View] = {}
        for view, is_hit in hits.items():
            distance = frame.exactly(
                "sub", to_address(frame, view.address), to_address(frame, address)
            )
            inside = frame.emit("wrap", INT, distance, detail=(0, ALL_ONES))
            moves[view] = changed(
                view,
                address=frame.select(
                    is_hit,
                    frame.emit("element", POINTER, old.address, inside, detail=1),
                    view.address,
                ),
                is_old=frame.either(view.is_old or FALSE, is_hit),
                copies=view.copies | old.sites,
            )
        _move(frame, moves)
        return NONE

    if hits:
        frame.cases(Case(any_hit, move_own, is_rare=True), Case(None, lambda: NONE))


def _move_others(frame: Frame, kind: NativeType, address: Op, changes: Op) -> None:
    frame.effects.replaces.add(kind)
    if isinstance(kind, StructType):  # perhaps only in C's arrays
        kind.note_held_by_value()
    is_viewed = frame.compare("ne", frame.load("P", frame.thread_list(lib.pv_views_offset)), NULL)
    for each in dict.fromkeys(getattr(part, "element", part) for part in aggregates_in(kind)):
        count = frame.emit(
            "load_slot", INT, frame.pointer(each._viewed_at, each), bounds=(0, ALL_ONES)
        )
        is_viewed = frame.either(is_viewed, frame.compare("ne", count, 0))
    with frame.when(frame.both(changes, is_viewed), is_rare=True):
        _check_memory(
            frame, frame.negate(frame.routine("pv_replacing", FLAG, address, frame.object(kind)))
        )


@contextlib.contextmanager
def shown(frame: Frame, effects: Effects, arguments: Sequence[Value]) -> Iterator[None]:
    """Around a call that may replace what this function's variables view."""
    lent = sites_of(*arguments)

    def is_at_risk(view: View) -> bool:
        is_part = view.whole if isinstance(view, Span) else may_be_part(frame, view)
        if not is_part or (view.is_private and not view.sites & lent):
            return False
        if effects.calls_unknown and not frame.unit.is_exported:
            return True
        replaced = frame.unit.lessons.replaced if effects.calls_unknown else effects.replaces
        return any(may_lie_in(view, each) for each in replaced)

    views = list(filter(is_at_risk, _held(frame))) if effects.moves_views else []
    if not views:
        yield
        return
    frame.effects.holds_pointers = True
    head = frame.thread_list(lib.pv_views_offset)
    objects = [(view.address, getattr(view, "whole", view.target)) for view in views]
    show = functools.partial(_show_off_stack, frame) if frame.unit.is_exported else frame.show
    outer, records = show(head, objects)
    yield
    frame.store("P", outer, head)
    moves = {}
    for view, record in zip(views, records, strict=True):
        address = frame.load("P", record, 8)
        is_old = frame.either(view.is_old or FALSE, frame.compare("ne", address, view.address))
        moves[view] = changed(view, address=address, is_old=is_old)
    _move(frame, moves)


def _show_off_stack(
    frame: Frame, head: Op, objects: Sequence[tuple[Op, NativeType]]
) -> tuple[Op, list[Op]]:
    """As `Frame.show`, for a library, whose host may jump over it and call again."""
    outer, records = frame.load("P", head), []
    for address, kind in objects:
        records.append(
            frame.routine("pv_show_view", POINTER, frame.thread(), address, frame.object(kind))
        )
        with frame.when(has_failed := frame.compare("eq", records[-1], NULL), is_rare=True):
            frame.store("P", outer, head)
            frame.fail_if(has_failed, MemoryError, NO_MEMORY)
    return outer, records


def watch_for_writes(frame: Frame, value: Value) -> Callable[[], None]:
    """Native code may be lent an old value to read. Call the result afterwards."""
    if not (isinstance(value, Ref) and value.is_old) or value.target.size > LARGEST_LOCAL:
        check_in_place(frame, value)
        return lambda: None
    kind, is_old = value.target, value.is_old
    before = frame.reserve(kind.size, kind.align)
    with frame.when(is_old, is_rare=True):
        copy(frame, before, value.address, kind)

    def check() -> None:
        with frame.when(is_old, is_rare=True):
            order = frame.routine("c.memcmp", INT, before, value.address, kind.size, memory="read")
            differs = frame.compare(
                "ne", frame.emit("wrap", INT, order, detail=(0, (1 << 32) - 1)), 0
            )
            copy(frame, value.address, before, kind)
            check_in_place(frame, changed(value, is_old=differs))

    return check


def may_be_seen_as_less(kind: NativeType) -> bool:
    """Whether it or a part has a base, so that a pointer to it may not tell its class."""
    return any(
        isinstance(each, StructType) and each.base and each.base.base
        for each in aggregates_in(kind)
    )
