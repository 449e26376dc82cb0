"""What a kernel does for one element: fetch the arguments, check the slots, and run the body.

It first trusts that objects of known classes hold their classes' functions, and checks that before
each element. That holds only if the body calls nothing unknown, which might rewrite a slot.
"""

from typing import Any, NamedTuple

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import CompiledFunction
from pyvtable.compiler.ir import NOTHING, NULL, POINTER, Op
from pyvtable.compiler.lowering import calls, entries, function_addresses, marshal
from pyvtable.compiler.lowering.unit import Unit
from pyvtable.compiler.lowering.values import Ref, changed
from pyvtable.functions.function import JobShape
from pyvtable.structs.struct_type import StructType
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.pointers import Pointer

STOPPED = Op("constant", POINTER, detail=1)  # as an error: the general loop takes this element


class Column(NamedTuple):
    """One C parameter."""

    stride: int  # 0 if it is shared
    size: int = 0  # of what it points to, where that is one value
    is_row: bool = False  # of a matrix


class Step:
    """`error(each column's value..., the result's place)`."""

    def __init__(
        self, unit: Unit, function: CompiledFunction, shape: JobShape, is_trusting: bool
    ) -> None:
        self.function = ir.Function(function.name, "body", is_inlined=True)
        self.frame = frame = entries.frame_for(unit, self.function, function.definition)
        self.columns: list[Column] = []
        self.kinds: list[NativeType] = []  # of the parameter that each column is for
        self._columns, self._structs = iter(shape.columns), list[Ref]()
        unit.methods_met = shape.noting and shape.noting.methods
        signature, names = function.signature, entries.argument_names(function.definition)
        frame.store("q", ir.FUEL, frame.fuel)  # so that short loops in the body fold away
        given = [
            self._argument(*each, is_trusting)
            for each in zip(signature.parameters, shape.known, names, strict=False)
        ]
        self.given = given
        body = calls.body_for(frame, function.definition, signature, given)
        for struct in self._structs:
            for start, method in struct.target.slot_methods():  # type: ignore[attr-defined]
                if method in unit.trusted_methods:
                    held = function_addresses.read_slot(
                        frame, frame.offset(struct.address, start), method.slot.place
                    )
                    self._stop_if(
                        frame.compare("ne", held, function_addresses.address_of(frame, method))
                    )
        result = signature.result
        out, done = frame.reserve(result.size + 8, result.align), None
        if shape.slot is not None:
            held = function_addresses.read_slot(frame, given[0].regs[0], shape.slot)
            for other in shape.noting.overrides if shape.noting else ():
                with frame.when(frame.compare("eq", held, frame.pointer(other.address, other))):
                    self._run_override(other, names[0], out)
                    frame.jump(done := done or frame.new_block())
            self._stop_if(frame.compare("ne", held, frame.pointer(function.address)))
        calls.run_body(frame, body, given, out)
        if done:
            frame.jump(done)
            frame.block = done
        if result != VOID:
            self.columns.append(Column(result.size, result.size))
            self.kinds.append(VOID)
            marshal.store_raw(
                frame, result, marshal.load_raw(frame, result, out), frame.parameter(POINTER)
            )
        frame.jump(frame.finish, NULL)
        frame.block = frame.finish
        frame.emit("return", NOTHING, frame.finish.parameters[0])

    def _run_override(self, function: Any, what: str, out: Op) -> None:
        frame, (first, *rest), signature = self.frame, self.given, function.signature
        given = [entries.passed_by_c(frame, signature.parameters[0], first.regs, what), *rest]
        calls.run_body(
            frame, calls.body_for(frame, function.definition, signature, given), given, out
        )

    def _stop_if(self, flag: Op) -> None:
        with self.frame.when(flag, is_rare=True):
            self.frame.jump(self.frame.finish, STOPPED)

    def _argument(
        self, kind: NativeType, known: NativeType | None, what: str, is_trusting: bool
    ) -> calls.Passed:
        frame, raws, is_direct = self.frame, list[Op](), False
        for code, (stride, stored, required) in zip(kind.raw_codes, self._columns, strict=False):
            is_direct = (
                isinstance(kind, Pointer)
                and not stored
                and known is not None
                and kind.may_point_to(known)
            )
            size = known.size if is_direct else 0  # type: ignore[union-attr]
            if stored:
                size = kind.size if kind.is_raw_by_address else ir.SIZES[code]
            is_row = bool(stride) and kind.c_parameters > 1 and not stored
            self.columns.append(Column(stride, size, is_row))
            self.kinds.append(kind)
            bounds = marshal.raw_bounds(kind, code, len(raws))
            raw = frame.parameter(POINTER) if stored else frame.parameter(ir.type_of(code), bounds)
            raws.append(
                frame.load(code, raw, bounds=bounds)
                if stored and not kind.is_raw_by_address
                else raw
            )
            if required:
                self._stop_if(frame.compare("eq", raws[-1], NULL))
        if not is_direct:
            return entries.passed_by_c(frame, kind, raws, what)
        value = changed(marshal.from_raw(frame, kind, raws), nullable=False)
        if isinstance(known, StructType):
            value = changed(value, target=known, exact=True, trusted=is_trusting)
            self._structs += [value] * is_trusting  # type: ignore[list-item]
        return calls.passed(frame, kind, value, what)
