"""What every kind of pickle shares: the version, and the way back from a type's `spec`."""

import pickle
import sys
from collections.abc import Callable
from types import FrameType
from typing import Any, TypeVar

from pyvtable.errors import LayoutError
from pyvtable.types.base import NO_RETURN, VOID

C = TypeVar("C", bound=Callable[..., Any])

VERSION = 2

# By a spec's first word, which each kind of type adds where it is defined: rest of spec -> type.
readers: dict[str, Callable[..., Any]] = {"void": lambda: VOID, "never": lambda: NO_RETURN}


def kind_of(spec: Any) -> Any:
    if isinstance(spec, type):
        if "_pv_type" not in vars(spec):
            raise no_longer_fits(f"{spec.__name__} is not a Struct")
        return vars(spec)["_pv_type"]
    word, *rest = ("scalar", spec) if isinstance(spec, str) else spec
    return readers[word](*rest)


def no_longer_fits(change: str) -> LayoutError:
    return LayoutError(
        f"this pickle no longer fits its class: {change}. Load it with the class as it was, and "
        "copy the fields over."
    )


def damaged(sign: str) -> pickle.UnpicklingError:
    return pickle.UnpicklingError(f"this pickle is damaged: {sign}. Load another copy of it.")


def cloudpickle_frame() -> FrameType | None:
    """The nearest caller outside this package, if that is cloudpickle or some tool's copy of it.

    It has no hook by which a class or a `__reduce__` could tell it from `pickle`.
    """
    frame: FrameType | None = sys._getframe(1)
    while frame and (module := str(frame.f_globals.get("__name__"))).startswith("pyvtable."):
        frame = frame.f_back
    is_its = module.rpartition(".")[2] in ("cloudpickle", "cloudpickle_fast")
    return frame if is_its else None


def named_in_pickles(function: C) -> C:
    """Has pickles find it in stored.py, so that it can move within the package."""
    function.__module__ = "pyvtable.stored"
    return function


def check_version(version: int) -> None:
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"this pickle has format {version}, from a later pyvtable. Upgrade to open it."
        )
