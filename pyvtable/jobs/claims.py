"""Who uses which addresses: for each stretch, its last writer and its readers since."""

import bisect
from typing import Generic, TypeVar

T = TypeVar("T")


class Stretch(Generic[T]):
    __slots__ = ("end", "readers", "writer")

    def __init__(self, end: int, writer: T | None, readers: dict[T, None]) -> None:
        self.end, self.writer, self.readers = end, writer, readers


class Claims(Generic[T]):
    def __init__(self) -> None:
        self.starts: list[int] = []
        self._stretches: list[Stretch[T]] = []

    def _overlapping(self, start: int, end: int) -> range:
        first = bisect.bisect_right(self.starts, start)
        if first and self._stretches[first - 1].end > start:
            first -= 1
        return range(first, bisect.bisect_left(self.starts, end, first))

    def conflicts(self, start: int, end: int, writes: bool) -> dict[T, bool]:
        """Who must finish before this access, and for each whether it writes there."""
        found: dict[T, bool] = {}
        for index in self._overlapping(start, end) if start < end else ():
            stretch = self._stretches[index]
            for reader in stretch.readers if writes else ():
                found.setdefault(reader, False)
            if stretch.writer is not None:
                found[stretch.writer] = True
        return found

    def _split_at(self, address: int) -> None:
        index = bisect.bisect_left(self.starts, address)
        if index and (stretch := self._stretches[index - 1]).end > address:
            self._stretches.insert(
                index, Stretch(stretch.end, stretch.writer, dict(stretch.readers))
            )
            self.starts.insert(index, address)
            stretch.end = address

    def add(self, claimant: T, start: int, end: int, writes: bool) -> None:
        if self.starts:
            self._split_at(start)
            self._split_at(end)
        covered = self._overlapping(start, end)
        starts, stretches = [start], [Stretch(end, claimant, {})]
        if not writes:
            starts, stretches, position = [], [], start
            for index in (*covered, None):
                following = end if index is None else self.starts[index]
                if position < following:
                    starts.append(position)
                    stretches.append(Stretch(following, None, {claimant: None}))
                if index is not None:
                    stretch = self._stretches[index]
                    stretch.readers[claimant], position = None, stretch.end
                    starts.append(following)
                    stretches.append(stretch)
        self.starts[covered.start : covered.stop] = starts
        self._stretches[covered.start : covered.stop] = stretches

    def remove(self, claimant: T, start: int, end: int, *, as_writer: bool) -> None:
        for index in reversed(self._overlapping(start, end)):
            stretch = self._stretches[index]
            stretch.readers.pop(claimant, None)
            if as_writer and stretch.writer is claimant:
                stretch.writer = None
            if stretch.writer is None and not stretch.readers:
                del self.starts[index], self._stretches[index]
