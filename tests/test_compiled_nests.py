"""Generated nests of loops, whose indices lie at the very edges of their arrays."""

import itertools
import os
import random

import numpy as np
import pytest
from support import define, interpreting, run_script

from pyvtable import compiled, explain

PER_TEST = 10
SEEDS = range(0, int(os.environ.get("PYVTABLE_TEST_PROGRAMS", "40")), PER_TEST)

RANGES = [
    *["range({n})", "range(1, {n} - 1)"] * 4,
    *["range({n} - 1)", "range({n} + 1)", "range(1, {n})", "range(c, {n})", "range({n} // 2)"],
    *["range({v}, {n})", "range({v} + 1, {n})", "range({v})", "range({v} % 2, {n}, 2)"],
    *["range({n} - 1, -1, -1)", "reversed(range({n}))", "range({n} - 1, 0, c or 1)"],
    *["range(2)", "range(-1, 2)", "range(min({n}, 20))"],
]
INDICES = [
    *["{v}"] * 12,
    *["{v} - 1", "{v} + 1", "{v} + c", "{n} - 1 - {v}", "{n} - {v}", "{v} + {w}", "{v} - {w}"],
    *[
        "{v} // 2",
        "({v} + 1) // 2",
        "({v} - 1) // 3",
        "2 * {v}",
        "2 * {v} + 1",
        "c * {v}",
        "0",
        "-1",
    ],
    *["({v} - 1) % {n}", "({v} + 1) % {n}", "({v} + {w}) % {n}", "({v} + c) % {n}", "{v} % c"],
    *["min({v} + 1, {n} - 1)", "max({v} - 1, 0)", "min({v}, c)", "max({v}, c)", "{v} * {w}"],
    *["({v} + 2 * {n}) % {n}", "({v} - 2 * {n}) % {n}", "min({v} - 1, c)", "max({v} + 1, c)"],
    *[
        "{v} + 1 if {v} + 1 < {n} else 0",
        "{v} - 1 if {v} > 0 else {n} - 1",
        "{v} if {v} < c else 0",
    ],
    *["0 if {v} == {n} - 1 else {v} + 1", "{v} - 1 if {v} != c else 0", "{v} - 1 if {v} else 0"],
    *["{v} + c if 0 <= {v} + c <= {n} else 0", "{v} - 2 if {v} >= 1 and {w} < c else {w}"],
    *["{v} - c if not ({v} < c or {w} == 1) else 0", "{v} - {w} if {v} == {w} + c else 0"],
]
FLAT = ["i * m + j", "i * m + j + c", "(i - 1) * m + j", "j * n + i", "i * c + j", "i - j * c"]
ASIDES = [
    *[""] * 8,
    *["if {x} > 90: break", "if {x} > 90: continue", "if {x} > 98: return total + j"],
    *["if i > 0: out[i, j] += a[i - 1, j]", "if i + 1 >= n or j < c: continue"],
    *["if j > 0: total += a[i, j - 1]", "last = j", "total += (j - 1) % m + i * c", "c = c // 2"],
]


def program(rng):
    def index(v, n):
        return f"({rng.choice(INDICES).format(v=v, n=n, w=rng.choice(names))})"

    def element(array):
        if rng.random() < 0.15:
            return f"flat[{rng.choice(FLAT)}]"
        return f"{array}[{index('i', 'n')}, {index(rng.choice(names[1:]), 'm')}]"

    names = "ijk"[: rng.choice([2, 2, 3])]
    lines = [
        f"for {v} in {rng.choice(RANGES).format(n=n, v=earlier)}:"
        for v, n, earlier in zip(names, "nmm", "cij", strict=False)
    ]
    lines = ["    " * depth + line for depth, line in enumerate(lines)]
    value = f"{element('a')} + {element(rng.choice(['a', 'out']))} {rng.choice(['', '/ c'])}"
    work = rng.choice(["total += {1}", "{0} = {1}", "{0} = {1}", "{0} += {1}"])
    aside = rng.choice(ASIDES).format(x=element("a"))
    lines += ["    " * len(names) + each for each in (aside, work.format(element("out"), value))]
    if rng.random() < 0.3:  # then a second nest uses what the first has left
        lines += ["for i in range(n):", "    for j in range(last, m): out[i, j] += total"]
    if rng.random() < 0.2:
        lines = ["try:", *("    " + each for each in lines), "except IndexError: total += 0.5"]
    body = "\n    ".join(lines)
    return f"""
@compiled
def main(a: Array2D[f64], out: Array2D[f64], flat: Array[f64], n: i64, m: i64, c: i64) -> f64:
    total, last = 0.0, 0
    {body}
    return total + last
"""


