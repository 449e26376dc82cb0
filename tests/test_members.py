"""Anonymous members, unions that hold pointers, arrays of several dimensions, flexible arrays, long
doubles and complex numbers."""

import copy
import gc
import math
import pickle
import weakref
from collections.abc import Callable

import numpy as np
import pytest
from support import c_library, compile_library, define, reuse_freed_memory, run_script

import pyvtable as pv
from pyvtable import (
    Array,
    ByValue,
    CompileError,
    Const,
    CStr,
    FunctionPointer,
    Job,
    LayoutError,
    Ptr,
    Struct,
    c_double_complex,
    c_float_complex,
    c_header,
    c_longdouble,
    c_longdouble_complex,
    compiled,
    each,
    explain,
    f32,
    f64,
    field,
    i32,
    i64,
    offsetof,
    sizeof,
    u8,
    u16,
)

both_ways = pytest.mark.parametrize("way", [lambda function: function, compiled])


class Point(Struct):
    x: f32 = 0
    y: f32 = 0


class Payload(Struct, union=True):
    code: i64
    text: CStr
    target: Ptr[Point]
    points: Array[Point]
    handler: FunctionPointer[[i32], i32]
    _1: Point = field(anonymous=True)


class Event(Struct):
    kind: u8
    _1: Payload = field(anonymous=True)


class Grid(Struct):
    cells: Array[Array[f32]] = field(length=(2, 3))
    names: Array[CStr] = field(length=(2, 4))
    corners: Array[Array[Point]] = field(length=(2, 2))
    labels: Array[Array[CStr]] = field(length=(2, 2))


class Packet(Struct):
    tag: i64
    count: u16
    data: Array[u16] = field(length="count")


class Blob(Struct):
    tag: i64
    count: u16
    data: Array[u16] = field(length=...)


class Note(Struct):
    size: i32
    text: CStr = field(length=...)


class Chain(Struct):
    count: i32
    links: Array[Ptr[Point]] = field(length="count")


class Numbers(Struct):
    tag: u8
    long: c_longdouble
    single: c_float_complex
    double: c_double_complex
    longer: c_longdouble_complex


class Phase(Struct):
    weight: f32
    z: c_float_complex


CLASSES = Event, Grid, Packet, Blob, Note, Chain, Numbers, Phase
library = c_library(
    c_header(*CLASSES)
    + """
    #include <complex.h>
    #include <stdlib.h>
    #include <string.h>
    void fill_event(Event *e) { e->x = 1.5f, e->y = 2.5f; }
    Event next_event(Event e) { e.code++; return e; }
    void fill_grid(Grid *g) {
        g->cells[1][2] = 7, g->corners[1][0].y = 8;
        strcpy(g->names[1], "ab");
    }
    float last_cell(const float (*cells)[3]) { return cells[1][2]; }
    Packet *make_packet(int n) {
        Packet *p = calloc(1, sizeof *p + 2 * (size_t)n);
        for (p->count = 0; p->count < n; p->count++) p->data[p->count] = p->count + 1;
        return p;
    }
    int total(const Packet *p) {
        int sum = 0;
        for (int i = 0; i < p->count; i++) sum += p->data[i];
        return sum;
    }
    Note *make_note(void) { Note *n = calloc(1, 16); strcpy(n->text, "from C"); return n; }
    void drop(void *p) { free(p); }
    void twice(Numbers *n) { n->long_ *= 2, n->single *= 2, n->double_ *= 2, n->longer *= 2; }
    long double mix(int a, long double b, double c, long double d) {
        return a + 10 * b + 100 * c + 1000 * d;
    }
    double complex turn(float complex a, double complex b) { return (a + b) * I; }
    float complex turn_phase(Phase p) { return p.weight * p.z * I; }
    double last;
    double call_long(long double (*f)(long double, int)) { return last = (double)f(1.5L, 2); }
    double call_complex(double complex (*f)(float complex)) { return cimag(f(1 + 2 * I)); }
    """
)


