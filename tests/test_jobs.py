import array
import copy

import numpy as np
import pytest
from host import negate, set_slot
from hypothesis import given
from hypothesis import strategies as st
from support import LIBM, c_library, interrupt_script

from pyvtable import (
    Array,
    ByValue,
    Const,
    CStr,
    FunctionPointer,
    Job,
    Library,
    Ptr,
    SignatureError,
    Struct,
    UnboundError,
    each,
    f32,
    f64,
    i8,
    i32,
    i64,
    ref_to_ref,
    virtual,
)
from pyvtable.spells import CastFunction, CastJob, Fireball, LifeSteal, Player, Spell

SOURCE = """
#include "spells.h"
static size_t by_kernel;
size_t take_count(void) { size_t count = by_kernel; by_kernel = 0; return count; }

int32_t heal(Player *player, int32_t amount) { return player->health += amount; }
PYVTABLE_KERNEL(heal, batch) {
    Player *players = pyvtable_each(batch, 0, sizeof(Player));
    const int32_t *amount = pyvtable_shared_value(batch, 1);
    if (!players || !amount) return 0;
    int32_t *results = batch->results;
    for (size_t i = 0; i < batch->count; i++) results[i] = heal(&players[i], *amount);
    by_kernel += batch->count;
    return batch->count;
}

void tick(Spell *self, Player *clock) { self->mana_cost = ++clock->mana; }
PYVTABLE_KERNEL(tick, batch) {
    Spell *all = pyvtable_each(batch, 0, sizeof(Spell));
    if (!all) return 0;
    for (size_t i = 0; i < batch->count; i++) tick(&all[i], pyvtable_shared(batch, 1));
    by_kernel += batch->count;
    return batch->count;
}

double mix(int8_t a, float b, int64_t c, double d, int e, int f, int g, int h, Player p) {
    return a + b + c + d + e + f + g + h + p.mana;
}
"""
library = c_library(SOURCE)
int32s = st.integers(-(2**31), 2**31 - 1)


@library.function
def take_count() -> i64: ...
@library.function
def heal(player: Player, amount: i32) -> i32: ...


class Ticker(Struct):
    when: i32

    @virtual
    @library.function
    def tick(self, clock: Player) -> None: ...


class Meteor(Fireball):
    def cast(self, caster, target):
        super().cast(caster, target)
        target.mana = 10 // (target.health + 10)


@given(
    st.builds(Spell, int32s)
    | st.builds(Fireball, int32s, int32s)
    | st.builds(LifeSteal, int32s, int32s, int32s),
    st.lists(st.builds(Player, int32s, int32s), min_size=1, max_size=70),
    st.data(),
)
def test_a_job_equals_the_plain_loop_even_when_the_caster_is_a_target(spell, players, data):
    chosen, caster = data.draw(st.slices(len(players))), data.draw(st.integers(0, len(players) - 1))
    actual, expected = Array(Player, players), Array(Player, players)
    CastJob(spell, actual[caster], actual[chosen]).run()
    for target in expected[chosen]:
        spell.cast(expected[caster], target)
    assert actual == expected


def test_a_million_targets():
    caster, targets = Player(), Array(Player, 1_000_003)
    CastJob(LifeSteal(1, 5, 4), caster, targets).run()
    assert caster == Player(4_000_012, -1_000_003)
    assert bytes(targets) == bytes(Player(-5, 0)) * 1_000_003


def test_one_job_serves_every_frame():
    spell, first, second = Fireball(1, 1), Array(Player, 1), Array(Player, 1)
    job = CastJob(spell, Player(), first)
    job.run()
    spell.damage = 10
    job.run(spell, Player(), second)
    job.run()
    assert (first[0].health, second[0].health) == (-11, -10)


def test_a_failure_stops_the_job_and_names_the_element():
    caster, targets = Player(), Array(Player, [Player(1), Player(2), Player(0), Player(3)])
    with pytest.raises(ZeroDivisionError) as caught:
        CastJob(Meteor(1, 10), caster, targets).run()
    assert "element 2 " in caught.value.__notes__[0]
    assert list(targets) == [Player(-9, 10), Player(-8, 5), Player(-10, 0), Player(3)]
    assert caster.mana == -3


def test_a_users_kernel_runs_where_it_may_and_results_come_back():
    players = Array(Player, 1000)
    take_count()
    assert list(Job(heal, each(players), 2).run()) == [2] * 1000
    assert take_count() == 1000
    assert list(Job(heal, each(players[:3]), each(range(3))).run()) == [2, 3, 4]
    assert take_count() == 0


def test_a_kernel_skips_elements_whose_slot_was_rewritten():
    tickers, clock = Array(Ticker, 100), Player()
    with FunctionPointer[[Ticker, Player], None](
        lambda self, clock: setattr(self, "when", -1)
    ) as other:
        set_slot(tickers[50], other.address)
        take_count()
        Job(Ticker.tick, each(tickers), clock).run()
    assert [each.when for each in tickers] == [*range(1, 51), -1, *range(51, 100)]
    assert 0 < take_count() < 100


