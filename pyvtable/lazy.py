"""Work that waits for first use."""

import functools
import threading
from typing import TYPE_CHECKING

# Held while a class is completed or a function compiled. Either can lead to the other.
building = threading.RLock()

if TYPE_CHECKING:
    lazy = functools.cached_property
else:

    class lazy(functools.cached_property):
        """Without Python 3.11's lock, which all instances share. The first result wins a race."""

        def __get__(self, instance, owner=None):
            if instance is None:
                return self
            return vars(instance).setdefault(self.attrname, self.func(instance))
