"""Classes and functions that no other process can import, sent there by cloudpickle."""

import copy
import functools
import gc
import pickle
import subprocess
import sys
import textwrap

import cloudpickle
import pytest
from support import LIBM, PATIENCE, ROOT, define, run_script

from pyvtable import Array, Job, Library, Struct, compiled, each, f64, i32, i64, virtual
from pyvtable.spells import Fireball

WORKER = """
import gc, pickle, sys, traceback, cloudpickle
while sys.stdin.buffer.peek(1):
    data = pickle.load(sys.stdin.buffer)
    try:
        task, *arguments = pickle.loads(data)
        answer = cloudpickle.dumps((task(*arguments), None))
    except Exception:
        answer = pickle.dumps((None, traceback.format_exc()))
    task = arguments = None
    gc.collect(1)
    pickle.dump(answer, sys.stdout.buffer)
    sys.stdout.flush()
"""


@pytest.fixture(scope="module")
def in_worker():
    def call(*task):
        pickle.dump(cloudpickle.dumps(task), worker.stdin)
        worker.stdin.flush()
        answer, error = pickle.loads(pickle.load(worker.stdout))
        assert error is None, error
        return answer

    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    with subprocess.Popen([sys.executable, "-c", WORKER], **pipes) as worker:
        yield call
    assert worker.returncode == 0


def cell(source, postponed=False):
    """Runs it as a notebook would, with no source file."""
    header = "from __future__ import annotations\n" * postponed + "import abc, enum, typing\n"
    return define(header + textwrap.dedent(source), __name__="__main__")


