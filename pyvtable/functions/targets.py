"""What a job or a delegate is given to call, where that has native code of its own."""

from collections.abc import Sequence
from types import MethodType
from typing import Any, NamedTuple

from pyvtable.functions.definition import as_declared
from pyvtable.functions.function import Function, declared_by, parameter_names
from pyvtable.functions.pointer import NULL, Typed


class NativeTarget(NamedTuple):
    function: Function
    names: Sequence[str]
    defaults: Sequence[object] = ()
    receiver: tuple[Any, ...] = ()  # the struct of a bound method, which is the first argument


def native_target(target: Any) -> NativeTarget | None:
    """None for an ordinary Python callable."""
    if isinstance(target, Typed):
        function, signature = target._as_pointer()._live(), target._signature()
        if not function.address:
            NULL.refuse()
        if function.signature != signature:
            function = Function(function.name, signature, function.address, function)
        return NativeTarget(
            function, [str(index + 1) for index in range(len(signature.parameters))]
        )
    receiver: tuple[Any, ...] = ()
    declared = declared_by(target)
    if isinstance(target, MethodType) and (declared := declared_by(target.__func__)):
        declared, receiver = declared.bound_to(target.__self__), (target.__self__,)
    if declared is None:
        return None
    function = as_declared(declared)
    defaults = declared.entry._pv_defaults
    while any(each is NotImplemented for each in defaults):  # a required one, which is by keyword
        defaults = defaults[1:]
    return NativeTarget(function, parameter_names(declared), defaults, receiver)
