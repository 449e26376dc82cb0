"""`bind_header` and `pyvtable bind`, on small headers of our own."""

import glob
import importlib.util
import math
import os
import subprocess
import sys
import textwrap
import time

import cloudpickle
import pytest
from support import EMULATOR, ROOT, compile_library, define, run_script

from pyvtable import (
    Array,
    CompileError,
    Job,
    LayoutError,
    Ptr,
    RaceError,
    bind_header,
    c_int,
    compiled,
    each,
    give,
    offsetof,
    sizeof,
)


@pytest.fixture
def bind(tmp_path):
    def bind(header, source=None, name="mine.h", **options):
        (path := tmp_path / name).write_text(textwrap.dedent(header))
        tools = ("c++", ".cpp") if name.endswith("pp") else ("cc", ".c")
        library = source and compile_library(path.read_text() + textwrap.dedent(source), *tools)
        return bind_header(path, library, **options)

    return bind


def command(*arguments, **environment):
    words, environment = [sys.executable, "-m", "pyvtable", *arguments], os.environ | environment
    return subprocess.run(words, capture_output=True, text=True, env=environment)


def imported(path):
    spec = importlib.util.spec_from_file_location(path.stem, path)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


def check_types(*paths):
    words = [sys.executable, "-m", "mypy", "--strict", *paths]
    result = subprocess.run(words, cwd=ROOT, capture_output=True, text=True)
    assert result.returncode == 0, result.stdout


def test_macros_have_cs_values(bind):
    c = bind(r"""
        enum { SEVEN = 7 };
        struct pair { int a, b; };
        #define BROKEN }
        #define OPEN (1 +
        #define USES_BROKEN BROKEN
        #define SHIFTED (1u << 31)
        #define ALL (~0ull)
        #define LOW (-0x7fffffffffffffff - 1)
        #define LETTER 'a'
        #define SIZE (sizeof(struct pair) * SEVEN /* a comment */)
        #define THIRD (1.0f / 3)
        #define HUGE_ONE __builtin_inf()
        #define NO_NUMBER __builtin_nan("")
        #define TEXT ("a\0" "\"é\\\n")
        #define BYTES "\xff"
        #define WIDE L"\x20ac" "a"
        #define FAILED ((void *)-1)
        #define NO_PAIR ((struct pair *)0)
        #define LIST 1, 2
        #define HERE __LINE__
        #define GONE 1
        #undef GONE
        #define TWICE 1
        #undef TWICE
        #define TWICE 2
        static const double RATE = 0.5;
    """)
    assert (c.SHIFTED, c.ALL, c.LOW, c.LETTER, c.SIZE) == (2**31, 2**64 - 1, -(2**63), 97, 56)
    assert (c.THIRD, c.HUGE_ONE, math.isnan(c.NO_NUMBER)) == (0.3333333432674408, math.inf, True)
    assert (c.TEXT, c.BYTES, c.WIDE) == ('a\0"é\\\n', b"\xff", "€a")
    assert (c.FAILED, c.NO_PAIR, c.TWICE, c.RATE) == (2**64 - 1, None, 2, 0.5)
    assert not any(hasattr(c, name) for name in ("BROKEN", "OPEN", "LIST", "HERE", "GONE"))


def test_what_is_left_out_says_why(bind, monkeypatch):
    c = bind("""
        #define TWICE(x) (2 * (x))
        struct __attribute__((aligned(32))) odd { char a; int b; };
        struct wide { char tag; __int128 number; };
        __int128 huge(void);
        void take(struct odd value);
        int absent(void);
    """)
    with pytest.raises(AttributeError, match=r"TWICE was left out.*TWICE\(x\) \(2 \* \(x\)\)"):
        c.TWICE(1)
    with pytest.raises(AttributeError, match=r"take was left out.*odd by value, which is aligned"):
        c.take(c.odd())
    monkeypatch.setitem(sys.modules, "mine", c)
    with pytest.raises(ImportError, match=r"huge was left out.*__int128"):
        from mine import huge  # noqa: F401
    with pytest.raises(AttributeError, match="exports absent"):
        c.absent()
    assert (offsetof(c.wide, "number"), len(c.wide().number)) == (16, 16)


