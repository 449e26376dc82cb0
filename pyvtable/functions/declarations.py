"""Reads a signature from a Python function's annotations, or holds them to a wanted one."""

import contextlib
import inspect
from collections.abc import Callable, Sequence
from types import FunctionType, MethodType
from typing import Any, Never, NoReturn, Self

from pyvtable.errors import LayoutError, SignatureError, located
from pyvtable.functions.signature import Signature, misfit
from pyvtable.lazy import building
from pyvtable.types.annotations import Scope, Unresolved, passed_type, peel
from pyvtable.types.base import NO_RETURN, UNANNOTATED, VOID, NativeType

EMPTY = inspect.Parameter.empty
_ASYNCHRONOUS = inspect.CO_COROUTINE | inspect.CO_ASYNC_GENERATOR | inspect.CO_GENERATOR
_POSITIONAL = (inspect.Parameter.POSITIONAL_ONLY, inspect.Parameter.POSITIONAL_OR_KEYWORD)


def name_of(function: object) -> str:
    function = getattr(function, "func", function)  # functools.partial
    name = getattr(function, "__qualname__", None) or type(function).__qualname__
    return str(name).rpartition("<locals>.")[2]


def unwrapped(function: Any) -> Any:
    """Quick for a plain function, as a generated file has thousands."""
    return inspect.unwrap(function) if hasattr(function, "__wrapped__") else function


def python_signature(function: Callable[..., Any]) -> inspect.Signature | None:
    try:
        with building:  # for a builtin it parses text, which on Python 3.11 two threads cannot
            return inspect.signature(function)
    except ValueError:  # some builtins have none
        return None
    except NameError as error:  # Python 3.14 evaluates annotations here
        raise Unresolved(f"{name_of(function)}: {error}. Define or import it first.") from None


def scope_of(function: Any, nearby: Sequence[NativeType], caller: Scope | None = None) -> Scope:
    """The function's globals, with the classes in `nearby` standing in for lost local names."""
    scope = (caller or Scope({})).around(getattr(function, "func", function))
    for kind in nearby:
        while (inner := getattr(kind, "target", None)) is not None:
            kind = inner
        for cls in getattr(getattr(kind, "cls", None), "__mro__", ()):
            scope.names.setdefault(cls.__name__, cls)
    return scope


def check_synchronous(function: Callable[..., Any]) -> None:
    for candidate in (function, type(function).__call__, getattr(function, "_pv_const_of", None)):
        if inspect.iscoroutinefunction(candidate) or inspect.isasyncgenfunction(candidate):
            raise SignatureError(
                f"{name_of(function)} is an `async def`, which C cannot await. Use a plain "
                "function that calls asyncio.run_coroutine_threadsafe."
            )
        if inspect.isgeneratorfunction(candidate):
            raise SignatureError(
                f"{name_of(function)} is a generator, so a call would not run its body. Remove "
                "the `yield`."
            )


def declared_signature(
    function: Callable[..., Any],
    scope: Scope,
    inferred: Sequence[NativeType | None] = (),
    takes_keywords: bool = False,
    takes_extras: bool = False,
) -> Signature:
    """The signature that the annotations spell. `inferred` stands in for any that are missing."""
    name, spelled = name_of(function), python_signature(function)
    if spelled is None:
        raise SignatureError(f"{name} has no annotations to read. Wrap it in a FunctionPointer.")

    def read(annotation: object, what: str) -> NativeType:
        try:
            return passed_type(annotation, scope)
        except LayoutError as error:
            located(error, f"{name}, {what}")
            raise

    parameters = []
    for index, parameter in enumerate(spelled.parameters.values()):
        fallback = inferred[index] if index < len(inferred) else None
        is_keyword = takes_keywords and parameter.kind is parameter.KEYWORD_ONLY
        is_last = index == len(spelled.parameters) - 1
        if takes_extras and is_last and parameter.kind is parameter.VAR_POSITIONAL:
            break
        if parameter.kind not in _POSITIONAL and not is_keyword:
            raise SignatureError(
                f"{name}: C has no keyword-only parameters, and only a Library's function can end "
                f"in variadic ones. Declare {parameter} by position."
            )
        if parameter.annotation is not EMPTY and not (
            fallback and _is_protocol(parameter.annotation, scope)
        ):
            parameters.append(read(parameter.annotation, f"parameter {parameter.name}"))
        elif fallback is not None:
            parameters.append(fallback)
        elif parameter.name == "self":
            raise SignatureError(f"{name}: self has no C type. Derive its class from Struct.")
        else:
            raise SignatureError(f"{name}: annotate {parameter.name} with a type, such as i32.")
    if spelled.return_annotation is EMPTY:
        return Signature(parameters, UNANNOTATED)
    return Signature(parameters, read(spelled.return_annotation, "result"))