def outcome(main, rng):
    """The arrays lie inside one block, where a stray read or write shows."""
    memory = np.random.default_rng(rng.getrandbits(32)).integers(100, size=(3, 24, 48)) * 1.0
    n, m = rng.choice([0, 1, 2, 5, 6, 7]), rng.choice([0, 1, 3, 8, 9, 18])

    def near(length):
        return max(length + rng.choice([0, 0, 0, 0, 0, 1, 2, -1]), 0)

    a, out = (each[3:, 3:][: near(n), : near(m)] for each in memory[:2])
    out = rng.choice([out, out, out, out, a, memory[1, 3:, ::2][:n, :m], memory[1].T[:n, :m]])
    try:
        c = rng.choice([1, 1, 1, 2, 0, -1, m])
        result = main(a, out, memory[2].ravel()[50:][: near(n * m)], n, m, c)
    except (IndexError, ZeroDivisionError) as error:
        result = type(error)
    return result, memory.tobytes()


@pytest.mark.parametrize("first_seed", SEEDS)
def test_generated_nests_agree_with_the_interpreter(first_seed):
    copied = finished = 0
    for seed in range(first_seed, first_seed + PER_TEST):
        native = define(source := program(random.Random(seed)))["main"]
        with interpreting():
            plain = define(source)["main"]
        for trial in range(60):
            ours, theirs = (outcome(each, random.Random(trial)) for each in (native, plain))
            assert ours == theirs, f"trial {trial} of program {seed}:\n{source}"
            finished += isinstance(ours[0], float)
        copied += explain(native, ir=True).count("pv_check_in") > source.count("for ")
    assert copied and finished > 10 * PER_TEST


@pytest.mark.parametrize("form", dict.fromkeys(INDICES))
def test_each_form_of_index_on_both_sides_of_each_edge(form):
    source = f"""
        def total(line: Array[f64], n: i64, c: i64) -> f64:
            found = 0.0
            for i in range(n):
                for j in range(n):
                    found += line[{form.format(v="j", w="i", n="n")}] * (i + 3 * j + 1)
            return found
    """
    plain, memory = define(source)["total"], np.arange(40.0) ** 2

    def outcome(function, *arguments):
        try:
            return function(*arguments)
        except (IndexError, ZeroDivisionError) as error:
            return type(error)

    native = compiled(plain)
    for length, n, c in itertools.product(range(1, 11), range(5), range(-3, 6)):
        arguments = memory[15:][:length], n, c
        assert outcome(native, *arguments) == outcome(plain, *arguments), (length, n, c)


@pytest.mark.parametrize("width", [3, 511, 512, 513, 65_535, 65_536, 65_537, 140_000])
def test_every_element_of_a_long_row_is_done_once(width):
    names = define("""
        @compiled
        def bump(out: Array2D[f64]) -> None:
            for i in range(out.shape[0]):
                for j in range(out.shape[1]):
                    out[i, j] += j
        @compiled
        def run_on(out: Array2D[f64]) -> None:
            for i in range(out.shape[0]):
                for j in range(1, out.shape[1]):
                    out[i, j] += out[i, (j - 1) % out.shape[1]]
    """)
    names["bump"](out := np.zeros((2, width)))
    assert (out == np.arange(width)).all()
    names["run_on"](out)
    assert (out == np.arange(width).cumsum()).all()


def test_a_nest_and_its_copy_are_vectorised_through_a_call():
    names = define("""
        @compiled
        def across(a: Array2D[f64], i: i64, j: i64) -> f64:
            return a[i, j - 1] + a[i, j + 1]
        @compiled
        def smooth(a: Array2D[f64], out: Array2D[f64]) -> None:
            for i in range(a.shape[0]):
                for j in range(1, a.shape[1] - 1):
                    out[i, j] = across(a, i, j)
    """)
    assert explain(names["smooth"], ir=True).count("elements at once") == 2
    for width in 40, 4000:
        a = np.arange(3.0 * width).reshape(3, width)
        names["smooth"](a, out := np.zeros_like(a))
        assert (out[:, 1:-1] == 2 * a[:, 1:-1]).all()


