"""The loop around a straight line from passes/vectorise.py.

Each turn loads a few blocks of whole elements, works on their fields as lanes, and stores them only
if no lane has failed. It gives the number of elements done.
"""

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, Function, Op
from pyvtable.compiler.llvm import pieces
from pyvtable.compiler.llvm.integers import limits_of, width
from pyvtable.compiler.llvm.operations import TYPES, Operations
from pyvtable.compiler.llvm.text import FALSE, SCALARS, TRUE, Reg, integer, mangled, vector_of
from pyvtable.compiler.passes.lanes import varying_in


class VectorWriter(Operations):
    is_speculative = True

    def __init__(self, declarations: dict[str, str], symbol: str, function: Function) -> None:
        super().__init__(declarations)
        self.symbol, self.function, self.plan = symbol, function, function.plan
        self.lanes, self.varying = self.plan.lanes, varying_in(function)
        self.lane_order = self.plan.order or range(self.lanes)
        self.failed, self.refused = FALSE, self.new_label()
        self.signs: dict[str, Reg] = {}  # by type: lanes that have failed if they are negative
        self.lowest: dict[tuple[Op, Reg], tuple[Reg, Reg]] = {}  # and the least that they may be
        self.part, self.used = 0, TRUE  # the present block, and its lanes that hold a field
        self.blocks: dict[Op, tuple[Reg, Reg]] = {}  # by column: its address, and its bytes
        self.addresses: dict[tuple[Op, int], Reg] = {}  # of each column's blocks
        self.spares: set[Op] = set()  # the values whose other lanes are still the block's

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
        return self.definition(
            f"internal i64 @{self.symbol}({', '.join(map(str, spelled))}) noinline nounwind #1"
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
            self.values, self.blocks, self.used = dict(uniform), {}, self._used_lanes()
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
            self._store_columns(stores)
            for op, place in sums.items():
                self._add_to_total(op, place)
        self.store(following, done)
        self.jump(top)
        self.start(end)
        for op, place in sums.items():
            self._store_total(op, place, self.load("i64", done))
        self.lines.append(f"ret {self.load('i64', done)}")

    def _used_lanes(self) -> Reg:
        if self.plan.spacing == 1:
            return TRUE
        flags = (TRUE if self._is_used(lane) else FALSE for lane in range(self.lanes))
        return Reg("i1", f"<{', '.join(map(str, flags))}>", self.lanes)

    def _is_used(self, lane: int) -> bool:
        _, offset, code = next(
            op.detail for op in self.varying if op.name in ("column", "set_column")
        )
        return bool((self.part * self.lanes + lane) % self.plan.spacing == offset // ir.SIZES[code])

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

    # Columns.

    def addends(self, op: Op, bits: int) -> tuple[Reg, Reg]:
        """Adding zero in the other lanes saves masking them, for the check and for the store."""
        x, y = super().addends(op, bits)
        if (
            self.used is TRUE
            or op.operands[0] not in self.spares
            or y.lanes > 1
            or bits != width(op.operands[0])
        ):
            return x, y
        self.spares.add(op)
        return x, self.select(self.used, y, 0)

    def on_same(self, op: Op) -> None:
        super().on_same(op)
        if op.operands[0] in self.spares and width(op) == width(op.operands[0]):
            self.spares.add(op)

    def _address(self, origin: Op, stride: int) -> Reg:
        if (origin, self.part) not in self.addresses:
            size = self.lanes * stride // self.plan.spacing
            first = self.element(self.value(origin), self.index, stride)
            self.addresses[origin, self.part] = address = self.offset(first, self.part * size)
            for line in range(-self.part * size % 64, size, 64) if self.plan.prefetches else ():
                self.prefetch(self.offset(address, line), stride)
        return self.addresses[origin, self.part]

    def _block(self, origin: Op, stride: int, code: str) -> Reg:
        """All of a column's bytes in this block, as values of one code."""
        size = self.lanes * stride // self.plan.spacing
        scalar, count = SCALARS[code.replace("P", "Q")], size // ir.SIZES[code]
        if origin not in self.blocks:
            address = self._address(origin, stride)
            self.blocks[origin] = address, self.load(scalar, address, count)
        return self.assign(
            scalar, f"bitcast {self.blocks[origin][1]} to {vector_of(scalar, count)}", count
        )

    def _is_loaded_in_pieces(self, stride: int) -> bool:
        return self.plan.loads_pieces and stride > 8

    def on_column(self, op: Op) -> None:
        (origin,), (stride, offset, code) = op.operands, op.detail
        size = ir.SIZES[code]
        if self._is_loaded_in_pieces(stride):
            first = self._address(origin, stride)
            field = pieces.load_field(self, first, stride, offset, size, self.lanes)
            field = self.cast("bitcast", field, SCALARS[code.replace("P", "Q")])
        else:
            field = self._block(origin, stride, code)
        if field.lanes > self.lanes:
            places = [(element * stride + offset) // size for element in self.lane_order]
            field = self.shuffle(field, field, places)
        self.from_raw(op, self.cast("inttoptr", field, SCALARS[code]), code)
        if op.type is INT and width(op) == field.bits:
            self.spares.add(op)

    def _in_place(self, own: Reg, others: Reg, op: Op) -> Reg:
        """`others`, with `own` where a store's field lies."""
        (stride, offset, code), own = op.detail, self.spread(own, self.lanes)
        if own.lanes == others.lanes:
            return self.select(self.used, own, others)
        step, first = stride // ir.SIZES[code], offset // ir.SIZES[code]
        is_own = [lane % step == first for lane in range(others.lanes)]
        places = [
            self.lane_order.index(at // step) if each else None for at, each in enumerate(is_own)
        ]
        own = self.shuffle(own, own, places)
        return self.shuffle(
            others, own, [lane + others.lanes * each for lane, each in enumerate(is_own)]
        )

    def _store_columns(self, stores: list[Op]) -> None:
        in_pieces = [op for op in stores if self._is_stored_in_pieces(op.detail[0], op.detail[2])]
        self._store_blocks([op for op in stores if op not in in_pieces])
        while in_pieces:
            op = in_pieces.pop(0)
            values, addresses = self._raw_field(op), self._addresses_of(op)
            if in_pieces and self._are_neighbours(op, in_pieces[0]):
                pieces.store_neighbours(self, values, self._raw_field(in_pieces.pop(0)), addresses)
            else:
                pieces.store_field(self, values, addresses, self._mask_of(op))

    def _is_stored_in_pieces(self, stride: int, code: str) -> bool:
        if self.plan.stores_whole:
            return self._is_loaded_in_pieces(stride)
        return self.plan.stores_pieces and ir.SIZES[code] < stride

    def _mask_of(self, store: Op) -> Reg:
        """The other lanes hold what the field had, which only its owner may write back."""
        return TRUE if self.plan.stores_whole else self.value(store.operands[1])

    def _are_neighbours(self, store: Op, following: Op) -> bool:
        size = ir.SIZES[store.detail[2]]
        return (
            store.operands[2] is following.operands[2]
            and size == ir.SIZES[following.detail[2]] == following.detail[1] - store.detail[1] >= 4
            and self._mask_of(store) is self._mask_of(following) is TRUE
        )

    def _raw_field(self, store: Op) -> Reg:
        value, code = store.operands[0], store.detail[2]
        raw = self.cast("ptrtoint", self.to_raw(value, code), SCALARS[code.replace("P", "Q")])
        return self.spread(raw, self.lanes)

    def _addresses_of(self, store: Op) -> dict[int, Reg]:
        """Of its field in this block, by lane."""
        stride, offset, _ = store.detail
        first, step = self._address(store.operands[2], stride), stride // self.plan.spacing
        if self.plan.spacing == 1:
            places = {lane: at * stride + offset for lane, at in enumerate(self.lane_order)}
        else:
            places = {lane: lane * step for lane in range(self.lanes) if self._is_used(lane)}
        return {lane: self.offset(first, place) for lane, place in places.items()}

    def _store_blocks(self, stores: list[Op]) -> None:
        masks: dict[tuple[Op, str, int], Reg] = {}  # of what is written, for each size of field
        for op in stores:
            (value, lanes, origin), (stride, _, code) = op.operands, op.detail
            block = self._block(origin, stride, code)
            own = self.cast("ptrtoint", self.to_raw(value, code), block.scalar)
            is_whole = self.used is not TRUE and value in self.spares and width(value) == own.bits
            self.blocks[origin] = (
                self.blocks[origin][0],
                own if is_whole else self._in_place(own, block, op),
            )
            key = origin, "BHIQ"[ir.SIZES[code].bit_length() - 1], stride
            masks[key] = self._in_place(
                self.value(lanes), masks.get(key, self.spread(FALSE, block.lanes)), op
            )
        if self.plan.stores_whole:
            for origin in dict.fromkeys(key[0] for key in masks):
                self.store(*self.blocks[origin][::-1])
            return
        for (origin, code, stride), mask in masks.items():
            block, address = self._block(origin, stride, code), self.blocks[origin][0]
            self.external(
                "void",
                f"llvm.masked.store.{mangled(block)}.p0",
                [block, address, integer(1, 32), mask],
            )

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
