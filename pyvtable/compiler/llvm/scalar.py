"""An ordinary function: its blocks, stores, calls and exits."""

import collections
import hashlib
from collections.abc import Mapping, Sequence

from pyvtable.compiler import ir
from pyvtable.compiler.ir import FLAG, INT, POINTER, REAL, Block, Function, Op
from pyvtable.compiler.llvm import notes
from pyvtable.compiler.llvm.abi import Convention
from pyvtable.compiler.llvm.integers import width
from pyvtable.compiler.llvm.operations import TYPES, Operations
from pyvtable.compiler.llvm.text import (
    ALIGNED,
    FALSE,
    IN_CONTAINERS,
    NULL,
    ROLLED,
    SCALARS,
    UNROLLED,
    Reg,
    Text,
    integer,
)
from pyvtable.system import IS_WEAKLY_ORDERED

# Endless recursion must reach the depth check, and not become an endless loop.
TRAITS = 'nounwind "disable-tail-calls"="true" #0'
_INLINING = 'inlinehint "function-inline-threshold"="3000"'
LONGEST_UNROLLED = 400  # operations in the function
_THREAD = Reg("ptr", "%thread")
_BODY_CONVENTION = "preserve_nonecc"  # or each would save registers for its rare paths' sake


def _usual_blocks(function: Function) -> set[Block]:
    usual = {function.blocks[0]}
    for block in function.blocks:
        if block in usual and (last := block.ops[-1]).name in ("jump", "branch"):
            usual.update(
                [last.detail] if last.name == "jump" else last.detail[last.detail.is_rare : 2]
            )
    return usual


def _tag_of(code: str, space: str) -> str:
    return IN_CONTAINERS["pointer" if (code, space) == ("P", "item") else space]


def _returned_by(body: Function) -> str:
    words = "".join(f", {SCALARS[code]}" for code in body.result_codes)
    return f"{{ptr{words}}}" if words else "ptr"


def scalar_of(op: Op) -> str:
    return f"i{width(op)}" if op.type is INT else TYPES[op.type]


