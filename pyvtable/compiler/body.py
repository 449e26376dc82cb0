"""Lowers one function, block by block.

Where paths meet, a variable takes the join of their types. A loop is first lowered with the types
on entry; if its way back brings wider ones, the function is lowered again with those.
"""

import contextlib
from dataclasses import dataclass, replace
from types import FunctionType
from typing import TYPE_CHECKING, Any

from pyvtable.compiler import expressions, loops, marshal, operators
from pyvtable.compiler.arithmetic import intrinsic
from pyvtable.compiler.emit import TRUE, Reg, integer
from pyvtable.compiler.frame import FUEL, Frame, Raised
from pyvtable.compiler.frontend import Location, SuperAttribute, flow_of, ir
from pyvtable.compiler.values import (
    NONE,
    Counted,
    Deferred,
    Group,
    Maybe,
    Ref,
    Static,
    Value,
    concrete,
    join,
    registers,
    shape_of,
    sites_of,
    widened,
    with_registers,
)
from pyvtable.functions.declarations import name_of
from pyvtable.functions.signature import Signature
from pyvtable.structs.by_value import Copied
from pyvtable.types.base import VOID

if TYPE_CHECKING:
    from pyvtable.compiler.unit import Unit

Variables = dict[str, Value]
Shapes = dict[int, dict[str, Value]]  # for each loop, the variables that it changes


@dataclass(frozen=True, eq=False)
class Cursor(Counted):
    """A `for` in progress. It runs in stretches, between which Ctrl-C can get in."""

    state: Any = None  # the index, and where this stretch ends


@dataclass(frozen=True)
class Step(Value):
    """A cursor's next item, or whether it has one. Both wait for the loop's branch."""

    cursor: Cursor


@dataclass
class Meeting:
    """The start of a block that several paths reach."""

    label: str
    variables: Variables
    cells: dict[str, list[Reg]]  # for those that differ between the paths
    outer: str  # where a `for` starts its next stretch


def lower(
    unit: "Unit",
    function: FunctionType,
    signature: Signature,
    hints: tuple[Ref | None, ...],
    symbol: str,
) -> tuple[str, bool]:
    """The text of `i1 failed(ptr result, ptr fuel, raw arguments...)`, and whether it reads
    pointers."""
    shapes: Shapes = {}
    descends = False
    while True:
        body = _Body(unit, function, signature, shapes)
        header = body.receive(hints, symbol)
        if descends:
            body.frame.descend()
        body.lower_blocks()
        if body.is_settled and descends >= body.frame.descends:
            return body.frame.text(header), body.frame.reads_pointers
        descends |= body.frame.descends


