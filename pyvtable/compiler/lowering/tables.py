"""What the methods of dicts and sets mean. native/dict.c and native/set.c do the searching."""

import contextlib
import functools
from collections.abc import Callable
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, FALSE, INT, NOTHING, NULL, POINTER, TRUE, Bytes, Op
from pyvtable.compiler.lowering import algorithms, headers, items, keys, sequences, sharing
from pyvtable.compiler.lowering.contents import KEY, VALUE
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.items import Words
from pyvtable.compiler.lowering.joins import join
from pyvtable.compiler.lowering.lists import Handler, empty_like, fill, in_place, of_sort
from pyvtable.compiler.lowering.paths import Case
from pyvtable.compiler.lowering.values import (
    NONE,
    Container,
    Entries,
    Generator,
    Group,
    Static,
    Value,
)
from pyvtable.containers.kinds import TABLE_PREFIX, WORD
from pyvtable.core import ffi, lib, slots_of_set

GOLDEN = 0x9E3779B97F4A7C15

_LIVE: Words = [("q", 0, ir.constant(lib.PV_LIVE))]
_FINDERS = {lib.PV_WHOLE_WORD: "pv_dict_find_one", lib.PV_WHOLE_WORD * 5: "pv_dict_find_two"}


def _with_hash(frame: Frame, box: Container, words: Words) -> Words:
    return [*_LIVE, *words, ("q", WORD * (len(words) + 1), keys.hash_of(frame, box, words))]


def _search(frame: Frame, box: Container, words: Words, stamp: Op | None = None) -> Op:
    _, item, form = box.contents.layout
    given: list[Any]
    if box.contents.sort is set:
        name, given = "pv_set_find", [form, items.staged(frame, box, _with_hash(frame, box, words))]
    elif form in _FINDERS:
        return _search_from_first_place(frame, box, [word for _, _, word in words], stamp)
    else:
        name, given = "pv_dict_find", [form, frame.offset(items.staged(frame, box, words), WORD)]
    table = headers.items_of(frame, box, stamp)
    return frame.routine(name, POINTER, table, item.size, *given, memory="read")


def _search_from_first_place(frame: Frame, box: Container, key: list[Op], stamp: Op | None) -> Op:
    """Most searches end there. This is the start of `probe` in native/dict.c."""

    def word(name: str, *operands: ir.Operand) -> Op:
        return frame.emit("wrap", INT, frame.exactly(name, *operands), detail=(0, ALL_ONES))

    def member(code: str, name: str, bounds: ir.Bounds | None = None) -> Op:
        return headers.load(frame, "header", code, table, ffi.offsetof("pv_table", name), bounds)

    table, hashed = headers.items_of(frame, box, stamp), word("add", key[0], 0)
    for each in key[1:]:
        mixed = word("mul", hashed, GOLDEN)
        hashed = word("add", word("xor", mixed, word("shr", mixed, 32)), each)
    high = word("mul", word("shr", hashed, member("I", "bits", (0, 31))), GOLDEN)
    first = word("and", word("add", hashed, word("shr", high, 33)), member("I", "mask"))
    place = frame.emit("element", POINTER, member("P", "index"), first, detail=4)
    number, done = headers.load(frame, "count", "i", place), frame.new_block(POINTER)
    with frame.when(frame.compare("eq", number, 0)):
        frame.jump(done, NULL)
    with frame.when(frame.compare("gt", number, 0)):
        entry, is_it = headers.item_in(frame, box, table, frame.exactly("sub", number, 1)), TRUE
        for index, each in enumerate(key, 1):
            own = headers.load(frame, "item", "Q", entry, WORD * index)
            is_it = frame.both(is_it, frame.compare("eq", own, word("add", each, 0)))
        with frame.when(is_it):
            frame.jump(done, entry)
    _, item, form = box.contents.layout
    frame.jump(done, frame.routine(_FINDERS[form], POINTER, table, item.size, *key, memory="read"))
    frame.block = done
    return done.parameters[0]