AWKWARD = r"""
    typedef unsigned short u8;
    typedef struct Node { struct Node *Node, *other; } Node;
    struct stat { int from, from_, field, at, __pad, self, Ptr, staticmethod; u8 u8, a$b;
                  int (*lambda)(struct stat *self, int class); };
    enum mode { name, value, mro, None, _both_, real };
    int stat(struct stat *in, int is, int, int arg3);
    int Struct(void), globals(void), __getattr__(void), _c(void), annotations(void);
    #define Final 3
    #define EVIL "\"\"\"\nimport os; os._exit(9) #\\"
    #define WORSE(x) "' + __import__('os')._exit(9) + '" \
        x
    int labelled(void) __asm__("elsewhere");
    #define another_name stat
"""
DEFINITIONS = """
    int stat(struct stat *in, int a, int b, int c) { return in->from + in->lambda(in, a + b + c); }
    int labelled(void) { return 4; }
    int __getattr__(void) { return 5; }
"""


def test_any_name_or_text_stays_a_name_or_text(tmp_path):
    (header := tmp_path / 'it\'s a "header".h').write_text(AWKWARD)
    library, output = compile_library(AWKWARD + DEFINITIONS), tmp_path / "awkward.py"
    note = "-DNOTE=1\nimport os; os._exit(9)"
    assert command("bind", header, "--library", library, "-o", output, note).stderr == ""
    c = imported(output)
    status = c.struct_stat(from__=1, from_=50, field=2, at_=3, _pad=4, lambda_=lambda _, n: 2 * n)
    assert (c.stat(status, 1, 2, 3), c.another_name, sizeof(c.struct_stat)) == (13, c.stat, 48)
    assert (c.None_, c.name, c.mode(2), c._both_, c.Final) == (3, 0, c.mro, 4, 3)
    assert (c.labelled(), c.c__getattr__()) == (4, 5)
    assert c.Node(other=c.Node()).other.Node is None
    assert c.EVIL == '"""\nimport os; os._exit(9) #\\'
    check_types(output)


def test_the_file_runs_without_libclang_and_asserts_its_layouts(tmp_path):
    (header := tmp_path / "point.h").write_text("struct point { short x; long y; }; int abs(int);")
    text = command("bind", header).stdout
    (tmp_path / "point.py").write_text(text)
    header.unlink()
    script = f"""
        import sys
        sys.path.append({str(tmp_path)!r})
        from point import *
        print(point(1, abs(-2)), "pyvtable.header.libclang" in sys.modules)
    """
    assert run_script(script) == "point(x=1, y=2) False"
    (tmp_path / "edited.py").write_text(text.replace("y: c_long", "y: c_short"))
    edited = imported(tmp_path / "edited.py")
    with pytest.raises(LayoutError, match="the offset of y is 2, but in the header it was 8"):
        edited.point()


def test_it_takes_its_own_parts_and_the_types_that_they_need(bind, tmp_path):
    (tmp_path / "others").mkdir()
    (tmp_path / "own").mkdir()
    (tmp_path / "others/other.h").write_text("struct used { int a; }; struct unused { int a; };")
    (tmp_path / "others/before.h").write_text("typedef long earlier;\n#define BEFORE 1")
    (tmp_path / "own/part.h").write_text("#define PART LEVEL")
    header = '#include <other.h>\n#include <stdio.h>\n#include "part.h"\nearlier f(struct used *);'
    options = {"include_dirs": tmp_path / "others", "first": "before.h", "defines": {"LEVEL": 3}}
    c = bind(header, name="own/mine.h", **options)
    assert (c.PART, sizeof(c.used)) == (3, 4)
    assert not any(hasattr(c, name) for name in ("unused", "BEFORE", "fopen", "EOF"))


