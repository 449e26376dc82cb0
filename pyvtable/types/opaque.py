"""Pointers to bytes of no declared type: `CStr` and `VoidPtr`."""

import numbers
import os
from typing import Any

from pyvtable import core
from pyvtable.core import View, address_of, array_of, ffi, lend, word_in
from pyvtable.errors import mismatch
from pyvtable.lazy import imported
from pyvtable.memory.buffers import as_buffer, borrow, require_contiguous
from pyvtable.memory.views import require_dense
from pyvtable.types.base import NativeType
from pyvtable.types.pointers import Word
from pyvtable.types.scalars import U8, USIZE, Integer
from pyvtable.types.specs import readers

CHAR = Integer("char", "B")


def for_ctypes(address: int) -> object:
    """For `_as_parameter_`. Without `argtypes`, ctypes would cut any `int` to 32 bits."""
    import ctypes

    return ctypes.c_void_p(address)


def copy_of_text(text: str | bytes) -> View:
    """In UTF-8, with a NUL after it."""
    data = text.encode("utf-8", "surrogateescape") if isinstance(text, str) else text
    copy: View = array_of(U8, data + b"\0")
    return copy


class Text(Word):
    spec: Any = ("CStr",)
    is_text = True

    def __init__(self, *, is_optional: bool) -> None:
        self.is_optional = is_optional
        name = "CStr | None" if is_optional else "CStr"
        super().__init__("text", name, "char*", optional=is_optional)

    def as_optional(self) -> NativeType:
        return Text(is_optional=True)

    def coerce(self, value: Any, is_stored: bool) -> object:
        if value is None:
            raise mismatch(self.name, value, "Annotate it `CStr | None` if it may be NULL.")
        if not isinstance(value, str | bytes | os.PathLike):
            raise mismatch("text (CStr)", value, "Use str().")
        raise ValueError("C would cut this text at its NUL character. Pass it as Array[u8].")

    def agrees_with(self, python_type: object) -> bool:
        return python_type is str


class CountedText(Text):
    """A `const char *` parameter with a length beside it: text with any NULs, or any memory."""

    spec = ("Chars",)

    def __init__(self) -> None:
        self.is_optional = True
        Word.__init__(self, "text", "Chars", "char*", optional=True, const=True)

    def as_optional(self) -> NativeType:
        return self

    def coerce(self, value: Any, is_stored: bool) -> object:
        return AnyPointer(const=True).coerce(value, is_stored)


def foreign_pointer(value: Any) -> int | None:
    """The address in a cffi or ctypes pointer."""
    if isinstance(value, ffi.CData):
        kind = ffi.typeof(value).kind
        if kind in ("struct", "union"):
            return address_of(ffi.addressof(value))
        return address_of(value) if kind in ("pointer", "array", "function") else None
    ctypes = imported("ctypes")
    if ctypes is not None:
        simple = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p)
        by_reference = type(ctypes.byref(ctypes.c_int()))
        if isinstance(value, (*simple, ctypes._Pointer, ctypes._CFuncPtr, by_reference)):
            return int(ctypes.cast(value, ctypes.c_void_p).value or 0)
    return None


def view_of_anything(value: object) -> Any:
    """A view that starts where a struct, array, buffer, cffi or ctypes pointer does."""
    if isinstance(value, View):
        require_dense(value)
        return value
    address = foreign_pointer(value)
    if address is not None:
        return core.borrow(value, U8, address, 0, 1, False)
    buffer = None if isinstance(value, numbers.Number) else as_buffer(value)
    if buffer is None:
        remedy = isinstance(value, str) * (
            "Pass text as bytes, or annotate it CStr. But for C to free text that it gave, "
            "receive that as a VoidPtr: a str is only a copy."
        )
        raise mismatch("an address, a buffer, a struct or a pointer (VoidPtr)", value, remedy)
    return borrow(require_contiguous(buffer), U8, buffer.nbytes)


def locate(pointer: Any) -> tuple[int, View | None]:
    """The address that `.at` was given, and the view that it came from."""
    if pointer is None or isinstance(pointer, numbers.Integral):
        return USIZE.check(pointer or 0), None
    view = view_of_anything(pointer)
    return lend(view), view


class AnyPointer(Word):
    def __init__(self, *, const: bool) -> None:
        self.const = const
        name = "Const[VoidPtr]" if const else "VoidPtr"
        super().__init__("address", name, ("void*", const), const=const)

    @property
    def spec(self) -> Any:
        return "VoidPtr", self.const

    def coerce(self, value: Any, is_stored: bool) -> object:
        if isinstance(value, numbers.Integral) and not isinstance(value, bool):
            return int(USIZE.check(value))
        given = None if isinstance(value, View | str) else core.given_buffers.get(id(value))
        view = view_of_anything(value) if given is None else given
        if is_stored and view._pv_const and not self.const:  # nobody checks a field afterwards
            return copy_of_text(bytes(view))
        return view

    def show(self, parent: View, offset: int) -> str:
        return hex(word_in(parent, offset))

    def accepts(self, passed: NativeType) -> bool:
        return isinstance(passed, AnyPointer) and self.const >= passed.const

    def agrees_with(self, python_type: object) -> bool:
        return python_type is int

    def error_value(self, error: object) -> int:
        return USIZE.check(error) if isinstance(error, int) else super().error_value(error)

    def as_const(self) -> NativeType:
        return AnyPointer(const=True)


CSTR = Text(is_optional=False)
CHARS = CountedText()
VOID_POINTER = AnyPointer(const=False)

readers["CStr"] = lambda: CSTR
readers["Chars"] = lambda: CHARS
readers["VoidPtr"] = lambda const: AnyPointer(const=const)
