"""`FunctionPointer` and `NonGenericFunctionPointer`, and their native type."""

import collections.abc
from collections.abc import Callable
from types import TracebackType
from typing import TYPE_CHECKING, Any, ClassVar, Generic, NoReturn, ParamSpec, Self, TypeVar

from pyvtable import core
from pyvtable.errors import LayoutError, SignatureError, UnboundError, mismatch
from pyvtable.functions.callbacks import Callback, callback_for, identity
from pyvtable.functions.declarations import conform
from pyvtable.functions.error_values import error_word, own_error_value
from pyvtable.functions.foreign import as_cffi, as_ctypes, foreign_function, needs_gil, with_gil
from pyvtable.functions.function import Function, declared_by, functions_at
from pyvtable.functions.signature import Signature, misfit
from pyvtable.memory.given import given, giving, keep_for_c, record_for
from pyvtable.types.annotations import NoScope, Scope, Unresolved, generic_types, passed_type
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import for_ctypes, locate
from pyvtable.types.pointers import Word
from pyvtable.types.specs import VERSION, check_version, kind_of, named_in_pickles, readers
from pyvtable.weaktable import WeakTable

P = ParamSpec("P")
R = TypeVar("R")
F = TypeVar("F", bound="FunctionPointer[..., Any]")


class _Absent(Function):
    def __init__(self, error: type[Exception], message: str) -> None:
        super().__init__("a function pointer", Signature((), VOID), 0)
        self._error, self._message = error, message

    def refuse(self) -> NoReturn:
        raise self._error(f"this function pointer {self._message}")


NULL = _Absent(UnboundError, "is NULL. Give it a function before calling it.")
RELEASED = _Absent(ReferenceError, "was released. Make a new one.")


class Handle(core.Handle):
    """One holder of a function. Once its address has gone to C, it lives until its release."""

    __slots__ = ("__weakref__",)
    _function: Function

    @classmethod
    def _holding(cls, function: Function, is_temporary: bool = False) -> Self:
        handle = core.Handle.__new__(cls)
        handle._hold(function, is_temporary)
        return handle

    def _hold(self, function: Function, is_temporary: bool = False) -> None:
        self._function, self._first_address = function, function.address
        self._is_temporary = is_temporary

    def _live(self) -> Function:
        if self._function is RELEASED:
            RELEASED.refuse()
        return self._function

    def _signature_for_calls(self) -> Signature:
        raise TypeError("this pointer's type is erased. Restore it with .generic() to call it.")

    def _temporaries_with_c(self) -> list["Handle"]:
        """A pointer that is read from a field or a delegate is a new object each time. Looking at
        the addresses of many such is no more than passing one of them to C."""
        record = given.get(identity(self._function.target)) if self._is_temporary else None
        holders = list(record.pointers.values()) if record else []
        return [each for each in holders if each._is_temporary and each._function is self._function]

    def _hand_over(self) -> None:
        target = self._function.target
        with giving:
            for other in self._temporaries_with_c():
                if not other._is_with_c:  # it was only looked at
                    other._withdraw()
            if self._function.can_end and id(self) not in given:
                if target is not None:  # so that releasing the function finds this pointer
                    record_for(identity(target), target).pointers[id(self)] = self
                record_for(id(self), self)
            self._is_with_c = True

    def _release(self) -> None:
        self._withdraw()
        self._function = RELEASED

    def _withdraw(self) -> None:
        function, self._is_with_c = self._function, False
        with giving:
            given.pop(id(self), None)  # Ctrl-C may have left either record without the other
            key = None if function.target is None else identity(function.target)
            if record := given.get(key):
                record.pointers.pop(id(self), None)
                if not record.pointers and not record.count:
                    del given[key]

    @property
    def address(self) -> int:
        """The address, for C or another tool. It stays valid until this pointer is released."""
        function = self._live()
        if not self._temporaries_with_c():
            self._hand_over()
            self._is_with_c = False
        return function.address

    @property
    def _as_parameter_(self) -> object:
        return for_ctypes(self.address)

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Handle):
            return NotImplemented
        return self._function.address == other._function.address

    def __hash__(self) -> int:
        return hash(self._first_address)

    def __enter__(self) -> Self:
        return self

    def __exit__(
        self, kind: type[BaseException] | None, error: object, traceback: TracebackType | None
    ) -> None:
        self._release()

    def __copy__(self) -> Self:
        return self._holding(self._live())

    def __deepcopy__(self, memo: object) -> Self:
        return self.__copy__()

    def __reduce__(self) -> tuple[Any, ...]:
        function, is_typed = self._live(), isinstance(self, FunctionPointer)
        if function.address and (function.target is None or function.language == "delegate"):
            raise TypeError(
                f"cannot pickle {function.name}: it is a raw address. Use a function that has a "
                "name in a module."
            )
        spec = CodePointer(self._signature_for_calls() if is_typed else function.signature).spec
        return restore_pointer, (VERSION, spec, function.target, function.error, is_typed)

    def __repr__(self) -> str:
        function = self._function
        state = "released" if function is RELEASED else "NULL"
        shown = f"{function.name} at {function.address:#x}" if function.address else state
        return f"<{type(self).__name__} {shown}>"


