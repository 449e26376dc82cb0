"""`Library`: C functions, declared as Python stubs."""

import functools
import os
from collections.abc import Callable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pyvtable import core
from pyvtable.core import address_of, ffi, lib
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import Function
from pyvtable.functions.signature import Signature
from pyvtable.types.annotations import Scope

if TYPE_CHECKING:
    from pyvtable.types.checkers import Decorator, TakesArray

R = TypeVar("R")
C = TypeVar("C", bound=Callable[..., Any])

KERNEL_SUFFIX = "_pyvtable_kernel"  # as PYVTABLE_KERNEL in pyvtable.h names it


class Library:
    """A shared library, by name or by path. It stays loaded, since C may hold its addresses."""

    def __init__(self, name: str | os.PathLike[str]) -> None:
        self.name = name if isinstance(name, str) else os.path.abspath(name)
        self._handle = lib.dlopen(_c_name(self.name), os.RTLD_NOW)
        if not self._handle:
            raise OSError(
                f"cannot load a library: {os.fsdecode(ffi.string(lib.dlerror()))}. Give a full "
                "file name, such as libm.so.6, or a path."
            )

    def __repr__(self) -> str:
        return f"Library({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)

    def _find(self, symbol: str) -> int:
        return address_of(lib.dlsym(self._handle, _c_name(symbol)))

    @overload
    def function(self, stub: str, /) -> "Decorator": ...
    @overload
    def function(self, stub: "TakesArray[R]", /) -> Callable[..., R]: ...
    @overload
    def function(self, stub: C, /) -> C: ...
    def function(self, stub: Any, /) -> Any:
        """Binds the decorated stub to the C function of its name, or to the symbol given.

        On a method, that function is its implementation, and takes `self` first.
        """
        if isinstance(stub, str):
            return lambda function: _Imported(self, stub, function).entry
        return _Imported(self, stub.__name__, stub).entry


def _c_name(name: str) -> bytes:
    if "\0" in name:
        raise ValueError(f"{name!r} holds a NUL character, which no file or symbol name can.")
    return os.fsencode(name)


class _Imported(Definition):
    def __init__(
        self, library: Library, symbol: str, source: Callable[..., Any], scope: Scope | None = None
    ) -> None:
        self.library, self.symbol = library, symbol
        self.address = library._find(symbol)
        if not self.address:
            raise AttributeError(
                f"{library!r} exports no function named {symbol!r}. Give the right name, as in "
                '@library.function("name").'
            )
        super().__init__(source, scope)

    def decorator(self) -> Callable[..., Definition]:
        return functools.partial(_Imported, self.library, self.symbol)

    def build(self, signature: Signature, error: int) -> Function:
        kernel = self.library._find(self.symbol + KERNEL_SUFFIX)
        return Function(self.symbol, signature, self.address, kernel=kernel).register()


def get_errno() -> int:
    """`errno` as C left it: after this thread's last call, or as it entered this callback."""
    return core.get_errno()


def set_errno(value: int) -> None:
    """Sets `errno` for C: for this thread's next call, or for when this callback returns."""
    core.set_errno(value)
