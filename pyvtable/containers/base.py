"""What `List` and `Dict` share.

A method of several steps reads a *version* first, and its one change is made only if that still
holds. Otherwise it starts again. So each happens whole or not at all, with no lock.
"""

import abc
import functools
import itertools
import reprlib
from collections.abc import Callable, Iterator, Mapping
from types import GenericAlias
from typing import Any, ClassVar, Self

from pyvtable import core, refusals
from pyvtable.containers.kinds import ContainerPointer, ContainerType, assembled, flattened, leaves
from pyvtable.core import View, pinned_to_place
from pyvtable.errors import describe
from pyvtable.memory.views import is_foreign
from pyvtable.structs.equality import equal
from pyvtable.structs.graphs import deep_copy, reduce_view
from pyvtable.structs.pickling import aliased
from pyvtable.structs.schema import check_enums, enums_of
from pyvtable.types.annotations import field_type
from pyvtable.types.specs import no_longer_fits

MOST_ATTEMPTS = 1000


class _Alias(GenericAlias):
    """`List[f64]`, whose arguments may name classes that are still to come."""

    def __call__(self, *arguments: Any, **named: Any) -> Any:
        kind: Any = field_type(self)
        return kind.target.cls(*arguments, **named)


class ContainerMeta(abc.ABCMeta):
    pass


class Container(core.Container, metaclass=ContainerMeta):
    __slots__ = ()

    _pv_type: ClassVar[ContainerType]  # type: ignore[misc]
    _pv_plain: ClassVar[type]  # `list` or `dict`

    def __init_subclass__(cls) -> None:
        for name, method in vars(cls).items():
            if not name.startswith("_"):
                method.__doc__ = getattr(cls._pv_plain, name).__doc__

    def __class_getitem__(cls, arguments: object) -> GenericAlias:
        return _Alias(cls, arguments)

    def __new__(cls, /, *items: Any, **named: Any) -> Self:
        if "_pv_type" not in vars(cls):
            raise TypeError(
                f"{cls.__name__} needs its types, as in List[f64]() or Dict[i64, f64](), and "
                "cannot be subclassed."
            )
        made = cls._pv_empty()
        if items or named:
            made._pv_add_all(*items, **named)
        return made

    @classmethod
    def _pv_native_type(cls, scope: object) -> ContainerPointer:
        return ContainerPointer((cls if "_pv_type" in vars(cls) else cls())._pv_type)

    @abc.abstractmethod
    def _pv_add_all(self, *items: Any, **named: Any) -> None: ...

    def _pv_versions(self) -> Iterator[int]:
        """One for each attempt at a change. No generator, as closing one could swallow Ctrl-C."""
        return map(self._pv_version_for, itertools.count())

    def _pv_version_for(self, attempt: int) -> int:
        if attempt == MOST_ATTEMPTS:
            raise refusals.container_in_use()
        return self._pv_version()

    @property
    def _pv_description(self) -> str:
        return f"a {'read-only ' * self._pv_const}{self._pv_type.name}"

    def _pv_is_like(self, other: object) -> bool:
        return getattr(other, "_pv_plain", None) is self._pv_plain or isinstance(
            other, self._pv_plain
        )

    def copy(self) -> Any:
        return self._pv_plain(self._pv_snapshot())

    def __copy__(self) -> Self:
        return type(self)(self._pv_snapshot())

    @reprlib.recursive_repr()
    def __repr__(self) -> str:
        return repr(self.copy())

    __eq__, __deepcopy__, __reduce_ex__ = equal, deep_copy, reduce_view
    __hash__ = None  # type: ignore[assignment]

    # For a copy of a plain container, which native code has been passed.

    def _pv_watch(self, original: object) -> Callable[[], None]:
        """Gives what raises if this has changed, or a container in it that is also a copy."""
        return functools.partial(_check_unchanged, original, list(_copies_in(self, original)))

    # For pickles and deep copies: the values of each leaf of an item, in a column.

    def _pv_state(self) -> tuple[Any, ...]:
        kind, items = self._pv_type, self._pv_snapshot()
        item = kind.items if kind.is_dict else kind.parts[0]
        rows = (tuple(flattened(item, each)) for each in items)
        columns = {
            index: list(map(_saved, column) if leaf.pointers else column)
            for index, (leaf, column) in enumerate(zip(leaves(item), zip(*rows), strict=False))  # noqa: B905
        }
        return enums_of(leaf.spec for leaf in leaves(item)), b"", columns, None

    def _pv_fill(self, state: tuple[Any, ...]) -> None:
        check_enums(state[0])
        kind, rows = self._pv_type, zip(*state[2].values(), strict=True)
        item = kind.items if kind.is_dict else kind.parts[0]
        try:
            self._pv_add_all([assembled(item, iter(row)) for row in rows])
        except TypeError as error:  # a class has another base now
            raise no_longer_fits(f"{kind.name} cannot hold its items") from error


def _saved(target: View | None) -> object:
    if target is not None and is_foreign(target):
        raise TypeError(
            f"cannot pickle a container: {describe(target)} in it is C's memory. Hold a copy."
        )
    return None if target is None else aliased(pinned_to_place(target))


def _copies_in(made: Any, original: Any) -> Iterator[tuple[Container, int]]:
    if isinstance(made, Container) and type(made) is not type(original):
        yield made, made._pv_version()
        if not any(isinstance(each, ContainerPointer) for each in leaves(made._pv_type.items)):
            return
        if isinstance(made, Mapping):
            made, original = made.values(), original.values()
    elif not isinstance(made, tuple):
        return
    for pair in zip(made, itertools.chain(original, itertools.repeat(())), strict=False):
        yield from _copies_in(*pair)


def _check_unchanged(original: object, copies: list[tuple[Container, int]]) -> None:
    if any(each._pv_version() != version for each, version in copies):
        raise TypeError(
            f"native code was passed a copy of {describe(original)}, and its changes to that are "
            f"lost. Pass {copies[0][0]._pv_type.name}(items)."
        )


def equal_pairs(one: list[Any], other: list[Any]) -> Iterator[tuple[Any, Any]]:
    """What must all be equal for two lists to be. As in Python, an object equals itself."""
    yield len(one), len(other)
    for own, theirs in zip(one, other, strict=True):
        if type(own) is tuple is type(theirs):
            yield from equal_pairs(list(own), list(theirs))
        elif own is not theirs:
            yield own, theirs
