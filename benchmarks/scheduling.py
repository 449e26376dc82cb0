"""The job system: mixed classes, several cores, and many jobs."""

import functools
import random
import threading
import tracemalloc
from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from typing import Any

import numba
import numpy as np

from benchmarks.compiler import MILLION, LifeSteal, Player, Spell, afresh
from benchmarks.harness import (
    Result,
    benchmark,
    build,
    growth,
    race,
    race_all,
    repeated,
    resident_bytes,
)
from pyvtable import (
    Array,
    Const,
    Job,
    Library,
    PolyArray,
    Ptr,
    accumulate,
    compiled,
    each,
    f64,
    i32,
    i64,
    u8,
    usize,
)


class Fireball(Spell):
    damage: i32 = 10

    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        super().cast(caster, target)
        target.health -= self.damage


class Heal(Spell):
    healing: i32 = 3

    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        super().cast(caster, target)
        caster.health += self.healing


@benchmark
def mixed_classes() -> Iterator[Result]:
    peer = Library(build("mixed.cpp"))

    @peer.function
    def make_spells(classes: Const[Array[u8]]) -> None: ...
    @peer.function
    def cast_through_pointers(caster: Player, target: Player) -> None: ...
    @peer.function
    def breed_through_pointers(count: usize) -> usize: ...
    @peer.function
    def cast_collection(caster: Player, target: Player) -> None: ...

    classes, models = (
        bytes(random.Random(1).choices(range(3), k=MILLION)),
        (Fireball(), LifeSteal(), Heal()),
    )
    make_spells(classes)
    ours, theirs = Array(Player, 2), Array(Player, 2)
    spells = PolyArray(Spell, (models[each] for each in classes))
    job = Job(Spell.cast, each(spells), *ours)
    job.run()
    cast_collection(*theirs)
    assert ours == theirs
    work = "1,000,000 spells of three classes"
    times = race(afresh(job, *ours), functools.partial(cast_through_pointers, *theirs), MILLION)
    yield Result(
        work,
        "C++ `vector<unique_ptr>`",
        times,
        faster=10,
        headline="1,000,000 mixed spells, beside C++ vector<unique_ptr>",
    )
    times = race(afresh(job, *ours), functools.partial(cast_collection, *theirs), MILLION)
    yield Result(
        work,
        "Boost.PolyCollection, types listed",
        times,
        within=1.4,
        headline="1,000,000 mixed spells, beside Boost.PolyCollection",
    )

    @compiled
    def cast_all(spells: PolyArray[Spell], caster: Player, target: Player) -> None:
        for spell in spells:
            spell.cast(caster, target)

    @compiled
    def breed(born: PolyArray[Spell], count: i64) -> None:
        for index in range(count):
            born.append(Fireball() if index % 2 else Heal())

    times = race(
        lambda: cast_all(spells, *Array(Player, 2)),
        functools.partial(cast_through_pointers, *theirs),
        MILLION,
    )
    yield Result("The same, in a compiled `for`", "C++ `vector<unique_ptr>`", times, faster=3)
    times = race(
        lambda: breed(PolyArray(Spell), MILLION), lambda: breed_through_pointers(MILLION), MILLION
    )
    yield Result("Appending them in compiled code", "C++ `vector<unique_ptr>`", times, faster=1)


def settle(steps: i64) -> f64:
    x = 0.5
    for _ in range(steps):
        x = 3.7 * x * (1 - x)
    return x


numba_settle = numba.njit(settle)


@numba.njit(parallel=True)
def numba_all(steps: Any, results: Any) -> None:
    threads = numba.get_num_threads()
    for thread in numba.prange(threads):  # dealt out in turn, which evens a gradual slope
        for i in range(thread, len(steps), threads):
            results[i] = numba_settle(steps[i])


