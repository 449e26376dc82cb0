"""What Python's unary and binary operators mean, comparisons included."""

import functools
import operator
from collections.abc import Sequence
from typing import Any

from pyvtable import refusals
from pyvtable.compiler.ir import FALSE, INT, NULL, TRUE, Op
from pyvtable.compiler.lowering import (
    arithmetic,
    classes,
    complexes,
    containers,
    enums,
    marshal,
    pointers,
    prelude,
    sequences,
    structs,
    text,
)
from pyvtable.compiler.lowering.arithmetic import BITWISE, COMPARISONS, Operator
from pyvtable.compiler.lowering.constants import fold, now_of
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.indexing import present
from pyvtable.compiler.lowering.items import real
from pyvtable.compiler.lowering.members import ask_python, is_in_python, special, special_question
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import (
    NONE,
    TEXT_KEYS,
    Caught,
    Closure,
    Code,
    Container,
    Deferred,
    Either,
    Entries,
    Flag,
    Grid,
    Group,
    Int,
    Mixed,
    Poly,
    Range,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    changed,
    concrete,
    deferred,
    flag,
    has_text_keys,
    is_number,
    registers,
    struct_in,
)
from pyvtable.types.opaque import CSTR
from pyvtable.types.scalars import BOOL, Scalar

_MIRRORED = {"lt": "gt", "gt": "lt", "le": "ge", "ge": "le", "eq": "eq", "ne": "ne"}


def _with_now(result: Value, function: Operator, *operands: Value) -> Value:
    now = now_of(function, *operands) if isinstance(result, Int | Real | Flag) else None
    return result if now is None else changed(result, now=now)


def unary(frame: Frame, function: Operator, value: Value) -> Value:
    if function is operator.not_:
        return flag(frame.negate(frame.truth(value)))
    if folded := fold(function, value):
        return folded
    if isinstance(value, Either | Mixed):
        return frame.split(value, lambda own: unary(frame, function, own))
    name = function.__name__
    enums.refuse_own(frame, name, value)
    if function is operator.invert and isinstance(value, Int) and enums.is_flag(value):
        return enums.invert(frame, value)
    if is_number(value) and (result := arithmetic.unary(frame, function, concrete(value))):
        return _with_now(result, function, value)
    if complexes.is_complex(value) and (result := complexes.unary(frame, function, value)):
        return result

    def apply(method: Value | None, own: Value) -> Value:
        return (
            frame.call(method, [])
            if method
            else frame.wrong_type(own, f"{name} does not compile for {own}.")
        )

    return special(frame, present(frame, value), f"__{name}__", apply)


def binary(
    frame: Frame, function: Operator, left: Value, right: Value, in_place: bool = False
) -> Value:
    if folded := fold(function, left, right):
        return folded
    if isinstance(left, Either) or (isinstance(left, Mixed) and not _takes_mixed(function, right)):
        return frame.split(left, lambda own: binary(frame, function, own, right, in_place))
    if isinstance(right, Either) or (isinstance(right, Mixed) and not _takes_mixed(function, left)):
        return frame.split(right, lambda own: binary(frame, function, left, own, in_place))
    if function is operator.is_:
        return flag(_identical(frame, left, right))
    if function is operator.contains:
        return flag(_contains(frame, left, right))
    if is_number(left) and is_number(right):
        enums.refuse_own(frame, function.__name__.strip("_"), left, right)
        if function in BITWISE and (enums.is_flag(left) or enums.is_flag(right)):
            return enums.combine(frame, function, left, right)
        result = arithmetic.binary(frame, function, left, right)
        return (
            _with_now(result, function, left, right)
            if result
            else _unsupported(frame, function, left, right)
        )
    if any(map(complexes.is_complex, (left, right))) and all(map(complexes.takes, (left, right))):
        result = complexes.binary(frame, function, left, right)
        return result or _unsupported(frame, function, left, right)
    if in_place and has_text_keys(left):
        frame.refuse(TEXT_KEYS)
    has_container = containers.is_container(left) or containers.is_container(right)
    if has_container and (result := containers.binary(frame, function, left, right, in_place)):
        return result
    if isinstance(left, Ref) and left.nullable:
        return frame.or_none(left, lambda own: binary(frame, function, own, right, in_place))
    if isinstance(right, Ref) and right.nullable:
        return frame.or_none(right, lambda own: binary(frame, function, left, own, in_place))
    return _on_objects(frame, function, left, right, in_place)


