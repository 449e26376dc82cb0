"""Generated struct shapes, against the real C compiler."""

import ctypes
import random

import numpy as np
import pytest
from support import c_library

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


@pytest.mark.parametrize("seed", range(3))
def test_sizes_alignments_and_offsets_are_the_c_compilers(seed):
    shapes, text = generate(random.Random(seed), 80, most_fields=6, pointers=True)
    ours = {}
    for cls, members in shapes:
        ours[f"sizeof({cls.__name__})"] = sizeof(cls)
        ours[f"_Alignof({cls.__name__})"] = alignof(cls)
        ours |= {f"offsetof({cls.__name__}, {name})": offsetof(cls, name) for name in members}
    table = f"size_t fact(size_t i) {{ static size_t t[] = {{{', '.join(ours)}}}; return t[i]; }}"

    @c_library(text + table).function
    def fact(index: pv.usize) -> pv.usize: ...

    assert ours == {question: fact(index) for index, question in enumerate(ours)}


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
