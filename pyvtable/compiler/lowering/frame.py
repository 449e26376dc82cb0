"""The state of one function while it is lowered, and what every part of the lowering needs."""

import abc
import contextlib
import functools
import operator
from collections.abc import Callable, Hashable, Iterator, Mapping, Sequence
from types import CodeType
from typing import Any, NoReturn

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import FALSE, INT, NOTHING, NULL, POINTER, TRUE, Exit, Op, Operand
from pyvtable.compiler.location import Location
from pyvtable.compiler.lowering import allocation
from pyvtable.compiler.lowering.contents import Inference
from pyvtable.compiler.lowering.joins import shape_of
from pyvtable.compiler.lowering.paths import Paths, Raised, State
from pyvtable.compiler.lowering.unit import CODE, Body, Effects, Escape, Unit
from pyvtable.compiler.lowering.values import (
    NONE,
    Caught,
    Closure,
    Container,
    Flag,
    Int,
    New,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    deferred,
    registers,
    within,
)
from pyvtable.compiler.sites import Site, can_box
from pyvtable.core import Argument, address_of, ffi, lib
from pyvtable.functions.signature import Signature
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR

LARGEST_LOCAL = 1 << 16
HANDLING = (0, "$handling")  # the variable for the exception that is being handled
NO_MEMORY = "compiled code ran out of memory."

TOO_WIDE = deferred(
    OverflowError,
    "this integer does not fit 64 bits, as compiled code's must. Use a float, or keep its low bits "
    "with a mask or wrap().",
)

_FOLDED: dict[str, Any] = {
    "add": operator.add,
    "sub": operator.sub,
    "min": min,
    "max": max,
    "abs": abs,
}


