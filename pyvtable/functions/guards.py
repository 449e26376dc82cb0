"""`guard`: where exceptions wait under another tool's calls, and under a main loop."""

import threading
import weakref
from collections.abc import Callable
from types import CoroutineType, TracebackType
from typing import Any

from pyvtable.core import address_of, ffi, lib, take_failures
from pyvtable.errors import foremost, mismatch, without_our_frames
from pyvtable.lazy import imported

# C points to each, and from it to these objects, even if nobody ends the block.
_open_blocks: dict[Any, tuple[object, object]] = {}


def _current_task() -> "weakref.ref[Any] | None":
    """By its coroutine, which C can ask whether it is running."""
    asyncio = imported("asyncio")
    task = asyncio and asyncio._get_running_loop() and asyncio.current_task()
    coroutine = task and task.get_coro()
    return weakref.ref(coroutine) if isinstance(coroutine, CoroutineType) else None


class guard:
    """`with guard():` raises, as it ends, what callbacks raised under C that was called through
    ctypes, cffi or SciPy. Every call through pyvtable is a guard already.

    `on_error(exception)` is called as soon as a callback fails under any C call that the block
    makes, so that it can stop a main loop.
    """

    def __init__(self, *, on_error: Callable[[BaseException], object] | None = None) -> None:
        if on_error is not None and not callable(on_error):
            raise mismatch("a function for on_error=", on_error)
        self._on_error = on_error
        self._open: list[tuple[Any, object]] = []

    def __enter__(self) -> None:
        kept = self._on_error, _current_task()
        block = ffi.new("pv_block *")
        block.on_error, block.task = (ffi.cast("void *", id(x) * (x is not None)) for x in kept)
        _open_blocks[block] = kept
        self._open.append((block, (threading.get_ident(), kept[1])))
        lib.pv_open_block(block)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        # Tasks and threads that share this object end their blocks in any order.
        here, entered = (threading.get_ident(), _current_task()), self._open[::-1]
        self._open.remove(own := next((each for each in entered if each[1] == here), entered[0]))
        block = own[0]
        if lib.pv_guard_close(ffi.addressof(block, "guard")):
            del _open_blocks[block]
        if block.guard.failure:
            try:
                raise foremost(take_failures(address_of(block)))
            except BaseException as failure:
                without_our_frames(failure)
                raise
