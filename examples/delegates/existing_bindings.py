"""A delegate goes to bindings that you already have, and its exception arrives through `guard`."""

import ctypes
import sys

import cffi

from pyvtable import Array, Delegate, Ptr, guard, i32

LIBC = "ucrtbase" if sys.platform == "win32" else "libc.so.6"


def compare(a: Ptr[i32], b: Ptr[i32]) -> int:
    if 13 in (a.value, b.value):
        raise ValueError("13 cannot be sorted")
    return a.value - b.value


ffi = cffi.FFI()
ffi.cdef("void qsort(void *, size_t, size_t, int (*)(int *, int *));")
through_cffi = ffi.dlopen(LIBC).qsort  # type: ignore[attr-defined]
through_ctypes = ctypes.CDLL(LIBC).qsort

with Delegate[[Ptr[i32], Ptr[i32]], i32](compare).pointer as pointer:
    sorters = {
        "cffi": lambda items: through_cffi(ffi.from_buffer(items), len(items), 4, pointer.cffi),
        "ctypes": lambda items: through_ctypes(items, len(items), 4, pointer.ctypes),
    }
    for name, sort in sorters.items():
        for numbers in (Array(i32, [3, 1, 2]), Array(i32, [3, 13, 2])):
            try:
                with guard():
                    sort(numbers)  # type: ignore[no-untyped-call]
                print(f"{name}: {list(numbers)}")
            except ValueError as error:
                print(f"{name}: {error}")
