"""`pyvtable export`: what hosts do to a library, and mistakes at the command line."""

import ctypes
import re
import sys

import pytest
from support import TESTS
from test_export import Error, export_source, run, run_export

from pyvtable.__main__ import main

CONTAINERS = """
    class Box(Struct):
        items: List[i64] = field()
        lists: Dict[i64, List[i64]] = field()
    @compiled
    def made(n: i64) -> List[i64]: return [n]
    @compiled
    def same(items: List[i64]) -> List[i64]: return items
    @export
    @compiled
    def new_box() -> Box: return give(Box())
    @export
    @compiled
    def plain(box: Box) -> List[i64]: return [1 for _ in range(3)]
    @export
    @compiled
    def declared(box: Box) -> Dict[i64, i64]: return Dict[i64, i64]()
    @export
    @compiled
    def passed_on(box: Box) -> List[i64] | None: return same(made(1)) if not box.items else None
    @export
    @compiled
    def inner(box: Box) -> List[i64]: return List[List[i64]]([[1]])[0]
    @export
    @compiled
    def of_temporary(box: Box) -> List[i64]: return Box().items
    @export
    @compiled
    def of_box(box: Box) -> List[i64]: return same(box.items)
    @export
    @compiled
    def stored(box: Box) -> List[i64]:
        items = List[i64]()
        box.lists[1] = items
        return items
"""


def load(path):
    library = ctypes.CDLL(path)
    library.made_take_error.restype = ctypes.POINTER(Error)
    return library


def message_of(library):
    return library.made_take_error().contents.message.decode()


def test_a_new_container_is_not_returned_to_c(tmp_path):
    library = load(export_source(CONTAINERS, tmp_path))
    box = ctypes.CFUNCTYPE(ctypes.c_void_p)(("new_box", library))()
    takes_box = ctypes.CFUNCTYPE(ctypes.c_void_p, ctypes.c_void_p)
    for name in ("plain", "declared", "passed_on", "inner", "of_temporary"):
        assert not takes_box((name, library))(box), name
        assert message_of(library).startswith(f"{name} returned a temporary container")
    assert takes_box(("of_box", library))(box) and takes_box(("stored", library))(box)
    assert not takes_box(("of_box", library))(None)
    assert re.search(r"box: expected .*, got NULL. If C may pass that", message_of(library))


def test_nor_is_it_under_python(tmp_path):
    import pyvtable as pv

    @pv.compiled
    def numbers() -> pv.List[pv.i64]:
        return [1, 2]

    (tmp_path / "call.c").write_text("int call(void *(*f)(void)) { return !f(); }")
    run("cc", "-shared", "-fPIC", tmp_path / "call.c", "-o", tmp_path / "call.so")

    @pv.Library(tmp_path / "call.so").function
    def call(function: pv.FunctionPointer[[], pv.List[pv.i64]]) -> pv.c_int: ...

    assert numbers() == [1, 2]
    with pytest.raises(TypeError, match="temporary container"):
        call(numbers)


def test_a_host_may_provide_functions_and_jump_over_the_library(tmp_path, capsys):
    (tmp_path / "host.h").write_text("void host_check(long); long host_try(long);")
    source = f"""
        from typing import NoReturn
        host = bind_header({str(tmp_path / "host.h")!r})
        @Library(None).function
        def host_fail(message: CStr) -> NoReturn: ...
        class Box(Struct):
            items: List[i64] = field()
        @export
        @compiled
        def new_box() -> Box: return give(Box())
        @export
        @compiled
        def push(box: Box, number: i64) -> i64:
            box.items.append(number)
            host.host_check(number)
            try:
                if not number:
                    raise ValueError(f"{{number}} is nothing")
            except ValueError as error:
                host_fail(str(error))
            return len(box.items)
        @export
        @compiled
        def around(number: i64) -> i64: return host.host_try(number) - 1
        @export
        @error_value(-1)
        @compiled
        def empty(box: Box) -> i64:
            count = len(box.items)
            box.items.clear()
            return count
    """
    library, host = export_source(source, tmp_path), tmp_path / "host"
    assert "must provide host_check, host_fail, host_try." in capsys.readouterr().out
    options = ["-rdynamic", "-pthread", f"-I{tmp_path}", "-o", host]
    run("cc", TESTS / "c" / "jumping_host.c", library, *options)
    assert run(host) == "-9 1 1 1 -10 1 -9 0 is nothing\n1 1\n"


def test_a_headers_inline_functions_are_compiled_in(tmp_path):
    (tmp_path / "set.h").write_text("""
        unsigned long crc32(unsigned long, const void *, unsigned);
        static int count;
        static inline int counted(void) { return ++count; }
        static inline int so_far(void) { return count; }
        inline int summed(const char *text) { return crc32(0, text, 1) % 100; }
    """)
    source = f"""
        c = bind_header({str(tmp_path / "set.h")!r}, "libz.so.1")
        @export
        @compiled
        def outer() -> c_int: return c.counted() + 10 * c.so_far() + 100 * c.summed("a")
    """
    path = export_source(source, tmp_path)
    library = load(path)
    assert [library.outer(), library.outer()] == [711, 722]
    symbols = run("nm", "-D", "--defined-only", "--format=just-symbols", path).split()
    assert set(symbols) == {"outer", "made_take_error"}


