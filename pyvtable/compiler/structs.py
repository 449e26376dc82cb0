"""Reading, writing, making and casting structs and arrays."""

import functools
from dataclasses import replace
from typing import Any

from pyvtable.compiler import arithmetic, marshal
from pyvtable.compiler.emit import NULL, TRUE, Reg, integer
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.values import (
    NONE,
    Group,
    Int,
    Maybe,
    Ref,
    Span,
    Static,
    Value,
    concrete,
    ref,
    sites_of,
)
from pyvtable.errors import BAD_VALUE, CastError, suggestion
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.layout import MISSING, Field
from pyvtable.structs.struct_type import StructType
from pyvtable.types.annotations import target_type
from pyvtable.types.base import NativeType


def read_at(frame: Frame, parent: Ref | Span, kind: NativeType, address: Reg) -> Value:
    """A field or an element. Structs and inline arrays are views, as in Python."""
    if isinstance(kind, InlineArray):
        marshal.check_in_place(frame, parent)
        return Span(address, integer(kind.length), kind.element, parent.const, parent.sites)
    if isinstance(kind, StructType):
        trusted = isinstance(parent, Ref) and parent.trusted
        part = ref(
            address, kind, const=parent.const, exact=True, trusted=trusted, sites=parent.sites
        )
        if isinstance(parent, Ref) and parent.copies:
            in_place = frame.compare("eq", parent.home, parent.address)
            return replace(part, home=frame.select(in_place, address, NULL), copies=parent.copies)
        return part
    return marshal.load(frame, kind, address, parent.const)


def write_at(
    frame: Frame, parent: Ref | Span, kind: NativeType, address: Reg, value: Value, what: str
) -> None:
    if parent.const:
        frame.refuse(
            f"{what} is read-only here: it is reached through a Const, a @const method or a "
            "module's constant. Take it as a writable parameter, or write to copy.copy of it."
        )
    if kind.held:
        frame.refuse(
            f"{what} holds a pointer, which compiled code can only read. Set it from Python."
        )
    marshal.check_in_place(frame, parent)
    _initialise(frame, kind, address, value, what, parent)


def _initialise(
    frame: Frame, kind: NativeType, address: Reg, value: Value, what: str, through: Value
) -> None:
    if not kind.is_aggregate:
        marshal.store_raw(frame, kind, marshal.to_raw(frame, kind, value, what), address)
        return
    source = _bytes_for(frame, kind, concrete(value), what)
    if through is not NONE:
        _detach_views(frame, kind, address, source, through)
    frame.copy(address, source, kind.size)


def _bytes_for(frame: Frame, kind: NativeType, value: Value, what: str) -> Reg:
    if isinstance(value, Ref) and value.target is kind:
        return marshal.unsliced(frame, value, what).address
    if isinstance(kind, InlineArray) and isinstance(value, Span) and value.target == kind.element:
        if value in frame.displaced_arrays:
            frame.refuse(
                "this array may have been replaced since it was read, as in a swap. Swap the "
                "elements in a loop."
            )
        differs = frame.compare("ne", value.length, kind.length)
        frame.fail_if(
            differs, ValueError, f"{what}: expected {kind.length} elements. An array cannot resize."
        )
        return value.address
    if (
        isinstance(kind, InlineArray)
        and isinstance(value, Group)
        and len(value.items) == kind.length
    ):
        staged = frame.reserve(kind.size, kind.align)
        for index, item in enumerate(value.items):
            _initialise(
                frame,
                kind.element,
                frame.offset(staged, index * kind.element.size),
                item,
                what,
                NONE,
            )
        return staged
    is_subclass = isinstance(value, Ref) and kind.accepts(value.target)
    remedy = " A copy would slice it: hold subclasses in a PolyArray or behind a Ptr." * is_subclass
    frame.refuse(f"{what}: expected exactly a {kind.name}, got {value}.{remedy}")


