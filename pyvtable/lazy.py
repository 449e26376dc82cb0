"""Work that waits for first use."""

import functools
import os
import threading
from typing import TYPE_CHECKING


def fork_safe_lock() -> "threading.RLock":
    """A reentrant lock that no other thread can hold across a fork."""
    lock = threading.RLock()
    os.register_at_fork(
        before=lock.acquire, after_in_parent=lock.release, after_in_child=lock.release
    )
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
