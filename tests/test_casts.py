import weakref

import pytest
from host import same_spell, spell_made_in_c
from support import reuse_freed_memory

from pyvtable import (
    Array,
    CastError,
    Const,
    CStr,
    Ptr,
    Struct,
    downcast,
    f32,
    f64,
    i32,
    i64,
    ref_to_ref,
    u8,
    u32,
)
from pyvtable.spells import Fireball, LifeSteal, Player, Spell


class Quaternion(Struct):
    x: f32
    y: f32
    z: f32
    w: f32


class Bits(Struct):
    x: u32


class Wide(Struct):
    value: f64


def test_writes_show_through_both_and_the_view_keeps_the_owner_alive():
    original = Quaternion(1, 2, 3, 4)
    floats, bits, alive = (
        ref_to_ref(original, Array[f32]),
        ref_to_ref(original, Bits),
        weakref.ref(original),
    )
    floats[3] = 5
    assert (original.w, bits.x) == (5, 0x3F800000)
    del original, bits
    reuse_freed_memory()
    assert (list(floats), alive().w) == ([1, 2, 3, 5], 5)


def test_arrays_cast_to_arrays_and_structs():
    floats = Array(f32, range(8))
    assert ref_to_ref(floats, Array[Quaternion])[1] == ref_to_ref(floats[4:], Quaternion)
    with pytest.raises(CastError, match="whole number"):
        ref_to_ref(floats[:7], Array[Quaternion])


def test_a_larger_type_is_refused_even_where_neighbours_follow():
    with pytest.raises(CastError, match="16 bytes"):
        ref_to_ref(Player(), Quaternion)
    with pytest.raises(CastError, match="reach past"):
        ref_to_ref(Array(Player, 4)[0], Quaternion)
    with pytest.raises(CastError, match="reach past"):
        ref_to_ref(Array(Player, 4)[:1], Quaternion)
    with pytest.raises(CastError, match="reach past"):
        Quaternion.from_buffer(bytearray(20), 8)


def test_a_smaller_view_casts_back():
    original = Quaternion(1, 2, 3, 4)
    assert ref_to_ref(ref_to_ref(original, Bits), Quaternion) is original


def test_misaligned_memory_is_refused():
    with pytest.raises(CastError, match="aligned to 8"):
        ref_to_ref(Array(u8, 16)[4:], Wide)


def test_pointers_must_match_in_offset_and_type():
    class Link(Struct):
        count: i64
        target: Ptr[Player]

    class Twin(Struct):
        weight: f64
        other: Ptr[Player]

    class Text(Struct):
        count: i64
        text: CStr

    twin = ref_to_ref(Link(1, Player(5)), Twin)
    assert twin.other.health == 5
    for source, target in [
        (Link(), Text),
        (Link(), Quaternion),
        (Quaternion(), Link),
        (Link(), Array[u8]),
    ]:
        with pytest.raises(CastError, match="at byte 8"):
            ref_to_ref(source, target)


def test_a_class_with_slots_casts_only_along_its_ancestry():
    fireball, target = Fireball(1, 10), Player()
    spell = ref_to_ref(fireball, Spell)
    spell.cast(Player(), target)
    assert (type(spell), target.health) == (Spell, -10)
    assert ref_to_ref(spell, Fireball) is fireball
    for source, other in [
        (fireball, LifeSteal),
        (spell, LifeSteal),
        (fireball, Player),
        (Spell(), Fireball),
    ]:
        with pytest.raises(CastError):
            ref_to_ref(source, other)
    with pytest.raises(CastError):
        ref_to_ref(Array(Fireball, 2), Array[Spell])


def test_read_only_stays_read_only():
    for source in (Player.from_buffer(bytes(8)), ref_to_ref(Player(), Const[Player])):
        with pytest.raises(TypeError, match="read-only"):
            ref_to_ref(source, Array[i32])[0] = 1
        with pytest.raises(TypeError, match="read-only"):
            downcast(source, Player).mana = 1


def test_downcast_knows_what_python_made_also_after_c():
    class Book(Struct):
        pages: i32
        spell: Fireball

    fireball = Fireball(1, 2)
    assert downcast(same_spell(fireball), Fireball) is fireball
    for inner in (Array(Fireball, [Fireball(), fireball])[1], Book(1, fireball).spell):
        assert downcast(ref_to_ref(same_spell(inner), Spell), Fireball) == fireball


def test_downcast_refuses_a_sibling_and_what_c_made():
    with pytest.raises(CastError, match="expected a LifeSteal, but this is a Fireball"):
        downcast(same_spell(Fireball()), LifeSteal)
    with pytest.raises(CastError, match="only known to be a Spell"):
        downcast(spell_made_in_c(), Fireball)
    assert Fireball.at(spell_made_in_c()).damage == 4
