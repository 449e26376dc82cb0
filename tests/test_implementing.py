"""Implementing a C interface by subclassing what was generated, and `amend`."""

import gc
import re
import subprocess
import sys
import weakref

import cloudpickle
import pytest
from support import ROOT, compile_library, run_script

from pyvtable import (
    CStr,
    FunctionPointer,
    LayoutError,
    Py,
    SignatureError,
    Struct,
    amend,
    bind_header,
    c_header,
    c_int,
    check_header,
    compiled,
    field,
    give,
    release,
    sizeof,
    table_of,
    usize,
    virtual,
)

HEADER = """
typedef struct counter counter;
struct counter {
    int (*step)(counter *, int by); int (*make)(int); void (*close)(counter *); int n;
};
typedef struct file file;
struct methods { int version; int (*read)(file *, int); void (*close)(file *); int (*open)(int); };
struct file { const struct methods *methods; };
extern int last;
int step(counter *, int), read_file(file *, int), apply(int (*function)(counter *), counter *with);
void close_counter(counter *), close_file(file *), run(void (*fail)(void));
char *greeting(void);
"""
SOURCE = """
int last;
int step(counter *it, int by) { return last = it->step(it, by); }
int read_file(file *it, int count) { return last = it->methods->read(it, count); }
int apply(int (*function)(counter *), counter *with) { return last = function(with); }
void close_counter(counter *it) { it->close(it); }
void close_file(file *it) { it->methods->close(it); }
void run(void (*fail)(void)) { last = 1, fail(), last = 2; }
char *greeting(void) { return "hello"; }
"""


@pytest.fixture(scope="module")
def header(tmp_path_factory):
    (path := tmp_path_factory.mktemp("interface") / "interface.h").write_text(HEADER)
    return path


@pytest.fixture
def c(header):
    return bind_header(header, compile_library(HEADER + SOURCE))


@pytest.fixture(params=[compiled, lambda function: function], ids=["compiled", "Python"])
def either(request):
    return request.param


def test_a_method_overrides_a_function_pointer(c, either, header):
    class Adder(c.counter):
        factor: c_int

        @either
        def step(self, by: int) -> int:
            self.n += by * self.factor
            return self.n

        @staticmethod
        def make(n):
            return n + 1

    class Twice(Adder):
        @either
        def step(self, by: int) -> int:
            return 2 * super().step(by)

    adder = Adder(10, n=1)
    assert (c.step(adder, 2), adder.step(1), adder.make(4), c.step(Twice(3), 1)) == (21, 31, 5, 6)
    assert not adder.close and sizeof(Adder) == 40 and "factor" in c_header(Twice)
    check_header(header, c.counter, c.step)


def test_it_is_still_a_field_where_no_method_takes_it(c):
    plain = c.counter(step=lambda it, by: it.n + by, n=3)
    gc.collect()
    assert (c.step(plain, 4), plain.step(plain, 1)) == (7, 4)


def test_a_field_that_is_typed_by_hand_can_be_overridden_too():
    class Base(Struct):
        twice: "FunctionPointer[[Base, c_int], c_int]"

    class Derived(Base):
        def twice(self, n):
            return 2 * n

    assert Base.twice.__get__(it := Derived())(it, 4) == it.twice(4) == 8


def test_an_override_is_held_to_the_headers_signature(c):
    with pytest.raises(SignatureError, match="does not fit"):

        class Wrong(c.counter):
            def step(self, by: float) -> int: ...

    with pytest.raises(LayoutError, match="Make it a @staticmethod"):

        class NotStatic(c.counter):
            def make(self): ...

    with pytest.raises(LayoutError, match="cannot point to a counter"):

        class OtherTable(c.file):
            methods = field(table=c.counter)


@pytest.mark.parametrize("amends", [True, False])
def test_a_table_has_error_values_hooks_and_a_destructor(c, either, amends):
    seen = []
    fallible = {"error": -7, "on_error": lambda error, *arguments: seen.append(type(error))}
    if amends:
        amend(c.methods, **fallible)
        amend(c.methods, "close", destructor=True)

    class File(c.file):
        methods, version = field(table=c.methods), 3
        note: Py[str] = ""

        @virtual(**{} if amends else fallible)
        @either
        def read(self, count: int) -> int:
            return 12 // count

        @virtual(destructor=not amends)
        def close(self):
            seen.append("closed")

    file = give(File())
    assert (c.read_file(file, 4), file.read(6), file.methods.version) == (3, 2, 3)
    with pytest.raises(ZeroDivisionError):
        c.read_file(file, 0)
    alive = weakref.ref(file)
    c.close_file(file)
    del file
    gc.collect()
    assert (c.last.value, seen, alive()) == (-7, [ZeroDivisionError, "closed"], None)


def test_table_of_fills_a_generated_table(c, either):
    class File(c.file):
        @either
        def read(self, count):
            return -count

    table = table_of(c.methods, File, open=lambda n: n + 1)
    assert (c.read_file(File(methods=table), 5), table.open(1), bool(table.close)) == (-5, 2, False)
    assert File().read(3) == -3