def _takes_mixed(function: Operator, other: Value) -> bool:
    """Whether the result is the same for an integer and for its float."""
    return is_number(other) and (function in COMPARISONS or isinstance(concrete(other), Real))


def _unsupported(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    problem = f"cannot apply {function.__name__.strip('_')} to {left} and {right}."
    if NONE in (left, right):
        frame.fail(TypeError, f"{problem} Check it with `is None`.")
    if isinstance(left, Span | Grid) or isinstance(right, Span | Grid):
        problem += " Use a loop over the elements."
    frame.wrong_type(left, problem)


def _on_objects(
    frame: Frame, function: Operator, left: Value, right: Value, in_place: bool
) -> Value:
    name = function.__name__.strip("_")
    own, reflected = f"__{name}__", f"__{_MIRRORED.get(name, 'r' + name)}__"
    attempts = [(0, f"__i{name}__")] * in_place + [(0, own), (1, reflected)]
    a, b = struct_in(left), struct_in(right)
    if a and b and (a.accepts(b) or b.accepts(a)):
        assert isinstance(left, Ref) and isinstance(right, Ref)
        theirs = classes.answers_of(frame, right, reflected, ask := special_question(reflected))
        if (theirs.usual or theirs.others) and not (left.exact and right.exact):
            again = functools.partial(_on_objects, frame, function, in_place=in_place)
            return classes.by_exact_class(
                frame, left, lambda x: classes.by_exact_class(frame, right, lambda y: again(x, y))
            )
        if a is not b and a.accepts(b) and (name in _MIRRORED or ask(a) is not ask(b)):
            attempts[-2:] = attempts[-1], attempts[-2]  # a subclass goes first
        elif a is b and name not in _MIRRORED:
            attempts.pop()
    return _attempt(frame, function, [left, right], attempts)


def _attempt(
    frame: Frame, function: Operator, sides: list[Value], attempts: list[tuple[int, str]]
) -> Value:
    if not attempts:
        return _by_default(frame, function, *sides)
    (side, name), *rest = attempts

    def apply(method: Value | None, own: Value) -> Value:
        narrowed = [own, sides[1]] if side == 0 else [sides[0], own]
        if method is None:
            return _attempt(frame, function, narrowed, rest)
        if is_in_python(method) and function in (operator.eq, operator.ne):
            return ask_python(frame, function, BOOL, *narrowed)
        return frame.call(method, [sides[1 - side]])

    return special(frame, sides[side], name, apply)


def _by_default(frame: Frame, function: Operator, left: Value, right: Value) -> Value:
    for cell, other in (left, right), (right, left):
        if pointers.is_cell(cell) and complexes.takes(other):
            frame.wrong_type(cell, refusals.not_its_value(cell))
        if pointers.is_global(frame, cell) and (other == NONE or text.is_text(other)):
            frame.wrong_type(cell, refusals.GLOBAL_IS_TESTED)
    if function is operator.ne:
        return unary(frame, operator.not_, binary(frame, operator.eq, left, right))
    if function is operator.eq:
        return flag(_equal(frame, left, right))
    a, b = concrete(left), concrete(right)
    if isinstance(a, Group) and isinstance(b, Group) and not (a.is_list or b.is_list):
        if function is operator.add:
            return Group(a.items + b.items)
        if function in COMPARISONS:
            return _in_order(frame, function, a.items, b.items)
    if text.is_text(left) or text.is_text(right):
        call = deferred(function, left, right)
        return (
            text.run(frame, call, BOOL)
            if function in COMPARISONS
            else text.make(frame, function, left, right)
        )
    return _unsupported(frame, function, left, right)


def _in_order(
    frame: Frame, function: Operator, one: Sequence[Value], other: Sequence[Value]
) -> Value:
    if not one or not other:
        return Static(function(len(one), len(other)))
    if _have_no_order(frame, function, one[0], other[0]):
        return text.run(frame, deferred(function, Group(tuple(one)), Group(tuple(other))), BOOL)
    is_tied = frame.truth(_is_or_equals(frame, one[0], other[0]))

    def break_tie() -> Value:
        with frame.one_of_several():  # what is there need have no order, if there are no ties
            return _in_order(frame, function, one[1:], other[1:])

    return frame.cases(
        Case(is_tied, break_tie), Case(None, lambda: binary(frame, function, one[0], other[0]))
    )


def _have_no_order(frame: Frame, function: Operator, one: Value, other: Value) -> bool:
    """As the events of `(time, serial, event)` have none. Then Python says what a tie means."""
    names = [f"__{each}__" for each in (function.__name__, _MIRRORED[function.__name__])]
    for own, name in zip((one, other), names, strict=True):
        if not (isinstance(own, Ref) and struct_in(own)):
            return False
        answers = classes.answers_of(frame, own, name, special_question(name))
        if answers.usual or answers.others:
            return False
    return True


def _is_or_equals(frame: Frame, one: Value, other: Value) -> Value:
    """As Python compares the items of containers."""
    if isinstance(one, Either) or isinstance(other, Either):
        return frame.split_all([one, other], functools.partial(_is_or_equals, frame))
    are_objects = isinstance(one, Ref | Container) and type(one) is type(other)
    return frame.cases(
        Case(_identical(frame, one, other) if are_objects else FALSE, lambda: Static(True)),
        Case(None, lambda: flag(frame.truth(binary(frame, operator.eq, one, other)))),
    )


def _all_equal(frame: Frame, pairs: Sequence[tuple[Value, Value]], are_items: bool = False) -> Op:
    equal = TRUE
    for pair in pairs:
        compare = (
            functools.partial(_is_or_equals, frame, *pair)
            if are_items
            else functools.partial(binary, frame, operator.eq, *pair)
        )
        if all(map(is_number, pair)):
            equal = frame.both(equal, frame.truth(compare()))
        else:
            equal = frame.truth(
                frame.cases(Case(equal, compare), Case(None, lambda: Static(False)))
            )
    return equal


def _equal(frame: Frame, left: Value, right: Value) -> Op:
    a, b = concrete(left), concrete(right)
    match a, b:
        case Group(), Group():
            is_alike = len(a.items) == len(b.items) and a.is_list == b.is_list
            return (
                _all_equal(frame, list(zip(a.items, b.items, strict=True)), are_items=True)
                if is_alike
                else FALSE
            )
        case Ref(), Ref() if struct_in(a) and struct_in(b):
            return frame.truth(
                classes.by_exact_class(frame, a, lambda own: _same_struct(frame, own, b))
            )
        case Ref(), Ref() if a.target == b.target:
            return _all_equal(
                frame,
                [
                    (
                        structs.read_at(frame, a, a.target, a.address),
                        structs.read_at(frame, b, b.target, b.address),
                    )
                ],
            )
        case Span(), Span():
            return (
                frame.truth(frame.inline(prelude.same_items, a, b))
                if a.target == b.target
                else FALSE
            )
        case (Span(), Int() | Real()) | (Int() | Real(), Span()) if not frame.is_one_of_several:
            frame.refuse(f"cannot compare {left} with {right}. Compare each element.")
        case (Grid(), _) | (_, Grid()) if NONE not in (left, right):
            frame.refuse(f"cannot compare {left} with {right}. Compare their elements.")
        case Closure(), Closure():
            frame.refuse("nested functions cannot be compared. Keep a flag that says which it is.")
        case Poly(), Poly():
            return _identical(frame, a, b)
        case Code(), Code():
            return frame.compare("eq", a.address, b.address)
        case (Deferred() | Range() | Caught(), _) | (_, Deferred() | Range() | Caught()):
            return frame.truth(text.run(frame, deferred(operator.eq, left, right), BOOL))
        case (Text(), _) | (_, Text()) if text.is_text(a) and text.is_text(b):
            return _same_text(
                frame, *(marshal.to_raw(frame, CSTR, each, "this text")[0] for each in (a, b))
            )
    if any(isinstance(getattr(each, "value", 0), list | dict | set | range) for each in (a, b)):
        frame.refuse(f"cannot compare {left} with {right}. Compare numbers, tuples or structs.")
    return _identical(frame, left, right) if NONE in (left, right) else FALSE


def _same_struct(frame: Frame, one: Ref, other: Ref) -> Value:
    kind: Any = one.target
    if not other.target.accepts(kind):
        return Static(False)

    def by_fields() -> Value:
        in_python = functools.partial(ask_python, frame, operator.eq, BOOL, one, other)
        if kind.options.union or kind.options.opaque or kind.layout.flexible:
            return in_python()
        places = [(own, field.offset) for field, own in kind.layout.native_fields()]
        is_partial = kind.held or kind.python_fields  # but most that differ do so in a number
        places = [each for each in places if not is_partial or isinstance(each[0], Scalar)]
        sides = [
            [structs.read_at(frame, x, own, frame.offset(x.address, at)) for own, at in places]
            for x in (one, other)
        ]
        are_equal = _all_equal(frame, list(zip(*sides, strict=True)))
        if not is_partial:
            return flag(are_equal)
        return frame.cases(Case(are_equal, in_python), Case(None, lambda: Static(False)))

    is_alike = (
        (TRUE if other.target is kind else FALSE)
        if other.exact
        else classes.is_exactly(frame, other, kind)
    )
    return frame.cases(Case(is_alike, by_fields), Case(None, lambda: Static(False)))


def _same_text(frame: Frame, a: Op, b: Op) -> Op:
    def by_bytes() -> Value:
        order = frame.routine("c.strcmp", INT, a, b, memory="read")
        return Flag(
            frame.compare("eq", frame.emit("wrap", INT, order, detail=(0, (1 << 32) - 1)), 0)
        )

    has_none = frame.either(frame.compare("eq", a, NULL), frame.compare("eq", b, NULL))
    return frame.truth(
        frame.cases(Case(has_none, lambda: Flag(frame.compare("eq", a, b))), Case(None, by_bytes))
    )


def _identical(frame: Frame, left: Value, right: Value) -> Op:
    if isinstance(left, Static) and isinstance(right, Static):
        return TRUE if left.value is right.value else FALSE
    one, other = (right, left) if isinstance(left, Static) else (left, right)
    if isinstance(one, Deferred):
        return frame.truth(text.run(frame, deferred(operator.is_, left, right), BOOL))
    if other == NONE:
        may_be_none = (
            isinstance(one, Text)
            or getattr(one, "nullable", False)
            or getattr(one, "optional", False)
        )
        return frame.compare("eq", one.address, NULL) if may_be_none else FALSE  # type: ignore[attr-defined]
    if containers.is_container(one) and containers.is_container(other):
        one, other = real(frame, one), real(frame, other)
    other = concrete(other)
    match one, other:
        case Ref(), Ref():
            is_same = frame.compare("eq", one.address, other.address)
            are_related = one.target.accepts(other.target) or other.target.accepts(one.target)
            return (
                is_same
                if are_related
                else frame.both(is_same, frame.compare("eq", one.address, NULL))
            )
        case (Poly(), Poly()) | (Container(), Container()):
            return frame.compare("eq", *registers(one), *registers(other))
        case Caught(), Caught():
            return frame.compare("eq", one.error, other.error)
        case (Flag(), Flag()) | (Int(), Int()) if (
            isinstance(one, Flag) or enums.class_of(one) or enums.class_of(other)
        ):
            return (
                arithmetic.compare(frame, "eq", one, other)
                if enums.class_of(one) is enums.class_of(other)
                else FALSE
            )
    if type(one) is not type(other) and not isinstance(one, Text | Code | Mixed):
        return FALSE
    frame.refuse(
        f"`is` compiles for None, bools, enums and structs, not {left} and {right}. Use ==."
    )


def _contains(frame: Frame, container: Value, item: Value) -> Op:
    if isinstance(container, Static) and isinstance(container.value, frozenset):
        container = Static(tuple(sorted(container.value, key=repr)))
    if isinstance(container, Container | Entries):
        return frame.truth(containers.holds(frame, container, item))
    if enums.is_flag(container):
        return enums.contains(frame, container, item)
    if text.is_text(container):
        return frame.truth(text.run(frame, deferred(operator.contains, container, item), BOOL))
    items = sequences.sequence(frame, container)
    if isinstance(items, Grid):
        return frame.truth(frame.inline(prelude.rows_hold, items, item))
    if isinstance(items, Range) and isinstance(concrete(item), Int | Flag):
        return sequences.range_holds(frame, items, arithmetic.whole(frame, item))
    if isinstance(items, Group):
        found = FALSE
        for each in items.items:
            found = frame.either(found, frame.truth(_is_or_equals(frame, each, item)))
        return found

    def search(method: Value | None, own: Value) -> Value:
        if method is None:
            sequences.count_of(frame, own)
            return frame.inline(prelude.holds, own, item)
        return (
            ask_python(frame, operator.contains, BOOL, own, item)
            if is_in_python(method)
            else frame.call(method, [item])
        )

    return frame.truth(special(frame, present(frame, items), "__contains__", search))
