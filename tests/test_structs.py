import copy
import ctypes
import gc
import inspect
import math
import weakref
from typing import ClassVar

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import LIBC, reuse_freed_memory

import pyvtable as pv
from pyvtable import (
    Array,
    Const,
    CStr,
    FunctionPointer,
    LayoutError,
    Ptr,
    Py,
    Struct,
    VoidPtr,
    f32,
    f64,
    field,
    i32,
    u8,
)
from pyvtable.spells import Fireball, Player, Spell


class Vector(Struct):
    x: f32
    y: f32 = 2.5


class Body(Struct):
    position: Vector
    velocity: Vector = Vector(1, 1)
    history: Array[i32] = field(length=3, default=[1, 2, 3])
    alive: bool = True
    KIND: ClassVar[str] = "body"


class Holder(Struct):
    player: Ptr[Player]
    numbers: Array[i32]
    name: CStr
    callback: FunctionPointer[[i32], i32]
    anything: VoidPtr
    next: "Ptr[Holder]"


def test_it_reads_like_a_dataclass():
    body = Body(Vector(y=4), alive=False)
    assert repr(body) == (
        "Body(position=Vector(x=0.0, y=4.0), velocity=Vector(x=1.0, y=1.0), "
        "history=Array(i32, [1, 2, 3]), alive=False)"
    )
    assert body == copy.copy(body) != Body()
    assert Body().position == Vector(0, 2.5)
    assert list(inspect.signature(Vector).parameters) == ["x", "y"]
    assert weakref.ref(body)() is body
    match body:
        case Body(Vector(0, y), alive=False):
            assert y == 4
        case _:
            pytest.fail("no match")


def test_a_copy_is_independent():
    body = Body()
    twin = copy.copy(body)
    twin.position.x = twin.history[0] = 9
    assert body == Body()


def test_own_constructor_methods_and_properties():
    class Circle(Struct):
        radius: f64
        sides: i32 = 1

        def __init__(self, diameter):
            super().__init__(radius=diameter / 2)

        @property
        def diameter(self):
            return self.radius * 2

        @diameter.setter
        def diameter(self, value):
            self.radius = value / 2

    circle = Circle(6)
    circle.diameter += 2
    assert (circle.radius, circle.sides) == (4, 1)


def test_a_users_setattr_is_inherited():
    class Logged(Struct):
        def __setattr__(self, name, value):
            super().__setattr__(name, value * 2)

    class Child(Logged):
        count: i32

    child = Child()
    child.count = 4
    assert child.count == 8


def test_keyword_only_fields():
    class Options(Vector, kw_only=True):
        depth: i32

    assert Options(1, 2, depth=3).depth == 3
    with pytest.raises(TypeError, match="at most 2 positional"):
        Options(1, 2, 3)


def test_a_subclass_may_change_a_default_but_not_a_type():
    class Tall(Vector):
        x = 7
        y: f32 = 9

    assert (Tall().x, Tall().y, pv.sizeof(Tall)) == (7, 9, 8)
    with pytest.raises(LayoutError, match=r"Wide\.x: the base declares this as f32"):

        class Wide(Vector):
            x: f64


def test_local_classes_refer_to_each_other_in_any_order():
    class Owner(Struct):
        pet: "Ptr[Pet]"

    class Pet(Struct):
        owner: "Owner"
        friend: Ptr["Pet"]

    pet = Pet()
    pet.owner.pet = pet
    assert pet.owner.pet is pet


def test_an_undefined_name_is_reported_at_first_use():
    class Broken(Struct):
        part: "Missing"  # noqa: F821

    with pytest.raises(LayoutError, match=r"Broken\.part: name 'Missing' is not defined"):
        Broken()


@pytest.mark.parametrize(
    ("annotation", "message"),
    [
        (int, "i8, i16, i32, i64"),
        (float, "f32 or f64"),
        (str, "CStr"),
        (list[int], r"Py\[\.\.\.\]"),
        (bool | None, r"Ptr\[bool\]"),
        (Const[i32], "cannot be Const"),
        (pv.ByValue[Player], "only for signatures"),
        (FunctionPointer, "name its signature"),
        ("Bad", "cannot contain itself"),
        (None, "only a result"),
    ],
)
def test_a_field_that_is_no_c_type_is_refused_when_the_class_is_defined(annotation, message):
    with pytest.raises(LayoutError, match=rf"Bad\.value: .*{message}"):
        type(Struct)("Bad", (Struct,), {"__annotations__": {"value": annotation}})


