"""`accumulate`: each parallel job is held to the same job on one thread."""

import copy
import ctypes
import enum
import math
import pickle
import random

import numpy as np
import pytest
from support import define, interrupt_script, run_script

from pyvtable import (
    Array,
    CompileError,
    Const,
    Dict,
    FunctionPointer,
    Job,
    List,
    PolyArray,
    Ptr,
    RaceError,
    Struct,
    accumulate,
    addressof,
    compiled,
    each,
    explain,
    f32,
    f64,
    field,
    i32,
    i64,
    offsetof,
    spells,
    u8,
    u64,
    virtual,
)

COUNT = 20_000


@compiled
def noise(seed: i64) -> f64:
    """From -1 to 1, and slow enough that every thread takes a part."""
    x = (seed % 997 + 1) / 1000
    for _ in range(150):
        x = 3.99 * x * (1 - x)
    return 2 * x - 1


def outcome(job):
    try:
        results = job.run()
    except Exception as error:
        return type(error), str(error), error.__notes__[-1]
    return results and bytes(results)


def as_serial(function, total, *arguments, is_shared=True, state=bytes):
    """Gives the outcome, and leaves the result in `total`."""
    twin = copy.deepcopy(total)
    job = Job(function, accumulate(total), *arguments, parallel=True)
    assert ("accumulates with" in explain(job)) == is_shared, explain(job)
    found = outcome(job)
    assert found == outcome(Job(function, twin, *arguments))
    assert state(total) == state(twin)
    return found


class Seen(enum.IntFlag):
    LOW = 1
    HIGH = 2


class Range(Struct):
    low: f64 = math.inf
    high: f64 = -math.inf

    @compiled
    def include(self, x: f64) -> None:
        self.low = min(self.low, x)
        self.high = max(x, self.high)


class Vector(Struct):
    x: f64 = 0
    y: f64 = 0

    @compiled
    def __iadd__(self, other: "Const[Vector]") -> "Vector":
        self.x += other.x
        self.y += other.y
        return self


class Stats(Struct):
    scale: f64 = 3
    count: i64 = 0
    total: f64 = 0
    single: f32 = 0
    small: i32 = 0
    bits: u64 = 0
    largest: i32 = 0
    peak: f64 = 0
    any_high: bool = False
    seen: Seen = Seen(0)
    range: Range
    momentum: Vector
    bins: Array[i32] = field(length=8)
    after_bins: i32 = 2


@compiled
def observe(stats: Stats, index: i64) -> f64:
    x = noise(index) * stats.scale
    stats.count += 1
    stats.total += x * 10.0 ** (index % 17)
    stats.total -= 0.1
    stats.single += x
    stats.small = stats.after_bins + stats.small - index % 5
    stats.bits |= 1 << index % 64
    stats.largest = max(stats.largest, int(1000 * x), 7)
    stats.peak = max(stats.peak, index % 1000)
    stats.any_high |= x > 2.9
    stats.seen |= Seen.HIGH if x > 0 else Seen.LOW
    stats.range.include(x)
    stats.momentum += Vector(x, 1 / 3)
    for bit in range(index % 4):
        stats.bins[(index >> bit) % 8] += 1 if x > 0 else -2
    return x


def test_every_kind_of_addition_gives_the_plain_loops_bits():
    as_serial(observe, stats := Stats(), each(range(COUNT)))
    assert (stats.count, stats.bits, stats.any_high) == (COUNT, 2**64 - 1, True)
    total = 0.0
    for index in range(COUNT):
        total = total + noise(index) * 3 * 10.0 ** (index % 17) - 0.1
    assert stats.total == total


@compiled
def descend(stats: Stats, depth: i64) -> None:
    stats.total += noise(depth) / 3
    for _ in range(depth):
        descend(stats, depth - 1)


@compiled
def in_other_words(stats: Stats, index: i64) -> None:
    def add(amount):
        stats.count += amount

    bounds = stats.range
    add(index)
    add(index > 7)
    bounds.low = bounds.low - 0.1 + index
    bounds.high = max(bounds.high, 0)
    stats.total += sum(noise(index + step) for step in range(2))
    stats.bins[1 if index % 3 else 2] = min(stats.bins[1 if index % 3 else 2], -index)
    descend(stats, index % 3)
    stats.peak += 1 if index % 2 else 0.3


