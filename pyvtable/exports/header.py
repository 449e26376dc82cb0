"""A library's C header."""

from typing import Any

from pyvtable.core import View, real_type
from pyvtable.functions.function import declared_by
from pyvtable.header.export import Writer, finished
from pyvtable.structs.cpp import CppInterface
from pyvtable.structs.struct_type import StructType

_FIRST_LINE = "/* Written by `pyvtable export`. Edit the Python module instead. */"
_ERRORS = """\
#ifndef PYVTABLE_ERROR_DEFINED
#define PYVTABLE_ERROR_DEFINED
typedef struct pyvtable_error {{
    const char *type, *message, *file, *function;
    int line;
}} pyvtable_error;
#endif

/* This thread's latest exception, or NULL if there has been none since it last asked.
 * It is valid until this thread next calls the library. */
const pyvtable_error *{fetcher}(void);"""


class _Writer(Writer):
    def tag(self, kind: StructType) -> str:
        """A C++ class has a header of its own."""
        return "void" if issubclass(kind.cls, CppInterface) else super().tag(kind)


def header_for(marked: dict[str, Any], fetcher: str) -> str:
    writer = _Writer()
    declarations = "".join(f"{_declared(writer, *each)};\n" for each in marked.items())
    text = finished(writer, f"{declarations}\n{_ERRORS.format(fetcher=fetcher)}")
    return _FIRST_LINE + text[text.index("\n") :]


def _declared(writer: Writer, symbol: str, thing: Any) -> str:
    if not isinstance(thing, View):
        definition: Any = declared_by(thing)
        return writer.function(definition.signature(), symbol, definition.source)
    kind = real_type(thing)
    if issubclass(getattr(kind, "cls", object), CppInterface):
        return f"extern char {symbol}[]"
    length = f"[{thing._pv_elements[1] or ''}]" * thing._pv_is_array
    return f"extern {writer.declare(kind, symbol + length)}"
