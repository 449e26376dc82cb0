"""The values of macros. A second parse initialises a variable with each, for clang to evaluate."""

import codecs
import math
import re
from collections.abc import Callable, Iterable
from typing import Any

from pyvtable.header import libclang
from pyvtable.header.libclang import Cursor, Type, Unit
from pyvtable.header.model import Constant, CPointer, CType, Header, Path, category_of
from pyvtable.header.parsing import parsed
from pyvtable.header.request import Request

# What would derail the lines that follow, or would describe our own source or compiler.
_UNFIT = {"{", "}", "<%", "%>", ";", "_Pragma", "__COUNTER__", "__DATE__", "__TIME__", "__LINE__"}
_UNFIT |= {"__FILE__", "__FILE_NAME__", "__BASE_FILE__", "__TIMESTAMP__", "__INCLUDE_LEVEL__"}
_UNFIT |= {"__func__", "__FUNCTION__", "__PRETTY_FUNCTION__"}
_UNFIT |= {"__GNUC__", "__GNUC_MINOR__", "__VERSION__", "__clang_major__"}
_AROUND_TEXT = (libclang.IMPLICIT_CAST, libclang.PARENTHESES, libclang.CAST)
_LONGEST_SHOWN = 160
_PATH = re.compile(r"[^\W\d]\w* (\. [^\W\d]\w* |\[ (0|[1-9][0-9]*) \] )*")
_PARTS = {
    "float": ("(double)({0})", "(double)({0}) == ({0})"),
    "complex": ("(double)__real__({0})", "(double)__imag__({0})"),
    "signed": ("(unsigned long)({0})", "(long)(({0}) >> 64)"),
    "unsigned": ("(unsigned long)({0})", "(unsigned long)(({0}) >> 64)"),
}


def constant_of(unit: Unit, variable: Cursor, kind: CType) -> Constant | None:
    """The number or the text that initialises it."""
    if (text := _text_of(unit, variable)) is not None:
        return Constant(text, kind)
    category, value = category_of(kind), unit.number(variable)
    if value is None or (kind.size > 8 and (category != "float" or abs(value) in (0, math.inf))):
        return None  # clang has cut it short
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
        self.in_file: dict[int, list[str]] = {}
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
        body = re.sub(r"(?<=[(\[.]) | (?=[)\[\],.])|(?<=\w) (?=\()", "", " ".join(self._body(name)))
        text = name + " " * (not self.unit.clang.Cursor_isMacroFunctionLike(self.all[name])) + body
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
            is_path = len(self._body(name)) > 1 and self._path(name)
            what = "for a member, whose path you can write" if is_path else "that is not a constant"
            header.left_out[name] = f"it is a macro {what}: {self._shown(name)}"
            if len(self._body(name)) == 1:
                header.aliases[name] = self._body(name)[0]
            if self._can_be_tried(name):
                tried.append(name)
        values = _values(request, tried, type_of)
        wide = {name: kind for name, kind in values.items() if isinstance(kind, CType)}
        for name, value in (values | _by_parts(request, wide, type_of)).items():
            if isinstance(value, Constant):
                header.constants[name] = value
                header.aliases.pop(name, None)
                del header.left_out[name]
            elif isinstance(value, str):
                header.left_out[name] = value

    def paths(self, files: Iterable[int]) -> dict[str, Path]:
        """Those in these files that may stand for a member, as `st_mtime` does."""
        names = (name for file in files for name in self.in_file.get(file, ()))
        return {name: path for name in names if (path := self._path(name))}

    def _path(self, name: str) -> Path:
        text = "".join(f"{word} " for word in self._body(name))
        steps = re.findall(r"\w+", text) if _PATH.fullmatch(text) else ()
        return tuple(int(each) if each.isdigit() else each for each in steps)


def _by_parts(
    request: Request, wide: dict[str, CType], type_of: Callable[[Type], CType]
) -> dict[str, Constant | str]:
    """The numbers of which clang gives only 64 bits, or else why Python has no such number."""
    parts = {
        name: [each.format(name) for each in _PARTS[category_of(kind)]]
        for name, kind in wide.items()
        if category_of(kind) in _PARTS
    }
    values = _values(request, [each for own in parts.values() for each in own], type_of)
    found: dict[str, Constant | str] = {}
    for name, expressions in parts.items():
        if not all(isinstance(values.get(each), Constant) for each in expressions):
            continue
        first, second = (values[each].value for each in expressions)  # type: ignore[union-attr]
        found[name] = _joined(wide[name], first, second)
    return found


def _joined(kind: CType, first: Any, second: Any) -> Constant | str:
    if category_of(kind) == "complex":
        return Constant(complex(first, second), kind)
    if category_of(kind) != "float":
        return Constant(first + (second << 64), kind)
    if second:
        return Constant(first, kind)
    return f"it is a {kind} that is too {'large' if first else 'small'} for Python's float"


def _values(
    request: Request, names: list[str], type_of: Callable[[Type], CType]
) -> dict[str, Constant | CType]:
    """For each expression that may initialise a variable, its value, or failing that its type."""
    if not names:
        return {}
    auto = "auto" if request.cpp else "__auto_type"
    probes = "".join(
        f"static const {auto} pv_value_{index} = {name};\n"
        f"static const unsigned long pv_address_{index} = (unsigned long)({name});\n"
        for index, name in enumerate(names)
    )
    found: dict[str, Constant | CType] = {}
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
            found[name] = constant or kind
    return found
