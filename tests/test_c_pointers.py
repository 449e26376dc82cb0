"""Pointers as C uses them, variadic calls, and a library's globals."""

import copy
import os
import pickle
import threading
from collections.abc import Callable
from pathlib import Path, PurePosixPath

import numpy as np
import pytest
from support import (
    IS_WINDOWS,
    LIBC,
    c_library,
    compile_library,
    for_this_system,
    reuse_freed_memory,
    run_script,
)

from pyvtable import (
    Array,
    Borrowed,
    ByValue,
    Const,
    CStr,
    FunctionPointer,
    Job,
    LayoutError,
    Library,
    Ptr,
    Py,
    SignatureError,
    Struct,
    VaList,
    VoidPtr,
    addressof,
    bytes_at,
    c_header,
    c_int,
    c_longdouble,
    c_uint,
    compiled,
    each,
    emplace,
    explain,
    f32,
    f64,
    field,
    i8,
    i32,
    i64,
    sizeof,
    table_of,
    text_at,
    u8,
    u64,
    usize,
    virtual,
)

both_ways = pytest.mark.parametrize("way", [lambda function: function, compiled])
libc = Library(None)
library = c_library("""
    #include <stdarg.h>
    #include <stddef.h>
    #include <string.h>
    typedef struct { int a; double b; } Pair;
    int counter = 5, table[2][3] = {{1, 2, 3}, {4, 5, 6}};
    const int limit = 9;
    const char version[] = "1.2", *words[] = {"one", "two", NULL};
    Pair pair = {1, 2.5};
    int bump(void) { return ++counter; }
    int *middle(void) { return table[1]; }
    void *same(void *pointer) { return pointer; }
    size_t letters(const char **list) { return *list ? strlen(*list) + letters(list + 1) : 0; }
    void say(void (*log)(const char *, va_list), const char *format, ...) {
        va_list list;
        va_start(list, format);
        log(format, list);
        va_end(list);
    }
    double apply(int count, ...) {
        va_list list;
        va_start(list, count);
        Pair pair = va_arg(list, Pair);
        double result = va_arg(list, double (*)(double))(pair.a + pair.b);
        va_end(list);
        return count * result;
    }
    #ifdef _WIN32 /* whose C library has these only in its headers */
    int __stdio_common_vsprintf(size_t, char *, size_t, const char *, void *, va_list);
    int __stdio_common_vsscanf(size_t, const char *, size_t, const char *, void *, va_list);
    int vsnprintf(char *out, size_t size, const char *format, va_list list) {
        return __stdio_common_vsprintf(2, out, size, format, NULL, list);
    }
    int snprintf(char *out, size_t size, const char *format, ...) {
        va_list list;
        va_start(list, format);
        return vsnprintf(out, size, format, list);
    }
    int sscanf(const char *text, const char *format, ...) {
        va_list list;
        va_start(list, format);
        return __stdio_common_vsscanf(0, text, -1, format, NULL, list);
    }
    #endif
""")
stdio_function = (library if IS_WINDOWS else libc).function


class Pair(Struct):
    a: c_int
    b: f64


class Command(Struct):
    tag: CStr = field(length=4)
    numbers: Array[i32] = field(length=3)
    program: CStr = field()
    argv: Ptr[CStr] = field()


@library.function
def bump() -> c_int: ...
@library.function
def middle() -> Ptr[c_int]: ...
@library.function("same")
def as_numbers(pointer: VoidPtr) -> Ptr[i32]: ...
@library.function
def letters(words: Ptr[Const[CStr]] | list[str]) -> usize: ...
@library.function
def say(log: Borrowed[Callable[[CStr, VaList], None]], format: CStr, *args: object) -> None: ...
@library.function
def apply(count: c_int, *args: object) -> f64: ...
@stdio_function
def snprintf(buffer: VoidPtr, size: usize, format: CStr, *args: object) -> c_int: ...
@stdio_function
def sscanf(text: CStr, format: CStr, *args: object) -> c_int: ...
@stdio_function
def vsnprintf(buffer: VoidPtr, size: usize, format: CStr, args: VaList) -> c_int: ...
@libc.function
def strlen(text: CStr | Path) -> usize: ...


def formatted(format, *values):
    snprintf(buffer := bytearray(300), 300, format, *values)
    return text_at(buffer)


# Pointers.


