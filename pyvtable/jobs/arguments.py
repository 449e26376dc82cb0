"""`each` and `accumulate`, and how a job's arguments become the columns that the C loop reads."""

from collections.abc import Iterable
from typing import TYPE_CHECKING, Any, TypeVar, overload

from pyvtable.containers.kinds import ContainerPointer
from pyvtable.containers.lists import List
from pyvtable.core import View, check
from pyvtable.errors import mismatch
from pyvtable.jobs.rows import row_type, walked_rows
from pyvtable.memory.buffers import as_buffer
from pyvtable.structs.array import Array
from pyvtable.structs.by_value import Copied
from pyvtable.structs.columns import Column, Use
from pyvtable.structs.matrix import MOST_AXES, Matrix, view_with_strides
from pyvtable.structs.polyarray import LentPolyArray, PolyArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.strided import Strided
from pyvtable.types.base import NativeType
from pyvtable.types.opaque import CSTR
from pyvtable.types.pointers import Pointer
from pyvtable.types.scalars import ALL_BITS, BOOL, F64, I64, Integer
from pyvtable.types.wide import number_of_buffer

if TYPE_CHECKING:
    from pyvtable.types.checkers import HasDtype

T = TypeVar("T")


class Each:
    def __init__(self, items: Array[Any] | PolyArray[Any] | range | Matrix) -> None:
        self.items = items


@overload
def each(items: "HasDtype") -> Any: ...
@overload
def each(items: Iterable[T]) -> T: ...
def each(items: Any) -> Any:
    """Marks the argument that a job walks: an `Array`, a `PolyArray`, a `range`, or a
    buffer. Of two or three dimensions, it walks the first."""
    if isinstance(items, Array | PolyArray | range | Matrix):
        return Each(items)
    buffer = None if isinstance(items, View) else as_buffer(items)
    element = None if buffer is None else number_of_buffer(buffer)
    if buffer is None or element is None or not 0 < buffer.ndim <= MOST_AXES:
        expected = "an Array, a range or a buffer of numbers with up to three dimensions"
        remedy = "Make one with Array(T, items), Array.from_buffer or Array2D.from_buffer."
        if isinstance(items, list | tuple | List):
            remedy = (
                "For structs, walk Array(Ptr[T], items), which leads to the same objects. "
                "Array(T, items) holds copies."
            )
        elif buffer is not None and element is not None:
            remedy = f"Its shape is {buffer.shape}: flatten it with reshape(-1)."
        elif buffer is not None and buffer.format.startswith("T{"):
            maker = "Array" if buffer.ndim == 1 else f"Array{buffer.ndim}D"
            remedy = f"These are records, so name their struct: {maker}.from_buffer(T, records)."
        raise mismatch(expected, items, remedy)
    return Each(view_with_strides(buffer, element, buffer.ndim))


class Accumulated:
    def __init__(self, value: object) -> None:
        self.value = value

    def __reduce__(self) -> tuple[Any, ...]:
        return accumulate, (self.value,)


def accumulate(total: T) -> T:
    """Marks a shared argument of a parallel job that its function only adds to: a struct, a `Ptr`,
    an array or something to append to. It ends as the plain loop would leave it."""
    if not isinstance(total, View | PolyArray) and as_buffer(total) is None:
        remedy = "Keep a number in a cell, such as Ptr[f64](0), and items in a List."
        raise mismatch("a struct, a Ptr or an array to add to", total, remedy)
    return Accumulated(total)  # type: ignore[return-value]


accumulate.__module__ = "pyvtable"  # where pickles find it


def unmarked(argument: object) -> object:
    return argument.value if isinstance(argument, Accumulated) else argument


def infer_type(argument: object) -> NativeType | None:
    """The type of a parameter that a Python function leaves unannotated."""
    argument = unmarked(argument)
    if isinstance(argument, Each):
        items = argument.items
        if isinstance(items, PolyArray):
            return Pointer(items._base, nullable=False)
        if isinstance(items, Matrix):
            return row_type(items)
        return I64 if isinstance(items, range) else _passing(items._pv_elements[0], items)
    if isinstance(argument, PolyArray):
        return LentPolyArray(argument._base, const=False)
    if isinstance(argument, Array):
        return Slice(argument._pv_elements[0], argument._pv_const)
    if isinstance(argument, Matrix):
        return Strided(argument._pv_element, argument.ndim, argument._pv_const)
    if isinstance(argument, View):
        return Pointer(argument._pv_type, const=argument._pv_const, nullable=False)
    known = ((bool, BOOL), (int, I64), (float, F64), (str, CSTR))
    return next((kind for python_type, kind in known if isinstance(argument, python_type)), None)


def _passing(element: NativeType, items: Array[Any]) -> NativeType:
    kind = element.as_parameter()
    return kind.as_const() if items._pv_const else kind


def walked(
    kind: NativeType, items: Array[Any] | range | Matrix, name: str
) -> tuple[list[Column], list[Use]]:
    if isinstance(items, Matrix):
        return walked_rows(kind, items, name)
    if isinstance(items, range):
        if not isinstance(kind, Integer):
            raise mismatch(
                f"each(...) of {kind.name}", items, "Annotate the parameter as an integer."
            )
        for end in (items[0], items[-1]) if items else ():
            kind.check(end)
        return [Column(items.start & ALL_BITS, items.step if len(items) > 1 else 1)], []
    element, _, stride = items._pv_elements
    by_reference = isinstance(kind, Pointer) and kind.may_point_to(element)
    writes = by_reference and not getattr(kind, "const", False)
    if not by_reference and not _takes_value(kind, _passing(element, items), element):
        remedy = f"Make its elements {kind.name}, or annotate the parameter to match."
        raise mismatch(f"each(...) of {kind.name}", items, remedy)
    if isinstance(element, ContainerPointer):
        list(items)  # each is made as it is first read
    origin = check(items, writes)
    required = not by_reference and isinstance(kind, Pointer) and not kind.nullable
    columns = [
        Column(origin + 8 * part, stride, not by_reference, required)
        for part in range(kind.c_parameters)
    ]
    return columns, [
        Use(name, items, writes, True, writes_through=not getattr(kind, "const", False))
    ]


def _takes_value(kind: NativeType, passed: NativeType, element: NativeType) -> bool:
    if isinstance(kind, Copied):
        return kind.target is element
    if element.is_aggregate:
        return False
    return (kind.as_optional() if isinstance(kind, Pointer) else kind).accepts(passed)


def refuse_forgotten_each(kind: NativeType, value: object) -> None:
    if not isinstance(value, Array) or getattr(kind, "nullable", False):
        return
    if kind.accepts(_passing(value._pv_elements[0], value)):
        raise mismatch(kind.name, value, "Wrap it in each(...) to walk its elements.")
