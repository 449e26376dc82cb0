"""A function's blocks, their order, and where each variable is last needed."""

import bisect
import dataclasses
import functools
from types import CodeType

from pyvtable.compiler.read.versions import Handler, Instruction, handlers_of, instructions_of

_ENDINGS = ("jump", "give_back", "throw", "throw_again", "refuse")


@dataclasses.dataclass(slots=True)
class Step:
    instruction: Instruction
    line: int
    is_last_use: bool = False  # of the variable that it loads or stores


@dataclasses.dataclass(eq=False, slots=True)
class Block:
    """Steps that run in a row, under one exception handler or none."""

    offset: int
    handler: Handler | None
    steps: list[Step] = dataclasses.field(default_factory=list)
    following: "Block | None" = None
    successors: "list[Block]" = dataclasses.field(default_factory=list)
    live: frozenset[str] = frozenset()  # as it starts
    is_in_loop: bool = False
    loop_stores: set[str] | None = None  # if it heads a loop: the variables assigned there


@dataclasses.dataclass(slots=True)
class Flow:
    blocks: list[Block]  # each before those that it leads to, loops apart
    at: dict[int, Block]


@functools.lru_cache(maxsize=256)
def flow_of(code: CodeType, line_table: bytes, has_handlers: bool) -> Flow:
    """`line_table` only tells apart code that differs in nothing else."""
    listed = list(instructions_of(code))
    handlers = handlers_of(code) if has_handlers else []
    starts = {offset for handler in handlers for offset in handler[:3]}
    starts |= {each.target for _, _, meaning in listed for each in meaning if each.target}
    blocks: list[Block] = []
    at: dict[int, Block] = {}

    def begin(offset: int) -> Block:
        index = bisect.bisect(handlers, offset, key=lambda each: each.start) - 1
        block = Block(
            offset, handlers[index] if index >= 0 and offset < handlers[index].end else None
        )
        if blocks and not (blocks[-1].steps and blocks[-1].steps[-1].instruction.name in _ENDINGS):
            blocks[-1].following = block
        blocks.append(block)
        return block

    for offset, line, meaning in listed:
        if offset in starts or not blocks:
            at[offset] = begin(offset)
        for instruction in meaning:
            last = blocks[-1].steps[-1].instruction if blocks[-1].steps else None
            if last and (
                last.target is not None or last.name in _ENDINGS or instruction.name == "advance"
            ):
                begin(offset)
            blocks[-1].steps.append(Step(instruction, line))
    for block in blocks:
        targets = [block.handler and block.handler.target]
        targets += [step.instruction.target for step in block.steps[-1:]]
        block.successors = [at[each] for each in targets if each is not None]
        block.successors += [block.following] if block.following else []
    flow = Flow(_reverse_postorder(blocks[0]), at)
    _find_loops(flow.blocks)
    receiver = code.co_varnames[:1] if "__class__" in code.co_freevars else ()
    _find_last_uses(flow, frozenset(code.co_cellvars + receiver))
    return flow


def _reverse_postorder(first: Block) -> list[Block]:
    order, seen, path = [], {first}, [(first, iter(first.successors))]
    while path:
        successor = next(path[-1][1], None)
        if successor is None:
            order.append(path.pop()[0])
        elif successor not in seen:
            seen.add(successor)
            path.append((successor, iter(successor.successors)))
    return order[::-1]


def _find_loops(blocks: list[Block]) -> None:
    position = {block: index for index, block in enumerate(blocks)}
    sources: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors:
            sources[successor].append(block)
    for head in blocks:
        body = [each for each in sources[head] if position[each] >= position[head]]
        if not body:
            continue
        seen = {head, *body}
        for block in body:
            earlier = [each for each in sources[block] if each not in seen and block is not head]
            seen.update(earlier)
            body += earlier
        steps = (step.instruction for block in seen for step in block.steps)
        head.loop_stores = {each.argument for each in steps if each.name == "store"}
        for block in seen:
            block.is_in_loop = True


def _find_last_uses(flow: Flow, cells: frozenset[str]) -> None:
    """A cell stays live, as a generator may read it, and so does `self` for `super()`."""
    has_changed = True
    while has_changed:
        has_changed = False
        for block in reversed(flow.blocks):
            always = cells | (flow.at[block.handler.target].live if block.handler else frozenset())
            live = set(always).union(*(each.live for each in block.successors))
            for step in reversed(block.steps):
                name, variable, _ = step.instruction
                if name not in ("load", "store", "delete", "set_aside", "peek"):
                    continue
                step.is_last_use = variable not in live
                if name != "store":
                    live.add(variable)
                elif variable not in always:
                    live.discard(variable)
            has_changed |= live != block.live
            block.live = frozenset(live)
