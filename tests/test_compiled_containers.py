"""Lists, dicts and sets in compiled code give what Python's give: values, order and errors."""

import contextlib
import copy
import enum
import heapq
import io
import os
import random
import textwrap

import pytest
from support import define, interpreting, run_script

from pyvtable import Array, CompileError, i64

SEEDS = int(os.environ.get("PYVTABLE_TEST_PROGRAMS", "40"))

PRELUDE = """
class Colour(enum.IntEnum):
    RED = 5
    BLUE = 900

class Thing(Struct):
    size: i64
    link: "Ptr[Thing]" = None

class Big(Thing):
    more: f64 = 0.5

class Ranked(Struct):
    rank: i64
    name: i64 = 0

    @compiled
    def __lt__(self, other: "Ranked") -> bool:
        return self.rank < other.rank

class Bag(Struct):
    reals: List[f64]
    small: List[u8]
    rows: List[List[i64]]
    things: List[Thing | None]
    queue: List[tuple[f64, i64, Thing]]
    counts: Dict[tuple[i32, Colour], f32]
    groups: Dict[f64, List[Thing]]

class Triple(Struct):
    inline: Array[i32] = field(length=3)
    apart: Array[f64]

TABLE, LOOKUP = List[u8]([4, 5]), Dict[i64, i64]({1: 10})

@compiled
def last(numbers: Const[Array[f64]]) -> f64:
    return numbers[-1]

@compiled
def count_reals(bag: Const[Bag]) -> i64:
    return len(bag.reals)

@compiled
def grow(items: List[i64], more: i64) -> None:
    items.append(more)

@compiled
def total(items: Const[List[f64]] | None) -> f64:
    return -1.0 if items is None else sum(items)

@compiled
def evens(n: i64) -> List[i32]:
    return [i for i in range(n) if i % 2 == 0]
"""


def both(source):
    names = {"enum": enum, "heapq": heapq, "copy": copy}
    compiled = define(PRELUDE + textwrap.dedent(source), **names)
    with interpreting():
        return compiled, define(PRELUDE + textwrap.dedent(source), **names)


def outcome(function, *arguments):
    """All that it prints, and its result or its exception."""
    with contextlib.redirect_stdout(io.StringIO()) as output:
        try:
            print(repr(function(*arguments)))
        except CompileError as error:
            pytest.fail(str(error), pytrace=False)
        except Exception as error:
            print(repr(error))
    return output.getvalue()


def function_of(body, name="run"):
    indented = textwrap.indent(textwrap.dedent(body), "    ")
    return f"@compiled\ndef {name}(n: i64, bag: Bag) -> None:\n{indented}\n"


