"""Makes a straight line of one turn of a loop, by running it on symbols.

Calls are inlined and branches become masks. Nothing raises: if any element would, or would leave
the loop or take a rare path, the vector function gives up before that element's block.
"""

from collections.abc import Iterator, Sequence
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import (
    FALSE,
    HIGHEST,
    INT,
    NULL,
    POINTER,
    TRUE,
    Block,
    Exit,
    Function,
    Op,
)
from pyvtable.compiler.passes.demand import EXACT
from pyvtable.compiler.passes.lanes import RUN_BITS, Index, Lanes, Memory, Place, Total, Unsuitable
from pyvtable.compiler.passes.ranges import I64, U64, fits
from pyvtable.types.wide import Wide

MOST_OPS = 3000
LARGEST_COPY = 256

Arrivals = dict[Block, list[tuple[Op, Sequence[Any]]]]


class Flattener(Lanes):
    def __init__(
        self, name: str, totals: dict[int, frozenset[int]], shared_locals: set[Op]
    ) -> None:
        super().__init__(name, totals)
        self.imports: dict[Op, Op] = {}  # its parameter for each value from before the loop
        self.has_checks = False
        self._shared_locals, self._calls = shared_locals, list[Function]()
        self._ends: dict[Op, Op] = {}  # of the array that a varying index has been checked against
        self._is_in_table: set[Op] = set()
        self._has_uniform_part: set[Op] = set()  # masks

    def imported(self, op: Op) -> Any:
        if op.name in ("constant", "undefined"):
            return (
                {True: TRUE, False: FALSE}[op.detail]
                if op.name == "constant" and op.type is ir.FLAG
                else op
            )
        if op.name == "local" and (self._calls or op not in self._shared_locals):
            return Place(Memory())
        if op.name in ("link", "offset"):
            return self.emit(op.name, op.type, *map(self.imported, op.operands), detail=op.detail)
        if op.type is INT and not (fits(op.low, op.high, I64) or fits(op.low, op.high, U64)):
            raise Unsuitable("it uses an integer of more than 64 bits")
        if op not in self.imports:
            self.imports[op] = self.parameter(
                op.type, (op.low, op.high) if op.type is INT else None
            )
        return self.imports[op]

    def run(
        self, blocks: Sequence[Block], values: dict[Op, Any], arguments: Sequence[Any], mask: Op
    ) -> Arrivals:
        """Gives the jumps to other blocks, and those back to the first."""
        arrivals: Arrivals = {blocks[0]: [(mask, arguments)]}
        waiting = set(blocks)
        for block in blocks:
            waiting.remove(block)
            if block not in arrivals:
                continue
            here, chosen = self.merged(arrivals.pop(block))
            here = here if arrivals else mask  # all other paths have given up
            values.update(zip(block.parameters, chosen, strict=True))
            for op in block.ops:
                for each in op.operands:
                    if each not in values:
                        values[each] = self.imported(each)
                operands = [values[each] for each in op.operands]
                self.has_checks |= op.exit is not None or (
                    op.name == "branch" and op.detail.is_rare
                )
                if op.name not in ("jump", "branch"):
                    values[op] = self._evaluate(op, operands, here)
                    continue
                for target, own in self._targets(op, operands, here):
                    if target not in waiting and target in blocks:
                        raise Unsuitable("it has a loop")
                    arrivals.setdefault(target, []).append(
                        (own, operands if op.name == "jump" else ())
                    )
            if len(self.block.ops) > MOST_OPS:
                raise Unsuitable("it is too long")
        return arrivals

    def merged(self, paths: list[tuple[Op, Sequence[Any]]]) -> tuple[Op, Sequence[Any]]:
        (mask, chosen), *others = paths
        for own, given in others:
            chosen = [self.choose(own, *pair) for pair in zip(given, chosen, strict=True)]
            mask = self._noting(self.either(mask, own), mask, own)
        return mask, chosen

    def _noting(self, mask: Op, *parts: Op) -> Op:
        if any(
            each in self._has_uniform_part or (each not in self.varying and each is not TRUE)
            for each in parts
        ):
            self._has_uniform_part.add(mask)
        return mask

    def _targets(self, op: Op, operands: list[Any], mask: Op) -> list[tuple[Block, Op]]:
        if op.name == "jump":
            return [(op.detail, mask)]
        (then, otherwise, is_rare), (flag,) = op.detail, operands
        if is_rare:
            self.give_up_if(flag, mask)
            return [(otherwise, mask)]
        ways = [(then, flag), (otherwise, self.negate(flag))]
        return [
            (block, self._noting(self.both(mask, own), mask, own))
            for block, own in ways
            if own is not FALSE
        ]

    def _evaluate(self, op: Op, operands: list[Any], mask: Op) -> Any:
        first = operands[0] if operands else None
        if op.type is INT and op.low == op.high and not op.exit:
            return ir.constant(op.low)
        is_on_index = Index in map(type, operands[:2])
        if is_on_index and (result := self._on_index(op, *operands[:3])) is not None:
            return result
        match op.name:
            case "constant":
                return self.imported(op)
            case "note":
                return self.declare_step(op.detail, operands, mask)
            case "same" | "prefetch" | "next_element":
                return first
            case "offset" if isinstance(first, Place):
                return Place(first.memory, first.offset + op.detail)
            case "element" if (
                isinstance(first, Place) and ir.known(self.plain(operands[1])) is not None
            ):
                return Place(first.memory, first.offset + op.detail * operands[1].detail)
            case "strided" if isinstance(first, Place):
                return self._shifted(op, *operands)
            case "load" | "load_pair" if not (op.name == "load_pair" and op.detail):
                return self._load(op, first, mask)
            case "store":
                return self.write(self._writable(operands[1]), op.detail, first, mask)
            case "copy" | "clear":
                return self._fill(op, operands, mask)
            case "lies_in" | "compare" if Place in map(type, operands):
                return self._relate(op, *operands)
            case "select":
                return self.choose(*operands)
            case "add" | "sub" | "fadd" | "fsub" | "narrow" if Total in map(type, operands):
                return self.add_to_total(op, operands, mask)
            case "call":
                return self._call(op.detail, operands, mask)
            case "check":
                return self.give_up_if(self.plain(first), mask)
            case "propagate" | "return":
                if first is not NULL:
                    self.give_up_if(self.compare("ne", self.plain(first), NULL), mask)
                return None
            case "unreachable":
                return self.give_up_if(TRUE, mask)
            case "fence" if op.detail:
                raise Unsuitable("it stores a pointer")
            case "load_in" | "store_in":
                raise Unsuitable("it uses a container")
            case "native" | "routine" | "words" | "to_pointer":
                raise Unsuitable("it calls a function of C or Python, or uses a raw address")
        return self._repeat(op, [self.plain(each) for each in operands], mask)

    def _call(self, function: Function, arguments: list[Any], mask: Op) -> Op:
        if function in self._calls or not function.is_optimised:
            raise Unsuitable("it is recursive")
        self._calls.append(function)
        self.run(function.blocks, {}, arguments, mask)
        self._calls.pop()
        return NULL

    def _repeat(self, op: Op, operands: list[Op], mask: Op) -> Op:
        if op.type is ir.FLAG and op.name in ("and", "or", "not"):
            logic: Any = {"and": self.both, "or": self.either, "not": self.negate}[op.name]
            return logic(*operands)  # type: ignore[no-any-return]
        may_fail = op.exit or op.name in ("add", "sub", "mul", "shl")
        exit = Exit(0, None, None if mask is TRUE else mask) if may_fail else None
        detail = None if op.is_checked else op.detail
        made = self.emit(op.name, op.type, *operands, detail=detail, exit=exit, bounds=op.bounds)
        if op.is_checked:
            made.is_checked, made.demand = True, EXACT
        if op.name == "within" and made not in self.varying and mask is not TRUE:
            number, low, end = operands  # which it may lie within only where the mask is set
            self.give_up_if(
                self.either(self.compare("lt", number, low), self.compare("ge", number, end))
            )
        if op.name == "within" and operands[2] not in self.varying and op.low >= 0:
            self._ends[made] = operands[2]
        elif op.name == "element" and operands[1] in self._ends and operands[0] not in self.varying:
            if made in self.varying:
                self.tables.append(
                    (operands[0], self.checked("mul", self._ends[operands[1]], op.detail))
                )
                self._is_in_table.add(made)
        elif op.name in ("offset", "element") and operands[0] in self._is_in_table:
            self._is_in_table.add(made)
        return made

    def _on_index(self, op: Op, a: Any, b: Any = None, end: Any = None) -> Any:
        """None unless it stays an index, or reaches a column."""
        if op.name in ("add", "element", "strided") and isinstance(b, Index):
            a, b = b, a
        if not (
            isinstance(a, Index)
            and all(isinstance(x, Op) and x not in self.varying for x in (b, end or b))
        ):
            return None
        if op.name in ("add", "sub") and fits(op.low, op.high, I64):
            first = self.checked(op.name, a.first, b)
            if op.is_checked:
                self.give_up_if(self.compare("gt", first, HIGHEST - (1 << RUN_BITS)))
            return Index(first, (op.low, op.high))
        if op.name == "within" and fits(op.low, op.high, I64):
            return Index(a.first, (op.low, op.high), end)
        if op.name in ("position", "outside"):
            self.keep_within(a, b if op.name == "outside" else None)
            return FALSE if op.name == "outside" else a
        if op.name not in ("element", "strided") or not a.end or op.detail <= 0:
            return None
        if op.name == "strided":  # on the chance that this axis has no gaps
            if ir.known(end) not in (None, op.detail):
                return None
            self.give_up_if(self.compare("ne", end, op.detail))
        return self.column(b, a, op.detail)

    def _shifted(self, op: Op, place: Place, index: Any, stride: Any) -> Place:
        """As in `a[i, j]` where `i` counts: the column that lies `j` along."""
        memory, operands = place.memory, [self.plain(index), self.plain(stride)]
        if memory.stride != op.detail or place.offset or not self.varying.isdisjoint(operands):
            raise Unsuitable("it takes steps through an element or a local")
        assert memory.origin is not None
        origin = self.emit("strided", POINTER, memory.origin, *operands, detail=op.detail)
        return self.column_at(origin, memory.stride)

    # Memory.

    def _load(self, op: Op, pointer: Any, mask: Op) -> Any:
        code = op.detail if op.name == "load" else "pair"
        if code in ("P", "pair") and mask in self._has_uniform_part:
            raise Unsuitable(
                "it follows a pointer only if a shared condition holds"
            )  # as in a union
        if (place := self.place_of(pointer)) is not None:
            return self.read(place, code, mask)
        if pointer not in self._is_in_table or code == "pair":
            raise Unsuitable("it follows a pointer that differs between elements")
        return self.emit("gather", op.type, pointer, mask, detail=code, bounds=op.bounds)

    def _writable(self, pointer: Any) -> Place:
        if (place := self.place_of(pointer)) is None:
            raise Unsuitable("it writes to a place that it works out")
        return place

    def _fill(self, op: Op, operands: list[Any], mask: Op) -> None:
        (memory, start), values = self._writable(operands[0]), []
        if op.detail.size > LARGEST_COPY:
            raise Unsuitable("it copies a large struct")
        for offset, code in _scalars_in(op.detail.kind):
            value: Any = NULL if code == "P" else ir.constant(0.0 if code in "fd" else 0)
            if op.name == "copy":
                load = Op("load", ir.type_of(code), (), code)
                load.bounds = ir.bounds_of(code) if load.type is INT else None
                value = self._load(
                    load,
                    self._evaluate(Op("offset", POINTER, (), offset), operands[1:], mask),
                    mask,
                )
            values.append((Place(memory, start + offset), code, value))
        for each in values:
            self.write(*each, mask)

    def _relate(self, op: Op, one: Any, other: Any) -> Op:
        """Whether two addresses are one, or the first lies in the second's object."""
        is_same = False
        if isinstance(one, Place) and isinstance(other, Place) and one.memory is other.memory:
            is_same = 0 <= one.offset - other.offset < (op.detail if op.name == "lies_in" else 1)
        elif (
            op.detail != "ne"  # which only ever asks if a copy is needed
            and NULL not in (one, other)
            and all(each.memory.origin for each in (one, other) if isinstance(each, Place))
        ):
            raise Unsuitable("it asks whether two objects are one")
        return TRUE if is_same != (op.detail == "ne") else FALSE


def _scalars_in(kind: Any, start: int = 0) -> Iterator[tuple[int, str]]:
    if not kind.raw_codes or getattr(kind, "code", "") == "g":
        raise Unsuitable(f"it copies a {kind.name}")
    if isinstance(kind, Wide):
        yield from ((at, kind.code) for at in range(start, start + kind.size, kind.align))
    elif not kind.is_aggregate:
        yield from zip(range(start, start + kind.size, 8), kind.raw_codes, strict=True)
    elif hasattr(kind, "element"):
        for offset in range(start, start + kind.size, kind.element.size):
            yield from _scalars_in(kind.element, offset)
    elif hasattr(kind, "offsets"):
        yield from (
            (start + at, item.raw_codes) for at, item in zip(kind.offsets, kind.items, strict=True)
        )
    else:
        own = getattr(kind, "target", kind)
        for _, part, offset in own.children():
            yield from _scalars_in(part, start + offset)
        yield from (
            (start + at, "P") for at, pointer in own.pointers if (at, pointer) not in own.held
        )
