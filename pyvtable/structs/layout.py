"""Where a class's fields and slots lie: as a C compiler puts them, with the base first."""

import re
import typing
from collections.abc import Callable, Iterator
from typing import Any

from pyvtable.errors import LayoutError
from pyvtable.functions.function import SlotPlace
from pyvtable.hidden_fields import MARK
from pyvtable.structs.options import ClassOptions
from pyvtable.structs.slots import Slot, TablePointer
from pyvtable.system import IS_WINDOWS, UNNAMED_BITS_ALIGN
from pyvtable.types.base import NativeType
from pyvtable.types.bits import BitField

LARGEST_STRUCT = 1 << 31


class Field(typing.NamedTuple):
    name: str
    kind: NativeType | None  # None for Py[...]
    offset: int
    default: Any
    default_factory: Callable[[], Any] | None
    kw_only: bool
    align: int = 1  # as asked for
    is_anonymous: bool = False


class Layout:
    def __init__(self, base: "Layout | None" = None, options: ClassOptions | None = None) -> None:
        self.options = options or ClassOptions()
        self.size: int = base.size if base else 0
        self.align: int = max(self._packed(base.align) if base else 1, self.options.align)
        self.fields: dict[str, Field] = dict(base.fields) if base else {}
        self.slots: dict[str, Slot] = dict(base.slots) if base else {}  # the inline ones
        self.table: TablePointer | None = base.table if base else None
        self.userdata: int | None = base.userdata if base else None
        self.promoted: dict[str, Field] = dict(base.promoted) if base else {}  # from anonymous ones
        self.flexible: Field | None = base.flexible if base else None
        self.counter: Field | None = base.counter if base else None  # of that array
        # Its own unnamed bit-fields, each after so many of the fields.
        self.unnamed: list[tuple[int, Field]] = []
        self._spare_bits = 0  # in its last byte, or unit
        self._open_unit = 0  # on Windows, the size of its last member if that is a bit-field

    def member(self, name: str) -> Field | None:
        return self.fields.get(name) or self.promoted.get(name)

    def follow(self, path: str) -> list[Field]:
        """Each member on a path such as `a.b[0].c`, with its offset from this struct's start."""
        first, *steps = re.findall(r"\w+", path)
        trail: list[Any] = [self.member(first)]
        for step in steps:
            outer = trail[-1]
            if step.isdigit():
                element = outer.kind.element
                inner = outer._replace(kind=element, offset=int(step) * element.size)
            else:
                inner = outer.kind.layout.member(step)
            trail.append(inner._replace(offset=outer.offset + inner.offset))
        return trail

    def _packed(self, align: int) -> int:
        return min(align, int(self.options.packed) or align)

    def reserve(self, size: int, align: int, asked: int = 1) -> int:
        if self._packed(asked) < asked:
            raise LayoutError(
                f"align={asked} contradicts packed={self.options.packed}, and C's two ways to pack "
                "settle that differently. Declare the padding as a field, and put align= on the "
                "class."
            )
        self._check_not_ended()
        align, self._spare_bits, self._open_unit = max(self._packed(align), asked), 0, 0
        offset = 0 if self.options.union else self.size + -self.size % align
        self.size, self.align = max(self.size, offset + size), max(self.align, align)
        if self.size > LARGEST_STRUCT:
            raise LayoutError("a struct holds at most 2 GiB. Use an Array[T] that is not inline.")
        return offset

    def reserve_bits(self, kind: BitField, is_named: bool) -> tuple[int, BitField]:
        """Unless it is packed, a bit-field stays within one unit of its type."""
        self._check_not_ended()
        if IS_WINDOWS:
            return self._reserve_bits_in_units(kind)
        unit = 8 * kind.base.size
        start = 0 if self.options.union else 8 * self.size - self._spare_bits
        if not kind.width or (not self.options.packed and start % unit + kind.width > unit):
            start += -start % unit
        end = start + kind.width
        self.size, self._spare_bits = max(self.size, (end + 7) // 8), -end % 8
        if is_named or UNNAMED_BITS_ALIGN:
            align = kind.base.align
            self.align = max(self.align, self._packed(align) if kind.width else align)
        return start // 8, BitField(kind.base, kind.width, start % 8)

    def _reserve_bits_in_units(self, kind: BitField) -> tuple[int, BitField]:
        """Microsoft's rule: a bit-field takes a whole unit of its type, which only the next ones of
        that size share. A `: 0` counts only after another, and none aligns a union."""
        size, unit, spare = kind.base.size, self._open_unit, self._spare_bits
        if self.options.union:
            start, self.size = 0, max(self.size, size if kind.width or unit else 0)
        elif unit == size and 0 < kind.width <= spare:
            start, self._spare_bits = 8 * self.size - spare, spare - kind.width
        elif kind.width or unit:
            start = 8 * self.reserve(size if kind.width else 0, kind.base.align)
            self._spare_bits = 8 * size - kind.width
        else:
            start = 8 * self.size
        self._open_unit = size if kind.width else 0
        return start // 8, BitField(kind.base, kind.width, start % 8)

    def _check_not_ended(self) -> None:
        if self.flexible is not None:
            raise LayoutError(
                f"nothing can follow the flexible array {self.flexible.name}. Put that last, and "
                "any slot before it with @virtual(before=...)."
            )

    def add_slots(self, slots: list[Slot], before: str | None) -> None:
        for slot in slots:
            if slot.options.before == before and not slot.was_field:
                slot.place = SlotPlace(self.reserve(8, 8))
                self.slots[slot.name] = slot

    def add_table(self, table: TablePointer) -> None:
        table.offset, self.table = self.reserve(8, 8), table

    def native_fields(self) -> list[tuple[Field, NativeType]]:
        return [(each, each.kind) for each in self.fields.values() if each.kind is not None]

    def flattened(self, start: int = 0) -> Iterator[tuple[str, Any, int]]:
        """The name, type and offset of each field, with an anonymous struct's in its place."""
        for each, kind in self.native_fields():
            inner = getattr(kind, "layout", None) if each.is_anonymous else None
            if inner and not inner.options.union:
                yield from inner.flattened(start + each.offset)
            else:
                yield each.name, kind, start + each.offset

    def pointers(self) -> tuple[tuple[int, Any], ...]:
        found: list[tuple[int, Any]] = [(slot.place.offset, slot) for slot in self.slots.values()]
        found += [(self.table.offset, self.table)] if self.table else []
        for each, kind in self.native_fields():
            found += [(each.offset + offset, pointer) for offset, pointer in kind.pointers]
        return tuple(sorted(found, key=lambda entry: entry[0]))

    def format(self) -> str:
        if self.options.union:  # a format cannot say that fields overlap
            return f"{self.size}{'x' if self.pointers() else 's'}"
        parts, end, hides = [], 0, bool(self.pointers())
        for name, kind, offset in self.flattened():
            if not kind.format.endswith("x"):
                parts += [_padding(offset - end), f"{_unaligned(kind.format)}:{name}:"]
                end = offset + kind.size
            hides |= isinstance(kind, BitField)
        return f"T{{{''.join(parts)}{_padding(self.size - end)}{MARK * hides}}}"


def _unaligned(format: str) -> str:
    """All padding is spelled out. The mark for that goes after an array's shape."""
    mark = "^" if format.endswith("g") else "="  # a long double has no standard size
    return re.sub(r"^(\([0-9,]*\))?", rf"\1{mark}", format)


def _padding(size: int) -> str:
    return f"{size}x" if size else ""
