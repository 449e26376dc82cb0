"""Jobs over arrays with strides: `each(matrix)`, and a column where an `Array` is wanted."""

from collections.abc import Sequence
from typing import Any

from pyvtable import refusals
from pyvtable.core import View, check
from pyvtable.errors import mismatch
from pyvtable.functions.function import Function, functions_at
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.rows import rows_of
from pyvtable.structs.columns import Column, Use
from pyvtable.structs.matrix import Matrix, bytes_of, name_for, words_of
from pyvtable.structs.slices import Slice
from pyvtable.structs.strided import Strided
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import ALL_BITS, I8, U8


def row_type(matrix: Matrix) -> NativeType:
    element, const = matrix._pv_element, matrix._pv_const
    return Strided(element, 2, const) if matrix.ndim > 2 else Slice(element, const)


def walked_rows(kind: NativeType, matrix: Matrix, name: str) -> tuple[list[Column], list[Use]]:
    element, (address, *_) = matrix._pv_element, words_of(matrix)
    if not (
        isinstance(kind, Slice | Strided)
        and kind.rank == matrix.ndim - 1
        and (kind.target == element or (element, kind.target) == (U8, I8))
    ):
        remedy = (
            f"It walks rows, so annotate the parameter {name_for(element, matrix.ndim - 1)}, or "
            "flatten the array with reshape(-1)."
        )
        raise mismatch(f"each(...) of {kind.name}", matrix, remedy)
    if matrix._pv_const and not kind.const:
        remedy = f"Annotate the parameter Const[{kind.name}] if it is only read, or pass a copy."
        raise mismatch(f"each(...) of {kind.name}", matrix, remedy)
    if isinstance(kind, Slice) and _has_gaps(matrix, is_walked=True):
        raise refusals.not_dense()
    memory = bytes_of(matrix)
    check(memory, not kind.const)
    (step, *strides), shape = matrix._pv_strides, matrix.shape[1:]
    shared = [Column(word & ALL_BITS) for word in (*shape, *strides)]
    rows = rows_of(address, element.size, matrix.shape, matrix._pv_strides)
    use = Use(name, memory, not kind.const, walks=True, own_rows=rows)
    return [Column(address, step), *shared][: kind.c_parameters], [use]


def _has_gaps(array: Any, is_walked: bool) -> bool:
    if isinstance(array, Matrix):
        is_dense = not array.size or array._pv_strides[-1] == array._pv_element.size
        return is_walked and not is_dense
    if is_walked:
        return False
    if isinstance(array, View):
        element, length, stride = array._pv_elements
        return length > 1 and bool(stride != element.size)
    buffer = as_buffer(array)
    return buffer is not None and buffer.ndim == 1 and not buffer.c_contiguous


def fitted_to_strides(function: Function, arguments: Sequence[tuple[Any, bool]]) -> Function:
    """`function`, or the twin that these need. Each comes with whether it is walked."""
    pairs = zip(function.signature.parameters, arguments, strict=True)
    if not any(isinstance(kind, Slice) and _has_gaps(*each) for kind, each in pairs):
        return function
    if function.slot is None:
        return function.with_strides
    receiver, is_walked = arguments[0]
    held = function.slot.read(check(receiver)) if isinstance(receiver, View) else 0
    twins = (each.with_strides for each in functions_at(held) if not is_walked)
    return next((each for each in twins if each.address != held), function)
