"""Making containers, and moving values into and out of their items."""

from collections.abc import Hashable, Iterable, Iterator, Sequence
from typing import Any

from pyvtable.compiler import ir
from pyvtable.compiler.ir import ALL_ONES, FLAG, HIGHEST, INT, LOWEST, NULL, Op
from pyvtable.compiler.lowering import appends, headers, heap, marshal, sharing, views
from pyvtable.compiler.lowering.arithmetic import narrow, whole
from pyvtable.compiler.lowering.contents import KEY, LOCAL_HEADER, VALUE, Contents, places_of
from pyvtable.compiler.lowering.escapes import escape
from pyvtable.compiler.lowering.frame import Frame
from pyvtable.compiler.lowering.joins import shape_of
from pyvtable.compiler.lowering.values import (
    NONE,
    Bound,
    Code,
    Complex,
    Container,
    Either,
    Entries,
    Flag,
    Group,
    Int,
    Mixed,
    Range,
    Real,
    Ref,
    Span,
    Static,
    Text,
    Value,
    changed,
    concrete,
    rebuild,
    registers,
    with_registers,
    within,
)
from pyvtable.containers.kinds import ContainerPointer, Item
from pyvtable.core import lib
from pyvtable.refusals import IN_USE
from pyvtable.types.base import NativeType

Words = list[tuple[str, int, Op]]  # each with its code and its offset in an item

_NO_SITES: frozenset[Hashable] = frozenset()


# Making.


def site_of(frame: Frame) -> Hashable:
    return frame.function.name, frame.position


def new(frame: Frame, sort: type, site: Hashable = None) -> Container:
    site = site or site_of(frame)
    return new_with(frame, frame.inference.at(site, sort), frozenset([site]))


def new_with(frame: Frame, contents: Contents, origins: frozenset[Hashable]) -> Container:
    header = contents.declared or LOCAL_HEADER
    return headers.start(frame, frame.allocate(header), contents, origins)


def display(frame: Frame, values: Iterable[Value]) -> Value:
    """`[a, b]` stays in registers, as a tuple does, unless something turns out to need a list."""
    written = Group(tuple(values), is_list=True, origins=frozenset([site := site_of(frame)]))
    return _filled(frame, written) if site in frame.inference.real_lists else written


def as_unnamed(made: Value) -> Value:
    """A list that has just been made."""
    return changed(made, is_unnamed=True) if isinstance(made, Container) else made


def as_named(value: Value) -> Value:
    """As it leaves its place on the stack, after which anything may hold it."""
    if isinstance(value, Either) and any(getattr(x, "is_unnamed", 0) for x in value.options):
        return changed(value, options=tuple(map(as_named, value.options)))
    return changed(value, is_unnamed=False) if getattr(value, "is_unnamed", False) else value


def _filled(frame: Frame, written: Group) -> Container:
    box = new(frame, list, min(written.origins, key=repr))
    append_all(frame, box, written.items, ir.constant(0))
    return box


def append_all(
    frame: Frame, box: Container, values: Iterable[Value], count: Op | None = None
) -> None:
    """In one step. `count` is how many it has, if that is known."""
    words = [words_for(frame, box, VALUE, each) for each in values]
    if words:
        _append_words(frame, box, words, count)


def real(frame: Frame, value: Value) -> Any:
    """A display as a list in memory. It will be one from its start on the next pass, and this one
    goes on only to find more types."""
    if not (isinstance(value, Group) and value.is_list):
        return value
    inference = frame.inference
    if not value.origins <= inference.real_lists:
        inference.real_lists |= value.origins
        inference.note_change(restarts=True)
    box = _filled(frame, value)

    def moved(own: Value) -> Value:
        return box if own == value else own

    frame.variables = {key: moved(own) for key, own in frame.variables.items()}
    frame.stack = list(map(moved, frame.stack))
    return box


def made_now(frame: Frame, value: Value) -> Value:
    """The same, but one that no variable holds needs memory only if the code gets here."""
    if not (isinstance(value, Group) and value.is_list):
        return value
    is_held = any(
        value.origins & getattr(each, "origins", _NO_SITES) for each in frame.held_values()
    )
    return real(frame, value) if is_held else _filled(frame, value)


def append(frame: Frame, box: Container, value: Value) -> None:
    words = words_for(frame, box, VALUE, value)
    if not (box.contents.declared and appends.may_be_put_off(frame)):
        _append_words(frame, box, [words])
        return

    def lower(inner: Frame, given: list[Op]) -> None:
        own = [(code, at, word) for (code, at, _), word in zip(words, given[1:], strict=True)]
        _append_words(inner, changed(box, address=given[0]), [own])

    appends.apart(frame, [("P", box.address), *((code, word) for code, _, word in words)], lower)


