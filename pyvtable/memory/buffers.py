"""Memory borrowed from Python's buffer protocol."""

import re
from typing import Any

from pyvtable.core import address_of, ffi
from pyvtable.errors import CastError
from pyvtable.memory.block import Block
from pyvtable.memory.view import Place, find_owner, place_within


def as_buffer(value: Any) -> memoryview | None:
    try:
        buffer = memoryview(value)
    except TypeError:
        return None
    if "O" in re.sub(r":[^:]*:", "", buffer.format):
        raise CastError("this buffer holds Python objects. Give it a numeric type.")
    return buffer


def borrow(buffer: memoryview) -> Place:
    """The place of a buffer's first element. While it lives, the buffer cannot be resized."""
    if not buffer.c_contiguous and buffer.ndim > 1:
        raise BufferError("this buffer is not contiguous in C order. Pass a copy that is.")
    first = buffer if buffer.c_contiguous else buffer[:1]
    address = address_of(ffi.from_buffer(first))
    owner = find_owner(address) if buffer.nbytes else None
    if owner is not None and owner._pv_place[1].is_ours:
        if owner._pv_elements()[0].pointers and buffer.c_contiguous:
            raise CastError(
                f"this buffer is the memory of {owner._pv_description}, which holds pointers or "
                "slots. Pass that object itself."
            )
        return place_within(owner, address, buffer.readonly)
    size = buffer.nbytes if buffer.c_contiguous else 0
    return address, Block(buffer, size), buffer.readonly, None


def borrow_dense(buffer: memoryview) -> Place:
    if not buffer.c_contiguous:
        raise BufferError("this buffer is not contiguous. Pass a copy that is.")
    return borrow(buffer)
