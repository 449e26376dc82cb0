"""What is true all through a nest of loops, if some conditions hold before it: see nests.py."""

import contextlib
import functools
import math

from pyvtable.compiler import ir
from pyvtable.compiler.ir import TRUE, Block, Function, Op, ops_in
from pyvtable.compiler.passes.inequalities import Conditions, Prover, Unproven, holds_if_large
from pyvtable.compiler.passes.loops import Loop
from pyvtable.compiler.passes.prune import sources_of
from pyvtable.compiler.passes.ranges import I64, U64
from pyvtable.compiler.passes.vectorise import can_vectorise

LONG_ROW = 512  # from which our vector functions, which prefetch, are faster than LLVM's loops
MOST_FREE_COST = 200  # for each element of a short row that spends no fuel, in operations
MOST_COST = 1 << 27  # of an inner loop that never looks for Ctrl-C
_OF_UNKNOWN_COST = {"call", "routine", "copy", "clear"}
MOST_TERMS, LARGEST_TERM = 1 << 26, 1 << 32  # of each addition to a total
_PURE = {"compare", "not", "fadd", "fsub", "fmul", "fdiv", "fneg", "to_real"}


def _position_tested_by(flag: Op) -> Op | None:
    if flag.name != "outside":
        return None
    position, length = flag.operands
    return position if position.name == "position" and position.operands[1] is length else None


def _only_counts(outer: Loop, inner: list[Loop]) -> bool:
    """Whether each way back in it is to a `for` that has a count."""
    loops, position = [outer, *inner], {block: at for at, block in enumerate(outer.body)}
    heads = {loop.head for loop in loops if loop.stretches}
    heads |= {loop.stretches.start for loop in loops if loop.stretches}
    return all(loop.stretches for loop in loops) and all(
        each in heads or position.get(each, at + 1) > at
        for block, at in position.items()
        for each in block.successors()
    )


def _is_small_step(op: Op) -> bool:
    is_sum = op.name in ("add", "sub") and op.is_checked and op.detail == I64
    return is_sum and max(-op.operands[1].low, op.operands[1].high) <= LARGEST_TERM


def _repeats_of(block: Block, loops: list[Loop]) -> int:
    """By the loops around it that are too short to spend fuel."""
    around = (loop for loop in loops if block in loop.body and not loop.stretches)
    return math.prod(max(ir.known(loop.test.operands[1]) or 1, 1) for loop in around)


def _cost_of_turn(loop: Loop, loops: list[Loop]) -> int:
    inner = [each for each in loops if each.head in loop.body]
    return sum(
        (ir.FUEL if _may_be_slow(op) else 1) * _repeats_of(block, inner)
        for block in loop.body
        for op in block.ops
    )


def _may_be_slow(op: Op) -> bool:
    return op.name in _OF_UNKNOWN_COST and not (
        op.name == "routine" and op.detail.name == "pv_check_in"
    )


