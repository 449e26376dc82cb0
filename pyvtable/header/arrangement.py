"""Which options make a Struct class lie as clang has laid a record out, and which base it has."""

import functools
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyvtable.header.model import Basic, CArray, CType, Member, Record, category_of
from pyvtable.structs.registers import (
    LARGEST_BY_VALUE,
    Irregular,
    Part,
    alignment_of_bits,
    classify,
)
from pyvtable.system import UNNAMED_BITS_ALIGN

_BYTE = Basic("unsigned char", "unsigned", 1, 1)
_WORD = Basic("unsigned long", "unsigned", 8, 8)
_PACKINGS = (0, 1, 2, 4, 8, 16)


class Placed(NamedTuple):
    member: Member
    align: int = 1  # as `field(align=)`
    is_padding: bool = False


class Arrangement(NamedTuple):
    members: list[Placed]  # without the base's
    packed: int = 0
    align: int = 1


def is_storable(kind: CType) -> bool:
    """Whether a field can have this type, or else only its bytes."""
    bare = kind.bare
    if isinstance(bare, CArray):
        return is_storable(bare.element)
    if isinstance(bare, Record):
        return bare.is_defined and not bare.obstacle and not bare.is_interface
    is_integer = category_of(bare) in ("signed", "unsigned") or not isinstance(bare, Basic)
    return category_of(bare) not in ("other", "void") and (bare.size <= 8 or not is_integer)


def _up(position: int, unit: int) -> int:
    return position + -position % unit


def _natural_alignment(member: Member) -> int:
    return member.type.align if is_storable(member.type) else 1


def _try(record: Record, base: Record | None, packed: int) -> Arrangement | None:
    """As structs/layout.py would place each member."""
    end, greatest = (8 * base.size, min(base.align, packed or base.align)) if base else (0, 1)
    placed = []
    for member in record.members[len(base.members) if base else 0 :]:
        start, natural, asked = 0 if record.is_union else end, _natural_alignment(member), 1
        align = min(natural, packed or natural)
        if member.width is None:
            start = _up(start, 8 * align)
            if start != member.bit or (align < member.type.align and not packed):
                fitting = (1 << n for n in range(13) if _up(start, 8 << n) == member.bit)
                asked = next((each for each in fitting if each >= member.type.align), 0)
                start = member.bit if asked and not packed else -1
        elif not member.width or (not packed and start % (8 * align) + member.width > 8 * align):
            start = _up(start, 8 * natural)
        if start != member.bit:
            return None
        end = max(end, start + (8 * member.type.size if member.width is None else member.width))
        if member.name or member.width is None or UNNAMED_BITS_ALIGN:
            greatest = max(greatest, asked, natural if member.width == 0 else align)
        placed.append(Placed(member, asked))
    if greatest > record.align or _up(end, 8 * record.align) != 8 * record.size:
        return None
    return Arrangement(placed, packed, record.align if record.align > greatest else 1)


def _with_padding(record: Record) -> Arrangement:
    """For a mixture of packing and alignment that no keyword gives."""
    placed, end = [], 0

    def pad_to(bit: int) -> None:
        start = 0 if record.is_union else end
        if odd := min(-start % 8, bit - start):
            placed.append(Placed(Member("", _WORD, start, odd, ""), is_padding=True))
        if whole := (bit - start - odd) // 8:
            placed.append(Placed(Member("", CArray(_BYTE, whole), start + odd, None, ""), 1, True))
        if rest := (bit - start - odd) % 8:
            placed.append(Placed(Member("", _WORD, bit - rest, rest, ""), is_padding=True))

    for member in record.members:
        if member.name or member.width is None:
            pad_to(member.bit)
            placed.append(Placed(member))
            size = 8 * member.type.size if member.width is None else member.width
            end = max(end, member.bit + size)
    if _up(end, 8 * record.align) != 8 * record.size:
        pad_to(8 * record.size)
    return Arrangement(placed, 1, record.align)


def _is_copy(one: Member, other: Member) -> bool:
    facts = [(m.name, m.bit, m.width, m.macro, m.type.size, str(m.type)) for m in (one, other)]
    return facts[0] == facts[1]


class Arranger:
    def __init__(self, records: Sequence[Record]) -> None:
        self._from_macros = [
            each
            for each in records
            if each.members and not each.is_union and all(member.macro for member in each.members)
        ]
        types = (member.type.bare for each in records for member in each.members)
        self.embedded = {it.shape()[0].bare if isinstance(it, CArray) else it for it in types}
        self.base_of = functools.cache(self._base_of)
        self.arrange = functools.cache(self._arrange)

    def _base_of(self, record: Record) -> Record | None:
        """C's inheritance by macro, as of libuv's handles: a struct that has only the members that
        some macros declare is the base of those that start with the same macros."""
        best = None
        for other in self._from_macros if not record.is_union else ():
            count = len(other.members)
            is_shorter = count < len(record.members) or (
                count == len(record.members)
                and record in self._from_macros[self._from_macros.index(other) + 1 :]
            )
            if (
                is_shorter
                and count > (len(best.members) if best else 0)
                and (other.name or other.typedefs)
                and all(map(_is_copy, other.members, record.members))
                and _try(record, other, 0)
            ):
                best = other
        return best

    def _arrange(self, record: Record) -> Arrangement:
        attempts = (_try(record, self.base_of(record), packed) for packed in _PACKINGS)
        return next(filter(None, attempts), None) or _with_padding(record)

    def obstacle_to_copying(self, record: Record) -> str:
        """Why it cannot be passed by value, if it cannot."""
        if not 0 < record.size <= LARGEST_BY_VALUE:
            return "is empty or over 64 KiB"
        last = record.members[-1].type.bare if record.members else None
        if isinstance(last, CArray) and not last.length and not record.is_union:
            return "ends in a flexible array"
        try:
            classify(record.size, record.align, self._parts(record, 0, False))
        except Irregular as reason:
            return str(reason)
        return ""

    def _parts(self, kind: CType, start: int, is_repeat: bool) -> Iterator[Part]:
        """As structs/by_value.py will find them in its class."""
        if not is_storable(bare := kind.bare):
            raise Irregular(f"holds {kind}, for which pyvtable has no type")
        if not isinstance(bare, CArray | Record):
            is_real = category_of(bare) in ("float", "complex")
            code = {4: "f", 8: "d", 16: "g"}[bare.align] if is_real else "B"
            for offset in range(start, start + bare.size, bare.align):
                yield Part(offset, bare.align, bare.align, code, is_repeat)
            return
        yield Part(start, bare.size, bare.align, "", is_repeat)
        if isinstance(bare, CArray):
            for index in range(bare.length or 0):
                offset = start + index * bare.element.size
                yield from self._parts(bare.element, offset, is_repeat or index > 0)
            return
        if any(each.is_padding for each in self.arrange(bare).members):
            raise Irregular("mixes packing and alignment")  # so its class has fields for padding
        for member in bare.members:
            if member.width is None:
                yield from self._parts(member.type, start + member.offset, is_repeat)
            elif member.width:
                shift = member.bit % 8
                align = alignment_of_bits(member.width, shift, bare.is_union)
                size = (shift + member.width + 7) // 8
                yield Part(start + member.offset, size, align, "bits", is_repeat)
