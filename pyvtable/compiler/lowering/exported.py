"""The entries of an exported library. Its names never change, and no guard waits for its errors.
With no Python to do them, an entry also has the duties of structs/duties.py."""

import abc
import contextlib
import functools
from collections.abc import Callable
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import FLAG, INT, NOTHING, NULL, POINTER, Op
from pyvtable.compiler.location import Location
from pyvtable.compiler.lowering import calls, entries, headers, marshal
from pyvtable.compiler.lowering.body import Lowering
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.host_calls import LEVEL, link_to
from pyvtable.compiler.lowering.paths import Raised
from pyvtable.compiler.lowering.unit import Effects, EntryKey, Unit
from pyvtable.compiler.lowering.values import NONE, Ref, Value, changed
from pyvtable.core import lib
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import declared_by
from pyvtable.functions.signature import Signature
from pyvtable.structs.duties import Destructor, hook_parameters
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import VOID_POINTER
from pyvtable.types.pointers import Pointer

LEVEL_SIZE = 72  # of a pv_level

EffectsOf = Callable[[ir.Function], Effects]  # of all the bodies that it may call
Leave = Callable[[NativeType, Op], None]  # with a result


def _frame_for(unit: Unit, function: ir.Function, source: Any) -> Frame:
    frame = Lowering(unit, function, Location(source, 0))
    frame.fuel = frame.reserve(LEVEL + 8)
    return frame


class Entry(abc.ABC):
    """`finish` waits until the whole unit has been lowered."""

    def __init__(
        self, unit: Unit, function: ir.Function, source: Any, error_value: int, hook: Any = None
    ) -> None:
        self.signature: Signature = function.signature
        self.frame = frame = _frame_for(unit, function, source)
        self.error_value = error_value
        result = self.signature.result
        if result.never_returns:
            frame.refuse("a library's function must return to its host, and this is NoReturn.")
        self.raws = [marshal.raw_parameters(frame, kind) for kind in self.signature.parameters]
        self.first, self.out = frame.block, frame.reserve(result.size + 8, result.align)
        self.callee: Op | None = None  # a place for what the thread's was, where that matters
        self.start, self.end = frame.new_block(), frame.new_block()
        ran = frame.finish
        frame.block = self.start
        with contextlib.suppress(Raised):
            self.run()
            frame.jump(frame.finish, NULL)
        frame.block, (self.error,) = ran, ran.parameters
        failed, frame.block, _ = frame.branch(frame.compare("ne", self.error, NULL), is_rare=True)
        frame.jump(self.end)
        frame.block = failed
        self._recover(source, hook)

    @abc.abstractmethod
    def run(self) -> None:
        """Puts the result in `out`."""

    def prepare(self) -> None:  # noqa: B027
        """Before anything can fail."""

    def begin(self) -> None:  # noqa: B027
        """Once a body's arguments have been checked."""

    def clean_up(self) -> None:  # noqa: B027
        """After the hook."""

    def run_body(self, key: EntryKey, raws: list[list[Op]], out: Op) -> None:
        frame, (definition, signature, _) = self.frame, key
        each = zip(signature.parameters, raws, entries.argument_names(definition), strict=False)
        given = [entries.passed_by_c(frame, *one) for one in each]
        self.begin()
        body = calls.body_for(frame, definition, signature, given)
        calls.run_body(frame, body, given, out)
        if body.effects.returns_new and self.signature.result != VOID:
            self.callee = self.callee or frame.reserve(8)
            callee, made = frame.load("P", self.callee), frame.load("P", out)
            identity = link_to(frame, frame.function)
            is_lost = frame.routine("pv_would_be_lost", FLAG, callee, identity, made)
            entries.refuse_if_lost(frame, is_lost, key)

    def _recover(self, source: Any, hook: Any) -> None:
        """Puts the error value in place of the result, or else what the hook gives."""
        frame, signature = self.frame, self.signature
        marshal.store_error_value(frame, signature.result, self.error_value, self.out)
        if hook is not None and hook.signature.abi == signature.abi:
            own = _define_hook(frame.unit, source, signature, self.error_value, hook)
            with frame.when(frame.negate(frame.routine("pv_is_last_call", FLAG, self.error))):
                raws = [self.error, *(raw for each in self.raws for raw in each)]
                answer = marshal.call_native(frame, link_to(frame, own), own.signature, raws)
                marshal.store_raw(frame, signature.result, answer, self.out)
        frame.jump(self.end)

    def finish(self, effects_of: EffectsOf) -> None:
        """Only an entry that may hold pointers or call C makes itself known to the mark pass."""
        frame, result = self.frame, self.signature.result
        effects = effects_of(frame.function)
        effects.include(frame.effects)
        frame.block, leave = self.first, None
        frame.store("q", ir.FUEL, frame.fuel)
        self.prepare()
        may_hold = effects.holds_pointers or effects.stores_pointers or effects.replaces
        if may_hold or self.callee or effects.calls_unknown or effects.is_long:
            leave = _enter(frame, effects.stores_pointers, effects.calls_unknown, self.callee)
        frame.jump(self.start)

        frame.block = self.end
        has_failed = frame.compare("ne", self.error, NULL)
        self.clean_up()
        if leave:
            with frame.when(has_failed, is_rare=True):  # while what it shows cannot be freed
                frame.routine("pv_describe_error", POINTER, self.error)
            leave(result, self.out)
        with frame.when(has_failed, is_rare=True):
            frame.routine("pv_fail", NOTHING, self.error, link_to(frame, frame.function))
        frame.emit("give_back", NOTHING, *marshal.load_raw(frame, result, self.out))


