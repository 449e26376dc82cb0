"""The names by which a library links to C's functions and variables."""

import ctypes
import os
import re
from typing import NamedTuple

_PROCESS = ctypes.CDLL(None)
_ALWAYS_LINKED = "libc.so.6", "libm.so.6"


class Import(NamedTuple):
    symbol: str
    library: str | None  # its path, "" for the C library, or None for the host
    offset: int = 0


class _Place(ctypes.Structure):
    _fields_ = (
        ("library", ctypes.c_char_p),
        ("base", ctypes.c_size_t),
        ("symbol", ctypes.c_char_p),
        ("start", ctypes.c_size_t),
    )


def _find(library: str, symbol: str) -> int:
    try:
        return ctypes.cast(ctypes.CDLL(library, os.RTLD_NOLOAD)[symbol], ctypes.c_void_p).value or 0
    except (OSError, AttributeError):
        return 0


def is_in_c_library(symbol: str) -> bool:
    return any(_find(library, symbol) for library in _ALWAYS_LINKED)


def import_at(address: int, name: str = "") -> Import | None:
    """The `name` that it was bound by is tried first, as the address of `strlen` leads to none."""
    if any(_find(library, name) == address for library in _ALWAYS_LINKED):
        return Import(name, "")
    place = _Place()
    if not _PROCESS.dladdr(ctypes.c_size_t(address), ctypes.byref(place)):
        return None
    library = os.fsdecode(place.library)
    for symbol, start in (name, address), (os.fsdecode(place.symbol or b""), place.start):
        if re.fullmatch(r"[\w.$]+", symbol, re.ASCII) and _find(library, symbol) == start:
            return Import(symbol, library, address - start)
    return None


def needs_python(library: str) -> bool:
    """Whether it is the interpreter, or one of its extensions."""
    return bool(re.search(r"^(lib)?python|\.(cpython-[^.]*|abi3)\.so", os.path.basename(library)))
