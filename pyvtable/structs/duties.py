"""What a slot does besides calling its method: end C's hold on an object, or translate an error."""

import struct
from collections.abc import Callable
from typing import Any, TypeVar

from pyvtable.core import View, ffi, latest_failure
from pyvtable.errors import SignatureError
from pyvtable.functions.callbacks import Callback
from pyvtable.functions.declarations import name_of
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import Function, declared_by
from pyvtable.functions.signature import Signature
from pyvtable.memory.given import end_if_placed, given, key_of, original_of, stop_keeping
from pyvtable.memory.views import is_foreign, set_word
from pyvtable.structs.slots import Slot
from pyvtable.types.scalars import Scalar


class Destructor(Callback):
    body: Function
    misuse: str
    own_slot: int  # the offset of the inline slot that it clears, or -1


class ErrorHook(Callback):
    users_hook: Callable[..., object]


C = TypeVar("C", bound=Callback)


def _insistent(
    cls: type[C], name: str, target: Callable[..., Any], signature: Signature, error: int
) -> C:
    target.__qualname__ = name
    callback = cls(target, signature, error)
    callback.native.insistent = True
    return callback


def destructor(body: Function, slot: Slot) -> Function:
    """Runs `body` once for each object, and then lets the object go, even if `body` raises."""
    own_slot = slot.place.offset if slot.has_self and slot.place.entry < 0 else -1
    misuse = (
        f"{body.name} was called on an object that was destroyed already, or is not ours. Destroy "
        "each once."
    )

    def destroy(receiver: View, *others: object) -> Any:
        original = original_of(receiver)
        destroyed = (
            None if is_foreign(original) else original._pv_notes.setdefault("destroyed", set())
        )
        if destroyed is None or original._pv_address in destroyed:
            raise ReferenceError(misuse)
        destroyed.add(original._pv_address)
        if own_slot >= 0:
            set_word(receiver._pv_address + own_slot, 0)
        try:
            return body(receiver, *others)
        finally:
            if key_of(original) in given:
                stop_keeping(key_of(original))
            end_if_placed(original)

    callback = _insistent(Destructor, body.name, destroy, body.signature, body.error)
    callback.body, callback.own_slot, callback.misuse = body, own_slot, misuse
    callback.native.slot_to_clear = own_slot
    return callback


def error_hook(
    hook: Callable[..., object], signature: Signature, error: object, name: str
) -> Function:
    """The function that gives C its result once a method has raised, with the same arguments."""
    raw_error, fallback = signature.result.error_value(error), error
    if error is None and isinstance(result := signature.result, Scalar):
        fallback = struct.unpack_from(result.code, struct.pack("Q", raw_error))[0]

    def translate(*arguments: object) -> object:
        failure = latest_failure()
        if isinstance(native := declared_by(hook), Definition):
            info, count = hook_parameters(native, signature)
            answer = hook(info._pv_of(failure), *arguments[:count])
        else:
            answer = hook(failure, *arguments)
        return fallback if answer is None else answer

    callback = _insistent(ErrorHook, f"the error hook of {name}", translate, signature, raw_error)
    callback.users_hook = hook
    return callback


def hook_parameters(hook: Definition, slots: Signature) -> tuple[Any, int]:
    """A native hook's `ErrorInfo` class, and how many of the slot's arguments it takes."""
    first, *rest = hook.signature().parameters or [None]
    info = getattr(getattr(first, "target", None), "cls", None)
    if not hasattr(info, "_pv_of") or len(rest) > len(slots.parameters):
        raise SignatureError(
            f"{name_of(hook.source)} is a compiled error hook, so it takes an ErrorInfo, and then "
            f"any of the first arguments of its slot, which is {slots}."
        )
    return info, len(rest)


def attach_hook(callback: Callback, hook: Function) -> None:
    callback.native.on_error = ffi.cast("void *", hook.address)
    callback.hook = hook
