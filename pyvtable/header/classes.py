"""The source of a generated file's enums, structs and C++ interfaces."""

import re
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from pyvtable.header.arrangement import Arranger, Placed, is_storable
from pyvtable.header.model import (
    CArray,
    CPointer,
    CType,
    Enum,
    Member,
    Parameter,
    Path,
    Prototype,
    Record,
    Virtual,
    prototype_of,
)
from pyvtable.header.spelling import (
    Speller,
    Unsupported,
    distinct,
    is_char,
    is_length,
    literal,
    parameter_names,
)

WIDTH = 100
_OF_STRUCT = ("at", "from_buffer", "self", "_as_parameter_", "_abc_impl", "_vptr")


def wrapped(opening: str, items: Sequence[str], closing: str, indent: str = "") -> list[str]:
    """Broken as a formatter would."""
    line, inner = ", ".join(items), f"{indent}    "
    if len(whole := f"{indent}{opening}{line}{closing}") <= WIDTH or not items:
        return [whole]
    body = [inner + line] if len(inner + line) <= WIDTH else [f"{inner}{each}," for each in items]
    return [indent + opening, *body, indent + closing]


def definition(name: str, parameters: Sequence[str], result: str, indent: str = "") -> list[str]:
    return wrapped(f"def {name}(", parameters, f") -> {result}: ...", indent)


def annotated(names: Sequence[str], annotations: Sequence[str]) -> list[str]:
    return [f"{name}: {annotation}" for name, annotation in zip(names, annotations, strict=True)]


def is_anonymous(member: Member) -> bool:
    return not member.name and member.width is None and isinstance(member.type.bare, Record)


def python_names(wanted: Sequence[str], taken: Sequence[str] = ()) -> list[str]:
    """What members of these names are called in a class."""
    return distinct(
        (re.sub("^__+", "_", name) for name in wanted),
        lambda name: name.startswith(("_pv_", "__")) or name in _OF_STRUCT,
        taken,
    )


def enumerator_names(kind: Enum) -> list[str]:
    def is_reserved(name: str) -> bool:
        return name.startswith("_") or name in ("name", "value", "mro") or hasattr(0, name)

    return distinct(kind.values, is_reserved)


def _flattened(record: Record) -> Iterator[Member]:
    for member in record.members:
        yield member
        if is_anonymous(member):
            yield from _flattened(member.type.bare)  # type: ignore[arg-type]


def _has_pointers(kind: CType) -> bool:
    if isinstance(bare := kind.bare, CArray):
        return _has_pointers(bare.element)
    members = bare.members if isinstance(bare, Record) else ()
    return isinstance(bare, CPointer) or any(_has_pointers(each.type) for each in members)


class Shortcut(NamedTuple):
    """A macro for a member that lies further in."""

    path: str  # as Python spells it
    member: Member


class MemberNames:
    """The members of an anonymous struct share its parent's names."""

    def __init__(self, records: Sequence[Record], paths: dict[str, Path]) -> None:
        self.of: dict[int, str] = {}  # by a member's id
        inner = {m.type.bare for each in records for m in each.members if is_anonymous(m)}
        for record in (each for each in records if each not in inner):
            members = list(_flattened(record))
            names = (each.name or f"_{number}" for number, each in enumerate(members, 1))
            self.of |= dict(zip(map(id, members), python_names(list(names)), strict=True))
        self._paths = paths
        self.shortcuts = {each: self._shortcuts(each) for each in records if each not in inner}
        self.methods: dict[Record, list[str]] = {}
        for record in (each for each in records if each.is_interface):
            taken: list[str] = []
            for each in record.ancestry():
                wanted = ["delete" if it.is_destructor else it.name for it in each.virtuals]
                taken += self.methods.setdefault(each, python_names(wanted, taken))

    def _shortcuts(self, record: Record) -> dict[str, Shortcut]:
        members = {each.name: self.of[id(each)] for each in _flattened(record)}
        found = {
            name: shortcut
            for name, path in self._paths.items()
            if (path[0] in members or path[0] in self._paths) and name not in members
            if not record.obstacle and (shortcut := self._follow(record, path))
        }
        return dict(zip(python_names([*found], [*members.values()]), found.values(), strict=True))

    def _follow(self, record: Record, path: Path) -> Shortcut | None:
        """Only within the struct: what lies behind a pointer has no offset."""
        member, text, waiting, expanded = Member("", record, 0, None, ""), "", list(path), set()
        while waiting:
            step, kind = waiting.pop(0), member.type.bare
            if isinstance(step, int):
                if not isinstance(kind, CArray) or is_char(kind.element):
                    return None
                if step >= (kind.length or 0):
                    return None
                member, text = member._replace(type=kind.element), f"{text}[{step}]"
                continue
            inside = _flattened(kind) if isinstance(kind, Record) and is_storable(kind) else ()
            if found := next((each for each in inside if each.name == step), None):
                member, text = found, f"{text}.{self.of[id(found)]}"
            elif step in self._paths and step not in expanded:
                expanded.add(step)
                waiting[:0] = self._paths[step]
            else:
                return None
        may_become_a_slot = prototype_of(member.type) and text[1:].isidentifier()
        return Shortcut(text[1:], member) if member.type.size and not may_become_a_slot else None

    def all(self) -> set[str]:
        further = (*self.methods.values(), *self.shortcuts.values())
        return {*self.of.values(), *(name for each in further for name in each)}


