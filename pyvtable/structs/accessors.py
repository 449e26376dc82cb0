"""The properties through which Python reads and writes a struct's fields."""

import itertools
import sys
from collections.abc import Callable, Iterable
from typing import Any

from pyvtable.codegen import Namespace, define, indent
from pyvtable.errors import BAD_VALUE, located
from pyvtable.memory.raw import cells
from pyvtable.memory.view import View, admit, admit_part
from pyvtable.structs.layout import MISSING, Field
from pyvtable.structs.text import InlineText
from pyvtable.types.base import NativeType
from pyvtable.types.scalars import Enumeration, Scalar

MOST_QUICK_FIELDS = 24  # they are tried in turn

Getter = Callable[[Any], Any]
Setter = Callable[[Any, Any], None]


def accessors(class_name: str, field: Field) -> tuple[Getter, Setter]:
    where = f"{class_name}.{field.name}"
    if field.kind is None:
        return _python_accessors(where, field)
    get, put = _native_accessors(where, field.kind, field.offset)
    if isinstance(field.kind, Scalar) and not isinstance(field.kind, Enumeration):
        return _scalar_getter(field.kind, field.offset, get), put
    return get, put


def _native_accessors(where: str, kind: NativeType, offset: int) -> tuple[Getter, Setter]:
    read_size = 0 if kind.is_aggregate and not isinstance(kind, InlineText) else kind.size

    def get(struct: View) -> Any:
        try:
            return kind.load(struct, admit_part(struct, offset, read_size, write=False))
        except BAD_VALUE as error:
            located(error, where)
            raise

    def put(struct: View, value: object) -> None:
        try:
            kind.store(struct, admit_part(struct, offset, kind.size, write=True), value)
        except BAD_VALUE as error:
            located(error, where)
            raise

    return get, put


def _scalar_getter(kind: Scalar, offset: int, general: Getter) -> Getter:
    lines = [
        "def field(self):",
        "    address, block, _, _ = self._pv_place",
        "    return general(self) if block.barred else cells[address]",
    ]
    return define(lines, {"cells": cells(kind.code, offset), "general": general})


def quick_setattr(fields: Iterable[Field], general: Callable[..., None]) -> Callable[..., None]:
    """A `__setattr__` that stores the usual value of a scalar field without a further call."""
    namespace, cases = Namespace(general=general), []
    scalars = ((field, field.kind) for field in fields if isinstance(field.kind, Scalar))
    for field, kind in itertools.islice(scalars, MOST_QUICK_FIELDS):
        shortcut = kind.shortcut("value", namespace)
        assert shortcut is not None
        cases += [
            f"if name is {namespace.bind(sys.intern(field.name))} and {shortcut.test}:",
            f"    {namespace.bind(cells(kind.code, field.offset))}[address] = value",
            "    return",
        ]
    body = ["address, block, const, _ = self._pv_place", "if not (const or block.barred):"]
    body += [*indent(cases or ["pass"]), "general(self, name, value)"]
    return define(["def __setattr__(self, name, value):", *indent(body)], namespace)


def _python_accessors(where: str, field: Field) -> tuple[Getter, Setter]:
    name, default = field.name, field.default

    def get(struct: View) -> Any:
        block = struct._pv_place[1]
        if block.barred:
            admit(struct, write=False)
        value = block.attributes.get(name, default) if block.attributes else default
        if value is MISSING:
            raise AttributeError(f"{where} is not set. Assign it, or give it a default.")
        return value

    def put(struct: View, value: object) -> None:
        admit(struct, write=True)
        attributes = struct._pv_place[1].attributes
        if attributes is None:
            raise AttributeError(
                f"{where} is Py[...], which only an object made in Python can keep."
            )
        attributes[field.name] = value

    return get, put
