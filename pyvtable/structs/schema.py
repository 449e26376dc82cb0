"""What a pickle says of a type, and whether the type still fits it. See stored.py."""

import inspect
from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

from pyvtable.types.base import NativeType
from pyvtable.types.bits import BitField
from pyvtable.types.specs import kind_of, no_longer_fits

MOST_LISTED = 5

Path = tuple[str | int, ...]


class _Leaf(NamedTuple):
    path: Path
    kind: NativeType
    offset: int
    in_union: bool


def _leaves(
    kind: NativeType, path: Path = (), offset: int = 0, in_union: bool = False
) -> Iterator[_Leaf]:
    children = kind.children()
    if children is None:
        yield _Leaf(path, kind, offset, in_union)
    in_union = in_union or (hasattr(kind, "options") and kind.options.union)
    for step, child, start in children or ():
        yield from _leaves(child, (*path, step), offset + start, in_union)


class Schema(NamedTuple):
    leaves: dict[Path, _Leaf]
    stored: tuple[int, list[tuple[Path, Any, int, int]], list[str], dict[Any, dict[str, int]]]
    slots: set[tuple[int, int]]
    plain_pointers: list[int]  # the offsets of those that are in no union


def schema_of(kind: NativeType) -> Schema:
    """One object for each type, so that a pickle holds it once."""
    schema: Schema | None = vars(kind).get("_schema")
    if schema is None:
        leaves = {leaf.path: leaf for leaf in _leaves(kind)}
        stored = [(path, its.spec, offset, its.size) for path, its, offset, _ in leaves.values()]
        python_fields = [each.name for each in getattr(kind, "python_fields", ())]
        enums = enums_of(spec for _, spec, _, _ in stored)
        whole = kind.size, stored, python_fields, enums
        plain = [x.offset for x in leaves.values() if x.kind.pointers and not x.in_union]
        schema = vars(kind)["_schema"] = Schema(leaves, whole, kind.slot_words(), plain)
    return schema


def name_at(kind: NativeType, path: Path) -> str:
    return kind.name + "".join(
        f".{step}" if isinstance(step, str) else f"[{step}]" for step in path
    )


def enums_of(specs: Iterable[Any]) -> dict[Any, dict[str, int]]:
    return {cls: _members(cls) for spec in specs for cls in _enums_in(spec)}


def check_enums(stored: dict[Any, dict[str, int]]) -> None:
    if changes := list(_enum_changes(stored)):
        raise no_longer_fits("; ".join(changes[:MOST_LISTED]))


def _enums_in(spec: Any) -> list[Any]:
    if not isinstance(spec, tuple) or spec[0] not in ("enum", "inline", "bits"):
        return []  # what a pointer leads to has its own schema
    return [spec[1]] if spec[0] == "enum" else _enums_in(spec[1])


def _members(cls: Any) -> dict[str, int]:
    return {name: member.value for name, member in cls.__members__.items()}


def check_unchanged(kind: NativeType, stored: tuple[Any, ...], attributes: Iterable[str]) -> None:
    """Raises unless each value that was saved has a place, and means the same there."""
    leaves = {path: rest for path, *rest in stored[1]}
    python_fields, enums = stored[2:] or (None, {})
    changes = [*_leaf_changes(kind, leaves), *_python_changes(kind, python_fields, attributes)]
    changes = changes or [*_overlap_changes(kind, leaves), *_enum_changes(enums)]
    if changes:
        raise no_longer_fits("; ".join(changes[:MOST_LISTED]))


def _leaf_changes(kind: NativeType, stored: dict[Path, Any]) -> Iterator[str]:
    leaves = schema_of(kind).leaves
    yield from (f"{name_at(kind, path)} is gone" for path in stored if path not in leaves)
    for path, leaf in leaves.items():
        if path not in stored:
            yield f"{name_at(kind, path)} is new"
        elif stored[path][0] != leaf.kind.spec:
            old, new = kind_of(stored[path][0]), leaf.kind
            if old == new and isinstance(new, BitField):
                yield f"{name_at(kind, path)} has moved among its bit-fields"
            elif old.name == new.name:
                yield f"{name_at(kind, path)} was another {old.name}, of {old.size} bytes"
            else:
                yield f"{name_at(kind, path)} was {old.name} and is {new.name}"


def _python_changes(kind: Any, stored: list[str] | None, saved: Iterable[str]) -> Iterator[str]:
    fields = {each.name: each for each in getattr(kind, "python_fields", ())}
    yield from (f"{kind.name}.{name} is gone" for name in saved if name not in fields)
    for name, field in fields.items():
        has_default = field.default is not inspect.Parameter.empty or field.default_factory
        if stored is not None and name not in stored and not has_default:
            yield f"{kind.name}.{name} is new, and has no default"


def _overlaps(places: Iterable[tuple[int, int, Path]]) -> dict[Path, object]:
    """For each leaf, the leaves that it shares a run of bytes with, and where each starts in it."""
    runs: list[list[tuple[int, Path]]] = []
    start = end = 0
    for offset, size, path in sorted(places, key=lambda place: place[0]):
        if size and offset >= end:
            runs.append([])
            start = offset
        if size:
            runs[-1].append((offset - start, path))
            end = max(end, offset + size)
    return {path: run for run in map(frozenset, runs) if len(run) > 1 for _, path in run}


def _overlap_changes(kind: NativeType, stored: dict[Path, Any]) -> Iterator[str]:
    leaves = schema_of(kind).leaves
    old = _overlaps((offset, size, path) for path, (_, offset, size) in stored.items())
    new = _overlaps((offset, its.size, path) for path, its, offset, _ in leaves.values())
    for path in leaves:
        if old.get(path) != new.get(path):
            change = "has moved in its union" if path in new else "is no longer in a union"
            yield f"{name_at(kind, path)} {change if path in old else 'is now in a union'}"


def _enum_changes(stored: dict[Any, dict[str, int]]) -> Iterator[str]:
    for cls, members in stored.items():
        now = _members(cls)
        for name, value in members.items():
            if now.get(name) != value:
                change = f"was {value} and is {now[name]}" if name in now else "is gone"
                yield f"{cls.__name__}.{name} {change}"
