"""Arguments that are lowered once and passed many times: a job's, and a listener's payload."""

from typing import Any, NamedTuple

from pyvtable.core import Argument, View
from pyvtable.memory.views import is_foreign, whole
from pyvtable.structs.by_value import Copied
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR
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
    accumulates: bool = False

    @property
    def is_exact(self) -> bool:
        """Whether its objects are known to be of their view's class, and no subclass."""
        return self.walks or not is_foreign(self.view)


def shared(
    kind: NativeType, value: Any, name: str, kept: list[Argument]
) -> tuple[list[Column], list[Use]]:
    kept.append(argument := Argument(kind, value))
    if isinstance(kind, Copied):  # each call copies it as it is then, as in the plain loop
        use = Use(name, value, False, False, writes_through=True)
        return [Column(argument.place, stored=True)], [use]
    if isinstance(kind, Scalar) or kind.is_aggregate:
        return [Column(argument.place, stored=True)], []
    view = value if isinstance(value, View) else argument.holding
    writes = not getattr(kind, "const", kind == CSTR)
    uses = [Use(name, whole(view), writes, walks=False)] if isinstance(view, View) else []
    return [Column(word) for word in argument.words[: kind.c_parameters]], uses
