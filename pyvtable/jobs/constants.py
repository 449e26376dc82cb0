"""Keeps the threads of free-threaded Python from fighting over a function's constants.

Each use of a float counts a reference to it, and two cores that count on one object are slower than
one. Python makes constants immortal to avoid that, but not in code from `compile()`: a module with
no cached bytecode, or a notebook's cell. Copying such code does it, in the tuple that both share.
"""

import sys
from collections.abc import Iterator, Sequence
from types import CodeType, FunctionType


def make_constants_immortal(target: object, classes: Sequence[type]) -> list[object]:
    """For a function, and the functions and methods of `classes` that it names. Gives the old
    constants, which another thread may be about to use."""
    old: list[object] = []
    found = [getattr(target, "__func__", target)]
    for function in found:
        if not isinstance(function, FunctionType):
            continue
        spaces = [function.__globals__, *(vars(base) for cls in classes for base in cls.__mro__)]
        for code in _codes_in(function.__code__):
            if mortal := list(_mortal_in(code.co_consts)):
                old += mortal
                code.replace()
            for named in (space.get(name) for space in spaces for name in code.co_names):
                if type(named) is FunctionType and named not in found:
                    found.append(named)
    return old


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _mortal_in(constants: tuple[object, ...]) -> Iterator[object]:
    for constant in constants:
        if not (isinstance(constant, CodeType) or sys._is_immortal(constant)):  # type: ignore[attr-defined, unused-ignore]
            yield constant
            if isinstance(constant, tuple):
                yield from _mortal_in(constant)
