import ctypes
import errno
import random
import sys
import threading
from collections.abc import Callable

import cffi
import numpy as np
import pytest
from host import Handler, libc, library, nap, negate, qsort, sum_over
from support import IS_WINDOWS, LIBC, LIBM, c_library, define, reuse_freed_memory

import pyvtable as pv
from pyvtable import (
    Array,
    Const,
    CStr,
    FunctionPointer,
    LayoutError,
    Library,
    NonGenericFunctionPointer,
    Ptr,
    SignatureError,
    Struct,
    UnboundError,
    VoidPtr,
    f64,
    i32,
    i64,
    usize,
)
from pyvtable.spells import CastFunction, Fireball, Player, Spell

libm = Library(LIBM)


@libc.function
def strtol(text: CStr, end: Ptr[CStr] = None, base: i32 = 10) -> i64: ...
@libc.function
def memset(target: VoidPtr, byte: i32, count: usize) -> VoidPtr: ...
@libc.function
def memcpy(target: VoidPtr, source: VoidPtr, count: usize) -> VoidPtr: ...
@libm.function
def frexp(value: f64, exponent: Ptr[i32]) -> f64: ...


def test_text_defaults_keywords_and_out_parameters():
    end, exponent = Ptr[CStr](), Ptr[i32](0)
    assert strtol("ff and the rest", end, base=16) == 255
    reuse_freed_memory()
    assert end.value == " and the rest"
    assert (frexp(8, exponent), exponent.value) == (0.5, 4)


@pytest.mark.parametrize(("words", "reals"), [(7, 0), (9, 8), (15, 3), (22, 8), (23, 1), (7, 9)])
@pytest.mark.parametrize("result", ["f32", "f64", "i16", "i64"])
def test_arguments_beyond_the_registers_arrive_in_order(words, reals, result):
    in_c = {"i8": "signed char", "u16": "unsigned short", "i16": "short", "i32": "int"}
    in_c |= {"i64": "long long", "f32": "float", "f64": "double"}
    rng = random.Random(words)
    kinds = rng.choices(["i8", "u16", "i32", "i64"], k=words) + rng.choices(["f32", "f64"], k=reals)
    rng.shuffle(kinds)
    given = [at + 1 if kind == "u16" else -at - 1 for at, kind in enumerate(kinds)]
    library = c_library(f"""
        {in_c[result]} weigh({", ".join(f"{in_c[kind]} x{at}" for at, kind in enumerate(kinds))}) {{
            return {" + ".join(f"{at + 1} * (double)x{at}" for at in range(len(kinds)))};
        }}""")
    parameters = ", ".join(f"x{at}: {kind}" for at, kind in enumerate(kinds))
    names = define(f"@library.function\ndef weigh({parameters}) -> {result}: ...", library=library)
    assert names["weigh"](*given) == sum(at * each for at, each in enumerate(given, 1))


def test_errno_is_kept_for_the_caller():
    pv.set_errno(0)
    strtol("9" * 30)
    with pytest.raises(FileNotFoundError):
        open("/no/such/file")  # noqa: SIM115
    assert pv.get_errno() == errno.ERANGE


def test_calls_release_the_gil():
    threads = Library("libwinpthread-1.dll") if IS_WINDOWS else libc

    @threads.function
    def sem_init(semaphore: VoidPtr, shared: i32, value: i32) -> i32: ...
    @threads.function
    def sem_wait(semaphore: VoidPtr) -> i32: ...
    @threads.function
    def sem_post(semaphore: VoidPtr) -> i32: ...

    semaphore = Array(i64, 8)
    sem_init(semaphore, 0, 0)
    thread = threading.Thread(target=lambda: (nap(20_000), sem_post(semaphore)))
    thread.start()
    assert sem_wait(semaphore) == 0
    thread.join()


