"""`PolyArray`: objects of mixed classes by value, in one contiguous run for each class."""

import copy
from collections.abc import Callable, Iterable, Iterator
from typing import TYPE_CHECKING, Any, Generic, NoReturn, TypeVar

from pyvtable import core
from pyvtable.core import View, copy_of
from pyvtable.errors import LayoutError, mismatch
from pyvtable.memory.buffers import as_buffer
from pyvtable.memory.views import is_movable
from pyvtable.structs.array import Array
from pyvtable.structs.pickling import waits_for
from pyvtable.structs.struct_type import StructType
from pyvtable.types.annotations import generic_types, target_type
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import BOOL, scalar_of_buffer
from pyvtable.types.specs import (
    VERSION,
    check_version,
    kind_of,
    named_in_pickles,
    no_longer_fits,
    readers,
)

T = TypeVar("T")
S = TypeVar("S")

_AS_ZERO_OR_ONE = bytes([0, *[1] * 255])


class PolyArray(core.PolyArray, Generic[T]):
    """Objects of any subclasses of `base`, held by value and ordered by class.

    Elements move as others come and go. What `append` and iteration give are handles: structs that
    follow their element, and raise `ReferenceError` once it is removed.
    """

    def __init__(self, base: Callable[..., T], items: Iterable[T] = (), /) -> None:
        kind = target_type(base, None)[0]
        if not isinstance(kind, StructType):
            raise LayoutError(f"a PolyArray holds Structs, not {kind.name}. Use an Array.")
        self._set_base(kind)
        self.extend(items)

    @property
    def _pv_description(self) -> str:
        return f"a PolyArray of {self._base.name}"

    def _vouch_for(self, results: View) -> None:
        results._pv_notes["order"] = (id(self), self._version)

    def extend(self, items: Iterable[T]) -> None:
        """Copies in all of them, or none. An `Array` goes in at the speed of memory."""
        if isinstance(items, Array) and items._pv_elements[0].is_aggregate:
            self._add_arrays([copy_of(items) if is_movable(items) else items])
            return
        staged: PolyArray[T] = PolyArray.__new__(PolyArray)
        staged._set_base(self._base)
        for item in items:
            staged.append(item)
        self._add_arrays(staged._runs())

    def remove(self, which: T | Array[bool]) -> None:
        """Removes a handle's element, whose place the last of its class takes. Or removes each
        element that an `Array[bool]` marks, as a job over this PolyArray returns one."""
        if isinstance(which, View) and not isinstance(which, Array):
            self._remove_handle(which)
            return
        marks, now = _marks_in(which), (id(self), self._version)
        is_current = not isinstance(which, View) or which._pv_notes.get("order", now) == now
        if is_current and len(marks) != len(self):
            raise ValueError(
                f"expected {len(self):,} marks, one for each element, got {len(marks):,}."
            )
        if not (is_current and self._remove_marked(marks, now[1])):
            raise ValueError(
                "the PolyArray has changed since the job made these marks. Run it again."
            )

    def of(self, cls: Callable[..., S]) -> Array[S]:
        """The elements of exactly this class. The view expires when one is added or removed."""
        array: Array[S] = self._run_of(target_type(cls, None)[0])
        return array

    def __copy__(self) -> "PolyArray[T]":
        twin: PolyArray[T] = PolyArray(self._base.cls)
        twin._add_arrays(self._runs())
        return twin

    def __deepcopy__(self, memo: dict[int, Any]) -> "PolyArray[T]":
        twin: PolyArray[T] = PolyArray(self._base.cls)
        memo[id(self)] = twin
        fill_polyarray(twin, copy.deepcopy(self._runs(), memo))
        return twin

    def __reduce__(self) -> tuple[Any, ...]:
        return (
            restore_polyarray,
            (VERSION, self._base.cls),
            self._runs(),
            None,
            None,
            fill_polyarray,
        )

    def __array__(self, *arguments: object, **named: object) -> NoReturn:
        raise TypeError("a PolyArray's classes have different records. Pass items.of(Class).")

    def __repr__(self) -> str:
        runs = (run._pv_elements for run in self._runs())
        counts = ", ".join(f"{length:,} {kind.name}" for kind, length, _ in runs if length)
        return f"<PolyArray of {self._base.name}: {counts or 'empty'}>"

    if TYPE_CHECKING:

        def append(self, item: S, /) -> S: ...
        def __iter__(self) -> Iterator[T]: ...


class LentPolyArray(NativeType):
    """`PolyArray[T]` as a parameter. To C it is an opaque pointer, valid until the call returns."""

    size = align = 8
    abi = ("Q",)

    def __init__(self, target: NativeType, const: bool) -> None:
        if not isinstance(target, StructType):
            raise LayoutError(f"a PolyArray holds Structs, not {target.name}. Use an Array.")
        self.target, self.const, self.key = target, const, ("poly", target.key, const)
        self.name = f"Const[PolyArray[{target.name}]]" if const else f"PolyArray[{target.name}]"
        self._describe("polyarray", self.size, self.align, target=target, const=const)

    @property
    def spec(self) -> Any:
        return "PolyArray", self.target.spec, self.const

    def remedy(self, value: object) -> str:
        return f"Pass PolyArray({self.target.name}, items)."

    def coerce(self, value: Any, is_stored: bool) -> object:
        raise mismatch(self.name, value, self.remedy(value))

    def check_storable(self) -> None:
        raise LayoutError(f"{self.name} is only for a parameter. Make a field of it Py[...].")

    def check_returnable(self) -> None:
        raise LayoutError(f"{self.name} cannot be a result. Take it as a parameter, and fill it.")

    def accepts(self, passed: NativeType) -> bool:
        """Of any subclass too, since `append` checks the array's own base."""
        return (
            isinstance(passed, LentPolyArray)
            and self.target.accepts(passed.target)
            and self.const >= passed.const
        )

    def as_const(self) -> NativeType:
        return LentPolyArray(self.target, const=True)

    def as_optional(self) -> NativeType:
        raise LayoutError(f"{self.name} cannot be None. Pass an empty one.")


generic_types[PolyArray] = lambda arguments, scope: LentPolyArray(*target_type(arguments[0], scope))
readers["PolyArray"] = lambda target, const: LentPolyArray(kind_of(target), const)


def _marks_in(marks: Any) -> bytes:
    buffer = as_buffer(marks)
    if buffer is None or scalar_of_buffer(buffer) != BOOL:
        raise mismatch("a handle, or an Array of bool", marks)
    return buffer.tobytes().translate(_AS_ZERO_OR_ONE)


@named_in_pickles
def restore_polyarray(version: int, base: Any) -> PolyArray[Any]:
    check_version(version)
    return PolyArray(base)


@named_in_pickles
def fill_polyarray(mixed: PolyArray[Any], arrays: list[Array[Any]]) -> None:
    kinds = [array._pv_elements[0] for array in arrays]
    if waits_for(kinds, lambda: fill_polyarray(mixed, arrays)):
        return
    for kind, array in zip(kinds, arrays, strict=True):
        if len(array) and not mixed._base.accepts(kind):
            raise no_longer_fits(f"{kind.name} is no longer a {mixed._base.name}")
        mixed.extend(array)
