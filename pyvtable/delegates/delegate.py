"""`Delegate` and `MulticastDelegate`."""

import functools
import weakref
from collections.abc import Callable, Iterable, Sequence
from typing import TYPE_CHECKING, Any, ClassVar, Generic, ParamSpec, Self, TypeVar, overload

from pyvtable import core
from pyvtable.delegates.index import Index
from pyvtable.delegates.listeners import Listener, owner_keys, target_keys
from pyvtable.errors import SignatureError
from pyvtable.functions.declarations import name_of
from pyvtable.functions.error_values import error_word, own_error_value
from pyvtable.functions.function import Closure, Footprint
from pyvtable.functions.pointer import FunctionPointer, Typed, class_for
from pyvtable.functions.signature import Signature
from pyvtable.lazy import fork_safe_lock
from pyvtable.types.opaque import VOID_POINTER
from pyvtable.weaktable import interruptible

P = ParamSpec("P")
R = TypeVar("R")

_indexing = fork_safe_lock()  # no listener runs under it, and no broadcast takes it


class _Entrance(Closure):
    """A way from C into a delegate, which it keeps alive."""

    language = "delegate"

    def __init__(self, delegate: "_Base[..., Any]", position: int | None) -> None:
        name, own = type(delegate).__name__, delegate._signature()
        if position is None:
            signature, handler, context = own, "pv_delegate_fire", delegate._handle
        else:
            before, after = own.parameters[:position], own.parameters[position:]
            signature = Signature([*before, VOID_POINTER, *after], own.result)
            handler, context = "pv_delegate_fire_by_userdata", own.native_address
        super().__init__(name, signature, handler, delegate._error, context)
        if position is not None:
            self.native.userdata_position = sum(kind.c_parameters for kind in before)
        self.target, self.position, self.is_bound = delegate, position, True

    def footprint(self) -> Footprint:
        # Listeners come and go while a job runs, so any of them may be Python.
        listeners = self.target._current()
        functions = [each for listener in listeners for each in listener.functions]
        views = [view for listener in listeners for view in listener.views()]
        return Footprint(views, functions, runs_python=True)


class _Base(core.Delegate, Typed, Generic[P, R]):
    """What both kinds share. A Delegate is the case of one listener at most."""

    _is_multicast: ClassVar[bool]

    def __init__(self, error: object) -> None:
        signature = self._signature()
        self._error = error_word(signature.result, error)
        self._has_error_value = error is not None
        self._handle = self._open(signature, self._is_multicast)
        self._by_target, self._by_owner = Index(), Index()
        # Held weakly, so that releasing them closes the address. By position of the userdata.
        self._entrances: weakref.WeakValueDictionary[int | None, _Entrance] = interruptible(
            weakref.WeakValueDictionary()
        )

    def _as_pointer(self) -> FunctionPointer[P, R]:
        return self.pointer

    def _pointer_at(self, position: int | None) -> Any:
        entrance = self._entrances.get(position) or self._entrances.setdefault(
            position, _Entrance(self, position)
        )
        return class_for(FunctionPointer, entrance.signature)._holding(entrance, is_temporary=True)

    @property
    def pointer(self) -> FunctionPointer[P, R]:
        """A C function pointer that fires this delegate, whatever it is bound to then."""
        pointer: FunctionPointer[P, R] = self._pointer_at(None)
        return pointer

    def with_userdata(self, position: int) -> tuple[FunctionPointer[..., R], int]:
        """For a C API whose callback gets a `void *` context as its argument number `position`,
        from 0 or from the end: that callback, and the context to register with it."""
        count = len(self._signature().parameters) + 1
        if not -count <= position < count:
            raise IndexError(
                f"the userdata's position must be {-count} to {count - 1}, not {position}."
            )
        return self._pointer_at(position % count), self._handle

    def _listen(self, target: object, payload: Sequence[object], weak: bool) -> int:
        pending = [target]
        for each in pending:
            if each is self:
                raise SignatureError(
                    "this delegate would fire itself without end. Bind another target."
                )
            if isinstance(each, _Base):
                pending += [listener.target for listener in each._current()]
        identities: list[int] = []
        on_death = functools.partial(_on_death, weakref.ref(self), identities) if weak else None
        listener = Listener(self._signature(), target, payload, on_death)
        identities.append(listener.identity)
        if not self._is_multicast:
            if not self._has_error_value and (own := own_error_value(target)) is not None:
                listener.error_value = error_word(self._signature().result, own)
                listener.set_error_value(listener.error_value)
            self._add(listener)
            return listener.identity
        with _indexing:
            self._by_target.add(listener.keys, listener.identity)
            self._by_owner.add(listener.owners, listener.identity)
            self._add(listener)
        return listener.identity

    def _stop_listening(self, identities: Iterable[int]) -> None:
        listeners = [each for each in map(self._listeners.get, identities) if each is not None]
        self._remove([listener.identity for listener in listeners])
        with _indexing:
            for listener in listeners:
                self._by_target.discard(listener.keys, listener.identity)
                self._by_owner.discard(listener.owners, listener.identity)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a delegate is an address in this process. Make another, and bind it.")

    def __repr__(self) -> str:
        names = [listener.name for listener in self._current()]
        return f"<{type(self).__name__} to {', '.join(names) or 'nothing'}>"

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...


