"""Each program runs compiled and interpreted, and must give the same result."""

import copy
import enum

import pytest
from support import define, interpreting

import pyvtable

PRELUDE = """
class Vec(Struct):
    x: f64
    y: f64 = 2.0
    UNIT = 1.5

    @compiled
    def __add__(self, other: "Const[Vec]") -> "ByValue[Vec]":
        return Vec(self.x + other.x, self.y + other.y)

    @compiled
    def __rmul__(self, factor: f64) -> "ByValue[Vec]":
        return Vec(y=self.y * factor, x=self.x * factor)

    @property
    @compiled
    @const
    def length(self) -> f64:
        return math.hypot(self.x, self.y)

    @length.setter
    @compiled
    def length(self, value: f64) -> None:
        scale = value / self.length
        self.x, self.y = self.x * scale, self.y * scale

    @staticmethod
    @compiled
    def diagonal(size: f64 = 3.0) -> "ByValue[Vec]":
        return Vec(size, size)

class Bits(Struct):
    x: u64

class Node(Struct):
    value: i32
    next: "Ptr[Node]"

class World(Struct):
    count: i64
    flag: bool
    tiny: i8
    at: Vec
    grid: Array[i16] = field(length=4, default=[4, 3, 2, 1])
    points: Array[Vec]
    head: Ptr[Node]
    cell: Ptr[f32]
    name: CStr
    opaque: VoidPtr
    callback: FunctionPointer[[i32], i32]
    random: Random

class Colour(enum.IntEnum):
    RED = 5

SQUARES = tuple(n * n for n in range(20))
TABLE = Array(i32, [10, 20, 30])

@compiled
def order(a: f64, b: f64) -> tuple[f64, f64]:
    return (a, b) if a < b else (b, a)

class Mode(enum.IntFlag):
    READ = 1
    WRITE = 2
    RUN = 4

@compiled
def maybe(x: f64 | None, *, by: i64 = 1) -> f64 | None:
    return None if x is None else x * by

@compiled
def put(points: Array[Vec], index: i64, point: Vec) -> None:
    points[index] = point

@compiled
def pop(points: Array[Vec]) -> Vec:
    top = points[0]
    points[0] = points[-1]
    return top

@compiled
def is_even(n: i64) -> bool:
    return n == 0 or is_odd(n - 1)

@compiled
def is_odd(n: i64) -> bool:
    return n != 0 and is_even(n - 1)

@compiled
def farther(a: Vec, b: Vec) -> Vec:
    return a if a.length > b.length else b

@Library("libm.so.6").function
def frexp(value: f64, exponent: Ptr[i32]) -> f64: ...

@Library("libc.so.6").function
def strlen(text: CStr) -> usize: ...

def make():
    points = Array(Vec, [Vec(3, 4), Vec(1, 0), Vec(-6, 8), Vec(0, 2)])
    head = Node(1, Node(2, Node(3)))
    return World(7, True, -3, Vec(3, 4), points=points, head=head, cell=Ptr[f32](1.5), name="wörld",
                 callback=lambda x: x * 3, random=Random(42))
"""

