"""`pyvtable export`: hosts that jump over a library, or call it on several stacks."""

import ctypes
import subprocess
import sys

import lua_module
import pytest
from lua import error_of
from support import TESTS
from test_export import Error, export_source, run, run_export

from pyvtable import FunctionPointer, VoidPtr, c_int


@pytest.fixture(scope="module")
def stale(tmp_path_factory):
    return run_export("stale_frames", tmp_path_factory.mktemp("stale") / "libmade.so")


@pytest.mark.parametrize("how", ["jump_and_go_deeper", "jump_and_go_on"])
@pytest.mark.parametrize(
    ("first", "second", "expected"),
    [("views", "replaces", 7), ("views", "views", 500), ("has_local", "asks_class", 7)],
)
def test_a_call_after_a_jump_follows_nothing_on_the_dead_stack(stale, how, first, second, expected):
    script = f"""
import ctypes
library = ctypes.CDLL({str(stale)!r})
print(library.{how}(library.{first}, library.{second}), library.views(0), library.has_local(0))
"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True)
    assert (result.returncode, result.stdout) == (0, f"{expected} 500 11\n")


@pytest.fixture(scope="module")
def for_lua(tmp_path_factory):
    return ctypes.CDLL(run_export("lua_module", tmp_path_factory.mktemp("lua") / "libmade.so"))


@pytest.mark.parametrize(
    ("name", "message", "steps"),
    [
        ("with_finally", "no such file", 12),
        ("through_a_pointer", "no such file", 123),
        ("with_an_object", "kept", 4),
        ("changes_its_mind", None, 5),
        ("hooked", "not found at 2.5", 6),
    ],
)
def test_a_function_that_never_returns_is_called_after_unwinding(for_lua, name, message, steps):
    address = ctypes.cast(for_lua[name], ctypes.c_void_p).value
    if name == "hooked":
        address = ctypes.c_void_p.in_dll(for_lua, name).value
        assert error_of(FunctionPointer[[VoidPtr], c_int].at(address), 200) == message
    else:
        assert error_of(getattr(lua_module, name)) == message
        assert lua_module.take_steps() == steps
        assert error_of(FunctionPointer[[VoidPtr], c_int].at(address), 200) == message
    for_lua.take_steps()
    assert error_of(FunctionPointer[[VoidPtr], c_int].at(address)) == message
    assert for_lua.take_steps() == steps


def test_one_that_returns_against_its_word_is_an_error(for_lua):
    for_lua.made_take_error.restype = ctypes.POINTER(Error)
    assert for_lua.comes_back() == -1
    error = for_lua.made_take_error().contents
    assert error.message == b"getpid returned, but is annotated NoReturn. Use None."
    assert (error.type, error.function) == (b"TypeError", b"comes_back")


@pytest.fixture(scope="module")
def nesting(tmp_path_factory):
    source = """
        class Node(Struct):
            value: i64
            next: "Ptr[Node]" = None
        class Point(Struct):
            x: i64
        Host = Callable[[i64], i64]
        @export
        @error_value(-1)
        @compiled
        def around(host: Host, number: i64) -> i64:
            own = Node(number, Node(number))
            for i in range(40000 * (number == 1)):
                own.next.next = Node(i)
            return host(number - 1) + own.next.value
        @export
        @compiled
        def viewing(host: Host, points: Array[Point], number: i64) -> i64:
            first = points[0]
            return host(number - 1) + first.x
        @export
        @compiled
        def replacing(points: Array[Point]) -> i64:
            points[0] = Point(0)
            return 0
    """
    return export_source(source, tmp_path_factory.mktemp("nesting"))


def test_callbacks_may_nest_deeply_and_run_on_other_stacks(nesting, tmp_path):
    source, host = TESTS / "c" / "nesting_host.c", tmp_path / "host"
    run("cc", "-pthread", f"-I{nesting.parent}", source, nesting, "-o", host)
    assert run(host) == "5050 10 10 700 RecursionError 3\n"


def test_threads_may_end_and_the_library_be_unloaded_after_a_jump(nesting, tmp_path):
    run("cc", "-pthread", TESTS / "c" / "unloading_host.c", "-o", tmp_path / "host")
    assert run(tmp_path / "host", nesting) == "1 1\n"