def test_a_slot_that_is_rewritten_during_the_job_takes_effect_at_once():
    class Fizzle(Fireball):
        def cast(self, caster, target):
            super().cast(caster, target)
            set_slot(self, None)

    targets = Array(Player, 3)
    with pytest.raises(UnboundError) as caught:
        CastJob(Fizzle(1, 1), Player(), targets).run()
    assert "element 1 " in caught.value.__notes__[0]
    assert [target.health for target in targets] == [-1, 0, 0]


def test_an_array_of_pointers_dispatches_element_by_element():
    spells, target = Array(Ptr[Spell], [Fireball(1, 1), Spell(1), Meteor(1, 1), None]), Player()
    with pytest.raises(TypeError, match="got None") as caught:
        Job(Spell.cast, each(spells), Player(), target).run()
    assert "element 3 " in caught.value.__notes__[0]
    assert target == Player(-2, 1)


def test_a_job_of_super_does_not_dispatch():
    class Volley(Fireball):
        def cast(self, caster, target):
            Job(super().cast, caster, each(Array(Ptr[Player], [target] * 3))).run()

    target = Player()
    Volley(1, 2).cast(Player(), target)
    assert target.health == -6


def test_any_signature_and_every_kind_of_each():
    @library.function
    def mix(
        a: i8, b: f32, c: i64, d: f64, e: i32, f: i32, g: i32, h: i32, p: ByValue[Player]
    ) -> f64: ...
    @Library(LIBM).function
    def scalbnf(value: f32, exponent: i32) -> f32: ...

    walked = each(range(-1, -4, -1)), each(array.array("f", [0.5] * 3)), each(np.arange(6)[::-2])
    players = Array(Player, [Player(0, 1000)] * 3)
    assert list(Job(mix, *walked, 0.25, 1, 2, 3, 4, each(players)).run()) == [
        1014.75,
        1011.75,
        1008.75,
    ]
    assert list(Job(scalbnf, 1.5, each(range(3))).run()) == [1.5, 3, 6]
    assert list(Job(negate, 4).run()) == [-4]
    assert list(Job(negate, each(range(0))).run()) == []


def test_python_functions_take_their_types_from_annotations_or_arguments():
    def scale(value: Ptr[f64], factor: f64 = 3) -> None:
        value.value *= factor

    def make(health: i32) -> ByValue[Player]:
        return Player(health)

    values, seen = np.ones(2), []
    Job(scale, each(values)).run()
    players = Job(make, each(range(2))).run()
    Job(lambda player, tag: seen.append((copy.copy(player), tag)), each(players), "x").run()
    assert values.tolist() == [3, 3]
    assert seen == [(Player(0), "x"), (Player(1), "x")]
    with pytest.raises(TypeError, match="annotate"):
        Job(lambda player: player.health, each(players)).run()


def name_of(player: Player) -> CStr: ...


@pytest.mark.parametrize(
    ("make", "error", "message"),
    [
        (lambda: Job(heal, Array(Player, 2), 1), TypeError, r"argument player.*each\("),
        (lambda: Job(heal, each(Array(Spell, 2)), 1), TypeError, "argument player"),
        (lambda: Job(heal, each([Player()]), 1), TypeError, r"Array\(T, items\)"),
        (lambda: Job(heal, each(Array(Player, 2))), SignatureError, "takes 2 arguments"),
        (lambda: Job(heal, each(Array(Player, 2)), each(range(3))), ValueError, "amount has 3"),
        (lambda: Job(heal, each(Array.from_buffer(Player, bytes(8))), 1), TypeError, "read-only"),
        (lambda: Job(heal, ref_to_ref(Player(), Const[Player]), 1), TypeError, "read-only"),
        (lambda: Job(negate, each(range(2**31 + 1))), OverflowError, "i32"),
        (lambda: Job(negate, each(np.ones(2))), TypeError, "f64"),
        (lambda: Job(CastFunction(), Spell(), Player(), Player()), UnboundError, "NULL"),
        (lambda: Job(name_of, Player()), SignatureError, "text"),
    ],
)
def test_mistakes_are_refused_before_anything_runs(make, error, message):
    with pytest.raises(error, match=message):
        make()


@pytest.mark.parametrize(
    "job",
    [
        "Job(nap, each(Array(i32, [0] * 500 + [1000] * 500_000)))",
        "Job(lambda index: None, each(range(2**62)))",
        "Job(Library('libc.so.6').function('labs')(spin), each(range(2**62)))",
    ],
)
def test_ctrl_c_stops_a_long_job(job):
    script = f"""
        from host import nap
        def spin(index: i64) -> None: ...
        job = {job}
        try:
            print("started")
            job.run()
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert interrupt_script(script) == "interrupted"
