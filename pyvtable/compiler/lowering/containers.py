"""Lists, dicts and sets: their operators, and what happens where one meets a declared type."""

import functools
import operator
import typing
from collections.abc import Hashable, Sequence
from types import BuiltinMethodType
from typing import Any

from pyvtable.compiler.lowering import algorithms, headers, items, lists, sharing, tables, views
from pyvtable.compiler.lowering.arithmetic import COMPARISONS, Operator, whole
from pyvtable.compiler.lowering.contents import Contents
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.joins import join
from pyvtable.compiler.lowering.lists import Handler, is_list
from pyvtable.compiler.lowering.tables import is_dict, is_set
from pyvtable.compiler.lowering.values import (
    NONE,
    Container,
    Entries,
    Group,
    Int,
    Ref,
    Span,
    Static,
    Value,
    changed,
    flag,
    is_number,
    rebuild,
    within,
)
from pyvtable.containers import heaps
from pyvtable.containers.dicts import Dict
from pyvtable.containers.kinds import ContainerPointer
from pyvtable.containers.lists import List
from pyvtable.errors import BAD_VALUE
from pyvtable.types.annotations import Scope, field_type

Parts = Sequence[Value]  # of a slice, or none

_SET_METHODS = {
    operator.or_: (set.union, set.update),
    operator.and_: (set.intersection, set.intersection_update),
    operator.sub: (set.difference, set.difference_update),
    operator.xor: (set.symmetric_difference, set.symmetric_difference_update),
}
_SUBSETS = {
    "le": (algorithms.is_subset, 1),
    "lt": (algorithms.is_proper_subset, 1),
    "ge": (algorithms.is_subset, -1),
    "gt": (algorithms.is_proper_subset, -1),
}


def is_container(value: Value) -> bool:
    return isinstance(value, Container | Entries) or is_list(value)


def is_compiled_in_place(function: object) -> bool:
    scope = getattr(function, "__globals__", None)
    return scope is vars(algorithms) or scope is vars(heaps)


# Items.


def _three(parts: Parts) -> list[Value]:
    return [*parts, NONE][:3]


def get_item(frame: Frame, box: Value, index: Value, parts: Parts) -> Value:
    if is_dict(box):
        return tables.get(frame, box, index)
    if not is_list(box):
        frame.wrong_type(box, f"cannot index {box}. Make a list of it.")
    if parts:
        with sharing.reading(frame, box):
            return frame.inline(algorithms.part, box, *_three(parts))
    return lists.get(frame, items.real(frame, box), index)


def set_item(frame: Frame, target: Value, index: Value, parts: Parts, value: Value) -> Value:
    if isinstance(target, Container) and is_dict(target):
        return tables.put(frame, target, index, value)
    box = lists.of_sort(frame, target, list)
    if not parts:
        lists.put(frame, box, index, value)
        return NONE
    lists.fill(frame, source := lists.empty_like(frame, box), value)
    with sharing.changing(frame, box):
        return frame.inline(algorithms.set_part, box, *_three(parts), source)


def delete_item(frame: Frame, target: Value, index: Value, parts: Parts) -> Value:
    if is_dict(target):
        tables.pop(frame, target, index)
    elif not is_list(target):
        frame.wrong_type(target, f"cannot delete from {target}. Use a list or a dict.")
    elif parts:
        with sharing.changing(frame, box := items.real(frame, target)):
            frame.inline(algorithms.delete_part, box, *_three(parts))
    else:
        lists.delete(frame, items.real(frame, target), index)
    return NONE


def holds(frame: Frame, box: Container | Entries, item: Value) -> Value:
    if isinstance(box, Entries) and box.how == "items":
        with sharing.reading(frame, box):
            return frame.inline(algorithms.holds_pair, box.box, item)
    box = box.box if isinstance(box, Entries) and box.how == "keys" else box
    if isinstance(box, Entries) or is_list(box):
        with sharing.reading(frame, box):
            return frame.inline(algorithms.holds, box, item)
    return tables.holds(frame, box, item)


