"""Bit-fields, held to what the C compiler makes of the same declarations."""

import copy
import enum
import functools
import os
import pickle
import random
from typing import NamedTuple

import numpy as np
import pytest
from support import IS_WINDOWS, c_library, compile_library, define

from pyvtable import (
    Array,
    CompileError,
    Job,
    LayoutError,
    Struct,
    accumulate,
    alignof,
    c_header,
    c_int,
    c_uint,
    compiled,
    each,
    explain,
    f32,
    field,
    offsetof,
    sizeof,
    u8,
)


class Colour(enum.IntEnum):
    RED, GREEN, BLUE, GREY = range(4)


class Flags(Struct):
    ready: bool = field(bits=1, default=True)
    level: c_int = field(bits=3, default=-2)
    _1: c_uint = field(bits=2, anonymous=True)
    colour: Colour = field(bits=2)
    _2: c_uint = field(bits=0, anonymous=True)
    count: c_uint = field(bits=20)
    weight: f32 = 0


COUNT, COMPILED = int(os.environ.get("PYVTABLE_TEST_STRUCTS", 80)), 8
INTEGERS = {f"{s}{n}": f"{'u' * (s == 'u')}int{n}_t" for s in "iu" for n in (8, 16, 32, 64)}
C_NAMES = INTEGERS | {"bool": "_Bool", "Colour": "enum Colour", "f32": "float", "f64": "double"}


class Member(NamedTuple):
    name: str
    type: str
    bits: int | None
    is_named: bool

    def values(self, draw):
        """Its two extremes, and one between."""
        width = {"bool": 1, "Colour": 2, "f32": 9, "f64": 9}.get(self.type)
        width = min(width or 64, self.bits or width or int(self.type[1:]))
        low = -(1 << width - 1) if self.type[0] == "i" else 0
        return low, low + (1 << width) - 1, low + draw.getrandbits(width)


def draw_member(draw, index):
    type = draw.choice([*C_NAMES, *INTEGERS])
    most = {"bool": 1, "Colour": 32}.get(type) or int(type[1:])
    if type[0] == "f" or draw.random() < 0.2:
        return Member(f"m{index}", type, None, True)
    is_named = not index or draw.random() < 0.8
    bits = draw.choice([draw.randint(1, most), draw.randint(1, min(most, 7)), most * is_named])
    return Member(f"m{index}", type if bits or type != "Colour" else "u32", bits, is_named)


def in_python(name, members, packed, is_union):
    lines = [f"class {name}(Struct, packed={packed}, union={is_union}):"]
    for m in members:
        lines.append(f"    {m.name}: {m.type} = field(bits={m.bits}, anonymous={not m.is_named})")
    stubs = [
        f"size_{name}() -> usize",
        f"align_{name}() -> usize",
        f"get_{name}(s: {name}, k: i32) -> u64",
        f"set_{name}(s: {name}, k: i32, v: u64) -> None",
        *[f"echo_{name}(s: ByValue[{name}], a: i64, b: f64) -> ByValue[{name}]"] * (not packed),
    ]
    lines += [f"@library.function\ndef {stub}: ..." for stub in stubs]
    named = list(enumerate(m for m in members if m.is_named))
    lines.append(f"def read_{name}(s: {name}, k: i32) -> u64:")
    lines += [f"    if k == {k}: return int(s.{m.name}) % 2**64" for k, m in named]
    lines.append(f"    return 0\ndef write_{name}(s: {name}, k: i32, v: i64, u: u64) -> None:")
    lines += [f"    if k == {k}: s.{m.name} = {'vu'[m.type[0] != 'i']}" for k, m in named]
    return "\n".join(lines)


def in_c(name, members, packed, is_union):
    body = "".join(
        f"{C_NAMES[m.type]} {m.name * m.is_named}{f': {m.bits}' * (m.bits is not None)};"
        for m in members
    )
    named = list(enumerate(m for m in members if m.is_named))
    gets = "".join(f"if (k == {k}) return (uint64_t)s->{m.name};" for k, m in named)
    sets = "".join(f"if (k == {k}) {{ s->{m.name} = v; }}" for k, m in named)
    gets = gets.replace("if (", "\nif (")
    return f"""
        #pragma pack({packed or ""})
        typedef {"union" if is_union else "struct"} {{ {body} }} {name};
        #pragma pack()
        size_t size_{name}(void) {{ return sizeof({name}); }}
        size_t align_{name}(void) {{ return _Alignof({name}); }}
        uint64_t get_{name}({name} *s, int k) {{ {gets} \n return 0; }}
        void set_{name}({name} *s, int k, uint64_t v) {{ {sets} }}
        {name} echo_{name}({name} s, int64_t a, double b) {{
            return a == 7 && b == 0.5 ? s : ({name}){{0}};
        }}"""


@functools.cache
def generated():
    draw, shapes = random.Random(14), {}
    for number in range(COUNT):
        members = [draw_member(draw, index) for index in range(draw.randint(1, 7))]
        packed, is_union = draw.choice([0, 0, 0, 1, 2, 4, 8]), draw.random() < 0.15
        # There gcc aligns a union to its bit-fields, and Microsoft's compiler does not.
        shapes[f"S{number}"] = members, packed, is_union and not IS_WINDOWS
    start = '#pragma GCC optimize "O0"\n#pragma GCC diagnostic ignored "-Wpragmas"\n'
    start += "#include <stddef.h>\n#include <stdint.h>\nenum Colour { RED, GREEN };\n"
    library = c_library(start + "".join(in_c(name, *shape) for name, shape in shapes.items()))
    source = "\n".join(in_python(name, *shape) for name, shape in shapes.items())
    return shapes, define(source, library=library, Colour=Colour)