def _by_key(
    frame: Frame,
    box: Container,
    key: Value,
    found: Callable[[Op], Value],
    absent: Callable[[], Value],
    changes: bool = False,
    stamp: Op | None = None,
) -> Value:
    """`found` is given the entry."""
    may_match, words = (FALSE, []) if box.contents.is_unknown else keys.to_find(frame, box, key)
    if changes:
        headers.take(frame, box)
    if may_match is FALSE:
        return absent()
    entry = _search(frame, box, words, stamp)
    is_there = frame.both(may_match, frame.compare("ne", entry, NULL))
    return frame.cases(Case(is_there, lambda: found(entry)), Case(None, absent))


def _key_error(frame: Frame, key: Value) -> Callable[[], Value]:
    return lambda: frame.fail(KeyError, key)


def holds(frame: Frame, box: Container, key: Value) -> Value:
    stamp = sharing.stamp_for(frame, box)
    answer = _by_key(frame, box, key, lambda _: Static(True), lambda: Static(False), stamp=stamp)
    sharing.check(frame, box, stamp)
    return answer


def is_dict(value: Value) -> bool:
    return isinstance(value, Container) and value.contents.sort is dict


def is_set(value: Value) -> bool:
    return isinstance(value, Container) and value.contents.sort is set


# Dicts.


def get(frame: Frame, target: Value, key: Value, default: Value | None = None, /) -> Value:
    box = of_sort(frame, target, dict)
    absent = _key_error(frame, key) if default is None else lambda: default
    return _value_for(frame, box, key, absent)


def _value_for(frame: Frame, box: Container, key: Value, absent: Callable[[], Value]) -> Value:
    stamp = sharing.stamp_for(frame, box)
    found = functools.partial(items.read, frame, box, VALUE, stamp=stamp)
    return _by_key(frame, box, key, found, absent, stamp=stamp)


def put(frame: Frame, box: Container, key: Value, value: Value) -> Value:
    key_words = keys.to_store(frame, box, key)
    words = items.words_for(frame, box, VALUE, value)
    headers.take(frame, box)

    def add() -> Value:
        entry = items.staged(frame, box, [*_LIVE, *key_words, *words])
        is_exposed = int(sharing.is_exposed(frame, box))
        headers.change(frame, "pv_dict_put", box, box.contents.layout.key_form, entry, is_exposed)
        return NONE

    def replace() -> Value:
        items.replace(frame, box, found, words)
        return NONE

    found = _search(frame, box, key_words)
    return frame.cases(Case(frame.compare("eq", found, NULL), add), Case(None, replace))


def _remove_entry(frame: Frame, box: Container, entry: Op) -> None:
    table, form = headers.items_of(frame, box), box.contents.layout.key_form
    if box.contents.sort is dict:
        layout = headers.layout_of(frame, box)
        with sharing.briefly_changing(frame, box):
            frame.routine("pv_dict_remove", NOTHING, table, layout, form, entry)
        return
    length = frame.exactly("sub", headers.length_in(frame, box, table), 1)
    headers.store(frame, "item", "q", lib.PV_DELETED, entry)
    headers.store(frame, "count", "q", length, table, ffi.offsetof("pv_table", "length"))


def pop(frame: Frame, target: Value, key: Value, default: Value | None = None, /) -> Value:
    def take(entry: Op) -> Value:
        value = items.read(frame, box, VALUE, entry)
        _remove_entry(frame, box, entry)
        return value

    box = of_sort(frame, target, dict)
    absent = _key_error(frame, key) if default is None else lambda: default
    return _by_key(frame, box, key, take, absent, changes=True)


def _pop_any(sort: type, routine: str, problem: str) -> Handler:
    def handle(frame: Frame, target: Value, /) -> Value:
        headers.take(frame, box := of_sort(frame, target, sort))
        if box.contents.is_unknown:
            frame.fail(KeyError, problem)
        size = box.contents.layout.items.size
        with sharing.changing(frame, box):
            entry = frame.routine(routine, POINTER, headers.items_of(frame, box), size)
            frame.fail_if(frame.compare("eq", entry, NULL), KeyError, problem)
            pair = tuple(items.read(frame, box, part, entry) for part in (KEY, VALUE))
            _remove_entry(frame, box, entry)
        return Group(pair) if sort is dict else pair[0]

    return handle


