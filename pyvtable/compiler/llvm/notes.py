"""Writes notes, as native/totals.h describes them."""

from pyvtable.compiler.ir import FLAG, Op
from pyvtable.compiler.llvm.operations import Operations
from pyvtable.compiler.llvm.text import Reg
from pyvtable.core import ffi, lib


def _member(text: Operations, name: str) -> Reg:
    notes = text.external("ptr", "pv_current_notes", [], "memory(none) willreturn speculatable")
    return text.offset(notes, ffi.offsetof("pv_notes", name))


def next_element(text: Operations) -> None:
    place = _member(text, "element")
    text.store(text.op("add", text.load("i64", place), 1 << lib.PV_NOTE_BITS), place)


def note(text: Operations, op: Op) -> None:
    cursor, limit, element = (_member(text, name) for name in ("at", "limit", "element"))
    cold, onward = text.new_label(), text.new_label()
    is_full = text.compare("uge", text.load("ptr", cursor), text.load("ptr", limit))
    text.branch(is_full, cold, onward, is_rare=True)
    text.start(cold)
    text.external("void", "pv_make_room_for_note", [], "cold")
    text.jump(onward)
    text.start(onward)
    at, words = (
        text.load("ptr", cursor),
        [text.op("or", text.load("i64", element), op.detail.number)],
    )
    for each in op.operands:
        word = text.value(each)
        words.append(text.cast("zext", word, "i64") if each.type is FLAG else word)
    for index, word in enumerate(words):
        text.store(word, text.offset(at, 8 * index))
    text.store(text.offset(at, 8 * len(words)), cursor)
