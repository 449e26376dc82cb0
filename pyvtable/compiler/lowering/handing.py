"""`give`, `release` and `emplace`. Python notes what C holds, or else a library's host does."""

from typing import Any

from pyvtable.compiler.ir import FLAG, NULL, POINTER, Op
from pyvtable.compiler.lowering import classes, marshal, text, views
from pyvtable.compiler.lowering.arithmetic import in_64_bits, whole
from pyvtable.compiler.lowering.escapes import escape
from pyvtable.compiler.lowering.frame import NO_MEMORY, Frame
from pyvtable.compiler.lowering.values import NONE, Int, Ref, Span, Value, deferred, struct_in
from pyvtable.errors import CastError
from pyvtable.functions.lifetime import give, release
from pyvtable.structs.placement import emplace
from pyvtable.types.base import ADDRESS_SPACE, NativeType


def _view(frame: Frame, thing: Value, name: str) -> Ref | Span:
    if not isinstance(thing, Ref | Span):
        frame.wrong_type(thing, f"compiled code can {name} only a struct or an array, not {thing}.")
    views.check_in_place(frame, thing)
    frame.effects.holds_pointers = frame.effects.is_long = True
    return marshal.present(frame, thing, name) if isinstance(thing, Ref) else thing


def _ask_library(frame: Frame, routine: str, *operands: Any) -> Op:
    """Gives whether it has failed."""
    return frame.negate(frame.routine(routine, FLAG, *operands))


def _type_of(frame: Frame, view: Ref | Span) -> Op:
    return frame.object(view.target) if isinstance(view, Ref) else NULL


def _give(frame: Frame, thing: Value, /) -> Value:
    view = _view(frame, thing, "give")
    frame.note_store()
    escape(frame, view)
    if frame.unit.is_exported:
        failed = _ask_library(frame, "pv_give", view.address, _type_of(frame, view))
        frame.fail_if(failed, MemoryError, NO_MEMORY)
    else:
        text.run(frame, deferred(give, view))
    return view


def _release(frame: Frame, thing: Value, /) -> Value:
    view = _view(frame, thing, "release")
    if not frame.unit.is_exported:
        return text.run(frame, deferred(release, view))
    message = f"cannot release {view}: C does not hold it. It was released already."
    failed = _ask_library(frame, "pv_release", view.address, _type_of(frame, view))
    frame.fail_if(failed, ReferenceError, message)
    return NONE


def _emplace(frame: Frame, memory: Value, struct: Value, /) -> Value:
    if not struct_in(struct):
        frame.wrong_type(struct, f"expected a struct to place, got {struct}.")
    source: Any = _view(frame, struct, "emplace")
    frame.note_store()
    escape(frame, source)  # with all that it points to
    return classes.by_exact_class(frame, source, lambda own: _place(frame, memory, own))


def _place(frame: Frame, memory: Value, source: Ref) -> Value:
    kind: Any = source.target
    problem = (
        f"a {kind.name} needs {kind.size} writable bytes, aligned to {kind.align}. Pass "
        "addressof(memory) if C has left more room than its type says."
    )
    if isinstance(memory, Ref | Span):
        if memory.const or (struct_in(memory) and memory.target.size < kind.size):
            frame.fail(CastError, problem)
        number = views.to_address(frame, memory.address)
    else:
        number = in_64_bits(frame, whole(frame, memory, " as an address"), (0, ADDRESS_SPACE))
    frame.effects.uses_addresses = True
    address = frame.emit("to_pointer", POINTER, number)
    is_uneven = frame.compare("ne", frame.exactly("and", number, kind.align - 1), 0)
    frame.fail_if(frame.either(frame.compare("eq", number, 0), is_uneven), CastError, problem)
    if not frame.unit.is_exported:
        text.run(frame, deferred(emplace, Int(number), source))
    elif kind.userdata is None:
        message = "this is memory of ours, not C's. Assign to it instead."
        frame.fail_if(frame.routine("pv_is_ours_at", FLAG, address), CastError, message)
        failed = _ask_library(frame, "pv_place", address, source.address, frame.object(kind))
        frame.fail_if(failed, MemoryError, NO_MEMORY)
    else:  # C may move it again, and it will be found by that field
        if any(x.slot.options.destructor and x.is_implemented for x in kind.methods.values()):
            _give(frame, source)
        views.copy(frame, address, source.address, kind)
    return source if kind.userdata is not None else Ref(address, kind, exact=True)


def store_for_c(frame: Frame, kind: NativeType, address: Op, raws: list[Op], is_out: bool) -> Value:
    """In a library: stores pointers in C's memory, and keeps what they point to."""
    source = raws[0]
    if not kind.is_aggregate:
        marshal.store_raw(frame, kind, raws, source := frame.reserve(kind.size))
    failed = _ask_library(frame, "pv_store_for_c", address, source, frame.object(kind), int(is_out))
    frame.fail_if(failed, MemoryError, NO_MEMORY)
    return NONE


HANDLERS: dict[Any, Any] = {give: _give, release: _release, emplace: _emplace}
