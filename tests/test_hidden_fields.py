"""NumPy sees pointers, slots and bit-fields as padding, and must not write over them."""

import io
import pickle
import subprocess
import sys

import numpy as np
import pytest
from numpy.lib.format import descr_to_dtype
from numpy.lib.recfunctions import repack_fields, structured_to_unstructured
from numpy.lib.stride_tricks import sliding_window_view
from support import run_script

from pyvtable import (
    Array,
    CastError,
    CStr,
    List,
    PolyArray,
    Ptr,
    Struct,
    f64,
    field,
    i32,
    i64,
    u32,
    virtual,
)


class Leaf(Struct):
    value: i64 = 0


class Slot(Struct):
    x: f64 = 0

    @virtual
    def hidden(self) -> i64:
        return 7


class Link(Struct):
    x: i64 = 0
    leaf: Leaf | None = None

    def __init__(self, x=0):
        super().__init__(x, Leaf(x + 7))

    def hidden(self):
        return self.leaf.value


class Between(Slot):
    y: f64 = 0


class Bits(Struct):
    x: i32 = 0
    level: u32 = field(bits=5, default=7)

    def hidden(self):
        return self.level


class Text(Struct):
    name: CStr = "7"
    x: i64 = 0

    def hidden(self):
        return int(self.name)


class Listing(Struct):
    x: i64 = 0
    items: List[i64]

    def __init__(self):
        super().__init__(0, [7])

    def hidden(self):
        return self.items[0]


class Outer(Struct):
    plain: Leaf
    inner: Slot
    row: Array[Slot] = field(length=2)


def fives(records):
    made = np.empty(len(records), repack_fields(records.dtype))
    made[:] = 5
    return made


WRITES = [
    "np.put(r, range(len(r)), fives(r).tolist())",
    "np.put(r, range(len(r)), fives(r))",
    "np.putmask(r, [True] * len(r), fives(r).astype(r.dtype))",
    "np.take(fives(r).astype(r.dtype), range(len(r)), out=r, mode='wrap')",
    "np.choose([0] * len(r), [fives(r).astype(r.dtype)], out=r, mode='wrap')",
    "np.place(r, [True] * len(r), fives(r).astype(r.dtype))",
    "r[np.arange(len(r))] = 5",
    "r[np.arange(len(r))] = fives(r).tolist()",
    "r[np.ones(len(r), bool)] = 5",
    "r.flat[np.arange(len(r))] = 5",
    "r[:] = 5",
]


@pytest.mark.parametrize("write", WRITES)
@pytest.mark.parametrize("cls", [Slot, Link, Between, Bits, Text, Listing])
def test_writing_whole_records_keeps_what_is_hidden(cls, write):
    for length in (1, 3, 600):  # NumPy releases the GIL for the last
        items = Array(cls, [cls() for _ in range(length)])
        exec(write, globals(), {"r": np.asarray(items)})
        assert [(item.x, item.hidden()) for item in items] == [(5, 7)] * length


@pytest.mark.parametrize("write", WRITES)
def test_so_does_writing_the_structs_inside_a_record(write):
    items = Array(Outer, 1)
    records = np.asarray(items)
    for part in (records["inner"], records["row"][0]):
        exec(write, globals(), {"r": part})
    assert [(each.x, each.hidden()) for each in (items[0].inner, *items[0].row)] == [(5, 7)] * 3
    assert records["plain"].view("i8").tolist() == [0]


@pytest.mark.parametrize(
    "view",
    [
        lambda items: np.asarray(memoryview(items)),
        lambda items: items.__array__(copy=False),
        lambda items: np.asarray(items).view(np.recarray),
    ],
)
def test_every_way_to_the_records_is_safe(view):
    mixed = PolyArray(Slot, [Slot(), Between()])
    np.put(view(mixed.of(Between)), [0], [(1, 2)])
    assert [(item.x, item.y, item.hidden()) for item in mixed.of(Between)] == [(1, 2, 7)]


def test_sorting_in_place_moves_pointers_with_their_records():
    items = Array(Link, [Link(x) for x in (3, 1, 2)])
    np.asarray(items).sort(order="x")
    assert [(item.x, item.hidden()) for item in items] == [(1, 8), (2, 9), (3, 10)]


def test_an_array_of_pointers_has_nothing_to_write():
    with pytest.raises(ValueError, match="read-only"):
        np.put(np.asarray(Array(Ptr[Leaf], [Leaf()])), [0], [()])


def loaded(save, records):
    save(file := io.BytesIO(), records)
    file.seek(0)
    found = np.load(file)
    return found if save is np.save else found["arr_0"]


