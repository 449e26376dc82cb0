"""The entries that stand for the core's closures: a delegate's, and those that call a slot.

Nothing in a library can change a delegate, so its entry just calls the listeners that it had.
"""

import contextlib
import struct
from collections.abc import Iterator
from typing import Any

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.decorator import CompiledFunction
from pyvtable.compiler.ir import NOTHING, NULL, POINTER, TRUE, Op
from pyvtable.compiler.lowering import errors, function_addresses, host_calls, marshal, views
from pyvtable.compiler.lowering.exported import Entry
from pyvtable.compiler.lowering.paths import Raised
from pyvtable.compiler.lowering.unit import Unit
from pyvtable.compiler.lowering.values import Caught, Static
from pyvtable.compiler.sites import Site
from pyvtable.core import lib, raw_bytes
from pyvtable.delegates.listeners import Listener
from pyvtable.functions.function import NO_SLOT, Function, SlotPlace, functions_at
from pyvtable.functions.signature import Signature
from pyvtable.structs.by_value import Copied
from pyvtable.structs.columns import Column
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer

UNBOUND, UNKNOWN_DELEGATE = 1, 2  # as in pv_refusal


def _unseen() -> None:
    """What these entries have for a source, which a traceback leaves out."""


_unseen._pv_portable = True  # type: ignore[attr-defined]


class _ClosureEntry(Entry):
    def __init__(self, unit: Unit, function: ir.Function, closure: Any, error_value: int) -> None:
        self.closure = closure
        super().__init__(unit, function, _unseen, error_value)

    def turn_away_if(self, flag: Op, refusal: int) -> None:
        error = refusals.turned_away(self.closure.name, refusal)
        self.frame.fail_if(flag, type(error), str(error))

    def call(self, address: Op, signature: Signature, raws: list[list[Op]], out: Op) -> None:
        frame, flat = self.frame, [raw for each in raws for raw in each]
        self.turn_away_if(frame.compare("eq", address, NULL), UNBOUND)
        frame.effects.calls_unknown = True
        given = [Static(None)] * len(signature.parameters)  # nothing here is a local
        callee = address
        if isinstance(self.signature.result, Pointer):  # the host cannot keep a new object alive
            self.callee = self.callee or frame.reserve(8)
            itself = host_calls.link_to(frame, frame.function)
            is_for_ours = frame.compare("eq", frame.load("P", self.callee), itself)
            callee = frame.select(is_for_ours, address, frame.offset(address, 1))
        name = self.closure.name
        result = host_calls.call_out(frame, name, address, signature, flat, given, callee)
        marshal.store_raw(frame, signature.result, result, out)


class DispatchEntry(_ClosureEntry):
    def __init__(self, unit: Unit, function: ir.Function, dispatch: Function) -> None:
        super().__init__(unit, function, dispatch, dispatch.error)

    def run(self) -> None:
        frame, (receiver,) = self.frame, self.raws[0]
        self.turn_away_if(frame.compare("eq", receiver, NULL), UNBOUND)
        held = function_addresses.read_slot(frame, receiver, self.closure.slot)
        self.call(held, self.signature, self.raws, self.out)


class ForwardEntry(DispatchEntry):
    def run(self) -> None:
        frame, ((wrapper,), *rest) = self.frame, self.raws
        self.turn_away_if(frame.compare("eq", wrapper, NULL), UNBOUND)
        frame.effects.holds_pointers = True
        other = frame.load("P", wrapper, self.closure.offset)
        self.turn_away_if(frame.compare("eq", other, NULL), UNBOUND)
        held = function_addresses.read_slot(frame, other, self.closure.place)
        self.call(held, self.signature, [[other], *rest], self.out)


