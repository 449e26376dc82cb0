"""Nested functions and lambdas in compiled code, held to the interpreter."""

import textwrap
import traceback

import pytest
from support import define, interpreting

from pyvtable import Array, CompileError, Job, Struct, compiled, each, explain, f64

PRELUDE = """
class Vec(Struct):
    x: f64
    y: f64 = 0

class Tree(Struct):
    depth: i64
    left: "Ptr[Tree]" = None
    right: "Ptr[Tree]" = None

class Holder(Struct):
    call: FunctionPointer[[i64], i64]

@compiled
def through(call: FunctionPointer[[i64], i64]) -> i64:
    return call(1)
"""

PROGRAMS = {
    "late binding": """
        get = lambda: n + later
        later, total = 1, 0
        for n in range(n):
            total += get()
            later *= 1.5
        return total
    """,
    "nonlocal, through two levels and in a loop": """
        count = 0
        def outer(times):
            def inner():
                nonlocal count
                count += 0.5
            while times:
                inner()
                times -= 1
        for i in range(n):
            outer(i)
        return count
    """,
    "defaults are taken once, and keywords": """
        def f(a, /, b=n, *rest, c=n * 2, d):
            return a + 10 * b + 100 * c + 1000 * d + len(rest)
        n = 0
        return f(1, d=2) + f(1, 2, 3, 4, c=5, d=6) + f(*(1,), d=1, b=0.5)
    """,
    "annotations convert nothing": """
        def f(a: f64, b: Array[Vec], c: "Later", d: Const[Vec] | None = None) -> tuple[u8, f64]:
            return a // 2 * 300, isinstance(a, int) + b[1].x + (d is None)
        return sum(f(n, points, 0))
    """,
    "keys": """
        at = 2.2
        near = min(points, key=lambda p: abs(p.x - at))
        near.y = 9
        return near.x + max((p.x for p in points), key=lambda x: -x % n) + min(1, 2, key=abs)
    """,
    "a key that counts its calls": """
        def key(p):
            nonlocal n
            n += 1
            return p.y, -n
        return max(points, key=key).x + n
    """,
    "passed to another, and chosen by a branch": """
        def twice(f, x):
            return f(f(x))
        step = (lambda x: x + n) if n > 2 else (lambda x: x / 2)
        for _ in range(3):
            n = twice(lambda y: twice(step, y), n)
            step = lambda x, k=n: k - x
        return n if step else 0
    """,
    "generators inside and around": """
        def weight(p):
            return sum(q.x * p.x + n for q in points)
        return sum((lambda: weight(p))() for p in points)
    """,
    "try inside, with a stack under it": """
        def safe(a, b):
            nonlocal n
            try:
                return a // b
            except ZeroDivisionError:
                return -1
            finally:
                n += 1
        total = 0
        for i in range(-2, 3):
            total = total * 3 + (1 + safe(100, i))
        return total + n
    """,
    "try around sees what was assigned": """
        def risky():
            nonlocal n
            n = 7.5
            return points[9].x
        try:
            return risky()
        except IndexError:
            return n
    """,
    "local structs stay apart": """
        def shifted(v):
            return Vec(v.x + 1, v.y + v.x)
        a = b = Vec(0)
        for _ in range(n):
            a, b = shifted(a), a
        return a.y * 100 + b.y
    """,
    "a view follows a replacement": """
        first = points[0]
        def replace():
            points[0] = Vec(50)
        replace()
        return first.x + points[0].x
    """,
    "a free variable with no value": """
        f = lambda: late
        if n > 9:
            late = 1
        return f()
    """,
    "recursion": """
        def fib(k: i64) -> i64:
            return k if k < 2 else fib(k - 1) + fib(k - 2)
        def halves(k, x):
            return x if k == 0 else halves(k - 1, x / 2 if k % 2 else int(x)) + points[k % 4].x
        return fib(n * 3) + halves(n, 100)
    """,
    "mutual recursion that assigns": """
        best, visits = None, 0
        def even(k):
            nonlocal visits
            visits += 1
            return k == 0 or odd(k - 1)
        def odd(k):
            nonlocal best, visits
            if k < 4 and (best is None or points[k].y > best.y):
                best = points[k]
            visits += 0.5
            return k != 0 and even(k - 1)
        found = even(n) + 2 * even(n + 3)
        best.y = 77
        return found + 10 * visits
    """,
    "recursion that raises keeps what it assigned": """
        def dive(k):
            nonlocal n
            n += k
            try:
                dive(k + 1 + int(points[k].y))
            finally:
                n *= 2
        try:
            dive(0)
        except IndexError:
            return n
    """,
    "recursion over new objects, slices and tuples": """
        def build(depth):
            return Tree(depth, build(depth - 1), build(depth - 2)) if depth > 0 else None
        def fold(tree, f):
            if tree is None:
                return 0, Vec(0)
            (a, u), (b, v) = fold(tree.left, f), fold(tree.right, f)
            return a + b + 1, Vec(f(u.x + v.x), tree.depth)
        def total(items):
            half = len(items) // 2
            return total(items[:half]) + total(items[half:]) if half else items[0].x
        count, top = fold(build(n * 2), lambda x: x + n)
        return count + top.x * top.y + total(points) + total(points[::-2])
    """,
    "recursion keeps a local that it is passed": """
        def chain(k, last):
            return last if k == 0 else chain(k - 1, Tree(k, last, root))
        root = Tree(100)
        top = chain(n, Tree(9))
        points[0].x = chain(3, top).left.left.left.left.depth
        return top.left.right.depth
    """,
    "recursion that replaces what is viewed": """
        first = points[0]
        def shift(k):
            own = points[k]
            if k < 3:
                shift(k + 1)
            points[(k + 1) % 4] = own
            return own
        return shift(0).x + first.x * 10
    """,
    "containers that are closed over": """
        found, seen, memo = [], set(), {}
        def note(x):
            found.append(x)
        def visit(k):
            if k not in seen:
                seen.add(k)
                for other in [(k * 3 + 1) % 11, (k + n) % 11]:
                    visit(other)
                note(k)
        def ways(k):
            if k not in memo:
                memo[k] = ways(k - 1) + ways(k - 2) if k > 1 else 1
            return memo[k]
        visit(0)
        ranked = sorted([(lambda: x * 2)() for x in found], key=lambda x: (x % n, -x))
        return sum(i * x for i, x in enumerate(found + ranked)) + ways(40)
    """,
    "recursion that takes and gives lists": """
        def ordered(items):
            if len(items) < 2:
                return items
            pivot, rest = items[0], items[1:]
            low, high = [x for x in rest if x < pivot], [x for x in rest if x >= pivot]
            return ordered(low) + [pivot] + ordered(high)
        def leaves(k, into):
            if k:
                leaves(k - 1, into)
                into.append(Vec(k))
        leaves(n, vecs := [])
        digits = ordered([k * 7 % 10 for k in range(10)])
        return sum(i * x for i, x in enumerate(digits)) + vecs[2].x
    """,
    "one that another returns": """
        def scaled(k):
            return lambda x, k=k: x * k + n
        return scaled(2)(3) + scaled(0.5)(3)
    """,
}


