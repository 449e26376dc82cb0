import copy
import pickle
import sys

import pytest
import stored_classes
from host import set_slot, spell_made_in_c
from support import TESTS, define, run_script

from pyvtable import (
    Array,
    Delegate,
    FunctionPointer,
    LayoutError,
    Ptr,
    Struct,
    VoidPtr,
    i32,
    ref_to_ref,
)
from pyvtable.spells import CastFunction, CastJob, Fireball, LifeSteal, Player, Spell


def check_everything(party, spells, job, pointers, numbers):
    assert (party.name, party.notes, list(party.weights)) == ("the näme", ["x"], [0.5, 2])
    assert (party.size(), party.on_join(4), party.rival is party) == (2, 8, True)
    party.spell.cast(party.members[0], party.leader)
    assert list(party.members) == [Player(1, 1), Player(-7, 4)]
    job.run()
    assert list(party.members) == [Player(-9, -1), Player(-17, 4)]
    assert list(spells) == [Fireball(1, 2), LifeSteal(3, 4, 5)]
    assert (list(pointers), list(numbers)) == ([Fireball(7), None], [3, 2, 1])


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_everything_survives_with_its_aliases_and_cycles(protocol):
    check_everything(*pickle.loads(pickle.dumps(stored_classes.make_everything(), protocol)))


def test_deepcopy():
    check_everything(*copy.deepcopy(stored_classes.make_everything()))


@pytest.mark.parametrize("version", [1, 2])
def test_a_stored_pickle_of_each_version_still_opens(version):
    check_everything(*pickle.loads((TESTS / "stored" / f"version_{version}.pickle").read_bytes()))


def test_slots_work_in_another_process(tmp_path):
    job = CastJob(LifeSteal(1, 2, 3), caster := Player(), Array(Player, 5))
    (tmp_path / "job").write_bytes(pickle.dumps((job, caster, CastFunction(Spell.cast))))
    script = f"""
        import pickle
        from pyvtable.spells import Fireball
        job, caster, cast = pickle.loads(open({str(tmp_path / "job")!r}, "rb").read())
        job.run()
        cast(Fireball(1, 1), caster, caster)
        print(type(job).__name__, caster)
    """
    assert run_script(script) == "CastJob Player(health=14, mana=-6)"


def test_large_data_goes_out_of_band_and_holds_no_address():
    for array in (Array(Player, 10_000), Array(Fireball, 10_000)):
        buffers = []
        data = pickle.dumps(array, 5, buffer_callback=buffers.append)
        assert len(data) < 1000
        assert not any(buffers[0].raw())
        assert bytes(pickle.loads(data, buffers=buffers)) == bytes(array)


def test_a_view_pickles_as_its_own_elements_with_its_real_class():
    assert len(pickle.dumps(Array(Player, 10_000)[5:7])) < 500
    assert pickle.loads(pickle.dumps(ref_to_ref(Fireball(1, 2), Spell))) == Fireball(1, 2)


class Raw(Struct):
    address: VoidPtr
    spell: Ptr[Spell]
    callback: FunctionPointer[[i32], i32]


def test_raw_addresses_refuse_to_pickle():
    rewritten = Fireball()
    set_slot(rewritten, 8)
    pointer_type = FunctionPointer[[i32], i32]
    raws = [Raw(1234), Raw(spell=spell_made_in_c()), Raw(callback=pointer_type.at(1234)), rewritten]
    for thing in (*raws, spell_made_in_c(), Delegate[[], None]()):
        with pytest.raises(TypeError, match="address"):
            pickle.dumps(thing)
    assert pickle.loads(pickle.dumps(Raw())) == Raw()


def reloaded(monkeypatch, before, after):
    def point_with(fields):
        cls = define(f"class Point(Struct):\n    {fields}", __name__=__name__)["Point"]
        monkeypatch.setattr(sys.modules[__name__], "Point", cls, raising=False)
        return cls

    cls = point_with(before)
    data = pickle.dumps(Array(cls, [cls(x=1, y=2), cls(x=3, y=4)]))
    point_with(after)
    return pickle.loads(data)


def test_fields_are_matched_by_name(monkeypatch):
    after = (
        "y: f64\n    x: i8\n    @virtual(before='y')\n    def total(self) -> f64: return "
        "self.x + self.y"
    )
    assert [
        (each.x, each.y, each.total()) for each in reloaded(monkeypatch, "x: i8; y: f64", after)
    ] == [(1, 2, 3), (3, 4, 7)]


@pytest.mark.parametrize(
    ("after", "message"),
    [
        ("x: i32; z: i32", r"Point\.y is gone; Point\.z is new"),
        ("x: i32; y: f32", r"Point\.y was i32 and is f32"),
    ],
)
def test_a_changed_class_gets_an_error_that_names_the_field(monkeypatch, after, message):
    with pytest.raises(LayoutError, match=message):
        reloaded(monkeypatch, "x: i32; y: i32", after)


