"""One struct, array or `Ptr` as data, and back. stored.py describes the format."""

import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyvtable.core import View, copy_of, pinned_to_place, raw_bytes, slice_of
from pyvtable.errors import BAD_VALUE, LayoutError, located
from pyvtable.memory.views import is_foreign, span_of
from pyvtable.structs.inline import InlineArray
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.specs import check_version, kind_of, named_in_pickles

Path = tuple[str | int, ...]


class _Leaf(NamedTuple):
    path: Path
    kind: NativeType
    offset: int


def _leaves(kind: NativeType, path: Path = (), offset: int = 0) -> Iterator[_Leaf]:
    children = kind.children()
    if children is None:
        yield _Leaf(path, kind, offset)
    for step, child, start in children or ():
        yield from _leaves(child, (*path, step), offset + start)


class _Schema(NamedTuple):
    leaves: dict[Path, _Leaf]
    stored: tuple[int, list[tuple[Path, Any, int, int]]]
    slots: set[tuple[int, int]]


def _schema_of(kind: NativeType) -> _Schema:
    """One object for each type, so that a pickle holds it once."""
    schema: _Schema | None = vars(kind).get("_schema")
    if schema is None:
        leaves = {leaf.path: leaf for leaf in _leaves(kind)}
        stored = [(path, its.spec, offset, its.size) for path, its, offset in leaves.values()]
        schema = vars(kind)["_schema"] = _Schema(leaves, (kind.size, stored), kind.slot_words())
    return schema


def _name(kind: NativeType, path: Path) -> str:
    return kind.name + "".join(
        f".{step}" if isinstance(step, str) else f"[{step}]" for step in path
    )


