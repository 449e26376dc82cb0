"""Seeded random programs, run both on pyvtable and on a model made of plain Python objects.

The model's objects refer to each other as the real ones should, so Python's own collector says
what must live and what must die. PYVTABLE_STATEFUL_SEEDS sets how many programs run.
"""

import copy
import gc
import os
import random
import weakref

import pytest
from host import Handler, emit, nap, sum_over

import pyvtable as pv
from pyvtable import Array, Const, CStr, Job, Ptr, Struct, compiled, each, i32, i64, ref_to_ref

SEEDS = int(os.environ.get("PYVTABLE_STATEFUL_SEEDS", "12"))
STEPS, MODULUS = 400, 1_000_003
MOST_HELD = 12  # few enough that steps keep meeting the same memory


class Cell(Struct):
    value: i64 = 1


class Twin(Struct):
    value: i64


class Node(Struct):
    value: i64 = 1
    cell: Cell
    row: Array[Cell] = pv.field(length=3)
    next: "Ptr[Node]"
    cells: Array[Cell]
    name: CStr
    handler: Handler

    @pv.virtual
    @compiled
    def bump(self, amount: i32) -> None:
        self.value = (self.value * 2 + amount) % MODULUS


class CompiledNode(Node):
    friend: Ptr[Cell]

    @compiled
    def bump(self, amount):
        self.value = (self.value * 3 + amount) % MODULUS


class PythonNode(Node):
    def bump(self, amount):
        self.value = (self.value * 5 + amount) % MODULUS


FACTORS = {Node: 2, CompiledNode: 3, PythonNode: 5}
NODES = tuple(FACTORS)


# The model runs these as they stand. None commutes, so a wrong order shows in the values.
def mix(target: Cell, source: Const[Cell], salt: i64) -> i64:
    target.value = (target.value * 7 + source.value + salt) % MODULUS
    return target.value


def push(node: Node, salt: i64) -> i64:
    following = node.next
    if following is not None:
        following.cell.value = (following.cell.value * 11 + node.value + salt) % MODULUS
    return node.cell.value


def add_to(amount: i32, cell: Cell) -> None:
    cell.value = (cell.value * 13 + amount) % MODULUS


compiled_mix, compiled_push, compiled_add_to = map(compiled, (mix, push, add_to))


@compiled
def mix_slowly(target: Cell, source: Const[Cell], salt: i64) -> i64:
    nap(100)  # so that later steps find the job still running
    return compiled_mix(target, source, salt)


class Allocation:
    """Any part of it keeps the whole alive. Each element of a PolyArray counts as one."""

    def __init__(self, moves=False):
        self.moves, self.structs = moves, []


class StructModel:
    def __init__(self, cls, home):
        self.cls, self.home, self.value = cls, home, 1
        home.structs.append(self)
        if cls is not Cell:
            self.cell = StructModel(Cell, home)
            self.row = ArrayModel([StructModel(Cell, home) for _ in range(3)])
            self.next = self.cells = self.name = self.handler = self.friend = None

    def contents(self):
        if self.cls is Cell:
            return {"value": self.value}
        own = {name: value for name, value in vars(self).items() if name not in ("cls", "home")}
        return own | {"cell": self.cell.contents(), "row": self.row.contents()}

    def fill(self, contents):
        for name, value in contents.items():
            if name in ("cell", "row"):
                getattr(self, name).fill(value)
            else:
                setattr(self, name, value)

    def bump(self, amount):
        self.value = (self.value * FACTORS[self.cls] + amount) % MODULUS


class ArrayModel:
    def __init__(self, items, is_dense=True):
        self.items, self.is_dense = items, is_dense
        self.cls, self.home = items[0].cls, items[0].home

    def contents(self):
        return [item.contents() for item in self.items]

    def fill(self, contents):
        for item, own in zip(self.items, contents, strict=True):
            item.fill(own)


def reader_of(struct):
    return lambda offset: struct.value + offset


