"""C's arithmetic, on request."""

import operator

from pyvtable.errors import mismatch
from pyvtable.types.annotations import target_type
from pyvtable.types.scalars import Enumeration, Integer


def integer_type(annotation: object) -> Integer:
    kind, _ = target_type(annotation, None)
    if not isinstance(kind, Integer) or isinstance(kind, Enumeration):
        raise mismatch("an integer type, such as u32", kind.name)
    return kind


def wrap(kind: object, value: int, /) -> int:
    """`value` as a cast in C would leave it: `wrap(u8, 257)` is 1, and `wrap(i8, 128)` is -128."""
    own = integer_type(kind)
    return (operator.index(value) - own.lowest) % (1 << 8 * own.size) + own.lowest
