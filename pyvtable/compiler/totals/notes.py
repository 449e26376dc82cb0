"""Puts a note in place of each addition, and makes the function that folds the notes."""

import copy
import math
from collections.abc import Callable

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import FALSE, FLAG, INT, NOTHING, NULL, POINTER, REAL, Block, Function, Op
from pyvtable.compiler.lowering import entries
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.unit import Unit
from pyvtable.compiler.passes.prune import prune
from pyvtable.compiler.passes.ranges import I64, U64, fits
from pyvtable.compiler.totals.additions import Addition, code_of, is_same
from pyvtable.compiler.totals.places import Serial, Visit
from pyvtable.compiler.totals.survey import Findings, Survey
from pyvtable.core import ffi, lib
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.virtuals import Method

_CODES = {REAL: "d", POINTER: "P", FLAG: "q"}


def _is_fixed(op: Op) -> bool:
    return op.name in ("constant", "undefined", "local")


def rewrite(
    unit: Unit, definition: Compiled, step: Function, shared: dict[Op, str], totals: frozenset[str]
) -> tuple[Findings, Function, Function | None]:
    """Gives the step that notes, and its fold, unless the job must run on one thread."""
    survey = Survey(unit, step, shared, totals)
    findings = survey.findings
    findings.refuse_reads([findings])
    for turn, _ in unit.slot_calls.values():  # only a call that is given a total needs its own
        turn.name, turn.detail = "constant", True
    if findings.obstacles or findings.given_to or findings.unmarked:
        return findings, step, None
    try:
        noter = Noter(survey)
    except Serial as reason:
        findings.obstacles.append(str(reason))
        return findings, step, None
    unit.effects.is_long = True  # it may wait
    findings = findings._replace(holds_pointers=noter.has_appends and unit.effects.stores_pointers)
    return (
        findings,
        noter.step,
        noter.fold(entries.frame_for(unit, Function("fold", "kernel"), definition)),
    )


def methods_of_what_is_made(unit: Unit) -> list[Method]:
    """Which the job may meet, though it reaches no such object as it starts."""
    structs = (each for each in unit.made if isinstance(each, StructType))
    return [
        method for kind in structs for _, method in kind.slot_methods() if method.is_implemented
    ]


def repeat_after_vector(loop: Function) -> None:
    for block in loop.blocks:
        for index, op in enumerate(block.ops):
            if op.name == "call" and op.detail.role == "vector":
                block.ops.insert(
                    index + 1, Op("routine", NOTHING, [op], ir.Routine("pv_repeat_steps"))
                )


class Copier:
    """Copies operations as the passes have left them. What it has not copied stays as it is."""

    def __init__(self) -> None:
        self.ops: dict[Op, Op] = {}
        self.blocks: dict[Block, Block] = {}

    def op(self, op: Op) -> Op:
        self.ops[op] = twin = copy.copy(op)
        return twin

    def block(self, block: Block) -> Block:
        twin = Block(list(map(self.op, block.parameters)), list(map(self.op, block.ops)))
        return self.blocks.setdefault(block, twin)

    def connect(self, function: Function, handler: Callable[[Block], Block]) -> None:
        for op in function.ops():
            op.operands = [self.ops.get(each, each) for each in op.operands]
            if op.exit and op.exit.handler:
                op.exit = op.exit._replace(handler=handler(op.exit.handler))
            if op.name == "jump":
                op.detail = self.blocks.get(op.detail, op.detail)
            elif op.name == "branch":
                then, otherwise = (self.blocks[each] for each in op.detail[:2])
                op.detail = ir.Branch(then, otherwise, op.detail.is_rare)