@library.function
def fill_event(event: Event) -> None: ...
@library.function
def next_event(event: ByValue[Event]) -> ByValue[Event]: ...
@library.function
def fill_grid(grid: Grid) -> None: ...
@library.function
def last_cell(cells: Ptr[Const[f32]]) -> f32: ...
@library.function
def make_packet(count: i32) -> Packet: ...
@library.function("make_packet")
def make_blob(count: i32) -> Blob: ...
@library.function
def total(packet: Const[Packet]) -> i32: ...
@library.function
def make_note() -> Note: ...
@library.function
def drop(memory: pv.VoidPtr) -> None: ...
@library.function
def twice(numbers: Numbers) -> None: ...
@library.function
def mix(a: i32, b: c_longdouble, c: f64, d: c_longdouble) -> c_longdouble: ...
@library.function
def turn(a: c_float_complex, b: c_double_complex) -> c_double_complex: ...
@library.function
def turn_phase(phase: ByValue[Phase]) -> c_float_complex: ...
@library.function
def call_long(function: Callable[[c_longdouble, i32], c_longdouble]) -> f64: ...
@library.function
def call_complex(function: Callable[[c_float_complex], c_double_complex]) -> f64: ...


def twins(thing):
    return copy.copy(thing), copy.deepcopy(thing), pickle.loads(pickle.dumps(thing))


def negate(number: i32) -> i32:
    return -number


def test_the_header_is_c_plus_plus_too_and_keeps_each_packing():
    class Loose(Struct):
        a: u8
        b: i64

    class Tight(Struct, packed=True):
        c: u8
        _1: Loose = field(anonymous=True)

    class Outer(Struct):
        d: u8
        _2: Tight = field(anonymous=True)
        e: u16

    assert (offsetof(Outer, "b"), offsetof(Outer, "e")) == (10, 18)
    text = c_header(Outer, *CLASSES) + 'static_assert(offsetof(Outer, b) == 10, "");'
    compile_library(text)
    compile_library(text, "c++", ".cpp")


def test_classes_with_all_of_these_reach_a_worker():
    script = """
        import cloudpickle, subprocess, sys
        class Inner(Struct, union=True):
            code: i64
            text: CStr
        class Whole(Struct):
            count: u8 = field(bits=3)
            _0: u8 = field(bits=2, anonymous=True)
            _1: Inner = field(anonymous=True)
            z: c_double_complex = 1j
            rows: Array[Array[u8]] = field(length=("count", 2))
        @Library(None).function
        def printf(format: CStr, *args: object) -> c_int: ...
        def work(whole=Whole(text="hi", rows=[[1, 2]])):
            printf("%s %d", f"{whole.text} {whole.z}", whole.rows[0][1])
        load = "import pickle, sys; pickle.load(sys.stdin.buffer)()"
        subprocess.run([sys.executable, "-c", load], input=cloudpickle.dumps(work), check=True)
    """
    assert run_script(script) == "hi 1j 2"


# Anonymous members and unions.


def test_an_anonymous_members_fields_are_the_outer_structs():
    fill_event(event := Event(kind=1))
    assert (event.x, event.y, offsetof(Event, "y")) == (1.5, 2.5, 12)
    assert event == Event(kind=1, x=1.5, y=2.5) and next_event(Event(code=4)).code == 5
    assert repr(Event(1, code=5)).startswith("Event(kind=1, code=5, text=0x5, target=0x5, ")
    assert "    12     4      y: f32" in explain(Event)
    with pytest.raises(TypeError, match=r"Event.code and y share their bytes"):
        Event(code=1, y=2)


def test_numpy_sees_an_anonymous_structs_fields():
    class Body(Struct):
        mass: f32
        _1: Point = field(anonymous=True)

    assert np.asarray(Array(Body, [Body(mass=1, y=3)]))["y"] == [3]