PROGRAMS = {
    "displays and operators": """
        a, b = [n, 2], [1, 2, 3]
        a += b
        a += (7, n)
        b *= n
        c = [*a, 0, *range(n)]
        print(a, b, c, a + b, 2 * a, a == b, a != c, a < b, [] == b, a is c, bool(b), len(c))
        first, *middle, last = c
        print(first, middle, last, n in a, 1.0 in a, None in a, sum(a), min(c), max(b, default=-1))
        x, y, z = b[:3]
    """,
    "mixed elements stay exact": """
        zeros, holes, flags = [0] * 3, [None] * 3, [False] * 3
        zeros[1] += 0.5
        holes[0], holes[2], flags[n % 3] = 2**62, (n, 1.5), True
        words = ["a", "b"]
        words.append("c")
        print(zeros, holes, flags, words, [Colour.RED, n], zeros[0] // 1, holes[0] + 1)
        hashes = [n * 0x9E3779B97F4A7C15 % 2**64 for n in range(n)]
        print(hashes, set(hashes))
    """,
    "grids": """
        grid = [[[] for _ in range(3)] for _ in range(2)]
        same = [[0] * 2] * 2
        for i in range(n):
            grid[i % 2][i % 3].append(Big(i) if i else Thing(i))
            same[0][1] += i
        print(grid, same, [t.size for row in grid for cell in row for t in cell if t.size != 1])
    """,
    "comprehensions hide their variables": """
        i = 10
        squares = {i: [j * i for j in range(i)] for i in range(n) if (last := i) != 1}
        print(i, squares, {x % 3 for x in range(n)}, list(x + i for x in range(2)))
        outer = lambda: i
        print([outer() + i for i in range(2)], [sum(k + j for k in range(2)) for j in range(2)])
        try:
            print([1 // (i - 2) for i in range(n)])
        except ZeroDivisionError:
            print(i)
        print(last)
    """,
    "a sum of lists changes none that has a name": """
        tail, kept = [n, 0.5], []
        named = [i for i in range(n)]
        kept.append(named)
        maybe = [i for i in range(n)] if n else None

        def made():
            own = [i for i in range(2)]
            kept.append(own)
            return own

        pair = ([i for i in range(2)], 0)
        print([i for i in range(n)] + tail + named, named + tail, made() + tail, pair[0] + tail)
        print((seen := [i for i in range(3)]) + tail, ([-i for i in tail] if n else tail) + tail)
        if maybe is not None:
            print(maybe + tail, maybe)
        print(tail, kept, pair, seen)
        bag.reals = [i / 2 for i in range(3000 * n)] + [x for x in bag.reals] + tail
        print(len(bag.reals), sum(bag.reals), bag.reals[-3:])
    """,
    "a list that changes while it is walked": """
        queue = [0]
        for at, x in enumerate(queue, 1):
            if x < n:
                queue.append(x + 1)
        for x, y in zip(queue, range(9)):
            queue.remove(x)
        for x in reversed(queue):
            print(x, queue.pop(0), at)
        long = [0]
        for x in long:
            if x < 70_000:
                long.append(x + 1)
        print(len(long))
    """,
    "a dict that changes while it is walked": """
        d = {k: k for k in range(4)}
        for at, (k, v) in enumerate(d.items()):
            d[k] = v + at
            if n == 1:
                d[9] = 0
            elif n > 1 and at == 1:
                del d[0]
                d[9] = 0
        print(d, list(reversed(d)), list(zip(d.values(), d)), d.keys(), d.items())
    """,
    "dicts": """
        d = dict((k, 0) for k in range(n))
        d |= {1: 2.5}
        e = dict.fromkeys([(1, 2.0), (1, -0.0)], n) | {(1, 0.0): 4}
        print(d, e, d == e, d == d.copy(), 1.0 in d, 1.5 in d, None in d, (1, 2) in e)
        print(2.5 in d.values())
        groups = {}
        for i in range(5):
            groups.setdefault(i % 2 == 0, []).append(i)
        for x in groups.get(n, []):
            print(x, (1, 2.5) in d.items(), max(d, key=d.get), sorted(d.values()))
        times = {0: 1}
        times[0.5] = times[0.0] = 2
        print(times, {Colour.RED: 1}[5], e[1, n])
    """,
    "sets": """
        a, b = {1000, 8, 16, 24, -1, -2}, {(n, 0.5), (1, 1e300), (2**61, -0.25)}
        a.add(n)
        print(a, b, set(), {n, 32, 64}, set({8: 1, n: 2}), n in {n + 1, 3})
        print(sorted(a), {1.5, n, -1.0})
        for x in {16, 8, 0}:
            print(x)
        for x in a:
            a.discard(n if n > 2 else 77)
        a.remove(5)
    """,
    "sorting": """
        rows = [(i * 7 % 5, i) for i in range(6 * n)]
        print(sorted(rows, key=lambda row: row[0]), sorted(rows, key=lambda r: r[0], reverse=n > 1))
        ranked = [Ranked(i * 5 % 3, i) for i in range(4 * n)]
        ranked.sort(reverse=True)
        print(ranked, heapq.nsmallest(2, rows), heapq.nlargest(n, range(9), key=lambda x: x % 4))
    """,
    "heaps": """
        ranked = [Ranked(i * 5 % 3, i) for i in range(9)]
        heapq.heapify(ranked)
        print(heapq.heappushpop(ranked, Ranked(n)), heapq.heapreplace(ranked, Ranked(1)), ranked)
        for i in range(n):
            heapq.heappush(bag.queue, (1.0, i // 2, Thing(i // 3)))
        print(heapq.heappop(bag.queue))
        heapq.heappush(bag.queue, (1.0, 0, Thing(8)))
    """,
    "fields": """
        bag.reals = [1, n]
        bag.reals += [2.5]
        bag.rows = [[i] * i for i in range(n)]
        bag.things.extend((Thing(1), None, Big(2)))
        bag.counts[n, Colour.BLUE] = 0.1
        bag.groups.setdefault(n, []).append(bag.things[0])
        twin, kept = copy.copy(Bag()), List[i64]([4])
        bag.rows.append(kept)
        kept.append(5)
        print(bag.reals, bag.rows, bag.things, bag.counts, bag.groups, twin)
        print(bag.things.index(Big(2)))
        bag.small.append(100 * n)
    """,
    "copies, and what they share": """
        mine = [n]
        bag.rows.append(mine.copy())
        bag.rows[0].append(2)
        other = Bag()
        twin = copy.copy(other)
        other.reals.append(1)
        print(mine, bag.rows, twin.reals)
    """,
    "calls": """
        mine, halves = [], [0, 0.5]
        grow(mine, n)
        print(mine, total(halves), halves, total(None), total(bag.reals), evens(n))
        match mine + [1, 2]:
            case [a, *rest] if a:
                print(rest)
    """,
    "nested functions that call themselves": """
        seen, order, known = set(), [], {}

        def visit(node):
            if node not in seen:
                seen.add(node)
                for other in [node * 2 % 11, node + 0.5] if node < 3 else []:
                    visit(other)
                order.append(node)

        def paths(left):
            known[left] = known.get(left, 0) + 1
            return [[left, *rest] for rest in paths(left - 1)] + [[0.5]] if left else [[]]

        visit(n)
        print(seen, order, paths(n), known)
    """,
    "lists as arrays, and a module's containers": """
        triple, mine = Triple(), [n, 2]
        mine.append(TABLE[n % 2] + LOOKUP.get(n, 0))
        triple.inline = triple.apart = mine
        print(triple, last(mine), last([n]), TABLE)
    """,
    "a field's first use is seen by what only reads it": """
        total_count = 0
        for i in range(n):
            own = Bag()
            own.reals.append(i)
            bag.reals.append(i)
            total_count += count_reals(own) + 100 * count_reals(bag)
        print(total_count)
    """,
    "random draws": """
        luck, cards = Random(n), list(range(5))
        luck.shuffle(cards)
        few = [1, 2, 3]
        luck.shuffle(few)
        print(cards, few, luck.choice(cards), luck.choice([n, 9]), luck.choice(cards[:n]))
    """,
    "the first that fits": """
        numbers = list(range(40 * n))
        numbers.insert(1, numbers.pop(0) if n else 7)
        print(numbers, next((x for x in numbers if x > 50), None), next((x for x in ()), 0.5))
        print(next(x * x for x in numbers if x > 50))
    """,
    "scratch arrays": """
        sums, things = Array(f64, n), Array(Big, 2)
        small = Array(u8, [i * 20 for i in range(n + 2)])
        things[1].size = 4
        sums[:] = range(n)
        small[1:] = small[:-1]
        small[::-1] = small
        small[:1], small[-1:] = small[-1:], small[:1]
        things[:1] = [Big(7)]
        print(sums, things, small, list(small[1:]))
        try:
            sums[1:] = (1.5, 2)
        except ValueError:
            print(sums)
    """,
}