# Each has a `task`, which must give the same there as here.
PROGRAMS = {
    "inheritance": """
        class Shape(Struct):
            scale: f64 = 2
            SIDES = 0

            @virtual
            @abc.abstractmethod
            def area(self) -> f64: ...
            @virtual
            @compiled
            def total(self, extra: f64 = 0.5) -> f64: return self.scale * self.area() + extra
            @virtual
            def label(self) -> i32: return self.SIDES
            @virtual(optional=True)
            def draw(self) -> None: ...
            def doubled(self): return Square(2 * self.scale, 1)

        class Square(Shape):
            side: f64
            SIDES: typing.ClassVar[int] = 4

            @compiled
            def area(self): return self.side ** 2
            @compiled
            def total(self, extra: f64 = 0.5) -> f64: return super().total(extra) + self.SIDES
            def label(self): return 10 * super().label()

        class Plain(Square):
            total = Shape.total

        def task():
            square, refusals = Square(side=3), []
            for action in (Shape, square.draw):
                try:
                    action()
                except (LayoutError, UnboundError) as error:
                    refusals.append(str(error))
            totals = square.total(), Shape.total(square, 1), Plain(side=1).total()
            return totals, square.label(), square.doubled(), refusals
    """,
    "objects that the methods name": """
        class Node(Struct):
            value: i32
            next: "Ptr[Node]"
            world: "Ptr[World]"

            @virtual
            @compiled
            def scaled(self) -> i32: return weigh(self.value) + WORLD.bonus
            def is_last(self): return self.next is NIL

        class World(Struct):
            bonus: i32
            first: Ptr[Node]

            @virtual
            def all(self) -> i32: return sum(each.scaled() for each in CROWD)

        @compiled
        def weigh(value: i32) -> i32: return value * WEIGHTS[1]

        WEIGHTS, WORLD = Array(i32, [1, 7]), World(100)
        NIL = Node()
        Node.ZERO = Node(0, NIL)
        WORLD.first = Node(2, NIL, WORLD)
        class Cog(Node): pass
        CROWD = PolyArray(Node, [Node(1), Cog(2)])

        def task(world=WORLD):
            node = world.first
            return node.scaled(), node.is_last(), node.world is world, world.all(), Node.ZERO.value
    """,
    "fields": """
        class Colour(enum.IntEnum):
            RED, BLUE = 1, 2

        class Word(Struct, union=True):
            whole: u32 = 0x01020304
            parts: Array[u8] = field(length=4)

        class Tight(Struct, packed=True, c_name="tight_t"):
            tag: c_char
            number: c_long = 9

        def twice(x): return 2 * x

        class Everything(Struct, align=64, kw_only=True):
            colour: typing.Annotated[Colour, u8] = Colour.BLUE
            word: Word
            tight: Tight = Tight(1, 2)
            name: CStr = field(length=8, default="name")
            text: CStr | None = "text"
            wide: i8 = field(align=16)
            items: Array[Colour]
            hook: FunctionPointer[[i32], i32] = twice
            other: typing.Callable[[Ptr[Word], CStr | None], None]
            notes: Py[list[Colour]] = field(default_factory=lambda: [Colour.RED])
            title: Py[str] = "none"

        class Changed(Everything):
            colour = Colour.RED

        def task():
            thing = Everything(items=[Colour.RED])
            values = thing.colour, thing.word.parts[0], thing.tight, thing.name, thing.text
            others = thing.hook(4), thing.notes, thing.title, thing.items[0], Changed().colour
            return values, others, c_header(Everything), offsetof(Everything, "wide")
    """,
    "members": """
        T = typing.TypeVar("T")
        NAMES, ENDED = [], []

        class Greets:
            __slots__ = ()
            @virtual
            def greet(self) -> i32: return self.count + 1
            @virtual(optional=True)
            def leave(self) -> None: ...

        class Named(Struct, typing.Generic[T]):
            def __init_subclass__(cls, *, name): NAMES.append(name)

        class Box(Greets, Named[int], name="box"):
            count: i32

            def __post_init__(self): self.count += 1
            def __del__(self): ENDED.append(self.count)
            @property
            @compiled
            def double(self) -> i32: return 2 * self.count
            @double.setter
            def double(self, value): self.count = value // 2
            @const
            def spoil(self): self.count = 0
            @compiled
            @const
            def peek(self, *, plus: i32 = 3) -> i32: return self.double + plus
            @staticmethod
            @compiled
            def split(x: i32) -> tuple[i32, i32]: return x // 2, x % 2
            @classmethod
            def of(cls, count): return cls(count)
            @virtual(on_error=lambda error, self: 77)
            def fail(self) -> i32: raise ValueError

        def task():
            ENDED.clear()
            box = Box.of(1)
            box.double = 10
            try:
                box.spoil()
            except TypeError as error:
                answers = box.double, box.peek(), Box.split(5), box.greet(), str(error)
            del box
            return answers, ENDED[:], NAMES, c_header(Box)
    """,
    "tables": """
        class Methods(Struct):
            version: i32
            @virtual
            @staticmethod
            def read(file: "File", count: i32) -> i32: return -5
            @virtual
            @classmethod
            def kind(cls) -> i32: return len(cls.__name__)

        class File(Struct):
            methods: Ptr[Const[Methods]] = field(table=Methods)
            version = 3

        class Zeros(File):
            size: i32
            @compiled
            def read(self, count: i32) -> i32: return min(count, self.size)

        class Listener(CppInterface, c_name="audio::Listener"):
            @virtual(destructor=True)
            def destroy(self) -> None: ...
            @virtual
            def hear(self, level: f32) -> f32: return level

        class Loud(Listener):
            @compiled
            def hear(self, level: f32) -> f32: return 2 * level

        TABLE = table_of(Methods, Zeros)

        def task():
            file = Zeros(size=4)
            reads = file.read(9), file.methods.read(file, 2), File().read(1), TABLE.read(file, 3)
            return reads, file.methods.version, file.methods.kind(), Loud().hear(2)
    """,
    "mixins and enums that lead back": """
        class Flag(enum.IntFlag):
            A, B = 1, 2
            def first(self): return ONE

        class Inner(Struct):
            size: i32
        class Part(Struct):
            size: i32 = 10
            inner: Inner = Inner(5)

        class Reads:
            __slots__ = ()
            @virtual
            def read(self) -> i32: return ONE.flags + self.flags

        class Item(Reads, Struct):
            flags: Flag = Flag.B
            @virtual
            @compiled
            def both(self) -> Flag: return self.flags | Flag.A
            @compiled
            def made(self, times: i32 = 3) -> i32: return times * Part().size + Part().inner.size
            @compiled
            def total(self) -> i32: return self.made()
            def run(self): return list(JOB.run())

        ONE = Item(Flag.A)
        JOB = Job(Item.total, each(PolyArray(Item, [Item(), ONE])))

        def task(): return Flag.A.first().both(), Item().read(), ONE.run()
    """,
    "libraries": """
        libc = Library("libc.so.6")

        @libc.function("abs")
        def magnitude(x: c_int) -> c_int: ...

        class Text(Struct):
            letters: CStr = field(length=8)
            @libc.function
            def strlen(self) -> usize: ...
            @virtual
            @libc.function("atoi")
            def number(self) -> c_int: ...

        @compiled
        def both(text: Text) -> i64: return magnitude(text.number()) + text.strlen()

        def task(): return magnitude(-3), both(Text("-120"))
    """,
    "functions": """
        import xml.dom.minidom
        from math import sqrt
        LIMITS, Mode = (1, 50), enum.IntEnum("Mode", "SLOW FAST")

        @compiled
        def clamp(x: i64, top: i64 = LIMITS[1]) -> i64: return min(max(x, LIMITS[0]), top)

        @compiled
        def fibonacci(n: i32) -> i64: return n if n < 2 else fibonacci(n - 1) + fibonacci(n - 2)

        def adding(extra):
            @compiled
            def add(n: i32, mode: Mode = Mode.FAST) -> f64:
                return clamp(fibonacci(n)) + extra * mode + sqrt(4) + math.floor(1.5) + wrap(u8, n)
            return add

        def plain(n: i32) -> i64: return len(xml.dom.minidom.parseString("<a/>").childNodes) + n

        ADD, Unary = adding(100), FunctionPointer[[i32], i64]
        POINTER, JOB = Unary(fibonacci), Job(plain, each(Array(i32, [1, 2])))

        def task():
            return ADD(20), POINTER(10), Unary(plain)(1), list(JOB.run()), Ptr[Mode](2).value
    """,
}