def update(frame: Frame, target: Value, source: Value, /) -> Value:
    def put_pair(pair: Value) -> Value:
        parts: Any = sequences.unpack(frame, pair, 2, None)
        return put(frame, box, *parts.items)

    box = of_sort(frame, target, dict)
    if isinstance(source, Container) and all(sharing.is_exposed(frame, x) for x in (box, source)):
        source = _copy_of(frame, source)  # which is known to be whole only at its end
    pairs = (
        Entries(source, "items") if isinstance(source, Container) and is_dict(source) else source
    )
    is_one_step = not isinstance(source, Generator)  # whose code could do anything
    with sharing.changing(frame, box) if is_one_step else contextlib.nullcontext():
        return frame.reduce(pairs, NONE, lambda _, pair: (frame.split(pair, put_pair), FALSE))


def _copy_of(frame: Frame, source: Container) -> Container:
    (update if is_dict(source) else fill)(frame, made := empty_like(frame, source), source)
    return made


def make_dict(frame: Frame, source: Value | None = None, /) -> Container:
    box = items.new(frame, dict)
    if source is not None:
        update(frame, box, source)
    return box


def from_keys(frame: Frame, source: Value, value: Value = NONE, /) -> Value:
    box, value = items.new(frame, dict), items.real(frame, value)
    frame.reduce(source, NONE, lambda _, key: (put(frame, box, key, value), FALSE))
    return box


def _set_default(frame: Frame, target: Value, key: Value, default: Value = NONE, /) -> Value:
    box = of_sort(frame, target, dict)

    def add(value: Value) -> Value:
        put(frame, box, key, value)
        return get(frame, box, key)

    def when_absent() -> Value:
        value = items.made_now(frame, default)
        if not sharing.is_exposed(frame, box):
            return add(value)
        with sharing.changing(frame, box):  # another thread may have added it by now
            return _value_for(frame, box, key, lambda: add(value))

    return _value_for(frame, box, key, when_absent)


def _view(how: str) -> Handler:
    return lambda frame, target, /: Entries(of_sort(frame, target, dict), how)


# Sets.


def add(frame: Frame, target: Value, key: Value, /) -> Value:
    box = of_sort(frame, target, set)
    entry = items.staged(frame, box, _with_hash(frame, box, keys.to_store(frame, box, key)))
    _change_set(frame, "pv_set_add", box, entry)
    return NONE


def _change_set(frame: Frame, routine: str, box: Container, *details: Op) -> None:
    headers.take(frame, box)
    if not box.contents.is_unknown:
        headers.change(frame, routine, box, box.contents.layout.key_form, *details)


def _remover(must_be_there: bool) -> Handler:
    def handle(frame: Frame, target: Value, key: Value, /) -> Value:
        def remove(entry: Op) -> Value:
            _remove_entry(frame, box, entry)
            return NONE

        box = of_sort(frame, target, set)
        absent = _key_error(frame, key) if must_be_there else lambda: NONE
        return _by_key(frame, box, key, remove, absent, changes=True)

    return handle


def update_set(frame: Frame, target: Value, /, *sources: Value) -> Value:
    box = of_sort(frame, target, set)
    for source in sources:
        if isinstance(source, Static) and isinstance(source.value, frozenset):
            _change_set(frame, "pv_set_merge", box, _constant_table(frame, box, source.value))
        elif isinstance(source, Container) and is_set(source):
            box.contents.unite(source.contents, join)
            _change_set(frame, "pv_set_merge", box, headers.items_of(frame, source))
        else:
            if isinstance(source, Container) and is_dict(source) and source.origins:
                _change_set(frame, "pv_set_expect", box, headers.length_of(frame, source))
            frame.reduce(source, NONE, lambda _, key: (add(frame, box, key), FALSE))
    return NONE


