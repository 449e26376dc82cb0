"""Taking memory from the heap: see native/natives.h."""

import itertools
import weakref
from typing import TYPE_CHECKING

from pyvtable.compiler.ir import ALL_ONES, INT, POINTER, Op, Operand
from pyvtable.core import ffi, lib
from pyvtable.types.base import NativeType
from pyvtable.weaktable import interruptible

if TYPE_CHECKING:
    from pyvtable.compiler.lowering.frame import Frame

_numbers = itertools.cycle(range(lib.PV_RUNS))
_run_numbers: "weakref.WeakKeyDictionary[NativeType, int]" = interruptible(
    weakref.WeakKeyDictionary()
)
_NEXT, _END, _LAYOUT = (ffi.offsetof("pv_run", name) for name in ("next", "end", "layout"))
PAGE_BITS = LEAF_BITS = 16  # as in owner.h


def take(frame: "Frame", kind: NativeType, size: Operand | None, layout: Op | None = None) -> Op:
    """With no `size` it is one object, which the thread mostly has ready."""
    element = kind.allocated_as
    step = size is None and element is kind and lib.pv_step_in_run(kind.size, kind.align)
    if not step:
        layout = layout or frame.pointer(id(element) + lib.pv_layout_offset, element)
        size = kind.size if size is None else size
        made = frame.routine("pv_new_native", POINTER, frame.thread(), layout, size, kind.align)
        frame.check_memory(made)
        return made
    return from_run(frame, kind, kind.size, kind.align, step, "any")


def from_run(frame: "Frame", kind: NativeType, size: int, align: int, step: int, memory: str) -> Op:
    layout = frame.pointer(id(kind) + lib.pv_layout_offset, kind)
    number = _run_numbers.get(kind)
    number = _run_numbers.setdefault(kind, next(_numbers)) if number is None else number
    distance = lib.pv_runs_offset + number * ffi.sizeof("pv_run")
    run = frame.emit(
        "element", POINTER, frame.thread(), _address(frame, frame.pointer(distance)), detail=1
    )
    first, done = frame.load("P", run, _NEXT), frame.new_block(POINTER)
    is_empty = frame.compare("eq", first, frame.load("P", run, _END))
    is_others = frame.compare("ne", layout, frame.load("P", run, _LAYOUT))
    with frame.when(frame.either(is_empty, is_others), is_rare=True):
        made = frame.routine(
            "pv_new_with_run", POINTER, frame.thread(), layout, size, align, run, memory=memory
        )
        frame.check_memory(made)
        frame.jump(done, made)
    frame.store("P", frame.offset(first, step), run, _NEXT)
    frame.jump(done, first)
    frame.block = done
    return done.parameters[0]


def _address(frame: "Frame", pointer: Op) -> Op:
    return frame.emit("to_address", INT, pointer, bounds=(0, ALL_ONES))


def is_in_page(frame: "Frame", pointer: Op) -> Op:
    return frame.compare("ne", _sort_at(frame, pointer), 0)


def _sort_at(frame: "Frame", pointer: Op) -> Op:
    """As `pv_sort_at`. An address of more than 48 bits is not a valid one."""
    page, mask = frame.exactly("shr", _address(frame, pointer), PAGE_BITS), (1 << LEAF_BITS) - 1
    high = frame.exactly("and", frame.exactly("shr", page, LEAF_BITS), mask)
    entry = frame.emit("element", POINTER, frame.pointer(lib.pv_page_map_address), high, detail=8)
    place = frame.exactly("add", frame.load("q", entry), frame.exactly("and", page, mask))
    flag = frame.exactly("add", _address(frame, frame.pointer(lib.pv_empty_leaf_address)), place)
    flag = frame.emit("to_pointer", POINTER, frame.emit("wrap", INT, flag, detail=(0, ALL_ONES)))
    return frame.load("B", flag)


def sole_type_at(frame: "Frame", pointer: Op) -> tuple[Op, Op]:
    """Whether an object starts here in a page of one class, and if so its type."""
    table, size = frame.pointer(lib.pv_sorts_address), ffi.sizeof("struct pv_sort")
    sort = frame.emit("element", POINTER, table, _sort_at(frame, pointer), detail=size)
    layout, first, reciprocal = (
        frame.load(code, sort, ffi.offsetof("struct pv_sort", name))
        for code, name in (("P", "layout"), ("I", "first_slot"), ("I", "reciprocal"))
    )
    in_page = frame.exactly("and", _address(frame, pointer), (1 << PAGE_BITS) - 1)
    product = frame.exactly("mul", frame.exactly("sub", in_page, first), reciprocal)
    is_start = frame.compare("lt", frame.exactly("and", product, 0xFFFF_FFFF), reciprocal)
    return is_start, frame.emit("strided", POINTER, layout, -1, lib.pv_layout_offset, detail=1)


def is_in_recent_array(frame: "Frame", pointer: Op) -> Op:
    """The last large one that `pv_check_link` has met."""
    recent = frame.thread_list(lib.pv_recent_offset)
    distance = frame.exactly("sub", _address(frame, pointer), frame.load("Q", recent))
    distance = frame.emit("wrap", INT, distance, detail=(0, ALL_ONES))
    return frame.compare("lt", distance, frame.load("Q", recent, 8))
