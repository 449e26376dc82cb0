"""Questions about a view: a struct, an array or a `Ptr`'s target."""

from typing import Any

from pyvtable import refusals
from pyvtable.core import View, lib, raw_bytes, real_type, slice_of

SINGLE = -1  # as a length: one value, and no array


def is_ours(view: View) -> bool:
    """Whether we allocated it, and so know the type of every byte."""
    return bool(view._pv_kind <= lib.PV_REPLACED)


def is_foreign(view: View) -> bool:
    """Whether it is C's, of unknown extent and lifetime."""
    return bool(view._pv_kind >= lib.PV_FOREIGN)


def is_movable(view: View) -> bool:
    return bool(view._pv_kind == lib.PV_MOVABLE)


def refuse_if_movable(view: object, holder: str) -> None:
    if isinstance(view, View) and is_movable(view):
        raise refusals.movable(holder)


def require_dense(view: View) -> None:
    element, length, stride = view._pv_elements
    if stride != element.size and length > 1:
        raise refusals.not_dense()


def span_of(view: View) -> range:
    """The addresses from a view's lowest byte to its highest."""
    first, (element, length, stride) = view._pv_address, view._pv_elements
    last = first + (length - 1) * stride
    return range(min(first, last), max(first, last) + element.size) if length else range(0)


def whole(view: View) -> Any:
    """The object under `view`, with its real class."""
    real = real_type(view).fitted_to(view)
    return view if real is view._pv_elements[0] else real.view(view)


def type_of(view: View) -> Any:
    """With the length of an array, or of a struct's flexible one."""
    return view._pv_type if view._pv_is_array else view._pv_elements[0]


def seen_as(view: View, kind: Any, offset: int, const: bool = False) -> Any:
    """Some of a view's memory as another type. An array is a slice of it, and so no field."""
    if hasattr(kind, "element"):
        return slice_of(view, kind.element, offset, kind.length, kind.element.size, const)
    return kind.view(view, offset, const)


def word_at(address: int) -> int:
    return int.from_bytes(raw_bytes(address, 8), "little")


def set_word(address: int, word: int) -> None:
    raw_bytes(address, 8)[:] = word.to_bytes(8, "little")
