"""`@compiled` against C++ and hand-written Numba."""

import functools
import gc
import itertools
import os
import unittest.mock
from collections.abc import Callable, Iterator
from typing import Any

import numba
import numpy as np

from benchmarks.harness import Result, benchmark, build, in_new_process, race, resident_bytes
from examples import raytracer
from pyvtable import (
    Array,
    Borrowed,
    Const,
    Job,
    Library,
    Ptr,
    Struct,
    VoidPtr,
    compiled,
    each,
    explain,
    f32,
    f64,
    field,
    i32,
    i64,
    u8,
    u64,
    usize,
    virtual,
)

MILLION = 1_000_000
loops = Library(build("loops.cpp"))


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
    healing: i32 = 5

    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        super().cast(caster, target)
        target.health -= self.damage
        caster.health += self.healing


@loops.function
def new_life_steal() -> VoidPtr: ...
@loops.function
def cast_virtually(spell: VoidPtr, caster: Player, targets: Array[Player]) -> None: ...
@loops.function
def add_one(words: VoidPtr, count: usize) -> None: ...
@loops.function
def update_field(elements: VoidPtr, count: usize, size: usize, amount: i32) -> None: ...


@loops.function
def steal_inline(
    caster: Player, targets: Array[Player], cost: i32, damage: i32, healing: i32
) -> None: ...


def afresh(job: Job[None], *players: Player) -> Callable[[], None]:
    """Thousands of runs would overflow a shared total, and raise."""

    def run() -> None:
        for player in players:
            player.health = player.mana = 0
        job.run()

    return run


@benchmark
def life_steal() -> Iterator[Result]:
    for count in (MILLION, 30 * MILLION):
        caster, targets = Player(), Array(Player, count)
        run = afresh(Job(LifeSteal().cast, caster, each(targets)), caster)
        work = f"Life steal in compiled Python, {count:,} targets"
        if count == MILLION:
            peer = functools.partial(cast_virtually, new_life_steal(), caster, targets)
            yield Result(
                work,
                "C++ virtual calls",
                race(run, peer, count),
                faster=10,
                headline="One spell on 1,000,000 targets, beside C++ virtual calls",
            )
        times = race(run, functools.partial(add_one, targets, 2 * count), count)
        yield Result(work, "one pass that adds 1 to every word", times, within=1.2)
        times = race(run, functools.partial(steal_inline, caster, targets, 1, 5, 5), count)
        yield Result(work, "the loop inlined by hand in C++", times, within=1.1)


class Particle(Struct):
    x: f32
    y: f32
    z: f32
    vx: f32
    vy: f32
    vz: f32

    @compiled
    def step(self, dt: f64) -> None:
        self.vy -= 9.8 * dt
        self.x += self.vx * dt
        self.y += self.vy * dt
        self.z += self.vz * dt


@compiled
def regenerate(player: Player, limit: i32) -> None:
    if player.health < limit:
        player.health += 3
    else:
        player.health = 0
        player.mana += 1


@numba.njit
def numba_life_steal(caster: Any, targets: Any, cost: int, damage: int, healing: int) -> None:
    health, mana = caster[0].health, caster[0].mana
    for i in range(len(targets)):
        mana -= cost
        targets[i].health -= damage
        health += healing
    caster[0].health, caster[0].mana = health, mana


@numba.njit
def numba_step(particles: Any, dt: float) -> None:
    for i in range(len(particles)):
        particle = particles[i]
        particle.vy -= 9.8 * dt
        particle.x += particle.vx * dt
        particle.y += particle.vy * dt
        particle.z += particle.vz * dt


@numba.njit
def numba_regenerate(players: Any, limit: int) -> None:
    for i in range(len(players)):
        health = players[i].health
        players[i].health = health + 3 if health < limit else 0
        players[i].mana += 0 if health < limit else 1


@loops.function
def step_all(particles: Array[Particle], dt: f64) -> None: ...
@loops.function
def regenerate_all(players: Array[Player], limit: i32) -> None: ...


