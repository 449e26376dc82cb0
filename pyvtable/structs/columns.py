"""Arguments that are lowered once and passed many times: a job's, and a listener's payload."""

from typing import Any, NamedTuple

from pyvtable.core import Argument, View
from pyvtable.memory.rows import Rows
from pyvtable.memory.views import is_foreign, whole
from pyvtable.structs.by_value import Copied
from pyvtable.structs.matrix import Matrix, bytes_of, view_with_strides
from pyvtable.structs.strided import Strided
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import Text
from pyvtable.types.scalars import Scalar
from pyvtable.types.wide import Wide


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
    accumulates: bool = False
    only_grows: bool = False  # if it accumulates: what it holds already is left alone
    own_rows: Rows | None = None  # of a matrix that is walked, whose bytes are the view

    @property
    def rows(self) -> Rows:
        element, length, stride = self.view._pv_elements
        return self.own_rows or Rows(self.view._pv_address, element.size, length, stride)

    @property
    def is_exact(self) -> bool:
        """Whether its objects are known to be of their view's class, and no subclass."""
        return self.walks or not is_foreign(self.view)


def shared(
    kind: NativeType, value: Any, name: str, kept: list[Argument]
) -> tuple[list[Column], list[Use]]:
    if isinstance(kind, Strided) and not (value is None or isinstance(value, list | tuple | range)):
        value = view_with_strides(value, kind.target, kind.rank)
    if kind.key == "va_list":
        raise TypeError(f"{name}: a VaList is used up by one call, so it cannot be kept for many.")
    kept.append(argument := Argument(kind, value))
    if isinstance(kind, Copied):  # each call copies it as it is then, as in the plain loop
        use = Use(name, value, False, False, writes_through=True)
        return [Column(argument.place, stored=True)], [use]
    if isinstance(kind, Scalar | Wide) or kind.is_aggregate:
        return [Column(argument.place, stored=True)], []
    view = bytes_of(value) if isinstance(value, View | Matrix) else argument.holding
    writes = not getattr(kind, "const", isinstance(kind, Text))
    uses = [Use(name, whole(view), writes, walks=False)] if isinstance(view, View) else []
    return [Column(word) for word in argument.words], uses
