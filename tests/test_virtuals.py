import copy
import functools
import gc
import weakref
from abc import ABC, abstractmethod

import pytest
from host import cast_from_c, set_slot, spell_made_in_c

from pyvtable import (
    Array,
    ByValue,
    Const,
    FunctionPointer,
    LayoutError,
    Py,
    SignatureError,
    Struct,
    UnboundError,
    const,
    f32,
    f64,
    guard,
    i32,
    offsetof,
    ref_to_ref,
    release,
    sizeof,
    virtual,
)
from pyvtable.spells import CastFunction, Fireball, LifeSteal, Player, Spell


class Meteor(Fireball):
    def cast(self, caster, target):
        super().cast(caster, target)
        target.mana -= 1


class Shape(Struct, ABC):
    @virtual
    @const
    @abstractmethod
    def area(self) -> f64: ...

    @virtual
    def compare(self, other: "Const[Shape]", margin: f32 = 0.0) -> bool:
        return self.area() > other.area() + margin


class Square(Shape):
    side: f64

    def area(self) -> float:
        return self.side**2


def test_the_worked_example_has_cs_layout():
    assert (sizeof(Spell), offsetof(Spell, "cast"), offsetof(Fireball, "damage")) == (16, 8, 16)


@pytest.mark.parametrize(
    "call", [lambda spell, *players: spell.cast(*players), cast_from_c, CastFunction(Spell.cast)]
)
@pytest.mark.parametrize(
    ("spell", "after"),
    [
        (Spell(1), [(100, 9), (100, 10)]),
        (Fireball(1, 10), [(100, 9), (90, 10)]),
        (LifeSteal(1, 5, 4), [(104, 9), (95, 10)]),
        (Meteor(1, 10), [(100, 9), (90, 9)]),
    ],
)
def test_python_c_and_a_pointer_to_member_all_dispatch(call, spell, after):
    players = Player(100, 10), Player(100, 10)
    call(spell, *players)
    assert [(each.health, each.mana) for each in players] == after


def test_naming_a_class_runs_its_function_and_checks_self():
    target = Player()
    Fireball.cast(Meteor(1, 10), Player(), target)
    assert target == Player(-10, 0)
    with pytest.raises(TypeError, match="argument self: expected Fireball, got a Spell"):
        Fireball.cast(Spell(), Player(), target)


def test_a_call_follows_the_slot_when_c_rewrites_it():
    spell, target = Fireball(1, 10), Player()
    with CastFunction(lambda spell, caster, target: setattr(target, "mana", 42)) as other:
        set_slot(spell, other.address)
        spell.cast(Player(), target)
    Fireball.cast(spell, Player(), target)
    assert target == Player(-10, 42)
    set_slot(spell, None)
    for call in (Spell.cast, type(spell).cast):
        with pytest.raises(UnboundError):
            CastFunction(call)(spell, target, target)
    with pytest.raises(UnboundError, match=r"Fireball\.cast"):
        spell.cast(target, target)


def test_an_object_that_c_made_dispatches_and_is_not_sliced():
    spell, target = spell_made_in_c(), Player()
    spell.cast(Player(), target)
    assert target.health == 1003
    with pytest.raises(TypeError, match="slice"):
        copy.copy(spell)


def test_super_in_a_class_that_does_not_override():
    class Quiet(Fireball):
        def plain(self, target):
            super().cast(Player(), target)

    quiet, target = Quiet(1, 10), Player()
    set_slot(quiet, None)
    quiet.plain(target)
    assert target.health == -10


def test_an_object_made_in_python_arrives_as_itself():
    class Spy(Spell):
        seen: Py[list]

        def cast(self, caster, target):
            self.seen += [self, caster, target]

    spy, caster, target = Spy(seen=[]), Player(), Player()
    cast_from_c(spy, caster, target)
    assert list(map(id, spy.seen)) == [id(spy), id(caster), id(target)]