class _Body:
    def __init__(
        self, unit: "Unit", function: FunctionType, signature: Signature, shapes: Shapes
    ) -> None:
        self.flow, self.signature, self.shapes = flow_of(function), signature, shapes
        self.frame = Frame(
            unit, Location(function, function.__code__.co_firstlineno), Reg("ptr", "%fuel")
        )
        self.arguments: list[Value] = []
        self.arrivals: dict[int, list[tuple[str, Variables]]] = {}
        self.meetings: dict[int, Meeting] = {}
        self.is_settled = True

    def receive(self, hints: tuple[Ref | None, ...], symbol: str) -> str:
        frame, spelled = self.frame, ["ptr noalias %result", "ptr noalias %fuel"]
        for kind, hint in zip(self.signature.parameters, hints, strict=True):
            raws = [
                Reg(type, f"%a{len(spelled) + i}") for i, type in enumerate(marshal.raw_types(kind))
            ]
            spelled += map(str, raws)
            value = marshal.from_raw(frame, kind, raws)
            if hint is not None and isinstance(value, Ref):
                value = replace(value, target=hint.target, exact=True, trusted=hint.trusted)
            self.arguments.append(value)
        frame.first_argument = self.arguments[0] if self.arguments else None
        # Endless recursion must reach the depth check, not become an endless loop.
        return (
            f"internal i1 @{symbol}({', '.join(spelled)}) inlinehint nounwind "
            '"disable-tail-calls"="true"'
        )

    def lower_blocks(self) -> None:
        frame = self.frame
        self._go_to(self.flow.order[0])
        for label in self.flow.order:
            if label not in self.arrivals:
                continue
            block = self.flow.blocks[label]
            frame.begin((label, -1), block.body[0].loc.line)
            frame.is_in_loop = label in self.flow.in_loops
            self._meet(label, block)
            with contextlib.suppress(Raised):
                for index, statement in enumerate(block.body):
                    frame.begin((label, index), statement.loc.line)
                    self._statement(label, statement)
        frame.start(frame.failed)
        frame.end("ret i1 true")

    # Paths.

    def _go_to(self, target: int) -> None:
        frame = self.frame
        variables = {
            name: value for name, value in frame.variables.items() if name in self.flow.live[target]
        }
        meeting = self.meetings.get(target)
        if meeting is None:
            edge = frame.label()
            self.arrivals.setdefault(target, []).append((edge, variables))
            frame.jump(edge)
            return
        if meeting.outer == meeting.label:
            frame.spend(1)
        changed = {
            name for name, value in variables.items() if not self._fits(meeting, name, value)
        }
        for name in changed:
            before = meeting.variables.get(name)
            shape = self._common(name, [before, variables[name]])
            self.shapes.setdefault(target, {})[name] = widened(shape)
            self.is_settled = False
        if not changed:
            self._fill(meeting, variables)
        frame.jump(meeting.label)

    def _fits(self, meeting: Meeting, name: str, value: Value) -> bool:
        before = meeting.variables.get(name)
        if before is None or name not in meeting.cells:
            return before == value
        return join(before, value) == shape_of(before)

    def _common(self, name: str, values: list[Value | None]) -> Value:
        what = (
            "this expression" if name.startswith("$") else f"the variable {name.partition('.')[0]}"
        )
        shape, *others = (value for value in values if value is not None)
        for other in others:
            shape = self.frame.common_shape(shape, other, what)
        is_partial = len(others) + 1 < len(values) and not isinstance(shape, Maybe)
        return shape_of(Maybe(TRUE, shape) if is_partial else shape)

    def _fill(self, meeting: Meeting, variables: Variables) -> None:
        for name, cells in meeting.cells.items():
            value = self.frame.convert(variables.get(name), meeting.variables[name])
            for reg, cell in zip(registers(value), cells, strict=True):
                self.frame.store(reg, cell)

    def _meet(self, label: int, block: Any) -> None:
        frame, arrivals, carried = self.frame, self.arrivals[label], self.shapes.get(label, {})
        meeting = Meeting(start := frame.label(), {}, {}, start)
        for name in sorted(
            carried.keys() | {name for _, variables in arrivals for name in variables}
        ):
            values = [variables.get(name) for _, variables in arrivals]
            if name in carried or any(value != values[0] for value in values):
                shape = self._common(name, [*values, carried[name]] if name in carried else values)
                meeting.variables[name] = shape
                meeting.cells[name] = [frame.reserve(8) for _ in registers(shape)]
            elif values[0] is not None:
                meeting.variables[name] = values[0]
        cursor = _cursor_of(block, meeting.variables)
        if cursor is not None:
            meeting.outer = frame.label()
        for edge, variables in arrivals:
            frame.start(edge)
            self._fill(meeting, variables)
            frame.jump(meeting.outer)
        if cursor is not None:
            self._start_stretch(meeting, cursor)
        frame.start(meeting.label)
        for name, cells in meeting.cells.items():
            shape = meeting.variables[name]
            regs = [
                frame.load(reg.type, cell)
                for reg, cell in zip(registers(shape), cells, strict=True)
            ]
            meeting.variables[name] = with_registers(shape, regs)
        frame.variables, self.meetings[label] = dict(meeting.variables), meeting

    def _start_stretch(self, meeting: Meeting, cursor: Cursor) -> None:
        frame = self.frame
        frame.start(meeting.outer)
        index = frame.load("i64", cursor.state)
        length = intrinsic(frame, "umin", frame.op("sub", cursor.count.reg, index), integer(FUEL))
        frame.store(frame.op("add nuw", index, length), cursor.state, 8)
        frame.spend(length)
        frame.jump(meeting.label)

    def _advance(self, label: int, step: Step, body: int, after: int) -> None:
        frame, cursor = self.frame, step.cursor
        index, variables = frame.load("i64", cursor.state), frame.variables
        with frame.when(frame.compare("ult", index, frame.load("i64", cursor.state, 8))):
            frame.store(frame.op("add nuw", index, 1), cursor.state)
            item = cursor.item(index)
            frame.variables = {
                name: item if value == step else value for name, value in variables.items()
            }
            self._go_to(body)
        if cursor.count.high > FUEL:
            with frame.when(frame.compare("ult", index, cursor.count.reg), rarely=True):
                frame.jump(self.meetings[label].outer)
        cursor.finish()
        frame.variables = {
            name: NONE if value == step else value for name, value in variables.items()
        }
        self._go_to(after)

    # Statements.

    def _read(self, variable: Any) -> Value:
        value = self.frame.variables.get(variable.name)
        message = (
            f"cannot access local variable {variable.unversioned_name!r} where it is not "
            "associated with a value"
        )
        if value is None:
            self.frame.fail(UnboundLocalError, message)
        if isinstance(value, Maybe):
            if variable.name.startswith("$"):
                return value.value
            self.frame.fail_if(self.frame.negate(value.assigned), UnboundLocalError, message)
            return value.value
        return value

    def _statement(self, label: int, statement: Any) -> None:
        frame, read = self.frame, self._read
        match statement:
            case ir.Assign():
                value = self._evaluate(statement.value)
                frame.variables[statement.target.name] = value
            case ir.Del():
                frame.variables.pop(statement.value, None)
            case ir.SetAttr():
                expressions.set_attribute(
                    frame, read(statement.target), statement.attr, read(statement.value)
                )
            case ir.SetItem():
                operators.set_item(
                    frame, *map(read, (statement.target, statement.index, statement.value))
                )
            case ir.Jump():
                self._go_to(statement.target)
            case ir.Branch():
                self._branch(label, read(statement.cond), statement.truebr, statement.falsebr)
            case ir.Return():
                self._return(read(statement.value))
            case ir.Raise() if statement.exception is not None:
                frame.throw(self._exception(read(statement.exception)))
            case _:
                frame.refuse("this statement does not compile. Do it in Python.")

    def _branch(self, label: int, condition: Value, then: int, otherwise: int) -> None:
        if isinstance(condition, Step):
            self._advance(label, condition, then, otherwise)
            return
        condition = expressions.truth(self.frame, condition)
        if not isinstance(condition, Static):
            with self.frame.when(expressions.as_flag(self.frame, condition)):
                self._go_to(then)
        self._go_to(then if condition == Static(True) else otherwise)

    def _exception(self, value: Value) -> Value:
        constant = value.value if isinstance(value, Static) else None
        is_class = isinstance(constant, type) and issubclass(constant, BaseException)
        if not (is_class or isinstance(value, Deferred) or isinstance(constant, BaseException)):
            self.frame.refuse(f"only an exception can be raised, not {value}.")
        return value

    def _return(self, value: Value) -> None:
        frame, kind = self.frame, self.signature.result
        if kind == VOID and value != NONE:
            frame.refuse(
                f"this returns {value}, but is declared to return None. Annotate its result."
            )
        if (
            value == NONE
            and kind != VOID
            and not (kind.pointers and getattr(kind, "nullable", not kind.is_aggregate))
        ):
            # Every function ends so, and only running it can tell whether that end is reached.
            frame.fail(
                TypeError,
                f"the result of {name_of(frame.location.function)}: expected "
                f"{kind.name}, got None.",
            )
        if sites_of(value) and not isinstance(kind, Copied):
            name = getattr(value, "target", kind).name
            frame.refuse(
                f"this returns a local by reference, and it ends here. Return ByValue[{name}]."
            )
        marshal.store_raw(
            frame, kind, marshal.to_raw(frame, kind, value, "the result"), Reg("ptr", "%result")
        )
        frame.end("ret i1 false")

    def _evaluate(self, node: Any) -> Value:
        match node:
            case ir.Arg():
                return self.arguments[int(node.index)]
            case ir.Var():
                return self._read(node)
            case ir.Global() | ir.FreeVar() if node.value is ir.UNDEFINED:
                self.frame.refuse(
                    f"the name {node.name!r} is not defined. Define it before this compiles."
                )
            case ir.Global() if node.name.startswith("@py"):
                self.frame.fail(AssertionError)  # pytest has rewritten an `assert`
            case ir.Const() | ir.Global() | ir.FreeVar():
                return marshal.lift(self.frame, node.value)
        return self._expression(node)

    def _expression(self, node: Any) -> Value:
        frame, read = self.frame, self._read
        match node.op:
            case "cast":
                return read(node.value)
            case "null" | "undef":
                return NONE
            case "binop":
                return operators.binary(frame, node.fn, read(node.lhs), read(node.rhs))
            case "inplace_binop":
                return operators.binary(
                    frame, node.immutable_fn, read(node.lhs), read(node.rhs), in_place=True
                )
            case "unary":
                return operators.unary(frame, node.fn, read(node.value))
            case "getattr":
                return expressions.get_attribute(frame, read(node.value), node.attr)
            case "getitem":
                return operators.get_item(frame, read(node.value), read(node.index))
            case "static_getitem":
                return operators.get_item(frame, read(node.value), Static(node.index))
            case "build_tuple":
                return self._tuple([read(item) for item in node.items])
            case "exhaust_iter":
                return self._unpacked(read(node.value), node.count)
            case "call" if node.varkwarg is None:
                return self._call(node)
            case "getiter":
                items, state = loops.counted(frame, read(node.value)), frame.reserve(16)
                if items.is_one_shot and not node.value.name.startswith("$"):
                    frame.refuse(
                        "an iterator in a variable does not compile. Make it in the "
                        "`for` statement."
                    )
                frame.store(integer(0), state)
                return Cursor(items.count, items.item, items.sites, items.finish, state=state)
            case "iternext" if isinstance(cursor := read(node.value), Cursor):
                return Step(cursor)
            case "pair_first" | "pair_second":
                return read(node.value)
            case "build_list" | "build_map" | "build_set":
                frame.refuse(
                    "lists, dicts and sets do not compile. Use a tuple, a struct or an Array."
                )
        frame.refuse("this expression does not compile. Do it in Python.")

    def _tuple(self, items: list[Value]) -> Value:
        match items:
            case [Static(SuperAttribute(name)), Static(cls), Ref() as receiver]:
                return expressions.inherited(self.frame, cls, receiver, name)
        constants = [item.value for item in items if isinstance(item, Static)]
        return Static(tuple(constants)) if len(constants) == len(items) else Group(tuple(items))

    def _unpacked(self, value: Value, count: int) -> Value:
        group = concrete(value)
        if isinstance(group, Group) and len(group.items) == count:
            return group
        items = loops.counted(self.frame, value)
        uneven = self.frame.compare("ne", items.count.reg, count)
        self.frame.fail_if(uneven, ValueError, f"expected {count} values to unpack")
        return Group(tuple(items.item(integer(index)) for index in range(count)))

    def _call(self, node: Any) -> Value:
        callee, arguments = self._read(node.func), [self._read(each) for each in node.args]
        if node.vararg is not None:
            starred = concrete(self._read(node.vararg))
            if not isinstance(starred, Group):
                self.frame.refuse(f"only a tuple can follow `*` in a call, not {starred}.")
            arguments += starred.items
        named = {name: self._read(value) for name, value in node.kws}
        return expressions.call(self.frame, callee, arguments, named)


def _cursor_of(block: Any, variables: Variables) -> Cursor | None:
    """The cursor that a loop's first block advances."""
    copies: dict[str, str] = {}
    for statement in block.find_insts(ir.Assign):
        value = statement.value
        if isinstance(value, ir.Var):
            copies[statement.target.name] = value.name
        elif isinstance(value, ir.Expr) and value.op == "iternext":
            cursor = variables.get(copies.get(value.value.name, value.value.name))
            return cursor if isinstance(cursor, Cursor) else None
    return None
