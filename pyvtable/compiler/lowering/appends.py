"""In a kernel that notes, each append is a function of its own, which totals/ can put off."""

from collections.abc import Callable, Sequence

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, NOTHING, NULL, POINTER, Op
from pyvtable.compiler.lowering.frame import Frame


def may_be_put_off(frame: Frame) -> bool:
    return frame.unit.methods_met is not None


def apart(
    frame: Frame, words: Sequence[tuple[str, Op]], lower: Callable[[Frame, list[Op]], None]
) -> None:
    """`words` are all that `lower` may use, each with its code. The first is what grows."""
    function = ir.Function("append", "body", is_inlined=True, appends=True)
    inner = type(frame)(frame.unit, function, frame.location)
    given = [
        inner.parameter(x.type, ir.bounds_of(code) if x.type is INT else None) for code, x in words
    ]
    lower(inner, given)
    inner.jump(inner.finish, NULL)
    inner.block = inner.finish
    inner.emit("return", NOTHING, inner.finish.parameters[0])
    frame.effects.include(inner.effects)
    frame.propagate(frame.emit("call", POINTER, *(word for _, word in words), detail=function))