@pytest.mark.skipif(not getattr(sys, "_is_gil_enabled", lambda: True)(), reason="needs a GIL")
@pytest.mark.parametrize("keeps_gil", [False, True])
def test_a_function_keeps_the_gil_only_if_asked(keeps_gil):
    python = Library(f"python3{sys.version_info.minor}.dll" if sys.platform == "win32" else None)

    @python.function(keeps_gil=keeps_gil)
    def PyGILState_Check() -> i32: ...
    @python.function("PyGILState_Check", keeps_gil=keeps_gil)
    def with_more(first: i32, *others: object) -> i32: ...

    assert (PyGILState_Check(), with_more(1), with_more(1, 2.5)) == (keeps_gil,) * 3


def test_a_function_that_keeps_the_gil_still_calls_back_and_raises():
    @libc.function("qsort", keeps_gil=True)
    def sort(
        base: VoidPtr, count: usize, size: usize, by: Callable[[Ptr[i32], Ptr[i32]], i32]
    ) -> None: ...

    numbers = Array(i32, [3, 1, 2])
    sort(numbers, 3, 4, lambda a, b: a.value - b.value)
    assert list(numbers) == [1, 2, 3]
    with pytest.raises(ZeroDivisionError):
        sort(numbers, 3, 4, lambda a, b: 1 // 0)


def test_a_void_pointer_takes_any_memory():
    ffi = cffi.FFI()
    cell, theirs, numbers, data, player = (
        ctypes.c_int(),
        ffi.new("int *"),
        np.zeros(1, "i4"),
        bytearray(4),
        Player(),
    )
    for target in (ctypes.pointer(cell), theirs, numbers, data, player):
        memset(target, 1, 1)
    memset(ctypes.byref(cell, 1), 1, 1)
    assert (cell.value, theirs[0], numbers[0], data[0], player.health) == (257, 1, 1, 1, 1)
    assert memcpy(pv.addressof(player), b"\5", 1) == pv.addressof(player)
    assert player.health == 5


def test_c_cannot_change_bytes_or_a_const_struct():
    data = bytes(bytearray(b"abc"))
    with pytest.raises(TypeError, match="read-only"):
        memset(data, 0, 3)
    assert list(data) == [97, 98, 99]
    with pytest.raises(TypeError, match="read-only"):
        memset(pv.ref_to_ref(Player(), Const[Player]), 0, 1)


def test_an_array_is_a_pointer_and_a_length():
    @libc.function
    def strnlen(text: Const[Array[pv.u8]]) -> usize: ...
    @(Library("ntdll") if IS_WINDOWS else libc).function("RtlZeroMemory" if IS_WINDOWS else "bzero")
    def bzero(data: Array[pv.u8]) -> None: ...

    assert (strnlen(b"abc"), strnlen([1, 0, 1]), strnlen(Array(pv.u8, b"abcd")[1:3])) == (3, 1, 2)
    for refused in (b"abc", [1], np.ones(2), Array(i32, 1)):
        with pytest.raises(TypeError, match=r"(bzero|RtlZeroMemory), argument data"):
            bzero(refused)
    with pytest.raises(BufferError, match="contiguous"):
        bzero(Array(pv.u8, 4)[::2])


@pytest.mark.parametrize(
    ("value", "error"), [(2**31, OverflowError), (1.5, TypeError), (None, TypeError)]
)
def test_a_bad_argument_names_its_function_and_parameter(value, error):
    with pytest.raises(error, match="negate, argument value"):
        negate(value)


def test_null_needs_an_annotation_that_allows_it():
    @library.function("identity")
    def maybe(player: Player | None) -> Player | None: ...
    @library.function("identity")
    def surely(address: VoidPtr) -> Player: ...

    assert maybe(None) is None
    with pytest.raises(TypeError, match=r"got NULL.*Player \| None"):
        surely(0)
    with pytest.raises(TypeError, match="got None"):
        Spell().cast(None, Player())


def test_a_c_function_as_a_plain_method():
    class Buffer(Struct):
        value: i64

        @libc.function("memset")
        def fill(self, byte: i32, count: usize) -> None: ...

    buffer = Buffer()
    buffer.fill(1, 2)
    assert buffer.value == 257


def test_mistakes_in_a_binding_are_reported_at_once():
    with pytest.raises(OSError, match="no_such_library"):
        Library("no_such_library")
    with pytest.raises(AttributeError, match="no_such_function"):

        @libc.function
        def no_such_function() -> None: ...

    with pytest.raises(LayoutError, match="abs, parameter value: int has no fixed C type"):

        @libc.function
        def abs(value: int) -> i32: ...

    with pytest.raises(SignatureError, match="variadic"):

        @libc.function("puts")
        def printf(format: CStr, **values: i32) -> i32: ...


def test_qsort_with_a_python_comparator():
    numbers = Array(i32, [3, 1, 2])
    qsort(numbers, 3, 4, lambda a, b: a.value - b.value)
    assert list(numbers) == [1, 2, 3]


def test_a_pointer_takes_every_kind_of_function():
    ffi = cffi.FFI()
    ffi.cdef("int negate(int);")
    theirs = ctypes.CDLL(library.name).negate
    theirs.argtypes = [ctypes.c_int]
    opened = ffi.dlopen(library.name)
    kinds = [lambda x: -x, negate, theirs, opened.negate, Handler(negate)]
    kinds += [
        ffi.callback("int32_t(int32_t)", lambda x: -x),
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_int)(lambda x: -x),
    ]
    assert [(Handler(each)(2), sum_over(each, 3)) for each in kinds] == [(-2, -3)] * len(kinds)


