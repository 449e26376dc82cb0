"""Generated struct shapes, against the real C compiler."""

import ctypes
import functools
import itertools
import random
import re

import numpy as np
import pytest
from support import c_library, define, reuse_freed_memory

import pyvtable as pv
from pyvtable import (
    Array,
    ByValue,
    FunctionPointer,
    Struct,
    alignof,
    field,
    offsetof,
    sizeof,
    virtual,
)

SCALARS = {
    **{f"int{bits}_t": getattr(pv, f"i{bits}") for bits in (8, 16, 32, 64)},
    **{f"uint{bits}_t": getattr(pv, f"u{bits}") for bits in (8, 16, 32, 64)},
    **{"float": pv.f32, "double": pv.f64, "bool": bool, "size_t": pv.usize, "intptr_t": pv.isize},
}
POINTERS = {
    "char *": pv.CStr,
    "void *": pv.VoidPtr,
    "int *": pv.Ptr[pv.i32],
    "struct { float *data; size_t length; }": Array[pv.f32],
    "Callback": pv.NonGenericFunctionPointer,
}
PRELUDE = "#include <pyvtable.h>\ntypedef void (*Callback)(void);\n"


def generate(rng, count, most_fields, pointers):
    """Classes that inherit from and embed each other, their own members, and their C text."""
    shapes, text = [], PRELUDE
    for index in range(count):
        base = rng.choice(shapes)[0] if shapes and rng.random() < 0.4 else Struct
        namespace, members = {"__annotations__": {}}, {}
        for number in range(rng.randint(1, most_fields)):
            name = f"f{index}_{number}"
            choices = SCALARS | POINTERS if pointers else SCALARS
            if shapes and rng.random() < 0.2:
                choices = {cls.__name__: cls for cls, _ in shapes if sizeof(cls) < 200}
            spelling, annotation = rng.choice(list(choices.items()))
            if pointers and rng.random() < 0.15:
                namespace[f"v{name}"] = virtual(before=name)(lambda self: None)
                members[f"v{name}"] = f"Callback v{name};"
            members[name] = f"{spelling} {name};"
            if rng.random() < 0.2:
                length = rng.randint(1, 3)
                annotation, namespace[name] = Array[annotation], field(length=length)
                members[name] = f"{spelling} {name}[{length}];"
            namespace["__annotations__"][name] = annotation
        if pointers and rng.random() < 0.3:
            namespace[f"last{index}"] = virtual(lambda self: None)
            members[f"last{index}"] = f"Callback last{index};"
        shapes.append((type(Struct)(f"S{index}", (base,), namespace), members))
        first = "" if base is Struct else f"{base.__name__} base;"
        text += f"typedef struct {{ {first} {' '.join(members.values())} }} S{index};\n"
    return shapes, text


def facts(shapes, text):
    """Each size, alignment and offset: ours, and the C compiler's."""
    ours = {}
    for cls, members in shapes:
        ours[f"sizeof({cls.__name__})"] = sizeof(cls)
        ours[f"_Alignof({cls.__name__})"] = alignof(cls)
        ours |= {f"offsetof({cls.__name__}, {name})": offsetof(cls, name) for name in members}
    table = f"size_t fact(size_t i) {{ static size_t t[] = {{{', '.join(ours)}}}; return t[i]; }}"

    @c_library(text + table).function
    def fact(index: pv.usize) -> pv.usize: ...

    return ours, {question: fact(index) for index, question in enumerate(ours)}


@pytest.mark.parametrize("seed", range(3))
def test_sizes_alignments_and_offsets_are_the_c_compilers(seed):
    ours, theirs = facts(*generate(random.Random(seed), 80, most_fields=6, pointers=True))
    assert ours == theirs


def test_numpy_sees_the_same_offsets_and_no_pointers():
    for cls, members in generate(random.Random(7), 60, most_fields=6, pointers=True)[0]:
        dtype = np.asarray(Array(cls, 2)).dtype
        assert dtype.itemsize == sizeof(cls)
        for name, declaration in members.items():
            if any(declaration.startswith(pointer) for pointer in POINTERS):
                assert name not in dtype.names
            else:
                assert dtype.fields[name][1] == offsetof(cls, name)


def scramble(rng, values):
    if values.dtype.names:
        for name in values.dtype.names:
            scramble(rng, values[name])
    else:
        values[...] = np.reshape([rng.randint(0, 100) for _ in range(values.size)], values.shape)


