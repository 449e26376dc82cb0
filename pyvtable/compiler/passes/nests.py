"""Checks the indices of nested loops once, before they start.

A short inner loop spends as long on getting ready for its checks as on its elements. So a nest gets
a copy without the checks that a test beforehand can settle, and runs as it was if that test fails.
No error changes, as only checks that cannot fail are gone. One copy takes the rows to have no gaps,
and another may serve the rest. This comes before vectorising, which leaves to LLVM a loop that
no longer has any checks.
"""

import contextlib
import copy

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, INT, NOTHING, Block, Branch, Function, Op, ops_in
from pyvtable.compiler.passes.inequalities import Unproven
from pyvtable.compiler.passes.loops import Loop, loops_in
from pyvtable.compiler.passes.nest_facts import Facts
from pyvtable.compiler.passes.pipeline import optimise

MOST_OPS = 600  # in a nest, as all that it holds is compiled again
MOST_NESTS = 8  # in a function
_SLOW = {"native", "call_one_of", "note", "next_element", "load_in", "store_in"}


def check_nests_once(function: Function, vector_bytes: int) -> None:
    nests = _best_of(function, loops_in(function), vector_bytes)[:MOST_NESTS]
    for nest in reversed(nests):  # as each renames its results for the code that follows
        nest.duplicate()
    if nests:
        optimise(function)


def _best_of(function: Function, loops: list[Loop], vector_bytes: int) -> list["Nest"]:
    """The outermost, unless what changes in its turns hides what an inner one can prove."""
    chosen: list[Nest] = []
    while loops and len(chosen) < MOST_NESTS:
        outer, *others = loops
        body = set(outer.body)
        inner = [each for each in others if each.head in body]
        best = _best_of(function, inner, vector_bytes)
        if inner and _is_worth_copying(outer):
            with contextlib.suppress(Unproven):
                nest = Nest(function, outer, inner, vector_bytes)
                if len(nest.facts.indices) >= sum(len(each.facts.indices) for each in best):
                    best = [nest]
        chosen += best
        loops = [each for each in others if each.head not in body]
    return chosen


def _is_worth_copying(loop: Loop) -> bool:
    names = [op.name for op in ops_in(loop.body)]
    is_light = len(names) <= MOST_OPS and _SLOW.isdisjoint(names)
    return is_light and "outside" in names and loop.stretches is not None


def _reached_only_from(first: Block, function: Function, stop: Block | None) -> list[Block]:
    sources, found = ir.predecessors_in(function.blocks), {first: None}
    position = {block: index for index, block in enumerate(function.blocks)}
    for block in function.blocks[position[first] + 1 :]:
        earlier = [each for each in sources[block] if position[each] < position[block]]
        if all(each in found and each is not stop for each in earlier):
            found[block] = None
    return list(found)


def _locals_in(blocks: list[Block]) -> set[Op]:
    return {each for op in ops_in(blocks) for each in op.operands if each.name == "local"}