@both_ways
def test_anonymous_members_and_unions_in_code(way):
    @way
    def work(event: Event, point: Point) -> f32:
        own = Event(x=1, y=2)
        event.target = point
        return own.y + event.target.x

    assert work(event := Event(), Point(5)) == 7
    reuse_freed_memory()
    assert event.target == Point(5)


@pytest.mark.parametrize(
    ("name", "value"),
    [
        ("text", "words"),
        ("target", Point(1, 2)),
        ("points", Array(Point, [Point(3, 4)] * 2)),
        ("code", 5),
        ("code", -1),
        ("y", 0.25),
    ],
)
def test_a_union_keeps_whichever_member_it_holds(name, value):
    event = Event(**{name: copy.copy(value)})
    reuse_freed_memory()
    for twin in twins(event):
        assert getattr(twin, name) == value and twin == event != Event()
    assert (repr(value) in repr(event)) == (name != "target")
    items = pickle.loads(pickle.dumps(Array(Event, [Event(code=7), event, Event(text="x")])))
    assert (items[0].code, getattr(items[1], name), items[2].text) == (7, value, "x")


def test_a_union_keeps_a_function_and_lets_go_of_what_is_overwritten():
    event = Event(handler=negate)
    gc.collect()
    assert [twin.handler(3) for twin in twins(event)] == [-3] * 3
    event.target = point = Point()
    gone, event.code = weakref.ref(point), 1
    del point
    gc.collect()
    assert gone() is None


def test_the_wrong_member_harms_nothing():
    @compiled
    def look(event: Const[Event]) -> i64:
        return event.kind

    event = Event(points=Array(Point, 1))
    wrong = Array(Event, [Event(code=n) for n in (1, 4096, 2**47, -(2**63), -8)] + [event])
    gc.collect()
    assert wrong == copy.deepcopy(wrong) and list(Job(look, each(wrong)).run()) == [0] * 6
    for one in wrong[:5]:
        assert "text=0x" in repr(one)
        for name in ("text", "target", "handler"):
            with pytest.raises(ValueError, match=f"Event.{name} holds .* no address"):
                getattr(one, name)


def test_a_union_that_may_hold_cs_pointer_does_not_pickle():
    event = Event(code=pv.addressof(note := make_note()))
    with pytest.raises(TypeError, match=r"cannot pickle Event._1.text: .*raw address"):
        pickle.dumps(event)
    drop(note)


# Several dimensions.


def test_an_array_of_several_dimensions():
    fill_grid(grid := Grid(cells=[[1, 2, 3], [4, 5, 6]], labels=[["a", "b"], ["c", "d"]]))
    assert (grid.cells[1][2], grid.names[1], grid.corners[1][0].y) == (7, "ab", 8)
    assert last_cell(grid.cells) == 7
    assert "cells=Array(Array[f32] of 3, [Array(f32, [1.0, 2.0, 3.0]), " in repr(grid)
    np.asarray(grid.cells)[:, 0] = 9
    assert np.asarray(grid)["cells"].tolist() == [[[9, 2, 3], [9, 5, 7]]]
    assert np.asarray(grid.corners)["y"].tolist() == [[0, 0], [8, 0]]
    grid.cells[0], grid.cells[1] = grid.cells[1], grid.cells[0]
    assert memoryview(grid.cells).tolist() == [[9, 5, 7], [9, 2, 3]]
    grid.cells = np.arange(6).reshape(2, 3)
    reuse_freed_memory()
    for twin in twins(grid):
        assert twin == grid != Grid() and (twin.labels[1][0], twin.cells[1][1]) == ("c", 4)
    assert all(twin == grid.cells for twin in twins(grid.cells))
    with pytest.raises(ValueError, match="expected 3 elements"):
        grid.cells = [[1, 2], [3, 4]]


