"""`==` on structs, arrays and `Ptr`s. It follows pointers with no recursion, and ends at cycles."""

import numbers
import operator
from collections.abc import Iterator
from typing import Any

from pyvtable import core, refusals
from pyvtable.core import View, word_in
from pyvtable.structs import unions
from pyvtable.types.base import NativeType

_UNSET = object()


@core.with_shortcut
def equal(self: View, other: object) -> bool:
    if not _is_comparable(self, other):
        if isinstance(self, core.Cell) and isinstance(other, numbers.Number):
            raise TypeError(refusals.not_its_value(self._pv_description))
        return NotImplemented  # type: ignore[no-any-return]
    pending, seen = [_pairs_in(self, other)], set()
    while pending:
        for one, another in pending[-1]:
            compare: object = type(one).__eq__
            if compare is equal and _is_comparable(one, another):
                key = _identity(one), _identity(another)
                element = one._pv_elements[0]
                if element.held or getattr(element, "python_fields", None):
                    if key in seen:
                        continue
                    seen.add(key)
                pending.append(_pairs_in(one, another))
                break
            if not one == another:  # noqa: SIM201 - as a dataclass asks
                return False
        else:
            pending.pop()
    return True


def _identity(thing: Any) -> object:
    return (thing._pv_address, thing._pv_elements) if isinstance(thing, View) else id(thing)


def _is_comparable(one: View, other: object) -> bool:
    if isinstance(one, core.Container):
        return one._pv_is_like(other)
    if isinstance(one, core.Struct):
        return type(other) is type(one)
    return isinstance(other, core.Array if one._pv_is_array else core.Cell)


def _pairs_in(one: Any, other: Any) -> Iterator[tuple[Any, Any]]:
    """What must all be equal."""
    kind = one._pv_type
    if isinstance(one, core.Container):
        yield from one._pv_pairs(other)
    elif not isinstance(one, core.Struct):
        yield kind, other._pv_type
        if not one._pv_is_array:
            yield one.value, other.value
        elif kind.element.held:
            yield from zip(one, other, strict=True)
        else:
            yield all(map(operator.eq, one, other)), True
    elif kind.options.opaque:
        yield one._pv_address, other._pv_address
    elif kind.options.union:
        yield from unions.pairs_in(one, other)
    else:
        if kind.layout.flexible:
            kind.check_length_is_known(one)
            kind.check_length_is_known(other)
        for name, field in kind.layout.fields.items():
            if not _is_same_pointer(one, other, field.kind, field.offset):
                yield getattr(one, name, _UNSET), getattr(other, name, _UNSET)


def _is_same_pointer(one: View, other: View, kind: NativeType | None, offset: int) -> bool:
    if kind is None or not kind.held or kind.is_aggregate:
        return False
    words = range(offset, offset + kind.size, 8)
    return all(word_in(one, at) == word_in(other, at) for at in words)
