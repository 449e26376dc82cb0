"""Sorts all that a kernel does with its shared arguments into additions, reads and the rest."""

import math
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.ir import NULL, Block, Function, Op
from pyvtable.compiler.location import Location
from pyvtable.compiler.lowering.unit import Unit
from pyvtable.compiler.passes.prune import sources_of
from pyvtable.compiler.totals.additions import Addition, Additions, code_of
from pyvtable.compiler.totals.places import STORES, Place, Serial, Tracer, Visit
from pyvtable.core import object_at
from pyvtable.errors import CompileError
from pyvtable.functions.function import Function as Callee
from pyvtable.functions.function import functions_at

_ONLY = "which may only be added to, with +=, -=, |=, append, `a = min(a, b)` or `a = max(a, b)`"
_REMEDY = "or leave out parallel=True."
_OF_ADDING: list[type] = [OverflowError]
_OF_APPENDING: list[type] = [MemoryError, BufferError, TypeError, RuntimeError]
_TRACED = {"offset", "element", "strided", "select", "same", "jump", "call", *STORES}
_TRACED |= {"compare", "lies_in", "prefetch"}
_LOOKS_AT_NO_FIELD = {
    "pv_type_at",
    "pv_replacing",
    "pv_check_link",
    "pv_is_traced",
    "pv_container_in",
}


class Touch(NamedTuple):
    place: Place
    size: float
    location: Location
    is_deep: bool = False  # it follows the pointers there

    def meets(self, other: "Touch") -> bool:
        test = self.place.holds if self.is_deep else self.place.meets
        return test(self.size, other.place, other.size)


class Findings(NamedTuple):
    reads: list[Touch]
    changes: list[Touch]
    given_to: list[Callee]  # code that we cannot see into, which may write it
    obstacles: list[str]  # to running on several threads
    unmarked: list[str]  # the shared arguments that it writes, and that are no totals
    calls_unknown: bool
    follows_items: bool = False  # the pointers in a total's lists
    holds_pointers: bool = False  # in its notes, to objects that nothing else may keep

    def refuse_reads(self, all_parts: Sequence["Findings"]) -> None:
        """One class's function may read what another's changes."""
        changes = {each: None for own in all_parts for each in own.changes}
        for read in self.reads:
            for change in filter(read.meets, changes):
                error = read.location.error(
                    f"this reads a total in accumulate({read.place.origin}), {_ONLY}. Read it "
                    f"after the job, {_REMEDY}"
                )
                error.add_note(f"  it is changed at {change.location}")
                raise error


def _misuse(op: Op, place: Place, verb: str) -> CompileError:
    location: Location = op.location
    return location.error(
        f"this {verb} accumulate({place.origin}), {_ONLY}. Use one of those on each number, "
        f"{_REMEDY}"
    )