def unpack_starred(frame: Frame, source: Value, before: int, after: int) -> Value:
    box: Any = lists.make(frame, source)
    count = headers.length_of(frame, box)
    is_short = frame.compare("lt", count, before + after)
    frame.fail_if(is_short, _too_few, Static(before + after), Int(count), cls=ValueError)
    ends = [lists.get(frame, box, Static(index)) for index in (*range(before), *range(-after, 0))]
    rest = get_item(frame, box, NONE, [Static(before), Static(-after or None)])
    return Group((*ends[:before], rest, *ends[before:]))


def _too_few(least: int, count: int) -> Exception:
    return ValueError(f"not enough values to unpack (expected at least {least}, got {count})")


# Operators.


def binary(
    frame: Frame, function: Operator, left: Value, right: Value, in_place: bool
) -> Value | None:
    """None if it means nothing for these two."""
    with sharing.reading(frame, *(() if in_place else (left, right)), may_grow=False):
        return _binary(frame, function, left, right, in_place)


def _binary(
    frame: Frame, function: Operator, left: Value, right: Value, in_place: bool
) -> Value | None:
    if function is operator.ne:
        is_equal = _binary(frame, operator.eq, left, right, False)
        return is_equal and flag(frame.negate(frame.truth(is_equal)))
    if is_list(left) or is_list(right):
        return _on_lists(frame, function, left, right, in_place)
    if is_dict(left) and is_dict(right) and function is operator.eq:
        return frame.inline(algorithms.same_dicts, left, right)
    if is_dict(left) and function is operator.or_ and (in_place or is_dict(right)):
        tables.update(frame, box := left if in_place else tables.make_dict(frame, left), right)
        return box
    if is_set(left) and is_set(right) and function in _SET_METHODS:
        result = frame.call(Static(_SET_METHODS[function][in_place]), [left, right])
        return left if in_place else result
    is_like_sets = all(
        is_set(each) or getattr(each, "how", "") in ("keys", "items") for each in (left, right)
    )
    if is_like_sets and function is operator.eq:
        return frame.inline(algorithms.same_sets, left, right)
    if is_like_sets and function in COMPARISONS:
        test, order = _SUBSETS[COMPARISONS[function]]
        return frame.inline(test, *(left, right)[::order])
    if isinstance(left, Entries) or isinstance(right, Entries):
        frame.refuse(f"cannot combine {left} with {right}. Make a set or a list of each.")
    return None


def _on_lists(
    frame: Frame, function: Operator, left: Value, right: Value, in_place: bool
) -> Value | None:
    if in_place and is_list(left) and function in (operator.add, operator.mul):
        box = items.real(frame, left)
        if function is operator.add:
            lists.extend(frame, box, right)
        else:
            with sharing.changing(frame, box):
                frame.inline(algorithms.repeat, box, Int(whole(frame, right)))
        return box  # type: ignore[no-any-return]
    if function is operator.mul and (is_number(left) or is_number(right)):
        box, times = (right, left) if is_number(left) else (left, right)
        if isinstance(box, Group) and len(box.items) == 1:
            return items.repeated(frame, box.items[0], whole(frame, times))
        if isinstance(box, Group):  # each repeat is the same object
            box = Group(tuple(items.real(frame, each) for each in box.items))
        return frame.inline(algorithms.repeated, box, Int(whole(frame, times)))
    if not (is_list(left) and is_list(right)):
        return None
    if function is operator.add:
        return frame.inline(algorithms.joined, left, right)
    if function is operator.eq:
        is_in_registers = isinstance(left, Group) and isinstance(right, Group)
        return None if is_in_registers else frame.inline(algorithms.same_lists, left, right)
    if function in COMPARISONS:
        return frame.inline(algorithms.in_order, left, right, Static(function))
    return None


# Declared types.


