"""A batch kernel for one shape of job: the loop, with the body inlined and its dispatch hoisted.

The kernel first trusts that objects of known classes hold their classes' functions, and checks
that before each element. If the body also calls code that we cannot see, which might rewrite a
slot or reach an argument by another way, it is made again with no such trust.
"""

import itertools
from dataclasses import replace

from pyvtable.compiler import calls, entries, marshal
from pyvtable.compiler.decorator import CompiledFunction
from pyvtable.compiler.emit import NULL, Builder, Reg, integer, pointer
from pyvtable.compiler.frame import FUEL
from pyvtable.compiler.unit import Unit, new_symbol
from pyvtable.compiler.values import Ref, Value
from pyvtable.core import ffi
from pyvtable.functions.function import JobShape, Kernel, SlotPlace
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.virtuals import Method
from pyvtable.types.base import VOID
from pyvtable.types.pointers import Pointer

WORD_SIZES = (2, 4, 8)


def build(function: CompiledFunction, shape: JobShape) -> Kernel:
    probe = _Loop(function, shape, trusting=True, isolated=False, trusted=set())
    trusting = not probe.unit.calls_unknown_code
    hindrance = shape.entangled or _hindrance(probe.unit)
    loop = _Loop(
        function, shape, trusting, not hindrance, probe.unit.trusted_methods if trusting else set()
    )
    symbol = _define_entry(loop, shape)
    code = entries.finish(loop.unit)
    summary = f"a compiled kernel, {'' if code.is_vectorised else 'not '}vectorised"
    if hindrance:
        summary += f"; it rereads memory for each element, as {hindrance}"
    return Kernel(code.address(symbol), summary, reads_slot=True, listing=code.listing)


def _hindrance(unit: Unit) -> str:
    if unit.calls_unknown_code:
        return "it calls through a pointer or into C"
    if unit.uses_raw_addresses:
        return "it works with raw addresses"
    return "it reads a module's struct or array" if unit.global_views else ""


