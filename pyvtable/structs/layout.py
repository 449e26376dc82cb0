"""Where a class's fields and slots lie: as a C compiler puts them, with the base first."""

import inspect
import re
import typing
from collections.abc import Callable
from typing import Any, ClassVar

from pyvtable.errors import BAD_VALUE, LayoutError, located, suggestion
from pyvtable.memory.holds import PointerKind
from pyvtable.structs.array import InlineArray
from pyvtable.structs.slices import Slice
from pyvtable.structs.virtuals import Slot
from pyvtable.types.annotations import Qualifier, Scope, Unresolved, field_type, peel
from pyvtable.types.base import NativeType

MISSING: Any = inspect.Parameter.empty
LARGEST_STRUCT = 1 << 31


class FieldOptions(typing.NamedTuple):
    default: Any = MISSING
    default_factory: Callable[[], Any] | None = None
    length: int | None = None


def field(
    *,
    default: Any = MISSING,
    default_factory: Callable[[], Any] | None = None,
    length: int | None = None,
) -> Any:
    """A field's options. `length` makes an `Array[T]` inline. `default_factory` is for `Py[T]`."""
    return FieldOptions(default, default_factory, length)


class Field(typing.NamedTuple):
    name: str
    kind: NativeType | None  # None for Py[...]
    offset: int
    default: Any
    default_factory: Callable[[], Any] | None
    kw_only: bool


class Layout:
    def __init__(self, base: "Layout | None" = None) -> None:
        self.size: int = base.size if base else 0
        self.align: int = base.align if base else 1
        self.fields: dict[str, Field] = dict(base.fields) if base else {}
        self.slots: dict[str, Slot] = dict(base.slots) if base else {}

    def reserve(self, size: int, align: int) -> int:
        offset = self.size + -self.size % align
        self.size, self.align = offset + size, max(self.align, align)
        if self.size > LARGEST_STRUCT:
            raise LayoutError("a struct holds at most 2 GiB. Use an Array[T] that is not inline.")
        return offset

    def add_slots(self, slots: list[Slot], before: str | None) -> None:
        for slot in slots:
            if slot.before == before:
                slot.offset = self.reserve(8, 8)
                self.slots[slot.name] = slot

    def native_fields(self) -> list[tuple[Field, NativeType]]:
        return [(each, each.kind) for each in self.fields.values() if each.kind is not None]

    def pointers(self) -> tuple[tuple[int, PointerKind], ...]:
        found: list[tuple[int, PointerKind]] = [(slot.offset, slot) for slot in self.slots.values()]
        for each, kind in self.native_fields():
            found += [(each.offset + offset, pointer) for offset, pointer in kind.pointers]
        return tuple(sorted(found, key=lambda entry: entry[0]))

    def format(self) -> str:
        parts, end = [], 0
        for each, kind in self.native_fields():
            if not kind.format.endswith("x"):
                parts += [_padding(each.offset - end), f"{_unaligned(kind.format)}:{each.name}:"]
                end = each.offset + kind.size
        return f"T{{{''.join(parts)}{_padding(self.size - end)}}}"


def _unaligned(format: str) -> str:
    """All padding is spelled out. The mark for that goes after an array's shape."""
    return re.sub(r"^(\([0-9,]*\))?", r"\1=", format)


def _padding(size: int) -> str:
    return f"{size}x" if size else ""


def lay_out(cls: type, base: Layout, slots: list[Slot], scope: Scope, kw_only: bool) -> Layout:
    layout = Layout(base)
    annotations = _own_annotations(cls)
    for name, annotation in annotations.items():
        try:
            if _is_field(annotation, scope):
                layout.add_slots(slots, before=name)
                _add_field(layout, _read_field(cls, name, annotation, scope, kw_only), slots)
        except BAD_VALUE as error:
            located(error, f"{cls.__name__}.{name}")
            raise
    layout.add_slots(slots, before=None)
    layout.reserve(0, layout.align)
    own_fields = [name for name in layout.fields if name not in base.fields]
    for slot in slots:
        if slot.before is not None and slot.before not in own_fields:
            raise LayoutError(
                f"{cls.__name__}.{slot.name}: before={slot.before!r} is not a field that this "
                f"class adds. {suggestion(slot.before, own_fields)}"
            )
    _take_unannotated_defaults(cls, layout, annotations)
    return layout


