"""What a Python expression is while it compiles: a type that we know, held in LLVM registers."""

import dataclasses
from collections.abc import Callable, Hashable, Iterator
from dataclasses import dataclass, replace
from typing import Any, TypeVar

from pyvtable.compiler.emit import FALSE, NULL, TRUE, Reg, integer, real
from pyvtable.errors import describe
from pyvtable.functions.signature import Signature
from pyvtable.types.base import NativeType

LOWEST, HIGHEST, ALL_ONES = -(1 << 63), (1 << 63) - 1, (1 << 64) - 1

Sites = frozenset[Hashable]  # the places in this function that made the locals it may point into
V = TypeVar("V", bound="Value")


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
        is_literal = isinstance(self.value, int | float | str)
        return self.value is other.value or (is_literal and repr(self.value) == repr(other.value))

    def __hash__(self) -> int:
        return hash(type(self.value))

    def __str__(self) -> str:
        return getattr(self.value, "__name__", None) or describe(self.value)


@dataclass(frozen=True)
class Flag(Value):
    reg: Reg

    def __str__(self) -> str:
        return "a bool"


@dataclass(frozen=True)
class Int(Value):
    """`low` and `high` hold unless the value has wrapped, so no check may rely on them."""

    reg: Reg
    low: int = LOWEST
    high: int = HIGHEST
    unsigned: bool = False
    borrow: Reg = FALSE  # a subtraction has taken this u64 below zero

    def __str__(self) -> str:
        return "a u64" if self.unsigned else "an integer"


@dataclass(frozen=True)
class Real(Value):
    reg: Reg

    def __str__(self) -> str:
        return "a float"


@dataclass(frozen=True)
class Ref(Value):
    """A struct, or the scalar or pointer behind a `Ptr`."""

    address: Reg
    home: Reg  # its address too, until its element is replaced: see structs.py
    target: NativeType
    const: bool = False
    nullable: bool = False
    exact: bool = False  # it is a `target`, and no subclass
    trusted: bool = False  # a kernel has checked that its slots are its class's
    sites: Sites = frozenset()
    copies: Sites = frozenset()  # where it may be once its element is replaced

    def __str__(self) -> str:
        name = self.target.name if self.target.is_aggregate else f"Ptr[{self.target.name}]"
        return f"a {'read-only ' * self.const}{name}"


@dataclass(frozen=True)
class Span(Value):
    address: Reg
    length: Reg
    target: NativeType
    const: bool = False
    sites: Sites = frozenset()

    def __str__(self) -> str:
        return f"{'a read-only' if self.const else 'an'} Array[{self.target.name}]"


@dataclass(frozen=True)
class Text(Value):
    address: Reg

    def __str__(self) -> str:
        return "a CStr"


@dataclass(frozen=True)
class Code(Value):
    address: Reg
    signature: Signature | None
    optional: bool = False  # NULL reads as None

    def __str__(self) -> str:
        return f"a function pointer {self.signature or ''}".rstrip()


@dataclass(frozen=True)
class Group(Value):
    items: tuple[Value, ...]

    def __str__(self) -> str:
        return f"a tuple of {len(self.items)}"


@dataclass(frozen=True)
class Maybe(Value):
    """A variable that only some paths have assigned."""

    assigned: Reg
    value: Value


@dataclass(frozen=True)
class Bound(Value):
    """`receiver.method`, or with `dispatches` off, `super().method`."""

    method: Static
    receiver: Value
    dispatches: bool

    def __str__(self) -> str:
        return f"the method {self.method}"


@dataclass(frozen=True)
class Deferred(Value):
    """A call that Python makes if it is ever raised: an exception, or part of its message."""

    function: Static
    arguments: Group

    def __str__(self) -> str:
        return "text or an exception, which compiled code can only raise"


@dataclass(frozen=True, eq=False)
class Counted(Value):
    """What a `for` can walk: `item` emits the element at an index below `count`."""

    count: Int
    item: Callable[[Reg], Value]
    sites: Sites = frozenset()
    finish: Callable[[], None] = lambda: None  # emits what happens when it runs out
    is_one_shot: bool = False  # in Python, a second loop would go on where the first stopped
    contains: Callable[[Value], Reg] | None = None

    def __eq__(self, other: object) -> bool:
        return self is other

    def __hash__(self) -> int:
        return id(self)

    def __str__(self) -> str:
        return "a range or an iterator"


NONE = Static(None)


