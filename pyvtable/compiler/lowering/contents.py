"""What each container holds, and how that lies in memory.

A `List[T]` says so. A local's annotation is not in the bytecode, so each place that makes one has
a `Contents`, which stores widen. Those that meet in a variable become one, and one that must be a
`List[T]` becomes that. After any such change the function is lowered again.
"""

import functools
import struct
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

from pyvtable import core
from pyvtable.compiler.ir import FLAG, INT, POINTER, REAL
from pyvtable.compiler.lowering.values import (
    Container,
    Group,
    Mixed,
    Real,
    Value,
    registers,
    with_registers,
    within,
)
from pyvtable.containers.kinds import LIST_PREFIX, TABLE_PREFIX, WORD, ContainerType, Item, form_of
from pyvtable.core import ffi, lib, raw_bytes
from pyvtable.memory.views import SINGLE, word_at
from pyvtable.types.opaque import VOID_POINTER
from pyvtable.types.scalars import U64, scalar_of_code

Join = Callable[[Value, Value], Value]

KEY, VALUE = 0, -1  # as parts. A list's element and a set's are both.
LOCAL_HEADER = Item([VOID_POINTER, U64])

_CODES = {INT: "q", REAL: "d", FLAG: "B", POINTER: "P"}


class Inference:
    """For a function and those nested in it, over all their passes."""

    def __init__(self) -> None:
        self.made: dict[Hashable, Contents] = {}
        self.real_lists: set[Hashable] = set()  # displays that need memory
        self.changes = 0
        self.restarts = 0  # changes after which the types found so far may be wider than need be

    def note_change(self, restarts: bool = False) -> None:
        self.changes += 1
        self.restarts += restarts

    def at(self, site: Hashable, sort: type) -> "Contents":
        return self.made.setdefault((site, sort), Contents(sort, self))

    def forget_shapes(self) -> None:
        self.made = {key: each for key, each in self.made.items() if each.declared}


class Contents:
    def __init__(self, sort: type, inference: Inference | None, declared: Any = None) -> None:
        self.sort, self._inference, self._declared = sort, inference, declared
        self._parent = self
        self._shapes: list[Value | None] = [None] * (2 if sort is dict else 1)
        self._unsigned: set[tuple[int, int]] = set()  # by part and register

    @staticmethod
    def of(kind: ContainerType) -> "Contents":
        own = Contents(dict if kind.is_dict else list, None, kind)
        return vars(kind).setdefault("_contents", own)  # type: ignore[no-any-return]

    @property
    def root(self) -> "Contents":
        return self if self._parent is self else self._parent.root

    @property
    def declared(self) -> ContainerType | None:
        return self.root._declared  # type: ignore[no-any-return]

    @property
    def shapes(self) -> list[Value | None]:
        """A local's. While one is None, nothing can have been stored."""
        return self.root._shapes

    @property
    def is_unknown(self) -> bool:
        return self.declared is None and None in self.shapes

    def __eq__(self, other: object) -> bool:
        return isinstance(other, Contents) and self.root is other.root

    def __hash__(self) -> int:
        return hash(self.sort)

    def __str__(self) -> str:
        return self.declared.name if self.declared else self.sort.__name__

    def _note_change(self, restarts: bool = False) -> None:
        assert self._inference is not None
        self._inference.note_change(restarts)

    def widen(self, part: int, shape: Value, join: Join) -> None:
        old = self.shapes[part]
        new = shape if old is None else join(old, shape)
        if new != old and not self.declared:
            self.shapes[part] = new
            self.root._unsigned.clear()
            self.root._note_change()

    def make_unsigned(self, part: int, register: int) -> None:
        if (place := (part % len(self.shapes), register)) not in self.root._unsigned:
            self.root._unsigned.add(place)
            self.root._note_change()

    def unite(self, other: "Contents", join: Join) -> bool:
        """Whether the two are now one."""
        kept, lost = (other.root, self.root) if other.declared else (self.root, other.root)
        if kept is lost or kept.sort is not lost.sort or lost.declared:
            return kept is lost
        if not kept.declared and (kept.holds(lost) or lost.holds(kept)):
            return False
        lost._parent = kept
        lost._note_change(restarts=bool(kept.declared))
        for part, shape in enumerate(lost._shapes):
            if shape is not None and not kept.declared:
                kept.widen(part, shape, join)
        return True

    def inner(self) -> Iterator[Container]:
        """The containers that a local holds, at any depth."""
        for part in (part for shape in self.shapes if shape for part in within(shape)):
            if isinstance(part, Container):
                yield part
                yield from part.contents.inner()

    def holds(self, other: "Contents") -> bool:
        return any(each.contents == other for each in self.inner())

    def codes(self, part: int) -> str:
        """Of a local's registers."""
        shape, part = self.shapes[part], part % len(self.shapes)
        is_key = self.sort is not list and part == KEY
        codes = "".join(
            "Q" if (part, index) in self.root._unsigned else _CODES[reg.type]
            for index, reg in enumerate(registers(shape) if shape else ())
        )
        return codes.replace("B", "q") if is_key else codes

    @property
    def layout(self) -> "Layout":
        if (kind := self.declared) is not None:
            return Layout(kind, kind.items, kind.key_form)
        if self.sort is list:
            return _local_layout(0, self.codes(VALUE))
        form = form_of(key_words(self.shapes[KEY]))
        return _local_layout(form, self.codes(KEY), self.codes(VALUE) if self.sort is dict else "q")


