"""Finding a delegate's listeners by their target or their owner."""

import collections
from collections.abc import Container, Hashable, Iterator


class Index:
    """Identities by key, in the order added. It is written before a listener is added and after
    one is removed, so an interruption can leave it with too many, but never with too few."""

    def __init__(self) -> None:
        self._buckets: dict[Hashable, collections.OrderedDict[int, None]] = {}

    def add(self, key: Hashable, identity: int) -> None:
        while True:
            bucket = self._buckets.setdefault(key, collections.OrderedDict())
            bucket[identity] = None
            if self._buckets.get(key) is bucket:  # or a finalizer emptied and dropped it in between
                return

    def discard(self, key: Hashable, identity: int) -> None:
        bucket = self._buckets.get(key)
        if bucket is not None:
            bucket.pop(identity, None)
            if not bucket:
                self._buckets.pop(key, None)

    def all(self, key: Hashable) -> list[int]:
        return list(self._buckets.get(key, ()))

    def first(self, key: Hashable, live: Container[int]) -> int | None:
        while (identity := next(self._identities(key), None)) is not None and identity not in live:
            self.discard(key, identity)
        return identity

    def _identities(self, key: Hashable) -> Iterator[int]:
        return iter(self._buckets.get(key, ()))
