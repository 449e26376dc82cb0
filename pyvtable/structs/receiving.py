"""Rebuilds the classes and functions that sending.py has taken apart.

Each has a token, by which every process knows it again. So an arrival may find a step done already,
by an earlier one or by another thread, and it changes no class in the process that wrote it.
"""

import collections
import dataclasses
import os
import pickle
import typing
import weakref
from collections.abc import Callable
from types import CellType, CodeType, FunctionType
from typing import Any

from pyvtable.functions.definition import Definition
from pyvtable.functions.function import declared_by
from pyvtable.lazy import building
from pyvtable.structs.options import MISSING
from pyvtable.structs.slots import const
from pyvtable.types.annotations import Scope
from pyvtable.weaktable import interruptible

MOST_KEPT = 2048
SHARED = ""  # the edition of a class, and of the functions that it leads to
CONSTANTS = (type(None), type(...), bool, int, float, complex, str, bytes, range)


@dataclasses.dataclass
class Record:
    token: str
    author: int | None = None  # the process, if it was written here
    edition: str = SHARED
    module: str = ""  # a token for a function's globals
    is_outlined: bool = False
    members: tuple[str, ...] = ()  # of a class, as last sent

    @property
    def is_original(self) -> bool:
        return self.author == os.getpid()


_records: weakref.WeakKeyDictionary[Any, Record] = interruptible(weakref.WeakKeyDictionary())
_known: weakref.WeakValueDictionary[tuple[str, str], Any] = interruptible(
    weakref.WeakValueDictionary()
)
# Nothing else holds a class between two tasks, and its machine code would go with it.
_kept: collections.OrderedDict[Any, None] = collections.OrderedDict()


def _new_token() -> str:
    return os.urandom(16).hex()


def record_of(thing: Any) -> Record:
    with building:
        if thing not in _records:
            record = Record(_new_token(), os.getpid(), is_outlined=True)
            if isinstance(thing, FunctionType):
                modules = (
                    its.module
                    for other, its in list(_records.items())
                    if its.module and other.__globals__ is thing.__globals__
                )
                record.module = next(modules, record.token)
            _records[thing], _known[record.token, SHARED] = record, thing
        return _records[thing]


class Default:
    """Stands for a parameter's default until that has come."""

    def __eq__(self, other: object) -> bool:
        return True  # the sender has checked that overrides agree


