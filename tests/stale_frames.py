"""Compiled code that keeps records on its stack while C may jump over it, for c/stale_frames.c."""

from collections.abc import Callable

from support import TESTS, c_library

from pyvtable import Array, Struct, addressof, compiled, export, i64

host = c_library((TESTS / "c" / "stale_frames.c").read_text())
Step = Callable[[i64], i64]


class Point(Struct):
    x: i64


class Base(Struct):
    number: i64 = 0


class Derived(Base):
    pass


@host.function
def jump_if(is_wanted: i64) -> i64: ...
@host.function
def jump_and_go_deeper(first: Step, second: Step) -> i64: ...
@host.function
def jump_and_go_on(first: Step, second: Step) -> i64: ...
@host.function
def call_back(function: Callable[[Base], i64], argument: Base) -> i64: ...
@host.function("call_back")
def call_with(function: Step, argument: i64) -> i64: ...


points = Array(Point, 2)


@export
@compiled
def replaces(number: i64) -> i64:
    Array.at(Point, addressof(points), 2)[0] = Point(number + 5)
    return 7


@export
@compiled
def views(jumps: i64) -> i64:
    first = Array.at(Point, addressof(points), 2)[0]
    before = first.x
    jump_if(jumps)
    call_with(replaces, before)
    return first.x - before + 100 * (points[0].x - before)


@compiled
def is_derived(one: Base) -> i64:
    return isinstance(one, Derived)


@export
@compiled
def has_local(jumps: i64) -> i64:
    own, lent = Derived(), Derived()
    either = own if jumps < 5 else Base()
    return jump_if(jumps) + is_derived(either) + 10 * call_back(is_derived, lent)


@export
@compiled
def asks_class(number: i64) -> i64:
    return 7 + call_back(is_derived, Base(number))


@export
@compiled
def catches(jumps: i64) -> i64:
    try:
        return jump_if(jumps)
    except ValueError:
        return -1


@export
@compiled
def raises(number: i64) -> i64:
    raise ValueError(number)
