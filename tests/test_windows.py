"""What only Windows has. scripts/test-windows runs this under Wine."""

import ctypes
import os
import shutil
import subprocess
import sys
import threading
import uuid
from abc import abstractmethod
from collections.abc import Callable

import pytest
from support import IS_WINDOWS, c_library, compile_library, define, run_script

import pyvtable as pv
from pyvtable import (
    Array,
    Borrowed,
    Const,
    CStr,
    FunctionPointer,
    Library,
    Ptr,
    Struct,
    VoidPtr,
    WStr,
    c_long,
    c_ulong,
    c_wchar,
    compiled,
    f64,
    field,
    i32,
    i64,
    u8,
    u32,
    usize,
    virtual,
)

if not IS_WINDOWS:
    pytest.skip("needs Windows", allow_module_level=True)

kernel32 = Library("kernel32")
library = c_library(r"""
#define COBJMACROS
#include <setjmp.h>
#include <windows.h>
#include <objidl.h>
DWORD around(void (*visit)(void)) { return SetLastError(11), visit(), GetLastError(); }

static jmp_buf place;
void give_up(int code) { longjmp(place, code); }
int attempt(void (*work)(int), int code) {
    int result = setjmp(place);
    return result ? result : (work(code), 0);
}

/* Fills each register that a callee must preserve, and counts those that `visit` changes. */
int registers_lost(void (*visit)(void));
__asm__(".globl registers_lost\n.seh_proc registers_lost\nregisters_lost:\n"
        ".irp r,rbx,rbp,rsi,rdi,r12,r13,r14,r15\npush %\\r\n.seh_pushreg %\\r\n.endr\n"
        "sub $296, %rsp\n.seh_stackalloc 296\n.seh_endprologue\nmov $77, %eax\n"
        ".irp r,rbx,rbp,rsi,rdi,r12,r13,r14,r15\nmov %rax, %\\r\n.endr\n"
        ".irp n,6,7,8,9,10,11,12,13,14,15\n"
        "movups %xmm\\n, 16*\\n(%rsp)\nmovq %rax, %xmm\\n\n.endr\n"
        "call *%rcx\nxor %eax, %eax\n"
        ".irp r,rbx,rbp,rsi,rdi,r12,r13,r14,r15\nxor $77, %\\r\nneg %\\r\nadc $0, %eax\n.endr\n"
        ".irp n,6,7,8,9,10,11,12,13,14,15\nmovq %xmm\\n, %rdx\nxor $77, %rdx\nneg %rdx\n"
        "adc $0, %eax\nmovups 16*\\n(%rsp), %xmm\\n\n.endr\n"
        "add $296, %rsp\n.irp r,r15,r14,r13,r12,rdi,rsi,rbp,rbx\npop %\\r\n.endr\n"
        "ret\n.seh_endproc");
__asm__(".globl clobber\nclobber:\nxor %esi, %esi\nxorps %xmm6, %xmm6\nret");

/* Three bytes go by reference, to a copy that is the callee's to change. */
typedef struct { signed char a, b, c; } Three;
typedef double Mixed(int, double, Three, float, double, short);
double weigh(int a, double b, Three c, float d, double e, short f) {
    double total = a + 10 * b + 100 * c.c + 1000 * d + 10000 * e + 100000 * f;
    return *(volatile signed char *)&c.c = 0, total;
}
double pass_on(Mixed *mixed) { return mixed(1, 2, (Three){0, 0, 3}, 4, 5, 6); }

long read_and_release(ISequentialStream *stream) {
    char text[8] = "";
    ULONG count = 0;
    HRESULT status = ISequentialStream_Read(stream, text, 3, &count);
    if (FAILED(status)) return status;
    return atoi(text) * 100 + count * 10 + ISequentialStream_Release(stream);
}
""")


@kernel32.function
def GetFileAttributesW(path: WStr) -> u32: ...
@kernel32.function
def GetFullPathNameW(path: WStr, room: u32, out: Ptr[c_wchar], name: Ptr[WStr]) -> u32: ...
@library.function
def around(visit: Borrowed[Callable[[], None]]) -> c_ulong: ...


def test_c_types_are_microsofts():
    sizes = [pv.sizeof(each) for each in (c_long, c_ulong, c_wchar, pv.c_longdouble)]
    assert sizes == [4, 4, 2, 8]
    with pytest.raises(OverflowError, match="c_long"):
        Array(c_long, [2**31])
    wide = FunctionPointer[[i64], i64](lambda number: number + 1)
    assert wide.ctypes(2**40) == wide.cffi(2**40) == 2**40 + 1
    narrow = ctypes.CFUNCTYPE(ctypes.c_long, ctypes.c_long)(abs)
    assert FunctionPointer[[c_long], c_long](narrow)(-3) == 3


