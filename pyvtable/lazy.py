"""Work that waits for first use, and what that needs at a fork and at exit."""

import atexit
import contextlib
import functools
import gc
import io
import itertools
import sys
import threading
import time
from collections.abc import Callable
from typing import TYPE_CHECKING, Any

from pyvtable.core import as_hook, uninterrupted
from pyvtable.system import IS_FREE_THREADED, at_fork

PATIENCE_AT_EXIT = 10  # seconds

_Lock: Any = type(threading.RLock())

if sys.version_info[:2] == (3, 14):

    class _Lock(_Lock):  # type: ignore[no-redef]
        def __enter__(self) -> None:
            """Python 3.14 can raise Ctrl-C between a C `__enter__` and its block, which would
            leave the lock held. It does not look after a Python function returns."""
            depth = self._recursion_count()
            try:
                self.acquire()
            except BaseException:
                if self._recursion_count() > depth:
                    self.release()
                raise


_locks: "list[threading.RLock]" = []


def fork_safe_lock() -> "threading.RLock":
    """A reentrant lock that no other thread can hold across a fork, or as the interpreter ends.
    Make it on import."""
    lock: threading.RLock = _Lock()
    _locks.append(lock)
    at_fork(after_in_parent=lock.release, after_in_child=lock.release)
    return lock


def _take_all(deadline: float | None = None) -> None:
    """It holds none while it waits, as a finalizer may take any of them under any other."""
    awaited = _locks[0]
    while awaited.acquire(timeout=-1 if deadline is None else max(deadline - time.monotonic(), 0)):
        taken = list(itertools.takewhile(lambda lock: lock.acquire(blocking=False), _locks))
        awaited.release()
        if len(taken) == len(_locks):
            return
        for lock in taken:
            lock.release()
        awaited = _locks[len(taken)]


class _LastAtExit:
    """Python drops this after all `atexit` functions, and then stops daemon threads where they are.
    One that held a lock would hang the finalizers."""

    is_exiting = False  # `multiprocessing` also drops it, as a child starts

    def note_exit(self) -> None:
        self.is_exiting = True

    def __del__(self) -> None:
        if self.is_exiting:
            _take_all(time.monotonic() + PATIENCE_AT_EXIT)
            if IS_FREE_THREADED:
                _flush_files()


def _flush_files() -> None:
    """Free-threaded Python's last collection may close a file under its buffer, and all that our
    pointers lead to waits for that collection."""
    for each in gc.get_objects():
        if issubclass(type(each), (io.TextIOWrapper, io.BufferedWriter, io.BufferedRandom)):
            with contextlib.suppress(ValueError, OSError):  # it is closed, or its end will tell
                if each.seekable():  # a pipe could wait for ever
                    each.flush()


at_fork(before=as_hook(functools.partial(uninterrupted, _take_all)))
atexit.register(_LastAtExit().note_exit)


# Held while a class is completed or a function compiled. Either can lead to the other.
building = fork_safe_lock()
is_building: Callable[[], bool] = building._is_owned  # type: ignore[attr-defined]


def imported(name: str) -> Any:
    """Another tool's module, or None if it is not loaded, or a thread is still importing it."""
    module = sys.modules.get(name)
    return None if module is None or getattr(module.__spec__, "_initializing", False) else module


if TYPE_CHECKING:
    lazy = functools.cached_property
else:

    class lazy(functools.cached_property):
        """Without Python 3.11's lock, which all instances share. The first result wins a race."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