def _set_words(data: Any, offset: int, stride: int, word: int) -> None:
    """One word in each element."""
    for index, byte in enumerate(word.to_bytes(8, "little")):
        data[offset + index :: stride] = bytes([byte]) * (len(data) // stride)


def _all_words_are(data: bytearray, offset: int, stride: int, word: int) -> bool:
    each = enumerate(word.to_bytes(8, "little"))
    return all(data[offset + i :: stride].count(byte) == len(data) // stride for i, byte in each)


# Saving.


def state_of(view: View, protocol: int) -> tuple[Any, ...]:
    original, (kind, length, stride) = view, view._pv_elements
    if kind.held:
        view = copy_of(view)  # so that its bytes and its pointers are of one moment
    schema, values = _schema_of(kind), {}
    is_plain = stride == kind.size and length * stride and not kind.pointers
    data: Any = memoryview(view).cast("B") if is_plain else bytearray(view.__bytes__())
    for offset, word in schema.slots:
        if not _all_words_are(data, offset, kind.size, word):
            raise TypeError(
                f"cannot pickle {kind.name}: C has put a raw address in its slot at byte {offset}."
            )
    for path, its, offset in schema.leaves.values() if kind.held else ():
        if its.pointers and not _all_words_are(data, offset, kind.size, 0):
            try:
                values[path] = [_target(its, view, i * kind.size + offset) for i in range(length)]
            except BAD_VALUE as error:
                located(error, f"cannot pickle {_name(kind, path)}")
                raise
    for offset, _ in kind.pointers:
        _set_words(data, offset, kind.size, 0)
    attributes = original._pv_attributes if getattr(kind, "python_fields", None) else None
    is_large = protocol >= 5 and (view._pv_is_array or is_plain)
    return schema.stored, pickle.PickleBuffer(data) if is_large else bytes(data), values, attributes


def _target(kind: NativeType, parent: View, offset: int) -> object:
    value = kind.load(parent, offset)
    if isinstance(kind, AnyPointer) and value:
        raise TypeError(
            "a VoidPtr is a raw address, which means nothing elsewhere. Set it to None first."
        )
    if not isinstance(value, View):
        return value or (value if kind == CSTR else None)
    if value._pv_is_array and not span_of(value):
        return None
    if is_foreign(value):
        raise TypeError("it is a raw address in C's memory. Point it to a copy, or set it to None.")
    return aliased(pinned_to_place(value))


class Alias(NamedTuple):
    """A view into another object."""

    root: View
    path: Path
    spec: Any
    step: int
    const: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_alias, tuple(self)


def aliased(view: View) -> View | Alias:
    root, (element, length, stride) = view._pv_root, view._pv_elements
    if root is view:
        return view
    path = _path_to(root._pv_type, view._pv_address - root._pv_address, element)
    if (
        path is None
        or stride % max(element.size, 1)
        or (length > 1 and not (path and isinstance(path[-1], int)))
    ):
        raise TypeError(
            f"it sees {root._pv_description} as another type, which would not survive. Use a copy."
        )
    return Alias(root, path, view._pv_type.spec, stride // max(element.size, 1), view._pv_const)


def _path_to(kind: NativeType, offset: int, wanted: NativeType) -> Path | None:
    if offset == 0 and wanted.accepts(kind):
        return ()
    if isinstance(kind, InlineArray):
        index = offset // kind.element.size
        steps: Any = [(index, kind.element, index * kind.element.size)]
    else:
        steps = kind.children() or ()
    for step, inner, start in steps:
        if 0 <= offset - start < inner.size:
            path = _path_to(inner, offset - start, wanted)
            return None if path is None else (step, *path)
    return None


# Loading.


@named_in_pickles
def restore_view(version: int, spec: Any) -> Any:
    check_version(version)
    kind = kind_of(spec)
    if isinstance(kind, InlineArray):
        kind.element.check_element()
    elif isinstance(spec, type):
        kind.check_concrete()
    return kind.new()


@named_in_pickles
def fill(view: View, state: tuple[Any, ...]) -> None:
    (size, stored_leaves), data, values, attributes = state
    address, (kind, length, _) = view._pv_address, view._pv_elements
    schema, source = _schema_of(kind), memoryview(data).cast("B")
    target = raw_bytes(address, length * kind.size)
    is_as_it_was = state[0] == schema.stored
    stored = {} if is_as_it_was and not attributes else {p: rest for p, *rest in stored_leaves}
    if stored or not is_as_it_was or attributes:
        _check_unchanged(kind, stored, schema.leaves, attributes or {})
    if len(source) != size * length:
        raise pickle.UnpicklingError(
            f"expected {size * length:,} bytes of {kind.name}, got {len(source):,}."
        )
    if is_as_it_was:
        target[:] = source
    else:
        for path, leaf in schema.leaves.items():
            for byte in range(leaf.kind.size if length else 0):
                target[leaf.offset + byte :: kind.size] = source[stored[path][1] + byte :: size]
    for offset, word in schema.slots:
        _set_words(target, offset, kind.size, word)
    for path, targets in values.items():
        leaf = schema.leaves[path]
        for index, each in zip(range(length), targets, strict=True):
            leaf.kind.store(view, index * kind.size + leaf.offset, each)
    if getattr(kind, "python_fields", None):
        view._pv_attributes.update(attributes or {})


def _check_unchanged(
    kind: NativeType,
    stored: dict[Path, Any],
    leaves: dict[Path, _Leaf],
    attributes: dict[str, object],
) -> None:
    python_fields = {field.name for field in getattr(kind, "python_fields", ())}
    changes: list[tuple[Path, str]] = [
        ((name,), "is gone") for name in attributes if name not in python_fields
    ]
    changes += [(path, "is gone") for path in stored if path not in leaves]
    for path, leaf in leaves.items():
        if path not in stored:
            changes.append((path, "is new"))
        elif stored[path][0] != leaf.kind.spec:
            changes.append((path, f"was {kind_of(stored[path][0]).name} and is {leaf.kind.name}"))
    if changes:
        listed = "; ".join(f"{_name(kind, path)} {change}" for path, change in changes[:5])
        raise LayoutError(
            f"this pickle no longer fits its class: {listed}. Load it with the class as it "
            "was, and copy the fields over."
        )


@named_in_pickles
def restore_alias(root: View, path: Path, spec: Any, step: int, const: bool) -> Any:
    kind, offset = root._pv_type, 0
    for name in path:
        if isinstance(name, int):
            kind, offset = kind.element, offset + name * kind.element.size
        elif name in kind.layout.fields:
            kind, offset = kind.layout.fields[name].kind, offset + kind.layout.fields[name].offset
        else:
            raise LayoutError(f"this pickle no longer fits its class: {kind.name}.{name} is gone.")
    seen = kind_of(spec)
    if isinstance(seen, InlineArray):
        return slice_of(root, seen.element, offset, seen.length, step * seen.element.size, const)
    return seen.view(root, offset, const)
