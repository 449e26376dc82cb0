"""`@export`, which notes in a module what its library will offer."""

import re
import sys
from collections.abc import Callable
from types import ModuleType
from typing import Any, TypeVar, overload

from pyvtable.core import Delegate, PolyArray, View
from pyvtable.errors import CompileError, describe
from pyvtable.functions.definition import Definition
from pyvtable.functions.function import declared_by
from pyvtable.header.names import is_usable

T = TypeVar("T")
_MARKS = "_pv_exports"
_NAMELESS = View, PolyArray, Delegate


@overload
def export(symbol: str, /) -> Callable[[T], T]: ...
@overload
def export(thing: T, /) -> T: ...
def export(thing: Any, /) -> Any:
    """Marks a compiled function, or a module's struct, array or delegate, for `pyvtable export`.

    Its symbol is its name in the module, or the one given: `@export("symbol")`. In Python it is
    the same as before.
    """
    names = sys._getframe(1).f_globals

    def mark(marked: T, symbol: str | None = None) -> T:
        if not isinstance(marked, _NAMELESS) and not isinstance(declared_by(marked), Definition):
            raise TypeError(
                f"@export goes above @compiled, or takes a struct, an array or a delegate, not "
                f"{describe(marked)}."
            )
        names.setdefault(_MARKS, []).append((marked, symbol))
        return marked

    if isinstance(thing, str):
        _check_symbol(thing)
        return lambda marked: mark(marked, thing)
    return mark(thing)


def _check_symbol(symbol: str) -> None:
    if not (re.fullmatch(r"[A-Za-z_]\w*", symbol, re.ASCII) and is_usable(symbol)):
        raise CompileError(f'{symbol!r} cannot be a name in C. Give another: @export("name").')
    if symbol.startswith("pv_"):
        raise CompileError(f'{symbol!r} begins as our own names do. Give another: @export("name").')


def marked_in(modules: list[ModuleType]) -> dict[str, Any]:
    """By symbol."""
    found: dict[str, Any] = {}
    for module in modules:
        if not isinstance(module, ModuleType) or _MARKS not in vars(module):
            raise CompileError(
                f"{getattr(module, '__name__', module)} is not a module that marks anything with "
                "@export. Name the one that does."
            )
        for thing, given in vars(module)[_MARKS]:
            _check_symbol(symbol := given or _name_in(module, thing))
            if found.setdefault(symbol, thing) is not thing:
                raise CompileError(f"two things are exported as {symbol}. Give one another name.")
    return found


def _name_in(module: ModuleType, thing: Any) -> str:
    if not isinstance(thing, _NAMELESS):
        return str(thing.__name__)
    for name, value in vars(module).items():
        if value is thing:
            return name
    what = getattr(thing, "_pv_description", "a delegate")
    raise CompileError(
        f"{what} is exported, but has no name in {module.__name__}. Assign it to "
        'one, or write export("name")(...).'
    )
