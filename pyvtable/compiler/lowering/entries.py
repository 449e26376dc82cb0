"""The functions that C calls: a body in C's calling convention, with the rules for errors."""

import itertools
from collections.abc import Callable, Iterator, Sequence

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import FALSE, FLAG, INT, NOTHING, NULL, POINTER, Op
from pyvtable.compiler.location import Location
from pyvtable.compiler.lowering import calls, marshal
from pyvtable.compiler.lowering.body import Lowering
from pyvtable.compiler.lowering.constants import load_pair
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.unit import CODE, SLOTS, EntryKey, Unit
from pyvtable.compiler.lowering.values import Ref, changed
from pyvtable.containers.kinds import ContainerPointer
from pyvtable.core import View, ffi, lib
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import parameter_names
from pyvtable.structs.polyarray import LentPolyArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.strided import Strided
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer

MOST_WATCHED_INLINE = 8


def frame_for(unit: Unit, function: ir.Function, definition: Compiled) -> Frame:
    frame = Lowering(unit, function, Location(definition.body, 0))
    frame.fuel = frame.reserve(8)
    return frame


def passed_by_c(frame: Frame, kind: NativeType, raws: list[Op], what: str) -> calls.Passed:
    """C may pass NULL whatever we have declared."""
    if not isinstance(kind, Pointer | Slice | Strided):
        return calls.Passed(raws)
    if isinstance(kind, Pointer) and not kind.nullable:
        message = f"{what}: expected {kind.name}, got NULL. If C may pass that, add `| None`."
        frame.fail_if(frame.compare("eq", raws[0], NULL), TypeError, message)
    value = marshal.from_raw(frame, kind, raws)
    return calls.passed(
        frame, kind, changed(value, nullable=True) if isinstance(value, Ref) else value, what
    )


def argument_names(definition: Compiled) -> list[str]:
    return [
        f"{name_of(definition.source)}, argument {name}" for name in parameter_names(definition)
    ]


def is_out_of_date(frame: Frame) -> Op:
    """A call costs as much as looking at a few names, so it is made only when one has changed."""
    code, count = frame.link(CODE), sum(name.watch_count for name in frame.unit.names.values())
    if count > MOST_WATCHED_INLINE:
        return frame.routine("pv_is_out_of_date", FLAG, code)
    in_doubt, known = frame.new_block(), frame.new_block(FLAG)

    def read(address: Op, offset: int = 0) -> Op:
        return frame.emit("load_word", POINTER, frame.offset(address, offset))

    def expect(one: Op, other: Op) -> None:
        with frame.when(frame.compare("ne", one, other), is_rare=True):
            frame.jump(in_doubt)

    expect(read(code, ffi.offsetof("pv_code", "state")), NULL)
    watches = frame.load("P", code, ffi.offsetof("pv_code", "watches"))
    for watch, word in itertools.product(range(count), range(lib.PV_WORDS_WATCHED)):
        start = watch * lib.pv_watch_size + word * ffi.sizeof("pv_word")
        expect(read(read(watches, start)), read(watches, start + 8))
    frame.jump(known, FALSE)
    frame.block = in_doubt
    frame.jump(known, frame.routine("pv_is_out_of_date", FLAG, code))
    frame.block = known
    return known.parameters[0]


def begin_running(
    frame: Frame, roots: Sequence[Op], result: Op | None = None
) -> Callable[[Op, Op, Op], None]:
    """Shows the mark pass what this call may hold, and readies it to catch. What it gives undoes
    that, and if a flag is set, first reports an error as a function's. `result` is where a
    pointer will be returned."""
    effects = frame.unit.effects
    outer = guard = None
    if effects.holds_pointers or effects.calls_unknown or effects.is_long:
        roots = [
            *roots,
            *(address for address, _, view in global_views(frame) if view._pv_elements[0].held),
        ] * effects.holds_pointers or [NULL]
        listed = frame.reserve(8 * len(roots))
        for index, root in enumerate(roots):
            frame.store("P", root, listed, 8 * index)
        top = frame.emit("frame_top", POINTER)
        callee = frame.load("P", frame.thread_list(lib.pv_callee_offset))
        enter = "pv_enter_to_store" if effects.stores_pointers else "pv_enter"
        outer = frame.routine(enter, INT, frame.thread(), top, len(roots), listed)
    if effects.catches and (effects.calls_unknown or effects.is_long):
        spare = frame.reserve(ffi.sizeof("pv_guard"))
        guard = frame.routine("pv_begin_catching", POINTER, frame.thread(), spare)

    def end(has_failed: Op, error: Op, identity: Op) -> None:
        if guard:
            frame.routine("pv_end_catching", NOTHING, frame.thread(), guard, spare)
        with frame.when(has_failed, is_rare=True):  # while its code cannot be let go
            frame.routine("pv_report", NOTHING, frame.link(CODE), error, identity)
        if outer and result:
            with frame.when(frame.negate(has_failed)):
                address = frame.load("P", result)
                frame.routine("pv_hold_result", NOTHING, frame.thread(), outer, address)
        if outer:
            frame.routine("pv_leave", NOTHING, frame.thread(), outer)
            frame.store("P", callee, frame.thread_list(lib.pv_callee_offset))

    return end


