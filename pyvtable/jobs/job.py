"""`Job`."""

from collections.abc import Callable, Sequence
from typing import Any, Generic, TypeVar, TypeVarTuple, overload

from pyvtable.errors import SignatureError, mismatch
from pyvtable.functions.callbacks import callback_for
from pyvtable.functions.declarations import (
    check_synchronous,
    declared_signature,
    python_signature,
    scope_of,
)
from pyvtable.functions.function import Function
from pyvtable.functions.targets import native_target
from pyvtable.jobs.arguments import infer_type
from pyvtable.jobs.plan import Plan
from pyvtable.memory.loans import Loan
from pyvtable.structs.array import Array
from pyvtable.types.annotations import Scope
from pyvtable.types.base import Void

R = TypeVar("R")
Ts = TypeVarTuple("Ts")


class Job(Generic[R]):
    """`Job(f, a, each(items))` is `for item in items: f(a, item)`, in a native loop.

    Arguments marked with `each` are walked together, and the others are shared.
    """

    def __init__(self, function: Callable[[*Ts], R], /, *arguments: *Ts) -> None:
        self._target: Any = function
        self._plan = self._plan_for(arguments)

    def _plan_for(self, arguments: Sequence[object]) -> Plan:
        return Plan(*_bind(self._target, arguments))

    @overload
    def run(self: "Job[None]", *arguments: object) -> None: ...
    @overload
    def run(self, *arguments: object) -> Array[R]: ...
    def run(self, *arguments: object) -> Any:
        """Runs the job here and now, and gives the function's return values as an `Array`.

        Any `arguments` replace the job's own, for this run.
        """
        return (self._plan_for(arguments) if arguments else self._plan).run()

    def __repr__(self) -> str:
        return f"<{type(self).__name__} of {self._plan.function.name} over {self._plan.count:,}>"


class _Unannotated(Void):
    """The result of a Python function that declares none, where a value would be lost."""

    name = "nothing"

    def to_c(self, value: Any, loan: Loan) -> None:
        if value is not None:
            raise mismatch("None", value, "To collect results, annotate their type, as `-> i32`.")


def _bind(
    target: Any, arguments: Sequence[object]
) -> tuple[Function, Sequence[str], Sequence[object]]:
    """The native function, its parameters' names, and an argument for each."""
    native = native_target(target)
    if native is not None:
        function, names, defaults = native.function, native.names, native.defaults
        arguments = (*native.receiver, *arguments)
    elif callable(target):
        function, names, defaults = _python_function(target, arguments)
    else:
        raise mismatch("a function or a method", target)
    missing = len(names) - len(arguments)
    if not 0 <= missing <= len(defaults):
        raise SignatureError(
            f"{function.name} takes {len(names)} arguments ({', '.join(names)}), but the job has "
            f"{len(arguments)}."
        )
    return function, names, (*arguments, *defaults[len(defaults) - missing :])


def _python_function(
    target: Any, arguments: Sequence[object]
) -> tuple[Function, Sequence[str], Sequence[object]]:
    check_synchronous(target)
    spelled = python_signature(target)
    parameters = list(spelled.parameters.values()) if spelled else []
    defaults = [each.default for each in parameters if each.default is not each.empty]
    values = [*arguments, *(each.default for each in parameters[len(arguments) :])]
    inferred = [infer_type(value) for value in values]
    scope = scope_of(target, [kind for kind in inferred if kind is not None], Scope.of_caller())
    signature = declared_signature(target, scope, inferred, _UNANNOTATED)
    function = callback_for(target, signature, signature.result.error_value(None))
    return function, [each.name for each in parameters], defaults


_UNANNOTATED = _Unannotated()