@both_ways
def test_a_pointer_takes_an_index(way):
    @way
    def work(pointer: Ptr[c_int], index: i64) -> i64:
        pointer[index] += 10
        pointer[index] -= 10
        pointer[:1] = pointer[0:1]
        return 100 * pointer[index] + sum(pointer[:2])

    assert (work(middle(), 2), work(middle(), -3)) == (609, 109)
    ours = Array(i32, [1, 2, 3])
    second = as_numbers(ours[1:])
    assert (work(second, -1), work(second, 1)) == (105, 305)
    for index in (2, -2, 2**62):
        with pytest.raises(IndexError, match="which has indices -1 to 1"):
            work(second, index)
    with pytest.raises(IndexError, match="indices 0 to 0"):
        work(Ptr[c_int](1), 0)
    with pytest.raises(IndexError, match="indices 0 to 2"):  # a pointer lies after them
        work(as_numbers((command := Command()).numbers), 3)
    assert command.program is None


def test_a_parallel_job_that_indexes_a_pointer_equals_the_plain_loop():
    @compiled
    def follow(pointer: Ptr[i64]) -> None:
        pointer[0] = pointer[-1] + 1

    numbers = Array(i64, 100_001)
    (job := Job(follow, each(numbers[1:]), parallel=True)).run()
    assert numbers[-1] == 100_000 and "on one thread, as it indexes a pointer" in explain(job)


def test_slices_of_a_pointer_and_mistakes():
    pointer = as_numbers(ours := Array(i32, 4))
    pointer[1:3], pointer[np.int8(3)] = [7, 8], 9
    assert list(ours) == [0, 7, 8, 9] and list(pointer[1:4:2]) == [7, 9]
    with pytest.raises(ValueError, match="no length"):
        pointer[1:]
    with pytest.raises(TypeError, match="has no end"):
        list(pointer)
    with pytest.raises(OverflowError, match=r"Ptr\[i32\], element 1"):
        pointer[1] = 2**31
    with pytest.raises(TypeError, match="read-only"):
        library.variable("limit", Ptr[Const[c_int]])[0] = 1


def test_bytes_and_text_at_an_address():
    data = Array(u8, "hé\0y".encode())
    for pointer in (data, addressof(data), memoryview(data), data._as_parameter_):
        assert (bytes_at(pointer), text_at(pointer)) == (b"h\xc3\xa9", "hé")
        assert (bytes_at(pointer, 5), text_at(pointer, length=5)) == (bytes(data), "hé\0y")
    assert (bytes_at(None, 0), text_at(Array(u8, b"x" * 16))) == (b"", "x" * 16)
    for pointer in (data, addressof(data), bytearray(5)):
        with pytest.raises(IndexError, match="has only 5 left"):
            bytes_at(pointer, 6)
    for arguments in ((None,), (0, 3), (data, -1)):
        with pytest.raises(ValueError, match="Check the"):
            text_at(*arguments)


@both_ways
def test_text_and_lists_in_code(way):
    path = Path("/tmp")

    @way
    def work(words: Ptr[CStr], data: Array[u8]) -> i64:
        text = text_at(data)
        data[0] = 0
        count = (text == "abc") + (bytes_at(data, 2) == b"\0b") + (words[1] == "two")
        for word in words:
            count += 10 * strlen(word)
        return count + 100 * letters([text, "de"]) + 1000 * strlen(path)

    assert work(library.variable("words", Ptr[CStr]), Array(u8, b"abc")) == 4563


def test_a_list_of_text_and_a_path():
    assert (letters(["ab", "é", Path("c")]), letters([]), strlen(Path("a/b"))) == (5, 0, 3)
    command = Command("RIFF", program=PurePosixPath("/bin/ls"), argv=["ls", "-l"])
    reuse_freed_memory()
    for twin in (command, pickle.loads(pickle.dumps(command))):
        assert (twin.tag, twin.program, list(twin.argv)) == ("RIFF", "/bin/ls", ["ls", "-l"])
    assert letters(command.argv) == 4 and list(command.numbers) == [0, 0, 0]
    with pytest.raises(ValueError, match="holds 4 bytes"):
        command.tag = "RIFFS"
    with pytest.raises(TypeError, match="item 1"):
        letters(["a", 5])


# Variadic calls.