class Arrival:
    """One for each pickle. Its methods are the steps of loading, in their order."""

    def __init__(self) -> None:
        self.depth = 0  # a parcel's values may lead to more parcels
        self.own_edition = _new_token()
        self.things: dict[Any, None] = {}
        self.kinds: dict[Any, None] = {}

    def begin(self) -> None:
        self.depth += 1

    def _find(self, token: str, edition: str | None, make: Callable[[str], Any]) -> Any:
        edition = self.own_edition if edition is None else edition
        with building:
            thing = _known.get((token, SHARED))
            # A free function is copied even here, as Dask's scheduler may send it on later.
            if thing is not None and _records[thing].is_original and edition == SHARED:
                return thing
            thing = _known.get((token, edition))
            if thing is None:
                thing = make(edition)
                _records[thing], _known[token, edition] = Record(token, None, edition), thing
            self.things[thing] = None
            if edition != self.own_edition:
                _kept[thing] = _kept.pop(thing, None)
                if len(_kept) > MOST_KEPT:
                    _kept.popitem(last=False)
            return thing

    def make_class(self, token: str, meta: Any, *details: Any) -> Any:
        return self._find(token, SHARED, lambda _: meta._pv_blank(meta, *details))

    def make_function(
        self, token: str, edition: str | None, module: str, code: CodeType, names: dict[str, Any]
    ) -> Any:
        def make(edition: str) -> FunctionType:
            shared = (
                other.__globals__
                for other, its in list(_records.items())
                if (its.module, its.edition) == (module, edition)
            )
            cells = tuple(CellType() for _ in code.co_freevars)
            return FunctionType(code, next(shared, names), closure=cells)

        with building:
            function = self._find(token, edition, make)
            _records[function].module = module
        return function

    def make_entry(
        self, token: str, edition: str | None, decorator: Any, source: Any, signature: Any
    ) -> Any:
        def make(edition: str) -> Any:
            if decorator is None:
                return const(source)
            definition: Definition = decorator(source, Scope({}).around(source))
            if signature is not None:
                definition.know_signature(signature)
            return definition.entry

        return self._find(token, edition, make)

    def outline_class(self, cls: Any, members: dict[str, Any], resolved: dict[Any, Any]) -> None:
        """Gives it all that its layout depends on."""
        with building:
            record, kind = _records[cls], cls._pv_type
            if not record.is_outlined:
                for name, member in members.items():
                    type.__setattr__(cls, name, member)
                kind.scope = Scope({})
                kind.resolved = kind.scope.resolved = kind.scope.recorded = resolved
                record.is_outlined = True

    def bind(self, function: Any, place: str, key: Any, value: object) -> None:
        if _records[function].is_original:
            return
        if place == "cell":
            cell = function.__closure__[key]
            if cell == CellType() or not _is_same(cell.cell_contents, value):
                cell.cell_contents = value
        elif place == "default":
            _replace_default(function, key, value)
        else:
            names = getattr(function, place)
            if not _is_same(names.get(key, MISSING), value):
                names[key] = value

    def set_member(self, cls: Any, name: str, value: object) -> None:
        if not (_records[cls].is_original or _is_same(vars(cls).get(name, MISSING), value)):
            cls._pv_type.change(type.__setattr__, cls, name, value)

    def set_default(self, cls: Any, name: str, default: object, factory: Any) -> None:
        if not _records[cls].is_original:
            with building:
                cls._pv_type.take_default(name, default, factory)

    def close_class(self, cls: Any, members: tuple[str, ...], shape: object) -> None:
        record = _records[cls]
        if record.is_original:
            return
        with building:
            if cls._pv_type.shape() != shape:
                raise pickle.UnpicklingError(
                    f"{cls.__name__} has another layout here than where it was sent from. Give "
                    "both processes the same version of the modules that it uses."
                )
            for name in (vars(cls).keys() & record.members) - {*members}:
                delattr(cls, name)
            record.members, self.kinds[cls._pv_type] = members, None

    def update_entries(self) -> None:
        """Gives them the defaults that their functions have by now."""
        methods = (each for kind in self.kinds for each in kind.methods.values())
        own = (declared_by(thing) for thing in self.things)
        with building:
            for declared in (*filter(None, own), *(each for each in methods if each.slot.has_self)):
                declared.take_defaults()

    def end(self, root: Any) -> Any:
        self.depth -= 1
        if not self.depth:
            with building:
                self._finish()
        return root

    def _finish(self) -> None:
        self.update_entries()
        new = [kind for kind in self.kinds if kind.waiting is not None]
        waiting = sorted(each for kind in new for each in kind.waiting)
        for kind in new:
            kind.waiting = None
            kind.announce_change()
        self.things, self.kinds = {}, {}
        for _, work in waiting:
            work()


def outline(function: Any, state: tuple[dict[str, Any], dict[str, Any]]) -> None:
    """Gives a function or an entry all but the values that it names."""
    with building:
        record = _records[function]
        if not record.is_outlined:
            for name, value in state[0].items():
                setattr(function, name, value)
            vars(function).update(state[1])
            record.is_outlined = True


def _replace_default(function: Any, key: Any, value: object) -> None:
    if isinstance(key, str):
        function.__kwdefaults__[key] = value
    else:
        function.__defaults__ = (
            *function.__defaults__[:key],
            value,
            *function.__defaults__[key + 1 :],
        )


def _is_same(old: Any, new: Any) -> bool:
    """Whether keeping `old` makes no difference, which spares compiling again."""
    if old is new or type(old) is not type(new):
        return old is new
    if isinstance(old, tuple):
        return len(old) == len(new) and all(map(_is_same, old, new))
    if isinstance(old, staticmethod | classmethod):
        return old.__func__ is new.__func__
    if type(old) is property:
        return (old.fget, old.fset, old.fdel) == (new.fget, new.fset, new.fdel)
    if type(old) in (float, complex):
        return repr(old) == repr(new)
    is_value = type(old) in (*CONSTANTS, frozenset) or typing.get_origin(old) is not None
    return is_value and bool(old == new)


def field_of(cls: Any, name: str) -> Any:
    cls._pv_type.complete()
    return cls._pv_type.fields[name]