def run(program):
    body = textwrap.indent(textwrap.dedent(program), "    ")
    names = define(f"{PRELUDE}\n@compiled\ndef main(points: Array[Vec], n: i64) -> f64:\n{body}")
    points = Array(names["Vec"], [names["Vec"](x, x % 2) for x in (1, 2, 3, 4)])
    try:
        result = names["main"](points, 5)
    except NameError as error:
        result = type(error), str(error)
    return result, repr(points)


@pytest.mark.parametrize("name", PROGRAMS)
def test_nested_functions_do_what_python_does(name):
    outcome = run(PROGRAMS[name])
    with interpreting():
        assert outcome == run(PROGRAMS[name])


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("return lambda: 1", "nested function.*@compiled function of the module"),
        ("return through(lambda x: x)", "nested function.*@compiled function of the module"),
        ("return Holder(lambda x: x).call(1)", "nested function.*@compiled function"),
        ("return (lambda k: lambda: k)(1)()", "would outlive"),
        ("return min(((lambda: p.x) for p in points), key=lambda f: 1)()", "would outlive"),
        ("f = 0\ndef g(k):\n    nonlocal f\n    f = lambda: k\ng(1)", "would outlive"),
        ("return (lambda a: a)()", "missing a required argument: 'a'"),
        ("def g():\n    yield 1", "`yield`"),
        ("return (lambda items: sum(items))(p.x for p in points)", "iterator"),
        ("f = lambda t: f((t, 1)) if n else 0\nreturn f(0)", "new types each time"),
        ("f = lambda k: (f(k - 1), 1) if k else 0\nf(n)", "new types each time"),
        ("f = lambda: 1\nreturn f == f", "cannot be compared"),
        ("@compiled\ndef g() -> i64:\n    return 1", "needs no decorator"),
    ],
)
def test_one_that_escapes_is_refused_with_a_remedy(program, message):
    with pytest.raises(CompileError, match=message):
        run(program)


def test_a_traceback_shows_the_nested_lines():
    def outer(x: f64) -> f64:
        def inverse(y):
            try:
                return 1 / y
            finally:
                y = 0

        def deep(y, k):
            return deep(y, k - 1) if k else inverse(y)

        return max(x, 1.0, key=lambda y: deep(y, 3))

    def frames(function):
        with pytest.raises(ZeroDivisionError) as caught:
            function(0)
        return [(each.name, each.lineno) for each in traceback.extract_tb(caught.tb)[1:]]

    assert frames(compiled(outer)) == frames(outer)


def test_recursion_has_limits_that_raise():
    with pytest.raises(RecursionError):
        run("f = lambda k: f(k + 1) + 1\nreturn f(0)")
    with pytest.raises(OverflowError, match="with a u64"):
        run("f = lambda k, x: f(k - 1, x * 2 % 2**64) if k else x\nreturn f(63, 1)")


def test_a_variable_of_the_python_around_it_is_live():
    rate = 2.0

    @compiled
    def grown(x: f64) -> f64:
        return (lambda: (lambda: x * rate)())()

    assert grown(3) == 6
    rate = 3.0
    assert grown(3) == 9


def test_a_kernel_that_calls_one_is_vectorised():
    class Cell(Struct):
        x: f64

    @compiled
    def invert(cell: Cell) -> None:
        def inverse(x):
            return 1 / x

        cell.x = inverse(cell.x)

    job = Job(invert, each(cells := Array(Cell, [Cell(x) for x in range(1, 100)])))
    assert ", vectorised" in str(explain(job))
    job.run()
    assert [cell.x for cell in cells] == [1 / x for x in range(1, 100)]
