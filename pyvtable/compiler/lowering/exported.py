"""The entries of an exported library. Its names never change, and no guard waits for its errors.
With no Python to do them, an entry also has the duties of structs/duties.py."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import FLAG, INT, NOTHING, NULL, POINTER, Op
from pyvtable.compiler.lowering import calls, entries, marshal
from pyvtable.compiler.lowering.frame import FUEL, Frame, Raised
from pyvtable.compiler.lowering.unit import Effects, EntryKey, Unit
from pyvtable.compiler.lowering.values import NONE, Ref, Value, changed
from pyvtable.core import lib
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import declared_by
from pyvtable.structs.duties import Destructor, hook_parameters
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer

EffectsOf = Callable[[ir.Function], Effects]  # of all the bodies that it may call


class Entry:
    """`finish` waits until the whole unit has been lowered."""

    def __init__(
        self, unit: Unit, function: ir.Function, key: EntryKey, destructor: Destructor | None = None
    ) -> None:
        self.definition, self.signature, self.error_value = self.key = key
        self.frame = frame = entries.frame_for(unit, function, self.definition)
        marshal.check_passable(frame, self.signature)
        result = self.signature.result
        if result.never_returns:
            frame.refuse("a library's function must return to its host, and this is NoReturn.")
        self.raws = [marshal.raw_parameters(frame, kind) for kind in self.signature.parameters]
        self.first, self.out = frame.block, frame.reserve(result.size + 8, result.align)
        self.callee = frame.reserve(8)  # as the thread's was, where that matters
        self.destroyed = frame.reserve(8) if destructor else None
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
        self.body, self.effects = body.function, frame.effects
        self.checks_result = body.effects.returns_new
        if self.checks_result:
            identity = frame.link(frame.unit.link(0, key=("identity", self.key)))
            callee, made = frame.load("P", self.callee), frame.load("P", self.out)
            is_lost = frame.routine("pv_would_be_lost", FLAG, callee, identity, made)
            frame.fail_if(is_lost, TypeError, str(refusals.temporary(name_of(definition.source))))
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
        """Puts the error value in place of the result, and then what the hook gives."""
        frame = self.frame
        self._give_error_value()
        hook: Any = self.definition.on_error
        if hook is None or hook.signature.abi != self.signature.abi:
            frame.jump(self.end)
            return
        frame.finish, frame.effects, done = frame.new_block(POINTER), Effects(), frame.new_block()
        leave = _enter(frame, frame.reserve(8), stores=True)  # apart, so that only a failure pays
        with contextlib.suppress(Raised):
            self._run_hook(hook.users_hook)
            frame.jump(done)
        frame.block = frame.finish  # the first error is the one that the host hears of
        frame.routine("pv_release_error", NOTHING, frame.finish.parameters[0])
        self._give_error_value()
        frame.jump(done)
        frame.block = done
        leave(self._returned())
        frame.jump(self.end)

    def _returned(self) -> Op | None:
        is_pointer = isinstance(self.signature.result, Pointer)
        return self.frame.load("P", self.out) if is_pointer else None

    def _give_error_value(self) -> None:
        marshal.clear(self.frame, self.out, self.signature.result)
        self.frame.store("Q", self.error_value, self.out)

    def _run_hook(self, function: Any) -> None:
        frame, hook, result = self.frame, declared_by(function), self.signature.result
        if not isinstance(hook, Compiled):
            frame.refuse(
                f"the error hook {name_of(function)} needs Python. Make it @compiled, with an "
                "ErrorInfo as its first parameter."
            )
        info, count = hook_parameters(hook, self.signature)
        described = frame.routine("pv_describe_error", POINTER, self.error)
        arguments = [Ref(described, info._pv_type, const=True, exact=True, is_whole=True)]
        received = map(functools.partial(_received, frame), self.signature.parameters, self.raws)
        bound = calls.bind(frame, hook.entry, [*arguments, *list(received)[:count]], {})

        def answer(value: Value) -> Value:
            if value != NONE:
                raws = marshal.to_raw(frame, result, value, f"the result of {name_of(function)}")
                marshal.store_raw(frame, result, raws, self.out)
            return NONE

        frame.split(calls.run_compiled(frame, hook, hook.signature(), bound), answer)

    def finish(self, effects_of: EffectsOf) -> None:
        """Only an entry that may hold pointers or call C makes itself known to the mark pass."""
        frame, result = self.frame, self.signature.result
        effects = effects_of(self.body)
        effects.include(self.effects)
        frame.block, leave = self.first, None
        may_hold = effects.holds_pointers or effects.stores_pointers or self.checks_result
        if may_hold or effects.calls_unknown or effects.is_long:
            leave = _enter(frame, self.callee, effects.stores_pointers)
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
            leave(self._returned())
        with frame.when(has_failed, is_rare=True):
            frame.routine("pv_fail", NOTHING, self.error)
        frame.emit("give_back", NOTHING, *marshal.load_raw(frame, result, self.out))


def _enter(frame: Frame, callee: Op, stores: bool) -> Callable[[Op | None], None]:
    """With no roots, as a late thread keeps all natives. What it gives leaves, with any result."""
    in_call, top = frame.thread_list(lib.pv_callee_offset), frame.emit("frame_top", POINTER)
    frame.store("P", frame.load("P", in_call), callee)
    if stores:
        frame.store("P", NULL, root := frame.reserve(8))
        outer = frame.routine("pv_enter_to_store", INT, frame.thread(), top, 1, root)
    else:
        outer = frame.routine("pv_enter_with_no_roots", INT, frame.thread(), top)

    def leave(result: Op | None) -> None:
        if result:
            frame.routine("pv_hold_result", NOTHING, frame.thread(), outer, result)
        frame.routine("pv_leave", NOTHING, frame.thread(), outer)
        frame.store("P", frame.load("P", callee), in_call)

    return leave


def _received(frame: Frame, kind: NativeType, raws: list[Op]) -> Value:
    value = marshal.from_raw(frame, kind, raws)
    return (
        changed(value, nullable=True) if isinstance(value, Ref) and not kind.is_aggregate else value
    )
