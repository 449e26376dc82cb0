"""A header's names and types as Python source.

A name reaches the source only through `identifier`, and any other text only through `literal`.
"""

import keyword
import re
import unicodedata
from collections.abc import Callable, Iterable
from typing import Literal

from pyvtable.header.arrangement import Arranger, is_storable
from pyvtable.header.model import (
    Basic,
    CArray,
    CPointer,
    CType,
    Enum,
    Parameter,
    Prototype,
    Record,
    Typedef,
    category_of,
    prototype_of,
)

# Where a type stands. A callback's parameters come from C, and those of an `argument` go to it.
Use = Literal["stored", "argument", "result", "received", "returned"]

_NUMBERS = {
    **{"char": "c_char", "signed char": "c_schar", "unsigned char": "c_uchar"},
    **{"short": "c_short", "unsigned short": "c_ushort", "int": "c_int", "unsigned int": "c_uint"},
    **{"long": "c_long", "unsigned long": "c_ulong"},
    **{"long long": "c_longlong", "unsigned long long": "c_ulonglong"},
    **{"float": "f32", "double": "f64", "long double": "c_longdouble"},
    **{"_Complex float": "c_float_complex", "_Complex double": "c_double_complex"},
    "_Complex long double": "c_longdouble_complex",
}
_STANDARD = {"size_t": "usize", "uintptr_t": "usize"}
_STANDARD |= dict.fromkeys(("ssize_t", "ptrdiff_t", "intptr_t"), "isize")
_STANDARD |= {f"{u}int{n}_t": f"{u or 'i'}{n}" for u in ("", "u") for n in (8, 16, 32, 64)}
_VOID = Basic("void", "void")
_LENGTH = re.compile(r"|[nl]|sz|n_?(bytes?|chars?)|count|\w*(len|length|size)\d?", re.IGNORECASE)


class Unsupported(Exception):
    """Its message follows "as", to say why something is left out."""


def identifier(name: str) -> str:
    name = unicodedata.normalize("NFKC", name)  # as Python does
    name = "".join(each if f"a{each}".isidentifier() else "_" for each in name)
    return name if name.isidentifier() else f"_{name}"


def literal(value: object) -> str:
    if isinstance(value, float) and value - value != 0:
        return {"inf": "1e999", "-inf": "-1e999", "nan": "1e999 * 0"}[repr(value)]
    text = ascii(value) if not str(value).isprintable() else repr(value)
    if isinstance(value, str | bytes) and '"' not in text:
        return re.sub("^(b?)'(.*)'$", r'\1"\2"', text)
    return text


def distinct(
    wanted: Iterable[str], is_reserved: Callable[[str], bool], taken: Iterable[str] = ()
) -> list[str]:
    """An identifier for each. Those that can keep their names do, and the rest gain a `_`."""
    names, used = list(wanted), set(taken)

    def is_free(name: str) -> bool:
        return name not in used and not keyword.iskeyword(name) and not is_reserved(name)

    changed = []
    for index, name in enumerate(names):
        if identifier(name) == name and is_free(name):
            used.add(name)
        else:
            changed.append(index)
    for index in changed:
        name = identifier(names[index])
        name = f"c{name}" if is_reserved(name) and is_reserved(f"{name}___") else name
        while not is_free(name):
            name += "_"
        used.add(name)
        names[index] = name
    return names


def parameter_names(prototype: Prototype, taken: Iterable[str] = ()) -> list[str]:
    names = (each.name.lstrip("_") for each in prototype.parameters)
    numbered = (name or f"arg{number}" for number, name in enumerate(names, 1))
    return distinct(numbered, lambda name: name.startswith("__") or name == "self", taken)


def is_char(kind: CType) -> bool:
    return isinstance(bare := kind.bare, Basic) and bare.name == "char"


def _is_untyped(target: CType) -> bool:
    """Whether a pointer to it is a `VoidPtr`."""
    if isinstance(target.bare, Record | Prototype):
        return False
    is_byte = category_of(target) in ("signed", "unsigned") and target.size == 1
    return is_byte or not is_storable(target) or category_of(target) == "va_list"


