"""Callbacks that must not return, and C that jumps, on libjpeg and Lua."""

import io
import pickle
import sys
import weakref
from collections.abc import Callable
from typing import NoReturn

import PIL.Image
import pytest
from host import emit, sum_over, take_tally, tally
from lua import error_of, lua_error, lua_pushstring, luaL_error
from support import c_library, compile_library, stopped_script

from pyvtable import (
    Array,
    Borrowed,
    Const,
    CStr,
    Delegate,
    FunctionPointer,
    Job,
    LayoutError,
    Library,
    MulticastDelegate,
    SignatureError,
    Struct,
    VoidPtr,
    c_header,
    c_int,
    compiled,
    const,
    each,
    i32,
    u8,
    virtual,
)

# libjpeg's structs are long and differ between builds, so C declares them.
jpeg = Library(
    compile_library(
        """
        #include <stdio.h>
        #include <jpeglib.h>
        static _Thread_local struct jpeg_decompress_struct info;
        static _Thread_local struct jpeg_error_mgr errors;
        int width_of(const unsigned char *data, size_t size, void (*error_exit)(j_common_ptr)) {
            jpeg_destroy_decompress(&info);
            info.err = jpeg_std_error(&errors), errors.error_exit = error_exit;
            jpeg_create_decompress(&info);
            jpeg_mem_src(&info, data, size);
            jpeg_read_header(&info, TRUE);
            return info.image_width;
        }
        const char *message_of(j_common_ptr common) {
            static _Thread_local char text[JMSG_LENGTH_MAX];
            return common->err->format_message(common, text), text;
        }
        """,
        libraries=("jpeg",),
    )
)
PROBE = """
    int went_on;
    int progress(void) { int count = went_on; return went_on = 0, count; }
    void check(int value, void (*fail)(int)) { if (value < 0) fail(value), went_on++; }
    void use(void (**object)(void *)) { (*object)(object), went_on++; }
    void come_back(void) {}
"""
probe = c_library(PROBE)


@jpeg.function
def width_of(data: Const[Array[u8]], error_exit: Callable[[VoidPtr], None]) -> c_int: ...
@jpeg.function
def message_of(common: VoidPtr) -> CStr: ...
@probe.function
def progress() -> c_int: ...
@probe.function
def check(value: i32, fail: Borrowed[Callable[[i32], NoReturn]]) -> None: ...


class Corrupt(Exception):
    pass


def error_exit(common) -> NoReturn:
    raise Corrupt(message_of(common))


@compiled
def compiled_error_exit(common: VoidPtr) -> NoReturn:
    raise Corrupt(message_of(common))


@compiled
def width_or_zero(data: Const[Array[u8]], handler: Callable[[VoidPtr], None]) -> c_int:
    try:
        return width_of(data, handler)
    except Corrupt:
        return 0


@pytest.mark.parametrize(
    "handler",
    [
        error_exit,
        compiled_error_exit,
        Delegate[[VoidPtr], None](error_exit),
        Delegate[[VoidPtr], None](compiled_error_exit),
    ],
)
def test_a_corrupt_jpeg_is_an_exception(handler):
    PIL.Image.new("RGB", (12, 5)).save(file := io.BytesIO(), "JPEG")
    good, bad = file.getvalue(), b"\xff\xd8\xff\xc0\x00\x02" + bytes(50)
    for _ in range(sys.getrecursionlimit()):
        with pytest.raises(Corrupt, match="Empty JPEG image"):
            width_of(bad, handler)
    assert width_of(good, handler) == 12
    assert [width_or_zero(data, handler) for data in (bad, good)] == [0, 12]
    with pytest.raises(Corrupt):
        Job(width_of, Array(u8, bad), handler).schedule().complete()


def fail(value):
    raise KeyError(value)


@compiled
def compiled_fail(value: i32) -> None:
    raise KeyError(value)


@compiled
def compiled_check(value: i32, handler: Callable[[i32], NoReturn]) -> None:
    check(value, handler)


