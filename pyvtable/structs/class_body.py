"""Reads the fields that a class declares, checks them, and adds them to its layout."""

import inspect
import typing
from types import EllipsisType
from typing import Any, ClassVar

from pyvtable.errors import BAD_VALUE, LayoutError, located, suggestion
from pyvtable.structs.flexible import Flexible
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.layout import Field, Layout
from pyvtable.structs.options import MISSING, ClassOptions, FieldOptions, FunctionField
from pyvtable.structs.slices import Slice, inline, lengths_in
from pyvtable.structs.slots import Slot, TablePointer
from pyvtable.types.annotations import Qualifier, Scope, Unresolved, field_type, peel
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.bits import BitField
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.scalars import I32, U32, U64, Enumeration, Integer
from pyvtable.types.wide_text import WSTR

LARGEST_ALIGNMENT = 4096
LARGEST_PACKING = 16  # gcc and clang ignore a `#pragma pack` above it


def _check_alignment(align: object, keyword: str = "align", most: int = LARGEST_ALIGNMENT) -> None:
    if not isinstance(align, int) or align.bit_count() != 1 or not 0 < align <= most:
        raise LayoutError(f"{keyword}= takes a power of two up to {most}, not {align!r}.")


def lay_out(
    cls: type,
    base: Layout,
    slots: list[Slot],
    table: TablePointer | None,
    scope: Scope,
    options: ClassOptions,
) -> Layout:
    """`slots` and `table` are the inline slots and the table pointer that the class adds."""
    _check_alignment(options.align)
    _check_alignment(options.packed or 1, "packed", LARGEST_PACKING)
    layout = Layout(base, options)
    annotations = own_annotations(cls)
    for slot in slots:
        if slot.was_field:
            del layout.fields[slot.name]
            layout.slots[slot.name] = slot
    if table is not None and table.name in base.fields:
        table.offset, layout.table = layout.fields.pop(table.name).offset, table
        annotations.pop(table.name, None)
    elif table is not None and table.name not in annotations:
        layout.add_table(table)
    for name, annotation in annotations.items():
        try:
            if _is_field(annotation, scope):
                layout.add_slots(slots, before=name)
                if table is not None and name == table.name:
                    if getattr(vars(cls)[name], "align", 1) != 1:
                        raise LayoutError("a table's pointer takes no align=. Put it on the class.")
                    layout.add_table(table)
                else:
                    _add_field(layout, _read_field(cls, name, annotation, scope, layout), slots)
                    _note_userdata(layout, name, vars(cls).get(name))
        except BAD_VALUE as error:
            located(error, f"{cls.__name__}.{name}")
            raise
    layout.add_slots(slots, before=None)
    layout.size += -layout.size % layout.align
    _check_kind_of_class(cls.__name__, base, layout)
    own_fields = [name for name in layout.fields if name not in base.fields]
    for slot in slots:
        if slot.options.before is not None and slot.options.before not in own_fields:
            raise LayoutError(
                f"{cls.__name__}.{slot.name}: before={slot.options.before!r} is not a "
                "field that this "
                f"class adds. {suggestion(slot.options.before, own_fields)}"
            )
    for name, path in vars(cls).get("_pv_shortcuts", {}).items():  # a header's macros
        layout.promoted[name] = layout.follow(path)[-1]._replace(name=name)
    _check_promoted(cls, layout)
    _take_unannotated_defaults(cls, layout, annotations)
    return layout


def _note_userdata(layout: Layout, name: str, given: object) -> None:
    if isinstance(given, FieldOptions) and given.userdata:
        entry = layout.fields.get(name)
        if not entry or not isinstance(entry.kind, AnyPointer) or layout.userdata is not None:
            raise LayoutError("field(userdata=True) goes on one field, annotated VoidPtr.")
        layout.userdata = entry.offset


def _check_kind_of_class(name: str, base: Layout, layout: Layout) -> None:
    options, grows = layout.options, layout.size > base.size
    if grows and (base.userdata is not None or base.options.union):
        why = "is a union" if base.options.union else "is moved by C, which knows only its size"
        raise LayoutError(
            f"{name} cannot add native fields or slots: its base {why}. Use Py[...] fields."
        )
    if (options.opaque or base.options.opaque) and (layout.size or layout.fields):
        raise LayoutError(f"{name} is opaque, so it has no fields or slots. Give it plain methods.")
    if not options.union:
        return
    is_plain = all(
        isinstance(pointer, NativeType) and not hasattr(pointer, "check_default")
        for _, pointer in layout.pointers()
    )
    if base.size or not is_plain or layout.flexible:
        raise LayoutError(
            f"{name} is a union, so it has no base, slots, containers or flexible array: another "
            "member could overwrite them. Use a FunctionPointer, a Ptr, or length=0."
        )
    if sum(each.default is not MISSING for each, _ in layout.native_fields()) > 1:
        raise LayoutError(f"{name} is a union, so only one of its fields can have a default.")


