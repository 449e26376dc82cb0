"""Constructing an object in memory that C provides."""

from typing import TypeVar

from pyvtable.core import admit, place, raw_bytes, root_at
from pyvtable.errors import CastError, mismatch
from pyvtable.memory.given import give_view
from pyvtable.memory.views import is_ours, whole
from pyvtable.structs.struct import Struct
from pyvtable.types.opaque import locate

S = TypeVar("S", bound=Struct)


def emplace(memory: object, struct: S) -> S:
    """Moves a struct, with its `Py[...]` fields, into memory that C provides: an uninitialised
    struct, or a raw address with room for it. Gives the object that C now has, which lives until
    its destructor has run, or until `release`."""
    if not isinstance(struct, Struct):
        raise mismatch("a struct to place", struct)
    source = whole(struct)
    kind, (address, view) = source._pv_type, locate(memory)
    const = view is not None and view._pv_const
    admit(source)
    room = memory._pv_type.size if isinstance(memory, Struct) else kind.size
    if const or not address or address % kind.align or room < kind.size:
        raise CastError(
            f"a {kind.name} needs {kind.size} writable bytes, aligned to {kind.align}. Pass "
            "addressof(memory) if C has left more room than its type says."
        )
    if kind.userdata is not None:  # C may move it again, and it will be found by that field
        if any(
            each.slot.options.destructor and each.is_implemented for each in kind.methods.values()
        ):
            give_view(source)
        raw_bytes(address, kind.size)[:] = bytes(source)
        return struct
    owner = root_at(address)
    if owner is not None and is_ours(owner):
        raise CastError(
            f"this is the memory of {owner._pv_description}, not C's. Assign to it instead."
        )
    placed: S = place(source, address)
    give_view(placed)
    return placed
