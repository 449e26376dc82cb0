"""Each width of vector has its own way with fields, and LLVM runs any of them on any processor."""

import math
import mmap
import random
import threading

import pytest
from host import libc
from support import define

from pyvtable import Array, Job, addressof, each, explain, i32, sizeof, u8, usize
from pyvtable.compiler.llvm import machine

LAYOUTS = [
    "i32 i32",
    "f32 f32 f32",
    "i32 i32 i32 i32 i32",
    "f32 f32 f32 f32 f32 f32",
    "i64 i64",
    "f64 i64 f64",
    "f64 f32 i32 i64",
    "i16 i16 i16 i16 i16",
    "u8 i8 i16 i32 f32",
    "u8 u8 u8 u8 u8 u8 u8 u8 u8",
]


@pytest.fixture(params=[16, 32, 64], autouse=True)
def vector_bytes(request, monkeypatch):
    monkeypatch.setattr(machine, "VECTOR_BYTES", request.param)


def define_routes(kinds, statements, step="i32"):
    """The class, and the body as a job, as a compiled loop and as plain Python."""
    names = define(f"""
        class Item(Struct):
            {"; ".join(f"f{at}: {kind}" for at, kind in enumerate(kinds))}

        def change(item: Item, step: {step}) -> None:
            {(chr(10) + 12 * " ").join(statements)}

        one = compiled(change)

        @compiled
        def loop(items: Array[Item], step: {step}) -> None:
            for item in items:
                one(item, step)
    """)

    def job(items, step):
        work = Job(names["one"], each(items), step)
        assert ", vectorised" in explain(work)
        work.run()

    def plain(items, step):
        for item in items:
            names["change"](item, step)

    assert "elements at once" in explain(names["loop"], ir=True)
    return names["Item"], (job, names["loop"], plain)


def assert_alike(item, routes, rows, step):
    outcomes = []
    for route in routes:
        items, has_raised = Array(item, [item(*row) for row in rows]), False
        try:
            route(items, step)
        except OverflowError:
            has_raised = True
        outcomes.append((has_raised, list(map(repr, items))))
    assert outcomes[0] == outcomes[1] == outcomes[2]
    return outcomes[0][0]


@pytest.mark.parametrize("layout", LAYOUTS)
def test_each_field_reaches_its_lane_and_comes_back(layout):
    rng, kinds = random.Random(layout), layout.split()
    statements = [
        f"item.f{at} += item.f{kinds.index(kind)} + step"
        for at, kind in enumerate(kinds)
        if at != 2
    ]
    statements[-1] = f"if item.f0 > 20: {statements[-1]}"
    item, routes = define_routes(kinds, statements)
    for count in (64, 101):
        rows = [[rng.randint(0, 20) for _ in kinds] for _ in range(count)]
        assert not assert_alike(item, routes, rows, 3)


@pytest.mark.parametrize("layout", ["i32 i32", "i32 f32 i32", "i64 i64"])
def test_one_field_is_changed_where_it_lies(layout):
    kinds = layout.split()
    item, routes = define_routes(kinds, ["if item.f0 > 20: item.f0 += step"])
    assert not assert_alike(item, routes, [[at * 7 % 41] * len(kinds) for at in range(101)], 3)


@pytest.mark.parametrize("layout", ["f32 f32 f32", "f64 i64 i64", "i16 i16 i16 i16 i16"])
def test_no_byte_outside_the_array_is_read(layout):
    @libc.function
    def mprotect(address: usize, size: usize, protection: i32) -> i32: ...

    kinds, page = layout.split(), mmap.PAGESIZE
    item, routes = define_routes(kinds, [f"item.f{at} += step" for at in range(len(kinds))])
    memory = Array.from_buffer(u8, mmap.mmap(-1, 3 * page))
    for start in (0, 2 * page):
        assert mprotect(addressof(memory) + start, page, 0) == 0
    for start in (page, 2 * page - 64 * sizeof(item)):
        items = Array.at(item, addressof(memory) + start, 64)
        before = items[-1].f2
        for route in routes:
            route(items, 1)
        assert items[-1].f2 == before + 3


@pytest.mark.parametrize("sign", "+-")
@pytest.mark.parametrize(("layout", "bits"), [("i32 i32 i32", 32), ("i64", 64)])
def test_a_shared_step_overflows_at_the_very_limit(layout, bits, sign):
    kinds, least, most = layout.split(), -(1 << bits - 1), (1 << bits - 1) - 1
    item, routes = define_routes(kinds, [f"item.f0 {sign}= step"], kinds[0])
    for step in (least, -7, 7, most):
        change = step if sign == "+" else -step
        edge, beyond = (most - change, 1) if change > 0 else (least - change, -1)
        for value in (edge, edge + beyond):
            rows = [[edge - beyond * at, least, most][: len(kinds)] for at in range(100)]
            rows[41][0] = value
            assert assert_alike(item, routes, rows, step) == (value != edge)


@pytest.mark.parametrize("value", [3e38, -3e38, math.inf, math.nan, 1e38])
def test_only_a_finite_float_can_be_too_large_for_its_field(value):
    item, routes = define_routes(["f32"] * 3, ["item.f0 += item.f1", "item.f2 += step"])
    rows = [[value, value, 0] if at == 41 else [at, 1, 2] for at in range(100)]
    assert assert_alike(item, routes, rows, 1) == (abs(value) == 3e38)


def test_a_loop_writes_no_field_that_its_body_leaves_alone():
    statements = ["item.f0 += step", "if item.f3: item.f1 += step"]
    item, (_, loop, _) = define_routes(["i32"] * 4, statements)
    items, is_over = Array(item, 20_000), threading.Event()

    def keep_looping():
        while not is_over.is_set():
            loop(items, 1)

    count_up = define(
        """
        @compiled
        def count_up(items: Array[Item]) -> None:
            for item in items:
                item.f1 += 1
                item.f2 += 1
        """,
        Item=item,
    )["count_up"]
    loop(items, 1), count_up(items)
    (thread := threading.Thread(target=keep_looping)).start()
    try:
        for _ in range(1000):
            count_up(items)
    finally:
        is_over.set()
        thread.join()
    assert {(each.f1, each.f2) for each in items} == {(1001, 1001)}


@pytest.mark.parametrize("kind", ["i32", "u32"])
@pytest.mark.parametrize("work", ["a + b - c", "3 * a - b * 5 + c", "a - (b - 7 * c)", "a * 3"])
def test_a_sum_of_several_terms_raises_only_if_it_does_not_fit(kind, work):
    statements = ["a, b, c = item.f0, item.f1, item.f2", f"item.f3 = {work}"]
    cls, routes = define_routes([kind] * 4, statements)
    most = 2**31 - 1 if kind == "i32" else 2**32 - 1
    edges = [most, most - 1, 0, 1, *(most // by + more for by in (3, 5, 7) for more in (0, 1))]
    edges += [-each - 1 for each in edges if kind == "i32"]
    rng, raised = random.Random(1), []
    for _ in range(150):
        odd, outcomes = cls(*rng.choices(edges, k=3), 0), []
        for route in routes:
            items = Array(cls, [odd if at == 37 else cls(9, 2, 1, 0) for at in range(70)])
            try:
                route(items, 1)
            except OverflowError:
                raised.append(odd)
            outcomes.append([item.f3 for item in items])
        assert outcomes[0] == outcomes[1] == outcomes[2], odd
    assert 0 < len(raised) < 450