def after_a_change(monkeypatch, before, changes, value):
    """Saves `value` under the classes `before`, and loads it once their text has had `changes`."""

    def install(source):
        names = define(f"import enum\n{source}", __name__=__name__)
        for name, each in names.items():
            if getattr(each, "__module__", None) == __name__:
                monkeypatch.setattr(sys.modules[__name__], name, each, raising=False)
        return names

    data = pickle.dumps(eval(value, install(before)))
    for old, new in changes.items():
        assert old in before
        before = before.replace(old, new)
    install(before)
    return pickle.loads(data)


BEFORE = """
class Mood(enum.IntEnum): CALM = 1; CROSS = 2
class Base(Struct): tag: i8
class Pair(Base): a: i32; b: i64
class Bytes(Struct): low: u8; high: u8
class Twin(Struct): high: u8; low: u8
class Word(Struct, union=True): whole: u16; half: Bytes
class Owner(Struct): part: Bytes; own: Ptr[Bytes]; base: Ptr[Base]; note: Py[str]; unset: Py[int]
class Face(Struct): moods: Array[Mood] = field(length=2)
def owner():
    made = Owner(Bytes(1, 2), base=Pair(1, 2, 3), note="kept")
    made.own = made.part
    return made
"""
PAIR, WORD, FACE = "Pair(1, 2, 3)", "Word(0x0102)", "Face([1, 2])"


@pytest.mark.parametrize(
    ("value", "changes", "message"),
    [
        ("Bytes(1, 2)", {"Bytes(Struct)": "Bytes(Struct, union=True)"}, "low is now in a union"),
        ("owner()", {"Bytes(Struct)": "Bytes(Struct, union=True)"}, "low is now in a union"),
        (WORD, {", union=True": ""}, "Word.whole is no longer in a union"),
        (WORD, {"low: u8; high: u8": "high: u8; low: u8"}, "has moved in its union"),
        (PAIR, {"b: i64": "b: i64; memo: Py[str]"}, "Pair.memo is new, and has no default"),
        (PAIR, {"b: i64": "b: Py[int]"}, "Pair.b is gone"),
        (PAIR, {"Pair(Base)": "Pair(Struct)"}, "Pair.tag is gone"),
        (PAIR, {"Pair(Base)": "Pair"}, "Pair is not a Struct"),
        (f"Array(Pair, [{PAIR}])", {"b: i64": "b: i64; memo: Py[int] = 0"}, "held by value"),
        (
            f"PolyArray(Base, [{PAIR}])",
            {"Pair(Base):": "Pair(Struct): tag: i8;"},
            "no longer a Base",
        ),
        ("owner()", {"Pair(Base):": "Pair(Struct): tag: i8;"}, "Owner.base cannot hold a Pair"),
        ("owner()", {"note: Py[str]; ": ""}, "Owner.note is gone"),
        ("owner()", {"note: Py[str]": "note: CStr"}, "Owner.note is new"),
        ("owner()", {"part: Bytes": "part: Twin"}, "Owner.part is no longer a Bytes"),
        ("owner()", {"part: Bytes": "piece: Bytes"}, "Owner.part is gone"),
        (FACE, {"CALM = 1; CROSS = 2": "CROSS = 1; CALM = 2"}, "Mood.CALM was 1 and is 2"),
        ("Array(Mood, [2])", {"; CROSS = 2": ""}, "Mood.CROSS is gone"),
        ("Array(Mood, [2])", {"CROSS = 2": "CROSS = 2; VAST = 1 << 40"}, "outgrown i32"),
        (
            "Array(Mood, [2])",
            {"(enum.IntEnum)": "", "Array[Mood]": "Array[i32]"},
            "Mood is not an enum",
        ),
        (FACE, {"length=2": "length=3"}, "Face.moods was Array.* of 2 and is Array.* of 3"),
    ],
)
def test_a_change_that_would_alter_a_value_is_refused(monkeypatch, value, changes, message):
    with pytest.raises(LayoutError, match=message):
        after_a_change(monkeypatch, BEFORE, changes, value)


@pytest.mark.parametrize(
    ("value", "changes", "question", "answer"),
    [
        (PAIR, {"Pair(Base)": "Pair(Base, align=64)"}, "it.tag, it.a, it.b", (1, 2, 3)),
        (PAIR, {"Pair(Base):": "Pair(Struct, packed=True): tag: i8;"}, "it.a, it.b", (2, 3)),
        (PAIR, {"b: i64": "b: i64; memo: Py[int] = 4"}, "it.b, it.memo", (3, 4)),
        (PAIR, {"b: i64": "b: i64; memo: Py[list] = field(default_factory=list)"}, "it.memo", []),
        (WORD, {"whole: u16; half: Bytes": "half: Bytes; whole: u16"}, "it.half.high", 1),
        (FACE, {"CROSS = 2": "CROSS = 2; GLAD = 3"}, "it.moods[1].name", "CROSS"),
        ("owner()", {"; unset: Py[int]": ""}, "it.note", "kept"),
        ("owner()", {"low: u8; high: u8": "high: u8; low: u8"}, "it.own.high", 2),
    ],
)
def test_any_other_change_loads_right(monkeypatch, value, changes, question, answer):
    assert eval(question, {"it": after_a_change(monkeypatch, BEFORE, changes, value)}) == answer
