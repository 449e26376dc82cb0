"""Virtual methods: a slot in the struct, and each class's function for it."""

import functools
import inspect
from collections.abc import Callable
from types import FunctionType
from typing import Any, NamedTuple, TypeVar, overload

from pyvtable.codegen import Namespace
from pyvtable.errors import BAD_VALUE, LayoutError, UnboundError, located
from pyvtable.functions.callbacks import callback_for
from pyvtable.functions.calls import (
    call_checked,
    direct_call,
    make_entry,
    parameter_names,
    shortcut_lines,
)
from pyvtable.functions.declarations import check_synchronous, conform, declared_signature
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import Closure, Declared, Function, declared_by
from pyvtable.functions.pointer import function_at
from pyvtable.functions.signature import Signature, misfit
from pyvtable.lazy import lazy
from pyvtable.memory.overwrites import follow
from pyvtable.memory.raw import WORDS, cells
from pyvtable.memory.view import View, admit, place_within
from pyvtable.types.annotations import Scope
from pyvtable.types.pointers import Pointer

C = TypeVar("C", bound=Callable[..., Any])


class VirtualOptions(NamedTuple):
    before: str | None = None
    error: object = None


@overload
def virtual(method: C, /) -> C: ...
@overload
def virtual(*, before: str | None = None, error: object = None) -> Callable[[C], C]: ...
def virtual(method: Any = None, /, *, before: str | None = None, error: object = None) -> Any:
    """Makes a method a function pointer in the struct, which C can call and subclasses override.

    The slot follows the class's fields, or stands `before` the one named. C gets `error` if the
    method raises.
    """

    def mark(function: Any) -> Any:
        if not isinstance(function, FunctionType):
            raise LayoutError(f"@virtual goes on an ordinary method, not on {function!r}.")
        vars(function)["_pv_virtual"] = VirtualOptions(before, error)
        return function

    return mark if method is None else mark(method)


def const(method: C) -> C:
    """Says that a method only reads `self`, and holds it to that."""
    if declared_by(method) is not None:
        vars(method)["_pv_const"] = True
        return method

    @functools.wraps(method)
    def on_const_self(self: View, /, *args: object, **kwargs: object) -> Any:
        return method(const_view(self), *args, **kwargs)

    vars(on_const_self).update(_pv_const=True, _pv_const_of=method)
    return on_const_self  # type: ignore[return-value]


def const_view(view: View) -> Any:
    address, _, is_const, _ = view._pv_place
    return view if is_const else follow(view._pv_type.view(place_within(view, address, const=True)))


def receiver_of(kind: Any, function: object, inherits_const: bool = False) -> Pointer:
    return Pointer(kind, const=inherits_const or hasattr(function, "_pv_const"), nullable=False)


class Slot:
    """A function pointer in a struct, as the class that introduces it declares it."""

    offset: int
    signature: Signature

    def __init__(self, name: str, source: FunctionType) -> None:
        self.name, self.source = name, source
        self.before, self.error = vars(source)["_pv_virtual"]

    def find_keeper(self, raw: int) -> None:
        return None


class Dispatch(Function):
    """A pointer to member: it calls whatever the slot of its first argument holds."""

    language = "virtual"

    def __init__(self, method: "Method", error: int) -> None:
        name, slot, self.target, self.error = method.name, method.slot, method.direct, error
        closure = Closure(name, slot.signature, "pv_closure_dispatch", 0, error)
        closure.native.slot = slot.offset
        super().__init__(name, slot.signature, closure.address, closure)
        self.slot = slot.offset
        self.register()


