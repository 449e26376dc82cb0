"""The loop around a straight line from passes/vectorise.py.

Each turn loads a block of whole elements, works on their fields as lanes, and stores the block only
if no lane has failed. It gives the number of elements done.
"""

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, Function, Op
from pyvtable.compiler.llvm.operations import TYPES, Operations
from pyvtable.compiler.llvm.text import FALSE, SCALARS, Reg, integer, mangled, vector_of


class VectorWriter(Operations):
    is_speculative = True

    def __init__(self, declarations: dict[str, str], symbol: str, function: Function) -> None:
        super().__init__(declarations)
        self.symbol, self.function, self.lanes = symbol, function, function.lanes
        self.failed = self.failed_lanes = FALSE
        self.blocks: dict[Op, tuple[Reg, Reg]] = {}  # by column: its address, and its bytes

    def text(self) -> str:
        spelled, ops = [], self.function.blocks[0].ops[:-1]
        for op in self.function.parameters:
            reg = Reg(TYPES[op.type], self.new_name())
            spelled.append(f"{reg.type} {self.function.traits.get(op, '')} {reg.text}")
            self.from_raw(op, reg, "q" if op.low < 0 else "Q")
        done, top, body, commit, end = self.reserve(8), *(self.new_label() for _ in range(4))
        self.store(integer(0), done)
        sums = {op: self.reserve(8 * self.lanes, 64) for op in ops if op.name == "total"}
        for op, place in sums.items():
            self._start_total(op, place)
        self.jump(top)
        self.start(top)
        self.index = self.load("i64", done)
        following = self.op("add nuw", self.index, self.lanes)
        self.branch(
            self.compare("ugt", following, self.value(self.function.parameters[0])), end, body
        )
        self.start(body)
        stores = [op for op in ops if op.name == "set_column"]
        for op in ops:
            if op not in sums and op not in stores:
                self.write(op)
        any_lane = FALSE if self.failed_lanes is FALSE else self._reduce("or", self.failed_lanes)
        self.branch(self.either(self.failed, any_lane), end, commit, is_rare=True)
        self.start(commit)
        self._store_columns(stores)
        for op, place in sums.items():
            self._add_to_total(op, place)
        self.store(following, done)
        self.jump(top)
        self.start(end)
        for op, place in sums.items():
            self._store_total(op, place)
        self.lines.append(f"ret {self.load('i64', done)}")
        return self.definition(
            f"internal i64 @{self.symbol}({', '.join(spelled)}) noinline nounwind #1"
        )

    def leave_if(self, flag: Reg, op: Op) -> None:
        if op.exit and op.exit.mask and flag is not FALSE:
            flag = self.op("and", flag, self.value(op.exit.mask))
        if flag.lanes > 1:
            self.failed_lanes = self.either(self.failed_lanes, flag)
        else:
            self.failed = self.either(self.failed, flag)

    def on_check(self, op: Op) -> None:
        self.leave_if(self.value(op.operands[0]), op)

    def _reduce(self, name: str, *regs: Reg) -> Reg:
        return self.external(
            regs[-1].scalar, f"llvm.vector.reduce.{name}.{mangled(regs[-1])}", regs
        )

    # Columns.

    def _block(self, origin: Op, stride: int, code: str) -> Reg:
        """All of a column's bytes in this block, as values of one code."""
        scalar, count = SCALARS[code.replace("P", "Q")], self.lanes * stride // ir.SIZES[code]
        if origin not in self.blocks:
            address = self.element(self.value(origin), self.index, stride)
            self.blocks[origin] = address, self.load(scalar, address, count)
        held = self.blocks[origin][1]
        return self.assign(scalar, f"bitcast {held} to {vector_of(scalar, count)}", count)

    def on_column(self, op: Op) -> None:
        column, offset, code = op.detail
        block, size = self._block(op.operands[0], column.stride, code), ir.SIZES[code]
        field = self.shuffle(
            block, block, range(offset // size, block.lanes, column.stride // size)
        )
        self.from_raw(op, self.cast("inttoptr", field, SCALARS[code]), code)

    def _store_columns(self, stores: list[Op]) -> None:
        for op in stores:
            (value, origin), (column, offset, code) = op.operands, op.detail
            block, own = (
                self._block(origin, column.stride, code),
                self.spread(self.to_raw(value, code), self.lanes),
            )
            own = self.cast("ptrtoint", own, block.scalar)
            step, first = column.stride // ir.SIZES[code], offset // ir.SIZES[code]
            places = [each // step if each % step == first else None for each in range(block.lanes)]
            chosen = [index + block.lanes * (each is not None) for index, each in enumerate(places)]
            self.blocks[origin] = (
                self.blocks[origin][0],
                self.shuffle(block, self.shuffle(own, own, places), chosen),
            )
        for origin in dict.fromkeys(op.operands[1] for op in stores):
            self.store(*self.blocks[origin][::-1])

    def on_counter(self, op: Op) -> None:
        first = self.op("add", self.value(op.operands[0]), self.op("mul", self.index, op.detail))
        self.define(op, first, op.low < 0)
        own = self.values[op]
        steps = ", ".join(str(integer(lane * op.detail, own.bits)) for lane in range(self.lanes))
        self.values[op] = self.op("add", own, Reg(own.scalar, f"<{steps}>", self.lanes))

    def on_gather(self, op: Op) -> None:
        addresses, mask = (self.spread(each, self.lanes) for each in self.operands(op))
        mask = self.op("and", mask, self.negate(self.either(self.failed, self.failed_lanes)))
        zeros = Reg(SCALARS[op.detail], "zeroinitializer", self.lanes)
        name = f"llvm.masked.gather.{mangled(zeros)}.{mangled(addresses)}"
        gathered = self.external(zeros.type, name, [addresses, integer(1, 32), mask, zeros])
        self.from_raw(op, Reg(zeros.scalar, gathered.text, self.lanes), op.detail)

    # Totals. Integers add up in lanes, and floats in the elements' order.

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
        change = self.spread(self.to_raw(op.operands[0], op.detail[2]), self.lanes)
        if op.operands[0].type is INT:
            self.store(self.op("add", self.load(change.scalar, place, self.lanes), change), place)
        else:
            self.store(self._reduce("fadd", self.load(change.scalar, place), change), place)

    def _store_total(self, op: Op, place: Reg) -> None:
        scalar, field = self._field_of(op)
        if op.operands[0].type is INT:
            total = self.op(
                "add",
                self.load(scalar, field),
                self._reduce("add", self.load(scalar, place, self.lanes)),
            )
        else:
            total = self.load(scalar, place)
        self.store(total, field)
