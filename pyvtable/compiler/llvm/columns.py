"""How a vector function brings the fields of a block of elements into lanes, and back."""

import abc

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, Function, Op
from pyvtable.compiler.llvm import pieces
from pyvtable.compiler.llvm.integers import width
from pyvtable.compiler.llvm.operations import Operations
from pyvtable.compiler.llvm.text import FALSE, SCALARS, TRUE, Reg, integer, mangled, vector_of
from pyvtable.compiler.passes.lanes import varying_in


class Columns(Operations, abc.ABC):
    index: Reg  # of this turn's first element

    def __init__(self, declarations: dict[str, str], function: Function) -> None:
        super().__init__(declarations)
        self.plan, self.varying = function.plan, varying_in(function)
        self.lanes, self.lane_order = self.plan.lanes, self.plan.order or range(self.plan.lanes)
        self.part, self.used = 0, TRUE  # the present block, and its lanes that hold a field
        self.blocks: dict[Op, tuple[Reg, Reg]] = {}  # by column: its address, and its bytes
        self.addresses: dict[tuple[Op, int], Reg] = {}  # of each column's blocks
        self.spares: set[Op] = set()  # the values whose other lanes are still the block's

    def used_lanes(self) -> Reg:
        if self.plan.spacing == 1:
            return TRUE
        flags = (TRUE if self._is_used(lane) else FALSE for lane in range(self.lanes))
        return Reg("i1", f"<{', '.join(map(str, flags))}>", self.lanes)

    def _is_used(self, lane: int) -> bool:
        _, offset, code = next(
            op.detail for op in self.varying if op.name in ("column", "set_column")
        )
        return bool((self.part * self.lanes + lane) % self.plan.spacing == offset // ir.SIZES[code])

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
            is_worth_it = self.plan.prefetches_small or stride > 16
            for line in range(-self.part * size % 64, size, 64) if is_worth_it else ():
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

    def store_columns(self, stores: list[Op]) -> None:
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
