"""`check_header`: our declarations against a library's real header."""

import math
import os
import re
from collections.abc import Iterable, Iterator
from typing import Any

from pyvtable.errors import LayoutError, SignatureError, mismatch, suggestion
from pyvtable.functions.function import declared_by
from pyvtable.functions.pointer import CodePointer
from pyvtable.functions.signature import Signature
from pyvtable.header.dwarf import Node, describe
from pyvtable.header.names import class_name, member_names
from pyvtable.structs.by_value import Copied
from pyvtable.structs.cpp import CppInterface
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.struct import StructMeta
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.tables import DeclaredTable
from pyvtable.types import scalars
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.pointers import Pointer

_STRUCTS = ("structure_type", "union_type", "class_type")
_POINTERS = ("pointer_type", "reference_type")
_BOOLEAN, _FLOAT, _SIGNED = 2, 4, (5, 6)  # DWARF's encodings


def check_header(
    header: str | os.PathLike[str],
    *declarations: object,
    include_dirs: Iterable[str | os.PathLike[str]] = (),
    prefix: bool = False,
) -> None:
    """Has the C compiler compare Struct classes and `Library` functions with a header, by name.

    Raises `LayoutError` or `SignatureError` for the first field, slot or signature that differs.
    With `prefix`, the header's structs may go on past ours, as later versions' often do.
    """
    kinds = [each._pv_type for each in declarations if isinstance(each, StructMeta)]  # type: ignore[attr-defined]
    functions: list[Any] = [
        declared_by(each) or each for each in declarations if not isinstance(each, StructMeta)
    ]
    for function in functions:
        if not re.fullmatch(r"[A-Za-z_]\w*", getattr(function, "symbol", "")):
            raise mismatch("a Struct class, or a Library function with a C name", function)
    probes = "".join(f"__typeof__({f.symbol}) *pv_probe{i};\n" for i, f in enumerate(functions))
    is_cpp = any(issubclass(kind.cls, CppInterface) for kind in kinds)
    unit = describe(os.fspath(header), probes, [os.fspath(each) for each in include_dirs], is_cpp)
    for kind in kinds:
        node = _find(unit, kind)
        if issubclass(kind.cls, CppInterface):
            _check_virtuals(kind, node)
        elif not kind.options.opaque:
            _check_struct(kind, node, prefix)
    variables = {node.name: node for node in unit.all("variable")}
    for index, function in enumerate(functions):
        _check_signature(
            function.symbol, function.signature(), variables[f"pv_probe{index}"].type.bare.type.bare
        )


def _find(unit: Node, kind: StructType) -> Node:
    *spaces, name = kind.c_name.removeprefix("::").split("::")
    scopes = [unit]
    for space in spaces:
        scopes = [
            node
            for scope in scopes
            for node in scope.all("namespace", *_STRUCTS)
            if node.name == space
        ]
    named = [
        node
        for scope in scopes
        for node in scope.all("typedef", *_STRUCTS)
        if node.bare.tag in _STRUCTS
    ]
    found = [node.bare for node in named if node.name == class_name(kind)]
    found = found or [node.bare for node in named if node.name == name]
    if not found:
        nearest = suggestion(
            name,
            {node.name for node in named[-30:]}
            | {node.name for node in named if node.name[:3].lower() == name[:3].lower()},
        )
        raise LayoutError(
            f"the header has no struct {kind.c_name}. Name it with c_name=. {nearest}"
        )
    return max(found, key=lambda node: len(node.children))


def _members(node: Node, ours: set[str], start: int = 0) -> Iterator[tuple[int, Node]]:
    """With those of anonymous members, and of a base: a first member that we do not name."""
    for member in node.all("member"):
        offset, inner = start + member.number("data_member_location"), member.type.bare
        if inner.tag in _STRUCTS and member.name not in ours and not (member.name and offset):
            yield from _members(inner, ours, offset)
        else:
            yield offset, member


def _every_name(node: Node) -> set[str]:
    """Of its members, and of theirs where they may be anonymous or a base."""
    names = set()
    for member in node.all("member"):
        names.add(member.name)
        if not (member.name and member.number("data_member_location")):
            names |= _every_name(member.type.bare)
    return names