def test_other_mistakes_in_a_class_are_refused_when_it_is_defined():
    with pytest.raises(OverflowError, match=r"Bad\.value"):

        class Bad(Struct):
            value: u8 = 256

    with pytest.raises(LayoutError, match="one native base"):

        class Both(Vector, Player):
            pass

    with pytest.raises(ValueError, match="negative"):

        class Negative(Struct):
            values: Array[u8] = field(length=-1)

    with pytest.raises(LayoutError, match="2 GiB"):

        class Huge(Struct):
            values: Array[u8] = field(length=2**40)


def test_field_names_stay_names():
    names = ["self", "cls", "name", "value", "größe", "at", "cells", "general"]
    cls = type(Struct)("Odd); x(", (Struct,), {"__annotations__": dict.fromkeys(names, i32)})
    odd = cls(**{name: index for index, name in enumerate(names)})
    odd.value += 10
    assert [getattr(odd, name) for name in names] == [0, 1, 2, 13, 4, 5, 6, 7]
    assert np.asarray(odd).dtype.names == tuple(names)
    with pytest.raises(LayoutError, match="identifier"):
        type(Struct)("Bad", (Struct,), {"__annotations__": {"a:b": i32}})


@given(st.sampled_from(["i8", "u8", "i16", "u16", "i32", "u32", "i64", "u64"]), st.data())
def test_an_integer_is_stored_exactly_or_not_at_all(name, data):
    limits = np.iinfo(f"{name[0]}{int(name[1:]) // 8}")
    edges = [limits.min - 1, limits.min, limits.max, limits.max + 1]
    value = data.draw(st.sampled_from(edges) | st.integers())
    box = type(Struct)("Box", (Struct,), {"__annotations__": {"value": getattr(pv, name)}})(1)
    if limits.min <= value <= limits.max:
        box.value = value
        assert box.value == value
    else:
        with pytest.raises(OverflowError, match=rf"Box\.value: .* does not fit {name}"):
            box.value = value
        assert box.value == 1


@pytest.mark.parametrize("value", [1.5, "1", None, [1]])
def test_a_value_of_the_wrong_type_leaves_memory_unchanged(value):
    player = Player(5, 6)
    with pytest.raises(TypeError, match=r"Player\.health: expected an integer"):
        player.health = value
    assert player == Player(5, 6)


def test_floats_and_bools_are_checked_too():
    body = Body()
    with pytest.raises(OverflowError, match="f32"):
        body.position.x = 1e39
    with pytest.raises(TypeError, match="bool"):
        body.alive = "no"
    with pytest.raises(TypeError, match="item 1"):
        body.history = [7, 7.5, 7]
    assert body == Body()
    body.position.x, body.position.y, body.alive = math.inf, np.float32(3), np.False_
    assert (body.position, body.alive) == (Vector(math.inf, 3), False)


def test_a_misspelled_field_gets_the_nearest_name():
    with pytest.raises(TypeError, match="Did you mean 'health'"):
        Player(helth=1)
    with pytest.raises(AttributeError, match="Did you mean 'mana'"):
        Player().manna = 1


def test_a_nested_field_keeps_its_parent_alive():
    position, history = Body(Vector(3, 4)).position, Body().history
    reuse_freed_memory()
    assert (position, list(history)) == (Vector(3, 4), [1, 2, 3])


def test_pointer_fields_keep_temporaries_alive_through_every_kind_of_copy():
    class Outer(Struct):
        inner: Holder

    def make():
        return Holder(
            Player(1, 2), Array(i32, [3, 4]), "näme" * 3, lambda x: x + 1, bytearray(b"xyz")
        )

    identity = FunctionPointer[[pv.ByValue[Holder]], pv.ByValue[Holder]](lambda holder: holder)
    copies = [copy.copy(make()), Outer(make()).inner, Array(Holder, [make()])[0], identity(make())]
    copies.append(copy.copy(Array(Holder, [make(), make()])[::-1])[0])
    reuse_freed_memory()
    for holder in copies:
        assert (holder.player, list(holder.numbers)) == (Player(1, 2), [3, 4])
        assert (holder.name, holder.callback(1)) == ("näme" * 3, 2)
        assert ctypes.string_at(holder.anything, 3) == b"xyz"


def test_overwriting_a_pointer_lets_its_target_go():
    holder = Holder(Player(), Array(i32, 1), callback=(function := lambda x: x))
    targets = [weakref.ref(each) for each in (holder.player, holder.numbers, function)]
    twin = copy.copy(holder)
    del function
    holder.player = holder.numbers = holder.callback = None
    assert all(target() is not None for target in targets)
    del twin
    gc.collect()
    assert [target() for target in targets] == [None] * 3


def test_cycles_are_collected():
    holder = Holder()
    holder.next, holder.callback = holder, lambda x, holder=holder: holder.numbers[x]
    assert "Holder at 0x" in repr(holder)
    assert holder == copy.copy(holder)
    dead = weakref.ref(holder)
    del holder
    gc.collect()
    assert dead() is None


