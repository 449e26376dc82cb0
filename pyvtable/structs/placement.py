"""Constructing an object in memory that C provides."""

from typing import TypeVar

from pyvtable.errors import CastError, mismatch
from pyvtable.memory.block import Block
from pyvtable.memory.holds import bytes_of, gather, scatter
from pyvtable.memory.loans import IN_C, give_view
from pyvtable.memory.raw import write
from pyvtable.memory.view import admit, find_owner
from pyvtable.structs.struct import Struct
from pyvtable.types.opaque import locate
from pyvtable.types.pointers import whole

S = TypeVar("S", bound=Struct)


def emplace(memory: object, struct: S) -> S:
    """Moves a struct, with its `Py[...]` fields, into memory that C provides: an uninitialised
    struct, or a raw address with room for it. Gives the object that C now has, which lives until
    its destructor has run, or until `release`."""
    if not isinstance(struct, Struct):
        raise mismatch("a struct to place", struct)
    source = whole(struct)
    kind, (address, const, _, _keeper) = source._pv_type, locate(memory)
    admit(source, write=False)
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
        write(address, bytes_of(source))
        return struct
    owner = find_owner(address)
    if owner is not None and owner._pv_place[1].is_ours:
        raise CastError(
            f"this is the memory of {owner._pv_description}, not C's. Assign to it instead."
        )
    block = Block(IN_C, kind.size)
    block.attributes = source._pv_place[1].attributes
    placed: S = kind.view((address, block, False, None))
    scatter(placed, gather(source))
    give_view(placed)
    return placed
