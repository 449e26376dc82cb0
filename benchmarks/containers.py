"""Lists, dicts, sets and heaps in compiled code, against C++'s standard containers."""

import functools
import heapq
import types
from collections.abc import Callable, Iterator

import numpy as np

from benchmarks.harness import Result, benchmark, build, race
from pyvtable import Array, Const, Library, List, Struct, compiled, f64, i64

COUNT = 200_000
Keys = Const[Array[i64]]


class Event(Struct):
    kind: i64


class World(Struct):
    numbers: List[i64]
    queue: List[tuple[f64, i64, Event]]


@compiled
def append(count: i64) -> i64:
    items = []
    for i in range(count):
        items.append(i)
    return items[count // 2]


@compiled
def append_to_field(count: i64) -> i64:
    world = World(numbers=[])
    for i in range(count):
        world.numbers.append(i)
    return world.numbers[count // 2]


@compiled
def tally(keys: Keys) -> i64:
    counts: dict[int, int] = {}
    for key in keys:
        counts[key] = counts.get(key, 0) + 1
    return sum(counts.get(key + 1, 0) for key in keys)


@compiled
def tally_pairs(keys: Keys) -> i64:
    counts: dict[tuple[int, int], int] = {}
    for key in keys:
        cell = key & 255, key >> 8 & 255
        counts[cell] = counts.get(cell, 0) + 1
    return len(counts)


@compiled
def distinct(keys: Keys) -> i64:
    return len(set(keys))


@compiled
def hold(keys: Keys, waiting: i64) -> i64:
    world, total = World(), 0
    for i in range(waiting):
        heapq.heappush(world.queue, (keys[i] * 0.5, i, Event(i)))
    for serial, key in enumerate(keys, waiting):
        time, _, event = heapq.heappop(world.queue)
        total += event.kind
        heapq.heappush(world.queue, (time + key * 0.5, serial, event))
    return total


@compiled
def neighbours(key: i64) -> List[i64]:
    return [key + bit for bit in range(4) if key >> bit & 1]


@compiled
def short_lists(keys: Keys) -> i64:
    return sum(each for key in keys for each in neighbours(key))


@compiled
def median(keys: Keys) -> i64:
    return sorted(keys)[len(keys) // 2]


@compiled
def paths(size: i64) -> i64:
    grid = [[1] * size for _ in range(size)]
    for y in range(1, size):
        for x in range(1, size):
            grid[y][x] = (grid[y - 1][x] + grid[y][x - 1]) & 0xFFFF
    return sum(each for row in grid for each in row)


@compiled
def look_up(keys: Keys, size: i64) -> i64:
    world, total = World(), 0
    world.numbers.extend(keys[:size])
    for key in keys:
        total += world.numbers[key & (size - 1)]
    return total


def _times(ours: Callable[..., int], name: str, *arguments: object) -> tuple[float, float]:
    stub = types.FunctionType(ours.__wrapped__.__code__, globals())
    stub.__annotations__ = ours.__annotations__
    peer = Library(build("containers.cpp")).function(name)(stub)
    assert ours(*arguments) == peer(*arguments)
    return race(*(functools.partial(each, *arguments) for each in (ours, peer)), COUNT, 0.5)


@benchmark
def containers() -> Iterator[Result]:
    keys = np.random.default_rng(1).integers(0, 1 << 16, COUNT)
    for work, ours in ("a local list", append), ("a List field", append_to_field):
        yield Result(
            f"Appending to {work}", "std::vector", _times(ours, "append", COUNT), within=1.5
        )
    cases = {"random": keys, "consecutive": np.arange(COUNT), "100": keys % 100}
    for work, own in cases.items():
        times = _times(tally, "tally", own)
        yield Result(f"A dict of {work} integer keys", "std::unordered_map", times, faster=1)
    times = _times(tally_pairs, "tally_pairs", keys)
    yield Result("A dict with pairs for keys", "std::unordered_map", times, faster=1)
    yield Result("A set", "std::unordered_set", _times(distinct, "distinct", keys), faster=1)
    for work, peer, times in (
        ("A heap of 1,000 events", "std::priority_queue", _times(hold, "hold", keys, 1000)),
        ("Short-lived lists", "std::vector", _times(short_lists, "short_lists", keys)),
        ("Sorting", "std::stable_sort", _times(median, "median", keys)),
    ):
        yield Result(work, peer, times, within=1.5)
    yield Result("Indexing a List field", "std::vector", _times(look_up, "look_up", keys, 1024))
    times = _times(paths, "paths", int(COUNT**0.5))
    yield Result("Making a list of lists, and one sweep over it", "std::vector", times)