def test_abstract_classes_defaults_and_keywords():
    assert Square(3).compare(other=Square(2))
    assert not Square(3).compare(Square(2), margin=6)
    for make in (Shape, lambda: Array(Shape, 1)):
        with pytest.raises(TypeError, match="abstract: it lacks area"):
            make()


def test_an_override_is_held_to_the_slots_const():
    class Vandal(Square):
        def area(self):
            self.side = 0

        def compare(self, other, margin=0.0):
            other.side = 0

        @const
        def plain(self):
            self.side = 0

    vandal = Vandal(1)
    for write in (vandal.area, vandal.plain, lambda: vandal.compare(vandal)):
        with pytest.raises(TypeError, match="read-only"):
            write()
    assert vandal.side == 1


def too_few(self, caster): ...
def wrong_type(self, caster: Player, target: Spell) -> None: ...
def wrong_result(self, caster, target) -> i32: ...
async def asynchronous(self, caster, target): ...


@pytest.mark.parametrize("override", [too_few, wrong_type, wrong_result, asynchronous])
def test_an_override_that_disagrees_is_refused_when_the_class_is_defined(override):
    with pytest.raises(SignatureError, match=override.__name__):
        type(Spell)("Bad", (Spell,), {"cast": override})


def test_an_override_may_be_more_const_but_not_less():
    class Gentle(Spell):
        @const
        def cast(self, caster: Const[Player], target: Player) -> None:
            target.health = caster.health

    target = Player()
    cast_from_c(Gentle(), Player(5), target)
    assert target.health == 5
    with pytest.raises(SignatureError, match=r"Const\[Shape\]"):

        class Rough(Square):
            def compare(self, other: Shape, margin: f32) -> bool: ...


def test_overrides_may_come_from_a_mixin_or_a_decorator():
    def twice(method):
        @functools.wraps(method)
        def wrapper(*arguments):
            method(*arguments)
            method(*arguments)

        return wrapper

    class Doubling:
        @twice
        def cast(self, caster, target):
            super().cast(caster, target)

    class Volley(Doubling, Fireball):
        pass

    target = Player()
    cast_from_c(Volley(1, 10), Player(), target)
    assert target.health == -20


def test_a_slot_cannot_be_replaced_behind_cs_back():
    with pytest.raises(AttributeError, match="subclass"):
        Meteor.cast = lambda self, caster, target: None
    with pytest.raises(AttributeError, match="virtual method"):
        Meteor().cast = print
    with pytest.raises(LayoutError, match="only a method"):
        type(Spell)("Bad", (Spell,), {"cast": 5})


def test_before_names_a_field():
    with pytest.raises(LayoutError, match="Did you mean 'size'"):

        class Bad(Struct):
            size: i32

            @virtual(before="sise")
            def run(self) -> None: ...


def test_a_slots_error_value_reaches_c():
    class Reader(Struct):
        @virtual(error=-7)
        def read(self) -> i32:
            raise OSError("disk")

    reader = Reader()
    pointer = FunctionPointer[[Reader], i32](Reader.read)
    with pytest.raises(OSError, match="disk"), guard():
        assert pointer.ctypes(reader) == -7
    release(pointer)


def test_by_value_arguments_and_results_are_copies():
    class Doubler(Struct):
        @virtual
        def double(self, player: ByValue[Player]) -> ByValue[Player]:
            player.health *= 2
            return player

    player = Player(2)
    assert (Doubler().double(player).health, player.health) == (4, 2)


def test_a_class_that_nobody_uses_is_collected():
    class Fleeting(Fireball):
        def cast(self, caster, target): ...

    cast_from_c(Fleeting(), Player(), Player())
    dead = weakref.ref(Fleeting)
    del Fleeting
    gc.collect()
    gc.collect()
    assert dead() is None


def test_a_class_s_own_function_stays_its_own_in_a_hot_loop():
    class Base(Struct):
        @virtual
        def number(self) -> i32:
            return 1

    class Derived(Base):
        def number(self):
            return 2

    disguised = ref_to_ref(Derived(), Base)
    assert {(Base.number(disguised), disguised.number()) for _ in range(2000)} == {(1, 2)}
