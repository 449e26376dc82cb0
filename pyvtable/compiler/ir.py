"""The typed IR: functions of blocks, in which each operation is also the value that it gives.

An INT is a Python integer, of no width. Arithmetic on it is exact, or leaves by its `exit` with an
OverflowError. Passes find each one's range, and from that its width and whether it needs the check.

A block takes parameters in place of phis. An `exit` leaves the middle of a block for a handler,
whose one parameter is the error. A function returns its error, or NULL.

    constant parameter undefined   sources; `link` is an address that the loader supplies
    thread frame_top               the running thread's record; the place of its return address
    add sub mul floordiv mod abs   exact, as in Python; and `and or xor shl shr min max`
    narrow                         its operand, which must lie in the range of its detail
    wrap                           its operand, brought into that range as C would
    within                         its first operand, known to be in `range(second, third)`
    ones digits                    `bit_count` and `bit_length`, of 64 bits
    position outside               an index counted from the front; whether it misses a length
    compare select not             `and or xor` also serve flags
    fadd fsub fmul fdiv fneg       and `intrinsic`, `to_real`, `to_int`, `to_single`, `from_flag`
    is_single_infinite             whether `to_single` of its operand is
    load store copy clear local    memory, by `struct` code; `load_pair` gives two `part`s
    store_pair fence               two words at once; what LLVM moves no access across
    load_again                     a `load`, given the locals that note the last store
    load_in store_in               the same, of one kind of word in a container
    prefetch                       what lies some way past its operand
    offset element lies_in         and `to_address`, `to_pointer`
    strided                        an `element`, with a third operand for the bytes between them
    check propagate                leave by the exit if a flag is set, or if an error is not NULL
    note next_element              in place of an addition to a total: see totals/
    call routine native            to the IR, to the C core or libm, and to any C function
    call_one_of                    the function of its detail that its first operand picks
    jump branch return             and `give_back`, which returns as a C function; `unreachable`
"""

import contextlib
import dataclasses
import enum
import itertools
import operator
from collections.abc import Iterable, Iterator, Sequence
from typing import Any, NamedTuple

LOWEST, HIGHEST, ALL_ONES = -(1 << 63), (1 << 63) - 1, (1 << 64) - 1
LONGEST = 1 << 48  # of an array
FUEL = 1 << 16  # the turns of loops that are counted between two looks for Ctrl-C


class Type(enum.Enum):
    INT = "int"
    REAL = "real"
    FLAG = "flag"
    POINTER = "pointer"
    NOTHING = "nothing"


INT, REAL, FLAG, POINTER, NOTHING = Type
Bounds = tuple[int, int]


class Exit(NamedTuple):
    site: int
    handler: "Block | None"  # None in a vector block, which only gives up
    mask: "Op | None" = None  # there: the elements that come this way


class Op:
    __slots__ = (
        *("name", "type", "operands", "detail", "exit", "bounds", "location"),
        *("low", "high", "demand", "is_wide", "is_checked"),
    )

    def __init__(
        self, name: str, type: Type, operands: Sequence["Op"] = (), detail: Any = None
    ) -> None:
        self.name, self.type, self.operands, self.detail = name, type, operands, detail
        self.exit: Exit | None = None
        self.bounds: Bounds | None = None  # of an INT from outside; or all that a sum may hold
        self.location: Any = None
        self.low: Any = 1  # these five are for the passes, and start as no range at all
        self.high: Any = 0
        self.demand: float = 0  # how many of its low bits matter
        self.is_wide = self.is_checked = False


Operand = Op | int | float


@dataclasses.dataclass(eq=False, slots=True)
class Block:
    parameters: list[Op] = dataclasses.field(default_factory=list)
    ops: list[Op] = dataclasses.field(default_factory=list)
    is_unrolled: bool = False  # the head of a loop over a few fields, or a short strided one
    is_short_row: bool = False  # the head of a loop over few elements: see passes/nest_facts.py
    has_gaps: bool = False  # such a row has, between its elements
    starts_stretch: bool = False  # of a `for`: see lowering/walker.py

    def successors(self) -> Iterator["Block"]:
        for op in self.ops:
            if op.exit and op.exit.handler:
                yield op.exit.handler
        last = self.ops[-1]
        if last.name == "jump":
            yield last.detail
        elif last.name == "branch":
            yield from (last.detail.otherwise, last.detail.then)


class Branch(NamedTuple):
    then: Block
    otherwise: Block
    is_rare: bool


class Bytes(NamedTuple):
    """What is copied or cleared."""

    size: int
    kind: Any  # a NativeType

    @property
    def name(self) -> str:
        return str(self.kind.name)


class Routine(NamedTuple):
    """A function of the C core, or with "c." before its name of the C library.
    Its parameters are all 64 bits wide."""

    name: str
    # What it touches: "any", "none", "read", or "own", which we never see. "given" also reads its
    # operands' targets, and "items" is any but the fields that point to containers.
    memory: str = "any"


