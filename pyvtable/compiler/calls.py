"""Calls: to compiled code, which LLVM may inline, and through a slot or a pointer."""

import inspect
from collections.abc import Mapping, Sequence
from dataclasses import replace
from typing import Any

from pyvtable.compiler import marshal
from pyvtable.compiler.abi import Convention
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.emit import NULL, Reg, pointer
from pyvtable.compiler.frame import FUEL, Frame
from pyvtable.compiler.values import Ref, Span, Value, sites_of
from pyvtable.errors import CompileError, UnboundError
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import declared_by
from pyvtable.functions.signature import Signature
from pyvtable.structs.slices import Slice
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.virtuals import Method
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Pointer

FUEL_FOR_A_CALL = FUEL // 256  # to code that may be slow


def bind(
    frame: Frame, source: Any, arguments: Sequence[Value], named: Mapping[str, Value]
) -> dict[str, Value]:
    """The arguments under their parameters' names, in order and with defaults."""
    try:
        bound = inspect.signature(source).bind(*arguments, **named)
    except TypeError as error:
        frame.refuse(f"{name_of(source)}(): {error}.")
    bound.apply_defaults()
    values = bound.arguments.items()
    return {
        name: each if isinstance(each, Value) else marshal.lift(frame, each)
        for name, each in values
    }


def lower_arguments(
    frame: Frame, name: str, kinds: Sequence[NativeType], arguments: Mapping[str, Value]
) -> list[list[Reg]]:
    if len(kinds) != len(arguments):
        frame.refuse(f"{name} takes {len(kinds)} arguments, but got {len(arguments)}.")
    pairs = zip(kinds, arguments.items(), strict=True)
    return [
        marshal.to_raw(frame, kind, _readable(kind, value), f"{name}, argument {key}")
        for kind, (key, value) in pairs
    ]


def _readable(kind: NativeType, value: Value) -> Value:
    """A callee that only reads may have a replaced view's old value."""
    if isinstance(value, Ref) and getattr(kind, "const", False):
        return replace(value, home=value.address)
    return value


def lift_result(
    frame: Frame, kind: NativeType, raws: list[Reg], arguments: Mapping[str, Value]
) -> Value:
    result = marshal.from_raw(frame, kind, raws)
    if isinstance(kind, Pointer) and isinstance(result, Ref):  # it may point into any argument
        for each in arguments.values():
            marshal.check_in_place(frame, each)
        return replace(result, sites=sites_of(*arguments.values()))
    return result


def known_about(kind: NativeType, value: Value, is_first: bool) -> tuple[NativeType, Ref | None]:
    """The type to compile a parameter with, and what else its callee may take for granted."""
    if isinstance(kind, Pointer | Slice) and isinstance(value, Ref | Span) and value.const:
        kind = kind.as_const()  # as in Python, only a real write is an error
    is_object = isinstance(kind, Pointer) and isinstance(value, Ref) and value.exact
    if (
        is_object
        and isinstance(value, Ref)
        and isinstance(value.target, StructType)
        and (is_first or value.target.pointers)
    ):
        return kind, Ref(NULL, NULL, value.target, exact=True, trusted=value.trusted)
    return kind, None


def run_compiled(
    frame: Frame, definition: Compiled, signature: Signature, arguments: Mapping[str, Value]
) -> list[Reg]:
    """The raw result."""
    name = name_of(definition.source)
    if len(arguments) != len(signature.parameters):
        frame.refuse(f"{name} takes {len(signature.parameters)} arguments here.")
    pairs = enumerate(zip(signature.parameters, arguments.values(), strict=True))
    known = [known_about(kind, value, index == 0) for index, (kind, value) in pairs]
    kinds = [kind for kind, _ in known]
    raws = lower_arguments(frame, name, kinds, arguments)
    try:
        body = frame.unit.body(
            definition, Signature(kinds, signature.result), tuple(hint for _, hint in known)
        )
    except CompileError as error:
        if frame.statement is not None:
            error.add_note(f"  called from {frame.location}")
        raise
    frame.descends |= not body.is_lowered
    frame.reads_pointers |= body.reads_pointers
    out = frame.reserve(signature.result.size + 8, signature.result.align)
    frame.leave_if(
        frame.call(
            "i1", f"@{body.symbol}", [out, frame.fuel, *(reg for regs in raws for reg in regs)]
        )
    )
    return marshal.load_raw(frame, signature.result, out)


