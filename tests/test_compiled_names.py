"""Compiled code sees the names and the classes that Python would see now."""

import copy
import gc
import os
import signal
import threading
import weakref

import numpy as np
import pytest
from host import Handler, fire, fire_on_thread, keep
from support import define, reuse_freed_memory, run_script

from pyvtable import (
    Array,
    CastError,
    CompileError,
    Job,
    RaceError,
    Struct,
    compiled,
    downcast,
    each,
    explain,
    f64,
    i32,
    i64,
    release,
)

MODEL = """
    RATE, LIMIT, table = 1.0, 7, Array(i64, [1, 2])
    class Model(Struct):
        x: f64 = 1
        gravity = 10.0
    @compiled
    def helper() -> f64:
        return 0.0
    @compiled
    def total(model: Model) -> f64:
        return model.x * RATE + model.gravity + helper() + 100 % LIMIT + table[-1] + abs(-1)
"""


@pytest.mark.parametrize(
    "change",
    [
        "RATE = 2.5",
        "RATE = 3",
        "RATE = np.float32(4)",
        "LIMIT = -9",
        "LIMIT = 2**63 + 1",
        "Model.gravity = 20.0",
        "table = Array(i64, [5, 6, 7])",
        "table = (8, 9)",
        "abs = math.fabs; RATE = 0",
        "@compiled\ndef abs(x: i64) -> i64: return 50",
        "@compiled\ndef helper() -> f64: return 1000.0",
        "globals().update({f'other{n}': n for n in range(999)}); RATE = 5.0",
    ],
)
@pytest.mark.parametrize("route", ["call", "job", "pointer"])
def test_a_rebound_name_is_seen(change, route):
    def results(decorator):
        names = define(MODEL, compiled=decorator, np=np)
        total, models = names["total"], Array(names["Model"], 40)
        job = Job(total, each(models))
        pointer = names["FunctionPointer"][[names["Model"]], f64](total)
        in_c = pointer.ctypes
        run = {
            "call": lambda: total(models[0]),
            "job": lambda: job.run()[39],
            "pointer": lambda: in_c(names["addressof"](models)),
        }[route]
        before = run()
        exec(change, names)
        after = run()
        reuse_freed_memory()
        yield from (before, after, run())
        release(pointer)

    assert list(results(compiled)) == list(results(lambda function: function))


def test_a_closure_is_live_also_for_a_thread_of_c_and_its_address_stays():
    offset, step = 1, None

    @compiled
    def shifted(value: i32) -> i32:
        return value + offset if step is None else value * step

    keep(pointer := Handler(shifted))
    results = [fire_on_thread(5)]
    offset = 10
    results.append(fire_on_thread(5))
    step = 3
    results += [fire_on_thread(5), fire(6), shifted(7)]
    assert results == [6, 15, 15, 18, 21]
    assert Handler(shifted) == pointer


def test_a_sweep_compiles_at_most_twice_and_needs_no_gil(tmp_path):
    script = """
        import ctypes, os
        from host import keep, library
        SCALE, MODULUS = 1.0, 5
        @compiled
        def model(value: i32) -> i32:
            return int(value * SCALE) % MODULUS
        for MODULUS in range(5, 100):
            SCALE = MODULUS / 2
            assert model(9) == int(9 * SCALE) % MODULUS
        keep(model)
        SCALE, MODULUS = 3.0, 1000
        print(ctypes.PyDLL(library.name).fire_on_thread(9))
    """
    assert run_script(script, PYVTABLE_CACHE_DIR=str(tmp_path)) == "27"
    assert len([each for each in tmp_path.rglob("*") if each.is_file()]) == 2


def test_a_number_that_a_callback_rebinds_is_seen_and_a_helper_raises():
    names = define("""
        count = 0
        @compiled
        def helper() -> i64:
            return 1
        @compiled
        def run(action: FunctionPointer[[], None]) -> i64:
            before = count
            action()
            return count - before + helper()
    """)
    assert names["run"](lambda: names.update(count=41)) == 42
    with pytest.raises(RuntimeError, match="helper was rebound while"):
        names["run"](lambda: names.update(helper=compiled(names["helper"].__wrapped__)))
    assert names["run"](lambda: None) == 1


def test_a_deleted_name_is_an_error_until_it_is_back():
    names = define(MODEL)
    model = names["Model"]()
    expected, helper = names["total"](model), names.pop("helper")
    with pytest.raises(CompileError, match="'helper' is not defined"):
        names["total"](model)
    names["helper"] = helper
    assert names["total"](model) == expected


