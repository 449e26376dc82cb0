"""What a slot does besides calling its method: end C's hold on an object, or translate an error."""

import struct
from collections.abc import Callable
from typing import Any

from pyvtable.core import View, ffi, latest_failure
from pyvtable.functions.callbacks import Callback
from pyvtable.functions.function import Function
from pyvtable.functions.signature import Signature
from pyvtable.memory.given import end_if_placed, given, key_of, original_of, stop_keeping
from pyvtable.memory.views import is_foreign, set_word
from pyvtable.structs.slots import Slot
from pyvtable.types.scalars import Scalar


def _insistent(name: str, target: Callable[..., Any], signature: Signature, error: int) -> Callback:
    target.__qualname__ = name
    callback = Callback(target, signature, error)
    callback.native.insistent = True
    return callback


def destructor(body: Function, slot: Slot) -> Function:
    """Runs `body` once for each object, and then lets the object go, even if `body` raises."""
    own_slot = slot.place.offset if slot.has_self and slot.place.entry < 0 else -1

    def destroy(receiver: View, *others: object) -> Any:
        original = original_of(receiver)
        destroyed = (
            None if is_foreign(original) else original._pv_notes.setdefault("destroyed", set())
        )
        if destroyed is None or original._pv_address in destroyed:
            raise ReferenceError(
                f"{body.name} was called on an object that was destroyed already, or is not "
                "ours. Destroy each once."
            )
        destroyed.add(original._pv_address)
        if own_slot >= 0:
            set_word(receiver._pv_address + own_slot, 0)
        try:
            return body(receiver, *others)
        finally:
            if key_of(original) in given:
                stop_keeping(key_of(original))
            end_if_placed(original)

    callback = _insistent(body.name, destroy, body.signature, body.error)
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
        answer = hook(latest_failure(), *arguments)
        return fallback if answer is None else answer

    return _insistent(f"the error hook of {name}", translate, signature, raw_error)


def attach_hook(callback: Callback, hook: Function) -> None:
    callback.native.on_error = ffi.cast("void *", hook.address)
    callback.hook = hook
