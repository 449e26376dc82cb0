"""Makes a straight line of what a kernel does for one element, so that many can go at once.

It runs the element's code on symbols. Calls are inlined, branches become masks, and memory that
the arguments point to becomes values. Nothing raises: if any element would, or would take a rare
path, the whole block stores nothing and is left to the scalar loop.

A shared field that the elements add to is a *total*. Each may move it by its share of the room that
is left, so that no order of adding can overflow.
"""

import dataclasses
from collections.abc import Iterator, Sequence
from typing import Any, NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, INT, NOTHING, NULL, POINTER, REAL, TRUE, Exit, Function, Op
from pyvtable.compiler.passes.pipeline import optimise

RUN_BITS = 12  # a vector function is given at most 2 ** RUN_BITS elements
MOST_OPS = 3000
LARGEST_COPY = 256
LARGEST_ELEMENT = 64


class Unsuitable(Exception):
    """Why the elements must go one by one."""


class Column(NamedTuple):
    """One C parameter of the element's code."""

    stride: int  # 0 if it is shared
    size: int = 0  # of what it points to, where that is one value


@dataclasses.dataclass(eq=False)
class Memory:
    """What a pointer argument or a local holds: by offset, the code and value of each scalar."""

    origin: Op | None = None  # for an argument
    column: Column = Column(0)  # noqa: RUF009 - a tuple
    values: dict[int, tuple[str, Any]] = dataclasses.field(default_factory=dict)
    written: set[int] = dataclasses.field(default_factory=set)
    is_indexed: bool = False


class Place(NamedTuple):
    memory: Memory
    offset: int = 0


class Total(NamedTuple):
    place: Place
    change: Op | None = None


def vectorise(step: Function, columns: Sequence[Column], vector_bytes: int) -> Function:
    """`step` takes each column's value. The result takes a count and each column's first value."""
    trial = _Flattener(step, columns, set())
    totals = {
        (index, offset)
        for index, memory in enumerate(trial.arguments)
        if memory and not memory.column.stride
        for offset in memory.written
    }
    flattener = _Flattener(step, columns, totals) if totals else trial
    flattener.finish()
    function = flattener.function
    optimise(function)
    function.lanes = _lanes_for(function, vector_bytes)
    return function


def _lanes_for(function: Function, vector_bytes: int) -> int:
    """Blocks hold whole elements, which pays only if a fair part of each is used."""
    used: dict[Op, dict[int, int]] = {}
    strides: dict[Op, int] = {}
    for op in function.ops():
        if op.name in ("column", "set_column"):
            (column, offset, code), origin = op.detail, op.operands[-1]
            size = ir.SIZES[code]
            if column.stride != column.size or column.stride % size or offset % size:
                raise Unsuitable("its elements are packed, or not side by side")
            used.setdefault(origin, {})[offset], strides[origin] = size, column.stride
    for origin, stride in strides.items():
        if stride > LARGEST_ELEMENT or (stride > 8 and 2 * sum(used[origin].values()) < stride):
            raise Unsuitable("it uses little of each element, so that one by one is as fast")
    is_short = sum(strides.values()) <= 8 and len(function.blocks[0].ops) < 100
    return vector_bytes // 4 * (2 if is_short else 1)


