"""`@compiled`, and the Function that it becomes."""

import functools
import importlib
import os
from collections.abc import Callable, Sequence
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pyvtable import heapq
from pyvtable.core import address_of, ffi, uninterrupted
from pyvtable.errors import CompileError
from pyvtable.functions.callbacks import Callback
from pyvtable.functions.declarations import name_of
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import Footprint, Function, JobShape, Kernel, declared_by, is_def
from pyvtable.functions.signature import Signature
from pyvtable.lazy import building, lazy
from pyvtable.structs.slots import receiver_of
from pyvtable.types.annotations import Scope

if TYPE_CHECKING:
    from pyvtable.types.checkers import TakesArray

R = TypeVar("R")
C = TypeVar("C", bound=Callable[..., Any])


@overload
def compiled(function: "TakesArray[R]") -> Callable[..., R]: ...
@overload
def compiled(function: C) -> C: ...
def compiled(function: Any) -> Any:
    """Runs a function or method as machine code, which C can call without the GIL.

    It compiles when its class is first instantiated, its address is taken or Python first calls it.
    """
    if not is_def(function) or declared_by(function) is not None:
        raise CompileError(
            f"@compiled goes directly on a `def` with a Python body, not {function!r}."
        )
    is_interpreted = os.environ.get("PYVTABLE_INTERPRET", "") not in ("", "0")
    return (Interpreted if is_interpreted else Compiled)(function).entry


def portable(function: C) -> C:
    """Marks a plain method of ours that compiled code may call too. Python needs no LLVM for it."""
    vars(function)["_pv_portable"] = True
    return function


def compiles_as(generic: Callable[..., Any]) -> Callable[[C], C]:
    """For a method of ours that takes any type: `generic` compiles in its place."""

    def mark(function: C) -> C:
        vars(function).update(_pv_portable=True, _pv_in_place=generic)
        return function

    return mark


def compiled_form_of(function: Any) -> "Compiled | None":
    return _compiled_form(function) if hasattr(function, "_pv_portable") else None


@functools.cache
def _compiled_form(method: Any) -> "Compiled":
    definition, owner = Compiled(method), method.__globals__[method.__qualname__.rpartition(".")[0]]
    definition.join_class([receiver_of(owner._pv_type, method)], Scope({}))
    return definition


def by_position(function: Callable[..., Any], names: Sequence[str]) -> Callable[..., Any]:
    """For C, which has no keywords: its last arguments reach `function` under these names."""

    @functools.wraps(function)
    def with_keywords(*arguments: object) -> object:
        named = dict(zip(names, arguments[-len(names) :], strict=True))
        return function(*arguments[: -len(names)], **named)

    return with_keywords if names else function


def _stages() -> Any:
    try:
        return uninterrupted(importlib.import_module, "pyvtable.compiler.build")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] != "llvmlite":
            raise
        raise ImportError(
            '@compiled needs llvmlite. In a clone of pyvtable, run: pip install ".[compiled]"'
        ) from None


class Compiled(Definition):
    def __init__(self, source: Callable[..., Any], scope: Scope | None = None) -> None:
        super().__init__(source, scope)
        # `@const` below us is part of the signature, so its wrapper is not part of the code.
        self.body: Any = vars(source).get("_pv_const_of", source)

    def build(self, signature: Signature, error: int) -> Function:
        with building:
            if (signature, error) not in self.built:
                _stages().build_entry((self, signature, error), set())
        return self.built[signature, error]


class Interpreted(Definition):
    def build(self, signature: Signature, error: int) -> Function:
        heapq._adopt_in(self.source)
        named = self.entry._pv_names[self.entry._pv_positional :]
        function = InterpretedFunction(by_position(self.source, named), signature, error)
        function.takes_rows = True
        return function


class InterpretedFunction(Callback):
    target: Any = None  # the decorated function, and not the body


class CompiledFunction(Function):
    """Its address never changes, and `current` holds that of its newest code: see code.py."""

    language = "compiled"
    can_end = True

    def __init__(
        self, definition: Compiled, signature: Signature, error: int, address: int, code: Any
    ) -> None:
        super().__init__(name_of(definition.source), signature, address, keep=code)
        self.definition, self.target, self.error, self.code = (
            definition,
            definition.entry,
            error,
            code,
        )
        self.current, self.takes_rows = ffi.new("void **"), True
        self._kernels: dict[JobShape, Kernel] = {}

    def take_code(self, code: Any, address: int) -> None:
        self.code, self._code, self.stores_no_pointers = (
            code,
            address_of(code.native),
            code.stores_no_pointers,
        )
        self.calls_no_c = not code.calls_c
        self.current[0] = ffi.cast("void *", address)
        self.describe_reach()
        if (self.signature, self.error) not in self.definition.built:
            self.definition.built[self.signature, self.error] = self.register()

    def describe_reach(self) -> None:
        views, called, *_ = self.footprint()
        self.globals = tuple(view for view, _ in views)
        self.is_bound = bool(views) or any(each.is_bound for each in called)

    def footprint(self) -> Footprint:
        footprint: Footprint = self.code.footprint()
        return footprint

    @lazy
    def with_strides(self) -> Function:
        return self.definition.with_signature(self.signature.with_strides(), self.error)

    def refresh(self) -> None:
        if self.code.is_current():
            return
        with building:
            if not self.code.is_current():
                self._kernels = {}
                _stages().build_entry(
                    (self.definition, self.signature, self.error), self.code.changed
                )

    def choose_kernel(self, shape: JobShape) -> Kernel:
        kernel = self._kernels.get(shape)
        if kernel is not None and kernel.code.is_current():
            return kernel
        with building:
            self.refresh()
            latest = self._kernels.get(shape)  # another thread may have built it meanwhile
            if latest is None or not latest.code.is_current():
                self.code.changed |= kernel.code.changed if kernel else set()
                latest = self._kernels[shape] = _stages().build_kernel(self, shape)
            return latest
