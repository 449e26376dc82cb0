"""What a file from `pyvtable bind` imports besides the public names. Such files outlive a release,
so this module only grows."""

import enum
import functools
import gc
import importlib
import os
import sys
from collections.abc import Callable, Sequence
from types import ModuleType
from typing import (
    TYPE_CHECKING,
    Annotated,
    Any,
    Generic,
    ParamSpec,
    Self,
    TypeAlias,
    TypeVar,
    overload,
)

from pyvtable.errors import LayoutError, nearest
from pyvtable.functions.host_symbols import stand_in_for
from pyvtable.functions.library import LateImport, Library
from pyvtable.header.request import Request
from pyvtable.lazy import building
from pyvtable.structs.array import Array
from pyvtable.structs.cell import Global, Ptr
from pyvtable.structs.options import FunctionField
from pyvtable.structs.struct import Struct
from pyvtable.structs.struct_type import REQUEST
from pyvtable.types.annotations import BUILDS_LAZILY, Chars, CStr, Qualifier, Scope

__all__ = [
    "Bindings",
    "CEnum",
    "Chars",
    "Nullable",
    "OneOrMore",
    "Text",
    "Unavailable",
    "function_field",
]

T = TypeVar("T")
C = TypeVar("C", bound=Callable[..., Any])
P = ParamSpec("P")
R = TypeVar("R")

# A pointer of which the header does not say whether it may be NULL. It reads as None if it is, and
# a callback may annotate it either way.
if TYPE_CHECKING:
    Nullable: TypeAlias = T | Any

    # All that an argument for a struct's pointer may be, and one for a `const char *`.
    OneOrMore: TypeAlias = T | Array[T] | None
    Text: TypeAlias = str | bytes | os.PathLike[str] | None

    MYPY = False  # which mypy takes to be true
    if MYPY:

        class function_field(Generic[P, R]):
            def __init__(self, stub: Callable[P, R]) -> None: ...
            def __get__(self, instance: object, owner: object) -> Any: ...
            def __set__(self, instance: object, value: Callable[P, R] | None) -> None: ...

    else:  # pyright lets no method override a descriptor

        def function_field(stub: Callable[..., object]) -> Any: ...

else:
    Nullable = Annotated[T, Qualifier.OPTIONAL, Qualifier.UNSTATED]
    OneOrMore = Annotated[T, Qualifier.OPTIONAL]
    Text = CStr | None

    def function_field(stub):
        """A `FunctionPointer` field, in the form that lets a type checker accept an override."""
        options = FunctionField()
        options.stub = getattr(stub, "__func__", stub)
        return options


class CEnum(enum.IntEnum):
    """As in C, it holds any value of its integer, such as two members joined by `|`."""

    @classmethod
    def _missing_(cls, value: object) -> Any:
        if not isinstance(value, int):
            return None
        member = int.__new__(cls, value)
        member._name_, member._value_ = str(value), value
        return member

    if TYPE_CHECKING:

        def __or__(self, other: int) -> Self: ...
        def __and__(self, other: int) -> Self: ...
        def __xor__(self, other: int) -> Self: ...


class Unavailable(Struct, opaque=True):
    """The parameter of a C++ virtual function that was left out, and only keeps its place."""


