"""Whole programs of objects, against C++, mypyc and the interpreter; and the heap under them."""

import functools
import importlib
import shutil
import statistics
import subprocess
import sys
from collections.abc import Callable, Iterator
from pathlib import Path

from benchmarks.harness import FOLDER, PEERS, Result, benchmark, build, race, race_all
from pyvtable import Array, Library, Struct, compiled, f64, i64

EXAMPLES = Path(__file__).parent.parent / "examples" / "programs"
PROGRAMS = {  # with the size for a race against C++, and a smaller one for Python
    "galaxy": ("Barnes-Hut", 20_000, 1000),
    "factory": ("Event simulation", 200_000, 20_000),
    "meadow": ("Predators and prey", 500, 60),
    "interpreter": ("Tree-walking interpreter", 3000, 200),
}
MILLION = 1_000_000
cpp = Library(build("programs.cpp"))


def simulations_in(folder: Path) -> dict[str, Callable[[int], float]]:
    """The three forms of each program have the same module names."""
    sys.path.insert(0, str(folder))
    try:
        return {name: importlib.import_module(name).simulate for name in PROGRAMS}
    finally:
        sys.path.remove(str(folder))
        for name in (*PROGRAMS, "dice"):
            sys.modules.pop(name, None)


def built_by_mypyc() -> Path:
    folder = Path(shutil.copytree(PEERS / "plain", Path(FOLDER.name, "mypyc")))
    sources = [path.name for path in folder.glob("*.py")]
    subprocess.run(
        [sys.executable, "-m", "mypyc", *sources], cwd=folder, check=True, capture_output=True
    )
    return folder


def in_cpp(name: str) -> Callable[[int], float]:
    @cpp.function(f"simulate_{name}")
    def simulate(size: i64) -> f64: ...

    return simulate


def race_to_one_answer(size: int, *forms: Callable[[int], float]) -> list[float]:
    if len(answers := {form(size) for form in forms}) != 1:
        raise AssertionError(f"the answers differ: {answers}")
    return race_all([functools.partial(form, size) for form in forms], rounds=3)


@benchmark
def against_cpp() -> Iterator[Result]:
    ours, all_times = simulations_in(EXAMPLES), []
    for name, (title, size, _) in PROGRAMS.items():
        own, theirs = race_to_one_answer(size, ours[name], in_cpp(name))
        all_times.append((own, theirs))
        yield Result(title, "C++", (own, theirs), within=1.5, headline=f"{title}, beside C++")
    own, theirs = map(statistics.geometric_mean, zip(*all_times, strict=True))
    yield Result("The four programs' geometric mean", "C++", (own, theirs), within=1.1)


@benchmark
def against_python() -> Iterator[Result]:
    forms = [simulations_in(each) for each in (EXAMPLES, built_by_mypyc(), PEERS / "plain")]
    for name, (title, _, size) in PROGRAMS.items():
        own, mypyc, plain = race_to_one_answer(size, *(form[name] for form in forms))
        yield Result(f"{title}, smaller", "mypyc", (own, mypyc), faster=3)
        yield Result(f"{title}, smaller", "CPython", (own, plain))


class Link(Struct):
    value: i64
    next: "Link | None" = None


@compiled
def replace_links(links: Array[Link | None], count: i64) -> None:
    for index in range(count):
        links[index & (len(links) - 1)] = Link(index)


@cpp.function
def make_and_drop(count: i64, kept: i64) -> i64: ...


@benchmark
def allocation() -> Iterator[Result]:
    for kept in (1, 1024, 65_536):
        ours = functools.partial(replace_links, Array(Link | None, kept), 4 * MILLION)
        times = race(ours, functools.partial(make_and_drop, 4 * MILLION, kept), 4 * MILLION)
        yield Result(
            f"Making and dropping an object, with {kept:,} alive",
            "C++ `new` and `delete`",
            times,
            1,
        )


HEAP = """
import resource, sys, time
from pyvtable import Struct, compiled, i64

class Link(Struct):
    value: i64
    next: "Link | None" = None

@compiled
def drop(count: i64) -> None:
    for index in range(count // 2):
        first = Link(index)
        first.next = Link(index, first)

@compiled
def keep(count: i64) -> None:
    head = None
    for index in range(count):
        head = Link(index, head)
        drop(2)

def peak():
    return int(next(line for line in open("/proc/self/status") if "HWM" in line).split()[1]) << 10

work = globals()[sys.argv[1]]
work(2)
before, start = peak(), time.perf_counter()
work(int(sys.argv[2]))
print(time.perf_counter() - start, peak() - before, peak())
"""


def measure(work: str, count: int) -> list[float]:
    """The best of five processes' seconds, growth and peak."""
    command = [sys.executable, "-c", HEAP, work, str(count)]
    runs = [map(float, subprocess.check_output(command).split()) for _ in range(5)]
    return [min(each) for each in zip(*runs, strict=True)]


@benchmark
def heap_growth() -> Iterator[Result]:
    many, few = (measure("drop", count)[2] for count in (100 * MILLION, MILLION))
    work = "Peak memory, dropping 100,000,000 objects in cycles in one call"
    yield Result(work, "1,000,000, and 100 MB", (many, few + 100e6), within=1, unit="B")
    many_live, few_live = (measure("keep", count) for count in (10 * MILLION, MILLION))
    for index, (what, unit) in enumerate([("Time", "s"), ("Memory", "B")]):
        amounts = many_live[index], few_live[index]
        yield Result(
            f"{what} for 10,000,000 live objects", "1,000,000", amounts, within=12, unit=unit
        )
    starts = [round(200_000 * 1.4**step) for step in range(7)]  # so collections fall differently
    many, few = (
        statistics.geometric_mean(measure("keep", times * count)[0] for count in starts)
        for times in (10, 1)
    )
    work = "Time for ten times the live objects, as the geometric mean of seven sizes"
    yield Result(work, "200,000 to 1,500,000", (many, few), within=12)
