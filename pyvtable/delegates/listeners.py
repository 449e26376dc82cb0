"""A listener: one target with its payload, in the two forms that Python and C call."""

import functools
import itertools
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinMethodType, MethodType
from typing import Any

from pyvtable.codegen import Namespace, define, indent
from pyvtable.core import ffi
from pyvtable.errors import BAD_VALUE, SignatureError, located, mismatch
from pyvtable.functions.callbacks import callback_for, identity, result_lines
from pyvtable.functions.calls import lease_of, parameter_list
from pyvtable.functions.declarations import conform, name_of
from pyvtable.functions.foreign import foreign_function
from pyvtable.functions.function import NO_SLOT, Function
from pyvtable.functions.pointer import FunctionPointer, NonGenericFunctionPointer, class_for
from pyvtable.functions.signature import Signature, misfit
from pyvtable.functions.targets import NativeTarget, native_target
from pyvtable.memory.block import FOREIGN, Block
from pyvtable.memory.loans import Loan
from pyvtable.memory.view import View, lend, owner_of, refuse_if_movable
from pyvtable.structs.columns import Column, Use, shared
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.scalars import U64

_LISTENER, _VOID_POINTER = ffi.typeof("pv_listener *"), ffi.typeof("void *")
_python_listeners: dict[int, "weakref.ref[Listener]"] = {}
_identities = itertools.count(1, 2)


def owner_key(owner: object) -> Hashable:
    return identity(owner) if isinstance(owner, View) else id(owner)


def _owner_of_target(target: object) -> object:
    return getattr(getattr(target, "func", target), "__self__", target)