class NonGenericFunctionPointer(Handle):
    """A function pointer with its type erased: one word, storable in any struct."""

    __slots__ = ()

    def __init__(self) -> None:
        self._hold(NULL)

    @classmethod
    def _pv_native_type(cls, scope: Scope | None) -> NativeType:
        return CodePointer(None)

    def generic(self, pointer_type: type[F]) -> F:
        """The same pointer with its type back. Raises `SignatureError` if it has another type."""
        wanted, function = pointer_type._signature(), self._live()
        if not function.address:
            return pointer_type._holding(NULL)
        known = [function] if function.signature is not _UNKNOWN else functions_at(function.address)
        if not known:
            raise SignatureError(
                f"the signature of the function at {function.address:#x} is not known. If it is "
                f"{wanted}, say so with {pointer_type.__name__}.at(pointer.address)."
            )
        for candidate in known:
            if candidate.signature.fits(wanted):
                return pointer_type._holding(candidate)
        raise misfit(known[0].name, known[0].signature, wanted, "Restore it as what it was.")

    if TYPE_CHECKING:

        def __get__(self, instance: object, owner: object) -> Self: ...
        def __set__(self, instance: object, value: Handle | None) -> None: ...


_UNKNOWN = Signature((), VOID)


class Typed:
    """A class that is subscripted with a signature."""

    __slots__ = ()
    _spelled: ClassVar[tuple[Any, ...]]
    _known: ClassVar[Signature | None] = None
    _scope: ClassVar[Scope | None] = None

    def __class_getitem__(cls, spelled: Any) -> Any:
        """The subclass for one signature. Forward references wait until it is used."""
        if not isinstance(spelled, tuple) or len(spelled) != 2:
            raise LayoutError(f"expected {cls.__name__}[[parameter types], result type].")
        if spelled[0] is ... or isinstance(spelled[0], ParamSpec):  # only a type checker's business
            return cls
        try:
            return class_for(cls, signature_from(spelled, NoScope({})))
        except Unresolved:
            scope = Scope.of_caller()
            scope.postponed = list(spelled)
            members = {"__slots__": (), "_spelled": spelled, "_scope": scope}
            return type(cls.__name__, (cls,), members)

    @classmethod
    def _signature(cls, scope: Scope | None = None) -> Signature:
        if not hasattr(cls, "_spelled"):
            raise LayoutError(f"name its signature, as in {cls.__name__}[[i32, f64], ...].")
        if cls._known is None:
            cls._known, cls._scope = signature_from(cls._spelled, scope or cls._scope), None
        return cls._known

    def _as_pointer(self) -> "FunctionPointer[..., Any]":
        """The pointer that it is, or that fires it."""
        raise NotImplementedError