class ClassWriter:
    def __init__(self, speller: Speller, arranger: Arranger, members: MemberNames) -> None:
        self.speller, self.arranger, self.members = speller, arranger, members
        self.ours = speller.ours
        self.left_out: dict[str, str] = {}

    def enum(self, kind: Enum) -> list[str]:
        members = zip(enumerator_names(kind), kind.values.values(), strict=True)
        opening = f"class {self.speller.names[kind]}({self.ours('CEnum')}):"
        return [opening, *(f"    {name} = {value}" for name, value in members)]

    def record(self, record: Record) -> list[str]:
        name = self.speller.names[record]
        if record.is_interface:
            lines = self._interface(record)
        elif record.is_defined and not record.obstacle:
            lines = self._struct(record)
        else:
            if record.obstacle:
                self.left_out[f"{name}'s members"] = record.obstacle
            lines = self._opening(record, self.ours("Struct"), ["opaque=True"], "): ...")
        self.speller.hidden = set()
        return lines

    def _opening(self, record: Record, base: str, options: list[str], end: str) -> list[str]:
        name = self.speller.names[record]
        known_as = [record.qualified] if record.name or record.scope else []
        known_as += record.typedefs
        is_cpp = record.is_interface and record.name
        if known_as and (is_cpp or name not in known_as) and not known_as[0].endswith(":"):
            options = [*options, f"c_name={literal(known_as[0])}"]
        return wrapped(f"class {name}(", [base, *options], end)

    def _struct(self, record: Record) -> list[str]:
        placed, packed, align = self.arranger.arrange(record)
        base, ours = self.arranger.base_of(record), self.ours
        options = ["union=True"] * record.is_union + ["kw_only=True"] * _has_pointers(record)
        options += [f"packed={(packed > 1 and packed) or True}"] * bool(packed)
        options += [f"align={align}"] * (align > 1)
        opening = self._opening(
            record, self.speller.names[base] if base else ours("Struct"), options, "):"
        )
        shortcuts = self.members.shortcuts.get(record, {})
        own = {*(self.members.of[id(each)] for each in _flattened(record)), *shortcuts}
        self.speller.hidden = own
        pads = iter(python_names([f"_padding_{n}" for n in range(len(placed))], list(own)))
        body: list[str] = []
        offsets, has_function_field = [], False
        for index, each in enumerate(placed):
            member, following = (
                each.member,
                placed[index + 1].member if placed[index + 1 :] else None,
            )
            name = next(pads) if each.is_padding else self.members.of[id(member)]
            prototype = prototype_of(member.type)
            if prototype and each.align == 1 and self.speller.is_callable(prototype):
                body += (
                    [""] * bool(body and body[-1]) + self._function_field(name, prototype) + [""]
                )
                has_function_field = True
            else:
                body.append(f"    {name}: {self._field(record, name, each, following)}")
            if member.width is None:
                offsets.append(str(member.offset))
            elif member.name:
                offsets.append(str(divmod(member.bit, 8)))
        for_checkers = [line for each in placed for line in self._hoisted(record, each.member)]
        for name, (_, member) in shortcuts.items():
            for_checkers.append(f"        {name}: {self._field(None, name, Placed(member), None)}")
        if has_function_field or for_checkers:
            fields = f"*values: {ours('Any')}, **fields: {ours('Any')}"
            for_checkers.append(f"        def __init__(self, {fields}) -> None: ...")
            body += [""] * bool(body[-1]) + [f"    if {ours('TYPE_CHECKING')}:", *for_checkers]
        paths = [f"{name}={literal(each.path)}" for name, each in shortcuts.items()]
        marks = wrapped(f"@{ours('_c')}.shortcuts(", paths, ")") if paths else []
        return [*self._assertion(record, offsets), *marks, *opening, *(body or ["    pass"])]

    def _assertion(self, record: Record, offsets: list[str]) -> list[str]:
        call, facts = f"@{self.ours('_c')}.layout(", f"size={record.size}, align={record.align}"
        if len(line := f"{call}{facts}, offsets=[{', '.join(offsets)}])") <= WIDTH:
            return [line]
        rows = [f"    {facts}, offsets=["]
        for offset in offsets:
            if len(rows) == 1 or len(rows[-1]) + len(offset) + 2 > WIDTH:
                rows.append(" " * 7)
            rows[-1] += f" {offset},"
        return [call, *rows, "    ]", ")"]

    def _hoisted(self, record: Record, member: Member) -> Iterator[str]:
        for each in _flattened(member.type.bare) if is_anonymous(member) else ():  # type: ignore[arg-type]
            if each.name:
                name = self.members.of[id(each)]
                yield f"        {name}: {self._field(None, name, Placed(each), None)}"

    def _function_field(self, name: str, prototype: Prototype) -> list[str]:
        parameters, result = self.speller.parts(prototype, is_callback=True)
        parameters = annotated(parameter_names(prototype), parameters) + ["/"] * bool(parameters)
        return [
            f"    @{self.ours('function_field')}",
            f"    @{self.ours('staticmethod')}",
            *definition(name, parameters, result, "    "),
        ]

    def _field(
        self, record: Record | None, name: str, placed: Placed, following: Member | None
    ) -> str:
        """Its annotation and its default."""
        member, speller = placed.member, self.speller
        kind, options = member.type.bare, [f"align={placed.align}"] * (placed.align > 1)
        if not is_storable(kind):
            if record is not None:
                why = f"pyvtable has no type for {member.type}, so it is only bytes"
                self.left_out[f"{speller.names[record]}.{name}"] = why
            annotation = f"{self.ours('Array')}[{self.ours('u8')}]"
            options.append(f"length={kind.size}")
        elif isinstance(kind, CArray):
            is_last = following is None and record is not None and not record.is_union
            annotation, length = self.array(kind, is_last and record not in self.arranger.embedded)
            options.append(f"length={length}")
        elif isinstance(kind, Enum) and member.width is not None:
            annotation = speller.enum(kind, keep_sign=True)
        else:
            after = following and following.name and Parameter(following.name, following.type)
            annotation = speller.spell(member.type, "stored", is_length(member.name, after or None))
        options += [f"bits={member.width}"] * (member.width is not None)
        is_unnamed = not member.name and (member.width is not None or is_anonymous(member))
        options += ["anonymous=True"] * (is_unnamed and is_storable(kind))
        return f"{annotation} = {self.ours('field')}({', '.join(options)})"

    def array(self, kind: CArray, may_be_flexible: bool) -> tuple[str, str]:
        """Its annotation and its `length=`."""
        element, shape = kind.shape()
        is_text = is_char(element) and (bool(shape[-1]) or (may_be_flexible and len(shape) == 1))
        annotation = self.ours("CStr") if is_text else self.speller.spell(element, "stored")
        for _ in shape[is_text:]:
            annotation = f"{self.ours('Array')}[{annotation}]"
        lengths = [str(each or 0) for each in shape]
        if may_be_flexible and not shape[0]:
            lengths[0] = "..."
        return annotation, lengths[0] if len(shape) == 1 else f"({', '.join(lengths)})"

    def _interface(self, record: Record) -> list[str]:
        has_base = record.base is not None and record.base.is_interface
        base = self.speller.names[record.base] if has_base else self.ours("CppInterface")
        opening = self._opening(record, base, [], "):")
        methods = [
            (name, each, owner is record)
            for owner in record.ancestry()
            for name, each in zip(self.members.methods[owner], owner.virtuals, strict=True)
        ]
        self.speller.hidden = {name for name, _, _ in methods}
        body = []
        for name, each, is_new in methods:
            if is_new:
                body += ["", *self._virtual(record, name, each, each.symbol, is_new)]
            elif not each.is_destructor and (key := each.key) in record.overridden:
                body += ["", *self._virtual(record, name, each, record.overridden[key], is_new)]
        return [*opening, *(body[1:] or ["    pass"])]

    def _virtual(
        self, record: Record, name: str, virtual: Virtual, symbol: str, is_new: bool
    ) -> list[str]:
        ours = self.ours
        if virtual.is_destructor:
            return [
                f"    @{ours('virtual')}(destructor=True)",
                f"    def {name}(self) -> None: ...",
            ]
        marks = [ours("virtual")] * is_new + [ours("const")] * virtual.is_const
        try:
            if virtual.prototype.is_variadic:
                raise Unsupported("it is variadic")
            annotations, result = self.speller.parts(virtual.prototype, is_callback=True)
        except Unsupported as reason:
            self.left_out[f"{self.speller.names[record]}.{name}"] = str(reason)
            # It keeps its place, and with no way to write its argument, Python cannot call it.
            annotations, result, names = [ours("Unavailable")], "None", ["left_out"]
        else:
            names = parameter_names(virtual.prototype)
        marks.append(
            f"{ours('_c')}.function({literal(symbol)})" if symbol else ours("abstractmethod")
        )
        parameters = ["self", *annotated(names, annotations)]
        return [*(f"    @{mark}" for mark in marks), *definition(name, parameters, result, "    ")]
