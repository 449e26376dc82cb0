"""NumPy sees pointers, slots and bit-fields as padding, and must not write over them."""

import io

import numpy as np
import pytest
from numpy.lib.recfunctions import repack_fields

from pyvtable import Array, CStr, List, PolyArray, Ptr, Struct, f64, field, i32, i64, u32, virtual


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
    for length in (1, 3):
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
    "view", [lambda items: np.asarray(memoryview(items)), lambda items: items.__array__(copy=False)]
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


def test_repacked_records_save_as_plain_numbers():
    file = io.BytesIO()
    np.save(file, repack_fields(np.asarray(Array(Between, [Between(1, 2)]))))
    file.seek(0)
    assert np.load(file).tolist() == [(1, 2)]
