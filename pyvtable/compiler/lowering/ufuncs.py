"""NumPy's functions of scalars. Most call NumPy's own loop, whose last bit may differ from C's."""

import math
import sys
from typing import Any

from pyvtable.compiler.lowering import marshal
from pyvtable.compiler.lowering.arithmetic import as_real
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.mathematics import HANDLERS
from pyvtable.compiler.lowering.values import Int, Mixed, Real, Value, concrete
from pyvtable.functions.signature import Signature
from pyvtable.memory.views import word_at
from pyvtable.types.base import VOID
from pyvtable.types.opaque import VOID_POINTER
from pyvtable.types.scalars import scalar_of_code

_LOOP = Signature([VOID_POINTER] * 4, VOID)
_LOOPS_OFFSET, _DATA_OFFSET = 16, 24  # in a PyUFuncObject, after its header

_EXACT = {
    "sqrt": "sqrt",
    "absolute": "fabs",
    "fabs": "fabs",
    "floor": "floor",
    "ceil": "ceil",
    "trunc": "trunc",
    "rint": "rint",
}
_AS_IN_MATH = ("isnan", "isinf", "isfinite", "copysign")
_SAFE_ON_INTEGERS = (
    "absolute",
    "minimum",
    "maximum",
    "sign",
    "floor",
    "ceil",
    "trunc",
    *_AS_IN_MATH,
)


def is_ufunc(function: object) -> bool:
    return (type(function).__module__, type(function).__name__) == ("numpy", "ufunc")


def call(ufunc: Any, frame: Frame, /, *arguments: Value) -> Value:
    if any(isinstance(each, Mixed) for each in arguments):
        return frame.split_all(arguments, lambda *own: call(ufunc, frame, *own), Mixed)
    name, types = ufunc.__name__, {type(concrete(each)) for each in arguments}
    loops = {
        each.partition("->")[0]: (index, each[-1])
        for index, each in reversed(list(enumerate(ufunc.types)))
    }
    codes = ("l" if types == {Int} and "l" * len(arguments) in loops else "d") * len(arguments)
    is_plain = (
        types <= {Int, Real} and ufunc.nout == 1 and codes in loops and loops[codes][1] in "ld?"
    )
    if not is_plain or ("l" in codes and name not in _SAFE_ON_INTEGERS):
        frame.refuse(
            f"{name} compiles for {ufunc.nin} floats and one result. "
            "Convert with float(), or use a loop."
        )
    is_numpys = getattr(sys.modules["numpy"], name, None) is ufunc
    if is_numpys and name in _AS_IN_MATH:
        return HANDLERS[getattr(math, name)](frame, *arguments)
    if is_numpys and name in _EXACT and "d" in codes:
        return Real(frame.intrinsic(_EXACT[name], as_real(frame, arguments[0])))
    index, result = loops[codes]
    kinds: list[Any] = [scalar_of_code(code) for code in codes + result]
    values, pointers, steps, count = (frame.reserve(64 * len(kinds)) for _ in range(4))
    for at, kind in enumerate(kinds):
        place = frame.offset(values, 64 * at)
        if at < len(arguments):
            marshal.store_raw(frame, kind, marshal.to_raw(frame, kind, arguments[at], name), place)
        frame.store("P", place, pointers, 8 * at)
        frame.store("q", kind.size, steps, 8 * at)
    frame.store("q", 1, count)
    tables = [
        word_at(id(ufunc) + object.__basicsize__ + offset)
        for offset in (_LOOPS_OFFSET, _DATA_OFFSET)
    ]
    loop, data = (word_at(table + 8 * index) if table else 0 for table in tables)
    if not loop:
        frame.refuse(f"this NumPy has no plain loop for {name}. Use `math`.")
    marshal.call_native(
        frame, frame.pointer(loop, ufunc), _LOOP, [pointers, count, steps, frame.pointer(data)]
    )
    return marshal.load(frame, kinds[-1], place)


def clip(frame: Frame, value: Value, low: Value, high: Value, /) -> Value:
    numpy = sys.modules["numpy"]
    return call(numpy.minimum, frame, call(numpy.maximum, frame, value, low), high)
