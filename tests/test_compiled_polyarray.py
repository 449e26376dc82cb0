"""A PolyArray as a parameter."""

import contextlib
import copy
import gc
import pickle
import textwrap
import threading
import weakref

import numpy as np
import pytest
from support import define, interpreting, reuse_freed_memory

from pyvtable import (
    Array,
    CompileError,
    Const,
    Delegate,
    FunctionPointer,
    Job,
    LayoutError,
    PolyArray,
    Ptr,
    RaceError,
    Struct,
    accumulate,
    c_header,
    compiled,
    each,
    i64,
    virtual,
)

ZOO = """
class Den(Struct):
    depth: i64

class Animal(Struct):
    energy: i64
    LEGS = 4

    @virtual
    @compiled
    def step(self, births: "PolyArray[Animal]") -> None:
        self.energy += self.LEGS

class Hare(Animal):
    @compiled
    def step(self, births):
        births.append(Hare(self.energy + 1))
        self.energy -= 1

class Fox(Animal):
    den: Ptr[Den]

    @compiled
    def step(self, births):
        cub = births.append(self)
        cub.den = Den(self.den.depth + 1)
        births.append(Hen(eggs=self.energy))
        self.energy += cub.den.depth

class Hen(Animal):
    eggs: i8 = 0
    LEGS = 2

class Owl(Animal):
    def step(self, births):
        births.append(Owl(len(births))).energy += sum(each.LEGS for each in births)
        self.energy += 1

def make():
    return PolyArray(Animal, [Hare(1), Fox(2, Den(3)), Owl(4), Hare(5), Animal(6)])
"""

PROGRAMS = {
    "order and classes": """
        total = len(zoo) * bool(zoo)
        for index, animal in enumerate(zoo):
            total = total * 7 + index * animal.energy + animal.LEGS + isinstance(animal, Fox)
        return total
    """,
    "pairs": """
        total = 0
        for one in zoo:
            for other, weight in zip(zoo, range(3)):
                total += (one is other) + weight * one.energy * other.energy
        return total + max(zoo, key=lambda each: each.energy).energy + (Hare(5) in zoo)
    """,
    "generations": """
        for _ in range(5):
            for animal in list(zoo):
                animal.step(zoo)
        return sum(each.energy for each in zoo if type(each) is Hen)
    """,
    "births from a list": """
        born = [Hen(each.energy) if each.energy % 2 else Hare(0) for each in zoo]
        for young in born:
            zoo.append(young)
        return sorted([each.energy for each in zoo])[-2]
    """,
    "views outlast growth": """
        oldest, first = min(zoo, key=lambda each: -each.energy), zoo.append(Hen())
        for n in range(1000):
            zoo.append(oldest).energy = n
            zoo.append(Hen(n))
            oldest.energy += 1
            first.energy += 2
        return len(zoo)
    """,
    "growth in a plain loop raises at the next turn": """
        for animal in zoo:
            animal.step(zoo)
        return 0
    """,
    "even after the last": """
        for animal in zoo:
            if animal.energy == 6:
                zoo.append(Hen())
        return 0
    """,
    "but not if the loop is left": """
        for animal in zoo:
            zoo.append(animal)
            break
        return len(zoo)
    """,
    "another class is no element": "zoo.append(Den(1))\nreturn 0",
}


def outcome(program):
    body = textwrap.indent(textwrap.dedent(program), "    ")
    names = define(f"{ZOO}\n@compiled\ndef main(zoo: PolyArray[Animal]) -> i64:\n{body}")
    handles = list(zoo := names["make"]())
    try:
        result = names["main"](zoo)
    except (RuntimeError, TypeError) as error:
        result = type(error), str(error)
    reuse_freed_memory()
    dens = [fox.den.depth for fox in zoo.of(names["Fox"])]
    return result, dens, [(type(each).__name__, each.energy) for each in (*zoo, *handles)]


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_code_does_what_python_does(name):
    found = outcome(PROGRAMS[name])
    with interpreting():
        assert found == outcome(PROGRAMS[name])


