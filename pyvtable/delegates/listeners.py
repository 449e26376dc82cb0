"""A listener: one target with its payload. Native code is called from C directly."""

import functools
import weakref
from collections.abc import Callable, Hashable, Sequence
from types import BuiltinMethodType, MethodType
from typing import Any

from pyvtable import core
from pyvtable.core import Argument, View, address_of, ffi, pinned_to_place
from pyvtable.errors import BAD_VALUE, SignatureError, located, mismatch
from pyvtable.functions.callbacks import identity
from pyvtable.functions.declarations import conform, name_of
from pyvtable.functions.foreign import foreign_function
from pyvtable.functions.function import NO_SLOT, Function, SlotPlace
from pyvtable.functions.pointer import FunctionPointer, NonGenericFunctionPointer, class_for
from pyvtable.functions.signature import Signature, misfit
from pyvtable.functions.targets import NativeTarget, native_target
from pyvtable.memory.views import is_foreign, is_movable, refuse_if_movable
from pyvtable.structs.columns import Column, Use, shared
from pyvtable.structs.polyarray import LentPolyArray

_COLUMNS = ffi.typeof("pyvtable_column[]")


def _itself(view: View) -> int:
    """Constant while a listener holds that reference. The view itself, once replaced, would keep
    all that its old value points to."""
    return id(weakref.ref(view))


def owner_keys(owner: object) -> list[Hashable]:
    """A view is known by its place, and as itself, which it still is once it is replaced."""
    return [identity(owner), _itself(owner)] if isinstance(owner, View) else [id(owner)]


def target_keys(target: object) -> list[Hashable]:
    if isinstance(target, MethodType) and isinstance(target.__self__, View):
        return [identity(target), (_itself(target.__self__), target.__func__)]
    return [identity(target)]


def _owner_of_target(target: object) -> object:
    return getattr(getattr(target, "func", target), "__self__", target)


def _in_place(value: object) -> Any:
    """C has an element's address, so Python too stays with the place when it is replaced."""
    if isinstance(value, MethodType) and isinstance(value.__self__, View):
        return MethodType(value.__func__, pinned_to_place(value.__self__))
    return pinned_to_place(value) if isinstance(value, View) else value


class Listener(core.Listener):
    functions: Sequence[Function] = ()  # the native code that it calls, or is passed
    bound: tuple[SlotPlace, int, Sequence[Column]]  # then its slot, receiver and payload
    error_value: int | None = None  # in place of the delegate's
    _uses: Sequence[Use] = ()
    _receiver: Callable[[], Any] | None = None

    def __init__(
        self,
        signature: Signature,
        target: Any,
        payload: Sequence[object],
        on_death: Callable[[object], None] | None,
    ) -> None:
        given = _owner_of_target(target)
        self._given = weakref.ref(given) if isinstance(given, View) else None  # for `_itself`
        self.keys, self.owners = target_keys(target), owner_keys(given)
        if isinstance(given, View) and (on_death or given is given._pv_root):
            del self.keys[1:], self.owners[1:]
        target, payload = _in_place(target), tuple(map(_in_place, payload))
        self.target = None if on_death else target
        call = _as_callable(target, signature, bool(payload))
        native = native_target(call)
        if native and native.receiver and is_movable(native.receiver[0]):
            native = None  # only Python can follow an element of a PolyArray
        self._writes_receiver = not hasattr(target, "_pv_const_method")
        if isinstance(owner := _owner_of_target(target), View):
            _check_const(target, owner)
            self._receiver = weakref.ref(owner._pv_root if on_death else owner)
        first = None
        if on_death is not None:
            call, first = _weakly(target, native, on_death)
        own = signature if native else conform(target, signature, payload=len(payload))
        super().__init__(name_of(target), own, own != signature, call, first, payload)
        if native is not None:
            self._fill_native(signature, native, payload, is_weak=on_death is not None)
        for view, _ in self.views():
            core.note_bound(view)

    def views(self) -> list[tuple[View, bool]]:
        """The memory that it is bound to, and whether it may write each."""
        receiver = self._receiver and self._receiver()
        own = [] if receiver is None else [(receiver, self._writes_receiver)]
        return own + [(use.view, use.writes) for use in self._uses]

    def _fill_native(
        self, wanted: Signature, target: NativeTarget, payload: Sequence[object], is_weak: bool
    ) -> None:
        function, skipped = target.function, len(target.receiver)
        kinds, end = function.signature.parameters, skipped + len(wanted.parameters)
        missing = len(kinds) - end - len(payload)
        own = Signature(kinds[skipped:end], function.signature.result)
        if not (0 <= missing <= len(target.defaults) and own.fits(wanted)):
            whole = Signature(kinds[skipped:], own.result)
            remedy = f"A payload of {len(payload)} follows those arguments." * bool(payload)
            raise misfit(function.name, whole, wanted, remedy)
        kept: list[Argument] = []
        columns: list[Column] = []
        values = (*payload, *target.defaults[len(target.defaults) - missing :])
        for kind, name, value in zip(kinds[end:], target.names[end:], values, strict=True):
            try:
                refuse_if_movable(value, "a native listener")
                if isinstance(kind, LentPolyArray):
                    raise TypeError(
                        "a native listener cannot keep a PolyArray. Make it an argument of the "
                        "delegate."
                    )
                lowered, uses = shared(kind, value, name, kept)
            except BAD_VALUE as error:
                located(error, f"{function.name}, payload {name}")
                raise
            columns, self._uses = columns + lowered, [*self._uses, *uses]
        receiver = 0
        if target.receiver:
            self._writes_receiver = not getattr(kinds[0], "const", False)
            receiver = Argument(kinds[0], target.receiver[0]).words[0]
        self._kept = kept, (native_columns := ffi.new(_COLUMNS, columns) if columns else ffi.NULL)
        self.functions = [function, *(a.holding for a in kept if isinstance(a.holding, Function))]
        slot = function.slot if target.receiver and function.slot else NO_SLOT
        weak = target.receiver[0] if is_weak else None
        self.bound = slot, receiver, columns or ()
        self._call_natively(function, slot, receiver, address_of(native_columns), weak)