def _append_words(
    frame: Frame, box: Container, words: Sequence[Words], count: Op | None = None
) -> None:
    headers.make_room(frame, box, len(words))
    items = headers.items_of(frame, box)
    count = count or headers.count_in(frame, box, items)
    for index, own in enumerate(words):
        _write_new(frame, box, items, frame.exactly("add", count, index) if index else count, own)
    headers.set_count(frame, box, items, frame.exactly("add", count, len(words)))


def repeated(frame: Frame, value: Value, times: Op) -> Container:
    """`[value] * times`, which no other thread can see yet."""
    box = new(frame, list)
    words = words_for(frame, box, VALUE, value)
    count = frame.exactly("min", frame.exactly("max", times, 0), ir.LONGEST)
    headers.make_room(frame, box, count)
    items = headers.items_of(frame, box)
    frame.jump(top := frame.new_block(INT), 0)
    frame.block = top
    with frame.when(frame.compare("lt", top.parameters[0], count)):
        index = frame.emit("within", INT, top.parameters[0], 0, count)
        write(frame, headers.item_in(frame, box, items, index), words)
        frame.jump(top, frame.exactly("add", index, 1))
    with frame.when(frame.compare("gt", count, 0)):
        headers.set_count(frame, box, items, count)
    return box


# In.


def write(frame: Frame, item: Op, words: Words, is_ordered: bool = False) -> None:
    for code, offset, word in words:
        headers.store(frame, "item", code, word, item, offset, is_ordered)


def _write_new(frame: Frame, box: Container, items: Op, index: Op, words: Words) -> None:
    write(frame, headers.item_in(frame, box, items, index), words, bool(box.contents.declared))


def replace(frame: Frame, box: Container, item: Op, words: Words) -> None:
    with sharing.replacing(frame, box) as is_ordered:
        write(frame, item, words, is_ordered)


def staged(frame: Frame, box: Container, words: Words) -> Op:
    """An item on the stack, for C."""
    item = frame.reserve(box.contents.layout.items.size)
    write(frame, item, words)
    return item


def words_for(frame: Frame, box: Container, part: int, value: Value) -> Words:
    """It may allocate, and so comes before the container is taken."""
    contents = box.contents
    if kind := contents.declared:
        what = f"{'a key' if kind.is_dict and part == KEY else 'an item'} of {kind.name}"
        return _declared_words(
            frame, box, kind.items.parts[part], kind.items.offsets[part], value, what
        )
    value = kept(frame, value)
    inner = (each for each in within(value) if isinstance(each, Container))
    if any(each.contents == contents or each.contents.holds(contents) for each in inner):
        frame.refuse(f"{box} cannot hold others like itself. Use a struct with a List field.")
    contents.widen(part, shape_of(value), frame.join)
    shape = contents.shapes[part]
    assert shape is not None
    regs = registers(frame.convert(value, shape))
    for index, reg in enumerate(regs):
        if reg.type is INT and _looks_unsigned(reg):
            contents.make_unsigned(part, index)
    places = zip(places_of(contents, part), regs, strict=True)
    return [(code, offset, _as_word(frame, code, reg)) for (code, offset), reg in places]


def _looks_unsigned(number: Op) -> bool:
    """As a u64 or a masked hash does. Ranges are not known yet, and any other must fit an i64."""
    if number.name == "and":
        return any(HIGHEST < (ir.known(each) or 0) <= ALL_ONES for each in number.operands)
    known = ir.known(number)
    bounds = (0, known) if known else number.detail if number.name == "wrap" else number.bounds
    return bool(bounds and bounds[0] >= 0 and HIGHEST < bounds[1] <= ALL_ONES)


def _too_wide(number: int) -> Exception:
    return OverflowError(
        f"{number} does not fit the 64 bits that this container has for it. If its numbers are "
        "unsigned, make it with List[u64]() or Dict[u64, ...]()."
    )


def _as_word(frame: Frame, code: str, reg: Op) -> Op:
    if reg.type is FLAG:
        return whole(frame, Flag(reg))
    if reg.type is not INT or reg.name == "undefined":
        return ir.constant(0) if reg.type is INT else reg
    return narrow(frame, reg, (0, ALL_ONES) if code == "Q" else (LOWEST, HIGHEST), _too_wide)


def kept(frame: Frame, value: Value) -> Value:
    """As a local container holds it."""
    match own := real(frame, concrete(value)):
        case Either() if any(isinstance(part, Ref | Span | Group) for part in within(own)):
            return frame.split(own, lambda each: kept(frame, each))
        case Either() | Group() | Bound():
            return rebuild(own, lambda reg: reg, lambda part: kept(frame, part))
        case Ref() | Span():
            views.check_in_place(frame, own)
            escape(frame, own)
            return changed(own, is_old=None, is_private=False, sites=_NO_SITES, copies=_NO_SITES)
        case Text() if not own.sites:
            return own
        case (
            Static()
            | Flag()
            | Int()
            | Real()
            | Mixed()
            | Complex()
            | Container()
            | Entries()
            | Range()
            | Code()
        ):
            return own
    frame.refuse(f"a container cannot hold {value}. Use numbers, structs and tuples.")


