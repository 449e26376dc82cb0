"""The description of a callable: slots, pointers and jobs all hold one of these."""

import os
import weakref
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from pyvtable.core import address_of, caller, ffi, lib
from pyvtable.functions.signature import Signature
from pyvtable.memory.block import Scheduling
from pyvtable.memory.raw import WORDS
from pyvtable.memory.view import View, lend
from pyvtable.memory.weaktable import WeakTable
from pyvtable.types.base import NativeType

_by_address = WeakTable()


class SlotPlace(NamedTuple):
    """As `pv_slot` in call.h."""

    offset: int
    entry: int = -1

    def read(self, receiver: int) -> int:
        word: int = WORDS[receiver + self.offset]
        return WORDS[word + self.entry] if word and self.entry >= 0 else word


NO_SLOT = SlotPlace(-1)


class JobShape(NamedTuple):
    """How a job calls its function: all that a kernel may be made for."""

    columns: tuple[tuple[int, bool, bool], ...]  # stride, stored and required: see pyvtable.h
    known: tuple[NativeType | None, ...]  # for each parameter, the real class of its objects
    slot: SlotPlace | None
    entangled: str  # why arguments may reach each other's memory, if they may


class Kernel(NamedTuple):
    address: int  # 0 for the general loop
    summary: str
    reads_slot: bool = False
    listing: Callable[[], str] | None = None  # its assembly


class Footprint(NamedTuple):
    """What a function reaches besides its arguments."""

    views: Sequence[tuple[Any, bool]] = ()  # each with whether it may be written
    functions: Sequence["Function"] = ()
    runs_python: bool = False


class Function:
    """Native code at an address, valid for as long as this object lives."""

    language = "C"
    target: Any = None  # the user's function, if this was made from one
    error = 0  # what C gets if it raises, as a register holds it
    slot: SlotPlace | None = None  # it only calls this slot of its first argument

    def __init__(
        self,
        name: str,
        signature: Signature,
        address: int,
        keep: object = None,
        kernel: int = 0,
        invoke: Callable[..., Any] | None = None,
    ) -> None:
        self.name, self.signature, self.address = name, signature, address
        self.keep, self.kernel = keep, kernel
        self.invoke = invoke or caller(address_of(signature.native), address)  # takes raw values

    def footprint(self) -> Footprint:
        inner = self.keep if isinstance(self.keep, list) else [self.keep]
        known = [each for each in inner if isinstance(each, Function)]
        is_another_tools = self.keep is not None and not known and self.slot is None  # a callback?
        return Footprint(functions=known, runs_python=is_another_tools)

    def wait_before_calls(self, views: Sequence[View] = ()) -> None:
        """Has each call from Python wait for the jobs that use its footprint, and check
        that the `views` in its code may be read."""
        invoke, this = self.invoke, weakref.ref(self)

        def wait_and_invoke(*raws: object) -> Any:
            for view in views:
                lend(view, write=False)
            if Scheduling.is_busy and (function := this()) is not None:
                Scheduling.wait_for_function(function)
            return invoke(*raws)

        self.invoke = wait_and_invoke

    def choose_kernel(self, shape: JobShape) -> Kernel:
        if not self.kernel:
            return Kernel(0, f"the general loop, as this {self.language} function ships no kernel")
        if shape.entangled:
            return Kernel(0, f"the general loop, not the batch kernel, as {shape.entangled}")
        return Kernel(self.kernel, "the batch kernel that the C function ships")

    def register(self) -> "Function":
        """Vouches for its signature, for when its address comes back from C."""
        _by_address.add(self.address, self)
        return self


def functions_at(address: int) -> list[Function]:
    return _by_address.objects(address)


class Closure:
    """An address made at run time, which is released when this object dies."""

    def __init__(self, name: str, signature: Signature, handler: str, context: int, error: int):
        native = lib.pv_closure_new(signature.native, handler != "pv_gate_call")
        if not native:
            raise OSError(ffi.errno, f"cannot make a callback's code: {os.strerror(ffi.errno)}")
        native.name = name.encode("ascii", "replace")[: len(native.name) - 1]
        native.context = ffi.cast("void *", context)
        native.error, native.insistent = error, False
        native.on_error, native.slot_to_clear = ffi.NULL, -1
        native.handler = ffi.addressof(lib, handler)
        self.kept: list[object] = []  # what its fields point to
        self.native, self.address = native, address_of(native.address)

    # The defaults outlast this module's globals, at exit.
    def __del__(self, null: Any = ffi.NULL, release: Any = lib.pv_closure_release) -> None:
        if hasattr(self, "native"):
            self.native.context = null
            release(self.native)


class Declared:
    """What a decorator or a class has made of a user's `def`. Python calls it through `entry`."""

    source: Callable[..., Any]
    entry: Any  # a function

    def signature(self) -> Signature:
        """The one that it declares."""
        raise NotImplementedError

    def implement(self, wanted: Signature, error: int) -> Function:
        """Itself as native code that fits `wanted`."""
        raise NotImplementedError

    def bound_to(self, receiver: object) -> "Declared":
        """What `receiver.method` stands for."""
        return self


def declared_by(function: object) -> Declared | None:
    # It is in the entry's globals, where functools.wraps cannot copy it onto a user's wrapper.
    if not isinstance(function, FunctionType):
        return None
    declared: Declared | None = function.__globals__.get("__pyvtable_declared__")
    return declared