def test_additions_in_closures_recursion_and_other_spellings():
    as_serial(in_other_words, Stats(), each(range(COUNT)))


@compiled
def widen(bounds: Range, index: i64, x: f64) -> None:
    bounds.include(x if noise(index) < 2 else 0)


@pytest.mark.parametrize("values", [[0.0, -0.0], [-0.0, 0.0], [math.nan, 1.0, -2.0, math.nan, 0.5]])
def test_min_and_max_keep_pythons_order_for_zeros_and_nan(values):
    values, low, high = values * 2000, math.inf, -math.inf
    as_serial(widen, bounds := Range(), each(range(len(values))), each(Array(f64, values)))
    for x in values:
        low, high = min(low, x), max(x, high)
    assert repr((bounds.low, bounds.high)) == repr((low, high))


@compiled
def count_into(bins: Array[i64], index: i64) -> None:
    bins[int(noise(index) * len(bins))] += 1


@compiled
def weigh_into(bins: Array[Range], index: i64, kinds: Const[Array[u8]]) -> None:
    bins[kinds[index % 3]].high = max(bins[kinds[index % 3]].high, noise(index))
    bins[-1].low += 0.25


@pytest.mark.parametrize("bins", [Array(i64, 50), np.zeros(50, np.int64)], ids=["Array", "NumPy"])
def test_a_histogram(bins):
    as_serial(count_into, bins, each(range(COUNT)))
    assert sum(bins) == COUNT


def test_an_array_of_structs_with_an_index_that_is_read_twice():
    as_serial(weigh_into, Array(Range, [Range(0)] * 4), each(range(COUNT)), bytes([2, 0, 1]))


class Survey(Struct):
    counts: Array[i32]
    weights: Array[f64]
    bounds: Ptr[Range]

    @compiled
    def busiest(self) -> Range:
        return self.bounds


@compiled
def survey(into: Survey, index: i64) -> None:
    at = index % len(into.counts)
    into.counts[1:][at - 1] += int(into.weights[at])
    into.busiest().include(noise(index))


def test_array_fields_and_pointers_are_followed():
    into = Survey(Array(i32, 5), Array(f64, [1, 2, 3, 4, 5]), Range())
    as_serial(survey, into, each(range(COUNT)), state=lambda s: (list(s.counts), bytes(s.bounds)))
    assert sum(into.counts) == 3 * COUNT


def adder(kind, term):
    @compiled
    def add(total: Ptr[kind], index: i64, amount: term) -> None:
        if noise(index) < 2:
            total.value += amount

    return add


@pytest.mark.parametrize(
    ("kind", "term", "large"),
    [
        (i32, i32, 2**31 - 9000),
        (i64, i64, 2**63 - 9000),
        (u64, u64, 2**64 - 9000),
        (f32, f64, 1e39),
    ],
)
def test_a_total_overflows_at_the_plain_loops_element(kind, term, large):
    amounts = Array(term, [1] * COUNT)
    amounts[5000], amounts[15_000] = large, 0 if term is u64 else -large
    found = as_serial(adder(kind, term), Ptr[kind](0), each(range(COUNT)), each(amounts))
    assert found[0] is OverflowError and f"element {5000 if kind is f32 else 9000} " in found[2]


@compiled
def fail_at(stats: Stats, index: i64, bad: i64) -> None:
    stats.count += 1
    stats.total += noise(index) / (index % bad - bad + 1)


@pytest.mark.parametrize("bad", [1, 777, 15_001])
def test_a_failure_leaves_what_was_added_before_it(bad):
    found = as_serial(fail_at, stats := Stats(), each(range(COUNT)), bad)
    assert found[0] is ZeroDivisionError and stats.count == bad


@compiled
def add_up(total: Ptr[f64], x: f64) -> None:
    total.value += x


def test_light_elements_give_the_same_result():
    values = np.random.default_rng(1).normal(size=3_000_000)
    as_serial(add_up, total := Ptr[f64](0), each(values))
    assert total.value == np.cumsum(values)[-1]