def _declared_words(
    frame: Frame, box: Container, kind: NativeType, offset: int, value: Value, what: str
) -> Words:
    if not isinstance(kind, Item):
        if isinstance(kind, ContainerPointer) and box.origins:  # Python would not copy it yet
            raws = marshal.to_raw(frame, kind, value, what)
            heap.before_publishing(frame)
        elif kind.pointers:
            raws = heap.to_stored(frame, kind, value, what)
        else:
            raws = marshal.to_raw(frame, kind, value, what)
        return [(kind.raw_codes, offset, raws[0])]

    def parts_of(own: Value) -> Value:
        own = concrete(own)
        if not isinstance(own, Group) or own.is_list or len(own.items) != len(kind.parts):
            frame.wrong_type(own, f"{what}: expected {kind.name}, got {own}.")
        return own

    given: Any = frame.split(value, parts_of)
    return [
        word
        for part, at, item in zip(kind.parts, kind.offsets, given.items, strict=True)
        for word in _declared_words(frame, box, part, offset + at, item, what)
    ]


# Out.


def read(frame: Frame, box: Container, part: int, item: Op, stamp: Op | None = None) -> Value:
    """`stamp` is from sharing.py, and is checked."""
    contents = box.contents
    if kind := contents.declared:
        space, place = "item" if stamp is None else "again", kind.items.offsets[part]
        value = _read_declared(frame, box, kind.items.parts[part], space, item, place)
        sharing.check(frame, box, stamp)
    else:
        shape = contents.shapes[part]
        assert shape is not None
        places = zip(places_of(contents, part), registers(shape), strict=True)
        loads = [(headers.load(frame, "item", code, item, at), reg) for (code, at), reg in places]
        value = with_registers(
            shape, [frame.compare("ne", x, 0) if reg.type is FLAG else x for x, reg in loads]
        )
    return _as_part_of(box, value) if box.was_copied or contents.declared else value


def _as_part_of(box: Container, value: Value) -> Value:
    if isinstance(value, Container):
        origins, is_new = value.origins or box.origins, value.is_new or box.is_new
        return changed(value, was_copied=box.was_copied, origins=origins, is_new=is_new)
    return rebuild(value, lambda reg: reg, lambda part: _as_part_of(box, part))


def _read_declared(
    frame: Frame, box: Container, kind: NativeType, space: str, item: Op, offset: int
) -> Value:
    if isinstance(kind, Item):
        places = zip(kind.parts, kind.offsets, strict=True)
        return Group(
            tuple(_read_declared(frame, box, x, space, item, offset + at) for x, at in places)
        )
    raw = headers.load(frame, space, kind.raw_codes, item, offset)
    frame.from_containers.add(raw)
    if box.contents.sort is dict and not getattr(kind, "nullable", True):  # it is being removed
        frame.fail_if(frame.compare("eq", raw, NULL), RuntimeError, IN_USE)
    elif box.contents.sort is dict and kind.pointers and sharing.is_exposed(frame, box):
        with frame.when(frame.compare("eq", raw, NULL)):  # None, or the same
            state = headers.load(frame, "again", "q", item)
            frame.fail_if(frame.compare("ne", state, lib.PV_LIVE), RuntimeError, IN_USE)
    return marshal.from_raw(frame, kind, [raw], box.const)


# From a plain container to a `List[T]` or a `Dict[K, V]`.


def fits(contents: Contents, kind: Any) -> bool:
    """Whether a local would give the same values if it were a `kind`."""
    if contents.declared or contents.is_unknown:
        return contents.declared in (None, kind)
    return all(map(_fits, contents.shapes, kind.parts))


def _fits(shape: Any, kind: Any) -> bool:
    match shape:
        case Group():
            is_alike = isinstance(kind, Item) and len(kind.parts) == len(shape.items)
            return is_alike and all(map(_fits, shape.items, kind.parts))
        case Container():
            return isinstance(kind, ContainerPointer) and fits(shape.contents, kind.target)
        case Int() if shape.enum:
            return getattr(kind, "python_type", None) is shape.enum
        case Int() | Real() | Flag():
            return bool(kind.key == {Int: "q", Real: "d", Flag: "?"}[type(shape)])
    return isinstance(shape, Ref) or shape == NONE


def held_containers(frame: Frame) -> Iterator[Container]:
    for each in frame.held_values():
        if isinstance(each, Container):
            yield each
            yield from each.contents.inner()
