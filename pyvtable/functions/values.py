"""The values that a function needs besides its code, to run in another process."""

import dis
import re
import sys
from collections.abc import Iterator
from types import CodeType, FunctionType, ModuleType
from typing import Any

from pyvtable.core import Entry
from pyvtable.types.annotations import texts_in


def is_mark(name: str) -> bool:
    """Whether defining a class reads this attribute."""
    marks = ("__wrapped__", "__isabstractmethod__", "__abstractmethods__")
    return name.startswith("_pv_") or name in marks


def _codes_in(code: CodeType) -> Iterator[CodeType]:
    yield code
    for constant in code.co_consts:
        if isinstance(constant, CodeType):
            yield from _codes_in(constant)


def _globals_of(function: FunctionType) -> dict[str, Any]:
    steps = (step for code in _codes_in(function.__code__) for step in dis.get_instructions(code))
    names = (step.argval for step in steps if step.opname.endswith(("_GLOBAL", "LOAD_NAME")))
    return {name: function.__globals__[name] for name in names if name in function.__globals__}


def values_of(function: Any) -> Iterator[tuple[str, object, object]]:
    """Where each value belongs, under which key, and the value."""
    for name, value in vars(function).items():
        if not is_mark(name) and not (isinstance(function, Entry) and name.startswith("__")):
            yield "__dict__", name, value
    if isinstance(function, Entry):
        return
    for name, value in _globals_of(function).items():
        yield "__globals__", name, value
    text = " ".join(texts_in(list(function.__annotations__.values())))
    for name in dict.fromkeys(re.findall(r"(?<![\w.])\w+", text)):
        if name in function.__globals__:
            yield "annotation", name, function.__globals__[name]
    for index, cell in enumerate(function.__closure__ or ()):
        try:
            yield "cell", index, cell.cell_contents
        except ValueError:  # it is empty
            continue
    by_name = function.__kwdefaults__ or {}
    for key, value in [*enumerate(function.__defaults__ or ()), *by_name.items()]:
        yield "default", key, value


def submodules_of(function: FunctionType) -> list[str]:
    """Such as `scipy.special`, which importing `scipy` does not bring."""
    values = (value for _, _, value in values_of(function))
    found = [value.__name__ for value in values if isinstance(value, ModuleType)]
    names = [name for code in _codes_in(function.__code__) for name in code.co_names]
    for module in found:
        inner = dict.fromkeys(f"{module}.{name}" for name in names)
        found += [each for each in inner if each in sys.modules]
    return [name for name in found if "." in name and name in sys.modules]
