"""The type of one object whose struct ends in a flexible array.

It is its class's type with that array inline, so the collector, copies and pickles see all of it.
"""

import copy
import functools
import inspect
from collections.abc import Sized
from typing import Any

from pyvtable import core
from pyvtable.core import View, array_of
from pyvtable.errors import BAD_VALUE, located, mismatch
from pyvtable.structs.array import Array
from pyvtable.structs.layout import Field
from pyvtable.types.opaque import CSTR
from pyvtable.types.specs import kind_of, no_longer_fits, readers

MOST_REMEMBERED = 1024


@functools.lru_cache(MOST_REMEMBERED)
def with_room(kind: Any, length: int) -> Any:
    if not length:
        return kind
    tail = kind.layout.flexible
    inline = tail.kind.with_length(tail.kind.unit.checked_length(length))
    sized = core.Type.__new__(type(kind))
    vars(sized).update(vars(kind), unsized=kind, room=length, key=(kind.cls, length))
    for stale in ("pointers", "held", "_schema"):
        vars(sized).pop(stale, None)
    layout = sized.layout = copy.copy(kind.layout)
    layout.fields = {**layout.fields, tail.name: tail._replace(kind=inline)}
    sized.size = layout.size = max(kind.size, tail.offset + inline.size)
    sized.format = layout.format()
    sized.describe({**kind.fields, tail.name: core.Field(inline, tail.offset)}, length=length)
    return sized


def length_for(kind: Any, arguments: tuple[Any, ...], named: dict[str, Any]) -> int:
    """What a constructor's arguments ask for: by the array's items, or by the field that counts."""
    tail, names = kind.layout.flexible, kind.positional
    if kind.cls.__init__ is not core.Struct.__init__:
        names = list(inspect.signature(kind.cls.__init__).parameters)[1:]
    given = dict(zip(names, arguments, strict=False)) | named
    counter = kind.layout.counter
    try:
        if counter and counter.name in given:
            return int(tail.kind.unit.checked_length(given[counter.name]))
        if tail.name in given:
            return _length_of(tail, given[tail.name])
    except BAD_VALUE as error:
        located(error, f"{kind.name}.{tail.name}")
        raise
    default = counter.default if counter else 0
    return default if isinstance(default, int) else 0


def _length_of(tail: Any, items: object) -> int:
    if tail.kind.item is None:
        text = array_of(CSTR, [items])[0] or ""
        return len(text.encode("utf-8", "surrogateescape")) + 1
    if not isinstance(items, Sized):
        remedy = f"For so many zeros, pass Array({tail.kind.item.name}, length)."
        raise mismatch("a list, an array or bytes", items, remedy)
    return len(items)


def start(kind: Any, struct: View) -> None:
    """Gives a new object its count, and its elements their defaults and slots."""
    tail: Field = kind.layout.fields[kind.layout.flexible.name]
    if counter := kind.layout.counter:
        kind.fields[counter.name].__set__(struct, kind.room)
    assert tail.kind is not None
    if kind.room and hasattr(unit := tail.kind.allocated_as, "cls"):
        fresh = Array(unit.cls, tail.kind.size // unit.size)
        fresh._pv_type.store(struct, tail.offset, fresh)


def _read(cls: type, length: int) -> Any:
    if kind_of(cls).layout.flexible is None:
        raise no_longer_fits(f"{cls.__name__} no longer ends in a flexible array")
    return with_room(kind_of(cls), length)


readers["sized"] = _read
