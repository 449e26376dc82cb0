"""Functions that only an exported library's host has. During an export, each gets a stand-in."""

import contextlib
from collections.abc import Iterator
from contextvars import ContextVar

from pyvtable.errors import UnboundError
from pyvtable.functions.callbacks import callback_for
from pyvtable.functions.function import Function
from pyvtable.functions.signature import Signature
from pyvtable.types.base import VOID

_is_exporting = ContextVar("is_exporting", default=False)
_stand_ins: dict[str, Function] = {}


@contextlib.contextmanager
def left_to_host() -> Iterator[None]:
    token = _is_exporting.set(True)
    try:
        yield
    finally:
        _is_exporting.reset(token)


def stand_in_for(symbol: str) -> int:
    """Its address, or 0 outside an export."""

    def absent() -> None:
        raise UnboundError(f"only the host has {symbol}. Call it from an exported function.")

    if not _is_exporting.get():
        return 0
    if symbol not in _stand_ins:
        _stand_ins[symbol] = callback_for(absent, Signature([], VOID), 0)
    return _stand_ins[symbol].address


def host_symbol_at(address: int) -> str | None:
    return next((name for name, each in _stand_ins.items() if each.address == address), None)
