"""Loads the C core and opens its gate. core.pyi describes what it gives."""

import atexit
import functools
import gc
import os
import threading
from typing import Any

from pyvtable._core import ffi, lib
from pyvtable.system import IS_WINDOWS

lib.pv_gate_install(id(globals()))
atexit.register(lib.pv_gate_close)
atexit.register(globals()["on_exit"])
gc.callbacks.append(globals()["on_collection"])
if IS_WINDOWS:
    lib.pv_main_thread = threading.main_thread().ident
if os.environ.get("PYVTABLE_COLLECT_EAGERLY"):
    globals()["collect_eagerly"]()

# On the way to this, cffi gives a C thread a Python thread state and keeps it for later calls.
ffi.def_extern("pv_first_visit")(lambda: None)

_ADDRESS = ffi.typeof("uintptr_t")


def with_shortcut(function: Any) -> Any:
    entry = globals()["Entry"]._with_shortcut(function, function.__name__)
    return functools.update_wrapper(entry, function)


def address_of(cdata: object) -> int:
    return int(ffi.cast(_ADDRESS, cdata))
