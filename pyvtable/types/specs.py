"""What every kind of pickle shares: the version, and the way back from a type's `spec`."""

import pickle
from collections.abc import Callable
from typing import Any, TypeVar

from pyvtable.types.base import NO_RETURN, VOID

C = TypeVar("C", bound=Callable[..., Any])

VERSION = 2

# By a spec's first word, which each kind of type adds where it is defined: rest of spec -> type.
readers: dict[str, Callable[..., Any]] = {"void": lambda: VOID, "never": lambda: NO_RETURN}


def kind_of(spec: Any) -> Any:
    if isinstance(spec, type):
        return vars(spec)["_pv_type"]
    word, *rest = ("scalar", spec) if isinstance(spec, str) else spec
    return readers[word](*rest)


def named_in_pickles(function: C) -> C:
    """Has pickles find it in stored.py, so that it can move within the package."""
    function.__module__ = "pyvtable.stored"
    return function


def check_version(version: int) -> None:
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"this pickle has format {version}, from a later pyvtable. Upgrade to open it."
        )