class Bindings:
    """Makes a module's declarations wait for their first use, and finds their symbols."""

    def __init__(self, names: dict[str, Any], *libraries: str | os.PathLike[str]) -> None:
        self._names, self._left_out = names, dict[str, str]()
        self._scope = Scope(names)
        self._libraries = [Library(each) for each in libraries] or [Library(None)]
        self._variables: dict[str, tuple[str, dict[str, Any]]] = {}
        self._request = Request(())
        self._symbols: list[str] = []
        self._inline: list[str] = []
        self._compiled: dict[str, tuple[Library, int]] = {}
        names.update({BUILDS_LAZILY: True, "__getattr__": self._look_up, "__dir__": self._dir})
        _module_of(names).__class__ = _BoundModule

    @overload
    def function(self, stub: str, /) -> Callable[[C], C]: ...
    @overload
    def function(self, stub: C, /) -> C: ...
    def function(self, stub: Any, /) -> Any:
        """As `Library.function`."""
        self._symbols.append(stub if isinstance(stub, str) else stub.__name__)
        if isinstance(stub, str):
            return lambda function: LateImport(self._locate, stub, function, self._scope).entry
        return LateImport(self._locate, stub.__name__, stub, self._scope).entry

    @overload
    def inline(self, stub: str, /) -> Callable[[C], C]: ...
    @overload
    def inline(self, stub: C, /) -> C: ...
    def inline(self, stub: Any, /) -> Any:
        """For a function whose code is in the header."""
        name = stub if isinstance(stub, str) else stub.__name__
        self._inline.append(name)

        def bind(function: Any) -> Any:
            return LateImport(self._compile, name, function, self._scope).entry

        return bind if isinstance(stub, str) else bind(stub)

    def headers(
        self, *headers: str, first: Sequence[str] = (), flags: Sequence[str] = (), cpp: bool = False
    ) -> None:
        """For inline functions, and for an export's header. `./` is this file's folder."""
        request = Request(headers, tuple(first), tuple(flags), cpp)
        folder = os.path.dirname(self._names.get("__file__") or "")
        self._request = self._names[REQUEST] = request.located_in(folder)

    def variable(self, name: str, symbol: str | None = None, **options: Any) -> None:
        """For a name that the module only annotates. The options are `Library.variable`'s."""
        self._variables[name] = symbol or name, options
        self._symbols.append(symbol or name)

    def layout(self, size: int, align: int, offsets: Sequence[object]) -> Callable[[T], T]:
        """Asserts a class's layout. A bit-field's offset is a byte and a bit."""

        def expect(cls: Any) -> Any:
            cls._pv_type.check_layout = functools.partial(_check, cls, size, align, list(offsets))
            return cls

        return expect

    def shortcuts(self, /, **paths: str) -> Callable[[T], T]:
        """Gives a class fields that are other names for members further in."""

        def add(cls: Any) -> Any:
            cls._pv_shortcuts = paths
            return cls

        return add

    def left_out(self, reasons: dict[str, str]) -> None:
        self._left_out |= reasons

    def check_libraries(self) -> None:
        """One that lacks some symbols may only be older, but one that lacks all is wrong."""
        if self._symbols and not any(map(self._has, self._symbols)):
            names = " or ".join(str(each.name) for each in self._libraries)
            raise OSError(
                f"{names} exports nothing that the header declares, such as {self._symbols[0]}. "
                "Name the header's own library. If that was compiled as C++, pass cpp=True (--cpp)."
            )

    def _locate(self, symbol: str) -> tuple[Library, int]:
        for library in self._libraries:
            if address := library._find(symbol):
                return library, address
        names = [each.name for each in self._libraries if each.name]
        remedy = "It may be in another library, or in another version or build of this one."
        if not names and (address := stand_in_for(symbol)):
            return self._libraries[0], address
        if not names:
            raise AttributeError(f"no loaded library exports {symbol}. Bind it with its library.")
        raise AttributeError(f"{' or '.join(names)} does not export {symbol}. {remedy}")

    def _compile(self, name: str) -> tuple[Library, int]:
        with building:
            from pyvtable.header.inline import compile_inline

            if name not in self._compiled:
                others = [each for each in self._inline if not self._compiled]
                self._compiled |= compile_inline(self._request, name, others, self._libraries)
            return self._compiled[name]

    def _look_up(self, name: str) -> Any:
        if name == "__all__":
            exported = [key for key, (symbol, _) in self._variables.items() if self._has(symbol)]
            return [key for key in (*self._names, *exported) if key[0] != "_"]
        if name in self._variables:
            symbol, options = self._variables[name]
            kind = Scope(self._names).evaluate(self._names["__annotations__"][name])
            variable = self._locate(symbol)[0].variable(symbol, kind, **options)
            if isinstance(variable, Ptr):
                variable.__class__ = Global
            return self._names.setdefault(name, variable)
        if name not in self._left_out and _is_protocol(name):
            raise AttributeError(f"module {self._names['__name__']!r} has no attribute {name!r}")
        import opcode

        # `from module import name` would replace an AttributeError's message with its own.
        caller = sys._getframe(1)
        is_import = caller.f_code.co_code[caller.f_lasti] == opcode.opmap["IMPORT_FROM"]
        raise (ImportError if is_import else AttributeError)(self._why_missing(name))

    def _why_missing(self, name: str) -> str:
        module, headers = self._names["__name__"], self._request.headers
        if name in self._left_out:
            source = f"the bindings of {self._request.title}" if len(headers) > 1 else module
            return f"{name} was left out of {source}, as {self._left_out[name]}"
        return f"module {module!r} has no attribute {name!r}. {self._remedy_for(name)}"

    def _remedy_for(self, name: str) -> str:
        known = [*self._names, *self._variables, *self._left_out]
        meant = nearest(name, [each for each in known if each[0] != "_" or name[:1] == "_"], 0.75)
        remedy = "a file that its header includes declares it, name that file as a further header."
        return f"Did you mean {meant!r}? Or, if {remedy}" if meant else f"If {remedy}"

    def _to_send(self) -> dict[str, Any]:
        """Another process must find its own globals, and not get copies of ours."""
        left = {*self._variables, "__builtins__"}
        return {name: each for name, each in self._names.items() if name not in left}

    def __getstate__(self) -> dict[str, Any]:
        return vars(self) | {"_names": self._to_send()}

    def _has(self, symbol: str) -> bool:
        return any(library._find(symbol) for library in self._libraries)

    def _dir(self) -> list[str]:
        return list({*self._names, *(n for n, (s, _) in self._variables.items() if self._has(s))})


