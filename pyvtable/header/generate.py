"""The Python module for a header: ordinary pyvtable source, which needs nothing else to run."""

import collections
from collections.abc import Iterator, Sequence

from pyvtable.header.arrangement import Arranger
from pyvtable.header.classes import (
    ClassWriter,
    MemberNames,
    annotated,
    definition,
    enumerator_names,
    wrapped,
)
from pyvtable.header.model import (
    CArray,
    Constant,
    CPointer,
    CType,
    Enum,
    Function,
    Header,
    Prototype,
    Record,
    Tagged,
    Typedef,
    Variable,
    prototype_of,
)
from pyvtable.header.request import Request
from pyvtable.header.spelling import (
    Speller,
    Unsupported,
    distinct,
    is_char,
    literal,
    parameter_names,
)

_HOMES = {
    "abc": ["abstractmethod"],
    "builtins": ["bool", "complex", "globals", "object", "staticmethod"],
    "collections.abc": ["Callable"],
    "typing": ["TYPE_CHECKING", "Annotated", "Any", "Final", "NoReturn", "TypeAlias"],
    "pyvtable": [],
    "pyvtable.bindings": [
        "Bindings",
        "CEnum",
        "Chars",
        "Nullable",
        "OneOrMore",
        "Text",
        "Unavailable",
        "function_field",
    ],
}


def generate(
    header: Header, request: Request, libraries: Sequence[str], command: str, folder: str | None
) -> str:
    """`command` is what makes the file again, and `folder` is where that will be."""
    return _Module(header, request).source(libraries, command, folder)


def _inside(kind: CType) -> Iterator[tuple[CType, str]]:
    """The types that it uses, each with the name of its member if it has one."""
    if isinstance(kind, Typedef | CPointer | CArray):
        inner = kind.type if isinstance(kind, Typedef) else getattr(kind, "target", None)
        yield inner or kind.element, ""  # type: ignore[union-attr]
    elif isinstance(kind, Prototype):
        yield from ((each, "") for each in (kind.result, *(p.type for p in kind.parameters)))
    elif isinstance(kind, Record) and not kind.obstacle:
        yield from [(kind.base, "")] if kind.base else ()
        yield from ((each.prototype, "") for each in kind.virtuals)
        for number, member in enumerate(kind.members, 1):
            yield member.type, member.name or str(number)


def _needed(header: Header) -> dict[Tagged, str]:
    """The structs and enums that it declares or uses, each with a name for want of its own."""
    roots: list[CType] = [*header.types, *header.typedefs.values()]
    roots += [each.prototype for each in header.functions.values()]
    roots += [each.type for each in header.variables.values()]
    roots += [each.type for each in header.constants.values()]
    named_first = sorted(roots, key=lambda kind: not _own_name(kind))
    seen, waiting = {}, [(kind, "unnamed") for kind in reversed(named_first)]
    while waiting:
        kind, name = waiting.pop()
        if kind not in seen:
            seen[kind] = name = _own_name(kind) or name
            parts = [(its, f"{name}_{part}" if part else name) for its, part in _inside(kind)]
            waiting += reversed(parts)
    order = dict.fromkeys([*header.types, *seen])
    return {kind: seen[kind] for kind in order if isinstance(kind, Tagged)}


def _own_name(kind: CType) -> str:
    """A struct goes by its typedef, as in C."""
    if not isinstance(kind, Tagged):
        return kind.name + "_unaligned" * kind.is_realigned if isinstance(kind, Typedef) else ""
    names = [kind.name] if kind.name in kind.typedefs or kind.scope else []
    names += [*kind.typedefs, kind.name]
    return min(filter(None, names), key=lambda name: name.startswith("_"), default="")


def _is_reserved(name: str) -> bool:
    return name.startswith("_pv_") or (name.startswith("__") and name.endswith("__"))