class Facts:
    def __init__(
        self,
        function: Function,
        blocks: list[Block],
        outer: Loop,
        inner: list[Loop],
        vector_bytes: int,
    ) -> None:
        self._inside, self._prover = set(ops_in(blocks)), Prover(function, blocks)
        self._conditions: Conditions = set()
        self._failures: list[Op] = []  # flags that are the same on each turn
        self._free_rows: dict[Block, Op] = {}  # the counts of the rows that spend no fuel
        self.indices: set[Op] = set()  # positions that are inside, and count from the front
        self.sums: set[Op] = set()  # and products, that cannot overflow
        self.remainders: set[Op] = set()  # of what is less than one divisor out
        self.untaken: set[Op] = set()  # checks and branches
        self.unspent: set[Op] = set()  # stores of fuel
        self.counts: dict[Op, Op] = {}  # by the tests of the loops that need only one stretch
        self.rows: set[Block] = set()  # the heads of the short loops that can be vectorised
        for op in ops_in(outer.body):
            with contextlib.suppress(Unproven):
                self._settle(op)
        if self.indices.isdisjoint(op for loop in inner for op in ops_in(loop.body)):
            raise Unproven
        if _only_counts(outer, inner):
            self._settle_totals(sources_of(function), [outer, *inner])
        self.strides = {op.operands[2]: op.detail for op in self._likely_without_gaps(inner)}
        for loop in reversed(inner):
            with contextlib.suppress(Unproven):
                self._settle_length(loop, can_vectorise(function, loop, vector_bytes), inner)

    def _settle(self, op: Op) -> None:
        prover = self._prover
        if op.name == "check" and (position := _position_tested_by(op.operands[0])):
            index, length = position.operands
            self._conditions |= prover.within([index], [0], [length], at=op)
            self.indices.add(position)
            self.untaken.add(op)
        elif op.name in ("add", "sub", "mul") and op.is_checked and op.detail in (I64, U64):
            self._conditions |= prover.within([op], [op.detail[0]], [op.detail[1] + 1], at=op)
            self.sums.add(op)
        elif op.name == "mod" and op.operands[1] not in self._inside:
            dividend, divisor = op.operands
            conditions = prover.within([dividend], [-1, divisor], [2, divisor])
            if all(map(holds_if_large, conditions)):
                self._conditions |= conditions | prover.within([divisor], [1], [1 << 64])
                self.remainders.add(op)
        elif op.name == "check" and self._is_steady(op.operands[0]):
            self._failures.append(op.operands[0])
            self.untaken.add(op)

    def _settle_totals(self, sources: dict[Op, list[Op]], loops: list[Loop]) -> None:
        """A total that starts small cannot overflow if its terms are small, and few enough."""
        turns: dict[Op, list[Op]] = {}
        for loop in loops:
            assert loop.stretches is not None
            for op in ops_in(loop.body):
                turns.setdefault(op, []).append(loop.stretches.turns)
        for op in (each for each in turns if _is_small_step(each) and each not in self.sums):
            earlier, seen, conditions = [op], {op}, Conditions()
            with contextlib.suppress(Unproven):
                for each in earlier:
                    if each in turns and _is_small_step(each):
                        conditions |= self._prover.within(turns[each], [0], [MOST_TERMS])
                        before = each.operands[:1]
                    elif each in self._inside and each in sources:
                        before = sources[each]
                    else:
                        conditions |= self._prover.within([each], [-1 << 62], [1 << 62])
                        continue
                    earlier += [own for own in dict.fromkeys(before) if own not in seen]
                    seen.update(before)
                if sum(map(_is_small_step, earlier)) * MOST_TERMS * LARGEST_TERM < 1 << 62:
                    self._conditions |= conditions
                    self.sums.add(op)

    def _is_steady(self, op: Op, depth: int = 6) -> bool:
        if op not in self._inside:
            return True
        is_pure = op.name in _PURE and not op.exit and depth > 0
        return is_pure and all(self._is_steady(each, depth - 1) for each in op.operands)

    def _settle_length(self, loop: Loop, is_row: bool, loops: list[Loop]) -> None:
        """It gets one stretch, if that keeps Ctrl-C waiting no longer than a moment."""
        if loop.stretches is None:
            return
        start, onward, count, _ = loop.stretches
        rows = (own for head, own in self._free_rows.items() if head in loop.body)
        cost = _cost_of_turn(loop, loops)
        most = LONG_ROW if is_row else max(MOST_COST // cost, ir.FUEL)
        turns = [[count], *([count, own] for own in rows)]
        self._conditions.update(*[self._prover.within(each, [0], [most]) for each in turns])
        self.counts[loop.test] = count
        self.untaken.add(onward)
        if is_row:
            self.rows.add(loop.head)
        if is_row and cost * _repeats_of(loop.head, loops) <= MOST_FREE_COST:
            self._free_rows[loop.head] = count
            self.unspent.update(op for op in start.ops if op.name == "store")  # see Frame.spend
            self.untaken.update(op for op in start.ops if op.name == "branch")

    def _likely_without_gaps(self, loops: list[Loop]) -> list[Op]:
        """The steps of the innermost loops, if all are along last axes, or all along first ones."""
        long = [loop for loop in loops if loop.stretches]
        innermost = [loop for loop in long if not any(each.head in loop.body for each in long)]
        steps = [op for loop in innermost for op in loop.strides()]
        outer = {op.operands[0] for op in self._inside if op.name == "strided"}
        are_first = all(op in outer and op.operands[0].name != "strided" for op in steps)
        is_likely = are_first or outer.isdisjoint(steps)
        return [op for op in steps if is_likely and op.operands[2] not in self._inside]

    def emit_test(self, builder: ir.Builder) -> Op:
        def early(op: Op) -> Op:
            if op not in self._inside:
                return op
            return builder.emit(op.name, op.type, *map(early, op.operands), detail=op.detail)

        flags = [self._prover.emit(builder, each) for each in sorted(self._conditions, key=sorted)]
        flags += [builder.negate(early(each)) for each in self._failures]
        return functools.reduce(builder.both, flags, TRUE)

    def emit_test_for_no_gaps(self, builder: ir.Builder) -> Op:
        flags = [builder.compare("eq", *each) for each in self.strides.items()]
        return functools.reduce(builder.both, flags, TRUE)
