"""C++ casts, names in written headers, enums from cffi, and ctypes functions that need the GIL."""

import ctypes
import enum
import errno
import gc
import keyword
import random
import re
import shutil
import subprocess
import sys
import weakref
from abc import abstractmethod
from typing import Annotated

import cffi
import host
import pytest
from support import IS_WINDOWS, compile_library, define
from test_layout import generate_aligned

import pyvtable as pv
from pyvtable import (
    Array,
    ByValue,
    CppInterface,
    CStr,
    FunctionPointer,
    Job,
    LayoutError,
    Library,
    Ptr,
    SignatureError,
    Struct,
    VoidPtr,
    c_header,
    c_int,
    check_header,
    compiled,
    each,
    f64,
    field,
    i32,
    i64,
    virtual,
)


def installed(compiler):
    if not shutil.which(compiler):
        pytest.skip(f"{compiler} is not installed")
    return compiler


# C++

CASTS = """
#include <typeinfo>
struct Shape { virtual int id() = 0; };
struct Polygon : Shape { virtual int corners() = 0; };
struct Convex : Polygon {};
struct Square : Convex { double side; int id() { return 0; } int corners() { return 0; } };
namespace geo { inline namespace v2 { struct Outer { struct Round : Shape {}; }; } }
namespace größe { struct Maß : Shape {}; }
namespace std { struct figure : Shape {}; namespace art { struct figure : Shape {}; } }

extern "C" {
int casts(Shape *s) {
    const void *results[] = {
        dynamic_cast<Polygon *>(s), dynamic_cast<Convex *>(s), dynamic_cast<Square *>(s),
        dynamic_cast<geo::Outer::Round *>(s), dynamic_cast<größe::Maß *>(s),
        dynamic_cast<std::figure *>(s), dynamic_cast<std::art::figure *>(s)};
    int found = 0;
    for (int i = 0; i < 7; i++) found |= (results[i] == s) << i;
    return found;
}
int corners(Shape *s) {
    try { return dynamic_cast<Polygon &>(*s).corners(); } catch (std::bad_cast &) { return -1; }
}
void *whole(Shape *s) { return dynamic_cast<void *>(s); }
bool is_polygon(Shape *s) { return typeid(*s) == typeid(Polygon); }
bool same_type(Shape *a, Shape *b) { return typeid(*a) == typeid(*b); }
}
"""


if not IS_WINDOWS:

    class Shape(CppInterface):
        @virtual
        def id(self) -> c_int:
            return 0

    class Polygon(Shape):
        @virtual
        def corners(self) -> c_int:
            return 3


def subclass(name, base, **options):
    return type(Struct)(name, (base,), {}, **options)


@pytest.fixture(params=["g++", "clang++"])
def cpp(request):
    library = Library(compile_library(CASTS, installed(request.param), ".cpp"))
    stubs = """
        class cpp:
            @library.function
            def casts(shape: Shape) -> c_int: ...
            @library.function
            def corners(shape: Shape) -> c_int: ...
            @library.function
            def whole(shape: Shape) -> VoidPtr: ...
            @library.function
            def is_polygon(shape: Shape) -> bool: ...
            @library.function
            def same_type(a: Shape, b: Shape) -> bool: ...
    """
    return define(stubs, library=library, Shape=Shape)["cpp"]


def test_dynamic_cast_finds_each_derived_interface_and_no_other(cpp):
    class Convex(Polygon):
        @abstractmethod
        def corners(self): ...

    class Square(Convex):  # not C++'s Square, whose data it lacks
        def corners(self):
            return 4

    shapes = [Shape(), Polygon(), subclass("Triangle", Polygon)(), Square()]
    assert list(map(cpp.casts, shapes)) == [0, 1, 1, 3]
    assert list(map(cpp.corners, shapes)) == [-1, 3, 3, 4]
    assert list(map(cpp.is_polygon, shapes)) == [False, True, False, False]
    assert list(map(cpp.whole, shapes)) == list(map(pv.addressof, shapes))


def test_dynamic_cast_knows_namespaces(cpp):
    names = ["::geo::v2::Outer::Round", "größe::Maß", "std::figure", "std::art::figure"]
    interfaces = [subclass("Named", Shape, c_name=name) for name in names]
    assert [cpp.casts(subclass("Mine", cls)()) for cls in interfaces] == [8, 16, 32, 64]


