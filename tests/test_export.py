"""`pyvtable export`, with its libraries in real hosts."""

import ctypes
import itertools
import math
import os
import platform
import re
import runpy
import shutil
import subprocess
import sys
import textwrap
import traceback
import wave
from unittest import mock

import exported
import numpy as np
import pytest
from support import EMULATOR, IS_WINDOWS, LIBC, PATIENCE, ROOT, TESTS, interpreting, run_script

from pyvtable import (
    Array,
    CompileError,
    Library,
    addressof,
    bind_header,
    c_double_complex,
    c_longdouble,
    compiled,
    export,
    sizeof,
    u8,
)
from pyvtable.__main__ import main

EXAMPLES = ROOT / "examples" / "export"
SANITIZE = "-O0 -fsanitize=address"
not_emulated = pytest.mark.skipif(bool(EMULATOR), reason="LeakSanitizer does not run under qemu")
_numbers = itertools.count()


def run_export(module, output, *options, **environment):
    if IS_WINDOWS:
        pytest.skip("exporting a library is not ported to Windows")
    command = ["pyvtable", "export", module, "-o", str(output), *options]
    with (
        mock.patch.multiple(sys, argv=command, path=list(sys.path)),
        mock.patch.dict(os.environ, environment),
    ):
        main()
    return output


def plain():
    """An environment with none of the sanitizers that these tests may be under."""
    return {key: it for key, it in os.environ.items() if not re.match(r"LD_PRELOAD|.SAN_", key)}


def run(*command, **environment):
    if EMULATOR and isinstance(command[0], os.PathLike):
        command = EMULATOR, *command
    result = subprocess.run(
        command, env=plain() | environment, capture_output=True, text=True, timeout=PATIENCE
    )
    assert (result.returncode, result.stderr) == (0, ""), result.stdout + result.stderr
    return result.stdout


def export_source(source, folder, *options):
    name = f"module{next(_numbers)}"
    imports = "from collections.abc import Callable\nfrom pyvtable import *\n"
    (folder / f"{name}.py").write_text(imports + textwrap.dedent(source))
    with mock.patch.object(sys, "path", [str(folder), *sys.path]):
        return run_export(name, folder / "libmade.so", *options)


class Error(ctypes.Structure):
    _fields_ = (
        *((name, ctypes.c_char_p) for name in ("type", "message", "file", "function")),
        ("line", ctypes.c_int),
    )


@pytest.fixture(scope="module")
def path(tmp_path_factory):
    return run_export("exported", tmp_path_factory.mktemp("export") / "libexported.so")


@pytest.fixture(scope="module")
def library(path):
    loaded = ctypes.CDLL(path)
    loaded.exported_take_error.restype = ctypes.POINTER(Error)
    loaded.failing.argtypes = ctypes.c_long, ctypes.c_long, ctypes.c_double, ctypes.c_char_p
    loaded.constants.restype = ctypes.c_double
    return loaded


def test_it_exports_only_what_is_marked_and_needs_only_system_libraries(path):
    symbols = run("nm", "-D", "--defined-only", "--format=just-symbols", path).split()
    assert set(symbols) == {
        *("settings", "square_numbers", "constants", "counted", "churn", "scaled", "failing"),
        *("through_host", "opened", "open_into", "open_at", "not_given", "abandon", "attach"),
        *("open_stream", "sevens", "square", "exported_take_error"),
    }
    needed = set(re.findall(r"NEEDED.*\[lib([a-z+]+)", run("readelf", "-d", path)))
    assert needed <= {"c", "m", "dl", "pthread", "stdc++"}
    run("cc", "-std=c11", "-Wall", "-Werror", "-fsyntax-only", path.with_name("exported.h"))


def test_constants_objects_and_containers_give_pythons_results(library):
    assert [library.constants(i) for i in range(3)] == [exported.constants(i) for i in range(3)]
    assert library.churn(3) == exported.build_and_drop(3)
    assert list((ctypes.c_int64 * 4).in_dll(library, "square_numbers")) == [0, 1, 4, 9]