class FunctionEntry(Entry):
    def __init__(
        self, unit: Unit, function: ir.Function, key: EntryKey, destructor: Destructor | None = None
    ) -> None:
        self.key, self.destructor = key, destructor
        self.destroyed = Op("local", POINTER, (), (8, 8))
        super().__init__(unit, function, key[0].body, key[2], key[0].on_error)

    def prepare(self) -> None:
        if self.destructor:
            self.frame.store("P", NULL, self.destroyed)

    def run(self) -> None:
        self.run_body(self.key, self.raws, self.out)

    def begin(self) -> None:
        if self.destructor:
            self._begin_destroying(self.destructor)

    def clean_up(self) -> None:
        if self.destructor:
            original = self.frame.load("P", self.destroyed)
            with self.frame.when(self.frame.compare("ne", original, NULL)):
                self.frame.routine("pv_end_destroying", NOTHING, original)

    def _begin_destroying(self, destructor: Destructor) -> None:
        frame, receiver = self.frame, self.raws[0][0]
        frame.effects.holds_pointers = True
        kind = frame.object(self.signature.parameters[0].target)  # type: ignore[attr-defined]
        original = frame.routine("pv_begin_destroying", POINTER, receiver, kind)
        frame.fail_if(frame.compare("eq", original, NULL), ReferenceError, destructor.misuse)
        frame.store("P", original, self.destroyed)
        if destructor.own_slot >= 0:
            frame.store("P", NULL, receiver, destructor.own_slot)


def _define_hook(
    unit: Unit, source: Any, signature: Signature, error_value: int, hook: Any
) -> ir.Function:
    """An entry of its own, which takes the error first, so that only a failure pays for it."""
    result = signature.result
    own = Signature([VOID_POINTER, *signature.parameters], result)
    frame = _frame_for(unit, ir.Function(hook.name, "entry", signature=own), source)
    (error,), *raws = (marshal.raw_parameters(frame, kind) for kind in own.parameters)
    out, done = frame.reserve(result.size + 8, result.align), frame.new_block()
    frame.store("q", ir.FUEL, frame.fuel)
    marshal.store_error_value(frame, result, error_value, out)
    leave = _enter(frame, stores=True, calls_c=True, checks_depth=False)  # it tells of that too
    with contextlib.suppress(Raised):
        _run_hook(frame, hook.users_hook, signature, error, raws, out)
        frame.jump(done)
    frame.block = frame.finish
    frame.routine("pv_fail_in_hook", NOTHING, frame.finish.parameters[0])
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


def _enter(
    frame: Frame, stores: bool, calls_c: bool, callee: Op | None = None, checks_depth: bool = True
) -> Leave:
    """With no roots, as a late thread keeps all natives. For an outermost entry, pv_leave's work is
    inline, and so is pv_enter's unless it stores pointers."""
    thread, top, record = (
        frame.thread(),
        frame.emit("frame_top", POINTER),
        frame.reserve(LEVEL_SIZE),
    )
    entered = frame.new_block()

    def publish(offset: int, value: Op | int) -> None:
        headers.store(frame, "count", "q", value, thread, offset, is_ordered=True)

    is_nested = frame.compare("ne", frame.load("q", thread, lib.pv_root_count_offset), 0)
    nested, frame.block, _ = frame.branch(is_nested, is_rare=True)
    frame.store("q", 1, frame.fuel, LEVEL)
    if callee:
        frame.store("P", NULL, callee)
    if calls_c:
        frame.store("P", frame.load("P", top), thread, lib.pv_return_address_offset)
    if stores:
        frame.store("P", NULL, root := frame.reserve(8))
        frame.routine("pv_enter_to_store", INT, thread, top, 1, root)
    else:
        frame.store("P", top, thread, lib.pv_top_offset)
        frame.store("I", 0, thread, lib.pv_waits_since_offset)
        publish(lib.pv_root_count_offset, 1)
        frame.emit("fence", NOTHING)
    frame.jump(entered)
    frame.block = nested
    level = frame.routine("pv_enter_nested", INT, thread, record, top, int(stores))
    frame.store("q", level, frame.fuel, LEVEL)
    if callee:
        frame.store("P", frame.load("P", record), callee)
    if calls_c and checks_depth:
        frame.check_depth()
    frame.jump(entered)
    frame.block = entered

    def leave(result: NativeType, out: Op) -> None:
        level = frame.load("q", frame.fuel, LEVEL)
        by_call, frame.block, _ = frame.branch(frame.compare("ne", level, 1), is_rare=True)
        if isinstance(result, Pointer):
            frame.routine("pv_hold_result", NOTHING, thread, 0, frame.load("P", out))
        frame.emit("fence", NOTHING)
        frame.store("P", NULL, thread, lib.pv_top_offset)
        if stores:
            publish(lib.pv_session_offset, 0)
        publish(lib.pv_root_count_offset, 0)
        exits = frame.load("q", thread, lib.pv_exits_offset, bounds=(0, ir.HIGHEST - 1))
        publish(lib.pv_exits_offset, frame.exactly("add", exits, 1))
        frame.jump(left := frame.new_block())
        frame.block = by_call
        frame.routine("pv_leave_nested", NOTHING, thread, record)
        frame.jump(left)
        frame.block = left

    return leave


def _received(frame: Frame, kind: NativeType, raws: list[Op]) -> Value:
    value = marshal.from_raw(frame, kind, raws)
    return (
        changed(value, nullable=True) if isinstance(value, Ref) and not kind.is_aggregate else value
    )
