"""A unit is one piece of machine code: some functions that C can call, and all that they inline."""

import dataclasses
import enum
from collections.abc import Callable, Hashable
from typing import Any, NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.names import SLOT_SIZE, Name, look_up
from pyvtable.compiler.sites import Site
from pyvtable.core import View
from pyvtable.functions.function import Function
from pyvtable.functions.signature import Signature
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.virtuals import Method
from pyvtable.types.base import NativeType

EntryKey = tuple[Compiled, Signature, int]  # with its error value
CODE, SLOTS = 0, 1  # the first links: the unit's `pv_code`, and its names' slots


class Escape(enum.IntEnum):
    """How an object may outlive a call: see escapes.py."""

    RETURNED = 1
    LENT = 2  # to code that we cannot see into
    STORED = 3


@dataclasses.dataclass
class Effects:
    """What a function may do, with all that it calls."""

    replaces: set[NativeType] = dataclasses.field(default_factory=set)
    calls_unknown: bool = False  # C or Python, which may do anything
    calls_c: bool = False  # as far as is known
    stores_pointers: bool = False  # or makes objects, so it must not run during a mark pass
    holds_pointers: bool = False  # that nothing else may keep alive, so the mark pass must see it
    is_long: bool = False  # it loops, recurses or takes the GIL
    uses_addresses: bool = False  # as numbers
    indexes_pointers: bool = False  # and so reaches more than their targets
    measures_arrays: bool = False  # flexible ones
    catches: bool = False
    waits: bool = False  # in a loop with no count, perhaps for a change by another
    # These two are its own, and not its callers':
    escapes: dict[int, Escape] = dataclasses.field(default_factory=dict)  # by parameter
    returns_new: bool = False  # an object that nothing else holds

    def include(self, other: "Effects") -> None:
        self.replaces |= other.replaces
        passed_on = [name for name, value in vars(other).items() if value is True]
        vars(self).update({name: True for name in passed_on if name != "returns_new"})

    def include_escapes(self, other: "Effects") -> None:
        for position, how in other.escapes.items():
            self.escapes[position] = max(how, self.escapes.get(position, how))

    def exceeds(self, guess: "Effects") -> bool:
        """Whether a caller that went by `guess` is wrong."""
        escapes_more = any(how > guess.escapes.get(at, 0) for at, how in self.escapes.items())
        return bool(
            self.replaces - guess.replaces
            or self.calls_unknown > guess.calls_unknown
            or escapes_more
        )

    @property
    def moves_views(self) -> bool:
        return self.calls_unknown or bool(self.replaces)


@dataclasses.dataclass(eq=False)
class Body:
    function: ir.Function
    effects: Effects  # while it is being lowered, a guess
    is_lowered: bool = False
    was_guessed: bool = False
    choices: tuple[ir.Function, ...] = ()  # if it stands for any of several


@dataclasses.dataclass
class Lessons:
    """What one attempt at a unit leaves for the next."""

    guesses: dict[Hashable, Any] = dataclasses.field(default_factory=dict)  # for recursion
    entries: set[EntryKey] = dataclasses.field(default_factory=set)  # for virtual calls to expect
    # A library knows all the code that can run under its calls to C:
    replaced: set[NativeType] = dataclasses.field(default_factory=set)
    shows_locals: bool = False


class Assumption(NamedTuple):
    """What the code takes each class in a family to do. Most give the `usual` answer."""

    kind: StructType
    is_exact: bool  # so the family is that class alone
    ask: Callable[[StructType], Any]
    usual: Any
    others: dict[StructType, Any]
    is_vital: bool = True  # for code that is running already

    def holds_for(self, changed: StructType) -> bool:
        if not (changed.accepts(self.kind) or self.kind.accepts(changed)):
            return True
        top = self.kind if changed.accepts(self.kind) else changed
        if self.is_exact and top is not self.kind:
            return True
        family = [top] if self.is_exact else top.family()
        return all(self.ask(each) == self.others.get(each, self.usual) for each in family)


class Unit:
    def __init__(self, changed: set[Hashable], lessons: Lessons) -> None:
        self.changed = changed  # the names that have been rebound under earlier code
        self.lessons = lessons
        self.missed: dict[EntryKey, bool] = {}  # by virtual calls, and whether each is hoped for
        self.waiting: list[Callable[[], object]] = []  # bodies that are still to be lowered
        self.has_guessed_wrong = False
        self.is_exported = False  # to a library that has no Python: see exported.py
        self.fixes_numbers = False  # so that `if DEBUG:` can hide what does not compile
        self.reads_variables = self.writes_variables = False  # a library's: see build.settle
        self.globals: set[ir.Op] = set()  # the addresses of a header's, as their names gave them
        self.bodies: dict[Hashable, Body] = {}
        self.effects = Effects()  # of all of them
        self.inlining_depth = 0  # see dispatch.py
        self.entries: dict[EntryKey, ir.Function] = {}
        self.sites: list[Site] = []
        self.links: list[int] = [0, 0]
        self.names: dict[Hashable, Name] = {}
        self.slot_bytes = 0
        self.assumptions: dict[Hashable, Assumption] = {}
        self.kept: list[object] = []
        self.views: list[View] = []  # whose addresses are in the code itself
        self.trusted_methods: set[Method] = set()  # called with no look at their slots
        self.asks_classes = False
        self.has_locals_to_show = False  # if it does: they may be seen as less than they are
        self.never_pointed_to: set[tuple[NativeType, bool]] = set()  # see escapes.py
        self.made: set[NativeType] = set()  # on the heap
        self.late_links: dict[int, Callable[[], int]] = {}  # known only once it has its addresses
        self.methods_met: frozenset[Method] | None = None  # by its job, if it notes: see totals/
        # Then, by each slot's word: the wait for the turn, and the overrides that are not inline.
        self.slot_calls: dict[ir.Op, tuple[ir.Op, list[Function]]] = {}
        self.finishers: list[Callable[[], None]] = []  # for what only the whole unit can tell
        self._links: dict[Hashable, int] = {}
        self._sites: dict[Hashable, int] = {}

    def link(self, address: int, kept: object = None, key: Hashable = None) -> int:
        """The place in its table for an address, which cached code must not hold itself."""
        key = address if key is None else key
        if key not in self._links:
            self._links[key] = len(self.links)
            self.links.append(address)
        if kept is not None:
            self.kept.append(kept)
        return self._links[key]

    def link_keys(self) -> dict[int, Hashable]:
        return {index: key for key, index in self._links.items()}

    def site(self, site: Site, key: Hashable = None) -> int:
        """Sites with the same `key` on one line are one."""
        index = len(self.sites)
        if key is not None:
            index = self._sites.setdefault((site.location, key), index)
        if index == len(self.sites):
            self.sites.append(site)
        return index

    def name(self, holder: Any, key: str) -> Name:
        identity = id(holder), key
        if identity not in self.names:
            value = look_up(holder, key)
            self.names[identity] = Name(holder, key, value, identity in self.changed)
        return self.names[identity]

    def give_slot(self, name: Name) -> int:
        if name.slot is None:
            name.take_slot(self.slot_bytes)
            self.slot_bytes += SLOT_SIZE
        return name.slot or 0

    def global_views(self) -> list[View]:
        named = (name.view for name in self.names.values() if name.slot is not None)
        return [*self.views, *(each for each in named if each is not None)]

    def entry(self, key: EntryKey) -> ir.Function:
        if key not in self.entries:
            self.entries[key] = ir.Function(key[0].source.__qualname__, "entry", signature=key[1])
        return self.entries[key]
