"""Loads the C core and opens its gate."""

import atexit
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyvtable._core import ffi, lib
from pyvtable.errors import UnboundError, raise_failures

__all__ = [
    "Exporter",
    "address_of",
    "caller",
    "current_batch",
    "current_task",
    "ffi",
    "immortalise",
    "latest_failure",
    "lib",
    "take_failures",
]

_builtins: dict[str, Any] = {}
lib.pv_gate_install(id(_builtins))
_builtins["connect"](UnboundError, raise_failures)
atexit.register(lib.pv_gate_close)

caller: Callable[[int, int], Callable[..., Any]] = _builtins["caller"]
current_batch: Callable[[], tuple[int, int]] = _builtins["current_batch"]
current_task: Callable[[], int] = _builtins["current_task"]
latest_failure: Callable[[], BaseException | None] = _builtins["latest_failure"]
take_failures: Callable[[int], list[BaseException]] = _builtins["take_failures"]

if TYPE_CHECKING:

    class Exporter:
        def __buffer__(self, flags: int, /) -> memoryview: ...
else:
    Exporter = _builtins["Exporter"]


# On the way to this, cffi gives a C thread a Python thread state and keeps it for later calls.
ffi.def_extern("pv_first_visit")(lambda: None)

_ADDRESS = ffi.typeof("uintptr_t")


def immortalise(thing: object) -> None:
    """Keeps what C threads may use while the interpreter ends, and after."""
    _builtins["immortalise"](thing)


def address_of(cdata: Any) -> int:
    return int(ffi.cast(_ADDRESS, cdata))
