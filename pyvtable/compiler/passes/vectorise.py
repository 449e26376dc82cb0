"""Puts a vector function before each loop over arrays that LLVM would leave alone, as it may raise.

That does whole blocks of elements for as long as no check fails. The loop goes on from there, and
so raises at the very element. This comes after ranges are known, so that only real checks count.
"""

import contextlib
import math

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, POINTER, REAL, TRUE, Function, Op
from pyvtable.compiler.passes.flatten import Flattener
from pyvtable.compiler.passes.lanes import RUN_BITS, Index, Total, Unsuitable, varying_in
from pyvtable.compiler.passes.loops import Loop
from pyvtable.compiler.passes.pipeline import optimise
from pyvtable.compiler.passes.prune import prune
from pyvtable.compiler.passes.ranges import I64, fits

LARGEST_ELEMENT = 64
MOST_SPACED_OPS = 12
LARGEST_SPACED = 16
MOST_UNROLLED_OPS = 30  # of a loop over an axis, which goes one by one if that has gaps
PIECEWISE_BYTES = 32  # in a vector: see llvm/pieces.py
_NEED_FULL_LANES = ("counter", "gather", "floordiv", "mod", "fdiv")


def vectorise_loops(function: Function, loops: list[Loop], vector_bytes: int) -> None:
    for loop in loops:
        names = [op.name for block in loop.body for op in block.ops]
        loop.head.is_unrolled |= len(names) <= MOST_UNROLLED_OPS and bool(loop.strides())
        if {"element", "strided", "call"}.intersection(names) and not loop.head.has_gaps:
            with contextlib.suppress(Unsuitable):
                vectorise(function, loop, vector_bytes)


def vectorise(
    function: Function, loop: Loop, vector_bytes: int, owns_elements: bool = False
) -> None:
    """Unless it `owns_elements`, another thread may be writing their other fields."""
    _call_before(function, loop, *_vector_for(function, loop, vector_bytes, owns_elements))


def can_vectorise(function: Function, loop: Loop, vector_bytes: int) -> bool:
    try:
        _vector_for(function, loop, vector_bytes, owns_elements=False)
    except Unsuitable:
        return False
    return True


def _vector_for(
    function: Function, loop: Loop, vector_bytes: int, owns_elements: bool
) -> tuple[Function, list[Op], dict[Op, Op]]:
    """With its arguments, and the places of its totals."""
    inside = set(loop.body)
    outside = (block for block in function.blocks if block not in inside)
    shared_locals = {
        each
        for block in outside
        for op in block.ops
        for each in op.operands
        if each.name == "local"
    }
    start = dict(zip(loop.head.parameters, loop.entrance.ops[-1].operands, strict=True))
    jumps_back = [block.ops[-1] for block in loop.latches]
    carried = {
        parameter: Op("local", POINTER, (), (8, 8))
        for at, parameter in enumerate(loop.head.parameters)
        if parameter is not loop.test.operands[0]
        and any(jump.operands[at] is not parameter for jump in jumps_back)
    }
    shared_locals.update(carried.values())
    # A first run only finds what is written.
    trial = _flatten(Flattener(function.name, {}, shared_locals), loop, start, carried)
    if trial.steps and not owns_elements:
        raise Unsuitable("it writes notes")
    if not (trial.has_checks or owns_elements):
        raise Unsuitable("LLVM can do it")
    totals = {at: frozenset(each.written) for at, each in enumerate(trial.memories.values())}
    flattener = _flatten(Flattener(function.name, totals, shared_locals), loop, start, carried)
    flattener.finish()
    _check_in_the_fields_width(flattener.block.ops)
    optimise(vector := flattener.function)
    plan = _plan_for(vector, vector_bytes, loop.head.is_short_row)
    vector.plan = plan._replace(
        stores_whole=owns_elements,
        loads_pieces=vector_bytes == PIECEWISE_BYTES and plan.spacing == 1 and not plan.order,
        stores_pieces=vector_bytes <= PIECEWISE_BYTES,
        prefetches_small=vector_bytes > PIECEWISE_BYTES and not loop.head.is_short_row,
    )
    # So that LLVM can move its setup out of the loop around it. A gather needs its own features.
    vector.is_inlined = loop.head.is_short_row and all(op.name != "gather" for op in vector.ops())
    return vector, list(flattener.imports), carried


