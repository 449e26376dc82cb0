"""A library's calls to C, which may call it back or jump over it: see exports/host/jumps.c."""

from collections.abc import Sequence
from types import SimpleNamespace

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.ir import NOTHING, NULL, POINTER, Op
from pyvtable.compiler.lowering import marshal, views
from pyvtable.compiler.lowering.escapes import escape
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.unit import Effects
from pyvtable.compiler.lowering.values import Group, Static, Value, concrete
from pyvtable.compiler.sites import Site
from pyvtable.core import lib
from pyvtable.errors import Unwinding
from pyvtable.functions.signature import Signature
from pyvtable.types.base import VOID
from pyvtable.types.opaque import CSTR, VOID_POINTER

LEVEL = 8  # past the fuel: how many entries the thread is in


def call_out(
    frame: Frame,
    name: str,
    address: Op,
    signature: Signature,
    raws: list[Op],
    lent: Sequence[Value],
    callee: Op | None = None,
) -> list[Op]:
    """It needs no check of the depth, which an entry inside another makes. Only the entry that is
    `callee`, by default the one at `address`, may return a new object."""
    if signature.result.never_returns:
        frame.leave(_last_call(frame, name, address, signature, raws, lent))
    thread, hides_locals = frame.thread(), frame.unit.lessons.shows_locals
    with views.shown(frame, Effects(calls_unknown=True), lent):
        own_locals = frame.load("P", thread, lib.pv_locals_offset)
        if hides_locals:
            frame.store("P", NULL, thread, lib.pv_locals_offset)
        frame.emit("fence", NOTHING)  # others may take its containers once they see the callee
        frame.store("P", callee or address, thread, lib.pv_callee_offset)
        result = marshal.call_native(frame, address, signature, raws)
        frame.store("P", NULL, thread, lib.pv_callee_offset)
        frame.emit("fence", NOTHING)  # a mark pass that sees the callee relies on the look below
        level = frame.load("q", frame.fuel, LEVEL)
        has_news = frame.compare("ne", frame.load("q", thread, lib.pv_calm_level_offset), level)
        with frame.when(has_news, is_rare=True):
            frame.routine("pv_resume", NOTHING, thread, level)
        if hides_locals:
            frame.store("P", own_locals, thread, lib.pv_locals_offset)
    with frame.when(has_news, is_rare=True):
        frame.propagate(frame.routine("pv_failure_under", POINTER, thread))
    return result


def link_to(frame: Frame, function: ir.Function) -> Op:
    return frame.link(frame.unit.link(0, key=("function", function)))


def _last_call(
    frame: Frame,
    name: str,
    address: Op,
    signature: Signature,
    raws: list[Op],
    lent: Sequence[Value],
) -> Op:
    """As under Python, an error that unwinds the entry, which then makes the call."""
    words, given = frame.reserve(8 * len(raws) + 8), iter(raws)
    frame.store("P", address, words)
    texts, count = 0, 1
    for kind, value in zip(signature.parameters, lent, strict=True):
        if not kind.is_aggregate:
            if getattr(kind, "points_to_pointers", False) and isinstance(concrete(value), Group):
                frame.refuse(f"{name} is called after this list has ended. Pass an Array.")
            escape(frame, value)
        for code in kind.raw_codes:
            raw = next(given)
            if kind.is_aggregate:
                target = getattr(kind, "target", kind)
                views.copy(frame, twin := frame.allocate(target), raw, target)
                raw = twin
            frame.store(code, raw, words, 8 * count)
            texts, count = texts | (kind == CSTR) << count - 1, count + 1
    frame.effects.holds_pointers = True
    sites = (
        frame.unit.site(Site(frame.location, Static(error), type(error)))
        for error in (Unwinding(SimpleNamespace(name=name)), refusals.did_return(name))
    )
    maker = link_to(frame, _maker(frame, signature))
    return frame.routine("pv_unwind_for", POINTER, *sites, maker, words, count, texts)


def _maker(outer: Frame, signature: Signature) -> ir.Function:
    """It calls the first of some words with the rest."""
    function = ir.Function("a last call", "entry", signature=Signature([VOID_POINTER], VOID))
    frame = type(outer)(outer.unit, function, outer.location)
    words = frame.parameter(POINTER)
    codes = "".join(kind.raw_codes for kind in signature.parameters)
    address, *raws = (frame.load(code, words, 8 * at) for at, code in enumerate("P" + codes))
    marshal.call_native(frame, address, signature, raws)
    frame.emit("give_back", NOTHING)
    function.blocks.remove(frame.finish)
    return function
