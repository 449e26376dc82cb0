"""The values of macros. A second parse initialises a variable with each, for clang to evaluate."""

import codecs
import math
import re
from collections.abc import Callable

from pyvtable.header import libclang
from pyvtable.header.libclang import Cursor, Type, Unit
from pyvtable.header.model import Constant, CPointer, CType, Header, category_of
from pyvtable.header.parsing import parsed
from pyvtable.header.request import Request

# What would derail the lines that follow, or would describe our own source or compiler.
_UNFIT = {"{", "}", "<%", "%>", ";", "_Pragma", "__COUNTER__", "__DATE__", "__TIME__", "__LINE__"}
_UNFIT |= {"__FILE__", "__FILE_NAME__", "__BASE_FILE__", "__TIMESTAMP__", "__INCLUDE_LEVEL__"}
_UNFIT |= {"__func__", "__FUNCTION__", "__PRETTY_FUNCTION__"}
_UNFIT |= {"__GNUC__", "__GNUC_MINOR__", "__VERSION__", "__clang_major__"}
_AROUND_TEXT = (libclang.IMPLICIT_CAST, libclang.PARENTHESES, libclang.CAST)
_LONGEST_SHOWN = 160


def constant_of(unit: Unit, variable: Cursor, kind: CType) -> Constant | None:
    """The number or the text that initialises it."""
    if (text := _text_of(unit, variable)) is not None:
        return Constant(text, kind)
    category, value = category_of(kind), unit.number(variable)
    is_too_wide = kind.size > 8 and (category != "float" or value is None or math.isinf(value))
    if value is None or is_too_wide:
        return None
    return Constant(bool(value) if category == "bool" else value, kind)


def _text_of(unit: Unit, cursor: Cursor) -> str | bytes | None:
    """From its spelling, as clang's evaluation stops at a NUL."""
    while inside := libclang.children(cursor):
        if (cursor := inside[-1]).kind not in _AROUND_TEXT:
            break
    if cursor.kind != libclang.STRING_LITERAL:
        return None
    prefix, _, body = unit.clang.getCursorSpelling(cursor)[:-1].partition('"')
    if prefix not in ("", "u8"):
        body = re.sub(r'\\x([0-9A-F]+)("")?', lambda found: f"\\U{found[1]:0>8}", body)
        return str(codecs.decode(body, "unicode_escape"))
    data = codecs.decode(body, "unicode_escape").encode("latin-1")
    try:
        return data.decode()
    except UnicodeDecodeError:
        return data


class Macros:
    def __init__(self, unit: Unit) -> None:
        self.unit = unit
        self.all: dict[str, Cursor] = {}
        self.own: dict[str, None] = {}
        self._bodies: dict[str, list[str]] = {}

    def _body(self, name: str) -> list[str]:
        if name not in self._bodies:
            self._bodies[name] = self.unit.tokens(self.all[name])[1:]
        return self._bodies[name]

    def _can_be_tried(self, name: str) -> bool:
        names = [name]
        for each in names:
            body = self._body(each)
            is_balanced = all(body.count(a) == body.count(b) for a, b in ("()", "[]"))
            if not is_balanced or not _UNFIT.isdisjoint(body):
                return False
            names += {word for word in body if word in self.all}.difference(names)
        return True

    def _shown(self, name: str) -> str:
        text = " ".join([name, *self._body(name)])
        text = re.sub(r"(?<=[(\[]) | (?=[)\[\],])|(?<=\w) (?=\()", "", text)
        return text if len(text) <= _LONGEST_SHOWN else f"{text[:_LONGEST_SHOWN]}..."

    def evaluate(self, request: Request, header: Header, type_of: Callable[[Type], CType]) -> None:
        """Adds each of the header's own as a constant, an alias or something left out."""
        tried = []
        for name in self.own:
            if not self._body(name) or self._body(name) == [name]:
                continue
            if self.unit.clang.Cursor_isMacroFunctionLike(self.all[name]):
                header.left_out[name] = f"it is a macro with parameters: {self._shown(name)}"
                continue
            if name.startswith("__HAVE_"):
                header.left_out[name] = "it is a macro that describes the compiler"
                continue
            header.left_out[name] = f"it is a macro that is not a constant: {self._shown(name)}"
            if len(self._body(name)) == 1:
                header.aliases[name] = self._body(name)[0]
            if self._can_be_tried(name):
                tried.append(name)
        if tried:
            for name, constant in _values(request, tried, type_of).items():
                header.constants[name] = constant
                header.aliases.pop(name, None)
                del header.left_out[name]


def _values(
    request: Request, names: list[str], type_of: Callable[[Type], CType]
) -> dict[str, Constant]:
    auto = "auto" if request.cpp else "__auto_type"
    probes = "".join(
        f"static const {auto} pv_value_{index} = {name};\n"
        f"static const unsigned long pv_address_{index} = (unsigned long)({name});\n"
        for index, name in enumerate(names)
    )
    found = {}
    with parsed(request, probes) as unit:
        clang = unit.clang
        failed = {line for file, line, _ in unit.errors() if file == Unit.NAME}
        variables = {
            clang.getCursorSpelling(each): each
            for each in libclang.children(unit.cursor)
            if each.kind == libclang.VARIABLE
            and libclang.place(clang.getCursorLocation(each))[1] not in failed
        }
        for index, name in enumerate(names):
            if (variable := variables.get(f"pv_value_{index}")) is None:
                continue
            kind = type_of(clang.getCanonicalType(clang.getCursorType(variable)))
            constant = constant_of(unit, variable, kind)
            if constant is None and isinstance(kind, CPointer):
                cast = variables.get(f"pv_address_{index}")
                address = None if cast is None else unit.number(cast)
                constant = None if address is None else Constant(address, kind)
            if constant is not None:
                found[name] = constant
    return found