def test_a_constant_may_hide_what_does_not_compile():
    names = define("""
        DEBUG = False
        @compiled
        def one() -> i64:
            if DEBUG:
                open("log")
            return 1
    """)
    assert names["one"]() == 1
    names["DEBUG"] = True
    with pytest.raises(CompileError, match="open cannot be called"):
        names["one"]()


def test_a_job_that_writes_an_array_which_it_also_reads_by_name():
    names = define("""
        class Cell(Struct):
            value: i32
        cells = Array(Cell, 100)
        @compiled
        def grow(cell: Cell) -> None:
            cell.value = cells[0].value + 1
    """)
    walked = Array(names["Cell"], 100)
    serial, parallel = (Job(names["grow"], each(walked), parallel=way) for way in (False, True))
    parallel.run()
    names["cells"] = walked
    serial.run()
    assert [cell.value for cell in walked] == [2] + [3] * 99
    with pytest.raises(RaceError):
        parallel.run()


def test_threads_call_while_names_change():
    names = define(MODEL)
    model, stop, seen = names["Model"](), threading.Event(), set()
    base = names["total"](model) - 2

    def call():
        while not stop.is_set():
            seen.add(names["total"](model) - base)

    (thread := threading.Thread(target=call)).start()
    for turn in range(3000):
        names[f"other{turn}"], names["RATE"] = None, float(1 + turn % 2)
        names["table"] = Array(i64, [turn % 2 * 10] * (1 + turn % 5))
    stop.set()
    thread.join()
    assert seen and seen <= {0, 1, 2, 3, 10, 11}


def test_a_loop_sees_a_signal_handlers_write():
    class State(Struct):
        stop: bool = True

    @compiled
    def spin(state: State, _: i64) -> None:
        while not state.stop:
            pass

    state = State()
    previous = signal.signal(signal.SIGUSR1, lambda *_: setattr(state, "stop", True))
    spin(state, 0)
    state.stop = False
    threading.Timer(0.1, signal.raise_signal, [signal.SIGUSR1]).start()
    spin(state, 0)
    signal.signal(signal.SIGUSR1, previous)
    assert state.stop


def test_dropped_code_frees_what_it_used():
    def cell():
        names = define(MODEL)
        Job(names["total"], each(Array(names["Model"], 9))).run()
        first = weakref.ref(names["table"])
        exec("table = Array(i32, 9); total(Model())", names)
        return first, weakref.ref(names["table"]), weakref.ref(names["Model"])

    references = [each for _ in range(3) for each in cell()]
    for _ in range(2):
        gc.collect()
    assert [each() for each in references] == [None] * 9


def test_memory_stays_flat_when_a_cell_is_edited_and_run_again():
    script = """
        import gc
        gc.freeze()
        class Totals(Struct):
            counts: Array[usize] = field(length=10)
        @Library("libc.so.6").function
        def mallinfo2() -> ByValue[Totals]: ...
        for run in range(200):
            exec(f"@compiled\\ndef scaled(x: i64) -> i64: return x * {run}\\nscaled(1)")
            gc.collect()
            if run in (99, 199):
                print(mallinfo2().counts[7])  # bytes in use, LLVM's too
    """
    before, after = map(int, run_script(script, PYVTABLE_CACHE_DIR=os.devnull).split())
    assert after - before < 100 * 8000


# Classes.

SHAPES = """
    class Shape(Struct):
        x: i64
        SIDES = 0
        @compiled
        def size(self) -> i64:
            return self.SIDES + self.weight
        @property
        @compiled
        def weight(self) -> i64:
            return 1
        @compiled
        def __add__(self, other: "Shape") -> i64:
            return 1
    @compiled
    def probe(a: Shape, b: Shape) -> tuple[i64, bool, bool, i64, bool, i64]:
        a.x += 1
        twin = copy.copy(a)
        return a.size(), a == b, bool(a), a + b, twin != a, sizeof(twin)
"""
SUBCLASSES = {
    "more fields": "radius: i64 = 1",
    "a constant": "SIDES = 4",
    "a compiled method": "@compiled\n    def size(self) -> i64: return super().size() + 50",
    "a Python method": "def size(self): return 60 + self.x",
    "a compiled property": "@property\n    @compiled\n    def weight(self) -> i64: return 7",
    "a Python property": "@property\n    def weight(self): return 8",
    "a field for a constant": "SIDES: i64 = 3",
    "a length in Python": "def __len__(self): return 0",
    "compiled truth": "@compiled\n    def __bool__(self) -> bool: return self.x > 5",
    "equality in Python": "def __eq__(self, other): return True",
    "a reflected operator": "@compiled\n    def __radd__(self, other: Shape) -> i64: return 2",
    "its own __setattr__": "def __setattr__(self, name, x): super().__setattr__(name, x * 2)",
}


