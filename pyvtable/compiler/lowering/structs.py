"""Reading, writing, making and casting structs and arrays."""

from typing import Any

from pyvtable import refusals
from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, NULL, POINTER, Op
from pyvtable.compiler.lowering import (
    classes,
    flexible,
    function_addresses,
    headers,
    heap,
    marshal,
    numbers,
    views,
)
from pyvtable.compiler.lowering.arithmetic import in_64_bits, whole
from pyvtable.compiler.lowering.escapes import as_new, is_temporary
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.values import (
    NONE,
    Group,
    Int,
    Ref,
    Span,
    Static,
    Text,
    Value,
    changed,
    concrete,
    sites_of,
    struct_in,
)
from pyvtable.errors import BAD_VALUE, CastError, suggestion
from pyvtable.structs.flexible import Flexible
from pyvtable.structs.inline import InlineArray, InlineText, InlineWideText
from pyvtable.structs.options import MISSING
from pyvtable.structs.struct_type import StructType
from pyvtable.types.annotations import target_type
from pyvtable.types.base import NativeType
from pyvtable.types.bits import BitField
from pyvtable.types.scalars import Scalar
from pyvtable.types.wide import Wide


def part_of(parent: Ref | Span) -> dict[str, Any]:
    """What a view shares with the one that it is taken from."""
    return {
        name: getattr(parent, name) for name in ("is_old", "const", "is_private", "sites", "copies")
    }


def read_at(frame: Frame, parent: Ref | Span, kind: NativeType, address: Op) -> Value:
    """A field or an element. Structs and inline arrays are views, as in Python."""
    if isinstance(kind, InlineWideText):
        frame.refuse(marshal.NO_WIDE_TEXT)
    if isinstance(kind, InlineText):  # C may have filled it to the end
        text = frame.local(InlineText(kind.length + 1))
        views.copy(frame, text.address, address, kind)
        frame.store("B", 0, text.address, kind.length)
        return Text(text.address, text.sites)
    if isinstance(kind, InlineArray):
        return Span(address, ir.constant(kind.length), kind.element, whole=kind, **part_of(parent))
    if isinstance(kind, StructType):
        return Ref(
            address, kind, exact=True, trusted=getattr(parent, "trusted", False), **part_of(parent)
        )
    if isinstance(kind, BitField):
        return numbers.read_bits(frame, kind, address)
    if isinstance(kind, Wide):
        return numbers.read_wide(frame, kind, address)
    if isinstance(kind, Flexible):
        assert isinstance(parent, Ref)
        return flexible.read(frame, parent, kind, address)
    value = marshal.load(frame, kind, address, parent.const)
    return as_new(value) if is_temporary(frame, parent) else value


def write_at(
    frame: Frame, parent: Ref | Span, kind: NativeType, address: Op, value: Value, what: str
) -> None:
    if parent.const:
        frame.refuse(
            f"{what} is read-only here: it is reached through a Const, a @const method or a "
            "module's constant. Take it as a writable parameter. To keep state in a module, "
            "write through T.at(addressof(name)), or Array.at(T, addressof(name), len(name)). "
            "A copy.copy can be written, but leaves this one as it is."
        )
    store(frame, kind, address, value, what, parent)


def store(
    frame: Frame,
    kind: NativeType,
    address: Op,
    value: Value,
    what: str,
    parent: Ref | Span | None = None,
) -> None:
    """With no `parent`, nothing can be viewing what was there."""
    if isinstance(kind, Flexible):
        assert isinstance(parent, Ref)
        flexible.write(frame, parent, kind, address, value, what)
        return
    if isinstance(kind, BitField | Wide):
        views.check_in_place(frame, parent or NONE)
        if isinstance(kind, Wide):
            numbers.write_wide(frame, kind, address, value, what)
        else:
            numbers.write_bits(frame, kind, address, numbers.to_bits(frame, kind, value, what))
        return
    if kind.held and not kind.is_aggregate:
        heap.store_pointer(frame, parent, kind, address, value, what)
        return
    if not kind.is_aggregate:
        views.check_in_place(frame, value)
        raws = marshal.to_raw(frame, kind, value, what)
        views.check_in_place(frame, parent or NONE)
        marshal.store_raw(frame, kind, raws, address)
        return
    source = frame.split(value, lambda own: Text(_bytes_for(frame, kind, concrete(own), what)))
    assert isinstance(source, Text)
    views.check_in_place(frame, parent or NONE)
    if parent is not None and not isinstance(kind, InlineText):
        views.before_replacing(frame, parent, kind, address, source.address)
    if kind.held:
        headers.before_copying(frame, kind, source.address)
        heap.copy_with_pointers(frame, kind, address, source.address)
    else:
        views.copy(frame, address, source.address, kind)


