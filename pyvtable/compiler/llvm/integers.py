"""Integers of no width, in registers of the fewest bits that their range or their users need.

A register holds its integer signed if the range goes below zero. One whose users need only its low
bits may hold nonsense above those.
"""

import abc
import math
from typing import Any

from pyvtable.compiler.ir import Op, known
from pyvtable.compiler.llvm.text import FALSE, Reg, Text, integer, mangled, vector_of
from pyvtable.compiler.passes.ranges import I64, fits

WIDTHS = (32, 64, 128, 256, 512)
EXACT_IN_A_FLOAT = 52  # bits
DEEPEST_DIVIDEND = 4  # in sums and products, for one that is first tried in a word

_SMALL = (-1 << 56, 1 << 56)  # so that all such terms of a dividend add up within a word
_PREDICATES = ("eq", "ne")
_DIVIDE_128 = """
define internal i128 @divide{bits}(i128 %n, i128 %d) alwaysinline nounwind #0 {{
  %both = or i128 %n, %d
  %is_small = icmp ult i128 %both, {limit}
  %is_usual = call i1 @llvm.expect.i1(i1 %is_small, i1 true)
  br i1 %is_usual, label %small, label %large
small:
  %n64 = trunc i128 %n to i64
  %d64 = trunc i128 %d to i64
  %q64 = udiv i64 %n64, %d64
  %q = zext i64 %q64 to i128
  ret i128 %q
large:
  %whole = udiv i128 %n, %d
  ret i128 %whole
}}"""


def limits_of(bits: int, is_signed: bool) -> tuple[int, int]:
    return (-(1 << bits - 1), (1 << bits - 1) - 1) if is_signed else (0, (1 << bits) - 1)


def bits_for(low: Any, high: Any) -> int:
    for bits in WIDTHS:
        if high < 1 << bits if low >= 0 else -low <= 1 << bits - 1 > high:
            return bits
    return WIDTHS[-1]


def width(op: Op) -> int:
    return min(bits_for(op.low, op.high), next((n for n in WIDTHS if n >= op.demand), WIDTHS[-1]))


def _terms_of(op: Op, name: str = "add") -> list[tuple[str, Op]]:
    """Of a sum that is wider than a word: each, and whether to "add" or "sub" it."""
    if op.name not in ("add", "sub") or fits(op.low, op.high, I64):
        return [(name, op)]
    left, right = op.operands
    return _terms_of(left, name) + _terms_of(right, "add" if name == op.name else "sub")


def hull(*ops: Op) -> tuple[int, bool]:
    """The bits that hold any of them, and whether those are signed."""
    low, high = min(op.low for op in ops), max(op.high for op in ops)
    return bits_for(low, high), low < 0


