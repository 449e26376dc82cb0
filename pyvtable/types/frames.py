"""The local names that a postponed annotation may mean.

Python keeps no cell for a name that only such an annotation uses, so the names of an enclosing
function are found in its frame, among the callers.
"""

import inspect
from types import CodeType, FrameType
from typing import Any


def locals_of(frame: FrameType) -> dict[str, Any]:
    if (snapshot := frame.f_locals) is frame.f_globals:
        return {}
    names = dict(snapshot)
    if type(snapshot) is dict and frame.f_code.co_flags & inspect.CO_OPTIMIZED:
        snapshot.clear()  # before 3.13 it stays on the frame, and keeps deleted locals alive
    return names


def enclosing(frame: FrameType) -> list[tuple[CodeType, FrameType | None]]:
    """The functions that a frame's code is written in, from the inside out, each with its frame
    unless it has returned."""
    if "<locals>" not in frame.f_code.co_qualname:
        return []
    callers, caller = [], frame.f_back
    while caller:
        if caller.f_globals is frame.f_globals:
            callers.append(caller)
        caller = caller.f_back
    roots = [*(each.f_code for each in callers), *_outermost(frame)]
    path = max((_path(root, frame.f_code) for root in roots), key=len, default=[])
    return [
        (code, next((each for each in callers if each.f_code is code), None))
        for code in path[1:]
        if code.co_flags & inspect.CO_OPTIMIZED
    ]


def _outermost(frame: FrameType) -> list[CodeType]:
    first, *rest = frame.f_code.co_qualname.partition(".<locals>")[0].split(".")
    found: Any = frame.f_globals.get(first)
    for name in rest:
        found = getattr(found, name, None)
    code = getattr(inspect.unwrap(found), "__code__", None)
    return [code] if isinstance(code, CodeType) else []


def _path(outer: CodeType, wanted: CodeType) -> list[CodeType]:
    """From `wanted` out to `outer`, if it is in there."""
    if outer is wanted:
        return [outer]
    for inner in outer.co_consts:
        is_on_the_way = isinstance(inner, CodeType) and (
            wanted.co_qualname.startswith(inner.co_qualname) or inner.co_name.startswith("<")
        )
        if is_on_the_way and (path := _path(inner, wanted)):
            return [*path, outer]
    return []
