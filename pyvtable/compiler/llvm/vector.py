"""The loop around a straight line from passes/vectorise.py.

Each turn loads a few blocks of whole elements, works on their fields as lanes, and stores them only
if no lane has failed. It gives the number of elements done.
"""

from pyvtable.compiler.ir import INT, Function, Op
from pyvtable.compiler.llvm.columns import Columns
from pyvtable.compiler.llvm.integers import limits_of
from pyvtable.compiler.llvm.operations import TYPES
from pyvtable.compiler.llvm.text import FALSE, SCALARS, TRUE, Reg, integer, mangled


class VectorWriter(Columns):
    is_speculative = True

    def __init__(self, declarations: dict[str, str], symbol: str, function: Function) -> None:
        super().__init__(declarations, function)
        self.symbol, self.function = symbol, function
        self.failed, self.refused = FALSE, self.new_label()
        self.signs: dict[str, Reg] = {}  # by type: lanes that have failed if they are negative
        self.lowest: dict[tuple[Op, Reg], tuple[Reg, Reg]] = {}  # and the least that they may be

    def text(self) -> str:
        spelled, (*ops, last), varying = [], self.function.blocks[0].ops, set(self.varying)
        for op in self.function.parameters:
            spelled.append(reg := Reg(TYPES[op.type], self.new_name()))
            self.from_raw(op, reg, "q" if op.low < 0 else "Q")
        for op in ops:
            if op not in varying:
                self.write(op)
        self._loop(self.value(last.operands[0]))
        self.start(self.refused)
        self.lines.append("ret i64 0")
        inlining = "alwaysinline" if self.function.is_inlined else "noinline"
        return self.definition(
            f"internal i64 @{self.symbol}({', '.join(map(str, spelled))}) {inlining} nounwind #1"
        )

    def _loop(self, count: Reg) -> None:
        done, top, body, commit, end = self.reserve(8), *(self.new_label() for _ in range(4))
        self.store(integer(0), done)
        sums = {op: self.reserve(8 * self.lanes, 64) for op in self.varying if op.name == "total"}
        stores = [op for op in self.varying if op.name == "set_column"]
        for op, place in sums.items():
            self._start_total(op, place)
        self.jump(top)
        self.start(top)
        self.index = self.load("i64", done)
        following = self.op("add nuw", self.index, self.plan.elements)
        last = self.new_label() if self.plan.may_repeat else end
        self.branch(self.compare("ugt", following, count), last, body)
        if self.plan.may_repeat:
            self.start(last)
            is_over = self.either(*(self.compare("eq", self.index, each) for each in (0, count)))
            self.branch(is_over, end, again := self.new_label())
            self.start(again)
            self.store(self.op("sub", count, self.plan.elements), done)
            self.jump(top)
        self.start(body)
        parts, uniform = [], self.values
        for part in range(self.plan.blocks):
            self.part = part
            self.values, self.blocks, self.used = dict(uniform), {}, self.used_lanes()
            for op in self.varying:
                if op not in sums and op not in stores:
                    self.write(op)
            parts.append((self.part, self.values, self.blocks, self.used))
        self.branch(
            self._reduce("or", self.spread(self._failed_lanes(), self.lanes)),
            end,
            commit,
            is_rare=True,
        )
        self.start(commit)
        for self.part, self.values, self.blocks, self.used in parts:
            self.store_columns(stores)
            for op, place in sums.items():
                self._add_to_total(op, place)
        self.store(following, done)
        self.jump(top)
        self.start(end)
        for op, place in sums.items():
            self._store_total(op, place, self.load("i64", done))
        self.lines.append(f"ret {self.load('i64', done)}")

    # Failing.

    def _lanes_of(self, op: Op) -> Reg:
        used = TRUE if op in self.spares else self.used
        mask = self.value(op.exit.mask) if op.exit and op.exit.mask else TRUE
        return mask if used is TRUE else self.op("and", mask, used)

    def leave_if(self, flag: Reg, op: Op) -> None:
        if flag is not FALSE and flag.lanes == 1:
            self.branch(flag, self.refused, onward := self.new_label(), is_rare=True)
            self.start(onward)
        elif flag is not FALSE:
            self.failed = self.either(self.failed, self.op("and", flag, self._lanes_of(op)))

    def signed_sum(self, op: Op, x: Reg, y: Reg) -> None:
        """Lanes have no flag for overflow. The blocks' evidence is combined, and tested once."""
        if x.lanes == y.lanes == 1:
            super().signed_sum(op, x, y)
            return
        self.define(op, result := self.op(op.name, x, y), True)
        if op.operands[1] in self.varying:
            turned = self.op("xor", y, result if op.name == "add" else x)
            bits = self.op("and", self.op("xor", x, result), turned)
            bits, earlier = self.select(self._lanes_of(op), bits, 0), self.signs.get(bits.scalar)
            self.signs[bits.scalar] = self.op("or", earlier, bits) if earlier else bits
            return
        # It starts within a step of the least value if it goes down too far, and ends there if up.
        least, most = limits_of(x.bits, is_signed=True)
        ends = (result, x) if op.name == "sub" else (x, result)
        own = self.select(
            self._lanes_of(op), self.select(self.is_negative(op.operands[1]), *ends), most
        )
        if (op, self.used) in self.lowest:
            own = self.intrinsic("smin", self.lowest[op, self.used][0], own)
        self.lowest[op, self.used] = own, self.op("add", self.total_intrinsic("abs", y), least)

    def on_check(self, op: Op) -> None:
        self.leave_if(self.value(op.operands[0]), op)

    def _failed_lanes(self) -> Reg:
        for scalar in list(self.signs):
            self.failed = self.either(self.failed, self.compare("slt", self.signs.pop(scalar), 0))
        while self.lowest:
            self.failed = self.either(self.failed, self.compare("slt", *self.lowest.popitem()[1]))
        return self.failed

    def _reduce(self, name: str, *regs: Reg) -> Reg:
        return self.external(
            regs[-1].scalar, f"llvm.vector.reduce.{name}.{mangled(regs[-1])}", regs
        )

    # Indices and tables.

    def on_counter(self, op: Op) -> None:
        self.define(op, self.op("add", self.value(op.operands[0]), self.index), op.low < 0)
        own, first = self.values[op], self.part * self.lanes
        steps = ", ".join(str(integer(first + lane, own.bits)) for lane in self.lane_order)
        self.values[op] = self.op("add", own, Reg(own.scalar, f"<{steps}>", self.lanes))

    def on_gather(self, op: Op) -> None:
        addresses, mask = (self.spread(each, self.lanes) for each in self.operands(op))
        mask = self.op("and", mask, self.negate(self._failed_lanes()))
        zeros = Reg(SCALARS[op.detail], "zeroinitializer", self.lanes)
        name = f"llvm.masked.gather.{mangled(zeros)}.{mangled(addresses)}"
        gathered = self.external(zeros.type, name, [addresses, integer(1, 32), mask, zeros])
        self.from_raw(op, Reg(zeros.scalar, gathered.text, self.lanes), op.detail)

    # Totals. Integers add up in lanes, or are multiplied if all are one. Floats keep their order.

    def _field_of(self, op: Op) -> tuple[str, Reg]:
        _, offset, code = op.detail
        return SCALARS[code], self.offset(self.value(op.operands[1]), offset)

    def _start_total(self, op: Op, place: Reg) -> None:
        scalar, field = self._field_of(op)
        is_whole = op.operands[0].type is INT
        self.store(
            Reg(scalar, "zeroinitializer", self.lanes) if is_whole else self.load(scalar, field),
            place,
        )

    def _add_to_total(self, op: Op, place: Reg) -> None:
        change = self.to_raw(op.operands[0], op.detail[2])
        if op.operands[0].type is not INT:
            self.store(
                self._reduce(
                    "fadd", self.load(change.scalar, place), self.spread(change, self.lanes)
                ),
                place,
            )
        elif change.lanes > 1:
            self.store(
                self.op(
                    "add",
                    self.load(change.scalar, place, self.lanes),
                    self.select(self.used, change, 0),
                ),
                place,
            )

    def _store_total(self, op: Op, place: Reg, done: Reg) -> None:
        scalar, field = self._field_of(op)
        if op.operands[0].type is not INT:
            self.store(self.load(scalar, place), field)
            return
        if op.operands[0] in self.varying:
            change = self._reduce("add", self.load(scalar, place, self.lanes))
        else:
            change = self.op(
                "mul", self.to_raw(op.operands[0], op.detail[2]), self.cast("trunc", done, scalar)
            )
        self.store(self.op("add", self.load(scalar, field), change), field)