@pytest.mark.parametrize("store", ["out[i, j] = {}", "box.bins[max({}, 0) >> 60] = 1"])
def test_a_copy_that_knows_more_of_an_operand_keeps_its_checks(store):
    names = define(f"""
        class Box(Struct):
            bins: Array[i64] = field(length=8)
            beyond: i64 = 0
        @compiled
        def shift(out: Array2D[i64], box: Box, m: i64, k: i64) -> None:
            for i in range(out.shape[0]):
                for j in range(m):
                    out[i, j] = 0
                    {store.format("((j + 1) % m) << k")}
    """)
    with pytest.raises((OverflowError, IndexError)):
        names["shift"](out := np.zeros((2, 3), "q"), box := names["Box"](), 3, 62)
    assert out.min() == box.beyond == 0


def test_a_row_that_an_if_keeps_out_is_not_read():
    script = """
        import mmap
        import numpy as np
        from host import libc
        from pyvtable import *
        @libc.function
        def mprotect(start: VoidPtr, size: usize, access: i32) -> i32: ...
        @compiled
        def add_rows(a: Array2D[i32], out: Array2D[i32]) -> None:
            for i in range(a.shape[0]):
                for j in range(a.shape[1]):
                    if i > 0 and a[i, j]:
                        out[i, j] += a[i - 1, j]
                    if i + 1 < a.shape[0] and a[i, j]:
                        out[i, j] += a[i + 1, j]
        pages = np.frombuffer(mmap.mmap(-1, 3 * mmap.PAGESIZE), "i").reshape(3, -1, 64)
        pages[1] = 1
        assert not any(mprotect(pages[at].ctypes.data, mmap.PAGESIZE, 0) for at in (0, 2))
        add_rows(pages[1], out := np.zeros_like(pages[1]))
        print(out[0, 0], out[1, 5], out[-1, 63])
    """
    assert run_script(script).split() == ["1", "2", "1"]


def test_an_index_that_overflows_is_not_taken_for_one_inside():
    names = define("""
        @compiled
        def total(flat: Array[f64], n: i64, step: i64) -> f64:
            found = 0.0
            for i in range(n):
                for j in range(n):
                    found += flat[i * step + j]
            return found
    """)
    assert names["total"](np.ones(25), 5, 5) == 25
    for step in 1 << 62, -1 << 62, (1 << 63) - 1:
        with pytest.raises(IndexError):
            names["total"](np.ones(25), 5, step)


@pytest.mark.parametrize("sign", [1, -1])
def test_a_total_overflows_at_the_same_element_as_it_would_unnested(sign):
    names = define(f"""
        @compiled
        def total(a: Array2D[i32], found: i64) -> i64:
            for i in range(a.shape[0]):
                for j in range(a.shape[1]):
                    found {"+" if sign > 0 else "-"}= a[i, j]
                    a[i, j] = 0
            return found
    """)
    end = (1 << 63) - 1 if sign > 0 else -1 << 63
    for start in 0, sign << 61, sign << 62, end - sign * 200:
        assert names["total"](np.ones((10, 20), "i"), start) == start + sign * 200
    with pytest.raises(OverflowError):
        names["total"](ones := np.ones((10, 20), "i"), end - sign * 150)
    assert ones.sum() == 50


def test_ctrl_c_stops_a_long_nest_and_an_endless_loop_after_one():
    script = """
        import signal, threading
        import numpy as np
        from pyvtable import *
        @compiled
        def churn(out: Array2D[f64], times: i64) -> None:
            for _ in range(times):
                for i in range(out.shape[0]):
                    for j in range(out.shape[1]):
                        out[i, j] += 1
            while out[0, 0] > 1:
                pass
        @compiled
        def under_short_loops(out: Array2D[f64], times: i64) -> None:
            for _ in range(times):
                for a in range(16):
                    for b in range(16):
                        for c in range(16):
                            for d in range(16):
                                for j in range(out.shape[1]):
                                    out[a + b + c + d, j] += 1
        for work, times in (churn, 3), (churn, 1 << 60), (under_short_loops, 1 << 60):
            work(out := np.zeros((300, 300)), 0)
            threading.Timer(0.1, signal.raise_signal, [signal.SIGINT]).start()
            try:
                work(out, times)
            except KeyboardInterrupt:
                print("stopped")
    """
    assert run_script(script).split() == ["stopped"] * 3
