"""Whether declarations that were typed by hand mean what a header's do."""

import dataclasses
import math
from collections.abc import Iterator
from typing import Any

from pyvtable.errors import LayoutError, SignatureError, suggestion
from pyvtable.functions.pointer import CodePointer
from pyvtable.functions.signature import Signature
from pyvtable.header.classes import python_names
from pyvtable.header.model import (
    Basic,
    CArray,
    CPointer,
    CType,
    Enum,
    Header,
    Member,
    Parameter,
    Prototype,
    Record,
    Tagged,
    Virtual,
    category_of,
    prototype_of,
)
from pyvtable.header.names import class_name, member_names
from pyvtable.structs.by_value import Copied
from pyvtable.structs.cpp import CppInterface
from pyvtable.structs.flexible import Flexible
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.tables import DeclaredTable
from pyvtable.structs.va_list import VaList
from pyvtable.types import scalars
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.bits import BitField
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.pointers import Pointer
from pyvtable.types.wide import Wide
from pyvtable.types.wide_text import WCHAR, WSTR


def _members(record: Record, ours: set[str], start: int = 0) -> Iterator[Member]:
    """With those of anonymous members, and of a base: a first member that we do not name."""
    for member in record.members:
        inner = member.type.bare
        if (
            isinstance(inner, Record)
            and member.name not in ours
            and not (member.name and member.bit)
        ):
            yield from _members(inner, ours, start + member.bit)
        elif member.name:
            yield member._replace(bit=start + member.bit)


def _every_name(kind: CType) -> set[str]:
    """Of its members, and of theirs where they may be anonymous or a base."""
    names = set()
    for member in kind.members if isinstance(kind, Record) else ():
        names.add(member.name)
        if not (member.name and member.bit):
            names |= _every_name(member.type.bare)
    return names - {""}


def _names_in(record: Record, kind: StructType, ours: list[str]) -> dict[str, str]:
    """Our members' names there: those that `c_header` writes, or our own, or those that Python
    could not take, as `from` for `from_`."""
    written, theirs = member_names(kind), sorted(_every_name(record))
    in_c = dict(zip(python_names(theirs), theirs, strict=True))
    is_written = all(name in theirs for own, name in written.items() if name != own)
    choices = {own: [written.get(own, own), own][:: 1 if is_written else -1] for own in ours}
    return {
        own: next((name for name in names if name in theirs), in_c.get(own, own))
        for own, names in choices.items()
    }


def _our_members(kind: StructType, start: int = 0) -> Iterator[tuple[int, str, Any]]:
    """The first bit, the name and the type of each, with an anonymous member's in its place."""
    for field, its in kind.layout.native_fields():
        if field.is_anonymous and isinstance(its, StructType):
            yield from _our_members(its, start + field.offset)
        else:
            yield 8 * (start + field.offset) + getattr(its, "shift", 0), field.name, its
    for slot in kind.layout.slots.values():
        yield 8 * slot.place.offset, slot.name, CodePointer(slot.signature)
    if isinstance(table := kind.table, DeclaredTable):
        yield 8 * table.offset, table.name, Pointer(table.table._pv_type, const=True)