def test_the_default_cpu_is_portable_and_both_give_pythons_numbers(path, tmp_path):
    source = """
        import math
        @export
        @compiled
        def scaled(values: Array[f64], factor: f64) -> None:
            for i in range(len(values)):
                values[i] = math.floor(values[i]) * factor + 0.1
    """
    native, given = export_source(source, tmp_path, "--cpu", "native"), np.linspace(-9, 9, 101)
    for each in (path, native):
        values = given.copy()
        arguments = ctypes.c_void_p(values.ctypes.data), ctypes.c_size_t(101), ctypes.c_double(0.3)
        ctypes.CDLL(each).scaled(*arguments)
        assert (values == np.floor(given) * 0.3 + 0.1).all()
    if platform.machine() != "x86_64":
        return
    later = re.compile(r"%[yz]mm|\tv[a-z]+ |\tround[ps]d")
    assert not later.search(run("objdump", "-d", path))
    with open("/proc/cpuinfo") as cpu:
        assert bool(later.search(run("objdump", "-d", native))) or " avx " not in cpu.read()


@pytest.mark.parametrize("case", range(14))
def test_the_host_fetches_the_exception_that_python_would_raise(library, case):
    for whole, real in [(300, 0.1), (-5, -1e22), (2**40, 1.5e-7), (256, 1200.0)]:
        with pytest.raises(Exception) as raised:
            exported.failing(case, whole, real, "text")
        *_, last = (x for x in traceback.extract_tb(raised.tb) if x.filename == exported.__file__)
        assert library.failing(case, whole, real, b"text") == -7
        error = library.exported_take_error().contents
        assert (error.type.decode(), error.message.decode()) == (
            raised.type.__name__,
            str(raised.value),
        )
        assert (error.file, error.function.decode(), error.line) == (
            b"exported.py",
            last.name,
            last.lineno,
        )
        assert not library.exported_take_error()


def test_compiled_code_catches_its_own_exceptions_also_from_under_the_host(library):
    assert library.failing(99, 0, 1.0, b"") == exported.failing(99, 0, 1.0, "") == 2
    inner = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_long)
    results = []

    @ctypes.CFUNCTYPE(ctypes.c_long, inner, ctypes.c_long)
    def host(function, number):
        results.append(function(number))
        return function(number) + 10

    assert [library.through_host(host, number) for number in (5, 4)] == [15, -13]
    assert results[::2] == [5, 3] and not library.exported_take_error()


@pytest.mark.parametrize(
    "flags", ["", pytest.param(SANITIZE, marks=not_emulated)], ids=["plain", "sanitized"]
)
def test_threads_use_two_libraries_and_unload_them(path, flags, tmp_path):
    one = run_export("exported", tmp_path / "libexported.so", CFLAGS=flags) if flags else path
    other, host = shutil.copy(one, tmp_path / "libother.so"), tmp_path / "host"
    options = ["-pthread", f"-I{one.parent}", "-o", host]
    run("c++", *flags.split(), TESTS / "c" / "export_host.cpp", *options)
    run(host, one, other, **({"SANITIZED": "1"} if flags else {}))


def test_many_overrides_callbacks_and_values_cross_as_in_python(tmp_path):
    source = """
        import copy
        c = bind_header(["stdio.h", "stdlib.h"], "libc.so.6")
        class Base(Struct):
            @virtual
            @compiled
            def total(self, left: i64) -> i64: return 0
            @compiled
            def plain(self) -> i64: return 1
        def numbered(number):
            class Own(Base):
                @compiled
                def total(self, left: i64) -> i64: return number + (left and self.total(left - 1))
                @compiled
                def plain(self) -> i64: return number * 100
            Own.__name__ = Own.__qualname__ = f"Own{number}"
            return Own()
        class Point(Struct):
            x: f64
            y: f64
            z: f64
        @compiled
        def line_of(error: ErrorInfo) -> ByValue[Point]: return Point(0, 0, error.line)
        class World(Struct):
            things: List[Base]
            random: Random
            @staticmethod
            @virtual(on_error=line_of)
            @compiled
            def checked(point: ByValue[Point]) -> ByValue[Point]:
                assert point.x >= 0
                return point
        world = export(World([numbered(each) for each in range(8)], Random(3)))
        @compiled
        def compare(one: Const[VoidPtr], other: Const[VoidPtr]) -> c_int:
            return Array.at(i64, one, 1)[0] - Array.at(i64, other, 1)[0]
        @compiled
        def replace(points: Array[Point]) -> None: points[0] = Point(1, 2, 3)
        @export
        @compiled
        def everything(count: i64) -> i64:
            things = World.at(addressof(world)).things
            total = sum(each.total(count) + each.plain() for each in things)
            c.qsort(numbers := Array(i64, [3, count, 1]), 3, 8, compare)
            total += c.snprintf(Array(u8, 32), 32, "%ld %s", count, "abc") + numbers[2]
            points = Array(Point, 2)
            (old := points[0]).x = 5
            replace(points)
            return total + int(old.x) + copy.copy(world.random).randrange(1000)
    """
    library = ctypes.CDLL(export_source(source, tmp_path))
    module = sys.modules[next(tmp_path.glob("*.py")).stem]
    assert library.everything(9) == module.everything(9)
    world = module.World.at(ctypes.addressof(ctypes.c_char.in_dll(library, "world")))
    assert [world.checked(module.Point(x, 0, 4)).z for x in (1, -1)] == [4, 33]


