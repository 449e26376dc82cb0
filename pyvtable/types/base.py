"""The description of a native type."""

import struct
from collections.abc import Hashable, Iterator
from typing import Any, NamedTuple

from pyvtable.codegen import Namespace
from pyvtable.errors import LayoutError, mismatch
from pyvtable.lazy import lazy
from pyvtable.memory.block import Block, allocate
from pyvtable.memory.holds import PointerKind
from pyvtable.memory.loans import Loan
from pyvtable.memory.view import Place, View
from pyvtable.types.cell import cell_at

# How C passes a value: a scalar's `struct` code, or (size, alignment, members) for a struct.
Abi = str | tuple[int, int, tuple["Abi", ...]]


def scalars_in(abi: Abi, offset: int = 0) -> Iterator[tuple[int, str]]:
    """The offset and code of each scalar."""
    if isinstance(abi, str):
        yield offset, abi
        return
    for member in abi[2]:
        size, align = [struct.calcsize(member)] * 2 if isinstance(member, str) else member[:2]
        offset += -offset % align
        yield from scalars_in(member, offset)
        offset += size


class Shortcut(NamedTuple):
    """Source that passes the usual kind of value to C without calling `to_c`."""

    test: str
    raw: str
    setup: str = ""  # runs once every `test` has passed, and then `recheck` must pass too
    recheck: str = ""


class NativeType:
    """A C type. Two are equal if they mean the same, however they were spelled."""

    name: str
    size: int
    align: int
    key: Hashable
    c_parameters = 1  # how many it becomes in a signature
    abi: tuple[Abi, ...]  # one for each of those
    format: str  # in the buffer protocol, where pointers and slots are padding
    pointers: tuple[tuple[int, PointerKind], ...] = ()  # and slots, each with its offset
    is_aggregate = False  # a struct or an inline array
    last_slice_type: Any = None  # kept for the next slice of an array of these
    depth = 0  # how deeply those nest in it
    userdata: int | None = None  # the offset of the field by which a moved struct is found
    must_be_given = False  # C may send us NULL for it, but may crash if we send NULL
    is_plain_number = False  # so `from_c` has nothing to do

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NativeType) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.name

    @lazy
    def held(self) -> tuple[tuple[int, PointerKind], ...]:
        """Its pointers without its slots, whose functions belong to the class."""
        return tuple(each for each in self.pointers if isinstance(each[1], NativeType))

    def members(self) -> Iterator[Abi]:
        """What it adds to the description of a struct that is passed by value."""
        return iter(self.abi)

    # In memory. The caller has admitted `parent`, the view that holds `address`.

    def load(self, parent: View, address: int) -> Any:
        raise NotImplementedError

    def store(self, parent: View, address: int, value: Any) -> None:
        raise NotImplementedError

    def show(self, parent: View, address: int) -> str:
        return repr(self.load(parent, address))

    def blank(self) -> bytes | None:
        """The bytes of a new value, or None if they are all zero."""
        return None

    def check_storable(self) -> None:
        """Raises if a field or an array cannot hold this type."""

    def view(self, place: Place) -> Any:
        """The Python object for a value at `place`."""
        return cell_at(self, place)

    def new(self) -> Any:
        """A view that owns zeroed memory for one value."""
        address, block = allocate(self.size, self.align)
        return self.view((address, block, False, None))

    def find(self, offset: int, wanted: "NativeType") -> "NativeType | None":
        """The real type of the `wanted` that lies `offset` bytes into this one, if one does."""
        return self if offset == 0 and self == wanted else None

    def filling(self, size: int) -> "NativeType":
        """What a cast to this type makes of `size` bytes."""
        return self

    # In a call. A raw value is what the gate carries: an int, a float, or a struct's bytes.

    def to_c(self, value: Any, loan: Loan) -> Any:
        raise NotImplementedError

    def from_c(self, raw: Any, lease: Block) -> Any:
        """`lease` is the block for views of C's own memory."""
        raise NotImplementedError

    def shortcut(self, variable: str, namespace: Namespace) -> Shortcut | None:
        return None

    def accepts(self, passed: "NativeType") -> bool:
        """Whether code written for this type may be handed a `passed`."""
        return self == passed

    def agrees_with(self, python_type: object) -> bool:
        """Whether a plain Python annotation, such as `int`, describes values of this type."""
        return False

    def error_value(self, error: object) -> int:
        """What C gets from a function that raised, as a register holds it."""
        if error is not None:
            raise TypeError(f"a function that returns {self.name} takes no error value.")
        return 0

    # Qualifiers, as an annotation applies them.

    def as_const(self) -> "NativeType":
        return self

    def as_optional(self) -> "NativeType":
        raise LayoutError(f"{self.name} cannot be None. Use Ptr[{self.name}] for one that can.")

    def as_borrowed(self) -> "NativeType":
        raise LayoutError(f"Borrowed is for function pointers; {self.name} is lent anyway.")

    def as_parameter(self) -> "NativeType":
        return self

    def by_value(self) -> "NativeType":
        return self


class Void(NativeType):
    name = "None"
    size = 0
    align = 1
    key = "void"
    abi = ("void",)
    is_plain_number = True

    def to_c(self, value: Any, loan: Loan) -> None:
        return None

    def from_c(self, raw: Any, lease: Block) -> None:
        return None

    def check_storable(self) -> None:
        raise LayoutError("None is only a result type. Use VoidPtr for a pointer to anything.")


class _Unannotated(Void):
    """The result of a function that declares none, where a value would be lost."""

    def to_c(self, value: Any, loan: Loan) -> None:
        if value is not None:
            raise mismatch("None", value, "To return a value, annotate its type, as `-> i32`.")

    def shortcut(self, variable: str, namespace: Namespace) -> Shortcut:
        return Shortcut(f"{variable} is None", variable)


VOID, UNANNOTATED = Void(), _Unannotated()