def test_extra_arguments_are_promoted_as_in_c():
    for _ in range(2):  # the second time, it has been seen before
        assert formatted("%d %lld %llu %s", -1, -(2**40), 2**64 - 1, "é") == (
            f"-1 {-(2**40)} {2**64 - 1} é"
        )
        assert (
            formatted("%s %p %.1f", b"b", None, 1.5)
            == f"b {'0' * 16 if IS_WINDOWS else '(nil)'} 1.5"
        )
    assert formatted("%d %d %g %s", True, np.int8(-3), np.float32(0.5), Path("p")) == "1 -3 0.5 p"
    assert formatted("%.9f %d %Lg", (f32, 0.1), (i8, -2), (c_longdouble, 2)) == "0.100000001 -2 2"
    many = [value for n in range(15) for value in (-n, n / 2, (i8, -n))]
    assert formatted("%d %g %d " * 15, *many) == "".join(f"{-n} {n / 2:g} {-n} " for n in range(15))
    assert formatted("plain") == "plain" and "variadic" in explain(snprintf)
    number, word = Ptr[c_int](), bytearray(8)
    assert (sscanf("12 ab", "%d %s", number, word), number.value, text_at(word)) == (2, 12, "ab")
    Rule = FunctionPointer[[f64], f64]
    assert apply(2, (ByValue[Pair], Pair(1, 2)), (Borrowed[Rule], lambda x: -x)) == -6
    with Rule(abs) as rule:
        assert apply(2, (ByValue[Pair], Pair(-1, -2)), rule) == 6


def test_a_stub_may_give_them_one_type():
    @stdio_function("snprintf")
    def with_floats(buffer: VoidPtr, size: usize, format: CStr, *args: f32) -> c_int: ...

    for _ in range(2):
        with_floats(buffer := bytearray(30), 30, "%g %.9f", 1, 0.1)
        assert text_at(buffer) == "1 0.100000001"


def test_mistakes_in_a_variadic_call():
    with pytest.raises(TypeError, match=r"snprintf, argument 4: .*Say its type"):
        formatted("%p", lambda: 0)
    with pytest.raises(OverflowError, match="snprintf, argument 5: 300 does not fit i8"):
        formatted("%d %d", 1, (i8, 300))
    with pytest.raises(ValueError, match="snprintf, argument 4"):
        formatted("%s", "a\0b")
    with pytest.raises(TypeError, match="missing"):
        snprintf(None, 0)
    with pytest.raises(SignatureError, match="only a Library's function"):

        @compiled
        def total(*numbers: i32) -> i32: ...


@both_ways
def test_a_variadic_call_in_code(way):
    @way
    def work(out: Array[u8], n: i32, big: u64, x: f64, text: CStr) -> c_int:
        read = Ptr[c_int](0)
        sscanf("41", "%d", read)
        format = "%d %llu %g %s %.9f %d %s"
        return snprintf(out, len(out), format, n, big, x, text, (f32, x), read.value + 1, "end")

    work(out := Array(u8, 80), -3, 2**64 - 1, 0.1, "hi")
    assert text_at(out) == f"-3 {2**64 - 1} 0.1 hi 0.100000001 42 end"


@both_ways
def test_a_log_callback_formats_its_message(way):
    out = Array(u8, 40)
    address = addressof(out)

    @way
    def log(format: CStr, args: VaList) -> None:
        vsnprintf(address, vsnprintf(None, 0, format, args) + 1, format, args)

    say(log, "%s is %d, or %.1f", "two", 2, 2.0)
    assert text_at(out) == "two is 2, or 2.0"


def test_a_va_list_lasts_only_for_its_callback():
    kept = []
    say(lambda format, args: kept.append(args), "%d", 1)
    with pytest.raises(ReferenceError, match="expired"):
        vsnprintf(None, 0, "%d", kept[0])
    for mistake in (VaList, lambda: copy.copy(kept[0]), lambda: pickle.dumps(kept[0])):
        with pytest.raises(TypeError, match="only C makes a va_list"):
            mistake()

    class Logger(Struct):
        log: FunctionPointer[[CStr, VaList], None]
        saved: VaList

    compile_library(text := c_header(Logger))
    assert "(*log)(const char *, va_list);" in text


# Globals.


