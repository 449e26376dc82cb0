"""Where the paths of a function part and meet, and what its variables hold there."""

import abc
import contextlib
import functools
from collections.abc import Callable, Hashable, Iterator, Sequence
from typing import Any, NamedTuple, NoReturn

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FALSE, INT, NULL, REAL, TRUE, Op
from pyvtable.compiler.lowering.joins import BLANK, join, join_alike, options_of, shape_of
from pyvtable.compiler.lowering.values import (
    NONE,
    UNBOUND,
    Container,
    Either,
    Grid,
    Int,
    Mixed,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    changed,
    concrete,
    registers,
    with_registers,
)

MOST_OPTIONS = 32

State = dict[Hashable, Value]  # variables by their depth of inlining and name, the stack by index


class Arrival(NamedTuple):
    block: ir.Block  # which still lacks its jump
    state: State


class Raised(Exception):
    """What is being lowered always raises, so nothing follows it."""


class Case(NamedTuple):
    flag: Op | None  # None for the last
    lower: Callable[[], Value]
    is_rare: bool = False


class Paths(ir.Builder, abc.ABC):
    def __init__(self, function: ir.Function) -> None:
        super().__init__(function)
        self.variables: State = {}
        self.stack: list[Value] = []
        self.operands: list[Value] = []  # that the present instruction has taken off the stack
        self._splits = 0
        self._is_rare = False  # the case that is being lowered

    @abc.abstractmethod
    def refuse(self, problem: str) -> NoReturn: ...
    @abc.abstractmethod
    def text_constant(self, text: str | bytes | None) -> Op: ...

    def to_real(self, number: Op) -> Op:
        known = ir.known(number)
        return self.emit("to_real", REAL, number) if known is None else ir.constant(float(known))

    @property
    def is_one_of_several(self) -> bool:
        return bool(self._splits)

    @contextlib.contextmanager
    def one_of_several(self) -> Iterator[None]:
        """For lowering each type that a value may have."""
        self._splits += 1
        try:
            yield
        finally:
            self._splits -= 1

    def state(self) -> State:
        return self.variables | dict(enumerate(self.stack))

    def restore(self, state: State) -> None:
        self.variables = {key: value for key, value in state.items() if not isinstance(key, int)}
        self.stack = [state[index] for index in range(len(state) - len(self.variables))]

    def cases(self, *cases: Case) -> Value:
        """The value of the first case whose flag is set."""
        variables, stack, operands = self.variables, self.stack, self.operands
        ends: list[tuple[ir.Block, Value, State, list[Value]]] = []
        for flag, lower, is_rare in cases:
            if flag is FALSE:
                continue
            is_last = flag is None or flag is TRUE
            if flag is not None and not is_last:
                self.block, rest, _ = self.branch(flag, is_rare)
            self.variables, self.stack, self.operands = variables, list(stack), operands
            was_rare, self._is_rare = self._is_rare, self._is_rare or is_rare
            with contextlib.suppress(Raised):
                value = lower()
                ends.append((self.block, value, self.variables, self.stack))
            self._is_rare = was_rare
            if is_last:
                break
            self.block = rest
        if not ends:
            raise Raised
        is_same = all(end[2] is variables and end[3] == stack for end in ends)
        arrivals = [
            Arrival(block, {"": value} | ({} if is_same else own | dict(enumerate(its))))
            for block, value, own, its in ends
        ]
        state = self.meet(arrivals)[1]
        value = state.pop("")
        if is_same:
            self.variables, self.stack = variables, stack
        else:
            self.restore(state)
        return value

    def meet(
        self, arrivals: Sequence[Arrival], carried: State | None = None
    ) -> tuple[State, State]:
        """Starts a block for these paths. Gives the shapes of its parameters, and the state there.
        A loop's head has `carried` shapes too, for what its way back changes."""
        if len(arrivals) == 1 and carried is None:
            self.block = arrivals[0].block
            return {}, arrivals[0].state
        state, shapes = dict(arrivals[0].state), dict(carried or {})
        for _, other in arrivals[1:]:
            for key in (*other, *(state.keys() - other.keys() and state)):
                own, theirs = state.setdefault(key, UNBOUND), other.get(key, UNBOUND)
                if own is not theirs and own != theirs:
                    shapes[key] = self.join(shapes.get(key, own), theirs)
        for key in shapes:
            for _, other in arrivals:
                shapes[key] = self.join(shapes[key], other.get(key, UNBOUND))
        target = self.new_block()
        for key, shape in shapes.items():
            regs = [Op("parameter", reg.type) for reg in registers(shape)]
            target.parameters += regs
            state[key] = with_registers(shape, regs)
        for self.block, other in arrivals:
            self.enter(target, shapes, other)
        self.block = target
        return shapes, state

    def join(self, one: Value, other: Value) -> Value:
        shape = join(one, other)
        if isinstance(shape, Either) and len(shape.options) > MOST_OPTIONS:
            self.refuse("a variable here takes a new type on each turn of a loop. Give it one.")
        return shape

    def enter(self, target: ir.Block, shapes: State, state: State) -> None:
        values = [self.convert(state.get(key, UNBOUND), shape) for key, shape in shapes.items()]
        self.jump(target, *(reg for value in values for reg in registers(value)))

    def convert(self, value: Value, shape: Value) -> Value:
        """`value`, in the registers of a shape that `join` gave."""
        if isinstance(shape, Static):
            return shape
        if isinstance(shape, Either) or isinstance(value, Either):
            return self._convert_options(value, shape)
        own: Any = concrete(value)
        match shape:
            case Mixed() if isinstance(own, Int):
                return Mixed(TRUE, own.reg, self.to_real(own.reg))
            case Mixed() if isinstance(own, Real):
                return Mixed(FALSE, BLANK[INT], own.reg)
            case Container():
                return changed(shape, address=own.address)
            case Text():
                address = self.text_constant(own.value) if isinstance(own, Static) else own.address
                return changed(shape, address=address)
            case Ref() if isinstance(own, Static):
                return changed(shape, address=NULL, is_old=shape.is_old and FALSE)
            case Grid():
                return changed(own, const=shape.const)  # type: ignore[no-any-return]
            case Ref() | Span():
                own = changed(own, is_old=shape.is_old and (own.is_old or FALSE))
                if isinstance(shape, Span):
                    stride = own.stride or ir.constant(own.target.size)
                    own = changed(own, stride=shape.stride and stride)
                return with_registers(shape, registers(own))
        parts = {
            name: tuple(map(self.convert, part, vars(shape)[name]))
            if isinstance(part, tuple)
            else self.convert(part, vars(shape)[name])
            for name, part in vars(own).items()
            if isinstance(part, Value) or (name in ("items", "parts") and isinstance(part, tuple))
        }
        return changed(own, **parts)  # type: ignore[no-any-return]

    def _convert_options(self, value: Value, shape: Value) -> Value:
        options, tag = list(options_of(shape)), BLANK[INT]
        for index, option in enumerate(options_of(value)):
            is_it = self.compare("eq", value.tag, index) if isinstance(value, Either) else TRUE
            own = shape_of(option)
            place, wanted = next(
                pair for pair in enumerate(options_of(shape)) if join_alike(pair[1], own) == pair[1]
            )
            pairs = zip(
                registers(self.convert(option, wanted)), registers(options[place]), strict=True
            )
            options[place] = with_registers(wanted, [self.select(is_it, *pair) for pair in pairs])
            tag = self.select(is_it, place, tag)
        return Either(tag, tuple(options)) if isinstance(shape, Either) else options[0]

    def choose(self, flag: Op, then: Value, otherwise: Value) -> Value:
        """With no branch."""
        shape = self.join(then, otherwise)
        pairs = zip(
            *(registers(self.convert(each, shape)) for each in (then, otherwise)), strict=True
        )
        return with_registers(shape, [self.select(flag, one, other) for one, other in pairs])

    def split(self, value: Value, lower: Callable[[Any], Value]) -> Value:
        """`lower` for whichever type a value has."""
        options: Sequence[Value]
        if isinstance(value, Mixed):
            flags, options = [value.is_int], [Int(value.whole), Real(value.real)]
        elif isinstance(value, Either):
            options = value.options
            flags = [self.compare("eq", value.tag, index) for index in range(len(options) - 1)]
        else:
            return lower(value)
        pairs = zip([*flags, None], options, strict=True)
        with self.one_of_several():
            return self.cases(
                *(Case(flag, functools.partial(self.split, own, lower)) for flag, own in pairs)
            )

    def split_all(
        self, values: Sequence[Value], lower: Callable[..., Value], kinds: Any = Either
    ) -> Value:
        """`lower` for whichever types these have, where they are of `kinds`."""
        index = next((i for i, each in enumerate(values) if isinstance(each, kinds)), None)
        if index is None:
            return lower(*values)
        before, after = values[:index], values[index + 1 :]
        return self.split(
            values[index], lambda own: self.split_all([*before, own, *after], lower, kinds)
        )

    def or_none(self, view: Ref, lower: Callable[[Any], Value]) -> Value:
        """`lower` for the object, or for None if there is none."""
        is_null = self.compare("eq", view.address, NULL) if view.nullable else FALSE
        present = changed(view, nullable=False)
        return self.cases(Case(is_null, lambda: lower(NONE)), Case(None, lambda: lower(present)))