class Note(NamedTuple):
    number: int
    sign: int = 0  # if its values are an address, and an integer to add or take away
    size: int = 0  # of what is there, and negative if that is signed


class Plan(NamedTuple):
    """What a vector function does in one turn."""

    lanes: int = 1
    blocks: int = 1
    spacing: int = 1  # if it works on a field where that lies, the lanes in an element
    stores_whole: bool = False  # elements, and not only the fields that it has written
    loads_pieces: bool = False  # of large elements, and no whole blocks
    stores_pieces: bool = False  # where it cannot store a whole block that it has loaded
    prefetches_small: bool = False  # elements too, which pays only if a vector is a cache line
    may_repeat: bool = False  # some elements, so that its last turn ends with the last one
    order: tuple[int, ...] = ()  # the element in each lane of a block, if they are not in a row

    @property
    def elements(self) -> int:
        return self.lanes * self.blocks // self.spacing


@dataclasses.dataclass(eq=False)
class Function:
    name: str  # for people: it never reaches LLVM
    role: str  # "body", "entry", "kernel", "loop" or "vector"
    blocks: list[Block] = dataclasses.field(default_factory=list)
    signature: Any = None  # of an entry
    traits: dict[Op, str] = dataclasses.field(default_factory=dict)  # of its parameters
    plan: Plan = Plan()  # noqa: RUF009 - a tuple
    is_inlined: bool = False  # always
    is_optimised: bool = False
    is_short: bool = False  # a kernel's loop that is worth unrolling
    appends: bool = False  # to its first parameter, and does no more
    result_codes: str = (
        ""  # of the words that a body leaves at its first parameter, if they are few
    )
    finish: Block | None = None  # where an error goes that nothing catches

    @property
    def parameters(self) -> list[Op]:
        return self.blocks[0].parameters

    def ops(self) -> Iterator[Op]:
        return ops_in(self.blocks)


def ops_in(blocks: Iterable[Block]) -> Iterator[Op]:
    for block in blocks:
        yield from block.parameters
        yield from block.ops


def predecessors_in(blocks: Sequence[Block]) -> dict[Block, list[Block]]:
    sources: dict[Block, list[Block]] = {block: [] for block in blocks}
    for block in blocks:
        for successor in block.successors():
            sources[successor].append(block)
    return sources


def constant(value: bool | int | float) -> Op:
    op = Op(
        "constant", FLAG if isinstance(value, bool) else INT if isinstance(value, int) else REAL
    )
    op.detail = op.low = op.high = value
    return op


def undefined(type: Type) -> Op:
    return Op("undefined", type)


TRUE, FALSE, NULL = constant(True), constant(False), Op("constant", POINTER, detail=0)


def known(op: Op | None) -> Any:
    """A constant's value, or else None."""
    return op.detail if op is not None and op.name == "constant" else None


