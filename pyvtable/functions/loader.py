"""The system's loader of shared libraries."""

import os
from typing import Any

from pyvtable.core import address_of, ffi, lib
from pyvtable.system import IS_WINDOWS


def c_name(name: str) -> bytes:
    if "\0" in name:
        raise ValueError(f"{name!r} holds a NUL character, which no file or symbol name can.")
    return os.fsencode(name)


def open_library(name: str | None) -> Any:
    """Its handle. `None` is the process itself."""
    spelled = ffi.NULL if name is None else c_name(name)
    if IS_WINDOWS:
        return ffi.NULL if name is None else _open_dll(name)
    handle = lib.dlopen(spelled, os.RTLD_NOW)
    if not handle:
        raise OSError(
            f"cannot load a library: {os.fsdecode(ffi.string(lib.dlerror()))}. Give a full "
            "file name, such as libm.so.6, or a path."
        )
    return handle


def _open_dll(name: str) -> Any:
    is_path = bool(os.path.dirname(name))
    handle = lib.pv_open_library(os.path.abspath(name) if is_path else name, is_path)
    if not handle:
        cause = ffi.getwinerror()[1].rstrip(".")
        raise OSError(
            f"cannot load a library: {name}: {cause}. Give its path, and call "
            "os.add_dll_directory() with the folders of any DLLs that it needs."
        )
    return handle


def find_symbol(handle: Any, symbol: str) -> int:
    """Its address, or 0."""
    return address_of((lib.pv_find_symbol if IS_WINDOWS else lib.dlsym)(handle, c_name(symbol)))
