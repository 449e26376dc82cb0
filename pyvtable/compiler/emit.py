"""LLVM assembly, as text. It holds only numbers and our own names, never a user's."""

import contextlib
import itertools
import os
import struct
from collections.abc import Iterator, Sequence
from typing import NamedTuple


class Reg(NamedTuple):
    """An LLVM value."""

    type: str
    text: str

    def __str__(self) -> str:
        return f"{self.type} {self.text}"


TRUE, FALSE, NULL = Reg("i1", "true"), Reg("i1", "false"), Reg("ptr", "null")
_IS_X86_64 = os.uname().machine == "x86_64"
RARELY = '!{!"branch_weights", i32 1, i32 100000}'


def integer(value: int, type: str = "i64") -> Reg:
    half = 1 << int(type[1:]) - 1
    return Reg(type, str((value + half) % (2 * half) - half))


def real(value: float) -> Reg:
    return Reg("double", f"0x{struct.pack('>d', value).hex()}")


def pointer(address: int) -> Reg:
    return Reg("ptr", f"inttoptr (i64 {address} to ptr)") if address else NULL


class Builder:
    """The body of one function."""

    def __init__(self, declarations: set[str]) -> None:
        self._declarations = declarations
        self._prologue: list[str] = []
        self._lines: list[str] = []
        self._serial = itertools.count()
        self.is_open = True  # the current block has no terminator yet

    def text(self, header: str) -> str:
        return "\n".join([f"define {header} {{", *self._prologue, *self._lines, "}"])

    @property
    def position(self) -> int:
        return len(self._lines)

    @contextlib.contextmanager
    def inserting_at(self, position: int) -> Iterator[None]:
        rest, self._lines = self._lines[position:], self._lines[:position]
        yield
        self._lines += rest

    def returns(self) -> list[int]:
        """The position of each `ret`, last first."""
        return [at for at, line in enumerate(self._lines) if line.startswith("ret ")][::-1]

    def emit(self, line: str) -> None:
        self._lines.append(line)

    def assign(self, type: str, instruction: str) -> Reg:
        result = Reg(type, f"%v{next(self._serial)}")
        self.emit(f"{result.text} = {instruction}")
        return result

    # Values.

    def op(self, name: str, left: Reg, right: Reg | int) -> Reg:
        return self.assign(left.type, f"{name} {left}, {_like(left, right).text}")

    def compare(self, predicate: str, left: Reg, right: Reg | int) -> Reg:
        name = "fcmp" if left.type == "double" else "icmp"
        return self.assign("i1", f"{name} {predicate} {left}, {_like(left, right).text}")

    def negate(self, flag: Reg) -> Reg:
        return self.op("xor", flag, TRUE)

    def select(self, flag: Reg, then: Reg, otherwise: Reg | int) -> Reg:
        return self.assign(then.type, f"select {flag}, {then}, {_like(then, otherwise)}")

    def cast(self, name: str, value: Reg, type: str) -> Reg:
        return value if value.type == type else self.assign(type, f"{name} {value} to {type}")

    # Memory. C's structs may be packed, so nothing is assumed to be aligned.

    def reserve(self, size: int, align: int = 8, initial: Reg | None = None) -> Reg:
        """Stack memory that lasts for the whole call."""
        result = Reg("ptr", f"%v{next(self._serial)}")
        self._prologue.append(f"{result.text} = alloca [{size} x i8], align {max(align, 8)}")
        if initial is not None:
            self._prologue.append(f"store {initial}, {result}")
        return result

    def offset(self, base: Reg, distance: Reg | int) -> Reg:
        distance = integer(distance) if isinstance(distance, int) else distance
        return self.assign("ptr", f"getelementptr inbounds i8, {base}, {distance}")

    def element(self, base: Reg, index: Reg, stride: int) -> Reg:
        index = index if stride >= 0 else self.op("mul", index, -1)
        return self.assign("ptr", f"getelementptr inbounds [{abs(stride)} x i8], {base}, {index}")

    def load(self, type: str, address: Reg, offset: int = 0) -> Reg:
        address = self.offset(address, offset) if offset else address
        return self.assign(type, f"load {type}, {address}, align 1")

    def load_pair(self, address: Reg) -> list[Reg]:
        """A pointer and a length in one instruction, as `pv_store_pair` in system.h writes them."""
        code = '"movups $1, $0", "=x,*m"' if _IS_X86_64 else '"ldr ${0:q}, $1", "=w,*Q"'
        pair = self.assign(
            "<2 x i64>",
            f"call <2 x i64> asm {code}(ptr elementtype(<2 x i64>) {address.text}) "
            "nounwind willreturn memory(argmem: read)",
        )
        start, length = (self.assign("i64", f"extractelement {pair}, i32 {i}") for i in (0, 1))
        return [self.cast("inttoptr", start, "ptr"), length]

    def store(self, value: Reg, address: Reg, offset: int = 0) -> None:
        self.emit(f"store {value}, {self.offset(address, offset) if offset else address}, align 1")

    def copy(self, target: Reg, source: Reg, size: int) -> None:
        self.external("void", "llvm.memmove.p0.p0.i64", [target, source, integer(size), FALSE])

    def clear(self, target: Reg, size: int) -> None:
        self.external("void", "llvm.memset.p0.i64", [target, Reg("i8", "0"), integer(size), FALSE])

    # Calls.

    def call(self, result: str, callee: str, arguments: Sequence[object]) -> Reg:
        instruction = f"call {result} {callee}({', '.join(map(str, arguments))})"
        if result != "void":
            return self.assign(result, instruction)
        self.emit(instruction)
        return NULL

    def external(self, result: str, name: str, arguments: Sequence[Reg], traits: str = "") -> Reg:
        types = ", ".join(argument.type for argument in arguments)
        self._declarations.add(f"declare {result} @{name}({types}) nounwind {traits}")
        return self.call(result, f"@{name}", arguments)

    # Control.

    def label(self) -> str:
        return f"b{next(self._serial)}"

    def start(self, label: str) -> None:
        self.emit(f"{label}:")
        self.is_open = True

    def end(self, terminator: str) -> None:
        self.emit(terminator)
        self.is_open = False

    def jump(self, label: str) -> None:
        self.end(f"br label %{label}")

    def branch(self, flag: Reg, then: str, otherwise: str, rarely: bool = False) -> None:
        self.end(f"br {flag}, label %{then}, label %{otherwise}" + f", !prof {RARELY}" * rarely)

    @contextlib.contextmanager
    def when(self, flag: Reg, rarely: bool = False) -> Iterator[None]:
        then, after = self.label(), self.label()
        self.branch(flag, then, after, rarely)
        self.start(then)
        yield
        if self.is_open:
            self.jump(after)
        self.start(after)


def _like(model: Reg, value: Reg | int) -> Reg:
    if isinstance(value, Reg):
        return value
    return real(value) if model.type == "double" else integer(value, model.type)