class ScalarWriter(Operations):
    def __init__(
        self, declarations: dict[str, str], symbols: Mapping[Function, str], function: Function
    ) -> None:
        super().__init__(declarations)
        self.symbols, self.function = symbols, function
        self.labels: dict[Block, str] = collections.defaultdict(self.new_label)
        self.usual = _usual_blocks(function)
        self.arrivals: dict[Block, list[tuple[str, list[Reg]]]] = {}
        self.written: set[Block] = set()  # so a jump to one closes a loop
        self.given_thread: Reg | None = None

    def text(self) -> str:
        header = self.receive()
        self.write_blocks(self.function.blocks)
        return self.definition(f"{header} {TRAITS}" if self.function.role != "body" else header)

    def write_blocks(self, blocks: Sequence[Block]) -> None:
        """From the first. Its parameters have their values, unless something has arrived there."""
        starts = {}
        if blocks[0] not in self.arrivals:
            self.jump(self.labels[blocks[0]])
        for block in blocks:
            self.start(self.labels[block])
            self.written.add(block)
            starts[block] = len(self.lines) - 1
            for op in block.parameters if block is not self.function.blocks[0] else ():
                self.values[op] = Reg(scalar_of(op), self.new_name())
            self.write_block(block)
        for block, arrivals in self.arrivals.items():
            for index, op in enumerate(block.parameters):
                sources = ", ".join(f"[{regs[index].text}, %{label}]" for label, regs in arrivals)
                self.lines[starts[block]] += (
                    f"\n{self.values[op].text} = phi {self.values[op].type} {sources}"
                )

    def write_block(self, block: Block) -> None:
        self.is_rare = block not in self.usual
        for op in block.ops:
            self.write(op)

    def receive(self) -> str:
        function, symbol = self.function, self.symbols[self.function]
        if function.role == "entry":
            header, raws = Convention(function.signature).receive(self, symbol)
            codes = "".join(kind.raw_codes for kind in function.signature.parameters)
            for triple in zip(function.parameters, raws, codes, strict=True):
                self.from_raw(*triple)
            return header
        spelled = []
        if function.result_codes:  # which it returns, for its caller to store
            self.values[function.parameters[0]] = self.reserve(8 * len(function.result_codes))
        for op in function.parameters[bool(function.result_codes) :]:
            reg = Reg(TYPES[op.type], self.new_name())
            spelled.append(f"{reg.type} {function.traits.get(op, '')} {reg.text}")
            self.from_raw(op, reg, "q" if op.low < 0 else "Q")
        if function.role == "body":
            spelled.append(str(_THREAD))
            self.given_thread = _THREAD
        rest = f"@{symbol}({', '.join(spelled)})"
        if function.role == "body":
            inlining = "alwaysinline" if function.is_inlined else _INLINING
            return (
                f"internal {_BODY_CONVENTION} {_returned_by(function)} {rest} {inlining} {TRAITS}"
            )
        return f"i64 {rest}" if function.role == "kernel" else f"internal i64 {rest} noinline"

    # Control.

    def arrive(self, block: Block, regs: list[Reg]) -> None:
        self.arrivals.setdefault(block, []).append((self.label, regs))
        self.jump(self.labels[block])

    def on_jump(self, op: Op) -> None:
        pairs = zip(op.operands, op.detail.parameters, strict=True)
        self.arrive(op.detail, [self.like(*pair) for pair in pairs])
        if op.detail in self.written:
            is_unrolled = self.function.is_short or (op.detail.is_unrolled and self._may_grow())
            usual = ROLLED if op.detail.has_gaps else ALIGNED  # or its strides would spill
            self.lines[-1] += f", {UNROLLED if is_unrolled else usual}"

    def _may_grow(self) -> bool:
        blocks = self.function.blocks
        is_short = sum(len(block.ops) for block in blocks) <= LONGEST_UNROLLED
        return is_short and sum(block.is_unrolled for block in blocks) == 1

    def on_branch(self, op: Op) -> None:
        then, otherwise, is_rare = op.detail
        self.branch(self.value(op.operands[0]), self.labels[then], self.labels[otherwise], is_rare)

    def on_return(self, op: Op) -> None:
        self.return_with_result(self.value(op.operands[0]))

    def return_with_result(self, first: Reg) -> None:
        if codes := self.function.result_codes:
            out, type = self.values[self.function.parameters[0]], _returned_by(self.function)
            first = self.assign(type, f"insertvalue {type} poison, {first}, 0")
            for index, code in enumerate(codes):
                word = self.load(SCALARS[code], self.offset(out, 8 * index))
                first = self.assign(type, f"insertvalue {first}, {word}, {index + 1}")
        self.lines.append(f"ret {first}")

    def on_give_back(self, op: Op) -> None:
        signature = self.function.signature
        raws = map(self.to_raw, op.operands, signature.result.raw_codes)
        Convention(signature).give_back(self, list(raws))

    def on_unreachable(self, op: Op) -> None:
        self.lines.append("unreachable")

    # Exits.

    def leave_if(self, flag: Reg, op: Op) -> None:
        if flag is FALSE:
            return
        assert op.exit is not None and op.exit.handler is not None
        cold, onward, site = self.new_label(), self.new_label(), integer(op.exit.site)
        self.branch(flag, cold, onward, is_rare=True)
        self.start(cold)
        if op.name == "propagate":
            error = self.external("nonnull ptr", "pv_trace", [*self.operands(op), site], _RAISES)
        else:
            shown = (
                op.operands[1:]
                if op.name == "check"
                else op.operands
                if op.name == "narrow"
                else ()
            )
            words = self._words(shown)
            if (name := f"raise{len(words)}") not in self.declarations:
                self.declarations[name] = _raiser(Text(self.declarations), len(words))
            error = self.call("ptr", f"@{name}", [site, *words])
        self.arrive(op.exit.handler, [error])
        self.start(onward)

    def on_check(self, op: Op) -> None:
        self.leave_if(self.value(op.operands[0]), op)

    def on_propagate(self, op: Op) -> None:
        self.leave_if(self.compare("ne", self.value(op.operands[0]), NULL), op)

    def _words(self, ops: Sequence[Op]) -> list[Reg]:
        """As sites.py reads them."""
        words = []
        for op in ops:
            if op.type is INT:
                bits = max(width(op), 64)
                sign = self.cast("sext", self.is_negative(op), "i64")
                high = (
                    sign
                    if bits == 64
                    else self.resize(self.op("lshr", self.number(op, bits), 64), 64, False)
                )
                words += [self.number(op, 64), high, sign]
            else:
                how = {REAL: "bitcast", FLAG: "zext", POINTER: "ptrtoint"}[op.type]
                words.append(self.cast(how, self.value(op), "i64"))
        return words

    def on_words(self, op: Op) -> Reg:
        return _in_memory(self, self._words(op.operands))

    # Stores and calls.

    def on_store(self, op: Op) -> None:
        self.store(self.to_raw(op.operands[0], op.detail), self.value(op.operands[1]))

    def on_load_again(self, op: Op) -> None:
        """By a branch, as a choice would wait for the load."""
        (address, last_address, last_value), scalar = self.operands(op), SCALARS[op.detail]
        kept, before = self.load(scalar, last_value), self.label
        is_other = self.compare("ne", address, self.load("ptr", last_address))
        self.branch(is_other, other := self.new_label(), done := self.new_label(), is_rare=True)
        self.start(other)
        loaded = self.assign(scalar, f"load volatile {scalar}, {address}, align 1")
        self.jump(done)
        self.start(done)
        ways = f"[{kept.text}, %{before}], [{loaded.text}, %{other}]"
        self.from_raw(op, self.assign(scalar, f"phi {scalar} {ways}"), op.detail)

    def on_load_in(self, op: Op) -> None:
        code, space = op.detail
        place = self.value(op.operands[0])
        if space == "again":
            raw = self.assign(SCALARS[code], f"load volatile {SCALARS[code]}, {place}, align 1")
        elif space == "published":
            raw = self.assign("i64", f"load atomic i64, {place} acquire, align 8")
        else:
            raw = self.load(SCALARS[code], place, tag=_tag_of(code, space))
        self.from_raw(op, raw, code)

    def on_store_in(self, op: Op) -> None:
        """x86 keeps stores in order by itself, and LLVM keeps more in registers if it need not."""
        code, space, is_ordered = op.detail
        operands = f"{self.to_raw(op.operands[0], code)}, {self.value(op.operands[1])}"
        store = f"store {'volatile' * is_ordered} {operands}"
        if is_ordered and IS_WEAKLY_ORDERED and space != "item":  # its count's store covers that
            store = f"store atomic {operands} release"
        self.lines.append(f"{store}, align {ir.SIZES[code]}, {_tag_of(code, space)}")

    def on_store_pair(self, op: Op) -> None:
        address, length, place = self.operands(op)
        self.external("void", "pv_store_pair", [place, address, length], _MOVES_PAIRS)

    def on_fence(self, op: Op) -> None:
        self.lines.append("fence " + (op.detail or 'syncscope("singlethread") seq_cst'))

    def on_copy(self, op: Op) -> None:
        target, source = self.operands(op)
        offsets = sorted(at for at, kind in op.detail.kind.held if kind.c_parameters == 2)
        if not offsets:
            self.copy(target, source, op.detail.size)
            return
        table = f"constant [{len(offsets)} x i32] [{', '.join(f'i32 {at}' for at in offsets)}]"
        name = f"@pairs.{hashlib.sha256(table.encode()).hexdigest()}"
        self.declarations.setdefault(name, f"{name} = private {table}")
        sizes = [integer(op.detail.size), Reg("ptr", name), integer(len(offsets))]
        self.external("void", "pv_copy_with_pairs", [target, source, *sizes], _MOVES_PAIRS)

    def on_clear(self, op: Op) -> None:
        self.clear(self.value(op.operands[0]), op.detail.size)

    def on_note(self, op: Op) -> None:
        notes.note(self, op)

    def on_next_element(self, op: Op) -> None:
        notes.next_element(self)

    def on_frame_top(self, op: Op) -> Reg:
        return self.external("ptr", "llvm.addressofreturnaddress.p0", [])

    def thread(self) -> Reg:
        """Bodies pass it on, as finding it is a call. LLVM drops it where it is not needed."""
        return self.given_thread or super().thread()

    def on_call(self, op: Op) -> None:
        callee, arguments = f"@{self.symbols[op.detail]}", self.operands(op)
        if op.detail.role == "body":
            self.values[op] = self._call_body(op.detail, callee, arguments)
        else:
            self.from_raw(op, self.call(TYPES[op.type], callee, arguments), "q")

    def _call_body(self, body: Function, callee: str, arguments: list[Reg]) -> Reg:
        given = [*arguments[bool(body.result_codes) :], self.thread()]
        returned = self.call(_returned_by(body), callee, given, _BODY_CONVENTION)
        if not body.result_codes:
            return returned
        for index, code in enumerate(body.result_codes):
            word = self.assign(SCALARS[code], f"extractvalue {returned}, {index + 1}")
            self.store(word, self.offset(arguments[0], 8 * index))
        return self.assign("ptr", f"extractvalue {returned}, 0")

    def on_call_one_of(self, op: Op) -> Reg:
        position, *arguments = self.operands(op)
        listed = [self.symbols[each] for each in op.detail]
        name = "choices." + ".".join(listed)
        table = f"[{len(listed)} x ptr] [{', '.join(f'ptr @{each}' for each in listed)}]"
        self.declarations.setdefault(name, f"@{name} = private constant {table}")
        callee = self.assign(
            "ptr", f"load ptr, {self.element(Reg('ptr', '@' + name), position, 8, True)}"
        )
        return self._call_body(op.detail[0], callee.text, arguments)

    def on_native(self, op: Op) -> None:
        callee, *arguments = op.operands
        codes = "".join(kind.raw_codes for kind in op.detail.parameters)
        raws = list(map(self.to_raw, arguments, codes))
        results = Convention(op.detail).call(self, self.value(callee), raws)
        if op.type is not ir.NOTHING:
            self.from_raw(op, results[0], op.detail.result.raw_codes)


_MOVES_PAIRS = "willreturn memory(inaccessiblemem: readwrite, argmem: readwrite)"
_RAISES = "cold willreturn memory(inaccessiblemem: readwrite, argmem: readwrite)"


def _in_memory(text: Text, words: list[Reg]) -> Reg:
    memory = text.reserve(8 * len(words) + 8)
    for index, word in enumerate(words):
        text.store(word, text.offset(memory, 8 * index))
    return memory


def _raiser(text: Text, count: int) -> str:
    """A function that raises with so many words, which keeps each check short."""
    words = [Reg("i64", f"%w{index}") for index in range(count)]
    site = Reg("i64", "%site")
    error = text.external(
        "ptr", "pv_raise", [site, _in_memory(text, words), integer(count)], _RAISES
    )
    text.lines.append(f"ret {error}")
    header = f"internal nonnull ptr @raise{count}({', '.join(map(str, [site, *words]))})"
    return text.definition(f"{header} noinline nounwind {_RAISES} #0")
