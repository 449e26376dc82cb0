"""What a job can touch besides its arguments' own bytes: through pointers, slots and globals."""

from collections import Counter
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

from pyvtable.functions.function import Function
from pyvtable.functions.pointer import CodePointer
from pyvtable.memory.block import Block
from pyvtable.memory.raw import WORDS
from pyvtable.memory.view import View, find_owner, owner_of, span_of
from pyvtable.structs.columns import Use
from pyvtable.structs.slices import Slice
from pyvtable.structs.struct_type import StructType
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR
from pyvtable.types.pointers import Pointer


class Touch(NamedTuple):
    start: int
    end: int
    writes: bool
    parameter: str  # the argument that leads to it
    is_shared: bool  # several elements lead to it
    owner: View | None


class _Run(NamedTuple):
    """Elements whose pointers are still to be followed."""

    kind: NativeType
    address: int
    length: int
    stride: int
    writes: bool
    parameter: str
    is_shared: bool


def words(address: int, length: int, stride: int) -> list[int]:
    """One word from each of `length` elements."""
    if length < 2 or not stride:
        return [WORDS[address]] * length
    found: list[int] = WORDS[address : address + length * stride : stride].tolist()
    return found


class Reach:
    def __init__(
        self, uses: Sequence[Use], functions: Iterable[Function], is_opaque: bool = False
    ) -> None:
        self.touches: list[Touch] = []
        self.is_opaque = is_opaque  # Python, or a pointer that we cannot follow, may lead anywhere
        self.untraceable: list[str] = []  # the arguments that lead to such a pointer, writable
        self._versions: list[tuple[Block, int]] = []
        self._seen: set[object] = set()
        self._has_delegates = False
        self._pending: list[_Run] = []
        for use in uses:
            # A walked pointer is read, but what it points to is as writable as its parameter.
            self._add(use.view, use.writes or use.writes_through, use.parameter, not use.walks)
        for function in functions:
            self._add_function(function, f"what {function.name} is bound to")
        while self._pending:
            self._follow(self._pending.pop())
        self._seen.clear()

    def is_current(self) -> bool:
        return not self._has_delegates and all(
            _version(block) == was for block, was in self._versions
        )

    def _add(self, view: View, writes: bool, parameter: str, is_shared: bool) -> None:
        kind, length, stride = view._pv_elements()
        self._queue(
            owner_of(view),
            _Run(kind, view._pv_place[0], length, stride, writes, parameter, is_shared),
        )

    def _queue(self, owner: View, run: _Run) -> None:
        if run.kind.pointers:
            self._pending.append(run)
        if run.kind.held:
            self._versions.append((owner._pv_place[1], _version(owner._pv_place[1])))

    def _add_function(self, function: Function, parameter: str) -> None:
        if function in self._seen:
            return
        self._seen.add(function)
        footprint = function.footprint()
        self.is_opaque |= footprint.runs_python
        self._has_delegates |= function.language == "delegate"
        for view, writes in footprint.views:
            span = span_of(view)
            self.touches.append(
                Touch(span.start, span.stop, writes, parameter, True, owner_of(view))
            )
            self._add(view, writes, parameter, is_shared=True)
        for inner in footprint.functions:
            self._add_function(inner, parameter)

    def _follow(self, run: _Run) -> None:
        if isinstance(run.kind, StructType) and run.kind not in self._seen:
            self._seen.add(run.kind)
            for _, method in run.kind.slot_methods():
                if method.is_implemented:
                    self._add_function(method.function, f"what {method.name} reads")
        for offset, pointer in run.kind.held:
            if pointer != CSTR:
                for raw, length, times in _targets(run, offset, pointer):
                    self._visit(run, pointer, raw, length, run.is_shared or times > 1)

    def _visit(self, run: _Run, pointer: Any, raw: int, length: int, is_shared: bool) -> None:
        if isinstance(pointer, CodePointer):
            function = pointer.find_keeper(raw)
            assert isinstance(function, Function)
            self._add_function(function, run.parameter)
            return
        writes, owner = run.writes and not pointer.const, find_owner(raw)
        if owner is None or not isinstance(pointer, Pointer | Slice):
            self.is_opaque = True
            self.untraceable += [run.parameter] * writes
            if owner is None:
                return
        start, block, _, _ = owner._pv_place
        if isinstance(pointer, Pointer | Slice):
            kind = owner._pv_type.find(raw - start, pointer.target) or pointer.target
            end = raw + length * kind.size
        else:
            kind, length, end = None, 0, start + block.size
        self.touches.append(Touch(raw, end, writes, run.parameter, is_shared, owner))
        if kind is not None and (key := (raw, length, kind, writes)) not in self._seen:
            self._seen.add(key)
            self._queue(owner, _Run(kind, raw, length, kind.size, writes, run.parameter, is_shared))


def _version(block: Block) -> int:
    return block.holds.version if block.holds is not None else 0


def _targets(run: _Run, offset: int, pointer: object) -> Iterator[tuple[int, int, int]]:
    """Each distinct value of one pointer field: address, length, and how often it occurs."""
    raws = words(run.address + offset, run.length, run.stride)
    if not isinstance(pointer, Slice):
        return ((raw, 1, times) for raw, times in Counter(raws).items() if raw)
    pairs = Counter(zip(raws, words(run.address + offset + 8, run.length, run.stride), strict=True))
    return ((raw, length, times) for (raw, length), times in pairs.items() if length)
