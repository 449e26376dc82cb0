"""The exported examples, beside the same libraries in C, with the same CPU flags."""

import ctypes
import functools
import os
import subprocess
import sys
from collections.abc import Iterator
from pathlib import Path

import apsw

from benchmarks.harness import FOLDER, Result, benchmark, build, race

EXAMPLES = Path(__file__).parent.parent / "examples" / "export"
CPUS = {"portable": "-march=x86-64", "native": "-march=native"}
SAMPLES = 1 << 18
QUERIES = {
    "table, for each row": "SELECT sum(value) FROM starts, collatz(63728127 + 0 * n)",
    "table, for a query of three rows": "SELECT sum((SELECT sum(value) FROM collatz(4 + 0 * n))) "
    "FROM starts",
    "function": "SELECT sum(collatz_steps(n)) FROM starts",
}


def exported(module: str, cpu: str) -> str:
    library = os.path.join(FOLDER.name, f"{module}_{cpu}.so")
    command = [sys.executable, "-m", "pyvtable", "export", module, "-o", library, "--cpu", cpu]
    subprocess.run(command, cwd=EXAMPLES, check=True, stdout=subprocess.DEVNULL)
    return library


@benchmark
def effect() -> Iterator[Result]:
    for cpu, flag in CPUS.items():
        paths = exported("tone", cpu), build("tone.c", flag, "-lm")
        play = ctypes.CDLL(paths[1]).play
        play.argtypes, play.restype = (ctypes.c_void_p, *[ctypes.c_ulong] * 2), ctypes.c_float
        for block in (32, 512):
            finders = (ctypes.CDLL(path).ladspa_descriptor for path in paths)
            ours, theirs = (functools.partial(play, each, block, SAMPLES) for each in finders)
            assert ours() == theirs()
            work = f"An exported LADSPA effect, for each sample in blocks of {block} ({cpu})"
            yield Result(work, "the effect in C", race(ours, theirs, SAMPLES, 0.7), within=1.2)
        sizes = os.path.getsize(paths[0]), 200_000
        yield Result(f"That effect's library ({cpu})", "a limit", sizes, within=1, unit="B")


def connect(extension: str) -> apsw.Connection:
    db = apsw.Connection(":memory:")
    db.enable_load_extension(True)
    db.load_extension(extension, "sqlite3_collatz_init")
    db.execute("CREATE TABLE starts(n)")
    db.executemany("INSERT INTO starts VALUES (?)", [(n,) for n in range(1, 501)])
    return db


def first_value(db: apsw.Connection, sql: str) -> object:
    return db.execute(sql).get


@benchmark
def extension() -> Iterator[Result]:
    both = connect(exported("collatz", "portable")), connect(build("collatz.c", CPUS["portable"]))
    for what, sql in QUERIES.items():
        ours, theirs = (functools.partial(first_value, db, sql) for db in both)
        assert ours() == theirs()
        times = race(ours, theirs, 500 * (950 if "each row" in what else 1), 0.7)
        yield Result(f"An exported SQLite {what}", "the extension in C", times, within=1.2)
