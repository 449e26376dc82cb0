"""Which registers a struct takes by value. Its class and a header's record are both judged here.

The answer is the simplest struct that travels in the same way, for libffi and for the compiler.
"""

from collections.abc import Iterable
from typing import NamedTuple

from pyvtable.system import IS_APPLE, IS_WINDOWS, IS_X86_64
from pyvtable.types.base import TOO_LARGE_FOR_REGISTERS, Abi

LARGEST_BY_VALUE = 1 << 16  # it is copied onto a thread's stack
STACK_ALIGNMENT = 16  # libffi gives no more

_LARGEST_IN_REGISTERS = 0 if IS_WINDOWS else 16 if IS_X86_64 else 64
_REALS = ("f", "d", "g")


class Irregular(Exception):
    """Its message follows "which", to say why a struct cannot be passed by value."""


class Part(NamedTuple):
    """A member at any depth, with its offset in the whole."""

    offset: int
    size: int
    align: int  # that its type asks for; for a bit-field, what gcc asks if it makes it a number
    code: str  # "f", "d" or "g"; "B" for any integer; "bits"; or "" for one that has parts itself
    is_repeat: bool = False  # it lies in an array, past the first element


def alignment_of_bits(width: int, shift: int, in_union: bool) -> int:
    is_like_a_number = in_union or (not shift and width in (16, 32, 64))
    return 1 << max((width - 1).bit_length() - 3, 0) if is_like_a_number else 1


def classify(size: int, align: int, parts: Iterable[Part]) -> Abi:
    if align > STACK_ALIGNMENT:
        raise Irregular(f"is aligned to more than {STACK_ALIGNMENT} bytes")
    if size > _LARGEST_IN_REGISTERS:
        return _as_integers(size, align)
    return (_for_x86_64 if IS_X86_64 else _for_aarch64)(size, align, list(parts))


def _as_integers(size: int, align: int) -> Abi:
    """AArch64 passes a large one's address, which libffi would align as if it were the struct."""
    return size, align if IS_X86_64 else min(align, 8), ("B",)


def _scalars(parts: list[Part]) -> list[Part]:
    return [each for each in parts if each.code and each.size]


def _for_x86_64(size: int, align: int, parts: list[Part]) -> Abi:
    in_memory = size, align, (TOO_LARGE_FOR_REGISTERS,)
    misplaced = [each for each in parts if each.offset % each.align]
    if any(each.code != "bits" and not each.is_repeat for each in _scalars(misplaced)):
        return in_memory
    if misplaced or any(not each.size and each.align > 1 and each.offset < size for each in parts):
        raise Irregular("is laid out so that gcc and clang may pass it differently")
    words = [
        {each.code for each in _scalars(parts) if start - each.size < each.offset < start + 8}
        for start in range(0, size, 8)
    ]
    are_integers = [not each.issubset(_REALS) for each in words]
    if "g" in words[0]:
        if words[0] == words[1] == {"g"}:
            return "g"
        if not all(are_integers):
            return in_memory
        if any({"f", "d"} & each for each in words):  # the order of the members would decide
            raise Irregular("overlays a long double, another float and an integer")
    if not words[0]:
        raise Irregular("starts with padding")
    rests = zip(range(size, 0, -8), words, are_integers, strict=True)
    codes = ("BQ"[rest >= 8] if whole else "fd"[rest >= 8] for rest, own, whole in rests if own)
    return size, align, tuple(codes)


def _for_aarch64(size: int, align: int, parts: list[Part]) -> Abi:
    """Up to four floats of one type have registers of their own."""
    scalars = _scalars(parts)
    if any(not each.size and each.align > 1 and each.offset < size for each in parts):
        raise Irregular("is laid out so that gcc and clang may pass it differently")
    if len({each.code for each in scalars}) == 1 and scalars[0].code in _REALS:
        unit, count = scalars[0].size, len({each.offset for each in scalars})
        if count <= 4 and count * unit == size:
            if align != unit:
                raise Irregular("is a few floats that are packed or over-aligned")
            return size, align, (scalars[0].code,) * count
    is_packed = any(each.align > align for each in parts)
    if size <= 16 and (any(each.align > 8 for each in parts) or align > 8 or is_packed * IS_APPLE):
        raise Irregular("is small, and packed or aligned to 16 bytes")
    return _as_integers(size, align)
