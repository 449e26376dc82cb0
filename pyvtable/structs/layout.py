"""Where a class's fields and slots lie: as a C compiler puts them, with the base first."""

import inspect
import re
import typing
from collections.abc import Callable, Iterator
from types import EllipsisType
from typing import Any, ClassVar

from pyvtable.errors import BAD_VALUE, LayoutError, located, suggestion
from pyvtable.functions.function import SlotPlace
from pyvtable.structs.flexible import Flexible
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.options import MISSING, ClassOptions, FieldOptions, FunctionField
from pyvtable.structs.slices import Slice, inline, lengths_in
from pyvtable.structs.slots import Slot, TablePointer
from pyvtable.system import IS_WINDOWS, UNNAMED_BITS_ALIGN
from pyvtable.types.annotations import Qualifier, Scope, Unresolved, field_type, peel
from pyvtable.types.base import VOID, NativeType
from pyvtable.types.bits import BitField
from pyvtable.types.opaque import CSTR, AnyPointer
from pyvtable.types.scalars import I32, U32, U64, Enumeration, Integer
from pyvtable.types.wide_text import WSTR

LARGEST_STRUCT = 1 << 31
LARGEST_ALIGNMENT = 4096
LARGEST_PACKING = 16  # gcc and clang ignore a `#pragma pack` above it


def _check_alignment(align: object, keyword: str = "align", most: int = LARGEST_ALIGNMENT) -> None:
    if not isinstance(align, int) or align.bit_count() != 1 or not 0 < align <= most:
        raise LayoutError(f"{keyword}= takes a power of two up to {most}, not {align!r}.")


class Field(typing.NamedTuple):
    name: str
    kind: NativeType | None  # None for Py[...]
    offset: int
    default: Any
    default_factory: Callable[[], Any] | None
    kw_only: bool
    align: int = 1  # as asked for
    is_anonymous: bool = False