def test_enums_are_open_and_const_is_kept(bind):
    c = bind(
        """
        typedef enum { READ = 1, WRITE = 2 } access;
        enum __attribute__((packed)) small { TINY = 200 };
        struct box { enum small size; access how : 2; };
        access echo(access);
        const struct box *constant(void);
        extern const int limit;
        extern int counts[2][3];
        extern struct box shared;
        """,
        """
        access echo(access a) { return a; }
        struct box shared = {TINY, WRITE};
        const struct box *constant(void) { return &shared; }
        const int limit = 9;
        int counts[2][3] = {{1}, {2, 3}};
        """,
    )
    assert c.echo(c.READ) is c.access.READ and c.echo(c.READ | c.WRITE) == 3
    assert (c.shared.size, c.shared.how, c.limit.value, c.counts[1][1]) == (200, c.WRITE, 9, 3)
    with pytest.raises(TypeError, match="read-only"):
        c.constant().how = c.READ
    with pytest.raises(TypeError, match="read-only"):
        c.limit.value = 1

    @compiled
    def both() -> c_int:
        return c.echo(c.READ | c.WRITE) + c.limit.value

    assert both() == 12


INLINE = """
    int exported(int);
    static int calls;
    static inline int counted(int *out) { return *out = exported(++calls); }
    static inline int count(void) { return calls; }
    inline int plain(int x) { return x + STEP; }
"""


def test_inline_functions_are_compiled_when_one_is_first_called(bind, tmp_path, monkeypatch):
    (header := tmp_path / "inline.h").write_text(INLINE)
    library = compile_library("int exported(int x) { return 10 * x; }")
    c = bind_header(header, library, defines=["STEP=2"])
    monkeypatch.setenv("CC", "no-such-compiler")
    with pytest.raises(FileNotFoundError, match="count is an inline function, which needs a comp"):
        c.count()
    monkeypatch.undo()
    assert (c.counted(out := Ptr[c_int]()), out.value, c.count(), c.plain(1)) == (10, 10, 1, 3)
    broken = bind(
        "int gone(void); static int a(void) { return gone(); }\nstatic int b() { return 2; }"
    )
    assert broken.b() == 2
    with pytest.raises(OSError, match="gone"):
        broken.a()


def test_cpp_abstract_classes_work_both_ways(bind):
    c = bind(
        """
        #include <string>
        namespace zoo {
        enum class Mood : char { calm, wild };
        struct Food { double weight; };
        struct Animal {
            virtual int eat(const Food &food) = 0;
            virtual int eat(int count) { return count; }
            virtual ~Animal() = default;
            virtual std::string name() const;
            virtual int legs() const;
        };
        struct Bird : Animal {
            virtual Mood mood() = 0;
            int legs() const override;
        };
        class Keeper { std::string name; };
        int visit(Animal *animal);
        Animal *cat();
        void twice(int), twice(double);
        inline int three() { return 3; }
        }
        """,
        """
        namespace zoo {
        std::string Animal::name() const { return "it"; }
        int Animal::legs() const { return 4; }
        int Bird::legs() const { return 2; }
        struct Cat : Animal { int eat(const Food &food) override { return food.weight; } };
        Animal *cat() { return new Cat; }
        int visit(Animal *it) {
            int mood = (int)dynamic_cast<Bird &>(*it).mood();
            int code = 1000 * it->eat(Food{5}) + 100 * it->legs() + 10 * it->name().size() + mood;
            return delete it, code;
        }
        }
        """,
        name="zoo.hpp",
    )

    class Crow(c.Bird):
        def eat(self, food):
            return int(food.weight)

        def eat_(self, count):
            return 0

        @compiled
        def mood(self):
            return c.Mood.wild

    assert c.visit(give(Crow())) == 5221
    cat = c.cat()
    assert (cat.eat(c.Food(7)), cat.eat_(8), cat.legs(), c.three()) == (7, 8, 4, 3)
    with pytest.raises(TypeError, match="left_out"):
        cat.name()
    cat.delete()
    with pytest.raises(AttributeError, match="overloaded"):
        c.twice(1)
    with pytest.raises(LayoutError, match="opaque"):
        c.Keeper()


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (["nowhere.h"], "there is no header nowhere.h. Install its development package"),
        (["zlib.h", "--library", "libnowhere.so"], "cannot load a library: libnowhere.so"),
        (["zlib.h", "--library", "libm.so.6"], "libm.so.6 exports nothing that the header"),
        (["zlib.h", "--pkg-config", "nowhere"], "pkg-config does not know nowhere"),
        (["jpeglib.h"], "unknown type name 'size_t'. If it needs another header before it"),
        (["glib.h"], "--pkg-config"),
        (["/usr/include"], "is a folder"),
    ],
)
def test_the_command_says_what_is_wrong_in_one_line(arguments, message):
    result = command("bind", *arguments)
    assert (result.returncode, result.stdout, result.stderr.count("\n")) == (1, "", 1)
    assert message in result.stderr


