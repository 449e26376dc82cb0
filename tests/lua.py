"""Enough of Lua to call a C function under `pcall`. Lua's errors are a longjmp."""

from collections.abc import Callable
from typing import NoReturn

from support import for_this_system

from pyvtable import CStr, Library, VoidPtr, c_int, f64, i64

lua = Library(for_this_system("liblua5.4.so.0"))


@lua.function
def luaL_newstate() -> VoidPtr: ...
@lua.function
def lua_close(state: VoidPtr) -> None: ...
@lua.function
def lua_pushcclosure(
    state: VoidPtr, function: Callable[[VoidPtr], c_int], upvalues: c_int
) -> None: ...
@lua.function
def lua_pushstring(state: VoidPtr, text: CStr) -> VoidPtr: ...
@lua.function
def lua_tolstring(state: VoidPtr, index: c_int, length: VoidPtr) -> CStr: ...
@lua.function
def lua_settop(state: VoidPtr, index: c_int) -> None: ...
@lua.function
def lua_pcallk(
    state: VoidPtr, count: c_int, results: c_int, handler: c_int, context: i64, go_on: VoidPtr
) -> c_int: ...
@lua.function
def luaL_checkinteger(state: VoidPtr, index: c_int) -> i64: ...
@lua.function
def lua_error(state: VoidPtr) -> NoReturn: ...
@lua.function
def luaL_error(state: VoidPtr, format: CStr, text: CStr, number: f64) -> NoReturn: ...


def error_of(function, times=1):
    """Lua's message, from calling it."""
    state = luaL_newstate()
    for _ in range(times):
        lua_settop(state, 0)
        lua_pushcclosure(state, function, 0)
        status = lua_pcallk(state, 0, 0, 0, 0, None)
    message = lua_tolstring(state, -1, None) if status else None
    lua_close(state)
    return message
