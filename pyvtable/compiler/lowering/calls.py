"""Calls: to compiled code, which LLVM may inline, and to code that we cannot see into."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import NOTHING, NULL, POINTER, Op
from pyvtable.compiler.lowering import host_calls, marshal, text, views
from pyvtable.compiler.lowering.constants import lift, read_name
from pyvtable.compiler.lowering.contents import Contents
from pyvtable.compiler.lowering.escapes import as_new, escape, sites_for
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.joins import BLANK, shape_of
from pyvtable.compiler.lowering.unit import CODE, Body, Effects, Escape
from pyvtable.compiler.lowering.values import (
    NONE,
    Container,
    Grid,
    Group,
    New,
    Ref,
    Span,
    Value,
    changed,
    concrete,
    registers,
    struct_in,
)
from pyvtable.core import lib
from pyvtable.errors import CompileError, UnboundError
from pyvtable.functions.callbacks import callback_for
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import Function, declared_by, functions_at
from pyvtable.functions.pointer import CodePointer, FunctionPointer, class_for
from pyvtable.functions.signature import Signature
from pyvtable.structs.by_value import Copied
from pyvtable.types.base import MUST_NOT_RETURN, VOID, NativeType
from pyvtable.types.opaque import CSTR, VOID_POINTER
from pyvtable.types.pointers import Pointer

FUEL_FOR_A_CALL = ir.FUEL // 256  # to code that may be slow

Arguments = Mapping[str, Value]


class Passed(NamedTuple):
    """An argument for a body. A view goes with all that is known of it; the rest goes raw."""

    regs: list[Op]
    hint: Ref | Span | Grid | Container | None = None


def _default(frame: Frame, entry: Any, index: int) -> Value:
    arrived = getattr(declared_by(entry), "arrived_defaults", {})
    if str(index) in arrived:  # the next pickle may bring another
        return read_name(frame, frame.unit.name(arrived, str(index)))
    return lift(frame, entry._pv_defaults[index])


def bind(frame: Frame, entry: Any, arguments: Sequence[Value], named: Arguments) -> Arguments:
    """The arguments under their parameters' names, in order and with defaults."""
    names, defaults = entry._pv_names, entry._pv_defaults
    bound = dict(zip(names[: entry._pv_positional], arguments, strict=False))
    fits = len(bound) == len(arguments) and set(named) <= set(names[len(bound) :])
    for index, name in list(enumerate(names, len(defaults) - len(names)))[len(bound) :]:
        fits &= name in named or (index >= 0 and defaults[index] is not NotImplemented)
        if fits:
            bound[name] = named[name] if name in named else _default(frame, entry, index)
    if not fits:
        frame.refuse(str(refusals.bad_arguments(entry, len(arguments), list(named))))
    return bound


def _each(
    frame: Frame, name: str, signature: Signature, arguments: Arguments
) -> list[tuple[NativeType, Value, str]]:
    if len(signature.parameters) != len(arguments):
        frame.refuse(
            f"{name} takes {len(signature.parameters)} arguments, but got {len(arguments)}."
        )
    pairs = zip(signature.parameters, arguments.items(), strict=True)
    return [(kind, value, f"{name}, argument {key}") for kind, (key, value) in pairs]


# To a body.


def passed(frame: Frame, kind: NativeType, value: Value, what: str) -> Passed:
    """As in Python, a read-only view may go to any parameter, and only a write is an error."""
    if isinstance(value, Container) and value.const and not getattr(kind, "const", True):
        raws = marshal.to_raw(frame, kind.as_const(), value, what)
        return Passed(raws, Container(BLANK[POINTER], Contents.of(kind.target), const=True))  # type: ignore[attr-defined]
    view = marshal.view_as(frame, kind, value, what, may_be_const=True)
    if view is None:
        return Passed(marshal.to_raw(frame, kind, value, what))
    if isinstance(view, Grid):
        return Passed(registers(view), changed(shape_of(view), const=view.const or kind.const))  # type: ignore[attr-defined]
    nothing: frozenset[Any] = frozenset()
    hint = changed(
        shape_of(view),
        const=view.const or kind.const,  # type: ignore[attr-defined]
        is_private=False,
        sites=nothing,
        copies=nothing,
    )
    if isinstance(hint, Ref) and (own := struct_in(hint)):
        if not views.may_be_part(frame, changed(hint, target=kind.target, exact=False)):  # type: ignore[attr-defined]
            hint = changed(hint, is_whole=False)  # which then tells nothing
        if not hint.exact:
            hint = changed(hint, target=kind.target)  # type: ignore[attr-defined]
        elif not (own.pointers or own.base.base or len(own.family()) > 1):  # type: ignore[union-attr]
            hint = changed(
                hint, exact=False, trusted=False
            )  # which tells nothing, and costs a copy
    return Passed(registers(view), hint)


def body_for(
    frame: Frame, definition: Compiled, signature: Signature, given: Sequence[Passed]
) -> Body:
    hints = tuple(each.hint for each in given)
    plain = tuple(
        changed(each, is_whole=False) if isinstance(each, Ref) else each for each in hints
    )
    try:
        body = frame.body_of(definition, signature, plain)
        return frame.body_of(definition, signature, hints) if body.effects.moves_views else body
    except CompileError as error:
        if frame.location.line:
            error.add_note(f"  called from {frame.location}")
        raise


