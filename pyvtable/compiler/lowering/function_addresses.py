"""The addresses of functions: what a slot holds, and what is given to C."""

import functools
from typing import Any

from pyvtable.compiler.decorator import Compiled
from pyvtable.compiler.ir import NULL, Op
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.errors import BAD_VALUE
from pyvtable.functions.error_values import error_word, own_error_value
from pyvtable.functions.function import SlotPlace, declared_by
from pyvtable.functions.pointer import CodePointer, resolve
from pyvtable.functions.signature import Signature
from pyvtable.structs.inline import InlineArray
from pyvtable.structs.virtuals import Method
from pyvtable.types import scalars


@functools.cache
def _empty_table(size: int) -> Any:
    return InlineArray(scalars.U8, size).new()


def read_slot(frame: Frame, receiver: Op, place: SlotPlace) -> Op:
    word = frame.load("P", receiver, place.offset)
    if place.entry < 0:
        return word
    empty = frame.pointer(_empty_table(place.entry + 8)._pv_address)  # for an object with no table
    return frame.load("P", frame.select(frame.compare("eq", word, NULL), empty, word), place.entry)


def entry_address(frame: Frame, definition: Compiled, signature: Signature, error: int) -> Op:
    """The address for C. One not compiled yet joins this unit, as it may be in it already."""
    known = definition.built.get((signature, error))
    if known is not None:
        return frame.pointer(known.address, known)
    frame.unit.entry(key := (definition, signature, error))
    return frame.link(frame.unit.link(0, key=("identity", key)))


def address_of(frame: Frame, method: Method) -> Op:
    """What a class puts in a slot."""
    method.kind.complete()
    definition, definer = declared_by(method.source), method.definer
    if not method.is_implemented:
        return NULL
    if isinstance(definition, Compiled) and not method.slot.options.destructor:
        return entry_address(frame, definition, definer.own_signature, definer.error)
    return frame.pointer(method.function.address, method.function)


def address_of_callable(frame: Frame, target: object, kind: CodePointer) -> Op:
    definition, wanted = declared_by(target), kind.signature
    assert wanted is not None
    try:
        if isinstance(definition, Compiled):
            error = error_word(wanted.result, own_error_value(target), kind.error)
            return entry_address(frame, definition, definition.signature_as(wanted), error)
        function = resolve(target, wanted, usual=kind.error)
    except BAD_VALUE as error:
        frame.refuse(str(error))
    return frame.pointer(function.address, function)
