"""Makes `a[i], a[j] = a[j], a[i]` a swap, although `a[i]` is a view and not a copy.

Views of elements and embedded fields are watched. When an assignment moves another element over
one, each live view of it remembers the old value, and stores that if it is assigned in its turn,
as with a list. Where the user could as well mean the new value, that assignment raises: if the
new value was not itself being moved, or has been read through the view, or has changed since.
"""

import weakref
from collections.abc import Iterator
from typing import NamedTuple

from pyvtable.memory.holds import Contents, bytes_of, gather, scatter
from pyvtable.memory.view import V, View, admit, span_of
from pyvtable.memory.weaktable import Entry, WeakTable

AMBIGUOUS = (
    "this view was taken before its element was replaced, so it could mean either value. Take "
    "copy.copy(view) beforehand for the old one, or index again for the new one."
)


class _Displaced(NamedTuple):
    before: Contents
    after: bytes


def watch(view: V, note: object = None) -> V:
    address, block, _, _ = view._pv_place
    if block.views is None:
        block.views = WeakTable()
    block.views.add(address, view, note)
    return view


def watch_span(array: V) -> V:
    """`watch` for a run of elements, which a PolyArray expires when it moves them."""
    spans = array._pv_place[1].spans
    if spans is not None:
        spans[id(array)] = array
    return watch(array)


def follow(view: V) -> V:
    """Has a PolyArray keep this view on its element, if that is where it looks."""
    if view._pv_place[1].spans is None:
        return view
    return watch(view) if view._pv_elements()[0] is view._pv_type else watch_span(view)


def _entry_of(view: View) -> Entry | None:
    address, block, _, _ = view._pv_place
    return block.views.get(address, {}).get(id(view)) if block.views else None


def is_watched(value: object) -> bool:
    return isinstance(value, View) and _entry_of(value) is not None


def contents_of(view: View) -> Contents:
    """What assigning `view` somewhere stores."""
    admit(view, write=False)
    entry = _entry_of(view)
    if entry is None or entry.note is None:
        return gather(view)
    displaced: _Displaced = entry.note
    is_unread = id(view) in (view._pv_place[1].displaced or ())
    if not is_unread or displaced.after != bytes_of(view):
        raise ValueError(AMBIGUOUS)
    return displaced.before


def replace(target: View, contents: Contents, through: View, *, moving: bool) -> None:
    """Assigns a whole struct or array. `target` was taken from `through`."""
    before = [(entry, view, gather(view)) for entry, view in _views_inside(target, through)]
    scatter(target, contents)
    for entry, view, old in before:
        now = bytes_of(view)
        if now == old[0]:
            continue
        block, is_first = view._pv_place[1], entry.note is None
        entry.note = _Displaced(old if is_first else entry.note.before, now)
        if block.displaced is None:
            block.displaced = weakref.WeakValueDictionary()
        if not moving:
            block.displaced.pop(id(view), None)
        elif is_first:  # until a field is read through it, which being barred lets us see
            block.displaced[id(view)], block.barred = view, True


def _views_inside(target: View, through: View) -> Iterator[tuple[Entry, View]]:
    views = target._pv_place[1].views
    if not views:
        return
    covered = span_of(target)
    starts = list(views) if len(views) < len(covered) else covered
    for start in [start for start in starts if start in views and start in covered]:
        for entry in views.entries(start):
            view = entry()
            # A struct whose only field is assigned has the same bytes, but is not itself replaced.
            if view is None or view is through or view._pv_type.depth > target._pv_type.depth:
                continue
            span = span_of(view)
            if covered.start <= span.start and span.stop <= covered.stop:
                yield entry, view
