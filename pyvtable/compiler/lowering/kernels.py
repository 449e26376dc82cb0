"""A batch kernel for one shape of job: a loop around step.py, which raises at the very element."""

from collections.abc import Sequence

from pyvtable.compiler import ir
from pyvtable.compiler.decorator import CompiledFunction
from pyvtable.compiler.ir import FALSE, INT, LONGEST, NOTHING, NULL, POINTER, Op
from pyvtable.compiler.lowering import entries, views
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.step import STOPPED, Step
from pyvtable.compiler.lowering.unit import CODE, Unit
from pyvtable.compiler.passes.lanes import RUN_BITS
from pyvtable.core import ffi, lib
from pyvtable.functions.function import JobShape
from pyvtable.structs.polyarray import LentPolyArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.strided import Strided
from pyvtable.types.base import VOID
from pyvtable.types.pointers import Pointer

_COUNT = (0, LONGEST)


def hindrance_in(unit: Unit, shape: JobShape) -> str:
    """Why what one argument writes may be reached another way."""
    if unit.effects.calls_unknown:
        return shape.entangled or "it calls through a pointer or into C"
    if unit.effects.stores_pointers:
        return shape.entangled or "it makes objects or stores pointers"
    if unit.effects.uses_addresses:
        return shape.entangled or "it works with raw addresses"
    has_pointers = any(view._pv_elements[0].held for view in unit.global_views())
    return shape.entangled or "it reads a module's struct that holds pointers" * has_pointers


def traits_of(step: Step, is_isolated: bool) -> list[str]:
    """With these, LLVM keeps a shared argument in registers although the loop may stop early."""
    traits = []
    for op, column, kind in zip(step.function.parameters, step.columns, step.kinds, strict=True):
        is_private = kind == VOID or not (column.stride or kind.pointers or kind.is_raw_by_address)
        is_private &= not isinstance(kind, LentPolyArray)
        is_alone = op.type is POINTER and (is_private or is_isolated)
        is_shared = is_alone and column.size and not column.stride
        is_written = is_shared and isinstance(kind, Pointer) and not kind.const
        traits.append(
            "noalias" * is_alone
            + " writable" * is_written
            + f" dereferenceable({column.size})" * bool(is_shared)
        )
    return traits


def _advanced(builder: ir.Builder, origins: Sequence[Op], step: Step, index: Op) -> list[Op]:
    values = []
    for origin, column, own in zip(origins, step.columns, step.function.parameters, strict=True):
        if column.stride and own.type is POINTER:
            origin = builder.emit("element", POINTER, origin, index, detail=column.stride)
        elif column.stride:
            number = builder.emit(
                "add", INT, origin, builder.emit("mul", INT, index, column.stride)
            )
            origin = builder.emit("wrap", INT, number, detail=own.bounds)
        values.append(origin)
    return values


def scalar_loop(step: Step, traits: list[str]) -> ir.Function:
    """`done(count, each column's first value..., where to put an error)`."""
    builder = ir.Builder(function := ir.Function(step.function.name, "loop"))
    count = builder.parameter(INT, _COUNT)
    origins = [builder.parameter(each.type, each.bounds) for each in step.function.parameters]
    function.traits = dict(zip(origins, traits, strict=True))
    function.traits[failure := builder.parameter(POINTER)] = "noalias"
    builder.jump(top := builder.new_block(INT), 0)
    builder.block = top
    builder.block, end, _ = builder.branch(builder.compare("lt", top.parameters[0], count))
    index = builder.emit("within", INT, top.parameters[0], 0, count)
    values = _advanced(builder, origins, step, index)
    for value, column in zip(values, step.columns, strict=True):
        if value.type is POINTER and column.stride > 16:
            builder.emit("prefetch", NOTHING, value, detail=column.stride)
    error = builder.emit("call", POINTER, *values, detail=step.function)
    with builder.when(builder.compare("ne", error, NULL), is_rare=True):
        builder.store("P", error, failure)
        builder.emit("return", NOTHING, index)
    builder.jump(top, builder.emit("add", INT, index, 1))
    builder.block = end
    builder.emit("return", NOTHING, count)
    return function