class Integers(Text, abc.ABC):
    is_speculative = False  # every operation runs, also on values that have failed a check

    def __init__(self, declarations: dict[str, str]) -> None:
        super().__init__(declarations)
        self.values: dict[Op, Reg] = {}
        self._exact: set[Op] = set()

    @abc.abstractmethod
    def leave_if(self, flag: Reg, op: Op) -> None:
        """Takes an operation's exit."""

    def signed_sum(self, op: Op, x: Reg, y: Reg) -> None:
        """Defines a checked sum or difference in the width of its operands."""
        self._with_overflow(op, op.name, x, y, is_signed=True)

    def addends(self, op: Op, bits: int) -> tuple[Reg, Reg]:
        return self.number(op.operands[0], bits), self.number(op.operands[1], bits)

    def number(self, op: Op, bits: int) -> Reg:
        if op.name in ("constant", "undefined"):
            return integer(op.detail or 0, bits)
        return self.resize(self.values[op], bits, op.low < 0)

    def define(self, op: Op, reg: Reg, is_signed: bool) -> None:
        self.values[op] = self.resize(reg, width(op), is_signed)

    def is_negative(self, op: Op) -> Reg:
        return FALSE if op.low >= 0 else self.compare("slt", self.number(op, width(op)), 0)

    def order(self, predicate: str, left: Op, right: Op) -> Reg:
        bits, is_signed = hull(left, right)
        sign = "" if predicate in _PREDICATES else "s" if is_signed else "u"
        return self.compare(sign + predicate, self.number(left, bits), self.number(right, bits))

    def _has(self, op: Op) -> bool:
        return op.name == "constant" or op in self.values

    def _is_exact(self, op: Op) -> bool:
        return op.demand == math.inf or op.name == "constant" or op in self._exact

    def _check(self, op: Op, reg: Reg, is_signed: bool, failed: Reg = FALSE) -> None:
        """Defines an operation as `reg`, which must lie within its limits."""
        (low, high), (least, most) = op.detail, limits_of(reg.bits, is_signed)
        sign = "s" if is_signed else "u"
        if low > least:
            failed = self.either(failed, self.compare(f"{sign}lt", reg, low))
        if high < most:
            failed = self.either(failed, self.compare(f"{sign}gt", reg, high))
        self.leave_if(failed, op)
        self.define(op, reg, is_signed)

    # Each operation, by its name.

    def on_add(self, op: Op) -> None:
        a, b = op.operands
        if op.is_checked:
            self._checked(op, a, b)
            return
        bits, name = width(op), op.name
        if self._is_exact(a) and self._is_exact(b) and bits == bits_for(op.low, op.high):
            self._exact.add(op)
            for flag, is_signed in (" nsw", True), (" nuw", False):
                holds = all(fits(x.low, x.high, limits_of(bits, is_signed)) for x in (op, a, b))
                name += flag * (holds and not self.is_speculative)
        self.values[op] = self.op(name, self.number(a, bits), self.number(b, bits))

    on_sub = on_mul = on_add

    def _checked(self, op: Op, a: Op, b: Op) -> None:
        bits, is_signed = bits_for(*op.detail), op.detail[0] < 0
        is_plain = all(fits(each.low, each.high, op.detail) for each in (a, b))
        factor, scaled = (known(a), b) if known(a) else (known(b), a)
        if op.name == "mul" and self.is_speculative and is_plain and (factor or 0) > 0:
            reg, least = self.number(scaled, bits), -(-op.detail[0] // factor)
            room = op.detail[1] // factor - least
            self.leave_if(self.compare("ugt", self.op("sub", reg, least), room), op)
            self.define(op, self.op("mul", reg, factor), is_signed)
        elif op.name == "mul" and self.is_speculative:  # lanes have no cheap test for this
            halves = [self.number(each, max(64, width(each))) for each in (a, b)]
            for own, half in zip((a, b), halves, strict=True):
                size = self.total_intrinsic("abs", half) if own.low < 0 else half
                self.leave_if(self.compare("uge", size, 1 << 31), op)
            self._check(op, self.op("mul", *(self.resize(x, 64, True) for x in halves)), True)
        elif is_plain and is_signed and self.is_speculative:
            self.signed_sum(op, *self.addends(op, bits))
        elif is_plain and bits <= 64:
            self._with_overflow(op, op.name, *self.addends(op, bits), is_signed=is_signed)
        else:
            reach = [max(-each.low, each.high) for each in (a, b)]
            most = reach[0] * reach[1] if op.name == "mul" else sum(reach)
            is_signed = op.name == "sub" or min(a.low, b.low) < 0
            bits = bits_for(-most if is_signed else 0, most)
            self._check(op, self.op(op.name, self.number(a, bits), self.number(b, bits)), is_signed)

    def _overflowing(self, name: str, x: Reg, y: Reg, is_signed: bool) -> tuple[Reg, Reg]:
        """The wrapped result, and whether it overflowed."""
        x, y = self.alike(x, y)
        intrinsic = f"llvm.{'s' if is_signed else 'u'}{name}.with.overflow.{mangled(x)}"
        pair = self.external(f"{{{x.type}, {vector_of('i1', x.lanes)}}}", intrinsic, [x, y])
        result = self.assign(x.scalar, f"extractvalue {pair}, 0", x.lanes)
        return result, self.assign("i1", f"extractvalue {pair}, 1", x.lanes)

    def _with_overflow(self, op: Op, name: str, x: Reg, y: Reg, is_signed: bool) -> None:
        result, has_overflowed = self._overflowing(name, x, y, is_signed)
        self.leave_if(has_overflowed, op)
        self.define(op, result, is_signed)

    def total_intrinsic(self, name: str, value: Reg) -> Reg:
        """One that can be told to be defined for every value."""
        made = self.external(value.type, f"llvm.{name}.{mangled(value)}", [value, FALSE])
        return Reg(value.scalar, made.text, value.lanes)

    def magnitude(self, op: Op) -> Reg:
        """Unsigned, in its own width."""
        reg = self.number(op, bits_for(op.low, op.high))
        return self.total_intrinsic("abs", reg) if op.low < 0 else reg

    def on_abs(self, op: Op) -> None:
        finish = self._check if op.is_checked else self.define
        finish(op, self.magnitude(op.operands[0]), False)

    def bitwise(self, op: Op) -> None:
        bits = width(op)
        self.values[op] = self.op(op.name, *(self.number(each, bits) for each in op.operands))

    def on_min(self, op: Op) -> None:
        bits, is_signed = hull(*op.operands)
        regs = [self.number(each, bits) for each in op.operands]
        self.define(op, self.intrinsic(f"{'s' if is_signed else 'u'}{op.name}", *regs), is_signed)

    on_max = on_min

    def _shifted(self, name: str, value: Reg, count: Op) -> Reg:
        """By any count, where LLVM's own are undefined from the width on."""
        if count.high < value.bits:
            shifted = self.op(name, value, self.number(count, value.bits))
            return self.freeze(shifted) if self.is_speculative else shifted
        own = self.number(count, width(count))
        steps = self.resize(self.intrinsic("umin", own, value.bits - 1), value.bits, False)
        shifted = self.op(name, value, steps)
        return (
            shifted
            if name == "ashr"
            else self.select(self.compare("ult", own, value.bits), shifted, 0)
        )

    def on_shl(self, op: Op) -> None:
        a, count = op.operands
        if not op.is_checked:
            self.values[op] = self._shifted("shl", self.number(a, width(op)), count)
            return
        bits, is_signed = bits_for(min(a.low, op.detail[0]), max(a.high, op.detail[1])), a.low < 0
        before = self.number(a, bits)
        after = self._shifted("shl", before, count)
        back = self._shifted("ashr" if is_signed else "lshr", after, count)
        self._check(op, after, is_signed, self.compare("ne", back, before))

    def on_shr(self, op: Op) -> None:
        a, count = op.operands
        shifted = self._shifted("ashr" if a.low < 0 else "lshr", self.number(a, width(a)), count)
        self.define(op, shifted, a.low < 0)

    def on_floordiv(self, op: Op) -> None:
        """With unlike signs, the floor of n / d is ~((|n| - 1) / |d|)."""
        a, b = op.operands
        divisor, differ = self.magnitude(b), self.is_negative(a)
        if b.low < 0:
            dividend = self.magnitude(a)
            differ = self.op("xor", differ, self.is_negative(b))
            differ = self.op("and", differ, self.compare("ne", dividend, 0))
            dividend = self.op("sub", dividend, self.cast("zext", differ, dividend.scalar))
        else:
            dividend = self.number(a, bits_for(a.low, a.high))
            if differ is not FALSE:
                dividend = self.op("xor", dividend, self.cast("sext", differ, dividend.scalar))
        quotient = self._divide(op, dividend, divisor)
        bits = max(width(op), 2 * quotient.bits * op.is_checked)
        quotient = self.resize(quotient, bits, False)
        if differ is not FALSE:
            quotient = self.op("xor", quotient, self.cast("sext", differ, quotient.scalar))
        if op.name == "mod":
            product = self.op("mul", quotient, self.number(b, bits))
            self.values[op] = self.op("sub", self.number(a, bits), product)
        elif op.is_checked:
            self._check(op, quotient, True)
        else:
            self.values[op] = quotient

    def on_mod(self, op: Op) -> None:
        """A wide dividend mostly fits a word, so its wide form is left to a rare path."""
        a, b = op.operands
        are_words = all(fits(each.low, each.high, I64) for each in (a, b))
        if are_words and known(b) is None and not self.is_speculative:
            self._remainder_of_words(op, *self.addends(op, 64))
            return
        is_plain = b.low > 0 and b.high <= I64[1] and not (op.is_checked or self.is_speculative)
        if not (is_plain and bits_for(a.low, a.high) > 64 and self._may_fit_word(a)):
            self.on_floordiv(op)
            return
        wide, done = self.new_label(), self.new_label()
        word, divisor = self._in_word(a, wide), self.number(b, 64)
        sign = self.op("ashr", word, 63)
        if any(term.name == "mul" for _, term in _terms_of(a)):  # as in a generator or a hash
            self.branch(self.compare("slt", word, 0), wide, onward := self.new_label(), True)
            self.start(onward)
            sign = integer(0)
        quotient = self.op("xor", self._divide_63_bits(self.op("xor", word, sign), b), sign)
        quick = self.resize(
            self.op("sub", word, self.op("mul", quotient, divisor)), width(op), False
        )
        ways = f"[{quick.text}, %{self.label}]"
        self.jump(done)
        self.start(wide)
        before = self._write_again(a)
        self.on_floordiv(op)
        ways += f", [{self.values[op].text}, %{self.label}]"
        self.jump(done)
        self.start(done)
        self.values.update(before)
        self.values[op] = self.assign(quick.scalar, f"phi {quick.scalar} {ways}")

    def _remainder_of_words(self, op: Op, x: Reg, y: Reg) -> None:
        """The processor's own, moved to the divisor's side. Dividing by -1 could trap."""
        rest = self.op("srem", x, self.select(self.compare("eq", y, -1), integer(1), y))
        differs = self.compare("slt", self.op("xor", rest, y), 0)
        is_off = self.op("and", differs, self.compare("ne", rest, 0))
        self.define(op, self.select(is_off, self.op("add", rest, y), rest), True)

    def _write_again(self, op: Op) -> dict[Op, Reg]:
        """Gives the registers that it had, which LLVM drops if nothing else uses them."""
        before = {op: self.values[op]} if op in self.values else {}
        if fits(op.low, op.high, I64):
            if reg := before.get(op):  # hidden, or LLVM shares a wide sum with the usual path
                hidden = f'call {reg.scalar} asm "", "=r,0"({reg}) nounwind memory(none)'
                self.values[op] = self.assign(reg.scalar, hidden)
            return before
        for operand in op.operands:
            before = self._write_again(operand) | before
        self.on_add(op)
        return before

    def _divide_63_bits(self, dividend: Reg, divisor: Op) -> Reg:
        """With a bit to spare, which LLVM cannot see, a reciprocal needs no correction."""
        constant = known(divisor)
        if constant is None or not constant & constant - 1:
            return self.op("udiv", dividend, self.number(divisor, 64))
        shift = 63 + constant.bit_length()
        product = self.op("mul", self.resize(dividend, 128, False), (1 << shift) // constant + 1)
        return self.resize(self.op("lshr", product, shift), 64, False)

    def _may_fit_word(self, op: Op, depth: int = DEEPEST_DIVIDEND) -> bool:
        if fits(op.low, op.high, I64):
            return self._has(op)
        is_ring = op.name in ("add", "sub", "mul") and not op.is_checked and depth > 0
        return is_ring and all(self._may_fit_word(each, depth - 1) for each in op.operands)

    def _in_word(self, op: Op, otherwise: str) -> Reg:
        if fits(op.low, op.high, I64):
            return self.number(op, 64)
        if op.name == "mul":
            x, y = (self._in_word(each, otherwise) for each in op.operands)
            return self._or_else("mul", x, y, otherwise)
        terms = [(name, term, fits(term.low, term.high, _SMALL)) for name, term in _terms_of(op)]
        total = integer(0)
        for name, term, is_small in sorted(terms, key=lambda each: not each[2]):
            word = self._in_word(term, otherwise)
            total = (
                self.op(name, total, word)
                if is_small
                else self._or_else(name, total, word, otherwise)
            )
        return total

    def _or_else(self, name: str, x: Reg, y: Reg, otherwise: str) -> Reg:
        result, has_overflowed = self._overflowing(name, x, y, is_signed=True)
        self.branch(has_overflowed, otherwise, onward := self.new_label(), is_rare=True)
        self.start(onward)
        return result

    def _divide(self, op: Op, dividend: Reg, divisor: Reg) -> Reg:
        sizes = [max(-each.low, each.high) for each in op.operands]
        bits, is_constant = bits_for(0, max(sizes)), known(op.operands[1]) is not None
        dividend, divisor = self.alike(*(self.resize(x, bits, False) for x in (dividend, divisor)))
        if dividend.lanes > 1 and not (is_constant and bits == 32):  # only floats divide in lanes
            if max(sizes) >> EXACT_IN_A_FLOAT:
                both = self.op("or", dividend, divisor)
                self.leave_if(self.compare("uge", both, 1 << EXACT_IN_A_FLOAT), op)
            bits = min(bits, 64)
            reals = [
                self.cast("uitofp", self.resize(x, bits, False), "double")
                for x in (dividend, divisor)
            ]
            return self.freeze(self.cast("fptoui", self.op("fdiv", *reals), f"i{bits}"))
        if self.is_speculative and not is_constant:
            divisor = self.intrinsic("umax", divisor, 1)
        a, b = op.operands
        if (
            bits == 64
            and dividend.lanes == 1
            and fits(a.low, a.high, I64)
            and 0 < b.low <= b.high <= I64[1]
        ):
            return self._divide_63_bits(dividend, b)
        if bits != 128:
            return self.op("udiv", dividend, divisor)
        small = 63 if op.operands[0].low < 0 else 64  # the fewer bits, the shorter a reciprocal
        self.declarations[f"divide{small}"] = _DIVIDE_128.format(bits=small, limit=1 << small)
        return self.call("i128", f"@divide{small}", [dividend, divisor])

    def on_narrow(self, op: Op) -> None:
        (a,) = op.operands
        is_sum = (
            a.name in ("add", "sub")
            and not self.is_speculative
            and op.detail == limits_of(32, True)
        )
        if is_sum and all(
            fits(each.low, each.high, op.detail) and self._has(each) for each in a.operands
        ):
            self._with_overflow(op, a.name, *self.addends(a, 32), is_signed=True)
            return
        reg, sign = self.number(a, width(a)), "s" if a.low < 0 else "u"
        failed, (least, most) = FALSE, limits_of(reg.bits, a.low < 0)
        if a.low < op.detail[0] <= most:
            failed = self.compare(f"{sign}lt", reg, op.detail[0])
        if a.high > op.detail[1] >= least:
            failed = self.either(failed, self.compare(f"{sign}gt", reg, op.detail[1]))
        self.leave_if(failed, op)
        self.define(op, reg, a.low < 0)

    def on_wrap(self, op: Op) -> None:
        low, high = op.detail
        self.define(op, self.number(op.operands[0], (high - low).bit_length()), low < 0)
        self._exact.add(op)

    def on_same(self, op: Op) -> None:
        self.values[op] = self.number(op.operands[0], width(op))

    def on_within(self, op: Op) -> None:
        self.on_same(op)
        _, low, end = op.operands
        if self.is_speculative or width(op) < bits_for(op.low, op.high):
            return
        self._exact.add(op)
        for predicate, bound in ("ge", low), ("lt", end):  # so that LLVM drops the check on `a[i]`
            if hull(op, bound)[0] <= 64 and op.detail:
                self.external("void", "llvm.assume", [self.order(predicate, op, bound)])

    def on_ones(self, op: Op) -> None:
        self.define(op, self.intrinsic("ctpop", self.number(op.operands[0], 64)), False)

    def on_digits(self, op: Op) -> None:
        zeros = self.total_intrinsic("ctlz", self.number(op.operands[0], 64))
        self.define(op, self.op("sub", integer(64), zeros), False)

    def on_position(self, op: Op) -> None:
        index, length = op.operands
        bits = width(op)
        own = self.number(index, bits)
        if index.low < 0:
            own = self.select(
                self.is_negative(index), self.op("add", own, self.number(length, bits)), own
            )
        self.values[op] = own

    def on_outside(self, op: Op) -> None:
        bits, _ = hull(*op.operands)
        self.values[op] = self.compare("uge", *(self.number(each, bits) for each in op.operands))
