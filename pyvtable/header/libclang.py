"""The part of libclang's C interface that the reader uses. That is stable, so any from 14 serves.

It is called through ctypes, so a system's library needs no Python package of its own version.
"""

import collections
import ctypes
import functools
import glob
import importlib.util
import itertools
import os
import re
from collections.abc import Callable, Iterator
from ctypes import POINTER, c_char_p, c_double, c_int, c_longlong, c_uint, c_ulong, c_void_p
from typing import Any


class String(ctypes.Structure):
    _fields_ = (("data", c_void_p), ("flags", c_uint))


class Cursor(ctypes.Structure):
    _fields_ = (("kind", c_int), ("extra", c_int), *((name, c_void_p) for name in "abc"))
    __hash__ = object.__hash__


class Type(ctypes.Structure):
    _fields_ = (("kind", c_int), ("a", c_void_p), ("b", c_void_p))


class Location(ctypes.Structure):
    _fields_ = (("a", c_void_p), ("b", c_void_p), ("c", c_uint))


class Range(ctypes.Structure):
    _fields_ = (("a", c_void_p), ("b", c_void_p), ("start", c_uint), ("end", c_uint))


class Token(ctypes.Structure):
    _fields_ = (("numbers", c_uint * 4), ("data", c_void_p))


class UnsavedFile(ctypes.Structure):
    _fields_ = (("name", c_char_p), ("contents", c_char_p), ("length", c_ulong))


# CXCursorKind
UNEXPOSED, STRUCT, UNION, CLASS, ENUM, FIELD, ENUMERATOR, FUNCTION, VARIABLE = range(1, 10)
PARAMETER, TYPEDEF, METHOD, NAMESPACE, LINKAGE, DESTRUCTOR, CONVERSION = 10, 20, 21, 22, 23, 25, 26
FUNCTION_TEMPLATE, CLASS_TEMPLATE, TYPE_ALIAS, BASE = 30, 31, 36, 44
IMPLICIT_CAST, STRING_LITERAL, PARENTHESES, CAST, MACRO, INCLUSION = 100, 109, 111, 117, 501, 503
RECORDS = (STRUCT, UNION, CLASS)

_Visitor = ctypes.CFUNCTYPE(c_int, Cursor)  # it ignores the arguments that follow
_CONTINUE = 1
_out = POINTER(c_uint)