def annotated(value: f64) -> i32: ...


@pytest.mark.parametrize(
    "function",
    [
        annotated,
        frexp,
        lambda a, b: 0,
        FunctionPointer[[i64], i32](lambda x: 0),
        cffi.FFI().callback("int(unsigned)", lambda x: 0),
        ctypes.CFUNCTYPE(ctypes.c_int, ctypes.c_double)(lambda x: 0),
    ],
)
def test_a_function_that_does_not_fit_is_refused_showing_both(function):
    with pytest.raises(SignatureError, match=r"is .*\(.*, which does not fit \(i32\) -> i32"):
        Handler(function)


def test_an_erased_pointer_is_one_word_that_remembers_its_type():
    class Box(Struct):
        handle: NonGenericFunctionPointer

    box, target = Box(CastFunction(Spell.cast).erase()), Player()
    box.handle.generic(CastFunction)(Fireball(1, 10), Player(), target)
    assert (pv.sizeof(Box), target.health) == (8, -10)
    with pytest.raises(SignatureError, match=r"\(Spell, Player, Player\) -> None.*\(i32\) -> i32"):
        box.handle.generic(Handler)


def test_signatures_are_compared_by_meaning():
    handle = FunctionPointer[[usize, Callable[[], None]], pv.isize](lambda a, b: 5).erase()
    assert handle.generic(FunctionPointer[[pv.u64, FunctionPointer[[], None]], i64])(0, None) == 5


def test_an_unknown_address_needs_at():
    @library.function("identity")
    def erased(address: VoidPtr) -> NonGenericFunctionPointer: ...

    handle = erased(ctypes.CDLL(LIBC).toupper)
    with pytest.raises(SignatureError, match=r"\.at\("):
        handle.generic(Handler)
    assert Handler.at(handle.address)(ord("a")) == ord("A")
    assert erased(Handler(negate).address).generic(Handler)(1) == -1


def test_a_null_pointer_is_false_and_cannot_be_called():
    for pointer in (Handler(), Handler.at(0), NonGenericFunctionPointer().generic(Handler)):
        assert not pointer
        with pytest.raises(UnboundError):
            pointer(1)


def test_other_tools_take_our_pointers():
    from scipy import LowLevelCallable, integrate

    with Handler(lambda x: x + 1) as pointer:
        assert pointer.cffi(1) == pointer.ctypes(1) == 2
        assert cffi.FFI().cast("int (*)(int)", pointer.address)(1) == 2
        assert ctypes.CDLL(library.name).sum_over(pointer, 2) == 3
    with FunctionPointer[[f64], f64](lambda x: 2 * x) as line:
        assert integrate.quad(LowLevelCallable(line.cffi), 0, 3)[0] == pytest.approx(9)
