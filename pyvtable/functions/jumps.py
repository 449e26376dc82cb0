"""A call to C that will jump, put off until its callback has unwound: see native/jump.h."""

from collections.abc import Sequence
from typing import Any, NoReturn

from pyvtable import refusals
from pyvtable.core import Argument, address_of, ffi
from pyvtable.errors import BAD_VALUE, Unwinding, located

WORD = ffi.sizeof("void *")


class LastCall:
    def __init__(self, name: str, signature: Any, function: int, values: Sequence[object]) -> None:
        self.name, self._arguments, places = name, [], []
        for index, (kind, value) in enumerate(zip(signature.parameters, values, strict=True)):
            try:
                self._arguments.append(argument := Argument(kind, value))
            except BAD_VALUE as error:
                located(error, refusals.argument(name, None, index))
                raise
            argument.hand_over()
            places += [argument.place + WORD * part for part in range(kind.c_parameters)]
        self._places = ffi.new("void *[]", [ffi.cast("void *", place) for place in places])
        self._native = ffi.new(
            "pv_last_call *", [signature.native, ffi.cast("void *", function), self._places]
        )
        self.address = address_of(self._native)

    def unwind(self) -> NoReturn:
        raise Unwinding(self)