# The worked example.


class Player(Struct):
    health: i32 = 0
    mana: i32 = 0


class Spell(Struct):
    mana_cost: i32 = 1

    @virtual
    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        caster.mana -= self.mana_cost


class LifeSteal(Spell):
    damage: i32 = 5

    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        super().cast(caster, target)
        target.health -= self.damage
        if self.damage > 0:
            caster.health += self.damage


class Prayer(Spell):
    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        caster.health += int(10 * noise(self.mana_cost))


class Gamble(Spell):
    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        target.health += caster.health % 2


class Curse(Spell):
    def cast(self, caster: Player, target: Player) -> None:
        caster.health //= 2


@pytest.mark.parametrize("damage", [5, -5])
def test_the_worked_example_is_parallel_and_vectorised(damage):
    caster, targets = Player(), Array(Player, 6_000_003)
    job = Job(LifeSteal(damage=damage).cast, accumulate(caster), each(targets), parallel=True)
    assert "accumulates with a compiled kernel, vectorised" in explain(job)
    job.run()
    assert caster == Player(max(damage, 0) * len(targets), -len(targets))
    assert (np.asarray(targets)["health"] == -damage).all()


def test_a_vectorised_total_overflows_at_the_very_element():
    caster, targets = Player(health=2**31 - 1 - 5 * 4_700_001), Array(Player, 6_000_000)
    found = outcome(Job(LifeSteal().cast, accumulate(caster), each(targets), parallel=True))
    assert found[0] is OverflowError and "Player.health: 2147483652" in found[1]
    assert "element 4700001 " in found[2] and caster == Player(2**31 - 1, -4_700_002)
    assert (np.asarray(targets)["health"][:4_700_001] == -5).all()


SLOT = offsetof(Spell, "cast")


def mixed(*classes):
    return [cls(index % 9) for index, cls in enumerate(random.Random(1).choices(classes, k=COUNT))]


@compiled
def cast_one(caster: Player, spell: Spell, target: Player) -> None:
    spell.cast(caster, target)


def cast_all(how, all_spells, mark=accumulate, parallel=True):
    caster, target = Player(), Player()
    held = each(
        PolyArray(Spell, all_spells) if how == "by value" else Array(Ptr[Spell], all_spells)
    )
    first = (cast_one, mark(caster), held) if how == "inner" else (Spell.cast, held, mark(caster))
    return Job(*first, mark(target), parallel=parallel), (caster, target)


HOLDERS = pytest.mark.parametrize("how", ["by value", "by pointer", "inner"])


@HOLDERS
@pytest.mark.parametrize("last", [Prayer, Curse])
def test_overrides_accumulate_and_one_in_python_runs_serially(how, last):
    all_spells = mixed(Spell, LifeSteal, last)
    (job, ours), (serial, theirs) = (
        cast_all(how, all_spells),
        cast_all(how, all_spells, lambda x: x, False),
    )
    assert ("on one thread, as Curse.cast is Python" in explain(job)) == (last is Curse)
    job.run(), serial.run()
    assert ours == theirs and ours[0].mana < 0


@HOLDERS
def test_one_override_may_not_read_what_another_changes(how):
    cast_all(how, mixed(Spell, Gamble))[0].run()
    with pytest.raises(CompileError, match=r"(?s)reads a total.*caster.health % 2") as caught:
        cast_all(how, mixed(Prayer, Gamble))
    assert "Prayer.cast" in caught.value.__notes__[0]


def test_a_job_notices_an_override_that_arrives_later():
    held, caster = Array(Ptr[Spell], mixed(Spell, Prayer)), Player()
    job = Job(cast_one, accumulate(caster), each(held), accumulate(Player()), parallel=True)
    job.run()
    held[-1], before = Curse(), caster.health
    gained = before - (
        int(10 * noise((COUNT - 1) % 9)) if type(mixed(Spell, Prayer)[-1]) is Prayer else 0
    )
    job.run()
    assert caster.health == (before + gained) // 2


