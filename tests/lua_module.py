"""Functions that end in Lua's errors, which test_export_jumps.py runs with and without Python."""

from typing import NoReturn

from lua import lua, lua_error, lua_pushstring, luaL_error
from support import IS_WINDOWS, LIBC

from pyvtable import (
    Array,
    CStr,
    ErrorInfo,
    FunctionPointer,
    Library,
    Struct,
    VoidPtr,
    addressof,
    c_int,
    compiled,
    export,
    i64,
    u8,
    virtual,
)


@Library(LIBC).function("_getpid" if IS_WINDOWS else "getpid")
def getpid() -> NoReturn: ...
@lua.function("luaL_error")
def fail_with(state: VoidPtr, format: CStr, text: "Word") -> NoReturn: ...


class Word(Struct):
    letters: u8 = 0
    second: u8 = 0
    third: u8 = 0
    fourth: u8 = 0
    end: u8 = 0


steps = Array(i64, 1)


@compiled
def step(number: i64) -> None:
    own = Array.at(i64, addressof(steps), 1)
    own[0] = own[0] % 1000 * 10 + number


@export
@compiled
def take_steps() -> i64:
    own = Array.at(i64, addressof(steps), 1)
    taken, own[0] = own[0], 0
    return taken


@compiled
def fail(state: VoidPtr) -> None:
    try:
        lua_pushstring(state, "no such file")
        lua_error(state)
    except Exception:
        step(9)
    finally:
        step(1)


@export
@compiled
def with_finally(state: VoidPtr) -> c_int:
    try:
        fail(state)
    finally:
        step(2)
    return 0


pointer = FunctionPointer[[VoidPtr], c_int](with_finally)


@export
@compiled
def through_a_pointer(state: VoidPtr) -> c_int:
    try:
        return pointer(state)
    finally:
        step(3)


@export
@compiled
def with_an_object(state: VoidPtr) -> c_int:
    try:
        fail_with(state, "%s", Word(107, 101, 112, 116))
    finally:
        step(4)


@export
@compiled
def changes_its_mind(state: VoidPtr) -> c_int:
    try:
        lua_error(state)
    except BaseException:
        step(5)
    return 0


@export
@compiled
def comes_back() -> c_int:
    getpid()


@compiled
def tell_lua(error: ErrorInfo, state: VoidPtr) -> None:
    try:
        luaL_error(state, "%s at %f", error.message, 2.5)
    finally:
        step(6)


class Functions(Struct):
    @staticmethod
    @virtual(on_error=tell_lua)
    @compiled
    def find(state: VoidPtr) -> c_int:
        raise LookupError("not found")


hooked = export(Functions())