@pytest.mark.parametrize("body", PROGRAMS.values(), ids=PROGRAMS)
def test_a_program_does_what_python_does(body):
    compiled, interpreted = both(function_of(body))
    for n in (0, 1, 3, 7):
        ours, pythons = (outcome(each["run"], n, each["Bag"]()) for each in (compiled, interpreted))
        assert ours == pythons


# Each of these does one step for each (operation, a, b, c), and writes down all that it sees.

STEPS = """
@compiled
def run(steps: Const[Array[i64]], bag: Bag) -> List[i64]:
    seen = List[i64]()
    {start}
    for at in range(0, len(steps), 4):
        step, a, b, c = steps[at] % {count}, steps[at + 1], steps[at + 2], steps[at + 3]
        try:
{cases}
        except IndexError:
            seen.append(-1)
        except KeyError:
            seen.append(-2)
        except ValueError:
            seen.append(-3)
        except RuntimeError:
            seen.append(-4)
        {look}
    return seen
"""
LIST_STEPS = """
    x.append(a); x.append(b)
    x.insert(a, b)
    seen.append(x.pop())
    seen.append(x.pop(a))
    x.remove(a)
    seen.append(x.index(a, b) + x.count(c))
    x.reverse()
    x[a] = b
    del x[a]
    del x[a:b]
    del x[a:b:c]
    x[a:b] = range(c)
    x[a::c] = x[b::c]
    seen.extend(x[a:b:c])
    x.extend(x[:9] if a else x)
    x.sort(key=lambda item: item % 4, reverse=a > 0)
    a == b and x.clear()
    heapq.heapify(x)
    heapq.heappush(x, a)
    seen.append(heapq.heappop(x))
"""
DICT_STEPS = """
    x[key] = c
    x[key] = x.get(key, 0) + 1
    x[key] += 1
    del x[key]
    seen.append(x.pop(key, 77))
    seen.append(x.popitem()[1])
    seen.append(x.setdefault(key, c))
    x.update([(KEY, c) for a in range(a, b)])
    a == b and x.clear()
    [(x.pop(key, 0), seen.append(v)) for k, v in x.items()]
    [x.update({k: a, key: 1}) for a, k in enumerate(x, b)]
    seen.extend(reversed(x.values()))
"""
SET_STEPS = """
    x.add(key); y.add(key)
    x.add(key)
    x.discard(key)
    x.remove(key)
    y.add(x.pop())
    x.update(KEY for a in range(a, 3 * b))
    x, y = y, x
    x |= y
    x -= y
    x &= y
    x ^= y
    y = x | y
    y = x & y
    y = x - y
    y = x ^ y
    y = x.copy()
    y = set(dict.fromkeys(x))
    a == b and x.clear()
    seen.append((x <= y) + 2 * (x > y) + 4 * (x == y) + 8 * x.isdisjoint(y))
    [x.add(KEY) or x.remove(k) for a, k in enumerate(x, 50 * b) if a < 50 * b + 9]
"""
TABLES = {
    "local list": (LIST_STEPS, "x = []", "a", "seen.extend(x)"),
    "list field": (LIST_STEPS, "bag.rows.append([]); x = bag.rows[0]", "a", "seen.extend(x)"),
    "local dict": (DICT_STEPS, "x = {}", "a * 1024", "seen.extend(k + v for k, v in x.items())"),
    "declared dict": (
        DICT_STEPS,
        "x = Dict[tuple[i16, f64, bool], i64]()",
        "(a, b / 2, a > 0)",
        "seen.extend(k[0] + v for k, v in x.items())",
    ),
    "set": (SET_STEPS, "x, y = set(), set()", "a * b * 8 - c", "seen.extend(x); seen.extend(y)"),
}