class Cell(Struct):
    size: i64
    parent: "Ptr[Cell]" = None

    @virtual
    @compiled
    def divide(self, cells: "PolyArray[Cell]") -> None:
        cells.append(type(self)(self.size + 1))
        self.size = -self.size


class Spore(Cell):
    pass


@compiled
def seed(cells: PolyArray[Cell], first: i64, count: i64) -> Cell:
    for size in range(first, first + count):
        last = cells.append(Spore(size) if size % 2 else Cell(size))
    return last


@compiled
def total(cells: Const[PolyArray[Cell]]) -> i64:
    return sum(cell.size for cell in cells)


@compiled
def around(cells: PolyArray[Cell], call: FunctionPointer[[PolyArray[Cell]], None]) -> None:
    held = seed(cells, 0, 100)
    call(cells)
    held.size = 1000


def test_an_argument_and_a_result_follow_their_elements():
    cells = PolyArray(Cell)
    first = cells.append(Cell(7))
    for _ in range(100):
        first.divide(cells)
    last = seed(cells, 0, 500)
    cells.remove(Array(bool, [cell.size in (8, -6) for cell in cells]))
    assert (first.size, last.size, len(cells)) == (7, 499, 500)
    assert first is cells.of(Cell)[0] and last is cells.of(Spore)[-1]


def test_python_sees_all_of_it_during_a_call_but_cannot_move_it():
    def look(cells):
        cells.extend(Array(Spore, 200))
        for twin in (cells, copy.copy(cells), pickle.loads(pickle.dumps(cells))):
            assert (len(twin), len(list(twin)), total(twin)) == (300, 300, 4950)
        for move in (lambda: cells.remove(next(iter(cells))), lambda: cells.of(Spore)):
            with pytest.raises(BufferError, match="until the call"):
                move()

    around(cells := PolyArray(Cell), look)
    assert (len(cells.of(Spore)), total(cells)) == (250, 4950 - 99 + 1000)


def test_numpy_and_slices_are_respected_as_in_python():
    cells = PolyArray(Cell, [Cell(1)])
    sizes = np.asarray(run := cells.of(Cell))["size"]
    seed(cells, 1, 1)
    with pytest.raises(BufferError, match="NumPy"):
        seed(cells, 2, 1)
    del sizes
    seed(cells, 2, 1)
    with pytest.raises(ReferenceError):
        run[0]
    assert total(cells) == 4

    @compiled
    def twice(cells: PolyArray[Cell], call: FunctionPointer[[], None]) -> None:
        for _ in range(2):
            cells.append(Cell(1))
            call()

    views = []
    with pytest.raises(BufferError, match="NumPy"):
        twice(cells, lambda: views.append(np.asarray(cells.of(Cell))))
    assert total(cells) == 5


def test_a_new_elements_pointers_keep_their_targets_and_none_points_to_it():
    @compiled
    def adopt(cells: PolyArray[Cell], parent: Cell) -> None:
        cells.append(Cell(1, parent))
        cells.append(Cell(2, Spore(77)))

    @compiled
    def link(cells: PolyArray[Cell]) -> None:
        for cell in cells:
            cell.parent = cell

    cells, parent = PolyArray(Cell), Cell(55)
    adopt(cells, parent)
    kept = weakref.ref(parent)
    del parent
    reuse_freed_memory()
    assert [cell.parent.size for cell in cells] == [55, 77]
    with pytest.raises(TypeError, match="elements move"):
        link(cells)
    del cells
    gc.collect()
    assert kept() is None


def test_jobs_share_one_in_order():
    cells, births = PolyArray(Cell, [Cell(1), Spore(2)] * 100), PolyArray(Cell)
    job = Job(Cell.divide, each(cells), births)
    job.schedule()
    Job(Cell.divide, each(births), cells).schedule()
    job.schedule()
    Job(lambda size, into: into.append(Spore(size)) and None, each(range(3)), births).schedule()
    assert (len(births), total(births), len(cells)) == (603, -500 - 100 + 900 + 3, 400)
    with pytest.raises(BufferError, match="a job"):
        Job(Cell.divide, each(cells), cells).run()
    with pytest.raises(RaceError, match="every element may write cells"):
        Job(Cell.divide, each(cells), births, parallel=True)


