"""`give`, `release` and `guard`: what C may keep, and where exceptions wait."""

from types import TracebackType
from typing import Any, TypeVar

from pyvtable.core import address_of, ffi, lib, take_failures
from pyvtable.errors import describe, raise_failures
from pyvtable.functions.callbacks import identity
from pyvtable.functions.pointer import Handle
from pyvtable.memory.loans import add_gift, end_tenancy, gifts, give_view, given_view, giving
from pyvtable.memory.view import View, lend, owner_of
from pyvtable.types.opaque import CHAR, copy_of_bytes, encode, view_of_anything

T = TypeVar("T")


def give(thing: T) -> T:
    """Keeps a struct, array, buffer or text alive for C, and returns it.

    It lasts until `release(thing)`, or until C has called a slot marked as its destructor.
    """
    if isinstance(thing, Handle):
        thing._hand_over()
    elif isinstance(thing, View):
        give_view(thing)
    elif not callable(thing):  # passing a function gives it anyway
        view = given_view(thing)
        if view is None:
            is_text = isinstance(thing, str | bytes)
            view = copy_of_bytes(encode(thing), CHAR) if is_text else view_of_anything(thing)  # type: ignore[arg-type]
        lend(view, write=False)
        add_gift(identity(thing), thing, owner_of(view))
    return thing


def release(thing: object) -> None:
    """Says that C has let go of a function or of something passed through `give`.

    A function that went to C twice needs two releases. A `FunctionPointer` needs one.
    """
    if isinstance(thing, Handle):
        target = thing._function.target
        is_stand_in = thing._is_stand_in and id(thing) not in gifts and identity(target) in gifts
        thing._release()
        if not is_stand_in:
            return
        thing = target
    with giving:
        gift = gifts.get(key := identity(thing))
        if gift is None:
            raise ReferenceError(
                f"cannot release {describe(thing)}: C does not hold it. It was released already, "
                "or only lent for a call."
            )
        kept = gift.kept, thing  # their finalizers run outside the lock
        if not gift.count:
            next(reversed(gift.pointers.values()))._release()
            return
        gift.count -= 1
        if gift.count:
            return
        gift.kept = {}
        if not gift.pointers:
            del gifts[key]
    if isinstance(thing, View):
        end_tenancy(thing)
    del kept


_open_guards: set[Any] = set()  # C points to these, even if nobody ends the block


class guard:
    """`with guard():` raises, as it ends, what callbacks raised under C that was called through
    ctypes, cffi or SciPy. Every call through pyvtable is a guard already."""

    def __init__(self) -> None:
        self._open: list[Any] = []

    def __enter__(self) -> None:
        native = ffi.new("pv_guard *")
        _open_guards.add(native)
        self._open.append(native)
        lib.pv_guard_open(native)

    def __exit__(
        self,
        kind: type[BaseException] | None,
        error: BaseException | None,
        traceback: TracebackType | None,
    ) -> None:
        native = self._open.pop()
        if lib.pv_guard_close(native):
            _open_guards.discard(native)
        if native.failure:
            raise_failures(take_failures(address_of(native)))
