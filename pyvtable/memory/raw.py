"""Unchecked access to any address. Everything above checks first."""

import functools
import struct
from typing import Any

from pyvtable.core import Exporter

pack_dimension = struct.Struct("nn").pack


class _AddressSpace(Exporter):
    def __init__(self, code: str, offset: int) -> None:
        self.code, self.offset = code, offset

    def _pv_export(self, flags: int) -> tuple[object, ...]:
        size = struct.calcsize(self.code)
        return self.offset, size, False, self.code.encode(), pack_dimension(1 << 59, 1), None


@functools.lru_cache(maxsize=4096)
def cells(code: str, offset: int = 0) -> Any:
    """`cells(code, offset)[address]` is the scalar at `address + offset`, aligned or not.

    It is a memoryview with a stride of one byte: CPython's fastest way to a C scalar.
    """
    return memoryview(_AddressSpace(code, offset))


BYTES = cells("B")
WORDS = cells("Q")


def read(address: int, size: int) -> bytes:
    return bytes(BYTES[address : address + size])


def write(address: int, data: bytes) -> None:
    BYTES[address : address + len(data)] = data


def move(target: int, source: int, size: int) -> None:
    BYTES[target : target + size] = BYTES[source : source + size]


def repeat(address: int, unit: bytes, count: int) -> None:
    """Writes `count` copies of `unit`, in no more memory than they fill."""
    done, total = len(unit), len(unit) * count
    if count:
        write(address, unit)
    while done < total:
        step = min(done, total - done)
        move(address + done, address, step)
        done += step