class Layout:
    def __init__(self, base: "Layout | None" = None, options: ClassOptions | None = None) -> None:
        self.options = options or ClassOptions()
        self.size: int = base.size if base else 0
        self.align: int = max(self._packed(base.align) if base else 1, self.options.align)
        self.fields: dict[str, Field] = dict(base.fields) if base else {}
        self.slots: dict[str, Slot] = dict(base.slots) if base else {}  # the inline ones
        self.table: TablePointer | None = base.table if base else None
        self.userdata: int | None = base.userdata if base else None
        self.promoted: dict[str, Field] = dict(base.promoted) if base else {}  # from anonymous ones
        self.flexible: Field | None = base.flexible if base else None
        self.counter: Field | None = base.counter if base else None  # of that array
        # Its own unnamed bit-fields, each after so many of the fields.
        self.unnamed: list[tuple[int, Field]] = []
        self._spare_bits = 0  # in its last byte, or unit
        self._open_unit = 0  # on Windows, the size of its last member if that is a bit-field

    def member(self, name: str) -> Field | None:
        return self.fields.get(name) or self.promoted.get(name)

    def follow(self, path: str) -> list[Field]:
        """Each member on a path such as `a.b[0].c`, with its offset from this struct's start."""
        first, *steps = re.findall(r"\w+", path)
        trail: list[Any] = [self.member(first)]
        for step in steps:
            outer = trail[-1]
            if step.isdigit():
                element = outer.kind.element
                inner = outer._replace(kind=element, offset=int(step) * element.size)
            else:
                inner = outer.kind.layout.member(step)
            trail.append(inner._replace(offset=outer.offset + inner.offset))
        return trail

    def _packed(self, align: int) -> int:
        return min(align, int(self.options.packed) or align)

    def reserve(self, size: int, align: int, asked: int = 1) -> int:
        if self._packed(asked) < asked:
            raise LayoutError(
                f"align={asked} contradicts packed={self.options.packed}, and C's two ways to pack "
                "settle that differently. Declare the padding as a field, and put align= on the "
                "class."
            )
        self._check_not_ended()
        align, self._spare_bits, self._open_unit = max(self._packed(align), asked), 0, 0
        offset = 0 if self.options.union else self.size + -self.size % align
        self.size, self.align = max(self.size, offset + size), max(self.align, align)
        if self.size > LARGEST_STRUCT:
            raise LayoutError("a struct holds at most 2 GiB. Use an Array[T] that is not inline.")
        return offset

    def reserve_bits(self, kind: BitField, is_named: bool) -> tuple[int, BitField]:
        """Unless it is packed, a bit-field stays within one unit of its type."""
        self._check_not_ended()
        if IS_WINDOWS:
            return self._reserve_bits_in_units(kind)
        unit = 8 * kind.base.size
        start = 0 if self.options.union else 8 * self.size - self._spare_bits
        if not kind.width or (not self.options.packed and start % unit + kind.width > unit):
            start += -start % unit
        end = start + kind.width
        self.size, self._spare_bits = max(self.size, (end + 7) // 8), -end % 8
        if is_named or UNNAMED_BITS_ALIGN:
            align = kind.base.align
            self.align = max(self.align, self._packed(align) if kind.width else align)
        return start // 8, BitField(kind.base, kind.width, start % 8)

    def _reserve_bits_in_units(self, kind: BitField) -> tuple[int, BitField]:
        """Microsoft's rule: a bit-field takes a whole unit of its type, which only the next ones of
        that size share. A `: 0` counts only after another, and none aligns a union."""
        size, unit, spare = kind.base.size, self._open_unit, self._spare_bits
        if self.options.union:
            start, self.size = 0, max(self.size, size if kind.width or unit else 0)
        elif unit == size and 0 < kind.width <= spare:
            start, self._spare_bits = 8 * self.size - spare, spare - kind.width
        elif kind.width or unit:
            start = 8 * self.reserve(size if kind.width else 0, kind.base.align)
            self._spare_bits = 8 * size - kind.width
        else:
            start = 8 * self.size
        self._open_unit = size if kind.width else 0
        return start // 8, BitField(kind.base, kind.width, start % 8)

    def _check_not_ended(self) -> None:
        if self.flexible is not None:
            raise LayoutError(
                f"nothing can follow the flexible array {self.flexible.name}. Put that last, and "
                "any slot before it with @virtual(before=...)."
            )

    def add_slots(self, slots: list[Slot], before: str | None) -> None:
        for slot in slots:
            if slot.options.before == before and not slot.was_field:
                slot.place = SlotPlace(self.reserve(8, 8))
                self.slots[slot.name] = slot

    def add_table(self, table: TablePointer) -> None:
        table.offset, self.table = self.reserve(8, 8), table

    def native_fields(self) -> list[tuple[Field, NativeType]]:
        return [(each, each.kind) for each in self.fields.values() if each.kind is not None]

    def flattened(self, start: int = 0) -> Iterator[tuple[str, Any, int]]:
        """The name, type and offset of each field, with an anonymous struct's in its place."""
        for each, kind in self.native_fields():
            inner = getattr(kind, "layout", None) if each.is_anonymous else None
            if inner and not inner.options.union:
                yield from inner.flattened(start + each.offset)
            else:
                yield each.name, kind, start + each.offset

    def pointers(self) -> tuple[tuple[int, Any], ...]:
        found: list[tuple[int, Any]] = [(slot.place.offset, slot) for slot in self.slots.values()]
        found += [(self.table.offset, self.table)] if self.table else []
        for each, kind in self.native_fields():
            found += [(each.offset + offset, pointer) for offset, pointer in kind.pointers]
        return tuple(sorted(found, key=lambda entry: entry[0]))

    def format(self) -> str:
        if self.options.union:  # a format cannot say that fields overlap
            return f"{self.size}{'x' if self.pointers() else 's'}"
        parts, end = [], 0
        for name, kind, offset in self.flattened():
            if not kind.format.endswith("x"):
                parts += [_padding(offset - end), f"{_unaligned(kind.format)}:{name}:"]
                end = offset + kind.size
        return f"T{{{''.join(parts)}{_padding(self.size - end)}}}"


def _unaligned(format: str) -> str:
    """All padding is spelled out. The mark for that goes after an array's shape."""
    mark = "^" if format.endswith("g") else "="  # a long double has no standard size
    return re.sub(r"^(\([0-9,]*\))?", rf"\1{mark}", format)


def _padding(size: int) -> str:
    return f"{size}x" if size else ""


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
