"""Nested functions and lambdas. Each call compiles in place, typed by its arguments.

The variables that one closes over stay where they are, among those of the code that made it. So it
sees and makes their changes at no cost, and it must not outlive that code.
"""

import inspect
from collections.abc import Callable, Hashable, Mapping, Sequence
from types import CellType, CodeType, FunctionType
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import POINTER
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    Closure,
    Generator,
    Group,
    Iterated,
    Value,
    changed,
    group,
    within,
)
from pyvtable.compiler.sites import Site
from pyvtable.functions.declarations import name_of

OnError = Callable[[ir.Block], None]

_PAUSES = inspect.CO_GENERATOR | inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR


def make(frame: Frame, maker: Any, code: CodeType, key_of: Callable[[str], Hashable]) -> Closure:
    """`maker` is the function that it lies in."""
    if code.co_flags & (_PAUSES | inspect.CO_VARKEYWORDS):
        frame.refuse(
            "a nested function with `yield`, `async` or `**` does not compile. Use a plain one."
        )
    outer = dict(zip(maker.__code__.co_freevars, maker.__closure__ or (), strict=True))
    cells = tuple(outer.get(name, CellType()) for name in code.co_freevars)
    function = FunctionType(code, maker.__globals__, closure=cells)
    vars(function)["_pv_is_nested"] = True
    return Closure(code, function, tuple(map(key_of, code.co_freevars)), frame.is_ours, Group(()))


def with_defaults(closure: Closure, values: Sequence[Value], names: Sequence[str] = ()) -> Closure:
    """With no `names`, they are for the last positional parameters."""
    count = closure.code.co_argcount
    names = names or closure.code.co_varnames[count - len(values) : count]
    return changed(
        closure, defaults=Group((*closure.defaults.items, *values)), names=(*closure.names, *names)
    )


def bind(
    frame: Frame, closure: Closure, arguments: Sequence[Value], named: Mapping[str, Value]
) -> list[Value]:
    """The values of its first variables."""
    for value in (*arguments, *named.values()):
        refuse_iterator(frame, value)
    defaults = dict(zip(closure.names, closure.defaults.items, strict=True))
    own = inspect.signature(closure.function)
    parameters = [
        each.replace(default=defaults.get(name, each.empty))
        for name, each in own.parameters.items()
    ]
    try:
        bound = own.replace(parameters=parameters).bind(*arguments, **named)
    except TypeError as error:
        frame.wrong_type(closure, f"{name_of(closure.function)}(): {error}.")
    bound.apply_defaults()
    values = (bound.arguments[name] for name in closure.code.co_varnames[: len(parameters)])
    return [group(each) if isinstance(each, tuple) else each for each in values]


def refuse_iterator(frame: Frame, value: Value) -> None:
    if any(isinstance(part, Iterated | Generator) for part in within(value)):
        frame.refuse("an iterator cannot enter or leave a nested function. Pass what it walks.")


def check_lasts(frame: Frame, value: Value, depth: int) -> None:
    """Before `value` goes out to the code at this depth of inlining."""
    for part in within(value):
        if isinstance(part, Closure) and any(key and key[0] > depth for key in part.cells):
            frame.refuse(
                f"{name_of(part.function)} would outlive the variables that it reads. "
                "Define it where it is called, or give it those values as defaults."
            )


def through_caller(frame: Frame) -> OnError:
    """Where an error goes as it leaves a call made here, which adds this line to its traceback."""
    outer, site = frame.on_error, frame.unit.site(Site(frame.location), "passes")

    def on_error(edge: ir.Block) -> None:
        current, frame.block = frame.block, edge
        onward = frame.new_block(POINTER) if outer else frame.finish
        frame.jump(onward, frame.routine("pv_trace", POINTER, edge.parameters[0], site))
        frame.block = current
        if outer:
            outer(onward)

    return on_error