def _place(bit: int) -> str:
    return f"{bit // 8}, bit {bit % 8}" if bit % 8 else str(bit // 8)


def _names_of(kind: Tagged) -> set[str]:
    return {kind.name, *kind.typedefs} - {""}


def _is_erased(prototype: Prototype) -> bool:
    is_plain = category_of(prototype.result) == "void" and not prototype.parameters
    return is_plain or prototype.is_unspecified


class Comparison:
    def __init__(self, header: Header, prefix: bool) -> None:
        self.header, self.prefix = header, prefix
        self.enums = [each for each in header.types if isinstance(each, Enum)]
        self.numbers = {name: value for each in self.enums for name, value in each.values.items()}
        self.numbers |= {
            n: c.value for n, c in header.constants.items() if isinstance(c.value, int)
        }

    def check_class(self, kind: StructType) -> None:
        record = self._find(kind)
        if issubclass(kind.cls, CppInterface):
            self._check_virtuals(kind, record)
        elif not kind.options.opaque:
            self._check_struct(kind, record)

    def check_function(self, ours: Any) -> None:
        functions, name = self.header.functions, ours.symbol
        by_symbol = (each for each in functions.values() if each.symbol == name)
        theirs = functions.get(self.header.aliases.get(name, name)) or next(by_symbol, None)
        if theirs is None:
            nearest = suggestion(name, [each for each in functions if each[:3] == name[:3]][:30])
            raise SignatureError(f"the header has no function {name}. {nearest}")
        self._check_signature(
            name, ours.signature(), theirs.prototype, is_variadic=ours.is_variadic
        )

    def check_enum(self, cls: Any) -> None:
        named = (each for each in self.enums if cls.__name__ in _names_of(each))
        if not self._check_values(cls, next(named, None)):
            raise LayoutError(
                f"the header has no enum {cls.__name__}, nor a constant for any of its members. "
                "Name them as it does."
            )

    def _check_values(self, cls: Any, theirs: Enum | None) -> bool:
        """Whether anything could be compared. C's names often have a prefix that ours leave out."""
        known, compared = theirs.values if theirs else self.numbers, False
        for name, member in cls.__members__.items():
            usual = [f"{cls.__name__}_{name}", f"{cls.__name__.upper()}_{name}", name]
            ends = [n for n in known if f"_{n}".upper().endswith(f"_{name.upper()}")]
            found = next((n for n in usual if n in known), "") or min(
                ends if theirs else (), key=len, default=""
            )
            if found and known[found] != member.value:
                raise LayoutError(
                    f"{cls.__name__}.{name} is {member.value}, but the header's {found} is "
                    f"{known[found]}. Change its value."
                )
            is_single = (
                member.value != 0 and len(member if hasattr(member, "__len__") else "1") == 1
            )
            if theirs and not found and is_single and member.value not in known.values():
                raise LayoutError(
                    f"{cls.__name__}.{name} is {member.value}, which the header's {theirs} does "
                    "not list. Name it as the header does, or remove it."
                )
            compared |= bool(found or theirs)
        return compared

    def _find(self, kind: StructType) -> Record:
        *spaces, name = kind.c_name.removeprefix("::").split("::")
        records = [
            each
            for each in self.header.types
            if isinstance(each, Record) and list(each.scope) == spaces
        ]
        for wanted in (class_name(kind), name):
            by_typedef = [each for each in records if wanted in each.typedefs]
            if found := by_typedef + [each for each in records if each.name == wanted]:
                return max(found, key=lambda record: record.is_defined)
        names = [each for record in records for each in _names_of(record)]
        near = {*names[-30:], *(each for each in names if each[:3].lower() == name[:3].lower())}
        nearest = suggestion(name, near)
        raise LayoutError(
            f"the header has no struct {kind.c_name}. Name it with c_name=. {nearest}"
        )

    def _check_struct(self, kind: StructType, record: Record) -> None:
        if not record.is_defined:
            raise LayoutError(f"the header does not show {record}'s members. Say opaque=True.")
        ours = sorted(_our_members(kind), key=lambda each: each[0])
        names = _names_in(record, kind, [name for _, name, _ in ours])
        at_start = {names[name] for bit, name, _ in ours if not bit}
        theirs = {each.name: each for each in _members(record, at_start)}
        checked: list[Member] = []
        for bit, own_name, its in ours:
            where, name = f"{kind.name}.{own_name}", names[own_name]
            if name in theirs:
                checked.append(theirs.pop(name))
                self._check_member(where, bit, its, checked[-1], theirs)
            elif not self._is_padding(record, bit, its):
                there = [each.name for each in theirs.values() if each.bit == bit]
                raise LayoutError(
                    f"{where}: the header has {there[0] if there else 'no member'} at byte "
                    f"{_place(bit)}. Declare it as the header does."
                )
        for member in theirs.values():
            is_alternative = not record.is_union and any(_overlap(member, m) for m in checked)
            if not is_alternative and (not self.prefix or member.offset < kind.size):
                raise LayoutError(f"{kind.name} lacks the header's {member.name}. Declare it.")
        if kind.size != record.size and not (self.prefix and kind.size < record.size):
            raise LayoutError(
                f"{kind.name} is {kind.size} bytes, but the header's is {record.size}. Check "
                "packed= and align=."
            )

    def _is_padding(self, record: Record, bit: int, kind: NativeType) -> bool:
        """Bytes that we declare where the header leaves a gap."""
        span = Member("", Basic("", "other", kind.size), bit, None, "")
        is_bytes = isinstance(kind, InlineArray) and kind.element == scalars.U8
        return is_bytes and not any(_overlap(span, each) for each in _members(record, set()))

    def _check_member(
        self, where: str, bit: int, its: Any, member: Member, others: dict[str, Member]
    ) -> None:
        if member.width != (its.width if isinstance(its, BitField) else None):
            theirs = f"a bit-field of {member.width}" if member.width else "no bit-field"
            remedy = f"Use field(bits={member.width})." if member.width else "Remove bits=."
            raise LayoutError(f"{where} is {its.name}, but the header has {theirs}. {remedy}")
        if member.bit != bit:
            raise LayoutError(
                f"{where} is at byte {_place(bit)}, but the header has it at {_place(member.bit)}. "
                "Declare the fields in its order, with its types."
            )
        if isinstance(its, Slice) and isinstance(member.type.bare, CPointer):
            after = (name for name, each in others.items() if each.bit == bit + 64)
            length = next((n for n in after if self._same(scalars.USIZE, others[n].type)), "")
            its = its.parts[0] if others.pop(length, None) else its  # the length is a member too
        prototype = prototype_of(member.type)
        if (
            isinstance(its, CodePointer)
            and its.signature
            and prototype
            and not _is_erased(prototype)
        ):
            self._check_signature(where, its.signature, prototype, we_implement=True)
        elif not self._same(its, member.type):
            raise LayoutError(
                f"{where} is {its.name}, but the header has {member.type}. Change its type."
            )

    def _check_virtuals(self, kind: StructType, record: Record) -> None:
        if record.obstacle:
            raise LayoutError(f"{record} is not supported, as {record.obstacle}.")
        theirs: list[Virtual | None] = [it for each in record.ancestry() for it in each.virtuals]
        for method in kind.methods.values():
            function, slot = theirs.pop(0) if theirs else None, method.slot
            if function is None or not (
                function.is_destructor
                if slot.options.destructor
                else slot.name.rstrip("_") == function.name.rstrip("_")
            ):
                raise LayoutError(
                    f"{method.name}: the header has {function.name if function else 'nothing'} in "
                    "that place. Declare the virtual functions in its order."
                )
            if not function.is_destructor:
                this = Parameter("this", CPointer(record, function.is_const))
                parameters = [this, *function.prototype.parameters]
                prototype = dataclasses.replace(function.prototype, parameters=parameters)
                first, *rest = slot.signature.parameters
                ours = Signature([Pointer(kind, const=first.const), *rest], slot.signature.result)  # type: ignore[attr-defined]
                self._check_signature(method.name, ours, prototype, we_implement=True)
        for function in filter(None, theirs):
            raise LayoutError(f"{kind.name} lacks the header's {function.name}. Declare it.")

    def _check_signature(
        self,
        where: str,
        signature: Signature,
        prototype: Prototype,
        we_implement: bool = False,
        is_variadic: bool = False,
    ) -> None:
        if difference := self._difference(signature, prototype, we_implement, is_variadic):
            raise SignatureError(
                f"{where} is {signature}, but the header has {prototype}: {difference}."
            )

    def _difference(
        self, signature: Signature, prototype: Prototype, we_implement: bool, is_variadic: bool
    ) -> str:
        ours = [part for kind in signature.parameters for part in getattr(kind, "parts", [kind])]
        theirs = [each.type for each in prototype.parameters]
        if prototype.is_variadic != is_variadic:
            return "only one of them is variadic, which is spelled *args"
        if len(ours) != len(theirs):
            return "the number of parameters differs"
        for number, (kind, declared) in enumerate(zip(ours, theirs, strict=True), 1):
            is_const = getattr(declared.bare, "const", False)
            if not self._same(kind, declared):
                return f"parameter {number} differs"
            is_text = isinstance(kind, Pointer) and kind.target == CSTR
            differs = isinstance(kind, Pointer) and kind.const != is_const and not is_text
            if differs and is_const == we_implement:
                return f"parameter {number} is const on one side and may be written on the other"
        is_same = signature.result.never_returns or self._same(signature.result, prototype.result)
        return "" if is_same else "the result differs"

    def _same(self, kind: NativeType, declared: CType) -> bool:
        """Whether two types mean the same. A `void *` on either side stands for any pointer."""
        bare = declared.bare
        match kind:
            case _ if kind in (VaList._pv_type.as_parameter(), VaList._pv_type):
                return category_of(bare) == "va_list"
            case BitField():
                return self._same(kind.base, declared)
            case scalars.Scalar():
                return bare.size == kind.size and self._same_number(kind, bare)
            case Wide():
                category = "complex" if kind.is_complex else "float"
                return (category_of(bare), bare.size) == (category, kind.size)
            case StructType() | Copied():
                struct = kind.target if isinstance(kind, Copied) else kind
                return bare.size == struct.size and _is_named(struct, bare)
            case InlineArray() | Flexible():
                return self._same_array(kind, bare)
            case Slice():
                members = [each.type for each in getattr(bare, "members", ())]
                return len(members) == 2 and all(map(self._same, kind.parts, members))
        if isinstance(kind, AnyPointer) and category_of(bare) == "va_list":
            return True
        if kind == VOID or not isinstance(bare, CPointer):
            return kind == VOID and category_of(bare) == "void"
        target = bare.target.bare
        if isinstance(kind, AnyPointer) or category_of(target) == "void":
            return True
        if isinstance(kind, CodePointer):
            return isinstance(target, Prototype) and (
                not kind.signature
                or _is_erased(target)
                or not self._difference(kind.signature, target, True, False)
            )
        if not isinstance(kind, Pointer):
            return (kind, target.size) in ((CSTR, 1), (WSTR, WCHAR.size))
        target = target.shape()[0].bare if isinstance(target, CArray) else target
        is_struct = isinstance(kind.target, StructType)
        return _is_named(kind.target, target) if is_struct else self._same(kind.target, target)

    def _same_array(self, kind: Any, bare: CType) -> bool:
        if not isinstance(bare, CArray):  # or the bytes of what has no type here
            return (
                category_of(bare) in ("other", "signed", "unsigned") and 8 < bare.size == kind.size
            )
        element, shape = bare.shape()
        count, unit = (0, kind.unit) if isinstance(kind, Flexible) else (1, kind)
        while isinstance(unit, InlineArray):
            count, unit = count * unit.length, unit.element
        return math.prod(each or 0 for each in shape) == count and self._same(unit, element)

    def _same_number(self, kind: scalars.Scalar, bare: CType) -> bool:
        category = category_of(bare)
        if not isinstance(kind, scalars.Integer):
            return category == ("bool" if kind is scalars.BOOL else "float")
        if not isinstance(bare, Enum) and category not in ("signed", "unsigned"):
            return False
        if isinstance(kind, scalars.Enumeration):
            self._check_values(kind.python_type, bare if isinstance(bare, Enum) else None)
            return True
        is_compilers_choice = isinstance(bare, Enum) or bare.name == "char"
        return is_compilers_choice or kind.is_signed == (category == "signed")


def _overlap(one: Member, other: Member) -> bool:
    ends = [each.bit + (each.width or 8 * each.type.size) for each in (one, other)]
    return max(one.bit, other.bit) < min(ends)


def _is_named(kind: Any, record: CType) -> bool:
    if not isinstance(record, Record):
        return False
    ancestry: list[str] = []
    while kind is not None:
        ancestry += [kind.c_name.rpartition("::")[2], class_name(kind)]
        kind = kind.base
    names = _names_of(record)
    return not names or not names.isdisjoint(ancestry)