class Listener:
    """`call` is for Python. For C, `native` calls native code directly, and Python code through
    the delegate's relay, which finds this object again by its `identity`."""

    def __init__(
        self,
        signature: Signature,
        target: Any,
        payload: Sequence[object],
        on_death: Callable[[int], None] | None,
    ) -> None:
        self.identity, self.key = next(_identities), identity(target)
        self.name, self.target = name_of(target), None if on_death else target
        self.owner = owner_key(_owner_of_target(target))
        self.native = ffi.new(_LISTENER)
        self.native.identity, self.native.slot = self.identity, NO_SLOT
        self.kept: list[object] = []
        self.guardian: weakref.ref[Guardian] | None = None
        call = _as_callable(target, signature, bool(payload))
        native = native_target(call)
        if native and native.receiver and native.receiver[0]._pv_place[1].spans is not None:
            native = None  # only Python can follow an element of a PolyArray
        self._payload_uses: list[Use] = []
        self._receiver: Callable[[], Any] = lambda: None
        self._writes_receiver = not hasattr(target, "_pv_const")
        if isinstance(owner := _owner_of_target(target), View):
            self._receiver = weakref.ref(owner_of(owner) if on_death else owner)
        _check_const(target)
        if on_death is not None:
            call = self._weakly(
                target, native, functools.partial(_ignoring_reference, on_death, self.identity)
            )
        if payload:
            call = functools.partial(_with_payload, call, payload)
        if native is not None:
            self._fill_native(signature, native, payload, on_death is None)
        else:
            call = _held_to(
                signature, conform(target, signature, payload=len(payload)), name_of(target), call
            )
        self.is_native = native is not None
        self.call: Callable[..., Any] = call

    def views(self) -> list[tuple[View, bool]]:
        """The memory that it is bound to, and whether it may write each."""
        receiver = self._receiver()
        own = [] if receiver is None else [(receiver, self._writes_receiver)]
        return own + [(use.view, use.writes) for use in self._payload_uses]

    def reach_through(self, relay: Function) -> None:
        _python_listeners[self.identity] = weakref.ref(
            self, functools.partial(_python_listeners.pop, self.identity)
        )
        self.native.signature, self.native.receiver = relay.signature.native, self.identity
        self.native.function = ffi.cast(_VOID_POINTER, relay.address)
        self.kept.append(relay)

    def parting(self) -> object:
        """What to keep, once it is removed, until no broadcast from C can be using it."""
        guardian = self.guardian and self.guardian()
        if not guardian:
            return self
        guardian.keepers.pop(self.identity, None)
        if not guardian.keepers:
            guardian.block.guardian = None
        return self, guardian.block

    def _fill_native(
        self, wanted: Signature, target: NativeTarget, payload: Sequence[object], is_strong: bool
    ) -> None:
        function, skipped = target.function, len(target.receiver)
        kinds, end = function.signature.parameters, skipped + len(wanted.parameters)
        missing = len(kinds) - end - len(payload)
        own = Signature(kinds[skipped:end], function.signature.result)
        if not (0 <= missing <= len(target.defaults) and own.fits(wanted)):
            whole = Signature(kinds[skipped:], own.result)
            remedy = f"A payload of {len(payload)} follows those arguments." * bool(payload)
            raise misfit(function.name, whole, wanted, remedy)
        loan = Loan()
        columns: list[Column] = []
        values = (*payload, *target.defaults[len(target.defaults) - missing :])
        for kind, name, value in zip(kinds[end:], target.names[end:], values, strict=True):
            try:
                refuse_if_movable(value, "a native listener")
                lowered, uses = shared(kind, value, name, loan)
                columns += lowered
                self._payload_uses += uses
            except BAD_VALUE as error:
                located(error, f"{function.name}, payload {name}")
                raise
        if target.receiver:
            self._writes_receiver = not getattr(kinds[0], "const", False)
            self.native.receiver = kinds[0].to_c(target.receiver[0], loan if is_strong else Loan())
            if function.slot is not None:
                self.native.slot = function.slot
        if columns:
            self.native.payload = payload_columns = ffi.new("pyvtable_column[]", columns)
            self.kept.append(payload_columns)
        self.native.signature = function.signature.native
        self.native.function = ffi.cast(_VOID_POINTER, function.address)
        self.kept += [function, loan.kept]

    def _weakly(
        self, target: Any, native: NativeTarget | None, on_death: Callable[[object], None]
    ) -> Callable[..., Any]:
        owner = getattr(target, "__self__", None) if isinstance(target, MethodType) else target
        name = name_of(target)
        if isinstance(target, functools.partial | BuiltinMethodType) or name.endswith("<lambda>"):
            raise TypeError(
                f"{name} cannot be bound weakly: nothing else holds it, so it would die "
                "at once. Bind "
                "it strongly, or bind a method of a lasting object."
            )
        if native is not None and not native.receiver:
            raise TypeError(f"{name} is native code with no object to follow. Bind it strongly.")
        if isinstance(owner, View):
            return self._weak_struct_method(getattr(target, "__func__", _call), owner, on_death)
        try:
            reference = weakref.ref(owner, on_death)
        except TypeError:
            raise TypeError(
                f"{name} cannot be bound weakly. Add '__weakref__' to the __slots__ of "
                f"{type(owner).__name__}, or bind it strongly."
            ) from None
        function = target.__func__ if isinstance(target, MethodType) else _call
        return functools.partial(_on_referent, function, reference)

    def _weak_struct_method(
        self, function: Any, struct: View, on_death: Callable[[object], None]
    ) -> Callable[..., Any]:
        owner, kind = owner_of(struct), struct._pv_type
        address, block, const, _ = struct._pv_place
        if block.storage is None:
            raise TypeError(
                f"this {kind.name} is C's, so its end cannot be seen. Bind it strongly."
            )
        refuse_if_movable(struct, "a weak binding")
        lend(struct, write=False)
        block.guardian = block.guardian or Guardian(block)
        self.guardian, reference = weakref.ref(block.guardian), weakref.ref(owner, on_death)
        if owner is struct:
            return functools.partial(_on_referent, function, reference)

        def on_part(whole: View, *arguments: object) -> Any:
            return function(kind.view((address, whole._pv_place[1], const, whole)), *arguments)

        return functools.partial(_on_referent, on_part, reference)


