"""What a Python expression is while it compiles: a type that we know, held in IR values."""

import dataclasses
import enum
import functools
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from types import CodeType
from typing import Any, NamedTuple, TypeVar

from pyvtable.compiler.ir import FALSE, TRUE, Op, constant, known
from pyvtable.errors import describe
from pyvtable.functions.signature import Signature
from pyvtable.structs.matrix import name_for
from pyvtable.structs.struct_type import StructType
from pyvtable.types.base import NativeType

Sites = frozenset[Hashable]  # the places in this function that made the locals it may point into
V = TypeVar("V", bound="Value")

LARGEST_CONSTANT = 1 << 128


@dataclass(frozen=True)
class Parameter:
    """Among sites, for what a caller has made."""

    position: int


@dataclass(frozen=True)
class New:
    """Among sites, for an object that is on the heap only because it is returned."""

    site: Hashable


@dataclass(frozen=True)
class Value:
    def __str__(self) -> str:
        return "this value"


@dataclass(frozen=True, eq=False)
class Static(Value):
    """A Python object that is known now: a constant, a module, a class or a function."""

    value: Any

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Static) or type(self.value) is not type(other.value):
            return False
        is_literal = isinstance(self.value, int | float | complex | str)
        return self.value is other.value or (is_literal and repr(self.value) == repr(other.value))

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __str__(self) -> str:
        return getattr(self.value, "__name__", None) or describe(self.value)


class Now(NamedTuple):
    """What a number is today, as it comes from names that may be rebound: see names.py."""

    value: Any
    names: frozenset[Any]


@dataclass(frozen=True)
class Flag(Value):
    reg: Op
    now: Now | None = None

    def __str__(self) -> str:
        return "a bool"


@dataclass(frozen=True)
class Int(Value):
    reg: Op
    enum: Any = None  # the class that it is a member of
    now: Now | None = None

    def __str__(self) -> str:
        return f"a {self.enum.__name__}" if self.enum else "an integer"


@dataclass(frozen=True)
class Real(Value):
    reg: Op
    now: Now | None = None

    def __str__(self) -> str:
        return "a float"


@dataclass(frozen=True)
class Mixed(Value):
    """An integer on some paths and a float on others. `real` is its value as a float on all."""

    is_int: Op
    whole: Op
    real: Op

    def __str__(self) -> str:
        return "a number"


@dataclass(frozen=True)
class Complex(Value):
    real: Op
    imag: Op

    def __str__(self) -> str:
        return "a complex number"


@dataclass(frozen=True)
class Ref(Value):
    """A struct, an inline array, or the scalar or pointer behind a `Ptr`."""

    address: Op
    target: NativeType
    is_old: Op | None = None  # its element has been replaced: see views.py
    const: bool = False
    nullable: bool = False
    exact: bool = False  # it is a `target`, and no subclass
    trusted: bool = False  # a kernel has checked that its slots are its class's
    is_whole: bool = False  # it is no element or field, so nothing can replace it
    is_private: bool = False  # only this function has views into it
    sites: Sites = frozenset()
    copies: Sites = frozenset()  # where it may be once its element is replaced

    def __str__(self) -> str:
        name = self.target.name if self.target.is_aggregate else f"Ptr[{self.target.name}]"
        return f"a {'read-only ' * self.const}{name}"


@dataclass(frozen=True)
class Span(Value):
    address: Op
    length: Op
    target: NativeType
    stride: Op | None = None  # in bytes, unless it is known to have no gaps
    whole: NativeType | None = None  # the inline array that it is all of
    is_old: Op | None = None
    const: bool = False
    is_private: bool = False
    sites: Sites = frozenset()
    copies: Sites = frozenset()

    def __str__(self) -> str:
        return f"{'a read-only' if self.const else 'an'} Array[{self.target.name}]"


@dataclass(frozen=True)
class Grid(Value):
    """An `Array2D` or an `Array3D`. It is never a local's memory, nor a field."""

    address: Op
    shape: "Group"
    strides: "Group"  # in bytes
    target: NativeType
    const: bool = False
    is_old = None

    @property
    def axes(self) -> list[tuple[Op, Op]]:
        """The length and stride of each."""
        return list(zip(registers(self.shape), registers(self.strides), strict=True))

    def __str__(self) -> str:
        name = name_for(self.target, len(self.shape.items))
        return f"{'a read-only' if self.const else 'an'} {name}"


@dataclass(frozen=True)
class Text(Value):
    address: Op
    sites: Sites = frozenset()

    def __str__(self) -> str:
        return "a CStr"