def _names_in(node: Node, kind: StructType) -> dict[str, str]:
    """Our members' names there: those that `c_header` writes, unless it has our own, as C's may."""
    written = member_names(kind)
    theirs = _every_name(node)
    if all(name in theirs for own, name in written.items() if name != own):
        return written
    return {own: own if own in theirs else name for own, name in written.items()}


def _check_struct(kind: StructType, node: Node, prefix: bool) -> None:
    ours: list[tuple[int, str, Any]] = [
        (field.offset, field.name, its) for field, its in kind.layout.native_fields()
    ]
    ours += [
        (slot.place.offset, slot.name, CodePointer(slot.signature))
        for slot in kind.layout.slots.values()
    ]
    if isinstance(table := kind.table, DeclaredTable):
        ours.append((table.offset, table.name, Pointer(table.table._pv_type, const=True)))
    names = _names_in(node, kind)
    theirs = {
        member.name: (offset, member)
        for offset, member in _members(node, {names[name] for at, name, _ in ours if not at})
    }
    for offset, own_name, its in sorted(ours, key=lambda each: each[0]):
        where, name = f"{kind.name}.{own_name}", names[own_name]
        if name not in theirs:
            there = [each for each, (at, _) in theirs.items() if at == offset]
            raise LayoutError(
                f"{where}: the header has {there[0] if there else 'no member'} at byte "
                f"{offset}. Declare it as the header does."
            )
        at, member = theirs.pop(name)
        if "bit_size" in member.attributes:
            raise LayoutError(f"{where} is a bit-field, and those are not supported. Wrap it in C.")
        if at != offset:
            raise LayoutError(
                f"{where} is at byte {offset}, but the header has it at {at}. Declare the "
                "fields in its order, with its types."
            )
        if (
            isinstance(its, Slice) and member.type.bare.tag in _POINTERS
        ):  # the length is a member too
            length = next(
                (
                    each
                    for each, (at, m) in theirs.items()
                    if at == offset + 8 and _same(scalars.USIZE, m.type)
                ),
                None,
            )
            its = its.parts[0] if theirs.pop(length or "", None) else its
        function = member.type.bare.type.bare
        if (
            isinstance(its, CodePointer)
            and its.signature
            and function.tag == "subroutine_type"
            and not _is_erased(function)
        ):
            _check_signature(where, its.signature, function, we_implement=True)
        elif not _same(its, member.type):
            raise LayoutError(
                f"{where} is {its.name}, but the header has {member.type}. Change its type."
            )
    left_out = [name for name, (at, _) in theirs.items() if not prefix or at < kind.size]
    if left_out:
        raise LayoutError(f"{kind.name} lacks the header's {left_out[0]}. Declare it.")
    if kind.size != node.number("byte_size") and not (
        prefix and kind.size < node.number("byte_size")
    ):
        raise LayoutError(
            f"{kind.name} is {kind.size} bytes, but the header's is "
            f"{node.number('byte_size')}. Check packed= and align=."
        )


def _virtuals(node: Node) -> dict[int, Node]:
    """By their offset in the table. A destructor's is that of its second entry."""
    bases = node.all("inheritance")
    if len(bases) > 1 or any(
        not member.name.startswith("_vptr") and "external" not in member.attributes
        for member in node.all("member")
    ):
        raise LayoutError(
            f"{node.name} has data members or several bases, which are not supported."
        )
    found = _virtuals(bases[0].type.bare) if bases else {}
    for method in node.all("subprogram"):
        if "virtuality" not in method.attributes:
            continue
        if not method.name.startswith("~"):
            found[8 * int(method.attributes["vtable_elem_location"].rstrip(")").split()[-1])] = (
                method
            )
        elif not any(each.name.startswith("~") for each in found.values()):
            found[max(found, default=-8) + 16] = method
    return found


