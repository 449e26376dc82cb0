"""Lowers one function, and supplies the layers below with those above them."""

import functools
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CodeType
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import FALSE, FLAG, INT, LONGEST, NOTHING, NULL, POINTER, Op
from pyvtable.compiler.location import Location
from pyvtable.compiler.lowering import (
    callables,
    closures,
    containers,
    lists,
    marshal,
    members,
    operators,
    prelude,
    recursion,
    scratch,
    sequences,
    sharing,
    views,
)
from pyvtable.compiler.lowering.arithmetic import whole
from pyvtable.compiler.lowering.contents import Inference
from pyvtable.compiler.lowering.escapes import escape
from pyvtable.compiler.lowering.frame import HANDLING, Frame
from pyvtable.compiler.lowering.items import as_unnamed
from pyvtable.compiler.lowering.paths import Arrival, Case, Raised
from pyvtable.compiler.lowering.unit import Body, Effects, Escape, Unit
from pyvtable.compiler.lowering.values import (
    NONE,
    Closure,
    Container,
    Either,
    Flag,
    Generator,
    Grid,
    Group,
    Parameter,
    Ref,
    Span,
    Text,
    Value,
    changed,
    within,
)
from pyvtable.compiler.lowering.walker import Step, Walker
from pyvtable.containers.kinds import ContainerPointer
from pyvtable.core import lib
from pyvtable.errors import CompileError
from pyvtable.functions.declarations import name_of
from pyvtable.functions.signature import Signature
from pyvtable.structs.by_value import Copied
from pyvtable.types.base import MUST_NOT_RETURN, VOID, NativeType
from pyvtable.types.pointers import Pointer

LONGEST_UNROLLED = 16
MOST_RESULT_WORDS = 2  # that registers can return beside the error


class Lowering(Frame):
    walker: Walker | None = None
    nested_calls: tuple[object, ...] = ()  # in progress, each with the functions that it was given

    def call(
        self, callee: Value, arguments: Sequence[Value], named: Mapping[str, Value] = {}
    ) -> Value:
        return callables.call(self, callee, arguments, named)

    def call_nested(self, closure: Closure, arguments: Sequence[Value]) -> Value:
        if _nested_call(closure, arguments) in self.nested_calls:
            return recursion.call(self, closure, arguments)
        return self.walk_nested(closure, arguments)

    def walk_nested(self, closure: Closure, arguments: Sequence[Value]) -> Value:
        self.nested_calls = (*self.nested_calls, _nested_call(closure, arguments))
        try:
            result = self._in_place(closure.function, closure.code, arguments, closure=closure)
        finally:
            self.nested_calls = self.nested_calls[:-1]
        closures.refuse_iterator(self, result)
        return result

    def binary(self, function: Callable[..., Any], left: Value, right: Value) -> Value:
        return operators.binary(self, function, left, right)

    def truth(self, value: Value) -> Op:
        return members.truth(self, value)

    def to_declared(self, kind: Any, value: Value, is_stored: bool) -> Container | None:
        return containers.to_declared(self, kind, value, is_stored)

    def as_array(self, element: NativeType, value: Value) -> Value:
        is_plain = lists.is_list(value) and getattr(value, "origins", None)
        return scratch.of_items(self, element, value) if is_plain else value

    def comprehend(self, code: CodeType, items: Value) -> Value:
        assert self.walker is not None
        made = self._in_place(self.walker.function, code, [items])
        return as_unnamed(made) if code.co_name == "<listcomp>" else made

    def inline(self, function: Callable[..., Any], *arguments: Value) -> Value:
        return self._in_place(function, function.__code__, arguments)

    def reduce(self, items: Value, first: Value, step: Step) -> Value:
        if isinstance(items, Generator):
            assert self.walker is not None
            return self._in_place(self.walker.function, items.code, [items.items], first, step)
        known = sequences.sequence(self, items)
        if not isinstance(known, Group) or len(known.items) > LONGEST_UNROLLED:
            sequences.count_of(self, items)
            with sharing.reading(self, items):
                each_of = prelude.each_of
                return self._in_place(each_of, each_of.__code__, [items], first, step)
        if not known.items:
            return first
        so_far, stops = step(first, known.items[0])
        rest = functools.partial(self.reduce, Group(known.items[1:]), so_far, step)
        return (
            rest() if stops is FALSE else self.cases(Case(stops, lambda: so_far), Case(None, rest))
        )

    def _in_place(
        self,
        function: Any,
        code: CodeType,
        arguments: Sequence[Value],
        first: Value | None = None,
        step: Step | None = None,
        closure: Closure | None = None,
    ) -> Value:
        """Walks a nested function, one of the prelude, or a generator whose items go to `step`."""
        caller, height, ends = self.walker, len(self.stack), []
        depth = caller.depth + 1 if caller else 0
        so_far = depth, "$so far"

        def end(value: Value) -> None:
            own = {
                key: each for key, each in self.variables.items() if _outlasts(key, depth, height)
            }
            result = self.variables[so_far] if step else value
            closures.check_lasts(self, result, depth - 1)
            ends.append(
                Arrival(self.block, own | dict(enumerate(self.stack[:height])) | {"": result})
            )

        def take(item: Value) -> None:
            assert step is not None
            total, stops = step(self.variables[so_far], item)
            self.variables = self.variables | {so_far: total}
            if stops is not FALSE:
                self.block, onward, _ = self.branch(stops)
                end(NONE)
                self.block = onward

        given = {
            (depth, name): value for name, value in zip(code.co_varnames, arguments, strict=False)
        }
        self.variables = self.variables | given | ({so_far: first} if first else {})
        self.stack = list(self.stack)
        with self.nested():
            if closure and not closure.is_ours:
                self.catch_with(closures.through_caller(self))
                self.location = Location.of(function)
            self.walker = Walker(self, function, code, caller, end, take, closure)
            try:
                self.walker.walk((self.position, code, *map(_outline, arguments)))
            finally:
                self.walker = caller
        if not ends:
            raise Raised
        state = self.meet(ends)[1]
        result = state.pop("")
        self.restore(state)
        return result

    def body_of(
        self,
        definition: Compiled,
        signature: Signature,
        hints: tuple[Any, ...],
        can_wait: bool = False,
    ) -> Body:
        """A function's code, made for what its caller knows about the arguments. One that waits is
        lowered after its caller, or many overrides that call each other would nest too deeply."""
        walk = functools.partial(_walk_compiled, definition.body, signature, hints)
        return self._body((definition, signature, hints), definition.body, walk, can_wait)

    def nested_body(self, key: Any, closure: Closure, walk: Callable[[Frame, Op], None]) -> Body:
        deepest, outer = max((each[0] for each in key.variables), default=0), self.walker
        while outer and outer.depth > deepest:
            outer = outer.caller  # type: ignore[assignment]

        def walk_under(frame: Lowering, out: Op) -> None:
            frame.walker, frame.location = outer, Location(closure.function, 0)
            walk(frame, out)

        return self._body(key, closure.function, walk_under, outer=self)

    def _body(
        self,
        key: Hashable,
        source: Any,
        walk: "Walk",
        can_wait: bool = False,
        outer: Frame | None = None,
    ) -> Body:
        unit = self.unit
        if key not in unit.bodies:
            guess = unit.lessons.guesses.get(key, Effects(calls_unknown=can_wait))
            body = unit.bodies[key] = Body(ir.Function(name_of(source), "body"), guess)
            fill = functools.partial(_fill, unit, key, body, source, walk, outer)
            unit.waiting.append(fill) if can_wait else fill()
        return unit.bodies[key]


