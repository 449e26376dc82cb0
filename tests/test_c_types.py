"""Enums, unions, packing, alignment, opaque handles and inline text; and headers both ways."""

import copy
import ctypes
import enum
import pickle
import random
import subprocess
import sys
from typing import Annotated

import numpy as np
import pytest
from support import IS_WINDOWS, LIBC, ROOT, c_library, compile_library, define
from test_layout import generate

import pyvtable as pv
from pyvtable import (
    Array,
    ByValue,
    CStr,
    FunctionPointer,
    LayoutError,
    Ptr,
    SignatureError,
    Struct,
    c_header,
    check_header,
    compiled,
    f32,
    f64,
    field,
    i32,
    u8,
    virtual,
)
from pyvtable.spells import Fireball, Player


class Colour(enum.IntEnum):
    RED = 1
    BLUE = 2


class Access(enum.IntFlag):
    READ = 1
    WRITE = 2


class Number(Struct, union=True):
    whole: i32
    real: f32
    pair: Array[f32] = field(length=3)


class Packed(Struct, packed=True):
    tag: u8
    value: f64
    text: CStr


class Wide(Struct, align=64):
    small: pv.c_short
    later: pv.c_long = field(align=16)


class Handle(Struct, opaque=True): ...


class Record(Struct):
    colour: Colour = Colour.RED
    access: Annotated[Access, u8] = 0
    name: CStr = field(length=6)
    number: Number = field()
    packed: Packed = field()
    handle: Ptr[Handle] = field()

    @virtual
    def recolour(self, colour: Colour, others: Array[Wide]) -> Access: ...


def test_enums_and_flags():
    record = Record(2, Access.READ | Access.WRITE)
    assert (record.colour, record.access) == (Colour.BLUE, 3) and record.colour is Colour.BLUE
    with pytest.raises(ValueError, match="not a valid Colour"):
        record.colour = 7
    with pytest.raises(TypeError, match="expected a Colour"):
        record.colour = Access.READ
    ctypes.memset(record, 7, 1)
    assert record.colour == 7
    assert FunctionPointer[[Colour], Colour](compiled(next_colour))(Colour.RED) is Colour.BLUE


def next_colour(colour: Colour) -> Colour:
    return Colour.BLUE if colour == Colour.RED else Colour.RED


def test_unions_share_their_bytes_and_pass_by_value():
    library = c_library("""
        typedef union { int whole; float real; float pair[3]; } Number;
        Number twice(Number n) { n.whole *= 2; n.pair[2] *= 2; return n; }
    """)

    @library.function
    def twice(number: ByValue[Number]) -> ByValue[Number]: ...

    number = Number(real=1)
    assert (number.whole, pv.sizeof(Number)) == (0x3F800000, 12)
    number.whole, number.pair[2] = 4, 1.5
    assert (twice(number).whole, twice(number).pair[2]) == (8, 3)
    with pytest.raises(TypeError, match="one field"):
        Number(1, 2)


def test_packed_and_over_aligned_structs():
    @compiled
    def double(packed: Packed) -> None:
        packed.value *= 2

    items = Array(Packed, [Packed(1, 2.5, "a"), Packed(2, 4, "b")])
    pv.Job(double, pv.each(items)).run()
    assert np.asarray(items)["value"].tolist() == [5, 8]
    assert pickle.loads(pickle.dumps(items)) == items
    assert {pv.addressof(each) % 64 for each in (Wide(), Wide(), *Array(Wide, 2))} == {0}


def test_inline_text():
    record = Record(name="näme")
    assert (record.name, np.asarray(record)["name"][0]) == ("näme", "näme".encode())
    assert copy.deepcopy(record) == record
    with pytest.raises(ValueError, match="holds 6 bytes"):
        record.name = "longest"
    record.name = "a"
    assert record.name == "a"