@pytest.mark.parametrize(("steps", "start", "key", "look"), TABLES.values(), ids=TABLES)
def test_generated_operations_do_what_pythons_do(steps, start, key, look):
    lines = [each.strip().replace("KEY", key) for each in steps.strip().splitlines()]
    cases = [f"key = {key}"]
    cases += [f"{'el' * bool(i)}if step == {i}: {line}" for i, line in enumerate(lines)]
    cases = textwrap.indent("\n".join(cases), " " * 12)
    source = STEPS.format(start=start, count=len(lines), cases=cases, look=look)
    versions = both(source)
    plain = source.replace("@compiled", "").replace(start, "x = {}" if "Dict" in start else start)
    plain = plain.replace("bag.rows.append([]); x = bag.rows[0]", "x = []")
    plain = define(PRELUDE + plain, enum=enum, heapq=heapq)
    for seed in range(SEEDS):
        chance = random.Random(seed)
        reach = chance.choice([3, 9, 20])
        numbers = [
            chance.randint(-reach, reach) if i % 4 else chance.randrange(999) for i in range(400)
        ]
        ours, interpreted, pythons = (
            list(each["run"](Array(i64, numbers), each["Bag"]())) for each in (*versions, plain)
        )
        assert ours == pythons, seed
        assert interpreted == pythons, seed


