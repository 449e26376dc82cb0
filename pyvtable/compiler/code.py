"""A unit once it is loaded: what keeps it valid, and answers native/python/code.c.

A function's address is that of its first code, which forwards to the newest once it is out of date.
What a retired unit used is let go once no compiled code is running on any thread. Its machine code
then rests a while, since a short function does not say that it is running.
"""

import atexit
import collections
import gc
import struct
import weakref
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from pyvtable import core
from pyvtable.compiler import sites
from pyvtable.compiler.decorator import CompiledFunction
from pyvtable.compiler.llvm.machine import Loaded
from pyvtable.compiler.lowering.unit import CODE, EntryKey, Unit
from pyvtable.compiler.names import look_up
from pyvtable.core import (
    address_of,
    as_hook,
    change_link_version,
    ffi,
    immortalise,
    lib,
    note_bound,
    note_storable,
    uninterrupted,
)
from pyvtable.functions.function import Footprint, Function
from pyvtable.functions.library import is_writable_variable
from pyvtable.lazy import building
from pyvtable.structs.struct_type import StructType
from pyvtable.system import IS_WEAKLY_ORDERED
from pyvtable.weaktable import interruptible

MOST_RESTING = 64


class Machine(NamedTuple):
    """All that an entry touches before it finds itself out of date."""

    loaded: Loaded
    native: Any
    parts: list[object]


_machines: dict[int, Machine] = {}  # of each Code, until it has ended
_ended: list[int] = []
_resting: collections.deque[Machine] = collections.deque(maxlen=MOST_RESTING)
_retired: list[object] = []
_living = interruptible(weakref.WeakSet["Code"]())
_lending = interruptible(weakref.WeakSet["Code"]())  # locals, to code that they cannot see into
immortalise((_machines, _resting))  # C's threads may outlast the interpreter


@as_hook
def let_go(*_: object) -> None:
    if (_retired or _ended) and not lib.pv_compiled_code_is_running():
        uninterrupted(_let_go_now)


def _let_go_now() -> None:
    if building.acquire(blocking=False):
        try:
            while _retired:
                if isinstance(retired := _retired.pop(), Code):
                    retired._empty()
            while _ended:
                _resting.append(_machines.pop(_ended.pop()))
        finally:
            building.release()


@atexit.register
def _outlast_python() -> None:
    gc.callbacks.remove(let_go)
    if lib.pv_compiled_code_is_running():
        immortalise(list(_living))


gc.callbacks.append(let_go)


