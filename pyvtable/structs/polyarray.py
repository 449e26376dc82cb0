"""`PolyArray`: objects of mixed classes by value, in one contiguous run for each class."""

import bisect
import itertools
import weakref
from collections.abc import Callable, Iterable, Iterator
from typing import Any, Generic, TypeVar

from pyvtable.errors import LayoutError, mismatch
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.holds import Contents, deposit, gather
from pyvtable.memory.moves import expire_spans, relocate
from pyvtable.memory.overwrites import watch_span
from pyvtable.memory.raw import move
from pyvtable.memory.view import View, admit, check, owner_of, place_within
from pyvtable.structs.array import Array, InlineArray
from pyvtable.structs.struct_type import StructType
from pyvtable.types.annotations import target_type
from pyvtable.types.pointers import whole
from pyvtable.types.scalars import BOOL, scalar_of_buffer

T = TypeVar("T")
S = TypeVar("S")

SMALLEST_CAPACITY = 8


class _Run:
    """The elements of one class. `memory` has room for more."""

    def __init__(self, kind: StructType) -> None:
        self.kind, self.length = kind, 0
        self.memory = self._allocate(0)

    def _allocate(self, capacity: int) -> Any:
        memory = InlineArray.checked(self.kind, capacity).new()
        memory._pv_place[1].spans = weakref.WeakValueDictionary()
        return memory

    @property
    def start(self) -> int:
        return int(self.memory._pv_place[0])

    def as_array(self) -> Any:
        return watch_span(
            InlineArray(self.kind, self.length).view(place_within(self.memory, self.start))
        )

    def prepare_to_change(self) -> None:
        admit(self.memory, write=True)
        if self.memory._pv_place[1].exports:
            raise BufferError(
                f"cannot add or remove a {self.kind.name} while a NumPy view, a job or a C call is "
                "using them. Delete the view, or wait until the call returns."
            )

    def resize(self, length: int) -> None:
        """Views of single elements follow them. Views of the run expire."""
        old, size = self.memory, self.kind.size
        expire_spans(old._pv_place[1])
        if not len(old) // 4 - SMALLEST_CAPACITY <= length <= len(old):
            memory = self._allocate(length + max(min(length, self.length) // 2, SMALLEST_CAPACITY))
            shift = memory._pv_place[0] - self.start
            move(self.start + shift, self.start, min(length, self.length) * size)
            relocate(old, memory, lambda address: address + shift)
            self.memory = memory
        self.length = length

    def add(self, contents: Contents) -> None:
        end = self.length * self.kind.size
        self.resize(self.length + len(contents[0]) // self.kind.size)
        deposit(self.memory, self.start + end, contents)

    def remove_one(self, index: int) -> None:
        """The last element takes its place."""
        size = self.kind.size
        gap, last = self.start + index * size, self.start + (self.length - 1) * size
        expire_spans(self.memory._pv_place[1])
        move(gap, last, size)
        affected = {*range(gap, gap + size), *range(last, last + size)}
        dropped = relocate(
            self.memory,
            self.memory,
            lambda at: None if gap <= at < gap + size else at - last + gap,
            affected,
        )
        self.resize(self.length - 1)
        del dropped

    def remove_marked(self, marks: bytes) -> None:
        """The others keep their order."""
        start, size = self.start, self.kind.size
        removed = list(_positions(marks))
        expire_spans(self.memory._pv_place[1])
        for gaps, (index, following) in enumerate(itertools.pairwise([*removed, self.length]), 1):
            if following > index + 1:
                move(
                    start + (index + 1 - gaps) * size,
                    start + (index + 1) * size,
                    (following - index - 1) * size,
                )

        def destination(address: int) -> int | None:
            index = (address - start) // size
            return None if marks[index] else address - bisect.bisect(removed, index) * size

        dropped = relocate(self.memory, self.memory, destination)
        self.resize(self.length - len(removed))
        del dropped


def _positions(marks: bytes) -> Iterator[int]:
    index = -1
    while (index := marks.find(1, index + 1)) >= 0:
        yield index


_AS_ZERO_OR_ONE = bytes([0, *[1] * 255])


class PolyArray(Generic[T]):
    """Objects of any subclasses of `base`, held by value and ordered by class.

    Elements move as others come and go. What `append` and iteration give are handles: structs that
    follow their element, and raise `ReferenceError` once it is removed.
    """

    def __init__(self, base: Callable[..., T], items: Iterable[T] = (), /) -> None:
        kind = target_type(base, None)[0]
        if not isinstance(kind, StructType):
            raise LayoutError(f"a PolyArray holds Structs, not {kind.name}. Use an Array.")
        self._base = kind
        self._runs: dict[StructType, _Run] = {}
        self._version = 0
        self.extend(items)

    @property
    def _pv_description(self) -> str:
        return f"a PolyArray of {self._base.name}"

    def _run_of(self, kind: Any) -> _Run:
        if not self._base.accepts(kind):
            raise TypeError(f"expected a {self._base.name} or a subclass of it, got {kind.name}.")
        return self._runs.get(kind) or self._runs.setdefault(kind, _Run(kind))

    def _vouch_for(self, results: View) -> None:
        results._pv_place[1].attributes = {"order": (id(self), self._version)}

    def _runs_as_arrays(self) -> list[Array[Any]]:
        return [run.as_array() for run in self._runs.values()]

    def _contents_of(self, item: object) -> tuple[_Run, Contents]:
        if not isinstance(item, View):
            raise mismatch(f"a {self._base.name}", item)
        real = whole(item)
        run = self._run_of(real._pv_type)
        return run, gather(run.kind.check_exact(real))

    def append(self, item: S) -> S:
        """Copies an object in, and gives a handle to the copy."""
        run, contents = self._contents_of(item)
        run.prepare_to_change()
        self._version += 1
        run.add(contents)
        handle: S = run.kind.load(run.memory, run.start + (run.length - 1) * run.kind.size)
        return handle

    def extend(self, items: Iterable[T]) -> None:
        """Copies in all of them, or none. An `Array` goes in at the speed of memory."""
        batches: dict[_Run, tuple[bytearray, list[tuple[int, object]]]] = {}
        if isinstance(items, Array) and items._pv_type.element.is_aggregate:
            admit(items, write=False)
            sources: Iterable[tuple[_Run, Contents]] = [
                (self._run_of(items._pv_type.element), gather(items))
            ]
        else:
            sources = map(self._contents_of, items)
        for run, (data, keepers) in sources:
            batch, kept = batches.get(run) or batches.setdefault(run, (bytearray(), []))
            kept += [(len(batch) + offset, keeper) for offset, keeper in keepers]
            batch += data
        for run in batches:
            run.prepare_to_change()
        for run, (batch, kept) in batches.items():
            self._version += 1
            run.add((batch, kept))  # type: ignore[arg-type]

    def remove(self, which: T | Array[bool]) -> None:
        """Removes a handle's element, whose place the last of its class takes. Or removes each
        element that an `Array[bool]` marks, as a job over this PolyArray returns one."""
        if isinstance(which, View) and not isinstance(which, Array):
            self._remove_handle(which)
            return
        marks, now = _marks_in(which), (id(self), self._version)
        if (
            isinstance(which, View)
            and (which._pv_place[1].attributes or {}).get("order", now) != now
        ):
            raise ValueError(
                "the PolyArray has changed since the job made these marks. Run it again."
            )
        if len(marks) != len(self):
            raise ValueError(
                f"expected {len(self):,} marks, one for each element, got {len(marks):,}."
            )
        ends = itertools.accumulate(run.length for run in self._runs.values())
        parts = [
            (run, marks[end - run.length : end])
            for run, end in zip(self._runs.values(), ends, strict=True)
        ]
        parts = [(run, own) for run, own in parts if 1 in own]
        for run, _ in parts:
            run.prepare_to_change()
        for run, own in parts:
            self._version += 1
            run.remove_marked(own)

    def _remove_handle(self, handle: View) -> None:
        address, real = check(handle, write=True), whole(handle)._pv_type
        run = self._runs.get(real)
        if run is None or owner_of(handle) is not run.memory:
            raise ValueError(
                f"this {real.name} is not an element of this PolyArray. Pass the handle "
                "that append() "
                "or iteration gave, not the object that was copied in."
            )
        run.prepare_to_change()
        self._version += 1
        run.remove_one((address - run.start) // real.size)

    def of(self, cls: Callable[..., S]) -> Array[S]:
        """The elements of exactly this class. The view expires when one is added or removed."""
        array: Array[S] = self._run_of(target_type(cls, None)[0]).as_array()
        return array

    def __len__(self) -> int:
        return sum(run.length for run in self._runs.values())

    def __iter__(self) -> Iterator[T]:
        version = self._version
        for run in list(self._runs.values()):
            for index in range(run.length):
                yield run.kind.load(run.memory, run.start + index * run.kind.size)
                if self._version != version:
                    raise RuntimeError(
                        "the PolyArray changed size during iteration. Loop over list(it)."
                    )

    def __copy__(self) -> "PolyArray[T]":
        twin: PolyArray[T] = PolyArray(self._base.cls)
        for array in self._runs_as_arrays():
            twin.extend(array)
        return twin

    def __repr__(self) -> str:
        counts = ", ".join(
            f"{run.length:,} {kind.name}" for kind, run in self._runs.items() if run.length
        )
        return f"<PolyArray of {self._base.name}: {counts or 'empty'}>"


def _marks_in(marks: Any) -> bytes:
    buffer = as_buffer(marks)
    if buffer is None or scalar_of_buffer(buffer) != BOOL:
        raise mismatch("a handle, or an Array of bool", marks)
    return buffer.tobytes().translate(_AS_ZERO_OR_ONE)
