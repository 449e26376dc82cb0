"""Views of elements and embedded fields behave as a list's items do."""

import copy
import ctypes
import heapq
import pickle
import random

import numpy as np
import pytest
from support import c_library, reuse_freed_memory

from pyvtable import (
    Array,
    ByValue,
    CastError,
    CStr,
    MulticastDelegate,
    PolyArray,
    Ptr,
    Struct,
    c_char,
    compiled,
    f32,
    f64,
    field,
    i16,
    i32,
    u8,
    virtual,
)


class Point(Struct):
    x: f64 = 0

    def __lt__(self, other):
        return self.x < other.x


class Body(Struct):
    now: Point = Point()
    before: Point = Point()
    name: CStr = "nobody"
    scores: Array[i32] = field(length=2)


def test_asking_again_gives_the_same_object():
    points, body, mixed = Array(Point, 3), Body(), PolyArray(Point, [Point()])
    assert sum(p is not q for p in points for q in points) == 6
    assert body.now is body.now and body.scores is body.scores and body.now is not body.before
    assert points[1:][0] is points[1] is Array(Ptr[Point], [points[1]])[0]
    assert mixed.append(Point()) is mixed.of(Point)[1] is list(mixed)[1]


def pop(heap: Array[Point]) -> ByValue[Point]:
    top = heap[0]
    heap[0] = heap[-1]
    return top


def step(body: Body) -> f64:
    old = body.now
    body.now = Point(2 * old.x - body.before.x)
    body.before = old
    return body.now.x - old.x


def write_to_the_old(body: Body) -> None:
    old = body.now
    body.now = Point(0)
    old.x = 1


def assign_to_itself(points: Array[Point], index: i32) -> None:
    first = points[0]
    points[0] = points[index]
    first.x = 5


@pytest.mark.parametrize("route", [lambda function: function, compiled], ids=["Python", "compiled"])
def test_a_replaced_view_keeps_its_old_value_and_cannot_be_written(route):
    assert route(pop)(Array(Point, [Point(1), Point(3)])).x == 1
    body = Body(Point(3), Point(1))
    assert (route(step)(body), body.before.x) == (2, 3)
    with pytest.raises(ReferenceError, match="replaced"):
        route(write_to_the_old)(body)
    route(assign_to_itself)(points := Array(Point, 2), 0)
    assert (body.now.x, points[0].x) == (0, 5)


def test_all_that_lay_in_a_replaced_element_goes_with_it():
    bodies = Array(Body, [Body(Point(1), name="first", scores=[2, 3])])
    body, now, scores, part = bodies[0], bodies[0].now, bodies[0].scores, bodies[0].scores[1:]
    bodies[0] = Body()
    reuse_freed_memory()
    assert (body.name, now.x, list(scores), list(part)) == ("first", 1, [2, 3], [3])
    assert body.now is now and bodies[0] == Body()
    for write in (lambda: setattr(now, "x", 0), lambda: part.__setitem__(0, 0)):
        with pytest.raises(ReferenceError, match=r"copy\.copy"):
            write()
    copy.copy(now).x = 0
    assert not np.asarray(scores).flags.writeable


def test_a_write_to_one_field_or_by_numpy_or_c_is_no_replacement():
    class Wrapper(Struct):
        only: Point

    @c_library("void set(double *x) { *x = 3; }").function("set")
    def set_in_c(point: Point) -> None: ...

    wrappers = Array(Wrapper, 2)
    wrapper, whole = wrappers[0], wrappers[:]
    wrappers[0].only = Point(1)
    point = wrapper.only
    np.asarray(wrappers)[:] = ((2,),)
    assert point.x == 2
    set_in_c(wrappers[0].only)
    wrappers[1] = Wrapper(point)
    point.x += 1
    assert [each.only.x for each in whole] == [4, 3] and wrapper is wrappers[0]