@dataclass(frozen=True)
class Code(Value):
    address: Op
    signature: Signature | None
    optional: bool = False  # NULL reads as None
    is_delegate: bool = False

    def __str__(self) -> str:
        return f"a function pointer {self.signature or ''}".rstrip()


@dataclass(frozen=True)
class Group(Value):
    items: tuple[Value, ...]
    is_list: bool = False  # written as one, and nothing has changed or kept it: see items.py
    origins: Sites = frozenset()  # where that was

    def __str__(self) -> str:
        return f"a {'list' if self.is_list else 'tuple'} of {len(self.items)}"


@dataclass(frozen=True)
class Container(Value):
    """A list, a dict or a set."""

    address: Op
    contents: Any  # see contents.py
    const: bool = False
    origins: Sites = frozenset()  # where it was made, if Python would have a plain one
    was_copied: bool = False  # it or a part, into a field, which would not see a change to it
    has_twin: bool = False  # it was copied itself, so it would not see a change to the field
    is_new: bool = False  # it may have been made in this call, and be held by nothing else
    is_unnamed: bool = False  # a list that only its place on the stack has ever held

    is_old = None  # nothing replaces it

    def __str__(self) -> str:
        return f"a {'read-only ' * self.const}{self.contents}"


@dataclass(frozen=True)
class Entries(Value):
    """A dict's `keys()`, `values()` or `items()`."""

    box: Container
    how: str

    def __str__(self) -> str:
        return f"a dict's {self.how}"


@dataclass(frozen=True)
class Walk(Value):
    """An iterator over a container: see walks.py."""

    box: Container
    how: str
    step: int
    length: Op  # as it began
    place: Op | None  # of its position, where that is not the number of turns

    def __str__(self) -> str:
        return "an iterator"


@dataclass(frozen=True)
class Either(Value):
    """One of several types, as the paths to here have left it. `tag` says which."""

    tag: Op
    options: tuple[Value, ...]

    def __str__(self) -> str:
        return " or ".join(map(str, self.options))


@dataclass(frozen=True)
class Bound(Value):
    """`receiver.name`, to be called: `method`, or with none, what its slot holds."""

    name: str
    receiver: Value
    method: Static | None = None

    def __str__(self) -> str:
        return f"the method {self.name}"


@dataclass(frozen=True)
class Inherited(Value):
    """What `super()` gives."""

    after: Static
    receiver: Value


@dataclass(frozen=True)
class Deferred(Value):
    """A call that Python makes only if it is printed or raised: text, or an exception."""

    function: Static
    arguments: Group
    names: tuple[str, ...] = ()  # of the last arguments

    def __str__(self) -> str:
        if has_text_keys(self):
            return "a dict with text keys"
        return "text or an exception, which compiled code can only print or raise"


TEXT_KEYS = (
    "a dict with text keys can only be read, by a constant key. Use an IntEnum for the keys, or "
    "a Struct with those fields."
)


def has_text_keys(value: Value) -> bool:
    """Such a dict is never made: it serves as keyword arguments, or in a message."""
    return isinstance(value, Deferred) and value.function.value is dict


@dataclass(frozen=True)
class Caught(Value):
    error: Op

    def __str__(self) -> str:
        return "an exception"


@dataclass(frozen=True)
class Range(Value):
    start: Op
    stop: Op
    step: Op | None  # unless it is 1
    count: Op

    def __str__(self) -> str:
        return "a range"


@dataclass(frozen=True)
class Iterated(Value):
    """What `enumerate`, `zip`, a strict one, or `reversed` has made of its arguments."""

    how: str
    parts: tuple[Value, ...]
    count: Op

    def __str__(self) -> str:
        return "an iterator"


@dataclass(frozen=True)
class Poly(Value):
    address: Op
    target: NativeType
    const: bool

    def __str__(self) -> str:
        return f"a {'read-only ' * self.const}PolyArray[{self.target.name}]"


@dataclass(frozen=True)
class Elements(Iterated):
    """A walk over the PolyArray in `parts`: see polyarrays.py."""

    lengths: Op
    stretch: Op


@dataclass(frozen=True)
class Cursor(Value):
    """A `for` in progress. Its index is a variable: see walker.py."""

    items: Value
    count: Op


@dataclass(frozen=True)
class Generator(Value):
    code: CodeType = field(hash=False)
    items: Value

    def __str__(self) -> str:
        return "a generator, which only sum, min, max, any, all and their kin can take"