def is_length(of: str, candidate: Parameter | None) -> bool:
    """Whether what follows a `const char *` seems to count it, so that it need not end with NUL."""
    if candidate is None or category_of(candidate.type) not in ("signed", "unsigned"):
        return False
    name = candidate.name.lstrip("_")
    is_size = isinstance(candidate.type, Typedef) and "size" in candidate.type.name
    return is_size or bool(_LENGTH.fullmatch(name)) or (len(of) > 1 and name == f"n{of[1:]}")


class Speller:
    def __init__(self, names: dict[object, str], taken: set[str], arranger: Arranger) -> None:
        """`taken` is all that could hide an import, in the module or in a class."""
        self.names, self._taken, self._arranger = names, taken, arranger
        self.imports: dict[str, str] = {}
        self.hidden: set[str] = set()  # by the members of the class that is being written
        self.second_names: dict[str, str] = {}

    def _new_name(self, name: str) -> str:
        while name in self._taken:
            name += "_"
        self._taken.add(name)
        return name

    def ours(self, name: str) -> str:
        """What the file calls one of pyvtable's names, or of Python's."""
        if name not in self.imports:
            self.imports[name] = self._new_name(name)
        return self.imports[name]

    def named(self, kind: CType) -> str:
        if (name := self.names[kind]) not in self.hidden:
            return name
        if name not in self.second_names:
            self.second_names[name] = self._new_name(f"{name.lstrip('_')}_type")
        return self.second_names[name]

    def _of(self, generic: str, inner: str, when: bool = True) -> str:
        return f"{self.ours(generic)}[{inner}]" if when else inner

    def spell(self, kind: CType, use: Use, is_counted: bool = False) -> str:
        bare = kind.bare
        if isinstance(bare, CPointer):
            return self._pointer(kind, bare, use, is_counted)
        if category_of(bare) == "void" and use in ("result", "returned"):
            return "None"
        if isinstance(bare, Record) and use != "stored":
            is_class = bare.obstacle or bare.is_interface
            why = "is a C++ class" if is_class else "is not defined" * (not bare.is_defined)
            if why := why or self._arranger.obstacle_to_copying(bare):
                raise Unsupported(f"it passes {kind} by value, which {why}")
            return self._of("ByValue", self.named(bare))
        if not is_storable(bare) or isinstance(bare, CArray):
            raise Unsupported(f"it uses {kind}, which pyvtable has no type for")
        if isinstance(bare, Record):
            return self.named(bare)
        if isinstance(bare, Enum):
            return self.enum(bare)
        while isinstance(kind, Typedef):
            if (standard := _STANDARD.get(kind.name.removeprefix("std::"))) is not None:
                return self.ours(standard)
            if kind in self.names:
                return self.named(kind)
            kind = kind.type
        return self.ours(self._basic(bare))

    def _basic(self, kind: CType) -> str:
        category = category_of(kind)
        if category in ("bool", "va_list"):
            return "bool" if category == "bool" else "VaList"
        return _NUMBERS.get(kind.name) or f"{'ui'[category != 'unsigned']}{8 * kind.size}"

    def enum(self, kind: Enum, keep_sign: bool = False) -> str:
        integer = f"{'ui'[kind.is_signed]}{8 * kind.size}"
        if kind not in self.names:
            return self.ours(integer)
        if kind.size == 4 and not keep_sign:
            return self.named(kind)
        return self._of("Annotated", f"{self.named(kind)}, {self.ours(integer)}")

    def _pointer(self, kind: CType, pointer: CPointer, use: Use, is_counted: bool) -> str:
        target, const = pointer.target, pointer.const
        if isinstance(target.bare, Prototype):
            return self._function_pointer(kind, target.bare, use)
        if isinstance(array := target.bare, CArray):
            target = array.shape()[0]
        if is_char(target) and const and not is_counted:
            return (
                self.ours("Text") if use == "argument" else self._nullable(self.ours("CStr"), use)
            )
        if is_char(target) and const and use == "argument":
            return self.ours("Chars")
        if isinstance(record := target.bare, Record):
            inner = self._of("Const", self.named(record), const)
            if use == "stored":
                return self._of("Ptr", inner)
            if pointer.is_reference:
                return inner
            is_walkable = use == "argument" and record.is_defined
            return self._of("OneOrMore", inner) if is_walkable else self._nullable(inner, use)
        if _is_untyped(target):
            return self._of("Const", self.ours("VoidPtr"), const)
        if isinstance(inner_pointer := target.bare, CPointer) and is_char(inner_pointer.target):
            inner = self._of("Ptr", self.ours("CStr"))
        else:
            if isinstance(inner_pointer, CPointer) and _is_untyped(inner_pointer.target):
                target = CPointer(_VOID)  # a `Ptr[Const[VoidPtr]]` could not be written
            inner = self._of("Ptr", self._of("Const", self.spell(target, "stored"), const))
        return self._of("Nullable", inner) if use == "argument" else self._nullable(inner, use)

    def _nullable(self, inner: str, use: Use) -> str:
        if use == "stored":
            return inner
        return self._of("Nullable", inner) if use == "received" else f"{inner} | None"

    def _function_pointer(self, kind: CType, prototype: Prototype, use: Use) -> str:
        if not self.is_callable(prototype):
            return self._nullable(self.ours("NonGenericFunctionPointer"), use)
        if use not in ("argument", "returned"):
            return self._of("FunctionPointer", self.signature(prototype))
        target = kind.target if isinstance(kind, CPointer) else kind
        if isinstance(target, Typedef) and target in self.names:
            return f"{self.named(target)} | None"
        return f"{self._of('Callable', self.signature(prototype))} | None"

    def is_callable(self, prototype: Prototype) -> bool:
        """Whether a pointer to it can have a signature."""
        if prototype.is_variadic or prototype.is_unspecified:
            return False
        imports, taken = dict(self.imports), set(self._taken)
        try:
            self.signature(prototype)
        except Unsupported:
            self.imports, self._taken = imports, taken
            return False
        return True

    def signature(self, prototype: Prototype) -> str:
        parameters, result = self.parts(prototype, is_callback=True)
        return f"[{', '.join(parameters)}], {result}"

    def parts(self, prototype: Prototype, is_callback: bool) -> tuple[list[str], str]:
        """The annotations of its parameters and of its result."""
        if not prototype.has_usual_convention:
            raise Unsupported("it has another calling convention")
        if len(prototype.parameters) > 64:
            raise Unsupported("it has more than 64 parameters")
        following = [*prototype.parameters[1:], None]
        parameters = [
            self.spell(
                each.type, "received" if is_callback else "argument", is_length(each.name, n)
            )
            for each, n in zip(prototype.parameters, following, strict=False)
        ]
        if prototype.never_returns:
            return parameters, self.ours("NoReturn")
        pointers = (each for each in prototype.parameters if isinstance(each.type.bare, CPointer))
        gives_length = any(
            each.name and is_length("", each._replace(type=each.type.bare.target))  # type: ignore[attr-defined]
            for each in pointers
        )
        use: Use = "returned" if is_callback else "result"
        return parameters, self.spell(prototype.result, use, gives_length)

    def alias(self, typedef: Typedef) -> str:
        """What a typedef's name stands for."""
        kind = typedef.type
        if prototype := prototype_of(kind) or prototype_of(CPointer(kind)):
            if not self.is_callable(prototype):
                return self.ours("NonGenericFunctionPointer")
            return self._of("Callable", self.signature(prototype))
        if typedef.is_realigned and isinstance(kind.bare, Record):
            raise Unsupported(f"it is a name for {self.names[kind.bare]} with another alignment")
        if isinstance(kind.bare, Record | Enum) and kind.bare in self.names:
            return self.named(kind.bare)
        if isinstance(kind.bare, CArray) or category_of(kind) == "void":
            raise Unsupported(f"it is a name for {kind.bare}, which is not a type in Python")
        return self.spell(kind, "stored")
