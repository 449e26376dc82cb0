"""Each class's function for a slot, and calls through it."""

import functools
import inspect
from types import MethodType
from typing import Any

from pyvtable.core import View, abandon, admit
from pyvtable.errors import BAD_VALUE, LayoutError, SignatureError, UnboundError, located
from pyvtable.functions.callbacks import Callback, callback_for
from pyvtable.functions.declarations import check_synchronous, conform, declared_signature
from pyvtable.functions.definition import Definition
from pyvtable.functions.error_values import own_error_value
from pyvtable.functions.function import (
    Closure,
    Declared,
    Footprint,
    Function,
    declared_by,
    is_def,
)
from pyvtable.functions.pointer import CodePointer, function_at
from pyvtable.functions.signature import Signature, misfit
from pyvtable.lazy import lazy
from pyvtable.memory.views import is_foreign
from pyvtable.structs import duties
from pyvtable.structs.function_fields import slot_over_field
from pyvtable.structs.slots import Slot, VirtualOptions, function_of, receiver_of
from pyvtable.types.annotations import Scope
from pyvtable.types.pointers import Pointer


class Dispatch(Closure):
    """A pointer to member: it calls whatever the slot of its first argument holds."""

    language = "virtual"

    def __init__(self, method: "Method", error: int) -> None:
        super().__init__(method.name, method.slot.signature, "pv_closure_dispatch", error)
        self.target = method.direct
        self.native.slot = self.slot = method.slot.place

    def footprint(self) -> Footprint:
        return Footprint()  # the object's own slots say