@benchmark
def small_bodies() -> Iterator[Result]:
    caster, players, particles = Array(Player, 1), Array(Player, MILLION), Array(Particle, MILLION)
    one, many, moving = map(np.asarray, (caster, players, particles))
    many["health"] = np.random.default_rng(1).integers(0, 120, MILLION)
    cases = {
        "A body with a branch": (
            Job(regenerate, each(players), 100).run,
            lambda: numba_regenerate(many, 100),
            lambda: regenerate_all(players, 100),
        ),
        "A particle step": (
            Job(Particle.step, each(particles), 0.016).run,
            lambda: numba_step(moving, 0.016),
            lambda: step_all(particles, 0.016),
        ),
        "Life steal": (
            afresh(Job(LifeSteal().cast, caster[0], each(players)), caster[0]),
            lambda: numba_life_steal(one, many, 1, 5, 5),
        ),
    }
    for work, (run, *peers) in cases.items():
        for name, peer in zip(("Numba over NumPy records", "C++"), peers, strict=False):
            yield Result(work, name, race(run, peer, MILLION), within=1.15)


@compiled
def share(player: Player, total: i32) -> None:
    player.health = total // player.mana


@compiled
def look_up(player: Player, table: Const[Array[i32]]) -> None:
    player.health = table[player.mana]


@loops.function
def share_all(players: Array[Player], total: i32) -> None: ...
@loops.function
def look_up_all(players: Array[Player], table: Const[Ptr[i32]]) -> None: ...


@benchmark
def bodies_that_may_raise() -> Iterator[Result]:
    players, table = Array(Player, MILLION), Array(i32, range(1000))
    np.asarray(players)["mana"] = np.random.default_rng(1).integers(1, 1000, MILLION)
    times = race(
        Job(share, each(players), MILLION).run, lambda: share_all(players, MILLION), MILLION
    )
    yield Result("A body that divides by a variable", "C++", times, within=1.3)
    times = race(
        Job(look_up, each(players), table).run, lambda: look_up_all(players, table), MILLION
    )
    yield Result("A body that looks up a table", "C++", times, within=1.3)


FNV_PRIME, MASK = 0x100000001B3, 2**64 - 1


@benchmark
def loops_in_a_function() -> Iterator[Result]:
    @compiled
    def hash_of(data: Const[Array[u8]]) -> u64:
        value = 0xCBF29CE484222325
        for byte in data:
            value = (value ^ byte) * FNV_PRIME & MASK
        return value

    @compiled
    def drain(players: Array[Player], amount: i32) -> None:
        for player in players:
            player.health -= amount

    @compiled
    def total(numbers: Const[Array[i32]]) -> i64:
        return sum(numbers)

    @loops.function
    def fnv(data: Const[Array[u8]]) -> u64: ...
    @loops.function
    def drain_all(players: Array[Player], amount: i32) -> None: ...
    @loops.function
    def add_up(numbers: Const[Array[i32]]) -> i64: ...

    data, players = Array(u8, np.random.default_rng(1).bytes(MILLION)), Array(Player, MILLION)
    numbers = Array(i32, range(MILLION))
    assert (hash_of(data), total(numbers)) == (fnv(data), add_up(numbers))
    times = race(lambda: hash_of(data), lambda: fnv(data), MILLION)
    yield Result("A 64-bit hash over bytes", "C", times, within=1.1)
    times = race(lambda: drain(players, 1), lambda: drain_all(players, 1), MILLION)
    yield Result("A `for` that updates one field of each element", "C++", times, within=1.3)
    times = race(lambda: total(numbers), lambda: add_up(numbers), MILLION)
    yield Result("`sum` of 32-bit integers", "C++", times, within=1.3)


@benchmark
def one_field() -> Iterator[Result]:
    for size in (12, 16, 24, 32, 48, 64):

        class Element(Struct):
            value: i32
            rest: Array[u8] = field(length=size - 4)

            @compiled
            def add(self, amount: i32) -> None:
                self.value += amount

        elements = Array(Element, MILLION)
        peer = functools.partial(update_field, elements, MILLION, size, 3)
        times = race(Job(Element.add, each(elements), 3).run, peer, MILLION)
        yield Result(
            f"One field of {size} bytes updated", "the loop inlined in C++", times, within=1.15
        )


@benchmark
def sorting() -> Iterator[Result]:
    @Library("libc.so.6").function
    def qsort(
        base: VoidPtr,
        count: usize,
        size: usize,
        compare: Borrowed[Callable[[Ptr[i32], Ptr[i32]], i32]],
    ) -> None: ...

    @loops.function
    def compare(a: Const[Ptr[i32]], b: Const[Ptr[i32]]) -> i32:
        raise NotImplementedError

    @compiled
    def ours(a: Ptr[i32], b: Ptr[i32]) -> i32:
        return (a.value > b.value) - (a.value < b.value)

    numbers = np.random.default_rng(1).integers(0, 2**31, 200_000, dtype="i4")
    times = race(*(lambda f=f: qsort(numbers.copy(), len(numbers), 4, f) for f in (ours, compare)))
    yield Result("`qsort` with a compiled comparator", "a C comparator", times, within=1.2)


