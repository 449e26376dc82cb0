"""A delegate's listeners: the C core's list, and what Python must keep alive for it."""

import collections
import functools
import sys
import weakref
from collections.abc import Callable, Hashable, Sequence
from typing import Any

from pyvtable.core import ffi, lib
from pyvtable.delegates.listeners import Listener, relay_for
from pyvtable.functions.function import Function
from pyvtable.functions.signature import Signature
from pyvtable.lazy import fork_safe_lock, lazy

# For changes to any delegate. No listener runs under it, and C's broadcasts never take it.
_changing = fork_safe_lock()
_lingering: set["NativeList"] = set()  # those with something that C may still be using


class NativeList:
    """The `pv_delegate`. It outlasts its roster until C has left it."""

    def __init__(self, signature: Signature, is_multicast: bool) -> None:
        with _changing:
            self.native = lib.pv_delegate_new(signature.native, is_multicast)
        if not self.native:
            raise MemoryError("there are too many delegates. Release those that C has let go of.")
        self.handle = int(lib.pv_delegate_handle(self.native))
        self._retired: collections.deque[tuple[int, object]] = collections.deque()
        self._is_closed = False

    def retire(self, kept: object, close: bool = False) -> None:
        """Keeps what was unlinked until no broadcast from C can be using it."""
        with _changing:
            if self.native is None:
                return
            if close:
                self._is_closed = True
                lib.pv_delegate_close(self.native)
            self._retired.append((lib.pv_delegate_epoch(self.native), kept))
            _lingering.add(self)
        sweep()

    def _take_unused(self) -> list[object]:
        epoch, unused = lib.pv_delegate_advance(self.native), []
        while self._retired and self._retired[0][0] + 2 <= epoch:
            unused.append(self._retired.popleft()[1])
        if not self._retired and self in _lingering:
            _lingering.discard(self)
            if self._is_closed:
                native, self.native = self.native, None
                lib.pv_delegate_free(native)
        return unused


def sweep() -> None:
    """Lets go of what C has finished with. Finalizers run as this returns, outside the lock."""
    with _changing:
        unused = [each._take_unused() for each in list(_lingering) if each.native is not None]
    del unused


def _skip(*arguments: object) -> None:
    """What a removed listener does in a broadcast that is under way."""


def _remove_if_alive(reference: Callable[[], "Roster | None"], identity: int) -> None:
    roster = reference()
    if roster is not None:
        roster.remove(identity)


class Roster:
    def __init__(self, signature: Signature, is_multicast: bool) -> None:
        self.signature, self.is_multicast = signature, is_multicast
        self.list = NativeList(signature, is_multicast)
        self.listeners: dict[int, Listener] = {}  # by identity, in order
        self.snapshot: tuple[Listener, ...] | None = ()  # for broadcasts from Python
        self._by_target: dict[Hashable, collections.OrderedDict[int, None]] = {}

    def __del__(self, is_finalizing: Any = sys.is_finalizing) -> None:
        if hasattr(self, "listeners") and not is_finalizing():
            self.list.retire([each.parting() for each in self.listeners.values()], close=True)

    @lazy
    def _relay(self) -> Function:
        return relay_for(self.signature)

    def current(self) -> tuple[Listener, ...]:
        with _changing:
            snapshot = self.snapshot = tuple(self.listeners.values())
        return snapshot

    def make(self, target: object, payload: Sequence[object], weak: bool) -> Listener:
        on_death = functools.partial(_remove_if_alive, weakref.ref(self)) if weak else None
        listener = Listener(self.signature, target, payload, on_death)
        if not listener.is_native:
            listener.reach_through(self._relay)
        guardian = listener.guardian and listener.guardian()
        if guardian:
            guardian.keepers[listener.identity] = self.list.retire
        return listener

    def add(self, listener: Listener) -> None:
        with _changing:
            if not lib.pv_delegate_add(self.list.native, listener.native):
                raise MemoryError
            self._enter(listener)
        if _lingering:
            sweep()

    def bind(self, listener: Listener | None) -> None:
        """Replaces the one listener, with no moment at which C would find none or both."""
        with _changing:
            if not lib.pv_delegate_bind(
                self.list.native, listener.native if listener else ffi.NULL
            ):
                raise MemoryError
            old, self.listeners, self._by_target = list(self.listeners.values()), {}, {}
            self.snapshot = None
            if listener is not None:
                self._enter(listener)
        self.list.retire([each.parting() for each in old])

    def _enter(self, listener: Listener) -> None:
        self.listeners[listener.identity] = listener
        self._by_target.setdefault(listener.key, collections.OrderedDict())[listener.identity] = (
            None
        )
        self.snapshot = None

    def find(self, key: Hashable) -> int | None:
        with _changing:
            return next(iter(self._by_target.get(key, ())), None)

    def remove(self, identity: int) -> None:
        with _changing:
            if identity not in self.listeners:
                return
            if not self.is_multicast:
                self.bind(None)
                return
            listener = self.listeners.pop(identity)
            dropped = listener.call, listener.target
            self.snapshot, listener.call, listener.target = None, _skip, None
            same_target = self._by_target[listener.key]
            del same_target[identity]
            if not same_target:
                del self._by_target[listener.key]
            lib.pv_delegate_remove(self.list.native, listener.native)
        del dropped  # outside the lock
        self.list.retire(listener.parting())
