"""The operations that mean the same for one element and for many."""

import abc

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FLAG, INT, POINTER, REAL, Op
from pyvtable.compiler.llvm.integers import Integers, bits_for, width
from pyvtable.compiler.llvm.text import (
    DATA,
    FALSE,
    INVARIANT,
    NULL,
    SCALARS,
    SLOT,
    SPARES_FIELDS,
    TRUE,
    Reg,
    integer,
    real,
)
from pyvtable.core import lib
from pyvtable.system import IS_X86_64

TYPES = {INT: "i64", REAL: "double", FLAG: "i1", POINTER: "ptr", ir.NOTHING: "void"}
NEAR_PREFETCH, FAR_PREFETCH = 2048, 16384  # bytes: for elements of up to 8, and for larger ones
SLOTS_LINK = 1  # as in lowering/unit.py

_VERSIONS = Reg("ptr", "@pv_pair_versions")
_LOAD_PAIR = (
    [
        "1: movq ($5), $2",
        "movq ($4), $0",
        "movq 8($4), $1",
        "andq $$-2, $2",
        "cmpq ($5), $2",
        "jne 1b",
    ]
    if IS_X86_64
    else [
        "1: ldar $2, [$5]",
        "ldp $0, $1, [$4]",
        "and $2, $2, #-2",
        "dmb ishld",
        "ldr $3, [$5]",
        "cmp $2, $3",
        "b.ne 1b",
    ]
)
_MEMORY = {
    "any": "",
    "items": "",
    "none": "memory(none) willreturn",
    "read": "memory(read) willreturn",
    "own": "memory(inaccessiblemem: readwrite)",
    "given": "memory(inaccessiblemem: readwrite, argmem: read)",
}


