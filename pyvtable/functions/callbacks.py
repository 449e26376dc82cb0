"""Python functions as native ones. C reaches them through the gate, and Python directly."""

import weakref
from collections.abc import Callable, Hashable
from types import FunctionType
from typing import Any

from pyvtable.core import View
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import Closure, Footprint, Function
from pyvtable.functions.signature import Signature
from pyvtable.memory.given import key_of
from pyvtable.types.base import UNANNOTATED
from pyvtable.weaktable import WeakTable

_callbacks = WeakTable()  # by hash: a key that held a signature would keep its classes alive


class Callback(Closure):
    language = "Python"
    hook: object = None  # what its closure's `on_error` points to
    mark: object = None  # shows native/python/handle.c that its function has an address

    def __init__(self, target: Callable[..., Any], signature: Signature, error: int) -> None:
        super().__init__(name_of(target), signature, "pv_gate_call", error, python_target=target)

    @property
    def target(self) -> Any:
        return self.callable

    @property
    def with_strides(self) -> Function:
        twin = Callback(self.callable, self.signature.with_strides(), self.error)
        twin.takes_rows = self.takes_rows
        return twin

    def footprint(self) -> Footprint:
        owner = getattr(self.target, "__self__", None)
        views = (
            [(owner, not hasattr(self.target, "_pv_const_method"))]
            if isinstance(owner, View)
            else []
        )
        return Footprint(views, runs_python=True)


def identity(target: object) -> Hashable:
    """Equal for two spellings of one callable, as `obj.method` is new every time."""
    if isinstance(target, View):
        return key_of(target)
    owner = getattr(target, "__self__", None) if callable(target) else None
    if owner is None:
        return id(target)
    is_const = isinstance(owner, View) and owner._pv_const
    function = getattr(target, "__func__", None) or getattr(target, "__name__", None)
    return identity(owner) if isinstance(owner, View) else id(owner), function, is_const


def callback_for(target: Callable[..., Any], signature: Signature, error: int) -> Callback:
    """The same function, signature and error value give the same Callback while it lives."""
    wanted = (identity(target), signature, signature.result is UNANNOTATED, error)
    key = hash(wanted)
    candidates: list[Callback] = _callbacks.objects(key)
    for known in candidates:
        own = known.signature
        if (identity(known.target), own, own.result is UNANNOTATED, known.error) == wanted:
            return known
    callback = Callback(target, signature, error)
    _callbacks.add(key, callback)
    if isinstance(function := getattr(target, "__func__", target), FunctionType):
        callback.mark = weakref.ref(function)
    return callback
