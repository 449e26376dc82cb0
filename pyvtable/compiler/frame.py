"""The state of one function while it is lowered, and what every part of the lowering needs."""

from collections.abc import Callable, Hashable
from dataclasses import replace
from typing import TYPE_CHECKING, Any, NoReturn

from pyvtable.compiler import failures
from pyvtable.compiler.emit import FALSE, NULL, TRUE, Builder, Reg, integer, pointer, real
from pyvtable.compiler.frontend import Location
from pyvtable.compiler.values import (
    NONE,
    Bound,
    Deferred,
    Flag,
    Group,
    Int,
    Maybe,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    concrete,
    join,
    ref,
    registers,
    shape_of,
    transform,
    with_registers,
    within,
)
from pyvtable.core import Argument, lib
from pyvtable.functions.function import SlotPlace
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR

if TYPE_CHECKING:
    from pyvtable.compiler.unit import Unit

FUEL = 1 << 16  # loop iterations between two looks for Ctrl-C
LARGEST_LOCAL = 1 << 16


class Raised(Exception):
    """The statement being lowered always raises, so nothing follows it."""


class Frame(Builder):
    def __init__(self, unit: "Unit", location: Location, fuel: Reg | None = None) -> None:
        super().__init__(unit.declarations)
        self.unit, self.location = unit, location
        self.variables: dict[str, Value] = {}
        self.first_argument: Value | None = None  # for super()
        self.statement: Hashable = None
        self.failed = self.label()  # where to go once an exception has been reported
        self.descends = False  # it makes calls that may lead back to it
        self.is_in_loop = False
        self.displaced_arrays: set[Span] = set()  # those that an assignment may have replaced
        self.reads_pointers = False  # so it may hold an address that nothing else does
        self._locals_made = 0
        self.fuel = fuel or self.reserve(8, initial=integer(FUEL))

    def begin(self, statement: Hashable, line: int) -> None:
        self.statement, self._locals_made = statement, 0
        self.location = self.location._replace(line=line)

    # Failing, now or when it runs.

    def refuse(self, problem: str) -> NoReturn:
        raise self.location.error(problem)

    def throw(self, exception: Value) -> None:
        for part in within(exception):
            if not isinstance(part, failures.BOXABLE):
                self.refuse(
                    f"{part} cannot be part of an exception. Use numbers, text and structs."
                )
        regs = registers(exception)
        words = self.reserve(8 * len(regs) + 8)
        for index, reg in enumerate(regs):
            self.store(self.cast("zext", reg, "i8") if reg.type == "i1" else reg, words, 8 * index)
        site = integer(failures.add_site(self.location, shape_of(exception)))
        self.call("void", pointer(failures.RAISER.address).text, [site, words])
        self.jump(self.failed)

    def fail_if(
        self, flag: Reg, make: Callable[..., BaseException], *arguments: Value | str
    ) -> None:
        values = tuple(Static(each) if isinstance(each, str) else each for each in arguments)
        with self.when(flag, rarely=True):
            self.throw(Deferred(Static(make), Group(values)))

    def fail(self, make: Callable[..., BaseException], *arguments: Value | str) -> NoReturn:
        self.fail_if(TRUE, make, *arguments)
        self.end("unreachable")
        raise Raised

    def leave_if(self, flag: Reg) -> None:
        """For a failure that has been reported already."""
        with self.when(flag, rarely=True):
            self.jump(self.failed)

    def ask(self, name: str, *arguments: Reg, traits: str = "") -> Reg:
        """Calls a predicate of the C core."""
        answer = self.external(
            "i8", name, arguments, f"cold memory(inaccessiblemem: readwrite) {traits}"
        )
        return self.compare("ne", answer, 0)

    def counter(self, name: str) -> Reg:
        """Reads a global of the C core, which other threads change."""
        self.unit.declarations.add(f"@{name} = external global i64")
        return self.assign("i64", f"load atomic i64, ptr @{name} unordered, align 8")

    def spend(self, iterations: Reg | int) -> None:
        fuel = self.op("sub", self.load("i64", self.fuel), iterations)
        self.store(fuel, self.fuel)
        with self.when(self.compare("slt", fuel, 0), rarely=True):
            self.store(integer(FUEL), self.fuel)
            self.leave_if(self.ask("pv_poll"))

    def descend(self) -> None:
        """Opens a function that may recurse, without end or for a very long time."""
        verdict = self.external("i32", "pv_descend", [], "memory(inaccessiblemem: readwrite)")
        with self.when(self.compare("ne", verdict, lib.PV_GO_ON), rarely=True):
            self.leave_if(self.compare("eq", verdict, lib.PV_STOPPED))
            self.fail_if(TRUE, RecursionError, "maximum recursion depth exceeded in compiled code")

    # Values.

    def local(self, kind: NativeType) -> Ref:
        """Room for a new object. A loop comes by here again, perhaps with earlier ones still in
        use, so there is a place for each variable that may hold one, and one more."""
        if kind.size > LARGEST_LOCAL:
            self.refuse(f"a local {kind.name} is over 64 KiB. Make it in Python and pass it in.")
        self._locals_made += 1
        site = (self.statement, self._locals_made)
        parts = [part for value in self.variables.values() for part in within(value)]
        holders = [
            part
            for part in parts
            if site in (*getattr(part, "sites", ()), *getattr(part, "copies", ()))
        ]
        if not all(isinstance(holder, Ref | Span) for holder in holders):
            self.refuse("a loop over a local struct cannot outlive that struct. Walk it by index.")
        in_use = {reg: None for holder in holders for reg in registers(holder) if reg.type == "ptr"}
        address = self.reserve(kind.size, kind.align)
        for _ in in_use:
            taken = FALSE
            for used in in_use:
                taken = self.op("or", taken, self.points_into(used, address, kind.size))
            address = self.select(taken, self.reserve(kind.size, kind.align), address)
        return ref(address, kind, exact=True, sites=frozenset([site]))

    def points_into(self, address: Reg, start: Reg, size: int) -> Reg:
        one, other = (self.cast("ptrtoint", each, "i64") for each in (address, start))
        return self.compare("ult", self.op("sub", one, other), max(size, 1))

    def read_slot(self, receiver: Reg, place: SlotPlace) -> Reg:
        word = self.load("ptr", receiver, place.offset)
        if place.entry < 0:
            return word
        # An object with no table reads as an empty slot, from a table of zeros.
        empty = self.unit.constant(bytes(place.entry + 8))
        return self.load(
            "ptr", self.select(self.compare("eq", word, NULL), empty, word), place.entry
        )

    def text_constant(self, text: str | bytes | None) -> Reg:
        try:
            constant = Argument(CSTR.as_optional(), text)
        except ValueError as error:
            self.refuse(str(error))
        self.unit.kept.append(constant)
        return pointer(constant.words[0])

    def as_int(self, value: Int | Flag) -> Int:
        return value if isinstance(value, Int) else Int(self.cast("zext", value.reg, "i64"), 0, 1)

    def as_real(self, value: Value) -> Reg:
        if isinstance(value, Static) and isinstance(value.value, int | float):
            return real(float(value.value))
        if isinstance(value, Int | Flag):
            number = self.as_int(value)
            signed = self.cast("sitofp", number.reg, "double")
            if not number.unsigned:
                return signed
            return self.select(number.borrow, signed, self.cast("uitofp", number.reg, "double"))
        if not isinstance(value, Real):
            self.refuse(f"expected a number, got {value}.")
        return value.reg

    def convert(self, value: Value | None, shape: Value) -> Value:
        """`value`, or an unassigned variable, in the registers of a shape that `join` gave."""
        if isinstance(shape, Maybe):
            if value is None:
                return transform(shape, lambda reg: Reg(reg.type, "zeroinitializer"))
            whole = value if isinstance(value, Maybe) else Maybe(TRUE, value)
            return Maybe(whole.assigned, self.convert(whole.value, shape.value))
        assert value is not None
        if not registers(shape):
            return shape
        match shape, concrete(value):
            case Real(), _:
                return Real(self.as_real(value))
            case Int(), Flag() as flag:
                return self.as_int(flag)
            case Text(), Static(text):
                return Text(self.text_constant(text))
            case Ref(), Static() if value == NONE:
                return with_registers(shape, [NULL, NULL])
            case Group(items), Group(own):
                return Group(tuple(map(self.convert, own, items)))
            case Bound(), Bound() as own:
                return replace(own, receiver=self.convert(own.receiver, shape.receiver))
        return concrete(value)

    def common_shape(self, one: Value, other: Value, what: str) -> Value:
        shape = join(one, other)
        if shape is None:
            self.refuse(f"{what} may be {one} or {other}, but needs one type. Keep them apart.")
        return shape

    def choose(self, flag: Reg, then: Value, otherwise: Value, what: str = "this") -> Any:
        shape = self.common_shape(then, otherwise, what)
        pairs = zip(
            *(registers(self.convert(each, shape)) for each in (then, otherwise)), strict=True
        )
        return with_registers(shape, [self.select(flag, one, other) for one, other in pairs])