def each_store(names, name, members):
    """Each member's values, stored by C over random bytes: what was there, and what results."""
    draw, cls = random.Random(name), names[name]
    for k, member in enumerate(m for m in members if m.is_named):
        for value in member.values(draw):
            before = draw.randbytes(sizeof(cls))
            theirs = cls.from_buffer(bytearray(before))
            names[f"set_{name}"](theirs, k, value % 2**64)
            yield k, member, value, cls.from_buffer(bytearray(before)), theirs


def test_generated_structs_agree_with_the_c_compiler():
    shapes, names = generated()
    for name, (members, packed, _) in shapes.items():
        cls = names[name]
        shape = names[f"size_{name}"](), names[f"align_{name}"]()
        assert (sizeof(cls), alignof(cls)) == shape, shapes[name]
        for k, member, value, ours, theirs in each_store(names, name, members):
            setattr(ours, member.name, value)
            assert bytes(ours) == bytes(theirs), (shapes[name], member)
            assert getattr(theirs, member.name) == value
            assert names[f"get_{name}"](ours, k) == value % 2**64
            if not packed:
                assert getattr(names[f"echo_{name}"](ours, 7, 0.5), member.name) == value


def test_compiled_code_agrees_on_generated_structs():
    shapes, names = generated()
    widest = sorted(shapes, key=lambda n: -sum(m.bits or 0 for m in shapes[n][0]))
    for name in [*list(shapes)[: COMPILED // 2], *widest[: COMPILED // 2]]:
        read, write = compiled(names[f"read_{name}"]), compiled(names[f"write_{name}"])
        for k, member, value, ours, theirs in each_store(names, name, shapes[name][0]):
            write(ours, k, min(value, 2**63 - 1), max(value, 0))
            assert bytes(ours) == bytes(theirs), (shapes[name], member)
            assert read(theirs, k) == value % 2**64


@pytest.mark.parametrize(("compiler", "suffix"), [("cc", ".c"), ("c++", ".cpp")])
def test_their_header_passes_its_own_assertions(compiler, suffix):
    shapes, names = generated()
    text = c_header(Flags, *(names[name] for name in shapes))
    assert "unsigned int : 2;\n    uint32_t colour : 2;\n    unsigned int : 0;" in text
    compile_library(text, compiler, suffix)


def test_they_are_fields_like_any_other():
    flags = Flags(False, 3, Colour.GREY, count=9)
    assert repr(flags) == (
        "Flags(ready=False, level=3, colour=<Colour.GREY: 3>, count=9, weight=0.0)"
    )
    assert (Flags().ready, Flags().level) == (True, -2) and not hasattr(flags, "_1")
    assert flags == copy.copy(flags) == copy.deepcopy(flags) == pickle.loads(pickle.dumps(flags))
    assert flags != Flags(False, 2, Colour.GREY, count=9)
    assert f"     {4 * IS_WINDOWS}     1  level: c_int : 3, from bit {1 - IS_WINDOWS}" in explain(
        Flags
    )
    assert np.asarray(Array(Flags, [flags])).dtype.names == ("weight",)
    with pytest.raises(LayoutError, match="level is a bit-field"):
        offsetof(Flags, "level")

    class Louder(Flags):
        level: c_int = field(bits=3, default=3)

    assert (Louder().level, Louder().ready) == (3, True)


def set_level(flags: Flags, level: c_int) -> None:
    flags.level = level


@pytest.mark.parametrize("store", [set_level, compiled(set_level)])
def test_a_value_that_does_not_fit_is_refused(store):
    flags = Flags()
    for level in (4, -5):
        with pytest.raises(OverflowError, match=r"Flags.level: .* c_int : 3, which holds -4 to 3"):
            store(flags, level)
    assert flags == Flags()


def test_compiled_code_makes_them_and_a_job_walks_them():
    @compiled
    def step(flags: Flags) -> None:
        fresh = Flags(colour=Colour.GREY)
        flags.count += fresh.level + 5 + (fresh == Flags(colour=Colour.GREY))
        flags.colour, flags.weight = fresh.colour, flags.level

    items = Array(Flags, [Flags(count=n, level=n % 4) for n in range(100)])
    Job(step, each(items)).run()
    assert list(items) == [Flags(True, n % 4, Colour.GREY, n + 4, n % 4) for n in range(100)]

    @compiled
    def tally(n: c_int, flags: Flags) -> None:
        flags.count += 1

    with pytest.raises(CompileError):
        Job(tally, each(range(100)), accumulate(Flags()), parallel=True).run()


def test_a_pickle_notices_bits_that_have_moved():
    global Moving

    class Moving(Struct):
        a: u8 = field(bits=3)
        b: u8 = field(bits=3)

    saved = pickle.dumps(Moving(1, 2))

    class Moving(Struct):
        b: u8 = field(bits=3)
        a: u8 = field(bits=3)

    with pytest.raises(LayoutError, match=r"Moving.b has moved among its bit-fields"):
        pickle.loads(saved)


@pytest.mark.parametrize(
    ("member", "message"),
    [
        ("f32 = field(bits=3)", "an integer, a bool or an enum"),
        ("u8 = field(bits=9)", "1 to 8 bits"),
        ("bool = field(bits=2)", "1 to 1 bits"),
        ("u8 = field(bits=0)", "add anonymous=True"),
        ("u8 = field(bits=1, align=4)", "no length= or align="),
        ("u8 = field(bits=1, anonymous=True, default=1)", "has no value"),
    ],
)
def test_a_bad_declaration_is_refused(member, message):
    with pytest.raises(LayoutError, match=f"A.a: .*{message}"):
        define(f"class A(Struct):\n    a: {member}")
