"""Pickling, by class and field name and never by address.

Pickles name the `restore_*` and `fill` functions and hold their arguments, so those stay as they
are for as long as the format's version does. Version 1:

- A type is a `spec`: a scalar's code, a class, or a tuple that starts with a word such as "Ptr".
- Elements are a `schema`, `data` and `values`. The schema is the element's size and, for each leaf,
  (path of names and indices, spec, offset, size). The data is their little-endian bytes with
  pointers and slots zeroed. The values map each pointer leaf's path to its targets, one an element.
- A view into another object is that object and a path, so that aliases stay aliases.
"""

import copy
import pickle
from collections.abc import Iterator
from typing import Any, NamedTuple

from pyvtable.errors import BAD_VALUE, LayoutError, located
from pyvtable.functions.pointer import (
    CodePointer,
    FunctionPointer,
    Handle,
    NonGenericFunctionPointer,
    class_for,
    resolve_with,
)
from pyvtable.functions.signature import Signature
from pyvtable.jobs.arguments import Each
from pyvtable.jobs.job import Job
from pyvtable.jobs.reach import words
from pyvtable.memory.holds import bytes_of
from pyvtable.memory.raw import BYTES, WORDS
from pyvtable.memory.view import View, admit, owner_of, place_within, span_of
from pyvtable.structs.array import Array, InlineArray
from pyvtable.structs.by_value import Copied
from pyvtable.structs.polyarray import PolyArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.struct import Struct
from pyvtable.structs.struct_type import StructType
from pyvtable.structs.text import InlineText
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.pointers import Pointer, pack_word, whole
from pyvtable.types.scalars import Enumeration, Scalar, scalar_of_code
from pyvtable.types.tuples import NumberTuple

VERSION = 1
Path = tuple[str | int, ...]


# Types.


def spec_of(kind: NativeType) -> Any:
    match kind:
        case Enumeration():
            return "enum", kind.python_type, kind.code
        case InlineText():
            return "text", kind.length
        case Scalar():
            return kind.code
        case StructType():
            return kind.cls
        case Pointer():
            return "Ptr", spec_of(kind.target), kind.const, kind.nullable
        case Slice():
            return "Array", spec_of(kind.target), kind.const
        case InlineArray():
            return "inline", spec_of(kind.element), kind.length
        case AnyPointer():
            return "VoidPtr", kind.const
        case Copied():
            return "ByValue", spec_of(kind.target)
        case NumberTuple():
            return "tuple", *map(spec_of, kind.items)
        case CodePointer(signature=None):
            return ("function",)
        case CodePointer(signature=Signature() as signature):
            return "function", spec_of(signature.result), *map(spec_of, signature.parameters)
    return ("CStr",) if kind == CSTR else ("void",)


def kind_of(spec: Any) -> Any:
    match spec:
        case str():
            return scalar_of_code(spec)
        case type():
            return spec._pv_type  # type: ignore[attr-defined]
        case "enum", cls, code:
            return Enumeration(cls, kind_of(code))
        case "text", length:
            return InlineText(length)
        case "Ptr", target, const, nullable:
            return Pointer(kind_of(target), const=const, nullable=nullable)
        case "Array", target, const:
            return Slice(kind_of(target), const)
        case "inline", element, length:
            return InlineArray(kind_of(element), length)
        case "VoidPtr", const:
            return AnyPointer(const=const)
        case "ByValue", target:
            return Copied(kind_of(target))
        case "tuple", *items:
            return NumberTuple(list(map(kind_of, items)))
        case "function", result, *parameters:
            return CodePointer(Signature(map(kind_of, parameters), kind_of(result)))
    return {"function": CodePointer(None), "CStr": CSTR, "void": VOID}[spec[0]]


class _Leaf(NamedTuple):
    path: Path
    kind: NativeType
    offset: int


def _leaves(kind: NativeType, path: Path = (), offset: int = 0) -> Iterator[_Leaf]:
    if isinstance(kind, StructType):
        for field, its in kind.layout.native_fields():
            yield from _leaves(its, (*path, field.name), offset + field.offset)
    elif isinstance(kind, InlineArray) and not isinstance(kind.element, Scalar):
        for index in range(kind.length):
            yield from _leaves(kind.element, (*path, index), offset + index * kind.element.size)
    else:
        yield _Leaf(path, kind, offset)


