"""Python functions as native ones. C reaches them through the gate, and Python directly."""

import threading
import weakref
from collections.abc import Callable, Hashable
from typing import Any

from pyvtable.codegen import Namespace, define, indent
from pyvtable.errors import BAD_VALUE, located
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import Closure, Footprint, Function
from pyvtable.functions.signature import Signature
from pyvtable.memory.block import Block
from pyvtable.memory.loans import Loan, gift_key
from pyvtable.memory.view import View, owner_of
from pyvtable.memory.weaktable import WeakTable
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CHAR
from pyvtable.types.pointers import Pointer

EXPIRED = "it was C's, lent to a callback that has returned. Keep copy.copy of it instead."

_callbacks = WeakTable()  # by hash: a key that held a signature would keep its classes alive


class Callback(Function):
    language = "Python"

    @property
    def closure(self) -> Closure:
        assert isinstance(self.keep, Closure)
        return self.keep

    def __init__(self, target: Callable[..., Any], signature: Signature, error: int) -> None:
        name = name_of(target)
        # The handler does not refer to this object, so a callback can release itself.
        self.target, self.error = target, error
        handler = _make_handler(target, name, signature)
        closure = Closure(name, signature, "pv_gate_call", id(handler), error)
        closure.kept.append(handler)
        super().__init__(name, signature, closure.address, closure, invoke=handler)
        self.register()

    def footprint(self) -> Footprint:
        owner = getattr(self.target, "__self__", None)
        views = [(owner, not hasattr(self.target, "_pv_const"))] if isinstance(owner, View) else []
        return Footprint(views, runs_python=True)


def identity(target: object) -> Hashable:
    """Equal for two spellings of one callable: `obj.method` and `array[0]` are new every time."""
    if isinstance(target, View):
        return gift_key(target)
    owner = getattr(target, "__self__", None) if callable(target) else None
    if owner is None:
        return id(target)
    is_const = isinstance(owner, View) and owner._pv_place[2]
    function = getattr(target, "__func__", None) or getattr(target, "__name__", None)
    return identity(owner) if isinstance(owner, View) else id(owner), function, is_const


def callback_for(target: Callable[..., Any], signature: Signature, error: int) -> Callback:
    """The same function, signature and error value give the same Callback while it lives."""
    wanted = (identity(target), signature, type(signature.result), error)
    candidates: list[Callback] = _callbacks.objects(hash(wanted))
    for known in candidates:
        if (
            identity(known.target),
            known.signature,
            type(known.signature.result),
            known.error,
        ) == wanted:
            return known
    callback = Callback(target, signature, error)
    _callbacks.add(hash(wanted), callback)
    return callback


def _make_handler(target: Callable[..., Any], name: str, signature: Signature) -> Any:
    """A function from raw arguments to a raw result."""
    namespace = Namespace(target=target, name=name, Block=Block, EXPIRED=EXPIRED, lease=None)
    namespace.update(BAD_VALUE=BAD_VALUE, located=located, check_no_exports=_check_no_exports)
    raws: list[str] = []
    arguments, decode, recalls = [], [], []
    for index, kind in enumerate(signature.parameters):
        parts = [f"raw{len(raws) + part}" for part in range(kind.c_parameters)]
        raws += parts
        raw = parts[0] if len(parts) == 1 else f"({', '.join(parts)})"
        arguments.append(raw if kind.is_plain_number else f"argument{index}")
        if isinstance(kind, Pointer):
            from_c, recall = _with_memory(kind)
            recalls.append(f"(argument{index} := {namespace.bind(recall)}({raw})) is not None")
            decode += [
                f"if not {recalls[-1]}:",
                f"    argument{index} = {namespace.bind(from_c)}({raw}, lease)",
            ]
        elif not kind.is_plain_number:
            decode.append(f"argument{index} = {namespace.bind(kind.from_c)}({raw}, lease)")
    call = result_lines(f"target({', '.join(arguments)})", name, signature.result, namespace)
    body = call
    if decode:
        complain = ["located(error, f'{name}, called from C')", "raise"]
        body = ["try:", *indent(decode), "except BAD_VALUE as error:", *indent(complain), *call]
    if any(kind.pointers and not kind.is_plain_number for kind in signature.parameters):
        body = ["lease = Block(None, 0)", "try:", *indent(body), "finally:"]
        body += [
            "    lease.expire(EXPIRED)",
            "if lease.exports:",
            "    check_no_exports(name, lease)",
        ]
    if recalls and len(recalls) == sum(not each.is_plain_number for each in signature.parameters):
        body = [f"if {' and '.join(recalls)}:", *indent([*call, "return result"]), *body]
    return define(
        [f"def handler({', '.join(raws)}):", *indent([*body, "return result"])], namespace
    )


