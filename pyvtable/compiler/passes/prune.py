"""Removes what cannot run or is never used, so that it demands no bits and costs LLVM no time."""

import operator

from pyvtable.compiler.ir import FLAG, INT, Block, Function, Op, known

_EFFECTS = {"store", "copy", "clear", "check", "propagate", "narrow", "call", "native", "total"}
_EFFECTS |= {"store_pair", "store_in", "fence", "call_one_of"}
_EFFECTS |= {"set_column", "prefetch", "branch", "return", "give_back", "unreachable"}
_EFFECTS |= {"note", "next_element"}


def prune(function: Function) -> None:
    """It also leaves the blocks in an order where each comes before those that it leads to."""
    first = function.blocks[0]
    order, seen, path = [], {first}, [(first, first.successors())]
    while path:
        successor = next(path[-1][1], None)
        if successor is None:
            order.append(path.pop()[0])
        elif successor not in seen:
            seen.add(successor)
            path.append((successor, successor.successors()))
    function.blocks = order[::-1]
    sources = sources_of(function)
    used = [op for block in order for op in block.ops if _has_effect(op)]
    live = set(used)
    for op in used:
        masks = [op.exit.mask] if op.exit and op.exit.mask else []
        for operand in (*sources.get(op, op.operands), *masks):
            if operand not in live:
                live.add(operand)
                used.append(operand)
    handlers = {op.exit.handler for op in used if op.exit}
    for block in order:
        block.ops = [op for op in block.ops if op in live or op.name == "jump"]
        if (last := block.ops[-1]).name == "jump" and last.detail not in handlers:
            pairs = zip(last.operands, last.detail.parameters, strict=True)
            last.operands = [argument for argument, parameter in pairs if parameter in live]
    for block in order[:-1]:
        if block not in handlers:
            block.parameters = [each for each in block.parameters if each in live]
    reached = {first, *(each for block in order for each in block.successors())}
    if len(reached) < len(order):  # an operation that has gone was all that led to a handler
        prune(function)


def _has_effect(op: Op) -> bool:
    """A check outlives its last user, which may have been folded on the strength of it."""
    is_impure = op.name == "routine" and op.detail.memory not in ("none", "read")
    return op.name in _EFFECTS or op.is_checked or is_impure


def sources_of(function: Function) -> dict[Op, list[Op]]:
    """What jumps pass for each parameter of a block."""
    sources: dict[Op, list[Op]] = {}
    for block in function.blocks:
        if (last := block.ops[-1]).name == "jump":
            for parameter, argument in zip(last.detail.parameters, last.operands, strict=True):
                sources.setdefault(parameter, []).append(argument)
    return sources


def fold(function: Function) -> bool:
    """Drops the checks and branches that ranges have settled. Whether there were any."""
    has_folded = False
    for block in function.blocks:
        for op in block.ops:
            if op.type is FLAG and op.name != "constant" and (answer := _settled(op)) is not None:
                op.name, op.operands, op.detail = "constant", (), answer
            elif op.name == "narrow" and op.detail[0] <= op.operands[0].low:
                if op.operands[0].high <= op.detail[1]:
                    op.name, op.exit, op.detail = "same", None, None
            elif op.name == "check" and known(op.operands[0]) is False:
                op.name, op.operands, op.exit, has_folded = "nothing", (), None, True
            elif op.name == "branch" and (taken := known(op.operands[0])) is not None:
                target: Block = op.detail.then if taken else op.detail.otherwise
                op.name, op.operands, op.detail, has_folded = "jump", (), target, True
    return has_folded


def _settled(op: Op) -> bool | None:
    if op.name in ("and", "or", "not"):
        flags = [known(each) for each in op.operands]
        if op.name == "not":
            return None if flags[0] is None else not flags[0]
        decisive = op.name == "or"
        return decisive if decisive in flags else None if None in flags else not decisive
    if op.name not in ("compare", "outside") or op.operands[0].type is not INT:
        return None
    a, b = op.operands
    if a.low > a.high or b.low > b.high:
        return None
    if op.name == "outside":
        return False if a.low >= 0 and a.high < b.low else None
    if op.detail in ("eq", "ne"):
        is_apart = a.high < b.low or b.high < a.low
        is_settled = is_apart or a.low == a.high == b.low == b.high
        return is_apart == (op.detail == "ne") if is_settled else None
    test = getattr(operator, op.detail)
    return bool(test(a.low, b.high)) if test(a.low, b.high) == test(a.high, b.low) else None