class Method(Declared):
    """One class's function for a slot. Its `entry` is what instances and `super()` find; looking
    the name up on the class gives `direct`."""

    own_signature: Signature  # the slot's, with this class for `self`

    def __init__(self, kind: Any, slot: Slot, source: Any, inherited: "Method | None") -> None:
        self.kind, self.slot, self.source = kind, slot, source
        self.definer: Method = inherited.definer if inherited else self
        self.name = f"{kind.name}.{slot.name}"
        self.is_abstract = (
            bool(getattr(source, "__isabstractmethod__", False)) and not slot.options.optional
        )
        self.is_implemented = not self.is_abstract and not (
            slot.options.optional and source is slot.source
        )
        self._dispatchers: dict[int, Dispatch] = {}
        self.in_class: Any = StaticSlot(self)
        if not slot.has_self:  # there is no object to dispatch on, so the class's is as written
            self.entry = self.direct = source
            return
        code = getattr(inspect.unwrap(source), "__code__", None)
        spells_all = code and code.co_argcount == inspect.unwrap(slot.source).__code__.co_argcount
        like = source if spells_all else slot.source
        self.in_class = self.entry = self.make_entry(self._prepare_dispatch, like)
        self.direct = self.entry._pv_direct = self.make_entry(self._prepare_direct, like)
        for entry in (self.entry, self.direct):  # pickle finds a function by these
            entry.__module__ = kind.cls.__module__
            entry.__qualname__ = f"{kind.cls.__qualname__}.{slot.name}"

    def take_defaults(self) -> None:
        super().take_defaults()
        self.direct._pv_defaults = self.entry._pv_defaults

    def check(self, scope: Scope, introduces: bool) -> None:
        """Resolves its annotations, and holds them to the slot's."""
        if self.definer is not self:
            return
        slot, scope = self.slot, scope.around(self.source)
        check_synchronous(inspect.unwrap(self.source))
        if introduces:
            slot.signature = self._declared_signature(scope)
        wanted = slot.signature
        if slot.has_self:
            first, *rest = wanted.parameters
            wanted = Signature(
                [receiver_of(self.kind, self.source, getattr(first, "const", False)), *rest],
                wanted.result,
            )
        elif (receiver := getattr(self.kind.cls, "_pv_receivers", {}).get(slot.name)) is not None:
            first, *rest = wanted.parameters  # a method of another class: see tables.py
            wanted = Signature(
                [receiver_of(receiver, self.source, getattr(first, "const", False)), *rest],
                wanted.result,
            )
        is_tables = slot.origin is not None and self.source is slot.source
        self.own_signature = wanted if is_tables else conform(self.source, wanted, scope)
        self._check_defaults()
        own = getattr(self.source, "_pv_virtual", VirtualOptions())
        errors = [own.error, own_error_value(self.source)]
        errors += [slot.options.error, own_error_value(slot.source)]
        error = next((each for each in errors if each is not None), None)
        hook = own.on_error or slot.options.on_error
        if hook and self.own_signature.result.never_returns:
            raise LayoutError(f"{self.name} never returns, so C gets no result. Remove on_error=.")
        try:
            self.error = wanted.result.error_value(error)
        except BAD_VALUE as problem:
            located(problem, f"{self.name}, error=")
            raise
        self._hook = hook and functools.partial(duties.error_hook, hook, wanted, error, self.name)
        if isinstance(definition := declared_by(self.source), Definition):
            if not slot.has_self and definition.scope:  # so that it can also be passed alone
                definition.know_signature(self.own_signature)
            definition.scope, definition.on_error = None, self._hook() if self._hook else None

    def _check_defaults(self) -> None:
        ours, theirs = (
            getattr(inspect.unwrap(f), "__defaults__", None) or ()
            for f in (self.source, self.slot.source)
        )
        if any(
            a is not b and a != b for a, b in zip(reversed(ours), reversed(theirs), strict=False)
        ):
            raise SignatureError(
                f"{self.name} changes a default argument, but native callers pass the base's. Keep "
                f"the defaults {theirs}."
            )

    def _declared_signature(self, scope: Scope) -> Signature:
        receiver = [receiver_of(self.kind, self.source)] if self.slot.has_self else []
        declared = declared_signature(self.source, scope, receiver)
        signature = Signature([*receiver, *declared.parameters[len(receiver) :]], declared.result)
        needs_object = self.slot.has_self or self.slot.options.destructor
        if needs_object and not (
            declared.parameters and isinstance(signature.parameters[0], Pointer)
        ):
            raise LayoutError(
                f"{self.name} takes its object first. Give it `self`, or make it a @staticmethod."
            )
        return signature

    @lazy
    def body(self) -> Function:
        """The method's own code."""
        self.kind.complete()
        if self.definer is not self:
            return self.definer.body
        definition = declared_by(self.source)
        if isinstance(definition, Definition):
            return definition.with_signature(self.own_signature, self.error)
        return callback_for(self.source, self.own_signature, self.error)

    @lazy
    def function(self) -> Function:
        """What goes in the slot."""
        body = self.body
        if self.definer is not self:
            return self.definer.function
        function = duties.destructor(body, self.slot) if self.slot.options.destructor else body
        if self._hook and isinstance(function, Callback):
            duties.attach_hook(function, self._hook())
        function.is_method = any(
            isinstance(each, Pointer) for each in body.signature.parameters[:1]
        )
        return function

    def word(self) -> int:
        """What an object holds where this slot is: its function, or its table."""
        if self.slot.place.entry >= 0:
            return int(self.kind.table_address)
        return self.function.address if self.is_implemented else 0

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

    def _prepare_direct(self) -> tuple[Any, ...]:
        return (self.body,)

    def _prepare_dispatch(self) -> tuple[Any, ...]:
        body, slot = self.body, self.slot
        dispatch = self.kind.cls, slot.place, body.address, slot.signature
        return body, *dispatch, self._call_slot, slot.options.destructor

    def _call_slot(self, receiver: View, *arguments: object) -> Any:
        result = self.held_by(receiver)(receiver, *arguments)
        if self.slot.options.destructor and is_foreign(receiver):
            abandon(receiver)
        return result

    def held_by(self, receiver: View) -> Function:
        address = self.slot.place.read(admit(receiver))
        if not address:
            raise UnboundError(
                f"the slot of {self.name} is NULL in this object: it is optional, the "
                "object has been "
                "destroyed, or C has not filled it."
            )
        if self.is_implemented and address == self.function.address:
            return self.function
        return function_at(address, self.slot.signature)


class StaticSlot:
    """A slot with no `self`. Through an object it reads as the function pointer that it holds."""

    def __init__(self, method: Method) -> None:
        self.method = method

    def __reduce__(self) -> tuple[Any, ...]:
        return method_of, (self.method.kind.cls, self.method.slot.name, False)

    @lazy
    def _pointer(self) -> CodePointer:
        return CodePointer(self.method.signature())

    def __get__(self, struct: Any, owner: type | None = None) -> Any:
        method = self.method
        if type(struct) is not method.kind.cls:
            return method.direct
        handle = self._pointer.load(struct, method.slot.place.offset)
        handle._is_temporary = False
        return handle