def _fill(
    unit: Unit, key: Hashable, body: Body, source: Any, walk: "Walk", outer: Frame | None
) -> None:
    guess, known = body.effects, len(unit.bodies)
    inference = (
        outer.inference if outer else unit.lessons.guesses.setdefault((key, Inference), Inference())
    )
    try:
        body.effects = _lower(unit, body.function, source, walk, inference, outer)
    except BaseException:
        for each in {key, *list(unit.bodies)[known:]}:  # those that may call it
            unit.bodies.pop(each, None)
        raise
    body.is_lowered = True
    unit.effects.include(body.effects)
    if body.was_guessed and body.effects.exceeds(guess):
        body.effects.include(guess)
        body.effects.include_escapes(guess)
        unit.lessons.guesses[key], unit.has_guessed_wrong = body.effects, True


def _nested_call(closure: Closure, arguments: Sequence[Value]) -> object:
    parts = (part for each in arguments for part in within(each))
    return closure.code, {each.code for each in parts if isinstance(each, Closure)}


def _outlasts(key: Any, depth: int, height: int) -> bool:
    return bool(key[1] < height if key[0] == "index" else key[0] < depth)


def _outline(value: Value) -> tuple[type, object]:
    """Enough of a type to tell apart two uses of one function of the prelude in one instruction."""
    return type(value), getattr(value, "target", None)


Walk = Callable[[Lowering, Op], None]  # takes the parameters, and stores the result at that place


def _lower(
    unit: Unit,
    function: ir.Function,
    source: Any,
    walk: Walk,
    inference: Inference,
    outer: Frame | None,
) -> Effects:
    """It becomes `error(result, fuel, arguments...)`."""
    carried: dict[Hashable, Any] = {}
    escaped: dict[Hashable, Escape] = {}
    restarts = inference.restarts
    while True:
        if restarts != inference.restarts:
            carried.clear()
            if outer is None:
                inference.forget_shapes()
        changes, restarts = inference.changes, inference.restarts
        function.blocks, function.traits = [], {}
        frame = Lowering(unit, function, Location.of(source))
        frame.carried, frame.escaped, first = carried, escaped, frame.block
        frame.inference, frame.changes_known = inference, outer.changes_known if outer else changes
        out, frame.fuel = frame.parameter(POINTER), frame.parameter(POINTER)
        function.traits = {out: "noalias", frame.fuel: "noalias"}
        frame.block = start = frame.new_block()
        frame.variables = {HANDLING: NONE}
        try:
            walk(frame, out)
        except CompileError:
            if changes == inference.changes:  # or else the types were not yet right
                raise
        if frame.is_settled and changes == inference.changes:
            containers.check_no_views_move(frame)
            _enclose(frame, first, start, Location.of(source))
            return frame.effects


