"""Seeing the same bytes as another type, where that is safe."""

import math
from collections.abc import Callable, Iterator
from typing import Any, TypeVar, overload

from pyvtable.core import View, check, real_type, start_of, with_shortcut
from pyvtable.errors import CastError, describe, mismatch
from pyvtable.memory.buffers import as_buffer, borrow, require_contiguous
from pyvtable.memory.views import SINGLE, is_ours, require_dense, seen_as
from pyvtable.types.annotations import target_type
from pyvtable.types.base import NativeType
from pyvtable.types.records import check_records

T = TypeVar("T")


@overload
def ref_to_ref(source: object, target: Callable[..., T]) -> T: ...
@overload
def ref_to_ref(source: object, target: object) -> Any: ...
@with_shortcut
def ref_to_ref(source: object, target: object) -> Any:
    """The same bytes as a struct class or an `Array[T]`. Writes show through both.

    Raises `CastError` if the target is too large or misaligned, or if pointers or slots differ.
    """
    view = _require_view(source)
    kind, const = target_type(target, None)
    const = const or (kind.c_parameters > 1 and getattr(kind, "const", False))
    return _reinterpret(view, 0, kind.filling, const)


@with_shortcut
def downcast(source: object, target: Callable[..., T]) -> T:
    """The object as the subclass `target`, if it is known to be one: anything made in Python is,
    also after it has come back from C. Raises `CastError` otherwise."""
    view = _require_view(source)
    check(view)
    kind, real = target_type(target, None)[0], _real_type(view)
    if not kind.accepts(real):
        known = is_ours(view)
        remedy = "" if known else f" If you know better, use {kind.name}.at(addressof(obj))."
        raise CastError(
            f"expected a {kind.name}, but this is {'' if known else 'only known to be '}a "
            f"{real.name}.{remedy}"
        )
    result: T = seen_as(view, real, 0)
    return result


def _require_view(source: object) -> View:
    if not isinstance(source, View):
        raise mismatch("a struct or an array", source, "Use from_buffer for other objects' bytes.")
    return source


def _real_type(view: View) -> Any:
    return view._pv_type if view._pv_is_array else real_type(view)


def _reinterpret(view: View, offset: int, choose: Callable[[int], NativeType], const: bool) -> Any:
    start, owner = check(view), view._pv_root
    require_dense(view)
    real = _real_type(view)
    kind = choose(_remaining(real.size, offset))
    address = start + offset
    known = real.find(offset, kind)
    if known is None and real == view._pv_type and not _is_part(view, owner):
        known = owner._pv_type.find(address - owner._pv_address, kind)
    if known is None:
        _check_fit(real.name, real.size - offset, address, kind)
        _check_pointers(real, offset, kind)
    return seen_as(view, kind, offset, const)


def _is_part(view: View, owner: View) -> bool:
    """Whether `view` is a field or an element, so that its neighbours are not its to reach."""
    return owner._pv_type.find(view._pv_address - owner._pv_address, view._pv_type) is not None


def _remaining(size: int, offset: int) -> int:
    if not 0 <= offset <= size:
        raise CastError(f"the offset must be 0 to {size}, not {describe(offset)}.")
    return size - offset


def _check_fit(source: str, size: int, address: int, kind: NativeType) -> None:
    if kind.size > size:
        raise CastError(
            f"{kind.name} is {kind.size} bytes, and would reach past the {size} of {source}."
        )
    if address % kind.align and kind.size:
        raise CastError(
            f"{kind.name} must be aligned to {kind.align} bytes, and {source} is at {address:#x}. "
            "Copy the bytes instead."
        )
    if getattr(kind, "python_fields", None):
        raise CastError(f"{kind.name} has Py[...] fields, which {source} has no place for.")


def _unit(kind: NativeType) -> NativeType:
    """What repeats in an array."""
    element: NativeType = getattr(kind, "element", kind)
    return element


def _pointers_within(kind: NativeType, start: int, size: int) -> Iterator[tuple[int, object]]:
    unit = _unit(kind)
    for base in range(start - start % unit.size, start + size, unit.size) if unit.pointers else ():
        for offset, pointer in unit.pointers:
            if start - getattr(pointer, "size", 8) < base + offset < start + size:
                yield base + offset - start, pointer


def _check_pointers(source: NativeType, offset: int, kind: NativeType) -> None:
    for each in (source, kind):
        if len(_unit(each).held) != len(_unit(each).pointers):
            raise CastError(
                f"cannot see {source.name} as {kind.name}: {_unit(each).name} has virtual methods, "
                "so it casts only along its real ancestry."
            )
    size = min(kind.size, math.lcm(_unit(source).size, _unit(kind).size))  # then both repeat
    ours, theirs = (dict(_pointers_within(*each, size)) for each in ((source, offset), (kind, 0)))
    for at in sorted(ours.keys() | theirs.keys()):
        if ours.get(at) != theirs.get(at):
            raise CastError(
                f"cannot see {source.name} as {kind.name}: at byte {at}, one has "
                f"{ours.get(at, 'plain data')} and the other {theirs.get(at, 'plain data')}. "
                "Pointers must match in offset and type."
            )


def view_of_buffer(source: object, offset: int, choose: Callable[[int], NativeType]) -> Any:
    """`from_buffer`. `choose` gives the type for the number of bytes that there are."""
    if isinstance(source, View):
        return _reinterpret(source, offset, choose, const=False)
    buffer = as_buffer(source)
    if buffer is None:
        raise mismatch("a buffer, such as a bytearray or a NumPy array", source)
    kind = choose(_remaining(require_contiguous(buffer).nbytes, offset))
    _check_fit("the buffer", buffer.nbytes - offset, start_of(buffer) + offset, kind)
    if _unit(kind).pointers:
        raise CastError(
            f"{_unit(kind).name} holds pointers or slots, which a buffer's bytes cannot vouch for. "
            "Pass the Array itself, and not its records, or use .at(address) for C's memory."
        )
    if buffer.format.startswith("T{"):
        check_records(buffer, offset, _unit(kind), _unit(kind) is kind)
    return borrow(buffer, _unit(kind), getattr(kind, "length", SINGLE), offset)