class Method(Declared):
    """One class's function for a slot. Its `entry` is what instances and `super()` find; looking
    the name up on the class gives `direct`."""

    own_signature: Signature  # the slot's, with this class for `self`

    def __init__(self, kind: Any, slot: Slot, source: Any, inherited: "Method | None") -> None:
        self.kind, self.slot, self.source = kind, slot, source
        self.definer: Method = inherited.definer if inherited else self
        self.name = f"{kind.name}.{slot.name}"
        code = getattr(inspect.unwrap(source), "__code__", None)
        spells_all = code and code.co_argcount == inspect.unwrap(slot.source).__code__.co_argcount
        like = source if spells_all else slot.source
        self.entry = make_entry(self, self._specialise_dispatch, like)
        self.direct = make_entry(self, self._specialise_direct, like)
        for entry in (self.entry, self.direct):  # pickle finds a function by these
            entry.__module__, entry.__qualname__ = (
                kind.cls.__module__,
                f"{kind.cls.__qualname__}.{slot.name}",
            )
        self._dispatchers: dict[int, Dispatch] = {}

    def check(self, scope: Scope, introduces: bool) -> None:
        """Resolves its annotations, and holds them to the slot's."""
        scope = scope.around(self.source)
        if self.definer is not self:
            return
        check_synchronous(inspect.unwrap(self.source))
        if introduces:
            receiver = receiver_of(self.kind, self.source)
            declared = declared_signature(self.source, scope, [receiver])
            if not declared.parameters:
                raise LayoutError(f"{self.name} is virtual, so it takes `self` first.")
            self.slot.signature = Signature([receiver, *declared.parameters[1:]], declared.result)
        first, *rest = self.slot.signature.parameters
        receiver = receiver_of(self.kind, self.source, getattr(first, "const", False))
        wanted = Signature([receiver, *rest], self.slot.signature.result)
        self.own_signature = conform(self.source, wanted, scope)
        error = getattr(self.source, "_pv_virtual", VirtualOptions()).error
        try:
            self.error = wanted.result.error_value(self.slot.error if error is None else error)
        except BAD_VALUE as problem:
            located(problem, f"{self.name}, error=")
            raise
        if isinstance(definition := declared_by(self.source), Definition):
            definition.scope = None

    @lazy
    def function(self) -> Function:
        """What goes in the slot."""
        self.kind.complete()
        if self.definer is not self:
            return self.definer.function
        definition = declared_by(self.source)
        if isinstance(definition, Definition):
            return definition.with_signature(self.own_signature, self.error)
        return callback_for(self.source, self.own_signature, self.error)

    def signature(self) -> Signature:
        self.kind.complete()
        return self.slot.signature

    def implement(self, wanted: Signature, error: int) -> Function:
        if not self.signature().fits(wanted):
            raise misfit(self.name, self.signature(), wanted)
        return self._dispatchers.get(error) or self._dispatchers.setdefault(
            error, Dispatch(self, error)
        )

    def bound_to(self, receiver: object) -> Declared:
        return self if type(receiver) is self.kind.cls else _ThroughSuper(self)

    def _specialise_direct(self, namespace: Namespace) -> tuple[list[str], Callable[..., Any]]:
        return direct_call(self.function, parameter_names(self), namespace)

    def _specialise_dispatch(self, namespace: Namespace) -> tuple[list[str], Callable[..., Any]]:
        own, names = self.function, parameter_names(self)
        namespace.update(slots=cells("Q", self.slot.offset), address=own.address, cls=self.kind.cls)
        runs_own = "(slots[p0_address] == address or type(p0) is not cls)"
        body = shortcut_lines(own.signature, namespace, namespace.bind(own.invoke), runs_own)

        def general(receiver: Any, *arguments: object) -> Any:
            function = self._held_by(receiver) if type(receiver) is self.kind.cls else own
            return call_checked(function, function.signature, names, receiver, *arguments)

        return body, general

    def _held_by(self, receiver: View) -> Function:
        address = WORDS[admit(receiver, write=False) + self.slot.offset]
        if not address:
            raise UnboundError(f"the slot of {self.name} is NULL in this object. Have C fill it.")
        if address == self.function.address:
            return self.function
        return function_at(address, self.slot.signature)


class _ThroughSuper(Declared):
    """`super().method`, which runs one class's function whatever the slot holds."""

    def __init__(self, method: Method) -> None:
        self.method, self.source, self.entry = method, method.source, method.direct

    def signature(self) -> Signature:
        return self.method.function.signature

    def implement(self, wanted: Signature, error: int) -> Function:
        return self.method.function


def declare_methods(
    kind: Any, inherited: dict[str, Method]
) -> tuple[dict[str, Method], list[Slot]]:
    """A class's method for every slot, and the slots that it adds."""
    cls = kind.cls
    added = []
    for name, value in vars(cls).items():
        wrapped = getattr(value, "fget", None) or getattr(value, "__func__", None)
        if hasattr(wrapped, "_pv_virtual"):
            raise LayoutError(f"{cls.__name__}.{name}: only an ordinary method can be @virtual.")
        if (
            isinstance(value, FunctionType)
            and hasattr(value, "_pv_virtual")
            and name not in inherited
        ):
            added.append(Slot(name, value))
    slots = [method.slot for method in inherited.values()] + added
    return {slot.name: _method_for(kind, slot) for slot in slots}, added


def _method_for(kind: Any, slot: Slot) -> Method:
    source = next(vars(base)[slot.name] for base in kind.cls.__mro__ if slot.name in vars(base))
    other = declared_by(source)
    if isinstance(other, Method) and other.slot is slot and issubclass(kind.cls, other.kind.cls):
        return Method(kind, slot, other.source, other)
    if not isinstance(source, FunctionType):
        raise LayoutError(
            f"{kind.name}.{slot.name} is a virtual method, so only a method can override it, not "
            f"{source!r}. Rename this one."
        )
    return Method(kind, slot, source, None)
