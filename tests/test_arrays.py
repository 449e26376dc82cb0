import array
import io
import random

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from support import bytes_kept_by, reuse_freed_memory

from pyvtable import Array, CastError, CStr, Ptr, Struct, addressof, f32, field, i32, u8
from pyvtable.spells import Fireball, LifeSteal, Player, Spell


class Named(Struct):
    name: CStr = "nobody"
    player: Player
    scores: Array[i32] = field(length=2)


def players(count):
    return Array(Player, (Player(index) for index in range(count)))


def healths(items):
    return [player.health for player in items]


def test_new_elements_have_their_defaults_and_slots():
    assert Array(Named, 1000)[999].name == "nobody"
    spells, target = Array(Fireball, 5), Player()
    spells[4].damage = 3
    spells[4].cast(Player(), target)
    assert target.health == -3


@given(st.slices(10), st.slices(10))
def test_slices_are_views_that_match_a_lists(outer, inner):
    items, model = players(10), list(range(10))
    part = items[outer][inner]
    assert healths(part) == model[outer][inner] == np.asarray(part)["health"].tolist()
    part[:] = [Player(-1)] * len(part)
    assert healths(items) == [-1 if index in model[outer][inner] else index for index in model]


@pytest.mark.parametrize("index", [3, -4, 2**70])
def test_an_index_past_the_end_is_refused(index):
    with pytest.raises(IndexError, match="outside"):
        players(3)[index]
    with pytest.raises(IndexError):
        Array(i32, 3)[index] = 1


def test_an_element_keeps_its_array_alive():
    last, view = players(5)[-1], np.asarray(players(5))
    reuse_freed_memory()
    assert last.health == view["health"][-1] == 4


@pytest.mark.parametrize(
    ("length", "error"),
    [
        (-1, ValueError),
        (2**62, MemoryError),
        (2**44, MemoryError),
        (10**5000, MemoryError),
        (range(2**62), MemoryError),
        (2.0, TypeError),
    ],
    ids=range(6),
)
def test_an_absurd_size_is_refused(length, error):
    with pytest.raises(error):
        Array(Player, length)


def test_numpy_shares_memory_and_hides_slots():
    spells = Array(LifeSteal, 3)
    view = np.asarray(spells)
    assert view.dtype.names == ("mana_cost", "damage", "healing")
    view[:] = (1, 2, 3)
    caster = Player()
    spells[2].cast(caster, Player())
    assert caster == Player(3, -1)
    with pytest.raises(TypeError):
        io.BytesIO(bytes(72)).readinto(spells)
    with pytest.raises(CastError, match="slots"):
        Array.from_buffer(u8, view)


def test_buffers_go_both_ways():
    numbers = Array(i32, 2)
    io.BytesIO(array.array("i", [7, 8]).tobytes()).readinto(numbers)
    assert memoryview(numbers).tolist() == [7, 8]
    source = np.zeros((3, 2), "i4")
    Array.from_buffer(Player, source)[1].mana = 5
    assert source[1, 1] == 5


def test_a_view_of_bytes_is_read_only():
    numbers = Array.from_buffer(i32, bytes(8))
    with pytest.raises(TypeError, match="read-only"):
        numbers[0] = 1
    assert not np.asarray(numbers).flags.writeable


@pytest.mark.parametrize(
    ("element", "buffer", "message"),
    [
        (Player, bytearray(12), "whole number"),
        (i32, np.zeros(2, "i8"), "got one of i64"),
        (f32, memoryview(bytearray(9))[1:], "aligned"),
        (Spell, bytearray(16), "slots"),
        (u8, np.zeros(1, object), "Python objects"),
    ],
)
def test_a_buffer_that_does_not_fit_is_refused(element, buffer, message):
    with pytest.raises(CastError, match=message):
        Array.from_buffer(element, buffer)


def test_at_wraps_an_address_and_checks_memory_that_it_knows():
    numbers = Array(i32, [1, 2, 3])
    assert list(Array.at(i32, addressof(numbers) + 4, 2)) == [2, 3]
    with pytest.raises(CastError):
        Array.at(i32, numbers, 4)
    with pytest.raises(ValueError, match="NULL"):
        Array.at(i32, 0, 1)


def test_an_array_of_pointers_keeps_order_classes_and_targets():
    spells = Array(Ptr[Spell], [Fireball(1, 2), None, LifeSteal(3)])
    reuse_freed_memory()
    assert list(spells) == [Fireball(1, 2), None, LifeSteal(3)]


def test_swaps_and_rotations_work_as_with_a_list():
    items = players(6)
    items[0], items[1] = items[1], items[0]
    items[2], items[3], items[4] = items[3], items[4], items[2]
    assert healths(items) == [1, 0, 3, 4, 2, 5]
    items[:2], items[4:] = items[4:], items[:2]
    assert healths(items) == [2, 5, 3, 4, 1, 0]
    items[::2], items[1::2] = items[1::2], items[::2]
    assert healths(items) == [5, 2, 4, 3, 0, 1]
    for index, player in enumerate(sorted(items, key=lambda player: player.health)):
        items[index] = player
    assert healths(items) == [0, 1, 2, 3, 4, 5]


def test_fields_swap_too():
    a, b = Named("a", Player(1), [1, 1]), Named("b", Player(2), [2, 2])
    a.player, b.player = b.player, a.player
    a.scores, b.scores = b.scores, a.scores
    assert (a, b) == (Named("a", Player(2), [2, 2]), Named("b", Player(1), [1, 1]))


def test_a_shuffle_matches_a_lists_and_keeps_pointers_alive():
    model = [f"name {index}" for index in range(50)]
    items = Array(Named, [Named(name) for name in model])
    random.Random(1).shuffle(model)
    random.Random(1).shuffle(items)
    reuse_freed_memory()
    assert [each.name for each in items] == model


def test_looking_at_elements_costs_no_lasting_memory():
    items = Array(Named, 20_000)

    def look():
        assert len([each.player for each in items]) == sum(each.name == "nobody" for each in items)

    assert bytes_kept_by(look) < 20_000
