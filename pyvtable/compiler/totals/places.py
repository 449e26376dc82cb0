"""Where each pointer may lead, as far as the shared arguments go.

A function is followed once for each set of places that its arguments may have. What a total's
pointers reach is a tree, or the job is refused, so different paths are different memory.
"""

import dataclasses
import math
from collections.abc import Hashable, Iterator, Sequence
from typing import NamedTuple

from pyvtable.compiler.ir import POINTER, Function, Op
from pyvtable.compiler.passes.prune import sources_of

DEEPEST = 6  # pointers from an argument, beyond which all objects count as one
STORES = ("store", "store_pair", "store_in")
MOST_PLACES, MOST_VISITS = 64, 2000


class Serial(Exception):
    """Why the job must run on one thread."""


class Place(NamedTuple):
    """Offsets from `low` to `high` by `step`, in what the pointer at `holder` leads to."""

    origin: Hashable  # a shared parameter's name, a `local`, or None for all other memory
    holder: "Place | None" = None
    low: int = 0
    high: int = 0
    step: int = 0
    depth: int = 0

    @property
    def is_shared(self) -> bool:
        return isinstance(self.origin, str)

    def moved(self, low: int, high: int, step: int) -> "Place":
        if self.origin is None:
            return self
        step = math.gcd(self.step, step * (low != high))
        return self._replace(low=self.low + low, high=self.high + high, step=step)

    def followed(self) -> "Place":
        if self.depth + 1 >= DEEPEST:
            return Place(self.origin, depth=DEEPEST)
        return Place(self.origin, self, depth=self.depth + 1)

    def meets(self, size: float, other: "Place", other_size: float) -> bool:
        if (self.origin, self.depth) != (other.origin, other.depth):
            return False
        if self.holder and other.holder and not self.holder.meets(8, other.holder, 8):
            return False
        if self.high + size <= other.low or other.high + other_size <= self.low:
            return False
        step = math.gcd(self.step, other.step)
        gap = (other.low - self.low) % step if step else 0
        return gap < size or step - gap < other_size

    def holds(self, size: float, other: "Place", other_size: float) -> bool:
        """Whether it meets the other, or a pointer that leads there."""
        if other.depth == DEEPEST and self.origin == other.origin:
            return True
        return self.meets(size, other, other_size) or bool(
            other.holder and self.holds(size, other.holder, 8)
        )


Places = frozenset[Place]
NOWHERE, ELSEWHERE = Places(), Places([Place(None)])


@dataclasses.dataclass(eq=False)
class Visit:
    """A function, for one set of arguments."""

    function: Function
    places: dict[Op, Places]
    callees: "dict[Op, Visit]" = dataclasses.field(
        default_factory=dict
    )  # those given a shared place

    def of(self, op: Op) -> Places:
        return Places([Place(op)]) if op.name == "local" else self.places.get(op, NOWHERE)

    def shared_at(self, op: Op) -> list[Place]:
        return [each for each in self.of(op) if each.is_shared]

    def reached(self) -> "list[Visit]":
        found = [self]
        for visit in found:
            found += [each for each in dict.fromkeys(visit.callees.values()) if each not in found]
        return found