def test_an_opaque_handle_can_only_be_pointed_to():
    assert Record(handle=Handle.at(64)).handle == Handle.at(64) != Handle.at(128)
    for mistake in (
        Handle,
        lambda: pv.sizeof(Handle),
        lambda: Array(Handle, 1),
        lambda: copy.copy(Handle.at(64)),
    ):
        with pytest.raises(LayoutError, match="opaque"):
            mistake()


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("class A(Struct):\n    value: complex", "complex"),
        ("class A(Struct, union=True):\n    a: i64\n    @virtual\n    def b(self): ...", "union"),
        ("class A(Struct, align=3):\n    a: i64", "power of two"),
        (
            "class A(Struct, align=32):\n    a: i64\nFunctionPointer[[ByValue[A]], None]",
            "aligned to more than 16",
        ),
    ],
)
def test_what_is_not_supported_is_refused_by_name(source, message):
    with pytest.raises(LayoutError, match=message):
        define(source)


@pytest.mark.parametrize(("compiler", "suffix"), [("cc", ".c"), ("c++", ".cpp")])
def test_an_exported_header_compiles_and_matches(compiler, suffix, tmp_path):
    generated = [cls for cls, _ in generate(random.Random(3), 40, most_fields=5, pointers=True)[0]]
    classes = [Record, Wide, Number, Packed, Fireball, *generated]
    header = tmp_path / 'odd "name" @; $(x).h'.replace('"', "'" if IS_WINDOWS else '"')
    header.write_text(text := c_header(*classes))
    compile_library(f"{text}\nint blue = Colour_BLUE;", compiler, suffix)
    check_header(header, *classes)
    with pytest.raises(subprocess.CalledProcessError):
        compile_library(text.replace("int32_t health", "int64_t health"), compiler, suffix)


def test_a_name_that_c_cannot_take_is_refused():
    with pytest.raises(LayoutError, match="cannot be a name"):
        c_header(define("class A(Struct, c_name='A; int x'):\n    a: i32")["A"])


HEADER = (
    "typedef struct { int id; float weight; long (*price)(const char *, int); unsigned flags : "
    "3; } Bits;\n"
)
HEADER += (
    "typedef struct { int id; float weight; long (*price)(const char *, int); } Item;\nint "
    "printf(const char *, ...);"
)


@pytest.mark.parametrize(
    ("fields", "error", "message"),
    [
        (
            "weight: f32; id: i32; price: Price",
            LayoutError,
            r"Item\.weight is at byte 0, but the header has it at 4",
        ),
        (
            "id: i32; weight: i32; price: Price",
            LayoutError,
            r"Item\.weight is i32, but the header has float",
        ),
        ("id: u32; weight: f32; price: Price", LayoutError, r"Item\.id is u32"),
        (
            "id: i32; mass: f32; price: Price",
            LayoutError,
            r"Item\.mass: the header has weight at byte 4",
        ),
        ("id: i32; price: Price", LayoutError, "lacks the header's weight"),
        (
            "id: i32; weight: f32; price: FunctionPointer[[CStr, i64], i64]",
            SignatureError,
            r"Item\.price.*parameter 2",
        ),
        (
            "id: i32; weight: f32; price: FunctionPointer[[CStr, i32], i32]",
            SignatureError,
            "the result differs",
        ),
        (
            "id: i32; weight: f32; price: FunctionPointer[[CStr], i64]",
            SignatureError,
            "number of parameters",
        ),
    ],
)
def test_drift_at_equal_size_is_named(fields, error, message, tmp_path):
    (tmp_path / "item.h").write_text(HEADER)

    def item(fields):
        return define(
            f"class Item(Struct):\n    {fields}", Price=FunctionPointer[[CStr, i32], pv.i64]
        )["Item"]

    check_header("item.h", item("id: c_int; weight: f32; price: Price"), include_dirs=[tmp_path])
    with pytest.raises(error, match=message):
        check_header("item.h", item(fields), include_dirs=[tmp_path])


def test_other_things_that_a_header_check_refuses(tmp_path):
    (header := tmp_path / "item.h").write_text(HEADER)

    @pv.Library(LIBC).function
    def printf(text: CStr) -> i32: ...

    with pytest.raises(SignatureError, match="variadic"):
        check_header(header, printf)
    with pytest.raises(LayoutError, match="bit-field"):
        check_header(
            header,
            define("class Bits(Struct):\n    id: i32; weight: f32; price: VoidPtr; flags: u32")[
                "Bits"
            ],
        )
    with pytest.raises(LayoutError, match="no struct Player"):
        check_header(header, Player)
    with pytest.raises(OSError, match=r"missing\.h"):
        check_header("missing.h", Player)


