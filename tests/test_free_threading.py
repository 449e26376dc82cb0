"""Threads that truly run at once. With a GIL they switch often instead."""

import copy
import enum
import gc
import pickle
import sys
import sysconfig
import threading
import time
import weakref
from concurrent.futures import ThreadPoolExecutor

import numpy
import pytest
from support import c_library, run_script

from pyvtable import (
    Array,
    ByValue,
    Const,
    CStr,
    Dict,
    FunctionPointer,
    Job,
    List,
    MulticastDelegate,
    PolyArray,
    Ptr,
    Py,
    RaceError,
    Struct,
    VoidPtr,
    compiled,
    each,
    f32,
    f64,
    field,
    give,
    i64,
    release,
    u8,
    virtual,
)

without_gil = pytest.mark.skipif(not sysconfig.get_config_var("Py_GIL_DISABLED"), reason="a GIL")


def race(*works, seconds=0.4):
    """Calls each over and over on a thread of its own, with a count. Gives the counts."""
    start, interval = threading.Barrier(len(works)), sys.getswitchinterval()

    def repeat(work):
        start.wait()
        count, end = 0, time.monotonic() + seconds
        while count < 5 or time.monotonic() < end:
            work(count)
            count += 1
        return count

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(len(works)) as pool:
            return list(pool.map(repeat, works))
    finally:
        sys.setswitchinterval(interval)


class Pair(Struct):
    first: i64 = 0
    second: i64 = 0
    name: CStr = "0"


class Node(Struct):
    value: i64 = 0
    next: "Ptr[Node] | None" = None


def pair(number):
    return Pair(number, -number, str(number))


def check(seen):
    seen = copy.copy(seen)
    assert (seen.second, seen.name) == (-seen.first, str(seen.first))


@without_gil
def test_importing_and_compiling_leave_the_gil_off():
    script = """
        import sys

        @compiled
        def double(x: i64) -> i64:
            return 2 * x

        print(double(2), sys._is_gil_enabled())
    """
    assert run_script(script) == "4 False"


def test_views_that_die_on_one_thread_are_asked_for_on_another():
    pairs = Array(Pair, [pair(1), pair(2)])

    def look(count):
        view = pairs[count % 2]
        assert view is pairs[count % 2]
        assert view.first == 1 + count % 2

    race(look, look, look, lambda _: gc.collect(0))


def test_elements_are_replaced_whole():
    pairs = Array(Pair, 2)

    def replace(count):
        pairs[count % 2] = pair(count)

    race(replace, replace, lambda count: check(pairs[count % 2]))


def test_an_array_is_pickled_as_it_was_at_one_moment():
    numbers, fills = Array(i64, 20_000), [Array(i64, [fill] * 20_000) for fill in (1, 2)]

    def assign(count):
        numbers[:] = fills[count % 2]

    def save(_):
        saved = pickle.loads(pickle.dumps(numbers, 5))
        assert saved[0] == saved[10_000] == saved[-1]

    race(assign, save)


def test_a_polyarray_moves_its_elements_under_their_views():
    pairs = PolyArray(Pair)
    kept = pairs.append(pair(7))

    def grow(count):
        for handle in [pairs.append(pair(count)) for _ in range(count % 50)]:
            pairs.remove(handle)

    race(grow, grow, lambda _: check(kept))
    assert [each.first for each in pairs] == [7]


def test_lists_are_relinked_and_walked_while_garbage_is_collected():
    head = Node()

    def relink(count):
        last = Node(1)
        head.next = last.next = Node(3, Node(2, last))

    def walk(count):
        if node := head.next:
            assert (node.value, node.next.value, node.next.next.value) == (3, 2, 1)
            Array(i64, 20_000)  # which brings a mark pass nearer

    race(relink, relink, walk, walk, lambda _: gc.collect())