def _detach_views(
    frame: Frame, kind: NativeType, address: Reg, source: Reg, through: Value
) -> None:
    """As in Python, a variable that views what is being replaced moves to a copy of the old value.
    LLVM drops the copies that nothing reads."""
    changes = frame.compare("ne", source, address)

    @functools.cache
    def detach(value: Value) -> Value:
        if isinstance(value, Group):
            return Group(tuple(map(detach, value.items)))
        if isinstance(value, Maybe):
            return replace(value, value=detach(value.value))
        if value == through:
            return value
        is_array = isinstance(value, Span) and isinstance(kind, InlineArray)
        if is_array and value.target == kind.element and value.address != source:  # type: ignore[attr-defined]
            frame.displaced_arrays.add(value)  # type: ignore[arg-type]
        if not (isinstance(value, Ref) and value.target.is_aggregate) or value.address == source:
            return value
        if not _may_lie_in(value.target, kind):
            return value
        old = frame.local(value.target)
        is_hit = frame.op("and", changes, frame.points_into(value.address, address, kind.size))
        with frame.when(is_hit, rarely=True):
            frame.copy(old.address, value.address, value.target.size)
        moved = frame.select(is_hit, old.address, value.address)
        return replace(value, address=moved, copies=value.copies | old.sites)

    frame.variables = {name: detach(value) for name, value in frame.variables.items()}


def _may_lie_in(inner: NativeType, outer: NativeType) -> bool:
    parts = (
        [kind for _, kind in outer.layout.native_fields()] if isinstance(outer, StructType) else []
    )
    parts += [outer.element] if isinstance(outer, InlineArray) else []
    return inner is outer or any(_may_lie_in(inner, part) for part in parts)


def field_of(frame: Frame, owner: Ref, name: str) -> tuple[NativeType, Reg] | None:
    """The type and address of a field, or of a Ptr's `value`."""
    kind = owner.target
    if not isinstance(kind, StructType):
        if name != "value":
            frame.refuse(f"{owner} has no attribute {name!r}. Use `.value`.")
        return kind, owner.address
    field = kind.layout.fields.get(name)
    if field is None:
        return None
    if field.kind is None:
        frame.refuse(
            f"{kind.name}.{name} is Py[...], which only Python sees. Make it a native field."
        )
    return field.kind, frame.offset(owner.address, field.offset)


def element_address(frame: Frame, array: Span, index: Value) -> Reg:
    position = checked_index(frame, Int(array.length, 0), index, f"Array[{array.target.name}]")
    return frame.element(array.address, position, array.target.size)


def checked_index(frame: Frame, length: Int, index: Value, name: str) -> Reg:
    number = arithmetic.whole(frame, index, " as an index")
    position = number.reg
    if not number.unsigned:
        position = frame.op(
            "add", position, frame.select(frame.compare("slt", position, 0), length.reg, 0)
        )

    def make(index: int, length: int) -> IndexError:
        return IndexError(f"index {index} is outside an {name} of {length:,}.")

    frame.fail_if(frame.compare("uge", position, length.reg), make, number, length)
    return position


def part_of(frame: Frame, array: Span, start: Value, stop: Value) -> Span:
    def clamped(bound: Value, default: Reg) -> Reg:
        if bound == NONE:
            return default
        number = arithmetic.whole(frame, bound, " in a slice")
        at = number.reg
        if not number.unsigned:
            from_end = arithmetic.intrinsic(
                frame, "smax", frame.op("add", at, array.length), integer(0)
            )
            at = frame.select(frame.compare("slt", at, 0), from_end, at)
        return arithmetic.intrinsic(frame, "umin", at, array.length)

    first, last = clamped(start, integer(0)), clamped(stop, array.length)
    length = arithmetic.intrinsic(frame, "usub.sat", last, first)
    return replace(
        array, address=frame.element(array.address, first, array.target.size), length=length
    )


