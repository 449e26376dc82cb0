"""Structs, calls and the job loop."""

import compileall
import ctypes
from collections.abc import Callable, Iterator
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import cffi

import pyvtable
from benchmarks.harness import (
    Result,
    benchmark,
    build,
    growth,
    in_new_process,
    race,
)
from pyvtable import Array, Job, Library, Struct, VoidPtr, each, f64, i32, virtual
from pyvtable.spells import CastFunction, CastJob, LifeSteal, Player

MILLION = 1_000_000
CORE = find_spec("pyvtable._core").origin  # type: ignore[union-attr]

ffi = cffi.FFI()
ffi.cdef("""
    typedef struct { int32_t health, mana; } Player;
    typedef struct { int32_t mana_cost; void *cast; int32_t damage, healing; } LifeSteal;
""")


def c_loop() -> Callable[..., None]:
    @Library(build("spell_loop.c")).function
    def cast_on_all(spell: VoidPtr, caster: Player, targets: Array[Player]) -> None: ...

    return cast_on_all


@benchmark
def job_loop() -> Iterator[Result]:
    spell, caster, targets, loop = LifeSteal(1, 5, 5), Player(), Array(Player, MILLION), c_loop()
    peer = "a C loop calling through the pointer"
    job = CastJob(spell, caster, targets)
    times = race(job.run, lambda: loop(spell, caster, targets), MILLION)
    yield Result("`CastJob`, life steal, 1,000,000 targets", peer, times, faster=8)

    # The same machine code, reached by its address, so that no kernel comes with it.
    same_code = ctypes.CDLL(CORE).life_steal_cast
    job = Job(CastFunction(same_code), spell, caster, each(targets))
    times = race(job.run, lambda: loop(spell, caster, targets), MILLION)
    yield Result("The same function with no batch kernel", peer, times, within=1.2)


class PythonLifeSteal(LifeSteal):
    def cast(self, caster: Player, target: Player) -> None:
        caster.mana -= self.mana_cost
        target.health -= self.damage
        caster.health += self.healing


@benchmark
def python_override() -> Iterator[Result]:
    @ffi.callback("void(LifeSteal *, Player *, Player *)")
    def cast(self: Any, caster: Any, target: Any) -> None:
        caster.mana -= self.mana_cost
        target.health -= self.damage
        caster.health += self.healing

    caster, targets, loop = Player(), Array(Player, 50_000), c_loop()
    job, spell = (
        CastJob(PythonLifeSteal(1, 5, 5), caster, targets),
        ffi.new("LifeSteal *", [1, cast, 5, 5]),
    )
    times = race(job.run, lambda: loop(spell, caster, targets), len(targets))
    yield Result(
        "A Python override in that job", "the loop calling an `ffi.callback`", times, faster=1
    )


@benchmark
def import_time() -> Iterator[Result]:
    compileall.compile_dir(
        Path(pyvtable.__file__).parent, quiet=1
    )  # as pip does, and did for NumPy
    times = race(in_new_process("import pyvtable"), in_new_process("import numpy"))
    yield Result("Starting Python and `import pyvtable`", "`import numpy`", times, faster=1)


@benchmark
def class_definition() -> Iterator[Result]:
    def define(count: int) -> list[type]:
        classes: list[type] = []
        for _ in range(count):

            class Unit(Struct):
                health: i32
                speed: f64

                @virtual
                def hit(self, target: Player, damage: i32) -> None: ...

            classes.append(type(Unit()))
        return classes

    times = growth(define, 1000)
    yield Result("Defining 1,000 classes", "defining 100", times, within=12)