def _is_protocol(name: str) -> bool:
    return name.startswith("_") and (name.endswith("_") or name.startswith("_pv_"))


class _BoundModule(ModuleType):
    """Assigning to a global's name, or to a misspelling, would otherwise go unseen by C."""

    def __setattr__(self, name: str, value: object) -> None:
        if not self._pv_is_global(name):
            if not (name in vars(self) or _is_protocol(name) or isinstance(value, ModuleType)):
                raise AttributeError(self.__getattr__.__self__._why_missing(name))  # type: ignore[attr-defined]
            super().__setattr__(name, value)
        elif isinstance(variable := getattr(self, name), Ptr):
            variable.value = value
        elif value is not variable:
            raise AttributeError(
                f"{name} is a C global that cannot be assigned whole. Set its parts."
            )

    def _pv_is_global(self, name: str) -> bool:
        return name in vars(self)["__getattr__"].__self__._variables

    def __reduce__(self) -> tuple[Any, ...]:
        """As cloudpickle sends a plain module."""
        if sys.modules.get(self.__name__) is self:
            return importlib.import_module, (self.__name__,)
        return type(self), (self.__name__,), self.__getattr__.__self__._to_send()  # type: ignore[attr-defined]


def _module_of(names: dict[str, Any]) -> Any:
    """With a stand-in where there is none, as under `exec`."""
    module = names.get("_pv_module") or sys.modules.get(names.get("__name__", ""))
    if getattr(module, "__dict__", None) is names:
        return module
    modules = (each for each in gc.get_referrers(names) if isinstance(each, ModuleType))
    return next(modules, ModuleType(""))


def _check(cls: Any, size: int, align: int, offsets: list[object], layout: Any) -> None:
    base = cls._pv_type.base.layout.fields
    own = {
        field.name: (field.offset, kind.shift) if hasattr(kind, "shift") else field.offset
        for field, kind in layout.native_fields()
        if field.name not in base
    }
    facts: list[tuple[str, object, object]] = [("the number of fields", len(own), len(offsets))]
    facts += zip((f"the offset of {name}" for name in own), own.values(), offsets, strict=False)
    facts += [("its size", layout.size, size), ("its alignment", layout.align, align)]
    for what, ours, theirs in facts:
        if ours != theirs:
            raise LayoutError(
                f"{cls.__name__}: {what} is {ours}, but in the header it was {theirs}. Undo the "
                "change to the class, or run `pyvtable bind` again on this machine."
            )
