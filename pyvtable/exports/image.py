"""All that a library holds, found by following addresses from what is marked.

A *target* is what an address in this process becomes there. Each step has a *trail*, which tells
the user how something that needs Python is reached.
"""

import dataclasses
import functools
import os
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import CompiledFunction
from pyvtable.compiler.lowering import exported
from pyvtable.compiler.lowering.unit import CODE, Effects, EntryKey, Unit
from pyvtable.containers.kinds import TABLE_PREFIX, ContainerType, leaves
from pyvtable.core import PolyArray, View, address_of, ffi, layout_of, lib, owner_at, raw_bytes
from pyvtable.delegates.listeners import Listener
from pyvtable.errors import CompileError
from pyvtable.exports.delegates import DelegateEntry, DispatchEntry, ForwardEntry
from pyvtable.exports.foreign import Import, import_at, needs_python
from pyvtable.functions.function import Function, functions_at
from pyvtable.functions.host_symbols import host_symbol_at
from pyvtable.header.inline import Inline, compiled_at
from pyvtable.memory.views import is_movable, word_at
from pyvtable.structs.cpp import VirtualTable
from pyvtable.structs.duties import Destructor
from pyvtable.structs.forwarding import Forward
from pyvtable.types.base import ADDRESS_SPACE, NativeType

LOWEST_ADDRESS = 1 << 16  # below it, a pointer is a number that C gives a meaning

Trail = tuple[str, ...]


class Data(NamedTuple):
    start: int  # of its owner
    offset: int = 0


class Class(NamedTuple):
    """Of an exception."""

    cls: type


@dataclasses.dataclass(eq=False)
class Runs:
    """A PolyArray."""

    base: NativeType
    runs: list[tuple[NativeType, int, "Target"]]  # each class, its length, and its elements


# A str is an expression in C.
Target = int | str | ir.Function | Data | Import | NativeType | Class | Runs


@dataclasses.dataclass
class Static:
    """An owner, as it is now."""

    element: Any
    contents: bytearray
    is_movable: bool
    targets: dict[int, Target] = dataclasses.field(default_factory=dict)  # by offset


def refusal(problem: str, trail: Trail) -> CompileError:
    return CompileError("\n  ".join([problem, *reversed(trail)]))


def _why_not_native(listener: Listener) -> str:
    if any(is_movable(view) for view, _ in listener.views()):
        return "is bound to an element of a PolyArray, which only Python can follow. Walk that."
    return "is a Python listener. Make it @compiled, or remove it."


def calls_from(entry: ir.Function, trail: Trail) -> Iterator[tuple[ir.Function, Trail]]:
    """It and all that it calls, each by the shortest way."""
    trails = {entry: trail}
    for function in (pending := [entry]):
        yield function, trails[function]
        for op in function.ops():
            several = op.detail if op.name == "call_one_of" else ()
            for callee in (op.detail,) if op.name == "call" else several:
                if callee not in trails:
                    trails[callee] = past(op, trails[function], "called from")
                    pending.append(callee)


def past(op: ir.Op, trail: Trail, how: str = "used at") -> Trail:
    return trail if not op.location or op.location.is_ours else (*trail, f"{how} {op.location}")


@functools.cache
def _core_variables() -> dict[int, str]:
    names = "pv_no_items", "pv_empty_container"
    known = {address_of(ffi.addressof(lib, name)): f"&{name}" for name in names}
    return known | {
        lib.pv_page_map_address: "pv_page_map",
        lib.pv_empty_leaf_address: "pv_empty_leaf",
    }


