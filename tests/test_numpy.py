"""NumPy's arrays as they come: any strides, no copy, and NumPy's own answers."""

import copy
import ctypes
import gc
import pickle
import subprocess
import time
import weakref

import numpy as np
import pandas as pd
import pytest
from numpy.lib.stride_tricks import as_strided, sliding_window_view
from support import c_library, define

import pyvtable
from pyvtable import (
    Array,
    Array2D,
    Array3D,
    CastError,
    CompileError,
    Const,
    Delegate,
    FunctionPointer,
    Job,
    LayoutError,
    Ptr,
    RaceError,
    Struct,
    accumulate,
    c_header,
    compiled,
    const,
    each,
    f64,
    i32,
    i64,
    virtual,
)


@pytest.fixture(params=["compiled", "interpreted"])
def native(request, monkeypatch):
    monkeypatch.setenv("PYVTABLE_INTERPRET", str(int(request.param == "interpreted")))
    return pyvtable.compiled


def numbers(*shape):
    return np.arange(float(np.prod(shape))).reshape(shape) ** 1.5


def layouts(rows, columns):
    """Writable matrices of one shape."""
    packed = np.zeros((rows, columns), [("tag", "i4"), ("x", "f8")])
    packed["x"] = numbers(rows, columns)
    return [
        numbers(rows, columns),
        np.asfortranarray(numbers(rows, columns)),
        numbers(rows, columns)[::-1, ::-1],
        numbers(2 * columns, 3 * rows).T[::3, ::-2],
        packed["x"],
        np.asarray(Array(f64, numbers(rows * columns))).reshape(rows, columns),
    ]


