"""Several weakly held objects under each key, safe under threads and finalizers without a lock."""

import weakref
from typing import Any, TypeVar

from pyvtable.core import as_hook

Weak = TypeVar("Weak")


def interruptible(container: Weak) -> Weak:
    """For one of `weakref`'s sets and dicts, whose own callback would swallow Ctrl-C."""
    own = vars(container)
    own["_remove"] = as_hook(own["_remove"])
    return container


class Entry(weakref.ref[Any]):
    """A weak reference that leaves its table when its object dies."""

    __slots__ = ("key", "table", "token")
    key: int
    table: "WeakTable"
    token: int


class WeakTable(dict[int, dict[int, Entry]]):
    """Maps a key to its entries, each under the id of its object."""

    __slots__ = ()

    def add(self, key: int, target: object) -> None:
        entry = Entry(target, _forget)
        entry.key, entry.table, entry.token = key, self, id(target)
        while True:
            bucket = self.setdefault(key, {})
            bucket[entry.token] = entry
            if self.get(key) is bucket:  # or it was emptied and dropped in between
                return

    def objects(self, key: int) -> list[Any]:
        entries = list(bucket.values()) if (bucket := self.get(key)) else []
        return [target for entry in entries if (target := entry()) is not None]


@as_hook
def _forget(entry: Entry) -> None:
    table, key = entry.table, entry.key
    bucket = table.get(key)
    if bucket is None or bucket.get(entry.token) is not entry:
        return
    del bucket[entry.token]
    if not bucket:
        del table[key]
        if not table:
            table.clear()  # a dict gives its memory back only here