REFUSED = {
    "x = {}\nx[Thing(1)] = 2": "cannot be a key",
    "x = {1: 1}\nx[n, n] = 2": "has an integer for one",
    "x = []\nx.append(x)": "cannot hold others like itself",
    "x = [1.5]\nbag.reals = x\nx.append(n)": "has been copied into a field",
    "x = [1.5]\ngrow(x, 1)": "expected an integer",
    "grow(bag.reals, 1)": r"expected List\[i64\], got a List\[f64\]",
    "bag.queue.append((1.0, 2))": r"expected tuple\[f64, i64, Thing\]",
    "x = [1.0]\nbag.reals = x\nbag.reals.append(2)\nprint(x)": "x has been copied",
    "x = [1]\nbag.rows.append(x)\nbag.rows.append(x)": "x has been copied",
    "x = ([1], n)\nbag.rows.append(x[0])\nprint(x)": "x has been copied",
    "x = [[n] for n in range(2)]\nbag.rows.append(x[0])\nx[0].append(1)": "has been copied",
    "print(next([n]))": "next takes a generator expression",
    "bag.reals.push(1)": "no method 'push'",
    "x = {1, n}\nprint(x[0])": "cannot index a set",
    "a = Array(Thing, 2)\nfor i, x in enumerate(sorted(a, key=lambda x: x.size)):\n a[i] = x": (
        "also replaces a whole Thing"
    ),
}


@pytest.mark.parametrize(("body", "message"), REFUSED.items())
def test_what_could_differ_from_python_is_refused(body, message):
    names = define(PRELUDE + function_of(body), enum=enum)
    with pytest.raises(CompileError, match=message):
        names["run"](1, names["Bag"]())


def test_a_read_only_list_goes_anywhere_but_cannot_be_changed():
    source = """
        @compiled
        def size(items: List[i64]) -> i64:
            return len(items)

        @compiled
        def look(bag: Const[Bag]) -> i64:
            return len(bag.reals) + sum(size(row) for row in bag.rows)

        @compiled
        def change(bag: Const[Bag]) -> None:
            grow(bag.rows[0], 1)
    """
    names, _ = both(source)
    assert names["look"](names["Bag"](rows=[[1, 2], []])) == 2
    with pytest.raises(CompileError, match="read-only"):
        names["change"](names["Bag"]())


@pytest.mark.parametrize(
    ("body", "error"),
    [
        ("print({math.nan * n: 1})", "ValueError('NaN equals nothing"),
        ("print(sorted([1.0, math.nan * n]))", "ValueError('NaN equals nothing"),
        ("print(len([0] * (n << 60)))", "MemoryError("),
        ("x = {0.5: 1}\nx[2**60 + n] = 1", "OverflowError('among float keys"),
    ],
)
def test_what_has_no_native_answer_raises(body, error):
    names = define(PRELUDE + function_of(body), enum=enum)
    assert outcome(names["run"], 1, names["Bag"]()).startswith(error)


def test_items_survive_a_collection_at_every_chance():
    script = """
        import heapq

        class Node(Struct):
            value: i64
            children: "List[Node]"
            named: "Dict[i64, tuple[Node, List[i64]]]"

        @compiled
        def build(root: Node, count: i64) -> i64:
            heap, cells = [], {}
            for i in range(count):
                node = Node(i)
                heapq.heappush(heap, (i * 37 % 11, i, node))
                cells.setdefault(i % 5, []).append(Node(i))
                root.named[i % 7] = node, [i] * 3
                if i % 3 == 2:
                    root.children.insert(0, heapq.heappop(heap)[2])
            root.children.sort(key=lambda node: node.value)
            kept = sum(node.value for cell in cells.values() for node in cell)
            return kept + sum(row[2].value for row in heap)

        root = Node(0, [Node(-1)])
        print(build(root, 60), [each.value for each in root.children], sorted(root.named))
        print([(node.value, numbers) for node, numbers in root.named.values()])
    """
    expected = run_script(script, PYVTABLE_INTERPRET="1")
    assert run_script(script, PYVTABLE_COLLECT_EAGERLY="1") == expected
