"""Runs the stages, for a function or for a job's kernel."""

import contextlib
import functools
from collections.abc import Callable, Hashable
from typing import NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.code import Code
from pyvtable.compiler.decorator import CompiledFunction
from pyvtable.compiler.llvm import machine
from pyvtable.compiler.llvm.module import module_text, symbols_for
from pyvtable.compiler.lowering import entries, kernels
from pyvtable.compiler.lowering.step import Step
from pyvtable.compiler.lowering.unit import EntryKey, Lessons, Unit
from pyvtable.compiler.passes.conditional_sums import add_without_branches
from pyvtable.compiler.passes.lanes import Unsuitable
from pyvtable.compiler.passes.latches import join_latches
from pyvtable.compiler.passes.loops import loops_in
from pyvtable.compiler.passes.nests import check_nests_once
from pyvtable.compiler.passes.pipeline import optimise
from pyvtable.compiler.passes.recurrences import keep_last_stores
from pyvtable.compiler.passes.vectorise import vectorise, vectorise_loops
from pyvtable.compiler.totals import notes
from pyvtable.compiler.totals.survey import Findings
from pyvtable.core import uninterrupted
from pyvtable.errors import CompileError
from pyvtable.functions.function import JobShape, Kernel
from pyvtable.lazy import building

SHORT_KERNEL = 60  # operations


class Lowered(NamedTuple):
    unit: Unit
    kernel: ir.Function | None = None
    summary: str = ""
    fold: ir.Function | None = None  # these two are of a kernel that notes
    findings: Findings | None = None


def build_entry(key: EntryKey, changed: set[Hashable]) -> None:
    """Makes its Function, or gives the one that it has new code."""
    _load(functools.partial(_lower_entry, key, changed))


def build_kernel(function: CompiledFunction, shape: JobShape) -> Kernel:
    return _load(functools.partial(_lower_kernel, function, shape))


def _lower(changed: set[Hashable], begin: Callable[[Unit], object]) -> tuple[Unit, object]:
    """An override that is only hoped for must cost the unit nothing: neither a refusal, nor a claim
    on a module's memory."""
    unit, begun = settle(changed, begin, lessons := Lessons())
    hoped_for = {key for key, is_hoped_for in unit.missed.items() if is_hoped_for}
    if hoped_for:
        with contextlib.suppress(CompileError):
            lessons.entries |= hoped_for
            fuller = settle(changed, begin, lessons)
            if len(fuller[0].global_views()) == len(unit.global_views()):
                unit, begun = fuller
    for finish in unit.finishers:
        finish()
    return unit, begun


def settle(
    changed: set[Hashable], begin: Callable[[Unit], object], lessons: Lessons
) -> tuple[Unit, object]:
    """Numbers are fixed, and libraries' globals are writable, only if it is refused otherwise. The
    one costs compilations, and the other a job's threads."""
    fixes_numbers = writes_variables = False
    while True:
        unit = Unit(changed, lessons)
        unit.fixes_numbers, unit.writes_variables = fixes_numbers, writes_variables
        try:
            begun = begin(unit)
            _lower_the_rest(unit)
        except CompileError as error:
            if unit.reads_variables and not writes_variables:
                writes_variables = True
            elif unit.slot_bytes and not fixes_numbers:
                fixes_numbers, writes_variables = True, False
            else:
                raise error.with_traceback(None) from None
            continue
        made_later = unit.missed.keys() & unit.entries.keys()
        lessons.entries |= made_later
        holds = all(
            each.holds_for(each.kind) for each in unit.assumptions.values() if not each.is_vital
        )
        if holds and not (made_later or unit.has_guessed_wrong):
            return unit, begun


def _lower_the_rest(unit: Unit) -> None:
    while True:
        pending = [key for key, entry in unit.entries.items() if not entry.blocks]
        if unit.waiting:
            unit.waiting.pop()()
        elif pending:
            entries.define(unit, pending[0])
        else:
            return


def _lower_entry(key: EntryKey, changed: set[Hashable]) -> Lowered:
    return Lowered(_lower(changed, lambda unit: unit.entry(key))[0])


