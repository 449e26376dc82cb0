"""The native methods of a plain class that Struct classes mix in.

Such a method has no type for `self`, so each class that mixes it in has a definition of its own.
None of those is in a class's dict, where it would change the order that `super()` follows.
"""

import contextlib
import functools
from collections.abc import Iterator
from typing import Any

from pyvtable import core
from pyvtable.errors import LayoutError, SignatureError
from pyvtable.functions.declarations import conform
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import declared_by
from pyvtable.functions.signature import Signature
from pyvtable.structs.slots import receiver_of
from pyvtable.types.annotations import Scope


def native_methods(cls: type) -> Iterator[tuple[str, Definition, bool]]:
    """Those in a class's own body, with their names and whether they have a `self`."""
    for name, value in vars(cls).items():
        if isinstance(value, classmethod) and declared_by(value.__func__):
            raise LayoutError(
                f"{cls.__name__}.{name}: a @classmethod cannot be native. Make it a @staticmethod."
            )
        is_static = isinstance(value, staticmethod)
        functions = (value.fget, value.fset) if isinstance(value, property) else (value,)
        for function in (value.__func__,) if is_static else functions:
            if isinstance(definition := declared_by(function), Definition):
                yield name, definition, not is_static


def mix_in(kind: Any, scope: Scope) -> None:
    """For the plain classes that a Struct class is the first to have among its bases."""
    for mixin in kind.cls.__mro__:
        if issubclass(mixin, core.Struct) or mixer_of(kind, mixin) is not kind:
            continue
        for name, definition, has_self in native_methods(mixin):
            if has_self:
                definition.member_of = mixin, name
                definition.entry._pv_for_class = functools.partial(_entry_for, definition)
                kind.mixed_in[definition] = _define(kind, definition, scope)


def mixer_of(kind: Any, mixin: type) -> Any:
    """The class that has brought it in: `kind`, one of its bases, or None."""
    mixer = None
    while kind is not None and mixin in kind.cls.__mro__:
        mixer, kind = kind, kind.base
    return mixer


def _define(kind: Any, definition: Definition, scope: Scope) -> Definition:
    assert definition.member_of is not None
    name, scope = definition.member_of[1], scope.around(definition.source)
    own, receiver = definition.copy(scope), receiver_of(kind, definition.entry)
    own.entry.__module__ = kind.cls.__module__  # pickle finds a function by these
    own.entry.__qualname__ = f"{kind.cls.__qualname__}.{name}"
    own.join_class([receiver], scope)
    with contextlib.suppress(LayoutError, SignatureError):  # if it is ever called, that will say
        if name in kind.methods and kind.methods[name].slot.has_self:  # `super()` may reach it
            wanted = kind.methods[name].slot.signature
            first, *rest = wanted.parameters
            receiver = receiver_of(kind, definition.entry, first.const)
            own.know_signature(
                conform(own.source, Signature([receiver, *rest], wanted.result), scope)
            )
        own.signature()
    return own


def definition_for(definition: Definition, kind: Any) -> Definition:
    """The one for objects of this class, or else itself."""
    while kind is not None and definition not in kind.mixed_in:
        kind = kind.base
    return definition if kind is None else kind.mixed_in[definition]


def _entry_for(definition: Definition, cls: type) -> Any:
    return definition_for(definition, getattr(cls, "_pv_type", None)).entry
