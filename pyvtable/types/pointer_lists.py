"""A Python list where C wants a pointer to pointers, such as an `argv`."""

import collections
import functools
from collections.abc import Callable
from typing import Any

from pyvtable.core import array_of, word_in
from pyvtable.types.base import NativeType

MOST_REMEMBERED = 4

# getopt keeps its place in the text from one call to the next, so those calls must get one array.
_recent_texts: collections.deque[tuple[int, Any]] = collections.deque(maxlen=MOST_REMEMBERED)


def array_for(items: Any, kind: NativeType, is_stored: bool) -> Any:
    """Its items, and then a NULL."""
    made = array_of(kind, [*items, None])
    if is_stored or not kind.is_text:
        return made
    for identity, earlier in list(_recent_texts):
        if identity == id(items) and list(earlier) == list(made):
            return earlier
    _recent_texts.append((id(items), made))
    return made


def watch(items: Any, array: Any) -> Callable[[], None]:
    """Gives what puts the list in the order in which C has left its array."""
    return functools.partial(_follow, items, array, _addresses_in(array))


def _addresses_in(array: Any) -> list[int]:
    return [word_in(array, 8 * index) for index in range(len(array))]


def _follow(items: Any, array: Any, before: list[int]) -> None:
    after = _addresses_in(array)
    if after == before:
        return
    is_reordered = after[-1] == 0 and sorted(after) == sorted(before)
    if not (is_reordered and isinstance(items, list) and len(items) == len(before) - 1):
        raise TypeError(
            f"C has changed the pointers in a copy of this {type(items).__name__}, which cannot "
            "show that. Pass an Array of them that ends with None."
        )
    by_address = dict(zip(before, items, strict=False))
    items[:] = map(by_address.__getitem__, after[:-1])
