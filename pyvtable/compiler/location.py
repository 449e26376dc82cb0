"""A line of a user's function."""

import linecache
from typing import Any, NamedTuple

from pyvtable.errors import CompileError
from pyvtable.functions.declarations import name_of


class Location(NamedTuple):
    function: Any
    line: int

    @classmethod
    def of(cls, function: Any) -> "Location":
        return cls(function, function.__code__.co_firstlineno)

    @property
    def is_ours(self) -> bool:
        """Whether a traceback leaves it out."""
        return not self.line or hasattr(self.function, "_pv_portable")

    def __str__(self) -> str:
        filename = self.function.__code__.co_filename
        return f'File "{filename}", line {self.line}, in {name_of(self.function)}'

    def error(self, problem: str) -> CompileError:
        place = self if self.line else Location.of(self.function)
        filename = self.function.__code__.co_filename
        source = linecache.getline(filename, place.line, self.function.__globals__).strip()
        return CompileError(f"{problem}\n  {place}\n    {source}".rstrip())
