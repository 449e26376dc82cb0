"""The entries of an exported library. Its names never change, and no guard waits for its errors.
With no Python to do them, an entry also has the duties of structs/duties.py."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import FLAG, INT, NOTHING, NULL, POINTER, Op
from pyvtable.compiler.lowering import calls, entries, headers, marshal
from pyvtable.compiler.lowering.frame import FUEL, Frame, Raised
from pyvtable.compiler.lowering.unit import Effects, EntryKey, Unit
from pyvtable.compiler.lowering.values import NONE, Ref, Value, changed
from pyvtable.core import lib
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import declared_by
from pyvtable.functions.signature import Signature
from pyvtable.structs.duties import Destructor, hook_parameters
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import VOID_POINTER
from pyvtable.types.pointers import Pointer

INLINE = -1  # in place of what pv_enter gives

EffectsOf = Callable[[ir.Function], Effects]  # of all the bodies that it may call


class Entry:
    """`finish` waits until the whole unit has been lowered."""

    def __init__(
        self, unit: Unit, function: ir.Function, key: EntryKey, destructor: Destructor | None = None
    ) -> None:
        self.definition, self.signature, _ = self.key = key
        self.frame = frame = entries.frame_for(unit, function, self.definition)
        marshal.check_passable(frame, self.signature)
        result = self.signature.result
        if result.never_returns:
            frame.refuse("a library's function must return to its host, and this is NoReturn.")
        self.raws = [marshal.raw_parameters(frame, kind) for kind in self.signature.parameters]
        self.first, self.out = frame.block, frame.reserve(result.size + 8, result.align)
        self.callee = frame.reserve(8)  # as the thread's was, where that matters
        self.destroyed = frame.reserve(8) if destructor else None
        self.hook: ir.Function | None = None
        self.start, self.end = frame.new_block(), frame.new_block()
        ran = frame.finish
        frame.block = self.start
        self._run(destructor)
        frame.block, (self.error,) = ran, ran.parameters
        failed, frame.block, _ = frame.branch(frame.compare("ne", self.error, NULL), is_rare=True)
        frame.jump(self.end)
        frame.block = failed
        self._recover()

    def _run(self, destructor: Destructor | None) -> None:
        frame, (definition, signature, _) = self.frame, self.key
        frame.store("q", FUEL, frame.fuel)
        if self.destroyed:
            frame.store("P", NULL, self.destroyed)
        each = zip(
            signature.parameters, self.raws, entries.argument_names(definition), strict=False
        )
        given = [entries.passed_by_c(frame, *one) for one in each]
        if destructor:
            self._begin_destroying(destructor)
        body = calls.body_for(frame, definition, signature, given)
        calls.run_body(frame, body, given, self.out)
        self.body = body.function
        self.checks_result = body.effects.returns_new
        if self.checks_result:
            identity = frame.link(frame.unit.link(0, key=("identity", self.key)))
            callee, made = frame.load("P", self.callee), frame.load("P", self.out)
            is_lost = frame.routine("pv_would_be_lost", FLAG, callee, identity, made)
            entries.refuse_if_lost(frame, is_lost, self.key)
        frame.jump(frame.finish, NULL)

    def _begin_destroying(self, destructor: Destructor) -> None:
        assert self.destroyed is not None
        frame, receiver = self.frame, self.raws[0][0]
        frame.effects.holds_pointers = True
        kind = frame.object(self.signature.parameters[0].target)  # type: ignore[attr-defined]
        original = frame.routine("pv_begin_destroying", POINTER, receiver, kind)
        frame.fail_if(frame.compare("eq", original, NULL), ReferenceError, destructor.misuse)
        frame.store("P", original, self.destroyed)
        if destructor.own_slot >= 0:
            frame.store("P", NULL, receiver, destructor.own_slot)

    def _recover(self) -> None:
        """Puts the error value in place of the result, or else what the hook gives."""
        frame, hook = self.frame, self.definition.on_error
        if hook is None or hook.signature.abi != self.signature.abi:
            _store_error_value(frame, self.key, self.out)
        else:
            self.hook = _define_hook(frame.unit, self.key, hook)
            address = frame.link(frame.unit.link(0, key=("hook", self.hook)))
            raws = [self.error, *(raw for own in self.raws for raw in own)]
            answer = calls.call_native(frame, address, self.hook.signature, raws)
            marshal.store_raw(frame, self.signature.result, answer, self.out)
        frame.jump(self.end)

    def finish(self, effects_of: EffectsOf) -> None:
        """Only an entry that may hold pointers or call C makes itself known to the mark pass."""
        frame, result = self.frame, self.signature.result
        effects = effects_of(self.body)
        effects.include(frame.effects)
        frame.block, leave = self.first, None
        may_hold = effects.holds_pointers or effects.stores_pointers or self.checks_result
        if may_hold or effects.calls_unknown or effects.is_long:
            leave = _enter(frame, self.callee, effects.stores_pointers, effects.calls_unknown)
        elif effects.indexes_pointers or effects.measures_arrays or effects.replaces:
            # These read the thread's lists, which a host's jump leaves pointing to dead frames.
            with frame.when(_is_nested(frame), is_rare=True):
                frame.routine("pv_nest", NOTHING, frame.thread(), frame.emit("frame_top", POINTER))
        frame.jump(self.start)

        frame.block = self.end
        has_failed = frame.compare("ne", self.error, NULL)
        if self.destroyed:
            original = frame.load("P", self.destroyed)
            with frame.when(frame.compare("ne", original, NULL)):
                frame.routine("pv_end_destroying", NOTHING, original)
        if leave:
            with frame.when(has_failed, is_rare=True):  # while what it shows cannot be freed
                frame.routine("pv_describe_error", POINTER, self.error)
            leave(result, self.out)
        with frame.when(has_failed, is_rare=True):
            frame.routine("pv_fail", NOTHING, self.error)
        frame.emit("give_back", NOTHING, *marshal.load_raw(frame, result, self.out))


def _store_error_value(frame: Frame, key: EntryKey, out: Op) -> None:
    marshal.clear(frame, out, key[1].result)
    frame.store("Q", key[2], out)


def _define_hook(unit: Unit, key: EntryKey, hook: Any) -> ir.Function:
    """An entry of its own, which takes the error first, so that only a failure pays for it."""
    definition, signature, _ = key
    result, own = (
        signature.result,
        Signature([VOID_POINTER, *signature.parameters], signature.result),
    )
    frame = entries.frame_for(unit, ir.Function(hook.name, "entry", signature=own), definition)
    (error,), *raws = (marshal.raw_parameters(frame, kind) for kind in own.parameters)
    out, done = frame.reserve(result.size + 8, result.align), frame.new_block()
    leave = _enter(frame, frame.reserve(8), stores=True, calls_c=True)
    frame.store("q", FUEL, frame.fuel)
    _store_error_value(frame, key, out)
    with contextlib.suppress(Raised):
        _run_hook(frame, hook.users_hook, signature, error, raws, out)
        frame.jump(done)
    frame.block = frame.finish  # the first error is the one that the host hears of
    frame.routine("pv_release_error", NOTHING, frame.finish.parameters[0])
    frame.jump(done)
    frame.block = done
    leave(result, out)
    frame.emit("give_back", NOTHING, *marshal.load_raw(frame, result, out))
    return frame.function


def _run_hook(
    frame: Frame, function: Any, slots: Signature, error: Op, raws: list[list[Op]], out: Op
) -> None:
    hook, name = declared_by(function), name_of(function)
    if not isinstance(hook, Compiled):
        frame.refuse(
            f"the error hook {name} needs Python. Make it @compiled, with an ErrorInfo as its "
            "first parameter."
        )
    info, count = hook_parameters(hook, slots)
    described = frame.routine("pv_describe_error", POINTER, error)
    first = Ref(described, info._pv_type, const=True, exact=True, is_whole=True)
    rest = map(functools.partial(_received, frame), slots.parameters[:count], raws)

    def answer(value: Value) -> Value:
        if value != NONE:
            given = marshal.to_raw(frame, slots.result, value, f"the result of {name}")
            marshal.store_raw(frame, slots.result, given, out)
        return NONE

    bound = calls.bind(frame, hook.entry, [first, *rest], {})
    frame.split(calls.run_compiled(frame, hook, hook.signature(), bound), answer)


def _is_nested(frame: Frame) -> Op:
    return frame.compare("ne", frame.load("q", frame.thread(), lib.pv_root_count_offset), 0)


def _enter(
    frame: Frame, callee: Op, stores: bool, calls_c: bool
) -> Callable[[NativeType, Op], None]:
    """With no roots, as a late thread keeps all natives. What it gives leaves, with a result.

    Where the host calls code that stores no pointer, pv_enter's and pv_leave's work is inline.
    """
    thread, top = frame.thread(), frame.emit("frame_top", POINTER)
    entered, in_call = frame.new_block(INT), frame.offset(thread, lib.pv_callee_offset)

    def publish(offset: int, value: Op | int) -> None:
        headers.store(frame, "count", "q", value, thread, offset, is_ordered=True)

    nested, frame.block, _ = frame.branch(_is_nested(frame), is_rare=True)
    by_routine = frame.new_block()
    if calls_c:
        frame.store("P", frame.load("P", top), thread, lib.pv_return_address_offset)
    if stores:
        frame.jump(by_routine)
    else:
        frame.store("P", NULL, callee)
        frame.store("P", top, thread, lib.pv_top_offset)
        frame.store("I", 0, thread, lib.pv_waits_since_offset)
        publish(lib.pv_root_count_offset, 1)
        frame.emit("fence", NOTHING)
        frame.jump(entered, INLINE)
    frame.block = nested
    frame.routine("pv_nest", NOTHING, thread, top)  # the others may have been jumped over
    frame.jump(by_routine)
    frame.block = by_routine
    frame.store("P", frame.load("P", in_call), callee)
    frame.store("P", NULL, root := frame.reserve(8))
    routine = "pv_enter_to_store" if stores else "pv_enter"
    frame.jump(entered, frame.routine(routine, INT, thread, top, 1, root, bounds=(0, ir.LONGEST)))
    frame.block, (outer,) = entered, entered.parameters

    def leave(result: NativeType, out: Op) -> None:
        if isinstance(result, Pointer):
            held = frame.exactly("max", outer, 0), frame.load("P", out)
            frame.routine("pv_hold_result", NOTHING, thread, *held)
        by_call, inline, _ = frame.branch(frame.compare("ne", outer, INLINE), is_rare=not stores)
        frame.block, left = by_call, frame.new_block()
        frame.routine("pv_leave", NOTHING, thread, outer)
        frame.store("P", frame.load("P", callee), in_call)
        frame.jump(left)
        frame.block = inline
        frame.emit("fence", NOTHING)
        frame.store("P", NULL, thread, lib.pv_top_offset)
        publish(lib.pv_root_count_offset, 0)
        exits = frame.load("q", thread, lib.pv_exits_offset, bounds=(0, ir.HIGHEST - 1))
        publish(lib.pv_exits_offset, frame.exactly("add", exits, 1))
        frame.jump(left)
        frame.block = left

    return leave


def _received(frame: Frame, kind: NativeType, raws: list[Op]) -> Value:
    value = marshal.from_raw(frame, kind, raws)
    return (
        changed(value, nullable=True) if isinstance(value, Ref) and not kind.is_aggregate else value
    )
