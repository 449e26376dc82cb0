"""How C passes a signature's raw values: System V on x86-64, and AAPCS64."""

from typing import NamedTuple

from pyvtable.compiler.emit import Reg
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.jit import IS_X86_64
from pyvtable.compiler.marshal import raw_types
from pyvtable.functions.signature import Signature
from pyvtable.types.base import NativeType, scalars_in
from pyvtable.types.scalars import U8, Scalar, scalar_of_code


class Passing(NamedTuple):
    """One parameter or result."""

    types: list[str]  # in registers. A struct's bytes are read as these, eight bytes apart.
    trait: str = ""
    in_memory: bool = False


def _struct_registers(kind: NativeType) -> list[str] | None:
    members = [(offset, scalar_of_code(code) or U8) for offset, code in scalars_in(kind.abi[0])]
    codes = {scalar.code for _, scalar in members}
    if not IS_X86_64:
        if (
            codes in ({"f"}, {"d"})
            and len(members) <= 4
            and kind.size == len(members) * members[0][1].size
        ):
            return [f"[{len(members)} x {raw_types(members[0][1])[0]}]"]
        return [f"[{(kind.size + 7) // 8} x i64]"] if kind.size <= 16 else None
    if kind.size > 16:
        return None
    integer_words = {offset // 8 for offset, scalar in members if scalar.code not in "fd"}
    return ["i64" if word in integer_words else "double" for word in range((kind.size + 7) // 8)]


def _scalar_passing(kind: NativeType) -> Passing:
    is_narrow = isinstance(kind, Scalar) and kind.size < 4
    return Passing(
        raw_types(kind), ("signext" if getattr(kind, "is_signed", 0) else "zeroext") * is_narrow
    )


class Convention:
    def __init__(self, signature: Signature) -> None:
        self.signature, result = signature, signature.result
        self._words, self._reals = 6, 8
        if not result.is_aggregate:
            self.result = _scalar_passing(result)
        elif (types := _struct_registers(result)) is not None:
            self.result = Passing(types)
        else:
            self.result = Passing([], f"sret([{result.size} x i8])", in_memory=True)
            self._words -= 1
        self.parameters = [self._passing(kind) for kind in signature.parameters]
        types = self.result.types or ["void"]
        self.result_type = types[0] if len(types) == 1 else f"{{{', '.join(types)}}}"

    def _passing(self, kind: NativeType) -> Passing:
        types = _struct_registers(kind) if kind.is_aggregate else raw_types(kind)
        reals = sum(type in ("float", "double") for type in types or ())
        words = len(types or ()) - reals
        if (
            kind.is_aggregate
            and IS_X86_64
            and (types is None or reals > self._reals or words > self._words)
        ):
            return Passing(["ptr"], f"byval([{kind.size} x i8]) align {max(kind.align, 8)}", True)
        self._words, self._reals = max(self._words - words, 0), max(self._reals - reals, 0)
        if not kind.is_aggregate:
            return _scalar_passing(kind)
        return Passing(types) if types else Passing(["ptr"], in_memory=True)

    def _spread(
        self, frame: Frame, kind: NativeType, passing: Passing, raws: list[Reg]
    ) -> list[Reg]:
        if not kind.is_aggregate:
            return raws
        padded = frame.reserve(kind.size + 8, kind.align)  # and the callee's own, on AArch64
        frame.copy(padded, raws[0], kind.size)
        if passing.in_memory:
            return [padded]
        return [frame.load(type, padded, 8 * index) for index, type in enumerate(passing.types)]

    def _collect(
        self, frame: Frame, kind: NativeType, passing: Passing, regs: list[Reg]
    ) -> list[Reg]:
        if not kind.is_aggregate or passing.in_memory:
            return regs
        padded = frame.reserve(kind.size + 8, kind.align)
        for index, reg in enumerate(regs):
            frame.store(reg, padded, 8 * index)
        return [padded]

    def call(self, frame: Frame, callee: Reg, arguments: list[list[Reg]]) -> list[Reg]:
        """The raw result of calling a C function with raw arguments."""
        result, spelled = self.signature.result, []
        if self.result.in_memory:
            out = frame.reserve(result.size, result.align)
            spelled.append(f"ptr {self.result.trait} {out.text}")
        for kind, passing, raws in zip(
            self.signature.parameters, self.parameters, arguments, strict=True
        ):
            regs = self._spread(frame, kind, passing, raws)
            spelled += [f"{reg.type} {passing.trait} {reg.text}" for reg in regs]
        returned = frame.call(self.result_type, callee.text, spelled)
        if self.result.in_memory:
            return [out]
        regs = [returned] * len(self.result.types)
        if len(regs) > 1:
            regs = [
                frame.assign(t, f"extractvalue {returned}, {i}")
                for i, t in enumerate(self.result.types)
            ]
        return self._collect(frame, result, self.result, regs)

    def receive(self, frame: Frame, symbol: str) -> tuple[str, list[list[Reg]]]:
        """The header of a function that C calls, and its raw arguments."""
        spelled = [f"ptr {self.result.trait} %out"] * self.result.in_memory
        arguments = []
        for kind, passing in zip(self.signature.parameters, self.parameters, strict=True):
            regs = [Reg(type, f"%a{len(spelled) + i}") for i, type in enumerate(passing.types)]
            spelled += [
                f"{reg.type} {reg.text}"
                if not passing.in_memory
                else f"ptr {passing.trait} {reg.text}"
                for reg in regs
            ]
            arguments.append(self._collect(frame, kind, passing, regs))
        trait = "" if self.result.in_memory else self.result.trait
        return f"{trait} {self.result_type} @{symbol}({', '.join(spelled)})", arguments

    def give_back(self, frame: Frame, raws: list[Reg]) -> None:
        if self.result.in_memory:
            frame.copy(Reg("ptr", "%out"), raws[0], self.signature.result.size)
        regs = (
            self._spread(frame, self.signature.result, self.result, raws)
            if self.result.types
            else []
        )
        value = regs[0] if len(regs) == 1 else Reg(self.result_type, "poison" if regs else "")
        for index, reg in enumerate(regs if len(regs) > 1 else ()):
            value = frame.assign(self.result_type, f"insertvalue {value}, {reg}, {index}")
        frame.end(f"ret {value}")