def test_an_arguments_position_picks_its_register():
    class Three(Struct):
        a: pv.i8
        b: pv.i8
        c: pv.i8

    @library.function
    def weigh(a: i32, b: f64, c: pv.ByValue[Three], d: pv.f32, e: f64, f: pv.i16) -> f64: ...

    def twice(a: i32, b: f64, c: pv.ByValue[Three], d: pv.f32, e: f64, f: pv.i16) -> f64:
        return weigh(a, b, c, d, e, f) + weigh(a, b, c, d, e, f)

    @library.function
    def pass_on(
        mixed: Borrowed[Callable[[i32, f64, pv.ByValue[Three], pv.f32, f64, pv.i16], f64]],
    ) -> f64: ...

    assert pass_on(twice) == pass_on(compiled(twice)) == 2 * 654321


def test_callbacks_preserve_the_registers_that_windows_wants():
    @library.function
    def registers_lost(visit: Borrowed[Callable[[], None]]) -> i32: ...
    @library.function
    def clobber() -> None: ...

    def busy() -> None:
        a, b, c, d, e, f, g, h = 1.0, 2.0, 3.0, 4.0, 5.0, 6.0, 7.0, 8.0
        for _ in range(pv.get_errno() & 7 | 8):
            a, b, c, d, e, f, g, h = b / c, c / d, d / e, e / f, f / g, g / h, h / a, a / b
        pv.set_errno(int(a + b + c + d + e + f + g + h > 0))

    targets = busy, compiled(busy), pv.Delegate[[], None](compiled(busy)), clobber
    assert list(map(registers_lost, targets)) == [0, 0, 0, 2]


def test_the_system_takes_and_gives_wide_text():
    out, name = Array(c_wchar, 40), Ptr[WStr]()
    assert GetFullPathNameW("C:/a/../π\U0001f600", len(out), out, name) == 6
    assert name.value == "π\U0001f600"


def test_the_last_error_is_kept_for_each_thread(tmp_path):
    assert GetFileAttributesW(tmp_path / "absent") == 2**32 - 1
    assert not os.path.exists(tmp_path / "no" / "folder")
    thread = threading.Thread(target=GetFileAttributesW, args=[tmp_path / "no" / "folder"])
    thread.start(), thread.join()
    pv.set_errno(-7)
    assert (pv.get_last_error(), pv.get_errno()) == (2, -7)


def test_callbacks_and_compiled_code_read_and_set_the_last_error():
    def visit() -> None:
        pv.set_last_error(pv.get_last_error() + 0xE0000000)

    assert around(visit) == around(compiled(visit)) == 0xE000000B
    assert around(lambda: os.path.exists("absent")) == 11


def test_floats_reach_a_variadic_function():
    @Library("msvcrt").function
    def sprintf(out: VoidPtr, format: CStr, *values: object) -> i32: ...

    def write(out: Array[u8], x: f64) -> i32:
        return sprintf(out, "%.1f %.1f %d %.1f", x, 2 * x, 7, 3 * x)

    for function in (write, compiled(write)):
        function(out := Array(u8, 40), 0.5)
        assert pv.text_at(out) == "0.5 1.0 7 1.5"


def test_longjmp_walks_our_frames_and_compiled_ones():
    output = run_script(f"""
        from collections.abc import Callable
        from typing import NoReturn
        library = Library({library.name!r})
        @library.function
        def give_up(code: i32) -> NoReturn: ...
        @library.function
        def attempt(work: Borrowed[Callable[[i32], None]], code: i32) -> i32: ...
        def work(code: i32) -> None:
            give_up(code + 1)
        print(attempt(work, 3), attempt(compiled(work), 4))
    """)
    assert output == "4 5"


def test_a_callback_that_must_not_return_leaves_c():
    output = run_script(f"""
        from collections.abc import Callable
        from typing import NoReturn
        @Library({library.name!r}).function
        def attempt(work: Borrowed[Callable[[i32], NoReturn]], code: i32) -> i32: ...
        def work(code: i32) -> NoReturn:
            raise KeyError(code)
        for each in (work, compiled(work)):
            try:
                attempt(each, 3)
            except KeyError as error:
                print(error)
    """)
    assert output.split() == ["3", "3"]


def test_bit_fields_do_not_align_a_union():
    class Either(Struct, union=True):
        byte: u8
        bits: i64 = field(bits=3)

    assert (pv.sizeof(Either), pv.alignof(Either)) == (8, 1)  # as clang has it for Microsoft's ABI