def global_views(frame: Frame) -> Iterator[tuple[Op, Op, View]]:
    """The address and length of each struct and array that the unit reads by name."""
    for view in frame.unit.views:
        yield (
            frame.link(frame.unit.link(0, key=("view", id(view)))),
            ir.constant(view._pv_elements[1]),
            view,
        )
    for name in frame.unit.names.values():
        if name.slot is not None and name.view is not None:
            slot = frame.offset(frame.link(SLOTS), name.slot)
            if name.numpy is not None:
                slot = frame.emit("load_slot", POINTER, slot)
            yield *load_pair(frame, slot, is_slot=True), name.view


def define(unit: Unit, key: EntryKey) -> None:
    definition, signature, _ = key
    frame = frame_for(unit, unit.entries[key], definition)
    first, raws = (
        frame.block,
        [marshal.raw_parameters(frame, kind) for kind in signature.parameters],
    )
    frame.block = start = frame.new_block()
    frame.store("q", ir.FUEL, frame.fuel)
    given = [
        passed_by_c(frame, *each)
        for each in zip(signature.parameters, raws, argument_names(definition), strict=False)
    ]
    out = frame.reserve(signature.result.size + 8, signature.result.align)
    calls.run_body(frame, body := calls.body_for(frame, definition, signature, given), given, out)
    if body.effects.returns_new:
        _check_kept(frame, key, first, out)
    frame.jump(frame.finish, NULL)
    unit.finishers.append(lambda: _enclose(frame, key, first, start, raws, out))


def _check_kept(frame: Frame, key: EntryKey, first: ir.Block, out: Op) -> None:
    with frame.at_start_of(first):
        callee = frame.load("P", frame.thread_list(lib.pv_callee_offset))
    identity = frame.link(frame.unit.link(0, key=("identity", key)))
    is_lost = frame.routine("pv_would_be_lost", FLAG, callee, identity, frame.load("P", out))
    refuse_if_lost(frame, is_lost, key)


def refuse_if_lost(frame: Frame, is_lost: Op, key: EntryKey) -> None:
    problem = refusals.temporary(
        name_of(key[0].source), isinstance(key[1].result, ContainerPointer)
    )
    frame.fail_if(is_lost, TypeError, str(problem))


def _enclose(
    frame: Frame, key: EntryKey, first: ir.Block, start: ir.Block, raws: list[list[Op]], out: Op
) -> None:
    definition, signature, error_value = key
    result, all_raws = signature.result, [raw for own in raws for raw in own]
    frame.block, turned_away = first, frame.new_block()
    identity, current, own = (
        frame.link(frame.unit.link(0, key=(name, key))) for name in ("identity", "current", "own")
    )

    def forward(address: Op) -> None:
        frame.emit("give_back", NOTHING, *marshal.call_native(frame, address, signature, all_raws))

    with frame.when(frame.compare("ne", frame.counter("pv_skipping_guards"), 0), is_rare=True):  # noqa: SIM117
        with frame.when(frame.negate(frame.routine("pv_guard_admits", FLAG, identity))):
            frame.jump(turned_away)
    with frame.when(is_out_of_date(frame), is_rare=True):
        renewal = frame.routine("pv_renew", INT, frame.link(CODE), current, own, identity)
        with frame.when(frame.compare("eq", renewal, lib.PV_FAILED)):
            frame.jump(turned_away)
        with frame.when(frame.compare("eq", renewal, lib.PV_FORWARD)):
            forward(frame.load("P", current))
    roots = [
        root
        for pair in zip(signature.parameters, raws, strict=True)
        for root in _roots_in(frame, *pair)
    ]
    end_running = begin_running(frame, roots, out if isinstance(result, Pointer) else None)
    frame.jump(start)

    frame.block, (error,) = frame.finish, frame.finish.parameters
    end_running(has_failed := frame.compare("ne", error, NULL), error, identity)
    with frame.when(has_failed, is_rare=True):
        with frame.when(frame.routine("pv_take_exit", FLAG, identity, int(result.never_returns))):
            frame.jump(turned_away)
        if definition.on_error is None or definition.on_error.signature.abi != signature.abi:
            frame.jump(turned_away)
        else:
            forward(frame.pointer(definition.on_error.address, definition.on_error))
    frame.emit("give_back", NOTHING, *marshal.load_raw(frame, result, out))

    frame.block, failed = turned_away, frame.reserve(result.size + 8, result.align)
    if result.never_returns:
        frame.routine("pv_take_exit", FLAG, identity, 1)
    marshal.store_error_value(frame, result, error_value, failed)
    frame.emit("give_back", NOTHING, *marshal.load_raw(frame, result, failed))


def _roots_in(frame: Frame, kind: NativeType, raws: list[Op]) -> list[Op]:
    if kind.is_raw_by_address:
        return [frame.load("P", raws[0], offset) for offset, _ in kind.pointers]
    return [root_for(frame, kind, raw) for raw in raws if raw.type is POINTER]


def root_for(frame: Frame, kind: NativeType, raw: Op) -> Op:
    is_object = isinstance(kind, LentPolyArray)
    return frame.routine("pv_anchor_of", POINTER, raw, memory="read") if is_object else raw