def run_body(
    frame: Frame,
    body: Body,
    given: Sequence[Passed],
    out: Op,
    lent: Sequence[Value] = (),
    position: Op | None = None,
) -> None:
    """With a `position`, `body` stands for several."""
    if not body.is_lowered:
        body.was_guessed = True
        frame.check_depth(is_recursion=True)
    frame.effects.include(body.effects)
    regs = [out, frame.fuel, *(reg for each in given for reg in each.regs)]
    with views.shown(frame, body.effects, lent):
        if position is None:
            error = frame.emit("call", POINTER, *regs, detail=body.function)
        else:
            error = frame.emit("call_one_of", POINTER, position, *regs, detail=body.choices)
    frame.propagate(error)


def _all_passed(
    frame: Frame, definition: Compiled, signature: Signature, arguments: Arguments
) -> list[Passed]:
    each = _each(frame, name_of(definition.source), signature, arguments)
    return [passed(frame, *one) for one in each]


def run_one_of(
    frame: Frame, choices: Sequence[tuple[Compiled, Signature, Arguments]], position: Op
) -> Value:
    """The override at a position. They take the same registers, so the first's serve for all."""
    definition, signature, arguments = choices[0]
    given, bodies, effects = _all_passed(frame, definition, signature, arguments), [], Effects()
    for definition, own, _ in choices:
        hints = tuple(map(_hint_for, own.parameters, given))
        bodies.append(body := frame.body_of(definition, own, hints, can_wait=True))
        body.was_guessed |= not body.is_lowered
        effects.include(body.effects)
        effects.include_escapes(body.effects)
    whole = Body(bodies[0].function, effects, choices=tuple(each.function for each in bodies))
    return _run(frame, whole, signature, given, arguments, position)


def _hint_for(kind: NativeType, given: Passed) -> Ref | Span | None:
    hint: Any = given.hint and changed(given.hint, const=given.hint.const or kind.const)  # type: ignore[attr-defined]
    if not isinstance(hint, Ref):
        return hint  # type: ignore[no-any-return]
    return changed(hint, target=kind.target, exact=False, trusted=False, is_whole=False)  # type: ignore[attr-defined]


def run_compiled(
    frame: Frame, definition: Compiled, signature: Signature, arguments: Arguments
) -> Value:
    given = _all_passed(frame, definition, signature, arguments)
    return _run(frame, body_for(frame, definition, signature, given), signature, given, arguments)


def _run(
    frame: Frame,
    body: Body,
    signature: Signature,
    given: Sequence[Passed],
    arguments: Arguments,
    position: Op | None = None,
) -> Value:
    kind = signature.result
    made = frame.local(kind.target) if isinstance(kind, Copied) else None
    out = made.address if made else frame.reserve(kind.size + 8)
    values = list(arguments.values())
    for index, how in body.effects.escapes.items():
        if how is not Escape.RETURNED:
            escape(frame, values[index], how)
    run_body(frame, body, given, out, values, position)
    if kind.never_returns:
        frame.end()
    if made:
        return made
    returned = [
        value
        for index, value in enumerate(values)
        if index in body.effects.escapes or given[index].hint is None
    ]
    result = _result(frame, kind, marshal.load_raw(frame, kind, out), returned)
    if body.effects.returns_new and isinstance(result, Ref):
        site = frame.position, "result"
        is_kept = frame.escaped.get(site, Escape.RETURNED) > Escape.RETURNED
        result = result if is_kept else changed(result, sites=result.sites | {New(site)})
    if body.effects.returns_new or any(getattr(each, "is_new", False) for each in values):
        result = as_new(result)
    may_be_old = body.effects.moves_views or any(each.hint and each.hint.is_old for each in given)
    if isinstance(result, Ref) and may_be_old and views.may_be_part(frame, result):  # see body.py
        return changed(result, is_old=frame.compare("ne", frame.load("B", out, 8), 0))
    return result


def _result(frame: Frame, kind: NativeType, raws: list[Op], arguments: list[Value]) -> Value:
    result = marshal.from_raw(frame, kind, raws)
    if kind.is_aggregate or not hasattr(result, "sites"):
        return result
    return changed(result, sites=sites_for(getattr(kind, "target", None), arguments))


# To code that we cannot see into. It may call Python, which may raise, or rebind a name.


def _relay_for(name: str, signature: Signature) -> Function:
    def relay(address: int, *arguments: object) -> None:
        known = [each for each in functions_at(address) if each.signature == signature]
        function = known[0] if known else Function(name, signature, address)
        class_for(FunctionPointer, signature)._holding(function)(*arguments)

    return callback_for(relay, Signature([VOID_POINTER, *signature.parameters], VOID), 0)