_FUNCTIONS: list[tuple[Any, list[Any], str]] = [
    (c_void_p, [c_int, c_int], "createIndex"),
    (None, [c_void_p], "disposeIndex disposeTranslationUnit disposeDiagnostic EvalResult_dispose"),
    (None, [c_void_p], "disposeOverriddenCursors"),
    (None, [c_uint], "toggleCrashRecovery"),
    (
        c_void_p,
        [c_void_p, c_char_p, POINTER(c_char_p), c_int, POINTER(UnsavedFile), c_uint, c_uint],
        "parseTranslationUnit",
    ),
    (String, [], "getClangVersion"),
    (c_char_p, [String], "getCString"),
    (None, [String], "disposeString"),
    (c_uint, [c_void_p], "getNumDiagnostics getDiagnosticSeverity"),
    (c_void_p, [c_void_p, c_uint], "getDiagnostic"),
    (String, [c_void_p], "getDiagnosticSpelling getFileName"),
    (Location, [c_void_p], "getDiagnosticLocation"),
    (Cursor, [c_void_p], "getTranslationUnitCursor"),
    (c_uint, [Cursor, _Visitor, c_void_p], "visitChildren"),
    (c_uint, [Type, _Visitor, c_void_p], "Type_visitFields"),
    (String, [Cursor], "getCursorSpelling getCursorUSR Cursor_getMangling"),
    (Type, [Cursor], "getCursorType getTypedefDeclUnderlyingType getEnumDeclIntegerType"),
    (Cursor, [Cursor], "getCanonicalCursor getCursorDefinition getCursorSemanticParent"),
    (Location, [Cursor], "getCursorLocation"),
    (Range, [Cursor], "getCursorExtent"),
    (c_void_p, [Cursor], "getIncludedFile Cursor_Evaluate"),
    (c_void_p, [c_void_p, c_void_p, c_void_p], "getFileContents"),
    (c_longlong, [Cursor], "Cursor_getOffsetOfField getEnumConstantDeclValue"),
    (
        c_int,
        [Cursor],
        "Cursor_isNull Cursor_isBitField getFieldDeclBitWidth getCursorLinkage getCursorTLSKind "
        "Cursor_isFunctionInlined Cursor_isMacroFunctionLike Cursor_isInlineNamespace "
        "EnumDecl_isScoped isVirtualBase CXXMethod_isVirtual CXXMethod_isPureVirtual "
        "CXXMethod_isConst getCursorAvailability",
    ),
    (None, [Cursor, POINTER(c_void_p), _out], "getOverriddenCursors"),
    (None, [Location, POINTER(c_void_p), _out, _out, _out], "getExpansionLocation"),
    (String, [Type], "getTypeSpelling"),
    (Cursor, [Type], "getTypeDeclaration"),
    (
        Type,
        [Type],
        "getCanonicalType getPointeeType getResultType getElementType Type_getNamedType "
        "Type_getValueType",
    ),
    (Type, [Type, c_uint], "getArgType"),
    (c_longlong, [Type], "Type_getSizeOf Type_getAlignOf getArraySize"),
    (
        c_int,
        [Type],
        "isConstQualifiedType isFunctionTypeVariadic getNumArgTypes isPODType "
        "getFunctionTypeCallingConv Type_getNumTemplateArguments",
    ),
    (None, [c_void_p, Range, POINTER(POINTER(Token)), _out], "tokenize"),
    (None, [c_void_p, POINTER(Token), c_uint], "disposeTokens"),
    (String, [c_void_p, Token], "getTokenSpelling"),
    (c_int, [Token], "getTokenKind"),
    (c_int, [c_void_p], "EvalResult_getKind EvalResult_isUnsignedInt"),
    (c_longlong, [c_void_p], "EvalResult_getAsLongLong"),
    (c_ulong, [c_void_p], "EvalResult_getAsUnsigned"),
    (c_double, [c_void_p], "EvalResult_getAsDouble"),
]


def _candidates() -> Iterator[str]:
    if chosen := os.environ.get("PYVTABLE_LIBCLANG"):
        yield chosen
        return
    wheel = importlib.util.find_spec("clang")
    for folder in (wheel and wheel.submodule_search_locations) or ():
        yield from glob.glob(os.path.join(glob.escape(folder), "native", "libclang.so*"))
    installed = glob.glob("/usr/lib/llvm*/lib/libclang*.so.*") + glob.glob("/usr/lib*/libclang.so*")
    installed = [path for path in installed if "libclang-cpp" not in path]
    yield from sorted(installed, key=lambda path: [-int(n) for n in re.findall(r"\d+", path)])
    yield "libclang.so"


class _Clang:
    """Each function, without its `clang_`. One that gives a CXString gives a `str`."""

    def __init__(self, path: str) -> None:
        self.path, library = path, ctypes.CDLL(path)
        for result, parameters, names in _FUNCTIONS:
            for name in names.split():
                function = library[f"clang_{name}"]
                function.restype, function.argtypes = result, parameters
                setattr(self, name, self._giving_text(function) if result is String else function)

    def _giving_text(self, function: Any) -> Callable[..., str]:
        def call(*arguments: object) -> str:
            string = function(*arguments)
            data = self.getCString(string) or b""
            self.disposeString(string)
            return os.fsdecode(data)

        return call

    def __getattr__(self, name: str) -> Any:
        raise AttributeError(name)


@functools.cache
def load() -> _Clang:
    problem: object = "none is installed"
    for path in _candidates():
        try:
            return _Clang(path)
        except (OSError, AttributeError) as error:
            problem = error
    raise ImportError(
        f"reading a header needs libclang ({problem}). Run `pip install 'pyvtable[headers]'`, or "
        "install the system's, or set PYVTABLE_LIBCLANG to its path."
    )


def _visited(visit: Any, parent: Cursor | Type) -> list[Cursor]:
    """The visitor runs no Python: ctypes would swallow a Ctrl-C there, and cut the list short."""
    found = collections.defaultdict[Cursor, int](itertools.repeat(_CONTINUE).__next__)
    visit(parent, _Visitor(found.__getitem__), None)
    return list(found)