def own_annotations(cls: type) -> dict[str, Any]:
    try:
        annotations = inspect.get_annotations(cls)
    except NameError as error:  # Python 3.14 evaluates annotations here
        raise Unresolved(f"{cls.__name__}: {error}. Define or import it first.") from None
    members = vars(cls)
    spelled = {n: it.annotation() for n, it in members.items() if isinstance(it, FunctionField)}
    if not spelled:
        return annotations
    if unplaced := annotations.keys() - members.keys():
        raise LayoutError(f"{cls.__name__}.{min(unplaced)} has no known place. Add `= field()`.")
    annotations = spelled | annotations
    in_order = {name: annotations[name] for name in members if name in annotations}
    type.__setattr__(cls, "__annotations__", in_order)
    return dict(in_order)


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


def _read_field(cls: type, name: str, annotation: object, scope: Scope, layout: Layout) -> Field:
    if not name.isidentifier() or name.startswith(("_pv_", "__")):
        raise LayoutError("a field's name is an identifier that starts with neither _pv_ nor __.")
    given = vars(cls).get(name, MISSING)
    if type(given).__module__ == "dataclasses":
        raise LayoutError("this is dataclasses.field. Import field from pyvtable.")
    options = given if isinstance(given, FieldOptions) else FieldOptions(given)
    kind = None if _is_python_only(annotation, scope) else field_type(annotation, scope)
    _check_alignment(options.align)
    if options.bits is not None:
        kind = _bit_field(kind, options, peel(annotation, scope)[0])
    elif options.length is not None:
        kind = _inline(kind or VOID, lengths_in(options.length), layout)
    if kind is not None:
        kind.check_storable()
    if options.anonymous and not (isinstance(kind, BitField) or hasattr(kind, "layout")):
        raise LayoutError("anonymous=True is for a struct, a union or a bit-field.")
    defaults, kw_only = (options.default, options.default_factory), layout.options.kw_only
    entry = Field(name, kind, 0, *defaults, kw_only, options.align, options.anonymous)
    return _with_checked_default(entry)


def _with_checked_default(entry: Field) -> Field:
    check = getattr(entry.kind, "check_default", None)  # a container's, which takes none
    if check is None:
        _check_default(entry)
        return entry
    if entry.default_factory or entry.default is not MISSING:
        check(entry.default_factory or entry.default)
    return entry._replace(default=MISSING, default_factory=None)


def _bit_field(kind: NativeType | None, options: FieldOptions, spelled: object) -> BitField:
    if options.length is not None or options.align != 1:
        raise LayoutError("a bit-field takes no length= or align=. Put them on another field.")
    if options.anonymous and options.default is not MISSING:
        raise LayoutError("an unnamed bit-field has no value. Remove its default.")
    # To gcc and clang, an enum with no negative member is unsigned.
    is_plain_enum = isinstance(kind, Enumeration) and isinstance(spelled, type)
    if is_plain_enum and all(each >= 0 for each in spelled.__members__.values()):  # type: ignore[attr-defined]
        kind = Enumeration(spelled, U32 if kind.size == I32.size else U64)  # type: ignore[arg-type,union-attr]
    return BitField.checked(kind, options.bits, is_named=not options.anonymous)


def _inline(kind: NativeType, lengths: list[Any], layout: Layout) -> NativeType:
    first, *rest = lengths
    if kind == WSTR and isinstance(first, str | EllipsisType):
        raise LayoutError("a WStr cannot be a flexible array. Use Array[c_wchar].")
    if not isinstance(first, str | EllipsisType) or not (
        isinstance(kind, Slice) or (kind == CSTR and not rest)
    ):
        return inline(kind, lengths)
    item = inline(kind.target, rest) if isinstance(kind, Slice) else None
    if first is ...:
        return Flexible(item)
    counter = layout.member(first)
    if not counter or not isinstance(getattr(counter.kind, "base", counter.kind), Integer):
        raise LayoutError(
            f"length={first!r} is not an earlier field that holds an integer. "
            f"{suggestion(first, layout.fields)}"
        )
    layout.counter = counter
    return Flexible(item, counter.kind)


