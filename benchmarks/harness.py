"""Times two things turn by turn, so that a noisy machine slows both alike."""

import compileall
import functools
import gc
import os
import resource
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import pyvtable

PEERS = Path(__file__).parent / "peers"
NATIVE = Path(__file__).parent.parent / "native"
FOLDER = tempfile.TemporaryDirectory()


@dataclass
class Result:
    """Seconds for one unit of work, ours and the peer's. A target is `faster` or `within`."""

    work: str
    peer: str
    times: tuple[float, float]
    faster: float | None = None
    within: float | None = None
    unit: str = "s"
    headline: str = ""  # its label in the chart, if it is there

    @property
    def ratio(self) -> float:
        ours, theirs = self.times
        return ours / theirs if self.within else theirs / ours

    @property
    def is_met(self) -> bool:
        return self.ratio <= self.within if self.within else self.ratio >= (self.faster or 0)


Benchmark = Callable[[], Iterator[Result]]
BENCHMARKS: list[Benchmark] = []


def benchmark(function: Benchmark) -> Benchmark:
    BENCHMARKS.append(function)
    return function


def race_all(
    works: Sequence[Callable[[], object]], units: int = 1, seconds: float = 1.5, rounds: int = 5
) -> list[float]:
    """The best time of each, for one of the `units` that a call does."""
    best = [float("inf")] * len(works)
    gc.collect()
    deadline = time.perf_counter() + seconds
    while rounds > 0 or time.perf_counter() < deadline:
        rounds -= 1
        for side, work in enumerate(works):
            work()  # so that each finds the caches as it leaves them
            start = time.perf_counter()
            work()
            best[side] = min(best[side], time.perf_counter() - start)
    return [each / units for each in best]


def race(
    ours: Callable[[], object],
    peer: Callable[[], object],
    units: int = 1,
    seconds: float = 1.5,
    rounds: int = 5,
) -> tuple[float, float]:
    first, second = race_all([ours, peer], units, seconds, rounds)
    return first, second


def growth(work: Callable[[int], object], size: int, rounds: int = 5) -> tuple[float, float]:
    """The times for `size` and for a tenth of it. The second is the mean of ten runs in a row, as
    the best of many short runs is one that no garbage collection fell in."""

    def ten_small() -> None:
        for _ in range(10):
            work(size // 10)

    gc.freeze()  # or they are charged for walking what other benchmarks have imported
    try:
        large, small = race(lambda: work(size), ten_small, rounds=rounds)
    finally:
        gc.unfreeze()
    return large, small / 10


def repeated(statement: str, times: int, **names: object) -> Callable[[], object]:
    """Runs a statement `times` times, ten to a loop so that the loop costs next to nothing."""
    source = f"def run({', '.join(names)}):\n for _ in range({times // 10}):\n"
    scope: dict[str, Callable[..., None]] = {}
    exec(source + f"  {statement}\n" * 10, scope)
    return functools.partial(scope["run"], **names)


def resident_bytes() -> int:
    return int(Path("/proc/self/statm").read_text().split()[1]) * resource.getpagesize()


def in_new_process(source: str) -> Callable[[], object]:
    compileall.compile_dir(Path(pyvtable.__file__).parent, quiet=1)  # as an install does
    (path := Path(FOLDER.name, f"program{hash(source)}.py")).write_text(source)
    return functools.partial(subprocess.run, [sys.executable, path], check=True)


@functools.cache
def build(source: str, *flags: str) -> str:
    """Compiles a peer into a shared library, and gives its path."""
    compiler = os.environ.get("CXX", "c++") if source.endswith("pp") else os.environ.get("CC", "cc")
    library = Path(FOLDER.name, f"{source}{hash(flags)}.so")
    includes = [f"-I{folder}" for folder in (pyvtable.get_include(), NATIVE)]
    options = ["-O3", "-march=native", "-fwrapv", "-ffp-contract=off", "-shared", "-fPIC"]
    subprocess.run(
        [compiler, *options, *includes, PEERS / source, *flags, "-o", library], check=True
    )
    return str(library)
