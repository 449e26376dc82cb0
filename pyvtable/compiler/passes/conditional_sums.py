"""Takes the branch out of `if flag: total += term`, by adding zero where the flag is false.

LLVM would do that for a sum with no check, and a branch on data is often mispredicted. This comes
after vectorising, which has masks of its own, and so it must keep the ranges true by itself.
"""

import math

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, Block, Function, Op
from pyvtable.compiler.passes.ranges import fits


def add_without_branches(function: Function) -> None:
    sources = ir.predecessors_in(function.blocks)
    for block in function.blocks:
        branch = block.ops[-1]
        if branch.name != "branch" or branch.detail.is_rare:
            continue
        then, otherwise, _ = branch.detail
        for side, other in (then, otherwise), (otherwise, then):
            if len(sources[side]) == len(sources[other]) == 1 and _only_adds(side, other):
                _hoist(block, side, other, is_then=side is then)
                break


def _only_adds(side: Block, other: Block) -> bool:
    """Whether the two sides meet at once, and differ by one checked sum."""
    if len(side.ops) != 2 or len(other.ops) != 1:
        return False
    (addition, jump), (others_jump,) = side.ops, other.ops
    return (
        addition.name in ("add", "sub")
        and addition.is_checked
        and all(fits(each.low, each.high, addition.detail) for each in addition.operands)
        and jump.name == others_jump.name == "jump"
        and jump.detail is others_jump.detail
        and all(
            theirs is (addition.operands[0] if own is addition else own)
            for own, theirs in zip(jump.operands, others_jump.operands, strict=True)
        )
    )


def _hoist(block: Block, side: Block, other: Block, is_then: bool) -> None:
    addition, (flag,) = side.ops.pop(0), block.ops[-1].operands
    (total, term), zero = addition.operands, ir.constant(0)
    chosen = Op("select", INT, [flag, term, zero] if is_then else [flag, zero, term])
    chosen.low, chosen.high, chosen.demand = min(term.low, 0), max(term.high, 0), math.inf
    addition.operands = [total, chosen]
    addition.low, addition.high = min(addition.low, total.low), max(addition.high, total.high)
    block.ops[-1:-1] = chosen, addition
    other.ops[0].operands = side.ops[0].operands
