"""`List`."""

import operator
import sys
from collections.abc import Callable, Iterable, Iterator, MutableSequence
from typing import Any, Self, SupportsIndex

from pyvtable import core
from pyvtable.containers import kinds
from pyvtable.containers.base import Container, equal_pairs
from pyvtable.types.annotations import generic_types

END = sys.maxsize


def _as_a_list_would(name: str) -> Callable[..., Any]:
    def method(self: "List", *arguments: Any) -> Any:
        plain = (each.copy() if isinstance(each, List) else each for each in arguments)
        return getattr(self._pv_snapshot(), name)(*plain)

    return method


class List(core.List, Container, MutableSequence[Any]):
    """A list in native memory: `List[f64]()`, or `List[f64](items)`. It holds numbers, enums,
    references to structs, other containers, and tuples of those."""

    __slots__ = ()

    _pv_plain = list

    __lt__, __le__, __gt__, __ge__ = map(_as_a_list_would, ("__lt__", "__le__", "__gt__", "__ge__"))
    __add__, __mul__, __rmul__ = map(_as_a_list_would, ("__add__", "__mul__", "__rmul__"))
    __contains__, count, index = map(_as_a_list_would, ("__contains__", "count", "index"))

    def __radd__(self, other: object) -> Any:
        return other + self._pv_snapshot() if isinstance(other, list) else NotImplemented

    def _pv_pairs(self, other: Any) -> Iterator[tuple[Any, Any]]:
        return equal_pairs(self.copy(), other.copy())

    def __reversed__(self) -> Iterator[Any]:
        return self._back_from(len(self) - 1)

    def _back_from(self, position: int) -> Iterator[Any]:
        while 0 <= position < len(self):
            yield self[position]
            position -= 1

    def __bytes__(self) -> bytes:
        return bytes(self._pv_snapshot())

    def __array__(self, dtype: Any = None, copy: bool | None = None) -> Any:
        if copy is False:
            raise ValueError("a List moves as it grows, so NumPy must copy it. Use an Array.")
        own = getattr(self._pv_type.parts[0], "code", None)
        return sys.modules["numpy"].array(self._pv_snapshot(), dtype or own)

    # Changes.

    def extend(self, items: Iterable[Any], /) -> None:
        self._pv_splice(END, END, _all_of(items))

    _pv_add_all = extend

    def insert(self, index: SupportsIndex, value: Any, /) -> None:
        self._pv_splice(position := operator.index(index), position, (value,))

    def _position(self, index: Any, problem: str) -> int:
        length, position = len(self), operator.index(index)
        if not -length <= position < length:
            raise IndexError(problem)
        return position % length

    def _replace(self, index: Any, values: tuple[Any, ...]) -> None:
        for version in self._pv_versions():
            position = self._position(index, "list assignment index out of range")
            if self._pv_splice(position, position + 1, values, version):
                return

    def _edit(self, change: Callable[[list[Any]], object]) -> None:
        for version in self._pv_versions():
            change(items := self._pv_snapshot())
            if self._pv_splice(0, END, tuple(items), version):
                return

    def __setitem__(self, index: Any, value: Any) -> None:
        if hasattr(index, "__index__"):
            self._replace(index, (value,))
        elif isinstance(index, slice) and index.step is None:
            self._pv_splice(*_ends(index), _all_of(value))
        else:
            values = _all_of(value) if isinstance(index, slice) else value
            self._edit(lambda items: operator.setitem(items, index, values))

    def __delitem__(self, index: Any) -> None:
        if hasattr(index, "__index__"):
            self._replace(index, ())
        elif isinstance(index, slice) and index.step is None:
            self._pv_splice(*_ends(index), ())
        else:
            self._edit(lambda items: operator.delitem(items, index))

    def pop(self, index: SupportsIndex = -1, /) -> Any:
        for version in self._pv_versions():
            position = self._position(
                index, "pop index out of range" if self else "pop from empty list"
            )
            taken = self[position : position + 1]
            if self._pv_splice(position, position + 1, (), version):
                return taken[0]

    def remove(self, value: Any, /) -> None:
        for version in self._pv_versions():
            try:
                position = self._pv_snapshot().index(value)
            except ValueError:
                raise ValueError("list.remove(x): x not in list") from None
            if self._pv_splice(position, position + 1, (), version):
                return

    def reverse(self) -> None:
        self._edit(list.reverse)

    def sort(self, *, key: Any = None, reverse: bool = False) -> None:
        version = self._pv_version()
        items = sorted(self._pv_snapshot(), key=key, reverse=reverse)
        if not self._pv_splice(0, END, tuple(items), version):
            raise ValueError("list modified during sort")

    def __imul__(self, times: SupportsIndex) -> Self:  # type: ignore[misc]
        self._edit(lambda items: items.__imul__(times))
        return self


def _all_of(items: Iterable[Any]) -> tuple[Any, ...]:
    """Those of a `List` in one step."""
    return tuple(items.copy() if isinstance(items, List) else items)


def _ends(part: slice) -> tuple[int, int]:
    ends = (part.start, 0), (part.stop, END)
    start, stop = (usual if end is None else operator.index(end) for end, usual in ends)
    return max(-END, min(start, END)), max(-END, min(stop, END))


class Draft:
    """A List as an algorithm has changed it so far, until that is all done in one step."""

    def __init__(self, items: List, version: int) -> None:
        self._items, self._version, self._length = items, version, len(items)
        self._changes: dict[int, Any] = {}

    def __len__(self) -> int:
        return self._length

    def __getitem__(self, position: int) -> Any:
        if not 0 <= position < self._length:
            raise IndexError("index out of range")
        return self._changes[position] if position in self._changes else self._items[position]

    def __setitem__(self, position: int, value: Any) -> None:
        self._changes[position] = value

    def append(self, value: Any) -> None:
        (value,) = type(self._items)([value])  # as it will be stored
        self._changes[self._length] = value
        self._length += 1

    def pop(self) -> Any:
        last = self[self._length - 1]
        self._length -= 1
        self._changes.pop(self._length, None)
        return last

    def commit(self) -> bool:
        changes = tuple(self._changes), tuple(self._changes.values())
        return self._items._pv_rewrite(self._version, self._length, *changes)


kinds.bases[1], generic_types[List] = List, kinds.list_type