class Nest:
    """With the paths that leave it early, as far as they are its own."""

    def __init__(
        self, function: Function, outer: Loop, inner: list[Loop], vector_bytes: int
    ) -> None:
        assert outer.stretches is not None
        self.function, self.start, self.end = function, outer.stretches.start, outer.stretches.end
        self.blocks = _reached_only_from(self.start, function, stop=self.end)
        early = set(self.blocks).difference(outer.body, [self.start])
        if any(each.starts_stretch for each in early) or len(list(ops_in(early))) > MOST_OPS:
            raise Unproven
        following = _reached_only_from(self.end, function, stop=None)
        if self._used_in(list(set(function.blocks).difference(self.blocks, following))):
            raise Unproven  # as after a `break`, which would need a choice between the two copies
        long = [each for each in inner if each.stretches]
        self.is_deep = any(one.head in other.body for one in long for other in long)
        self.facts = Facts(function, self.blocks, outer, inner, vector_bytes)

    def _used_in(self, blocks: list[Block]) -> list[Op]:
        inside = set(ops_in(self.blocks))
        used = (each for op in ops_in(blocks) for each in op.operands if each in inside)
        return list(dict.fromkeys(used))

    def duplicate(self) -> None:
        self._pass_results_on()
        outside = set(self.function.blocks).difference(self.blocks)
        builder = ir.Builder(self.function)
        builder.block = first = builder.new_block(*(each.type for each in self.start.parameters))
        for block in outside:
            if block.ops and block.ops[-1].detail is self.start:
                block.ops[-1].detail = first
        holds, strides = self.facts.emit_test(builder), self.facts.strides
        with builder.when(builder.both(holds, self.facts.emit_test_for_no_gaps(builder))):
            builder.jump(self._copy(strides), *first.parameters)
        if strides and not self.is_deep:  # where it would cost the first copy registers
            with builder.when(holds):
                builder.jump(self._copy({}), *first.parameters)
        builder.jump(self.start, *first.parameters)

    def _copy(self, strides: dict[Op, int]) -> Block:
        """Gives its start. It takes the `strides` as known."""
        builder = ir.Builder(self.function)
        blocks = {block: builder.new_block() for block in self.blocks}
        others = [each for each in self.function.blocks if each not in blocks]
        own_locals = _locals_in(self.blocks) - _locals_in(others)  # shared ones hinder vectorising
        copies = {op: copy.copy(op) for op in (*ops_in(self.blocks), *own_locals)}
        for block, own in blocks.items():
            builder.block, own.parameters = own, [copies[each] for each in block.parameters]
            own.is_unrolled, own.starts_stretch = block.is_unrolled, block.starts_stretch
            own.is_short_row = block in self.facts.rows
            own.has_gaps = (
                own.is_short_row and len(self.facts.rows) == 1 and strides != self.facts.strides
            )
            for op in (each for each in block.ops if each not in self.facts.unspent):
                _rewire(copies[op], copies, blocks)
                _simplify(op, copies, self.facts, builder)
                if op.name == "strided" and strides.get(op.operands[2]) == op.detail:
                    copies[op].name, copies[op].operands = "element", copies[op].operands[:2]
                own.ops.append(copies[op])
        return blocks[self.start]

    def _pass_results_on(self) -> None:
        """So that the code after it can take them from either copy."""
        self.function.blocks.append(after := Block([], self.end.ops))
        self.end.ops, own = [], set(self.blocks)
        following = [each for each in self.function.blocks if each not in own]
        renamed = {op: Op("parameter", op.type) for op in self._used_in(following)}
        after.parameters = list(renamed.values())
        self.end.ops = [Op("jump", NOTHING, list(renamed), after)]
        for op in ops_in(following):
            op.operands = [renamed.get(each, each) for each in op.operands]


def _rewire(op: Op, copies: dict[Op, Op], blocks: dict[Block, Block]) -> None:
    op.operands = [copies.get(each, each) for each in op.operands]
    if op.exit and op.exit.handler:
        op.exit = op.exit._replace(handler=blocks.get(op.exit.handler, op.exit.handler))
    if op.name == "jump":
        op.detail = blocks.get(op.detail, op.detail)
    elif op.name == "branch":
        then, otherwise, is_rare = op.detail
        op.detail = Branch(blocks.get(then, then), blocks.get(otherwise, otherwise), is_rare)


def _simplify(op: Op, copies: dict[Op, Op], facts: Facts, builder: ir.Builder) -> None:
    """Changes its copy, which is the builder's next."""
    own = copies[op]
    operands = own.operands

    def within(number: Op, low: int, end: Op) -> None:
        own.name, own.operands = "within", [number, ir.constant(low), end]
        own.exit, own.detail, own.is_checked = None, None, False

    if op in facts.indices:
        within(operands[0], 0, operands[1])
    elif op in facts.sums:
        within(builder.emit(op.name, INT, *operands), op.detail[0], ir.constant(op.detail[1] + 1))
    elif op in facts.remainders:
        dividend, divisor = operands
        shift = builder.select(builder.compare("lt", dividend, 0), divisor, 0)
        back = builder.emit("sub", INT, 0, divisor)
        shift = builder.select(builder.compare("ge", dividend, divisor), back, shift)
        within(builder.emit("add", INT, dividend, shift), 0, divisor)
    elif op in facts.untaken:
        own.operands = [FALSE, *operands[1:]]
    elif op in facts.counts:
        own.operands = [operands[0], copies.get(facts.counts[op], facts.counts[op])]