PROGRAMS = {
    "scalar fields": (
        "w.count += w.tiny * w.flag; w.flag = not w.flag; w.tiny //= 2; return w.count"
    ),
    "nested structs": "at = w.at; at.x += 1; w.at.y *= w.at.x; return at.y",
    "inline arrays": (
        "w.grid[0] += w.grid[-1]; w.grid = (w.grid[3], 9, 9, w.grid[0]); return len(w.grid)"
    ),
    "array loops": """
        total = 0
        for point in w.points:
            point.x += 1
            total += point.x
        for index, (a, b) in enumerate(zip(w.points[1:], reversed(w.grid)), 1):
            total += index * a.y * b
        for index in range(len(w.points) - 1, -1, -2):
            total = total * 2 + w.points[index].y
        return total + index
    """,
    "break, continue and else": """
        for i in range(10):
            if i % 2:
                continue
            j = 0
            while True:
                j += 1
                if j > i:
                    break
                w.count += j
        else:
            w.count *= 2
        return w.count
    """,
    "a loop longer than one stretch": """
        for i in range(200_001):
            w.count += i & 3
        return i
    """,
    "a linked list": """
        node, total = w.head, 0
        while node is not None:
            total = total * 10 + node.value
            node.value = 0
            node = node.next
        return total
    """,
    "None until found": """
        best = None
        for point in w.points:
            if best is None or point.length > best.length:
                best = point
        if best:
            best.x = 0
        return best.y
    """,
    "pointers and text": """
        w.cell.value *= 3
        return (w.name == "wörld") + 2 * (w.name is None) + 4 * (w.opaque == 0) + 8 * strlen(w.name)
    """,
    "calls through pointers and into C": """
        exponent = Ptr[i32](0)
        return frexp(40.0, exponent) + exponent.value + w.callback(5)
    """,
    "operators, properties and static methods": """
        v = w.at + 2 * Vec(1) + Vec.diagonal()
        v.length = 5
        w.at = v
        return v.length * v.UNIT + (v == w.at) + (v != Vec())
    """,
    "locals made in a loop are separate objects": """
        older = previous = current = Vec(0, 1)
        for _ in range(9):
            older, previous = previous, current
            current = Vec(previous.y, previous.x + previous.y)
            alias = current
            alias.x += older.x
        return older.x + 100 * previous.x + 10000 * current.x
    """,
    "a variable that is a local or an element": """
        chosen = w.points[0]
        for i in range(4):
            chosen.x += 100
            chosen = farther(chosen, Vec(i * 90, 0))
        return chosen.x
    """,
    "swaps": """
        a = w.points
        a[0], a[1] = a[1], a[0]
        a[1], a[2], a[3] = a[2], a[3], a[1]
        held = a[0]
        a[0] = a[2]
        a[2] = held
        w.at, a[3] = a[3], w.at
        return 0
    """,
    "replaced views": """
        top, at = w.points[0], w.at
        w.points[0] = w.points[-1]
        w.at = Vec(2 * at.x, top.y)
        w.points[1] = at
        return top.x + at.x + w.at.x
    """,
    "copies": "twin = copy.copy(w.at); twin.x = 9; return w.at.x + twin.y",
    "casts": """
        ref_to_ref(w.at, Bits).x ^= 1 << 63
        return ref_to_ref(w.at, Array[f64])[0] + Array.at(f64, w.points, 8)[5] + sizeof(Vec)
    """,
    "tuples": """
        low, high = order(w.at.y, b=w.at.x)
        total = 0.0
        for x, y in ((1, low), (2.5, high)):
            total += x * y
        return total + (low, high)[w.count % 2] + math.dist((0, 0), (low, high)) + min(*order(1, 2))
    """,
    "module constants": "return SQUARES[w.count] + TABLE[-1] + Colour.RED + math.pi + len(SQUARES)",
    "assignment expressions": """
        while (half := w.count // 2) > 1:
            a = b = w.count = half
            a += 1
        return half + a * 10 + b * 100
    """,
    "ranges as sets": "return (w.count in range(1, 9, 3)) + 2 * (w.count in range(9, 0, -4))",
    "a u64 below zero": """
        small, large = w.random.seed - 39, w.random.seed - 37
        below = small - large
        wrapped = below % 2**64 >> 60
        return max(below, 0) + abs(below) * 10 + (below < 0) + below * 0.5 + (below + 3) + wrapped
    """,
    "mutual recursion": "return is_even(w.count) + 2 * is_odd(w.count)",
    "match": """
        match w.count:
            case 1 | 2:
                return 1
            case 7 if w.flag:
                return 2
        return 3
    """,
    "Random": """
        own = Random(w.random.bits())
        return w.random.random() + own.randint(-5, 5) + own.uniform(1, 2) + w.random.gauss()
    """,
    "sums and searches": """
        low = min(w.grid)
        total = sum(p.x * low for p in w.points if p.y) + sum(w.grid, 0.5)
        total += max(p.y for p in w.points)
        total += any(p.x < 0 for p in w.points) + 2 * all(w.grid) + 4 * (9 in w.grid)
        total += sum(a * b for a in w.grid for b in range(a)) + min(w.grid[:0], default=7)
        total += max(w.grid, key=abs)
        return total + sum(w.points, Vec()).y + math.fsum(p.x for p in w.points)
    """,
    "the least of nothing": "return min(x for x in w.grid if x > 9)",
    "slices with a step": """
        total = 0
        for step in (-3, -1, 2, 5):
            for start in range(-6, 6):
                for x in w.grid[start::step][::-1]:
                    total = (total * 3 + x) % 1000003
                total += len(w.grid[1:start:step]) + len(w.grid[w.random.seed - 44 :])
        w.grid[::-2][1] = 9
        return total
    """,
    "a range longer than any loop": """
        for i in range(w.random.seed << 58):
            return i + 1
    """,
    "a number or None": """
        best = previous = None
        for x in w.grid:
            if previous is not None and (best is None or x - previous > best):
                best = x - previous
            previous = x
        return best + (maybe(None, by=2) is None) + maybe(3, by=w.count) + (maybe(w.at.x) or 0)
    """,
    "None where a number is needed": "return maybe(None) + 1",
    "flags and enums": """
        mode = Mode(w.count & 1) | Mode.RUN
        missing, colour = ~mode, Colour(w.count - 2)
        total = (Mode.READ in mode) + 2 * (Mode.WRITE in mode) + 4 * bool(~(mode | Mode.WRITE))
        total += 8 * missing + 100 * colour.value
        return total + (colour is Colour.RED) + (~Mode(w.count << 2))
    """,
    "a value that an enum does not list": "return Colour(w.count)",
    "starred and named arguments": """
        first, *rest = order(*(w.at.y,), w.at.x)
        return first + rest[0] + maybe(*[first], by=3) + (w.count in {Colour.RED, w.tiny + 10})
    """,
    "patterns": """
        total = 0
        for value in (w.at, w.count, w.at.x, (1, w.tiny), None, w.head):
            match value:
                case Vec(x, y=4) if x > 0:
                    total += x
                case int(n) | (1, n):
                    total += 10 * n
                case Node(next=Node(value=n)):
                    total += 100 * n
                case float() | None:
                    total += 1000
        return total
    """,
    "a view that a helper replaces": """
        first, grid = w.points[0], w.grid
        put(w.points, 0, w.points[1])
        put(w.points, 1, first)
        top = pop(w.points)
        return first.x + 10 * top.x + 100 * w.points[0].x + grid[0]
    """,
    "a write to a replaced view": """
        first = w.points[0]
        put(w.points, 0, Vec(9, 9))
        first.x = 1
    """,
    "an inline array that is replaced": """
        old = w.grid
        w.grid = (7, 7, 7, 7)
        return old[0] * 10 + w.grid[0]
    """,
    "an index out of range": "w.count = 1; return w.grid[w.count + 3]",
    "an unassigned variable": """
        if w.count > 9:
            late = 1
        return late
    """,
    "a None": "return w.head.next.next.next.value",
    "a message with values": "raise ValueError(f'count is {w.count}, at {w.at}', w.tiny / 2)",
    "an assertion": "assert w.count < 0, 'too many: %d' % w.count",
    "an uneven zip": """
        for a, b in zip(w.grid, w.points[1:], strict=True):
            w.count += a
        return 0
    """,
}