@both_ways
def test_several_dimensions_in_code(way):
    @way
    def work(grid: Grid) -> f32:
        grid.cells[0] = (1, 2, 3)
        grid.cells[1][2] = grid.corners[1][1].x = 4
        grid.cells[0], grid.cells[1] = grid.cells[1], grid.cells[0]
        grid.names[1] = "abcd"
        return sum(sum(row) for row in grid.cells) + last_cell(grid.cells) + Grid().cells[1][1]

    assert work(grid := Grid()) == 13
    assert (grid.corners[1][1].x, grid.names[1], grid.cells[0][2]) == (4, "abcd", 4)


@both_ways
def test_several_dimensions_are_a_matrix(way):
    @compiled
    def last(cells: pv.Array2D[f32]) -> f32:
        cells[0, 0] = 1
        return cells[1, 2]

    @way
    def work(grid: Grid) -> f32:
        return last(grid.cells) + 10 * last(grid.cells[::-1]) + last(Grid().cells)

    assert work(grid := Grid(cells=[[0, 0, 2], [0, 0, 3]])) == 23
    assert np.asarray(grid.cells)[:, 0].tolist() == [1, 1]


# Flexible arrays.


def test_making_one_with_a_flexible_array():
    packet = Packet(data=range(100))
    assert (packet.count, total(packet), sizeof(Packet), sizeof(packet)) == (100, 4950, 16, 210)
    assert list(Packet(1, 3).data) == [0, 0, 0] and len(Packet().data) == 0
    assert repr(Packet(data=[5])) == "Packet(tag=0, count=1, data=Array(u16, [5]))"
    assert np.asarray(packet)["data"].shape == (1, 100)
    for thing in (packet, Blob(data=[1] * 20), Note(text="naïve " * 5), Note(), Packet()):
        assert all(twin == thing and sizeof(twin) == sizeof(thing) for twin in twins(thing))
    assert Blob(data=[1, 2]) != Blob(data=[1, 3])
    packet.count = 2
    assert list(packet.data) == [0, 1]
    with pytest.raises(ValueError, match="holds 2 bytes"):
        Note(text="ab").text = "abc"
    with pytest.raises(TypeError, match=r"Blob.data: .*Array\(u16, length\)"):
        Blob(data=5)


def test_a_flexible_array_keeps_its_targets_and_is_kept_whole():
    class Holder(Struct):
        chain: Ptr[Chain]

    holder = Holder(Chain(links=[Point(n) for n in range(300)]))
    reuse_freed_memory()
    for twin in (holder, copy.deepcopy(holder)):
        assert [point.x for point in twin.chain.links] == list(range(300))


class Framed(Struct):
    header: Packet
    after: i32 = 7


def test_an_embedded_one_has_no_room():
    assert all(twin == Framed() and not twin.header.data for twin in twins(Framed()))
    with pytest.raises(TypeError, match="would lose this Packet's flexible array"):
        Framed(Packet(count=9))


def test_a_flexible_array_in_a_buffer():
    data = bytes(Packet(data=range(10)))
    assert list(Packet.from_buffer(data).data) == list(Blob.from_buffer(data).data) == [*range(10)]
    with pytest.raises(ValueError, match=r"Packet.data: its count is 10, but there is room for 9"):
        Packet.from_buffer(data[:-2]).data  # noqa: B018


def test_reading_cs_flexible_array():
    packet, blob, note = make_packet(5), make_blob(5), make_note()
    assert list(packet.data) == list(blob.data[:5]) == list(Array.at(u16, blob.data, 5))
    kept = [twins(packet), twins(note)]
    assert repr(blob) == "Blob(tag=0, count=5, data=...)"
    for mistake in (copy.copy, copy.deepcopy, pickle.dumps, lambda blob: blob == Blob(count=5)):
        with pytest.raises(LayoutError, match="only C knows how long"):
            mistake(blob)
    for memory in (packet, blob, note):
        drop(memory)
    assert [list(each.data) for each in kept[0]] == [[1, 2, 3, 4, 5]] * 3
    assert [each.text for each in kept[1]] == ["from C"] * 3