def test_a_long_chain_is_freed_without_a_crash():
    head = None
    for _ in range(50_000):
        head = Holder(next=head)
    first = weakref.ref(head)
    del head
    assert first() is None


def test_targets_stay_alive_after_c_has_moved_their_pointers():
    holders = Array(Holder, [Holder(Player(index)) for index in range(4)])
    size, start = pv.sizeof(Holder), pv.addressof(holders)
    data = bytes(holders)
    ctypes.memmove(start, data[size:] + data[:size], len(data))
    holders[0].player = holders[1].player = None
    reuse_freed_memory()
    assert [each.player and each.player.health for each in holders] == [None, None, 3, 0]


def test_text_keeps_bytes_that_are_not_utf8_and_refuses_nul():
    assert Holder(name=b"\xff!").name == "\udcff!"
    assert Holder().name is None
    with pytest.raises(ValueError, match="NUL"):
        Holder(name="a\0b")


def test_const_behind_a_pointer_is_read_only_all_the_way_down():
    class Reader(Struct):
        holder: Ptr[Const[Holder]]

    seen = Reader(Holder(Player(1), [5])).holder
    assert seen.player.health == 1
    with pytest.raises(TypeError, match="read-only"):
        seen.player.health = 2
    with pytest.raises(TypeError, match="read-only"):
        seen.numbers[0] = 2
    with pytest.raises(TypeError, match="read-only"):
        Holder(player=seen.player)


def test_python_only_attributes():
    class Tagged(Struct):
        number: i32
        tag: "Py[OnlyForTypeCheckers]"  # noqa: F821
        log: Py[list] = field(default_factory=list)

    tagged = Tagged(1)
    assert pv.sizeof(Tagged) == 4
    assert tagged.log is not Tagged().log
    with pytest.raises(AttributeError, match="not set"):
        _ = tagged.tag
    tagged.tag = "x"
    assert repr(copy.copy(tagged)) == "Tagged(number=1, tag='x', log=[])"
    with pytest.raises(LayoutError, match=r"Tagged\.tag is Py"):
        Array(Tagged, 1)


def test_nothing_is_sliced():
    class Book(Struct):
        spell: Spell

    with pytest.raises(TypeError, match=r"got a Fireball.*PolyArray.*Ptr\[Spell\]"):
        Book(Fireball())
    with pytest.raises(TypeError, match="slice"):
        Array(Spell, [pv.ref_to_ref(Fireball(), Spell)])
    assert copy.copy(pv.ref_to_ref(Fireball(1, 2), Spell)) == Fireball(1, 2)


def test_bytes_buffers_and_ctypes():
    data = bytearray(bytes(Player(1, 2)))
    player = Player.from_buffer(data)
    player.mana = 3
    assert data == bytes(Player(1, 3))
    with pytest.raises(BufferError):
        data.clear()
    ctypes.CDLL(LIBC).memset(player, 0, 4)
    assert player == Player(0, 3)
    with pytest.raises(TypeError, match="read-only"):
        Player.from_buffer(bytes(8)).health = 1


def test_a_finalizer_runs_once_and_not_for_views():
    ended = []

    class Resource(Struct):
        number: i32

        def __del__(self):
            ended.append(self.number)

    resource = Resource(5)
    assert pv.ref_to_ref(resource, Const[Resource]).number == 5
    assert ended == []
    del resource
    assert ended == [5]


def test_numbers_that_were_read_keep_their_values():
    class Wide(Struct):
        value: pv.i64

    wide, values = Wide(), [0, 256, 257, 1000, 2**15, 2**30 - 1, 2**30, -1, -1000, 2**40]
    kept = []
    for value in values:
        wide.value = value + 1
        assert wide.value == value + 1
        wide.value = value
        kept.append(wide.value)
    assert kept == values


def test_a_field_that_was_read_can_be_hidden_and_uncovered():
    class Gauge(Struct):
        level: i32

    gauge, descriptor = Gauge(5), vars(Gauge)["level"]
    assert (gauge.level, gauge.level) == (5, 5)
    type.__setattr__(Gauge, "level", property(lambda self: "hidden"))
    assert gauge.level == "hidden"
    with pytest.raises(AttributeError):
        gauge.level = 6
    type.__setattr__(Gauge, "level", descriptor)
    assert gauge.level == 5


def test_a_py_field_that_is_read_again_and_again_follows_its_object_and_its_value():
    class Note(Struct):
        text: Py[str] = "none"

    first, second, blank = Note("a"), Note("b"), Note()
    for turn in range(3):
        assert [each.text for each in (first, first, second, blank)] == ["a", "a", "b", "none"]
        first.text = fresh = str(turn) * 40
        assert first.text is first.text is fresh
        first = Note("a")