@benchmark
def ray_tracer() -> Iterator[Result]:
    @Library(build("raytracer.cpp", "-fno-math-errno")).function
    def render(pixels: VoidPtr, width: i64, height: i64, samples: i64) -> None: ...

    scene = raytracer.make_scene(width=320, samples=8)
    job = Job(scene.pixel, each(range(scene.width * scene.height)))
    pixels = bytearray(3 * scene.width * scene.height)
    times = race(
        job.run, lambda: render(pixels, scene.width, scene.height, scene.samples), seconds=4
    )
    assert bytes(job.run()) == pixels
    yield Result(
        "The ray tracer",
        "the same in C++, with the same pixels",
        times,
        within=1.1,
        headline="A ray tracer, beside C++",
    )


OUR_PROGRAM = """
from pyvtable import Array, Job, Struct, compiled, each, i32, virtual
class Player(Struct):
    health: i32
    mana: i32
class Spell(Struct):
    mana_cost: i32
    @virtual
    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        caster.mana -= self.mana_cost
class Fireball(Spell):
    damage: i32
    @compiled
    def cast(self, caster: Player, target: Player) -> None:
        super().cast(caster, target)
        target.health -= self.damage
Job(Fireball(1, 10).cast, Player(), each(Array(Player, 1_000_000))).run()
"""
NUMBA_PROGRAM = """
import numba, numpy as np
player = np.dtype([("health", "i4"), ("mana", "i4")])
@numba.njit(cache=True)
def cast(caster, targets, cost, damage):
    for i in range(len(targets)):
        caster[0].mana -= cost
        targets[i].health -= damage
cast(np.zeros(1, player), np.zeros(1_000_000, player), 1, 10)
"""


@benchmark
def first_result() -> Iterator[Result]:
    times = race(in_new_process(OUR_PROGRAM), in_new_process(NUMBA_PROGRAM))
    yield Result(
        "From start of process to first result, cache warm",
        "Numba with `cache=True`",
        times,
        faster=2.5,
    )
    uncached = NUMBA_PROGRAM.replace("cache=True", "")
    with without_cache():
        times = race(in_new_process(OUR_PROGRAM), in_new_process(uncached))
    yield Result("The same with no cache", "Numba", times, faster=1)


def without_cache() -> Any:
    return unittest.mock.patch.dict(os.environ, PYVTABLE_CACHE_DIR=os.devnull)


STATEMENTS = (
    "a = (a * {n} + player.health) % 1009",
    "if a > b: b += {n} - player.mana",
    "x = x * 0.5 + table[(a + {n}) % len(table)] / (abs(x) + 1)",
    "player.mana = min(a, b) // (1 + a % {n})",
    "for i in range(a % 3): player.health -= i + {n}",
)


@benchmark
def long_function() -> Iterator[Result]:
    def compiling(count: int) -> Callable[[], object]:
        lines = [each.format(n=n) for n, each in zip(range(2, count), itertools.cycle(STATEMENTS))]
        head = "def long(player: Player, table: Array[i32], a: i64, b: i64, x: f64) -> f64:"
        source = "\n    ".join([head, *lines, "return x + a + b"])

        def run() -> None:
            exec(source, names := dict(globals()))
            explain(compiled(names["long"]))

        return run

    with without_cache():
        times = race(compiling(1000), compiling(100), rounds=2)
    yield Result("Compiling a function of 1,000 lines", "one of 100", times, within=15)


CELL = """
table = Array(f64, 100_000)
class Shape(Struct):
    x: f64
    @virtual
    @compiled
    def area(self) -> f64:
        return self.x * table[3] * {}
Job(Shape.area, each(Array(Shape, 50))).run()
"""


@benchmark
def notebook() -> Iterator[Result]:
    @Library("libc.so.6").function
    def malloc_trim(spare: usize) -> None: ...

    names, runs = dict(globals()), itertools.count()

    def resident_after(count: int) -> int:
        for run in itertools.islice(runs, count):
            exec(CELL.format(run), names)
        gc.collect()
        malloc_trim(0)  # or free memory that the C library has kept would count
        return resident_bytes()

    with without_cache():
        early, late = resident_after(200), resident_after(800)
    work = "Memory after a cell is edited and run 1,000 times"
    yield Result(work, "after 200", (late, early), within=1.05, unit="B")