def test_a_program_that_links_it_may_fork_and_exit_while_its_threads_call(path, tmp_path):
    run(
        "cc",
        "-pthread",
        f"-I{path.parent}",
        TESTS / "c" / "exiting_host.c",
        path,
        "-o",
        tmp_path / "host",
    )
    assert run(tmp_path / "host") == "café 9\n"


def test_a_host_that_has_used_up_its_thread_keys_gets_results_and_errors(path):
    script = f"""
        import ctypes, threading
        while not ctypes.CDLL(None).pthread_key_create(ctypes.byref(ctypes.c_uint()), None): pass
        library = ctypes.CDLL({str(path)!r})
        library.exported_take_error.restype = ctypes.POINTER(ctypes.c_char_p)
        def work():
            wide = ctypes.c_int64
            failed = library.failing(wide(4), wide(1), ctypes.c_double(), b"")
            print(library.churn(wide(30)), failed, library.exported_take_error()[0].decode())
        work()
        threading.Thread(target=work).start()
    """
    expected = f"{exported.build_and_drop(30)} -7 ZeroDivisionError"
    assert run_script(script).splitlines() == [expected] * 2


def test_handing_over_and_compiled_hooks_also_work_under_python():
    memory = Library(LIBC)

    @memory.function
    def malloc(size: exported.usize) -> exported.VoidPtr: ...
    @memory.function
    def free(block: exported.VoidPtr) -> None: ...

    block = malloc(sizeof(exported.Account))
    placed, given = exported.open_at(block, 50), exported.opened(50)
    for account in (placed, given):
        assert account.draw(20) == 30
        with pytest.raises(exported.Refused):
            account.draw(40)
        assert account.note == "40 is too much"
    assert addressof(placed) == block and placed.close() == exported.abandon(given) == 0
    with pytest.raises(ReferenceError, match="does not hold it"):
        exported.abandon(given)
    free(block)