@pytest.mark.parametrize("save", [np.save, np.savez, np.savez_compressed])
def test_records_are_saved_and_loaded(save):
    items = Array(Between, [Between(1, 2), Between(3, 4)])
    records = np.asarray(items)
    for given in (items, records, records.copy(), records[::-1][::-1]):
        assert loaded(save, given).tolist() == [(1, 2), (3, 4)]
    assert loaded(save, records[["y"]][::-1]).tolist() == [(4,), (2,)]
    assert loaded(save, np.asarray(Array(Outer, 2)))["row"]["x"].tolist() == [[0, 0]] * 2


def test_joblib_dumps_and_loads_records(tmp_path):
    joblib = pytest.importorskip("joblib")
    records = np.asarray(Array(Between, [Between(1, 2), Between(3, 4)]))
    joblib.dump(records, tmp_path / "dumped")
    assert joblib.load(tmp_path / "dumped").tolist() == [(1, 2), (3, 4)]


def test_a_process_that_has_not_imported_pyvtable_saves_records_that_were_pickled(tmp_path):
    outer = Array(Outer, 1)
    outer[0].row[1].x = 5
    script = "import numpy, pickle, sys; numpy.save(sys.argv[1], pickle.load(sys.stdin.buffer))"
    for records in (np.asarray(outer), np.asarray(outer)["row"]):
        command = [sys.executable, "-c", script, tmp_path / "saved.npy"]
        subprocess.run(command, input=pickle.dumps(records), check=True)
        assert np.array_equal(np.load(tmp_path / "saved.npy"), records)


LATE = """
        from pyvtable import Array, CStr, Struct, i64
        class City(Struct):
            area: i64
            name: CStr
        cities = Array(City, [City(1, "Oslo")] * 600)
"""


def test_functions_that_were_imported_by_name_first_are_safe(tmp_path):
    script = f"""{LATE}
        import numpy, pickle
        from numpy import asarray, load, putmask as fill
        writers = [numpy.lib.format.write_array]
        fill(records := asarray(cities), [True] * 600, asarray([(5,)], records.dtype))
        with open(path := {str(tmp_path / "saved.npy")!r}, "wb") as file:
            writers[0](file, records)
        assert pickle.loads(pickle.dumps([fill, *writers])) == [fill, *writers]
        print(cities[0].area, cities[0].name, load(path)["area"].sum())
    """
    assert run_script(script) == "5 Oslo 3000"


@pytest.mark.parametrize("is_being_imported", [False, True])
def test_a_memoryview_that_is_older_than_numpy_hides_the_same(is_being_imported):
    script = f"""{LATE}
        import sys, threading
        if {is_being_imported}:
            threading.Thread(target=__import__, args=["numpy"]).start()
            while "numpy" not in sys.modules: pass
        view = memoryview(cities)
        import numpy
        numpy.put(numpy.asarray(view), [0], (5,))
        print(cities[0].area, cities[0].name)
    """
    assert run_script(script) == "5 Oslo"


def test_numba_takes_records_that_are_viewed_as_plain():
    numba = pytest.importorskip("numba")
    records = np.asarray(Array(Between, [Between(1, 2), Between(3, 4)]))
    plain = records.view(descr_to_dtype(records.dtype.descr))
    assert numba.njit(lambda rows: rows[1].y)(plain) == 4


def test_records_can_be_viewed_in_other_ways(tmp_path):
    records = np.asarray(Array(Between, [Between(1, 2), Between(3, 4)]))
    assert structured_to_unstructured(records).tolist() == [[1, 2], [3, 4]]
    assert sliding_window_view(records, 2)["y"].tolist() == [[2, 4]]
    assert records.view("f8")[[0, 2]].tolist() == [1, 2]
    records.tofile(tmp_path / "raw")
    assert np.fromfile(tmp_path / "raw", descr_to_dtype(records.dtype.descr))[1].item() == (3, 4)


def test_records_with_real_objects_are_treated_as_before():
    np.asarray(Array(Slot, 1))
    records = np.array([(1, [2])], [("x", "i8"), ("y", "O")])
    with pytest.raises(TypeError):
        records.view("i8")
    with pytest.raises(ValueError, match="allow_pickle"):
        np.save(io.BytesIO(), records, allow_pickle=False)
    again = pickle.loads(pickle.dumps(records))
    assert again.dtype.hasobject and again.tolist() == [(1, [2])]


@pytest.mark.parametrize("cls", [Bits, Link])
def test_records_do_not_pass_for_the_structs_that_they_show_a_part_of(cls):
    with pytest.raises(CastError, match="the Array itself"):
        Array.from_buffer(cls, np.asarray(Array(cls, [cls()])).copy())


def test_a_polyarray_is_no_one_kind_of_record():
    with pytest.raises(TypeError, match=r"\.of\("):
        np.asarray(PolyArray(Slot, [Slot(), Between()]))