def _weakly(
    target: Any, native: NativeTarget | None, on_death: Callable[[object], None]
) -> tuple[Callable[..., Any], Callable[[], object]]:
    """A function, and a weak reference to its first argument."""
    owner = target.__self__ if isinstance(target, MethodType) else target
    function = target.__func__ if isinstance(target, MethodType) else _call
    name = name_of(target)
    if isinstance(target, functools.partial | BuiltinMethodType) or name.endswith("<lambda>"):
        raise TypeError(
            f"{name} cannot be bound weakly: nothing else holds it, so it would die at once. "
            "Bind it strongly, or bind a method of a lasting object."
        )
    if native is not None and not native.receiver:
        raise TypeError(f"{name} is native code with no object to follow. Bind it strongly.")
    if isinstance(owner, View):
        if is_foreign(owner):
            raise TypeError(
                f"this {owner._pv_type.name} is C's, so its end cannot be seen. Bind it strongly."
            )
        refuse_if_movable(owner, "a weak binding")
        if owner is not owner._pv_root:
            place = owner._pv_type, owner._pv_address - owner._pv_root._pv_address, owner._pv_const
            function, owner = functools.partial(_on_part, function, *place), owner._pv_root
    try:
        return function, weakref.ref(owner, on_death)
    except TypeError:
        raise TypeError(
            f"{name} cannot be bound weakly. Add '__weakref__' to the __slots__ of "
            f"{type(owner).__name__}, or bind it strongly."
        ) from None


def _call(target: Callable[..., Any], *arguments: object) -> Any:
    return target(*arguments)


def _on_part(
    function: Any, kind: Any, offset: int, const: bool, root: View, *arguments: object
) -> Any:
    return function(kind.view(root, offset, const), *arguments)


def _as_callable(target: Any, signature: Signature, has_payload: bool) -> Any:
    """`target`, or for another tool's function, a FunctionPointer to it."""
    if isinstance(target, NonGenericFunctionPointer):
        return target.generic(class_for(FunctionPointer, signature))
    tool = type(target).__module__.partition(".")[0]
    if has_payload and tool in ("ctypes", "_cffi_backend", "numba"):
        raise SignatureError(
            "a payload needs declared types. Wrap this function in a FunctionPointer."
        )
    foreign = foreign_function(target, signature, signature.result.error_value(None))
    if foreign is not None:
        return class_for(FunctionPointer, signature)._holding(foreign)
    if not callable(target):
        raise mismatch(f"a function of {signature}", target)
    return target


def _check_const(target: Any, owner: View) -> None:
    if not owner._pv_const or hasattr(target, "_pv_const_method"):
        return
    native = native_target(target)
    if native is None or not getattr(native.function.signature.parameters[0], "const", False):
        raise SignatureError(
            f"{owner._pv_description} binds only to a const method. Mark {name_of(target)} @const, "
            "or bind a writable object."
        )