def _guarded(frame: Frame, address: Op, signature: Signature) -> Op:
    """A call needs a guard of its own if it passes a function, or if one may jump back to it."""
    chosen = frame.new_block(POINTER)
    if not any(isinstance(kind, CodePointer) for kind in signature.parameters):
        may_jump = frame.compare("ne", frame.counter("pv_jumps_are_declared"), 0)
        guarded, frame.block, _ = frame.branch(may_jump, is_rare=True)
        frame.jump(chosen, address)
        frame.block = guarded
    native = frame.pointer(signature.native_address)
    frame.jump(chosen, frame.routine("pv_guarded", POINTER, native, address))
    frame.block = chosen
    return chosen.parameters[0]


def _call_out(
    frame: Frame, name: str, address: Op, signature: Signature, raws: list[Op], lent: list[Value]
) -> list[Op]:
    frame.check_depth()
    if signature.result.never_returns:  # Python knows if it may be called
        relay = _relay_for(name, signature)
        raws, signature = [address, *raws], relay.signature
        address = frame.pointer(relay.address, relay)
    callee, address = address, _guarded(frame, address, signature)
    failures = frame.counter("pv_failures")
    visits = frame.exactly("and", frame.counter("pv_visits"), ir.ALL_ONES - 1)  # see frames.h
    with views.shown(frame, Effects(calls_unknown=True), lent):
        frame.store("P", callee, in_call := frame.thread_list(lib.pv_callee_offset))
        result = marshal.call_native(frame, address, signature, raws)
        frame.store("P", NULL, in_call)
        frame.emit("fence", NOTHING)  # a mark pass that sees the callee relies on the look below
    has_failed = frame.compare("ne", frame.counter("pv_failures"), failures)
    with frame.when(
        frame.either(has_failed, frame.compare("ne", frame.counter("pv_visits"), visits)),
        is_rare=True,
    ):
        frame.propagate(frame.routine("pv_after_call", POINTER, frame.link(CODE), failures))
    return result


def _rendered(frame: Frame, kind: NativeType, value: Value) -> Value:
    """In a library, a message as C's text, which lasts for the call."""
    if not (frame.unit.is_exported and kind == CSTR and text.is_message(value)):
        return value
    (carrier,) = text.make_now(frame, value).arguments.items  # type: ignore[attr-defined]
    described = frame.routine("pv_describe_error", POINTER, carrier.error)
    return marshal.from_raw(frame, CSTR, [frame.load("P", described, 8)])  # ErrorInfo.message


def _listed(frame: Frame, kind: NativeType, value: Value, what: str) -> Value:
    """A list for a pointer to pointers, as an array that ends in NULL and lasts for the call."""
    items = concrete(value)
    if not (isinstance(kind, Pointer) and kind.points_to_pointers and isinstance(items, Group)):
        return value
    array = frame.reserve(8 * len(items.items) + 8)
    for index, item in enumerate((*items.items, NONE)):
        escape(frame, item, Escape.LENT)
        frame.store("P", marshal.to_raw(frame, kind.target, item, what)[0], array, 8 * index)
    return Ref(array, kind.target)


def run_native(
    frame: Frame,
    name: str,
    address: Op,
    signature: Signature,
    arguments: Arguments,
    may_be_c: bool = True,
) -> Value:
    each = _each(frame, name, signature, arguments)
    each = [
        (kind, _listed(frame, kind, _rendered(frame, kind, value), what), what)
        for kind, value, what in each
    ]
    raws = [raw for one in each for raw in marshal.to_raw(frame, *one)]
    writable = [value for kind, value, _ in each if not getattr(kind, "const", True)]
    checks = [views.watch_for_writes(frame, value) for value in writable]
    frame.effects.calls_unknown = True
    frame.effects.calls_c |= may_be_c
    for own, value, _ in each:
        if not own.is_aggregate:
            escape(frame, value, Escape.LENT)
    kind, call_out = signature.result, host_calls.call_out if frame.unit.is_exported else _call_out
    result = call_out(frame, name, address, signature, raws, list(arguments.values()))
    for check in checks:
        check()
    if frame.is_in_loop:
        frame.spend(FUEL_FOR_A_CALL)
    if kind.never_returns:
        frame.fail(TypeError, MUST_NOT_RETURN)
    frame.effects.holds_pointers |= bool(kind.pointers)
    if isinstance(kind, Pointer) and not kind.nullable:
        message = (
            f"{name}, result: expected {kind.name}, got NULL. Annotate it `{kind.name} | None`."
        )
        frame.fail_if(frame.compare("eq", result[0], NULL), TypeError, message)
    return _result(frame, kind, result, list(arguments.values()))


def run_pointer(
    frame: Frame,
    name: str,
    address: Op,
    signature: Signature,
    arguments: Arguments,
    may_be_c: bool = True,
) -> Value:
    message = f"{name} is NULL. Give it a function before calling it."
    frame.fail_if(frame.compare("eq", address, NULL), UnboundError, message)
    return run_native(frame, name, address, signature, arguments, may_be_c)


def run_python(
    frame: Frame, function: Callable[..., Any], signature: Signature, arguments: Arguments
) -> Value:
    callback = callback_for(function, signature, 0)
    return run_native(
        frame, callback.name, frame.pointer(callback.address, callback), signature, arguments, False
    )