def new_struct(frame: Frame, kind: StructType) -> Ref:
    """A local with its defaults and slots."""
    try:
        kind.check_storable()
    except BAD_VALUE as error:
        frame.refuse(str(error))
    struct = frame.local(kind)
    frame.clear(struct.address, kind.size)
    _fill_defaults(frame, kind, struct.address)
    for offset, method in kind.slot_methods():
        if method.slot.place.entry >= 0:
            frame.refuse(
                f"{method.kind.name} has a table of functions, so it cannot be a local. Make "
                "it in Python."
            )
        frame.store(
            frame.unit.address_of(method), struct.address, offset + method.slot.place.offset
        )
    return struct


def _fill_defaults(frame: Frame, kind: StructType, address: Reg) -> None:
    for field, its in kind.layout.native_fields():
        unit = getattr(its, "element", its)
        if field.default is not MISSING:
            frame.copy(
                frame.offset(address, field.offset), _default_bytes(frame, field, its), its.size
            )
        elif isinstance(unit, StructType):
            for start in range(field.offset, field.offset + its.size, max(unit.size, 1)):
                _fill_defaults(frame, unit, frame.offset(address, start))


def _default_bytes(frame: Frame, field: Field, kind: NativeType) -> Reg:
    holder = InlineArray(kind, 1).new()
    kind.store(holder, 0, field.default)
    frame.unit.kept.append(holder)
    return frame.unit.constant(bytes(holder))


def set_fields(frame: Frame, struct: Ref, /, *arguments: Value, **named: Value) -> Value:
    """`Struct.__init__`. A new struct is the one place where compiled code sets a pointer."""
    kind: Any = struct.target
    given = dict(zip(kind.positional, arguments, strict=False))
    if len(arguments) > len(given) or given.keys() & named.keys():
        frame.refuse(f"{kind.name}() takes {', '.join(kind.positional) or 'nothing'}, each once.")
    for name, value in (given | named).items():
        found, what = field_of(frame, struct, name), f"{kind.name}.{name}"
        if found is None:
            frame.refuse(f"{kind.name} has no field {name!r}. {suggestion(name, kind.fields)}")
        if not (found[0].held and struct.sites and struct.exact):
            write_at(frame, struct, *found, value, what)
        elif sites_of(value) and not found[0].is_aggregate:
            frame.refuse(f"{what} would point to a local, which might not last as long. Embed it.")
        else:
            _initialise(frame, *found, value, what, NONE)
    return NONE


def copy_of(frame: Frame, value: Value, /) -> Value:
    if not isinstance(value, Ref) or not isinstance(value.target, StructType):
        frame.refuse(f"copy.copy compiles only for a struct, not {value}.")
    twin = new_struct(frame, value.target)
    frame.copy(twin.address, marshal.unsliced(frame, value, "copy.copy").address, twin.target.size)
    return twin


def equal(frame: Frame, one: Value, other: Value) -> Reg:
    """`==` on numbers, tuples and structs of them."""
    a, b = concrete(one), concrete(other)
    pairs: list[tuple[Value, Value]]
    if isinstance(a, Group) and isinstance(b, Group) and len(a.items) == len(b.items):
        pairs = list(zip(a.items, b.items, strict=True))
    elif (
        isinstance(a, Ref)
        and isinstance(b, Ref)
        and isinstance(a.target, StructType)
        and a.target is b.target
    ):
        if a.nullable or b.nullable or a.target.pointers:
            frame.refuse(
                "== on structs with pointers, slots or None does not compile. Use `is`, or "
                "compare fields."
            )
        fields = a.target.layout.native_fields()
        sides = [
            [read_at(frame, x, kind, frame.offset(x.address, f.offset)) for f, kind in fields]
            for x in (a, b)
        ]
        pairs = list(zip(*sides, strict=True))
    elif arithmetic.is_number(one) and arithmetic.is_number(other):
        return arithmetic.compare(frame, "eq", one, other)
    else:
        frame.refuse(f"cannot compare {one} with {other}. Compare numbers.")
    return functools.reduce(
        lambda so_far, pair: frame.op("and", so_far, equal(frame, *pair)), pairs, TRUE
    )


