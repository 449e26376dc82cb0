"""`@compiled`, and the Function that it becomes."""

import importlib
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar

from pyvtable.errors import CompileError
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import Footprint, Function, JobShape, Kernel, declared_by, is_def
from pyvtable.functions.signature import Signature
from pyvtable.lazy import building

C = TypeVar("C", bound=Callable[..., Any])


def compiled(function: C) -> C:
    """Runs a function or method as machine code, which C can call without the GIL.

    It compiles when its class is first instantiated, its address is taken or Python first calls it.
    """
    if not is_def(function) or declared_by(function) is not None:
        raise CompileError(
            f"@compiled goes directly on a `def` with a Python body, not {function!r}."
        )
    entry: C = Compiled(function).entry
    return entry


def portable(function: C) -> C:
    """Marks a plain function of ours that compiled code may call too. It needs no Numba itself."""
    vars(function)["_pv_portable"] = True
    return function


def _backend(module: str) -> ModuleType:
    try:
        return importlib.import_module(f"pyvtable.compiler.{module}")
    except ModuleNotFoundError as error:
        if (error.name or "").partition(".")[0] not in ("numba", "llvmlite"):
            raise
        raise ImportError(
            '@compiled needs Numba. In a clone of pyvtable, run: pip install ".[compiled]"'
        ) from None


class Compiled(Definition):
    def __init__(self, source: Callable[..., Any]) -> None:
        super().__init__(source)
        # `@const` below us is part of the signature, so its wrapper is not part of the code.
        self.body: Any = vars(source).get("_pv_const_of", source)

    def build(self, signature: Signature, error: int) -> Function:
        with building:
            known = self.built.get((signature, error))
            function: Function = known or _backend("entries").build(self, signature, error)
        return function


class CompiledFunction(Function):
    language = "compiled"
    definition: Compiled
    listing: Callable[[], str]
    reaches: Footprint  # the structs, arrays and functions whose addresses are in its code

    def __init__(self, name: str, signature: Signature, address: int) -> None:
        super().__init__(name, signature, address)
        self._kernels: dict[JobShape, Kernel] = {}

    def footprint(self) -> Footprint:
        return self.reaches

    def choose_kernel(self, shape: JobShape) -> Kernel:
        if shape not in self._kernels:
            with building:
                self._kernels[shape] = self._kernels.get(shape) or _backend("kernels").build(
                    self, shape
                )
        return self._kernels[shape]