@both_ways
def test_flexible_arrays_in_code(way):
    @way
    def work(packet: Packet, blob: Blob, note: Note, index: i32) -> i64:
        packet.data[-1] = blob.data[index]
        return sum(packet.data) + 100 * (note.text == "from C") + isinstance(packet, Packet)

    theirs = make_packet(3), make_blob(4), make_note()
    assert work(*theirs, 3) == 108
    assert list(Job(work, *theirs, each(range(2))).run()) == [105, 106]
    for memory in theirs:
        drop(memory)
    packet, blob = Packet(data=[1, 2]), Blob(data=[5] * 9)
    assert work(packet, blob, Note(text="from C"), 8) == 107
    with pytest.raises(IndexError):
        work(packet, blob, Note(), 9)
    packet.count = 3
    with pytest.raises(ValueError, match="its count is 3, but there is room for 2"):
        work(packet, blob, Note(), 0)


@both_ways
def test_code_makes_them(way):
    class Route(Struct):
        count: u8 = field(bits=4)
        stops: Array[Framed] = field(length="count")

    @way
    def make(count: i64) -> Packet:
        packet = Packet(7, count)
        packet.data = range(count)
        return packet

    @way
    def chain(count: i64, text: CStr) -> Chain:
        notes = Note(text=text), Note(text="ab"), Note()
        notes[0].text = "c"
        sizes = [sizeof(each) - sizeof(Note) for each in notes] + [sizeof(Blob(data=[1] * 9))]
        points = [Point(each) for each in sizes] + [Point(Route(count).stops[-1].after)]
        return Chain(links=points)

    made = [make(count) for count in (0, 3, 3, 5000, 5000)]
    links = chain(2, "x" * 20)
    reuse_freed_memory()
    assert made == [Packet(7, data=range(each)) for each in (0, 3, 3, 5000, 5000)]
    assert (total(made[-1]), sizeof(made[1]), twins(made[1])[2]) == (12_497_500, 16, made[1])
    wanted = Note(text="x" * 20), Note(text="ab"), Note()
    sizes = [sizeof(each) - sizeof(Note) for each in wanted]
    assert [each.x for each in links.links] == [*sizes, sizeof(Blob(data=[1] * 9)), 7]
    with pytest.raises(ValueError, match=r"Packet.data: an array's length cannot be negative"):
        make(-1)
    with pytest.raises(OverflowError, match=r"Route.count"):
        chain(16, "x")
    with pytest.raises(ValueError, match="holds 0 bytes"):
        chain(1, "")


@both_ways
def test_code_copies_them(way):
    @way
    def twin(packet: Packet) -> Packet:
        return copy.copy(packet)

    @way
    def twin_note(note: Note) -> Note:
        return copy.copy(note)

    @way
    def twin_blob(blob: Blob) -> Blob:
        return copy.copy(blob)

    theirs = packet, note, blob = make_packet(5), make_note(), make_blob(2)
    (shortened := Packet(data=range(40))).count = 2
    arena = Array(u16, [0, 0, 0, 0, 1, 9, *[0] * 1000])
    for one in packet, shortened, Packet(), Framed().header, Packet.at(pv.addressof(arena)):
        assert twin(one) == one and sizeof(twin(one)) == sizeof(copy.copy(one))
    for one in note, Note(text="ours"), Note():
        assert twin_note(one) == one and sizeof(twin_note(one)) == sizeof(copy.copy(one))
    assert twin_blob(Blob(data=[1] * 20)) == Blob(data=[1] * 20)
    with pytest.raises(LayoutError, match="only C knows how long"):
        twin_blob(blob)
    for memory in theirs:
        drop(memory)


