import copy
import gc
import random
import weakref

import numpy as np
import pytest
from support import bytes_kept_by, reuse_freed_memory

from pyvtable import (
    Array,
    Const,
    CStr,
    Delegate,
    Job,
    PolyArray,
    Ptr,
    Struct,
    compiled,
    const,
    each,
    explain,
    give,
    i32,
    ref_to_ref,
    virtual,
)
from pyvtable.spells import Fireball, LifeSteal, Player, Spell


class Unit(Struct):
    number: i32
    body: Player
    name: CStr

    @virtual
    @compiled
    @const
    def is_doomed(self, divisor: i32) -> bool:
        return self.number % divisor == 0


class Hero(Unit):
    friend: Ptr[Player]

    @compiled
    def is_doomed(self, divisor):
        return self.friend.health % divisor == 1


class Ghost(Unit):
    def is_doomed(self, divisor):
        return self.number % divisor == 2


def make(cls, number):
    return cls(number, Player(number), f"unit {number}", *([Player(number)] if cls is Hero else []))


@pytest.mark.parametrize("seed", range(4))
def test_it_matches_a_model_as_elements_come_go_and_move(seed):
    rng, units, handles, dead = random.Random(seed), PolyArray(Unit), {}, []
    for number in range(400):
        if rng.random() < 0.7 or not handles:
            handle = units.append(make(rng.choice([Unit, Hero, Ghost]), number))
            handles[number] = handle, handle.body, ref_to_ref(handle, Const[Unit])
        elif rng.random() < 0.9:
            dead += handles.pop(victim := rng.choice(list(handles)))
            units.remove(next(each for each in units if each.number == victim))
        else:
            divisor = rng.randint(1, 9)
            doomed = [key for key, (handle, *_) in handles.items() if handle.is_doomed(divisor)]
            units.remove(Job(Unit.is_doomed, each(units), divisor, parallel=True).run())
            dead += [view for key in doomed for view in handles.pop(key)]
    reuse_freed_memory()
    assert sorted(unit.number for unit in units) == sorted(handles)
    for number, (handle, body, as_base) in handles.items():
        assert handle == make(type(handle), number)
        assert body.health == as_base.number == number
    for view in dead:
        with pytest.raises(ReferenceError, match="removed"):
            bytes(view)


def test_its_order_is_by_class_and_a_job_dispatches_once_a_class():
    spells = PolyArray(
        Spell, [Fireball(1, 1), LifeSteal(1, 2, 3), ref_to_ref(Fireball(1, 4), Spell)]
    )
    spells.extend(Array(LifeSteal, 2))
    assert [type(spell) for spell in spells] == [Fireball] * 2 + [LifeSteal] * 3
    caster, target = Player(), Player()
    job = Job(Spell.cast, each(spells), caster, target)
    job.run()
    assert (caster, target) == (Player(3, -3), Player(-7))
    assert "fireball_cast" in explain(job) and "life_steal_cast" in explain(job)
    spells.append(Spell(10))
    job.run()
    assert caster.mana == -16
    assert list(copy.copy(spells)) == list(spells)


def test_a_failure_names_the_index_in_the_whole():
    units = PolyArray(Unit, [make(Unit, 1), make(Unit, 2), make(Hero, 3), Hero()])
    with pytest.raises(AttributeError) as caught:
        Job(Unit.is_doomed, each(units), 2).run()
    assert "element 3 " in caught.value.__notes__[0]


def test_views_of_a_run_expire_and_numpy_blocks_resizing():
    units = PolyArray(Unit, [make(Unit, 1), make(Unit, 2)])
    run, part, element = units.of(Unit), units.of(Unit)[1:], units.of(Unit)[1]
    numbers = np.asarray(run)["number"]
    for resize in (lambda: units.append(Unit()), lambda: units.remove(element)):
        with pytest.raises(BufferError, match="NumPy"):
            resize()
    del numbers
    units.append(Unit())
    assert element.number == 2
    for stale in (run, part):
        with pytest.raises(ReferenceError, match=r"\.of\("):
            stale[0]


def test_it_cannot_be_resized_from_inside_its_own_job_and_waits_for_a_scheduled_one():
    units = PolyArray(Unit, [make(Unit, 1)])
    with pytest.raises(BufferError, match="a job"):
        Job(lambda unit: units.extend([Unit()]), each(units)).run()
    Job(lambda unit: setattr(unit, "number", 9), each(units)).schedule()
    units.extend(Array(Unit, 100))
    assert units.of(Unit)[0].number == 9


def test_nothing_native_may_keep_a_handle_but_a_delegate_follows_it():
    units = PolyArray(Unit)
    handle = units.append(make(Unit, 4))
    for keep in (
        lambda: Array(Ptr[Unit], [handle]),
        lambda: Hero(friend=handle.body),
        lambda: give(handle),
    ):
        with pytest.raises(TypeError, match="elements move"):
            keep()
    delegate = Delegate[[i32], bool](handle.is_doomed)
    units.extend(Array(Unit, 100))
    assert (delegate.pointer(2), delegate.pointer(3)) == (True, False)


def test_removing_an_element_lets_its_targets_go():
    units = PolyArray(Unit, [make(Hero, 1)])
    friend = weakref.ref(units.of(Hero)[0].friend)
    units.remove(next(iter(units)))
    gc.collect()
    assert friend() is None


def test_mistakes_change_nothing():
    original, units = make(Unit, 1), PolyArray(Unit)
    units.append(original)
    mistakes = [
        (TypeError, "got Player", lambda: units.extend([Unit(), Player()])),
        (ValueError, "not an element", lambda: units.remove(original)),
        (ValueError, "expected 1 marks", lambda: units.remove(Array(bool, 2))),
        (TypeError, "Array of bool", lambda: units.remove(Array(i32, 1))),
        (ValueError, "ordered by class", lambda: Job(Unit.is_doomed, each(units), each(range(1)))),
        (TypeError, r"each\(", lambda: Job(Unit.is_doomed, units, 1)),
        (TypeError, "each.* of Spell", lambda: Job(Spell.cast, each(units), Player(), Player())),
    ]
    for error, message, mistake in mistakes:
        with pytest.raises(error, match=message):
            mistake()
    assert list(units) == [original]
    with pytest.raises(RuntimeError, match="during iteration"):
        [units.remove(unit) for unit in units]


def test_a_handle_costs_memory_only_while_it_is_held():
    spells = PolyArray(Spell)

    def fill():
        assert len([spells.append(Fireball()) for _ in range(5000)]) == len(list(spells))

    assert bytes_kept_by(fill) < 20_000