def weigh(a: Const[Array2D[f64]]) -> f64:
    rows, columns = a.shape
    total = a[0, 1] + 2 * a[-1][-2] + 3 * len(a) + 4 * a.size + 5 * a.ndim + 6 * a.T[1, 0]
    for i, row in enumerate(a):
        total += i * row[-1] + row.shape[0]
    for value in a[:, 1]:
        total = total * 0.5 + value
    for row in reversed(a[1:, ::-2]):
        total = total * 0.5 + row[0] + len(row)
    first, *_ = a[rows - 1, columns // 2 :].shape
    return total + first + a[::2][1, 0] + a[..., 2][1] + len(a[5:2]) + (a[1, 1] in a) + (-1 in a)


def test_a_matrix_indexes_as_numpy_does(native):
    function = native(weigh)
    repeated = np.broadcast_to(numbers(5), (4, 5))
    others = [repeated, sliding_window_view(numbers(8), 5), ((ctypes.c_double * 3) * 3)()]
    for matrix in [*layouts(4, 5), *others]:
        assert function(matrix) == weigh(np.asarray(matrix))


def fold(a: Const[Array3D[f64]]) -> f64:
    total = a[1, 2, 3] + 2 * a[-1][0][-1] + 3 * a[1][2, 0] + 4 * a[:, 1][0, 2] + a.T[3, 0, 1]
    for plane in a[:, ::-1, 1:]:
        for row in plane:
            total = total * 0.5 + row[0] + plane.shape[1]
    return total + a[:, 1, 2][1] + a.shape[2]


def test_three_dimensions(native):
    function = native(fold)
    for block in numbers(2, 3, 4), numbers(4, 2, 3).transpose(1, 2, 0), numbers(4, 3, 2).T[::-1]:
        assert function(block) == fold(block)


def smooth(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    for i in range(1, a.shape[0] - 1):
        for j in range(1, a.shape[1] - 1):
            out[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i][j + 1]) / 4


def smooth_down(a: Const[Array2D[f64]], out: Array2D[f64]) -> None:
    for j in range(a.shape[1] - 1):
        for i in range(a.shape[0] - 1):  # the first turn reads the last element
            out[i, j] = (a[i - 1, j] + a[i + 1, j] + a[i, j - 1] + a[i, j + 1]) / 4


@pytest.mark.parametrize("body", [smooth, smooth_down])
def test_writes_reach_the_callers_array_even_where_it_is_also_read(body):
    function = compiled(body)
    for source, out, expected in zip(*(layouts(37, 41) for _ in range(3)), strict=True):
        function(source, out), body(source, expected)
        assert (out == expected).all()
        function(out, out), body(expected, expected)
        assert (out == expected).all()
        function(out[1:, 1:], out[:-1, :-1]), body(expected[1:, 1:], expected[:-1, :-1])
        assert (out == expected).all()
        with pytest.raises(IndexError, match="index 30 is outside axis"):
            function(source * 2, out[:30, :30])
        with pytest.raises(IndexError):
            body(source * 2, expected[:30, :30])
        assert (out == expected).all()
    assert "elements at once" in pyvtable.explain(function, ir=True)


def assign(a: Array2D[f64], b: Const[Array2D[f64]]) -> None:
    a[0] = 7
    a[1:, ::2] = -1.5
    a[2][1] += 3
    a[3] = b[1]
    a[1:, 1:] = a[:-1, :-1]
    a[:, 0] = a[::-1, 2]
    a[:2, :2] = (1, 2)
    a[:3, 2:] = a[:3, 2:].T
    a[0], a[3] = a[3], a[0]


def test_assigning_to_parts(native):
    function = native(assign)
    for matrix, expected in zip(layouts(4, 5), layouts(4, 5), strict=True):
        function(matrix, numbers(4, 5)), assign(expected, numbers(4, 5))
        assert (matrix == expected).all()
    with pytest.raises(ValueError, match=r"shape \(4,\) to one of \(5,\)"):
        function(numbers(4, 5), numbers(4, 4))


def test_assigning_blocks_and_swapping_a_columns_halves(native):
    @native
    def shift(block: Array3D[f64], plane: Const[Array2D[i32]], line: Array[f64]) -> None:
        block[1:] = block[:-1]
        block[:1] = plane
        line[:2], line[2:] = line[2:], line[:2]

    block, plane, matrix = numbers(3, 2, 2).T, np.ones((2, 3), np.int32), np.eye(4)
    expected = np.array([plane, block[0]])
    shift(block, plane, matrix[:, 0])
    assert (block == expected).all() and list(matrix[:, 0]) == [0, 0, 1, 0]


def test_mistakes_are_named(native):
    @native
    def put(a: Array2D[i32], i: i64, j: i64, value: i64) -> None:
        a[i, j] = value

    matrix = np.zeros((2, 3), np.int32)
    for i, j, words in (2, 0, "2 is outside axis 0"), (0, -4, "-4 is outside axis 1"):
        with pytest.raises(IndexError, match=words):
            put(matrix, i, j, 1)
    with pytest.raises(IndexError):
        put(matrix[:, :0], 0, 0, 1)
    with pytest.raises(OverflowError):
        put(matrix, 0, 0, 2**31)
    for wrong, words in [
        (matrix[0], r"got 1 dimension\. .*Array\["),
        (matrix[None], "got 3 dimensions.*Array3D"),
        (matrix.astype(">i4"), "astype"),
        (matrix.astype(float), "float64"),
        (np.broadcast_to(matrix, (2, 3)), r"read-only.*Const\[Array2D\[i32\]\]"),
        ([[1]], "expected Array2D"),
        (None, "expected Array2D"),
    ]:
        with pytest.raises(TypeError, match=words):
            put(wrong, 0, 0, 1)
    assert not matrix.any()


def test_const_is_kept_through_helpers(native):
    @native
    def corner(a: Array2D[f64]) -> f64:
        return a[0, 0]

    @native
    def outer(a: Const[Array2D[f64]]) -> f64:
        return corner(a[1:, 1:])

    @native
    def spoil(a: Const[Array2D[f64]]) -> None:
        a[0][0] = 1

    assert outer(numbers(2, 2)) == numbers(2, 2)[1, 1]
    with pytest.raises((CompileError, TypeError), match="read-only"):
        spoil(numbers(2, 2))


def test_a_matrix_is_only_a_parameter():
    with pytest.raises(LayoutError, match="only for a parameter"):

        class Holder(Struct):
            grid: Array2D[f64]

        Holder()
    with pytest.raises(LayoutError, match="only for a parameter"):
        pyvtable.ref_to_ref(Array(f64, 9), Array2D[f64])
    with pytest.raises(LayoutError, match="cannot hold pointers"):
        Array2D.from_buffer(Ptr[f64], numbers(2, 2))
    with pytest.raises(LayoutError, match="cannot be a result"):

        @compiled
        def same(a: Array2D[f64]) -> Array2D[f64]:
            return a


class Cell(Struct):
    heat: f64
    age: i32


CELL = np.dtype([("heat", "f8"), ("age", "i4")], align=True)


def test_records(native):
    @native
    def warm(cells: Array2D[Cell], line: Array[Cell]) -> None:
        cells[0, 1].heat += 2
        old = cells[0, 1]
        cells[0, 1] = Cell(5, 6)
        line[-1].heat = old.heat

    cells = np.zeros((3, 2), CELL)
    warm(cells.T, cells[:, 1])
    warm(cells[:1], cells[0, :1])
    assert cells.tolist() == [[(2, 0), (5, 6)], [(5, 6), (0, 0)], [(0, 0), (2, 0)]]
    with pytest.raises(CastError, match="not Cell"):
        warm(np.zeros((2, 2), [("age", "f8"), ("heat", "i8")]), cells[0])


def test_swapping_and_printing_matrices(native, capsys):
    @native
    def steps(a: Array2D[f64], b: Array2D[f64], count: i64) -> None:
        for _ in range(count):
            b[0, 0] = a[0, 0] + 1
            a, b = b, a
        print(a, a[::-1, 0], isinstance(a, Array2D))

    a, b = np.zeros((2, 2)), np.zeros((2, 2))
    steps(a, b, 3)
    assert (a[0, 0], b[0, 0]) == (2, 3)
    assert capsys.readouterr().out == "<Array2D[f64] of shape (2, 2)> Array(f64, [0.0, 3.0]) True\n"


def test_a_view_in_python():
    matrix = numbers(3, 4)[::-1].T
    view = Array2D.from_buffer(f64, matrix)
    assert np.shares_memory(view, matrix) and (np.asarray(view) == matrix).all()
    assert np.asarray(view[:0]).shape == (0, 3)
    for twin in copy.copy(view), copy.deepcopy(view), pickle.loads(pickle.dumps(view)):
        assert (np.asarray(twin) == matrix).all() and not np.shares_memory(twin, matrix)
    expected = matrix.copy()
    for own in view, expected:
        own[1:] = own[:-1]
        own[:2] = [1, 2, 3]
        own[:, 0] = own[::-1, 0]
    assert (matrix == expected).all()
    with pytest.raises(ValueError, match=r"shape \(2,\) to one of \(3,\)"):
        view[0] = [1, 2]
    with pytest.raises(IndexError, match="too many"):
        view[0, 0, 0]


class Filter(Struct):
    gain: f64 = 2

    @virtual
    @const
    @compiled
    def corner(self, a: Const[Array2D[f64]]) -> f64:
        return self.gain * a[-1, 0]

    @virtual
    @const
    @compiled
    def last(self, line: Const[Array[f64]]) -> f64:
        return self.gain * line[-1]


class InPython(Filter):
    def corner(self, a):
        return float(np.asarray(a).sum()) + a[0][1]

    def last(self, line):
        return line[-1]


def test_methods_pointers_and_delegates_take_matrices():
    @compiled
    def ask(own: Const[Filter], a: Const[Array2D[f64]]) -> f64:
        return own.corner(a.T)

    for matrix in layouts(3, 4):
        assert ask(Filter(), matrix) == Filter().corner(matrix.T) == 2 * matrix[0, -1]
        assert ask(InPython(), matrix) == matrix.T.sum() + matrix[1, 0]
        assert FunctionPointer[[Const[Array2D[f64]]], f64](weigh)(matrix) == weigh(matrix)
        assert Delegate[[Const[Array2D[f64]]], f64](Filter().corner)(matrix) == 2 * matrix[-1, 0]
        for own, gain in (Filter(), 2), (InPython(), 1):
            assert own.last(matrix[:, 1]) == gain * matrix[-1, 1]
            assert list(Job(own.last, each(matrix)).run()) == list(gain * matrix[:, -1])


@pytest.mark.parametrize("form", ["Array", "Array2D"])
@pytest.mark.parametrize("kind", ["bool", "u8", "i16", "u32", "i32", "i64", "u64", "f32", "f64"])
def test_an_array_is_taken_as_its_buffer_would_be(form, kind):
    """An ndarray is read directly, and a subclass through the buffer that NumPy makes."""
    names = define(f"""
        @compiled
        def read(a: Const[{form}[{kind}]]) -> f64:
            return a.size + a{"[-1]" * (1 + (form == "Array2D"))}
        @compiled
        def write(a: {form}[{kind}]) -> i64:
            a[-1] = True
            return len(a)
    """)

    class Subclass(np.ndarray):
        pass

    def outcome(function, array):
        try:
            return function(array)
        except (TypeError, ValueError, BufferError, IndexError) as error:
            return type(error)

    outcomes = set()
    for code in [*"?bBhHiIlLqQefdg", ">f8", ">i4", "M8[s]", "S8", "O", ("i", "h,h")]:
        whole = np.arange(24).astype(code).reshape((4, 6) if form == "Array2D" else 24)
        fixed = whole.copy()
        fixed.flags.writeable = False
        warning = np.broadcast_arrays(whole[:1], whole)[0]
        for array in whole, whole[::-2], whole.T, whole[:0], whole[None], fixed, warning:
            for function in names["read"], names["write"]:
                outcomes.add(expected := outcome(function, array.view(Subclass)))
                assert outcome(function, array) == expected, (code, array.strides)
    assert len(outcomes) > 4


def test_masked_elements_are_never_read_as_numbers(native):
    @native
    def first(a: Const[Array[f64]]) -> f64:
        return a[0]

    @native
    def corner(a: Const[Array2D[f64]]) -> f64:
        return a[0, 0]

    @native
    def same(x: f64) -> f64:
        return x

    class Holder(Struct):
        values: Array[f64]

    routes = [
        *[first, lambda a: corner(a[None]), lambda a: Job(first, a).run()[0]],
        *[lambda a: Job(same, each(a)).run()[0], lambda a: Holder(a).values[0]],
        lambda a: Array.from_buffer(f64, a)[0],
    ]
    for route in routes:
        with pytest.raises(ValueError, match="masked elements"):
            route(masked := np.ma.masked_equal([7.0, -1.0], -1))
        assert route(masked.filled(0)) == route(np.ma.masked_equal([7.0, 1.0], -1)) == 7
    with pytest.warns(UserWarning, match="masked element to nan"):
        assert np.isnan(Array(f64, masked)[1])  # as a copy takes `float` of each


def test_c_gets_a_matrix_as_its_shape_and_strides(tmp_path):
    library = c_library("""
        #include <stddef.h>
        double last(const char *a, size_t rows, size_t columns, ptrdiff_t down, ptrdiff_t across) {
            a += (ptrdiff_t)(rows - 1) * down + (ptrdiff_t)(columns - 2) * across;
            return *(const double *)a;
        }
        double second(const double *a, size_t length) { return length > 1 ? a[1] : 0; }""")

    @library.function
    def last(a: Const[Array2D[f64]]) -> f64: ...
    @library.function
    def second(a: Const[Array[f64]]) -> f64: ...

    @compiled
    def relay(a: Const[Array[f64]]) -> f64:
        return second(a)

    matrix = numbers(3, 4)
    assert last(matrix.T[::-1]) == matrix[1, 0]
    assert second(pd.Series([1.0, 2.0])) == relay(pd.Series([1.0, 2.0])) == 2
    for call in second, relay, lambda column: Job(second, column).run():
        with pytest.raises(BufferError, match="contiguous"):
            call(matrix[:, 0])
    with pytest.raises(BufferError, match="contiguous"):
        Job(second, each(matrix.T))
    (tmp_path / "filter.c").write_text(header := c_header(Filter))
    assert "const double *a, size_t, size_t, intptr_t, intptr_t)" in header
    subprocess.run(["cc", "-fsyntax-only", tmp_path / "filter.c"], check=True)


# Columns.


def add_into(total: Array[f64], part: Const[Array[f64]]) -> None:
    for i in range(len(total)):
        total[i] += part[i] + part[::-1][i]


def test_columns_need_no_copy(native):
    function = native(add_into)
    for matrix, expected in zip(layouts(40, 3), layouts(40, 3), strict=True):
        for own, call in (matrix, function), (expected, add_into):
            call(own[:, 0], own[::-1, 1])
            call(own[:, 2], np.broadcast_to(1.0, 40))
            call(own[1:, 1], own[:-1, 1])
        Job(function, matrix[:, 1], matrix[:, 0]).run(), add_into(expected[:, 1], expected[:, 0])
        assert (matrix == expected).all()
    own = Array(f64, 4)
    function(own[::2], [1, 2])
    assert list(own) == [3, 0, 3, 0]
    with pytest.raises(TypeError, match="read-only"):
        function(np.broadcast_to(1.0, 2), own)
    with pytest.raises(TypeError, match="Array2D"):
        function(own[::2], numbers(2, 2).T)


class Link(Struct):
    value: i64
    next: Ptr["Link"]


def test_a_slice_with_a_step_keeps_its_pointers(native):
    @native
    def onward(links: Array[Link]) -> i64:
        return sum(link.next.value for link in links)

    links = Array(Link, [Link(0, Link(value)) for value in range(5)])
    assert onward(links[::2]) == Job(onward, links[::-2]).run()[0] == 6


def test_pandas_columns(native):
    @native
    def address(column: Const[Array[f64]]) -> i64:
        return pyvtable.addressof(column[1:][:1])

    @native
    def double(value: f64) -> f64:
        return 2 * value

    matrix = numbers(4, 3)
    for frame in pd.DataFrame(matrix), pd.DataFrame(matrix, copy=False):
        assert address(frame[1]) == frame[1].to_numpy()[1:].ctypes.data
        assert list(Job(double, each(frame[2])).run()) == list(2 * matrix[:, 2])
        assert native(weigh)(frame) == weigh(matrix)
    with pytest.raises(BufferError, match="columns one by one"):
        native(weigh)(pd.DataFrame({"a": [1.0, 2.0], "b": [1, 2]}))
    with pytest.raises(TypeError, match="astype"):
        address(pd.Series(["a", "b"]))


# Arrays of the module.

LINE, TABLE, BLOCK = numbers(4), numbers(2, 3), numbers(2, 2, 2)
PAIR = (numbers(3)[::-1], numbers(2, 2).T)


def look_up(i: i64) -> f64:
    return LINE[i] + TABLE[i, -1] + BLOCK[1][i, 0] + TABLE.shape[0] + PAIR[0][i] + PAIR[1][0, i]


def test_a_modules_arrays_are_read_in_place_and_their_names_stay_live(monkeypatch):
    function = compiled(look_up)
    pointer = FunctionPointer[[i64], f64](function)
    from_c = ctypes.CFUNCTYPE(ctypes.c_double, ctypes.c_int64)(pointer.address)
    changes = [
        ("LINE", numbers(9)),
        ("LINE", numbers(9)[::-2]),
        ("LINE", np.arange(3, dtype=np.int16)),
        ("LINE", Array(f64, [4, 5, 6])),
        ("LINE", Array(f64, [4, 5, 6])[::2]),
        ("TABLE", numbers(5, 4).T),
        ("TABLE", numbers(6, 2).copy()),
    ]
    for name, array in changes:
        monkeypatch.setitem(globals(), name, array)
        assert from_c(1) == function(1) == look_up(1)
        array[1] += 1
        assert from_c(1) == look_up(1)
    TABLE.resize((3, 4), refcheck=False)  # a new shape for the same bytes
    assert from_c(1) == look_up(1)


def test_a_modules_array_is_read_only_and_plain():
    dates = np.zeros(2, "M8[s]")

    @compiled
    def write() -> None:
        TABLE[0, 0] = 1

    @compiled
    def compare() -> bool:
        return LINE == 1

    @compiled
    def read() -> i64:
        return len(dates)

    with pytest.raises(CompileError, match="read-only"):
        write()
    with pytest.raises(CompileError, match="each element"):
        compare()
    with pytest.raises(CompileError, match="datetime64"):
        read()


def test_a_job_that_writes_what_it_reads_by_name():
    table = np.ones((300, 1))

    @compiled
    def grow(value: Ptr[f64]) -> None:
        value.value += table[3, 0]

    with pytest.raises(RaceError):
        Job(grow, each(table[:, 0]), parallel=True)
    Job(grow, each(table[:, 0])).run()
    assert list(table[:, 0]) == [2] * 4 + [3] * 296
    assert Job(grow, each(Array(f64, 1000))).schedule().done


# Jobs.


def normalise(row: Array[f64], weight: f64) -> f64:
    total = row[0] + row[1] + row[2]
    row[0], row[1], row[2] = row[0] / total, row[1] / total, row[2] * weight
    return total


@pytest.mark.parametrize("parallel", [False, True])
def test_each_walks_rows(native, parallel):
    function = native(normalise)
    for matrix, expected in zip(layouts(70, 5), layouts(70, 5), strict=True):
        job = Job(function, each(matrix[:, :3]), each(matrix[:, 4]), parallel=parallel)
        handle = job.schedule()
        assert handle.done
        assert list(handle.complete()) == [normalise(row, row[4]) for row in expected]
        assert (matrix == expected).all()
    assert len(Job(function, each(np.zeros((0, 3))), 1, parallel=parallel).run()) == 0


def test_each_walks_the_planes_of_a_block(native):
    block, out = numbers(5, 4, 6), np.zeros((4, 5, 6)).transpose(1, 0, 2)
    Job(native(smooth), each(block), each(out), parallel=True).run()
    expected = np.zeros_like(block)
    for pair in zip(block, expected, strict=True):
        smooth(*pair)
    assert (out == expected).all()


def test_a_python_function_takes_its_rows_type_from_the_matrix():
    def total(row) -> f64:
        return sum(row)

    for matrix in layouts(3, 2):
        job = Job(total, each(matrix))
        assert list(job.run()) == list(matrix.sum(axis=1))
    job = pickle.loads(pickle.dumps(Job(Filter().last, each(matrix.T))))
    assert list(job.run()) == list(2 * matrix[-1])


def test_races_between_rows_are_refused():
    function = compiled(add_into)

    @compiled
    def from_all(row: Array[f64], whole: Const[Array2D[f64]]) -> None:
        row[0] = whole[0, 0]

    @compiled
    def into_all(i: i64, whole: Array2D[f64]) -> None:
        whole[i, 0] = 1

    other = numbers(4, 3)
    for matrix in layouts(5, 3):
        for job in [
            (function, each(matrix[1:]), each(matrix[:-1])),
            (function, each(matrix), each(matrix[::-1])),
            (function, each(matrix[:3]), each(matrix[:3].T)),
            (function, each(matrix), matrix[0]),
            (from_all, each(matrix), matrix),
            (into_all, each(range(5)), matrix),
        ]:
            with pytest.raises(RaceError):
                Job(*job, parallel=True)
        Job(function, each(matrix), each(matrix), parallel=True).run()
    for strides in (8, 8), (0, 8), (16, 8), (-8, 16), (20, 8):
        windows, expected = (as_strided(np.zeros(40)[20:], (4, 3), strides) for _ in range(2))
        with pytest.raises(RaceError):
            Job(function, each(windows), each(other), parallel=True)
        Job(function, each(other.copy()), each(windows), parallel=True).run()
        Job(function, each(windows), each(other)).run()
        for pair in zip(expected, other, strict=True):
            add_into(*pair)
        assert windows.tobytes() == expected.tobytes()


def test_no_accepted_parallel_job_has_rows_that_meet():
    function, luck, memory = compiled(add_into), np.random.default_rng(0), np.zeros(400)
    accepted = 0
    for _ in range(1500):
        step = int(luck.integers(-6, 7))
        own = [(int(luck.integers(195, 205)), int(luck.integers(-14, 15))) for _ in range(2)]
        views = [as_strided(memory[at:], (3, 3), (8 * step, 8 * across)) for at, across in own]
        try:
            Job(function, *map(each, views), parallel=True)
        except RaceError:
            continue
        accepted += 1
        written, read = (
            [{at + i * step + j * across for j in range(3)} for i in range(3)] for at, across in own
        )
        assert not any(
            written[i] & (written[k] | read[k]) for i in range(3) for k in {0, 1, 2} - {i}
        )
    assert accepted > 20


def test_a_matrix_and_a_column_accumulate():
    @compiled
    def tally(point: Const[Array[i64]], counts: Array2D[f64], margin: Array[f64]) -> None:
        counts[point[0], point[1]] += 0.1 * point[0]
        margin[point[1]] += 0.3

    @compiled
    def peek(point: Const[Array[i64]], counts: Array2D[f64]) -> None:
        counts[point[0], point[1]] += counts[0][0]

    points = np.random.default_rng(0).integers(-3, 3, (2, 20_000)).T
    for counts, expected in zip(layouts(3, 4), layouts(3, 4), strict=True):
        margin, own = np.zeros(8)[::-2], np.zeros(4)
        Job(tally, each(points), accumulate(counts), accumulate(margin), parallel=True).run()
        Job(tally, each(points), expected, own).run()
        assert (counts == expected).all() and (margin == own).all()
    with pytest.raises(CompileError):
        Job(peek, each(points), accumulate(counts), parallel=True).run()


def test_a_row_lasts_while_a_field_points_to_it():
    class Holder(Struct):
        row: Array[f64]

    @compiled
    def keep(holder: Holder, a: Array2D[f64]) -> None:
        holder.row = a[1]

    matrix = numbers(2, 3).copy()
    expected, watcher = list(matrix[1]), weakref.ref(matrix)
    keep(holder := Holder(), matrix)
    del matrix
    gc.collect()
    assert watcher() is not None and list(holder.row) == expected
    with pytest.raises(BufferError, match="contiguous"):
        keep(holder, numbers(2, 3).T)


def test_a_call_waits_for_a_job_on_its_matrix():
    def slowly(row: Array[f64]) -> None:
        time.sleep(0.01)
        row[0] = 1

    matrix = np.zeros((3, 3))
    handle = Job(slowly, each(matrix)).schedule(background=True)
    assert Filter().corner(matrix) == 2 and handle.done


def test_a_failure_names_its_row():
    matrix = np.ones((5, 3))
    matrix[3] = 0
    with pytest.raises(ZeroDivisionError) as caught:
        Job(compiled(normalise), each(matrix), 1).run()
    assert "3" in caught.value.__notes__[0]


@pytest.mark.parametrize("kind", ["f4", "f8"])
@pytest.mark.parametrize("step", [1, 2, -1, 0])
def test_a_recurrence_reads_what_was_last_stored(kind, step):
    real = pyvtable.f32 if kind == "f4" else f64

    def smooth(given: Array2D[real], out: Array2D[real]) -> None:
        for i in range(out.shape[0]):
            for j in range(1, out.shape[1]):
                if given[i, j] > 0.2:
                    out[i, j] = float(out[i, j - 1]) * 0.3 + float(given[i, j])

    def run(function, is_in_place):
        memory = np.random.default_rng(1).random((3, 80)).astype(kind)
        out = as_strided(memory[:, 20:], (3, 20), (memory.strides[0], step * memory.itemsize))
        function(out if is_in_place else memory[:, :20].copy(), out)
        return memory.tolist()

    native = compiled(smooth)
    assert "load_again" in pyvtable.explain(native, ir=True)
    for is_in_place in (False, True):
        assert run(native, is_in_place) == run(smooth, is_in_place)


@pytest.mark.parametrize("index", [np.array([True, False]), np.array([0, 1]), [0, 1]])
def test_a_mask_or_a_list_as_an_index_names_the_remedy(index):
    with pytest.raises(TypeError, match=r"an integer or a slice.*index np\.asarray\(items\)"):
        Array(f64, 2)[index]


@pytest.mark.parametrize(("shape", "maker"), [(2, "Array"), ((2, 2), "Array2D")])
def test_walking_records_asks_for_their_struct(shape, maker):
    with pytest.raises(TypeError, match=rf"name their struct: {maker}\.from_buffer"):
        each(np.zeros(shape, [("x", "f8")]))