def _check_default(entry: Field) -> None:
    if entry.kind is None:
        if isinstance(entry.default, list | dict | set):
            raise LayoutError("all instances would share this. Use field(default_factory=...).")
    elif entry.default_factory is not None:
        raise LayoutError("default_factory is for Py[...]. Use a default, which is copied.")
    elif (
        isinstance(entry.kind, Slice)
        and not entry.kind.const
        and isinstance(entry.default, list | tuple)
        and entry.default
    ):
        raise LayoutError(
            "all instances would share these elements. Add field(length=...), or assign it "
            "in __post_init__."
        )
    elif entry.default is not MISSING and isinstance(entry.kind, Flexible):
        raise LayoutError("a flexible array has no default. Pass its items to the constructor.")
    elif entry.default is not MISSING:
        scratch = InlineArray(entry.kind, 1).new()
        entry.kind.store(scratch, 0, entry.default)


def _add_field(layout: Layout, entry: Field, new_slots: list[Slot]) -> None:
    if entry.name in layout.slots or any(slot.name == entry.name for slot in new_slots):
        raise LayoutError("this is a virtual method too. Rename one of them.")
    inherited = layout.fields.get(entry.name)
    if isinstance(entry.kind, BitField) and (inherited is None or entry.is_anonymous):
        offset, placed = layout.reserve_bits(entry.kind, is_named=not entry.is_anonymous)
        entry = entry._replace(kind=placed)
        if entry.is_anonymous:
            if inherited is not None:
                raise LayoutError("the base has a field of this name. Rename this one.")
            layout.unnamed.append((len(layout.fields), entry._replace(offset=offset)))
            return
    elif inherited is None:
        offset = layout.reserve(entry.kind.size, entry.kind.align, entry.align) if entry.kind else 0
        entry = _settled(layout, entry._replace(offset=offset))
    elif entry.is_anonymous != inherited.is_anonymous:
        raise LayoutError("the base says whether this is anonymous. Give this field another name.")
    elif entry.align not in (1, inherited.align):
        raise LayoutError(
            "the base has placed this field, and a subclass can change only its default. Put "
            "align= on the base's field."
        )
    elif inherited.kind == entry.kind:
        offset, entry = inherited.offset, entry._replace(kind=inherited.kind, align=inherited.align)
    else:
        raise LayoutError(
            f"the base declares this as {inherited.kind or 'Py[...]'}, and a subclass can change "
            f"only its default. Give the new {entry.kind or 'Py[...]'} field another name."
        )
    layout.fields[entry.name] = entry._replace(offset=offset)


def _settled(layout: Layout, entry: Field) -> Field:
    """Does what had to wait for a new field's offset."""
    kind: Any = entry.kind
    if isinstance(kind, Flexible):
        if layout.counter is not None:
            distance = entry.offset - layout.counter.offset
            entry = entry._replace(kind=Flexible(kind.item, kind.counter, distance))
        layout.flexible = entry
    elif entry.is_anonymous:
        if len(kind.held) < len(kind.pointers) or kind.layout.flexible:
            raise LayoutError("an anonymous member has no slots or flexible array. Name it.")
        for name, inner in (kind.layout.fields | kind.layout.promoted).items():
            if name in layout.promoted:
                raise LayoutError(f"another anonymous member has a {name} too. Rename one of them.")
            if not inner.is_anonymous:
                layout.promoted[name] = inner._replace(offset=entry.offset + inner.offset)
    return entry


def _check_promoted(cls: type, layout: Layout) -> None:
    for name in layout.promoted:
        if name in layout.fields or name in layout.slots or name in vars(cls):
            raise LayoutError(
                f"{cls.__name__}.{name} is a field of an anonymous member too. Rename one of them, "
                "or declare it under `if TYPE_CHECKING:`."
            )


def _take_unannotated_defaults(cls: type, layout: Layout, annotations: dict[str, Any]) -> None:
    for name, value in vars(cls).items():
        if layout.table is not None and name == layout.table.name:
            continue
        if name in annotations or not (name in layout.fields or isinstance(value, FieldOptions)):
            continue
        try:
            if isinstance(value, FieldOptions) or hasattr(type(value), "__get__"):
                raise LayoutError(
                    "only an annotated field can take this place. Annotate or rename it."
                )
            entry = layout.fields[name]._replace(default=value, default_factory=None)
            layout.fields[name] = _with_checked_default(entry)
        except BAD_VALUE as error:
            located(error, f"{cls.__name__}.{name}")
            raise