def key_words(shape: Any) -> Iterator[int]:
    """A number that may be an integer or a float is known by its float."""
    if isinstance(shape, Group):
        for item in shape.items:
            yield from key_words(item)
    elif isinstance(shape, Mixed):
        yield from (lib.PV_IGNORED_WORD, lib.PV_IGNORED_WORD, lib.PV_REAL_WORD)
    else:
        yield lib.PV_REAL_WORD if isinstance(shape, Real) else lib.PV_WHOLE_WORD


class Layout(NamedTuple):
    header: Any
    items: Item  # a local's parts are each a tuple of its registers
    key_form: int

    @property
    def prefix(self) -> int:
        return int(TABLE_PREFIX if self.key_form else LIST_PREFIX)


@functools.cache
def _local_layout(key_form: int, *parts: str) -> Layout:
    kinds: list[Any] = [
        Item([VOID_POINTER if code == "P" else scalar_of_code(code) for code in codes or "B"])  # type: ignore[misc]
        for codes in parts
    ]
    items = Item(kinds, is_wide=True, start=WORD) if key_form else Item(kinds)
    core.describe_items(items, TABLE_PREFIX if key_form else LIST_PREFIX, key_form)
    return Layout(LOCAL_HEADER, items, key_form)


def places_of(contents: Contents, part: int) -> list[tuple[str, int]]:
    """The code of each of a local's registers, and its offset in an item."""
    items, part = contents.layout.items, KEY if contents.sort is set else part
    offsets = items.parts[part].offsets  # type: ignore[attr-defined]
    return [
        (code, items.offsets[part] + offset)
        for code, offset in zip(contents.codes(part), offsets, strict=False)
    ]


# For printing and raising.


class _InOrder(set):  # type: ignore[type-arg]
    """Another set with the same items might list them otherwise."""

    items: list[Any]

    def __repr__(self) -> str:
        return f"{{{repr(self.items)[1:-1]}}}" if self.items else "set()"


def boxed(contents: Contents, address: int, const: bool, box: Callable[[Value], Any]) -> Any:
    """Python's own list, dict or set. `box` takes a shape with numbers for its registers."""
    if contents.declared:
        return contents.declared.at(address, SINGLE, const, None).copy()
    if contents.is_unknown:
        return contents.sort()
    layout, items = contents.layout, word_at(address)
    size, count = layout.items.size, ffi.cast("pv_items *", items).count
    data = bytes(raw_bytes(items + layout.prefix, size * count))
    starts = range(0, len(data), size)
    live = [at for at in starts if not layout.key_form or data[at] == lib.PV_LIVE]

    def column(part: int) -> list[Any]:
        shape, places = contents.shapes[part], places_of(contents, part)
        assert shape is not None
        rows = ([struct.unpack_from(code, data, at + to)[0] for code, to in places] for at in live)
        return [box(with_registers(shape, row)) for row in rows]

    if contents.sort is not set:
        keys = column(KEY)
        return keys if contents.sort is list else dict(zip(keys, column(VALUE), strict=True))
    made = _InOrder(keys := column(KEY))
    made.items = keys
    return made