class _Loop:
    """`i64 loop(i64 count, ptr results, each column's first place...)`."""

    def __init__(
        self,
        function: CompiledFunction,
        shape: JobShape,
        trusting: bool,
        isolated: bool,
        trusted: set[Method],
    ) -> None:
        self.function, self.shape, self.trusting, self.isolated = (
            function,
            shape,
            trusting,
            isolated,
        )
        self.trusted = trusted
        self.unit, self.symbol = Unit(), new_symbol("loop")
        self.frame = frame = entries.frame_for(self.unit, function.definition)
        self.types = [
            type for kind in function.signature.parameters for type in marshal.raw_types(kind)
        ]
        is_address = [
            stored or type == "ptr"
            for (_, stored, _), type in zip(shape.columns, self.types, strict=True)
        ]
        self.origins = [
            Reg("ptr" if each else "i64", f"%c{i}") for i, each in enumerate(is_address)
        ]
        self.moved: list[tuple[Reg, Reg, str]] = []
        self.traits: dict[Reg, str] = {}
        self.stop = frame.label()
        self._emit()
        unique = " noalias" * isolated
        spelled = [
            f"{reg.type}{unique * (reg.type == 'ptr')} {self.traits.get(reg, '')} {reg.text}"
            for reg in self.origins
        ]
        parameters = ", ".join(["i64 %count", "ptr noalias %results", *spelled])
        self.unit.definitions.append(
            frame.text(f"internal i64 @{self.symbol}({parameters}) noinline nounwind")
        )

    def _emit(self) -> None:
        frame, signature = self.frame, self.function.signature
        counter, top = frame.reserve(8, initial=integer(0)), frame.label()
        frame.jump(top)
        frame.start(top)
        index = frame.load("i64", counter)
        frame.store(integer(FUEL), frame.fuel)  # so that short loops in the body fold away
        arguments = self._arguments(index)
        self._check_slots(arguments)
        arguments = [self._in_a_register(each) for each in arguments]
        definition = self.function.definition
        raws = calls.run_compiled(
            frame, definition, signature, entries.named(definition, arguments)
        )
        self._write_back()
        if signature.result != VOID:
            place = frame.element(Reg("ptr", "%results"), index, signature.result.size)
            marshal.store_raw(frame, signature.result, raws, place)
        following = frame.op("add nuw nsw", index, 1)
        frame.store(following, counter)
        frame.branch(frame.compare("ult", following, Reg("i64", "%count")), top, self.stop)
        frame.start(frame.failed)
        self._write_back()
        frame.jump(self.stop)
        frame.start(self.stop)
        frame.end(f"ret {frame.load('i64', counter)}")

    def _stop_if(self, flag: Reg) -> None:
        """Leaves this element, and any error in it, to the general loop."""
        with self.frame.when(flag, rarely=True):
            self.frame.jump(self.stop)

    def _arguments(self, index: Reg) -> list[Value]:
        frame, arguments = self.frame, []
        columns = iter(zip(self.shape.columns, self.origins, self.types, strict=True))
        self.walked: dict[Value, int] = {}
        for kind, known in zip(self.function.signature.parameters, self.shape.known, strict=True):
            raws = []
            for (stride, stored, required), origin, type in itertools.islice(
                columns, kind.c_parameters
            ):
                if origin.type == "ptr":
                    raw = frame.element(origin, index, stride) if stride else origin
                else:
                    raw = frame.cast(
                        "trunc", frame.op("add", origin, frame.op("mul", index, stride)), type
                    )
                raws.append(frame.load(type, raw) if stored and not kind.is_aggregate else raw)
                if required:
                    self._stop_if(frame.compare("eq", raws[-1], NULL))
            value = entries.argument_from(frame, kind, raws)
            if (
                isinstance(kind, Pointer)
                and isinstance(value, Ref)
                and not stored
                and known is not None
            ):
                value = replace(value, nullable=False)
                if isinstance(known, StructType) and kind.target.accepts(known):
                    value = replace(value, target=known, exact=True, trusted=self.trusting)
                if not stride and self.isolated and value.target.size:
                    # So it stays in registers, although the loop may stop before it is written.
                    writable = "" if value.const else "writable"
                    self.traits[origin] = f"{writable} dereferenceable({value.target.size})"
                if stride == value.target.size:
                    self.walked[value] = stride
            arguments.append(value)
        return arguments

    def _check_slots(self, arguments: list[Value]) -> None:
        frame = self.frame
        expected: dict[tuple[Reg, int, SlotPlace, Reg], None] = {}  # each once, in order
        for argument in arguments:
            if (
                isinstance(argument, Ref)
                and argument.trusted
                and isinstance(argument.target, StructType)
            ):
                for start, method in argument.target.slot_methods():
                    if method in self.trusted:
                        expected[
                            argument.address, start, method.slot.place, self.unit.address_of(method)
                        ] = None
        if self.shape.slot is not None and isinstance(arguments[0], Ref):
            expected[arguments[0].address, 0, self.shape.slot, pointer(self.function.address)] = (
                None
            )
        for address, start, place, function in expected:
            self._stop_if(
                frame.compare("ne", frame.read_slot(frame.offset(address, start), place), function)
            )

    def _in_a_register(self, value: Value) -> Value:
        """A small element moves as one word, so that vector code writes it with no scatter."""
        size = self.walked.get(value)
        can_move = (
            self.isolated and size in WORD_SIZES and not self.function.signature.result.pointers
        )
        if not (can_move and size and isinstance(value, Ref) and not value.const):
            return value
        scratch, word = self.frame.reserve(size), f"i{8 * size}"
        self.frame.store(self.frame.load(word, value.address), scratch)
        self.moved.append((value.address, scratch, word))
        return replace(value, address=scratch, home=scratch)

    def _write_back(self) -> None:
        for address, scratch, word in self.moved:
            self.frame.store(self.frame.load(word, scratch), address)


def _define_entry(loop: _Loop, shape: JobShape) -> str:
    """`size_t kernel(const pyvtable_batch *)`."""
    builder, symbol = Builder(loop.unit.declarations), new_symbol("kernel")

    def member(type: str, name: str) -> Reg:
        return builder.load(type, Reg("ptr", "%batch"), ffi.offsetof("pyvtable_batch", name))

    first, columns = member("i64", "first"), member("ptr", "columns")
    arguments = [member("i64", "count"), member("ptr", "results")]
    for index, ((stride, _, _), origin) in enumerate(zip(shape.columns, loop.origins, strict=True)):
        origin_word = builder.load("i64", columns, index * ffi.sizeof("pyvtable_column"))
        place = builder.op("add", origin_word, builder.op("mul", first, stride))
        arguments.append(builder.cast("inttoptr", place, origin.type))
    start = builder.position
    builder.end(f"ret {builder.call('i64', f'@{loop.symbol}', arguments)}")
    if loop.frame.reads_pointers:
        entries.show_frames(builder, start, loop.unit, arguments[2:])
    loop.unit.definitions.append(builder.text(f"i64 @{symbol}(ptr %batch) nounwind"))
    return symbol
