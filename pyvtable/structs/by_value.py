"""Structs that are passed by value."""

from collections.abc import Iterator
from typing import Any

from pyvtable.errors import LayoutError
from pyvtable.structs.registers import (
    LARGEST_BY_VALUE,
    Irregular,
    Part,
    alignment_of_bits,
    classify,
)
from pyvtable.types.base import Abi, NativeType
from pyvtable.types.bits import BitField
from pyvtable.types.specs import kind_of, readers
from pyvtable.types.wide import Wide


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


def abi_of(kind: Any) -> tuple[Abi, ...]:
    """A struct, as the calling convention sees it."""
    try:
        if kind.layout.flexible:
            raise Irregular("ends in a flexible array")
        return (classify(kind.size, kind.align, _parts(kind, 0, False)),) if kind.size else ()
    except Irregular as reason:
        raise LayoutError(
            f"{kind.name} {reason}, which is not supported by value. Pass it by reference."
        ) from None


def _parts(kind: Any, start: int, is_repeat: bool, in_union: bool = False) -> Iterator[Part]:
    if isinstance(kind, BitField):
        align = alignment_of_bits(kind.width, kind.shift, in_union)
        yield from [Part(start, kind.size, align, "bits", is_repeat)] * bool(kind.width)
    elif isinstance(kind, Wide):
        for offset in range(start, start + kind.size, kind.align):
            yield Part(offset, kind.align, kind.align, kind.code, is_repeat)
    elif kind.size and not kind.is_aggregate:
        code = kind.raw_codes if kind.raw_codes in ("f", "d") else "B"
        yield Part(start, kind.size, kind.align, code, is_repeat)
    else:
        yield Part(start, kind.size, kind.align, "", is_repeat)
        for index in range(getattr(kind, "length", 0)):
            offset = start + index * kind.element.size
            yield from _parts(kind.element, offset, is_repeat or index > 0)
        yield from _members(kind, start, is_repeat) if hasattr(kind, "layout") else ()


def _members(kind: Any, start: int, is_repeat: bool) -> Iterator[Part]:
    layout, members = kind.layout, kind.layout.native_fields()
    for offset, pointer in layout.pointers():
        if pointer in (*layout.slots.values(), layout.table):
            yield Part(start + offset, 8, 8, "B", is_repeat)
    while kind is not None:
        members += [(field, field.kind) for _, field in kind.layout.unnamed]
        kind = kind.base
    for field, its in members:
        yield from _parts(its, start + field.offset, is_repeat, layout.options.union)
