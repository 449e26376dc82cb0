"""A nested function that calls itself becomes a body, one for each set of types that it is given.

It takes its arguments and the variables that it closes over. It leaves in its caller's memory its
result, and those variables that it may assign, also when it raises. Their types are a guess, which
grows with each attempt at the unit until it holds.
"""

import dataclasses
import functools
import itertools
from collections.abc import Callable, Hashable, Iterator, Sequence
from types import CodeType
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FLAG, HIGHEST, INT, LONGEST, LOWEST, NULL, POINTER, REAL, Op
from pyvtable.compiler.lowering import views
from pyvtable.compiler.lowering.arithmetic import narrow, whole
from pyvtable.compiler.lowering.escapes import escape
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.joins import shape_of
from pyvtable.compiler.lowering.paths import Case, Raised
from pyvtable.compiler.lowering.unit import Escape
from pyvtable.compiler.lowering.values import (
    UNBOUND,
    Closure,
    Either,
    Flag,
    Group,
    Mixed,
    New,
    Parameter,
    Ref,
    Span,
    Text,
    Value,
    changed,
    concrete,
    rebuild,
    registers,
    sites_of,
    with_registers,
    within,
)
from pyvtable.compiler.read.versions import instructions_of
from pyvtable.functions.declarations import name_of

MOST_BODIES = 16  # of one function, in progress at once
MOST_PARTS = 128  # of what it gives back

_I64 = (LOWEST, HIGHEST)
_CODES = {INT: "q", FLAG: "q", REAL: "d", POINTER: "P"}
_REMEDY = "Make it a @compiled function of the module"


@dataclasses.dataclass
class Outcome:
    """Shapes."""

    assigned: Group
    result: Value | None = None  # until some path is known to return


@dataclasses.dataclass(frozen=True)
class Call:
    """All that a body is made for."""

    given: Group  # the shapes of the function, its arguments and the `variables`
    variables: tuple[Any, ...]
    assigned: tuple[Any, ...]  # among those
    home: tuple[int, ...]  # tells apart functions of one text
    changes_known: int  # to what containers hold


def call(frame: Frame, closure: Closure, arguments: Sequence[Value]) -> Value:
    variables, closures = _closed_over(frame, [closure, *arguments])
    values = [closure, *arguments, *(frame.variables.get(key, UNBOUND) for key in variables)]
    given: Any = _in_words(frame, Group(tuple(values)))
    assigned = tuple(dict.fromkeys(key for each in closures for key in _assigned_by(each)))
    key = Call(
        _for_another(given), tuple(variables), assigned, _home_of(closures), frame.changes_known
    )
    before = Group(tuple(given.items[len(arguments) + 1 + variables.index(k)] for k in assigned))
    outcome = frame.unit.lessons.guesses.setdefault((key, "outcome"), Outcome(_for_another(before)))
    unfinished = (own for own, body in frame.unit.bodies.items() if not body.is_lowered)
    if sum(isinstance(own, Call) for own in unfinished) > MOST_BODIES:
        frame.refuse(
            f"{name_of(closure.function)} calls itself with new types each time. {_REMEDY}."
        )
    body = frame.nested_body(key, closure, functools.partial(_lower, key, outcome))
    parts = list(filter(_has_sites, within(given)))
    for position, how in body.effects.escapes.items():
        if how is not Escape.RETURNED:
            escape(frame, parts[position], how)
    if not body.is_lowered:
        body.was_guessed = True
        frame.check_depth(is_recursion=True)
    frame.effects.include(body.effects)
    start = len(registers(outcome.assigned))
    out = frame.reserve(8 * (start + len(registers(outcome.result or UNBOUND)) + 1))
    _store(frame, frame.convert(before, outcome.assigned), out)
    with views.shown(frame, body.effects, values):
        error = frame.emit(
            "call", POINTER, out, frame.fuel, *registers(given), detail=body.function
        )
    sites = sites_of(*(parts[position] for position in body.effects.escapes))
    site = frame.position, "result"
    if body.effects.returns_new and frame.escaped.get(site, Escape.RETURNED) is Escape.RETURNED:
        sites |= {New(site)}
    after: Any = _load(frame, outcome.assigned, out, sites)
    if assigned:
        frame.variables = frame.variables | dict(zip(assigned, after.items, strict=True))
    frame.propagate(error)
    if outcome.result is None:
        frame.end()
    return _load(frame, outcome.result, frame.offset(out, 8 * start), sites)


def _lower(key: Call, outcome: Outcome, frame: Frame, out: Op) -> None:
    def receive(shape: Value) -> Value:
        if _has_sites(shape):
            shape = changed(shape, sites=frozenset([Parameter(next(positions))]))
        return rebuild(shape, lambda reg: frame.parameter(reg.type, _bounds(shape, reg)), receive)

    def give_assigned() -> None:
        now = Group(tuple(frame.variables.get(each, UNBOUND) for each in key.assigned))
        outcome.assigned = _give(frame, now, outcome.assigned, out)

    def on_error(edge: ir.Block) -> None:
        with frame.nested():
            current, state, frame.block = frame.block, (frame.variables, frame.stack), edge
            frame.catch_with(None)
            give_assigned()
            frame.jump(frame.finish, edge.parameters[0])
            frame.block, (frame.variables, frame.stack) = current, state

    positions = itertools.count()
    closure, *values = receive(key.given).items  # type: ignore[attr-defined]
    count = len(values) - len(key.variables)
    frame.variables |= dict(zip(key.variables, values[count:], strict=True))
    frame.catch_with(on_error if key.assigned else None)
    try:
        result = frame.walk_nested(closure, values[:count])
    except Raised:
        return
    frame.catch_with(None)
    give_assigned()
    place = frame.offset(out, 8 * len(registers(outcome.assigned)))
    outcome.result = _give(frame, result, outcome.result, place)
    frame.jump(frame.finish, NULL)