def test_a_librarys_globals():
    counter = library.variable("counter", Ptr[c_int])
    counter.value = 20
    assert (bump(), counter.value) == (21, 21)
    assert library.variable("pair", Pair) == Pair(1, 2.5)
    assert library.variable("version", CStr) == "1.2"
    assert library.variable("table", Array[Array[c_int]], length=(2, 3))[1][2] == 6
    assert list(library.variable("words", Array[CStr], length=3)) == ["one", "two", None]
    with pytest.raises(TypeError, match="read-only"):
        library.variable("limit", Ptr[Const[c_int]]).value = 1
    with pytest.raises(LayoutError, match=r"as Ptr\[c_int\]"):
        library.variable("counter", c_int)
    with pytest.raises(AttributeError, match="no variable named 'missing'"):
        library.variable("missing", Ptr[c_int])

    @compiled
    def work(same: Ptr[c_int]) -> c_int:
        same.value = 1
        before = counter.value
        bump()
        return 10 * before + counter.value

    assert work(counter) == 12


@pytest.mark.parametrize("name", [None, LIBC])
def test_the_global_is_the_one_that_the_library_uses(name, monkeypatch):
    monkeypatch.setenv("PYVTABLE_TEST_GLOBAL", "seen")
    environ = pickle.loads(pickle.dumps(Library(name))).variable("environ", Ptr[Ptr[CStr]])
    assert f"PYVTABLE_TEST_GLOBAL={os.environ['PYVTABLE_TEST_GLOBAL']}" in environ.value


# A base that C has initialised.


class GSourceFuncs(Struct):
    @virtual
    @staticmethod
    def prepare(source: "GSource", timeout: Ptr[c_int]) -> c_int: ...
    @virtual
    @staticmethod
    def check(source: "GSource") -> c_int: ...
    @virtual
    @staticmethod
    def dispatch(source: "GSource", callback: VoidPtr, data: VoidPtr) -> c_int: ...
    @virtual(destructor=True)
    @staticmethod
    def finalize(source: "GSource") -> None: ...


class GSource(Struct, kw_only=True):
    callback: Array[VoidPtr] = field(length=2)
    source_funcs: Ptr[GSourceFuncs] = field(table=GSourceFuncs)
    ref_count: c_uint = 0
    context: VoidPtr = field()
    priority: c_int = 0
    flags: c_uint = 0
    source_id: c_uint = 0
    private: Array[VoidPtr] = field(length=5)


def test_a_real_gsource_is_adopted():
    glib = Library(for_this_system("libglib-2.0.so.0"))

    @glib.function
    def g_source_new(funcs: VoidPtr, size: c_uint) -> GSource: ...
    @glib.function
    def g_source_attach(source: GSource, context: VoidPtr) -> c_uint: ...
    @glib.function
    def g_source_unref(source: GSource) -> None: ...
    @glib.function
    def g_main_context_iteration(context: VoidPtr, may_block: c_int) -> c_int: ...

    class Countdown(GSource):
        left: c_int
        seen: Py[list]

        def prepare(self, timeout):
            return 1

        def check(self):
            return 1

        def dispatch(self, callback, data):
            self.seen.append(self.left)
            self.left -= 1
            return self.left > 0

        def finalize(self):
            self.seen.append(threading.current_thread().name)

    seen = []
    memory = g_source_new(table_of(GSourceFuncs, Countdown), sizeof(Countdown))
    with pytest.raises(TypeError, match="a base of Countdown"):
        emplace(memory, Countdown(3, seen), keep=Pair)
    source = emplace(memory, Countdown(3, seen), keep=GSource)
    assert (source.ref_count, source.left) == (1, 3)
    g_source_attach(source, None)
    g_source_unref(source)
    while len(seen) < 4 and g_main_context_iteration(None, 0):
        pass
    assert seen == [3, 2, 1, "MainThread"]
    with pytest.raises(ReferenceError):
        source.left  # noqa: B018


def test_a_list_follows_what_c_does_to_its_pointers():
    script = """
        import gc
        libc = Library("libc.so.6")
        @libc.function
        def getopt(count: c_int, words: Ptr[CStr], options: CStr) -> c_int: ...
        @libc.function
        def strsep(words: Ptr[CStr], separators: CStr) -> VoidPtr: ...
        words, found = ["program", "file", "-abc", "-f", "value"], ""
        while (letter := getopt(len(words), words, "abcf:")) != -1:
            found += chr(letter)
            gc.collect()
            others = [Array(CStr, ["ZZZZ"] * 5) for _ in range(50)]
        print(found, words[libc.variable("optind", Ptr[c_int]).value :])
        try:
            strsep(["a,b"], ",")
        except TypeError as error:
            print("Pass an Array" in str(error))
    """
    assert run_script(script) == "abcf ['file']\nTrue"
