"""What a vector function is built from: operations on lanes, and memory as values.

An operation is *uniform* if it is the same for every element. Those all run first, once, and the
function gives up at the first of their checks that fails. A uniform load that perhaps no element
would make has one more check, that its address can be read.

A place that every element adds to is a *total*. Each may move it by its share of the room that is
left, so that no order of adding can overflow.
"""

import dataclasses
import itertools
from collections.abc import Hashable
from typing import Any, NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.ir import (
    ALL_ONES,
    FALSE,
    INT,
    NOTHING,
    NULL,
    POINTER,
    REAL,
    TRUE,
    Exit,
    Function,
    Op,
)
from pyvtable.core import lib

RUN_BITS = 16  # a vector function does at most 2 ** RUN_BITS elements
_VARYING = ("column", "counter", "gather", "set_column", "total")


class Unsuitable(Exception):
    """Why the elements must go one by one."""


@dataclasses.dataclass(eq=False)
class Memory:
    """A *column* of elements, an object that they share, or with no `origin` a local."""

    origin: Op | None = None
    stride: int = 0
    values: dict[int, tuple[str, Any]] = dataclasses.field(default_factory=dict)  # with their codes
    written: dict[int, Op] = dataclasses.field(default_factory=dict)  # with the lanes that do
    totals: frozenset[int] = frozenset()
    is_readable: bool = False  # as every element reads it


class Place(NamedTuple):
    memory: Memory
    offset: int = 0


class Total(NamedTuple):
    place: Place
    change: Op | None = None
    is_taken: bool = False  # away, and not added, which spares the lanes a wider type
    reach: Any = 0  # the most that the change can be, either way


class Index(NamedTuple):
    """An integer that is one more for each element."""

    first: Op
    bounds: ir.Bounds
    end: Op | None = None  # of the array that it has been checked against


def varying_in(vector: Function) -> list[Op]:
    found: dict[Op, None] = {}
    for op in vector.blocks[0].ops:
        if op.name in _VARYING or any(each in found for each in op.operands):
            found[op] = None
    return list(found)


def size_of(code: str) -> int:
    return ir.SIZES.get(code, 16)  # or else an address and a length