def test_a_symbol_that_its_library_lacks_is_named(tmp_path):
    (tmp_path / "host.h").write_text("int absent(void); double cos(double);")
    source = f"""
        c = bind_header({str(tmp_path / "host.h")!r}, "libm.so.6")
        @export
        @compiled
        def outer() -> c_int: return c.absent()
    """
    with pytest.raises(SystemExit, match=r"libm\.so\.6 does not export absent"):
        export_source(source, tmp_path)


@pytest.mark.parametrize(
    ("guard", "how"),
    [("#pragma once", "call"), ("", "call"), ("#pragma once", "file"), ("#pragma once", "c++")],
)
def test_the_header_goes_with_the_one_that_its_classes_came_from(guard, how, tmp_path, monkeypatch):
    folder = tmp_path / "project"
    (folder / "include").mkdir(parents=True)
    (folder / "include" / "api.h").write_text(
        f"{guard}\ntypedef struct {{ int x; struct {{ int y; }} in; }} point;\n"
        "struct size { int w; }; struct hidden; int area(const struct size *);"
    )
    binding = f"c = bind_header('include/api.h', cpp={how == 'c++'})"
    if how == "file":  # which then goes to another machine
        monkeypatch.chdir(folder)
        monkeypatch.setattr(sys, "argv", ["pyvtable", "bind", "include/api.h", "-o", "bound.py"])
        monkeypatch.delitem(sys.modules, "bound", raising=False)
        main()
        folder, binding = folder.rename(tmp_path / "moved"), "import bound as c"
    source = f"""
        {binding}
        class Placed(Struct):
            at: c.point
            part: c.point_in
            more: Ptr[c.hidden]
        @export
        @compiled
        def area(size: c.size) -> c_int: return size.w
        @export
        @compiled
        def left(placed: Placed, size: ByValue[c.size]) -> c_int: return placed.at.x
    """
    monkeypatch.chdir(tmp_path if how == "file" else folder)
    export_source(source, folder)
    use = "int f(Placed *p, struct size s) { return left(p, s) + area(&s) + p->part.y; }"
    compiler = ["c++", "-xc++"] if how == "c++" else ["cc"]
    for first in ['#include "api.h"', *[""] * bool(guard)]:
        (folder / "both.c").write_text(f'{first}\n#include "made.h"\n{use}')
        run(
            *compiler, "-Wall", "-Werror", "-fsyntax-only", f"-I{folder}/include", folder / "both.c"
        )
    if how == "file":
        (folder / "include" / "api.h").unlink()
        export_source(source, folder)
        assert "api.h was not found" in (folder / "made.h").read_text()
        run("cc", "-Wall", "-Werror", "-fsyntax-only", folder / "made.h")


def test_messages_keep_the_usual_formats(tmp_path):
    source = """
        @export
        @compiled
        def fail(n: i64, x: f64, s: CStr) -> None:
            raise ValueError(
                f"{n:#x} {n:<5}|{s:>6}|{s:8}|{s!r} " + "%d%% %5.1f %s %-7s|%r" % (n, x, n, s, s)
            )
    """
    library = load(export_source(source, tmp_path))
    module = sys.modules[next(tmp_path.glob("*.py")).stem]
    for n, s in [(0, "é"), (-255, "it's\n"), (255, "'\"\\\x01")]:
        with pytest.raises(ValueError) as raised:
            module.fail(n, 2.25, s)
        library.fail(ctypes.c_long(n), ctypes.c_double(2.25), s.encode())
        assert message_of(library) == str(raised.value)


def test_a_file_may_name_the_module_and_is_never_overwritten(tmp_path):
    file = tmp_path / "by_file.py"
    file.write_text(source := "from pyvtable import *\nbyte = export(Array(u8, 1))")
    assert ctypes.CDLL(run_export(str(file), tmp_path / "libmade.so")).byte
    with pytest.raises(SystemExit, match="not a shared library, so it is kept"):
        run_export(str(file), file)
    assert file.read_text() == source


@pytest.mark.parametrize(
    ("source", "expected"),
    [
        ("@export\ndef f(): ...", "TypeError: @export goes above @compiled"),
        ("raise KeyError('mine')", "KeyError: 'mine'"),
        ("import no_such_module", "No module named 'no_such_module'"),
        ("def (", "SyntaxError"),
    ],
)
def test_a_failed_import_shows_its_message_and_the_users_frames(source, expected, tmp_path):
    with pytest.raises(SystemExit, match=expected) as raised:
        export_source(source, tmp_path)
    (file,) = re.findall(r'File "(.*)", line 3', str(raised.value))
    assert file.startswith(str(tmp_path)) and str(raised.value).count("File ") == 1