@compiled
def invent(index: i64) -> Spell:
    return Prayer(index) if index % 2 else Gamble(index)


@compiled
def cast_a_new_one(caster: Player, target: Player, index: i64) -> None:
    invent(index).cast(caster, target)


def test_the_overrides_of_objects_that_the_job_makes_are_checked_too():
    with pytest.raises(CompileError, match="reads a total"):
        Job(
            cast_a_new_one,
            accumulate(Player()),
            each(Array(Player, 9)),
            each(range(9)),
            parallel=True,
        )


@pytest.mark.parametrize("is_inner", [False, True])
def test_an_element_whose_slot_c_has_rewritten_runs_in_its_turn(is_inner):
    held, gamble, found = Array(Prayer, map(Prayer, range(COUNT))), Gamble(), []
    for index in range(0, COUNT, 97):
        ctypes.memmove(addressof(held[index]) + SLOT, addressof(gamble) + SLOT, 8)
    held[0] = Prayer()
    for is_parallel in True, False:
        caster, targets = Player(), Array(Player, COUNT)
        first = (
            (cast_one, accumulate(caster), each(held))
            if is_inner
            else (Spell.cast, each(held), accumulate(caster))
        )
        Job(*first, each(targets), parallel=is_parallel).run()
        found.append((bytes(caster), bytes(targets)))
    assert found[0] == found[1] and any(found[0][1])


def test_a_c_function_is_a_race():
    with pytest.raises(RaceError, match=r"is C, and may do more to caster"):
        Job(
            spells.Fireball().cast,
            accumulate(spells.Player()),
            each(Array(spells.Player, 9)),
            parallel=True,
        )

    @compiled
    def through(spell: spells.Spell, caster: spells.Player, target: spells.Player) -> None:
        spell.cast(caster, target)

    with pytest.raises(RaceError, match="is C"):
        Job(
            through,
            each(Array(spells.Fireball, 9)),
            accumulate(spells.Player()),
            accumulate(spells.Player()),
            parallel=True,
        )


# What is refused.


@compiled
def returns_it(stats: Stats, index: i64) -> i64:
    stats.count += 1
    return stats.count


@compiled
def keeps_the_sum(stats: Stats, index: i64) -> i64:
    stats.count = new = stats.count + 1
    return new


@compiled
def compares_it(stats: Stats, index: i64) -> None:
    if index > stats.count:
        stats.count += 1


@compiled
def sets_it(stats: Stats, index: i64) -> None:
    stats.count = index


@compiled
def scales_it(stats: Stats, index: i64) -> None:
    stats.total *= 2


@compiled
def doubles_it(stats: Stats, index: i64) -> None:
    stats.total += stats.total


@compiled
def reverses_it(stats: Stats, index: i64) -> None:
    stats.count = index - stats.count


@compiled
def shifts_bins(stats: Stats, index: i64) -> None:
    stats.bins[index % 8] = stats.bins[index % 7] + 1


@compiled
def replaces_it(stats: Stats, index: i64) -> None:
    stats.range = Range(0, 1)


@compiled
def copies_it(stats: Stats, index: i64) -> f64:
    stats.range.include(1.0)
    return copy.copy(stats.range).low


@compiled
def prints_it(stats: Stats, index: i64) -> None:
    stats.count += 1
    print(stats)


@compiled
def bump(stats: Stats) -> i64:
    stats.count += 1
    return 1


@compiled
def loses_an_addition(stats: Stats, index: i64) -> None:
    stats.count += bump(stats)


@compiled
def stores_it_twice(stats: Stats, index: i64) -> None:
    old = stats.count
    for step in range(index):
        stats.count = old + step