@pytest.mark.parametrize("seed", range(3))
def test_structs_pass_by_value_to_c_and_back_among_other_arguments(seed):
    """Small structs travel in registers, in a way that depends on what came before them."""
    rng = random.Random(seed)
    shapes, text = generate(rng, 60, most_fields=3, pointers=False)
    leads = [["double"] * rng.randint(0, 8) + ["int64_t"] * rng.randint(0, 6) for _ in shapes]
    for (cls, _), lead in zip(shapes, leads, strict=True):
        name, values = cls.__name__, [f"a{i}" for i in range(len(lead))]
        declared = [*(f"{t} {v}" for t, v in zip(lead, values, strict=True)), f"{name} s"]
        text += f"""{name} relay{name}({", ".join(declared)}, {name} (*f)({", ".join(declared)})) {{
            return f({", ".join([*values, "s"])}); }}\n"""
    library = c_library(text)
    for (cls, _), lead in zip(shapes, leads, strict=True):
        parameters = [*(SCALARS[each] for each in lead), ByValue[cls]]
        inner = FunctionPointer[parameters, ByValue[cls]]
        relay = FunctionPointer[[*parameters, pv.Borrowed[inner]], ByValue[cls]]
        sent, answer = Array(cls, 2)
        scramble(rng, np.asarray(sent))
        scramble(rng, np.asarray(answer))
        numbers, received = range(1, len(lead) + 1), []

        def callback(*arguments, received=received, answer=answer):
            received.extend(arguments)
            return answer

        symbol = getattr(ctypes.CDLL(library.name), f"relay{cls.__name__}")
        assert relay.at(symbol)(*numbers, sent, callback) == answer
        assert received == [*numbers, sent]


@pytest.mark.parametrize("tail", ["double", "float"])
def test_a_mixed_struct_in_the_last_integer_register_spares_the_first_float(tail):
    """libffi 3.4.4 copies all of such a struct into that register's place, over the next."""

    class Mixed(Struct):
        whole: pv.i32
        other: pv.i32
        real: SCALARS[tail]

    library = c_library(f"""
        typedef struct {{ int whole, other; {tail} real; }} Mixed;
        double total(double x, long a, long b, long c, long d, long e, Mixed m) {{
            return x + a + b + c + d + e + m.whole + m.other + m.real; }}
    """)
    total = FunctionPointer[[pv.f64, *[pv.i64] * 5, ByValue[Mixed]], pv.f64]
    assert (
        total.at(ctypes.CDLL(library.name).total)(0.5, 1, 1, 1, 1, 1, Mixed(10, 20, 100)) == 135.5
    )


def generate_aligned(rng, count):
    """As `generate`, with packing and alignment everywhere that they can be asked for."""
    shapes, text = [], PRELUDE + "#ifndef __clang__\n"
    text += '#pragma GCC diagnostic ignored "-Wpacked-not-aligned"\n#endif\n'

    def aligned(align):
        return f"__attribute__((aligned({align})))" * (align > 1)

    def sometimes(chance, choices, otherwise):
        return rng.choice(choices) if choices and rng.random() < chance else otherwise

    for index in range(count):
        small = [cls for cls, _ in shapes if sizeof(cls) < 200]
        base = sometimes(0.3, small, Struct)
        packed, align = sometimes(0.15, [True, 2, 4, 16], 0), sometimes(0.1, [2, 8, 16, 64], 1)
        namespace, members = {"__annotations__": {}}, {}
        for number in range(rng.randint(1, 4)):
            name = f"f{index}_{number}"
            choices = sometimes(0.25, small and [{cls.__name__: cls for cls in small}], SCALARS)
            spelling, annotation = rng.choice(list(choices.items()))
            length = sometimes(0.3, [1, 2, 9], None)
            own = min(sometimes(0.08, [2, 4, 8, 16, 32], 1), int(packed) or 32)
            namespace["__annotations__"][name] = Array[annotation] if length else annotation
            namespace[name] = field(length=length, align=own)
            members[name] = f"{spelling} {name}{f'[{length}]' if length else ''} {aligned(own)};"
        cls = type(Struct)(f"S{index}", (base,), namespace, packed=packed, align=align)
        shapes.append((cls, members))
        first = "" if base is Struct else f"{base.__name__} base;"
        text += f"""#pragma pack({int(packed) or ""})
            typedef struct {{ {first} {" ".join(members.values())} }} {aligned(align)} S{index};
            #pragma pack()\n"""
    return shapes, text