def _check_virtuals(kind: StructType, node: Node) -> None:
    theirs = _virtuals(node)
    for method in kind.methods.values():
        function = theirs.pop(method.slot.place.entry, None)
        name = function.name if function else "nothing"
        if function is None or not (
            name.startswith("~") if method.slot.options.destructor else name == method.slot.name
        ):
            raise LayoutError(
                f"{method.name}: the header has {name} in that place. Declare the virtual "
                "functions in its order."
            )
        if not method.slot.options.destructor:
            _check_signature(method.name, method.slot.signature, function, we_implement=True)
    for function in theirs.values():
        raise LayoutError(f"{kind.name} lacks the header's {function.name}. Declare it.")


def _is_erased(function: Node) -> bool:
    return function.type.tag == "void" and not function.children


def _check_signature(
    where: str, signature: Signature, function: Node, we_implement: bool = False
) -> None:
    difference = _difference(signature, function, we_implement)
    if difference:
        raise SignatureError(
            f"{where} is {signature}, but the header has {function}: {difference}."
        )


def _difference(signature: Signature, function: Node, we_implement: bool) -> str:
    ours = [part for kind in signature.parameters for part in getattr(kind, "parts", [kind])]
    theirs = [each.type for each in function.all("formal_parameter")]
    if function.all("unspecified_parameters"):
        return "variadic functions are not supported"
    if len(ours) != len(theirs):
        return "the number of parameters differs"
    for number, (kind, node) in enumerate(zip(ours, theirs, strict=True), 1):
        is_const = any(each.tag == "const_type" for each in node.bare.type.chain())
        if not _same(kind, node):
            return f"parameter {number} differs"
        if isinstance(kind, Pointer) and kind.const != is_const and is_const == we_implement:
            return f"parameter {number} is const on one side and may be written on the other"
    return "" if _same(signature.result, function.type) else "the result differs"


def _same(kind: NativeType, declared: Node) -> bool:
    """Whether two types mean the same. A `void *` on either side stands for any pointer."""
    node = declared.bare
    match kind:
        case scalars.Scalar():
            return node.number("byte_size") == kind.size and _same_number(kind, node)
        case StructType() | Copied():
            struct = kind.target if isinstance(kind, Copied) else kind
            return (
                node.tag in _STRUCTS
                and node.number("byte_size") == struct.size
                and _is_named(struct, declared)
            )
        case InlineArray():
            lengths = [
                each.number("count") or each.number("upper_bound") + 1
                for each in node.all("subrange_type")
            ]
            return (
                node.tag == "array_type"
                and math.prod(lengths) == kind.length
                and _same(kind.element, node.type)
            )
        case Slice():
            members = [each.type for each in node.all("member")]
            return len(members) == 2 and all(map(_same, kind.parts, members))
    if kind == VOID or node.tag not in _POINTERS:
        return kind == VOID and node.tag == "void"
    target = node.type.bare
    if isinstance(kind, AnyPointer) or target.tag == "void":
        return True
    if isinstance(kind, CodePointer):
        return target.tag == "subroutine_type" and (
            not kind.signature
            or _is_erased(target)
            or not _difference(kind.signature, target, True)
        )
    if isinstance(kind, Pointer) and isinstance(kind.target, StructType):
        return target.tag in _STRUCTS and _is_named(kind.target, node.type)
    return (
        _same(kind.target, node.type)
        if isinstance(kind, Pointer)
        else kind == CSTR and target.number("byte_size") == 1
    )


def _same_number(kind: scalars.Scalar, node: Node) -> bool:
    encoding = node.number("encoding")
    if not isinstance(kind, scalars.Integer):
        return node.tag == "base_type" and encoding == (
            _BOOLEAN if kind is scalars.BOOL else _FLOAT
        )
    if node.tag == "enumeration_type" or node.name == "char":  # whose sign is the compiler's choice
        return True
    is_integer = node.tag == "base_type" and encoding not in (_BOOLEAN, _FLOAT)
    return is_integer and (
        isinstance(kind, scalars.Enumeration) or kind.is_signed == (encoding in _SIGNED)
    )


def _is_named(kind: StructType, node: Node) -> bool:
    names = {each.name for each in node.chain()} - {""}
    ancestry: list[str] = []
    ancestor: StructType | None = kind
    while ancestor is not None:
        ancestry += [ancestor.c_name.rpartition("::")[2], class_name(ancestor)]
        ancestor = ancestor.base
    return not names or not names.isdisjoint(ancestry)