class Image:
    def __init__(self, unit: Unit) -> None:
        self.unit, unit.is_exported = unit, True
        self.links: dict[int, Target] = {CODE: 0}
        self.statics: dict[int, Static] = {}  # by their addresses here
        self.polyarrays: dict[int, Runs] = {}  # likewise
        self.inlines: dict[Inline, str] = {}  # with their symbols
        self.trails: dict[ir.Function, Trail] = {}  # of the entries
        self._entries: list[exported.Entry] = []
        self._unlowered: list[tuple[ir.Function, Callable[[], exported.Entry]]] = []
        self._closures: dict[Hashable, ir.Function] = {}
        self._uncopied: list[tuple[int, int, Trail]] = []
        self._destructors: dict[Destructor, ir.Function] = {}
        self._tables: set[int] = set()  # of C++'s, in which each word is an address

    def complete(self) -> None:
        """Lowers and copies whatever has been met, until that leads to nothing new."""
        while self._uncopied or self._unlowered:
            if self._uncopied:
                self._copy(*self._uncopied.pop())
            else:
                self._lower(*self._unlowered.pop())
        for key, function in list(self.unit.entries.items()):
            if function not in self.trails:  # asked for by code that was then lowered another way
                del self.unit.entries[key]
        unit, lessons = self.unit, self.unit.lessons
        shows_locals = unit.asks_classes and unit.has_locals_to_show
        if shows_locals > lessons.shows_locals or unit.effects.replaces - lessons.replaced:
            unit.has_guessed_wrong = True
        lessons.shows_locals |= shows_locals
        lessons.replaced |= unit.effects.replaces

    def finish(self) -> None:
        for finish in self.unit.finishers:
            finish()
        bodies = {body.function: body.effects for body in self.unit.bodies.values()}

        def effects_of(entry: ir.Function) -> Effects:
            effects = Effects()
            for function, _ in calls_from(entry, ()):
                effects.include(bodies.get(function, effects))
            return effects

        for entry in self._entries:
            entry.finish(effects_of)
        for function in list(self.trails):  # which leads to nothing new but types
            self._follow_links(function)

    # Code.

    def entry(
        self, key: EntryKey, trail: Trail, destructor: Destructor | None = None
    ) -> ir.Function:
        if destructor:
            fresh = ir.Function(destructor.name, "entry", signature=key[1])
            function = self._destructors.setdefault(destructor, fresh)
        else:
            function = self.unit.entry(key)
        if function not in self.trails:
            self.trails[function] = trail
            make = functools.partial(exported.FunctionEntry, self.unit, function, key, destructor)
            self._unlowered.append((function, make))
        return function

    def _closure_entry(self, closure: Any, trail: Trail) -> ir.Function:
        is_delegate = closure.language == "delegate"
        key = (id(closure.target), closure.position) if is_delegate else closure
        if key not in self._closures:
            trail = (*trail, f"a listener of a {closure.name}") if is_delegate else trail
            for listener in closure.target._current() if is_delegate else ():
                if not listener.functions:
                    raise refusal(f"{listener.name} {_why_not_native(listener)}", trail)
            function = ir.Function(closure.name, "entry", signature=closure.signature)
            self._closures[key], self.trails[function] = function, trail
            dispatch = ForwardEntry if isinstance(closure, Forward) else DispatchEntry
            make = DelegateEntry if is_delegate else dispatch
            self._unlowered.append(
                (function, functools.partial(make, self.unit, function, closure))
            )
        return self._closures[key]

    def _lower(self, entry: ir.Function, make: Callable[[], exported.Entry]) -> None:
        try:
            self._entries.append(make())
            while self.unit.waiting:
                self.unit.waiting.pop()()
        except CompileError as error:
            error.add_note("\n".join(f"  {step}" for step in reversed(self.trails[entry])))
            raise
        self._follow_links(entry)

    def _follow_links(self, entry: ir.Function) -> None:
        keys, kept = self.unit.link_keys(), self._kept()
        for function, trail in calls_from(entry, self.trails[entry]):
            for op in function.ops():
                if op.name == "link" and op.detail not in self.links:
                    self.links[op.detail] = self._link(
                        op.detail, keys[op.detail], kept, past(op, trail)
                    )

    def _kept(self) -> dict[int, Any]:
        """What links may stand for besides memory, by address."""
        found: dict[int, Any] = dict(_core_variables())
        for each in self.unit.kept:
            if isinstance(each, NativeType):
                found[id(each)] = found[id(each) + lib.pv_layout_offset] = each
                found[each._viewed_at] = "&pv_no_views"
            elif isinstance(each, type):
                found[id(each)] = Class(each)
            elif isinstance(each, PolyArray):
                found[id(each)] = each
            elif isinstance(each, Function):
                found.setdefault(each.address, each)
        return found

    def _link(self, index: int, key: Any, kept: dict[int, Any], trail: Trail) -> Target:
        address, extent = self.unit.links[index], 1
        match key:
            case "identity", entry_key:
                return self.entry(entry_key, trail)
            case "function", ir.Function() as own:
                if own not in self.trails:
                    self.trails[own] = (*trail, f"by {own.name}")
                    self._follow_links(own)
                return own
            case "table", kind:
                self._note_table(kind)
                return self.at(kind.table_address, (*trail, f"in the table of {kind.name}"))
            case "view", identity:
                view = next(each for each in self.unit.views if id(each) == identity)
                extent = view._pv_elements[0].size * view._pv_elements[1]
        known = kept.get(address)
        if isinstance(known, Function):
            return self.function(known, trail)
        if isinstance(known, PolyArray):
            return self.polyarray(known, trail)
        return self.at(address, trail, extent) if known is None else known

    def function(self, function: Function, trail: Trail) -> Target:
        if symbol := host_symbol_at(function.address):
            return Import(symbol, None)
        body = function.body if isinstance(function, Destructor) else function
        if isinstance(body, CompiledFunction):
            destructor = function if isinstance(function, Destructor) else None
            return self.entry((body.definition, body.signature, body.error), trail, destructor)
        if function.language == "C":
            return self._imported(function.address, function.name, trail)
        if function.language in ("delegate", "virtual"):
            return self._closure_entry(function, trail)
        if isinstance(body, Forward) and isinstance(function, Destructor):
            raise refusal(
                f"{function.name} is a forwarded destructor, which needs Python. Write a "
                "@compiled one that calls the other object's.",
                trail,
            )
        raise refusal(f"{function.name} needs Python. Make it @compiled.", trail)

    def _imported(self, address: int, name: str, trail: Trail) -> Import:
        found = import_at(address, name)
        if found is None or (found.library and not os.path.exists(found.library)):
            if (inline := compiled_at.get(address)) and not inline.request.cpp:
                return Import(self.inlines.setdefault(inline, f"pv_inline{len(self.inlines)}"), "")
            raise refusal(
                f"{name or hex(address)} is an address in this process, and no library has a name "
                "for it. Have the host pass it, or write it with @compiled.",
                trail,
            )
        if found.library and needs_python(found.library):
            raise refusal(
                f"{found.symbol} is in {found.library}, which needs Python. Write it with "
                "@compiled, or put it in a library of its own.",
                trail,
            )
        return found

    # Memory.

    def view(self, view: View, trail: Trail) -> Target:
        return self.at(view._pv_address, trail, view._pv_elements[0].size * view._pv_elements[1])

    def polyarray(self, array: PolyArray, trail: Trail) -> Runs:
        if id(array) not in self.polyarrays:
            further = (*trail, f"held by a PolyArray of {array._base.name}")
            runs = [
                (run._pv_elements[0], len(run), self.view(run, further) if len(run) else 0)
                for run in array._runs()
            ]
            self.polyarrays[id(array)] = Runs(array._base, runs)
        return self.polyarrays[id(array)]

    def at(self, address: int, trail: Trail, extent: int = 1) -> Target:
        if not LOWEST_ADDRESS <= address < ADDRESS_SPACE:
            return address
        if address in _core_variables():
            return _core_variables()[address]
        if functions := functions_at(address):
            return self.function(functions[0], trail)
        owner = owner_at(address, extent)
        if (
            owner is None
            or owner[4] == lib.PV_PLACED
            or (owner[4] == lib.PV_BORROWED and not owner[1])
        ):
            return self._imported(address, "", trail)
        start, size, element, count, kind = owner
        if start not in self.statics or size > len(self.statics[start].contents):
            self.statics[start] = Static(
                element, bytearray(raw_bytes(start, size)), kind == lib.PV_MOVABLE
            )
            self._uncopied.append((start, count, trail))
        return Data(start, address - start)

    def _note_table(self, kind: Any) -> None:
        if isinstance(kind.table, VirtualTable):
            table, kept = kind._own_table[0]
            words = [each for each in (table, *kept) if each._pv_elements[0].size == 8]
            self._tables.update(each._pv_address for each in words)

    def _copy(self, start: int, count: int, trail: Trail) -> None:
        static = self.statics[start]
        element = static.element
        if python_fields := getattr(element, "python_fields", None):
            name = f"{element.name}.{python_fields[0].name}"
            raise refusal(f"{name} is Py[...], which only Python sees. Make it native.", trail)
        size, prefix, _ = layout_of(element)
        places = self._places_in(element) if start not in self._tables else {0: (None, 0)}
        for first in range(prefix, prefix + count * size, size) if places else ():
            for offset, (holder, unit) in places.items():
                place = start + first + offset
                extent = -unit * word_at(place + 8) if unit < 0 else unit
                step = f"held by {holder}"  # once, however long a chain is
                further = (*trail, step) if holder and step not in trail else trail
                static.targets[first + offset] = self.at(word_at(place), further, extent or 1)
        if prefix == TABLE_PREFIX:
            index = ffi.offsetof("pv_table", "index")
            static.targets[index] = Data(start, word_at(start + index) - start)
        if isinstance(element, ContainerType):
            for name in "user", "changes":
                static.targets[ffi.offsetof("pv_container", name)] = 0
            items = word_at(start)
            if (
                element.is_dict
                and word_at(items)
                and any(x.pointers for x in leaves(element.parts[0]))
            ):
                problem = f"the keys of this {element.name} are addresses, which would change."
                raise refusal(f"{problem} Fill it in the library.", trail)

    def _places_in(self, element: Any) -> dict[int, tuple[str | None, int]]:
        """Each pointer's and slot's name, and its target's size: negative if a length follows."""
        places: dict[int, tuple[str | None, int]] = {}
        for offset, kind, target in layout_of(element)[2]:
            fields = [(at, name) for name, _, at in element.children() or () if at <= offset]
            name = f"{element.name}.{max(fields)[1]}" if fields else None
            size = layout_of(target)[0] if target else 1
            places[offset] = name, -size if kind == lib.PV_TO_MANY else size
        for offset, method in getattr(element, "slot_methods", tuple)():
            is_inline = method.slot.place.entry < 0
            name = method.name if is_inline else f"the table of {method.kind.name}"
            places[offset + method.slot.place.offset] = name, 1
            if not is_inline:
                self._note_table(method.kind)
        if table := getattr(element, "table", None):
            self._note_table(element)
            places[table.offset] = f"the table of {element.name}", 1
        return places