def type_argument(frame: Frame, value: Value) -> tuple[NativeType, bool]:
    if not isinstance(value, Static):
        frame.refuse(f"expected a type, got {value}.")
    try:
        return target_type(value.value, None)
    except BAD_VALUE as error:
        frame.refuse(str(error))


def array_at(frame: Frame, element: Value, pointer: Value, length: Value) -> Value:
    kind, const = type_argument(frame, element)
    count = arithmetic.whole(frame, length, " as a length")
    frame.fail_if(
        frame.compare("slt", count.reg, 0), ValueError, "an array's length cannot be negative."
    )
    frame.unit.uses_raw_addresses = True
    marshal.check_in_place(frame, pointer)
    if isinstance(pointer, Ref | Span):
        address, const = pointer.address, const or pointer.const
    else:
        address = frame.cast(
            "inttoptr", arithmetic.whole(frame, pointer, " as an address").reg, "ptr"
        )
    at_null = frame.op("and", frame.compare("eq", address, NULL), frame.compare("ne", count.reg, 0))
    frame.fail_if(at_null, ValueError, "there are no elements at NULL. Check the pointer first.")
    return Span(address, count.reg, kind, const, sites_of(pointer))


def struct_at(kind: StructType, frame: Frame, address: Value) -> Value:
    first = array_at(frame, Static(kind.cls), address, Static(1))
    assert isinstance(first, Span)
    return ref(first.address, kind, const=first.const, sites=first.sites)


def reinterpret(frame: Frame, source: Value, target: Value) -> Value:
    kind, const = type_argument(frame, target)
    if not isinstance(source, Ref):
        frame.refuse(f"in compiled code, ref_to_ref takes a struct, not {source}. Use Array.at.")
    source, own = marshal.present(frame, source, "ref_to_ref"), source.target
    marshal.check_in_place(frame, source)
    const = const or source.const or getattr(kind, "const", False)
    if kind.accepts(own):
        return (
            replace(source, const=const)
            if kind is own
            else ref(source.address, kind, const=const, sites=source.sites)
        )
    try:
        kind = kind.filling(own.size)
    except BAD_VALUE as error:
        frame.refuse(str(error))
    if own.pointers or kind.pointers:
        frame.refuse(
            "in compiled code, ref_to_ref casts only between structs with no pointers or slots."
        )
    if kind.size > own.size:
        frame.refuse(
            f"{kind.name} is {kind.size} bytes, and would reach past the {own.size} of {own.name}."
        )
    if kind.align > own.align and not source.sites:  # locals are aligned for any scalar
        frame.unit.uses_raw_addresses = True
        misaligned = frame.op("and", frame.cast("ptrtoint", source.address, "i64"), kind.align - 1)
        frame.fail_if(
            frame.compare("ne", misaligned, 0),
            CastError,
            f"{kind.name} must be aligned to {kind.align} bytes. Copy the bytes instead.",
        )
    parent = replace(source, const=const, trusted=False)
    return (
        read_at(frame, parent, kind, source.address)
        if kind.is_aggregate
        else ref(source.address, kind, const=const, sites=source.sites)
    )


def address_of(frame: Frame, thing: Value) -> Value:
    if not isinstance(thing, Ref | Span):
        frame.refuse(f"expected a struct, an array or a Ptr, got {thing}.")
    frame.unit.uses_raw_addresses = True
    return Int(frame.cast("ptrtoint", thing.address, "i64"), 0)


def new_cell(frame: Frame, alias: Any, value: Value = NONE) -> Value:
    """`Ptr[i32](0)`."""
    kind, _ = type_argument(frame, Static(alias.__args__[0]))
    if kind.is_aggregate or sites_of(value):
        frame.refuse("Ptr[T](...) makes an out-parameter for a number or a pointer.")
    cell = frame.local(kind)
    frame.clear(cell.address, kind.size)
    if value != NONE:
        _initialise(frame, kind, cell.address, value, f"Ptr[{kind.name}]", NONE)
    return cell
