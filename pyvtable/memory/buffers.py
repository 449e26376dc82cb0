"""Memory borrowed from Python's buffer protocol."""

import re
import sys
from typing import Any

from pyvtable import core
from pyvtable.core import View, start_of
from pyvtable.errors import CastError
from pyvtable.memory.views import SINGLE, is_ours


def as_buffer(value: Any) -> memoryview | None:
    try:
        buffer = memoryview(value)
    except TypeError:
        return _buffer_of_column(value)
    if "O" in re.sub(r":[^:]*:", "", buffer.format):
        raise CastError("this buffer holds Python objects. Give it a numeric type.")
    if (masks := sys.modules.get("numpy.ma")) and isinstance(value, masks.MaskedArray):
        _refuse_masked(value)
    return buffer


def _refuse_masked(array: Any) -> None:
    if b"\1" in array.mask.tobytes():
        raise ValueError(
            "this array has masked elements, which would be read as plain numbers. Pass "
            "array.filled(value), or array.data with its mask as another array."
        )


def _buffer_of_column(value: Any) -> memoryview | None:
    """pandas and its kin have no buffer, but give NumPy their memory, or else a copy each time."""
    if isinstance(value, type) or not hasattr(value, "__array__"):
        return None
    one, other = value.__array__(), value.__array__()
    if one.dtype.kind not in "biufV":
        return None
    if one.size and start_of(memoryview(one)) != start_of(memoryview(other)):
        raise BufferError(
            f"this {type(value).__name__} is not held as one array, so it cannot be seen without "
            "a copy. Pass its columns one by one, or numpy.asarray of it."
        )
    return memoryview(one)


def require_contiguous(buffer: memoryview) -> memoryview:
    if not buffer.c_contiguous:
        raise BufferError("this buffer is not contiguous in C order. Pass a copy that is.")
    return buffer


def borrow(buffer: memoryview, kind: Any, length: int = SINGLE, offset: int = 0) -> Any:
    """A view of one `kind`, or an array of them. While it lives, the buffer cannot be resized."""
    stride = kind.size if buffer.c_contiguous else (buffer.strides or (kind.size,))[0]
    return _borrow(buffer, kind, length, offset, stride)


def borrow_extent(buffer: memoryview, byte: Any, offsets: range) -> Any:
    """The bytes at these offsets from its first element, with those in its gaps."""
    return _borrow(buffer, byte, len(offsets), offsets.start, 1)


def _borrow(buffer: memoryview, kind: Any, length: int, offset: int, stride: int) -> Any:
    address, const = start_of(buffer) + offset, buffer.readonly
    root: View | None = core.root_at(address) if buffer.nbytes > offset else None
    if root is None or not is_ours(root):
        return core.borrow(buffer, kind, address, length, stride, const)
    if root._pv_elements[0].pointers and buffer.c_contiguous:
        raise CastError(
            f"this buffer is the memory of {root._pv_description}, which holds pointers or "
            "slots. Pass that object itself."
        )
    if length == SINGLE:
        return kind.view(root, address - root._pv_address, const)
    return core.slice_of(root, kind, address - root._pv_address, length, stride, const)
