"""Python classes as C structs with virtual functions, and a native job loop to run them."""

import os
from typing import TYPE_CHECKING

# To import `bindings` takes the lock under which `bind_header` would import it, so it is done now.
# A fork could catch `pickle` in the middle of importing `stored`.
from pyvtable import bindings, heapq, stored  # noqa: F401
from pyvtable.compiler.decorator import compiled
from pyvtable.core import addressof
from pyvtable.delegates.delegate import Delegate, MulticastDelegate
from pyvtable.errors import (
    CastError,
    CompileError,
    LayoutError,
    RaceError,
    SignatureError,
    UnboundError,
)
from pyvtable.explain import explain
from pyvtable.exports.marks import export
from pyvtable.functions.error_values import error_value
from pyvtable.functions.guards import guard
from pyvtable.functions.last_error import get_last_error, set_last_error
from pyvtable.functions.library import Library, get_errno, set_errno
from pyvtable.functions.lifetime import give, release
from pyvtable.functions.pointer import FunctionPointer, NonGenericFunctionPointer
from pyvtable.header.amend import amend
from pyvtable.header.bind import bind_header
from pyvtable.header.check import check_header
from pyvtable.header.export import c_header
from pyvtable.jobs.arguments import accumulate, each
from pyvtable.jobs.handle import JobHandle
from pyvtable.jobs.job import Job
from pyvtable.random import Random
from pyvtable.structs.array import Array
from pyvtable.structs.casts import downcast, ref_to_ref
from pyvtable.structs.cell import Ptr
from pyvtable.structs.cpp import CppInterface
from pyvtable.structs.error_info import ErrorInfo
from pyvtable.structs.options import field
from pyvtable.structs.placement import emplace
from pyvtable.structs.polyarray import PolyArray
from pyvtable.structs.queries import alignof, offsetof, sizeof
from pyvtable.structs.slots import const, virtual
from pyvtable.structs.strings import bytes_at, text_at
from pyvtable.structs.struct import Struct
from pyvtable.structs.tables import table_of
from pyvtable.structs.va_list import VaList
from pyvtable.types.annotations import (
    Borrowed,
    ByValue,
    Const,
    CStr,
    Py,
    Ref,
    VoidPtr,
    WStr,
    c_char,
    c_double_complex,
    c_float_complex,
    c_int,
    c_long,
    c_longdouble,
    c_longdouble_complex,
    c_longlong,
    c_schar,
    c_short,
    c_uchar,
    c_uint,
    c_ulong,
    c_ulonglong,
    c_ushort,
    c_wchar,
    f32,
    f64,
    i8,
    i16,
    i32,
    i64,
    isize,
    u8,
    u16,
    u32,
    u64,
    usize,
)
from pyvtable.types.wrapping import wrap

if TYPE_CHECKING:
    from builtins import dict as Dict  # so that `self.items = []` passes
    from builtins import list as List

    from pyvtable.types.checkers import Array2D, Array3D
else:
    from pyvtable.containers.dicts import Dict
    from pyvtable.containers.lists import List
    from pyvtable.structs.matrix import Array2D, Array3D

__all__ = [
    "Array",
    "Array2D",
    "Array3D",
    "Borrowed",
    "ByValue",
    "CStr",
    "CastError",
    "CompileError",
    "Const",
    "CppInterface",
    "Delegate",
    "Dict",
    "ErrorInfo",
    "FunctionPointer",
    "Job",
    "JobHandle",
    "LayoutError",
    "Library",
    "List",
    "MulticastDelegate",
    "NonGenericFunctionPointer",
    "PolyArray",
    "Ptr",
    "Py",
    "RaceError",
    "Random",
    "Ref",
    "SignatureError",
    "Struct",
    "UnboundError",
    "VaList",
    "VoidPtr",
    "WStr",
    "accumulate",
    "addressof",
    "alignof",
    "amend",
    "bind_header",
    "bytes_at",
    "c_char",
    "c_double_complex",
    "c_float_complex",
    "c_header",
    "c_int",
    "c_long",
    "c_longdouble",
    "c_longdouble_complex",
    "c_longlong",
    "c_schar",
    "c_short",
    "c_uchar",
    "c_uint",
    "c_ulong",
    "c_ulonglong",
    "c_ushort",
    "c_wchar",
    "check_header",
    "compiled",
    "const",
    "downcast",
    "each",
    "emplace",
    "error_value",
    "explain",
    "export",
    "f32",
    "f64",
    "field",
    "get_errno",
    "get_include",
    "get_last_error",
    "give",
    "guard",
    "heapq",
    "i8",
    "i16",
    "i32",
    "i64",
    "isize",
    "offsetof",
    "ref_to_ref",
    "release",
    "set_errno",
    "set_last_error",
    "sizeof",
    "table_of",
    "text_at",
    "u8",
    "u16",
    "u32",
    "u64",
    "usize",
    "virtual",
    "wrap",
]


def get_include() -> str:
    """The folder of `pyvtable.h`, which C includes to ship a batch kernel."""
    return os.path.join(os.path.dirname(__file__), "include")
