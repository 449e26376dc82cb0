"""Each operation happens whole or not at all, under threads and Ctrl-C."""

import copy
import functools
import itertools
import operator
import pickle
import sys
from concurrent.futures import CancelledError, ThreadPoolExecutor

import pytest
from support import interrupted_at, run_script

from pyvtable import (
    Array,
    CStr,
    Job,
    MulticastDelegate,
    PolyArray,
    Struct,
    compiled,
    downcast,
    f64,
    field,
    i32,
    i64,
)


class Point(Struct):
    x: f64 = 0
    name: CStr = "nowhere"


class Marker(Point):
    pass


@pytest.fixture
def on_threads():
    interval = sys.getswitchinterval()
    sys.setswitchinterval(1e-5)
    with ThreadPoolExecutor(3) as pool:
        yield lambda work: list(pool.map(work, range(3)))
    sys.setswitchinterval(interval)


def test_threads_append_and_remove(on_threads):
    points = PolyArray(Point)

    def work(thread):
        handles = [points.append(Point(x, f"at {x}")) for x in range(thread, 9000, 3)]
        points.extend([Point(-1, "at -1"), Marker(-1, "at -1")])
        for handle in handles[::2]:
            points.remove(handle)
        return [handle.x for handle in handles[1::2]]

    kept = sorted([-1] * 6 + functools.reduce(operator.iadd, on_threads(work), []))
    assert sorted(point.x for point in points) == kept
    assert all(point.name == f"at {point.x:.0f}" for point in points)


def test_threads_replace_and_read_the_same_elements(on_threads):
    points = Array(Point, [Point(0, "at 0")] * 4)

    def work(thread):
        for x in range(3000):
            points[x % 4] = Point(x, f"at {x}")
            points[:2] = (Point(y, f"at {y}") for y in (x, x))
            seen = points[(x + thread) % 4]
            assert seen.name == f"at {seen.x:.0f}"

    on_threads(work)


class Ruler(Struct):
    before: Array[i64] = field(length=7)  # so that `marks` lies across two cache lines
    marks: Array[i64]
    rest: i64 = field(default=0, align=64)


@compiled
def count_torn(rulers: Array[Ruler], times: i64) -> i64:
    torn = 0
    for turn in range(times):
        marks, copied = rulers[turn % 2].marks, copy.copy(rulers[turn % 2]).marks
        torn += (marks[0] != len(marks)) + (copied[0] != len(copied))
    return torn


@compiled
def swap_marks(rulers: Array[Ruler], spares: Array[Ruler], times: i64) -> None:
    for turn in range(times):
        rulers[0].marks = spares[turn % 2].marks
        rulers[1] = spares[turn % 2]


@pytest.mark.parametrize("writer", ["Python", "compiled"])
def test_an_array_field_keeps_its_own_length_while_a_thread_replaces_it(writer):
    spares = Array(Ruler, [Ruler(marks=Array(i64, [length] * length)) for length in (1, 500)])
    rulers = Array(Ruler, spares)
    assert count_torn(rulers, 2) == 0
    swap_marks(rulers, spares, 0)
    with ThreadPoolExecutor(1) as pool:
        torn = pool.submit(count_torn, rulers, 3_000_000)
        while not torn.done():
            if writer == "compiled":
                swap_marks(rulers, spares, 10_000)
            for spare in spares:
                rulers[0].marks, rulers[1] = spare.marks, spare
    assert torn.result() == 0


def test_threads_add_and_remove_listeners(on_threads):
    event, heard = MulticastDelegate[[i32]](), []

    def work(thread):
        for _ in range(300):
            event.add(heard.append)
            event.add(print).remove() if thread else event.remove(heard.append)

    on_threads(work)
    event.remove_all(print)
    event(7)
    assert heard == [7] * 600


def every_moment(prepare, action):
    """The state after Ctrl-C at each moment of `action`, and after none."""
    for moment in itertools.count():
        state = prepare()
        was_interrupted = interrupted_at(moment, lambda state=state: action(state))
        yield state
        if not was_interrupted:
            return