def bounds_of(code: str) -> Bounds:
    """The integers of a `struct` code."""
    span = 1 << 8 * SIZES[code]
    return (-span // 2, span // 2 - 1) if code.islower() else (0, span - 1)


SIZES = {"b": 1, "B": 1, "h": 2, "H": 2, "i": 4, "I": 4, "q": 8, "Q": 8, "f": 4, "d": 8, "P": 8}


def type_of(code: str) -> Type:
    return REAL if code in "fd" else POINTER if code == "P" else INT


class Builder:
    location: Any = None

    def __init__(self, function: Function) -> None:
        self.function = function
        self.block = self.new_block()

    def new_block(self, *types: Type) -> Block:
        self.function.blocks.append(block := Block([Op("parameter", each) for each in types]))
        return block

    def parameter(self, type: Type, bounds: Bounds | None = None) -> Op:
        self.function.parameters.append(op := Op("parameter", type))
        op.bounds = bounds
        return op

    def emit(
        self,
        name: str,
        type: Type,
        *operands: Operand,
        detail: Any = None,
        exit: Exit | None = None,
        bounds: Bounds | None = None,
    ) -> Op:
        op = Op(name, type, [each if isinstance(each, Op) else constant(each) for each in operands])
        op.detail, op.exit, op.bounds, op.location = detail, exit, bounds, self.location
        self.block.ops.append(op)
        return op

    @contextlib.contextmanager
    def at_start_of(self, block: Block) -> Iterator[None]:
        current, rest = self.block, block.ops
        self.block, block.ops = block, []
        yield
        block.ops += rest
        self.block = current

    # Flags and choices.

    def compare(self, predicate: str, left: Op, right: Operand) -> Op:
        """`lt le gt ge eq ne`, as Python has them. Both sides have one type."""
        if left.type is INT and known(left) is not None:
            other = known(right) if isinstance(right, Op) else right
            if other is not None:
                return TRUE if getattr(operator, predicate)(left.detail, other) else FALSE
        right = float(right) if left.type is REAL and not isinstance(right, Op) else right
        return self.emit("compare", FLAG, left, right, detail=predicate)

    def negate(self, flag: Op) -> Op:
        return FALSE if flag is TRUE else TRUE if flag is FALSE else self.emit("not", FLAG, flag)

    def both(self, one: Op, other: Op) -> Op:
        if one is TRUE or other is FALSE:
            return other
        return one if other is TRUE or one is FALSE else self.emit("and", FLAG, one, other)

    def either(self, one: Op, other: Op) -> Op:
        if one is FALSE or other is TRUE:
            return other
        return one if other is FALSE or one is TRUE else self.emit("or", FLAG, one, other)

    def select(self, flag: Op, then: Operand, otherwise: Operand) -> Op:
        then, otherwise = (x if isinstance(x, Op) else constant(x) for x in (then, otherwise))
        if flag is TRUE or then is otherwise or otherwise.name == "undefined":
            return then
        if flag is FALSE or then.name == "undefined":
            return otherwise
        return self.emit("select", then.type, flag, then, otherwise)

    def intrinsic(self, name: str, *operands: Operand) -> Op:
        return self.emit("intrinsic", REAL, *operands, detail=name)

    # Memory.

    def reserve(self, size: int, align: int = 8) -> Op:
        """Stack memory that lasts for the whole call."""
        return Op("local", POINTER, (), (size, max(align, 8)))

    def offset(self, base: Op, distance: int) -> Op:
        return self.emit("offset", POINTER, base, detail=distance) if distance else base

    def load(self, code: str, address: Op, offset: int = 0, bounds: Bounds | None = None) -> Op:
        type = type_of(code)
        bounds = bounds or (bounds_of(code) if type is INT else None)
        return self.emit("load", type, self.offset(address, offset), detail=code, bounds=bounds)

    def store(self, code: str, value: Operand, address: Op, offset: int = 0) -> None:
        self.emit("store", NOTHING, value, self.offset(address, offset), detail=code)

    def routine(
        self,
        name: str,
        type: Type,
        *operands: Operand,
        memory: str = "any",
        bounds: Bounds = (LOWEST, HIGHEST),
    ) -> Op:
        return self.emit("routine", type, *operands, detail=Routine(name, memory), bounds=bounds)

    # Control.

    def jump(self, target: Block, *arguments: Operand) -> None:
        self.emit("jump", NOTHING, *arguments, detail=target)

    def branch(self, flag: Op, is_rare: bool = False) -> Branch:
        branch = Branch(self.new_block(), self.new_block(), is_rare)
        self.emit("branch", NOTHING, flag, detail=branch)
        return branch

    @property
    def is_open(self) -> bool:
        ops = self.block.ops
        return not ops or ops[-1].name not in (
            "jump",
            "branch",
            "return",
            "give_back",
            "unreachable",
        )

    @contextlib.contextmanager
    def when(self, flag: Op, is_rare: bool = False) -> Iterator[None]:
        """For code that defines no value for what follows it."""
        self.block, after, _ = self.branch(flag, is_rare)
        yield
        if self.is_open:
            self.jump(after)
        self.block = after


def listing(functions: Sequence[Function]) -> str:
    return "\n\n".join("\n".join(_lines(function)) for function in functions)


def _lines(function: Function) -> Iterator[str]:
    numbers = itertools.count()
    names: dict[object, str] = {block: f"block{i}" for i, block in enumerate(function.blocks)}
    names |= {op: f"%{next(numbers)}" for op in function.ops() if op.type is not NOTHING}

    def name(thing: Any) -> str:
        if isinstance(thing, Op):
            if thing.name == "local":
                return names.setdefault(thing, f"local{len(names)}")
            return names.get(thing) or ("undefined" if thing.detail is None else repr(thing.detail))
        if isinstance(thing, Branch):
            return f"{names[thing.then]}{' (rare)' * thing.is_rare} else {names[thing.otherwise]}"
        if type(thing) is tuple:
            return f"({', '.join(map(name, thing))})"
        if isinstance(thing, Block):
            return names[thing]
        return str(getattr(thing, "name", thing))

    def typed(op: Op) -> str:
        if op.type is not INT or op.low > op.high:
            return f"{names[op]}: {op.type.value}"
        is_partial = op.demand <= 128 and not LOWEST <= op.low <= op.high <= HIGHEST
        held = f"low {op.demand} bits" if is_partial else f"{op.low} to {op.high}"
        return f"{names[op]}: int, {held}"

    lanes = f", {function.plan.elements} elements at once" * (function.role == "vector")
    yield f"{function.role} {function.name}{lanes}"
    for block in function.blocks:
        yield f"  {names[block]}({'; '.join(map(typed, block.parameters))}):"
        for op in block.ops:
            words = [op.name, *([] if op.detail is None else [f"[{name(op.detail)}]"])]
            words.append(", ".join(map(name, op.operands)))
            if op.exit:
                words.append(
                    f"or raise to {names[op.exit.handler]}" if op.exit.handler else "or stop"
                )
            yield f"    {'' if op.type is NOTHING else typed(op) + ' = '}{' '.join(words)}".rstrip()