def children(cursor: Cursor) -> list[Cursor]:
    return _visited(load().visitChildren, cursor)


def fields(record: Type) -> list[Cursor]:
    return _visited(load().Type_visitFields, record)


def overrides(method: Cursor) -> list[Cursor]:
    found, count = c_void_p(), c_uint()
    load().getOverriddenCursors(method, found, count)
    if not found.value:
        return []
    array = Cursor * count.value
    copies = list(array.from_buffer_copy(array.from_address(found.value)))
    load().disposeOverriddenCursors(found)
    return copies


def place(location: Location) -> tuple[int, int, int]:
    """The file, which is 0 for none, the line and the offset. For a macro, where it is used."""
    file, line, offset = c_void_p(), c_uint(), c_uint()
    load().getExpansionLocation(location, file, line, None, offset)
    return file.value or 0, line.value, offset.value


class Unit:
    """A parsed source text. Its cursors and types last until it is closed."""

    NAME = "/pyvtable/source"
    _KEEP_MACROS, _SKIP_BODIES, _COMMENT = 0x1, 0x40, 4

    def __init__(self, source: str, flags: list[str], keep_macros: bool) -> None:
        self.clang = clang = load()
        self._index = clang.createIndex(0, 0)
        clang.toggleCrashRecovery(0)  # it would take over the process's signal handlers
        text, words = os.fsencode(source), [os.fsencode(each) for each in flags]
        file = UnsavedFile(self.NAME.encode(), text, len(text))
        options = self._SKIP_BODIES | self._KEEP_MACROS * keep_macros
        self._unit = clang.parseTranslationUnit(
            self._index, file.name, (c_char_p * len(words))(*words), len(words), file, 1, options
        )
        if not self._unit:
            clang.disposeIndex(self._index)
            raise OSError(f"libclang refuses these flags: {' '.join(flags)}. Check them.")
        self.cursor = clang.getTranslationUnitCursor(self._unit)

    def close(self) -> None:
        self.clang.disposeTranslationUnit(self._unit)
        self.clang.disposeIndex(self._index)

    def errors(self) -> Iterator[tuple[str, int, str]]:
        """The file, line and message of each."""
        clang = self.clang
        for index in range(clang.getNumDiagnostics(self._unit)):
            diagnostic = clang.getDiagnostic(self._unit, index)
            is_error = clang.getDiagnosticSeverity(diagnostic) >= 3
            file, line, _ = place(clang.getDiagnosticLocation(diagnostic))
            message = clang.getDiagnosticSpelling(diagnostic)
            clang.disposeDiagnostic(diagnostic)
            if is_error:
                yield clang.getFileName(file), line, message

    def tokens(self, cursor: Cursor) -> list[str]:
        clang, found, count = self.clang, POINTER(Token)(), c_uint()
        clang.tokenize(self._unit, clang.getCursorExtent(cursor), found, count)
        words = [
            re.sub(r"\\\r?\n", "", clang.getTokenSpelling(self._unit, token))
            for token in found[: count.value]
            if clang.getTokenKind(token) != self._COMMENT
        ]
        clang.disposeTokens(self._unit, found, count)
        return words

    def word_at(self, cursor: Cursor) -> str:
        """What is written where it is declared: its name, or that of the macro that declares it."""
        file, _, offset = place(self.clang.getCursorLocation(cursor))
        size = c_ulong()
        text = file and self.clang.getFileContents(self._unit, file, ctypes.byref(size))
        nearby = ctypes.string_at(text + offset, min(256, size.value - offset)) if text else b""
        return re.split(rb"\W", nearby, maxsplit=1)[0].decode()

    def number(self, variable: Cursor) -> int | float | None:
        """The constant that it is initialised with."""
        clang = self.clang
        if not (result := clang.Cursor_Evaluate(variable)):
            return None
        is_unsigned = clang.EvalResult_isUnsignedInt(result)
        integer = clang.EvalResult_getAsUnsigned if is_unsigned else clang.EvalResult_getAsLongLong
        read = {1: integer, 2: clang.EvalResult_getAsDouble}.get(clang.EvalResult_getKind(result))
        value: int | float | None = read(result) if read else None
        clang.EvalResult_dispose(result)
        return value