def _lower_kernel(function: CompiledFunction, shape: JobShape) -> Lowered:
    for is_trusting in (True, False):
        unit, step = _lower(
            function.code.changed,
            functools.partial(Step, function=function, shape=shape, is_trusting=is_trusting),
        )
        if not (unit.effects.calls_unknown and unit.trusted_methods):
            break
    assert isinstance(step, Step)
    findings = fold = None
    if shape.noting:
        methods = shape.noting.methods.union(notes.methods_of_what_is_made(unit))
        if methods != shape.noting.methods and unit.slot_calls:
            return _lower_kernel(
                function, shape._replace(noting=shape.noting._replace(methods=methods))
            )
        _optimised([step.function])
        shared = {step.given[at].regs[0]: name for at, name in shape.noting.names}
        findings, step.function, fold = notes.rewrite(
            unit, function.definition, step.function, shared, shape.noting.totals
        )
        if fold is None:
            return Lowered(unit, findings=findings)
    hindrance = kernels.hindrance_in(unit, shape)
    loop = kernels.scalar_loop(
        step, kernels.traits_of(step, is_isolated=not (hindrance or unit.effects.waits))
    )
    outcome = f"not vectorised; it rereads memory for each element, as {hindrance}"
    if not hindrance:
        _optimised([loop])
        try:
            if any(each.size and each.stride not in (0, each.size) for each in step.columns):
                raise Unsuitable("its elements are not side by side")
            if any(each.is_row for each in step.columns):
                raise Unsuitable("its elements are rows, though loops over those may be")
            (over_elements,) = loops_in(loop)
            vectorise(loop, over_elements, machine.VECTOR_BYTES, owns_elements=True)
            outcome = "vectorised"
            if fold:
                notes.repeat_after_vector(loop)
        except Unsuitable as reason:
            outcome = f"not vectorised, as {reason}"
            loop.is_short = (
                sum(len(list(each.ops())) for each in with_callees([loop])) < SHORT_KERNEL
            )
    kernel = kernels.define(function, step, loop, not hindrance)
    return Lowered(unit, kernel, f"a compiled kernel, {outcome}", fold, findings)


def with_callees(roots: list[ir.Function]) -> list[ir.Function]:
    found = dict.fromkeys(pending := list(roots))
    for function in pending:
        for op in function.ops():
            callees = (
                (op.detail,) if op.name == "call" else op.detail if op.name == "call_one_of" else ()
            )
            pending += [each for each in dict.fromkeys(callees) if each not in found]
            found.update(dict.fromkeys(callees))
    return pending


def _optimised(roots: list[ir.Function]) -> list[ir.Function]:
    """Them, and all that they call."""
    for function in with_callees(roots):
        if not function.is_optimised:
            optimise(function)
    return with_callees(roots)


def _functions_of(lowered: Lowered) -> list[ir.Function]:
    roots = [*filter(None, [lowered.kernel, lowered.fold]), *lowered.unit.entries.values()]
    return finished(roots, machine.VECTOR_BYTES)


def finished(roots: list[ir.Function], vector_bytes: int) -> list[ir.Function]:
    """Them and all that they call, ready to be written as LLVM's text."""
    bodies = [each for each in _optimised(roots) if each.role == "body"]
    for function in bodies:
        check_nests_once(function, vector_bytes)
    loops = {each: loops_in(each) for each in bodies}
    for function, own in loops.items():
        vectorise_loops(function, own, vector_bytes)
    for function, own in loops.items():
        keep_last_stores(own)
        add_without_branches(function)
        join_latches(function, own)
    return with_callees(roots)


def _text_of(unit: Unit, functions: list[ir.Function]) -> str:
    return module_text(functions, len(unit.links), unit.slot_bytes)


def _listing(lower: Callable[[], Lowered], form: str) -> str:
    """From another compilation, which is cheaper than keeping each one's."""
    with building:
        functions = _functions_of(lowered := lower())
        return (
            ir.listing(functions)
            if form == "ir"
            else uninterrupted(machine.assembly, _text_of(lowered.unit, functions))
        )


def _load(lower: Callable[[], Lowered]) -> Kernel:
    functions = _functions_of(lowered := lower())
    text = _text_of(lowered.unit, functions)
    return uninterrupted(_install, lower, lowered, text, symbols_for(functions))


def _install(
    lower: Callable[[], Lowered], lowered: Lowered, text: str, symbols: dict[ir.Function, str]
) -> Kernel:
    """Ctrl-C here would leave llvmlite's lock held, or a function with half of its new code."""
    unit, kernel, summary, fold, findings = lowered
    loaded = machine.Loaded(text)
    addresses = {key: loaded.address(symbols[entry]) for key, entry in unit.entries.items()}
    code = Code(unit, loaded, addresses, functools.partial(_listing, lower))
    address, folding = (loaded.address(symbols[each]) if each else 0 for each in (kernel, fold))
    is_vectorised = summary.endswith(", vectorised")
    return Kernel(address, summary, True, code, is_vectorised, folding, findings)
