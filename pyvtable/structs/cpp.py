"""C++ abstract classes, under the Itanium ABI.

An object starts with a pointer into its class's table. Before the functions stand the object's
offset in the whole, which is 0, and its `std::type_info`, which `dynamic_cast` and `typeid` read.
"""

import functools
from typing import Any

from pyvtable.core import View, array_of, lend, word_in
from pyvtable.errors import LayoutError
from pyvtable.functions.function import SlotPlace
from pyvtable.functions.library import Library
from pyvtable.structs.slots import Slot, TablePointer
from pyvtable.structs.struct import Struct
from pyvtable.system import IS_WINDOWS
from pyvtable.types.opaque import copy_of_text
from pyvtable.types.scalars import U64

HEADER = 16


@functools.cache
def _type_info_table(kind: str) -> int:
    """The table of the C++ runtime's class for a `type_info` with no base, or with one."""
    return Library("libstdc++.so.6")._find(f"_ZTVN10__cxxabiv1{len(kind)}{kind}E") + HEADER


def name_parts(kind: Any) -> list[str]:
    """Its namespaces and outer classes, and then its own name."""
    name = kind.c_name
    parts = name.removeprefix("::").split("::") if isinstance(name, str) else [""]
    if not all(part.isidentifier() for part in parts):
        raise LayoutError(
            f"{kind.name}: {name!r} is not a class name that can be mangled. Give a c_name such as "
            '"geo::Shape". For a template, derive a plain class from it in C++, and name that.'
        )
    return parts


def _is_interface(kind: Any) -> bool:
    """Whether it declares a class of C++'s, and does not only implement one."""
    base = kind.base
    return bool(
        kind.options.c_name
        or base.cls is CppInterface
        or len(kind.methods) > len(base.methods)
        or (kind.missing() and kind.size == base.size)
    )


def _mangled(parts: list[str]) -> str:
    words = [f"{len(part.encode())}{part}" for part in parts]
    is_std = len(parts) > 1 and parts[0] == "std"
    name = "".join(["St", *words[1:]] if is_std else words)
    return f"N{name}E" if len(parts) - is_std > 1 else name


def _type_name(kind: Any) -> str:
    if _is_interface(kind):
        return _mangled(name_parts(kind))
    # An implementation must not pass for another of its name. After `*`, addresses are compared.
    return "*" + _mangled(["pyvtable", kind.name])


def _type_info(kind: Any, kept: list[object]) -> int:
    """The runtime compares these by name, so they need not be the library's own."""
    name = copy_of_text(_type_name(kind))
    base = [] if kind.base.cls is CppInterface else [_type_info(kind.base, kept)]
    table = _type_info_table("__si_class_type_info" if base else "__class_type_info")
    kept += [name, info := array_of(U64, [table, name._pv_address, *base])]
    return lend(info)


class VirtualTable(TablePointer):
    name = "_vptr"

    def inline(self, added: list[Slot]) -> list[Slot]:
        return []

    def settle(self, kind: Any, added: list[Slot]) -> None:
        if IS_WINDOWS and kind.cls.__module__ != __name__:
            raise LayoutError(
                f"{kind.name}: CppInterface is not ported to Windows, as Microsoft's C++ classes "
                "have another ABI. Declare a COM-style interface as a table, with field(table=...)."
            )
        if kind.options.c_name:
            name_parts(kind)
        end = max((each.slot.place.entry + 8 for each in kind.base.methods.values()), default=0)
        for slot in added:
            if not slot.has_self or slot.options.optional:
                raise LayoutError(
                    f"{kind.name}.{slot.name}: C++ has no static or optional virtual functions."
                )
            # A destructor has two entries. Python calls the second, which also frees the object.
            end += 16 if slot.options.destructor else 8
            slot.place = SlotPlace(self.offset, end - 8)

    def build(self, kind: Any) -> tuple[object, int]:
        kept: list[object] = []
        entries = [0, 0 if kind.cls is CppInterface else _type_info(kind, kept)]
        for method in kind.methods.values():
            entries += [method.function.address] * (1 + method.slot.options.destructor)
        table = array_of(U64, entries)
        return (table, kept), lend(table) + HEADER

    def read(self, struct: View) -> Any:
        return word_in(struct, self.offset)


class CppInterface(Struct):
    """The base for a C++ abstract class with no data members. Declare its `@virtual` methods in the
    header's order, with `destructor=True` on the virtual destructor, and give its qualified name as
    `c_name`."""

    _vptr = VirtualTable()