def test_virtual_functions_out_of_order_are_named():
    source = """
        class Shape(CppInterface, c_name="geo::Shape"):
            @virtual(destructor=True)
            def delete(self) -> None: ...
            @virtual
            def scale(self, factor: f64) -> None: ...
    """
    with pytest.raises(LayoutError, match=r"Shape\.scale: the header has area"):
        check_header(ROOT / "examples" / "cpp_interface" / "geometry.hpp", define(source)["Shape"])


def test_both_are_commands(tmp_path):
    def command(*arguments):
        return subprocess.run(
            [sys.executable, "-m", "pyvtable", *arguments], capture_output=True, text=True
        )

    assert "struct LifeSteal {" in command("header", "pyvtable.spells").stdout
    header, include = ROOT / "native" / "spells.h", f"-I{pv.get_include()}"
    assert command("check-header", header, "pyvtable.spells:LifeSteal", include).returncode == 0
    (tmp_path / "old.h").write_text("struct Player { int mana, health; };")
    result = command("check-header", tmp_path / "old.h", "pyvtable.spells:Player")
    assert (result.returncode, "Player.health is at byte 0" in result.stderr) == (1, True)


AS_IN_THE_WILD = """
    #include <stdarg.h>
    typedef struct _Foo { int (*visit)(struct _Foo *); struct _Foo *next; } Foo;
    struct Event {
        int from; union { int code; float level; }; unsigned a : 3, b : 5; char tail[];
    };
    typedef enum { COLOUR_RED, COLOUR_GREEN = 5 } colour_t;
    struct Pen { colour_t colour; int mode; };
    #define MODE_FAST 2
    int printf(const char *, ...), vprintf(const char *, va_list);
"""
WILD = """
    class Foo(Struct):
        next: "Ptr[Foo]"
        @virtual(before="next")
        def visit(self) -> c_int: ...
    class Either(Struct, union=True):
        code: c_int
        level: f32
    class Event(Struct):
        from_: c_int
        _1: Either = field(anonymous=True)
        a: c_uint = field(bits=3)
        b: c_uint = field(bits=5)
        tail: CStr = field(length=...)
    class OneAlternative(Struct, c_name="Event"):
        from_: c_int
        code: c_int
    class Colour(enum.IntEnum):
        RED, GREEN = 0, 5
    class Mode(enum.IntEnum):
        FAST = 2
    class Pen(Struct):
        colour: Colour
        mode: Mode
    @Library(None).function
    def printf(text: CStr, *values: object) -> c_int: ...
    @Library(None).function
    def vprintf(text: CStr, values: VaList) -> c_int: ...
"""


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("0, 5", "0, 1", r"Colour\.GREEN is 1, but the header's COLOUR_GREEN is 5"),
        ("RED, GREEN = 0, 5", "BLUE = 7", r"Colour\.BLUE is 7, which the header's colour_t does"),
        ("FAST = 2", "FAST = 3", r"Mode\.FAST is 3, but the header's MODE_FAST is 2"),
        ("bits=5", "bits=4", r"Event\.b .* a bit-field of 5"),
        ("level: f32", "level: i32", r"Event\.level is i32, but the header has float"),
    ],
)
def test_a_header_check_reads_c_as_it_is_written(right, wrong, message, tmp_path):
    (header := tmp_path / "wild.h").write_text(AS_IN_THE_WILD)

    def check(source):
        names = define(source, enum=enum)
        wanted = ("Foo", "Event", "Pen", "Mode", "printf", "vprintf")
        check_header(header, *(names[each] for each in wanted))
        check_header(header, names["OneAlternative"], prefix=True)

    check(WILD)
    with pytest.raises(LayoutError, match=message):
        check(WILD.replace(right, wrong))


def test_a_header_check_takes_the_headers_that_must_come_first():
    source = "class JHUFF_TBL(Struct):\n    bits: Array[u8] = field(length=%d)"
    check_header("jpeglib.h", define(source % 17)["JHUFF_TBL"], first="stdio.h", prefix=True)
    with pytest.raises(LayoutError, match=r"JHUFF_TBL\.bits"):
        check_header("jpeglib.h", define(source % 16)["JHUFF_TBL"], first="stdio.h", prefix=True)