def _bytes_for(frame: Frame, kind: NativeType, value: Value, what: str) -> Op:
    if isinstance(kind, StructType) and isinstance(value, Ref) and value.target.accepts(kind):
        return marshal.unsliced(frame, value, kind, what).address
    if isinstance(kind, InlineWideText):
        frame.refuse(marshal.NO_WIDE_TEXT)
    if isinstance(kind, InlineText) and isinstance(value, Static):
        return _constant_bytes(frame, kind, value.value)
    if type(kind) is InlineArray and not isinstance(value, Group):
        value = frame.as_array(kind.element, value)
    if type(kind) is InlineArray and isinstance(value, Span) and value.target == kind.element:
        differs = frame.compare("ne", value.length, kind.length)
        frame.fail_if(
            differs, ValueError, f"{what}: expected {kind.length} elements. An array cannot resize."
        )
        dense: Span = marshal.dense(frame, value)
        return dense.address
    if type(kind) is InlineArray and isinstance(value, Group) and len(value.items) == kind.length:
        staged = frame.reserve(kind.size, kind.align)
        for index, item in enumerate(value.items):
            store(frame, kind.element, frame.offset(staged, index * kind.element.size), item, what)
        return staged
    is_subclass = isinstance(value, Ref) and kind.accepts(value.target)
    remedy = " A copy would slice it: hold subclasses in a PolyArray or behind a Ptr." * is_subclass
    frame.wrong_type(value, f"{what}: expected exactly a {kind.name}, got {value}.{remedy}")


def _constant_bytes(frame: Frame, kind: NativeType, constant: object) -> Op:
    holder = InlineArray(kind, 1).new()
    try:
        kind.store(holder, 0, constant)
    except BAD_VALUE as error:
        frame.refuse(str(error))
    kind.empty_containers(holder)
    if kind.held:  # the copy will point where this does
        frame.note_store()
    return frame.pointer(holder._pv_address, holder)


def element_address(frame: Frame, array: Span, index: Op) -> Op:
    if array.stride:
        operands = array.address, index, array.stride
        return frame.emit("strided", POINTER, *operands, detail=array.target.size)
    return frame.emit("element", POINTER, array.address, index, detail=array.target.size)


def native_field(frame: Frame, owner: Ref, name: str) -> tuple[NativeType, Op] | None:
    """The type and address of a field, or of a Ptr's `value`."""
    kind = owner.target
    if not isinstance(kind, StructType):
        if name != "value":
            frame.refuse(f"{owner} has no attribute {name!r}. Use `.value`.")
        return kind, owner.address
    field = kind.layout.member(name)
    if field is None:
        return None
    if field.kind is None:
        frame.refuse(
            f"{kind.name}.{name} is Py[...], which only Python sees. Make it a native field."
        )
    return field.kind, frame.offset(owner.address, field.offset)


# Making.


def new_struct(
    frame: Frame, kind: StructType, arguments: tuple[Value, ...], named: dict[str, Value]
) -> Ref:
    """An object with its defaults and slots, and the room that its constructor will need."""
    check_makeable(frame, kind)
    if kind.layout.flexible:
        return flexible.new(frame, kind, arguments, named)
    struct = frame.local(kind)
    marshal.clear(frame, struct.address, kind)
    fill_new(frame, kind, struct.address)
    return struct


def fill_new(frame: Frame, kind: StructType, address: Op) -> None:
    """In memory that has been zeroed."""
    _fill_defaults(frame, kind, address)
    for offset, method in kind.slot_methods():
        is_in_table = method.slot.place.entry >= 0
        word = (
            _table_of(frame, method.kind)
            if is_in_table
            else function_addresses.address_of(frame, method)
        )
        frame.store("P", word, address, offset + method.slot.place.offset)


