"""Tells Windows how to walk compiled code's frames, which a library's `longjmp` does to pass them.

LLVM writes the table and loads it, with addresses relative to a base that it does not give out. So
each module starts with a function of our own, whose entry is the table's first and shows that base.
"""

import struct
import weakref
from collections.abc import Callable

from pyvtable.core import ffi, lib

_LINES = (
    *('.section .pdata,"dr"', ".globl unwind_table", "unwind_table:"),
    *(".text", ".globl first_function", ".seh_proc first_function", "first_function:"),
    *("push %rax", ".seh_stackalloc 8", ".seh_endprologue", "ud2", ".seh_endproc"),
)
PREAMBLE = "".join('module asm "{}"\n'.format(line.replace('"', r"\22")) for line in _LINES)

_ENTRY_SIZE, _FILE_HEADER_SIZE, _SECTION_HEADER = 12, 20, struct.Struct("<8s8xI20x")


def _table_size(code: bytes) -> int:
    (count,) = struct.unpack_from("<H", code, 2)
    headers = code[_FILE_HEADER_SIZE:][: count * _SECTION_HEADER.size]
    return int(dict(_SECTION_HEADER.iter_unpack(headers))[b".pdata\0\0"])


def register(holder: object, code: bytes, address: Callable[[str], int]) -> None:
    """For as long as `holder` lasts. `code` is the COFF object that has been loaded."""
    add, delete = (
        ffi.cast(spelling, lib.pv_find_symbol(ffi.NULL, name))
        for spelling, name in (
            ("bool (*)(void *, uint32_t, uint64_t)", b"RtlAddFunctionTable"),
            ("bool (*)(void *)", b"RtlDeleteFunctionTable"),
        )
    )
    table = ffi.cast("uint32_t *", address("unwind_table"))
    if not add(table, _table_size(code) // _ENTRY_SIZE, address("first_function") - table[0]):
        raise MemoryError
    weakref.finalize(holder, delete, table).atexit = False