@pytest.mark.parametrize(
    ("function", "line"),
    [
        (returns_it, "return stats.count"),
        (keeps_the_sum, "return new"),
        (compares_it, "if index > stats.count:"),
        (sets_it, "stats.count = index"),
        (scales_it, "stats.total *= 2"),
        (doubles_it, "stats.total += stats.total"),
        (reverses_it, "stats.count = index - stats.count"),
        (shifts_bins, "stats.bins[index % 8] = stats.bins[index % 7] + 1"),
        (replaces_it, "stats.range = Range(0, 1)"),
        (copies_it, "return copy.copy(stats.range).low"),
        (prints_it, "print(stats)"),
        (loses_an_addition, "stats.count += bump(stats)"),
        (stores_it_twice, "stats.count = old + step"),
    ],
)
def test_any_other_use_is_refused_with_its_line(function, line):
    with pytest.raises(
        CompileError, match=r"accumulate\(stats\), which may only be added"
    ) as caught:
        Job(function, accumulate(Stats()), each(range(9)), parallel=True)
    assert str(caught.value).endswith(line)


def test_it_is_harmless_in_a_serial_job():
    assert list(Job(returns_it, accumulate(Stats()), each(range(3))).run()) == [1, 2, 3]


@pytest.mark.parametrize("value", [3, [1], None, each(range(3))])
def test_it_takes_only_memory(value):
    with pytest.raises(TypeError, match="a struct, a Ptr or an array to add to"):
        accumulate(value)


@compiled
def compare_with(stats: Stats, other: Const[Stats]) -> None:
    stats.count += other.count


def test_a_total_that_is_reached_another_way_is_a_race():
    all_stats = Array(Stats, 9)
    with pytest.raises(RaceError, match=r"other overlaps accumulate\(stats\)"):
        Job(compare_with, accumulate(all_stats[3]), each(all_stats), parallel=True)
    with pytest.raises(RaceError, match="through other"):
        Job(
            compare_with,
            accumulate(all_stats[3]),
            each(Array(Ptr[Const[Stats]], list(all_stats))),
            parallel=True,
        )
    with pytest.raises(RaceError, match=r"pass accumulate\(...\)"):
        Job(compare_with, Stats(), each(all_stats), parallel=True)


@compiled
def pays_both(caster: Player, bank: Player, index: i64) -> None:
    caster.mana += bank.health
    bank.mana += 1


def test_a_shared_argument_that_is_not_marked_may_only_be_read():
    with pytest.raises(RaceError, match="every element may write bank"):
        Job(pays_both, accumulate(Player()), Player(), each(range(9)), parallel=True)


# What runs on one thread.


@compiled
def saturates(total: Ptr[u8], index: i64) -> bool:
    try:
        total.value += 1
    except OverflowError:
        return True
    return False


@compiled
def counts_misses(stats: Stats, index: i64) -> None:
    try:
        stats.bins[int(20 * noise(index))] += 1
    except (IndexError, KeyError):
        stats.count += 1


def test_only_catching_a_totals_overflow_makes_it_serial():
    assert as_serial(saturates, Ptr[u8](0), each(range(COUNT)), is_shared=False).count(0) == 255
    as_serial(counts_misses, stats := Stats(), each(range(COUNT)))
    assert 0 < stats.count == COUNT - sum(stats.bins)


@compiled
def either(caster: Player, target: Player, index: i64) -> None:
    (caster if index % 2 else target).health += 1


@compiled
def through_pointer(stats: Stats, index: i64, action: FunctionPointer[[Stats, i64], i64]) -> i64:
    return action(stats, index)


def test_what_cannot_be_followed_runs_serially():
    as_serial(either, Player(), each(Array(Player, COUNT)), each(range(COUNT)), is_shared=False)
    as_serial(through_pointer, Stats(), each(range(COUNT)), returns_it, is_shared=False)


def test_a_python_function_runs_serially():
    def halve_and_add(total, index):
        total.value = total.value / 2 + index

    as_serial(halve_and_add, Ptr[f64](0), each(range(2000)), is_shared=False)


# Appends.


class Link(Struct):
    value: i64 = 0
    following: "Ptr[Link]" = None


class Cell(Struct):
    size: i32 = 0

    @virtual
    @compiled
    def divide(self, births: "PolyArray[Cell]") -> None:
        if noise(self.size) > 0:
            births.append(Spore(self.size, 3, Link(self.size, Link(-self.size))))
            births.append(self)
        self.size = 100_000 // (15_000 - self.size)


class Spore(Cell):
    age: u8 = 0
    chain: Ptr[Link] = None


