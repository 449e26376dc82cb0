"""LLVM assembly, as text. It holds only numbers and our own names, never a user's or an address."""

import itertools
import struct
from collections.abc import Sequence
from typing import NamedTuple


class Reg(NamedTuple):
    """An LLVM value. One of a single lane is repeated where it meets one of several."""

    scalar: str
    text: str
    lanes: int = 1

    @property
    def type(self) -> str:
        return vector_of(self.scalar, self.lanes)

    @property
    def bits(self) -> int:
        return int(self.scalar[1:])

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


TRUE, FALSE, NULL = Reg("i1", "true"), Reg("i1", "false"), Reg("ptr", "null")
SCALARS = {"f": "float", "d": "double", "P": "ptr"}
SCALARS |= {code: f"i{8 * struct.calcsize(code)}" for code in "bBhHiIqQ"}

# No store of compiled code changes a name's slot, so that loops may keep it in a register.
DATA, SLOT, RARELY, INVARIANT = "!tbaa !3", "!tbaa !4", "!prof !5", "!invariant.load !6"
IN_CONTAINERS = {"header": "!tbaa !12", "count": "!tbaa !13", "item": "!tbaa !14"}
IN_CONTAINERS["pointer"] = "!tbaa !19"  # in an item
IN_CONTAINERS["changes"] = "!tbaa !23"
# Growing a container leaves each field with the one that it has.
IN_CONTAINERS["field"], SPARES_FIELDS = f"{DATA}, !alias.scope !17", "!noalias !17"
UNROLLED = "!llvm.loop !7"
ALIGNED = "!llvm.loop !20"  # a short loop that straddles two cache lines may take twice as long
ROLLED = "!llvm.loop !24"
METADATA = """
!0 = !{!"memory"}
!1 = !{!"data", !0}
!2 = !{!"slot", !0}
!3 = !{!1, !1, i64 0}
!4 = !{!2, !2, i64 0}
!5 = !{!"branch_weights", i32 1, i32 100000}
!6 = !{}
!7 = distinct !{!7, !8}
!8 = !{!"llvm.loop.unroll.count", i32 4}
!9 = !{!"header", !0}
!10 = !{!"count", !0}
!11 = !{!"item", !0}
!12 = !{!9, !9, i64 0}
!13 = !{!10, !10, i64 0}
!14 = !{!11, !11, i64 0}
!15 = distinct !{!15}
!16 = distinct !{!16, !15}
!17 = !{!16}
!18 = !{!"pointer", !0}
!19 = !{!18, !18, i64 0}
!20 = distinct !{!20, !21}
!21 = !{!"llvm.loop.align", i32 64}
!22 = !{!"changes", !0}
!23 = !{!22, !22, i64 0}
!24 = distinct !{!24, !21, !25}
!25 = !{!"llvm.loop.unroll.disable"}
"""
_MANGLED = {"float": "f32", "double": "f64", "ptr": "p0"}


def vector_of(scalar: str, lanes: int) -> str:
    return scalar if lanes == 1 else f"<{lanes} x {scalar}>"


def mangled(reg: Reg) -> str:
    return f"v{reg.lanes}" * (reg.lanes > 1) + _MANGLED.get(reg.scalar, reg.scalar)


def integer(value: int, bits: int = 64) -> Reg:
    half = 1 << bits - 1
    return Reg(f"i{bits}", str((value + half) % (2 * half) - half))


def real(value: float) -> Reg:
    return Reg("double", f"0x{struct.pack('>d', value).hex()}")