def _name(kind: NativeType, path: Path) -> str:
    return kind.name + "".join(
        f".{step}" if isinstance(step, str) else f"[{step}]" for step in path
    )


def _check_version(version: int) -> None:
    if version > VERSION:
        raise pickle.UnpicklingError(
            f"this pickle has format {version}, from a later pyvtable. Upgrade to open it."
        )


# Elements.


def _state_of(view: View, protocol: int) -> tuple[Any, ...]:
    address, (kind, length, stride) = admit(view, write=False), view._pv_elements()
    leaves, values = list(_leaves(kind)), {}
    for offset, word in kind.slot_words() if isinstance(kind, StructType) and length else ():
        if set(words(address + offset, length, stride)) != {word}:
            raise TypeError(
                f"cannot pickle {kind.name}: C has put a raw address in its slot at byte {offset}."
            )
    for path, its, offset in leaves:
        if its.pointers and any(words(address + offset, length, stride)):
            try:
                values[path] = [
                    _target(its, view, address + i * stride + offset) for i in range(length)
                ]
            except BAD_VALUE as error:
                located(error, f"cannot pickle {_name(kind, path)}")
                raise
    data: Any = (
        memoryview(view).cast("B")
        if stride == kind.size and length * stride and not kind.pointers
        else bytearray(bytes_of(view))
    )
    for offset, _ in kind.pointers if length else ():
        for byte in range(offset, offset + 8):
            data[byte :: kind.size] = bytes(length)
    schema = kind.size, [(path, spec_of(its), offset, its.size) for path, its, offset in leaves]
    attributes = view._pv_place[1].attributes if getattr(kind, "python_fields", None) else None
    return schema, pickle.PickleBuffer(data) if protocol >= 5 else bytes(data), values, attributes


def _target(kind: NativeType, parent: View, address: int) -> object:
    value = kind.load(parent, address)
    if isinstance(kind, AnyPointer) and value:
        raise TypeError(
            "a VoidPtr is a raw address, which means nothing elsewhere. Set it to None first."
        )
    if isinstance(value, View) and span_of(value) and value._pv_place[1].storage is None:
        raise TypeError("it is a raw address in C's memory. Point it to a copy, or set it to None.")
    return (
        _aliased(value)
        if isinstance(value, View) and span_of(value)
        else value or (value if kind == CSTR else None)
    )


def fill(view: View, state: tuple[Any, ...]) -> None:
    (size, stored_leaves), data, values, attributes = state
    address, (kind, length, _) = view._pv_place[0], view._pv_elements()
    stored = {path: rest for path, *rest in stored_leaves}
    leaves = {leaf.path: leaf for leaf in _leaves(kind)}
    _check_unchanged(kind, stored, leaves, attributes or {})
    source = memoryview(data).cast("B")
    if len(source) != size * length:
        raise pickle.UnpicklingError(
            f"expected {size * length:,} bytes of {kind.name}, got {len(source):,}."
        )
    if size == kind.size and all(stored[path][1] == leaf.offset for path, leaf in leaves.items()):
        BYTES[address : address + len(source)] = source
    else:
        for path, leaf in leaves.items():
            for byte in range(leaf.kind.size if length else 0):
                start = address + leaf.offset + byte
                BYTES[start : start + length * kind.size : kind.size] = source[
                    stored[path][1] + byte :: size
                ]
    _fill_slots(view)
    for path, targets in values.items():
        for index, target in enumerate(targets):
            leaves[path].kind.store(view, address + index * kind.size + leaves[path].offset, target)
    if attributes:
        view._pv_place[1].attributes.update(attributes)  # type: ignore[union-attr]


def _fill_slots(view: View) -> None:
    address, (kind, length, _) = view._pv_place[0], view._pv_elements()
    for offset, word in kind.slot_words() if isinstance(kind, StructType) and length else ():
        start = address + offset
        WORDS[start : start + length * kind.size : kind.size] = memoryview(
            pack_word(word) * length
        ).cast("Q")


