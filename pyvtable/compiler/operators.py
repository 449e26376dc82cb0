"""What indexing and operators mean, for each kind of value."""

import operator
from collections.abc import Callable, Sequence
from typing import Any

from pyvtable.compiler import arithmetic, loops, marshal, structs
from pyvtable.compiler.emit import FALSE, NULL, Reg
from pyvtable.compiler.expressions import as_flag, call, fold, special_method, truth
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.jit import c_symbol
from pyvtable.compiler.values import (
    NONE,
    Counted,
    Deferred,
    Flag,
    Group,
    Ref,
    Span,
    Static,
    Text,
    Value,
    concrete,
)

# Indexing.


def get_item(frame: Frame, value: Value, index: Value) -> Value:
    known, folded = concrete(value), fold(operator.getitem, value, index)
    if isinstance(folded, Static):
        return marshal.lift(frame, folded.value)
    if isinstance(known, Group) and isinstance(index, Static):
        if isinstance(index.value, slice):
            return Group(known.items[index.value])
        if isinstance(index.value, int) and -len(known.items) <= index.value < len(known.items):
            return known.items[index.value]
    if isinstance(known, Span):
        bounds = _slice_bounds(frame, index)
        if bounds:
            return structs.part_of(frame, known, *bounds)
        return structs.read_at(
            frame, known, known.target, structs.element_address(frame, known, index)
        )
    if (method := special_method(frame, value, "__getitem__")) is not None:
        return call(frame, method, [index])
    items = loops.counted(frame, value)
    return items.item(structs.checked_index(frame, items.count, index, "iterable"))


def _slice_bounds(frame: Frame, index: Value) -> tuple[Value, Value] | None:
    if isinstance(index, Static) and isinstance(index.value, slice):
        parts: Sequence[Value] = [
            Static(getattr(index.value, n)) for n in ("start", "stop", "step")
        ]
    elif isinstance(index, Deferred) and index.function == Static(slice):
        parts = index.arguments.items
    else:
        return None
    if parts[2:] and parts[2] != NONE:
        frame.refuse("a slice with a step does not compile. Use a range of indices.")
    return parts[0], parts[1]


def set_item(frame: Frame, target: Value, index: Value, value: Value) -> None:
    if (method := special_method(frame, target, "__setitem__")) is not None:
        call(frame, method, [index, value])
    elif isinstance(target, Span) and not _slice_bounds(frame, index):
        address = structs.element_address(frame, target, index)
        structs.write_at(
            frame,
            target,
            target.target,
            address,
            value,
            f"an element of Array[{target.target.name}]",
        )
    else:
        frame.refuse(
            f"cannot assign into {target} this way. Assign one element of an Array at a time."
        )


# Operators.


def unary(frame: Frame, function: Callable[..., Any], value: Value) -> Value:
    if function is operator.not_:
        flag = truth(frame, value)
        return fold(function, flag) or Flag(frame.negate(as_flag(frame, flag)))
    result = fold(function, value)
    if result is None and arithmetic.is_number(value):
        result = arithmetic.unary(frame, function, concrete(value))
    elif (method := special_method(frame, value, f"__{function.__name__}__")) is not None:
        result = call(frame, method, [])
    return result or frame.refuse(f"{function.__name__} does not compile for {value}.")


def binary(
    frame: Frame, function: Callable[..., Any], left: Value, right: Value, in_place: bool = False
) -> Value:
    result = fold(function, left, right)
    if result is not None:
        return result
    if function in (operator.is_not, operator.is_):
        same = _identical(frame, left, right)
        return same if function is operator.is_ else unary(frame, operator.not_, same)
    if function is operator.contains:
        return _contains(frame, left, right)
    if arithmetic.is_number(left) and arithmetic.is_number(right):
        result = arithmetic.binary(frame, function, left, right)
    else:
        result = _on_objects(frame, function, left, right, in_place)
    return result or frame.refuse(
        f"{function.__name__.strip('_')} does not compile for {left} and {right}."
    )


_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def _on_objects(
    frame: Frame, function: Callable[..., Any], left: Value, right: Value, in_place: bool
) -> Value | None:
    name = function.__name__.strip("_")
    choices = [(left, f"i{name}", right)] * in_place + [
        (left, name, right),
        (right, _MIRRORED.get(name, f"r{name}"), left),
    ]
    for receiver, method_name, other in choices:
        if (method := special_method(frame, receiver, f"__{method_name}__")) is not None:
            return call(frame, method, [other])
    if function is operator.ne:
        return unary(frame, operator.not_, binary(frame, operator.eq, left, right))
    if function is operator.eq:
        is_text = isinstance(left, Text) or isinstance(right, Text)
        return Flag(
            _same_text(frame, left, right) if is_text else structs.equal(frame, left, right)
        )
    a, b = concrete(left), concrete(right)
    if function is operator.add and isinstance(a, Group) and isinstance(b, Group):
        return Group(a.items + b.items)
    if any(
        isinstance(each, Deferred | Text) or isinstance(getattr(each, "value", 0), str)
        for each in (left, right)
    ):
        return Deferred(Static(function), Group((left, right)))
    return None


def _same_text(frame: Frame, left: Value, right: Value) -> Reg:
    shape = frame.common_shape(left, right, "this text")
    a, b = (frame.convert(each, shape).address for each in (left, right))  # type: ignore[attr-defined]
    answer = frame.reserve(1)
    frame.store(frame.compare("eq", a, b), answer)
    with frame.when(frame.op("and", frame.compare("ne", a, NULL), frame.compare("ne", b, NULL))):
        order = frame.external("i32", c_symbol("strcmp"), [a, b], "memory(argmem: read)")
        frame.store(frame.compare("eq", order, 0), answer)
    return frame.load("i1", answer)


def _identical(frame: Frame, left: Value, right: Value) -> Value:
    one, other = (right, left) if isinstance(left, Static) else (left, right)
    if other == NONE:
        may_be_none = (
            isinstance(one, Text)
            or getattr(one, "nullable", False)
            or getattr(one, "optional", False)
        )
        return Flag(frame.compare("eq", one.address, NULL)) if may_be_none else Static(False)  # type: ignore[attr-defined]
    if isinstance(one, Ref) and isinstance(other, Ref):
        related = one.target.accepts(other.target) or other.target.accepts(one.target)
        return Flag(frame.compare("eq", one.address, other.address) if related else FALSE)
    if isinstance(one, Flag) and isinstance(concrete(other), Flag):
        return Flag(arithmetic.compare(frame, "eq", one, other))
    frame.refuse(f"`is` compiles for None, bools and structs, not {left} and {right}. Use ==.")


def _contains(frame: Frame, container: Value, item: Value) -> Value:
    constant = container.value if isinstance(container, Static) else None
    group = concrete(Static(tuple(constant)) if isinstance(constant, frozenset) else container)
    if isinstance(group, Counted) and group.contains is not None:
        return Flag(group.contains(item))
    if not isinstance(group, Group):
        frame.refuse(
            f"`in` compiles for a tuple or a range, not {container}. Use a loop or two comparisons."
        )
    found = FALSE
    for candidate in group.items:
        found = frame.op("or", found, as_flag(frame, binary(frame, operator.eq, item, candidate)))
    return Flag(found)
