"""Firing a delegate from Python, which calls its listeners directly and not through C."""

from collections.abc import Callable
from typing import Any, NoReturn

from pyvtable.codegen import Namespace, define, indent
from pyvtable.errors import UnboundError
from pyvtable.functions.calls import lease_of, lower, parameter_list, when_usual
from pyvtable.functions.signature import Signature
from pyvtable.memory.loans import Loan
from pyvtable.types.scalars import F32

_EXECUTE = """\
listener = (self._roster.snapshot or self._roster.current() or unbound(self))[0]
return listener.call({arguments})"""

_BROADCAST = """\
failures = None
for listener in self._roster.snapshot or self._roster.current():
    try:
        listener.call({arguments})
    except BaseException as error:
        failures = failed(failures, error)
if failures:
    try:
        raise ExceptionGroup("listeners failed", failures)
    finally:
        del failures
return None"""


def _unbound(delegate: object) -> NoReturn:
    error = UnboundError(
        f"this {type(delegate).__name__} is unbound. Bind it, or use execute_if_bound."
    )
    vars(error)["delegate_id"] = id(delegate)
    raise error


def _failed(failures: list[Exception] | None, error: BaseException) -> list[Exception]:
    failures = failures or []
    if not isinstance(error, Exception):  # Ctrl-C ends the broadcast
        for earlier in failures:
            error.add_note(f"An earlier listener had raised {earlier!r}")
        raise error
    failures.append(error)
    return failures


def make_fire(name: str, signature: Signature, is_multicast: bool) -> Callable[..., Any]:
    """The `execute` or `broadcast` method for one signature."""
    arguments = parameter_list(len(signature.parameters))
    header = f"def {'broadcast' if is_multicast else 'execute'}(self, {arguments}):"
    body = (_BROADCAST if is_multicast else _EXECUTE).format(arguments=arguments).splitlines()
    namespace = Namespace(unbound=_unbound, failed=_failed)
    unchecked = define([header, *indent(body)], namespace)

    def general(delegate: object, *values: object) -> Any:
        """Gives listeners each argument as they would get it from C."""
        loan, received = Loan(), []
        for number, (kind, value) in enumerate(zip(signature.parameters, values, strict=True), 1):
            raws = lower(kind, value, loan, f"{name}, argument {number}")
            received.append(kind.from_c(raws if len(raws) > 1 else raws[0], lease_of(loan)))
        try:
            return unchecked(delegate, *received)
        finally:
            loan.end()

    namespace["general"] = general
    changes_values = any(
        kind == F32 or getattr(kind, "const", False) for kind in signature.parameters
    )
    quick = [] if changes_values else when_usual(signature, namespace, lambda raws: body)
    return define([header, *indent([*quick, f"return general(self, {arguments})"])], namespace)
