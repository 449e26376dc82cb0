"""Seeded random programs, run both on pyvtable and on a model made of plain Python objects.

PYVTABLE_STATEFUL_SEEDS sets how many programs run in each way.
"""

import copy
import functools
import gc
import os
import random
import sys
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import pytest
from host import emit
from stateful_model import (
    MODULUS,
    NODES,
    Allocation,
    ArrayModel,
    Cell,
    CompiledNode,
    Node,
    PythonNode,
    StructModel,
    Twin,
    add_to,
    compare,
    compiled_add_to,
    compiled_mix,
    compiled_push,
    mix,
    mix_slowly,
    push,
    reader_of,
    store_cell,
    store_word,
    swap_bytes,
)
from support import interrupted_at, run_script

import pyvtable as pv
from pyvtable import Array, Job, each, i32, ref_to_ref

SEEDS = int(os.environ.get("PYVTABLE_STATEFUL_SEEDS", "8"))
STEPS = 400
MOST_HELD = 12  # few enough that steps keep meeting the same memory


def is_whole_object(model):
    return (
        not model.home.moves
        and model.home.real() is not None
        and type(model.home.real()) is model.cls
        and model.home.structs[0] is model
    )


class Program:
    """Each step does one thing to both sides. Only the attributes here outlive a step."""

    def __init__(self, seed, is_alone=True, interrupts=False):
        self.rng, self.is_alone, self.interrupts = random.Random(seed), is_alone, interrupts
        self.interrupted = 0
        self.replaced = []  # (view, the value that it must keep)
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

    def attempt(self, action, has_happened):
        """Whether it happened. After an interrupt, it must be done whole or not at all."""
        if not self.interrupts:
            action()
            return True
        while not all(handle.done for handle, _ in self.scheduled):
            time.sleep(0.001)  # an interrupt would cancel a job that the action waits for
        if interrupted_at(self.rng.randrange(2 ** self.rng.randrange(8)), action):
            self.interrupted += 1
            return has_happened()
        return True

    def detach(self, structs, whole_rows=()):
        """These have been replaced, so views of them and of what lies in them are old values."""
        inside = [part for struct in structs for part in struct.parts()]
        rows = [*whole_rows, *(struct.row for struct in structs if struct.cls is not Cell)]
        in_rows = [cell for row in rows for cell in row.items]
        for view, model in list(self.held):
            is_array = isinstance(model, ArrayModel)
            first = model.items[0] if is_array else model
            if first in in_rows or (first in inside and not is_array):
                self.held = [pair for pair in self.held if pair[0] is not view]
                self.replaced.append((view[0] if is_array else view, first.value))
                self.old_values += [
                    (weakref.ref(self.replaced[-1][0]), s.contents()) for s in structs
                ]
        del self.replaced[:-4]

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
        """From fresh views: an older slice may remember the value that it saw, and so keep it."""
        target, model = self.pick(ArrayModel)
        source, source_model = self.pick(ArrayModel, [model.cls])
        i, j = self.rng.randrange(len(target)), self.rng.randrange(len(source))
        item, source_item = model.items[i], source_model.items[j]
        old, new = item.contents(), source_item.contents()
        if self.rng.random() < 0.3:
            count = min(len(target) - i, len(source) - j)
            items, source_items = model.items[i : i + count], source_model.items[j : j + count]
            for view, other in ((view, other()) for view, other in self.views):
                if isinstance(other, ArrayModel) and other.home is model.home:
                    self.old_values.append((view, other.contents()))
            target[i : i + count] = source[j : j + count]
            self.detach(items if items != source_items else [])
            ArrayModel(items).fill(ArrayModel(source_items).contents())
        elif self.rng.random() < 0.5:
            target[i] = source[j]
            self.detach([item] if item is not source_item else [])
            item.fill(new)
        else:
            target[i], source[j] = source[j], target[i]
            self.detach([item, source_item] if item is not source_item else [])
            source_item.fill(old)
            item.fill(new)

    def assign_field(self):
        (view, model), (source, other) = (self.pick(StructModel, NODES) for _ in range(2))
        name = self.rng.choice(["cell", "row"])
        setattr(view, name, getattr(source, name))
        if model is not other:
            self.detach(*(([model.cell], []) if name == "cell" else ([], [model.row])))
        getattr(model, name).fill(getattr(other, name).contents())

    def assign_from_a_list(self):
        target, model = self.pick(ArrayModel, [Cell])
        values = [MODULUS + self.rng.randrange(1 << 30) for _ in model.items]
        cells = (Cell(value) for value in values)
        if self.attempt(
            lambda: target.__setitem__(slice(None), cells), lambda: target[0].value == values[0]
        ):
            self.detach(model.items)
            model.fill([{"value": value} for value in values])

    def ask_again(self):
        view, model = self.pick(self.rng.choice([StructModel, ArrayModel]), NODES)
        assert view[-1] is view[-1] if isinstance(model, ArrayModel) else view.row is view.row

    def link_in_c(self):
        view, model = self.pick(StructModel, NODES)
        is_friend = model.cls is CompiledNode and self.rng.random() < 0.5
        name, store = ("friend", store_cell) if is_friend else ("next", store_word)
        is_new = self.rng.random() < 0.5  # so that only this pointer keeps it
        classes = [Cell] if is_friend else NODES
        target, target_model = self.new(classes[-1]) if is_new else self.pick_fixed(classes)
        store(view, pv.offsetof(model.cls, name), target)
        setattr(model, name, target_model)

    def swap_in_c(self):
        (one, model), (other, other_model) = (self.pick(StructModel, NODES) for _ in range(2))
        name = self.rng.choice(["next", "cells", "name", "handler"])
        swap_bytes(one, other, pv.offsetof(Node, name), 16 if name == "cells" else 8)
        vars(model)[name], vars(other_model)[name] = vars(other_model)[name], vars(model)[name]

    def store_pointer(self):
        view, model = self.pick(StructModel, NODES)
        own = "friend" if model.cls is CompiledNode else "next"
        name = self.rng.choice(["next", "cells", "name", "handler", own])
        if self.rng.random() < 0.2:
            target = target_model = None
        elif name == "name":
            target = target_model = f"näme {self.rng.random()}"
        elif name == "handler":
            target, target_model = map(reader_of, self.pick(StructModel, where=is_whole_object))
            self.track(target, target_model)
        elif name == "cells":
            target, target_model = self.pick(ArrayModel, [Cell], lambda array: array.is_dense)
        else:
            target, target_model = self.pick(StructModel, NODES if name == "next" else [Cell])
        if hasattr(target_model, "home") and target_model.home.moves:
            with pytest.raises(TypeError, match="elements move"):
                setattr(view, name, target)
            return
        offset = pv.offsetof(model.cls, name)
        before = bytes(view)[offset : offset + 16]
        if self.attempt(
            lambda: setattr(view, name, target), lambda: bytes(view)[offset : offset + 16] != before
        ):
            setattr(model, name, target_model)

    def append(self):
        for _ in range(self.rng.choice([1, 1, 1, 10])):  # ten can outgrow a run's memory
            view, model = self.pick(StructModel, NODES)
            element = StructModel(model.cls, Allocation(moves=True))
            element.fill(model.contents())
            self.handles.append((self.poly.append(ref_to_ref(view, Node)), element))

    def extend(self):
        views, models = zip(*(self.pick(StructModel, NODES) for _ in range(3)), strict=True)
        known = [handle for handle, _ in self.handles]
        if self.attempt(lambda: self.poly.extend(views), lambda: len(self.poly) > len(known)):
            added = [each for each in self.poly if not any(each is handle for handle in known)]
            for model in models:
                element = StructModel(model.cls, Allocation(moves=True))
                element.fill(model.contents())
                place = next(i for i, handle in enumerate(added) if type(handle) is model.cls)
                self.handles.append((added.pop(place), element))

    def remove(self):
        for _ in range(min(len(self.handles), self.rng.choice([1, 1, 1, 15]))):
            handle, model = self.handles.pop(self.rng.randrange(len(self.handles)))
            views = [view for view, other in self.held if other.home is model.home]
            self.held = [pair for pair in self.held if pair[1].home is not model.home]
            while not self.attempt(
                functools.partial(self.poly.remove, handle),
                lambda: len(self.poly) == len(self.handles),
            ):
                pass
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
            subscription, _ = self.listeners.pop(self.rng.randrange(len(self.listeners)))
            while not self.attempt(subscription.remove, lambda: False):
                pass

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
        for view, value in self.replaced:
            assert view.value == value
            with pytest.raises(ReferenceError, match="replaced"):
                view.value = 0
        assert sorted(map(pv.addressof, self.poly)) == sorted(
            pv.addressof(h) for h, _ in self.handles
        )

    def check_lifetimes(self):
        while self.scheduled:  # a job keeps all that it uses alive
            handle, expected = self.scheduled.pop()
            assert list(handle.complete() or ()) == expected
            del handle
        if not self.is_alone:  # gc.collect() does nothing while another thread is in it
            return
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
    assign_from_a_list ask_again store_pointer store_pointer store_pointer link_in_c link_in_c
    swap_in_c append extend remove listen stop_listening fire give release mix_cells mix_cells
    walk_nodes walk_nodes collect check_values check_lifetimes"""


@pytest.fixture(scope="module", autouse=True)
def quick_collections():
    """Hides from the collector the many objects that Numba and other tests have made."""
    CompiledNode()  # loads Numba
    gc.collect()
    gc.freeze()
    yield
    gc.unfreeze()


def run_program(seed, **options):
    """Gives weak references to all that it made, and how often it was interrupted."""
    program = Program(seed, **options)
    for number, name in enumerate(program.rng.choices(STEP_NAMES.split(), k=STEPS)):
        try:
            getattr(program, name)()
        except BaseException as error:
            error.add_note(f"at step {number}, {name}, of program {seed}")
            raise
    program.check_values()
    while program.given:
        program.release()
    program.check_lifetimes()
    return [real for real, _ in program.lifetimes], program.interrupted


def survivors(references):
    gc.collect()
    return [each() for each in references if each() is not None]


@pytest.mark.parametrize("seed", range(SEEDS))
def test_a_random_program_matches_its_model(seed, unraisable):
    made, _ = run_program(seed)
    assert (survivors(made), unraisable) == ([], [])


@pytest.mark.parametrize("seed", range(SEEDS // 2))
def test_it_does_so_when_interrupted_at_random_moments(seed, unraisable):
    made, interrupted = run_program(100 + seed, interrupts=True)
    assert (survivors(made), interrupted > 5) == ([], True)
    assert [error for error in unraisable if not isinstance(error, KeyboardInterrupt)] == []


@pytest.mark.parametrize("seed", range(SEEDS // 4))
def test_programs_on_several_threads_do_so_too(seed, unraisable):
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(3) as pool:
            run = functools.partial(run_program, is_alone=False)
            outcomes = list(pool.map(run, range(200 + 3 * seed, 203 + 3 * seed)))
    finally:
        sys.setswitchinterval(interval)
    assert (survivors([each for made, _ in outcomes for each in made]), unraisable) == ([], [])


def test_they_do_so_with_a_collection_at_every_chance():
    script = f"""
        import gc
        from concurrent.futures import ThreadPoolExecutor
        from test_stateful import CompiledNode, run_program, survivors
        CompiledNode()
        gc.collect()
        gc.freeze()
        gc.set_threshold(20, 2, 2)
        made = [run_program(300 + seed)[0] for seed in range({SEEDS // 2})]
        with ThreadPoolExecutor(2) as pool:
            made += pool.map(lambda seed: run_program(seed, is_alone=False)[0], (400, 401))
        print(survivors(sum(made, [])))
    """
    assert run_script(script, PYVTABLE_COLLECT_EAGERLY="1") == "[]"