def test_a_callback_may_say_whether_its_pointer_is_null(c, either):
    @either
    def sure(it: c.counter) -> c_int:
        return it.n

    @either
    def careful(it: c.counter | None) -> c_int:
        return 0 if it is None else it.n

    assert (c.apply(sure, c.counter(n=4)), c.apply(careful, None)) == (4, 0)
    with pytest.raises((AttributeError, ValueError, TypeError), match=r"None|NULL"):
        c.apply(sure, None)


def test_amending_functions(c):
    amend(c.apply, "function", error=-9)
    amend(c.apply, borrowed=True, keeps_gil=True)
    amend(c.run, "fail", no_return=True)
    amend(c.greeting, "return", type=CStr)
    failing = lambda *_: 1 // 0  # noqa: E731
    with pytest.raises(ZeroDivisionError):
        c.apply(failing, None)
    with pytest.raises(ReferenceError, match="C does not hold it"):
        release(failing)
    assert (c.last.value, c.greeting()) == (-9, "hello")
    with pytest.raises(ZeroDivisionError):
        c.run(failing)
    assert c.last.value == 1


def test_amend_refuses_what_it_cannot_do(c):
    refusals = [
        ("Did you mean 'step'", lambda: amend(c.counter, "stpe", error=1)),
        ("counter, n: c_int is not a callback", lambda: amend(c.counter, "n", destructor=True)),
        ("does not fit", lambda: amend(c.counter, "step", error=2**40)),
        ("name the part", lambda: amend(c.counter, destructor=True)),
        ("for a function's parameters", lambda: amend(c.counter, borrowed=True)),
        ("is for a function", lambda: amend(c.counter, keeps_gil=True)),
        ("for a struct's members", lambda: amend(c.apply, "function", destructor=True)),
        ("no function pointer", lambda: amend(c.step, borrowed=True)),
        ("a generated struct or function", lambda: amend(Struct, error=1)),
        ("nothing to change", lambda: amend(c.step)),
        ("in use already", lambda: (c.greeting(), amend(c.greeting, "return", type=CStr))),
        ("in use already", lambda: (c.methods(), amend(c.methods, error=1))),
    ]
    for message, mistake in refusals:
        with pytest.raises((TypeError, OverflowError), match=message):
            mistake()
    amend(c.file, "methods", type=c_int)
    with pytest.raises(LayoutError, match="its size is 4, but in the header it was 8"):
        c.file()


USER = """
import interface as c
from pyvtable import amend, c_int, compiled, field

amend(c.methods, "close", destructor=True)

class Adder(c.counter):
    factor: c_int

    @compiled
    def step(self, by: int) -> int:
        return by * self.factor

class File(c.file):
    methods = field(table=c.methods)

    def read(self, count: int) -> int:
        return count

def n_of(it: c.counter) -> int:
    return it.n

plain = c.counter(n=4)
plain.make = lambda n: n + 1
print(c.step(Adder(2), 3), c.read_file(File(), 2), c.apply(n_of, plain), plain.make(4))
"""


def test_a_users_implementation_passes_mypy_strict(header, tmp_path):
    library = compile_library(HEADER + SOURCE)
    words = [header, "--library", library, "-o", tmp_path / "interface.py"]
    subprocess.run([sys.executable, "-m", "pyvtable", "bind", *words], check=True)
    (tmp_path / "user.py").write_text(USER)
    assert subprocess.check_output([sys.executable, tmp_path / "user.py"], text=True) == "6 2 4 5\n"
    (tmp_path / "wrong.py").write_text("import interface as c\nc.step(c.file(), 1)\nc.stpe\n")
    words = [sys.executable, "-m", "mypy", "--strict", tmp_path / "user.py", tmp_path / "wrong.py"]
    errors = subprocess.run(words, cwd=ROOT, capture_output=True, text=True).stdout
    assert re.findall(r"(\w+\.py:\d+): error", errors) == ["wrong.py:2", "wrong.py:3"], errors


def test_an_implementation_reaches_a_worker_with_its_amendments(c):
    amend(c.counter, "step", error=-3)
    amend(c.counter, "close", destructor=True)

    class Divider(c.counter):
        def step(self, by):
            return 12 // by

        def close(self): ...

    script = f"""
        import contextlib, pickle
        it, step, close = pickle.loads({cloudpickle.dumps((Divider(), c.step, c.close_counter))})
        print(step(give(it), 4), close(it))
        with contextlib.suppress(ReferenceError):
            release(it)
            print("C still held it")
    """
    assert run_script(script) == "3 None"


def test_amending_a_parameter_of_a_member():
    c = bind_header("sqlite3.h")
    amend(c.sqlite3_vfs, "xDelete.zName", "xDelete.return", type=usize)
    with pytest.raises(LayoutError, match="Did you mean 'zName'"):
        amend(c.sqlite3_vfs, "xOpen.name", type=usize)
    with pytest.raises(TypeError, match="a dot is for type="):
        amend(c.sqlite3_vfs, "xOpen.zName", error=1)
    vfs = c.sqlite3_vfs(xDelete=lambda self, name, sync: name + sync)
    assert vfs.xDelete(vfs, 2**40, 1) == 2**40 + 1
