"""Indexing an `Array2D` or an `Array3D`, and the attributes that all arrays have."""

import functools
from collections.abc import Sequence
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, FLAG, TRUE, Op
from pyvtable.compiler.lowering import algorithms, prelude, scratch, sequences, structs
from pyvtable.compiler.lowering.arithmetic import whole
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    NONE,
    Container,
    Either,
    Flag,
    Grid,
    Group,
    Int,
    Range,
    Span,
    Static,
    Value,
    concrete,
    registers,
    strided_array,
)
from pyvtable.structs.matrix import one_for_each_axis, other_shape, outside_axis
from pyvtable.types.base import NativeType

ATTRIBUTES = ("shape", "ndim", "size", "T")
_WHOLE = Static(slice(None))


def shape_of(array: Span | Grid) -> Group:
    return array.shape if isinstance(array, Grid) else Group((Int(array.length),))


def attribute(frame: Frame, array: Span | Grid, name: str) -> Value:
    shape = shape_of(array)
    if name == "size":
        lengths = (whole(frame, each) for each in shape.items)
        return Int(functools.reduce(functools.partial(frame.arithmetic, "mul"), lengths))
    if name == "T" and isinstance(array, Grid):
        return strided_array(array.address, array.axes[::-1], array.target, array.const)
    return {"shape": shape, "ndim": Static(len(shape.items))}[name]


def _parts_of(frame: Frame, grid: Grid, index: Value) -> Sequence[Value]:
    own = concrete(index)
    if isinstance(own, Group) and own.is_list:
        frame.refuse("a list as an index does not compile. Use a tuple, or a loop.")
    parts = own.items if isinstance(own, Group) else (index,)
    if any(isinstance(concrete(each), Flag) for each in parts):
        frame.refuse("NumPy takes a bool in an index for a mask. Use int() of it.")
    ellipsis = next((each for each in parts if each == Static(...)), None)
    try:
        return one_for_each_axis(parts, len(grid.axes), ellipsis, _WHOLE)  # type: ignore[no-any-return]
    except IndexError as error:
        frame.wrong_type(grid, str(error))


def _select(frame: Frame, grid: Grid, index: Value) -> tuple[Op, list[tuple[Op, Op]]]:
    """The address and the axes of what an index means."""
    address, axes = grid.address, []
    for axis, part in enumerate(_parts_of(frame, grid, index)):
        length, stride = grid.axes[axis]
        line = Span(address, length, grid.target, stride)
        if part is _WHOLE:
            axes.append((length, stride))
        elif bounds := sequences.slice_parts(part):
            line = sequences.slice_of(frame, line, *bounds)
            address = line.address
            axes.append((line.length, line.stride or stride))
        else:
            number = whole(frame, part, " as an index")
            position = frame.exactly("position", number, length)
            details = Int(number), Static(axis), Int(length)
            is_outside = frame.emit("outside", FLAG, position, length)
            frame.fail_if(is_outside, outside_axis, *details, cls=IndexError)
            position = sequences.known_within(frame, position, 0, length, is_news=False)
            address = structs.element_address(frame, line, position)
    return address, axes


def _parent(grid: Grid) -> Span:
    return Span(grid.address, ir.constant(0), grid.target, const=grid.const)


def get_item(frame: Frame, grid: Grid, index: Value) -> Value:
    if isinstance(index, Either):
        return frame.split(index, lambda own: get_item(frame, grid, own))
    address, axes = _select(frame, grid, index)
    if axes:
        return strided_array(address, axes, grid.target, grid.const)
    return structs.read_at(frame, _parent(grid), grid.target, address)


def set_item(frame: Frame, grid: Grid, index: Value, value: Value) -> Value:
    address, axes = _select(frame, grid, index)
    if axes:
        part = strided_array(address, axes, grid.target, grid.const)
        return frame.split(value, lambda own: _assign(frame, part, own))
    what = f"an element of {grid}"
    structs.write_at(frame, _parent(grid), grid.target, address, value, what)
    return NONE


def _assign(frame: Frame, target: Span | Grid, value: Value) -> Value:
    """`value` is one element for all, or has the shape of the last axes. It is read whole first."""
    value = sequences.sequence(frame, value)
    if not isinstance(value, Span | Grid | Group | Range | Container):
        return frame.inline(prelude.fill, target, value)
    staged = _staged(frame, target.target, value)
    given, wanted = shape_of(staged), shape_of(target)
    differs = TRUE if len(given.items) > len(wanted.items) else FALSE
    for one, other in zip(registers(given)[::-1], registers(wanted)[::-1], strict=False):
        differs = frame.either(differs, frame.compare("ne", one, other))
    frame.fail_if(differs, other_shape, given, wanted, cls=ValueError)
    if differs is TRUE:
        frame.end()
    return _copy(frame, target, staged)


def _staged(frame: Frame, kind: NativeType, value: Value) -> Span | Grid:
    if not isinstance(value, Grid):
        return scratch.of_items(frame, kind, value)
    memory = scratch.zeroed(frame, kind, whole(frame, attribute(frame, value, "size")))
    axes, stride = list[tuple[Op, Op]](), ir.constant(kind.size)
    for length, _ in reversed(value.axes):
        axes.insert(0, (length, stride))
        stride = frame.exactly("min", frame.exactly("mul", stride, length), ir.LONGEST)
    staged = strided_array(memory.address, axes, kind, const=False)
    _copy(frame, staged, value)
    return staged


def _copy(frame: Frame, target: Any, source: Any) -> Value:
    if isinstance(target, Span):
        return frame.inline(algorithms.assign, target, source)
    length, is_repeated = target.axes[0][0], len(shape_of(source).items) < len(target.axes)

    def step(_: Value, index: Value) -> tuple[Value, Op]:
        at = sequences.known_within(frame, whole(frame, index), 0, length)
        part = source if is_repeated else sequences.item_at(frame, source, at)
        return _copy(frame, sequences.item_at(frame, target, at), part), FALSE

    return frame.reduce(sequences.make_range(frame, Int(length)), NONE, step)