class Lanes(ir.Builder):
    def __init__(self, name: str, totals: dict[int, frozenset[int]]) -> None:
        """`totals` has the offsets written in each shared object, in order of first use."""
        super().__init__(Function(name, "vector"))
        self.count = self.parameter(INT, (0, 1 << RUN_BITS))
        self.memories: dict[Hashable, Memory] = {}
        self.tables: list[tuple[Op, Op]] = []  # the address and bytes of what is read by index
        self.varying: set[Op] = set()
        self._totals, self._starts = totals, dict[Place, Op]()
        self.steps = 0
        self._uniform: dict[Hashable, Op] = {}

    def emit(self, name: str, type: ir.Type, *operands: ir.Operand, **details: Any) -> Op:
        if name in _VARYING or not self.varying.isdisjoint(operands):
            self.varying.add(op := super().emit(name, type, *operands, **details))
            return op
        named = (
            repr(each.detail)
            if isinstance(each, Op) and each.name == "constant"
            else each
            if isinstance(each, Op)
            else repr(each)
            for each in operands
        )
        key = name, type, details.get("detail"), *named
        if key not in self._uniform:
            details["exit"] = details.get("exit") and Exit(0, None)
            self._uniform[key] = super().emit(name, type, *operands, **details)
        return self._uniform[key]

    def checked(self, name: str, *operands: ir.Operand, mask: Op = TRUE) -> Op:
        return self.emit(name, INT, *operands, exit=Exit(0, None, None if mask is TRUE else mask))

    def give_up_if(self, flag: Op, mask: Op = TRUE) -> None:
        if flag is TRUE or flag in self.varying:
            flag = self.both(mask, flag)
        if flag is not FALSE:
            self.emit("check", NOTHING, flag, exit=Exit(0, None))

    def keep_within(self, index: Index, end: Op | None) -> None:
        """Goes no further than keeps it from 0 to before `end`."""
        self.give_up_if(self.compare("lt", index.first, 0))
        if end is not None:
            room = self.emit("max", INT, self.checked("sub", end, index.first), 0)
            self.count = self.emit("min", INT, self.count, room)

    def plain(self, value: Any) -> Op:
        if isinstance(value, Total):
            raise Unsuitable("it reads or sets what it also adds to")
        if isinstance(value, Place):
            raise Unsuitable("it works with the address of an element or a local")
        if isinstance(value, Index):
            return self.emit("counter", INT, value.first, bounds=value.bounds)
        return value  # type: ignore[no-any-return]

    def choose(self, flag: Op, then: Any, otherwise: Any) -> Any:
        if flag is TRUE or then == otherwise or getattr(otherwise, "name", "") == "undefined":
            return then
        if flag is FALSE or getattr(then, "name", "") == "undefined":
            return otherwise
        if (
            isinstance(then, Total)
            and isinstance(otherwise, Total)
            and then.place == otherwise.place
        ):
            zero = -0.0 if self._starts[then.place].type is REAL else 0
            is_taken = all(each.is_taken or not each.change for each in (then, otherwise))
            one, other = (
                (x.change if is_taken else self.added(x)) or zero for x in (then, otherwise)
            )
            return Total(
                then.place,
                self.select(flag, one, other),
                is_taken,
                max(then.reach, otherwise.reach),
            )
        return self.select(flag, self.plain(then), self.plain(otherwise))

    # Memory.

    def column(self, base: Op, index: Index, stride: int) -> Place:
        self.keep_within(index, index.end)
        origin = self.emit("element", POINTER, base, index.first, detail=stride)
        return self.column_at(origin, stride)

    def column_at(self, origin: Op, stride: int) -> Place:
        return Place(self.memories.setdefault((origin, stride), Memory(origin, stride)))

    def place_of(self, pointer: Any) -> Place | None:
        """None for one that differs between the lanes, and is no column."""
        if isinstance(pointer, Place) or pointer in self.varying:
            return pointer if isinstance(pointer, Place) else None
        offset = 0
        while pointer.name == "offset":
            pointer, offset = pointer.operands[0], offset + pointer.detail
        if pointer not in self.memories:
            self.give_up_if(self.compare("eq", pointer, NULL))
            totals = self._totals.get(len(self.memories), frozenset())
            self.memories[pointer] = Memory(pointer, totals=totals)
        return Place(self.memories[pointer], offset)

    def read(self, place: Place, code: str, mask: Op = TRUE) -> Any:
        memory, offset = place
        self._check_alone(place, code)
        memory.is_readable |= mask is TRUE
        if offset not in memory.values:
            if memory.origin and not (memory.stride or memory.is_readable):
                operands = self.offset(memory.origin, offset), size_of(code), self.count
                is_safe = self.routine("pv_may_read_ahead", ir.FLAG, *operands, memory="own")
                self.give_up_if(self.negate(is_safe))
            memory.values[offset] = code, self._first_value(place, code)
        return memory.values[offset][1]

    def _first_value(self, place: Place, code: str) -> Any:
        memory, offset = place
        if code not in ir.SIZES:
            if memory.stride or memory.origin is None:
                raise Unsuitable("it reads an array through an element or a local")
            return self.emit("load_pair", NOTHING, self.offset(memory.origin, offset))
        type = ir.type_of(code)
        if memory.origin is None:
            return ir.undefined(type)
        if memory.stride:
            bounds = ir.bounds_of(code) if type is INT else None
            return self.emit(
                "column", type, memory.origin, detail=(memory.stride, offset, code), bounds=bounds
            )
        self._starts[place] = self.load(code, memory.origin, offset)
        return Total(place) if offset in memory.totals else self._starts[place]

    def _check_alone(self, place: Place, code: str) -> None:
        memory, offset = place
        for other in range(offset - 15, offset + size_of(code)):
            own = memory.values.get(other)
            if own and other + size_of(own[0]) > offset and (other, own[0]) != (offset, code):
                raise Unsuitable("it sees the same bytes as two types")

    def write(self, place: Place, code: str, value: Any, mask: Op) -> None:
        memory, offset = place
        self._check_alone(place, code)
        if mask is not TRUE:
            value = self.choose(mask, value, self.read(place, code, mask))
        memory.values[offset] = code, value
        memory.written[offset] = self.either(memory.written.get(offset, FALSE), mask)

    # Totals.

    def added(self, total: Total) -> Op | None:
        return (
            self.checked("sub", 0, total.change)
            if total.change and total.is_taken
            else total.change
        )

    def _bounds_of(self, total: Total) -> ir.Bounds:
        return ir.bounds_of(total.place.memory.values[total.place.offset][0])

    def add_to_total(self, op: Op, operands: list[Any], mask: Op) -> Total:
        last = op.operands[-1]
        if op.name in ("add", "fadd") and not isinstance(operands[0], Total):
            operands, last = operands[::-1], op.operands[0]
        total = operands[0] if isinstance(operands[0], Total) else self.plain(operands[1])
        assert isinstance(total, Total)
        if op.name == "narrow":
            if op.detail != self._bounds_of(total):
                raise Unsuitable("it passes a shared total as another type")
            self.check_room(total, op.detail, mask)
            return total
        term = self.plain(operands[1])
        if op.type is INT:
            is_taken, reach = op.name == "sub", total.reach + max(-last.low, last.high)
            if total.change is not None:
                name = "add" if is_taken == total.is_taken else "sub"
                term, is_taken = self.checked(name, total.change, term, mask=mask), total.is_taken
            total = Total(total.place, term, is_taken, reach)
            if op.is_checked:
                low, high = self._bounds_of(total)
                self.check_room(total, (max(low, op.detail[0]), min(high, op.detail[1])), mask)
            return total
        if total.change is not None:
            raise Unsuitable("it adds to a shared float more than once")
        return Total(total.place, term if op.name == "fadd" else self.emit("fneg", REAL, term))

    def check_room(self, total: Total, bounds: ir.Bounds, mask: Op = TRUE) -> None:
        start = self.emit("shr", INT, self._starts[total.place], RUN_BITS)
        above = self.emit("max", INT, self.checked("sub", (bounds[1] >> RUN_BITS) - 1, start), 0)
        below = self.emit("min", INT, self.checked("sub", (bounds[0] >> RUN_BITS) + 1, start), 0)
        if total.reach * 2**RUN_BITS < (bounds[1] - bounds[0]) / 8 and bounds[0] < 0:
            self.give_up_if(self.compare("lt", above, total.reach))
            self.give_up_if(self.compare("gt", below, -total.reach))
            return
        if total.is_taken:
            above, below = self.checked("sub", 0, below), self.checked("sub", 0, above)
        change = total.change or ir.constant(0)
        self.give_up_if(
            self.either(self.compare("gt", change, above), self.compare("lt", change, below)), mask
        )

    def declare_step(self, note: ir.Note, values: list[Any], mask: Op) -> None:
        """A note that is the same for each element is written once."""
        given = [*map(self.plain, values), self.emit("from_flag", INT, mask)]
        if not note.sign or not self.varying.isdisjoint(given) or self.steps == lib.PV_MOST_STEPS:
            raise Unsuitable("its elements do not all add the same integers")
        address, value, is_made = given
        operands = self.steps, note.number, address, value, note.sign, note.size, is_made
        self.routine("pv_declare_step", NOTHING, *operands, memory="own")
        self.steps += 1

    # The end.

    def finish(self) -> None:
        for memory in self.memories.values():
            assert memory.origin is not None
            for offset, lanes in sorted(memory.written.items()):
                code, value = memory.values[offset]
                detail = memory.stride, offset, code
                if memory.stride:
                    self.emit(
                        "set_column",
                        NOTHING,
                        self.plain(value),
                        lanes,
                        memory.origin,
                        detail=detail,
                    )
                elif not (isinstance(value, Total) and value.place == Place(memory, offset)):
                    self.plain(Total(Place(memory)))
                elif value.change is not None:
                    self.emit(
                        "total", NOTHING, self.added(value) or 0, memory.origin, detail=detail
                    )
        self._check_apart()
        self.emit("return", NOTHING, self.count)

    def _check_apart(self) -> None:
        """What is written must overlap nothing else that is used."""
        regions = [(start, size, False) for start, size in self.tables]
        for memory in self.memories.values():
            assert memory.origin is not None
            if memory.stride and memory.values:
                regions.append(
                    (
                        memory.origin,
                        self.checked("mul", self.count, memory.stride),
                        bool(memory.written),
                    )
                )
            elif memory.values:
                low, high = (
                    min(memory.values),
                    max(at + size_of(own[0]) for at, own in memory.values.items()),
                )
                regions.append(
                    (self.offset(memory.origin, low), ir.constant(high - low), bool(memory.written))
                )
        for one, other in itertools.combinations(regions, 2):
            if one[2] or other[2]:
                self.give_up_if(self._overlap(*one[:2], *other[:2]))

    def _overlap(self, one: Op, size: Op, other: Op, other_size: Op) -> Op:
        """Whether two ranges of bytes overlap, in one unsigned comparison."""
        start, others = (
            self.emit("to_address", INT, x, bounds=(0, ALL_ONES)) for x in (one, other)
        )
        reach = self.emit("sub", INT, other_size, 1)
        distance = self.emit("add", INT, self.emit("sub", INT, others, start), reach)
        wrapped = (
            self.emit("wrap", INT, each, detail=(0, ALL_ONES))
            for each in (distance, self.emit("add", INT, size, reach))
        )
        return self.compare("lt", *wrapped)
