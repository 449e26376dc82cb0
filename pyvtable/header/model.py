"""What a header declares, in C's own terms. It outlives libclang's unit."""

from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import Literal, NamedTuple

Category = Literal["void", "bool", "signed", "unsigned", "float", "complex", "va_list", "other"]
Path = tuple[str | int, ...]  # to a member: names and indices


class CType:
    name: str
    size: int
    align: int

    @property
    def bare(self) -> "CType":
        """With no typedefs around it."""
        return self

    def __str__(self) -> str:
        return self.name


@dataclass(eq=False)
class Basic(CType):
    name: str
    category: Category
    size: int = 0
    align: int = 1


@dataclass(eq=False)
class Typedef(CType):
    name: str
    type: CType
    is_realigned: bool = False  # an attribute gives it another alignment than its type's

    def __post_init__(self) -> None:
        self.size, self.align = getattr(self.type, "size", 0), getattr(self.type, "align", 1)

    @property
    def bare(self) -> CType:
        return self.type.bare


@dataclass(eq=False)
class CPointer(CType):
    target: CType
    const: bool = False  # its target is
    is_reference: bool = False
    size = align = 8

    def __str__(self) -> str:
        is_function = isinstance(self.target.bare, Prototype)
        return str(self.target) if is_function else f"{'const ' * self.const}{self.target} *"


@dataclass(eq=False)
class CArray(CType):
    element: CType
    length: int | None

    def __post_init__(self) -> None:
        self.size, self.align = self.element.size * (self.length or 0), self.element.align

    def __str__(self) -> str:
        return f"{self.element} [{'' if self.length is None else self.length}]"

    def shape(self) -> tuple[CType, list[int | None]]:
        """Its innermost element, and the length of each dimension."""
        inner = self.element.bare
        element, lengths = inner.shape() if isinstance(inner, CArray) else (self.element, [])
        return element, [self.length, *lengths]


class Parameter(NamedTuple):
    name: str
    type: CType


@dataclass(eq=False)
class Prototype(CType):
    result: CType
    parameters: list[Parameter]
    is_variadic: bool = False
    is_unspecified: bool = False  # `f()` in C
    never_returns: bool = False
    has_usual_convention: bool = True
    size, align = 0, 1

    def __str__(self) -> str:
        parameters = [str(each.type) for each in self.parameters] + ["..."] * self.is_variadic
        return f"{self.result} ({', '.join(parameters)})"


class Member(NamedTuple):
    name: str  # empty for an anonymous struct or union, and for padding bits
    type: CType
    bit: int  # where it starts
    width: int | None  # of a bit-field
    macro: str  # the one that declares it, unless that declares the whole struct

    @property
    def offset(self) -> int:
        return self.bit // 8


class Virtual(NamedTuple):
    name: str
    prototype: Prototype  # without `this`
    is_const: bool
    symbol: str  # empty if it is pure or inline
    is_destructor: bool
    key: str  # the same in each override


@dataclass(eq=False)
class Tagged(CType):
    name: str  # its tag, which may be empty
    scope: tuple[str, ...]  # C++'s namespaces and classes
    size: int
    align: int
    typedefs: list[str] = field(default_factory=list, init=False)

    @property
    def qualified(self) -> str:
        return "::".join([*self.scope, self.name])

    def __str__(self) -> str:
        return self.name or next(iter(self.typedefs), "an unnamed type")


@dataclass(eq=False)
class Record(Tagged):
    is_union: bool = False
    is_defined: bool = False
    members: list[Member] = field(default_factory=list)
    obstacle: str = ""  # why a C++ class is neither a plain struct nor an interface
    base: "Record | None" = None
    virtuals: list[Virtual] = field(default_factory=list)  # those that it adds
    overridden: dict[str, str] = field(default_factory=dict)  # by key, the symbol of each

    def ancestry(self) -> Iterator["Record"]:
        yield from self.base.ancestry() if self.base else ()
        yield self

    @property
    def is_interface(self) -> bool:
        return not self.obstacle and any(each.virtuals for each in self.ancestry())


@dataclass(eq=False)
class Enum(Tagged):
    is_signed: bool = False
    is_scoped: bool = False
    values: dict[str, int] = field(default_factory=dict)


class Function(NamedTuple):
    name: str  # with its namespaces
    symbol: str
    prototype: Prototype
    is_inline: bool


class Variable(NamedTuple):
    name: str
    symbol: str
    type: CType
    const: bool


class Constant(NamedTuple):
    value: int | float | complex | str | bytes
    type: CType


@dataclass
class Header:
    """Its own declarations, in order. The types of other headers hang from those."""

    types: list[Tagged] = field(default_factory=list)
    typedefs: dict[str, Typedef] = field(default_factory=dict)
    functions: dict[str, Function] = field(default_factory=dict)
    variables: dict[str, Variable] = field(default_factory=dict)
    constants: dict[str, Constant] = field(default_factory=dict)
    aliases: dict[str, str] = field(default_factory=dict)  # macros that are another name
    paths: dict[str, Path] = field(default_factory=dict)  # macros that may stand for a member
    left_out: dict[str, str] = field(default_factory=dict)
    files: list[str] = field(default_factory=list)  # all that were read


def prototype_of(kind: CType) -> Prototype | None:
    """If it is a pointer to a function."""
    target = pointer.target.bare if isinstance(pointer := kind.bare, CPointer) else None
    return target if isinstance(target, Prototype) else None


def category_of(kind: CType) -> str:
    return bare.category if isinstance(bare := kind.bare, Basic) else ""
