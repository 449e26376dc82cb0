"""Finds the loops that count."""

from typing import NamedTuple

from pyvtable.compiler.ir import Block, Function, Op, ops_in, predecessors_in


class Stretches(NamedTuple):
    """The loop around a `for`, which looks for Ctrl-C: see lowering/walker.py."""

    start: Block
    onward: Op  # the branch to the next
    turns: Op  # in all
    end: Block


class Loop(NamedTuple):
    """`while index < end`, where the index is a parameter of the head."""

    head: Block
    body: list[Block]
    entrance: Block

    @property
    def test(self) -> Op:
        return self.head.ops[0]

    @property
    def latches(self) -> list[Block]:
        """The blocks that jump back to its head."""
        return [each for each in self.body if each.ops[-1].detail is self.head]

    @property
    def stretches(self) -> Stretches | None:
        last = self.head.ops[-1].detail.otherwise.ops[-1]
        if last.name != "branch" or not last.detail.is_rare:
            return None
        flag, jump = last.operands[0], last.detail.then.ops[-1]
        is_on_index = flag.detail == "lt" and flag.operands[0] is self.test.operands[0]
        if not (is_on_index and jump.name == "jump" and jump.detail.starts_stretch):
            return None
        return Stretches(jump.detail, last, flag.operands[1], last.detail.otherwise)

    def strides(self) -> list[Op]:
        """The steps that it takes along an axis."""
        varying, ops = {self.test.operands[0]}, list(ops_in(self.body))
        for op in ops:
            if not varying.isdisjoint(op.operands):
                varying.add(op)
        return [op for op in ops if op.name == "strided" and op.operands[1] in varying]


def loops_in(function: Function) -> list[Loop]:
    """Each before those that it holds."""
    sources = predecessors_in(function.blocks)
    position, loops = {block: index for index, block in enumerate(function.blocks)}, []
    for head in function.blocks:
        test, branch = head.ops[0], head.ops[-1]
        if not (len(head.ops) == 2 and test.detail == "lt" and test.operands[0] in head.parameters):
            continue
        body = [each for each in sources[head] if position[each] > position[head]]
        if branch.name == "branch" and body and len(sources[head]) == len(body) + 1:
            entrance, seen = sources[head][0], {head, *body}
            for block in body:
                earlier = [each for each in dict.fromkeys(sources[block]) if each not in seen]
                seen.update(earlier)
                body += earlier
            if branch.detail.otherwise not in seen:
                loops.append(Loop(head, sorted(body, key=position.__getitem__), entrance))
    return loops
