"""Native work for the scheduler's tests, and the seeded comparison with plain loops."""

import random

from host import nap

from pyvtable import Array, Const, Job, Ptr, RaceError, Struct, compiled, each, i32, i64


class Box(Struct):
    value: i64


class Link(Struct):
    box: Ptr[Box]


@compiled
def slowly_set(box: Box, value: i64, microseconds: i32 = 50_000) -> None:
    nap(microseconds)
    box.value = 100 // value


@compiled
def mix(target: Box, source: Const[Box], salt: i64) -> i64:
    target.value = (target.value * 3 + source.value + salt) % 1_000_003
    return target.value


@compiled
def mix_through(link: Link, source: Const[Box], salt: i64) -> i64:
    return mix(link.box, source, salt)


def mix_in_python(target: Box, source: Const[Box], salt: i64) -> i64:
    target.value = (target.value * 3 + source.value + salt) % 1_000_003
    return target.value


def compare_random_jobs(seed, size=3000):
    """Schedules random jobs over overlapping views. Gives how many ran in parallel."""
    rng = random.Random(seed)
    boxes, model = Array(Box, map(Box, range(size))), list(range(size))
    links = Array(Link, [Link(boxes[index]) for index in range(size)])
    handles, in_parallel = [], 0

    def part(length):
        step = rng.choice([1, 1, 2, -1])
        start = rng.randrange(size - length * abs(step) + 1)
        return range(start, start + length * abs(step))[::step]

    def view(array, indices):
        return array[indices.start : indices.stop if indices.stop >= 0 else None : indices.step]

    for salt in range(60):
        function = rng.choice([mix, mix, mix, mix_through, mix_in_python])
        length = rng.choice([1, 40, 40 if function is mix_in_python else 1000])
        targets, sources = part(length), part(length)
        source = each(view(boxes, sources))
        if rng.random() < 0.3:
            source, sources = boxes[sources[0]], [sources[0]] * length
        arguments = each(view(links if function is mix_through else boxes, targets)), source, salt
        try:
            job = Job(function, *arguments, parallel=(parallel := rng.random() < 0.6))
            in_parallel += parallel
        except RaceError:
            job = Job(function, *arguments)
        expected = []
        for target, source in zip(targets, sources, strict=True):
            model[target] = (model[target] * 3 + model[source] + salt) % 1_000_003
            expected.append(model[target])
        if rng.random() < 0.1:
            assert list(job.run()) == expected
        else:
            handles.append((job.schedule(), expected))
        if rng.random() < 0.1:
            index = rng.randrange(size)
            assert boxes[index].value == model[index]
            boxes[index].value = model[index] = salt
    assert [box.value for box in boxes] == model
    assert all(list(handle.complete()) == expected for handle, expected in handles)
    return in_parallel
