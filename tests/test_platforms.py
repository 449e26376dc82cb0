"""Where platforms differ. scripts/test-aarch64 runs these too."""

import ctypes
import re
import subprocess
import sys
import textwrap

import pytest
from support import c_library, define

import pyvtable
from pyvtable import Array, List, Struct, compiled, explain, i64, system, u8

# Each is a struct's members in C and in Python, and the numbers in it that are compared.
SHAPES = [
    ("struct", "float a;", "a: f32", "a"),
    ("struct", "float a, b, c;", "a: f32; b: f32; c: f32", "a b c"),
    ("struct", "double a[4];", "a: Array[f64] = field(length=4)", "a[0] a[3]"),
    ("struct", "float a[5];", "a: Array[f32] = field(length=5)", "a[0] a[4]"),
    ("struct", "float a; double b;", "a: f32; b: f64", "a b"),
    ("struct", "int8_t a[3];", "a: Array[i8] = field(length=3)", "a[0] a[2]"),
    ("struct", "int64_t a; int32_t b;", "a: i64; b: i32", "a b"),
    ("struct", "int64_t a[3];", "a: Array[i64] = field(length=3)", "a[0] a[2]"),
    ("struct", "float a; int b: 5;", "a: f32; b: i32 = field(bits=5)", "a b"),
    ("union", "float a[3], b;", "a: Array[f32] = field(length=3); b: f32", "a[0] a[2]"),
    ("union", "float a[4]; double b;", "a: Array[f32] = field(length=4); b: f64", "a[0] a[3]"),
]


@pytest.mark.parametrize(("words", "reals"), [(0, 0), (7, 6)])
def test_structs_by_value_as_the_registers_run_out(words, reals):
    """Python calls C, which calls back Python or compiled code, which calls C."""
    c_names = {"i8": "int8_t", "f32": "float", "S": "S"}
    kinds = [*["i8"] * words, *["f32"] * reals, "S", "i8", "f32", "S", "i8"]
    names = [f"a{index}" for index in range(len(kinds))]
    numbers = {name: -index for index, name in enumerate(names, 1) if kinds[index - 1] != "S"}
    first, second, passed = names[-5], names[-2], ", ".join(names)
    in_c = ", ".join(f"{c_names[kind]} {name}" for kind, name in zip(kinds, names, strict=True))
    in_python = [kind.replace("S", "ByValue[S]") for kind in kinds]
    declared = ", ".join(map("{}: {}".format, names, in_python))
    text = "#include <stdint.h>\n"
    for index, (sort, members, _, compared) in enumerate(SHAPES):
        checks = [f"{name} == {number}" for name, number in numbers.items()]
        checks += [f"{first}.{each} == {at}" for at, each in enumerate(compared.split(), 1)]
        text += re.sub(
            r"\b(S|pick|relay)\b",
            rf"\g<1>{index}",
            f"""typedef {sort} {{ {members} }} S;
            S pick({in_c}) {{ return {" && ".join(checks)} ? {second} : {first}; }}
            S relay({in_c}, S (*f)({in_c})) {{ return f({passed}); }}\n""",
        )
    library = c_library(text)
    for index, (sort, _, fields, compared) in enumerate(SHAPES):
        made = define(
            f"""
            class S(Struct, union={sort == "union"}): {fields}
            Inner = FunctionPointer[[{", ".join(in_python)}], ByValue[S]]
            @library.function("pick{index}")
            def pick({declared}) -> ByValue[S]: ...
            @library.function("relay{index}")
            def relay({declared}, f: Borrowed[Inner]) -> ByValue[S]: ...
            def forward({declared}) -> ByValue[S]: return pick({passed})
            one, two = Array(S, 2)
            for at, each in enumerate({compared.split()}, 1):
                exec(f"one.{{each}}, two.{{each}} = {{at}}, {{at + 10}}")
            """,
            library=library,
        )
        given = numbers | {first: made["one"], second: made["two"]}
        for forward in made["forward"], compiled(made["forward"]):
            result = made["relay"](*(given[name] for name in names), forward)
            found = [eval(f"result.{each}", {"result": result}) for each in compared.split()]
            assert found == [11, 12, 13][: len(found)], fields


def test_char_and_long_double_are_the_c_compilers():
    source = "int lowest(void) { return (char)128; } int size(void) { return sizeof(long double); }"
    library = ctypes.CDLL(c_library(source).name)
    assert Array.from_buffer(pyvtable.c_char, bytearray([128]))[0] == library.lowest()
    assert pyvtable.sizeof(pyvtable.c_longdouble) == library.size()


