"""The functions that C calls: a body in C's calling convention, with the rules for errors."""

from dataclasses import replace

from pyvtable.compiler import calls, jit, marshal
from pyvtable.compiler.abi import Convention
from pyvtable.compiler.decorator import Compiled, CompiledFunction
from pyvtable.compiler.emit import Reg, integer, pointer
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.frontend import Location
from pyvtable.compiler.unit import Unit
from pyvtable.compiler.values import Ref, Value, ref
from pyvtable.functions.calls import parameter_names
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import Footprint, Function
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
    reaches = Footprint([(view, False) for view in unit.global_views], called)
    for (definition, signature, error), symbol in unit.entries.items():
        function = CompiledFunction(name_of(definition.source), signature, code.address(symbol))
        function.definition, function.listing = definition, code.listing
        function.target, function.error, function.reaches = definition.entry, error, reaches
        if unit.global_views or any(each.language != "C" for each in called):
            function.wait_before_calls(unit.global_views)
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


def _define(
    unit: Unit, definition: Compiled, signature: Signature, error: int, symbol: str
) -> None:
    frame, convention, itself = (
        frame_for(unit, definition),
        Convention(signature),
        Reg("ptr", f"@{symbol}"),
    )
    header, raws = convention.receive(frame, symbol)
    turned_away = frame.label()
    with frame.when(frame.compare("ne", frame.counter("pv_barring_guards"), 0), rarely=True):  # noqa: SIM117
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
    unit.definitions.append(frame.text(f'{header} nounwind "disable-tail-calls"="true"'))
