"""Makes `a[i], a[j] = a[j], a[i]` a swap, although `a[i]` is a view and not a copy.

Views of elements and embedded fields are watched. When an assignment moves another element over
one, each live view of it remembers the old value, and stores that if it is assigned in its turn,
as with a list. Where the user could as well mean the new value, that assignment raises.
"""

from collections.abc import Iterator
from typing import NamedTuple

from pyvtable.memory.holds import Contents, bytes_of, gather, scatter
from pyvtable.memory.view import V, View, admit, span_of
from pyvtable.memory.weaktable import Entry, WeakTable


class _Displaced(NamedTuple):
    before: Contents
    after: bytes | None  # None if what replaced it was not itself being moved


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
    displaced: _Displaced | None = entry.note if entry is not None else None
    if displaced is None:
        return gather(view)
    if displaced.after != bytes_of(view):
        raise ValueError(
            f"this view of a {view._pv_type.name} was taken before that element was replaced, so "
            "it could mean either value. Take copy.copy(view) beforehand for the old one, or "
            "index again for the new one."
        )
    return displaced.before


def replace(target: View, contents: Contents, through: View, *, moving: bool) -> None:
    """Assigns a whole struct or array. `target` was taken from `through`."""
    before = [(entry, view, gather(view)) for entry, view in _views_inside(target, through)]
    scatter(target, contents)
    for entry, view, old in before:
        now = bytes_of(view)
        if now != old[0]:
            entry.note = _Displaced(
                entry.note.before if entry.note else old, now if moving else None
            )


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