class DelegateEntry(_ClosureEntry):
    def __init__(self, unit: Unit, function: ir.Function, entrance: Any) -> None:
        self.delegate = entrance.target
        self.listeners: tuple[Listener, ...] = self.delegate._current()
        self.failures = Op("local", POINTER, (), (16, 8))  # a cell: see native/raised.h
        self.broadcasts = Op("local", POINTER, (), (8, 8))  # as the thread had them
        own = [each.error_value for each in self.listeners if each.error_value is not None]
        super().__init__(unit, function, entrance, own[0] if own else entrance.error)

    def prepare(self) -> None:
        if self.delegate._is_multicast:
            frame = self.frame
            frame.store("P", NULL, self.failures)
            frame.store("P", NULL, self.failures, 8)

    def clean_up(self) -> None:
        if self.delegate._is_multicast:
            frame = self.frame
            with frame.when(frame.compare("ne", frame.load("P", self.failures), NULL), True):
                frame.routine("pv_release_errors", NOTHING, self.failures)

    def run(self) -> None:
        frame, raws = self.frame, list(self.raws)
        if self.closure.position is not None:
            handle = views.to_address(frame, *raws.pop(self.closure.position))
            self.turn_away_if(frame.compare("ne", handle, self.delegate._handle), UNKNOWN_DELEGATE)
        if self.delegate._is_multicast:
            self._broadcast(raws)
        elif self.listeners:
            self._tell(self.listeners[0], raws)
        else:
            self.turn_away_if(TRUE, UNBOUND)

    def _broadcast(self, raws: list[list[Op]]) -> None:
        frame = self.frame
        frame.effects.is_long = True  # so that it has a level, and a jump over it is made good
        count = frame.thread_list(lib.pv_broadcasts_offset)
        outer = frame.load("I", count, bounds=(0, 1 << 31))
        frame.store("I", frame.exactly("add", outer, 1), count)
        end = frame.new_block(POINTER)
        for listener in self.listeners:
            with self._going_on(outer, end):
                self._tell(listener, raws)
        group = frame.load("P", self.failures)
        with frame.when(frame.compare("ne", group, NULL), is_rare=True):
            frame.jump(end, frame.routine("pv_retain_error", POINTER, group))
        frame.jump(end, NULL)
        frame.block = end
        frame.store("I", outer, count)
        frame.leave(end.parameters[0])

    @contextlib.contextmanager
    def _going_on(self, outer_broadcasts: Op, end: ir.Block) -> Iterator[None]:
        """A failure joins the group, unless it ends the broadcast: see native/delegate.h."""
        frame = self.frame
        finish, failed, after = frame.finish, frame.new_block(POINTER), frame.new_block()
        frame.finish = failed
        with contextlib.suppress(Raised):
            yield
            frame.jump(after)
        frame.finish, frame.block, (error,) = finish, failed, failed.parameters
        is_runaway = frame.both(
            errors.matches(frame, Caught(error), Static(RecursionError)),
            frame.compare("gt", outer_broadcasts, 0),
        )
        is_ordinary = errors.matches(frame, Caught(error), Static(Exception))
        with frame.when(frame.either(is_runaway, frame.negate(is_ordinary))):
            frame.jump(end, error)
        group = Static(refusals.listeners_failed([Exception()], False))
        site = frame.unit.site(Site(frame.location, group, ExceptionGroup), "group")
        frame.routine("pv_add_failure", NOTHING, self.failures, error, site)
        frame.jump(after)
        frame.block = after

    def _tell(self, listener: Listener, given: list[list[Op]]) -> None:
        frame, function = self.frame, listener.functions[0]
        signature, (slot, receiver, columns) = function.signature, listener.bound
        raws = [*[[frame.pointer(receiver, listener)]] * bool(receiver), *given]
        rest = iter(columns)
        raws += [self._payload(kind, rest) for kind in signature.parameters[len(raws) :]]
        result = signature.result
        out = frame.reserve(result.size + 8, result.align)
        if slot == NO_SLOT:
            self._run_function(function, raws, out)
        else:
            self._run_slot(signature, slot, receiver, raws, out)
        if not self.delegate._is_multicast:
            marshal.store_raw(frame, result, marshal.load_raw(frame, result, out), self.out)

    def _run_function(self, function: Function, raws: list[list[Op]], out: Op) -> None:
        if isinstance(function, CompiledFunction) and function.definition.on_error is None:
            self.run_body((function.definition, function.signature, function.error), raws, out)
        else:
            address = self.frame.pointer(function.address, function)
            self.call(address, function.signature, raws, out)

    def _run_slot(
        self, signature: Signature, slot: SlotPlace, receiver: int, raws: list[list[Op]], out: Op
    ) -> None:
        """It most likely holds what it does now."""
        frame = self.frame
        held, after = function_addresses.read_slot(frame, raws[0][0], slot), frame.new_block()
        for usual in functions_at(slot.read(receiver))[:1]:
            is_usual = frame.compare("eq", held, frame.pointer(usual.address, usual))
            other, frame.block, _ = frame.branch(frame.negate(is_usual), is_rare=True)
            with contextlib.suppress(Raised):
                self._run_function(usual, raws, out)
                frame.jump(after)
            frame.block = other
        self.call(held, signature, raws, out)
        frame.jump(after)
        frame.block = after

    def _payload(self, kind: NativeType, columns: Iterator[Column]) -> list[Op]:
        frame, raws = self.frame, []
        for code in kind.raw_codes:
            origin, _, is_stored, _ = next(columns)
            if isinstance(kind, Copied) or (code == "P" and not is_stored):
                raws.append(frame.pointer(origin))
            elif kind.is_raw_by_address:
                raws.append(place := frame.reserve(kind.size, kind.align))
                for offset, byte in enumerate(raw_bytes(origin, kind.size)):
                    frame.store("B", byte, place, offset)
            else:
                word = (origin & ir.ALL_ONES).to_bytes(8, "little")
                own = raw_bytes(origin, ir.SIZES[code]) if is_stored else word
                raws.append(ir.constant(struct.unpack_from(code, own)[0]))
        return raws