class Operations(Integers, abc.ABC):
    is_rare = False  # the block being written

    def write(self, op: Op) -> None:
        if op.name != "constant":
            reg = getattr(self, f"on_{op.name}")(op)
            if reg is not None:
                self.values[op] = reg

    def value(self, op: Op) -> Reg:
        """An integer comes in 64 bits."""
        if op.type is INT:
            return self.number(op, 64)
        if op.name == "local" and op not in self.values:
            self.values[op] = self.reserve(*op.detail)
        if op.name not in ("constant", "undefined"):
            return self.values[op]
        if op.type is POINTER:
            return Reg("ptr", f"inttoptr (i64 {op.detail} to ptr)") if op.detail else NULL
        if op.type is REAL:
            return real(0.0 if op.detail is None else op.detail)
        return TRUE if op.detail else FALSE

    def operands(self, op: Op) -> list[Reg]:
        return [self.value(each) for each in op.operands]

    def like(self, op: Op, model: Op) -> Reg:
        return self.number(op, width(model)) if op.type is INT else self.value(op)

    def to_raw(self, op: Op, code: str) -> Reg:
        if op.type is INT:
            return self.number(op, 8 * ir.SIZES[code])
        return self.cast("fptrunc", self.value(op), SCALARS[code])

    def from_raw(self, op: Op, raw: Reg, code: str) -> None:
        if op.type is INT:
            self.define(op, raw, code.islower())
        elif op.type is not ir.NOTHING:
            self.values[op] = self.cast("fpext", raw, TYPES[op.type])

    # Flags and choices.

    def on_and(self, op: Op) -> Reg | None:
        return self.op(op.name, *self.operands(op)) if op.type is FLAG else self.bitwise(op)  # type: ignore[func-returns-value]

    on_or = on_xor = on_and

    def on_not(self, op: Op) -> Reg:
        return self.negate(self.value(op.operands[0]))

    def on_compare(self, op: Op) -> Reg:
        if op.operands[0].type is INT:
            return self.order(op.detail, *op.operands)
        order = "" if op.operands[0].type is not REAL else "u" if op.detail == "ne" else "o"
        return self.compare(order + op.detail, *self.operands(op))

    def on_select(self, op: Op) -> Reg:
        flag, then, otherwise = op.operands
        return self.select(self.value(flag), self.like(then, op), self.like(otherwise, op))

    def on_from_flag(self, op: Op) -> None:
        self.define(op, self.value(op.operands[0]), False)

    # Floats.

    def on_fadd(self, op: Op) -> Reg:
        return self.op(op.name, *self.operands(op))

    on_fsub = on_fmul = on_fdiv = on_fadd

    def on_fneg(self, op: Op) -> Reg:
        (number,) = self.operands(op)
        return self.assign("double", f"fneg {number}", number.lanes)

    def on_intrinsic(self, op: Op) -> Reg:
        return self.intrinsic(op.detail, *self.operands(op))

    def on_to_real(self, op: Op) -> Reg:
        (number,) = op.operands
        reg = self.number(number, width(number))
        is_signed = number.low < 0 or number.high < 1 << reg.bits - 1
        return self.cast("sitofp" if is_signed else "uitofp", reg, "double")

    def on_to_int(self, op: Op) -> None:
        assert op.bounds is not None
        whole = self.cast("fptosi", self.value(op.operands[0]), f"i{bits_for(*op.bounds)}")
        self.define(op, self.freeze(whole), True)

    def on_to_single(self, op: Op) -> Reg:
        return self.cast(
            "fpext", self.cast("fptrunc", self.value(op.operands[0]), "float"), "double"
        )

    def on_is_single_infinite(self, op: Op) -> Reg:
        """On its bits, which fill half the lanes that a double would."""
        bits = self.cast("bitcast", self.to_raw(op.operands[0], "f"), "i32")
        return self.compare("eq", self.op("shl", bits, 1), 0xFF00_0000)

    # Addresses and loads.

    def on_link(self, op: Op) -> Reg:
        if op.detail == SLOTS_LINK:
            return Reg("ptr", "@slots")
        place = self.offset(Reg("ptr", "@links"), 8 * op.detail)
        if self.is_rare:  # or LLVM fetches it ahead of each loop, only to spill it
            return self.assign("ptr", f"load volatile ptr, {place}, align 8")
        return self.assign("ptr", f"load ptr, {place}, align 8, {INVARIANT}")

    def on_offset(self, op: Op) -> Reg:
        return self.offset(self.value(op.operands[0]), op.detail, not self.is_speculative)

    def on_element(self, op: Op) -> Reg:
        base, index = self.operands(op)
        return self.element(base, index, op.detail, not self.is_speculative)

    def on_strided(self, op: Op) -> Reg:
        distance = self.op("mul", *(self.number(each, 64) for each in op.operands[1:]))
        return self.element(self.value(op.operands[0]), distance, 1, is_valid=False)

    def on_lies_in(self, op: Op) -> Reg:
        one, other = (self.cast("ptrtoint", each, "i64") for each in self.operands(op))
        return self.compare("ult", self.op("sub", one, other), op.detail)

    def on_to_address(self, op: Op) -> None:
        self.define(op, self.cast("ptrtoint", self.value(op.operands[0]), "i64"), False)

    def on_to_pointer(self, op: Op) -> Reg:
        return self.cast("inttoptr", self.value(op.operands[0]), "ptr")

    def prefetch(self, address: Reg, stride: int) -> None:
        """The processor's own looks too short a way ahead for a loop that is nearly all memory."""
        ahead = self.offset(address, FAR_PREFETCH if stride > 8 else NEAR_PREFETCH, is_valid=False)
        self.external(
            "void", "llvm.prefetch.p0", [ahead, integer(0, 32), integer(3, 32), integer(1, 32)]
        )

    def on_prefetch(self, op: Op) -> None:
        self.prefetch(self.value(op.operands[0]), op.detail)

    def on_load(self, op: Op) -> None:
        self.from_raw(op, self.load(SCALARS[op.detail], self.value(op.operands[0])), op.detail)

    def on_load_slot(self, op: Op) -> None:
        code = {INT: "q" if op.low < 0 else "Q", REAL: "d", POINTER: "P"}[op.type]
        self.from_raw(op, self.load(SCALARS[code], self.value(op.operands[0]), tag=SLOT), code)

    def on_load_word(self, op: Op) -> Reg:
        """One that another thread may be writing."""
        return self.assign("ptr", f"load atomic ptr, {self.value(op.operands[0])} acquire, align 8")

    def on_load_pair(self, op: Op) -> Reg:
        """As `pv_load_pair` in native/pairs.h. In assembly, as LLVM moves no loop out of a loop."""
        place, tag = self.value(op.operands[0]), SLOT if op.detail else DATA
        self.declarations.setdefault(_VERSIONS.text, f"{_VERSIONS.text} = external global i64")
        distance = self.op("and", self.cast("ptrtoint", place, "i64"), lib.PV_VERSION_MASK)
        version = self.cast("ptrtoint", self.element(_VERSIONS, distance, 1, False), "i64")
        code, words = "\\0A".join(_LOAD_PAIR), "{i64, i64, i64, i64}"
        call = f'call {words} asm "{code}", "=&r,=&r,=&r,=&r,r,r,~{{cc}}"({place}, {version})'
        both = self.assign(words, f"{call} nounwind willreturn memory(argmem: read), {tag}")
        return self.pair(*(self.assign("i64", f"extractvalue {both}, {at}") for at in (0, 1)))

    def pair(self, first: Reg, second: Reg) -> Reg:
        half = self.assign("i64", f"insertelement <2 x i64> poison, {first}, i64 0", 2)
        return self.assign("i64", f"insertelement {half}, {second}, i64 1", 2)

    def on_part(self, op: Op) -> None:
        word = self.assign(
            "i64", f"extractelement {self.values[op.operands[0]]}, {integer(op.detail)}"
        )
        self.from_raw(op, word if op.type is INT else self.cast("inttoptr", word, "ptr"), "Q")

    def thread(self) -> Reg:
        return self.external("ptr", "pv_thread_record", [], f"{_MEMORY['none']} speculatable")

    def on_thread(self, op: Op) -> Reg:
        return self.thread()

    def on_routine(self, op: Op) -> None:
        name, memory = op.detail
        result = self.external(
            "i8" if op.type is FLAG else TYPES[op.type], name, self.operands(op), _MEMORY[memory]
        )
        self.lines[-1] += f", {SPARES_FIELDS}" * (memory == "items")
        self.from_raw(op, self.compare("ne", result, 0) if op.type is FLAG else result, "q")
