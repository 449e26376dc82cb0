"""Python source that we generate for hot paths. It holds only our own names, never a user's."""

import functools
import itertools
import linecache
from types import CodeType, FunctionType
from typing import Any

_serial = itertools.count()


class Namespace(dict[str, Any]):
    """The globals of a generated function."""

    def bind(self, value: object) -> str:
        """The name by which the source can refer to `value`."""
        name = f"bound{len(self)}"
        self[name] = value
        return name


@functools.lru_cache(maxsize=1024)
def compile_function(source: str) -> CodeType:
    """The code of the one function in `source`, whose lines tracebacks and debuggers can show."""
    filename = f"<pyvtable generated {next(_serial)}>"
    linecache.cache[filename] = (len(source), None, source.splitlines(keepends=True), filename)
    module = compile(source, filename, "exec")
    return next(constant for constant in module.co_consts if isinstance(constant, CodeType))


def define(lines: list[str], namespace: dict[str, Any]) -> FunctionType:
    # CPython tunes a code object to the types that it meets, so each function gets its own copy.
    return FunctionType(compile_function("\n".join(lines) + "\n").replace(), dict(namespace))


def indent(lines: list[str]) -> list[str]:
    return [f"    {line}" for line in lines]
