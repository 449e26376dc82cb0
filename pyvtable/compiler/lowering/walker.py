"""One pass over a piece of code's blocks.

Where paths meet, a variable takes the join of their types. A loop is first lowered with the types
on entry. If its way back brings wider ones, they are noted, and the function is lowered again.

A `for` runs in stretches, between which Ctrl-C can get in: it is two loops, so that LLVM sees
nothing but a count in the inner one.
"""

import contextlib
import functools
from collections.abc import Callable, Hashable
from types import CodeType
from typing import Any, NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, LONGEST, TRUE, Op
from pyvtable.compiler.lowering import sequences, walks
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.instructions import Instructions
from pyvtable.compiler.lowering.joins import shape_of
from pyvtable.compiler.lowering.paths import Arrival, Raised, State
from pyvtable.compiler.lowering.values import (
    NONE,
    UNBOUND,
    Caught,
    Closure,
    Cursor,
    Int,
    Static,
    Value,
    concrete,
    is_number,
)
from pyvtable.compiler.read.flow import Block, flow_of
from pyvtable.containers import heaps

SHORTEST_TIMED_LOOP = 16
Step = Callable[[Value, Value], tuple[Value, Op]]


class Head(NamedTuple):
    """The start of a loop."""

    block: ir.Block
    shapes: State  # of what changes
    state: State