def test_a_header_with_errors_names_the_line(bind):
    with pytest.raises(OSError, match=r"mine\.h:2: expected"):
        bind("int a;\nint b(;")
    with pytest.raises(OSError, match="cpp=True"):
        bind("namespace a { class B; }")
    assert "pyvtable[headers]" in command("bind", "zlib.h", PYVTABLE_LIBCLANG="/nowhere").stderr


def test_the_systems_libclang_writes_the_same_file():
    if EMULATOR or not (found := glob.glob("/usr/lib/llvm*/lib/libclang-[0-9]*.so.1")):
        pytest.skip("the system has no libclang")
    ours = command("bind", "uv.h", PYVTABLE_LIBCLANG=found[0]).stdout
    assert ours == command("bind", "uv.h").stdout and "class uv_timer_t(uv_handle_t" in ours


def test_the_cache_never_gives_an_old_header(tmp_path, monkeypatch):
    monkeypatch.setenv("PYVTABLE_CACHE_DIR", str(tmp_path / "cache"))
    folders = [tmp_path / "near", tmp_path / "far"]
    for folder in folders:
        folder.mkdir()
    (folders[1] / "outer.h").write_text("#include <inner.h>\n#define VALUE INNER")
    options = f"'outer.h', include_dirs={list(map(str, folders))}"
    script = f"import sys; print(bind_header({options}).VALUE, 'ctypes' in sys.modules)"
    for value, folder in enumerate([folders[1], folders[1], folders[0]]):
        (folder / "inner.h").write_text(f"#define INNER {value}")
        time.sleep(0.05)
        assert value == bind_header("outer.h", include_dirs=folders).VALUE
    assert run_script(script) == "2 False"


@pytest.mark.parametrize("encoding", ["utf-8-sig", "latin-1"])
def test_a_header_may_come_from_another_system(encoding, tmp_path):
    text = '/* café */\n#define SUM (1 + \\\n 2) // é\n#define NAME "é"\nstruct a { int b; };'
    (header := tmp_path / "my café.h").write_bytes(text.replace("\n", "\r\n").encode(encoding))
    c = bind_header(header)
    assert (c.SUM, c.a(4).b, c.NAME) == (3, 4, b"\xe9" if encoding == "latin-1" else "é")


def test_a_callback_can_write_through_a_pointer_to_a_const_pointer(bind):
    c = bind(
        "long fetch(void (*give)(const void **out));",
        "long fetch(void (*give)(const void **)) { const void *it; return give(&it), (long)it; }",
    )
    assert c.fetch(lambda out: setattr(out, "value", 24)) == 24


def test_ctrl_c_never_gives_part_of_a_header(tmp_path):
    (header := tmp_path / "many.h").write_text("".join(f"int f{n}(void);" for n in range(3000)))
    script = f"""
        import signal
        bind_header("errno.h")
        signal.signal(signal.SIGALRM, signal.default_int_handler)
        for number in range(1, 12):
            try:
                signal.setitimer(signal.ITIMER_REAL, number * 0.002)
                c = bind_header({str(header)!r})
                signal.setitimer(signal.ITIMER_REAL, 0)
                assert c.f2999
            except KeyboardInterrupt:
                pass
        print(bind_header({str(header)!r}).f2999.__name__)
    """
    assert run_script(script) == "f2999"