def test_typeid_tells_two_implementations_of_one_name_apart(cpp):
    first, second = subclass("Mine", Polygon), subclass("Mine", Polygon)
    assert (cpp.same_type(first(), first()), cpp.same_type(first(), second())) == (True, False)


@pytest.mark.parametrize(
    "name", ["Box<int>", "a::Box<b::C>", "class A", "a::", "a:B", "a.B", "1A", "A\0", 3]
)
def test_a_name_that_cannot_be_mangled_is_refused(name):
    with pytest.raises(LayoutError, match=f"Mine: {re.escape(repr(name))} is not a class name"):
        subclass("Mine", Shape, c_name=name)


# Headers

COMPILERS = {"gcc": "c", "clang": "c", "g++": "c++", "clang++": "c++"}
AWKWARD = """
    new class_ class xor xor_ xor__ and not or compl bitand if while int long restrict typeof asm
    template this operator requires co_await char8_t int32_t uint8_t size_t ptrdiff_t intptr_t
    max_align_t wchar_t nullptr_t NULL errno unix linux bool true assert offsetof alignof
    static_assert INT32_MAX SIZE_MAX INT8_C EOF _Bool _Atomic _Float32 _Pragma _LP64 _GNU_SOURCE
    _STDINT_H größe 名前 é _ base base_ data length std main final import defined printf Plain
    Colour_RED""".split()  # noqa: SIM905


def compiles(compiler, text, *flags):
    command = [installed(compiler), "-x", COMPILERS[compiler], "-Wall", "-Wextra", "-Werror"]
    result = subprocess.run([*command, *flags, "-"], input=text, text=True, capture_output=True)
    assert result.returncode == 0, result.stderr[:2000]
    return result.stdout


def struct(name, fields, base=Struct, /, **members):
    return type(Struct)(name, (base,), {"__annotations__": fields, **members})


def slot_taking(name):
    def method(self, value, last): ...

    name = "value" if keyword.iskeyword(name) else name
    method.__code__ = method.__code__.replace(co_varnames=("self", name, "last"))
    method.__annotations__ = {name: i32, "last": i32, "return": None}
    return virtual(method)


def awkward_classes():
    colour = enum.IntEnum("Colour", {"RED": 1, "a b": 2, "grün": 3, "*/": 4})
    enums = [
        colour,
        enum.IntEnum("Colour", {"RED": -(1 << 63)}),
        enum.IntEnum("INT32", {"MAX": (1 << 64) - 1}),
        *(enum.IntEnum(a, [b]) for a, b in [("size", "t"), ("A_B", "C"), ("A", "B_C"), ("_", "x")]),
        enum.IntEnum("class", [name for name in AWKWARD if name.strip("_")]),
    ]
    names = [*AWKWARD, "__linux", "__attribute__", "Box[int]", "2d"]
    named = [struct(name, {"value" if name not in AWKWARD else name: i32}) for name in names]
    table = struct("Table", {"operator": i32})
    first = struct("First", {"xor": i32, "new": Array[i32]})
    second = struct("Second", {"xor_": f64}, first)
    return [
        *named,
        struct("Fields", dict.fromkeys(AWKWARD, i32)),
        struct("Members", dict(zip(AWKWARD, named[1:], strict=False))),
        struct("Pointers", {f"p{i}": Ptr[cls] for i, cls in enumerate(named)}),
        struct("Slots", {}, **{name: slot_taking(name) for name in [*AWKWARD, "__linux"]}),
        struct("Enums", {f"e{i}": cls for i, cls in enumerate(enums)}),
        struct("Third", {"base": i32, "base_": i32}, second),
        struct("Tabled", {"template": Ptr[table]}, template=field(table=table)),
        struct("AfterEmpty", {"a": i32}, subclass("Empty", Struct, align=32)),
        *(cls for cls, _ in generate_aligned(random.Random(5), 40)[0]),
    ]


@pytest.mark.parametrize("compiler", COMPILERS)
def test_a_header_compiles_and_matches_whatever_things_are_called(compiler, tmp_path, monkeypatch):
    classes = awkward_classes()
    (header := tmp_path / "awkward.h").write_text(text := c_header(*classes), "ascii")
    source = f"#include <errno.h>\n{text}int main(void) {{ return Colour_RED_; }}"
    for standard in ["c11", "gnu2x"] if COMPILERS[compiler] == "c" else ["c++11", "gnu++20"]:
        compiles(compiler, source, "-fsyntax-only", f"-std={standard}")
    if COMPILERS[compiler] == "c":
        monkeypatch.setenv("CC", compiler)
        check_header(header, *classes)