def compare(real, model, seen):
    """Compares all that `real` reaches. `seen` stops at cycles."""
    if isinstance(model, ArrayModel):
        for item, item_model in zip(real, model.items, strict=True):
            compare(item, item_model, seen)
        return
    assert model.home.moves or model.home.real() is not None, "died early"
    assert real.value == model.value
    if model.cls is Cell or (model, pv.addressof(real)) in seen:
        return
    seen.add((model, pv.addressof(real)))
    real = pv.downcast(real, model.cls)
    assert (type(real), real.name) == (model.cls, model.name)
    for name in ("cell", "row", "next", "cells", *["friend"] * (model.cls is CompiledNode)):
        if getattr(model, name) is None:
            assert not getattr(real, name)
        else:
            compare(getattr(real, name), getattr(model, name), seen)
    assert sum_over(real.handler, 1) == model.handler(0) if model.handler else not real.handler


class Program:
    """Each step does one thing to both sides. Only the attributes here outlive a step."""

    def __init__(self, seed):
        self.rng = random.Random(seed)
        self.held = []  # (view, model)
        self.lifetimes = []  # weak references: (real, model)
        self.poly, self.handles = pv.PolyArray(Node), []
        self.event, self.listeners = pv.MulticastDelegate[[i32]](), []
        self.given = []  # (address, model), as C would keep it
        self.scheduled = []  # (job handle, expected results)
        self.views, self.old_values = [], []  # see `assign`

    def track(self, real, model):
        model.real = weakref.ref(real)
        self.lifetimes.append((model.real, weakref.ref(model)))

    def note(self, view, model):
        self.views.append((weakref.ref(view), weakref.ref(model)))
        return view, model

    def hold(self, view, model):
        self.held.append(self.note(view, model))
        del self.held[:-MOST_HELD]

    def allocated(self, real, cls):
        self.track(real, home := Allocation())
        if isinstance(real, Array):
            return real, ArrayModel([StructModel(cls, home) for _ in real])
        return real, StructModel(cls, home)

    def new(self, cls, length=None):
        return self.allocated(cls() if length is None else Array(cls, length), cls)

    def part_of(self, view, model):
        """A fresh view of an element, a slice, a field or a pointer's target."""
        if isinstance(model, StructModel):
            names = [name for name in ("cell", "row", "next", "cells") if vars(model).get(name)]
            if not names:
                return view, model
            return getattr(view, name := self.rng.choice(names)), getattr(model, name)
        start = self.rng.randrange(len(model.items))
        if model.home.moves or self.rng.random() < 0.6:  # a PolyArray expires slices as it grows
            return view[start], model.items[start]
        chosen = slice(start, None, self.rng.choice([1, 1, 2, -1]))
        return view[chosen], ArrayModel(model.items[chosen], model.is_dense and chosen.step == 1)

    def pick(self, kind, classes=(Cell, *NODES), where=lambda model: True):
        """Something reachable if it can be found, and else something new, in its real class."""
        for _ in range(12 if self.held else 0):
            is_handle = self.handles and self.rng.random() < 0.15
            view, model = self.rng.choice(self.handles if is_handle else self.held)
            for _ in range(self.rng.randrange(3)):
                view, model = self.part_of(view, model)
            if isinstance(model, kind) and model.cls in classes and where(model):
                return self.note(view if kind is ArrayModel else ref_to_ref(view, model.cls), model)
        return self.new(self.rng.choice(classes), 4 if kind is ArrayModel else None)

    def pick_fixed(self, classes=(Cell, *NODES)):
        return self.pick(StructModel, classes, lambda model: not model.home.moves)

    def create(self):
        cls = self.rng.choice([Cell, *NODES])
        self.hold(*self.new(cls, self.rng.choice([None, None, 2, 40 if cls is Cell else 5])))

    def drop(self):
        if self.held:
            self.held.pop(self.rng.randrange(len(self.held)))

    def take_view(self):
        self.hold(*self.part_of(*self.pick(self.rng.choice([StructModel, ArrayModel]))))

    def cast(self):
        view, model = self.pick(StructModel)
        seen_as = ref_to_ref(view, Twin if model.cls is Cell else Node)
        with pytest.raises(pv.CastError):
            pv.downcast(seen_as, CompiledNode if model.cls is PythonNode else PythonNode)
        seen_as.value = model.value = self.rng.randrange(MODULUS)
        if model.cls is not Cell:
            seen_as.bump(1)
            model.bump(1)
        self.hold(seen_as, model)

    def copy(self):
        view, model = self.pick(self.rng.choice([StructModel, ArrayModel]))
        twin, twin_model = self.allocated(copy.copy(view), model.cls)
        twin_model.fill(model.contents())
        self.hold(twin, twin_model)

    def assign(self):
        """From fresh views: an older one may remember the value that it saw, and keep it alive."""
        target, model = self.pick(ArrayModel)
        source, source_model = self.pick(ArrayModel, [model.cls])
        i, j = self.rng.randrange(len(target)), self.rng.randrange(len(source))
        item, source_item = model.items[i], source_model.items[j]
        old, new = item.contents(), source_item.contents()
        for view, other in ((view, other()) for view, other in self.views):
            if other and other.cls is not Cell and other.home in (model.home, source_model.home):
                self.old_values.append((view, other.contents()))
        if self.rng.random() < 0.3:
            count = min(len(target) - i, len(source) - j)
            target[i : i + count] = source[j : j + count]
            ArrayModel(model.items[i : i + count]).fill(source_model.contents()[j : j + count])
            return
        if self.rng.random() < 0.5:
            target[i] = source[j]
        else:
            target[i], source[j] = source[j], target[i]
            source_item.fill(old)
        item.fill(new)

    def assign_field(self):
        (view, model), (source, other) = (self.pick(StructModel, NODES) for _ in range(2))
        name = self.rng.choice(["cell", "row"])
        setattr(view, name, getattr(source, name))
        getattr(model, name).fill(getattr(other, name).contents())

    def store_pointer(self):
        view, model = self.pick(StructModel, NODES)
        own = "friend" if model.cls is CompiledNode else "next"
        name = self.rng.choice(["next", "cells", "name", "handler", own])
        if self.rng.random() < 0.2:
            target = target_model = None
        elif name == "name":
            target = target_model = f"näme {self.rng.random()}"
        elif name == "handler":
            target, target_model = map(reader_of, self.pick_fixed())
            self.track(target, target_model)
        elif name == "cells":
            target, target_model = self.pick(ArrayModel, [Cell], lambda array: array.is_dense)
        else:
            target, target_model = self.pick(StructModel, NODES if name == "next" else [Cell])
        if hasattr(target_model, "home") and target_model.home.moves:
            with pytest.raises(TypeError, match="elements move"):
                setattr(view, name, target)
            return
        setattr(view, name, target)
        setattr(model, name, target_model)

    def append(self):
        for _ in range(self.rng.choice([1, 1, 1, 10])):  # ten can outgrow a run's memory
            view, model = self.pick(StructModel, NODES)
            element = StructModel(model.cls, Allocation(moves=True))
            element.fill(model.contents())
            self.handles.append((self.poly.append(ref_to_ref(view, Node)), element))

    def remove(self):
        for _ in range(min(len(self.handles), self.rng.choice([1, 1, 1, 15]))):
            handle, model = self.handles.pop(self.rng.randrange(len(self.handles)))
            views = [view for view, other in self.held if other.home is model.home]
            self.held = [pair for pair in self.held if pair[1].home is not model.home]
            self.poly.remove(handle)
            for view in (handle, *views):
                with pytest.raises(ReferenceError):
                    bytes(view)

    def listen(self):
        if self.rng.random() < 0.3:
            cell, cell_model = self.pick_fixed([Cell])
            subscription = self.event.add(self.rng.choice([add_to, compiled_add_to]), cell)
            self.listeners.append((subscription, lambda: lambda n: add_to(n, cell_model)))
            return
        (view, model), weak = self.pick_fixed(NODES), self.rng.random() < 0.6
        subscription = self.event.add(view.bump, weak=weak)
        find_method = weakref.WeakMethod(model.bump) if weak else lambda: model.bump
        self.listeners.append((subscription, find_method))

    def stop_listening(self):
        if self.listeners:
            self.listeners.pop(self.rng.randrange(len(self.listeners)))[0].remove()

    def fire(self):
        """A weak listener that awaits collection may run or not: it writes only to garbage."""
        if self.rng.random() < 0.5:
            self.event.broadcast(*(amounts := [self.rng.randrange(100)]))
        else:
            emit(self.event, len(amounts := range(3)))
        for amount in amounts:
            for _, find_method in self.listeners:
                if method := find_method():
                    method(amount)

    def give(self):
        view, model = self.pick_fixed()
        self.given.append((pv.addressof(pv.give(view)), model))

    def release(self):
        if self.given:
            address, model = self.given.pop(self.rng.randrange(len(self.given)))
            pv.release(model.cls.at(address))

    def start(self, expected, function, *arguments, may_race=True):
        is_scheduled = self.rng.random() < 0.7
        launch = Job.schedule if is_scheduled else Job.run
        try:
            outcome = launch(Job(function, *arguments, parallel=self.rng.random() < 0.5))
        except pv.RaceError:
            assert may_race
            outcome = launch(Job(function, *arguments))
        if is_scheduled:
            self.scheduled.append((outcome, expected))
        else:
            assert list(outcome or ()) == expected

    def mix_cells(self):
        (targets, model), (sources, other) = (self.pick(ArrayModel, [Cell]) for _ in range(2))
        count, salt = min(len(targets), len(sources)), self.rng.randrange(100)
        source, source_models = each(sources[:count]), other.items[:count]
        if self.rng.random() < 0.3:
            source, source_models = sources[0], other.items[:1] * count
        expected = [mix(*pair, salt) for pair in zip(model.items, source_models, strict=False)]
        function = self.rng.choice([mix, compiled_mix, mix_slowly])
        arguments = each(targets[:count]), source, salt
        self.start(expected, function, *arguments, may_race=model.home is other.home)

    def walk_nodes(self):
        nodes, model = self.pick(ArrayModel, NODES)
        items, salt = model.items, self.rng.randrange(100)
        if self.rng.random() < 0.5:
            function = self.rng.choice([push, compiled_push])
            self.start([push(item, salt) for item in items], function, each(nodes), salt)
            return
        if self.rng.random() < 0.5:
            nodes, items = self.poly, [element for _, element in self.handles]
        for item in items:
            item.bump(salt)
        self.start([], Node.bump, each(nodes), salt)

    def check_values(self):
        seen = set()
        given = [(model.cls.at(address), model) for address, model in self.given]
        for view, model in (*self.held, *self.handles, *given):
            compare(view, model, seen)
        assert sorted(map(pv.addressof, self.poly)) == sorted(
            pv.addressof(h) for h, _ in self.handles
        )

    def check_lifetimes(self):
        while self.scheduled:  # a job keeps all that it uses alive
            handle, expected = self.scheduled.pop()
            assert list(handle.complete() or ()) == expected
            del handle
        gc.collect()
        self.views = [pair for pair in self.views if pair[0]() is not None]
        self.old_values = [pair for pair in self.old_values if pair[0]() is not None]
        gc.collect()
        listening = sum(bool(find_method()) for _, find_method in self.listeners)
        assert len(self.event) <= listening if self.old_values else len(self.event) == listening
        for real, model in self.lifetimes:
            assert model() or real() is None, "leaked"
            assert self.old_values or real() is not None or not model(), "died early"
        self.lifetimes = [pair for pair in self.lifetimes if pair[1]()]

    collect = staticmethod(gc.collect)


STEP_NAMES = """create drop take_view take_view cast cast copy assign assign assign_field
    store_pointer store_pointer store_pointer append remove listen stop_listening fire give release
    mix_cells mix_cells walk_nodes walk_nodes collect check_values check_lifetimes"""


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Hides from the collector the many objects that Numba and other tests have made."""
    CompiledNode()  # loads Numba
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_matches_its_model(seed, unraisable):
    program = Program(seed)
    for number, name in enumerate(program.rng.choices(STEP_NAMES.split(), k=STEPS)):
        print(number, name)  # pytest shows these after a failure
        getattr(program, name)()
    program.check_values()
    while program.given:
        program.release()
    program.check_lifetimes()
    lifetimes = program.lifetimes
    del program
    gc.collect()
    assert ([real for real, _ in lifetimes if real() is not None], unraisable) == ([], [])