def _code_of(parameter: Op) -> str:
    if parameter.type is not REAL and not (
        parameter.type is INT and fits(parameter.low, parameter.high, I64)
    ):
        raise Unsuitable("each turn leaves a value for the next")
    return "d" if parameter.type is REAL else "q"


def _flatten(
    flattener: Flattener, loop: Loop, start: dict[Op, Op], carried: dict[Op, Op]
) -> Flattener:
    """A variable that the loop changes must be a total."""
    index, values, places = loop.test.operands[0], {}, {}
    first = Index(flattener.imported(start[index]), (index.low, index.high))
    for parameter in loop.head.parameters:
        if parameter in carried:
            places[parameter] = place = flattener.place_of(flattener.imported(carried[parameter]))
            assert place is not None
            values[parameter] = flattener.read(place, _code_of(parameter))
        else:
            values[parameter] = (
                first if parameter is index else flattener.imported(start[parameter])
            )
    arrivals = flattener.run(loop.body, values, (), TRUE)
    if loop.head not in arrivals:
        raise Unsuitable("it always raises")
    _, chosen = flattener.merged(arrivals.pop(loop.head))
    for paths in arrivals.values():
        flattener.give_up_if(TRUE, flattener.merged([(mask, ()) for mask, _ in paths])[0])
    for parameter, value in zip(loop.head.parameters, chosen, strict=True):
        if parameter is index and getattr(value, "first", None) is not flattener.checked(
            "add", first.first, 1
        ):
            raise Unsuitable("it does not count by one")
        if parameter in carried:
            if isinstance(value, Total) and parameter.type is INT:
                flattener.check_room(value, I64)
            flattener.write(places[parameter], _code_of(parameter), value, TRUE)  # type: ignore[arg-type]
    return flattener


def _check_in_the_fields_width(ops: list[Op]) -> None:
    """A sum that is only ever narrowed can be checked term by term, in lanes of half the width.
    If only a part of it is too large, the elements go one by one."""
    users: dict[Op, list[Op]] = {}
    for op in ops:
        for operand in op.operands:
            users.setdefault(operand, []).append(op)
    for op in reversed(ops):
        is_scaled = op.name == "mul" and any((ir.known(each) or 0) > 0 for each in op.operands)
        if (op.name in ("add", "sub") or is_scaled) and op.exit and len(users.get(op, ())) == 1:
            (user,) = users[op]
            is_term = user.name in ("add", "sub") and user.bounds and user.bounds[0] < 0
            limits = user.detail if user.name == "narrow" else user.bounds if is_term else None
            if limits and user.exit == op.exit and limits[1] - limits[0] == (1 << 32) - 1:
                op.bounds = limits


