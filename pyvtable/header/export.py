"""`c_header`: the C for some classes."""

import inspect
import re
import zlib
from collections.abc import Container, Iterable, Iterator
from types import ModuleType
from typing import Any

from pyvtable.containers.kinds import ContainerPointer
from pyvtable.errors import LayoutError, mismatch
from pyvtable.functions.declarations import name_of
from pyvtable.functions.pointer import CodePointer
from pyvtable.functions.signature import Signature
from pyvtable.header.names import class_name, free_name, is_usable, member_names, spelled
from pyvtable.structs.by_value import Copied
from pyvtable.structs.cpp import CppInterface
from pyvtable.structs.flexible import Flexible
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.layout import Field
from pyvtable.structs.polyarray import LentPolyArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.struct import StructMeta
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.tables import DeclaredTable
from pyvtable.structs.va_list import PassedVaList, VaList
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.bits import BitField
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.pointers import Pointer
from pyvtable.types.scalars import Enumeration, Scalar
from pyvtable.types.wide import Wide
from pyvtable.types.wide_text import WSTR

_SCALARS = {
    **{f"i{bits}": f"int{bits}_t" for bits in (8, 16, 32, 64)},
    **{f"u{bits}": f"uint{bits}_t" for bits in (8, 16, 32, 64)},
    **{
        "isize": "intptr_t",
        "usize": "size_t",
        "f32": "float",
        "f64": "double",
        "c_schar": "signed char",
    },
    **{f"c_u{name}": f"unsigned {name}" for name in ("char", "short", "int", "long")},
    "c_wchar": "wchar_t",
    **{"c_longlong": "long long", "c_ulonglong": "unsigned long long"},
}
_FRAME = """\
/* Written by pyvtable.c_header. Edit the Python classes instead. */
#ifndef {guard}
#define {guard}

#include <assert.h>
#include <stdalign.h>
#include <stdarg.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {{
#endif

{body}

#ifdef __cplusplus
}}
#endif

#endif
"""
# gcc warns of what the Python class has asked for.
_MISALIGNED = """\
#pragma GCC diagnostic push
#ifndef __clang__
#pragma GCC diagnostic ignored "-Wpacked-not-aligned"
#endif
{}
#pragma GCC diagnostic pop"""


def c_header(*classes: type | ModuleType) -> str:
    """A header, for C and C++, of these classes and all that they use, with static assertions on
    their layout. A module stands for the Struct classes that it defines."""
    writer = Writer()
    for each in classes:
        own = (
            [
                v
                for v in vars(each).values()
                if isinstance(v, StructMeta) and v.__module__ == each.__name__
            ]
            if isinstance(each, ModuleType)
            else [each]
        )
        for cls in own:
            if not isinstance(cls, StructMeta):
                raise mismatch("a Struct class or a module", cls)
            writer.define(cls._pv_type)  # type: ignore[attr-defined]
    return finished(writer)


def finished(writer: "Writer", last: str = "") -> str:
    """The header of all that it has named, with some `last` declarations."""
    while pending := [kind for kind in writer.named.values() if kind not in writer.defined]:
        writer.define(pending[0])
    structs = "\n\n".join(
        ["\n".join(writer.declarations), *writer.definitions, *[last] * bool(last)]
    )
    constants = "\n".join(_constants(writer.enums.values(), set(re.findall(r"\w+", structs))))
    body = f"{constants}\n\n{structs}".lstrip()
    return _FRAME.format(guard=f"PYVTABLE_{zlib.crc32(body.encode()):08X}_H", body=body)


def _values(kind: Enumeration) -> dict[str, int]:
    return {name: int(each) for name, each in vars(kind.python_type)["_member_map_"].items()}


