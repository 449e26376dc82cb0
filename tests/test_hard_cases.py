"""Orders of events and spellings that are easy to get wrong."""

import gc
import pickle
import sys
import threading
import time
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from host import Handler, emit, fire, keep, libc, qsort
from support import define, interrupt_script
from workloads import Box, Link, mix, mix_through, slowly_set

from pyvtable import (
    Array,
    CastError,
    CStr,
    Delegate,
    Job,
    LayoutError,
    MulticastDelegate,
    PolyArray,
    Ptr,
    RaceError,
    SignatureError,
    Struct,
    compiled,
    each,
    give,
    i32,
    i64,
    release,
    usize,
    virtual,
)


def test_threads_share_a_borrowed_callback_and_a_gift():
    box, interval = Box(), sys.getswitchinterval()

    def compare(a, b):
        return a.value - b.value

    def work(_):
        qsort(numbers := Array(i32, [3, 1, 2]), 3, 4, compare)
        for _ in range(5):
            release(give(box))
        return tuple(numbers)

    sys.setswitchinterval(1e-5)
    try:
        with ThreadPoolExecutor(4) as pool:
            assert set(pool.map(work, range(1500))) == {(1, 2, 3)}
    finally:
        sys.setswitchinterval(interval)


class Caller(Struct):
    handler: Handler

    def method(self, value):
        return value


@pytest.mark.parametrize(
    "spelling", ["holders[0].handler", "holders[0].method", "delegate.pointer"]
)
def test_what_is_a_new_object_each_time_is_released_by_the_same_spelling(spelling):
    names = {"holders": Array(Caller, [Caller(lambda x: x)]), "delegate": Delegate[[i32], i32](abs)}
    for _ in range(2):
        keep(eval(spelling, names))
    release(eval(spelling, names))
    assert fire(1) == 1
    release(eval(spelling, names))
    names.clear()
    gc.collect()
    with pytest.raises(ReferenceError):
        fire(1)


def test_views_through_pointers_swap_too():
    boxes = Array(Box, [Box(1), Box(2)])
    pointers = Array(Ptr[Box], list(boxes))
    boxes[0], boxes[1] = pointers[1], pointers[0]
    assert list(boxes) == [Box(2), Box(1)]


def insertion_sort(boxes: Array[Box]) -> None:
    for i in range(1, len(boxes)):
        key, j = boxes[i], i - 1
        while j >= 0 and boxes[j].value > key.value:
            boxes[j + 1] = boxes[j]
            j -= 1
        boxes[j + 1] = key


@pytest.mark.parametrize("sort", [insertion_sort, compiled(insertion_sort)])
def test_an_insertion_sort_works_as_on_a_list(sort):
    sort(boxes := Array(Box, map(Box, [3, 5, 2, 4, 1])))
    assert [box.value for box in boxes] == [1, 2, 3, 4, 5]


@pytest.mark.parametrize("dtype", [">i4", "f2"])
def test_a_buffer_of_a_format_that_we_lack_is_refused(dtype):
    with pytest.raises(CastError, match="format"):
        Array.from_buffer(i32, np.zeros(4, dtype))


def test_running_a_cell_again_binds_forward_references_to_the_new_classes():
    cell = """
class Owner(Struct):
    pet: "Ptr[Pet]"
    greet: FunctionPointer[["Owner"], None]
class Pet(Struct):
    age: i32
owner = Owner(Pet(3), lambda owner: None)
owner.greet(owner)
"""
    assert define(cell * 3)["owner"].pet.age == 3


def test_a_mixin_may_declare_a_slot():
    class Greeting:
        @virtual
        def greet(self) -> i32:
            return 7

    class Greeter(Greeting, Struct):
        pass

    assert list(Job(Greeter.greet, each(Array(Greeter, 2))).run()) == [7, 7]


def test_small_mistakes_that_would_pass_in_silence():
    @libc.function
    def strlen(text: CStr) -> usize: ...

    class Base(Struct):
        @virtual
        def size(self, scale: i32 = 1):
            return scale

    with pytest.raises(TypeError, match=r"CStr \| None"):
        strlen(None)
    with pytest.raises(TypeError, match="annotate its type"):
        Base().size()
    with pytest.raises(SignatureError, match="changes a default"):
        type(Base)("Child", (Base,), {"size": lambda self, scale=2: None})
    with pytest.raises(AttributeError, match="layout"):
        Box().__class__ = Link
    with pytest.raises(LayoutError, match="share these elements"):
        define("class A(Struct):\n    items: Array[i32] = [1]")


def test_a_listener_may_return_something():
    def listener(value: int) -> bool:
        return seen.add(value) is None

    seen, event = set(), MulticastDelegate[[i32]]()
    event.add(listener)
    event(1)
    assert seen == {1}