class _Flattener(ir.Builder):
    def __init__(self, step: Function, columns: Sequence[Column], totals: set[tuple[int, int]]):
        super().__init__(Function(step.name, "vector"))
        self.parameter(INT, (0, 1 << RUN_BITS))
        self.arguments: list[Memory | None] = []
        self.is_valid: set[Op] = set()  # pointers that may be read whatever the element
        values: list[Any] = []
        for own, column in zip(step.parameters, columns, strict=True):
            origin = self.parameter(own.type, own.bounds)
            memory = Memory(origin, column) if own.type is POINTER and column.size else None
            self.arguments.append(memory)
            if memory:
                self.is_valid.add(origin)
            if column.stride and not memory:
                origin = self.emit(
                    "counter", own.type, origin, detail=column.stride, bounds=own.bounds
                )
            values.append(Place(memory) if memory else origin)
        self.totals = {Place(self.arguments[index], offset) for index, offset in totals}  # type: ignore[arg-type]
        self.starts: dict[Place, Op] = {}
        self.calls = [step]
        self.run(step, values, TRUE)

    def give_up_if(self, flag: Op, mask: Op) -> None:
        if (flag := self.both(mask, flag)) is not FALSE:
            self.emit("check", NOTHING, flag, exit=Exit(0, None))

    def run(self, function: Function, arguments: Sequence[Any], mask: Op) -> None:
        arrivals: dict[ir.Block, list[tuple[Op, Sequence[Any]]]] = {
            function.blocks[0]: [(mask, arguments)]
        }
        values: dict[Op, Any] = {}
        done = set()
        for block in function.blocks:
            done.add(block)
            if block not in arrivals:
                continue
            (here, chosen), *others = arrivals.pop(block)
            for own, given in others:
                chosen = [self.choose(own, *pair) for pair in zip(given, chosen, strict=True)]
                here = self.either(here, own)
            here = mask if not arrivals else here  # all other paths have given up
            values.update(zip(block.parameters, chosen, strict=True))
            for op in block.ops:
                for each in op.operands:
                    if each.name == "local":
                        values.setdefault(each, Place(Memory()))
                operands = [values.get(each, each) for each in op.operands]
                if op.name not in ("jump", "branch"):
                    values[op] = self.evaluate(op, operands, here)
                    continue
                for target, own in self.targets(op, operands, here):
                    if target in done:
                        raise Unsuitable("it has a loop")
                    passed = operands if op.name == "jump" else ()
                    arrivals.setdefault(target, []).append((own, passed))
            if len(self.block.ops) > MOST_OPS:
                raise Unsuitable("it is too long")

    def targets(self, op: Op, operands: list[Any], mask: Op) -> list[tuple[ir.Block, Op]]:
        if op.name == "jump":
            return [(op.detail, mask)]
        then, otherwise, is_rare = op.detail
        flag = operands[0]
        if is_rare:
            self.give_up_if(flag, mask)
            return [(otherwise, mask)]
        pairs = [(then, self.both(mask, flag)), (otherwise, self.both(mask, self.negate(flag)))]
        return [pair for pair in pairs if pair[1] is not FALSE]

    def choose(self, flag: Op, then: Any, otherwise: Any) -> Any:
        if flag is TRUE or then == otherwise or getattr(otherwise, "name", "") == "undefined":
            return then
        if flag is FALSE or getattr(then, "name", "") == "undefined":
            return otherwise
        if isinstance(then, Total) and isinstance(otherwise, Total) and then[0] == otherwise[0]:
            zero = -0.0 if self.starts[then.place].type is REAL else 0
            return Total(then.place, self.select(flag, then[1] or zero, otherwise[1] or zero))
        return self.select(flag, self.plain(then), self.plain(otherwise))

    def plain(self, value: Any) -> Op:
        if isinstance(value, Total):
            raise Unsuitable(
                "it reads or sets a shared field that it changes, besides adding to it"
            )
        if not isinstance(value, Place):
            return value  # type: ignore[no-any-return]
        memory = value.memory
        if memory.origin is None or memory.column.stride:
            raise Unsuitable("it works with the address of an element or a local")
        memory.is_indexed = True
        self.is_valid.add(address := self.offset(memory.origin, value.offset))
        return address

    def evaluate(self, op: Op, operands: list[Any], mask: Op) -> Any:
        first = operands[0] if operands else None
        match op.name:
            case "constant":
                return {True: TRUE, False: FALSE}[op.detail] if op.type is ir.FLAG else op
            case "offset" if isinstance(first, Place):
                return Place(first.memory, first.offset + op.detail)
            case "load" if isinstance(first, Place):
                return self.read(first, op.detail)
            case "store" if isinstance(operands[1], Place):
                return self.write(operands[1], op.detail, first, mask)
            case "copy" | "clear" if isinstance(first, Place):
                return self.fill(op, operands, mask)
            case "lies_in" | "compare" if any(isinstance(each, Place) for each in operands):
                return self.relate(op, *operands)
            case "select":
                return self.choose(*operands)
            case "add" | "sub" | "fadd" | "fsub" | "narrow" if Total in map(type, operands):
                return self.add_to_total(op, operands, mask)
            case "call":
                if op.detail in self.calls:
                    raise Unsuitable("it is recursive")
                self.calls.append(op.detail)
                self.run(op.detail, operands, mask)
                self.calls.pop()
                return NULL
            case "check":
                return self.give_up_if(operands[0], mask)
            case "propagate" | "return":
                return self.give_up_if(self.compare_to_null(first), mask)
            case "unreachable":
                return self.give_up_if(TRUE, mask)
            case "routine" if not operands and op.detail.memory == "none":
                pass
            case "native" | "routine" | "words":
                raise Unsuitable("it calls a function of C or Python")
            case "store" | "copy" | "clear":
                raise Unsuitable("it writes to an array or through a pointer")
        return self.repeat(op, [self.plain(each) for each in operands], mask)

    def compare_to_null(self, pointer: Any) -> Op:
        return FALSE if pointer is NULL else self.compare("ne", self.plain(pointer), NULL)

    def repeat(self, op: Op, operands: list[Op], mask: Op) -> Op:
        if op.type is ir.FLAG and op.name in ("and", "or", "not"):
            return {"and": self.both, "or": self.either, "not": self.negate}[op.name](*operands)  # type: ignore[operator, no-any-return]
        name, is_valid = op.name, all(each in self.is_valid for each in operands)
        if name in ("load", "load_pair") and not is_valid:
            if name == "load_pair":
                raise Unsuitable("it reads an array through a pointer")
            name, operands = "gather", [*operands, mask]
        may_fail = op.exit or name in ("add", "sub", "mul", "shl")
        exit = Exit(0, None, None if mask is TRUE else mask) if may_fail else None
        made = self.emit(name, op.type, *operands, detail=op.detail, exit=exit, bounds=op.bounds)
        if is_valid and name in ("link", "offset", "load_slot", "routine"):
            self.is_valid.add(made)
        return made

    # Memory.

    def read(self, place: Place, code: str) -> Any:
        memory, offset = place
        self.check_alone(place, code)
        if offset not in memory.values:
            memory.values[offset] = code, self.first_value(place, code)
        return memory.values[offset][1]

    def first_value(self, place: Place, code: str) -> Any:
        (memory, offset), type = place, ir.type_of(code)
        if memory.origin is None:
            return ir.undefined(type)
        if memory.column.stride:
            bounds = ir.bounds_of(code) if type is INT else None
            detail = memory.column, offset, code
            return self.emit("column", type, memory.origin, detail=detail, bounds=bounds)
        self.starts[place] = self.load(code, memory.origin, offset)
        return Total(place) if place in self.totals else self.starts[place]

    def check_alone(self, place: Place, code: str) -> None:
        memory, offset = place
        for other in range(offset - 7, offset + ir.SIZES[code]):
            own = memory.values.get(other)
            if own and other + ir.SIZES[own[0]] > offset and (other, own[0]) != (offset, code):
                raise Unsuitable("it sees the same bytes as two types")

    def write(self, place: Place, code: str, value: Any, mask: Op) -> None:
        self.check_alone(place, code)
        if mask is not TRUE:
            value = self.choose(mask, value, self.read(place, code))
        place.memory.values[place.offset] = code, value
        place.memory.written.add(place.offset)

    def fill(self, op: Op, operands: list[Any], mask: Op) -> None:
        target, values = operands[0], []
        if op.detail.size > LARGEST_COPY:
            raise Unsuitable("it copies a large struct")
        for offset, code in _scalars_in(op.detail.kind):
            if op.name == "clear":
                value: Any = NULL if code == "P" else ir.constant(0.0 if code in "fd" else 0)
            else:
                source = self.evaluate(Op("offset", POINTER, (), offset), operands[1:], mask)
                load = Op("load", ir.type_of(code), (), code)
                load.bounds = ir.bounds_of(code) if load.type is INT else None
                value = self.evaluate(load, [source], mask)
            values.append((Place(target.memory, target.offset + offset), code, value))
        for each in values:
            self.write(*each, mask)

    def relate(self, op: Op, one: Any, other: Any) -> Op:
        """Arguments that are written overlap no other, which settles most questions of address."""
        is_same = False
        if isinstance(one, Place) and isinstance(other, Place) and one.memory is other.memory:
            is_same = 0 <= one.offset - other.offset < (op.detail if op.name == "lies_in" else 1)
        elif op.name == "compare" and op.detail == "eq" and NULL not in (one, other):
            raise Unsuitable("it asks whether two objects are one")
        return TRUE if is_same != (op.detail == "ne") else FALSE

    # Totals.

    def add_to_total(self, op: Op, operands: list[Any], mask: Op) -> Total:
        if op.name in ("add", "fadd") and not isinstance(operands[0], Total):
            operands = operands[::-1]
        total, exit = operands[0], Exit(0, None, None if mask is TRUE else mask)
        if not isinstance(total, Total):
            self.plain(operands[1])
        if op.name == "narrow":
            self.check_room(total, op.detail, mask)
            return total  # type: ignore[no-any-return]
        term = self.plain(operands[1])
        if op.type is INT:
            return Total(total.place, self.emit(op.name, INT, total.change or 0, term, exit=exit))
        if total.change is not None:
            raise Unsuitable("it adds to a shared float more than once")
        return Total(total.place, term if op.name == "fadd" else self.emit("fneg", REAL, term))

    def check_room(self, total: Total, bounds: ir.Bounds, mask: Op) -> None:
        exit, change = Exit(0, None), total.change or ir.constant(0)
        start = self.emit("shr", INT, self.starts[total.place], RUN_BITS)
        above = self.emit("sub", INT, (bounds[1] >> RUN_BITS) - 1, start, exit=exit)
        below = self.emit("sub", INT, (bounds[0] >> RUN_BITS) + 1, start, exit=exit)
        own = ir.bounds_of(total.place.memory.values[total.place.offset][0])
        if bounds != own:
            raise Unsuitable("it passes a shared total as another type")
        self.give_up_if(self.compare("gt", change, self.emit("max", INT, above, 0)), mask)
        self.give_up_if(self.compare("lt", change, self.emit("min", INT, below, 0)), mask)

    def finish(self) -> None:
        for memory in filter(None, self.arguments):
            assert memory.origin is not None
            if memory.written and memory.is_indexed:
                raise Unsuitable("it indexes into a struct that it writes")
            for offset in sorted(memory.written):
                code, value = memory.values[offset]
                detail = memory.column, offset, code
                if memory.column.stride:
                    self.emit(
                        "set_column", NOTHING, self.plain(value), memory.origin, detail=detail
                    )
                elif not (isinstance(value, Total) and value.place == Place(memory, offset)):
                    self.plain(Total(Place(memory)))
                elif value.change is not None:
                    self.emit("total", NOTHING, value.change, memory.origin, detail=detail)
        self.emit("return", NOTHING)
        _check_in_the_fields_width(self.block.ops)


def _scalars_in(kind: Any, start: int = 0) -> Iterator[tuple[int, str]]:
    if not kind.is_aggregate:
        yield from zip(range(start, start + kind.size, 8), kind.raw_codes, strict=True)
    elif hasattr(kind, "element"):
        for offset in range(start, start + kind.size, kind.element.size):
            yield from _scalars_in(kind.element, offset)
    else:
        for _, part, offset in getattr(kind, "target", kind).children():
            yield from _scalars_in(part, start + offset)
        yield from ((start + at, "P") for at, own in kind.pointers if (at, own) not in kind.held)


def _check_in_the_fields_width(ops: list[Op]) -> None:
    """A sum that is only ever narrowed can be checked as it is made, in lanes of half the width."""
    users: dict[Op, list[Op]] = {}
    for op in ops:
        for operand in op.operands:
            users.setdefault(operand, []).append(op)
    for op in ops:
        if op.name in ("add", "sub") and op.exit and len(own := users.get(op, [])) == 1:
            is_narrowed = own[0].name == "narrow" and own[0].exit == op.exit
            if is_narrowed and own[0].detail[1] - own[0].detail[0] == (1 << 32) - 1:
                op.bounds = own[0].detail
