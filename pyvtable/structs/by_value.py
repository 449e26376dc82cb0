"""Structs that are passed by value."""

from collections.abc import Iterator
from typing import Any

from pyvtable.errors import LayoutError
from pyvtable.system import IS_X86_64
from pyvtable.types.base import Abi, NativeType, scalars_in
from pyvtable.types.bits import BitField
from pyvtable.types.specs import kind_of, readers
from pyvtable.types.wide import LONG_DOUBLE, LONG_DOUBLE_COMPLEX

LARGEST_BY_VALUE = 1 << 16  # it is copied onto a thread's stack
LARGEST_IN_REGISTERS = 64  # beyond this, no ABI looks at a struct's members
NATURAL_ALIGNMENT = 8  # libffi misplaces what needs more on the stack


class Copied(NativeType):
    """`ByValue[T]`."""

    is_aggregate = True

    def __init__(self, target: Any) -> None:
        self.target = target
        self.name, self.key = f"ByValue[{target.name}]", ("value", target.key)
        self._describe("copy", target=target)
        if target.scope is None:
            self._check()

    @property
    def spec(self) -> Any:
        return "ByValue", self.target.spec

    def _check(self) -> None:
        self.target.check_storable()
        if not 0 < self.target.size <= LARGEST_BY_VALUE:
            raise LayoutError(f"{self.name} must be 1 byte to 64 KiB. Pass it by reference.")
        abi_of(self.target)

    @property
    def size(self) -> int:  # type: ignore[override]
        return int(self.target.size)

    @property
    def align(self) -> int:  # type: ignore[override]
        return int(self.target.align)

    @property
    def pointers(self) -> tuple[tuple[int, Any], ...]:  # type: ignore[override]
        return tuple(self.target.held)

    @property
    def abi(self) -> tuple[Abi, ...]:  # type: ignore[override]
        self._check()
        return abi_of(self.target)


readers["ByValue"] = lambda target: Copied(kind_of(target))


def _irregularity(kind: Any) -> str:
    """Why its members do not lie where their types alone would put them, if they do not."""
    fields = kind.layout.native_fields()
    if kind.layout.flexible:
        return "ends in a flexible array"
    if kind.options.packed:
        return "is packed"
    if kind.options.align > 1:
        return "is over-aligned"
    for field, its in fields:
        if its.allocated_as in (LONG_DOUBLE, LONG_DOUBLE_COMPLEX):
            return f"has the long double {field.name}"
        if field.align > 1 or its.align > NATURAL_ALIGNMENT:
            return f"has the over-aligned member {field.name}"
    if kind.align > NATURAL_ALIGNMENT:
        return "has an over-aligned base"
    for field, its in fields:
        if not its.size and its.align > 1 and field.offset < kind.size <= LARGEST_IN_REGISTERS:
            return f"is aligned by the empty member {field.name}"
    return ""


def abi_of(kind: Any) -> tuple[Abi, ...]:
    """A struct's members, as the calling convention sorts them into registers."""
    layout = kind.layout
    if irregularity := _irregularity(kind):
        raise LayoutError(
            f"{kind.name} {irregularity}, which is not supported by value. Pass it by reference."
        )
    if kind.size > LARGEST_IN_REGISTERS:
        return ((kind.size, kind.align, ("B",)),)
    # The base is a member of its own, so that libffi leaves its tail padding alone.
    start = kind.base.size if kind.base and not layout.options.union else 0
    words = [
        at for at, pointer in layout.pointers() if pointer in (*layout.slots.values(), layout.table)
    ]
    parts: list[tuple[int, Iterator[Abi]]] = [(offset, iter(["Q"])) for offset in words]
    unnamed = [(field, field.kind) for _, field in layout.unnamed]
    bits = [each for each in (*layout.native_fields(), *unnamed) if isinstance(each[1], BitField)]
    parts += [
        (field.offset, iter("B" * its.size) if isinstance(its, BitField) else its.members())
        for field, its in (*layout.native_fields(), *unnamed)
    ]
    own = [(0, abi_of(kind.base))] if start else []
    own += [
        (offset, tuple(members))
        for offset, members in sorted(parts, key=lambda part: part[0])
        if offset >= start
    ]
    if layout.options.union or bits:
        return ((kind.size, kind.align, _merged(own, kind.size, kind.align)),) if kind.size else ()
    members = tuple(each for _, part in own for each in part)
    return ((kind.size, kind.align, members),) if kind.size else ()


def _merged(parts: list[tuple[int, tuple[Abi, ...]]], size: int, unit: int) -> tuple[Abi, ...]:
    """Parts that overlap, as a struct: a unit is a float unless some part has an integer there."""
    scalars = [each for at, members in parts for each in scalars_in((size, unit, members), at)]
    codes = {code for _, code in scalars}
    integers = {offset // unit for offset, code in scalars if code not in "fd"}
    # Only x86-64 puts floats in their own registers when they are mixed with other members.
    if unit < 4 or (len(codes) > 1 and not IS_X86_64):
        integers = set(range(size // unit))
    as_integer = "BHIQ"[unit.bit_length() - 1]
    return tuple(
        as_integer if index in integers else "fd"[unit == 8] for index in range(size // unit)
    )