def _check_unchanged(
    kind: NativeType,
    stored: dict[Path, Any],
    leaves: dict[Path, _Leaf],
    attributes: dict[str, object],
) -> None:
    python_fields = {field.name for field in getattr(kind, "python_fields", ())}
    changes: list[tuple[Path, str]] = [
        ((name,), "is gone") for name in attributes if name not in python_fields
    ]
    changes += [(path, "is gone") for path in stored if path not in leaves]
    for path, leaf in leaves.items():
        if path not in stored:
            changes.append((path, "is new"))
        elif stored[path][0] != spec_of(leaf.kind):
            changes.append((path, f"was {kind_of(stored[path][0]).name} and is {leaf.kind.name}"))
    if changes:
        listed = "; ".join(f"{_name(kind, path)} {change}" for path, change in changes[:5])
        raise LayoutError(
            f"this pickle no longer fits its class: {listed}. Load it with the class as it "
            "was, and copy the fields over."
        )


def restore_view(version: int, spec: Any) -> Any:
    _check_version(version)
    kind = kind_of(spec)
    if isinstance(kind, InlineArray):
        kind.element.check_storable()
    elif isinstance(kind, StructType):
        kind.check_concrete()
    return kind.new()


def _reduce_view(view: View, protocol: int) -> tuple[Any, ...]:
    view = whole(view) if isinstance(view, Struct) else view
    return (
        restore_view,
        (VERSION, spec_of(view._pv_type)),
        _state_of(view, protocol),
        None,
        None,
        fill,
    )


# Views into other objects.


class _Alias(NamedTuple):
    owner: View
    path: Path
    spec: Any
    step: int
    const: bool

    def __reduce__(self) -> tuple[Any, ...]:
        return restore_alias, tuple(self)