def _constants(enums: Iterable[Enumeration], taken: set[str]) -> Iterator[str]:
    """Each enum's members as macros. A macro would replace any other use of its name."""
    members = [(kind, *each) for kind in enums for each in _values(kind).items()]
    for kind, name, value in members:
        macro = free_name(usual := f"{kind.name}_{name}", taken)
        taken.add(macro)
        # C reads the lowest number as the negation of one that is too large.
        number = (
            f"{value + 1} - 1" if value == -(1 << 63) else f"{value}{'u' * (not kind.is_signed)}"
        )
        origin = ".".join(map(spelled, [*name_of(kind.python_type).split("."), name]))
        yield f"#define {macro} ({number})" + f" /* {origin} */" * (macro != usual)


def _aligned(align: int) -> str:
    return f" __attribute__((aligned({align})))" * (align > 1)


def _misaligns_a_struct(kind: StructType) -> bool:
    parts = [kind.base, *(its.allocated_as for _, its in kind.layout.native_fields())]
    return any(isinstance(part, StructType) and part.align > kind.options.packed for part in parts)


_Member = tuple[int, str, str]  # its offset, its name if offsetof takes that, and its declaration


def _definition(
    kind: StructType, tag: str, members: list[_Member], is_nested: bool = False
) -> list[str]:
    options = kind.options
    # An empty base is no member, so it cannot bring its alignment with it.
    is_aligned = options.align > 1 or (kind.base and not kind.base.size and kind.base.align > 1)
    aligned = _aligned(kind.align if is_aligned else 1)
    body = (
        f"    {text}{';' * (not text.endswith(('pop)', 'diagnostic pop')))}"
        for _, _, text in members
    )
    lines = [f"{tag} {{", *body, f"}}{aligned};"]
    if options.packed:
        lines = [f"#pragma pack(push, {int(options.packed)})", *lines, "#pragma pack(pop)"]
    elif is_nested:  # it is not packed with the struct around it
        lines = ["#pragma pack(push)", "#pragma pack()", *lines, "#pragma pack(pop)"]
    if options.packed and _misaligns_a_struct(kind):
        lines = [_MISALIGNED.format("\n".join(lines))]
    return lines