def described(cell):
    return cell.size, isinstance(cell, Spore) and (
        cell.age,
        cell.chain.value,
        cell.chain.following.value,
    )


@pytest.mark.parametrize("count", [15_000, COUNT])
def test_births_are_appended_in_order_up_to_a_failure(count):
    found = []
    for is_parallel in True, False:
        cells, births = PolyArray(Cell, map(Cell, range(count))), PolyArray(Cell)
        for _ in range(2):  # the second time, the births hold pointers
            job = Job(Cell.divide, each(cells), accumulate(births), parallel=is_parallel)
            assert ("accumulates with" in explain(job)) == is_parallel
            found.append((outcome(job), list(map(described, births))))
            cells = PolyArray(Cell, map(Cell, range(count)))
    assert found[:2] == found[2:] and len(found[0][1]) > 10_000
    assert (found[0][0] is None) == (count == 15_000)


@compiled
def counts_births(births: PolyArray[Cell], index: i64) -> None:
    births.append(Cell(len(births)))


@compiled
def changes_a_birth(births: PolyArray[Cell], index: i64) -> None:
    births.append(Cell()).size = 3


@compiled
def walks_births(births: PolyArray[Cell], index: i64) -> i64:
    births.append(Cell())
    return sum(cell.size for cell in births)


@pytest.mark.parametrize("function", [counts_births, changes_a_birth, walks_births])
def test_what_grows_cannot_be_looked_at(function):
    with pytest.raises(CompileError, match=r"accumulate\(births\), which may only be added"):
        Job(function, accumulate(PolyArray(Cell)), each(range(9)), parallel=True)


class Report(Struct):
    count: i64 = 0
    values: List[f64]
    pairs: List[tuple[i32, bool]]
    links: List[Link]
    bins: List[i64]
    teams: List[Player]


@compiled
def report_on(report: Report, index: i64) -> None:
    x = noise(index)
    near = [x / step for step in range(1, 3)]
    if x > 0:
        report.count += 1
        report.values.append(x)
        report.values.extend(near)
        report.pairs.append((index, x > 0.5))
        report.links.append(Link(index, Link(-index)))
    report.bins[index % len(report.bins)] += index
    report.teams[index % 2].health -= 1


def contents(report):
    links = [(link.value, link.following.value) for link in report.links]
    lists = report.values, report.pairs, report.bins, map(bytes, report.teams)
    return report.count, links, *map(list, lists)


def test_lists_in_a_struct_grow_in_order():
    report = Report(bins=[0] * 7, teams=[Player(), Player()])
    for _ in range(2):
        as_serial(report_on, report, each(range(COUNT)), state=contents)
    assert len(report.values) == 3 * report.count > COUNT


@compiled
def pick(chosen: List[Player], player: Player) -> None:
    if noise(player.mana) > 0:
        chosen.append(player)


def test_a_list_may_hold_the_elements_and_be_added_to_again():
    players, chosen = Array(Player, [Player(0, index) for index in range(COUNT)]), List[Player]()
    job = Job(pick, accumulate(chosen), each(players), parallel=True)
    job.run(), job.schedule()
    assert "accumulates with" in explain(job)
    wanted = [index for index in range(COUNT) if noise(index) > 0]
    assert [player.mana for player in chosen] == 2 * wanted and chosen[0] is players[wanted[0]]


def test_items_that_are_one_object_run_serially():
    report = Report(bins=[0], teams=[team := Player(), team])
    as_serial(report_on, report, each(range(999)), is_shared=False, state=contents)


@pytest.mark.parametrize(
    "line",
    [
        "items.append(len(items))",
        "items.append(1); items[0] += 1",
        "items.append(3 in items)",
        "items.pop()",
        "items.insert(0, 1)",
        "items.clear()",
        "items.sort()",
        "items[0] = index",
    ],
)
def test_a_list_may_only_be_added_to(line):
    source = f"@compiled\ndef f(items: List[i64], index: i64) -> None: {line}"
    with pytest.raises(CompileError, match=r"accumulate\(items\), which may only be added"):
        Job(define(source)["f"], accumulate(List[i64]([1])), each(range(9)), parallel=True)