def _own_annotations(cls: type) -> dict[str, Any]:
    try:
        return inspect.get_annotations(cls)
    except NameError as error:  # Python 3.14 evaluates annotations here
        raise Unresolved(f"{cls.__name__}: {error}. Define or import it first.") from None


def _is_field(annotation: object, scope: Scope) -> bool:
    if isinstance(annotation, str) and annotation.partition("[")[0].endswith("ClassVar"):
        return False
    core = None if _is_python_only(annotation, scope) else peel(annotation, scope)[0]
    return (typing.get_origin(core) or core) is not ClassVar


def _is_python_only(annotation: object, scope: Scope) -> bool:
    if isinstance(annotation, str) and annotation.endswith("]"):
        # What is inside Py[...] may be imported only for type checkers, so it is never evaluated.
        outermost = annotation.partition("[")[0]
        annotation = outermost if outermost.replace(".", "_").isidentifier() else annotation
    return Qualifier.PYTHON in peel(annotation, scope)[1]


def _read_field(cls: type, name: str, annotation: object, scope: Scope, kw_only: bool) -> Field:
    if not name.isidentifier() or name.startswith(("_pv_", "__")):
        raise LayoutError("a field's name is an identifier that starts with neither _pv_ nor __.")
    given = vars(cls).get(name, MISSING)
    options = given if isinstance(given, FieldOptions) else FieldOptions(given)
    kind = None if _is_python_only(annotation, scope) else field_type(annotation, scope)
    if options.length is not None:
        if not isinstance(kind, Slice):
            raise LayoutError("field(length=...) makes an inline array. Annotate it Array[T].")
        kind = InlineArray.checked(kind.target, options.length)
    if kind is not None:
        kind.check_storable()
    entry = Field(name, kind, 0, options.default, options.default_factory, kw_only)
    _check_default(entry)
    return entry


def _check_default(entry: Field) -> None:
    if entry.kind is None:
        if isinstance(entry.default, list | dict | set):
            raise LayoutError("all instances would share this. Use field(default_factory=...).")
    elif entry.default_factory is not None:
        raise LayoutError("default_factory is for Py[...]. Use a default, which is copied.")
    elif entry.default is not MISSING:
        scratch = InlineArray(entry.kind, 1).new()
        entry.kind.store(scratch, scratch._pv_place[0], entry.default)


def _add_field(layout: Layout, entry: Field, new_slots: list[Slot]) -> None:
    if entry.name in layout.slots or any(slot.name == entry.name for slot in new_slots):
        raise LayoutError("this is a virtual method too. Rename one of them.")
    inherited = layout.fields.get(entry.name)
    if inherited is None:
        offset = layout.reserve(entry.kind.size, entry.kind.align) if entry.kind else 0
    elif inherited.kind == entry.kind:
        offset = inherited.offset
    else:
        raise LayoutError(
            f"the base declares this as {inherited.kind or 'Py[...]'}, and a subclass can change "
            f"only its default. Give the new {entry.kind or 'Py[...]'} field another name."
        )
    layout.fields[entry.name] = entry._replace(offset=offset)


def _take_unannotated_defaults(cls: type, layout: Layout, annotations: dict[str, Any]) -> None:
    for name, value in vars(cls).items():
        if name in annotations or not (name in layout.fields or isinstance(value, FieldOptions)):
            continue
        try:
            if isinstance(value, FieldOptions) or hasattr(type(value), "__get__"):
                raise LayoutError(
                    "only an annotated field can take this place. Annotate or rename it."
                )
            layout.fields[name] = layout.fields[name]._replace(default=value, default_factory=None)
            _check_default(layout.fields[name])
        except BAD_VALUE as error:
            located(error, f"{cls.__name__}.{name}")
            raise