SHAPES = """
    class Shape(Struct):
        sides: i32 = 0
        @virtual
        @compiled
        def area(self) -> f64: return 0.0
        @compiled
        def name(self) -> i32: return 0
    class Holder(Struct):
        shape: Ptr[Shape]
"""


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        (
            """
    class Blob(Shape):
        def area(self): return 1.0
    holder = export(Holder(Blob()))""",
            "Blob.area needs Python.*held by Blob.area.*held by Holder.shape.*exported as holder",
        ),
        (
            """
    class Blob(Shape):
        def area(self): return 1.0
    @compiled
    def make() -> Shape: return give(Blob())
    @export
    @compiled
    def outer() -> Shape: return make()""",
            "Blob.area needs Python.*line 17, in make.*line 20, in outer.*exported as outer",
        ),
        (
            """
    class Blob(Shape):
        def name(self): return 1
    @export
    @compiled
    def outer(shape: Shape) -> i32: return shape.name()""",
            "Blob.name needs Python.*in outer",
        ),
        (
            """
    class Blob(Shape):
        tag: Py[str] = ""
    holder = export(Holder(Blob()))""",
            r"Blob.tag is Py.*held by Holder.shape",
        ),
        (
            """
    changed = MulticastDelegate[[i32]]()
    changed.add(lambda number: None)
    @export
    @compiled
    def outer() -> None: changed.broadcast(1)""",
            "<lambda> is a Python listener.*a listener of a MulticastDelegate.*in outer",
        ),
        (
            """
    @compiled
    def inner() -> None: print(1)
    @export
    @compiled
    def outer() -> None: inner()""",
            "needs Python, to call print.*in inner.*called from.*in outer",
        ),
        (
            """
    class Blob(Struct):
        @virtual(on_error=lambda error, self: None)
        @compiled
        def run(self) -> None: ...
    blob = export(Blob())""",
            "error hook .* needs Python.*exported as blob",
        ),
        (
            """
    class Blob(Shape):
        def area(self): return 1.0
    shapes = export(PolyArray(Shape, [Shape(), Blob()]))""",
            "Blob.area needs Python.*held by a PolyArray of Shape.*exported as shapes",
        ),
        (
            """
    inner = Delegate[[], f64](FunctionPointer[[], f64](lambda: 1.0))
    outer = export(Delegate[[], f64](inner))""",
            "<lambda> needs Python.*of a Delegate.*of a Delegate.*exported as outer",
        ),
        (
            """
    shapes = PolyArray(Shape)
    area = export(Delegate[[], f64](shapes.append(Shape()).area))""",
            "Shape.area is bound to an element of a PolyArray.*exported as area",
        ),
        ("\n    from pyvtable import spells\n    s = export(spells.Spell())", "spell_cast is in"),
        ("\n    table = export(Array(VoidPtr, [id(None) + 2**40]))", "an address in this process"),
        ("\n    part = export(Array(i32, 4)[1:])", "part of other memory"),
        ("\n    free = export(Shape())", "a name of the C library's"),
        ("\n    a = export('b')(Shape())\n    b = export(Shape())", "two things"),
        ("\n    export(Shape())", "has no name"),
        ("", "not a module that marks anything"),
    ],
)
def test_what_cannot_be_exported_is_refused_with_the_way_to_it(source, expected, tmp_path):
    with pytest.raises(SystemExit, match=re.compile(expected, re.DOTALL)):
        export_source(SHAPES + source, tmp_path)
    assert not list(tmp_path.glob("*made*"))


def test_bad_marks_are_refused_at_once():
    with pytest.raises(TypeError, match="above @compiled"):
        export(lambda: None)
    for symbol in ("a b", 'a";', "int", "pv_links", ""):
        with pytest.raises(CompileError, match="Give another"):
            export(symbol)
    array, function = Array(u8, 1), compiled(lambda: None)
    assert export("one")(array) is array and export("other")(function) is function


def test_a_header_of_the_users_is_kept_and_a_missing_compiler_is_named(tmp_path):
    source = "entry0 = export(Array(u8, 1))"
    with (
        mock.patch.dict(os.environ, CC="no-such-cc"),
        pytest.raises(SystemExit, match="needs a C compiler"),
    ):
        export_source(source, tmp_path)
    export_source(source, tmp_path)
    export_source(source, tmp_path)
    with pytest.raises(SystemExit, match="in place of exported"):
        run_export("exported", TESTS / "exported.so")
    (tmp_path / "made.h").write_text("int mine;")
    with pytest.raises(SystemExit, match="so it is kept"):
        export_source(source, tmp_path)
    assert (tmp_path / "made.h").read_text() == "int mine;"


# The examples.


def export_example(name, output, **environment):
    with mock.patch.object(sys, "path", [str(EXAMPLES), *sys.path]):
        return run_export(name, output, **environment)


@pytest.fixture(scope="module")
def effect(tmp_path_factory):
    return export_example("tone", tmp_path_factory.mktemp("tone") / "tone.so")