def define(
    function: CompiledFunction,
    step: Step,
    loop: ir.Function,
    is_isolated: bool,
) -> ir.Function:
    """`size_t kernel(const pyvtable_batch *)`."""
    frame = entries.frame_for(
        step.frame.unit, ir.Function(function.name, "kernel"), function.definition
    )
    batch, identity = frame.parameter(POINTER), frame.pointer(function.address)
    with frame.when(entries.is_out_of_date(frame), is_rare=True):
        renewal = frame.routine("pv_renew", INT, frame.link(CODE), NULL, NULL, identity)
        with frame.when(frame.compare("ne", renewal, lib.PV_RUN_HERE)):
            frame.emit("return", NOTHING, 0)
    count, origins = _read_batch(frame, batch, step)
    if is_isolated:
        with frame.when(_overlaps_a_global(frame, step, origins, count), is_rare=True):
            frame.emit("return", NOTHING, 0)
    pairs = zip(step.kinds, origins, strict=True)
    roots = [entries.root_for(frame, kind, each) for kind, each in pairs if each.type is POINTER]
    end_running = entries.begin_running(frame, roots)
    frame.store("P", NULL, failure := frame.reserve(8))
    top, end = frame.new_block(INT), frame.new_block(INT)
    frame.jump(top, 0)

    frame.block = top
    done = frame.emit("within", INT, top.parameters[0], 0, count)
    run = frame.exactly("min", frame.exactly("sub", count, done), 1 << RUN_BITS)
    some = frame.emit(
        "call",
        INT,
        run,
        *_advanced(frame, origins, step, done),
        failure,
        detail=loop,
        bounds=_COUNT,
    )
    done = frame.exactly("add", done, some)
    with frame.when(frame.either(frame.compare("lt", some, run), frame.compare("ge", done, count))):
        frame.jump(end, done)
    frame.jump(top, done)

    frame.block = end
    error = frame.load("P", failure)
    has_failed = frame.both(frame.compare("ne", error, NULL), frame.compare("ne", error, STOPPED))
    end_running(has_failed, error, identity)
    frame.emit("return", NOTHING, end.parameters[0])
    return frame.function


def _read_batch(frame: Frame, batch: Op, step: Step) -> tuple[Op, list[Op]]:
    """The count, and each column's value for the first element."""

    def member(code: str, name: str) -> Op:
        return frame.load(
            code, batch, ffi.offsetof("pyvtable_batch", name), _COUNT if code == "q" else None
        )

    columns, results, origins = member("P", "columns"), member("P", "results"), []
    for index, (own, kind) in enumerate(zip(step.function.parameters, step.kinds, strict=True)):
        offset = index * ffi.sizeof("pyvtable_column")
        if kind == VOID:
            origins.append(results)
        elif own.type is POINTER:
            origins.append(frame.load("P", columns, offset))
        else:
            origins.append(
                frame.load(
                    "q" if own.bounds and own.bounds[0] < 0 else "Q", columns, offset, own.bounds
                )
            )
    advanced = _advanced(frame, origins, step, member("q", "first"))
    return member("q", "count"), [
        results if kind == VOID else own for own, kind in zip(advanced, step.kinds, strict=True)
    ]


def _overlaps_a_global(frame: Frame, step: Step, origins: list[Op], count: Op) -> Op:
    """Whether the job writes a struct or an array that the body also reads by name."""
    overlaps = FALSE
    for address, length, view in entries.global_views(frame):
        start = views.to_address(frame, address)
        end = frame.exactly("add", start, frame.exactly("mul", length, view._pv_elements[0].size))
        for index, (origin, column, kind) in enumerate(
            zip(origins, step.columns, step.kinds, strict=True)
        ):
            if origin.type is not POINTER or getattr(kind, "const", True):
                continue
            first = views.to_address(frame, origin)
            if isinstance(kind, Strided):
                size = ir.constant(kind.target.size)
                for axis in range(index + 1, index + 1 + kind.rank):
                    most = frame.exactly("max", frame.exactly("sub", origins[axis], 1), 0)
                    reach = frame.exactly("mul", most, origins[axis + kind.rank])
                    first = frame.exactly("add", first, frame.exactly("min", reach, 0))
                    size = frame.exactly("add", size, frame.exactly("abs", reach))
            elif isinstance(kind, Slice):
                size = frame.exactly("mul", origins[index + 1], kind.target.size)
            else:
                size = ir.constant(column.size or kind.target.size)  # type: ignore[attr-defined]
            last = frame.exactly(
                "add", first, frame.exactly("mul", frame.exactly("sub", count, 1), column.stride)
            )
            low, high = (
                frame.exactly("min", first, last),
                frame.exactly("add", frame.exactly("max", first, last), size),
            )
            overlaps = frame.either(
                overlaps,
                frame.both(frame.compare("lt", low, end), frame.compare("lt", start, high)),
            )
    return overlaps
