"""A library's C header."""

import os
import shutil
import subprocess
from typing import Any

from pyvtable.core import Delegate, PolyArray, View, real_type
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
    if not shutil.which(command[0]):
        return False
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
    """A C++ class has a header of its own, and so has a struct that was bound from one."""

    def __init__(self) -> None:
        super().__init__()
        self.bound: dict[StructType, str | None] = {}

    def _name_in_header(self, kind: StructType) -> str | None:
        """None if it has none there, or if that header is not on this machine."""
        if kind.request is not None and kind not in self.bound:
            name = class_name(kind)
            tag = f"{'union' if kind.options.union else 'struct'} {name}"
            self.bound[kind] = None
            if _compiles(kind.request, f"int pv_size = sizeof({name} *);"):
                self.bound[kind] = name
            elif _compiles(
                kind.request, f"int pv_size = sizeof({tag}{' *' * kind.options.opaque});"
            ):
                self.bound[kind] = tag
                self.declarations.append(f"{tag};")
        return self.bound.get(kind)

    def tag(self, kind: StructType) -> str:
        if issubclass(kind.cls, CppInterface):
            return "void"
        return self._name_in_header(kind) or super().tag(kind)

    def define(self, kind: StructType) -> None:
        if not self._name_in_header(kind):
            super().define(kind)

    def requests(self) -> list[Request]:
        return list(dict.fromkeys(kind.request for kind, name in self.bound.items() if name))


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
    for request in dict.fromkeys(kind.request for kind in writer.bound):
        if request not in writer.requests() and not _compiles(request, ""):
            title = request.title.replace("*/", "* /")
            included += f"/* {title} was not found, so its structs are defined here. */\n\n"
    text = text.replace("#ifdef __cplusplus", f"{included}#ifdef __cplusplus", 1)
    return _FIRST_LINE + text[text.index("\n") :]


def _declared(writer: Writer, symbol: str, thing: Any) -> str:
    if isinstance(thing, Delegate):
        return writer.function(thing._signature(), symbol)  # type: ignore[attr-defined]
    if isinstance(thing, PolyArray):
        return f"extern char {symbol}[]"
    if not isinstance(thing, View):
        definition: Any = declared_by(thing)
        return writer.function(definition.signature(), symbol, definition.source)
    kind = real_type(thing)
    if issubclass(getattr(kind, "cls", object), CppInterface):
        return f"extern char {symbol}[]"
    length = f"[{thing._pv_elements[1] or ''}]" * thing._pv_is_array
    return f"extern {writer.declare(kind, symbol + length)}"