@pytest.mark.parametrize("handler", [fail, compiled_fail, Delegate[[i32], NoReturn](fail)])
@pytest.mark.parametrize("function", [check, compiled_check])
def test_a_pointers_type_can_say_that_it_never_returns(function, handler):
    with pytest.raises(KeyError, match="-1"):
        function(-1, handler)
    with pytest.raises(KeyError, match="-2") as caught:
        Job(function, each(Array(i32, [1, 2, 3, -2, -3])), handler).run()
    assert caught.value.__notes__[0].startswith("at element 3 ")
    assert progress() == 0


class Errors(Struct):
    @virtual
    def fail(self) -> NoReturn:
        raise KeyError("base")


class CompiledErrors(Errors):
    @compiled
    def fail(self) -> NoReturn:
        raise KeyError("compiled")


@probe.function
def use(errors: Errors) -> None: ...


@compiled
def fail_through_slot(errors: Errors) -> i32:
    errors.fail()


@pytest.mark.parametrize(("cls", "word"), [(Errors, "base"), (CompiledErrors, "compiled")])
@pytest.mark.parametrize("call", [use, fail_through_slot, lambda errors: errors.fail()])
def test_a_slot_that_never_returns(cls, word, call):
    def in_a_callback(value):
        with pytest.raises(KeyError, match=word):
            call(cls())
        return 1

    assert in_a_callback(0) == sum_over(in_a_callback, 1) == 1
    assert progress() == 0
    assert "void (*fail)(" in c_header(cls)
    assert type(pickle.loads(pickle.dumps(cls()))) is cls


@compiled
def compiled_return(value: i32) -> NoReturn:
    pass


@pytest.mark.parametrize("handler", [lambda value: None, compiled_return])
def test_returning_all_the_same_is_an_error_and_c_does_not_go_on(handler):
    with pytest.raises(TypeError, match="returned, but is annotated NoReturn"):
        check(-1, handler)
    assert progress() == 0


def test_where_c_wants_a_result_it_gets_the_error_value():
    def never(value) -> NoReturn:
        raise KeyError(value)

    later = []
    with pytest.raises(KeyError):
        sum_over(never, 2)
    event = MulticastDelegate[[i32]]()
    event.add(never), event.add(later.append)
    with pytest.raises(KeyError):
        emit(event, 2)
    assert later == []


def test_what_could_return_to_c_is_refused():
    with pytest.raises(SignatureError, match="NoReturn"):
        check(-1, FunctionPointer[[i32], None](fail))
    with pytest.raises(LayoutError, match="on_error"):

        class Hooked(Struct):
            @virtual(on_error=print)
            def fail(self) -> NoReturn: ...

        Hooked()


def test_a_c_function_that_returns_against_its_word():
    @probe.function
    def come_back() -> NoReturn: ...

    @compiled
    def from_compiled() -> None:
        come_back()

    for function in (come_back, from_compiled):
        with pytest.raises(TypeError, match="returned, but is annotated NoReturn"):
            function()


def raise_in_lua(state):
    try:
        lua_pushstring(state, "no such file")
        lua_error(state)
    except Exception:
        return 0
    finally:
        tally()


@compiled
def compiled_raise_in_lua(state: VoidPtr) -> c_int:
    try:
        lua_pushstring(state, "no such file")
        lua_error(state)
    except Exception:
        return 0
    finally:
        tally()


class Script(Struct):
    @virtual
    @const
    def run(self, state: VoidPtr) -> c_int:
        return raise_in_lua(state)


script = Script()


@compiled
def through_an_override(state: VoidPtr) -> c_int:
    return script.run(state)


@pytest.mark.parametrize(
    "function",
    [
        raise_in_lua,
        compiled_raise_in_lua,
        lambda state: compiled_raise_in_lua(state),
        through_an_override,
        Delegate[[VoidPtr], c_int](raise_in_lua),
        Delegate[[VoidPtr], c_int](compiled_raise_in_lua),
    ],
)
def test_lua_error_unwinds_the_callback_first(function):
    take_tally()
    times = sys.getrecursionlimit()
    assert error_of(function, times) == "no such file"
    assert take_tally() == times


def test_the_last_call_keeps_its_arguments_and_nothing_else():
    def complain(state):
        local = Script()
        alive.append(weakref.ref(local))
        luaL_error(state, "%s is not %f", "x" * 200, 2.5)

    alive = []
    assert error_of(complain) == "x" * 200 + " is not 2.5"
    assert alive[0]() is None


