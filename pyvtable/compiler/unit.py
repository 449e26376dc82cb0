"""A unit is one LLVM module: some functions that C can call, and all the code that they inline."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from pyvtable.compiler import body, expressions, frontend, jit
from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.emit import Reg, pointer
from pyvtable.compiler.frame import Frame
from pyvtable.compiler.values import Ref, Static, Value
from pyvtable.core import View, immortalise
from pyvtable.errors import BAD_VALUE, CompileError
from pyvtable.functions.function import declared_by
from pyvtable.functions.pointer import resolve
from pyvtable.functions.signature import Signature
from pyvtable.structs.slots import receiver_of
from pyvtable.structs.virtuals import Method
from pyvtable.types.annotations import Scope

EntryKey = tuple[Compiled, Signature, int]  # with its error value

_serial = itertools.count()
_portables: dict[object, Compiled] = {}


def new_symbol(prefix: str) -> str:
    return f"pyvtable_{prefix}{next(_serial)}"


@dataclass
class Body:
    symbol: str
    is_lowered: bool = False
    reads_pointers: bool = True  # until that is known


class Unit:
    def __init__(self) -> None:
        self.declarations: set[str] = set()
        self.definitions: list[str] = []
        self.entries: dict[EntryKey, str] = {}  # the symbol of each that it must define
        self.kept: list[object] = []
        self.global_views: list[View] = []
        self.trusted_methods: set[Method] = set()  # called with no look at their slots
        self.calls_unknown_code = False
        self.uses_raw_addresses = False
        self._bodies: dict[object, Body] = {}

    def body(
        self, definition: Compiled, signature: Signature, hints: tuple[Ref | None, ...]
    ) -> Body:
        """A function's code, made for what its caller knows about the arguments."""
        key = (definition, signature, hints)
        if key not in self._bodies:
            found = self._bodies[key] = Body(new_symbol("body"))
            try:
                text, found.reads_pointers = body.lower(
                    self, definition.body, signature, hints, found.symbol
                )
            except CompileError:
                frontend.forget(definition.body)
                raise
            self.definitions.append(text)
            found.is_lowered = True
        return self._bodies[key]

    def call(self, frame: Frame, function: object, arguments: Sequence[Value]) -> Value:
        return expressions.call(frame, Static(function), arguments)

    def portable(self, function: Any) -> Compiled | None:
        if not getattr(function, "_pv_portable", False):
            return None
        if function not in _portables:
            definition = _portables[function] = Compiled(function)
            owner = function.__globals__.get(function.__qualname__.rpartition(".")[0])
            if owner is not None:
                definition.join_class([receiver_of(owner._pv_type, function)], Scope({}))
        return _portables[function]

    def constant(self, data: bytes) -> Reg:
        symbol, text = new_symbol("data"), "".join(f"\\{byte:02x}" for byte in data)
        self.definitions.append(
            f'@{symbol} = private constant [{len(data)} x i8] c"{text}", align 8'
        )
        return Reg("ptr", f"@{symbol}")

    def entry(self, definition: Compiled, signature: Signature, error: int) -> Reg:
        """The address for C. One not compiled yet joins this unit, as it may be in it already."""
        known = definition.built.get((signature, error))
        if known is not None:
            self.kept.append(known)
            return pointer(known.address)
        symbol = self.entries.setdefault((definition, signature, error), new_symbol("entry"))
        return Reg("ptr", f"@{symbol}")

    def address_of(self, method: Method) -> Reg:
        """What a class puts in a slot."""
        method.kind.complete()
        definition, definer = declared_by(method.source), method.definer
        if not method.is_implemented:
            return pointer(0)
        if isinstance(definition, Compiled) and not method.slot.options.destructor:
            return self.entry(definition, definer.own_signature, definer.error)
        self.kept.append(method.function)
        return pointer(method.function.address)

    def address_of_callable(self, frame: Frame, target: object, wanted: Signature) -> Reg:
        definition = declared_by(target)
        try:
            if isinstance(definition, Compiled) and definition.signature().fits(wanted):
                return self.entry(
                    definition, definition.signature(), wanted.result.error_value(None)
                )
            function = resolve(target, wanted)
        except BAD_VALUE as error:
            frame.refuse(str(error))
        self.kept.append(function)
        return pointer(function.address)

    def load(self) -> jit.Code:
        code = jit.Code("\n".join([*sorted(self.declarations), *self.definitions]))
        self.definitions, self._bodies = [], {}
        immortalise(self)  # with all that the code points to
        return code
