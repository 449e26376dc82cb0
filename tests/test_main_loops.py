"""Errors under C that keeps calling, on libuv and GLib."""

import asyncio
import ctypes
import threading
import time
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from typing import Annotated

import pytest
from host import Handler, emit, keep, library, sum_over, take_tally, tally
from loops import LOOPS, glib
from support import UNDER_THREAD_SANITIZER, bytes_kept_by, c_library, interrupt_script, run_script

from pyvtable import (
    Borrowed,
    Delegate,
    FunctionPointer,
    Job,
    LayoutError,
    MulticastDelegate,
    Struct,
    VoidPtr,
    c_int,
    compiled,
    error_value,
    guard,
    i32,
    virtual,
)

through_ctypes = ctypes.CDLL(library.name)
on_each_loop = pytest.mark.parametrize("loop", LOOPS.values(), ids=LOOPS)
repeater = c_library("""
    static int (*kept)(int);
    void hold(int (*handler)(int)) { kept = handler; }
    void repeat(int count) { for (int i = 0; i < count; i++) kept(i); }
    static void (*event)(int);
    void subscribe(void (*handler)(int)) { event = handler; }
    void announce(int count) { for (int i = 0; i < count; i++) event(i); }
    int each_with(int (*method)(void *), void *self) { return method(self) + method(self); }
""")


@repeater.function
def hold(handler: Handler) -> None: ...
@repeater.function
def repeat(count: i32) -> None: ...
@repeater.function
def subscribe(handler: Callable[[i32], None]) -> None: ...
@repeater.function
def announce(count: i32) -> None: ...


def fail(value):
    raise KeyError(value)


@compiled
def count_and_fail(value: i32) -> i32:
    tally()
    raise KeyError(value)


@pytest.fixture(autouse=True)
def no_calls_yet():
    take_tally()


@on_each_loop
def test_a_timer_that_raises_keeps_firing(loop):
    ticks = []

    def tick():
        ticks.append(None)
        if len(ticks) == 5:
            running.stop()
        elif len(ticks) < 3:
            raise ValueError(len(ticks))

    running = loop(tick)
    with pytest.raises(ValueError, match="1") as caught:
        running.run()
    assert len(ticks) == 5
    assert caught.value.__notes__ == ["Also raised under the same C call: ValueError(2)"]


@on_each_loop
def test_the_hook_can_stop_the_loop(loop):
    running, heard = loop(lambda: fail(7)), []
    with (
        pytest.raises(KeyError) as caught,
        guard(on_error=lambda error: (heard.append(error), running.stop())),
    ):
        running.run()
    assert heard == [caught.value]


@on_each_loop
def test_the_hook_does_not_hear_what_a_handler_has_caught(loop):
    @compiled
    def careful() -> None:
        try:  # noqa: SIM105
            sum_over(count_and_fail, 1)
        except KeyError:
            pass

    def tick():
        running.stop()
        careful()
        with pytest.raises(KeyError):
            sum_over(fail, 1)

    running, heard = loop(tick), []
    with guard(on_error=heard.append):
        running.run()
    assert (heard, take_tally()) == ([], 1)


def test_the_hook_hears_under_another_tools_call_and_its_own_failure_is_reported(unraisable):
    with Handler(fail) as pointer, pytest.raises(KeyError), guard(on_error=lambda error: 1 / 0):
        through_ctypes.sum_over(pointer, 2)
    assert [type(each) for each in unraisable] == [ZeroDivisionError] * 2


