"""Finding a delegate's listeners by their target or their owner."""

import collections
from collections.abc import Container, Hashable, Iterable


class Index:
    """Identities by key, in the order added. It is written before a listener is added and after
    one is removed, so an interruption can leave it with too many, but never with too few."""

    def __init__(self) -> None:
        self._buckets: dict[Hashable, collections.OrderedDict[int, None]] = {}

    def add(self, keys: Iterable[Hashable], identity: int) -> None:
        for key in keys:
            while identity not in self._buckets.get(key, ()):  # a finalizer may drop the bucket
                self._buckets.setdefault(key, collections.OrderedDict())[identity] = None

    def discard(self, keys: Iterable[Hashable], identity: int) -> None:
        for key in keys:
            bucket = self._buckets.get(key)
            if bucket is not None:
                bucket.pop(identity, None)
                if not bucket:
                    self._buckets.pop(key, None)

    def all(self, keys: Iterable[Hashable]) -> set[int]:
        return set().union(*(self._buckets.get(key, ()) for key in keys))

    def first(self, keys: Iterable[Hashable], live: Container[int]) -> int | None:
        for key in keys:
            while (identity := next(iter(self._buckets.get(key, ())), None)) is not None:
                if identity in live:
                    return identity
                self.discard([key], identity)
        return None