EXPECTED = (
    ValueError,
    AssertionError,
    IndexError,
    AttributeError,
    UnboundLocalError,
    TypeError,
    ReferenceError,
)


def run(program):
    lines = [line[8:] for line in program.splitlines()[1:]] if "\n" in program else [program]
    body = "\n".join(f"    {line}" for line in lines)
    source = f"{PRELUDE}\n@compiled\ndef main(w: World) -> f64:\n{body}"
    names = define(source, copy=copy, enum=enum)
    world = names["make"]()
    try:
        result = float(names["main"](world))
    except EXPECTED as error:
        keeps_wording = type(error) in (ValueError, AssertionError) and "zip" not in str(error)
        result = type(error), keeps_wording and error.args
    nodes = [world.head.value, world.head.next.value]
    scalars = world.count, world.flag, world.tiny, world.cell.value, world.random.seed
    return result, scalars, nodes, repr((world.at, world.grid, world.points))


@pytest.mark.parametrize("name", PROGRAMS)
def test_compiled_code_does_what_python_does(name):
    outcome = run(PROGRAMS[name])
    with interpreting():
        assert outcome == run(PROGRAMS[name])


@pytest.mark.parametrize(
    ("program", "message"),
    [
        ("w.cuont = 1", "Did you mean 'count'"),
        ("return w.at.lenght", "Did you mean 'length'"),
        ("TABLE[0] = 1", "read-only"),
        ("with w: pass", "`with`"),
        ("pairs = zip(w.grid, w.grid); return len(pairs)", "iterator in a variable"),
        ("return make().count", "make cannot be called.*@compiled"),
        ("return missing", "'missing' is not defined"),
        ("return w.at", "the result: expected f64, got a Vec"),
        ("return farther(w.at, w.head).x", "argument b: expected Vec, got a Node"),
        ("return order(1)", "missing a required argument"),
        (
            "\n        x = 1\n        for _ in range(w.count):\n            x = w.at"
            "\n        return x.x",
            "cannot read .x of an integer",
        ),
        ("return ref_to_ref(Bits(), Vec).x", "reach past"),
        ("return ref_to_ref(w.head, Vec).x", "no pointers"),
    ],
)
def test_what_cannot_compile_is_refused_in_a_few_lines(program, message):
    with pytest.raises(pyvtable.CompileError, match=message) as caught:
        run(program)
    assert len(str(caught.value).splitlines()) <= 3


def test_random_is_splitmix64():
    generator = pyvtable.Random(1234567)
    assert [generator.bits() for _ in range(2)] == [6457827717110365317, 3203168211198807973]
    assert {generator.randrange(3) for _ in range(50)} == {0, 1, 2}