def test_a_container_in_a_packed_struct_is_made_at_any_address():
    class Packed(Struct, packed=True):
        tag: u8
        numbers: List[i64]

    @compiled
    def add(packed: Packed) -> None:
        packed.numbers.append(2)

    by_python, by_code = Array(Packed, 16), Array(Packed, 16)
    for one, other in zip(by_python, by_code, strict=True):
        one.numbers.append(2)
        add(other)
    assert [list(each.numbers) for each in (*by_python, *by_code)] == [[2]] * 32


@pytest.mark.skipif(system.IS_X86_64, reason="x86 keeps these in order by itself")
def test_compiled_code_orders_what_other_threads_may_see():
    """An emulator on x86 would give right answers without these instructions."""

    class Node(Struct):
        next: "Node | None"
        numbers: List[i64]

    @compiled
    def link(node: Node, other: Node) -> None:
        node.next = other

    @compiled
    def first(node: Node) -> i64:
        return node.numbers[0]

    @compiled
    def nothing(node: Node) -> i64:
        return node.next is None

    def count(pattern, function):
        return len(re.findall(pattern, explain(function, assembly=True)))

    assert count(r"\bdmb\b", link) > count(r"\bdmb\b", nothing)
    assert count(r"\bldap?r\b", first) > count(r"\bldap?r\b", nothing)


def as_on_apples_arm(script):
    """What a script prints if the package takes that for its platform. The core is unchanged."""
    start = f"""
        import runpy, sys, types
        from unittest.mock import patch
        machine = types.SimpleNamespace(machine="arm64")
        with patch("sys.platform", "darwin"), patch("os.uname", lambda: machine):
            facts = runpy.run_path({system.__file__!r})
        sys.modules["pyvtable.system"] = types.SimpleNamespace(**facts)
        from pyvtable import *
    """
    command = [sys.executable, "-c", textwrap.dedent(start) + textwrap.dedent(script)]
    return subprocess.run(command, stdout=subprocess.PIPE, text=True, check=True).stdout


def test_layouts_for_apples_arm_are_clangs():
    printed = as_on_apples_arm("""
        class Bits(Struct):
            a: u8 = field(bits=1)
            _1: u64 = field(bits=3, anonymous=True)
            _2: u32 = field(bits=0, anonymous=True)
            b: u8
        class Wide(Struct):
            a: u8
            b: c_longdouble
            c: VaList
            d: c_longdouble_complex
        print(sizeof(Bits), alignof(Bits), offsetof(Bits, "b"), sizeof(Wide), offsetof(Wide, "d"))
        print(Array.from_buffer(c_char, bytearray([128]))[0])
    """)
    facts = ["sizeof(Bits)", "_Alignof(Bits)", "__builtin_offsetof(Bits, b)", "sizeof(Wide)"]
    facts += ["__builtin_offsetof(Wide, d)", "(char)128"]
    text = """
        typedef struct { unsigned char a: 1; long: 3; int: 0; char b; } Bits;
        typedef struct { char a; long double b; __builtin_va_list c; long double _Complex d; } Wide;
    """
    for fact, ours in zip(facts, printed.split(), strict=True):
        text += f'_Static_assert({fact} == {ours}, "");\n'
    command = ["clang", "--target=arm64-apple-macos11", "-fsyntax-only", "-xc", "-"]
    subprocess.run(command, input=text, text=True, check=True)


def test_a_variadic_call_for_apples_arm_has_its_extra_arguments_on_the_stack():
    printed = as_on_apples_arm("""
        import llvmlite.binding as llvm
        from pyvtable.compiler.llvm.abi import Convention
        from pyvtable.compiler.llvm.text import Reg, Text
        from pyvtable.functions.signature import Signature
        from pyvtable.functions.variadic import signature_with
        from pyvtable.types.base import VOID
        from pyvtable.types.scalars import I32, I64

        text, raws = Text({}), [Reg("i64", "1"), Reg("i32", "2"), Reg("i32", "3")]
        signature = signature_with(Signature([I64], VOID), [I32, I32])
        Convention(signature).call(text, Reg("ptr", "%f"), raws)
        module = llvm.parse_assembly("define void @g(ptr %%f) {\\n%s\\nret void }" % text.lines[-1])
        llvm.initialize_all_targets()
        llvm.initialize_all_asmprinters()
        target = llvm.Target.from_triple("arm64-apple-macos11")
        print(target.create_target_machine().emit_assembly(module))
    """)
    registers = {number: name for name, number in re.findall(r"mov\s+w(\d+), #(\d)\b", printed)}
    assert registers["1"] == "0"
    assert re.search(rf"stp\s+x{registers['2']}, x{registers['3']}, \[sp\]", printed), printed
