"""Arguments that are lowered once and passed many times: a job's, and a listener's payload."""

import struct
from typing import Any, NamedTuple

from pyvtable.memory.loans import Loan
from pyvtable.memory.view import View, lend
from pyvtable.structs.by_value import Copied
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR, copy_of_bytes
from pyvtable.types.pointers import whole
from pyvtable.types.scalars import Scalar


class Column(NamedTuple):
    """As `pyvtable_column` in pyvtable.h."""

    origin: int
    stride: int = 0
    stored: bool = False
    required: bool = False


class Use(NamedTuple):
    """Memory that a job reaches through one argument."""

    parameter: str
    view: View
    writes: bool
    walks: bool
    writes_through: bool = False  # it is only read, but what its pointers reach may be written

    @property
    def is_exact(self) -> bool:
        """Whether its objects are known to be of their view's class, and no subclass."""
        return self.walks or self.view._pv_place[1].storage is not None


def shared(kind: NativeType, value: Any, name: str, loan: Loan) -> tuple[list[Column], list[Use]]:
    if isinstance(kind, Copied):  # each call copies it as it is then, as in the plain loop
        loan.kept.append(kind.target.check_exact(value))
        return [Column(lend(value, write=False), stored=True)], [
            Use(name, value, False, False, writes_through=True)
        ]
    lent = len(loan.kept)
    raw = kind.to_c(value, loan)
    if isinstance(kind, Scalar) or kind.is_aggregate:
        cell = copy_of_bytes(struct.pack(kind.code, raw) if isinstance(kind, Scalar) else raw)
        loan.kept.append(cell)
        return [Column(cell._pv_place[0], stored=True)], []
    view = value if isinstance(value, View) else loan.kept[-1] if len(loan.kept) > lent else None
    writes = not getattr(kind, "const", kind == CSTR)
    uses = [Use(name, whole(view), writes, walks=False)] if isinstance(view, View) else []
    return [Column(part) for part in (raw if kind.c_parameters > 1 else [raw])], uses