@pytest.mark.parametrize("postponed", [False, True])
@pytest.mark.parametrize("name", PROGRAMS)
def test_a_notebooks_program_gives_the_same_in_a_worker(in_worker, name, postponed):
    task = cell(PROGRAMS[name], postponed)["task"]
    assert in_worker(task) == task()


@pytest.mark.parametrize("name", PROGRAMS)
def test_a_worker_can_pass_it_on(in_worker, name):
    def pass_on(task):
        script = "import pickle, sys; print(pickle.load(sys.stdin.buffer)())"
        data = cloudpickle.dumps(task)
        return subprocess.check_output([sys.executable, "-c", script], input=data).decode()

    task = cell(PROGRAMS[name], postponed=True)["task"]
    assert in_worker(pass_on, task).splitlines() == [str(task())]


@pytest.mark.parametrize("first", ["Node", "World", "Cog", "weigh", "NIL", "WORLD", "CROWD"])
def test_a_cycle_may_be_entered_anywhere(in_worker, first):
    names = cell(PROGRAMS["objects that the methods name"])
    assert in_worker(lambda _, task: task(), names[first], names["task"]) == names["task"]()


COUNTER = """
    STEP, NAME = 2, "first"
    Sign = enum.IntEnum("Sign", "PLUS")

    @compiled
    def stepped(x: i64) -> i64: return x * STEP * Sign.PLUS

    @compiled
    def bump(x: i64) -> i64: return stepped(x) + 1

    EXTRAS = Array(i64, [-1])

    class Inner(Struct):
        x: i64
    class Outer(Struct):
        inner: Inner = Inner(1)

    class Counter(Struct):
        count: i64
        next: "Ptr[Counter]"

        @virtual
        @compiled
        def bumped(self) -> i64: return bump(self.count) + self.extra() + self.BONUS
        @compiled
        def extra(self) -> i64: return EXTRAS[0] + Outer().inner.x
        def name(self): return NAME
        BONUS = 0
"""


def test_what_comes_back_is_of_the_class_that_was_sent(in_worker):
    names = cell(COUNTER + "\n    mixed = PolyArray(Counter, [Counter(3)])")
    counter, bump, members = names["Counter"], names["bump"], dict(vars(names["Counter"]))
    job = Job(counter.bumped, each(Array(counter, [counter(1), counter(2)])))
    sent = counter(1, counter(2)), names["mixed"], job, bump, counter, counter(5).bumped
    one, mixed, job, function, cls, method = in_worker(lambda *things: things, *sent)
    assert (type(one), one.next.count, function, cls) == (counter, 2, bump, counter)
    assert (list(mixed), list(job.run()), method()) == ([counter(3)], [3, 5], 11)
    assert dict(vars(counter)) == members
    names["NAME"] = "second"
    assert one.name() == "second"


def test_an_old_pickle_changes_nothing_where_it_was_written():
    names = cell(COUNTER)
    data = cloudpickle.dumps(names["Counter"](1))
    names["STEP"], names["Counter"].BONUS = 10, 100
    assert pickle.loads(data).bumped() == 111