@pytest.mark.parametrize("compiler", COMPILERS)
def test_every_word_that_a_header_includes_can_be_a_name(compiler):
    frame = c_header()
    seen = compiles(compiler, frame, "-E", "-P") + compiles(compiler, frame, "-E", "-dM")
    words = sorted({word for word in re.findall(r"\b[A-Za-z_]\w*", seen) if word[:2] != "__"})
    assert {"INT_FAST8_MAX", "uint_least8_t", "linux"} < set(words)
    classes = [struct(word, {word: i32}) for word in words if not word.startswith("PYVTABLE")]
    compiles(compiler, c_header(*classes), "-fsyntax-only")


def test_only_the_names_that_must_change_do(tmp_path):
    gate = struct("Gate", {"xor": i32, "xor_": f64, "new": i32, "Gate": i32, "é": i32})
    written = re.findall(r"offsetof\(struct Gate, (\w+)\)", c_header(gate))
    assert written == ["xor__", "xor_", "new_", "Gate", "_u00e9"]
    (header := tmp_path / "gate.h").write_text(c_header(gate))
    with pytest.raises(LayoutError, match=r"Gate\.xor is f32, but the header has int32_t"):
        check_header(header, struct("Gate", {"xor": pv.f32, "xor_": f64}))


def test_a_c_header_may_use_the_keywords_of_cpp(tmp_path):
    (header := tmp_path / "gate.h").write_text("struct class { int xor; double xor_; int new; };")
    check_header(header, struct("class", {"xor": i32, "xor_": f64, "new": i32}))
    with pytest.raises(LayoutError, match=r"class\.new is f32"):
        check_header(header, struct("class", {"xor": i32, "xor_": f64, "new": pv.f32}))


# cffi

ENUMS = {
    "small": {"A": 0, "B": 1},
    "double_signed": {"C": -1, "D": 1},
    "complex_high": {"E": 0, "F": 1 << 31},
    "wide": {"G": 0, "H": 1 << 40},
    "wide_signed": {"I": 0, "J": -(1 << 40)},
    "wide_high": {"K": 0, "L": 1 << 63},
}
ffi = cffi.FFI()
for tag, members in ENUMS.items():
    ffi.cdef(f"enum {tag} {{ {', '.join(f'{k} = {v}' for k, v in members.items())} }};")
    ffi.cdef(f"struct with_{tag} {{ char first; enum {tag} value; }};")


@pytest.mark.parametrize("tag", ENUMS)
def test_cffi_and_our_functions_exchange_enums(tag):
    ours = enum.IntEnum("Ours", ENUMS[tag])
    pointer, spelling = FunctionPointer[[ours], ours], f"enum {tag}(*)(enum {tag})"
    theirs = pointer(ffi.callback(spelling, lambda value: value))
    assert all(theirs(member) is member for member in ours)
    with pointer(lambda member: member) as mine:
        for function in (mine.cffi, ffi.cast(spelling, mine.cffi), pointer(mine.cffi)):
            assert list(map(function, ours)) == list(ours)

    holder = struct("Holder", {"first": pv.i8, "value": ours})
    echo = ffi.callback(f"struct with_{tag}(struct with_{tag})", lambda held: held)
    echo = FunctionPointer[[ByValue[holder]], ByValue[holder]](echo)
    assert all(echo(holder(1, member)) == holder(1, member) for member in ours)


Small = enum.IntEnum("Small", ENUMS["small"])
Signed = enum.IntEnum("Signed", ENUMS["double_signed"])


@pytest.mark.parametrize(
    ("theirs", "fitting", "others"),
    [
        ("enum small", [c_int, pv.u32, Annotated[Small, pv.u32]], [Signed, pv.u8, i64, pv.f32]),
        ("enum double_signed", [c_int, Small], [pv.u32, Annotated[Small, pv.u32]]),
        ("enum complex_high", [pv.u32], [c_int, Small]),
        ("enum wide", [i64, pv.u64], [Small, f64, VoidPtr]),
        ("unsigned", [Small], [Signed, c_int]),
        ("int8_t", [Annotated[Small, pv.u8], Annotated[Signed, pv.i8]], [Small]),
        ("uint16_t", [Annotated[Small, pv.i16]], [Annotated[Signed, pv.i16]]),
    ],
)
def test_an_enums_sign_counts_only_if_a_value_depends_on_it(theirs, fitting, others):
    function = ffi.callback(f"int({theirs})", lambda value: value + 1)
    assert {FunctionPointer[[kind], c_int](function)(1) for kind in fitting} == {2}
    for kind in others:
        with pytest.raises(SignatureError, match="does not fit"):
            FunctionPointer[[kind], c_int](function)