@pytest.mark.parametrize("name", SUBCLASSES)
@pytest.mark.parametrize("is_late", [False, True])
def test_the_real_class_decides(name, is_late):
    def results(decorator):
        names = define(SHAPES, compiled=decorator, copy=copy)
        shape, probe = names["Shape"], names["probe"]
        if is_late:
            yield probe(shape(1), shape(2))
        exec(f"class Child(Shape):\n    {SUBCLASSES[name]}", names)
        child = names["Child"]
        others = [child(2, 9)] if name == "more fields" else []
        for make_one in (lambda: shape(1), lambda: child(1), lambda: Array(child, [child(1)])[0]):
            for other in (shape(2), child(2), *others):
                yield probe(make_one(), other)

    assert list(results(compiled)) == list(results(lambda function: function))


def test_an_override_in_python_has_its_own_defaults():
    class Fund(Struct):
        @compiled
        def fee(self, base: i64 = 2, *, extra: i64 = 0) -> i64:
            return base + extra

    class Dear(Fund):
        def fee(self, base=10, *, extra=100):
            return base + extra

    @compiled
    def fees(fund: Fund) -> tuple[i64, i64, i64]:
        return fund.fee(), fund.fee(1), fund.fee(extra=5)

    assert (fees(Fund()), fees(Dear())) == ((2, 1, 7), (110, 101, 15))


def test_a_method_that_is_replaced_in_its_class_is_seen():
    names = define(SHAPES, copy=copy)
    shape = names["Shape"]
    assert shape(1).size() == 1
    shape.weight = 40
    assert shape(1).size() == 40


class Animal(Struct):
    age: i64


class Dog(Animal):
    tricks: i64


class Puppy(Dog):
    pass


@compiled
def tricks_of(dog: Dog) -> i64:
    return dog.tricks


@compiled
def talent(animal: Animal | None) -> i64:
    if isinstance(animal, Puppy):
        return -animal.tricks
    return tricks_of(animal) if isinstance(animal, Dog | int) else 0


def test_isinstance_and_downcast_know_what_python_made_and_what_is_local():
    @compiled
    def strictly(animal: Animal) -> i64:
        return downcast(animal, Dog).tricks

    @compiled
    def local(n: i64) -> i64:
        return talent(Puppy(0, 3) if n == 2 else Dog(0, 4) if n else Animal(1))

    assert list(map(talent, [None, Animal(), Dog(1, 2), Puppy(1, 5)])) == [0, 0, 2, -5]
    assert list(map(local, range(3))) == [0, 4, -3]
    assert strictly(Puppy(1, 6)) == 6
    with pytest.raises(CastError, match="expected a Dog"):
        strictly(Animal())


def test_a_subclass_that_adds_no_slot_is_not_sliced():
    @compiled
    def shelve(shelf: Array[Animal], animal: Animal) -> None:
        shelf[0] = animal

    shelve(shelf := Array(Animal, 1), Animal(3))
    with pytest.raises(TypeError, match="slice"):
        shelve(shelf, Dog(4))
    assert shelf[0].age == 3


def test_views_in_python_and_in_callers_move_when_their_element_is_replaced():
    @compiled
    def clear(animals: Array[Animal]) -> None:
        animals[0] = Animal(0)

    @compiled
    def around(animals: Array[Animal], action: Handler) -> i64:
        first = animals[0]
        action(0)
        return first.age

    animals = Array(Animal, [Animal(5)])
    first = animals[0]
    clear(animals)
    assert (first.age, animals[0].age) == (5, 0)
    for replace in (lambda: clear(animals), lambda: animals.__setitem__(0, Animal(0))):
        animals[0].age = 6
        assert around(animals, lambda _, replace=replace: replace() or gc.collect() * 0) == 6


def test_a_matrix_is_not_flattened():
    @compiled
    def length(values: Array[f64], _: i64) -> i64:
        return len(values)

    matrix = np.zeros((100, 3))
    for route in (lambda: length(matrix, 0), lambda: Job(length, matrix, each(range(2)))):
        with pytest.raises(TypeError, match=r"2 dimensions.*reshape"):
            route()
    assert length(matrix[0], 0) == 3


def test_explain_shows_the_ir_with_the_ranges_that_drop_checks():
    @compiled
    def mean(a: i32, b: i32) -> i32:
        return (a + b) // 2

    body = explain(mean, ir=True).partition("body ")[2]
    assert "-4294967296 to 4294967294 = add" in body
    assert "raise" not in body
