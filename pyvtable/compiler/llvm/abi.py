"""How C passes a signature's raw values: System V and Microsoft's on x86-64, and AAPCS64."""

import struct
from typing import Any, NamedTuple

from pyvtable.compiler.llvm.text import SCALARS, Reg, Text
from pyvtable.functions.signature import Signature
from pyvtable.system import IS_WINDOWS, IS_X86_64
from pyvtable.types.base import TOO_LARGE_FOR_REGISTERS, NativeType

_REALS = {"f": "float", "d": "double", "g": "x86_fp80" if IS_X86_64 else "fp128"}


class Passing(NamedTuple):
    """One parameter or result."""

    types: list[str]  # in registers. A struct's bytes are read as these, one after another.
    trait: str = ""
    in_memory: bool = False


def _struct_registers(kind: NativeType) -> list[str] | None:
    """For all that is handled by its address, which includes a long double."""
    (abi,), words = kind.abi, (kind.size + 7) // 8
    if isinstance(abi, str):
        return [_REALS["g"]] * 2 if abi == "G" else [_REALS[abi]]
    if IS_WINDOWS:
        return ["i64"] if kind.size in (1, 2, 4, 8) else None
    codes: Any = abi[2]
    if not IS_X86_64:
        if len(set(codes)) == 1 and codes[0] in _REALS and len(codes) <= 4:
            return [f"[{len(codes)} x {_REALS[codes[0]]}]"]
        return [f"[{words} x i64]"] if words <= 2 else None
    if words > 2 or TOO_LARGE_FOR_REGISTERS in codes:
        return None
    types: dict[int, str] = {}
    for index, code in enumerate(codes):
        word = struct.calcsize(f"{''.join(codes[:index])}0{code}") // 8
        types[word] = types.get(word, "double") if code in "fd" else "i64"
    return list(types.values())


def _step(kind: NativeType) -> int:
    """From one register's bytes to the next one's."""
    return 16 if kind.abi == ("G",) else 8


def _scalar_passing(kind: NativeType) -> Passing:
    trait = "signext" if kind.raw_codes.islower() else "zeroext"
    return Passing([SCALARS[code] for code in kind.raw_codes], trait * (0 < kind.size < 4))


class Convention:
    def __init__(self, signature: Signature) -> None:
        self.signature, result = signature, signature.result
        self._words, self._reals = 6, 8
        if not result.is_raw_by_address:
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
        types = _struct_registers(kind) if kind.is_raw_by_address else _scalar_passing(kind).types
        reals = sum(type in ("float", "double") for type in types or ())
        words = len(types or ()) - reals
        has_room = types is not None and reals <= self._reals and words <= self._words
        has_room &= "x86_fp80" not in (types or ())  # whose registers are only for results
        if kind.is_raw_by_address and IS_X86_64 and not IS_WINDOWS and not has_room:
            return Passing(["ptr"], f"byval([{kind.size} x i8]) align {max(kind.align, 8)}", True)
        self._words, self._reals = max(self._words - words, 0), max(self._reals - reals, 0)
        if not kind.is_raw_by_address:
            return _scalar_passing(kind)
        return Passing(types) if types else Passing(["ptr"], in_memory=True)

    def call(self, text: Text, callee: Reg, raws: list[Reg]) -> list[Reg]:
        """The raw result of calling a C function with raw arguments."""
        result, spelled, remaining = self.signature.result, [], iter(raws)
        if self.result.in_memory:
            out = text.reserve(result.size, result.align)
            spelled.append(f"ptr {self.result.trait} {out.text}")
        for kind, passing in zip(self.signature.parameters, self.parameters, strict=True):
            regs = _spread(text, kind, passing, [next(remaining) for _ in kind.raw_codes])
            spelled += [f"{reg.type} {passing.trait} {reg.text}" for reg in regs]
        returned = text.call(self.result_type, self._callee_type() + callee.text, spelled)
        if self.result.in_memory:
            return [out]
        regs = [returned] * len(self.result.types)
        if len(regs) > 1:
            types = enumerate(self.result.types)
            regs = [text.assign(type, f"extractvalue {returned}, {index}") for index, type in types]
        return _collect(text, result, self.result, regs)

    def _callee_type(self) -> str:
        """On x86-64 a variadic function reads its float registers only if it is called as one."""
        types = ["ptr"] * self.result.in_memory
        declared = self.signature.declared_count
        types += [type for passing in self.parameters[:declared] for type in passing.types]
        is_variadic = declared is not None or (IS_X86_64 and "double" in types)
        return f"({', '.join([*types, '...'])}) " if is_variadic else ""

    def receive(self, text: Text, symbol: str) -> tuple[str, list[Reg]]:
        """The header of a function that C calls, and its raw arguments."""
        spelled, raws = [f"ptr {self.result.trait} %out"] * self.result.in_memory, []
        for kind, passing in zip(self.signature.parameters, self.parameters, strict=True):
            regs = [Reg(type, text.new_name()) for type in passing.types]
            spelled += [
                f"{reg.type} {passing.trait * passing.in_memory} {reg.text}" for reg in regs
            ]
            raws += _collect(text, kind, passing, regs)
        trait = "" if self.result.in_memory else self.result.trait
        return f"{trait} {self.result_type} @{symbol}({', '.join(spelled)})", raws

    def give_back(self, text: Text, raws: list[Reg]) -> None:
        result = self.signature.result
        if self.result.in_memory:
            text.copy(Reg("ptr", "%out"), raws[0], result.size)
        regs = _spread(text, result, self.result, raws) if self.result.types else []
        value = regs[0] if len(regs) == 1 else Reg(self.result_type, "poison" if regs else "")
        for index, reg in enumerate(regs if len(regs) > 1 else ()):
            value = text.assign(self.result_type, f"insertvalue {value}, {reg}, {index}")
        text.lines.append(f"ret {value}")


def _spread(text: Text, kind: NativeType, passing: Passing, raws: list[Reg]) -> list[Reg]:
    if not kind.is_raw_by_address:
        return raws
    # It is also the callee's own copy, on AArch64 and Windows.
    padded = text.reserve(kind.size + 8, 16 if IS_WINDOWS else kind.align)
    text.copy(padded, raws[0], kind.size)
    if passing.in_memory:
        return [padded]
    return [
        text.load(type, text.offset(padded, _step(kind) * index))
        for index, type in enumerate(passing.types)
    ]


def _collect(text: Text, kind: NativeType, passing: Passing, regs: list[Reg]) -> list[Reg]:
    if not kind.is_raw_by_address or passing.in_memory:
        return regs
    padded = text.reserve(kind.size + 8, kind.align)
    for index, reg in enumerate(regs):
        text.store(reg, text.offset(padded, _step(kind) * index))
    return [padded]