@pytest.mark.parametrize("seed", range(3))
def test_packing_and_alignment_are_the_c_compilers(seed):
    ours, theirs = facts(*generate_aligned(random.Random(seed), 150))
    assert ours == theirs


def at_depth(depth, function):
    """Each level moves C's stack, and so its alignment."""
    return next(map(at_depth, [depth - 1], [function])) if depth else function()


@pytest.mark.parametrize("seed", range(2))
def test_a_packed_or_aligned_struct_passes_by_value_or_is_refused(seed):
    rng = random.Random(seed)
    shapes, text = generate_aligned(rng, 80)
    passed = []
    for cls, _ in shapes:
        name = cls.__name__
        try:
            passed.append((cls, FunctionPointer[[pv.i8, ByValue[cls], pv.f64], ByValue[cls]]))
        except pv.LayoutError as error:
            assert re.search("(packed|aligned|differently).*by reference", str(error))
            continue
        text += f"""{name} relay{name}({name} s, {name} (*f)(int8_t, {name}, double)) {{
            return f(1, s, 2); }}\n"""
    assert 55 < len(passed) < 80
    library = ctypes.CDLL(c_library(text).name)
    for number, (cls, inner) in enumerate(passed):
        relay = FunctionPointer[[ByValue[cls], inner], ByValue[cls]]
        relay = relay.at(getattr(library, f"relay{cls.__name__}"))
        sent = cls()
        scramble(rng, np.asarray(sent))

        def echo(first, struct, last, sent=sent):
            assert (first, struct, last) == (1, sent, 2)
            return struct

        functions = [echo]
        if number % 8 == 0:
            source = (
                "def echo(first: i8, s: ByValue[T], last: f64) -> ByValue[T]:\n"
                "    assert first == 1 and last == 2\n"
                "    return s"
            )
            functions.append(pv.compiled(define(source, T=cls)["echo"]))
        for function, depth in itertools.product(functions, range(3)):
            with inner(function) as pointer:
                assert at_depth(depth, functools.partial(relay, sent, pointer)) == sent


ALIGNED = """
class Line(Struct, align=64):
    a: i64
"""


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(Struct):\n line: Line\n b: i64", "aligned to more than 16"),
        ("(Struct):\n many: Array[Line] = field(length=9)", "aligned to more than 16"),
        ("(Line):\n b: i64", "aligned to more than 16"),
        ("(Struct):\n a: f32\n gap: Array[f64] = field(length=0)\n b: f32", "gcc and clang"),
    ],
)
def test_alignment_from_within_is_refused_by_value_on_every_route(body, message):
    for use in (
        "FunctionPointer[[ByValue[A]], None]",
        "FunctionPointer[[], ByValue[A]]",
        "@compiled\ndef f(a: ByValue[A]) -> None: ...\nf(A())",
        "class B(Struct):\n @virtual\n def f(self) -> ByValue[A]: ...",
    ):
        with pytest.raises(pv.LayoutError, match=message):
            define(f"{ALIGNED}class A{body}\n{use}")


@pytest.mark.parametrize(
    ("body", "message"),
    [
        ("(Struct, packed=True):\n a: u8\n b: i64 = field(align=4)", r"A\.b: .*contradicts packed"),
        ("(Struct, packed=32):\n a: u8", "packed= takes a power of two up to 16"),
        ("(Line):\n a: i64 = field(align=16)", "the base has placed"),
        ("(Struct):\n t: Ptr[Line] = field(table=Line, align=16)", "takes no align="),
    ],
)
def test_alignment_that_would_be_ignored_is_refused(body, message):
    with pytest.raises(pv.LayoutError, match=message):
        define(f"{ALIGNED}class A{body}")


def test_the_base_of_a_packed_struct_works_at_any_address():
    class Base(Struct):
        count: pv.i64
        name: pv.CStr

        @virtual
        def twice(self) -> pv.i64:
            return 2 * self.count

    class Packed(Base, packed=True):
        tag: pv.u8

    @pv.compiled
    def twice(base: Base) -> pv.i64:
        return base.twice()

    items = Array(Packed, [Packed(count, str(count), 7) for count in range(3)])
    reuse_freed_memory()
    assert (sizeof(Packed), alignof(Packed)) == (25, 1)
    assert [(each.twice(), twice(each), each.name) for each in items][1] == (2, 2, "1")
    assert list(pv.Job(Base.twice, pv.each(items)).run()) == [0, 2, 4]