@pytest.mark.parametrize("name", LOOPS)
def test_ctrl_c_reaches_the_hook(name):
    script = f"""
        from loops import LOOPS
        running = LOOPS[{name!r}](lambda: None)
        try:
            with guard(on_error=lambda error: running.stop()):
                print("started")
                running.run()
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert interrupt_script(script) == "interrupted"


@pytest.mark.parametrize(
    ("name", "error"), [("libuv", "KeyboardInterrupt"), ("GLib", "ZeroDivisionError")]
)
def test_an_exception_that_has_waited_a_second_is_printed_while_the_loop_is_idle(name, error):
    script = f"""
        import os, sys, time
        from loops import LOOPS
        class Screen:
            def write(self, text):
                if text:
                    os.write(1, f"{{time.monotonic() - began >= 1}} {{text}}".encode())
                    os._exit(0)
        def tick():
            running.pause(60_000)
            raise {error}
        running, sys.stderr, began = LOOPS[{name!r}](tick), Screen(), time.monotonic()
        running.run()
    """
    lines = run_script(script).splitlines()
    assert lines[0].startswith("True") and "guard(on_error=" in lines[0]
    assert "in tick" in "".join(lines) and lines[-1] == error


def test_what_is_raised_in_time_or_waits_in_a_finished_job_is_not_printed(capfd):
    handle = Job(count_and_fail, 1).schedule(background=True)
    with pytest.raises(KeyError):
        sum_over(fail, 1)
    time.sleep(1.3)
    with pytest.raises(KeyError):
        handle.complete()
    assert capfd.readouterr().err == ""


def test_ctrl_c_does_not_silence_a_loop_that_another_tool_runs():
    script = """
        import ctypes, sys
        from loops import LOOPS
        heard = []
        sys.unraisablehook = lambda report: heard.append(report.exc_type.__name__)
        running = LOOPS["GLib"](lambda: heard and running.stop())
        print("started")
        ctypes.CDLL("libglib-2.0.so.0").g_main_loop_run(ctypes.c_void_p(running.loop))
        print(*heard)
    """
    assert interrupt_script(script) == "KeyboardInterrupt"


def multicast_to(*listeners):
    event = MulticastDelegate[[i32]]()
    for listener in listeners:
        event.add(listener)
    return event


@pytest.mark.parametrize("is_multicast", [False, True])
def test_endless_failures_are_counted_and_not_kept(is_multicast):
    hold(fail), subscribe(multicast_to(fail, fail))
    caught = []

    def run():
        with pytest.raises((KeyError, ExceptionGroup)) as failure:
            (announce if is_multicast else repeat)(5000)
        caught.append(failure.value)

    assert bytes_kept_by(run) < 100_000
    assert (len(caught[0].__notes__), caught[0].__notes__[-1]) == (21, "And 4979 more.")


def test_a_slow_broadcasts_group_keeps_the_failures_that_were_printed(capfd):
    def wait_for_print(_):
        deadline = time.monotonic() + 30
        while "KeyError" not in capfd.readouterr().err:
            assert time.monotonic() < deadline
            time.sleep(0.05)

    subscribe(multicast_to(*[fail] * 30, wait_for_print, fail))
    with pytest.raises(ExceptionGroup) as caught:
        announce(1)
    assert len(caught.value.exceptions) == 31
    assert not hasattr(caught.value, "__notes__")


def test_ctrl_c_among_endless_failures_is_what_is_raised():
    def handler(value):
        raise KeyboardInterrupt if value == 500 else KeyError

    hold(handler)
    with pytest.raises(KeyboardInterrupt) as caught:
        repeat(1000)
    assert caught.value.__notes__[-1] == "And 979 more."


def python_twin(value):
    tally()
    raise KeyError(value)


@compiled
def sum_from_compiled(handler: Borrowed[Handler]) -> i32:
    return sum_over(handler, 4)


@compiled
def passes_its_own() -> i32:
    return sum_over(count_and_fail, 4)


@pytest.mark.parametrize(
    "target",
    [python_twin, count_and_fail, Delegate[[i32], i32](python_twin)],
    ids=["Python", "compiled", "delegate"],
)
def test_an_argument_is_skipped_and_a_handler_is_not(target):
    hold(target)
    for call, expected in [
        (lambda: sum_over(target, 4), 1),
        (lambda: sum_from_compiled(target), 1),
        (passes_its_own, 1),
        (Job(sum_over, Handler(target), 4).run, 1),
        (lambda: repeat(4), 4),
        (Job(repeat, 4).run, 4),
    ]:
        with pytest.raises(KeyError):
            call()
        assert take_tally() == expected


def test_a_virtual_method_that_is_an_argument_is_skipped():
    class Thing(Struct):
        @virtual
        def act(self) -> i32:
            return python_twin(0)

    @repeater.function
    def each_with(method: Borrowed[Callable[[Thing], i32]], thing: Thing) -> i32: ...

    with pytest.raises(KeyError):
        each_with(Thing.act, Thing())
    assert take_tally() == 1


def test_ctrl_c_ends_one_broadcast_and_not_the_later_ones():
    heard = []

    def first(value):
        raise KeyError if value else KeyboardInterrupt

    subscribe(multicast_to(first, heard.append))
    with pytest.raises(KeyboardInterrupt):
        announce(3)
    assert heard == [1, 2]


def test_a_guard_belongs_to_its_task(unraisable):
    shared = guard()

    async def work(pointer, value, turns):
        with pytest.raises(KeyError) as caught, shared:
            for _ in range(turns):
                await asyncio.sleep(0)
            pointer.ctypes(value)
            await asyncio.sleep(0)
        return caught.value.args

    async def unguarded(pointer):
        await asyncio.sleep(0)
        pointer.ctypes(9)

    async def main(pointer):
        return await asyncio.gather(work(pointer, 1, 1), work(pointer, 2, 3), unguarded(pointer))

    with Handler(fail) as pointer:
        assert asyncio.run(main(pointer)) == [(1,), (2,), None]
        assert [each.args for each in unraisable] == [(9,)]
        with pytest.raises(KeyError, match="9"), guard():
            asyncio.run(main(pointer))


again = MulticastDelegate[[i32]]()


@compiled
def again_natively(value: i32) -> None:
    again(value)


@pytest.mark.parametrize(
    "listener",
    [lambda value: again(value), lambda value: emit(again, 1), again_natively],
    ids=["Python", "through C", "compiled"],
)
@pytest.mark.parametrize("start", [lambda: again(1), lambda: emit(again, 1)], ids=["Python", "C"])
def test_listeners_that_broadcast_without_end_raise(listener, start):
    heard = []
    with (
        again.add(listener),
        again.add(listener),
        again.add(heard.append),
        pytest.raises(ExceptionGroup) as caught,
    ):
        start()
    assert [type(each) for each in caught.value.exceptions] == [RecursionError] * 2
    assert len(heard) == 1


@pytest.mark.skipif(UNDER_THREAD_SANITIZER, reason="its own data fills a stack so small")
def test_that_holds_in_whichever_frame_the_stack_runs_out():
    def count_errors():
        with pytest.raises(ExceptionGroup) as caught:
            emit(again, 1)
        return len(caught.value.exceptions)

    with again.add(again_natively), again.add(again_natively):
        for pages in range(160, 180):
            before = threading.stack_size(pages << 12)
            with ThreadPoolExecutor(1) as pool:
                counted = pool.submit(count_errors)
            threading.stack_size(before)
            assert counted.result() == 2


def test_a_glib_source_that_raises_can_be_removed_by_its_error_value():
    @glib.function("g_idle_add")
    def add_until_failure(
        function: Annotated[Callable[[VoidPtr], c_int], error_value(0)], data: VoidPtr
    ) -> c_int: ...

    ticks = []
    running = LOOPS["GLib"](lambda: ticks.append(None) or (len(ticks) == 3 and running.stop()))
    add_until_failure(lambda data: python_twin(0), None)
    with pytest.raises(KeyError):
        running.run()
    assert take_tally() == 1


Tagged = Annotated[Callable[[i32], i32], error_value(5)]


@library.function("keep")
def keep_tagged(handler: Tagged) -> None: ...


@error_value(6)
def fail_with_six(value):
    raise KeyError(value)


@error_value(7)
@compiled
def fail_with_seven(value: i32) -> i32:
    raise KeyError(value)


@compiled
def keep_from_compiled() -> None:
    keep_tagged(count_and_fail)


class Holder(Struct):
    handler: Tagged

    @error_value(8)
    def method(self, value):
        raise KeyError(value)


@pytest.mark.parametrize(
    ("register", "expected"),
    [
        (lambda: keep(fail_with_six), 6),
        (lambda: keep(fail_with_seven), 7),
        (lambda: keep(Holder().method), 8),
        (lambda: keep(Handler(fail_with_six)), 6),
        (lambda: keep(Handler(fail_with_six, error=2)), 2),
        (lambda: keep(Delegate[[i32], i32](fail_with_seven)), 7),
        (lambda: keep(Delegate[[i32], i32](fail_with_six, error=2)), 2),
        (lambda: keep_tagged(fail), 5),
        (lambda: keep_tagged(count_and_fail), 5),
        (lambda: keep_tagged(fail_with_six), 6),
        (keep_from_compiled, 5),
        (lambda: keep(Holder(fail).handler), 5),
        (lambda: keep(fail), -1),
    ],
)
def test_whose_error_value_c_gets(register, expected):
    register()
    with pytest.raises(KeyError), guard():
        got = through_ctypes.fire(1)
    assert got == expected


def test_a_borrowed_parameter_and_a_slot_take_an_error_value():
    @library.function("sum_over")
    def total(handler: Borrowed[Tagged], count: i32) -> i32: ...

    class Thing(Struct):
        @virtual
        @error_value(3)
        def act(self) -> i32:
            raise KeyError

    with pytest.raises(KeyError):
        total(lambda value: fail(value), 1)
    assert through_ctypes.last() == 5
    thing, method = Thing(), FunctionPointer[[Thing], i32](Thing.act)
    with pytest.raises(KeyError), guard():
        got = method.ctypes(ctypes.addressof(ctypes.c_char.from_buffer(thing)))
    assert got == 3


def test_a_bad_error_value_is_refused():
    with pytest.raises(OverflowError, match="error="):
        keep(error_value(2**40)(lambda value: 0))
    with pytest.raises(TypeError, match="FunctionPointer"):
        error_value(0)(abs)
    with pytest.raises(LayoutError, match="tags a Callable"):
        FunctionPointer[[Annotated[i32, error_value(0)]], None]