def test_what_is_sent_twice_is_compiled_once(in_worker):
    def compilations(counter, bump):
        from unittest import mock

        from pyvtable.compiler import build

        gc.collect()
        with mock.patch.object(build, "_load", wraps=build._load) as load:
            answers = counter().bumped(), bump(3), id(counter)
        return load.call_count, answers

    names = cell(COUNTER)
    task = compilations, names["Counter"], names["bump"]
    count, answers = in_worker(*task)
    in_worker(gc.collect)
    assert count > 0 and in_worker(*task) == (0, answers)


def test_a_worker_follows_changes_to_globals_and_members(in_worker):
    names = cell(COUNTER)
    counter, task = names["Counter"], lambda one: (one.bumped(), one.name(), hasattr(one, "BRIEF"))
    counter.BRIEF = 1
    assert in_worker(task, counter(1)) == (3, "first", True)
    names.update(STEP=10, NAME="second")
    assert in_worker(task, counter(1)) == (11, "second", True)
    counter.BONUS, counter.name = 1100, lambda self: "renamed"
    del counter.BRIEF
    assert in_worker(task, counter(1)) == (1111, "renamed", False)
    assert in_worker(task, cell(COUNTER)["Counter"](1)) == (3, "first", False)


def test_a_default_stays_the_object_that_a_global_names(in_worker):
    names = cell(
        """
        class Point(Struct):
            x: i32
        ORIGIN, UNSET = Point(1), object()

        class Ray(Struct):
            start: Ptr[Point] = ORIGIN
            tag: Py[object] = UNSET
            @virtual
            @compiled
            def x(self, of: Const[Point] = ORIGIN) -> i32: return of.x
            @compiled
            def both(self) -> i32: return 10 * self.x() + Dot().at.x

        class Dot(Struct):
            at: Ptr[Point] = ORIGIN

        def task(): return Ray().start is ORIGIN, Ray().tag is UNSET, Ray().x(), Ray().both()
        """
    )
    assert in_worker(names["task"]) == (True, True, 1, 11)
    names["ORIGIN"].x = 2
    assert in_worker(names["task"]) == (True, True, 2, 22)


def test_a_task_may_resolve_postponed_annotations_itself(in_worker):
    names = cell(
        """
        __package__, __loader__ = None, None
        Visit = FunctionPointer[["Point"], i32]
        class Point(Struct):
            x: i32

        def task():
            class Local(Struct):
                y: f32
            return sizeof(Local), Visit(lambda point: point.x)(Point(3))

        def forgets():
            class Local(Struct):
                point: Point
            return sizeof(Local)
        """,
        postponed=True,
    )
    assert in_worker(names["task"]) == (4, 3)
    with pytest.raises(AssertionError, match="Name it in the function's body too"):
        in_worker(names["forgets"])


def test_a_function_keeps_the_globals_that_it_was_sent_with(in_worker):
    names = cell(
        """
        STEP, TABLE = 1, Array(i64, [0])
        @compiled
        def step() -> i64: return STEP
        @compiled
        def look() -> i64: return TABLE[0]
        """
    )
    pickles = []
    for value in (1, 2, 1):
        names["STEP"] = names["TABLE"][0] = value
        pickles.append(cloudpickle.dumps((names["step"], names["look"])))

    def load_all_and_call(pickles):
        return [(step(), look()) for step, look in list(map(pickle.loads, pickles))]

    assert in_worker(load_all_and_call, pickles) == [(1, 1), (2, 2), (1, 1)]


def test_a_subclass_may_arrive_after_its_base_has_compiled(in_worker):
    names = cell(
        """
        class Shape(Struct):
            @virtual
            @compiled
            def sides(self) -> i32: return 0
            @compiled
            def corners(self) -> i32: return self.sides()

        class Square(Shape):
            @compiled
            def sides(self) -> i32: return 4
        """
    )
    assert [in_worker(names[name]().corners) for name in ("Shape", "Square")] == [0, 4]


def test_threads_may_load_one_class_at_once(in_worker):
    def load_on_threads(data):
        from concurrent.futures import ThreadPoolExecutor

        interval = sys.getswitchinterval()
        sys.setswitchinterval(1e-5)
        with ThreadPoolExecutor(4) as pool:
            loaded = list(pool.map(pickle.loads, [data] * 4))
        sys.setswitchinterval(interval)
        return len(set(map(type, loaded))), [one.bumped() for one in loaded]

    data = cloudpickle.dumps(cell(COUNTER)["Counter"](4))
    assert in_worker(load_on_threads, data) == (1, [9] * 4)


