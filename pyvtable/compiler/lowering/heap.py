"""Storing pointers. The mark pass finds them in the bytes, so most stores need nothing more."""

from typing import Any

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, FLAG, INT, NOTHING, NULL, POINTER, Op
from pyvtable.compiler.lowering import allocation, handing, marshal, views
from pyvtable.compiler.lowering.escapes import escape
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import (
    NONE,
    Code,
    Int,
    Ref,
    Span,
    Static,
    Text,
    Value,
    deferred,
    struct_in,
)
from pyvtable.containers.kinds import ContainerPointer
from pyvtable.core import lib
from pyvtable.memory.views import SINGLE
from pyvtable.structs.slices import Slice
from pyvtable.system import IS_WEAKLY_ORDERED
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR
from pyvtable.types.pointers import Pointer

_LOCAL = (
    "this is a local of a compiled caller, which had no way to know that it would be kept. Store "
    "copy.copy of it."
)


def is_new(frame: Frame, address: Op) -> bool:
    """Whether it is known to lie in an object that this function has made."""
    while address.name in ("offset", "element", "strided"):
        address = address.operands[0]
    return address.name == "local" or address in frame.made


def _is_lasting(frame: Frame, target: Op) -> bool:
    """Known not to move or end. What was read from a pointer has been checked already."""
    was_read = target.name == "part" or _was_loaded(target) or target in frame.from_containers
    return target is NULL or was_read or is_new(frame, target)


def _was_loaded(target: Op) -> bool:
    """A call's result and an argument also pass through memory, but that is on the stack."""
    source = target.operands[0] if target.name == "load" else None
    while source is not None and source.name in ("offset", "element", "strided"):
        source = source.operands[0]
    return source is not None and source.name != "local"


def before_publishing(frame: Frame) -> None:
    """A thread that follows a pointer must see what was written before it was stored."""
    if IS_WEAKLY_ORDERED:
        frame.emit("fence", NOTHING, detail="release")


def to_stored(frame: Frame, kind: NativeType, value: Value, what: str) -> list[Op]:
    """Raw values that may be kept in memory of ours."""
    raws = _to_lasting(frame, kind, value, what)
    if isinstance(kind, Pointer | Slice):
        _check_link(frame, NULL, raws[0], what)
    before_publishing(frame)
    return raws


def _to_lasting(frame: Frame, kind: NativeType, value: Value, what: str) -> list[Op]:
    views.check_in_place(frame, value)
    if isinstance(kind, Slice):
        value = frame.as_array(kind.target, value)
    if isinstance(kind, ContainerPointer):
        value = frame.split(value, lambda own: frame.to_declared(kind, own, is_stored=True) or own)
    raws = marshal.to_raw(frame, kind, value, what)
    if not kind.pointers:
        return raws
    frame.note_store()
    escape(frame, value)
    if kind != CSTR or isinstance(value, Static):
        return raws

    def copy() -> Value:
        text = frame.routine("pv_copy_text", POINTER, frame.thread(), raws[0])
        frame.check_memory(text)
        return Text(text)

    is_none = Case(frame.compare("eq", raws[0], NULL), lambda: Text(NULL))
    return [frame.cases(is_none, Case(None, copy)).address]  # type: ignore[attr-defined]


def _check_link(frame: Frame, location: Op, target: Op, what: str) -> Op:
    """Gives whether Python must make the store. A `location` of NULL is known to be ours."""
    doubts = [location] * (location is not NULL) + [target] * (not _is_lasting(frame, target))
    if not doubts:
        return FALSE
    slowly, done = frame.new_block(), frame.new_block(FLAG)
    for address in doubts:
        with frame.when(frame.negate(allocation.is_in_page(frame, address)), is_rare=True):
            is_fine = allocation.is_in_recent_array(frame, address)
            if address is target:
                is_fine = frame.either(is_fine, frame.compare("eq", target, NULL))
            with frame.when(frame.negate(is_fine), is_rare=True):
                frame.jump(slowly)
    frame.jump(done, FALSE)
    frame.block = slowly
    verdict = frame.routine("pv_check_link", INT, frame.thread(), location, target)
    movable = f"{what}: {refusals.movable('a pointer')}"
    frame.fail_if(frame.compare("eq", verdict, lib.PV_TO_MOVABLE), TypeError, movable)
    frame.fail_if(frame.compare("eq", verdict, lib.PV_TO_LOCAL), TypeError, f"{what}: {_LOCAL}")
    frame.jump(done, frame.compare("eq", verdict, lib.PV_FROM_C))
    frame.block = done
    return done.parameters[0]


def store_pointer(
    frame: Frame, parent: Value | None, kind: NativeType, address: Op, value: Value, what: str
) -> None:
    raws = _to_lasting(frame, kind, value, what)
    views.check_in_place(frame, parent or NONE)

    def store() -> Value:
        if raws[0] is not NULL:
            before_publishing(frame)
        if isinstance(kind, Slice):  # another thread must not pair its address with another length
            frame.emit("store_pair", NOTHING, *raws, address)
        else:
            frame.store("P", raws[0], address)
        return NONE

    is_cs = _check_link(frame, NULL if is_new(frame, address) else address, raws[0], what)
    if is_new(frame, address):
        store()
        return
    is_out_parameter = isinstance(parent, Ref) and not struct_in(parent)
    seen = marshal.from_raw(frame, kind, raws)
    if isinstance(seen, Code):
        seen = Int(views.to_address(frame, seen.address))
    in_python = _storer(frame, kind, address, seen, raws, is_out_parameter)
    frame.cases(Case(is_cs, in_python, is_rare=True), Case(None, store))


def copy_with_pointers(frame: Frame, kind: NativeType, address: Op, source: Op) -> None:
    frame.note_store()

    def copy() -> Value:
        before_publishing(frame)
        views.copy(frame, address, source, kind)
        return NONE

    if is_new(frame, address):
        copy()
        return
    is_cs = frame.routine("pv_is_in_cs_memory", FLAG, frame.thread(), address)
    length = getattr(kind, "length", None)
    seen = Span(source, ir.constant(length), kind.element) if length else Ref(source, kind)  # type: ignore[attr-defined]
    frame.cases(
        Case(is_cs, _storer(frame, kind, address, seen, [source]), is_rare=True), Case(None, copy)
    )


def _storer(
    frame: Frame, kind: Any, address: Op, value: Value, raws: list[Op], is_out: bool = False
) -> Any:
    """The mark pass cannot read C's memory, so Python must note what is stored there."""
    if frame.unit.is_exported:
        return lambda: handing.store_for_c(frame, kind, address, raws, is_out)

    def store_in_python(location: int, stored: Any) -> None:
        element = getattr(kind, "element", kind) if kind.is_aggregate else kind
        holder = element.at(location, SINGLE if is_out else getattr(kind, "length", 1), False, None)
        if isinstance(stored, int) and hasattr(kind, "function_at"):
            stored = kind.handle._holding(kind.function_at(stored))
        kind.store(holder, 0, stored)

    def lower() -> Value:
        call = deferred(store_in_python, Int(views.to_address(frame, address)), value)
        frame.propagate(frame.run_in_python(call)[0])
        return NONE

    return lower