class StreamMethods(Struct):
    @staticmethod
    @virtual
    def QueryInterface(stream: "Stream", iid: VoidPtr, out: Ptr[VoidPtr]) -> c_long:
        return E_NOINTERFACE

    @staticmethod
    @virtual
    @abstractmethod
    def AddRef(stream: "Stream") -> c_ulong: ...
    @staticmethod
    @virtual
    @abstractmethod
    def Release(stream: "Stream") -> c_ulong: ...
    @staticmethod
    @virtual(error=-0x7FFFBFFB)
    @abstractmethod
    def Read(stream: "Stream", out: Ptr[u8], room: c_ulong, count: Ptr[c_ulong]) -> c_long: ...


class Stream(Struct):
    methods: Ptr[Const[StreamMethods]] = field(table=StreamMethods)


E_NOINTERFACE = -0x7FFFBFFE


def test_c_calls_our_com_object():
    class Digits(Stream):
        references: c_ulong = 1

        def AddRef(self):
            self.references += 1
            return self.references

        def Release(self):
            self.references -= 1
            return self.references

        def Read(self, out, room, count):
            out[0], out[1], count.value = *b"42", room - 1
            return 0

    @library.function
    def read_and_release(stream: Stream) -> c_long: ...

    digits = Digits()
    assert digits.AddRef() == 2
    assert read_and_release(digits) == 4221


def test_we_call_the_systems_com_object():
    @Library("shlwapi").function
    def SHCreateMemStream(data: Const[VoidPtr], size: u32) -> Stream: ...

    @compiled
    def first_byte(stream: Stream) -> u8:
        byte, count = Array(u8, 1), Array(c_ulong, 1)
        stream.Read(byte, 1, count)
        return byte[0]

    stream, out, count = SHCreateMemStream(b"hello", 5), Array(u8, 8), Ptr[c_ulong](0)
    assert first_byte(stream) == ord("h")
    assert (stream.Read(out, 4, count), count.value, pv.text_at(out)) == (0, 4, "ello")
    unknown, found = uuid.UUID("00000000-0000-0000-c000-000000000046"), Ptr[VoidPtr](0)
    assert stream.QueryInterface(bytearray(unknown.bytes_le), found) == 0
    assert (found.value, stream.Release(), stream.Release()) == (pv.addressof(stream), 1, 0)


def test_a_library_is_found_by_any_path_and_not_in_the_current_folder(tmp_path, monkeypatch):
    def one() -> usize: ...

    shutil.copy(compile_library("long long one(void) { return 1; }"), tmp_path / "πλ.dll")
    monkeypatch.chdir(tmp_path)
    with pytest.raises(OSError, match=r"πλ\.dll.*add_dll_directory"):
        Library("πλ.dll")
    assert Library("./πλ.dll").function(one)() == 1


def test_code_is_cached_only_in_the_users_profile(tmp_path):
    script = "@compiled\ndef one() -> i32: return 1\nprint(one())"
    for profile, count in ((tmp_path / "other", 0), (tmp_path, 1)):
        run_script(script, PYVTABLE_CACHE_DIR=str(tmp_path / "cache"), USERPROFILE=str(profile))
        assert len(list(tmp_path.glob("cache/code/*/*"))) == count


def test_a_command_takes_a_file_with_its_drive(tmp_path):
    source = "from pyvtable import *\nclass Point(Struct):\n    across: i32"
    (tmp_path / "m.py").write_text(source)
    for target in (f"{tmp_path / 'm.py'}:Point", "m:Point"):
        command = [sys.executable, "-m", "pyvtable", "explain", target]
        assert "across" in subprocess.check_output(command, cwd=tmp_path, text=True)


def test_what_is_not_ported_is_refused_by_name(tmp_path):
    with pytest.raises(pv.LayoutError, match=r"Shape: CppInterface is not ported to Windows"):
        define("class Shape(CppInterface): pass")
    (header := tmp_path / "empty.h").touch()
    with pytest.raises(OSError, match="reading C headers is not ported to Windows"):
        pv.check_header(header, Stream)
    command = [sys.executable, "-m", "pyvtable", "export", "module"]
    refusal = subprocess.run(command, capture_output=True, text=True).stderr
    assert "exporting a library is not ported to Windows" in refusal


@pytest.mark.parametrize("count", [1, 2, 3])
def test_a_float_in_any_place_reaches_a_function_whose_result_is_an_integer(count):
    for place in range(count):
        kinds = [f64 if at == place else i64 for at in range(count)]
        theirs = [ctypes.c_double if kind is f64 else ctypes.c_int64 for kind in kinds]
        pick = ctypes.CFUNCTYPE(ctypes.c_int64, *theirs)(lambda *given, at=place: int(given[at]))
        assert FunctionPointer[kinds, i64](pick)(*range(7, 7 + count)) == 7 + place
