"""Memory borrowed from Python's buffer protocol."""

import re
from typing import Any

from pyvtable import core
from pyvtable.core import View, address_of, ffi
from pyvtable.errors import CastError
from pyvtable.memory.views import SINGLE, is_ours


def as_buffer(value: Any) -> memoryview | None:
    try:
        buffer = memoryview(value)
    except TypeError:
        return None
    if "O" in re.sub(r":[^:]*:", "", buffer.format):
        raise CastError("this buffer holds Python objects. Give it a numeric type.")
    return buffer


def start_of(buffer: memoryview) -> int:
    """The address of its first element."""
    if not buffer.c_contiguous and buffer.ndim > 1:
        raise BufferError("this buffer is not contiguous in C order. Pass a copy that is.")
    return address_of(ffi.from_buffer(buffer if buffer.c_contiguous else buffer[:1]))


def require_contiguous(buffer: memoryview) -> memoryview:
    if not buffer.c_contiguous:
        raise BufferError("this buffer is not contiguous. Pass a copy that is.")
    return buffer


def borrow(buffer: memoryview, kind: Any, length: int = SINGLE, offset: int = 0) -> Any:
    """A view of one `kind`, or an array of them. While it lives, the buffer cannot be resized."""
    address, const = start_of(buffer) + offset, buffer.readonly
    stride = kind.size if buffer.c_contiguous else (buffer.strides or (kind.size,))[0]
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