class FunctionPointer(Handle, Typed, Generic[P, R]):
    """A typed C function pointer. `FunctionPointer[[i32, f64], None]` is an annotation and a
    constructor, which takes a Python, compiled, `Library`, cffi, ctypes or Numba function.

    C gets `error` if the function raises: by default -1, NaN, or zero for other result types.
    """

    __slots__ = ()

    def __init__(self, function: Callable[P, R] | None = None, *, error: R | None = None) -> None:
        self._hold(resolve(function, self._signature(), error))

    @classmethod
    def _pv_native_type(cls, scope: Scope | None) -> NativeType:
        return CodePointer(cls._signature(scope))

    @classmethod
    def at(cls, address: Any) -> Self:
        """The function at a raw address, which you vouch has this signature."""
        signature = cls._signature()
        if needs_gil(address):
            return cls._holding(with_gil(address, signature, signature.result.error_value(None)))
        return cls._holding(function_at(locate(address)[0], signature))

    def erase(self) -> NonGenericFunctionPointer:
        """Another holder of the same function, with its type erased."""
        return NonGenericFunctionPointer._holding(self._live())

    @property
    def cffi(self) -> Any:
        """The address as a cffi function pointer."""
        return as_cffi(self._signature(), self.address)

    @property
    def ctypes(self) -> Any:
        """The address as a ctypes function pointer."""
        return as_ctypes(self._signature(), self.address)

    def _as_pointer(self) -> Self:
        return self

    def _signature_for_calls(self) -> Signature:
        return self._signature()

    if TYPE_CHECKING:

        def __call__(self, *args: P.args, **kwargs: P.kwargs) -> R: ...
        def __get__(self, instance: object, owner: object) -> Self: ...
        def __set__(self, instance: object, value: Callable[P, R] | None) -> None: ...


def signature_from(spelled: tuple[Any, ...], scope: Scope | None) -> Signature:
    parameters, result = spelled
    if not isinstance(parameters, list | tuple):
        raise LayoutError("list the parameters' types, as in [[i32, f64], None]. C has no `...`.")
    return Signature([passed_type(each, scope) for each in parameters], passed_type(result, scope))


_specialised = WeakTable()


def class_for(generic: type[Any], signature: Signature) -> Any:
    parameters = ", ".join(each.name for each in signature.parameters)
    result = "" if getattr(generic, "_is_multicast", False) else f", {signature.result.name}"
    name = f"{generic.__name__}[[{parameters}]{result}]"
    for known in _specialised.objects(hash(signature)):
        if (known.__base__, known._known, known.__name__) == (generic, signature, name):
            return known
    members = {"__slots__": (), "__module__": "pyvtable", "_spelled": (), "_known": signature}
    cls = type(name, (generic,), members)
    _specialised.add(hash(signature), cls)
    return cls


def function_at(address: int, signature: Signature) -> Function:
    """The function behind an address from C: ours if we know it, so that it stays alive."""
    if not address:
        return NULL
    known = functions_at(address)
    fitting = (each for each in known if signature is _UNKNOWN or each.signature.fits(signature))
    return next(fitting, None) or Function("a C function", signature, address, known or None)


def resolve(target: Any, wanted: Signature, error: object = None, usual: object = None) -> Function:
    """Any kind of function as native code that fits `wanted`. Its own error value comes after
    `error`, and before the `usual` one."""
    if (
        error is not None
        and isinstance(target, Handle)
        and target._function.language in ("Python", "compiled")
    ):
        target = target._function.target
    word = error_word(wanted.result, error, own_error_value(target), usual)
    return resolve_with(target, wanted, word)