@pytest.mark.parametrize("decorator", ["", "@compiled"])
def test_a_function_that_never_returns_is_called_where_there_is_no_callback(decorator):
    script = f"""
        from typing import NoReturn
        @Library("libc.so.6").function
        def _exit(status: c_int) -> NoReturn: ...
        {decorator}
        def leave() -> None:
            _exit(9)
        %s
    """
    assert stopped_script(script % "leave()") == (9, "", "")
    assert stopped_script(script % "Job(leave).schedule().complete()") == (9, "", "")


@pytest.mark.parametrize("decorator", ["", "@compiled"])
def test_a_jump_over_a_callback_stops_with_its_cause(decorator):
    status, output, errors = stopped_script(f"""
        from lua import *
        {decorator}
        def add(state: VoidPtr) -> c_int:
            return luaL_checkinteger(state, 1)
        print("before")
        error_of(add)
        print("after")
    """)
    assert (status, output) == (70, "before\n")
    assert "luaL_checkinteger jumped out of a callback" in errors and "NoReturn" in errors


def test_a_jump_is_noticed_under_another_tools_call():
    status, _, errors = stopped_script("""
        import ctypes
        from lua import *
        state = luaL_newstate()
        lua_pushcclosure(state, lambda state: luaL_checkinteger(state, 1), 0)
        ctypes.CDLL(lua.name).lua_pcallk(ctypes.c_void_p(state), 0, 0, 0, None, None)
        lua_close(state)
    """)
    assert status == 70 and "luaL_checkinteger jumped out of a callback" in errors


def test_a_cpp_exception_through_a_callback_stops_with_its_cause():
    source = """extern "C" { void toss() { throw 1; }
        void attempt(void (*body)()) { try { body(); } catch (int) {} } }"""
    status, _, errors = stopped_script(f"""
        from collections.abc import Callable
        library = Library({compile_library(source, "c++", ".cpp")!r})
        @library.function
        def toss() -> None: ...
        @library.function
        def attempt(body: Callable[[], None]) -> None: ...
        attempt(lambda: toss())
    """)
    assert status == 70 and "toss jumped out of a callback" in errors


def test_with_nowhere_to_go_it_stops_and_shows_the_exception():
    status, _, errors = stopped_script(f"""
        import ctypes
        from typing import NoReturn
        def give_up(value) -> NoReturn:
            raise KeyError(value)
        with guard():
            ctypes.CDLL({compile_library(PROBE)!r}).check(-4, FunctionPointer[[i32], None](give_up))
    """)
    assert status == 70 and "KeyError: -4" in errors and "give_up is annotated NoReturn" in errors


give_up = FunctionPointer[[i32], NoReturn](fail)
errors = CompiledErrors()


@compiled
def give_up_natively(value: i32) -> None:
    give_up(value)


@compiled
def give_up_through_a_slot(value: i32) -> None:
    CompiledErrors().fail()


@pytest.mark.parametrize(
    "callback",
    [
        lambda value: give_up(value),
        lambda value: errors.fail(),
        lambda value: give_up_natively(value),
        give_up_natively,
        give_up_through_a_slot,
    ],
)
def test_a_callback_leaves_c_by_calling_one_that_never_returns(callback):
    @probe.function("check")
    def check_softly(value: i32, warn: Callable[[i32], None]) -> None: ...

    def outer(value):
        check_softly(-1, callback)

    with pytest.raises(KeyError):
        check_softly(-1, outer)
    assert progress() == 1  # only the outer call has gone on


@pytest.mark.parametrize(
    ("how", "first", "second"),
    [
        ("jump_and_go_deeper", "views", "replaces"),
        ("jump_and_go_deeper", "has_local", "asks_class"),
        ("jump_and_go_deeper", "catches", "raises"),
        ("jump_and_go_on", "views", "views"),
    ],
)
def test_compiled_code_that_runs_after_a_jump_stops_and_does_not_crash(how, first, second):
    status, output, errors = stopped_script(f"""
        from stale_frames import *
        print(views(0), has_local(0))
        {how}({first}, {second})
    """)
    assert (status, output) == (70, "500 11\n") and "jumped out of a callback" in errors
