"""The functions that C calls: a body in C's calling convention, with the rules for errors."""

from dataclasses import replace

from pyvtable.compiler import calls, jit, marshal
from pyvtable.compiler.abi import Convention
from pyvtable.compiler.decorator import Compiled, CompiledFunction
from pyvtable.compiler.emit import Builder, Reg, integer, pointer
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.frontend import Location
from pyvtable.compiler.unit import Unit
from pyvtable.compiler.values import Ref, Value, ref
from pyvtable.core import note_bound
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import Footprint, Function, parameter_names
from pyvtable.functions.signature import Signature
from pyvtable.structs.by_value import Copied
from pyvtable.types.base import NativeType


def build(definition: Compiled, signature: Signature, error: int) -> Function:
    unit = Unit()
    unit.entry(definition, signature, error)
    finish(unit)
    return definition.built[signature, error]


def finish(unit: Unit) -> jit.Code:
    """Defines the entries that the unit has named, loads it, and makes their Functions."""
    done = 0
    while done < len(unit.entries):
        key, symbol = list(unit.entries.items())[done]
        _define(unit, *key, symbol)
        done += 1
    code = unit.load()
    called = [each for each in unit.kept if isinstance(each, Function)]
    for view in unit.global_views:
        note_bound(view)
    reaches = Footprint([(view, False) for view in unit.global_views], called)
    for (definition, signature, error), symbol in unit.entries.items():
        function = CompiledFunction(name_of(definition.source), signature, code.address(symbol))
        function.definition, function.listing = definition, code.listing
        function.target, function.error, function.reaches = definition.entry, error, reaches
        function.globals = tuple(unit.global_views)
        function.is_bound = bool(unit.global_views) or any(each.is_bound for each in called)
        function.stores_no_pointers = not unit.calls_unknown_code
        definition.built.setdefault((signature, error), function.register())
    return code


def frame_for(unit: Unit, definition: Compiled) -> Frame:
    return Frame(unit, Location(definition.body, definition.body.__code__.co_firstlineno))


def argument_from(frame: Frame, kind: NativeType, raws: list[Reg]) -> Value:
    """An argument from outside, to pass straight on to a body."""
    if isinstance(kind, Copied):
        return ref(raws[0], kind.target, exact=True)
    return marshal.from_raw(frame, kind, raws)


def named(definition: Compiled, arguments: list[Value]) -> dict[str, Value]:
    return dict(zip(parameter_names(definition), arguments, strict=False))


def show_frames(builder: Builder, start: int, unit: Unit, roots: list[Reg]) -> None:
    """Has the mark pass see what the code from `start` on may hold: see native/frames.h."""
    roots = [each for each in roots if each.type == "ptr"]
    roots += [pointer(view._pv_address) for view in unit.global_views if view._pv_elements[0].held]
    with builder.inserting_at(start):
        listed = builder.reserve(8 * len(roots) + 8)
        for index, root in enumerate(roots):
            builder.store(root, listed, 8 * index)
        top = builder.external("ptr", "llvm.addressofreturnaddress.p0", [])
        outer = builder.external("i64", "pv_enter", [top, integer(len(roots)), listed])
    for position in builder.returns():
        with builder.inserting_at(position):
            builder.external("void", "pv_leave", [outer])


def _roots_in(frame: Frame, kind: NativeType, raws: list[Reg]) -> list[Reg]:
    if kind.is_aggregate:
        return [frame.load("ptr", raws[0], offset) for offset, _ in kind.pointers]
    return raws[:1]


def _define(
    unit: Unit, definition: Compiled, signature: Signature, error: int, symbol: str
) -> None:
    frame, convention, itself = (
        frame_for(unit, definition),
        Convention(signature),
        Reg("ptr", f"@{symbol}"),
    )
    header, raws = convention.receive(frame, symbol)
    start, turned_away = frame.position, frame.label()
    with frame.when(frame.compare("ne", frame.counter("pv_skipping_guards"), 0), rarely=True):  # noqa: SIM117
        with frame.when(frame.negate(frame.ask("pv_guard_admits", itself))):
            frame.jump(turned_away)
    arguments = [
        argument_from(frame, *pair) for pair in zip(signature.parameters, raws, strict=True)
    ]
    # C may pass NULL whatever we have declared.
    arguments = [
        replace(each, nullable=True) if isinstance(each, Ref) else each for each in arguments
    ]
    convention.give_back(
        frame, calls.run_compiled(frame, definition, signature, named(definition, arguments))
    )

    frame.start(frame.failed)
    frame.external("void", "pv_guard_fail", [itself], "cold")
    if definition.on_error is not None:
        unit.kept.append(definition.on_error)
        convention.give_back(
            frame, convention.call(frame, pointer(definition.on_error.address), raws)
        )
    else:
        frame.jump(turned_away)
    frame.start(turned_away)
    result = signature.result
    error_value = frame.reserve(result.size + 8, result.align)
    frame.clear(error_value, result.size)
    frame.store(integer(error), error_value)
    convention.give_back(frame, marshal.load_raw(frame, result, error_value))
    if frame.reads_pointers:
        with frame.inserting_at(start):
            roots = [
                each
                for kind, own in zip(signature.parameters, raws, strict=True)
                for each in _roots_in(frame, kind, own)
            ]
            start = frame.position
        show_frames(frame, start, unit, roots)
    unit.definitions.append(frame.text(f'{header} nounwind "disable-tail-calls"="true"'))