def _table_of(frame: Frame, kind: StructType) -> Op:
    """Its functions may be in this very unit."""
    index = frame.unit.link(0, kind, key=("table", kind))
    frame.unit.late_links[index] = lambda: kind.table_address
    return frame.link(index)


def check_makeable(frame: Frame, kind: StructType) -> None:
    kind.complete()
    if kind.python_fields:
        frame.refuse(
            f"{kind.name}.{kind.python_fields[0].name} is Py[...], so only Python can make a "
            f"{kind.name}. Make it a native field, or pass the object in."
        )
    try:
        kind.check_concrete()
    except BAD_VALUE as error:
        frame.refuse(str(error))


def _fill_defaults(frame: Frame, kind: StructType, address: Op) -> None:
    for field, its in kind.layout.native_fields():
        unit, place = its.allocated_as, frame.offset(address, field.offset)
        if kind.arrived_defaults is not None and not isinstance(its, Scalar):
            frame.unit.name(kind.arrived_defaults, field.name)  # the next pickle may bring another
        if isinstance(its, Scalar) and isinstance(field.default, int | float):
            frame.store(
                its.raw_codes,
                float(field.default) if its.code in "fd" else int(field.default),
                place,
            )
        elif isinstance(its, BitField) and field.default is not MISSING:
            numbers.write_bits(frame, its, place, ir.constant(int(field.default)))
        elif field.default is not MISSING:
            views.copy(frame, place, _constant_bytes(frame, its, field.default), its)
        elif isinstance(unit, StructType):
            for start in range(0, its.size, max(unit.size, 1)):
                _fill_defaults(frame, unit, frame.offset(place, start))


def set_fields(
    frame: Frame, struct: Ref, arguments: tuple[Value, ...], named: dict[str, Value]
) -> None:
    """`Struct.__init__`."""
    kind: Any = struct.target
    given = dict(zip(kind.positional, arguments, strict=False))
    if len(arguments) > len(given) or given.keys() & named.keys():
        frame.refuse(f"{kind.name}() takes {', '.join(kind.positional) or 'nothing'}, each once.")
    _check_apart(frame, kind, [*given, *named])
    for name, value in (given | named).items():
        found, what = native_field(frame, struct, name), f"{kind.name}.{name}"
        if found is None:
            frame.refuse(f"{kind.name} has no field {name!r}. {suggestion(name, kind.fields)}")
        is_new = struct.is_whole and (struct.is_private or heap.is_new(frame, struct.address))
        if is_new and not isinstance(found[0], Flexible):
            store(frame, *found, value, what)
        else:
            write_at(frame, struct, *found, value, what)


def _check_apart(frame: Frame, kind: StructType, names: list[str]) -> None:
    spans: dict[str, range] = {}
    for field in filter(None, map(kind.layout.member, names)):
        start = 8 * field.offset + getattr(field.kind, "shift", 0)
        own = range(start, start + getattr(field.kind, "width", 8 * getattr(field.kind, "size", 0)))
        for name, other in spans.items():
            if own.start < other.stop and other.start < own.stop:
                frame.refuse(str(refusals.overlapping(kind, name, field.name)))
        spans[field.name] = own


def plain_copy(frame: Frame, struct: Ref) -> Value:
    """`copy.copy`, as `Struct` has it."""

    def copy(own: Ref) -> Value:
        kind: Any = own.target
        if not struct.exact:
            marshal.check_own_slots(
                frame,
                own,
                f"this {kind.name} is C's, and really some subclass, which a copy would slice.",
            )
        headers.before_copying(frame, kind, own.address)
        check_makeable(frame, kind)
        if kind.layout.flexible:
            twin = flexible.copy(frame, own)
        else:
            views.copy(frame, (twin := frame.local(kind)).address, own.address, kind)
        if kind.userdata is not None:
            frame.store("P", NULL, twin.address, kind.userdata)
        return twin

    return classes.by_exact_class(frame, struct, copy)


def new_cell(frame: Frame, alias: Any, value: Value = NONE) -> Value:
    """`Ptr[i32](0)`."""
    kind, _ = type_argument(frame, Static(alias.__args__[0]))
    if kind.is_aggregate:
        frame.refuse("Ptr[T](...) makes an out-parameter for a number or a pointer.")
    cell = frame.local(kind)
    marshal.clear(frame, cell.address, kind)
    if value != NONE:
        store(frame, kind, cell.address, value, f"Ptr[{kind.name}]")
    return cell