def transform(value: V, visit: Callable[[Reg], Reg]) -> V:
    """`value` with each of its registers replaced, in a fixed order."""
    if isinstance(value, Static | Counted):
        return value
    changes: dict[str, Any] = {}
    for field in dataclasses.fields(value):
        part = getattr(value, field.name)
        if isinstance(part, Reg):
            changes[field.name] = visit(part)
        elif isinstance(part, Value):
            changes[field.name] = transform(part, visit)
        elif field.name == "items":
            changes[field.name] = tuple(transform(item, visit) for item in part)
    return replace(value, **changes)


def registers(value: Value) -> list[Reg]:
    found: list[Reg] = []
    transform(value, lambda reg: found.append(reg) or reg)  # type: ignore[func-returns-value]
    return found


def with_registers(model: V, regs: list[Reg]) -> V:
    remaining = iter(regs)
    return transform(model, lambda _: next(remaining))


def shape_of(value: V) -> V:
    """Its type alone, fit for comparing."""
    return transform(value, lambda reg: Reg(reg.type, "poison"))


def within(value: Value) -> Iterator[Value]:
    """A value and all that it is made of."""
    yield value
    for part in value.items if isinstance(value, Group) else vars(value).values():
        if isinstance(part, Value) and not isinstance(value, Static):
            yield from within(part)


def sites_of(*values: Value) -> Sites:
    parts = (part for value in values for part in within(value))
    return frozenset().union(*(getattr(part, "sites", ()) for part in parts))


def ref(address: Reg, target: NativeType, **traits: Any) -> Ref:
    return Ref(address, address, target, **traits)


def concrete(value: Value) -> Value:
    """A constant number as one in a register, and a constant tuple as a Group."""
    constant = value.value if isinstance(value, Static) else None
    if isinstance(constant, bool):
        return Flag(TRUE if constant else FALSE)
    if isinstance(constant, int) and LOWEST <= constant <= ALL_ONES:
        return Int(integer(constant), int(constant), int(constant), constant > HIGHEST)
    if isinstance(constant, float):
        return Real(real(constant))
    if isinstance(constant, tuple):
        return Group(tuple(map(Static, constant)))
    return value


def join(one: Value, other: Value) -> Value | None:
    """The shape that can hold either, if there is one."""
    if isinstance(one, Static | Counted) and one == other:
        return one
    if isinstance(one, Maybe) or isinstance(other, Maybe):
        inner = join(*(each.value if isinstance(each, Maybe) else each for each in (one, other)))
        return inner and shape_of(Maybe(TRUE, inner))
    joined = _join(concrete(one), concrete(other)) or _join(concrete(other), concrete(one))
    return joined and shape_of(joined)


def _join(one: Value, other: Value) -> Value | None:
    match one, other:
        case (Flag(), Flag()) | (Real(), Real() | Int() | Flag()) | (Text(), Text()):
            return one
        case Int(), Flag():
            return _join(one, Int(one.reg, 0, 1))
        case Int(), Int():
            low, unsigned = min(one.low, other.low), one.unsigned or other.unsigned
            return (
                None
                if unsigned and low < 0
                else Int(one.reg, low, max(one.high, other.high), unsigned)
            )
        case Text() | Static(str()), Static(str() | None):
            return Text(NULL)
        case Ref(), Static(None):
            return replace(one, nullable=True)
        case Ref(), Ref():
            return _join_refs(one, other)
        case Span(), Span() if one.target == other.target:
            return replace(one, const=one.const or other.const, sites=one.sites | other.sites)
        case Code(), Code() if one.signature == other.signature:
            return one
        case Group(), Group() if len(one.items) == len(other.items):
            items = [item for item in map(join, one.items, other.items) if item is not None]
            return Group(tuple(items)) if len(items) == len(one.items) else None
        case Bound(), Bound() if (one.method, one.dispatches) == (other.method, other.dispatches):
            receiver = join(one.receiver, other.receiver)
            return receiver and replace(one, receiver=receiver)
    return None


def _join_refs(one: Ref, other: Ref) -> Ref | None:
    target: Any = one.target
    while target is not None and not target.accepts(other.target):
        target = getattr(target, "base", None)
    if target is None or (target is not one.target and target.base is None):
        return None
    same = one.target == other.target
    return replace(
        one,
        target=target,
        const=one.const or other.const,
        nullable=one.nullable or other.nullable,
        exact=same and one.exact and other.exact,
        trusted=same and one.trusted and other.trusted,
        sites=one.sites | other.sites,
        copies=one.copies | other.copies,
    )


def widened(shape: Value) -> Value:
    """With open-ended bounds, so that a loop's types settle."""
    match shape:
        case Int():
            high = ALL_ONES if shape.unsigned else HIGHEST
            return replace(shape, low=0 if shape.low >= 0 else LOWEST, high=high)
        case Group():
            return Group(tuple(map(widened, shape.items)))
        case Maybe():
            return replace(shape, value=widened(shape.value))
    return shape