class Walker(Instructions):
    def __init__(
        self,
        frame: Frame,
        function: Any,
        code: CodeType,
        caller: "Walker | None",
        on_return: Callable[[Value], None],
        on_item: Callable[[Value], None] | None = None,
        closure: Closure | None = None,
    ) -> None:
        super().__init__(frame, function, code, caller)
        self.closure = closure
        self.flow = flow_of(code, code.co_linetable, has_handlers=not caller or bool(closure))
        self.on_return, self.on_item = on_return, on_item
        self.base, self.place = len(frame.stack), frame.position
        self.arrivals: dict[Block, list[Arrival]] = {}
        self.heads: dict[Block, Head] = {}
        self.outer_heads: dict[Block, tuple[Head | None, Op]] = {}  # of a `for`, with its pause
        self.block = self.flow.blocks[0]

    def walk(self, key: Hashable) -> None:
        """`key` tells this walk from others in the function, alike on each pass."""
        frame, self.key = self.frame, key
        is_in_loop, self.outer_on_error = frame.is_in_loop, frame.on_error
        self.go_to(self.flow.blocks[0])
        for index, block in enumerate(self.flow.blocks):
            if block not in self.arrivals:
                continue
            self.block, frame.is_in_loop = block, is_in_loop or block.is_in_loop
            frame.catch_with(self._catcher_of(block))
            with contextlib.suppress(Raised):
                self._begin(index, -1)
                self._meet(block)
                for position, self.step in enumerate(block.steps):
                    self._begin(index, position)
                    name, argument, target = self.step.instruction
                    details = () if target is None else (self.flow.at[target],)
                    getattr(self, f"do_{name}")(argument, *details)
                if (
                    frame.is_open
                    and block.following
                    and not (block.steps and self.step.instruction.target is not None)
                ):
                    self.go_to(block.following)

    def _catcher_of(self, block: Block) -> Callable[[ir.Block], None] | None:
        return functools.partial(self._catch, block) if block.handler else self.outer_on_error

    def _begin(self, index: int, position: int) -> None:
        frame, steps = self.frame, self.block.steps
        is_users = self.function is frame.location.function
        frame.begin(
            (*self.place, index, position),
            steps[max(position, 0)].line if is_users and steps else None,
        )
        frame.operands, frame.is_ours = [], not is_users or frame.location.is_ours

    # Paths.

    def _state_at(self, target: Block, stack: list[Value]) -> State:
        def is_live(key: Any) -> bool:
            if key[0] == "index":
                return key[1] < len(stack) and isinstance(stack[key[1]], Cursor)
            return key[0] < self.depth or (
                key[0] == self.depth and (key[1] in target.live or key[1][0] == "$")
            )

        return {key: value for key, value in self.frame.variables.items() if is_live(key)} | dict(
            enumerate(stack)
        )

    def go_to(self, target: Block) -> None:
        frame = self.frame
        if target not in self.heads:
            self.arrivals.setdefault(target, []).append(
                Arrival(frame.block, self._state_at(target, frame.stack))
            )
            return
        is_brief = self.function.__globals__ is vars(heaps)  # as it takes a turn for each level
        if target not in self.outer_heads and not is_brief:
            frame.effects.waits = True
            own = frame.on_error  # Python 3.12 leaves the jump back out of its loop's `try`
            frame.catch_with(self._catcher_of(target))
            frame.spend(1)
            frame.catch_with(own)
        self._go_back(target, self.heads[target])

    def _go_back(self, target: Block, head: Head) -> None:
        frame, state, wider = self.frame, self._state_at(target, self.frame.stack), {}
        for key in {**head.state, **state}:
            before, value = head.state.get(key, UNBOUND), state.get(key, UNBOUND)
            if key in head.shapes:
                if (shape := frame.join(head.shapes[key], value)) != head.shapes[key]:
                    wider[key] = shape
            elif value is not before and value != before:
                wider[key] = frame.join(before, value)
        if not wider:
            frame.enter(head.block, head.shapes, state)
            return
        carried = frame.carried.setdefault((self.key, target), {})
        carried.update(
            {key: frame.join(carried.get(key, shape), shape) for key, shape in wider.items()}
        )
        frame.is_settled = False
        frame.emit("unreachable", ir.NOTHING)

    def _meet(self, block: Block) -> None:
        frame, arrivals = self.frame, self.arrivals[block]
        is_for = bool(block.steps) and block.steps[0].instruction.name == "advance"
        if block.loop_stores is None and not is_for:
            frame.restore(frame.meet(arrivals)[1])
            return
        carried = dict(frame.carried.get((self.key, block), {}))
        for name in sorted(block.loop_stores or ()):
            value = arrivals[0].state.get(key := self.key_of(name))
            if value is not None and is_number(value):
                carried.setdefault(key, shape_of(concrete(value)))
        if is_for:
            key = "index", sum(isinstance(each, int) for each in arrivals[0].state) - 1
            arrivals = [Arrival(each.block, each.state | {key: Static(0)}) for each in arrivals]
            carried[key] = shape_of(concrete(Static(0)))
        head = self._new_head(arrivals, carried)
        if is_for:
            head = self._start_stretch(block, head, key)
        self.heads[block] = head

    def _new_head(self, arrivals: list[Arrival], carried: State) -> Head:
        shapes, state = self.frame.meet(arrivals, carried)
        self.frame.restore(state)
        return Head(self.frame.block, shapes, state)

    def _start_stretch(self, block: Block, outer: Head, key: Hashable) -> Head:
        frame = self.frame
        count, index = frame.stack[-1].count, frame.variables[key].reg  # type: ignore[attr-defined]
        if walks.is_live(frame.stack[-1].items):  # type: ignore[attr-defined]
            turns = frame.exactly("add", count, 1)  # as it usually ends by itself on the last
            frame.spend(length := frame.exactly("min", turns, ir.FUEL))
            pause = sequences.known_within(
                frame, frame.exactly("add", index, length), 0, LONGEST, is_news=False
            )
            self.outer_heads[block] = outer, pause
            return self._new_head([Arrival(frame.block, frame.state())], outer.shapes)
        if inline := getattr(frame.stack[-1].items, "whole", None):  # type: ignore[attr-defined]
            count = ir.constant(inline.length)
            outer.block.is_unrolled = inline.length <= SHORTEST_TIMED_LOOP
        if (known := ir.known(count)) is not None and known <= SHORTEST_TIMED_LOOP:
            self.outer_heads[block] = None, count
            return outer
        outer.block.starts_stretch = True
        left = sequences.known_within(
            frame,
            frame.exactly("sub", count, index),
            0,
            frame.exactly("add", count, 1),
            is_news=False,
        )
        frame.spend(length := frame.exactly("min", left, ir.FUEL))
        pause = sequences.known_within(
            frame,
            frame.exactly("add", index, length),
            0,
            frame.exactly("add", count, 1),
            is_news=False,
        )
        self.outer_heads[block] = outer, pause
        return self._new_head([Arrival(frame.block, frame.state())], outer.shapes)

    def _catch(self, block: Block, edge: ir.Block) -> None:
        frame, handler, current = self.frame, block.handler, self.frame.block
        assert handler is not None
        frame.effects.catches, frame.block, error = True, edge, edge.parameters[0]
        frame.hold((self.place, handler.target), error)
        kept = frame.stack[: self.base + handler.depth]
        stack = [*kept, *[NONE] * handler.has_position, Caught(error)]
        target = self.flow.at[handler.target]
        self.arrivals.setdefault(target, []).append(Arrival(edge, self._state_at(target, stack)))
        frame.block = current

    # The instructions that leave a block.

    def do_jump(self, _: object, target: Block) -> None:
        self.go_to(target)

    def do_jump_if(self, wanted: bool, target: Block) -> None:
        frame, following = self.frame, self.block.following
        assert following is not None
        is_true = frame.truth(*self.take(1))
        if_true, if_false = (target, following) if wanted else (following, target)
        if is_true is not TRUE and is_true is not FALSE:
            frame.block, otherwise, _ = frame.branch(is_true)
            self.go_to(if_true)
            frame.block = otherwise
        self.go_to(if_true if is_true is TRUE else if_false)

    def do_advance(self, growth: int, after: Block) -> None:
        frame, body, key = self.frame, self.block.following, ("index", len(self.frame.stack) - 1)
        cursor, own, (outer, pause) = (
            frame.stack[-1],
            frame.variables[key],
            self.outer_heads[self.block],
        )
        assert body is not None and isinstance(cursor, Cursor) and isinstance(own, Int)
        variables, stack = frame.variables, list(frame.stack)
        frame.block, paused, _ = frame.branch(frame.compare("lt", own.reg, pause))
        ended = frame.new_block() if walks.is_live(cursor.items) else None

        def end_if(has_ended: Op) -> None:
            assert ended is not None
            with frame.when(has_ended):
                frame.jump(ended)

        with contextlib.suppress(Raised):
            index = sequences.known_within(frame, own.reg, 0, LONGEST if ended else cursor.count)
            self.push(
                sequences.next_item(frame, cursor.items, index, end_if)
                if ended
                else sequences.item_at(frame, cursor.items, index)
            )
            self.set(key, Int(frame.exactly("add", index, 1)))
            self.go_to(body)
        frame.block, frame.variables, frame.stack = paused, variables, stack
        if outer is not None and ended:
            frame.enter(outer.block, outer.shapes, frame.state())
            frame.block = ended
        elif outer is not None:
            with frame.when(frame.compare("lt", own.reg, cursor.count), is_rare=True):
                frame.enter(outer.block, outer.shapes, frame.state())
        sequences.finish(frame, cursor.items)
        frame.stack = [*stack, NONE] if growth > 0 else stack[:-1]
        self.go_to(after)

    def do_give_back(self, _: object) -> None:
        self.on_return(*self.take(1))

    def do_produce(self, _: object) -> None:
        assert self.on_item is not None
        self.on_item(*self.take(1))
        self.push(NONE)