class Code(core.Code):
    def __init__(
        self,
        unit: Unit,
        loaded: Loaded,
        entries: dict[EntryKey, int],
        listing: Callable[[str], str],
    ) -> None:
        self.listing, self.inlining_depth = listing, unit.inlining_depth
        self.changed: set[Hashable] = {key for key in unit.changed if key in unit.names}
        self.stores_pointers, self.calls_c = unit.effects.stores_pointers, unit.effects.calls_c
        self._indexes_pointers = unit.effects.indexes_pointers
        self._writes_variables = unit.writes_variables
        self.stores_no_pointers = not (unit.effects.calls_unknown or self.stores_pointers)
        lib.pv_has_storing_code |= self.stores_pointers
        self._never_pointed_to = unit.never_pointed_to
        for kind in unit.made:
            kind.expect_natives()
        for code in list(_lending) if self.stores_pointers else ():
            code._check_lent_locals()
        if self._never_pointed_to:
            _lending.add(self)
        self._names, self._assumptions = list(unit.names.values()), list(unit.assumptions.values())
        self._sites, self._kept, self._views = unit.sites, unit.kept, unit.views
        self._cause, self._may_finish = "its code was replaced", True  # a call in progress
        self._slots, self.native = loaded.address("slots"), ffi.new("pv_code *")
        self.native.classes = classes = ffi.new(
            "void *[]", [ffi.cast("void *", id(each.cls) * bool(each.cls)) for each in unit.sites]
        )
        self._machine = _machines[address_of(self.native)] = Machine(loaded, self.native, [classes])
        count = sum(name.watch_count for name in self._names)
        self._machine.parts.append(
            self._open(address_of(self.native), _ended, address_of(self.native), count)
        )
        self._functions: dict[int, CompiledFunction] = {}
        self._publish()
        for assumption in self._assumptions:
            assumption.kind.dependents.add(self)
        _living.add(self)
        self._link(unit, loaded, entries)
        let_go()

    def _link(self, unit: Unit, loaded: Loaded, entries: dict[EntryKey, int]) -> None:
        unit.links[CODE] = address_of(self.native)
        for key, address in entries.items():
            definition, signature, error = key
            function: Any = definition.built.get((signature, error)) or CompiledFunction(
                *key, address, self
            )
            self._functions[cell := address_of(function.current)] = function
            self._machine.parts.append(function.current)
            for name, value in ("identity", function.address), ("current", cell), ("own", address):
                unit.links[unit.link(0, key=(name, key))] = value
        ffi.memmove(
            ffi.cast("void *", loaded.address("links")),
            struct.pack(f"{len(unit.links)}Q", *unit.links),
            8 * len(unit.links),
        )
        if IS_WEAKLY_ORDERED:  # a thread that sees a new address must see the code and its links
            lib.pv_flush_other_threads()
        pairs = list(zip(self._functions.values(), entries.values(), strict=True))
        for function, address in pairs:  # the late links may lead to the new ones
            if function.address == address:
                function.take_code(self, address)
        links = ffi.cast("uint64_t *", loaded.address("links"))
        for index, find in unit.late_links.items():
            links[index] = find()
        if IS_WEAKLY_ORDERED and unit.late_links:
            lib.pv_flush_other_threads()
        for function, address in pairs:  # C may be calling the others, on any thread
            if function.address != address:
                function.take_code(self, address)
        if self.stores_pointers:
            for function in (*self._functions.values(), *self.footprint().functions):
                note_storable(function)

    def footprint(self) -> Footprint:
        named = (name.view for name in self._names if name.slot is not None)
        views = [*self._views, *(each for each in named if each is not None)]
        return Footprint(
            [(view, self._writes_variables and is_writable_variable(view)) for view in views],
            [each for each in self._kept if isinstance(each, Function)],
            indexes_pointers=self._indexes_pointers,
        )

    # Staying up to date.

    def _publish(self) -> None:
        indices = iter(range(self.native.watch_count))
        for name in self._names:
            name.publish(self._slots, lambda *details: self._watch(next(indices), *details))
        for view, _ in self.footprint().views:
            note_bound(view)
            if not self.stores_no_pointers and lib.pv_has_storing_code:
                note_storable(view)

    def is_current(self) -> bool:
        """Whether it may run, once its slots have caught up with their names."""
        if not lib.pv_is_out_of_date(self.native):
            return True
        return (
            self.native.state == lib.PV_CURRENT
            and self._catch_up()
            and self.native.state == lib.PV_CURRENT
        )

    def _catch_up(self) -> bool:
        """Whether a call in progress may go on."""
        with building:
            if not self._may_finish:
                return False
            values = [look_up(name.holder, name.key) for name in self._names]
            for name, value in zip(self._names, values, strict=True):
                if not name.accepts(value):
                    self.changed.add(name.identity)
                    self._retire(f"{name.key} was rebound")
            if not self._may_finish:
                return False
            watched = [name.value for name in self._names]  # until C no longer expects them
            for name, value in zip(self._names, values, strict=True):
                if name.kept is not None and (
                    value is not name.value
                    or name.numpy
                    or name.kept._pv_address != value._pv_address
                ):
                    _retired.append((name.value, name.kept))
                    change_link_version()
                name.value = value
            self._publish()
            del watched
            for function in self._functions.values():
                function.describe_reach()
        let_go()
        return True

    def class_changed(self, kind: StructType) -> None:
        broken = [each for each in self._assumptions if not each.holds_for(kind)]
        if broken:
            cause = f"the class {kind.name} was defined or changed"
            self._retire(cause, may_finish=not any(each.is_vital for each in broken))

    def _check_lent_locals(self) -> None:
        for kind, is_element in self._never_pointed_to:
            if kind.may_be_pointed_to(is_element):
                self._retire(f"a pointer to {kind.name} was declared")

    def _retire(self, cause: str, may_finish: bool = False) -> None:
        if self._may_finish:
            self._cause, self._may_finish = cause, may_finish
        if self.native.state == lib.PV_CURRENT:
            self.native.state = lib.PV_STALE
            _retired.append(self)
            change_link_version()

    def _empty(self) -> None:
        self._names, self._assumptions, self._kept, self._views = [], [], [], []
        self._never_pointed_to = set()
        for function in self._functions.values():
            function.describe_reach()

    # For the C.

    def _renew(self, cell: int) -> bool:
        if self.is_current():
            return True
        if cell:
            self._functions[cell].refresh()
        return False

    def _check_while_running(self) -> None:
        if not self._catch_up():
            raise RuntimeError(
                f"{self._cause} while compiled code that relies on it was running. Make the change "
                "between calls, or keep what changes in a struct's field."
            )

    def _run(self, index: int, words: int) -> bytes | None:
        value, kind = (
            sites.evaluate(self._sites, index, ffi.cast("uint64_t *", words)),
            self._sites[index].result,
        )
        return None if kind is None else struct.pack(kind.format, kind.check(value))  # type: ignore[attr-defined]

    def _exception(self, error: int) -> BaseException:
        return sites.exception_of(self._sites, ffi.cast("pv_error *", error))
