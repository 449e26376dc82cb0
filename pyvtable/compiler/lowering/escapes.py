"""Which objects must outlive the function that makes them.

Each starts as a local, and a view's `sites` say which locals and parameters it may point into.
When one turns out to escape, its site is noted and the function is lowered again, with that object
on the heap. A parameter's escape is noted for the function's callers.
"""

from collections.abc import Hashable
from typing import Any

from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.unit import Escape
from pyvtable.compiler.lowering.values import (
    Container,
    Either,
    New,
    Parameter,
    Ref,
    Sites,
    Span,
    Value,
    changed,
    rebuild,
    within,
)
from pyvtable.compiler.lowering.views import aggregates_in, may_be_seen_as_less
from pyvtable.structs.struct_type import StructType
from pyvtable.types.base import NativeType


def escape(frame: Frame, value: Value, how: Escape = Escape.STORED) -> None:
    for view in within(value):
        if not isinstance(view, Ref | Span):
            continue
        for site in view.sites:
            if isinstance(site, Parameter):
                known = frame.effects.escapes.get(site.position, Escape.RETURNED)
                frame.effects.escapes[site.position] = max(how, known)
            elif how is not Escape.LENT or _needs_heap(frame, view):
                _note(frame, site, how)


def as_new(value: Value) -> Value:
    """For containers, which are always on the heap, and so have no sites."""
    if isinstance(value, Either):
        return rebuild(value, lambda reg: reg, as_new)
    return changed(value, is_new=True) if isinstance(value, Container) else value


def is_temporary(frame: Frame, view: Ref | Span) -> bool:
    """Whether it may lie in an object that this call has made and has not stored."""
    made = (each.site if isinstance(each, New) else each for each in view.sites)
    return any(
        not isinstance(site, Parameter) and frame.escaped.get(site, 0) <= Escape.RETURNED
        for site in made
    )


def _note(frame: Frame, site: Hashable, how: Escape) -> None:
    frame.effects.returns_new |= how is Escape.RETURNED
    site = site.site if isinstance(site, New) else site
    if frame.escaped.get(site, 0) < how:
        frame.escaped[site], frame.is_settled = how, False


def _needs_heap(frame: Frame, view: Ref | Span) -> bool:
    """Code that we cannot see into could keep it only in a pointer of its type. In a library that
    code also cannot tell a local's class: see exports/host/jumps.c."""
    if frame.unit.lessons.shows_locals and any(map(may_be_seen_as_less, _classes_of(view))):
        return True
    asked = [(kind, isinstance(view, Span)) for kind in _classes_of(view)]
    if any(kind.may_be_pointed_to(is_element) for kind, is_element in asked):
        return True
    frame.unit.never_pointed_to.update(asked)
    return False


def _classes_of(view: Ref | Span) -> list[Any]:
    is_open = isinstance(view, Ref) and isinstance(view.target, StructType) and not view.exact
    return view.target.family() if is_open else [view.target]  # type: ignore[attr-defined]


def sites_for(result: NativeType | None, arguments: list[Value]) -> Sites:
    """Of those arguments into which a call's result may point."""

    def may_hold(view: Any) -> bool:
        if not isinstance(result, StructType) or not isinstance(view, Ref | Span):
            return True
        parts = (part for kind in _classes_of(view) for part in aggregates_in(kind))
        return any(part.accepts(result) or result.accepts(part) for part in parts)

    views = [view for value in arguments for view in within(value) if getattr(view, "sites", None)]
    return frozenset().union(*(view.sites for view in views if may_hold(view)))  # type: ignore[attr-defined]
