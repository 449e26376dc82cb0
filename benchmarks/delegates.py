"""Delegates and callbacks."""

import functools
import math
from collections.abc import Callable, Iterator

import blinker
import cffi
import numba
import psygnal
from scipy import LowLevelCallable, integrate

from benchmarks.harness import (
    Result,
    benchmark,
    build,
    growth,
    race,
    repeated,
    resident_bytes,
)
from pyvtable import (
    Borrowed,
    Delegate,
    FunctionPointer,
    Library,
    MulticastDelegate,
    compiled,
    f64,
    i32,
)

Event = MulticastDelegate[[i32]]
events = Library(build("events.c"))


@events.function
def listener_at(index: i32) -> FunctionPointer[[i32], None]: ...
@events.function
def call_listeners(listener_count: i32, times: i32) -> None: ...
@events.function
def fire(event: Borrowed[Callable[[i32], None]], times: i32) -> None: ...
@events.function
def call_scalars(function: Borrowed[Callable[[i32, f64], f64]], times: i32) -> f64: ...


@benchmark
def python_listeners() -> Iterator[Result]:
    listeners = [lambda value: None for _ in range(10)]
    event, by_psygnal, by_blinker = Event(), psygnal.SignalInstance((int,)), blinker.Signal()
    for listener in listeners:
        event.add(listener)
        by_psygnal.connect(listener)
        by_blinker.connect(listener, weak=False)
    ours = repeated("event.broadcast(5)", 10_000, event=event)
    work = "Broadcast from Python to ten Python listeners"
    peers = {
        "psygnal": ("emit", by_psygnal, 3),
        "psygnal's `emit_fast`": ("emit_fast", by_psygnal, None),
    }
    for peer, (method, signal, target) in (peers | {"blinker": ("send", by_blinker, None)}).items():
        theirs = repeated(f"signal.{method}(5)", 10_000, signal=signal)
        yield Result(
            work,
            peer,
            race(ours, theirs, 10_000),
            faster=target,
            headline="Ten Python listeners, beside psygnal" * bool(target),
        )


@benchmark
def native_listeners() -> Iterator[Result]:
    event = Event()
    for index in range(10):
        event.add(listener_at(index))
    times = race(lambda: fire(event, 100_000), lambda: call_listeners(10, 100_000), 100_000)
    yield Result("Broadcast from C to ten native listeners", "a bare C loop", times, within=4)


@benchmark
def scalar_callback() -> Iterator[Result]:
    def scale(count: int, factor: float) -> float:
        return count * factor

    theirs = functools.partial(
        call_scalars, cffi.FFI().callback("double(int, double)", scale), 50_000
    )
    for work, function in (
        ("A Python callback with scalars, from C", scale),
        ("The same in a delegate", Delegate[[i32, f64], f64](scale)),
    ):
        times = race(functools.partial(call_scalars, function, 50_000), theirs, 50_000)
        yield Result(work, "`ffi.callback`", times, within=2)


@benchmark
def quad() -> Iterator[Result]:
    def wave(x: f64) -> f64:
        return math.sin(200 * x)

    def integration(pointer: object) -> Callable[[], object]:
        return functools.partial(integrate.quad, LowLevelCallable(pointer), 0, 5, limit=1000)

    theirs, native = numba.cfunc("float64(float64)")(wave), compiled(wave)
    routes = {
        "delegate": (Delegate[[f64], f64](native).pointer, 2.5),
        "`FunctionPointer`": (FunctionPointer[[f64], f64](native), 1.2),
    }
    for name, (pointer, target) in routes.items():
        times = race(integration(pointer.cffi), integration(theirs.ctypes))
        yield Result(
            f"`quad` of sin(200x) with a compiled {name}", "a Numba `cfunc`", times, within=target
        )


@benchmark
def many_listeners() -> Iterator[Result]:
    def add_and_remove(count: int) -> None:
        event, listeners = Event(), [lambda value: None for _ in range(count)]
        for listener in listeners:
            event.add(listener)
        for listener in listeners:
            event.remove(listener)

    times = growth(add_and_remove, 10_000)
    yield Result("Adding, then removing, 10,000 listeners", "1,000 listeners", times, within=12)


@benchmark
def flat_memory() -> Iterator[Result]:
    event, native = Event(), listener_at(0)

    def resident_after(rounds: int) -> int:
        for round_ in range(rounds):
            with event.add(native if round_ % 2 else lambda value: None):
                event.broadcast(1)
        return resident_bytes()

    early = resident_after(10_000)
    sizes = resident_after(990_000), early
    yield Result(
        "Memory after 1,000,000 rounds of add, broadcast, remove",
        "after 10,000",
        sizes,
        within=1.01,
        unit="B",
    )