# ctypes

NEEDS_GIL = compile_library(
    """
#include <errno.h>
#ifdef _WIN32
__declspec(dllimport)
#endif
extern void *PyExc_ValueError;
int PyGILState_Check(void);
void PyErr_SetString(void *, const char *);

int checked(int value) {
    if (!PyGILState_Check()) return -100;
    if (value < 0) PyErr_SetString(PyExc_ValueError, "negative");
    errno = EDOM;
    return value + 1;
}
typedef struct { double real; long long whole[3]; } Large;
Large mixed(const char *text, int *out, Large large, const int *items, unsigned long long count) {
    *out = PyGILState_Check();
    large.real += text[0], large.whole[2] += items[count - 1];
    return large;
}
""",
    libraries=(f"python3{sys.version_info.minor}",) * IS_WINDOWS,
)


@pytest.fixture(params=["PyDLL", "argtypes", "PYFUNCTYPE"])
def checked(request):
    if request.param == "PYFUNCTYPE":
        return ctypes.PYFUNCTYPE(ctypes.c_int, ctypes.c_int)(("checked", ctypes.CDLL(NEEDS_GIL)))
    function = ctypes.PyDLL(NEEDS_GIL).checked
    if request.param == "argtypes":
        function.argtypes = [ctypes.c_int]
    return function


@compiled
def call(handler: host.Handler, value: i32) -> i32:
    return handler(value)


def through_a_delegate(function, value):
    delegate = pv.Delegate[[i32], i32]()
    delegate.bind(function)
    return delegate(value)


ROUTES = {
    "Python": lambda function, value: host.Handler(function)(value),
    "at": lambda function, value: host.Handler.at(function)(value),
    "field": lambda function, value: struct("Box", {"f": host.Handler})(function).f(value),
    "compiled": call,
    "job": lambda f, value: (
        Job(host.Handler(f), each(Array(i32, [value] * 99))).schedule().complete()[98]
    ),
    "compiled job": lambda f, value: (
        Job(call, f, each(Array(i32, [value]))).schedule().complete()[0]
    ),
    "delegate": through_a_delegate,
}


@pytest.mark.parametrize("route", ROUTES)
def test_a_ctypes_function_gets_the_gil_and_its_exception_is_raised(route, checked):
    assert ROUTES[route](checked, 4) == 5
    with pytest.raises(ValueError, match="negative"):
        ROUTES[route](checked, -5)


def test_c_calls_it_on_any_thread_and_gets_the_error_value(checked, unraisable):
    with host.Handler(checked, error=-7) as handler:
        host.keep(handler)
        assert (host.fire(1), host.fire_on_thread(2), host.fire_on_thread(-5)) == (2, 3, -7)
        with pytest.raises(ValueError, match="negative"):
            host.fire(-5)
        assert host.last() == -7
    assert [type(error) for error in unraisable] == [ValueError]


def test_it_is_one_function_that_sets_errno_and_lives_while_it_is_held():
    function = ctypes.PyDLL(NEEDS_GIL)["checked"]
    handler, alive = host.Handler(function), weakref.ref(function)
    assert handler == host.Handler(function)
    del function
    gc.collect()
    pv.set_errno(0)
    assert (handler(1), pv.get_errno(), alive() is None) == (2, errno.EDOM, False)
    del handler
    gc.collect()
    assert alive() is None


def test_it_takes_pointers_text_arrays_and_structs():
    large = struct("Large", {"real": f64, "whole": Array[i64]}, whole=field(length=3))
    mixed = FunctionPointer[[CStr, Ptr[c_int], ByValue[large], Array[i32]], ByValue[large]]
    had_gil = Ptr[c_int]()
    result = mixed(ctypes.PyDLL(NEEDS_GIL).mixed)("A", had_gil, large(0.5), Array(i32, [1, 7]))
    assert (had_gil.value, result) == (1, large(65.5, [0, 0, 7]))


def test_pythons_own_api_is_such_a_function():
    length = FunctionPointer[[VoidPtr], pv.isize](ctypes.pythonapi["PyObject_Size"])
    items = [1, 2, 3]
    assert length(id(items)) == 3
    with pytest.raises(TypeError, match="has no len"):
        length(id(None))
