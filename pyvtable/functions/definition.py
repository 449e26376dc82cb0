"""A `def` whose code is native, as a free function or as a method."""

import contextlib
import weakref
from collections.abc import Callable, Sequence
from typing import Any

from pyvtable.errors import SignatureError
from pyvtable.functions.declarations import check_synchronous, declared_signature, name_of
from pyvtable.functions.error_values import error_word, own_error_value
from pyvtable.functions.function import Declared, Function
from pyvtable.functions.signature import Signature, misfit
from pyvtable.lazy import lazy
from pyvtable.types.annotations import Scope, Unresolved
from pyvtable.types.base import NativeType
from pyvtable.weaktable import interruptible


def as_declared(declared: Declared) -> Function:
    """With its own signature and error value."""
    own = declared.signature()
    return declared.implement(own, error_word(own.result, own_error_value(declared.entry)))


class Definition(Declared):
    on_error: Function | None = None  # gives C its result after a failure: see structs/duties.py
    member_of: tuple[type, str] | None = None  # a mixin, and its name there: see structs/mixins.py
    is_variadic = False

    def __init__(self, source: Callable[..., Any], scope: Scope | None = None) -> None:
        """It has a `scope` if it is generated or sent, and must not resolve anything yet."""
        if scope is None:
            check_synchronous(source)
        self.source = source
        self.entry = self.make_entry(self._prepare, source)
        self.scope: Scope | None = scope or Scope.of_caller()
        self._receiver: Sequence[NativeType] = ()
        self._signature: Signature | None = None
        self.built: dict[tuple[Signature, int], Function] = {}
        if scope is None and "." not in name_of(source):  # a method waits for its class
            with contextlib.suppress(Unresolved):
                self.signature()

    @lazy
    def _copies(self) -> "weakref.WeakSet[Definition]":
        return interruptible(weakref.WeakSet())

    def build(self, signature: Signature, error: int) -> Function:
        raise NotImplementedError

    def decorator(self) -> Callable[..., "Definition"]:
        """What makes another like it, from a source and a scope."""
        return type(self)

    def copy(self, scope: Scope) -> "Definition":
        """The same `def` with the same marks, to take another signature."""
        self._copies.add(twin := self.decorator()(self.source, scope))
        vars(twin.entry).update(vars(self.entry))
        return twin

    def take_defaults(self) -> None:
        super().take_defaults()
        for twin in self._copies:
            twin.take_defaults()

    def has_own_signature(self) -> bool:
        """A virtual method may have only its slot's."""
        return self._signature is not None or self.scope is not None

    def know_signature(self, signature: Signature) -> None:
        self._signature, self.scope = signature, None

    def join_class(self, receiver: Sequence[NativeType], scope: Scope) -> None:
        """Makes it a plain method, whose `self` is a `receiver`."""
        if self._signature is None:
            self._receiver, self.scope = receiver, scope

    def signature(self) -> Signature:
        scope = self.scope
        if self.member_of and self._signature is None and not self._names_its_self():
            mixin, name = self.member_of
            raise SignatureError(
                f"{mixin.__name__} is a mixin, so its {name} has no type for `self`. Name it "
                "through a Struct class that mixes it in, or through an object."
            )
        if self._signature is None:
            assert scope is not None
            self._signature = self._read_signature(scope)
            self.scope = None  # it holds a frame
        return self._signature

    def _read_signature(self, scope: Scope) -> Signature:
        return declared_signature(
            self.source, scope, self._receiver, takes_keywords=True, takes_extras=self.is_variadic
        )

    def _names_its_self(self) -> bool:
        annotations = getattr(self.source, "__annotations__", {})
        return self.scope is not None and any(n in annotations for n in self.entry._pv_names[:1])

    def with_signature(self, signature: Signature, error: int) -> Function:
        """Itself under a signature that its annotations are known to agree with."""
        key = (signature, error)
        if key not in self.built:
            function = self.built.setdefault(key, self.build(signature, error))
            function.target, function.error = self.entry, error
        return self.built[key]

    def signature_as(self, wanted: Signature) -> Signature:
        """Its own, where it stands for a `wanted`."""
        own = self.signature()
        if not own.fits(wanted):
            raise misfit(name_of(self.source), own, wanted)
        return Signature(own.parameters, wanted.result) if wanted.result.never_returns else own

    def implement(self, wanted: Signature, error: int) -> Function:
        return self.with_signature(self.signature_as(wanted), error)

    def _prepare(self) -> tuple[Function]:
        return (as_declared(self),)
