"""C's questions about types and objects."""

from pyvtable.core import View, with_shortcut
from pyvtable.errors import LayoutError, suggestion
from pyvtable.structs.struct_type import StructType
from pyvtable.types.annotations import target_type
from pyvtable.types.base import NativeType


def _type_of(thing: object) -> NativeType:
    kind: NativeType = thing._pv_type if isinstance(thing, View) else target_type(thing, None)[0]
    if isinstance(kind, StructType) and kind.options.opaque:
        kind.check_concrete()
    return kind


@with_shortcut
def sizeof(thing: object) -> int:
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
    offsets = {field.name: field.offset for field, _ in kind.layout.native_fields()}
    offsets |= {slot.name: slot.place.offset for slot in kind.layout.slots.values()}
    offsets |= {kind.table.name: kind.table.offset} if kind.table else {}
    if name not in offsets:
        raise AttributeError(
            f"{kind.name} has no native field {name!r}. {suggestion(name, offsets)}"
        )
    return offsets[name]
