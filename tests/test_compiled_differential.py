"""Generated programs, compiled and interpreted: the same result, exception and memory.

The one difference allowed is an OverflowError for an integer beyond 64 bits. For a long run, set
PYVTABLE_TEST_PROGRAMS to the number of programs of each sort.
"""

import copy
import enum
import os
import random

import pytest
from programs import WIDTHS, Generator, number_for
from support import define, interpreting, run_script

from pyvtable import Array, Job, each

PER_TEST = 10
SEEDS = range(0, int(os.environ.get("PYVTABLE_TEST_PROGRAMS", "40")), PER_TEST)
TOO_WIDE = object()


def new_item(names, fields, rng, edginess):
    numbers = [number_for(rng, kind, edginess) for kind in (*fields.values(), "f64", "f32")]
    pair = names["Pair"](number_for(rng, "i32", edginess), number_for(rng, "i64", edginess))
    return names["Item"](*numbers, rng.random() < 0.5, rng.choice([0, 1, 3, 8, 11]), pair)


def outcome(run, *memory):
    try:
        result = repr(run())
    except (ArithmeticError, LookupError, ValueError, ReferenceError) as error:
        causes = [error]
        while causes[-1].__context__:
            causes.append(causes[-1].__context__)
        if any("64 bits" in str(each) or "ssize_t" in str(each) for each in causes):
            return TOO_WIDE
        result = list(map(type, causes)), getattr(error, "__notes__", None)
    return result, [repr(list(each) if isinstance(each, Array) else each) for each in memory]


def call(names, fields, kinds, rng):
    edginess, pair = rng.choice([0, 0.05, 0.4]), names["Pair"]
    item = new_item(names, fields, rng, edginess)
    other = rng.choice([item, new_item(names, fields, rng, edginess)])
    pairs = Array(pair, [pair(number_for(rng, "i32", edginess), n) for n in range(3)])
    shape = names[rng.choice(["Shape", "Square", "Blob", "Ghost"])](rng.randint(0, 3))
    given = rng.choice([pair(1, 2), pairs[0], pairs[2], item.pair])
    numbers = [number_for(rng, kind, edginess) for kind in kinds]
    arguments = item, other, *numbers, shape, pairs, given
    return outcome(lambda: names["main"](*arguments), item, other, pairs, given)


def long_arrays(names, fields, kinds, rng):
    edginess = rng.choice([0, 0, 0.002])
    model = new_item(names, fields, rng, 0)
    items = Array(
        names["Item"],
        [
            new_item(names, fields, rng, 0.3) if rng.random() < 5 * edginess else model
            for _ in range(100)
        ],
    )
    other, numbers = (
        new_item(names, fields, rng, edginess),
        [number_for(rng, kinds[0], edginess) for _ in items],
    )
    if rng.random() < 0.4:  # so that a total overflows part of the way through
        for name, kind in fields.items():
            low, high = WIDTHS[kind]
            setattr(other, name, rng.choice([low + 90, high - 90]))
    return items, other, Array(names[kinds[0]], numbers), number_for(rng, kinds[1], edginess)


def job(names, fields, kinds, rng):
    items, other, numbers, number = long_arrays(names, fields, kinds, rng)
    run = Job(names["main"], each(items), other, each(numbers), number).run
    return outcome(lambda: list(run()), items, other)


def walk(names, fields, kinds, rng):
    items, other, numbers, number = long_arrays(names, fields, kinds, rng)
    other = rng.choice([other, other, items[40]])
    return outcome(lambda: names["walk"](items, other, numbers, number), items, other)


@pytest.mark.parametrize(("route", "trials"), [(call, 40), (job, 6), (walk, 6)])
@pytest.mark.parametrize("first_seed", SEEDS)
def test_generated_programs_agree_with_the_interpreter(route, trials, first_seed):
    compared = 0
    for seed in range(first_seed, first_seed + PER_TEST):
        generator = Generator(random.Random(seed), is_simple=route is not call)
        source, kinds = generator.program()
        native = define(source, copy=copy, enum=enum)
        with interpreting():
            plain = define(source, copy=copy, enum=enum)
        for trial in range(trials):
            ours = route(native, generator.fields, kinds, random.Random(trial))
            if ours is not TOO_WIDE:
                theirs = route(plain, generator.fields, kinds, random.Random(trial))
                assert ours == theirs, f"trial {trial} of program {seed}:\n{source}"
                compared += 1
    assert compared > PER_TEST * trials / 3


@pytest.mark.parametrize("first_seed", SEEDS[: len(SEEDS) // 4 or 1])
def test_generated_graphs_agree_with_a_collection_at_every_chance(first_seed):
    script = f"""
        from graph_programs import compare
        print(compare(range({first_seed}, {first_seed + PER_TEST})))
    """
    assert int(run_script(script, PYVTABLE_COLLECT_EAGERLY="1")) > 30 * PER_TEST