def run_native(
    frame: Frame,
    name: str,
    address: Reg,
    signature: Signature,
    arguments: Mapping[str, Value],
) -> list[Reg]:
    """The raw result of C code that we cannot see into. It may call Python, which may raise."""
    raws = lower_arguments(frame, name, signature.parameters, arguments)
    frame.unit.calls_unknown_code = frame.descends = True
    before = frame.counter("pv_failures")
    result = Convention(signature).call(frame, address, raws)
    with frame.when(frame.compare("ne", frame.counter("pv_failures"), before), rarely=True):
        frame.leave_if(frame.ask("pv_guard_failed_since", before))
    if frame.is_in_loop:
        frame.spend(FUEL_FOR_A_CALL)
    kind = signature.result
    frame.reads_pointers |= bool(kind.pointers)
    if isinstance(kind, Pointer) and not kind.nullable:
        message = (
            f"{name}, result: expected {kind.name}, got NULL. Annotate it `{kind.name} | None`."
        )
        frame.fail_if(frame.compare("eq", result[0], NULL), TypeError, message)
    return result


def run_pointer(
    frame: Frame, name: str, address: Reg, signature: Signature, arguments: Mapping[str, Value]
) -> list[Reg]:
    message = f"{name} is NULL. Give it a function before calling it."
    frame.fail_if(frame.compare("eq", address, NULL), UnboundError, message)
    return run_native(frame, name, address, signature, arguments)


def run_method(frame: Frame, method: Method, arguments: Mapping[str, Value]) -> list[Reg]:
    """One class's function for a slot, whatever the slot holds."""
    method.kind.complete()
    definition, signature = declared_by(method.source), method.definer.own_signature
    if isinstance(definition, Compiled):
        return run_compiled(frame, definition, signature, arguments)
    frame.unit.kept.append(method.body)
    return run_native(frame, method.name, pointer(method.body.address), signature, arguments)


def run_virtual(
    frame: Frame, method: Method, receiver: Ref, arguments: Mapping[str, Value]
) -> list[Reg]:
    signature = method.signature()
    if receiver.const:  # the class's function may be more const than the slot
        is_const = receiver.exact and getattr(
            method.definer.own_signature.parameters[0], "const", False
        )
        first = signature.parameters[0].as_const() if is_const else signature.parameters[0]
        signature = Signature([first, *signature.parameters[1:]], signature.result)
    lower_arguments(frame, method.name, signature.parameters, arguments)  # to check them
    is_plain = method.is_implemented and not method.slot.options.destructor
    can_inline = receiver.exact and is_plain and isinstance(declared_by(method.source), Compiled)
    if can_inline and receiver.trusted:
        frame.unit.trusted_methods.add(method)
        return run_method(frame, method, arguments)
    held, name = (
        frame.read_slot(receiver.address, method.slot.place),
        f"the slot of {method.name}",
    )
    if not can_inline:
        return run_pointer(frame, name, held, signature, arguments)
    kind = signature.result
    out, is_own = (
        frame.reserve(kind.size + 8, kind.align),
        frame.compare("eq", held, frame.unit.address_of(method)),
    )
    with frame.when(is_own):
        marshal.store_raw(frame, kind, run_method(frame, method, arguments), out)
    with frame.when(frame.negate(is_own), rarely=True):
        marshal.store_raw(frame, kind, run_pointer(frame, name, held, signature, arguments), out)
    return marshal.load_raw(frame, kind, out)