def _aliased(view: View) -> object:
    owner, (element, _, stride) = owner_of(view), view._pv_elements()
    if owner is view:
        return view
    path = _path_to(owner._pv_type, view._pv_place[0] - owner._pv_place[0], element)
    if (
        path is None
        or stride % element.size
        or (isinstance(view, Array) and len(view) > 1 and not isinstance(path[-1], int))
    ):
        raise TypeError(
            f"it sees {owner._pv_description} as another type, which would not survive. Use a copy."
        )
    return _Alias(owner, path, spec_of(view._pv_type), stride // element.size, view._pv_place[2])


def _path_to(kind: NativeType, offset: int, wanted: NativeType) -> Path | None:
    if offset == 0 and wanted.accepts(kind):
        return ()
    steps: list[tuple[str | int, NativeType, int]] = []
    if isinstance(kind, InlineArray):
        steps = [(offset // kind.element.size, kind.element, offset % kind.element.size)]
    elif isinstance(kind, StructType):
        steps = [
            (f.name, its, offset - f.offset)
            for f, its in kind.layout.native_fields()
            if 0 <= offset - f.offset < its.size
        ]
    for step, inner, rest in steps:
        path = _path_to(inner, rest, wanted)
        return None if path is None else (step, *path)
    return None


def restore_alias(owner: View, path: Path, spec: Any, step: int, const: bool) -> Any:
    kind, address = owner._pv_type, owner._pv_place[0]
    for name in path:
        if isinstance(name, int):
            kind, address = kind.element, address + name * kind.element.size
        elif name in kind.layout.fields:
            kind, address = kind.layout.fields[name].kind, address + kind.layout.fields[name].offset
        else:
            raise LayoutError(f"this pickle no longer fits its class: {kind.name}.{name} is gone.")
    view = kind_of(spec).view(place_within(owner, address, const))
    if isinstance(view, Array):
        view._stride *= step
    return view


# Function pointers, PolyArrays and jobs.


def _reduce_pointer(pointer: Handle, protocol: int) -> tuple[Any, ...]:
    function = pointer._live()
    if function.address and (function.target is None or function.language == "delegate"):
        raise TypeError(
            f"cannot pickle {function.name}: it is a raw address. Use a function that has a "
            "name in a module."
        )
    is_typed = isinstance(pointer, FunctionPointer)
    signature = pointer._signature() if isinstance(pointer, FunctionPointer) else function.signature
    return restore_pointer, (
        VERSION,
        spec_of(CodePointer(signature)),
        function.target,
        function.error,
        is_typed,
    )


def restore_pointer(version: int, spec: Any, target: Any, error: int, is_typed: bool) -> Handle:
    _check_version(version)
    signature = kind_of(spec).signature
    handle: type[Handle] = (
        class_for(FunctionPointer, signature) if is_typed else NonGenericFunctionPointer
    )
    return handle._holding(resolve_with(target, signature, error))


def restore_polyarray(version: int, base: Any) -> PolyArray[Any]:
    _check_version(version)
    return PolyArray(base)


def fill_polyarray(mixed: PolyArray[Any], arrays: list[Array[Any]]) -> None:
    for array in arrays:
        mixed.extend(array)


def _reduce_polyarray(mixed: PolyArray[Any], protocol: int) -> tuple[Any, ...]:
    return (
        restore_polyarray,
        (VERSION, mixed._base.cls),
        mixed._runs_as_arrays(),
        None,
        None,
        fill_polyarray,
    )


def restore_job(
    version: int, cls: Any, function: Any, arguments: list[tuple[bool, Any]], parallel: bool
) -> Any:
    _check_version(version)
    job = cls.__new__(cls)
    Job.__init__(
        job,
        function,
        *(Each(value) if walks else value for walks, value in arguments),
        parallel=parallel,
    )
    return job


def _with_its_aliases(view: View, all_views: list[View]) -> object:
    span = span_of(view)
    overlapping = [
        o
        for o in all_views
        if o is not view and span.start < span_of(o).stop and span_of(o).start < span.stop
    ]
    if any(owner_of(other) is not owner_of(view) for other in overlapping):
        raise TypeError(
            "cannot pickle a job whose buffers overlap. Take them as slices of one Array."
        )
    may_be_pointed_to = any(each._pv_elements()[0].held for each in all_views)
    return _aliased(view) if overlapping or (may_be_pointed_to and span) else view


def _reduce_job(job: Job[Any], protocol: int) -> tuple[Any, ...]:
    function, given = job._target, list(job._arguments)
    receiver = getattr(function, "__self__", None)
    if isinstance(receiver, Struct) and getattr(receiver, function.__name__) == function:
        function, given = getattr(type(receiver), function.__name__), [receiver, *given]
    values = [each.items if isinstance(each, Each) else each for each in given]
    views = [each for each in values if isinstance(each, View)]
    values = [_with_its_aliases(each, views) if isinstance(each, View) else each for each in values]
    if any(isinstance(each, PolyArray) for each in values) and any(
        v._pv_place[1].spans is not None for v in views
    ):
        raise TypeError(
            "cannot pickle a job over a PolyArray and a handle, which would come apart. "
            "Pass a copy."
        )
    arguments = [(isinstance(each, Each), value) for each, value in zip(given, values, strict=True)]
    own = {name: value for name, value in vars(job).items() if name not in _JOB_ATTRIBUTES}
    return restore_job, (VERSION, type(job), function, arguments, job._parallel), own or None


def _deepcopy(thing: Any, memo: dict[int, Any]) -> Any:
    """`copy` cannot take the function that sets a state."""
    restore, arguments, state, _, _, set_state = thing.__reduce_ex__(4)
    twin = memo[id(thing)] = restore(*arguments)
    set_state(twin, copy.deepcopy(state, memo))
    return twin


View.__deepcopy__ = PolyArray.__deepcopy__ = _deepcopy  # type: ignore[attr-defined]
_JOB_ATTRIBUTES = ("_target", "_arguments", "_parallel", "_cached", "__orig_class__")

for _cls, _reduce in (
    (View, _reduce_view),
    (Handle, _reduce_pointer),
    (PolyArray, _reduce_polyarray),
    (Job, _reduce_job),
):
    _cls.__reduce_ex__ = _reduce  # type: ignore[assignment, method-assign]
