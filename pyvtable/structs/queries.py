"""C's questions about types and objects."""

from pyvtable.core import View, built_in_sizeof, with_shortcut
from pyvtable.errors import LayoutError, suggestion
from pyvtable.memory.views import type_of
from pyvtable.structs.struct_type import StructType
from pyvtable.types.annotations import target_type
from pyvtable.types.base import NativeType
from pyvtable.types.bits import BitField


def _type_of(thing: object) -> NativeType:
    kind: NativeType = type_of(thing) if isinstance(thing, View) else target_type(thing, None)[0]
    if isinstance(kind, StructType) and kind.options.opaque:
        kind.check_concrete()
    return kind


@built_in_sizeof
def sizeof(thing: object, /) -> int:
    """The bytes in a native type, a struct or an array."""
    return _type_of(thing).size


@with_shortcut
def alignof(thing: object) -> int:
    """The alignment of a native type, a struct or an array."""
    return _type_of(thing).align


@with_shortcut
def offsetof(struct: object, name: str) -> int:
    """Where a field or a virtual method's slot lies in a struct."""
    kind = _type_of(struct)
    if not isinstance(kind, StructType):
        raise LayoutError(f"expected a Struct class, got {kind.name}.")
    if isinstance(getattr(kind.layout.member(name), "kind", None), BitField):
        raise LayoutError(f"{kind.name}.{name} is a bit-field, which has no offset. Use explain.")
    offsets = {field.name: field.offset for field, _ in kind.layout.native_fields()}
    offsets |= {field.name: field.offset for field in kind.layout.promoted.values()}
    offsets |= {slot.name: slot.place.offset for slot in kind.layout.slots.values()}
    offsets |= {kind.table.name: kind.table.offset} if kind.table else {}
    if name not in offsets:
        raise AttributeError(
            f"{kind.name} has no native field {name!r}. {suggestion(name, offsets)}"
        )
    return offsets[name]