def _plan_for(vector: Function, vector_bytes: int, is_short: bool) -> ir.Plan:
    """Blocks hold whole elements. Their fields are drawn together into lanes, which pays only if a
    fair part of each is used; but a little work on one field is done where that lies."""
    used: dict[Op, dict[int, int]] = {}
    strides: dict[Op, int] = {}
    for op in vector.ops():
        if op.name in ("column", "set_column"):
            (stride, offset, code), origin = op.detail, op.operands[-1]
            if stride % ir.SIZES[code] or offset % ir.SIZES[code] or stride > LARGEST_ELEMENT:
                raise Unsuitable("its elements are packed or large")
            used.setdefault(origin, {})[offset], strides[origin] = ir.SIZES[code], stride
    if not strides:
        raise Unsuitable("it walks no array")
    work, (size, *others) = (
        varying_in(vector),
        [each for own in used.values() for each in own.values()],
    )
    is_light = len(work) <= MOST_SPACED_OPS and all(op.name not in _NEED_FULL_LANES for op in work)
    stride = sum(strides.values())
    if (
        is_light
        and not others
        and size >= 4
        and stride <= LARGEST_SPACED
        and not any(op.name == "total" and op.detail[2] == "d" for op in work)
    ):
        period = stride // math.gcd(stride, vector_bytes)
        return ir.Plan(vector_bytes // size, period * max(4 // period, 1), stride // size)
    if any(own > 8 and 3 * sum(used[origin].values()) < own for origin, own in strides.items()):
        raise Unsuitable("it uses little of each element, so that one by one is as fast")
    if is_short or any(op.name == "strided" for op in vector.ops()):  # a row's end matters
        read = {op.operands[-1] for op in work if op.name == "column"}
        may_repeat = not any(
            op.name == "total" or (op.name == "set_column" and op.operands[-1] in read)
            for op in work
        )
        lanes = vector_bytes // max(min([size, *others]), 4)
        return ir.Plan(lanes, may_repeat=may_repeat)
    smallest = 4 if stride >= 4 else 2
    plan = ir.Plan(vector_bytes // smallest, 2 if stride <= 8 and len(work) < 50 else 1)
    are_pairs = {size, *others} == {size} and set(strides.values()) == {2 * size} and size >= 4
    if are_pairs and not any(op.name == "total" and op.operands[0].type is REAL for op in work):
        return plan._replace(order=_order_for_pairs(plan.lanes, size, vector_bytes))
    if vector_bytes == PIECEWISE_BYTES and max(strides.values()) > 8 and any(map(_is_wide, work)):
        return ir.Plan(vector_bytes // 8, 2)  # so that widening crosses no half of a vector
    return plan


def _is_wide(op: Op) -> bool:
    return op.type is REAL or (op.type is INT and op.high - op.low >= 1 << 32)


def _order_for_pairs(lanes: int, size: int, vector_bytes: int) -> tuple[int, ...]:
    """Two vectors of pairs part most cheaply if no field leaves its 16 bytes of a vector."""
    in_vector, in_16_bytes = vector_bytes // (2 * size), 8 // size  # of the elements
    return tuple(
        first + vector + part + element
        for first in range(0, lanes, 2 * in_vector)
        for part in range(0, in_vector, in_16_bytes)
        for vector in (0, in_vector)
        for element in range(in_16_bytes)
    )


def _call_before(
    function: Function, loop: Loop, vector: Function, imports: list[Op], carried: dict[Op, Op]
) -> None:
    builder, (index, end) = ir.Builder(function), loop.test.operands
    builder.block, jump = loop.entrance, loop.entrance.ops.pop()
    start = dict(zip(loop.head.parameters, jump.operands, strict=True))

    def exact(op: Op, low: int, high: int) -> Op:
        op.low, op.high, op.demand = low, high, math.inf
        return op

    count = exact(builder.emit("sub", INT, start.get(end, end), start[index]), 0, end.high)
    with builder.when(builder.compare("lt", count, vector.plan.elements)):
        builder.jump(loop.head, *jump.operands)
    for parameter, place in carried.items():
        builder.store(_code_of(parameter), start[parameter], place)
    count = exact(builder.emit("min", INT, count, 1 << RUN_BITS), 0, 1 << RUN_BITS)
    done = exact(builder.emit("call", INT, count, *imports, detail=vector), 0, 1 << RUN_BITS)
    start[index] = exact(builder.emit("add", INT, start[index], done), index.low, index.high)
    for parameter, place in carried.items():
        start[parameter] = exact(
            builder.load(_code_of(parameter), place), parameter.low, parameter.high
        )
    builder.jump(loop.head, *start.values())
    prune(function)