def test_a_load_that_fails_does_not_spoil_the_next(in_worker):
    class Broken:
        def __reduce__(self):
            return int, ("no number",)

    names = cell(COUNTER)
    names["NAME"] = Broken()
    with pytest.raises(AssertionError, match="no number"):
        in_worker(repr, names["Counter"](1))
    names["NAME"] = "mended"
    assert in_worker(lambda one: (one.bumped(), one.name()), names["Counter"](1)) == (3, "mended")


def test_classes_of_a_function_on_an_importable_base(in_worker):
    extra = 5

    class Bigger(Fireball):
        size: i32

        @virtual
        @compiled
        def reach(self) -> i64:
            return self.size + extra

    @Library(LIBM).function
    def cbrt(x: f64) -> f64: ...

    spells = Array(Bigger, [Bigger(size=3)])
    assert in_worker(lambda: (cbrt(spells[0].reach()), spells)) == (2, spells)


def test_plain_pickle_and_importable_things_stay_by_name():
    class Local(Struct):
        x: i32

    for dumps in (pickle.dumps, cloudpickle.dumps):
        assert len(dumps((Fireball, Fireball.cast))) < 200
    assert pickle.loads(cloudpickle.dumps(Fireball(1, 2).cast)).__self__ == Fireball(1, 2)
    assert copy.deepcopy(Fireball.cast) is Fireball.cast
    with pytest.raises((pickle.PicklingError, AttributeError), match="local object"):
        pickle.dumps(Local())


def test_a_class_pickles_the_same_each_time():
    """Dask names a task by that."""
    task = cell(PROGRAMS["objects that the methods name"])["task"]
    assert cloudpickle.dumps(task) == cloudpickle.dumps(task)


def test_a_struct_has_a_dict_only_if_a_mixin_does():
    class Remembers:
        @functools.cached_property
        def once(self):
            return []

    class Point(Remembers, Struct):
        x: i32

    point = Point()
    assert point.once is point.once and not hasattr(Fireball(), "__dict__")


SCRIPT = f"""import enum
{textwrap.dedent(COUNTER)}
def work(counters):
    counters[0].count = sum(Job(Counter.bumped, each(counters)).run())
    return counters[0], bump(1)

def report(results):
    print([(type(counter) is Counter, counter.bumped(), three) for counter, three in results])

PARTS = [Array(Counter, [Counter(n), Counter(1)]) for n in range(3)]
"""
REPORT = "[(True, 9, 3), (True, 13, 3), (True, 17, 3)]"


def test_a_script_under_joblib():
    script = """
import sys
assert "cloudpickle" not in sys.modules
from joblib import Parallel, delayed
report(Parallel(2)(delayed(work)(part) for part in PARTS))
"""
    assert run_script(SCRIPT + script) == REPORT


def test_a_script_under_dask():
    script = """
if __name__ == "__main__":
    import logging
    from distributed import Client, LocalCluster

    local = {"host": "127.0.0.1", "dashboard_address": None, "silence_logs": logging.CRITICAL}
    local["scheduler_kwargs"] = {"dashboard": False, "dashboard_address": "127.0.0.1:0"}
    with LocalCluster(n_workers=1, threads_per_worker=2, **local) as cluster:
        with Client(cluster) as client:
            report(client.gather(client.map(work, PARTS)))
            job = Job(Counter.bumped, each(PARTS[2]))
            print(list(client.submit(Job.run, job).result()), client.submit(bump, 4).result())
            print(client.submit(Counter.bumped, client.scatter(Counter(7))).result())
"""
    assert run_script(SCRIPT + script).splitlines() == [REPORT, "[5, 3] 9", "15"]


def test_the_joblib_example():
    command = [sys.executable, ROOT / "examples" / "processes" / "joblib_script.py"]
    assert subprocess.check_output(command, text=True, timeout=PATIENCE) == "pi is about 3.14\n"


def test_a_free_function_keeps_its_globals_when_it_is_loaded_where_it_was_sent_from():
    script = """
        import cloudpickle
        @compiled
        def grown(amount: f64) -> f64:
            return amount * RATE
        sent = [cloudpickle.dumps(grown) for RATE in (1.0, 2.0) if not globals().update(RATE=RATE)]
        passed_on = [cloudpickle.dumps(cloudpickle.loads(each)) for each in sent]
        print(*(cloudpickle.loads(each)(1) for each in passed_on))
    """
    assert run_script(script) == "1.0 2.0"
