"""Finding a delegate's listeners by their target or their owner."""

import collections
from collections.abc import Container, Hashable, Iterable


class Index:
    """Identities by key, in the order added. It is written before a listener is added and after
    one is removed, so an interruption can leave it with too many, but never with too few."""

    def __init__(self) -> None:
        self._earliest: dict[Hashable, int] = {}  # most keys have only this one
        self._later: dict[Hashable, collections.OrderedDict[int, None]] = {}

    def add(self, keys: Iterable[Hashable], identity: int) -> None:
        for key in keys:
            if key not in self._later and self._earliest.setdefault(key, identity) == identity:
                continue
            while identity not in self._later.get(key, ()):  # a finalizer may drop the bucket
                self._later.setdefault(key, collections.OrderedDict())[identity] = None

    def discard(self, keys: Iterable[Hashable], identity: int) -> None:
        for key in keys:
            if self._earliest.get(key) == identity:
                self._earliest.pop(key, None)
            elif (bucket := self._later.get(key)) is not None:
                bucket.pop(identity, None)
                if not bucket:
                    self._later.pop(key, None)

    def all(self, keys: Iterable[Hashable]) -> set[int]:
        found: set[int] = set()
        for key in keys:
            if (earliest := self._earliest.get(key)) is not None:
                found.add(earliest)
            found.update(self._later.get(key, ()))
        return found

    def first(self, keys: Iterable[Hashable], live: Container[int]) -> int | None:
        for key in keys:
            while (identity := self._first_of(key)) is not None:
                if identity in live:
                    return identity
                self.discard([key], identity)
        return None

    def _first_of(self, key: Hashable) -> int | None:
        earliest = self._earliest.get(key)
        return next(iter(self._later.get(key, ())), None) if earliest is None else earliest