@pytest.mark.parametrize("kind", ["plain", "finalized", "mixin"])
def test_what_c_has_linked_is_found_while_its_last_reference_goes(kind):
    class Attributes:
        pass

    class Target(Struct, *[Attributes] * (kind == "mixin")):
        value: i64 = 0
        if kind == "finalized":

            def __del__(self):
                time.sleep(0)

    class Holder(Struct):
        target: Ptr[Target] | None = None

    library = c_library(
        "static void **holder; void keep(void **h) { holder = h; }"
        "void put(void *p) { __atomic_store_n(holder, p, __ATOMIC_RELEASE); }"
    )

    @library.function
    def keep(holder: Holder) -> None: ...
    @library.function
    def put(target: Target) -> None: ...

    keep(holder := give(Holder()))

    def read(_):
        target = holder.target
        assert target is None or target.value == 5

    race(lambda _: put(Target(5)), read, read)
    release(holder)


def test_a_finalizer_may_wait_for_a_thread_that_uses_structs():
    ended = []

    def wait_for_a_thread(*_):
        thread = threading.Thread(target=lambda: ended.append(pair(3).first))
        thread.start()
        thread.join(20)
        assert not thread.is_alive()

    class Waits:
        __del__ = wait_for_a_thread

        def __index__(self):
            return wait_for_a_thread() or 0

    class Owner(Struct):
        held: Py[object] = None

    class Ends(Struct):
        x: i64
        __del__ = wait_for_a_thread

    class Starts(Struct):
        x: i64
        __init__ = wait_for_a_thread

    owner = Owner(Waits())
    owner.held = Waits()
    watcher = weakref.ref(owner, wait_for_a_thread)
    del owner
    Ends(), Starts()
    Array(i64, 1)[Waits()]
    assert (watcher(), ended) == (None, [3] * 7)


def test_containers_lose_no_change():
    numbers, table = List[i64](), Dict[i64, i64]()

    def add(count):
        numbers.append(count)
        table[threading.get_native_id() << 32 | count] = count

    counts = race(add, add, add)
    assert sorted(numbers) == sorted(table.values()) == sorted(n for c in counts for n in range(c))


def test_listeners_come_and_go_during_broadcasts():
    event, heard = MulticastDelegate[[i64]](), []
    event.add(heard.append)

    def change(_):
        event.add(lambda number: None).remove()

    counts = race(event, event, change, change, lambda _: gc.collect(0))
    assert len(heard) == counts[0] + counts[1]


def test_callbacks_are_made_called_and_dropped():
    class Holder(Struct):
        function: FunctionPointer[[i64], i64]

    holder = Holder(lambda x: x)

    def replace(_):
        holder.function = lambda x: x

    def call(count):
        assert holder.function(count) == count

    race(replace, replace, call, call)


def test_compiled_code_allocates_while_python_does():
    head = Node()

    @compiled
    def rebuild(head: Node) -> i64:
        made = Node(1)
        for _ in range(500):
            made = Node(made.value + 1, made)
        head.next = made
        return made.value

    def native(_):
        assert rebuild(head) == 501

    def walk(_):
        node, count = head.next, 0
        while node:
            node, count = node.next, count + 1
        assert count in (0, 501)

    native(0)
    race(native, native, walk, lambda _: gc.collect())


def test_a_parallel_job_of_python_equals_the_loop():
    def step(item: Pair) -> i64:
        item.second -= item.first
        item.name = str(item.first)
        return Node(item.first, Node(1)).next.value + item.first

    pairs = Array(Pair, [Pair(number) for number in range(5000)])
    assert list(Job(step, each(pairs), parallel=True).run()) == list(range(1, 5001))
    for item in pairs:
        check(item)


def test_threads_schedule_jobs_on_the_same_memory():
    def add_one(item: Pair) -> None:
        item.first += 1

    pairs = Array(Pair, 50)
    job = Job(add_one, each(pairs), parallel=True)
    counts = race(*[lambda _: job.schedule().complete()] * 3)
    assert {item.first for item in pairs} == {sum(counts)}


def test_forks_and_exit_come_while_other_threads_use_structs():
    script = """
        import os, threading, warnings

        class Point(Struct):
            x: i64 = 0

        points = Array(Point, 100)

        def work():
            while True:
                points[:] = [Point(1)] * 100

        for _ in range(2):
            threading.Thread(target=work, daemon=True).start()
        warnings.simplefilter("ignore", DeprecationWarning)
        for _ in range(10 * hasattr(os, "fork")):
            if not (child := os.fork()):
                os._exit(len({point.x for point in points}) - 1)
            assert os.waitpid(child, 0)[1] == 0
        print("ended")
    """
    assert run_script(script) == "ended"


