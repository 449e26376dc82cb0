"""`Library`: C functions, declared as Python stubs."""

import functools
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pyvtable import core
from pyvtable.core import address_of, lib
from pyvtable.errors import BAD_VALUE, LayoutError, located
from pyvtable.functions import variadic
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import Function
from pyvtable.functions.host_symbols import stand_in_for
from pyvtable.functions.loader import c_name, find_symbol, open_library
from pyvtable.functions.signature import Signature
from pyvtable.lazy import lazy
from pyvtable.memory.views import SINGLE
from pyvtable.types.annotations import Scope, passed_type
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR
from pyvtable.types.pointers import Pointer

if TYPE_CHECKING:
    from pyvtable.types.checkers import Decorator, TakesArray

R = TypeVar("R")
C = TypeVar("C", bound=Callable[..., Any])
T = TypeVar("T")
_Length = int | tuple[int, ...] | None

KERNEL_SUFFIX = "_pyvtable_kernel"  # as PYVTABLE_KERNEL in pyvtable.h names it

_variables: set[int] = set()  # their addresses, which last as their libraries do


def is_writable_variable(thing: object) -> bool:
    """Whether it is a library's global, which compiled code may write as C's own code does."""
    return isinstance(thing, core.View) and not thing._pv_const and thing._pv_address in _variables


class Library:
    """A shared library, by name or by path. It stays loaded, since C may hold its addresses.

    `Library(None)` is the process itself, with the libraries that it was linked with."""

    def __init__(self, name: str | os.PathLike[str] | None) -> None:
        self.name = name if name is None or isinstance(name, str) else os.path.abspath(name)
        self._handle = open_library(self.name)

    def __repr__(self) -> str:
        return f"Library({self.name!r})"

    def __reduce__(self) -> tuple[Any, ...]:
        return type(self), (self.name,)

    def _find(self, symbol: str) -> int:
        return find_symbol(self._handle, symbol)

    @overload
    def function(self, stub: str = ..., /, *, keeps_gil: bool = ...) -> "Decorator": ...
    @overload
    def function(self, stub: "TakesArray[R]", /) -> Callable[..., R]: ...
    @overload
    def function(self, stub: C, /) -> C: ...
    def function(self, stub: Any = None, /, *, keeps_gil: bool = False) -> Any:
        """Binds the decorated stub to the C function of its name, or to the symbol given.

        On a method, that function is its implementation, and takes `self` first. `keeps_gil` is
        for a short function that never waits.
        """
        symbol = stub if isinstance(stub, str) else None

        def bind(source: Any) -> Any:
            if keeps_gil:
                source._pv_keeps_gil = True
            return _Imported(self, source.__name__ if symbol is None else symbol, source).entry

        return bind if stub is None or symbol is not None else bind(stub)

    @overload
    def variable(self, symbol: str, type: type[T], /, *, length: _Length = None) -> T: ...
    @overload
    def variable(self, symbol: str, type: object, /, *, length: _Length = None) -> Any: ...
    def variable(self, symbol: str, type: object, /, *, length: _Length = None) -> Any:
        """A global, given the type of its address: `Ptr[c_int]` for an `int`, a struct class,
        `Array[T]` with a `length`, or `CStr` for an array of characters."""
        address = address_of(lib.pv_find_variable(self._handle, c_name(symbol)))
        if not address:
            raise AttributeError(f"{self!r} exports no variable named {symbol!r}. Check the name.")
        _variables.add(address)
        kind: Any = passed_type(type, None)
        if kind == CSTR and length is None:
            return core.read_at(address, -1, True)
        if kind.c_parameters > 1 and length is not None:
            inline = kind.inline(length)
            return inline.element.at(address, inline.length, kind.const, None)
        if not isinstance(kind, Pointer) or length is not None:
            raise LayoutError(
                f"{symbol}: give the type of its address, as Ptr[c_int] for an `int`. An array is "
                "Array[T] with length=."
            )
        return kind.target.at(address, SINGLE, kind.const, None)


class _Imported(Definition):
    def __init__(
        self, library: Library, symbol: str, source: Callable[..., Any], scope: Scope | None = None
    ) -> None:
        self.library, self.symbol = library, symbol
        self.address = library._find(symbol) or (0 if library.name else stand_in_for(symbol))
        if not self.address:
            raise AttributeError(
                f"{library!r} exports no function named {symbol!r}. Give the right name, as in "
                '@library.function("name").'
            )
        self._declare(source, scope)

    def _declare(self, source: Callable[..., Any], scope: Scope | None) -> None:
        self.is_variadic = variadic.is_variadic(source)
        self.extra_type: NativeType | None = None
        self._variants: dict[tuple[NativeType, ...], Function] = {}
        super().__init__(source, scope)
        if self.is_variadic:
            self.entry._pv_variants = {}

    def _read_signature(self, scope: Scope) -> Signature:
        signature = super()._read_signature(scope)
        if self.is_variadic:
            self.extra_type = variadic.declared_type(self.source, scope)
        return signature

    def know_signature(self, signature: Signature) -> None:
        if self.is_variadic and self.scope is not None:
            self.extra_type = variadic.declared_type(self.source, self.scope)
        super().know_signature(signature)

    def variant(self, extras: Sequence[NativeType]) -> Function:
        """Itself, for a call with more arguments of these types."""
        if (key := tuple(extras)) not in self._variants:
            signature = variadic.signature_with(self.signature(), extras)
            self._variants.setdefault(key, self._function(signature))
        return self._variants[key]

    def variant_for(self, arguments: tuple[Any, ...]) -> tuple[Function, tuple[Any, ...], bool]:
        """For native/python/entry.c: also what to pass, and whether their classes decided it."""
        count, extras = len(self.signature().parameters), []
        for position, value in enumerate(arguments[count:], count + 1):
            try:
                extras.append(variadic.typed(value, self.extra_type))
            except BAD_VALUE as error:
                located(error, f"{self.symbol}, argument {position}")
                raise
        kinds, values = zip(*extras, strict=True)
        is_as_given = (
            self.extra_type is None or variadic.promoted(self.extra_type) is self.extra_type
        )
        return self.variant(kinds), (*arguments[:count], *values), is_as_given

    def decorator(self) -> Callable[..., Definition]:
        return functools.partial(_Imported, self.library, self.symbol)

    def _function(self, signature: Signature, kernel: int = 0) -> Function:
        function = Function(self.symbol, signature, self.address, kernel=kernel)
        function.keeps_gil = hasattr(self.source, "_pv_keeps_gil")
        return function

    def build(self, signature: Signature, error: int) -> Function:
        function = self._function(signature, self.library._find(self.symbol + KERNEL_SUFFIX))
        function.is_variadic = self.is_variadic
        return function.register()


class LateImport(_Imported):
    """One of the thousands in a generated file. Its symbol and its annotations wait for its use."""

    def __init__(
        self, locate: Callable[[str], tuple[Library, int]], symbol: str, source: Any, scope: Scope
    ) -> None:
        self.locate, self.symbol = locate, symbol
        self._declare(source, scope)

    @lazy
    def library(self) -> Library:  # type: ignore[override]
        return self.locate(self.symbol)[0]

    @lazy
    def address(self) -> int:  # type: ignore[override]
        return self.locate(self.symbol)[1]


def get_errno() -> int:
    """`errno` as C left it: after this thread's last call, or as it entered this callback."""
    return core.get_errno()


def set_errno(value: int) -> None:
    """Sets `errno` for C: for this thread's next call, or for when this callback returns."""
    core.set_errno(value)
