"""`items[i]`, where `items` is a pointer to structs."""

import copy

import numpy as np
import pytest
from support import c_library

from pyvtable import (
    Array,
    CompileError,
    Const,
    CStr,
    Job,
    LayoutError,
    PolyArray,
    Ptr,
    Struct,
    c_int,
    compiled,
    each,
    field,
    i32,
    i64,
)

both_ways = pytest.mark.parametrize("way", [lambda function: function, compiled])
library = c_library("""
    #include <stdlib.h>
    typedef struct { int x, y, z; } Point;
    Point *make(int count) {
        Point *made = calloc(count, sizeof *made);
        for (int i = 0; i < count; i++) made[i].x = i;
        return made;
    }
    int sum(const Point *items, int n) { return n ? items->y + sum(items + 1, n - 1) : 0; }
    void drop(Point *items) { free(items); }
""")


class Point(Struct):
    x: i32
    y: i32
    z: i32


class Named(Point):
    name: CStr


class Path(Struct):
    name: CStr
    ends: Array[Point] = field(length=2)
    middle: Point = field()
    more: Ptr[Point] = field()


@library.function
def make(count: c_int) -> Point: ...
@library.function("sum")
def sum_of(items: Const[Point], count: c_int) -> c_int: ...
@library.function
def drop(items: Point) -> None: ...


@both_ways
def test_cs_pointer_takes_an_index_and_a_slice(way):
    @way
    def work(path: Path, count: i32) -> i64:
        items = make(count)
        for i in range(count):
            items[i].y = 10 * items[i].x
        path.more = items[2]
        found = sum_of(items, count) + path.more[-1].x + sum(each.x for each in items[3:count])
        is_same = items[0] is items and path.more[1] is items[3]
        path.more = None
        drop(items)
        return found + 1000 * is_same

    assert work(Path(), 5) == 1108


@both_ways
def test_in_our_memory_it_stays_in_its_array_and_follows_the_class(way):
    @way
    def x_of(items: Point, index: i64) -> i64:
        return items[index].x

    @way
    def of_a_local(index: i64) -> i64:
        return x_of(Point(7), index)

    named = Array(Named, [Named(n, name="n") for n in range(3)])
    path = Path(ends=[Point(4), Point(5)], middle=Point(6))
    assert (x_of(named[1], 1), x_of(named[1], -1), x_of(path.ends[0], 1)) == (2, 0, 5)
    assert of_a_local(0) == 7
    mixed = PolyArray(Point, [Point()] * 3)
    for items, index in (named[1], 2), (named[0], -1), (path.ends[1], 1), (Point(), 1):
        with pytest.raises(IndexError, match="outside the memory of this Ptr"):
            x_of(items, index)
    for mistake in lambda: of_a_local(1), lambda: x_of(next(iter(mixed)), 3):
        with pytest.raises(IndexError):
            mistake()


def test_a_parallel_job_equals_the_plain_loop():
    @compiled
    def pass_on(point: Point) -> None:
        point[1].x = point.x + 1

    points = Array(Point, 100_000)
    Job(pass_on, each(points[:-1]), parallel=True).run()
    assert points[-1].x == 99_999


@both_ways
def test_a_pointer_whose_element_was_replaced_never_reaches_c(way):
    @way
    def work(step: i32) -> i64:
        items = make(2)
        array = items[:2]
        array[0] = Point(y=5)
        try:
            if step == 0:
                drop(items)
            if step == 1:
                return sum_of(items, 2)
            return items[1].x if step == 2 else sum_of(copy.copy(items), 1) + sum_of(array[0], 2)
        finally:
            drop(array[0])

    assert work(3) == 5
    for step in range(3):
        with pytest.raises(ReferenceError, match="no longer points into its array"):
            work(step)


@both_ways
def test_what_has_no_elements_and_what_cannot_be_assigned(way):
    class Handle(Struct, opaque=True): ...

    @way
    def second(handle: Handle) -> None:
        handle[1]

    @way
    def assign(items: Point) -> None:
        items[0] = Point()

    with pytest.raises((LayoutError, CompileError), match="opaque"):
        second(Handle.at(64))
    with pytest.raises((TypeError, CompileError), match=r"slice the pointer to an array"):
        assign(Point())


def test_a_struct_is_still_no_sequence_and_may_have_its_own_index():
    class Doubling:
        def __getitem__(self, index):
            return 2 * index

    class Late(Point, Doubling): ...

    assert (Late()[4], np.array([Point(), None], object).shape) == (8, (2,))
    with pytest.raises(TypeError, match="not iterable"):
        list(Point())