def test_a_job_behind_a_python_job_sees_the_pointers_that_it_stores():
    links, shared, go = Array(Link, [Link(Box()) for _ in range(300)]), Box(), threading.Event()

    def aim_at_shared(link):
        go.wait(20)
        link.box = shared

    Job(aim_at_shared, each(links)).schedule()
    Job(mix_through, each(links), Box(1), 0, parallel=True).schedule()
    Job(mix, shared, Box(), 5).schedule()
    go.set()
    assert shared.value == ((3**300 - 1) // 2 * 3 + 5) % 1_000_003


def test_a_parallel_python_function_cannot_reach_other_elements():
    boxes = Array(Box, 200)

    def count_in_first(box):
        time.sleep(0)
        boxes[0].value += 1

    with pytest.raises(RaceError):
        Job(count_in_first, each(boxes), parallel=True).run()
    Job(lambda box: setattr(box, "value", 1), each(boxes[::-3]), parallel=True).run()
    assert boxes[-4].value == 1


def test_compiled_code_waits_for_a_job_on_a_global():
    box = Box()

    @compiled
    def peek() -> i64:
        return box.value

    peek()
    Job(slowly_set, box, 4).schedule()
    assert peek() == 25


def is_even(box: Box) -> bool:
    return box.value % 2 == 0


def test_marks_from_before_a_change_are_refused():
    boxes = PolyArray(Box, [Box(2), Box(1)])
    marks = Job(is_even, each(boxes)).run()
    boxes.remove(next(iter(boxes)))
    boxes.append(Box(3))
    with pytest.raises(ValueError, match="has changed since"):
        boxes.remove(marks)


def add(total: Ptr[i64], amount: i64) -> None:
    total.value += amount


def test_a_pickled_job_keeps_its_aliases_or_refuses():
    boxes = Array(Box, [Box(1), Box(2)])
    job = Job(mix_through, Link(boxes[0]), boxes[0], 0)
    twin = pickle.loads(pickle.dumps(job))
    assert [twin.run()[0] for _ in range(2)] == [job.run()[0] for _ in range(2)]
    numbers = np.arange(6)
    with pytest.raises(TypeError, match="overlap"):
        pickle.dumps(Job(add, each(numbers[1:]), each(numbers[:-1])))


@pytest.mark.parametrize("call", ["fib", "outer"])
def test_ctrl_c_stops_recursion_and_loops_in_nested_calls(call):
    script = f"""
        @compiled
        def fib(n: i64) -> i64:
            return n if n < 2 else fib(n - 1) + fib(n - 2)
        @compiled
        def inner(n: i64, times: i64, depth: i64) -> i64:
            for _ in range(times):
                n = inner(n, 60_000, 0) if depth else (n * n + 1) % 1009
            return n
        @compiled
        def outer(n: i64) -> i64:
            return inner(n, n**5, 1)
        {call}(1)
        try:
            print("started")
            {call}(90)
        except KeyboardInterrupt:
            print("interrupted")
    """
    assert interrupt_script(script) == "interrupted"


@compiled
def add_to(amount: i32, box: Box) -> None:
    box.value += 1


@pytest.mark.parametrize("route", [lambda event: event.pointer(1), lambda event: emit(event, 1)])
def test_a_delegate_fired_through_c_waits_for_jobs_on_its_listeners(route):
    box, event = Box(), MulticastDelegate[[i32]]()
    event.add(add_to, box)
    job = Job(slowly_set, box, 1).schedule()
    route(event)
    job.complete()
    assert box.value == 101


def test_a_job_over_an_emptied_class_does_not_stop_appends():
    boxes, may_end = PolyArray(Box), threading.Event()
    boxes.remove(boxes.append(Box()))
    gate = Job(lambda: may_end.wait() and None).schedule()
    job = Job(slowly_set, each(boxes), 1).schedule(after=[gate])
    try:
        boxes.append(Box(7))
    finally:
        may_end.set()
    job.complete()
    assert [box.value for box in boxes] == [7]


def test_an_object_of_a_redefined_class_is_refused_with_the_reason():
    cell = """
        class Account(Struct):
            balance: i64 = 0
        def pay(account: Account) -> None: ...
    """
    old, new = define(cell), define(cell)
    for argument in (old["Account"](), each(Array(old["Account"], 2))):
        with pytest.raises(TypeError, match="Account has been defined twice"):
            Job(new["pay"], argument)


def test_a_parallel_python_job_cannot_read_its_array_through_compiled_code():
    names = define("""
        TABLE = Array(i64, 64)
        @compiled
        def first() -> i64:
            return TABLE[0]
        def step(cell: Ptr[i64]) -> None:
            cell.value = first() + 1
    """)
    assert names["first"]() == 0
    with pytest.raises(RaceError):
        Job(names["step"], each(names["TABLE"]), parallel=True).run()
