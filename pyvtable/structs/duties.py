"""What a slot does besides calling its method: end C's hold on an object, or translate an error."""

import struct
from collections.abc import Callable
from typing import Any

from pyvtable.core import ffi, latest_failure
from pyvtable.functions.callbacks import Callback
from pyvtable.functions.calls import call_checked
from pyvtable.functions.function import Function
from pyvtable.functions.signature import Signature
from pyvtable.memory.loans import end_tenancy, gift_key, gifts, original_of
from pyvtable.memory.raw import WORDS
from pyvtable.memory.view import View
from pyvtable.structs.slots import Slot
from pyvtable.types.scalars import Scalar


def _insistent(name: str, target: Callable[..., Any], signature: Signature, error: int) -> Callback:
    target.__qualname__ = name
    callback = Callback(target, signature, error)
    callback.closure.native.insistent = True
    return callback


def destructor(body: Function, slot: Slot) -> Function:
    """Runs `body` once for each object, and then lets the object go, even if `body` raises."""
    own_slot = slot.place.offset if slot.has_self and slot.place.entry < 0 else -1

    def destroy(given: View, *others: object) -> Any:
        original = original_of(given)
        address, block, _, _ = original._pv_place
        if block.storage is None or address in (block.destroyed or ()):
            raise ReferenceError(
                f"{body.name} was called on an object that was destroyed already, or is not "
                "ours. Destroy each once."
            )
        block.destroyed = block.destroyed or set()
        block.destroyed.add(address)
        if own_slot >= 0:
            WORDS[given._pv_place[0] + own_slot] = 0
        try:
            return call_checked(body, body.signature, range(1, len(others) + 2), given, *others)
        finally:
            gifts.pop(gift_key(original), None)
            end_tenancy(original)

    callback = _insistent(body.name, destroy, body.signature, body.error)
    callback.closure.native.slot_to_clear = own_slot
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
    callback.closure.native.on_error = ffi.cast("void *", hook.address)
    callback.closure.kept.append(hook)
