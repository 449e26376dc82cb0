"""The description of a callable: slots, pointers and jobs all hold one of these."""

import functools
from collections.abc import Callable, Sequence
from types import FunctionType
from typing import Any, NamedTuple

from pyvtable import core
from pyvtable.core import Entry, address_of, ffi, lib
from pyvtable.errors import SignatureError
from pyvtable.functions.declarations import name_of, unwrapped
from pyvtable.functions.signature import Signature
from pyvtable.memory.views import word_at
from pyvtable.types.base import NativeType


class SlotPlace(NamedTuple):
    """As `pv_slot` in call.h."""

    offset: int
    entry: int = -1

    def read(self, receiver: int) -> int:
        word = word_at(receiver + self.offset)
        return word_at(word + self.entry) if word and self.entry >= 0 else word


NO_SLOT = SlotPlace(-1)


class Noting(NamedTuple):
    """For a kernel that notes what it would add to some arguments: see native/totals.h."""

    names: tuple[tuple[int, str], ...]  # of all that are shared and writable, by position
    totals: frozenset[str]  # those of them that are marked. The rest must only be read.
    methods: frozenset[Any]  # of all the objects that the job reaches
    overrides: tuple["Function", ...]  # what else the job's slot may hold


class JobShape(NamedTuple):
    """How a job calls its function: all that a kernel may be made for."""

    columns: tuple[tuple[int, bool, bool], ...]  # stride, stored and required: see pyvtable.h
    known: tuple[NativeType | None, ...]  # for each parameter, the real class of its objects
    slot: SlotPlace | None
    entangled: str  # why arguments may reach each other's memory, if they may
    noting: Noting | None = None


class Kernel(NamedTuple):
    address: int  # 0 for the general loop
    summary: str
    reads_slot: bool = False
    code: Any = None  # if it is compiled: what keeps it loaded, and knows if it is out of date
    is_vectorised: bool = False
    fold: int = 0  # these two are of one that notes
    findings: Any = None


class Footprint(NamedTuple):
    """What a function reaches besides its arguments."""

    views: Sequence[tuple[Any, bool]] = ()  # each with whether it may be written
    functions: Sequence["Function"] = ()
    runs_python: bool = False
    indexes_pointers: bool = False


class Function(core.Function):
    """Native code at an address, valid for as long as this object lives."""

    signature: Signature
    language = "C"
    target: Any = None  # the user's function, if this was made from one
    error = 0  # what C gets if it raises, as a register holds it
    slot: SlotPlace | None = None  # it only calls this slot of its first argument
    keep: object = None  # what must live for its address to stay valid
    kernel = 0
    is_variadic = False  # its signature is only how it begins

    def __init__(
        self, name: str, signature: Signature, address: int, keep: object = None, kernel: int = 0
    ) -> None:
        super().__init__(name, signature, address)
        self.keep, self.kernel = keep, kernel

    @property
    def can_end(self) -> bool:
        """Whether its address is good only while it lives."""
        return self.keep is not None

    def footprint(self) -> Footprint:
        inner = self.keep if isinstance(self.keep, list) else [self.keep]
        known = [each for each in inner if isinstance(each, Function)]
        is_another_tools = self.keep is not None and not known  # a callback?
        return Footprint(functions=known, runs_python=is_another_tools)

    def refresh(self) -> None:
        """Makes its code and its footprint agree with what Python's names mean now."""

    @property
    def with_strides(self) -> "Function":
        """Its twin whose `Array` parameters have strides; or itself, if it can have none."""
        return self

    def choose_kernel(self, shape: JobShape) -> Kernel:
        if not self.kernel:
            return Kernel(0, f"the general loop, as this {self.language} function ships no kernel")
        if shape.entangled:
            return Kernel(0, f"the general loop, not the batch kernel, as {shape.entangled}")
        return Kernel(self.kernel, "the batch kernel that the C function ships")

    def register(self, *, is_known: bool = True) -> "Function":
        """Lets its address lead back to it, and vouches for its signature if that `is_known`."""
        self._file(is_known)
        return self


def functions_at(address: int) -> list[Function]:
    return core.functions_at(address)


@functools.cache
def _handler_address(handler: str) -> int:
    return address_of(ffi.addressof(lib, handler))


class Closure(Function):
    """Code made at run time, whose address is released when this object dies."""

    can_end = True

    def __init__(
        self,
        name: str,
        signature: Signature,
        handler: str,
        error: int,
        context: int = 0,
        python_target: object = None,
    ) -> None:
        core.Function.__init__(self, name, signature, 0)
        self.error = error
        self._closure = self._make_closure(_handler_address(handler), context, error, python_target)
        self._file(True)

    @property
    def native(self) -> Any:
        """The `pv_closure *`."""
        return ffi.cast("pv_closure *", self._closure)


class Declared:
    """What a decorator or a class has made of a user's `def`. Python calls it through `entry`."""

    source: Callable[..., Any]
    entry: Any

    def signature(self) -> Signature:
        """The one that it declares."""
        raise NotImplementedError

    def implement(self, wanted: Signature, error: int) -> Function:
        """Itself as native code that fits `wanted`."""
        raise NotImplementedError

    def bound_to(self, receiver: object) -> "Declared":
        """What `receiver.method` stands for."""
        return self

    def make_entry(self, prepare: Callable[[], tuple[Any, ...]], like: Any) -> Any:
        """A callable with the parameters of `like`. It calls `prepare`, a method of this object,
        on its first call, when every annotation can be resolved: see native/python/entry.c."""
        source = unwrapped(like)
        if not isinstance(source, FunctionType):
            raise SignatureError(f"expected a function written with `def`, got {name_of(source)}.")
        code, self.like = source.__code__, source
        names = code.co_varnames[: code.co_argcount + code.co_kwonlyargcount]
        entry = Entry(prepare, names, self.defaults(), code.co_argcount)
        return functools.update_wrapper(entry, self.source)

    def take_defaults(self) -> None:
        """Those that a pickle has given its function. Compiled code watches the views."""
        defaults = self.entry._pv_defaults = self.defaults()
        views = {str(i): each for i, each in enumerate(defaults) if isinstance(each, core.View)}
        vars(self).setdefault("arrived_defaults", {}).update(views)

    def defaults(self) -> tuple[object, ...]:
        """As an entry holds them."""
        code, by_name = self.like.__code__, self.like.__kwdefaults__ or {}
        names = code.co_varnames[code.co_argcount :][: code.co_kwonlyargcount]
        return *(self.like.__defaults__ or ()), *(by_name.get(n, NotImplemented) for n in names)


def declared_by(function: object) -> Declared | None:
    is_declared = isinstance(function, Entry) and function._pv_names is not None
    return function._pv_target.__self__ if is_declared else None  # type: ignore[attr-defined]


def parameter_names(declared: Declared) -> tuple[str, ...]:
    names: tuple[str, ...] = declared.entry._pv_names
    return names


def is_def(function: object) -> bool:
    """Whether it is a function as a class holds one, decorated by us or not."""
    return isinstance(function, FunctionType | Entry)