class Survey:
    def __init__(
        self, unit: Unit, function: Function, shared: dict[Op, str], totals: frozenset[str]
    ) -> None:
        self._totals = totals
        self.unit = unit
        self.findings: Findings = Findings([], [], [], [], [], unit.effects.calls_unknown)
        self.additions: dict[Visit, list[Addition]] = {}
        self.appends: dict[Visit, list[Op]] = {}
        self.takings: dict[Visit, list[Op]] = {}  # of lists whose items it adds to
        self.turns: dict[Visit, list[Op]] = {}  # that it must take, before calls through slots
        self.dropped: dict[Visit, list[Op]] = {}
        try:
            self.tracer = Tracer(function, shared)
        except Serial as reason:
            self.findings.obstacles.append(str(reason))
            return
        self.visits = self.tracer.first.reached()
        if any(
            self._uses_a_dict(visit, op) for visit in self.visits for op in visit.function.ops()
        ):
            self.findings.obstacles.append("a total holds a Dict that it uses")
            return
        finders = {each: Additions(each) for each in {visit.function for visit in self.visits}}
        for visit in self.visits:
            self._sort(visit, finders[visit.function])
        for visit in self.visits:
            self._check_order(visit, finders[visit.function])
            self._check_handlers(visit)

    def _totals_at(self, visit: Visit, address: Op) -> list[Place]:
        return [each for each in visit.of(address) if each.origin in self._totals]

    def _uses_a_dict(self, visit: Visit, op: Op) -> bool:
        is_dicts = op.name == "routine" and op.detail.name.startswith("pv_dict_")
        return is_dicts and any(self._totals_at(visit, each) for each in op.operands)

    def _touches(self, visit: Visit, op: Op, address: Op, size: float) -> list[Touch]:
        return [Touch(place, size, op.location) for place in visit.shared_at(address)]

    def _changes(self, visit: Visit, store: Op) -> list[Touch]:
        return self._touches(visit, store, store.operands[1], ir.SIZES[code_of(store)])

    def _sort(self, visit: Visit, finder: Additions) -> None:
        self.takings[visit] = []
        self.turns[visit], self.dropped[visit], self.appends[visit] = [], [], []
        additions = self.additions[visit] = [
            addition
            for op in visit.function.ops()
            if op.name in STORES and (addition := self._store(visit, finder, op))
        ]
        loads = {op: each.load for each in additions for op in each.all_ops()}
        for op in visit.function.ops():
            for load in {loads[each] for each in op.operands if each in loads} - {loads.get(op)}:
                self._read(visit, op, load.operands[0], 1)
            if op not in loads:
                self._use(visit, op)

    def _written(self, visit: Visit, address: Op) -> list[Place]:
        places = visit.shared_at(address)
        unmarked = [str(each.origin) for each in places if each.origin not in self._totals]
        self.findings.unmarked.extend(unmarked)
        return [] if unmarked else places

    def _surely_written(self, visit: Visit, op: Op, address: Op) -> list[Place]:
        totals = self._written(visit, address)
        if totals and len(totals) < len(visit.of(address)):
            self.findings.obstacles.append(
                f"line {op.location.line} of {op.location.function.__name__} writes either what "
                "it accumulates or something else"
            )
            return []
        return totals

    def _append(self, visit: Visit, call: Op) -> None:
        target, *values = call.operands
        if not (totals := self._surely_written(visit, call, target)):
            if any(map(visit.shared_at, values)):
                self.findings.obstacles.append("it stores a pointer to a shared argument")
            return
        results = {each for each in values if each.name == "local"}
        for op in visit.function.ops():
            if op is not call and not results.isdisjoint(op.operands):
                raise _misuse(call, totals[0], "uses what it has appended to")
        self.appends[visit].append(call)
        self.findings.changes.extend(self._touches(visit, call, target, math.inf))

    def _store(self, visit: Visit, finder: Additions, op: Op) -> Addition | None:
        value, address = op.operands[0], op.operands[-1]
        is_local = all(isinstance(each.origin, Op) for each in visit.of(address))
        if visit.shared_at(value) and not is_local:
            self.findings.obstacles.append("it stores a pointer to a shared argument")
        if not (totals := self._surely_written(visit, op, address)):
            return None
        if op.name == "store_pair" or not (addition := finder.ending_at(op)):
            raise _misuse(op, totals[0], "sets a part of")
        self.findings.changes.extend(self._changes(visit, op))
        return addition

    def _read(self, visit: Visit, op: Op, address: Op, size: float) -> None:
        self.findings.reads.extend(self._touches(visit, op, address, size))

    def _read_all(self, visit: Visit, op: Op, addresses: Iterable[Op], size: float) -> None:
        for address in addresses:
            for place in self.tracer.shared_behind(visit.of(address)):
                self.findings.reads.append(Touch(place, size, op.location, is_deep=True))

    def _use(self, visit: Visit, op: Op) -> None:
        match op.name:
            case "load" | "load_in" | "load_pair":
                self._read(visit, op, op.operands[0], ir.SIZES.get(code_of(op), 16))
                if op.detail == ("P", "item") and self._totals_at(visit, op.operands[0]):
                    self.findings = self.findings._replace(follows_items=True)
            case "routine" if op.detail.name == "pv_take_container":
                if self._surely_written(visit, op, op.operands[1]):  # the job has it to itself
                    self.takings[visit].append(op)
            case "routine" if op.detail.name.startswith(("pv_make_room", "pv_splice")) and (
                totals := [x for each in op.operands[:2] for x in self._totals_at(visit, each)]
            ):
                raise _misuse(op, totals[0], "rearranges a list in")
            case "copy" | "clear":
                self._copy(visit, op)
            case "words" | "check":
                self._read_all(visit, op, op.operands, math.inf)
            case "call" if op.detail.appends:
                self._append(visit, op)
            case "native":
                self._native(visit, op)
            case "routine" if op.detail.name in _LOOKS_AT_NO_FIELD or op.detail.memory == "none":
                pass
            case "routine" if op.detail.memory == "read":
                self._read_all(visit, op, op.operands, math.inf)
            case name if name not in _TRACED and any(map(visit.shared_at, op.operands)):
                self._read_all(visit, op, op.operands if op.name == "routine" else (), 1)
                self.findings.obstacles.append(
                    f"line {op.location.line} of {op.location.function.__name__} uses a shared "
                    "argument in a way that cannot be followed"
                )

    def _copy(self, visit: Visit, op: Op) -> None:
        target, source = op.operands[0], op.operands[-1]
        if totals := self._written(visit, target):
            is_one = len(visit.of(target)) == 1 and not totals[0].step and not totals[0].holder
            if not (op.name == "copy" and is_one and visit.of(source) == visit.of(target)):
                raise _misuse(op, totals[0], "replaces a part of")
            self.dropped[visit].append(op)  # as after `__iadd__`, which returns its object
            return
        self._read(visit, op, source, op.detail.size)
        is_local = all(isinstance(each.origin, Op) for each in visit.of(target))
        if (
            op.detail.kind.held
            and not is_local
            and any(self.tracer.shared_behind(visit.of(source)))
        ):
            self.findings.obstacles.append("it stores a pointer to a shared argument")

    def _native(self, visit: Visit, op: Op) -> None:
        callee, *raws = op.operands
        kinds = [kind for kind in op.detail.parameters for _ in kind.raw_codes]
        given = [
            (kind, raw)
            for kind, raw in zip(kinds, raws, strict=True)
            if any(self.tracer.shared_behind(visit.of(raw)))
        ]
        if not given:
            return
        sources = sources_of(visit.function)
        while callee not in self.unit.slot_calls and (
            callee in sources or callee.name == "routine"
        ):
            callee = sources[callee][0] if callee in sources else callee.operands[-1]
        if callee in self.unit.slot_calls:
            turn, known = self.unit.slot_calls[callee]
            self.turns[visit].append(turn)
        elif callee.name == "link":
            known = functions_at(self.unit.links[callee.detail])[:1]
        else:
            known = []
        if not known and callee not in self.unit.slot_calls:
            self.findings.obstacles.append("it passes a shared argument to a function pointer")
        for kind, raw in given if known else ():
            is_c = all(each.language == "C" for each in known)
            if is_c and (kind.is_raw_by_address or getattr(kind, "const", True)):
                self._read_all(visit, op, [raw], _size_behind(kind))
            else:
                self.findings.given_to.extend(known)

    def _check_order(self, visit: Visit, finder: Additions) -> None:
        """A total that is loaded, added to and then stored would lose that addition."""
        stores = {each.store for each in self.additions[visit]}
        for addition in self.additions[visit]:
            own = self._changes(visit, addition.store)
            for op in finder.meanwhile(addition):
                others = self._changes(visit, op) if op in stores else self._changes_in(visit, op)
                if any(one.meets(other) for one in own for other in others):
                    raise _misuse(addition.store, own[0].place, "stores an earlier value in")

    def _changes_in(self, visit: Visit, call: Op) -> list[Touch]:
        visits = visit.callees[call].reached() if call in visit.callees else []
        return [
            x
            for own in visits
            for each in self.additions[own]
            for x in self._changes(own, each.store)
        ]

    def _check_handlers(self, visit: Visit) -> None:
        """The fold raises too late for the element to catch it."""
        raising = [(op, _OF_ADDING) for each in self.additions[visit] for op in each.all_ops()]
        for op in visit.function.ops():
            call = op.operands[0] if op.name == "propagate" else op
            inner = visit.callees[call].reached() if call in visit.callees else []
            if any(x.exit for own in inner for each in self.additions[own] for x in each.all_ops()):
                raising.append((op, _OF_ADDING))
            if call in self.appends[visit] or any(self.appends[own] for own in inner):
                raising.append((op, _OF_APPENDING))
        for op, errors in raising:
            handler = op.exit and op.exit.handler
            if handler and not self._lets_pass(visit.function, handler, errors):
                self.findings.obstacles.append(f"it may catch the {errors[0].__name__} of a total")

    def _lets_pass(self, function: Function, block: Block, errors: Sequence[type]) -> bool:
        """Whether a handler only asks for other classes."""
        while block is not function.finish:
            *ops, last = block.ops
            if any(op.name in (*STORES, "copy", "call", "native", "propagate") for op in ops):
                return False
            if last.name == "jump" and not (
                last.detail is function.finish and NULL in last.operands
            ):
                block = last.detail
            elif (
                last.name == "branch"
                and (answer := self._answer(last.operands[0], errors)) is not None
            ):
                block = last.detail.then if answer else last.detail.otherwise
            else:
                return False
        return True

    def _answer(self, flag: Op, errors: Sequence[type]) -> bool | None:
        if flag.name == "routine" and flag.detail.name == "pv_error_is":
            cls: Any = object_at(self.unit.links[flag.operands[2].detail])
            return None if any(issubclass(each, cls) for each in errors) else False
        answers = [
            self._answer(each, errors) for each in flag.operands if flag.name in ("not", "or")
        ]
        return None if None in answers or not answers else any(answers) != (flag.name == "not")


def _size_behind(kind: Any) -> float:
    is_one = kind.is_raw_by_address or (hasattr(kind, "may_point_to") and kind.target.is_aggregate)
    return getattr(kind, "target", kind).size if is_one else math.inf
