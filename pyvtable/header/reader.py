"""From libclang's cursors to the model. Binding a header and checking one both start here."""

import dataclasses
import re

from pyvtable.header import libclang
from pyvtable.header.libclang import Cursor, Type, Unit, children
from pyvtable.header.macros import Macros, constant_of
from pyvtable.header.model import (
    Basic,
    CArray,
    Category,
    CPointer,
    CType,
    Enum,
    Function,
    Header,
    Member,
    Parameter,
    Prototype,
    Record,
    Tagged,
    Typedef,
    Variable,
    Virtual,
    category_of,
    prototype_of,
)
from pyvtable.header.parsing import files_of, parsed
from pyvtable.header.request import Request

# CXTypeKind
_CATEGORIES: dict[int, Category] = {2: "void", 3: "bool", 21: "float", 22: "float", 23: "float"}
_CATEGORIES |= {kind: "unsigned" if kind <= 12 else "signed" for kind in range(4, 21)}
_COMPLEX, _POINTER, _REFERENCE, _RECORD, _ENUM, _TYPEDEF = 100, 101, 103, 105, 106, 107
_NO_PROTOTYPE, _PROTOTYPE, _ARRAY, _OPEN_ARRAY, _VARIABLE_ARRAY = 110, 111, 112, 114, 115
_ELABORATED, _ATOMIC = 119, 177
_INTERNAL_LINKAGE, _UNAVAILABLE, _C_CONVENTION = 2, 2, 1


def read(request: Request, everything: bool = False) -> Header:
    """The headers' own declarations, or else all that they include too. Macros are their own."""
    with parsed(request) as unit:
        return _Reader(unit, request, everything).header