def resolve_with(target: Any, wanted: Signature, error_value: int) -> Function:
    if target is None:
        return NULL
    if isinstance(target, Typed):
        target = target._as_pointer()
    if isinstance(target, NonGenericFunctionPointer):
        return target.generic(class_for(FunctionPointer, wanted))._function  # type: ignore[no-any-return]
    if isinstance(target, FunctionPointer):
        function = target._live()
        if function.address and not function.signature.fits(wanted):
            raise misfit(function.name, function.signature, wanted)
        may_return = function.language != "C" and not function.signature.result.never_returns
        if wanted.result.never_returns and may_return:
            raise misfit(function.name, function.signature, wanted, "Give it the result NoReturn.")
        return function
    declared = declared_by(target)
    if declared is not None:
        return declared.implement(wanted, error_value)
    foreign = foreign_function(target, wanted, error_value)
    if foreign is not None:
        return foreign if foreign.address else NULL
    if not callable(target):
        remedy = "Use .at(address) for a raw address." if isinstance(target, int) else ""
        raise mismatch(f"a function of {wanted}", target, remedy)
    return callback_for(target, conform(target, wanted), error_value)


class CodePointer(Word):
    """The native type of a function pointer. With no signature, it is an erased one."""

    def __init__(
        self,
        signature: Signature | None,
        *,
        borrowed: bool = False,
        optional: bool = False,
        error: object = None,
    ) -> None:
        self.error = error
        self.signature, self.borrowed, self.optional = signature, borrowed, optional
        self.handle: type[Handle] = NonGenericFunctionPointer
        if signature is not None:
            self.handle = class_for(FunctionPointer, signature)
        name = f"Borrowed[{self.handle.__name__}]" if borrowed else self.handle.__name__
        key = ("()", signature and signature.key)
        super().__init__(
            *("code", name, key),
            cls=self.handle,
            signature=signature,
            known={},
            borrowed=borrowed,
            optional=optional,
        )

    @property
    def spec(self) -> Any:
        own = [] if self.signature is None else [self.signature.result, *self.signature.parameters]
        return "function", *(kind.spec for kind in own)

    def coerce(self, value: Any, is_stored: bool) -> Function:
        if self.signature is not None:
            return resolve(value, self.signature, usual=self.error)
        if not isinstance(value, Handle):
            raise mismatch(self.name, value, "Wrap it in a FunctionPointer[[...], R] first.")
        return value._live()

    def reusable_callback(self, target: Any) -> Function:
        assert self.signature is not None
        signature = conform(target, self.signature)
        return Callback(target, signature, signature.result.error_value(self.error))

    def function_at(self, address: int) -> Function:
        return function_at(address, self.signature or _UNKNOWN)

    def hand_over(self, value: object, function: Function) -> None:
        """Lets C keep what it is passed."""
        if isinstance(value, Handle):
            value._hand_over()
        else:
            keep_for_c(identity(value), value, function)

    def show(self, parent: core.View, offset: int) -> str:
        return repr(self.load(parent, offset)) if core.word_in(parent, offset) else "None"

    def accepts(self, passed: NativeType) -> bool:
        if not isinstance(passed, CodePointer):
            return False
        if self.signature is None or passed.signature is None:
            return self.signature is passed.signature
        return passed.signature.fits(self.signature)

    def agrees_with(self, python_type: object) -> bool:
        return getattr(python_type, "__origin__", python_type) is collections.abc.Callable

    def as_borrowed(self) -> NativeType:
        return CodePointer(self.signature, borrowed=True, optional=self.optional, error=self.error)

    def as_optional(self) -> NativeType:
        return CodePointer(self.signature, borrowed=self.borrowed, optional=True, error=self.error)

    def with_error_value(self, error: object) -> NativeType:
        if self.signature is None:
            return super().with_error_value(error)
        error_word(self.signature.result, error)
        return CodePointer(self.signature, error=error)


@named_in_pickles
def restore_pointer(version: int, spec: Any, target: Any, error: int, is_typed: bool) -> Handle:
    check_version(version)
    signature = kind_of(spec).signature
    handle: type[Handle] = (
        class_for(FunctionPointer, signature) if is_typed else NonGenericFunctionPointer
    )
    return handle._holding(resolve_with(target, signature, error))


def _read_spec(result: Any = None, *parameters: Any) -> CodePointer:
    return CodePointer(result and Signature(map(kind_of, parameters), kind_of(result)))


readers["function"] = _read_spec
generic_types[collections.abc.Callable] = lambda spelled, scope: CodePointer(
    signature_from(spelled, scope)
)