# Casting.


def type_argument(frame: Frame, value: Value) -> tuple[NativeType, bool]:
    if not isinstance(value, Static):
        frame.refuse(f"expected a type, got {value}.")
    try:
        return target_type(value.value, None)
    except BAD_VALUE as error:
        frame.refuse(str(error))


def array_at(frame: Frame, element: Value, pointer: Value, length: Value) -> Span:
    kind, const = type_argument(frame, element)
    count = whole(frame, length, " as a length")
    frame.fail_if(
        frame.compare("lt", count, 0), ValueError, "an array's length cannot be negative."
    )
    count = in_64_bits(frame, count, (0, ir.LONGEST))
    frame.effects.uses_addresses = True
    views.check_in_place(frame, pointer)
    if isinstance(pointer, Ref | Span):
        address, const = pointer.address, const or pointer.const
    else:
        number = in_64_bits(frame, whole(frame, pointer, " as an address"), (0, ALL_ONES))
        address = frame.emit("to_pointer", POINTER, number)
    at_null = frame.both(frame.compare("eq", address, NULL), frame.compare("ne", count, 0))
    frame.fail_if(at_null, ValueError, "there are no elements at NULL. Check the pointer first.")
    return Span(address, count, kind, const=const, sites=sites_of(pointer))


def struct_at(cls: Any, frame: Frame, address: Value) -> Value:
    first = array_at(frame, Static(cls), address, Static(1))
    return Ref(first.address, first.target, const=first.const, sites=first.sites)


def downcast(frame: Frame, source: Value, target: Value) -> Value:
    kind, _ = type_argument(frame, target)
    if not (isinstance(source, Ref) and struct_in(source) and isinstance(kind, StructType)):
        frame.wrong_type(
            source, f"downcast takes a struct and a subclass, not {source} and {target}."
        )
    source = marshal.present(frame, source, "downcast")
    is_other = frame.negate(classes.instance_test(frame, source, kind.cls))
    frame.fail_if(
        is_other, CastError, f"expected a {kind.name}, but this is another {source.target.name}."
    )
    return (
        source
        if kind.accepts(source.target)
        else changed(source, target=kind, exact=False, trusted=False)
    )


def reinterpret(frame: Frame, source: Value, target: Value) -> Value:
    kind, const = type_argument(frame, target)
    if not isinstance(source, Ref):
        frame.wrong_type(
            source, f"in compiled code, ref_to_ref takes a struct, not {source}. Use Array.at."
        )
    source, own = marshal.present(frame, source, "ref_to_ref"), source.target
    source = changed(source, const=const or source.const or getattr(kind, "const", False))
    if kind.accepts(own):
        return source
    if struct_in(source) and not source.exact:
        return classes.by_exact_class(frame, source, lambda real: reinterpret(frame, real, target))
    try:
        kind = kind.filling(own.size)
    except BAD_VALUE as error:
        frame.refuse(str(error))
    if own.pointers or kind.pointers or vars(kind).get("room"):
        frame.refuse(
            "in compiled code, ref_to_ref casts only between structs with no pointers or slots, "
            "and to none with a flexible array."
        )
    if kind.size > own.size:
        frame.refuse(
            f"{kind.name} is {kind.size} bytes, and would reach past the {own.size} of {own.name}."
        )
    if kind.align > own.align and not (source.is_private and source.is_whole and kind.align <= 8):
        frame.effects.uses_addresses = True
        spare = frame.exactly("and", views.to_address(frame, source.address), kind.align - 1)
        message = f"{kind.name} must be aligned to {kind.align} bytes. Copy the bytes instead."
        frame.fail_if(frame.compare("ne", spare, 0), CastError, message)
    if kind.is_aggregate:
        return read_at(frame, changed(source, trusted=False), kind, source.address)
    return Ref(source.address, kind, **part_of(source))


def address_of(frame: Frame, thing: Value) -> Value:
    if not isinstance(thing, Ref | Span):
        frame.wrong_type(thing, f"expected a struct, an array or a Ptr, got {thing}.")
    frame.effects.uses_addresses = True
    return Int(views.to_address(frame, thing.address))
