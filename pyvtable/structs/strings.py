"""Copies of the bytes or the text at an address."""

import operator
from typing import Any

from pyvtable.core import read_at, with_shortcut
from pyvtable.errors import describe
from pyvtable.types.base import ADDRESS_SPACE
from pyvtable.types.opaque import locate


def _read(pointer: object, length: int | None, is_text: bool) -> Any:
    address, view = locate(pointer)
    if length is not None and not 0 <= operator.index(length) < ADDRESS_SPACE:
        raise ValueError(f"there cannot be {describe(length)} bytes. Check the length first.")
    if length == 0:  # C's empty data is often NULL
        return "" if is_text else b""
    return read_at(address if view is None else view, -1 if length is None else length, is_text)


@with_shortcut
def bytes_at(pointer: object, length: int | None = None) -> bytes:
    """A copy of the bytes at an address or a pointer: `length` of them, or those before a NUL."""
    data: bytes = _read(pointer, length, is_text=False)
    return data


@with_shortcut
def text_at(pointer: object, length: int | None = None) -> str:
    """The same as `bytes_at`, decoded as a `CStr` is."""
    text: str = _read(pointer, length, is_text=True)
    return text
