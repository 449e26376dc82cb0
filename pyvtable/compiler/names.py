"""The Python names that a unit has read: globals, closure variables and attributes of classes.

Most are *fixed*: the code is made for their objects, and made again if one is rebound. A number, a
struct or an array is read from a *slot* instead, so that another like it only needs storing there.
An integer becomes fixed where the code is much better for it, as for a divisor or a mask, unless it
has been seen to change. native/python/names.c notices the changes.
"""

import dataclasses
import numbers
import struct
from collections.abc import Callable, Hashable
from types import CellType
from typing import Any

from pyvtable.compiler.ir import ALL_ONES, HIGHEST, LOWEST, Bounds
from pyvtable.compiler.numpy_arrays import WATCHES, Description, is_described
from pyvtable.core import View, lend, pinned_to_place, real_type, set_pair
from pyvtable.errors import BAD_VALUE
from pyvtable.memory.views import is_ours, refuse_if_movable, require_dense

ABSENT: Any = object()
SLOT_SIZE = 16

_OBJECT, _REAL, _INTEGER, _BOOLEAN = range(4)  # as in names.c
_SMALL = ((0, (1 << 31) - 1), (-(1 << 31), (1 << 31) - 1))
_LARGE = ((0, HIGHEST), (LOWEST, HIGHEST), (0, ALL_ONES))


def look_up(holder: Any, key: str) -> Any:
    if isinstance(holder, CellType):
        try:
            return holder.cell_contents
        except ValueError:
            return ABSENT
    return (vars(holder) if isinstance(holder, type) else holder).get(key, ABSENT)


def plain(thing: Any) -> Any:
    """A NumPy scalar as Python's."""
    kind = getattr(getattr(thing, "dtype", None), "kind", "")
    is_scalar = kind in ("b", "i", "u", "f", "c") and (
        isinstance(thing, numbers.Real) or thing.shape == ()
    )
    return thing.item() if is_scalar and not hasattr(thing, "__len__") else thing


def form_of(thing: Any) -> object:
    """What another must share with it to take its slot; None if it can have no slot."""
    if isinstance(thing, View):
        return thing._pv_is_array, real_type(thing), is_ours(thing)
    thing = plain(thing)
    is_small = type(thing) is int and LOWEST <= thing <= ALL_ONES
    return type(thing) if is_small or type(thing) in (bool, float) else None


def address_for_code(view: View) -> int:
    require_dense(view)
    refuse_if_movable(view, "compiled code")
    return lend(view)


def describe(array: Any) -> Description:
    description = Description(array)
    refuse_if_movable(description.view, "compiled code")
    lend(description.view)
    return description


@dataclasses.dataclass(eq=False)
class Name:
    holder: Any  # a dict, a class or a cell
    key: str
    value: Any
    has_changed: bool  # since an earlier compilation
    slot: int | None = None  # its offset among the slots
    is_fixed: bool = True
    bounds: Bounds = (0, 0)
    kept: Any = None  # the place that a view had
    numpy: Description | None = None  # of an array with a shape and strides
    form_in_c: int | None = None  # once C reads a name as one type of number, it always does

    @property
    def identity(self) -> Hashable:
        return id(self.holder), self.key

    @property
    def view(self) -> View | None:
        """The memory that it stands for."""
        if self.numpy is not None:
            return self.numpy.view
        return self.value if isinstance(self.value, View) else None

    def take_slot(self, offset: int) -> None:
        self.slot, self.is_fixed = offset, False
        if form_of(self.value) is int:
            choices = _LARGE if self.has_changed else _SMALL + _LARGE
            self.bounds = next(each for each in choices if each[0] <= self.value <= each[1])

    def accepts(self, value: Any) -> bool:
        """Whether the code stays right with `value` in place of the one that it was made for."""
        if self.numpy is not None or (value is not self.value and is_described(value)):
            try:
                is_alike = self.numpy is not None and is_described(value)
                return is_alike and describe(value).form == self.numpy.form  # type: ignore[union-attr]
            except BAD_VALUE:
                return False
        form = form_of(self.value)
        if value is self.value or form is None or form != form_of(value):
            return value is self.value or _is_same_constant(value, self.value)
        if self.is_fixed:
            return not isinstance(value, View) and _is_same_constant(
                plain(value), plain(self.value)
            )
        if self.form_in_c not in (_OBJECT, _form_in_c(value)):
            return False
        if isinstance(value, View):
            try:
                address_for_code(value)
            except BAD_VALUE:
                return False
        return form is not int or self.bounds[0] <= value <= self.bounds[1]

    def publish(self, slots: int, watch: Callable[..., str]) -> None:
        """Fills its slot, and has C watch for the next change."""
        value, slot = self.value, slots + (self.slot or 0)
        if self.form_in_c is None:
            is_read_by_c = not self.is_fixed and self.bounds[1] <= HIGHEST
            self.form_in_c = _form_in_c(value) if is_read_by_c else _OBJECT
        form = self.form_in_c
        if self.numpy is not None:
            self.kept = self.numpy = describe(value)
            set_pair(slot, self.numpy.address, 0)
        elif self.slot is not None and isinstance(value, View):
            self.kept = pinned_to_place(value)
            set_pair(slot, value._pv_address, value._pv_elements[1])
        elif self.slot is not None:
            number = plain(value)
            bits = (
                struct.unpack("Q", struct.pack("d", number))[0] if type(number) is float else number
            )
            set_pair(slot, bits & ALL_ONES, 0)
        low, high = self.bounds[0], min(self.bounds[1], HIGHEST)
        self.key = watch(self.holder, self.key, value is not ABSENT, value, form, slot, low, high)
        if self.numpy is not None:
            for words in self.numpy.watched[:3], self.numpy.watched[3:]:
                watch(tuple(words), self.key, True, None, _OBJECT, 0, 0, 0)
        elif isinstance(value, View):
            watch(value, self.key, True, value._pv_address, _OBJECT, 0, 0, 0)

    @property
    def watch_count(self) -> int:
        return 1 + (WATCHES if self.numpy is not None else isinstance(self.value, View))


def _form_in_c(value: object) -> int:
    forms: dict[type, int] = {int: _INTEGER, bool: _BOOLEAN}
    return _REAL if isinstance(value, float) else forms.get(type(value), _OBJECT)


def _is_same_constant(one: Any, other: Any) -> bool:
    if type(one) is not type(other):
        return False
    if type(one) is tuple:
        return len(one) == len(other) and all(map(_is_same_constant, one, other))
    return one is other or (
        type(one) in (bool, int, float, complex, str, bytes) and repr(one) == repr(other)
    )
