"""A view is a Python object that stands for some native bytes: a struct, an array or a `Ptr`."""

import sys
import threading
import weakref
from typing import Any, TypeVar

from pyvtable.core import Exporter
from pyvtable.memory.block import Block, Scheduling
from pyvtable.memory.raw import pack_dimension
from pyvtable.memory.weaktable import WeakTable

# (address, block, read-only, owner). The owner is the view that the others were taken from, and
# they keep it alive. Its own owner is None.
Place = tuple[int, Block, bool, "View | None"]

V = TypeVar("V", bound="View")

_WANTS_WRITABLE, _WANTS_FORMAT, _WANTS_STRIDES, _WANTS_CONTIGUOUS = 0x1, 0x4, 0x10, 0xE0


_refusal = threading.local()


class View(Exporter):
    __slots__ = ("__weakref__", "_pv_place")
    _pv_place: Place
    _pv_type: Any  # a NativeType, which the layer above defines

    @property
    def _pv_description(self) -> str:
        return f"a {'read-only ' * self._pv_place[2]}{self._pv_type.name}"

    def _pv_elements(self) -> tuple[Any, int, int]:
        """The type of the elements, their count, and the bytes from one to the next."""
        return self._pv_type, 1, self._pv_type.size

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        """NumPy comes here only after it has swallowed the reason why a buffer was refused."""
        refused, error = vars(_refusal).pop("last", (0, None))
        if refused == id(self):
            raise error
        return sys.modules["numpy"].array(memoryview(self), dtype=dtype, copy=copy)

    def _pv_export(self, flags: int) -> tuple[object, ...]:
        try:
            return self._pv_describe_buffer(flags)
        except BufferError:
            raise
        except BaseException as error:
            _refusal.last = id(self), error
            raise

    def _pv_describe_buffer(self, flags: int) -> tuple[object, ...]:
        element, length, stride = self._pv_elements()
        address, _, const, _ = self._pv_place
        admit(self, write=not const)
        # Only a format can hide pointers and slots, so plain bytes may not be written.
        readonly = const or (bool(element.pointers) and not flags & _WANTS_FORMAT)
        if readonly and flags & _WANTS_WRITABLE:
            reason = "it is read-only" if const else "it holds pointers or slots"
            raise BufferError(f"cannot write the bytes of {self._pv_description}: {reason}.")
        if flags & _WANTS_CONTIGUOUS or not flags & _WANTS_STRIDES:
            require_dense(self)
        publish(self)
        export = Pin(self)
        dimension = pack_dimension(length, stride)
        return address, element.size, readonly, element.format.encode(), dimension, export


class Pin:
    """While this lives, someone is using a view's bytes by their address."""

    def __init__(self, view: View) -> None:
        self.view, self.place = view, view._pv_place
        block = self.place[1]
        if block.exports is None:
            block.exports = weakref.WeakSet()
        block.exports.add(self)


new_blank = Exporter.__new__
set_place = View.__dict__["_pv_place"].__set__  # past any __setattr__


def new_view(cls: type[V], place: Place) -> V:
    view = new_blank(cls)
    set_place(view, place)
    return view


def owner_of(view: View) -> View:
    owner = view._pv_place[3]
    return view if owner is None else owner


def place_within(parent: View, address: int, const: bool = False) -> Place:
    _, block, parent_const, owner = parent._pv_place
    return address, block, const or parent_const, parent if owner is None else owner


def check(view: View, *, write: bool) -> int:
    """The view's address, for a caller that touches none of its bytes yet."""
    address, block, const, _ = view._pv_place
    if block.expired:
        raise ReferenceError(f"this {view._pv_type.name} has expired: {block.expired}")
    if write and const:
        raise TypeError(
            f"this {view._pv_type.name} is read-only, as a Const or a view of immutable bytes. "
            "Use copy.copy for one that can be written."
        )
    return address


def admit(view: View, *, write: bool) -> int:
    """The view's address, once its bytes may be touched: any job that uses them has finished."""
    address = check(view, write=write)
    if view._pv_place[1].barred:
        span = span_of(view)
        Scheduling.wait(view, span.start, span.stop, write, False)
    return address


def admit_part(view: View, offset: int, size: int, *, write: bool) -> int:
    """`admit` for a field or an element. A `size` of 0 is for one that is only being viewed."""
    address = check(view, write=write) + offset
    block = view._pv_place[1]
    if block.barred:
        if block.displaced:
            block.displaced.pop(id(view), None)
        if size:
            Scheduling.wait(view, address, address + size, write, False)
    return address


def refuse_if_movable(view: object, holder: str) -> None:
    if isinstance(view, View) and view._pv_place[1].spans is not None:
        raise TypeError(
            f"{holder} cannot keep an element of a PolyArray, since elements move. Keep the handle "
            "in Python, or make the object outside the PolyArray."
        )


def span_of(view: View) -> range:
    """The addresses from a view's lowest byte to its highest."""
    first = view._pv_place[0]
    element, length, stride = view._pv_elements()
    last = first + (length - 1) * stride
    return range(min(first, last), max(first, last) + element.size) if length else range(0)


def require_dense(view: View) -> None:
    element, length, stride = view._pv_elements()
    if stride != element.size and length > 1:
        raise BufferError("a slice with a step is not contiguous. Use copy.copy for one that is.")


# Owners whose address C may know, so that a pointer from C finds its way back. A block is filed by
# its size, under the one or two spans of that size that it touches.
_spans_by_shift: dict[int, WeakTable] = {}
_shifts: list[tuple[int, WeakTable]] = []


def publish(view: View) -> None:
    start, block, _, _ = owner_of(view)._pv_place
    if block.is_published or block.expired:
        return
    end = start + max(block.size, 1)
    shift = max(block.size.bit_length() + 1, 4) // 4 * 4 + 2
    spans = _spans_by_shift.get(shift)
    if spans is None:
        spans = _spans_by_shift.setdefault(shift, WeakTable())
        _shifts.append((shift, spans))
    for span in {start >> shift, (end - 1) >> shift}:
        spans.add(span, owner_of(view), (start, end, block.is_ours))
    block.is_published = True


def withdraw(owner: View) -> None:
    start, block, _, _ = owner._pv_place
    for shift, spans in _shifts:
        for span in {start >> shift, (start + max(block.size, 1) - 1) >> shift}:
            spans.discard(span, owner)


def find_owner(address: int, size: int = 1) -> View | None:
    """The published owner of the byte at `address`. Borrowed buffers may overlap each other, so
    one of those must hold all `size` bytes."""
    for shift, spans in _shifts:
        if address >> shift in spans:
            for entry in spans.entries(address >> shift):
                start, end, is_ours = entry.note
                if start <= address < end and (is_ours or address + size <= end):
                    owner: View | None = entry()
                    if owner is not None:
                        return owner
    return None


def lend(view: View, *, write: bool) -> int:
    """The view's address, ready for C, which may also follow its pointers."""
    address, block = check(view, write=write), view._pv_place[1]
    if not block.ready:
        publish(view)
        era = Scheduling.era
        if Scheduling.is_busy:
            span = span_of(view)
            Scheduling.wait(view, span.start, span.stop, write, True)
        elif block.spans is None:
            block.ready = era.ready
    return address