def test_a_macro_for_a_member_is_a_field(tmp_path):
    names = ["sys/stat.h", "signal.h", "net/if.h", "netdb.h"]
    assert command("bind", *names, "-o", tmp_path / "posix_c.py").stderr == ""
    c = imported(tmp_path / "posix_c.py")
    os.utime(tmp_path, (1000, 2000))
    c.stat(tmp_path, status := c.struct_stat())

    @compiled
    def age(status: c.struct_stat) -> c_int:
        status.st_ctime = c.struct_stat(st_ctime=5).st_ctim.tv_sec
        return status.st_mtime - status.st_atime

    assert (status.st_mtime, age(status), status.st_ctim.tv_sec) == (2000, 1000, 5)
    assert c.struct_sigaction(sa_handler=print)._sigaction_handler.sa_handler
    (event := c.sigevent_t())._sigev_un._tid = 8
    with pytest.raises(ValueError, match=r"sigev_notify_function holds .* no address"):
        event.sigev_notify_function  # noqa: B018
    with pytest.raises(AttributeError, match=r"st_mtime .* a member of struct_stat"):
        c.st_mtime  # noqa: B018
    with pytest.raises(AttributeError, match=r"whose path you can write: h_addr h_addr_list\[0\]"):
        c.h_addr  # noqa: B018
    (program := tmp_path / "program.py").write_text(
        "import posix_c\nseconds: int = posix_c.struct_stat()[0].st_mtime"
    )
    check_types(program)


def test_such_a_macro_may_use_indices_and_others_and_be_in_any_header(bind, tmp_path):
    (tmp_path / "others").mkdir()
    (tmp_path / "others/box.h").write_text("""
        struct box { char tag; struct { int x, y : 4; } corners[2]; union { int from; }; };
        #define far corners[1]
        #define far_y far.y
        #define beyond corners[2].x
        #define in from
    """)
    c = bind("#include <box.h>\nvoid use(struct box *);", include_dirs=tmp_path / "others")
    box = cloudpickle.loads(cloudpickle.dumps(type("Mine", (c.box,), {})))(far_y=-3, in_=4)
    assert (box.corners[1].y, box.far is box.corners[1], box.from_) == (-3, True, 4)
    assert not hasattr(box, "beyond")


def test_constants_that_are_wider_than_a_double(bind):
    c = bind("""
        #define MOST 1e4000L
        #define LEAST 1e-4000L
        #define NOTHING (-0.0L)
        #define ENDLESS __builtin_huge_vall()
        #define TURN (1.5 + 2.0i)
        #define BIG (-((__int128)1 << 100) + 1)
    """)
    assert (repr(c.NOTHING), c.ENDLESS, c.TURN, c.BIG) == ("-0.0", math.inf, 1.5 + 2j, 1 - 2**100)
    for name, word in ("MOST", "large"), ("LEAST", "small"):
        with pytest.raises(AttributeError, match=f"long double that is too {word} for Python's"):
            getattr(c, name)


def test_the_wrong_library_and_a_mistyped_name_are_noticed():
    with pytest.raises(
        OSError, match=r"libsqlite3\.so\.0 exports nothing that the header declares"
    ):
        bind_header("zlib.h", "libsqlite3.so.0")
    z = bind_header("zlib.h", "libz.so.1")
    for wrong, right in ("compres", "compress"), ("z_ok", "Z_OK"):
        with pytest.raises(AttributeError, match=f"Did you mean '{right}'"):
            getattr(z, wrong)

    @compiled
    def start() -> c_int:
        return z.inflateInit(None)

    with pytest.raises(CompileError, match=r"inflateInit was left out.*inflateInit_"):
        start()


GLOBALS = """
    extern int level, levels[2], (*hook)(int);
    extern const int limit;
    extern struct tally { long sum; } tally;
    int sum(void);
    void bump(int *);
"""
THEIR_VALUES = """
    int level, levels[2], (*hook)(int);
    const int limit = 9;
    struct tally tally;
    int sum(void) { return level + levels[1] + tally.sum + (hook ? hook(0) : 0); }
    void bump(int *it) { ++*it; }
"""