def _has_sites(value: Value) -> bool:
    return hasattr(value, "sites") and not isinstance(value, Text)


def _bounds(shape: Value, reg: Op) -> ir.Bounds | None:
    if reg.type is not INT:
        return None
    return (0, LONGEST) if isinstance(shape, Span) and not shape.stride else _I64


def _give(frame: Frame, value: Value, guess: Any, out: Op) -> Any:
    """Stores what goes back to the caller, and gives the shape that this needs."""

    def lasting(part: Value) -> Value:
        if isinstance(part, Text) and part.sites:
            frame.refuse(f"this returns text that is copied from an inline field. {_REMEDY}.")
        if not (isinstance(part, Ref) and part.is_old):
            views.check_in_place(frame, part)
            return part
        moved = functools.partial(views.copy_to_heap, frame, part.address, part.target)
        return frame.cases(  # its copy may be on our stack
            Case(part.is_old, lambda: changed(part, address=moved()), is_rare=True),
            Case(None, lambda: part),
        )

    escape(frame, value, Escape.RETURNED)
    value = _in_words(frame, value, lasting)
    shape = _for_another(value)
    shape = shape if guess is None else frame.join(guess, shape)
    if len(list(within(shape))) > MOST_PARTS:
        frame.refuse("this gives new types each time that it calls itself. Link structs instead.")
    frame.unit.has_guessed_wrong |= shape != guess
    _store(frame, frame.convert(value, shape), out)
    return shape


def _too_wide(number: int) -> Exception:
    return OverflowError(
        f"{number} does not fit an i64, as what a nested function passes to itself must. "
        f"{_REMEDY}, with a u64."
    )


def _in_words(
    frame: Frame, value: Value, then: Callable[[Value], Value] = lambda own: own
) -> Value:
    """With its numbers in registers of 64 bits."""

    def again(part: Value) -> Value:
        return _in_words(frame, part, then)

    def fitted(reg: Op) -> Op:
        return narrow(frame, reg, _I64, _too_wide) if reg.type is INT else reg

    if isinstance(value, Either | Mixed):
        return frame.split(value, again)
    return then(rebuild(concrete(value), fitted, again))


def _with_sites(value: Any, sites: frozenset[Hashable]) -> Any:
    own = rebuild(value, lambda reg: reg, lambda part: _with_sites(part, sites))
    if isinstance(own, Ref | Span):
        own = changed(own, is_private=False, copies=frozenset())
    return changed(own, sites=sites) if _has_sites(own) else own


def _for_another(value: Value) -> Any:
    """Its shape, less what only this function can know."""
    return _with_sites(shape_of(value), frozenset())


def _store(frame: Frame, value: Value, out: Op) -> None:
    for index, reg in enumerate(registers(value)):
        word = whole(frame, Flag(reg)) if reg.type is FLAG else reg
        frame.store(_CODES[reg.type], word, out, 8 * index)


def _load(frame: Frame, shape: Value, out: Op, sites: frozenset[Hashable]) -> Value:
    def word(index: int, blank: Op) -> Op:
        loaded = frame.load(_CODES[blank.type], out, 8 * index)
        return frame.compare("ne", loaded, 0) if blank.type is FLAG else loaded

    regs = [word(*each) for each in enumerate(registers(shape))]
    loaded: Value = _with_sites(with_registers(shape, regs), sites)
    return loaded


# What it closes over.


def _closed_over(frame: Frame, values: list[Value]) -> tuple[list[Any], list[Closure]]:
    """The variables that these functions can reach, and the functions."""
    variables, closures = [], []
    for value in values:
        for closure in (part for part in within(value) if isinstance(part, Closure)):
            closures.append(closure)
            new = [key for key in closure.cells if key is not None and key not in variables]
            variables += new
            values += [frame.variables.get(key, UNBOUND) for key in new]
    return variables, closures


def _assigned_by(closure: Closure) -> Iterator[Any]:
    names = _free_names_assigned(closure.code)
    pairs = zip(closure.code.co_freevars, closure.cells, strict=True)
    return (key for name, key in pairs if name in names and key is not None)


def _free_names_assigned(code: CodeType) -> set[str]:
    steps = (each for _, _, meaning in instructions_of(code) for each in meaning)
    names = {each.argument for each in steps if each.name in ("store", "delete")}
    inner = (_free_names_assigned(each) for each in code.co_consts if isinstance(each, CodeType))
    return names.union(*inner) & set(code.co_freevars)


def _home_of(closures: list[Closure]) -> tuple[int, ...]:
    found = []
    for each in closures:
        cells = zip(each.function.__closure__ or (), each.cells, strict=True)
        found += [id(each.function.__globals__), *(id(cell) for cell, key in cells if key is None)]
    return tuple(found)