@compiled
def count_by_key(counts: Dict[i64, i64], index: i64) -> None:
    counts[index % 9] = counts.get(index % 9, 0) + 1


@compiled
def look_up(total: Ptr[f64], index: i64, prices: Dict[i64, f64], rates: List[f64]) -> None:
    total.value += noise(index) * prices[index % 2] * rates[0]


def test_a_dict_is_added_to_serially_and_read_in_parallel():
    state = lambda counts: list(counts.items())  # noqa: E731
    as_serial(count_by_key, Dict[i64, i64](), each(range(999)), is_shared=False, state=state)
    as_serial(
        look_up, Ptr[f64](0), each(range(COUNT)), Dict[i64, f64]({0: 1, 1: 2}), List[f64]([3])
    )


def test_objects_that_wait_to_be_appended_are_not_collected():
    script = """
        class Link(Struct):
            value: i64 = 0

        class Holder(Struct):
            link: Ptr[Link] = None

        @compiled
        def make(index: i64, into: PolyArray[Holder], litter: Holder) -> None:
            into.append(Holder(Link(index)))
            for _ in range(300_000 if index % 500 == 0 else 20):
                litter.link = Link(-1)

        for _ in range(3):
            into, litter = PolyArray(Holder), each(Array(Holder, 3000))
            Job(make, each(range(3000)), accumulate(into), litter, parallel=True).run()
            assert [holder.link.value for holder in into] == list(range(3000))
    """
    run_script(script, PYVTABLE_THREADS="4")


# With the rest of the job system.


def test_scheduled_jobs_add_in_order_and_a_read_waits():
    stats, twin = Stats(), Stats()
    job = Job(observe, accumulate(stats), each(range(COUNT)), parallel=True)
    handles = [job.schedule(), job.schedule(accumulate(stats), each(range(5, 999))), job.schedule()]
    for indices in range(COUNT), range(5, 999), range(COUNT):
        Job(observe, twin, each(indices)).run()
    assert bytes(stats) == bytes(twin) and all(handle.done for handle in handles)


def test_an_overflow_cancels_the_jobs_that_follow():
    total, amounts = Ptr[i32](0), Array(i32, [2**17] * COUNT)
    job = Job(adder(i32, i32), accumulate(total), each(range(COUNT)), each(amounts), parallel=True)
    first, second = job.schedule(), job.schedule()
    for handle in second, first:
        with pytest.raises(OverflowError):
            handle.complete()
    assert total.value == 2**31 - 2**17


def test_a_job_inside_a_job_accumulates():
    def outer() -> i64:
        Job(count_into, accumulate(bins := Array(i64, 4)), each(range(999)), parallel=True).run()
        return sum(bins)

    assert Job(outer).run()[0] == 999


def test_a_pickled_job_still_accumulates():
    bins = Array(i64, 8)
    job = pickle.loads(
        pickle.dumps(Job(count_into, accumulate(bins), each(range(COUNT)), parallel=True))
    )
    assert "accumulates with" in explain(job)
    job.run()
    assert sum(bins) == 0


SPINNER = """
from support import peak_memory

@compiled
def spin(total: Ptr[f64], turns: i64) -> None:
    for _ in range(turns):
        total.value += 1.0

total = Ptr[f64](0)
def job(*turns):
    return Job(spin, accumulate(total), each(Array(i64, turns)), parallel=True)
job(1, 1).run()
"""


def test_memory_is_bounded_however_much_an_element_adds():
    run_script(
        SPINNER
        + """
before = peak_memory()
job(*[10_000_000] * 4).run()
assert total.value == 40_000_002
assert peak_memory() - before < 100_000 << 10
""",
        PYVTABLE_THREADS="3",
    )


@pytest.mark.parametrize("first", [2**62, 10**7])
def test_ctrl_c_stops_threads_that_wait_for_their_turn(first):
    script = f"""
try:
    print("started")
    job({first}, 2**62, 2**62, 2**62).run()
except KeyboardInterrupt:
    print("interrupted")
"""
    assert interrupt_script(SPINNER + script, PYVTABLE_THREADS="3") == "interrupted"