class _ThroughSuper(Declared):
    """`super().method`, which runs one class's function whatever the slot holds."""

    def __init__(self, method: Method) -> None:
        self.method, self.source, self.entry = method, method.source, method.direct

    def signature(self) -> Signature:
        return self.method.body.signature

    def implement(self, wanted: Signature, error: int) -> Function:
        return self.method.body


def method_of(cls: Any, name: str, is_direct: bool) -> Any:
    """How cloudpickle names a virtual method."""
    cls._pv_type.declare()
    method = cls._pv_type.methods[name]
    return method.direct if is_direct else method.in_class


def declare_methods(kind: Any) -> tuple[dict[str, Method], list[Slot]]:
    """A class's method for every slot, and the slots that it adds."""
    cls, inherited = kind.cls, kind.base.methods if kind.base else {}
    is_new_table = kind.table is not None and not kind.base.table
    added: list[Slot] = kind.table.slots_for(kind) if is_new_table else []
    known = {*inherited, *(slot.name for slot in added)}
    own = [each for each in cls.__mro__ if kind.base is None or each not in kind.base.cls.__mro__]
    for name, member in (
        item for each in reversed(own) for item in vars(each).items()
    ):  # mixins too
        function = function_of(member)
        if hasattr(getattr(member, "fget", None), "_pv_virtual"):
            raise LayoutError(
                f"{cls.__name__}.{name}: a property cannot be @virtual. Make it a method."
            )
        if name not in known and (slot := slot_over_field(kind, name, member)):
            added.append(slot)
            known.add(name)
        elif is_def(function) and hasattr(function, "_pv_virtual") and name not in known:
            added.append(Slot(name, _callable(member, cls), has_self=function is member))
            known.add(name)
    slots = [method.slot for method in inherited.values()] + added
    return {slot.name: _method_for(kind, slot) for slot in slots}, added


def _callable(member: object, cls: type) -> Any:
    return (
        MethodType(member.__func__, cls) if isinstance(member, classmethod) else function_of(member)
    )


def _member_for(kind: Any, slot: Slot) -> Any:
    """A Struct class has an entry for each slot, which must not hide a new mixin's override."""
    name, inherited = slot.name, kind.base.cls.__mro__ if kind.base else ()
    holders = [each for each in kind.cls.__mro__ if name in vars(each)]
    written = [
        each
        for each in holders
        if "_pv_type" not in vars(each) or name not in vars(each)["_pv_type"].supplied
    ]
    first_old = next((each for each in holders if each in inherited), None)
    for each in written:
        if each in inherited:
            break
        if first_old and holders.index(first_old) < holders.index(each):
            if each is written[0]:
                return vars(each)[name]
            raise LayoutError(
                f"super() in {written[0].__name__}.{name} could not reach {each.__name__}.{name}. "
                f"List {each.__name__} before {kind.base.name} among the bases of {kind.name}."
            )
    return vars(holders[0])[name] if holders else slot.source


def _method_for(kind: Any, slot: Slot) -> Method:
    member = _member_for(kind, slot)
    other = member.method if isinstance(member, StaticSlot) else declared_by(member)
    if isinstance(other, Method) and other.slot is slot and issubclass(kind.cls, other.kind.cls):
        source = other.source
        if (
            isinstance(source, MethodType)
            and source.__self__ is other.kind.cls
            and other.is_implemented
        ):
            return Method(kind, slot, MethodType(source.__func__, kind.cls), None)  # a classmethod
        return Method(kind, slot, source, other)
    source = _callable(member, kind.cls)
    source = slot.source if source == slot.source else source
    is_function = is_def(source) or isinstance(source, MethodType)
    if not is_function or slot.has_self != (source is member):
        wanted = "a method" if slot.has_self else "a @staticmethod or a @classmethod"
        raise LayoutError(
            f"{kind.name}.{slot.name} is virtual, so only {wanted} can override it, not "
            f"{member!r}. Rename this one."
        )
    return Method(kind, slot, source, None)
