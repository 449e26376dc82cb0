"""Constructing an object in memory that C provides."""

from typing import TypeVar

from pyvtable.core import admit, place, raw_bytes, root_at
from pyvtable.errors import CastError, mismatch
from pyvtable.memory.given import give_view
from pyvtable.memory.views import is_ours, type_of, whole
from pyvtable.structs.struct import Struct, StructMeta
from pyvtable.types.opaque import locate

S = TypeVar("S", bound=Struct)


def emplace(memory: object, struct: S, *, keep: type[Struct] | None = None) -> S:
    """Moves a struct, with its `Py[...]` fields, into memory that C provides: an uninitialised
    struct, or a raw address with room for it. Gives the object that C now has, which lives until
    its destructor has run, or until `release`.

    `keep` names a base that C has initialised there. Its bytes stay, but for the slots that the
    struct's class implements."""
    if not isinstance(struct, Struct):
        raise mismatch("a struct to place", struct)
    source = whole(struct)
    kind, (address, view) = type_of(source), locate(memory)
    if keep is not None and not (isinstance(keep, StructMeta) and isinstance(source, keep)):
        raise mismatch(f"a base of {kind.name} to keep", keep)
    const = view is not None and view._pv_const
    admit(source)
    is_start = keep is not None and isinstance(memory, keep)  # and C has left room after it
    room = memory._pv_type.size if isinstance(memory, Struct) and not is_start else kind.size
    if const or not address or address % kind.align or room < kind.size:
        raise CastError(
            f"a {kind.name} needs {kind.size} writable bytes, aligned to {kind.align}. Pass "
            "addressof(memory) if C has left more room than its type says."
        )
    kept = [] if keep is None else [_merged(source, keep._pv_type.size, address)]
    if kind.userdata is not None:  # C may move it again, and it will be found by that field
        if any(
            each.slot.options.destructor and each.is_implemented for each in kind.methods.values()
        ):
            give_view(source)
        raw_bytes(address, kind.size)[:] = kept[0] if kept else bytes(source)
        return struct
    owner = root_at(address)
    if owner is not None and is_ours(owner):
        raise CastError(
            f"this is the memory of {owner._pv_description}, not C's. Assign to it instead."
        )
    placed: S = place(source, address, *kept)
    give_view(placed)
    return placed


def _merged(source: Struct, kept: int, address: int) -> bytes:
    kind, ours = source._pv_type, bytes(source)
    data = bytearray(raw_bytes(address, kept)) + ours[kept:]
    words = [each.slot.place.offset for each in kind.methods.values() if each.is_implemented]
    for offset in words if kind.userdata is None else [*words, kind.userdata]:
        data[offset : offset + 8] = ours[offset : offset + 8]
    return bytes(data)
