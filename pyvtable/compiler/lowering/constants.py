"""What compiled code makes of Python's objects: constants, and the names that lead to them."""

import enum
import math
import operator
from collections.abc import Callable
from types import UnionType
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import INT, POINTER, REAL, Op
from pyvtable.compiler.lowering.contents import Contents
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.unit import SLOTS
from pyvtable.compiler.lowering.values import (
    Code,
    Container,
    Flag,
    Group,
    Int,
    Now,
    Poly,
    Real,
    Ref,
    Span,
    Static,
    Value,
    changed,
    strided_array,
)
from pyvtable.compiler.names import ABSENT, Name, address_for_code, describe, form_of, plain
from pyvtable.compiler.numpy_arrays import FIRST_WORD, Description, is_described
from pyvtable.containers.kinds import ContainerType
from pyvtable.core import Field, PolyArray, View, pinned_to_place, real_type
from pyvtable.errors import BAD_VALUE
from pyvtable.functions.function import is_def
from pyvtable.functions.library import is_writable_variable
from pyvtable.functions.pointer import FunctionPointer, Handle, Typed
from pyvtable.memory.views import is_ours
from pyvtable.structs.cell import Global
from pyvtable.structs.struct import StructMeta
from pyvtable.structs.virtuals import StaticSlot

_IMMUTABLE_TYPE = 1 << 8  # of a class's `__flags__`
LARGEST_FOLDED_POWER = 4096


def lift(frame: Frame, thing: Any) -> Value:
    """A Python object that the code is made for."""
    is_delegate = isinstance(thing, Typed) and not isinstance(thing, Handle)
    if isinstance(thing, Typed):
        thing = thing._as_pointer()
    if isinstance(thing, Handle):
        function = thing._live()
        signature = thing._signature() if isinstance(thing, FunctionPointer) else None
        return Code(frame.pointer(function.address, function), signature, is_delegate=is_delegate)
    if isinstance(thing, PolyArray):
        if not frame.unit.is_exported:
            frame.refuse(
                "only an exported library can use a PolyArray by its name. Pass it. "
                "To run a library's code in Python, set PYVTABLE_INTERPRET=1."
            )
        return Poly(frame.object(thing), thing._base, False)
    if is_described(thing) and not (isinstance(thing, View) and thing._pv_elements[0].pointers):
        description = _describe(frame, thing)
        first = lift(frame, description.bytes)
        assert isinstance(first, Span)
        address = frame.offset(first.address, description.words[0] - description.bytes._pv_address)
        frame.unit.kept.append(description)
        return _described(description, address, list(map(ir.constant, description.words[1:])))
    if isinstance(thing, View):
        address = frame.link(frame.unit.link(_address_of(frame, thing), key=("view", id(thing))))
        if not any(each is thing for each in frame.unit.views):
            frame.unit.views.append(thing)
            frame.unit.kept.append(pinned_to_place(thing))
        frame.effects.holds_pointers = True
        view = _view(frame, thing, address, ir.constant(thing._pv_elements[1]))
        if _may_write(frame, thing):
            frame.effects.uses_addresses = True  # an argument may lie in it
            return changed(view, const=False)
        return view
    if isinstance(thing, tuple) and any(
        isinstance(item, View | Typed | Handle | PolyArray) or is_described(item) for item in thing
    ):
        return Group(tuple(lift(frame, item) for item in thing))
    return Static(plain(thing))


def _may_write(frame: Frame, thing: object) -> bool:
    frame.unit.reads_variables |= (is_variable := is_writable_variable(thing))
    return is_variable and frame.unit.writes_variables


def _address_of(frame: Frame, view: View) -> int:
    try:
        return address_for_code(view)
    except BAD_VALUE as error:
        frame.refuse(str(error))


def _view(frame: Frame, view: View, address: Op, length: Op) -> Value:
    if isinstance(view, Global):
        frame.unit.globals.add(address)
    if isinstance(kind := real_type(view), ContainerType):
        return Container(address, Contents.of(kind), const=True)
    if view._pv_is_array:
        return Span(address, length, real_type(view), const=True)
    return Ref(address, real_type(view), const=True, exact=is_ours(view), is_whole=True)


def _describe(frame: Frame, array: Any) -> Description:
    try:
        return describe(array)
    except BAD_VALUE as error:
        frame.refuse(str(error))


def _described(description: Description, address: Op, numbers: list[Op]) -> Value:
    rank, element = description.rank, description.element
    if description.is_dense:
        return Span(address, numbers[0], element, const=True)
    axes = list(zip(numbers[:rank], numbers[rank:], strict=True))
    return strided_array(address, axes, element, const=True)