class Tracer:
    def __init__(self, function: Function, shared: dict[Op, str]) -> None:
        self._visits: dict[Hashable, Visit] = {}
        self._held: dict[Hashable, dict[int | None, Places]] = {}  # by each local, at each offset
        given = [
            Places([Place(shared[op])]) if op in shared else ELSEWHERE for op in function.parameters
        ]
        self.first, self._has_grown = self._visit(function, given), True
        while self._has_grown:
            self._has_grown = False
            for visit in self.first.reached():
                self._sweep(visit)

    def shared_behind(self, places: Places) -> Iterator[Place]:
        """Among these, and among what the locals of them point to."""
        pending = list(places)
        for place in pending:
            if place.is_shared:
                yield place
            for held in self._held.get(place.origin, {}).values():
                pending += held.difference(pending)

    def _visit(self, function: Function, given: Sequence[Places]) -> Visit:
        key = function, *given
        if key not in self._visits:
            if len(self._visits) > MOST_VISITS:
                raise Serial("it passes parts of its shared arguments in too many ways")
            self._visits[key] = Visit(function, dict(zip(function.parameters, given, strict=True)))
            self._has_grown = True
        return self._visits[key]

    def _widen(self, table: dict[Hashable, Places], key: Hashable, places: Places) -> None:
        known = table.get(key, NOWHERE)
        if not places <= known:
            table[key], self._has_grown = known | places, True
            if len(table[key]) > MOST_PLACES:
                raise Serial("it moves through its shared arguments in too many ways")

    def _sweep(self, visit: Visit) -> None:
        sources = sources_of(visit.function)
        for op in visit.function.ops():
            if op.name == "call":
                self._call(visit, op)
            elif op.name in (*STORES, "copy", "native", "routine"):
                self._write(visit, op)
            if op.type is POINTER and (op in sources or op.name != "parameter"):
                found = NOWHERE.union(*map(visit.of, sources.get(op, ())))
                self._widen(visit.places, op, found if op in sources else self._result(visit, op))  # type: ignore[arg-type]

    def _result(self, visit: Visit, op: Op) -> Places:
        match op.name:
            case "constant":
                return NOWHERE
            case "select" | "same":
                return NOWHERE.union(*map(visit.of, op.operands))
            case "offset":
                return Places(x.moved(op.detail, op.detail, 0) for x in visit.of(op.operands[0]))
            case "element":
                base, index = op.operands
                ends = sorted(
                    max(-(2**63), min(x, 2**63)) * op.detail for x in (index.low, index.high)
                )
                return Places(each.moved(ends[0], ends[1], op.detail) for each in visit.of(base))
            case "strided":
                far = 2**63 * op.detail
                return Places(x.moved(-far, far, op.detail) for x in visit.of(op.operands[0]))
            case "load" | "load_in" | "part":
                load = op.operands[0] if op.name == "part" else op
                return NOWHERE.union(*map(self._loaded, visit.of(load.operands[0])))
            case "routine" if op.detail.name == "pv_container_in":
                return NOWHERE.union(*map(self._loaded, visit.of(op.operands[1])))
            case "routine" if op.detail.name.startswith("pv_dict_"):  # an entry of its table
                tables = (place for each in op.operands for place in visit.shared_at(each))
                return ELSEWHERE.union(each.moved(0, 2**63, 1) for each in tables)
        return ELSEWHERE

    def _loaded(self, place: Place) -> Places:
        if place.is_shared:
            return Places([place.followed()])
        if place.origin is None:
            return ELSEWHERE
        held = self._held.get(place.origin, {})
        return NOWHERE.union(
            *(own for at, own in held.items() if at is None or place.low <= at <= place.high)
        )

    def _put(self, targets: Places, places: Places, is_anywhere: bool) -> None:
        for target in targets:
            if isinstance(target.origin, Op):
                at = None if is_anywhere or target.step else target.low
                self._widen(self._held.setdefault(target.origin, {}), at, places)  # type: ignore[arg-type]

    def _write(self, visit: Visit, op: Op) -> None:
        if op.name in STORES:
            self._put(visit.of(op.operands[-1]), visit.of(op.operands[0]), False)
        elif op.name != "copy":
            self._lend(visit, op)
        elif op.detail.kind.pointers:
            for source in visit.of(op.operands[1]):
                whole = source.moved(0, op.detail.size - 1, 1)
                self._put(visit.of(op.operands[0]), self._loaded(whole), True)

    def _lend(self, visit: Visit, op: Op) -> None:
        """What we do not follow may fill the locals that it is given."""
        for operand in op.operands:
            self._put(visit.of(operand), ELSEWHERE, True)

    def _call(self, visit: Visit, op: Op) -> None:
        given = [visit.of(each) for each in op.operands]
        if op.detail.appends or not any(self.shared_behind(NOWHERE.union(*given))):
            self._lend(visit, op)
        elif visit.callees.get(op) is not (callee := self._visit(op.detail, given)):
            visit.callees[op], self._has_grown = callee, True
