"""A long body as several LLVM functions, since LLVM's time grows with the square of a function.

Each *region* is entered only at its first block, and returns the number of the next. Values pass
between regions through a frame, which the body itself holds, with its locals.
"""

import itertools

from pyvtable.compiler.ir import NOTHING, Block, Function, Op, predecessors_in
from pyvtable.compiler.llvm.scalar import TRAITS, ScalarWriter, scalar_of
from pyvtable.compiler.llvm.text import Reg, integer

LONGEST_WHOLE = 3000  # operations
REGION = 800
_PLACE = 64  # bytes, for the widest value
_FRAME, _LOCALS = Reg("ptr", "%frame"), Reg("ptr", "%locals")


def is_long(function: Function) -> bool:
    return (
        function.role == "body" and sum(len(each.ops) for each in function.blocks) > LONGEST_WHOLE
    )


def _cut_long_blocks(function: Function) -> list[Block]:
    blocks = []
    for block in function.blocks:
        while len(block.ops) > REGION // 2:
            rest = Block([], block.ops[REGION // 4 :])
            block.ops[REGION // 4 :] = [Op("jump", NOTHING, (), rest)]
            blocks.append(block)
            block = rest
        blocks.append(block)
    return blocks


def _regions_of(blocks: list[Block]) -> dict[Block, list[Block]]:
    """By their first blocks. No short loop is cut."""
    sizes = dict(zip(blocks, itertools.accumulate(len(each.ops) for each in blocks), strict=True))
    sources = predecessors_in(blocks)
    firsts, cut_at, whole_until = {blocks[0]}, 0, 0
    for block in blocks:
        if sizes[block] > max(cut_at + REGION, whole_until):
            firsts.add(block)
            cut_at = sizes[block]
        ends = (sizes[each] for each in sources[block] if sizes[each] - sizes[block] < REGION)
        whole_until = max(whole_until, *ends, 0)
    while True:
        home: dict[Block, Block] = {}
        for block in blocks:
            homes = {home[each] for each in sources[block] if each in home}
            home[block] = block if block in firsts or len(homes) > 1 else homes.pop()
        entered = {
            x
            for x in blocks
            if home[x] is not x and any(home[y] is not home[x] for y in sources[x])
        }
        if not entered:
            break
        firsts |= entered
    regions: dict[Block, list[Block]] = {}
    for block in blocks:
        regions.setdefault(home[block], []).append(block)
    return regions


class Split(ScalarWriter):
    """The body itself."""

    def text(self) -> str:
        function = self.function
        function.blocks = _cut_long_blocks(function)
        regions = _regions_of(function.blocks)
        self.numbers = {first: number for number, first in enumerate(regions)}
        self.places: dict[Op, int] = {}  # in the frame, after the error
        self.locals: dict[Op, int] = {}
        self.needs = {first: self._needs_of(blocks) for first, blocks in regions.items()}
        header, symbol = self.receive(), self.symbols[function]
        texts = [
            _Region(self, blocks).named(f"{symbol}.{self.numbers[first]}")
            for first, blocks in regions.items()
        ]
        frame = self.reserve(_PLACE * (len(self.places) + 1), _PLACE)
        size = max((at + op.detail[0] for op, at in self.locals.items()), default=0)
        memory, following = (
            self.reserve(size, max((op.detail[1] for op in self.locals), default=8)),
            self.reserve(8),
        )
        for op in function.parameters:
            self.store(self.values[op], self.offset(frame, self.places[op]))
        self.store(integer(0), following)
        top, end, *labels = (self.new_label() for _ in range(len(regions) + 2))
        self.jump(top)
        self.start(top)
        ways = " ".join(f"i64 {number}, label %{label}" for number, label in enumerate(labels))
        self.lines.append(f"switch {self.load('i64', following)}, label %{end} [{ways}]")
        for number, label in enumerate(labels):
            self.start(label)
            self.store(self.call("i64", f"@{symbol}.{number}", [frame, memory]), following)
            self.jump(top)
        self.start(end)
        self.return_with_result(self.load("ptr", frame))
        return "\n".join([self.definition(header), *texts])

    def _needs_of(self, blocks: list[Block]) -> list[Op]:
        """What a region uses and does not define. Those get their places, as its parameters do."""
        own = {op for block in blocks for op in (*block.parameters, *block.ops)}
        used = (
            each for block in blocks for op in block.ops for each in op.operands if each not in own
        )
        needs = [op for op in dict.fromkeys(used) if op.name not in ("constant", "undefined")]
        for op in (*needs, *blocks[0].parameters):
            if op.name != "local":
                self.places.setdefault(op, _PLACE * (len(self.places) + 1))
            elif op not in self.locals:
                last = next(reversed(self.locals), None)
                end = self.locals[last] + last.detail[0] if last else 0
                self.locals[op] = end + -end % op.detail[1]
        return needs


class _Region(ScalarWriter):
    def __init__(self, whole: Split, blocks: list[Block]) -> None:
        super().__init__(whole.declarations, whole.symbols, whole.function)
        self.whole, self.blocks, self.inside = whole, blocks, set(blocks)

    def named(self, symbol: str) -> str:
        whole, first = self.whole, self.blocks[0]
        for op in whole.needs[first]:
            self.values[op] = (
                self.offset(_LOCALS, whole.locals[op]) if op.name == "local" else self._fetch(op)
            )
        given = [self._fetch(op) for op in first.parameters]
        if first is self.function.blocks[0]:
            self.values.update(zip(first.parameters, given, strict=True))
        else:
            self.arrive(first, given)
        self.write_blocks(self.blocks)
        for block, label in list(self.labels.items()):
            if block not in self.inside:
                self.start(label)
                self.lines.append(f"ret i64 {whole.numbers[block]}")
        return self.definition(
            f"internal i64 @{symbol}(ptr noalias %frame, {_LOCALS}) noinline {TRAITS}"
        )

    def _fetch(self, op: Op) -> Reg:
        place = self.offset(_FRAME, self.whole.places[op])
        return (
            self.load("i64", place, 2)
            if op.name == "load_pair"
            else self.load(scalar_of(op), place)
        )

    def _leave(self, op: Op, value: Reg) -> None:
        self.store(value, self.offset(_FRAME, self.whole.places[op]))

    def write_block(self, block: Block) -> None:
        self.is_rare = block not in self.usual
        for op in (*block.parameters, *block.ops):
            if op.name != "parameter":
                self.write(op)
            if op in self.whole.places:
                self._leave(op, self.values[op])

    def arrive(self, block: Block, regs: list[Reg]) -> None:
        if block in self.inside:
            super().arrive(block, regs)
            return
        for pair in zip(block.parameters, regs, strict=True):
            self._leave(*pair)
        self.jump(self.labels[block])

    def on_return(self, op: Op) -> None:
        self.store(self.value(op.operands[0]), _FRAME)
        self.lines.append("ret i64 -1")