class _Module:
    def __init__(self, header: Header, request: Request) -> None:
        self.header, self.request = header, request
        self.types = _needed(header)
        records = [each for each in self.types if isinstance(each, Record)]
        self.arranger, members = Arranger(records), MemberNames(records, header.paths)
        self.names = self._choose_names()
        taken = {*self.names.values(), *members.all()}
        self.speller = Speller(self.names, taken, self.arranger)
        self.classes = ClassWriter(self.speller, self.arranger, members)
        self.ours, self.left_out = self.speller.ours, dict(header.left_out)

    def _choose_names(self) -> dict[object, str]:
        """Types are their own keys. Other things go by their sort and their C name."""
        header, wanted = self.header, dict[object, str]()
        wanted |= {("constant", name): name for name in header.constants}
        wanted |= {("symbol", name): name for name in (*header.functions, *header.variables)}
        for kind in self.types:
            for name in kind.values if isinstance(kind, Enum) and not kind.is_scoped else ():
                if name not in header.constants:
                    wanted["enumerator", kind, name] = "::".join([*kind.scope, name])
        typedefs = {each: name for name, each in header.typedefs.items()}
        ordinary = {*wanted.values(), *(n for t, n in typedefs.items() if t.bare not in self.types)}
        for kind, name in self.types.items():
            if isinstance(kind, Record) or (_own_name(kind) and kind.values):  # type: ignore[attr-defined]
                word = "enum" if isinstance(kind, Enum) else ("struct", "union")[kind.is_union]  # type: ignore[attr-defined]
                is_others = name in typedefs.values() and header.typedefs[name].bare is not kind
                name = f"{word}_{name}" if name in ordinary or is_others else name
                wanted[kind] = "::".join([*kind.scope, name])
        wanted |= {each: name for each, name in typedefs.items() if wanted.get(each.bare) != name}
        used = set(wanted.values())
        for kind in header.types:
            if kind in wanted and kind.name[:1].isalpha() and kind.qualified not in used:
                wanted["tag", kind] = kind.qualified
        wanted |= {("alias", name): name for name in header.aliases if name not in used}
        # C++'s namespaces are dropped, except where that would join two names.
        count = collections.Counter(name.rpartition("::")[2] for name in wanted.values())
        short = (
            name.replace("::", "_") if count[last := name.rpartition("::")[2]] > 1 else last
            for name in wanted.values()
        )
        return dict(zip(wanted, distinct(short, _is_reserved, ["annotations"]), strict=True))

    def source(self, libraries: Sequence[str], command: str, folder: str | None) -> str:
        ours = self.ours
        for each in self.header.typedefs.values():
            if each in self.names:
                self._try_alias(each)
        enums = [self._enum(each) for each in self.types if isinstance(each, Enum)]
        records = [self.classes.record(each) for each in self._bases_first()]
        functions = [self._function(each) for each in self.header.functions.values()]
        variables = [
            line for each in self.header.variables.values() for line in self._variable(each)
        ]
        constants = [self._constant(*each) for each in self.header.constants.items()]
        is_plain = [not isinstance(each.type, CPointer) for each in self.header.constants.values()]
        blocks = [
            [line for line, plain in zip(constants, is_plain, strict=True) if plain],
            *enums,
            *records,
            list(self._type_aliases()),
            [line for line, plain in zip(constants, is_plain, strict=True) if not plain],
            variables,
            *functions,
            list(self._macro_aliases()),
            self._left_out(),
        ]
        arguments = [f"{ours('globals')}()", *map(literal, libraries)]
        setup = wrapped(f"{ours('_c')} = {ours('Bindings')}(", arguments, ")")
        setup += self._how_to_compile(folder)
        opening = [*_preamble(command), *self._imports(), "", *setup]
        return "\n\n\n".join("\n".join(block) for block in (opening, *blocks) if block) + "\n"

    def _imports(self) -> Iterator[str]:
        by_home: dict[str, list[str]] = {home: [] for home in _HOMES}
        for name, alias in sorted(self.speller.imports.items()):
            home = next((home for home, names in _HOMES.items() if name in names), "pyvtable")
            if name != "_c" and (home != "builtins" or alias != name):
                by_home[home].append(name if alias == name else f"{name} as {alias}")
        for home, names in by_home.items():
            yield from [""] * (home == "pyvtable")
            if len(line := f"from {home} import {', '.join(names)}") > 100:
                yield from (f"from {home} import (", *(f"    {name}," for name in names), ")")
            elif names:
                yield line

    def _how_to_compile(self, folder: str | None) -> list[str]:
        request = self.request.seen_from(folder) if folder else self.request
        arguments = [*map(literal, request.headers)]
        for option, words in (("first", request.first), ("flags", request.flags)):
            arguments += [f"{option}=[{', '.join(map(literal, words))}]"] * bool(words)
        return wrapped(f"{self.ours('_c')}.headers(", arguments + ["cpp=True"] * request.cpp, ")")

    def _bases_first(self) -> list[Record]:
        def family(record: Record | None) -> list[Record]:
            if record is None:
                return []
            base = record.base if record.is_interface else self.arranger.base_of(record)
            return [*family(base), record]

        records = (each for each in self.types if isinstance(each, Record))
        return list(dict.fromkeys(each for record in records for each in family(record)))

    def _final(self, name: str, value: str) -> str:
        return f"{name}: {self.ours('Final')} = {value}"

    def _enum(self, kind: Enum) -> list[str]:
        cls, lines = self.names.get(kind), []
        for (name, value), member in zip(kind.values.items(), enumerator_names(kind), strict=True):
            if (own := self.names.get(("enumerator", kind, name))) is not None:
                lines.append(self._final(own, f"{cls}.{member}" if cls else str(value)))
        return [*self.classes.enum(kind), *["", ""] * bool(lines), *lines] if cls else lines

    def _constant(self, name: str, constant: Constant) -> str:
        value, kind = literal(constant.value), constant.type.bare
        if isinstance(number := constant.value, complex):
            value = f"{self.ours('complex')}({literal(number.real)}, {literal(number.imag)})"
        elif isinstance(kind, CPointer) and isinstance(constant.value, int):
            value = f"{constant.value:#x}"
            if (prototype := prototype_of(kind)) and self.speller.is_callable(prototype):
                value = f"{self.speller.spell(kind, 'stored')}.at({value})"
            elif isinstance(record := kind.target.bare, Record):
                value = f"{self.names[record]}.at({value})" if constant.value else "None"
        return self._final(self.names["constant", name], value)

    def _try_alias(self, typedef: Typedef) -> None:
        try:
            self.speller.alias(typedef)
        except Unsupported as reason:
            self.left_out[self.names.pop(typedef)] = str(reason)

    def _type_aliases(self) -> Iterator[str]:
        pairs = [
            (self.names[each], self.speller.alias(each))
            for each in self.header.typedefs.values()
            if each in self.names
        ]
        tags = [each for each in dict.fromkeys(self.header.types) if ("tag", each) in self.names]
        pairs += [(self.names["tag", each], self.names[each]) for each in tags]
        pairs += [(second, first) for first, second in self.speller.second_names.items()]
        for name, meaning in pairs:
            line = f"{name}: {self.ours('TypeAlias')} = {meaning}"
            yield line if len(line) <= 100 else f"{line.removesuffix(meaning)}(\n    {meaning}\n)"

    def _function(self, function: Function) -> list[str]:
        prototype, name = function.prototype, self.names["symbol", function.name]
        try:
            annotations, result = self.speller.parts(prototype, is_callback=False)
        except Unsupported as reason:
            self.left_out[self.names.pop(("symbol", function.name))] = str(reason)
            return []
        names = parameter_names(prototype, ["args"] * prototype.is_variadic)
        parameters = annotated(names, annotations)
        if prototype.is_variadic:
            parameters.append(f"*args: {self.ours('object')}")
        how, symbol = (
            ("inline", function.name) if function.is_inline else ("function", function.symbol)
        )
        decorator = f"@{self.ours('_c')}.{how}" + f"({literal(symbol)})" * (symbol != name)
        return [decorator, *definition(name, parameters, result)]

    def _variable(self, variable: Variable) -> list[str]:
        name, kind, ours = self.names["symbol", variable.name], variable.type.bare, self.ours
        arguments = [literal(name), *[literal(variable.symbol)] * (variable.symbol != name)]
        element, shape = kind.shape() if isinstance(kind, CArray) else (variable.type, [])
        try:
            if len(shape) == 1 and is_char(element) and variable.const:
                annotation = ours("CStr")
            elif isinstance(element.bare, Record) and not any(shape[:1]):
                annotation = self.names[element.bare]
            elif isinstance(kind, CArray) and shape[0] and not is_char(element):
                annotation, length = self.classes.array(kind, False)
                arguments.append(f"length={length}")
            else:
                inner = self.speller.spell(element, "stored")
                annotation = f"{ours('Ptr')}[{inner}]"
        except Unsupported as reason:
            self.left_out[self.names.pop(("symbol", variable.name))] = str(reason)
            return []
        if variable.const and annotation != self.speller.imports.get("CStr"):
            annotation = f"{ours('Const')}[{annotation}]"
        return [f"{name}: {annotation}", f"{ours('_c')}.variable({', '.join(arguments)})"]

    def _macro_aliases(self) -> Iterator[str]:
        header = self.header
        for name, target in header.aliases.items():
            for _ in range(len(header.aliases)):
                if target in header.functions or target not in header.aliases:
                    break
                target = header.aliases[target]
            typedef = header.typedefs.get(target)
            key = ("symbol", target) if target in header.functions else typedef
            meaning = self.names.get(key) or (typedef and self.names.get(typedef.bare))
            if meaning and ("alias", name) in self.names:
                del self.left_out[name]
                yield f"{self.names['alias', name]} = {meaning}"

    def _left_out(self) -> list[str]:
        aliases = {key for key in self.names if isinstance(key, tuple) and key[0] == "alias"}
        bound = {name for key, name in self.names.items() if key not in aliases}
        reasons = {n.rpartition("::")[2]: why for n, why in self.left_out.items()}
        reasons |= {
            name: f"it is a member of {self.names[record]}. Use it on one of those"
            for record, shortcuts in self.classes.members.shortcuts.items()
            for name in shortcuts.keys() & reasons.keys()
        }
        reasons = {name: why for name, why in reasons.items() if name not in bound}
        rows = [
            f"    {literal(name)}: {literal(why)},"
            for name, why in (self.classes.left_out | reasons).items()
        ]
        return [f"{self.ours('_c')}.left_out({{", *rows, "})"] if rows else []


def _preamble(command: str) -> list[str]:
    return [
        '"""Generated from a C header. Say what that does not with `amend`, in another file."""',
        "",
        f"# {command if command.isprintable() else ascii(command)}".replace("# ", "# Made by: ", 1),
        "",
        '# mypy: disable-error-code="empty-body"',
        "",
        "from __future__ import annotations",
        "",
    ]