def test_ctrl_c_leaves_an_array_and_a_polyarray_whole():
    def assign(points):
        points[:] = (Point(5) for _ in points)

    def extend(points):
        points.extend(cls(5) for cls in (Point, Marker, Point))

    arrays = every_moment(lambda: Array(Point, 3), assign)
    mixed = every_moment(lambda: PolyArray(Point), extend)
    assert {tuple(point.x for point in points) for points in arrays} == {(0, 0, 0), (5, 5, 5)}
    assert {tuple(point.x for point in points) for points in mixed} == {(), (5, 5, 5)}


@pytest.mark.parametrize(
    "action",
    [
        lambda event, listener: event.add(listener),
        lambda event, listener: event.remove(listener),
        lambda event, listener: event.remove_all(listener.__self__),
        lambda event, listener: event.clear(),
    ],
)
def test_ctrl_c_leaves_a_delegate_whole(action):
    def prepare():
        event, heard = MulticastDelegate[[i32]](), []
        event.add(heard.append)
        event.add(heard.append)
        return event, heard.append

    lengths = set()
    for event, listener in every_moment(prepare, lambda state: action(*state)):
        lengths.add(length := len(event))
        event(1)
        event.pointer(2)
        assert listener.__self__ == [1] * length + [2] * length
        for _ in range(length):
            event.remove(listener)
        assert len(event) == 0
    assert len(lengths) == 2


def test_so_do_real_signals():
    script = """
        import random, signal
        class Point(Struct):
            x: f64
        armed, luck = [], random.Random(1)
        def handler(*_):
            if armed:
                armed.clear()
                raise KeyboardInterrupt
        def work():  # Python 3.13.0 leaves a loop's last jump outside an enclosing `try`
            while armed:
                points.append(Point(5))
                event.add(lambda x: None).remove()
                event.broadcast(1)
        signal.signal(signal.SIGALRM, handler)
        event, values = MulticastDelegate[[i32]](), set()
        for _ in range(1500):
            points = PolyArray(Point)
            try:
                armed.append(True)
                signal.setitimer(signal.ITIMER_REAL, luck.uniform(1e-5, 5e-4))
                work()
            except KeyboardInterrupt:
                pass
            values |= {point.x for point in points}
            event.clear()
            assert len(event) == 0
        print(values)
    """
    assert run_script(script) == "{5.0}"


def test_a_handle_is_shown_and_cast_while_another_thread_moves_it(on_threads):
    points = PolyArray(Point)
    handle, many = points.append(Point(7)), Array(Point, 300)

    def work(thread):
        for _ in range(1000):
            if thread == 0:
                points.extend(many)
                points.remove(Array(bool, [False] + [True] * 300))
            else:
                assert repr(handle) == "Point(x=7.0, name='nowhere')"
                assert downcast(handle, Point) is handle

    on_threads(work)


def test_an_array_is_pickled_as_it_was_at_one_moment(on_threads):
    points = Array(Point, [Point(0, "at 0")])

    def work(thread):
        for x in range(1000):
            points[0] = Point(x, f"at {x}")
            (saved,) = pickle.loads(pickle.dumps(points))
            assert saved.name == f"at {saved.x:.0f}"

    on_threads(work)


def test_ctrl_c_never_loses_a_job_or_its_failure():
    @compiled
    def invert(point: Point) -> f64:
        return 1 / point.x

    def complete(*others):
        with pytest.raises((ZeroDivisionError, CancelledError, *others)):
            handles[-1].complete()

    handles, point = [], Point(0)  # kept, since Ctrl-C cannot be raised from a finalizer
    for moment in itertools.count():
        handles.append(Job(invert, point).schedule())
        was_interrupted = interrupted_at(moment, complete)
        complete(KeyboardInterrupt)  # which is the job's own, if this thread was working on it
        assert handles[-1].done
        if not was_interrupted:
            break
    assert moment > 20


def test_ctrl_c_never_leaves_a_lock_held():
    script = """
        import signal
        from pyvtable.lazy import fork_safe_lock
        lock, held = fork_safe_lock(), 0
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        def spin():
            signal.setitimer(signal.ITIMER_REAL, 1e-4)
            while True:
                with lock:
                    pass
        for _ in range(200):
            try:
                spin()
            except KeyboardInterrupt:
                held += lock._is_owned()
        print(held)
    """
    assert run_script(script) == "0"
