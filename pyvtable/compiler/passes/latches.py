"""Gives each loop one way back to its head.

LLVM takes a loop with several for two nested ones, and then neither unrolls nor vectorises it.
This comes last, so it must keep the ranges and the order of the blocks true by itself.
"""

import copy

from pyvtable.compiler.ir import NOTHING, Block, Function, Op
from pyvtable.compiler.passes.loops import Loop


def join_latches(function: Function, loops: list[Loop]) -> None:
    for loop in loops:
        if len(latches := loop.latches) > 1:
            parameters = list(map(copy.copy, loop.head.parameters))
            joined = Block(parameters, [Op("jump", NOTHING, parameters, loop.head)])
            for each in latches:
                each.ops[-1].detail = joined
            function.blocks.insert(max(map(function.blocks.index, latches)) + 1, joined)