def _with_memory(kind: Pointer) -> tuple[Callable[[int, Block], Any], Callable[[int], Any]]:
    """`kind.from_c`, and a quick way to its answer for a pointer into the same object or array as
    the last one, which is the rule under a loop. The quick way gives None for any other."""
    const = kind.const
    last: tuple[int, int, int, Callable[[], Any], Any] = (0, 0, 1, lambda: None, None)

    def from_c(raw: int, lease: Block) -> Any:
        nonlocal last
        view = kind.from_c(raw, lease)
        if view is not None and view._pv_place[1].is_ours and view._pv_place[1].spans is None:
            owner = owner_of(view)
            element, length, size = owner._pv_elements()
            if element == view._pv_type:
                start, reference = owner._pv_place[0], weakref.ref(owner)
                last = (
                    start,
                    start + length * size,
                    size,
                    reference,
                    None if view is owner else element,
                )
        return view

    def recall(raw: int) -> Any:
        start, end, size, reference, element = last
        if element is None:
            return reference() if raw == start else None
        owner = reference()
        if owner is not None and start <= raw < end and not (raw - start) % size:
            return element.view((raw, owner._pv_place[1], const, owner))
        return None

    return from_c, recall


def result_lines(call: str, name: str, kind: NativeType, namespace: Namespace) -> list[str]:
    if kind is VOID:
        return [call, "result = None"]
    lower = namespace.bind(_ResultLowering(name, kind))
    shortcut = kind.shortcut("result", namespace)
    if shortcut is None or shortcut.setup:
        return [f"result = {lower}([{call}])"]
    return [f"result = {call}", f"if not ({shortcut.test}):", f"    result = {lower}([result])"]


class _ResultLowering:
    def __init__(self, name: str, kind: NativeType) -> None:
        self.name, self.kind = name, kind
        self.text = threading.local()  # lives until the next call on its thread

    def __call__(self, box: list[object]) -> Any:
        """Takes the result out of `box`, so that no frame keeps a temporary alive."""
        loan = Loan()
        try:
            raw = self.kind.to_c(box.pop(), loan)
        except BAD_VALUE as error:
            located(error, f"the result of {self.name}")
            raise
        loan.hand_over()
        loan.outputs.clear()
        if loan.kept:
            self.text.last = [kept for kept in loan.kept if getattr(kept, "_pv_type", 0) is CHAR]
            targets = [weakref.ref(kept) for kept in loan.kept if _can_dangle(kept)]
            loan.kept.clear()
            if any(target() is None for target in targets):
                raise TypeError(
                    f"{self.name} returned a pointer to a temporary, which is freed at once. "
                    "Return ByValue[...], or keep the object elsewhere, or pass it through give()."
                )
        return raw


def _can_dangle(kept: object) -> bool:
    if isinstance(kept, View):
        return bool(kept._pv_place[1].size)
    return isinstance(kept, Function) and kept.keep is not None


def _check_no_exports(name: str, lease: Block) -> None:
    import gc

    gc.collect()  # it may only be garbage
    if lease.exports:
        raise ReferenceError(
            f"{name} kept a NumPy or buffer view of C's memory, which is valid only until it "
            "returns. Keep a copy instead."
        )
