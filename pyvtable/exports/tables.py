"""The C file that defines a library's data, and the tables of host/library.h."""

import os
from collections.abc import Hashable, Iterable, Iterator, Mapping
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.location import Location
from pyvtable.compiler.sites import Site
from pyvtable.core import layout_of
from pyvtable.exports.foreign import Import
from pyvtable.exports.image import Class, Data, Image, Runs, Target
from pyvtable.exports.messages import raised_at
from pyvtable.structs.error_info import c_text
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import U8

_ESCAPES = [chr(n) if 32 <= n < 127 and chr(n) not in '"\\?' else f"\\{n:03o}" for n in range(256)]


def _bytes(contents: bytes | bytearray) -> str:
    return f'"{"".join(map(_ESCAPES.__getitem__, contents))}"'


def _text(text: str | None) -> str:
    return "NULL" if text is None else _bytes(c_text(text).encode())


def _listed(items: Iterable[object]) -> str:
    return f"{{{', '.join(map(str, items))}}}"


class Tables:
    def __init__(
        self, image: Image, symbols: Mapping[ir.Function, str], named: Mapping[int | Runs, str]
    ) -> None:
        """`named` has the symbols of the exported statics and PolyArrays."""
        self.image, self.symbols, self.named = image, symbols, named
        self.imports: dict[tuple[str, str | None], str] = {}
        self._classes = [each.cls for each in image.links.values() if isinstance(each, Class)]
        self._types: dict[Hashable, str] = {}
        self._undefined: list[tuple[str, Any]] = []
        self._arrays: dict[tuple[str, str], str] = {}
        self._declarations: list[str] = []
        self._polyarrays = {each: f"pv_poly{n}" for n, each in enumerate(image.polyarrays.values())}
        self._blocks: dict[
            int, list[int]
        ] = {}  # buffers that overlap stay one: by the first's start
        self._block_of: dict[int, int] = {}
        first = end = 0
        for start, static in sorted(image.statics.items()):
            first = first if start < end else start
            end = max(end, start + len(static.contents))
            self._block_of[start] = first
            self._blocks.setdefault(first, []).append(start)
        order = dict.fromkeys(map(self._block_of.__getitem__, image.statics))  # the same each time
        self._block_names = {first: f"pv_data{index}" for index, first in enumerate(order)}

    def source(self, fetcher: str) -> str:
        image, unit = self.image, self.image.unit
        links = (self._spelled(image.links.get(index, 0)) for index in range(len(unit.links)))
        statics = (
            _listed(
                [
                    self._spelled(Data(start)),
                    len(each.contents),
                    self._type(each.element),
                    "PV_MOVABLE" if each.is_movable else "PV_ALLOCATED",
                ]
            )
            for start, each in image.statics.items()
        )
        definitions = [
            *map(self._block, self._block_names),
            *(line for each in self._polyarrays for line in self._polyarray(each)),
            f"void *const pv_links[] = {_listed(links)};",
            f"const pv_static pv_statics[] = {_listed([*statics, '{0}'])};",
            f"const pv_site pv_sites[] = {_listed([*map(self._site, unit.sites), '{0}'])};",
            f"const void *const pv_no_memory_classes[] = {self._catchers(MemoryError)};",
            f"const char pv_fetcher_name[] = {_text(fetcher)};",
            f"PV_EXPORTED const pv_error_info *pv_fetch(void) __asm__({_text(fetcher)});",
            "const pv_error_info *pv_fetch(void) { return pv_take_error(); }",
            f"Type pv_byte = {self._description(U8)};",
        ]
        for name, kind in self._undefined:  # which grows
            definitions.append(f"static Type {name} = {self._description(kind)};")
        entries = (self.symbols[each] for each in image.trails)
        return "\n".join(
            [
                '#include "library.h"',
                '#define PV_EXPORTED __attribute__((visibility("default")))',
                "static const size_t pv_no_views;",
                f"static const char pv_classes[{len(self._classes) + 1}];",
                *(f"void pv_{each}(void);" for each in entries),
                *(f"static Type {name};" for name, _ in self._undefined),
                *self._declarations,
                *definitions,
                "",
            ]
        )

    def _spelled(self, target: Target) -> str:
        match target:
            case ir.Function():
                return f"(void *)pv_{self.symbols[target]}"
            case Data(start, offset):
                first = self._block_of[start]
                return f"(char *)&{self._block_names[first]} + {start - first + offset}"
            case Import(symbol, library, offset):
                if (symbol, library) not in self.imports:
                    name = self.imports[symbol, library] = f"pv_import{len(self.imports)}"
                    self._declarations.append(f"extern char {name}[] __asm__({_text(symbol)});")
                return f"{self.imports[symbol, library]} + {offset}"
            case Class(cls):
                return f"(void *)&pv_classes[{self._classes.index(cls)}]"
            case Runs():
                return f"&{self._polyarrays[target]}"
            case NativeType():
                return self._type(target)
        return f"(void *){target}{'u' * isinstance(target, int)}"

    def _array(self, element: str, items: str) -> str:
        """Equal ones are one."""
        if (element, items) not in self._arrays:
            name = self._arrays[element, items] = f"pv_array{len(self._arrays)}"
            self._declarations.append(f"static {element} {name}[] = {items};")
        return self._arrays[element, items]

    def _block(self, first: int) -> str:
        contents, name = bytearray(), self._block_names[first]
        targets: dict[int, Target] = {}
        statics = {start - first: self.image.statics[start] for start in self._blocks[first]}
        for shift, static in statics.items():
            contents[shift : shift + len(static.contents)] = static.contents
            targets |= {shift + offset: each for offset, each in static.targets.items()}
        contents.append(0)  # so that its end is no other's start
        members, values = [], []
        for index, part in enumerate(_parts(contents, targets)):
            is_bytes = isinstance(part, bytearray)
            members.append(f"char m{index}[{len(part)}];" if is_bytes else f"void *m{index};")  # type: ignore[arg-type]
            values.append(_bytes(part.rstrip(b"\0")) if is_bytes else self._spelled(part))  # type: ignore[arg-type,union-attr]
        align = max(16, *(each.element.align for each in statics.values()))
        symbol = self.named.get(first)
        declared = f"struct {name} {name}"
        self._declarations += [
            f"struct __attribute__((packed, aligned({align}))) {name} {{ {' '.join(members)} }};",
            f"extern PV_EXPORTED {declared} __asm__({_text(symbol)});"
            if symbol
            else f"static {declared};",
        ]
        return f"{'static ' * (not symbol)}{declared} = {_listed(values)};"

    def _polyarray(self, array: Runs) -> Iterator[str]:
        name, symbol, following = self._polyarrays[array], self.named.get(array), "NULL"
        for index, (kind, length, elements) in reversed(list(enumerate(array.runs))):
            run, piece = (
                f"{name}_{index}",
                _listed(["NULL", self._spelled(elements), length, length]),
            )
            fields = [following, self._type(kind), length, piece, f"&{run}.first"]
            yield f"static Run {run} = {_listed(fields)};"
            following = f"&{run}"
        if symbol:
            yield f"extern PV_EXPORTED PolyArray {name} __asm__({_text(symbol)});"
        fields = [sum(length for _, length, _ in array.runs), self._type(array.base), following]
        yield f"{'static ' * (not symbol)}PolyArray {name} = {_listed(fields)};"

    def _type(self, kind: Any) -> str:
        if kind == U8:
            return "&pv_byte"
        key = kind, *layout_of(kind)[:2]
        if key not in self._types:
            self._types[key] = f"pv_type{len(self._types)}"
            self._undefined.append((self._types[key], kind))
        return f"&{self._types[key]}"

    def _description(self, kind: Any) -> str:
        """With `has_subclass`, any thread can find its owners."""
        size, prefix, pointers = layout_of(kind)
        described = [
            _listed([offset, f"(pv_layout *){self._type(target)}" if target else "NULL", how])
            for offset, how, target in pointers
        ]
        element, unsized = getattr(kind, "element", None), getattr(kind, "unsized", None)
        base = unsized or getattr(kind, "base", None)
        fields = () if element else kind.children() or ()
        parts = [_listed([offset, self._type(its)]) for _, its, offset in fields]
        listed = self._array("struct pv_pointer", _listed(described)) if described else "NULL"
        own_layout = f"(pv_layout *){self._type(unsized)}" if unsized else "NULL"
        return _listed(
            [
                _listed([size, len(described), "true", listed, prefix, own_layout]),
                kind.align,
                self._type(base) if kind.is_aggregate and base and base.base else "NULL",
                self._type(element) if element else "NULL",
                len(parts),
                self._array("Field", _listed(parts)) if parts else "NULL",
                -1 if kind.userdata is None else kind.userdata,
                kind.room if unsized else 0,
                int(len(kind.held) < len(kind.pointers)),
            ]
        )

    def _catchers(self, cls: type) -> str:
        own = (self._spelled(Class(each)) for each in self._classes if issubclass(cls, each))
        return _listed([*own, "NULL"])

    def _site(self, site: Site) -> str:
        code, line = site.location.function.__code__, site.location.line
        file = (
            None
            if Location(site.location.function, line or 1).is_ours
            else os.path.basename(code.co_filename)
        )
        fields = [_text(file), _text(code.co_qualname), line or code.co_firstlineno]
        if raises := raised_at(site):
            pieces = [_listed([each.kind, _text(each.text), each.word]) for each in raises.message]
            fields += [
                _text(raises.cls.__name__),
                self._array("const void *const", self._catchers(raises.cls)),
                self._array("const pv_piece", _listed([*pieces, "{PV_END}"])),
            ]
        return _listed(fields)


def _parts(contents: bytearray, targets: Mapping[int, Target]) -> Iterator[bytearray | Target]:
    done = 0
    for offset, target in sorted(targets.items()):
        yield from [contents[done:offset]] * (offset > done)
        yield target
        done = offset + 8
    yield contents[done:]
