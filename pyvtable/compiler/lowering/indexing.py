"""What `a[i]` means: to read, to assign and to delete."""

import operator
from typing import Any

from pyvtable import refusals
from pyvtable.compiler.lowering import (
    containers,
    marshal,
    matrices,
    pointers,
    scratch,
    sequences,
    structs,
    text,
)
from pyvtable.compiler.lowering.constants import fixed, fold, lift
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.members import special
from pyvtable.compiler.lowering.values import (
    NONE,
    TEXT_KEYS,
    Container,
    Either,
    Entries,
    Grid,
    Group,
    Iterated,
    Ref,
    Span,
    Static,
    Value,
    changed,
    has_text_keys,
    struct_in,
)


def get_item(frame: Frame, value: Value, index: Value) -> Value:
    if isinstance(value, Either):
        return frame.split(value, lambda own: get_item(frame, own, index))
    if isinstance(value, Grid):
        return matrices.get_item(frame, value, index)
    if folded := fold(operator.getitem, value, index):
        return lift(frame, folded.value)
    if has_text_keys(value):
        return _by_text_key(frame, value, index)
    if text.is_text(value):
        return text.make(frame, operator.getitem, value, index)
    items, parts = sequences.sequence(frame, value), sequences.slice_parts(index)
    if isinstance(items, Container | Entries) or (
        parts and containers.is_container(items) and not fold(slice, *parts)
    ):
        return containers.get_item(frame, items, index, parts)
    if isinstance(items, Span) and parts:
        return sequences.slice_of(frame, items, *parts)
    if isinstance(items, Group):
        parts = [fixed(each) for each in parts]
        if parts and (known := fold(slice, *parts)):
            return changed(items, items=items.items[known.value])
        position = getattr(fixed(index, only_if_steady=True), "value", None)
        if isinstance(position, int) and -len(items.items) <= position < len(items.items):
            return items.items[position]

    def read(method: Value | None, own: Value) -> Value:
        if method is not None:
            return frame.call(method, [index])
        if isinstance(own, Ref):
            return pointers.get_item(frame, own, index, parts)
        if parts or isinstance(own, Iterated):
            frame.refuse(f"cannot index {own} this way. Slice an Array, or a tuple by constants.")
        return sequences.item_at(frame, own, sequences.checked_index(frame, own, index))

    return special(frame, present(frame, items), "__getitem__", read)


def present(frame: Frame, value: Value) -> Value:
    return marshal.present(frame, value, "an operand") if isinstance(value, Ref) else value


def _by_text_key(frame: Frame, table: Any, key: Value) -> Value:
    if not isinstance(key, Static):
        frame.refuse(TEXT_KEYS)
    entries: dict[str, Value] = dict(zip(table.names, table.arguments.items, strict=True))
    if key.value not in table.names:
        frame.fail(KeyError, key)
    return entries[key.value]


def set_item(frame: Frame, target: Value, index: Value, value: Value) -> Value:
    def write(method: Value | None, own: Value) -> Value:
        if method is not None:
            frame.call(method, [index, value])
        elif isinstance(own, Grid):
            matrices.set_item(frame, own, index, value)
        elif containers.is_container(own):
            containers.set_item(frame, own, index, sequences.slice_parts(index), value)
        elif isinstance(own, Span) and (parts := sequences.slice_parts(index)):
            scratch.assign(frame, sequences.slice_of(frame, own, *parts), value)
        elif isinstance(own, Span):
            address = structs.element_address(
                frame, own, sequences.checked_index(frame, own, index)
            )
            structs.write_at(
                frame, own, own.target, address, value, f"an element of Array[{own.target.name}]"
            )
        elif (
            isinstance(own, Ref)
            and pointers.is_cell(own)
            and (parts := sequences.slice_parts(index))
        ):
            scratch.assign(frame, pointers.sliced(frame, own, parts), value)
        elif isinstance(own, Ref) and pointers.is_cell(own):
            address = pointers.element_address(frame, own, index)
            what = f"an element of Ptr[{own.target.name}]"
            structs.write_at(frame, own, own.target, address, value, what)
        elif has_text_keys(own):
            frame.refuse(TEXT_KEYS)
        elif kind := struct_in(own):
            frame.wrong_type(own, str(refusals.not_replaceable(kind)))
        else:
            frame.wrong_type(own, f"cannot assign into {own}. Use a list or an Array.")
        return NONE

    return frame.split(
        target, lambda own: special(frame, present(frame, own), "__setitem__", write)
    )


def delete_item(frame: Frame, target: Value, index: Value) -> Value:
    def delete(method: Value | None, own: Value) -> Value:
        if method is not None:
            return frame.call(method, [index])
        if has_text_keys(own):
            frame.refuse(TEXT_KEYS)
        return containers.delete_item(frame, own, index, sequences.slice_parts(index))

    return frame.split(
        target, lambda own: special(frame, present(frame, own), "__delitem__", delete)
    )