@benchmark
def two_cores() -> Iterator[Result]:
    native, count = compiled(settle), 20_000
    even, uneven, results = np.full(count, 1000), np.arange(count) // 10, np.empty(count)
    times = race(Job(native, each(even), parallel=True).run, Job(native, each(even)).run, seconds=3)
    yield Result("A compute-bound job on two cores", "one core", times, faster=1.7)
    for work, steps in (("The same", even), ("The same, with uneven elements", uneven)):
        job, peer = (
            Job(native, each(steps), parallel=True),
            functools.partial(numba_all, steps, results),
        )
        yield Result(work, "Numba `prange`", race(job.run, peer, seconds=3), within=1.1)


@compiled
def count_orbit(bins: Array[i64], index: i64) -> None:
    x = 0.1 + index % 1000 / 2000
    for _ in range(200):
        x = 3.9 * x * (1 - x)
    bins[int(x * len(bins))] += 1


@compiled
def add_to(total: Ptr[f64], x: f64) -> None:
    total.value += x


@benchmark
def totals() -> Iterator[Result]:
    def jobs(function: Any, total: Any, items: Any) -> list[Job[None]]:
        return [Job(function, accumulate(total), each(items), parallel=x) for x in (True, False)]

    ours, peer = jobs(count_orbit, np.zeros(256, np.int64), range(100_000))
    times = race(ours.run, peer.run, seconds=3)
    yield Result("A compute-bound histogram on two cores", "one core", times, faster=1.7)
    for count, limit in (MILLION, 1.1), (10 * MILLION, 1):
        ours, peer = jobs(LifeSteal().cast, caster := Player(), Array(Player, count))
        times = race(afresh(ours, caster), afresh(peer, caster), count)
        work = f"Life steal on {count:,} with `accumulate`, on two cores"
        yield Result(work, "one core", times, within=limit)
    ours, peer = jobs(add_to, Ptr[f64](0), np.ones(10 * MILLION))
    times = race(ours.run, peer.run, 10 * MILLION)
    yield Result("A float total with no other work, on two cores", "one core", times, within=1.2)


@compiled
def nothing() -> None:
    pass


@compiled
def bump(number: Ptr[i64]) -> None:
    number.value += 1


@benchmark
def empty_job() -> Iterator[Result]:
    with ThreadPoolExecutor() as pool:
        theirs = repeated("pool.submit(f).result()", 2000, pool=pool, f=lambda: None)
        times = race(repeated("job.schedule().complete()", 2000, job=Job(nothing)), theirs, 2000)
    yield Result(
        "Scheduling and completing an empty job",
        "`ThreadPoolExecutor`",
        times,
        faster=3,
        headline="Scheduling a job, beside ThreadPoolExecutor",
    )


def python_peak(work: Callable[[], object]) -> int:
    tracemalloc.start()
    work()
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    return peak


def resident_growth(work: Callable[[], object]) -> int:
    before, kept = resident_bytes(), work()
    return resident_bytes() - before if kept else 0


@benchmark
def scaling() -> Iterator[Result]:
    def many_elements(count: int) -> object:
        numbers = Array(i64, count)
        Job(bump, each(numbers), parallel=True).schedule().complete()
        return numbers

    def many_jobs(count: int) -> None:
        numbers, may_start = Array(i64, count // 4), threading.Event()
        Job(lambda: may_start.wait() and None).schedule()  # so that all are pending at once
        handles = [Job(bump, each(numbers[i // 4 : i // 4 + 2])).schedule() for i in range(count)]
        may_start.set()
        for handle in handles:
            handle.complete()

    one_job = repeated("job.schedule().complete()", 2000, job=Job(nothing))
    (before,) = race_all([one_job], 2000)
    many_jobs(100_000)
    times = (race_all([one_job], 2000)[0], before)
    yield Result("An empty job after 100,000 have finished", "before them", times, within=1.5)

    cases = [
        ("200,000,000 elements", many_elements, 20 * MILLION, resident_growth),
        ("100,000 pending jobs", many_jobs, 10_000, python_peak),
    ]
    for work, function, count, memory in cases:
        large, small = (functools.partial(function, count * scale) for scale in (10, 1))
        times = growth(function, 10 * count, rounds=2)
        yield Result(f"{work}: time", f"{count:,}", times, within=12)
        yield Result(
            f"{work}: memory", f"{count:,}", (memory(large), memory(small)), within=12, unit="B"
        )