def _read_described(frame: Frame, name: Name) -> Value:
    name.numpy = description = name.numpy or _describe(frame, name.value)
    frame.effects.holds_pointers = True  # the name may be rebound while this runs
    slot = frame.offset(frame.link(SLOTS), frame.unit.give_slot(name))
    words = frame.offset(frame.emit("load_slot", POINTER, slot), FIRST_WORD)
    bounds = [(low, ir.LONGEST) for low in (0, -ir.LONGEST) for _ in range(description.rank)]
    numbers = [
        frame.emit("load_slot", INT, frame.offset(words, 8 * at), bounds=own)
        for at, own in enumerate(bounds, 1)
    ]
    return _described(description, frame.emit("load_slot", POINTER, words), numbers)


def read_name(frame: Frame, name: Name) -> Value:
    if frame.unit.is_exported or _may_write(frame, name.value):
        return lift(frame, name.value)
    if is_described(name.value):
        return _read_described(frame, name)
    form = form_of(name.value)
    if form is None or (frame.unit.fixes_numbers and not isinstance(name.value, View)):
        return lift(frame, name.value)
    slot = frame.offset(frame.link(SLOTS), frame.unit.give_slot(name))
    if isinstance(name.value, View):
        _address_of(frame, name.value)
        frame.effects.holds_pointers = True  # the name may be rebound while this runs
        if not name.value._pv_is_array:
            return _view(frame, name.value, frame.emit("load_slot", POINTER, slot), ir.constant(1))
        return _view(frame, name.value, *load_pair(frame, slot, is_slot=True))
    now = Now(plain(name.value), frozenset([name]))
    if form is float:
        return Real(frame.emit("load_slot", REAL, slot), now)
    number = frame.emit("load_slot", INT, slot, bounds=name.bounds if form is int else (0, 1))
    return Int(number, None, now) if form is int else Flag(frame.compare("ne", number, 0), now)


def load_pair(frame: Frame, address: Op, is_slot: bool = False) -> tuple[Op, Op]:
    """An array's address and length, which another thread changes together."""
    pair = frame.emit("load_pair", ir.NOTHING, address, detail=is_slot)
    length = frame.emit("part", INT, pair, detail=1, bounds=(0, ir.LONGEST))
    return frame.emit("part", POINTER, pair, detail=0), length


def fixed(value: Value, only_if_steady: bool = False) -> Value:
    """A number from names as the constant that it is now, which they must then stay."""
    now: Now | None = getattr(value, "now", None)
    if now is None or (only_if_steady and any(name.has_changed for name in now.names)):
        return value
    for name in now.names:
        name.is_fixed = True
    return Static(now.value)


def fold(function: Callable[..., Any], *operands: Value) -> Static | None:
    """The result where all is constant. What would raise is left to raise when it runs."""
    constants = [each.value for each in operands if isinstance(each, Static)]
    if len(constants) < len(operands) or any(map(_may_change, constants)):
        return None
    is_power = function in (
        operator.pow,
        operator.lshift,
        pow,
        math.factorial,
        math.comb,
        math.perm,
    ) and isinstance(constants[-1], int)
    try:
        result = None if is_power and constants[-1] > LARGEST_FOLDED_POWER else function(*constants)
    except (ArithmeticError, LookupError, ValueError, TypeError):
        return None
    return None if result is None or isinstance(result, complex) else Static(result)


def _may_change(thing: object) -> bool:
    if isinstance(thing, tuple | frozenset):
        return any(isinstance(each, list | dict | set) for each in thing)
    is_plain = isinstance(
        thing, int | float | str | bytes | range | slice | enum.Enum | type | UnionType
    )
    return not (is_plain or thing is None or callable(thing) or hasattr(thing, "__origin__"))


def now_of(function: Callable[..., Any], *operands: Value) -> Now | None:
    """What an operation on constants and names gives today."""
    nows = [
        Now(x.value, frozenset()) if isinstance(x, Static) else getattr(x, "now", None)
        for x in operands
    ]
    result = all(nows) and fold(function, *(Static(each.value) for each in nows if each))
    return (
        Now(result.value, frozenset().union(*(each.names for each in nows if each)))
        if result
        else None
    )


def is_function_like(member: object) -> bool:
    return is_def(member) or isinstance(
        member, property | staticmethod | classmethod | Field | StaticSlot
    )


def definer_of(cls: type, name: str, after: type | None = None) -> type | None:
    order = cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]
    return next((base for base in order if name in vars(base)), None)


def watch_member(frame: Frame, cls: type, name: str, after: type | None = None) -> Name | None:
    """Watches the classes on the way to a member. A Struct class tells us of most changes itself.
    Gives the name, if the member is one whose value must be read through it."""
    for base in cls.__mro__[cls.__mro__.index(after) + 1 if after else 0 :]:
        member = vars(base).get(name, ABSENT)
        tells_us = isinstance(base, StructMeta) and (member is ABSENT or is_function_like(member))
        is_steady = base.__flags__ & _IMMUTABLE_TYPE or isinstance(base, enum.EnumType)
        watched = None if tells_us or is_steady else frame.unit.name(base, name)
        if member is not ABSENT:
            return watched
    return None