def _remove_from(
    reference: Callable[[], _Base[..., Any] | None], identities: list[int], dead: object = None
) -> None:
    delegate = reference()
    if delegate is not None:
        delegate._stop_listening(identities)


_on_death = core.as_hook(_remove_from)


class Delegate(_Base[P, R]):
    """One function or method behind an address that C can keep: `Delegate[[i32], f64](target)`.

    C gets `error` if the target raises, or if there is none.
    """

    _is_multicast = False

    def __init__(self, target: Callable[P, R] | None = None, *, error: R | None = None) -> None:
        super().__init__(error)
        if target is not None:
            self.bind(target)

    @overload
    def bind(self, target: Callable[P, R], /, *, weak: bool = False) -> None: ...
    @overload
    def bind(
        self, target: Callable[..., R], first: object, /, *payload: object, weak: bool = False
    ) -> None: ...
    def bind(self, target: Any, /, *payload: object, weak: bool = False) -> None:
        """Replaces the target. `payload` follows each call's arguments. With `weak`, the delegate
        does not keep the target's object alive, and is unbound when that dies."""
        self._listen(target, payload, weak)

    def unbind(self) -> None:
        """Lets go of the target."""
        self._remove(None)

    @property
    def is_bound(self) -> bool:
        """Whether it has a target."""
        return bool(self._listeners)

    def __bool__(self) -> bool:
        return self.is_bound

    if TYPE_CHECKING:

        def execute(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
        def execute_if_bound(self, *args: P.args, **kwargs: P.kwargs) -> R | None: ...
    else:
        execute, execute_if_bound = core.Delegate._execute, core.Delegate._execute_if_bound


class Subscription:
    """One listener's place in a MulticastDelegate. Dropping this does not remove the listener."""

    def __init__(self, delegate: _Base[..., Any], identity: int) -> None:
        self._delegate, self._identity = weakref.ref(delegate), identity

    def remove(self) -> None:
        """Removes the listener, if it is still there. So does the end of a `with` block."""
        _remove_from(self._delegate, [self._identity])

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *exception: object) -> None:
        self.remove()


class MulticastDelegate(_Base[P, None]):
    """An event that Python, C or compiled code can fire: `MulticastDelegate[[i32, f64]]()`."""

    _is_multicast = True

    def __class_getitem__(cls, parameters: Any) -> Any:
        is_whole = isinstance(parameters, tuple) and isinstance(parameters[0], list)
        if is_whole and parameters[1:] != (None,):
            raise SignatureError(
                "a MulticastDelegate has no result. Write MulticastDelegate[[...]]."
            )
        return super().__class_getitem__(parameters if is_whole else (parameters, None))

    def __init__(self) -> None:
        super().__init__(None)

    @overload
    def add(self, target: Callable[P, object], /, *, weak: bool = False) -> Subscription: ...
    @overload
    def add(
        self, target: Callable[..., object], first: object, /, *payload: object, weak: bool = False
    ) -> Subscription: ...
    def add(self, target: Any, /, *payload: object, weak: bool = False) -> Subscription:
        """Adds a listener after the others. `payload` follows each broadcast's arguments. With
        `weak`, the delegate does not keep the target's object alive, and drops it when it dies."""
        return Subscription(self, self._listen(target, payload, weak))

    def remove(self, target: object) -> None:
        """Removes the earliest listener with this target. Raises `ValueError` if there is none."""
        with _indexing:
            found = self._by_target.first(target_keys(target), self._listeners)
            kept = found and self._listeners.get(found)  # so that it dies outside the lock
            if found is None:
                name = name_of(target)
                raise ValueError(f"{name} is not a listener. Pass what was passed to add().")
            self._stop_listening([found])
        del kept

    def remove_all(self, owner: object) -> None:
        """Removes every listener that is a method of `owner`, or is `owner` itself."""
        self._stop_listening(self._by_owner.all(owner_keys(owner)))

    def clear(self) -> None:
        """Removes every listener."""
        self._stop_listening(list(self._listeners))

    def __len__(self) -> int:
        return len(self._listeners)

    if TYPE_CHECKING:

        def broadcast(self, *args: P.args, **kwargs: P.kwargs) -> None: ...
    else:
        broadcast = core.Delegate._broadcast