class Writer:
    def __init__(self) -> None:
        self.named: dict[str, StructType] = {}
        self.enums: dict[type, Enumeration] = {}
        self.defined: set[StructType] = set()
        self.declarations: list[str] = []
        self.definitions: list[str] = []

    def tag(self, kind: StructType) -> str:
        if issubclass(kind.cls, CppInterface):
            raise LayoutError(f"{kind.name} is a C++ class, which has no C header. Use its own.")
        if (given := kind.options.c_name) and not (isinstance(given, str) and given.isidentifier()):
            raise LayoutError(f"{kind.name}: {given!r} cannot be a name in C. Change its c_name.")
        name = class_name(kind)
        tag = f"{'union' if kind.options.union else 'struct'} {name}"
        if name not in self.named:
            self.declarations.append(f"typedef {tag} {name};")
        if self.named.setdefault(name, kind) is not kind:
            raise LayoutError(f"two classes are named {name}. Give one of them a c_name.")
        return tag

    def declare(self, kind: NativeType, inner: str, const: bool = False) -> str:
        """The declaration of `inner` as a `kind`."""
        qualifier = "const " * const
        match kind:
            case Enumeration():
                self.enums.setdefault(kind.python_type, kind)
                return self.declare(kind.base, inner, const)
            case Scalar():
                return f"{qualifier}{_SCALARS.get(kind.name, kind.name.removeprefix('c_'))} {inner}"
            case Wide():
                return f"{qualifier}{kind.c_name} {inner}"
            case BitField():
                return self.declare(kind.base, f"{inner} : {kind.width}".lstrip())
            case Flexible():
                return self.declare(kind.unit, f"{inner}[]")
            case PassedVaList() | StructType() if kind in (PassedVaList(), VaList._pv_type):
                return f"va_list {inner}"
            case StructType():
                return f"{qualifier}{self.tag(kind)} {inner}"
            case Copied():
                return self.declare(kind.target, inner)
            case InlineArray():
                return self.declare(kind.element, f"{inner}[{kind.length}]", const)
            case ContainerPointer():  # which only Python and compiled code can look into
                return f"{'const ' * kind.const}void *{qualifier}{inner}"
            case Pointer():
                return self.declare(kind.target, f"*{qualifier}{inner}", kind.const)
            case Slice():
                return f"struct {{ {self.declare(kind.parts[0], 'data')}; size_t length; }} {inner}"
            case AnyPointer() | LentPolyArray():
                return f"{'const ' * kind.const}void *{qualifier}{inner}"
            case CodePointer():
                return self.function(
                    kind.signature or Signature((), VOID), f"(*{qualifier}{inner})"
                )
        if kind == WSTR:
            return f"const wchar_t *{qualifier}{inner}"
        if kind in (CSTR, VOID):
            return f"const char *{qualifier}{inner}" if kind == CSTR else f"void {inner}"
        raise LayoutError(f"{kind.name} has no name in C. Use a Struct.")

    def function(self, signature: Signature, inner: str, source: Any = None) -> str:
        names = list(inspect.signature(source).parameters) if source else []
        parameters = []
        for kind, name in zip(
            signature.parameters, names or [""] * len(signature.parameters), strict=True
        ):
            name = name if is_usable(name) else ""
            first, *rest = getattr(kind, "parts", [kind])
            parameters.append(self.declare(first, name).rstrip())
            parameters += [self.declare(part, "").rstrip() for part in rest]
        return self.declare(signature.result, f"{inner}({', '.join(parameters) or 'void'})")

    def define(self, kind: StructType) -> None:
        if kind in self.defined or kind.cls is VaList:
            return
        self.defined.add(kind)
        tag, options = self.tag(kind), kind.options
        if options.opaque:
            return
        if not kind.size:
            raise LayoutError(
                f"{kind.name} is empty, which C and C++ disagree about. Make it opaque=True."
            )
        members = self._members(kind)
        lines = _definition(kind, tag, members)
        facts = [(f"sizeof({tag})", kind.size), (f"alignof({tag})", kind.align)]
        facts += [(f"offsetof({tag}, {name})", offset) for offset, name, _ in members if name]
        lines += [f'static_assert({fact} == {value}, "as in Python");' for fact, value in facts]
        self.definitions.append("\n".join(lines))

    def _members(self, kind: StructType) -> list[_Member]:
        base, layout, names = kind.base, kind.layout, member_names(kind)
        inherited: Container[str] = ()
        members: list[_Member] = []
        if base is not None and base.size:
            self.define(base)
            inherited, name = member_names(base), free_name("base", names.values())
            members.append((0, name, self.declare(base, name)))
        fields = [*layout.fields.values()]
        for index, unnamed in reversed(layout.unnamed):
            fields.insert(index, unnamed)
        for field in fields:
            if field.kind is not None and field.name not in inherited:
                members.append(self._member(field, field.kind, names.get(field.name, "")))
        for slot in layout.slots.values():
            if slot.name not in inherited:
                name = names[slot.name]
                text = self.function(slot.signature, f"(*{name})", slot.source)
                members.append((slot.place.offset, name, text))
        if isinstance(table := kind.table, DeclaredTable) and table.name not in inherited:
            pointer, name = Pointer(table.table._pv_type, const=True), names[table.name]
            members.append((table.offset, name, self.declare(pointer, name)))
        return sorted(members, key=lambda member: member[0])

    def _member(self, field: Field, kind: NativeType, name: str) -> _Member:
        if field.is_anonymous and isinstance(kind, StructType):
            keyword = "union" if kind.options.union else "struct"
            lines = _definition(kind, keyword, self._members(kind), is_nested=True)
            if field.align > 1:
                raise LayoutError(f"C cannot align the anonymous {field.name}. Align its class.")
            return field.offset, "", "\n".join(lines).replace("\n", "\n    ")
        unit = (kind.unit if isinstance(kind, Flexible) else kind).allocated_as
        if isinstance(unit, StructType):
            self.define(unit)
        text = self.declare(kind, name) + _aligned(field.align)
        return field.offset, "" if isinstance(kind, BitField) else name, text