# Without a GIL, a parallel job's calls come in batches, and take no lock for their own numbers.


class Mood(enum.IntEnum):
    CALM = 1
    WILD = 100

    @classmethod
    def _missing_(cls, value):
        raise LookupError(value)


class Vector(Struct):
    x: f64 = 1
    y: f32 = 2


class Body(Struct):
    place: Vector
    history: Array[u8] = field(length=3)
    mood: Mood = Mood.CALM
    is_seen: bool = False
    count: i64 = 0

    @virtual
    def step(self) -> i64:
        self.count += 1
        return self.count


class Comet(Body):
    def step(self) -> i64:
        self.count -= 1
        return self.count


def in_parallel(function, *arguments):
    return Job(function, *arguments, parallel=True).run()


def bodies(count=600):
    return Array(Body, [Body(Vector(at), count=at) for at in range(count)])


def test_every_kind_of_number_in_an_element_ends_as_in_the_loop():
    def move(
        body: Body, wind: Const[Vector], total: Ptr[f64], row: Array[f64], at: i64
    ) -> ByValue[Vector]:
        body.place.x += wind.y * at
        body.place.y = body.count
        body.history[-1] = at % 256
        body.history[0] = sum(body.history) // len(body.history)
        body.mood = Mood.WILD if body.mood is Mood.CALM and at % 2 else 1
        body.is_seen = not body.is_seen
        row[at % 2] += body.place.x
        total.value += sum(row) + body.mood
        return Vector(body.place.y, total.value)

    def outcome(parallel):
        given, totals, rows = bodies(), Array(f64, 600), numpy.ones((600, 2))
        columns = each(given), Vector(), each(totals), each(rows), each(range(600))
        job = Job(move, *columns, parallel=parallel)
        return [bytes(it) for it in (job.run(), job.run(), given, totals, rows)]

    assert outcome(True) == outcome(False)


def test_an_elements_views_are_the_ones_that_all_other_code_gets():
    given, kept = bodies(), {}
    early = given[300]

    def keep(body: Body) -> bool:
        kept[body.count] = body, body.place
        return body is given[body.count] and body.place is given[body.count].place

    assert all(in_parallel(keep, each(given))) and kept[300][0] is early
    assert all(kept[at][0] is body and kept[at][1] is body.place for at, body in enumerate(given))


def test_an_element_that_replaces_itself_or_a_part_leaves_the_old_value_in_its_views():
    given = bodies()

    def replace(body: Body) -> None:
        at, old = body.count, body.place
        body.place = Vector(-1)
        assert (old.x, body.place.x) == (at, -1)
        with pytest.raises(ReferenceError):
            old.x = 0
        given[at] = Body(count=7)
        assert (body.count, body.place.x) == (at, -1)
        with pytest.raises(ReferenceError):
            body.count = 0

    in_parallel(replace, each(given))
    assert {(body.count, body.place.x) for body in given} == {(7, 1)}


@pytest.mark.parametrize(
    ("mistake", "error"),
    [
        ("body.count = 1 << 63", OverflowError),
        ("body.count = 'one'", TypeError),
        ("body.cuont = 1", AttributeError),
        ("del body.count", AttributeError),
        ("body.history[3] = 1", IndexError),
        ("body.history[-4]", IndexError),
        ("body.history[0] = 256", OverflowError),
        ("shared.count = 1", TypeError),
        ("shared.place.x = 1", TypeError),
        ("shared.history[0] = 1", TypeError),
        ("Pair.first.__get__(body)", TypeError),
        ("given[0].count = 1", RaceError),
    ],
)
def test_a_mistake_late_in_a_parallel_job_raises_at_its_element(mistake, error):
    given = bodies()

    def work(body: Body, shared: Const[Body]) -> None:
        body.history[1] = int(shared.place.x) + shared.history[0]
        if body.count == 555:
            exec(mistake, {"body": body, "shared": shared, "given": given, "Pair": Pair})
        body.is_seen = True

    with pytest.raises(error) as caught:
        in_parallel(work, each(given), Body())
    assert "at element 555" in caught.value.__notes__[-1]
    assert [body.is_seen for body in given[:556]] == [True] * 555 + [False]