def test_native_code_may_read_an_old_value_but_not_write_it():
    class Counter(Struct):
        count: i32

        @virtual
        @compiled
        def add(self, amount: i32) -> i32:
            self.count += amount
            return self.count

    counters = Array(Counter, [Counter(5)])
    old, counters[0] = counters[0], Counter(9)
    assert old.add(0) == 5
    with pytest.raises(ReferenceError, match="replaced"):
        old.add(1)
    assert (old.count, counters[0].count) == (5, 9)


@pytest.mark.parametrize("route", [lambda function: function, compiled], ids=["Python", "compiled"])
def test_a_listener_stays_with_the_place(route):
    def add(amount: i32, point: Point) -> None:
        point.x += amount

    points, event = Array(Point, 1), MulticastDelegate[[i32]]()
    event.add(route(add), points[0])
    points[0] = Point(10)
    event(1)
    event.pointer(2)
    assert points[0].x == 13


def test_list_algorithms_give_a_lists_results():
    values = random.Random(1).sample(range(1000), 200)
    points = Array(Point, map(Point, values))
    for position in reversed(range(len(points) // 2)):
        heapq._siftup(points, position)
    heapq.heapify(values)
    assert [point.x for point in points] == values
    points[:] = sorted(points)
    assert [point.x for point in points] == sorted(values)


def test_a_slice_that_was_assigned_over_is_not_stored_by_guesswork():
    numbers = Array(i32, [1, 2, 3, 4])
    first = numbers[:2]
    numbers[:2] = [7, 8]
    assert list(first) == [7, 8]
    with pytest.raises(ValueError, match=r"copy\.copy"):
        numbers[2:] = first


CONSUMERS = {
    "frombuffer": lambda view: np.frombuffer(view, "f8"),
    "asarray": lambda view: np.asarray(view)["x"],
    "PickleBuffer": lambda view: np.frombuffer(pickle.PickleBuffer(view), "f8"),
    "memoryview": lambda view: memoryview(view).cast("B").cast("d"),
}


@pytest.mark.parametrize("consumer", CONSUMERS)
def test_every_consumer_of_a_buffer_holds_the_memory(consumer):
    points = PolyArray(Point, [Point(1)] * 4)
    views = [CONSUMERS[consumer](each) for each in (points.of(Point), Array(Point, [Point(1)] * 4))]
    with pytest.raises(BufferError):
        points.extend([Point(2)] * 1000)
    reuse_freed_memory()
    assert [list(view) for view in views] == [[1] * 4] * 2


def test_so_does_one_that_releases_the_buffer_at_once():
    points = PolyArray(Point, [Point(1)] * 4)
    views = [np.ndarray(1, "f8", buffer=each) for each in (points.of(Point), next(iter(points)))]
    points.extend([Point(2)] * 1000)
    del points
    reuse_freed_memory()
    assert [view[0] for view in views] == [1, 1]


def test_a_buffer_names_its_exporter():
    numbers = Array(u8, [1, 2])
    assert memoryview(numbers).obj is numbers
    assert bytes(pickle.PickleBuffer(numbers).raw()) == b"\1\2"


class Pair(Struct):
    x: f32
    y: f32


class Record(Struct):
    tag: u8
    pairs: Array[Pair] = field(length=2)
    name: CStr = field(length=3)
    counts: Array[i16] = field(length=2)
    weight: f64


PAIR = [("x", "f4"), ("y", "f4")]
RECORD = [("tag", "u1"), ("pairs", PAIR, 2), ("name", "S3"), ("counts", "i2", 2), ("weight", "f8")]


@pytest.mark.parametrize(
    ("dtype", "message"),
    [
        ([("y", "f4"), ("x", "f4")], "expected x: f32 at byte 0, got y"),
        ([("x", "i4"), ("y", "i4")], "got x: i32"),
        ([("x", ">f4"), ("y", ">f4")], "big-endian"),
        ([*PAIR, ("z", "f8")], "expected no more fields"),
        ({"names": ["x", "y"], "formats": ["f4", "f4"], "itemsize": 16}, "8 bytes in each"),
    ],
)
def test_numpy_records_must_match(dtype, message):
    for wrap in (Pair.from_buffer, lambda records: Array.from_buffer(Pair, records)):
        with pytest.raises(CastError, match=message):
            wrap(np.ones(2, dtype))


def test_matching_records_and_plain_bytes_cast():
    records = np.ones(2, np.dtype(RECORD, align=True))
    assert Array.from_buffer(Record, records)[1].pairs[1].y == 1
    assert Array.from_buffer(Record, np.asarray(Array(Record, 2)).copy())[1] == Record()
    assert Array.from_buffer(Pair, np.ones(2, [("a", "f4"), ("b", "f4")]).view("u1"))[1].y == 1
    with pytest.raises(CastError, match="pairs"):
        Record.from_buffer(np.ones(8, RECORD))


def test_records_may_hold_a_union():
    class Either(Struct, union=True):
        whole: i32
        real: f32

    class Tagged(Struct):
        tag: i32
        value: Either

    records = np.asarray(Array(Tagged, [Tagged(1, Either(5))])).copy()
    assert Array.from_buffer(Tagged, records)[0].value.whole == 5


class Padded(Struct):
    weight: f64
    tag: c_char


class Nested(Struct):
    first: Padded
    others: Array[Padded] = field(length=2)
    last: u8


def test_records_match_however_their_format_spells_the_padding():
    class Inner(ctypes.Structure):
        _fields_ = [("weight", ctypes.c_double), ("tag", ctypes.c_char)]

    class Outer(ctypes.Structure):
        _fields_ = [("first", Inner), ("others", Inner * 2), ("last", ctypes.c_uint8)]

    ours = Array(Nested, [Nested(last=7)])
    theirs = (Outer * 1)(Outer(last=7))
    for records in (np.asarray(ours), np.asarray(ours).copy(), np.asarray(ours)[0], theirs):
        assert Array.from_buffer(Nested, records) == ours


def test_one_struct_may_be_some_fields_of_a_record():
    records = np.array([(1, 2, 3), (4, 5, 6)], [("id", "i4"), *PAIR])
    assert Pair.from_buffer(records, 16) == Pair(5, 6)
    with pytest.raises(CastError, match="got y"):
        Pair.from_buffer(records, 8)


def test_numpy_keeps_each_place_that_a_handle_has_moved_from():
    points = PolyArray(Point)
    handle, views = points.append(Point(7)), []
    for count in (10, 1000, 10_000):
        views.append(np.ndarray(1, np.float64, buffer=handle))
        points.extend([Point()] * count)
    [Array(f64, [-1] * length) for length in (9, 19, 1020) * 3]
    assert [view[0] for view in views] == [7, 7, 7]


def test_a_slice_that_was_assigned_over_and_then_written_is_not_stored_as_it_was():
    numbers, other = Array(i32, [1, 2, 3, 4]), Array(i32, 2)
    first = numbers[:2]
    numbers[:2] = numbers[2:]
    first[0] = 99
    with pytest.raises(ValueError, match="either value"):
        other[:] = first


def test_many_small_slices_change_places():
    numbers = Array(u8, range(12))
    for index, taken in enumerate([numbers[i : i + 1] for i in reversed(range(12))]):
        numbers[index : index + 1] = taken
    assert list(numbers) == list(reversed(range(12)))


def test_a_pointer_keeps_its_class_when_its_buffer_is_borrowed_again():
    class Marked(Point):
        mark: f64

    marked = Marked.from_buffer(buffer := bytearray(16))
    pointers, plain = Array(Ptr[Point], [marked]), Point.from_buffer(buffer)
    assert pointers[0] is marked is not plain


def test_a_listener_is_removed_by_its_view_after_that_is_replaced():
    points, event = Array(Point, 2), MulticastDelegate[[Point]]()
    first, second = points
    event.add(first.__lt__), event.add(second.__lt__)
    points[:] = second, first
    event.remove(first.__lt__)
    assert len(event) == 1
    event.remove_all(second)
    assert len(event) == 0