class Noter:
    def __init__(self, survey: Survey) -> None:
        self._survey, self.has_appends = survey, any(survey.appends.values())
        self._notes: dict[Op, tuple[ir.Note, list[Op]]] = {}  # by their stores and calls
        self._makers: list[tuple[Function, int]] = []  # each with its number of values
        self._functions = {visit: copy.copy(visit.function) for visit in survey.visits}
        for visit in survey.visits:
            self._rewrite(visit)
        self.step = self._functions[survey.tracer.first]
        self.step.blocks[0].ops.insert(0, Op("next_element", NOTHING))

    def _rewrite(self, visit: Visit) -> None:
        function, copier, survey = self._functions[visit], Copier(), self._survey
        function.blocks = list(map(copier.block, visit.function.blocks))
        function.traits = {copier.ops[op]: text for op, text in function.traits.items()}
        function.finish = copier.blocks.get(function.finish)  # type: ignore[arg-type]
        gone = {copier.ops[op] for op in survey.dropped[visit]}
        for call, callee in visit.callees.items():
            copier.ops[call].detail = self._functions[callee]
        for turn in survey.turns[visit]:
            copier.ops[turn].name, copier.ops[turn].detail = "routine", ir.Routine("pv_take_turn")
        for taking in survey.takings[visit]:
            twin = copier.ops[taking]
            twin.name, twin.operands, twin.detail = "constant", (), True
        for addition in survey.additions[visit]:
            note = copier.ops[addition.store]
            note.name, (note.detail, note.operands) = "note", self._note_for(addition)
            gone.update(copier.ops[op] for op in addition.ops[:-1] if op.name != "branch")
            for branch, detour in addition.detours.items():
                jump = copier.ops[branch]
                jump.name, jump.operands, jump.detail = "jump", (), detour.join
                copier.blocks[detour.join].parameters = []
        for call in survey.appends[visit]:
            note = copier.ops[call]
            note.name, note.type, (note.detail, note.operands) = (
                "note",
                NOTHING,
                self._note_for_append(call),
            )
            gone.update(copier.ops[op] for op in visit.function.ops() if call in op.operands)
        for block in function.blocks:
            block.ops = [op for op in block.ops if op not in gone]
        copier.connect(function, copier.blocks.__getitem__)
        prune(function)

    def _note_for(self, addition: Addition) -> tuple[ir.Note, list[Op]]:
        if addition.store in self._notes:
            return self._notes[addition.store]
        own, (source,), target = (
            addition.all_ops(),
            addition.load.operands,
            addition.store.operands[1],
        )
        outside = (each for op in own for each in op.operands if each not in own)
        values = [each for each in dict.fromkeys(outside) if not _is_fixed(each)]
        if source is not target and is_same(source, target):
            values.remove(target)
        note = ir.Note(len(self._makers))
        if is_same(source, target) and (found := _plain_step(addition)):
            size = ir.SIZES[code_of(addition.store)] * (
                -1 if code_of(addition.store).islower() else 1
            )
            note, values = ir.Note(note.number, found[0], size), [source, found[1]]
        return self._keep(addition.store, note, values, _maker(addition, values))

    def _note_for_append(self, call: Op) -> tuple[ir.Note, list[Op]]:
        if call in self._notes:
            return self._notes[call]
        values = [each for each in dict.fromkeys(call.operands) if not _is_fixed(each)]
        builder, copier = _reading(values)
        builder.block.ops.append(made := copier.op(call))
        builder.emit("return", NOTHING, made)
        copier.connect(builder.function, lambda handler: handler)
        return self._keep(call, ir.Note(len(self._makers)), values, builder.function)

    def _keep(
        self, op: Op, note: ir.Note, values: list[Op], maker: Function
    ) -> tuple[ir.Note, list[Op]]:
        numbers = (each for each in values if each.type is INT)
        if not all(fits(x.low, x.high, I64) or fits(x.low, x.high, U64) for x in numbers):
            raise Serial("it adds an integer of more than 64 bits")
        if len(values) >= lib.PV_LONGEST_NOTE or note.number >> lib.PV_NOTE_BITS:
            raise Serial("what it adds is too large")
        self._makers.append((maker, len(values)))
        return self._notes.setdefault(op, (note, values))

    def fold(self, builder: Frame) -> Function:
        """`size_t fold(pv_folding *)`."""
        folding = builder.parameter(POINTER)
        at, end, error = (ffi.offsetof("pv_folding", name) for name in ("at", "end", "error"))
        end_running = entries.begin_running(builder, []) if self.has_appends else None
        last, done = builder.load("P", folding, end), builder.new_block(INT)
        builder.jump(top := builder.new_block(POINTER), builder.load("P", folding, at))
        builder.block, (note,) = top, top.parameters
        with builder.when(builder.compare("eq", note, last)):
            builder.jump(done, 0)
        number = builder.emit("and", INT, builder.load("Q", note), (1 << lib.PV_NOTE_BITS) - 1)
        for own, (maker, count) in enumerate(self._makers):
            with builder.when(builder.compare("eq", number, own)):
                raised = builder.emit("call", POINTER, note, detail=maker)
                with builder.when(builder.compare("ne", raised, NULL), is_rare=True):
                    builder.store("P", note, folding, at)
                    builder.store("P", raised, folding, error)
                    builder.jump(done, 1)
                builder.jump(top, builder.offset(note, 8 * (count + 1)))
        builder.emit("unreachable", NOTHING)
        builder.block = done
        if end_running:
            end_running(FALSE, NULL, NULL)
        builder.emit("return", NOTHING, done.parameters[0])
        return builder.function


def _plain_step(addition: Addition) -> tuple[int, Op] | None:
    """The sign and the term, if it adds one integer and is checked against its field alone."""
    load, add, *checks, store = addition.ops
    if add.name not in ("add", "sub") or addition.detours:
        return None
    limits = ir.bounds_of(code_of(store))
    term = add.operands[add.operands[0] is load]
    is_plain = all(op.name == "same" or op.detail == limits for op in checks)
    is_plain &= not add.is_checked or fits(*limits, add.detail)
    return (
        (1 if add.name == "add" else -1, term)
        if is_plain and fits(term.low, term.high, I64)
        else None
    )


def _reading(values: list[Op]) -> tuple[ir.Builder, Copier]:
    """Starts `error(note)`, in which the note's words stand for these values."""
    builder = ir.Builder(Function("addition", "body", is_inlined=True, is_optimised=True))
    note, copier = builder.parameter(POINTER), Copier()
    for index, value in enumerate(values, 1):
        if _is_fixed(value):
            continue
        loaded = builder.load(
            _CODES.get(value.type, "q" if value.low < 0 else "Q"), note, 8 * index
        )
        loaded.low, loaded.high = (0, 1) if value.type is FLAG else (value.low, value.high)
        loaded.demand = math.inf
        copier.ops[value] = builder.compare("ne", loaded, 0) if value.type is FLAG else loaded
    return builder, copier


def _maker(addition: Addition, values: list[Op]) -> Function:
    builder, copier = _reading(values)
    function = builder.function
    copier.ops.setdefault(addition.store.operands[1], copier.ops[addition.load.operands[0]])
    for op in addition.ops:
        builder.block.ops.append(copier.op(op))
        if detour := addition.detours.get(op):
            builder.block = copier.blocks[detour.join] = Block(
                list(map(copier.op, detour.join.parameters))
            )
            function.blocks += [*map(copier.block, detour.blocks), builder.block]
    builder.emit("return", NOTHING, NULL)
    builder.block = failed = builder.new_block(POINTER)
    builder.emit("return", NOTHING, failed.parameters[0])
    copier.connect(function, lambda _: failed)
    prune(function)
    return function