def test_a_parallel_job_calls_each_elements_own_override_up_to_a_missing_one():
    given = [(Comet if at % 3 else Body)() for at in range(300)]
    pointers = Array(Ptr[Body] | None, given)
    assert list(in_parallel(Body.step, each(pointers))) == [1, -1, -1] * 100
    pointers[200] = None
    with pytest.raises(TypeError, match="None"):
        in_parallel(Body.step, each(pointers))
    assert [body.count for body in given[:200]] == ([2, -2, -2] * 100)[:200]


def test_an_argument_that_cannot_be_made_raises_in_its_turn():
    given = bodies()
    moods = numpy.where(numpy.arange(600) == 555, 2, 1).astype("i4")

    def work(body: Body, mood: Mood) -> None:
        body.is_seen = True

    with pytest.raises(LookupError, match="2") as caught:
        in_parallel(work, each(given), each(Array.from_buffer(Mood, moods.view("u1"))))
    assert "at element 555" in caught.value.__notes__[-1]
    assert [body.is_seen for body in given[:556]] == [True] * 555 + [False]


def test_a_property_that_takes_a_fields_place_is_obeyed_by_the_next_job():
    class Counter(Struct):
        count: i64 = 0

    class Watched(Counter):
        pass

    def work(counter: Counter) -> None:
        counter.count = 1

    seen, counters = [], Array(Watched, 300)
    in_parallel(work, each(counters))
    type.__setattr__(Watched, "count", property(None, lambda _, value: seen.append(value)))
    in_parallel(work, each(counters))
    assert seen == [1] * 300


def test_views_of_cs_memory_expire_as_each_element_ends():
    library = c_library("long *numbers(void) { static long all[400]; return all; }")

    @library.function
    def numbers() -> VoidPtr: ...

    mine = threading.local()

    def work(node: Node) -> None:
        node.value += 1
        if hasattr(mine, "last"):
            with pytest.raises(ReferenceError):
                mine.last.value  # noqa: B018
        mine.last = node

    nodes = Array.at(Node, numbers(), 100)
    in_parallel(work, each(nodes))
    assert {node.value for node in nodes} == {1}


def test_other_threads_see_no_element_half_done():
    pairs = Array(Pair, 300)

    def step(item: Pair) -> None:
        item.first += 1
        item.second -= 1

    def look(count):
        seen = copy.copy(pairs[count % 300])
        assert seen.first == -seen.second

    runs, *_ = race(lambda _: in_parallel(step, each(pairs)), look, lambda _: gc.collect(0))
    assert {item.first for item in pairs} == {runs}


@without_gil
def test_a_parallel_jobs_constants_have_no_count_to_fight_over():
    source = "def helper(x): return x * 1.0625\ndef work(x: f64) -> f64: return helper(x) + 2.0625"
    exec(compile(source, "cell", "exec"), scope := {"f64": f64})
    assert list(in_parallel(scope["work"], each(Array(f64, [0, 16])))) == [2.0625, 19.0625]
    for name in ("helper", "work"):
        assert all(map(sys._is_immortal, scope[name].__code__.co_consts))


def test_a_file_in_a_field_is_flushed_at_exit_wherever_it_lies_in_the_heap(tmp_path):
    for seed in range(20):
        script = f"""
            import io, random
            from pyvtable import Py, Struct
            class Node(Struct):
                files: Py[object]
                next: "Node | None"
            makers = [io.BufferedWriter, io.TextIOWrapper, lambda _: io.FileIO(1, "w", False)]
            random.seed({seed})
            others = [random.choice(makers)(io.BytesIO()) for _ in range(random.randrange(6000))]
            others = [each for each in others if random.random() < 0.9]
            app = Node([open({str(tmp_path / "log")!r}, "w")], None)
            app.files[0].write("hello")
            for _ in range(99):
                app = Node(None, app)
        """
        run_script(script)
        assert (tmp_path / "log").read_text() == "hello"
