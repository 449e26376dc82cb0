"""The exceptions that pyvtable adds, and the helpers that word every message."""

import reprlib
from collections.abc import Iterable
from typing import Any, TypeVar

E = TypeVar("E", bound=BaseException)

MOST_NOTES = 20


class LayoutError(TypeError):
    """A class or an annotation does not describe a C type."""


class CastError(TypeError):
    """These bytes cannot safely be seen as that type."""


class SignatureError(TypeError):
    """A function does not fit the signature that it is wanted for."""


class CompileError(Exception):
    """A `@compiled` function uses something that has no machine code with the same meaning."""


class RaceError(RuntimeError):
    """Two threads could reach the same writable memory."""


class UnboundError(RuntimeError):
    """A NULL function pointer, an empty slot or an unbound delegate was called."""


class Unwinding(BaseException):
    """Ends a callback's Python frames, before a C function that would jump over them is called."""

    def __init__(self, call: Any) -> None:
        super().__init__(f"this leaves the callback, to call {call.name}. Do not catch it.")
        self.call = call


class LeftOut(Exception):
    """Stands for so many exceptions that a guard has not kept."""


# What converting a value can raise. Whoever knows the field or parameter adds it with `located`.
BAD_VALUE = (TypeError, ValueError, OverflowError, ReferenceError, BufferError)


def located(error: E, where: str) -> E:
    """Prefixes an error's message with the field or parameter that it is about."""
    if len(error.args) == 1:
        error.args = (f"{where}: {error.args[0]}",)
    else:
        error.add_note(f"in {where}")
    return error


def describe(value: object) -> str:
    if value is None or isinstance(value, int | float | str | bytes):
        is_huge = isinstance(value, int) and value.bit_length() > 128
        return "a huge integer" if is_huge else reprlib.repr(value)
    if isinstance(value, type):
        return f"the class {value.__name__}"
    return getattr(value, "_pv_description", None) or f"a {type(value).__name__}"


def defined_twice(name: str) -> str:
    return (
        f"{name} has been defined twice, and each definition is its own type. Run the code that "
        "uses it again, to make new objects, functions and subclasses."
    )


def _redefinition(expected: str, value: Any) -> str:
    """What to do if the two types have one name, as when a notebook's cell has run twice."""
    is_view = hasattr(type(value), "_pv_elements")
    cls = getattr(value._pv_elements[0], "cls", None) if is_view else None
    if cls is None or cls.__name__ not in expected:
        return ""
    family = [base for base in cls.__mro__ if hasattr(base, "_pv_type")][-1:]
    for other in family:
        family += type.__subclasses__(other)
        if other is not cls and repr(other) == repr(cls):
            return f" {defined_twice(cls.__name__)}"
    return ""


def mismatch(expected: str, value: object, remedy: str = "") -> TypeError:
    remedy = (remedy + _redefinition(expected, value)).strip()
    return TypeError(f"expected {expected}, got {describe(value)}. {remedy}".rstrip())


def nearest(name: str, choices: Iterable[str], likeness: float = 0.6) -> str | None:
    import difflib

    choices = list(choices)
    in_another_case = [each for each in choices if each.lower() == name.lower()]
    return next(
        iter(in_another_case or difflib.get_close_matches(name, choices, 1, likeness)), None
    )


def suggestion(name: str, choices: Iterable[str]) -> str:
    choices = list(choices)
    if meant := nearest(name, choices):
        return f"Did you mean {meant!r}?"
    return f"It has {', '.join(choices) or 'none'}."


def foremost(failures: list[BaseException]) -> BaseException:
    """The first exception that waited in a guard, or Ctrl-C, with the others as notes."""
    first = next((each for each in failures if isinstance(each, KeyboardInterrupt)), failures[0])
    others, more = first_few([each for each in failures if each is not first])
    for other in others:
        first.add_note(f"Also raised under the same C call: {other!r}")
    if more:
        first.add_note(f"And {more} more.")
    return first


def first_few(failures: list[BaseException]) -> tuple[list[BaseException], int]:
    """And how many more there were."""
    kept = [each for each in failures if not isinstance(each, LeftOut)]
    left_out = sum(each.args[0] for each in failures if isinstance(each, LeftOut))
    return kept[:MOST_NOTES], len(kept[MOST_NOTES:]) + left_out


def without_our_frames(error: E) -> E:
    """Drops the frames of this package that lead to a user's own."""
    traceback = error.__traceback__
    while traceback and traceback.tb_frame.f_globals.get("__name__", "").startswith("pyvtable."):
        traceback = traceback.tb_next
    return error.with_traceback(traceback)