def _walk_compiled(
    source: Any, signature: Signature, hints: tuple[Any, ...], frame: Lowering, out: Op
) -> None:
    if not signature.result.is_raw_by_address:
        codes = signature.result.raw_codes + "B" * isinstance(signature.result, Pointer)
        frame.function.result_codes = codes if len(codes) <= MOST_RESULT_WORDS else ""
    given = zip(source.__code__.co_varnames, signature.parameters, hints, strict=False)
    for position, (name, kind, hint) in enumerate(given):
        own = hint and changed(hint, sites=frozenset([Parameter(position)]))
        frame.variables[0, name] = _receive(frame, kind, own)
    frame.walker = Walker(
        frame,
        source,
        source.__code__,
        None,
        functools.partial(_give_back, frame, signature.result, out),
    )
    frame.walker.walk(())


def _receive(frame: Frame, kind: NativeType, hint: Ref | Span | Grid | Container | None) -> Value:
    if hint is None:
        return marshal.from_raw(frame, kind, marshal.raw_parameters(frame, kind))
    if isinstance(hint, Grid):
        grid = marshal.from_raw(frame, kind, marshal.raw_parameters(frame, kind))
        return changed(grid, const=hint.const)
    regs = {"address": frame.parameter(POINTER)}
    if isinstance(hint, Container):
        return Container(regs["address"], hint.contents, hint.const)
    if isinstance(hint, Span):
        regs["length"] = frame.parameter(INT, (0, LONGEST))
        regs |= {"stride": frame.parameter(INT, (-LONGEST, LONGEST))} if hint.stride else {}
    return changed(hint, **regs, is_old=hint.is_old and frame.parameter(FLAG))


def _give_back(frame: Frame, kind: NativeType, out: Op, value: Value) -> None:
    if kind.never_returns:
        frame.fail(
            TypeError, f"the result of {name_of(frame.location.function)}: {MUST_NOT_RETURN}"
        )
    if kind == VOID and value != NONE and not isinstance(value, Either):
        frame.refuse(f"this returns {value}, but is declared to return None. Annotate its result.")
    if kind.pointers and not isinstance(kind, Copied):
        if any(isinstance(each, Text) and each.sites for each in within(value)):
            frame.refuse("this returns text that is copied from an inline field. Return a CStr.")
        escape(frame, value, Escape.RETURNED)
    if isinstance(kind, ContainerPointer):
        value = frame.split(value, lambda own: frame.to_declared(kind, own, is_stored=True) or own)
        frame.effects.returns_new |= any(getattr(each, "is_new", False) for each in within(value))
    is_old = FALSE
    if (
        isinstance(value, Ref) and value.is_old and not kind.is_aggregate
    ):  # its copy may be on our stack
        is_old, own = value.is_old, value
        moved = Case(
            is_old,
            lambda: changed(own, address=views.copy_to_heap(frame, own.address, own.target)),
            is_rare=True,
        )
        value = frame.cases(moved, Case(None, lambda: own))
    what = f"the result of {name_of(frame.location.function)}" if value == NONE else "the result"
    marshal.store_raw(frame, kind, marshal.to_raw(frame, kind, value, what), out)
    if isinstance(kind, Pointer):
        frame.store("B", whole(frame, Flag(is_old)), out, 8)
    frame.jump(frame.finish, NULL)


def _enclose(frame: Frame, first: ir.Block, start: ir.Block, location: Location) -> None:
    """Adds what begins and ends every call, now that it is known what this function needs."""
    frame.block, frame.location, frame.on_error, frame.is_in_loop = first, location, None, False
    for cell in frame.error_cells.values():
        frame.store("P", NULL, cell)
        frame.store("P", NULL, cell, 8)
    if frame.checks_depth:
        frame.check_depth()
    frame.jump(start)
    frame.block = frame.finish
    for cell in frame.error_cells.values():
        frame.routine("pv_release_errors", NOTHING, cell)
    frame.emit("return", NOTHING, frame.finish.parameters[0])
    listed = [each for each in frame.locals if views.may_be_seen_as_less(each[1])]

    def list_locals() -> None:
        if frame.unit.asks_classes or (frame.effects.calls_unknown and not frame.unit.is_exported):
            with frame.at_start_of(first):
                outer, _ = frame.show(head := frame.thread_list(lib.pv_locals_offset), listed)
            with frame.at_start_of(frame.finish):
                frame.store("P", outer, head)

    frame.unit.finishers += [list_locals] * bool(listed)
    frame.unit.has_locals_to_show |= bool(listed)
