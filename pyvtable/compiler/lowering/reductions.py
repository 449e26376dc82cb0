"""`sum`, `min`, `any` and their kin, over a sequence or a generator expression."""

import functools
import math
import operator
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, TRUE, Op
from pyvtable.compiler.lowering import complexes, prelude, sequences, text, walks
from pyvtable.compiler.lowering.arithmetic import as_real
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.mathematics import Handler
from pyvtable.compiler.lowering.values import (
    NONE,
    UNBOUND,
    Either,
    Generator,
    Group,
    Int,
    Real,
    Span,
    Static,
    Value,
    concrete,
    deferred,
    flag,
)
from pyvtable.compiler.read.versions import SUM_IS_COMPENSATED
from pyvtable.compiler.sites import as_python_would
from pyvtable.types.scalars import F64, Boolean, Integer

MOST_PARTS = 2100  # of an exact sum, as each has at least one of a float's bit positions to itself


def _items(value: Value) -> tuple[Value, ...]:
    own = concrete(value)
    assert isinstance(own, Group)
    return own.items


def _fold(function: Any, frame: Frame, items: Value, start: Value) -> Value:
    return frame.reduce(
        items, start, lambda total, item: (frame.binary(function, total, item), FALSE)
    )


def _sum(frame: Frame, items: Value, /, start: Value | None = None) -> Value:
    start = start or Static(0)
    if not (SUM_IS_COMPENSATED and complexes.takes(start)):
        return _fold(operator.add, frame, items, start)

    def add(so_far: Value, item: Value) -> tuple[Value, Op]:
        return frame.inline(prelude.add_compensated, *_items(so_far), item), FALSE

    summed = frame.reduce(items, frame.inline(prelude.start_compensated, start), add)
    return frame.inline(prelude.compensated, *_items(summed)[:3])


def _exact_sum(frame: Frame, items: Value, /) -> Value:
    parts = Span(frame.reserve(8 * MOST_PARTS), ir.constant(MOST_PARTS), F64, is_private=True)

    def add(so_far: Value, item: Value) -> tuple[Value, Op]:
        return frame.inline(
            prelude.add_exactly, parts, *_items(so_far), Real(as_real(frame, item))
        ), FALSE

    return frame.inline(
        prelude.rounded_sum, parts, *_items(frame.reduce(items, Static((0, 0.0, 0.0)), add))
    )


def _sum_of_products(frame: Frame, p: Value, q: Value, /) -> Value:
    """Python keeps three floats' worth of each product, so it works this out itself."""
    is_whole = all(
        isinstance(each, Span) and isinstance(each.target, Integer | Boolean) for each in (p, q)
    )
    if not is_whole:
        return text.run(frame, deferred(vars(math)["sumprod"], p, q), F64)
    pairs = sequences.make_zip(frame, p, q, strict=Static(True))
    return frame.reduce(
        pairs,
        Static(0),
        lambda total, pair: (
            frame.binary(operator.add, total, frame.binary(operator.mul, *_items(pair))),
            FALSE,
        ),
    )


def _search(wanted: bool, frame: Frame, items: Value, /) -> Value:
    def look(_: Value, item: Value) -> tuple[Value, Op]:
        is_true = frame.truth(item)
        return flag(is_true), is_true if wanted else frame.negate(is_true)

    return frame.reduce(items, Static(not wanted), look)


def _next(frame: Frame, items: Value, default: Value | None = None, /) -> Value:
    if not isinstance(items, Generator):
        frame.wrong_type(items, f"next takes a generator expression, not {items}.")

    def finish(first: Value) -> Value:
        if first == UNBOUND and default is None:
            frame.fail(StopIteration)
        return default if first == UNBOUND and default else first

    first = frame.reduce(items, UNBOUND, lambda _, item: (item, TRUE))
    return frame.split(first, finish) if isinstance(first, Either) else finish(first)


def _better(frame: Frame, beats: Any, best: Value, item: Value) -> Value:
    """The first of equals stays, as in Python."""
    a, b = concrete(best), concrete(item)
    if isinstance(a, Int) and isinstance(b, Int) and not (a.enum or b.enum):
        return Int(frame.exactly("min" if beats is operator.lt else "max", a.reg, b.reg))
    return frame.choose(frame.truth(frame.binary(beats, item, best)), item, best)


def _extreme(
    function: Any, frame: Frame, /, *given: Value, key: Value = NONE, default: Value | None = None
) -> Value:
    if not given or (default and len(given) > 1):
        frame.refuse(
            f"{function.__name__} takes several values, or one iterable and perhaps a default."
        )
    beats = operator.lt if function is min else operator.gt

    def keep_better(best: Value, item: Value) -> Value:
        if best == UNBOUND:
            return item
        if key == NONE:
            return _better(frame, beats, best, item)
        return frame.choose(
            frame.truth(frame.binary(beats, _items(item)[0], _items(best)[0])), item, best
        )

    def step(best: Value, item: Value) -> tuple[Value, Op]:
        own = item if key == NONE else Group((frame.call(key, [item]), item))
        if isinstance(best, Either):
            return frame.split(best, lambda each: keep_better(each, own)), FALSE
        return keep_better(best, own), FALSE

    def finish(best: Value) -> Value:
        if best != UNBOUND:
            return best if key == NONE else _items(best)[1]
        if default is None:
            frame.fail_if(TRUE, as_python_would(function, ValueError()), Static(()), cls=ValueError)
            frame.end()
        return default

    items = Group(given) if len(given) > 1 else given[0]
    if key != NONE and walks.is_live(items):  # not in one step, as the key could do anything
        items = walks.begin(frame, items)
    best = frame.reduce(items, UNBOUND, step)
    return frame.split(best, finish) if isinstance(best, Either) else finish(best)


HANDLERS: dict[object, Handler] = {
    sum: _sum,
    min: functools.partial(_extreme, min),
    max: functools.partial(_extreme, max),
    any: functools.partial(_search, True),
    all: functools.partial(_search, False),
    next: _next,
    math.fsum: _exact_sum,
    math.prod: lambda frame, items, /, *, start=None: _fold(
        operator.mul, frame, items, start or Static(1)
    ),
    **({vars(math)["sumprod"]: _sum_of_products} if hasattr(math, "sumprod") else {}),
}
