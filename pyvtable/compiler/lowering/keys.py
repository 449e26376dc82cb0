"""The keys of dicts and sets, as the words that the C compares."""

import functools
from collections.abc import Iterator
from typing import Any

from pyvtable.compiler.ir import ALL_ONES, FALSE, HIGHEST, INT, LOWEST, REAL, TRUE, Op
from pyvtable.compiler.lowering import algorithms, items
from pyvtable.compiler.lowering.arithmetic import as_real, compare, in_64_bits, whole
from pyvtable.compiler.lowering.contents import KEY, Contents
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.items import Words
from pyvtable.compiler.lowering.values import (
    NONE,
    Complex,
    Container,
    Either,
    Flag,
    Group,
    Int,
    Mixed,
    Real,
    Ref,
    Static,
    Value,
    concrete,
    is_number,
    registers,
    within,
)
from pyvtable.containers.kinds import MOST_KEY_WORDS, WORD, Item
from pyvtable.refusals import NAN_KEY

# A key's outline is a tuple of outlines, or a number's: "q", "Q", "d", or "qqd" if it is Mixed.
Outline = Any

_ONLY_NUMBERS = "A key is a number, an enum or a tuple of them"


def _outline_of(contents: Contents) -> Outline:
    def of_kind(kind: Any) -> Outline:
        if isinstance(kind, Item):
            return tuple(map(of_kind, kind.parts))
        return kind.raw_codes if kind.raw_codes in "Qd" else "q"

    def of_shape(shape: Any) -> Outline:
        if isinstance(shape, Group):
            return tuple(map(of_shape, shape.items))
        return "".join(next(codes) for _ in registers(shape))

    codes = iter(contents.codes(KEY))
    return (
        of_kind(contents.declared.parts[KEY])
        if contents.declared
        else of_shape(contents.shapes[KEY])
    )


def _codes_in(outline: Outline) -> str:
    return outline if isinstance(outline, str) else "".join(map(_codes_in, outline))


def _placed(outline: Outline, regs: list[Op]) -> Words:
    pairs = zip(_codes_in(outline), regs, strict=True)
    return [(code, WORD * index, reg) for index, (code, reg) in enumerate(pairs, 1)]


def _check(frame: Frame, key: Value) -> None:
    for part in within(concrete(key)):
        if isinstance(concrete(part), Container | Ref | Complex) or getattr(part, "is_list", False):
            frame.wrong_type(key, f"{part} cannot be a key. {_ONLY_NUMBERS}.")


def to_store(frame: Frame, box: Container, key: Value) -> Words:
    _check(frame, key)
    contents, shape = box.contents, None
    if not contents.declared:
        key, old = items.kept(frame, key), contents.shapes[KEY]
        shape = frame.join(old or key, key)
        if isinstance(key, Either) and NONE in key.options:
            return to_store(frame, box, frame.split(key, functools.partial(_present, frame)))
        if not (_is_key(shape) and len(registers(shape)) <= MOST_KEY_WORDS):
            alike = f", and this {contents} has {old} for one" * bool(old)
            frame.wrong_type(key, f"{key} cannot be a key here. {_ONLY_NUMBERS}{alike}.")
    words = items.words_for(frame, box, KEY, key)
    for code, _, word in words:
        if code == "d":
            frame.fail_if(frame.compare("ne", word, word), ValueError, NAN_KEY)
    for part in within(frame.convert(key, shape)) if shape else ():
        if isinstance(part, Mixed):
            is_rounded = compare(frame, "ne", part, Real(part.real))
            message = "among float keys, an integer must be exact as a float. Use one kind of key."
            frame.fail_if(is_rounded, OverflowError, message)
    return _placed(_outline_of(contents), [word for _, _, word in words])


def _present(frame: Frame, key: Value) -> Value:
    return frame.fail(TypeError, f"None cannot be a key. {_ONLY_NUMBERS}.") if key == NONE else key


def _is_key(shape: Value) -> bool:
    if isinstance(shape, Group):
        return bool(shape.items) and all(map(_is_key, shape.items))
    return isinstance(shape, Flag | Int | Real | Mixed)


def to_find(frame: Frame, box: Container, key: Value) -> tuple[Op, Words]:
    """Whether any key of this container could equal it, and if so the words of that one."""
    _check(frame, key)
    outline = _outline_of(box.contents)
    found: Any = _like(frame, outline, key)
    may_match, *regs = registers(found)
    return may_match, _placed(outline, regs)


def _like(frame: Frame, outline: Outline, key: Value) -> Value:
    """The same, as a tuple."""
    own = concrete(key)
    if isinstance(own, Either) or (isinstance(own, Mixed) and outline in ("q", "Q")):
        return frame.split(own, functools.partial(_like, frame, outline))
    if isinstance(outline, tuple) and isinstance(own, Group) and len(own.items) == len(outline):
        parts: list[Any] = [_like(frame, *pair) for pair in zip(outline, own.items, strict=True)]
        may_match = functools.reduce(frame.both, (part.items[0].reg for part in parts))
        return Group((Flag(may_match), *(word for part in parts for word in part.items[1:])))
    if isinstance(outline, tuple) or not is_number(own):
        blanks = (concrete(Static(0.0 if code == "d" else 0)) for code in _codes_in(outline))
        return Group((Flag(FALSE), *blanks))
    if outline[-1] == "d":
        number = Real(as_real(frame, own))
        is_exact = TRUE if isinstance(own, Real) else compare(frame, "eq", own, number)
        return Group((Flag(is_exact), *[concrete(Static(0))] * (len(outline) - 1), number))
    may_match = TRUE
    if isinstance(own, Real):
        may_match = frame.compare("eq", frame.intrinsic("trunc", own.reg), own.reg)
        is_large = frame.compare("ge", frame.intrinsic("fabs", own.reg), float(HIGHEST))
        frame.fail_if(frame.both(is_large, may_match), OverflowError, "this key is too large.")
        exact = frame.select(may_match, own.reg, 0.0)
        own = Int(frame.emit("to_int", INT, exact, bounds=(LOWEST, HIGHEST)))
    word = whole(frame, own)
    if outline == "q":
        return Group((Flag(may_match), Int(in_64_bits(frame, word))))
    may_match = frame.both(may_match, frame.compare("ge", word, 0))
    word = in_64_bits(frame, frame.exactly("max", word, 0), (0, ALL_ONES))
    return Group((Flag(may_match), Int(word)))


def hash_of(frame: Frame, box: Container, words: Words) -> Op:
    """Python's."""

    def of(outline: Outline, regs: Iterator[Op]) -> Value:
        if isinstance(outline, tuple):
            so_far: Value = Static(2870177450012600261)
            for part in outline:
                so_far = frame.inline(algorithms.hash_more, so_far, of(part, regs))
            return frame.inline(algorithms.hash_end, so_far, Static(len(outline)))
        *_, number = (next(regs) for _ in outline)
        if number.type is REAL:
            return Int(frame.routine("pv_hash_real", INT, number, memory="none"))
        return frame.inline(algorithms.hash_whole, Int(number))

    hashed = of(_outline_of(box.contents), (word for _, _, word in words))
    return frame.emit("wrap", INT, whole(frame, hashed), detail=(LOWEST, HIGHEST))