@dataclass(frozen=True)
class Closure(Value):
    """A nested function or a lambda: see closures.py."""

    code: CodeType = field(hash=False)
    function: Any = field(compare=False)  # for its globals and tracebacks; it is never run
    cells: tuple[Any, ...]  # the variable for each of its free names; None for one of Python's
    is_ours: bool
    defaults: Group
    names: tuple[str, ...] = ()  # of the parameters that have those

    def __str__(self) -> str:
        return (
            "a nested function, which can only be called. "
            "To keep or pass one, make it a @compiled function of the module"
        )


class _Marker:
    def __init__(self, name: str) -> None:
        self.__name__ = name


NONE, UNBOUND, NO_SELF = Static(None), Static(_Marker("unassigned")), Static(_Marker("nothing"))


def changed(value: V, **changes: Any) -> V:
    """`dataclasses.replace`, at a fraction of its cost."""
    twin = object.__new__(type(value))
    vars(twin).update(vars(value), **changes)
    return twin


@functools.cache
def _holding_fields(cls: type) -> list[str]:
    words = ("Op", "Value", "Group", "Container")
    return [f.name for f in dataclasses.fields(cls) if any(word in str(f.type) for word in words)]


def rebuild(value: V, on_reg: Callable[[Op], Any], on_part: Callable[[Any], Value]) -> V:
    """`value` with its own registers, and the values that it is made of, replaced in order."""
    changes = {}
    for name in _holding_fields(type(value)):  # type: ignore[arg-type]
        part = getattr(value, name)
        if isinstance(part, Value):
            changes[name] = on_part(part)
        elif isinstance(part, tuple):
            changes[name] = tuple(map(on_part, part))  # type: ignore[assignment]
        elif part is not None:
            changes[name] = on_reg(part)
    return changed(value, **changes) if changes else value


def transform(value: V, visit: Callable[[Op], Any]) -> V:
    """`value` with each of its registers replaced, in a fixed order."""
    return rebuild(value, visit, lambda part: transform(part, visit))


def registers(value: Value) -> list[Op]:
    found: list[Op] = []
    transform(value, found.append)
    return found


def with_registers(model: V, regs: Iterable[Any]) -> V:
    remaining = iter(regs)
    return transform(model, lambda _: next(remaining))


def within(value: Value) -> Iterator[Value]:
    """A value and all that it is made of."""
    yield value
    for name in _holding_fields(type(value)):  # type: ignore[arg-type]
        part = getattr(value, name)
        for each in part if isinstance(part, tuple) else (part,):
            if isinstance(each, Value):
                yield from within(each)


def sites_of(*values: Value) -> Sites:
    parts = (part for value in values for part in within(value))
    return frozenset().union(*(getattr(part, "sites", ()) for part in parts))


def concrete(value: Value) -> Value:
    """A constant number as one in a register, and a constant tuple as a Group."""
    if not isinstance(value, Static):
        return value
    own = value.value
    if isinstance(own, bool):
        return Flag(TRUE if own else FALSE)
    if isinstance(own, int) and abs(own) <= LARGEST_CONSTANT:
        return Int(constant(int(own)), type(own) if isinstance(own, enum.Enum) else None)
    if isinstance(own, float):
        return Real(constant(float(own)))
    if isinstance(own, complex):
        return Complex(constant(float(own.real)), constant(float(own.imag)))
    return Group(tuple(map(Static, own))) if isinstance(own, tuple) else value


def flag(reg: Op) -> Value:
    return Flag(reg) if known(reg) is None else Static(known(reg))


def is_number(value: Value) -> bool:
    if isinstance(value, Static):
        return isinstance(value.value, int | float)
    return isinstance(value, Flag | Int | Real | Mixed)


def group(items: Iterable[Value]) -> Value:
    """A tuple, which is a constant if its items are."""
    items = tuple(items)
    constants = tuple(item.value for item in items if isinstance(item, Static))
    return Static(constants) if len(constants) == len(items) else Group(items)


def strided_array(
    address: Op, axes: Sequence[tuple[Op, Op]], target: NativeType, const: bool
) -> Span | Grid:
    if len(axes) == 1:
        return Span(address, axes[0][0], target, axes[0][1], const=const)
    shape, strides = (Group(tuple(map(Int, each))) for each in zip(*axes, strict=True))
    return Grid(address, shape, strides, target, const)


def struct_in(value: Value) -> StructType | None:
    return value.target if isinstance(value, Ref) and isinstance(value.target, StructType) else None


def deferred(function: Any, *arguments: Value | str, **named: Value) -> Deferred:
    values = [Static(each) if isinstance(each, str) else each for each in arguments]
    return Deferred(Static(function), Group((*values, *named.values())), tuple(named))
