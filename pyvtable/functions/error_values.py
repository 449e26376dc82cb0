"""`error_value`, and which of the error values that may be given decides."""

from collections.abc import Callable
from typing import Any, TypeVar

from pyvtable.errors import BAD_VALUE, located
from pyvtable.functions.declarations import name_of
from pyvtable.functions.function import is_def
from pyvtable.types.annotations import Tag
from pyvtable.types.base import NativeType

C = TypeVar("C", bound=Callable[..., Any])


class error_value(Tag):
    """What C gets from a function that raises. Decorate the function with `@error_value(0)`, or tag
    a parameter or a field for any function: `Annotated[Callable[[], c_int], error_value(0)]`."""

    def __init__(self, value: object, /) -> None:
        self.value = value

    def __repr__(self) -> str:
        return f"error_value({self.value!r})"

    def __call__(self, function: C, /) -> C:
        if not is_def(function):
            raise TypeError(
                f"error_value goes on a `def` or a lambda, not on {name_of(function)}. Wrap that "
                "in a FunctionPointer, with error=."
            )
        vars(function)["_pv_error_value"] = self.value
        return function

    def _applied_to(self, kind: NativeType) -> NativeType:
        return kind.with_error_value(self.value)


def own_error_value(function: object) -> object:
    """The one that it was decorated with, or None."""
    return getattr(getattr(function, "func", function), "_pv_error_value", None)


def error_word(result: NativeType, *choices: object) -> int:
    """The first of them that is not None, or else the default, as a register holds it."""
    try:
        return result.error_value(next((each for each in choices if each is not None), None))
    except BAD_VALUE as problem:
        located(problem, "error=")
        raise
