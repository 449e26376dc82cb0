"""The order of the passes."""

from pyvtable.compiler.ir import Function
from pyvtable.compiler.passes.demand import find_demand
from pyvtable.compiler.passes.prune import fold, prune
from pyvtable.compiler.passes.ranges import find_ranges


def optimise(function: Function) -> None:
    """A mask lets its other operand go unchecked, so it must be small by Python's own arithmetic,
    and not because of a check. Hence ranges are found twice: first as if nothing were checked.
    It runs again on a function whose nests have been copied."""
    prune(function)
    find_ranges(function, checks=False)
    if fold(function):
        prune(function)
    find_demand(function)
    find_ranges(function, checks=True)
    fold(function)
    prune(function)
    function.is_optimised = True
