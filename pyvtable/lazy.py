"""Work that waits for first use."""

import functools
import sys
import threading
from typing import TYPE_CHECKING, Any

from pyvtable.system import at_fork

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


def fork_safe_lock() -> "threading.RLock":
    """A reentrant lock that no other thread can hold across a fork."""
    lock: threading.RLock = _Lock()
    at_fork(before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release)
    return lock


# Held while a class is completed or a function compiled. Either can lead to the other.
building = fork_safe_lock()

if TYPE_CHECKING:
    lazy = functools.cached_property
else:

    class lazy(functools.cached_property):
        """Without Python 3.11's lock, which all instances share. The first result wins a race."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
