"""Pointers to bytes of no declared type: `CStr` and `VoidPtr`."""

import numbers
import sys
from typing import Any

from pyvtable.core import address_of, ffi
from pyvtable.errors import mismatch
from pyvtable.memory.block import Block, allocate
from pyvtable.memory.buffers import as_buffer, borrow_dense
from pyvtable.memory.loans import Loan, given_view
from pyvtable.memory.raw import WORDS, read, write
from pyvtable.memory.view import View, admit, find_owner, lend, owner_of, require_dense
from pyvtable.types.base import NativeType
from pyvtable.types.cell import cell_at
from pyvtable.types.pointers import Word
from pyvtable.types.scalars import U8, USIZE, Integer

CHAR = Integer("char", "B")  # the type of the text that we copy for C, and of nothing else
_CHAR_POINTER = ffi.typeof("char *")


def for_ctypes(address: int) -> object:
    """For `_as_parameter_`. Without `argtypes`, ctypes would cut any `int` to 32 bits."""
    import ctypes

    return ctypes.c_void_p(address)


def copy_of_bytes(data: bytes, kind: NativeType = U8) -> View:
    address, block = allocate(len(data) + 1, 1)
    write(address, data)
    return cell_at(kind, (address, block, False, None))


def encode(text: str | bytes) -> bytes:
    return text.encode("utf-8", "surrogateescape") if isinstance(text, str) else text


class Text(Word):
    def __init__(self, *, is_optional: bool) -> None:
        super().__init__("CStr | None" if is_optional else "CStr", "char*")
        self.must_be_given = not is_optional

    def as_optional(self) -> NativeType:
        return Text(is_optional=True)

    def point(self, value: Any) -> tuple[int, object]:
        if value is None:
            return 0, None
        if not isinstance(value, str | bytes):
            raise mismatch("text (CStr)", value, "Use str().")
        data = encode(value)
        if b"\0" in data:
            raise ValueError("C would cut this text at its NUL character. Pass it as Array[u8].")
        text = given_view(value) or copy_of_bytes(data, CHAR)
        return lend(text, write=False), text

    def from_c(self, raw: int, lease: Block) -> str | None:
        if not raw:
            return None
        data: bytes = ffi.string(ffi.cast(_CHAR_POINTER, raw))
        return data.decode("utf-8", "surrogateescape")

    def agrees_with(self, python_type: object) -> bool:
        return python_type is str


def foreign_pointer(value: Any) -> int | None:
    """The address in a cffi or ctypes pointer."""
    if isinstance(value, ffi.CData):
        kind = ffi.typeof(value).kind
        if kind in ("struct", "union"):
            return address_of(ffi.addressof(value))
        return address_of(value) if kind in ("pointer", "array", "function") else None
    ctypes = sys.modules.get("ctypes")
    if ctypes is not None:
        simple = (ctypes.c_void_p, ctypes.c_char_p, ctypes.c_wchar_p)
        by_reference = type(ctypes.byref(ctypes.c_int()))
        if isinstance(value, (*simple, ctypes._Pointer, ctypes._CFuncPtr, by_reference)):
            return int(ctypes.cast(value, ctypes.c_void_p).value or 0)
    return None


def view_of_anything(value: object) -> View:
    """A view that starts where a struct, array, buffer, cffi or ctypes pointer does."""
    if isinstance(value, View):
        require_dense(value)
        return value
    address = foreign_pointer(value)
    if address is not None:
        return cell_at(U8, (address, Block(value, 0), False, None))
    buffer = None if isinstance(value, numbers.Number) else as_buffer(value)
    if buffer is None:
        remedy = "Use CStr for text." if isinstance(value, str) else ""
        raise mismatch("an address, a buffer, a struct or a pointer (VoidPtr)", value, remedy)
    return cell_at(U8, borrow_dense(buffer))


def locate(pointer: Any) -> tuple[int, bool, Block | None, View | None]:
    """What `.at` was given: its address, whether it is read-only, the block that it expires with
    if it is C's, and a view to keep until the result has found its owner."""
    if pointer is None or isinstance(pointer, numbers.Integral):
        return USIZE.check(pointer or 0), False, None, None
    view = view_of_anything(pointer)
    _, block, const, _ = view._pv_place
    return lend(view, write=False), const, block if block.storage is None else None, view


class AnyPointer(Word):
    is_plain_number = True

    def __init__(self, *, const: bool) -> None:
        self.const = const
        super().__init__("Const[VoidPtr]" if const else "VoidPtr", ("void*", const))

    def _view(self, value: Any) -> tuple[int, View | None]:
        if value is None or (isinstance(value, numbers.Integral) and not isinstance(value, bool)):
            return USIZE.check(value or 0), None
        gift = None if isinstance(value, View | str) else given_view(value)
        view = view_of_anything(value) if gift is None else gift
        return lend(view, write=view is value and not self.const), view

    def _must_stay(self, view: View | None) -> bytes | None:
        """The bytes of an immutable buffer that C gets as a plain `void *`."""
        if view is None or self.const or not view._pv_place[2]:
            return None
        return read(admit(view, write=False), view._pv_place[1].size * (view._pv_place[3] is None))

    def point(self, value: Any) -> tuple[int, object]:
        raw, view = self._view(value)
        immutable = self._must_stay(view)
        if immutable:  # nobody is there to check a field afterwards
            return self.point(copy_of_bytes(immutable))
        return raw, find_owner(raw) if view is None else owner_of(view)

    def to_c(self, value: Any, loan: Loan) -> int:
        raw, view = self._view(value)
        if view is not None:
            loan.kept.append(owner_of(view))
        immutable = self._must_stay(view)
        if immutable:
            loan.immutable.append((raw, immutable))
        return raw

    def show(self, parent: View, address: int) -> str:
        return hex(WORDS[address])

    def from_c(self, raw: int, lease: Block) -> int:
        return raw

    def accepts(self, passed: NativeType) -> bool:
        return isinstance(passed, AnyPointer) and self.const >= passed.const

    def agrees_with(self, python_type: object) -> bool:
        return python_type is int

    def error_value(self, error: object) -> int:
        return self.point(error)[0] if isinstance(error, int) else super().error_value(error)

    def as_const(self) -> NativeType:
        return AnyPointer(const=True)


CSTR = Text(is_optional=False)
VOID_POINTER = AnyPointer(const=False)
