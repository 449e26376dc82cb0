"""The description of a native type."""

import inspect
import operator
from collections.abc import Callable, Hashable, Iterable
from typing import Any, SupportsIndex, TypeVar

from pyvtable import core
from pyvtable.errors import LayoutError, describe, mismatch
from pyvtable.lazy import lazy

C = TypeVar("C", bound=Callable[..., Any])

ADDRESS_SPACE = 1 << 48

# How C passes a value: a scalar's `struct` code, or (size, alignment, members) for a struct. "g" is
# a long double, and "G" is x86's pair of them.
Abi = str | tuple[int, int, tuple["Abi", ...]]

# As a struct's only member, it has libffi pass that in memory however small it is.
TOO_LARGE_FOR_REGISTERS: Abi = (128, 1, ("B",))


class NativeType(core.Type):
    """A C type. Two are equal if they mean the same, however they were spelled.

    The base class converts the usual values of the form that `_describe` has told it.
    """

    name: str
    size: int
    align: int
    key: Hashable
    c_parameters = 1  # how many it becomes in a signature
    abi: tuple[Abi, ...]  # one for each of those
    raw_codes = "P"  # of those, in `struct` codes. An aggregate is handled by its address.
    format: str  # in the buffer protocol, where pointers and slots are padding
    pointers: tuple[tuple[int, Any], ...] = ()  # and slots, each with its offset
    is_aggregate = False  # a struct or an inline array
    is_text = False  # a pointer to it, of which a copy is made for each `str`
    never_returns = False  # as a result
    userdata: int | None = None  # the offset of the field by which a moved struct is found

    def __eq__(self, other: object) -> bool:
        return isinstance(other, NativeType) and self.key == other.key

    def __hash__(self) -> int:
        return hash(self.key)

    def __repr__(self) -> str:
        return self.name

    def __reduce__(self) -> tuple[Any, ...]:
        """As an annotation spelled it, which a `spec` forgets. A type keeps each argument of its
        constructor under the parameter's name."""
        spelled = inspect.signature(type(self).__init__).parameters.values()
        names = tuple(each.name for each in spelled if each.kind is not each.VAR_KEYWORD)[1:]
        return _construct, (type(self), names, *(getattr(self, name) for name in names))

    @property
    def spec(self) -> Any:
        """How a pickle spells it: see stored.py."""
        raise NotImplementedError

    @lazy
    def held(self) -> tuple[tuple[int, Any], ...]:
        """Its pointers without its slots, whose functions belong to the class."""
        return tuple(each for each in self.pointers if isinstance(each[1], NativeType))

    @property
    def allocated_as(self) -> "NativeType":
        """The type of the elements of an owner that holds one."""
        return self

    @property
    def is_raw_by_address(self) -> bool:
        """Whether compiled code handles an argument or a result by the address of its bytes."""
        return self.is_aggregate

    def children(self) -> Iterable[tuple[str | int, "NativeType", int]] | None:
        """The name or index, type and offset of each field or element, unless it is one value."""
        return None

    def empty_containers(self, holder: core.View) -> None:
        """In a default, as each object that is copied from it needs containers of its own."""
        for offset, pointer in self.held:
            if hasattr(pointer, "check_default") and core.word_in(holder, offset):
                pointer.check_default(pointer.load(holder, offset))
                core.raw_bytes(holder._pv_address + offset, pointer.size)[:] = bytes(pointer.size)

    def slot_words(self) -> set[tuple[int, int]]:
        """The offset and value of each inline slot and table pointer."""
        return set()

    def coerce(self, value: Any, is_stored: bool) -> object:
        """A value that the base class takes, for one that it does not. Or else raises why."""
        raise mismatch(self.name, value)

    def show(self, parent: core.View, offset: int) -> str:
        return repr(self.load(parent, offset))

    def check_storable(self) -> None:
        """Raises if a field or an array cannot hold this type."""

    def check_returnable(self) -> None:
        """Raises if it cannot be a result."""

    def check_element(self) -> None:
        self.check_storable()
        if not self.size:
            raise LayoutError(f"{self.name} is empty, so it cannot be an element. Add a field.")

    def fitted_to(self, view: core.View) -> "NativeType":
        """The type of all of that object, with any flexible array."""
        return self

    def check_length_is_known(self, view: core.View) -> None:
        """Raises if a copy of that object could not include its flexible array."""

    def checked_length(self, length: object) -> int:
        """The length of an array of these."""
        self.check_element()
        if isinstance(length, bool) or not isinstance(length, SupportsIndex):
            raise mismatch("a length or some items", length)
        count = operator.index(length)
        if count < 0:
            raise ValueError(f"an array's length cannot be negative, as {describe(count)} is.")
        if count * self.size >= ADDRESS_SPACE:
            raise MemoryError(f"{describe(count)} elements of {self.name} exceed any memory.")
        return count

    def inline(self, length: object) -> "NativeType":
        """As `field(length=...)` makes it."""
        raise LayoutError(
            "length= makes an inline array. Annotate it Array[T] or CStr, with an Array for each "
            "dimension."
        )

    def filling(self, size: int) -> "NativeType":
        """What a cast to this type makes of `size` bytes."""
        return self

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

    def with_error_value(self, error: object) -> "NativeType":
        raise LayoutError(f"error_value tags a Callable or a FunctionPointer, not {self.name}.")

    def with_stride(self) -> "NativeType":
        """What takes a column too, if this takes only contiguous elements."""
        return self

    def as_parameter(self) -> "NativeType":
        return self

    def by_value(self) -> "NativeType":
        return self


def _construct(cls: Any, names: tuple[str, ...], *arguments: object) -> Any:
    return cls(**dict(zip(names, arguments, strict=True)))


class Void(NativeType):
    name = "None"
    size = 0
    align = 1
    key = "void"
    abi = ("void",)
    raw_codes = ""
    spec: Any = ("void",)

    def __init__(self, form: str) -> None:
        self.form = form
        self._describe(form)

    def __reduce__(self) -> tuple[Any, ...]:
        return _void, (self.form,)

    def coerce(self, value: Any, is_stored: bool) -> object:
        raise mismatch("None", value, "To return a value, annotate its type, as `-> i32`.")

    def check_storable(self) -> None:
        raise LayoutError("None is only a result type. Use VoidPtr for a pointer to anything.")


class Never(Void):
    name = "NoReturn"
    spec = ("never",)
    never_returns = True

    def coerce(self, value: Any, is_stored: bool) -> object:
        raise TypeError(MUST_NOT_RETURN)


MUST_NOT_RETURN = "it returned, but is annotated NoReturn. End it with `raise`."
NO_RETURN = Never("never")


def _void(form: str) -> Void:
    return {"void": VOID, "unannotated": UNANNOTATED, "never": NO_RETURN}[form]


# The second is the result of a function that declares none, where a value would be lost.
VOID, UNANNOTATED = Void("void"), Void("unannotated")