def _relay(identity: int, *arguments: object) -> Any:
    reference = _python_listeners.get(identity)
    listener = None if reference is None else reference()
    return None if listener is None else listener.call(*arguments)


def relay_for(signature: Signature) -> Function:
    """The one callback through which C reaches every Python listener of a signature."""
    relay = callback_for(_relay, Signature([U64, *signature.parameters], signature.result), 0)
    relay.closure.native.insistent = True  # listeners are barred one by one
    return relay


class Guardian:
    """Lives in the block of a struct that is bound weakly. When the struct dies, C may be in the
    middle of its method, so this hands the block to each delegate to keep until C has left."""

    def __init__(self, block: Block) -> None:
        self.block = block
        self.keepers: dict[int, Callable[[object], None]] = {}

    def __del__(self) -> None:
        for keep in list(self.keepers.values()):
            keep(self.block)


def _ignoring_reference(on_death: Callable[[int], None], identity: int, reference: object) -> None:
    on_death(identity)


def _call(target: Callable[..., Any], *arguments: object) -> Any:
    return target(*arguments)


def _on_referent(function: Any, reference: Callable[[], object], *arguments: object) -> Any:
    referent = reference()
    return None if referent is None else function(referent, *arguments)  # it died just now


def _with_payload(call: Any, payload: Sequence[object], *arguments: object) -> Any:
    return call(*arguments, *payload)


def _as_callable(target: Any, signature: Signature, has_payload: bool) -> Any:
    """`target`, or for another tool's function, a FunctionPointer to it."""
    if isinstance(target, NonGenericFunctionPointer):
        return target.generic(class_for(FunctionPointer, signature))
    if has_payload and type(target).__module__.partition(".")[0] in (
        "ctypes",
        "_cffi_backend",
        "numba",
    ):
        raise SignatureError(
            "a payload needs declared types. Wrap this function in a FunctionPointer."
        )
    foreign = foreign_function(target, signature)
    if foreign is not None:
        return class_for(FunctionPointer, signature)._holding(foreign)
    if not callable(target):
        raise mismatch(f"a function of {signature}", target)
    return target


def _check_const(target: Any) -> None:
    owner = _owner_of_target(target)
    if not (isinstance(owner, View) and owner._pv_place[2]) or hasattr(target, "_pv_const"):
        return
    native = native_target(target)
    if native is None or not getattr(native.function.signature.parameters[0], "const", False):
        raise SignatureError(
            f"{owner._pv_description} binds only to a const method. Mark {name_of(target)} @const, "
            "or bind a writable object."
        )


def _held_to(
    wanted: Signature, own: Signature, name: str, call: Callable[..., Any]
) -> Callable[..., Any]:
    """A Python target, with the views that it has declared Const and its result checked."""
    stricter = [
        (i, a)
        for i, (a, b) in enumerate(zip(own.parameters, wanted.parameters, strict=True))
        if a != b
    ]
    if wanted.result == VOID and not stricter:
        return call
    namespace = Namespace(target=call, FOREIGN=FOREIGN)
    arguments, body = parameter_list(len(wanted.parameters)), []
    for index, kind in stricter:
        body.append(f"p{index} = {namespace.bind(functools.partial(_seen_as, kind))}(p{index})")
    body += result_lines(f"target({arguments})", name, wanted.result, namespace)
    if not wanted.result.is_plain_number:
        body.append(f"result = {namespace.bind(wanted.result.from_c)}(result, FOREIGN)")
    return define([f"def listener({arguments}):", *indent([*body, "return result"])], namespace)


def _seen_as(kind: NativeType, value: object) -> object:
    loan = Loan()
    return kind.from_c(kind.to_c(value, loan), lease_of(loan))