def _construct(kind: Any, frame: Frame, source: Value | None = None, /) -> Container:
    """`List[f64](source)`."""
    box = items.new_with(frame, Contents.of(kind), frozenset())
    if source is not None:
        with sharing.guarded(frame, box):
            (tables.update if kind.is_dict else lists.fill)(frame, box, source)
    return box


def handler_for(function: Any) -> Handler | None:
    if isinstance(function, BuiltinMethodType) and function == dict.fromkeys:
        return tables.from_keys
    if typing.get_origin(function) not in (List, Dict):
        return None

    def construct(frame: Frame, source: Value | None = None, /) -> Value:
        try:
            kind: Any = field_type(function, Scope(frame.location.function.__globals__))
        except BAD_VALUE as error:
            frame.refuse(str(error))
        return _construct(kind.target, frame, source)

    return construct


def to_declared(
    frame: Frame, kind: ContainerPointer, value: Value, is_stored: bool
) -> Container | None:
    """Python copies a plain container that it stores. So does this, wherever that could show."""
    target, box = kind.target, items.real(frame, value)
    may_copy = is_stored or kind.const
    if not isinstance(box, Container) or box.contents.sort is not Contents.of(target).sort:
        is_sequence = isinstance(value, Group | Span) or isinstance(
            getattr(value, "value", 0), tuple
        )
        return (
            _construct(target, frame, value)
            if may_copy and is_sequence and not target.is_dict
            else None
        )
    origins = _all_origins(box)
    is_held = is_stored and any(each.origins & origins for each in items.held_containers(frame))
    if may_copy and (is_held or not items.fits(box.contents, target)):
        twin = _construct(target, frame, box)
        if is_stored:
            frame.variables = {key: _left_by(own, origins) for key, own in frame.variables.items()}
        return twin
    if (box.const and not kind.const) or not box.contents.unite(Contents.of(target), join):
        return None
    if not may_copy and box.was_copied:
        headers.take(frame, box)
    if is_stored and box.is_new:
        frame.variables = {
            key: changed(box, is_new=False) if own is box else own
            for key, own in frame.variables.items()
        }
    return box


def _all_origins(box: Container) -> frozenset[Hashable]:
    return box.origins.union(*(each.origins for each in box.contents.inner()))


def _left_by(value: Value, copied: frozenset[Hashable]) -> Value:
    """A variable's value, once the containers of some origins have been copied."""
    if not any(isinstance(each, Container) for each in within(value)):
        return value
    if not isinstance(value, Container):
        return rebuild(value, lambda reg: reg, lambda part: _left_by(part, copied))
    if value.origins & copied:
        return changed(value, was_copied=True, has_twin=True)
    return changed(value, was_copied=True) if _all_origins(value) & copied else value


def check_no_views_move(frame: Frame) -> None:
    """A view in a Python list keeps its old value when its element is replaced. Ours could not."""
    for contents in frame.inference.made.values():
        for part in (part for shape in contents.shapes if shape for part in within(shape)):
            for kind in frame.effects.replaces:
                if isinstance(part, Ref | Span) and views.may_lie_in(part, kind):
                    frame.refuse(
                        f"this keeps {part} in a {contents}, and also replaces a whole "
                        f"{kind.name}, which may be that one. Keep copies, or indices."
                    )


def _clear(sort: type, frame: Frame, target: Value, /) -> Value:
    headers.clear(frame, box := lists.of_sort(frame, target, sort))
    sharing.count_change(frame, box)
    return NONE


def _operator(function: Operator) -> Handler:
    return lambda frame, left, right, /: frame.binary(function, left, right)


def shallow_copy(frame: Frame, value: Value) -> Value:
    box = items.real(frame, value)
    if box.contents.declared and not box.origins:
        return _construct(box.contents.declared, frame, box)
    return frame.call(Static(box.contents.sort), [box])


HANDLERS: dict[object, Handler] = {
    **lists.HANDLERS,
    **tables.HANDLERS,
    **{sort.clear: functools.partial(_clear, sort) for sort in (list, dict, set)},
    **{function: _operator(function) for function in COMPARISONS},
}