def test_applyplugin_gives_the_samples_of_the_same_classes_in_python(effect, tmp_path):
    given = (12000 * np.sin(np.arange(5000) ** 1.5 / 300)).astype("<i2")
    with wave.open(str(tmp_path / "in.wav"), "wb") as file:
        file.setparams((1, 2, 44100, 0, "NONE", ""))
        file.writeframes(given.tobytes())
    run("applyplugin", tmp_path / "in.wav", tmp_path / "out.wav", effect, "tone", "2000", "4")
    with wave.open(str(tmp_path / "out.wav")) as file:
        heard = np.frombuffer(file.readframes(len(given)), "<i2")

    with interpreting():
        tone = runpy.run_path(str(EXAMPLES / "tone.py"))
    filters = [tone[name]() for name in ("RumbleFilter", "Overdrive", "LowPass")]
    in_python, descriptor = tone["Tone"](44100, filters), bind_header("ladspa.h").LADSPA_Descriptor
    library = ctypes.CDLL(effect)
    library.ladspa_descriptor.restype = ctypes.c_void_p
    native = descriptor.at(library.ladspa_descriptor(ctypes.c_ulong(0)))
    instance = native.instantiate(native, 44100)
    source = given * np.float32(2**-15)  # as applyplugin scales them
    *inputs, expected, got = (np.float32(x) for x in ([2000], [4], source, 0 * given, 0 * given))
    for port, (ours, theirs) in enumerate(zip([*inputs, expected], [*inputs, got], strict=True)):
        in_python.connect_port(port, ours.ctypes.data)
        native.connect_port(instance, port, theirs)
    in_python.run(len(given))
    native.run(instance, len(given))
    assert (got == expected).all() and len(set(heard)) > 1000
    assert (heard == np.rint(expected * 2**31).astype(int) >> 16).all()


def test_the_effect_is_small_and_neither_allocates_nor_locks_while_it_processes(effect, tmp_path):
    run("cc", "-rdynamic", "-pthread", TESTS / "c" / "realtime_host.c", "-o", tmp_path / "host")
    in_making, in_processing = map(int, run(tmp_path / "host", effect).split())
    assert in_making and not in_processing and effect.stat().st_size < 200_000


def test_the_sqlite_shell_loads_the_extension_and_shows_its_exceptions(tmp_path):
    extension = export_example("collatz", tmp_path / "collatz.so")
    script = f"""
.load {extension}
SELECT collatz_steps(27);
SELECT collatz_steps(-1);
SELECT count(*) FROM collatz(0);
SELECT count(*) FROM collatz;
SELECT max(value) FROM collatz(9223372036854775807);
SELECT group_concat(value) FROM collatz(6);
SELECT sum((SELECT count(*) - 1 - collatz_steps(s.value) FROM collatz(s.value)))
FROM generate_series(1, 30000) s;
"""
    shell = subprocess.run(["sqlite3"], input=script, env=plain(), capture_output=True, text=True)
    assert shell.stdout.split() == ["111", "6,3,10,5,16,8,4,2,1", "0"]
    assert re.fullmatch(
        r".*number, not -1\n.*number, not 0\n.*as in collatz\(27\)\n.*not fit.*\n",
        shell.stderr,
    )


@not_emulated
def test_the_spells_run_from_cpp_with_nothing_for_the_sanitizer_to_report(tmp_path):
    library, duel = (
        export_example("spells", tmp_path / "libspells.so", CFLAGS=SANITIZE),
        tmp_path / "duel",
    )
    run("c++", *SANITIZE.split(), f"-I{tmp_path}", EXAMPLES / "duel.cpp", library, "-o", duel)
    assert run(duel, ASAN_OPTIONS="detect_leaks=1").splitlines() == [
        "Caster: Health=105, Mana=3. Target: Health=85",
        "Caster: Health=110, Mana=1. Target: Health=70",
        "OutOfMana in Spell.cast: this costs 1, and the caster has 0",
    ]


def test_complex_numbers_flexible_arrays_and_pointers_to_structs(tmp_path):
    source = """
        class Term(Struct):
            factor: c_double_complex
        class Series(Struct):
            count: i32
            terms: Array[Term] = field(length="count")
        @export
        @compiled
        def evaluate(x: c_longdouble, z: c_double_complex) -> c_longdouble:
            first = Series(terms=(Term(z), Term(z / x))).terms[0]
            return abs(first[0].factor * first[1].factor)
    """
    library = Library(export_source(source, tmp_path))

    @library.function
    def evaluate(x: c_longdouble, z: c_double_complex) -> c_longdouble: ...

    assert evaluate(2, 3 + 4j) == 12.5 and math.isnan(evaluate(0, 1))
    with pytest.raises(SystemExit, match="length of a new Series must be a constant"):
        export_source(source.replace("terms=(Term(z), Term(z / x))", "int(x)"), tmp_path)