class Text:
    """The body of one function."""

    def __init__(self, declarations: dict[str, str]) -> None:
        self.declarations = declarations  # the module's, by name
        self.prologue: list[str] = []
        self.lines: list[str] = []
        self.label = "start"
        self._serial = itertools.count()

    def definition(self, header: str) -> str:
        return "\n".join([f"define {header} {{", "start:", *self.prologue, *self.lines, "}"])

    def new_name(self) -> str:
        return f"%v{next(self._serial)}"

    def assign(self, scalar: str, instruction: str, lanes: int = 1) -> Reg:
        name = self.new_name()
        self.lines.append(f"{name} = {instruction}")
        return Reg(scalar, name, lanes)

    # Values.

    def spread(self, reg: Reg, lanes: int) -> Reg:
        if reg.lanes == lanes:
            return reg
        if reg.text[0] != "%":
            return Reg(reg.scalar, f"splat ({reg})", lanes)
        one = self.assign(reg.scalar, f"insertelement <2 x {reg.scalar}> poison, {reg}, i32 0", 2)
        return self.shuffle(one, one, [0] * lanes)

    def shuffle(self, one: Reg, other: Reg, places: Sequence[int | None]) -> Reg:
        mask = ", ".join(f"i32 {'poison' if each is None else each}" for each in places)
        instruction = f"shufflevector {one}, {other}, <{len(places)} x i32> <{mask}>"
        return self.assign(one.scalar, instruction, len(places))

    def alike(self, *given: Reg | int) -> list[Reg]:
        """An integer takes the type of what comes before it."""
        regs: list[Reg] = []
        for each in given:
            if not isinstance(each, Reg):
                each = real(each) if regs[-1].scalar == "double" else integer(each, regs[-1].bits)
            regs.append(each)
        lanes = max(each.lanes for each in regs)
        return regs if lanes == 1 else [self.spread(each, lanes) for each in regs]

    def op(self, name: str, left: Reg, right: Reg | int) -> Reg:
        left, right = self.alike(left, right)
        return self.assign(left.scalar, f"{name} {left}, {right.text}", left.lanes)

    def compare(self, predicate: str, left: Reg, right: Reg | int) -> Reg:
        left, right = self.alike(left, right)
        name = "fcmp" if left.scalar == "double" else "icmp"
        return self.assign("i1", f"{name} {predicate} {left}, {right.text}", left.lanes)

    def either(self, one: Reg, other: Reg) -> Reg:
        return other if one is FALSE else one if other is FALSE else self.op("or", one, other)

    def negate(self, flag: Reg) -> Reg:
        return self.op("xor", flag, TRUE)

    def select(self, flag: Reg, then: Reg, otherwise: Reg | int) -> Reg:
        if flag.lanes > 1:
            then = self.spread(then, flag.lanes)
        then, otherwise = self.alike(then, otherwise)
        return self.assign(then.scalar, f"select {flag}, {then}, {otherwise}", then.lanes)

    def cast(self, name: str, value: Reg, scalar: str) -> Reg:
        if value.scalar == scalar:
            return value
        return self.assign(
            scalar, f"{name} {value} to {vector_of(scalar, value.lanes)}", value.lanes
        )

    def resize(self, value: Reg, bits: int, is_signed: bool) -> Reg:
        return self.cast(
            "trunc" if bits < value.bits else "sext" if is_signed else "zext", value, f"i{bits}"
        )

    def freeze(self, value: Reg) -> Reg:
        return self.assign(value.scalar, f"freeze {value}", value.lanes)

    def intrinsic(self, name: str, *given: Reg | int) -> Reg:
        regs = self.alike(*given)
        made = self.external(regs[0].type, f"llvm.{name}.{mangled(regs[0])}", regs)
        return Reg(regs[0].scalar, made.text, regs[0].lanes)

    # Memory. C's structs may be packed, so nothing is assumed to be aligned.

    def reserve(self, size: int, align: int = 8) -> Reg:
        name = self.new_name()
        self.prologue.append(f"{name} = alloca [{size} x i8], align {max(align, 8)}")
        return Reg("ptr", name)

    def element(self, base: Reg, index: Reg, stride: int, is_valid: bool = True) -> Reg:
        index = index if stride >= 0 else self.op("mul", index, -1)
        instruction = f"getelementptr {'inbounds' * is_valid} [{abs(stride)} x i8], {base}, {index}"
        return self.assign("ptr", instruction, max(base.lanes, index.lanes))

    def offset(self, base: Reg, distance: int, is_valid: bool = True) -> Reg:
        return self.element(base, integer(distance), 1, is_valid) if distance else base

    def load(self, scalar: str, address: Reg, lanes: int = 1, tag: str = DATA) -> Reg:
        return self.assign(
            scalar, f"load {vector_of(scalar, lanes)}, {address}, align 1, {tag}", lanes
        )

    def store(self, value: Reg, address: Reg) -> None:
        self.lines.append(f"store {value}, {address}, align 1, {DATA}")

    def copy(self, target: Reg, source: Reg, size: int) -> None:
        self.external("void", "llvm.memmove.p0.p0.i64", [target, source, integer(size), FALSE])
        self.lines[-1] += f", {DATA}"

    def clear(self, target: Reg, size: int) -> None:
        self.external("void", "llvm.memset.p0.i64", [target, integer(0, 8), integer(size), FALSE])

    # Calls and control.

    def call(self, result: str, callee: str, arguments: Sequence[object], how: str = "") -> Reg:
        instruction = f"call {how} {result} {callee}({', '.join(map(str, arguments))})"
        if result != "void":
            return self.assign(result.removeprefix("nonnull "), instruction)
        self.lines.append(instruction)
        return NULL

    def external(self, result: str, name: str, arguments: Sequence[Reg], traits: str = "") -> Reg:
        types = ", ".join(argument.type for argument in arguments)
        self.declarations.setdefault(
            name, f"declare {result} @{name}({types}) nounwind nonlazybind {traits}"
        )
        return self.call(result, f"@{name}", arguments)

    def new_label(self) -> str:
        return f"b{next(self._serial)}"

    def start(self, label: str) -> None:
        self.lines.append(f"{label}:")
        self.label = label

    def jump(self, label: str) -> None:
        self.lines.append(f"br label %{label}")

    def branch(self, flag: Reg, then: str, otherwise: str, is_rare: bool = False) -> None:
        self.lines.append(f"br {flag}, label %{then}, label %{otherwise}" + f", {RARELY}" * is_rare)