def test_accumulated_births_come_in_the_plain_loops_order():
    seed(cells := PolyArray(Cell), 0, 5000)
    Job(Cell.divide, each(cells), accumulate(births := PolyArray(Cell)), parallel=True).run()
    assert [cell.size for cell in births] == [1 - cell.size for cell in cells]


@pytest.mark.parametrize("mode", [contextlib.nullcontext, interpreting])
def test_a_parallel_job_may_read_one(mode):
    with mode():

        @compiled
        def smaller(cell: Const[Cell], cells: Const[PolyArray[Cell]]) -> i64:
            return sum(other.size < cell.size for other in cells)

        @compiled
        def grow(cell: Cell, cells: Const[PolyArray[Cell]]) -> None:
            cell.size += len(cells)

    seed(cells := PolyArray(Cell), 0, 50)
    ranks = Job(smaller, each(cells), cells, parallel=True).run()
    assert list(ranks) == [cell.size for cell in cells]
    with pytest.raises(RaceError):
        Job(grow, each(cells), cells, parallel=True)


def test_const_holds_for_python_too():
    def meddle(cells: Const[PolyArray[Cell]]):
        first = next(iter(cells))
        changes = (cells.append, cells.remove, lambda cell: cell.divide(cells))
        for change in (
            *changes,
            lambda _: seed(cells, 0, 1),
            lambda cell: setattr(cell, "size", 0),
        ):
            with pytest.raises(TypeError, match="read-only"):
                change(first)
        seen.append(total(cells))

    seen = []
    Delegate[[Const[PolyArray[Cell]]], None](meddle).execute(PolyArray(Cell, [Cell(3)]))
    assert seen == [3]


def test_threads_that_share_one_lose_nothing():
    cells, count = PolyArray(Cell), 30_000
    threads = [threading.Thread(target=seed, args=(cells, n * count, count)) for n in range(3)]
    for thread in threads:
        thread.start()
    for _ in range(200):
        added = cells.append(Cell(0))
        with contextlib.suppress(BufferError):
            cells.remove(added)
        with contextlib.suppress(RuntimeError):
            total(cells)
    for thread in threads:
        thread.join()
    sizes = np.concatenate([np.asarray(cells.of(cls))["size"] for cls in (Cell, Spore)])
    assert np.array_equal(np.sort(sizes[sizes > 0]), np.arange(1, 3 * count))


def test_c_sees_an_opaque_pointer():
    assert "void *cells" in c_header(Cell)


@pytest.mark.parametrize(
    ("source", "error", "message"),
    [
        ("def f(p: PolyArray[Cell]) -> i64: return p[0].size", CompileError, "Walk it with `for`"),
        ("def f(p: PolyArray[Cell]) -> None: p.remove(Cell())", CompileError, "in Python"),
        ("def f(p: PolyArray[Cell]) -> None: p.append(1)", CompileError, "takes a Cell"),
        ("def f(p: Const[PolyArray[Cell]]) -> None: p.append(Cell())", CompileError, "Const"),
        ("def f(p: Const[PolyArray[Cell]]) -> None: seed(p, 0, 1)", CompileError, "read-only"),
        ("def f(p: PolyArray[Spore]) -> None: pass", TypeError, r"Pass PolyArray\(Spore"),
        ("def f(p: PolyArray[Cell]) -> PolyArray[Cell]: return p", LayoutError, "as a parameter"),
        ("def f(): pass\nclass S(Struct): p: PolyArray[Cell]", LayoutError, "only for a parameter"),
    ],
)
def test_mistakes_name_their_remedy(source, error, message):
    with pytest.raises(error, match=message):
        define(f"@compiled\n{source}", Cell=Cell, Spore=Spore, seed=seed)["f"](PolyArray(Cell))


def test_a_listener_cannot_keep_one():
    with pytest.raises(TypeError, match="cannot keep a PolyArray"):
        Delegate[[], i64]().bind(total, PolyArray(Cell))
