"""`Dict`."""

import operator
from collections.abc import Callable, ItemsView, Iterator, KeysView, MutableMapping, ValuesView
from typing import Any, Self

from pyvtable import core
from pyvtable.containers import kinds
from pyvtable.containers.base import Container, equal_pairs
from pyvtable.errors import BAD_VALUE
from pyvtable.types.annotations import generic_types
from pyvtable.types.base import NativeType

_NOTHING: Any = object()

CHANGED_SIZE = "dictionary changed size during iteration"
CHANGED_KEYS = "dictionary keys changed during iteration"


def _as_stored(kind: Any, key: Any) -> Any:
    """The key of this type that may equal another, as 1 does 1.0."""
    if isinstance(kind, kinds.Item):
        return tuple(map(_as_stored, kind.parts, key))
    return kind.python_type(key)


class Dict(core.Dict, Container, MutableMapping[Any, Any]):
    """A dict in native memory: `Dict[i64, f64]()`, or `Dict[i64, f64](items)`. Its keys are
    numbers, enums and tuples of them, and its values are what a `List` holds."""

    __slots__ = ()

    _pv_plain = dict

    def _pair(self, key: Any) -> tuple[Any, Any] | None:
        kind: NativeType = self._pv_type.parts[0]
        try:
            return self._pv_find(key)
        except BAD_VALUE:
            hash(key)
        try:
            stored = _as_stored(kind, key)
            return self._pv_find(stored) if stored == key else None
        except (TypeError, ValueError, OverflowError):
            return None

    def __contains__(self, key: object) -> bool:
        return self._pair(key) is not None

    def __getitem__(self, key: Any) -> Any:
        if (pair := self._pair(key)) is None:
            raise KeyError(key)
        return pair[1]

    def get(self, key: Any, default: Any = None, /) -> Any:
        return default if (pair := self._pair(key)) is None else pair[1]

    def _pv_pairs(self, other: Any) -> Iterator[tuple[Any, Any]]:
        own, theirs = self.copy(), other.copy()
        if own.keys() != theirs.keys():
            return iter([(True, False)])
        return equal_pairs(list(own.values()), [theirs[key] for key in own])

    def __or__(self, other: object) -> Any:
        return self.copy() | other.copy() if isinstance(other, dict | Dict) else NotImplemented

    def __ror__(self, other: object) -> Any:
        return other | self.copy() if isinstance(other, dict) else NotImplemented

    # Walking.

    def _walk(self, pick: Callable[[Any], Any], step: int) -> Iterator[Any]:
        def pairs(length: int, position: int) -> Iterator[Any]:
            left = length
            while len(self) == length:
                found = None if position < 0 and left < length else self._pv_next(position, step)
                if found is None:
                    return
                if not left and step > 0:
                    raise RuntimeError(CHANGED_KEYS)
                position, left = found[0] + step, left - 1
                yield pick(found[1])
            raise RuntimeError(CHANGED_SIZE)

        return pairs(len(self), min(step, 0))

    def __iter__(self) -> Iterator[Any]:
        return iter(self.keys())

    def __reversed__(self) -> Iterator[Any]:
        return reversed(self.keys())

    def keys(self) -> "_Keys":
        return _Keys(self)

    def values(self) -> "_Values":
        return _Values(self)

    def items(self) -> "_Items":
        return _Items(self)

    # Changes.

    def __setitem__(self, key: Any, value: Any) -> None:
        self._pv_put((key,), (value,))

    def update(self, items: Any = (), /, **named: Any) -> None:
        plain = dict(items.copy() if isinstance(items, Dict) else items, **named)
        self._pv_put(tuple(plain), tuple(plain.values()))

    _pv_add_all = update

    def __ior__(self, items: Any) -> Self:  # type: ignore[misc]
        self.update(items)
        return self

    def setdefault(self, key: Any, default: Any = None, /) -> Any:
        for version in self._pv_versions():
            if (pair := self._pair(key)) is not None:
                return pair[1]
            self._pv_put((key,), (default,), version)

    def pop(self, key: Any, default: Any = _NOTHING, /) -> Any:
        for version in self._pv_versions():
            if (pair := self._pair(key)) is None:
                if default is _NOTHING:
                    raise KeyError(key)
                return default
            if self._pv_remove(pair[0], version):
                return pair[1]

    def __delitem__(self, key: Any) -> None:
        self.pop(key)

    def popitem(self) -> Any:
        for version in self._pv_versions():
            if (last := self._pv_next(-1, -1)) is None:
                raise KeyError("popitem(): dictionary is empty")
            if self._pv_remove(None, version):
                return last[1]


class _View:
    __slots__ = ()

    _mapping: Dict
    _pick: Callable[[Any], Any]

    def __iter__(self) -> Iterator[Any]:
        return self._mapping._walk(self._pick, 1)

    def __reversed__(self) -> Iterator[Any]:
        return self._mapping._walk(self._pick, -1)

    def __repr__(self) -> str:
        return f"dict{type(self).__name__.lower()}({list(self)!r})"


class _Keys(_View, KeysView[Any]):
    _pick = operator.itemgetter(0)


class _Values(_View, ValuesView[Any]):
    _pick = operator.itemgetter(1)


class _Items(_View, ItemsView[Any, Any]):
    _pick = operator.itemgetter(0, 1)


kinds.bases[2], generic_types[Dict] = Dict, kinds.dict_type
