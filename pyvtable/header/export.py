"""`c_header`: the C for some classes."""

import inspect
import re
import zlib
from types import ModuleType
from typing import Any

from pyvtable.errors import LayoutError, mismatch
from pyvtable.functions.pointer import CodePointer
from pyvtable.functions.signature import Signature
from pyvtable.structs.by_value import Copied
from pyvtable.structs.cpp import CppInterface
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.struct import StructMeta
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.tables import DeclaredTable
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.pointers import Pointer
from pyvtable.types.scalars import Enumeration, Scalar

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
    **{"c_longlong": "long long", "c_ulonglong": "unsigned long long"},
}
_RESERVED = frozenset(
    """alignas alignof and_eq asm auto bitand bitor bool case catch char char8_t char16_t
    char32_t class co_await co_return co_yield compl concept const const_cast consteval
    constexpr constinit decltype default delete do double dynamic_cast enum errno explicit
    export extern false float friend goto inline int linux long mutable namespace new
    noexcept not_eq NULL nullptr offsetof operator or_eq private protected public register
    reinterpret_cast requires restrict short signed size_t sizeof static static_assert
    static_cast struct switch template this thread_local throw true typedef typeid typename
    typeof union unix unsigned using virtual void volatile wchar_t xor xor_eq""".split()  # noqa: SIM905
)
_FRAME = """\
/* Written by pyvtable.c_header. Edit the Python classes instead. */
#ifndef {guard}
#define {guard}

#include <assert.h>
#include <stdalign.h>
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


def c_header(*classes: type | ModuleType) -> str:
    """A header, for C and C++, of these classes and all that they use, with static assertions on
    their layout. A module stands for the Struct classes that it defines."""
    writer = _Writer()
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
    while pending := [
        kind
        for kind in writer.named.values()
        if isinstance(kind, StructType) and kind not in writer.defined
    ]:
        writer.define(pending[0])
    body = "\n\n".join(["\n".join(writer.declarations), *writer.definitions])
    return _FRAME.format(guard=f"PYVTABLE_{zlib.crc32(body.encode()):08X}_H", body=body)


def _identifier(name: str, owner: str) -> str:
    if not re.fullmatch("[A-Za-z_][A-Za-z0-9_]*", name) or name in _RESERVED:
        raise LayoutError(f"{owner}: {name!r} cannot be a name in C and C++. Rename it.")
    return name


class _Writer:
    def __init__(self) -> None:
        self.named: dict[str, object] = {}
        self.defined: set[StructType] = set()
        self.declarations: list[str] = []
        self.definitions: list[str] = []

    def _is_new(self, name: str, thing: object) -> bool:
        if name in self.named and self.named[name] is not thing:
            raise LayoutError(f"two types are named {name}. Give one of them a c_name.")
        is_new, self.named[_identifier(name, "a class")] = name not in self.named, thing
        return is_new

    def tag(self, kind: StructType) -> str:
        if issubclass(kind.cls, CppInterface):
            raise LayoutError(f"{kind.name} is a C++ class, which has no C header. Use its own.")
        tag = f"{'union' if kind.options.union else 'struct'} {kind.c_name}"
        if self._is_new(kind.c_name, kind):
            self.declarations.append(f"typedef {tag} {kind.c_name};")
        return tag

    def declare(self, kind: NativeType, inner: str, const: bool = False) -> str:
        """The declaration of `inner` as a `kind`."""
        qualifier = "const " * const
        match kind:
            case Enumeration():
                if self._is_new(kind.name, kind.python_type):
                    members = vars(kind.python_type)["_member_map_"].items()
                    self.definitions.append(
                        "\n".join(
                            f"#define {kind.name}_{_identifier('_' + n, kind.name)[1:]} "
                            f"({m.value}{'u' * (not kind.is_signed)})"
                            for n, m in members
                        )
                    )
                return self.declare(kind.base, inner, const)
            case Scalar():
                return f"{qualifier}{_SCALARS.get(kind.name, kind.name.removeprefix('c_'))} {inner}"
            case StructType():
                return f"{qualifier}{self.tag(kind)} {inner}"
            case Copied():
                return self.declare(kind.target, inner)
            case InlineArray():
                return self.declare(kind.element, f"{inner}[{kind.length}]", const)
            case Pointer():
                return self.declare(kind.target, f"*{qualifier}{inner}", kind.const)
            case Slice():
                return f"struct {{ {self.declare(kind.parts[0], 'data')}; size_t length; }} {inner}"
            case AnyPointer():
                return f"{'const ' * kind.const}void *{qualifier}{inner}"
            case CodePointer():
                return self.function(
                    kind.signature or Signature((), VOID), f"(*{qualifier}{inner})"
                )
        if kind in (CSTR, VOID):
            return f"const char *{qualifier}{inner}" if kind == CSTR else f"void {inner}"
        raise LayoutError(f"{kind.name} has no name in C. Use a Struct.")

    def function(self, signature: Signature, inner: str, source: Any = None) -> str:
        names = list(inspect.signature(source).parameters) if source else []
        parameters = []
        for kind, name in zip(
            signature.parameters, names or [""] * len(signature.parameters), strict=True
        ):
            name = name if name.isascii() and name not in _RESERVED else ""
            parameters.append(
                self.declare(kind.parts[0] if isinstance(kind, Slice) else kind, name).rstrip()
            )
            parameters += ["size_t"] * isinstance(kind, Slice)
        return self.declare(signature.result, f"{inner}({', '.join(parameters) or 'void'})")

    def define(self, kind: StructType) -> None:
        if kind in self.defined:
            return
        self.defined.add(kind)
        tag, options = self.tag(kind), kind.options
        if options.opaque:
            return
        if not kind.size:
            raise LayoutError(
                f"{kind.name} is empty, which C and C++ disagree about. Make it opaque=True."
            )
        members = sorted(self._members(kind))
        aligned = f" __attribute__((aligned({options.align})))" * (options.align > 1)
        lines = [f"{tag} {{", *(f"    {text};" for _, _, text in members), f"}}{aligned};"]
        if options.packed:
            lines = [f"#pragma pack(push, {int(options.packed)})", *lines, "#pragma pack(pop)"]
        facts = [(f"sizeof({tag})", kind.size), (f"alignof({tag})", kind.align)]
        facts += [(f"offsetof({tag}, {name})", offset) for offset, name, _ in members]
        lines += [f'static_assert({fact} == {value}, "as in Python");' for fact, value in facts]
        self.definitions.append("\n".join(lines))

    def _members(self, kind: StructType) -> list[tuple[int, str, str]]:
        base, layout, members = kind.base, kind.layout, []
        start = base.size if base else 0
        if base is not None and start:
            self.define(base)
            name = "base" + "_" * ("base" in layout.fields or "base" in layout.slots)
            members.append((0, name, self.declare(base, name)))
        for field, its in layout.native_fields():
            if field.offset >= start:
                if isinstance(unit := getattr(its, "element", its), StructType):
                    self.define(unit)
                text = self.declare(its, _identifier(field.name, kind.name))
                members.append(
                    (
                        field.offset,
                        field.name,
                        text + f" __attribute__((aligned({field.align})))" * (field.align > 1),
                    )
                )
        for slot in layout.slots.values():
            if slot.place.offset >= start:
                text = self.function(
                    slot.signature, f"(*{_identifier(slot.name, kind.name)})", slot.source
                )
                members.append((slot.place.offset, slot.name, text))
        if isinstance(table := kind.table, DeclaredTable) and table.offset >= start:
            pointer = Pointer(table.table._pv_type, const=True)
            members.append(
                (
                    table.offset,
                    table.name,
                    self.declare(pointer, _identifier(table.name, kind.name)),
                )
            )
        return members