def test_threads_make_them_while_their_types_are_collected():
    class Holder(Struct):
        chain: Ptr[Chain]

    @compiled
    def fill(holder: Holder, count: i64) -> None:
        for _ in range(20):
            holder.chain = Chain(links=[Point(n) for n in range(count)])

    holders, counts = Array(Holder, 120), range(1, 1200, 10)
    Job(fill, each(holders), each(counts), parallel=True).run()
    del fill
    pv.structs.sized.with_room.cache_clear()
    reuse_freed_memory()
    assert [holder.chain.links[-1].x + 1 for holder in holders] == list(counts)


# Long doubles and complex numbers.


def test_long_double_and_complex_members():
    twice(numbers := Numbers(1, 1.5, 1 + 2j, 3j, 4))
    assert numbers == Numbers(1, 3, 2 + 4j, 6j, 8) != Numbers(1, 3, 2 + 4j, 6j, 8j)
    assert repr(numbers) == "Numbers(tag=1, long=3.0, single=(2+4j), double=6j, longer=(8+0j))"
    assert all(twin == numbers for twin in twins(numbers))
    records = np.asarray(Array(Numbers, [numbers]))
    assert records[0].tolist() == (1, 3, 2 + 4j, 6j, 8)
    assert Array.from_buffer(Numbers, records.copy())[0] == numbers
    assert np.asarray(Array(c_double_complex, [1j])).dtype == np.complex128
    with pytest.raises(OverflowError, match="c_float_complex"):
        numbers.single = 1e300j
    with pytest.raises(TypeError, match="c_longdouble"):
        numbers.long = 1j


def test_they_are_passed_and_returned():
    assert (mix(1, 2, 3, 4.0), turn(1j, 2), turn_phase(Phase(2, 1 + 1j))) == (
        4321,
        -1 + 2j,
        -2 + 2j,
    )
    assert call_long(lambda a, b: a * b) == 3 and call_complex(lambda z: z * z) == 4
    assert list(Job(mix, each(range(2)), 2, 3, each(Array(c_longdouble, [4, 5]))).run()) == [
        4320,
        5321,
    ]
    with pytest.raises(ZeroDivisionError):
        call_long(lambda a, b: 1 / 0)
    assert math.isnan(library.variable("last", Ptr[f64]).value)


@both_ways
def test_long_double_and_complex_in_code(way):
    @way
    def work(numbers: Numbers, values: Array[c_double_complex]) -> bool:
        numbers.long += 0.5
        numbers.longer = complex(numbers.single.imag, values[1].real)
        values[0], numbers.double = numbers.longer, 2j
        return numbers == Numbers(0, 1.5, 3j, 2j, 3 + 4j)

    values = np.array([0, 4], complex)
    assert work(Numbers(0, 1, 3j), values) and values[0] == 3 + 4j


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class A(Struct):\n  a: i32 = field(anonymous=True)", "a struct, a union or a bit-field"),
        ("class A(Struct):\n  x: i32\n  _1: Point = field(anonymous=True)", "A.x is a field of an"),
        ("class A(Struct):\n  a: Array[u8] = field(length=(2, 3))", "an Array for each dimension"),
        ("class A(Packet):\n  more: i32", "nothing can follow the flexible array data"),
        ("class A(Struct):\n  a: Array[u8] = field(length='n')", "not an earlier field"),
        ("class A(Struct, union=True):\n  a: List[i32]", "has no base, slots, containers"),
        ("Array(Packet, 2)", "ends in a flexible array"),
        ("FunctionPointer[[ByValue[Packet]], None]", "ends in a flexible array"),
    ],
)
def test_what_c_or_the_abi_forbids_is_refused(source, message):
    with pytest.raises(LayoutError, match=message):
        define(source, Point=Point, Packet=Packet)


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("complex(1, packet.tag) < 1", "a complex number"),
        ("Event(code=1, x=2)", "share their bytes"),
    ],
)
def test_what_does_not_compile_is_refused(body, message):
    source = f"@compiled\ndef work(packet: Packet) -> None:\n    {body}\nwork(Packet())"
    with pytest.raises(CompileError, match=message):
        define(source, Packet=Packet, Event=Event)
