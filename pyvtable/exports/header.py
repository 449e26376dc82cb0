"""A library's C header."""

import os
import subprocess
from typing import Any

from pyvtable.core import View, real_type
from pyvtable.functions.function import declared_by
from pyvtable.header.export import Writer, finished
from pyvtable.header.names import class_name
from pyvtable.header.request import Request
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


def _compiles(request: Request, text: str) -> bool:
    """Whether this C may follow those headers."""
    command = [*request.compiler(), *request.flags, "-fsyntax-only", "-"]
    source = os.fsencode(request.source() + text)
    return not subprocess.run(command, input=source, capture_output=True).returncode


def _inclusion(request: Request) -> str:
    headers = (*request.first, *request.headers)
    names = [f'"{os.path.basename(x)}"' if os.path.isabs(x) else f"<{x}>" for x in headers]
    if _compiles(request, request.source()):
        return "\n".join(f"#include {name}" for name in names)
    listed = " and ".join(names).replace("*/", "* /")
    return f"/* Include {listed} first. With no include guard, it cannot be included here. */"


class _Writer(Writer):
    """A C++ class has a header of its own, and so has a struct from `bind_header`."""

    def __init__(self) -> None:
        super().__init__()
        self.bound: dict[StructType, str] = {}

    def tag(self, kind: StructType) -> str:
        if issubclass(kind.cls, CppInterface):
            return "void"
        if not _is_bound(kind):
            return super().tag(kind)
        if kind not in self.bound:
            name = class_name(kind)
            if not _compiles(kind.request, f"int pv_size = sizeof({name} *);"):
                name = f"{'union' if kind.options.union else 'struct'} {name}"
                self.declarations.append(f"{name};")
            self.bound[kind] = name
        return self.bound[kind]

    def define(self, kind: StructType) -> None:
        if not _is_bound(kind):
            super().define(kind)

    def requests(self) -> list[Request]:
        return list(dict.fromkeys(kind.request for kind in self.bound))


def _is_bound(kind: StructType) -> bool:
    return kind.request is not None and not kind.request.cpp


def header_for(marked: dict[str, Any], fetcher: str) -> str:
    writer = _Writer()
    declared = {symbol: _declared(writer, symbol, thing) for symbol, thing in marked.items()}
    declarations = "".join(
        f"{line};\n"
        for symbol, line in declared.items()
        # A header that declares it may differ in `const`.
        if not any(_compiles(x, f"int pv_size = sizeof(&{symbol});") for x in writer.requests())
    )
    text = finished(writer, f"{declarations}\n{_ERRORS.format(fetcher=fetcher)}")
    included = "".join(f"{_inclusion(each)}\n\n" for each in writer.requests())
    text = text.replace("#ifdef __cplusplus", f"{included}#ifdef __cplusplus", 1)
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
