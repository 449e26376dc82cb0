"""`Delegate` and `MulticastDelegate`."""

import weakref
from collections.abc import Callable, Sequence
from typing import Any, ClassVar, Generic, ParamSpec, Self, TypeVar, overload

from pyvtable.core import address_of
from pyvtable.delegates.firing import make_fire
from pyvtable.delegates.listeners import Listener, owner_key
from pyvtable.delegates.roster import Roster
from pyvtable.errors import BAD_VALUE, SignatureError, UnboundError, located
from pyvtable.functions.callbacks import identity
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import Closure, Footprint, Function
from pyvtable.functions.pointer import FunctionPointer, Typed, class_for
from pyvtable.functions.signature import Signature
from pyvtable.types.opaque import VOID_POINTER

P = ParamSpec("P")
R = TypeVar("R")


class _Entrance(Function):
    """A way from C into a delegate, which it keeps alive."""

    language = "delegate"

    def __init__(self, delegate: "_Base[..., Any]", position: int | None) -> None:
        name, own = type(delegate).__name__, delegate._signature()
        if position is None:
            signature, handler, context = own, "pv_delegate_fire", delegate._roster.list.handle
        else:
            before, after = own.parameters[:position], own.parameters[position:]
            signature = Signature([*before, VOID_POINTER, *after], own.result)
            handler, context = "pv_delegate_fire_by_userdata", address_of(own.native)
        closure = Closure(name, signature, handler, context, delegate._error)
        if position is not None:
            closure.native.userdata_position = sum(kind.c_parameters for kind in before)
        super().__init__(name, signature, closure.address, closure)
        self.target = delegate
        self.wait_before_calls()
        self.register()

    def footprint(self) -> Footprint:
        # Listeners come and go while a job runs, so any of them may be Python.
        listeners = self.target._roster.current()
        functions = [
            each for listener in listeners for each in listener.kept if isinstance(each, Function)
        ]
        views = [view for listener in listeners for view in listener.views()]
        return Footprint(views, functions, runs_python=True)


class _Base(Typed, Generic[P, R]):
    """What both kinds share. A Delegate is the case of one listener at most."""

    _is_multicast: ClassVar[bool]

    def __init__(self, error: object) -> None:
        signature = self._signature()
        try:
            self._error = signature.result.error_value(error)
        except BAD_VALUE as problem:
            located(problem, "error=")
            raise
        self._roster = Roster(signature, self._is_multicast)
        # Held weakly, so that releasing them closes the address. By position of the userdata.
        self._entrances: weakref.WeakValueDictionary[int | None, _Entrance] = (
            weakref.WeakValueDictionary()
        )

    def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Fires it. The first call gives this signature's class a faster method for the rest."""
        cls = next(each for each in type(self).__mro__ if "_spelled" in vars(each))
        fire = make_fire(cls.__name__, self._signature(), self._is_multicast)
        for name in ("__call__", "broadcast" if self._is_multicast else "execute"):
            setattr(cls, name, fire)
        result: R = fire(self, *args, **kwargs)
        return result

    def _pointer_at(self, position: int | None) -> Any:
        entrance = self._entrances.get(position) or self._entrances.setdefault(
            position, _Entrance(self, position)
        )
        return class_for(FunctionPointer, entrance.signature)._holding(entrance, is_stand_in=True)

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
        return self._pointer_at(position % count), self._roster.list.handle

    def _listener(self, target: object, payload: Sequence[object], weak: bool) -> Listener:
        pending = [target]
        for each in pending:
            if each is self:
                raise SignatureError(
                    "this delegate would fire itself without end. Bind another target."
                )
            if isinstance(each, _Base):
                pending += [listener.target for listener in each._roster.current()]
        return self._roster.make(target, payload, weak)

    def __reduce__(self) -> tuple[Any, ...]:
        raise TypeError("a delegate is an address in this process. Make another, and bind it.")

    def __repr__(self) -> str:
        names = [listener.name for listener in self._roster.current()]
        return f"<{type(self).__name__} to {', '.join(names) or 'nothing'}>"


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
        self._roster.bind(self._listener(target, payload, weak))

    def unbind(self) -> None:
        """Lets go of the target."""
        self._roster.bind(None)

    @property
    def is_bound(self) -> bool:
        """Whether it has a target."""
        return bool(self._roster.listeners)

    def __bool__(self) -> bool:
        return self.is_bound

    def execute(self, *args: P.args, **kwargs: P.kwargs) -> R:
        """Calls the target, as calling the delegate does, or raises `UnboundError`."""
        return self(*args, **kwargs)

    def execute_if_bound(self, *args: P.args, **kwargs: P.kwargs) -> R | None:
        """Calls the target, or returns None if there is none."""
        try:
            return self(*args, **kwargs)
        except UnboundError as error:  # a look beforehand could race with another thread
            if getattr(error, "delegate_id", None) != id(self):
                raise
            return None


class Subscription:
    """One listener's place in a MulticastDelegate. Dropping this does not remove the listener."""

    def __init__(self, roster: Roster, identity: int) -> None:
        self._roster, self._identity = weakref.ref(roster), identity

    def remove(self) -> None:
        """Removes the listener, if it is still there. So does the end of a `with` block."""
        roster = self._roster()
        if roster is not None:
            roster.remove(self._identity)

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
        listener = self._listener(target, payload, weak)
        self._roster.add(listener)
        return Subscription(self._roster, listener.identity)

    def remove(self, target: object) -> None:
        """Removes the earliest listener with this target. Raises `ValueError` if there is none."""
        found = self._roster.find(identity(target))
        if found is None:
            raise ValueError(f"{name_of(target)} is not a listener. Pass what was passed to add().")
        self._roster.remove(found)

    def remove_all(self, owner: object) -> None:
        """Removes every listener that is a method of `owner`, or is `owner` itself."""
        for listener in self._roster.current():
            if owner_key(owner) == listener.owner:
                self._roster.remove(listener.identity)

    def clear(self) -> None:
        """Removes every listener."""
        for listener in self._roster.current():
            self._roster.remove(listener.identity)

    def __len__(self) -> int:
        return len(self._roster.listeners)

    def broadcast(self, *args: P.args, **kwargs: P.kwargs) -> None:
        """Calls each listener in order, as calling the delegate does. All run even if some raise,
        and the failures arrive as one `ExceptionGroup`."""
        self(*args, **kwargs)