class _Reader:
    def __init__(self, unit: Unit, request: Request, everything: bool) -> None:
        self.unit, self.clang, self.request = unit, unit.clang, request
        self.everything, self.header = everything, Header()
        self._tagged: dict[object, Tagged] = {}
        self._typedefs: dict[str, Typedef] = {}
        self._names_of: dict[object, list[str]] = {}  # the typedefs of each struct and enum
        self._unfilled: list[tuple[Record, Cursor]] = []  # a list, as pointers may chain far
        self._overloaded: set[str] = set()
        self._files_of_records: list[int] = []
        top = children(unit.cursor)
        self.files = files_of(unit, request, [c for c in top if c.kind == libclang.INCLUSION])
        self.header.files = [path for path, _ in self.files.values()]
        self.macros = Macros(unit)
        self._declare_all(top)
        self._fill_records()
        for key, kind in self._tagged.items():
            kind.typedefs = self._names_of.get(key, [])
        for name in self._overloaded:
            del self.header.functions[name]
            self.header.left_out[name] = "it is overloaded"
        self.macros.evaluate(request, self.header, self._type_of_macro)
        own_files = (file for file, (_, is_own) in self.files.items() if is_own)
        self.header.paths = self.macros.paths(dict.fromkeys([*own_files, *self._files_of_records]))

    def _is_own(self, cursor: Cursor) -> bool:
        return self.everything or self.files.get(self._file_of(cursor), ("", False))[1]

    def _file_of(self, cursor: Cursor) -> int:
        return libclang.place(self.clang.getCursorLocation(cursor))[0]

    def _name(self, cursor: Cursor) -> str:
        name: str = self.clang.getCursorSpelling(cursor)
        return "" if "(" in name and not name.startswith("operator") else name  # "(unnamed at"

    def _scope(self, cursor: Cursor) -> tuple[str, ...]:
        scope: list[str] = []
        while self.request.cpp and 0 < cursor.kind < 100:
            cursor = self.clang.getCursorSemanticParent(cursor)
            if cursor.kind in (libclang.NAMESPACE, *libclang.RECORDS):
                scope.insert(0, self._name(cursor))
        return tuple(filter(None, scope))

    def _qualified(self, cursor: Cursor) -> str:
        return "::".join([*self._scope(cursor), self._name(cursor)])

    def _key(self, declaration: Cursor) -> object:
        return self.clang.getCanonicalCursor(declaration).a

    # Declarations.

    def _declare_all(self, cursors: list[Cursor]) -> None:
        for cursor in cursors:
            if cursor.kind == libclang.MACRO:
                self.macros.all[name := self._name(cursor)] = cursor
                self.macros.in_file.setdefault(file := self._file_of(cursor), []).append(name)
                if self.files.get(file, ("", False))[1]:
                    self.macros.own[name] = None
            elif cursor.kind in (libclang.NAMESPACE, libclang.LINKAGE, libclang.UNEXPOSED):
                self._declare_all(children(cursor))
            elif cursor.kind in (libclang.TYPEDEF, libclang.TYPE_ALIAS):
                self._declare_typedef(cursor)
            elif cursor.kind < libclang.BASE and self._is_own(cursor):
                self._declare(cursor)

    def _declare(self, cursor: Cursor) -> None:
        if cursor.kind == libclang.FUNCTION:
            self._declare_function(cursor)
        elif cursor.kind == libclang.VARIABLE:
            self._declare_variable(cursor)
        elif cursor.kind in (libclang.FUNCTION_TEMPLATE, libclang.CLASS_TEMPLATE):
            self.header.left_out[self._qualified(cursor)] = "it is a template"
        elif cursor.kind in (libclang.ENUM, *libclang.RECORDS):
            if isinstance(kind := self._tagged_type(cursor), Tagged):
                self.header.types.append(kind)
            for inner in children(cursor):
                if inner.kind in (libclang.ENUM, *libclang.RECORDS):
                    self._declare(inner)
                elif inner.kind == libclang.METHOD and not self.clang.CXXMethod_isVirtual(inner):
                    name = f"{self._name(cursor)}.{self._name(inner)}"
                    self.header.left_out[name] = "it is a method that is not virtual"

    def _declare_typedef(self, cursor: Cursor) -> None:
        meaning = self.clang.getCanonicalType(self.clang.getTypedefDeclUnderlyingType(cursor))
        if meaning.kind in (_RECORD, _ENUM) and not self._is_realigned(cursor):
            key = self._key(self.clang.getTypeDeclaration(meaning))
            self._names_of.setdefault(key, []).append(self._name(cursor))
        if self._is_own(cursor) and isinstance(kind := self._typedef(cursor), Typedef):
            self.header.typedefs[kind.name] = kind

    def _is_realigned(self, typedef: Cursor) -> bool:
        declared = self.clang.getCursorType(typedef)
        return self._measure(declared) != self._measure(self.clang.getCanonicalType(declared))

    def _declare_function(self, cursor: Cursor) -> None:
        clang, name = self.clang, self._qualified(cursor)
        prototype = self._type(clang.getCursorType(cursor), cursor).bare
        if not isinstance(prototype, Prototype) or (
            self.request.cpp and re.search(r"\boperator\b", name)
        ):
            self.header.left_out[name] = "it is an operator"
            return
        if clang.getCursorAvailability(cursor) == _UNAVAILABLE:
            self.header.left_out[name] = "the header marks it as unavailable"
            return
        symbol, earlier = clang.Cursor_getMangling(cursor), self.header.functions.get(name)
        if earlier and earlier.symbol != symbol and symbol.startswith("_Z"):
            self._overloaded.add(name)
        is_static = clang.getCursorLinkage(cursor) == _INTERNAL_LINKAGE
        is_inline = bool(is_static or clang.Cursor_isFunctionInlined(cursor))
        if self._says_noreturn(cursor):
            prototype = dataclasses.replace(prototype, never_returns=True)
        self.header.functions[name] = Function(name, symbol, prototype, is_inline)

    def _says_noreturn(self, function: Cursor) -> bool:
        """`_Noreturn` and `[[noreturn]]` are the declaration's, and not its type's."""
        attributes = (each for each in children(function) if 400 <= each.kind < 500)
        return any("noreturn" in self.unit.word_at(each).lower() for each in attributes)

    def _declare_variable(self, cursor: Cursor) -> None:
        clang, name = self.clang, self._qualified(cursor)
        declared = clang.getCursorType(cursor)
        kind, const = self._type(declared, cursor), self._is_const(declared)
        if clang.getCursorTLSKind(cursor):
            self.header.left_out[name] = "each thread has its own"
        elif const and (constant := constant_of(self.unit, cursor, kind)):
            self.header.constants[name] = constant
        elif clang.getCursorLinkage(cursor) == _INTERNAL_LINKAGE:
            self.header.left_out[name] = "it is a static variable, which no library exports"
        else:
            symbol = clang.Cursor_getMangling(cursor)
            self.header.variables[name] = Variable(name, symbol, kind, const)

    # Types.

    def _is_const(self, kind: Type) -> bool:
        kind = self.clang.getCanonicalType(kind)
        if self.clang.isConstQualifiedType(kind):
            return True
        return kind.kind in (_ARRAY, _OPEN_ARRAY) and self._is_const(
            self.clang.getElementType(kind)
        )

    def _type(self, kind: Type, declaration: Cursor | None = None) -> CType:
        """The `declaration` that has this type knows the names of a function's parameters."""
        clang = self.clang
        if kind.kind == _ELABORATED:
            return self._type(clang.Type_getNamedType(kind), declaration)
        if kind.kind == _ATOMIC:
            value = self._type(clang.Type_getValueType(kind))
            if value.size == clang.Type_getSizeOf(kind):
                return value
        if kind.kind == _TYPEDEF:
            return self._typedef(clang.getTypeDeclaration(kind))
        if kind.kind in (_POINTER, _REFERENCE):
            target = clang.getPointeeType(kind)
            inner = self._type(target, declaration)
            if getattr(inner, "name", "") == "__va_list_tag":
                return Basic("va_list", "va_list", inner.size, inner.align)
            return CPointer(inner, self._is_const(target), kind.kind == _REFERENCE)
        if kind.kind in (_ARRAY, _OPEN_ARRAY, _VARIABLE_ARRAY):
            element = self._type(clang.getElementType(kind))
            if getattr(element, "name", "") == "__va_list_tag":
                return Basic("va_list", "va_list", element.size, element.align)
            return CArray(element, clang.getArraySize(kind) if kind.kind == _ARRAY else None)
        if kind.kind in (_PROTOTYPE, _NO_PROTOTYPE):
            return self._prototype(kind, declaration)
        if kind.kind in (_RECORD, _ENUM):
            return self._tagged_type(clang.getTypeDeclaration(kind))
        canonical = clang.getCanonicalType(kind)
        return self._basic(canonical) if canonical.kind == kind.kind else self._type(canonical)

    def _basic(self, kind: Type) -> Basic:
        clang, category = self.clang, _CATEGORIES.get(kind.kind, "other")
        if kind.kind == _COMPLEX and _CATEGORIES.get(clang.getElementType(kind).kind) == "float":
            category = "complex"
        name = re.sub(r"\b(const|volatile) ", "", clang.getTypeSpelling(kind))
        return Basic(name, category, *self._measure(kind))

    def _measure(self, kind: Type) -> tuple[int, int]:
        return max(self.clang.Type_getSizeOf(kind), 0), max(self.clang.Type_getAlignOf(kind), 1)

    def _type_of_macro(self, kind: Type) -> CType:
        """It is from another unit, so a struct or an enum is found by its name."""
        if kind.kind == _POINTER:
            target = self.clang.getPointeeType(kind)
            return CPointer(self._type_of_macro(target), self._is_const(target))
        if kind.kind == _PROTOTYPE:
            count = self.clang.getNumArgTypes(kind)
            types = [self._type_of_macro(self.clang.getArgType(kind, i)) for i in range(count)]
            result = self._type_of_macro(self.clang.getResultType(kind))
            is_variadic = bool(self.clang.isFunctionTypeVariadic(kind))
            return Prototype(result, [Parameter("", each) for each in types], is_variadic)
        basic = self._basic(kind)
        name = basic.name.split()[-1]
        known = self._tagged.values() if kind.kind in (_RECORD, _ENUM) else ()
        return next((each for each in known if name in (each.qualified, *each.typedefs)), basic)

    def _typedef(self, cursor: Cursor) -> CType:
        name = self._qualified(cursor)
        if name == "__builtin_va_list":
            return Basic("va_list", "va_list", *self._measure(self.clang.getCursorType(cursor)))
        meaning = self.clang.getTypedefDeclUnderlyingType(cursor)
        if self.clang.getCursorSemanticParent(cursor).kind in libclang.RECORDS:
            return self._type(meaning, cursor)  # each instance of a template has its own
        if name not in self._typedefs:
            self._typedefs[name] = Typedef(
                name, self._type(meaning, cursor), self._is_realigned(cursor)
            )
        return self._typedefs[name]

    def _prototype(self, kind: Type, declaration: Cursor | None) -> Prototype:
        clang = self.clang
        types = [clang.getArgType(kind, i) for i in range(max(clang.getNumArgTypes(kind), 0))]
        inside = children(declaration) if declaration else []
        cursors: list[Cursor | None] = [each for each in inside if each.kind == libclang.PARAMETER]
        cursors = [None] * len(types) + cursors  # a result's own parameters come first
        parameters = [
            Parameter(self._name(cursor) if cursor else "", self._parameter_type(each, cursor))
            for each, cursor in zip(types, cursors[len(cursors) - len(types) :], strict=True)
        ]
        return Prototype(
            self._type(clang.getResultType(kind)),
            parameters,
            is_variadic=kind.kind == _PROTOTYPE and bool(clang.isFunctionTypeVariadic(kind)),
            is_unspecified=kind.kind == _NO_PROTOTYPE,
            never_returns=bool(re.search(r"\(\(noreturn\)\)[^)]*$", clang.getTypeSpelling(kind))),
            has_usual_convention=clang.getFunctionTypeCallingConv(kind) == _C_CONVENTION,
        )

    def _parameter_type(self, declared: Type, cursor: Cursor | None) -> CType:
        kind = self._type(declared, cursor)
        if isinstance(array := kind.bare, CArray):
            const = self._is_const(declared) or self._is_const(self.clang.getElementType(declared))
            return CPointer(array.element, const)
        return CPointer(kind) if isinstance(kind.bare, Prototype) else kind

    def _tagged_type(self, cursor: Cursor) -> CType:
        clang, key = self.clang, self._key(cursor)
        if key in self._tagged:
            return self._tagged[key]
        definition = clang.getCursorDefinition(cursor)
        is_defined = not clang.Cursor_isNull(definition)
        cursor = definition if is_defined else cursor
        declared = clang.getCursorType(cursor)
        if clang.Type_getNumTemplateArguments(declared) >= 0:
            return self._basic(declared)
        # Later versions of libclang give an unnamed one its typedef's name.
        is_unnamed = self.unit.word_at(cursor) in ("struct", "union", "enum")
        name = "" if is_unnamed else self._name(cursor)
        facts = name, self._scope(cursor), *self._measure(declared)
        if cursor.kind == libclang.ENUM:
            kind: Tagged = self._enum(Enum(*facts), cursor)
        else:
            kind = Record(*facts, cursor.kind == libclang.UNION, is_defined)
            self._unfilled += [(kind, cursor)] * is_defined
        self._tagged[key] = kind
        return kind

    def _enum(self, kind: Enum, cursor: Cursor) -> Enum:
        clang = self.clang
        kind.is_signed = category_of(self._type(clang.getEnumDeclIntegerType(cursor))) == "signed"
        kind.is_scoped = bool(clang.EnumDecl_isScoped(cursor))
        for each in children(cursor):
            if each.kind == libclang.ENUMERATOR:
                value = clang.getEnumConstantDeclValue(each)
                kind.values[self._name(each)] = value if kind.is_signed else value % 256**kind.size
        return kind

    def _fill_records(self) -> None:
        filled = []
        while self._unfilled:
            record, cursor = self._unfilled.pop()
            declared = self.clang.getCursorType(cursor)
            record.members = [self._member(each, cursor) for each in libclang.fields(declared)]
            if self.request.cpp and not self.clang.isPODType(declared):
                self._fill_class(record, cursor)
            elif self.request.cpp and any(each.kind == libclang.BASE for each in children(cursor)):
                record.obstacle = "it is a C++ class with a base and no virtual functions"
            filled.append(record)
            self._files_of_records.append(self._file_of(cursor))
        for record in filled:
            if any(each.obstacle for each in record.ancestry()) and not record.obstacle:
                record.obstacle = "its base is not an abstract class without data"

    def _member(self, cursor: Cursor, record: Cursor) -> Member:
        clang, name = self.clang, self._name(cursor)
        kind = self._type(clang.getCursorType(cursor), cursor)
        width = clang.getFieldDeclBitWidth(cursor) if clang.Cursor_isBitField(cursor) else None
        written = self.unit.word_at(cursor)
        is_macro = written != name and written in self.macros.all
        macro = written if is_macro and written != self.unit.word_at(record) else ""
        return Member(name, kind, clang.Cursor_getOffsetOfField(cursor), width, macro)

    def _fill_class(self, record: Record, cursor: Cursor) -> None:
        clang, inside = self.clang, children(cursor)
        bases = [each for each in inside if each.kind == libclang.BASE]
        base = self._type(clang.getCursorType(bases[0])).bare if bases else None
        record.base = base if isinstance(base, Record) else None
        for method in inside:
            is_method = method.kind in (libclang.METHOD, libclang.DESTRUCTOR, libclang.CONVERSION)
            if is_method and clang.CXXMethod_isVirtual(method):
                self._add_virtual(record, method)
        if len(bases) > 1 or any(map(clang.isVirtualBase, bases)) or base is not record.base:
            record.obstacle = "it has several bases, a virtual one or a template"
        elif record.members:
            record.obstacle = "it is a C++ class with data members"
        elif record.size != CPointer.size:
            record.obstacle = "it is not an abstract class without data"

    def _add_virtual(self, record: Record, method: Cursor) -> None:
        clang = self.clang
        has_symbol = not clang.CXXMethod_isPureVirtual(method)
        has_symbol &= not clang.Cursor_isFunctionInlined(method)
        symbol = clang.Cursor_getMangling(method) if has_symbol else ""
        first = method
        while earlier := libclang.overrides(first):
            first = earlier[0]
        key = clang.getCursorUSR(first)
        if first is not method:
            record.overridden[key] = symbol
            return
        prototype = prototype_of(CPointer(self._type(clang.getCursorType(method), method)))
        assert prototype is not None
        is_const = bool(clang.CXXMethod_isConst(method))
        is_destructor = method.kind == libclang.DESTRUCTOR
        record.virtuals.append(
            Virtual(self._name(method), prototype, is_const, symbol, is_destructor, key)
        )