def _is_protocol(annotation: object, scope: Scope) -> bool:
    """By which a mixin tells type checkers what its `self` has."""
    return bool(getattr(peel(annotation, scope)[0], "_is_protocol", False))


def conform(
    function: Callable[..., Any],
    wanted: Signature,
    scope: Scope | None = None,
    payload: int | None = None,
) -> Signature:
    """`wanted`, made as const as `function` says that it is. Raises unless its annotations agree.

    A listener has `payload` more arguments after the wanted ones, and may drop its result.
    """
    if _takes_anything(function, len(wanted.parameters) + (payload or 0)):
        return wanted
    check_synchronous(function)
    lenient = scope is None  # with no scope to go by, a name may be only for type checkers
    with _skipping_unresolved(lenient):
        spelled = python_signature(function)
        return wanted if spelled is None else _conform(function, spelled, wanted, scope, payload)
    return wanted


def _takes_anything(target: Any, count: int) -> bool:
    """Whether it is a plain function of so many parameters, with no annotation to disagree."""
    is_method = isinstance(target, MethodType)
    function = target.__func__ if is_method else target
    if not isinstance(function, FunctionType) or vars(function):
        return False
    code = function.__code__
    if (
        code.co_flags & _ASYNCHRONOUS
        or code.co_kwonlyargcount
        or code.co_argcount != count + is_method
    ):
        return False
    with contextlib.suppress(NameError):  # Python 3.14 evaluates annotations here
        return not function.__annotations__
    return False


def _skipping_unresolved(lenient: bool) -> contextlib.suppress:
    return contextlib.suppress(*[Unresolved] * lenient)


def _conform(
    function: Callable[..., Any],
    spelled: inspect.Signature,
    wanted: Signature,
    given_scope: Scope | None,
    payload: int | None,
) -> Signature:
    scope = given_scope or scope_of(function, (*wanted.parameters, wanted.result))
    try:
        spelled.bind(*wanted.parameters, *range(payload or 0))
    except TypeError as error:
        raise misfit(
            name_of(function), _spell(spelled, scope), wanted, f"Calling it fails: {error}."
        ) from None

    def agree(annotation: object, kind: NativeType, is_result: bool) -> NativeType:
        own: NativeType | None = kind
        with _skipping_unresolved(given_scope is None):
            own = _own_type(annotation, kind, scope)
        if own is None or not (kind.accepts(own) if is_result else own.accepts(kind)):
            raise misfit(name_of(function), _spell(spelled, scope), wanted)
        return kind.as_const() if getattr(own, "const", False) and not is_result else kind

    annotations = [p.annotation for p in spelled.parameters.values() if p.kind in _POSITIONAL]
    annotations += [EMPTY] * len(wanted.parameters)
    parameters = [
        agree(a, kind, False) for a, kind in zip(annotations, wanted.parameters, strict=False)
    ]
    # Where C wants a result it can be told of a failure, and so gets the chance to clean up.
    if wanted.result == VOID and _says_no_return(spelled.return_annotation, scope):
        return Signature(parameters, NO_RETURN)
    if payload is not None and wanted.result == VOID:
        return Signature(parameters, wanted.result)
    return Signature(parameters, agree(spelled.return_annotation, wanted.result, True))


def _own_type(annotation: object, wanted: NativeType, scope: Scope) -> NativeType | None:
    """What an annotation means in place of a `wanted`; None if it contradicts it."""
    if annotation is EMPTY:
        return wanted
    try:
        core, _ = peel(annotation, scope)
        if _says_nothing(core) or wanted.agrees_with(core):
            return wanted
        return passed_type(annotation, scope)
    except Unresolved:
        raise
    except LayoutError:
        return None


def _says_no_return(annotation: object, scope: Scope) -> bool:
    try:
        core, _ = peel(annotation, scope)
    except Unresolved:  # imported only for type checkers
        return str(annotation).rpartition(".")[2] in ("NoReturn", "Never")
    return core is NoReturn or core is Never


def _says_nothing(core: object) -> bool:
    return any(core is vague for vague in (Any, object, NoReturn, Never, Self))


def _spell(spelled: inspect.Signature, scope: Scope) -> str:
    def word(annotation: object) -> str:
        try:
            return passed_type(annotation, scope).name
        except LayoutError:
            return inspect.formatannotation(annotation)

    parameters = [
        str(each) if each.annotation is EMPTY else f"{each.name}: {word(each.annotation)}"
        for each in spelled.parameters.values()
    ]
    result = "" if spelled.return_annotation is EMPTY else f" -> {word(spelled.return_annotation)}"
    return f"({', '.join(parameters)}){result}"