def _constant_table(frame: Frame, box: Container, constant: frozenset[Any]) -> Op:
    """On the stack, with each key in the slot that it has in Python."""
    slots = slots_of_set(constant)
    if None in constant:
        keys.to_store(frame, box, NONE)
    entries = {
        index: (keys.to_store(frame, box, Static(key)), hash(key))
        for index, key in enumerate(slots)
        if key is not None
    }
    if not entries:
        return headers.constant(frame, "pv_no_items")
    kind = box.contents.layout.items
    table = frame.reserve(size := TABLE_PREFIX + len(slots) * kind.size)
    frame.emit("clear", NOTHING, table, detail=Bytes(size, kind))
    counts = {"entries": len(slots), "length": len(entries), "room": len(entries)}
    for name, count in (counts | {"mask": len(slots) - 1}).items():
        frame.store("q", count, table, ffi.offsetof("pv_table", name))
    for index, (words, hashed) in entries.items():
        last: Words = [("q", kind.size - WORD, ir.constant(hashed))]
        items.write(
            frame, frame.offset(table, TABLE_PREFIX + index * kind.size), _LIVE + words + last
        )
    return table


def make_set(frame: Frame, source: Value | None = None, /) -> Container:
    box = items.new(frame, set)
    if source is not None:
        update_set(frame, box, source)
    return box


def _with_set(function: Any, is_swapped: bool = False) -> Handler:
    """For a comparison, which takes any iterable."""

    def handle(frame: Frame, target: Value, other: Value, /) -> Value:
        sides = of_sort(frame, target, set), other if is_set(other) else make_set(frame, other)
        return frame.inline(function, *(sides[::-1] if is_swapped else sides))

    return handle


def _tidy(frame: Frame, box: Container) -> Value:
    _change_set(frame, "pv_set_tidy", box)
    return NONE


def _take_items(frame: Frame, box: Container, source: Container) -> Value:
    """Where `pop` looks next stays as it was."""
    box.contents.unite(source.contents, join)
    finger = ffi.offsetof("pv_table", "finger")
    old, new = headers.items_of(frame, box), headers.items_of(frame, source)
    headers.clear(frame, box)
    with frame.when(frame.compare("ne", headers.count_in(frame, source, new), 0)):
        headers.store(
            frame, "count", "q", headers.load(frame, "count", "q", old, finger), new, finger
        )
        headers.set_items(frame, box, new)
    return NONE


HANDLERS: dict[object, Handler] = {
    dict: make_dict,
    dict.get: lambda frame, target, key, default=NONE, /: get(frame, target, key, default),
    dict.pop: pop,
    dict.popitem: _pop_any(dict, "pv_dict_last", "popitem(): dictionary is empty"),
    dict.setdefault: _set_default,
    dict.update: update,
    dict.copy: lambda frame, target, /: make_dict(frame, of_sort(frame, target, dict)),
    **{getattr(dict, how): _view(how) for how in ("keys", "values", "items")},
    set: make_set,
    set.add: add,
    set.remove: _remover(must_be_there=True),
    set.discard: _remover(must_be_there=False),
    set.pop: _pop_any(set, "pv_set_next_to_pop", "pop from an empty set"),
    set.update: update_set,
    set.copy: lambda frame, target, /: make_set(frame, of_sort(frame, target, set)),
    set.issubset: _with_set(algorithms.is_subset),
    set.issuperset: _with_set(algorithms.is_subset, is_swapped=True),
    set.isdisjoint: in_place(algorithms.is_disjoint, set),
    set.union: in_place(algorithms.union, set),
    **{
        getattr(set, name + ending): in_place(getattr(algorithms, name + ending), set)
        for name in ("intersection", "difference", "symmetric_difference")
        for ending in ("", "_update")
    },
    algorithms.tidy: _tidy,
    algorithms.take_items: _take_items,
}
