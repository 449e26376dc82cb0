"""One struct, array or `Ptr` as data, and back. stored.py describes the format."""

import functools
import itertools
import pickle
import sys
from collections.abc import Callable, Iterable
from typing import Any, NamedTuple

from pyvtable.core import Container, View, copy_of, pinned_to_place, raw_bytes, slice_of
from pyvtable.errors import BAD_VALUE, describe, located
from pyvtable.lazy import building
from pyvtable.memory.views import is_foreign, span_of, type_of
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.schema import Path, check_unchanged, name_at, schema_of
from pyvtable.structs.unions import is_live, may_be_an_address
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import AnyPointer, Text
from pyvtable.types.specs import check_version, damaged, kind_of, named_in_pickles, no_longer_fits

_turns = itertools.count()


def _set_words(data: Any, offset: int, stride: int, word: int) -> None:
    """One word in each element."""
    for index, byte in enumerate(word.to_bytes(8, "little")):
        data[offset + index :: stride] = bytes([byte]) * (len(data) // stride)


def _all_words_are(data: bytearray, offset: int, stride: int, word: int) -> bool:
    each = enumerate(word.to_bytes(8, "little"))
    return all(data[offset + i :: stride].count(byte) == len(data) // stride for i, byte in each)


# Saving.

_HAS_GIL = not hasattr(sys, "_is_gil_enabled") or sys._is_gil_enabled()


def state_of(view: View, protocol: int) -> tuple[Any, ...]:
    if isinstance(view, Container):
        return view._pv_state()
    original, (kind, length, stride) = view, view._pv_elements
    kind.check_length_is_known(view)
    if kind.held:
        view = copy_of(view)  # so that its bytes and its pointers are of one moment
    schema, values = schema_of(kind), {}
    is_plain = stride == kind.size and length * stride and not kind.pointers
    is_lent = is_plain and _HAS_GIL  # or pickle could read it in the middle of an assignment
    data: Any = memoryview(view).cast("B") if is_lent else bytearray(view.__bytes__())
    for offset, word in schema.slots:
        if not _all_words_are(data, offset, kind.size, word):
            raise TypeError(
                f"cannot pickle {kind.name}: C has put a raw address in its slot at byte {offset}."
            )
    overlaid = [leaf for leaf in schema.leaves.values() if leaf.in_union and leaf.kind.held]
    for path, its, offset, in_union in schema.leaves.values() if kind.held else ():
        if its.pointers and not in_union and not _all_words_are(data, offset, kind.size, 0):
            try:
                values[path] = [_target(its, view, i * kind.size + offset) for i in range(length)]
            except BAD_VALUE as error:
                located(error, f"cannot pickle {name_at(kind, path)}")
                raise
    for offset in {at for at, _ in kind.pointers} - {leaf.offset for leaf in overlaid}:
        _set_words(data, offset, kind.size, 0)
    if overlaid:
        values |= _live_targets(view, overlaid, data)
    attributes = original._pv_attributes if getattr(kind, "python_fields", None) else None
    is_large = protocol >= 5 and (view._pv_is_array or is_plain)
    return schema.stored, pickle.PickleBuffer(data) if is_large else bytes(data), values, attributes


def _live_targets(view: View, leaves: list[Any], data: bytearray) -> dict[Path, list[object]]:
    """Of the pointers in unions, whose words it zeroes. A word that leads nowhere is a number."""
    kind, length, _ = view._pv_elements
    values: dict[Path, list[object]] = {}
    places = [(leaf, i, i * kind.size + leaf.offset) for leaf in leaves for i in range(length)]
    try:
        for leaf, index, at in places:
            if any(data[at : at + 8]) and is_live(leaf.kind, view, at):
                values.setdefault(leaf.path, [None] * length)[index] = _target(leaf.kind, view, at)
                data[at : at + 8] = bytes(8)
        for leaf, _, at in places:  # noqa: B007 - the message names the leaf
            if any(data[at : at + 8]) and may_be_an_address(view, at):
                raise TypeError(
                    "its union may hold a raw address, which means nothing elsewhere. Point it to "
                    "a copy, or set it to None."
                )
    except BAD_VALUE as error:
        located(error, f"cannot pickle {name_at(kind, leaf.path)}")
        raise
    return values


def _target(kind: NativeType, parent: View, offset: int) -> object:
    value = kind.load(parent, offset)
    if isinstance(kind, AnyPointer) and value:
        raise TypeError(
            "a VoidPtr is a raw address, which means nothing elsewhere. Set it to None first."
        )
    if not isinstance(value, View):
        return value or (value if isinstance(kind, Text) else None)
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
    path = _path_to(type_of(root), view._pv_address - root._pv_address, element)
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
    elif hasattr(kind, "check_concrete"):
        kind.check_concrete()
    return kind.new()


@named_in_pickles
def fill(view: View, state: tuple[Any, ...]) -> None:
    if isinstance(view, Container):
        return view._pv_fill(state)
    (size, stored_leaves, *_), data, values, attributes = state
    address, (kind, length, _) = view._pv_address, view._pv_elements
    if waits_for([kind], functools.partial(fill, view, state)):
        return
    schema, source = schema_of(kind), memoryview(data).cast("B")
    target = raw_bytes(address, length * kind.size)
    is_as_it_was = state[0] == schema.stored
    if not is_as_it_was:
        check_unchanged(kind, state[0], attributes or ())
        is_as_it_was = state[0][:2] == schema.stored[:2]
    if len(source) != size * length:
        raise damaged(f"expected {size * length:,} bytes of {kind.name}, got {len(source):,}")
    if is_as_it_was:
        target[:] = source
    else:
        offsets = {path: offset for path, _, offset, _ in stored_leaves}
        for path, leaf in schema.leaves.items():
            for byte in range(leaf.kind.size if length else 0):
                target[leaf.offset + byte :: kind.size] = source[offsets[path] + byte :: size]
    _check_no_addresses(kind, target)
    for offset, word in schema.slots:
        _set_words(target, offset, kind.size, word)
    for path, targets in values.items():
        leaf = schema.leaves[path]
        for index, each in zip(range(length), targets, strict=True):
            if each is None and leaf.in_union:  # another member is the live one
                continue
            try:
                leaf.kind.store(view, index * kind.size + leaf.offset, each)
            except TypeError as error:  # its target has another base or signature now
                change = f"{name_at(kind, path)} cannot hold {describe(each)}"
                raise no_longer_fits(change) from error
    for field in getattr(kind, "python_fields", ()):
        if attributes and field.name in attributes:
            view._pv_attributes[field.name] = attributes[field.name]
        elif field.default_factory is not None:
            view._pv_attributes[field.name] = field.default_factory()


def _check_no_addresses(kind: NativeType, loaded: memoryview) -> None:
    """Pointers are saved as zeros. Only in a union may other bytes stand there."""
    for offset in schema_of(kind).plain_pointers:
        if len(loaded) == kind.size:
            is_null = not any(loaded[offset : offset + 8])
        else:
            is_null = not any(bytes(loaded[offset + i :: kind.size]).strip(b"\0") for i in range(8))
        if not is_null:
            loaded[:] = bytes(len(loaded))
            raise damaged(f"{kind.name} has an address at byte {offset}")


def waits_for(kinds: Iterable[Any], work: Callable[[], None]) -> bool:
    """Puts `work` off while one of the classes is arriving, as its methods cannot compile yet."""
    for kind in kinds:
        if getattr(kind, "waiting", None) is not None:
            with building:
                if kind.waiting is not None:
                    kind.waiting.append((next(_turns), work))
                    return True
    return False


@named_in_pickles
def restore_alias(root: View, path: Path, spec: Any, step: int, const: bool) -> Any:
    kind, offset = type_of(root), 0
    for name in path:
        if isinstance(name, int) and 0 <= name < getattr(kind, "length", 0):
            kind, offset = kind.element, offset + name * kind.element.size
        elif field := next((each for each in kind.children() or () if each[0] == name), None):
            kind, offset = field[1], offset + field[2]
        else:
            raise no_longer_fits(f"{name_at(type_of(root), path)} is gone")
    seen = kind_of(spec)
    element, length = (seen.element, seen.length) if isinstance(seen, InlineArray) else (seen, 1)
    last = offset + (length - 1) * step * element.size
    is_inside = 0 <= last <= type_of(root).size - element.size
    if not (is_inside and element.accepts(kind)):
        raise no_longer_fits(f"{name_at(type_of(root), path)} is no longer a {element.name}")
    if isinstance(seen, InlineArray):
        return slice_of(root, element, offset, length, step * element.size, const)
    return seen.view(root, offset, const)
