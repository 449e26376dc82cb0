"""Numbers that take more than one load or store: bit-fields, long doubles and complex numbers."""

from collections.abc import Iterator

from pyvtable.compiler.ir import NOTHING, REAL, Op
from pyvtable.compiler.lowering import marshal
from pyvtable.compiler.lowering.arithmetic import narrow, whole
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    NONE,
    Complex,
    Flag,
    Int,
    Real,
    Static,
    Value,
    concrete,
)
from pyvtable.types.bits import BitField
from pyvtable.types.scalars import F32, F64
from pyvtable.types.wide import Wide


def _pieces(kind: BitField) -> Iterator[tuple[int, str, int]]:
    """The offset, code and size of each. Any other byte may be another thread's."""
    offset = 0
    for code, size in (("I", 4), ("I", 4), ("H", 2), ("B", 1)):
        if offset + size <= kind.size:
            yield offset, code, size
            offset += size


def _shifted(frame: Frame, number: Op, left: int) -> Op:
    return frame.exactly("shl" if left > 0 else "shr", number, abs(left)) if left else number


def read_bits(frame: Frame, kind: BitField, address: Op) -> Value:
    bits = None
    for offset, code, _ in _pieces(kind):
        piece = _shifted(frame, frame.load(code, address, offset), 8 * offset - kind.shift)
        piece = frame.exactly("and", piece, (1 << kind.width) - 1)
        bits = piece if bits is None else frame.exactly("or", bits, piece)
    assert bits is not None
    if kind.lowest:
        bits = frame.exactly("add", frame.exactly("xor", bits, -kind.lowest), kind.lowest)
    return marshal.from_raw(frame, kind.base, [bits])


def to_bits(frame: Frame, kind: BitField, value: Value, what: str) -> Op:
    def narrowed(own: Value) -> Value:
        if isinstance(own, Int | Flag):  # so that the message names the narrower range
            whole_number = whole(frame, own)
            narrow(frame, whole_number, (kind.lowest, kind.highest), marshal.refusal(kind, what))
        (number,) = marshal.to_raw(frame, kind.base, own, what)
        return Int(narrow(frame, number, (kind.lowest, kind.highest), marshal.refusal(kind, what)))

    return whole(frame, frame.split(value, narrowed))


def write_bits(frame: Frame, kind: BitField, address: Op, number: Op) -> None:
    ones = (1 << kind.width) - 1
    number = frame.exactly("and", number, ones)
    for offset, code, size in _pieces(kind):
        every = (1 << 8 * size) - 1
        mask = ones << kind.shift >> 8 * offset & every
        piece = frame.exactly("and", _shifted(frame, number, kind.shift - 8 * offset), mask)
        others = frame.exactly("and", frame.load(code, address, offset), every ^ mask)
        frame.store(code, frame.exactly("or", others, piece), address, offset)


def read_wide(frame: Frame, kind: Wide, address: Op) -> Value:
    parts = [
        frame.routine("pv_read_long_double", REAL, place, memory="read")
        if kind.align > 8
        else frame.load(kind.code, place)
        for place in (frame.offset(address, at) for at in range(0, kind.size, kind.align))
    ]
    return Complex(*parts) if kind.is_complex else Real(parts[0])


def write_wide(frame: Frame, kind: Wide, address: Op, value: Value, what: str) -> None:
    def write(own: Value) -> Value:
        number = concrete(own)
        parts = [own, Static(0.0)] if kind.is_complex else [own]
        if kind.is_complex and isinstance(number, Complex):
            parts = [Real(number.real), Real(number.imag)]
        raws = [marshal.to_raw(frame, F32 if kind.part == "f" else F64, x, what)[0] for x in parts]
        for index, raw in enumerate(raws):
            place = frame.offset(address, index * kind.align)
            if kind.align > 8:
                frame.routine("pv_write_long_double", NOTHING, place, raw)
            else:
                frame.store(kind.code, raw, place)
        return NONE

    frame.split(value, write)