class Frame(Paths):
    fuel: Op
    location: Location

    def __init__(self, unit: Unit, function: ir.Function, location: Location) -> None:
        super().__init__(function)
        self.unit, self.location, self.effects = unit, location, Effects()
        self.carried: dict[Hashable, State] = {}  # by each loop, as earlier passes have found
        self.escaped: dict[Hashable, Escape] = {}  # likewise, by site: see escapes.py
        self.is_settled = True  # no loop has brought back a wider type, and nothing more escapes
        self.inference = Inference()  # of what its containers hold
        self.changes_known = 0  # to that, as the outermost function began this pass
        self.is_ours = False  # the code being walked, whose names never change
        self.finish = self.new_block(POINTER)  # every way out leads here, with the error or NULL
        function.finish = self.finish
        self.on_error: Callable[[ir.Block], None] | None = None  # gives a handler an arrival
        self.position: tuple[Hashable, ...] = ()
        self.is_in_loop = False
        self.checks_depth = False  # once, as it starts
        self.locals: list[tuple[Op, NativeType]] = []
        self.known_classes: dict[Op, Op] = {}  # the real ones, by address
        self.made: set[Op] = set()  # the addresses of what it has put on the heap
        self.from_containers: set[Op] = set()  # the pointers that it has read from a List or a Dict
        self.guarded: frozenset[Op] = frozenset()  # the addresses of containers: see sharing.py
        self.may_poll = True
        self.assigned_over: set[Op] = set()  # the addresses of slices: see scratch.py
        self.error_cells: dict[Hashable, Op] = {}
        self._edge: tuple[State, ir.Block] | None = None
        self._locals_made = 0

    def begin(self, position: tuple[Hashable, ...], line: int | None) -> None:
        self.position, self._edge, self._locals_made = position, None, 0
        if line is not None and line != self.location.line:
            self.location = Location(self.location.function, line)

    @contextlib.contextmanager
    def nested(self) -> Iterator[None]:
        """For other instructions in the middle of this one."""
        names = "position operands location on_error is_in_loop is_ours _locals_made _splits"
        saved = {name: getattr(self, name) for name in names.split()}
        self._splits = 0
        try:
            yield
        finally:
            vars(self).update(saved, _edge=None)

    # The layers above.

    @abc.abstractmethod
    def call(
        self, callee: Value, arguments: Sequence[Value], named: Mapping[str, Value] = {}
    ) -> Value: ...
    @abc.abstractmethod
    def call_nested(self, closure: Closure, arguments: Sequence[Value]) -> Value: ...
    @abc.abstractmethod
    def walk_nested(self, closure: Closure, arguments: Sequence[Value]) -> Value: ...
    @abc.abstractmethod
    def nested_body(
        self, key: Any, closure: Closure, walk: "Callable[[Frame, Op], None]"
    ) -> Body: ...
    @abc.abstractmethod
    def binary(self, function: Callable[..., Any], left: Value, right: Value) -> Value: ...
    @abc.abstractmethod
    def truth(self, value: Value) -> Op: ...
    @abc.abstractmethod
    def inline(self, function: Callable[..., Any], *arguments: Value) -> Value:
        """The result of a function of prelude.py, typed by these arguments."""

    @abc.abstractmethod
    def reduce(
        self, items: Value, first: Value, step: Callable[[Value, Value], tuple[Value, Op]]
    ) -> Value:
        """Walks a generator or any iterable. `step` gives the value so far, and whether to stop."""

    @abc.abstractmethod
    def comprehend(self, code: CodeType, items: Value) -> Value:
        """A comprehension, where it has code of its own."""

    @abc.abstractmethod
    def as_array(self, element: NativeType, value: Value) -> Value:
        """A list copied into a new array, and anything else as it is."""

    @abc.abstractmethod
    def to_declared(self, kind: Any, value: Value, is_stored: bool) -> Container | None:
        """A container as a `List[T]` or a `Dict[K, V]`, if it can be one."""

    @abc.abstractmethod
    def body_of(
        self,
        definition: Compiled,
        signature: Signature,
        hints: tuple[Any, ...],
        can_wait: bool = False,
    ) -> Body: ...

    # Failing, now or when it runs.

    def refuse(self, problem: str) -> NoReturn:
        raise self.location.error(problem)

    def wrong_type(self, value: Value, problem: str) -> NoReturn:
        """What only some paths may bring is an error only if one does. None is often such."""
        if self.is_one_of_several or value == NONE:
            self.fail(TypeError, problem)
        self.refuse(problem)

    def catch_with(self, on_error: Callable[[ir.Block], None] | None) -> None:
        self.on_error, self._edge = on_error, None

    def handler(self) -> ir.Block:
        """Where an error goes from here."""
        if self.on_error is None:
            return self.finish
        if self._edge is None or self._edge[0] is not self.variables:
            edge, current = self.new_block(POINTER), self.block
            if isinstance(handled := self.variables.get(HANDLING), Caught):
                self.block = edge
                self.routine("pv_set_context", NOTHING, edge.parameters[0], handled.error)
                self.block = current
            self.on_error(edge)
            self._edge = self.variables, edge
        return self._edge[1]

    def exit(
        self, exception: Value | None = None, key: Hashable = None, cls: type | None = None
    ) -> Exit:
        shape = exception and shape_of(exception)
        site = self.unit.site(Site(self.location, shape, cls), "passes" if shape is None else key)
        return Exit(site, self.handler())

    def propagate(self, error: Op) -> None:
        self.emit("propagate", NOTHING, error, exit=self.exit())

    def fail_if(
        self, flag: Op, make: Any, *arguments: Value | str, cls: type | None = None
    ) -> None:
        """`make` gives the exception, of class `cls` if known, from numbers and constants."""
        if flag is not FALSE:
            cls = cls or (make if isinstance(make, type) else None)
            self.raise_if(flag, deferred(make, *arguments), cls)

    def raise_if(self, flag: Op, exception: Value, cls: type | None = None) -> None:
        self.emit("check", NOTHING, flag, *registers(exception), exit=self.exit(exception, cls=cls))

    def fail(self, make: Any, *arguments: Value | str) -> NoReturn:
        self.fail_if(TRUE, make, *arguments)
        self.end()

    def leave(self, error: Op) -> NoReturn:
        self.jump(self.handler(), error)
        raise Raised

    def end(self) -> NoReturn:
        self.emit("unreachable", NOTHING)
        raise Raised

    def run_in_python(self, call: Value, result: NativeType | None = None) -> tuple[Op, Op]:
        """Takes the GIL for a deferred call. Gives its error, and where its `result` is."""
        self.check_boxable(call)
        self.effects.is_long = True
        site, out = (
            self.unit.site(Site(self.location, shape_of(call), result=result)),
            self.reserve(8),
        )
        words = self.emit("words", POINTER, *registers(call))
        return self.routine("pv_run_site", POINTER, self.link(CODE), site, words, out), out

    def check_boxable(self, value: Value) -> None:
        for part in within(value):
            if not can_box(part):
                self.refuse(f"{part} cannot be shown or raised. Use numbers, text and structs.")

    def hold(self, key: Hashable, error: Op) -> None:
        """Takes over a reference to an error, for as long as whatever `key` names may need it."""
        cell = self.error_cells.setdefault(key, self.reserve(16))
        self.routine("pv_hold_error", NOTHING, cell, error)

    # The unit and the C core.

    def counter(self, name: str) -> Op:
        return self.load("Q", self.pointer(address_of(ffi.addressof(lib, name))))

    def thread(self) -> Op:
        return self.emit("thread", POINTER)

    def thread_list(self, offset: int) -> Op:
        return self.offset(self.thread(), offset)

    def show(self, head: Op, objects: Sequence[tuple[Op, NativeType]]) -> tuple[Op, list[Op]]:
        """Puts objects on one of the thread's lists. Gives what it held, and their `pv_shown`."""
        outer = previous = self.load("P", head)
        records = [self.reserve(32) for _ in objects]
        for record, (address, kind) in zip(records, objects, strict=True):
            words = previous, address, self.object(kind)
            for index, word in enumerate(words):
                self.store("P", word, record, 8 * index)
            seal = self.emit("to_address", INT, record, bounds=(0, ir.ALL_ONES))
            for word in words:
                number = self.emit("to_address", INT, word, bounds=(0, ir.ALL_ONES))
                seal = self.exactly("add", seal, number)
            self.store("Q", self.emit("wrap", INT, seal, detail=(0, ir.ALL_ONES)), record, 24)
            previous = record
        self.store("P", previous, head)
        return outer, records

    def link(self, index: int) -> Op:
        return self.emit("link", POINTER, detail=index)

    def pointer(self, address: int, kept: object = None) -> Op:
        return self.link(self.unit.link(address, kept)) if address else NULL

    def object(self, thing: Any) -> Op:
        """The address of a Python object, which the C core will not follow without the GIL."""
        return self.pointer(id(thing), thing)

    def text_constant(self, text: str | bytes | None) -> Op:
        try:
            constant = _lasting_text(text)
        except ValueError as error:
            self.refuse(str(error))
        return self.pointer(constant.words[0])

    def spend(self, iterations: Operand) -> None:
        self.effects.is_long = True
        if not self.may_poll:
            return
        left = self.emit("sub", INT, self.load("q", self.fuel), iterations)
        fuel = self.emit("wrap", INT, left, detail=(ir.LOWEST, ir.HIGHEST))
        self.store("q", fuel, self.fuel)
        test = ("eq", -1) if iterations == 1 else ("lt", 0)  # so that it joins the subtraction
        with self.when(self.compare(test[0], fuel, test[1]), is_rare=True):
            self.store("q", ir.FUEL, self.fuel)
            self.propagate(self.routine("pv_check_in", POINTER, self.link(CODE)))

    def check_depth(self, is_recursion: bool = False) -> None:
        """Before a call that may lead back here. A loop that calls out on each turn checks once."""
        self.effects.is_long = True
        if self.is_in_loop and not (is_recursion or self._is_rare):
            self.checks_depth = True
            return
        error = deferred(RecursionError, "maximum recursion depth exceeded in compiled code")
        site = self.unit.site(Site(self.location, error, RecursionError), "depth")
        floor = self.load("Q", self.thread_list(lib.pv_stack_floor_offset))
        here = self.emit("to_address", INT, self.reserve(8), bounds=(0, ir.ALL_ONES))
        slowly, done = self.new_block(), self.new_block()
        with self.when(self.compare("lt", here, floor), is_rare=True):
            self.jump(slowly)
        descents = self.load("I", count := self.thread_list(lib.pv_descents_offset))
        self.store("I", self.exactly("and", self.exactly("sub", descents, 1), 0xFFFF_FFFF), count)
        with self.when(self.compare("eq", descents, 0), is_rare=True):
            self.jump(slowly)
        self.jump(done)
        self.block = slowly
        self.propagate(self.routine("pv_check_depth", POINTER, self.thread(), site))
        self.jump(done)
        self.block = done

    # Numbers.

    def arithmetic(self, name: str, *operands: Operand) -> Op:
        return self.emit(name, INT, *operands, exit=self.exit(TOO_WIDE, "overflow", OverflowError))

    def exactly(self, name: str, *operands: Operand) -> Op:
        """For what cannot overflow, or need not be whole."""
        known = [ir.known(each) if isinstance(each, Op) else each for each in operands]
        if None not in known and name in _FOLDED:
            return ir.constant(_FOLDED[name](*known))
        return self.emit(name, INT, *operands)

    # Locals.

    def held_values(self) -> Iterator[Value]:
        for value in (*self.variables.values(), *self.stack):
            if not isinstance(value, Static | Int | Real | Flag):
                yield from within(value)

    def local(self, kind: NativeType) -> Ref:
        """Room for a new object. A loop comes by here again, perhaps with earlier ones still in
        use, so there is a place for each variable that may hold one, and one more."""
        self._locals_made += 1
        site = (self.position, self._locals_made)
        how = Escape.STORED if kind.size > LARGEST_LOCAL else self.escaped.get(site)
        if how is not None:
            own = frozenset([New(site)] * (how is Escape.RETURNED))
            return Ref(self.allocate(kind), kind, exact=True, is_whole=True, sites=own)
        parts = [*self.held_values(), *(part for each in self.operands for part in within(each))]
        views = [part for part in parts if isinstance(part, Ref | Span | Text)]
        in_use = {
            each.address: None
            for each in views
            if site in each.sites or site in getattr(each, "copies", ())
        }
        places = [self.reserve(kind.size + 1, kind.align) for _ in range(len(in_use) + 1)]
        self.locals += [(place, kind) for place in places]
        address = places[0]
        for place in places[1:]:
            taken = FALSE
            for used in in_use:
                taken = self.either(taken, self.lies_in(used, address, kind.size + 1))
            address = self.select(taken, place, address)
        sites = frozenset([site])
        return Ref(address, kind, exact=True, is_whole=True, is_private=True, sites=sites)

    def on_heap(self, address: Op, kind: NativeType) -> Ref:
        """A new object that could not be a local, whether or not it escapes."""
        self._locals_made += 1
        site = (self.position, self._locals_made)
        is_kept = self.escaped.get(site, Escape.RETURNED) > Escape.RETURNED
        own = frozenset([New(site)] * (not is_kept))
        return Ref(address, kind, exact=True, is_whole=True, sites=own)

    def note_store(self) -> None:
        self.effects.stores_pointers = self.effects.holds_pointers = True

    def allocate(
        self, kind: NativeType, size: Operand | None = None, layout: Op | None = None
    ) -> Op:
        """Heap memory for one or more of `kind`. Fill it before anything that may call out."""
        element = kind.allocated_as
        if hasattr(getattr(element, "cls", None), "__del__"):
            self.refuse(f"{element.name} has a __del__, which would not run. Make it in Python.")
        self.note_store()
        self.effects.is_long = True
        self.unit.made.add(element)
        self.made.add(address := allocation.take(self, kind, size, layout))
        return address

    def check_memory(self, address: Op) -> None:
        self.fail_if(self.compare("eq", address, NULL), MemoryError, NO_MEMORY)

    def lies_in(self, address: Op, start: Op, size: int) -> Op:
        return self.emit("lies_in", ir.FLAG, address, start, detail=size)


@functools.cache
def _lasting_text(text: str | bytes | None) -> Argument:
    """C may keep a literal for ever, as it would one of its own."""
    return Argument(CSTR.as_optional(), text)