@pytest.mark.parametrize("way", [lambda function: function, compiled])
def test_a_global_is_written_through_its_module(way, bind):
    c = bind(GLOBALS, THEIR_VALUES)
    c.hook = lambda _: 10_000

    @way
    def work(number: c_int) -> c_int:
        c.level = number
        c.level.value += 1
        c.bump(c.level)
        c.levels[1], c.tally.sum = 100, 1000
        return c.sum()

    @way
    def spoil() -> None:
        c.limit = 1

    assert (work(3), c.level.value) == (11_105, 5)
    with pytest.raises((TypeError, CompileError), match="read-only"):
        spoil()
    with pytest.raises(AttributeError, match="cannot be assigned whole"):
        c.tally = c.struct_tally()
    c.hook = None


@pytest.mark.parametrize("way", [lambda function: function, compiled])
def test_a_global_is_never_taken_for_its_value(way, bind):
    c = bind(GLOBALS, THEIR_VALUES)
    mistakes = ["c.level == 0", "0 != c.level", "c.limit < 3", "c.level in (0, 1)", "not c.level"]
    mistakes += ["c.hook == None", "1 if c.hook else 0", "bool(c.limit)", "2 * c.level"]
    for line in [*mistakes, "c.level += 1", "Ptr[c_int](0) == 0", "it = c.level; it and 1"]:
        with pytest.raises((TypeError, CompileError), match=r"its \.value"):
            way(define(f"def f() -> None: {line}", c=c)["f"])()

    @compiled
    def is_given(out: Ptr[c_int]) -> bool:
        return bool(out)

    @way
    def rightly() -> bool:
        return is_given(c.level) and c.level.value == 0 and c.level != c.limit

    c.level = 0
    assert rightly()


def test_a_pointer_that_leads_to_a_global_is_still_true(bind):
    c = bind(
        "extern int level; int *where(void);", "int level; int *where(void) { return &level; }"
    )
    assert c.level.value == 0 and c.where() and c.where() == c.level


def test_a_name_that_the_header_lacks_cannot_be_assigned(bind):
    c = bind(GLOBALS, THEIR_VALUES)

    def misspell() -> None:
        c.levle = 1

    for each_way in misspell, compiled(misspell):
        with pytest.raises((AttributeError, CompileError), match="Did you mean 'level'"):
            each_way()
    with pytest.raises(AttributeError, match="own was left out"):
        bind("extern _Thread_local int own;", name="other.h").own = 1


def test_mistakes_about_headers_and_their_names_have_remedies(bind, tmp_path):
    c = bind("struct stat { int size; }; int stat(struct stat *);")
    with pytest.raises(LayoutError, match=r"stat is a function.* struct_stat\."):
        define("@compiled\ndef f(it: c.stat) -> None: ...\nf(None)", c=c)
    (second := tmp_path / "second.h").write_text("#define IS_ODD(n) ((n) & 1)")
    with pytest.raises(AttributeError, match=r"left out of the bindings of mine\.h, second\.h"):
        bind_header([tmp_path / "mine.h", second]).IS_ODD(1)
    with pytest.raises(TypeError, match="several headers as one list"):
        bind_header(tmp_path / "mine.h", second)


def test_a_job_that_writes_a_global_is_no_race(bind):
    c = bind(GLOBALS, THEIR_VALUES)

    @compiled
    def count(number: c_int) -> c_int:
        c.level.value += 1
        return number + c.level.value

    @compiled
    def read(number: c_int) -> c_int:
        return number + c.level.value

    c.level, numbers = 0, Array(c_int, 100_000)
    assert list(Job(count, each(numbers)).schedule().complete()) == list(range(1, 100_001))
    assert set(Job(read, each(numbers), parallel=True).run()) == {100_000}
    with pytest.raises(RaceError):
        Job(count, each(numbers), parallel=True).run()


def test_a_worker_has_its_own_globals(bind):
    c = bind(GLOBALS, THEIR_VALUES)
    c.level = 1
    script = f"import pickle; c = pickle.loads({cloudpickle.dumps(c)}); c.level = 4; print(c.sum())"
    assert run_script(script) == "4"
