"""Calls from Python: every argument is checked, then passed to `Function.invoke` as a raw value."""

import functools
import inspect
from collections.abc import Callable, Sequence
from types import CodeType, FunctionType
from typing import Any

from pyvtable.codegen import Namespace, compile_function, indent
from pyvtable.errors import BAD_VALUE, SignatureError, located, mismatch
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import Declared, Function
from pyvtable.functions.signature import Signature
from pyvtable.memory.block import FOREIGN, Block
from pyvtable.memory.loans import Loan
from pyvtable.types.base import NativeType


def lower(kind: NativeType, value: object, loan: Loan, where: str) -> tuple[Any, ...]:
    """One argument as raw values."""
    try:
        if value is None and kind.must_be_given:
            raise mismatch(kind.name, value, f"Annotate it `{kind.name} | None` if it may be NULL.")
        raw = kind.to_c(value, loan)
    except BAD_VALUE as error:
        located(error, where)
        raise
    return (raw,) if kind.c_parameters == 1 else raw


def call_checked(
    function: Function, signature: Signature, names: Sequence[object], *arguments: object
) -> Any:
    loan = Loan()
    raws: list[Any] = []
    for kind, name, value in zip(signature.parameters, names, arguments, strict=True):
        raws += lower(kind, value, loan, f"{function.name}, argument {name}")
    if function.language != "Python":
        loan.hand_over()
        loan.pin()
    try:
        return _result(function.name, signature.result, function.invoke(*raws), lease_of(loan))
    finally:
        loan.end()


def lease_of(loan: Loan) -> Block:
    """A pointer that comes back from a call on expiring memory may well point into it."""
    blocks = (getattr(kept, "_pv_place", (0, FOREIGN))[1] for kept in loan.kept)
    return next((b for b in blocks if b.storage is None and b is not FOREIGN), FOREIGN)


def _result(name: str, kind: NativeType, raw: Any, lease: Block) -> Any:
    try:
        return kind.from_c(raw, lease)
    except BAD_VALUE as error:
        located(error, f"{name}, result")
        raise


def when_usual(
    signature: Signature,
    namespace: Namespace,
    body: Callable[[list[str]], list[str]],
    condition: str = "",
) -> list[str]:
    """Source that runs `body(raw values)` if the arguments `p0`, `p1`… need no more than a look."""
    shortcuts = []
    for index, kind in enumerate(signature.parameters):
        shortcut = kind.shortcut(f"p{index}", namespace)
        if shortcut is None:
            return []
        shortcuts.append(shortcut)
    tests = " and ".join(each.test for each in shortcuts) or "True"
    rechecks = " and ".join(filter(None, [*(each.recheck for each in shortcuts), condition]))
    setups = [each.setup for each in shortcuts if each.setup]
    inner = indent(body([each.raw for each in shortcuts]))
    return [f"if {tests}:", *indent([*setups, f"if {rechecks or True}:", *inner])]


def shortcut_lines(
    signature: Signature, namespace: Namespace, invoke: str, condition: str = ""
) -> list[str]:
    """Source that returns the result for the usual arguments, or falls through."""
    result = signature.result
    if result.pointers and not result.is_plain_number:
        return []

    def call(raws: list[str]) -> list[str]:
        value = f"{invoke}({', '.join(raws)})"
        if not result.is_plain_number:
            value = f"{namespace.bind(result.from_c)}({value}, None)"
        return [f"return {value}"]

    return when_usual(signature, namespace, call, condition)


def parameter_list(count: int) -> str:
    return ", ".join(f"p{index}" for index in range(count))


# Given the globals to fill, gives an entry's fast path, and the function to call when it misses.
Specialiser = Callable[[Namespace], tuple[list[str], Callable[..., Any]]]


def make_entry(declared: Declared, specialise: Specialiser, like: Any) -> FunctionType:
    """A Python function with the parameters of `like`, which gets its real body on its
    first call, when every annotation can be resolved."""
    source = inspect.unwrap(like)
    if not isinstance(source, FunctionType):
        raise SignatureError(f"expected a function written with `def`, got {name_of(source)}.")
    code = source.__code__
    names = code.co_varnames[: code.co_argcount]
    parameters = parameter_list(len(names))

    def code_for(body: list[str]) -> CodeType:
        lines = [f"def entry({parameters}):", *indent([*body, f"return general({parameters})"])]
        general = compile_function("\n".join(lines) + "\n")
        temporaries = tuple(f".{name}" for name in general.co_varnames[len(names) :])
        return general.replace(co_varnames=names + temporaries, co_name=code.co_name)

    def first_call(*arguments: object) -> Any:
        namespace = Namespace()
        body, general = specialise(namespace)
        entry.__globals__.update(namespace, general=general)
        entry.__code__ = code_for(body)
        return entry(*arguments)

    globals_ = {"__name__": "<pyvtable>", "__pyvtable_declared__": declared, "general": first_call}
    entry = FunctionType(code_for([]), globals_, argdefs=source.__defaults__)
    functools.update_wrapper(entry, declared.source)
    return entry


def parameter_names(declared: Declared) -> tuple[str, ...]:
    code = declared.entry.__code__
    return tuple(code.co_varnames[: code.co_argcount])


def direct_call(
    function: Function, names: Sequence[str], namespace: Namespace
) -> tuple[list[str], Callable[..., Any]]:
    """An entry's body for calling one function."""
    body = shortcut_lines(function.signature, namespace, namespace.bind(function.invoke))
    return body, functools.partial(call_checked, function, function.signature, names)
