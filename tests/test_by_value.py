"""Irregular structs, long doubles and complex numbers by value, against real compilers."""

import itertools
import os
import random
import shutil

import pytest
from support import compile_library, define

from pyvtable import Array, bind_header, compiled, system

SHAPES = [
    "struct { long double a; }",
    "struct { long double a[2]; }",
    "struct { char a; long double _Complex b; }",
    "union { long double a; long b[2]; }",
    "union { long double a; double b; }",
    "struct __attribute__((packed)) { char a; int b; }",
    "struct __attribute__((packed)) { double a; char b; }",
    "struct __attribute__((packed)) { char a; double b[3]; }",
    "struct __attribute__((packed)) { char a; unsigned b : 20; }",
    "struct __attribute__((aligned(16))) { float a, b, c; }",
    "struct __attribute__((aligned(16))) { float a; }",
    "struct __attribute__((aligned(16))) { long a; }",
    "struct __attribute__((aligned(16))) { long a[3]; }",
    "struct { int a; float b __attribute__((aligned(8))); }",
]
NUMBERS = ["char", "short", "int", "long", "float", "float", "double", "float _Complex"]


def random_shapes(draw, count):
    def shape(depth):
        members = []
        for name in "abc"[: draw.randint(1, 3)]:
            kind = draw.choice(
                [*NUMBERS * 2, "long double", "bits", "bits", *["inner"] * 4 * depth]
            )
            ending = draw.choice(["", "", "", "[1]", "[2]", " __attribute__((aligned(8)))"])
            if kind == "bits":
                kind, ending = "unsigned", f" : {draw.choice([3, 8, 16, 20, 32])}"
            members.append(f"{shape(0) if kind == 'inner' else kind} {name}{ending};")
        attribute = draw.choice(["", "packed", "packed", "aligned(8)", "aligned(16)"])
        sort = draw.choice(["struct", "struct", "union"])
        return f"{sort} __attribute__(({attribute})) {{ {' '.join(members)} }}"

    return [shape(1) for _ in range(count)]


def bound(shapes, words, reals, compiler, folder):
    """`pick` gives its second struct if the rest have arrived, and `relay` passes them all on."""
    kinds = [*["long"] * words, *["double"] * reals, "S", "long", "double", "S", "long", "double"]
    names = [f"a{index}" for index in range(len(kinds))]
    pairs = enumerate(zip(names, kinds, strict=True), 1)
    numbers = {
        name: at + 0.5 if kind == "double" else at for at, (name, kind) in pairs if kind != "S"
    }
    arrived = " && ".join(f"{name} == {number}" for name, number in numbers.items())
    header = source = ""
    for index, shape in enumerate(shapes):
        own = [f"S{index}" if kind == "S" else kind for kind in kinds]
        taken = ", ".join(map("{} {}".format, own, names))
        pick = f"S{index} pick{index}({taken})"
        relay = f"S{index} relay{index}({taken}, S{index} (*f)({taken}))"
        header += f"typedef {shape} S{index};\n{pick};\n{relay};\n"
        source += f"{pick} {{ return {arrived} ? {names[-3]} : {names[-6]}; }}\n"
        source += f"{relay} {{ return f({', '.join(names)}); }}\n"
    (path := folder / "shapes.h").write_text(header)
    quiet = '#pragma GCC diagnostic ignored "-Wpragmas"\n' * (compiler == "gcc")
    quiet += '#pragma GCC diagnostic ignored "-Wpacked-not-aligned"\n' * (compiler == "gcc")
    return bind_header(path, compile_library(quiet + header + source, compiler)), names, numbers


def forwarder(c, kind, names, numbers, callee):
    kinds = {name: "f64" if isinstance(each, float) else "i64" for name, each in numbers.items()}
    taken = ", ".join(f"{name}: {kinds.get(name, kind)}" for name in names)
    source = f"def forward({taken}) -> {kind}: return {callee}({', '.join(names)})"
    return define(source, c=c)["forward"]


def filled(value, numbers):
    """Gives each number in it, as a function that reads that from another of its type."""
    keys = range(len(value)) if isinstance(value, Array) else type(value)._pv_type.layout.fields
    get, put = (getattr, setattr)
    if isinstance(value, Array):
        get, put = Array.__getitem__, Array.__setitem__
    for key in keys:
        if isinstance(part := get(value, key), int | float | complex):
            put(value, key, next(numbers) % 7 + 1)
            yield lambda whole, key=key: get(whole, key)
        elif isinstance(part, str):
            put(value, key, "x")
        else:
            for read in filled(part, numbers):
                yield lambda whole, key=key, read=read: read(get(whole, key))


def check(shapes, words, reals, compiler, folder, ways):
    """Python calls C, which calls Python or compiled code, which calls C. Gives those left out."""
    c, names, numbers = bound(shapes, words, reals, compiler, folder)
    left_out = []
    for index, shape in enumerate(shapes):
        if not hasattr(c, f"pick{index}"):
            left_out.append(shape)
            continue
        cls = getattr(c, f"S{index}")
        one, two = cls(), cls()
        readers = list(filled(two, itertools.count()))
        given = [{names[-6]: one, names[-3]: two, **numbers}[name] for name in names]
        forward = forwarder(c, f"ByValue[c.S{index}]", names, numbers, f"c.pick{index}")
        for way in ways:
            result = getattr(c, f"relay{index}")(*given, way(forward))
            found, wanted = ([read(each) for read in readers] for each in (result, two))
            assert repr(found) == repr(wanted), shape
    return left_out


def plain(function):
    return function


@pytest.mark.parametrize(("words", "reals"), [(0, 0), (7, 7)])
def test_packed_over_aligned_and_long_double_structs(words, reals, tmp_path):
    left_out = check(SHAPES, words, reals, "gcc", tmp_path, [plain, compiled])
    assert len(left_out) == (0 if system.IS_X86_64 else 5)


@pytest.mark.parametrize("compiler", ["gcc", "clang"])
def test_generated_structs(compiler, tmp_path):
    if not shutil.which(compiler):
        pytest.skip(f"there is no {compiler}")
    for seed in range(int(os.environ.get("PYVTABLE_TEST_PROGRAMS", 1))):
        draw, ways = random.Random(seed), [plain, compiled][: 1 + seed % 2]
        (folder := tmp_path / str(seed)).mkdir()
        shapes = random_shapes(draw, 60)
        assert (
            len(check(shapes, draw.randint(0, 6), draw.randint(0, 8), compiler, folder, ways)) < 30
        )


@pytest.mark.parametrize("way", [plain, compiled])
def test_long_doubles_and_complex_numbers(way, tmp_path):
    kinds = ["long double", "float _Complex", "double _Complex", "long double _Complex"]
    c, names, numbers = bound(kinds, 0, 7, "gcc", tmp_path)
    for index, value in enumerate([1.5, 1 + 2j, 3 - 4j, 5 + 6j]):
        forward = forwarder(c, f"c.S{index}", names, numbers, f"2 * c.pick{index}")
        given = [{names[-6]: 0, names[-3]: value, **numbers}[name] for name in names]
        assert getattr(c, f"relay{index}")(*given, way(forward)) == 2 * value
